/*
 * Congestion control for each destination.
 *
 * A tap drops in silence once its queue is full, and each loss costs a whole
 * window.  So the QPs that send to one MAC share a window, which halves on loss
 * and grows slowly.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "engine.h"

/* In packets.  A tap queues 1,000 frames by default. */
#define MIN_WINDOW 16
#define FIRST_WINDOW 64
#define MAX_WINDOW 256
#define ACKS_PER_STEP 8

#define FIRST_ROUND_TRIP (2 * RDMA_MS)
#define MAX_ROUND_TRIP (100 * RDMA_MS)
/* A busy host takes this long to schedule the peer. */
#define MIN_PROBE_TIMEOUT (2 * RDMA_MS)
/* Such a route loses packets only when a guest stops, or is not ready. */
#define LOSSLESS_PROBE_TIMEOUT (4 * FIRST_ROUND_TRIP)

static uint64_t peer_key(const RdmaMac *mac)
{
    return (uint64_t)rdma_get_be32(mac->raw + 2) |
           (uint64_t)rdma_get_be16(mac->raw) << 32;
}

static void set_charge(RoceQp *q, uint32_t packets)
{
    RocePeer *peer = q->peer;

    peer->in_flight += packets - q->req.charged;
    q->req.charged = packets;
    if (peer->in_flight < peer->window) {
        roce_gate_open(q->engine, &peer->gate);
    }
}

void roce_peer_charge(RoceQp *q)
{
    const RoceRequester *r = &q->req;

    /* QPs whose far end has gone must not use up the others' window. */
    if (q->peer) {
        set_charge(q, r->lossy && !r->quiet ?
                      roce_psn_diff(r->next_psn, r->unacked_psn) : 0);
    }
}

void roce_peer_leave(RoceQp *q)
{
    RocePeer *peer = q->peer;

    if (!peer) {
        return;
    }
    roce_task_cancel(&q->send_task);
    set_charge(q, 0);
    q->peer = NULL;
    if (!--peer->users) {
        roce_gate_close(q->engine, &peer->gate);
        g_hash_table_remove(q->engine->peers, &peer->key);
    }
}

void roce_peer_update(RoceQp *q)
{
    const RdmaQp *qp = q->qp;
    uint64_t key = peer_key(&qp->attr.av.dmac);

    if (!rdma_qp_type(qp)->reliable || qp->attr.state < RDMA_QPS_RTR) {
        roce_peer_leave(q);
        return;
    }
    if (q->peer && q->peer->key == key) {
        return;
    }
    roce_peer_leave(q);
    q->peer = g_hash_table_lookup(q->engine->peers, &key);
    if (!q->peer) {
        q->peer = g_new(RocePeer, 1);
        *q->peer = (RocePeer) {
            .key = key, .window = FIRST_WINDOW, .round_trip = FIRST_ROUND_TRIP,
        };
        g_hash_table_insert(q->engine->peers, &q->peer->key, q->peer);
    }
    q->peer->users++;
}

void roce_peer_acked(RocePeer *peer, uint32_t packets)
{
    peer->acked += packets;
    peer->window = MIN(peer->window + peer->acked / ACKS_PER_STEP, MAX_WINDOW);
    peer->acked %= ACKS_PER_STEP;
}

void roce_peer_congested(RocePeer *peer)
{
    peer->window = MAX(peer->window / 2, MIN_WINDOW);
}

void roce_peer_timed(RocePeer *peer, int64_t round_trip)
{
    peer->round_trip += (CLAMP(round_trip, 0, MAX_ROUND_TRIP) -
                         peer->round_trip) / 8;
}

int64_t roce_peer_probe_timeout(const RocePeer *peer, bool lossy)
{
    return MAX(4 * peer->round_trip,
               lossy ? MIN_PROBE_TIMEOUT : LOSSLESS_PROBE_TIMEOUT);
}
