/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * verbs-cases: I/O addresses, re-registration and memory windows.
 */

#include "verbs-cases.h"

#define SIZE 100

void expect_reaches(Pair *p, uint64_t address, uint32_t rkey, uint8_t *bytes,
                    uint32_t length)
{
    Request write = request_new(p, IBV_WR_RDMA_WRITE, length);
    Request read = request_new(p, IBV_WR_RDMA_READ, length);
    uint8_t *back = p->a.buffer + BUFFER_SIZE / 2;

    g_assert_cmpuint(length, <=, BUFFER_SIZE / 2);
    assert_zero(bytes, length);
    request_aim(&write, address, rkey);
    post(&p->a, write);
    expect_completion(&p->a, IBV_WC_SUCCESS);
    assert_ok(memcmp(bytes, p->a.buffer, length));

    memset(back, 0, length);
    read.sge.addr = (uintptr_t)back;
    request_aim(&read, address, rkey);
    post(&p->a, read);
    expect_completion(&p->a, IBV_WC_SUCCESS);
    assert_ok(memcmp(back, p->a.buffer, length));
    memset(bytes, 0, length);
}

void expect_no_access(Pair *p, uint64_t address, uint32_t rkey)
{
    Request r = request_new(p, IBV_WR_RDMA_WRITE, 8);

    request_aim(&r, address, rkey);
    post(&p->a, r);
    expect_completion(&p->a, IBV_WC_REM_ACCESS_ERR);
    assert_zero(p->b.buffer, BUFFER_SIZE);
    end_move(&p->a, IBV_QPS_RESET);
    end_move(&p->b, IBV_QPS_RESET);
    pair_connect(p);
}

static void check_io_address(Pair *p, uint8_t *start, uint64_t iova)
{
    const size_t length = 4 * PAGE;
    struct ibv_mr *mr = ibv_reg_mr_iova2(p->pd, start, length, iova,
                                         FULL_ACCESS);
    struct ibv_sge sge = { iova + PAGE, SIZE };
    struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *refused;

    g_assert_nonnull(mr);
    expect_reaches(p, iova, mr->rkey, start, length);
    expect_reaches(p, iova + PAGE + 1, mr->rkey, start + PAGE + 1, SIZE);

    /* The local key takes the same addresses. */
    sge.lkey = mr->lkey;
    assert_ok(ibv_post_recv(p->b.qp, &wr, &refused));
    deliver(p, request_new(p, IBV_WR_SEND, SIZE));
    g_assert_cmpmem(start + PAGE, SIZE, p->a.buffer, SIZE);
    memset(start + PAGE, 0, SIZE);

    expect_no_access(p, iova + length - 7, mr->rkey);
    assert_ok(ibv_dereg_mr(mr));
}

static void test_io_address(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });

    check_io_address(p, p->b.buffer, 0);
    check_io_address(p, p->b.buffer + 123, UINT64_C(0xfedc000000000000) + 123);
}

/* An address that is valid both ways must count as an I/O address. */
static void test_overlapping_io_address(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });

    check_io_address(p, p->b.buffer, (uintptr_t)p->b.buffer + PAGE);
    check_io_address(p, p->b.buffer + PAGE, (uintptr_t)p->b.buffer);
}

static void test_rereg_translation(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });
    struct ibv_mr *mr = ibv_reg_mr(p->pd, p->b.buffer, PAGE, FULL_ACCESS);
    uint8_t *moved = p->b.buffer + 2 * PAGE + 5;
    uint32_t rkey = mr->rkey;

    assert_ok(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, moved,
                           3 * PAGE, 0));
    g_assert_true(mr->addr == moved && mr->length == 3 * PAGE);
    g_assert_cmphex(mr->rkey, ==, rkey);
    expect_reaches(p, (uintptr_t)moved, rkey, moved, 3 * PAGE);
    expect_no_access(p, (uintptr_t)p->b.buffer, rkey);
    assert_ok(ibv_dereg_mr(mr));
    expect_no_access(p, (uintptr_t)moved, rkey);
}

static void test_rereg_access_and_pd(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });
    const uint64_t iova = 0x70000;
    struct ibv_mr *mr = ibv_reg_mr_iova2(p->pd, p->b.buffer, PAGE, iova, 0);
    struct ibv_pd *other = ibv_alloc_pd(p->context);

    expect_no_access(p, iova, mr->rkey);
    assert_ok(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
                           FULL_ACCESS));
    expect_reaches(p, iova, mr->rkey, p->b.buffer, SIZE);

    assert_ok(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, other, NULL, 0, 0));
    expect_no_access(p, iova, mr->rkey);
    g_assert_cmpint(ibv_dealloc_pd(other), ==, EBUSY);
    assert_ok(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, p->pd, NULL, 0, 0));
    assert_ok(ibv_dealloc_pd(other));
    expect_reaches(p, iova, mr->rkey, p->b.buffer, SIZE);

    assert_ok(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
                           IBV_ACCESS_LOCAL_WRITE));
    expect_no_access(p, iova, mr->rkey);
    assert_ok(ibv_dereg_mr(mr));
}

static void test_refused_rereg_changes_nothing(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });
    void *unmapped = GSIZE_TO_POINTER(PAGE);

    g_assert_cmpint(ibv_rereg_mr(p->b.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL,
                                 unmapped, PAGE, 0), ==, IBV_REREG_MR_ERR_CMD);
    expect_reaches(p, (uintptr_t)p->b.buffer, p->b.mr->rkey, p->b.buffer, SIZE);
}

Window window_new(Pair *p, enum ibv_mw_type type)
{
    Window w = {
        ibv_reg_mr(p->pd, p->b.buffer, BUFFER_SIZE,
                   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND),
        ibv_alloc_mw(p->pd, type), p->b.buffer + PAGE - 1,
    };
    struct ibv_mw_bind bind = {
        .send_flags = IBV_SEND_SIGNALED,
        .bind_info = { w.mr, (uintptr_t)w.start, SIZE,
                       IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE },
    };

    g_assert_true(w.mr && w.mw);
    w.rkey = ibv_inc_rkey(w.mw->rkey);
    if (type == IBV_MW_TYPE_1) {
        assert_ok(ibv_bind_mw(p->b.qp, w.mw, &bind));
        g_assert_cmphex(w.mw->rkey, ==, w.rkey);
    } else {
        post(&p->b, (Request) { .wr = {
            .opcode = IBV_WR_BIND_MW, .send_flags = bind.send_flags,
            .bind_mw = { w.mw, w.rkey, bind.bind_info },
        } });
    }
    g_assert_cmpint(expect_completion(&p->b, IBV_WC_SUCCESS).opcode, ==,
                    IBV_WC_BIND_MW);
    window_check(p, w);
    return w;
}

void window_check(Pair *p, Window w)
{
    expect_reaches(p, (uintptr_t)w.start, w.rkey, w.start, SIZE);
}

void window_free(Window w)
{
    assert_ok(ibv_dealloc_mw(w.mw));
    assert_ok(ibv_dereg_mr(w.mr));
}

static void test_window_has_bounds(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });
    Window w = window_new(p, IBV_MW_TYPE_1);

    expect_no_access(p, (uintptr_t)w.start - 1, w.rkey);
    expect_no_access(p, (uintptr_t)w.start + SIZE - 7, w.rkey);
    window_check(p, w);
    window_free(w);
    expect_no_access(p, (uintptr_t)w.start, w.rkey);
}

static void test_send_with_invalidate(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });
    Window w = window_new(p, IBV_MW_TYPE_2);
    Request r = request_new(p, IBV_WR_SEND_WITH_INV, 0);
    struct ibv_wc wc;

    r.wr.invalidate_rkey = w.rkey;
    post_receive(&p->b, 1, 8);
    wc = deliver(p, r);
    g_assert_cmphex(wc.wc_flags & (IBV_WC_WITH_INV | IBV_WC_WITH_IMM), ==,
                    IBV_WC_WITH_INV);
    g_assert_cmphex(wc.invalidated_rkey, ==, w.rkey);
    expect_no_access(p, (uintptr_t)w.start, w.rkey);
    window_free(w);
}

static void test_local_invalidate(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });
    Window w = window_new(p, IBV_MW_TYPE_2);

    post(&p->b, (Request) { .wr = {
        .opcode = IBV_WR_LOCAL_INV, .send_flags = IBV_SEND_SIGNALED,
        .invalidate_rkey = w.rkey,
    } });
    g_assert_cmpint(expect_completion(&p->b, IBV_WC_SUCCESS).opcode, ==,
                    IBV_WC_LOCAL_INV);
    expect_no_access(p, (uintptr_t)w.start, w.rkey);
    window_free(w);
}

static void test_window_holds_its_region(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });

    for (enum ibv_mw_type type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2; type++) {
        Window w = window_new(p, type);

        g_assert_cmpint(ibv_dereg_mr(w.mr), ==, EBUSY);
        g_assert_cmpint(ibv_rereg_mr(w.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL,
                                     NULL, 0, FULL_ACCESS), !=, 0);
        g_assert_cmpint(errno, ==, EBUSY);
        window_check(p, w);
        window_free(w);
    }
}

static void test_window_holds_its_pd(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .unconnected = true });
    struct ibv_pd *pd = ibv_alloc_pd(p->context);
    struct ibv_mw *mw = ibv_alloc_mw(pd, IBV_MW_TYPE_1);

    g_assert_nonnull(mw);
    g_assert_cmpint(ibv_dealloc_pd(pd), ==, EBUSY);
    assert_ok(ibv_dealloc_mw(mw));
    assert_ok(ibv_dealloc_pd(pd));
}

void add_region_cases(void)
{
    g_test_add_func("/like-rxe/region/io-address", test_io_address);
    g_test_add_func("/like-rxe/region/overlapping-io-address",
                    test_overlapping_io_address);
    g_test_add_func("/like-rxe/window/local-inv", test_local_invalidate);
    g_test_add_func("/like-rxe/window/holds-pd", test_window_holds_its_pd);
    /* rxe lets a write past a window's bounds, and sets no IBV_WC_WITH_INV. */
    g_test_add_func("/ours/window/bounds", test_window_has_bounds);
    g_test_add_func("/ours/window/send-inv", test_send_with_invalidate);
    g_test_add_func("/ours/window/holds-region", test_window_holds_its_region);
    g_test_add_func("/ours/rereg/translation", test_rereg_translation);
    g_test_add_func("/ours/rereg/access-and-pd", test_rereg_access_and_pd);
    g_test_add_func("/ours/rereg/refused", test_refused_rereg_changes_nothing);
}
