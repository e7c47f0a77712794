/*
 * Objects that the driver gave up at a signal, and whose pages it unpinned.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "harness/driver.h"

static void expect_unheard(TestContext *context, TestCq *cq, uint32_t ticket)
{
    TestHost *host = context->host;
    uint64_t bad = test_counter(host, RDMA_BAD_DOORBELLS);
    uint64_t writes = host->ram_writes;

    ((PvrdmaMailbox *)(cq->ring.state - 1))->call = (PvrdmaCall) {
        .code = PVRDMA_CALL_OPEN, .ticket = ticket,
        .open = { PVRDMA_EXTENSION_VERSION, TEST_ALL_FEATURES },
    };
    test_doorbell(context, PVRDMA_DOORBELL_CALL, PVRDMA_CALL | cq->handle);
    g_assert_cmpuint(test_counter(host, RDMA_BAD_DOORBELLS), ==, bad + 1);
    g_assert_cmpuint(host->ram_writes, ==, writes);
}

static void test_ticket_is_not_guessed(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    TestContext *context = test_mailbox_new(p->a->host);

    expect_unheard(context, context->mailbox_cq, context->ticket + 2);
    expect_unheard(context, context->mailbox_cq, context->ticket);
    expect_unheard(p->a->context, p->a->send_cq, 0);
}

static void test_no_other_cq_is_a_mailbox(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.extended = true);
    TestContext *context = p->a->context;
    TestCq *cq = context->mailbox_cq;

    do {
        test_handle_command(context->host, PVRDMA_CMD_DESTROY_CQ, cq->handle);
        cq = test_cq_new(context, 1);
        expect_unheard(context, cq, context->ticket);
    } while (cq->handle != context->mailbox_cq->handle);
}

static void test_unused_queues_are_not_touched(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.extended = true);
    TestCq *cq = test_cq_new(p->a->context, 4);
    TestSrq *srq = test_srq_new(p->a->context, 4, 1);
    TestRing *rings[] = { &cq->ring, &srq->ring };

    for (int i = 0; i < 2; i++) {
        const PvrdmaRingState state = { .tail = 2, .head = 6 };

        *rings[i]->state = state;
        memset(rings[i]->slots, 0xaa, (size_t)4 * rings[i]->stride);
        g_assert_cmpuint(i ? test_srq_resize(srq, 8, NULL)
                           : test_cq_resize(cq, 8, NULL), ==, 0);
        g_assert_cmpmem(rings[i]->state, sizeof(state), &state, sizeof(state));
        g_assert_null(memchr(rings[i]->slots, 0xaa, rings[i]->stride));
    }
}

static void test_keys_are_not_searched(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.extended = true);
    TestContext *context = p->a->context;
    PvrdmaName right = test_name(p->a->mr), wrong = { right.pd, ~right.lkey };

    for (int i = 0; i < 1024; i++) {
        g_assert_cmpuint(TEST_CALL(context, CHECK_UNBOUND, .name = right), ==,
                         0);
        g_assert_cmpuint(TEST_CALL(context, CHECK_UNBOUND, .name = wrong), ==,
                         EINVAL);
    }
    g_assert_cmpuint(TEST_CALL(context, CHECK_UNBOUND, .name = right), ==,
                     EINVAL);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/abandoned/ticket", test_ticket_is_not_guessed);
    g_test_add_func("/abandoned/other-cq", test_no_other_cq_is_a_mailbox);
    g_test_add_func("/abandoned/queues", test_unused_queues_are_not_touched);
    g_test_add_func("/abandoned/keys", test_keys_are_not_searched);
    return g_test_run();
}
