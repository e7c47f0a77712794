/*
 * The model's requester.  Unlike ours it sends no probe, asks for a READ in one
 * piece, and has no window for the destination.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "model-qp.h"

/* rxe's limits. */
#define MAX_UNACKED 128
#define MAX_UNASKED 64
/* rxe waits for a tick of the kernel at least, and that covers our codes. */
#define RNR_WAIT (2 * RDMA_MS)

static int64_t now(const ModelQp *q)
{
    return q->qp->host->net->now;
}

static bool is_local(const PvrdmaSendWqe *wqe)
{
    return wqe->opcode == PVRDMA_WR_USER_BIND ||
           wqe->opcode == PVRDMA_WR_USER_LOCAL_INV;
}

static bool is_confirmed(const PvrdmaSendWqe *wqe)
{
    return wqe->opcode == PVRDMA_WR_USER_ATOMIC_WRITE ||
           wqe->opcode == PVRDMA_WR_USER_FLUSH;
}

static uint32_t length_of(const PvrdmaSendWqe *wqe)
{
    if (is_confirmed(wqe)) {
        return 0;
    }
    return wqe->flags & RDMA_SEND_INLINE ?
           wqe->inline_length : model_sges_length(wqe + 1, wqe->num_sge);
}

static uint32_t packets_of(const ModelQp *q, const PvrdmaSendWqe *wqe)
{
    return is_local(wqe) ? 0 : model_packets(q, length_of(wqe));
}

static void restart_timer(ModelQp *q)
{
    ModelRequester *r = &q->req;

    r->timeout_at = r->next_psn == r->acked_psn ? RDMA_NEVER :
                    now(q) + (INT64_C(4096) << q->options.timeout);
}

/* Sends what has a reply: of a READ, the rest.  Returns the PSNs it takes. */
static uint32_t send_fetch(ModelQp *q, const PvrdmaSendWqe *wqe, uint32_t index)
{
    RocePacket pkt = model_packet(q, ROCE_READ_REQUEST, q->req.next_psn);

    pkt.ack_request = true;
    pkt.addr = wqe->rdma.addr + (uint64_t)index * q->mtu;
    pkt.rkey = rdma_op_is_atomic(wqe->opcode) ? wqe->atomic.rkey
                                              : wqe->rdma.rkey;
    pkt.dma_len = length_of(wqe) - index * q->mtu;
    if (wqe->opcode == RDMA_OP_COMPARE_SWAP) {
        pkt.opcode = ROCE_COMPARE_SWAP;
        pkt.compare = wqe->atomic.compare_add;
        pkt.swap_add = wqe->atomic.swap;
    } else if (wqe->opcode == RDMA_OP_FETCH_ADD) {
        pkt.opcode = ROCE_FETCH_ADD;
        pkt.swap_add = wqe->atomic.compare_add;
    } else if (wqe->opcode == PVRDMA_WR_USER_ATOMIC_WRITE) {
        pkt.opcode = ROCE_ATOMIC_WRITE;
        pkt.dma_len = RDMA_ATOMIC_SIZE;
        pkt.swap_add = rdma_get_be64(wqe->atomic_write.data);
    } else if (wqe->opcode == PVRDMA_WR_USER_FLUSH) {
        pkt.opcode = ROCE_FLUSH;
        pkt.dma_len = wqe->flush.length;
        pkt.placement = wqe->flush.placement;
    }
    model_send(q, &pkt, 0);
    return packets_of(q, wqe) - index;
}

static uint32_t send_data(ModelQp *q, const PvrdmaSendWqe *wqe, uint32_t index)
{
    static const uint8_t whole[UINT8_MAX + 1] = {
        [RDMA_OP_WRITE] = ROCE_WRITE_ONLY,
        [RDMA_OP_WRITE_IMM] = ROCE_WRITE_ONLY_IMM,
        [RDMA_OP_SEND] = ROCE_SEND_ONLY,
        [RDMA_OP_SEND_IMM] = ROCE_SEND_ONLY_IMM,
        [PVRDMA_WR_USER_SEND_INV] = ROCE_SEND_ONLY_INV,
    };
    uint8_t opcode = whole[(uint8_t)wqe->opcode] |
                     (model_is_reliable(q) ? 0 : ROCE_UC);
    uint32_t done = index * q->mtu, left = length_of(wqe) - done;
    bool last = left <= q->mtu;
    RocePacket pkt = model_packet(q, roce_opcode_part(opcode, !index, last),
                                  q->req.next_psn);

    pkt.ack_request = last || q->req.unasked++ > MAX_UNASKED;
    if (pkt.ack_request) {
        q->req.unasked = 0;
    }
    pkt.addr = wqe->rdma.addr;
    pkt.rkey = wqe->rdma.rkey;
    pkt.dma_len = left;
    pkt.imm = opcode == ROCE_SEND_ONLY_INV ? wqe->imm
                                           : GUINT32_FROM_BE(wqe->imm);
    pkt.payload_len = MIN(left, q->mtu);
    if (wqe->flags & RDMA_SEND_INLINE) {
        pkt.payload = (const uint8_t *)(wqe + 1) + done;
    }
    model_send(q, &pkt, model_sges_offset(q, wqe + 1) + done);
    return 1;
}

static void execute_local(ModelQp *q, const PvrdmaSendWqe *wqe)
{
    bool binds = wqe->opcode == PVRDMA_WR_USER_BIND;
    uint32_t *window = model_find_window(q, binds ? 0 : wqe->imm);

    g_assert_nonnull(window);
    *window = binds ? wqe->bind.rkey : 0;
}

static void retire_local(ModelQp *q)
{
    while (q->req.started && is_local(model_ring_peek(&q->qp->sq, 0))) {
        model_complete_send(q, RDMA_WC_SUCCESS);
    }
}

static void transmit_unreliable(ModelQp *q)
{
    const PvrdmaSendWqe *wqe;

    while ((wqe = model_ring_peek(&q->qp->sq, 0))) {
        if (is_local(wqe)) {
            execute_local(q, wqe);
        }
        for (uint32_t i = 0; i < packets_of(q, wqe); i++) {
            q->req.next_psn = model_psn(q->req.next_psn + send_data(q, wqe, i));
        }
        model_complete_send(q, RDMA_WC_SUCCESS);
    }
}

/* Sends from next_psn on, as far as the limits allow. */
static void transmit(ModelQp *q)
{
    ModelRequester *r = &q->req;
    uint32_t start = r->first_psn, fetches = 0;
    const PvrdmaSendWqe *wqe;

    for (uint32_t n = 0; (wqe = model_ring_peek(&q->qp->sq, n)); n++) {
        uint32_t end = model_psn(start + packets_of(q, wqe));
        /* rxe does not count a flush against its depth. */
        bool fetch = rdma_op_fetches(wqe->opcode) ||
                     wqe->opcode == PVRDMA_WR_USER_ATOMIC_WRITE;

        if (n == r->started) {
            r->started++;
            if (is_local(wqe)) {
                execute_local(q, wqe);
            }
        }
        while (model_psn_order(end, r->next_psn) > 0) {
            uint32_t index = model_psn(r->next_psn - start);

            if (model_psn_order(r->next_psn, r->acked_psn) > MAX_UNACKED ||
                (fetches && (wqe->flags & RDMA_SEND_FENCE)) ||
                (fetch && fetches == q->depth)) {
                return;
            }
            r->next_psn = model_psn(r->next_psn +
                                    (fetch || is_confirmed(wqe) ?
                                     send_fetch(q, wqe, index) :
                                     send_data(q, wqe, index)));
            if (r->timeout_at == RDMA_NEVER) {
                restart_timer(q);
            }
        }
        fetches += fetch;
        start = end;
    }
}

static void go_back(ModelQp *q)
{
    q->req.next_psn = q->req.acked_psn;
    q->req.timeout_at = RDMA_NEVER;
    transmit(q);
}

/* Once for each gap, and not while the receiver is not ready. */
static void retry(ModelQp *q)
{
    if (!q->req.retrying && q->req.rnr_until == RDMA_NEVER) {
        q->req.retrying = true;
        go_back(q);
    }
}

void model_requester_run(ModelQp *q)
{
    ModelRequester *r = &q->req;

    if (!model_is_reliable(q)) {
        transmit_unreliable(q);
    } else if (r->rnr_until <= now(q)) {
        r->rnr_until = RDMA_NEVER;
        go_back(q);
    } else if (r->timeout_at > now(q)) {
        transmit(q);
    } else if (r->timeouts++ < q->options.retry_cnt) {
        r->retrying = true;
        go_back(q);
    } else {
        model_complete_send(q, RDMA_WC_RETRY_EXC_ERR);
        return;
    }
    retire_local(q);
}

static uint32_t oldest_end(const ModelQp *q)
{
    const PvrdmaSendWqe *wqe = model_ring_peek(&q->qp->sq, 0);

    return model_psn(q->req.first_psn + packets_of(q, wqe));
}

/* The packets before @psn, all of the oldest request, are done. */
static void advance(ModelQp *q, uint32_t psn)
{
    ModelRequester *r = &q->req;

    r->acked_psn = model_psn(psn);
    r->timeouts = 0;
    r->retrying = false;
    if (r->acked_psn == oldest_end(q)) {
        r->first_psn = r->acked_psn;
        model_complete_send(q, RDMA_WC_SUCCESS);
        retire_local(q);
    }
    restart_timer(q);
}

static void take_ack(ModelQp *q, const PvrdmaSendWqe *wqe, uint32_t psn)
{
    /*
     * rxe does not ask what kind of request an ACK names, so it takes one for
     * the READ data that is due.  It does the same to an atomic, but its own
     * responder causes that too.
     */
    if (!rdma_op_fetches(wqe->opcode) ||
        (q->kind == MODEL_RXE && wqe->opcode == RDMA_OP_READ)) {
        advance(q, psn + 1);
    } else {
        retry(q);
    }
}

static void take_nak(ModelQp *q, const RocePacket *pkt)
{
    ModelRequester *r = &q->req;

    switch (pkt->syndrome) {
    case ROCE_NAK_SEQUENCE:
        r->acked_psn = pkt->psn;
        retry(q);
        break;
    case ROCE_NAK_INVALID:
        model_complete_send(q, RDMA_WC_REM_INV_REQ_ERR);
        break;
    case ROCE_NAK_ACCESS:
        model_complete_send(q, RDMA_WC_REM_ACCESS_ERR);
        break;
    case ROCE_NAK_OPERATION:
        model_complete_send(q, RDMA_WC_REM_OP_ERR);
        break;
    default:
        g_assert_cmphex(pkt->syndrome & ROCE_AETH_KIND_MASK, ==, ROCE_AETH_RNR);
        r->timeouts = 0;
        r->rnr_until = now(q) + RNR_WAIT;
        break;
    }
}

static void take_data(ModelQp *q, const PvrdmaSendWqe *wqe,
                      const RocePacket *pkt)
{
    uint32_t done = model_psn(pkt->psn - q->req.first_psn) * q->mtu;
    uint64_t offset = model_sges_offset(q, wqe + 1) + done;

    if (pkt->opcode == ROCE_ATOMIC_ACKNOWLEDGE &&
        rdma_op_is_atomic(wqe->opcode)) {
        test_mr_put(q->qp->mr, offset, &pkt->original, sizeof(pkt->original));
    } else if (pkt->opcode != ROCE_ATOMIC_ACKNOWLEDGE &&
               wqe->opcode == RDMA_OP_READ &&
               pkt->payload_len == MIN(length_of(wqe) - done, q->mtu)) {
        test_mr_put(q->qp->mr, offset, pkt->payload, pkt->payload_len);
    } else if (!is_confirmed(wqe) || pkt->opcode != ROCE_READ_RESPONSE_ONLY ||
               pkt->payload_len) {
        model_complete_send(q, RDMA_WC_BAD_RESP_ERR);
        return;
    }
    advance(q, pkt->psn + 1);
}

void model_requester_receive(ModelQp *q, const RocePacket *pkt)
{
    ModelRequester *r = &q->req;
    const PvrdmaSendWqe *wqe;

    if (model_psn_order(pkt->psn, r->acked_psn) < 0 ||
        model_psn_order(pkt->psn, r->next_psn) >= 0) {
        return;
    }
    /* A response past a request completes it, unless that waits for data. */
    for (;;) {
        wqe = model_ring_peek(&q->qp->sq, 0);
        if (model_psn_order(pkt->psn, oldest_end(q)) < 0) {
            break;
        }
        if (rdma_op_fetches(wqe->opcode)) {
            retry(q);
            return;
        }
        advance(q, oldest_end(q));
    }

    if (rdma_op_fetches(wqe->opcode) && pkt->psn != r->acked_psn) {
        /* rxe leaves a gap within a READ to a later response or its timer. */
        if (q->kind != MODEL_RXE) {
            retry(q);
        }
    } else if (pkt->opcode != ROCE_ACKNOWLEDGE) {
        take_data(q, wqe, pkt);
    } else if ((pkt->syndrome & ROCE_AETH_KIND_MASK) == ROCE_AETH_ACK) {
        take_ack(q, wqe, pkt->psn);
    } else {
        take_nak(q, pkt);
    }
}
