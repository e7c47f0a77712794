/*
 * What must hold for the messages that arrive on UC.  Each is whole, and is one
 * that was sent.  Only a network that loses frames may lose any, and only one
 * that repeats or reorders frames may do so to them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "simulation.h"

/* Frames on the wire and on the fabric can pass each other after an upset. */
static bool keeps_order(const Simulation *sim)
{
    return sim->fabric_dir ? sim_is_flawless(sim) : !sim->reordered;
}

static bool has_landed(const End *sender, const Message *m, uint64_t slot)
{
    return test_mr_holds(sender->peer->qp->mr, slot, m->length, m->seed);
}

static bool matches(const End *sender, const Message *m, uint64_t buffer,
                    const PvrdmaCqe *cqe)
{
    return m->takes_receive && cqe->byte_len == m->length &&
           GUINT32_FROM_BE(cqe->imm) == (m->opcode == RDMA_OP_SEND ? 0
                                                                   : m->seed) &&
           has_landed(sender, m, message_is_send(m) ?
                                 buffer : end_remote_slot(sender, m));
}

static void check_none_lost(const End *sender, uint32_t first, uint32_t last)
{
    for (uint32_t n = first; n < last; n++) {
        const Message *m = &sender->program.messages[n];

        require(!m->takes_receive &&
                has_landed(sender, m, end_remote_slot(sender, m)), sender, n,
                "it was lost, and no frame was");
    }
}

void oracle_unreliable_received(End *end, uint32_t n, const PvrdmaCqe *cqe)
{
    Simulation *sim = end->connection->sim;
    const End *sender = end->peer;
    const Program *sent = &sender->program;
    uint64_t buffer = end_receive_slot(sender, &sent->messages[n]);
    uint32_t found = keeps_order(sim) ? end->program.received : 0;

    while (found < sent->posted &&
           !matches(sender, &sent->messages[found], buffer, cqe)) {
        found++;
    }
    require(found < sent->posted, sender, n,
            "its receive holds no message that was under way");
    if (sim_is_flawless(sim)) {
        check_none_lost(sender, end->program.received, found);
    }
    end->program.received = found + 1;
    sim->totals->tallies[TALLY_UC_RECEIVED]++;
}

void oracle_unreliable_finish(const End *sender)
{
    Simulation *sim = sender->connection->sim;
    const Program *receiver = &sender->peer->program;

    if (sim_is_flawless(sim)) {
        check_none_lost(sender, receiver->received, sender->count);
    }
    sim->totals->tallies[TALLY_UC_LOST] += receiver->receives > 0;
}
