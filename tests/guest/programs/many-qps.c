/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * many-qps: make and destroy QPs over and over, or hold many at once.
 */

#include "verbs-cases.h"

#include <stdio.h>

#define DEPTH   4
#define LENGTH  64

/* A QP that is connected to itself, with a PD, a CQ and an MR of its own. */
static End loop_open(const Pair *model)
{
    struct ibv_pd *pd = ibv_alloc_pd(model->context);
    struct ibv_qp_init_attr init = {
        .qp_type = IBV_QPT_RC, .cap = { DEPTH, DEPTH, 1, 1 },
    };
    End end = { .buffer = model->b.buffer, .attr = model->b.attr };

    g_assert_nonnull(pd);
    end.mr = ibv_reg_mr(pd, end.buffer, 2 * (size_t)LENGTH, FULL_ACCESS);
    g_assert_nonnull(end.mr);
    end.cq = ibv_create_cq(model->context, DEPTH, NULL, NULL, 0);
    g_assert_nonnull(end.cq);
    init.send_cq = end.cq;
    init.recv_cq = end.cq;
    end.qp = ibv_create_qp(pd, &init);
    g_assert_nonnull(end.qp);
    end.attr.dest_qp_num = end.qp->qp_num;
    end.attr.rq_psn = end.attr.sq_psn;
    end_start(&end, IBV_QPS_RTS);
    return end;
}

static void loop_use(End *end)
{
    static uint8_t fill;
    Request r = {
        .wr = { .opcode = IBV_WR_SEND, .num_sge = 1,
                .send_flags = IBV_SEND_SIGNALED },
        .sge = end_sge(end, LENGTH, LENGTH),
    };

    memset(end->buffer + LENGTH, ++fill, LENGTH);
    post_receive(end, 0, LENGTH);
    post(end, r);
    expect_completion(end, IBV_WC_SUCCESS);
    expect_completion(end, IBV_WC_SUCCESS);
    assert_ok(memcmp(end->buffer, end->buffer + LENGTH, LENGTH));
}

static void loop_close(End *end)
{
    struct ibv_pd *pd = end->qp->pd;

    assert_ok(ibv_destroy_qp(end->qp));
    assert_ok(ibv_destroy_cq(end->cq));
    assert_ok(ibv_dereg_mr(end->mr));
    assert_ok(ibv_dealloc_pd(pd));
}

static void churn(const Pair *model, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        End end = loop_open(model);

        loop_use(&end);
        loop_close(&end);
    }
}

/* Uses each QP before and after a wait for the end of the input. */
static void hold(const Pair *model, size_t count)
{
    g_autofree End *ends = g_new(End, count);

    for (size_t i = 0; i < count; i++) {
        ends[i] = loop_open(model);
        loop_use(&ends[i]);
    }
    g_print("holding\n");
    g_assert_cmpint(getchar(), ==, EOF);
    for (size_t i = 0; i < count; i++) {
        loop_use(&ends[i]);
        loop_close(&ends[i]);
    }
}

int main(int argc, char **argv)
{
    g_autoptr(Pair) model = NULL;
    guint64 count;

    if (argc != 3 ||
        !(g_str_equal(argv[1], "churn") || g_str_equal(argv[1], "hold")) ||
        !g_ascii_string_to_unsigned(argv[2], 10, 0, G_MAXINT, &count, NULL)) {
        g_printerr("Usage: many-qps churn|hold COUNT\n");
        return 2;
    }
    model = pair_new((PairOptions) { .unconnected = true });
    (g_str_equal(argv[1], "hold") ? hold : churn)(model, count);
    return 0;
}
