/*
 * Connections on the real link: each route recovers as fast as the wire.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "harness/real-link.h"

#define SECOND (1000 * RDMA_MS)
#define PAUSE (10 * RDMA_MS)
/* What the wire needs: it asks again after 8 ms, and after 16 more. */
#define RECOVERY (16 * RDMA_MS)

static void stop_in_mid_transfer(TestPath path, unsigned vm, RdmaOpcode opcode)
{
    g_autoptr(TestRealPair) p = TEST_REAL_PAIR(path, .timeout = 0);

    TEST_POST(p->a, opcode, .id = 1, .length = 8);
    pvrdma_device_run(&p->a->host->dev, 1);
    if (!vm && path == TEST_PATH_FABRIC) {
        /* The response is then in the ring that the stop discards. */
        test_run(p->b->host);
    }
    test_vm_set_running(&p->vms[vm], false);
    test_real_settle_for(p, PAUSE);
    test_vm_set_running(&p->vms[vm], true);
    test_real_settle_for(p, RECOVERY);
    test_expect(p->a->send_cq, 1, RDMA_WC_SUCCESS);
}

static void test_stop(const void *path)
{
    for (unsigned vm = 0; vm < 2; vm++) {
        stop_in_mid_transfer(GPOINTER_TO_UINT(path), vm, RDMA_OP_WRITE);
        stop_in_mid_transfer(GPOINTER_TO_UINT(path), vm, RDMA_OP_READ);
    }
}

static void test_peer_is_not_ready(const void *path)
{
    const TestOptions *options = TEST_OPTIONS(.timeout = 0);
    g_autoptr(TestRealPair) p = test_real_pair_new(GPOINTER_TO_UINT(path),
                                                   options);
    TestQp *a = test_qp_new(p->a->context, options);
    TestQp *b = test_qp_new(p->b->context, options);

    test_qp_connect(a, b, options);
    TEST_POST(a, RDMA_OP_WRITE, .id = 1);
    test_real_settle_for(p, PAUSE);
    test_qp_connect(b, a, options);
    test_real_settle_for(p, RECOVERY);
    test_expect(a->send_cq, 1, RDMA_WC_SUCCESS);
}

static void test_fabric_overtakes_read(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.timeout = 0);
    g_autofree TestFrame *slow = NULL;

    TEST_POST(p->a, RDMA_OP_READ, .id = 1, .length = 8192);
    test_run(p->a->host);
    slow = test_frame_pop(p->a->host);
    p->a->host->route = p->b->host->route = test_fabric;
    TEST_POST(p->a, RDMA_OP_READ, .id = 2, .length = 8192);
    test_pass(p->a->host, TEST_ALL);
    test_pass(p->b->host, TEST_ALL);
    test_pass(p->a->host, TEST_ALL);
    test_frame_deliver(p->net, slow);
    test_settle_for(p->net, RECOVERY);
    test_expect(p->a->send_cq, 1, RDMA_WC_SUCCESS);
    test_expect(p->a->send_cq, 2, RDMA_WC_SUCCESS);
}

/* After a stop, the response takes the wire, just behind a probe. */
static void test_answer_stays_behind(const void *opcode)
{
    g_autoptr(TestRealPair) p = TEST_REAL_PAIR(TEST_PATH_FABRIC);
    g_autofree TestFrame *probe = NULL, *data = NULL;
    uint64_t sent = test_counter(p->b->host, RDMA_TX_FABRIC_PACKETS);

    test_vm_set_running(&p->vms[1], false);
    test_real_settle(p);
    test_vm_set_running(&p->vms[1], true);
    TEST_POST(p->a, GPOINTER_TO_UINT(opcode), .id = 1, .length = 8);
    test_vm_step(&p->vms[0], 64);
    test_real_pass(p, 0);
    test_vm_step(&p->vms[1], 64);
    probe = test_vm_take(&p->vms[1]);
    data = test_vm_take(&p->vms[1]);
    g_assert_true(roce_opcode_flags[data->pkt.opcode] & ROCE_HAS_AETH);

    test_vm_receive(&p->vms[0], probe);
    test_vm_step(&p->vms[1], 64);
    g_assert_cmpuint(test_counter(p->b->host, RDMA_FABRIC_PEERS), ==, 1);
    TEST_POST(p->b, RDMA_OP_WRITE, .id = 2, .length = 8);
    test_vm_step(&p->vms[1], 64);
    g_assert_cmpuint(test_counter(p->b->host, RDMA_TX_FABRIC_PACKETS), ==,
                     sent);

    test_vm_receive(&p->vms[0], data);
    test_real_settle(p);
    test_expect(p->a->send_cq, 1, RDMA_WC_SUCCESS);
    test_expect(p->b->send_cq, 2, RDMA_WC_SUCCESS);
    g_assert_cmpuint(test_counter(p->b->host, RDMA_TX_FABRIC_PACKETS), >, sent);
}

/* By then the peer's proof is too old, and the ACK has to wait for another. */
static void test_last_message_after_a_pause(void)
{
    g_autoptr(TestRealPair) p = TEST_REAL_PAIR(TEST_PATH_FABRIC);

    test_real_settle_for(p, 4 * SECOND);
    test_post_recv(p->b, 1, 0, 8);
    TEST_POST(p->a, RDMA_OP_SEND, .id = 1, .length = 8);
    for (int i = 0; !test_ring_count(&p->b->recv_cq->ring); i++) {
        g_assert_cmpint(i, <, 100);
        test_vm_step(&p->vms[0], 64);
        test_real_pass(p, 0);
        test_vm_step(&p->vms[1], 64);
    }
    g_assert_false(test_handle_command(p->b->host, PVRDMA_CMD_DESTROY_QP,
                                       p->b->handle));
    test_real_settle_for(p, SECOND);
    test_expect(p->a->send_cq, 1, RDMA_WC_SUCCESS);
}

static void add_for_paths(const char *name, GTestDataFunc test)
{
    static const char *const paths[] = {
        [TEST_PATH_WIRE] = "wire",
        [TEST_PATH_FABRIC] = "fabric",
        [TEST_PATH_LOOPBACK] = "loopback",
    };

    for (unsigned i = 0; i < G_N_ELEMENTS(paths); i++) {
        g_autofree char *path = g_strdup_printf("/routes/%s/%s", name,
                                                paths[i]);

        g_test_add_data_func(path, GUINT_TO_POINTER(i), test);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add_for_paths("stop", test_stop);
    add_for_paths("peer-is-not-ready", test_peer_is_not_ready);
    g_test_add_func("/routes/fabric-overtakes-read",
                    test_fabric_overtakes_read);
    g_test_add_data_func("/routes/answer-stays-behind/read-data",
                         GUINT_TO_POINTER(RDMA_OP_READ),
                         test_answer_stays_behind);
    g_test_add_data_func("/routes/answer-stays-behind/ack",
                         GUINT_TO_POINTER(RDMA_OP_WRITE),
                         test_answer_stays_behind);
    g_test_add_func("/routes/last-message-after-a-pause",
                    test_last_message_after_a_pause);
    return g_test_run();
}
