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

#include "rdma-check.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>

#define LINGER_SECONDS 5

typedef struct Run {
    Endpoint *ep;
    Transfer *transfers;        /* the current round */
    uint32_t count;
    uint64_t *scratch;
    bool turn_unacked;
    bool failed;
    bool peer_failed;
    /* Of the rounds that this end has checked. */
    uint64_t total_transfers;
    uint64_t total_bytes;
    /* In microseconds. */
    int64_t started;
    int64_t last_progress;
    int64_t longest_wait;
} Run;

static int stop_requested;

static void request_stop(G_GNUC_UNUSED int number)
{
    g_atomic_int_set(&stop_requested, true);
}

static void print_totals(const Run *run, const char *label)
{
    printf("%s: %" PRIu64 " transfers, %" PRIu64 " bytes, %.1f s, "
           "longest wait %" PRId64 " ms\n", label, run->total_transfers,
           run->total_bytes, (g_get_monotonic_time() - run->started) / 1e6,
           run->longest_wait / 1000);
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

static struct ibv_wc next_completion(Run *run)
{
    int64_t since = g_get_monotonic_time();
    struct ibv_wc wc = endpoint_next_completion(run->ep);
    int64_t waited = g_get_monotonic_time() - since;
    uint64_t index = wc.wr_id - run->transfers[0].number;

    run->longest_wait = MAX(run->longest_wait, waited);
    if (wc.status == IBV_WC_SUCCESS) {
        return wc;
    }
    if (index < run->count) {
        transfer_report(&run->transfers[index], "error completion: %s",
                        ibv_wc_status_str(wc.status));
        exit(EXIT_FAILURE);
    }
    fail("message between rounds: error completion: %s",
         ibv_wc_status_str(wc.status));
}

/*
 * The ACK for our last turn can be lost, so that turn may complete after the
 * answer to it has come. Waiting for it here would only cost a timeout.
 */
static struct ibv_wc expect_completion(Run *run, uint64_t id)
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

static void finish_own_turn(Run *run)
{
    if (run->turn_unacked) {
        expect_completion(run, TURN_SEND_ID);
    }
}

static void send_turn(Run *run, uint32_t count)
{
    finish_own_turn(run);
    endpoint_send_turn(run->ep, run->failed, count);
    run->turn_unacked = true;
}

/* Returns the size of the next round. */
static uint32_t receive_turn(Run *run)
{
    struct ibv_wc wc = expect_completion(run, TURN_RECV_ID);
    uint32_t count = be32toh(run->ep->turns.in.count);

    if (wc.byte_len != sizeof(Turn) || count > run->ep->plan.depth) {
        fail("a message between rounds arrived damaged");
    }
    run->peer_failed = run->ep->turns.in.failed;
    return count;
}

static bool has_completion(const Run *run, const Transfer *t)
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

static void check_completion(Run *run, const Transfer *t)
{
    struct ibv_wc wc = expect_completion(run, t->number);
    const OpInfo *op = &op_info[t->op];

    check_field(run, t, "QP number", wc.qp_num, run->ep->qp->qp_num);
    if (run->ep->side == CLIENT) {
        check_field(run, t, "opcode", wc.opcode, op->completion);
        return;
    }
    check_field(run, t, "opcode", wc.opcode,
                op->is_send ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
    check_field(run, t, "length", wc.byte_len, t->length);
    check_field(run, t, "immediate flag", !!(wc.wc_flags & IBV_WC_WITH_IMM),
                op->has_imm);
    if (op->has_imm) {
        check_field(run, t, "immediate data", be32toh(wc.imm_data), t->imm);
    }
}

static void check_memory(Run *run, const Transfer *t)
{
    if (!transfer_verify(t, run->ep->side, run->ep->memory, run->scratch)) {
        run->failed = true;
    }
    run->total_transfers++;
    run->total_bytes += t->length;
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
    for (uint32_t i = 0; i < run->count; i++) {
        if (has_completion(run, &run->transfers[i])) {
            endpoint_post(run->ep, &run->transfers[i]);
        }
    }
}

/* Memory is checked as each completion arrives: it must be right by then. */
static void complete_round(Run *run)
{
    for (uint32_t i = 0; i < run->count; i++) {
        if (has_completion(run, &run->transfers[i])) {
            check_completion(run, &run->transfers[i]);
            check_memory(run, &run->transfers[i]);
        }
    }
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
        endpoint_expect_turn(ep);
        post_round(run);
        complete_round(run);
    }

    /* Stay, in case the server has to send its last turn again. */
    deadline = deadline_after(MIN(ep->opts->timeout, LINGER_SECONDS));
    while (ep->link.fd >= 0 && wait_readable(&ep->link.fd, 1, deadline) == 0 &&
           !ep->link.peer_left(ep)) {
        /* That was some other event. */
    }
}

static void run_server(Run *run)
{
    do {
        uint32_t count;

        complete_round(run);
        count = receive_turn(run);
        /* Only now are the transfers without a receive known to be over. */
        for (uint32_t i = 0; i < run->count; i++) {
            if (!has_completion(run, &run->transfers[i])) {
                check_memory(run, &run->transfers[i]);
            }
        }
        prepare_round(run, run->failed ? 0 : count);
        post_round(run);
        endpoint_expect_turn(run->ep);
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
