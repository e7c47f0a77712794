/*
 * Any number of descriptors and timers behind one descriptor.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_POLLER_H
#define HW_RDMA_POLLER_H

#include <sys/epoll.h>

#include "hw/rdma/util.h"

/* The most descriptors that one dispatch serves. */
#define RDMA_POLLER_BATCH 64

typedef void RdmaCallback(void *opaque);

/* A callback can be spurious, so descriptors never block. */
typedef struct RdmaWatch {
    int fd;                 /* -1 while closed */
    RdmaCallback *ready;
    void *opaque;
} RdmaWatch;

typedef struct RdmaTimer {
    int64_t deadline;
    RdmaCallback *expired;  /* or NULL, only to wake the poller */
    void *opaque;
    struct RdmaTimer *next;
} RdmaTimer;

typedef struct RdmaPoller {
    int fd;
    RdmaWatch timerfd;
    RdmaWatch eventfd;
    RdmaTimer *timers;
    int64_t armed;          /* no timer is due before this */
    /* A simulation's clock, or NULL.  With one, no timer wakes anybody. */
    const int64_t *clock;
} RdmaPoller;

/* Sets errno on failure.  Either way, rdma_poller_cleanup() must follow. */
bool rdma_poller_init(RdmaPoller *poller);
void rdma_poller_cleanup(RdmaPoller *poller);
void rdma_poller_dispatch(RdmaPoller *poller);
/* Makes the descriptor readable.  Any thread may call it. */
void rdma_poller_kick(RdmaPoller *poller);
/* The host's monotonic time: peers and wires go on while a VM is stopped. */
int64_t rdma_poller_now(const RdmaPoller *poller);

void rdma_watch_init(RdmaWatch *watch, RdmaCallback *ready, void *opaque);
/* Waits for input on @fd, which may be -1.  It closes @fd on failure. */
bool rdma_watch_open(RdmaPoller *poller, RdmaWatch *watch, int fd);
void rdma_watch_set_events(RdmaPoller *poller, RdmaWatch *watch,
                           uint32_t events);
void rdma_watch_close(RdmaPoller *poller, RdmaWatch *watch);

/* The timer must stay valid for as long as the poller is dispatched. */
void rdma_timer_init(RdmaPoller *poller, RdmaTimer *timer,
                     RdmaCallback *expired, void *opaque);
/*
 * Runs the callback no later than @deadline.  Timers are never cancelled,
 * which would cost a system call: a callback checks what is really due.
 */
void rdma_timer_advance(RdmaPoller *poller, RdmaTimer *timer, int64_t deadline);

#endif
