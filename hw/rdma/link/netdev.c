/*
 * The wire as the NIC's netdev, and the queue for the NIC itself.  Whoever owns
 * the two moves their frames, so there is little left for the link to do.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

static void netdev_ignore(RdmaLink *link)
{
}

static void netdev_receive(RdmaLink *link, int *budget)
{
}

static bool netdev_has_data(const RdmaLink *link)
{
    return false;
}

static bool netdev_pending(const RdmaLink *link)
{
    return link_ring_has_data(&link->wire_queue);
}

const LinkWireOps link_netdev_ops = {
    .tx_packets = RDMA_TX_NETDEV_PACKETS,
    .transmit = netdev_ignore,
    .receive = netdev_receive,
    .addresses_changed = netdev_ignore,
    .close = netdev_ignore,
    .has_data = netdev_has_data,
    .netdev_pending = netdev_pending,
};

static const uint8_t *peek(LinkRing *queue, size_t *len)
{
    LinkSlot slot;
    const uint8_t *frame = link_ring_peek(queue, &slot);

    if (frame) {
        *len = slot.len;
    }
    return frame;
}

bool rdma_link_netdev_pending(RdmaLink *link)
{
    return link->wire->netdev_pending(link);
}

const uint8_t *rdma_link_netdev_peek(RdmaLink *link, size_t *len)
{
    return rdma_link_netdev_pending(link) ? peek(&link->wire_queue, len) : NULL;
}

void rdma_link_netdev_pop(RdmaLink *link, unsigned frames)
{
    while (frames--) {
        link_ring_skip(&link->wire_queue);
    }
    if (link_ring_release(&link->wire_queue)) {
        rdma_poller_kick(&link->poller);
    }
}

bool rdma_link_netdev_peek_bundle(RdmaLink *link, RdmaBundle *bundle)
{
    return rdma_link_netdev_pending(link) &&
           link_bundle_gather(&link->wire_queue, bundle);
}

void rdma_link_netdev_lost(RdmaLink *link, RdmaCounter reason, unsigned frames)
{
    link_drop(link, reason, frames);
}

void rdma_link_netdev_set_bundles(RdmaLink *link, bool bundles)
{
    if (!link->socket) {
        link->bundles = bundles;
    }
}

bool rdma_link_nic_pending(RdmaLink *link)
{
    return link_ring_has_data(&link->nic_queue);
}

const uint8_t *rdma_link_nic_peek(RdmaLink *link, size_t *len)
{
    return peek(&link->nic_queue, len);
}

void rdma_link_nic_pop(RdmaLink *link)
{
    link_ring_skip(&link->nic_queue);
    link_ring_release(&link->nic_queue);
}
