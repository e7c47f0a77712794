/*
 * When and where the device runs, on a virtual clock.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/eventfd.h>
#include <unistd.h>

#include "runtime-fixture.h"

#define LEASE_NS (500 * RDMA_US)

static TestQp *loopback(TestOwner *o, bool kernel)
{
    TestQp *qp = test_loopback_new(test_context_new(&o->host, kernel),
                                   TEST_OPTIONS());

    test_run(&o->host);
    return qp;
}

/* A QP whose frames go to the netdev, where nobody answers. */
static TestQp *unanswered(TestOwner *o)
{
    static TestHost elsewhere = { .mac = { { 0x52, 0x54, 0, 0, 0, 2 } } };
    static TestMr region;
    static TestQp peer = { .host = &elsewhere, .qpn = 77, .mr = &region };
    TestQp *qp = test_qp_new(test_context_new(&o->host, false), TEST_OPTIONS());

    test_qp_connect(qp, &peer, TEST_OPTIONS());
    test_run(&o->host);
    return qp;
}

static void poll_times(TestQp *qp, int count)
{
    while (count--) {
        test_poll(qp->send_cq);
    }
}

static void wake_at(TestOwner *o, int64_t now)
{
    o->now = now;
    pvrdma_runtime_run(o->rt, PVRDMA_WAKE_FD);
}

static void test_doorbell_does_the_work(void)
{
    g_autoptr(TestOwner) o = test_owner_new(false);
    TestQp *qp = loopback(o, false);

    test_arm(qp->send_cq, PVRDMA_CQ_ARM);
    TEST_POST(qp, RDMA_OP_WRITE, .id = 5, .length = 64);
    g_assert_cmpuint(test_ring_count(&qp->send_cq->ring), ==, 1);
    g_assert_cmpuint(o->interrupts[PVRDMA_VECTOR_CQ], ==, 1);
    g_assert_false(o->kicked);
}

static void test_loop_finishes_long_work(void)
{
    g_autoptr(TestOwner) o = test_owner_new(false);
    TestQp *qp = test_loopback_new(test_context_new(&o->host, false),
                                   TEST_OPTIONS(.mr_size = 4 * RDMA_MIB));

    test_run(&o->host);
    TEST_POST(qp, RDMA_OP_WRITE, .id = 5, .length = 4 * RDMA_MIB);
    g_assert_cmpuint(test_ring_count(&qp->send_cq->ring), ==, 0);
    g_assert_true(o->kicked);
    test_expect(qp->send_cq, 5, RDMA_WC_SUCCESS);
}

static void test_timer_sends_again(void)
{
    g_autoptr(TestOwner) o = test_owner_new(false);

    TEST_POST(unanswered(o), RDMA_OP_SEND, .length = 8);
    test_run(&o->host);
    o->now = o->timer_at - 1;
    pvrdma_runtime_run(o->rt, PVRDMA_WAKE_KICK);
    g_assert_cmpuint(o->frames, ==, 1);
    o->now++;
    test_run(&o->host);
    g_assert_cmpuint(o->frames, ==, 2);
}

/* With the lock held here, a doorbell that waited for it would hang. */
static void test_polls_and_receives_never_wait(void)
{
    g_autoptr(TestOwner) o = test_owner_new(false);
    TestQp *qp = loopback(o, false);

    runtime_lock(o->rt);
    poll_times(qp, 20);
    test_post_recv(qp->peer, 7, 0, 64);
    runtime_unlock(o->rt);
    TEST_POST(qp, RDMA_OP_SEND, .length = 8);
    test_expect(qp->peer->recv_cq, 7, RDMA_WC_SUCCESS);
}

/* Taking the lock brings the device's time up to date. */
static void test_empty_poll_takes_no_lock(void)
{
    g_autoptr(TestOwner) o = test_owner_new(false);
    TestQp *qp = loopback(o, false);

    poll_times(qp, 20);
    o->now += LEASE_NS / 2;
    poll_times(qp, 10);
    g_assert_cmpint(o->rt->dev.rdma.now, ==, o->now - LEASE_NS / 2);
}

static void test_lease_runs_out(void)
{
    g_autoptr(TestOwner) o = test_owner_new(false);
    TestQp *qp = unanswered(o);
    int64_t end = o->now + LEASE_NS;

    poll_times(qp, 1);
    TEST_POST(qp, RDMA_OP_SEND, .length = 8);
    wake_at(o, end - 1);
    g_assert_cmpint(o->timer_at, ==, RDMA_NEVER);
    wake_at(o, end);
    g_assert_cmpint(o->timer_at, !=, RDMA_NEVER);

    for (int i = 0; i < 16; i++) {
        g_assert_false(o->rt->lease.held);
        test_post_recv(qp, i, 0, 8);
    }
    g_assert_true(o->rt->lease.held);
}

static void test_arm_ends_lease_unless_another_spins(void)
{
    g_autoptr(TestOwner) o = test_owner_new(false);
    TestQp *spinner = loopback(o, false), *sleeper = loopback(o, false);

    poll_times(spinner, 15);
    test_arm(sleeper->send_cq, PVRDMA_CQ_ARM);
    g_assert_false(o->rt->lease.held);
    poll_times(spinner, 1);
    test_arm(sleeper->send_cq, PVRDMA_CQ_ARM);
    poll_times(sleeper, 1);
    g_assert_true(o->rt->lease.held);
    test_arm(spinner->send_cq, PVRDMA_CQ_ARM);
    poll_times(spinner, 1);
    g_assert_false(o->rt->lease.held);
}

static void test_loop_rests_beside_a_spinner(void)
{
    g_autoptr(TestOwner) o = test_owner_new(false);
    int64_t start = o->now + LEASE_NS + RDMA_MS;

    poll_times(loopback(o, false), 16);
    for (int us = 0; us <= 100; us += 20) {
        wake_at(o, start + us * RDMA_US);
        g_assert_false(o->rt->lease.held);
    }
    wake_at(o, start + 101 * RDMA_US);
    g_assert_true(o->rt->lease.held);
}

static void test_only_programs_yield(void)
{
    g_autoptr(TestOwner) o = test_owner_new(false);
    TestQp *kernel = loopback(o, true), *user = loopback(o, false);

    poll_times(kernel, 100);
    poll_times(user, 7);
    test_arm(user->peer->send_cq, PVRDMA_CQ_ARM);
    poll_times(user, 7);
    g_assert_cmpuint(o->yields, ==, 0);
    poll_times(user, 1);
    g_assert_cmpuint(o->yields, ==, 1);
}

static void test_vain_yields_get_rare(void)
{
    g_autoptr(TestOwner) o = test_owner_new(false);
    TestQp *qp = loopback(o, false);

    poll_times(qp, 16 * 8 + 64);
    g_assert_cmpuint(o->yields, ==, 16 + 1);
    /* Another thread has run. */
    o->now += 10 * RDMA_US;
    poll_times(qp, 8);
    g_assert_cmpuint(o->yields, ==, 16 + 2);
}

static void test_traps_are_counted(const void *ioeventfds)
{
    g_autoptr(TestOwner) o = test_owner_new(ioeventfds);
    TestQp *qp = loopback(o, true);

    poll_times(qp, 3);
    test_post_recv(qp->peer, 1, 0, 8);
    TEST_POST(qp, RDMA_OP_SEND, .length = 8);
    test_arm(qp->send_cq, PVRDMA_CQ_ARM);
    test_doorbell(qp->context, 12, 0);
    pvrdma_runtime_read_doorbell(o->rt, RDMA_PAGE_SIZE);
    pvrdma_runtime_write_doorbell(o->rt, 0, 0, 1);
    g_assert_cmpint(test_owner_counter(o, "doorbell-traps"), ==, 9);
    g_assert_cmpint(test_owner_counter(o, "bad-doorbells"), ==, 1);
}

static void test_programs_send_and_arm_at_once(void)
{
    g_autoptr(TestOwner) o = test_owner_new(true);

    for (int kernel = 0; kernel <= 1; kernel++) {
        TestQp *qp = loopback(o, kernel);
        const uint32_t rows[][3] = {
            { PVRDMA_DOORBELL_QP, PVRDMA_QP_SEND | qp->handle, kernel },
            { PVRDMA_DOORBELL_QP, PVRDMA_QP_RECV | qp->handle, true },
            { PVRDMA_DOORBELL_CQ, PVRDMA_CQ_ARM | qp->send_cq->handle, kernel },
            { PVRDMA_DOORBELL_CQ, PVRDMA_CQ_POLL | qp->send_cq->handle, true },
        };

        for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
            g_assert_cmpint(test_owner_has_ioeventfd(o, qp->context, rows[i][0],
                                                     rows[i][1]), ==,
                            rows[i][2]);
        }
    }
}

/* As for a CQ beyond the limit.  Other polls would not do the work. */
static void test_trapped_poll_takes_no_lease(void)
{
    g_autoptr(TestOwner) o = test_owner_new(true);
    TestQp *qp = loopback(o, true);

    pvrdma_runtime_write_doorbell(o->rt, PVRDMA_DOORBELL_CQ,
                                  PVRDMA_CQ_POLL | qp->send_cq->handle, 4);
    g_assert_false(o->rt->lease.held);
}

static void test_command_sees_earlier_doorbell(void)
{
    g_autoptr(TestOwner) o = test_owner_new(true);
    TestQp *qp = loopback(o, true);

    TEST_POST(qp, RDMA_OP_WRITE, .id = 5, .length = 8);
    g_assert_cmpuint(test_ring_count(&qp->send_cq->ring), ==, 0);
    g_assert_true(pvrdma_runtime_is_ready(o->rt));
    test_qp_move(qp, RDMA_QPS_ERR);
    test_expect(qp->send_cq, 5, RDMA_WC_SUCCESS);
}

static void test_late_arm_misses_nothing(void)
{
    g_autoptr(TestOwner) o = test_owner_new(true);
    TestQp *qp = loopback(o, true);

    TEST_POST(qp, RDMA_OP_WRITE, .id = 5, .length = 8);
    test_run(&o->host);
    test_arm(qp->send_cq, PVRDMA_CQ_ARM);
    test_expect(qp->send_cq, 5, RDMA_WC_SUCCESS);
    g_assert_cmpuint(o->interrupts[PVRDMA_VECTOR_CQ], ==, 1);
    test_arm(qp->send_cq, PVRDMA_CQ_ARM);
    test_run(&o->host);
    g_assert_cmpuint(o->interrupts[PVRDMA_VECTOR_CQ], ==, 1);
}

static void test_failed_qp_flushes_every_receive(void)
{
    g_autoptr(TestOwner) o = test_owner_new(true);
    TestQp *qp = loopback(o, true);
    TestMr foreign = { .key = 1 };

    /* One is posted before the owner has taken the ioeventfd away. */
    TEST_POST(qp, RDMA_OP_WRITE, .id = 5, .length = 8, .remote = &foreign);
    g_assert_cmpuint(pvrdma_runtime_run(o->rt, PVRDMA_WAKE_FD), ==,
                     PVRDMA_DELIVER);
    test_post_recv(qp->peer, 1, 0, 8);
    pvrdma_runtime_deliver(o->rt);
    test_expect(qp->peer->recv_cq, 1, RDMA_WC_FLUSH_ERR);
    test_post_recv(qp->peer, 2, 0, 8);
    test_expect(qp->peer->recv_cq, 2, RDMA_WC_FLUSH_ERR);
}

static void test_many_qps(void)
{
    g_autoptr(TestOwner) o = test_owner_new(true);
    TestContext *context = test_context_new(&o->host, true);
    TestQp *qp = NULL;

    for (int i = 0; i < 150; i++) {
        qp = test_loopback_new(context, TEST_OPTIONS(.mr_size = 64));
    }
    g_assert_cmpuint(g_hash_table_size(o->ioeventfds), ==, 512);
    test_post_recv(qp->peer, 7, 0, 8);
    TEST_POST(qp, RDMA_OP_SEND, .length = 8);
    test_expect(qp->peer->recv_cq, 7, RDMA_WC_SUCCESS);
    g_assert_cmpuint(test_owner_count_qps(o), ==, 300);
}

static void test_irqfd(void)
{
    g_autoptr(TestOwner) o = test_owner_new(false);
    TestQp *qp = loopback(o, false);
    int fd = eventfd(0, EFD_NONBLOCK);
    eventfd_t count = 0;

    for (int id = 0; id < 2; id++) {
        pvrdma_runtime_set_irqfd(o->rt, PVRDMA_VECTOR_CQ, id ? -1 : fd);
        test_arm(qp->send_cq, PVRDMA_CQ_ARM);
        TEST_POST(qp, RDMA_OP_WRITE, .id = id, .length = 8);
        test_expect(qp->send_cq, id, RDMA_WC_SUCCESS);
        g_assert_cmpuint(o->interrupts[PVRDMA_VECTOR_CQ], ==, id);
    }
    eventfd_read(fd, &count);
    g_assert_cmpuint(count, ==, 1);
    close(fd);
}

static void put_bytes(void *file, const void *data, size_t size)
{
    g_byte_array_append(file, data, size);
}

static bool get_bytes(void *opaque, void *data, size_t size)
{
    GByteArray *file = opaque;

    g_assert_cmpuint(size, <=, file->len);
    memcpy(data, file->data, size);
    return g_byte_array_remove_range(file, 0, size);
}

static void test_doorbells_on_their_way_are_saved(void)
{
    g_autoptr(TestOwner) o = test_owner_new(true);
    g_autoptr(GByteArray) file = g_byte_array_new();
    TestQp *qp = loopback(o, true);
    RdmaMac mac;

    test_arm(qp->send_cq, PVRDMA_CQ_ARM);
    TEST_POST(qp, RDMA_OP_WRITE, .id = 5, .length = 8);
    pvrdma_runtime_set_running(o->rt, false);
    g_assert_cmpuint(test_completions(qp->send_cq), ==, 0);
    g_assert_true(pvrdma_runtime_save(o->rt, put_bytes, file, NULL));
    pvrdma_runtime_reset(o->rt);
    test_run(&o->host);

    g_assert_true(pvrdma_runtime_load(o->rt, get_bytes, file, &mac, NULL));
    g_assert_true(rdma_mac_equal(&mac, &o->host.mac));
    pvrdma_runtime_set_running(o->rt, true);
    test_expect(qp->send_cq, 5, RDMA_WC_SUCCESS);
    g_assert_cmpuint(o->interrupts[PVRDMA_VECTOR_CQ], ==, 1);
}

static void test_full_netdev(void)
{
    g_autoptr(TestOwner) o = test_owner_new(false);
    TestQp *qp = unanswered(o);

    o->netdev_full = true;
    TEST_POST(qp, RDMA_OP_SEND, .length = 3 * RDMA_KIB);
    test_run(&o->host);
    g_assert_cmpuint(o->frames, ==, 1);
    pvrdma_runtime_sent(o->rt, RDMA_ACCEPT);
    test_run(&o->host);
    g_assert_cmpuint(o->frames, ==, 2);

    o->nic.link_up = false;
    pvrdma_runtime_set_nic(o->rt, &o->nic);
    test_expect_event(&o->host, RDMA_EVENT_PORT_ERR, RDMA_PORT_NUMBER);
    g_assert_cmpuint(o->frames, ==, 2);
    g_assert_cmpint(test_owner_counter(o, "drop-link-down"), ==, 2);
}

static void test_interrupt_unplugs(void)
{
    g_autoptr(TestOwner) o = test_owner_new(true);
    TestQp *qp = loopback(o, false);

    o->unplug_on_interrupt = true;
    test_arm(qp->send_cq, PVRDMA_CQ_ARM);
    TEST_POST(qp, RDMA_OP_WRITE, .length = 8);
    g_assert_cmpuint(g_hash_table_size(o->ioeventfds), ==, 0);

    o->kicked = o->has_output = false;
    TEST_POST(qp, RDMA_OP_WRITE, .length = 8);
    pvrdma_runtime_set_running(o->rt, true);
    g_assert_false(o->kicked || o->has_output);
    g_assert_cmpuint(test_ring_count(&qp->send_cq->ring), ==, 1);
}

#define ADD(name) g_test_add_func("/runtime/" #name, test_##name)

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD(doorbell_does_the_work);
    ADD(loop_finishes_long_work);
    ADD(timer_sends_again);
    ADD(polls_and_receives_never_wait);
    ADD(empty_poll_takes_no_lock);
    ADD(lease_runs_out);
    ADD(arm_ends_lease_unless_another_spins);
    ADD(loop_rests_beside_a_spinner);
    ADD(only_programs_yield);
    g_test_add_func("/runtime/vain-yields", test_vain_yields_get_rare);
    g_test_add_data_func("/runtime/traps/direct", NULL, test_traps_are_counted);
    g_test_add_data_func("/runtime/traps/ioeventfds", "",
                         test_traps_are_counted);
    ADD(programs_send_and_arm_at_once);
    ADD(trapped_poll_takes_no_lease);
    ADD(command_sees_earlier_doorbell);
    ADD(late_arm_misses_nothing);
    ADD(failed_qp_flushes_every_receive);
    ADD(many_qps);
    ADD(irqfd);
    ADD(doorbells_on_their_way_are_saved);
    ADD(full_netdev);
    ADD(interrupt_unplugs);
    return g_test_run();
}
