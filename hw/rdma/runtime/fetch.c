/*
 * A guest that spins fetches the netdev's frames in its own doorbells.
 *
 * Waking the loop for each frame costs more than all the rest, and the loop may
 * have no core.  So under a lease it stops watching the netdev.  That costs a
 * system call in each doorbell, and so lasts only while RoCE comes that way.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

#define QUIET_NS (5 * RDMA_MS)

void runtime_fetch_decide(PvrdmaRuntime *rt)
{
    const RdmaDevice *rdma = &rt->dev.rdma;
    bool wanted = rt->lease.held && rt->nic.can_fetch && rt->running &&
                  rt->link && rt->lease.spins_until &&
                  ABS(rdma->now - rt->fetch.frame_at) < QUIET_NS &&
                  !runtime_may_watch_memory(rdma);

    if (wanted != rt->fetch.wanted) {
        rdma_store_relaxed(&rt->fetch.wanted, wanted);
    }
}

void runtime_fetch_update(PvrdmaRuntime *rt)
{
    bool wanted;

    if (runtime_fetch_is_stale(rt)) {
        /* Under the lock, so that the next change asks for a delivery. */
        runtime_lock(rt);
        wanted = rt->fetch.wanted;
        rdma_store_relaxed(&rt->fetch.on, wanted);
        runtime_unlock(rt);
        rt->ops->watch_netdev(rt->owner, !wanted);
    }
}

bool pvrdma_runtime_fetches(PvrdmaRuntime *rt)
{
    return rdma_load_relaxed(&rt->fetch.on);
}

unsigned pvrdma_runtime_fetched(PvrdmaRuntime *rt)
{
    runtime_lock(rt);
    runtime_pass(rt, RUNTIME_VCPU_BUDGET);
    runtime_hand_over(rt);
    return runtime_leave(rt);
}
