/*
 * Resizing a CQ or an SRQ.  The driver cannot, so the new slots are pinned as a
 * region.  The first ones stay pinned until the queue is destroyed.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "provider.h"

struct Extent {
    Buffer buffer;
    struct ibv_pd *pd;
    IbverbsMr piece;
};

static int extent_fill(Extent *extent, struct ibv_context *context, size_t size)
{
    int error = buffer_alloc(&extent->buffer, size);

    if (error) {
        return error;
    }
    extent->pd = provider_alloc_pd(context);
    return extent->pd ? pin_piece(extent->pd, extent->buffer.start, size,
                                  IBV_ACCESS_LOCAL_WRITE, &extent->piece)
                      : errno;
}

void extent_free(Extent *extent)
{
    if (!extent) {
        return;
    }
    if (extent->piece.ibv.context) {
        ibverbs.dereg_mr(&extent->piece);
    }
    if (extent->pd) {
        provider_dealloc_pd(extent->pd);
    }
    buffer_free(&extent->buffer);
    free(extent);
}

/* The device moves none of an SRQ's requests until a QP uses it. */
static int copy_untouched(const Ring *ring, uint32_t depth, uint8_t *slots)
{
    if (peek(&ring->state->head)) {
        return 0;
    }
    if (ring->index > depth) {
        return EINVAL;
    }
    memcpy(slots, ring->slots, (size_t)ring->index * ring->stride);
    return 0;
}

int resize_ring(struct ibv_context *context, uint32_t code, uint32_t handle,
                uint32_t depth, Ring *ring, Extent **extent)
{
    PvrdmaCall call = { .code = code, .resize = { { }, handle, depth } };
    Extent *fresh = calloc(1, sizeof(*fresh)), *spare = fresh;
    int error = fresh ? extent_fill(fresh, context,
                                    whole_pages((size_t)depth * ring->stride))
                      : ENOMEM;

    if (!error) {
        call.resize.piece = name_of(fresh->pd, fresh->piece.ibv.lkey);
        /* This one can take long, and pollers would spin meanwhile. */
        pthread_mutex_lock(&context_of(context)->lock);
        ring_lock(ring);
        if (code == PVRDMA_CALL_RESIZE_SRQ) {
            error = copy_untouched(ring, depth, fresh->buffer.start);
        }
        error = error ? error : mailbox_call_locked(context_of(context), &call);
        if (!error) {
            /* The device has put the entries at the start. */
            ring->slots = fresh->buffer.start;
            ring->depth = depth;
            ring->index = code == PVRDMA_CALL_RESIZE_CQ ? 0 : ring->state->tail;
            spare = *extent;
            *extent = fresh;
        }
        ring_unlock(ring);
        pthread_mutex_unlock(&context_of(context)->lock);
    }
    extent_free(spare);
    return error;
}
