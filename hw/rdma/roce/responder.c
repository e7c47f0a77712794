/*
 * The RC responder (9.7.4): it checks and executes requests, and notes the
 * answers that reply.c is to send.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "engine.h"

void roce_responder_reset(RoceQp *q)
{
    RoceResponder *r = &q->resp;

    *r = (RoceResponder) { .replies = r->replies, .atomics = r->atomics };
    r->replies.count = 0;
    r->atomics.count = 0;
    roce_task_cancel(&q->reply_task);
}

static void queue_reply(RoceQp *q, const RoceReply *reply)
{
    *(RoceReply *)roce_fifo_push(&q->resp.replies) = *reply;
    roce_reply_wake(q);
}

/* Duplicates do not count: the requester may be done with them. */
static bool has_reply_room(const RoceQp *q)
{
    const RoceFifo *replies = &q->resp.replies;
    uint32_t limit = roce_reply_depth(q);
    uint32_t used = replies->count;

    for (uint32_t i = 0; used >= limit && i < replies->count; i++) {
        used -= ((RoceReply *)roce_fifo_at(replies, i))->duplicate;
    }
    return used < limit;
}

static uint8_t describe_read(const RoceQp *q, const RocePacket *pkt,
                             RoceReply *reply)
{
    const RdmaMr *mr;

    reply->addr = pkt->addr;
    reply->rkey = pkt->rkey;
    reply->length = pkt->dma_len;
    return roce_check_access(q, RDMA_ACCESS_REMOTE_READ, pkt->rkey, pkt->addr,
                             pkt->dma_len, &mr);
}

static uint8_t execute_atomic(RoceQp *q, const RocePacket *pkt,
                              RoceReply *reply)
{
    RoceFifo *atomics = &q->resp.atomics;
    bool swaps = pkt->opcode == ROCE_COMPARE_SWAP;
    const RdmaMr *mr;
    uint8_t result;

    if (pkt->addr % RDMA_ATOMIC_SIZE) {
        return ROCE_NAK_INVALID;
    }
    result = roce_check_access(q, RDMA_ACCESS_REMOTE_ATOMIC, pkt->rkey,
                               pkt->addr, RDMA_ATOMIC_SIZE, &mr);
    if (result != ROCE_DONE) {
        return result;
    }
    if (!rdma_memory_atomic64(&q->engine->dev->memory,
                              rdma_mr_guest_addr(mr, pkt->addr),
                              swaps ? &pkt->compare : NULL, pkt->swap_add,
                              &reply->addr)) {
        return ROCE_NAK_ACCESS;
    }
    reply->atomic = true;
    while (atomics->count >= roce_reply_depth(q)) {
        roce_fifo_pop(atomics);
    }
    *(RoceReply *)roce_fifo_push(atomics) = *reply;
    return ROCE_DONE;
}

static uint8_t execute_atomic_write(RoceQp *q, const RocePacket *pkt)
{
    const RdmaMr *mr;
    uint8_t result;

    if (pkt->addr % RDMA_ATOMIC_SIZE || pkt->dma_len != RDMA_ATOMIC_SIZE) {
        return ROCE_NAK_INVALID;
    }
    result = roce_check_access(q, RDMA_ACCESS_REMOTE_WRITE, pkt->rkey,
                               pkt->addr, RDMA_ATOMIC_SIZE, &mr);
    if (result == ROCE_DONE &&
        !rdma_memory_store64(&q->engine->dev->memory,
                             rdma_mr_guest_addr(mr, pkt->addr),
                             GUINT64_SWAP_LE_BE(pkt->swap_add))) {
        return ROCE_NAK_ACCESS;
    }
    return result;
}

/* All earlier requests have been executed, so a barrier is all it takes. */
static uint8_t execute_flush(RoceQp *q, const RocePacket *pkt)
{
    uint32_t access =
        (pkt->placement & ROCE_FLUSH_GLOBAL ? RDMA_ACCESS_FLUSH_GLOBAL : 0) |
        (pkt->placement & ROCE_FLUSH_PERSISTENT ? RDMA_ACCESS_FLUSH_PERSISTENT
                                                : 0);

    if (!roce_flush_valid(pkt->placement, pkt->selectivity) ||
        (q->qp->attr.access & access) != access) {
        return ROCE_NAK_INVALID;
    }
    if (pkt->selectivity == ROCE_FLUSH_REGION ?
        !rdma_remote_find(q->qp, pkt->rkey, access) :
        !rdma_remote_resolve(q->qp, pkt->rkey, pkt->addr, pkt->dma_len,
                             access)) {
        return ROCE_NAK_ACCESS;
    }
    rdma_fence();
    return ROCE_DONE;
}

static uint8_t execute_with_reply(RoceQp *q, const RocePacket *pkt,
                                  uint32_t flags)
{
    RoceReply reply = { .psn = pkt->psn, .msn = roce_psn_add(q->resp.msn, 1) };
    RdmaDevice *dev = q->engine->dev;
    uint8_t result;

    dev->remote_accesses++;
    if (flags & (ROCE_IS_ATOMIC | ROCE_IS_ATOMIC_WRITE)) {
        dev->last_remote_write = dev->now;
    }
    if (flags & ROCE_IS_FLUSH) {
        /* Linux rxe sends any number of these, so they take no READ's room. */
        reply.duplicate = true;
        result = execute_flush(q, pkt);
    } else if (!has_reply_room(q)) {
        result = ROCE_NAK_INVALID;
    } else if (flags & ROCE_IS_ATOMIC_WRITE) {
        result = execute_atomic_write(q, pkt);
    } else {
        result = flags & ROCE_IS_READ ? describe_read(q, pkt, &reply)
                                      : execute_atomic(q, pkt, &reply);
    }
    if (result == ROCE_DONE) {
        q->resp.longest_read = MAX(q->resp.longest_read,
                                   roce_qp_packets(q, reply.length));
        queue_reply(q, &reply);
    }
    return result;
}

static uint8_t execute(RoceQp *q, const RocePacket *pkt, uint32_t flags,
                       RdmaStatus *status)
{
    if (!roce_message_in_order(q, pkt, flags)) {
        return ROCE_NAK_INVALID;
    }
    return flags & ROCE_HAS_REPLY ? execute_with_reply(q, pkt, flags)
                                  : roce_message_place(q, pkt, flags, status);
}

static void step_past(RoceQp *q, const RocePacket *pkt, uint32_t flags)
{
    RoceResponder *r = &q->resp;

    r->expected_psn = roce_psn_add(pkt->psn, flags & ROCE_IS_READ ?
                                             roce_qp_packets(q, pkt->dma_len) :
                                             roce_packet_count(pkt));
    r->gap_reported = false;
    r->restored = false;
    roce_message_step(r, pkt, flags);

    /* A NAK that has not left yet acknowledged the packets before this one. */
    if (flags & ROCE_HAS_REPLY) {
        r->ack_implied |= r->ack_due;
        r->ack_due = false;
        r->ack_psn_lost |= roce_psn_diff(r->expected_psn, r->ack_psn) < 0;
    } else {
        r->ack_psn = roce_psn_add(r->expected_psn, -1);
        r->ack_psn_lost = false;
        if (flags & ROCE_IS_LAST) {
            roce_ack_message(q, pkt->ack_request);
        }
        if (r->nak_due || (pkt->ack_request && !(flags & ROCE_IS_LAST))) {
            roce_ack_now(q);
        }
    }
    r->nak_due = 0;
}

static bool recall_atomic(const RoceQp *q, uint32_t psn, RoceReply *reply)
{
    for (uint32_t i = q->resp.atomics.count; i--;) {
        *reply = *(RoceReply *)roce_fifo_at(&q->resp.atomics, i);
        if (reply->psn == psn) {
            return true;
        }
    }
    return false;
}

/*
 * A duplicate is never a fault, as it may have lingered in the network.  A
 * READ is executed again, an atomic gets its saved result, and the others only
 * their empty reply.
 */
static RdmaCounter repeat_fetch(RoceQp *q, const RocePacket *pkt)
{
    RoceReply reply = { .psn = pkt->psn, .msn = q->resp.msn };
    uint32_t flags = roce_opcode_flags[pkt->opcode];
    bool known = flags & ROCE_IS_READ ?
                 describe_read(q, pkt, &reply) == ROCE_DONE :
                 !(flags & ROCE_IS_ATOMIC) ||
                 recall_atomic(q, pkt->psn, &reply);

    if (!known || roce_psn_diff(q->resp.expected_psn, pkt->psn) <
                  (int32_t)roce_qp_packets(q, reply.length)) {
        return RDMA_DROP_STALE;
    }
    reply.duplicate = true;
    roce_bundling_lost(q, &q->resp.trial, pkt->psn);
    return roce_reply_repeat(q, &reply) ? RDMA_ACCEPT : RDMA_DROP_STALE;
}

RdmaCounter roce_responder_receive(RoceQp *q, RocePacket *pkt)
{
    RoceResponder *r = &q->resp;
    RdmaStatus status = RDMA_WC_SUCCESS;
    uint32_t flags;
    uint8_t result;

    if (!roce_packet_skip_to(pkt, r->expected_psn)) {
        if (roce_resume_is_wrapped(q, pkt)) {
            return RDMA_DROP_STALE;
        }
        roce_count(q, RDMA_DUPLICATE_REQUESTS);
        if (roce_opcode_flags[pkt->opcode] & ROCE_HAS_REPLY) {
            return repeat_fetch(q, pkt);
        }
        roce_ack_duplicate(q, pkt);
        return RDMA_ACCEPT;
    }
    if (pkt->psn != r->expected_psn) {
        if (!r->gap_reported ||
            (!r->nak_due && roce_resume_is_question(q, pkt))) {
            roce_count(q, RDMA_SEQUENCE_NAKS_SENT);
            roce_reply_nak(q, ROCE_NAK_SEQUENCE, r->expected_psn);
        }
        return RDMA_DROP_OUT_OF_SEQUENCE;
    }

    flags = roce_opcode_flags[pkt->opcode];
    if ((flags & ROCE_IS_FLUSH) && r->replies.count >= RDMA_MAX_RD_ATOMIC) {
        return RDMA_DROP_QUEUE_FULL;
    }
    result = execute(q, pkt, flags, &status);
    if (result == ROCE_NOT_READY) {
        roce_count(q, RDMA_RNR_NAKS_SENT);
        roce_reply_nak(q, ROCE_AETH_RNR | q->qp->attr.min_rnr_timer, pkt->psn);
    } else if (result != ROCE_DONE) {
        if (status == RDMA_WC_SUCCESS) {
            status = result == ROCE_NAK_ACCESS ? RDMA_WC_LOC_ACCESS_ERR
                                               : RDMA_WC_REM_INV_REQ_ERR;
        }
        roce_reply_fail(q, result, pkt->psn, status);
    } else if (q->qp->attr.state == RDMA_QPS_ERR) {
        /* The CQ overflowed, so the guest will never learn of the message. */
        roce_reply_nak(q, ROCE_NAK_OPERATION, pkt->psn);
    } else {
        step_past(q, pkt, flags);
    }
    return RDMA_ACCEPT;
}
