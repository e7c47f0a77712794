/*
 * The test driver's QPs and connections.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "driver.h"

static void find_objects(TestQp *qp, const TestOptions *options)
{
    qp->send_cq = options->cq;
    qp->recv_cq = options->cq;
    if (!options->cq) {
        qp->send_cq = test_cq_new(qp->context, options->cq_depth);
        qp->recv_cq = test_cq_new(qp->context, options->cq_depth);
    }
    qp->srq = options->srq;
    if (!qp->srq && options->with_srq) {
        qp->srq = test_srq_new(qp->context, options->depth, options->max_sge);
    }
    qp->mr = options->mr;
    if (!qp->mr) {
        qp->mr = test_mr_new(qp->context, options->mr_size, RDMA_ACCESS_ALL);
    }
}

PvrdmaCommand test_qp_command(TestContext *context, TestQp *qp,
                              const TestOptions *options)
{
    TestHost *host = context->host;
    uint32_t depth = options->depth, sges = options->max_sge;
    uint32_t send_sges = options->send_sge ? options->send_sge : sges;
    bool as_rc = context->features && options->type == RDMA_QP_UC;
    uint32_t send_pages, pages;
    uint64_t first;

    *qp = (TestQp) {
        .host = host,
        .context = context,
        .type = options->type,
        .gid_index = options->gid_index,
        .sq = test_work_ring(depth, sizeof(PvrdmaSendWqe), send_sges),
        .rq = test_work_ring(depth, sizeof(PvrdmaRecvWqe), sges),
    };
    find_objects(qp, options);
    send_pages = test_ring_pages(&qp->sq);
    pages = 1 + send_pages + (qp->srq ? 0 : test_ring_pages(&qp->rq));
    first = test_pages(host, pages);
    qp->sq.state = test_ram(host, first);
    qp->sq.slots = test_ram(host, first + RDMA_PAGE_SIZE);
    qp->rq.state = qp->sq.state + 1;
    qp->rq.slots = qp->sq.slots + (size_t)send_pages * RDMA_PAGE_SIZE;
    if (context->features) {
        context->mailbox->next.flags = as_rc ? PVRDMA_NEXT_UC : 0;
    }

    return (PvrdmaCommand) {
        .code = PVRDMA_CMD_CREATE_QP,
        .create_qp = {
            .directory = test_directory(host, first, pages, 0),
            .pd = context->pd,
            .send_cq = qp->send_cq->handle,
            .recv_cq = qp->recv_cq->handle,
            .srq = qp->srq ? qp->srq->handle : 0,
            .has_srq = qp->srq != NULL,
            .sizes = { depth, qp->srq ? 0 : depth, send_sges,
                       qp->srq ? 0 : sges },
            .pages = pages,
            .send_pages = send_pages,
            .signal_all = options->signal_all,
            .type = as_rc ? RDMA_QP_RC : options->type,
        },
    };
}

TestQp *test_qp_new(TestContext *context, const TestOptions *options)
{
    TestQp *qp = test_host_alloc(context->host, sizeof(*qp));
    PvrdmaCommand cmd = test_qp_command(context, qp, options);
    PvrdmaResponse resp = test_command_ok(context->host, &cmd);

    qp->handle = resp.create_qp.handle;
    qp->qpn = resp.create_qp.qpn;
    return qp;
}

PvrdmaQpAttr test_qp_attr(const TestQp *qp, const TestOptions *options)
{
    return (PvrdmaQpAttr) {
        .state = options->state,
        .path_mtu = options->mtu,
        .qkey = qp->type == RDMA_QP_GSI ? RDMA_QKEY_GSI : TEST_QKEY,
        .rq_psn = options->psn,
        .sq_psn = options->psn,
        .dest_qpn = qp->peer->qpn,
        .access = options->access,
        .pkey_index = options->pkey_index,
        .max_rd_atomic = options->max_rd_atomic,
        .max_dest_rd_atomic = options->max_dest_rd_atomic,
        .min_rnr_timer = options->min_rnr_timer,
        .port = RDMA_PORT_NUMBER,
        .timeout = options->timeout,
        .retry_cnt = options->retry_cnt,
        .rnr_retry = options->rnr_retry,
        .path = {
            .dgid = test_gid(qp->peer->host, qp->gid_index),
            .dmac = qp->peer->host->mac,
            .sgid_index = qp->gid_index,
            .hop_limit = TEST_HOP_LIMIT,
            .traffic_class = options->traffic_class,
            .flow_label = options->flow_label,
            .flags = PVRDMA_PATH_HAS_GRH,
            .port = RDMA_PORT_NUMBER,
        },
    };
}

uint32_t test_qp_mask(const TestQp *qp, RdmaQpState state)
{
    static const uint32_t connected[] = {
        [RDMA_QPS_INIT] = RDMA_ATTR_PKEY_INDEX | RDMA_ATTR_PORT |
                          RDMA_ATTR_ACCESS,
        [RDMA_QPS_RTR] = RDMA_ATTR_AV | RDMA_ATTR_PATH_MTU |
                         RDMA_ATTR_DEST_QPN | RDMA_ATTR_RQ_PSN |
                         RDMA_ATTR_MAX_DEST_RD_ATOMIC | RDMA_ATTR_MIN_RNR_TIMER,
        [RDMA_QPS_RTS] = RDMA_ATTR_SQ_PSN | RDMA_ATTR_TIMEOUT |
                         RDMA_ATTR_RETRY_CNT | RDMA_ATTR_RNR_RETRY |
                         RDMA_ATTR_MAX_RD_ATOMIC,
    };
    static const uint32_t datagram[] = {
        [RDMA_QPS_INIT] = RDMA_ATTR_PKEY_INDEX | RDMA_ATTR_QKEY,
        [RDMA_QPS_RTS] = RDMA_ATTR_SQ_PSN,
    };

    if (state > RDMA_QPS_RTS) {
        return RDMA_ATTR_STATE;
    }
    return RDMA_ATTR_STATE |
           (test_is_connected(qp) ? connected : datagram)[state];
}

uint32_t test_qp_modify(TestQp *qp, const PvrdmaQpAttr *attr, uint32_t mask)
{
    uint32_t err = test_command(qp->host, &(PvrdmaCommand) {
        .code = PVRDMA_CMD_MODIFY_QP, .modify_qp = { qp->handle, mask, *attr },
    }, NULL);

    if (!err && (mask & RDMA_ATTR_STATE) && attr->state == RDMA_QPS_RESET) {
        *qp->sq.state = (PvrdmaRingState) { };
        *qp->rq.state = (PvrdmaRingState) { };
    }
    return err;
}

uint32_t test_qp_move(TestQp *qp, RdmaQpState state)
{
    return test_qp_modify(qp, &(PvrdmaQpAttr) { .state = state },
                          RDMA_ATTR_STATE);
}

PvrdmaQpAttr test_qp_query(TestQp *qp)
{
    return test_command_ok(qp->host, &(PvrdmaCommand) {
        .code = PVRDMA_CMD_QUERY_QP, .handle = qp->handle,
    }).qp;
}

void test_qp_connect(TestQp *qp, TestQp *peer, const TestOptions *options)
{
    PvrdmaQpAttr attr;

    qp->peer = peer;
    attr = test_qp_attr(qp, options);
    for (attr.state = RDMA_QPS_INIT; attr.state <= options->state;
         attr.state++) {
        g_assert_cmpuint(test_qp_modify(qp, &attr,
                                        test_qp_mask(qp, attr.state)), ==, 0);
    }
}
