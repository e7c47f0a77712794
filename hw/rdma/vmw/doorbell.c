/*
 * Doorbells.  Each user context has a page of them, and may name only its own
 * objects there.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "frontend.h"

static void *owned(const PvrdmaDevice *dev, RdmaKind kind, uint64_t offset,
                   uint32_t value)
{
    RdmaObject *obj = rdma_object_find(&dev->rdma, kind,
                                       value & PVRDMA_DOORBELL_HANDLE);

    return obj && obj->context == offset >> RDMA_PAGE_SHIFT ? obj : NULL;
}

PvrdmaDoorbell pvrdma_doorbell_classify(const PvrdmaDevice *dev,
                                        uint64_t offset, uint32_t value)
{
    RdmaCq *cq;

    switch (offset & RDMA_PAGE_MASK) {
    case PVRDMA_DOORBELL_CQ:
        cq = owned(dev, RDMA_KIND_CQ, offset, value);
        if (!cq || (value & ~PVRDMA_DOORBELL_HANDLE) != PVRDMA_CQ_POLL) {
            return PVRDMA_DOORBELL_ARM;
        }
        return rdma_load_relaxed(&cq->arm) == RDMA_ARM_NONE ?
               PVRDMA_DOORBELL_POLL : PVRDMA_DOORBELL_POLL_ARMED;
    case PVRDMA_DOORBELL_QP:
        return value & PVRDMA_QP_SEND ? PVRDMA_DOORBELL_POST_SEND
                                      : PVRDMA_DOORBELL_POST_RECV;
    default:
        return PVRDMA_DOORBELL_POST_RECV;
    }
}

static bool ring_qp(const RdmaTransportOps *ops, RdmaQp *qp, uint32_t action)
{
    if (!qp || !action || (action & ~(PVRDMA_QP_SEND | PVRDMA_QP_RECV))) {
        return false;
    }
    if (action & PVRDMA_QP_SEND) {
        rdma_sq_posted(qp);
    }
    if ((action & PVRDMA_QP_RECV) && qp->rq) {
        ops->post_recv(qp);
    }
    return true;
}

/*
 * Some programs, such as perftest, arm, poll one batch and sleep.  We complete
 * in bursts, so no later completion may come to wake them for the rest.  Verbs
 * allows an extra event; but those that poll a single entry for each event get
 * none.  The kernel looks for missed completions by itself.
 */
static void arm_for_any(RdmaCq *cq)
{
    if (cq->obj.context != RDMA_KERNEL_CONTEXT &&
        pvrdma_ring_unread(cq->obj.dev, cq->queue) > 1) {
        rdma_cq_notify(cq);
    } else {
        rdma_cq_arm(cq, RDMA_ARM_ANY);
    }
}

static bool ring_cq(RdmaCq *cq, uint32_t action)
{
    if (!cq || !action ||
        (action & ~(PVRDMA_CQ_ARM | PVRDMA_CQ_ARM_SOLICITED |
                    PVRDMA_CQ_POLL))) {
        return false;
    }
    if (action & PVRDMA_CQ_ARM) {
        arm_for_any(cq);
    } else if (action & PVRDMA_CQ_ARM_SOLICITED) {
        rdma_cq_arm(cq, RDMA_ARM_SOLICITED);
    }
    return true;
}

static bool ring_srq(const RdmaTransportOps *ops, RdmaSrq *srq, uint32_t action)
{
    if (!srq || action != PVRDMA_SRQ_RECV) {
        return false;
    }
    if (ops->post_srq) {
        ops->post_srq(srq);
    }
    return true;
}

static bool ring(PvrdmaDevice *dev, uint64_t offset, uint32_t value)
{
    const RdmaTransportOps *ops = dev->rdma.transport_ops;
    uint32_t action = value & ~PVRDMA_DOORBELL_HANDLE;

    switch (offset & RDMA_PAGE_MASK) {
    case PVRDMA_DOORBELL_QP:
        return ring_qp(ops, owned(dev, RDMA_KIND_QP, offset, value), action);
    case PVRDMA_DOORBELL_CQ:
        return ring_cq(owned(dev, RDMA_KIND_CQ, offset, value), action);
    case PVRDMA_DOORBELL_SRQ:
        return ring_srq(ops, owned(dev, RDMA_KIND_SRQ, offset, value), action);
    default:
        return false;
    }
}

void pvrdma_doorbell_write(PvrdmaDevice *dev, uint64_t offset, uint32_t value)
{
    if (!ring(dev, offset, value)) {
        dev->rdma.counters[RDMA_BAD_DOORBELLS]++;
        rdma_guest_error("bad doorbell 0x%08x at offset 0x%" PRIx64, value,
                         offset);
    }
}

void pvrdma_doorbell_rescan(PvrdmaDevice *dev)
{
    const RdmaTransportOps *ops = dev->rdma.transport_ops;
    uint32_t handle = 0;
    RdmaSrq *srq;
    RdmaQp *qp;

    while ((qp = rdma_object_next(&dev->rdma, RDMA_KIND_QP, &handle))) {
        ring_qp(ops, qp, PVRDMA_QP_SEND | PVRDMA_QP_RECV);
    }
    handle = 0;
    while ((srq = rdma_object_next(&dev->rdma, RDMA_KIND_SRQ, &handle))) {
        ring_srq(ops, srq, PVRDMA_SRQ_RECV);
    }
}
