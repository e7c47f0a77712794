/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * verbs-cases: resizing a CQ and an SRQ loses no entry, and keeps their order.
 */

#include "verbs-cases.h"

#define MESSAGES 2000
#define IN_FLIGHT 8

static int resize_srq(Pair *p, uint32_t depth)
{
    return ibv_modify_srq(p->srq, &(struct ibv_srq_attr) { .max_wr = depth },
                          IBV_SRQ_MAX_WR);
}

void resize_queues(Pair *p, uint32_t depth)
{
    assert_ok(ibv_resize_cq(p->b.cq, depth));
    g_assert_cmpint(p->b.cq->cqe, >=, depth);
    assert_ok(resize_srq(p, depth));
}

void post_receives(Pair *p, uint64_t first, uint64_t count)
{
    for (uint64_t id = first; id < first + count; id++) {
        post_receive(&p->b, id, 8);
    }
}

void send_messages(Pair *p, unsigned count)
{
    while (count--) {
        post(&p->a, request_new(p, IBV_WR_SEND, 8));
        expect_completion(&p->a, IBV_WC_SUCCESS);
    }
}

void expect_receives(Pair *p, uint64_t first, uint64_t count)
{
    for (uint64_t id = first; id < first + count; id++) {
        g_assert_cmpuint(expect_completion(&p->b, IBV_WC_SUCCESS).wr_id, ==,
                         id);
    }
}

static void test_cq(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .b_cq_size = 7 });

    /* The entries then lie across the ring's end. */
    post_receives(p, 0, 50);
    send_messages(p, 5);
    expect_receives(p, 0, 5);
    send_messages(p, 6);

    assert_ok(ibv_resize_cq(p->b.cq, 300));
    g_assert_cmpint(p->b.cq->cqe, >=, 300);
    send_messages(p, 34);
    g_assert_cmpint(ibv_resize_cq(p->b.cq, 4), ==, EINVAL);
    expect_receives(p, 5, 37);

    assert_ok(ibv_resize_cq(p->b.cq, 8));
    g_assert_cmpint(p->b.cq->cqe, <, 300);
    send_messages(p, 5);
    expect_receives(p, 42, 8);
    expect_no_completion(&p->b);
}

static void test_cq_stays_armed(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });

    assert_ok(ibv_req_notify_cq(p->b.cq, false));
    assert_ok(ibv_resize_cq(p->b.cq, 1000));
    expect_no_cq_event(&p->b);
    post_receives(p, 0, 1);
    send_messages(p, 1);
    expect_cq_event(&p->b);
    expect_receives(p, 0, 1);
}

static void test_srq(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .srq = true,
                                                 .b_cq_size = 1000 });
    struct ibv_srq_attr attr;

    post_receives(p, 0, QUEUE_DEPTH);
    send_messages(p, 40);
    post_receives(p, QUEUE_DEPTH, 30);

    assert_ok(resize_srq(p, 300));
    assert_ok(ibv_query_srq(p->srq, &attr));
    g_assert_cmpuint(attr.max_wr, >=, 300);
    post_receives(p, QUEUE_DEPTH + 30, 246);
    g_assert_cmpint(resize_srq(p, 8), ==, EINVAL);
    send_messages(p, 295);

    assert_ok(resize_srq(p, 8));
    post_receives(p, 340, 3);
    send_messages(p, 8);
    expect_receives(p, 0, 343);
}

typedef struct Stream {
    Pair *p;
    int resizes;
    int done;
} Stream;

static void *keep_resizing(void *data)
{
    Stream *s = data;

    while (!g_atomic_int_get(&s->done)) {
        resize_queues(s->p, 2 * IN_FLIGHT << g_atomic_int_get(&s->resizes) % 5);
        g_atomic_int_inc(&s->resizes);
    }
    return NULL;
}

static void test_under_traffic(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .srq = true });
    Stream s = { p };
    GThread *thread = g_thread_new("resize", keep_resizing, &s);

    for (uint64_t id = 0; id < MESSAGES || g_atomic_int_get(&s.resizes) < 50;
         id += IN_FLIGHT) {
        for (int i = 0; i < IN_FLIGHT; i++) {
            post_receives(p, id + i, 1);
            post(&p->a, request_new(p, IBV_WR_SEND, 8));
        }
        expect_receives(p, id, IN_FLIGHT);
        for (int i = 0; i < IN_FLIGHT; i++) {
            expect_completion(&p->a, IBV_WC_SUCCESS);
        }
    }
    g_atomic_int_set(&s.done, true);
    g_thread_join(thread);
    expect_no_completion(&p->b);
}

void add_resize_cases(void)
{
    g_test_add_func("/like-rxe/resize/cq", test_cq);
    g_test_add_func("/like-rxe/resize/armed", test_cq_stays_armed);
    g_test_add_func("/like-rxe/resize/srq", test_srq);
    g_test_add_func("/ours/resize/under-traffic", test_under_traffic);
}
