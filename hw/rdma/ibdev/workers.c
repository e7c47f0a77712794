/*
 * Threads for the calls that wait for a peer.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <signal.h>

#include "workers.h"

#define JOBS_PER_REAP 64

static void push(GQueue *queue, IbdevJob *job)
{
    job->queue = queue;
    job->link.data = job;
    g_queue_push_tail_link(queue, &job->link);
}

static void unlink_job(IbdevJob *job)
{
    g_queue_unlink(g_steal_pointer(&job->queue), &job->link);
}

static void *work(void *opaque);

static void add_thread(IbdevWorkers *workers)
{
    GThread *thread = workers->thread_count == IBDEV_MAX_WORKERS ? NULL :
                      ibdev_thread_new("ibdev-worker", work, workers);

    if (thread) {
        workers->threads[workers->thread_count++] = thread;
    }
}

static void *work(void *opaque)
{
    IbdevWorkers *workers = opaque;

    g_mutex_lock(&workers->lock);
    while (workers->queued.length || !workers->stopping) {
        IbdevJob *job = g_queue_peek_head(&workers->queued);

        if (!job) {
            g_cond_wait(&workers->has_queued, &workers->lock);
            continue;
        }
        unlink_job(job);
        if (++workers->busy == workers->thread_count && !workers->stopping) {
            add_thread(workers);
        }
        g_mutex_unlock(&workers->lock);
        job->err = job->run(job);
        g_mutex_lock(&workers->lock);
        workers->busy--;
        push(&workers->finished, job);
        g_cond_signal(&workers->has_finished);
        rdma_poller_kick(workers->poller);
    }
    g_mutex_unlock(&workers->lock);
    return NULL;
}

GThread *ibdev_thread_new(const char *name, GThreadFunc func, void *opaque)
{
    sigset_t all, old;
    GThread *thread;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    thread = g_thread_try_new(name, func, opaque, NULL);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    return thread;
}

void ibdev_job_start(IbdevWorkers *workers, IbdevJob *job)
{
    workers->jobs++;
    g_mutex_lock(&workers->lock);
    push(&workers->queued, job);
    g_cond_signal(&workers->has_queued);
    g_mutex_unlock(&workers->lock);
}

static bool take_back(IbdevWorkers *workers, IbdevJob *job, GQueue *from)
{
    if (!job || job->queue != from) {
        return false;
    }
    unlink_job(job);
    workers->jobs--;
    return true;
}

bool ibdev_job_wait(IbdevWorkers *workers, IbdevJob *job, int64_t timeout)
{
    int64_t end = g_get_monotonic_time() + timeout / RDMA_US;
    /* A job that has no thread to itself will not be done in time. */
    bool in_time = workers->jobs <= IBDEV_MAX_WORKERS;
    bool taken;

    g_mutex_lock(&workers->lock);
    while (in_time && job->queue != &workers->finished) {
        in_time = g_cond_wait_until(&workers->has_finished, &workers->lock,
                                    end);
    }
    taken = take_back(workers, job, &workers->finished);
    g_mutex_unlock(&workers->lock);
    return taken;
}

bool ibdev_job_cancel(IbdevWorkers *workers, IbdevJob *job)
{
    bool taken;

    g_mutex_lock(&workers->lock);
    taken = take_back(workers, job, &workers->queued);
    g_mutex_unlock(&workers->lock);
    return taken;
}

static bool reap_one(IbdevWorkers *workers)
{
    IbdevJob *job;

    g_mutex_lock(&workers->lock);
    job = g_queue_peek_head(&workers->finished);
    take_back(workers, job, &workers->finished);
    g_mutex_unlock(&workers->lock);
    if (job) {
        job->done(job);
        return true;
    }
    return false;
}

bool ibdev_workers_reap(IbdevWorkers *workers)
{
    int count = 0;

    while (workers->jobs && reap_one(workers)) {
        if (++count == JOBS_PER_REAP) {
            rdma_poller_kick(workers->poller);
            break;
        }
    }
    return count;
}

bool ibdev_workers_init(IbdevWorkers *workers, RdmaPoller *poller)
{
    *workers = (IbdevWorkers) { .poller = poller };
    g_mutex_init(&workers->lock);
    g_cond_init(&workers->has_queued);
    g_cond_init(&workers->has_finished);
    add_thread(workers);
    return workers->thread_count;
}

void ibdev_workers_cleanup(IbdevWorkers *workers)
{
    g_mutex_lock(&workers->lock);
    workers->stopping = true;
    g_cond_broadcast(&workers->has_queued);
    g_mutex_unlock(&workers->lock);
    while (workers->thread_count) {
        g_thread_join(workers->threads[--workers->thread_count]);
    }
    while (workers->jobs) {
        reap_one(workers);
    }
    g_cond_clear(&workers->has_queued);
    g_cond_clear(&workers->has_finished);
    g_mutex_clear(&workers->lock);
}
