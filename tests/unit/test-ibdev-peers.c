/*
 * Peers that the host is slow to find, or never finds.  The mock blocks until
 * it is released, so a device that waited for it would hang these tests.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <poll.h>
#include <unistd.h>

#include "hw/rdma/ibdev/internal.h"
#include "ibdev-fixture.h"

/* The guest's IPv4 address is the slow peer, and this is a quick one. */
#define QUICK .gid_index = TEST_GID_IPV6

static void block(Rig *rig)
{
    RdmaGid peer = test_gid(&rig->host, TEST_GID_IPV4);

    mock_block(&peer);
}

static void release(Rig *rig, int err)
{
    mock_release(err);
    rig_settle(rig);
}

/* The guest takes rig->a to RTS, while its twin stays in INIT. */
static Rig *connect_slowly(const TestOptions *options)
{
    Rig *rig = rig_new(RIG_RXE, options);

    g_assert_cmpuint(test_qp_move(rig->a, RDMA_QPS_RESET), ==, 0);
    block(rig);
    test_qp_connect(rig->a, rig->b, options);
    rig_settle(rig);
    g_assert_cmpint(mock.blocked_calls, ==, 1);
    return rig;
}

static void check_send(Rig *rig, TestQp *from, TestQp *to)
{
    test_post_recv(to, 8, 0, 100);
    TEST_POST(from, RDMA_OP_SEND, .id = 9, .length = 8);
    rig_settle(rig);
    test_expect(from->send_cq, 9, RDMA_WC_SUCCESS);
    test_expect(to->recv_cq, 8, RDMA_WC_SUCCESS);
}

static void test_work_waits(void)
{
    g_autoptr(Rig) rig = connect_slowly(TEST_OPTIONS());

    test_post_recv(rig->b, 1, 0, 100);
    TEST_POST(rig->a, RDMA_OP_SEND, .id = 2, .length = 8);
    rig_settle(rig);
    g_assert_cmpuint(test_completions(rig->a->send_cq), ==, 0);
    g_assert_cmpuint(test_qp_query(rig->a).state, ==, RDMA_QPS_RTS);
    g_assert_cmpuint(test_qp_query(rig->a).sq_psn, ==, TEST_PSN);
    release(rig, 0);
    test_expect(rig->a->send_cq, 2, RDMA_WC_SUCCESS);
    test_expect(rig->b->recv_cq, 1, RDMA_WC_SUCCESS);
}

static void test_others_go_on(void)
{
    g_autoptr(Rig) rig = connect_slowly(TEST_OPTIONS());

    rig_connect(rig, TEST_OPTIONS(QUICK));
    check_send(rig, rig->a, rig->b);
}

static void test_first_send_fails(void)
{
    g_autoptr(Rig) rig = connect_slowly(TEST_OPTIONS());

    test_post_recv(rig->a, 1, 0, 100);
    TEST_POST(rig->a, RDMA_OP_SEND, .id = 2, .unsignaled = true);
    TEST_POST(rig->a, RDMA_OP_SEND, .id = 3);
    release(rig, ETIMEDOUT);
    test_expect(rig->a->send_cq, 2, RDMA_WC_RETRY_EXC_ERR);
    test_expect(rig->a->send_cq, 3, RDMA_WC_FLUSH_ERR);
    test_expect(rig->a->recv_cq, 1, RDMA_WC_FLUSH_ERR);
    g_assert_cmpuint(test_qp_query(rig->a).state, ==, RDMA_QPS_ERR);
}

static void test_idle_qp_gets_an_event(void)
{
    g_autoptr(Rig) rig = connect_slowly(TEST_OPTIONS(.with_srq = true));

    release(rig, ETIMEDOUT);
    test_expect_event(&rig->host, RDMA_EVENT_QP_FATAL, rig->a->handle);
    test_expect_event(&rig->host, RDMA_EVENT_LAST_WQE, rig->a->handle);
}

/* It has no retries to run out of. */
static void test_unreliable_qp_gets_an_event(void)
{
    g_autoptr(Rig) rig = connect_slowly(TEST_OPTIONS(.extended = true,
                                                     .type = RDMA_QP_UC));

    TEST_POST(rig->a, RDMA_OP_SEND, .id = 2);
    release(rig, ETIMEDOUT);
    test_expect_event(&rig->host, RDMA_EVENT_QP_FATAL, rig->a->handle);
    test_expect(rig->a->send_cq, 2, RDMA_WC_FLUSH_ERR);
}

static void test_stopped_vm_hears_later(void)
{
    g_autoptr(Rig) rig = connect_slowly(TEST_OPTIONS());
    struct pollfd backend = { ibdev_backend(rig->ibdev)->fd, POLLIN };

    rig_set_running(rig, false);
    rig_advance(rig, 0);
    mock_release(ETIMEDOUT);
    g_assert_cmpint(poll(&backend, 1, -1), ==, 1);
    rig_advance(rig, 0);
    g_assert_cmpuint(test_ring_count(&rig->host.async), ==, 0);
    rig_set_running(rig, true);
    g_assert_cmpint(poll(&backend, 1, 0), ==, 1);
    rig_settle(rig);
    test_expect_event(&rig->host, RDMA_EVENT_QP_FATAL, rig->a->handle);
}

static void test_error_does_not_wait(void)
{
    g_autoptr(Rig) rig = connect_slowly(TEST_OPTIONS());

    test_post_recv(rig->a, 1, 0, 100);
    g_assert_cmpuint(test_qp_move(rig->a, RDMA_QPS_ERR), ==, 0);
    rig_settle(rig);
    test_expect(rig->a->recv_cq, 1, RDMA_WC_FLUSH_ERR);
    release(rig, 0);
    g_assert_cmpuint(test_events(&rig->host), ==, 0);
}

/* What the host says of the first peer must not touch the second. */
static void test_reset_and_connect_again(void)
{
    g_autoptr(Rig) rig = connect_slowly(TEST_OPTIONS());

    test_post_recv(rig->a, 1, 0, 100);
    g_assert_cmpuint(test_qp_move(rig->a, RDMA_QPS_RESET), ==, 0);
    rig->a->gid_index = TEST_GID_IPV6;
    test_qp_connect(rig->a, rig->b, TEST_OPTIONS());
    test_post_recv(rig->a, 2, 0, 100);
    release(rig, ETIMEDOUT);
    TEST_POST(rig->b, RDMA_OP_SEND, .length = 8);
    rig_settle(rig);
    test_expect(rig->a->recv_cq, 2, RDMA_WC_SUCCESS);
    check_send(rig, rig->a, rig->b);
}

static void test_destroyed_qp_receives_nothing(void)
{
    g_autoptr(Rig) rig = connect_slowly(TEST_OPTIONS());

    test_post_recv(rig->a, 1, 0, 100);
    test_handle_command(&rig->host, PVRDMA_CMD_DESTROY_QP, rig->a->handle);
    mock_release(0);
    test_mr_fill(rig->b->mr, 0, 100, 7);
    TEST_POST(rig->b, RDMA_OP_SEND, .id = 2, .length = 100);
    rig_settle(rig);
    test_expect(rig->b->send_cq, 2, RDMA_WC_RETRY_EXC_ERR);
    g_assert_true(test_mr_holds(rig->a->mr, 0, 100, 0));
}

/* The mock checks that the QP, SRQ and PD go in order, and all in the end. */
static void test_device_goes(void)
{
    g_autoptr(Rig) rig = connect_slowly(TEST_OPTIONS(.with_srq = true));

    rig_connect(rig, TEST_OPTIONS(.type = RDMA_QP_UD));
    TEST_POST(rig->a, RDMA_OP_SEND);
    rig_settle(rig);
    g_assert_cmpint(mock.blocked_calls, ==, 2);
}

static void test_held_changes_are_limited(void)
{
    g_autoptr(Rig) rig = connect_slowly(TEST_OPTIONS());

    for (int held = 1; held < IBDEV_MAX_HELD_CHANGES; held++) {
        g_assert_cmpuint(test_qp_move(rig->a, RDMA_QPS_RTS), ==, 0);
    }
    g_assert_cmpuint(test_qp_move(rig->a, RDMA_QPS_RTS), !=, 0);
    release(rig, 0);
    check_send(rig, rig->a, rig->b);
}

static void test_threads_are_limited(void)
{
    g_autoptr(Rig) rig = connect_slowly(TEST_OPTIONS());
    const TestOptions *options = TEST_OPTIONS(.cq = rig->a->send_cq,
                                              .mr = rig->a->mr);
    TestQp *qp = NULL;

    for (int i = 0; i < IBDEV_MAX_WORKERS + 1; i++) {
        qp = test_qp_new(rig->context, options);
        test_qp_connect(qp, qp, options);
    }
    rig_settle(rig);
    g_assert_cmpint(mock.blocked_calls, ==, IBDEV_MAX_WORKERS);
    g_assert_cmpuint(test_qp_move(qp, RDMA_QPS_RESET), ==, 0);
    g_assert_cmpuint(rig->ibdev->workers.jobs, ==, IBDEV_MAX_WORKERS + 1);
    test_qp_connect(qp, rig->a, options);
    release(rig, 0);
    check_send(rig, qp, rig->a);
}

static void test_only_that_peers_mads_wait(void)
{
    g_autoptr(Rig) rig = connect_slowly(TEST_OPTIONS());
    TestQp *gsi = rig_gsi_new(rig);
    int mux = rig_accept(rig, RDMA_SECOND);

    test_post_recv(gsi, 1, 1000, RDMA_GRH_SIZE + RDMA_MAD_SIZE);
    for (int i = 0; i < IBDEV_MAX_HELD_MADS + 1; i++) {
        TEST_POST(gsi, RDMA_OP_SEND, .id = 2, .length = RDMA_MAD_SIZE);
        rig_settle(rig);
        test_expect(gsi->send_cq, 2, RDMA_WC_SUCCESS);
    }
    g_assert_cmpuint(test_counter(&rig->host, RDMA_DROP_QUEUE_FULL), ==, 1);
    TEST_POST(gsi, RDMA_OP_SEND, .unsignaled = true,
              .length = RDMA_MAD_SIZE)->ud.av.dgid[15] = 9;
    rig_settle(rig);
    g_assert_cmpuint(test_counter(&rig->host, RDMA_TX_MUX_MADS), ==, 1);
    g_assert_cmpuint(test_completions(gsi->recv_cq), ==, 0);

    release(rig, 0);
    test_expect(gsi->recv_cq, 1, RDMA_WC_SUCCESS);
    g_assert_cmpuint(test_counter(&rig->host, RDMA_DROP_NO_BUFFER), ==,
                     IBDEV_MAX_HELD_MADS - 1);
    close(mux);
}

static void test_datagrams_are_dropped(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE, .type = RDMA_QP_UD);

    block(rig);
    TEST_POST(rig->a, RDMA_OP_SEND, .id = 1);
    TEST_POST(rig->a, RDMA_OP_SEND, .id = 2);
    rig_settle(rig);
    g_assert_cmpuint(test_completions(rig->a->send_cq), ==, 0);
    release(rig, ETIMEDOUT);
    test_expect(rig->a->send_cq, 1, RDMA_WC_SUCCESS);
    test_expect(rig->a->send_cq, 2, RDMA_WC_SUCCESS);
    g_assert_cmpuint(test_counter(&rig->host, RDMA_DROP_LINK_DOWN), ==, 2);
    rig_advance(rig, 5 * RDMA_SECOND);
    check_send(rig, rig->a, rig->b);
}

static void test_datagrams_leave_threads(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE);
    const TestOptions *options = TEST_OPTIONS(
        .type = RDMA_QP_UD, .cq = rig->a->send_cq, .mr = rig->a->mr);
    TestQp *qp = NULL;

    block(rig);
    for (int i = 0; i < IBDEV_MAX_WORKERS; i++) {
        qp = test_qp_new(rig->context, options);
        test_qp_connect(qp, qp, options);
        TEST_POST(qp, RDMA_OP_SEND, .id = 1)->ud.av.hop_limit = i + 1;
    }
    rig_connect(rig, TEST_OPTIONS(QUICK));
    check_send(rig, rig->a, rig->b);
    g_assert_cmpint(mock.blocked_calls, ==, IBDEV_MAX_WORKERS / 2);
    release(rig, ETIMEDOUT);
    g_assert_cmpuint(test_completions(qp->send_cq), ==, IBDEV_MAX_WORKERS);
}

/* Takes every worker for datagrams, twice over. */
static void seek_absent_peers(Rig *rig)
{
    TestQp *idle = test_qp_new(rig->context, TEST_OPTIONS());
    const TestOptions *options = TEST_OPTIONS(
        .type = RDMA_QP_UD, .cq = idle->send_cq, .mr = idle->mr);

    block(rig);
    for (int i = 0; i < IBDEV_MAX_WORKERS / 2; i++) {
        TestQp *qp = test_qp_new(rig->context, options);

        test_qp_connect(qp, qp, options);
        TEST_POST(qp, RDMA_OP_SEND)->ud.av.hop_limit = 100 + i;
        TEST_POST(qp, RDMA_OP_SEND)->ud.av.hop_limit = 200 + i;
    }
    rig_settle(rig);
}

static void test_refused_qp_is_served_first(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE, .type = RDMA_QP_UD, QUICK);

    seek_absent_peers(rig);
    test_post_recv(rig->b, 2, 0, 100);
    TEST_POST(rig->a, RDMA_OP_SEND, .id = 1);
    rig_settle(rig);
    g_assert_cmpuint(test_completions(rig->a->send_cq), ==, 0);
    mock_release(ETIMEDOUT);
    block(rig);
    rig_settle(rig);
    test_expect(rig->a->send_cq, 1, RDMA_WC_SUCCESS);
    g_assert_cmpint(mock.blocked_calls, ==, IBDEV_MAX_WORKERS / 2);
}

static void test_expired_handle_serves(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE, .type = RDMA_QP_UD);

    check_send(rig, rig->a, rig->b);
    seek_absent_peers(rig);
    rig_advance(rig, 30 * RDMA_SECOND);
    check_send(rig, rig->a, rig->b);
    check_send(rig, rig->a, rig->b);
    g_assert_cmpint(mock.blocked_calls, ==, IBDEV_MAX_WORKERS / 2 + 1);

    release(rig, ETIMEDOUT);
    test_post_recv(rig->b, 1, 0, 100);
    TEST_POST(rig->a, RDMA_OP_SEND, .id = 2);
    rig_settle(rig);
    test_expect(rig->a->send_cq, 2, RDMA_WC_SUCCESS);
    g_assert_cmpuint(test_completions(rig->b->recv_cq), ==, 0);
}

static void *act_as_pinned_vcpu(void *rig)
{
    cpu_set_t one;

    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    g_assert_no_errno(sched_setaffinity(0, sizeof(one), &one));
    g_assert_no_errno(sched_setscheduler(0, SCHED_BATCH,
                                         &(struct sched_param) { 0 }));
    seek_absent_peers(rig);
    return NULL;
}

static void test_workers_are_not_like_the_vcpu(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE, .type = RDMA_QP_UD);
    cpu_set_t cpus;

    g_thread_join(g_thread_new("vcpu", act_as_pinned_vcpu, rig));
    g_assert_no_errno(sched_getaffinity(0, sizeof(cpus), &cpus));
    g_assert_true(CPU_EQUAL(&mock.cpus, &cpus));
    g_assert_cmpint(mock.policy, ==, sched_getscheduler(0));
}

#define ADD(name) g_test_add_func("/ibdev/peers/" #name, test_##name)

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD(work_waits);
    ADD(others_go_on);
    ADD(first_send_fails);
    ADD(idle_qp_gets_an_event);
    ADD(stopped_vm_hears_later);
    ADD(error_does_not_wait);
    ADD(reset_and_connect_again);
    ADD(destroyed_qp_receives_nothing);
    ADD(device_goes);
    ADD(held_changes_are_limited);
    ADD(threads_are_limited);
    ADD(only_that_peers_mads_wait);
    ADD(datagrams_are_dropped);
    ADD(datagrams_leave_threads);
    ADD(refused_qp_is_served_first);
    ADD(expired_handle_serves);
    ADD(workers_are_not_like_the_vcpu);
    g_test_add_func("/ibdev/peers/unreliable",
                    test_unreliable_qp_gets_an_event);
    return g_test_run();
}
