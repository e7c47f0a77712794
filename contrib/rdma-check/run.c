/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * rdma-check: passing the turn, and checking a transfer's completions.
 */

#include "run.h"

#include <inttypes.h>

void require_success(const Run *run, const struct ibv_wc *wc)
{
    uint64_t index = wc->wr_id - run->transfers[0].number;

    if (wc->status == IBV_WC_SUCCESS) {
        return;
    }
    if (index < run->count) {
        transfer_report(&run->transfers[index], "error completion: %s",
                        ibv_wc_status_str(wc->status));
        exit(EXIT_FAILURE);
    }
    fail("message between rounds: error completion: %s",
         ibv_wc_status_str(wc->status));
}

static void note_wait(Run *run, int64_t since)
{
    int64_t waited = g_get_monotonic_time() - since;

    run->longest_wait = MAX(run->longest_wait, waited);
}

static struct ibv_wc next_completion(Run *run)
{
    int64_t since = g_get_monotonic_time();
    struct ibv_wc wc = cq_wait(run->ep);

    note_wait(run, since);
    require_success(run, &wc);
    return wc;
}

/*
 * The ACK for our last turn can be lost, so that turn may complete after the
 * answer to it has come. Waiting for it here would only cost a timeout.
 */
struct ibv_wc expect_completion(Run *run, uint64_t id)
{
    struct ibv_wc wc = next_completion(run);

    if (wc.wr_id == TURN_SEND_ID && run->turn_unacked) {
        run->turn_unacked = false;
        if (id != TURN_SEND_ID) {
            wc = next_completion(run);
        }
    }
    if (wc.wr_id != id) {
        fail("completion out of order: request %" PRId64 " came in place of %"
             PRId64, (int64_t)wc.wr_id, (int64_t)id);
    }
    return wc;
}

void finish_own_turn(Run *run)
{
    if (run->turn_unacked) {
        expect_completion(run, TURN_SEND_ID);
    }
}

void send_turn(Run *run, uint32_t count)
{
    Endpoint *ep = run->ep;
    Turn *turn = &ep->turns.out;

    finish_own_turn(run);
    turn->failed = htobe32(run->failed);
    turn->count = htobe32(count);
    turn->lost = htobe32(run->lost);
    run->lost = 0;
    for (uint32_t i = 0; ep->windows && i < count; i++) {
        turn->keys[i] = htobe32(run->keys[i]);
    }
    if (has_mode(ep, MODE_UC)) {
        ep->link.send(ep, turn, turn_size(ep));
    } else {
        post_turn(ep);
        run->turn_unacked = true;
    }
}

static void receive_unreliable_turn(Run *run)
{
    Endpoint *ep = run->ep;
    int64_t since = g_get_monotonic_time();

    if (ep->side == CLIENT) {
        unreliable_send_mark(run);
    }
    ep->link.receive(ep, &ep->turns.in, turn_size(ep));
    if (ep->side == SERVER) {
        unreliable_await_mark(run);
    }
    note_wait(run, since);
}

uint32_t receive_turn(Run *run)
{
    Endpoint *ep = run->ep;
    const Turn *turn = &ep->turns.in;
    uint32_t size = turn_size(ep);

    if (has_mode(ep, MODE_UC)) {
        receive_unreliable_turn(run);
    } else {
        size = expect_completion(run, TURN_RECV_ID).byte_len;
    }
    if (size != turn_size(ep) || be32toh(turn->count) > ep->plan.depth) {
        fail("a message between rounds arrived damaged");
    }
    run->peer_failed = turn->failed;
    if (has_mode(ep, MODE_LOSSY)) {
        run->total_lost += be32toh(turn->lost);
    }
    return be32toh(turn->count);
}

bool has_completion(const Run *run, const Transfer *t)
{
    return run->ep->side == CLIENT || op_info[t->op].is_send ||
           op_info[t->op].has_imm;
}

static void check_field(Run *run, const Transfer *t, const char *field,
                        uint32_t actual, uint32_t expected)
{
    if (actual != expected) {
        transfer_report(t, "the completion's %s is 0x%x, expected 0x%x", field,
                        actual, expected);
        run->failed = true;
    }
}

void check_request(Run *run, const Transfer *t, enum ibv_wc_opcode opcode)
{
    struct ibv_wc wc = expect_completion(run, t->number);

    check_field(run, t, "QP number", wc.qp_num, run->ep->qp->qp_num);
    check_field(run, t, "opcode", wc.opcode, opcode);
}

void check_receive(Run *run, const Transfer *t, const struct ibv_wc *wc)
{
    const OpInfo *op = &op_info[t->op];

    check_field(run, t, "QP number", wc->qp_num, run->ep->qp->qp_num);
    check_field(run, t, "opcode", wc->opcode,
                op->is_send ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
    check_field(run, t, "length", wc->byte_len, t->length);
    check_field(run, t, "immediate flag", !!(wc->wc_flags & IBV_WC_WITH_IMM),
                op->has_imm);
    check_field(run, t, "invalidate flag", !!(wc->wc_flags & IBV_WC_WITH_INV),
                t->op == OP_SEND_INV);
    if (op->has_imm) {
        check_field(run, t, "immediate data", be32toh(wc->imm_data), t->imm);
    } else if (t->op == OP_SEND_INV) {
        check_field(run, t, "invalidated key", wc->invalidated_rkey,
                    run->keys[t->number % run->ep->plan.depth]);
    }
}

void check_memory(Run *run, const Transfer *t)
{
    if (!transfer_verify(t, run->ep->side, run->ep->memory, run->scratch)) {
        run->failed = true;
    }
}
