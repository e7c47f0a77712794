/*
 * The fabric peers that send to us.  We call them, in answer to their probes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <unistd.h>

#include "fabric.h"

static uint64_t bit_of(const FabricSender *sender)
{
    return LINK_BIT(sender - sender->channel.fabric->senders);
}

static void close_sender(FabricSender *sender, const char *why)
{
    Fabric *fabric = sender->channel.fabric;

    fabric_trace("fabric sender left", &sender->path.sender, why);
    rdma_store_release(&fabric->live_senders,
                       fabric->live_senders & ~bit_of(sender));
    fabric_channel_close(&sender->channel);
    link_ring_detach(&sender->ring);
    link_ram_clear(&sender->ram);
}

static void expel_sender(FabricSender *sender, const char *why)
{
    sender->channel.fabric->link->client.counters[RDMA_FABRIC_PEER_ERRORS]++;
    close_sender(sender, why);
}

static void close_if_done(FabricSender *sender)
{
    const LinkRing *ring = &sender->ring;

    if (ring->corrupt) {
        expel_sender(sender, "its ring is corrupt");
    } else if (ring->finished && ring->index == ring->other) {
        close_sender(sender, "it hung up");
    }
}

/* What it sent before it went, such as a last ACK, is still delivered. */
static void sender_hung_up(FabricSender *sender)
{
    fabric_channel_close(&sender->channel);
    link_ring_finish(&sender->ring);
    close_if_done(sender);
}

/* Returns false if the peer had no right to send this. */
static bool handle_message(FabricSender *sender, const FabricMessage *msg,
                           int fd)
{
    LinkPeerRam *ram = &sender->ram;
    uint32_t mapped = 0;

    if (msg->type != FABRIC_RAM) {
        return msg->type == FABRIC_WAKE && fd < 0;
    }
    if (!link_ram_add(ram, fd)) {
        return false;
    }
    for (unsigned i = 0; i < ram->count; i++) {
        mapped |= ram->files[i].size ? 1U << i : 0;
    }
    rdma_store_release(&sender->ring.header->ram_mapped, mapped);
    return true;
}

static void sender_ready(void *opaque)
{
    FabricSender *sender = opaque;
    bool shares = sender->channel.fabric->link->share_ram;
    FabricMessage msg;
    int fd = -1;
    FabricRead result = fabric_channel_read(&sender->channel, &msg,
                                            shares ? &fd : NULL);

    if (result == FABRIC_READ_END) {
        sender_hung_up(sender);
    } else if (result == FABRIC_READ_GARBAGE ||
               (result == FABRIC_READ_MESSAGE &&
                !handle_message(sender, &msg, fd))) {
        expel_sender(sender, "it sends garbage");
    }
    if (fd >= 0) {
        close(fd);
    }
}

void fabric_senders_init(Fabric *fabric)
{
    for (unsigned i = 0; i < FABRIC_MAX_PEERS; i++) {
        FabricSender *sender = &fabric->senders[i];

        fabric_channel_init(&sender->channel, fabric, &sender->ring,
                            sender_ready, sender);
    }
}

void fabric_senders_close(Fabric *fabric, RdmaCounter reason, const char *why)
{
    for (uint64_t live = fabric->live_senders; live;) {
        FabricSender *sender = &fabric->senders[link_take_bit(&live)];

        link_discard_ring(fabric->link, &sender->ring, reason);
        close_sender(sender, why);
    }
}

static FabricSender *find_sender(Fabric *fabric, const FabricId *id,
                                 const FabricPath *path)
{
    for (uint64_t live = fabric->live_senders; live;) {
        FabricSender *sender = &fabric->senders[link_take_bit(&live)];

        if (!sender->ring.finished && !memcmp(&sender->id, id, sizeof(*id)) &&
            fabric_path_equal(&sender->path, path)) {
            return sender;
        }
    }
    return NULL;
}

static bool send_proof(FabricSender *sender, const FabricProbe *probe,
                       int ring_fd)
{
    FabricMessage msg = {
        .type = ring_fd < 0 ? FABRIC_PROOF : FABRIC_HELLO,
        .receiver = probe->receiver,
        .sender = probe->sender,
        .nonce = probe->nonce,
    };

    return fabric_channel_send(&sender->channel, &msg, ring_fd);
}

static bool offer_ring(FabricSender *sender, const FabricProbe *probe)
{
    int fd = link_ring_create_file(LINK_RING_SIZE);
    bool sent = false;

    if (fd >= 0 && link_ring_map(&sender->ring, LINK_RING_SIZE, fd)) {
        /* A request for wake-ups may be in force, and knew nothing of it. */
        link_ring_ask(&sender->ring.header->wake_reader, true);
        sender->ring.header->ram_wanted =
            sender->channel.fabric->link->share_ram;
        sent = send_proof(sender, probe, fd);
    } else {
        rdma_host_warning("cannot make a fabric ring, so a peer stays on the "
                          "wire: %s", g_strerror(errno));
    }
    if (fd >= 0) {
        close(fd);
    }
    return sent;
}

static void call_sender(Fabric *fabric, const FabricProbe *probe,
                        const FabricPath *path)
{
    unsigned index = __builtin_ctzll(~fabric->live_senders);
    FabricSender *sender;

    if (index >= FABRIC_MAX_PEERS ||
        !link_rate_allows(fabric->link, &fabric->connects,
                          FABRIC_CONNECTION_RATE)) {
        return;
    }
    /* A device on another host or fabric has no socket in our directory. */
    sender = &fabric->senders[index];
    if (!fabric_channel_open(&sender->channel,
                             fabric_dir_connect(fabric, &probe->id))) {
        return;
    }
    if (!offer_ring(sender, probe)) {
        fabric_channel_close(&sender->channel);
        return;
    }
    sender->id = probe->id;
    sender->path = *path;
    sender->answers = (RdmaRate) { 0 };
    rdma_store_release(&fabric->live_senders,
                       fabric->live_senders | bit_of(sender));
    fabric_trace("fabric sender joined", &path->sender, "probe answered");
    fabric_target_seen(fabric, path);
}

void fabric_answer_probe(Fabric *fabric, const RoceFrame *frame)
{
    const RdmaPort *port = fabric->link->client.port;
    uint16_t vlan = frame->vlan;
    FabricSender *sender;
    FabricPath path;
    FabricProbe probe;

    if (frame->len < sizeof(probe)) {
        return;
    }
    memcpy(&probe, frame->data, sizeof(probe));
    if (rdma_get_be16(probe.version) != FABRIC_VERSION ||
        vlan == RDMA_VLAN_UNKNOWN || !rdma_port_has_vlan(port, vlan) ||
        !rdma_port_has_mac(port, &probe.receiver) ||
        rdma_port_has_mac(port, &probe.sender)) {
        return;
    }
    path = (FabricPath) { probe.receiver, probe.sender, vlan };

    /* Anybody can forge probes; that must not make us flood their sender. */
    sender = find_sender(fabric, &probe.id, &path);
    if (!sender) {
        call_sender(fabric, &probe, &path);
    } else if (link_rate_allows(fabric->link, &sender->answers,
                                FABRIC_ANSWER_RATE)) {
        send_proof(sender, &probe, -1);
    }
}

/* Returns whether the sender has more. */
static bool receive_some(FabricSender *sender, int *budget)
{
    RdmaLink *link = sender->channel.fabric->link;
    const LinkRing *ring = &sender->ring;
    uint32_t frames = ring->frames;
    bool more;

    if (link_receive_ring(link, &sender->ring, &sender->path.sender,
                          sender->path.vlan, &sender->ram, budget)) {
        fabric_channel_wake(&sender->channel);
    }
    more = ring->frames != frames && !ring->corrupt &&
           (ring->finished ? ring->index != ring->other
                           : link_ring_has_data(ring));
    close_if_done(sender);
    return more;
}

void fabric_receive(Fabric *fabric, int *budget)
{
    uint64_t waiting = fabric->live_senders;

    /* Senders take turns, of an eighth of a ring at most. */
    while (waiting && *budget > 0) {
        uint64_t later = waiting & -LINK_BIT(fabric->next_sender);
        unsigned index = __builtin_ctzll(later ? later : waiting);

        if (!receive_some(&fabric->senders[index], budget)) {
            waiting &= ~LINK_BIT(index);
        }
        fabric->next_sender = index + 1;
    }
}

bool fabric_has_data(Fabric *fabric)
{
    for (uint64_t live = rdma_load_acquire(&fabric->live_senders); live;) {
        if (link_ring_has_data(&fabric->senders[link_take_bit(&live)].ring)) {
            return true;
        }
    }
    return false;
}

void fabric_want_wakeups(Fabric *fabric, bool want)
{
    for (uint64_t live = rdma_load_acquire(&fabric->live_senders); live;) {
        const LinkRing *ring = &fabric->senders[link_take_bit(&live)].ring;

        link_ring_ask(&ring->header->wake_reader, want);
    }
}
