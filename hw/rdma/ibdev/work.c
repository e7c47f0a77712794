/*
 * A QP's turn: it polls its twin's CQ, follows the twin into error, posts what
 * waits, and flushes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

#define POLL_BATCH 16

static bool query_twin(IbdevQp *twin, struct ibv_qp_attr *attr, int mask)
{
    struct ibv_qp_init_attr init;

    return twin->host && !ibv_query_qp(twin->host, attr, mask, &init);
}

void ibdev_qp_follow(IbdevQp *twin)
{
    struct ibv_qp_attr attr;

    if (twin->host_state == RDMA_QPS_ERR) {
        return;
    }
    if (!query_twin(twin, &attr, IBV_QP_STATE)) {
        attr.qp_state = IBV_QPS_ERR;
    }
    if (attr.qp_state == IBV_QPS_ERR || attr.qp_state == IBV_QPS_SQE) {
        twin->host_state = (RdmaQpState)attr.qp_state;
        rdma_qp_enter(twin->guest, twin->host_state);
    }
}

void ibdev_qp_query(RdmaQp *qp, RdmaQpAttr *attr)
{
    IbdevQp *twin = qp->obj.transport;
    struct ibv_qp_attr host;

    if (attr->state != RDMA_QPS_RESET && !twin->change &&
        query_twin(twin, &host, IBV_QP_STATE | IBV_QP_RQ_PSN | IBV_QP_SQ_PSN)) {
        attr->rq_psn = host.rq_psn;
        attr->sq_psn = host.sq_psn;
        /* rxe fails an idle responder without a completion or an event. */
        if (host.qp_state == IBV_QPS_ERR) {
            ibdev_qp_follow(twin);
            attr->state = qp->attr.state;
        }
    }
}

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
    if (!twin->change) {
        done += ibdev_post_sends(twin, budget - done);
    }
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
