/*
 * Changing and querying a QP.
 *
 * The driver takes a UC QP for an RC QP.  It also assumes the state that it was
 * last asked for, even if the device refused, until a query corrects it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "provider.h"

#define RC_RECEIVER (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define RC_SENDER (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | \
                   IBV_QP_MAX_QP_RD_ATOMIC)
#define CM_ACCESS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
                   IBV_ACCESS_REMOTE_ATOMIC)

static int query(Qp *qp, struct ibv_qp_attr *attr, int mask,
                 struct ibv_qp_init_attr *init)
{
    struct {
        COMMAND_HEAD(query_qp);
    } cmd = { };
    int error = ibverbs.query_qp(&qp->verbs.ibv, attr, mask, init, &cmd,
                                 sizeof(cmd));

    if (!error) {
        qp->kernel_state = attr->qp_state;
        attr->qp_access_flags |= qp->flush_access;
    }
    return error;
}

static int modify(Qp *qp, struct ibv_qp_attr *attr, int mask)
{
    struct {
        COMMAND_HEAD(modify_qp);
    } cmd = { };
    int error = ibverbs.modify_qp(&qp->verbs.ibv, attr, mask, &cmd,
                                  sizeof(cmd));

    if (error == EFAULT) {
        query(qp, &(struct ibv_qp_attr) { }, IBV_QP_STATE,
              &(struct ibv_qp_init_attr) { });
    } else if (!error && (mask & IBV_QP_STATE)) {
        qp->kernel_state = attr->qp_state;
    }
    return explain(error, buffer_header(&qp->buffer));
}

static int modify_uc(Qp *qp, const struct ibv_qp_attr *given, int mask)
{
    struct ibv_qp_attr attr = *given;
    bool moves = mask & IBV_QP_STATE;
    int error = 0;

    if (mask & (RC_RECEIVER | RC_SENDER)) {
        return EINVAL;
    }
    attr.min_rnr_timer = 0;
    if (moves && attr.qp_state == IBV_QPS_RTR) {
        mask |= RC_RECEIVER;
    } else if (mask & IBV_QP_SQ_PSN) {
        mask |= RC_SENDER;
    } else if (moves && attr.qp_state == IBV_QPS_RTS &&
               (mask & IBV_QP_CUR_STATE ? attr.cur_qp_state
                                        : qp->kernel_state) == IBV_QPS_SQE) {
        /* For RC, this move takes no attribute. */
        error = modify(qp, &attr, IBV_QP_STATE);
        mask &= ~IBV_QP_CUR_STATE;
    }
    return error ? error : modify(qp, &attr, mask);
}

/*
 * The kernel's CM adds flush to these rights if the driver says that the device
 * has it, which ours cannot.  Each region must still allow it.
 */
static int modify_other(Qp *qp, const struct ibv_qp_attr *given, int mask)
{
    struct ibv_qp_attr attr = *given;

    if ((mask & IBV_QP_ACCESS_FLAGS) && attr.qp_access_flags == CM_ACCESS &&
        (context_of(qp->verbs.ibv.context)->features & PVRDMA_FEATURE_FLUSH)) {
        attr.qp_access_flags |= ACCESS_FLUSH_GLOBAL;
    }
    return modify(qp, &attr, mask);
}

static void restart(Ring *ring)
{
    ring_lock(ring);
    *ring->state = (PvrdmaRingState) { };
    ring->index = 0;
    ring_unlock(ring);
}

int provider_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask)
{
    Qp *qp = (Qp *)ibv;
    sigset_t old;
    int error;

    signals_block(&old);
    pthread_mutex_lock(&qp->lock);
    error = ibv->qp_type == IBV_QPT_UC ? modify_uc(qp, attr, mask)
                                       : modify_other(qp, attr, mask);
    if (!error && (mask & IBV_QP_ACCESS_FLAGS)) {
        qp->flush_access = attr->qp_access_flags & ACCESS_FLUSH;
    }
    if (!error && (mask & IBV_QP_STATE) && attr->qp_state == IBV_QPS_RESET) {
        qp->flush_access = 0;
        cq_purge(ibv->send_cq, ibv->qp_num);
        cq_purge(ibv->recv_cq, ibv->qp_num);
        restart(&qp->sq);
        if (!ibv->srq) {
            restart(&qp->rq);
        }
    }
    pthread_mutex_unlock(&qp->lock);
    signals_restore(&old);
    return set_errno(error);
}

int provider_query_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask,
                      struct ibv_qp_init_attr *init)
{
    Qp *qp = (Qp *)ibv;
    sigset_t old;
    int error;

    signals_block(&old);
    pthread_mutex_lock(&qp->lock);
    error = query(qp, attr, mask, init);
    pthread_mutex_unlock(&qp->lock);
    signals_restore(&old);
    if (!error) {
        attr->cap = qp->cap;
        init->cap = qp->cap;
        init->sq_sig_all = qp->signal_all;
    }
    return set_errno(error);
}
