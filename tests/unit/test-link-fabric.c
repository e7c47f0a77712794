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

typedef struct Pair {
    Net *net;
    Node *a;    /* sends to b, which has its frame 0 */
    Node *b;
} Pair;

static void pair_set_up(Pair *p, const void *data)
{
    p->net = net_new();
    p->a = net_add_fabric(p->net, 1);
    p->b = net_add_fabric(p->net, 2);
    connect_fabric(p->a, p->b);
}

static void pair_tear_down(Pair *p, const void *data)
{
    net_free(p->net);
}

static void test_verified_peer_bypasses_the_wire(Pair *p, const void *data)
{
    RocePacket run = packet_between(p->a, p->b, ROCE_MAX_RUN);

    g_assert_false(node_route(p->a, &run).lossy);
    node_send(p->a, run);
    assert_received(p->b, 2);
    assert_counter(p->a, RDMA_FABRIC_PEERS, 1);
    assert_counter(p->a, RDMA_FABRIC_PROBES, 1);
    assert_counter(p->a, RDMA_TX_NETDEV_PACKETS, 1);
    assert_counter(p->a, RDMA_TX_FABRIC_PACKETS, ROCE_MAX_RUN / 4096);
    assert_counter(p->b, RDMA_RX_FABRIC_PACKETS, ROCE_MAX_RUN / 4096);
    assert_counter(p->b, RDMA_RX_FABRIC_BYTES, roce_frame_size(&run));
}

static void test_all_sizes_arrive_in_order(Pair *p, const void *data)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(1);

    while (p->a->next_psn < 4000) {
        int limit = (int)ROCE_MAX_RUN >> g_rand_int_range(rand, 0, 12);
        uint32_t len = g_rand_int_range(rand, 0, limit + 1);

        if (!node_queue(p->a, packet_between(p->a, p->b, len)) ||
            !g_rand_int_range(rand, 0, 100)) {
            node_flush(p->a);
            p->b->roce->receive(p->b->roce, g_rand_int_range(rand, 1, 200));
        }
    }
    net_settle(p->net);
    assert_received(p->b, 4000);
}

static void test_data_wakes_only_on_request(Pair *p, const void *data)
{
    RocePacket pkt = packet_between(p->a, p->b, 8);
    RdmaBackend *b = p->b->backend;

    for (int want = 0; want < 2; want++) {
        b->want_wakeups(b, want);
        g_assert_false(b->has_work(b));
        g_assert_true(node_queue(p->a, pkt));
        node_flush(p->a);
        g_assert_true(b->has_work(b));
        g_assert_cmpint(node_is_woken(p->b, 0), ==, want);
        net_settle(p->net);
    }
}

static void test_room_wakes_only_on_request(Pair *p, const void *data)
{
    RdmaBackend *a = p->a->backend;

    for (int want = 0; want < 2; want++) {
        node_fill_lane(p->a, packet_between(p->a, p->b, ROCE_MAX_RUN));
        a->want_wakeups(a, want);
        g_assert_false(a->has_work(a));
        p->b->roce->receive(p->b->roce, 1000);
        g_assert_true(a->has_work(a));
        g_assert_cmpint(node_is_woken(p->a, 0), ==, want);
        net_settle(p->net);
        g_assert_cmphex(p->a->resumed, ==, LINK_BIT(LINK_LANE_FABRIC));
    }
}

static void test_idle_link_has_no_timer(Pair *p, const void *data)
{
    node_fill_lane(p->a, packet_between(p->a, p->b, 4096));
    net_advance(p->net, RDMA_SECOND);
    g_assert_cmpint(p->a->link->poller.armed, ==, RDMA_NEVER);
    g_assert_cmpint(p->b->link->poller.armed, ==, RDMA_NEVER);
    assert_counter(p->a, RDMA_FABRIC_PROBES, 1);
    assert_counter(p->a, RDMA_FABRIC_PEERS, 1);
}

static void test_busy_peer_stays_verified(Pair *p, const void *data)
{
    for (int i = 0; i < 100; i++) {
        net_advance(p->net, FABRIC_PROBE_INTERVAL / 10);
        node_send(p->a, packet_between(p->a, p->b, 8));
    }
    assert_counter(p->a, RDMA_TX_FABRIC_PACKETS, 100);
    assert_counter(p->a, RDMA_FABRIC_PROBES, 11);
}

static void test_frames_wait_for_a_fresh_proof(Pair *p, const void *data)
{
    RocePacket pkt = packet_between(p->a, p->b, 8);

    net_advance(p->net, FABRIC_PROOF_LIFE);
    g_assert_cmpuint(node_fill_lane(p->a, pkt), ==, 0);
    net_settle(p->net);
    g_assert_cmphex(p->a->resumed, ==, LINK_BIT(LINK_LANE_FABRIC));
    node_send(p->a, pkt);
    assert_counter(p->b, RDMA_RX_FABRIC_PACKETS, 1);
}

static void test_dead_peer_frees_its_lane(Pair *p, const void *data)
{
    RocePacket pkt = packet_between(p->a, p->b, 4096);

    node_fill_lane(p->a, pkt);
    net_remove(p->b);
    net_settle(p->net);
    g_assert_cmphex(p->a->resumed, ==, LINK_BIT(LINK_LANE_FABRIC));
    g_assert_cmpuint(node_route(p->a, &pkt).lane, ==, LINK_LANE_WIRE);
    assert_counter(p->a, RDMA_FABRIC_PEERS, 0);
    assert_counter(p->a, RDMA_FABRIC_PEER_ERRORS, 0);
}

static void test_last_frames_outlive_their_sender(Pair *p, const void *data)
{
    unsigned count = node_fill_lane(p->a, packet_between(p->a, p->b, 100));

    net_remove(p->a);
    net_settle(p->net);
    assert_received(p->b, count + 1);
    g_assert_cmphex(p->b->link->fabric->live_senders, ==, 0);
}

static void test_frozen_peer_is_left_and_found_again(Pair *p, const void *data)
{
    unsigned count;

    p->b->frozen = true;
    count = node_fill_lane(p->a, packet_between(p->a, p->b, 4096));
    net_advance(p->net, LINK_STALL_TIME - 1);
    g_assert_cmphex(p->a->resumed, ==, 0);
    net_advance(p->net, 1);
    g_assert_cmphex(p->a->resumed, ==, LINK_BIT(LINK_LANE_FABRIC));
    assert_counter(p->a, RDMA_FABRIC_PEER_ERRORS, 1);

    p->b->frozen = false;
    net_advance(p->net, 10 * RDMA_MS);
    connect_fabric(p->a, p->b);
    assert_received(p->b, count + 2);
}

static void test_mac_follows_a_migration(Pair *p, const void *data)
{
    Node *destination = net_add_fabric(p->net, 2);

    node_set_running(destination, false);
    net_advance(p->net, FABRIC_PROBE_INTERVAL);
    connect_fabric(p->a, p->b);

    g_assert_true(node_queue(p->a, packet_between(p->a, p->b, 8)));
    node_flush(p->a);
    node_set_running(p->b, false);
    assert_counter(p->b, RDMA_DROP_STOPPED, 1);
    net_advance(p->net, 10 * RDMA_MS);
    g_assert_false(takes_fabric(p->a, p->b));

    net_advance(p->net, 30 * RDMA_MS);
    node_set_running(destination, true);
    net_advance(p->net, 10 * RDMA_MS);
    node_send(p->a, packet_between(p->a, p->b, 8));
    assert_counter(destination, RDMA_RX_FABRIC_PACKETS, 1);
    assert_received(p->b, 2);
}

static void test_port_down_leaves_the_fabric(Pair *p, const void *data)
{
    node_set_up(p->b, false);
    net_advance(p->net, 10 * RDMA_MS);
    node_send(p->a, packet_between(p->a, p->b, 8));
    g_assert_false(takes_fabric(p->a, p->b));
    assert_received(p->b, 1);

    node_set_up(p->b, true);
    net_advance(p->net, 10 * RDMA_MS);
    g_assert_true(takes_fabric(p->a, p->b));
}

static void test_new_mac_is_verified_anew(Pair *p, const void *data)
{
    RocePacket to_old_mac = packet_between(p->a, p->b, 8);

    connect_fabric(p->b, p->a);
    node_set_mac(p->b, &(RdmaMac) { { 2, 0, 0, 0, 0, 9 } });
    net_settle(p->net);
    g_assert_cmpuint(node_route(p->a, &to_old_mac).lane, ==, LINK_LANE_WIRE);
    connect_fabric(p->a, p->b);
    connect_fabric(p->b, p->a);
    node_send(p->b, packet_between(p->b, p->a, 8));
    assert_received(p->a, 3);
}

static void test_senders_take_turns(Pair *p, const void *data)
{
    Node *c = net_add_fabric(p->net, 3);

    connect_fabric(c, p->b);
    node_fill_lane(p->a, packet_between(p->a, p->b, 4096));
    c->next_psn = 9999;
    g_assert_true(node_queue(c, packet_between(c, p->b, 8)));
    node_flush(c);

    g_array_set_size(p->b->psns, 0);
    p->b->roce->receive(p->b->roce, 1);
    p->b->roce->receive(p->b->roce, 1);
    g_assert_cmpuint(MAX(g_array_index(p->b->psns, uint32_t, 0),
                         g_array_index(p->b->psns, uint32_t, 1)), ==, 9999);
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

static void test_no_wakeup_is_lost(Pair *p, const void *data)
{
    GThread *thread = g_thread_new("b", receive_in_thread, p->b);

    while (p->a->next_psn < THREAD_FRAMES) {
        uint32_t len = p->a->next_psn % 200;

        if (!node_queue(p->a, packet_between(p->a, p->b, len))) {
            sleep_until_work(p->a);
        }
        node_flush(p->a);
    }
    g_thread_join(thread);
    assert_received(p->b, THREAD_FRAMES);
    assert_counter(p->a, RDMA_FABRIC_PEER_ERRORS, 0);
    assert_counter(p->b, RDMA_FABRIC_PEER_ERRORS, 0);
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

static void test_polling_while_peers_change(Pair *p, const void *data)
{
    GThread *thread;

    polling = true;
    thread = g_thread_new("vcpu", poll_in_thread, p->b->backend);
    for (int i = 0; i < 100; i++) {
        net_remove(p->a);
        net_advance(p->net, 10 * RDMA_MS);
        p->a = net_add_fabric(p->net, 1);
        connect_fabric(p->a, p->b);
        connect_fabric(p->b, p->a);
        node_fill_lane(p->b, packet_between(p->b, p->a, ROCE_MAX_RUN));
    }
    rdma_store_relaxed(&polling, false);
    g_thread_join(thread);
    assert_counter(p->b, RDMA_FABRIC_PEERS, 1);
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

static void test_many_macs_evict_no_peer(Pair *p, const void *data)
{
    RocePacket pkt = packet_between(p->a, p->b, 0);

    for (int i = 0; i < 4 * FABRIC_PROBE_RATE; i++) {
        rdma_put_be16(pkt.dmac.raw + 2, i + 1);
        g_assert_cmpuint(node_route(p->a, &pkt).lane, ==, LINK_LANE_WIRE);
    }
    g_assert_true(takes_fabric(p->a, p->b));
    assert_counter(p->a, RDMA_FABRIC_PROBES, FABRIC_PROBE_RATE);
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
    g_test_add("/link/fabric/" name, Pair, NULL, pair_set_up, function, \
               pair_tear_down)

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
