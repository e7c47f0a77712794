/*
 * Each command at its limits, and one past them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "harness/driver.h"

#define HANDLES 32
#define MAX_WR 512
#define MAX_CQE 1024
#define MAX_SGE 4
#define MAX_MR_SIZE (3 * RDMA_MIB)
#define MAX_PAGES 2048

static TestPair *limited_pair(bool kernel)
{
    PvrdmaConfig config = test_config();

    config.limits.max_wr = MAX_WR;
    config.limits.max_cqe = MAX_CQE;
    config.limits.max_sge = MAX_SGE;
    config.limits.max_mr_size = MAX_MR_SIZE;
    config.limits.max_pages = MAX_PAGES;
    return TEST_PAIR(.config = &config, .kernel = kernel, .with_srq = true,
                     .ram_size = 16 * RDMA_MIB);
}

/* A refusal is counted, and changes nothing but the ERR register. */
static void expect_result(TestHost *host, PvrdmaCommand cmd, uint32_t err)
{
    uint64_t refusals = test_counter(host, RDMA_BAD_COMMANDS);
    uint64_t writes = host->ram_writes;
    uint32_t pages = host->dev.rdma.pages_in_use;
    g_autoptr(GBytes) before = NULL;
    g_autoptr(GBytes) after = NULL;

    pvrdma_take_interrupts(&host->dev);
    pvrdma_register_write(&host->dev, PVRDMA_REG_CTL, PVRDMA_CTL_UNQUIESCE);
    before = test_save(host);
    g_assert_cmpuint(test_command(host, &cmd, NULL), ==, err);
    if (err) {
        pvrdma_register_write(&host->dev, PVRDMA_REG_CTL, PVRDMA_CTL_UNQUIESCE);
        after = test_save(host);
        g_assert_true(g_bytes_equal(before, after));
        g_assert_cmpuint(host->ram_writes, ==, writes);
        g_assert_cmpuint(host->dev.rdma.pages_in_use, ==, pages);
        g_assert_cmpuint(test_counter(host, RDMA_BAD_COMMANDS), ==,
                         refusals + 1);
    }
}

/* Expects that @cmd is refused once @member has @value. */
#define EXPECT_INVALID(host, cmd, member, value) do { \
    PvrdmaCommand changed_ = (cmd); \
    changed_.member = (value); \
    expect_result(host, changed_, EINVAL); \
} while (0)

static PvrdmaCommand mr_command(TestQp *qp, uint64_t length)
{
    return test_mr_command(qp->context, &(TestMr) { }, length, RDMA_ACCESS_ALL);
}

static PvrdmaCommand cq_command(TestQp *qp, uint32_t depth)
{
    return test_cq_command(qp->context, &(TestCq) { }, depth);
}

static PvrdmaCommand srq_command(TestQp *qp, uint32_t depth, uint32_t sges)
{
    return test_srq_command(qp->context, &(TestSrq) { }, depth, sges);
}

static PvrdmaCommand qp_command(TestQp *qp, uint32_t depth, uint32_t sges)
{
    return test_qp_command(qp->context, &(TestQp) { },
                           TEST_OPTIONS(.depth = depth, .max_sge = sges,
                                        .cq = qp->send_cq, .mr = qp->mr));
}

static void test_unknown_codes(void)
{
    static const uint32_t codes[] = {
        PVRDMA_CMD_RESIZE_CQ, PVRDMA_CMD_DESTROY_SRQ + 1, 1 << 16, 1U << 31,
        UINT32_MAX,
    };
    g_autoptr(TestPair) p = limited_pair(false);

    for (size_t i = 0; i < G_N_ELEMENTS(codes); i++) {
        expect_result(p->a->host, (PvrdmaCommand) { .code = codes[i] },
                      EOPNOTSUPP);
    }
}

static void test_unknown_handles(void)
{
    static const uint32_t codes[] = {
        PVRDMA_CMD_DESTROY_PD, PVRDMA_CMD_DESTROY_MR, PVRDMA_CMD_DESTROY_CQ,
        PVRDMA_CMD_DESTROY_QP, PVRDMA_CMD_DESTROY_UC, PVRDMA_CMD_DESTROY_SRQ,
        PVRDMA_CMD_MODIFY_QP, PVRDMA_CMD_QUERY_QP, PVRDMA_CMD_MODIFY_SRQ,
        PVRDMA_CMD_QUERY_SRQ,
    };
    static const uint32_t handles[] = { 0, HANDLES - 1, HANDLES, 1 << 16,
                                        1U << 31, UINT32_MAX };
    g_autoptr(TestPair) p = limited_pair(false);

    for (size_t i = 0; i < G_N_ELEMENTS(codes); i++) {
        for (size_t j = 0; j < G_N_ELEMENTS(handles); j++) {
            EXPECT_INVALID(p->a->host, (PvrdmaCommand) { .code = codes[i] },
                           handle, handles[j]);
        }
    }
}

static void test_interrupt_only_if_awaited(void)
{
    static const struct {
        uint32_t code;
        bool awaited;
    } commands[] = {
        { PVRDMA_CMD_QUERY_PORT, true }, { PVRDMA_CMD_QUERY_PKEY, true },
        { PVRDMA_CMD_CREATE_PD, true }, { PVRDMA_CMD_QUERY_QP, true },
        { PVRDMA_CMD_MODIFY_QP, true }, { PVRDMA_CMD_QUERY_SRQ, true },
        { PVRDMA_CMD_MODIFY_SRQ }, { PVRDMA_CMD_DESTROY_BIND },
        { PVRDMA_CMD_DESTROY_QP }, { PVRDMA_CMD_DESTROY_SRQ },
        { PVRDMA_CMD_DESTROY_MR }, { PVRDMA_CMD_DESTROY_CQ },
        { PVRDMA_CMD_DESTROY_PD }, { PVRDMA_CMD_DESTROY_UC },
    };
    g_autoptr(TestPair) p = limited_pair(false);

    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        /* Each of these, and the port, has number 1. */
        PvrdmaCommand cmd = { .code = commands[i].code, .handle = 1 };

        if (cmd.code == PVRDMA_CMD_MODIFY_SRQ) {
            cmd.modify_srq.mask = PVRDMA_SRQ_ATTR_LIMIT;
        }
        expect_result(p->a->host, cmd, 0);
        g_assert_cmphex(pvrdma_take_interrupts(&p->a->host->dev), ==,
                        commands[i].awaited << PVRDMA_VECTOR_RESPONSE);
    }
}

static void test_queries(void)
{
    g_autoptr(TestPair) p = limited_pair(false);
    PvrdmaCommand cmd = { .code = PVRDMA_CMD_QUERY_PKEY, .query.port = 1 };

    g_assert_cmphex(test_command_ok(p->a->host, &cmd).pkey, ==, 0xffff);
    EXPECT_INVALID(p->a->host, cmd, query.pkey_index, 1);
    EXPECT_INVALID(p->a->host, cmd, query.port, 2);
    cmd.code = PVRDMA_CMD_QUERY_PORT;
    EXPECT_INVALID(p->a->host, cmd, query.port, 0);
    EXPECT_INVALID(p->a->host, cmd, query.port, 2);
}

static void test_binds(void)
{
    g_autoptr(TestPair) p = limited_pair(false);
    TestHost *host = p->a->host;
    uint32_t gids = test_query_port(host).gid_tbl_len;
    PvrdmaCommand cmd = {
        .code = PVRDMA_CMD_CREATE_BIND,
        .create_bind = { .index = gids - 1, .gid.raw = { 0xfd },
                         .type = PVRDMA_GID_TYPE_ROCE_V2 },
    };

    EXPECT_INVALID(host, cmd, create_bind.index, gids);
    EXPECT_INVALID(host, cmd, create_bind.type, 1);
    EXPECT_INVALID(host, cmd, create_bind.gid.raw[0], 0);
    EXPECT_INVALID(host, cmd, create_bind.gid.raw[0], 0xff);
    expect_result(host, cmd, 0);
    g_assert_cmphex(pvrdma_take_interrupts(&host->dev), ==, 0);
    g_assert_cmpuint(test_bind(host, gids, NULL), ==, EINVAL);
    g_assert_cmpuint(test_bind(host, gids - 1, NULL), ==, 0);
}

static void test_contexts(void)
{
    g_autoptr(TestPair) p = limited_pair(false);
    TestHost *host = p->a->host;
    PvrdmaCommand cmd = { .code = PVRDMA_CMD_CREATE_UC,
                          .doorbell_pfn = TEST_DOORBELL_PFN + HANDLES - 1 };

    EXPECT_INVALID(host, cmd, doorbell_pfn, TEST_DOORBELL_PFN - 1);
    EXPECT_INVALID(host, cmd, doorbell_pfn, TEST_DOORBELL_PFN);
    EXPECT_INVALID(host, cmd, doorbell_pfn, TEST_DOORBELL_PFN + HANDLES);
    expect_result(host, cmd, 0);
    EXPECT_INVALID(host, (PvrdmaCommand) { .code = PVRDMA_CMD_CREATE_PD },
                   handle, 2);
    EXPECT_INVALID(host, (PvrdmaCommand) { .code = PVRDMA_CMD_CREATE_PD },
                   handle, UINT32_MAX);
}

static void test_user_region(void)
{
    g_autoptr(TestPair) p = limited_pair(false);
    TestHost *host = p->a->host;
    PvrdmaCommand cmd = mr_command(p->a, MAX_MR_SIZE);
    uint32_t pages = cmd.create_mr.pages;

    EXPECT_INVALID(host, cmd, create_mr.length, MAX_MR_SIZE + 1);
    EXPECT_INVALID(host, cmd, create_mr.length, 0);
    EXPECT_INVALID(host, cmd, create_mr.start, UINT64_MAX - RDMA_PAGE_SIZE);
    EXPECT_INVALID(host, cmd, create_mr.pages, 0);
    EXPECT_INVALID(host, cmd, create_mr.pages, pages - 1);
    EXPECT_INVALID(host, cmd, create_mr.pages, pages + 1);
    EXPECT_INVALID(host, cmd, create_mr.pd, 2);
    EXPECT_INVALID(host, cmd, create_mr.access, RDMA_ACCESS_REMOTE_WRITE);
    EXPECT_INVALID(host, cmd, create_mr.access, RDMA_ACCESS_REMOTE_ATOMIC);
    EXPECT_INVALID(host, cmd, create_mr.type, PVRDMA_MR_FAST + 1);
    cmd.create_mr.access |= 1 << 7 | 1 << 20;
    expect_result(host, cmd, 0);
}

static void test_kernel_regions(void)
{
    for (int kernel = 0; kernel < 2; kernel++) {
        g_autoptr(TestPair) p = limited_pair(kernel);
        TestHost *host = p->a->host;
        PvrdmaCommand cmd = {
            .code = PVRDMA_CMD_CREATE_MR,
            .create_mr = { .pd = p->a->context->pd, .type = PVRDMA_MR_DMA },
        };

        EXPECT_INVALID(host, cmd, create_mr.access, RDMA_ACCESS_REMOTE_READ);
        expect_result(host, cmd, kernel ? 0 : EINVAL);
        cmd.create_mr.type = PVRDMA_MR_FAST;
        cmd.create_mr.pages = RDMA_MAX_FAST_REG_PAGES;
        EXPECT_INVALID(host, cmd, create_mr.pages, 0);
        EXPECT_INVALID(host, cmd, create_mr.pages, RDMA_MAX_FAST_REG_PAGES + 1);
        EXPECT_INVALID(host, cmd, create_mr.pages, UINT32_MAX);
        expect_result(host, cmd, kernel ? 0 : EINVAL);
    }
}

static void test_page_budget(void)
{
    g_autoptr(TestPair) p = limited_pair(false);
    TestHost *host = p->a->host;
    PvrdmaCommand big = mr_command(p->a, MAX_MR_SIZE);
    uint64_t left;

    expect_result(host, big, 0);
    expect_result(host, big, 0);
    left = MAX_PAGES - host->dev.rdma.pages_in_use;
    expect_result(host, mr_command(p->a, left * RDMA_PAGE_SIZE), ENOMEM);
    expect_result(host, mr_command(p->a, (left - 1) * RDMA_PAGE_SIZE), 0);
    expect_result(host, cq_command(p->a, 1), ENOMEM);
}

static void test_cq(void)
{
    g_autoptr(TestPair) p = limited_pair(false);
    TestHost *host = p->a->host;
    PvrdmaCommand cmd = cq_command(p->a, MAX_CQE);

    expect_result(host, cq_command(p->a, 2 * MAX_CQE), EINVAL);
    EXPECT_INVALID(host, cmd, create_cq.depth, 0);
    EXPECT_INVALID(host, cmd, create_cq.depth, MAX_CQE - 1);
    EXPECT_INVALID(host, cmd, create_cq.pages, 0);
    EXPECT_INVALID(host, cmd, create_cq.pages, cmd.create_cq.pages - 1);
    EXPECT_INVALID(host, cmd, create_cq.context, 2);
    g_assert_cmpuint(test_command_ok(host, &cmd).create_cq.depth, ==, MAX_CQE);
}

static void test_srq(void)
{
    g_autoptr(TestPair) p = limited_pair(false);
    TestHost *host = p->a->host;
    PvrdmaCommand cmd = srq_command(p->a, MAX_WR, MAX_SGE);

    expect_result(host, srq_command(p->a, 2 * MAX_WR, 1), EINVAL);
    expect_result(host, srq_command(p->a, 1, MAX_SGE + 1), EINVAL);
    EXPECT_INVALID(host, cmd, create_srq.attr.max_wr, 0);
    EXPECT_INVALID(host, cmd, create_srq.attr.max_wr, 3);
    EXPECT_INVALID(host, cmd, create_srq.pages, 0);
    EXPECT_INVALID(host, cmd, create_srq.pages, cmd.create_srq.pages - 1);
    EXPECT_INVALID(host, cmd, create_srq.pd, 0);
    EXPECT_INVALID(host, cmd, create_srq.type, 1);
    expect_result(host, cmd, 0);
    g_assert_cmpuint(test_srq_limit(p->a->srq, 17), ==, EINVAL);
    g_assert_cmpuint(test_srq_limit(p->a->srq, 16), ==, 0);
}

static void test_qp_sizes(void)
{
    g_autoptr(TestPair) p = limited_pair(false);
    TestHost *host = p->a->host;
    PvrdmaCommand cmd = qp_command(p->a, MAX_WR, MAX_SGE);
    PvrdmaCommand deep = qp_command(p->a, 2 * MAX_WR, 1);

    EXPECT_INVALID(host, deep, create_qp.sizes.max_send_wr, 1);
    EXPECT_INVALID(host, deep, create_qp.sizes.max_recv_wr, 1);
    EXPECT_INVALID(host, cmd, create_qp.sizes.max_send_sge, MAX_SGE + 1);
    EXPECT_INVALID(host, cmd, create_qp.sizes.max_recv_sge, MAX_SGE + 1);
    EXPECT_INVALID(host, cmd, create_qp.sizes.max_send_wr, 0);
    EXPECT_INVALID(host, cmd, create_qp.sizes.max_recv_wr, 3);
    EXPECT_INVALID(host, cmd, create_qp.pages, cmd.create_qp.pages - 1);
    EXPECT_INVALID(host, cmd, create_qp.pages, 0);
    EXPECT_INVALID(host, cmd, create_qp.send_pages, 0);
    EXPECT_INVALID(host, cmd, create_qp.send_pages,
                   cmd.create_qp.send_pages + 1);
    EXPECT_INVALID(host, cmd, create_qp.send_pages, UINT16_MAX);
    EXPECT_INVALID(host, cmd, create_qp.send_pages,
                   cmd.create_qp.send_pages - 1);
    expect_result(host, cmd, 0);
}

/* A product or a sum of these would wrap. */
static void test_huge_sizes(void)
{
    static const uint32_t sizes[] = {
        PVRDMA_MAX_PAGES + 1, 1 << 26, 1 << 28, 1 << 29, 1U << 31, UINT32_MAX,
    };
    g_autoptr(TestPair) p = limited_pair(false);
    TestHost *host = p->a->host;
    PvrdmaCommand cq = cq_command(p->a, 1), srq = srq_command(p->a, 1, 1);
    PvrdmaCommand mr = mr_command(p->a, 1), qp = qp_command(p->a, 1, 1);

    for (const uint32_t *n = sizes; n < sizes + G_N_ELEMENTS(sizes); n++) {
        EXPECT_INVALID(host, cq, create_cq.depth, *n);
        EXPECT_INVALID(host, cq, create_cq.pages, *n);
        EXPECT_INVALID(host, srq, create_srq.attr.max_wr, *n);
        EXPECT_INVALID(host, srq, create_srq.attr.max_sge, *n);
        EXPECT_INVALID(host, srq, create_srq.pages, *n);
        EXPECT_INVALID(host, mr, create_mr.pages, *n);
        EXPECT_INVALID(host, qp, create_qp.sizes.max_send_wr, *n);
        EXPECT_INVALID(host, qp, create_qp.sizes.max_recv_wr, *n);
        EXPECT_INVALID(host, qp, create_qp.sizes.max_send_sge, *n);
        EXPECT_INVALID(host, qp, create_qp.sizes.max_recv_sge, *n);
    }
    EXPECT_INVALID(host, mr, create_mr.length, UINT64_C(1) << 32 | 1);
    EXPECT_INVALID(host, mr, create_mr.length, UINT64_MAX);
}

static void test_qp_parents(void)
{
    g_autoptr(TestPair) p = limited_pair(false);
    TestHost *host = p->a->host;
    TestContext *other = test_context_new(host, false);
    uint32_t foreign_cq = test_cq_new(other, 1)->handle;
    uint32_t foreign_srq = test_srq_new(other, 1, 1)->handle;
    PvrdmaCommand cmd = qp_command(p->a, 1, 1);

    EXPECT_INVALID(host, cmd, create_qp.pd, 0);
    EXPECT_INVALID(host, cmd, create_qp.pd, other->pd);
    EXPECT_INVALID(host, cmd, create_qp.send_cq, 0);
    EXPECT_INVALID(host, cmd, create_qp.send_cq, foreign_cq);
    EXPECT_INVALID(host, cmd, create_qp.recv_cq, foreign_cq);
    cmd.create_qp.has_srq = true;
    EXPECT_INVALID(host, cmd, create_qp.srq, 0);
    EXPECT_INVALID(host, cmd, create_qp.srq, foreign_srq);
}

static void test_qp_types(void)
{
    for (int kernel = 0; kernel < 2; kernel++) {
        g_autoptr(TestPair) p = limited_pair(kernel);
        PvrdmaCommand cmd = qp_command(p->a, 1, 1);

        for (uint8_t type = 0; type < 12; type++) {
            cmd.create_qp.type = type;
            expect_result(p->a->host, cmd,
                          type == RDMA_QP_RC || type == RDMA_QP_UD ||
                          (type == RDMA_QP_GSI && kernel) ? 0 : EINVAL);
        }
        cmd.create_qp.type = RDMA_QP_GSI;
        expect_result(p->a->host, cmd, kernel ? EBUSY : EINVAL);
    }
}

static void test_pages_must_be_ram(void)
{
    g_autoptr(TestPair) p = limited_pair(false);
    TestHost *host = p->a->host;
    const PvrdmaCommand commands[] = {
        cq_command(p->a, 1), srq_command(p->a, 1, 1), qp_command(p->a, 1, 1),
    };
    PvrdmaCommand region = mr_command(p->a, 1);

    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        /* All three have their directory in the same place. */
        uint64_t *entries = test_ram(host, commands[i].create_cq.directory);
        uint64_t *page = entries + PVRDMA_TABLE_ENTRIES;

        EXPECT_INVALID(host, commands[i], create_cq.directory, TEST_NOT_RAM);
        for (; *page; page++) {
            uint64_t good = *page;

            *page = TEST_NOT_RAM;
            expect_result(host, commands[i], EINVAL);
            *page = good + 8;
            expect_result(host, commands[i], EINVAL);
            *page = good;
        }
        entries[0] = TEST_NOT_RAM;
        expect_result(host, commands[i], EINVAL);
    }
    *(uint64_t *)test_ram(host, region.create_mr.directory + RDMA_PAGE_SIZE) =
        TEST_NOT_RAM;
    expect_result(host, region, EINVAL);
    region.create_mr.directory = TEST_NOT_RAM;
    expect_result(host, region, EFAULT);
}

static void test_tables_fill_up(void)
{
    g_autoptr(TestPair) p = limited_pair(false);
    TestHost *host = p->a->host;
    const PvrdmaCommand commands[] = {
        [RDMA_KIND_QP] = qp_command(p->a, 1, 1),
        [RDMA_KIND_SRQ] = srq_command(p->a, 1, 1),
        [RDMA_KIND_MR] = mr_command(p->a, 1),
        [RDMA_KIND_CQ] = cq_command(p->a, 1),
        [RDMA_KIND_PD] = { .code = PVRDMA_CMD_CREATE_PD },
    };

    for (size_t kind = 0; kind < G_N_ELEMENTS(commands); kind++) {
        /* Handle 0 is never used. */
        for (uint32_t n = host->dev.rdma.tables[kind].count + 1; n < HANDLES;
             n++) {
            expect_result(host, commands[kind], 0);
        }
        expect_result(host, commands[kind], ENOMEM);
    }
}

static void test_reused_handle_gets_new_key(void)
{
    g_autoptr(TestPair) p = limited_pair(false);
    g_autoptr(GHashTable) keys = g_hash_table_new(NULL, NULL);
    PvrdmaCommand cmd = mr_command(p->a, 1);
    uint32_t last_handle = 0;

    for (int i = 0; i < 100 * HANDLES; i++) {
        PvrdmaResponse resp = test_command_ok(p->a->host, &cmd);

        g_assert_cmpuint(resp.create_mr.handle, !=, last_handle);
        g_assert_true(g_hash_table_add(keys,
                                       GUINT_TO_POINTER(resp.create_mr.rkey)));
        last_handle = resp.create_mr.handle;
        test_handle_command(p->a->host, PVRDMA_CMD_DESTROY_MR, last_handle);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/commands/unknown-codes", test_unknown_codes);
    g_test_add_func("/commands/unknown-handles", test_unknown_handles);
    g_test_add_func("/commands/interrupt-only-if-awaited",
                    test_interrupt_only_if_awaited);
    g_test_add_func("/commands/queries", test_queries);
    g_test_add_func("/commands/binds", test_binds);
    g_test_add_func("/commands/contexts", test_contexts);
    g_test_add_func("/commands/user-region", test_user_region);
    g_test_add_func("/commands/kernel-regions", test_kernel_regions);
    g_test_add_func("/commands/page-budget", test_page_budget);
    g_test_add_func("/commands/cq", test_cq);
    g_test_add_func("/commands/srq", test_srq);
    g_test_add_func("/commands/qp-sizes", test_qp_sizes);
    g_test_add_func("/commands/huge-sizes", test_huge_sizes);
    g_test_add_func("/commands/qp-parents", test_qp_parents);
    g_test_add_func("/commands/qp-types", test_qp_types);
    g_test_add_func("/commands/pages-must-be-ram", test_pages_must_be_ram);
    g_test_add_func("/commands/tables-fill-up", test_tables_fill_up);
    g_test_add_func("/commands/reused-handle-gets-new-key",
                    test_reused_handle_gets_new_key);
    return g_test_run();
}
