/*
 * Shared receive queues.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "object.h"

int rdma_srq_create(RdmaPd *pd, uint32_t handle, const RdmaQueueSize *size,
                    RdmaQueue *queue, RdmaSrq **result)
{
    RdmaDevice *dev = pd->obj.dev;
    g_autofree RdmaSrq *srq = g_new0(RdmaSrq, 1);
    int ret;

    if (!size->depth || !rdma_queue_size_valid(dev, size)) {
        return -EINVAL;
    }
    ret = rdma_object_init(&srq->obj, dev, RDMA_KIND_SRQ, handle,
                           pd->obj.context);
    if (ret) {
        return ret;
    }
    srq->obj.parents[0] = &pd->obj;
    srq->pd = pd;
    srq->size = *size;
    srq->queue = queue;

    ret = rdma_object_publish(&srq->obj);
    if (!ret) {
        *result = g_steal_pointer(&srq);
    }
    return ret;
}

int rdma_srq_set_limit(RdmaSrq *srq, uint32_t limit)
{
    const RdmaTransportOps *ops = srq->obj.dev->transport_ops;
    int ret;

    if (limit > srq->size.depth) {
        return -EINVAL;
    }
    ret = ops->modify_srq ? ops->modify_srq(srq, limit) : 0;
    if (!ret) {
        srq->limit = limit;
    }
    return ret;
}
