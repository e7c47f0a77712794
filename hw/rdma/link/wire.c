/*
 * Sorting the frames that arrive on the wire: ours, the NIC's, or nobody's.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "fabric/fabric.h"

#define TYPE_ROCE_V1 0x8915
#define IPV4_OFFSET_MASK 0x1fff

static bool is_probe(const uint8_t *frame, size_t len)
{
    LinkPayload payload = link_frame_payload(frame, len);

    return payload.type == FABRIC_ETHERTYPE &&
           payload.len >= sizeof(uint32_t) &&
           rdma_get_be32(payload.data) == FABRIC_MAGIC;
}

/* Also what RoCE v2 forbids, such as IP options, so that it can be counted. */
static bool is_meant_as_roce(const LinkPayload *payload)
{
    const uint8_t *ip = payload->data;
    size_t udp;

    if (payload->type == ROCE_ETHERTYPE_IPV4 &&
        payload->len >= ROCE_IPV4_SIZE && ip[IPV4_PROTOCOL] == IPPROTO_UDP &&
        !(rdma_get_be16(ip + IPV4_FRAGMENT) & IPV4_OFFSET_MASK)) {
        udp = (size_t)(ip[0] & 0x0f) * 4;
    } else if (payload->type == ROCE_ETHERTYPE_IPV6 &&
               payload->len >= ROCE_IPV6_SIZE &&
               ip[IPV6_NEXT_HEADER] == IPPROTO_UDP) {
        udp = ROCE_IPV6_SIZE;
    } else {
        return payload->type == TYPE_ROCE_V1;
    }
    return payload->len >= udp + ROCE_UDP_SIZE &&
           rdma_get_be16(ip + udp + UDP_DESTINATION) == ROCE_UDP_PORT;
}

bool rdma_link_claims(const uint8_t *frame, size_t len)
{
    LinkPayload payload = link_frame_payload(frame, len);

    return is_meant_as_roce(&payload) || is_probe(frame, len);
}

/* A frame with tags is copied to @room.  Returns false for a bad length. */
static bool remove_tags(RoceFrame *in, uint8_t room[ROCE_MAX_FRAME])
{
    LinkPayload payload = link_frame_payload(in->data, in->len);

    if (in->len < ROCE_ETH_SIZE) {
        return false;
    }
    if (G_LIKELY(payload.data == in->data + ROCE_ETH_SIZE || !payload.type)) {
        return true;
    }
    if (payload.len > ROCE_MAX_FRAME - ROCE_ETH_SIZE) {
        return false;
    }
    memcpy(room, in->data, ETH_TYPE);
    rdma_put_be16(room + ETH_TYPE, payload.type);
    memcpy(room + ROCE_ETH_SIZE, payload.data, payload.len);
    in->data = room;
    in->len = ROCE_ETH_SIZE + payload.len;
    in->vlan = in->vlan ? RDMA_VLAN_UNKNOWN : payload.vlan;
    return true;
}

/* RDMA_ACCEPT, or why only the NIC can have a use for a frame. */
static RdmaCounter check_headers(const RdmaPort *port, const RoceFrame *in)
{
    RdmaMac destination = link_frame_destination(in->data);

    if (!rdma_mac_is_multicast(&destination) &&
        !rdma_port_has_mac(port, &destination)) {
        return RDMA_DROP_OTHER_MAC;
    }
    if (!roce_frame_is_roce(in->data, in->len)) {
        return RDMA_DROP_BAD_IP;
    }
    return in->vlan == RDMA_VLAN_UNKNOWN ? RDMA_DROP_WRONG_VLAN : RDMA_ACCEPT;
}

/*
 * The guest may run rxe on a VLAN or a macvlan, with the same addresses as
 * ours.  So there the NIC gets whatever is not for one of our QPs.
 */
static bool may_be_for_rxe(const RoceLinkClient *client, const RoceFrame *in)
{
    const RdmaPort *port = client->port;
    RdmaMac destination = link_frame_destination(in->data);
    RocePacket pkt;

    if (G_LIKELY(!in->vlan && (rdma_mac_equal(&destination, &port->mac) ||
                               rdma_mac_is_multicast(&destination)))) {
        return false;
    }
    /* Linux ignores our copy of a connection request that had a tag. */
    return roce_decode(in->data, in->len, 0, &pkt) ||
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

static void accept_probe(RdmaLink *link, const RoceFrame *in)
{
    if (link->fabric && !link_check_open(link)) {
        fabric_answer_probe(link->fabric, in);
    }
}

static void accept_roce(RdmaLink *link, RdmaCounter packets,
                        const RoceFrame *in)
{
    RdmaCounter closed = link_check_open(link);

    if (closed) {
        link_drop(link, closed, 1);
    } else if (is_reflected(link->client.port, in->data)) {
        link_drop(link, RDMA_DROP_REFLECTED, 1);
    } else {
        link_count(link, packets, &(LinkSlot) { .len = in->len, .packets = 1 });
        if (G_UNLIKELY(link->capture)) {
            link_capture_frame(link, in);
        }
        link_deliver(link, in);
    }
}

bool rdma_link_netdev_input(RdmaLink *link, const uint8_t *frame, size_t len)
{
    RDMA_UNINITIALIZED uint8_t room[ROCE_MAX_FRAME];
    RoceFrame in = { .data = frame, .len = len, .has_icrc = true };
    RdmaCounter not_roce;

    if (!remove_tags(&in, room)) {
        link_drop(link, RDMA_DROP_BAD_LENGTH, 1);
        return false;
    }
    not_roce = check_headers(link->client.port, &in);
    if (not_roce && !is_probe(in.data, in.len)) {
        link_drop(link, not_roce, 1);
        return true;
    }
    if (link->socket) {
        /* The bridge hands the tap a copy of each frame that it gets. */
        link->client.counters[RDMA_NETDEV_COPIES]++;
    } else if (not_roce) {
        accept_probe(link, &in);
    } else {
        accept_roce(link, RDMA_RX_NETDEV_PACKETS, &in);
    }
    /* Whoever a probe is for, the guest has no business with its nonce. */
    return !not_roce && may_be_for_rxe(&link->client, &in);
}

void rdma_link_netdev_bundle_input(RdmaLink *link, bool valid)
{
    if (!valid) {
        link_drop(link, RDMA_DROP_BAD_LENGTH, 1);
    } else if (!link->socket) {
        link->client.counters[RDMA_RX_BUNDLES]++;
    }
}

void link_socket_input(RdmaLink *link, const uint8_t *data, size_t len,
                       uint16_t vlan)
{
    RDMA_UNINITIALIZED uint8_t room[ROCE_MAX_FRAME];
    RoceFrame in = { .data = data, .len = len, .has_icrc = true, .vlan = vlan };

    /* What fails here is counted when the netdev has its copy. */
    if (!remove_tags(&in, room)) {
        return;
    }
    if (!check_headers(link->client.port, &in)) {
        accept_roce(link, RDMA_RX_SOCKET_PACKETS, &in);
    } else if (is_probe(in.data, in.len)) {
        accept_probe(link, &in);
    }
}
