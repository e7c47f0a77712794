/*
 * The answers that a QP still owes when it is destroyed or reset.
 *
 * A guest may end a QP as soon as it sees a message, and the peer would then
 * fail a request that was delivered.  So a copy of the QP waits until the link
 * has room for them.  It is in error, owns nothing and receives nothing.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "engine.h"

typedef struct LastAnswers {
    GList link;             /* its data is @q */
    RdmaQp qp;
    RoceQp q;
} LastAnswers;

static void last_answers_free(RoceQp *q)
{
    LastAnswers *last = rdma_container_of(q, LastAnswers, q);

    roce_task_cancel(&q->reply_task);
    g_queue_unlink(&q->engine->last_answers, &last->link);
    g_free(q->resp.replies.items);
    g_free(last);
}

static int last_answers_run(RoceQp *q, int budget)
{
    int spent = roce_reply_run(q, budget);

    if (!roce_reply_due(q)) {
        last_answers_free(q);
    }
    return spent;
}

RoceQp *roce_last_answers_new(RoceEngine *e)
{
    LastAnswers *last = g_new(LastAnswers, 1);

    *last = (LastAnswers) {
        .link.data = &last->q,
        .qp = { .obj.dev = e->dev, .init.type = RDMA_QP_RC,
                .attr = { .state = RDMA_QPS_ERR, .path_mtu = RDMA_MTU_256 } },
        .q = {
            .qp = &last->qp,
            .engine = e,
            .reply_task = { .owner = &last->q, .run = last_answers_run },
            .resp.replies.item_size = sizeof(RoceReply),
        },
    };
    g_queue_push_tail_link(&e->last_answers, &last->link);
    roce_task_wake(&last->q.reply_task);
    return &last->q;
}

void roce_last_answers_keep(RoceQp *q)
{
    RoceEngine *e = q->engine;
    RoceQp *copy;

    roce_reply_abandon_reads(q);
    if (!roce_reply_due(q)) {
        return;
    }
    if (e->last_answers.length == e->dev->limits.handles[RDMA_KIND_QP]) {
        roce_count(q, RDMA_DROP_QUEUE_FULL);
        return;
    }
    copy = roce_last_answers_new(e);
    copy->qp->qpn = q->qp->qpn;
    copy->qp->sgid = q->qp->sgid;
    copy->qp->attr.av = q->qp->attr.av;
    copy->qp->attr.dest_qpn = q->qp->attr.dest_qpn;
    copy->qp->attr.pkey_index = q->qp->attr.pkey_index;
    copy->resp = q->resp;
    copy->resp.atomics = (RoceFifo) { };
    q->resp.replies = (RoceFifo) { .item_size = sizeof(RoceReply) };
}

void roce_last_answers_forget(RoceEngine *e)
{
    while (e->last_answers.head) {
        last_answers_free(e->last_answers.head->data);
    }
}
