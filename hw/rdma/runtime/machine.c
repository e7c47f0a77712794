/*
 * What the machine does to the device: stop and cont, reset, and a new memory
 * map or route for an interrupt.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

/* What is in further files is copied twice. */
static void tell_link(RdmaLink *link, const RdmaMemory *memory)
{
    int fds[RDMA_LINK_MAX_RAM_FILES];
    unsigned count = 0;

    for (unsigned i = 0; i < memory->count && count < G_N_ELEMENTS(fds); i++) {
        const RdmaRam *ram = &memory->ranges[i];
        bool skip = !ram->shared;

        for (unsigned n = 0; n < count; n++) {
            skip |= fds[n] == ram->fd;
        }
        if (!skip) {
            fds[count++] = ram->fd;
        }
    }
    rdma_link_set_ram(link, fds, count);
}

void pvrdma_runtime_set_memory(PvrdmaRuntime *rt, const RdmaMemory *memory)
{
    runtime_lock(rt);
    if (!rt->halted) {
        if (rt->link) {
            tell_link(rt->link, memory);
        }
        rt->dev.rdma.memory = *memory;
    }
    runtime_unlock(rt);
}

void pvrdma_runtime_set_irqfd(PvrdmaRuntime *rt, unsigned vector, int fd)
{
    runtime_lock(rt);
    rt->irqfds[vector] = fd;
    runtime_unlock(rt);
}

static void start(PvrdmaRuntime *rt)
{
    rdma_store_relaxed(&rt->running, true);
    runtime_follow_port(rt);
    rt->backend->set_running(rt->backend, true);
    pvrdma_doorbell_rescan(&rt->dev);
}

static void stop(PvrdmaRuntime *rt)
{
    /* An arm that is still on its way belongs in the saved state. */
    runtime_ioeventfds_drain(rt);
    /* No other host would be watching. */
    runtime_burst_end(rt);
    runtime_spin_end(rt);
    rdma_store_relaxed(&rt->running, false);
    rdma_store_relaxed(&rt->deadline, RDMA_NEVER);
    rt->backend->set_running(rt->backend, false);
    /* They are saved with the rest, and raised when the VM runs again. */
    rt->dev.interrupts |= rdma_exchange(&rt->interrupts, 0);
}

void pvrdma_runtime_set_running(PvrdmaRuntime *rt, bool running)
{
    runtime_lock_all(rt);
    if (running && !rt->halted) {
        /* A loaded state may have set the guest's clock back. */
        rt->timer_at = RDMA_NEVER;
        start(rt);
    } else {
        stop(rt);
    }
    runtime_unlock(rt);
    /* The guest may go on elsewhere, or from a snapshot. */
    if (!running) {
        runtime_recall(rt);
    }
    pthread_mutex_unlock(&rt->output_lock);
}

void pvrdma_runtime_reset(PvrdmaRuntime *rt)
{
    runtime_lock_all(rt);
    pvrdma_device_reset(&rt->dev);
    rdma_store_relaxed(&rt->interrupts, 0);
    runtime_unlock_all(rt);
}
