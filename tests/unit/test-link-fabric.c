/*
 * The fabric among peers that keep its rules: meeting, wake-ups and parting.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <glib/gstdio.h>

#include "link-fixture.h"

#define THREAD_FRAMES 200000
#define THREAD_TIMEOUT_MS 60000

/* Host 1 sends to host 2 by the fabric, and its frame 0 has arrived. */
static Node *add_connected(Net *net, uint8_t host)
{
    Node *node = net_add_fabric(net, host);

    if (host == 2) {
        connect_fabric(net->nodes->pdata[0], node);
    }
    return node;
}

static void test_verified_peer_bypasses_the_wire(Node *a, Node *b)
{
    RocePacket run = packet_between(a, b, ROCE_MAX_RUN);

    g_assert_false(node_route(a, &run).lossy);
    node_send(a, run);
    assert_received(b, 2);
    assert_counter(a, RDMA_FABRIC_PEERS, 1);
    assert_counter(a, RDMA_FABRIC_PROBES, 1);
    assert_counter(a, RDMA_TX_NETDEV_PACKETS, 1);
    assert_counter(a, RDMA_TX_FABRIC_PACKETS, ROCE_MAX_RUN / 4096);
    assert_counter(b, RDMA_RX_FABRIC_PACKETS, ROCE_MAX_RUN / 4096);
    assert_counter(b, RDMA_RX_FABRIC_BYTES, roce_frame_size(&run));
}

static void test_all_sizes_arrive_in_order(Node *a, Node *b)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(1);

    while (a->next_psn < 4000) {
        int limit = (int)ROCE_MAX_RUN >> g_rand_int_range(rand, 0, 12);
        uint32_t len = g_rand_int_range(rand, 0, limit + 1);

        if (!node_queue(a, packet_between(a, b, len)) ||
            !g_rand_int_range(rand, 0, 100)) {
            node_flush(a);
            b->roce->receive(b->roce, g_rand_int_range(rand, 1, 200));
        }
    }
    net_settle(a->net);
    assert_received(b, 4000);
}

static void test_data_wakes_only_on_request(Node *a, Node *b)
{
    RocePacket pkt = packet_between(a, b, 8);
    RdmaBackend *reader = b->backend;

    for (int want = 0; want < 2; want++) {
        reader->want_wakeups(reader, want);
        g_assert_false(reader->has_work(reader));
        g_assert_true(node_queue(a, pkt));
        node_flush(a);
        g_assert_true(reader->has_work(reader));
        g_assert_cmpint(node_is_woken(b, 0), ==, want);
        net_settle(a->net);
    }
}

static void test_room_wakes_only_on_request(Node *a, Node *b)
{
    RdmaBackend *writer = a->backend;

    for (int want = 0; want < 2; want++) {
        node_fill_lane(a, packet_between(a, b, ROCE_MAX_RUN));
        writer->want_wakeups(writer, want);
        g_assert_false(writer->has_work(writer));
        b->roce->receive(b->roce, 1000);
        g_assert_true(writer->has_work(writer));
        g_assert_cmpint(node_is_woken(a, 0), ==, want);
        net_settle(a->net);
        g_assert_cmphex(a->resumed, ==, LINK_BIT(LINK_LANE_FABRIC));
    }
}

static void test_idle_link_has_no_timer(Node *a, Node *b)
{
    node_fill_lane(a, packet_between(a, b, 4096));
    net_advance(a->net, RDMA_SECOND);
    g_assert_cmpint(a->link->poller.armed, ==, RDMA_NEVER);
    g_assert_cmpint(b->link->poller.armed, ==, RDMA_NEVER);
    assert_counter(a, RDMA_FABRIC_PROBES, 1);
    assert_counter(a, RDMA_FABRIC_PEERS, 1);
}

static void test_busy_peer_stays_verified(Node *a, Node *b)
{
    for (int i = 0; i < 100; i++) {
        net_advance(a->net, FABRIC_PROBE_INTERVAL / 10);
        node_send(a, packet_between(a, b, 8));
    }
    assert_counter(a, RDMA_TX_FABRIC_PACKETS, 100);
    assert_counter(a, RDMA_FABRIC_PROBES, 11);
}

static void test_frames_wait_for_a_fresh_proof(Node *a, Node *b)
{
    RocePacket pkt = packet_between(a, b, 8);

    net_advance(a->net, FABRIC_PROOF_LIFE);
    g_assert_cmpuint(node_fill_lane(a, pkt), ==, 0);
    net_settle(a->net);
    g_assert_cmphex(a->resumed, ==, LINK_BIT(LINK_LANE_FABRIC));
    node_send(a, pkt);
    assert_counter(b, RDMA_RX_FABRIC_PACKETS, 1);
}

static void test_dead_peer_frees_its_lane(Node *a, Node *b)
{
    RocePacket pkt = packet_between(a, b, 4096);

    node_fill_lane(a, pkt);
    net_remove(b);
    net_settle(a->net);
    g_assert_cmphex(a->resumed, ==, LINK_BIT(LINK_LANE_FABRIC));
    g_assert_cmpuint(node_route(a, &pkt).lane, ==, LINK_LANE_WIRE);
    assert_counter(a, RDMA_FABRIC_PEERS, 0);
    assert_counter(a, RDMA_FABRIC_PEER_ERRORS, 0);
}

static void test_last_frames_outlive_their_sender(Node *a, Node *b)
{
    unsigned count = node_fill_lane(a, packet_between(a, b, 100));

    net_remove(a);
    net_settle(b->net);
    assert_received(b, count + 1);
    g_assert_cmphex(b->link->fabric->live_senders, ==, 0);
}

static void test_frozen_peer_is_left_and_found_again(Node *a, Node *b)
{
    unsigned count;

    b->frozen = true;
    count = node_fill_lane(a, packet_between(a, b, 4096));
    net_advance(a->net, LINK_STALL_TIME - 1);
    g_assert_cmphex(a->resumed, ==, 0);
    net_advance(a->net, 1);
    g_assert_cmphex(a->resumed, ==, LINK_BIT(LINK_LANE_FABRIC));
    assert_counter(a, RDMA_FABRIC_PEER_ERRORS, 1);

    b->frozen = false;
    net_advance(a->net, 10 * RDMA_MS);
    connect_fabric(a, b);
    assert_received(b, count + 2);
}

static void test_mac_follows_a_migration(Node *a, Node *b)
{
    Node *destination = net_add_fabric(a->net, 2);

    node_set_running(destination, false);
    net_advance(a->net, FABRIC_PROBE_INTERVAL);
    connect_fabric(a, b);

    g_assert_true(node_queue(a, packet_between(a, b, 8)));
    node_flush(a);
    node_set_running(b, false);
    assert_counter(b, RDMA_DROP_STOPPED, 1);
    net_advance(a->net, 10 * RDMA_MS);
    g_assert_false(takes_fabric(a, b));

    net_advance(a->net, 30 * RDMA_MS);
    node_set_running(destination, true);
    net_advance(a->net, 10 * RDMA_MS);
    node_send(a, packet_between(a, b, 8));
    assert_counter(destination, RDMA_RX_FABRIC_PACKETS, 1);
    assert_received(b, 2);
}

static void test_port_down_leaves_the_fabric(Node *a, Node *b)
{
    node_set_up(b, false);
    net_advance(a->net, 10 * RDMA_MS);
    node_send(a, packet_between(a, b, 8));
    g_assert_false(takes_fabric(a, b));
    assert_received(b, 1);

    node_set_up(b, true);
    net_advance(a->net, 10 * RDMA_MS);
    g_assert_true(takes_fabric(a, b));
}

static void test_new_mac_is_verified_anew(Node *a, Node *b)
{
    RocePacket to_old_mac = packet_between(a, b, 8);

    connect_fabric(b, a);
    node_set_mac(b, &(RdmaMac) { { 2, 0, 0, 0, 0, 9 } });
    net_settle(a->net);
    g_assert_cmpuint(node_route(a, &to_old_mac).lane, ==, LINK_LANE_WIRE);
    connect_fabric(a, b);
    connect_fabric(b, a);
    node_send(b, packet_between(b, a, 8));
    assert_received(a, 3);
}

static void test_senders_take_turns(Node *a, Node *b)
{
    Node *c = net_add_fabric(a->net, 3);

    connect_fabric(c, b);
    node_fill_lane(a, packet_between(a, b, 4096));
    c->next_psn = 9999;
    g_assert_true(node_queue(c, packet_between(c, b, 8)));
    node_flush(c);

    g_array_set_size(b->psns, 0);
    b->roce->receive(b->roce, 1);
    b->roce->receive(b->roce, 1);
    g_assert_cmpuint(MAX(g_array_index(b->psns, uint32_t, 0),
                         g_array_index(b->psns, uint32_t, 1)), ==, 9999);
}

/* Sleeps as an event loop does; a lost wake-up fails the test. */
static void sleep_until_work(Node *node)
{
    RdmaBackend *backend = node->backend;

    backend->want_wakeups(backend, true);
    if (!backend->has_work(backend)) {
        g_assert_true(node_is_woken(node, THREAD_TIMEOUT_MS));
        backend->dispatch(backend);
    }
    backend->want_wakeups(backend, false);
}

static void *receive_in_thread(void *opaque)
{
    Node *node = opaque;

    while (node->psns->len < THREAD_FRAMES) {
        sleep_until_work(node);
        node->roce->receive(node->roce, 16);
    }
    return NULL;
}

static void test_no_wakeup_is_lost(Node *a, Node *b)
{
    GThread *thread = g_thread_new("b", receive_in_thread, b);

    while (a->next_psn < THREAD_FRAMES) {
        uint32_t len = a->next_psn % 200;

        if (!node_queue(a, packet_between(a, b, len))) {
            sleep_until_work(a);
        }
        node_flush(a);
    }
    g_thread_join(thread);
    assert_received(b, THREAD_FRAMES);
    assert_counter(a, RDMA_FABRIC_PEER_ERRORS, 0);
    assert_counter(b, RDMA_FABRIC_PEER_ERRORS, 0);
}

static bool polling;

static void *poll_in_thread(void *opaque)
{
    RdmaBackend *backend = opaque;

    for (bool want = false; rdma_load_relaxed(&polling); want = !want) {
        backend->want_wakeups(backend, want);
        backend->has_work(backend);
    }
    return NULL;
}

static void test_polling_while_peers_change(Node *a, Node *b)
{
    GThread *thread;

    polling = true;
    thread = g_thread_new("vcpu", poll_in_thread, b->backend);
    for (int i = 0; i < 100; i++) {
        net_remove(a);
        net_advance(b->net, 10 * RDMA_MS);
        a = net_add_fabric(b->net, 1);
        connect_fabric(a, b);
        connect_fabric(b, a);
        node_fill_lane(b, packet_between(b, a, ROCE_MAX_RUN));
    }
    rdma_store_relaxed(&polling, false);
    g_thread_join(thread);
    assert_counter(b, RDMA_FABRIC_PEERS, 1);
}

static void test_other_hosts_get_few_probes(void)
{
    g_autoptr(Net) net = net_new();
    Node *a = net_add_fabric(net, 1), *b = net_add_wire(net, 2);
    const uint64_t *probes = &a->counters[RDMA_FABRIC_PROBES];

    node_send(a, packet_between(a, b, 8));
    net_advance(net, 100 * RDMA_SECOND);
    g_assert_cmpuint(*probes, ==, 5);
    for (int i = 0; i < 100; i++) {
        node_send(a, packet_between(a, b, 8));
        net_advance(net, FABRIC_PROBE_INTERVAL / 10);
    }
    g_assert_cmpuint(*probes, ==, 15);
    assert_received(b, 101);
}

static void test_peers_past_the_limit_use_the_wire(void)
{
    g_autoptr(Net) net = net_new();
    Node *hub = net_add_fabric(net, 200);

    for (int i = 0; i <= FABRIC_MAX_PEERS; i++) {
        Node *peer = net_add_fabric(net, i + 1);

        node_send(hub, packet_between(hub, peer, 8));
        node_send(peer, packet_between(peer, hub, 8));
        g_assert_cmpint(takes_fabric(hub, peer), ==, i < FABRIC_MAX_PEERS);
        g_assert_cmpint(takes_fabric(peer, hub), ==, i < FABRIC_MAX_PEERS);
        g_assert_cmpuint(peer->psns->len, ==, 1);
    }
}

static void test_many_macs_evict_no_peer(Node *a, Node *b)
{
    RocePacket pkt = packet_between(a, b, 0);

    for (int i = 0; i < 4 * FABRIC_PROBE_RATE; i++) {
        rdma_put_be16(pkt.dmac.raw + 2, i + 1);
        g_assert_cmpuint(node_route(a, &pkt).lane, ==, LINK_LANE_WIRE);
    }
    g_assert_true(takes_fabric(a, b));
    assert_counter(a, RDMA_FABRIC_PROBES, FABRIC_PROBE_RATE);
}

static void test_long_missing_directory(void)
{
    g_autoptr(Net) net = net_new();
    g_autofree char *name = g_strnfill(200, 'x');
    g_autofree char *dir = g_build_filename(net->dir, name, NULL);
    RdmaLinkConfig config = { .fabric_dir = dir, .socket_fd = -1 };
    Node *a = net_add_with(net, 1, &config), *b = net_add_with(net, 2, &config);
    GStatBuf st;

    connect_fabric(a, b);
    g_assert_no_errno(g_stat(dir, &st));
    g_assert_cmpuint(st.st_mode & 0777, ==, 0700);
    net_remove(a);
    net_remove(b);
    g_assert_no_errno(g_rmdir(dir));
}

static void test_only_stale_sockets_are_removed(void)
{
    g_autoptr(Net) net = net_new();
    Node *live = net_add_fabric(net, 1);
    g_autofree char *file = g_build_filename(net->dir, "00000000000000ff.sock",
                                             NULL);
    struct sockaddr_un stale = { .sun_family = AF_UNIX };
    int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);

    g_snprintf(stale.sun_path, sizeof(stale.sun_path),
               "%s/0123456789abcdef.sock", net->dir);
    g_assert_no_errno(bind(fd, (struct sockaddr *)&stale, sizeof(stale)));
    close(fd);
    g_assert_true(g_file_set_contents(file, "", 0, NULL));

    connect_fabric(live, net_add_fabric(net, 2));
    g_assert_false(g_file_test(stale.sun_path, G_FILE_TEST_EXISTS));
    g_assert_no_errno(g_unlink(file));
}

static void test_unusable_directory_is_an_error(void)
{
    RdmaLinkConfig config = { .fabric_dir = "/dev/null/x", .socket_fd = -1 };
    g_autoptr(Net) net = net_new();
    g_autoptr(GError) error = NULL;

    g_assert_null(net_try_add(net, 1, &config, &error));
    g_assert_error(error, RDMA_ERROR, ENOTDIR);
    g_assert_nonnull(strstr(error->message, "fabric=/dev/null/x must be"));
}

#define add_pair_test(name, function) \
    add_net_test("/link/fabric/" name, add_connected, function)

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add_pair_test("verified", test_verified_peer_bypasses_the_wire);
    add_pair_test("sizes", test_all_sizes_arrive_in_order);
    add_pair_test("turns", test_senders_take_turns);
    add_pair_test("wake-up/data", test_data_wakes_only_on_request);
    add_pair_test("wake-up/room", test_room_wakes_only_on_request);
    add_pair_test("wake-up/idle", test_idle_link_has_no_timer);
    add_pair_test("wake-up/threads", test_no_wakeup_is_lost);
    add_pair_test("probe/busy", test_busy_peer_stays_verified);
    add_pair_test("probe/after-pause", test_frames_wait_for_a_fresh_proof);
    add_pair_test("probe/many-macs", test_many_macs_evict_no_peer);
    add_pair_test("peer/dead", test_dead_peer_frees_its_lane);
    add_pair_test("peer/last-frames", test_last_frames_outlive_their_sender);
    add_pair_test("peer/frozen", test_frozen_peer_is_left_and_found_again);
    add_pair_test("peer/migration", test_mac_follows_a_migration);
    add_pair_test("peer/port-down", test_port_down_leaves_the_fabric);
    add_pair_test("peer/new-mac", test_new_mac_is_verified_anew);
    add_pair_test("peer/polling", test_polling_while_peers_change);
    g_test_add_func("/link/fabric/probe/other-hosts",
                    test_other_hosts_get_few_probes);
    g_test_add_func("/link/fabric/peer/limit",
                    test_peers_past_the_limit_use_the_wire);
    g_test_add_func("/link/fabric/dir/long", test_long_missing_directory);
    g_test_add_func("/link/fabric/dir/stale",
                    test_only_stale_sockets_are_removed);
    g_test_add_func("/link/fabric/dir/unusable",
                    test_unusable_directory_is_an_error);
    return g_test_run();
}
