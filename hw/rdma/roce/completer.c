/*
 * The RC requester's completion side (9.7.5 to 9.7.7): responses, timeouts and
 * going back to the oldest unacknowledged packet.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/trace.h"
#include "engine.h"

#define RNR_RETRY_FOREVER 7
#define TIMEOUT_UNIT INT64_C(4096)
/* 4 ms.  A host's scheduler can delay an honest peer for that long. */
#define MIN_TIMEOUT_CODE 10
#define MAX_PROBE_INTERVAL (1000 * RDMA_MS)

static int64_t now(const RoceQp *q)
{
    return roce_now(q->engine);
}

/* The codes run 10, 20, 30, 40, 60, 80, 120 us and so on; 0 comes last. */
static int64_t rnr_delay(unsigned code)
{
    unsigned step = code ? code : 32;

    if (step == 1) {
        return 10 * RDMA_US;
    }
    return (step & 1 ? 15 : 10) * RDMA_US << step / 2;
}

static void stop_timers(RoceRequester *r)
{
    r->timeout_at = RDMA_NEVER;
    r->probe_at = RDMA_NEVER;
    r->probe_due = false;
}

static void set_timer(RoceQp *q)
{
    const RoceRequester *r = &q->req;

    roce_timer_set(q, MIN(MIN(r->timeout_at, r->probe_at), r->rnr_until));
}

void roce_requester_reset(RoceQp *q, uint32_t psn)
{
    RoceRequester *r = &q->req;

    *r = (RoceRequester) {
        .work = r->work,
        .charged = r->charged,
        .unacked_psn = psn,
        .next_psn = psn,
        .fresh_psn = psn,
        .msn_known = true,
        /* What Linux rxe acknowledges before there has been one. */
        .last_write_psn = RDMA_PSN_MASK,
        .question_due = q->unverified,
        .rnr_until = RDMA_NEVER,
        .timed_at = RDMA_NEVER,
    };
    r->work.count = 0;
    stop_timers(r);
    roce_timer_cancel(q);
    roce_peer_charge(q);
}

void roce_requester_sent(RoceQp *q)
{
    RoceRequester *r = &q->req;
    unsigned code = q->qp->attr.timeout;

    if (code && r->timeout_at == RDMA_NEVER) {
        r->timeout_at = now(q) + (TIMEOUT_UNIT << MAX(code, MIN_TIMEOUT_CODE));
    }
    if (r->probe_at == RDMA_NEVER) {
        r->probe_interval = MAX(r->probe_interval,
                                roce_peer_probe_timeout(q->peer, r->lossy));
        r->probe_at = now(q) + r->probe_interval;
    }
    set_timer(q);
    roce_peer_charge(q);
}

RdmaStatus roce_work_reload(RoceQp *q, uint32_t n, RdmaSendWr *wr)
{
    const RoceWork *work = roce_work(q, n);
    RdmaStatus status = rdma_sq_read(q->qp, n, wr);

    if (status == RDMA_WC_SUCCESS &&
        (wr->opcode != work->opcode || wr->sgl.length != work->length)) {
        rdma_guest_error("QP %u: a request changed while in progress",
                         q->qp->qpn);
        return RDMA_WC_LOC_QP_OP_ERR;
    }
    return status;
}

void roce_requester_retire(RoceQp *q)
{
    RoceRequester *r = &q->req;

    while (r->work.count) {
        RoceWork work = *roce_work(q, 0);
        uint32_t length = work.opcode == RDMA_OP_ATOMIC_WRITE ? RDMA_ATOMIC_SIZE
                                                              : work.length;

        if (work.status == RDMA_WC_SUCCESS &&
            roce_psn_diff(roce_work_end(&work), r->unacked_psn) > 0) {
            break;
        }
        /* Even after an ACK, a duplicate may be waiting to be read. */
        if (work.lent) {
            roce_reclaim(q->engine, q, work.first_psn);
        }
        roce_fifo_pop(&r->work);
        r->cursor -= r->cursor > 0;
        rdma_sq_complete(q->qp, &(RdmaWc) { .wr_id = work.wr_id,
                                            .opcode = work.opcode,
                                            .status = work.status,
                                            .byte_len = length },
                         work.signaled);
        if (work.status != RDMA_WC_SUCCESS) {
            rdma_qp_enter(q->qp, RDMA_QPS_ERR);
        }
    }
}

void roce_requester_fail(RoceQp *q, RdmaStatus status)
{
    roce_work(q, 0)->status = status;
    roce_requester_retire(q);
}

static void go_back(RoceQp *q, const char *reason)
{
    RoceRequester *r = &q->req;

    rdma_trace_retransmit(q->qp->qpn, r->unacked_psn, reason);
    r->next_psn = r->unacked_psn;
    r->cursor = 0;
    r->fetches = 0;
    r->went_back = true;
    r->probe_due = false;
    r->probed = false;
    r->timed_at = RDMA_NEVER;
    roce_peer_charge(q);
    roce_task_force(&q->send_task);
}

static void recover_loss(RoceQp *q, const char *reason)
{
    q->req.quiet = false;
    roce_bundling_lost(q, &q->req.trial, q->req.unacked_psn);
    roce_peer_congested(q->peer);
    go_back(q, reason);
}

void roce_requester_heard(RoceQp *q)
{
    RoceRequester *r = &q->req;

    r->retries_used = 0;
    r->probe_interval = 0;
    r->quiet = false;
    stop_timers(r);
    if (r->next_psn != r->unacked_psn) {
        roce_requester_sent(q);
    } else {
        roce_peer_charge(q);
    }
    roce_task_wake(&q->send_task);
}

/* The packets before @psn, all of the oldest work, are acknowledged. */
static void advance(RoceQp *q, uint32_t psn)
{
    RoceRequester *r = &q->req;

    if (r->timed_at != RDMA_NEVER && roce_psn_diff(psn, r->timed_psn) > 0) {
        roce_peer_timed(q->peer, now(q) - r->timed_at);
        r->timed_at = RDMA_NEVER;
    }
    roce_peer_acked(q->peer, roce_psn_diff(psn, r->unacked_psn));
    r->unacked_psn = psn;
    if (roce_psn_diff(psn, r->next_psn) > 0) {
        r->next_psn = psn;
    }
    r->rnr_retries_used = 0;
    r->rnr_until = RDMA_NEVER;
    r->probed = false;
    r->went_back = false;
    roce_requester_heard(q);
    roce_requester_retire(q);
}

/*
 * Any response acknowledges the packets before it, but cannot stand in for
 * data that we wait for.  Returns whether all before @psn are now done.
 */
static bool acknowledge(RoceQp *q, uint32_t psn)
{
    RoceRequester *r = &q->req;

    while (r->work.count && r->unacked_psn != psn) {
        const RoceWork *work = roce_work(q, 0);
        uint32_t end = roce_work_end(work);

        if (rdma_op_fetches(work->opcode)) {
            /* Each later response shows the same gap. */
            if (!r->went_back) {
                recover_loss(q, "response missing");
            }
            return false;
        }
        /* Its reply holds nothing, and Linux rxe does not repeat a flush's. */
        if (rdma_op_is_confirmed(work->opcode) &&
            r->next_psn != r->unacked_psn) {
            r->fetches--;
        }
        advance(q, roce_psn_diff(end, psn) < 0 ? end : psn);
    }
    return roce_qp_is_sending(q);
}

static void receive_ack(RoceQp *q, uint32_t psn)
{
    RoceRequester *r = &q->req;
    bool only_probe = r->probed && psn == r->unacked_psn;

    if (acknowledge(q, roce_psn_add(psn, 1)) && only_probe &&
        r->next_psn != r->unacked_psn) {
        recover_loss(q, "only the probe arrived");
    }
}

static void receive_rnr_nak(RoceQp *q, unsigned timer_code)
{
    RoceRequester *r = &q->req;
    unsigned limit = q->qp->attr.rnr_retry;

    roce_count(q, RDMA_RNR_NAKS_RECEIVED);
    if (r->next_psn == r->unacked_psn) {
        return;     /* a second answer to the same attempt */
    }
    if (limit != RNR_RETRY_FOREVER && r->rnr_retries_used++ >= limit) {
        roce_requester_fail(q, RDMA_WC_RNR_RETRY_EXC_ERR);
        return;
    }
    r->retries_used = 0;
    r->quiet = true;
    go_back(q, "receiver not ready");
    stop_timers(r);
    r->rnr_until = now(q) + rnr_delay(timer_code);
    set_timer(q);
}

static void receive_nak(RoceQp *q, uint8_t code)
{
    switch (code) {
    case ROCE_NAK_SEQUENCE:
        roce_count(q, RDMA_SEQUENCE_NAKS_RECEIVED);
        if (q->req.rnr_until == RDMA_NEVER) {
            recover_loss(q, "sequence error");
        }
        break;
    case ROCE_NAK_INVALID:
        roce_requester_fail(q, RDMA_WC_REM_INV_REQ_ERR);
        break;
    case ROCE_NAK_ACCESS:
        roce_requester_fail(q, RDMA_WC_REM_ACCESS_ERR);
        break;
    case ROCE_NAK_OPERATION:
        roce_requester_fail(q, RDMA_WC_REM_OP_ERR);
        break;
    default:
        roce_requester_fail(q, RDMA_WC_BAD_RESP_ERR);
        break;
    }
}

/*
 * A response to a request that was sent again starts anew, so FIRST and LAST
 * tell us nothing.  The PSN says where the data goes, and how much is due.
 */
static RdmaStatus store_data(RoceQp *q, const RoceWork *work, uint32_t index,
                             const RocePacket *pkt)
{
    uint32_t mtu = roce_qp_mtu(q);
    uint32_t packets = roce_packet_count(pkt);
    uint64_t original = rdma_le64(pkt->original);
    bool atomic = pkt->opcode == ROCE_ATOMIC_ACKNOWLEDGE;
    uint32_t len = atomic ? sizeof(original) : pkt->payload_len;
    const RdmaPd *pd = q->qp->init.pd;
    RdmaStatus status;
    RDMA_UNINITIALIZED RdmaSendWr wr;

    if (!rdma_op_has_reply(work->opcode) ||
        atomic != rdma_op_is_atomic(work->opcode) ||
        (pkt->segment && pkt->segment != mtu) ||
        index % work->part + packets > work->part ||
        len != MIN(packets * mtu, work->length - index * mtu)) {
        return RDMA_WC_BAD_RESP_ERR;
    }
    status = roce_work_reload(q, 0, &wr);
    if (status != RDMA_WC_SUCCESS) {
        return status;
    }
    return atomic ? rdma_sgl_write(pd, &wr.sgl, 0, &original, len)
                  : roce_scatter(pkt, pd, &wr.sgl, (uint64_t)index * mtu);
}

static void receive_data(RoceQp *q, const RocePacket *pkt)
{
    RoceRequester *r = &q->req;
    const RoceWork *work = roce_work(q, 0);
    uint32_t index = roce_psn_diff(pkt->psn, work->first_psn);
    uint32_t end = index + roce_packet_count(pkt);
    RdmaStatus status = store_data(q, work, index, pkt);

    if (status != RDMA_WC_SUCCESS) {
        roce_requester_fail(q, status);
        return;
    }
    /* Data can also answer a request from before we went back. */
    if (r->next_psn != r->unacked_psn &&
        (end == work->packets || end % work->part == 0)) {
        r->fetches--;
    }
    advance(q, roce_psn_add(work->first_psn, end));
}

RdmaCounter roce_requester_receive(RoceQp *q, RocePacket *pkt)
{
    RoceRequester *r = &q->req;
    uint8_t kind = pkt->syndrome & ROCE_AETH_KIND_MASK;
    uint8_t value = pkt->syndrome & ROCE_AETH_VALUE_MASK;

    if (!roce_packet_skip_to(pkt, r->unacked_psn) ||
        roce_psn_diff(pkt->psn, r->unacked_psn) +
        (int32_t)roce_packet_count(pkt) >
        roce_psn_diff(r->fresh_psn, r->unacked_psn)) {
        return RDMA_DROP_STALE;
    }
    if (pkt->opcode == ROCE_ACKNOWLEDGE && kind == ROCE_AETH_ACK) {
        receive_ack(q, pkt->psn);
    } else if (!acknowledge(q, pkt->psn)) {
        return RDMA_DROP_OUT_OF_SEQUENCE;
    } else if (kind == ROCE_AETH_ACK) {
        receive_data(q, pkt);
    } else if (kind == ROCE_AETH_RNR) {
        receive_rnr_nak(q, value);
    } else {
        receive_nak(q, kind | value);
    }
    return RDMA_ACCEPT;
}

static void time_out(RoceQp *q)
{
    RoceRequester *r = &q->req;

    roce_count(q, RDMA_ACK_TIMEOUTS);
    if (r->retries_used++ >= q->qp->attr.retry_cnt) {
        roce_requester_fail(q, RDMA_WC_RETRY_EXC_ERR);
        return;
    }
    stop_timers(r);
    roce_bundling_lost(q, &r->trial, r->unacked_psn);
    roce_peer_congested(q->peer);
    r->quiet = true;
    r->question_due = q->unverified;
    go_back(q, "timeout");
}

/*
 * A lost NAK, ACK or last packet leaves both ends silent.  Sending the oldest
 * packet again gets an answer in each case, and spends no retry.
 */
static void probe(RoceQp *q)
{
    RoceRequester *r = &q->req;

    r->probe_at = RDMA_NEVER;
    if (r->next_psn == r->unacked_psn && !q->unverified) {
        return;     /* it is about to be sent anyway */
    }
    /* The probe would mend this loss before it shows. */
    if (r->unacked_psn == r->trial.psn) {
        roce_bundling_lost(q, &r->trial, r->unacked_psn);
    }
    roce_count(q, RDMA_ACK_PROBES);
    r->probe_interval = MIN(2 * r->probe_interval, MAX_PROBE_INTERVAL);
    r->probe_at = now(q) + r->probe_interval;
    r->quiet = true;
    r->question_due = q->unverified;
    if (r->next_psn == r->unacked_psn) {
        roce_task_force(&q->send_task);
    } else if (rdma_op_has_reply(roce_work(q, 0)->opcode)) {
        /* A repeated READ or atomic may cancel the replies behind it. */
        go_back(q, "no response");
    } else {
        r->probe_due = true;
        roce_peer_charge(q);
        roce_task_force(&q->send_task);
    }
}

void roce_requester_timer(RoceQp *q)
{
    RoceRequester *r = &q->req;

    if (r->rnr_until <= now(q)) {
        r->rnr_until = RDMA_NEVER;
        roce_task_force(&q->send_task);
    } else if (r->timeout_at <= now(q)) {
        time_out(q);
    } else if (r->probe_at <= now(q)) {
        probe(q);
    }
    set_timer(q);
}
