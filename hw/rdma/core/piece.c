/*
 * Pieces: pages that the guest's kernel has pinned as a region, for another
 * object to take.  They make large regions, and the slots of resized queues.
 *
 * The kernel knows nothing of that, and unpins a piece when it destroys it.
 * What took the pages then fails, but stays until the kernel destroys it too.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "mr.h"
#include "object.h"

static bool may_take(const RdmaMr *piece, uint32_t context, uint32_t access)
{
    /* Without local write access, the kernel may have pinned a shared page. */
    return piece && piece->type == RDMA_MR_PIECE && piece->pages.count &&
           piece->obj.context == context &&
           (piece->access & access & RDMA_ACCESS_LOCAL_WRITE) ==
           (access & RDMA_ACCESS_LOCAL_WRITE);
}

static void take(RdmaObject *taker, RdmaMr *piece)
{
    rdma_mr_empty(piece);
    piece->taker = taker;
    taker->pieces = g_slist_prepend(taker->pieces, piece);
}

static void let_go(RdmaObject *taker)
{
    for (GSList *item = taker->pieces; item; item = item->next) {
        ((RdmaMr *)item->data)->taker = NULL;
    }
    g_clear_slist(&taker->pieces, NULL);
}

static void fail_taker(RdmaObject *taker)
{
    let_go(taker);
    if (taker->kind == RDMA_KIND_CQ) {
        ((RdmaCq *)taker)->failed = true;
    } else if (taker->kind == RDMA_KIND_SRQ) {
        ((RdmaSrq *)taker)->failed = true;
    } else {
        taker->dev->transport_ops->destroy(taker);
        taker->transport = NULL;
        rdma_mr_empty((RdmaMr *)taker);
    }
}

void rdma_pieces_forget(RdmaObject *obj)
{
    let_go(obj);
    if (obj->kind == RDMA_KIND_MR && ((RdmaMr *)obj)->taker) {
        fail_taker(((RdmaMr *)obj)->taker);
    }
}

/* Whether each ends with a page, where the next begins.  So none repeats. */
static bool pieces_fit(const RdmaPd *pd, RdmaMr *const *pieces, uint32_t count,
                       const RdmaMrInit *last)
{
    uint64_t end = last->start;

    while (count--) {
        const RdmaMr *piece = pieces[count];

        if (!may_take(piece, pd->obj.context, last->access) ||
            (end & RDMA_PAGE_MASK) || piece->start >= end ||
            end - piece->start != piece->length) {
            return false;
        }
        end = piece->start;
    }
    return true;
}

static void gather(RdmaPages *all, RdmaMr *const *pieces, uint32_t count,
                   const RdmaPages *last)
{
    uint64_t *to = all->addr;

    for (uint32_t i = 0; i <= count; i++) {
        const RdmaPages *from = i < count ? &pieces[i]->pages : last;

        memcpy(to, from->addr, from->count * sizeof(*to));
        to += from->count;
    }
}

int rdma_mr_join(RdmaPd *pd, RdmaMr *const *pieces, uint32_t count,
                 RdmaMrInit *last, uint64_t iova, RdmaMr **result)
{
    RdmaDevice *dev = pd->obj.dev;
    RdmaMrInit init = { RDMA_MR_USER, last->access, iova, last->length };
    uint32_t pages = last->pages.count;
    uint64_t start;
    int ret;

    if (!pages || !pieces_fit(pd, pieces, count, last)) {
        return -EINVAL;
    }
    start = count ? pieces[0]->start : last->start;
    if (((start ^ iova) & RDMA_PAGE_MASK) ||
        __builtin_add_overflow(last->length, last->start - start,
                               &init.length)) {
        return -EINVAL;
    }
    for (uint32_t i = 0; i < count; i++) {
        pages += pieces[i]->pages.count;
    }

    /* A refusal leaves the pieces for another try, so it must be cheap. */
    init.pages.count = pages;
    if (!rdma_mr_shape_valid(&init) || init.length > dev->limits.max_mr_size ||
        !rdma_pages_are_ram(dev, last->pages.addr, last->pages.count)) {
        return -EINVAL;
    }
    if (rdma_table_is_full(dev, RDMA_KIND_MR)) {
        return -ENOMEM;
    }

    /* The pages count against the limit already, as those of the pieces. */
    dev->pages_in_use -= pages;
    ret = rdma_pages_alloc(dev, &init.pages, pages);
    dev->pages_in_use += pages;
    if (!ret) {
        gather(&init.pages, pieces, count, &last->pages);
        ret = rdma_mr_create(pd, RDMA_HANDLE_ANY, &init, result);
    }
    if (ret) {
        rdma_pages_free(dev, &init.pages);
        return ret;
    }
    for (uint32_t i = 0; i < count; i++) {
        take(&(*result)->obj, pieces[i]);
    }
    rdma_pages_free(dev, &last->pages);
    return 0;
}

static int move_queue(RdmaObject *obj, RdmaQueueKind kind, RdmaQueue *queue,
                      uint32_t depth, RdmaMr *piece)
{
    int ret = obj->dev->frontend->move_queue(obj->dev, kind, queue, obj->users,
                                             depth, &piece->pages);

    if (!ret) {
        let_go(obj);
        take(obj, piece);
    }
    return ret;
}

static bool may_hold_queue(const RdmaMr *piece, const RdmaObject *obj)
{
    return may_take(piece, obj->context, RDMA_ACCESS_LOCAL_WRITE) &&
           !piece->offset;
}

int rdma_cq_resize(RdmaCq *cq, uint32_t depth, RdmaMr *piece)
{
    int ret;

    if (cq->failed || depth > cq->obj.dev->limits.max_cqe ||
        !may_hold_queue(piece, &cq->obj)) {
        return -EINVAL;
    }
    ret = move_queue(&cq->obj, RDMA_QUEUE_CQ, cq->queue, depth, piece);
    if (!ret) {
        cq->depth = depth;
    }
    return ret;
}

int rdma_srq_resize(RdmaSrq *srq, uint32_t depth, RdmaMr *piece)
{
    RdmaDevice *dev = srq->obj.dev;
    int ret;

    if (srq->failed || depth > dev->limits.max_wr || depth < srq->limit ||
        !may_hold_queue(piece, &srq->obj)) {
        return -EINVAL;
    }
    ret = dev->transport_ops->resize_srq ?
          dev->transport_ops->resize_srq(srq, depth) : 0;
    if (!ret) {
        ret = move_queue(&srq->obj, RDMA_QUEUE_RECV, srq->queue, depth, piece);
    }
    if (!ret) {
        srq->size.depth = depth;
    }
    return ret;
}

static bool is_taken(const void *object)
{
    return ((const RdmaMr *)object)->taker;
}

static void stream_taker(RdmaStream *s, void *object)
{
    RdmaMr *piece = object;
    RdmaObject *taker = piece->taker;
    uint8_t kind = taker ? taker->kind : 0;
    uint32_t handle = taker ? taker->handle : 0;

    RDMA_STREAM(s, kind);
    RDMA_STREAM(s, handle);
    if (!s->loading) {
        return;
    }
    if (kind == RDMA_KIND_CQ || kind == RDMA_KIND_SRQ || kind == RDMA_KIND_MR) {
        taker = rdma_object_find(piece->obj.dev, kind, handle);
    }
    if (rdma_stream_check(s, taker && taker->context == piece->obj.context &&
                             piece->type == RDMA_MR_PIECE &&
                             !piece->pages.count &&
                             (kind != RDMA_KIND_MR ||
                              ((RdmaMr *)taker)->type == RDMA_MR_USER),
                          "piece") && taker) {
        take(taker, piece);
    }
}

const RdmaObjectSection rdma_piece_section = {
    "pieces", RDMA_KIND_MR, is_taken, stream_taker,
};
