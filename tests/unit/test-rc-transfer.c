/*
 * RC operations between two devices, on a link that loses nothing.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "harness/driver.h"

#define IMM 0x01020304U
/* Unaligned places in the sender's and the receiver's region. */
#define FROM 13
#define TO 4091

static void transfer(TestPair *p, RdmaOpcode op, uint32_t len)
{
    static const uint32_t completions[] = {
        [RDMA_OP_WRITE] = PVRDMA_WC_WRITE, [RDMA_OP_SEND] = PVRDMA_WC_SEND,
        [RDMA_OP_WRITE_IMM] = PVRDMA_WC_WRITE,
        [RDMA_OP_SEND_IMM] = PVRDMA_WC_SEND, [RDMA_OP_READ] = PVRDMA_WC_READ,
    };
    bool reads = op == RDMA_OP_READ;
    bool has_imm = op == RDMA_OP_WRITE_IMM || op == RDMA_OP_SEND_IMM;
    bool receives = has_imm || op == RDMA_OP_SEND;
    TestMr *target = reads ? p->a->mr : p->b->mr;
    PvrdmaCqe cqe;

    test_mr_fill(reads ? p->b->mr : p->a->mr, FROM, len + 1, len + 1);
    test_mr_fill(target, TO - 1, len + 2, 0);
    if (receives) {
        test_post_recv(p->b, 2, TO, op == RDMA_OP_WRITE_IMM ? 0 : len);
    }
    TEST_POST(p->a, op, .id = 1, .length = len, .imm = IMM,
              .offset = reads ? TO : FROM, .remote_offset = reads ? FROM : TO);
    test_settle(p->net);

    cqe = test_expect(p->a->send_cq, 1, RDMA_WC_SUCCESS);
    g_assert_cmpuint(cqe.opcode, ==, completions[op]);
    g_assert_cmpuint(cqe.byte_len, ==, len);
    g_assert_cmpuint(cqe.qp, ==, p->a->handle);
    g_assert_true(test_mr_holds(target, TO, len, len + 1));
    g_assert_true(test_mr_holds(target, TO - 1, 1, 0));
    g_assert_true(test_mr_holds(target, TO + len, 1, 0));
    if (receives) {
        cqe = test_expect(p->b->recv_cq, 2, RDMA_WC_SUCCESS);
        g_assert_cmpuint(cqe.opcode, ==, op == RDMA_OP_WRITE_IMM ?
                         PVRDMA_WC_RECV_WRITE_IMM : PVRDMA_WC_RECV);
        g_assert_cmpuint(cqe.byte_len, ==, len);
        g_assert_cmphex(cqe.flags, ==, has_imm ? PVRDMA_WC_IMM : 0);
        g_assert_cmphex(GUINT32_FROM_BE(cqe.imm), ==, has_imm ? IMM : 0);
    }
    g_assert_cmpuint(test_completions(p->b->recv_cq), ==, 0);
}

static void transfer_sizes(RdmaOpcode op, const TestOptions *options)
{
    g_autoptr(TestPair) p = test_pair_new(options);
    uint32_t mtu = rdma_mtu_bytes(options->mtu);
    const uint32_t sizes[] = {
        0, 1, 2, 3, 4, mtu - 1, mtu, mtu + 1, 2 * mtu, 3 * mtu + 5,
        ROCE_MAX_RUN, ROCE_MAX_RUN + 1, 50001,
    };

    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++) {
        transfer(p, op, sizes[i]);
    }
    g_assert_cmpuint(test_counter(p->a->host, RDMA_RETRANSMITS), ==, 0);
}

static void test_every_mtu(const void *data)
{
    RdmaOpcode op = GPOINTER_TO_INT(data);

    for (RdmaMtu mtu = RDMA_MTU_256; mtu <= RDMA_MTU_4096; mtu++) {
        transfer_sizes(op, TEST_OPTIONS(.mtu = mtu));
        transfer_sizes(op, TEST_OPTIONS(.mtu = mtu, .route = &test_fabric));
        transfer_sizes(op, TEST_OPTIONS(.mtu = mtu,
                                        .gid_index = TEST_GID_IPV6));
    }
}

static void test_psn_wraps(void)
{
    for (RdmaOpcode op = RDMA_OP_WRITE; op <= RDMA_OP_READ; op++) {
        g_autoptr(TestPair) p = TEST_PAIR(.psn = RDMA_PSN_MASK - 1);

        transfer(p, op, 5000);
        g_assert_cmpuint(test_qp_query(p->a).sq_psn, ==, 3);
        g_assert_cmpuint(test_qp_query(p->b).rq_psn, ==, 3);
    }
}

static void test_segmentation(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    TestHost *host = p->a->host;
    const RocePacket *pkt;

    TEST_POST(p->a, RDMA_OP_WRITE_IMM, .length = 2049, .imm = IMM,
              .remote_offset = 8, .flags = RDMA_SEND_SOLICITED);
    pkt = test_expect_packet(host, ROCE_WRITE_FIRST, TEST_PSN);
    g_assert_cmphex(pkt->addr, ==, p->b->mr->start + 8);
    g_assert_cmpuint(pkt->dma_len, ==, 2049);
    g_assert_false(pkt->solicited);
    pkt = test_expect_packet(host, ROCE_WRITE_MIDDLE, TEST_PSN + 1);
    g_assert_cmpuint(pkt->payload_len, ==, 1024);
    pkt = test_expect_packet(host, ROCE_WRITE_LAST_IMM, TEST_PSN + 2);
    g_assert_cmpuint(pkt->payload_len, ==, 1);
    g_assert_cmphex(pkt->imm, ==, IMM);
    g_assert_true(pkt->solicited && pkt->ack_request);
    g_assert_cmpuint(test_sent(host), ==, 0);
}

static void test_path_reaches_headers(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.gid_index = TEST_GID_IPV6,
                                      .traffic_class = 0x6a,
                                      .flow_label = 0xabcde);
    const RocePacket *pkt;

    TEST_POST(p->a, RDMA_OP_WRITE);
    pkt = test_take(p->a->host);
    g_assert_cmphex(pkt->traffic_class, ==, 0x6a);
    g_assert_cmphex(pkt->flow_label, ==, 0xabcde);
    g_assert_cmpuint(pkt->hop_limit, ==, TEST_HOP_LIMIT);
    g_assert_cmphex(pkt->src_port, >=, 0xc000);
    g_assert_true(rdma_mac_equal(&pkt->smac, &p->a->host->mac));
}

static void test_scatter_gather(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    PvrdmaSge from[] = {
        test_sge(p->a->mr, 9000, 1000), { .lkey = 0xbad },
        test_sge(p->a->mr, 7, 2000),
    };
    PvrdmaSge to[] = {
        test_sge(p->b->mr, 20000, 1), test_sge(p->b->mr, 100, 1500),
        test_sge(p->b->mr, 8000, 5000),
    };
    uint8_t sent[3000], received[3000];

    test_pattern(sent, sizeof(sent), 1);
    test_mr_put(p->a->mr, 9000, sent, 1000);
    test_mr_put(p->a->mr, 7, sent + 1000, 2000);
    test_post_recv_sges(p->b, 1, to, 3);
    TEST_POST(p->a, RDMA_OP_SEND, .sges = from, .num_sge = 3);
    test_settle(p->net);

    g_assert_cmpuint(test_expect(p->b->recv_cq, 1, 0).byte_len, ==, 3000);
    test_mr_get(p->b->mr, 20000, received, 1);
    test_mr_get(p->b->mr, 100, received + 1, 1500);
    test_mr_get(p->b->mr, 8000, received + 1501, 1499);
    g_assert_cmpmem(received, sizeof(received), sent, sizeof(sent));
}

/* Returns the original value of the peer's first word. */
static uint64_t atomic(TestPair *p, RdmaOpcode op, uint64_t compare_add,
                       uint64_t swap)
{
    TEST_POST(p->a, op, .offset = 3, .length = 8, .compare_add = compare_add,
              .swap = swap);
    test_settle(p->net);
    g_assert_cmpuint(test_expect(p->a->send_cq, 0, 0).opcode, ==,
                     op == RDMA_OP_FETCH_ADD ? PVRDMA_WC_FETCH_ADD
                                             : PVRDMA_WC_COMPARE_SWAP);
    return test_mr_word(p->a->mr, 3);
}

static void test_fetch_add(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    g_assert_cmphex(atomic(p, RDMA_OP_FETCH_ADD, UINT64_MAX, 9), ==, 0);
    g_assert_cmphex(atomic(p, RDMA_OP_FETCH_ADD, 3, 9), ==, UINT64_MAX);
    g_assert_cmphex(test_mr_word(p->b->mr, 0), ==, 2);
}

static void test_compare_swap(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    g_assert_cmphex(atomic(p, RDMA_OP_COMPARE_SWAP, 0, 0x1234), ==, 0);
    g_assert_cmphex(atomic(p, RDMA_OP_COMPARE_SWAP, 1, 7), ==, 0x1234);
    g_assert_cmphex(test_mr_word(p->b->mr, 0), ==, 0x1234);
}

static void test_unsignaled(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    TEST_POST(p->a, RDMA_OP_WRITE, .id = 1, .unsignaled = true);
    test_settle(p->net);
    g_assert_cmpuint(test_completions(p->a->send_cq), ==, 0);
    g_assert_cmpuint(test_ring_count(&p->a->sq), ==, 0);
}

static void test_signal_all(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.signal_all = true);

    TEST_POST(p->a, RDMA_OP_WRITE, .id = 1, .unsignaled = true);
    test_settle(p->net);
    test_expect(p->a->send_cq, 1, RDMA_WC_SUCCESS);
}

static void test_empty_request_needs_no_key(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    TEST_POST(p->a, RDMA_OP_WRITE, .id = 1)->rdma.rkey = 0;
    TEST_POST(p->a, RDMA_OP_READ, .id = 2)->rdma.rkey = 0;
    test_settle(p->net);
    test_expect(p->a->send_cq, 1, RDMA_WC_SUCCESS);
    test_expect(p->a->send_cq, 2, RDMA_WC_SUCCESS);
}

static void test_long_read(const void *route)
{
    const uint32_t len = 2 * RDMA_MIB + 77;
    g_autoptr(TestPair) p = TEST_PAIR(.route = route, .mr_size = len + 8192,
                                      .max_rd_atomic = 2,
                                      .max_dest_rd_atomic = 2);

    transfer(p, RDMA_OP_READ, len);
    g_assert_cmpuint(test_counter(p->a->host, RDMA_RETRANSMITS), ==, 0);
}

static void test_read_depth(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.max_rd_atomic = 2);

    TEST_POST(p->a, RDMA_OP_READ, .length = 8);
    TEST_POST(p->a, RDMA_OP_FETCH_ADD, .length = 8);
    TEST_POST(p->a, RDMA_OP_READ, .length = 8);
    g_assert_cmpuint(test_pass(p->a->host, TEST_ALL), ==, 2);
    test_pass(p->b->host, 1);
    test_expect_packet(p->a->host, ROCE_READ_REQUEST, TEST_PSN + 2);
}

static void test_fence_waits_for_read(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    test_mr_fill(p->b->mr, 0, 2000, 1);
    TEST_POST(p->a, RDMA_OP_READ, .length = 2000);
    TEST_POST(p->a, RDMA_OP_WRITE, .length = 2000, .remote_offset = 4000,
              .flags = RDMA_SEND_FENCE);
    g_assert_cmpuint(test_pass(p->a->host, TEST_ALL), ==, 1);
    test_pass(p->b->host, 1);
    g_assert_cmpuint(test_sent(p->a->host), ==, 0);
    test_settle(p->net);
    g_assert_true(test_mr_holds(p->b->mr, 4000, 2000, 1));
}

static void test_deep_queue(void)
{
    const uint32_t depth = 1024;
    g_autoptr(TestPair) p = TEST_PAIR(.route = &test_fabric, .depth = depth,
                                      .cq_depth = depth);

    /* Three rounds take both rings through their generation bit. */
    for (int round = 0; round < 3; round++) {
        for (uint32_t i = 0; i < depth; i++) {
            TEST_POST(p->a, RDMA_OP_WRITE, .id = i, .length = 1);
        }
        test_settle(p->net);
        for (uint32_t i = 0; i < depth; i++) {
            test_expect(p->a->send_cq, i, RDMA_WC_SUCCESS);
        }
    }
}

static void test_same_host(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    TestPair local = { .net = p->net, .a = p->a, .b = p->a };

    local = test_pair_add(&local, TEST_OPTIONS());
    transfer(&local, RDMA_OP_SEND, 3000);
    transfer(&local, RDMA_OP_READ, 3000);
}

int main(int argc, char **argv)
{
    static const char *const names[] = {
        "/rc/every-mtu/write", "/rc/every-mtu/write-imm", "/rc/every-mtu/send",
        "/rc/every-mtu/send-imm", "/rc/every-mtu/read",
    };

    g_test_init(&argc, &argv, NULL);
    for (RdmaOpcode op = RDMA_OP_WRITE; op <= RDMA_OP_READ; op++) {
        g_test_add_data_func(names[op], GINT_TO_POINTER(op), test_every_mtu);
    }
    g_test_add_func("/rc/psn-wraps", test_psn_wraps);
    g_test_add_func("/rc/segmentation", test_segmentation);
    g_test_add_func("/rc/path-reaches-headers", test_path_reaches_headers);
    g_test_add_func("/rc/scatter-gather", test_scatter_gather);
    g_test_add_func("/rc/fetch-add", test_fetch_add);
    g_test_add_func("/rc/compare-swap", test_compare_swap);
    g_test_add_func("/rc/unsignaled", test_unsignaled);
    g_test_add_func("/rc/signal-all", test_signal_all);
    g_test_add_func("/rc/empty-request-needs-no-key",
                    test_empty_request_needs_no_key);
    g_test_add_data_func("/rc/long-read/wire", &test_wire, test_long_read);
    g_test_add_data_func("/rc/long-read/fabric", &test_fabric, test_long_read);
    g_test_add_func("/rc/read-depth", test_read_depth);
    g_test_add_func("/rc/fence-waits-for-read", test_fence_waits_for_read);
    g_test_add_func("/rc/deep-queue", test_deep_queue);
    g_test_add_func("/rc/same-host", test_same_host);
    return g_test_run();
}
