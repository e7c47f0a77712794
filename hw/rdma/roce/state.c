/*
 * Saving and restoring the RoCE transport's part of a QP.
 *
 * Frames in flight are lost, so a restored requester goes back to its oldest
 * unacknowledged packet.  Windows and round-trip times are learnt anew.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "engine.h"

#define MAX_RNR_WAIT (656 * RDMA_MS)
#define MAX_READ_PART 4096

static void stream_psn(RdmaStream *s, uint32_t *psn)
{
    RDMA_STREAM(s, *psn);
    rdma_stream_check(s, *psn <= RDMA_PSN_MASK, "sequence number");
}

/* The next item to save, or a cleared one to load into. */
static void *stream_item(RdmaStream *s, RoceFifo *fifo, uint32_t n)
{
    return s->loading ? memset(roce_fifo_push(fifo), 0, fifo->item_size)
                      : roce_fifo_at(fifo, n);
}

static bool work_valid(const RoceQp *q, const RoceWork *work)
{
    if (work->opcode >= RDMA_OP_RECV || work->status > RDMA_WC_GENERAL_ERR) {
        return false;
    }
    if (!work->packets) {
        return work->status || rdma_op_is_local(work->opcode);
    }
    return !rdma_op_is_local(work->opcode) &&
           work->length <= RDMA_MAX_MESSAGE &&
           work->packets == roce_qp_packets(q, work->length) &&
           work->part && work->part <= MAX_READ_PART &&
           (!rdma_op_is_confirmed(work->opcode) || !work->length) &&
           (!rdma_op_is_atomic(work->opcode) ||
            work->length == RDMA_ATOMIC_SIZE);
}

/* The requests follow each other, and hold all that is in flight. */
static bool sequence_valid(const RoceQp *q)
{
    const RoceRequester *r = &q->req;
    int64_t sent = roce_psn_diff(r->fresh_psn, r->unacked_psn);
    int64_t start, end;
    const RoceWork *work;

    if (!r->work.count) {
        return !sent;
    }
    work = roce_work(q, 0);
    start = roce_psn_diff(work->first_psn, r->unacked_psn);
    end = start + work->packets;
    if (work->status || start > 0 || end <= 0) {
        return false;
    }
    for (uint32_t i = 1; i < r->work.count; i++) {
        if (roce_work(q, i)->first_psn != roce_work_end(work)) {
            return false;
        }
        work = roce_work(q, i);
        start = end;
        end += work->packets;
    }
    return sent >= MAX(start, 0) && sent <= end &&
           sent <= ROCE_MAX_IN_FLIGHT + MAX_READ_PART;
}

static void stream_requester(RdmaStream *s, RoceQp *q)
{
    RoceRequester *r = &q->req;
    int64_t now = roce_now(q->engine);
    uint32_t rnr_wait = r->rnr_until == RDMA_NEVER ? 0 :
                        CLAMP(r->rnr_until - now, 0, MAX_RNR_WAIT);
    uint32_t count = rdma_stream_count(s, r->work.count,
                                       roce_qp_is_sending(q) ? ROCE_MAX_WORK
                                                             : 0,
                                       "number of requests");

    for (uint32_t i = 0; i < count; i++) {
        RoceWork *work = stream_item(s, &r->work, i);

        RDMA_STREAM(s, work->wr_id);
        stream_psn(s, &work->first_psn);
        RDMA_STREAM(s, work->packets);
        RDMA_STREAM(s, work->length);
        RDMA_STREAM(s, work->part);
        RDMA_STREAM(s, work->opcode);
        RDMA_STREAM(s, work->status);
        rdma_stream_bool(s, &work->signaled);
        rdma_stream_check(s, work_valid(q, work), "send request");
    }
    stream_psn(s, &r->unacked_psn);
    RDMA_STREAM(s, r->retries_used);
    RDMA_STREAM(s, r->rnr_retries_used);
    RDMA_STREAM(s, rnr_wait);
    if (!rdma_stream_check(s, sequence_valid(q) && rnr_wait <= MAX_RNR_WAIT,
                           "send queue") || !s->loading) {
        return;
    }
    r->next_psn = r->unacked_psn;
    if (rnr_wait) {
        r->rnr_until = now + rnr_wait;
        roce_timer_set(q, r->rnr_until);
    }
}

static void stream_replies(RdmaStream *s, RoceQp *q, RoceFifo *fifo,
                           uint32_t max)
{
    uint32_t count = rdma_stream_count(s, fifo->count, max,
                                       "number of replies");

    for (uint32_t i = 0; i < count; i++) {
        RoceReply *reply = stream_item(s, fifo, i);

        RDMA_STREAM(s, reply->addr);
        RDMA_STREAM(s, reply->rkey);
        RDMA_STREAM(s, reply->length);
        stream_psn(s, &reply->psn);
        RDMA_STREAM(s, reply->sent);
        stream_psn(s, &reply->msn);
        rdma_stream_bool(s, &reply->atomic);
        rdma_stream_bool(s, &reply->duplicate);
        rdma_stream_check(s, reply->length <= RDMA_MAX_MESSAGE &&
                             reply->sent < roce_qp_packets(q, reply->length) &&
                             (reply->atomic ? !reply->length
                                            : fifo != &q->resp.atomics),
                          "reply");
    }
}

static bool message_valid(const RoceResponder *r)
{
    switch (r->message) {
    case ROCE_IS_SEND:
        return r->received <= RDMA_MAX_MESSAGE;
    case ROCE_IS_WRITE:
        return r->received < r->write_length;
    default:
        return !r->message && !r->received;
    }
}

static bool nak_valid(uint8_t syndrome)
{
    return !syndrome || (syndrome & ~ROCE_AETH_VALUE_MASK) == ROCE_AETH_RNR ||
           (syndrome >= ROCE_NAK_SEQUENCE && syndrome <= ROCE_NAK_OPERATION);
}

static uint32_t longest_reply(const RoceQp *q)
{
    uint32_t length = 0;

    for (uint32_t i = 0; i < q->resp.replies.count; i++) {
        const RoceReply *reply = roce_fifo_at(&q->resp.replies, i);

        length = MAX(length, reply->length);
    }
    return roce_qp_packets(q, length);
}

static void stream_message(RdmaStream *s, RoceResponder *r)
{
    stream_psn(s, &r->expected_psn);
    stream_psn(s, &r->msn);
    rdma_stream_bool(s, &r->established);
    RDMA_STREAM(s, r->message);
    RDMA_STREAM(s, r->received);
    RDMA_STREAM(s, r->write_addr);
    RDMA_STREAM(s, r->write_rkey);
    RDMA_STREAM(s, r->write_length);
    rdma_stream_check(s, message_valid(r), "message in progress");
}

static void stream_unreliable(RdmaStream *s, RoceQp *q)
{
    RDMA_STREAM(s, q->req.progress);
    rdma_stream_check(s, !q->req.progress ||
                         (roce_qp_is_sending(q) &&
                          q->req.progress % roce_qp_mtu(q) == 0),
                      "send request");
    stream_message(s, &q->resp);
}

static void stream_responder(RdmaStream *s, RoceQp *q)
{
    RoceResponder *r = &q->resp;

    stream_message(s, r);
    RDMA_STREAM(s, r->nak_due);
    stream_psn(s, &r->nak_psn);
    rdma_stream_bool(s, &r->ack_due);
    stream_replies(s, q, &r->replies, 2 * RDMA_MAX_RD_ATOMIC);
    stream_replies(s, q, &r->atomics, RDMA_MAX_RD_ATOMIC);
    if (rdma_stream_check(s, nak_valid(r->nak_due), "NAK") && s->loading) {
        /* Version 1 does not say what it names, so wait for a duplicate. */
        r->ack_due &= s->version > 1;
        r->ack_psn_lost = true;
        r->ack_implied = r->replies.count;
        r->restored = true;
        r->longest_read = longest_reply(q);
        /* The guest's next request may be the answer to that message. */
        r->unanswered = r->ack_due;
        roce_task_wake(&q->reply_task);
    }
}

void roce_stream_qp(RdmaStream *s, RdmaQp *qp)
{
    RoceQp *q = roce_qp(qp);

    if (s->loading) {
        roce_peer_update(q);
        roce_task_wake(&q->send_task);
        q->req.msn_known = !qp->attr.path_mtu ||
                           qp->attr.state == RDMA_QPS_RTR;
    }
    /* After a save too: the source may go on when the destination has run. */
    q->unverified = rdma_qp_type(qp)->reliable;
    q->req.question_due = q->unverified;
    q->req.questions = 0;
    stream_psn(s, &q->req.fresh_psn);
    if (!rdma_qp_type(qp)->reliable) {
        q->req.unacked_psn = q->req.fresh_psn;
    }
    if (qp->attr.path_mtu && rdma_qp_type(qp)->reliable) {
        stream_requester(s, q);
        stream_responder(s, q);
    } else if (qp->attr.path_mtu) {
        stream_unreliable(s, q);
    }
}

static void stream_answers(RdmaStream *s, RoceQp *q)
{
    RoceResponder *r = &q->resp;
    RdmaQp *qp = q->qp;

    RDMA_STREAM(s, qp->qpn);
    RDMA_STREAM(s, qp->attr.dest_qpn);
    RDMA_STREAM(s, qp->attr.pkey_index);
    rdma_stream_bytes(s, &qp->sgid, sizeof(qp->sgid));
    rdma_stream_av(s, &qp->attr.av);
    stream_psn(s, &r->msn);
    RDMA_STREAM(s, r->nak_due);
    stream_psn(s, &r->nak_psn);
    rdma_stream_bool(s, &r->ack_due);
    stream_psn(s, &r->ack_psn);
    stream_replies(s, q, &r->replies, 2 * RDMA_MAX_RD_ATOMIC);
    rdma_stream_check(s, nak_valid(r->nak_due), "NAK");
    rdma_stream_check(s, rdma_qp_attr_valid(qp->obj.dev, &qp->attr,
                                            RDMA_ATTR_AV | RDMA_ATTR_DEST_QPN |
                                            RDMA_ATTR_PKEY_INDEX) &&
                         rdma_gid_is_ipv4(&qp->sgid) ==
                         rdma_gid_is_ipv4(&qp->attr.av.dgid), "path");
}

static void stream_last_answers(RdmaStream *s, RoceEngine *e)
{
    GList *item = e->last_answers.head;
    uint32_t count;

    if (!rdma_stream_enter(s, "last-answers", item)) {
        return;
    }
    count = rdma_stream_count(s, e->last_answers.length,
                              e->dev->limits.handles[RDMA_KIND_QP],
                              "number of QPs");
    while (count-- && !s->error) {
        stream_answers(s, item ? item->data : roce_last_answers_new(e));
        item = item ? item->next : NULL;
    }
    rdma_stream_leave(s);
}

static bool is_connected(const void *object)
{
    const RdmaQp *qp = object;

    return qp->attr.path_mtu && rdma_qp_type(qp)->reliable;
}

static void stream_connection(RdmaStream *s, void *object)
{
    RoceQp *q = roce_qp(object);

    stream_psn(s, &q->req.msn);
    rdma_stream_bool(s, &q->req.msn_known);
    stream_psn(s, &q->req.last_write_psn);
    stream_psn(s, &q->resp.ack_psn);
    rdma_stream_bool(s, &q->resp.ack_psn_lost);
    RDMA_STREAM(s, q->resp.longest_read);
}

void roce_stream(RdmaStream *s, RdmaDevice *dev)
{
    static const RdmaObjectSection connections = {
        "connections", RDMA_KIND_QP, is_connected, stream_connection,
    };
    uint32_t next_qpn;

    if (s->version == 1) {
        RDMA_STREAM(s, next_qpn);
    }
    rdma_stream_objects(s, dev, &connections);
    stream_last_answers(s, dev->transport);
}
