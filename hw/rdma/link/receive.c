/*
 * The way in: from every path to the transport's receive checks.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "fabric.h"

static void deliver(RdmaLink *link, const uint8_t *data, const LinkSlot *slot,
                    const RdmaMac *sender)
{
    RoceFrame frame = {
        .data = data,
        .len = slot->len,
        .segment = slot->segment,
        .has_icrc = slot->has_icrc,
        .sender = sender,
    };

    roce_receive(link->dev, &frame);
}

/* In a ring, only a frame that was corrupted on purpose has an ICRC. */
static void deliver_copy(RdmaLink *link, const uint8_t *data,
                         const LinkSlot *slot, const RdmaMac *sender)
{
    uint8_t copy[ROCE_MAX_FRAME];

    if (slot->len > sizeof(copy) || slot->segment) {
        link_drop(link, RDMA_DROP_BAD_LENGTH, 1);
        return;
    }
    rdma_snapshot(copy, data, slot->len);
    deliver(link, copy, slot, sender);
}

bool link_receive_ring(RdmaLink *link, LinkRing *ring, const RdmaMac *sender,
                       int *budget)
{
    LinkSlot slot;

    if (G_UNLIKELY(link->dev->port.disabled) && sender) {
        uint32_t before = ring->frames;
        bool wake = link_discard_ring(link, ring, RDMA_DROP_LINK_DOWN);

        *budget -= (int)(ring->frames - before);
        return wake;
    }
    while (*budget > 0 && !link_ring_is_ahead(ring)) {
        const uint8_t *data = link_ring_peek(ring, &slot);

        if (!data) {
            break;
        }
        link_count(link, sender ? RDMA_RX_FABRIC_PACKETS
                                : RDMA_RX_LOOPBACK_PACKETS, &slot);
        /* What loops back was captured on its way out. */
        if (G_UNLIKELY(link->capture) && sender) {
            link_capture_frame(link, data, &slot);
        }
        if (G_UNLIKELY(slot.has_icrc)) {
            deliver_copy(link, data, &slot, sender);
        } else {
            deliver(link, data, &slot, sender);
        }
        link_ring_consume(ring, &slot);
        *budget -= roce_frame_cost(slot.len);
    }
    return link_ring_release(ring);
}

bool link_discard_ring(RdmaLink *link, LinkRing *ring, RdmaCounter reason)
{
    LinkSlot slot;

    /* A peer can go on writing, so stop after one ringful. */
    while (ring->index - ring->published < ring->size &&
           link_ring_peek(ring, &slot)) {
        link_drop(link, reason, slot.packets);
        link_ring_consume(ring, &slot);
    }
    return link_ring_release(ring);
}

void link_receive_wire(RdmaLink *link, RdmaCounter packets,
                       const uint8_t *frame, size_t len)
{
    const RdmaPort *port = &link->dev->port;
    LinkSlot slot = { .len = len, .packets = 1, .has_icrc = true };
    RdmaCounter closed = link_check_open(link);
    RdmaMac source;

    if (len < ROCE_ETH_SIZE) {
        link_drop(link, RDMA_DROP_TRUNCATED, 1);
        return;
    }
    if (fabric_frame_is_probe(frame, len)) {
        if (link->fabric && !closed) {
            fabric_answer_probe(link->fabric, frame, len);
        }
        return;
    }

    source = link_frame_source(frame);
    if (closed) {
        link_drop(link, closed, 1);
    } else if (rdma_mac_equal(&source, &port->mac)) {
        link_drop(link, RDMA_DROP_REFLECTED, 1);
    } else {
        link_count(link, packets, &slot);
        if (G_UNLIKELY(link->capture)) {
            link_capture_frame(link, frame, &slot);
        }
        deliver(link, frame, &slot, NULL);
    }
}

static void receive_loopback(RdmaLink *link, int *budget)
{
    /* We are the writer too, and the flush that ends this run sees the room. */
    while (*budget > 0 && link_ring_has_data(&link->loopback)) {
        link_receive_ring(link, &link->loopback, NULL, budget);
    }
}

static void receive_fabric(RdmaLink *link, int *budget)
{
    if (link->fabric) {
        fabric_receive(link->fabric, budget);
    }
}

static void receive_socket(RdmaLink *link, int *budget)
{
    if (link->socket) {
        link_socket_receive(link->socket, budget);
    }
}

bool link_receive(RoceLink *roce, int budget)
{
    static void (*const inputs[])(RdmaLink *link, int *budget) = {
        receive_fabric, receive_loopback, receive_socket,
    };
    RdmaLink *link = rdma_container_of(roce, RdmaLink, roce);

    /* The input that spends the budget comes last the next time. */
    for (size_t i = 0; i < G_N_ELEMENTS(inputs) && budget > 0; i++) {
        inputs[link->first_input](link, &budget);
        link->first_input = (link->first_input + 1) % G_N_ELEMENTS(inputs);
    }
    return budget <= 0;
}
