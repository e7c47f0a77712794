/*
 * Sending unreliable datagrams, for UD QPs and the GSI QP (9.8.3).
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "engine.h"

/* Set in a request's Q_Key, it asks for the QP's own. */
#define QKEY_CONTROLLED 0x80000000U
/* A membership request can search all QPs. */
#define MEMBERSHIP_COST 16

/* What the device sends back to a QP, if @len is not 0. */
typedef struct Answer {
    size_t len;
    uint16_t vlan;
    uint8_t frame[RDMA_MAD_SIZE + ROCE_MAX_OVERHEAD];
} Answer;

/* Whether @request, which is not yet sent, was for the device itself. */
static bool answer_locally(RdmaQp *qp, const RdmaSendWr *wr,
                           const RocePacket *request, Answer *answer)
{
    RocePacket pkt = *request;
    uint8_t *message;

    if (!rdma_membership_may_answer(qp, wr)) {
        return false;
    }
    pkt.opcode = ROCE_UD | ROCE_SEND_ONLY;
    pkt.dgid = request->sgid;
    pkt.sgid = request->dgid;
    pkt.dest_qpn = qp->qpn;
    pkt.src_qpn = request->dest_qpn;
    pkt.qkey = qp->attr.qkey;
    pkt.pkey |= RDMA_PKEY_FULL_MEMBER;
    message = roce_encode(&pkt, answer->frame);
    if (rdma_payload_read(qp->init.pd, wr, 0, message, pkt.payload_len) ||
        !rdma_membership_answer(qp, message, pkt.payload_len)) {
        return false;
    }
    answer->len = roce_frame_size(&pkt);
    answer->vlan = pkt.vlan;
    return true;
}

/* Sets *@cost unless the link is full, or the request is bad. */
static RdmaStatus send_datagram(RoceQp *q, const RdmaSendWr *wr, int *cost,
                                Answer *answer)
{
    RdmaQp *qp = q->qp;
    const RdmaPort *port = &qp->obj.dev->port;
    const RdmaGid *sgid = rdma_port_source(port, &wr->ud.av);
    RdmaStatus status;
    uint8_t *payload;
    RoceTx tx;

    if (!sgid) {
        return RDMA_WC_LOC_QP_OP_ERR;
    }
    if (wr->sgl.length > rdma_mtu_bytes(rdma_port_active_mtu(port))) {
        return RDMA_WC_LOC_LEN_ERR;
    }
    roce_tx_begin(&tx, &q->send_task, &wr->ud.av, sgid, wr->ud.qpn);
    tx.pkt.opcode = ROCE_UD | (wr->opcode == RDMA_OP_SEND ? ROCE_SEND_ONLY
                                                          : ROCE_SEND_ONLY_IMM);
    tx.pkt.solicited = wr->flags & RDMA_SEND_SOLICITED;
    tx.pkt.psn = q->req.fresh_psn;
    tx.pkt.qkey = wr->ud.qkey & QKEY_CONTROLLED ? qp->attr.qkey : wr->ud.qkey;
    tx.pkt.imm = wr->imm;
    tx.pkt.payload_len = wr->sgl.length;

    if (answer_locally(qp, wr, &tx.pkt, answer)) {
        *cost = MEMBERSHIP_COST;
        return RDMA_WC_SUCCESS;
    }
    if (tx.route.refused) {
        return RDMA_WC_LOC_QP_OP_ERR;
    }
    payload = roce_tx_reserve(&tx);
    if (!payload) {
        return RDMA_WC_SUCCESS;
    }
    status = rdma_payload_read(qp->init.pd, wr, 0, payload, wr->sgl.length);
    if (status == RDMA_WC_SUCCESS) {
        q->req.fresh_psn = roce_psn_add(q->req.fresh_psn, 1);
        *cost = roce_tx_commit(&tx);
    }
    return status;
}

int roce_datagram_run(RoceQp *q, int budget)
{
    RdmaQp *qp = q->qp;
    int spent = 0;
    RdmaSendWr wr;

    rdma_qp_sq_idle(qp);
    while (qp->attr.state == RDMA_QPS_RTS && rdma_sq_pending(qp)) {
        RdmaStatus status;
        Answer answer;
        int cost = 0;

        answer.len = 0;
        if (spent >= budget) {
            roce_task_wake(&q->send_task);
            break;
        }
        roce_acks_release(q->engine);
        status = rdma_sq_read(qp, 0, &wr);
        if (status == RDMA_WC_SUCCESS) {
            status = send_datagram(q, &wr, &cost, &answer);
        }
        if (status == RDMA_WC_SUCCESS && !cost) {
            break;
        }
        roce_unreliable_complete(qp, &wr, status);
        /* Linux ignores a response that overtakes its request's completion. */
        if (answer.len) {
            roce_receive(qp->obj.dev, &(RoceFrame) { answer.frame,
                                                     answer.len,
                                                     .vlan = answer.vlan });
        }
        spent += cost;
    }
    return spent;
}
