/*
 * The link's ear and voice on the guest's side of the NIC, by which it finds
 * the VLAN and the MAC of each address.
 *
 * The ear is a net filter on the NIC itself, so it is ahead of the user's.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "net/filter.h"
#include "qemu/iov.h"
#include "qemu/module.h"
#include "system/runstate.h"
#include "state.h"

#define TYPE_PVRDMA_WATCHER "pvrdma-nic-watcher"

static ssize_t on_nic_output(NetFilterState *filter, NetClientState *sender,
                             unsigned flags, const struct iovec *iov,
                             int count, NetPacketSent *sent)
{
    PvrdmaState *s = PVRDMA(OBJECT(filter)->parent);
    uint8_t head[RDMA_LINK_HEED_BYTES];
    size_t len;
    bool taken;

    /* Only the guest's frames count: not ours, nor QEMU's announcements. */
    if (s->nic.sending || flags & QEMU_NET_PACKET_FLAG_RAW) {
        return 0;
    }
    len = iov_to_buf(iov, count, qemu_get_vnet_hdr_len(sender->peer), head,
                     sizeof(head));
    if (!rdma_link_heeds(s->link, head, len)) {
        return 0;
    }
    pvrdma_lock(s);
    taken = rdma_link_nic_output(s->link, head, len);
    pvrdma_unlock(s);
    pvrdma_kick(s);
    return taken ? iov_size(iov, count) : 0;
}

void pvrdma_discovery_attach(PvrdmaState *s)
{
    NetFilterState *filter;

    if (!s->link) {
        return;
    }
    s->nic.watcher = object_new(TYPE_PVRDMA_WATCHER);
    object_property_add_child(OBJECT(s), "nic-watcher", s->nic.watcher);
    object_unref(s->nic.watcher);

    filter = NETFILTER(s->nic.watcher);
    filter->direction = NET_FILTER_DIRECTION_TX;
    filter->netdev = s->nic.client;
    QTAILQ_INSERT_HEAD(&filter->netdev->filters, filter, next);
}

void pvrdma_discovery_detach(PvrdmaState *s)
{
    /* A filter leaves its list when it is finalised. */
    g_clear_pointer(&s->nic.watcher, object_unparent);
}

static void give_to_nic(NetClientState *nic, const uint8_t *frame, size_t len)
{
    uint8_t packet[PVRDMA_MAX_VNET_HEADER + RDMA_LINK_MAX_QUESTION] = { };
    size_t header = MIN(qemu_get_vnet_hdr_len(nic->peer),
                        PVRDMA_MAX_VNET_HEADER);

    memcpy(packet + header, frame, len);
    /* If the NIC has no room, the link asks again. */
    qemu_receive_packet(nic, packet, header + len);
}

void pvrdma_discovery_ask(PvrdmaState *s)
{
    const uint8_t *frame;
    size_t len;

    if (s->nic.asking) {
        return;
    }
    s->nic.asking = true;
    while (s->link && (frame = rdma_link_nic_peek(s->link, &len))) {
        if (s->nic.client && runstate_is_running()) {
            give_to_nic(s->nic.client, frame, len);
        }
        if (s->link) {
            rdma_link_nic_pop(s->link);
        }
    }
    s->nic.asking = false;
}

static void watcher_class_init(ObjectClass *klass, PvrdmaClassData data)
{
    NETFILTER_CLASS(klass)->receive_iov = on_nic_output;
}

static const TypeInfo watcher_types[] = {
    {
        .name = TYPE_PVRDMA_WATCHER,
        .parent = TYPE_NETFILTER,
        .class_init = watcher_class_init,
    },
};

DEFINE_TYPES(watcher_types)
