/*
 * Passes work requests to a QP's twin, and its completions back.
 *
 * Keys and addresses go to the host as they are.  It checks them, and a PD
 * there holds nothing but the regions of the guest's own PD.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <stdlib.h>

#include "hw/rdma/multicast.h"
#include "internal.h"

#define POLL_BATCH 16
/* What adapters put in the service level of a datagram that came by IPv4. */
#define SL_NETWORK_MASK 7
#define SL_NETWORK_IPV4 2

/* Empty entries are left out: some adapters take length 0 for 2 GiB. */
static int translate_sgl(const RdmaSgl *sgl, struct ibv_sge *host)
{
    int count = 0;

    for (const RdmaSge *sge = sgl->sge; sge < sgl->sge + sgl->count; sge++) {
        if (sge->length) {
            host[count++] = (struct ibv_sge) {
                .addr = sge->addr, .length = sge->length, .lkey = sge->lkey,
            };
        }
    }
    return count;
}

/*
 * Moves the oldest request of @queue to @qp, or else to @srq.  Returns 0,
 * -ENOMEM if the host's queue is full, or another error for a bad request.
 */
static int move_recv(RdmaDevice *dev, RdmaQueue *queue, struct ibv_qp *qp,
                     struct ibv_srq *srq)
{
    struct ibv_sge sges[RDMA_MAX_SGE];
    struct ibv_recv_wr host = { .sg_list = sges };
    struct ibv_recv_wr *bad;
    RdmaRecvWr wr;
    int err;

    if (dev->frontend->read_recv(dev, queue, &wr) != RDMA_WC_SUCCESS) {
        return -EINVAL;
    }
    host.wr_id = wr.wr_id;
    host.num_sge = translate_sgl(&wr.sgl, sges);
    /* Providers differ on the sign. */
    err = -abs(qp ? ibv_post_recv(qp, &host, &bad)
                  : ibv_post_srq_recv(srq, &host, &bad));
    if (!err) {
        dev->frontend->retire(dev, queue);
    }
    return err;
}

static void report_bad_recv(RdmaDevice *dev)
{
    dev->counters[RDMA_BAD_RINGS]++;
    rdma_guest_error("a receive queue or one of its requests is malformed");
}

/* The guest may tell its peer at once, so this cannot wait for a turn. */
void verbs_post_recv(RdmaQp *qp)
{
    RdmaDevice *dev = qp->obj.dev;
    VerbsQp *vqp = qp->obj.transport;
    int pending;
    int err = 0;

    if (qp->attr.state == RDMA_QPS_ERR) {
        verbs_schedule(qp);
        return;
    }
    if (!vqp->host || qp->init.srq || qp->attr.state == RDMA_QPS_RESET) {
        return;
    }
    pending = dev->frontend->pending(dev, qp->rq);
    for (int i = 0;
         i < pending && !err && vqp->recv_count < qp->init.recv_size.depth;
         i++) {
        err = move_recv(dev, qp->rq, vqp->host, NULL);
        vqp->recv_count += !err;
    }
    if (pending < 0 || err) {
        report_bad_recv(dev);
        rdma_qp_fail(qp, RDMA_EVENT_QP_FATAL);
    }
}

void verbs_post_srq(RdmaSrq *srq)
{
    RdmaDevice *dev = srq->obj.dev;
    int pending = srq->failed ? 0 : dev->frontend->pending(dev, srq->queue);
    int err = 0;

    for (int i = 0; i < pending && !err; i++) {
        err = move_recv(dev, srq->queue, NULL, srq->obj.transport);
    }
    if (pending < 0 || (err && err != -ENOMEM)) {
        report_bad_recv(dev);
        srq->failed = true;
        dev->frontend->event(dev, RDMA_EVENT_SRQ_ERR, srq->obj.handle);
    }
}

static void translate_send(const RdmaQp *qp, const RdmaSendWr *wr,
                           const VerbsAh *ah, struct ibv_send_wr *host)
{
    host->opcode = (enum ibv_wr_opcode)wr->opcode;
    host->send_flags = wr->flags & (RDMA_SEND_FENCE | RDMA_SEND_SOLICITED);
    host->num_sge = translate_sgl(&wr->sgl, host->sg_list);
    host->imm_data = GUINT32_TO_BE(wr->imm);
    if (ah) {
        host->wr.ud.ah = verbs_ah_host(ah);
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

static bool submit(VerbsQp *vqp, const RdmaSendWr *wr, struct ibv_send_wr *host,
                   VerbsAh *ah)
{
    uint32_t slot = (vqp->first_send + vqp->send_count) %
                    vqp->guest->init.send_size.depth;
    struct ibv_send_wr *bad;

    if (ibv_post_send(vqp->host, host, &bad)) {
        return false;
    }
    vqp->send_count++;
    vqp->sends[slot] = (VerbsSend) {
        .wr_id = wr->wr_id,
        .ah = ah ? g_rc_box_acquire(ah) : NULL,
        .length = wr->sgl.length,
        .opcode = wr->opcode,
        .signaled = wr->flags & RDMA_SEND_SIGNALED,
    };
    return true;
}

/*
 * Returns whether the host took @wr.  If not, *@status is its result: success
 * for a datagram that is lost.  Behind other sends, the result is not final.
 */
static bool post_send(VerbsQp *vqp, const RdmaSendWr *wr, RdmaStatus *status)
{
    RdmaQp *qp = vqp->guest;
    struct ibv_sge sges[RDMA_MAX_SGE];
    struct ibv_send_wr host = {
        .wr_id = verbs_of(&qp->obj)->send_cookie,
        .sg_list = sges,
    };
    VerbsAh *ah = NULL;

    *status = RDMA_WC_LOC_QP_OP_ERR;
    if (qp->init.type == RDMA_QP_UD) {
        if (rdma_membership_may_answer(qp, wr)) {
            if (vqp->send_count) {
                return false;
            }
            if (verbs_answer(vqp, wr, &host)) {
                vqp->answers_due++;
                return submit(vqp, wr, &host, NULL);
            }
        }
        ah = verbs_ah_find(qp->init.pd, &wr->ud.av);
        if (!ah || !verbs_ah_host(ah)) {
            *status = ah ? RDMA_WC_SUCCESS : RDMA_WC_LOC_QP_OP_ERR;
            return false;
        }
    }
    translate_send(qp, wr, ah, &host);
    return submit(vqp, wr, &host, ah);
}

void verbs_finish_send(RdmaQp *qp, const RdmaSendWr *wr, RdmaStatus status)
{
    RdmaWc wc = { .wr_id = wr->wr_id, .opcode = wr->opcode, .status = status };

    if (status != RDMA_WC_SUCCESS) {
        rdma_qp_enter(qp, qp->init.type == RDMA_QP_RC ? RDMA_QPS_ERR
                                                      : RDMA_QPS_SQE);
    }
    rdma_sq_complete(qp, &wc, wr->flags & RDMA_SEND_SIGNALED);
}

static int post_sends(VerbsQp *vqp, int budget)
{
    RdmaQp *qp = vqp->guest;
    RdmaSendWr wr;
    int done;

    for (done = 0; done < budget && qp->attr.state == RDMA_QPS_RTS &&
                   vqp->send_count < MIN(rdma_sq_pending(qp),
                                         qp->init.send_size.depth); done++) {
        RdmaStatus status = rdma_sq_read(qp, vqp->send_count, &wr);

        if (status == RDMA_WC_SUCCESS && post_send(vqp, &wr, &status)) {
            continue;
        }
        /* Results come in order, so try again after those before it. */
        if (vqp->send_count) {
            break;
        }
        verbs_finish_send(qp, &wr, status);
        if (status == RDMA_WC_SUCCESS) {
            /* The host may have waited long for ARP, so let others run. */
            qp->obj.dev->counters[RDMA_DROP_LINK_DOWN]++;
            return budget;
        }
    }
    return done;
}

static VerbsSend pop_send(VerbsQp *vqp)
{
    VerbsSend send = vqp->sends[vqp->first_send];

    vqp->first_send = (vqp->first_send + 1) % vqp->guest->init.send_size.depth;
    vqp->send_count--;
    g_clear_pointer(&send.ah, verbs_ah_put);
    return send;
}

static void complete_send(VerbsQp *vqp, const struct ibv_wc *host)
{
    uint64_t *counters = vqp->guest->obj.dev->counters;
    VerbsSend send = pop_send(vqp);
    RdmaWc wc = {
        .wr_id = send.wr_id,
        .opcode = send.opcode,
        .status = (RdmaStatus)host->status,
        .byte_len = send.length,
    };

    if (host->status == IBV_WC_SUCCESS) {
        counters[RDMA_TX_HOST_MESSAGES]++;
        counters[RDMA_TX_HOST_BYTES] += send.length;
    }
    rdma_sq_complete(vqp->guest, &wc, send.signaled);
}

static void translate_recv(const struct ibv_wc *host, RdmaWc *wc)
{
    if (host->opcode == IBV_WC_RECV_RDMA_WITH_IMM) {
        wc->opcode = RDMA_OP_RECV_WRITE_IMM;
    }
    wc->byte_len = host->byte_len;
    wc->src_qpn = host->src_qp;
    if (host->wc_flags & IBV_WC_WITH_IMM) {
        wc->flags |= RDMA_WC_IMM;
        wc->imm = GUINT32_FROM_BE(host->imm_data);
    }
    if (host->wc_flags & IBV_WC_GRH) {
        wc->flags |= RDMA_WC_GRH;
        if ((host->sl & SL_NETWORK_MASK) == SL_NETWORK_IPV4) {
            wc->flags |= RDMA_WC_IPV4;
        }
    }
}

static void complete_recv(VerbsQp *vqp, const struct ibv_wc *host)
{
    RdmaQp *qp = vqp->guest;
    /* Verbs hide the solicited bit.  A needless wake-up beats a lost one. */
    RdmaWc wc = {
        .wr_id = host->wr_id,
        .opcode = RDMA_OP_RECV,
        .status = (RdmaStatus)host->status,
        .flags = RDMA_WC_SOLICITED,
    };

    if (host->status == IBV_WC_SUCCESS) {
        translate_recv(host, &wc);
        if (vqp->answers_due && host->src_qp == qp->qpn) {
            vqp->answers_due--;
            wc.src_qpn = RDMA_ATTACH_QPN;
        }
        qp->obj.dev->counters[RDMA_RX_HOST_MESSAGES]++;
        qp->obj.dev->counters[RDMA_RX_HOST_BYTES] += host->byte_len;
    }
    if (vqp->recv_count) {
        vqp->recv_count--;
    }
    rdma_cq_complete(qp->init.recv_cq, qp, &wc);
}

static void complete(VerbsQp *vqp, const struct ibv_wc *host)
{
    bool is_send = host->wr_id == verbs_of(&vqp->guest->obj)->send_cookie &&
                   vqp->send_count;

    if (host->status != IBV_WC_SUCCESS) {
        verbs_qp_follow(vqp);
        /* An adapter may report the error before it changes the state. */
        if (vqp->host_state != RDMA_QPS_SQE) {
            rdma_qp_enter(vqp->guest, RDMA_QPS_ERR);
        }
    }
    if (is_send) {
        complete_send(vqp, host);
    } else {
        complete_recv(vqp, host);
    }
}

/* Unless it uses up @budget, it leaves the CQ empty and armed. */
static int poll_completions(VerbsQp *vqp, int budget)
{
    struct ibv_wc batch[POLL_BATCH];
    int done = 0;

    while (done < budget) {
        int count = ibv_poll_cq(vqp->cq, MIN(budget - done, POLL_BATCH), batch);

        for (int i = 0; i < count; i++) {
            complete(vqp, &batch[i]);
        }
        if (count > 0) {
            done += count;
        } else if (vqp->armed) {
            break;
        } else {
            ibv_req_notify_cq(vqp->cq, 0);
            vqp->armed = true;
        }
    }
    return done;
}

/* Whether the host has given back all that it must flush. */
static bool may_flush(const VerbsQp *vqp)
{
    RdmaQpState state = vqp->guest->attr.state;

    return !vqp->send_count &&
           (state == RDMA_QPS_SQE ||
            (state == RDMA_QPS_ERR && !vqp->recv_count && !vqp->uses_srq));
}

int verbs_qp_run(VerbsQp *vqp, int budget)
{
    RdmaQp *qp = vqp->guest;
    int done = poll_completions(vqp, budget);

    /* Receives may have waited for room on the host. */
    if (done && qp->init.srq) {
        verbs_post_srq(qp->init.srq);
    } else if (done) {
        verbs_post_recv(qp);
    }
    done += post_sends(vqp, budget - done);
    if (!vqp->send_count) {
        rdma_qp_sq_idle(qp);
    }
    if (done < budget && may_flush(vqp)) {
        done += rdma_qp_flush(qp, budget - done);
    }
    return done;
}

void verbs_qp_forget_work(VerbsQp *vqp)
{
    struct ibv_wc batch[POLL_BATCH];

    while (ibv_poll_cq(vqp->cq, POLL_BATCH, batch) > 0) {
        /* The guest purges its own CQ of this QP's completions too. */
    }
    while (vqp->send_count) {
        pop_send(vqp);
    }
    vqp->recv_count = 0;
    vqp->answers_due = 0;
    vqp->uses_srq = false;
}
