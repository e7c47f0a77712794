/*
 * Opening a device on the transport that its settings ask for, and closing it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <net/if.h>
#include <unistd.h>

#include "hw/rdma/roce.h"
#include "internal.h"

void pvrdma_settings_default(PvrdmaSettings *settings)
{
    *settings = (PvrdmaSettings) { .socket_fd = -1, .uso = true, .ibport = 1 };
    pvrdma_config_default(&settings->device);
}

static bool check_transport(const PvrdmaSettings *s, GError **error)
{
    bool faults = memcmp(&s->faults, &(RdmaFaults) { }, sizeof(s->faults));
    const char *ibdev_only = s->mux_path ? "mad-chardev" :
                             s->gid_subnet ? "gid-subnet" : NULL;
    const char *roce_only = s->fabric ? "fabric" :
                            s->socket_fd >= 0 ? "socket-fd" :
                            s->device.pkeys ? "pkeys" :
                            s->device.send_inv_as_send ? "send-inv-as-send" :
                            s->pcap ? "pcap" : faults ? "fault-*" : NULL;

    if (s->share_ram && !s->fabric) {
        g_set_error(error, RDMA_ERROR, EINVAL, "fabric-share-ram=on needs "
                    "fabric=; add that, or drop it");
        return false;
    }
    if (!s->ibdev && ibdev_only) {
        g_set_error(error, RDMA_ERROR, EINVAL, "%s= needs ibdev=; add that, or "
                    "drop both to use the built-in RoCE engine", ibdev_only);
        return false;
    }
    if (s->ibdev && roce_only) {
        g_set_error(error, RDMA_ERROR, EINVAL, "%s= is for the built-in RoCE "
                    "engine, which ibdev= replaces; drop one of them",
                    roce_only);
        return false;
    }
    return true;
}

static bool open_roce(PvrdmaRuntime *rt, PvrdmaSettings *s, GError **error)
{
    RdmaLinkConfig config = {
        .fabric_dir = s->fabric,
        .share_ram = s->share_ram,
        .interface = s->interface,
        .socket_fd = s->socket_fd,
        .socket_bundles = s->uso,
        .pcap_path = s->pcap,
    };

    if (s->interface && !if_nametoindex(s->interface)) {
        g_set_error(error, RDMA_ERROR, ENODEV, "netdev '%s' is neither the id "
                    "of a -netdev nor a host interface; name the vmxnet3's "
                    "netdev, or leave netdev= out", s->interface);
        return false;
    }
    if (!pvrdma_device_init(&rt->dev, &s->device, error)) {
        return false;
    }
    s->socket_fd = -1;
    rt->link = rdma_link_new(roce_link_client(&rt->dev.rdma), &config, error);
    if (!rt->link || !rdma_link_set_faults(rt->link, &s->faults, error)) {
        rdma_link_free(rt->link);
        pvrdma_device_cleanup(&rt->dev);
        return false;
    }
    roce_attach(&rt->dev.rdma, rdma_link_roce(rt->link));
    rt->backend = rdma_link_backend(rt->link);
    return true;
}

static void on_host_port_changed(void *opaque)
{
    ((PvrdmaRuntime *)opaque)->host_port_changed = true;
}

static bool open_ibdev(PvrdmaRuntime *rt, PvrdmaSettings *s, GError **error)
{
    IbdevConfig config = {
        .device = s->ibdev,
        .port = s->ibport,
        .interface = s->interface,
        .subnets = s->gid_subnet,
        .mux_path = s->mux_path,
        .port_changed = on_host_port_changed,
        .opaque = rt,
    };

    rt->ibdev = ibdev_open(&config, error);
    if (!rt->ibdev) {
        return false;
    }
    ibdev_restrict(rt->ibdev, &s->device.limits);
    if (!pvrdma_config_check(&s->device, error) ||
        !pvrdma_device_init(&rt->dev, &s->device, error)) {
        ibdev_close(rt->ibdev);
        return false;
    }
    ibdev_attach(rt->ibdev, &rt->dev.rdma);
    rt->backend = ibdev_backend(rt->ibdev);
    return true;
}

static bool open_descriptors(PvrdmaRuntime *rt, bool ioeventfds, GError **error)
{
    if (!rdma_poller_init(&rt->poller) || !runtime_lease_init(rt) ||
        (ioeventfds && !runtime_ioeventfds_init(rt))) {
        g_set_error(error, RDMA_ERROR, errno, "cannot make the device's "
                    "descriptors: %s", g_strerror(errno));
        return false;
    }
    return true;
}

static void close_descriptors(PvrdmaRuntime *rt)
{
    runtime_ioeventfds_cleanup(rt);
    rdma_watch_close(&rt->poller, &rt->lease.watchdog);
    rdma_poller_cleanup(&rt->poller);
}

static void init_locks(PvrdmaRuntime *rt)
{
    pthread_mutexattr_t attr;

    pthread_mutexattr_init(&attr);
    pthread_mutexattr_settype(&attr, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&rt->output_lock, &attr);
    pthread_mutexattr_destroy(&attr);
    pthread_mutex_init(&rt->lock, NULL);
}

PvrdmaRuntime *pvrdma_runtime_new(PvrdmaSettings *settings,
                                  const PvrdmaOwnerOps *ops, void *owner,
                                  GError **error)
{
    g_autofree PvrdmaRuntime *rt = g_new(PvrdmaRuntime, 1);

    *rt = (PvrdmaRuntime) {
        .ops = ops,
        .owner = owner,
        .loop_has_core = settings->loop_has_core,
        .remote_guest = settings->remote_guest,
        .forced_down = settings->link_down,
        .lease.watchdog.fd = -1,
        .timer_at = RDMA_NEVER,
        .deadline = RDMA_NEVER,
    };
    if (!open_descriptors(rt, settings->ioeventfds, error) ||
        !pvrdma_config_check(&settings->device, error) ||
        !check_transport(settings, error) ||
        !(settings->ibdev ? open_ibdev : open_roce)(rt, settings, error)) {
        close_descriptors(rt);
        if (settings->socket_fd >= 0) {
            close(settings->socket_fd);
        }
        return NULL;
    }
    for (int vector = 0; vector < PVRDMA_VECTOR_COUNT; vector++) {
        rt->irqfds[vector] = -1;
    }
    rt->contexts = g_new0(RuntimeContext,
                          settings->device.limits.handles[RDMA_KIND_CONTEXT]);
    init_locks(rt);
    return g_steal_pointer(&rt);
}

void pvrdma_runtime_halt(PvrdmaRuntime *rt)
{
    pthread_mutex_lock(&rt->output_lock);
    runtime_relief_stop(rt);
    pvrdma_runtime_set_running(rt, false);
    runtime_lock(rt);
    rt->halted = true;
    pvrdma_device_reset(&rt->dev);
    rt->dev.rdma.memory = (RdmaMemory) { };
    runtime_unlock(rt);
    runtime_ioeventfds_update(rt);
    pthread_mutex_unlock(&rt->output_lock);

    while (rdma_load_acquire(&rt->callers)) {
        g_thread_yield();
    }
}

void pvrdma_runtime_free(PvrdmaRuntime *rt)
{
    if (!rt->halted) {
        pvrdma_runtime_halt(rt);
    }
    pvrdma_device_cleanup(&rt->dev);
    if (rt->ibdev) {
        ibdev_close(rt->ibdev);
    } else {
        roce_detach(&rt->dev.rdma);
        rdma_link_free(rt->link);
    }
    close_descriptors(rt);
    pthread_mutex_destroy(&rt->lock);
    pthread_mutex_destroy(&rt->output_lock);
    g_free(rt->contexts);
    g_free(rt);
}

void pvrdma_runtime_at_exit(PvrdmaRuntime *rt)
{
    if (rt->ibdev) {
        runtime_lock(rt);
        ibdev_withdraw_addresses(rt->ibdev);
        runtime_unlock(rt);
    }
}
