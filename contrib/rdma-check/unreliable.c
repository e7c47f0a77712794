/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * rdma-check: finding out what an unreliable connection has delivered.
 *
 * The turns go by TCP, and can overtake the transfers. So the client also
 * writes the turn's number, its mark, into the server's memory, until it has an
 * answer. What has not arrived before the mark is lost.
 */

#include "run.h"

#define FIRST_REPEAT_US (10 * 1000)
#define LAST_REPEAT_US  (500 * 1000)
#define LOOK_US         2000

static uint64_t *mark_of(const Endpoint *ep)
{
    return (uint64_t *)(ep->memory + plan_memory(&ep->plan));
}

void unreliable_send_mark(Run *run)
{
    Endpoint *ep = run->ep;
    Piece mark = { plan_memory(&ep->plan), sizeof(run->mark) };
    int64_t deadline = deadline_after(ep->opts->timeout);
    int64_t pause = FIRST_REPEAT_US;

    *mark_of(ep) = htobe64(++run->mark);
    do {
        if (g_get_monotonic_time() >= deadline) {
            fail("the peer said nothing for %d s", ep->opts->timeout);
        }
        post_write(ep, MARK_ID, mark, ep->peer_address + mark.offset,
                   ep->peer_rkey);
        expect_completion(run, MARK_ID);
        pause = MIN(2 * pause, LAST_REPEAT_US);
    } while (wait_readable(&ep->link.fd, 1, g_get_monotonic_time() + pause));
}

void unreliable_await_mark(Run *run)
{
    Endpoint *ep = run->ep;
    int64_t deadline = deadline_after(ep->opts->timeout);
    uint64_t wanted = htobe64(++run->mark);

    while (__atomic_load_n(mark_of(ep), __ATOMIC_ACQUIRE) != wanted) {
        int64_t now = g_get_monotonic_time();

        if (now >= deadline) {
            fail("the client's writes have not arrived for %d s",
                 ep->opts->timeout);
        }
        if (!wait_readable(&ep->link.fd, 1, now + LOOK_US)) {
            fail("the peer left before the end; see its output");
        }
    }
}

static void note_loss(Run *run, const Transfer *t)
{
    run->lost++;
    run->total_lost++;
    if (!has_mode(run->ep, MODE_LOSSY)) {
        transfer_report(t, "it was lost; --lossy allows that");
        run->failed = true;
    }
}

static void check_lost_memory(Run *run, const Transfer *t)
{
    if (!transfer_verify_lost(t, run->ep->memory, run->scratch)) {
        run->failed = true;
    }
}

static bool has_arrived(Run *run, const Transfer *t)
{
    return transfer_arrived(t, run->ep->memory, run->scratch) == t->length;
}

static void check_write(Run *run, const Transfer *t)
{
    if (has_arrived(run, t)) {
        check_memory(run, t);
    } else {
        note_loss(run, t);
        check_lost_memory(run, t);
    }
}

static bool poll_receive(Run *run, const Transfer *t, struct ibv_wc *wc)
{
    if (!cq_poll(run->ep, wc)) {
        return false;
    }
    require_success(run, wc);
    if (wc->wr_id != t->number) {
        transfer_report(t, "another receive completed in place of its own");
        exit(EXIT_FAILURE);
    }
    return true;
}

/* A lost receive is a fault here, and puts later ones in the wrong buffers. */
static void check_in_place(Run *run)
{
    for (uint32_t i = 0; i < run->count && !run->failed; i++) {
        const Transfer *t = &run->transfers[i];
        struct ibv_wc wc;

        if (!has_completion(run, t)) {
            check_write(run, t);
        } else if (poll_receive(run, t, &wc)) {
            check_receive(run, t, &wc);
            check_memory(run, t);
        } else {
            note_loss(run, t);
        }
    }
}

/* What message @t looks like if it has taken the receive of @owner. */
static Transfer as_received(const Transfer *t, const Transfer *owner)
{
    Transfer received = *t;

    if (op_info[t->op].is_send) {
        received.layout[SERVER] = owner->layout[SERVER];
    }
    return received;
}

static bool is_message(Run *run, const Transfer *t, const struct ibv_wc *wc)
{
    return op_info[t->op].has_imm ? be32toh(wc->imm_data) == t->imm
                                  : has_arrived(run, t);
}

/* All messages of the round are alike, and fill the receives in order. */
static void check_lossy_receives(Run *run)
{
    const Transfer *owner = run->transfers, *end = owner + run->count;
    bool is_send = op_info[owner->op].is_send;
    struct ibv_wc wc;
    bool pending = poll_receive(run, owner, &wc);

    for (const Transfer *t = run->transfers; t < end; t++) {
        Transfer received = as_received(t, owner);

        if (pending && is_message(run, &received, &wc)) {
            check_receive(run, &received, &wc);
            check_memory(run, &received);
            owner++;
            pending = owner < end && poll_receive(run, owner, &wc);
            continue;
        }
        note_loss(run, t);
        if (!is_send) {
            check_lost_memory(run, t);
        }
    }
    if (pending) {
        transfer_report(owner, "its receive completed with a message that is "
                        "damaged, repeated or out of order");
        run->failed = true;
    }
    if (owner < end) {
        /* The next round's messages would not fit the receives left over. */
        run->ep->link.restart(run->ep);
    }
    for (; is_send && owner < end; owner++) {
        check_lost_memory(run, owner);
    }
}

void unreliable_check_round(Run *run)
{
    if (run->count && has_mode(run->ep, MODE_LOSSY) &&
        has_completion(run, run->transfers)) {
        check_lossy_receives(run);
    } else {
        check_in_place(run);
    }
}
