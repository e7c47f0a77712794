/*
 * Work requests: taking them from a QP's queues, completing and flushing.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/trace.h"
#include "inline.h"

static void report_corrupt(RdmaQp *qp, const char *queue)
{
    qp->obj.dev->counters[RDMA_BAD_RINGS]++;
    rdma_guest_error("the %s of QP %u is corrupt", queue, qp->qpn);
}

static uint32_t own_pending(RdmaQp *qp, RdmaQueue *queue)
{
    int pending = qp->obj.dev->frontend->pending(qp->obj.dev, queue);

    if (pending < 0 && qp->attr.state != RDMA_QPS_ERR) {
        report_corrupt(qp, queue == qp->sq ? "send queue" : "receive queue");
        rdma_qp_fail(qp, RDMA_EVENT_QP_FATAL);
    }
    return MAX(pending, 0);
}

uint32_t rdma_sq_pending(RdmaQp *qp)
{
    return own_pending(qp, qp->sq);
}

static bool opcode_allowed(const RdmaQp *qp, RdmaOpcode opcode)
{
    const RdmaLimits *limits = &qp->obj.dev->limits;

    if (!(rdma_qp_type(qp)->opcodes & 1 << opcode)) {
        return false;
    }
    switch (opcode) {
    case RDMA_OP_FAST_REG:
        /* A page list names any guest memory, so it is the kernel's right. */
        return limits->fast_reg && qp->obj.context == RDMA_KERNEL_CONTEXT;
    case RDMA_OP_LOCAL_INV:
        return limits->fast_reg || limits->windows_2;
    default:
        return limits->atomics || !rdma_op_is_atomic(opcode);
    }
}

RdmaStatus rdma_sq_read(RdmaQp *qp, uint32_t n, RdmaSendWr *wr)
{
    RdmaDevice *dev = qp->obj.dev;
    RdmaStatus status = dev->frontend->read_send(qp, n, wr);

    if (qp->init.signal_all) {
        wr->flags |= RDMA_SEND_SIGNALED;
    }
    if (status != RDMA_WC_SUCCESS) {
        return status;
    }
    if (!opcode_allowed(qp, wr->opcode) ||
        wr->sgl.count > dev->limits.max_sge) {
        return RDMA_WC_LOC_QP_OP_ERR;
    }
    if (wr->sgl.length > RDMA_MAX_MESSAGE ||
        (rdma_op_is_atomic(wr->opcode) && wr->sgl.length != RDMA_ATOMIC_SIZE)) {
        return RDMA_WC_LOC_LEN_ERR;
    }
    return rdma_inline_find(qp, n, wr);
}

RdmaStatus rdma_sq_start(RdmaQp *qp, const RdmaSendWr *wr)
{
    RdmaPd *pd = qp->init.pd;

    switch (wr->opcode) {
    case RDMA_OP_FAST_REG:
        return rdma_mr_fast_register(pd, &wr->reg);
    case RDMA_OP_BIND:
        return rdma_window_bind(qp, &wr->bind);
    case RDMA_OP_LOCAL_INV:
        return rdma_mr_invalidate(pd, wr->imm) ? RDMA_WC_SUCCESS
                                               : RDMA_WC_MEM_MGMT_ERR;
    default:
        if (wr->inline_data) {
            return RDMA_WC_SUCCESS;
        }
        return rdma_sgl_check(pd, &wr->sgl, rdma_op_fetches(wr->opcode) ?
                                            RDMA_ACCESS_LOCAL_WRITE : 0);
    }
}

void rdma_sq_complete(RdmaQp *qp, const RdmaWc *wc, bool signaled)
{
    /* The slot goes first: a guest may repost as soon as it sees @wc. */
    qp->obj.dev->frontend->retire(qp->obj.dev, qp->sq);
    rdma_inline_retire(qp);
    if (signaled || wc->status != RDMA_WC_SUCCESS) {
        rdma_cq_complete(qp->init.send_cq, qp, wc);
    }
}

static uint32_t srq_pending(RdmaQp *qp)
{
    RdmaSrq *srq = qp->init.srq;
    RdmaDevice *dev = qp->obj.dev;
    int pending = srq->failed ? -1 : dev->frontend->pending(dev, srq->queue);

    if (pending >= 0) {
        return pending;
    }
    if (!srq->failed) {
        report_corrupt(qp, "shared receive queue");
        srq->failed = true;
        dev->frontend->event(dev, RDMA_EVENT_SRQ_ERR, srq->obj.handle);
    }
    rdma_qp_fail(qp, RDMA_EVENT_QP_FATAL);
    return 0;
}

/* Copies the oldest request of @queue into qp->recv. */
static RdmaStatus peek(RdmaQp *qp, RdmaQueue *queue)
{
    if (!qp->recv) {
        qp->recv = g_new(RdmaRecvWr, 1);
    }
    return qp->obj.dev->frontend->read_recv(qp->obj.dev, queue, qp->recv);
}

static void hold(RdmaQp *qp, RdmaQueue *queue)
{
    qp->obj.dev->frontend->retire(qp->obj.dev, queue);
    qp->recv_held = true;
}

static void complete_held(RdmaQp *qp, RdmaStatus status)
{
    rdma_rq_complete(qp, &(RdmaWc) { .opcode = RDMA_OP_RECV,
                                     .status = status });
}

static void check_srq_limit(RdmaSrq *srq, uint32_t pending)
{
    if (srq && pending < srq->limit) {
        srq->limit = 0;
        srq->obj.dev->frontend->event(srq->obj.dev, RDMA_EVENT_SRQ_LIMIT,
                                      srq->obj.handle);
    }
}

RdmaCounter rdma_rq_take(RdmaQp *qp, uint32_t min_length)
{
    RdmaSrq *srq = qp->init.srq;
    RdmaQueue *queue = srq ? srq->queue : qp->rq;
    uint32_t pending;

    if (qp->recv_held) {
        return RDMA_ACCEPT;
    }
    pending = srq ? srq_pending(qp) : own_pending(qp, qp->rq);
    while (pending && qp->attr.state != RDMA_QPS_ERR) {
        RdmaStatus status = peek(qp, queue);
        bool fits = qp->recv->sgl.length >= min_length;

        if (!status && !fits && qp->recv->sgl.length >= RDMA_GRH_SIZE) {
            return RDMA_DROP_BUFFER_TOO_SMALL;
        }
        hold(qp, queue);
        check_srq_limit(srq, --pending);
        if (status != RDMA_WC_SUCCESS) {
            complete_held(qp, status);
            rdma_qp_enter(qp, RDMA_QPS_ERR);
        } else if (fits) {
            return RDMA_ACCEPT;
        } else {
            /* It would keep every datagram from the requests behind it. */
            complete_held(qp, RDMA_WC_LOC_LEN_ERR);
        }
    }
    return RDMA_DROP_NO_BUFFER;
}

const RdmaPd *rdma_rq_pd(const RdmaQp *qp)
{
    return qp->init.srq ? qp->init.srq->pd : qp->init.pd;
}

void rdma_rq_complete(RdmaQp *qp, RdmaWc *wc)
{
    wc->wr_id = qp->recv->wr_id;
    qp->recv_held = false;
    rdma_cq_complete(qp->init.recv_cq, qp, wc);
}

static int flush_sends(RdmaQp *qp, int budget)
{
    RdmaSendWr wr;
    int done;

    for (done = 0; done < budget && rdma_sq_pending(qp); done++) {
        qp->obj.dev->frontend->read_send(qp, 0, &wr);
        rdma_sq_complete(qp, &(RdmaWc) { .wr_id = wr.wr_id,
                                         .opcode = wr.opcode,
                                         .status = RDMA_WC_FLUSH_ERR }, true);
    }
    return done;
}

static int flush_receives(RdmaQp *qp, int budget)
{
    int done;

    for (done = 0; done < budget; done++) {
        if (!qp->recv_held) {
            if (!qp->rq || !own_pending(qp, qp->rq)) {
                break;
            }
            peek(qp, qp->rq);
            hold(qp, qp->rq);
        }
        complete_held(qp, RDMA_WC_FLUSH_ERR);
    }
    if (qp->init.srq && !qp->recv_held && !qp->last_wqe_reported) {
        qp->last_wqe_reported = true;
        rdma_qp_event(qp, RDMA_EVENT_LAST_WQE);
    }
    return done;
}

int rdma_qp_flush(RdmaQp *qp, int budget)
{
    int done = flush_sends(qp, budget);

    if (qp->attr.state == RDMA_QPS_ERR) {
        done += flush_receives(qp, budget - done);
    }
    return done;
}
