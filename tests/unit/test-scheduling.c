/*
 * How QPs share a link: turns, back-pressure and the window of a destination.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "harness/driver.h"

#define BIG RDMA_MIB

/* How many frames @host sends before one goes to @qp. */
static unsigned frames_before(TestHost *host, const TestQp *qp)
{
    unsigned count = 0;

    while (test_take(host)->dest_qpn != qp->qpn) {
        count++;
    }
    return count;
}

static void test_big_write_starves_nobody(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.route = &test_fabric, .mr_size = BIG);
    TestPair small = test_pair_add(p, TEST_OPTIONS());

    TEST_POST(p->a, RDMA_OP_WRITE, .length = BIG);
    TEST_POST(small.a, RDMA_OP_WRITE, .length = 1);
    g_assert_cmpuint(frames_before(p->a->host, small.b), <=,
                     BIG / ROCE_MAX_RUN / 4);
}

static void test_big_read_starves_nobody(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.route = &test_fabric, .mr_size = BIG);
    TestPair small = test_pair_add(p, TEST_OPTIONS());

    TEST_POST(p->a, RDMA_OP_READ, .length = BIG);
    TEST_POST(small.a, RDMA_OP_READ, .length = 1);
    test_pass(p->a->host, TEST_ALL);
    g_assert_cmpuint(frames_before(p->b->host, small.a), <=,
                     BIG / ROCE_MAX_RUN / 4);
}

static void test_window_is_shared_fairly(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.mr_size = BIG);
    TestPair other = test_pair_add(p, TEST_OPTIONS(.mr_size = BIG));

    TEST_POST(p->a, RDMA_OP_WRITE, .length = BIG);
    test_run(p->a->host);
    TEST_POST(other.a, RDMA_OP_WRITE, .length = BIG);
    while (!test_completions(p->a->send_cq)) {
        g_assert_cmpuint(test_pass(p->a->host, TEST_ALL), >, 0);
        test_pass(p->b->host, TEST_ALL);
    }
    g_assert_cmpuint(test_qp_query(other.b).rq_psn - TEST_PSN, >,
                     BIG / 1024 / 2);
}

static void test_budget_bounds_a_run(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.route = &test_fabric, .mr_size = BIG);

    TEST_POST(p->a, RDMA_OP_WRITE, .length = BIG);
    g_assert_true(pvrdma_device_run(&p->a->host->dev, 1));
    g_assert_cmpuint(p->a->host->sent.length, <=, BIG / ROCE_MAX_RUN / 4);
}

static void test_full_link_costs_no_retransmission(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    p->a->host->capacity = 1;
    p->b->host->capacity = 1;
    TEST_POST(p->a, RDMA_OP_WRITE, .id = 1, .length = 50000);
    TEST_POST(p->a, RDMA_OP_READ, .id = 2, .length = 50000);
    TEST_POST(p->b, RDMA_OP_WRITE, .id = 3, .length = 50000);
    test_settle(p->net);
    g_assert_cmpuint(test_completions(p->a->send_cq), ==, 2);
    test_expect(p->b->send_cq, 3, RDMA_WC_SUCCESS);
    g_assert_cmpuint(test_counter(p->a->host, RDMA_RETRANSMITS), ==, 0);
}

static void test_blocked_sender_needs_no_timer(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    p->a->host->capacity = 0;
    TEST_POST(p->a, RDMA_OP_WRITE);
    test_run(p->a->host);
    g_assert_cmpint(test_deadline(p->net), ==, RDMA_NEVER);
    p->a->host->capacity = 1;
    test_settle(p->net);
    test_expect(p->a->send_cq, 0, RDMA_WC_SUCCESS);
}

static void test_wire_bounds_packets_in_flight(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.mr_size = BIG);
    const TestFrame *last;
    unsigned window;

    TEST_POST(p->a, RDMA_OP_WRITE, .length = BIG);
    window = test_sent(p->a->host);
    g_assert_cmpuint(window, <=, 256);
    last = g_queue_peek_tail(&p->a->host->sent);
    g_assert_true(last->pkt.ack_request);

    test_lose(p->a->host, TEST_ALL);
    test_inject_ack(p->a, ROCE_NAK_SEQUENCE, TEST_PSN);
    g_assert_cmpuint(test_sent(p->a->host), <, window);
}

/* Leaves the second connection waiting for the window that the first holds. */
static TestPair fill_window(TestPair *p)
{
    TestPair other = test_pair_add(p, TEST_OPTIONS());

    TEST_POST(p->a, RDMA_OP_WRITE, .length = BIG);
    test_lose(p->a->host, TEST_ALL);
    TEST_POST(other.a, RDMA_OP_WRITE);
    g_assert_cmpuint(test_sent(p->a->host), ==, 0);
    return other;
}

static void test_silent_qp_frees_window(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.mr_size = BIG, .timeout = 0);
    TestPair other = fill_window(p);

    test_qp_move(p->b, RDMA_QPS_RESET);
    test_settle_for(p->net, 50 * RDMA_MS);
    test_expect(other.a->send_cq, 0, RDMA_WC_SUCCESS);
}

static void test_destroyed_qp_frees_window(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.mr_size = BIG);
    TestPair other = fill_window(p);

    test_handle_command(p->a->host, PVRDMA_CMD_DESTROY_QP, p->a->handle);
    test_settle(p->net);
    test_expect(other.a->send_cq, 0, RDMA_WC_SUCCESS);
}

static void test_waiting_qp_is_flushed(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.mr_size = BIG);
    TestPair other = fill_window(p);

    test_qp_move(other.a, RDMA_QPS_ERR);
    test_expect(other.a->send_cq, 0, RDMA_WC_FLUSH_ERR);
}

static void test_idle_device_sleeps(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    TEST_POST(p->a, RDMA_OP_WRITE);
    test_settle_for(p->net, 100 * RDMA_MS);
    g_assert_cmpint(test_deadline(p->net), ==, RDMA_NEVER);
    g_assert_false(pvrdma_device_run(&p->a->host->dev, 1));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/scheduling/big-write-starves-nobody",
                    test_big_write_starves_nobody);
    g_test_add_func("/scheduling/big-read-starves-nobody",
                    test_big_read_starves_nobody);
    g_test_add_func("/scheduling/window-is-shared-fairly",
                    test_window_is_shared_fairly);
    g_test_add_func("/scheduling/budget-bounds-a-run",
                    test_budget_bounds_a_run);
    g_test_add_func("/scheduling/full-link-costs-no-retransmission",
                    test_full_link_costs_no_retransmission);
    g_test_add_func("/scheduling/blocked-sender-needs-no-timer",
                    test_blocked_sender_needs_no_timer);
    g_test_add_func("/scheduling/wire-bounds-packets-in-flight",
                    test_wire_bounds_packets_in_flight);
    g_test_add_func("/scheduling/silent-qp-frees-window",
                    test_silent_qp_frees_window);
    g_test_add_func("/scheduling/destroyed-qp-frees-window",
                    test_destroyed_qp_frees_window);
    g_test_add_func("/scheduling/waiting-qp-is-flushed",
                    test_waiting_qp_is_flushed);
    g_test_add_func("/scheduling/idle-device-sleeps", test_idle_device_sleeps);
    return g_test_run();
}
