/*
 * Frames to packets and back.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/frame.h"

#define IPV4_VERSION_AND_SIZE 0x45      /* RoCE v2 allows no options */
#define IPV4_DONT_FRAGMENT 0x4000
#define IPV4_FRAGMENT_MASK 0x3fff
/* Some adapters count in 15 bits, so no bundle goes past that. */
#define IPV4_ID_MASK 0x7fff
#define MIN_SEGMENT 256

#define BTH_SOLICITED 0x80
#define BTH_MIGRATED 0x40
#define BTH_PAD_SHIFT 4
#define BTH_VERSION_MASK 0x0f
#define BTH_ACK_REQUEST 0x80000000U

#define FETH_PLACEMENT_MASK 0x0f
#define FETH_SELECTIVITY_SHIFT 4
#define FETH_SELECTIVITY_MASK 0x03

enum {
    DETH_SIZE = 8,
    FETH_SIZE = 4,
    RETH_SIZE = 16,
    ATOMIC_WRITE_SIZE = 8,
    ATOMIC_ETH_SIZE = 28,
    AETH_SIZE = 4,
    ATOMIC_ACK_SIZE = 8,
    IMM_SIZE = 4,
    CNP_RESERVED_SIZE = 16,
};

static size_t extensions_size(uint32_t flags)
{
    return (flags & ROCE_HAS_DETH ? DETH_SIZE : 0) +
           (flags & ROCE_IS_FLUSH ? FETH_SIZE : 0) +
           (flags & ROCE_HAS_RETH ? RETH_SIZE : 0) +
           (flags & ROCE_IS_ATOMIC_WRITE ? ATOMIC_WRITE_SIZE : 0) +
           (flags & ROCE_HAS_ATOMIC_ETH ? ATOMIC_ETH_SIZE : 0) +
           (flags & ROCE_HAS_AETH ? AETH_SIZE : 0) +
           (flags & ROCE_HAS_ATOMIC_ACK ? ATOMIC_ACK_SIZE : 0) +
           (flags & (ROCE_HAS_IMM | ROCE_HAS_IETH) ? IMM_SIZE : 0) +
           (flags & ROCE_IS_CNP ? CNP_RESERVED_SIZE : 0);
}

static size_t pad_size(const RocePacket *pkt)
{
    return -pkt->payload_len & 3;
}

static size_t udp_length(const RocePacket *pkt)
{
    return ROCE_UDP_SIZE + ROCE_BTH_SIZE +
           extensions_size(roce_opcode_flags[pkt->opcode]) +
           pkt->payload_len + pad_size(pkt) + ROCE_ICRC_SIZE;
}

size_t roce_frame_size(const RocePacket *pkt)
{
    return ROCE_ETH_SIZE + roce_ip_size(rdma_gid_is_ipv4(&pkt->dgid)) +
           udp_length(pkt);
}

static void encode_ipv4(const RocePacket *pkt, uint8_t *ip, size_t udp_len)
{
    ip[0] = IPV4_VERSION_AND_SIZE;
    ip[IPV4_TOS] = pkt->traffic_class;
    rdma_put_be16(ip + IPV4_LENGTH, ROCE_IPV4_SIZE + udp_len);
    rdma_put_be16(ip + IPV4_ID, pkt->bundles ? pkt->psn & IPV4_ID_MASK : 0);
    rdma_put_be16(ip + IPV4_FRAGMENT, IPV4_DONT_FRAGMENT);
    ip[IPV4_TTL] = pkt->hop_limit;
    ip[IPV4_PROTOCOL] = IPPROTO_UDP;
    memcpy(ip + IPV4_SOURCE, pkt->sgid.raw + RDMA_GID_IPV4_OFFSET, 4);
    memcpy(ip + IPV4_DESTINATION, pkt->dgid.raw + RDMA_GID_IPV4_OFFSET, 4);
    rdma_put_be16(ip + IPV4_CHECKSUM,
                  rdma_ip_checksum(rdma_ip_sum(ip, ROCE_IPV4_SIZE)));
}

static void encode_ipv6(const RocePacket *pkt, uint8_t *ip, size_t udp_len)
{
    rdma_put_be32(ip, 6U << 28 | pkt->traffic_class << 20 |
                      (pkt->flow_label & RDMA_FLOW_LABEL_MASK));
    rdma_put_be16(ip + IPV6_LENGTH, udp_len);
    ip[IPV6_NEXT_HEADER] = IPPROTO_UDP;
    ip[IPV6_HOP_LIMIT] = pkt->hop_limit;
    memcpy(ip + IPV6_SOURCE, &pkt->sgid, sizeof(pkt->sgid));
    memcpy(ip + IPV6_DESTINATION, &pkt->dgid, sizeof(pkt->dgid));
}

static void encode_transport(const RocePacket *pkt, uint8_t *bth)
{
    uint32_t flags = roce_opcode_flags[pkt->opcode];
    uint8_t *p = bth + ROCE_BTH_SIZE;

    bth[0] = pkt->opcode;
    /* With no alternate path, a QP is always in the migrated state. */
    bth[BTH_FLAGS] = (pkt->solicited ? BTH_SOLICITED : 0) | BTH_MIGRATED |
                     pad_size(pkt) << BTH_PAD_SHIFT | pkt->version;
    rdma_put_be16(bth + BTH_PKEY, pkt->pkey);
    rdma_put_be32(bth + BTH_QPN, pkt->dest_qpn & RDMA_QPN_MASK);
    rdma_put_be32(bth + BTH_PSN, (pkt->ack_request ? BTH_ACK_REQUEST : 0) |
                                 (pkt->psn & RDMA_PSN_MASK));

    if (flags & ROCE_HAS_DETH) {
        rdma_put_be32(p, pkt->qkey);
        rdma_put_be32(p + 4, pkt->src_qpn & RDMA_QPN_MASK);
        p += DETH_SIZE;
    }
    if (flags & ROCE_IS_FLUSH) {
        rdma_put_be32(p, (pkt->placement & FETH_PLACEMENT_MASK) |
                         (pkt->selectivity & FETH_SELECTIVITY_MASK) <<
                         FETH_SELECTIVITY_SHIFT);
        p += FETH_SIZE;
    }
    if (flags & (ROCE_HAS_RETH | ROCE_HAS_ATOMIC_ETH)) {
        rdma_put_be64(p, pkt->addr);
        rdma_put_be32(p + 8, pkt->rkey);
    }
    if (flags & ROCE_HAS_RETH) {
        rdma_put_be32(p + 12, pkt->dma_len);
        p += RETH_SIZE;
    }
    if (flags & ROCE_IS_ATOMIC_WRITE) {
        rdma_put_be64(p, pkt->swap_add);
    }
    if (flags & ROCE_HAS_ATOMIC_ETH) {
        rdma_put_be64(p + 12, pkt->swap_add);
        rdma_put_be64(p + 20, pkt->compare);
    }
    if (flags & ROCE_HAS_AETH) {
        rdma_put_be32(p, (uint32_t)pkt->syndrome << 24 |
                         (pkt->msn & RDMA_PSN_MASK));
    }
    if (flags & ROCE_HAS_ATOMIC_ACK) {
        rdma_put_be64(p + AETH_SIZE, pkt->original);
    }
    if (flags & (ROCE_HAS_IMM | ROCE_HAS_IETH)) {
        rdma_put_be32(p, pkt->imm);
    }
}

uint8_t *roce_encode(const RocePacket *pkt, uint8_t *frame)
{
    uint8_t head[ROCE_MAX_HEADERS] = { };
    bool ipv4 = rdma_gid_is_ipv4(&pkt->dgid);
    uint8_t *udp = head + ROCE_ETH_SIZE + roce_ip_size(ipv4);
    size_t udp_len = udp_length(pkt);
    size_t head_len = udp - head + ROCE_UDP_SIZE + ROCE_BTH_SIZE +
                      extensions_size(roce_opcode_flags[pkt->opcode]);

    memcpy(head, &pkt->dmac, sizeof(pkt->dmac));
    memcpy(head + ETH_SOURCE, &pkt->smac, sizeof(pkt->smac));
    if (ipv4) {
        rdma_put_be16(head + ETH_TYPE, ROCE_ETHERTYPE_IPV4);
        encode_ipv4(pkt, head + ROCE_ETH_SIZE, udp_len);
    } else {
        rdma_put_be16(head + ETH_TYPE, ROCE_ETHERTYPE_IPV6);
        encode_ipv6(pkt, head + ROCE_ETH_SIZE, udp_len);
    }
    /* The UDP checksum stays 0, since the ICRC covers more (A17.3.2.4). */
    rdma_put_be16(udp, pkt->src_port);
    rdma_put_be16(udp + UDP_DESTINATION, ROCE_UDP_PORT);
    rdma_put_be16(udp + UDP_LENGTH, udp_len);
    encode_transport(pkt, udp + ROCE_UDP_SIZE);

    memcpy(frame, head, head_len);
    memset(frame + head_len + pkt->payload_len, 0,
           pad_size(pkt) + ROCE_ICRC_SIZE);
    return frame + head_len;
}

bool roce_frame_is_roce(const uint8_t *frame, size_t len)
{
    const uint8_t *ip = frame + ROCE_ETH_SIZE;
    bool ipv4 = len >= ROCE_ETH_SIZE && roce_frame_is_ipv4(frame);

    if (len < ROCE_ETH_SIZE + roce_ip_size(ipv4) + ROCE_UDP_SIZE) {
        return false;
    }
    if (ipv4) {
        if (ip[0] != IPV4_VERSION_AND_SIZE ||
            ip[IPV4_PROTOCOL] != IPPROTO_UDP ||
            (rdma_get_be16(ip + IPV4_FRAGMENT) & IPV4_FRAGMENT_MASK)) {
            return false;
        }
    } else if (rdma_get_be16(frame + ETH_TYPE) != ROCE_ETHERTYPE_IPV6 ||
               ip[0] >> 4 != 6 || ip[IPV6_NEXT_HEADER] != IPPROTO_UDP) {
        return false;
    }
    return rdma_get_be16(ip + roce_ip_size(ipv4) + UDP_DESTINATION) ==
           ROCE_UDP_PORT;
}

static bool decode_ipv4(const uint8_t *ip, size_t udp_len, RocePacket *pkt)
{
    pkt->traffic_class = ip[IPV4_TOS];
    pkt->hop_limit = ip[IPV4_TTL];
    rdma_gid_from_ipv4(&pkt->sgid, ip + IPV4_SOURCE);
    rdma_gid_from_ipv4(&pkt->dgid, ip + IPV4_DESTINATION);
    memcpy(pkt->ip_header, ip, ROCE_IPV4_SIZE);
    return rdma_get_be16(ip + IPV4_LENGTH) == ROCE_IPV4_SIZE + udp_len &&
           !rdma_ip_checksum(rdma_ip_sum(ip, ROCE_IPV4_SIZE));
}

static bool decode_ipv6(const uint8_t *ip, size_t udp_len, RocePacket *pkt)
{
    pkt->traffic_class = rdma_get_be32(ip) >> 20;
    pkt->flow_label = rdma_get_be32(ip) & RDMA_FLOW_LABEL_MASK;
    pkt->hop_limit = ip[IPV6_HOP_LIMIT];
    memcpy(&pkt->sgid, ip + IPV6_SOURCE, sizeof(pkt->sgid));
    memcpy(&pkt->dgid, ip + IPV6_DESTINATION, sizeof(pkt->dgid));
    memcpy(pkt->ip_header, ip, ROCE_IPV6_SIZE);
    /* A mapped address in an IPv6 header would pass for an IPv4 packet. */
    return rdma_get_be16(ip + IPV6_LENGTH) == udp_len &&
           !rdma_gid_is_ipv4(&pkt->sgid) && !rdma_gid_is_ipv4(&pkt->dgid);
}

static void decode_bth(const uint8_t *bth, RocePacket *pkt)
{
    pkt->opcode = bth[0];
    pkt->solicited = bth[BTH_FLAGS] & BTH_SOLICITED;
    pkt->version = bth[BTH_FLAGS] & BTH_VERSION_MASK;
    pkt->pkey = rdma_get_be16(bth + BTH_PKEY);
    pkt->dest_qpn = rdma_get_be32(bth + BTH_QPN) & RDMA_QPN_MASK;
    pkt->ack_request = rdma_get_be32(bth + BTH_PSN) & BTH_ACK_REQUEST;
    pkt->psn = rdma_get_be32(bth + BTH_PSN) & RDMA_PSN_MASK;
}

static void decode_extensions(const uint8_t *p, uint32_t flags,
                              RocePacket *pkt)
{
    if (flags & ROCE_HAS_DETH) {
        pkt->qkey = rdma_get_be32(p);
        pkt->src_qpn = rdma_get_be32(p + 4) & RDMA_QPN_MASK;
        p += DETH_SIZE;
    }
    if (flags & ROCE_IS_FLUSH) {
        pkt->placement = p[3] & FETH_PLACEMENT_MASK;
        pkt->selectivity = p[3] >> FETH_SELECTIVITY_SHIFT &
                           FETH_SELECTIVITY_MASK;
        p += FETH_SIZE;
    }
    if (flags & (ROCE_HAS_RETH | ROCE_HAS_ATOMIC_ETH)) {
        pkt->addr = rdma_get_be64(p);
        pkt->rkey = rdma_get_be32(p + 8);
    }
    if (flags & ROCE_HAS_RETH) {
        pkt->dma_len = rdma_get_be32(p + 12);
        p += RETH_SIZE;
    }
    if (flags & ROCE_IS_ATOMIC_WRITE) {
        pkt->swap_add = rdma_get_be64(p);
    }
    if (flags & ROCE_HAS_ATOMIC_ETH) {
        pkt->swap_add = rdma_get_be64(p + 12);
        pkt->compare = rdma_get_be64(p + 20);
    }
    if (flags & ROCE_HAS_AETH) {
        pkt->syndrome = p[0];
        pkt->msn = rdma_get_be32(p) & RDMA_PSN_MASK;
    }
    if (flags & ROCE_HAS_ATOMIC_ACK) {
        pkt->original = rdma_get_be64(p + AETH_SIZE);
    }
    if (flags & (ROCE_HAS_IMM | ROCE_HAS_IETH)) {
        pkt->imm = rdma_get_be32(p);
    }
}

static bool payload_valid(const RocePacket *pkt, uint32_t flags)
{
    if (!(flags & ROCE_HAS_PAYLOAD)) {
        return !pkt->payload_len;
    }
    if (!pkt->segment) {
        return pkt->payload_len <= ROCE_MAX_PAYLOAD;
    }
    return !(flags & ROCE_HAS_DETH) &&
           rdma_is_pow2(pkt->segment) && pkt->segment >= MIN_SEGMENT &&
           pkt->segment <= ROCE_MAX_PAYLOAD && pkt->payload_len <= ROCE_MAX_RUN;
}

RdmaCounter roce_decode(const uint8_t *frame, size_t len, uint32_t segment,
                        RocePacket *pkt)
{
    uint8_t head[ROCE_MAX_HEADERS];
    const uint8_t *udp, *bth;
    size_t udp_len, before, after;
    uint32_t flags;
    bool ipv4;

    *pkt = (RocePacket) { };
    rdma_snapshot(head, frame, MIN(len, sizeof(head)));
    if (!roce_frame_is_roce(head, len)) {
        return RDMA_DROP_BAD_IP;
    }
    ipv4 = roce_frame_is_ipv4(head);
    udp = head + ROCE_ETH_SIZE + roce_ip_size(ipv4);
    bth = udp + ROCE_UDP_SIZE;
    udp_len = rdma_get_be16(udp + UDP_LENGTH);
    if (udp_len > len - (udp - head) ||
        udp_len < ROCE_UDP_SIZE + ROCE_BTH_SIZE) {
        return RDMA_DROP_TRUNCATED;
    }
    if (!(ipv4 ? decode_ipv4 : decode_ipv6)(head + ROCE_ETH_SIZE, udp_len,
                                            pkt)) {
        return RDMA_DROP_BAD_IP;
    }
    memcpy(&pkt->dmac, head, sizeof(pkt->dmac));
    memcpy(&pkt->smac, head + ETH_SOURCE, sizeof(pkt->smac));
    pkt->src_port = rdma_get_be16(udp);
    decode_bth(bth, pkt);

    flags = roce_opcode_flags[pkt->opcode];
    if (!flags) {
        return RDMA_DROP_BAD_OPCODE;
    }
    before = ROCE_UDP_SIZE + ROCE_BTH_SIZE + extensions_size(flags);
    after = (bth[BTH_FLAGS] >> BTH_PAD_SHIFT & 3) + ROCE_ICRC_SIZE;
    if (udp_len < before + after) {
        return RDMA_DROP_TRUNCATED;
    }
    decode_extensions(bth + ROCE_BTH_SIZE, flags, pkt);
    pkt->payload = frame + (udp - head) + before;
    pkt->payload_len = udp_len - before - after;
    pkt->segment = pkt->payload_len > segment ? segment : 0;
    return udp_len % 4 == 0 && payload_valid(pkt, flags) ? RDMA_ACCEPT
                                                         : RDMA_DROP_BAD_LENGTH;
}
