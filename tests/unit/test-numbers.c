/*
 * QP numbers and keys: those of another run never name an object of this one.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "harness/driver.h"

static void test_restarted_peer(void)
{
    const TestOptions *options = TEST_OPTIONS(.psn = 0);
    g_autoptr(TestPair) p = test_pair_new(options);
    TestHost *host = p->b->host;
    TestQp *a, *b;

    test_host_replace_device(host);
    host->contexts = 0;
    test_probe(host);
    b = test_qp_new(test_context_new(host, false), options);
    a = test_qp_new(p->a->context, options);
    test_qp_connect(a, b, options);
    test_qp_connect(b, a, options);
    g_assert_cmphex(b->mr->key, !=, p->b->mr->key);

    test_mr_fill(p->a->mr, 0, 64, 1);
    test_mr_fill(a->mr, 0, 64, 2);
    test_post_recv(b, 1, 0, 64);
    TEST_POST(p->a, RDMA_OP_SEND, .id = 1, .length = 64);
    test_settle(p->net);
    TEST_POST(a, RDMA_OP_SEND, .id = 2, .length = 64);
    test_settle_for(p->net, 1000 * RDMA_MS);
    test_expect(p->a->send_cq, 1, RDMA_WC_RETRY_EXC_ERR);
    test_expect(a->send_cq, 2, RDMA_WC_SUCCESS);
    g_assert_true(test_mr_holds(b->mr, 0, 64, 2));
}

static void test_snapshot_does_not_repeat_them(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    g_autoptr(GBytes) state = test_save(p->a->host);
    TestQp *before = test_qp_new(p->a->context, TEST_OPTIONS());
    TestQp *after;

    g_assert_true(pvrdma_state_load(&p->a->host->dev,
                                    g_bytes_get_data(state, NULL),
                                    g_bytes_get_size(state), NULL));
    after = test_qp_new(p->a->context, TEST_OPTIONS());
    g_assert_cmpuint(after->handle, ==, before->handle);
    g_assert_cmphex(after->qpn, !=, before->qpn);
    g_assert_cmphex(after->mr->key, !=, before->mr->key);
}

static void test_each_device_has_its_own_secret(void)
{
    PvrdmaConfig config = test_config();
    PvrdmaDevice devs[2];

    for (int i = 0; i < 2; i++) {
        g_assert_true(pvrdma_device_init(&devs[i], &config, NULL));
    }
    g_assert_cmphex(devs[0].rdma.secret[0], !=, devs[1].rdma.secret[0]);
    for (int i = 0; i < 2; i++) {
        pvrdma_device_cleanup(&devs[i]);
    }
}

/* Random draws of 24 bits would collide some 75 times here. */
static void test_qpns_do_not_come_twice(void)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    RdmaDevice dev = { };

    for (int i = 0; i < 50000; i++) {
        uint32_t qpn = rdma_random_qpn(&dev);

        g_assert_cmphex(qpn, <=, RDMA_QPN_MASK);
        g_assert_true(g_hash_table_add(seen, GUINT_TO_POINTER(qpn)));
    }
}

static void test_every_bit_of_a_key_varies(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    uint32_t varied = 0;

    for (int i = 0; i < 24; i++) {
        varied |= test_mr_new(p->a->context, 1, 0)->key ^ p->a->mr->key;
    }
    g_assert_cmphex(varied, ==, UINT32_MAX);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/numbers/restarted-peer", test_restarted_peer);
    g_test_add_func("/numbers/snapshot", test_snapshot_does_not_repeat_them);
    g_test_add_func("/numbers/secret", test_each_device_has_its_own_secret);
    g_test_add_func("/numbers/qpns", test_qpns_do_not_come_twice);
    g_test_add_func("/numbers/keys", test_every_bit_of_a_key_varies);
    return g_test_run();
}
