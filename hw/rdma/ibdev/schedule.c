/*
 * The QPs that can run, and those that wait for a worker thread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

void ibdev_unschedule(IbdevQp *twin)
{
    if (twin->queue) {
        g_queue_unlink(g_steal_pointer(&twin->queue), &twin->link);
    }
}

static void enqueue(IbdevQp *twin, GQueue *queue)
{
    if (twin->queue != queue) {
        ibdev_unschedule(twin);
        twin->queue = queue;
        twin->link.data = twin;
        g_queue_push_tail_link(queue, &twin->link);
    }
}

void ibdev_schedule(RdmaQp *qp)
{
    enqueue(qp->obj.transport, &ibdev_of(&qp->obj)->runnable);
}

void ibdev_suspend(IbdevQp *twin)
{
    if (!twin->queue) {
        enqueue(twin, &twin->ibdev->suspended);
    }
}

void ibdev_set_refused(IbdevQp *twin, bool refused)
{
    GList *link = &twin->refused_link;

    if (refused && !link->data) {
        link->data = twin;
        g_queue_push_tail_link(&twin->ibdev->refused, link);
    } else if (!refused && link->data) {
        link->data = NULL;
        g_queue_unlink(&twin->ibdev->refused, link);
    }
}

void ibdev_resume_all(Ibdev *ibdev)
{
    while (ibdev->suspended.length) {
        enqueue(g_queue_peek_head(&ibdev->suspended), &ibdev->runnable);
    }
    for (GList *link = ibdev->refused.tail; link; link = link->prev) {
        IbdevQp *twin = link->data;

        ibdev_unschedule(twin);
        twin->queue = &ibdev->runnable;
        g_queue_push_head_link(twin->queue, &twin->link);
    }
}
