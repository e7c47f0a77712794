/*
 * How RC recovers from loss, duplicates and a receiver that is not ready.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "harness/driver.h"

#define TIMEOUT(code) (INT64_C(4096) << (code))
#define RNR_NAK(code) (ROCE_AETH_RNR | (code))

/* Nothing is sent until @delay has passed, and then something is. */
static void expect_silence(TestHost *host, int64_t delay)
{
    test_wait(host->net, delay - 1);
    g_assert_cmpuint(test_sent(host), ==, 0);
    test_wait(host->net, 1);
    g_assert_cmpuint(test_sent(host), >, 0);
}

static void wait_for_frame(TestHost *host)
{
    while (!test_sent(host)) {
        g_assert_cmpint(test_deadline(host->net), !=, RDMA_NEVER);
        test_set_time(host->net, test_deadline(host->net));
    }
}

static void test_timeout_is_exact(void)
{
    for (uint8_t code = 1; code <= 31; code++) {
        g_autoptr(TestPair) p = TEST_PAIR(.route = &test_fabric,
                                          .timeout = code);

        TEST_POST(p->a, RDMA_OP_WRITE);
        /* Shorter ones are rounded up to 4 ms. */
        test_wait(p->net, TIMEOUT(MAX(code, 10)) - 1);
        g_assert_cmpuint(test_counter(p->a->host, RDMA_ACK_TIMEOUTS), ==, 0);
        test_lose(p->a->host, TEST_ALL);
        test_wait(p->net, 1);
        g_assert_cmpuint(test_counter(p->a->host, RDMA_ACK_TIMEOUTS), ==, 1);
        test_expect_packet(p->a->host, ROCE_WRITE_ONLY, TEST_PSN);
    }
}

static void test_timeout_zero_is_never(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.route = &test_fabric, .timeout = 0,
                                      .retry_cnt = 0);

    TEST_POST(p->a, RDMA_OP_WRITE, .id = 1);
    test_wait(p->net, TIMEOUT(28));
    test_lose(p->a->host, TEST_ALL);
    test_settle_for(p->net, 1000 * RDMA_MS);
    test_expect(p->a->send_cq, 1, RDMA_WC_SUCCESS);
}

static void test_retries_run_out(void)
{
    for (uint8_t retries = 0; retries <= 7; retries++) {
        g_autoptr(TestPair) p = TEST_PAIR(.retry_cnt = retries);

        TEST_POST(p->a, RDMA_OP_WRITE, .id = 1, .unsignaled = true);
        TEST_POST(p->a, RDMA_OP_WRITE, .id = 2);
        test_wait(p->net, (retries + 1) * TIMEOUT(14) - 1);
        g_assert_cmpuint(test_completions(p->a->send_cq), ==, 0);
        test_wait(p->net, 1);
        test_expect(p->a->send_cq, 1, RDMA_WC_RETRY_EXC_ERR);
        test_expect(p->a->send_cq, 2, RDMA_WC_FLUSH_ERR);
        g_assert_cmpint(test_deadline(p->net), ==, RDMA_NEVER);
    }
}

static void test_progress_restores_retries(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.route = &test_fabric, .retry_cnt = 1);

    for (int i = 0; i < 3; i++) {
        TEST_POST(p->a, RDMA_OP_WRITE, .id = i);
        test_wait(p->net, TIMEOUT(14));
        test_settle(p->net);
        test_expect(p->a->send_cq, i, RDMA_WC_SUCCESS);
    }
    g_assert_cmpuint(test_counter(p->a->host, RDMA_ACK_TIMEOUTS), ==, 3);
}

static void test_timers_of_many_qps(void)
{
    static const uint8_t codes[] = { 15, 11, 17, 12, 16, 13, 14 };
    g_autoptr(TestPair) p = TEST_PAIR(.route = &test_fabric);
    TestQp *qps[18];

    for (size_t i = 0; i < G_N_ELEMENTS(codes); i++) {
        qps[codes[i]] = test_pair_add(p, TEST_OPTIONS(.timeout = codes[i],
                                                      .retry_cnt = 0)).a;
        TEST_POST(qps[codes[i]], RDMA_OP_WRITE);
    }
    test_run(p->a->host);
    test_handle_command(p->a->host, PVRDMA_CMD_DESTROY_QP, qps[17]->handle);
    for (int code = 11; code < 17; code++) {
        test_wait(p->net, TIMEOUT(code) - 1 - p->net->now);
        g_assert_cmpuint(test_completions(qps[code]->send_cq), ==, 0);
        test_wait(p->net, 1);
        test_expect(qps[code]->send_cq, 0, RDMA_WC_RETRY_EXC_ERR);
    }
    g_assert_cmpint(test_deadline(p->net), ==, RDMA_NEVER);
}

static void test_gap_gets_one_nak(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    TEST_POST(p->a, RDMA_OP_WRITE, .length = 4096);
    test_pass(p->a->host, 1);
    test_lose(p->a->host, 1);
    test_pass(p->a->host, 1);
    test_expect_ack(p->b->host, ROCE_NAK_SEQUENCE, TEST_PSN + 1);
    test_pass(p->a->host, 1);
    g_assert_cmpuint(test_sent(p->b->host), ==, 0);
    g_assert_cmpuint(test_counter(p->b->host, RDMA_SEQUENCE_NAKS_SENT), ==, 1);
    g_assert_cmpuint(test_counter(p->b->host, RDMA_DROP_OUT_OF_SEQUENCE), ==,
                     2);
}

static void test_nak_resends_from_gap(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    test_mr_fill(p->a->mr, 0, 4096, 1);
    TEST_POST(p->a, RDMA_OP_WRITE, .length = 4096);
    test_pass(p->a->host, 1);
    test_lose(p->a->host, 1);
    test_settle(p->net);
    test_expect(p->a->send_cq, 0, RDMA_WC_SUCCESS);
    g_assert_true(test_mr_holds(p->b->mr, 0, 4096, 1));
    g_assert_cmpuint(test_counter(p->a->host, RDMA_RETRANSMITS), ==, 3);
}

static void test_probe_spends_no_retry(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.retry_cnt = 0);

    TEST_POST(p->a, RDMA_OP_WRITE, .length = 3000);
    test_lose(p->a->host, TEST_ALL);
    wait_for_frame(p->a->host);
    g_assert_cmpuint(test_sent(p->a->host), ==, 1);
    test_settle(p->net);
    test_expect(p->a->send_cq, 0, RDMA_WC_SUCCESS);
    g_assert_cmpuint(test_counter(p->a->host, RDMA_ACK_PROBES), ==, 1);
}

static void test_empty_read_has_key_zero(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    TEST_POST(p->a, RDMA_OP_READ, .length = 0);
    g_assert_cmphex(test_take(p->a->host)->rkey, ==, 0);
}

static void test_probe_after_route_change(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.timeout = 0);

    p->a->host->capacity = 2;
    TEST_POST(p->a, RDMA_OP_WRITE, .length = 9000);
    test_run(p->a->host);
    test_set_time(p->net, test_deadline(p->net));
    test_lose(p->a->host, TEST_ALL);
    p->a->host->route = test_fabric;
    test_settle(p->net);
    test_expect(p->a->send_cq, 0, RDMA_WC_SUCCESS);
}

static void test_duplicate_send_is_acked_again(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    test_post_recv(p->b, 1, 0, 0);
    test_post_recv(p->b, 2, 0, 0);
    TEST_POST(p->a, RDMA_OP_SEND);
    test_pass(p->a->host, 1);
    test_lose(p->b->host, 1);
    test_settle_for(p->net, TIMEOUT(14));
    test_expect(p->a->send_cq, 0, RDMA_WC_SUCCESS);
    g_assert_cmpuint(test_completions(p->b->recv_cq), ==, 1);
    g_assert_cmpuint(test_counter(p->b->host, RDMA_DUPLICATE_REQUESTS), ==, 1);
}

static void test_run_overlaps_packets(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    test_mr_fill(p->a->mr, 0, 5000, 1);
    test_post_recv(p->b, 1, 0, 5000);
    TEST_POST(p->a, RDMA_OP_SEND, .length = 5000);
    test_pass(p->a->host, 2);
    test_lose(p->a->host, TEST_ALL);
    p->a->host->route = test_fabric;
    test_inject_ack(p->a, ROCE_NAK_SEQUENCE, TEST_PSN);
    g_assert_cmpuint(test_pass(p->a->host, TEST_ALL), ==, 1);
    g_assert_cmpuint(test_expect(p->b->recv_cq, 1, 0).byte_len, ==, 5000);
    g_assert_true(test_mr_holds(p->b->mr, 0, 5000, 1));
}

static void test_read_resumes_at_gap(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    const TestFrame *request;

    test_mr_fill(p->b->mr, 0, 4000, 1);
    TEST_POST(p->a, RDMA_OP_READ, .length = 4000);
    test_pass(p->a->host, 1);
    test_pass(p->b->host, 1);
    test_lose(p->b->host, 1);
    test_pass(p->b->host, TEST_ALL);
    g_assert_cmpuint(test_sent(p->a->host), ==, 1);
    request = g_queue_peek_head(&p->a->host->sent);
    g_assert_cmpuint(request->pkt.psn, ==, TEST_PSN + 1);
    g_assert_cmpuint(request->pkt.dma_len, ==, 4000 - 1024);
    test_settle(p->net);
    test_expect(p->a->send_cq, 0, RDMA_WC_SUCCESS);
    g_assert_true(test_mr_holds(p->a->mr, 0, 4000, 1));
}

static void test_ack_cannot_complete_read(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    TEST_POST(p->a, RDMA_OP_READ, .length = 8);
    TEST_POST(p->a, RDMA_OP_WRITE);
    test_lose(p->a->host, TEST_ALL);
    test_inject_ack(p->a, ROCE_ACK_NO_CREDITS, TEST_PSN + 1);
    g_assert_cmpuint(test_completions(p->a->send_cq), ==, 0);
    test_expect_packet(p->a->host, ROCE_READ_REQUEST, TEST_PSN);
}

static void test_stale_responses(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    TEST_POST(p->a, RDMA_OP_WRITE);
    test_lose(p->a->host, 1);
    g_assert_cmpint(test_inject_ack(p->a, ROCE_NAK_ACCESS, TEST_PSN - 1), ==,
                    RDMA_DROP_STALE);
    g_assert_cmpint(test_inject_ack(p->a, ROCE_ACK_NO_CREDITS, TEST_PSN + 1),
                    ==, RDMA_DROP_STALE);
    g_assert_cmpuint(test_completions(p->a->send_cq), ==, 0);
}

static void test_atomics_replay(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    for (uint64_t i = 0; i < 4; i++) {
        TEST_POST(p->a, RDMA_OP_FETCH_ADD, .id = i, .offset = 8 * i,
                  .length = 8, .compare_add = 10);
    }
    test_pass(p->a->host, TEST_ALL);
    g_assert_cmpuint(test_lose(p->b->host, TEST_ALL), ==, 4);
    test_settle_for(p->net, TIMEOUT(14));
    for (uint64_t i = 0; i < 4; i++) {
        test_expect(p->a->send_cq, i, RDMA_WC_SUCCESS);
        g_assert_cmpuint(test_mr_word(p->a->mr, 8 * i), ==, 10 * i);
    }
    g_assert_cmpuint(test_mr_word(p->b->mr, 0), ==, 40);
}

static void test_forgotten_atomic_is_not_repeated(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.max_dest_rd_atomic = 1);
    RocePacket pkt = test_packet(p->b, ROCE_FETCH_ADD, TEST_PSN);

    pkt.swap_add = 1;
    for (; pkt.psn < TEST_PSN + 2; pkt.psn++) {
        test_inject(p->b->host, &pkt);
        test_lose(p->b->host, 1);
    }
    pkt.psn = TEST_PSN;
    g_assert_cmpint(test_inject(p->b->host, &pkt), ==, RDMA_DROP_STALE);
    g_assert_cmpuint(test_mr_word(p->b->mr, 0), ==, 2);
}

static void test_rnr_timer_table(void)
{
    /* InfiniBand Architecture Specification volume 1, 9.7.5.2.8. */
    static const int64_t microseconds[] = {
        655360, 10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 640, 960, 1280,
        1920, 2560, 3840, 5120, 7680, 10240, 15360, 20480, 30720, 40960, 61440,
        81920, 122880, 163840, 245760, 327680, 491520,
    };

    for (size_t code = 0; code < G_N_ELEMENTS(microseconds); code++) {
        g_autoptr(TestPair) p = TEST_PAIR(.min_rnr_timer = code);

        TEST_POST(p->a, RDMA_OP_SEND);
        test_pass(p->a->host, 1);
        test_expect_ack(p->b->host, RNR_NAK(code), TEST_PSN);
        test_inject_ack(p->a, RNR_NAK(code), TEST_PSN);
        expect_silence(p->a->host, microseconds[code] * RDMA_US);
    }
}

static void test_rnr_retries_run_out(void)
{
    for (uint8_t retries = 0; retries < 7; retries++) {
        g_autoptr(TestPair) p = TEST_PAIR(.rnr_retry = retries);

        TEST_POST(p->a, RDMA_OP_SEND, .length = 3000);
        test_settle_for(p->net, RDMA_MS);
        test_expect(p->a->send_cq, 0, RDMA_WC_RNR_RETRY_EXC_ERR);
        g_assert_cmpuint(test_counter(p->b->host, RDMA_RNR_NAKS_SENT), ==,
                         retries + 1);
        g_assert_cmpuint(test_qp_query(p->b).state, ==, RDMA_QPS_RTS);
    }
}

static void test_rnr_retry_seven_is_endless(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.min_rnr_timer = 14, .retry_cnt = 0);

    test_mr_fill(p->a->mr, 0, 3000, 1);
    TEST_POST(p->a, RDMA_OP_WRITE_IMM, .length = 3000);
    test_settle_for(p->net, 1000 * RDMA_MS);
    g_assert_cmpuint(test_counter(p->b->host, RDMA_RNR_NAKS_SENT), >, 256);
    test_post_recv(p->b, 1, 0, 0);
    test_settle_for(p->net, 2 * RDMA_MS);
    test_expect(p->a->send_cq, 0, RDMA_WC_SUCCESS);
    g_assert_cmpuint(test_expect(p->b->recv_cq, 1, 0).byte_len, ==, 3000);
    g_assert_true(test_mr_holds(p->b->mr, 0, 3000, 1));
}

/* The answer may be waiting, unread, behind whatever stalled the host. */
static void test_stalled_host_spends_no_retry(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.retry_cnt = 0);

    TEST_POST(p->a, RDMA_OP_WRITE, .id = 1);
    test_pass(p->a->host, TEST_ALL);
    test_set_time(p->net, p->net->now + 10 * TIMEOUT(14));
    test_run(p->a->host);
    test_settle(p->net);
    test_expect(p->a->send_cq, 1, RDMA_WC_SUCCESS);
}

static void test_stalled_input_spends_no_retry(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.retry_cnt = 0);

    TEST_POST(p->a, RDMA_OP_WRITE, .id = 1);
    p->a->host->dev.rdma.input_stalled = true;
    test_wait(p->net, 10 * TIMEOUT(14));
    g_assert_cmpuint(test_completions(p->a->send_cq), ==, 0);
    p->a->host->dev.rdma.input_stalled = false;
    test_wait(p->net, TIMEOUT(14));
    test_expect(p->a->send_cq, 1, RDMA_WC_RETRY_EXC_ERR);
}

/* Linux rxe and mlx5 round their depth up, and so send four for three. */
static void test_depth_is_rounded_up(const void *opcode)
{
    g_autoptr(TestPair) p = TEST_PAIR(.max_rd_atomic = 4,
                                      .max_dest_rd_atomic = 3);

    for (int i = 0; i < 4; i++) {
        TEST_POST(p->a, GPOINTER_TO_UINT(opcode), .id = i, .length = 8);
    }
    g_assert_cmpuint(test_pass(p->a->host, TEST_ALL), ==, 4);
    g_assert_cmpuint(test_lose(p->b->host, TEST_ALL), ==, 4);
    test_settle_for(p->net, TIMEOUT(14));
    for (int i = 0; i < 4; i++) {
        test_expect(p->a->send_cq, i, RDMA_WC_SUCCESS);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/recovery/timeout-is-exact", test_timeout_is_exact);
    g_test_add_func("/recovery/timeout-zero-is-never",
                    test_timeout_zero_is_never);
    g_test_add_func("/recovery/retries-run-out", test_retries_run_out);
    g_test_add_func("/recovery/progress-restores-retries",
                    test_progress_restores_retries);
    g_test_add_func("/recovery/timers-of-many-qps", test_timers_of_many_qps);
    g_test_add_func("/recovery/gap-gets-one-nak", test_gap_gets_one_nak);
    g_test_add_func("/recovery/nak-resends-from-gap",
                    test_nak_resends_from_gap);
    g_test_add_func("/recovery/probe-spends-no-retry",
                    test_probe_spends_no_retry);
    g_test_add_func("/recovery/probe-after-route-change",
                    test_probe_after_route_change);
    g_test_add_func("/recovery/duplicate-send-is-acked-again",
                    test_duplicate_send_is_acked_again);
    g_test_add_func("/recovery/run-overlaps-packets",
                    test_run_overlaps_packets);
    g_test_add_func("/recovery/read-resumes-at-gap", test_read_resumes_at_gap);
    g_test_add_func("/recovery/ack-cannot-complete-read",
                    test_ack_cannot_complete_read);
    g_test_add_func("/recovery/empty-read-has-key-zero",
                    test_empty_read_has_key_zero);
    g_test_add_func("/recovery/stale-responses", test_stale_responses);
    g_test_add_func("/recovery/atomics-replay", test_atomics_replay);
    g_test_add_func("/recovery/forgotten-atomic-is-not-repeated",
                    test_forgotten_atomic_is_not_repeated);
    g_test_add_func("/recovery/rnr-timer-table", test_rnr_timer_table);
    g_test_add_func("/recovery/rnr-retries-run-out", test_rnr_retries_run_out);
    g_test_add_func("/recovery/rnr-retry-seven-is-endless",
                    test_rnr_retry_seven_is_endless);
    g_test_add_func("/recovery/stalled-host",
                    test_stalled_host_spends_no_retry);
    g_test_add_func("/recovery/stalled-input",
                    test_stalled_input_spends_no_retry);
    g_test_add_data_func("/recovery/odd-depth/read",
                         GUINT_TO_POINTER(RDMA_OP_READ),
                         test_depth_is_rounded_up);
    g_test_add_data_func("/recovery/odd-depth/atomic",
                         GUINT_TO_POINTER(RDMA_OP_FETCH_ADD),
                         test_depth_is_rounded_up);
    return g_test_run();
}
