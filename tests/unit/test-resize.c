/*
 * Resizing CQs and SRQs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "harness/driver.h"

#define DEPTH 128
#define RESIZE_PAIR(...) TEST_PAIR(.extended = true, .with_srq = true, \
                                   .depth = DEPTH, .cq_depth = DEPTH, \
                                   __VA_ARGS__)

static void post_receives(TestPair *p, uint32_t first, uint32_t count)
{
    for (uint32_t id = first; id < first + count; id++) {
        test_post_recv(p->b, id, id, 1);
    }
}

static void send_bytes(TestPair *p, uint32_t count)
{
    while (count--) {
        TEST_POST(p->a, RDMA_OP_SEND, .length = 1);
        g_assert_cmpuint(test_outcome(p->a), ==, RDMA_WC_SUCCESS);
    }
}

static void expect_receives(TestPair *p, uint32_t first, uint32_t count)
{
    for (uint32_t id = first; id < first + count; id++) {
        test_expect(p->b->recv_cq, id, RDMA_WC_SUCCESS);
    }
}

/* Moves both of b's rings on by @count entries. */
static void turn_rings(TestPair *p, uint32_t count)
{
    while (count--) {
        post_receives(p, 0, 1);
        send_bytes(p, 1);
        expect_receives(p, 0, 1);
    }
}

/* The entries cross pages, the end of the ring, and that of its indices. */
static const struct {
    uint32_t start, count, depth;
} moves[] = {
    { 0, 0, 1 }, { 3, 1, 1 }, { 100, 64, 64 }, { 100, DEPTH, DEPTH },
    { 2 * DEPTH - 5, 100, 4 * DEPTH },
};

static void test_cq_entries_move(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(moves); i++) {
        g_autoptr(TestPair) p = RESIZE_PAIR();

        turn_rings(p, moves[i].start);
        post_receives(p, 0, moves[i].count);
        send_bytes(p, moves[i].count);
        g_assert_cmpuint(test_cq_resize(p->b->recv_cq, moves[i].depth, NULL),
                         ==, 0);
        test_migrate(p->b->host);
        expect_receives(p, 0, moves[i].count);

        /* It takes just that many. */
        for (uint32_t n = 0; n <= moves[i].depth; n++) {
            g_assert_cmpuint(test_events(p->b->host), ==, 0);
            post_receives(p, n, 1);
            TEST_POST(p->a, RDMA_OP_SEND, .length = 1);
            test_outcome(p->a);
        }
        test_expect_event(p->b->host, RDMA_EVENT_CQ_ERR, p->b->recv_cq->handle);
        expect_receives(p, 0, moves[i].depth);
    }
}

static void test_srq_entries_move(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(moves); i++) {
        g_autoptr(TestPair) p = RESIZE_PAIR(.cq_depth = 4 * DEPTH);

        turn_rings(p, moves[i].start);
        post_receives(p, 0, moves[i].count);
        g_assert_cmpuint(test_srq_resize(p->b->srq, moves[i].depth, NULL), ==,
                         0);
        test_migrate(p->b->host);
        g_assert_cmpuint(test_command_ok(p->b->host, &(PvrdmaCommand) {
            .code = PVRDMA_CMD_QUERY_SRQ, .handle = p->b->srq->handle,
        }).srq.max_wr, ==, moves[i].depth);
        post_receives(p, moves[i].count, moves[i].depth - moves[i].count);
        send_bytes(p, moves[i].depth);
        expect_receives(p, 0, moves[i].depth);
    }
}

static void test_in_mid_message(void)
{
    g_autoptr(TestPair) p = RESIZE_PAIR();
    TestCq *cq = p->b->recv_cq;

    test_mr_fill(p->a->mr, 0, 5000, 1);
    test_post_recv(p->b, 1, 0, 5000);
    test_arm(cq, PVRDMA_CQ_ARM);
    TEST_POST(p->a, RDMA_OP_SEND, .length = 5000);
    test_pass(p->a->host, 2);
    g_assert_cmpuint(test_srq_resize(p->b->srq, 1, NULL), ==, 0);
    g_assert_cmpuint(test_cq_resize(cq, 1, NULL), ==, 0);
    test_migrate(p->b->host);
    g_assert_cmpuint(test_outcome(p->a), ==, RDMA_WC_SUCCESS);
    test_expect(cq, 1, RDMA_WC_SUCCESS);
    g_assert_true(test_mr_holds(p->b->mr, 0, 5000, 1));
    g_assert_cmpuint(test_ring_count(&p->b->host->notify), ==, 1);
}

static void test_depths(void)
{
    PvrdmaConfig config = test_config();
    g_autoptr(TestPair) p = NULL;
    TestSrq *srq;
    TestCq *cq;

    config.limits.max_cqe = 1024;
    config.limits.max_wr = 512;
    p = RESIZE_PAIR(.config = &config);
    cq = p->b->recv_cq;
    srq = p->b->srq;
    post_receives(p, 0, 10);
    send_bytes(p, 5);
    g_assert_cmpuint(test_cq_resize(cq, 4, NULL), ==, EINVAL);
    g_assert_cmpuint(test_cq_resize(cq, 12, NULL), ==, EINVAL);
    g_assert_cmpuint(test_cq_resize(cq, 2048, NULL), ==, EINVAL);
    g_assert_cmpuint(test_cq_resize(cq, 1024, NULL), ==, 0);
    g_assert_cmpuint(test_srq_resize(srq, 4, NULL), ==, EINVAL);
    g_assert_cmpuint(test_srq_resize(srq, 12, NULL), ==, EINVAL);
    g_assert_cmpuint(test_srq_resize(srq, 1024, NULL), ==, EINVAL);
    g_assert_cmpuint(test_srq_resize(srq, 512, NULL), ==, 0);
    g_assert_cmpuint(test_srq_limit(srq, 17), ==, 0);
    g_assert_cmpuint(test_srq_resize(srq, 16, NULL), ==, EINVAL);
    g_assert_cmpuint(test_srq_limit(srq, 16), ==, 0);
    g_assert_cmpuint(test_srq_resize(srq, 16, NULL), ==, 0);
    send_bytes(p, 5);
    expect_receives(p, 0, 10);
}

static void test_corrupt_ring(void)
{
    g_autoptr(TestPair) p = RESIZE_PAIR();

    p->b->recv_cq->ring.state->head = 1;
    g_assert_cmpuint(test_cq_resize(p->b->recv_cq, 1024, NULL), ==, EINVAL);
    p->b->srq->ring.state->tail = DEPTH + 1;
    g_assert_cmpuint(test_srq_resize(p->b->srq, 1024, NULL), ==, EINVAL);
}

static uint32_t move_cq(TestCq *cq, uint32_t depth, const TestMr *piece)
{
    return TEST_CALL(cq->context, RESIZE_CQ,
                     .resize = { test_name(piece), cq->handle, depth });
}

static void test_unfit_pieces(void)
{
    g_autoptr(TestPair) p = RESIZE_PAIR();
    TestContext *context = p->b->context;
    TestCq *cq = p->b->recv_cq;
    TestMr *good = test_piece_new(context, 8192, RDMA_ACCESS_LOCAL_WRITE);
    TestMr crooked;
    PvrdmaCommand cmd = test_mr_command(context, &crooked, 4096,
                                        RDMA_ACCESS_LOCAL_WRITE);

    test_mr_create(context, &crooked, &cmd,
                   &(PvrdmaNext) { PVRDMA_NEXT_PIECE });
    g_assert_cmpuint(move_cq(cq, 128, &crooked), ==, EINVAL);
    g_assert_cmpuint(move_cq(cq, 128, test_piece_new(context, 8192, 0)), ==,
                     EINVAL);
    context->plain_regions = true;
    g_assert_cmpuint(move_cq(cq, 128, test_mr_new(context, 8192,
                                                  RDMA_ACCESS_ALL)), ==,
                     EINVAL);
    g_assert_cmpuint(move_cq(cq, 0, good), ==, EINVAL);
    g_assert_cmpuint(move_cq(cq, 64, good), ==, EINVAL);
    g_assert_cmpuint(move_cq(cq, 256, good), ==, EINVAL);
    g_assert_cmpuint(move_cq(cq, 128, good), ==, 0);
    g_assert_cmpuint(move_cq(p->b->send_cq, 128, good), ==, EINVAL);
}

static void unpin(TestMr *piece)
{
    test_migrate(piece->host);
    g_assert_cmpuint(test_handle_command(piece->host, PVRDMA_CMD_DESTROY_MR,
                                         piece->handle), ==, 0);
    test_migrate(piece->host);
}

static void test_piece_of_cq_goes(void)
{
    g_autoptr(TestPair) p = RESIZE_PAIR();
    TestMr *old, *piece;

    g_assert_cmpuint(test_cq_resize(p->b->recv_cq, 4, &old), ==, 0);
    g_assert_cmpuint(test_cq_resize(p->b->recv_cq, 8, &piece), ==, 0);
    unpin(old);
    turn_rings(p, 1);

    unpin(piece);
    test_mr_fill(piece, 0, piece->length, 1);
    post_receives(p, 0, 1);
    TEST_POST(p->a, RDMA_OP_SEND, .length = 1);
    g_assert_cmpuint(test_outcome(p->a), ==, RDMA_WC_REM_OP_ERR);
    g_assert_true(test_mr_holds(piece, 0, piece->length, 1));
    g_assert_cmpuint(test_cq_resize(p->b->recv_cq, 8, NULL), ==, EINVAL);
}

static void test_piece_of_srq_goes(void)
{
    g_autoptr(TestPair) p = RESIZE_PAIR();
    TestMr *piece;

    g_assert_cmpuint(test_srq_resize(p->b->srq, 8, &piece), ==, 0);
    post_receives(p, 0, 1);
    unpin(piece);
    g_assert_cmpuint(test_srq_resize(p->b->srq, 8, NULL), ==, EINVAL);
    TEST_POST(p->a, RDMA_OP_SEND, .length = 1);
    g_assert_cmpuint(test_outcome(p->a), ==, RDMA_WC_REM_OP_ERR);
    g_assert_cmpuint(test_completions(p->b->recv_cq), ==, 0);
    test_expect_event(p->b->host, RDMA_EVENT_QP_FATAL, p->b->handle);
}

static void test_queue_goes_first(void)
{
    g_autoptr(TestPair) p = RESIZE_PAIR();
    TestHost *host = p->b->host;
    uint32_t pages = host->dev.rdma.pages_in_use;
    TestCq *cq = test_cq_new(p->b->context, 4);
    TestMr *piece;

    g_assert_cmpuint(test_cq_resize(cq, 1024, &piece), ==, 0);
    g_assert_cmpuint(host->dev.rdma.pages_in_use, ==, pages + 16);
    test_handle_command(host, PVRDMA_CMD_DESTROY_CQ, cq->handle);
    g_assert_cmpuint(host->dev.rdma.pages_in_use, ==, pages);
    unpin(piece);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/resize/cq", test_cq_entries_move);
    g_test_add_func("/resize/srq", test_srq_entries_move);
    g_test_add_func("/resize/in-mid-message", test_in_mid_message);
    g_test_add_func("/resize/depths", test_depths);
    g_test_add_func("/resize/corrupt-ring", test_corrupt_ring);
    g_test_add_func("/resize/unfit-pieces", test_unfit_pieces);
    g_test_add_func("/resize/piece-of-cq-goes", test_piece_of_cq_goes);
    g_test_add_func("/resize/piece-of-srq-goes", test_piece_of_srq_goes);
    g_test_add_func("/resize/queue-goes-first", test_queue_goes_first);
    return g_test_run();
}
