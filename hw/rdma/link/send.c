/*
 * The way out: the choice of a route, and the queueing of frames on it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "discovery.h"
#include "fabric/fabric.h"

static RdmaLink *link_of(RoceLink *roce)
{
    return rdma_container_of(roce, RdmaLink, roce);
}

static uint16_t vlan_of(const RoceRoute *route)
{
    return route->flags >> LINK_ROUTE_VLAN_SHIFT;
}

/* A ring of the fabric is on one VLAN, so its frames need no tag. */
static uint16_t tag_of(const RoceRoute *route)
{
    return route->lane < LINK_LANE_FAULTS ? vlan_of(route) : 0;
}

static void choose_lane(RdmaLink *link, const RdmaMac *dmac,
                        const RdmaMac *smac, RoceRoute *route)
{
    if (route->flags & LINK_ROUTE_LOCAL) {
        route->lane = LINK_LANE_LOOPBACK;
    } else if (route->flags & LINK_ROUTE_MULTICAST || !link->fabric ||
               !fabric_route(link->fabric,
                             &(FabricPath) { *dmac, *smac, vlan_of(route) },
                             route)) {
        route->lane = LINK_LANE_WIRE;
    }
}

/* Returns whether @pkt cannot go now, for want of a VLAN at one end. */
static bool lacks_vlan(RdmaLink *link, const RocePacket *pkt, RdmaCounter local,
                       RoceRoute *route)
{
    if (pkt->vlan != RDMA_VLAN_UNKNOWN) {
        return local == RDMA_DROP_UNKNOWN_VLAN &&
               link_discovery_need(link->discovery, &pkt->dgid);
    }
    if (link_discovery_need(link->discovery, &pkt->sgid)) {
        return true;
    }
    if (!rdma_port_has_gid(link->client.port, &pkt->sgid)) {
        route->flags |= LINK_ROUTE_NO_SGID;
    } else if (rdma_gid_equal(&pkt->sgid, &pkt->dgid)) {
        /* An address reaches itself, wherever it is. */
        return false;
    }
    route->refused = true;
    return true;
}

/* A capture needs each payload as it leaves. */
static bool lends(const RdmaLink *link, unsigned lane)
{
    return !link->capture && (lane == LINK_LANE_LOOPBACK ||
                              (lane >= LINK_LANE_FABRIC && link->ram_count));
}

void link_route(RoceLink *roce, const RocePacket *pkt, RoceRoute *route)
{
    RdmaLink *link = link_of(roce);
    const RdmaPort *port = link->client.port;
    RdmaCounter local = RDMA_DROP_UNKNOWN_GID;

    route->refused = false;
    route->flags = (uint32_t)pkt->vlan << LINK_ROUTE_VLAN_SHIFT;
    if (rdma_gid_is_multicast(&pkt->dgid)) {
        route->flags |= LINK_ROUTE_MULTICAST;
    } else {
        local = rdma_port_check_destination(port, &pkt->dgid, pkt->vlan);
        if (local != RDMA_DROP_UNKNOWN_GID ||
            rdma_mac_equal(&pkt->dmac, &port->mac)) {
            route->flags |= LINK_ROUTE_LOCAL;
        }
    }

    if (G_UNLIKELY(pkt->vlan == RDMA_VLAN_UNKNOWN ||
                   local == RDMA_DROP_UNKNOWN_VLAN) &&
        lacks_vlan(link, pkt, local, route)) {
        route->lane = LINK_LANE_WAITING;
    } else if (G_UNLIKELY(link->faulty)) {
        route->lane = LINK_LANE_FAULTS;
    } else {
        choose_lane(link, &pkt->dmac, &pkt->smac, route);
    }
    route->lossy = route->lane != LINK_LANE_LOOPBACK &&
                   route->lane < LINK_LANE_FABRIC;
    route->bundles = link->bundles && route->lane == LINK_LANE_WIRE &&
                     !(route->flags & LINK_ROUTE_MULTICAST);
    route->max_run = route->lossy ? 0 : ROCE_MAX_RUN;
    route->lends = lends(link, route->lane);
}

static uint8_t *reserve_wire(RdmaLink *link, const RoceRoute *route, size_t len)
{
    const RdmaPort *port = link->client.port;
    size_t tag = link_tag_size(vlan_of(route));

    /* Our own members get a copy; the next run drains a full loopback. */
    if (route->flags & LINK_ROUTE_MULTICAST &&
        !link_ring_reserve(&link->lanes[LINK_LANE_LOOPBACK], len + tag)) {
        link_lane_resume(link, LINK_LANE_WIRE);
        return NULL;
    }
    if (!rdma_port_is_active(port)) {
        return link_reserve_drop(link, RDMA_DROP_LINK_DOWN);
    }
    if (len > (size_t)port->ethernet_mtu + ROCE_ETH_SIZE) {
        return link_reserve_drop(link, RDMA_DROP_OVER_MTU);
    }
    return link_lane_reserve(link, LINK_LANE_WIRE,
                             MAX(len, LINK_MIN_FRAME) + tag);
}

static RdmaCounter refusal(const RdmaLink *link, const RoceRoute *route)
{
    if (!rdma_port_is_active(link->client.port)) {
        return RDMA_DROP_LINK_DOWN;
    }
    return route->flags & LINK_ROUTE_NO_SGID ? RDMA_DROP_UNKNOWN_GID
                                             : RDMA_DROP_UNKNOWN_VLAN;
}

uint8_t *link_reserve(RoceLink *roce, const RoceRoute *route, size_t len)
{
    RdmaLink *link = link_of(roce);
    size_t tag = link_tag_size(vlan_of(route));
    uint8_t *room;

    link->drop_reason = RDMA_ACCEPT;
    if (len > ROCE_MIN_LOAN && route->lends) {
        len += LINK_LOAN_ROOM;
    }
    switch (route->lane) {
    case LINK_LANE_LOOPBACK:
        room = link_lane_reserve(link, LINK_LANE_LOOPBACK, len + tag);
        return room ? room + tag : NULL;
    case LINK_LANE_WIRE:
        room = reserve_wire(link, route, len);
        return room ? room + tag : NULL;
    case LINK_LANE_FAULTS:
        return link_faults_reserve(link->faults, len);
    case LINK_LANE_WAITING:
        return route->refused ? link_reserve_drop(link, refusal(link, route))
                              : NULL;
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
        return link->wire->tx_packets;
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
    uint16_t tag = tag_of(route);
    uint8_t *frame = link->drop_reason
                     ? link->scratch
                     : link_ring_reserved(&link->lanes[route->lane]);

    frame += link_tag_size(tag);
    if (route->flags & LINK_ROUTE_MULTICAST && !route->refused) {
        memcpy(link_ring_reserved(&link->lanes[LINK_LANE_LOOPBACK]) +
               link_tag_size(tag), frame, slot.len);
        link_count(link, RDMA_TX_LOOPBACK_PACKETS, &slot);
        link_lane_commit(link, LINK_LANE_LOOPBACK, slot, tag);
    }
    if (G_UNLIKELY(link->drop_reason)) {
        link_drop(link, link->drop_reason, slot.packets);
        return;
    }
    if (route->lane == LINK_LANE_WIRE) {
        finish_wire_frame(frame, &slot);
    }
    if (G_UNLIKELY(link->capture)) {
        RoceFrame sent = link_slot_frame(&slot, frame, NULL, vlan_of(route));

        link_capture_frame(link, &sent);
    }
    link_count(link, sent_counter(link, route->lane), &slot);
    link_lane_commit(link, route->lane, slot, tag);
}

void link_commit(RoceLink *roce, const RoceRoute *route, const RocePacket *pkt,
                 size_t len)
{
    RdmaLink *link = link_of(roce);

    /* An overtaken request of UC would be lost for good. */
    if (route->lane == LINK_LANE_WIRE && link->fabric &&
        (!(roce_opcode_flags[pkt->opcode] & ROCE_IS_REQUEST) ||
         (pkt->opcode & ROCE_TRANSPORT_MASK) == ROCE_UC)) {
        fabric_keep_behind(link->fabric,
                           &(FabricPath) { pkt->dmac, pkt->smac, pkt->vlan });
    }
    if (G_UNLIKELY(route->lane == LINK_LANE_FAULTS)) {
        link_faults_commit(link->faults, route->flags, len);
        return;
    }
    send_reserved(link, route, (LinkSlot) {
        .len = len,
        .segment = pkt->bundles ? LINK_SLOT_BUNDLES : pkt->segment,
        .packets = pkt->segment ? roce_packet_count(pkt) : 1,
    });
}

bool link_commit_loan(RoceLink *roce, const RoceRoute *route,
                      const RocePacket *pkt, size_t len, const RoceLoan *loan,
                      const RoceLender *lender)
{
    RdmaLink *link = link_of(roce);

    if (link->drop_reason ||
        !link_lend(link, route->lane, len + link_tag_size(tag_of(route)), loan,
                   lender)) {
        return false;
    }
    send_reserved(link, route, (LinkSlot) {
        .len = len,
        .segment = pkt->segment | LINK_SLOT_LENT,
        .packets = roce_packet_count(pkt),
    });
    return true;
}

static bool forward(RdmaLink *link, uint32_t route_flags, const uint8_t *frame,
                    const LinkSlot *slot)
{
    RdmaMac dmac = link_frame_destination(frame);
    RdmaMac smac = link_frame_source(frame);
    RoceRoute route = { .flags = route_flags };
    uint8_t *room;

    choose_lane(link, &dmac, &smac, &route);
    room = link_reserve(&link->roce, &route, slot->len);
    if (room) {
        memcpy(room, frame, slot->len);
        send_reserved(link, &route, *slot);
    }
    return room;
}

void link_transmit(RdmaLink *link)
{
    link_lanes_publish(link);
    if (G_UNLIKELY(link->faults)) {
        link_faults_transmit(link->faults, forward);
        link_lanes_publish(link);
    }
    link->wire->transmit(link);
    if (G_UNLIKELY(link->capture)) {
        link_capture_flush(link);
    }
}

uint64_t link_flush(RoceLink *roce)
{
    RdmaLink *link = link_of(roce);

    link_follow_addresses(link);
    link_transmit(link);
    return link_lanes_collect(link);
}
