/*
 * The transport's backend, and the host's completion and async events.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <glib-unix.h>
#include <poll.h>

#include "internal.h"

/* For each dispatch.  What is left keeps the descriptor readable. */
#define MAX_EVENTS 64

/* The descriptors of an unplugged adapter stay in error for good. */
static void close_if_dead(Ibdev *ibdev, RdmaWatch *watch)
{
    struct pollfd state = { watch->fd, POLLIN };

    if (poll(&state, 1, 0) > 0 && state.revents == POLLERR) {
        rdma_watch_close(&ibdev->poller, watch);
    }
}

static void read_cq_events(void *opaque)
{
    Ibdev *ibdev = opaque;

    for (int i = 0; i < MAX_EVENTS && ibdev->running; i++) {
        struct ibv_cq *cq;
        IbdevQp *twin;

        if (ibv_get_cq_event(ibdev->channel, &cq, (void **)&twin)) {
            if (!i) {
                close_if_dead(ibdev, &ibdev->cq_watch);
            }
            return;
        }
        ibv_ack_cq_events(cq, 1);
        twin->armed = false;
        if (twin->guest) {
            ibdev_schedule(twin->guest);
        }
    }
}

static void on_qp_event(IbdevQp *twin, enum ibv_event_type type)
{
    RdmaQp *qp = twin->guest;

    /* The guest may have reset or destroyed the QP since it was queued. */
    if (!qp || twin->host_state == RDMA_QPS_RESET) {
        return;
    }
    if (type == IBV_EVENT_COMM_EST) {
        rdma_qp_event(qp, RDMA_EVENT_COMM_EST);
        return;
    }
    ibdev_qp_follow(twin);
    if (twin->host_state != RDMA_QPS_ERR) {
        return;
    }
    if (type == IBV_EVENT_QP_LAST_WQE_REACHED) {
        /* The guest gets its event once the completions are through. */
        twin->uses_srq = false;
        ibdev_schedule(qp);
    } else {
        rdma_qp_event(qp, (RdmaEvent)type);
    }
}

static void on_cq_error(IbdevQp *twin)
{
    if (twin->guest) {
        rdma_qp_fail(twin->guest, RDMA_EVENT_QP_FATAL);
    }
}

static void on_srq_event(IbdevSrq *twin, enum ibv_event_type type)
{
    RdmaSrq *srq = twin->guest;

    if (!srq) {
        return;
    }
    if (type == IBV_EVENT_SRQ_ERR) {
        srq->failed = true;
    } else {
        srq->limit = 0;
    }
    srq->obj.dev->frontend->event(srq->obj.dev, (RdmaEvent)type,
                                  srq->obj.handle);
}

static void on_port_event(Ibdev *ibdev)
{
    /* While the port was down, the NIC may have gone down unnoticed. */
    ibdev_follow_nic(ibdev);
    ibdev_refresh_port(ibdev);
    ibdev->port_changed(ibdev->opaque);
}

static void on_device_lost(Ibdev *ibdev)
{
    rdma_host_warning("%s has failed or gone; mend it, then restart QEMU",
                      ibdev->port.device);
    rdma_store_relaxed(&ibdev->port_up, false);
    ibdev->port_changed(ibdev->opaque);
    ibdev->dev->frontend->event(ibdev->dev, RDMA_EVENT_DEVICE_FATAL, 0);
}

static void on_async_event(Ibdev *ibdev, const struct ibv_async_event *event)
{
    switch (event->event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        on_qp_event(event->element.qp->qp_context, event->event_type);
        break;
    case IBV_EVENT_CQ_ERR:
        on_cq_error(event->element.cq->cq_context);
        break;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        on_srq_event(event->element.srq->srq_context, event->event_type);
        break;
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
        on_port_event(ibdev);
        break;
    case IBV_EVENT_DEVICE_FATAL:
        on_device_lost(ibdev);
        break;
    default:
        break;
    }
}

static void read_async_events(void *opaque)
{
    Ibdev *ibdev = opaque;
    struct ibv_async_event event;

    for (int i = 0; i < MAX_EVENTS && ibdev->running; i++) {
        if (ibv_get_async_event(ibdev->port.context, &event)) {
            close_if_dead(ibdev, &ibdev->async_watch);
            return;
        }
        on_async_event(ibdev, &event);
        ibv_ack_async_event(&event);
    }
}

static void dispatch(RdmaBackend *backend)
{
    Ibdev *ibdev = rdma_container_of(backend, Ibdev, backend);

    rdma_poller_dispatch(&ibdev->poller);
    if (ibdev->running && ibdev_workers_reap(&ibdev->workers)) {
        ibdev_resume_all(ibdev);
    }
}

static void set_running(RdmaBackend *backend, bool running)
{
    Ibdev *ibdev = rdma_container_of(backend, Ibdev, backend);

    ibdev->running = running;
    ibdev_watch_while_running(ibdev, &ibdev->cq_watch, EPOLLIN);
    ibdev_watch_while_running(ibdev, &ibdev->async_watch, EPOLLIN);
    ibdev_mux_watch(ibdev);
    if (running && ibdev->workers.jobs) {
        rdma_poller_kick(&ibdev->poller);
    }
}

/* The host's CQs are always armed, so all news comes by the descriptor. */
static bool has_work(RdmaBackend *backend)
{
    return false;
}

static void want_wakeups(RdmaBackend *backend, bool want)
{
}

/* A watch closes its descriptor, and so does libibverbs. */
static bool watch_copy(Ibdev *ibdev, RdmaWatch *watch, RdmaCallback *ready,
                       int fd)
{
    rdma_watch_init(watch, ready, ibdev);
    return g_unix_set_fd_nonblocking(fd, TRUE, NULL) &&
           rdma_watch_open(&ibdev->poller, watch,
                           fcntl(fd, F_DUPFD_CLOEXEC, 0));
}

bool ibdev_backend_init(Ibdev *ibdev)
{
    ibdev->backend = (RdmaBackend) {
        .fd = ibdev->poller.fd,
        .dispatch = dispatch,
        .set_running = set_running,
        .has_work = has_work,
        .want_wakeups = want_wakeups,
    };
    if (!watch_copy(ibdev, &ibdev->cq_watch, read_cq_events,
                    ibdev->channel->fd) ||
        !watch_copy(ibdev, &ibdev->async_watch, read_async_events,
                    ibdev->port.context->async_fd)) {
        return false;
    }
    set_running(&ibdev->backend, false);
    return true;
}
