/*
 * A QP's turn: it polls its twin's CQ, posts what waits, and flushes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

#define POLL_BATCH 16

static void complete(IbdevQp *twin, const struct ibv_wc *host)
{
    if (host->status != IBV_WC_SUCCESS) {
        ibdev_qp_follow(twin);
        /* An adapter may report the error before it changes the state. */
        if (twin->host_state != RDMA_QPS_SQE) {
            rdma_qp_enter(twin->guest, RDMA_QPS_ERR);
        }
    }
    if (host->wr_id != IBDEV_SEND_ID) {
        ibdev_complete_recv(twin, host);
    } else if (twin->send_count) {
        ibdev_complete_send(twin, host);
    }
}

/* Unless it uses up @budget, it leaves the CQ empty and armed. */
static int poll_completions(IbdevQp *twin, int budget)
{
    struct ibv_wc batch[POLL_BATCH];
    int done = 0;

    while (done < budget) {
        int count = ibv_poll_cq(twin->cq, MIN(budget - done, POLL_BATCH),
                                batch);

        for (int i = 0; i < count; i++) {
            complete(twin, &batch[i]);
        }
        if (count > 0) {
            done += count;
        } else if (twin->armed) {
            break;
        } else {
            ibv_req_notify_cq(twin->cq, 0);
            twin->armed = true;
        }
    }
    return done;
}

/* Whether the host has given back all that it must flush. */
static bool may_flush(const IbdevQp *twin)
{
    RdmaQpState state = twin->guest->attr.state;

    return !twin->send_count &&
           (state == RDMA_QPS_SQE ||
            (state == RDMA_QPS_ERR && !g_hash_table_size(twin->recvs) &&
             !twin->uses_srq));
}

int ibdev_qp_run(IbdevQp *twin, int budget)
{
    RdmaQp *qp = twin->guest;
    int done = poll_completions(twin, budget);

    /* Receives may have waited for room on the host. */
    if (done && qp->init.srq) {
        ibdev_post_srq(qp->init.srq);
    } else if (done) {
        ibdev_post_recv(qp);
    }
    done += ibdev_post_sends(twin, budget - done);
    if (!twin->send_count) {
        rdma_qp_sq_idle(qp);
    }
    if (done < budget && may_flush(twin)) {
        done += rdma_qp_flush(qp, budget - done);
    }
    return done;
}

void ibdev_qp_forget_work(IbdevQp *twin)
{
    struct ibv_wc batch[POLL_BATCH];
    int count;

    /* The guest purges its own CQ of this QP's completions too. */
    while ((count = ibv_poll_cq(twin->cq, POLL_BATCH, batch)) > 0) {
        for (int i = 0; i < count; i++) {
            ibdev_forget_recv(twin, batch[i].wr_id);
        }
    }
    while (twin->send_count) {
        ibdev_forget_send(twin);
    }
    g_hash_table_remove_all(twin->recvs);
    twin->answers_due = 0;
    twin->uses_srq = false;
}
