/*
 * Which packets the wire may send in a bundle, and noticing that bundles fail.
 *
 * An adapter may number a bundle's segments otherwise than Linux, and then only
 * the first has the right ICRC.  A receiver may not take bundles at all.  So
 * only RC uses them, where a loss shows.  After each loss, the first packet
 * that follows one of its own size is on trial.  Chance seldom hits that very
 * packet or the one before, but such a path does each time.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "engine.h"

/* A pass should fill its bundles, so they cost by their bytes. */
#define BYTES_PER_COST (8 * RDMA_KIB)
#define MAX_FAILURES 3
/* The peer may migrate, so bundles get another chance. */
#define SINGLES_TIME (60 * RDMA_SECOND)

bool roce_bundling_allows(const RoceTx *tx)
{
    const RoceQp *q = tx->task->owner;
    const RocePacket *pkt = &tx->pkt;

    /* A READ's last response goes alone, so that a gap needs no timeout. */
    return q->peer && pkt->payload_len &&
           (roce_opcode_flags[pkt->opcode] & ROCE_IS_REQUEST ||
            pkt->opcode == ROCE_READ_RESPONSE_MIDDLE) &&
           q->engine->dev->now >= q->peer->singles_until;
}

void roce_bundling_sent(RoceTx *tx)
{
    RoceQp *q = tx->task->owner;
    uint32_t psn = tx->pkt.psn;
    RoceTrial *trial = tx->pkt.opcode == ROCE_READ_RESPONSE_MIDDLE ?
                       &q->resp.trial : &q->req.trial;

    if (!(roce_opcode_flags[tx->pkt.opcode] & ROCE_IS_LAST) &&
        psn * tx->pkt.payload_len % BYTES_PER_COST) {
        q->engine->rebate++;
    }
    if (!trial->packets && tx->len == tx->bundled_len) {
        trial->psn = psn;
        trial->packets = 1;
    } else if (trial->packets && trial->packets < RDMA_PSN_MASK / 2 &&
               psn == roce_psn_add(trial->psn, trial->packets)) {
        trial->packets++;
    }
}

void roce_bundling_lost(RoceQp *q, RoceTrial *trial, uint32_t psn)
{
    int32_t arrived = roce_psn_diff(psn, trial->psn);
    int32_t sent = (int32_t)trial->packets;

    trial->packets = 0;
    if (!sent || arrived < -1 || arrived > sent) {
        return;
    }
    trial->failures = arrived > 0 ? 0 : trial->failures + 1;
    if (trial->failures == MAX_FAILURES) {
        trial->failures = 0;
        q->peer->singles_until = q->engine->dev->now + SINGLES_TIME;
        roce_count(q, RDMA_BUNDLE_FALLBACKS);
    }
}
