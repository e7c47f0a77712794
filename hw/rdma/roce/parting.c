/*
 * The answers that a QP still owes when it is destroyed or reset.
 *
 * A guest may end a QP as soon as it sees a message, and the peer would then
 * fail a request that was delivered.  So a stand-in for the QP waits until the
 * link has room for them.  It is in error, owns nothing and receives nothing.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "engine.h"

typedef struct Parting {
    GList link;
    RdmaQp qp;
    RoceQp q;
} Parting;

static void parting_free(Parting *parting)
{
    roce_task_cancel(&parting->q.reply_task);
    g_queue_unlink(&parting->q.engine->partings, &parting->link);
    g_free(parting->q.resp.replies.items);
    g_free(parting);
}

static int parting_run(RoceQp *q, int budget)
{
    int spent = roce_reply_run(q, budget);

    if (!roce_reply_due(q)) {
        parting_free(rdma_container_of(q, Parting, q));
    }
    return spent;
}

static Parting *parting_new(RoceEngine *e)
{
    Parting *parting = g_new(Parting, 1);

    *parting = (Parting) {
        .link.data = parting,
        .qp = { .obj.dev = e->dev, .init.type = RDMA_QP_RC,
                .attr = { .state = RDMA_QPS_ERR, .path_mtu = RDMA_MTU_256 } },
        .q = {
            .qp = &parting->qp,
            .engine = e,
            .reply_task = { .owner = &parting->q, .run = parting_run },
            .resp.replies.item_size = sizeof(RoceReply),
        },
    };
    g_queue_push_tail_link(&e->partings, &parting->link);
    roce_task_wake(&parting->q.reply_task);
    return parting;
}

static uint32_t max_partings(const RoceEngine *e)
{
    return e->dev->limits.handles[RDMA_KIND_QP];
}

void roce_part(RoceQp *q)
{
    RoceEngine *e = q->engine;
    Parting *parting;

    roce_reply_abandon_reads(q);
    if (!roce_reply_due(q)) {
        return;
    }
    if (e->partings.length == max_partings(e)) {
        roce_count(q, RDMA_DROP_QUEUE_FULL);
        return;
    }
    parting = parting_new(e);
    parting->qp.qpn = q->qp->qpn;
    parting->qp.sgid = q->qp->sgid;
    parting->qp.attr.av = q->qp->attr.av;
    parting->qp.attr.dest_qpn = q->qp->attr.dest_qpn;
    parting->qp.attr.pkey_index = q->qp->attr.pkey_index;
    parting->q.resp = q->resp;
    parting->q.resp.atomics = (RoceFifo) { };
    q->resp.replies = (RoceFifo) { .item_size = sizeof(RoceReply) };
}

void roce_partings_forget(RoceEngine *e)
{
    while (e->partings.head) {
        parting_free(e->partings.head->data);
    }
}

static void stream_parting(RdmaStream *s, Parting *parting)
{
    RdmaQp *qp = &parting->qp;
    RoceQp *q = &parting->q;

    RDMA_STREAM(s, qp->qpn);
    RDMA_STREAM(s, qp->attr.dest_qpn);
    RDMA_STREAM(s, qp->attr.pkey_index);
    rdma_stream_bytes(s, &qp->sgid, sizeof(qp->sgid));
    rdma_stream_av(s, &qp->attr.av);
    roce_stream_answers(s, q);
    rdma_stream_check(s, rdma_qp_attr_valid(qp->obj.dev, &qp->attr,
                                            RDMA_ATTR_AV | RDMA_ATTR_DEST_QPN |
                                            RDMA_ATTR_PKEY_INDEX) &&
                         rdma_gid_is_ipv4(&qp->sgid) ==
                         rdma_gid_is_ipv4(&qp->attr.av.dgid), "path");
}

void roce_partings_stream(RdmaStream *s, RoceEngine *e)
{
    GList *item = e->partings.head;
    uint32_t count;

    if (!rdma_stream_enter(s, "last-answers", item)) {
        return;
    }
    count = rdma_stream_count(s, e->partings.length, max_partings(e),
                              "number of QPs");
    while (count-- && !s->error) {
        stream_parting(s, item ? item->data : parting_new(e));
        item = item ? item->next : NULL;
    }
    rdma_stream_leave(s);
}
