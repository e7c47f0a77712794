/*
 * The way in: from every path to the transport's receive checks.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "discovery.h"
#include "fabric/fabric.h"

void link_deliver(RdmaLink *link, const uint8_t *data, const LinkSlot *slot,
                  const RdmaMac *sender, uint16_t vlan)
{
    RoceFrame frame = {
        .data = data,
        .len = slot->len,
        .segment = slot->segment,
        .has_icrc = slot->has_icrc,
        .sender = sender,
        .vlan = vlan,
    };

    if (G_UNLIKELY(link->client.receive(link->client.opaque, &frame) ==
                   RDMA_DROP_UNKNOWN_VLAN)) {
        link_discovery_need(link->discovery, NULL);
    }
}

/* In a ring, only a frame that was corrupted on purpose has an ICRC. */
static void deliver_copy(RdmaLink *link, const uint8_t *data,
                         const LinkSlot *slot, const RdmaMac *sender,
                         uint16_t vlan)
{
    uint8_t copy[ROCE_MAX_FRAME];

    if (slot->len > sizeof(copy) || slot->segment) {
        link_drop(link, RDMA_DROP_BAD_LENGTH, 1);
        return;
    }
    rdma_snapshot(copy, data, slot->len);
    link_deliver(link, copy, slot, sender, vlan);
}

/* Takes the tag, if there is one, out of a frame in the loopback's own ring. */
static uint16_t remove_tag(const uint8_t **data, LinkSlot *slot)
{
    uint8_t *frame = (uint8_t *)*data;
    uint16_t vlan;

    if (G_LIKELY(rdma_get_be16(frame + LINK_TYPE_AT) != LINK_TYPE_TAG)) {
        return 0;
    }
    vlan = rdma_get_be16(frame + LINK_TYPE_AT + 2);
    *data = memmove(frame + LINK_TAG_SIZE, frame, LINK_TYPE_AT);
    slot->len -= LINK_TAG_SIZE;
    return vlan;
}

static void receive_slot(RdmaLink *link, const uint8_t *data, LinkSlot slot,
                         const RdmaMac *sender, uint16_t vlan)
{
    if (!sender) {
        vlan = remove_tag(&data, &slot);
    }
    link_count(link, sender ? RDMA_RX_FABRIC_PACKETS : RDMA_RX_LOOPBACK_PACKETS,
               &slot);
    /* What loops back was captured on its way out. */
    if (G_UNLIKELY(link->capture) && sender) {
        link_capture_frame(link, data, &slot, vlan);
    }
    if (G_UNLIKELY(slot.has_icrc)) {
        deliver_copy(link, data, &slot, sender, vlan);
    } else {
        link_deliver(link, data, &slot, sender, vlan);
    }
}

bool link_receive_ring(RdmaLink *link, LinkRing *ring, const RdmaMac *sender,
                       uint16_t vlan, int *budget)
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

        if (!data) {
            break;
        }
        receive_slot(link, data, slot, sender, vlan);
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

static void receive_loopback(RdmaLink *link, int *budget)
{
    /* We are the writer too, and the flush that ends this run sees the room. */
    while (*budget > 0 && link_ring_has_data(&link->loopback)) {
        link_receive_ring(link, &link->loopback, NULL, 0, budget);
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
