/*
 * Doorbells.  Each user context has a page of them, and may name only its own
 * objects there.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "frontend.h"

#define QP_ACTIONS (PVRDMA_QP_SEND | PVRDMA_QP_RECV)
#define CQ_ACTIONS (PVRDMA_CQ_ARM | PVRDMA_CQ_ARM_SOLICITED | PVRDMA_CQ_POLL)

/* Whether the transport wants to hear of each receive. */
static bool takes_receives(const PvrdmaDevice *dev)
{
    return dev->rdma.transport_ops->post_srq;
}

static bool is_call(const PvrdmaDoorbell *bell)
{
    return (bell->offset & RDMA_PAGE_MASK) == PVRDMA_DOORBELL_CALL;
}

static bool is_extension(uint32_t action)
{
    return action == PVRDMA_CQ_COLLECT || action == PVRDMA_CQ_REMIND;
}

static PvrdmaDoorbellType type_of(const PvrdmaDevice *dev,
                                  const PvrdmaDoorbell *bell)
{
    uint32_t action = bell->value & ~PVRDMA_DOORBELL_HANDLE;
    bool receive = bell->kind == RDMA_KIND_SRQ ||
                   (bell->kind == RDMA_KIND_QP && action == PVRDMA_QP_RECV);
    RdmaMark mark;

    if (receive) {
        /* See rdma_qp_mark(). */
        rdma_fence();
    }
    mark = rdma_object_peek(&dev->rdma, bell->kind,
                            bell->value & PVRDMA_DOORBELL_HANDLE,
                            bell->context);
    if (mark == RDMA_MARK_FOREIGN) {
        return PVRDMA_DOORBELL_BAD;
    }
    if (bell->kind == RDMA_KIND_CQ && !is_call(bell) &&
        action != PVRDMA_CQ_COLLECT) {
        return action != PVRDMA_CQ_POLL ? PVRDMA_DOORBELL_ARM :
               mark == RDMA_MARK_QUIET ? PVRDMA_DOORBELL_POLL
                                       : PVRDMA_DOORBELL_POLL_ARMED;
    }
    return receive && mark == RDMA_MARK_QUIET && !takes_receives(dev) ?
           PVRDMA_DOORBELL_NEEDLESS : PVRDMA_DOORBELL_POST;
}

PvrdmaDoorbell pvrdma_doorbell_decode(const PvrdmaDevice *dev, uint32_t offset,
                                      uint32_t value)
{
    PvrdmaDoorbell bell = {
        .offset = offset,
        .value = value,
        .type = PVRDMA_DOORBELL_BAD,
        .context = offset >> RDMA_PAGE_SHIFT,
    };
    uint32_t action = value & ~PVRDMA_DOORBELL_HANDLE, allowed = 0;

    switch (offset & RDMA_PAGE_MASK) {
    case PVRDMA_DOORBELL_QP:
        bell.kind = RDMA_KIND_QP;
        allowed = QP_ACTIONS;
        break;
    case PVRDMA_DOORBELL_CQ:
        bell.kind = RDMA_KIND_CQ;
        allowed = is_extension(action) ? action : CQ_ACTIONS;
        break;
    case PVRDMA_DOORBELL_SRQ:
        bell.kind = RDMA_KIND_SRQ;
        allowed = PVRDMA_SRQ_RECV;
        break;
    case PVRDMA_DOORBELL_CALL:
        bell.kind = RDMA_KIND_CQ;
        allowed = PVRDMA_CALL;
        break;
    default:
        break;
    }
    if (action && !(action & ~allowed)) {
        bell.type = type_of(dev, &bell);
    }
    return bell;
}

static void ring_qp(RdmaQp *qp, uint32_t value)
{
    /* An extended context's inline data is in its requests already. */
    if ((value & PVRDMA_QP_SEND) && pvrdma_features(&qp->obj)) {
        qp->obj.dev->transport_ops->post_send(qp);
    } else if (value & PVRDMA_QP_SEND) {
        rdma_sq_posted(qp);
    }
    if ((value & PVRDMA_QP_RECV) && qp->rq) {
        qp->obj.dev->transport_ops->post_recv(qp);
    }
}

static void ring_srq(PvrdmaDevice *dev, RdmaSrq *srq)
{
    if (takes_receives(dev)) {
        dev->rdma.transport_ops->post_srq(srq);
    }
}

/*
 * Some programs, such as perftest, arm, poll one batch and sleep.  We complete
 * in bursts, so no later completion may come to wake them for the rest.  Verbs
 * allows an extra event; but those that poll a single entry for each event get
 * none.  The kernel looks for missed completions by itself, which covers all
 * but those that come while its doorbell is late.  Our provider reminds us of
 * those that a poll has left.
 */
static bool has_missed(const RdmaCq *cq, bool late)
{
    return (late || cq->obj.context != RDMA_KERNEL_CONTEXT) &&
           !pvrdma_features(&cq->obj) &&
           pvrdma_ring_unread(cq->obj.dev, cq->queue) > (late ? 0 : 1);
}

static void ring_cq(RdmaCq *cq, const PvrdmaDoorbell *bell)
{
    if (bell->value & PVRDMA_CQ_REMIND) {
        if (cq->arm == RDMA_ARM_ANY &&
            pvrdma_ring_unread(cq->obj.dev, cq->queue) > 0) {
            rdma_cq_notify(cq);
        }
    } else if (!(bell->value & PVRDMA_CQ_ARM)) {
        if (bell->value & PVRDMA_CQ_ARM_SOLICITED) {
            rdma_cq_arm(cq, RDMA_ARM_SOLICITED);
        }
    } else if (has_missed(cq, bell->late)) {
        rdma_cq_notify(cq);
    } else {
        rdma_cq_arm(cq, RDMA_ARM_ANY);
    }
}

void pvrdma_doorbell_ring(PvrdmaDevice *dev, const PvrdmaDoorbell *bell)
{
    /* It may have gone since the doorbell was decoded. */
    RdmaObject *obj = rdma_object_find(&dev->rdma, bell->kind,
                                       bell->value & PVRDMA_DOORBELL_HANDLE);

    if (bell->type == PVRDMA_DOORBELL_BAD) {
        dev->rdma.counters[RDMA_BAD_DOORBELLS]++;
        rdma_guest_error("bad doorbell 0x%08x at offset 0x%x", bell->value,
                         bell->offset);
    } else if (!obj || obj->context != bell->context) {
        return;
    } else if (bell->kind == RDMA_KIND_QP) {
        ring_qp((RdmaQp *)obj, bell->value);
    } else if (is_call(bell)) {
        pvrdma_call(dev, (RdmaCq *)obj);
    } else if (bell->kind == RDMA_KIND_CQ) {
        ring_cq((RdmaCq *)obj, bell);
    } else {
        ring_srq(dev, (RdmaSrq *)obj);
    }
}

void pvrdma_doorbell_rescan(PvrdmaDevice *dev)
{
    uint32_t handle = 0;
    RdmaSrq *srq;
    RdmaQp *qp;

    while ((qp = rdma_object_next(&dev->rdma, RDMA_KIND_QP, &handle))) {
        ring_qp(qp, QP_ACTIONS);
    }
    handle = 0;
    while ((srq = rdma_object_next(&dev->rdma, RDMA_KIND_SRQ, &handle))) {
        ring_srq(dev, srq);
    }
}

/*
 * A program's send cannot be late, since its inline data must be copied before
 * the post returns; nor its arm, which would then raise events for nothing.
 */
unsigned pvrdma_doorbell_list_late(const PvrdmaDevice *dev,
                                   PvrdmaDoorbell *bells, unsigned max)
{
    static const struct {
        RdmaKind kind;
        uint32_t offset;
        uint32_t action;
        bool kernel_only;
    } rows[] = {
        { RDMA_KIND_QP, PVRDMA_DOORBELL_QP, PVRDMA_QP_SEND, true },
        { RDMA_KIND_CQ, PVRDMA_DOORBELL_CQ, PVRDMA_CQ_ARM, true },
        { RDMA_KIND_CQ, PVRDMA_DOORBELL_CQ, PVRDMA_CQ_POLL },
        { RDMA_KIND_SRQ, PVRDMA_DOORBELL_SRQ, PVRDMA_SRQ_RECV },
        { RDMA_KIND_QP, PVRDMA_DOORBELL_QP, PVRDMA_QP_RECV },
    };
    unsigned count = 0;

    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        uint32_t handle = 0;
        RdmaObject *obj;

        while (count < max &&
               (obj = rdma_object_next(&dev->rdma, rows[i].kind, &handle))) {
            PvrdmaDoorbell bell;

            if (rows[i].kernel_only && obj->context != RDMA_KERNEL_CONTEXT) {
                continue;
            }
            bell = pvrdma_doorbell_decode(
                dev, obj->context << RDMA_PAGE_SHIFT | rows[i].offset,
                rows[i].action | handle);
            if (bell.type == PVRDMA_DOORBELL_POLL ||
                bell.type == PVRDMA_DOORBELL_POLL_ARMED) {
                bell.type = PVRDMA_DOORBELL_NEEDLESS;
            }
            bell.late = true;
            if (rows[i].kernel_only || bell.type == PVRDMA_DOORBELL_NEEDLESS) {
                bells[count++] = bell;
            }
        }
    }
    return count;
}
