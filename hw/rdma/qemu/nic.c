/*
 * Sharing the netdev, the MAC and the link of the vmxnet3 at function 0.
 *
 * A netdev has only one peer, so we stand in front of the NIC's callbacks.
 * Unlike a net filter, that place is behind all of the user's filters, hears of
 * link changes, and holds frames back while the VM is stopped.  The NIC tells
 * nobody what its driver does, so we stand in front of its registers too.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "hw/pci/pci_bus.h"
#include "net/eth.h"
#include "hw/net/vmxnet3_defs.h"
#include "qapi/error.h"
#include "system/runstate.h"
#include "state.h"

static PvrdmaState *state_of(NetClientState *nc)
{
    return container_of(nc->info, PvrdmaState, nic.info);
}

static VMXNET3State *vmxnet3_of(const PvrdmaNic *nic)
{
    return qemu_get_nic_opaque(nic->client);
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

void pvrdma_nic_recall(PvrdmaState *s)
{
    PvrdmaNic *nic = &s->nic;

    if (nic->blocked) {
        qemu_purge_queued_packets(nic->client);
        nic->blocked = false;
    }
}

/* Such a netdev may have sent a part of the frame that it has queued. */
static bool may_split_frames(const NetClientState *netdev)
{
    return netdev && (netdev->info->type == NET_CLIENT_DRIVER_STREAM ||
                      netdev->info->type == NET_CLIENT_DRIVER_SOCKET);
}

void pvrdma_nic_follow(PvrdmaState *s)
{
    const RdmaPort *port = &s->dev.rdma.port;
    NetClientState *nc = s->nic.client;
    RdmaMac mac = port->mac;
    uint32_t mtu = port->ethernet_mtu;
    bool up = nc && !nc->link_down && !s->forced_down;
    bool disabled = true;

    if (nc) {
        const VMXNET3State *nic = vmxnet3_of(&s->nic);

        memcpy(&mac, nic->conf.macaddr.a, sizeof(mac));
        disabled = !nic->device_active;
        mtu = disabled ? mtu : nic->mtu;
    }
    if (s->host.opened) {
        ibdev_limit_link(s->host.opened, &up, &mtu);
    }
    /* An event would touch a stopped guest's memory, so it waits for cont. */
    if (!runstate_is_running() && s->dev.phase == PVRDMA_PHASE_ACTIVE) {
        up = port->up;
        disabled = port->disabled;
    }
    /* Only this function changes them, so it may read them without the lock. */
    if (rdma_mac_equal(&mac, &port->mac) && mtu == port->ethernet_mtu &&
        up == port->up && disabled == port->disabled) {
        return;
    }
    pvrdma_lock(s);
    rdma_device_set_ethernet(&s->dev.rdma, &mac, mtu, up);
    rdma_device_set_disabled(&s->dev.rdma, disabled);
    if (s->link) {
        rdma_link_port_changed(s->link);
    } else {
        ibdev_follow_nic(s->host.opened);
    }
    pvrdma_unlock(s);
    if (nc && !rdma_port_is_active(port) && !may_split_frames(nc->peer)) {
        pvrdma_nic_recall(s);
    }
    pvrdma_kick(s);
}

void pvrdma_nic_follow_driver(PvrdmaState *s)
{
    const VMXNET3State *nic = s->nic.client ? vmxnet3_of(&s->nic) : NULL;

    if (s->link && nic && nic->device_active) {
        pvrdma_lock(s);
        rdma_port_set_filter(&s->dev.rdma.port, nic->rx_mode,
                             nic->rx_mode & VMXNET3_RXM_PROMISC,
                             nic->vlan_table);
        rdma_link_port_changed(s->link);
        pvrdma_unlock(s);
    }
    pvrdma_nic_follow(s);
}

/* Where the NIC's configuration space has a number made of mac=; or 0. */
static unsigned find_serial_number(VMXNET3State *nic)
{
    PCIDevice *pci = PCI_DEVICE(nic);
    unsigned at = pci_is_express(pci) ?
                  pcie_find_capability(pci, PCI_EXT_CAP_ID_DSN) : 0;

    return at ? at + sizeof(uint32_t) : 0;
}

/* Whether QEMU refuses to load a NIC that had another mac=. */
static void check_serial_number(VMXNET3State *nic, bool check)
{
    unsigned at = find_serial_number(nic);

    if (at) {
        pci_set_quad(PCI_DEVICE(nic)->cmask + at, check ? UINT64_MAX : 0);
    }
}

void pvrdma_nic_restore_mac(PvrdmaState *s)
{
    const RdmaMac *saved = &s->dev.rdma.port.mac;
    VMXNET3State *nic;
    unsigned at;

    if (!s->nic.client) {
        return;
    }
    nic = vmxnet3_of(&s->nic);
    at = find_serial_number(nic);
    if (!rdma_mac_is_zero(saved)) {
        memcpy(&nic->conf.macaddr, saved, sizeof(*saved));
    } else if (at) {
        /* Take the source's mac= if the NIC is loaded; else it must match. */
        uint64_t number = pci_get_quad(PCI_DEVICE(nic)->config + at);
        const uint8_t *serial = (const uint8_t *)&number;

        memcpy(nic->conf.macaddr.a, serial + 4, 3);
        memcpy(nic->conf.macaddr.a + 3, serial + 1, 3);
        check_serial_number(nic, true);
    }
    qemu_format_nic_info_str(s->nic.client, nic->conf.macaddr.a);
    pvrdma_nic_follow(s);
}

static void on_register_write(void *opaque, hwaddr addr, uint64_t value,
                              unsigned size)
{
    VMXNET3State *nic = opaque;
    const MemoryRegionOps *ops = nic->bar1.ops;
    PvrdmaState *s = container_of(ops, PvrdmaState, nic.ops);
    MACAddr mac = nic->conf.macaddr;
    bool was_active = nic->device_active;

    s->nic.own_ops->write(opaque, addr, value, size);
    /* The guest chooses where the NIC writes, and so may have unplugged us. */
    if (nic->bar1.ops != ops) {
        return;
    }
    /* Activation goes back to mac=, though Linux has just set its address. */
    if (!was_active && nic->device_active) {
        nic->conf.macaddr = mac;
    }
    pvrdma_nic_follow_driver(s);
}

static ssize_t on_receive(NetClientState *nc, const uint8_t *buf, size_t size)
{
    PvrdmaState *s = state_of(nc);
    size_t skip = qemu_get_vnet_hdr_len(nc->peer);
    bool for_nic = true;

    pvrdma_nic_follow(s);
    if (s->link && size >= skip &&
        rdma_link_is_group_query(buf + skip, size - skip)) {
        pvrdma_lock(s);
        rdma_link_group_query(s->link, buf + skip, size - skip);
        pvrdma_unlock(s);
    }
    if (s->link && size >= skip && rdma_link_claims(buf + skip, size - skip)) {
        pvrdma_lock(s);
        for_nic = rdma_link_netdev_input(s->link, buf + skip, size - skip);
        pvrdma_unlock(s);
        /* One pass answers the whole batch that the netdev is reading. */
        pvrdma_kick(s);
    }
    return for_nic ? s->nic.own_info->receive(nc, buf, size) : size;
}

static void count_lost_frame(PvrdmaState *s)
{
    pvrdma_lock(s);
    rdma_link_netdev_lost(s->link, runstate_is_running() ? RDMA_DROP_LINK_DOWN
                                                         : RDMA_DROP_STOPPED);
    pvrdma_unlock(s);
}

static void on_sent(NetClientState *nc, ssize_t len)
{
    PvrdmaState *s = state_of(nc);

    s->nic.blocked = false;
    if (len <= 0) {
        count_lost_frame(s);
    }
    qemu_bh_schedule(s->engine.bql_bh);
}

static ssize_t send_frame(PvrdmaNic *nic, const uint8_t *frame, size_t len)
{
    static const uint8_t zeros[PVRDMA_MAX_VNET_HEADER];
    size_t header = qemu_get_vnet_hdr_len(nic->client->peer);
    const struct iovec iov[] = {
        { (void *)zeros, MIN(header, sizeof(zeros)) },
        { (void *)frame, len },
    };
    int skip = header ? 0 : 1;

    return qemu_sendv_packet_async(nic->client, iov + skip,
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
        ssize_t sent = nic->client ? send_frame(nic, frame, len) : -1;

        /* Through a hub, the frame may have caused an interrupt too. */
        if (!s->link) {
            return;
        }
        rdma_link_netdev_pop(s->link);
        /* A frame that the netdev queues is copied, and then we wait. */
        nic->blocked = !sent;
        if (sent < 0) {
            count_lost_frame(s);
        }
    }
    nic->sending = false;
    if (s->backend->has_work(s->backend)) {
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
    MemoryRegion *registers;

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

    registers = &vmxnet3_of(nic)->bar1;
    nic->own_ops = registers->ops;
    nic->ops = *nic->own_ops;
    nic->ops.write = on_register_write;
    registers->ops = &nic->ops;
    check_serial_number(vmxnet3_of(nic), !s->link);
    pvrdma_discovery_attach(s);
    pvrdma_nic_follow_driver(s);
    return true;
}

void pvrdma_nic_detach(PvrdmaState *s)
{
    PvrdmaNic *nic = &s->nic;

    pvrdma_nic_recall(s);
    if (nic->client) {
        pvrdma_discovery_detach(s);
        check_serial_number(vmxnet3_of(nic), true);
        vmxnet3_of(nic)->bar1.ops = nic->own_ops;
        nic->client->info = nic->own_info;
        nic->client = NULL;
    }
}
