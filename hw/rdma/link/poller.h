/*
 * All of a link's descriptors and timers behind one descriptor.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_LINK_POLLER_H
#define HW_RDMA_LINK_POLLER_H

#include <sys/epoll.h>

#include "hw/rdma/util.h"

#define LINK_SECOND (1000 * RDMA_MS)

typedef void LinkCallback(void *opaque);

/* A callback can be spurious, so descriptors never block. */
typedef struct LinkWatch {
    int fd;                 /* -1 while closed */
    LinkCallback *ready;
    void *opaque;
} LinkWatch;

typedef struct LinkTimer {
    int64_t deadline;
    LinkCallback *expired;
    void *opaque;
    struct LinkTimer *next;
} LinkTimer;

typedef struct LinkPoller {
    int fd;
    LinkWatch timerfd;
    LinkWatch eventfd;
    LinkTimer *timers;
    int64_t armed;          /* no timer is due before this */
    /* A simulation's clock, or NULL.  With one, no timer wakes anybody. */
    const int64_t *clock;
} LinkPoller;

/* Counts events in windows of a second. */
typedef struct LinkRate {
    int64_t window_end;
    uint32_t used;
} LinkRate;

/* Sets errno on failure.  Either way, link_poller_cleanup() must follow. */
bool link_poller_init(LinkPoller *poller);
void link_poller_cleanup(LinkPoller *poller);
void link_poller_dispatch(LinkPoller *poller);
/* Makes the descriptor readable.  Any thread may call it. */
void link_poller_kick(LinkPoller *poller);
/* The host's monotonic time: peers and wires go on while a VM is stopped. */
int64_t link_poller_now(const LinkPoller *poller);

void link_watch_init(LinkWatch *watch, LinkCallback *ready, void *opaque);
/* Waits for input on @fd, which may be -1.  It closes @fd on failure. */
bool link_watch_open(LinkPoller *poller, LinkWatch *watch, int fd);
void link_watch_set_events(LinkPoller *poller, LinkWatch *watch,
                           uint32_t events);
void link_watch_close(LinkPoller *poller, LinkWatch *watch);

/* The timer must stay valid for as long as the poller is dispatched. */
void link_timer_init(LinkPoller *poller, LinkTimer *timer,
                     LinkCallback *expired, void *opaque);
/*
 * Runs the callback no later than @deadline.  Timers are never cancelled,
 * which would cost a system call: a callback checks what is really due.
 */
void link_timer_advance(LinkPoller *poller, LinkTimer *timer, int64_t deadline);

/* Whether one more event stays within @per_second. */
bool link_rate_allows(LinkRate *rate, const LinkPoller *poller,
                      uint32_t per_second);

#endif
