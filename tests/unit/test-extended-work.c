/*
 * An extended context's requests and completions: inline data, the fields of a
 * completion, and receives without a doorbell.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "harness/driver.h"

#define MOST_INLINE (PVRDMA_INLINE_SGES * sizeof(PvrdmaSge))
#define INLINE_PAIR(...) TEST_PAIR(.extended = true, \
                                   .send_sge = PVRDMA_INLINE_SGES, __VA_ARGS__)

static PvrdmaSendWqe *post_inline(TestQp *qp, uint32_t opcode, uint32_t length)
{
    PvrdmaSendWqe *wqe;

    test_mr_fill(qp->mr, 0, length, 7);
    wqe = TEST_POST(qp, opcode, .length = length, .flags = RDMA_SEND_INLINE);
    test_mr_fill(qp->mr, 0, length, 8);
    return wqe;
}

static void test_inline_lengths(const void *type)
{
    static const uint32_t lengths[] = { 0, 1, 256, 257, MOST_INLINE };
    g_autoptr(TestPair) p = INLINE_PAIR(.type = GPOINTER_TO_UINT(type),
                                        .mtu = RDMA_MTU_256);
    uint32_t grh = test_is_connected(p->a) ? 0 : RDMA_GRH_SIZE;

    /* No key is needed. */
    test_handle_command(p->a->host, PVRDMA_CMD_DESTROY_MR, p->a->mr->handle);
    for (size_t i = 0; i < G_N_ELEMENTS(lengths); i++) {
        test_post_recv(p->b, i, 0, 2000);
        post_inline(p->a, RDMA_OP_SEND, lengths[i]);
        test_migrate(p->a->host);
        g_assert_cmpuint(test_outcome(p->a), ==, RDMA_WC_SUCCESS);
        g_assert_cmpuint(test_expect(p->b->recv_cq, i, 0).byte_len, ==,
                         grh + lengths[i]);
        g_assert_true(test_mr_holds(p->b->mr, grh, lengths[i], 7));
    }
}

static void test_inline_is_sent_again(void)
{
    g_autoptr(TestPair) p = INLINE_PAIR(.mtu = RDMA_MTU_256);

    post_inline(p->a, RDMA_OP_WRITE, MOST_INLINE);
    test_pass(p->a->host, 2);
    g_assert_cmpuint(test_lose(p->a->host, TEST_ALL), ==, 2);
    g_assert_cmpuint(p->a->host->dev.rdma.inline_bytes, ==, 0);
    test_pair_migrate(p);
    g_assert_cmpuint(test_outcome(p->a), ==, RDMA_WC_SUCCESS);
    g_assert_true(test_mr_holds(p->b->mr, 0, MOST_INLINE, 7));
}

static RdmaStatus try_inline(uint32_t sges, uint32_t opcode, uint32_t length)
{
    PvrdmaConfig config = test_config();
    g_autoptr(TestPair) p = NULL;

    config.limits.max_sge = RDMA_MAX_SGE;
    p = TEST_PAIR(.extended = true, .config = &config, .send_sge = sges);
    post_inline(p->a, opcode, 0)->inline_length = length;
    return test_outcome(p->a);
}

static void test_inline_limits(void)
{
    /* The entry's size decides, up to the room for RDMA_MAX_SGE. */
    static const uint32_t rows[][2] = {
        { 1, 48 }, { PVRDMA_INLINE_SGES, 944 }, { RDMA_MAX_SGE, 2048 },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        g_assert_cmpuint(try_inline(rows[i][0], RDMA_OP_WRITE, rows[i][1]), ==,
                         RDMA_WC_SUCCESS);
        g_assert_cmpuint(try_inline(rows[i][0], RDMA_OP_WRITE, rows[i][1] + 1),
                         ==, RDMA_WC_LOC_LEN_ERR);
    }
    g_assert_cmpuint(try_inline(1, RDMA_OP_READ, 8), ==, RDMA_WC_LOC_QP_OP_ERR);
    g_assert_cmpuint(try_inline(1, RDMA_OP_FETCH_ADD, 8), ==,
                     RDMA_WC_LOC_QP_OP_ERR);
}

static uint32_t try_room(TestContext *context, uint32_t sges)
{
    TestQp qp;
    PvrdmaCommand cmd = test_qp_command(context, &qp,
                                        TEST_OPTIONS(.send_sge = sges));

    return test_command(context->host, &cmd, NULL);
}

static void test_room_is_not_for_sges(void)
{
    g_autoptr(TestPair) p = INLINE_PAIR();
    TestContext *stock = test_context_new(p->a->host, false);
    PvrdmaSge sges[33] = { };

    g_assert_cmpuint(try_room(p->a->context, PVRDMA_INLINE_SGES + 1), ==,
                     EINVAL);
    g_assert_cmpuint(try_room(stock, 32), ==, 0);
    g_assert_cmpuint(try_room(stock, 33), ==, EINVAL);
    TEST_POST(p->a, RDMA_OP_WRITE, .sges = sges, .num_sge = 32);
    g_assert_cmpuint(test_outcome(p->a), ==, RDMA_WC_SUCCESS);
    TEST_POST(p->a, RDMA_OP_WRITE, .sges = sges, .num_sge = 33);
    g_assert_cmpuint(test_outcome(p->a), ==, RDMA_WC_LOC_QP_OP_ERR);
}

static void expect_entry(TestCq *cq, const PvrdmaExtendedCqe *expected)
{
    PvrdmaExtendedCqe cqe;

    g_assert_true(test_ring_take(&cq->ring, &cqe));
    g_assert_cmpmem(&cqe, sizeof(cqe), expected, sizeof(*expected));
}

/* The numbers are those of <infiniband/verbs.h>. */
static void test_completion_of_datagram(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.extended = true, .type = RDMA_QP_UD);

    test_pair_migrate(p);
    test_post_recv(p->b, 2, 0, 100);
    TEST_POST(p->a, RDMA_OP_SEND_IMM, .id = 1, .length = 10, .imm = 0x01020304);
    test_set_time(p->net, 1000);
    test_run(p->a->host);
    test_set_time(p->net, 2000);
    test_settle(p->net);
    expect_entry(p->a->send_cq, &(PvrdmaExtendedCqe) {
        .wr_id = 1, .time = 1000, .byte_len = 10, .qpn = p->a->qpn,
    });
    expect_entry(p->b->recv_cq, &(PvrdmaExtendedCqe) {
        .wr_id = 2, .time = 2000, .opcode = 128, .byte_len = 50,
        .imm = 0x04030201, .qpn = p->b->qpn, .src_qpn = p->a->qpn,
        .flags = 1 | 2, .sl = 2,
    });
}

static void test_completion_opcodes(void)
{
    static const uint32_t rows[][2] = {
        { PVRDMA_WR_USER_BIND, 5 }, { PVRDMA_WR_USER_LOCAL_INV, 6 },
        { RDMA_OP_WRITE, 1 }, { RDMA_OP_READ, 2 }, { RDMA_OP_COMPARE_SWAP, 3 },
        { RDMA_OP_FETCH_ADD, 4 }, { PVRDMA_WR_USER_FLUSH, 8 },
        { PVRDMA_WR_USER_ATOMIC_WRITE, 9 }, { PVRDMA_WR_USER_SEND_INV, 0 },
    };
    const uint32_t access = RDMA_ACCESS_ALL | RDMA_ACCESS_FLUSH_GLOBAL;
    g_autoptr(TestPair) p = TEST_PAIR(.extended = true, .access = access);
    TestMr *remote = test_mr_new(p->b->context, 8, access);
    TestMr *own = test_mr_new(p->a->context, 8, RDMA_ACCESS_BIND);
    TestWindow *window = test_window_new(p->a->context, 2);
    uint32_t key = test_window_new(p->b->context, 2)->rkey;

    test_post_recv(p->b, 2, 0, 100);
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        if (rows[i][0] == PVRDMA_WR_USER_BIND) {
            test_post_bind(p->a, window, own, 0, 8, 0);
        } else {
            TEST_POST(p->a, rows[i][0], .length = 8, .remote = remote,
                      .imm = i == 1 ? window->rkey : key);
        }
        test_settle(p->net);
        g_assert_cmpuint(test_expect(p->a->send_cq, 0, 0).opcode, ==,
                         rows[i][1]);
    }
    expect_entry(p->b->recv_cq, &(PvrdmaExtendedCqe) {
        .wr_id = 2, .opcode = 128, .byte_len = 8, .imm = key, .qpn = p->b->qpn,
        .src_qpn = p->a->qpn, .flags = 8,
    });
}

static void test_beside_a_stock_context(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.extended = true);
    TestQp *stock = test_qp_new(test_context_new(p->a->host, false),
                                TEST_OPTIONS());
    TestQp *own = test_qp_new(p->a->context, TEST_OPTIONS());

    test_qp_connect(stock, own, TEST_OPTIONS());
    test_qp_connect(own, stock, TEST_OPTIONS());
    test_post_recv(stock, 1, 0, 48);
    post_inline(own, RDMA_OP_SEND, 48);
    test_migrate(own->host);
    test_settle(p->net);
    g_assert_cmpuint(test_expect(own->send_cq, 0, 0).qp, ==, own->qpn);
    g_assert_cmpuint(test_expect(stock->recv_cq, 1, 0).qp, ==, stock->handle);
    g_assert_true(test_mr_holds(stock->mr, 0, 48, 7));
}

static void post_quietly(TestQp *qp, uint64_t id)
{
    ((PvrdmaRecvWqe *)test_ring_push(&qp->rq))->wr_id = id;
}

static void test_quiet_receives(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.extended = true);
    PvrdmaQueueHeader *header = test_qp_header(p->b);

    post_quietly(p->b, 1);
    post_quietly(p->b, 2);
    TEST_POST(p->a, RDMA_OP_SEND);
    g_assert_cmpuint(test_outcome(p->a), ==, RDMA_WC_SUCCESS);
    test_expect(p->b->recv_cq, 1, RDMA_WC_SUCCESS);
    g_assert_cmpuint(header->flushing, ==, 0);

    /* An error that the guest did not ask for. */
    TEST_POST(p->a, RDMA_OP_WRITE, .length = 8, .rkey = 1);
    g_assert_cmpuint(test_outcome(p->a), ==, RDMA_WC_REM_ACCESS_ERR);
    test_expect(p->b->recv_cq, 2, RDMA_WC_FLUSH_ERR);
    test_migrate(p->b->host);
    test_run(p->b->host);
    g_assert_cmpuint(header->flushing, ==, 1);
    test_post_recv(p->b, 3, 0, 0);
    test_expect(p->b->recv_cq, 3, RDMA_WC_FLUSH_ERR);

    g_assert_cmpuint(test_qp_move(p->b, RDMA_QPS_RESET), ==, 0);
    g_assert_cmpuint(header->flushing, ==, 0);
    g_assert_cmpuint(test_qp_move(p->b, RDMA_QPS_ERR), ==, 0);
    g_assert_cmpuint(header->flushing, ==, 1);
}

static void test_stock_header_is_left_alone(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    g_assert_cmpuint(test_qp_move(p->a, RDMA_QPS_ERR), ==, 0);
    g_assert_cmpuint(test_qp_header(p->a)->flushing, ==, 0);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_data_func("/extended/inline/rc", GUINT_TO_POINTER(RDMA_QP_RC),
                         test_inline_lengths);
    g_test_add_data_func("/extended/inline/uc", GUINT_TO_POINTER(RDMA_QP_UC),
                         test_inline_lengths);
    g_test_add_data_func("/extended/inline/ud", GUINT_TO_POINTER(RDMA_QP_UD),
                         test_inline_lengths);
    g_test_add_func("/extended/inline/sent-again", test_inline_is_sent_again);
    g_test_add_func("/extended/inline/limits", test_inline_limits);
    g_test_add_func("/extended/inline/room-is-not-for-sges",
                    test_room_is_not_for_sges);
    g_test_add_func("/extended/completion/datagram",
                    test_completion_of_datagram);
    g_test_add_func("/extended/completion/opcodes", test_completion_opcodes);
    g_test_add_func("/extended/beside-stock", test_beside_a_stock_context);
    g_test_add_func("/extended/quiet-receives", test_quiet_receives);
    g_test_add_func("/extended/stock-header", test_stock_header_is_left_alone);
    return g_test_run();
}
