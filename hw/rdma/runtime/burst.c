/*
 * Bursts of posts share doorbells.
 *
 * A context that has the lease, and posts faster than it could wait for
 * anything, may ring only now and then, and at its next poll.  If it goes away
 * instead, its last posts wait for the watchdog.  So a context that does that
 * often loses the offer.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

/* So many posts without a poll, each so soon after the last, are a burst. */
#define BURST_POSTS 8
#define GAP_NS (10 * RDMA_US)
#define REMOTE_GAP_NS (200 * RDMA_US)
/* Posts may wait this long once in so many times, as for an interrupt. */
#define LATE_NS (100 * RDMA_US)
#define LATE_COST 64
#define MAX_CREDIT (4 * LATE_COST)
#define PAUSE_NS (20 * RDMA_MS)

void runtime_burst_post(PvrdmaRuntime *rt, uint32_t context, uint32_t posts)
{
    RuntimeBurst *burst = &rt->burst;
    int64_t now = rt->dev.rdma.now;
    int64_t gap = rt->remote_guest ? REMOTE_GAP_NS : GAP_NS;

    if (posts == 1 || now - burst->posted_at > gap) {
        burst->posts = 0;
    }
    burst->posted_at = now;
    if (++burst->posts >= BURST_POSTS && !burst->on && rt->running &&
        now >= burst->paused_until &&
        pvrdma_watch_is_possible(&rt->dev, context) &&
        runtime_lease_for_burst(rt, context)) {
        pvrdma_watch_posts(&rt->dev, context, PVRDMA_WATCH_BURSTS);
        burst->on = true;
        burst->looked_at = now;
    }
}

/* Returns whether the offer stands. */
static bool account(PvrdmaRuntime *rt, bool found)
{
    RuntimeBurst *burst = &rt->burst;
    int64_t now = rt->dev.rdma.now;
    /* A remote guest's doorbells can themselves take that long. */
    bool late = rt->remote_guest ? !rt->lease.held
                                 : now - burst->looked_at > LATE_NS;

    burst->looked_at = now;
    if (found) {
        burst->credit = MIN(burst->credit + (late ? -LATE_COST : 1),
                            MAX_CREDIT);
    }
    if (burst->credit >= 0) {
        return true;
    }
    burst->credit = 0;
    burst->paused_until = now + PAUSE_NS;
    return false;
}

void runtime_burst_end(PvrdmaRuntime *rt)
{
    if (rt->burst.on) {
        bool found = pvrdma_watch_end(&rt->dev);

        rt->burst.on = false;
        account(rt, found);
        runtime_note_work(rt, found);
    }
}

bool runtime_collect(PvrdmaRuntime *rt)
{
    bool found = pvrdma_watch_collect(&rt->dev);

    if (rt->burst.on && !account(rt, found)) {
        runtime_burst_end(rt);
    }
    runtime_note_work(rt, found);
    return found;
}
