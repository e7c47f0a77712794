/*
 * Which ACKs leave at once, and which wait.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "harness/driver.h"

#define ACK_DELAY (500 * RDMA_US)
#define DIALOGUE_LENGTH 32

static void write_across(TestQp *qp, bool unsignaled)
{
    TEST_POST(qp, RDMA_OP_WRITE, .length = 8, .unsignaled = unsignaled);
    test_pass(qp->host, TEST_ALL);
}

static void take_completions(TestQp *qp)
{
    while (test_completions(qp->send_cq)) {
        test_expect(qp->send_cq, 0, RDMA_WC_SUCCESS);
    }
}

/* Each end answers the other's message after @pause. */
static void converse(TestPair *p, int exchanges, int64_t pause)
{
    for (int i = 0; i < 2 * exchanges; i++) {
        TestQp *qp = i % 2 ? p->b : p->a;

        write_across(qp, false);
        test_settle_for(p->net, pause);
        take_completions(qp);
    }
}

static void test_unsignalled_share_one_ack(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.route = &test_fabric);

    for (int i = 0; i < 3; i++) {
        write_across(p->a, true);
        g_assert_cmpuint(test_sent(p->b->host), ==, 0);
    }
    write_across(p->a, false);
    g_assert_cmpuint(test_pass(p->b->host, TEST_ALL), ==, 1);
    test_expect(p->a->send_cq, 0, RDMA_WC_SUCCESS);
}

static void test_unasked_ack_comes_late(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.route = &test_fabric);

    write_across(p->a, true);
    test_settle_for(p->net, ACK_DELAY - 1);
    g_assert_cmpuint(test_ring_count(&p->a->sq), ==, 1);
    test_settle_for(p->net, 1);
    g_assert_cmpuint(test_ring_count(&p->a->sq), ==, 0);
}

/* Linux rxe acknowledges only when it is asked to. */
static void test_wire_always_asks(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    TEST_POST(p->a, RDMA_OP_WRITE, .length = 8, .unsignaled = true);
    g_assert_true(test_take(p->a->host)->ack_request);
}

static void test_long_unsignalled_series_needs_no_timer(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.route = &test_fabric, .depth = 1024);

    for (int i = 0; i < 1000; i++) {
        write_across(p->a, true);
        test_settle(p->net);
    }
    write_across(p->a, false);
    test_settle(p->net);
    test_expect(p->a->send_cq, 0, RDMA_WC_SUCCESS);
}

static void test_answer_takes_the_ack_along(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    converse(p, DIALOGUE_LENGTH, RDMA_US);
    write_across(p->a, false);
    g_assert_cmpuint(test_sent(p->b->host), ==, 0);
    TEST_POST(p->b, RDMA_OP_WRITE, .length = 8);
    g_assert_cmpuint(test_sent(p->b->host), ==, 2);
    test_expect_ack(p->b->host, ROCE_ACK_NO_CREDITS,
                    TEST_PSN + DIALOGUE_LENGTH);
}

static void test_answer_on_another_qp(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    TestPair other = test_pair_add(p, TEST_OPTIONS());

    converse(p, DIALOGUE_LENGTH, RDMA_US);
    write_across(p->a, false);
    TEST_POST(other.b, RDMA_OP_WRITE, .length = 8);
    test_expect_ack(p->b->host, ROCE_ACK_NO_CREDITS,
                    TEST_PSN + DIALOGUE_LENGTH);
}

/* The ACK has to follow the data, which takes many turns. */
static void test_answer_waits_behind_read_data(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    TEST_POST(p->a, RDMA_OP_READ, .length = 60 * RDMA_KIB);
    write_across(p->a, false);
    TEST_POST(p->b, RDMA_OP_WRITE, .length = 8);
    g_assert_cmpuint(test_lose(p->b->host, 60), ==, 60);
    test_expect_ack(p->b->host, ROCE_ACK_NO_CREDITS, TEST_PSN + 60);
    test_expect_packet(p->b->host, ROCE_WRITE_ONLY, TEST_PSN);
}

static void test_answer_waits_for_room(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    p->b->host->capacity = 0;
    TEST_POST(p->b, RDMA_OP_WRITE, .length = 8);
    test_run(p->b->host);
    write_across(p->a, false);
    TEST_POST(p->b, RDMA_OP_WRITE, .length = 8);
    p->b->host->capacity = TEST_ALL;
    g_assert_cmpuint(test_sent(p->b->host), ==, 3);
    test_lose(p->b->host, 2);
    test_expect_packet(p->b->host, ROCE_WRITE_ONLY, TEST_PSN + 1);
}

static void test_answer_by_a_faster_route(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    write_across(p->a, false);
    test_expect_ack(p->b->host, ROCE_ACK_NO_CREDITS, TEST_PSN);
    p->b->host->route = test_fabric;
    TEST_POST(p->b, RDMA_OP_WRITE, .length = 8);
    test_expect_ack(p->b->host, ROCE_ACK_NO_CREDITS, TEST_PSN);
}

/* The first READ comes again, as its data is slow.  Nothing is lost. */
static void test_answer_behind_a_repeated_read(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    RocePacket again = test_packet(p->b, ROCE_READ_REQUEST, TEST_PSN);

    TEST_POST(p->a, RDMA_OP_READ, .length = 8);
    TEST_POST(p->a, RDMA_OP_READ, .length = 8);
    write_across(p->a, false);
    again.dma_len = 8;
    test_inject(p->b->host, &again);
    TEST_POST(p->b, RDMA_OP_WRITE, .length = 8);
    test_expect_packet(p->b->host, ROCE_READ_RESPONSE_ONLY, TEST_PSN);
    test_expect_packet(p->b->host, ROCE_READ_RESPONSE_ONLY, TEST_PSN + 1);
    test_expect_ack(p->b->host, ROCE_ACK_NO_CREDITS, TEST_PSN + 2);
    test_expect_packet(p->b->host, ROCE_WRITE_ONLY, TEST_PSN);
}

/* Linux rxe would take the PSN of the READ or atomic for its completion. */
static void test_duplicate_names_last_write(const void *opcode)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    RocePacket write = test_packet(p->b, ROCE_WRITE_ONLY, TEST_PSN);
    RocePacket fetch = test_packet(p->b, GPOINTER_TO_UINT(opcode),
                                   TEST_PSN + 1);

    fetch.dma_len = 8;
    test_inject(p->b->host, &write);
    test_inject(p->b->host, &fetch);
    for (int i = 0; i < 2; i++) {
        g_assert_cmpuint(test_lose(p->b->host, TEST_ALL), ==, !i);
        test_inject(p->b->host, &write);
        test_expect_ack(p->b->host, ROCE_ACK_NO_CREDITS, TEST_PSN);
        test_migrate(p->b->host);
    }
}

static void test_slow_answers_hold_nothing(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    converse(p, 2 * DIALOGUE_LENGTH, ACK_DELAY);
    write_across(p->a, false);
    g_assert_cmpuint(test_sent(p->b->host), ==, 1);
}

static void test_missing_answer_costs_one_delay(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    converse(p, DIALOGUE_LENGTH, RDMA_US);
    write_across(p->a, false);
    take_completions(p->a);
    test_settle_for(p->net, ACK_DELAY);
    test_expect(p->a->send_cq, 0, RDMA_WC_SUCCESS);

    write_across(p->a, false);
    test_settle(p->net);
    test_expect(p->a->send_cq, 0, RDMA_WC_SUCCESS);
    g_assert_cmpuint(test_counter(p->a->host, RDMA_RETRANSMITS), ==, 0);
}

static void test_read_does_not_wait_behind_it(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.route = &test_fabric);

    write_across(p->a, true);
    TEST_POST(p->a, RDMA_OP_READ, .id = 1, .length = 8);
    test_settle(p->net);
    test_expect(p->a->send_cq, 1, RDMA_WC_SUCCESS);
}

static void test_disconnect_releases_it(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.route = &test_fabric);

    write_across(p->a, true);
    g_assert_false(test_qp_move(p->b, RDMA_QPS_ERR));
    test_settle(p->net);
    g_assert_cmpuint(test_ring_count(&p->a->sq), ==, 0);
}

static void test_held_ack_survives_migration(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.route = &test_fabric);

    write_across(p->a, true);
    test_migrate(p->b->host);
    test_settle(p->net);
    g_assert_cmpuint(test_ring_count(&p->a->sq), ==, 0);
}

static void test_held_ack_outlives_its_qp(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.route = &test_fabric);

    write_across(p->a, true);
    g_assert_false(test_handle_command(p->b->host, PVRDMA_CMD_DESTROY_QP,
                                       p->b->handle));
    test_settle(p->net);
    g_assert_cmpuint(test_ring_count(&p->a->sq), ==, 0);
    g_assert_cmpint(pvrdma_device_deadline(&p->b->host->dev), ==, RDMA_NEVER);
}

static void test_full_link_at_the_end(const void *reset)
{
    g_autoptr(TestPair) p = TEST_PAIR(.timeout = 0);

    p->b->host->capacity = 0;
    TEST_POST(p->a, RDMA_OP_FETCH_ADD, .length = 8);
    write_across(p->a, false);
    g_assert_false(reset ? test_qp_move(p->b, RDMA_QPS_RESET) :
                   test_handle_command(p->b->host, PVRDMA_CMD_DESTROY_QP,
                                       p->b->handle));
    test_run(p->b->host);
    test_migrate(p->b->host);
    p->b->host->capacity = TEST_ALL;
    test_settle(p->net);
    test_expect(p->a->send_cq, 0, RDMA_WC_SUCCESS);
    test_expect(p->a->send_cq, 0, RDMA_WC_SUCCESS);
}

static void test_read_that_would_have_told(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    TEST_POST(p->a, RDMA_OP_WRITE, .id = 1);
    TEST_POST(p->a, RDMA_OP_READ, .id = 2, .length = 8);
    test_pass(p->a->host, TEST_ALL);
    g_assert_false(test_handle_command(p->b->host, PVRDMA_CMD_DESTROY_QP,
                                       p->b->handle));
    test_settle(p->net);
    test_expect(p->a->send_cq, 1, RDMA_WC_SUCCESS);
}

/* The snapshot undoes the message. */
static void test_load_forgets_it(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    g_autoptr(GBytes) state = test_save(p->b->host);

    write_across(p->a, false);
    g_assert_true(pvrdma_state_load(&p->b->host->dev,
                                    g_bytes_get_data(state, NULL),
                                    g_bytes_get_size(state), NULL));
    g_assert_cmpuint(test_sent(p->b->host), ==, 0);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/acks/unasked/shared", test_unsignalled_share_one_ack);
    g_test_add_func("/acks/unasked/late", test_unasked_ack_comes_late);
    g_test_add_func("/acks/unasked/not-on-the-wire", test_wire_always_asks);
    g_test_add_func("/acks/unasked/long-series",
                    test_long_unsignalled_series_needs_no_timer);
    g_test_add_func("/acks/dialogue/quick", test_answer_takes_the_ack_along);
    g_test_add_func("/acks/dialogue/slow", test_slow_answers_hold_nothing);
    g_test_add_func("/acks/dialogue/ends", test_missing_answer_costs_one_delay);
    g_test_add_func("/acks/held/read", test_read_does_not_wait_behind_it);
    g_test_add_func("/acks/held/disconnect", test_disconnect_releases_it);
    g_test_add_func("/acks/held/migration", test_held_ack_survives_migration);
    g_test_add_func("/acks/held/destroy", test_held_ack_outlives_its_qp);
    g_test_add_func("/acks/order/other-qp", test_answer_on_another_qp);
    g_test_add_func("/acks/order/read-data",
                    test_answer_waits_behind_read_data);
    g_test_add_func("/acks/order/repeated-read",
                    test_answer_behind_a_repeated_read);
    g_test_add_func("/acks/order/full-link", test_answer_waits_for_room);
    g_test_add_func("/acks/order/faster-route", test_answer_by_a_faster_route);
    g_test_add_data_func("/acks/duplicate/after-read",
                         GUINT_TO_POINTER(ROCE_READ_REQUEST),
                         test_duplicate_names_last_write);
    g_test_add_data_func("/acks/duplicate/after-atomic",
                         GUINT_TO_POINTER(ROCE_FETCH_ADD),
                         test_duplicate_names_last_write);
    g_test_add_data_func("/acks/owed/destroy", NULL, test_full_link_at_the_end);
    g_test_add_data_func("/acks/owed/reset", "", test_full_link_at_the_end);
    g_test_add_func("/acks/owed/read", test_read_that_would_have_told);
    g_test_add_func("/acks/owed/load", test_load_forgets_it);
    return g_test_run();
}
