/*
 * The guest's accesses, each on the vCPU that makes it.  A doorbell goes one
 * way: it is decoded, it takes effect, a pass runs, and the output goes back.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

/* A program spins if it polls this often without arming a CQ, or resting. */
#define SPIN_POLLS 16
#define REST_NS (50 * RDMA_US)
#define POLLS_PER_YIELD 8
/* A yield this short found no other thread.  After a series, they get rare. */
#define VAIN_YIELD_NS (5 * RDMA_US)
#define VAIN_YIELDS 16
#define POLLS_PER_VAIN_YIELD 64

static bool is_word(uint64_t offset, unsigned size)
{
    if (size != sizeof(uint32_t)) {
        rdma_guest_error("access of %u bytes at offset 0x%" PRIx64, size,
                         offset);
    }
    return size == sizeof(uint32_t);
}

static unsigned pass_and_leave(PvrdmaRuntime *rt)
{
    uint32_t completions = rt->dev.completions;

    runtime_pass(rt, RUNTIME_VCPU_BUDGET);
    rt->rung = true;
    /* The guest has what it polled for, and may now spin on memory. */
    if (rt->dev.completions != completions &&
        runtime_may_watch_memory(&rt->dev.rdma)) {
        runtime_lease_end(rt);
    }
    runtime_hand_over(rt);
    return runtime_leave(rt);
}

uint64_t pvrdma_runtime_read_register(PvrdmaRuntime *rt, uint64_t offset,
                                      unsigned size)
{
    uint64_t value = UINT64_MAX;

    if (is_word(offset, size)) {
        runtime_lock(rt);
        value = pvrdma_register_read(&rt->dev, offset);
        runtime_unlock(rt);
    }
    return value;
}

unsigned pvrdma_runtime_write_register(PvrdmaRuntime *rt, uint64_t offset,
                                       uint64_t value, unsigned size)
{
    bool rung;

    if (!is_word(offset, size)) {
        return 0;
    }
    runtime_lock(rt);
    /* A command sees every doorbell that was rung before it. */
    rung = runtime_ioeventfds_drain(rt);
    if (runtime_collect(rt) || rung) {
        runtime_pass(rt, RUNTIME_VCPU_BUDGET);
    }
    pvrdma_register_write(&rt->dev, offset, value);
    return pass_and_leave(rt);
}

/* Threads of one context may lose each other's counts, which does no harm. */
static uint32_t count_up(uint32_t *count)
{
    uint32_t next = rdma_load_relaxed(count);

    next += next < UINT32_MAX;
    rdma_store_relaxed(count, next);
    return next;
}

static uint32_t count_poll(RuntimeContext *context, int64_t now)
{
    if (now - rdma_load_relaxed(&context->polled_at) > REST_NS) {
        rdma_store_relaxed(&context->polls, 0);
    }
    rdma_store_relaxed(&context->polled_at, now);
    return count_up(&context->polls);
}

static void judge_yield(RuntimeContext *context, int64_t now)
{
    int64_t yielded_at = rdma_load_relaxed(&context->yielded_at);

    if (!yielded_at) {
        return;
    }
    rdma_store_relaxed(&context->yielded_at, 0);
    if (now - yielded_at < VAIN_YIELD_NS) {
        count_up(&context->vain_yields);
    } else {
        rdma_store_relaxed(&context->vain_yields, 0);
    }
}

/* What it waits for may have to come from a thread with no CPU. */
static unsigned found_nothing(RuntimeContext *context, int64_t now)
{
    bool vain = rdma_load_relaxed(&context->vain_yields) >= VAIN_YIELDS;

    if (count_up(&context->empty_polls) < (vain ? POLLS_PER_VAIN_YIELD
                                                : POLLS_PER_YIELD)) {
        return 0;
    }
    rdma_store_relaxed(&context->empty_polls, 0);
    rdma_store_relaxed(&context->yielded_at, now);
    return PVRDMA_YIELD;
}

/* It never waits for the lock, and leaves it alone if there is no work. */
static unsigned poll_cq(PvrdmaRuntime *rt, uint32_t number)
{
    RuntimeContext *context = &rt->contexts[number];
    int64_t now = runtime_host_time(rt);
    uint32_t polls = count_poll(context, now);
    bool work = runtime_has_work(rt) || runtime_is_due(rt);

    rdma_store_relaxed(&context->posts, 0);
    judge_yield(context, now);
    if ((work || polls == SPIN_POLLS || runtime_lease_is_stale(rt, now)) &&
        runtime_try_lock(rt)) {
        runtime_lease_poll(rt, number, polls >= SPIN_POLLS, now);
        if (runtime_collect(rt) || work) {
            rdma_store_relaxed(&context->empty_polls, 0);
            return pass_and_leave(rt);
        }
        runtime_unlock(rt);
    }
    /* The kernel polls with a spinlock held and interrupts off. */
    return number == RDMA_KERNEL_CONTEXT ? 0 : found_nothing(context, now);
}

/* The guest arms a CQ, or takes a last look at one before it sleeps. */
static unsigned prepare_to_sleep(PvrdmaRuntime *rt, const PvrdmaDoorbell *bell)
{
    RuntimeContext *context = &rt->contexts[bell->context];
    bool held;

    rdma_store_relaxed(&context->polls, 0);
    rdma_store_relaxed(&context->empty_polls, 0);
    if (bell->type == PVRDMA_DOORBELL_ARM) {
        runtime_lock(rt);
        pvrdma_doorbell_ring(&rt->dev, bell);
    } else if (!rdma_load_relaxed(&rt->lease.held) || !runtime_try_lock(rt)) {
        return 0;
    }
    if (rt->burst.on && runtime_collect(rt)) {
        runtime_pass(rt, RUNTIME_VCPU_BUDGET);
    }
    held = rt->lease.held;
    runtime_lease_sleep(rt, bell->context);
    if (held) {
        runtime_hand_over(rt);
    }
    return runtime_leave(rt);
}

static unsigned post(PvrdmaRuntime *rt, const PvrdmaDoorbell *bell)
{
    if (bell->type != PVRDMA_DOORBELL_NEEDLESS) {
        runtime_lock(rt);
    } else if (!runtime_try_lock(rt)) {
        return 0;
    }
    runtime_lease_post(rt, bell->context);
    runtime_collect(rt);
    pvrdma_doorbell_ring(&rt->dev, bell);
    if (bell->type == PVRDMA_DOORBELL_POST && bell->kind == RDMA_KIND_QP) {
        runtime_burst_post(rt, bell->context,
                           count_up(&rt->contexts[bell->context].posts));
        runtime_spin_post(rt, bell->context);
    }
    return pass_and_leave(rt);
}

/* Returns whether @offset is in a doorbell page. */
static bool count_trap(PvrdmaRuntime *rt, uint64_t offset)
{
    uint64_t number = offset >> RDMA_PAGE_SHIFT;

    if (number >= rt->dev.rdma.limits.handles[RDMA_KIND_CONTEXT]) {
        return false;
    }
    rdma_add(&rt->contexts[number].traps, 1);
    return true;
}

uint64_t pvrdma_runtime_read_doorbell(PvrdmaRuntime *rt, uint64_t offset)
{
    count_trap(rt, offset);
    return 0;
}

unsigned pvrdma_runtime_write_doorbell(PvrdmaRuntime *rt, uint64_t offset,
                                       uint64_t value, unsigned size)
{
    PvrdmaDoorbell bell;

    if (!count_trap(rt, offset) || !is_word(offset, size)) {
        return 0;
    }
    bell = pvrdma_doorbell_decode(&rt->dev, offset, value);
    switch (bell.type) {
    case PVRDMA_DOORBELL_POLL:
        return poll_cq(rt, bell.context);
    case PVRDMA_DOORBELL_POLL_ARMED:
    case PVRDMA_DOORBELL_ARM:
        return prepare_to_sleep(rt, &bell);
    default:
        return post(rt, &bell);
    }
}
