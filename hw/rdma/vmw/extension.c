/*
 * Extended contexts: what they are offered, what the device tells them through
 * their queues' headers, and their saved state.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "frontend.h"

uint32_t pvrdma_features_offered(const PvrdmaDevice *dev)
{
    const RdmaLimits *limits = &dev->rdma.limits;

    return PVRDMA_FEATURE_BASE |
           (limits->uc ? PVRDMA_FEATURE_UC : 0) |
           (limits->windows_1 ? PVRDMA_FEATURE_WINDOWS_1 : 0) |
           (limits->windows_2 ? PVRDMA_FEATURE_WINDOWS_2 : 0) |
           (limits->atomic_write ? PVRDMA_FEATURE_ATOMIC_WRITE : 0) |
           (limits->flush ? PVRDMA_FEATURE_FLUSH : 0) |
           (limits->srq_resize ? PVRDMA_FEATURE_SRQ_RESIZE : 0) |
           (dev->rdma.transport_ops->post_srq ? 0
                                              : PVRDMA_FEATURE_QUIET_RECEIVES);
}

/* The process may have destroyed it, and its handle may be another's now. */
static const RdmaCq *find_mailbox(const RdmaDevice *dev, uint32_t handle)
{
    const RdmaContext *context = rdma_object_find(dev, RDMA_KIND_CONTEXT,
                                                  handle);
    const RdmaCq *cq = context && context->features ?
        rdma_object_find(dev, RDMA_KIND_CQ, context->mailbox) : NULL;

    return cq && cq->obj.context == handle ? cq : NULL;
}

bool pvrdma_mailbox_find(const RdmaDevice *dev, uint32_t context,
                         uint64_t *addr)
{
    const RdmaCq *cq = find_mailbox(dev, context);

    if (cq) {
        *addr = pvrdma_ring_header(cq->queue);
    }
    return cq;
}

bool pvrdma_mailbox_read(const RdmaObject *obj, size_t offset, void *buf,
                         size_t len)
{
    uint64_t addr;

    return pvrdma_mailbox_find(obj->dev, obj->context, &addr) &&
           rdma_memory_read(&obj->dev->memory, addr + offset, buf, len);
}

static void set_word(RdmaDevice *dev, const RdmaQueue *ring, size_t member,
                     uint32_t value)
{
    rdma_memory_store32(&dev->memory, pvrdma_ring_header(ring) + member, value);
}

void pvrdma_explain_refusal(const RdmaObject *obj, int error)
{
    const RdmaCq *cq = find_mailbox(obj->dev, obj->context);

    /* A change to a QP can wait for a peer, so it does not hold the mailbox. */
    if (cq) {
        set_word(obj->dev, obj->kind == RDMA_KIND_QP ? ((RdmaQp *)obj)->sq
                                                     : cq->queue,
                 offsetof(PvrdmaQueueHeader, refusal), error);
    }
}

void pvrdma_set_flushing(RdmaQp *qp, bool flushing)
{
    if (pvrdma_features(&qp->obj) & PVRDMA_FEATURE_QUIET_RECEIVES) {
        set_word(qp->obj.dev, qp->sq, offsetof(PvrdmaQueueHeader, flushing),
                 flushing);
    }
}

static bool has_ticket(const void *object)
{
    return ((const RdmaContext *)object)->ticket;
}

static void stream_context(RdmaStream *s, void *object)
{
    RdmaContext *context = object;

    RDMA_STREAM(s, context->features);
    RDMA_STREAM(s, context->mailbox);
    RDMA_STREAM(s, context->ticket);
    rdma_stream_check(s, context->ticket && (!context->features ||
                         (context->features & PVRDMA_FEATURE_BASE)) &&
                         !(context->features &
                           ~pvrdma_of(context->obj.dev)->features),
                      "context's features");
}

void pvrdma_extensions_stream(RdmaStream *s, PvrdmaDevice *dev)
{
    static const RdmaObjectSection contexts = {
        "contexts", RDMA_KIND_CONTEXT, has_ticket, stream_context,
    };

    if (rdma_stream_enter(s, "extensions", dev->features)) {
        RDMA_STREAM(s, dev->features);
        rdma_stream_check(s, dev->phase != PVRDMA_PHASE_RESET &&
                             (dev->features & PVRDMA_FEATURE_BASE) &&
                             !(dev->features & ~pvrdma_features_offered(dev)),
                          "set of extensions");
        pvrdma_setting_stream(s, "dev-caps-max-mr-size",
                              dev->rdma.limits.max_mr_size);
        rdma_stream_leave(s);
    }
    rdma_stream_objects(s, &dev->rdma, &contexts);
}
