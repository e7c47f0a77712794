/*
 * The transport's backend: completion events, async events, rdmacm-mux, and the
 * renewal of addresses.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <glib-unix.h>
#include <sys/epoll.h>

#include "internal.h"

/* For each dispatch.  What is left keeps the descriptor readable. */
#define MAX_EVENTS 64

void ibdev_watch(Ibdev *ibdev, int fd, uint32_t events)
{
    struct epoll_event event = { .events = events, .data.fd = fd };

    /* A descriptor that stays in the set reports a hang-up unasked. */
    epoll_ctl(ibdev->backend.fd, EPOLL_CTL_DEL, fd, NULL);
    if (events && epoll_ctl(ibdev->backend.fd, EPOLL_CTL_ADD, fd, &event)) {
        ibdev_refused(ibdev, "be watched for events", errno);
    }
}

static void read_cq_events(Ibdev *ibdev)
{
    struct ibv_cq *cq;
    void *context;

    for (int i = 0;
         i < MAX_EVENTS && !ibv_get_cq_event(ibdev->channel, &cq, &context);
         i++) {
        IbdevQp *twin = context;

        ibv_ack_cq_events(cq, 1);
        twin->armed = false;
        ibdev_schedule(twin->guest);
    }
}

static void on_qp_event(IbdevQp *twin, enum ibv_event_type type)
{
    RdmaQp *qp = twin->guest;

    /* The guest may have reset the QP since the host queued the event. */
    if (qp->attr.state == RDMA_QPS_RESET) {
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

static void on_srq_event(RdmaSrq *srq, enum ibv_event_type type)
{
    if (type == IBV_EVENT_SRQ_ERR) {
        srq->failed = true;
    } else {
        srq->limit = 0;
    }
    srq->obj.dev->frontend->event(srq->obj.dev, (RdmaEvent)type,
                                  srq->obj.handle);
}

void ibdev_refresh_port(Ibdev *ibdev)
{
    struct ibv_port_attr attr;
    bool known = !ibv_query_port(ibdev->port.context, ibdev->port.number,
                                 &attr);

    rdma_store_relaxed(&ibdev->port_up, known && attr.state == IBV_PORT_ACTIVE);
    if (known) {
        rdma_store_relaxed(&ibdev->port_mtu, attr.active_mtu);
    }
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
        rdma_qp_fail(((IbdevQp *)event->element.cq->cq_context)->guest,
                     RDMA_EVENT_QP_FATAL);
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

static void read_async_events(Ibdev *ibdev)
{
    struct ibv_async_event event;

    for (int i = 0;
         i < MAX_EVENTS && !ibv_get_async_event(ibdev->port.context, &event);
         i++) {
        on_async_event(ibdev, &event);
        ibv_ack_async_event(&event);
    }
}

static void dispatch(RdmaBackend *backend)
{
    Ibdev *ibdev = rdma_container_of(backend, Ibdev, backend);
    struct epoll_event ready[4];
    int count = epoll_wait(backend->fd, ready, G_N_ELEMENTS(ready), 0);

    for (int i = 0; i < count; i++) {
        int fd = ready[i].data.fd;

        if (fd == ibdev->channel->fd) {
            read_cq_events(ibdev);
        } else if (fd == ibdev->port.context->async_fd) {
            read_async_events(ibdev);
        } else if (ibdev->addresses &&
                   fd == ibdev_addresses_fd(ibdev->addresses)) {
            ibdev_addresses_renew(ibdev->addresses);
        } else {
            ibdev_mux_dispatch(ibdev);
            continue;
        }
        /* The descriptors of an unplugged adapter stay in error for good. */
        if (ready[i].events == EPOLLERR) {
            ibdev_watch(ibdev, fd, 0);
        }
    }
}

static void set_running(RdmaBackend *backend, bool running)
{
    Ibdev *ibdev = rdma_container_of(backend, Ibdev, backend);

    ibdev->running = running;
    ibdev_watch(ibdev, ibdev->channel->fd, running ? EPOLLIN : 0);
    ibdev_watch(ibdev, ibdev->port.context->async_fd, running ? EPOLLIN : 0);
    ibdev_mux_watch(ibdev);
}

/* The host's CQs are always armed, so all news comes by the descriptor. */
static bool has_work(RdmaBackend *backend)
{
    return false;
}

static void want_wakeups(RdmaBackend *backend, bool want)
{
}

bool ibdev_backend_init(Ibdev *ibdev, GError **error)
{
    ibdev->backend = (RdmaBackend) {
        .fd = epoll_create1(EPOLL_CLOEXEC),
        .dispatch = dispatch,
        .set_running = set_running,
        .has_work = has_work,
        .want_wakeups = want_wakeups,
    };
    if (ibdev->backend.fd < 0) {
        g_set_error(error, RDMA_ERROR, errno, "cannot make an epoll set: %s",
                    g_strerror(errno));
        return false;
    }
    return g_unix_set_fd_nonblocking(ibdev->channel->fd, TRUE, error) &&
           g_unix_set_fd_nonblocking(ibdev->port.context->async_fd, TRUE,
                                     error);
}
