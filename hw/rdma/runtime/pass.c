/*
 * One bounded pass of the device, by whichever thread has the lock.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

/* Enough for a request and its ACK to cross the loopback. */
#define ROUNDS 3

static bool may_run(PvrdmaRuntime *rt)
{
    return rdma_load_relaxed(&rt->running) &&
           !rdma_load_relaxed(&rt->dev.rdma.rewrite.pending);
}

bool runtime_has_work(PvrdmaRuntime *rt)
{
    return may_run(rt) &&
           (rdma_load_relaxed(&rt->unfinished) ||
            rt->backend->has_work(rt->backend));
}

bool runtime_is_due(PvrdmaRuntime *rt)
{
    int64_t deadline = rdma_load_relaxed(&rt->deadline);

    return deadline != RDMA_NEVER && deadline <= rt->ops->guest_time(rt->owner);
}

void runtime_dispatch(PvrdmaRuntime *rt)
{
    /* The watchdog alone is not worth a system call at each wake-up. */
    runtime_lease_expire(rt);
    if (rt->ioeventfds) {
        rdma_poller_dispatch(&rt->poller);
        rt->dispatched_at = rt->dev.rdma.now;
        rt->kicked_by_fd = false;
    }
    rt->backend->dispatch(rt->backend);
    if (rt->host_port_changed) {
        rt->host_port_changed = false;
        runtime_follow_port(rt);
    }
}

void runtime_pass(PvrdmaRuntime *rt, int budget)
{
    bool more = false;

    rt->unanswered_frames = 0;
    for (int round = 0; may_run(rt) && round < ROUNDS; round++) {
        more = pvrdma_device_run(&rt->dev, budget);
        if (more || !rt->backend->has_work(rt->backend)) {
            break;
        }
    }
    rdma_store_relaxed(&rt->unfinished, more);
}

void runtime_note_work(PvrdmaRuntime *rt, bool found)
{
    if (found) {
        rdma_store_relaxed(&rt->unfinished, true);
    }
}

void runtime_hand_over(PvrdmaRuntime *rt)
{
    if ((rt->lease.held && !rt->remote_guest) || rt->spin.on || !rt->running) {
        return;
    }
    if (!rt->lease.held) {
        runtime_burst_end(rt);
    }
    /* The end of a burst is that of all watching. */
    if (rt->remote_guest) {
        runtime_remote_judge_polls(rt);
    }
    if (!runtime_has_work(rt)) {
        rt->backend->want_wakeups(rt->backend, true);
    }
    rt->kicked |= runtime_has_work(rt);
}
