/*
 * The device's lock, and what the owner hears each time that it is let go.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/eventfd.h>

#include "internal.h"

#define SPINNER_TRIES 1000

bool runtime_try_lock(PvrdmaRuntime *rt)
{
    if (rdma_load_relaxed(&rt->waiters) || pthread_mutex_trylock(&rt->lock)) {
        return false;
    }
    rt->dev.rdma.now = rt->ops->guest_time(rt->owner);
    return true;
}

/* A spinning loop gives way at once, which is not worth sleeping for. */
static bool take_from_spinner(PvrdmaRuntime *rt)
{
    for (int i = 0; i < SPINNER_TRIES && rdma_load_relaxed(&rt->spin.on); i++) {
        if (!pthread_mutex_trylock(&rt->lock)) {
            return true;
        }
    }
    return false;
}

/* A mutex is not fair, so those who can give way look for waiters. */
void runtime_lock(PvrdmaRuntime *rt)
{
    if (!runtime_try_lock(rt)) {
        rdma_add(&rt->waiters, 1);
        if (!take_from_spinner(rt)) {
            pthread_mutex_lock(&rt->lock);
        }
        rdma_add(&rt->waiters, -1);
        rt->dev.rdma.now = rt->ops->guest_time(rt->owner);
    }
}

static void publish_deadline(PvrdmaRuntime *rt)
{
    int64_t deadline = pvrdma_device_deadline(&rt->dev);

    rdma_store_relaxed(&rt->deadline, deadline);
    /* A timer that is too early costs less than moving it for each packet. */
    if (deadline < rt->timer_at && !rt->lease.watched &&
        !rt->dev.rdma.rewrite.pending) {
        rt->timer_at = deadline;
        rt->ops->set_timer(rt->owner, deadline);
    }
}

/* Under the lock, so that none goes to an irqfd after it is taken away. */
static void publish_interrupts(PvrdmaRuntime *rt)
{
    for (uint32_t due = pvrdma_take_interrupts(&rt->dev); due; due &= due - 1) {
        int vector = __builtin_ctz(due);

        if (rt->irqfds[vector] >= 0) {
            eventfd_write(rt->irqfds[vector], 1);
        } else {
            __atomic_fetch_or(&rt->interrupts, 1U << vector, __ATOMIC_SEQ_CST);
        }
    }
}

static bool has_output(PvrdmaRuntime *rt)
{
    return rdma_load_relaxed(&rt->interrupts) ||
           rdma_load_relaxed(&rt->ioeventfds_stale) ||
           runtime_fetch_is_stale(rt) || rdma_rewrite_is_due(&rt->dev.rdma) ||
           (rt->link && (rdma_link_nic_pending(rt->link) ||
                         (rdma_link_netdev_pending(rt->link) &&
                          !rdma_load_acquire(&rt->netdev_full))));
}

bool runtime_publish(PvrdmaRuntime *rt)
{
    if (rt->running) {
        publish_deadline(rt);
        publish_interrupts(rt);
    }
    if (rt->ioeventfds) {
        rdma_store_relaxed(&rt->ioeventfds_stale,
                           rt->ioeventfd_generation != rt->dev.rdma.generation);
    }
    runtime_fetch_decide(rt);
    return !rt->halted && has_output(rt);
}

static unsigned release(PvrdmaRuntime *rt, bool caller_delivers)
{
    bool kick = rt->kicked && rt->running;
    bool output = runtime_publish(rt);
    bool ask = output && !caller_delivers;

    rt->kicked = false;
    if (kick || ask) {
        rdma_add(&rt->callers, 1);
    }
    pthread_mutex_unlock(&rt->lock);

    /* Not sooner: the thread that wakes would only queue for the lock. */
    if (kick) {
        rt->ops->kick(rt->owner);
    }
    if (ask) {
        rt->ops->has_output(rt->owner);
    }
    if (kick || ask) {
        rdma_add(&rt->callers, -1);
    }
    return output ? PVRDMA_DELIVER : 0;
}

unsigned runtime_leave(PvrdmaRuntime *rt)
{
    return release(rt, true);
}

void runtime_unlock(PvrdmaRuntime *rt)
{
    release(rt, false);
}

void runtime_lock_all(PvrdmaRuntime *rt)
{
    pthread_mutex_lock(&rt->output_lock);
    runtime_lock(rt);
}

void runtime_unlock_all(PvrdmaRuntime *rt)
{
    runtime_unlock(rt);
    pthread_mutex_unlock(&rt->output_lock);
}
