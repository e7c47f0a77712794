/*
 * The device as a whole: its limits, reset, and changes to its port.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/random.h>

#include "group.h"

void rdma_limits_default(RdmaLimits *limits)
{
    *limits = (RdmaLimits) {
        .handles = {
            [RDMA_KIND_QP] = 16384,
            [RDMA_KIND_SRQ] = 16384,
            [RDMA_KIND_MR] = 65536,
            [RDMA_KIND_CQ] = 16384,
            [RDMA_KIND_PD] = 16384,
            [RDMA_KIND_CONTEXT] = 512,
        },
        .max_wr = 16384,
        .max_sge = 32,
        .max_cqe = 1 << 20,
        .max_rd_atomic = RDMA_MAX_RD_ATOMIC,
        .max_dest_rd_atomic = RDMA_MAX_RD_ATOMIC,
        .gids = 64,
        .max_mr_size = (uint64_t)256 * RDMA_GIB,
        .max_pages = 1 << 25,
        .atomics = true,
        .fast_reg = true,
        .uc = true,
        .windows_1 = true,
        .windows_2 = true,
        .atomic_write = true,
        .flush = true,
        .srq_resize = true,
    };
}

void rdma_device_init(RdmaDevice *dev, const RdmaLimits *limits,
                      const RdmaFrontendOps *frontend)
{
    uint32_t buckets = 1U << g_bit_storage(limits->handles[RDMA_KIND_MR] - 1);

    *dev = (RdmaDevice) {
        .limits = *limits,
        .frontend = frontend,
        .key_buckets = g_new0(RdmaMr *, buckets),
        .key_bucket_mask = buckets - 1,
        .port = {
            .ethernet_mtu = 1500,
            .pkeys = { RDMA_PKEY_DEFAULT },
            .pkey_count = 1,
        },
    };
    for (RdmaKind kind = 0; kind < RDMA_KIND_COUNT; kind++) {
        dev->tables[kind].slots = g_new0(RdmaObject *, limits->handles[kind]);
        dev->tables[kind].marks = g_new0(uint32_t, limits->handles[kind]);
    }
    rdma_groups_init(dev);
    if (getentropy(dev->secret, sizeof(dev->secret))) {
        g_error("the host gives no random numbers: %s", g_strerror(errno));
    }
}

void rdma_device_reset(RdmaDevice *dev)
{
    for (RdmaKind kind = 0; kind < RDMA_KIND_COUNT; kind++) {
        uint32_t handle = 0;
        RdmaObject *obj;

        while ((obj = rdma_object_next(dev, kind, &handle))) {
            rdma_object_destroy(obj);
        }
        dev->tables[kind].next = 0;
    }
    if (dev->restoring && dev->transport_ops->forget) {
        dev->transport_ops->forget(dev);
    }
    rdma_groups_reset(dev);
    for (uint32_t i = 0; i < dev->port.gid_end; i++) {
        rdma_device_set_gid(dev, i, NULL);
    }
    memset(dev->port.interfaces, 0, sizeof(dev->port.interfaces));
    dev->port.owes_event = false;
    dev->port.bad_pkeys = 0;
    dev->port.qkey_violations = 0;
}

void rdma_device_cleanup(RdmaDevice *dev)
{
    rdma_device_reset(dev);
    for (RdmaKind kind = 0; kind < RDMA_KIND_COUNT; kind++) {
        g_clear_pointer(&dev->tables[kind].slots, g_free);
        g_clear_pointer(&dev->tables[kind].marks, g_free);
    }
    g_clear_pointer(&dev->rewrite.ranges, g_array_unref);
    g_clear_pointer(&dev->key_buckets, g_free);
    g_clear_pointer(&dev->groups, g_tree_destroy);
}

void rdma_device_report_port(RdmaDevice *dev)
{
    RdmaPort *port = &dev->port;

    port->owes_event = port->up && port->disabled;
    if (!port->owes_event) {
        dev->frontend->event(dev, port->up ? RDMA_EVENT_PORT_ACTIVE
                                           : RDMA_EVENT_PORT_ERR,
                             RDMA_PORT_NUMBER);
    }
}

void rdma_device_set_disabled(RdmaDevice *dev, bool disabled)
{
    dev->port.disabled = disabled;
    if (dev->port.owes_event) {
        rdma_device_report_port(dev);
    }
}

void rdma_device_set_ethernet(RdmaDevice *dev, const RdmaMac *mac,
                              uint32_t mtu, bool up)
{
    bool was_up = dev->port.up;

    dev->port.mac = *mac;
    dev->port.ethernet_mtu = mtu;
    dev->port.up = up;
    if (up != was_up) {
        rdma_device_report_port(dev);
    }
}

int rdma_device_set_gid(RdmaDevice *dev, uint32_t index, const RdmaGid *gid)
{
    RdmaPort *port = &dev->port;

    if (index >= dev->limits.gids ||
        (gid && (rdma_gid_is_zero(gid) || rdma_gid_is_multicast(gid)))) {
        return -EINVAL;
    }
    if (dev->transport_ops->set_gid && (gid || rdma_port_gid(port, index))) {
        int ret = dev->transport_ops->set_gid(dev, index, gid);

        /* The guest forgets a removed entry whatever we answer. */
        if (ret && gid) {
            return ret;
        }
    }

    port->gids[index] = gid ? *gid : (RdmaGid) { };
    port->gids_changed = true;
    if (gid) {
        rdma_port_init_interface(port, index);
    }
    port->gid_end = MAX(port->gid_end, index + 1);
    while (port->gid_end && rdma_gid_is_zero(&port->gids[port->gid_end - 1])) {
        port->gid_end--;
    }
    return 0;
}
