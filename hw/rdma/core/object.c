/*
 * The tables of verbs objects: handles, marks and references.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "object.h"

/* Handles go round, because events can outlive the object that they name. */
static uint32_t free_handle(const RdmaTable *table, uint32_t end)
{
    uint32_t handle = table->next;

    while (!handle || handle >= end || table->slots[handle]) {
        handle = handle >= end ? 1 : handle + 1;
    }
    return handle;
}

int rdma_object_init(RdmaObject *obj, RdmaDevice *dev, RdmaKind kind,
                     uint32_t handle, uint32_t context)
{
    const RdmaTable *table = &dev->tables[kind];
    uint32_t end = dev->limits.handles[kind];

    if (handle == RDMA_HANDLE_ANY) {
        if (rdma_table_is_full(dev, kind)) {
            return -ENOMEM;
        }
        handle = free_handle(table, end);
    } else if (handle >= end || table->slots[handle]) {
        return -EINVAL;
    }

    *obj = (RdmaObject) {
        .dev = dev, .kind = kind, .handle = handle, .context = context,
    };
    if (context != RDMA_KERNEL_CONTEXT &&
        (kind == RDMA_KIND_PD || kind == RDMA_KIND_CQ)) {
        obj->parents[0] = rdma_object_find(dev, RDMA_KIND_CONTEXT, context);
        if (!obj->parents[0]) {
            return -EINVAL;
        }
    }
    return 0;
}

void rdma_object_mark(RdmaObject *obj, RdmaMark mark)
{
    RdmaDevice *dev = obj->dev;
    RdmaMark old = rdma_object_peek(dev, obj->kind, obj->handle, obj->context);
    bool comes_or_goes = old == RDMA_MARK_FOREIGN || mark == RDMA_MARK_FOREIGN;

    if (obj->kind == RDMA_KIND_QP ? mark != old :
        comes_or_goes && (obj->kind == RDMA_KIND_CQ ||
                          obj->kind == RDMA_KIND_SRQ)) {
        dev->generation++;
    }
    rdma_store_relaxed(&dev->tables[obj->kind].marks[obj->handle],
                       obj->context << 2 | mark);
}

void rdma_qp_mark(RdmaQp *qp)
{
    RdmaDevice *dev = qp->obj.dev;
    bool flushing = qp->attr.state == RDMA_QPS_ERR;

    rdma_object_mark(&qp->obj, flushing ? RDMA_MARK_ALERT : RDMA_MARK_QUIET);
    if (!dev->restoring) {
        dev->frontend->set_flushing(qp, flushing);
    }
    /* A receive is either in the ring for the flush, or finds the mark. */
    rdma_fence();
}

int rdma_object_publish(RdmaObject *obj)
{
    RdmaTable *table = &obj->dev->tables[obj->kind];
    int ret = obj->dev->transport_ops->create(obj);

    if (ret) {
        return ret;
    }
    for (int i = 0; i < RDMA_MAX_PARENTS; i++) {
        if (obj->parents[i]) {
            obj->parents[i]->users++;
        }
    }
    table->slots[obj->handle] = obj;
    rdma_object_mark(obj, RDMA_MARK_QUIET);
    table->count++;
    table->next = obj->handle + 1;
    return 0;
}

void *rdma_object_next(const RdmaDevice *dev, RdmaKind kind, uint32_t *handle)
{
    const RdmaTable *table = &dev->tables[kind];

    while (table->count && ++*handle < dev->limits.handles[kind]) {
        if (table->slots[*handle]) {
            return table->slots[*handle];
        }
    }
    return NULL;
}

void rdma_queue_free(RdmaDevice *dev, RdmaQueue *queue)
{
    if (queue) {
        dev->frontend->free_queue(dev, queue);
    }
}

/* For the kinds whose other members, if any, start out as zeros. */
static int create_bare(RdmaDevice *dev, RdmaKind kind, size_t size,
                       uint32_t handle, uint32_t context, RdmaObject **result)
{
    g_autofree RdmaObject *obj = g_malloc0(size);
    int ret = rdma_object_init(obj, dev, kind, handle, context);

    if (!ret) {
        ret = rdma_object_publish(obj);
    }
    if (!ret) {
        *result = g_steal_pointer(&obj);
    }
    return ret;
}

int rdma_context_create(RdmaDevice *dev, uint32_t handle)
{
    RdmaObject *obj;

    if (handle == RDMA_KERNEL_CONTEXT) {
        return -EINVAL;
    }
    return create_bare(dev, RDMA_KIND_CONTEXT, sizeof(RdmaContext), handle,
                       handle, &obj);
}

int rdma_pd_create(RdmaDevice *dev, uint32_t handle, uint32_t context,
                   RdmaPd **pd)
{
    RdmaObject *obj = NULL;
    int ret = create_bare(dev, RDMA_KIND_PD, sizeof(RdmaPd), handle, context,
                          &obj);

    *pd = (RdmaPd *)obj;
    return ret;
}

bool rdma_queue_size_valid(const RdmaDevice *dev, const RdmaQueueSize *size)
{
    return size->depth <= dev->limits.max_wr &&
           size->max_sge <= dev->limits.max_sge;
}
