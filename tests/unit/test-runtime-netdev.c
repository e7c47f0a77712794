/*
 * The runtime and a netdev that takes bundles, and that a vCPU can read.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/frame.h"
#include "runtime-fixture.h"

static TestOwner *owner_with_tap(void)
{
    TestOwner *o = test_owner_new(false);

    o->nic.takes_bundles = o->nic.can_fetch = true;
    pvrdma_runtime_set_nic(o->rt, &o->nic);
    return o;
}

static TestQp *remote_qp_by(TestOwner *o, const TestOptions *options)
{
    static TestHost elsewhere = { .mac = { { 0x52, 0x54, 0, 0, 0, 2 } } };
    static TestMr region;
    static TestQp peer = { .host = &elsewhere, .qpn = 77, .mr = &region };
    TestQp *qp = test_qp_new(test_context_new(&o->host, false), options);

    peer.gid_index = options->gid_index;
    test_qp_connect(qp, &peer, options);
    test_run(&o->host);
    return qp;
}

static TestQp *remote_qp(TestOwner *o)
{
    return remote_qp_by(o, TEST_OPTIONS());
}

static void test_full_netdev_loses_a_bundle(void)
{
    g_autoptr(TestOwner) o = owner_with_tap();
    TestQp *qp = remote_qp(o);

    o->netdev_full = true;
    TEST_POST(qp, RDMA_OP_SEND, .length = 5 * RDMA_KIB);
    g_assert_cmpuint(o->frames, ==, 5);
    g_assert_cmpint(test_owner_counter(o, "tx-bundles"), ==, 1);
    pvrdma_runtime_set_running(o->rt, false);
    g_assert_cmpint(test_owner_counter(o, "drop-link-down"), ==, 5);
}

/* As when the user adds a filter. */
static void test_queued_frames_go_singly(void)
{
    g_autoptr(TestOwner) o = owner_with_tap();
    TestQp *qp = remote_qp(o);

    o->netdev_full = true;
    TEST_POST(qp, RDMA_OP_SEND, .length = 8);
    TEST_POST(qp, RDMA_OP_SEND, .length = 5 * RDMA_KIB);
    o->netdev_full = o->nic.takes_bundles = false;
    pvrdma_runtime_set_nic(o->rt, &o->nic);
    pvrdma_runtime_sent(o->rt, RDMA_ACCEPT);
    test_run(&o->host);
    g_assert_cmpuint(o->frames, ==, 6);
    g_assert_cmpint(test_owner_counter(o, "tx-bundles"), ==, 0);
}

static void test_malformed_bundle_is_counted(void)
{
    g_autoptr(TestOwner) o = owner_with_tap();
    RdmaVnetHeader vnet = { .gso_type = RDMA_VNET_GSO_UDP };
    uint8_t data[100] = { };
    RdmaSegments segments;
    size_t len;

    pvrdma_runtime_open_bundle(o->rt, &segments, &vnet, data, sizeof(data));
    g_assert_null(pvrdma_runtime_from_bundle(o->rt, &segments, &len));
    g_assert_cmpint(test_owner_counter(o, "drop-bad-length"), ==, 1);
}

/* Empty WRITEs.  Over IPv6, only their payloads differ. */
static void test_long_batch_is_answered_at_once(void)
{
    enum { UDP = ROCE_ETH_SIZE + ROCE_IPV6_SIZE, HEAD = UDP + ROCE_UDP_SIZE };
    g_autoptr(TestOwner) o = owner_with_tap();
    TestQp *qp = remote_qp_by(o, TEST_OPTIONS(.gid_index = TEST_GID_IPV6));
    g_autoptr(GByteArray) data = g_byte_array_new();
    RdmaVnetHeader vnet = { 1, RDMA_VNET_GSO_UDP, HEAD, 0, UDP, UDP_CHECKSUM };
    RdmaSegments segments;
    size_t len;

    for (uint32_t i = 0; i < 48; i++) {
        RocePacket pkt = test_packet(qp, ROCE_WRITE_ONLY, TEST_PSN + i);
        g_autofree TestFrame *frame = NULL;
        size_t skip = i ? HEAD : 0;

        pkt.ack_request = true;
        frame = test_frame_new(&pkt);
        g_byte_array_append(data, frame->data + skip, frame->len - skip);
        vnet.gso_size = frame->len - HEAD;
    }
    pvrdma_runtime_open_bundle(o->rt, &segments, &vnet, data->data, data->len);
    g_assert_null(pvrdma_runtime_from_bundle(o->rt, &segments, &len));
    g_assert_cmpuint(o->frames, ==, 1);
    g_assert_cmpuint(test_qp_query(qp).rq_psn, ==, TEST_PSN + 48);
    g_assert_cmpint(test_owner_counter(o, "rx-bundles"), ==, 1);
}

static void arrive(TestOwner *o, TestQp *qp, uint8_t opcode, uint32_t psn)
{
    RocePacket pkt = test_packet(qp, opcode, psn);
    g_autofree TestFrame *frame = NULL;

    pkt.ack_request = true;
    frame = test_frame_new(&pkt);
    g_assert_false(pvrdma_runtime_from_netdev(o->rt, frame->data, frame->len));
}

static void spin(TestOwner *o, TestQp *qp, int64_t duration)
{
    for (int64_t end = o->now + duration; o->now < end; o->now += RDMA_US) {
        test_poll(qp->send_cq);
    }
}

static void assert_fetches(TestOwner *o, bool fetches)
{
    if (o->has_output) {
        test_owner_step(o);
    }
    g_assert_cmpint(pvrdma_runtime_fetches(o->rt), ==, fetches);
    g_assert_cmpint(o->netdev_unwatched, ==, fetches);
}

static TestQp *start_fetching(TestOwner *o)
{
    TestQp *qp = remote_qp(o);

    spin(o, qp, 100 * RDMA_US);
    assert_fetches(o, false);
    test_post_recv(qp, 1, 0, 8);
    arrive(o, qp, ROCE_SEND_ONLY, TEST_PSN);
    test_expect(qp->recv_cq, 1, RDMA_WC_SUCCESS);
    spin(o, qp, 100 * RDMA_US);
    assert_fetches(o, true);
    return qp;
}

static void test_fetching_leaves_the_loop_asleep(void)
{
    g_autoptr(TestOwner) o = owner_with_tap();
    TestQp *qp = start_fetching(o);
    unsigned frames = o->frames;

    test_post_recv(qp, 2, 0, 8);
    arrive(o, qp, ROCE_SEND_ONLY, TEST_PSN + 1);
    g_assert_cmpuint(pvrdma_runtime_fetched(o->rt), ==, PVRDMA_DELIVER);
    pvrdma_runtime_deliver(o->rt);
    g_assert_cmpuint(test_ring_count(&qp->recv_cq->ring), ==, 1);
    g_assert_cmpuint(o->frames, ==, frames + 1);
    g_assert_false(o->kicked || o->has_output);
}

static void test_loop_gets_the_netdev_back(void)
{
    enum { SILENT, ARMS, QUIET, WRITTEN, STOPPED, NO_NIC, WAYS };

    for (int way = 0; way < WAYS; way++) {
        g_autoptr(TestOwner) o = owner_with_tap();
        TestQp *qp = start_fetching(o);

        if (way == SILENT) {
            o->now += RDMA_MS;
            pvrdma_runtime_run(o->rt, PVRDMA_WAKE_FD);
            pvrdma_runtime_deliver(o->rt);
        } else if (way == ARMS) {
            test_arm(qp->send_cq, PVRDMA_CQ_ARM);
        } else if (way == QUIET) {
            spin(o, qp, 6 * RDMA_MS);
        } else if (way == WRITTEN) {
            arrive(o, qp, ROCE_WRITE_ONLY, TEST_PSN + 1);
        } else if (way == STOPPED) {
            pvrdma_runtime_set_running(o->rt, false);
        } else {
            pvrdma_runtime_set_nic(o->rt, NULL);
        }
        assert_fetches(o, false);
    }
}

/* It keeps the lease, but would read the netdev too seldom. */
static void test_slow_poller_does_not_fetch(void)
{
    g_autoptr(TestOwner) o = owner_with_tap();
    TestQp *qp = start_fetching(o);

    for (int i = 0; i < 40; i++) {
        o->now += 300 * RDMA_US;
        arrive(o, qp, ROCE_SEND_ONLY, TEST_PSN);
        test_poll(qp->send_cq);
    }
    assert_fetches(o, false);
}

static void test_remote_polls_spare_a_busy_netdev(void)
{
    g_autoptr(TestOwner) o = test_owner_new(false);
    TestContext *context = test_extended_new(&o->host, TEST_ALL_FEATURES);
    TestQp *local = test_loopback_new(context, TEST_OPTIONS());
    TestQp *qp = remote_qp(o);

    o->rt->remote_guest = true;
    for (int sends = 0; sends <= 1; sends++) {
        o->now += 30 * RDMA_MS;
        TEST_POST(local, RDMA_OP_READ, .length = 8);
        g_assert_false(context->mailbox->watch.polls);
        if (sends) {
            TEST_POST(qp, RDMA_OP_SEND, .length = 8);
        } else {
            arrive(o, qp, ROCE_SEND_ONLY, TEST_PSN);
            test_run(&o->host);
        }
        g_assert_true(context->mailbox->watch.polls);
    }

    for (int i = 0; i < 8; i++) {
        TEST_POST(local, RDMA_OP_READ, .length = 8);
    }
    g_assert_true(context->mailbox->watch.posts);
    o->now += RDMA_MS;
    pvrdma_runtime_run(o->rt, PVRDMA_WAKE_FD);
    g_assert_false(context->mailbox->watch.posts);
    g_assert_true(context->mailbox->watch.polls);
}

#define ADD(name) g_test_add_func("/runtime/netdev/" #name, test_##name)

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD(full_netdev_loses_a_bundle);
    ADD(queued_frames_go_singly);
    ADD(malformed_bundle_is_counted);
    ADD(long_batch_is_answered_at_once);
    ADD(fetching_leaves_the_loop_asleep);
    ADD(loop_gets_the_netdev_back);
    ADD(slow_poller_does_not_fetch);
    ADD(remote_polls_spare_a_busy_netdev);
    return g_test_run();
}
