/*
 * The life of a completion queue.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "provider.h"

#define WC_FIELDS (IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP)

int cq_new(struct ibv_context *context, uint32_t depth,
           struct ibv_comp_channel *channel, int vector, Cq **result)
{
    struct {
        COMMAND_HEAD(create_cq);
        struct pvrdma_create_cq driver;
    } cmd = { };
    struct {
        RESPONSE_HEAD(create_cq);
        struct pvrdma_create_cq_resp driver;
    } resp = { };
    Cq *cq = calloc(1, sizeof(*cq));
    int error;

    if (!cq) {
        return ENOMEM;
    }
    error = buffer_alloc(&cq->buffer,
                         PAGE + ring_init(&cq->ring, depth,
                                          sizeof(PvrdmaExtendedCqe), 0));
    if (!error) {
        if (!depth) {
            ((PvrdmaMailbox *)cq->buffer.start)->call.code = PVRDMA_CALL_OPEN;
        }
        cmd.driver.buf_addr = (uintptr_t)cq->buffer.start;
        cmd.driver.buf_size = cq->buffer.size;
        error = ibverbs.create_cq(context, cq->ring.depth, channel, vector,
                                  &cq->ibv, &cmd, sizeof(cmd), &resp,
                                  sizeof(resp));
    }
    if (error) {
        cq_free(cq);
        return error;
    }
    cq->handle = resp.driver.cqn;
    cq->ring.state = &buffer_header(&cq->buffer)->other;
    cq->ring.slots = cq->buffer.start + PAGE;
    *result = cq;
    return 0;
}

void cq_free(Cq *cq)
{
    extent_free(cq->extent);
    buffer_free(&cq->buffer);
    free(cq);
}

/* 0 if there is none.  Adapters and rxe leave slack, and programs use it. */
static uint32_t depth_for(const Context *context, int64_t entries)
{
    if (entries < 1 || entries > context->kernel.max_cqe) {
        return 0;
    }
    return power_of_two(MIN(entries + 1, context->kernel.max_cqe));
}

static Cq *create(struct ibv_context *ibv, int64_t entries,
                  struct ibv_comp_channel *channel, int vector)
{
    Context *context = context_of(ibv);
    int error = mailbox_open(context);
    uint32_t depth = depth_for(context, entries);
    sigset_t old;
    Cq *cq = NULL;

    if (error || !depth) {
        return fail_with(error ? error : EINVAL);
    }
    mailbox_begin(context, NULL, &old);
    error = mailbox_end(context, cq_new(ibv, depth, channel, vector, &cq),
                        &old);
    return error ? fail_with(error) : cq;
}

struct ibv_cq *provider_create_cq(struct ibv_context *context, int entries,
                                  struct ibv_comp_channel *channel, int vector)
{
    return (struct ibv_cq *)create(context, entries, channel, vector);
}

struct ibv_cq_ex *provider_create_cq_ex(struct ibv_context *context,
                                        struct ibv_cq_init_attr_ex *attr)
{
    Cq *cq;

    if ((attr->wc_flags & ~WC_FIELDS) ||
        (attr->comp_mask & ~IBV_CQ_INIT_ATTR_MASK_FLAGS) ||
        (attr->comp_mask &&
         (attr->flags & ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED))) {
        return fail_with(EOPNOTSUPP);
    }
    cq = create(context, attr->cqe, attr->channel, attr->comp_vector);
    if (cq) {
        poll_install(cq);
    }
    return (struct ibv_cq_ex *)cq;
}

int provider_resize_cq(struct ibv_cq *ibv, int entries)
{
    uint32_t depth = depth_for(context_of(ibv->context), entries);
    Cq *cq = (Cq *)ibv;
    int error = depth ? resize_ring(ibv->context, PVRDMA_CALL_RESIZE_CQ,
                                    cq->handle, depth, &cq->ring, &cq->extent)
                      : EINVAL;

    if (!error) {
        ibv->cqe = depth;
    }
    return set_errno(error);
}

int provider_destroy_cq(struct ibv_cq *ibv)
{
    int error = ibverbs.destroy_cq(ibv);

    if (!error) {
        cq_free((Cq *)ibv);
    }
    return set_errno(error);
}

/* The device only appends, so the others move towards the tail. */
void cq_purge(struct ibv_cq *ibv, uint32_t qpn)
{
    Ring *ring = &((Cq *)ibv)->ring;
    /* A program may get rid of a QP in the middle of a batch. */
    bool polling = peek(&((Cq *)ibv)->poller) == pthread_self();
    uint32_t removed = 0;

    if (!polling) {
        ring_lock(ring);
    }
    for (uint32_t n = ring_unread(ring); n--;) {
        const PvrdmaExtendedCqe *cqe = ring_slot(ring, ring->index + n);

        if (cqe->qpn == qpn) {
            removed++;
        } else if (removed) {
            memcpy(ring_slot(ring, ring->index + n + removed), cqe,
                   sizeof(*cqe));
        }
    }
    ring_consume(ring, removed);
    if (!polling) {
        ring_unlock(ring);
    }
}
