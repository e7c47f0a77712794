/*
 * The QP state machine: moves, attributes, draining, flushing and reuse.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "harness/driver.h"

static const RdmaQpType types[] = { RDMA_QP_RC, RDMA_QP_UD };

static TestPair *pair_in(RdmaQpType type, RdmaQpState state)
{
    TestPair *p = TEST_PAIR(.type = type, .state = MIN(state, RDMA_QPS_RTS),
                            .mr_size = 4096);

    if (state == RDMA_QPS_SQE) {
        TEST_POST(p->a, RDMA_OP_READ);
    } else if (state > RDMA_QPS_RTS) {
        test_qp_move(p->a, state);
    }
    test_run(p->a->host);
    g_assert_cmpuint(test_qp_query(p->a).state, ==, state);
    return p;
}

static void check_move(RdmaQpType type, RdmaQpState from, RdmaQpState to)
{
    /* From each state, to RESET, INIT, RTR, RTS, SQD, SQE and ERR. */
    static const char *const allowed[] = {
        "yy....y", "yyy...y", "y..y..y", "y..yy.y", "y..yy.y", "y..y..y",
        "y.....y",
    };
    g_autoptr(TestPair) p = pair_in(type, from);
    PvrdmaQpAttr attr = test_qp_attr(p->a, TEST_OPTIONS(.state = to));
    bool ok = allowed[from][to] == 'y';
    uint32_t mask = to > from ? test_qp_mask(p->a, to) : RDMA_ATTR_STATE;

    g_assert_cmpuint(test_qp_modify(p->a, &attr, mask), ==, ok ? 0 : EINVAL);
    g_assert_cmpuint(test_qp_query(p->a).state, ==, ok ? to : from);
}

static void test_every_move(void)
{
    for (RdmaQpState from = 0; from <= RDMA_QPS_ERR; from++) {
        for (RdmaQpState to = 0; to <= RDMA_QPS_ERR; to++) {
            check_move(RDMA_QP_UD, from, to);
            if (from != RDMA_QPS_SQE) {
                check_move(RDMA_QP_RC, from, to);
            }
        }
    }
}

static void test_required_attributes(void)
{
    for (unsigned i = 0; i < 3 * G_N_ELEMENTS(types); i++) {
        RdmaQpState to = RDMA_QPS_INIT + i % 3;
        g_autoptr(TestPair) p = pair_in(types[i / 3], to - 1);
        PvrdmaQpAttr attr = test_qp_attr(p->a, TEST_OPTIONS(.state = to));
        uint32_t mask = test_qp_mask(p->a, to);

        for (uint32_t bit = RDMA_ATTR_ACCESS; bit <= mask; bit <<= 1) {
            if (mask & bit) {
                g_assert_cmpuint(test_qp_modify(p->a, &attr, mask & ~bit), ==,
                                 EINVAL);
            }
        }
        g_assert_cmpuint(test_qp_modify(p->a, &attr, mask | 1U << 14), ==,
                         EINVAL);
        g_assert_cmpuint(test_qp_modify(p->a, &attr, mask), ==, 0);
    }
}

#define LIMIT(state, member, highest) \
    { state, offsetof(PvrdmaQpAttr, member), \
      sizeof(((PvrdmaQpAttr *)NULL)->member), highest }

static void test_attribute_limits(void)
{
    static const struct {
        RdmaQpState state;
        size_t offset;
        size_t size;
        uint32_t highest;
    } limits[] = {
        LIMIT(RDMA_QPS_INIT, pkey_index, 0),
        LIMIT(RDMA_QPS_INIT, port, 1),
        LIMIT(RDMA_QPS_RTR, path_mtu, RDMA_MTU_4096),
        LIMIT(RDMA_QPS_RTR, dest_qpn, 0xffffff),
        LIMIT(RDMA_QPS_RTR, max_dest_rd_atomic, RDMA_MAX_RD_ATOMIC),
        LIMIT(RDMA_QPS_RTR, min_rnr_timer, 31),
        LIMIT(RDMA_QPS_RTR, path.sgid_index, TEST_GID_IPV4),
        LIMIT(RDMA_QPS_RTS, timeout, 31),
        LIMIT(RDMA_QPS_RTS, retry_cnt, 7),
        LIMIT(RDMA_QPS_RTS, rnr_retry, 7),
        LIMIT(RDMA_QPS_RTS, max_rd_atomic, RDMA_MAX_RD_ATOMIC),
    };

    for (size_t i = 0; i < G_N_ELEMENTS(limits); i++) {
        RdmaQpState to = limits[i].state;
        g_autoptr(TestPair) p = pair_in(RDMA_QP_RC, to - 1);
        PvrdmaQpAttr attr = test_qp_attr(p->a, TEST_OPTIONS(.state = to));

        for (int excess = 1; excess >= 0; excess--) {
            uint32_t value = limits[i].highest + excess;

            memcpy((char *)&attr + limits[i].offset, &value, limits[i].size);
            g_assert_cmpuint(test_qp_modify(p->a, &attr,
                                            test_qp_mask(p->a, to)), ==,
                             excess ? EINVAL : 0);
        }
    }
}

static void test_unusable_paths(void)
{
    g_autoptr(TestPair) p = pair_in(RDMA_QP_RC, RDMA_QPS_INIT);
    PvrdmaQpAttr good = test_qp_attr(p->a, TEST_OPTIONS(.state = RDMA_QPS_RTR));
    PvrdmaQpAttr bad[] = { good, good, good, good };

    bad[0].path.sgid_index = TEST_GID_IPV6;
    bad[1].path.dgid.raw[RDMA_GID_IPV4_OFFSET] = 239;
    bad[2].path.dmac.raw[0] |= 1;
    bad[3].path_mtu = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++) {
        g_assert_cmpuint(test_qp_modify(p->a, &bad[i],
                                        test_qp_mask(p->a, RDMA_QPS_RTR)), ==,
                         EINVAL);
    }
}

static void test_current_state_must_match(void)
{
    g_autoptr(TestPair) p = pair_in(RDMA_QP_UD, RDMA_QPS_SQE);
    PvrdmaQpAttr attr = { .state = RDMA_QPS_RTS, .cur_state = RDMA_QPS_SQD };
    uint32_t mask = RDMA_ATTR_STATE | RDMA_ATTR_CUR_STATE;

    g_assert_cmpuint(test_qp_modify(p->a, &attr, mask), ==, EINVAL);
    attr.cur_state = RDMA_QPS_SQE;
    g_assert_cmpuint(test_qp_modify(p->a, &attr, mask), ==, 0);
}

static void test_query_returns_what_was_set(void)
{
    const TestOptions *options =
        TEST_OPTIONS(.mtu = RDMA_MTU_512, .timeout = 9, .retry_cnt = 2,
                     .rnr_retry = 3, .min_rnr_timer = 12, .max_rd_atomic = 5,
                     .max_dest_rd_atomic = 6, .traffic_class = 0x20,
                     .flow_label = 0x12345, .access = RDMA_ACCESS_REMOTE_READ);
    g_autoptr(TestPair) p = test_pair_new(options);
    PvrdmaQpAttr want = test_qp_attr(p->a, options), got = test_qp_query(p->a);

    want.cur_state = RDMA_QPS_RTS;
    want.qkey = 0;
    want.sizes = (PvrdmaQpSizes) { 16, 16, 3, 3 };
    want.alt_path.port = RDMA_PORT_NUMBER;
    g_assert_cmpmem(&got, sizeof(got), &want, sizeof(want));
}

static void test_nothing_is_sent_before_rts(void)
{
    g_autoptr(TestPair) p = pair_in(RDMA_QP_RC, RDMA_QPS_RTR);
    PvrdmaQpAttr attr = test_qp_attr(p->a, TEST_OPTIONS());

    TEST_POST(p->a, RDMA_OP_WRITE);
    g_assert_cmpuint(test_sent(p->a->host), ==, 0);
    test_qp_modify(p->a, &attr, test_qp_mask(p->a, RDMA_QPS_RTS));
    test_expect_packet(p->a->host, ROCE_WRITE_ONLY, TEST_PSN);
}

static void test_first_packet_in_rtr(void)
{
    g_autoptr(TestPair) p = pair_in(RDMA_QP_RC, RDMA_QPS_RTR);
    RocePacket pkt = test_packet(p->b, ROCE_WRITE_ONLY, TEST_PSN);

    test_inject(p->b->host, &pkt);
    pkt.psn++;
    test_inject(p->b->host, &pkt);
    test_expect_event(p->b->host, RDMA_EVENT_COMM_EST, p->b->handle);
    g_assert_cmpuint(test_events(p->b->host), ==, 0);
}

static void start_draining(TestQp *qp)
{
    PvrdmaQpAttr attr = { .state = RDMA_QPS_SQD, .sqd_notify = true };

    g_assert_cmpuint(test_qp_modify(qp, &attr, RDMA_ATTR_STATE |
                                               RDMA_ATTR_SQD_NOTIFY), ==, 0);
}

static void test_drain(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    p->a->host->capacity = 1;
    TEST_POST(p->a, RDMA_OP_WRITE, .id = 1, .length = 3000);
    test_run(p->a->host);
    start_draining(p->a);
    TEST_POST(p->a, RDMA_OP_WRITE, .id = 2);
    g_assert_cmpuint(test_events(p->a->host), ==, 0);
    g_assert_true(test_qp_query(p->a).draining);
    g_assert_cmpuint(test_qp_move(p->a, RDMA_QPS_SQD), ==, EBUSY);

    test_settle(p->net);
    test_expect(p->a->send_cq, 1, RDMA_WC_SUCCESS);
    test_expect_event(p->a->host, RDMA_EVENT_SQ_DRAINED, p->a->handle);
    g_assert_false(test_qp_query(p->a).draining);
    g_assert_cmpuint(test_completions(p->a->send_cq), ==, 0);

    test_qp_move(p->a, RDMA_QPS_RTS);
    test_settle(p->net);
    test_expect(p->a->send_cq, 2, RDMA_WC_SUCCESS);
}

static void test_drain_when_idle(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++) {
        g_autoptr(TestPair) p = pair_in(types[i], RDMA_QPS_RTS);

        start_draining(p->a);
        test_expect_event(p->a->host, RDMA_EVENT_SQ_DRAINED, p->a->handle);
        test_qp_move(p->a, RDMA_QPS_RTS);
        test_qp_move(p->a, RDMA_QPS_SQD);
        g_assert_cmpuint(test_events(p->a->host), ==, 0);
    }
}

static void test_flush_takes_everything(void)
{
    const uint32_t depth = 128;
    g_autoptr(TestPair) p = TEST_PAIR(.depth = depth, .cq_depth = depth);

    for (uint32_t i = 0; i < depth; i++) {
        TEST_POST(p->a, RDMA_OP_WRITE, .id = i, .unsignaled = true);
        test_post_recv(p->a, i, 0, 2000);
    }
    /* Some are in flight, and one receive request is half full. */
    TEST_POST(p->b, RDMA_OP_SEND, .length = 2000);
    test_pass(p->b->host, 1);
    test_run(p->a->host);
    test_qp_move(p->a, RDMA_QPS_ERR);
    for (uint32_t i = 0; i < depth; i++) {
        test_expect(p->a->send_cq, i, RDMA_WC_FLUSH_ERR);
        test_expect(p->a->recv_cq, i, RDMA_WC_FLUSH_ERR);
    }
    g_assert_cmpuint(test_completions(p->a->recv_cq), ==, 0);
    g_assert_cmpuint(test_counter(p->a->host, RDMA_ERROR_COMPLETIONS), ==, 0);
}

static void test_flush_takes_later_requests(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++) {
        g_autoptr(TestPair) p = pair_in(types[i], RDMA_QPS_ERR);

        test_post_recv(p->a, 1, 0, 0);
        test_expect(p->a->recv_cq, 1, RDMA_WC_FLUSH_ERR);
        TEST_POST(p->a, RDMA_OP_WRITE, .id = 2, .unsignaled = true);
        test_expect(p->a->send_cq, 2, RDMA_WC_FLUSH_ERR);
    }
}

static void test_reset_in_mid_transfer(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    test_post_recv(p->b, 1, 0, 3000);
    TEST_POST(p->a, RDMA_OP_SEND, .id = 1, .length = 3000);
    test_pass(p->a->host, 1);
    test_lose(p->a->host, TEST_ALL);
    test_qp_move(p->a, RDMA_QPS_RESET);
    test_qp_move(p->b, RDMA_QPS_RESET);
    g_assert_cmpint(test_deadline(p->net), ==, RDMA_NEVER);

    test_qp_connect(p->a, p->b, TEST_OPTIONS(.psn = 7));
    test_qp_connect(p->b, p->a, TEST_OPTIONS(.psn = 7));
    test_post_recv(p->b, 2, 0, 10);
    TEST_POST(p->a, RDMA_OP_SEND, .id = 2, .length = 10);
    test_settle(p->net);
    test_expect(p->a->send_cq, 2, RDMA_WC_SUCCESS);
    g_assert_cmpuint(test_expect(p->b->recv_cq, 2, 0).byte_len, ==, 10);
}

static void test_failed_qp_sends_no_more_data(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    TEST_POST(p->a, RDMA_OP_READ, .length = 3000);
    test_pass(p->a->host, 1);
    test_qp_move(p->b, RDMA_QPS_ERR);
    g_assert_cmpuint(test_sent(p->b->host), ==, 0);
}

static void test_last_ack_outlives_qp(const void *destroy)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    /* A full link holds the ACK back until the guest has the message. */
    p->b->host->capacity = 0;
    test_post_recv(p->b, 1, 0, 10);
    TEST_POST(p->a, RDMA_OP_SEND, .id = 1, .length = 10);
    test_pass(p->a->host, 1);
    test_expect(p->b->recv_cq, 1, RDMA_WC_SUCCESS);
    g_assert_cmpuint(p->b->host->sent.length, ==, 0);
    p->b->host->capacity = TEST_ALL;

    if (destroy) {
        test_handle_command(p->b->host, PVRDMA_CMD_DESTROY_QP, p->b->handle);
    } else {
        test_qp_move(p->b, RDMA_QPS_RESET);
    }
    test_settle(p->net);
    test_expect(p->a->send_cq, 1, RDMA_WC_SUCCESS);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/qp/every-move", test_every_move);
    g_test_add_func("/qp/required-attributes", test_required_attributes);
    g_test_add_func("/qp/attribute-limits", test_attribute_limits);
    g_test_add_func("/qp/unusable-paths", test_unusable_paths);
    g_test_add_func("/qp/current-state-must-match",
                    test_current_state_must_match);
    g_test_add_func("/qp/query-returns-what-was-set",
                    test_query_returns_what_was_set);
    g_test_add_func("/qp/nothing-is-sent-before-rts",
                    test_nothing_is_sent_before_rts);
    g_test_add_func("/qp/first-packet-in-rtr", test_first_packet_in_rtr);
    g_test_add_func("/qp/drain", test_drain);
    g_test_add_func("/qp/drain-when-idle", test_drain_when_idle);
    g_test_add_func("/qp/flush-takes-everything", test_flush_takes_everything);
    g_test_add_func("/qp/flush-takes-later-requests",
                    test_flush_takes_later_requests);
    g_test_add_func("/qp/reset-in-mid-transfer", test_reset_in_mid_transfer);
    g_test_add_func("/qp/failed-qp-sends-no-more-data",
                    test_failed_qp_sends_no_more_data);
    g_test_add_data_func("/qp/last-ack-outlives-reset", NULL,
                         test_last_ack_outlives_qp);
    g_test_add_data_func("/qp/last-ack-outlives-destroy", "destroy",
                         test_last_ack_outlives_qp);
    return g_test_run();
}
