/*
 * UDP segmentation offload: frames to a bundle, and a bundle to frames.
 *
 * Frames are queued whole, each with its ICRC, and only those are bundled that
 * Linux would cut out of the bundle again.  The UDP checksum alone differs,
 * which the ICRC leaves out.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

#define VNET_NEEDS_CHECKSUM 1
#define MAX_BUNDLE_SIZE UINT16_MAX
/* The most that Linux takes from anybody. */
#define MAX_SEGMENTS_IN 128

/* Sets the lengths, and over IPv4 the header's checksum. */
static void put_lengths(uint8_t *ip, uint8_t *udp, bool ipv4, size_t payload)
{
    size_t udp_len = ROCE_UDP_SIZE + payload;

    rdma_put_be16(udp + UDP_LENGTH, udp_len);
    if (ipv4) {
        rdma_put_be16(ip + IPV4_LENGTH, udp - ip + udp_len);
        rdma_put_be16(ip + IPV4_CHECKSUM, 0);
        link_put_checksum(ip + IPV4_CHECKSUM, ip, udp - ip);
    } else {
        rdma_put_be16(ip + IPV6_LENGTH, udp - ip - ROCE_IPV6_SIZE + udp_len);
    }
}

static bool same_bytes(const uint8_t *a, const uint8_t *b, size_t from,
                       size_t to)
{
    return !memcmp(a + from, b + from, to - from);
}

/* Whether @next has the headers of segment @n of a bundle, but for lengths. */
static bool follows(const uint8_t *first, const uint8_t *next, unsigned n,
                    size_t ip, bool ipv4)
{
    size_t ports_end = ip + roce_ip_size(ipv4) + UDP_LENGTH;

    if (!ipv4) {
        return same_bytes(first, next, 0, ip + IPV6_LENGTH) &&
               same_bytes(first, next, ip + IPV6_NEXT_HEADER, ports_end);
    }
    return same_bytes(first, next, 0, ip + IPV4_LENGTH) &&
           rdma_get_be16(next + ip + IPV4_ID) ==
           rdma_get_be16(first + ip + IPV4_ID) + n &&
           same_bytes(first, next, ip + IPV4_FRAGMENT, ip + IPV4_CHECKSUM) &&
           same_bytes(first, next, ip + IPV4_SOURCE, ports_end);
}

static void write_headers(RdmaBundle *bundle, const uint8_t *first,
                          size_t ip_at, bool ipv4, size_t payload)
{
    size_t udp_at = ip_at + roce_ip_size(ipv4);
    size_t addresses_at = ip_at + (ipv4 ? IPV4_SOURCE : IPV6_SOURCE);
    uint8_t *head = bundle->headers;
    uint64_t pseudo = IPPROTO_UDP + ROCE_UDP_SIZE + payload +
                      rdma_ip_sum(first + addresses_at, udp_at - addresses_at);

    bundle->vnet = (RdmaVnetHeader) {
        .flags = VNET_NEEDS_CHECKSUM,
        .gso_type = RDMA_VNET_GSO_UDP,
        .hdr_len = udp_at + ROCE_UDP_SIZE,
        .gso_size = bundle->iov[RDMA_BUNDLE_FIRST_PAYLOAD].iov_len,
        .csum_start = udp_at,
        .csum_offset = UDP_CHECKSUM,
    };
    memcpy(head, first, bundle->vnet.hdr_len);
    put_lengths(head + ip_at, head + udp_at, ipv4, payload);
    rdma_put_be16(head + udp_at + UDP_CHECKSUM, ~rdma_ip_checksum(pseudo));
    bundle->iov[0] = (struct iovec) { &bundle->vnet, sizeof(bundle->vnet) };
    bundle->iov[1] = (struct iovec) { head, bundle->vnet.hdr_len };
}

bool link_bundle_gather(const LinkRing *queue, RdmaBundle *bundle)
{
    struct iovec *payloads = bundle->iov + RDMA_BUNDLE_FIRST_PAYLOAD;
    LinkRing ahead = *queue;
    LinkSlot slot;
    const uint8_t *first = link_ring_peek(&ahead, &slot), *frame = first;
    size_t ip_at, head_len, full, total = 0;
    LinkPayload ip;
    unsigned n = 0;
    bool ipv4;

    if (!first || slot.segment != LINK_SLOT_BUNDLES) {
        return false;
    }
    ip = link_frame_payload(first, slot.len);
    ip_at = ip.data - first;
    ipv4 = ip.type == ROCE_ETHERTYPE_IPV4;
    head_len = ip_at + roce_ip_size(ipv4) + ROCE_UDP_SIZE;
    full = slot.len;

    /* A shorter frame ends a bundle, unless it could start a better one. */
    do {
        payloads[n] = (struct iovec) { (void *)(frame + head_len),
                                       slot.len - head_len };
        total += payloads[n++].iov_len;
        if (slot.len < full || n == RDMA_BUNDLE_MAX_FRAMES) {
            break;
        }
        link_ring_consume(&ahead, &slot);
        frame = link_ring_peek(&ahead, &slot);
    } while (frame && slot.segment == LINK_SLOT_BUNDLES &&
             (slot.len == full || (slot.len < full && n > 1)) &&
             total + slot.len <= MAX_BUNDLE_SIZE &&
             follows(first, frame, n, ip_at, ipv4));

    bundle->frames = n;
    if (n > 1) {
        write_headers(bundle, first, ip_at, ipv4, total);
    }
    return n > 1;
}

/* Whether a UDP header can be @udp_at bytes into the packet. */
static bool has_udp_at(const LinkPayload *ip, size_t udp_at)
{
    if (ip->type == ROCE_ETHERTYPE_IPV4) {
        return udp_at >= ROCE_IPV4_SIZE &&
               udp_at == (size_t)(ip->data[0] & 0x0f) * 4 &&
               ip->data[IPV4_PROTOCOL] == IPPROTO_UDP;
    }
    /* Extension headers are the NIC's business. */
    return ip->type == ROCE_ETHERTYPE_IPV6 && udp_at >= ROCE_IPV6_SIZE &&
           (udp_at == ROCE_IPV6_SIZE) ==
           (ip->data[IPV6_NEXT_HEADER] == IPPROTO_UDP);
}

bool rdma_segments_open(RdmaSegments *s, const RdmaVnetHeader *vnet,
                        uint8_t *data, size_t len)
{
    LinkPayload ip = link_frame_payload(data, len);
    size_t ip_at = ip.data - data, udp_at = vnet->csum_start;
    size_t head_len = udp_at + ROCE_UDP_SIZE;

    s->left = 0;
    if (!(vnet->flags & VNET_NEEDS_CHECKSUM) ||
        vnet->csum_offset != UDP_CHECKSUM || udp_at < ip_at ||
        head_len > sizeof(s->headers) || head_len >= len ||
        len - ip_at > MAX_BUNDLE_SIZE + ROCE_IPV6_SIZE ||
        len - head_len > (size_t)vnet->gso_size * MAX_SEGMENTS_IN ||
        !has_udp_at(&ip, udp_at - ip_at)) {
        return false;
    }
    s->next = data;
    s->left = len - head_len;
    s->size = vnet->gso_size;
    s->ip_at = ip_at;
    s->udp_at = udp_at;
    s->ipv4 = ip.type == ROCE_ETHERTYPE_IPV4;
    memcpy(s->headers, data, head_len);
    /* The checksum's field has the pseudo-header's sum, with all the length. */
    s->pseudo_sum = rdma_get_be16(data + udp_at + UDP_CHECKSUM) +
                    (uint16_t)~rdma_get_be16(data + udp_at + UDP_LENGTH);
    rdma_put_be16(s->headers + udp_at + UDP_CHECKSUM, 0);
    return true;
}

uint8_t *rdma_segments_next(RdmaSegments *s, size_t *len)
{
    size_t head_len, payload;
    uint8_t *frame, *ip;

    if (!s->left) {
        return NULL;
    }
    head_len = s->udp_at + ROCE_UDP_SIZE;
    payload = MIN(s->left, s->size);
    frame = s->next;
    ip = s->headers + s->ip_at;
    put_lengths(ip, s->headers + s->udp_at, s->ipv4, payload);
    memcpy(frame, s->headers, head_len);
    if (s->ipv4) {
        rdma_put_be16(ip + IPV4_ID, rdma_get_be16(ip + IPV4_ID) + 1);
    }
    s->next += payload;
    s->left -= payload;
    *len = head_len + payload;
    return frame;
}

void rdma_segments_put_checksum(const RdmaSegments *s, uint8_t *frame,
                                size_t len)
{
    uint8_t *udp = frame + s->udp_at;
    size_t udp_len = len - s->udp_at;
    uint16_t checksum = rdma_ip_checksum(s->pseudo_sum + udp_len +
                                         rdma_ip_sum(udp, udp_len & ~1U) +
                                         (udp_len & 1 ? frame[len - 1] << 8
                                                      : 0));

    rdma_put_be16(udp + UDP_CHECKSUM, checksum ? checksum : UINT16_MAX);
}
