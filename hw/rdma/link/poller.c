/*
 * All of a link's descriptors and timers behind one descriptor.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#include "poller.h"

#define EVENTS_PER_DISPATCH 64

int64_t link_poller_now(const LinkPoller *poller)
{
    struct timespec now;

    if (poller->clock) {
        return *poller->clock;
    }
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * LINK_SECOND + now.tv_nsec;
}

static void clear_count(void *opaque)
{
    const LinkWatch *watch = opaque;
    eventfd_t count;

    eventfd_read(watch->fd, &count);
}

bool link_poller_init(LinkPoller *poller)
{
    *poller = (LinkPoller) { .armed = RDMA_NEVER };
    link_watch_init(&poller->timerfd, clear_count, &poller->timerfd);
    link_watch_init(&poller->eventfd, clear_count, &poller->eventfd);
    poller->fd = epoll_create1(EPOLL_CLOEXEC);

    return poller->fd >= 0 &&
           link_watch_open(poller, &poller->timerfd,
                           timerfd_create(CLOCK_MONOTONIC,
                                          TFD_NONBLOCK | TFD_CLOEXEC)) &&
           link_watch_open(poller, &poller->eventfd,
                           eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
}

void link_poller_cleanup(LinkPoller *poller)
{
    link_watch_close(poller, &poller->timerfd);
    link_watch_close(poller, &poller->eventfd);
    if (poller->fd >= 0) {
        close(poller->fd);
    }
}

void link_poller_kick(LinkPoller *poller)
{
    eventfd_write(poller->eventfd.fd, 1);
}

static void arm(LinkPoller *poller, int64_t deadline)
{
    struct itimerspec spec = {
        .it_value.tv_sec = deadline / LINK_SECOND,
        .it_value.tv_nsec = deadline % LINK_SECOND,
    };

    if (deadline >= poller->armed) {
        return;
    }
    poller->armed = deadline;
    if (!poller->clock) {
        timerfd_settime(poller->timerfd.fd, TFD_TIMER_ABSTIME, &spec, NULL);
    }
}

static void run_timers(LinkPoller *poller)
{
    int64_t now = link_poller_now(poller);

    if (now < poller->armed) {
        return;
    }
    poller->armed = RDMA_NEVER;
    for (LinkTimer *timer = poller->timers; timer; timer = timer->next) {
        if (timer->deadline <= now) {
            timer->deadline = RDMA_NEVER;
            timer->expired(timer->opaque);
        }
        arm(poller, timer->deadline);
    }
}

void link_poller_dispatch(LinkPoller *poller)
{
    struct epoll_event events[EVENTS_PER_DISPATCH];
    int count = epoll_wait(poller->fd, events, G_N_ELEMENTS(events), 0);

    for (int i = 0; i < count; i++) {
        const LinkWatch *watch = events[i].data.ptr;

        if (watch->fd >= 0) {
            watch->ready(watch->opaque);
        }
    }
    /* Last, so that an answer that has arrived does not time out. */
    run_timers(poller);
}

void link_watch_init(LinkWatch *watch, LinkCallback *ready, void *opaque)
{
    *watch = (LinkWatch) { .fd = -1, .ready = ready, .opaque = opaque };
}

bool link_watch_open(LinkPoller *poller, LinkWatch *watch, int fd)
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

void link_watch_set_events(LinkPoller *poller, LinkWatch *watch,
                           uint32_t events)
{
    struct epoll_event event = { .events = events, .data.ptr = watch };

    epoll_ctl(poller->fd, EPOLL_CTL_MOD, watch->fd, &event);
}

void link_watch_close(LinkPoller *poller, LinkWatch *watch)
{
    if (watch->fd >= 0) {
        /* Closing is not enough if another process has the file open too. */
        epoll_ctl(poller->fd, EPOLL_CTL_DEL, watch->fd, NULL);
        close(watch->fd);
        watch->fd = -1;
    }
}

void link_timer_init(LinkPoller *poller, LinkTimer *timer,
                     LinkCallback *expired, void *opaque)
{
    *timer = (LinkTimer) {
        .deadline = RDMA_NEVER,
        .expired = expired,
        .opaque = opaque,
        .next = poller->timers,
    };
    poller->timers = timer;
}

void link_timer_advance(LinkPoller *poller, LinkTimer *timer, int64_t deadline)
{
    timer->deadline = MIN(timer->deadline, deadline);
    arm(poller, deadline);
}

bool link_rate_allows(LinkRate *rate, const LinkPoller *poller,
                      uint32_t per_second)
{
    int64_t now = link_poller_now(poller);

    if (now >= rate->window_end) {
        *rate = (LinkRate) { .window_end = now + LINK_SECOND };
    }
    if (rate->used == per_second) {
        return false;
    }
    rate->used++;
    return true;
}
