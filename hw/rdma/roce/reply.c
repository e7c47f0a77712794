/*
 * The RC responder's sending side: read data, atomic results, ACKs and NAKs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "engine.h"

void roce_reply_wake(RoceQp *q)
{
    if (q->reply_task.queue == &q->engine->late_acks.waiters ||
        q->reply_task.queue == &q->engine->held_acks.waiters) {
        roce_task_force(&q->reply_task);
    } else {
        roce_task_wake(&q->reply_task);
    }
}

void roce_reply_nak(RoceQp *q, uint8_t syndrome, uint32_t psn)
{
    q->resp.nak_due = syndrome;
    q->resp.nak_psn = psn;
    q->resp.gap_reported = true;
    roce_reply_wake(q);
}

void roce_reply_fail(RoceQp *q, uint8_t syndrome, uint32_t psn,
                     RdmaStatus status)
{
    RdmaQp *qp = q->qp;

    roce_reply_nak(q, syndrome, psn);
    if (qp->recv_held) {
        rdma_rq_complete(qp, &(RdmaWc) { .opcode = RDMA_OP_RECV,
                                         .status = status });
        rdma_qp_enter(qp, RDMA_QPS_ERR);
    } else {
        rdma_qp_fail(qp, syndrome == ROCE_NAK_ACCESS ? RDMA_EVENT_QP_ACCESS_ERR
                                                     : RDMA_EVENT_QP_REQ_ERR);
    }
}

static bool is_fatal(uint8_t syndrome)
{
    return syndrome > ROCE_NAK_SEQUENCE;
}

/* The region has gone since the request was accepted. */
static void abandon_read(RoceQp *q, const RoceReply *reply, uint32_t psn)
{
    if (reply->duplicate) {
        roce_fifo_pop(&q->resp.replies);
    } else {
        q->resp.replies.count = 0;
        roce_reply_fail(q, ROCE_NAK_ACCESS, psn, RDMA_WC_LOC_ACCESS_ERR);
    }
}

/* Sends the reserved frame.  Returns its cost, or 0 if the region has gone. */
static int send_data(RoceTx *tx, const RoceReply *reply, uint32_t offset,
                     uint8_t *payload)
{
    const RdmaQp *qp = tx->task->owner->qp;
    const RdmaMr *mr = rdma_remote_resolve(qp, reply->rkey, reply->addr,
                                           reply->length,
                                           RDMA_ACCESS_REMOTE_READ);
    uint64_t addr = reply->addr + offset;
    int cost = 0;

    /* A QP that has failed has told its guest so, or is about to. */
    if (mr && roce_tx_may_lend(tx) && qp->attr.state != RDMA_QPS_ERR) {
        cost = roce_tx_lend(tx, mr, addr, ROCE_ANY_PSN);
        /* The peer empties the ring sooner than the loop could be woken. */
        qp->obj.dev->remote_accesses += cost > 0;
    }
    if (!cost && mr && rdma_mr_read(mr, addr, payload, tx->pkt.payload_len)) {
        cost = roce_tx_commit(tx);
    }
    return cost;
}

/* Each of these returns its cost, or 0 if the link is full. */
static int send_reply(RoceQp *q, RoceTx *tx)
{
    RoceReply *reply = roce_fifo_at(&q->resp.replies, 0);
    RocePacket *pkt = &tx->pkt;
    uint32_t offset = reply->sent * roce_qp_mtu(q);
    uint32_t packets = roce_tx_fit(tx, reply->length - offset);
    bool last = offset + pkt->payload_len == reply->length;
    uint8_t *payload;
    int cost;

    pkt->opcode = reply->atomic ? ROCE_ATOMIC_ACKNOWLEDGE :
                  roce_opcode_part(ROCE_READ_RESPONSE_ONLY, !reply->sent, last);
    pkt->psn = roce_psn_add(reply->psn, reply->sent);
    pkt->syndrome = ROCE_ACK_NO_CREDITS;
    pkt->msn = reply->msn;
    pkt->original = reply->addr;
    payload = roce_tx_reserve(tx);
    if (!payload) {
        return 0;
    }
    cost = pkt->payload_len ? send_data(tx, reply, offset, payload)
                            : roce_tx_commit(tx);
    if (!cost) {
        abandon_read(q, reply, pkt->psn);
        return 1;
    }
    q->resp.ack_implied &= roce_psn_diff(pkt->psn, q->resp.ack_psn) <= 0;
    reply->sent += packets;
    if (last) {
        roce_fifo_pop(&q->resp.replies);
    }
    return cost;
}

/* One ACK covers all that arrived since the last turn. */
static int send_ack(RoceQp *q, RoceTx *tx)
{
    RoceResponder *r = &q->resp;
    RocePacket *pkt = &tx->pkt;

    roce_tx_fit(tx, 0);
    pkt->opcode = ROCE_ACKNOWLEDGE;
    pkt->psn = r->nak_due ? r->nak_psn : r->ack_psn;
    pkt->syndrome = r->nak_due ? r->nak_due : ROCE_ACK_NO_CREDITS;
    pkt->msn = r->msn;
    if (!roce_tx_reserve(tx)) {
        return 0;
    }
    r->nak_due = 0;
    r->ack_due = false;
    r->ack_implied = false;
    return roce_tx_commit(tx);
}

void roce_reply_abandon_reads(RoceQp *q)
{
    RoceFifo *replies = &q->resp.replies;
    uint32_t kept = 0;

    for (uint32_t i = 0; i < replies->count; i++) {
        const RoceReply *reply = roce_fifo_at(replies, i);

        if (!reply->length) {
            *(RoceReply *)roce_fifo_at(replies, kept++) = *reply;
        } else if (q->resp.ack_implied && !q->resp.ack_psn_lost) {
            q->resp.ack_due = true;
        }
    }
    replies->count = kept;
}

static bool precedes(const RoceQp *q, const RoceReply *a, const RoceReply *b)
{
    return roce_psn_diff(b->psn, a->psn) >=
           (int32_t)roce_qp_packets(q, a->length);
}

/*
 * The later replies stay.  The requester may only have timed out early, and
 * without them it could not complete what we go on to acknowledge.
 */
bool roce_reply_repeat(RoceQp *q, const RoceReply *repeat)
{
    RoceFifo *replies = &q->resp.replies;
    uint32_t kept = 0, place = 0;

    for (uint32_t i = 0; i < replies->count; i++) {
        const RoceReply *reply = roce_fifo_at(replies, i);

        if (precedes(q, reply, repeat)) {
            place = kept + 1;
        } else if (!precedes(q, repeat, reply)) {
            continue;
        }
        *(RoceReply *)roce_fifo_at(replies, kept++) = *reply;
    }
    replies->count = kept;
    if (kept >= RDMA_MAX_RD_ATOMIC) {
        return false;
    }
    roce_fifo_push(replies);
    for (; kept > place; kept--) {
        *(RoceReply *)roce_fifo_at(replies, kept) =
            *(RoceReply *)roce_fifo_at(replies, kept - 1);
    }
    *(RoceReply *)roce_fifo_at(replies, place) = *repeat;
    roce_reply_wake(q);
    return true;
}

int roce_reply_run(RoceQp *q, int budget)
{
    RoceResponder *r = &q->resp;
    RdmaQp *qp = q->qp;
    int spent = 0;
    RoceTx tx;

    /*
     * A failed QP reads no more memory, unless the requester needs the data
     * to reach the NAK that says why.  Answers for finished work still go.
     */
    if (qp->attr.state == RDMA_QPS_ERR &&
        (!is_fatal(r->nak_due) || !qp->init.pd)) {
        roce_reply_abandon_reads(q);
    }
    /* The requester's turn may have come first. */
    roce_task_cancel(&q->reply_task);
    roce_tx_begin(&tx, &q->reply_task, &qp->attr.av, &qp->sgid,
                  qp->attr.dest_qpn);
    while (roce_reply_due(q)) {
        int cost;

        if (spent >= budget) {
            roce_task_wake(&q->reply_task);
            break;
        }
        cost = r->replies.count ? send_reply(q, &tx) : send_ack(q, &tx);
        if (!cost) {
            break;
        }
        r->ack_lane = tx.route.lane;
        spent += cost;
    }
    return spent;
}
