/*
 * The raw socket, on a veth pair in a network namespace of the test's own.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "link-fixture.h"
#include "own-network.h"

#define TIMEOUT_MS 60000

static void shell(const char *script)
{
    g_autofree char *line = g_strconcat("PATH=$PATH:/usr/sbin:/sbin; ", script,
                                        NULL);
    char *argv[] = { (char *)"/bin/sh", (char *)"-ec", line, NULL };
    int status = -1;

    g_spawn_sync(NULL, argv, NULL, 0, NULL, NULL, NULL, NULL, &status, NULL);
    g_assert_cmpint(status, ==, 0);
}

static void bring_up(void)
{
    shell("ip link set left up; ip link set right up\n"
          "until [ $(ip link | grep -c 'state UP') = 2 ]; do :; done");
}

static void make_veth(void)
{
    shell("ip link add left mtu 9000 type veth peer name right mtu 9000");
    bring_up();
}

static Node *add_node(Net *net, uint8_t host, const char *interface, int fd)
{
    return net_add_with(net, host, &(RdmaLinkConfig) { .interface = interface,
                                                       .socket_fd = fd,
                                                       .socket_bundles = 1 });
}

static void delete_veth(void *opaque)
{
    shell("ip link delete left");
}

/* Host 1 is on the interface "left", and host 2 on "right". */
static Node *add_cabled(Net *net, uint8_t host)
{
    if (host == 1) {
        make_veth();
        g_test_queue_destroy(delete_veth, NULL);
    }
    return add_node(net, host, host == 1 ? "left" : "right", -1);
}

static void await_frames(Node *node, unsigned count)
{
    net_settle(node->net);
    while (node->psns->len < count) {
        g_assert_true(node_is_woken(node, TIMEOUT_MS));
        net_settle(node->net);
    }
    g_assert_cmpuint(node->psns->len, ==, count);
}

static void assert_reaches(Node *from, Node *to)
{
    unsigned before = to->psns->len;

    net_settle(from->net);
    g_assert_true(node_queue(from, packet_between(from, to, 8)));
    await_frames(to, before + 1);
}

static int raw_socket(const char *interface)
{
    struct sockaddr_ll addr = { .sll_family = AF_PACKET };
    int fd = socket(AF_PACKET, SOCK_RAW, 0);

    if (interface) {
        addr.sll_ifindex = (int)if_nametoindex(interface);
        g_assert_no_errno(bind(fd, (struct sockaddr *)&addr, sizeof(addr)));
    }
    return fd;
}

static void test_frames_arrive_once(Node *a, Node *b)
{
    for (unsigned batch = 1; batch <= 20; batch++) {
        for (unsigned i = 0; i < 100; i++) {
            RocePacket pkt = packet_between(a, b, i ? 41 * i : 4096);

            if (batch % 2) {
                rdma_put_be16(pkt.dgid.raw, 0xfe80);
                rdma_put_be16(pkt.sgid.raw, 0xfe80);
            }
            g_assert_true(node_queue(a, pkt));
        }
        await_frames(b, batch * 100);
    }
    assert_received(b, 2000);
    assert_counter(a, RDMA_TX_SOCKET_PACKETS, 2000);
    assert_counter(b, RDMA_RX_SOCKET_BYTES, a->counters[RDMA_TX_SOCKET_BYTES]);
    g_assert_false(rdma_link_netdev_pending(a->link));
}

static void send_bundles(Node *a, Node *b)
{
    for (unsigned form = 0; form < 8; form++) {
        RocePacket pkt = packet_between(a, b, form & 4 ? 4096 : 256);
        unsigned before = b->psns->len;

        pkt.bundles = true;
        pkt.vlan = form & 1 ? 7 : 0;
        if (form & 2) {
            rdma_put_be16(pkt.dgid.raw, 0xfe80);
            rdma_put_be16(pkt.sgid.raw, 0xfe80);
        }
        for (int i = 0; i < 10; i++) {
            pkt.payload_len /= i == 9 ? 2 : 1;
            g_assert_true(node_queue(a, pkt));
        }
        await_frames(b, before + 10);
        g_assert_cmpuint(b->last_vlan, ==, pkt.vlan);
    }
    assert_received(b, 80);
    assert_counter(a, RDMA_TX_BUNDLES, 8);
    assert_counter(b, RDMA_RX_SOCKET_BYTES, a->counters[RDMA_TX_SOCKET_BYTES]);
}

static void test_bundles_arrive_whole(Node *a, Node *b)
{
    send_bundles(a, b);
    assert_counter(b, RDMA_RX_BUNDLES, 8);
}

/* Each frame's ICRC then vouches for the headers that Linux gave it. */
static void test_kernel_cuts_bundles(Node *a, Node *b)
{
    shell("ip link set left gso_max_segs 1");
    send_bundles(a, b);
    assert_counter(b, RDMA_RX_BUNDLES, 0);
}

static void test_bundle_overrun_is_counted(Node *a, Node *b)
{
    RocePacket pkt = packet_between(a, b, 4096);
    const uint64_t *lost = &b->counters[RDMA_DROP_QUEUE_FULL];

    pkt.bundles = true;
    b->frozen = true;
    for (int i = 1; i <= 3000; i++) {
        g_assert_true(node_queue(a, pkt));
        if (i % 15 == 0) {
            net_settle(a->net);
        }
    }
    b->frozen = false;
    net_settle(a->net);
    g_assert_cmpuint(*lost, >, 0);
    g_assert_cmpuint(*lost + b->psns->len, ==, 3000);
    assert_reaches(a, b);
}

static void test_netdev_copy_is_ignored(Node *a, Node *b)
{
    Node *on_netdev = net_add_wire(a->net, 3);

    node_send(on_netdev, packet_between(on_netdev, b, 8));
    assert_received(b, 0);
    assert_counter(b, RDMA_NETDEV_COPIES, 1);
}

static void test_multicast(Node *a, Node *b)
{
    node_send(a, packet_to_group(a, 8));
    await_frames(b, 1);
    assert_received(a, 1);
}

static void test_devices_share_an_interface(Node *a, Node *b)
{
    assert_reaches(a, add_node(a->net, 3, "left", -1));
}

static void test_kernel_filters_other_traffic(Node *a, Node *b)
{
    /* Destination MAC, EtherType, IP protocol and UDP port. */
    const size_t spoilers[] = { 1, 5, 13, 23, 37 };
    RocePacket pkt = packet_between(a, b, 0);
    uint8_t frame[LINK_MIN_FRAME] = { 0 };
    int fd = raw_socket("left");

    for (size_t i = 0; i < G_N_ELEMENTS(spoilers); i++) {
        roce_encode(&pkt, frame);
        frame[spoilers[i]] ^= 4;
        g_assert_no_errno(send(fd, frame, sizeof(frame), 0));
    }
    close(fd);

    /* The first frame in the ring must be the one that is sent now. */
    g_assert_true(node_queue(a, pkt));
    node_flush(a);
    while (!b->backend->has_work(b->backend)) {
        g_assert_true(node_is_woken(b, TIMEOUT_MS));
    }
    b->roce->receive(b->roce, 1);
    assert_received(b, 1);
}

static void test_filter_follows_the_mac(Node *a, Node *b)
{
    node_set_mac(b, &(RdmaMac) { { 2, 1, 2, 3, 4, 5 } });
    assert_reaches(a, b);
}

/* The kernel leaves the tag in a frame that is sent, unlike one received. */
static void test_tags_and_second_macs(Node *a, Node *b)
{
    const RdmaMac second = { { 2, 1, 2, 3, 4, 5 } };
    Node *targets[] = { b, add_node(a->net, 3, "left", -1) };

    for (size_t i = 0; i < G_N_ELEMENTS(targets); i++) {
        RocePacket pkt = packet_between(a, targets[i], 4096);

        pkt.vlan = 7 + i;
        pkt.dmac = second;
        targets[i]->port.interfaces[0].mac = second;
        rdma_link_port_changed(targets[i]->link);
        a->port.ethernet_mtu = roce_frame_size(&pkt) - ROCE_ETH_SIZE;
        g_assert_true(node_queue(a, pkt));
        await_frames(targets[i], 1);
        g_assert_cmpuint(targets[i]->last_vlan, ==, pkt.vlan);
    }
}

static void test_stopped_socket_is_drained(Node *a, Node *b)
{
    node_set_running(b, false);
    node_send(a, packet_between(a, b, 8));
    while (!b->counters[RDMA_DROP_STOPPED]) {
        g_assert_true(node_is_woken(b, TIMEOUT_MS));
        net_settle(a->net);
    }
    node_set_running(b, true);
    assert_reaches(a, b);
}

static void test_overrun_is_counted(Node *a, Node *b)
{
    const uint64_t *counters = b->counters;

    b->frozen = true;
    for (int i = 0; i < 2000; i++) {
        node_send(a, packet_between(a, b, 8));
    }
    b->frozen = false;
    net_settle(a->net);
    assert_reaches(a, b);
    g_assert_cmpuint(counters[RDMA_DROP_QUEUE_FULL], >, 0);
    g_assert_cmpuint(counters[RDMA_DROP_QUEUE_FULL] + b->psns->len, ==, 2001);
}

static void test_small_host_mtu_is_counted(Node *a, Node *b)
{
    shell("ip link set left mtu 1500");
    g_assert_true(node_queue(a, packet_between(a, b, 4096)));
    assert_reaches(a, b);
    assert_counter(a, RDMA_DROP_OVER_MTU, 1);
}

static void test_interface_down_and_up(Node *a, Node *b)
{
    shell("ip link set left down");
    net_settle(a->net);
    node_send(a, packet_between(a, b, 8));
    assert_counter(a, RDMA_DROP_LINK_DOWN, 1);
    bring_up();
    assert_reaches(b, a);
    assert_reaches(a, b);
}

static void test_interface_made_anew(Node *a, Node *b)
{
    shell("ip link delete left");
    net_settle(a->net);
    node_send(a, packet_between(a, b, 8));
    assert_counter(a, RDMA_DROP_LINK_DOWN, 1);
    make_veth();
    assert_reaches(b, a);
}

static void test_fabric_verifies_through_it(Node *a, Node *b)
{
    RdmaLinkConfig config = { .fabric_dir = a->net->dir, .interface = "left",
                              .socket_fd = -1 };
    Node *from = net_add_with(a->net, 3, &config), *to;

    config.interface = "right";
    to = net_add_with(a->net, 4, &config);
    assert_reaches(from, to);
    g_assert_true(takes_fabric(from, to));
}

static void set_privileged(bool privileged)
{
    struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
    struct __user_cap_data_struct caps[_LINUX_CAPABILITY_U32S_3];

    g_assert_no_errno(syscall(SYS_capget, &header, caps));
    for (size_t i = 0; i < G_N_ELEMENTS(caps); i++) {
        caps[i].effective = privileged ? caps[i].permitted : 0;
    }
    g_assert_no_errno(syscall(SYS_capset, &header, caps));
}

static void test_passed_socket_needs_no_right(Node *a, Node *b)
{
    int bound = raw_socket("left"), unbound = raw_socket(NULL);
    Node *left, *right;

    set_privileged(false);
    left = add_node(a->net, 3, NULL, bound);
    right = add_node(a->net, 4, "right", unbound);
    assert_reaches(left, right);
    assert_reaches(right, left);
    set_privileged(true);
}

static void assert_refused(const char *interface, int fd, const char *advice)
{
    RdmaLinkConfig config = { .interface = interface, .socket_fd = fd };
    g_autoptr(Net) net = net_new();
    g_autoptr(GError) error = NULL;

    g_assert_null(net_try_add(net, 1, &config, &error));
    g_assert_nonnull(strstr(error->message, advice));
    g_assert_cmpint(fcntl(fd, F_GETFD) >= 0, ==, fd == STDERR_FILENO);
}

static void test_errors_say_what_to_do(Node *a, Node *b)
{
    int fd = raw_socket("left");

    assert_refused("nowhere", -1, "no interface 'nowhere'");
    assert_refused("nowhere", raw_socket(NULL), "no interface 'nowhere'");
    assert_refused("lo", -1, "choose an Ethernet interface");
    assert_refused(NULL, raw_socket(NULL), "bind it");
    assert_refused(NULL, STDERR_FILENO, "AF_PACKET");
    add_node(a->net, 3, NULL, dup(fd));
    assert_refused(NULL, fd, "a new socket");
    set_privileged(false);
    assert_refused("left", -1, "CAP_NET_RAW");
    set_privileged(true);
}

static void enter_own_network(void)
{
    cpu_set_t cpus;

    /* A veth delivers on the sending processor; one keeps frames in order. */
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    g_assert_no_errno(sched_setaffinity(0, sizeof(cpus), &cpus));

    enter_new_network();
}

#define add_cable_test(name, function) \
    add_net_test("/link/socket/" name, add_cabled, function)

int main(int argc, char **argv)
{
    enter_own_network();
    g_test_init(&argc, &argv, NULL);
    add_cable_test("once", test_frames_arrive_once);
    add_cable_test("bundles/whole", test_bundles_arrive_whole);
    add_cable_test("bundles/cut", test_kernel_cuts_bundles);
    add_cable_test("bundles/overrun", test_bundle_overrun_is_counted);
    add_cable_test("netdev-copy", test_netdev_copy_is_ignored);
    add_cable_test("multicast", test_multicast);
    add_cable_test("shared", test_devices_share_an_interface);
    add_cable_test("filter", test_kernel_filters_other_traffic);
    add_cable_test("new-mac", test_filter_follows_the_mac);
    add_cable_test("tags", test_tags_and_second_macs);
    add_cable_test("stopped", test_stopped_socket_is_drained);
    add_cable_test("overrun", test_overrun_is_counted);
    add_cable_test("host-mtu", test_small_host_mtu_is_counted);
    add_cable_test("down-and-up", test_interface_down_and_up);
    add_cable_test("made-anew", test_interface_made_anew);
    add_cable_test("fabric", test_fabric_verifies_through_it);
    add_cable_test("passed", test_passed_socket_needs_no_right);
    add_cable_test("errors", test_errors_say_what_to_do);
    return g_test_run();
}
