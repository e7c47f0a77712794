/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * rdma-check: memory windows.
 *
 * In each round the server binds a window over the buffer of each transfer, and
 * its turn carries the keys. A refusal ends an RC connection, so only at the
 * end does the client try a key that is out of date.
 */

#include "run.h"

/* A byte that the client's guard, which it writes there, differs from. */
#define UNTOUCHED 0

/* The peer has invalidated the window of a send-inv. */
static bool is_still_bound(const Transfer *t)
{
    return t->op != OP_SEND_INV;
}

void windows_invalidate(Run *run)
{
    if (!has_mode(run->ep, MODE_WINDOWS_2)) {
        return;
    }
    finish_own_turn(run);
    for (uint32_t i = 0; i < run->count; i++) {
        if (is_still_bound(&run->transfers[i])) {
            post_request(run->ep, &(struct ibv_send_wr) {
                .wr_id = run->transfers[i].number,
                .opcode = IBV_WR_LOCAL_INV,
                .invalidate_rkey = run->keys[i],
            });
        }
    }
    for (uint32_t i = 0; i < run->count; i++) {
        if (is_still_bound(&run->transfers[i])) {
            check_request(run, &run->transfers[i], IBV_WC_LOCAL_INV);
        }
    }
}

static void bind_window(Endpoint *ep, struct ibv_mw *window, const Transfer *t)
{
    struct ibv_mw_bind bind = {
        .wr_id = t->number,
        .bind_info = {
            .mr = ep->memory_mr,
            .addr = ep->address + t->window.offset,
            .length = t->window.length,
            .mw_access_flags = endpoint_remote_access(ep) |
                (has_mode(ep, MODE_ZERO_BASED) ? IBV_ACCESS_ZERO_BASED : 0),
        },
    };
    uint32_t key = ibv_inc_rkey(window->rkey);

    if (window->type == IBV_MW_TYPE_1) {
        check_errno(ibv_bind_mw(ep->qp, window, &bind), "bind a window");
        return;
    }
    post_request(ep, &(struct ibv_send_wr) {
        .wr_id = t->number,
        .opcode = IBV_WR_BIND_MW,
        .bind_mw = { window, key, bind.bind_info },
    });
    window->rkey = key;
}

static void bind_first(Run *run, uint32_t count)
{
    Endpoint *ep = run->ep;

    finish_own_turn(run);
    for (uint32_t i = 0; i < count; i++) {
        bind_window(ep, ep->windows[i], &run->transfers[i]);
        run->keys[i] = ep->windows[i]->rkey;
    }
    for (uint32_t i = 0; i < count; i++) {
        check_request(run, &run->transfers[i], IBV_WC_BIND_MW);
    }
}

void windows_bind(Run *run)
{
    bind_first(run, run->count);
}

void windows_learn_keys(Run *run)
{
    for (uint32_t i = 0; i < run->count; i++) {
        run->keys[i] = be32toh(run->ep->turns.in.keys[i]);
    }
}

static void report_accepted(Run *run)
{
    transfer_report(run->transfers, "its window's old key was not refused");
    run->failed = true;
}

/* It writes one byte, where the last round's first window let it. */
void windows_use_old_key(Run *run)
{
    Endpoint *ep = run->ep;
    const Transfer *t = run->transfers;
    enum ibv_wc_status status;

    finish_own_turn(run);
    post_write(ep, OLD_KEY_ID, (Piece) { t->layout[CLIENT].start, 1 },
               remote_address(ep, t, t->window.offset), run->keys[0]);
    if (has_mode(ep, MODE_UC)) {
        /* UC refuses in silence, so only the server can tell. */
        expect_completion(run, OLD_KEY_ID);
        send_turn(run, 0);
        receive_turn(run);
        return;
    }
    status = cq_wait(ep).status;
    if (status == IBV_WC_SUCCESS) {
        report_accepted(run);
        send_turn(run, 0);
    } else if (status != IBV_WC_REM_ACCESS_ERR) {
        fail("a window's old key drew no remote access error, but: %s",
             ibv_wc_status_str(status));
    }
}

/* A refusal flushes the receive, and maybe our turn. Else a turn comes. */
static void await_refusal(Run *run)
{
    struct ibv_wc wc;

    do {
        wc = cq_wait(run->ep);
    } while (wc.wr_id != TURN_RECV_ID);
    run->peer_failed = wc.status == IBV_WC_SUCCESS;
}

void windows_await_old_key(Run *run)
{
    Endpoint *ep = run->ep;
    uint8_t *target = ep->memory + run->transfers[0].window.offset;

    /* The window has a new key for the same bytes, or stays invalid. */
    if (has_mode(ep, MODE_WINDOWS_1) || ep->plan.seed % 2) {
        bind_first(run, 1);
    }
    *target = UNTOUCHED;
    post_turn_receive(ep);
    send_turn(run, 0);
    if (has_mode(ep, MODE_UC)) {
        receive_turn(run);
    } else {
        await_refusal(run);
    }
    if (*target != UNTOUCHED) {
        report_accepted(run);
    }
    if (has_mode(ep, MODE_UC)) {
        send_turn(run, 0);
    }
}
