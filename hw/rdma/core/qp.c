/*
 * Queue pairs: creation, and the changes of state that the device makes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/packet.h"
#include "hw/rdma/trace.h"
#include "object.h"

#define SENDS (1 << RDMA_OP_SEND | 1 << RDMA_OP_SEND_IMM)
#define UNRELIABLE (SENDS | 1 << RDMA_OP_WRITE | 1 << RDMA_OP_WRITE_IMM | \
                    1 << RDMA_OP_BIND | 1 << RDMA_OP_LOCAL_INV)
#define ALL_REQUESTS ((1 << RDMA_OP_RECV) - 1)

const RdmaQpTypeInfo rdma_qp_types[] = {
    [RDMA_QP_GSI] = { .name = "GSI", .transport = ROCE_UD, .opcodes = SENDS },
    [RDMA_QP_RC] = { .name = "RC", .connected = true, .reliable = true,
                     .transport = ROCE_RC, .opcodes = ALL_REQUESTS },
    [RDMA_QP_UC] = { .name = "UC", .connected = true, .transport = ROCE_UC,
                     .opcodes = UNRELIABLE },
    [RDMA_QP_UD] = { .name = "UD", .transport = ROCE_UD, .opcodes = SENDS },
};

static bool init_valid(const RdmaQpInit *init)
{
    const RdmaDevice *dev = init->pd->obj.dev;
    uint32_t context = init->pd->obj.context;

    if (init->type >= G_N_ELEMENTS(rdma_qp_types) ||
        !rdma_qp_types[init->type].name ||
        (init->type == RDMA_QP_UC && !dev->limits.uc)) {
        return false;
    }
    if (init->type == RDMA_QP_GSI &&
        (context != RDMA_KERNEL_CONTEXT || init->srq)) {
        return false;
    }
    return init->send_cq && init->send_cq->obj.context == context &&
           init->recv_cq && init->recv_cq->obj.context == context &&
           (!init->srq || init->srq->obj.context == context) &&
           init->send_size.depth <= dev->limits.max_wr &&
           init->send_size.max_sge <= RDMA_MAX_SGE &&
           rdma_queue_size_valid(dev, &init->recv_size);
}

int rdma_qp_create(const RdmaQpInit *init, uint32_t handle, uint32_t qpn,
                   RdmaQueue *sq, RdmaQueue *rq, RdmaQp **result)
{
    g_autofree RdmaQp *qp = g_new0(RdmaQp, 1);
    bool gsi = init->type == RDMA_QP_GSI;
    int ret;

    if (!init_valid(init) || qpn >= RDMA_QPN_MULTICAST ||
        (qpn && gsi != (qpn == RDMA_QPN_GSI))) {
        return -EINVAL;
    }
    ret = rdma_object_init(&qp->obj, init->pd->obj.dev, RDMA_KIND_QP, handle,
                           init->pd->obj.context);
    if (ret) {
        return ret;
    }
    qp->obj.parents[0] = &init->pd->obj;
    qp->obj.parents[1] = &init->send_cq->obj;
    qp->obj.parents[2] = &init->recv_cq->obj;
    qp->obj.parents[3] = init->srq ? &init->srq->obj : NULL;
    qp->init = *init;
    qp->qpn = gsi ? RDMA_QPN_GSI : qpn;
    qp->sq = sq;
    qp->rq = rq;

    ret = rdma_object_publish(&qp->obj);
    if (!ret) {
        *result = g_steal_pointer(&qp);
    }
    return ret;
}

RdmaQp *rdma_qp_find(const RdmaDevice *dev, uint32_t qpn)
{
    uint32_t handle = 0;
    RdmaQp *qp;

    do {
        qp = rdma_object_next(dev, RDMA_KIND_QP, &handle);
    } while (qp && qp->qpn != qpn);
    return qp;
}

const char *rdma_qp_state_name(RdmaQpState state)
{
    static const char *const names[] = {
        [RDMA_QPS_RESET] = "RESET", [RDMA_QPS_INIT] = "INIT",
        [RDMA_QPS_RTR] = "RTR", [RDMA_QPS_RTS] = "RTS", [RDMA_QPS_SQD] = "SQD",
        [RDMA_QPS_SQE] = "SQE", [RDMA_QPS_ERR] = "ERR",
    };

    return names[state];
}

void rdma_qp_event(RdmaQp *qp, RdmaEvent event)
{
    qp->obj.dev->frontend->event(qp->obj.dev, event, qp->obj.handle);
}

void rdma_qp_enter(RdmaQp *qp, RdmaQpState state)
{
    if (qp->attr.state == state || qp->attr.state == RDMA_QPS_ERR) {
        return;
    }
    rdma_trace_qp_state(qp->qpn, rdma_qp_state_name(qp->attr.state),
                        rdma_qp_state_name(state));
    qp->attr.state = state;
    qp->draining = false;
    rdma_qp_mark(qp);
    qp->obj.dev->transport_ops->qp_changed(qp, RDMA_ATTR_STATE);
}

void rdma_qp_fail(RdmaQp *qp, RdmaEvent event)
{
    if (qp->attr.state != RDMA_QPS_ERR) {
        rdma_qp_event(qp, event);
        rdma_qp_enter(qp, RDMA_QPS_ERR);
    }
}

void rdma_qp_sq_idle(RdmaQp *qp)
{
    if (qp->draining) {
        qp->draining = false;
        if (qp->attr.sqd_notify) {
            rdma_qp_event(qp, RDMA_EVENT_SQ_DRAINED);
        }
    }
}
