/*
 * An owner for the runtime, with the test driver as its guest.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <poll.h>
#include <sys/eventfd.h>

#include "runtime-fixture.h"

#define RAM_SIZE (64 * RDMA_MIB)
#define OWNER(opaque) ((TestOwner *)(opaque))

static int64_t read_clock(void *o)
{
    return OWNER(o)->now ?: g_get_monotonic_time() * RDMA_US;
}

static void set_timer(void *o, int64_t deadline)
{
    rdma_store_release(&OWNER(o)->timer_at, deadline);
}

static void kick(void *o)
{
    rdma_store_release(&OWNER(o)->kicked, true);
}

static void has_output(void *o)
{
    rdma_store_release(&OWNER(o)->has_output, true);
}

static void run_thread(void (*body)(void *), void *opaque)
{
    body(opaque);
}

static void interrupt(void *o, unsigned vector)
{
    rdma_add(&OWNER(o)->interrupts[vector], 1);
    if (OWNER(o)->unplug_on_interrupt) {
        pvrdma_runtime_halt(OWNER(o)->rt);
    }
}

static void give_to_nic(void *o, const uint8_t *frame, size_t len)
{
}

static ssize_t send_frame(void *o, const uint8_t *frame, size_t len)
{
    OWNER(o)->frames += rdma_link_claims(frame, len);
    return OWNER(o)->netdev_full ? 0 : (ssize_t)len;
}

static ssize_t send_bundle(void *o, const RdmaBundle *bundle)
{
    OWNER(o)->frames += bundle->frames;
    return !OWNER(o)->netdev_full;
}

static void watch_netdev(void *o, bool watch)
{
    OWNER(o)->netdev_unwatched = !watch;
}

static void recall(void *o)
{
    pvrdma_runtime_sent(OWNER(o)->rt, RDMA_DROP_LINK_DOWN);
}

static void rewrite(void *o, const RdmaRange *ranges, unsigned count)
{
    while (count--) {
        OWNER(o)->rewritten_bytes += ranges[count].len;
    }
}

static void *key_of(uint64_t offset, uint32_t value)
{
    return GSIZE_TO_POINTER(offset << 32 | value);
}

static void *add_ioeventfd(void *o, uint64_t offset, uint32_t value, int fd)
{
    pthread_rwlock_wrlock(&OWNER(o)->lock);
    g_assert_true(g_hash_table_insert(OWNER(o)->ioeventfds,
                                      key_of(offset, value),
                                      GINT_TO_POINTER(fd)));
    pthread_rwlock_unlock(&OWNER(o)->lock);
    return key_of(offset, value);
}

static void del_ioeventfd(void *o, uint64_t offset, uint32_t value, void *added)
{
    g_assert_true(added == key_of(offset, value));
    pthread_rwlock_wrlock(&OWNER(o)->lock);
    g_assert_true(g_hash_table_remove(OWNER(o)->ioeventfds, added));
    pthread_rwlock_unlock(&OWNER(o)->lock);
}

static const PvrdmaOwnerOps owner_ops = {
    read_clock, read_clock, set_timer, kick, has_output, run_thread, interrupt,
    give_to_nic, send_frame, recall, add_ioeventfd, del_ioeventfd,
    send_bundle, watch_netdev, rewrite,
};

static void finish(TestOwner *o, unsigned next)
{
    if (next & PVRDMA_DELIVER) {
        pvrdma_runtime_deliver(o->rt);
    }
    if (next & PVRDMA_YIELD) {
        rdma_add(&o->yields, 1);
        g_thread_yield();
    }
}

static uint32_t read_register(TestHost *host, uint64_t offset)
{
    return pvrdma_runtime_read_register(OWNER(host)->rt, offset, 4);
}

static void write_register(TestHost *host, uint64_t offset, uint32_t value)
{
    finish(OWNER(host),
           pvrdma_runtime_write_register(OWNER(host)->rt, offset, value, 4));
}

static void ring(TestHost *host, uint64_t offset, uint32_t value)
{
    TestOwner *o = OWNER(host);
    void *fd;

    pthread_rwlock_rdlock(&o->lock);
    fd = g_hash_table_lookup(o->ioeventfds, key_of(offset, value));
    if (fd) {
        eventfd_write(GPOINTER_TO_INT(fd), 1);
    }
    pthread_rwlock_unlock(&o->lock);
    if (!fd) {
        finish(o, pvrdma_runtime_write_doorbell(o->rt, offset, value, 4));
    }
}

static bool is_signalled(TestOwner *o)
{
    struct pollfd fds[] = {
        { pvrdma_runtime_fd(o->rt, 0), POLLIN },
        { pvrdma_runtime_fd(o->rt, 1), POLLIN },
    };

    return poll(fds, G_N_ELEMENTS(fds), 0) > 0;
}

static bool timer_expires(TestOwner *o)
{
    int64_t deadline = rdma_load_acquire(&o->timer_at);

    return deadline <= read_clock(o) &&
           __sync_bool_compare_and_swap(&o->timer_at, deadline, RDMA_NEVER);
}

bool test_owner_step(TestOwner *o)
{
    if (rdma_exchange(&o->has_output, false)) {
        pvrdma_runtime_deliver(o->rt);
    } else if (timer_expires(o)) {
        finish(o, pvrdma_runtime_run(o->rt, PVRDMA_WAKE_TIMER));
    } else if (rdma_exchange(&o->kicked, false)) {
        finish(o, pvrdma_runtime_run(o->rt, PVRDMA_WAKE_KICK));
    } else if (is_signalled(o)) {
        finish(o, pvrdma_runtime_run(o->rt, PVRDMA_WAKE_FD));
    } else {
        return false;
    }
    return true;
}

/* A loop that lingers or waits for the watchdog needs the clock to go on. */
static void run(TestHost *host)
{
    while (test_owner_step(OWNER(host))) {
        OWNER(host)->now += RDMA_US;
    }
}

TestOwner *test_owner_new(bool ioeventfds)
{
    TestOwner *o = g_new(TestOwner, 1);
    PvrdmaSettings settings;
    GError *error = NULL;

    *o = (TestOwner) {
        .host = {
            read_register, write_register, ring, run,
            .mac = { { 0x52, 0x54, 0, 0, 0, 1 } },
            .ram = { TEST_RAM_BASE, RAM_SIZE, g_malloc(RAM_SIZE) },
            .owned = g_ptr_array_new_with_free_func(g_free),
        },
        .nic = { .link_up = true, .enabled = true, .mtu = 9000 },
        .memory = { &o->host.ram, 1 },
        .now = RDMA_SECOND,
        .timer_at = RDMA_NEVER,
        .lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
        .ioeventfds = g_hash_table_new(NULL, NULL),
    };
    o->nic.mac = o->host.mac;
    pvrdma_settings_default(&settings);
    settings.ioeventfds = ioeventfds;
    o->rt = pvrdma_runtime_new(&settings, &owner_ops, o, &error);
    g_assert_no_error(error);
    pvrdma_runtime_set_memory(o->rt, &o->memory);
    pvrdma_runtime_set_nic(o->rt, &o->nic);
    pvrdma_runtime_set_running(o->rt, true);
    test_probe(&o->host);
    test_run(&o->host);
    return o;
}

void test_owner_free(TestOwner *o)
{
    pvrdma_runtime_free(o->rt);
    g_assert_cmpuint(g_hash_table_size(o->ioeventfds), ==, 0);
    g_hash_table_destroy(o->ioeventfds);
    g_ptr_array_free(o->host.owned, true);
    g_free(o->host.ram.host);
    g_free(o);
}

bool test_owner_has_ioeventfd(TestOwner *o, const TestContext *context,
                              unsigned offset, uint32_t value)
{
    offset += context->handle * RDMA_PAGE_SIZE;
    return g_hash_table_contains(o->ioeventfds, key_of(offset, value));
}

typedef struct Search {
    const char *name;
    int64_t last;
    unsigned count;
} Search;

static void search_token(void *out, PvrdmaToken token, const char *name,
                         int64_t number, const char *text)
{
    Search *search = out;

    if (token == PVRDMA_NUMBER && g_str_equal(name, search->name)) {
        search->last = number;
        search->count++;
    }
}

int64_t test_owner_counter(TestOwner *o, const char *name)
{
    Search search = { name };

    pvrdma_runtime_counters(o->rt, NULL, search_token, &search);
    g_assert_cmpuint(search.count, ==, 1);
    return search.last;
}

unsigned test_owner_count_qps(TestOwner *o)
{
    Search search = { "qpn" };

    pvrdma_runtime_qps(o->rt, NULL, search_token, &search);
    return search.count;
}

TestQp *test_loopback_new(TestContext *context, const TestOptions *options)
{
    TestQp *a = test_qp_new(context, options);
    TestQp *b = test_qp_new(context, options);

    test_qp_connect(a, b, options);
    test_qp_connect(b, a, options);
    return a;
}

void test_poll(TestCq *cq)
{
    test_arm(cq, PVRDMA_CQ_POLL);
}
