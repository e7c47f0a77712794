/*
 * Completions that wait until the owner's emulator has seen their data.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "runtime-fixture.h"

#define SIZE 9000

static TestOwner *emulated_owner(void)
{
    TestOwner *o = test_owner_new(false);

    o->memory.needs_rewrite = true;
    pvrdma_runtime_set_memory(o->rt, &o->memory);
    return o;
}

static TestQp *loopback(TestOwner *o, bool kernel, uint32_t cq_depth)
{
    return test_loopback_new(test_context_new(&o->host, kernel),
                             TEST_OPTIONS(.cq_depth = cq_depth));
}

/* As a storage target does: the data, and then a message about it. */
static void write_and_tell(TestQp *qp)
{
    TestMr *mr = test_fast_mr_new(qp->context, SIZE);

    test_post_fast_reg(qp->peer, mr, RDMA_ACCESS_ALL);
    test_expect(qp->peer->send_cq, 0, RDMA_WC_SUCCESS);
    test_post_recv(qp->peer, 7, 0, 0);
    test_mr_fill(qp->mr, 0, SIZE, 1);
    TEST_POST(qp, RDMA_OP_WRITE_IMM, .id = 1, .length = SIZE, .remote = mr);
    test_run(qp->host);
    g_assert_true(test_mr_holds(mr, 0, SIZE, 1));
}

static void test_completion_waits(void)
{
    g_autoptr(TestOwner) o = emulated_owner();
    TestQp *qp = loopback(o, true, 64);

    test_arm(qp->peer->recv_cq, PVRDMA_CQ_ARM);
    write_and_tell(qp);
    g_assert_cmpuint(o->rewritten_bytes, ==, SIZE);
    g_assert_cmpuint(test_completions(qp->peer->recv_cq), ==, 0);

    pvrdma_runtime_rewritten(o->rt);
    test_expect(qp->peer->recv_cq, 7, RDMA_WC_SUCCESS);
    test_expect(qp->send_cq, 1, RDMA_WC_SUCCESS);
    g_assert_cmpuint(o->rewritten_bytes, ==, SIZE);
}

/* The rewrite would bring the older bytes back. */
static void test_no_write_overtakes_it(void)
{
    g_autoptr(TestOwner) o = emulated_owner();
    TestQp *qp = loopback(o, true, 64), *other = loopback(o, false, 64);

    write_and_tell(qp);
    test_mr_fill(other->mr, 0, SIZE, 2);
    TEST_POST(other, RDMA_OP_WRITE, .length = SIZE);
    test_run(&o->host);
    g_assert_true(test_mr_holds(other->peer->mr, 0, SIZE, 0));

    pvrdma_runtime_rewritten(o->rt);
    test_expect(other->send_cq, 0, RDMA_WC_SUCCESS);
    g_assert_true(test_mr_holds(other->peer->mr, 0, SIZE, 2));
    g_assert_cmpuint(o->rewritten_bytes, ==, SIZE);
}

static void test_not_needed(void)
{
    g_autoptr(TestOwner) o = test_owner_new(false);
    TestQp *qp = loopback(o, true, 64);

    write_and_tell(qp);
    test_expect(qp->peer->recv_cq, 7, RDMA_WC_SUCCESS);
    g_assert_cmpuint(o->rewritten_bytes, ==, 0);
}

/* The driver stalls at the completion of a QP that it does not know. */
static void test_qp_goes(const void *destroy)
{
    g_autoptr(TestOwner) o = emulated_owner();
    TestQp *qp = loopback(o, true, 64);

    write_and_tell(qp);
    g_assert_cmpuint(destroy ? test_handle_command(&o->host,
                                                   PVRDMA_CMD_DESTROY_QP,
                                                   qp->peer->handle)
                             : test_qp_move(qp->peer, RDMA_QPS_RESET), ==, 0);
    pvrdma_runtime_rewritten(o->rt);
    g_assert_cmpuint(test_completions(qp->peer->recv_cq), ==, 0);
}

static void test_no_more_wait_than_the_cq_holds(void)
{
    g_autoptr(TestOwner) o = emulated_owner();
    TestQp *qp = loopback(o, true, 64), *small = loopback(o, true, 4);

    write_and_tell(qp);
    for (int i = 0; i < 5; i++) {
        test_post_recv(small, i, 0, 8);
    }
    test_qp_move(small, RDMA_QPS_ERR);
    g_assert_cmpuint(o->rt->dev.rdma.rewrite.completions.length, <=, 2 + 4);
    pvrdma_runtime_rewritten(o->rt);
    test_run(&o->host);
    g_assert_cmpint(test_owner_counter(o, "cq-overflows"), ==, 1);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/rewrite/completion-waits", test_completion_waits);
    g_test_add_func("/rewrite/no-write-overtakes-it",
                    test_no_write_overtakes_it);
    g_test_add_func("/rewrite/not-needed", test_not_needed);
    g_test_add_data_func("/rewrite/qp-is-reset", NULL, test_qp_goes);
    g_test_add_data_func("/rewrite/qp-is-destroyed", "", test_qp_goes);
    g_test_add_func("/rewrite/no-more-wait-than-the-cq-holds",
                    test_no_more_wait_than_the_cq_holds);
    return g_test_run();
}
