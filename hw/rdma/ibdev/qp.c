/*
 * The host twins of QPs and SRQs: their lives and attributes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

/* Some adapters refuse entries with no room.  One more is for the sink. */
static uint32_t recv_sges(const Ibdev *ibdev, const RdmaQueueSize *size)
{
    return MAX(size->max_sge + ibdev->provider->scatters, 1);
}

static int create_twin(Ibdev *ibdev, IbdevQp *twin)
{
    const RdmaQpInit *init = &twin->guest->init;
    const RdmaQueueSize *recv = init->srq ? &init->srq->size : &init->recv_size;
    /* Some adapters refuse an empty queue, or entries with no room. */
    struct ibv_qp_init_attr attr = {
        .qp_context = twin,
        .srq = init->srq ? ((IbdevSrq *)init->srq->obj.transport)->host : NULL,
        .cap = {
            .max_send_wr = MAX(init->send_size.depth, 1),
            .max_send_sge = MAX(init->send_size.max_sge, 1),
            .max_recv_wr = init->srq ? 0 : MAX(recv->depth, 1),
            .max_recv_sge = init->srq ? 0 : recv_sges(ibdev, recv),
        },
        .qp_type = init->type == RDMA_QP_RC ? IBV_QPT_RC : IBV_QPT_UD,
        .sq_sig_all = 1,
    };
    int err;

    twin->cq = ibv_create_cq(ibdev->port.context,
                            attr.cap.max_send_wr + recv->depth, twin,
                            ibdev->channel, 0);
    if (!twin->cq) {
        return ibdev_refused(ibdev, "make a CQ", errno);
    }
    attr.send_cq = twin->cq;
    attr.recv_cq = twin->cq;
    twin->host = ibv_create_qp(ibdev_host_pd(init->pd), &attr);
    if (!twin->host) {
        err = errno;
        ibv_destroy_cq(twin->cq);
        return ibdev_refused(ibdev, "make a QP", err);
    }
    twin->sends = g_new0(IbdevSend, init->send_size.depth);
    twin->recvs = ibdev_recvs_new();
    twin->guest->qpn = twin->host->qp_num;
    return 0;
}

int ibdev_qp_create(RdmaQp *qp)
{
    Ibdev *ibdev = ibdev_of(&qp->obj);
    g_autofree IbdevQp *twin = g_new0(IbdevQp, 1);
    int ret = 0;

    twin->guest = qp;
    if (qp->init.type == RDMA_QP_GSI) {
        if (ibdev->gsi) {
            return -EBUSY;
        }
        ibdev->gsi = qp;
    } else if (qp->obj.context == RDMA_KERNEL_CONTEXT) {
        /* Its buffers could be anywhere, and the host has none of them. */
        rdma_host_warning("a host device serves only programs, not the guest "
                          "kernel's own RDMA users; drop ibdev= for those");
        ret = -EOPNOTSUPP;
    } else {
        ret = create_twin(ibdev, twin);
    }
    if (!ret) {
        qp->obj.transport = g_steal_pointer(&twin);
    }
    return ret;
}

void ibdev_qp_destroy(RdmaQp *qp)
{
    Ibdev *ibdev = ibdev_of(&qp->obj);
    IbdevQp *twin = qp->obj.transport;

    if (twin->link.data) {
        g_queue_unlink(&ibdev->runnable, &twin->link);
    }
    if (twin->host) {
        ibv_destroy_qp(twin->host);
        ibdev_qp_forget_work(twin);
        ibv_destroy_cq(twin->cq);
        g_hash_table_unref(twin->recvs);
        g_clear_pointer(&twin->bounce, ibdev_buffer_free);
        g_clear_pointer(&twin->answer, ibdev_answer_free);
    } else {
        ibdev->gsi = NULL;
    }
    g_free(twin->sends);
    g_free(twin);
}

/* Returns 0 or an errno. */
static int move_twin(IbdevQp *twin, RdmaQpState state, struct ibv_qp_attr *attr,
                     uint32_t mask)
{
    int err;

    attr->qp_state = (enum ibv_qp_state)state;
    err = ibv_modify_qp(twin->host, attr, mask | IBV_QP_STATE);
    if (!err) {
        twin->host_state = state;
    }
    return err;
}

/* A new MTU on the host raises no event, so ask again. */
static bool mtu_fits(Ibdev *ibdev, RdmaMtu mtu)
{
    ibdev_refresh_port(ibdev);
    if (mtu <= ibdev->port_mtu) {
        return true;
    }
    rdma_host_warning("the guest asks for a path MTU of %u, but %s carries "
                      "only %u; give the guest's NIC and the host's interface "
                      "the same MTU", rdma_mtu_bytes(mtu), ibdev->port.device,
                      rdma_mtu_bytes(ibdev->port_mtu));
    return false;
}

static bool translate_attr(const RdmaQp *qp, const RdmaQpAttr *attr,
                           uint32_t mask, struct ibv_qp_attr *host)
{
    Ibdev *ibdev = ibdev_of(&qp->obj);

    /* The P_Key index stays 0: a RoCE port has only the default key. */
    *host = (struct ibv_qp_attr) {
        .path_mtu = attr->path_mtu,
        .qkey = attr->qkey,
        .rq_psn = attr->rq_psn & RDMA_PSN_MASK,
        .sq_psn = attr->sq_psn & RDMA_PSN_MASK,
        .dest_qp_num = attr->dest_qpn,
        .qp_access_flags = attr->access & RDMA_ACCESS_ALL,
        .max_rd_atomic = attr->max_rd_atomic,
        .max_dest_rd_atomic = attr->max_dest_rd_atomic,
        .min_rnr_timer = attr->min_rnr_timer,
        .port_num = ibdev->port.number,
        .timeout = attr->timeout,
        .retry_cnt = attr->retry_cnt,
        .rnr_retry = attr->rnr_retry,
    };
    if ((mask & RDMA_ATTR_PATH_MTU) && !mtu_fits(ibdev, attr->path_mtu)) {
        return false;
    }
    return !(mask & RDMA_ATTR_AV) ||
           ibdev_path(ibdev, rdma_port_source(&qp->obj.dev->port, &attr->av),
                      &attr->av, &host->ah_attr);
}

int ibdev_qp_modify(RdmaQp *qp, const RdmaQpAttr *attr, uint32_t mask)
{
    RdmaQpState to = mask & RDMA_ATTR_STATE ? attr->state : qp->attr.state;
    IbdevQp *twin = qp->obj.transport;
    struct ibv_qp_attr host;
    int err = 0;

    if (!twin->host) {
        return 0;
    }
    if (to == RDMA_QPS_RTR && ibdev_nic_is_down(ibdev_of(&qp->obj))) {
        rdma_guest_error("QP %u cannot start while the NIC is down", qp->qpn);
        return -ENETDOWN;
    }
    mask &= ~(RDMA_ATTR_STATE | RDMA_ATTR_CUR_STATE | RDMA_ATTR_SQD_NOTIFY);
    if (!translate_attr(qp, attr, mask, &host)) {
        return -EINVAL;
    }
    /*
     * The send queue drains because we post no more.  The twin follows only
     * for a change of attributes that needs the state.
     */
    if (to == RDMA_QPS_SQD && !mask) {
        return 0;
    }
    if (to == RDMA_QPS_SQD && twin->host_state != to) {
        err = move_twin(twin, to, &host, 0);
    }
    if (!err) {
        err = move_twin(twin, to, &host, mask);
    }
    if (err) {
        return ibdev_refused(ibdev_of(&qp->obj), mask & RDMA_ATTR_AV ?
                             "reach the peer of a QP" : "modify a QP", err);
    }
    if (to == RDMA_QPS_RESET) {
        ibdev_qp_forget_work(twin);
    } else if (to == RDMA_QPS_RTR) {
        twin->uses_srq = qp->init.srq;
    }
    return 0;
}

void ibdev_qp_changed(RdmaQp *qp, uint32_t mask)
{
    IbdevQp *twin = qp->obj.transport;

    if (twin->host && qp->attr.state == RDMA_QPS_ERR &&
        twin->host_state != RDMA_QPS_ERR) {
        move_twin(twin, RDMA_QPS_ERR, &(struct ibv_qp_attr) { 0 }, 0);
    }
    ibdev_schedule(qp);
}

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
    struct ibv_qp_attr host;

    if (attr->state != RDMA_QPS_RESET &&
        query_twin(qp->obj.transport, &host,
                   IBV_QP_STATE | IBV_QP_RQ_PSN | IBV_QP_SQ_PSN)) {
        attr->rq_psn = host.rq_psn;
        attr->sq_psn = host.sq_psn;
        /* rxe fails an idle responder without a completion or an event. */
        if (host.qp_state == IBV_QPS_ERR) {
            ibdev_qp_follow(qp->obj.transport);
            attr->state = qp->attr.state;
        }
    }
}

int ibdev_srq_create(RdmaSrq *srq)
{
    Ibdev *ibdev = ibdev_of(&srq->obj);
    struct ibv_srq_init_attr attr = {
        .srq_context = srq,
        .attr = {
            .max_wr = srq->size.depth,
            .max_sge = recv_sges(ibdev, &srq->size),
        },
    };
    IbdevSrq twin = { .host = ibv_create_srq(ibdev_host_pd(srq->pd), &attr) };

    if (!twin.host) {
        return ibdev_refused(ibdev, "make an SRQ", errno);
    }
    twin.recvs = ibdev_recvs_new();
    srq->obj.transport = g_memdup2(&twin, sizeof(twin));
    return 0;
}

void ibdev_srq_destroy(IbdevSrq *twin)
{
    ibv_destroy_srq(twin->host);
    g_hash_table_unref(twin->recvs);
    g_free(twin);
}

int ibdev_srq_modify(RdmaSrq *srq, uint32_t limit)
{
    IbdevSrq *twin = srq->obj.transport;
    struct ibv_srq_attr attr = { .srq_limit = limit };

    return -ibv_modify_srq(twin->host, &attr, IBV_SRQ_LIMIT);
}
