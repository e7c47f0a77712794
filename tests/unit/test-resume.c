/*
 * Connections after a load: they go on, unless the peer has moved past them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "harness/driver.h"

#define LONG_ENOUGH (100 * RDMA_MS)

typedef struct Snapshot {
    TestHost *host;
    GBytes *state;
    void *ram;
} Snapshot;

static Snapshot take(TestHost *host)
{
    return (Snapshot) {
        host, test_save(host), g_memdup2(host->ram.host, host->ram_used),
    };
}

static void restore(Snapshot snapshot)
{
    TestHost *host = snapshot.host;
    g_autoptr(GBytes) state = snapshot.state;
    g_autofree void *ram = snapshot.ram;

    test_link_cleanup(host);
    memcpy(host->ram.host, ram, host->ram_used);
    g_assert_true(pvrdma_state_load(&host->dev, g_bytes_get_data(state, NULL),
                                    g_bytes_get_size(state), NULL));
    pvrdma_doorbell_rescan(&host->dev);
}

static void carry_out(TestPair *p, RdmaOpcode opcode, uint32_t length)
{
    TEST_POST(p->a, opcode, .id = 1, .length = length);
    test_settle_for(p->net, LONG_ENOUGH);
    test_expect(p->a->send_cq, 1, RDMA_WC_SUCCESS);
}

/* As rxe, the peer reports each gap once, so only its ACK can then tell. */
static void lose_naks(TestPair *p)
{
    for (int i = 0; i < LONG_ENOUGH / RDMA_MS; i++) {
        while (test_sent(p->a->host)) {
            test_pass(p->a->host, 1);
            while (test_sent(p->b->host)) {
                g_autofree TestFrame *frame = test_frame_pop(p->b->host);

                if (frame->pkt.syndrome != ROCE_NAK_SEQUENCE) {
                    test_frame_deliver(p->net, frame);
                }
            }
        }
        test_wait(p->net, RDMA_MS);
    }
}

static void go_back(RdmaOpcode undone, RdmaOpcode next, bool lose)
{
    g_autoptr(TestPair) p = TEST_PAIR(.timeout = 0);
    Snapshot snapshot = take(p->a->host);

    carry_out(p, undone, 8);
    restore(snapshot);
    TEST_POST(p->a, next, .id = 2, .length = 8);
    TEST_POST(p->a, next, .id = 3, .length = 8);
    if (lose) {
        lose_naks(p);
    }
    test_settle_for(p->net, LONG_ENOUGH);
    test_expect(p->a->send_cq, 2, RDMA_WC_RETRY_EXC_ERR);
    test_expect(p->a->send_cq, 3, RDMA_WC_FLUSH_ERR);
}

static void test_peer_has_gone_on(void)
{
    static const RdmaOpcode opcodes[] = {
        RDMA_OP_WRITE, RDMA_OP_READ, RDMA_OP_COMPARE_SWAP,
    };

    for (size_t i = 0; i < G_N_ELEMENTS(opcodes); i++) {
        for (size_t j = 0; j < G_N_ELEMENTS(opcodes); j++) {
            go_back(opcodes[i], opcodes[j], false);
            go_back(opcodes[i], opcodes[j], true);
        }
    }
}

/* Its MSN has not moved yet. */
static void test_peer_has_part_of_a_message(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    Snapshot snapshot = take(p->a->host);

    TEST_POST(p->a, RDMA_OP_WRITE, .length = 4096);
    test_pass(p->a->host, TEST_ALL);
    test_pass(p->b->host, TEST_ALL);
    test_pass(p->a->host, 2);
    restore(snapshot);
    TEST_POST(p->a, RDMA_OP_WRITE, .id = 2, .length = 4096);
    lose_naks(p);
    test_settle_for(p->net, LONG_ENOUGH);
    test_expect(p->a->send_cq, 2, RDMA_WC_RETRY_EXC_ERR);
}

static void test_saved_before_it_connected(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    Snapshot snapshot;

    g_assert_false(test_qp_move(p->a, RDMA_QPS_RESET));
    snapshot = take(p->a->host);
    test_qp_connect(p->a, p->b, TEST_OPTIONS());
    carry_out(p, RDMA_OP_WRITE, 8);
    restore(snapshot);
    test_qp_connect(p->a, p->b, TEST_OPTIONS());
    TEST_POST(p->a, RDMA_OP_WRITE, .id = 2, .length = 8);
    test_settle(p->net);
    test_expect(p->a->send_cq, 2, RDMA_WC_RETRY_EXC_ERR);
}

/* The destination has run, and then somebody continues the source. */
static void test_source_goes_on(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    RocePacket pkt = test_packet(p->b, ROCE_WRITE_ONLY, TEST_PSN);

    g_bytes_unref(test_save(p->a->host));
    test_inject(p->b->host, &pkt);
    test_lose(p->b->host, TEST_ALL);
    TEST_POST(p->a, RDMA_OP_WRITE, .id = 2, .length = 8);
    test_settle(p->net);
    test_expect(p->a->send_cq, 2, RDMA_WC_RETRY_EXC_ERR);
}

static void test_cluster_goes_back_together(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    Snapshot a = take(p->a->host), b = take(p->b->host);

    carry_out(p, RDMA_OP_WRITE, 4096);
    restore(a);
    restore(b);
    test_mr_fill(p->a->mr, 0, 4096, 2);
    carry_out(p, RDMA_OP_WRITE, 4096);
    g_assert_true(test_mr_holds(p->b->mr, 0, 4096, 2));
}

static void test_migration_needs_one_round_trip(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    carry_out(p, RDMA_OP_WRITE, 8);
    test_migrate(p->a->host);
    TEST_POST(p->a, RDMA_OP_WRITE, .id = 2);
    g_assert_cmpuint(test_pass(p->a->host, TEST_ALL), ==, 1);
    test_pass(p->b->host, TEST_ALL);
    test_expect_packet(p->a->host, ROCE_WRITE_ONLY, TEST_PSN + 1);
}

static void test_migration_loses_the_nak(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.timeout = 0);

    carry_out(p, RDMA_OP_WRITE, 4096);
    carry_out(p, RDMA_OP_FETCH_ADD, 8);
    carry_out(p, RDMA_OP_READ, 4096);
    test_migrate(p->a->host);
    TEST_POST(p->a, RDMA_OP_WRITE, .id = 2);
    lose_naks(p);
    test_settle_for(p->net, LONG_ENOUGH);
    test_expect(p->a->send_cq, 2, RDMA_WC_SUCCESS);
}

static void test_link_takes_one_frame_at_a_time(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    test_migrate(p->a->host);
    p->a->host->capacity = 1;
    TEST_POST(p->a, RDMA_OP_WRITE, .id = 2);
    lose_naks(p);
    test_settle_for(p->net, LONG_ENOUGH);
    test_expect(p->a->send_cq, 2, RDMA_WC_SUCCESS);
}

/* A question that comes late turns the peer's last ACK into a NAK. */
static void test_late_question(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    g_autofree TestFrame *question = NULL;

    test_migrate(p->a->host);
    TEST_POST(p->a, RDMA_OP_WRITE, .id = 2);
    test_run(p->a->host);
    question = test_frame_pop(p->a->host);
    test_frame_deliver(p->net, question);
    test_pass(p->b->host, TEST_ALL);
    test_pass(p->a->host, TEST_ALL);
    test_frame_deliver(p->net, question);
    g_assert_cmpuint(test_pass(p->b->host, TEST_ALL), ==, 1);
    test_expect(p->a->send_cq, 2, RDMA_WC_SUCCESS);
}

/* Answers both questions with an ACK, as a peer whose NAK was lost. */
static void answer_with(TestPair *p, uint32_t psn, uint32_t msn)
{
    RocePacket ack = test_packet(p->a, ROCE_ACKNOWLEDGE, psn);

    test_migrate(p->a->host);
    TEST_POST(p->a, RDMA_OP_WRITE, .id = 2);
    test_wait(p->net, 10 * RDMA_MS);
    test_lose(p->a->host, TEST_ALL);
    ack.msn = msn;
    test_inject(p->a->host, &ack);
}

static void test_peer_has_wrapped(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    answer_with(p, TEST_PSN - 5000000, 9500000);
    test_expect(p->a->send_cq, 2, RDMA_WC_RETRY_EXC_ERR);
}

static void test_rxe_has_seen_no_write(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.psn = RDMA_PSN_MASK - 9);

    answer_with(p, RDMA_PSN_MASK, 0);
    test_expect_packet(p->a->host, ROCE_WRITE_ONLY, RDMA_PSN_MASK - 9);
}

/* A state of version 1 has no MSN, and may be loaded many times. */
static void test_each_question_gets_a_nak(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    RocePacket pkt = test_packet(p->b, ROCE_WRITE_ONLY, TEST_PSN + (1 << 20));

    for (int i = 0; i < 2; i++) {
        test_inject(p->b->host, &pkt);
        test_expect_ack(p->b->host, ROCE_NAK_SEQUENCE, TEST_PSN);
    }
}

/* Since the save, the peer has sent ten million packets. */
static void test_responder_goes_back_far(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    RocePacket write = test_packet(p->b, ROCE_WRITE_ONLY, TEST_PSN + 10000000);
    RocePacket read = test_packet(p->b, ROCE_READ_REQUEST, write.psn + 1);

    test_migrate(p->b->host);
    g_assert_cmpint(test_inject(p->b->host, &write), ==, RDMA_DROP_STALE);
    g_assert_cmpint(test_inject(p->b->host, &read), ==, RDMA_DROP_STALE);
    g_assert_cmpuint(test_sent(p->b->host), ==, 0);
}

static void test_long_read_comes_again(void)
{
    const uint32_t length = 32 * RDMA_MIB;
    g_autoptr(TestPair) p = TEST_PAIR(.mtu = RDMA_MTU_256, .mr_size = length,
                                      .ram_size = length + RDMA_MIB);
    RocePacket read = test_packet(p->b, ROCE_READ_REQUEST, TEST_PSN);

    read.dma_len = length;
    test_inject(p->b->host, &read);
    test_migrate(p->b->host);
    g_assert_cmpint(test_inject(p->b->host, &read), ==, RDMA_ACCEPT);
}

/* Linux rxe names that PSN until it has executed a SEND or a WRITE. */
static void test_ack_of_the_highest_psn(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.psn = RDMA_PSN_MASK);

    test_migrate(p->a->host);
    TEST_POST(p->a, RDMA_OP_WRITE, .id = 2);
    test_wait(p->net, 10 * RDMA_MS);
    test_inject_ack(p->a, ROCE_NAK_SEQUENCE, RDMA_PSN_MASK);
    test_lose(p->a->host, TEST_ALL);
    test_inject_ack(p->a, ROCE_ACK_NO_CREDITS, RDMA_PSN_MASK);
    g_assert_cmpuint(test_completions(p->a->send_cq), ==, 0);
    test_settle_for(p->net, LONG_ENOUGH);
    test_expect(p->a->send_cq, 2, RDMA_WC_SUCCESS);
}

static void test_first_write_is_lost(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.psn = RDMA_PSN_MASK - 10);

    TEST_POST(p->a, RDMA_OP_WRITE, .id = 2);
    test_lose(p->a->host, TEST_ALL);
    test_migrate(p->a->host);
    test_wait(p->net, 30 * RDMA_MS);
    test_inject_ack(p->a, ROCE_ACK_NO_CREDITS, RDMA_PSN_MASK);
    test_settle_for(p->net, LONG_ENOUGH);
    test_expect(p->a->send_cq, 2, RDMA_WC_SUCCESS);
}

static void test_peer_is_gone(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    test_migrate(p->a->host);
    TEST_POST(p->a, RDMA_OP_WRITE, .id = 2);
    test_wait(p->net, 10 * LONG_ENOUGH);
    test_expect(p->a->send_cq, 2, RDMA_WC_RETRY_EXC_ERR);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/resume/peer-has-gone-on", test_peer_has_gone_on);
    g_test_add_func("/resume/peer-has-part-of-a-message",
                    test_peer_has_part_of_a_message);
    g_test_add_func("/resume/saved-before-it-connected",
                    test_saved_before_it_connected);
    g_test_add_func("/resume/source-goes-on", test_source_goes_on);
    g_test_add_func("/resume/cluster", test_cluster_goes_back_together);
    g_test_add_func("/resume/one-round-trip",
                    test_migration_needs_one_round_trip);
    g_test_add_func("/resume/nak-is-lost", test_migration_loses_the_nak);
    g_test_add_func("/resume/one-frame-at-a-time",
                    test_link_takes_one_frame_at_a_time);
    g_test_add_func("/resume/late-question", test_late_question);
    g_test_add_func("/resume/ack-of-the-highest-psn",
                    test_ack_of_the_highest_psn);
    g_test_add_func("/resume/first-write-is-lost", test_first_write_is_lost);
    g_test_add_func("/resume/peer-is-gone", test_peer_is_gone);
    g_test_add_func("/resume/peer-has-wrapped", test_peer_has_wrapped);
    g_test_add_func("/resume/rxe-has-seen-no-write",
                    test_rxe_has_seen_no_write);
    g_test_add_func("/resume/each-question-gets-a-nak",
                    test_each_question_gets_a_nak);
    g_test_add_func("/resume/responder-goes-back-far",
                    test_responder_goes_back_far);
    g_test_add_func("/resume/long-read", test_long_read_comes_again);
    return g_test_run();
}
