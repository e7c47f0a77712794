/*
 * Sharing the netdev, the MAC and the link of the vmxnet3 at function 0.
 *
 * A netdev has only one peer, so we stand in front of the NIC's callbacks.
 * Unlike a net filter, that place is behind all of the user's filters, hears of
 * link changes, and holds frames back while the VM is stopped.  The NIC tells
 * nobody what its driver does, so we stand in front of its registers too.  What
 * it sends, a filter on the NIC itself sees, ahead of the user's.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "net/eth.h"
#include "hw/net/vmxnet3_defs.h"
#include "net/filter.h"
#include "qemu/iov.h"
#include "state.h"

#define TYPE_PVRDMA_WATCHER "pvrdma-nic-watcher"
#define MAX_VNET_HEADER 32

static PvrdmaState *state_of(NetClientState *nc)
{
    return container_of(nc->info, PvrdmaState, nic.info);
}

static void describe(PvrdmaState *s, PvrdmaNic *now)
{
    NetClientState *nc = s->nic.client;
    const VMXNET3State *nic = qemu_get_nic_opaque(nc);

    /* Padding too, so that two can be compared. */
    memset(now, 0, sizeof(*now));
    now->link_up = !nc->link_down;
    now->splits_frames = nc->peer &&
                         (nc->peer->info->type == NET_CLIENT_DRIVER_STREAM ||
                          nc->peer->info->type == NET_CLIENT_DRIVER_SOCKET);
    now->takes_bundles = pvrdma_tap_takes_bundles(s);
    now->can_fetch = pvrdma_tap(s);
    now->enabled = nic->device_active;
    now->mtu = nic->mtu;
    now->has_rx_mode = nic->rx_mode;
    now->promiscuous = nic->rx_mode & VMXNET3_RXM_PROMISC;
    memcpy(&now->mac, &nic->conf.macaddr, sizeof(now->mac));
    memcpy(now->vlans, nic->vlan_table, sizeof(now->vlans));
}

void pvrdma_nic_follow(PvrdmaState *s)
{
    PvrdmaNic now;

    s->nic.takes_bundles = pvrdma_tap_takes_bundles(s);
    if (s->nic.client) {
        describe(s, &now);
        pvrdma_tap_offer(s, s->nic.takes_bundles);
    }
    pvrdma_runtime_set_nic(s->rt, s->nic.client ? &now : NULL);
}

void pvrdma_nic_check_filters(PvrdmaState *s)
{
    if (s->nic.takes_bundles != pvrdma_tap_takes_bundles(s)) {
        pvrdma_nic_follow(s);
    }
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

void pvrdma_nic_restore_mac(PvrdmaState *s, const RdmaMac *saved)
{
    VMXNET3State *nic = qemu_get_nic_opaque(s->nic.client);
    unsigned at = find_serial_number(nic);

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
    PvrdmaNic before, after;

    describe(s, &before);
    s->nic.own_ops->write(opaque, addr, value, size);
    /* The guest chooses where the NIC writes, and so may have unplugged us. */
    if (nic->bar1.ops != ops) {
        return;
    }
    /* Activation goes back to mac=, though Linux has just set its address. */
    if (!before.enabled && nic->device_active) {
        memcpy(&nic->conf.macaddr, &before.mac, sizeof(before.mac));
    }
    describe(s, &after);
    /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): zero padding */
    if (memcmp(&before, &after, sizeof(before)) ||
        /* With its features, the NIC has replaced the tap's offloads. */
        (addr == VMXNET3_REG_CMD && value == VMXNET3_CMD_UPDATE_FEATURE)) {
        pvrdma_nic_follow(s);
    }
}

static size_t vnet_header(const NetClientState *nic)
{
    return MIN(qemu_get_vnet_hdr_len(nic->peer), MAX_VNET_HEADER);
}

/* The NIC cannot take one whole.  Like the NIC, we write to the buffer. */
static void receive_bundle(PvrdmaState *s, const RdmaVnetHeader *vnet,
                           uint8_t *data, size_t size)
{
    RDMA_UNINITIALIZED RdmaSegments segments;
    const uint8_t *frame;
    size_t len;

    pvrdma_runtime_open_bundle(s->rt, &segments, vnet, data, size);
    while (s->nic.client &&
           (frame = pvrdma_runtime_from_bundle(s->rt, &segments, &len))) {
        size_t padded = sizeof(*vnet) + MAX(len, ETH_ZLEN);
        g_autofree uint8_t *packet = g_malloc0(padded);

        memcpy(packet + sizeof(*vnet), frame, len);
        s->nic.own_info->receive(s->nic.client, packet, padded);
    }
}

static ssize_t on_receive(NetClientState *nc, const uint8_t *buf, size_t size)
{
    PvrdmaState *s = state_of(nc);
    size_t skip = vnet_header(nc);
    RdmaVnetHeader vnet;

    if (skip == sizeof(vnet) && size > skip) {
        memcpy(&vnet, buf, sizeof(vnet));
        pvrdma_nic_check_filters(s);
        if (rdma_vnet_is_bundle(&vnet)) {
            receive_bundle(s, &vnet, (uint8_t *)buf + skip, size - skip);
            return size;
        }
    }
    return size < skip ||
           pvrdma_runtime_from_netdev(s->rt, buf + skip, size - skip) ?
           s->nic.own_info->receive(nc, buf, size) : size;
}

static ssize_t on_nic_output(NetFilterState *filter, NetClientState *sender,
                             unsigned flags, const struct iovec *iov,
                             int count, NetPacketSent *sent)
{
    PvrdmaState *s = PVRDMA(OBJECT(filter)->parent);
    uint8_t head[RDMA_LINK_HEED_BYTES];
    size_t len;

    /* Only the guest's frames count: not ours, nor QEMU's announcements. */
    if (s->nic.sending || flags & QEMU_NET_PACKET_FLAG_RAW) {
        return 0;
    }
    len = iov_to_buf(iov, count, vnet_header(sender), head, sizeof(head));
    return pvrdma_runtime_from_nic(s->rt, head, len) ? 0 : iov_size(iov, count);
}

void pvrdma_nic_give(void *owner, const uint8_t *frame, size_t len)
{
    NetClientState *nc = ((PvrdmaState *)owner)->nic.client;
    uint8_t packet[MAX_VNET_HEADER + RDMA_LINK_MAX_QUESTION] = { };

    memcpy(packet + vnet_header(nc), frame, len);
    qemu_receive_packet(nc, packet, vnet_header(nc) + len);
}

static void on_sent(NetClientState *nc, ssize_t len)
{
    RdmaCounter why = runstate_is_running() ? RDMA_DROP_LINK_DOWN
                                            : RDMA_DROP_STOPPED;

    pvrdma_runtime_sent(state_of(nc)->rt, len > 0 ? RDMA_ACCEPT : why);
}

static ssize_t send_iov(PvrdmaState *s, const struct iovec *iov, int count)
{
    ssize_t sent;

    s->nic.sending = true;
    sent = qemu_sendv_packet_async(s->nic.client, iov, count, on_sent);
    s->nic.sending = false;
    return sent;
}

ssize_t pvrdma_nic_send(void *owner, const uint8_t *frame, size_t len)
{
    static const uint8_t zeros[MAX_VNET_HEADER];
    PvrdmaState *s = owner;
    const struct iovec iov[] = {
        { (void *)zeros, vnet_header(s->nic.client) },
        { (void *)frame, len },
    };
    int skip = !iov[0].iov_len;

    return send_iov(s, iov + skip, ARRAY_SIZE(iov) - skip);
}

ssize_t pvrdma_nic_send_bundle(void *owner, const RdmaBundle *bundle)
{
    return send_iov(owner, bundle->iov,
                    RDMA_BUNDLE_FIRST_PAYLOAD + bundle->frames);
}

void pvrdma_nic_recall(void *owner)
{
    NetClientState *nc = ((PvrdmaState *)owner)->nic.client;

    if (nc) {
        qemu_purge_queued_packets(nc);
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
    pvrdma_nic_detach(state_of(nc));
    if (nc->info->cleanup) {
        nc->info->cleanup(nc);
    }
}

static NetClientState *find_nic(PvrdmaState *s, Error **errp)
{
    int slot = PCI_SLOT(PCI_DEVICE(s)->devfn);
    Object *nic = object_dynamic_cast(OBJECT(pci_get_function_0(PCI_DEVICE(s))),
                                      TYPE_VMXNET3);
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
    if (!s->settings.ibdev && s->netdev && !s->settings.interface &&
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
    NetClientState *nc = s->nic.client ? NULL : find_nic(s, errp);
    NetFilterState *filter;
    VMXNET3State *nic;

    if (!nc) {
        return s->nic.client;
    }
    s->nic.client = nc;
    s->nic.own_info = nc->info;
    s->nic.info = *nc->info;
    s->nic.info.receive = on_receive;
    s->nic.info.link_status_changed = on_link_status;
    s->nic.info.cleanup = on_cleanup;
    nc->info = &s->nic.info;

    nic = qemu_get_nic_opaque(nc);
    s->nic.own_ops = nic->bar1.ops;
    s->nic.ops = *nic->bar1.ops;
    s->nic.ops.write = on_register_write;
    nic->bar1.ops = &s->nic.ops;
    check_serial_number(nic, s->settings.ibdev);

    s->nic.watcher = object_new(TYPE_PVRDMA_WATCHER);
    object_property_add_child(OBJECT(s), "nic-watcher", s->nic.watcher);
    object_unref(s->nic.watcher);
    filter = NETFILTER(s->nic.watcher);
    filter->direction = NET_FILTER_DIRECTION_TX;
    filter->netdev = nc;
    QTAILQ_INSERT_HEAD(&nc->filters, filter, next);

    pvrdma_nic_follow(s);
    return true;
}

void pvrdma_nic_detach(PvrdmaState *s)
{
    NetClientState *nc = s->nic.client;
    VMXNET3State *nic;

    if (nc) {
        qemu_purge_queued_packets(nc);
        pvrdma_tap_offer(s, false);
        pvrdma_tap_watch(s, true);
        /* A filter leaves its list when it is finalised. */
        object_unparent(s->nic.watcher);
        nic = qemu_get_nic_opaque(nc);
        check_serial_number(nic, true);
        nic->bar1.ops = s->nic.own_ops;
        nc->info = s->nic.own_info;
        s->nic.client = NULL;
        pvrdma_nic_follow(s);
    }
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
