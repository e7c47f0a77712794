/*
 * What only the guest kernel may do: DMA regions, fast registration and both
 * invalidations.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "harness/driver.h"

#define SIZE 20000

static TestMr *registered(TestQp *qp)
{
    TestMr *mr = test_fast_mr_new(qp->context, SIZE);

    test_post_fast_reg(qp, mr, RDMA_ACCESS_ALL);
    g_assert_cmpuint(test_expect(qp->send_cq, 0, RDMA_WC_SUCCESS).opcode, ==,
                     PVRDMA_WC_FAST_REG);
    return mr;
}

static void expect_write(TestPair *p, const TestMr *mr, RdmaStatus status)
{
    test_mr_fill(p->a->mr, 0, SIZE, mr->key);
    TEST_POST(p->a, RDMA_OP_WRITE, .id = 9, .length = SIZE, .remote = mr);
    test_settle(p->net);
    test_expect(p->a->send_cq, 9, status);
    g_assert_cmpint(test_mr_holds(mr, 0, SIZE, mr->key), ==, !status);
}

static void test_dma_region(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.kernel = true);
    PvrdmaSge sge = { test_pages(p->a->host, 2) + 4000, 300,
                      test_dma_mr_new(p->a->context) };

    test_pattern(test_ram(p->a->host, sge.addr), sge.length, 1);
    TEST_POST(p->a, RDMA_OP_WRITE, .sges = &sge, .num_sge = 1);
    test_settle(p->net);
    g_assert_true(test_mr_holds(p->b->mr, 0, sge.length, 1));
}

static void test_dma_region_ends_with_ram(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.kernel = true);
    PvrdmaSge sge = { TEST_RAM_BASE + p->a->host->ram.size - 8, 9,
                      test_dma_mr_new(p->a->context) };

    TEST_POST(p->a, RDMA_OP_WRITE, .sges = &sge, .num_sge = 1);
    test_expect(p->a->send_cq, 0, RDMA_WC_LOC_PROT_ERR);
    g_assert_cmpuint(test_sent(p->a->host), ==, 0);
}

static void test_dma_region_is_not_remote(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.kernel = true);
    TestMr all = { .start = TEST_RAM_BASE,
                   .key = test_dma_mr_new(p->b->context) };

    TEST_POST(p->a, RDMA_OP_READ, .length = 8, .remote = &all);
    test_settle(p->net);
    test_expect(p->a->send_cq, 0, RDMA_WC_REM_ACCESS_ERR);
}

static void test_unregistered_region_is_closed(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.kernel = true);

    expect_write(p, test_fast_mr_new(p->b->context, SIZE),
                 RDMA_WC_REM_ACCESS_ERR);
}

static void test_page_list_is_copied(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.kernel = true);
    TestMr *mr = registered(p->b);

    memset(test_ram(p->b->host, mr->directory + RDMA_PAGE_SIZE), 0, 64);
    expect_write(p, mr, RDMA_WC_SUCCESS);
}

static void test_registration_serves_next_request(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.kernel = true);

    p->a->mr = test_fast_mr_new(p->a->context, SIZE);
    test_mr_fill(p->a->mr, 0, SIZE, 1);
    test_post_fast_reg(p->a, p->a->mr, 0);
    TEST_POST(p->a, RDMA_OP_WRITE, .length = SIZE);
    TEST_POST(p->a, PVRDMA_WR_LOCAL_INV, .imm = p->a->mr->key);
    /* The invalidation must wait, as the WRITE will be sent again. */
    test_lose(p->a->host, 1);
    test_settle(p->net);
    test_expect(p->a->send_cq, 0, RDMA_WC_SUCCESS);
    test_expect(p->a->send_cq, 0, RDMA_WC_SUCCESS);
    g_assert_cmpuint(test_expect(p->a->send_cq, 0, RDMA_WC_SUCCESS).opcode, ==,
                     PVRDMA_WC_LOCAL_INV);
    g_assert_true(test_mr_holds(p->b->mr, 0, SIZE, 1));
}

static void test_new_key_replaces_old(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.kernel = true);
    TestMr *mr = registered(p->b), old = *mr;

    TEST_POST(p->b, PVRDMA_WR_LOCAL_INV, .imm = mr->key);
    test_post_fast_reg(p->b, mr, RDMA_ACCESS_ALL);
    test_run(p->b->host);
    expect_write(p, mr, RDMA_WC_SUCCESS);
    expect_write(p, &old, RDMA_WC_REM_ACCESS_ERR);
}

static void test_local_invalidation(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.kernel = true);
    TestMr *mr = registered(p->b);

    TEST_POST(p->b, PVRDMA_WR_LOCAL_INV, .imm = mr->key);
    test_expect(p->b->send_cq, 0, RDMA_WC_SUCCESS);
    expect_write(p, mr, RDMA_WC_REM_ACCESS_ERR);
}

static void test_local_invalidation_with_wrong_key(void)
{
    for (int fast = 0; fast < 2; fast++) {
        g_autoptr(TestPair) p = TEST_PAIR(.kernel = true);
        uint32_t key = fast ? registered(p->a)->key ^ 1 : p->a->mr->key;

        TEST_POST(p->a, PVRDMA_WR_LOCAL_INV, .imm = key);
        test_expect(p->a->send_cq, 0, RDMA_WC_MEM_MGMT_ERR);
    }
}

static void test_remote_invalidation(void)
{
    for (uint32_t len = 1; len <= 3001; len += 3000) {
        g_autoptr(TestPair) p = TEST_PAIR(.kernel = true);
        TestMr *mr = registered(p->b);
        PvrdmaCqe cqe;

        test_post_recv(p->b, 1, 0, len);
        TEST_POST(p->a, PVRDMA_WR_SEND_INV, .imm = mr->key, .length = len);
        test_settle(p->net);
        test_expect(p->a->send_cq, 0, RDMA_WC_SUCCESS);
        cqe = test_expect(p->b->recv_cq, 1, RDMA_WC_SUCCESS);
        g_assert_cmphex(cqe.flags, ==, PVRDMA_WC_INV);
        g_assert_cmphex(cqe.imm, ==, mr->key);
        expect_write(p, mr, RDMA_WC_REM_ACCESS_ERR);
    }
}

static void test_remote_invalidation_of_plain_region(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.kernel = true);

    test_post_recv(p->b, 1, 0, 0);
    TEST_POST(p->a, PVRDMA_WR_SEND_INV, .imm = p->b->mr->key);
    test_settle(p->net);
    test_expect(p->a->send_cq, 0, RDMA_WC_REM_ACCESS_ERR);
    test_expect(p->b->recv_cq, 1, RDMA_WC_LOC_ACCESS_ERR);
}

static void test_bad_registrations(void)
{
    enum { PAGES, LENGTH, IOVA, RIGHTS, LIST, PAGE, KEY, TWICE, CASES };

    for (int fault = 0; fault < CASES; fault++) {
        g_autoptr(TestPair) p = TEST_PAIR(.kernel = true);
        TestMr *mr = fault == TWICE ? registered(p->a)
                                    : test_fast_mr_new(p->a->context, SIZE);
        PvrdmaSendWqe *wqe = test_post_fast_reg(p->a, mr, RDMA_ACCESS_ALL);
        uint64_t *table = test_ram(p->a->host, mr->directory + RDMA_PAGE_SIZE);

        wqe->reg.pages += fault == PAGES;
        wqe->reg.length += fault == LENGTH ? RDMA_PAGE_SIZE : 0;
        wqe->reg.iova |= fault == IOVA ? ~(uint64_t)RDMA_PAGE_MASK : 0;
        wqe->reg.access ^= fault == RIGHTS ? RDMA_ACCESS_LOCAL_WRITE : 0;
        wqe->reg.directory = fault == LIST ? TEST_NOT_RAM : mr->directory;
        wqe->reg.key = fault == KEY ? p->a->mr->key : mr->key;
        table[1] = fault == PAGE ? TEST_NOT_RAM : table[1];
        test_expect(p->a->send_cq, 0, RDMA_WC_MEM_MGMT_ERR);
    }
}

static void test_opcodes_of_each_context(void)
{
    for (uint32_t i = 2 * (RDMA_OP_FETCH_ADD + 1); i < 2 * 17; i++) {
        uint32_t opcode = i / 2;
        bool kernel = i % 2;

        if (!kernel || (opcode != PVRDMA_WR_SEND_INV &&
                        opcode != PVRDMA_WR_LOCAL_INV &&
                        opcode != PVRDMA_WR_FAST_REG)) {
            g_autoptr(TestPair) p = TEST_PAIR(.kernel = kernel);

            TEST_POST(p->a, opcode)->reg.page_shift = RDMA_PAGE_SHIFT;
            test_expect(p->a->send_cq, 0, RDMA_WC_LOC_QP_OP_ERR);
        }
    }
}

static void test_send_inv_as_send(void)
{
    PvrdmaConfig config = test_config();
    g_autoptr(TestPair) p = NULL;

    config.send_inv_as_send = true;
    p = TEST_PAIR(.config = &config);
    TEST_POST(p->a, PVRDMA_WR_USER_SEND_INV, .length = 8);
    test_expect_packet(p->a->host, ROCE_SEND_ONLY, TEST_PSN);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/kernel/dma-region", test_dma_region);
    g_test_add_func("/kernel/dma-region-ends-with-ram",
                    test_dma_region_ends_with_ram);
    g_test_add_func("/kernel/dma-region-is-not-remote",
                    test_dma_region_is_not_remote);
    g_test_add_func("/kernel/unregistered-region-is-closed",
                    test_unregistered_region_is_closed);
    g_test_add_func("/kernel/page-list-is-copied", test_page_list_is_copied);
    g_test_add_func("/kernel/registration-serves-next-request",
                    test_registration_serves_next_request);
    g_test_add_func("/kernel/new-key-replaces-old", test_new_key_replaces_old);
    g_test_add_func("/kernel/local-invalidation", test_local_invalidation);
    g_test_add_func("/kernel/local-invalidation-with-wrong-key",
                    test_local_invalidation_with_wrong_key);
    g_test_add_func("/kernel/remote-invalidation", test_remote_invalidation);
    g_test_add_func("/kernel/remote-invalidation-of-plain-region",
                    test_remote_invalidation_of_plain_region);
    g_test_add_func("/kernel/bad-registrations", test_bad_registrations);
    g_test_add_func("/kernel/opcodes-of-each-context",
                    test_opcodes_of_each_context);
    g_test_add_func("/kernel/send-inv-as-send", test_send_inv_as_send);
    return g_test_run();
}
