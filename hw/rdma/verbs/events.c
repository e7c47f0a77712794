/*
 * The transport's source: completion events, async events, rdmacm-mux, and the
 * renewal of addresses.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <glib-unix.h>
#include <sys/epoll.h>

#include "internal.h"

/* For each dispatch.  What is left keeps the descriptor readable. */
#define MAX_EVENTS 64

void verbs_watch(Verbs *verbs, int fd, uint32_t events)
{
    struct epoll_event event = { .events = events, .data.fd = fd };

    /* A descriptor that stays in the set reports a hang-up unasked. */
    epoll_ctl(verbs->source.fd, EPOLL_CTL_DEL, fd, NULL);
    if (events && epoll_ctl(verbs->source.fd, EPOLL_CTL_ADD, fd, &event)) {
        verbs_refused(verbs, "be watched for events", errno);
    }
}

static void read_cq_events(Verbs *verbs)
{
    struct ibv_cq *cq;
    void *context;

    for (int i = 0;
         i < MAX_EVENTS && !ibv_get_cq_event(verbs->channel, &cq, &context);
         i++) {
        VerbsQp *vqp = context;

        ibv_ack_cq_events(cq, 1);
        vqp->armed = false;
        verbs_schedule(vqp->guest);
    }
}

static void on_qp_event(VerbsQp *vqp, enum ibv_event_type type)
{
    RdmaQp *qp = vqp->guest;

    /* The guest may have reset the QP since the host queued the event. */
    if (qp->attr.state == RDMA_QPS_RESET) {
        return;
    }
    if (type == IBV_EVENT_COMM_EST) {
        rdma_qp_event(qp, RDMA_EVENT_COMM_EST);
        return;
    }
    verbs_qp_follow(vqp);
    if (vqp->host_state != RDMA_QPS_ERR) {
        return;
    }
    if (type == IBV_EVENT_QP_LAST_WQE_REACHED) {
        /* The guest gets its event once the completions are through. */
        vqp->uses_srq = false;
        verbs_schedule(qp);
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

void verbs_refresh_port(Verbs *verbs)
{
    struct ibv_port_attr attr;
    bool known = !ibv_query_port(verbs->port.context, verbs->port.number,
                                 &attr);

    rdma_store_relaxed(&verbs->port_up, known && attr.state == IBV_PORT_ACTIVE);
    if (known) {
        rdma_store_relaxed(&verbs->port_mtu, attr.active_mtu);
    }
}

static void on_port_event(Verbs *verbs)
{
    /* While the port was down, the NIC may have gone down unnoticed. */
    verbs_follow_nic(verbs);
    verbs_refresh_port(verbs);
    verbs->port_changed(verbs->opaque);
}

static void on_device_lost(Verbs *verbs)
{
    rdma_host_warning("%s has failed or gone; mend it, then restart QEMU",
                      verbs->port.device);
    rdma_store_relaxed(&verbs->port_up, false);
    verbs->port_changed(verbs->opaque);
    verbs->dev->frontend->event(verbs->dev, RDMA_EVENT_DEVICE_FATAL, 0);
}

static void on_async_event(Verbs *verbs, const struct ibv_async_event *event)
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
        rdma_qp_fail(((VerbsQp *)event->element.cq->cq_context)->guest,
                     RDMA_EVENT_QP_FATAL);
        break;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        on_srq_event(event->element.srq->srq_context, event->event_type);
        break;
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
        on_port_event(verbs);
        break;
    case IBV_EVENT_DEVICE_FATAL:
        on_device_lost(verbs);
        break;
    default:
        break;
    }
}

static void read_async_events(Verbs *verbs)
{
    struct ibv_async_event event;

    for (int i = 0;
         i < MAX_EVENTS && !ibv_get_async_event(verbs->port.context, &event);
         i++) {
        on_async_event(verbs, &event);
        ibv_ack_async_event(&event);
    }
}

static void dispatch(RdmaSource *source)
{
    Verbs *verbs = rdma_container_of(source, Verbs, source);
    struct epoll_event ready[4];
    int count = epoll_wait(source->fd, ready, G_N_ELEMENTS(ready), 0);

    for (int i = 0; i < count; i++) {
        int fd = ready[i].data.fd;

        if (fd == verbs->channel->fd) {
            read_cq_events(verbs);
        } else if (fd == verbs->port.context->async_fd) {
            read_async_events(verbs);
        } else if (verbs->addresses &&
                   fd == verbs_addresses_fd(verbs->addresses)) {
            verbs_addresses_renew(verbs->addresses);
        } else {
            verbs_mux_dispatch(verbs);
            continue;
        }
        /* The descriptors of an unplugged adapter stay in error for good. */
        if (ready[i].events == EPOLLERR) {
            verbs_watch(verbs, fd, 0);
        }
    }
}

static void set_running(RdmaSource *source, bool running)
{
    Verbs *verbs = rdma_container_of(source, Verbs, source);

    verbs->running = running;
    verbs_watch(verbs, verbs->channel->fd, running ? EPOLLIN : 0);
    verbs_watch(verbs, verbs->port.context->async_fd, running ? EPOLLIN : 0);
    verbs_mux_watch(verbs);
}

/* The host's CQs are always armed, so all news comes by the descriptor. */
static bool has_work(RdmaSource *source)
{
    return false;
}

static void want_wakeups(RdmaSource *source, bool want)
{
}

bool verbs_source_init(Verbs *verbs, GError **error)
{
    verbs->source = (RdmaSource) {
        .fd = epoll_create1(EPOLL_CLOEXEC),
        .dispatch = dispatch,
        .set_running = set_running,
        .has_work = has_work,
        .want_wakeups = want_wakeups,
    };
    if (verbs->source.fd < 0) {
        g_set_error(error, RDMA_ERROR, errno, "cannot make an epoll set: %s",
                    g_strerror(errno));
        return false;
    }
    return g_unix_set_fd_nonblocking(verbs->channel->fd, TRUE, error) &&
           g_unix_set_fd_nonblocking(verbs->port.context->async_fd, TRUE,
                                     error);
}
