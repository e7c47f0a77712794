/*
 * Real links on a simulated wire and clock.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <poll.h>
#include <glib/gstdio.h>

#include "link-fixture.h"

#define BUDGET 64
#define MAX_SETTLE_ROUNDS 10000

/* Each PSN has its own window on one pattern. */
static const uint8_t *payload_of(uint32_t psn)
{
    static uint8_t pattern[ROCE_MAX_RUN + UINT8_MAX];

    if (!pattern[1]) {
        for (size_t i = 0; i < sizeof(pattern); i++) {
            pattern[i] = i + i / 256;
        }
    }
    return pattern + (uint8_t)psn;
}

static RdmaCounter check_frame(const RoceFrame *frame, RocePacket *pkt)
{
    RdmaCounter verdict = roce_decode(frame->data, frame->len, frame->segment,
                                      pkt);

    if (verdict != RDMA_ACCEPT) {
        return verdict;
    }
    if (frame->loan && !roce_loan_attach(frame->loan, pkt)) {
        return RDMA_DROP_BAD_LENGTH;
    }
    if (frame->sender && !rdma_mac_equal(frame->sender, &pkt->smac)) {
        return RDMA_DROP_BAD_SOURCE_MAC;
    }
    return frame->has_icrc && !roce_icrc_valid(frame->data) ? RDMA_DROP_BAD_ICRC
                                                            : RDMA_ACCEPT;
}

static RdmaCounter client_receive(void *opaque, const RoceFrame *frame)
{
    static uint8_t payload[ROCE_MAX_RUN];
    Node *node = opaque;
    RocePacket pkt;
    RdmaCounter verdict = check_frame(frame, &pkt);

    if (verdict != RDMA_ACCEPT) {
        node->counters[verdict]++;
        return verdict;
    }
    roce_payload_copy(&pkt, payload);
    g_assert_true(!memcmp(payload, payload_of(pkt.psn), pkt.payload_len) ||
                  node->hostile_input);
    g_array_append_val(node->psns, pkt.psn);
    node->last_vlan = frame->vlan;
    return RDMA_ACCEPT;
}

static bool client_has_qp(void *opaque, uint32_t qpn)
{
    return true;
}

static void node_free(void *opaque)
{
    Node *node = opaque;

    rdma_link_free(node->link);
    g_array_unref(node->psns);
    g_free(node);
}

Net *net_new(void)
{
    Net *net = g_new0(Net, 1);

    net->dir = g_dir_make_tmp("pvrdma-link-XXXXXX", NULL);
    g_assert_nonnull(net->dir);
    net->now = RDMA_SECOND;
    net->nodes = g_ptr_array_new_with_free_func(node_free);
    return net;
}

void net_free(Net *net)
{
    g_ptr_array_unref(net->nodes);
    /* This fails if a link has left its socket behind. */
    g_assert_no_errno(g_rmdir(net->dir));
    g_free(net->dir);
    g_free(net);
}

Node *net_try_add(Net *net, uint8_t host, const RdmaLinkConfig *config,
                  GError **error)
{
    Node *node = g_new0(Node, 1);
    RoceLinkClient client = {
        &node->port, node->counters, &net->now, client_receive, client_has_qp,
        node,
    };

    rdma_gid_from_ipv4(&node->gid, (uint8_t[]) { 10, 0, 0, host });
    node->port = (RdmaPort) {
        .mac = { { 0x52, 0x54, 0, 0, 0, host } },
        .ethernet_mtu = 9000,
        .up = true,
        .gids = { node->gid },
        .gid_end = 1,
    };
    node->net = net;
    node->psns = g_array_new(false, false, sizeof(uint32_t));
    node->link = rdma_link_new(client, config, error);
    if (!node->link) {
        node_free(node);
        return NULL;
    }
    node->link->poller.clock = &net->now;
    node->roce = rdma_link_roce(node->link);
    node->backend = rdma_link_backend(node->link);
    node_set_running(node, true);
    g_ptr_array_add(net->nodes, node);
    return node;
}

Node *net_add_with(Net *net, uint8_t host, const RdmaLinkConfig *config)
{
    GError *error = NULL;
    Node *node = net_try_add(net, host, config, &error);

    g_assert_no_error(error);
    return node;
}

Node *net_add_wire(Net *net, uint8_t host)
{
    return net_add_with(net, host, &(RdmaLinkConfig) { .socket_fd = -1 });
}

Node *net_add_fabric(Net *net, uint8_t host)
{
    return net_add_with(net, host, &(RdmaLinkConfig) { .fabric_dir = net->dir,
                                                       .socket_fd = -1 });
}

void net_remove(Node *node)
{
    g_ptr_array_remove(node->net->nodes, node);
}

typedef struct NetCase {
    NetSetUp *set_up;
    NetTest *test;
} NetCase;

static void run_case(const void *opaque)
{
    const NetCase *c = opaque;
    g_autoptr(Net) net = net_new();
    Node *a = c->set_up(net, 1);

    c->test(a, c->set_up(net, 2));
}

void add_net_test(const char *path, NetSetUp *set_up, NetTest *test)
{
    NetCase c = { set_up, test };

    g_test_add_data_func_full(path, g_memdup2(&c, sizeof(c)), run_case, g_free);
}

static void broadcast(const Node *from, const uint8_t *frame, size_t len)
{
    const Net *net = from->net;

    g_assert_cmpuint(len, >=, LINK_MIN_FRAME);
    for (unsigned i = 0; i < net->nodes->len; i++) {
        Node *to = net->nodes->pdata[i];

        if ((to != from || net->reflects) && to->network == from->network &&
            !to->deaf && !to->frozen && rdma_link_claims(frame, len)) {
            rdma_link_netdev_input(to->link, frame, len);
        }
    }
}

bool node_is_woken(const Node *node, int timeout_ms)
{
    struct pollfd fd = { .fd = node->backend->fd, .events = POLLIN };

    return poll(&fd, 1, timeout_ms) == 1;
}

void node_flush(Node *node)
{
    node->resumed |= node->roce->flush(node->roce);
}

/* Returns whether the node had anything to do. */
static bool node_step(Node *node)
{
    RdmaLink *link = node->link;
    bool busy = node_is_woken(node, 0) || node->net->now >= link->poller.armed;

    if (busy) {
        node->backend->dispatch(node->backend);
    }
    busy |= link->unpublished || node->backend->has_work(node->backend);
    if (link->running) {
        node->roce->receive(node->roce, BUDGET);
        node_flush(node);
    }
    while (!node->clogged && rdma_link_netdev_pending(link)) {
        size_t len;
        const uint8_t *frame = rdma_link_netdev_peek(link, &len);

        broadcast(node, frame, len);
        rdma_link_netdev_pop(link, 1);
        busy = true;
    }
    return busy;
}

void net_settle(Net *net)
{
    bool busy = true;

    for (unsigned round = 0; busy; round++) {
        g_assert_cmpuint(round, <, MAX_SETTLE_ROUNDS);
        busy = false;
        for (unsigned i = 0; i < net->nodes->len; i++) {
            Node *node = net->nodes->pdata[i];

            busy |= !node->frozen && node_step(node);
        }
    }
}

void net_advance(Net *net, int64_t time)
{
    int64_t end = net->now + time;

    net_settle(net);
    while (net->now < end) {
        net->now = end;
        for (unsigned i = 0; i < net->nodes->len; i++) {
            const Node *node = net->nodes->pdata[i];

            if (!node->frozen) {
                net->now = MIN(net->now, node->link->poller.armed);
            }
        }
        net_settle(net);
    }
}

void node_set_running(Node *node, bool running)
{
    node->backend->set_running(node->backend, running);
}

void node_set_up(Node *node, bool up)
{
    node->port.up = up;
    rdma_link_port_changed(node->link);
}

void node_set_disabled(Node *node, bool disabled)
{
    node->port.disabled = disabled;
    rdma_link_port_changed(node->link);
}

void node_set_mac(Node *node, const RdmaMac *mac)
{
    node->port.mac = *mac;
    rdma_link_port_changed(node->link);
}

void node_set_faults(Node *node, RdmaFaults faults)
{
    g_assert_true(rdma_link_set_faults(node->link, &faults, NULL));
}

RocePacket packet_between(const Node *from, const Node *to, uint32_t len)
{
    return (RocePacket) {
        .dmac = to->port.mac,
        .smac = from->port.mac,
        .dgid = to->gid,
        .sgid = from->gid,
        .opcode = ROCE_RC | ROCE_SEND_ONLY,
        .payload_len = len,
        .segment = len > ROCE_MAX_PAYLOAD ? ROCE_MAX_PAYLOAD : 0,
    };
}

RocePacket packet_to_group(const Node *from, uint32_t len)
{
    RocePacket pkt = packet_between(from, from, len);

    rdma_gid_from_ipv4(&pkt.dgid, (uint8_t[]) { 239, 1, 2, 3 });
    pkt.dmac = rdma_multicast_mac(&pkt.dgid);
    return pkt;
}

RoceRoute node_route(Node *node, const RocePacket *pkt)
{
    RoceRoute route;

    node->roce->route(node->roce, pkt, &route);
    return route;
}

bool node_queue(Node *node, RocePacket pkt)
{
    RoceRoute route = node_route(node, &pkt);
    size_t len = roce_frame_size(&pkt);
    uint8_t *frame;

    g_assert_true(!pkt.segment || pkt.payload_len <= route.max_run);
    frame = node->roce->reserve(node->roce, &route, len);
    if (!frame) {
        return false;
    }
    pkt.psn = node->next_psn++;
    memcpy(roce_encode(&pkt, frame), payload_of(pkt.psn), pkt.payload_len);
    node->roce->commit(node->roce, &route, &pkt, len);
    return true;
}

unsigned node_fill_lane(Node *node, RocePacket pkt)
{
    unsigned count = 0;

    node->resumed = 0;
    while (node_queue(node, pkt)) {
        count++;
        g_assert_cmpuint(count, <, 100000);
    }
    node_flush(node);
    return count;
}

void node_send(Node *node, RocePacket pkt)
{
    g_assert_true(node_queue(node, pkt));
    net_settle(node->net);
}

bool takes_fabric(Node *from, const Node *to)
{
    RocePacket pkt = packet_between(from, to, 0);

    return node_route(from, &pkt).lane >= LINK_LANE_FABRIC;
}

void connect_fabric(Node *from, Node *to)
{
    node_send(from, packet_between(from, to, 0));
    g_assert_true(takes_fabric(from, to));
}

FabricSender *first_sender(const Node *node)
{
    return &node->link->fabric->senders[0];
}

FabricReceiver *first_receiver(const Node *node)
{
    return &node->link->fabric->receivers[0];
}

FabricProbe node_take_probe(Node *node)
{
    const uint8_t *frame;
    FabricProbe probe;
    size_t len = 0;

    node_flush(node);
    frame = rdma_link_netdev_peek(node->link, &len);
    g_assert_nonnull(frame);
    g_assert_cmpuint(len, ==, sizeof(probe));
    memcpy(&probe, frame, sizeof(probe));
    g_assert_cmphex(rdma_get_be16(probe.ethertype), ==, FABRIC_ETHERTYPE);
    g_assert_cmphex(rdma_get_be32(probe.magic), ==, FABRIC_MAGIC);
    rdma_link_netdev_pop(node->link, 1);
    return probe;
}

void node_give_probe(Node *node, const FabricProbe *probe)
{
    rdma_link_netdev_input(node->link, (const uint8_t *)probe, sizeof(*probe));
}

void assert_received(const Node *node, unsigned count)
{
    g_assert_cmpuint(node->psns->len, ==, count);
    for (unsigned i = 0; i < count; i++) {
        g_assert_cmpuint(g_array_index(node->psns, uint32_t, i), ==, i);
    }
}
