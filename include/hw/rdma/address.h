/*
 * MAC addresses, GIDs and address vectors.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_ADDRESS_H
#define HW_RDMA_ADDRESS_H

#include "hw/rdma/util.h"

#define RDMA_QPN_GSI 1
#define RDMA_QPN_MULTICAST 0xffffffU
#define RDMA_QPN_MASK 0xffffffU
#define RDMA_PSN_MASK 0xffffffU
/* A management datagram, as QP 1 carries them. */
#define RDMA_MAD_SIZE 256

typedef struct RdmaMac {
    uint8_t raw[6];
} RdmaMac;

/* An IPv6 address, or an IPv4 address in the form ::ffff:a.b.c.d. */
typedef struct RdmaGid {
    uint8_t raw[16];
} RdmaGid;

#define RDMA_GID_IPV4_OFFSET 12
#define RDMA_FLOW_LABEL_MASK 0xfffffU

/* The path to a peer.  The guest has resolved the MAC. */
typedef struct RdmaAv {
    RdmaGid dgid;
    RdmaMac dmac;
    uint8_t sgid_index;
    uint8_t hop_limit;
    uint32_t flow_label;
    uint8_t traffic_class;
    uint8_t sl;
    uint8_t static_rate;
} RdmaAv;

static inline bool rdma_mac_equal(const RdmaMac *a, const RdmaMac *b)
{
    return !memcmp(a, b, sizeof(*a));
}

static inline bool rdma_mac_is_zero(const RdmaMac *mac)
{
    return rdma_mac_equal(mac, &(RdmaMac) { });
}

static inline bool rdma_mac_is_multicast(const RdmaMac *mac)
{
    return mac->raw[0] & 1;
}

/* The caller frees it. */
static inline char *rdma_mac_text(const RdmaMac *mac)
{
    const uint8_t *raw = mac->raw;

    return g_strdup_printf("%02x:%02x:%02x:%02x:%02x:%02x", raw[0], raw[1],
                           raw[2], raw[3], raw[4], raw[5]);
}

static inline bool rdma_gid_equal(const RdmaGid *a, const RdmaGid *b)
{
    return !memcmp(a, b, sizeof(*a));
}

static inline bool rdma_gid_is_zero(const RdmaGid *gid)
{
    return !rdma_get_be64(gid->raw) && !rdma_get_be64(gid->raw + 8);
}

static inline bool rdma_gid_is_ipv4(const RdmaGid *gid)
{
    return !rdma_get_be64(gid->raw) && rdma_get_be32(gid->raw + 8) == 0xffff;
}

static inline bool rdma_gid_is_link_local(const RdmaGid *gid)
{
    return rdma_get_be16(gid->raw) == 0xfe80;
}

static inline bool rdma_gid_is_multicast(const RdmaGid *gid)
{
    return rdma_gid_is_ipv4(gid) ? gid->raw[RDMA_GID_IPV4_OFFSET] >> 4 == 0xe
                                 : gid->raw[0] == 0xff;
}

static inline void rdma_gid_from_ipv4(RdmaGid *gid, const uint8_t *ipv4)
{
    *gid = (RdmaGid) { .raw = { [10] = 0xff, [11] = 0xff } };
    memcpy(gid->raw + RDMA_GID_IPV4_OFFSET, ipv4, 4);
}

/* The Ethernet address of a group: RFC 1112 for IPv4, RFC 2464 for IPv6. */
static inline RdmaMac rdma_multicast_mac(const RdmaGid *mgid)
{
    const uint8_t *low = mgid->raw + RDMA_GID_IPV4_OFFSET;

    if (rdma_gid_is_ipv4(mgid)) {
        return (RdmaMac) { { 1, 0, 0x5e, low[1] & 0x7f, low[2], low[3] } };
    }
    return (RdmaMac) { { 0x33, 0x33, low[0], low[1], low[2], low[3] } };
}

#endif
