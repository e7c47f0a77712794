/*
 * A QP's turn: it polls its twin's CQ, posts what waits, and flushes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

#define POLL_BATCH 16

static void complete(IbdevQp *vqp, const struct ibv_wc *host)
{
    if (host->status != IBV_WC_SUCCESS) {
        ibdev_qp_follow(vqp);
        /* An adapter may report the error before it changes the state. */
        if (vqp->host_state != RDMA_QPS_SQE) {
            rdma_qp_enter(vqp->guest, RDMA_QPS_ERR);
        }
    }
    if (host->wr_id != IBDEV_SEND_ID) {
        ibdev_complete_recv(vqp, host);
    } else if (vqp->send_count) {
        ibdev_complete_send(vqp, host);
    }
}

/* Unless it uses up @budget, it leaves the CQ empty and armed. */
static int poll_completions(IbdevQp *vqp, int budget)
{
    struct ibv_wc batch[POLL_BATCH];
    int done = 0;

    while (done < budget) {
        int count = ibv_poll_cq(vqp->cq, MIN(budget - done, POLL_BATCH), batch);

        for (int i = 0; i < count; i++) {
            complete(vqp, &batch[i]);
        }
        if (count > 0) {
            done += count;
        } else if (vqp->armed) {
            break;
        } else {
            ibv_req_notify_cq(vqp->cq, 0);
            vqp->armed = true;
        }
    }
    return done;
}

/* Whether the host has given back all that it must flush. */
static bool may_flush(const IbdevQp *vqp)
{
    RdmaQpState state = vqp->guest->attr.state;

    return !vqp->send_count &&
           (state == RDMA_QPS_SQE ||
            (state == RDMA_QPS_ERR && !g_hash_table_size(vqp->recvs) &&
             !vqp->uses_srq));
}

int ibdev_qp_run(IbdevQp *vqp, int budget)
{
    RdmaQp *qp = vqp->guest;
    int done = poll_completions(vqp, budget);

    /* Receives may have waited for room on the host. */
    if (done && qp->init.srq) {
        ibdev_post_srq(qp->init.srq);
    } else if (done) {
        ibdev_post_recv(qp);
    }
    done += ibdev_post_sends(vqp, budget - done);
    if (!vqp->send_count) {
        rdma_qp_sq_idle(qp);
    }
    if (done < budget && may_flush(vqp)) {
        done += rdma_qp_flush(qp, budget - done);
    }
    return done;
}

void ibdev_qp_forget_work(IbdevQp *vqp)
{
    struct ibv_wc batch[POLL_BATCH];
    int count;

    /* The guest purges its own CQ of this QP's completions too. */
    while ((count = ibv_poll_cq(vqp->cq, POLL_BATCH, batch)) > 0) {
        for (int i = 0; i < count; i++) {
            ibdev_forget_recv(vqp, batch[i].wr_id);
        }
    }
    while (vqp->send_count) {
        ibdev_forget_send(vqp);
    }
    g_hash_table_remove_all(vqp->recvs);
    vqp->answers_due = 0;
    vqp->uses_srq = false;
}
