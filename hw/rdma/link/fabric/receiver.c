/*
 * The fabric peers that we send to.  They call us, in answer to a probe.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/socket.h>
#include <unistd.h>

#include "fabric.h"

static unsigned lane_of(const FabricReceiver *receiver)
{
    return LINK_LANE_FABRIC + (receiver - receiver->channel.fabric->receivers);
}

static void expel(Fabric *fabric, unsigned lane, const char *why)
{
    fabric->link->client.counters[RDMA_FABRIC_PEER_ERRORS]++;
    fabric_disconnect(fabric, lane, why);
}

void fabric_receivers_close(Fabric *fabric, const char *why)
{
    for (unsigned i = 0; i < FABRIC_MAX_PEERS; i++) {
        fabric_disconnect(fabric, LINK_LANE_FABRIC + i, why);
    }
}

static void wake(Fabric *fabric, unsigned lane)
{
    fabric_channel_wake(&fabric->receivers[lane - LINK_LANE_FABRIC].channel);
}

/* The peer numbers the files as they come, so a failure ends the series. */
static void offer_ram(FabricChannel *channel)
{
    const RdmaLink *link = channel->fabric->link;
    bool going = rdma_load_relaxed(&channel->ring->header->ram_wanted);

    for (unsigned i = 0; going && i < link->ram_count; i++) {
        FabricMessage msg = { .type = FABRIC_RAM };
        int fd = link_ram_export(link->ram_fds[i]);

        if (fd < 0) {
            rdma_host_warning("cannot share RAM with a fabric peer, so data "
                              "is copied twice: %s", g_strerror(errno));
            return;
        }
        going = fabric_channel_send(channel, &msg, fd);
        close(fd);
    }
}

static void handle_hello(FabricReceiver *receiver, const FabricMessage *msg,
                         int fd)
{
    Fabric *fabric = receiver->channel.fabric;
    FabricTarget *target = fabric_check_proof(fabric, msg);
    unsigned lane = lane_of(receiver);

    if (!target) {
        /* An honest peer can be late, or be answering a forged probe. */
        fabric_disconnect(fabric, lane, "its nonce is not current");
    } else if (!link_ring_file_is_safe(fd, LINK_RING_SIZE) ||
               !link_ring_map(receiver->channel.ring, LINK_RING_SIZE, fd)) {
        expel(fabric, lane, "its ring is not usable");
    } else {
        fabric_trace("fabric receiver joined", &target->path.receiver,
                     "verified");
        fabric->link->client.counters[RDMA_FABRIC_PEERS]++;
        receiver->target = target;
        receiver->channel.frames_spent = 0;
        offer_ram(&receiver->channel);
        fabric_target_proven(fabric, target, lane);
    }
}

static void handle_message(FabricReceiver *receiver, const FabricMessage *msg,
                           int fd)
{
    Fabric *fabric = receiver->channel.fabric;
    FabricTarget *target = receiver->target;

    if (!target && msg->type == FABRIC_HELLO) {
        handle_hello(receiver, msg, fd);
    } else if (target && msg->type == FABRIC_PROOF) {
        if (fabric_check_proof(fabric, msg) == target) {
            fabric_target_proven(fabric, target, lane_of(receiver));
        }
    } else if (!target || msg->type != FABRIC_WAKE) {
        expel(fabric, lane_of(receiver), "its message is out of turn");
    }
}

static void receiver_ready(void *opaque)
{
    FabricReceiver *receiver = opaque;
    Fabric *fabric = receiver->channel.fabric;
    FabricMessage msg;
    int fd = -1;

    switch (fabric_channel_read(&receiver->channel, &msg,
                                receiver->target ? NULL : &fd)) {
    case FABRIC_READ_MESSAGE:
        handle_message(receiver, &msg, fd);
        break;
    case FABRIC_READ_NOTHING:
        break;
    case FABRIC_READ_END:
        fabric_disconnect(fabric, lane_of(receiver), "it hung up");
        break;
    case FABRIC_READ_GARBAGE:
        expel(fabric, lane_of(receiver), "it sends garbage");
        break;
    }
    if (fd >= 0) {
        close(fd);
    }
}

static FabricReceiver *free_receiver(Fabric *fabric)
{
    for (unsigned i = 0; i < FABRIC_MAX_PEERS; i++) {
        if (fabric->receivers[i].channel.watch.fd < 0) {
            return &fabric->receivers[i];
        }
    }
    return NULL;
}

static void accept_caller(void *opaque)
{
    Fabric *fabric = opaque;
    RdmaPoller *poller = &fabric->link->poller;
    FabricReceiver *receiver = free_receiver(fabric);
    int fd;

    /* This also keeps us from spinning while we are out of descriptors. */
    if (!link_rate_allows(fabric->link, &fabric->accepts,
                          FABRIC_CONNECTION_RATE)) {
        rdma_watch_set_events(poller, &fabric->listener, 0);
        rdma_timer_advance(poller, &fabric->accept_timer,
                           rdma_poller_now(poller) +
                           RDMA_SECOND / FABRIC_CONNECTION_RATE);
        return;
    }
    fd = accept4(fabric->listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        return;
    }
    if (!receiver) {
        rdma_trace_link("fabric caller refused", "all lanes are in use");
        close(fd);
    } else if (fabric_channel_open(&receiver->channel, fd)) {
        receiver->hello_deadline = rdma_poller_now(poller) + FABRIC_HELLO_TIME;
        receiver_ready(receiver);
        if (!receiver->target && receiver->channel.watch.fd >= 0) {
            rdma_timer_advance(poller, &fabric->accept_timer,
                               receiver->hello_deadline);
        }
    }
}

static void check_callers(void *opaque)
{
    Fabric *fabric = opaque;
    RdmaPoller *poller = &fabric->link->poller;
    int64_t now = rdma_poller_now(poller);

    rdma_watch_set_events(poller, &fabric->listener, EPOLLIN);
    for (unsigned i = 0; i < FABRIC_MAX_PEERS; i++) {
        const FabricReceiver *receiver = &fabric->receivers[i];

        if (receiver->target || receiver->channel.watch.fd < 0) {
            continue;
        }
        if (now >= receiver->hello_deadline) {
            expel(fabric, lane_of(receiver), "it does not say hello");
        } else {
            rdma_timer_advance(poller, &fabric->accept_timer,
                               receiver->hello_deadline);
        }
    }
}

void fabric_receivers_init(Fabric *fabric)
{
    RdmaLink *link = fabric->link;

    link->wake_peer = wake;
    link->expel_peer = expel;
    rdma_watch_init(&fabric->listener, accept_caller, fabric);
    rdma_timer_init(&link->poller, &fabric->accept_timer, check_callers,
                    fabric);
    for (unsigned i = 0; i < FABRIC_MAX_PEERS; i++) {
        FabricReceiver *receiver = &fabric->receivers[i];

        fabric_channel_init(&receiver->channel, fabric,
                            &link->lanes[LINK_LANE_FABRIC + i], receiver_ready,
                            receiver);
    }
}
