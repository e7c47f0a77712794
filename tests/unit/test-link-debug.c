/*
 * Fault injection and capture, on every path.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <glib/gstdio.h>

#include "link-fixture.h"

#define ALWAYS 1000000
#define PCAP_HEADER_SIZE 24
#define PCAP_RECORD_SIZE 16
#define PCAP_RECORD_LEN_AT 8

/* A sender and its receiver, with no frame counted or recorded yet. */
typedef struct Path {
    Net *net;
    Node *from;
    Node *to;
    RocePacket pkt;
    RdmaCounter received;
} Path;

static void path_set_up(Path *p, const void *counter)
{
    p->received = GPOINTER_TO_INT(counter);
    p->net = net_new();
    p->from = p->received == RDMA_RX_FABRIC_PACKETS ? net_add_fabric(p->net, 1)
                                                    : net_add_wire(p->net, 1);
    p->to = p->received == RDMA_RX_LOOPBACK_PACKETS ? p->from
                                                    : net_add_fabric(p->net, 2);
    p->pkt = packet_between(p->from, p->to, 201);
    node_route(p->from, &p->pkt);
    net_settle(p->net);
}

static void path_tear_down(Path *p, const void *counter)
{
    net_free(p->net);
}

static void send_many(Path *p, unsigned count)
{
    while (count--) {
        g_assert_true(node_queue(p->from, p->pkt));
    }
    net_settle(p->net);
}

static GArray *survivors(Path *p, uint32_t seed)
{
    node_set_faults(p->from, (RdmaFaults) { .loss = ALWAYS / 4, .seed = seed });
    p->from->next_psn = 0;
    g_array_set_size(p->to->psns, 0);
    send_many(p, 1000);
    return g_array_copy(p->to->psns);
}

static bool same_psns(const GArray *a, const GArray *b)
{
    return a->len == b->len &&
           !memcmp(a->data, b->data, a->len * sizeof(uint32_t));
}

static void test_loss_follows_its_seed(Path *p, const void *data)
{
    g_autoptr(GArray) first = survivors(p, 1);
    g_autoptr(GArray) other = survivors(p, 2);
    g_autoptr(GArray) again = survivors(p, 1);
    unsigned arrived = first->len + other->len + again->len;

    g_assert_cmpfloat_with_epsilon(first->len, 750, 50);
    g_assert_true(same_psns(first, again));
    g_assert_false(same_psns(first, other));
    assert_counter(p->to, p->received, arrived);
    assert_counter(p->from, RDMA_FAULT_LOST, 3000 - arrived);
}

static void test_corruption_is_always_caught(Path *p, const void *data)
{
    node_set_faults(p->from, (RdmaFaults) { .corrupt = ALWAYS });
    send_many(p, 2000);
    rdma_put_be16(p->pkt.dgid.raw, 0xfe80);
    rdma_put_be16(p->pkt.sgid.raw, 0xfe80);
    send_many(p, 2000);
    assert_received(p->to, 0);
    assert_counter(p->from, RDMA_FAULT_CORRUPTED, 4000);
    assert_counter(p->to, RDMA_DROP_BAD_ICRC, 4000);
}

static void test_reorder_swaps_neighbours(Path *p, const void *data)
{
    const uint32_t order[] = { 1, 0, 3, 2, 4 };

    node_set_faults(p->from, (RdmaFaults) { .reorder = ALWAYS });
    send_many(p, 5);
    /* Nothing overtakes the last one, so a timer lets it go. */
    g_assert_cmpuint(p->to->psns->len, ==, 4);
    net_advance(p->net, RDMA_MS);
    g_assert_cmpmem(p->to->psns->data, p->to->psns->len * sizeof(uint32_t),
                    order, sizeof(order));
}

static void test_delay_is_exact_and_bounded(Path *p, const void *data)
{
    unsigned count;

    node_set_faults(p->from, (RdmaFaults) { .delay_us = 5000 });
    p->pkt.payload_len = 4096;
    count = node_fill_lane(p->from, p->pkt);
    g_assert_cmpuint(count, <, 4 * RDMA_MIB / 4096);
    net_advance(p->net, 5000 * RDMA_US - 1);
    assert_received(p->to, 0);
    net_advance(p->net, 1);
    assert_received(p->to, count);
    g_assert_true(p->from->resumed & LINK_BIT(LINK_LANE_FAULTS));
}

static void test_faults_end_without_loss(Path *p, const void *data)
{
    RoceRoute before = node_route(p->from, &p->pkt), route;

    node_set_faults(p->from, (RdmaFaults) { .delay_us = 10 });
    route = node_route(p->from, &p->pkt);
    g_assert_true(route.lossy && !route.max_run);
    send_many(p, 3);

    node_set_faults(p->from, (RdmaFaults) { .seed = 1 });
    route = node_route(p->from, &p->pkt);
    g_assert_cmpuint(route.lane, ==, before.lane);
    g_assert_cmpuint(route.max_run, ==, before.max_run);
    net_advance(p->net, 10 * RDMA_US);
    assert_received(p->to, 3);
}

static void test_stop_drops_delayed_frames(Path *p, const void *data)
{
    node_set_faults(p->from, (RdmaFaults) { .reorder = ALWAYS, .delay_us = 9 });
    send_many(p, 3);
    node_set_running(p->from, false);
    node_set_running(p->from, true);
    net_advance(p->net, RDMA_SECOND);
    assert_received(p->to, 0);
    assert_counter(p->from, RDMA_DROP_STOPPED, 3);
}

static void test_timer_wakes_the_loop(Node *a, Node *b)
{
    a->link->poller.clock = NULL;
    node_set_faults(a, (RdmaFaults) { .delay_us = 2000 });
    g_assert_true(node_queue(a, packet_between(a, a, 8)));
    node_flush(a);
    g_assert_true(a->backend->has_work(a->backend) || node_is_woken(a, 60000));
    a->backend->dispatch(a->backend);
    a->roce->receive(a->roce, 1);
    assert_received(a, 1);
    g_assert_false(node_is_woken(a, 0));
}

static void test_faults_have_limits(Node *a, Node *b)
{
    const RdmaFaults bad[] = {
        { .loss = ALWAYS + 1 }, { .corrupt = ALWAYS + 1 },
        { .reorder = ALWAYS + 1 }, { .loss = ALWAYS, .delay_us = 1000001 },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++) {
        g_autoptr(GError) error = NULL;

        g_assert_false(rdma_link_set_faults(a->link, &bad[i], &error));
        g_assert_error(error, RDMA_ERROR, EINVAL);
    }
    node_send(a, packet_between(a, a, 8));
    assert_received(a, 1);
    node_set_faults(a, (RdmaFaults) { .delay_us = 1000000 });
}

static char *start_capture(Node *node)
{
    char *path = g_build_filename(node->net->dir, "roce.pcap", NULL);

    g_assert_true(rdma_link_set_capture(node->link, path, NULL));
    return path;
}

/* The file holds one SEND of @len bytes in packets of 1 KiB; it is removed. */
static void assert_captured(const char *path, uint32_t len)
{
    g_autofree char *contents = NULL;
    size_t size, at = PCAP_HEADER_SIZE;
    struct stat st;

    g_assert_no_errno(stat(path, &st));
    g_assert_cmphex(st.st_mode & (S_IRWXG | S_IRWXO), ==, 0);
    g_assert_true(g_file_get_contents(path, &contents, &size, NULL));
    for (uint32_t done = 0; done < len; done += 1024) {
        const uint8_t *frame = (uint8_t *)contents + at + PCAP_RECORD_SIZE;
        uint32_t frame_len;
        RocePacket pkt;

        g_assert_cmpuint(at, <, size);
        memcpy(&frame_len, contents + at + PCAP_RECORD_LEN_AT, 4);
        g_assert_cmpint(roce_decode(frame, frame_len, 0, &pkt), ==,
                        RDMA_ACCEPT);
        g_assert_true(roce_icrc_valid(frame));
        g_assert_cmpuint(pkt.payload_len, ==, MIN(len - done, 1024));
        g_assert_cmpuint(pkt.opcode, ==,
                         roce_opcode_part(ROCE_SEND_ONLY, !done,
                                          len - done <= 1024));
        at += PCAP_RECORD_SIZE + frame_len;
    }
    g_assert_cmpuint(at, ==, size);
    g_assert_no_errno(g_unlink(path));
}

static void test_capture_shows_real_packets(Path *p, const void *data)
{
    Node *ends[] = { p->from, p->to };

    if (node_route(p->from, &p->pkt).max_run) {
        p->pkt.payload_len = 5001;
        p->pkt.segment = 1024;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(ends); i++) {
        g_autofree char *path = start_capture(ends[i]);

        send_many(p, 1);
        g_assert_true(rdma_link_set_capture(ends[i]->link, NULL, NULL));
        send_many(p, 1);
        assert_captured(path, p->pkt.payload_len);
    }
}

static void test_bad_capture_path_keeps_the_old(Node *a, Node *b)
{
    g_autofree char *path = start_capture(a);
    g_autofree char *fifo = g_build_filename(a->net->dir, "fifo", NULL);
    g_autofree char *alias = g_build_filename(a->net->dir, "alias", NULL);
    g_autofree char *dangling = g_build_filename(a->net->dir, "dangling", NULL);
    const char *bad[] = { a->net->dir, fifo, alias, dangling };

    g_assert_no_errno(mkfifo(fifo, 0600));
    g_assert_no_errno(symlink(path, alias));
    g_assert_no_errno(symlink("nowhere", dangling));
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++) {
        g_autoptr(GError) error = NULL;

        g_assert_false(rdma_link_set_capture(a->link, bad[i], &error));
        g_assert_nonnull(strstr(error->message, "regular file"));
    }
    node_send(a, packet_between(a, a, 8));
    assert_captured(path, 8);
    g_assert_no_errno(g_unlink(fifo));
    g_assert_no_errno(g_unlink(alias));
    g_assert_no_errno(g_unlink(dangling));
}

/* The second device is as the destination of a migration. */
static void test_no_capture_is_lost(Node *a, Node *b)
{
    g_autofree char *path = start_capture(a);
    g_autofree char *first = g_strconcat(path, ".1", NULL);
    g_autofree char *second = g_strconcat(path, ".2", NULL);

    g_free(start_capture(b));
    node_send(a, packet_between(a, a, 100));
    node_send(b, packet_between(b, b, 200));
    g_free(start_capture(b));
    node_send(b, packet_between(b, b, 300));
    assert_captured(first, 100);
    assert_captured(second, 200);
    assert_captured(path, 300);
}

static void test_blank_file_is_used_only_if_private(Node *a, Node *b)
{
    static const mode_t modes[] = { 0600, 0640, 0604 };
    g_autofree char *path = g_build_filename(a->net->dir, "roce.pcap", NULL);
    g_autofree char *old = g_strconcat(path, ".1", NULL);

    for (size_t i = 0; i < G_N_ELEMENTS(modes); i++) {
        int reader = open(path, O_RDONLY | O_CREAT, 0600);
        char byte;

        g_assert_no_errno(fchmod(reader, modes[i]));
        g_free(start_capture(a));
        node_send(a, packet_between(a, a, 8));
        g_assert_cmpint(read(reader, &byte, 1), ==, modes[i] == 0600);
        g_assert_cmpint(g_unlink(old), ==, modes[i] == 0600 ? -1 : 0);
        assert_captured(path, 8);
        close(reader);
    }
}

static void test_full_disk_ends_only_the_capture(Node *a, Node *b)
{
    g_autofree char *path = start_capture(a);
    struct rlimit old;

    signal(SIGXFSZ, SIG_IGN);
    g_assert_no_errno(getrlimit(RLIMIT_FSIZE, &old));
    g_assert_no_errno(setrlimit(RLIMIT_FSIZE,
                                &(struct rlimit) { 1000, old.rlim_max }));
    node_send(a, packet_between(a, a, ROCE_MAX_RUN));
    g_assert_no_errno(setrlimit(RLIMIT_FSIZE, &old));
    g_assert_null(a->link->capture);
    assert_received(a, 1);
    g_assert_no_errno(g_unlink(path));
}

static void add_on_each_path(const char *name,
                             void (*test)(Path *p, const void *data))
{
    static const struct {
        const char *name;
        RdmaCounter received;
    } paths[] = {
        { "loopback", RDMA_RX_LOOPBACK_PACKETS },
        { "fabric", RDMA_RX_FABRIC_PACKETS },
        { "netdev", RDMA_RX_NETDEV_PACKETS },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(paths); i++) {
        g_autofree char *full = g_strjoin("/", name, paths[i].name, NULL);

        g_test_add(full, Path, GINT_TO_POINTER(paths[i].received), path_set_up,
                   test, path_tear_down);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add_on_each_path("/link/faults/loss", test_loss_follows_its_seed);
    add_on_each_path("/link/faults/corrupt", test_corruption_is_always_caught);
    add_on_each_path("/link/faults/reorder", test_reorder_swaps_neighbours);
    add_on_each_path("/link/faults/delay", test_delay_is_exact_and_bounded);
    add_on_each_path("/link/faults/end", test_faults_end_without_loss);
    add_on_each_path("/link/faults/stop", test_stop_drops_delayed_frames);
    add_wire_test("/link/faults/real-timer", test_timer_wakes_the_loop);
    add_wire_test("/link/faults/limits", test_faults_have_limits);
    add_on_each_path("/link/capture/packets", test_capture_shows_real_packets);
    add_wire_test("/link/capture/bad-path",
                  test_bad_capture_path_keeps_the_old);
    add_wire_test("/link/capture/none-lost", test_no_capture_is_lost);
    add_wire_test("/link/capture/blank-file",
                  test_blank_file_is_used_only_if_private);
    add_wire_test("/link/capture/full-disk",
                  test_full_disk_ends_only_the_capture);
    return g_test_run();
}
