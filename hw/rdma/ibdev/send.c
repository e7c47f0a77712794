/*
 * Passes send requests to a QP's twin, and their results back.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/multicast.h"
#include "internal.h"

/* A power of two. */
#define BOUNCE_SIZE (4 * RDMA_MAX_INLINE)

/*
 * Copies inline data to where the host can read it.  A provider's own inline
 * data would do for only a few hundred bytes.  A full bounce buffer fails the
 * request, which is then tried again after those that fill it.
 */
static RdmaStatus copy_inline(IbdevQp *twin, const RdmaSendWr *wr,
                              IbdevSgl *sgl)
{
    uint32_t rest = BOUNCE_SIZE - twin->bounce_tail % BOUNCE_SIZE;
    uint32_t length = wr->sgl.length;
    uint32_t start = twin->bounce_tail + (length > rest ? rest : 0);
    uint8_t *bytes;

    sgl->count = 0;
    sgl->regions = NULL;
    /* Some adapters take an entry of length 0 for 2 GiB. */
    if (!length) {
        return RDMA_WC_SUCCESS;
    }
    if (start + length - twin->bounce_head > BOUNCE_SIZE) {
        return RDMA_WC_GENERAL_ERR;
    }
    if (!twin->bounce) {
        twin->bounce = ibdev_buffer_new(twin->host->pd, BOUNCE_SIZE);
    }
    if (!twin->bounce) {
        ibdev_refused(ibdev_of(&twin->guest->obj), "hold inline data", errno);
        return RDMA_WC_GENERAL_ERR;
    }
    bytes = (uint8_t *)twin->bounce->addr + start % BOUNCE_SIZE;
    memcpy(bytes, wr->inline_data, length);
    sgl->count = 1;
    sgl->sge[0] = (struct ibv_sge) {
        .addr = (uintptr_t)bytes, .length = length, .lkey = twin->bounce->lkey,
    };
    twin->bounce_tail = start + length;
    return RDMA_WC_SUCCESS;
}

/* What the host is to send from, or fetch to. */
static RdmaStatus find_payload(IbdevQp *twin, const RdmaSendWr *wr,
                               IbdevSgl *sgl)
{
    uint32_t access = rdma_op_fetches(wr->opcode) ? RDMA_ACCESS_LOCAL_WRITE : 0;

    if (wr->inline_data) {
        return copy_inline(twin, wr, sgl);
    }
    if (!ibdev_sgl_translate(twin->guest->init.pd, &wr->sgl, access, sgl)) {
        return RDMA_WC_LOC_PROT_ERR;
    }
    /* Providers put all eight bytes at the first entry, however short it is. */
    if (rdma_op_is_atomic(wr->opcode) && sgl->count != 1) {
        return RDMA_WC_LOC_LEN_ERR;
    }
    return RDMA_WC_SUCCESS;
}

static void translate_send(const RdmaQp *qp, const RdmaSendWr *wr,
                           const IbdevAh *ah, struct ibv_send_wr *host)
{
    host->opcode = (enum ibv_wr_opcode)wr->opcode;
    host->send_flags = wr->flags & (RDMA_SEND_FENCE | RDMA_SEND_SOLICITED);
    host->imm_data = GUINT32_TO_BE(wr->imm);
    if (ah) {
        host->wr.ud.ah = ibdev_ah_host(ah);
        host->wr.ud.remote_qpn = wr->ud.qpn & RDMA_QPN_MASK;
        /* The top bit asks for the QP's own key; rxe does not know that. */
        host->wr.ud.remote_qkey = wr->ud.qkey >> 31 ? qp->attr.qkey
                                                    : wr->ud.qkey;
    } else if (rdma_op_is_atomic(wr->opcode)) {
        host->wr.atomic.remote_addr = wr->remote.addr;
        host->wr.atomic.compare_add = wr->remote.compare_add;
        host->wr.atomic.swap = wr->remote.swap;
        host->wr.atomic.rkey = wr->remote.rkey;
    } else if (wr->opcode == RDMA_OP_SEND_INV) {
        host->opcode = IBV_WR_SEND_WITH_INV;
        host->invalidate_rkey = wr->imm;
    } else if (wr->opcode != RDMA_OP_SEND && wr->opcode != RDMA_OP_SEND_IMM) {
        host->wr.rdma.remote_addr = wr->remote.addr;
        host->wr.rdma.rkey = wr->remote.rkey;
    }
}

/* If the host takes the request, its record takes the regions of @sgl. */
static int submit(IbdevQp *twin, const RdmaSendWr *wr,
                  struct ibv_send_wr *host, IbdevSgl *sgl, IbdevAh *ah)
{
    uint32_t slot = (twin->first_send + twin->send_count) %
                    twin->guest->init.send_size.depth;
    struct ibv_send_wr *bad;

    host->wr_id = IBDEV_SEND_ID;
    host->sg_list = sgl->sge;
    host->num_sge = sgl->count;
    if (rdma_op_is_confirmed(wr->opcode) ?
        ibdev_post_extended(twin->host, wr) :
        ibv_post_send(twin->host, host, &bad)) {
        return -EINVAL;
    }
    twin->send_count++;
    twin->sends[slot] = (IbdevSend) {
        .wr_id = wr->wr_id,
        .ah = ah ? g_rc_box_acquire(ah) : NULL,
        .regions = g_steal_pointer(&sgl->regions),
        .bounce_end = twin->bounce_tail,
        .length = wr->sgl.length,
        .opcode = wr->opcode,
        .signaled = wr->flags & RDMA_SEND_SIGNALED,
    };
    return 0;
}

/* Returns as ibdev_ah_find() does. */
static int post_payload(IbdevQp *twin, const RdmaSendWr *wr, IbdevSgl *sgl)
{
    RdmaQp *qp = twin->guest;
    struct ibv_send_wr host = { 0 };
    IbdevAh *ah = NULL;

    if (!rdma_qp_type(qp)->connected) {
        int ret;

        if (rdma_membership_may_answer(qp, wr)) {
            if (twin->send_count) {
                return -EBUSY;
            }
            if (ibdev_answer(twin, wr, &host, sgl)) {
                twin->answers_due++;
                return submit(twin, wr, &host, sgl, NULL);
            }
        }
        ret = ibdev_ah_find(qp->init.pd, &wr->ud.av, &ah);
        if (ret) {
            return ret;
        }
    }
    translate_send(qp, wr, ah, &host);
    return submit(twin, wr, &host, sgl, ah);
}

/* A bind or an invalidation.  It returns as post_send() does. */
static int post_local(IbdevQp *twin, const RdmaSendWr *wr, RdmaStatus *status)
{
    struct ibv_send_wr host = { .send_flags = wr->flags & RDMA_SEND_FENCE };
    IbdevSgl none = { };

    if (twin->send_count) {
        return -EBUSY;
    }
    *status = ibdev_window_begin(twin, wr, &host);
    if (!twin->window) {
        return -EALREADY;
    }
    if (submit(twin, wr, &host, &none, NULL)) {
        ibdev_window_end(twin, false);
        *status = RDMA_WC_MEM_MGMT_ERR;
        return -EINVAL;
    }
    return 0;
}

/*
 * Passes the next request to the host, and returns as post_payload() does.  If
 * that fails, *@status is the result, which behind other sends is not final.
 */
static int post_send(IbdevQp *twin, RdmaSendWr *wr, RdmaStatus *status)
{
    uint32_t bounce_tail = twin->bounce_tail;
    int ret = -EINVAL;
    IbdevSgl sgl;

    *status = rdma_sq_read(twin->guest, twin->send_count, wr);
    if (*status != RDMA_WC_SUCCESS) {
        return ret;
    }
    if (rdma_op_is_local(wr->opcode)) {
        return post_local(twin, wr, status);
    }
    *status = find_payload(twin, wr, &sgl);
    if (*status == RDMA_WC_SUCCESS) {
        ret = post_payload(twin, wr, &sgl);
        /* The sender of a datagram does not learn that it was lost. */
        *status = ret == -EHOSTUNREACH ? RDMA_WC_SUCCESS
                                       : RDMA_WC_LOC_QP_OP_ERR;
    }
    ibdev_regions_release(sgl.regions);
    if (ret) {
        twin->bounce_tail = bounce_tail;
    }
    return ret;
}

void ibdev_finish_send(RdmaQp *qp, const RdmaSendWr *wr, RdmaStatus status)
{
    RdmaWc wc = { .wr_id = wr->wr_id, .opcode = wr->opcode, .status = status };

    if (status != RDMA_WC_SUCCESS) {
        rdma_qp_enter(qp, rdma_qp_type(qp)->reliable ? RDMA_QPS_ERR
                                                     : RDMA_QPS_SQE);
    }
    rdma_sq_complete(qp, &wc, wr->flags & RDMA_SEND_SIGNALED);
}

int ibdev_post_sends(IbdevQp *twin, int budget)
{
    RdmaQp *qp = twin->guest;
    RdmaSendWr wr;
    int done;

    for (done = 0; done < budget && qp->attr.state == RDMA_QPS_RTS &&
                   twin->send_count < MIN(rdma_sq_pending(qp),
                                         qp->init.send_size.depth); done++) {
        RdmaStatus status;
        int ret = post_send(twin, &wr, &status);

        ibdev_set_refused(twin, ret == -EAGAIN);
        if (!ret) {
            continue;
        }
        if (ret == -EINPROGRESS || ret == -EAGAIN) {
            ibdev_suspend(twin);
            break;
        }
        /* Results come in order, so try again after those before it. */
        if (twin->send_count) {
            break;
        }
        ibdev_finish_send(qp, &wr, status);
        if (ret == -EHOSTUNREACH) {
            qp->obj.dev->counters[RDMA_DROP_LINK_DOWN]++;
        }
    }
    return done;
}

void ibdev_forget_send(IbdevQp *twin)
{
    IbdevSend *send = &twin->sends[twin->first_send];

    ibdev_window_end(twin, false);
    g_clear_pointer(&send->ah, ibdev_ah_put);
    ibdev_regions_release(send->regions);
    twin->bounce_head = send->bounce_end;
    twin->first_send++;
    twin->first_send %= twin->guest->init.send_size.depth;
    twin->send_count--;
}

void ibdev_complete_send(IbdevQp *twin, const struct ibv_wc *host)
{
    uint64_t *counters = twin->guest->obj.dev->counters;
    const IbdevSend *send = &twin->sends[twin->first_send];
    bool signaled = send->signaled;
    RdmaWc wc = {
        .wr_id = send->wr_id,
        .opcode = send->opcode,
        .status = (RdmaStatus)host->status,
        .byte_len = send->length,
    };

    if (wc.status == RDMA_WC_SUCCESS && ibdev_regions_lost(send->regions)) {
        wc.status = RDMA_WC_LOC_PROT_ERR;
        rdma_qp_enter(twin->guest, RDMA_QPS_ERR);
    }
    ibdev_window_end(twin, wc.status == RDMA_WC_SUCCESS);
    if (wc.status == RDMA_WC_SUCCESS && !rdma_op_is_local(wc.opcode)) {
        counters[RDMA_TX_HOST_MESSAGES]++;
        counters[RDMA_TX_HOST_BYTES] += send->length;
    }
    ibdev_forget_send(twin);
    rdma_sq_complete(twin->guest, &wc, signaled);
}
