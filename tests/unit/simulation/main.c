/*
 * Runs the simulation for a range of seeds: simulation FIRST COUNT.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <malloc.h>
#include <signal.h>
#include <unistd.h>

#include "simulation.h"

/* So many seeds do everything that the summary names. */
#define FAIR_SAMPLE 500

static const char *const tally_names[TALLY_COUNT] = {
    [UPSET_ROUTE] = "route changes",
    [UPSET_STOP] = "stops",
    [UPSET_MIGRATE] = "migrations",
    [UPSET_NIC_DOWN] = "NICs taken down",
    [UPSET_RESTORE_ALONE] = "restores of one guest",
    [UPSET_RESTORE_CLUSTER] = "restores of both",
    [UPSET_RESTART] = "restarts",
    [TALLY_MESSAGES] = "successes checked",
    [TALLY_FAILURES] = "QPs that rightly failed",
    [TALLY_INLINE] = "inline sends",
    [TALLY_INLINE_IN_REQUEST] = "of those, with the data in the request",
    [TALLY_BINDS] = "windows bound",
    [TALLY_THROUGH_WINDOW] = "requests through a window",
    [TALLY_WINDOWS_RETURNED] = "windows invalidated by the peer",
    [TALLY_ATOMIC_WRITES] = "atomic writes",
    [TALLY_FLUSHES] = "flushes",
    [TALLY_UC_RECEIVED] = "UC messages received",
    [TALLY_UC_LOST] = "UC connections that lost some",
    [TALLY_ANSWERS] = "answers checked for order",
    [TALLY_IDLE_GAPS] = "idle gaps",
    [TALLY_CLOSES] = "QPs closed on a completion",
    [TALLY_REAL_LINK] = "seeds on the real link",
    [TALLY_MODEL] = "seeds with the model peer",
};

static uint64_t first_seed, seed_count;
static char failure_note[64];

/* A simulation that has become too gentle proves nothing. */
static void report(const char *name, uint64_t total)
{
    g_test_message("%s: %" PRIu64, name, total);
    g_assert_true(seed_count < FAIR_SAMPLE || total);
}

static void test_seeds(void)
{
    static const RdmaCounter counters[] = {
        RDMA_TX_LOOPBACK_PACKETS, RDMA_TX_FABRIC_PACKETS,
        RDMA_TX_NETDEV_PACKETS, RDMA_RETRANSMITS, RDMA_ACK_TIMEOUTS,
        RDMA_ACK_PROBES, RDMA_DUPLICATE_REQUESTS, RDMA_SEQUENCE_NAKS_RECEIVED,
        RDMA_RNR_NAKS_RECEIVED,
    };
    g_autofree char *dir = g_dir_make_tmp("pvrdma-fabric-XXXXXX", NULL);
    Totals totals = { };

    g_assert_nonnull(dir);
    for (uint64_t seed = first_seed; seed < first_seed + seed_count; seed++) {
        g_snprintf(failure_note, sizeof(failure_note),
                   "To repeat: simulation %" PRIu64 " 1\n", seed);
        sim_run(seed, dir, &totals);
    }
    failure_note[0] = '\0';
    g_assert_no_errno(rmdir(dir));

    for (size_t i = 0; i < TALLY_COUNT; i++) {
        report(tally_names[i], totals.tallies[i]);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(counters); i++) {
        report(rdma_counter_name(counters[i]), totals.counters[counters[i]]);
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
    /* Faulting in new guest RAM for each seed would take most of the time. */
    mallopt(M_MMAP_THRESHOLD, 32 * RDMA_MIB);
    mallopt(M_TRIM_THRESHOLD, 256 * RDMA_MIB);
    sigaction(SIGABRT, &(struct sigaction) { .sa_handler = name_seed }, NULL);
    g_test_add_func("/simulation/seeds", test_seeds);
    return g_test_run();
}
