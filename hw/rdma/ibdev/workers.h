/*
 * Threads for the calls that wait for a peer: the host's kernel resolves the
 * peer's MAC inside them, which takes a second if nobody answers.
 *
 * The caller serialises these functions, as the device's lock does.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_IBDEV_WORKERS_H
#define HW_RDMA_IBDEV_WORKERS_H

#include "hw/rdma/poller.h"

/* Further jobs queue; callers bound those. */
#define IBDEV_MAX_WORKERS 32

typedef struct IbdevJob IbdevJob;

struct IbdevJob {
    /* On a worker, with no lock.  It returns 0 or an errno, for @err. */
    int (*run)(IbdevJob *job);
    /* Later, from ibdev_workers_reap(). */
    void (*done)(IbdevJob *job);
    int err;
    GQueue *queue;          /* NULL while it runs */
    GList link;
};

typedef struct IbdevWorkers {
    RdmaPoller *poller;     /* is kicked when there is something to reap */
    unsigned jobs;          /* started, and not yet given back */

    GMutex lock;            /* for all below, and each job's queue */
    GThread *threads[IBDEV_MAX_WORKERS];
    unsigned thread_count;
    unsigned busy;
    GCond has_queued;
    GCond has_finished;
    GQueue queued;
    GQueue finished;
    bool stopping;
} IbdevWorkers;

/* It takes none of the process's signals.  NULL if it cannot be made. */
GThread *ibdev_thread_new(const char *name, GThreadFunc func, void *opaque);

/*
 * Starts the first worker, or returns false; either way, clean up.  Workers
 * start the rest, so all inherit this caller's affinity, policy and cgroup, and
 * not a vCPU's.  QEMU's sandbox may forbid setting those.
 */
bool ibdev_workers_init(IbdevWorkers *workers, RdmaPoller *poller);
/* Gives back a bounded number of finished jobs; returns whether any. */
bool ibdev_workers_reap(IbdevWorkers *workers);
/* Waits for all jobs, and reaps them. */
void ibdev_workers_cleanup(IbdevWorkers *workers);

void ibdev_job_start(IbdevWorkers *workers, IbdevJob *job);
/*
 * If these return true, the job is the caller's again, and done() is not
 * called: it has finished within @timeout, or else it had not begun.
 */
bool ibdev_job_wait(IbdevWorkers *workers, IbdevJob *job, int64_t timeout);
bool ibdev_job_cancel(IbdevWorkers *workers, IbdevJob *job);

#endif
