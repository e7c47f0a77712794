/*
 * The regions of an extended context on a host device.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "ibdev-fixture.h"

#define LENGTH 10000
#define READ_ONLY (RDMA_ACCESS_LOCAL_WRITE | RDMA_ACCESS_REMOTE_READ)

static void destroy(Rig *rig, const TestMr *mr)
{
    g_assert_cmpuint(test_handle_command(&rig->host, PVRDMA_CMD_DESTROY_MR,
                                         mr->handle), ==, 0);
}

static uint32_t rkey_of(Rig *rig, const TestMr *mr)
{
    return rig_remote(rig, mr).key;
}

static void check_receive(Rig *rig, const TestMr *mr, uint64_t offset)
{
    test_mr_fill(rig->a->mr, 0, 32, 7);
    TEST_POST(rig->a, RDMA_OP_SEND, .length = 32, .unsignaled = true);
    rig_settle(rig);
    test_expect(rig->b->recv_cq, 1, RDMA_WC_SUCCESS);
    g_assert_true(test_mr_holds(mr, offset, 32, 7));
}

static void test_io_address(void)
{
    g_autoptr(Rig) rig = RIG(RIG_MLX5, .extended = true);
    TestMr mr;
    PvrdmaCommand cmd = test_mr_command(rig->context, &mr, LENGTH,
                                        RDMA_ACCESS_ALL);

    mr.start &= RDMA_PAGE_MASK;
    g_assert_cmpuint(test_mr_create(rig->context, &mr, &cmd,
                                    &(PvrdmaNext) { .iova = mr.start }), ==, 0);
    g_assert_cmpint(rig_write(rig, &mr, 5000, rkey_of(rig, &mr)), ==,
                    RDMA_WC_SUCCESS);
    rig->b->mr = &mr;
    test_post_recv(rig->b, 1, 9000, 32);
    check_receive(rig, &mr, 9000);
}

/* Makes @whole of a piece, which it returns, and of the page after that. */
static TestMr join(Rig *rig, TestMr *whole)
{
    TestContext *context = rig->context;
    PvrdmaCommand cmd;
    TestMr piece;

    context->plain_regions = true;
    cmd = test_mr_command(context, whole, 2 * RDMA_PAGE_SIZE, RDMA_ACCESS_ALL);
    cmd.create_mr.length = RDMA_PAGE_SIZE;
    cmd.create_mr.pages = 1;
    g_assert_cmpuint(test_mr_create(context, &piece, &cmd, &(PvrdmaNext) {
        .flags = PVRDMA_NEXT_PIECE,
    }), ==, 0);
    cmd.create_mr.start += RDMA_PAGE_SIZE;
    cmd.create_mr.directory =
        test_directory(&rig->host, whole->first_page + RDMA_PAGE_SIZE, 1, 0);
    context->mailbox->pieces[0] = piece.key;
    g_assert_cmpuint(test_mr_create(context, whole, &cmd, &(PvrdmaNext) {
        .iova = whole->start, .piece_count = 1,
    }), ==, 0);
    return piece;
}

static void test_joined_until_a_piece_goes(void)
{
    g_autoptr(Rig) rig = RIG(RIG_MLX5, .extended = true);
    unsigned regions = mock.regions;
    TestMr whole;
    TestMr piece = join(rig, &whole);
    uint32_t rkey = rkey_of(rig, &whole);

    g_assert_cmpuint(mock.regions, ==, regions + 2);
    g_assert_cmpint(rig_write(rig, &whole, RDMA_PAGE_SIZE - 50, rkey), ==,
                    RDMA_WC_SUCCESS);
    destroy(rig, &piece);
    g_assert_cmpuint(mock.regions, ==, regions);
    g_assert_cmpint(rig_write(rig, &whole, 0, rkey), ==,
                    RDMA_WC_REM_ACCESS_ERR);
    destroy(rig, &whole);
}

static void test_receive_outlives_a_piece(void)
{
    g_autoptr(Rig) rig = RIG(RIG_MLX5, .extended = true);
    TestMr whole;
    TestMr piece = join(rig, &whole);

    rig->b->mr = &whole;
    test_post_recv(rig->b, 1, 0, 32);
    destroy(rig, &piece);
    test_mr_fill(rig->a->mr, 0, 32, 7);
    TEST_POST(rig->a, RDMA_OP_SEND, .length = 32);
    rig_settle(rig);
    test_expect(rig->b->recv_cq, 1, RDMA_WC_LOC_PROT_ERR);
    g_assert_true(test_mr_holds(&whole, 0, 32, 0));
}

/* As the provider does it: @heir replaces *@mr.  Returns the remote key. */
static uint32_t inherit(Rig *rig, TestMr *mr, const TestMr *heir)
{
    PvrdmaCall call = {
        .code = PVRDMA_CALL_INHERIT_KEYS,
        .inherit = { test_name(heir), test_name(mr) },
    };
    uint32_t lkey = mr->key;

    g_assert_cmpuint(test_call(rig->context, &call), ==, 0);
    destroy(rig, mr);
    *mr = *heir;
    mr->key = lkey;
    return call.inherit.rkey;
}

static uint32_t change(Rig *rig, TestMr *mr, uint32_t pd, uint32_t access)
{
    TestMr heir;
    PvrdmaCommand cmd = test_mr_command(rig->context, &heir, mr->length,
                                        access);

    heir = *mr;
    heir.pd = pd;
    cmd.create_mr.pd = pd;
    cmd.create_mr.directory = mr->directory;
    g_assert_cmpuint(test_mr_create(rig->context, &heir, &cmd,
                                    &(PvrdmaNext) { .iova = mr->start }), ==,
                     0);
    return inherit(rig, mr, &heir);
}

static void test_new_access_keeps_the_key(void)
{
    g_autoptr(Rig) rig = RIG(RIG_MLX5, .extended = true);
    TestMr *mr = test_mr_new(rig->context, LENGTH, READ_ONLY);
    uint32_t rkey = rkey_of(rig, mr);

    g_assert_cmphex(change(rig, mr, mr->pd, RDMA_ACCESS_ALL), ==, rkey);
    g_assert_cmpint(rig_write(rig, mr, 0, rkey), ==, RDMA_WC_SUCCESS);
    g_assert_cmphex(change(rig, mr, mr->pd, RDMA_ACCESS_LOCAL_WRITE), ==, rkey);
    g_assert_cmpint(rig_write(rig, mr, 0, rkey), ==, RDMA_WC_REM_ACCESS_ERR);
}

static void test_new_pd_keeps_the_key(void)
{
    g_autoptr(Rig) rig = RIG(RIG_MLX5, .extended = true);
    TestMr *mr = test_mr_new(rig->context, LENGTH, RDMA_ACCESS_ALL);
    uint32_t rkey = rkey_of(rig, mr), own = mr->pd;
    uint32_t other = test_command_ok(&rig->host, &(PvrdmaCommand) {
        .code = PVRDMA_CMD_CREATE_PD, .handle = rig->context->handle,
    }).handle;

    g_assert_cmphex(change(rig, mr, other, RDMA_ACCESS_ALL), ==, rkey);
    g_assert_cmphex(change(rig, mr, own, RDMA_ACCESS_ALL), ==, rkey);
    g_assert_cmpint(rig_write(rig, mr, 0, rkey), ==, RDMA_WC_SUCCESS);
    g_assert_cmphex(change(rig, mr, other, RDMA_ACCESS_ALL), ==, rkey);
    g_assert_cmpint(rig_write(rig, mr, 0, rkey), ==, RDMA_WC_REM_ACCESS_ERR);
}

static void check_new_key(Rig *rig, const TestMr *mr, uint32_t old,
                          uint32_t rkey)
{
    g_assert_cmpint(rig_write(rig, mr, 0, rkey), ==, RDMA_WC_SUCCESS);
    g_assert_cmpint(rig_write(rig, mr, 0, old), ==, RDMA_WC_REM_ACCESS_ERR);
}

static void test_host_cannot_keep_the_key(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE, .extended = true);
    TestMr *mr = test_mr_new(rig->context, LENGTH, RDMA_ACCESS_ALL);
    uint32_t old = rkey_of(rig, mr);

    mock.lacks_calls = true;
    check_new_key(rig, mr, old, change(rig, mr, mr->pd, RDMA_ACCESS_ALL));
}

static void test_becoming_writable(void)
{
    g_autoptr(Rig) rig = RIG(RIG_MLX5, .extended = true);
    TestMr *mr = test_mr_new(rig->context, LENGTH, RDMA_ACCESS_REMOTE_READ);
    uint32_t old = rkey_of(rig, mr);

    check_new_key(rig, mr, old, change(rig, mr, mr->pd, RDMA_ACCESS_ALL));
}

static void test_other_memory(void)
{
    g_autoptr(Rig) rig = RIG(RIG_MLX5, .extended = true);
    TestMr *mr = rig->b->mr;
    TestMr *heir = test_mr_new(rig->context, mr->length, RDMA_ACCESS_ALL);
    uint32_t old = rkey_of(rig, mr), rkey = inherit(rig, mr, heir);

    test_post_recv(rig->b, 1, 200, 32);
    check_receive(rig, mr, 200);
    check_new_key(rig, mr, old, rkey);
}

static void test_receive_outlasts_new_access(void)
{
    g_autoptr(Rig) rig = RIG(RIG_MLX5, .extended = true);
    TestMr *mr = rig->b->mr;

    test_post_recv(rig->b, 1, 200, 32);
    change(rig, mr, mr->pd, READ_ONLY);
    check_receive(rig, mr, 200);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/ibdev/regions/io-address", test_io_address);
    g_test_add_func("/ibdev/regions/joined-until-a-piece-goes",
                    test_joined_until_a_piece_goes);
    g_test_add_func("/ibdev/regions/receive-outlives-a-piece",
                    test_receive_outlives_a_piece);
    g_test_add_func("/ibdev/regions/new-access-keeps-the-key",
                    test_new_access_keeps_the_key);
    g_test_add_func("/ibdev/regions/new-pd-keeps-the-key",
                    test_new_pd_keeps_the_key);
    g_test_add_func("/ibdev/regions/host-cannot-keep-the-key",
                    test_host_cannot_keep_the_key);
    g_test_add_func("/ibdev/regions/becoming-writable", test_becoming_writable);
    g_test_add_func("/ibdev/regions/other-memory", test_other_memory);
    g_test_add_func("/ibdev/regions/receive-outlasts-new-access",
                    test_receive_outlasts_new_access);
    return g_test_run();
}
