/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * verbs-cases: queries return what was set, and stated limits are true.
 */

#include "verbs-cases.h"

static void test_qp_attributes(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .unconnected = true });
    struct ibv_qp_attr *set = &p->a.attr, got;
    struct ibv_qp_init_attr init;

    set->path_mtu = IBV_MTU_512;
    set->qp_access_flags = IBV_ACCESS_REMOTE_READ;
    set->max_rd_atomic = 2;
    set->max_dest_rd_atomic = 8;
    set->rnr_retry = 3;
    set->ah_attr.grh.flow_label = 0x54321;
    set->ah_attr.grh.traffic_class = 0x6a;
    end_start(&p->a, IBV_QPS_RTS);
    assert_ok(ibv_query_qp(p->a.qp, &got, (IBV_QP_DEST_QPN << 1) - 1, &init));

#define ASSERT_KEPT(field) g_assert_cmpuint(got.field, ==, set->field)
    ASSERT_KEPT(qp_state);
    ASSERT_KEPT(path_mtu);
    ASSERT_KEPT(qp_access_flags);
    ASSERT_KEPT(dest_qp_num);
    ASSERT_KEPT(sq_psn);
    ASSERT_KEPT(rq_psn);
    ASSERT_KEPT(max_rd_atomic);
    ASSERT_KEPT(max_dest_rd_atomic);
    ASSERT_KEPT(min_rnr_timer);
    ASSERT_KEPT(timeout);
    ASSERT_KEPT(retry_cnt);
    ASSERT_KEPT(rnr_retry);
    ASSERT_KEPT(port_num);
    ASSERT_KEPT(pkey_index);
    ASSERT_KEPT(ah_attr.is_global);
    ASSERT_KEPT(ah_attr.port_num);
    ASSERT_KEPT(ah_attr.grh.sgid_index);
    ASSERT_KEPT(ah_attr.grh.flow_label);
    ASSERT_KEPT(ah_attr.grh.traffic_class);
    ASSERT_KEPT(ah_attr.grh.dgid.global.subnet_prefix);
    ASSERT_KEPT(ah_attr.grh.dgid.global.interface_id);
#undef ASSERT_KEPT
    g_assert_cmpuint(init.cap.max_send_wr, >=, QUEUE_DEPTH);
    g_assert_cmpuint(init.cap.max_recv_wr, >=, QUEUE_DEPTH);
    g_assert_cmpuint(init.cap.max_send_sge, >=, MAX_SGES);
    g_assert_cmpuint(init.cap.max_recv_sge, >=, MAX_SGES);
}

static void test_srq_attributes(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .srq = true });
    struct ibv_srq_attr attr;

    assert_ok(ibv_query_srq(p->srq, &attr));
    g_assert_cmpuint(attr.max_wr, >=, QUEUE_DEPTH);
    g_assert_cmpuint(attr.max_sge, >=, 2);
    attr.srq_limit = attr.max_wr + 1;
    g_assert_cmpint(ibv_modify_srq(p->srq, &attr, IBV_SRQ_LIMIT), !=, 0);
}

/* Returns the number that the QP had, or 0 if it was refused. */
static uint32_t try_qp(Pair *p, struct ibv_qp_cap cap)
{
    struct ibv_qp_init_attr init = {
        .qp_type = IBV_QPT_RC, .send_cq = p->a.cq, .recv_cq = p->a.cq,
        .cap = cap,
    };
    struct ibv_qp *qp = ibv_create_qp(p->pd, &init);
    uint32_t number = qp ? qp->qp_num : 0;

    if (qp) {
        assert_ok(ibv_destroy_qp(qp));
    }
    return number;
}

static bool try_cq(Pair *p, int size)
{
    struct ibv_cq *cq = ibv_create_cq(p->context, size, NULL, NULL, 0);

    if (!cq) {
        return false;
    }
    assert_ok(ibv_destroy_cq(cq));
    return true;
}

static void test_limits(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .unconnected = true });
    struct ibv_device_attr device;
    uint32_t depth, sges;

    assert_ok(ibv_query_device(p->context, &device));
    depth = device.max_qp_wr;
    sges = device.max_sge;
    g_assert_true(try_qp(p, (struct ibv_qp_cap) { depth, depth, 1, 1 }));
    g_assert_true(try_qp(p, (struct ibv_qp_cap) { 1, 1, sges, sges }));
    g_assert_false(try_qp(p, (struct ibv_qp_cap) { depth + 1, 1, 1, 1 }));
    g_assert_false(try_qp(p, (struct ibv_qp_cap) { 1, depth + 1, 1, 1 }));
    g_assert_false(try_qp(p, (struct ibv_qp_cap) { 1, 1, sges + 1, 1 }));
    g_assert_false(try_qp(p, (struct ibv_qp_cap) { 1, 1, 1, sges + 1 }));
    g_assert_true(try_cq(p, device.max_cqe));
    g_assert_false(try_cq(p, device.max_cqe + 1));
}

static void test_largest_region(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });
    Request r = request_new(p, IBV_WR_RDMA_WRITE, 8);
    g_autofree uint8_t *buffer = NULL;
    struct ibv_device_attr device;
    struct ibv_mr *mr;
    uint8_t *last;
    size_t size;

    assert_ok(ibv_query_device(p->context, &device));
    /* cases-pieces.c has those that only our provider allows. */
    size = MIN(device.max_mr_size, GIB);
    buffer = g_malloc(size);
    g_assert_cmpuint((uintptr_t)buffer % device.page_size_cap, !=, 0);
    mr = ibv_reg_mr(p->pd, buffer, size, FULL_ACCESS);
    g_assert_nonnull(mr);

    last = buffer + size - 8;
    request_aim(&r, (uintptr_t)last, mr->rkey);
    post(&p->a, r);
    expect_completion(&p->a, IBV_WC_SUCCESS);
    g_assert_cmpmem(last, 8, p->a.buffer, 8);
    assert_ok(ibv_dereg_mr(mr));
}

/* A late packet for a QP that has gone must not reach its successor. */
static void test_qp_numbers_are_not_reused_at_once(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .unconnected = true });
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);

    for (int i = 0; i < 50; i++) {
        uint32_t number = try_qp(p, (struct ibv_qp_cap) { 1, 1, 1, 1 });

        g_assert_cmpuint(number, >, 1);
        g_assert_true(g_hash_table_add(seen, GUINT_TO_POINTER(number)));
    }
}

/* This is why the guest fails two of rdma-core's own tests. */
static void test_library_shrinks_huge_depth(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .unconnected = true });
    struct ibv_qp_init_attr init = {
        .qp_type = IBV_QPT_UD, .send_cq = p->a.cq, .recv_cq = p->a.cq,
        .cap = { UINT32_MAX, UINT32_MAX, 1, 1 },
    };
    struct ibv_qp *qp = ibv_create_qp(p->pd, &init);

    g_assert_nonnull(qp);
    g_assert_cmpuint(init.cap.max_send_wr, ==, 1);
    g_assert_cmpuint(init.cap.max_recv_wr, ==, 1);
    assert_ok(ibv_destroy_qp(qp));
}

void add_query_cases(void)
{
    g_test_add_func("/largest-region", test_largest_region);
    g_test_add_func("/stock/huge-depth", test_library_shrinks_huge_depth);
    g_test_add_func("/query/qp", test_qp_attributes);
    g_test_add_func("/query/srq", test_srq_attributes);
    g_test_add_func("/query/limits", test_limits);
    g_test_add_func("/query/qp-numbers",
                    test_qp_numbers_are_not_reused_at_once);
}
