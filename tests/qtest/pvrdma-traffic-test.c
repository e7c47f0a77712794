/*
 * QTests of pvrdma's traffic: over loopback and a netdev, in either event loop.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "hw/rdma/packet.h"
#include "pvrdma-vm.h"

static void transfer_all_kinds(TestPair p)
{
    static const uint32_t lengths[] = { 1, PATH_MTU_BYTES + 1, BUFFER_SIZE };

    for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
        transfer(p.a, RDMA_OP_SEND, lengths[i]);
        transfer(p.b, RDMA_OP_WRITE, lengths[i]);
        transfer(p.a, RDMA_OP_READ, lengths[i]);
    }
}

static void test_loopback(const void *properties)
{
    g_autoptr(Vm) vm = vm_start(&(Options) { .properties = properties });

    transfer_all_kinds(qp_pair(vm, vm));
    g_assert_cmpint(vm_counter(vm, "rx-loopback-bytes"), >, 3 * BUFFER_SIZE);
    g_assert_cmpint(vm_counter(vm, "tx-netdev-packets"), ==, 0);
    vm_expect_idle(vm);
}

static void test_rings_wrap(const void *properties)
{
    g_autoptr(Vm) vm = vm_start(&(Options) { .properties = properties });
    TestPair p = qp_pair(vm, vm);

    for (uint32_t i = 1; i <= 2 * p.a->send_cq->ring.depth + 1; i++) {
        transfer(p.a, RDMA_OP_SEND, i);
    }
}

static void test_notification(const void *properties)
{
    g_autoptr(Vm) vm = vm_start(&(Options) { .properties = properties });
    TestPair p = qp_pair(vm, vm);
    uint32_t handle;

    test_arm(p.b->send_cq, PVRDMA_CQ_ARM);
    transfer(p.a, RDMA_OP_SEND, BUFFER_SIZE);
    WAIT_UNTIL(vm, vm_take_interrupt(vm, PVRDMA_VECTOR_CQ));
    g_assert_true(test_ring_take(&vm->host.notify, &handle));
    g_assert_cmpuint(handle, ==, p.b->recv_cq->handle);

    /* An arm is used up by one notification. */
    transfer(p.a, RDMA_OP_SEND, 1);
    g_assert_false(test_ring_take(&vm->host.notify, &handle));
    g_assert_false(vm_take_interrupt(vm, PVRDMA_VECTOR_CQ));
}

static void test_poller_leaves(const void *properties)
{
    g_autoptr(Vm) vm = vm_start(&(Options) { .properties = properties });
    TestPair p = qp_pair(vm, vm);

    TEST_POST(p.a, RDMA_OP_WRITE, .length = BUFFER_SIZE);
    test_arm(p.a->send_cq, PVRDMA_CQ_POLL);
    qp_expect(p.a, 0, RDMA_WC_SUCCESS);
    vm_expect_idle(vm);
}

static void test_two_machines(const void *properties)
{
    g_auto(Wire) wire = wire_new();
    Options options = { .properties = properties };
    g_autoptr(Vm) da = NULL;
    g_autoptr(Vm) db = NULL;

    options.host = 1;
    options.wire = wire.ours;
    da = vm_start(&options);
    options.host = 2;
    options.wire = wire.theirs;
    db = vm_start(&options);
    transfer_all_kinds(qp_pair(da, db));
    g_assert_cmpint(vm_counter(db, "rx-netdev-bytes"), >, BUFFER_SIZE);
    g_assert_cmpint(vm_counter(db, "drop-bad-icrc"), ==, 0);
}

static void send_to_peer(const Wire *wire, TestQp *qp, uint32_t psn)
{
    uint8_t data[200];
    Packet packet;

    test_mr_fill(qp->mr, 0, 200, psn);
    TEST_POST(qp, RDMA_OP_SEND, .length = 200);
    packet = wire_expect(wire, ROCE_SEND_ONLY, psn);
    test_pattern(data, sizeof(data), psn);
    g_assert_cmpmem(packet.body, packet.length, data, sizeof(data));
    wire_acknowledge(wire, qp, psn);
    qp_expect(qp, 0, RDMA_WC_SUCCESS);
}

static void receive_from_peer(const Wire *wire, TestQp *qp, uint32_t psn)
{
    test_post_recv(qp, 0, 0, 200);
    wire_send_data(wire, qp, ROCE_SEND_ONLY, psn, 200, ~psn);
    qp_expect(qp, 0, RDMA_WC_SUCCESS);
    g_assert_true(test_mr_holds(qp->mr, 0, 200, ~psn));
    wire_expect(wire, ROCE_ACKNOWLEDGE, psn);
}

static void test_peer(const void *properties)
{
    g_auto(Wire) wire = wire_new();
    TestQp *qp;
    g_autoptr(Vm) vm = wire_start(&wire, properties, &qp);

    /* The sequence numbers wrap on the way. */
    for (uint32_t i = 0; i < 4; i++) {
        send_to_peer(&wire, qp, FIRST_PSN + i);
        receive_from_peer(&wire, qp, FIRST_PSN + i);
    }
    g_assert_cmpint(vm_counter(vm, "rx-netdev-packets"), ==, 8);
}

static void test_silent_peer(const void *properties)
{
    g_auto(Wire) wire = wire_new();
    TestQp *qp;
    g_autoptr(Vm) vm = wire_start(&wire, properties, &qp);

    TEST_POST(qp, RDMA_OP_SEND, .length = 4);
    wire_expect(&wire, ROCE_SEND_ONLY, FIRST_PSN);
    WAIT_UNTIL(vm, vm_counter(vm, "retransmits"));
    wire_expect(&wire, ROCE_SEND_ONLY, FIRST_PSN);
    wire_acknowledge(&wire, qp, FIRST_PSN);
    qp_expect(qp, 0, RDMA_WC_SUCCESS);
}

static void test_stop(const void *properties)
{
    g_auto(Wire) wire = wire_new();
    TestQp *qp;
    g_autoptr(Vm) vm = wire_start(&wire, properties, &qp);

    test_post_recv(qp, 0, 0, 200);
    vm_stop(vm);
    wire_send_data(&wire, qp, ROCE_SEND_ONLY, FIRST_PSN, 200, 1);
    vm_expect_idle(vm);
    g_assert_cmphex(test_mr_word(qp->mr, 0), ==, 0);
    g_assert_cmpuint(test_completions(qp->send_cq), ==, 0);
    g_assert_cmpint(wire_drain(&wire), ==, 0);

    vm_cont(vm);
    qp_expect(qp, 0, RDMA_WC_SUCCESS);
    g_assert_true(test_mr_holds(qp->mr, 0, 200, 1));
}

static void test_stop_in_transfer(const void *properties)
{
    g_autoptr(Vm) vm = vm_start(&(Options) { .properties = properties });
    TestPair p = qp_pair(vm, vm);

    test_mr_fill(p.a->mr, 0, BUFFER_SIZE, 1);
    for (int i = 0; i < QUEUE_DEPTH; i++) {
        TEST_POST(p.a, RDMA_OP_WRITE, .length = BUFFER_SIZE);
        vm_stop(vm);
        vm_cont(vm);
    }
    for (int i = 0; i < QUEUE_DEPTH; i++) {
        qp_expect(p.a, 0, RDMA_WC_SUCCESS);
    }
    g_assert_true(test_mr_holds(p.b->mr, 0, BUFFER_SIZE, 1));
}

/* The socket takes only a few frames at a time, and the rest must wait. */
static void test_back_pressure(const void *properties)
{
    g_auto(Wire) wire = wire_new();
    const uint32_t packets = 48;
    TestQp *qp;
    g_autoptr(Vm) vm = wire_start(&wire, properties, &qp);

    wire_narrow(&wire);
    TEST_POST(qp, RDMA_OP_SEND, .length = packets * PATH_MTU_BYTES);
    vm_expect_idle(vm);
    wire_expect(&wire, ROCE_SEND_FIRST, FIRST_PSN);
    for (uint32_t i = 1; i < packets - 1; i++) {
        wire_expect(&wire, ROCE_SEND_MIDDLE, FIRST_PSN + i);
    }
    wire_expect(&wire, ROCE_SEND_LAST, FIRST_PSN + packets - 1);
    g_assert_cmpint(vm_counter(vm, "retransmits"), ==, 0);
}

static void test_bad_frames(void)
{
    g_auto(Wire) wire = wire_new();
    TestQp *qp;
    g_autoptr(Vm) vm = wire_start(&wire, "", &qp);
    Packet packet = { ROCE_SEND_ONLY, qp->qpn, FIRST_PSN, .length = 100 };
    g_autoptr(GByteArray) elsewhere = frame_new(&packet, &(TestHost) {
        .mac = HOST_MAC(1),
    });
    g_autoptr(GByteArray) frame = frame_new(&packet, &vm->host);

    wire_send_frame(&wire, elsewhere);
    frame->data[frame->len - 1] ^= 1;
    wire_send_frame(&wire, frame);
    WAIT_UNTIL(vm, vm_counter(vm, "drop-bad-icrc"));
    g_assert_cmpint(vm_counter(vm, "rx-netdev-packets"), ==, 1);

    while (frame->len > 1) {
        wire_send_frame(&wire, g_byte_array_set_size(frame, frame->len - 1));
    }
    receive_from_peer(&wire, qp, FIRST_PSN);
    g_assert_cmpint(vm_counter(vm, "drop-truncated"), >, 0);
}

static void test_user_filter(void)
{
    g_auto(Wire) wire = wire_new();
    uint8_t data[200];
    g_autofree char *path = NULL;
    g_autofree char *dump = NULL;
    size_t length;
    TestQp *qp;
    g_autoptr(Vm) vm = wire_start(&wire, "", &qp);

    close(g_file_open_tmp("pvrdma-dump-XXXXXX", &path, NULL));
    qtest_qmp_assert_success(vm->qts, "{'execute': 'object-add', 'arguments': "
                             "{'qom-type': 'filter-dump', 'id': 'dump', "
                             "'netdev': 'net0', 'file': %s}}", path);
    send_to_peer(&wire, qp, FIRST_PSN);
    receive_from_peer(&wire, qp, FIRST_PSN);

    g_assert_true(g_file_get_contents(path, &dump, &length, NULL));
    unlink(path);
    test_pattern(data, sizeof(data), FIRST_PSN);
    g_assert_nonnull(memmem(dump, length, data, sizeof(data)));
    test_pattern(data, sizeof(data), ~FIRST_PSN);
    g_assert_nonnull(memmem(dump, length, data, sizeof(data)));
}

static void test_link_flap(void)
{
    g_auto(Wire) wire = wire_new();
    TestQp *qp;
    g_autoptr(Vm) vm = wire_start(&wire, "", &qp);

    vm_set_link(vm, false);
    TEST_POST(qp, RDMA_OP_SEND, .length = 4);
    WAIT_UNTIL(vm, vm_counter(vm, "drop-link-down"));
    g_assert_cmpint(wire_drain(&wire), ==, 0);

    vm_set_link(vm, true);
    qtest_clock_step(vm->qts, ACK_TIMEOUT_NS);
    wire_expect(&wire, ROCE_SEND_ONLY, FIRST_PSN);
    wire_acknowledge(&wire, qp, FIRST_PSN);
    qp_expect(qp, 0, RDMA_WC_SUCCESS);
}

static void test_disabled_nic(void)
{
    g_auto(Wire) wire = wire_new();
    TestQp *qp;
    g_autoptr(Vm) vm = wire_start(&wire, "", &qp);

    TEST_POST(qp, RDMA_OP_SEND, .length = 4);
    wire_expect(&wire, ROCE_SEND_ONLY, FIRST_PSN);

    /* From here on, no access to the RDMA function could tell it. */
    vm_disable_nic(vm);
    qtest_clock_step(vm->qts, ACK_TIMEOUT_NS);
    WAIT_UNTIL(vm, vm_counter(vm, "drop-link-down"));
    g_assert_cmpint(wire_drain(&wire), ==, 0);

    vm_enable_nic(vm, 1500);
    qtest_clock_step(vm->qts, ACK_TIMEOUT_NS);
    wire_expect(&wire, ROCE_SEND_ONLY, FIRST_PSN);
}

/* Returns once frames wait in the netdev's queue, and in the device's. */
static void fill_queues(const Wire *wire, TestQp *qp)
{
    wire_narrow(wire);
    TEST_POST(qp, RDMA_OP_SEND, .length = 48 * PATH_MTU_BYTES);
    vm_expect_idle(vm_of(qp->host));
}

static void expect_rest_dropped(const Wire *wire, Vm *vm, const char *reason)
{
    int64_t dropped = vm_counter(vm, reason);
    int arrived = wire_drain(wire);

    vm_expect_idle(vm);
    g_assert_cmpint(wire_drain(wire), ==, 0);
    g_assert_cmpint(dropped, >, 1);
    g_assert_cmpint(arrived + dropped, ==,
                    vm_counter(vm, "tx-netdev-packets"));
}

/* A snapshot may be loaded before the VM runs again. */
static void test_stop_discards_queued_frames(void)
{
    g_auto(Wire) wire = wire_new();
    TestQp *qp;
    g_autoptr(Vm) vm = wire_start(&wire, "", &qp);

    fill_queues(&wire, qp);
    vm_stop(vm);
    vm_cont(vm);
    expect_rest_dropped(&wire, vm, "drop-stopped");
}

static void test_disabling_discards_queued_frames(void)
{
    g_auto(Wire) wire = wire_new();
    TestQp *qp;
    g_autoptr(Vm) vm = wire_start(&wire, "", &qp);

    fill_queues(&wire, qp);
    vm_disable_nic(vm);
    expect_rest_dropped(&wire, vm, "drop-link-down");
}

static void test_refused_frame_is_counted(void)
{
    g_auto(Wire) wire = wire_new();
    TestQp *qp;
    g_autoptr(Vm) vm = wire_start(&wire, "", &qp);

    g_assert_no_errno(shutdown(wire.ours, SHUT_RD));
    TEST_POST(qp, RDMA_OP_SEND, .length = 4);
    WAIT_UNTIL(vm, vm_counter(vm, "drop-link-down"));
}

static void test_mac_change(void)
{
    g_auto(Wire) wire = wire_new();
    const RdmaMac mac = HOST_MAC(9);
    TestQp *qp;
    g_autoptr(Vm) vm = wire_start(&wire, "", &qp);
    Packet packet = { ROCE_SEND_ONLY, qp->qpn, FIRST_PSN, .length = 100 };
    g_autoptr(GByteArray) frame = frame_new(&packet, &vm->host);

    test_post_recv(qp, 0, 0, 100);
    vm_set_mac(vm, &mac);
    /* A change of MTU activates the NIC anew. */
    vm_enable_nic(vm, 9000);
    wire_send_frame(&wire, frame);
    memcpy(frame->data, &mac, sizeof(mac));
    wire_send_frame(&wire, frame);
    qp_expect(qp, 0, RDMA_WC_SUCCESS);
    g_assert_cmpint(vm_counter(vm, "rx-netdev-packets"), ==, 1);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add_for_both_loops("loopback", test_loopback);
    add_for_both_loops("rings-wrap", test_rings_wrap);
    add_for_both_loops("notification", test_notification);
    add_for_both_loops("poller-leaves", test_poller_leaves);
    add_for_both_loops("two-machines", test_two_machines);
    add_for_both_loops("peer", test_peer);
    add_for_both_loops("silent-peer", test_silent_peer);
    add_for_both_loops("stop", test_stop);
    add_for_both_loops("stop-in-transfer", test_stop_in_transfer);
    add_for_both_loops("back-pressure", test_back_pressure);
    qtest_add_func("pvrdma/netdev/bad-frames", test_bad_frames);
    qtest_add_func("pvrdma/netdev/user-filter", test_user_filter);
    qtest_add_func("pvrdma/netdev/link-flap", test_link_flap);
    qtest_add_func("pvrdma/netdev/disabled", test_disabled_nic);
    qtest_add_func("pvrdma/netdev/queued/stop",
                   test_stop_discards_queued_frames);
    qtest_add_func("pvrdma/netdev/queued/disabled",
                   test_disabling_discards_queued_frames);
    qtest_add_func("pvrdma/netdev/refused", test_refused_frame_is_counted);
    qtest_add_func("pvrdma/netdev/mac-change", test_mac_change);
    return g_test_run();
}
