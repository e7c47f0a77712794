/*
 * Doorbells that the hypervisor turns into an eventfd's count, with no exit to
 * user space.  Each value has its own registration, since an eventfd does not
 * tell what was written.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/eventfd.h>
#include <unistd.h>

#include "internal.h"

/* Doorbells beyond these trap as usual. */
#define MAX_IOEVENTFDS 512

typedef struct Ioeventfd {
    PvrdmaDoorbell bell;
    PvrdmaRuntime *rt;
    /* Closed for those that need no action: they share rt->ignored_fd. */
    RdmaWatch watch;
    void *added;
    uint32_t generation;    /* the last that wanted it */
} Ioeventfd;

static guint hash_bell(gconstpointer key)
{
    const PvrdmaDoorbell *bell = key;

    return bell->value ^ bell->offset << 16;
}

static gboolean equal_bells(gconstpointer a, gconstpointer b)
{
    const PvrdmaDoorbell *one = a, *other = b;

    return one->offset == other->offset && one->value == other->value;
}

static bool take_count(PvrdmaRuntime *rt, int fd)
{
    eventfd_t count;

    if (fd < 0 || eventfd_read(fd, &count)) {
        return false;
    }
    rt->ioeventfd_traps += count;
    return true;
}

static void on_written(void *opaque)
{
    Ioeventfd *entry = opaque;

    if (take_count(entry->rt, entry->watch.fd)) {
        pvrdma_doorbell_ring(&entry->rt->dev, &entry->bell);
    }
}

bool runtime_ioeventfds_drain(PvrdmaRuntime *rt)
{
    bool rung = false;

    if (!rt->ioeventfds) {
        return false;
    }
    take_count(rt, rt->ignored_fd);
    /* Ready descriptors take turns, so this reaches all that are ready now. */
    for (int seen = 0; seen <= MAX_IOEVENTFDS; seen += RDMA_POLLER_BATCH) {
        uint64_t traps = rt->ioeventfd_traps;

        rdma_poller_dispatch(&rt->poller);
        if (rt->ioeventfd_traps == traps) {
            break;
        }
        rung = true;
    }
    /* We may have taken the loop's own wake-up too. */
    rt->kicked |= rung || rt->kicked_by_fd;
    return rung;
}

static int new_eventfd(void)
{
    return eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
}

/* NULL if descriptors have run out. */
static Ioeventfd *entry_new(PvrdmaRuntime *rt, const PvrdmaDoorbell *bell)
{
    g_autofree Ioeventfd *entry = g_new0(Ioeventfd, 1);

    entry->bell = *bell;
    entry->rt = rt;
    rdma_watch_init(&entry->watch, on_written, entry);
    if (bell->type != PVRDMA_DOORBELL_NEEDLESS &&
        !rdma_watch_open(&rt->poller, &entry->watch, new_eventfd())) {
        return NULL;
    }
    g_hash_table_add(rt->ioeventfds, entry);
    return g_steal_pointer(&entry);
}

static void find_changes(PvrdmaRuntime *rt, GPtrArray *come, GPtrArray *gone)
{
    g_autofree PvrdmaDoorbell *bells = g_new(PvrdmaDoorbell, MAX_IOEVENTFDS);
    unsigned count = pvrdma_doorbell_list_late(&rt->dev, bells, MAX_IOEVENTFDS);
    GHashTableIter iter;
    Ioeventfd *entry;

    rt->ioeventfd_generation = rt->dev.rdma.generation;
    for (unsigned i = 0; i < count; i++) {
        entry = g_hash_table_lookup(rt->ioeventfds, &bells[i]);
        if (!entry) {
            entry = entry_new(rt, &bells[i]);
            if (!entry) {
                continue;
            }
            g_ptr_array_add(come, entry);
        }
        entry->generation = rt->ioeventfd_generation;
    }
    g_hash_table_iter_init(&iter, rt->ioeventfds);
    while (g_hash_table_iter_next(&iter, (void **)&entry, NULL)) {
        if (entry->generation != rt->ioeventfd_generation) {
            g_ptr_array_add(gone, entry);
        }
    }
}

/* A QP that has failed must flush the receives that nobody listened to. */
static void entry_retire(PvrdmaRuntime *rt, Ioeventfd *entry)
{
    if (entry->watch.fd < 0 || take_count(rt, entry->watch.fd)) {
        pvrdma_doorbell_ring(&rt->dev, &entry->bell);
        rt->kicked = true;
    }
    rdma_watch_close(&rt->poller, &entry->watch);
    g_hash_table_remove(rt->ioeventfds, entry);
}

void runtime_ioeventfds_update(PvrdmaRuntime *rt)
{
    g_autoptr(GPtrArray) come = NULL;
    g_autoptr(GPtrArray) gone = NULL;

    if (!rdma_load_relaxed(&rt->ioeventfds_stale)) {
        return;
    }
    come = g_ptr_array_new();
    gone = g_ptr_array_new();
    runtime_lock(rt);
    find_changes(rt, come, gone);
    runtime_unlock(rt);

    /* The hypervisor may take its time, so the device runs on meanwhile. */
    for (unsigned i = 0; i < gone->len; i++) {
        Ioeventfd *entry = gone->pdata[i];

        rt->ops->del_ioeventfd(rt->owner, entry->bell.offset, entry->bell.value,
                               entry->added);
        runtime_lock(rt);
        entry_retire(rt, entry);
        runtime_unlock(rt);
    }
    for (unsigned i = 0; i < come->len; i++) {
        Ioeventfd *entry = come->pdata[i];
        int fd = entry->watch.fd < 0 ? rt->ignored_fd : entry->watch.fd;

        entry->added = rt->ops->add_ioeventfd(rt->owner, entry->bell.offset,
                                              entry->bell.value, fd);
    }
}

bool runtime_ioeventfds_init(PvrdmaRuntime *rt)
{
    rt->ignored_fd = new_eventfd();
    if (rt->ignored_fd >= 0) {
        rt->ioeventfds = g_hash_table_new_full(hash_bell, equal_bells, g_free,
                                               NULL);
    }
    return rt->ioeventfds;
}

void runtime_ioeventfds_cleanup(PvrdmaRuntime *rt)
{
    if (rt->ioeventfds) {
        g_hash_table_destroy(rt->ioeventfds);
        close(rt->ignored_fd);
    }
}
