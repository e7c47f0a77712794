/*
 * The life of one seed.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/trace.h"
#include "simulation.h"

#define MAX_ROUNDS 200000
/* Past any timer that is left over, and any retries. */
#define HORIZON (25 * SIM_SECOND)
/* With a short upset on top, a QP has still used only half of its retries. */
#define STARVATION (2 * SIM_TIMEOUT_TIME(SIM_TIMEOUT))

void sim_trace(const Simulation *sim, const char *format, ...)
{
    g_autofree char *line = NULL;
    va_list args;

    if (rdma_trace_link_enabled()) {
        va_start(args, format);
        line = g_strdup_vprintf(format, args);
        va_end(args);
        g_printerr("[%.6f] %s\n", (double)sim->net->now / SIM_SECOND, line);
    }
}

static bool is_any_starving(const Simulation *sim)
{
    for (unsigned i = 0; i < sim_end_count(sim); i++) {
        const End *end = sim_end(sim, i);
        const Program *p = &end->program;

        if (!end->killed && p->completed < p->posted &&
            sim->net->now - p->progress_at > STARVATION) {
            return true;
        }
    }
    return false;
}

static int64_t run_programs(Simulation *sim)
{
    int64_t next = RDMA_NEVER;

    for (unsigned i = 0; i < sim->connection_count; i++) {
        oracle_poll(sim->connections[i]);
    }
    for (unsigned i = 0; i < sim_end_count(sim); i++) {
        int64_t due = program_step(sim_end(sim, i));

        next = MIN(next, due);
    }
    return next;
}

/* Returns when the next round is due, or RDMA_NEVER if nothing can happen. */
static int64_t run_round(Simulation *sim)
{
    int64_t now = sim->net->now;
    int64_t next;

    sim->calm = is_any_starving(sim);
    upsets_step(sim);
    network_step(sim);
    next = run_programs(sim);
    for (unsigned i = 0; i < SIM_NODES; i++) {
        node_step(sim, &sim->nodes[i]);
    }
    /* No completion may wait in a ring when the next upset comes. */
    for (unsigned i = 0; i < sim->connection_count; i++) {
        if (oracle_poll(sim->connections[i])) {
            next = now;
        }
    }

    for (unsigned i = 0; i < SIM_NODES && next > now; i++) {
        int64_t due = node_deadline(&sim->nodes[i]);

        next = MIN(next, due);
    }
    next = MIN(next, upsets_deadline(sim));
    next = MIN(next, network_next_arrival(&sim->network));
    return MAX(next, now + RDMA_US);
}

static void pass_time(Simulation *sim, int64_t until)
{
    int64_t elapsed = until - sim->net->now;

    sim->net->now = until;
    for (unsigned i = 0; i < SIM_NODES; i++) {
        test_vm_pass_time(&sim->nodes[i].vm, elapsed);
    }
}

static void clean_up(Simulation *sim)
{
    for (unsigned i = 0; i < SIM_NODES; i++) {
        node_close(sim, &sim->nodes[i]);
    }
    for (unsigned i = 0; i < sim->connection_count; i++) {
        g_free(sim->connections[i]);
    }
    network_clear(&sim->network);
    test_net_free(sim->net);
    g_rand_free(sim->rand);
}

void sim_run(uint32_t seed, const char *fabric_dir, Totals *totals)
{
    Simulation sim = {
        .rand = g_rand_new_with_seed(seed),
        .totals = totals,
        .net = test_net_new(),
        .load_at = RDMA_NEVER,
        .last_loss = -1,
    };

    sim.net->seed = seed;
    scenario_choose(&sim, fabric_dir);
    for (int round = 0;; round++) {
        int64_t next = run_round(&sim);
        int64_t silence = next - sim.last_activity;

        g_assert_cmpint(round, <, MAX_ROUNDS);
        if (silence > HORIZON) {
            break;
        }
        if (silence > SIM_SECOND && silence > oracle_max_silence(&sim)) {
            oracle_check_settled(&sim);
        }
        pass_time(&sim, next);
    }
    oracle_finish(&sim);
    clean_up(&sim);
}
