/*
 * Makes and frees the twins of QPs and SRQs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <stdlib.h>

#include "internal.h"

/* Some adapters refuse entries with no room.  One more is for the sink. */
static uint32_t recv_sges(const Ibdev *ibdev, const RdmaQueueSize *size)
{
    return MAX(size->max_sge + ibdev->provider->scatters, 1);
}

/* Some adapters refuse an empty queue. */
static uint32_t send_depth(const RdmaQp *qp)
{
    return MAX(qp->init.send_size.depth, 1);
}

static uint64_t send_ops(const Ibdev *ibdev, const RdmaQp *qp)
{
    return !rdma_qp_type(qp)->reliable ? 0 :
           (ibdev->can.atomic_write ? IBDEV_OP_ATOMIC_WRITE : 0) |
           (ibdev->can.flush ? IBDEV_OP_FLUSH : 0);
}

static int create_twin(Ibdev *ibdev, IbdevQp *twin)
{
    const RdmaQpInit *init = &twin->guest->init;
    const RdmaQueueSize *recv = &init->recv_size;
    IbdevSrq *srq = init->srq ? init->srq->obj.transport : NULL;
    struct ibv_qp_init_attr attr = {
        .qp_context = twin,
        .srq = srq ? srq->host : NULL,
        .cap = {
            .max_send_wr = send_depth(twin->guest),
            /* The guest's entries may have more room, for inline data. */
            .max_send_sge = CLAMP(init->send_size.max_sge, 1,
                                  ibdev->dev->limits.max_sge),
            .max_recv_wr = srq ? 0 : MAX(recv->depth, 1),
            .max_recv_sge = srq ? 0 : recv_sges(ibdev, recv),
        },
        .qp_type = (enum ibv_qp_type)init->type,
        .sq_sig_all = 1,
    };
    int err;

    twin->cq = ibv_create_cq(ibdev->port.context, attr.cap.max_send_wr +
                             (srq ? srq->depth : recv->depth), twin,
                             ibdev->channel, 0);
    if (!twin->cq) {
        return ibdev_refused(ibdev, "make a CQ", errno);
    }
    attr.send_cq = twin->cq;
    attr.recv_cq = twin->cq;
    twin->host = ibdev_host_qp_new(ibdev_host_pd(init->pd), &attr,
                                   send_ops(ibdev, twin->guest));
    if (!twin->host) {
        err = errno;
        ibv_destroy_cq(twin->cq);
        return ibdev_refused(ibdev, "make a QP", err);
    }
    twin->pd = g_rc_box_acquire(init->pd->obj.transport);
    twin->srq = srq ? g_rc_box_acquire(srq) : NULL;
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

    twin->ibdev = ibdev;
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

static void clear_srq(void *data)
{
    IbdevSrq *twin = data;

    ibv_destroy_srq(twin->host);
    g_hash_table_unref(twin->recvs);
    ibdev_pd_put(twin->pd);
}

void ibdev_qp_free(IbdevQp *twin)
{
    if (twin->host) {
        /* A host may refuse while windows are bound to it. */
        ibdev_window_end(twin, false);
        if (ibv_destroy_qp(twin->host)) {
            ibdev_windows_close(twin->pd, twin->host->qp_num);
            ibv_destroy_qp(twin->host);
        }
        if (twin->guest) {
            ibdev_qp_forget_work(twin);
        }
        ibv_destroy_cq(twin->cq);
        g_hash_table_unref(twin->recvs);
        g_clear_pointer(&twin->bounce, ibdev_buffer_free);
        g_clear_pointer(&twin->answer, ibdev_answer_free);
        if (twin->srq) {
            g_rc_box_release_full(twin->srq, clear_srq);
        }
        ibdev_pd_put(twin->pd);
    } else {
        twin->ibdev->gsi = NULL;
        g_queue_clear_full(&twin->ibdev->held_mads, g_free);
    }
    g_free(twin->sends);
    g_free(twin);
}

int ibdev_srq_create(RdmaSrq *srq)
{
    Ibdev *ibdev = ibdev_of(&srq->obj);
    IbdevSrq *twin = g_rc_box_new0(IbdevSrq);
    struct ibv_srq_init_attr attr = {
        .srq_context = twin,
        .attr = {
            .max_wr = srq->size.depth,
            .max_sge = recv_sges(ibdev, &srq->size),
        },
    };

    twin->host = ibv_create_srq(ibdev_host_pd(srq->pd), &attr);
    if (!twin->host) {
        int err = errno;

        g_rc_box_release(twin);
        return ibdev_refused(ibdev, "make an SRQ", err);
    }
    twin->guest = srq;
    twin->depth = srq->size.depth;
    twin->pd = g_rc_box_acquire(srq->pd->obj.transport);
    twin->recvs = ibdev_recvs_new();
    srq->obj.transport = twin;
    return 0;
}

void ibdev_srq_destroy(IbdevSrq *twin)
{
    twin->guest = NULL;
    g_rc_box_release_full(twin, clear_srq);
}

int ibdev_srq_modify(RdmaSrq *srq, uint32_t limit)
{
    IbdevSrq *twin = srq->obj.transport;
    struct ibv_srq_attr attr = { .srq_limit = limit };

    return -ibv_modify_srq(twin->host, &attr, IBV_SRQ_LIMIT);
}

static int grow_cqs(const RdmaSrq *srq, uint32_t depth)
{
    uint32_t handle = 0;
    const RdmaQp *qp;
    int err = 0;

    while (!err &&
           (qp = rdma_object_next(srq->obj.dev, RDMA_KIND_QP, &handle))) {
        const IbdevQp *twin = qp->obj.transport;
        uint32_t needed = send_depth(qp) + depth;

        if (qp->init.srq == srq && twin->cq->cqe < needed) {
            err = ibv_resize_cq(twin->cq, needed);
        }
    }
    return err;
}

/* The twin never shrinks, so it fits whichever depth the guest ends up with. */
int ibdev_srq_resize(RdmaSrq *srq, uint32_t depth)
{
    IbdevSrq *twin = srq->obj.transport;
    struct ibv_srq_attr attr = { .max_wr = depth };
    int err;

    /* The guest's queue does not show the requests that the host has. */
    if (depth < srq->size.depth && depth < g_hash_table_size(twin->recvs)) {
        return -EINVAL;
    }
    if (depth <= twin->depth) {
        return 0;
    }
    err = grow_cqs(srq, depth) ?:
          ibv_modify_srq(twin->host, &attr, IBV_SRQ_MAX_WR);
    if (err) {
        return ibdev_refused(ibdev_of(&srq->obj), "resize an SRQ", abs(err));
    }
    twin->depth = depth;
    /* Requests may have waited for room. */
    ibdev_post_srq(srq);
    return 0;
}
