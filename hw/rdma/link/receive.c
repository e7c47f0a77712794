/*
 * The way in: from every path to the transport's receive checks.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "discovery.h"

void link_deliver(RdmaLink *link, const RoceFrame *frame)
{
    if (G_UNLIKELY(link->client.receive(link->client.opaque, frame) ==
                   RDMA_DROP_UNKNOWN_VLAN)) {
        link_discovery_need(link->discovery, NULL);
    }
}

/* In a ring, only a frame that was corrupted on purpose has an ICRC. */
static void deliver_copy(RdmaLink *link, RoceFrame frame)
{
    uint8_t copy[ROCE_MAX_FRAME];

    if (frame.len > sizeof(copy) || frame.segment) {
        link_drop(link, RDMA_DROP_BAD_LENGTH, 1);
        return;
    }
    rdma_snapshot(copy, frame.data, frame.len);
    frame.data = copy;
    link_deliver(link, &frame);
}

static void receive_slot(RdmaLink *link, const uint8_t *data, LinkSlot slot,
                         const RdmaMac *sender, uint16_t vlan, RoceLoan *loan)
{
    RoceFrame frame;

    /* The loopback's ring is our own, so its tags come out in place. */
    if (!sender &&
        G_UNLIKELY(rdma_get_be16(data + ETH_TYPE) == LINK_TYPE_TAG)) {
        vlan = rdma_get_be16(data + ETH_TYPE + 2);
        data = memmove((uint8_t *)data + LINK_TAG_SIZE, data, ETH_TYPE);
        slot.len -= LINK_TAG_SIZE;
    }
    frame = link_slot_frame(&slot, data, sender, vlan);
    frame.loan = loan;
    link_count(link, sender ? RDMA_RX_FABRIC_PACKETS : RDMA_RX_LOOPBACK_PACKETS,
               &slot);
    /* What loops back was captured on its way out. */
    if (G_UNLIKELY(link->capture) && sender) {
        link_capture_frame(link, &frame);
    }
    if (G_UNLIKELY(frame.has_icrc)) {
        deliver_copy(link, frame);
    } else {
        link_deliver(link, &frame);
    }
}

/* A loan can be read only once, and a capture reads it too. */
static void receive_gathered(RdmaLink *link, const uint8_t *data, LinkSlot slot,
                             const RdmaMac *sender, uint16_t vlan,
                             RoceLoan *loan)
{
    g_autofree uint8_t *copy = g_memdup2(data, slot.len);
    RocePacket pkt;

    if (roce_decode(data, slot.len, slot.segment, &pkt) ||
        !roce_loan_attach(loan, &pkt)) {
        link_drop(link, RDMA_DROP_BAD_LENGTH, slot.packets);
        return;
    }
    roce_payload_copy(&pkt, copy + (pkt.payload - data));
    receive_slot(link, copy, slot, sender, vlan, NULL);
}

/* Returns the frame's cost, or 0 if the loan is corrupt. */
static int receive_lent(RdmaLink *link, const uint8_t *data, LinkSlot slot,
                        const RdmaMac *sender, uint16_t vlan,
                        const LinkPeerRam *ram)
{
    RDMA_UNINITIALIZED RoceLoan loan;

    if (slot.has_icrc ||
        !link_borrow(ram, link_slot_loan(data, slot.len), &loan)) {
        return 0;
    }
    slot.segment &= ~LINK_SLOT_LENT;
    if (G_UNLIKELY(link->capture) && sender) {
        receive_gathered(link, data, slot, sender, vlan, &loan);
        return roce_frame_cost(slot.len);
    }
    receive_slot(link, data, slot, sender, vlan, &loan);
    link->client.counters[RDMA_RX_ONE_COPY_BYTES] += loan.copied;
    return loan.copied ? ROCE_LOAN_COST : roce_frame_cost(slot.len);
}

bool link_receive_ring(RdmaLink *link, LinkRing *ring, const RdmaMac *sender,
                       uint16_t vlan, const LinkPeerRam *ram, int *budget)
{
    LinkSlot slot;

    if (G_UNLIKELY(link->client.port->disabled) && sender) {
        uint32_t before = ring->frames;
        bool wake = link_discard_ring(link, ring, RDMA_DROP_LINK_DOWN);

        *budget -= (int)(ring->frames - before);
        return wake;
    }
    while (*budget > 0 && !link_ring_is_ahead(ring)) {
        const uint8_t *data = link_ring_peek(ring, &slot);
        int cost;

        if (!data) {
            break;
        }
        if (slot.segment & LINK_SLOT_LENT) {
            link_ring_prefetch_next(ring, &slot);
            cost = receive_lent(link, data, slot, sender, vlan, ram);
        } else {
            receive_slot(link, data, slot, sender, vlan, NULL);
            cost = roce_frame_cost(slot.len);
        }
        if (!cost) {
            ring->corrupt = true;
            break;
        }
        link_ring_consume(ring, &slot);
        *budget -= cost;
    }
    return link_ring_release(ring);
}
