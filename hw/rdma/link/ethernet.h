/*
 * Ethernet headers and their 802.1Q tags.  Within the link, a frame has no tag
 * and its VLAN goes beside it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_LINK_ETHERNET_H
#define HW_RDMA_LINK_ETHERNET_H

#include "hw/rdma/frame.h"
#include "hw/rdma/port.h"

/* The shortest frame, without its checksum. */
#define LINK_MIN_FRAME 60U
#define LINK_TAG_SIZE 4U
#define LINK_TYPE_TAG 0x8100
#define LINK_TYPE_SERVICE_TAG 0x88a8

/* What follows a frame's tags. */
typedef struct LinkPayload {
    uint16_t vlan;          /* RDMA_VLAN_UNKNOWN for 802.1ad, or two tags */
    uint16_t type;          /* 0 if the frame is too short */
    const uint8_t *data;
    size_t len;
} LinkPayload;

static inline RdmaMac link_frame_destination(const uint8_t *frame)
{
    RdmaMac mac;

    memcpy(&mac, frame, sizeof(mac));
    return mac;
}

static inline RdmaMac link_frame_source(const uint8_t *frame)
{
    return link_frame_destination(frame + ETH_SOURCE);
}

/* The VLAN of a frame that was on @vlan until one more tag was found. */
static inline uint16_t link_tag_vlan(uint16_t vlan, uint16_t type, uint16_t tci)
{
    return vlan || type != LINK_TYPE_TAG ? RDMA_VLAN_UNKNOWN
                                         : tci % RDMA_VLAN_COUNT;
}

static inline LinkPayload link_frame_payload(const uint8_t *frame, size_t len)
{
    uint16_t vlan = 0;

    for (size_t at = ETH_TYPE; at + LINK_TAG_SIZE <= len;
         at += LINK_TAG_SIZE) {
        uint16_t type = rdma_get_be16(frame + at);

        if (type != LINK_TYPE_TAG && type != LINK_TYPE_SERVICE_TAG) {
            return (LinkPayload) { vlan, type, frame + at + 2, len - at - 2 };
        }
        vlan = link_tag_vlan(vlan, type, rdma_get_be16(frame + at + 2));
    }
    return (LinkPayload) { .data = frame };
}

static inline size_t link_tag_size(uint16_t vlan)
{
    return vlan ? LINK_TAG_SIZE : 0;
}

/* Tags the frame that starts link_tag_size() bytes into @room. */
static inline void link_frame_add_tag(uint8_t *room, uint16_t vlan)
{
    if (G_UNLIKELY(vlan)) {
        memmove(room, room + LINK_TAG_SIZE, ETH_TYPE);
        rdma_put_be16(room + ETH_TYPE, LINK_TYPE_TAG);
        rdma_put_be16(room + ETH_TYPE + 2, vlan);
    }
}

/* Writes an untagged frame, padded if it is short.  Returns its length. */
static inline size_t link_frame_write(uint8_t *frame, RdmaMac destination,
                                      RdmaMac source, uint16_t type,
                                      const void *payload, size_t len)
{
    memset(frame, 0, LINK_MIN_FRAME);
    memcpy(frame, &destination, sizeof(destination));
    memcpy(frame + ETH_SOURCE, &source, sizeof(source));
    rdma_put_be16(frame + ETH_TYPE, type);
    memcpy(frame + ROCE_ETH_SIZE, payload, len);
    return MAX(ROCE_ETH_SIZE + len, LINK_MIN_FRAME);
}

static inline void link_put_ipv4(uint8_t *field, const RdmaGid *gid)
{
    memcpy(field, gid->raw + RDMA_GID_IPV4_OFFSET, IPV4_ADDRESS_SIZE);
}

static inline void link_put_checksum(uint8_t *field, const void *data,
                                     size_t len)
{
    rdma_put_be16(field, rdma_ip_checksum(rdma_ip_sum(data, len)));
}

/* @ip is a whole IPv6 header, which gives the pseudo-header its addresses. */
static inline void link_put_icmpv6_checksum(uint8_t *field, const void *ip,
                                            const void *message, size_t len)
{
    uint64_t pseudo = IPPROTO_ICMPV6 + len +
        rdma_ip_sum((const uint8_t *)ip + IPV6_SOURCE, 2 * sizeof(RdmaGid));

    rdma_put_be16(field, rdma_ip_checksum(pseudo + rdma_ip_sum(message, len)));
}

#endif
