/*
 * Posting lists of requests.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "send.h"

static int set_operands(const Qp *qp, PvrdmaSendWqe *wqe,
                        const struct ibv_send_wr *wr)
{
    wqe->imm = wr->imm_data;
    if (qp->verbs.ibv.qp_type == IBV_QPT_UD) {
        return send_set_destination(wqe, wr->wr.ud.ah, wr->wr.ud.remote_qpn,
                                    wr->wr.ud.remote_qkey);
    }
    switch (wr->opcode) {
    case IBV_WR_ATOMIC_CMP_AND_SWP:
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        send_set_atomic(wqe, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
                        wr->wr.atomic.compare_add, wr->wr.atomic.swap);
        return 0;
    case IBV_WR_BIND_MW:
        return send_set_bind(qp, wqe, wr->bind_mw.mw, wr->bind_mw.rkey,
                             &wr->bind_mw.bind_info);
    default:
        send_set_remote(wqe, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
        /* Only ibv_wr_*() has the operands of the later ones. */
        return wr->opcode > IBV_WR_SEND_WITH_INV ? EINVAL : 0;
    }
}

static int set_data(const Qp *qp, PvrdmaSendWqe *wqe,
                    const struct ibv_send_wr *wr)
{
    int error = wr->num_sge < 0 ? EINVAL : 0;

    if (wr->opcode == IBV_WR_BIND_MW || wr->opcode == IBV_WR_LOCAL_INV) {
        return 0;
    }
    if (!(wr->send_flags & IBV_SEND_INLINE) || !send_has_payload(wqe)) {
        return send_set_sges(qp, wqe, wr->sg_list, wr->num_sge);
    }
    send_begin_inline(wqe);
    for (int i = 0; i < wr->num_sge && !error; i++) {
        error = send_add_inline(qp, wqe, (void *)(uintptr_t)wr->sg_list[i].addr,
                                wr->sg_list[i].length);
    }
    return error;
}

static int add_send(Qp *qp, const struct ibv_send_wr *wr)
{
    PvrdmaSendWqe *wqe;
    int error = send_begin(qp, wr->opcode, wr->wr_id, wr->send_flags, &wqe);

    if (error) {
        return error;
    }
    error = set_operands(qp, wqe, wr);
    error = error ? error : set_data(qp, wqe, wr);
    if (error) {
        ring_unclaim(&qp->sq);
    }
    return error;
}

int provider_post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr,
                       struct ibv_send_wr **bad)
{
    Qp *qp = (Qp *)ibv;
    int error = 0;

    ring_lock(&qp->sq);
    for (; wr; wr = wr->next) {
        error = add_send(qp, wr);
        if (error) {
            *bad = wr;
            break;
        }
    }
    send_finish(qp);
    return set_errno(error);
}

int provider_bind_mw(struct ibv_qp *qp, struct ibv_mw *mw,
                     struct ibv_mw_bind *bind)
{
    struct ibv_send_wr *bad, wr = {
        .wr_id = bind->wr_id,
        .opcode = IBV_WR_BIND_MW,
        .send_flags = bind->send_flags,
        .bind_mw = { mw, ibv_inc_rkey(mw->rkey), bind->bind_info },
    };
    int error = provider_post_send(qp, &wr, &bad);

    if (!error) {
        mw->rkey = wr.bind_mw.rkey;
    }
    return error;
}

static int add_receives(Ring *ring, uint32_t max_sge, struct ibv_recv_wr *wr,
                        struct ibv_recv_wr **bad)
{
    int error = 0;

    ring_lock(ring);
    for (; wr; wr = wr->next) {
        bool valid = (uint32_t)wr->num_sge <= max_sge;
        PvrdmaRecvWqe *wqe = valid ? ring_claim(ring) : NULL;

        if (!wqe) {
            error = valid ? ENOMEM : EINVAL;
            *bad = wr;
            break;
        }
        wqe->wr_id = wr->wr_id;
        wqe->num_sge = wr->num_sge;
        copy_sges(wqe + 1, wr->sg_list, wr->num_sge);
    }
    ring_publish(ring);
    ring_unlock(ring);
    return set_errno(error);
}

static bool receives_are_quiet(struct ibv_context *context)
{
    return context_of(context)->features & PVRDMA_FEATURE_QUIET_RECEIVES;
}

int provider_post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr,
                       struct ibv_recv_wr **bad)
{
    Qp *qp = (Qp *)ibv;
    int error;

    if (ibv->srq || ibv->state == IBV_QPS_RESET) {
        *bad = wr;
        return set_errno(EINVAL);
    }
    error = add_receives(&qp->rq, qp->cap.max_recv_sge, wr, bad);
    /* Either the device's flush finds the requests, or we find its flag. */
    full_barrier();
    if (!receives_are_quiet(ibv->context) ||
        peek(&buffer_header(&qp->buffer)->flushing)) {
        ring_doorbell(ibv->context, PVRDMA_DOORBELL_QP,
                      PVRDMA_QP_RECV | qp->handle);
    }
    return error;
}

int provider_post_srq_recv(struct ibv_srq *ibv, struct ibv_recv_wr *wr,
                           struct ibv_recv_wr **bad)
{
    Srq *srq = (Srq *)ibv;
    int error = add_receives(&srq->ring, srq->max_sge, wr, bad);

    if (!receives_are_quiet(ibv->context)) {
        ring_doorbell(ibv->context, PVRDMA_DOORBELL_SRQ,
                      PVRDMA_SRQ_RECV | srq->handle);
    }
    return error;
}
