/*
 * Changes the state of a QP's twin, up to its destruction.
 *
 * A change that names a peer runs on a worker thread, and the guest's command
 * may be answered before it is done.  The QP's sends and later changes then
 * wait for it, and if it fails, so does the QP.  ERR and RESET never wait,
 * since the guest reuses its buffers after them.  The host then refuses the
 * change that they overtook, which starts from another state.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

/*
 * A peer may send as soon as the guest's command is answered, and must send
 * again if the twin is not ready.  This is enough for a known neighbour.
 */
#define COMMAND_WAIT (2 * RDMA_MS)
#define QP_ACCESS (RDMA_ACCESS_ALL | RDMA_ACCESS_FLUSH)

struct IbdevChange {
    IbdevJob job;
    IbdevQp *twin;
    struct ibv_qp_attr attr;
    uint32_t mask;
    bool overtaken;
};

static int compare_peers(const void *a, const void *b)
{
    const IbdevQp *x = a, *y = b;

    return memcmp(&x->peer, &y->peer, sizeof(x->peer)) ?: (x > y) - (x < y);
}

GTree *ibdev_connecting_new(void)
{
    return g_tree_new(compare_peers);
}

static int seek_peer(const void *twin, const void *gid)
{
    return memcmp(gid, &((const IbdevQp *)twin)->peer, sizeof(RdmaGid));
}

bool ibdev_is_connecting(const Ibdev *ibdev, const RdmaGid *peer)
{
    return g_tree_search(ibdev->connecting, seek_peer, peer);
}

static void forget_peer(IbdevQp *twin)
{
    if (g_tree_remove(twin->ibdev->connecting, twin)) {
        ibdev_resume_all(twin->ibdev);
    }
}

static void note_peer(IbdevQp *twin, const RdmaGid *peer)
{
    forget_peer(twin);
    twin->peer = *peer;
    g_tree_insert(twin->ibdev->connecting, twin, twin);
}

/* Like all that call the host here, it returns 0 or an errno. */
static int run_change(IbdevJob *job)
{
    IbdevChange *change = rdma_container_of(job, IbdevChange, job);

    return ibv_modify_qp(change->twin->host, &change->attr,
                         change->mask | IBV_QP_STATE);
}

/* For a change that names no peer. */
static int change_now(IbdevChange *change)
{
    int err = run_change(&change->job);

    if (!err) {
        change->twin->host_state = (RdmaQpState)change->attr.qp_state;
    }
    return err;
}

static int move_twin(IbdevQp *twin, RdmaQpState state)
{
    return change_now(&(IbdevChange) {
        .twin = twin, .attr.qp_state = (enum ibv_qp_state)state,
    });
}

/* The twin's change is back from the workers, with the result @err. */
static int end_change(IbdevQp *twin, int err)
{
    g_autofree IbdevChange *change = g_steal_pointer(&twin->change);
    RdmaQpState to = (RdmaQpState)change->attr.qp_state;

    if (err && to == RDMA_QPS_RTR) {
        twin->uses_srq = false;
    }
    if (!change->overtaken) {
        twin->host_state = err ? twin->host_state : to;
        return err;
    }
    if (!err) {
        /* rxe does not check and change the state in one step. */
        move_twin(twin, twin->host_state);
    }
    return 0;
}

/* Unless it fails, a change that names a peer is now twin->change. */
static int begin_change(IbdevChange *change)
{
    RdmaQpState to = (RdmaQpState)change->attr.qp_state;
    IbdevQp *twin = change->twin;
    int err = 0;

    if (to == RDMA_QPS_SQD && twin->host_state != to) {
        err = move_twin(twin, to);
    }
    if (!err && (change->mask & RDMA_ATTR_AV)) {
        twin->change = g_memdup2(change, sizeof(*change));
        ibdev_job_start(&twin->ibdev->workers, &twin->change->job);
    } else if (!err) {
        err = change_now(change);
    }
    if (!err && to == RDMA_QPS_RTR) {
        twin->uses_srq = twin->srq;
    }
    return err;
}

/* The twin has gone to ERR or RESET. */
static void overtake_changes(IbdevQp *twin)
{
    if (twin->change) {
        twin->change->overtaken = true;
        if (ibdev_job_cancel(&twin->ibdev->workers, &twin->change->job)) {
            end_change(twin, ECANCELED);
        }
    }
    g_queue_clear_full(&twin->held, g_free);
    forget_peer(twin);
}

/* As on a fabric, it is the first request that finds the peer absent. */
static void fail_unreachable(RdmaQp *qp)
{
    RdmaSendWr wr;

    if (rdma_qp_type(qp)->reliable && qp->attr.state == RDMA_QPS_RTS &&
        rdma_sq_pending(qp)) {
        rdma_sq_read(qp, 0, &wr);
        ibdev_finish_send(qp, &wr, RDMA_WC_RETRY_EXC_ERR);
    } else {
        rdma_qp_fail(qp, RDMA_EVENT_QP_FATAL);
    }
}

static void on_change_done(IbdevJob *job)
{
    IbdevQp *twin = rdma_container_of(job, IbdevChange, job)->twin;
    int err = end_change(twin, job->err);
    RdmaQp *qp = twin->guest;

    if (!qp) {
        ibdev_qp_free(twin);
        return;
    }
    if (err) {
        ibdev_refused(twin->ibdev, "reach the peer of a QP", err);
        fail_unreachable(qp);
    }
    while (!twin->change && twin->held.length) {
        g_autofree IbdevChange *next = g_queue_pop_head(&twin->held);

        err = begin_change(next);
        if (err) {
            ibdev_refused(twin->ibdev, "modify a QP", err);
            rdma_qp_fail(qp, RDMA_EVENT_QP_FATAL);
        }
        /* A twin in RESET took none. */
        ibdev_post_recv(qp);
    }
    if (!twin->change) {
        forget_peer(twin);
    }
    ibdev_schedule(qp);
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
        .qp_access_flags = attr->access & ibdev_host_access(ibdev, QP_ACCESS),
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

/* To ERR or RESET. */
static int stop_twin(IbdevQp *twin, RdmaQpState to)
{
    /* Verbs have no move from RESET to ERR, and there is nothing to flush. */
    int err = twin->host_state == RDMA_QPS_RESET ? 0 : move_twin(twin, to);

    overtake_changes(twin);
    return err;
}

static int request_change(IbdevChange *change)
{
    IbdevQp *twin = change->twin;
    int err;

    if (twin->change) {
        g_queue_push_tail(&twin->held, g_memdup2(change, sizeof(*change)));
        return 0;
    }
    err = begin_change(change);
    if (twin->change && ibdev_job_wait(&twin->ibdev->workers,
                                       &twin->change->job, COMMAND_WAIT)) {
        err = end_change(twin, twin->change->job.err);
    }
    return err;
}

int ibdev_qp_modify(RdmaQp *qp, const RdmaQpAttr *attr, uint32_t mask)
{
    RdmaQpState to = mask & RDMA_ATTR_STATE ? attr->state : qp->attr.state;
    bool stops = to == RDMA_QPS_ERR || to == RDMA_QPS_RESET;
    IbdevQp *twin = qp->obj.transport;
    IbdevChange change = { { run_change, on_change_done }, twin };
    int err;

    if (!twin->host) {
        return 0;
    }
    if (to == RDMA_QPS_RTR && ibdev_nic_is_down(twin->ibdev)) {
        rdma_guest_error("QP %u cannot start while the NIC is down", qp->qpn);
        return -ENETDOWN;
    }
    mask &= ~(RDMA_ATTR_STATE | RDMA_ATTR_CUR_STATE | RDMA_ATTR_SQD_NOTIFY);
    if (!translate_attr(qp, attr, mask, &change.attr)) {
        return -EINVAL;
    }
    /*
     * The send queue drains because we post no more.  The twin follows only
     * for a change of attributes that needs the state.
     */
    if (to == RDMA_QPS_SQD && !mask) {
        return 0;
    }
    if (!stops && twin->held.length == IBDEV_MAX_HELD_CHANGES) {
        rdma_guest_error("too many changes wait for QP %u's peer", qp->qpn);
        return -EBUSY;
    }
    change.attr.qp_state = (enum ibv_qp_state)to;
    change.mask = mask;
    err = stops ? stop_twin(twin, to) : request_change(&change);
    if (err) {
        return ibdev_refused(twin->ibdev, mask & RDMA_ATTR_AV ?
                             "reach the peer of a QP" : "modify a QP", err);
    }
    if (to == RDMA_QPS_RESET) {
        ibdev_qp_forget_work(twin);
    } else if (twin->change && (mask & RDMA_ATTR_AV)) {
        note_peer(twin, &attr->av.dgid);
    }
    return 0;
}

void ibdev_qp_changed(RdmaQp *qp, uint32_t mask)
{
    IbdevQp *twin = qp->obj.transport;

    if (twin->host && qp->attr.state == RDMA_QPS_ERR &&
        (twin->host_state != RDMA_QPS_ERR || twin->change)) {
        stop_twin(twin, RDMA_QPS_ERR);
    }
    ibdev_schedule(qp);
}

void ibdev_qp_destroy(IbdevQp *twin)
{
    if (twin->change) {
        stop_twin(twin, RDMA_QPS_RESET);
    }
    ibdev_set_refused(twin, false);
    ibdev_unschedule(twin);
    if (twin->change) {
        /* The host cannot destroy a QP that a call is using. */
        ibdev_qp_forget_work(twin);
        twin->guest = NULL;
    } else {
        ibdev_qp_free(twin);
    }
}
