/*
 * The choice of a route, loopback, multicast and the netdev's queue.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "link-fixture.h"

static void test_own_mac_loops_back(Node *a, Node *b)
{
    RocePacket pkt = packet_between(a, b, 100);

    pkt.dmac = a->port.mac;
    node_send(a, pkt);
    assert_received(a, 1);
    assert_counter(a, RDMA_TX_NETDEV_PACKETS, 0);
}

static void test_own_gid_loops_back(const void *other_gid)
{
    g_autoptr(Net) net = net_new();
    Node *a = net_add_wire(net, 1), *b = net_add_wire(net, 2);
    RocePacket pkt = packet_between(a, b, 100);
    RdmaPort *port = &a->port;

    pkt.dgid = pkt.sgid = *(const RdmaGid *)other_gid;
    pkt.sgid.raw[15]++;
    node_send(a, pkt);
    assert_counter(a, RDMA_TX_NETDEV_PACKETS, 1);

    port->gids[5] = pkt.dgid;
    port->gid_end = 6;
    node_send(a, pkt);
    assert_counter(a, RDMA_TX_NETDEV_PACKETS, 1);
    assert_counter(a, RDMA_RX_LOOPBACK_PACKETS, 1);

    port->gids[5] = (RdmaGid) { 0 };
    node_send(a, pkt);
    assert_counter(a, RDMA_TX_NETDEV_PACKETS, 2);
    assert_counter(a, RDMA_RX_LOOPBACK_PACKETS, 1);
}

static void test_loopback_is_queued(Node *a, Node *b)
{
    a->backend->want_wakeups(a->backend, true);
    g_assert_true(node_queue(a, packet_between(a, a, 8)));
    node_flush(a);
    assert_received(a, 0);
    g_assert_true(a->backend->has_work(a->backend));
    g_assert_true(node_is_woken(a, 0));
    g_assert_false(a->roce->receive(a->roce, 2));
    assert_received(a, 1);
    g_assert_false(a->backend->has_work(a->backend));
}

static void test_run_counts_as_its_packets(Node *a, Node *b)
{
    RocePacket run = packet_between(a, a, ROCE_MAX_RUN);

    run.segment = 256;
    node_send(a, run);
    assert_received(a, 1);
    assert_counter(a, RDMA_TX_LOOPBACK_PACKETS, ROCE_MAX_RUN / 256);
    assert_counter(a, RDMA_RX_LOOPBACK_PACKETS, ROCE_MAX_RUN / 256);
    assert_counter(a, RDMA_RX_LOOPBACK_BYTES, roce_frame_size(&run));
}

static void test_receive_keeps_to_its_budget(Node *a, Node *b)
{
    unsigned count = node_fill_lane(a, packet_between(a, a, 1000));

    g_assert_true(a->roce->receive(a->roce, 10));
    assert_received(a, 10);
    g_assert_false(a->roce->receive(a->roce, (int)count));
    assert_received(a, count);
    node_flush(a);
    g_assert_cmphex(a->resumed, ==, LINK_BIT(LINK_LANE_LOOPBACK));
}

static void test_port_down_leaves_only_loopback(Node *a, Node *b)
{
    node_set_up(a, false);
    node_send(a, packet_between(a, a, 8));
    node_send(a, packet_between(a, b, 8));
    node_send(b, packet_between(b, a, 8));
    assert_received(a, 1);
    assert_received(b, 0);
    assert_counter(a, RDMA_DROP_LINK_DOWN, 2);
}

static void test_stopped_link_drops(Node *a, Node *b)
{
    g_assert_true(node_queue(a, packet_between(a, a, 8)));
    node_set_running(a, false);
    node_send(b, packet_between(b, a, 8));
    node_set_running(a, true);
    net_settle(a->net);
    assert_received(a, 0);
    assert_counter(a, RDMA_DROP_STOPPED, 2);
}

static void test_disabled_nic_leaves_only_loopback(const void *on_fabric)
{
    g_autoptr(Net) net = net_new();
    Node *a = (on_fabric ? net_add_fabric : net_add_wire)(net, 1);
    Node *b = net_add_fabric(net, 2);

    node_send(a, packet_between(a, b, 8));
    node_send(b, packet_between(b, a, 8));
    node_set_disabled(a, true);
    node_send(a, packet_between(a, a, 8));
    node_send(a, packet_between(a, b, 8));
    node_send(b, packet_between(b, a, 8));
    assert_received(a, 2);
    assert_received(b, 1);
    assert_counter(a, RDMA_DROP_LINK_DOWN, 2);

    /* A change of MTU does not cost the fabric. */
    node_set_disabled(a, false);
    g_assert_cmpint(takes_fabric(a, b), ==, !!on_fabric);
    g_assert_cmpint(takes_fabric(b, a), ==, !!on_fabric);
}

static void test_stop_discards_what_waits_for_the_wire(Node *a, Node *b)
{
    unsigned count = node_fill_lane(a, packet_between(a, b, 4096));

    node_set_running(a, false);
    node_set_running(a, true);
    net_settle(a->net);
    assert_received(b, 0);
    assert_counter(a, RDMA_DROP_STOPPED, count);
    g_assert_cmphex(a->resumed, ==, LINK_BIT(LINK_LANE_WIRE));
}

static void test_wire_has_icrc_and_no_runs(Node *a, Node *b)
{
    RocePacket pkt = packet_between(a, b, 0);
    RoceRoute route = node_route(a, &pkt);
    uint8_t frame[LINK_MIN_FRAME];
    size_t len;

    g_assert_true(route.lossy);
    g_assert_cmpuint(route.max_run, ==, 0);
    g_assert_true(node_queue(a, pkt));
    node_flush(a);
    memcpy(frame, rdma_link_netdev_peek(a->link, &len), sizeof(frame));
    g_assert_cmpuint(len, ==, sizeof(frame));

    rdma_link_netdev_input(b->link, frame, len);
    frame[roce_frame_size(&pkt) - 1] ^= 1;
    rdma_link_netdev_input(b->link, frame, len);
    assert_received(b, 1);
    assert_counter(b, RDMA_DROP_BAD_ICRC, 1);
    assert_counter(b, RDMA_RX_NETDEV_BYTES, 2 * len);
}

static void test_frame_over_the_mtu_is_dropped(Node *a, Node *b)
{
    RocePacket pkt = packet_between(a, b, 1024);

    a->port.ethernet_mtu = roce_frame_size(&pkt) - ROCE_ETH_SIZE;
    node_send(a, pkt);
    a->port.ethernet_mtu--;
    node_send(a, pkt);
    assert_received(b, 1);
    assert_counter(a, RDMA_DROP_OVER_MTU, 1);
}

static void test_full_netdev_holds_the_sender_back(Node *a, Node *b)
{
    unsigned count;

    a->clogged = true;
    count = node_fill_lane(a, packet_between(a, b, 4096));
    net_advance(a->net, LINK_STALL_TIME - 1);
    g_assert_cmphex(a->resumed, ==, 0);
    g_assert_false(a->backend->has_work(a->backend));

    a->clogged = false;
    net_settle(a->net);
    g_assert_cmphex(a->resumed, ==, LINK_BIT(LINK_LANE_WIRE));
    assert_received(b, count);
}

static void test_netdev_room_wakes_the_sender(Node *a, Node *b)
{
    a->backend->want_wakeups(a->backend, true);
    node_fill_lane(a, packet_between(a, b, 4096));
    while (!a->backend->has_work(a->backend)) {
        g_assert_true(rdma_link_netdev_pending(a->link));
        rdma_link_netdev_pop(a->link, 1);
    }
    g_assert_true(node_is_woken(a, 0));
}

static void test_stalled_netdev_drops_and_recovers(Node *a, Node *b)
{
    RocePacket pkt = packet_between(a, b, 4096);

    a->clogged = true;
    node_fill_lane(a, pkt);
    net_advance(a->net, LINK_STALL_TIME);
    g_assert_cmphex(a->resumed, ==, LINK_BIT(LINK_LANE_WIRE));
    node_send(a, pkt);
    assert_counter(a, RDMA_DROP_QUEUE_FULL, 1);

    a->clogged = false;
    net_settle(a->net);
    node_fill_lane(a, pkt);
    assert_counter(a, RDMA_DROP_QUEUE_FULL, 1);
}

static void test_multicast_takes_loopback_and_wire(Node *a, Node *b)
{
    a->net->reflects = true;
    connect_fabric(a, b);
    node_send(a, packet_to_group(a, 100));
    assert_received(b, 2);
    g_assert_cmpuint(a->psns->len, ==, 1);
    assert_counter(a, RDMA_RX_LOOPBACK_PACKETS, 1);
    assert_counter(a, RDMA_DROP_REFLECTED, 1);
    assert_counter(a, RDMA_TX_FABRIC_PACKETS, 0);
}

static void test_multicast_loops_back_while_down(Node *a, Node *b)
{
    node_set_up(a, false);
    node_send(a, packet_to_group(a, 100));
    assert_received(a, 1);
    assert_received(b, 0);
}

static void test_multicast_waits_for_loopback(Node *a, Node *b)
{
    unsigned count = node_fill_lane(a, packet_between(a, a, 100));

    g_assert_false(node_queue(a, packet_to_group(a, 100)));
    net_settle(a->net);
    g_assert_true(a->resumed & LINK_BIT(LINK_LANE_WIRE));
    node_send(a, packet_to_group(a, 100));
    assert_received(a, count + 1);
}

static bool claims(const Node *node, RocePacket pkt, size_t flip)
{
    uint8_t frame[ROCE_MAX_OVERHEAD];

    roce_encode(&pkt, frame);
    frame[flip] ^= 0x20;
    return rdma_link_claims(frame, roce_frame_size(&pkt)) &&
           !rdma_link_netdev_input(node->link, frame, roce_frame_size(&pkt));
}

static void test_claims_only_our_roce(Node *a, Node *b)
{
    const size_t source_mac = 6, ethertype = 12, fragment = 20, udp_port = 37;

    g_assert_true(claims(b, packet_between(a, b, 0), source_mac));
    g_assert_true(claims(b, packet_to_group(a, 0), source_mac));
    g_assert_false(claims(a, packet_between(a, b, 0), source_mac));
    assert_counter(a, RDMA_DROP_OTHER_MAC, 1);
    g_assert_false(claims(b, packet_between(a, b, 0), fragment));
    assert_counter(b, RDMA_DROP_BAD_IP, 1);
    g_assert_false(claims(b, packet_between(a, b, 0), ethertype));
    g_assert_false(claims(b, packet_between(a, b, 0), udp_port));
}

int main(int argc, char **argv)
{
    static const RdmaGid ipv4 = { { [10] = 0xff, 0xff, 10, 0, 1, 7 } };
    static const RdmaGid ipv6 = { { 0xfe, 0x80, [15] = 7 } };

    g_test_init(&argc, &argv, NULL);
    add_wire_test("/link/loopback/own-mac", test_own_mac_loops_back);
    g_test_add_data_func("/link/loopback/own-gid/ipv4", &ipv4,
                         test_own_gid_loops_back);
    g_test_add_data_func("/link/loopback/own-gid/ipv6", &ipv6,
                         test_own_gid_loops_back);
    add_wire_test("/link/loopback/queued", test_loopback_is_queued);
    add_wire_test("/link/loopback/run", test_run_counts_as_its_packets);
    add_wire_test("/link/loopback/budget", test_receive_keeps_to_its_budget);
    add_wire_test("/link/port-down", test_port_down_leaves_only_loopback);
    add_wire_test("/link/stopped", test_stopped_link_drops);
    g_test_add_data_func("/link/disabled/wire", NULL,
                         test_disabled_nic_leaves_only_loopback);
    g_test_add_data_func("/link/disabled/fabric", "",
                         test_disabled_nic_leaves_only_loopback);
    add_wire_test("/link/netdev/stop",
                  test_stop_discards_what_waits_for_the_wire);
    add_wire_test("/link/netdev/icrc", test_wire_has_icrc_and_no_runs);
    add_wire_test("/link/netdev/mtu", test_frame_over_the_mtu_is_dropped);
    add_wire_test("/link/netdev/full", test_full_netdev_holds_the_sender_back);
    add_wire_test("/link/netdev/wake-up", test_netdev_room_wakes_the_sender);
    add_wire_test("/link/netdev/stall", test_stalled_netdev_drops_and_recovers);
    add_wire_test("/link/netdev/claims", test_claims_only_our_roce);
    add_fabric_test("/link/multicast/paths",
                    test_multicast_takes_loopback_and_wire);
    add_wire_test("/link/multicast/port-down",
                  test_multicast_loops_back_while_down);
    add_wire_test("/link/multicast/full", test_multicast_waits_for_loopback);
    return g_test_run();
}
