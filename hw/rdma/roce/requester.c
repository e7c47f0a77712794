/*
 * The RC requester's sending side (9.7.3 and 9.8): it takes requests from the
 * guest and turns them into packets, for the first time or again.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "engine.h"

/*
 * A responder sends a READ's data with no window of its own, so we ask for a
 * long READ in parts.  A part on the wire is a number of packets.
 */
#define LOSSY_READ_PACKETS 64
#define LOSSLESS_READ_BYTES RDMA_MIB
#define MAX_UNASKED (ROCE_MAX_WORK / 4U)

/* One turn of a QP. */
typedef struct Turn {
    RoceQp *q;
    int budget;
    RoceTx tx;
    /* The copy in @wr belongs to the work that starts at @loaded_psn. */
    bool loaded;
    uint32_t loaded_psn;
    RdmaSendWr wr;
} Turn;

static bool must_wait(const RoceQp *q, const RdmaSendWr *wr)
{
    /* An earlier request may yet be sent again, and need the key for that. */
    if (wr->opcode == RDMA_OP_LOCAL_INV) {
        return q->req.work.count;
    }
    return (wr->flags & RDMA_SEND_FENCE) && q->req.fetches;
}

/* Takes on the guest's next request, once all earlier ones are sent. */
static bool admit(Turn *t)
{
    RoceQp *q = t->q;
    RoceRequester *r = &q->req;
    RdmaSendWr *wr = &t->wr;
    RdmaStatus status;
    RoceWork *work;

    if (q->qp->attr.state != RDMA_QPS_RTS || r->work.count == ROCE_MAX_WORK ||
        rdma_sq_pending(q->qp) <= r->work.count ||
        !roce_ack_before_answer(q, t->tx.route.lane, &t->budget)) {
        return false;
    }
    t->loaded = false;
    status = rdma_sq_read(q->qp, r->work.count, wr);
    if (status == RDMA_WC_SUCCESS) {
        if (must_wait(q, wr)) {
            return false;
        }
        status = rdma_sq_start(q->qp, wr);
    }

    work = roce_fifo_push(&r->work);
    *work = (RoceWork) {
        .wr_id = wr->wr_id,
        .first_psn = r->next_psn,
        .opcode = wr->opcode,
        .status = status,
        .signaled = wr->flags & RDMA_SEND_SIGNALED,
    };
    if (status != RDMA_WC_SUCCESS || rdma_op_is_local(wr->opcode)) {
        t->budget--;
        roce_requester_retire(q);
        return true;
    }
    work->length = wr->sgl.length;
    work->packets = roce_qp_packets(q, work->length);
    work->part = r->lossy ? LOSSY_READ_PACKETS
                          : LOSSLESS_READ_BYTES / roce_qp_mtu(q);
    t->loaded = true;
    t->loaded_psn = work->first_psn;
    return true;
}

static void fail(Turn *t, uint32_t n, RdmaStatus status)
{
    roce_work(t->q, n)->status = status;
    roce_requester_retire(t->q);
}

static bool load(Turn *t, uint32_t n)
{
    uint32_t psn = roce_work(t->q, n)->first_psn;

    if (!t->loaded || t->loaded_psn != psn) {
        RdmaStatus status = roce_work_reload(t->q, n, &t->wr);

        t->loaded = status == RDMA_WC_SUCCESS;
        t->loaded_psn = psn;
        if (!t->loaded) {
            fail(t, n, status);
        }
    }
    return t->loaded;
}

/*
 * A request that is sent again ends where the first one did, or it would
 * reach past the PSNs that the responder has seen.
 */
static uint32_t describe_fetch(Turn *t, const RoceWork *work, uint32_t index)
{
    RocePacket *pkt = &t->tx.pkt;
    const RdmaSendWr *wr = &t->wr;
    uint32_t mtu = roce_qp_mtu(t->q);
    uint32_t packets = MIN(work->part - index % work->part,
                           work->packets - index);
    bool swaps = work->opcode == RDMA_OP_COMPARE_SWAP;

    pkt->opcode = roce_whole_opcodes[work->opcode];
    pkt->addr = wr->remote.addr + (uint64_t)index * mtu;
    pkt->dma_len = MIN(packets * mtu, work->length - index * mtu);
    pkt->swap_add = swaps ? wr->remote.swap : wr->remote.compare_add;
    pkt->compare = swaps ? wr->remote.compare_add : 0;
    pkt->solicited = false;
    pkt->ack_request = true;
    /* An empty READ needs no key, and rxe repeats one only for key 0. */
    pkt->rkey = work->length || work->opcode != RDMA_OP_READ ? wr->remote.rkey
                                                             : 0;
    if (work->opcode == RDMA_OP_ATOMIC_WRITE) {
        pkt->dma_len = RDMA_ATOMIC_SIZE;
        pkt->swap_add = rdma_get_be64(wr->remote.data);
    } else if (work->opcode == RDMA_OP_FLUSH) {
        pkt->dma_len = wr->remote.length;
        pkt->placement = wr->remote.placement;
        pkt->selectivity = wr->remote.selectivity;
    }
    roce_tx_fit(&t->tx, 0);
    return packets;
}

/* Whether we may not be able to send the packet after this one. */
static bool may_pause(const Turn *t)
{
    const RoceQp *q = t->q;

    return t->budget <= 1 || t->tx.pkt.segment || q->req.quiet ||
           (q->req.lossy && q->peer->in_flight + 1 >= q->peer->window);
}

/*
 * A program does not wait for an unsignalled request, but a kernel's local
 * operations do.  Only our own responder is sure to acknowledge it unasked.
 */
static bool can_wait_for_ack(const RoceQp *q, const RoceWork *work)
{
    return !work->signaled && !q->req.lossy &&
           q->qp->obj.context != RDMA_KERNEL_CONTEXT &&
           q->req.unasked < MAX_UNASKED;
}

static uint32_t describe_data(Turn *t, const RoceWork *work, uint32_t index)
{
    RocePacket *pkt = &t->tx.pkt;
    uint32_t packets = roce_tx_fit(&t->tx,
                                   work->length - index * roce_qp_mtu(t->q));
    bool last = index + packets == work->packets;

    roce_tx_describe(&t->tx, &t->wr, !index, last);
    pkt->ack_request = (last && !can_wait_for_ack(t->q, work)) || may_pause(t);
    return packets;
}

/* Sends the reserved frame without copying its payload, if it can. */
static bool lend(Turn *t, RoceWork *work, uint64_t offset)
{
    const RdmaMr *mr;
    uint64_t addr;
    int cost;

    /* The guest has had the buffer of inline data back since the post. */
    if (!roce_tx_may_lend(&t->tx) || t->wr.inline_data) {
        return false;
    }
    mr = rdma_sgl_locate(t->q->qp->init.pd, &t->wr.sgl, offset,
                         t->tx.pkt.payload_len, &addr);
    cost = mr ? roce_tx_lend(&t->tx, mr, addr, work->first_psn) : 0;
    work->lent |= cost > 0;
    t->budget -= cost;
    return cost;
}

/* Sends a frame of work @n from @psn on.  Returns how many PSNs it took. */
static uint32_t send_frame(Turn *t, uint32_t n, uint32_t psn)
{
    RoceQp *q = t->q;
    RoceWork *work = roce_work(q, n);
    RocePacket *pkt = &t->tx.pkt;
    uint32_t index = roce_psn_diff(psn, work->first_psn);
    uint64_t offset = (uint64_t)index * roce_qp_mtu(q);
    uint32_t packets;
    RdmaStatus status;
    uint8_t *payload;

    if (!load(t, n)) {
        return 0;
    }
    pkt->psn = psn;
    packets = rdma_op_has_reply(work->opcode) ? describe_fetch(t, work, index)
                                              : describe_data(t, work, index);
    payload = roce_tx_reserve(&t->tx);
    if (!payload) {
        return 0;
    }
    if (lend(t, work, offset)) {
        return packets;
    }
    status = rdma_payload_read(q->qp->init.pd, &t->wr, offset, payload,
                               pkt->payload_len);
    if (status != RDMA_WC_SUCCESS) {
        fail(t, n, status);
        return 0;
    }
    t->budget -= roce_tx_commit(&t->tx);
    if (work->opcode == RDMA_OP_FLUSH && q->req.lossy) {
        t->budget -= roce_tx_repeat_flush(&t->tx);
    }
    return packets;
}

/* Where this says no, an ACK, a timer or the peer's gate wakes the task. */
static bool may_send(RoceQp *q, const RoceWork *work)
{
    RoceRequester *r = &q->req;
    int32_t in_flight = roce_psn_diff(r->next_psn, r->unacked_psn);

    if (work->status != RDMA_WC_SUCCESS || in_flight >= ROCE_MAX_IN_FLIGHT ||
        (rdma_op_has_reply(work->opcode) &&
         r->fetches >= MAX(q->qp->attr.max_rd_atomic, 1U))) {
        return false;
    }
    if (r->quiet) {
        return !in_flight;
    }
    if (r->lossy && q->peer->in_flight >= q->peer->window) {
        roce_gate_wait(&q->peer->gate, &q->send_task);
        return false;
    }
    return true;
}

static bool send_next(Turn *t)
{
    RoceQp *q = t->q;
    RoceRequester *r = &q->req;
    const RoceWork *work = roce_work(q, r->cursor);
    int32_t resent = roce_psn_diff(r->fresh_psn, r->next_psn);
    uint32_t packets;

    if (q->unverified && !resent && work->status == RDMA_WC_SUCCESS) {
        /* The timers then repeat the question, or give up. */
        if (!r->question_due || roce_resume_ask(q, &t->tx)) {
            roce_requester_sent(q);
        }
        return false;
    }
    if (!may_send(q, work)) {
        return false;
    }
    packets = send_frame(t, r->cursor, r->next_psn);
    if (!packets) {
        return false;
    }

    if (resent) {
        q->engine->dev->counters[RDMA_RETRANSMITS] += MIN(packets,
                                                          (uint32_t)resent);
    } else if (t->tx.pkt.ack_request && r->timed_at == RDMA_NEVER) {
        r->timed_at = roce_now(q->engine);
        r->timed_psn = r->next_psn;
    }
    r->unasked = t->tx.pkt.ack_request ? 0 : r->unasked + 1;
    r->fetches += rdma_op_has_reply(work->opcode);
    r->next_psn = roce_psn_add(r->next_psn, packets);
    if (packets > (uint32_t)resent) {
        r->fresh_psn = r->next_psn;
        if (roce_opcode_flags[t->tx.pkt.opcode] & ROCE_IS_LAST) {
            r->msn = roce_psn_add(r->msn, 1);
        }
        if (work->opcode != RDMA_OP_READ) {
            r->last_write_psn = roce_psn_add(r->fresh_psn, -1);
        }
    }
    roce_requester_sent(q);
    return true;
}

/* Moves the cursor to the work that holds next_psn; false if none does. */
static bool seek(RoceQp *q)
{
    RoceRequester *r = &q->req;

    for (; r->cursor < r->work.count; r->cursor++) {
        const RoceWork *work = roce_work(q, r->cursor);

        if (work->status != RDMA_WC_SUCCESS ||
            roce_psn_diff(roce_work_end(work), r->next_psn) > 0) {
            return true;
        }
    }
    return false;
}

/* One packet: the route may have changed, and a run could pass fresh_psn. */
static bool send_probe(Turn *t)
{
    uint32_t max_run = t->tx.route.max_run;
    bool sent;

    t->tx.route.max_run = 0;
    sent = send_frame(t, 0, t->q->req.unacked_psn);
    t->tx.route.max_run = max_run;
    return sent;
}

int roce_requester_run(RoceQp *q, int budget)
{
    RoceRequester *r = &q->req;
    RdmaQp *qp = q->qp;
    RDMA_UNINITIALIZED Turn t;

    if (!r->work.count) {
        rdma_qp_sq_idle(qp);
    }
    if (r->rnr_until != RDMA_NEVER) {
        return 0;
    }
    t.q = q;
    t.budget = budget;
    t.loaded = false;
    roce_tx_begin(&t.tx, &q->send_task, &qp->attr.av, &qp->sgid,
                  qp->attr.dest_qpn);
    r->lossy = t.tx.route.lossy;
    if (q->unverified) {
        /* A run could pass fresh_psn. */
        t.tx.route.max_run = 0;
        if (r->question_due && r->quiet && !roce_resume_ask(q, &t.tx)) {
            return 0;
        }
    }

    if (r->probe_due) {
        if (!send_probe(&t)) {
            return 0;
        }
        r->probe_due = false;
        r->probed = true;
        roce_count(q, RDMA_RETRANSMITS);
    }
    while (roce_qp_is_sending(q) && (seek(q) ? send_next(&t) : admit(&t))) {
        if (t.budget <= 0) {
            roce_task_wake(&q->send_task);
            break;
        }
    }
    return budget - t.budget;
}
