/*
 * The lease that a polling guest takes on the engine's work.
 *
 * Its doorbells then do that work and watch the engine's deadline, so neither
 * peers nor timers need wake a thread.  The guest can stop polling without
 * notice, so a watchdog ends the lease.  That is a timerfd, since a QEMUTimer
 * cannot be put off without waking the main loop.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include <sys/timerfd.h>
#include "hw/core/cpu.h"
#include "qapi/error.h"
#include "qemu/main-loop.h"
#include "state.h"

#define LEASE_NS (500 * RDMA_US)
/* A program that polls this often without arming a CQ spins, for a while. */
#define SPIN_POLLS 16
#define SPIN_NS (5 * RDMA_MS)
#define POLLS_PER_YIELD 8
/* So many posts in a row take back a lease that ran out. */
#define BURST_POSTS 16
/* How long the main loop works, and then rests, beside such a program. */
#define STINT_NS (100 * RDMA_US)
#define REST_NS (200 * RDMA_US)

static int64_t host_time(void)
{
    return qemu_clock_get_ns(QEMU_CLOCK_REALTIME);
}

static void hold(PvrdmaState *s)
{
    if (!s->lease.held) {
        qatomic_set(&s->lease.held, true);
        s->backend->want_wakeups(s->backend, false);
    }
}

static void set_watchdog(PvrdmaLease *lease, int64_t now, int64_t duration)
{
    const struct itimerspec spec = { .it_value.tv_nsec = duration };

    timerfd_settime(lease->watchdog, 0, &spec, NULL);
    lease->expires_at = now + duration;
    qatomic_set(&lease->watched, true);
}

static void renew(PvrdmaLease *lease, int64_t now)
{
    if (lease->expires_at - now < LEASE_NS / 2) {
        set_watchdog(lease, now, LEASE_NS);
    }
}

static void on_watchdog(void *opaque)
{
    PvrdmaState *s = opaque;
    uint64_t count;

    /* This fails if a doorbell has renewed the lease since. */
    if (read(s->lease.watchdog, &count, sizeof(count)) > 0) {
        s->lease.posts_to_resume = s->lease.held ? BURST_POSTS : 0;
        qatomic_set(&s->lease.watched, false);
        qatomic_set(&s->lease.held, false);
        pvrdma_kick(s);
    }
}

void pvrdma_lease_poll(PvrdmaState *s, uint32_t context)
{
    PvrdmaLease *lease = &s->lease;
    int64_t now = host_time();

    hold(s);
    renew(lease, now);
    if (context != lease->poller) {
        lease->poller = context;
        lease->polls = 0;
    }
    if (lease->polls < SPIN_POLLS) {
        lease->polls++;
    } else {
        lease->spinner = context;
        lease->spins_until = now + SPIN_NS;
    }
}

void pvrdma_lease_post(PvrdmaState *s, uint32_t context)
{
    PvrdmaLease *lease = &s->lease;

    if (lease->posts_to_resume && context == lease->poller &&
        !--lease->posts_to_resume) {
        hold(s);
    }
    if (lease->held) {
        renew(lease, host_time());
    }
}

void pvrdma_lease_end(PvrdmaState *s)
{
    s->lease.spins_until = 0;
    s->lease.posts_to_resume = 0;
    qatomic_set(&s->lease.held, false);
}

void pvrdma_lease_sleep(PvrdmaState *s, uint32_t context)
{
    PvrdmaLease *lease = &s->lease;

    lease->polls = 0;
    if (context == lease->spinner || host_time() >= lease->spins_until) {
        pvrdma_lease_end(s);
    }
}

/* A doorbell's handler must not drop the BQL, but a vCPU's work item may. */
static void yield_cpu(CPUState *cpu, run_on_cpu_data unused)
{
    bql_unlock();
    g_thread_yield();
    bql_lock();
}

void pvrdma_lease_found(PvrdmaState *s, bool work)
{
    PvrdmaLease *lease = &s->lease;

    lease->vain_polls = work ? 0 : lease->vain_polls + 1;
    if (lease->vain_polls == POLLS_PER_YIELD) {
        lease->vain_polls = 0;
        /* What it waits for may have to come from a thread with no CPU. */
        if (current_cpu && qemu_cpu_is_self(current_cpu)) {
            async_run_on_cpu(current_cpu, yield_cpu, RUN_ON_CPU_NULL);
        }
    }
}

void pvrdma_lease_offer(PvrdmaState *s, int64_t now)
{
    PvrdmaLease *lease = &s->lease;

    if (now - lease->pass_at > STINT_NS / 2) {
        lease->stint_from = now;
    }
    lease->pass_at = now;
    if (!lease->held && now < lease->spins_until &&
        now - lease->stint_from > STINT_NS) {
        hold(s);
        set_watchdog(lease, now, REST_NS);
    }
}

bool pvrdma_lease_init(PvrdmaState *s, Error **errp)
{
    int fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);

    if (fd < 0) {
        error_setg_errno(errp, errno, "cannot make a timer");
        return false;
    }
    s->lease = (PvrdmaLease) { .watchdog = fd };
    qemu_set_fd_handler(fd, on_watchdog, NULL, s);
    return true;
}

void pvrdma_lease_cleanup(PvrdmaState *s)
{
    qemu_set_fd_handler(s->lease.watchdog, NULL, NULL, NULL);
    close(s->lease.watchdog);
}
