/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * verbs-cases: RC transfers at the edges, and their flags.
 */

#include "verbs-cases.h"

/* The stock library grants none, and the device copies this much by its key. */
#define STOCK_INLINE 4096

static void test_zero_length_needs_no_key(void)
{
    static const enum ibv_wr_opcode opcodes[] = {
        IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
        IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_SEND,
    };
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });

    for (size_t i = 0; i < 2 * G_N_ELEMENTS(opcodes); i++) {
        Request r = request_new(p, opcodes[i / 2], 0);

        r.wr.num_sge = i % 2;
        r.sge.lkey = UNUSED_KEY;
        request_aim(&r, 0, UNUSED_KEY);
        if (i / 2 < 2) {
            post(&p->a, r);
            expect_completion(&p->a, IBV_WC_SUCCESS);
        } else {
            post_receive(&p->b, i, 16);
            g_assert_cmpuint(deliver(p, r).byte_len, ==, 0);
        }
    }
    assert_zero(p->b.buffer, BUFFER_SIZE);
}

/* Pieces that lie backwards in memory, so that no two can be merged. */
static void scatter(const End *end, struct ibv_sge *sges, uint32_t length)
{
    for (size_t i = 0; i < MAX_SGES; i++) {
        sges[i] = end_sge(end, (MAX_SGES - i) * 4099, length);
    }
}

static void test_most_sges(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });
    struct ibv_sge from[MAX_SGES], to[MAX_SGES];
    struct ibv_recv_wr receive = { .sg_list = to, .num_sge = p->max_sges };
    struct ibv_recv_wr *refused;
    Request r = request_new(p, IBV_WR_SEND, 0);
    const uint32_t piece = 333;

    scatter(&p->a, from, piece);
    scatter(&p->b, to, piece);
    r.wr.sg_list = from;
    r.wr.num_sge = p->max_sges;
    assert_ok(ibv_post_recv(p->b.qp, &receive, &refused));
    g_assert_cmpuint(deliver(p, r).byte_len, ==, (size_t)p->max_sges * piece);

    for (int i = 0; i < p->max_sges; i++) {
        size_t at = to[i].addr - (uintptr_t)p->b.buffer;

        g_assert_cmpmem(p->b.buffer + at, piece, p->a.buffer + at, piece);
        assert_zero(p->b.buffer + at + piece, 16);
    }
}

/* The second request writes back what the first has yet to fetch. */
static void test_fence_waits_for_read(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });
    const uint32_t half = BUFFER_SIZE / 2;
    Request read = request_new(p, IBV_WR_RDMA_READ, half);
    Request write = request_new(p, IBV_WR_RDMA_WRITE, 64);

    memset(p->b.buffer, 0x5a, half);
    write.sge.addr += half - 64;
    write.wr.wr.rdma.remote_addr += half;
    write.wr.send_flags |= IBV_SEND_FENCE;
    write.wr.sg_list = &write.sge;
    read.wr.next = &write.wr;
    post(&p->a, read);
    expect_completion(&p->a, IBV_WC_SUCCESS);
    expect_completion(&p->a, IBV_WC_SUCCESS);
    g_assert_cmpmem(p->b.buffer + half, 64, p->b.buffer, 64);
}

/* Each pass fills the send queue, so unsignalled slots must come free. */
static void test_unsignalled(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });

    for (int pass = 0; pass < 3; pass++) {
        for (int i = 1; i < QUEUE_DEPTH; i++) {
            Request r = request_new(p, IBV_WR_RDMA_WRITE, i);

            r.wr.wr_id = i;
            r.wr.send_flags = i == QUEUE_DEPTH - 1 ? IBV_SEND_SIGNALED : 0;
            post(&p->a, r);
        }
        g_assert_cmpuint(expect_completion(&p->a, IBV_WC_SUCCESS).wr_id, ==,
                         QUEUE_DEPTH - 1);
    }
    expect_no_completion(&p->a);
}

static void test_signal_all(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .signal_all = true });
    Request r = request_new(p, IBV_WR_RDMA_WRITE, 8);

    r.wr.send_flags = 0;
    post(&p->a, r);
    g_assert_cmpint(expect_completion(&p->a, IBV_WC_SUCCESS).opcode, ==,
                    IBV_WC_RDMA_WRITE);
}

static void test_more_reads_than_depth(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .unconnected = true });
    Request reads[QUEUE_DEPTH / 2];
    const uint32_t size = 4096;

    p->a.attr.max_rd_atomic = 1;
    p->b.attr.max_dest_rd_atomic = 1;
    pair_connect(p);
    for (size_t i = 0; i < G_N_ELEMENTS(reads); i++) {
        reads[i] = request_new(p, IBV_WR_RDMA_READ, size);
        reads[i].sge.addr += i * size;
        reads[i].wr.sg_list = &reads[i].sge;
        reads[i].wr.next = i + 1 < G_N_ELEMENTS(reads) ? &reads[i + 1].wr
                                                       : NULL;
    }
    post(&p->a, reads[0]);
    for (size_t i = 0; i < G_N_ELEMENTS(reads); i++) {
        g_assert_cmpuint(expect_completion(&p->a, IBV_WC_SUCCESS).byte_len, ==,
                         size);
    }
    assert_zero(p->a.buffer, G_N_ELEMENTS(reads) * size);
}

static void test_send_waits_for_receive(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });

    post(&p->a, request_new(p, IBV_WR_SEND, 3000));
    expect_no_completion(&p->a);
    post_receive(&p->b, 1, 3000);
    expect_completion(&p->a, IBV_WC_SUCCESS);
    expect_completion(&p->b, IBV_WC_SUCCESS);
    g_assert_cmpmem(p->b.buffer, 3000, p->a.buffer, 3000);
}

static void test_reuse_after_reset(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });

    post_receive(&p->b, 1, 8);
    post_receive(&p->b, 2, 8);
    deliver(p, request_new(p, IBV_WR_SEND, 8));
    end_move(&p->a, IBV_QPS_RESET);
    end_move(&p->b, IBV_QPS_RESET);
    pair_connect(p);
    post_receive(&p->b, 3, 8);
    g_assert_cmpuint(deliver(p, request_new(p, IBV_WR_SEND, 8)).wr_id, ==, 3);
}

/* It is a page longer than a region can be, so it ends in a second one. */
static void test_largest_message(void)
{
    const uint32_t body = GIB - PAGE;
    g_autoptr(Pair) p = pair_new((PairOptions) { .buffer_size = body });
    uint8_t tails[2][PAGE] = { };
    struct ibv_mr *mr = ibv_reg_mr(p->pd, tails, sizeof(tails), FULL_ACCESS);
    struct ibv_sge from[] = { end_sge(&p->a, 0, body),
                              { (uintptr_t)tails[0], PAGE, mr->lkey } };
    struct ibv_sge to[] = { end_sge(&p->b, 0, body),
                            { (uintptr_t)tails[1], PAGE, mr->lkey } };
    struct ibv_recv_wr receive = { .sg_list = to, .num_sge = 2 }, *refused;
    Request send = request_new(p, IBV_WR_SEND, 0);
    struct ibv_port_attr port;

    assert_ok(ibv_query_port(p->context, PORT, &port));
    g_assert_cmpuint(port.max_msg_sz, >=, GIB);
    memset(tails[0], 0x5a, PAGE);
    assert_ok(ibv_post_recv(p->b.qp, &receive, &refused));
    send.wr.sg_list = from;
    send.wr.num_sge = 2;
    g_assert_cmpuint(deliver(p, send).byte_len, ==, GIB);
    assert_ok(memcmp(p->a.buffer, p->b.buffer, body));
    assert_ok(memcmp(tails[0], tails[1], PAGE));
    assert_ok(ibv_dereg_mr(mr));

    memset(p->a.buffer, 0, body);
    post(&p->a, request_new(p, IBV_WR_RDMA_READ, body));
    expect_completion(&p->a, IBV_WC_SUCCESS);
    assert_ok(memcmp(p->a.buffer, p->b.buffer, body));
}

static void test_send_inv_goes_as_send(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });
    Request r = request_new(p, IBV_WR_SEND_WITH_INV, 100);
    struct ibv_wc wc;

    r.wr.invalidate_rkey = p->b.mr->rkey;
    post_receive(&p->b, 1, 100);
    wc = deliver(p, r);
    g_assert_cmpint(wc.opcode, ==, IBV_WC_RECV);
    g_assert_cmphex(wc.wc_flags & (IBV_WC_WITH_INV | IBV_WC_WITH_IMM), ==, 0);
    g_assert_cmpmem(p->b.buffer, wc.byte_len, p->a.buffer, 100);

    post(&p->a, request_new(p, IBV_WR_RDMA_WRITE, 8));
    expect_completion(&p->a, IBV_WC_SUCCESS);
}

/* No receive is posted yet, so each is sent long after its post. */
static void test_inline_burst(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });
    uint32_t size = p->a.cap.max_inline_data ? p->a.cap.max_inline_data
                                             : STOCK_INLINE;
    Request r = request_new(p, IBV_WR_SEND, size);

    r.wr.send_flags |= IBV_SEND_INLINE;
    for (int i = 0; i < QUEUE_DEPTH; i++) {
        memset(p->a.buffer, i, size);
        post(&p->a, r);
    }
    for (int i = 0; i < QUEUE_DEPTH; i++) {
        post_receive(&p->b, i, size);
        expect_completion(&p->b, IBV_WC_SUCCESS);
        expect_completion(&p->a, IBV_WC_SUCCESS);
        g_assert_cmpuint(p->b.buffer[0], ==, i);
        assert_ok(memcmp(p->b.buffer, p->b.buffer + 1, size - 1));
    }
}

void add_transfer_cases(void)
{
    g_test_add_func("/transfer/zero-length", test_zero_length_needs_no_key);
    g_test_add_func("/transfer/most-sges", test_most_sges);
    g_test_add_func("/transfer/fence", test_fence_waits_for_read);
    g_test_add_func("/transfer/unsignalled", test_unsignalled);
    g_test_add_func("/transfer/signal-all", test_signal_all);
    g_test_add_func("/transfer/read-depth", test_more_reads_than_depth);
    g_test_add_func("/transfer/late-receive", test_send_waits_for_receive);
    g_test_add_func("/transfer/reuse-after-reset", test_reuse_after_reset);
    g_test_add_func("/transfer/inline", test_inline_burst);
    /* These need a guest with 3 GiB, and one with the property. */
    g_test_add_func("/largest-message", test_largest_message);
    g_test_add_func("/send-inv-as-send", test_send_inv_goes_as_send);
}
