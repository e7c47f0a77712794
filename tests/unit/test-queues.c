/*
 * Rings, doorbells, CQ notification, SRQs and the event backlogs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "harness/driver.h"

#define CQ_VECTOR (1U << PVRDMA_VECTOR_CQ)
#define ASYNC_VECTOR (1U << PVRDMA_VECTOR_ASYNC)

static void send_one(TestPair *p, uint32_t flags)
{
    test_post_recv(p->b, 1, 0, 0);
    TEST_POST(p->a, RDMA_OP_SEND, .flags = flags, .unsignaled = true);
    test_settle(p->net);
}

/* Takes the notification that @cq may have had. */
static bool notified(TestCq *cq)
{
    TestHost *host = cq->context->host;
    const uint32_t *handle;

    test_run(host);
    handle = test_ring_pop(&host->notify);
    g_assert_cmpint(!(pvrdma_take_interrupts(&host->dev) & CQ_VECTOR), ==,
                    !handle);
    g_assert_true(!handle || *handle == cq->handle);
    return handle;
}

static void test_arm_fires_once(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    send_one(p, 0);
    g_assert_false(notified(p->b->recv_cq));
    test_arm(p->b->recv_cq, PVRDMA_CQ_ARM);
    send_one(p, 0);
    g_assert_true(notified(p->b->recv_cq));
    send_one(p, 0);
    g_assert_false(notified(p->b->recv_cq));
}

static void test_arm_fires_for_a_backlog(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    TestCq *cq = p->b->recv_cq;

    send_one(p, 0);
    send_one(p, 0);
    test_arm(cq, PVRDMA_CQ_ARM_SOLICITED);
    g_assert_false(notified(cq));
    test_arm(cq, PVRDMA_CQ_ARM);
    g_assert_true(notified(cq));
    send_one(p, RDMA_SEND_SOLICITED);
    g_assert_false(notified(cq));

    /* The poll that follows an arm takes one entry at least. */
    test_expect(cq, 1, RDMA_WC_SUCCESS);
    test_expect(cq, 1, RDMA_WC_SUCCESS);
    test_arm(cq, PVRDMA_CQ_ARM);
    g_assert_false(notified(cq));
}

static void test_arm_for_solicited(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    test_arm(p->b->recv_cq, PVRDMA_CQ_ARM_SOLICITED);
    send_one(p, 0);
    g_assert_false(notified(p->b->recv_cq));
    send_one(p, RDMA_SEND_SOLICITED);
    g_assert_true(notified(p->b->recv_cq));
}

static void test_arm_for_solicited_fires_on_error(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    test_arm(p->a->send_cq, PVRDMA_CQ_ARM_SOLICITED);
    TEST_POST(p->a, 99);
    g_assert_true(notified(p->a->send_cq));
}

static void test_arm_is_never_narrowed(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    test_arm(p->b->recv_cq, PVRDMA_CQ_ARM);
    test_arm(p->b->recv_cq, PVRDMA_CQ_ARM_SOLICITED);
    send_one(p, 0);
    g_assert_true(notified(p->b->recv_cq));
}

static void test_cq_overflow(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.cq_depth = 4);

    for (int i = 0; i < 4; i++) {
        send_one(p, 0);
    }
    g_assert_cmpuint(test_events(p->b->host), ==, 0);
    send_one(p, 0);
    g_assert_cmpuint(test_completions(p->b->recv_cq), ==, 4);
    test_expect_event(p->b->host, RDMA_EVENT_CQ_ERR, p->b->recv_cq->handle);
    test_expect_event(p->b->host, RDMA_EVENT_QP_FATAL, p->b->handle);
    g_assert_cmpuint(test_counter(p->b->host, RDMA_CQ_OVERFLOWS), ==, 1);
    /* The sender must not hear that the lost message arrived. */
    test_expect(p->a->send_cq, 0, RDMA_WC_REM_OP_ERR);
}

static void test_cq_head_out_of_range(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.cq_depth = 4);

    p->b->recv_cq->ring.state->head = 8;
    send_one(p, 0);
    test_expect_event(p->b->host, RDMA_EVENT_CQ_ERR, p->b->recv_cq->handle);
}

static void test_tail_out_of_range(void)
{
    static const uint32_t tails[] = { 17, 31, 32, UINT32_MAX };

    for (size_t i = 0; i < 2 * G_N_ELEMENTS(tails); i++) {
        g_autoptr(TestPair) p = TEST_PAIR(.depth = 16);

        TEST_POST(p->a, RDMA_OP_SEND);
        TEST_POST(p->b, RDMA_OP_WRITE);
        (i % 2 ? p->b->sq : p->b->rq).state->tail = tails[i / 2];
        test_settle(p->net);
        test_expect_event(p->b->host, RDMA_EVENT_QP_FATAL, p->b->handle);
        g_assert_cmpuint(test_counter(p->b->host, RDMA_BAD_RINGS), ==, 1);
        g_assert_cmpuint(test_completions(p->b->recv_cq), ==, 0);
    }
}

static void test_guest_cannot_move_our_index(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    TEST_POST(p->a, RDMA_OP_WRITE, .id = 1);
    p->a->sq.state->head = 9;
    test_settle(p->net);
    test_expect(p->a->send_cq, 1, RDMA_WC_SUCCESS);
    g_assert_cmpuint(p->a->sq.state->head, ==, 1);
}

static void test_send_slot_is_held_until_done(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    TEST_POST(p->a, RDMA_OP_WRITE);
    test_pass(p->a->host, 1);
    g_assert_cmpuint(test_ring_count(&p->a->sq), ==, 1);
    test_pass(p->b->host, 1);
    g_assert_cmpuint(test_ring_count(&p->a->sq), ==, 0);
}

static void test_every_stride(void)
{
    PvrdmaConfig config = test_config();
    PvrdmaSge sges[RDMA_MAX_SGE], targets[RDMA_MAX_SGE];

    config.limits.max_sge = RDMA_MAX_SGE;
    for (uint32_t count = 1; count <= RDMA_MAX_SGE; count++) {
        g_autoptr(TestPair) p = TEST_PAIR(.config = &config, .max_sge = count,
                                          .depth = 2, .mr_size = count);

        for (uint32_t i = 0; i < count; i++) {
            sges[i] = test_sge(p->a->mr, i, 1);
            targets[i] = test_sge(p->b->mr, i, 1);
        }
        for (uint32_t seed = 1; seed <= 2; seed++) {
            test_mr_fill(p->a->mr, 0, count, seed);
            test_post_recv_sges(p->b, seed, targets, count);
            TEST_POST(p->a, RDMA_OP_SEND, .sges = sges, .num_sge = count);
            test_settle(p->net);
            test_expect(p->b->recv_cq, seed, RDMA_WC_SUCCESS);
            g_assert_true(test_mr_holds(p->b->mr, 0, count, seed));
        }
    }
}

static void test_doorbells_of_other_context(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.with_srq = true);
    TestQp *qp = p->b;
    TestContext *owner = qp->context;

    test_run(qp->host);
    qp->context = test_context_new(qp->host, false);
    TEST_POST(qp, RDMA_OP_WRITE);
    g_assert_cmpuint(test_sent(qp->host), ==, 0);
    test_doorbell(qp->context, PVRDMA_DOORBELL_CQ,
                  PVRDMA_CQ_ARM | qp->recv_cq->handle);
    test_post_recv(qp, 1, 0, 0);
    g_assert_cmpuint(test_counter(qp->host, RDMA_BAD_DOORBELLS), ==, 3);
    qp->context = owner;
    send_one(p, 0);
    g_assert_false(notified(qp->recv_cq));
}

static void test_meaningless_doorbells(void)
{
    static const uint32_t writes[][2] = {
        { PVRDMA_DOORBELL_QP, 1 },
        { PVRDMA_DOORBELL_QP, PVRDMA_QP_SEND },
        { PVRDMA_DOORBELL_QP, PVRDMA_QP_SEND | PVRDMA_DOORBELL_HANDLE },
        { PVRDMA_DOORBELL_QP, PVRDMA_CQ_ARM_SOLICITED | 1 },
        { PVRDMA_DOORBELL_CQ, 1 << 24 | 1 },
        { 16, PVRDMA_QP_SEND | 1 },
    };
    g_autoptr(TestPair) p = TEST_PAIR();

    for (size_t i = 0; i < G_N_ELEMENTS(writes); i++) {
        test_doorbell(p->a->context, writes[i][0], writes[i][1]);
        g_assert_cmpuint(test_counter(p->a->host, RDMA_BAD_DOORBELLS), ==,
                         i + 1);
    }
}

static void test_srq_serves_interleaved_messages(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.with_srq = true);
    TestQp *a2 = test_qp_new(p->a->context, TEST_OPTIONS());
    TestQp *b2 = test_qp_new(p->b->context, TEST_OPTIONS(.srq = p->b->srq));
    g_autofree TestFrame *late = NULL;

    test_qp_connect(a2, b2, TEST_OPTIONS());
    test_qp_connect(b2, a2, TEST_OPTIONS());
    test_post_recv(p->b, 1, 0, 2000);
    test_post_recv(p->b, 2, 2000, 2000);
    test_mr_fill(p->a->mr, 0, 2000, 1);
    test_mr_fill(a2->mr, 0, 2000, 2);
    TEST_POST(p->a, RDMA_OP_SEND, .length = 2000);
    test_pass(p->a->host, 1);
    late = test_frame_pop(p->a->host);
    TEST_POST(a2, RDMA_OP_SEND, .length = 2000);
    test_settle(p->net);
    test_frame_deliver(p->net, late);

    g_assert_cmpuint(test_expect(p->b->recv_cq, 1, 0).qp, ==, p->b->handle);
    g_assert_cmpuint(test_expect(b2->recv_cq, 2, 0).qp, ==, b2->handle);
    g_assert_true(test_mr_holds(p->b->mr, 0, 2000, 1));
    g_assert_true(test_mr_holds(p->b->mr, 2000, 2000, 2));
}

static uint32_t srq_limit(TestQp *qp)
{
    return test_command_ok(qp->host, &(PvrdmaCommand) {
        .code = PVRDMA_CMD_QUERY_SRQ, .handle = qp->srq->handle,
    }).srq.limit;
}

static void test_srq_limit_fires_once(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.with_srq = true);

    for (int i = 0; i < 4; i++) {
        test_post_recv(p->b, i, 0, 0);
    }
    g_assert_cmpuint(test_srq_limit(p->b->srq, 3), ==, 0);
    for (int left = 3; left >= 0; left--) {
        TEST_POST(p->a, RDMA_OP_SEND);
        test_settle(p->net);
        g_assert_cmpuint(test_events(p->b->host), ==, left < 3);
        g_assert_cmpuint(srq_limit(p->b), ==, left < 3 ? 0 : 3);
    }
    test_expect_event(p->b->host, RDMA_EVENT_SRQ_LIMIT, p->b->srq->handle);
}

static void test_srq_outlives_failed_qp(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.with_srq = true);

    test_post_recv(p->b, 1, 0, 2000);
    test_post_recv(p->b, 2, 0, 2000);
    TEST_POST(p->a, RDMA_OP_SEND, .length = 2000);
    test_pass(p->a->host, 1);
    test_qp_move(p->b, RDMA_QPS_ERR);
    test_expect(p->b->recv_cq, 1, RDMA_WC_FLUSH_ERR);
    test_expect_event(p->b->host, RDMA_EVENT_LAST_WQE, p->b->handle);
    test_qp_move(p->b, RDMA_QPS_ERR);
    g_assert_cmpuint(test_events(p->b->host), ==, 0);
    g_assert_cmpuint(test_ring_count(&p->b->srq->ring), ==, 1);
}

static void test_srq_corrupt(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.with_srq = true);

    p->b->srq->ring.state->tail = 17;
    TEST_POST(p->a, RDMA_OP_SEND);
    test_settle(p->net);
    test_expect_event(p->b->host, RDMA_EVENT_SRQ_ERR, p->b->srq->handle);
    test_expect_event(p->b->host, RDMA_EVENT_QP_FATAL, p->b->handle);
    test_expect(p->a->send_cq, 0, RDMA_WC_REM_OP_ERR);
}

static void test_notifications_wait_for_room(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    TestHost *host = p->b->host;

    for (int i = 0; i < PVRDMA_NOTIFY_RING_DEPTH + 10; i++) {
        test_arm(p->b->recv_cq, PVRDMA_CQ_ARM);
        send_one(p, 0);
        test_expect(p->b->recv_cq, 1, RDMA_WC_SUCCESS);
    }
    test_wait(p->net, 10000 * RDMA_MS);
    g_assert_cmpuint(test_ring_count(&host->notify), ==,
                     PVRDMA_NOTIFY_RING_DEPTH);
    host->notify.state->head = host->notify.state->tail;
    pvrdma_take_interrupts(&host->dev);

    /* One entry stands for all that waited. */
    test_wait(p->net, 200 * RDMA_MS);
    g_assert_true(notified(p->b->recv_cq));
    g_assert_false(notified(p->b->recv_cq));
    g_assert_cmpint(test_deadline(p->net), ==, RDMA_NEVER);
}

static void set_link(TestHost *host, bool up)
{
    rdma_device_set_ethernet(&host->dev.rdma, &host->mac, 1500, up);
}

static void fill_async_ring(TestHost *host)
{
    for (int i = 0; i < PVRDMA_ASYNC_RING_DEPTH; i++) {
        set_link(host, i % 2);
    }
    g_assert_cmpuint(test_events(host), ==, PVRDMA_ASYNC_RING_DEPTH);
}

static void empty_async_ring(TestHost *host)
{
    host->async.state->head = host->async.state->tail;
    pvrdma_take_interrupts(&host->dev);
}

static void test_events_wait_in_order(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.with_srq = true);
    TestHost *host = p->a->host;

    fill_async_ring(host);
    test_qp_move(p->a, RDMA_QPS_ERR);
    test_run(host);
    test_migrate(host);
    empty_async_ring(host);
    set_link(host, false);
    test_wait(p->net, RDMA_MS);
    g_assert_cmphex(pvrdma_take_interrupts(&host->dev), ==, ASYNC_VECTOR);
    test_expect_event(host, RDMA_EVENT_LAST_WQE, p->a->handle);
    test_expect_event(host, RDMA_EVENT_PORT_ERR, RDMA_PORT_NUMBER);
}

static void test_events_outlast_corrupt_rings(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    TestHost *host = p->b->host;

    host->async.state->head = UINT32_MAX;
    host->notify.state->head = UINT32_MAX;
    test_arm(p->b->recv_cq, PVRDMA_CQ_ARM);
    send_one(p, 0);
    set_link(host, false);
    g_assert_cmpuint(host->notify.state->tail, ==, 0);
    g_assert_cmpuint(host->async.state->tail, ==, 0);

    host->async.state->head = 0;
    host->notify.state->head = 0;
    test_wait(p->net, 200 * RDMA_MS);
    test_expect_event(host, RDMA_EVENT_PORT_ERR, RDMA_PORT_NUMBER);
    g_assert_true(notified(p->b->recv_cq));
}

static void test_last_port_event_is_the_truth(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    TestHost *host = p->a->host;

    fill_async_ring(host);
    set_link(host, false);
    set_link(host, true);
    set_link(host, false);
    empty_async_ring(host);
    test_wait(p->net, RDMA_MS);
    test_expect_event(host, RDMA_EVENT_PORT_ACTIVE, RDMA_PORT_NUMBER);
    test_expect_event(host, RDMA_EVENT_PORT_ERR, RDMA_PORT_NUMBER);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/queues/arm-fires-once", test_arm_fires_once);
    g_test_add_func("/queues/arm-for-solicited", test_arm_for_solicited);
    g_test_add_func("/queues/arm-for-solicited-fires-on-error",
                    test_arm_for_solicited_fires_on_error);
    g_test_add_func("/queues/arm-fires-for-a-backlog",
                    test_arm_fires_for_a_backlog);
    g_test_add_func("/queues/arm-is-never-narrowed",
                    test_arm_is_never_narrowed);
    g_test_add_func("/queues/cq-overflow", test_cq_overflow);
    g_test_add_func("/queues/cq-head-out-of-range", test_cq_head_out_of_range);
    g_test_add_func("/queues/tail-out-of-range", test_tail_out_of_range);
    g_test_add_func("/queues/guest-cannot-move-our-index",
                    test_guest_cannot_move_our_index);
    g_test_add_func("/queues/send-slot-is-held-until-done",
                    test_send_slot_is_held_until_done);
    g_test_add_func("/queues/every-stride", test_every_stride);
    g_test_add_func("/queues/doorbells-of-other-context",
                    test_doorbells_of_other_context);
    g_test_add_func("/queues/meaningless-doorbells",
                    test_meaningless_doorbells);
    g_test_add_func("/queues/srq-serves-interleaved-messages",
                    test_srq_serves_interleaved_messages);
    g_test_add_func("/queues/srq-limit-fires-once", test_srq_limit_fires_once);
    g_test_add_func("/queues/srq-outlives-failed-qp",
                    test_srq_outlives_failed_qp);
    g_test_add_func("/queues/srq-corrupt", test_srq_corrupt);
    g_test_add_func("/queues/notifications-wait-for-room",
                    test_notifications_wait_for_room);
    g_test_add_func("/queues/events-wait-in-order", test_events_wait_in_order);
    g_test_add_func("/queues/events-outlast-corrupt-rings",
                    test_events_outlast_corrupt_rings);
    g_test_add_func("/queues/last-port-event-is-the-truth",
                    test_last_port_event_is_the_truth);
    return g_test_run();
}
