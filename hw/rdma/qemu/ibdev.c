/*
 * ibdev=: what the host-device transport needs from QEMU and from the machine.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "chardev/char-socket.h"
#include "migration/blocker.h"
#include "qapi/error.h"
#include "qemu/cutils.h"
#include "qemu/main-loop.h"
#include "system/hostmem.h"
#include "system/system.h"
#include "state.h"

static SocketChardev *mux_socket(PvrdmaHost *host)
{
    Object *chardev = OBJECT(qemu_chr_fe_get_driver(&host->mux));

    return (SocketChardev *)object_dynamic_cast(chardev, TYPE_CHARDEV_SOCKET);
}

bool pvrdma_host_check_properties(PvrdmaState *s, Error **errp)
{
    PvrdmaHost *host = &s->host;
    bool has_mux = qemu_chr_fe_backend_connected(&host->mux);
    const SocketChardev *mux = mux_socket(host);
    const char *host_only = has_mux ? "mad-chardev" :
                            host->gid_subnet ? "gid-subnet" : NULL;
    const char *roce_only = s->fabric ? "fabric" :
                            s->socket_fd ? "socket-fd" :
                            s->config.pkeys ? "pkeys" :
                            s->config.send_inv_as_send ? "send-inv-as-send" :
                            s->pcap ? "pcap" :
                            !buffer_is_zero(&s->faults, sizeof(s->faults)) ?
                            "fault-*" : NULL;

    if (!host->ibdev && host_only) {
        error_setg(errp, "%s= needs ibdev=; add that, or drop both to use the "
                   "built-in RoCE engine", host_only);
    } else if (host->ibdev && roce_only) {
        error_setg(errp, "%s= is for the built-in RoCE engine, which ibdev= "
                   "replaces; drop one of them", roce_only);
    } else if (has_mux && (!mux || mux->is_listen ||
                           mux->addr->type != SOCKET_ADDRESS_TYPE_UNIX)) {
        error_setg(errp, "mad-chardev= must name a -chardev socket,path=PATH "
                   "that connects to rdmacm-mux");
    } else {
        return true;
    }
    return false;
}

static int check_backend(Object *obj, void *errp)
{
    HostMemoryBackend *backend =
        (HostMemoryBackend *)object_dynamic_cast(obj, TYPE_MEMORY_BACKEND);

    if (!backend || !host_memory_backend_is_mapped(backend) ||
        (backend->share &&
         host_memory_backend_pagesize(backend) == RDMA_PAGE_SIZE)) {
        return 0;
    }
    error_setg(errp, "ibdev= needs guest memory that is shared and in small "
               "pages, which '%s' is not; use -object memory-backend-memfd,"
               "id=ram,size=SIZE,share=on -machine memory-backend=ram",
               object_get_canonical_path_component(obj));
    return -1;
}

bool pvrdma_host_check_memory(PvrdmaState *s, Error **errp)
{
    return !s->host.opened ||
           !object_child_foreach(object_get_objects_root(), check_backend,
                                 errp);
}

/* The adapter writes to pinned pages, and QEMU does not hear of it. */
static bool claim_memory(PvrdmaHost *host, Error **errp)
{
    if (ram_block_discard_disable(true)) {
        error_setg(errp, "ibdev= pins guest memory, so it cannot be used with "
                   "a device that discards memory, such as virtio-mem");
        return false;
    }
    error_setg(&host->migration_blocker, "a pvrdma with ibdev= cannot migrate, "
               "since its state is in the host's adapter; unplug it first");
    if (migrate_add_blocker(&host->migration_blocker, errp)) {
        ram_block_discard_disable(false);
        return false;
    }
    return true;
}

static void release_memory(PvrdmaHost *host)
{
    migrate_del_blocker(&host->migration_blocker);
    ram_block_discard_disable(false);
}

static void on_port_changed(void *opaque)
{
    qemu_bh_schedule(((PvrdmaHost *)opaque)->port_bh);
}

static bool open_transport(PvrdmaState *s, Error **errp)
{
    PvrdmaHost *host = &s->host;
    const SocketChardev *mux = mux_socket(host);
    IbdevConfig config = {
        .device = host->ibdev,
        .port = host->ibport,
        .interface = s->netdev && !qemu_find_netdev(s->netdev) ? s->netdev
                                                               : NULL,
        .subnets = host->gid_subnet,
        .mux_path = mux ? mux->addr->u.q_unix.path : NULL,
        .port_changed = on_port_changed,
        .opaque = host,
    };
    GError *error = NULL;

    host->opened = ibdev_open(&config, &error);
    if (!host->opened) {
        return pvrdma_fail(errp, error);
    }
    ibdev_restrict(host->opened, &s->config.limits);
    if (!pvrdma_config_check(&s->config, &error) ||
        !pvrdma_device_init(&s->dev, &s->config, &error)) {
        g_clear_pointer(&host->opened, ibdev_close);
        return pvrdma_fail(errp, error);
    }
    ibdev_attach(host->opened, &s->dev.rdma);
    s->backend = ibdev_backend(host->opened);
    return true;
}

bool pvrdma_host_open(PvrdmaState *s, Error **errp)
{
    if (!claim_memory(&s->host, errp)) {
        return false;
    }
    if (!open_transport(s, errp)) {
        release_memory(&s->host);
        return false;
    }
    return true;
}

void pvrdma_host_close(PvrdmaState *s)
{
    pvrdma_device_cleanup(&s->dev);
    g_clear_pointer(&s->host.opened, ibdev_close);
    g_clear_pointer(&s->host.port_bh, qemu_bh_delete);
    release_memory(&s->host);
}

/* QEMU does not unrealize devices when it exits. */
static void on_qemu_exit(Notifier *notifier, void *data)
{
    PvrdmaState *s = container_of(notifier, PvrdmaState, host.exit);

    pvrdma_lock(s);
    ibdev_withdraw_addresses(s->host.opened);
    pvrdma_unlock(s);
}

static void follow_port(void *opaque)
{
    pvrdma_nic_follow(opaque);
}

void pvrdma_host_start(PvrdmaState *s)
{
    PvrdmaHost *host = &s->host;

    host->port_bh = qemu_bh_new_guarded(follow_port, s, NULL);
    host->exit.notify = on_qemu_exit;
    qemu_add_exit_notifier(&host->exit);
    qemu_chr_fe_disconnect(&host->mux);
}

void pvrdma_host_stop(PvrdmaState *s)
{
    PvrdmaHost *host = &s->host;

    qemu_remove_exit_notifier(&host->exit);
}
