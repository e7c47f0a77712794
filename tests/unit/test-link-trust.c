/*
 * The fabric against peers that break its rules, and guests that take a MAC.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "link-fixture.h"

static void test_directory_does_not_join_networks(Node *a, Node *stranger)
{
    Node *b;

    stranger->network = 1;
    node_send(a, packet_between(a, stranger, 8));
    net_advance(a->net, 10 * RDMA_SECOND);
    g_assert_false(takes_fabric(a, stranger));

    /* Nor does the same MAC on another network keep the right peer out. */
    b = net_add_fabric(a->net, 2);
    connect_fabric(a, b);
    node_send(a, packet_between(a, b, 8));
    assert_counter(b, RDMA_RX_FABRIC_PACKETS, 1);
    assert_received(stranger, 0);
}

static void send_for(Node *from, const Node *to, int64_t time)
{
    for (; time > 0; time -= 100 * RDMA_MS) {
        net_advance(from->net, 100 * RDMA_MS);
        node_send(from, packet_between(from, to, 8));
    }
}

static void test_taking_a_mac_gains_nothing(Node *a, Node *b)
{
    Node *thief = net_add_fabric(a->net, 3);

    connect_fabric(a, b);
    connect_fabric(a, thief);
    thief->deaf = true;
    node_set_mac(thief, &b->port.mac);
    send_for(a, b, 5 * RDMA_SECOND);
    assert_counter(b, RDMA_RX_FABRIC_PACKETS, 50);
    assert_counter(thief, RDMA_RX_FABRIC_PACKETS, 0);
}

static void test_wire_decides_between_rivals(Node *a, Node *b)
{
    Node *rival = net_add_fabric(a->net, 2);

    send_for(a, b, 5 * RDMA_SECOND);
    assert_counter(a, RDMA_TX_FABRIC_PACKETS, 0);

    rival->deaf = true;
    send_for(a, b, 5 * RDMA_SECOND);
    g_assert_true(takes_fabric(a, b));
    assert_counter(rival, RDMA_RX_FABRIC_PACKETS, 0);
    assert_received(b, 100);
}

static void test_proof_expires_under_load(Node *a, Node *b)
{
    connect_fabric(a, b);
    b->deaf = true;
    send_for(a, b, FABRIC_PROOF_LIFE);
    g_assert_false(takes_fabric(a, b));
    assert_counter(a, RDMA_FABRIC_PEERS, 0);
}

static void test_proof_expires_while_idle(Node *a, Node *b)
{
    RocePacket pkt = packet_between(a, b, 8);

    connect_fabric(a, b);
    b->deaf = true;
    net_advance(a->net, FABRIC_PROOF_LIFE);
    g_assert_cmpuint(node_fill_lane(a, pkt), ==, 0);
    net_advance(a->net, 200 * RDMA_MS);
    g_assert_cmphex(a->resumed, ==, LINK_BIT(LINK_LANE_FABRIC));
    node_send(a, pkt);
    assert_counter(a, RDMA_TX_FABRIC_PACKETS, 0);
}

static void test_source_mac_is_the_probes(Node *a, Node *b)
{
    RocePacket pkt = packet_between(a, b, 0);
    size_t len = roce_frame_size(&pkt);
    RoceRoute route;

    connect_fabric(a, b);
    route = node_route(a, &pkt);
    pkt.smac.raw[5] = 3;
    roce_encode(&pkt, a->roce->reserve(a->roce, &route, len));
    a->roce->commit(a->roce, &route, &pkt, len);
    net_settle(a->net);
    assert_counter(b, RDMA_DROP_BAD_SOURCE_MAC, 1);
}

static FabricProbe provoke_probe(Node *from, const Node *to)
{
    g_assert_false(takes_fabric(from, to));
    return node_take_probe(from);
}

static void test_guests_never_see_probes(Node *a, Node *b)
{
    Node *bystander = net_add_fabric(a->net, 3);
    FabricProbe probe = provoke_probe(a, b);

    g_assert_true(rdma_link_claims((uint8_t *)&probe, sizeof(probe)));
    g_assert_false(rdma_link_netdev_input(bystander->link, (uint8_t *)&probe,
                                          sizeof(probe)));
    g_assert_cmphex(bystander->link->fabric->live_senders, ==, 0);
}

/* @offset is that of the byte of the probe that is changed on the way. */
static void test_altered_probe_proves_nothing(const void *offset)
{
    g_autoptr(Net) net = net_new();
    Node *a = net_add_fabric(net, 1), *b = net_add_fabric(net, 2);
    FabricProbe probe = provoke_probe(a, b), altered = probe;

    ((uint8_t *)&altered)[GPOINTER_TO_SIZE(offset)] ^= 2;
    node_give_probe(b, &altered);
    net_settle(net);
    g_assert_false(takes_fabric(a, b));
    g_assert_cmphex(b->link->fabric->live_senders, ==, 0);

    node_give_probe(b, &probe);
    net_settle(net);
    g_assert_true(takes_fabric(a, b));
}

static void test_old_probe_proves_nothing(Node *a, Node *b)
{
    FabricProbe probe = provoke_probe(a, b);

    b->deaf = true;
    net_advance(a->net, FABRIC_PROOF_LIFE);
    node_give_probe(b, &probe);
    net_settle(a->net);
    assert_counter(a, RDMA_FABRIC_PEERS, 0);
}

static void test_probe_flood_keeps_the_connection(Node *a, Node *b)
{
    FabricProbe probe = provoke_probe(a, b);

    for (int i = 0; i < 2 * FABRIC_IDLE_MESSAGE_RATE; i++) {
        node_give_probe(b, &probe);
        net_settle(a->net);
        probe.nonce.raw[0]++;
    }
    g_assert_true(takes_fabric(a, b));
    assert_counter(a, RDMA_FABRIC_PEER_ERRORS, 0);
}

static int ring_file(size_t size, int seals)
{
    int fd = memfd_create("test", MFD_ALLOW_SEALING);

    g_assert_no_errno(ftruncate(fd, (off_t)size));
    g_assert_no_errno(fcntl(fd, F_ADD_SEALS, seals));
    return fd;
}

/* Whether a peer with the right nonce gets a lane for the ring in @fd. */
static bool ring_is_accepted(int fd)
{
    g_autoptr(Net) net = net_new();
    Node *a = net_add_fabric(net, 1), *b = net_add_fabric(net, 2);
    FabricProbe probe = provoke_probe(a, b);
    FabricChannel *channel = &first_sender(b)->channel;
    FabricMessage hello = {
        .type = FABRIC_HELLO,
        .receiver = probe.receiver,
        .sender = probe.sender,
        .nonce = probe.nonce,
    };

    b->frozen = true;
    g_assert_true(fabric_channel_open(channel,
                                      fabric_dir_connect(b->link->fabric,
                                                         &probe.id)));
    g_assert_true(fabric_channel_send(channel, &hello, fd));
    net_settle(net);
    fabric_channel_close(channel);
    if (fd >= 0) {
        close(fd);
    }
    return takes_fabric(a, b);
}

static void test_unsafe_ring_is_refused(void)
{
    const size_t size = LINK_RING_HEADER_SIZE + LINK_RING_SIZE;

    g_assert_true(ring_is_accepted(ring_file(size, F_SEAL_SHRINK)));
    g_assert_false(ring_is_accepted(ring_file(size, 0)));
    g_assert_false(ring_is_accepted(ring_file(size - 1, F_SEAL_SHRINK)));
    g_assert_false(ring_is_accepted(ring_file(size, F_SEAL_SHRINK |
                                                    F_SEAL_WRITE)));
    g_assert_false(ring_is_accepted(open("/dev/zero", O_RDWR)));
    g_assert_false(ring_is_accepted(-1));
}

static void test_silent_caller_is_dropped(Node *a, Node *b)
{
    int fd = fabric_dir_connect(a->link->fabric, &a->link->fabric->id);
    char byte;

    net_advance(a->net, FABRIC_HELLO_TIME - 1);
    g_assert_cmpint(recv(fd, &byte, 1, 0), ==, -1);
    net_advance(a->net, 1);
    g_assert_cmpint(recv(fd, &byte, 1, 0), ==, 0);
    close(fd);
}

static void test_connection_flood_is_paced(Node *a, Node *b)
{
    const Fabric *fabric = a->link->fabric;

    for (int i = 0; i <= FABRIC_CONNECTION_RATE; i++) {
        g_assert_no_errno(close(fabric_dir_connect(fabric, &fabric->id)));
        net_settle(a->net);
    }
    node_send(a, packet_between(a, b, 8));
    /* One caller of the flood is still ahead of the peer. */
    net_advance(a->net, 2 * RDMA_SECOND / FABRIC_CONNECTION_RATE - 1);
    g_assert_false(takes_fabric(a, b));
    net_advance(a->net, 1);
    g_assert_true(takes_fabric(a, b));
}

/* Each of these has one end break the connection from @a to @b. */
typedef Node *Offence(Node *a, Node *b);

static Node *tail_past_head(Node *a, Node *b)
{
    first_sender(b)->ring.header->tail = 2 * LINK_RING_SIZE;
    node_fill_lane(a, packet_between(a, b, 4096));
    return a;
}

static Node *head_too_far(Node *a, Node *b)
{
    first_sender(b)->ring.header->head = LINK_RING_SIZE + LINK_SLOT_ALIGN;
    return b;
}

static Node *publish_slot(Node *b, uint32_t len, uint32_t filled)
{
    LinkRing *ring = &first_sender(b)->ring;

    memcpy((uint8_t *)ring->header + LINK_RING_HEADER_SIZE + ring->index,
           &(LinkSlot) { .len = len }, sizeof(LinkSlot));
    ring->header->head = ring->index + filled;
    return b;
}

static Node *slot_too_long(Node *a, Node *b)
{
    return publish_slot(b, LINK_SLOT_MAX_LEN + 1, LINK_RING_SIZE);
}

static Node *slot_past_head(Node *a, Node *b)
{
    return publish_slot(b, LINK_SLOT_ALIGN, LINK_SLOT_ALIGN);
}

static Node *endless_wrap(Node *a, Node *b)
{
    return publish_slot(b, LINK_SLOT_WRAP, LINK_RING_SIZE);
}

static Node *slot_past_end(Node *a, Node *b)
{
    while (first_sender(b)->ring.index < LINK_RING_SIZE - 8 * RDMA_KIB) {
        node_send(a, packet_between(a, b, 4096));
    }
    return publish_slot(b, 8 * RDMA_KIB, 16 * RDMA_KIB);
}

static Node *short_message(Node *a, Node *b)
{
    g_assert_cmpint(send(first_sender(b)->channel.watch.fd, "x", 1, 0), ==, 1);
    return a;
}

static Node *other_version(Node *a, Node *b)
{
    FabricMessage msg = {
        .magic = FABRIC_MAGIC,
        .version = FABRIC_VERSION + 1,
        .type = FABRIC_WAKE,
    };

    g_assert_cmpint(send(first_receiver(a)->channel.watch.fd, &msg, sizeof(msg),
                         0), ==, sizeof(msg));
    return b;
}

static Node *second_hello(Node *a, Node *b)
{
    g_assert_true(fabric_channel_send(&first_sender(b)->channel,
                                      &(FabricMessage) { .type = FABRIC_HELLO },
                                      -1));
    return a;
}

static Node *flood(FabricChannel *channel, Node *victim)
{
    for (int i = 0; i <= FABRIC_IDLE_MESSAGE_RATE; i++) {
        fabric_channel_wake(channel);
        victim->backend->dispatch(victim->backend);
    }
    return victim;
}

static Node *idle_data_wakeups(Node *a, Node *b)
{
    return flood(&first_receiver(a)->channel, b);
}

static Node *idle_room_wakeups(Node *a, Node *b)
{
    return flood(&first_sender(b)->channel, a);
}

typedef struct OffenceCase {
    const char *name;
    Offence *commit;
} OffenceCase;

static void test_offender_is_expelled(const void *opaque)
{
    const OffenceCase *offence = opaque;
    g_autoptr(Net) net = net_new();
    Node *a = net_add_fabric(net, 1), *b = net_add_fabric(net, 2), *victim;

    connect_fabric(a, b);
    victim = offence->commit(a, b);
    net_advance(net, 10 * RDMA_MS);
    assert_counter(victim, RDMA_FABRIC_PEER_ERRORS, 1);
    assert_counter(a, RDMA_FABRIC_PEERS, 0);
    g_assert_cmphex(b->link->fabric->live_senders, ==, 0);

    connect_fabric(a, b);
    node_send(a, packet_between(a, b, 8));
    assert_received(b, a->next_psn);
}

static void test_unread_wakeups_never_block(Node *a, Node *b)
{
    connect_fabric(a, b);
    while (a->next_psn < 4000) {
        b->backend->want_wakeups(b->backend, true);
        g_assert_true(node_queue(a, packet_between(a, b, 0)));
        node_flush(a);
    }
    b->roce->receive(b->roce, 4000);
    assert_received(b, 4000);
}

#define add_probe_test(field) \
    g_test_add_data_func("/link/trust/probe/altered/" #field, \
                         GSIZE_TO_POINTER(offsetof(FabricProbe, field)), \
                         test_altered_probe_proves_nothing)

int main(int argc, char **argv)
{
    static const OffenceCase offences[] = {
        { "tail-past-head", tail_past_head },
        { "head-too-far", head_too_far },
        { "slot-too-long", slot_too_long },
        { "slot-past-head", slot_past_head },
        { "slot-past-end", slot_past_end },
        { "endless-wrap", endless_wrap },
        { "short-message", short_message },
        { "other-version", other_version },
        { "second-hello", second_hello },
        { "idle-data-wake-ups", idle_data_wakeups },
        { "idle-room-wake-ups", idle_room_wakeups },
    };

    g_test_init(&argc, &argv, NULL);
    add_fabric_test("/link/trust/mac/other-network",
                    test_directory_does_not_join_networks);
    add_fabric_test("/link/trust/mac/taken", test_taking_a_mac_gains_nothing);
    add_fabric_test("/link/trust/mac/rivals", test_wire_decides_between_rivals);
    add_fabric_test("/link/trust/mac/source", test_source_mac_is_the_probes);
    add_fabric_test("/link/trust/expiry/busy", test_proof_expires_under_load);
    add_fabric_test("/link/trust/expiry/idle", test_proof_expires_while_idle);
    add_fabric_test("/link/trust/probe/hidden", test_guests_never_see_probes);
    add_fabric_test("/link/trust/probe/old", test_old_probe_proves_nothing);
    add_fabric_test("/link/trust/probe/flood",
                    test_probe_flood_keeps_the_connection);
    add_probe_test(receiver);
    add_probe_test(sender);
    add_probe_test(version);
    add_probe_test(id);
    add_probe_test(nonce);
    g_test_add_func("/link/trust/caller/ring", test_unsafe_ring_is_refused);
    add_fabric_test("/link/trust/caller/silent", test_silent_caller_is_dropped);
    add_fabric_test("/link/trust/caller/flood", test_connection_flood_is_paced);
    add_fabric_test("/link/trust/unread", test_unread_wakeups_never_block);
    for (size_t i = 0; i < G_N_ELEMENTS(offences); i++) {
        g_autofree char *name = g_strconcat("/link/trust/offence/",
                                            offences[i].name, NULL);

        g_test_add_data_func(name, &offences[i], test_offender_is_expelled);
    }
    return g_test_run();
}
