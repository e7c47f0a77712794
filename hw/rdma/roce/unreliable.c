/*
 * Unreliable connections (9.8.2).  A request completes when its last packet has
 * left.  A message that lacks a packet, or is refused, is dropped in silence.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "engine.h"

/* Returns whether the request is over, and else the task has to wait. */
static bool send_message(RoceQp *q, const RdmaSendWr *wr, int *budget,
                         RdmaStatus *status)
{
    RoceRequester *r = &q->req;
    RdmaQp *qp = q->qp;
    bool last = false;
    RoceTx tx;

    roce_tx_begin(&tx, &q->send_task, &qp->attr.av, &qp->sgid,
                  qp->attr.dest_qpn);
    while (!last) {
        uint32_t packets = roce_tx_fit(&tx, wr->sgl.length - r->progress);
        uint8_t *payload;

        if (*budget <= 0) {
            roce_task_wake(&q->send_task);
            return false;
        }
        last = r->progress + tx.pkt.payload_len == wr->sgl.length;
        roce_tx_describe(&tx, wr, !r->progress, last);
        tx.pkt.psn = r->fresh_psn;
        payload = roce_tx_reserve(&tx);
        if (!payload) {
            return false;
        }
        *status = rdma_payload_read(qp->init.pd, wr, r->progress, payload,
                                    tx.pkt.payload_len);
        if (*status != RDMA_WC_SUCCESS) {
            break;
        }
        r->progress += tx.pkt.payload_len;
        r->fresh_psn = roce_psn_add(r->fresh_psn, packets);
        r->unacked_psn = r->fresh_psn;
        *budget -= roce_tx_commit(&tx);
    }
    return true;
}

static RdmaStatus take_request(RoceQp *q, RdmaSendWr *wr)
{
    RdmaStatus status = rdma_sq_read(q->qp, 0, wr);

    if (status != RDMA_WC_SUCCESS) {
        return status;
    }
    if (!q->req.progress) {
        return rdma_sq_start(q->qp, wr);
    }
    /* The guest has changed it while in progress. */
    return q->req.progress < wr->sgl.length ? RDMA_WC_SUCCESS
                                            : RDMA_WC_LOC_QP_OP_ERR;
}

void roce_unreliable_complete(RdmaQp *qp, const RdmaSendWr *wr,
                              RdmaStatus status)
{
    rdma_sq_complete(qp, &(RdmaWc) { .wr_id = wr->wr_id,
                                     .opcode = wr->opcode,
                                     .status = status,
                                     .byte_len = wr->sgl.length },
                     wr->flags & RDMA_SEND_SIGNALED);
    if (status != RDMA_WC_SUCCESS) {
        rdma_qp_enter(qp, RDMA_QPS_SQE);
    }
}

int roce_unreliable_run(RoceQp *q, int budget)
{
    RdmaQp *qp = q->qp;
    int left = budget;
    RDMA_UNINITIALIZED RdmaSendWr wr;

    while ((q->req.progress || qp->attr.state == RDMA_QPS_RTS) &&
           rdma_sq_pending(qp)) {
        RdmaStatus status;

        if (left <= 0) {
            roce_task_wake(&q->send_task);
            break;
        }
        roce_acks_release(q->engine);
        status = take_request(q, &wr);
        if (status != RDMA_WC_SUCCESS || rdma_op_is_local(wr.opcode)) {
            left--;
        } else if (!send_message(q, &wr, &left, &status)) {
            break;
        }
        q->req.progress = 0;
        roce_unreliable_complete(qp, &wr, status);
    }
    if (!q->req.progress) {
        rdma_qp_sq_idle(qp);
    }
    return budget - left;
}

static RdmaCounter place(RoceQp *q, const RocePacket *pkt, uint32_t flags)
{
    RdmaStatus status = RDMA_WC_SUCCESS;
    uint8_t result;

    if (!(flags & ROCE_IS_FIRST) &&
        (pkt->psn != q->resp.expected_psn || !(q->resp.message & flags))) {
        return RDMA_DROP_OUT_OF_SEQUENCE;
    }
    if (!roce_message_in_order(q, pkt, flags)) {
        return RDMA_DROP_BAD_LENGTH;
    }
    if ((flags & ROCE_IS_WRITE) &&
        !(q->qp->attr.access & RDMA_ACCESS_REMOTE_WRITE)) {
        return RDMA_DROP_NO_ACCESS;
    }
    result = roce_message_place(q, pkt, flags, &status);
    switch (result) {
    case ROCE_DONE:
        return RDMA_ACCEPT;
    case ROCE_NAK_ACCESS:
        return RDMA_DROP_NO_ACCESS;
    case ROCE_NAK_INVALID:
        return status ? RDMA_DROP_BUFFER_TOO_SMALL : RDMA_DROP_BAD_LENGTH;
    default:
        /* Only a fault of the guest's own receive request ends the QP. */
        if (status != RDMA_WC_SUCCESS) {
            rdma_rq_complete(q->qp, &(RdmaWc) { .opcode = RDMA_OP_RECV,
                                                .status = status });
            rdma_qp_enter(q->qp, RDMA_QPS_ERR);
        }
        return RDMA_DROP_NO_BUFFER;
    }
}

/* The next message takes over the receive request, if one is held. */
static void abandon_message(RoceResponder *r)
{
    r->message = 0;
    r->received = 0;
}

RdmaCounter roce_unreliable_receive(RoceQp *q, const RocePacket *pkt)
{
    uint32_t flags = roce_opcode_flags[pkt->opcode];
    RoceResponder *r = &q->resp;
    RdmaCounter why;

    /* Whatever its PSN, a first packet starts anew. */
    if (flags & ROCE_IS_FIRST) {
        abandon_message(r);
    }
    why = place(q, pkt, flags);
    if (why) {
        abandon_message(r);
        return why;
    }
    r->expected_psn = roce_psn_add(pkt->psn, roce_packet_count(pkt));
    roce_message_step(r, pkt, flags);
    return RDMA_ACCEPT;
}
