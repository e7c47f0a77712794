/*
 * ibdev=: what the host-device transport needs from QEMU and from the machine.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "chardev/char-socket.h"
#include "migration/blocker.h"
#include "system/hostmem.h"
#include "system/system.h"
#include "state.h"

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

bool pvrdma_ibdev_check_memory(PvrdmaState *s, Error **errp)
{
    return !s->settings.ibdev ||
           !object_child_foreach(object_get_objects_root(), check_backend,
                                 errp);
}

/* The chardev only names the socket: the transport connects by itself. */
static bool find_mux(PvrdmaState *s, Error **errp)
{
    Object *chardev = OBJECT(qemu_chr_fe_get_driver(&s->mux));
    const SocketChardev *mux =
        (SocketChardev *)object_dynamic_cast(chardev, TYPE_CHARDEV_SOCKET);

    if (!chardev) {
        return true;
    }
    if (!mux || mux->is_listen || mux->addr->type != SOCKET_ADDRESS_TYPE_UNIX) {
        error_setg(errp, "mad-chardev= must name a -chardev socket,path=PATH "
                   "that connects to rdmacm-mux");
        return false;
    }
    s->settings.mux_path = g_strdup(mux->addr->u.q_unix.path);
    qemu_chr_fe_disconnect(&s->mux);
    return true;
}

/* QEMU does not unrealize devices when it exits. */
static void on_qemu_exit(Notifier *notifier, void *data)
{
    pvrdma_runtime_at_exit(container_of(notifier, PvrdmaState, exit)->rt);
}

bool pvrdma_ibdev_start(PvrdmaState *s, Error **errp)
{
    if (!find_mux(s, errp)) {
        return false;
    }
    if (!s->settings.ibdev) {
        return true;
    }
    /* The adapter writes to pinned pages, and QEMU does not hear of it. */
    if (ram_block_discard_disable(true)) {
        error_setg(errp, "ibdev= pins guest memory, so it cannot be used with "
                   "a device that discards memory, such as virtio-mem");
        return false;
    }
    error_setg(&s->migration_blocker, "a pvrdma with ibdev= cannot migrate, "
               "since its state is in the host's adapter; unplug it first");
    if (migrate_add_blocker(&s->migration_blocker, errp)) {
        ram_block_discard_disable(false);
        return false;
    }
    s->exit.notify = on_qemu_exit;
    qemu_add_exit_notifier(&s->exit);
    return true;
}

void pvrdma_ibdev_stop(PvrdmaState *s)
{
    if (s->settings.ibdev) {
        qemu_remove_exit_notifier(&s->exit);
        migrate_del_blocker(&s->migration_blocker);
        ram_block_discard_disable(false);
    }
}
