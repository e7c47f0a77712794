/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * verbs-cases: completion events and asynchronous events.
 */

#include "verbs-cases.h"

static void send_one(Pair *p, unsigned flags)
{
    Request r = request_new(p, IBV_WR_SEND, 8);

    r.wr.send_flags |= flags;
    post_receive(&p->b, 0, 8);
    deliver(p, r);
}

static void test_arm_fires_once(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });

    assert_ok(ibv_req_notify_cq(p->b.cq, false));
    expect_no_cq_event(&p->b);
    send_one(p, 0);
    expect_cq_event(&p->b);
    send_one(p, 0);
    expect_no_cq_event(&p->b);
}

static void test_solicited_only(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });

    assert_ok(ibv_req_notify_cq(p->b.cq, true));
    send_one(p, 0);
    expect_no_cq_event(&p->b);
    send_one(p, IBV_SEND_SOLICITED);
    expect_cq_event(&p->b);
}

static void test_error_counts_as_solicited(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });

    assert_ok(ibv_req_notify_cq(p->b.cq, true));
    post_receive(&p->b, 1, 8);
    end_move(&p->b, IBV_QPS_ERR);
    expect_cq_event(&p->b);
    expect_completion(&p->b, IBV_WC_WR_FLUSH_ERR);
}

static uint32_t srq_limit(Pair *p)
{
    struct ibv_srq_attr attr;

    assert_ok(ibv_query_srq(p->srq, &attr));
    return attr.srq_limit;
}

static void test_srq_limit(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .srq = true });
    Request r = request_new(p, IBV_WR_SEND, 8);

    for (int id = 0; id < 6; id++) {
        post_receive(&p->b, id, 8);
    }
    assert_ok(ibv_modify_srq(p->srq, &(struct ibv_srq_attr) { .srq_limit = 4 },
                             IBV_SRQ_LIMIT));
    g_assert_cmpuint(srq_limit(p), ==, 4);
    g_assert_cmpuint(deliver(p, r).wr_id, ==, 0);
    g_assert_cmpuint(deliver(p, r).wr_id, ==, 1);
    expect_no_event(p);

    /* This leaves three, which is below the limit; the event disarms it. */
    deliver(p, r);
    expect_event(p, IBV_EVENT_SRQ_LIMIT_REACHED, p->srq);
    g_assert_cmpuint(srq_limit(p), ==, 0);
    deliver(p, r);
    expect_no_event(p);
}

static void test_last_wqe_reached(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .srq = true });

    post_receive(&p->b, 1, 8);
    end_move(&p->b, IBV_QPS_ERR);
    expect_event(p, IBV_EVENT_QP_LAST_WQE_REACHED, p->b.qp);
    /* The SRQ's buffers belong to its other QPs too, so none is flushed. */
    expect_no_completion(&p->b);
}

static void test_send_queue_drains(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });

    /* With no receive posted, this stays under way. */
    post(&p->a, request_new(p, IBV_WR_SEND, 8));
    expect_no_completion(&p->a);
    p->a.attr.en_sqd_async_notify = true;
    end_move(&p->a, IBV_QPS_SQD);
    post(&p->a, request_new(p, IBV_WR_RDMA_WRITE, 64));
    expect_no_event(p);

    post_receive(&p->b, 1, 8);
    expect_completion(&p->a, IBV_WC_SUCCESS);
    expect_event(p, IBV_EVENT_SQ_DRAINED, p->a.qp);
    expect_no_completion(&p->a);
    assert_zero(p->b.buffer + 8, 56);

    end_move(&p->a, IBV_QPS_RTS);
    expect_completion(&p->a, IBV_WC_SUCCESS);
    g_assert_cmpmem(p->b.buffer, 64, p->a.buffer, 64);
}

static void test_idle_queue_drains_at_once(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });

    p->a.attr.en_sqd_async_notify = true;
    end_move(&p->a, IBV_QPS_SQD);
    expect_event(p, IBV_EVENT_SQ_DRAINED, p->a.qp);
    g_assert_cmpint(end_state(&p->a), ==, IBV_QPS_SQD);
}

static void test_cq_overflow(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .b_cq_size = 4 });
    int room = p->b.cq->cqe;

    g_assert_cmpint(room, <, QUEUE_DEPTH / 2);
    for (int id = 0; id < room; id++) {
        post_receive(&p->b, id, 8);
        post(&p->a, request_new(p, IBV_WR_SEND, 8));
        expect_completion(&p->a, IBV_WC_SUCCESS);
    }
    expect_no_event(p);

    /* A CQ may hold a little more than it says. */
    for (int id = room; id < 2 * room + 2; id++) {
        post_receive(&p->b, id, 8);
        post(&p->a, request_new(p, IBV_WR_SEND, 8));
    }
    expect_event(p, IBV_EVENT_CQ_ERR, p->b.cq);
    for (int id = 0; id < room; id++) {
        g_assert_cmpuint(expect_completion(&p->b, IBV_WC_SUCCESS).wr_id, ==,
                         id);
    }
}

static void test_first_packet_in_rtr(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .unconnected = true });

    end_start(&p->a, IBV_QPS_RTS);
    end_start(&p->b, IBV_QPS_RTR);
    send_one(p, 0);
    expect_event(p, IBV_EVENT_COMM_EST, p->b.qp);
    send_one(p, 0);
    expect_no_event(p);
}

void add_event_cases(void)
{
    g_test_add_func("/event/arm-fires-once", test_arm_fires_once);
    g_test_add_func("/event/solicited", test_solicited_only);
    g_test_add_func("/event/solicited-error", test_error_counts_as_solicited);
    g_test_add_func("/event/srq-limit", test_srq_limit);
    g_test_add_func("/event/last-wqe", test_last_wqe_reached);
    g_test_add_func("/event/sq-drain", test_send_queue_drains);
    g_test_add_func("/event/sq-drain-idle", test_idle_queue_drains_at_once);
    g_test_add_func("/event/cq-overflow", test_cq_overflow);
    g_test_add_func("/event/established", test_first_packet_in_rtr);
}
