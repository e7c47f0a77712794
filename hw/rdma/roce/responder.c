/*
 * The RC responder (9.7.4): it checks and executes requests, and notes the
 * answers that reply.c is to send.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "engine.h"

/* What a step decides: one of the NAK syndromes, or these. */
enum {
    SUCCEEDED = 0,
    NOT_READY = ROCE_AETH_RNR,
};

void roce_responder_reset(RoceQp *q)
{
    RoceResponder *r = &q->resp;

    *r = (RoceResponder) { .replies = r->replies, .atomics = r->atomics };
    r->replies.count = 0;
    r->atomics.count = 0;
    roce_task_cancel(&q->reply_task);
}

/* Whether the packet may follow the last one, and has a length to match. */
static bool in_order(const RoceQp *q, const RocePacket *pkt, uint16_t flags)
{
    uint32_t full = roce_packet_count(pkt) * roce_qp_mtu(q);

    if ((flags & ROCE_IS_FIRST ? q->resp.message
                               : !(q->resp.message & flags)) ||
        (pkt->segment && pkt->segment != roce_qp_mtu(q))) {
        return false;
    }
    if (!(flags & ROCE_IS_LAST)) {
        return pkt->payload_len == full;
    }
    return pkt->payload_len <= full &&
           (pkt->payload_len || (flags & ROCE_IS_FIRST));
}

static uint8_t take_receive(RoceQp *q)
{
    if (rdma_rq_take(q->qp, 0) == RDMA_ACCEPT) {
        return SUCCEEDED;
    }
    return q->qp->attr.state == RDMA_QPS_ERR ? ROCE_NAK_OPERATION : NOT_READY;
}

static void complete_receive(RoceQp *q, const RocePacket *pkt, uint16_t flags)
{
    rdma_rq_complete(q->qp, &(RdmaWc) {
        .opcode = flags & ROCE_IS_SEND ? RDMA_OP_RECV : RDMA_OP_RECV_WRITE_IMM,
        .byte_len = q->resp.received + pkt->payload_len,
        .imm = pkt->imm,
        .src_qpn = q->qp->attr.dest_qpn,
        .flags = (flags & ROCE_HAS_IMM ? RDMA_WC_IMM : 0) |
                 (flags & ROCE_HAS_IETH ? RDMA_WC_INV : 0) |
                 (pkt->solicited ? RDMA_WC_SOLICITED : 0),
        .pkey_index = q->qp->attr.pkey_index,
    });
}

static uint8_t execute_send(RoceQp *q, const RocePacket *pkt, uint16_t flags)
{
    RdmaQp *qp = q->qp;
    uint8_t result = take_receive(q);
    RdmaStatus status = RDMA_WC_LOC_LEN_ERR;

    if (result != SUCCEEDED) {
        return result;
    }
    if (q->resp.received + pkt->payload_len <= RDMA_MAX_MESSAGE) {
        status = rdma_sgl_write(rdma_rq_pd(qp), &qp->recv->sgl,
                                q->resp.received, pkt->payload,
                                pkt->payload_len);
    }
    if (status != RDMA_WC_SUCCESS) {
        result = status == RDMA_WC_LOC_LEN_ERR ? ROCE_NAK_INVALID
                                               : ROCE_NAK_OPERATION;
        roce_reply_fail(q, result, pkt->psn, status);
        return result;
    }
    if ((flags & ROCE_HAS_IETH) && !rdma_mr_invalidate(qp->init.pd, pkt->imm)) {
        return ROCE_NAK_ACCESS;
    }
    if (flags & ROCE_IS_LAST) {
        complete_receive(q, pkt, flags);
    }
    return SUCCEEDED;
}

/* An empty range needs no key (C9-88), and then *@mr is NULL. */
static uint8_t check_access(const RoceQp *q, uint32_t access, uint32_t rkey,
                            uint64_t addr, uint32_t len, const RdmaMr **mr)
{
    if (!(q->qp->attr.access & access) || len > RDMA_MAX_MESSAGE) {
        return ROCE_NAK_INVALID;
    }
    *mr = len ? rdma_mr_resolve(q->qp->init.pd, rkey, addr, len, access) : NULL;
    return len && !*mr ? ROCE_NAK_ACCESS : SUCCEEDED;
}

/*
 * Programs poll the end of a WRITE's buffer.  So its last byte, or its last
 * aligned word in one piece, lands after all the rest.
 */
static bool write_last(const RdmaMr *mr, uint64_t addr, const void *data,
                       size_t len)
{
    size_t tail = sizeof(uint64_t);

    while (tail > len || (addr + len) % tail) {
        tail /= 2;
    }
    len -= tail;
    if (!rdma_mr_write(mr, addr, data, len)) {
        return false;
    }
    rdma_fence_release();
    return rdma_mr_write(mr, addr + len, (const uint8_t *)data + len, tail);
}

static uint8_t execute_write(RoceQp *q, const RocePacket *pkt, uint16_t flags)
{
    RoceResponder *r = &q->resp;
    bool last = flags & ROCE_IS_LAST;
    uint32_t left;
    const RdmaMr *mr;
    uint8_t result;

    if (flags & ROCE_IS_FIRST) {
        r->write_addr = pkt->addr;
        r->write_rkey = pkt->rkey;
        r->write_length = pkt->dma_len;
    }
    left = r->write_length - r->received;
    if (last ? pkt->payload_len != left : pkt->payload_len >= left) {
        return ROCE_NAK_INVALID;
    }
    result = check_access(q, RDMA_ACCESS_REMOTE_WRITE, r->write_rkey,
                          r->write_addr, r->write_length, &mr);
    if (result == SUCCEEDED && (flags & ROCE_HAS_IMM)) {
        result = take_receive(q);
    }
    if (result != SUCCEEDED) {
        return result;
    }
    if (mr && !(last ? write_last : rdma_mr_write)(mr,
                                                   r->write_addr + r->received,
                                                   pkt->payload,
                                                   pkt->payload_len)) {
        return ROCE_NAK_ACCESS;
    }
    if (flags & ROCE_HAS_IMM) {
        complete_receive(q, pkt, flags);
    }
    return SUCCEEDED;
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
    return check_access(q, RDMA_ACCESS_REMOTE_READ, pkt->rkey, pkt->addr,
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
    result = check_access(q, RDMA_ACCESS_REMOTE_ATOMIC, pkt->rkey, pkt->addr,
                          RDMA_ATOMIC_SIZE, &mr);
    if (result != SUCCEEDED) {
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
    return SUCCEEDED;
}

static uint8_t execute_fetch(RoceQp *q, const RocePacket *pkt, uint16_t flags)
{
    RoceReply reply = { .psn = pkt->psn, .msn = roce_psn_add(q->resp.msn, 1) };
    uint8_t result;

    if (!has_reply_room(q)) {
        return ROCE_NAK_INVALID;
    }
    result = flags & ROCE_IS_READ ? describe_read(q, pkt, &reply)
                                  : execute_atomic(q, pkt, &reply);
    if (result == SUCCEEDED) {
        q->resp.longest_read = MAX(q->resp.longest_read,
                                   roce_qp_packets(q, reply.length));
        queue_reply(q, &reply);
    }
    return result;
}

static uint8_t execute(RoceQp *q, const RocePacket *pkt, uint16_t flags)
{
    RdmaDevice *dev = q->engine->dev;

    if (!in_order(q, pkt, flags)) {
        return ROCE_NAK_INVALID;
    }
    if (flags & ROCE_IS_SEND) {
        return execute_send(q, pkt, flags);
    }
    dev->remote_accesses++;
    if (!(flags & ROCE_IS_READ)) {
        dev->last_remote_write = dev->now;
    }
    if (flags & ROCE_IS_WRITE) {
        return execute_write(q, pkt, flags);
    }
    return execute_fetch(q, pkt, flags);
}

static void step_past(RoceQp *q, const RocePacket *pkt, uint16_t flags)
{
    RoceResponder *r = &q->resp;

    r->expected_psn = roce_psn_add(pkt->psn, flags & ROCE_IS_READ ?
                                             roce_qp_packets(q, pkt->dma_len) :
                                             roce_packet_count(pkt));
    r->gap_reported = false;
    r->restored = false;
    if (flags & ROCE_IS_LAST) {
        r->msn = roce_psn_add(r->msn, 1);
        r->message = 0;
        r->received = 0;
    } else {
        r->message = flags & (ROCE_IS_SEND | ROCE_IS_WRITE);
        r->received += pkt->payload_len;
    }

    /* A NAK that has not left yet acknowledged the packets before this one. */
    if (flags & (ROCE_IS_READ | ROCE_IS_ATOMIC)) {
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
 * READ is executed again; an atomic gets its saved result.
 */
static RdmaCounter repeat_fetch(RoceQp *q, const RocePacket *pkt)
{
    RoceReply reply = { .psn = pkt->psn, .msn = q->resp.msn };
    bool known = pkt->opcode == ROCE_READ_REQUEST ?
                 describe_read(q, pkt, &reply) == SUCCEEDED :
                 recall_atomic(q, pkt->psn, &reply);

    if (!known || roce_psn_diff(q->resp.expected_psn, pkt->psn) <
                  (int32_t)roce_qp_packets(q, reply.length)) {
        return RDMA_DROP_STALE;
    }
    reply.duplicate = true;
    return roce_reply_repeat(q, &reply) ? RDMA_ACCEPT : RDMA_DROP_STALE;
}

RdmaCounter roce_responder_receive(RoceQp *q, RocePacket *pkt)
{
    RoceResponder *r = &q->resp;
    uint16_t flags;
    uint8_t result;

    if (!r->established && q->qp->attr.state == RDMA_QPS_RTR) {
        r->established = true;
        rdma_qp_event(q->qp, RDMA_EVENT_COMM_EST);
    }
    if (!roce_packet_skip_to(pkt, r->expected_psn)) {
        if (roce_resume_is_wrapped(q, pkt)) {
            return RDMA_DROP_STALE;
        }
        roce_count(q, RDMA_DUPLICATE_REQUESTS);
        if (roce_opcode_flags[pkt->opcode] & (ROCE_IS_READ | ROCE_IS_ATOMIC)) {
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
    result = execute(q, pkt, flags);
    if (result == NOT_READY) {
        roce_count(q, RDMA_RNR_NAKS_SENT);
        roce_reply_nak(q, ROCE_AETH_RNR | q->qp->attr.min_rnr_timer, pkt->psn);
    } else if (result != SUCCEEDED) {
        roce_reply_fail(q, result, pkt->psn, result == ROCE_NAK_ACCESS ?
                        RDMA_WC_LOC_ACCESS_ERR : RDMA_WC_REM_INV_REQ_ERR);
    } else if (q->qp->attr.state == RDMA_QPS_ERR) {
        /* The CQ overflowed, so the guest will never learn of the message. */
        roce_reply_nak(q, ROCE_NAK_OPERATION, pkt->psn);
    } else {
        step_past(q, pkt, flags);
    }
    return RDMA_ACCEPT;
}
