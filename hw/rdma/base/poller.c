/*
 * Any number of descriptors and timers behind one descriptor.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#include "hw/rdma/poller.h"

int64_t rdma_poller_now(const RdmaPoller *poller)
{
    struct timespec now;

    if (poller->clock) {
        return *poller->clock;
    }
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * RDMA_SECOND + now.tv_nsec;
}

static void clear_count(void *opaque)
{
    const RdmaWatch *watch = opaque;
    eventfd_t count;

    eventfd_read(watch->fd, &count);
}

bool rdma_poller_init(RdmaPoller *poller)
{
    *poller = (RdmaPoller) { .armed = RDMA_NEVER };
    rdma_watch_init(&poller->timerfd, clear_count, &poller->timerfd);
    rdma_watch_init(&poller->eventfd, clear_count, &poller->eventfd);
    poller->fd = epoll_create1(EPOLL_CLOEXEC);

    return poller->fd >= 0 &&
           rdma_watch_open(poller, &poller->timerfd,
                           timerfd_create(CLOCK_MONOTONIC,
                                          TFD_NONBLOCK | TFD_CLOEXEC)) &&
           rdma_watch_open(poller, &poller->eventfd,
                           eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
}

void rdma_poller_cleanup(RdmaPoller *poller)
{
    rdma_watch_close(poller, &poller->timerfd);
    rdma_watch_close(poller, &poller->eventfd);
    if (poller->fd >= 0) {
        close(poller->fd);
    }
}

void rdma_poller_kick(RdmaPoller *poller)
{
    eventfd_write(poller->eventfd.fd, 1);
}

static void arm(RdmaPoller *poller, int64_t deadline)
{
    struct itimerspec spec = {
        .it_value.tv_sec = deadline / RDMA_SECOND,
        .it_value.tv_nsec = deadline % RDMA_SECOND,
    };

    if (deadline >= poller->armed) {
        return;
    }
    poller->armed = deadline;
    if (!poller->clock) {
        timerfd_settime(poller->timerfd.fd, TFD_TIMER_ABSTIME, &spec, NULL);
    }
}

static void run_timers(RdmaPoller *poller)
{
    int64_t now = rdma_poller_now(poller);

    if (now < poller->armed) {
        return;
    }
    poller->armed = RDMA_NEVER;
    for (RdmaTimer *timer = poller->timers; timer; timer = timer->next) {
        if (timer->deadline <= now) {
            timer->deadline = RDMA_NEVER;
            if (timer->expired) {
                timer->expired(timer->opaque);
            }
        }
        arm(poller, timer->deadline);
    }
}

void rdma_poller_dispatch(RdmaPoller *poller)
{
    struct epoll_event events[RDMA_POLLER_BATCH];
    int count = epoll_wait(poller->fd, events, G_N_ELEMENTS(events), 0);

    for (int i = 0; i < count; i++) {
        const RdmaWatch *watch = events[i].data.ptr;

        if (watch->fd >= 0) {
            watch->ready(watch->opaque);
        }
    }
    /* Last, so that an answer that has arrived does not time out. */
    run_timers(poller);
}

void rdma_watch_init(RdmaWatch *watch, RdmaCallback *ready, void *opaque)
{
    *watch = (RdmaWatch) { .fd = -1, .ready = ready, .opaque = opaque };
}

bool rdma_watch_open(RdmaPoller *poller, RdmaWatch *watch, int fd)
{
    struct epoll_event event = { .events = EPOLLIN, .data.ptr = watch };

    if (fd < 0) {
        return false;
    }
    if (epoll_ctl(poller->fd, EPOLL_CTL_ADD, fd, &event)) {
        close(fd);
        return false;
    }
    watch->fd = fd;
    return true;
}

void rdma_watch_set_events(RdmaPoller *poller, RdmaWatch *watch,
                           uint32_t events)
{
    struct epoll_event event = { .events = events, .data.ptr = watch };

    epoll_ctl(poller->fd, EPOLL_CTL_MOD, watch->fd, &event);
}

void rdma_watch_close(RdmaPoller *poller, RdmaWatch *watch)
{
    if (watch->fd >= 0) {
        /* Closing is not enough if another process has the file open too. */
        epoll_ctl(poller->fd, EPOLL_CTL_DEL, watch->fd, NULL);
        close(watch->fd);
        watch->fd = -1;
    }
}

void rdma_timer_init(RdmaPoller *poller, RdmaTimer *timer,
                     RdmaCallback *expired, void *opaque)
{
    *timer = (RdmaTimer) {
        .deadline = RDMA_NEVER,
        .expired = expired,
        .opaque = opaque,
        .next = poller->timers,
    };
    poller->timers = timer;
}

void rdma_timer_advance(RdmaPoller *poller, RdmaTimer *timer, int64_t deadline)
{
    timer->deadline = MIN(timer->deadline, deadline);
    arm(poller, deadline);
}
