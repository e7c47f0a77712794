/*
 * The extended posting interface, ibv_wr_*().  A batch is all or nothing: its
 * first error is kept until ibv_wr_complete().
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "send.h"

static void wr_start(struct ibv_qp_ex *ex)
{
    Qp *qp = (Qp *)ex;

    ring_lock(&qp->sq);
    qp->wqe = NULL;
    qp->error = 0;
}

static void wr_abort(struct ibv_qp_ex *ex)
{
    Qp *qp = (Qp *)ex;

    qp->sq.index = qp->sq.state->tail;
    ring_unlock(&qp->sq);
}

static int wr_complete(struct ibv_qp_ex *ex)
{
    int error = ((Qp *)ex)->error;

    if (error) {
        wr_abort(ex);
    } else {
        send_finish((Qp *)ex);
    }
    return set_errno(error);
}

/* Each of these two returns the request, or NULL once the batch has failed. */
static PvrdmaSendWqe *begin(struct ibv_qp_ex *ex, uint32_t opcode)
{
    Qp *qp = (Qp *)ex;

    if (!qp->error) {
        qp->error = send_begin(qp, opcode, ex->wr_id, ex->wr_flags, &qp->wqe);
    }
    if (qp->error) {
        return NULL;
    }
    /* A datagram that is given no destination must not take the slot's last. */
    qp->wqe->ud.av.port_and_pd = 0;
    return qp->wqe;
}

static PvrdmaSendWqe *current(Qp *qp)
{
    if (!qp->error && !qp->wqe) {
        qp->error = EINVAL;
    }
    return qp->error ? NULL : qp->wqe;
}

static void begin_with(struct ibv_qp_ex *ex, uint32_t opcode, uint32_t imm,
                       uint32_t rkey, uint64_t addr)
{
    PvrdmaSendWqe *wqe = begin(ex, opcode);

    if (wqe) {
        wqe->imm = imm;
        if (ex->qp_base.qp_type != IBV_QPT_UD) {
            send_set_remote(wqe, rkey, addr);
        }
    }
}

static void wr_send(struct ibv_qp_ex *ex)
{
    begin(ex, IBV_WR_SEND);
}

static void wr_send_imm(struct ibv_qp_ex *ex, __be32 imm)
{
    begin_with(ex, IBV_WR_SEND_WITH_IMM, imm, 0, 0);
}

static void wr_send_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
    begin_with(ex, IBV_WR_SEND_WITH_INV, rkey, 0, 0);
}

static void wr_local_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
    begin_with(ex, IBV_WR_LOCAL_INV, rkey, 0, 0);
}

static void wr_rdma_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr)
{
    begin_with(ex, IBV_WR_RDMA_READ, 0, rkey, addr);
}

static void wr_rdma_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr)
{
    begin_with(ex, IBV_WR_RDMA_WRITE, 0, rkey, addr);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *ex, uint32_t rkey,
                              uint64_t addr, __be32 imm)
{
    begin_with(ex, IBV_WR_RDMA_WRITE_WITH_IMM, imm, rkey, addr);
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *ex, uint32_t rkey,
                              uint64_t addr, uint64_t compare, uint64_t swap)
{
    PvrdmaSendWqe *wqe = begin(ex, IBV_WR_ATOMIC_CMP_AND_SWP);

    if (wqe) {
        send_set_atomic(wqe, rkey, addr, compare, swap);
    }
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey,
                                uint64_t addr, uint64_t add)
{
    PvrdmaSendWqe *wqe = begin(ex, IBV_WR_ATOMIC_FETCH_AND_ADD);

    if (wqe) {
        send_set_atomic(wqe, rkey, addr, add, 0);
    }
}

static void wr_atomic_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr,
                            const void *data)
{
    PvrdmaSendWqe *wqe = begin(ex, PVRDMA_WR_USER_ATOMIC_WRITE);

    if (wqe) {
        send_set_remote(wqe, rkey, addr);
        memcpy(wqe->atomic_write.data, data, sizeof(wqe->atomic_write.data));
    }
}

static void wr_flush(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr,
                     size_t length, uint8_t placement, uint8_t selectivity)
{
    PvrdmaSendWqe *wqe = begin(ex, PVRDMA_WR_USER_FLUSH);

    if (wqe) {
        send_set_remote(wqe, rkey, addr);
        wqe->flush.length = length;
        wqe->flush.placement = placement;
        wqe->flush.selectivity = selectivity;
        /* A range must fit its header; a whole region's length is unused. */
        ((Qp *)ex)->error = length > UINT32_MAX && !selectivity ? EINVAL : 0;
    }
}

static void wr_bind_mw(struct ibv_qp_ex *ex, struct ibv_mw *mw, uint32_t rkey,
                       const struct ibv_mw_bind_info *info)
{
    PvrdmaSendWqe *wqe = begin(ex, IBV_WR_BIND_MW);
    Qp *qp = (Qp *)ex;

    if (wqe) {
        qp->error = send_set_bind(qp, wqe, mw, rkey, info);
    }
}

static void wr_set_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah,
                           uint32_t qpn, uint32_t qkey)
{
    Qp *qp = (Qp *)ex;

    if (current(qp)) {
        qp->error = ex->qp_base.qp_type == IBV_QPT_UD ?
                    send_set_destination(qp->wqe, ah, qpn, qkey) : EINVAL;
    }
}

static void wr_set_sge_list(struct ibv_qp_ex *ex, size_t count,
                            const struct ibv_sge *sges)
{
    Qp *qp = (Qp *)ex;

    if (current(qp)) {
        qp->error = send_set_sges(qp, qp->wqe, sges, count);
    }
}

static void wr_set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t addr,
                       uint32_t length)
{
    wr_set_sge_list(ex, 1, &(struct ibv_sge) { addr, length, lkey });
}

static void wr_set_inline_data_list(struct ibv_qp_ex *ex, size_t count,
                                    const struct ibv_data_buf *list)
{
    Qp *qp = (Qp *)ex;

    if (!current(qp)) {
        return;
    }
    qp->error = send_has_payload(qp->wqe) ? 0 : EINVAL;
    send_begin_inline(qp->wqe);
    for (size_t i = 0; i < count && !qp->error; i++) {
        qp->error = send_add_inline(qp, qp->wqe, list[i].addr, list[i].length);
    }
}

static void wr_set_inline_data(struct ibv_qp_ex *ex, void *addr, size_t length)
{
    wr_set_inline_data_list(ex, 1, &(struct ibv_data_buf) { addr, length });
}

void wr_install(Qp *qp)
{
    struct ibv_qp_ex *ex = &qp->verbs.ex;

    ex->wr_start = wr_start;
    ex->wr_complete = wr_complete;
    ex->wr_abort = wr_abort;
    ex->wr_send = wr_send;
    ex->wr_send_imm = wr_send_imm;
    ex->wr_send_inv = wr_send_inv;
    ex->wr_local_inv = wr_local_inv;
    ex->wr_rdma_read = wr_rdma_read;
    ex->wr_rdma_write = wr_rdma_write;
    ex->wr_rdma_write_imm = wr_rdma_write_imm;
    ex->wr_atomic_cmp_swp = wr_atomic_cmp_swp;
    ex->wr_atomic_fetch_add = wr_atomic_fetch_add;
    ex->wr_bind_mw = wr_bind_mw;
    ex->wr_set_ud_addr = wr_set_ud_addr;
    ex->wr_set_sge = wr_set_sge;
    ex->wr_set_sge_list = wr_set_sge_list;
    ex->wr_set_inline_data = wr_set_inline_data;
    ex->wr_set_inline_data_list = wr_set_inline_data_list;
    ibverbs_qp_extend(&qp->verbs, (IbverbsOp *)wr_atomic_write,
                      (IbverbsOp *)wr_flush);
}
