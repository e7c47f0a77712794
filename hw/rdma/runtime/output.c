/*
 * Interrupts and frames, on their way to the owner.
 *
 * The guest chooses where an interrupt is written, and a hub passes a frame
 * straight to another NIC.  So either can re-enter the device, or unplug it,
 * and they leave without the device's lock.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

static void raise_interrupts(PvrdmaRuntime *rt)
{
    uint32_t due = rdma_exchange(&rt->interrupts, 0);

    for (; due && !rt->halted; due &= due - 1) {
        rt->ops->interrupt(rt->owner, __builtin_ctz(due));
    }
}

static void ask_nic(PvrdmaRuntime *rt)
{
    const uint8_t *frame;
    size_t len;

    while ((frame = rdma_link_nic_peek(rt->link, &len))) {
        if (rdma_load_relaxed(&rt->running) && rt->has_nic) {
            rt->ops->give_to_nic(rt->owner, frame, len);
        }
        rdma_link_nic_pop(rt->link);
    }
}

static void count_lost_frames(PvrdmaRuntime *rt, RdmaCounter reason)
{
    runtime_lock(rt);
    rdma_link_netdev_lost(rt->link, reason, rt->netdev_frames);
    runtime_unlock(rt);
}

static ssize_t send_oldest(PvrdmaRuntime *rt, const uint8_t *frame, size_t len)
{
    RDMA_UNINITIALIZED RdmaBundle bundle;

    if (rt->nic.takes_bundles &&
        rdma_link_netdev_peek_bundle(rt->link, &bundle)) {
        rt->netdev_frames = bundle.frames;
        return rt->ops->send_bundle(rt->owner, &bundle);
    }
    rt->netdev_frames = 1;
    return rt->has_nic ? rt->ops->send(rt->owner, frame, len) : -1;
}

static void send_frames(PvrdmaRuntime *rt)
{
    const uint8_t *frame;
    unsigned bundles = 0;
    size_t len;

    while (!rt->netdev_full &&
           (frame = rdma_link_netdev_peek(rt->link, &len))) {
        ssize_t sent = send_oldest(rt, frame, len);

        rdma_link_netdev_pop(rt->link, rt->netdev_frames);
        rdma_store_release(&rt->netdev_full, !sent);
        if (sent < 0) {
            count_lost_frames(rt, RDMA_DROP_LINK_DOWN);
        } else if (rt->netdev_frames > 1) {
            bundles++;
        }
    }
    if (bundles) {
        runtime_lock(rt);
        rt->dev.rdma.counters[RDMA_TX_BUNDLES] += bundles;
        runtime_unlock(rt);
    }
    /* A sender may have been waiting for the room. */
    if (rt->backend->has_work(rt->backend)) {
        rt->ops->kick(rt->owner);
    }
}

void runtime_deliver_frames(PvrdmaRuntime *rt)
{
    pthread_mutex_lock(&rt->output_lock);
    if (!rt->halted && !rt->delivering) {
        rt->delivering = true;
        send_frames(rt);
        rt->delivering = false;
    }
    pthread_mutex_unlock(&rt->output_lock);
}

static void ask_for_rewrite(PvrdmaRuntime *rt)
{
    g_autoptr(GArray) ranges = NULL;

    runtime_lock(rt);
    ranges = rdma_rewrite_begin(&rt->dev.rdma);
    runtime_unlock(rt);
    if (ranges) {
        rt->ops->rewrite(rt->owner, (RdmaRange *)ranges->data, ranges->len);
    }
}

void pvrdma_runtime_rewritten(PvrdmaRuntime *rt)
{
    runtime_lock(rt);
    rdma_rewrite_end(&rt->dev.rdma);
    rt->kicked = true;
    runtime_unlock(rt);
}

void pvrdma_runtime_deliver(PvrdmaRuntime *rt)
{
    pthread_mutex_lock(&rt->output_lock);
    if (!rt->halted && rt->delivering) {
        rt->ops->has_output(rt->owner);
    } else if (!rt->halted) {
        rt->delivering = true;
        rdma_store_relaxed(&rt->relief.delivered, true);
        /* Before the guest hears that its command is done. */
        runtime_ioeventfds_update(rt);
        raise_interrupts(rt);
        if (rdma_load_relaxed(&rt->dev.rdma.rewrite.pending)) {
            ask_for_rewrite(rt);
        }
        if (rt->link) {
            ask_nic(rt);
            send_frames(rt);
            runtime_fetch_update(rt);
        }
        rt->delivering = false;
    }
    pthread_mutex_unlock(&rt->output_lock);
}

void pvrdma_runtime_sent(PvrdmaRuntime *rt, RdmaCounter reason)
{
    pthread_mutex_lock(&rt->output_lock);
    rdma_store_release(&rt->netdev_full, false);
    if (reason != RDMA_ACCEPT) {
        count_lost_frames(rt, reason);
    }
    if (!rt->halted) {
        rt->ops->has_output(rt->owner);
    }
    pthread_mutex_unlock(&rt->output_lock);
}
