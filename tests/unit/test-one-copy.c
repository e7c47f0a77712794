/*
 * Payloads on loan, and what happens when their memory is wanted back.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/mman.h>

#include "lending-fixture.h"

#define MAX_WAIT_US 10000

/* The sender's clock, which moves only while it sleeps. */
static int64_t slept_us;
static unsigned sleeps;
static uint32_t *returned_at_third_sleep;

gint64 fake_time(void) __asm__("__wrap_g_get_monotonic_time");
void fake_sleep(gulong us) __asm__("__wrap_g_usleep");

gint64 fake_time(void)
{
    return G_USEC_PER_SEC + slept_us;
}

void fake_sleep(gulong us)
{
    slept_us += us;
    g_assert_cmpint(slept_us, <=, MAX_WAIT_US);
    if (++sleeps == 3 && returned_at_third_sleep) {
        *returned_at_third_sleep = ROCE_LOAN_RETURNED;
    }
}

static void transfer(TestPath path, unsigned sharing, RdmaOpcode opcode,
                     uint32_t length, RdmaMtu mtu, uint64_t once)
{
    g_auto(Transfer) t = transfer_new(path, opcode, length, TEST_OPTIONS(
        .sharing = sharing, .mr_size = length, .mtu = mtu));

    transfer_post(&t);
    transfer_finish(&t);
    test_expect(t.pair->a->send_cq, 1, RDMA_WC_SUCCESS);
    g_assert_cmpuint(copied_once(&t), ==, once);
    g_assert_cmpuint(test_counter(t.pair->a->host, RDMA_RETRANSMITS), ==, 0);
}

static void test_transfers(const void *data)
{
    RdmaOpcode opcode = GPOINTER_TO_UINT(data);
    static const uint32_t cases[][2] = {
        { ROCE_MIN_LOAN - 1, 0 }, { ROCE_MIN_LOAN, ROCE_MIN_LOAN },
        { 20001, 20001 }, { RUN + 1, RUN }, { RDMA_MIB, RDMA_MIB },
    };

    for (unsigned i = 0; i < G_N_ELEMENTS(cases); i++) {
        transfer(TEST_PATH_FABRIC, BOTH_SHARE, opcode, cases[i][0],
                 RDMA_MTU_4096, cases[i][1]);
        transfer(TEST_PATH_LOOPBACK, 0, opcode, cases[i][0], RDMA_MTU_256,
                 cases[i][1]);
    }
    for (unsigned sharing = 0; sharing < BOTH_SHARE; sharing++) {
        transfer(TEST_PATH_FABRIC, sharing, opcode, RUN, RDMA_MTU_1024, 0);
    }
}

/* Ways for the guest to get the source of a transfer back. */

static void fail_qp(Transfer *t)
{
    g_assert_false(test_qp_move(t->from, RDMA_QPS_ERR));
}

static void reset_qp(Transfer *t)
{
    g_assert_false(test_qp_move(t->from, RDMA_QPS_RESET));
}

static void destroy_qp(Transfer *t)
{
    g_assert_false(test_handle_command(t->from->host, PVRDMA_CMD_DESTROY_QP,
                                       t->from->handle));
}

static void deregister(Transfer *t)
{
    g_assert_false(test_handle_command(t->from->host, PVRDMA_CMD_DESTROY_MR,
                                       t->from->mr->handle));
}

static void reset_device(Transfer *t)
{
    pvrdma_device_reset(&t->from->host->dev);
}

static void stop(Transfer *t)
{
    test_vm_set_running(t->sender, false);
}

/* The link forgets the ring, which the peer goes on reading. */
static void hang_up_and_flush(Transfer *t)
{
    fabric_receivers_close(t->sender->link->fabric, "a test");
    fail_qp(t);
}

static void change_memory_map(Transfer *t)
{
    rdma_link_set_ram(t->sender->link, &t->from->host->ram.fd, 1);
}

/* As the ACK for an earlier copy of the frame does. */
static void acknowledge(Transfer *t)
{
    test_inject_ack(t->from, ROCE_ACK_NO_CREDITS,
                    test_qp_query(t->from).sq_psn - 1);
    g_assert_cmpuint(test_ring_count(&t->from->send_cq->ring), ==, 1);
}

typedef struct Race {
    const char *name;
    void (*take_back)(Transfer *t);
    bool on_loopback;
    bool for_read;
} Race;

static const Race races[] = {
    { "error", fail_qp, true, true },
    { "reset", reset_qp, true, true },
    { "destroy", destroy_qp, true, true },
    { "deregister", deregister, true, true },
    { "memory-map", change_memory_map, true, true },
    { "completion", acknowledge, true, false },
    { "device-reset", reset_device, false, true },
    { "stop", stop, false, true },
    { "hang-up", hang_up_and_flush, false, true },
};

static void take_back_and_reuse(Transfer *t)
{
    ((const Race *)t->opaque)->take_back(t);
    transfer_reuse(t);
}

static void race(const Race *r, TestPath path, RdmaOpcode opcode, bool mid_copy)
{
    g_auto(Transfer) t = transfer_new(path, opcode, RUN, TEST_OPTIONS(
        .sharing = BOTH_SHARE));

    slept_us = 0;
    t.opaque = r;
    transfer_post(&t);
    transfer_lend(&t);
    if (mid_copy) {
        t.in_mid_copy = take_back_and_reuse;
    } else {
        take_back_and_reuse(&t);
    }
    transfer_finish(&t);
    g_assert_cmpuint(copied_once(&t), ==, 0);
    g_assert_cmpint(slept_us, ==, mid_copy ? MAX_WAIT_US : 0);
    g_assert_cmpuint(test_counter(t.from->host, RDMA_RECLAIM_TIMEOUTS), ==,
                     mid_copy);
}

static const RdmaOpcode opcodes[] = {
    RDMA_OP_WRITE, RDMA_OP_SEND, RDMA_OP_READ
};

static void test_race(const void *data)
{
    const Race *r = data;

    for (unsigned i = 0; i < G_N_ELEMENTS(opcodes) - !r->for_read; i++) {
        race(r, TEST_PATH_FABRIC, opcodes[i], false);
        race(r, TEST_PATH_FABRIC, opcodes[i], true);
        if (r->on_loopback) {
            race(r, TEST_PATH_LOOPBACK, opcodes[i], false);
        }
    }
}

static void test_sender_waits_for_copy(void)
{
    g_auto(Transfer) t = FABRIC_TRANSFER(RDMA_OP_WRITE);

    transfer_post(&t);
    returned_at_third_sleep = &transfer_lend(&t)->state;
    *returned_at_third_sleep = ROCE_LOAN_COPYING;
    slept_us = sleeps = 0;
    deregister(&t);
    returned_at_third_sleep = NULL;
    g_assert_cmpuint(sleeps, ==, 3);
    g_assert_cmpuint(test_counter(t.from->host, RDMA_RECLAIM_TIMEOUTS), ==, 0);
}

static void test_invalidation(void)
{
    g_auto(Transfer) t = FABRIC_TRANSFER(RDMA_OP_READ, .kernel = true);

    t.from->mr = test_fast_mr_new(t.from->context, RUN);
    test_mr_fill(t.from->mr, 0, RUN, OLD_SEED);
    test_post_fast_reg(t.from, t.from->mr, RDMA_ACCESS_ALL);
    test_run(t.from->host);
    transfer_post(&t);
    transfer_lend(&t);
    TEST_POST(t.from, PVRDMA_WR_LOCAL_INV, .imm = t.from->mr->key);
    g_assert_cmpuint(test_completions(t.from->send_cq), ==, 2);
    transfer_reuse(&t);
    transfer_finish(&t);
}

static void test_window(void)
{
    g_auto(Transfer) t = FABRIC_TRANSFER(RDMA_OP_READ);
    RdmaDevice *dev = &t.from->host->dev.rdma;
    RdmaQp *qp = rdma_object_find(dev, RDMA_KIND_QP, t.from->handle);
    RdmaMr *region = rdma_mr_lookup(qp->init.pd, t.from->mr->key), *window;
    RdmaBind bind = { .lkey = region->lkey, .addr = region->start,
                      .length = RUN, .access = RDMA_ACCESS_REMOTE_READ };

    region->access |= RDMA_ACCESS_BIND;
    g_assert_false(rdma_mr_create(qp->init.pd, RDMA_HANDLE_ANY,
                                  &(RdmaMrInit) { RDMA_MR_WINDOW_1 }, &window));
    bind.window = bind.rkey = window->lkey;
    g_assert_false(rdma_window_bind(qp, &bind));
    TEST_POST(t.to, RDMA_OP_READ, .length = RUN, .rkey = window->rkey);
    transfer_lend(&t);
    bind.length = 0;
    g_assert_false(rdma_window_bind(qp, &bind));
    transfer_reuse(&t);
    transfer_finish(&t);
}

/* The NAK has to follow the data, so that is read after the QP has failed. */
static void test_read_of_failed_qp(void)
{
    g_auto(Transfer) t = FABRIC_TRANSFER(RDMA_OP_READ);

    transfer_post(&t);
    TEST_POST(t.to, RDMA_OP_WRITE, .length = 8, .rkey = 1);
    test_run(t.to->host);
    test_expect_event(t.from->host, RDMA_EVENT_QP_ACCESS_ERR, t.from->handle);
    transfer_reuse(&t);
    transfer_finish(&t);
    test_expect(t.to->send_cq, 1, RDMA_WC_SUCCESS);
}

static void test_fence(void)
{
    g_auto(Transfer) t = FABRIC_TRANSFER(RDMA_OP_READ);

    test_mr_fill(t.to->mr, RUN, RUN, NEW_SEED);
    transfer_post(&t);
    TEST_POST(t.to, RDMA_OP_WRITE, .flags = RDMA_SEND_FENCE, .offset = RUN,
              .length = RUN);
    transfer_lend(&t);
    transfer_finish(&t);
    g_assert_true(test_mr_holds(t.from->mr, 0, RUN, NEW_SEED));
    g_assert_cmpuint(copied_once(&t), ==, RUN);
}

static void test_other_loans_stay(void)
{
    g_auto(Transfer) t = FABRIC_TRANSFER(RDMA_OP_WRITE);
    TestQp *other = test_qp_new(t.from->context, TEST_OPTIONS());

    transfer_post(&t);
    transfer_lend(&t);
    g_assert_false(test_qp_move(other, RDMA_QPS_ERR));
    g_assert_false(test_handle_command(other->host, PVRDMA_CMD_DESTROY_MR,
                                       other->mr->handle));
    transfer_finish(&t);
    g_assert_cmpuint(copied_once(&t), ==, RUN);
}

/* A loan that was never taken up must not be filled into a later frame. */
static void test_slot_is_reused(void)
{
    g_auto(Transfer) t = FABRIC_TRANSFER(RDMA_OP_READ);
    TestQp *a = test_qp_new(t.to->context, TEST_OPTIONS());
    TestQp *b = test_qp_new(t.from->context, TEST_OPTIONS());

    test_qp_connect(a, b, TEST_OPTIONS());
    test_qp_connect(b, a, TEST_OPTIONS());
    transfer_post(&t);
    transfer_lend(&t);
    g_assert_false(test_qp_move(t.to, RDMA_QPS_ERR));
    for (uint32_t i = 0; i < LINK_RING_SIZE / 4096; i++) {
        test_mr_fill(b->mr, 0, 4096, NEW_SEED + i);
        TEST_POST(b, RDMA_OP_WRITE, .length = 4096);
        test_run(b->host);
        if (transfer_ring(&t)->index > LINK_RING_SIZE + 4096) {
            fail_qp(&t);
        }
        test_real_settle_for(t.pair, RDMA_MS);
        test_expect(b->send_cq, 0, RDMA_WC_SUCCESS);
        g_assert_true(test_mr_holds(a->mr, 0, 4096, NEW_SEED + i));
    }
    g_assert_cmpuint(test_counter(b->host, RDMA_FABRIC_PEER_ERRORS), ==, 0);
}

static void test_unreliable(void)
{
    g_auto(Transfer) t = transfer_new(TEST_PATH_LOOPBACK, RDMA_OP_WRITE, RUN,
        TEST_OPTIONS(.type = RDMA_QP_UC, .extended = true));

    transfer_post(&t);
    pvrdma_device_run(&t.from->host->dev, 1);
    g_assert_cmpuint(test_ring_count(&t.from->send_cq->ring), ==, 1);
    transfer_reuse(&t);
    transfer_finish(&t);
}

static void test_scatter_lists(void)
{
    g_auto(Transfer) t = transfer_new(TEST_PATH_FABRIC, RDMA_OP_SEND, 3 * RUN,
        TEST_OPTIONS(.sharing = BOTH_SHARE, .mr_size = 3 * RUN));
    PvrdmaSge from[] = { test_sge(t.from->mr, 0, RUN + 5),
                         test_sge(t.from->mr, RUN + 5, 2 * RUN - 5) };
    PvrdmaSge to[] = { test_sge(t.to->mr, 0, 7),
                       test_sge(t.to->mr, 7, 3 * RUN - 10),
                       test_sge(t.to->mr, 3 * RUN - 3, 3) };

    test_post_recv_sges(t.to, 1, to, G_N_ELEMENTS(to));
    TEST_POST(t.from, RDMA_OP_SEND, .sges = from, .num_sge = 2);
    transfer_finish(&t);
    g_assert_cmpuint(copied_once(&t), ==, 2 * RUN);
}

/* The head of a run arrives first, as a probe's single packet can. */
static void test_partial_duplicate(void)
{
    g_auto(Transfer) t = FABRIC_TRANSFER(RDMA_OP_WRITE);
    RocePacket first = test_packet(t.to, ROCE_WRITE_FIRST,
                                   test_qp_query(t.from).sq_psn);
    uint8_t head[1024];

    test_mr_get(t.from->mr, 0, head, sizeof(head));
    first.payload = head;
    first.payload_len = sizeof(head);
    first.dma_len = RUN;
    transfer_post(&t);
    transfer_lend(&t);
    g_assert_false(test_inject(t.to->host, &first));
    transfer_finish(&t);
    g_assert_cmpuint(copied_once(&t), ==, RUN - sizeof(head));
}

/* In post-copy migration, only the sender's own access brings a page in. */
static void test_sender_touches_pages(void)
{
    g_auto(Transfer) t = FABRIC_TRANSFER(RDMA_OP_WRITE);
    uint8_t present[RUN / RDMA_PAGE_SIZE];
    void *pages;

    t.from->context->plain_regions = true;
    t.from->mr = test_mr_new(t.from->context, RUN, 0);
    pages = test_ram(t.from->host, t.from->mr->first_page);
    g_assert_no_errno(madvise(pages, RUN, MADV_REMOVE));
    transfer_post(&t);
    transfer_lend(&t);
    g_assert_no_errno(mincore(pages, RUN, present));
    g_assert_null(memchr(present, 0, sizeof(present)));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_data_func("/one-copy/write", GUINT_TO_POINTER(RDMA_OP_WRITE),
                         test_transfers);
    g_test_add_data_func("/one-copy/send", GUINT_TO_POINTER(RDMA_OP_SEND),
                         test_transfers);
    g_test_add_data_func("/one-copy/read", GUINT_TO_POINTER(RDMA_OP_READ),
                         test_transfers);
    for (unsigned i = 0; i < G_N_ELEMENTS(races); i++) {
        g_autofree char *path = g_strconcat("/one-copy/race/", races[i].name,
                                            NULL);

        g_test_add_data_func(path, &races[i], test_race);
    }
    g_test_add_func("/one-copy/race/invalidation", test_invalidation);
    g_test_add_func("/one-copy/race/window", test_window);
    g_test_add_func("/one-copy/sender-waits", test_sender_waits_for_copy);
    g_test_add_func("/one-copy/read-of-failed-qp", test_read_of_failed_qp);
    g_test_add_func("/one-copy/fence", test_fence);
    g_test_add_func("/one-copy/other-loans-stay", test_other_loans_stay);
    g_test_add_func("/one-copy/slot-is-reused", test_slot_is_reused);
    g_test_add_func("/one-copy/unreliable", test_unreliable);
    g_test_add_func("/one-copy/scatter-lists", test_scatter_lists);
    g_test_add_func("/one-copy/partial-duplicate", test_partial_duplicate);
    g_test_add_func("/one-copy/touches-pages", test_sender_touches_pages);
    return g_test_run();
}
