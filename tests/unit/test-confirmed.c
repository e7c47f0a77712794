/*
 * Atomic write and flush (annex A19), which an empty READ response confirms.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "harness/driver.h"

#define ATOMIC_WRITE PVRDMA_WR_USER_ATOMIC_WRITE
#define FLUSH PVRDMA_WR_USER_FLUSH
#define FLUSHABLE (RDMA_ACCESS_ALL | RDMA_ACCESS_FLUSH_GLOBAL)
#define REGION 4000
#define WORD UINT64_C(0x0807060504030201)
/* Ethernet, IPv4 and UDP. */
#define BTH_OFFSET 42

static TestPair *pair_new(const TestOptions *options, uint32_t region_access)
{
    TestPair *p = test_pair_new(options);

    p->b->mr = test_mr_new(p->b->context, REGION, region_access);
    return p;
}

#define OPTIONS(...) TEST_OPTIONS(.extended = true, \
    .access = RDMA_ACCESS_ALL | RDMA_ACCESS_FLUSH, __VA_ARGS__)
#define PAIR(...) pair_new(OPTIONS(__VA_ARGS__), FLUSHABLE)

static PvrdmaSendWqe *post(TestPair *p, uint32_t opcode, uint64_t id)
{
    return TEST_POST(p->a, opcode, .id = id, .length = 8, .swap = WORD);
}

/* Checks what lies between the BTH and the ICRC. */
static void expect_bytes(TestHost *host, uint8_t opcode, const uint8_t *bytes,
                         size_t len)
{
    const uint8_t *bth;

    test_take(host);
    bth = host->taken->data + BTH_OFFSET;
    g_assert_cmphex(bth[0], ==, opcode);
    g_assert_cmpmem(bth + 12, host->taken->len - BTH_OFFSET - 12 - 4, bytes,
                    len);
}

static void test_wire_format(void)
{
    static const uint8_t write[] = {
        0x11, 0x12, 0x13, 0x14, 0x15, 0x16, 0x17, 0x18, 0x21, 0x22, 0x23, 0x24,
        0, 0, 0, 8, 1, 2, 3, 4, 5, 6, 7, 8,
    };
    static const uint8_t flush[] = {
        0, 0, 0, 0x12, 0x11, 0x12, 0x13, 0x14, 0x15, 0x16, 0x17, 0x18, 0x21,
        0x22, 0x23, 0x24, 0x31, 0x32, 0x33, 0x34,
    };
    const TestMr remote = { .start = 0x1112131415161718, .key = 0x21222324 };
    g_autoptr(TestPair) p = PAIR();
    g_autoptr(TestPair) q = PAIR();
    PvrdmaSendWqe *wqe;

    TEST_POST(p->a, ATOMIC_WRITE, .remote = &remote, .swap = WORD);
    wqe = TEST_POST(p->a, FLUSH, .remote = &remote);
    wqe->flush.length = 0x31323334;
    wqe->flush.placement = ROCE_FLUSH_PERSISTENT;
    wqe->flush.selectivity = ROCE_FLUSH_REGION;
    expect_bytes(p->a->host, 0x1d, write, sizeof(write));
    expect_bytes(p->a->host, 0x1c, flush, sizeof(flush));

    post(q, ATOMIC_WRITE, 1);
    post(q, FLUSH, 2);
    test_pass(q->a->host, TEST_ALL);
    expect_bytes(q->b->host, 0x10, (uint8_t[]) { 0x1f, 0, 0, 1 }, 4);
    expect_bytes(q->b->host, 0x10, (uint8_t[]) { 0x1f, 0, 0, 2 }, 4);
    g_assert_cmphex(test_mr_word(q->b->mr, 0), ==, WORD);
}

/* The guest has changed the word since, and must keep its value. */
static void test_duplicate_is_not_executed(void)
{
    g_autoptr(TestPair) p = PAIR();

    post(p, ATOMIC_WRITE, 1);
    post(p, FLUSH, 2);
    test_pass(p->a->host, TEST_ALL);
    g_assert_cmpuint(test_lose(p->b->host, TEST_ALL), ==, 2);
    test_mr_fill(p->b->mr, 0, 8, 0);
    test_pair_migrate(p);
    test_settle_for(p->net, 100 * RDMA_MS);
    g_assert_cmpuint(test_expect(p->a->send_cq, 1, 0).byte_len, ==, 8);
    test_expect(p->a->send_cq, 2, RDMA_WC_SUCCESS);
    g_assert_cmpuint(test_counter(p->b->host, RDMA_DUPLICATE_REQUESTS), >=, 2);
    g_assert_cmphex(test_mr_word(p->b->mr, 0), ==, 0);
}

static void test_flush_is_repeated_for_rxe(void)
{
    g_autoptr(TestPair) p = PAIR();
    g_autofree TestFrame *right = NULL;
    g_autofree TestFrame *for_rxe = NULL;

    post(p, FLUSH, 1);
    g_assert_cmpuint(test_lose(p->a->host, TEST_ALL), ==, 1);
    test_settle_for(p->net, 100 * RDMA_MS);
    test_expect(p->a->send_cq, 1, RDMA_WC_SUCCESS);

    post(p, FLUSH, 2);
    test_run(p->a->host);
    right = test_frame_pop(p->a->host);
    for_rxe = test_frame_pop(p->a->host);
    g_assert_cmpmem(right->data, right->len - ROCE_ICRC_SIZE, for_rxe->data,
                    for_rxe->len - ROCE_ICRC_SIZE);
    g_assert_cmpint(memcmp(right->data, for_rxe->data, right->len), !=, 0);
    g_assert_true(roce_icrc_valid(for_rxe->data));
}

/* Linux rxe does not find a flush again, and would let us ask in vain. */
static void test_later_answer_confirms(void)
{
    g_autoptr(TestPair) p = PAIR(.max_rd_atomic = 2);

    for (uint32_t psn = TEST_PSN; psn < TEST_PSN + 6; psn += 3) {
        post(p, FLUSH, 1);
        post(p, ATOMIC_WRITE, 2);
        post(p, RDMA_OP_WRITE, 3);
        g_assert_cmpuint(test_lose(p->a->host, TEST_ALL), ==, 3);
        test_inject_ack(p->a, ROCE_ACK_NO_CREDITS, psn + 2);
        for (uint64_t id = 1; id <= 3; id++) {
            test_expect(p->a->send_cq, id, RDMA_WC_SUCCESS);
        }
    }
    g_assert_cmpuint(test_counter(p->a->host, RDMA_RETRANSMITS), ==, 0);
}

static void test_atomic_write_faults(void)
{
    static const struct {
        uint32_t qp_access, mr_access, offset;
        uint8_t depth;
        RdmaStatus status;
    } rows[] = {
        { RDMA_ACCESS_REMOTE_WRITE, 3, REGION - 8, 1, RDMA_WC_SUCCESS },
        { FLUSHABLE, FLUSHABLE, REGION, 1, RDMA_WC_REM_ACCESS_ERR },
        { FLUSHABLE, FLUSHABLE, 4, 1, RDMA_WC_REM_INV_REQ_ERR },
        { FLUSHABLE, FLUSHABLE, 0, 0, RDMA_WC_REM_INV_REQ_ERR },
        { FLUSHABLE, FLUSHABLE & ~RDMA_ACCESS_REMOTE_WRITE, 0, 1,
          RDMA_WC_REM_ACCESS_ERR },
        { FLUSHABLE & ~RDMA_ACCESS_REMOTE_WRITE, FLUSHABLE, 0, 1,
          RDMA_WC_REM_INV_REQ_ERR },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        g_autoptr(TestPair) p =
            pair_new(OPTIONS(.access = rows[i].qp_access,
                             .max_dest_rd_atomic = rows[i].depth),
                     rows[i].mr_access);

        post(p, ATOMIC_WRITE, 1)->atomic_write.addr += rows[i].offset;
        g_assert_cmpuint(test_outcome(p->a), ==, rows[i].status);
        g_assert_cmpint(test_mr_holds(p->b->mr, 0, REGION, 0), ==,
                        rows[i].status != RDMA_WC_SUCCESS);
    }
}

static void test_flush_faults(void)
{
    static const struct {
        uint32_t qp_access, mr_access, length;
        uint8_t placement, selectivity;
        RdmaStatus status;
    } rows[] = {
        { FLUSHABLE, RDMA_ACCESS_FLUSH_GLOBAL, REGION, 1, 0, RDMA_WC_SUCCESS },
        { FLUSHABLE, FLUSHABLE, REGION + 1, 1, 0, RDMA_WC_REM_ACCESS_ERR },
        { FLUSHABLE, FLUSHABLE, REGION + 1, 1, 1, RDMA_WC_SUCCESS },
        { FLUSHABLE, RDMA_ACCESS_ALL, 8, 1, 0, RDMA_WC_REM_ACCESS_ERR },
        { FLUSHABLE, RDMA_ACCESS_ALL, 8, 1, 1, RDMA_WC_REM_ACCESS_ERR },
        { RDMA_ACCESS_ALL, FLUSHABLE, 8, 1, 0, RDMA_WC_REM_INV_REQ_ERR },
        /* No region is persistent. */
        { RDMA_ACCESS_FLUSH, FLUSHABLE, 8, 2, 0, RDMA_WC_REM_ACCESS_ERR },
        { RDMA_ACCESS_FLUSH, FLUSHABLE, 8, 3, 0, RDMA_WC_REM_ACCESS_ERR },
        { FLUSHABLE, FLUSHABLE, 8, 0, 0, RDMA_WC_LOC_QP_OP_ERR },
        { FLUSHABLE, FLUSHABLE, 8, 4, 0, RDMA_WC_LOC_QP_OP_ERR },
        { FLUSHABLE, FLUSHABLE, 8, 1, 2, RDMA_WC_LOC_QP_OP_ERR },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        g_autoptr(TestPair) p = pair_new(OPTIONS(.access = rows[i].qp_access),
                                         rows[i].mr_access);
        PvrdmaSendWqe *wqe = post(p, FLUSH, 1);

        wqe->flush.length = rows[i].length;
        wqe->flush.placement = rows[i].placement;
        wqe->flush.selectivity = rows[i].selectivity;
        test_pair_migrate(p);
        g_assert_cmpuint(test_outcome(p->a), ==, rows[i].status);
    }
}

static void test_no_persistent_region(void)
{
    g_autoptr(TestPair) p = PAIR();
    TestMr mr;
    PvrdmaCommand cmd = test_mr_command(p->a->context, &mr, 8, 0);

    g_assert_cmpuint(test_mr_create(p->a->context, &mr, &cmd, &(PvrdmaNext) {
        .access = RDMA_ACCESS_FLUSH_PERSISTENT, .iova = mr.start,
    }), ==, EINVAL);
}

static void test_malformed_packets(void)
{
    for (int i = 0; i < 3; i++) {
        g_autoptr(TestPair) p = PAIR();
        RocePacket pkt = test_packet(p->b, i ? ROCE_FLUSH : ROCE_ATOMIC_WRITE,
                                     TEST_PSN);

        pkt.dma_len = 16;
        pkt.placement = i - 1;
        pkt.selectivity = i == 2 ? 2 : 0;
        test_inject(p->b->host, &pkt);
        test_expect_ack(p->b->host, ROCE_NAK_INVALID, TEST_PSN);
    }
}

static void test_requester_keeps_its_depth(void)
{
    g_autoptr(TestPair) p = PAIR(.max_rd_atomic = 2);

    post(p, FLUSH, 1);
    post(p, ATOMIC_WRITE, 2);
    post(p, ATOMIC_WRITE, 3);
    g_assert_cmpuint(test_pass(p->a->host, TEST_ALL), ==, 2);
    test_pass(p->b->host, 1);
    g_assert_cmpuint(test_sent(p->a->host), ==, 1);
}

/* Linux rxe does not count them, and they must not take a READ's room. */
static void test_many_flushes(void)
{
    g_autoptr(TestPair) p = PAIR(.max_dest_rd_atomic = 1);
    RocePacket pkt = test_packet(p->b, ROCE_FLUSH, TEST_PSN);

    pkt.placement = ROCE_FLUSH_GLOBAL;
    for (; pkt.psn < TEST_PSN + RDMA_MAX_RD_ATOMIC; pkt.psn++) {
        g_assert_cmpint(test_inject(p->b->host, &pkt), ==, RDMA_ACCEPT);
    }
    g_assert_cmpint(test_inject(p->b->host, &pkt), ==, RDMA_DROP_QUEUE_FULL);
    pkt.opcode = ROCE_READ_REQUEST;
    test_inject(p->b->host, &pkt);
    test_migrate(p->b->host);
    for (uint32_t psn = TEST_PSN; psn <= pkt.psn; psn++) {
        test_expect_packet(p->b->host, ROCE_READ_RESPONSE_ONLY, psn);
    }
    g_assert_cmpuint(test_sent(p->b->host), ==, 0);
}

/* A program that has seen the word may end its QP at once. */
static void test_last_answers(void)
{
    g_autoptr(TestPair) p = PAIR();

    post(p, RDMA_OP_WRITE, 1);
    post(p, FLUSH, 2);
    post(p, ATOMIC_WRITE, 3);
    test_pass(p->a->host, TEST_ALL);
    test_handle_command(p->b->host, PVRDMA_CMD_DESTROY_QP, p->b->handle);
    test_migrate(p->b->host);
    test_settle(p->net);
    for (uint64_t id = 1; id <= 3; id++) {
        test_expect(p->a->send_cq, id, RDMA_WC_SUCCESS);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/confirmed/wire-format", test_wire_format);
    g_test_add_func("/confirmed/duplicate", test_duplicate_is_not_executed);
    g_test_add_func("/confirmed/later-answer", test_later_answer_confirms);
    g_test_add_func("/confirmed/atomic-write-faults", test_atomic_write_faults);
    g_test_add_func("/confirmed/flush-faults", test_flush_faults);
    g_test_add_func("/confirmed/no-persistent-region",
                    test_no_persistent_region);
    g_test_add_func("/confirmed/malformed-packets", test_malformed_packets);
    g_test_add_func("/confirmed/depth", test_requester_keeps_its_depth);
    g_test_add_func("/confirmed/many-flushes", test_many_flushes);
    g_test_add_func("/confirmed/last-answers", test_last_answers);
    g_test_add_func("/confirmed/for-rxe", test_flush_is_repeated_for_rxe);
    return g_test_run();
}
