/*
 * A loop with a core of its own spins while extended contexts are busy.  They
 * then ring for neither posts nor polls.
 *
 * The core may be there in name only, and a spinner would then take it from
 * the very guest that it waits for.  So spinning earns credit, which it loses
 * when it is kept off the CPU or ends in waiting for nothing.  With no credit,
 * it pauses, longer each time, and the doorbells do the work again.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

/* It starts after so many posts in this time, and ends after it with none. */
#define START_POSTS 8
#define IDLE_NS RDMA_MS
/* The loop's other users get their turn after either of these. */
#define SLICE_NS (10 * RDMA_US)
#define SLICE_TURNS 128
/* Longer than any pass, and shorter than a scheduler's time slice. */
#define PREEMPTED_NS (500 * RDMA_US)
#define LOSS_WEIGHT 4
#define MAX_CREDIT_NS (50 * RDMA_MS)
#define MIN_PAUSE_NS (10 * RDMA_MS)
#define MAX_PAUSE_NS (2 * RDMA_SECOND)

void runtime_spin_post(PvrdmaRuntime *rt, uint32_t context)
{
    RuntimeSpin *spin = &rt->spin;
    int64_t now;

    if (spin->on) {
        pvrdma_watch_posts(&rt->dev, context, PVRDMA_WATCH_ALL);
        return;
    }
    if (!rt->loop_has_core || !pvrdma_watch_is_possible(&rt->dev, context)) {
        return;
    }
    now = runtime_host_time(rt);
    if (now - spin->counting_since > IDLE_NS) {
        spin->counting_since = now;
        spin->posts = 0;
    }
    if (now >= spin->paused_until && ++spin->posts == START_POSTS) {
        /* Until the loop is awake, the doorbells must go on. */
        spin->wanted = rt->kicked = true;
    }
}

void runtime_spin_end(PvrdmaRuntime *rt)
{
    rt->spin.wanted = false;
    rt->spin.posts = 0;
    if (rt->spin.on) {
        rdma_store_relaxed(&rt->spin.on, false);
        runtime_note_work(rt, pvrdma_watch_end(&rt->dev));
    }
}

static void begin(PvrdmaRuntime *rt, int64_t now)
{
    runtime_burst_end(rt);
    runtime_lease_end(rt);
    rt->backend->want_wakeups(rt->backend, false);
    rdma_store_relaxed(&rt->spin.on, true);
    rt->spin.turn_at = rt->spin.busy_at = now;
}

/* Returns whether to go on. */
static bool account(RuntimeSpin *spin, int64_t now)
{
    int64_t turn = now - spin->turn_at;
    bool idle = false;

    spin->turn_at = now;
    if (turn > PREEMPTED_NS) {
        spin->credit -= LOSS_WEIGHT * MIN(turn, MAX_CREDIT_NS / 8);
        spin->busy_at = now;
    } else if (now - spin->busy_at > IDLE_NS) {
        spin->credit -= LOSS_WEIGHT * IDLE_NS;
        idle = true;
    } else {
        spin->credit = MIN(spin->credit + turn, MAX_CREDIT_NS);
    }
    if (spin->credit == MAX_CREDIT_NS) {
        spin->pause = 0;
    } else if (spin->credit < 0) {
        spin->credit = 0;
        spin->pause = CLAMP(4 * spin->pause, MIN_PAUSE_NS, MAX_PAUSE_NS);
        spin->paused_until = now + spin->pause;
        return false;
    }
    return !idle;
}

/* Returns whether there was work. */
static bool take_turn(PvrdmaRuntime *rt, int64_t now)
{
    pvrdma_watch_polls(&rt->dev);
    if (runtime_collect(rt) || runtime_has_work(rt) ||
        rdma_load_relaxed(&rt->deadline) <= rt->dev.rdma.now) {
        runtime_pass(rt, RUNTIME_LOOP_BUDGET);
        rt->spin.busy_at = now;
        return true;
    }
    return false;
}

bool runtime_spin(PvrdmaRuntime *rt)
{
    int64_t start, now;

    if (!rt->spin.wanted || !rt->running) {
        return false;
    }
    start = now = runtime_host_time(rt);
    if (!rt->spin.on) {
        begin(rt, now);
    }
    for (int turn = 0; rt->spin.on && turn < SLICE_TURNS; turn++) {
        if (!account(&rt->spin, now)) {
            runtime_spin_end(rt);
        } else if ((take_turn(rt, now) && runtime_publish(rt)) ||
                   now - start > SLICE_NS || rdma_load_relaxed(&rt->waiters)) {
            break;
        }
        now = runtime_host_time(rt);
        rt->dev.rdma.now = rt->ops->guest_time(rt->owner);
    }
    return rt->spin.on;
}
