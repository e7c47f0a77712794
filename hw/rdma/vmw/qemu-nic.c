/*
 * Sharing the netdev, the MAC and the link of the vmxnet3 at function 0.
 *
 * A netdev has only one peer, so we stand in front of the NIC's callbacks.
 * Unlike a net filter, that place is behind all of the user's filters, hears of
 * link changes, and holds frames back while the VM is stopped.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "hw/pci/pci_bus.h"
#include "net/eth.h"
#include "hw/net/vmxnet3_defs.h"
#include "qapi/error.h"
#include "system/runstate.h"
#include "qemu-pvrdma.h"

#define MAX_VNET_HEADER 32

static PvrdmaState *state_of(NetClientState *nc)
{
    return container_of(nc->info, PvrdmaState, nic.info);
}

static PCIDevice *function_0(PvrdmaState *s)
{
    PCIDevice *pci = PCI_DEVICE(s);

    return pci_get_bus(pci)->devices[PCI_DEVFN(PCI_SLOT(pci->devfn), 0)];
}

bool pvrdma_nic_present(PvrdmaState *s)
{
    return function_0(s) != NULL;
}

void pvrdma_nic_follow(PvrdmaState *s)
{
    const RdmaPort *port = &s->dev.rdma.port;
    NetClientState *nc = s->nic.client;
    RdmaMac mac = port->mac;
    uint32_t mtu = port->ethernet_mtu;
    bool up = nc && !nc->link_down && !s->forced_down;

    s->dev.nic_enabled = false;
    if (nc) {
        const VMXNET3State *nic = qemu_get_nic_opaque(nc);

        memcpy(&mac, nic->conf.macaddr.a, sizeof(mac));
        s->dev.nic_enabled = nic->device_active;
        mtu = nic->device_active ? nic->mtu : mtu;
    }
    if (s->host.verbs) {
        verbs_limit_link(s->host.verbs, &up, &mtu);
    }
    /* An event would touch a stopped guest's memory, so it waits for cont. */
    if (!runstate_is_running() && s->dev.phase == PVRDMA_PHASE_ACTIVE) {
        up = port->up;
    }
    /* Only this function changes them, so it may read them without the lock. */
    if (rdma_mac_equal(&mac, &port->mac) && mtu == port->ethernet_mtu &&
        up == port->up) {
        return;
    }
    pvrdma_lock(s);
    rdma_device_set_ethernet(&s->dev.rdma, &mac, mtu, up);
    if (s->link) {
        rdma_link_port_changed(s->link);
    }
    pvrdma_unlock(s);
    pvrdma_kick(s);
}

static ssize_t on_receive(NetClientState *nc, const uint8_t *buf, size_t size)
{
    PvrdmaState *s = state_of(nc);
    size_t skip = qemu_get_vnet_hdr_len(nc->peer);

    pvrdma_nic_follow(s);
    if (s->link && size >= skip &&
        rdma_link_is_group_query(buf + skip, size - skip)) {
        pvrdma_lock(s);
        rdma_link_group_query(s->link, buf + skip, size - skip);
        pvrdma_unlock(s);
    }
    if (!s->link || size < skip ||
        !rdma_link_claims(&s->dev.rdma.port.mac, buf + skip, size - skip)) {
        return s->nic.own_info->receive(nc, buf, size);
    }
    pvrdma_lock(s);
    rdma_link_netdev_input(s->link, buf + skip, size - skip);
    pvrdma_unlock(s);
    /* One pass answers the whole batch that the netdev is reading. */
    pvrdma_kick(s);
    return size;
}

static void on_sent(NetClientState *nc, ssize_t len)
{
    PvrdmaState *s = state_of(nc);

    s->nic.blocked = false;
    qemu_bh_schedule(s->engine.bql_bh);
}

static void send_frame(PvrdmaNic *nic, const uint8_t *frame, size_t len)
{
    static const uint8_t zeros[MAX_VNET_HEADER];
    size_t header = qemu_get_vnet_hdr_len(nic->client->peer);
    const struct iovec iov[] = {
        { (void *)zeros, MIN(header, sizeof(zeros)) },
        { (void *)frame, len },
    };
    int skip = header ? 0 : 1;

    /* A frame that the netdev queues is copied, and then we wait. */
    nic->blocked = !qemu_sendv_packet_async(nic->client, iov + skip,
                                            ARRAY_SIZE(iov) - skip, on_sent);
}

void pvrdma_nic_send(PvrdmaState *s)
{
    PvrdmaNic *nic = &s->nic;
    const uint8_t *frame;
    size_t len;

    if (!s->link || nic->sending) {
        return;
    }
    nic->sending = true;
    while (!nic->blocked && (frame = rdma_link_netdev_peek(s->link, &len))) {
        if (nic->client) {
            send_frame(nic, frame, len);
        }
        /* Through a hub, the frame may have caused an interrupt too. */
        if (!s->link) {
            return;
        }
        rdma_link_netdev_pop(s->link);
    }
    nic->sending = false;
    if (s->source->has_work(s->source)) {
        pvrdma_kick(s);
    }
}

static void on_link_status(NetClientState *nc)
{
    PvrdmaState *s = state_of(nc);

    s->nic.own_info->link_status_changed(nc);
    pvrdma_nic_follow(s);
}

static void on_cleanup(NetClientState *nc)
{
    PvrdmaState *s = state_of(nc);

    pvrdma_nic_detach(s);
    pvrdma_nic_follow(s);
    if (nc->info->cleanup) {
        nc->info->cleanup(nc);
    }
}

static NetClientState *find_nic(PvrdmaState *s, Error **errp)
{
    int slot = PCI_SLOT(PCI_DEVICE(s)->devfn);
    Object *nic = object_dynamic_cast(OBJECT(function_0(s)), TYPE_VMXNET3);
    NetClientState *nc;

    if (!nic || !DEVICE(nic)->realized) {
        error_setg(errp, "pvrdma needs a vmxnet3 NIC at function 0 of its "
                   "slot; add -device vmxnet3,netdev=ID,addr=%x.0,"
                   "multifunction=on", slot);
        return NULL;
    }
    nc = qemu_get_queue(((VMXNET3State *)nic)->nic);
    if (nc->info->receive == on_receive) {
        error_setg(errp, "the vmxnet3 at %x.0 has a pvrdma already; give each "
                   "pvrdma a slot and a NIC of its own", slot);
        return NULL;
    }
    if (s->link && s->netdev && qemu_find_netdev(s->netdev) &&
        qemu_find_netdev(s->netdev) != nc->peer) {
        error_setg(errp, "netdev '%s' does not belong to the vmxnet3 at %x.0; "
                   "name that NIC's netdev, or leave netdev= out", s->netdev,
                   slot);
        return NULL;
    }
    return nc;
}

bool pvrdma_nic_attach(PvrdmaState *s, Error **errp)
{
    PvrdmaNic *nic = &s->nic;

    if (nic->client) {
        return true;
    }
    nic->client = find_nic(s, errp);
    if (!nic->client) {
        return false;
    }
    nic->own_info = nic->client->info;
    nic->info = *nic->own_info;
    nic->info.receive = on_receive;
    nic->info.link_status_changed = on_link_status;
    nic->info.cleanup = on_cleanup;
    nic->client->info = &nic->info;
    pvrdma_nic_follow(s);
    return true;
}

void pvrdma_nic_detach(PvrdmaState *s)
{
    PvrdmaNic *nic = &s->nic;

    if (nic->blocked) {
        qemu_purge_queued_packets(nic->client);
        nic->blocked = false;
    }
    if (nic->client) {
        nic->client->info = nic->own_info;
        nic->client = NULL;
    }
}
