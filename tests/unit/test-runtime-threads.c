/*
 * The runtime with no outer lock, for ThreadSanitizer: vCPUs, a loop and an
 * operator, all at once and on the real clock.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "runtime-fixture.h"

#define VCPUS 4
#define CONNECTIONS 12
#define MESSAGES 40
#define RESETS 30
#define NOTES 2000
#define SIZE (40 * RDMA_KIB)

static TestOwner *owner;
static bool ending;
/* A driver runs one command at a time. */
static pthread_mutex_t commands = PTHREAD_MUTEX_INITIALIZER;
static bool notified[1 << 14];  /* by CQ */
static pthread_t threads[VCPUS + 3];
static unsigned thread_count;

static void start(void *(*body)(void *), void *opaque)
{
    g_assert_cmpint(pthread_create(&threads[thread_count++], NULL, body,
                                   opaque), ==, 0);
}

static void join_down_to(unsigned count)
{
    while (thread_count > count) {
        pthread_join(threads[--thread_count], NULL);
    }
}

static void *run_loop(void *unused)
{
    while (!rdma_load_relaxed(&ending)) {
        if (!test_owner_step(owner)) {
            g_usleep(20);
        }
    }
    return NULL;
}

static void *handle_interrupts(void *unused)
{
    unsigned seen = 0, count;
    uint32_t cq;

    while (!rdma_load_relaxed(&ending)) {
        count = rdma_load_acquire(&owner->interrupts[PVRDMA_VECTOR_CQ]);
        while (count != seen && test_ring_take(&owner->host.notify, &cq)) {
            rdma_store_release(&notified[cq], true);
        }
        seen = count;
        g_usleep(20);
    }
    return NULL;
}

/* All this wakes the device, and so would make up for a lost wake-up. */
static void *operate(void *unused)
{
    while (!rdma_load_relaxed(&ending)) {
        pvrdma_runtime_set_memory(owner->rt, &owner->memory);
        pvrdma_runtime_set_nic(owner->rt, &owner->nic);
        test_owner_counter(owner, "doorbell-traps");
        test_owner_count_qps(owner);
        runtime_relief_start(owner->rt);
        g_usleep(20000);
        pvrdma_runtime_set_running(owner->rt, false);
        pvrdma_runtime_set_running(owner->rt, true);
        g_usleep(20000);
    }
    return NULL;
}

enum { IOEVENTFDS = 1, OPERATOR = 2 };

static void begin(const void *with)
{
    owner = test_owner_new(GPOINTER_TO_INT(with) & IOEVENTFDS);
    owner->now = 0;
    ending = false;
    start(run_loop, NULL);
    if (GPOINTER_TO_INT(with) & OPERATOR) {
        start(operate, NULL);
    }
}

static void end(void)
{
    rdma_store_relaxed(&ending, true);
    join_down_to(0);
    test_owner_free(owner);
}

/* A sleeper rings nothing more, so a lost wake-up leaves it here. */
static void await(TestCq *cq, uint64_t id, RdmaStatus status, bool sleeps)
{
    int64_t limit = g_get_monotonic_time() + INT64_C(60) * G_USEC_PER_SEC;
    PvrdmaCqe cqe;

    while (!test_ring_take(&cq->ring, &cqe)) {
        g_assert_cmpint(g_get_monotonic_time(), <, limit);
        test_arm(cq, sleeps ? PVRDMA_CQ_ARM : PVRDMA_CQ_POLL);
        if (sleeps && !test_ring_count(&cq->ring)) {
            while (!rdma_exchange(&notified[cq->handle], false)) {
                g_assert_cmpint(g_get_monotonic_time(), <, limit);
                g_usleep(20);
            }
        }
    }
    g_assert_cmpuint(cqe.wr_id, ==, id);
    g_assert_cmpuint(cqe.status, ==, status);
}

static void use_connection(TestQp *qp, bool sleeps)
{
    TestMr foreign = { .key = 1 };

    for (uint32_t id = 1; id <= MESSAGES; id++) {
        uint32_t length = id % 8 ? id : SIZE;

        test_mr_fill(qp->mr, 0, length, id);
        test_post_recv(qp->peer, id, 0, length);
        TEST_POST(qp, RDMA_OP_SEND, .id = id, .length = length);
        await(qp->peer->recv_cq, id, RDMA_WC_SUCCESS, sleeps);
        await(qp->send_cq, id, RDMA_WC_SUCCESS, sleeps);
        g_assert_true(test_mr_holds(qp->peer->mr, 0, length, id));
    }
    /* These race with the failure, and must all be flushed. */
    TEST_POST(qp, RDMA_OP_WRITE, .length = 8, .remote = &foreign);
    for (uint32_t id = 0; id < 8; id++) {
        test_post_recv(qp->peer, id, 0, 8);
    }
    for (uint32_t id = 0; id < 8; id++) {
        await(qp->peer->recv_cq, id, RDMA_WC_FLUSH_ERR, sleeps);
    }
}

static void *communicate(void *kernel)
{
    for (int round = 0; round < CONNECTIONS; round++) {
        TestQp *qp;

        pthread_mutex_lock(&commands);
        qp = test_loopback_new(test_context_new(&owner->host, kernel),
                               TEST_OPTIONS(.mr_size = SIZE, .timeout = 17));
        pthread_mutex_unlock(&commands);

        use_connection(qp, round % 2);

        pthread_mutex_lock(&commands);
        test_handle_command(qp->host, PVRDMA_CMD_DESTROY_CQ,
                            qp->send_cq->handle);
        test_handle_command(qp->host, PVRDMA_CMD_DESTROY_PD, qp->context->pd);
        pthread_mutex_unlock(&commands);
    }
    return NULL;
}

static void test_traffic(const void *with)
{
    begin(with);
    start(handle_interrupts, NULL);
    for (int i = 0; i < VCPUS; i++) {
        start(communicate, GINT_TO_POINTER(i % 2));
    }
    join_down_to(thread_count - VCPUS);
    g_assert_cmpint(test_owner_counter(owner, "bad-doorbells"), ==, 0);
    g_assert_cmpuint(test_owner_count_qps(owner), ==, 0);
    end();
}

/* It rings only when it must, so a note that is missed leaves it waiting. */
static void post_watched(TestQp *qp)
{
    int64_t limit = g_get_monotonic_time() + INT64_C(60) * G_USEC_PER_SEC;
    PvrdmaCqe cqe;

    for (uint64_t id = 0, notes = 0; notes < NOTES; id++) {
        test_prepare(qp, &(TestWr) { id, RDMA_OP_WRITE, .length = 8 });
        notes += test_submit_watched(qp);
        do {
            g_assert_cmpint(g_get_monotonic_time(), <, limit);
            g_thread_yield();
        } while (!test_ring_take(&qp->send_cq->ring, &cqe));
        g_assert_cmpuint(cqe.wr_id, ==, id);
    }
}

/* The watch ends and begins all the time, as on a host with too few cores. */
static void *interrupt_spinning(void *unused)
{
    while (!rdma_load_relaxed(&ending)) {
        runtime_lock(owner->rt);
        runtime_spin_end(owner->rt);
        runtime_hand_over(owner->rt);
        owner->rt->spin.wanted = owner->rt->kicked = true;
        runtime_unlock(owner->rt);
        g_usleep(100);
    }
    return NULL;
}

static void test_notes(void)
{
    TestContext *context;
    TestQp *qp;

    begin(NULL);
    context = test_extended_new(&owner->host, TEST_ALL_FEATURES);
    qp = test_loopback_new(context, TEST_OPTIONS(.timeout = 17));
    start(interrupt_spinning, NULL);
    post_watched(qp);
    end();
}

/* Every kind of doorbell, for objects that may or may not exist just now. */
static void *ring_blindly(void *seed)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(GPOINTER_TO_UINT(seed));

    while (!rdma_load_relaxed(&ending)) {
        uint32_t bits = g_rand_int(rand);

        owner->host.ring(&owner->host,
                         (bits & 1) * RDMA_PAGE_SIZE + (bits & 4),
                         (bits & 8 ? PVRDMA_QP_SEND : PVRDMA_QP_RECV) |
                         (1 + (bits >> 4) % 4));
        if (!(bits >> 28)) {
            g_usleep(20);
        }
    }
    return NULL;
}

static void test_teardown(const void *with)
{
    TestHost *host;

    begin(with);
    host = &owner->host;
    for (int i = 0; i < VCPUS; i++) {
        start(ring_blindly, GINT_TO_POINTER(i));
    }
    for (int round = 0; round < RESETS; round++) {
        TestQp *qp = test_loopback_new(test_context_new(host, round % 2),
                                       TEST_OPTIONS(.timeout = 17));

        TEST_POST(qp, RDMA_OP_WRITE, .id = 1, .length = 8);
        await(qp->send_cq, 1, RDMA_WC_SUCCESS, false);
        TEST_POST(qp, RDMA_OP_READ, .length = SIZE);
        test_handle_command(host, PVRDMA_CMD_DESTROY_CQ, qp->send_cq->handle);
        if (round % 3) {
            pvrdma_runtime_reset(owner->rt);
        }
        test_probe(host);
    }
    pvrdma_runtime_halt(owner->rt);
    end();
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    for (int with = 0; with <= (IOEVENTFDS | OPERATOR); with++) {
        const char *way = with & IOEVENTFDS ? "ioeventfds" : "direct";
        const char *beside = with & OPERATOR ? "operator" : "alone";
        g_autofree char *traffic = g_strjoin("/", "/traffic", way, beside,
                                             NULL);
        g_autofree char *teardown = g_strjoin("/", "/teardown", way, beside,
                                              NULL);

        g_test_add_data_func(traffic, GINT_TO_POINTER(with), test_traffic);
        g_test_add_data_func(teardown, GINT_TO_POINTER(with), test_teardown);
    }
    g_test_add_func("/notes", test_notes);
    return g_test_run();
}
