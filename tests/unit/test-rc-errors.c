/*
 * Bad RC requests, from the guest and from the peer: keys, bounds, lengths,
 * and the completions, NAKs and events that they lead to.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "harness/driver.h"

static const struct {
    RdmaOpcode opcode;
    uint32_t right;
} remote_ops[] = {
    { RDMA_OP_WRITE, RDMA_ACCESS_REMOTE_WRITE },
    { RDMA_OP_READ, RDMA_ACCESS_REMOTE_READ },
    { RDMA_OP_FETCH_ADD, RDMA_ACCESS_REMOTE_ATOMIC },
    { RDMA_OP_COMPARE_SWAP, RDMA_ACCESS_REMOTE_ATOMIC },
};

static void expect_send_error(TestPair *p, RdmaStatus status)
{
    test_settle(p->net);
    test_expect(p->a->send_cq, 0, status);
    g_assert_cmpuint(test_qp_query(p->a).state, ==, RDMA_QPS_ERR);
    g_assert_cmpuint(test_counter(p->a->host, RDMA_ERROR_COMPLETIONS), ==, 1);
}

static void expect_local_error(TestPair *p, RdmaStatus status)
{
    g_assert_cmpuint(test_sent(p->a->host), ==, 0);
    expect_send_error(p, status);
}

/* Turns the description of the peer's region into a wrong one. */
typedef void Spoil(TestQp *qp, TestMr *mr, uint32_t right);

static void test_access_refused(const void *data)
{
    Spoil *spoil = data;

    for (size_t i = 0; i < G_N_ELEMENTS(remote_ops); i++) {
        g_autoptr(TestPair) p = TEST_PAIR();
        TestMr remote = *p->b->mr;
        uint64_t writes;

        spoil(p->b, &remote, remote_ops[i].right);
        writes = p->b->host->ram_writes;
        TEST_POST(p->a, remote_ops[i].opcode, .length = 8, .remote = &remote);
        expect_send_error(p, RDMA_WC_REM_ACCESS_ERR);
        test_expect_event(p->b->host, RDMA_EVENT_QP_ACCESS_ERR, p->b->handle);
        /* The event and its ring's index, and nothing else. */
        g_assert_cmpuint(p->b->host->ram_writes, ==, writes + 2);
        g_assert_cmpuint(test_qp_query(p->b).state, ==, RDMA_QPS_ERR);
    }
}

static void change_key(TestQp *qp, TestMr *mr, uint32_t right)
{
    mr->key++;
}

static void destroy_region(TestQp *qp, TestMr *mr, uint32_t right)
{
    test_handle_command(qp->host, PVRDMA_CMD_DESTROY_MR, mr->handle);
}

static void use_other_pd(TestQp *qp, TestMr *mr, uint32_t right)
{
    *mr = *test_mr_new(test_context_new(qp->host, false), 8, RDMA_ACCESS_ALL);
}

static void withhold_right(TestQp *qp, TestMr *mr, uint32_t right)
{
    *mr = *test_mr_new(qp->context, 8, RDMA_ACCESS_ALL & ~right);
}

static void start_early(TestQp *qp, TestMr *mr, uint32_t right)
{
    mr->start -= 8;
}

static void end_early(TestQp *qp, TestMr *mr, uint32_t right)
{
    *mr = *test_mr_new(qp->context, 7, RDMA_ACCESS_ALL);
}

static void wrap_round(TestQp *qp, TestMr *mr, uint32_t right)
{
    mr->start = -8;
}

static void test_last_byte_is_usable(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.mr_size = 5000);

    for (size_t i = 0; i < G_N_ELEMENTS(remote_ops); i++) {
        TEST_POST(p->a, remote_ops[i].opcode, .length = 8, .offset = 4992,
                  .remote_offset = 4992);
        test_settle(p->net);
        test_expect(p->a->send_cq, 0, RDMA_WC_SUCCESS);
    }
}

static void test_qp_without_right(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(remote_ops); i++) {
        g_autoptr(TestPair) p =
            TEST_PAIR(.access = RDMA_ACCESS_ALL & ~remote_ops[i].right);

        TEST_POST(p->a, remote_ops[i].opcode, .length = 8);
        expect_send_error(p, RDMA_WC_REM_INV_REQ_ERR);
        test_expect_event(p->b->host, RDMA_EVENT_QP_REQ_ERR, p->b->handle);
    }
}

static void test_atomic_misaligned(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    TEST_POST(p->a, RDMA_OP_FETCH_ADD, .length = 8, .remote_offset = 4);
    expect_send_error(p, RDMA_WC_REM_INV_REQ_ERR);
}

static void test_too_many_reads(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.max_dest_rd_atomic = 2);

    TEST_POST(p->a, RDMA_OP_READ, .id = 1, .length = 8);
    TEST_POST(p->a, RDMA_OP_READ, .id = 2, .length = 8);
    TEST_POST(p->a, RDMA_OP_READ, .length = 8);
    test_settle(p->net);
    test_expect(p->a->send_cq, 1, RDMA_WC_SUCCESS);
    test_expect(p->a->send_cq, 2, RDMA_WC_SUCCESS);
    expect_send_error(p, RDMA_WC_REM_INV_REQ_ERR);
}

static void test_region_goes_during_write(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    test_mr_fill(p->a->mr, 0, 2048, 1);
    TEST_POST(p->a, RDMA_OP_WRITE, .length = 2048);
    test_pass(p->a->host, 1);
    destroy_region(p->b, p->b->mr, 0);
    expect_send_error(p, RDMA_WC_REM_ACCESS_ERR);
    g_assert_true(test_mr_holds(p->b->mr, 1024, 1024, 0));
}

static void test_region_goes_during_read(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    p->b->host->capacity = 1;
    TEST_POST(p->a, RDMA_OP_READ, .length = 3000);
    test_pass(p->a->host, 1);
    test_run(p->b->host);
    destroy_region(p->b, p->b->mr, 0);
    expect_send_error(p, RDMA_WC_REM_ACCESS_ERR);
}

static void test_region_goes_before_response(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    TEST_POST(p->a, RDMA_OP_READ, .length = 8);
    test_pass(p->a->host, 1);
    destroy_region(p->a, p->a->mr, 0);
    expect_send_error(p, RDMA_WC_LOC_PROT_ERR);
}

static void test_lkey_wrong(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    p->a->mr->key++;
    TEST_POST(p->a, RDMA_OP_SEND, .length = 1, .unsignaled = true);
    expect_local_error(p, RDMA_WC_LOC_PROT_ERR);
}

static void test_local_past_end(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.mr_size = 5000);

    TEST_POST(p->a, RDMA_OP_WRITE, .offset = 1, .length = 5000);
    expect_local_error(p, RDMA_WC_LOC_PROT_ERR);
}

static void test_read_into_unwritable_region(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    p->a->mr = test_mr_new(p->a->context, 8, 0);
    TEST_POST(p->a, RDMA_OP_READ, .length = 8);
    expect_local_error(p, RDMA_WC_LOC_PROT_ERR);
}

static void test_inline_without_key(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    p->a->mr->key = 0;
    TEST_POST(p->a, RDMA_OP_SEND, .length = 1, .flags = RDMA_SEND_INLINE);
    expect_local_error(p, RDMA_WC_LOC_PROT_ERR);
    g_assert_cmpuint(test_counter(p->a->host, RDMA_INLINE_WITHOUT_KEY), ==, 1);
}

static void test_message_too_long(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    TEST_POST(p->a, RDMA_OP_WRITE, .length = RDMA_MAX_MESSAGE + 1);
    expect_local_error(p, RDMA_WC_LOC_LEN_ERR);
}

static void test_atomic_wrong_length(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    TEST_POST(p->a, RDMA_OP_FETCH_ADD, .length = 4);
    expect_local_error(p, RDMA_WC_LOC_LEN_ERR);
}

static const uint32_t too_many_sges[] = { 3, RDMA_MAX_SGE + 1, UINT32_MAX };

static void test_too_many_sges(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(too_many_sges); i++) {
        g_autoptr(TestPair) p = TEST_PAIR(.max_sge = 2);

        TEST_POST(p->a, RDMA_OP_WRITE)->num_sge = too_many_sges[i];
        expect_local_error(p, RDMA_WC_LOC_QP_OP_ERR);
    }
}

static void test_error_waits_its_turn(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    TEST_POST(p->a, RDMA_OP_WRITE, .id = 1);
    TEST_POST(p->a, 99);
    TEST_POST(p->a, RDMA_OP_WRITE, .id = 2);
    g_assert_cmpuint(test_completions(p->a->send_cq), ==, 0);
    g_assert_cmpuint(test_pass(p->a->host, TEST_ALL), ==, 1);
    test_settle(p->net);
    test_expect(p->a->send_cq, 1, RDMA_WC_SUCCESS);
    expect_send_error(p, RDMA_WC_LOC_QP_OP_ERR);
    test_expect(p->a->send_cq, 2, RDMA_WC_FLUSH_ERR);
}

static void test_request_changes_in_flight(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    PvrdmaSendWqe *wqe = TEST_POST(p->a, RDMA_OP_READ, .length = 2000);

    test_run(p->a->host);
    ((PvrdmaSge *)(wqe + 1))->length = 1;
    expect_send_error(p, RDMA_WC_LOC_QP_OP_ERR);
}

static void expect_receive_error(TestPair *p, RdmaStatus sender,
                                 RdmaStatus receiver)
{
    test_post_recv(p->b, 2, 0, 4000);
    TEST_POST(p->a, RDMA_OP_SEND, .length = 2000);
    expect_send_error(p, sender);
    test_expect(p->b->recv_cq, 1, receiver);
    test_expect(p->b->recv_cq, 2, RDMA_WC_FLUSH_ERR);
    g_assert_cmpuint(test_events(p->b->host), ==, 0);
}

static void test_receive_too_small(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    test_post_recv(p->b, 1, 0, 1999);
    expect_receive_error(p, RDMA_WC_REM_INV_REQ_ERR, RDMA_WC_LOC_LEN_ERR);
}

static void test_receive_into_unwritable_region(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    p->b->mr = test_mr_new(p->b->context, 4000, 0);
    test_post_recv(p->b, 1, 0, 2000);
    expect_receive_error(p, RDMA_WC_REM_OP_ERR, RDMA_WC_LOC_PROT_ERR);
}

static void test_receive_into_destroyed_region(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    test_mr_fill(p->a->mr, 0, 2000, 1);
    test_post_recv(p->b, 1, 0, 2000);
    destroy_region(p->b, p->b->mr, 0);
    expect_receive_error(p, RDMA_WC_REM_OP_ERR, RDMA_WC_LOC_PROT_ERR);
    g_assert_true(test_mr_holds(p->b->mr, 0, 2000, 0));
}

static void test_receive_with_too_many_sges(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(too_many_sges); i++) {
        g_autoptr(TestPair) p = TEST_PAIR(.max_sge = 2);

        test_post_recv(p->b, 1, 0, 2000)->num_sge = too_many_sges[i];
        expect_receive_error(p, RDMA_WC_REM_OP_ERR, RDMA_WC_LOC_QP_OP_ERR);
    }
}

static void test_malformed_requests(void)
{
    /* The last packet of each is at fault; any first one is a good WRITE. */
    static const struct {
        bool in_write;
        uint8_t opcode;
        uint32_t len;
        uint32_t dma_len;
    } cases[] = {
        { false, ROCE_SEND_MIDDLE, 1024 },
        { false, ROCE_SEND_LAST, 1 },
        { false, ROCE_SEND_FIRST, 1020 },
        { false, ROCE_SEND_ONLY, 1025 },
        { false, ROCE_WRITE_ONLY, 8, 9 },
        { false, ROCE_WRITE_ONLY, 9, 8 },
        { false, ROCE_WRITE_FIRST, 1024, 1024 },
        { false, ROCE_READ_REQUEST, 0, RDMA_MAX_MESSAGE + 1 },
        { true, ROCE_SEND_LAST, 976 },
        { true, ROCE_WRITE_MIDDLE, 1024 },
        { true, ROCE_WRITE_LAST, 977 },
        { true, ROCE_READ_REQUEST, 0, 8 },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(TestPair) p = TEST_PAIR();
        RocePacket pkt = test_packet(p->b, ROCE_WRITE_FIRST, TEST_PSN);

        if (cases[i].in_write) {
            pkt.payload_len = 1024;
            pkt.dma_len = 2000;
            test_inject(p->b->host, &pkt);
            pkt.psn++;
        }
        pkt.opcode = cases[i].opcode;
        pkt.payload_len = cases[i].len;
        pkt.dma_len = cases[i].dma_len;
        test_inject(p->b->host, &pkt);
        test_expect_ack(p->b->host, ROCE_NAK_INVALID, pkt.psn);
        test_expect_event(p->b->host, RDMA_EVENT_QP_REQ_ERR, p->b->handle);
    }
}

static void test_malformed_responses(void)
{
    static const struct {
        RdmaOpcode request;
        uint8_t response;
        uint32_t len;
        uint8_t syndrome;
    } cases[] = {
        { RDMA_OP_READ, ROCE_READ_RESPONSE_ONLY, 9 },
        { RDMA_OP_READ, ROCE_READ_RESPONSE_ONLY, 7 },
        { RDMA_OP_READ, ROCE_ATOMIC_ACKNOWLEDGE },
        { RDMA_OP_FETCH_ADD, ROCE_READ_RESPONSE_ONLY, 8 },
        { RDMA_OP_WRITE, ROCE_READ_RESPONSE_ONLY, 8 },
        { RDMA_OP_WRITE, ROCE_ACKNOWLEDGE, 0, ROCE_AETH_NAK | 9 },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(TestPair) p = TEST_PAIR();
        RocePacket pkt = test_packet(p->a, cases[i].response, TEST_PSN);

        test_mr_fill(p->a->mr, 0, 16, 1);
        TEST_POST(p->a, cases[i].request, .length = 8);
        test_lose(p->a->host, 1);
        pkt.payload_len = cases[i].len;
        pkt.syndrome = cases[i].syndrome;
        test_inject(p->a->host, &pkt);
        expect_send_error(p, RDMA_WC_BAD_RESP_ERR);
        g_assert_true(test_mr_holds(p->a->mr, 0, 16, 1));
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_data_func("/errors/rkey-wrong", change_key,
                         test_access_refused);
    g_test_add_data_func("/errors/rkey-destroyed", destroy_region,
                         test_access_refused);
    g_test_add_data_func("/errors/rkey-of-other-pd", use_other_pd,
                         test_access_refused);
    g_test_add_data_func("/errors/rkey-without-right", withhold_right,
                         test_access_refused);
    g_test_add_data_func("/errors/remote-before-start", start_early,
                         test_access_refused);
    g_test_add_data_func("/errors/remote-past-end", end_early,
                         test_access_refused);
    g_test_add_data_func("/errors/remote-address-wraps", wrap_round,
                         test_access_refused);
    g_test_add_func("/errors/last-byte-is-usable", test_last_byte_is_usable);
    g_test_add_func("/errors/qp-without-right", test_qp_without_right);
    g_test_add_func("/errors/atomic-misaligned", test_atomic_misaligned);
    g_test_add_func("/errors/too-many-reads", test_too_many_reads);
    g_test_add_func("/errors/region-goes-during-write",
                    test_region_goes_during_write);
    g_test_add_func("/errors/region-goes-during-read",
                    test_region_goes_during_read);
    g_test_add_func("/errors/region-goes-before-response",
                    test_region_goes_before_response);
    g_test_add_func("/errors/lkey-wrong", test_lkey_wrong);
    g_test_add_func("/errors/local-past-end", test_local_past_end);
    g_test_add_func("/errors/read-into-unwritable-region",
                    test_read_into_unwritable_region);
    g_test_add_func("/errors/inline-without-key", test_inline_without_key);
    g_test_add_func("/errors/message-too-long", test_message_too_long);
    g_test_add_func("/errors/atomic-wrong-length", test_atomic_wrong_length);
    g_test_add_func("/errors/too-many-sges", test_too_many_sges);
    g_test_add_func("/errors/error-waits-its-turn", test_error_waits_its_turn);
    g_test_add_func("/errors/request-changes-in-flight",
                    test_request_changes_in_flight);
    g_test_add_func("/errors/receive-too-small", test_receive_too_small);
    g_test_add_func("/errors/receive-into-unwritable-region",
                    test_receive_into_unwritable_region);
    g_test_add_func("/errors/receive-into-destroyed-region",
                    test_receive_into_destroyed_region);
    g_test_add_func("/errors/receive-with-too-many-sges",
                    test_receive_with_too_many_sges);
    g_test_add_func("/errors/malformed-requests", test_malformed_requests);
    g_test_add_func("/errors/malformed-responses", test_malformed_responses);
    return g_test_run();
}
