/*
 * The way out: the choice of a route, and the queueing of frames on it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "fabric.h"

static RdmaLink *link_of(RoceLink *roce)
{
    return rdma_container_of(roce, RdmaLink, roce);
}

static void choose_lane(RdmaLink *link, const RdmaMac *dmac, RoceRoute *route)
{
    if (route->flags & LINK_ROUTE_LOCAL) {
        route->lane = LINK_LANE_LOOPBACK;
    } else if (route->flags & LINK_ROUTE_MULTICAST || !link->fabric ||
               !fabric_route(link->fabric, dmac, route)) {
        route->lane = LINK_LANE_WIRE;
    }
}

void link_route(RoceLink *roce, const RocePacket *pkt, RoceRoute *route)
{
    const RdmaMac *dmac = &pkt->dmac;
    const RdmaGid *dgid = &pkt->dgid;
    RdmaLink *link = link_of(roce);
    const RdmaPort *port = &link->dev->port;

    route->flags = 0;
    if (rdma_gid_is_multicast(dgid)) {
        route->flags = LINK_ROUTE_MULTICAST;
    } else if (rdma_mac_equal(dmac, &port->mac) ||
               rdma_port_has_gid(port, dgid)) {
        route->flags = LINK_ROUTE_LOCAL;
    }

    if (G_UNLIKELY(link->faulty)) {
        route->lane = LINK_LANE_FAULTS;
    } else {
        choose_lane(link, dmac, route);
    }
    route->lossy = route->lane == LINK_LANE_WIRE ||
                   route->lane == LINK_LANE_FAULTS;
    route->max_run = route->lossy ? 0 : ROCE_MAX_RUN;
}

static uint8_t *reserve_wire(RdmaLink *link, const RoceRoute *route, size_t len)
{
    const RdmaPort *port = &link->dev->port;

    /* Our own members get a copy; the next run drains a full loopback. */
    if (route->flags & LINK_ROUTE_MULTICAST &&
        !link_ring_reserve(&link->lanes[LINK_LANE_LOOPBACK], len)) {
        link_lane_resume(link, LINK_LANE_WIRE);
        return NULL;
    }
    if (!rdma_port_is_active(port)) {
        return link_lane_doom(link, RDMA_DROP_LINK_DOWN);
    }
    if (len > (size_t)port->ethernet_mtu + ROCE_ETH_SIZE) {
        return link_lane_doom(link, RDMA_DROP_OVER_MTU);
    }
    return link_lane_reserve(link, LINK_LANE_WIRE, MAX(len, LINK_MIN_FRAME));
}

uint8_t *link_reserve(RoceLink *roce, const RoceRoute *route, size_t len)
{
    RdmaLink *link = link_of(roce);

    link->doom = RDMA_ACCEPT;
    switch (route->lane) {
    case LINK_LANE_WIRE:
        return reserve_wire(link, route, len);
    case LINK_LANE_FAULTS:
        return link_faults_reserve(link->faults, len);
    default:
        return route->flags & LINK_ROUTE_HELD
               ? NULL : link_lane_reserve(link, route->lane, len);
    }
}

static RdmaCounter sent_counter(const RdmaLink *link, unsigned lane)
{
    switch (lane) {
    case LINK_LANE_LOOPBACK:
        return RDMA_TX_LOOPBACK_PACKETS;
    case LINK_LANE_WIRE:
        return link->socket ? RDMA_TX_SOCKET_PACKETS : RDMA_TX_NETDEV_PACKETS;
    default:
        return RDMA_TX_FABRIC_PACKETS;
    }
}

static void finish_wire_frame(uint8_t *frame, LinkSlot *slot)
{
    if (!slot->has_icrc) {
        roce_icrc_store(frame);
        slot->has_icrc = true;
    }
    if (slot->len < LINK_MIN_FRAME) {
        memset(frame + slot->len, 0, LINK_MIN_FRAME - slot->len);
        slot->len = LINK_MIN_FRAME;
    }
}

static void send_reserved(RdmaLink *link, const RoceRoute *route, LinkSlot slot)
{
    uint8_t *frame = link->doom ? link->doomed_frame
                                : link_ring_reserved(&link->lanes[route->lane]);

    if (route->flags & LINK_ROUTE_MULTICAST) {
        memcpy(link_ring_reserved(&link->lanes[LINK_LANE_LOOPBACK]), frame,
               slot.len);
        link_count(link, RDMA_TX_LOOPBACK_PACKETS, &slot);
        link_lane_commit(link, LINK_LANE_LOOPBACK, &slot);
    }
    if (G_UNLIKELY(link->doom)) {
        link_drop(link, link->doom, slot.packets);
        return;
    }
    if (route->lane == LINK_LANE_WIRE) {
        finish_wire_frame(frame, &slot);
    }
    if (G_UNLIKELY(link->capture)) {
        link_capture_frame(link, frame, &slot);
    }
    link_count(link, sent_counter(link, route->lane), &slot);
    link_lane_commit(link, route->lane, &slot);
}

void link_commit(RoceLink *roce, const RoceRoute *route, const RocePacket *pkt,
                 size_t len)
{
    RdmaLink *link = link_of(roce);

    if (route->lane == LINK_LANE_WIRE && link->fabric &&
        (roce_opcode_flags[pkt->opcode] &
         (ROCE_IS_READ_RESPONSE | ROCE_HAS_ATOMIC_ACK))) {
        fabric_data_took_wire(link->fabric, &pkt->dmac);
    }
    if (G_UNLIKELY(route->lane == LINK_LANE_FAULTS)) {
        link_faults_commit(link->faults, route->flags, len);
        return;
    }
    send_reserved(link, route, (LinkSlot) {
        .len = len,
        .segment = pkt->segment,
        .packets = pkt->segment ? roce_packet_count(pkt) : 1,
    });
}

bool link_forward(RdmaLink *link, uint32_t route_flags, const uint8_t *frame,
                  const LinkSlot *slot)
{
    RdmaMac dmac = link_frame_destination(frame);
    RoceRoute route = { .flags = route_flags };
    uint8_t *room;

    choose_lane(link, &dmac, &route);
    room = link_reserve(&link->roce, &route, slot->len);
    if (room) {
        memcpy(room, frame, slot->len);
        send_reserved(link, &route, *slot);
    }
    return room;
}

bool link_send_control(RdmaLink *link, const void *frame, size_t len)
{
    LinkRing *wire = &link->lanes[LINK_LANE_WIRE];
    uint8_t *room = link_check_open(link) ? NULL : link_ring_reserve(wire, len);

    if (room) {
        memcpy(room, frame, len);
        link_lane_commit(link, LINK_LANE_WIRE, &(LinkSlot) { .len = len });
    }
    return room;
}

void link_transmit(RdmaLink *link)
{
    link_lanes_publish(link);
    if (G_UNLIKELY(link->faults)) {
        link_faults_transmit(link->faults);
        link_lanes_publish(link);
    }
    if (link->socket) {
        link_socket_transmit(link->socket);
    }
    if (G_UNLIKELY(link->capture)) {
        link_capture_flush(link);
    }
}

uint64_t link_flush(RoceLink *roce)
{
    RdmaLink *link = link_of(roce);

    link_transmit(link);
    return link_lanes_collect(link);
}
