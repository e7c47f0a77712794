/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * verbs-cases: what befalls a process: signals, fork, death and migration.
 */

#include "verbs-cases.h"

#include <poll.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define IOVA            0x50000
#define SIGNAL_US       500
#define STORM_ROUNDS    40
#define STORM_SIGNALS   1000
#define WAITING         5

/* One of each object that the kernel does not know as the device does. */
typedef struct Estate {
    Pair *p;
    struct ibv_mr *shifted;
    struct ibv_mr *moved;
    struct ibv_mr *large;
    Window windows[2];
    uint64_t next_id;
} Estate;

/* Between checks, both the CQ and the SRQ have entries. */
static Estate estate_new(bool large)
{
    Pair *p = pair_new((PairOptions) { .srq = true });
    Estate e = {
        .p = p,
        .shifted = ibv_reg_mr_iova2(p->pd, p->b.buffer, PAGE, IOVA,
                                    FULL_ACCESS),
        .moved = ibv_reg_mr(p->pd, p->a.buffer, PAGE, 0),
        .large = large ? large_region_new(p, 2, true) : NULL,
        .windows = { window_new(p, IBV_MW_TYPE_1),
                     window_new(p, IBV_MW_TYPE_2) },
    };

    g_assert_true(e.shifted && e.moved);
    assert_ok(ibv_rereg_mr(e.moved, IBV_REREG_MR_CHANGE_TRANSLATION |
                           IBV_REREG_MR_CHANGE_ACCESS, NULL, p->b.buffer + PAGE,
                           PAGE, FULL_ACCESS));
    post_receives(p, 0, 2 * WAITING);
    send_messages(p, WAITING);
    resize_queues(p, 500);
    return e;
}

static void estate_check(Estate *e)
{
    Pair *p = e->p;

    post_receives(p, e->next_id + 2 * WAITING, WAITING);
    send_messages(p, WAITING);
    expect_receives(p, e->next_id, WAITING);
    e->next_id += WAITING;

    memset(p->b.buffer, 0, 8);
    expect_reaches(p, IOVA, e->shifted->rkey, p->b.buffer, PAGE);
    expect_reaches(p, (uintptr_t)e->moved->addr, e->moved->rkey, e->moved->addr,
                   PAGE);
    window_check(p, e->windows[0]);
    window_check(p, e->windows[1]);
    if (e->large) {
        large_region_check(p, e->large);
    }
}

static void estate_free(Estate *e)
{
    window_free(e->windows[0]);
    window_free(e->windows[1]);
    assert_ok(ibv_dereg_mr(e->shifted));
    assert_ok(ibv_dereg_mr(e->moved));
    if (e->large) {
        assert_ok(ibv_dereg_mr(e->large));
    }
    pair_free(e->p);
}

static volatile sig_atomic_t signals;

static void count_signal(int number)
{
    signals++;
}

static void use_other_verbs(Pair *p)
{
    struct ibv_ah *ah = ibv_create_ah(p->pd, &p->a.attr.ah_attr);
    struct ibv_srq_attr srq = { .srq_limit = 1 };
    struct ibv_device_attr device;

    g_assert_nonnull(ah);
    assert_ok(ibv_destroy_ah(ah));
    assert_ok(ibv_modify_srq(p->srq, &srq, IBV_SRQ_LIMIT));
    assert_ok(ibv_query_srq(p->srq, &srq));
    assert_ok(ibv_query_device(p->context, &device));
    g_assert_cmpint(end_state(&p->a), ==, IBV_QPS_RTS);
}

static void join_and_leave(void)
{
    static const union ibv_gid group = { { 0xff, 0x0e, [15] = 0x77 } };
    g_autoptr(Pair) p = pair_new((PairOptions) { .datagram = true });

    for (int i = 0; i < 3; i++) {
        assert_ok(ibv_attach_mcast(p->b.qp, &group, 0));
        assert_ok(ibv_detach_mcast(p->b.qp, &group, 0));
    }
}

/* The driver's wait is open to a signal only if another CPU ends it. */
static void test_signals(void)
{
    const struct itimerval storm = { { 0, SIGNAL_US }, { 0, SIGNAL_US } };

    assert_ok(sigaction(SIGALRM,
                        &(struct sigaction) { .sa_handler = count_signal },
                        NULL));
    assert_ok(setitimer(ITIMER_REAL, &storm, NULL));
    for (int i = 0; i < STORM_ROUNDS || signals < STORM_SIGNALS; i++) {
        Estate e = estate_new(false);

        estate_check(&e);
        use_other_verbs(e.p);
        estate_free(&e);
        join_and_leave();
    }
    assert_ok(setitimer(ITIMER_REAL, &(struct itimerval) { }, NULL));
}

/* It has an estate of its own, and has stopped. */
static pid_t child_new(bool large)
{
    pid_t child = fork();
    int status;

    g_assert_no_errno(child);
    if (!child) {
        Estate e = estate_new(large);

        estate_check(&e);
        raise(SIGSTOP);
        _exit(1);
    }
    g_assert_cmpint(waitpid(child, &status, WUNTRACED), ==, child);
    g_assert_true(WIFSTOPPED(status));
    return child;
}

static void child_kill(pid_t child)
{
    assert_ok(kill(child, SIGKILL));
    g_assert_cmpint(waitpid(child, NULL, 0), ==, child);
}

static void test_fork(void)
{
    Estate e = estate_new(false);
    pid_t child = child_new(false);

    estate_check(&e);
    resize_queues(e.p, 100);
    child_kill(child);
    estate_check(&e);
    estate_free(&e);
}

/* Regions, pieces and windows come from one table; windows get half of it. */
static unsigned free_keys(Pair *p)
{
    g_autoptr(GPtrArray) windows = g_ptr_array_new();
    g_autoptr(GPtrArray) regions = g_ptr_array_new();
    struct ibv_mw *mw;
    struct ibv_mr *mr;

    while ((mw = ibv_alloc_mw(p->pd, IBV_MW_TYPE_1))) {
        g_ptr_array_add(windows, mw);
    }
    g_assert_cmpint(errno, ==, ENOMEM);
    while ((mr = ibv_reg_mr(p->pd, p->a.buffer, PAGE, 0))) {
        g_ptr_array_add(regions, mr);
    }
    g_assert_cmpint(errno, ==, ENOMEM);
    for (unsigned i = 0; i < regions->len; i++) {
        assert_ok(ibv_dereg_mr(regions->pdata[i]));
    }
    for (unsigned i = 0; i < windows->len; i++) {
        assert_ok(ibv_dealloc_mw(windows->pdata[i]));
    }
    return windows->len + regions->len;
}

static void test_death_frees_all(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });
    unsigned before = free_keys(p);

    /* That is more than the guest has PDs, were a death to leave one. */
    for (int i = 0; i < 20; i++) {
        pid_t child = child_new(i == 0);

        g_assert_cmpuint(free_keys(p), <, before);
        child_kill(child);
        g_assert_cmpuint(free_keys(p), ==, before);
    }
}

/* Until its input ends; the test migrates the guest meanwhile. */
static void test_keep_using(void)
{
    Estate still = estate_new(true), changing = estate_new(false);

    for (unsigned n = 0; !poll(&(struct pollfd) { 0, POLLIN }, 1, 10); n++) {
        estate_check(&still);
        estate_check(&changing);
        resize_queues(changing.p, 16 << n % 5);
        if (n % 8 == 0) {
            g_test_message("in use");
        }
    }
    resize_queues(still.p, 30);
    estate_check(&still);
    estate_free(&still);
    estate_free(&changing);
}

void add_process_cases(void)
{
    g_test_add_func("/ours/fork", test_fork);
    g_test_add_func("/small-device/signals", test_signals);
    g_test_add_func("/small-device/death", test_death_frees_all);
    g_test_add_func("/keep-using", test_keep_using);
}
