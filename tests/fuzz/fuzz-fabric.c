/*
 * Fuzzes a link through all that a fabric peer controls: both rings, both
 * sockets, loans, new connections and probes.  The link must never fault or
 * spin, and must go on serving a third, honest device.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../unit/link-fixture.h"
#include "fake-rings.h"
#include "fuzz.h"

#define MAX_STEPS 64
#define RAM_FD 1000

typedef enum Action {
    SEND_FRAME,
    FILL_LANE,
    POKE_INDEX,
    POKE_SLOT,
    POKE_FRAME,
    LEND,
    POKE_LOAN,
    RECLAIM,
    SEND_MESSAGE,
    CALL,
    FORGE_PROBE,
    RECEIVE,
    ASK_FOR_WAKEUPS,
    PAUSE,
    WAIT,
    ACTION_COUNT
} Action;

typedef struct Step {
    uint8_t action;
    uint8_t inward;         /* bit 0: the way from the peer to the victim */
    uint8_t where;
    uint8_t mask;
    uint32_t value;
} Step;

/* The nodes last for all inputs, as making them costs more than a run. */
static Net *net;
static Node *victim, *peer, *honest;

/* The peer's own end of a connection; the two were the first to meet. */
static FabricChannel *channel_of(const Step *step)
{
    return step->inward & 1 ? &first_receiver(peer)->channel
                            : &first_sender(peer)->channel;
}

static RocePacket packet_of(const Step *step, Node **from)
{
    Node *to = step->inward & 1 ? victim : peer;
    RocePacket pkt;

    *from = step->inward & 1 ? peer : victim;
    pkt = packet_between(*from, to, step->value % (ROCE_MAX_RUN + 1));
    return node_route(*from, &pkt).max_run ? pkt : packet_between(*from, to, 0);
}

static void send_frame(const Step *step)
{
    Node *from;
    RocePacket pkt = packet_of(step, &from);

    node_queue(from, pkt);
    node_flush(from);
}

/* The payload does not matter, so this leaves the ring's bytes as they are. */
static void fill_lane(const Step *step)
{
    Node *from;
    RocePacket pkt = packet_of(step, &from);
    RoceRoute route = node_route(from, &pkt);
    size_t len = roce_frame_size(&pkt);

    for (int i = 0; i < step->where && route.max_run &&
                    from->roce->reserve(from->roce, &route, len); i++) {
        from->roce->commit(from->roce, &route, &pkt, len);
    }
    node_flush(from);
}

static void poke_index(const Step *step)
{
    LinkRingHeader *header = channel_of(step)->ring->header;
    uint32_t *words[] = { &header->head, &header->tail, &header->wake_reader,
                          &header->wake_writer, &header->ram_mapped };

    if (channel_of(step)->watch.fd >= 0) {
        *words[step->where % G_N_ELEMENTS(words)] += step->value;
    }
}

/* The next slot that the reader will look at. */
static uint8_t *next_slot(const Step *step)
{
    static uint8_t nowhere[LINK_SLOT_ALIGN];
    const FabricSender *reader = first_sender(step->inward & 1 ? victim : peer);
    const LinkRing *ring = &reader->ring;

    if (reader->channel.watch.fd < 0) {
        return nowhere;
    }
    return (uint8_t *)ring->header + LINK_RING_HEADER_SIZE +
           ring->index % LINK_RING_SIZE;
}

static void poke_slot(const Step *step)
{
    memcpy(next_slot(step) + (step->where & 4), &step->value,
           sizeof(step->value));
}

static void poke_frame(const Step *step)
{
    next_slot(step)[step->where % LINK_SLOT_ALIGN] ^= step->mask;
}

static void lend(const Step *step)
{
    Node *from;
    RocePacket pkt = packet_of(step, &from);
    RoceRoute route = node_route(from, &pkt);
    size_t len = roce_frame_size(&pkt);
    RoceLoan loan = { .length = pkt.payload_len, .count = 2 };
    RoceLender lender = { net, from, step->mask & 1 };
    uint32_t head = step->where + 1, rest = loan.length - head;

    if (!route.lends || loan.length < ROCE_MIN_LOAN) {
        return;
    }
    loan.spans[0] = (RdmaSpan) { fake_ram(), head, RAM_FD, 0 };
    loan.spans[1] = (RdmaSpan) { fake_ram() + FAKE_RAM_SIZE - rest, rest,
                                 RAM_FD, FAKE_RAM_SIZE - rest };
    for (int i = 0; i <= step->mask >> 1; i++) {
        uint8_t *frame = from->roce->reserve(from->roce, &route, len);

        if (!frame) {
            break;
        }
        loan.room = roce_encode(&pkt, frame);
        from->roce->lend(from->roce, &route, &pkt, len, &loan, &lender);
    }
    node_flush(from);
}

static void poke_loan(const Step *step)
{
    FabricSender *reader = first_sender(step->inward & 1 ? victim : peer);
    LinkRing ring = reader->ring;
    LinkSlot slot;
    const uint8_t *frame = reader->channel.watch.fd < 0
                           ? NULL : link_ring_peek(&ring, &slot);

    if (frame && (slot.segment & LINK_SLOT_LENT)) {
        uint32_t *words = (uint32_t *)link_slot_loan(frame, slot.len);

        words[step->where % (sizeof(LinkSlotLoan) / sizeof(*words))] +=
            step->mask & 1 ? step->value : step->value % 4;
    }
}

static void reclaim(const Step *step)
{
    Node *node = step->inward & 1 ? peer : victim;

    node->roce->reclaim(node->roce, step->where & 1 ? (void *)net : node,
                        step->where & 2 ? ROCE_ANY_PSN : step->mask & 1);
}

/* Starts from the answer that the victim waits for, and spoils one byte. */
static void send_message_on(int fd, const Step *step)
{
    struct {
        FabricMessage msg;
        uint8_t excess[4];
    } out = { {
        .magic = FABRIC_MAGIC,
        .version = FABRIC_VERSION,
        .type = (step->value >> 3) % (FABRIC_RAM + 2),
        .receiver = peer->port.mac,
        .sender = victim->port.mac,
        .nonce = victim->link->fabric->targets[0].nonce,
    } };
    struct iovec iov = {
        &out, step->value & 4 ? (step->value >> 8) % sizeof(out)
                              : sizeof(out.msg),
    };

    ((uint8_t *)&out)[step->where % sizeof(out)] ^= step->mask;
    sendmsg(fd, &(struct msghdr) { .msg_iov = &iov, .msg_iovlen = 1 }, 0);
}

static void send_message(const Step *step)
{
    send_message_on(channel_of(step)->watch.fd, step);
}

static void call(const Step *step)
{
    int fd = fabric_dir_connect(peer->link->fabric, &victim->link->fabric->id);

    if (fd >= 0) {
        send_message_on(fd, step);
        close(fd);
    }
}

static void forge_probe(const Step *step)
{
    const Node *sender = step->inward & 1 ? peer : honest;
    FabricProbe probe = {
        .receiver = victim->port.mac,
        .sender = sender->port.mac,
        .id = sender->link->fabric->id,
    };

    rdma_put_be16(probe.ethertype, FABRIC_ETHERTYPE);
    rdma_put_be32(probe.magic, FABRIC_MAGIC);
    rdma_put_be16(probe.version, FABRIC_VERSION);
    ((uint8_t *)&probe)[step->where % sizeof(probe)] ^= step->mask;
    rdma_link_netdev_input(victim->link, (uint8_t *)&probe,
                           sizeof(probe) - step->value % sizeof(probe));
}

static void receive(const Step *step)
{
    Node *node = step->inward & 1 ? victim : peer;

    node->backend->dispatch(node->backend);
    node->roce->receive(node->roce, step->where + 1);
    node_flush(node);
}

static void ask_for_wakeups(const Step *step)
{
    victim->backend->want_wakeups(victim->backend, step->value & 1);
}

static void pause_victim(const Step *step)
{
    node_set_running(victim, false);
    node_set_running(victim, true);
}

static void let_time_pass(const Step *step)
{
    peer->frozen = step->mask & 1;
    net_advance(net, 16 * RDMA_MS * step->where);
    peer->frozen = false;
}

static void (*const actions[ACTION_COUNT])(const Step *step) = {
    [SEND_FRAME] = send_frame,
    [FILL_LANE] = fill_lane,
    [POKE_INDEX] = poke_index,
    [POKE_SLOT] = poke_slot,
    [POKE_FRAME] = poke_frame,
    [LEND] = lend,
    [POKE_LOAN] = poke_loan,
    [RECLAIM] = reclaim,
    [SEND_MESSAGE] = send_message,
    [CALL] = call,
    [FORGE_PROBE] = forge_probe,
    [RECEIVE] = receive,
    [ASK_FOR_WAKEUPS] = ask_for_wakeups,
    [PAUSE] = pause_victim,
    [WAIT] = let_time_pass,
};

static void tear_down(void)
{
    net_free(net);
}

static Node *add_sharing(uint8_t host)
{
    Node *node = net_add_with(net, host, &(RdmaLinkConfig) {
        .fabric_dir = net->dir, .share_ram = true, .socket_fd = -1,
    });

    rdma_link_set_ram(node->link, (int[]) { RAM_FD }, 1);
    return node;
}

static void set_up(void)
{
    net = net_new();
    victim = add_sharing(1);
    peer = add_sharing(2);
    honest = net_add_fabric(net, 3);
    victim->hostile_input = peer->hostile_input = true;
    g_assert_cmpint(atexit(tear_down), ==, 0);
}

static void reset(void)
{
    for (unsigned i = 0; i < net->nodes->len; i++) {
        Node *node = net->nodes->pdata[i];

        node_set_running(node, false);
        node_set_running(node, true);
        node->backend->want_wakeups(node->backend, false);
        g_array_set_size(node->psns, 0);
    }
    assert_counter(victim, RDMA_FABRIC_PEERS, 0);
    net_advance(net, RDMA_SECOND);
    connect_fabric(victim, peer);
    connect_fabric(peer, victim);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!net) {
        set_up();
    }
    reset();
    for (size_t i = 0; i < MIN(size / sizeof(Step), MAX_STEPS); i++) {
        Step step;

        memcpy(&step, data + i * sizeof(step), sizeof(step));
        actions[step.action % ACTION_COUNT](&step);
    }

    /* This fails if any node never runs out of work. */
    net_settle(net);
    node_send(victim, packet_between(victim, honest, 64));
    g_assert_cmpuint(honest->psns->len, ==, 1);
    return 0;
}
