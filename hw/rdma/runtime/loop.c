/*
 * What the owner's event loop does: all the work that no doorbell does.
 *
 * For a guest that takes no part, such as the target of RDMA, the loop lingers
 * a little before it sleeps.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <poll.h>

#include "internal.h"

/* About the cost of sleeping and being woken. */
#define LINGER_NS (30 * RDMA_US)
/* How long descriptors can go unread while the loop is busy. */
#define UNREAD_NS (50 * RDMA_US)

int pvrdma_runtime_fd(PvrdmaRuntime *rt, unsigned index)
{
    return index ? rt->poller.fd : rt->backend->fd;
}

bool pvrdma_runtime_is_ready(PvrdmaRuntime *rt)
{
    struct pollfd fds[] = {
        { .fd = rt->poller.fd, .events = POLLIN },
        { .fd = rt->backend->fd, .events = POLLIN },
    };

    return runtime_has_work(rt) || poll(fds, G_N_ELEMENTS(fds), 0) > 0;
}

static bool should_linger(PvrdmaRuntime *rt, int64_t now)
{
    const PvrdmaDevice *dev = &rt->dev;

    /* A guest that has something to do may need this very CPU for it. */
    if (rt->rung || dev->completions != rt->seen_completions) {
        rt->linger_until = 0;
    } else if (dev->rdma.remote_accesses != rt->seen_accesses) {
        rt->linger_until = now + LINGER_NS;
    }
    rt->rung = false;
    rt->seen_completions = dev->completions;
    rt->seen_accesses = dev->rdma.remote_accesses;
    return now < rt->linger_until && !rt->lease.held;
}

/*
 * An owner that polls, as it does for ioeventfds, reads no descriptor while it
 * has a kick to serve.  So now and then we come back by one of those.
 */
static unsigned leave_loop(PvrdmaRuntime *rt)
{
    if (rt->ioeventfds && rt->kicked &&
        ABS(rt->dev.rdma.now - rt->dispatched_at) > UNREAD_NS) {
        rt->kicked = false;
        rt->kicked_by_fd = true;
        rdma_poller_kick(&rt->poller);
    }
    return runtime_leave(rt);
}

unsigned pvrdma_runtime_run(PvrdmaRuntime *rt, PvrdmaWake why)
{
    int64_t now;

    /* A busy loop would keep the lock from a vCPU for good. */
    if (why == PVRDMA_WAKE_KICK && rdma_load_relaxed(&rt->waiters) &&
        rdma_load_relaxed(&rt->running)) {
        rt->ops->kick(rt->owner);
        return 0;
    }
    runtime_lock(rt);
    if (why == PVRDMA_WAKE_FD) {
        runtime_dispatch(rt);
    } else if (why == PVRDMA_WAKE_TIMER) {
        rt->timer_at = RDMA_NEVER;
    }
    if (runtime_spin(rt)) {
        rt->kicked = true;
        return leave_loop(rt);
    }
    runtime_collect(rt);
    runtime_pass(rt, RUNTIME_LOOP_BUDGET);

    now = runtime_host_time(rt);
    if (!rt->loop_has_core) {
        runtime_lease_offer(rt, now);
    }
    if (should_linger(rt, now)) {
        /* Each would cost a peer a system call. */
        rt->backend->want_wakeups(rt->backend, false);
        rt->kicked = true;
    } else {
        runtime_hand_over(rt);
    }
    return leave_loop(rt);
}
