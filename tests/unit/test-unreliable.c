/*
 * UC QPs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "harness/driver.h"

#define MTU 1024
#define LONG (3 * MTU)
#define UC_PAIR(...) TEST_PAIR(.extended = true, .type = RDMA_QP_UC, \
                               __VA_ARGS__)

static RdmaCounter pass_one(TestPair *p)
{
    test_take(p->a->host);
    return test_frame_receive(p->b->host, p->a->host->taken);
}

static void expect_message(TestPair *p, uint64_t id, uint64_t offset,
                           uint32_t length, uint32_t seed)
{
    test_settle(p->net);
    g_assert_cmpuint(test_expect(p->b->recv_cq, id, 0).byte_len, ==, length);
    g_assert_true(test_mr_holds(p->b->mr, offset, length, seed));
}

static void post(TestPair *p, uint32_t opcode, uint64_t offset, uint32_t length,
                 uint32_t seed)
{
    test_mr_fill(p->a->mr, offset, length, seed);
    TEST_POST(p->a, opcode, .id = seed, .offset = offset, .length = length,
              .remote_offset = offset, .imm = seed);
}

static void test_wire_format(void)
{
    static const struct {
        uint32_t opcode, length;
        uint8_t packets[3];
    } rows[] = {
        { RDMA_OP_SEND, 0, { 0x24 } },
        { RDMA_OP_SEND_IMM, MTU, { 0x25 } },
        { RDMA_OP_SEND, LONG, { 0x20, 0x21, 0x22 } },
        { RDMA_OP_SEND_IMM, MTU + 1, { 0x20, 0x23 } },
        { RDMA_OP_WRITE, 1, { 0x2a } },
        { RDMA_OP_WRITE_IMM, 0, { 0x2b } },
        { RDMA_OP_WRITE, LONG, { 0x26, 0x27, 0x28 } },
        { RDMA_OP_WRITE_IMM, 2 * MTU, { 0x26, 0x29 } },
    };
    uint32_t psn = RDMA_PSN_MASK - 2;
    g_autoptr(TestPair) p = UC_PAIR(.psn = psn);

    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        post(p, rows[i].opcode, 0, rows[i].length, i + 1);
        /* It waits for no answer. */
        test_expect(p->a->send_cq, i + 1, RDMA_WC_SUCCESS);
        if (rows[i].opcode != RDMA_OP_WRITE) {
            test_post_recv(p->b, i, 0, LONG);
        }
        for (int n = 0; n < 3 && rows[i].packets[n]; n++) {
            g_assert_false(test_expect_packet(p->a->host, rows[i].packets[n],
                                              psn++)->ack_request);
            g_assert_cmpint(test_frame_receive(p->b->host, p->a->host->taken),
                            ==, RDMA_ACCEPT);
        }
        g_assert_true(test_mr_holds(p->b->mr, 0, rows[i].length, i + 1));
        if (rows[i].opcode != RDMA_OP_WRITE) {
            expect_message(p, i, 0, rows[i].length, i + 1);
        }
    }
    g_assert_cmpuint(test_sent(p->b->host), ==, 0);
    g_assert_cmpint(test_deadline(p->net), ==, RDMA_NEVER);
    g_assert_cmpuint(test_qp_query(p->a).sq_psn, ==, psn & RDMA_PSN_MASK);
    g_assert_cmpuint(test_qp_query(p->b).rq_psn, ==, psn & RDMA_PSN_MASK);
}

/* Two messages of three packets, and a third that always arrives. */
static void lose(uint32_t opcode, bool with_srq, unsigned lost)
{
    g_autoptr(TestPair) p = UC_PAIR(.with_srq = with_srq);
    uint32_t received = 0;

    for (uint32_t n = 0; n < 3; n++) {
        test_post_recv(p->b, n, n * LONG, LONG);
        post(p, opcode, n * LONG, LONG, n + 1);
    }
    for (unsigned i = 0; i < 9; i++) {
        unsigned earlier = lost & ((1U << i) - 1) & 7U << i / 3 * 3;

        if (lost & 1U << i) {
            test_lose(p->a->host, 1);
        } else {
            g_assert_cmpint(pass_one(p), ==,
                            earlier ? RDMA_DROP_OUT_OF_SEQUENCE : RDMA_ACCEPT);
        }
        test_migrate(p->b->host);
    }
    for (uint32_t n = 0; n < 3; n++) {
        if (!(lost >> 3 * n & 7)) {
            expect_message(p, received,
                           (opcode == RDMA_OP_SEND ? received : n) * LONG, LONG,
                           n + 1);
            received++;
        }
    }
    g_assert_cmpuint(test_completions(p->b->recv_cq), ==, 0);
    g_assert_cmpuint(test_events(p->b->host), ==, 0);
}

static void test_every_loss(void)
{
    for (unsigned lost = 0; lost < 1U << 6; lost++) {
        lose(RDMA_OP_SEND, false, lost);
        lose(RDMA_OP_SEND, true, lost);
        lose(RDMA_OP_WRITE_IMM, false, lost);
    }
}

static void test_duplicate_ends_the_message(void)
{
    g_autoptr(TestPair) p = UC_PAIR();

    test_post_recv(p->b, 1, 0, 2 * LONG);
    post(p, RDMA_OP_SEND, 0, LONG, 1);
    pass_one(p);
    pass_one(p);
    g_assert_cmpint(test_frame_receive(p->b->host, p->a->host->taken), ==,
                    RDMA_DROP_OUT_OF_SEQUENCE);
    g_assert_cmpint(pass_one(p), ==, RDMA_DROP_OUT_OF_SEQUENCE);
    g_assert_cmpuint(test_completions(p->b->recv_cq), ==, 0);
}

static void test_drops(void)
{
    static const struct {
        uint8_t opcode;
        uint32_t payload, dma_len, key_change;
        bool no_receive, no_access;
        RdmaCounter why;
    } rows[] = {
        { ROCE_SEND_ONLY, 8, .why = RDMA_DROP_WRONG_TRANSPORT },
        { ROCE_UC | ROCE_READ_REQUEST, .why = RDMA_DROP_BAD_OPCODE },
        { ROCE_UC | ROCE_SEND_ONLY, 8, .no_receive = true,
          .why = RDMA_DROP_NO_BUFFER },
        { ROCE_UC | ROCE_WRITE_ONLY_IMM, 8, 8, .no_receive = true,
          .why = RDMA_DROP_NO_BUFFER },
        { ROCE_UC | ROCE_SEND_ONLY, 101, .why = RDMA_DROP_BUFFER_TOO_SMALL },
        { ROCE_UC | ROCE_SEND_ONLY, MTU + 4, .why = RDMA_DROP_BAD_LENGTH },
        { ROCE_UC | ROCE_SEND_FIRST, 8, .why = RDMA_DROP_BAD_LENGTH },
        { ROCE_UC | ROCE_WRITE_ONLY, 8, 9, .why = RDMA_DROP_BAD_LENGTH },
        { ROCE_UC | ROCE_SEND_LAST, 8, .why = RDMA_DROP_OUT_OF_SEQUENCE },
        { ROCE_UC | ROCE_WRITE_ONLY, 8, 8, 1, .why = RDMA_DROP_NO_ACCESS },
        { ROCE_UC | ROCE_WRITE_FIRST, MTU, RDMA_MIB,
          .why = RDMA_DROP_NO_ACCESS },
        { ROCE_UC | ROCE_WRITE_ONLY, 8, 8, .no_access = true,
          .why = RDMA_DROP_NO_ACCESS },
    };
    uint8_t payload[2 * MTU];

    memset(payload, 0xff, sizeof(payload));
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        g_autoptr(TestPair) p = UC_PAIR(.access = rows[i].no_access ?
                                                  0 : RDMA_ACCESS_ALL);
        RocePacket pkt = test_packet(p->b, rows[i].opcode, TEST_PSN);

        pkt.payload = payload;
        pkt.payload_len = rows[i].payload;
        pkt.dma_len = rows[i].dma_len;
        pkt.rkey ^= rows[i].key_change;
        if (!rows[i].no_receive) {
            test_post_recv(p->b, 1, 0, 100);
        }
        g_assert_cmpint(test_inject(p->b->host, &pkt), ==, rows[i].why);
        g_assert_cmpuint(test_counter(p->b->host, rows[i].why), ==, 1);
        g_assert_cmpuint(test_sent(p->b->host), ==, 0);
        g_assert_true(test_mr_holds(p->b->mr, 0, LONG, 0));

        /* The QP goes on, and has lost no receive request. */
        if (rows[i].no_receive) {
            test_post_recv(p->b, 1, 0, 100);
        }
        post(p, RDMA_OP_SEND, 0, 100, 1);
        expect_message(p, 1, 0, 100, 1);
    }
    g_assert_cmpstr(rdma_counter_name(RDMA_DROP_NO_ACCESS), ==,
                    "drop-no-access");
}

static void test_bad_receive_request(void)
{
    g_autoptr(TestPair) p = UC_PAIR();

    test_post_recv(p->b, 1, p->b->mr->length, 8);
    test_post_recv(p->b, 2, 0, 8);
    post(p, RDMA_OP_SEND, 0, 8, 1);
    test_settle(p->net);
    test_expect(p->b->recv_cq, 1, RDMA_WC_LOC_PROT_ERR);
    test_expect(p->b->recv_cq, 2, RDMA_WC_FLUSH_ERR);
}

static void test_held_receive_is_flushed(void)
{
    g_autoptr(TestPair) p = UC_PAIR(.with_srq = true);

    test_post_recv(p->b, 1, 0, LONG);
    test_post_recv(p->b, 2, 0, LONG);
    post(p, RDMA_OP_SEND, 0, LONG, 1);
    pass_one(p);
    g_assert_cmpuint(test_qp_move(p->b, RDMA_QPS_ERR), ==, 0);
    test_expect(p->b->recv_cq, 1, RDMA_WC_FLUSH_ERR);
    test_expect_event(p->b->host, RDMA_EVENT_LAST_WQE, p->b->handle);
    g_assert_cmpuint(test_ring_count(&p->b->srq->ring), ==, 1);
}

static void test_reliable_operations_fail(void)
{
    static const uint32_t opcodes[] = {
        RDMA_OP_READ, RDMA_OP_COMPARE_SWAP, RDMA_OP_FETCH_ADD,
        PVRDMA_WR_USER_SEND_INV, PVRDMA_WR_USER_FLUSH,
        PVRDMA_WR_USER_ATOMIC_WRITE,
    };
    g_autoptr(TestPair) p = UC_PAIR();

    for (size_t i = 0; i < G_N_ELEMENTS(opcodes); i++) {
        TEST_POST(p->a, opcodes[i], .length = 8);
        test_expect(p->a->send_cq, 0, RDMA_WC_LOC_QP_OP_ERR);
        g_assert_cmpuint(test_qp_query(p->a).state, ==, RDMA_QPS_SQE);
        g_assert_cmpuint(test_qp_move(p->a, RDMA_QPS_RTS), ==, 0);
    }
    g_assert_cmpuint(test_sent(p->a->host), ==, 0);
}

/* Leaves a request of three packets after its first. */
static void begin_message(TestPair *p)
{
    p->a->host->capacity = 1;
    test_post_recv(p->b, 1, 0, LONG);
    post(p, RDMA_OP_SEND, 0, LONG, 1);
    post(p, RDMA_OP_SEND, LONG, 8, 2);
    g_assert_cmpuint(test_pass(p->a->host, TEST_ALL), ==, 1);
}

static void test_send_queue_error(void)
{
    g_autoptr(TestPair) p = UC_PAIR();
    TestPair back = { p->net, p->b, p->a };

    begin_message(p);
    test_handle_command(p->a->host, PVRDMA_CMD_DESTROY_MR, p->a->mr->handle);
    p->a->mr = test_mr_new(p->a->context, LONG, RDMA_ACCESS_ALL);
    test_expect(p->a->send_cq, 1, RDMA_WC_LOC_PROT_ERR);
    test_expect(p->a->send_cq, 2, RDMA_WC_FLUSH_ERR);
    test_pair_migrate(p);
    g_assert_cmpuint(test_qp_query(p->a).state, ==, RDMA_QPS_SQE);
    g_assert_cmpuint(test_qp_header(p->a)->flushing, ==, 0);

    test_post_recv(p->a, 3, 0, 8);
    post(&back, RDMA_OP_SEND, 0, 8, 3);
    expect_message(&back, 3, 0, 8, 3);
    g_assert_cmpuint(test_qp_move(p->a, RDMA_QPS_RTS), ==, 0);
    post(p, RDMA_OP_SEND, 0, LONG, 4);
    expect_message(p, 1, 0, LONG, 4);
}

static void test_request_shrinks(void)
{
    g_autoptr(TestPair) p = UC_PAIR();

    begin_message(p);
    ((PvrdmaSge *)(p->a->sq.slots + sizeof(PvrdmaSendWqe)))->length = MTU;
    test_expect(p->a->send_cq, 1, RDMA_WC_LOC_QP_OP_ERR);
}

static void test_drain(void)
{
    g_autoptr(TestPair) p = UC_PAIR();
    PvrdmaQpAttr attr = { .state = RDMA_QPS_SQD, .sqd_notify = true };

    begin_message(p);
    g_assert_cmpuint(test_qp_modify(p->a, &attr, RDMA_ATTR_STATE |
                                                 RDMA_ATTR_SQD_NOTIFY), ==, 0);
    test_pair_migrate(p);
    g_assert_cmpuint(test_events(p->a->host), ==, 0);
    g_assert_true(test_qp_query(p->a).draining);
    expect_message(p, 1, 0, LONG, 1);
    test_expect_event(p->a->host, RDMA_EVENT_SQ_DRAINED, p->a->handle);
    test_expect(p->a->send_cq, 1, RDMA_WC_SUCCESS);
    g_assert_cmpuint(test_completions(p->a->send_cq), ==, 0);
    g_assert_cmpuint(test_qp_move(p->a, RDMA_QPS_RTS), ==, 0);
    test_expect(p->a->send_cq, 2, RDMA_WC_SUCCESS);
}

static void test_reset_in_mid_message(void)
{
    g_autoptr(TestPair) p = UC_PAIR();

    begin_message(p);
    g_assert_cmpuint(test_qp_move(p->a, RDMA_QPS_RESET), ==, 0);
    test_migrate(p->a->host);
    test_qp_connect(p->a, p->b, TEST_OPTIONS(.psn = 5));
    post(p, RDMA_OP_SEND, 0, LONG, 3);
    expect_message(p, 1, 0, LONG, 3);
}

static void test_runs(void)
{
    g_autoptr(TestPair) p = UC_PAIR(.route = &test_fabric,
                                    .mr_size = 4 * ROCE_MAX_RUN);
    uint32_t length = 2 * ROCE_MAX_RUN + 5, packets = ROCE_MAX_RUN / MTU;

    test_post_recv(p->b, 1, 0, length);
    post(p, RDMA_OP_SEND_IMM, 0, length, 1);
    g_assert_cmpuint(test_expect_packet(p->a->host, 0x20, TEST_PSN)->segment,
                     ==, MTU);
    test_expect_packet(p->a->host, 0x21, TEST_PSN + packets);
    test_expect_packet(p->a->host, 0x23, TEST_PSN + 2 * packets);

    /* The route changes in mid-message. */
    p->a->host->capacity = 1;
    post(p, RDMA_OP_SEND_IMM, 0, length, 2);
    test_pass(p->a->host, 1);
    test_pair_migrate(p);
    p->a->host->route = test_wire;
    expect_message(p, 1, 0, length, 2);
}

static void test_window(void)
{
    g_autoptr(TestPair) p = UC_PAIR();
    TestMr *mr = test_mr_new(p->b->context, 8,
                             RDMA_ACCESS_LOCAL_WRITE | RDMA_ACCESS_BIND);
    TestWindow *window = test_window_new(p->b->context, 2);

    test_post_bind(p->b, window, mr, 0, 8, RDMA_ACCESS_REMOTE_WRITE);
    test_expect(p->b->send_cq, 0, RDMA_WC_SUCCESS);
    TEST_POST(p->a, RDMA_OP_WRITE, .length = 8, .remote = mr,
              .rkey = window->rkey);
    g_assert_cmpint(pass_one(p), ==, RDMA_ACCEPT);
    TEST_POST(p->b, PVRDMA_WR_USER_LOCAL_INV, .imm = window->rkey);
    test_expect(p->b->send_cq, 0, RDMA_WC_SUCCESS);
    g_assert_cmpint(test_frame_receive(p->b->host, p->a->host->taken), ==,
                    RDMA_DROP_NO_ACCESS);
}

static void test_established(void)
{
    g_autoptr(TestPair) p = UC_PAIR(.state = RDMA_QPS_RTR);
    RocePacket pkt = test_packet(p->b, ROCE_UC | ROCE_WRITE_ONLY, 0);

    test_inject(p->b->host, &pkt);
    test_migrate(p->b->host);
    test_inject(p->b->host, &pkt);
    test_expect_event(p->b->host, RDMA_EVENT_COMM_EST, p->b->handle);
    g_assert_cmpuint(test_events(p->b->host), ==, 0);
}

/* The driver would not know such a QP, so only the hint can ask for one. */
static void test_only_by_hint(void)
{
    g_autoptr(TestPair) p = UC_PAIR();
    TestQp qp;
    PvrdmaCommand cmd = test_qp_command(test_context_new(p->a->host, false),
                                        &qp, TEST_OPTIONS(.type = RDMA_QP_UC));

    g_assert_cmpuint(test_command(p->a->host, &cmd, NULL), ==, EINVAL);
    g_assert_cmpuint(test_qp_query(p->a).retry_cnt, ==, 0);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/uc/wire-format", test_wire_format);
    g_test_add_func("/uc/every-loss", test_every_loss);
    g_test_add_func("/uc/duplicate", test_duplicate_ends_the_message);
    g_test_add_func("/uc/drops", test_drops);
    g_test_add_func("/uc/bad-receive-request", test_bad_receive_request);
    g_test_add_func("/uc/held-receive", test_held_receive_is_flushed);
    g_test_add_func("/uc/reliable-operations", test_reliable_operations_fail);
    g_test_add_func("/uc/send-queue-error", test_send_queue_error);
    g_test_add_func("/uc/request-shrinks", test_request_shrinks);
    g_test_add_func("/uc/drain", test_drain);
    g_test_add_func("/uc/reset-in-mid-message", test_reset_in_mid_message);
    g_test_add_func("/uc/runs", test_runs);
    g_test_add_func("/uc/window", test_window);
    g_test_add_func("/uc/established", test_established);
    g_test_add_func("/uc/only-by-hint", test_only_by_hint);
    return g_test_run();
}
