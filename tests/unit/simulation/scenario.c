/*
 * What a seed chooses at the start: the machines, their connections, the
 * weather and what may befall them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "simulation.h"

/* 2.1 s, which rdma_cm gives a QP. */
#define LONG_TIMEOUT 19
/* More than it takes a device to expect the next answer. */
#define MIN_DIALOGUE 36

void scenario_choose_route(Simulation *sim, Node *node)
{
    TestHost *host = node->vm.host;

    host->capacity = sim_chance(sim, 50) ? TEST_ALL : sim_pick(sim, 1, 8);
    host->route = test_wire;
    if (!sim->nodes[1].model && sim_chance(sim, 50)) {
        host->route = test_fabric;
        host->route.max_run >>= sim_pick(sim, 0, 6);
    }
}

static void choose_faults(Simulation *sim)
{
    Weather *weather = &sim->network.weather;
    Upset rare = sim_pick(sim, UPSET_RESTORE_ALONE, UPSET_COUNT + 1);

    weather->delay = sim_chance(sim, 60) ? sim_pick(sim, 1, 3) : 0;
    sim->sleepy = sim_chance(sim, sim->fabric_dir ? 40 : 10);
    sim->upset_rate = sim_pick(sim, 1, 8);
    sim->upsets_left = sim_pick(sim, 1, sim->real_link ? 4 : 8);
    sim->upset_kinds = sim->real_link ? 0 : 1U << UPSET_ROUTE;
    if (sim_chance(sim, 20)) {
        return;     /* nothing is lost */
    }

    if (sim_chance(sim, 65)) {
        weather->loss = sim_chance(sim, 80) ? sim_pick(sim, 1, 15) : 0;
        weather->duplicate = sim_chance(sim, 50) ? sim_pick(sim, 1, 20) : 0;
        weather->reorder = sim_chance(sim, 50) ? sim_pick(sim, 1, 20) : 0;
    }
    for (Upset kind = UPSET_STOP; kind <= UPSET_NIC_DOWN; kind++) {
        if (sim_chance(sim, 50) && (sim->real_link || kind != UPSET_NIC_DOWN)) {
            sim->upset_kinds |= 1U << kind;
        }
    }
    if (rare == UPSET_RESTORE_CLUSTER && sim->nodes[1].model) {
        rare = UPSET_RESTORE_ALONE;
    }
    sim->upset_kinds |= rare < UPSET_COUNT ? 1U << rare : 0;
}

static TestOptions choose_options(Simulation *sim)
{
    static const uint8_t timeouts[] = {
        0, 0, SIM_TIMEOUT, SIM_TIMEOUT, LONG_TIMEOUT,
    };
    TestOptions options = *TEST_OPTIONS();

    options.depth = 1U << sim_pick(sim, 0, 4);
    options.cq_depth = options.depth;
    options.kernel = sim_chance(sim, 30);
    options.send_sge = sim_chance(sim, 50) ? PVRDMA_INLINE_SGES : 0;
    options.access |= RDMA_ACCESS_FLUSH_GLOBAL;
    options.with_srq = sim_chance(sim, 20);
    options.gid_index = sim_pick(sim, TEST_GID_IPV6, TEST_GID_IPV4);
    options.mtu = sim_chance(sim, 40) ? RDMA_MTU_256 :
                  sim_pick(sim, RDMA_MTU_256, RDMA_MTU_4096);
    options.timeout = timeouts[sim_pick(sim, 0, G_N_ELEMENTS(timeouts) - 1)];
    options.min_rnr_timer = sim_pick(sim, 1, 14);
    options.max_rd_atomic = sim_pick(sim, 1, 7);
    options.max_dest_rd_atomic = options.max_rd_atomic;
    if (sim->from_psn_0 || sim_chance(sim, 10)) {
        options.psn = 0;
    } else if (sim_chance(sim, 60)) {
        options.psn = RDMA_PSN_MASK - sim_pick(sim, 0, 100);
    } else {
        options.psn = sim_pick(sim, 0, RDMA_PSN_MASK);
    }
    return options;
}

static void plan(Connection *connection, uint32_t depth)
{
    static const uint32_t lengths[] = {
        8, 8, 304, 304, 600, 600, 600, 600, 1200, 1200, 3000, 3000, 3000, 9000,
        20000, 70000,
    };
    Simulation *sim = connection->sim;
    uint32_t max_length = lengths[sim_pick(sim, 0, G_N_ELEMENTS(lengths) - 1)];
    uint32_t rounds = sim_pick(sim, MIN_DIALOGUE, SIM_MAX_MESSAGES);

    for (End *end = connection->ends; end < connection->ends + 2; end++) {
        if (connection->dialogue) {
            program_plan(end, rounds, depth, MIN(max_length, 304));
        } else {
            program_plan(end, sim_pick(sim, 0, MIN(2 + 40000 / max_length, 20)),
                         depth, max_length);
        }
    }
}

static void create_qp(End *end, TestOptions options)
{
    Simulation *sim = end->connection->sim;
    TestHost *host = end->node->vm.host;
    bool extended = end->connection->unreliable ||
                    (!options.kernel && sim_chance(sim, 70));
    TestContext *context = extended ? test_extended_new(host, TEST_ALL_FEATURES)
                                    : test_context_new(host, options.kernel);

    if (end->connection->dialogue || sim_chance(sim, 30)) {
        options.cq = test_cq_new(context, 2 * options.depth);
    }
    options.with_srq &= !end->node->model;
    options.send_sge = extended ? options.send_sge : 0;
    options.mr = test_mr_new(context, end->own_size + end->peer->own_size + 1,
                             options.access | RDMA_ACCESS_BIND);
    end->qp = test_qp_new(context, &options);
    /* What READs and atomics find. */
    test_mr_fill(end->qp->mr, end->own_size, end->peer->own_size,
                 g_rand_int(sim->rand) | 1);

    /* A local operation can succeed behind work that a restore has undone. */
    if (!sim_has(sim, UPSET_RESTORE_ALONE)) {
        keys_create(end);
    }
}

static void connect_qp(End *end, TestOptions options)
{
    if (end->node->model) {
        /* It has no other means of finding that a last packet was lost. */
        options.timeout = SIM_TIMEOUT;
        model_connect(end->node->model, end->qp, end->peer->qp, &options);
    } else {
        test_qp_connect(end->qp, end->peer->qp, &options);
    }
    end->timeout = options.timeout;
    sim_trace(end->connection->sim, "guest %td: qpn %u to %u, psn %u, timeout "
              "%u, READ depth %u", end->node - end->connection->sim->nodes,
              end->qp->qpn, end->peer->qp->qpn, options.psn, options.timeout,
              options.max_rd_atomic);
}

static void add_connection(Simulation *sim)
{
    Connection *connection = g_new0(Connection, 1);
    TestOptions options = choose_options(sim);
    bool loopback = sim_chance(sim, sim->real_link ? 20 : 5);
    End *ends = connection->ends;

    sim->connections[sim->connection_count++] = connection;
    connection->sim = sim;
    /* A sender that goes back alone could finish an old message with a new. */
    connection->unreliable = !sim_has(sim, UPSET_RESTORE_ALONE) &&
                             sim_chance(sim, 15);
    connection->dialogue = !connection->unreliable && sim_chance(sim, 12);
    options.type = connection->unreliable ? RDMA_QP_UC : RDMA_QP_RC;
    for (unsigned i = 0; i < 2; i++) {
        ends[i].connection = connection;
        ends[i].peer = &ends[!i];
        ends[i].node = &sim->nodes[loopback ? 0 : i];
        ends[i].closes = !ends[i].node->model && !connection->unreliable &&
                         sim_chance(sim, 30);
    }
    plan(connection, options.depth);
    create_qp(&ends[0], options);
    create_qp(&ends[1], options);
    connect_qp(&ends[0], options);
    connect_qp(&ends[1], options);
}

void scenario_connect(Simulation *sim)
{
    uint32_t count = sim_chance(sim, 60) ? 1 :
                     sim_pick(sim, 2, SIM_MAX_CONNECTIONS);

    while (count--) {
        add_connection(sim);
    }
}

void scenario_choose(Simulation *sim, const char *fabric_dir)
{
    /* The real link costs system calls, so it gets the smaller share. */
    sim->real_link = sim_chance(sim, 20);
    sim->fabric_dir = sim->real_link && sim_chance(sim, 70) ? fabric_dir : NULL;
    if (sim_chance(sim, sim->real_link ? 15 : 40)) {
        sim->nodes[1].model = model_new(sim_chance(sim, 65) ? MODEL_RXE
                                                            : MODEL_MLX5);
    }
    sim->totals->tallies[TALLY_REAL_LINK] += sim->real_link;
    sim->totals->tallies[TALLY_MODEL] += sim->nodes[1].model != NULL;
    sim_trace(sim, "%s link%s, peer %s", sim->real_link ? "real" : "harness's",
              sim->fabric_dir ? " with a fabric" : "",
              model_name(sim->nodes[1].model));

    choose_faults(sim);
    sim->from_psn_0 = sim_has(sim, UPSET_RESTART);
    for (Node *node = sim->nodes; node < sim->nodes + SIM_NODES; node++) {
        node_open(sim, node);
        scenario_choose_route(sim, node);
    }
    scenario_connect(sim);
}
