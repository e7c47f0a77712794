/*
 * Memory keys, regions, windows and pieces; for the core's own use.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_CORE_MR_H
#define HW_RDMA_CORE_MR_H

#include "hw/rdma/core.h"

#define RDMA_KEY_INDEX_SHIFT 8

static inline RdmaMr **rdma_key_bucket(const RdmaDevice *dev, uint32_t key)
{
    return &dev->key_buckets[key >> RDMA_KEY_INDEX_SHIFT &
                             dev->key_bucket_mask];
}

/* Whether the guest chooses the low byte of its key. */
static inline bool rdma_mr_is_rekeyed(const RdmaMr *mr)
{
    return mr->type == RDMA_MR_FAST || rdma_mr_is_window(mr);
}

/* What has this local key in @pd; any low byte finds one that is rekeyed. */
static inline RdmaMr *rdma_mr_find(const RdmaPd *pd, uint32_t key)
{
    RdmaMr *mr = *rdma_key_bucket(pd->obj.dev, key);

    while (mr && (mr->pd != pd || (mr->lkey ^ key) >>
                  (rdma_mr_is_rekeyed(mr) ? RDMA_KEY_INDEX_SHIFT : 0))) {
        mr = mr->next_in_bucket;
    }
    return mr;
}

/* A bound window of type 2 is only for the peer of the QP that bound it. */
static inline bool rdma_mr_serves(const RdmaMr *mr, const RdmaQp *qp)
{
    return !mr->qpn || mr->qpn == qp->qpn;
}

static inline bool rdma_access_writes(uint32_t access)
{
    return access & (RDMA_ACCESS_REMOTE_WRITE | RDMA_ACCESS_REMOTE_ATOMIC);
}

/* The only way for a region or a window to stop being valid. */
static inline void rdma_mr_revoke(RdmaMr *mr)
{
    const RdmaTransportOps *ops = mr->obj.dev->transport_ops;

    if (mr->valid && ops->revoke) {
        ops->revoke(mr);
    }
    mr->valid = false;
}

/* mr.c */

/* Whether its range, its access and the number of its pages fit together. */
bool rdma_mr_shape_valid(const RdmaMrInit *init);
/* Makes a region a piece with no pages.  Its transport must have let go. */
void rdma_mr_empty(RdmaMr *mr);
/* Gives up the region's key and its pages. */
void rdma_mr_release(RdmaMr *mr);
/* Makes the region that @saved describes, which then owns its pages. */
bool rdma_mr_restore(uint32_t handle, const RdmaMr *saved);

/* window.c */

extern const RdmaObjectSection rdma_window_section;

/* piece.c */

/* @obj is being destroyed: what has taken its pages fails. */
void rdma_pieces_forget(RdmaObject *obj);

extern const RdmaObjectSection rdma_piece_section;

#endif
