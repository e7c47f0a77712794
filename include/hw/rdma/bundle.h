/*
 * Bundles: UDP datagrams of one size that cross the host's kernel under one set
 * of headers, by UDP segmentation offload (virtio 1.2, 5.1.6.2).
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_BUNDLE_H
#define HW_RDMA_BUNDLE_H

#include <sys/uio.h>

#include "hw/rdma/packet.h"

/* What precedes a frame on a tap or a raw socket, in the host's byte order. */
typedef struct RdmaVnetHeader {
    uint8_t flags;
    uint8_t gso_type;
    uint16_t hdr_len;
    uint16_t gso_size;
    uint16_t csum_start;
    uint16_t csum_offset;
} RdmaVnetHeader;

#define RDMA_VNET_GSO_UDP 5
#define RDMA_VNET_GSO_ECN 0x80

static inline bool rdma_vnet_is_bundle(const RdmaVnetHeader *vnet)
{
    return (vnet->gso_type & ~RDMA_VNET_GSO_ECN) == RDMA_VNET_GSO_UDP;
}

/* All that Linux 6.2 takes. */
#define RDMA_BUNDLE_MAX_FRAMES 64
#define RDMA_BUNDLE_FIRST_PAYLOAD 2

/* One to send.  @iov has @vnet, @headers, and then each frame's payload. */
typedef struct RdmaBundle {
    unsigned frames;
    struct iovec iov[RDMA_BUNDLE_FIRST_PAYLOAD + RDMA_BUNDLE_MAX_FRAMES];
    RdmaVnetHeader vnet;
    uint8_t headers[ROCE_MAX_HEADERS];
} RdmaBundle;

/* One that has arrived, and is being cut into frames. */
typedef struct RdmaSegments {
    uint8_t *next;
    size_t left;            /* bytes of payload */
    size_t size;
    size_t ip_at;
    size_t udp_at;
    bool ipv4;
    uint32_t pseudo_sum;    /* without a length */
    uint8_t headers[256];
} RdmaSegments;

/*
 * @data is in private memory, and will be overwritten.  It may be anybody's
 * UDP.  If it is malformed, this returns false and there are no frames.
 */
bool rdma_segments_open(RdmaSegments *s, const RdmaVnetHeader *vnet,
                        uint8_t *data, size_t len);
/* The next frame, which lasts until the next call; or NULL. */
uint8_t *rdma_segments_next(RdmaSegments *s, size_t *len);
/* Fills in the UDP checksum of that frame, which RoCE can do without. */
void rdma_segments_put_checksum(const RdmaSegments *s, uint8_t *frame,
                                size_t len);

#endif
