/*
 * The wire that is shared with the NIC: frames to and from QEMU's netdev.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "fabric.h"

bool rdma_link_claims(const RdmaMac *mac, const uint8_t *frame, size_t len)
{
    RdmaMac destination;

    /* Whoever a probe is for, the guest has no business with its nonce. */
    if (fabric_frame_is_probe(frame, len)) {
        return true;
    }
    if (!roce_frame_is_roce(frame, len)) {
        return false;
    }
    destination = link_frame_destination(frame);
    return rdma_mac_equal(&destination, mac) ||
           rdma_mac_is_multicast(&destination);
}

void rdma_link_netdev_input(RdmaLink *link, const uint8_t *frame, size_t len)
{
    if (link->socket) {
        link->dev->counters[RDMA_NETDEV_COPIES]++;
    } else {
        link_receive_wire(link, RDMA_RX_NETDEV_PACKETS, frame, len);
    }
}

const uint8_t *rdma_link_netdev_peek(RdmaLink *link, size_t *len)
{
    const uint8_t *frame;
    LinkSlot slot;

    frame = link->socket ? NULL : link_ring_peek(&link->wire, &slot);
    if (frame) {
        *len = slot.len;
    }
    return frame;
}

void rdma_link_netdev_pop(RdmaLink *link)
{
    LinkSlot slot;

    if (link_ring_peek(&link->wire, &slot)) {
        link_ring_consume(&link->wire, &slot);
        if (link_ring_release(&link->wire)) {
            link_poller_kick(&link->poller);
        }
    }
}

void rdma_link_netdev_lost(RdmaLink *link, RdmaCounter reason)
{
    link_drop(link, reason, 1);
}

bool rdma_link_netdev_pending(RdmaLink *link)
{
    return !link->socket && link_ring_has_data(&link->wire);
}
