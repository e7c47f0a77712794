/*
 * The form of a memory key; for the core's own use.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_CORE_MR_H
#define HW_RDMA_CORE_MR_H

#include "hw/rdma/core.h"

#define RDMA_KEY_HANDLE_SHIFT 8

/* The region of @pd that @key points at, whatever the key's low byte. */
static inline RdmaMr *rdma_mr_find(const RdmaPd *pd, uint32_t key)
{
    RdmaMr *mr = rdma_object_find(pd->obj.dev, RDMA_KIND_MR,
                                  key >> RDMA_KEY_HANDLE_SHIFT);

    return mr && mr->pd == pd ? mr : NULL;
}

/* Makes the region that @saved describes, which then owns its pages. */
bool rdma_mr_restore(uint32_t handle, const RdmaMr *saved);

#endif
