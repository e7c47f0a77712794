/*
 * Sorting the frames that arrive on the wire: ours, the NIC's, or nobody's.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <netinet/in.h>

#include "fabric/fabric.h"

#define TYPE_ROCE_V1 0x8915
#define IPV4_OFFSET_AT 6
#define IPV4_OFFSET_MASK 0x1fff
#define IPV4_PROTOCOL_AT 9
#define IPV6_NEXT_HEADER_AT 6
#define UDP_DESTINATION_AT 2

/* A frame without its tags. */
typedef struct Arrival {
    const uint8_t *frame;
    size_t len;
    uint16_t vlan;
} Arrival;

static bool is_probe(const LinkPayload *payload)
{
    return payload->type == FABRIC_ETHERTYPE &&
           payload->len >= sizeof(uint32_t) &&
           rdma_get_be32(payload->data) == FABRIC_MAGIC;
}

/* Also what RoCE v2 forbids, such as IP options, so that it can be counted. */
static bool is_meant_as_roce(const LinkPayload *payload)
{
    const uint8_t *ip = payload->data;
    size_t udp;

    if (payload->type == ROCE_ETHERTYPE_IPV4 &&
        payload->len >= ROCE_IPV4_SIZE && ip[IPV4_PROTOCOL_AT] == IPPROTO_UDP &&
        !(rdma_get_be16(ip + IPV4_OFFSET_AT) & IPV4_OFFSET_MASK)) {
        udp = (size_t)(ip[0] & 0x0f) * 4;
    } else if (payload->type == ROCE_ETHERTYPE_IPV6 &&
               payload->len >= ROCE_IPV6_SIZE &&
               ip[IPV6_NEXT_HEADER_AT] == IPPROTO_UDP) {
        udp = ROCE_IPV6_SIZE;
    } else {
        return payload->type == TYPE_ROCE_V1;
    }
    return payload->len >= udp + ROCE_UDP_SIZE &&
           rdma_get_be16(ip + udp + UDP_DESTINATION_AT) == ROCE_UDP_PORT;
}

bool rdma_link_claims(const uint8_t *frame, size_t len)
{
    LinkPayload payload = link_frame_payload(frame, len);

    return is_meant_as_roce(&payload) || is_probe(&payload);
}

/* A frame with tags is copied to @room.  Returns false if it does not fit. */
static bool remove_tags(Arrival *in, uint8_t room[ROCE_MAX_FRAME])
{
    LinkPayload payload = link_frame_payload(in->frame, in->len);

    if (G_LIKELY(payload.data == in->frame + ROCE_ETH_SIZE || !payload.type)) {
        return true;
    }
    if (payload.len > ROCE_MAX_FRAME - ROCE_ETH_SIZE) {
        return false;
    }
    memcpy(room, in->frame, LINK_TYPE_AT);
    rdma_put_be16(room + LINK_TYPE_AT, payload.type);
    memcpy(room + ROCE_ETH_SIZE, payload.data, payload.len);
    in->frame = room;
    in->len = ROCE_ETH_SIZE + payload.len;
    in->vlan = in->vlan ? RDMA_VLAN_UNKNOWN : payload.vlan;
    return true;
}

/* RDMA_ACCEPT, or why only the NIC can have a use for a frame. */
static RdmaCounter check_headers(const RdmaPort *port, const Arrival *in)
{
    RdmaMac destination = link_frame_destination(in->frame);

    if (!rdma_mac_is_multicast(&destination) &&
        !rdma_port_has_mac(port, &destination)) {
        return RDMA_DROP_OTHER_MAC;
    }
    if (!roce_frame_is_roce(in->frame, in->len)) {
        return RDMA_DROP_BAD_IP;
    }
    return in->vlan == RDMA_VLAN_UNKNOWN ? RDMA_DROP_WRONG_VLAN : RDMA_ACCEPT;
}

/*
 * The guest may run rxe on a VLAN or a macvlan, with the same addresses as
 * ours.  So there the NIC gets whatever is not for one of our QPs.
 */
static bool may_be_for_rxe(const RoceLinkClient *client, const Arrival *in)
{
    const RdmaPort *port = client->port;
    RdmaMac destination = link_frame_destination(in->frame);
    RocePacket pkt;

    if (G_LIKELY(!in->vlan && (rdma_mac_equal(&destination, &port->mac) ||
                               rdma_mac_is_multicast(&destination)))) {
        return false;
    }
    /* Linux ignores our copy of a connection request that had a tag. */
    return roce_decode(in->frame, in->len, 0, &pkt) ||
           rdma_port_check_destination(port, &pkt.dgid, in->vlan) ||
           !client->has_qp(client->opaque, pkt.dest_qpn) ||
           (in->vlan && pkt.dest_qpn == RDMA_QPN_GSI);
}

/* Only multicast can come back to a MAC that is not the NIC's. */
static bool is_reflected(const RdmaPort *port, const uint8_t *frame)
{
    RdmaMac source = link_frame_source(frame);

    return frame[0] & 1 ? rdma_port_has_mac(port, &source)
                        : rdma_mac_equal(&source, &port->mac);
}

static void take_roce(RdmaLink *link, RdmaCounter packets, const Arrival *in)
{
    LinkSlot slot = { .len = in->len, .packets = 1, .has_icrc = true };
    RdmaCounter closed = link_check_open(link);

    if (closed) {
        link_drop(link, closed, 1);
    } else if (is_reflected(link->client.port, in->frame)) {
        link_drop(link, RDMA_DROP_REFLECTED, 1);
    } else {
        link_count(link, packets, &slot);
        if (G_UNLIKELY(link->capture)) {
            link_capture_frame(link, in->frame, &slot, in->vlan);
        }
        link_deliver(link, in->frame, &slot, NULL, in->vlan);
    }
}

static void take_probe(RdmaLink *link, const Arrival *in)
{
    if (link->fabric && !link_check_open(link)) {
        fabric_answer_probe(link->fabric, in->frame, in->len, in->vlan);
    }
}

bool rdma_link_netdev_input(RdmaLink *link, const uint8_t *frame, size_t len)
{
    RDMA_UNINITIALIZED uint8_t room[ROCE_MAX_FRAME];
    Arrival in = { frame, len };
    RdmaCounter why;
    bool probe;

    if (len < ROCE_ETH_SIZE || !remove_tags(&in, room)) {
        link_drop(link, RDMA_DROP_BAD_LENGTH, 1);
        return false;
    }
    probe = fabric_frame_is_probe(in.frame, in.len);
    why = probe ? RDMA_ACCEPT : check_headers(link->client.port, &in);
    if (why) {
        link_drop(link, why, 1);
        return true;
    }
    if (link->socket) {
        link->client.counters[RDMA_NETDEV_COPIES]++;
    } else if (probe) {
        take_probe(link, &in);
    } else {
        take_roce(link, RDMA_RX_NETDEV_PACKETS, &in);
    }
    /* Whoever a probe is for, the guest has no business with its nonce. */
    return !probe && may_be_for_rxe(&link->client, &in);
}

void link_socket_input(RdmaLink *link, const uint8_t *frame, size_t len,
                       uint16_t vlan)
{
    RDMA_UNINITIALIZED uint8_t room[ROCE_MAX_FRAME];
    Arrival in = { frame, len, vlan };

    /* What fails here is counted when the netdev has its copy. */
    if (len < ROCE_ETH_SIZE || !remove_tags(&in, room)) {
        return;
    }
    if (fabric_frame_is_probe(in.frame, in.len)) {
        take_probe(link, &in);
    } else if (!check_headers(link->client.port, &in)) {
        take_roce(link, RDMA_RX_SOCKET_PACKETS, &in);
    }
}
