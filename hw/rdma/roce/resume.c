/*
 * Going on with a connection from a saved state.
 *
 * Another copy of the guest may have run on from the same state, as when a
 * snapshot is loaded.  The peer would then take our new packets for duplicates
 * of that copy's, and acknowledge them unseen.  Nothing on this host can tell
 * that from a live migration, so we ask the peer before we use a new PSN.  The
 * packets from before the save are the same in every copy, and need not wait.
 *
 * The question is an empty WRITE out of sequence, which no responder executes.
 * One far ahead draws a NAK with the expected PSN, but only once for each gap
 * (9.7.4.1.2).  One far behind always draws an ACK; that may leave out READs,
 * which its MSN then shows.
 *
 * A responder that went back needs no question: it reports a gap that the peer
 * cannot fill.  Only once the peer has used half of all PSNs do its requests
 * look like duplicates, and then like ones that are too old to be true.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/trace.h"
#include "engine.h"

#define QUESTION_DISTANCE (1U << 20)

typedef enum Verdict {
    UNCLEAR,
    IN_STEP,
    DIVERGED,
} Verdict;

static bool send_question(RoceTx *tx, uint32_t psn)
{
    RocePacket *pkt = &tx->pkt;

    roce_tx_fit(tx, 0);
    pkt->opcode = ROCE_WRITE_ONLY;
    pkt->psn = psn;
    pkt->addr = 0;
    pkt->rkey = 0;
    pkt->dma_len = 0;
    pkt->solicited = false;
    pkt->ack_request = true;
    return roce_tx_reserve(tx) && roce_tx_commit(tx);
}

bool roce_resume_ask(RoceQp *q, RoceTx *tx)
{
    RoceRequester *r = &q->req;

    /* The link may never have room for both at once. */
    if (!r->asked_ahead) {
        r->asked_ahead = send_question(tx, roce_psn_add(r->fresh_psn,
                                                        QUESTION_DISTANCE));
    }
    if (!r->asked_ahead ||
        (r->questions &&
         !send_question(tx, roce_psn_add(r->fresh_psn, -QUESTION_DISTANCE)))) {
        return false;
    }
    r->asked_ahead = false;
    r->question_due = false;
    r->questions = MIN(r->questions + 1, 2);
    return true;
}

bool roce_resume_is_question(const RoceQp *q, const RocePacket *pkt)
{
    return pkt->opcode == ROCE_WRITE_ONLY && !pkt->dma_len &&
           roce_psn_diff(pkt->psn, q->resp.expected_psn) > ROCE_MAX_IN_FLIGHT;
}

bool roce_resume_is_wrapped(const RoceQp *q, const RocePacket *pkt)
{
    const RoceResponder *r = &q->resp;
    int64_t reads = (int64_t)r->longest_read * roce_reply_depth(q);

    return r->restored && -roce_psn_diff(pkt->psn, r->expected_psn) >
                          ROCE_MAX_IN_FLIGHT + reads;
}

static Verdict judge_nak(const RoceRequester *r, uint32_t expected)
{
    int32_t behind = roce_psn_diff(r->unacked_psn, expected);

    /* A NAK that was delayed on its way can be one window old. */
    if (roce_psn_diff(expected, r->fresh_psn) > 0 ||
        behind > ROCE_MAX_IN_FLIGHT) {
        return DIVERGED;
    }
    return behind <= 0 && r->questions ? IN_STEP : UNCLEAR;
}

static Verdict judge_ack(const RoceRequester *r, const RocePacket *pkt)
{
    int32_t beyond = roce_psn_diff(pkt->psn, r->fresh_psn);
    int32_t messages = roce_psn_diff(pkt->msn, r->msn);

    /* Until then, it may be one that waited in the netdev since the save. */
    if (r->questions < 2) {
        return UNCLEAR;
    }
    if (r->msn_known && (messages > 0 || messages < -ROCE_MAX_IN_FLIGHT)) {
        return DIVERGED;
    }
    /* It may have a part of a message; or READs have made that PSN wrap. */
    if (beyond < 0 || pkt->psn == r->last_write_psn) {
        return IN_STEP;
    }
    /* Or it is rxe, and our first SEND or WRITE had not reached it yet. */
    return pkt->psn == RDMA_PSN_MASK &&
           (r->unacked_psn != r->fresh_psn || (r->msn_known && messages < 0)) ?
           UNCLEAR : DIVERGED;
}

/* How many messages we have sent past @psn.  Each part of a READ is one. */
static uint32_t messages_after(const RoceQp *q, uint32_t psn)
{
    uint32_t count = 0;

    for (uint32_t n = 0; n < q->req.work.count; n++) {
        const RoceWork *work = roce_work(q, n);
        bool fetches = rdma_op_has_reply(work->opcode);

        for (uint32_t i = fetches ? 0 : work->packets - 1; i < work->packets;
             i += fetches ? work->part : 1) {
            uint32_t last = roce_psn_add(work->first_psn, i);

            if (roce_psn_diff(last, q->req.fresh_psn) >= 0) {
                return count;
            }
            count += roce_psn_diff(last, psn) > 0;
        }
    }
    return count;
}

/*
 * Until Linux rxe has executed a SEND or a WRITE, it answers the question
 * behind with the highest PSN.  If we have sent that one, only the MSN tells.
 */
static bool is_false_ack(const RoceQp *q, const RocePacket *pkt)
{
    const RoceRequester *r = &q->req;

    return pkt->psn == RDMA_PSN_MASK && r->questions == 2 && r->msn_known &&
           pkt->opcode == ROCE_ACKNOWLEDGE &&
           (pkt->syndrome & ROCE_AETH_KIND_MASK) == ROCE_AETH_ACK &&
           roce_psn_diff(pkt->msn, r->msn - messages_after(q, pkt->psn)) < 0;
}

/* Returns whether the completer should see the response too. */
static bool verify(RoceQp *q, const RocePacket *pkt)
{
    RoceRequester *r = &q->req;
    bool nak = pkt->syndrome == ROCE_NAK_SEQUENCE;
    Verdict verdict;

    if (pkt->opcode != ROCE_ACKNOWLEDGE || !r->work.count ||
        (!nak && (pkt->syndrome & ROCE_AETH_KIND_MASK) != ROCE_AETH_ACK)) {
        return true;
    }
    verdict = nak ? judge_nak(r, pkt->psn) : judge_ack(r, pkt);
    if (verdict == DIVERGED) {
        rdma_trace_retransmit(q->qp->qpn, r->fresh_psn,
                              "the peer has gone on since the save");
        roce_requester_fail(q, RDMA_WC_RETRY_EXC_ERR);
        return false;
    }
    if (verdict == IN_STEP) {
        q->unverified = false;
        r->question_due = false;
        roce_requester_heard(q);
    }
    if (nak && pkt->psn == r->fresh_psn && verdict == IN_STEP) {
        r->msn = pkt->msn;
        r->msn_known = true;
    }
    return verdict == UNCLEAR || r->unacked_psn != r->fresh_psn;
}

RdmaCounter roce_resume_receive(RoceQp *q, RocePacket *pkt)
{
    if (q->unverified && !verify(q, pkt)) {
        return RDMA_ACCEPT;
    }
    if (is_false_ack(q, pkt)) {
        return RDMA_DROP_STALE;
    }
    /* This answers a question.  No packet is missing. */
    if (pkt->opcode == ROCE_ACKNOWLEDGE && pkt->syndrome == ROCE_NAK_SEQUENCE &&
        pkt->psn == q->req.fresh_psn) {
        pkt->syndrome = ROCE_ACK_NO_CREDITS;
        pkt->psn = roce_psn_add(pkt->psn, -1);
    }
    return roce_requester_receive(q, pkt);
}
