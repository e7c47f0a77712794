/*
 * The two steps that make an object; for the core's own use.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_CORE_OBJECT_H
#define HW_RDMA_CORE_OBJECT_H

#include "hw/rdma/core.h"

/* Gives @obj a free handle, without taking it yet. */
int rdma_object_init(RdmaObject *obj, RdmaDevice *dev, RdmaKind kind,
                     uint32_t handle, uint32_t context);
/* Offers @obj to the transport, then takes its handle and its parents. */
int rdma_object_publish(RdmaObject *obj);
void rdma_object_mark(RdmaObject *obj, RdmaMark mark);
/* Call it when the state has changed, before the transport hears of it. */
void rdma_qp_mark(RdmaQp *qp);

/* As rdma_cq_complete(), but at once. */
void rdma_cq_append(RdmaCq *cq, RdmaQp *qp, const RdmaWc *wc);

/* Data for @mr has landed at this guest address. */
void rdma_rewrite_note(const RdmaMr *mr, uint64_t addr, uint64_t len);
void rdma_rewrite_delay(RdmaCq *cq, RdmaQp *qp, const RdmaWc *wc);
/* The driver drops the completions of a QP that it resets or destroys. */
void rdma_rewrite_forget_qp(RdmaQp *qp);

bool rdma_queue_size_valid(const RdmaDevice *dev, const RdmaQueueSize *size);
/* Accepts NULL. */
void rdma_queue_free(RdmaDevice *dev, RdmaQueue *queue);

static inline bool rdma_table_is_full(const RdmaDevice *dev, RdmaKind kind)
{
    return dev->tables[kind].count + 1 >= dev->limits.handles[kind];
}

#endif
