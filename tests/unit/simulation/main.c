/*
 * Runs the simulation for a range of seeds: simulation FIRST COUNT.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <signal.h>
#include <unistd.h>

#include "simulation.h"

#define MAX_CONNECTIONS 4
#define MAX_ROUNDS 1000000
/* The network calms down before any QP can have spent its seven retries. */
#define MAX_TIMEOUTS 6

/* Only a storm needs the QPs' timeout, so the other two run without one. */
typedef enum Climate {
    CLIMATE_SLOW,       /* routes change and frames are late, but all arrive */
    CLIMATE_WIRE,       /* every fault, on a route that expects loss */
    CLIMATE_STORM,      /* every fault, on any route */
} Climate;

typedef struct Simulation {
    GRand *rand;
    Climate climate;
    TestPair *pair;
    Network network;
    Flow *flows[2 * MAX_CONNECTIONS];
    unsigned flow_count;
    unsigned upsets;        /* the chance of one in a round, in percent */
    uint64_t timeouts;      /* of the devices that have been replaced */
} Simulation;

static uint64_t first_seed, seed_count;
static uint64_t totals[RDMA_COUNTER_COUNT], total_messages, total_migrations;
static char failure_note[64];

static TestOptions choose_options(Simulation *sim, uint32_t max_length)
{
    GRand *rand = sim->rand;
    TestOptions options = *TEST_OPTIONS();

    options.depth = 1U << sim_pick(rand, 0, max_length > 8192 ? 2 : 4);
    options.cq_depth = options.depth;
    options.mr_size = flow_region_size(options.depth, max_length);
    options.with_srq = sim_chance(rand, 20);
    options.gid_index = sim_pick(rand, TEST_GID_IPV6, TEST_GID_IPV4);
    options.mtu = sim_chance(rand, 50) ? RDMA_MTU_256 :
                  sim_pick(rand, RDMA_MTU_256, RDMA_MTU_4096);
    options.psn = RDMA_PSN_MASK - sim_pick(rand, 0, 200);
    options.timeout = sim->climate == CLIMATE_STORM ? options.timeout : 0;
    options.min_rnr_timer = sim_pick(rand, 1, 10);
    options.max_rd_atomic = sim_pick(rand, 1, 4);
    options.max_dest_rd_atomic = options.max_rd_atomic;
    return options;
}

static void add_connection(Simulation *sim)
{
    static const uint32_t lengths[] = { 8, 600, 600, 3000, 3000, 8192, 70000 };
    GRand *rand = sim->rand;
    uint32_t max_length = lengths[sim_pick(rand, 0, G_N_ELEMENTS(lengths) - 1)];
    TestOptions options = choose_options(sim, max_length);
    TestPair pair;

    if (sim->pair) {
        pair = test_pair_add(sim->pair, &options);
    } else {
        options.kernel = sim_chance(rand, 40);
        sim->pair = test_pair_new(&options);
        pair = *sim->pair;
    }
    for (int i = 0; i < 2; i++) {
        uint32_t count = sim_pick(rand, 0, max_length > 8192 ? 5 : 24);

        sim->flows[sim->flow_count++] = flow_new(rand, i ? pair.a : pair.b,
                                                 max_length, count);
        total_messages += count;
    }
}

static void choose_link(Simulation *sim, TestHost *host)
{
    GRand *rand = sim->rand;

    host->capacity = sim_chance(rand, 50) ? TEST_ALL : sim_pick(rand, 1, 8);
    host->route = test_wire;
    if (sim->climate != CLIMATE_WIRE && sim_chance(rand, 50)) {
        host->route = test_fabric;
        host->route.max_run >>= sim_pick(rand, 0, 6);
    }
}

static void choose_weather(Simulation *sim)
{
    GRand *rand = sim->rand;
    Weather *weather = &sim->network.weather;

    weather->delay = sim_pick(rand, 0, 3);
    if (sim->climate != CLIMATE_SLOW) {
        weather->loss = sim_chance(rand, 80) ? sim_pick(rand, 1, 15) : 0;
        weather->duplicate = sim_chance(rand, 60) ? sim_pick(rand, 1, 20) : 0;
        weather->reorder = sim_chance(rand, 60) ? sim_pick(rand, 1, 20) : 0;
    }
}

static void add_counters(const TestHost *host)
{
    for (RdmaCounter c = 0; c < RDMA_COUNTER_COUNT; c++) {
        totals[c] += test_counter(host, c);
    }
}

static bool is_calm(const Simulation *sim)
{
    return sim->timeouts + test_counter(sim->pair->a->host, RDMA_ACK_TIMEOUTS) +
           test_counter(sim->pair->b->host, RDMA_ACK_TIMEOUTS) >= MAX_TIMEOUTS;
}

static void upset(Simulation *sim, TestHost *host)
{
    if (sim->climate == CLIMATE_SLOW || sim_chance(sim->rand, 60)) {
        choose_link(sim, host);
        return;
    }
    add_counters(host);
    sim->timeouts += test_counter(host, RDMA_ACK_TIMEOUTS);
    test_migrate(host);
    total_migrations++;
    if (sim_chance(sim->rand, 50)) {
        test_link_cleanup(host);
        network_clear(&sim->network);
    }
}

/* Returns when the next round is due, or RDMA_NEVER if nothing can happen. */
static int64_t run_round(Simulation *sim)
{
    TestNet *net = sim->pair->net;
    int64_t next = RDMA_NEVER, arrival, deadline;

    if (is_calm(sim)) {
        sim->network.weather = (Weather) { };
    } else if (sim_chance(sim->rand, sim->upsets)) {
        upset(sim, net->hosts[sim_pick(sim->rand, 0, 1)]);
    }
    network_step(&sim->network);
    for (unsigned i = 0; i < sim->flow_count; i++) {
        int64_t due = flow_step(sim->flows[i]);

        next = MIN(next, due);
    }
    for (unsigned i = 0; i < net->count; i++) {
        TestHost *host = net->hosts[i];
        uint32_t completions = host->dev.completions;

        if (pvrdma_device_run(&host->dev, (int)sim_pick(sim->rand, 1, 64)) ||
            host->sent.length || host->dev.completions != completions) {
            next = MIN(next, net->now + RDMA_US);
        }
    }
    arrival = network_next_arrival(&sim->network);
    deadline = test_deadline(net);
    return MIN(next, MIN(arrival, deadline));
}

static void run_seed(uint32_t seed)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(seed);
    Simulation sim = { .rand = rand, .climate = seed % 3 };
    TestNet *net;
    int64_t next;

    for (uint32_t n = sim_pick(rand, 1, MAX_CONNECTIONS); n; n--) {
        add_connection(&sim);
    }
    net = sim.pair->net;
    sim.network = (Network) { .rand = rand, .net = net };
    sim.upsets = sim_pick(rand, 0, 8);
    choose_weather(&sim);
    choose_link(&sim, net->hosts[0]);
    choose_link(&sim, net->hosts[1]);

    for (int round = 0; (next = run_round(&sim)) != RDMA_NEVER; round++) {
        g_assert_cmpint(round, <, MAX_ROUNDS);
        test_set_time(net, next);
    }
    /* All is quiet, so a flow that is not done has stalled. */
    for (unsigned i = 0; i < sim.flow_count; i++) {
        g_assert_true(flow_done(sim.flows[i]));
        flow_finish(sim.flows[i]);
    }
    for (unsigned i = 0; i < net->count; i++) {
        g_assert_cmpuint(test_events(net->hosts[i]), ==, 0);
        add_counters(net->hosts[i]);
    }
    test_pair_free(sim.pair);
}

static void test_seeds(void)
{
    static const RdmaCounter recoveries[] = {
        RDMA_RETRANSMITS, RDMA_ACK_TIMEOUTS, RDMA_ACK_PROBES,
        RDMA_DUPLICATE_REQUESTS, RDMA_SEQUENCE_NAKS_RECEIVED,
        RDMA_RNR_NAKS_RECEIVED,
    };

    for (uint64_t seed = first_seed; seed < first_seed + seed_count; seed++) {
        g_snprintf(failure_note, sizeof(failure_note),
                   "To repeat: simulation %" PRIu64 " 1\n", seed);
        run_seed(seed);
    }
    g_test_message("%" PRIu64 " seeds, %" PRIu64 " messages, %" PRIu64
                   " migrations", seed_count, total_messages, total_migrations);
    for (size_t i = 0; i < G_N_ELEMENTS(recoveries); i++) {
        g_test_message("%s: %" PRIu64, rdma_counter_name(recoveries[i]),
                       totals[recoveries[i]]);
        /* A simulation that has become too gentle proves nothing. */
        g_assert_true(seed_count < 100 || totals[recoveries[i]]);
    }
}

static void name_seed(int signal_number)
{
    if (write(STDERR_FILENO, failure_note, strlen(failure_note)) < 0) {
        _exit(1);
    }
}

static bool parse(const char *text, uint64_t *value)
{
    return g_ascii_string_to_unsigned(text, 10, 0, INT32_MAX, value, NULL);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    if (argc != 3 || !parse(argv[1], &first_seed) ||
        !parse(argv[2], &seed_count)) {
        g_printerr("Usage: simulation FIRST_SEED COUNT\n");
        return 2;
    }
    sigaction(SIGABRT, &(struct sigaction) { .sa_handler = name_seed }, NULL);
    g_test_add_func("/simulation/seeds", test_seeds);
    return g_test_run();
}
