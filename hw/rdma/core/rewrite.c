/*
 * Memory whose emulator does not see our writes, and so keeps the code that it
 * translated from what was there before.
 *
 * Programs reach memory by the kernel's regions that peers may write: those of
 * NVMe-oF, NFS and the like.  What lands there, the owner writes once more, by
 * way of the emulator.  That takes time, in which the guest must not use the
 * bytes, so the kernel's completions wait.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "object.h"

typedef struct Waiting {
    RdmaCq *cq;
    RdmaQp *qp;
    RdmaWc wc;
} Waiting;

void rdma_rewrite_note(const RdmaMr *mr, uint64_t addr, uint64_t len)
{
    RdmaRewrite *rewrite = &mr->obj.dev->rewrite;
    RdmaRange *last;

    if (mr->obj.context != RDMA_KERNEL_CONTEXT ||
        !(mr->access & RDMA_ACCESS_REMOTE_WRITE)) {
        return;
    }
    if (!rewrite->ranges) {
        rewrite->ranges = g_array_new(false, false, sizeof(RdmaRange));
        rdma_store_relaxed(&rewrite->pending, true);
    } else {
        last = &g_array_index(rewrite->ranges, RdmaRange,
                              rewrite->ranges->len - 1);
        if (last->addr + last->len == addr) {
            last->len += len;
            return;
        }
    }
    g_array_append_val(rewrite->ranges, ((RdmaRange) { addr, len }));
}

void rdma_rewrite_delay(RdmaCq *cq, RdmaQp *qp, const RdmaWc *wc)
{
    Waiting *waiting = g_new(Waiting, 1);

    *waiting = (Waiting) { cq, qp, *wc };
    g_queue_push_tail(&cq->obj.dev->rewrite.completions, waiting);
    cq->delayed++;
}

void rdma_rewrite_forget_qp(RdmaQp *qp)
{
    GQueue *queue = &qp->obj.dev->rewrite.completions;

    for (GList *item = queue->head, *next; item; item = next) {
        Waiting *waiting = item->data;

        next = item->next;
        if (waiting->qp == qp) {
            waiting->cq->delayed--;
            g_queue_delete_link(queue, item);
            g_free(waiting);
        }
    }
}

GArray *rdma_rewrite_begin(RdmaDevice *dev)
{
    if (!rdma_rewrite_is_due(dev)) {
        return NULL;
    }
    dev->rewrite.begun = true;
    return g_steal_pointer(&dev->rewrite.ranges);
}

void rdma_rewrite_end(RdmaDevice *dev)
{
    RdmaRewrite *rewrite = &dev->rewrite;

    rewrite->begun = false;
    if (rewrite->ranges) {
        return;
    }
    /* One that overflows its CQ flushes more, which queue behind the rest. */
    while (rewrite->completions.length) {
        g_autofree Waiting *waiting = g_queue_pop_head(&rewrite->completions);

        waiting->cq->delayed--;
        rdma_cq_append(waiting->cq, waiting->qp, &waiting->wc);
    }
    rdma_store_relaxed(&rewrite->pending, false);
}
