/*
 * The form of a memory key; for the core's own use.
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

/* The region of @pd with this local key; any low byte finds a fast one. */
static inline RdmaMr *rdma_mr_find(const RdmaPd *pd, uint32_t key)
{
    RdmaMr *mr = *rdma_key_bucket(pd->obj.dev, key);

    while (mr && (mr->pd != pd || (mr->lkey ^ key) >>
                  (mr->type == RDMA_MR_FAST ? RDMA_KEY_INDEX_SHIFT : 0))) {
        mr = mr->next_in_bucket;
    }
    return mr;
}

/* Gives up the region's key and its pages. */
void rdma_mr_release(RdmaMr *mr);
/* Makes the region that @saved describes, which then owns its pages. */
bool rdma_mr_restore(uint32_t handle, const RdmaMr *saved);

#endif
