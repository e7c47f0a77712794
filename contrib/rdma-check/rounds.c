/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * rdma-check: the rounds of transfers, and their totals.
 *
 * The client announces a round's size. The server checks the last round's
 * memory, prepares for the new one and answers. The client then posts all its
 * transfers, waits for them and checks its own memory. An empty round ends the
 * run. Each turn carries its sender's verdict, so both ends exit alike.
 */

#include "run.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>

#define LINGER_SECONDS 5

static int stop_requested;

static void request_stop(G_GNUC_UNUSED int number)
{
    g_atomic_int_set(&stop_requested, true);
}

static void print_totals(const Run *run, const char *label)
{
    printf("%s: %" PRIu64 " transfers, %" PRIu64 " bytes, %.1f s, "
           "longest wait %" PRId64 " ms", label, run->total_transfers,
           run->total_bytes, (g_get_monotonic_time() - run->started) / 1e6,
           run->longest_wait / 1000);
    if (has_mode(run->ep, MODE_LOSSY)) {
        printf(", %" PRIu64 " lost", run->total_lost);
    }
    putchar('\n');
}

static void print_start(const Endpoint *ep)
{
    struct ibv_qp_init_attr init;
    struct ibv_qp_attr attr;

    check_errno(ibv_query_qp(ep->qp, &attr, IBV_QP_PATH_MTU, &init),
                "query the QP");
    printf("connected: device %s, QP %u, path MTU %u, seed %" PRIu64 "\n",
           ibv_get_device_name(ep->context->device), ep->qp->qp_num,
           128u << attr.path_mtu, ep->plan.seed);
}

static void prepare_round(Run *run, uint32_t count)
{
    Endpoint *ep = run->ep;

    if (ep->opts->progress &&
        g_get_monotonic_time() - run->last_progress >= G_USEC_PER_SEC) {
        run->last_progress = g_get_monotonic_time();
        print_totals(run, "progress");
    }
    run->count = count;
    for (uint32_t i = 0; i < count; i++) {
        Transfer *t = &run->transfers[i];

        transfer_derive(t, &ep->plan, run->total_transfers + i);
        transfer_prepare(t, ep->side, ep->memory, run->scratch);
    }
}

static void post_round(Run *run)
{
    Endpoint *ep = run->ep;

    for (uint32_t i = 0; i < run->count; i++) {
        const Transfer *t = &run->transfers[i];

        if (ep->side == CLIENT) {
            post_transfer(ep, t, has_mode(ep, MODE_WINDOWS) ? run->keys[i]
                                                            : ep->peer_rkey);
        } else if (has_completion(run, t)) {
            post_receive(ep, t);
        }
    }
}

/* Memory is checked as each completion arrives: it must be right by then. */
static void complete_round(Run *run)
{
    for (uint32_t i = 0; i < run->count; i++) {
        const Transfer *t = &run->transfers[i];

        if (!has_completion(run, t)) {
            continue;
        }
        if (run->ep->side == SERVER) {
            struct ibv_wc wc = expect_completion(run, t->number);

            check_receive(run, t, &wc);
        } else {
            check_request(run, t, op_info[t->op].completion);
            if (t->op == OP_FLUSH) {
                check_request(run, t, WC_FLUSH);
            }
        }
        check_memory(run, t);
    }
}

static void add_to_totals(Run *run)
{
    for (uint32_t i = 0; i < run->count; i++) {
        run->total_bytes += run->transfers[i].length;
    }
    run->total_transfers += run->count;
}

static bool wants_old_key_check(const Run *run)
{
    return has_mode(run->ep, MODE_WINDOWS) && run->total_transfers &&
           !run->failed && !run->peer_failed;
}

static uint32_t choose_round_size(const Run *run)
{
    const Options *opts = run->ep->opts;
    int64_t seconds = (g_get_monotonic_time() - run->started) / G_USEC_PER_SEC;

    if (run->failed || g_atomic_int_get(&stop_requested) ||
        (opts->duration && seconds >= opts->duration)) {
        return 0;
    }
    return opts->iterations ?
           MIN(opts->plan.depth, opts->iterations - run->total_transfers) :
           opts->plan.depth;
}

static void run_client(Run *run)
{
    Endpoint *ep = run->ep;
    int64_t deadline;

    for (;;) {
        uint32_t count = choose_round_size(run);

        send_turn(run, count);
        prepare_round(run, count);
        receive_turn(run);
        if (!count || run->peer_failed) {
            break;
        }
        if (has_mode(ep, MODE_WINDOWS)) {
            windows_learn_keys(run);
        }
        post_turn_receive(ep);
        post_round(run);
        complete_round(run);
        add_to_totals(run);
    }
    if (wants_old_key_check(run)) {
        windows_use_old_key(run);
    }

    /* Stay, in case the server has to send its last turn again. */
    deadline = deadline_after(MIN(ep->opts->timeout, LINGER_SECONDS));
    while (ep->link.fd >= 0 && wait_readable(&ep->link.fd, 1, deadline) == 0 &&
           !ep->link.peer_left(ep)) {
        /* That was some other event. */
    }
}

/* Returns the size of the next round. */
static uint32_t check_round(Run *run)
{
    uint32_t count;

    if (has_mode(run->ep, MODE_UC)) {
        count = receive_turn(run);
        unreliable_check_round(run);
        return count;
    }
    complete_round(run);
    count = receive_turn(run);
    /* Only now are the transfers without a receive known to be over. */
    for (uint32_t i = 0; i < run->count; i++) {
        if (!has_completion(run, &run->transfers[i])) {
            check_memory(run, &run->transfers[i]);
        }
    }
    return count;
}

static void run_server(Run *run)
{
    do {
        uint32_t count = check_round(run);

        add_to_totals(run);
        if (!count && run->total_lost &&
            run->total_lost == run->total_transfers) {
            fprintf(stderr, "rdma-check: every transfer was lost\n");
            run->failed = true;
        }
        if (run->ep->windows && !run->failed) {
            windows_invalidate(run);
        }
        prepare_round(run, run->failed ? 0 : count);
        if (run->ep->windows) {
            windows_bind(run);
        }
        if (!run->count && wants_old_key_check(run)) {
            windows_await_old_key(run);
            return;
        }
        post_round(run);
        post_turn_receive(run->ep);
        send_turn(run, run->count);
    } while (run->count);
    finish_own_turn(run);
}

bool run_rounds(Endpoint *ep)
{
    Run run = {
        .ep = ep,
        .transfers = g_new0(Transfer, ep->plan.depth),
        .scratch = g_new(uint64_t, ep->plan.max_size / sizeof(uint64_t) + 1),
        .started = g_get_monotonic_time(),
    };

    run.last_progress = run.started;
    if (ep->side == CLIENT) {
        /* The first signal ends the run in good order; a second one kills. */
        struct sigaction action = {
            .sa_handler = request_stop,
            .sa_flags = SA_RESETHAND | SA_RESTART,
        };

        sigaction(SIGINT, &action, NULL);
        sigaction(SIGTERM, &action, NULL);
    }
    print_start(ep);
    (ep->side == CLIENT ? run_client : run_server)(&run);

    if (run.peer_failed) {
        fprintf(stderr, "rdma-check: the %s found a fault; see its output\n",
                ep->side == CLIENT ? "server" : "client");
    }
    print_totals(&run, run.failed || run.peer_failed ? "FAILED" : "passed");
    g_free(run.transfers);
    g_free(run.scratch);
    return !run.failed && !run.peer_failed;
}
