/*
 * ARP (RFC 826), neighbour discovery (RFC 4861) and ICMP echo (RFC 792).
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "neighbour.h"

#define TYPE_ARP 0x0806
#define TYPE_RARP 0x8035
#define ARP_REQUEST 1
#define ARP_REPLY 2
#define RARP_REQUEST 3
#define ECHO_REPLY 0
#define ECHO_REQUEST 8
#define SOLICITATION 135
#define ADVERTISEMENT 136

typedef struct Arp {
    uint8_t formats[6];
    uint8_t operation[2];
    RdmaMac sender_mac;
    uint8_t sender[IPV4_ADDRESS_SIZE];
    RdmaMac target_mac;
    uint8_t target[IPV4_ADDRESS_SIZE];
} Arp;

typedef struct Ping {
    struct {
        uint8_t fixed[9];
        uint8_t protocol;
        uint8_t checksum[2];
        uint8_t source[IPV4_ADDRESS_SIZE];
        uint8_t destination[IPV4_ADDRESS_SIZE];
    } ip;
    struct {
        uint8_t type;
        uint8_t code;
        uint8_t checksum[2];
        uint8_t id_and_sequence[4];
        RdmaMac mark;
    } icmp;
} Ping;

/* A solicitation or an advertisement, without its options. */
typedef struct Ndp {
    uint8_t fixed[6];
    uint8_t next_header;
    uint8_t hop_limit;
    RdmaGid source;
    RdmaGid destination;
    uint8_t type;
    uint8_t code;
    uint8_t checksum[2];
    uint8_t flags[4];
    RdmaGid target;
} Ndp;

typedef struct Solicitation {
    Ndp head;
    uint8_t option[2];
    RdmaMac source_mac;
} Solicitation;

G_STATIC_ASSERT(ROCE_ETH_SIZE + sizeof(Solicitation) <= NEIGHBOUR_MAX_FRAME);

/* Ethernet and IPv4, and the sizes of their addresses. */
static const uint8_t arp_formats[] = { 0, 1, 8, 0, 6, 4 };
static const RdmaMac broadcast = { { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff } };
/* We ask under these addresses, which never reach the wire. */
static const RdmaMac our_mac = { { 2, 'v', 'r', 'd', 'm', 'a' } };
static const RdmaGid our_ip = {
    { 0xfe, 0x80, [8] = 0, 'v', 'r', 0xff, 0xfe, 'd', 'm', 'a' }
};

static bool take(const LinkPayload *payload, void *message, size_t size)
{
    if (payload->len >= size) {
        memcpy(message, payload->data, size);
    }
    return payload->len >= size;
}

static void parse_arp(const LinkPayload *payload, NeighbourMessage *msg)
{
    Arp arp;

    if (!take(payload, &arp, sizeof(arp)) ||
        memcmp(arp.formats, arp_formats, sizeof(arp_formats))) {
        return;
    }
    rdma_gid_from_ipv4(&msg->address, arp.sender);
    rdma_gid_from_ipv4(&msg->neighbour, arp.target);
    if (rdma_get_be16(arp.operation) == ARP_REQUEST) {
        msg->kind = NEIGHBOUR_ARP_REQUEST;
    } else if (rdma_get_be16(arp.operation) == ARP_REPLY) {
        msg->kind = NEIGHBOUR_ARP_REPLY;
    }
}

static void parse_ndp(const LinkPayload *payload, NeighbourMessage *msg)
{
    Ndp nd;

    if (!take(payload, &nd, sizeof(nd)) || nd.next_header != IPPROTO_ICMPV6 ||
        (nd.type != SOLICITATION && nd.type != ADVERTISEMENT)) {
        return;
    }
    /* With no source, a solicitation checks that its own target is free. */
    msg->address = nd.type == ADVERTISEMENT || rdma_gid_is_zero(&nd.source)
                   ? nd.target : nd.source;
    msg->kind = NEIGHBOUR_NDP;
    msg->for_us |= rdma_gid_equal(&nd.target, &our_ip);
}

static bool answers_our_ping(const LinkPayload *payload)
{
    Ping ping;

    return take(payload, &ping, sizeof(ping)) &&
           ping.ip.protocol == IPPROTO_ICMP && ping.icmp.type == ECHO_REPLY &&
           rdma_mac_equal(&ping.icmp.mark, &our_mac);
}

NeighbourMessage neighbour_parse(const uint8_t *frame, size_t len)
{
    LinkPayload payload = link_frame_payload(frame, len);
    NeighbourMessage msg = { .vlan = payload.vlan };

    if (!payload.type) {
        return msg;
    }
    msg.mac = link_frame_source(frame);
    msg.for_us = !memcmp(frame, &our_mac, sizeof(our_mac));
    if (payload.type == TYPE_ARP) {
        parse_arp(&payload, &msg);
    } else if (payload.type == ROCE_ETHERTYPE_IPV6) {
        parse_ndp(&payload, &msg);
    } else if (payload.type == ROCE_ETHERTYPE_IPV4) {
        msg.for_us |= answers_our_ping(&payload);
    }
    if (rdma_mac_is_multicast(&msg.mac) || rdma_mac_is_zero(&msg.mac) ||
        rdma_gid_is_zero(&msg.address)) {
        msg.kind = NEIGHBOUR_OTHER;
    }
    return msg;
}

size_t neighbour_write_ping(uint8_t *frame, const RdmaGid *address,
                            const RdmaGid *neighbour)
{
    Ping ping = {
        /* Don't fragment, and one hop. */
        .ip.fixed = { 0x45, 0, 0, sizeof(ping), 0, 0, 0x40, 0, 1 },
        .ip.protocol = IPPROTO_ICMP,
        .icmp = { .type = ECHO_REQUEST, .mark = our_mac },
    };

    link_put_ipv4(ping.ip.source, neighbour);
    link_put_ipv4(ping.ip.destination, address);
    link_put_checksum(ping.ip.checksum, &ping.ip, sizeof(ping.ip));
    link_put_checksum(ping.icmp.checksum, &ping.icmp, sizeof(ping.icmp));
    /* Only a broadcast reaches a macvlan whose MAC we have yet to learn. */
    return link_frame_write(frame, broadcast, our_mac, ROCE_ETHERTYPE_IPV4,
                            &ping, sizeof(ping));
}

size_t neighbour_write_solicitation(uint8_t *frame, const RdmaGid *address)
{
    const uint8_t len = sizeof(Solicitation) - ROCE_IPV6_SIZE;
    const uint8_t *low = address->raw + 13;
    /* With no source, it would make a tentative address a duplicate. */
    Solicitation ns = {
        .head = {
            .fixed = { 0x60, [5] = len },
            .next_header = IPPROTO_ICMPV6,
            .hop_limit = UINT8_MAX,
            .source = our_ip,
            .destination = { { 0xff, 2, [11] = 1, 0xff, low[0], low[1],
                               low[2] } },
            .type = SOLICITATION,
            .target = *address,
        },
        .option = { 1, 1 },
        .source_mac = our_mac,
    };

    link_put_icmpv6_checksum(ns.head.checksum, &ns,
                             (const uint8_t *)&ns + ROCE_IPV6_SIZE, len);
    return link_frame_write(frame, rdma_multicast_mac(&ns.head.destination),
                            our_mac, ROCE_ETHERTYPE_IPV6, &ns, sizeof(ns));
}

size_t neighbour_write_announcement(uint8_t *frame, const RdmaMac *mac)
{
    Arp rarp = {
        .operation = { 0, RARP_REQUEST }, .sender_mac = *mac, .target_mac = *mac
    };

    memcpy(rarp.formats, arp_formats, sizeof(arp_formats));
    return link_frame_write(frame, broadcast, *mac, TYPE_RARP, &rarp,
                            sizeof(rarp));
}
