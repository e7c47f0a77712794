/*
 * The wire that is shared with the NIC: the queue for QEMU's netdev.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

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
            rdma_poller_kick(&link->poller);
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
