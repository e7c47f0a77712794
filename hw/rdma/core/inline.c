/*
 * Inline data.  A program may reuse the buffer of an inline request as soon as
 * its post returns, yet the stock library passes only the buffer's address.  So
 * the doorbell copies the bytes, and the copy lasts until the request retires.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/trace.h"
#include "inline.h"

/* What a copy costs the host beside its bytes. */
#define COPY_OVERHEAD 64

typedef struct Copy {
    RdmaDevice *dev;
    uint32_t length;
    uint8_t data[];
} Copy;

static void copy_free(void *opaque)
{
    Copy *copy = opaque;

    copy->dev->inline_bytes -= copy->length + COPY_OVERHEAD;
    g_free(copy);
}

/* For the request @n places after the oldest. */
static void *key_of(const RdmaQp *qp, uint32_t n)
{
    return GUINT_TO_POINTER(qp->inlines.retired + n);
}

static Copy *find_copy(const RdmaQp *qp, uint32_t n)
{
    return qp->inlines.copies ?
           g_hash_table_lookup(qp->inlines.copies, key_of(qp, n)) : NULL;
}

static void start_using(RdmaQp *qp)
{
    if (!qp->inlines.copies) {
        qp->inlines.copies = g_hash_table_new_full(NULL, NULL, NULL, copy_free);
    }
}

static Copy *add_copy(RdmaQp *qp, uint32_t n, uint64_t length)
{
    RdmaDevice *dev = qp->obj.dev;
    Copy *copy;

    if (length > RDMA_MAX_INLINE ||
        dev->inline_bytes + length + COPY_OVERHEAD > RDMA_MAX_INLINE_TOTAL) {
        return NULL;
    }
    copy = g_malloc(sizeof(*copy) + length);
    copy->dev = dev;
    copy->length = length;
    dev->inline_bytes += length + COPY_OVERHEAD;
    g_hash_table_insert(qp->inlines.copies, key_of(qp, n), copy);
    return copy;
}

static bool has_inline_data(const RdmaSendWr *wr)
{
    return (wr->flags & RDMA_SEND_INLINE) && wr->sgl.length &&
           !wr->inline_data && !rdma_op_fetches(wr->opcode);
}

/* A request that is left without a copy fails when its turn comes. */
static void copy_request(RdmaQp *qp, uint32_t n)
{
    RdmaSendWr wr;
    Copy *copy;

    if (qp->obj.dev->frontend->read_send(qp, n, &wr) != RDMA_WC_SUCCESS ||
        !has_inline_data(&wr)) {
        return;
    }
    start_using(qp);
    copy = add_copy(qp, n, wr.sgl.length);
    if (copy && rdma_sgl_read(qp->init.pd, &wr.sgl, 0, copy->data,
                              copy->length) != RDMA_WC_SUCCESS) {
        g_hash_table_remove(qp->inlines.copies, key_of(qp, n));
    }
}

static void scan(RdmaQp *qp, uint32_t count)
{
    for (; qp->inlines.scanned < count; qp->inlines.scanned++) {
        if (qp->obj.dev->frontend->is_inline(qp, qp->inlines.scanned)) {
            copy_request(qp, qp->inlines.scanned);
        }
    }
}

void rdma_sq_posted(RdmaQp *qp)
{
    RdmaDevice *dev = qp->obj.dev;

    /* After a reset, the guest may not have cleared the ring yet. */
    if (qp->attr.state != RDMA_QPS_RESET) {
        int pending = dev->frontend->pending(dev, qp->sq);

        scan(qp, MAX(pending, 0));
    }
    dev->transport_ops->post_send(qp);
}

static RdmaStatus explain_missing(RdmaQp *qp, const RdmaSendWr *wr)
{
    /* A program that assumes inline data has registered nothing. */
    if (rdma_sgl_check(qp->init.pd, &wr->sgl, 0) != RDMA_WC_SUCCESS) {
        qp->obj.dev->counters[RDMA_INLINE_WITHOUT_KEY]++;
        return RDMA_WC_LOC_PROT_ERR;
    }
    if (wr->sgl.length > RDMA_MAX_INLINE) {
        rdma_guest_error("QP %u: inline data holds at most %u bytes", qp->qpn,
                         RDMA_MAX_INLINE);
        return RDMA_WC_LOC_LEN_ERR;
    }
    rdma_guest_error("QP %u: inline data could not be copied at the post",
                     qp->qpn);
    return RDMA_WC_GENERAL_ERR;
}

RdmaStatus rdma_inline_find(RdmaQp *qp, uint32_t n, RdmaSendWr *wr)
{
    const Copy *copy;

    if (!has_inline_data(wr)) {
        return RDMA_WC_SUCCESS;
    }
    /* We may be ahead of the doorbell. */
    scan(qp, n + 1);
    copy = find_copy(qp, n);
    if (!copy || copy->length != wr->sgl.length) {
        return explain_missing(qp, wr);
    }
    wr->inline_data = copy->data;
    return RDMA_WC_SUCCESS;
}

void rdma_inline_retire(RdmaQp *qp)
{
    if (qp->inlines.copies) {
        g_hash_table_remove(qp->inlines.copies, key_of(qp, 0));
    }
    qp->inlines.retired++;
    qp->inlines.scanned -= qp->inlines.scanned > 0;
}

void rdma_inline_reset(RdmaQp *qp)
{
    g_clear_pointer(&qp->inlines.copies, g_hash_table_destroy);
    qp->inlines.scanned = 0;
}

static bool in_use(const void *object)
{
    const RdmaQp *qp = object;

    return qp->inlines.copies && qp->inlines.scanned;
}

static void stream_copies(RdmaStream *s, void *object)
{
    RdmaQp *qp = object;

    qp->inlines.scanned = rdma_stream_count(s, qp->inlines.scanned,
                                            qp->init.send_size.depth,
                                            "number of requests");
    start_using(qp);
    for (uint32_t n = 0; n < qp->inlines.scanned && !s->error; n++) {
        Copy *copy = find_copy(qp, n);
        uint16_t length = copy ? copy->length : 0;

        RDMA_STREAM(s, length);
        if (s->loading && length) {
            copy = add_copy(qp, n, length);
            rdma_stream_check(s, copy, "length of inline data");
        }
        if (copy) {
            rdma_stream_bytes(s, copy->data, length);
        }
    }
}

const RdmaObjectSection rdma_inline_section = {
    "inline", RDMA_KIND_QP, in_use, stream_copies,
};
