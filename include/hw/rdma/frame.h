/*
 * The headers of a frame: where their fields are, and the Internet checksum.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_FRAME_H
#define HW_RDMA_FRAME_H

#include <netinet/in.h>

#include "hw/rdma/packet.h"

#define IPV4_ADDRESS_SIZE 4

enum {
    ETH_SOURCE = 6,
    ETH_TYPE = 12,

    IPV4_TOS = 1,
    IPV4_LENGTH = 2,
    IPV4_ID = 4,
    IPV4_FRAGMENT = 6,
    IPV4_TTL = 8,
    IPV4_PROTOCOL = 9,
    IPV4_CHECKSUM = 10,
    IPV4_SOURCE = 12,
    IPV4_DESTINATION = 16,

    IPV6_LENGTH = 4,
    IPV6_NEXT_HEADER = 6,
    IPV6_HOP_LIMIT = 7,
    IPV6_SOURCE = 8,
    IPV6_DESTINATION = 24,

    UDP_DESTINATION = 2,
    UDP_LENGTH = 4,
    UDP_CHECKSUM = 6,

    BTH_FLAGS = 1,
    BTH_PKEY = 2,
    BTH_QPN = 4,        /* its top byte holds FECN and BECN */
    BTH_PSN = 8,
};

static inline bool roce_frame_is_ipv4(const uint8_t *frame)
{
    return rdma_get_be16(frame + ETH_TYPE) == ROCE_ETHERTYPE_IPV4;
}

static inline size_t roce_ip_size(bool ipv4)
{
    return ipv4 ? ROCE_IPV4_SIZE : ROCE_IPV6_SIZE;
}

/* RFC 1071, over an even @len.  Sums of parts can be added. */
static inline uint64_t rdma_ip_sum(const void *data, size_t len)
{
    const uint8_t *p = data;
    uint64_t sum = len & 2 ? rdma_get_be16(p + len - 2) : 0;

    for (size_t i = 0; i + 4 <= len; i += 4) {
        uint32_t word;

        memcpy(&word, p + i, sizeof(word));
        sum += GUINT32_FROM_BE(word);
    }
    return sum;
}

/* 0 if @sum includes a checksum that is right. */
static inline uint16_t rdma_ip_checksum(uint64_t sum)
{
    while (sum >> 16) {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    return ~sum;
}

#endif
