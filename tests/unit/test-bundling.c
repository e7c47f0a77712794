/*
 * Connections over paths that harm bundles, and over paths that are just lossy.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "harness/real-link.h"

#define LENGTH (256 * RDMA_KIB)

typedef enum Harm {
    HARM_NONE,
    HARM_IDS,       /* an adapter gives each segment the first one's id */
    HARM_ALL,       /* the receiver takes no bundle */
    HARM_CHANCE,    /* one frame in a hundred is lost */
} Harm;

typedef struct Path {
    TestRealPair *pair;
    Harm harm;
    unsigned bundles;
    GRand *random;
} Path;

static void pass_frame(Path *path, unsigned from, bool lost)
{
    g_autofree TestFrame *frame = test_vm_take(&path->pair->vms[from]);

    if (!lost && (path->harm != HARM_CHANCE ||
                  g_rand_int_range(path->random, 0, 100))) {
        test_vm_receive(&path->pair->vms[!from], frame);
    }
}

/* To the transport, a wrong ICRC is a loss. */
static bool pass(Path *path, unsigned from)
{
    RdmaLink *link = path->pair->vms[from].link;
    bool busy = rdma_link_netdev_pending(link);
    RdmaBundle bundle;

    while (rdma_link_netdev_pending(link)) {
        if (!rdma_link_netdev_peek_bundle(link, &bundle)) {
            pass_frame(path, from, false);
            continue;
        }
        path->bundles++;
        for (unsigned i = 0; i < bundle.frames; i++) {
            pass_frame(path, from, path->harm == HARM_ALL ||
                                   (path->harm == HARM_IDS && i));
        }
    }
    return busy;
}

static void pass_time(TestRealPair *pair, int64_t elapsed)
{
    pair->net->now += elapsed;
    test_vm_pass_time(&pair->vms[0], elapsed);
    test_vm_pass_time(&pair->vms[1], elapsed);
}

static void transfer(Path *path, RdmaOpcode opcode, uint32_t length)
{
    TestRealPair *p = path->pair;
    bool reads = opcode == RDMA_OP_READ;
    uint32_t seed = g_rand_int(path->random) | 1;
    int64_t end = p->net->now + RDMA_SECOND;

    test_mr_fill((reads ? p->b : p->a)->mr, 0, length, seed);
    TEST_POST(p->a, opcode, .id = 1, .length = length);
    for (bool busy = true; busy || !test_ring_count(&p->a->send_cq->ring);) {
        pass_time(p, busy ? RDMA_US : RDMA_MS);
        g_assert_cmpint(p->net->now, <, end);
        busy = false;
        for (unsigned i = 0; i < G_N_ELEMENTS(p->vms); i++) {
            busy |= test_vm_step(&p->vms[i], 64);
            busy |= pass(path, i);
        }
    }
    test_expect(p->a->send_cq, 1, RDMA_WC_SUCCESS);
    g_assert_true(test_mr_holds((reads ? p->a : p->b)->mr, 0, length, seed));
}

static Path path_new(const TestOptions *options)
{
    Path path = { test_real_pair_new(TEST_PATH_WIRE, options),
                  .random = g_rand_new_with_seed(1) };

    rdma_link_netdev_set_bundles(path.pair->vms[0].link, true);
    rdma_link_netdev_set_bundles(path.pair->vms[1].link, true);
    return path;
}

static void path_clear(Path *path)
{
    test_real_pair_free(path->pair);
    g_rand_free(path->random);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Path, path_clear)

static uint64_t fallbacks(const Path *path)
{
    return test_counter(path->pair->a->host, RDMA_BUNDLE_FALLBACKS) +
           test_counter(path->pair->b->host, RDMA_BUNDLE_FALLBACKS);
}

static unsigned bundles_in(Path *path, RdmaOpcode opcode, uint32_t length,
                           int count)
{
    path->bundles = 0;
    while (count--) {
        transfer(path, opcode, length);
    }
    return path->bundles;
}

/* With no timeout and no retry, since noticing must need neither. */
static void fall_back(Harm harm, RdmaOpcode opcode, uint32_t length)
{
    g_auto(Path) path = path_new(TEST_OPTIONS(.mr_size = LENGTH, .timeout = 0,
                                              .retry_cnt = 0));

    g_assert_cmpuint(bundles_in(&path, opcode, length, 3), >=, 3);
    path.harm = harm;
    bundles_in(&path, opcode, length, 5);
    g_assert_cmpuint(fallbacks(&path), ==, 1);
    g_assert_cmpuint(bundles_in(&path, opcode, length, 3), ==, 0);

    path.harm = HARM_NONE;
    pass_time(path.pair, 60 * RDMA_SECOND);
    g_assert_cmpuint(bundles_in(&path, opcode, length, 3), >=, 3);
}

static void test_fall_back(const void *harm)
{
    const uint32_t lengths[] = { 4 * RDMA_KIB, 10000, LENGTH };

    for (size_t i = 0; i < G_N_ELEMENTS(lengths); i++) {
        fall_back(GPOINTER_TO_UINT(harm), RDMA_OP_WRITE, lengths[i]);
        fall_back(GPOINTER_TO_UINT(harm), RDMA_OP_READ, lengths[i]);
    }
}

static void test_chance_is_no_reason(void)
{
    g_auto(Path) path = path_new(TEST_OPTIONS(.mr_size = LENGTH));

    path.harm = HARM_CHANCE;
    bundles_in(&path, RDMA_OP_WRITE, LENGTH, 40);
    bundles_in(&path, RDMA_OP_READ, LENGTH, 40);
    g_assert_cmpuint(test_counter(path.pair->a->host, RDMA_RETRANSMITS), >,
                     1000);
    g_assert_cmpuint(fallbacks(&path), ==, 0);
}

static void test_uc_goes_singly(void)
{
    const TestOptions *uc = TEST_OPTIONS(.mr_size = LENGTH, .type = RDMA_QP_UC);
    g_auto(Path) path = path_new(TEST_OPTIONS());
    TestRealPair *p = path.pair;

    p->a = test_qp_new(test_extended_new(p->a->host, TEST_ALL_FEATURES), uc);
    p->b = test_qp_new(test_extended_new(p->b->host, TEST_ALL_FEATURES), uc);
    test_qp_connect(p->a, p->b, uc);
    test_qp_connect(p->b, p->a, uc);
    g_assert_cmpuint(bundles_in(&path, RDMA_OP_WRITE, LENGTH, 1), ==, 0);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_data_func("/bundling/other-ids", GUINT_TO_POINTER(HARM_IDS),
                         test_fall_back);
    g_test_add_data_func("/bundling/not-taken", GUINT_TO_POINTER(HARM_ALL),
                         test_fall_back);
    g_test_add_func("/bundling/chance", test_chance_is_no_reason);
    g_test_add_func("/bundling/uc", test_uc_goes_singly);
    return g_test_run();
}
