/*
 * Which fabric peer owns a MAC.  The wire decides: a peer gets a MAC's frames
 * only while it keeps returning the nonces that we send to that MAC.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/random.h>

#include "fabric.h"

/* How long each probe of a round waits for its answer. */
static const int64_t probe_wait[] = {
    8 * RDMA_MS, 32 * RDMA_MS, 128 * RDMA_MS, 512 * RDMA_MS, 1024 * RDMA_MS,
};

#define PROBES_PER_ROUND G_N_ELEMENTS(probe_wait)
/* After a pause, frames wait for this many probes, to stay in order. */
#define PROBES_WHILE_HOLDING 3
/* A peer that keeps hanging up does not get a round for each frame. */
#define ROUND_GAP (10 * RDMA_MS)

static int64_t device_time(const Fabric *fabric)
{
    return *fabric->link->client.now;
}

static FabricTarget *find_target(Fabric *fabric, const FabricPath *path)
{
    FabricTarget *last = &fabric->targets[fabric->last_target];

    if (fabric->last_target < fabric->target_count &&
        fabric_path_equal(&last->path, path)) {
        return last;
    }
    for (unsigned i = 0; i < fabric->target_count; i++) {
        if (fabric_path_equal(&fabric->targets[i].path, path)) {
            fabric->last_target = i;
            return &fabric->targets[i];
        }
    }
    return NULL;
}

/* There always is one without a receiver, as targets outnumber lanes. */
static FabricTarget *oldest_idle_target(Fabric *fabric)
{
    FabricTarget *oldest = NULL;

    for (unsigned i = 0; i < FABRIC_MAX_TARGETS; i++) {
        FabricTarget *target = &fabric->targets[i];

        if (!target->receivers &&
            (!oldest || target->next_round < oldest->next_round)) {
            oldest = target;
        }
    }
    g_assert(oldest);
    return oldest;
}

static FabricTarget *add_target(Fabric *fabric, const FabricPath *path)
{
    FabricTarget *target = fabric->target_count < FABRIC_MAX_TARGETS
                           ? &fabric->targets[fabric->target_count++]
                           : oldest_idle_target(fabric);

    *target = (FabricTarget) {
        .path = *path,
        .probes_allowed = PROBES_PER_ROUND,
        .retry_at = RDMA_NEVER,
        .next_round = INT64_MIN,
    };
    return target;
}

static void stop_holding(Fabric *fabric, FabricTarget *target)
{
    for (uint64_t lanes = target->holding ? target->receivers : 0; lanes;) {
        link_lane_resume(fabric->link, link_take_bit(&lanes));
    }
    target->holding = false;
}

static void send_probe(Fabric *fabric, FabricTarget *target)
{
    RdmaLink *link = fabric->link;
    FabricProbe probe = {
        .receiver = target->path.receiver,
        .sender = target->path.sender,
        .id = fabric->id,
        .nonce = target->nonce,
    };

    rdma_put_be16(probe.ethertype, FABRIC_ETHERTYPE);
    rdma_put_be32(probe.magic, FABRIC_MAGIC);
    rdma_put_be16(probe.version, FABRIC_VERSION);
    if (link_rate_allows(link, &fabric->probes, FABRIC_PROBE_RATE) &&
        link_send_control(link, &probe, sizeof(probe), target->path.vlan)) {
        link->client.counters[RDMA_FABRIC_PROBES]++;
    }
    target->retry_at = rdma_poller_now(&link->poller) +
                       probe_wait[target->probes_sent++];
    rdma_timer_advance(&link->poller, &fabric->probe_timer, target->retry_at);
}

static void start_round(Fabric *fabric, FabricTarget *target)
{
    target->next_round = device_time(fabric) + FABRIC_PROBE_INTERVAL;
    if (getrandom(&target->nonce, sizeof(target->nonce), GRND_NONBLOCK) !=
        sizeof(target->nonce)) {
        return;
    }
    target->nonce_expiry = rdma_poller_now(&fabric->link->poller) +
                           FABRIC_PROOF_LIFE;
    target->round_start = device_time(fabric);
    target->proven = 0;
    target->probes_sent = 0;
    target->reply_behind_probe = false;
    send_probe(fabric, target);
}

static void probe_soon(Fabric *fabric, FabricTarget *target)
{
    target->probes_allowed = PROBES_PER_ROUND;
    target->next_round = MIN(target->next_round,
                             device_time(fabric) + ROUND_GAP);
}

static void target_lost(Fabric *fabric, FabricTarget *target, unsigned lane)
{
    stop_holding(fabric, target);
    target->receivers &= ~LINK_BIT(lane);
    target->proven &= ~LINK_BIT(lane);
    /* A rival must not inherit the trust that this peer has earned. */
    if (!target->proven) {
        target->trusted_until = INT64_MIN;
    }
    probe_soon(fabric, target);
}

void fabric_disconnect(Fabric *fabric, unsigned lane, const char *why)
{
    FabricReceiver *receiver = &fabric->receivers[lane - LINK_LANE_FABRIC];
    FabricTarget *target = g_steal_pointer(&receiver->target);
    RdmaLink *link = fabric->link;

    if (target) {
        fabric_trace("fabric receiver left", &target->path.receiver, why);
        link->client.counters[RDMA_FABRIC_PEERS]--;
        target_lost(fabric, target, lane);
        /* It still reads the ring, when we no longer can. */
        link_loans_end(link, LINK_BIT(lane));
        link_ring_publish(receiver->channel.ring);
        link_lane_resume(link, lane);
        link_ring_detach(receiver->channel.ring);
        link->unpublished &= ~LINK_BIT(lane);
    } else if (receiver->channel.watch.fd >= 0) {
        rdma_trace_link("fabric caller refused", why);
    }
    fabric_channel_close(&receiver->channel);
}

static void give_up_round(Fabric *fabric, FabricTarget *target)
{
    for (uint64_t lanes = target->receivers & ~target->proven; lanes;) {
        fabric_disconnect(fabric, link_take_bit(&lanes),
                          "the wire no longer leads to it");
    }
    target->retry_at = RDMA_NEVER;
    /* Most likely it is not on the fabric, so do not pester it. */
    if (!target->receivers) {
        target->probes_allowed = 1;
    }
}

static void retry_probes(void *opaque)
{
    Fabric *fabric = opaque;
    RdmaPoller *poller = &fabric->link->poller;
    int64_t now = rdma_poller_now(poller);

    for (unsigned i = 0; i < fabric->target_count; i++) {
        FabricTarget *target = &fabric->targets[i];

        if (now < target->retry_at) {
            rdma_timer_advance(poller, &fabric->probe_timer, target->retry_at);
        } else if (target->probes_sent >= target->probes_allowed) {
            give_up_round(fabric, target);
        } else {
            send_probe(fabric, target);
            if (target->probes_sent > PROBES_WHILE_HOLDING) {
                stop_holding(fabric, target);
            }
        }
    }
}

void fabric_targets_init(Fabric *fabric)
{
    rdma_timer_init(&fabric->link->poller, &fabric->probe_timer, retry_probes,
                    fabric);
}

bool fabric_route(Fabric *fabric, const FabricPath *path, RoceRoute *route)
{
    int64_t now = device_time(fabric);
    FabricTarget *target;

    if (link_check_open(fabric->link) ||
        rdma_mac_is_multicast(&path->receiver)) {
        return false;
    }
    target = find_target(fabric, path);
    if (!target) {
        target = add_target(fabric, path);
    }
    if (now >= target->next_round && target->retry_at == RDMA_NEVER) {
        start_round(fabric, target);
    }

    /* If several peers have the MAC, the wire chooses for each frame. */
    if (!rdma_is_pow2(target->receivers)) {
        return false;
    }
    if (now >= target->trusted_until) {
        if (target->retry_at == RDMA_NEVER ||
            target->probes_sent > PROBES_WHILE_HOLDING) {
            return false;
        }
        target->holding = true;
        route->flags |= LINK_ROUTE_HELD;
    }
    route->lane = __builtin_ctzll(target->receivers);
    return true;
}

static bool nonce_equal(const FabricNonce *a, const FabricNonce *b)
{
    uint8_t difference = 0;

    /* In constant time, so that a guess tells nothing. */
    for (size_t i = 0; i < sizeof(a->raw); i++) {
        difference |= a->raw[i] ^ b->raw[i];
    }
    return !difference;
}

FabricTarget *fabric_check_proof(Fabric *fabric, const FabricMessage *proof)
{
    int64_t now = rdma_poller_now(&fabric->link->poller);

    /* Of the VLANs between two MACs, the nonce tells which. */
    for (unsigned i = 0; i < fabric->target_count; i++) {
        FabricTarget *target = &fabric->targets[i];

        if (rdma_mac_equal(&proof->receiver, &target->path.receiver) &&
            rdma_mac_equal(&proof->sender, &target->path.sender) &&
            now < target->nonce_expiry &&
            nonce_equal(&proof->nonce, &target->nonce)) {
            return target;
        }
    }
    return NULL;
}

void fabric_keep_behind(Fabric *fabric, const FabricPath *path)
{
    FabricTarget *target = find_target(fabric, path);

    if (target && !target->draining) {
        target->reply_behind_probe = true;
    }
}

void fabric_target_proven(Fabric *fabric, FabricTarget *target, unsigned lane)
{
    target->receivers |= LINK_BIT(lane);
    target->probes_allowed = PROBES_PER_ROUND;
    /* Frames wait for one more probe, which follows that reply on the wire. */
    target->draining = target->reply_behind_probe &&
                       device_time(fabric) >= target->trusted_until;
    if (target->draining) {
        start_round(fabric, target);
        return;
    }
    target->proven |= LINK_BIT(lane);
    target->trusted_until = target->round_start + FABRIC_PROOF_LIFE;
    if (target->proven == target->receivers) {
        target->retry_at = RDMA_NEVER;
    }
    stop_holding(fabric, target);
}

void fabric_target_seen(Fabric *fabric, const FabricPath *path)
{
    FabricPath back = { path->sender, path->receiver, path->vlan };
    FabricTarget *target = find_target(fabric, &back);

    if (!target || target->receivers) {
        return;
    }
    if (target->retry_at == RDMA_NEVER) {
        probe_soon(fabric, target);
    } else {
        /* Keep the nonce: an answer to it may be on its way. */
        target->probes_allowed = PROBES_PER_ROUND;
        target->probes_sent = 0;
        send_probe(fabric, target);
    }
}
