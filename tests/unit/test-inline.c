/*
 * Inline data: the bytes that leave are those of the moment of the post.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "harness/driver.h"

/* Posts the pattern @seed, and spoils the buffer as the post returns. */
static void post_inline(TestQp *qp, RdmaOpcode opcode, uint32_t length,
                        uint32_t seed)
{
    test_mr_fill(qp->mr, 0, length, seed);
    TEST_POST(qp, opcode, .id = seed, .length = length,
              .flags = RDMA_SEND_INLINE);
    test_mr_fill(qp->mr, 0, length, 0);
}

static void expect_message(TestPair *p, uint32_t length, uint32_t seed)
{
    uint32_t skip = p->b->type == RDMA_QP_RC ? 0 : RDMA_GRH_SIZE;

    test_post_recv(p->b, seed, 0, skip + length);
    test_settle_for(p->net, 10 * RDMA_MS);
    test_expect(p->b->recv_cq, seed, RDMA_WC_SUCCESS);
    g_assert_true(test_mr_holds(p->b->mr, skip, length, seed));
    test_expect(p->a->send_cq, seed, RDMA_WC_SUCCESS);
}

static void test_burst(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.depth = 1024, .cq_depth = 1024);

    for (uint32_t seed = 1; seed <= 1000; seed++) {
        post_inline(p->a, RDMA_OP_SEND, 1 + seed % 100, seed);
    }
    for (uint32_t seed = 1; seed <= 1000; seed++) {
        expect_message(p, 1 + seed % 100, seed);
    }
    g_assert_cmpuint(p->a->host->dev.rdma.inline_bytes, ==, 0);
}

static void test_write_is_sent_again(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    post_inline(p->a, RDMA_OP_WRITE, RDMA_MAX_INLINE, 1);
    test_lose(p->a->host, TEST_ALL);
    test_settle_for(p->net, 100 * RDMA_MS);
    test_expect(p->a->send_cq, 1, RDMA_WC_SUCCESS);
    g_assert_true(test_mr_holds(p->b->mr, 0, RDMA_MAX_INLINE, 1));
}

static void test_datagram(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD);

    post_inline(p->a, RDMA_OP_SEND, 100, 1);
    expect_message(p, 100, 1);
}

static void test_region_may_go(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    post_inline(p->a, RDMA_OP_SEND, 100, 1);
    g_assert_false(test_handle_command(p->a->host, PVRDMA_CMD_DESTROY_MR,
                                       p->a->mr->handle));
    expect_message(p, 100, 1);
}

static void test_migration(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    post_inline(p->a, RDMA_OP_SEND, 100, 1);
    expect_message(p, 100, 1);
    post_inline(p->a, RDMA_OP_SEND, RDMA_MAX_INLINE, 2);
    TEST_POST(p->a, RDMA_OP_WRITE, .unsignaled = true);
    post_inline(p->a, RDMA_OP_SEND, 7, 3);
    test_settle(p->net);
    test_migrate(p->a->host);
    expect_message(p, RDMA_MAX_INLINE, 2);
    expect_message(p, 7, 3);
}

static void test_reset_forgets(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    post_inline(p->a, RDMA_OP_SEND, 100, 1);
    g_assert_false(test_qp_move(p->a, RDMA_QPS_RESET));
    test_qp_connect(p->a, p->b, TEST_OPTIONS());
    post_inline(p->a, RDMA_OP_SEND, 100, 2);
    expect_message(p, 100, 2);
}

static void test_read_ignores_the_flag(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    test_mr_fill(p->b->mr, 0, 2 * RDMA_MAX_INLINE, 2);
    post_inline(p->a, RDMA_OP_READ, 2 * RDMA_MAX_INLINE, 1);
    test_settle(p->net);
    test_expect(p->a->send_cq, 1, RDMA_WC_SUCCESS);
    g_assert_true(test_mr_holds(p->a->mr, 0, 2 * RDMA_MAX_INLINE, 2));
}

static void test_too_long(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    post_inline(p->a, RDMA_OP_WRITE, RDMA_MAX_INLINE + 1, 1);
    test_expect(p->a->send_cq, 1, RDMA_WC_LOC_LEN_ERR);
    g_assert_cmpuint(test_sent(p->a->host), ==, 0);
}

/* Room that comes later must not bring a late copy. */
static void test_device_is_full(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    RdmaDevice *dev = &p->a->host->dev.rdma;

    dev->inline_bytes = RDMA_MAX_INLINE_TOTAL;
    post_inline(p->a, RDMA_OP_WRITE, 1, 1);
    dev->inline_bytes = 0;
    test_migrate(p->a->host);
    test_expect(p->a->send_cq, 1, RDMA_WC_GENERAL_ERR);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/inline/burst", test_burst);
    g_test_add_func("/inline/write-is-sent-again", test_write_is_sent_again);
    g_test_add_func("/inline/datagram", test_datagram);
    g_test_add_func("/inline/region-may-go", test_region_may_go);
    g_test_add_func("/inline/migration", test_migration);
    g_test_add_func("/inline/reset-forgets", test_reset_forgets);
    g_test_add_func("/inline/read", test_read_ignores_the_flag);
    g_test_add_func("/inline/too-long", test_too_long);
    g_test_add_func("/inline/device-is-full", test_device_is_full);
    return g_test_run();
}
