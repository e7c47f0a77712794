/*
 * Doorbells that an extended context leaves out, on a virtual clock.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "runtime-fixture.h"

#define LEASE_NS (500 * RDMA_US)
#define IDLE_NS RDMA_MS
#define BURST 8

static TestQp *loopback_of(TestContext *context)
{
    return test_loopback_new(context, TEST_OPTIONS(.depth = 64,
                                                   .cq_depth = 64));
}

static TestQp *loopback(TestOwner *o)
{
    return loopback_of(test_extended_new(&o->host, TEST_ALL_FEATURES));
}

static PvrdmaWatchWords words(const TestQp *qp)
{
    return qp->context->mailbox->watch;
}

static uint32_t take_completions(TestQp *qp)
{
    uint32_t count = 0;
    PvrdmaCqe cqe;

    for (; test_cq_take(qp->send_cq, &cqe); count++) {
        g_assert_cmpuint(cqe.status, ==, RDMA_WC_SUCCESS);
    }
    return count;
}

/* A WRITE to ourselves would end the lease. */
static void post_times(TestOwner *o, TestQp *qp, uint32_t count, int64_t gap)
{
    for (uint32_t i = 0; i < count; i++) {
        o->now += gap;
        TEST_POST(qp, RDMA_OP_READ, .length = 8);
    }
    g_assert_cmpuint(take_completions(qp), ==, count);
}

static void post_note(TestQp *qp)
{
    test_prepare(qp, &(TestWr) { .opcode = RDMA_OP_READ, .length = 8 });
    g_assert_true(test_submit_watched(qp));
}

static TestQp *bursting(TestOwner *o)
{
    TestQp *qp = loopback(o);

    test_poll(qp->send_cq);
    post_times(o, qp, BURST, RDMA_US);
    g_assert_cmpuint(words(qp).posts, ==, PVRDMA_WATCH_BURSTS);
    g_assert_false(words(qp).polls);
    return qp;
}

static TestQp *bursting_remotely(TestOwner *o)
{
    TestQp *qp = loopback(o);

    o->rt->remote_guest = true;
    post_times(o, qp, BURST, 100 * RDMA_US);
    g_assert_cmpuint(words(qp).posts, ==, PVRDMA_WATCH_BURSTS);
    g_assert_false(words(qp).polls);
    return qp;
}

/* Returns whether the loop then spins. */
static bool try_spinning(TestOwner *o, TestQp *qp)
{
    post_times(o, qp, BURST, 20 * RDMA_US);
    test_owner_step(o);
    post_times(o, qp, 1, 0);
    return words(qp).posts == PVRDMA_WATCH_ALL;
}

static TestQp *spinning(TestOwner *o)
{
    TestQp *qp = loopback(o);

    o->rt->loop_has_core = true;
    g_assert_true(try_spinning(o, qp));
    return qp;
}

static void spin_for(TestOwner *o, TestQp *qp, int64_t duration)
{
    for (int64_t end = o->now + duration; o->now < end;) {
        o->now += 100 * RDMA_US;
        post_note(qp);
        test_owner_step(o);
        g_assert_cmpuint(take_completions(qp), ==, 1);
    }
}

static void test_only_bursts_are_watched(void)
{
    g_autoptr(TestOwner) o = test_owner_new(false);
    TestQp *qp = loopback(o);

    /* With no lease, no watchdog would come for the last posts. */
    post_times(o, qp, 2 * BURST, RDMA_US);
    g_assert_false(words(qp).posts);

    test_poll(qp->send_cq);
    post_times(o, qp, 2 * BURST, 20 * RDMA_US);
    g_assert_false(words(qp).posts);

    for (int i = 0; i < 2 * BURST; i++) {
        test_poll(qp->send_cq);
        post_times(o, qp, 1, RDMA_US);
    }
    g_assert_false(words(qp).posts);
}

static void by_post(TestOwner *o, TestQp *qp)
{
    post_times(o, qp->peer, 1, 0);
}

static void by_collect(TestOwner *o, TestQp *qp)
{
    test_arm(qp->send_cq, PVRDMA_CQ_COLLECT);
}

static void by_arm(TestOwner *o, TestQp *qp)
{
    test_arm(qp->send_cq, PVRDMA_CQ_ARM);
}

static void by_command(TestOwner *o, TestQp *qp)
{
    g_assert_cmpuint(test_qp_move(qp, RDMA_QPS_ERR), ==, 0);
}

static void by_watchdog(TestOwner *o, TestQp *qp)
{
    o->now += LEASE_NS;
    pvrdma_runtime_run(o->rt, PVRDMA_WAKE_FD);
    g_assert_false(words(qp).posts);
}

static void by_others_poll(TestOwner *o, TestQp *qp)
{
    o->now += LEASE_NS - RDMA_US;
    test_poll(qp->peer->recv_cq);
}

static void by_stop(TestOwner *o, TestQp *qp)
{
    pvrdma_runtime_set_running(o->rt, false);
    g_assert_false(words(qp).posts || words(qp).polls);
    pvrdma_runtime_set_running(o->rt, true);
    test_run(&o->host);
}

static void by_loop(TestOwner *o, TestQp *qp)
{
    test_owner_step(o);
}

typedef struct Collector {
    const char *name;
    TestQp *(*watched)(TestOwner *o);
    void (*collect)(TestOwner *o, TestQp *qp);
} Collector;

static void test_note_is_found(const void *data)
{
    const Collector *collector = data;
    g_autoptr(TestOwner) o = test_owner_new(false);
    TestQp *qp = collector->watched(o);

    post_note(qp);
    g_assert_cmpuint(take_completions(qp), ==, 0);
    collector->collect(o, qp);
    g_assert_cmpuint(take_completions(qp), ==, 1);
    g_assert_cmpint(test_owner_counter(o, "bad-doorbells"), ==, 0);
}

static void test_late_posts_end_the_offer(void)
{
    g_autoptr(TestOwner) o = test_owner_new(false);
    TestQp *qp = bursting(o);

    for (int late = 0; late < 2; late++) {
        for (int i = 0; i < (late ? 0 : 100); i++) {
            post_note(qp);
            by_collect(o, qp);
            take_completions(qp);
        }
        post_note(qp);
        o->now += 200 * RDMA_US;
        by_collect(o, qp);
        g_assert_cmpuint(take_completions(qp), ==, 1);
        g_assert_cmpuint(words(qp).posts, ==, late ? PVRDMA_WATCH_NONE
                                                   : PVRDMA_WATCH_BURSTS);
    }
    post_times(o, qp, 2 * BURST, RDMA_US);
    g_assert_false(words(qp).posts);
    o->now += 20 * RDMA_MS;
    post_times(o, qp, BURST, RDMA_US);
    g_assert_true(words(qp).posts);
}

static void test_notes_name_only_own_qps(void)
{
    g_autoptr(TestOwner) o = test_owner_new(false);
    TestQp *foreign = loopback(o);
    TestQp *qp = bursting(o);
    uint32_t *notes = qp->context->mailbox->notes;

    test_prepare(foreign, &(TestWr) { .opcode = RDMA_OP_READ, .length = 8 });
    test_ring_publish(&foreign->sq);
    notes[0] = PVRDMA_QP_SEND | foreign->handle;
    notes[PVRDMA_NOTES - 1] = UINT32_MAX;
    by_collect(o, qp);
    g_assert_cmpuint(notes[0] | notes[PVRDMA_NOTES - 1], ==, 0);
    g_assert_cmpuint(take_completions(foreign), ==, 0);
}

static void test_spins_only_where_it_pays(void)
{
    g_autoptr(TestOwner) o = test_owner_new(false);
    TestQp *stock = loopback_of(test_context_new(&o->host, false));
    TestQp *qp = loopback(o);

    g_assert_false(try_spinning(o, qp));
    o->rt->loop_has_core = true;
    post_times(o, stock, 2 * BURST, RDMA_US);
    post_times(o, qp, 2 * BURST, IDLE_NS / 4);
    g_assert_false(o->kicked);
}

static void test_every_poller_is_watched(void)
{
    g_autoptr(TestOwner) o = test_owner_new(false);
    TestQp *earlier = loopback(o);
    TestQp *qp = spinning(o);
    TestQp *later = loopback(o);

    spin_for(o, qp, RDMA_US);
    g_assert_true(words(earlier).polls && words(later).polls);
    g_assert_false(words(earlier).posts || words(later).posts);
}

static void test_more_contexts_ring(void)
{
    g_autoptr(TestOwner) o = test_owner_new(false);

    spinning(o);
    for (int count = 2; count <= PVRDMA_MAX_WATCHED + 1; count++) {
        TestQp *qp = loopback(o);

        post_times(o, qp, 1, 0);
        g_assert_cmpint(!words(qp).posts, ==, count > PVRDMA_MAX_WATCHED);
    }
}

/* The owner serves kicks first, as QEMU does. */
static void test_spinner_hears_ioeventfds(void)
{
    g_autoptr(TestOwner) o = test_owner_new(true);
    TestQp *kernel = loopback_of(test_context_new(&o->host, true));
    TestQp *qp = loopback(o);

    test_run(&o->host);
    o->rt->loop_has_core = true;
    g_assert_true(try_spinning(o, qp));
    TEST_POST(kernel, RDMA_OP_READ, .length = 8);
    spin_for(o, qp, IDLE_NS);
    g_assert_cmpuint(take_completions(kernel), ==, 1);

    /* A query reads the descriptors too. */
    for (int i = 0; i < 3; i++) {
        test_owner_counter(o, "doorbell-traps");
        spin_for(o, qp, RDMA_US);
    }
}

static void test_idle_loop_sleeps(void)
{
    g_autoptr(TestOwner) o = test_owner_new(false);
    TestQp *qp = spinning(o);
    int64_t idle_since;

    spin_for(o, qp, 10 * IDLE_NS);
    idle_since = o->now;
    test_run(&o->host);
    g_assert_cmpint(o->now - idle_since, <, 2 * IDLE_NS);
    g_assert_false(words(qp).posts || words(qp).polls);
    g_assert_true(try_spinning(o, qp));
}

static void test_loop_without_core_pauses(void)
{
    g_autoptr(TestOwner) o = test_owner_new(false);
    TestQp *qp = spinning(o);

    for (int64_t pause = 10 * RDMA_MS; pause < RDMA_SECOND; pause *= 4) {
        /* The post comes just before the loop gives up. */
        post_note(qp);
        o->now += 3 * RDMA_MS;
        test_owner_step(o);
        g_assert_cmpuint(take_completions(qp), ==, 1);
        g_assert_false(words(qp).posts || words(qp).polls);

        o->now += pause - RDMA_MS;
        g_assert_false(try_spinning(o, qp));
        o->now += RDMA_MS;
        g_assert_true(try_spinning(o, qp));
    }
    /* One that has long had its core gets over a mishap. */
    spin_for(o, qp, 50 * RDMA_MS);
    o->now += 3 * RDMA_MS;
    spin_for(o, qp, RDMA_MS);
}

static void test_arming_is_exact(void)
{
    g_autoptr(TestOwner) o = test_owner_new(false);
    const unsigned *events = &o->interrupts[PVRDMA_VECTOR_CQ];
    TestQp *qp = loopback(o);

    TEST_POST(qp, RDMA_OP_READ, .length = 8);
    TEST_POST(qp, RDMA_OP_READ, .length = 8);
    test_arm(qp->send_cq, PVRDMA_CQ_REMIND);
    test_arm(qp->send_cq, PVRDMA_CQ_ARM);
    g_assert_cmpuint(*events, ==, 0);
    test_arm(qp->send_cq, PVRDMA_CQ_REMIND);
    g_assert_cmpuint(*events, ==, 1);

    test_arm(qp->send_cq, PVRDMA_CQ_ARM);
    g_assert_cmpuint(take_completions(qp), ==, 2);
    test_arm(qp->send_cq, PVRDMA_CQ_REMIND);
    g_assert_cmpuint(*events, ==, 1);
}

int main(int argc, char **argv)
{
    static const Collector collectors[] = {
        { "/watch/burst/post", bursting, by_post },
        { "/watch/burst/collect", bursting, by_collect },
        { "/watch/burst/arm", bursting, by_arm },
        { "/watch/burst/command", bursting, by_command },
        { "/watch/burst/watchdog", bursting, by_watchdog },
        { "/watch/burst/other-poll", bursting, by_others_poll },
        { "/watch/burst/stop", bursting, by_stop },
        { "/watch/remote/collect", bursting_remotely, by_collect },
        { "/watch/remote/arm", bursting_remotely, by_arm },
        { "/watch/remote/command", bursting_remotely, by_command },
        { "/watch/remote/watchdog", bursting_remotely, by_watchdog },
        { "/watch/remote/stop", bursting_remotely, by_stop },
        { "/watch/spin/loop", spinning, by_loop },
        { "/watch/spin/command", spinning, by_command },
        { "/watch/spin/stop", spinning, by_stop },
    };

    g_test_init(&argc, &argv, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(collectors); i++) {
        g_test_add_data_func(collectors[i].name, &collectors[i],
                             test_note_is_found);
    }
    g_test_add_func("/watch/burst/only", test_only_bursts_are_watched);
    g_test_add_func("/watch/burst/late", test_late_posts_end_the_offer);
    g_test_add_func("/watch/own-qps", test_notes_name_only_own_qps);
    g_test_add_func("/watch/spin/only", test_spins_only_where_it_pays);
    g_test_add_func("/watch/spin/pollers", test_every_poller_is_watched);
    g_test_add_func("/watch/spin/limit", test_more_contexts_ring);
    g_test_add_func("/watch/spin/ioeventfds", test_spinner_hears_ioeventfds);
    g_test_add_func("/watch/spin/idle", test_idle_loop_sleeps);
    g_test_add_func("/watch/spin/no-core", test_loop_without_core_pauses);
    g_test_add_func("/watch/arming", test_arming_is_exact);
    return g_test_run();
}
