/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * verbs-cases: our provider's answers are true, and so are its errnos.
 */

#include "verbs-cases.h"

static struct ibv_qp *try_qp(Pair *p, enum ibv_qp_type type,
                             struct ibv_qp_cap cap)
{
    return ibv_create_qp(p->pd, &(struct ibv_qp_init_attr) {
        .qp_type = type, .send_cq = p->a.cq, .recv_cq = p->a.cq, .cap = cap,
    });
}

static void test_sizes(void)
{
    static const struct ibv_qp_cap caps[] = {
        { UINT32_MAX, 1, 1, 1 }, { 1, UINT32_MAX, 1, 1 },
        { 1, 1, UINT32_MAX, 1 }, { 1, 1, 1, UINT32_MAX },
    };
    g_autoptr(Pair) p = pair_new((PairOptions) { .unconnected = true });
    struct ibv_srq_init_attr srq = { .attr = { UINT32_MAX, 1 } };

    for (size_t i = 0; i < G_N_ELEMENTS(caps); i++) {
        assert_refused(try_qp(p, IBV_QPT_RC, caps[i]), EINVAL);
    }
    assert_refused(ibv_create_cq(p->context, INT32_MAX, NULL, NULL, 0), EINVAL);
    assert_refused(ibv_create_srq(p->pd, &srq), EINVAL);
    g_assert_cmpint(ibv_resize_cq(p->a.cq, INT32_MAX), ==, EINVAL);
}

static void test_what_is_missing(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .unconnected = true });
    const struct ibv_qp_cap cap = { 1, 1, 1, 1 };

    assert_refused(try_qp(p, IBV_QPT_RAW_PACKET, cap), EOPNOTSUPP);
    assert_refused(try_qp(p, IBV_QPT_XRC_SEND, cap), EOPNOTSUPP);
    assert_refused(ibv_reg_mr(p->pd, p->a.buffer, PAGE, IBV_ACCESS_ON_DEMAND),
                   EOPNOTSUPP);
}

static void test_bad_regions(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .unconnected = true });
    struct ibv_device_attr device;

    assert_ok(ibv_query_device(p->context, &device));
    assert_refused(ibv_reg_mr(p->pd, p->a.buffer, device.max_mr_size + 1, 0),
                   EINVAL);
    assert_refused(ibv_reg_mr_iova2(p->pd, p->a.buffer, PAGE, 1, 0), EINVAL);
    assert_refused(ibv_reg_mr_iova2(p->pd, p->a.buffer, 2 * PAGE,
                                    -(uint64_t)PAGE, 0), EINVAL);
    /* This one is the kernel's own, and the last refusal must not hide it. */
    assert_refused(ibv_reg_mr(p->pd, GSIZE_TO_POINTER(PAGE), PAGE, 0), EFAULT);
}

/* The driver passes this on, and then assumes that the QP has moved. */
static void test_refused_modify(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .unconnected = true });
    struct ibv_qp_attr wrong = p->b.attr;

    end_start(&p->a, IBV_QPS_RTS);
    end_start(&p->b, IBV_QPS_INIT);
    wrong.qp_state = IBV_QPS_RTR;
    wrong.max_dest_rd_atomic = UINT8_MAX;
    g_assert_cmpint(ibv_modify_qp(p->b.qp, &wrong, IBV_QP_STATE | IBV_QP_AV |
                                  IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                                  IBV_QP_MIN_RNR_TIMER), ==, EINVAL);
    end_move(&p->b, IBV_QPS_RTR);
    end_move(&p->b, IBV_QPS_RTS);
    expect_reaches(p, (uintptr_t)p->b.buffer, p->b.mr->rkey, p->b.buffer, PAGE);
}

static void check_query(PairOptions options, enum ibv_qp_type type)
{
    g_autoptr(Pair) p = pair_new(options);

    for (int connected = 0; connected < 2; connected++) {
        struct ibv_qp_init_attr init;
        struct ibv_qp_attr attr;

        assert_ok(ibv_query_qp(p->a.qp, &attr, IBV_QP_STATE | IBV_QP_CAP,
                               &init));
        g_assert_cmpint(attr.qp_state, ==,
                        connected ? IBV_QPS_RTS : IBV_QPS_RESET);
        g_assert_cmpint(init.qp_type, ==, type);
        g_assert_cmpint(init.sq_sig_all, ==, options.signal_all);
        g_assert_cmpmem(&init.cap, sizeof(init.cap), &p->a.cap,
                        sizeof(init.cap));
        g_assert_cmpmem(&attr.cap, sizeof(attr.cap), &p->a.cap,
                        sizeof(attr.cap));
        if (!connected) {
            pair_connect(p);
        }
    }
}

static void test_query_qp(void)
{
    check_query((PairOptions) { .unconnected = true, .signal_all = true },
                IBV_QPT_RC);
    check_query((PairOptions) { .unconnected = true, .uc = true }, IBV_QPT_UC);
    check_query((PairOptions) { .unconnected = true, .datagram = true },
                IBV_QPT_UD);
}

static void test_query_device(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .unconnected = true });
    const unsigned flags = IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_SRQ_RESIZE |
                           IBV_DEVICE_MEM_WINDOW_TYPE_2B;
    struct ibv_device_attr device;

    assert_ok(ibv_query_device(p->context, &device));
    g_assert_cmphex(device.device_cap_flags & flags, ==, flags);
    g_assert_cmpint(device.max_res_rd_atom, ==,
                    device.max_qp * device.max_qp_rd_atom);
    p->a.attr.max_rd_atomic = device.max_qp_init_rd_atom;
    p->b.attr.max_dest_rd_atomic = device.max_qp_rd_atom;
    pair_connect(p);
}

/* Closing the device frees them. */
#define EXHAUST(limit, in_use, call) do { \
        int count = in_use; \
        \
        while (call) { \
            count++; \
        } \
        g_assert_cmpint(errno, ==, ENOMEM); \
        g_assert_cmpint(count, <=, device.limit); \
        g_assert_cmpint(count, >=, device.limit - KEPT_BY_OTHERS); \
    } while (0)
/* By the kernel's own users, and by the provider. */
#define KEPT_BY_OTHERS 3

static void test_exhaustion(void)
{
    Pair *p = pair_new((PairOptions) { .unconnected = true });
    struct ibv_srq_init_attr srq = { .attr = { 1, 1 } };
    struct ibv_device_attr device;

    assert_ok(ibv_query_device(p->context, &device));
    EXHAUST(max_qp, 2,
            try_qp(p, IBV_QPT_UC, (struct ibv_qp_cap) { 1, 1, 1, 1 }));
    EXHAUST(max_cq, 2, ibv_create_cq(p->context, 1, NULL, NULL, 0));
    EXHAUST(max_srq, 0, ibv_create_srq(p->pd, &srq));
    EXHAUST(max_mr, 2, ibv_reg_mr(p->pd, p->a.buffer, PAGE, 0));
    g_assert_cmpint(ibv_resize_cq(p->a.cq, 1000), ==, ENOMEM);
    EXHAUST(max_pd, 1, ibv_alloc_pd(p->context));
    assert_ok(ibv_close_device(p->context));
    g_free(p);
}

void add_refusal_cases(void)
{
    g_test_add_func("/like-rxe/refusal/sizes", test_sizes);
    g_test_add_func("/ours/refusal/modify", test_refused_modify);
    g_test_add_func("/ours/refusal/missing", test_what_is_missing);
    g_test_add_func("/ours/refusal/regions", test_bad_regions);
    g_test_add_func("/ours/query/qp", test_query_qp);
    g_test_add_func("/ours/query/device", test_query_device);
    g_test_add_func("/exhaustion", test_exhaustion);
}
