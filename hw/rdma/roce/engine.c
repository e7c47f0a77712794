/*
 * The RoCE v2 transport's operations, and the life of its QPs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "engine.h"

/* Low numbers are left alone, as adapters reserve them. */
#define FIRST_QPN 0x11

static uint32_t free_qpn(RoceEngine *e)
{
    uint32_t qpn;

    do {
        qpn = rdma_random_qpn(e->dev);
    } while (qpn < FIRST_QPN || qpn == RDMA_QPN_MULTICAST ||
             roce_qp_find(e, qpn));
    return qpn;
}

static int run_send_queue(RoceQp *q, int budget)
{
    RdmaQp *qp = q->qp;
    int done;

    if (roce_qp_is_sending(q)) {
        return rdma_qp_type(qp)->reliable ? roce_requester_run(q, budget) :
               rdma_qp_type(qp)->connected ? roce_unreliable_run(q, budget)
                                           : roce_datagram_run(q, budget);
    }
    if (qp->attr.state != RDMA_QPS_ERR && qp->attr.state != RDMA_QPS_SQE) {
        return 0;
    }
    done = rdma_qp_flush(qp, budget);
    if (done == budget) {
        roce_task_wake(&q->send_task);
    }
    return done;
}

static int roce_create(RdmaObject *obj)
{
    RoceEngine *e = obj->dev->transport;
    RdmaQp *qp = (RdmaQp *)obj;
    RoceQp *q;

    if (obj->kind != RDMA_KIND_QP) {
        return 0;
    }
    if (!qp->qpn) {
        qp->qpn = free_qpn(e);
    } else if (roce_qp_find(e, qp->qpn) || qp->qpn == RDMA_ATTACH_QPN) {
        return -EBUSY;
    }

    q = g_new(RoceQp, 1);
    *q = (RoceQp) {
        .qp = qp,
        .engine = e,
        .send_task = { .owner = q, .run = run_send_queue },
        .reply_task = { .owner = q, .run = roce_reply_run },
        .timer_at = RDMA_NEVER,
        .req.work.item_size = sizeof(RoceWork),
        .resp.replies.item_size = sizeof(RoceReply),
        .resp.atomics.item_size = sizeof(RoceReply),
    };
    roce_requester_reset(q, 0);
    obj->transport = q;
    g_hash_table_insert(e->qps, GUINT_TO_POINTER(qp->qpn), q);
    return 0;
}

static int roce_modify_qp(RdmaQp *qp, const RdmaQpAttr *attr, uint32_t mask)
{
    if ((mask & RDMA_ATTR_STATE) && attr->state == RDMA_QPS_RESET) {
        roce_last_answers_keep(roce_qp(qp));
    }
    return 0;
}

static void roce_destroy(RdmaObject *obj)
{
    RoceQp *q = obj->transport;

    if (obj->kind != RDMA_KIND_QP) {
        return;
    }
    roce_reclaim(q->engine, q, ROCE_ANY_PSN);
    roce_last_answers_keep(q);
    roce_task_cancel(&q->send_task);
    roce_task_cancel(&q->reply_task);
    roce_timer_cancel(q);
    roce_peer_leave(q);
    g_hash_table_remove(q->engine->qps, GUINT_TO_POINTER(q->qp->qpn));
    g_free(q->req.work.items);
    g_free(q->resp.replies.items);
    g_free(q->resp.atomics.items);
    g_free(q);
}

static void roce_forget(RdmaDevice *dev)
{
    RoceEngine *e = dev->transport;

    roce_last_answers_forget(e);
    e->time_lost = 0;
}

static void roce_qp_changed(RdmaQp *qp, uint32_t mask)
{
    RoceQp *q = roce_qp(qp);

    roce_reclaim(q->engine, q, ROCE_ANY_PSN);
    switch (qp->attr.state) {
    case RDMA_QPS_RESET:
        roce_requester_reset(q, 0);
        roce_responder_reset(q);
        break;
    case RDMA_QPS_ERR:
        /* The flush goes by the guest's ring, which still holds our work. */
        roce_requester_reset(q, q->req.unacked_psn);
        /* A held ACK must not come after the news of a disconnection. */
        if (q->resp.ack_due) {
            roce_reply_wake(q);
        }
        break;
    default:
        if (mask & RDMA_ATTR_SQ_PSN) {
            roce_requester_reset(q, qp->attr.sq_psn);
        }
        if (mask & RDMA_ATTR_RQ_PSN) {
            q->resp.expected_psn = qp->attr.rq_psn;
            q->resp.ack_psn = roce_psn_add(qp->attr.rq_psn, -1);
        }
        break;
    }
    roce_peer_update(q);
    roce_task_force(&q->send_task);
}

static void roce_revoke(RdmaMr *mr)
{
    roce_reclaim(mr->obj.dev->transport, mr, ROCE_ANY_PSN);
}

static void roce_query_qp(RdmaQp *qp, RdmaQpAttr *attr)
{
    RoceQp *q = roce_qp(qp);

    attr->sq_psn = q->req.fresh_psn;
    attr->rq_psn = q->resp.expected_psn;
}

static void roce_post_send(RdmaQp *qp)
{
    roce_task_wake(&roce_qp(qp)->send_task);
}

/* Packets look at the ring themselves, so only a flush waits for this. */
static void roce_post_recv(RdmaQp *qp)
{
    if (qp->attr.state == RDMA_QPS_ERR) {
        roce_post_send(qp);
    }
}

static void roce_listen(RdmaDevice *dev, const RdmaGid *mgid, bool listening)
{
    RoceLink *link = ((RoceEngine *)dev->transport)->link;

    if (link->listen) {
        link->listen(link, mgid, listening);
    }
}

static void flush_link(RoceEngine *e)
{
    for (uint64_t lanes = e->link->flush(e->link); lanes; lanes &= lanes - 1) {
        roce_gate_open(e, &e->lanes[__builtin_ctzll(lanes)]);
    }
}

static bool roce_run(RdmaDevice *dev, int budget)
{
    RoceEngine *e = dev->transport;
    bool more = e->link->receive(e->link, budget);
    int64_t now = roce_now(e);

    for (RoceQp *q; (q = roce_timer_take(e, now));) {
        roce_requester_timer(q);
    }
    roce_acks_run(e);
    /* A lane that has room again is refilled in this run, not the next. */
    do {
        budget = roce_schedule_run(e, budget);
        flush_link(e);
    } while (budget > 0 && roce_schedule_busy(e));
    return more || roce_schedule_busy(e);
}

static int64_t roce_deadline(RdmaDevice *dev)
{
    return MIN(roce_timers_deadline(dev->transport),
               roce_acks_deadline(dev->transport));
}

static const RdmaTransportOps roce_ops = {
    .create = roce_create,
    .destroy = roce_destroy,
    .forget = roce_forget,
    .modify_qp = roce_modify_qp,
    .qp_changed = roce_qp_changed,
    .query_qp = roce_query_qp,
    .revoke = roce_revoke,
    .listen = roce_listen,
    .post_send = roce_post_send,
    .post_recv = roce_post_recv,
    .run = roce_run,
    .deadline = roce_deadline,
    .stream = roce_stream,
    .stream_qp = roce_stream_qp,
};

void roce_attach(RdmaDevice *dev, RoceLink *link)
{
    RoceEngine *e = g_new0(RoceEngine, 1);

    e->dev = dev;
    e->link = link;
    e->qps = g_hash_table_new(NULL, NULL);
    e->peers = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);
    e->timers = g_ptr_array_new();
    dev->transport = e;
    dev->transport_ops = &roce_ops;
}

void roce_detach(RdmaDevice *dev)
{
    RoceEngine *e = g_steal_pointer(&dev->transport);

    roce_last_answers_forget(e);
    g_hash_table_destroy(e->qps);
    g_hash_table_destroy(e->peers);
    g_ptr_array_free(e->timers, true);
    g_free(e);
    dev->transport_ops = NULL;
}
