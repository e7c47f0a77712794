/*
 * The copies of inline data; for the core's own use.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_CORE_INLINE_H
#define HW_RDMA_CORE_INLINE_H

#include "hw/rdma/core.h"

/* Sets wr->inline_data, if request @n is one that needs it. */
RdmaStatus rdma_inline_find(RdmaQp *qp, uint32_t n, RdmaSendWr *wr);
/* The oldest request, or every one, has left the send queue. */
void rdma_inline_retire(RdmaQp *qp);
void rdma_inline_reset(RdmaQp *qp);

extern const RdmaObjectSection rdma_inline_section;

#endif
