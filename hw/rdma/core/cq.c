/*
 * Completion queues: arming, notification and overflow.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/trace.h"
#include "object.h"

int rdma_cq_create(RdmaDevice *dev, uint32_t handle, uint32_t context,
                   uint32_t depth, RdmaQueue *queue, RdmaCq **result)
{
    g_autofree RdmaCq *cq = g_new0(RdmaCq, 1);
    int ret;

    if (!depth || depth > dev->limits.max_cqe) {
        return -EINVAL;
    }
    ret = rdma_object_init(&cq->obj, dev, RDMA_KIND_CQ, handle, context);
    if (ret) {
        return ret;
    }
    cq->depth = depth;
    cq->queue = queue;

    ret = rdma_object_publish(&cq->obj);
    if (!ret) {
        *result = g_steal_pointer(&cq);
    }
    return ret;
}

static void set_arm(RdmaCq *cq, RdmaArm arm)
{
    cq->arm = arm;
    rdma_object_mark(&cq->obj, arm ? RDMA_MARK_ALERT : RDMA_MARK_QUIET);
}

void rdma_cq_arm(RdmaCq *cq, RdmaArm arm)
{
    /* Arming for solicited completions does not narrow an earlier request. */
    set_arm(cq, MAX(cq->arm, arm));
}

void rdma_cq_notify(RdmaCq *cq)
{
    set_arm(cq, RDMA_ARM_NONE);
    cq->obj.dev->frontend->notify(cq);
}

static bool wakes(const RdmaCq *cq, const RdmaWc *wc)
{
    return cq->arm == RDMA_ARM_ANY ||
           (cq->arm == RDMA_ARM_SOLICITED &&
            (wc->status != RDMA_WC_SUCCESS || (wc->flags & RDMA_WC_SOLICITED)));
}

static void overflow(RdmaCq *cq)
{
    RdmaDevice *dev = cq->obj.dev;

    rdma_guest_error("CQ %u overflowed", cq->obj.handle);
    dev->counters[RDMA_CQ_OVERFLOWS]++;
    cq->failed = true;
    dev->frontend->event(dev, RDMA_EVENT_CQ_ERR, cq->obj.handle);
}

void rdma_cq_append(RdmaCq *cq, RdmaQp *qp, const RdmaWc *wc)
{
    if (!cq->failed && !cq->obj.dev->frontend->complete(cq, qp, wc)) {
        overflow(cq);
    }
    if (cq->failed) {
        rdma_qp_fail(qp, RDMA_EVENT_QP_FATAL);
    } else if (wakes(cq, wc)) {
        rdma_cq_notify(cq);
    }
}

void rdma_cq_complete(RdmaCq *cq, RdmaQp *qp, const RdmaWc *wc)
{
    RdmaDevice *dev = cq->obj.dev;

    rdma_trace_completion(qp->qpn, wc->wr_id, wc->opcode, wc->status);
    if (wc->status != RDMA_WC_SUCCESS && wc->status != RDMA_WC_FLUSH_ERR) {
        dev->counters[RDMA_ERROR_COMPLETIONS]++;
    }

    if (G_UNLIKELY(dev->rewrite.pending) && !cq->failed &&
        cq->obj.context == RDMA_KERNEL_CONTEXT) {
        if (cq->delayed < cq->depth) {
            rdma_rewrite_delay(cq, qp, wc);
            return;
        }
        overflow(cq);
    }
    rdma_cq_append(cq, qp, wc);
}
