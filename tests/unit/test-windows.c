/*
 * Memory windows: binding, access, invalidation and their end.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "harness/driver.h"

#define REGION 20000
#define OFFSET 5000
#define LENGTH 9000
#define BINDABLE (RDMA_ACCESS_LOCAL_WRITE | RDMA_ACCESS_BIND)

/* The QP b has a window on a region that grants peers nothing itself. */
typedef struct Fixture {
    TestPair *pair;
    TestQp *a;
    TestQp *b;
    TestMr *mr;
    TestWindow *window;
} Fixture;

static void fixture_clear(Fixture *f)
{
    test_pair_free(f->pair);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Fixture, fixture_clear)

static Fixture unbound(uint32_t type, uint32_t region_access)
{
    TestPair *p = TEST_PAIR(.extended = true);

    return (Fixture) {
        p, p->a, p->b, test_mr_new(p->b->context, REGION, region_access),
        test_window_new(p->b->context, type),
    };
}

static RdmaStatus try_bind(Fixture *f, uint64_t offset, uint64_t length,
                           uint32_t access)
{
    test_post_bind(f->b, f->window, f->mr, offset, length, access);
    return test_outcome(f->b);
}

static Fixture bound(uint32_t type, uint32_t access)
{
    Fixture f = unbound(type, BINDABLE);

    g_assert_cmpuint(try_bind(&f, OFFSET, LENGTH, access), ==, 0);
    test_migrate(f.b->host);
    return f;
}

/* @offset is from the start of the region. */
static RdmaStatus use(Fixture *f, uint32_t opcode, uint64_t offset,
                      uint32_t length)
{
    TEST_POST(f->a, opcode, .length = length, .remote = f->mr,
              .remote_offset = offset, .rkey = f->window->rkey,
              .compare_add = 1);
    return test_outcome(f->a);
}

static bool is_open(Fixture *f)
{
    RdmaStatus status = use(f, RDMA_OP_READ, OFFSET, 1);

    g_assert_true(!status || status == RDMA_WC_REM_ACCESS_ERR);
    return !status;
}

static uint32_t check_unbound(Fixture *f)
{
    return TEST_CALL(f->b->context, CHECK_UNBOUND, .name = test_name(f->mr));
}

static void test_transfer(const void *type)
{
    g_auto(Fixture) f = bound(GPOINTER_TO_UINT(type), RDMA_ACCESS_REMOTE);

    test_mr_fill(f.a->mr, 0, LENGTH, 1);
    TEST_POST(f.a, RDMA_OP_WRITE, .length = LENGTH, .remote = f.mr,
              .remote_offset = OFFSET, .rkey = f.window->rkey);
    test_pass(f.a->host, 3);
    test_pair_migrate(f.pair);
    g_assert_cmpuint(test_outcome(f.a), ==, 0);
    g_assert_true(test_mr_holds(f.mr, 0, OFFSET, 0));
    g_assert_true(test_mr_holds(f.mr, OFFSET, LENGTH, 1));
    g_assert_true(test_mr_holds(f.mr, OFFSET + LENGTH, 1000, 0));

    test_mr_fill(f.mr, OFFSET, LENGTH, 2);
    g_assert_cmpuint(use(&f, RDMA_OP_READ, OFFSET, LENGTH), ==, 0);
    g_assert_true(test_mr_holds(f.a->mr, 0, LENGTH, 2));
    g_assert_cmpuint(use(&f, RDMA_OP_FETCH_ADD, OFFSET, 8), ==, 0);
    g_assert_cmpuint(test_mr_word(f.mr, OFFSET), ==,
                     test_mr_word(f.a->mr, 0) + 1);
}

static void test_bounds_and_rights(const void *type)
{
    static const struct {
        uint32_t access, opcode, offset, length;
    } rows[] = {
        { RDMA_ACCESS_REMOTE, RDMA_OP_WRITE, OFFSET - 1, 1 },
        { RDMA_ACCESS_REMOTE, RDMA_OP_WRITE, OFFSET, LENGTH + 1 },
        { RDMA_ACCESS_REMOTE, RDMA_OP_READ, OFFSET + LENGTH, 1 },
        { RDMA_ACCESS_REMOTE_READ, RDMA_OP_WRITE, OFFSET, 1 },
        { RDMA_ACCESS_REMOTE_WRITE, RDMA_OP_READ, OFFSET, 1 },
        { RDMA_ACCESS_REMOTE_WRITE, RDMA_OP_FETCH_ADD, OFFSET, 8 },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        g_auto(Fixture) f = bound(GPOINTER_TO_UINT(type), rows[i].access);

        test_mr_fill(f.a->mr, 0, REGION, 1);
        g_assert_cmpuint(use(&f, rows[i].opcode, rows[i].offset,
                             rows[i].length), ==, RDMA_WC_REM_ACCESS_ERR);
        g_assert_true(test_mr_holds(f.mr, 0, REGION, 0));
    }
}

static void test_bind_rules(void)
{
    static const struct {
        uint32_t type, region_access;
        uint64_t offset, length;
        uint32_t access;
        bool allowed;
    } rows[] = {
        { 1, BINDABLE, 0, REGION, RDMA_ACCESS_REMOTE, true },
        { 2, BINDABLE, REGION - 1, 1, RDMA_ACCESS_REMOTE, true },
        { 1, BINDABLE, 0, REGION + 1 },
        { 2, BINDABLE, -1, 2 },
        { 2, BINDABLE, 1, UINT64_MAX },
        { 1, BINDABLE, 0, 0, 0, true },
        { 2, BINDABLE, 0, 0 },
        { 1, RDMA_ACCESS_ALL, 0, 1 },
        /* The kernel may have pinned such a region's pages only to be read. */
        { 1, RDMA_ACCESS_BIND, 0, 1, RDMA_ACCESS_REMOTE_READ, true },
        { 1, RDMA_ACCESS_BIND, 0, 1, RDMA_ACCESS_REMOTE_WRITE },
        { 2, RDMA_ACCESS_BIND, 0, 8, RDMA_ACCESS_REMOTE_ATOMIC },
        { 1, BINDABLE, 0, 1, RDMA_ACCESS_ZERO_BASED },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        g_auto(Fixture) f = unbound(rows[i].type, rows[i].region_access);

        g_assert_cmpuint(try_bind(&f, rows[i].offset, rows[i].length,
                                  rows[i].access), ==,
                         rows[i].allowed ? 0 : RDMA_WC_MEM_MGMT_ERR);
        g_assert_cmpuint(check_unbound(&f), ==,
                         rows[i].allowed && rows[i].length ? EBUSY : 0);
    }
}

static void test_bind_needs_window_and_region(void)
{
    for (int i = 0; i < 6; i++) {
        g_auto(Fixture) f = bound(1, RDMA_ACCESS_REMOTE);
        TestContext *context = f.b->context, other = *context;
        TestWindow *window = test_window_new(context, 1);
        TestMr mr = *f.mr;

        other.pd = test_command_ok(context->host, &(PvrdmaCommand) {
            .code = PVRDMA_CMD_CREATE_PD, .handle = context->handle,
        }).handle;
        if (i == 0) {
            window = test_window_new(&other, 1);
        } else if (i == 1) {
            window->name.lkey = f.b->mr->key;
        } else if (i == 2) {
            mr = *test_mr_new(&other, REGION, BINDABLE);
        } else if (i == 3) {
            mr = *test_piece_new(context, REGION, BINDABLE);
        } else {
            mr.key = i == 4 ? f.window->rkey : mr.key ^ 1;
        }
        test_post_bind(f.b, window, &mr, OFFSET, 1, 0);
        g_assert_cmpuint(test_outcome(f.b), ==, RDMA_WC_MEM_MGMT_ERR);
    }
}

static void test_no_local_use(void)
{
    g_auto(Fixture) f = bound(1, RDMA_ACCESS_ALL);
    PvrdmaSge sge = { f.mr->start + OFFSET, 8, f.window->rkey };

    TEST_POST(f.b, RDMA_OP_WRITE, .sges = &sge, .num_sge = 1);
    g_assert_cmpuint(test_outcome(f.b), ==, RDMA_WC_LOC_PROT_ERR);
}

static void test_zero_based(void)
{
    g_auto(Fixture) f = unbound(2, BINDABLE);
    uint32_t access = RDMA_ACCESS_REMOTE | RDMA_ACCESS_ZERO_BASED;
    /* Its first word lies across two pages that are not adjacent. */
    uint64_t offset = 2 * RDMA_PAGE_SIZE - (f.mr->start & RDMA_PAGE_MASK) - 4;

    g_assert_cmpuint(try_bind(&f, offset, 100, access), ==, 0);
    test_migrate(f.b->host);
    test_mr_fill(f.a->mr, 0, 100, 1);
    g_assert_cmpuint(use(&f, RDMA_OP_WRITE, -f.mr->start, 100), ==, 0);
    g_assert_cmpuint(use(&f, RDMA_OP_FETCH_ADD, -f.mr->start, 8), ==,
                     RDMA_WC_REM_ACCESS_ERR);
    g_assert_true(test_mr_holds(f.mr, offset, 100, 1));
}

static void test_rebind(void)
{
    g_auto(Fixture) one = bound(1, RDMA_ACCESS_REMOTE_READ);
    g_auto(Fixture) two = bound(2, RDMA_ACCESS_REMOTE_READ);
    TestMr *first = one.mr;

    one.mr = test_mr_new(one.b->context, REGION, BINDABLE);
    g_assert_cmpuint(try_bind(&one, 0, REGION, RDMA_ACCESS_REMOTE_READ), ==, 0);
    g_assert_true(is_open(&one));
    one.mr = first;
    g_assert_cmpuint(check_unbound(&one), ==, 0);
    one.window->rkey ^= 1;
    g_assert_false(is_open(&one));

    g_assert_cmpuint(try_bind(&two, 0, 1, 0), ==, RDMA_WC_MEM_MGMT_ERR);
}

static void test_empty_bind_closes(void)
{
    g_auto(Fixture) f = bound(1, RDMA_ACCESS_REMOTE_READ);

    g_assert_cmpuint(try_bind(&f, 0, 0, RDMA_ACCESS_REMOTE_READ), ==, 0);
    g_assert_cmpuint(check_unbound(&f), ==, 0);
    g_assert_false(is_open(&f));
}

static RdmaStatus invalidate(Fixture *f, bool remote, uint32_t key)
{
    TestQp *qp = remote ? f->a : f->b;

    test_post_recv(f->b, 0, 0, 0);
    TEST_POST(qp, remote ? PVRDMA_WR_USER_SEND_INV : PVRDMA_WR_USER_LOCAL_INV,
              .imm = key);
    return test_outcome(qp);
}

static void test_invalidate(const void *remote)
{
    g_auto(Fixture) f = bound(2, RDMA_ACCESS_REMOTE_READ);

    g_assert_cmpuint(invalidate(&f, remote, f.window->rkey), ==, 0);
    g_assert_cmpuint(check_unbound(&f), ==, 0);
    test_migrate(f.b->host);
    g_assert_cmpuint(try_bind(&f, 0, REGION, RDMA_ACCESS_REMOTE_READ), ==, 0);
    g_assert_true(is_open(&f));
    g_assert_cmpuint(invalidate(&f, remote, f.window->rkey), ==, 0);
    g_assert_false(is_open(&f));
}

/* Of type 1, with an old key, and a region. */
static void test_bad_invalidate(const void *remote)
{
    for (int i = 0; i < 3; i++) {
        g_auto(Fixture) f = bound(i ? 2 : 1, RDMA_ACCESS_REMOTE_READ);
        uint32_t key = i == 2 ? f.mr->key : f.window->rkey ^ i;

        g_assert_cmpuint(invalidate(&f, remote, key), ==,
                         remote ? RDMA_WC_REM_ACCESS_ERR
                                : RDMA_WC_MEM_MGMT_ERR);
        g_assert_cmpuint(check_unbound(&f), ==, EBUSY);
    }
}

static Fixture through_other_qps(const Fixture *f)
{
    TestPair other = test_pair_add(f->pair, TEST_OPTIONS());

    return (Fixture) { f->pair, other.a, other.b, f->mr, f->window };
}

static void test_tie_to_qp(void)
{
    g_auto(Fixture) one = bound(1, RDMA_ACCESS_REMOTE_READ);
    g_auto(Fixture) two = bound(2, RDMA_ACCESS_REMOTE_READ);
    Fixture other = through_other_qps(&one);

    g_assert_true(is_open(&other));
    other = through_other_qps(&two);
    g_assert_false(is_open(&other));
    other = through_other_qps(&two);
    g_assert_cmpuint(invalidate(&other, true, two.window->rkey), ==,
                     RDMA_WC_REM_ACCESS_ERR);
    g_assert_true(is_open(&two));

    /* Its owner can take it back when that QP has gone. */
    test_handle_command(two.b->host, PVRDMA_CMD_DESTROY_QP, two.b->handle);
    test_migrate(two.b->host);
    other = through_other_qps(&two);
    g_assert_cmpuint(invalidate(&other, false, two.window->rkey), ==, 0);
    g_assert_cmpuint(try_bind(&other, 0, REGION, RDMA_ACCESS_REMOTE), ==, 0);
    g_assert_true(is_open(&other));
}

static void test_region_goes_in_mid_read(const void *type)
{
    g_auto(Fixture) f = bound(GPOINTER_TO_UINT(type), RDMA_ACCESS_REMOTE);

    f.b->host->capacity = 2;
    TEST_POST(f.a, RDMA_OP_READ, .length = LENGTH, .remote = f.mr,
              .remote_offset = OFFSET, .rkey = f.window->rkey);
    test_pass(f.a->host, TEST_ALL);
    g_assert_cmpuint(test_pass(f.b->host, TEST_ALL), ==, 2);
    test_handle_command(f.b->host, PVRDMA_CMD_DESTROY_MR, f.mr->handle);
    test_mr_fill(f.mr, 0, REGION, 1);
    test_migrate(f.b->host);
    g_assert_cmpuint(test_outcome(f.a), ==, RDMA_WC_REM_ACCESS_ERR);
    g_assert_true(test_mr_holds(f.a->mr, 0, LENGTH, 0));
}

static void end_object(Fixture *f, unsigned which)
{
    TestContext *context = f->b->context;
    const uint32_t commands[][2] = {
        { PVRDMA_CMD_DESTROY_MR, f->mr->handle },
        { PVRDMA_CMD_DESTROY_QP, f->b->handle },
        { PVRDMA_CMD_DESTROY_PD, context->pd },
    };

    if (which < G_N_ELEMENTS(commands)) {
        test_handle_command(context->host, commands[which][0],
                            commands[which][1]);
    } else {
        TEST_CALL(context, DESTROY_WINDOW, .name = f->window->name);
    }
}

/* Any three of those four, and then the context, as when a process dies. */
static void test_ends_in_any_order(const void *type)
{
    for (unsigned order = 0; order < 4 * 4 * 4; order++) {
        g_auto(Fixture) f = bound(GPOINTER_TO_UINT(type), RDMA_ACCESS_REMOTE);
        TestHost *host = f.b->host;
        RocePacket pkt = test_packet(f.b, ROCE_WRITE_ONLY, TEST_PSN);

        pkt.addr = f.mr->start + OFFSET;
        pkt.rkey = f.window->rkey;
        pkt.dma_len = pkt.payload_len = 4;
        pkt.payload = (const uint8_t *)"late";
        for (unsigned step = 0; step < 3; step++) {
            end_object(&f, order >> 2 * step & 3);
            test_inject(host, &pkt);
            test_migrate(host);
        }
        g_assert_true(test_mr_holds(f.mr, 0, REGION, 0));
        test_handle_command(host, PVRDMA_CMD_DESTROY_UC, f.b->context->handle);
        g_assert_cmpuint(host->dev.rdma.tables[RDMA_KIND_MR].count, ==, 0);
        g_assert_cmpuint(host->dev.rdma.windows, ==, 0);
    }
}

static void test_calls(void)
{
    g_auto(Fixture) f = bound(2, RDMA_ACCESS_REMOTE_READ);
    TestContext *context = f.b->context;
    PvrdmaName pd = { context->pd };

    for (uint32_t type = 0; type <= 3; type += 3) {
        g_assert_cmpuint(TEST_CALL(context, CREATE_WINDOW,
                                   .window = { pd, type }), ==, EINVAL);
    }
    g_assert_cmpuint(TEST_CALL(context, DESTROY_WINDOW,
                               .name = test_name(f.mr)), ==, EINVAL);

    /* Half of the 32 keys stay for regions. */
    for (int i = 1; i < 16; i++) {
        test_window_new(context, 1);
    }
    test_migrate(context->host);
    g_assert_cmpuint(TEST_CALL(context, CREATE_WINDOW, .window = { pd, 1 }), ==,
                     ENOMEM);
    test_mr_new(context, 1, 0);
    g_assert_cmpuint(TEST_CALL(context, DESTROY_WINDOW, .name = f.window->name),
                     ==, 0);
    g_assert_cmpuint(check_unbound(&f), ==, 0);
    g_assert_false(is_open(&f));
    test_window_new(context, 1);
}

static void add_both(const char *name, GTestDataFunc test)
{
    for (unsigned type = 1; type <= 2; type++) {
        g_autofree char *path = g_strdup_printf("/windows/type-%u/%s", type,
                                                name);

        g_test_add_data_func(path, GUINT_TO_POINTER(type), test);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add_both("transfer", test_transfer);
    add_both("bounds-and-rights", test_bounds_and_rights);
    add_both("region-goes-in-mid-read", test_region_goes_in_mid_read);
    add_both("ends-in-any-order", test_ends_in_any_order);
    g_test_add_func("/windows/bind/rules", test_bind_rules);
    g_test_add_func("/windows/bind/objects", test_bind_needs_window_and_region);
    g_test_add_func("/windows/bind/again", test_rebind);
    g_test_add_func("/windows/bind/empty", test_empty_bind_closes);
    g_test_add_func("/windows/no-local-use", test_no_local_use);
    g_test_add_func("/windows/zero-based", test_zero_based);
    g_test_add_data_func("/windows/local/invalidate", NULL, test_invalidate);
    g_test_add_data_func("/windows/local/bad", NULL, test_bad_invalidate);
    g_test_add_data_func("/windows/remote/invalidate", "", test_invalidate);
    g_test_add_data_func("/windows/remote/bad", "", test_bad_invalidate);
    g_test_add_func("/windows/tie-to-qp", test_tie_to_qp);
    g_test_add_func("/windows/calls", test_calls);
    return g_test_run();
}
