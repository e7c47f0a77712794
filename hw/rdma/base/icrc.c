/*
 * The invariant CRC (A17.3.3): CRC-32 of a packet from its IP header on, with
 * ones in place of the fields that a router may change.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <isa-l/crc.h>
#include "hw/rdma/frame.h"

/* It stands for InfiniBand's local route header. */
#define MASKED_LRH_SIZE 8
/* In place of the zero ICRC, until the link stores the real one. */
#define FOR_RXE 1

static size_t icrc_offset(const uint8_t *frame)
{
    size_t udp = ROCE_ETH_SIZE + roce_ip_size(roce_frame_is_ipv4(frame));

    return udp + rdma_get_be16(frame + udp + UDP_LENGTH) - ROCE_ICRC_SIZE;
}

/* The result is in the byte order of the wire. */
static uint32_t compute(const uint8_t *frame)
{
    uint8_t masked[MASKED_LRH_SIZE + ROCE_IPV6_SIZE + ROCE_UDP_SIZE +
                   ROCE_BTH_SIZE];
    bool ipv4 = roce_frame_is_ipv4(frame);
    size_t head_len = roce_ip_size(ipv4) + ROCE_UDP_SIZE + ROCE_BTH_SIZE;
    size_t rest = ROCE_ETH_SIZE + head_len;
    uint8_t *ip = masked + MASKED_LRH_SIZE;
    uint8_t *udp = ip + roce_ip_size(ipv4);
    uint32_t crc;

    memset(masked, 0xff, MASKED_LRH_SIZE);
    memcpy(ip, frame + ROCE_ETH_SIZE, head_len);
    if (ipv4) {
        ip[IPV4_TOS] = 0xff;
        ip[IPV4_TTL] = 0xff;
        rdma_put_be16(ip + IPV4_CHECKSUM, 0xffff);
    } else {
        rdma_put_be32(ip, rdma_get_be32(ip) | 0x0fffffff);
        ip[IPV6_HOP_LIMIT] = 0xff;
    }
    rdma_put_be16(udp + UDP_CHECKSUM, 0xffff);
    udp[ROCE_UDP_SIZE + BTH_QPN] = 0xff;

    crc = crc32_gzip_refl(0, masked, MASKED_LRH_SIZE + head_len);
    crc = crc32_gzip_refl(crc, frame + rest, icrc_offset(frame) - rest);
    return rdma_le32(crc);
}

static size_t bth_offset(const uint8_t *frame)
{
    return ROCE_ETH_SIZE + roce_ip_size(roce_frame_is_ipv4(frame)) +
           ROCE_UDP_SIZE;
}

static bool is_flush(const uint8_t *frame)
{
    return frame[bth_offset(frame)] == ROCE_FLUSH;
}

/* Linux rxe takes a FLUSH's headers for payload too, and sums them twice. */
static uint32_t as_rxe_has_it(const uint8_t *frame, uint32_t icrc)
{
    size_t bth = bth_offset(frame);

    return rdma_le32(crc32_gzip_refl(rdma_le32(icrc), frame + bth,
                                     icrc_offset(frame) - bth));
}

void roce_flush_mark_for_rxe(uint8_t *payload)
{
    *payload = FOR_RXE;
}

void roce_icrc_store(uint8_t *frame)
{
    uint8_t *field = frame + icrc_offset(frame);
    uint32_t icrc = compute(frame);

    if (is_flush(frame) && !memcmp(field, (uint8_t[]) { FOR_RXE, 0, 0, 0 },
                                   sizeof(icrc))) {
        icrc = as_rxe_has_it(frame, icrc);
    }
    memcpy(field, &icrc, sizeof(icrc));
}

bool roce_icrc_valid(const uint8_t *frame)
{
    uint32_t icrc = compute(frame), theirs;

    memcpy(&theirs, frame + icrc_offset(frame), sizeof(theirs));
    return theirs == icrc ||
           (is_flush(frame) && theirs == as_rxe_has_it(frame, icrc));
}
