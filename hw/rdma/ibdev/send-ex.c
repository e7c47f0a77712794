/*
 * Atomic write and flush, which verbs have only in the ibv_wr_*() interface.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

#ifdef HAVE_IBV_WR_FLUSH
static bool has_flush(const struct ibv_qp_ex *qp)
{
    return qp->wr_flush;
}

static void add_flush(struct ibv_qp_ex *qp, const RdmaSendWr *wr)
{
    ibv_wr_flush(qp, wr->remote.rkey, wr->remote.addr, wr->remote.length,
                 wr->remote.placement, wr->remote.selectivity);
}
#else
static bool has_flush(const struct ibv_qp_ex *qp)
{
    return false;
}

static void add_flush(struct ibv_qp_ex *qp, const RdmaSendWr *wr)
{
    g_assert_not_reached();
}
#endif

struct ibv_qp *ibdev_host_qp_new(struct ibv_pd *pd,
                                 struct ibv_qp_init_attr *attr,
                                 uint64_t send_ops)
{
    struct ibv_qp_init_attr_ex extended = {
        .qp_context = attr->qp_context,
        .send_cq = attr->send_cq,
        .recv_cq = attr->recv_cq,
        .srq = attr->srq,
        .cap = attr->cap,
        .qp_type = attr->qp_type,
        .sq_sig_all = attr->sq_sig_all,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = pd,
        .send_ops_flags = send_ops,
    };

    return send_ops ? ibv_create_qp_ex(pd->context, &extended)
                    : ibv_create_qp(pd, attr);
}

bool ibdev_host_qp_has(struct ibv_qp *qp, uint64_t send_ops)
{
    const struct ibv_qp_ex *ex = ibv_qp_to_qp_ex(qp);

    return ex && (!(send_ops & IBDEV_OP_ATOMIC_WRITE) || ex->wr_atomic_write) &&
           (!(send_ops & IBDEV_OP_FLUSH) || has_flush(ex));
}

int ibdev_post_extended(struct ibv_qp *qp, const RdmaSendWr *wr)
{
    struct ibv_qp_ex *extended = ibv_qp_to_qp_ex(qp);

    ibv_wr_start(extended);
    extended->wr_id = IBDEV_SEND_ID;
    extended->wr_flags = wr->flags & RDMA_SEND_FENCE;
    if (wr->opcode == RDMA_OP_FLUSH) {
        add_flush(extended, wr);
    } else {
        ibv_wr_atomic_write(extended, wr->remote.rkey, wr->remote.addr,
                            wr->remote.data);
    }
    return ibv_wr_complete(extended);
}
