/*
 * The lease that a polling guest takes on the device's work.
 *
 * Its doorbells then do that work and watch the deadline, so neither peers nor
 * timers need wake a thread.  The guest can stop polling without notice, so a
 * watchdog ends the lease.  That is a timerfd, since it alone can be put off
 * without waking the loop.
 *
 * A remote guest's doorbells can do no work.  It has a lease only for bursts,
 * which need the watchdog.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/timerfd.h>

#include "internal.h"

#define LEASE_NS (500 * RDMA_US)
/* A program that was seen to spin is taken to go on for this long. */
#define SPIN_NS (5 * RDMA_MS)
/* So many posts in a row take back a lease that ran out. */
#define BURST_POSTS 16
/* How long the loop works, and then rests, beside such a program. */
#define WORK_NS (100 * RDMA_US)
#define REST_NS (200 * RDMA_US)

static void hold(PvrdmaRuntime *rt)
{
    if (!rt->lease.held) {
        rdma_store_relaxed(&rt->lease.held, true);
        rt->backend->want_wakeups(rt->backend, false);
    }
}

static void set_watchdog(RuntimeLease *lease, int64_t now, int64_t duration)
{
    const struct itimerspec spec = { .it_value.tv_nsec = duration };

    timerfd_settime(lease->watchdog.fd, 0, &spec, NULL);
    rdma_store_relaxed(&lease->expires_at, now + duration);
    lease->watched = true;
}

static bool needs_renewal(const RuntimeLease *lease, int64_t now)
{
    return rdma_load_relaxed(&lease->expires_at) - now < LEASE_NS / 2;
}

static void renew(RuntimeLease *lease, int64_t now)
{
    if (!lease->watched || needs_renewal(lease, now)) {
        set_watchdog(lease, now, LEASE_NS);
    }
}

/* The next polls may never reach us, or need not. */
static bool is_withheld(const PvrdmaRuntime *rt)
{
    return rt->ioeventfds || rt->remote_guest ||
           rdma_load_relaxed(&rt->spin.on);
}

bool runtime_lease_is_stale(const PvrdmaRuntime *rt, int64_t now)
{
    return !is_withheld(rt) && (!rdma_load_relaxed(&rt->lease.held) ||
                                needs_renewal(&rt->lease, now));
}

void runtime_lease_poll(PvrdmaRuntime *rt, uint32_t context, bool spins,
                        int64_t now)
{
    RuntimeLease *lease = &rt->lease;

    if (is_withheld(rt)) {
        return;
    }
    hold(rt);
    renew(lease, now);
    lease->poller = context;
    if (spins) {
        lease->spinner = context;
        lease->spins_until = now + SPIN_NS;
    } else if (now >= lease->spins_until) {
        lease->spins_until = 0;
    }
}

void runtime_lease_post(PvrdmaRuntime *rt, uint32_t context)
{
    RuntimeLease *lease = &rt->lease;

    if (lease->posts_to_resume && context == lease->poller &&
        !--lease->posts_to_resume) {
        hold(rt);
    }
    if (lease->held) {
        renew(lease, runtime_host_time(rt));
    }
}

bool runtime_lease_for_burst(PvrdmaRuntime *rt, uint32_t context)
{
    RuntimeLease *lease = &rt->lease;

    if (rt->remote_guest && !rt->loop_has_core) {
        hold(rt);
        renew(lease, runtime_host_time(rt));
        lease->poller = context;
    }
    return lease->held && context == lease->poller;
}

void runtime_lease_end(PvrdmaRuntime *rt)
{
    rt->lease.spins_until = 0;
    rt->lease.posts_to_resume = 0;
    rdma_store_relaxed(&rt->lease.held, false);
}

void runtime_lease_sleep(PvrdmaRuntime *rt, uint32_t context)
{
    if (context == rt->lease.spinner ||
        runtime_host_time(rt) >= rt->lease.spins_until) {
        runtime_lease_end(rt);
    }
}

void runtime_lease_expire(PvrdmaRuntime *rt)
{
    RuntimeLease *lease = &rt->lease;

    if (!lease->watched || runtime_host_time(rt) < lease->expires_at) {
        return;
    }
    timerfd_settime(lease->watchdog.fd, 0, &(struct itimerspec) { }, NULL);
    lease->posts_to_resume = lease->held && !rt->remote_guest ? BURST_POSTS : 0;
    lease->watched = false;
    rdma_store_relaxed(&lease->held, false);
}

void runtime_lease_offer(PvrdmaRuntime *rt, int64_t now)
{
    RuntimeLease *lease = &rt->lease;

    if (now - lease->pass_at > WORK_NS / 2) {
        lease->busy_since = now;
    }
    lease->pass_at = now;
    if (!lease->held && now < lease->spins_until &&
        now - lease->busy_since > WORK_NS) {
        hold(rt);
        set_watchdog(lease, now, REST_NS);
    }
}

static void on_watchdog(void *opaque)
{
    runtime_lease_expire(opaque);
}

bool runtime_lease_init(PvrdmaRuntime *rt)
{
    rdma_watch_init(&rt->lease.watchdog, on_watchdog, rt);
    return rdma_watch_open(&rt->poller, &rt->lease.watchdog,
                           timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
}
