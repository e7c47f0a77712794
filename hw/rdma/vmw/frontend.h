/*
 * What the parts of the PVRDMA front end share.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_VMW_FRONTEND_H
#define HW_RDMA_VMW_FRONTEND_H

#include "hw/rdma/trace.h"
#include "ring.h"

static inline PvrdmaDevice *pvrdma_of(RdmaDevice *rdma)
{
    return rdma_container_of(rdma, PvrdmaDevice, rdma);
}

/* Looks up a handle as a command carries it. */
static inline void *pvrdma_find(PvrdmaDevice *dev, RdmaKind kind,
                                uint32_t le_handle)
{
    return rdma_object_find(&dev->rdma, kind, rdma_le32(le_handle));
}

/* NULL for the kernel's objects. */
static inline RdmaContext *pvrdma_context_of(const RdmaObject *obj)
{
    return rdma_object_find(obj->dev, RDMA_KIND_CONTEXT, obj->context);
}

/* Those of the context that @obj belongs to; 0 unless that is extended. */
static inline uint32_t pvrdma_features(const RdmaObject *obj)
{
    const RdmaContext *context = pvrdma_context_of(obj);

    return context ? context->features : 0;
}

/* wqe.c and cqe.c: see RdmaFrontendOps. */
RdmaStatus pvrdma_read_send(RdmaQp *qp, uint32_t n, RdmaSendWr *wr);
bool pvrdma_is_inline(RdmaQp *qp, uint32_t n);
RdmaStatus pvrdma_read_recv(RdmaDevice *rdma, RdmaQueue *ring, RdmaRecvWr *wr);
bool pvrdma_complete(RdmaCq *cq, const RdmaQp *qp, const RdmaWc *wc);

/* events.c */
void pvrdma_notify(RdmaCq *cq);
void pvrdma_event(RdmaDevice *rdma, RdmaEvent event, uint32_t handle);
void pvrdma_events_retry(PvrdmaDevice *dev);
/* Forgets both rings and their backlogs. */
void pvrdma_events_reset(PvrdmaDevice *dev);
void pvrdma_events_stream(RdmaStream *s, PvrdmaDevice *dev);

/* config.c: saves what the guest has seen, or checks that it is the same. */
void pvrdma_config_stream(RdmaStream *s, const PvrdmaDevice *dev);
void pvrdma_setting_stream(RdmaStream *s, const char *property, uint64_t ours);

/* shared-region.c */
int pvrdma_share(PvrdmaDevice *dev, uint64_t addr);

/* extension.c */

uint32_t pvrdma_features_offered(const PvrdmaDevice *dev);
/* False if @context has no mailbox. */
bool pvrdma_mailbox_find(const RdmaDevice *dev, uint32_t context,
                         uint64_t *addr);
/* Copies from the mailbox of @obj's context; false if that has none. */
bool pvrdma_mailbox_read(const RdmaObject *obj, size_t offset, void *buf,
                         size_t len);
/* Tells an extended context why a command about @obj was refused. */
void pvrdma_explain_refusal(const RdmaObject *obj, int error);
void pvrdma_set_flushing(RdmaQp *qp, bool flushing);
void pvrdma_extensions_stream(RdmaStream *s, PvrdmaDevice *dev);

/* call.c */
/* Returns a ticket if the new @cq is to be a mailbox, or else 0. */
uint32_t pvrdma_mailbox_offer(const RdmaCq *cq);
/* As rdma_mr_lookup(), for a key that a process may be guessing. */
RdmaMr *pvrdma_mr_named(const RdmaPd *pd, uint32_t le_key);
void pvrdma_call(PvrdmaDevice *dev, RdmaCq *mailbox);

/* command.c */
int pvrdma_command_run(PvrdmaDevice *dev);

/* @cmd is our own copy, and @resp starts out as zeros. */
typedef int PvrdmaHandler(PvrdmaDevice *dev, const PvrdmaCommand *cmd,
                          PvrdmaResponse *resp);

/* command-mr.c */
PvrdmaHandler pvrdma_create_mr;

/* command-qp.c */
PvrdmaHandler pvrdma_create_qp, pvrdma_modify_qp, pvrdma_query_qp;
PvrdmaHandler pvrdma_create_srq, pvrdma_modify_srq, pvrdma_query_srq;

#endif
