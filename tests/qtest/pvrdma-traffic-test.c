/*
 * QTests of pvrdma's traffic: over loopback and a netdev, in either event loop.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "hw/rdma/packet.h"
#include "pvrdma-driver.h"

static void transfer_all_kinds(Endpoint *a, Endpoint *b)
{
    static const uint32_t lengths[] = { 1, PATH_MTU_BYTES + 1, BUFFER_SIZE };

    for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
        transfer(a, b, RDMA_OP_SEND, lengths[i]);
        transfer(b, a, RDMA_OP_WRITE, lengths[i]);
        transfer(a, b, RDMA_OP_READ, lengths[i]);
    }
}

static void test_loopback(const void *properties)
{
    g_autoptr(Driver) d = driver_start(&(Options) { .properties = properties });
    Endpoint a, b;

    endpoint_pair(d, &a, d, &b);
    transfer_all_kinds(&a, &b);
    g_assert_cmpint(driver_counter(d, "rx-loopback-bytes"), >, 3 * BUFFER_SIZE);
    g_assert_cmpint(driver_counter(d, "tx-netdev-packets"), ==, 0);
    driver_expect_idle(d);
}

static void test_rings_wrap(const void *properties)
{
    g_autoptr(Driver) d = driver_start(&(Options) { .properties = properties });
    Endpoint a, b;

    endpoint_pair(d, &a, d, &b);
    for (uint32_t i = 1; i <= 2 * a.completions.depth + 1; i++) {
        transfer(&a, &b, RDMA_OP_SEND, i);
    }
}

static void test_notification(const void *properties)
{
    g_autoptr(Driver) d = driver_start(&(Options) { .properties = properties });
    Endpoint a, b;
    uint32_t handle;

    endpoint_pair(d, &a, d, &b);
    endpoint_arm(&b);
    transfer(&a, &b, RDMA_OP_SEND, BUFFER_SIZE);
    WAIT_UNTIL(d, driver_take_interrupt(d, PVRDMA_VECTOR_CQ));
    g_assert_true(ring_take(d, &d->notify, &handle));
    g_assert_cmpuint(le32_to_cpu(handle), ==, b.cq);

    /* An arm is used up by one notification. */
    transfer(&a, &b, RDMA_OP_SEND, 1);
    g_assert_false(ring_take(d, &d->notify, &handle));
    g_assert_false(driver_take_interrupt(d, PVRDMA_VECTOR_CQ));
}

static void test_poller_leaves(const void *properties)
{
    g_autoptr(Driver) d = driver_start(&(Options) { .properties = properties });
    Endpoint a, b;

    endpoint_pair(d, &a, d, &b);
    endpoint_send(&a, RDMA_OP_WRITE, BUFFER_SIZE, b.key);
    driver_ring(d, a.context, PVRDMA_DOORBELL_CQ, PVRDMA_CQ_POLL | a.cq);
    endpoint_expect(&a, RDMA_WC_SUCCESS);
    driver_expect_idle(d);
}

static void test_two_machines(const void *properties)
{
    g_auto(Wire) wire = wire_new();
    Options options = { .properties = properties };
    g_autoptr(Driver) da = NULL;
    g_autoptr(Driver) db = NULL;
    Endpoint a, b;

    options.host = 1;
    options.wire = wire.ours;
    da = driver_start(&options);
    options.host = 2;
    options.wire = wire.theirs;
    db = driver_start(&options);
    endpoint_pair(da, &a, db, &b);
    transfer_all_kinds(&a, &b);
    g_assert_cmpint(driver_counter(db, "rx-netdev-bytes"), >, BUFFER_SIZE);
    g_assert_cmpint(driver_counter(db, "drop-bad-icrc"), ==, 0);
}

static void send_to_peer(const Wire *wire, Endpoint *e, uint32_t psn)
{
    g_autoptr(GBytes) data = pattern_new(psn, 200);
    Packet packet;

    endpoint_fill(e, psn, 200);
    endpoint_send(e, RDMA_OP_SEND, 200, 0);
    packet = wire_expect(wire, ROCE_SEND_ONLY, psn);
    g_assert_cmpmem(packet.body, packet.length, g_bytes_get_data(data, NULL),
                    200);
    wire_acknowledge(wire, e, psn);
    endpoint_expect(e, RDMA_WC_SUCCESS);
}

static void receive_from_peer(const Wire *wire, Endpoint *e, uint32_t psn)
{
    g_autoptr(GBytes) data = pattern_new(~psn, 200);

    endpoint_receive(e, 200);
    wire_send_data(wire, e, ROCE_SEND_ONLY, psn, data, 0, 200);
    endpoint_expect(e, RDMA_WC_SUCCESS);
    endpoint_check(e, ~psn, 200);
    wire_expect(wire, ROCE_ACKNOWLEDGE, psn);
}

static void test_peer(const void *properties)
{
    g_auto(Wire) wire = wire_new();
    Endpoint e;
    g_autoptr(Driver) d = wire_start(&wire, properties, &e);

    /* The sequence numbers wrap on the way. */
    for (uint32_t i = 0; i < 4; i++) {
        send_to_peer(&wire, &e, FIRST_PSN + i);
        receive_from_peer(&wire, &e, FIRST_PSN + i);
    }
    g_assert_cmpint(driver_counter(d, "rx-netdev-packets"), ==, 8);
}

static void test_silent_peer(const void *properties)
{
    g_auto(Wire) wire = wire_new();
    Endpoint e;
    g_autoptr(Driver) d = wire_start(&wire, properties, &e);

    endpoint_send(&e, RDMA_OP_SEND, 4, 0);
    wire_expect(&wire, ROCE_SEND_ONLY, FIRST_PSN);
    WAIT_UNTIL(d, driver_counter(d, "retransmits"));
    wire_expect(&wire, ROCE_SEND_ONLY, FIRST_PSN);
    wire_acknowledge(&wire, &e, FIRST_PSN);
    endpoint_expect(&e, RDMA_WC_SUCCESS);
}

static void test_stop(const void *properties)
{
    g_auto(Wire) wire = wire_new();
    g_autoptr(GBytes) data = pattern_new(1, 200);
    Endpoint e;
    g_autoptr(Driver) d = wire_start(&wire, properties, &e);
    PvrdmaCqe cqe;

    endpoint_receive(&e, 200);
    driver_stop(d);
    wire_send_data(&wire, &e, ROCE_SEND_ONLY, FIRST_PSN, data, 0, 200);
    driver_expect_idle(d);
    g_assert_cmphex(qtest_readq(d->qts, e.buffer), ==, 0);
    g_assert_false(ring_take(d, &e.completions, &cqe));
    g_assert_cmpint(wire_drain(&wire), ==, 0);

    driver_cont(d);
    endpoint_expect(&e, RDMA_WC_SUCCESS);
    endpoint_check(&e, 1, 200);
}

static void test_stop_in_transfer(const void *properties)
{
    g_autoptr(Driver) d = driver_start(&(Options) { .properties = properties });
    Endpoint a, b;

    endpoint_pair(d, &a, d, &b);
    endpoint_fill(&a, 1, BUFFER_SIZE);
    for (int i = 0; i < QUEUE_DEPTH; i++) {
        endpoint_send(&a, RDMA_OP_WRITE, BUFFER_SIZE, b.key);
        driver_stop(d);
        driver_cont(d);
    }
    for (int i = 0; i < QUEUE_DEPTH; i++) {
        endpoint_expect(&a, RDMA_WC_SUCCESS);
    }
    endpoint_check(&b, 1, BUFFER_SIZE);
}

/* The socket takes only a few frames at a time, and the rest must wait. */
static void test_back_pressure(const void *properties)
{
    g_auto(Wire) wire = wire_new();
    const uint32_t packets = 48;
    const int smallest = 1;
    Endpoint e;
    g_autoptr(Driver) d = wire_start(&wire, properties, &e);

    g_assert_no_errno(setsockopt(wire.theirs, SOL_SOCKET, SO_SNDBUF, &smallest,
                                 sizeof(smallest)));
    endpoint_send(&e, RDMA_OP_SEND, packets * PATH_MTU_BYTES, 0);
    driver_expect_idle(d);
    wire_expect(&wire, ROCE_SEND_FIRST, FIRST_PSN);
    for (uint32_t i = 1; i < packets - 1; i++) {
        wire_expect(&wire, ROCE_SEND_MIDDLE, FIRST_PSN + i);
    }
    wire_expect(&wire, ROCE_SEND_LAST, FIRST_PSN + packets - 1);
    g_assert_cmpint(driver_counter(d, "retransmits"), ==, 0);
}

static void test_bad_frames(void)
{
    g_auto(Wire) wire = wire_new();
    Endpoint e;
    g_autoptr(Driver) d = wire_start(&wire, "", &e);
    Packet packet = { ROCE_SEND_ONLY, e.qpn, FIRST_PSN, .length = 100 };
    g_autoptr(GByteArray) elsewhere = frame_new(&packet, d->host + 1);
    g_autoptr(GByteArray) frame = frame_new(&packet, d->host);

    wire_send_frame(&wire, elsewhere);
    frame->data[frame->len - 1] ^= 1;
    wire_send_frame(&wire, frame);
    WAIT_UNTIL(d, driver_counter(d, "drop-bad-icrc"));
    g_assert_cmpint(driver_counter(d, "rx-netdev-packets"), ==, 1);

    while (frame->len > 1) {
        wire_send_frame(&wire, g_byte_array_set_size(frame, frame->len - 1));
    }
    receive_from_peer(&wire, &e, FIRST_PSN);
    g_assert_cmpint(driver_counter(d, "drop-truncated"), >, 0);
}

static void test_user_filter(void)
{
    g_auto(Wire) wire = wire_new();
    g_autoptr(GBytes) sent = pattern_new(FIRST_PSN, 200);
    g_autoptr(GBytes) received = pattern_new(~FIRST_PSN, 200);
    g_autofree char *path = NULL;
    g_autofree char *dump = NULL;
    size_t length;
    Endpoint e;
    g_autoptr(Driver) d = wire_start(&wire, "", &e);

    close(g_file_open_tmp("pvrdma-dump-XXXXXX", &path, NULL));
    qtest_qmp_assert_success(d->qts, "{'execute': 'object-add', 'arguments': "
                             "{'qom-type': 'filter-dump', 'id': 'dump', "
                             "'netdev': 'net0', 'file': %s}}", path);
    send_to_peer(&wire, &e, FIRST_PSN);
    receive_from_peer(&wire, &e, FIRST_PSN);

    g_assert_true(g_file_get_contents(path, &dump, &length, NULL));
    unlink(path);
    g_assert_nonnull(memmem(dump, length, g_bytes_get_data(sent, NULL), 200));
    g_assert_nonnull(memmem(dump, length, g_bytes_get_data(received, NULL),
                            200));
}

static void test_link_flap(void)
{
    g_auto(Wire) wire = wire_new();
    Endpoint e;
    g_autoptr(Driver) d = wire_start(&wire, "", &e);

    driver_set_link(d, false);
    endpoint_send(&e, RDMA_OP_SEND, 4, 0);
    WAIT_UNTIL(d, driver_counter(d, "drop-link-down"));
    g_assert_cmpint(wire_drain(&wire), ==, 0);

    driver_set_link(d, true);
    qtest_clock_step(d->qts, ACK_TIMEOUT_NS);
    wire_expect(&wire, ROCE_SEND_ONLY, FIRST_PSN);
    wire_acknowledge(&wire, &e, FIRST_PSN);
    endpoint_expect(&e, RDMA_WC_SUCCESS);
}

static void test_disabled_nic(void)
{
    g_auto(Wire) wire = wire_new();
    Endpoint e;
    g_autoptr(Driver) d = wire_start(&wire, "", &e);

    endpoint_send(&e, RDMA_OP_SEND, 4, 0);
    wire_expect(&wire, ROCE_SEND_ONLY, FIRST_PSN);

    /* From here on, no access to the RDMA function could tell it. */
    driver_disable_nic(d);
    qtest_clock_step(d->qts, ACK_TIMEOUT_NS);
    WAIT_UNTIL(d, driver_counter(d, "drop-link-down"));
    g_assert_cmpint(wire_drain(&wire), ==, 0);

    driver_enable_nic(d, 1500);
    qtest_clock_step(d->qts, ACK_TIMEOUT_NS);
    wire_expect(&wire, ROCE_SEND_ONLY, FIRST_PSN);
}

/* Returns once frames wait in the netdev's queue, and in the device's. */
static void fill_queues(const Wire *wire, Endpoint *e)
{
    const int smallest = 1;

    g_assert_no_errno(setsockopt(wire->theirs, SOL_SOCKET, SO_SNDBUF, &smallest,
                                 sizeof(smallest)));
    endpoint_send(e, RDMA_OP_SEND, 48 * PATH_MTU_BYTES, 0);
    driver_expect_idle(e->d);
}

static void expect_rest_dropped(const Wire *wire, Driver *d, const char *reason)
{
    int64_t dropped = driver_counter(d, reason);
    int arrived = wire_drain(wire);

    driver_expect_idle(d);
    g_assert_cmpint(wire_drain(wire), ==, 0);
    g_assert_cmpint(dropped, >, 1);
    g_assert_cmpint(arrived + dropped, ==,
                    driver_counter(d, "tx-netdev-packets"));
}

/* A snapshot may be loaded before the VM runs again. */
static void test_stop_discards_queued_frames(void)
{
    g_auto(Wire) wire = wire_new();
    Endpoint e;
    g_autoptr(Driver) d = wire_start(&wire, "", &e);

    fill_queues(&wire, &e);
    driver_stop(d);
    driver_cont(d);
    expect_rest_dropped(&wire, d, "drop-stopped");
}

static void test_disabling_discards_queued_frames(void)
{
    g_auto(Wire) wire = wire_new();
    Endpoint e;
    g_autoptr(Driver) d = wire_start(&wire, "", &e);

    fill_queues(&wire, &e);
    driver_disable_nic(d);
    expect_rest_dropped(&wire, d, "drop-link-down");
}

static void test_refused_frame_is_counted(void)
{
    g_auto(Wire) wire = wire_new();
    Endpoint e;
    g_autoptr(Driver) d = wire_start(&wire, "", &e);

    g_assert_no_errno(shutdown(wire.ours, SHUT_RD));
    endpoint_send(&e, RDMA_OP_SEND, 4, 0);
    WAIT_UNTIL(d, driver_counter(d, "drop-link-down"));
}

static void test_mac_change(void)
{
    g_auto(Wire) wire = wire_new();
    const RdmaMac mac = host_mac(9);
    Endpoint e;
    g_autoptr(Driver) d = wire_start(&wire, "", &e);
    Packet packet = { ROCE_SEND_ONLY, e.qpn, FIRST_PSN, .length = 100 };
    g_autoptr(GByteArray) frame = frame_new(&packet, d->host);

    endpoint_receive(&e, 100);
    driver_set_mac(d, &mac);
    /* A change of MTU activates the NIC anew. */
    driver_enable_nic(d, 9000);
    wire_send_frame(&wire, frame);
    memcpy(frame->data, &mac, sizeof(mac));
    wire_send_frame(&wire, frame);
    endpoint_expect(&e, RDMA_WC_SUCCESS);
    g_assert_cmpint(driver_counter(d, "rx-netdev-packets"), ==, 1);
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
