/*
 * Memory windows on a host device.  They are bound by rig->b, for rig->a.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "ibdev-fixture.h"

#define LENGTH 10000
#define PLACE 5000
#define WRITE RDMA_ACCESS_REMOTE_WRITE

/* Peers reach it only through a window. */
static TestMr *region_new(Rig *rig)
{
    return test_mr_new(rig->context, LENGTH,
                       RDMA_ACCESS_LOCAL_WRITE | RDMA_ACCESS_BIND);
}

static void expect_local(Rig *rig, RdmaStatus status)
{
    rig_settle(rig);
    test_expect(rig->b->send_cq, 0, status);
}

static TestWindow *bound_window(Rig *rig, uint32_t type, const TestMr *mr)
{
    TestWindow *window = test_window_new(rig->context, type);

    test_post_bind(rig->b, window, mr, PLACE, RIG_WRITE_SIZE, WRITE);
    expect_local(rig, RDMA_WC_SUCCESS);
    return window;
}

static void assert_open(Rig *rig, const TestMr *mr, uint32_t rkey)
{
    g_assert_cmpint(rig_write(rig, mr, PLACE, rkey), ==, RDMA_WC_SUCCESS);
}

/* rig->a is in error afterwards. */
static void assert_closed(Rig *rig, const TestMr *mr, uint32_t rkey)
{
    g_assert_cmpint(rig_write(rig, mr, PLACE, rkey), ==,
                    RDMA_WC_REM_ACCESS_ERR);
}

static uint32_t check_unbound(Rig *rig, const TestMr *mr)
{
    return TEST_CALL(rig->context, CHECK_UNBOUND, .name = test_name(mr));
}

/* The host must let go of its pages. */
static void destroy_region(Rig *rig, const TestMr *mr)
{
    unsigned regions = mock.regions;

    test_handle_command(&rig->host, PVRDMA_CMD_DESTROY_MR, mr->handle);
    g_assert_cmpuint(mock.regions, ==, regions - 2);
}

static void test_bounds(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE, .extended = true);
    TestMr *mr = region_new(rig);
    TestWindow *window = bound_window(rig, 1, mr);

    assert_open(rig, mr, window->rkey);
    g_assert_cmpuint(check_unbound(rig, mr), ==, EBUSY);
    g_assert_cmpint(rig_write(rig, mr, PLACE + 1, window->rkey), ==,
                    RDMA_WC_REM_ACCESS_ERR);
}

static void test_binds_in_a_row(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE, .extended = true, .type = RDMA_QP_UC);
    TestMr *first = region_new(rig), *second = region_new(rig);
    TestWindow *window = bound_window(rig, 1, first);

    test_post_bind(rig->b, window, first, 0, 1, WRITE);
    test_post_bind(rig->b, window, second, PLACE, RIG_WRITE_SIZE, WRITE);
    expect_local(rig, RDMA_WC_SUCCESS);
    expect_local(rig, RDMA_WC_SUCCESS);
    g_assert_cmpuint(check_unbound(rig, first), ==, 0);
    destroy_region(rig, first);
    assert_open(rig, second, window->rkey);
}

static void test_empty_bind(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE, .extended = true);
    TestMr *mr = region_new(rig);
    TestWindow *window = bound_window(rig, 1, mr);

    test_post_bind(rig->b, window, &(TestMr) { }, 0, 0, 0);
    expect_local(rig, RDMA_WC_SUCCESS);
    g_assert_cmpuint(check_unbound(rig, mr), ==, 0);
    assert_closed(rig, mr, window->rkey);
}

static void test_bad_bind_changes_nothing(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE, .extended = true);
    TestMr *mr = region_new(rig);
    TestWindow *window = bound_window(rig, 1, mr);
    uint32_t rkey = window->rkey;

    test_post_bind(rig->b, window, mr, 1, LENGTH, WRITE);
    expect_local(rig, RDMA_WC_MEM_MGMT_ERR);
    rig_connect(rig, TEST_OPTIONS());
    assert_open(rig, mr, rkey);
}

static void test_flushed_bind_changes_nothing(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE, .extended = true);
    TestMr *mr = region_new(rig);
    TestWindow *window = test_window_new(rig->context, 1);

    TEST_POST(rig->b, RDMA_OP_WRITE, .length = 8, .rkey = 1);
    test_post_bind(rig->b, window, mr, PLACE, RIG_WRITE_SIZE, WRITE);
    expect_local(rig, RDMA_WC_REM_ACCESS_ERR);
    expect_local(rig, RDMA_WC_FLUSH_ERR);
    g_assert_cmpuint(check_unbound(rig, mr), ==, 0);
    rig_connect(rig, TEST_OPTIONS());
    test_post_bind(rig->b, window, mr, PLACE, RIG_WRITE_SIZE, WRITE);
    expect_local(rig, RDMA_WC_SUCCESS);
    assert_open(rig, mr, window->rkey);
}

static void test_host_refuses_a_bind(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE, .extended = true);
    TestMr *mr = region_new(rig);
    TestWindow *window = bound_window(rig, 1, mr);
    uint32_t rkey = window->rkey;

    mock.refuses_binds = true;
    test_post_bind(rig->b, window, mr, 0, 1, WRITE);
    expect_local(rig, RDMA_WC_MEM_MGMT_ERR);
    mock.refuses_binds = false;
    rig_connect(rig, TEST_OPTIONS());
    assert_closed(rig, mr, rkey);
    test_post_bind(rig->b, window, mr, 0, 1, WRITE);
    expect_local(rig, RDMA_WC_MEM_MGMT_ERR);
    g_assert_cmpuint(TEST_CALL(rig->context, DESTROY_WINDOW,
                               .name = window->name), ==, 0);
}

static void test_zero_based(void)
{
    g_autoptr(Rig) rig = RIG(RIG_MLX5, .extended = true);
    TestMr *mr = region_new(rig);
    TestWindow *window = test_window_new(rig->context, 2);

    test_post_bind(rig->b, window, mr, PLACE, 8,
                   WRITE | RDMA_ACCESS_ZERO_BASED);
    expect_local(rig, RDMA_WC_SUCCESS);
    test_mr_fill(rig->a->mr, 0, 8, 7);
    TEST_POST(rig->a, RDMA_OP_WRITE, .length = 8,
              .remote = &(TestMr) { .key = window->rkey });
    rig_settle(rig);
    g_assert_true(test_mr_holds(mr, PLACE, 8, 7));
}

static void test_local_invalidation(void)
{
    g_autoptr(Rig) rig = RIG(RIG_MLX5, .extended = true);
    TestMr *mr = region_new(rig);
    TestWindow *window = bound_window(rig, 2, mr);

    assert_open(rig, mr, window->rkey);
    /* The host would refuse the second. */
    for (int i = 0; i < 2; i++) {
        TEST_POST(rig->b, PVRDMA_WR_USER_LOCAL_INV, .imm = window->rkey);
        expect_local(rig, RDMA_WC_SUCCESS);
    }
    g_assert_cmpuint(check_unbound(rig, mr), ==, 0);
    assert_closed(rig, mr, window->rkey);
}

static void test_invalidation_of_other_keys(void)
{
    g_autoptr(Rig) rig = RIG(RIG_MLX5, .extended = true, .mr_size = 1000);
    TestContext *own = rig->context;
    TestMr *mr = region_new(rig);
    uint32_t rkey = bound_window(rig, 2, mr)->rkey;
    const uint32_t keys[] = {
        rkey ^ 1, bound_window(rig, 1, mr)->rkey, rig_remote(rig, mr).key, rkey,
    };

    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
        TestContext *context = keys[i] != rkey ? own :
                               test_extended_new(&rig->host, TEST_ALL_FEATURES);
        TestQp *qp = test_qp_new(context, TEST_OPTIONS());

        test_qp_connect(qp, qp, TEST_OPTIONS());
        TEST_POST(qp, PVRDMA_WR_USER_LOCAL_INV, .imm = keys[i]);
        rig_settle(rig);
        test_expect(qp->send_cq, 0, RDMA_WC_MEM_MGMT_ERR);
    }
    assert_open(rig, mr, rkey);
}

static void test_remote_invalidation(void)
{
    g_autoptr(Rig) rig = RIG(RIG_MLX5, .extended = true);
    TestMr *mr = region_new(rig);
    TestWindow *window = bound_window(rig, 2, mr);
    PvrdmaCqe cqe;

    test_post_recv(rig->b, 1, 0, 100);
    TEST_POST(rig->a, PVRDMA_WR_USER_SEND_INV, .length = 8,
              .imm = window->rkey, .unsignaled = true);
    rig_settle(rig);
    cqe = test_expect(rig->b->recv_cq, 1, RDMA_WC_SUCCESS);
    g_assert_cmphex(cqe.flags, ==, IBV_WC_WITH_INV);
    g_assert_cmphex(cqe.imm, ==, window->rkey);
    g_assert_cmpuint(check_unbound(rig, mr), ==, 0);
    test_post_bind(rig->b, window, mr, PLACE, RIG_WRITE_SIZE, WRITE);
    expect_local(rig, RDMA_WC_SUCCESS);
    assert_open(rig, mr, window->rkey);
}

/* As when a process dies: its kernel knows of no window. */
static void test_region_goes_first(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE, .extended = true);
    TestMr *mr = region_new(rig), *other = region_new(rig);
    TestWindow *window = bound_window(rig, 1, mr);
    TestWindow *spared = bound_window(rig, 1, other);

    destroy_region(rig, mr);
    assert_open(rig, other, spared->rkey);
    assert_closed(rig, mr, window->rkey);
}

static void test_region_goes_during_a_bind(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE, .extended = true);
    TestMr *first = region_new(rig), *second = region_new(rig);
    TestWindow *window = bound_window(rig, 1, first);

    test_post_bind(rig->b, window, second, PLACE, RIG_WRITE_SIZE, WRITE);
    test_run(&rig->host);
    destroy_region(rig, first);
    expect_local(rig, RDMA_WC_MEM_MGMT_ERR);
}

static void test_window_goes_during_a_bind(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE, .extended = true);
    TestWindow *window = test_window_new(rig->context, 1);

    test_post_bind(rig->b, window, region_new(rig), 0, 1, WRITE);
    test_run(&rig->host);
    TEST_CALL(rig->context, DESTROY_WINDOW, .name = window->name);
    expect_local(rig, RDMA_WC_MEM_MGMT_ERR);
}

static void test_two_qps_bind_at_once(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE, .extended = true);
    TestMr *mr = region_new(rig);
    TestWindow *window = test_window_new(rig->context, 1);

    test_post_bind(rig->b, window, mr, 0, 1, WRITE);
    test_run(&rig->host);
    test_post_bind(rig->a, window, mr, 0, 1, WRITE);
    expect_local(rig, RDMA_WC_SUCCESS);
    test_expect(rig->a->send_cq, 0, RDMA_WC_MEM_MGMT_ERR);
}

static void test_qp_goes_first(void)
{
    g_autoptr(Rig) rig = RIG(RIG_MLX5, .extended = true);
    TestMr *mr = region_new(rig);
    TestWindow *spared = bound_window(rig, 1, mr);
    uint32_t rkey = bound_window(rig, 2, mr)->rkey;

    bound_window(rig, 2, mr);
    TEST_POST(rig->b, PVRDMA_WR_USER_LOCAL_INV, .imm = rkey);
    test_run(&rig->host);
    test_handle_command(&rig->host, PVRDMA_CMD_DESTROY_QP, rig->b->handle);
    g_assert_cmpuint(mock.windows, ==, 1);
    rig_connect(rig, TEST_OPTIONS());
    assert_open(rig, mr, spared->rkey);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/ibdev/windows/bounds", test_bounds);
    g_test_add_func("/ibdev/windows/binds-in-a-row", test_binds_in_a_row);
    g_test_add_func("/ibdev/windows/empty-bind", test_empty_bind);
    g_test_add_func("/ibdev/windows/bad-bind-changes-nothing",
                    test_bad_bind_changes_nothing);
    g_test_add_func("/ibdev/windows/flushed-bind-changes-nothing",
                    test_flushed_bind_changes_nothing);
    g_test_add_func("/ibdev/windows/host-refuses-a-bind",
                    test_host_refuses_a_bind);
    g_test_add_func("/ibdev/windows/zero-based", test_zero_based);
    g_test_add_func("/ibdev/windows/local-invalidation",
                    test_local_invalidation);
    g_test_add_func("/ibdev/windows/invalidation-of-other-keys",
                    test_invalidation_of_other_keys);
    g_test_add_func("/ibdev/windows/remote-invalidation",
                    test_remote_invalidation);
    g_test_add_func("/ibdev/windows/region-goes-first", test_region_goes_first);
    g_test_add_func("/ibdev/windows/region-goes-during-a-bind",
                    test_region_goes_during_a_bind);
    g_test_add_func("/ibdev/windows/window-goes-during-a-bind",
                    test_window_goes_during_a_bind);
    g_test_add_func("/ibdev/windows/two-qps-bind-at-once",
                    test_two_qps_bind_at_once);
    g_test_add_func("/ibdev/windows/qp-goes-first", test_qp_goes_first);
    return g_test_run();
}
