/*
 * What must hold.  It looks only at what the guests can see.
 *
 * The slots of a message are zeroed once it has succeeded.  They must still be
 * zero at the end, so a message that is executed again shows.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "simulation.h"

#define TRIES 8
/* Below the ACK timeout of 2.1 s, which no recovery may have to wait for. */
#define MAX_SILENCE (2 * SIM_SECOND)

/* Nobody is left to send the last ACK again. */
static bool may_have_lost_last_ack(const End *end)
{
    const Program *peer = &end->peer->program;

    return peer->closed && end->connection->sim->last_loss >= peer->received_at;
}

static bool may_fail(const End *end)
{
    if (end->connection->unreliable) {
        return false;
    }
    return end->connection->outlasted || end->connection->restored ||
           end->peer->killed || may_have_lost_last_ack(end);
}

static bool has_landed(const End *end, const Message *m)
{
    return test_mr_holds(end->peer->qp->mr, end_remote_slot(end, m), m->length,
                         m->seed);
}

static bool has_fetched(const End *end, const Message *m)
{
    g_autofree uint8_t *data = g_malloc(2 * m->length + 1);

    test_mr_get(end->qp->mr, m->offset, data, m->length);
    test_mr_get(end->peer->qp->mr, end_remote_slot(end, m), data + m->length,
                m->length);
    return !memcmp(data, data + m->length, m->length);
}

/* A sender that goes back alone needs to find its old messages again. */
static bool clears_remote_slot(const End *end, const Message *m)
{
    return m->opcode != RDMA_OP_READ && !end->connection->unreliable &&
           !sim_has(end->connection->sim, UPSET_RESTORE_ALONE);
}

static void verify_effect(End *end, uint32_t n)
{
    const Message *m = &end->program.messages[n];
    TestMr *remote = end->peer->qp->mr;

    require(!m->takes_receive ||
            end->peer->program.received_seeds[n] == m->seed, end, n,
            "it succeeded, and was not received");
    if (message_pushes_data(m)) {
        require(has_landed(end, m), end, n,
                "it succeeded, and its data did not land");
    } else if (m->opcode == RDMA_OP_READ) {
        require(has_fetched(end, m), end, n,
                "a READ succeeded without its data");
    } else if (rdma_op_is_atomic(m->opcode)) {
        require(test_mr_word(end->qp->mr, m->offset) == m->word_before, end, n,
                "an atomic succeeded with a wrong result");
        require(test_mr_word(remote, end_remote_slot(end, m)) == m->word_after,
                end, n, "an atomic succeeded, and was not executed once");
    }
}

static void verify_success(End *end, uint32_t n)
{
    const Message *m = &end->program.messages[n];
    TestMr *remote = end->peer->qp->mr;

    /* On UC it says only that the buffer is free. */
    if (!end->connection->unreliable) {
        verify_effect(end, n);
    }
    test_mr_fill(end->qp->mr, m->offset, m->length, 0);
    if (clears_remote_slot(end, m)) {
        test_mr_fill(remote, end_remote_slot(end, m), m->length, 0);
    }
    end->connection->sim->totals->tallies[TALLY_MESSAGES]++;
}

static void take_failure(End *end, uint32_t n, RdmaStatus status)
{
    require(may_fail(end), end, n, "it failed without cause");
    require(status == RDMA_WC_RETRY_EXC_ERR || status == RDMA_WC_FLUSH_ERR ||
            end->connection->restored, end, n,
            "it failed with a status that blames a program");
    end->connection->sim->totals->tallies[TALLY_FAILURES] +=
        !end->program.failed;
    end->program.failed = true;
}

static void take_send(End *end, const PvrdmaCqe *cqe)
{
    Program *p = &end->program;
    uint32_t n = cqe->wr_id;

    require(n >= p->completed && n < p->posted, end, n,
            "it completed, and was not in progress");
    for (; p->completed < n; p->completed++) {
        require(!p->messages[p->completed].signaled && !p->send_failed, end,
                p->completed, "its completion is missing");
    }
    p->completed++;
    p->progress_at = end->connection->sim->net->now;
    if (cqe->status != RDMA_WC_SUCCESS) {
        take_failure(end, n, cqe->status);
        p->send_failed = true;
        return;
    }
    require(!p->send_failed, end, n, "it succeeded after a failure");
    require(p->messages[n].signaled, end, n, "it completed unasked");
    p->succeeded = p->completed;
}

static void check_order(const End *end, const Message *answer)
{
    Simulation *sim = end->connection->sim;
    uint32_t request = answer->answers - 1;

    if (answer->answers && end->qp->send_cq == end->qp->recv_cq &&
        end->program.messages[request].signaled && sim_is_flawless(sim)) {
        require(end->program.completed > request, end, request,
                "its answer completed first");
        sim->totals->tallies[TALLY_ANSWERS]++;
    }
}

static void check_received(const End *end, uint32_t n, const PvrdmaCqe *cqe)
{
    const End *sender = end->peer;
    const Program *sent = &sender->program;
    const Message *m = &sent->messages[n];

    require(n < sent->posted && n >= end->program.received, sender, n,
            "it was received, and was not under way");
    require(!end->node->nic_down || end_is_loopback(end), sender, n,
            "it was received through a NIC that is down");
    for (uint32_t i = end->program.received; i < n; i++) {
        const Message *before = &sent->messages[i];

        require(!before->takes_receive, sender, i, "its receive is missing");
        require(i < sent->verified || !message_pushes_data(before) ||
                has_landed(sender, before), sender, i,
                "a later message was received before it had landed");
    }
    require(cqe->byte_len == m->length && has_landed(sender, m), sender, n,
            "it was received with wrong data");
    if (m->opcode == RDMA_OP_SEND_INV) {
        require(cqe->imm == m->key, sender, n, "its key is wrong");
    } else if (m->opcode != RDMA_OP_SEND) {
        require(GUINT32_FROM_BE(cqe->imm) == m->seed, sender, n,
                "it was received with a wrong immediate");
    }
    check_order(end, m);
}

static void take_receive(End *end, const PvrdmaCqe *cqe)
{
    Program *p = &end->program;
    uint32_t n = cqe->wr_id - SIM_RECEIVE_ID;

    require(n < p->expected && p->receives, end->peer, n,
            "its receive completed, and was not posted");
    p->receives--;
    if (cqe->status != RDMA_WC_SUCCESS) {
        take_failure(end, n, cqe->status);
        return;
    }
    if (end->connection->unreliable) {
        oracle_unreliable_received(end, n, cqe);
        return;
    }
    check_received(end, n, cqe);
    if (end->peer->program.messages[n].opcode == RDMA_OP_SEND_INV) {
        p->lent_after = 0;
    }
    p->received_seeds[n] = end->peer->program.messages[n].seed;
    p->received = n + 1;
    p->received_at = end->connection->sim->net->now;
}

static bool poll_cq(End *end, TestCq *cq)
{
    Simulation *sim = end->connection->sim;
    bool found = test_ring_count(&cq->ring);
    PvrdmaCqe cqe;

    while (test_cq_take(cq, &cqe)) {
        sim_trace(sim, "qpn %u polls id 0x%" PRIx64 ": status %u", end->qp->qpn,
                  cqe.wr_id, cqe.status);
        sim_note_activity(sim, sim->net->now);
        if (cqe.wr_id >= SIM_RECEIVE_ID) {
            take_receive(end, &cqe);
        } else {
            take_send(end, &cqe);
        }
    }
    return found;
}

bool oracle_poll(Connection *connection)
{
    End *ends = connection->ends;
    bool found = false;

    for (End *end = ends; end < ends + 2; end++) {
        if (!end->killed && !end->program.closed) {
            found |= poll_cq(end, end->qp->send_cq);
            found |= poll_cq(end, end->qp->recv_cq);
        }
    }
    /* Only now, as a message and its ACK can cross a loopback in one step. */
    for (End *end = ends; end < ends + 2; end++) {
        Program *p = &end->program;

        for (; p->verified < p->succeeded; p->verified++) {
            verify_success(end, p->verified);
        }
    }
    return found;
}

int64_t oracle_max_silence(const Simulation *sim)
{
    int64_t retries = 0;

    for (unsigned i = 0; i < sim_end_count(sim); i++) {
        const End *end = sim_end(sim, i);

        if (may_fail(end)) {
            retries = MAX(retries, TRIES * SIM_TIMEOUT_TIME(end->timeout));
        }
    }
    return MAX_SILENCE + retries;
}

static bool is_gone(const End *end)
{
    return end->killed || end->program.closed || end->program.failed ||
           (!end->node->model && test_qp_query(end->qp).state == RDMA_QPS_ERR);
}

/*
 * rxe repeats no part of a READ from before the part that it last repeated.  To
 * a requester that has gone back past that, it looks just like lost frames.
 */
static bool is_ignored(const End *end)
{
    const End *peer = end->peer;

    return end->went_back && peer->node->model &&
           model_has_refused_read(peer->node->model, peer->qp);
}

/* With no timeout, the program has asked never to give up on a lost peer. */
static bool waits_for_ever(const End *end)
{
    return !end->timeout && !is_gone(end) && may_fail(end) &&
           end->program.completed < end->program.posted &&
           (is_gone(end->peer) || end->peer->went_back || is_ignored(end));
}

static bool is_intact(const End *end)
{
    return !end->connection->restored && !end->killed && !end->peer->killed &&
           !end->program.failed && !end->peer->program.failed &&
           !waits_for_ever(end) && !waits_for_ever(end->peer);
}

void oracle_check_settled(const Simulation *sim)
{
    for (unsigned i = 0; i < sim_end_count(sim); i++) {
        const End *end = sim_end(sim, i);
        const Program *p = &end->program;

        require(p->completed == p->posted || end->killed || waits_for_ever(end),
                end, p->completed, "it hangs");
    }
    for (unsigned i = 0; i < sim_end_count(sim); i++) {
        const End *end = sim_end(sim, i);

        require(end->program.verified == end->count || !is_intact(end), end,
                end->program.verified, "it never got its turn");
    }
}

static void check_slots_clear(const End *end)
{
    for (uint32_t n = 0; n < end->program.verified; n++) {
        const Message *m = &end->program.messages[n];

        require(test_mr_holds(end->qp->mr, m->offset, m->room, 0), end, n,
                "its buffer changed after its completion");
        require(!clears_remote_slot(end, m) ||
                test_mr_holds(end->peer->qp->mr, end_remote_slot(end, m),
                              m->length, 0), end, n, "it was executed again");
    }
}

static void check_events(const Node *node, bool restored)
{
    const PvrdmaAsyncEvent *event;

    while ((event = test_ring_pop(&node->vm.host->async))) {
        g_assert_true(restored || event->type == RDMA_EVENT_PORT_ACTIVE ||
                      event->type == RDMA_EVENT_PORT_ERR ||
                      event->type == RDMA_EVENT_LAST_WQE);
    }
}

void oracle_finish(const Simulation *sim)
{
    bool waiting = false, restored = false;

    oracle_check_settled(sim);
    for (unsigned i = 0; i < sim_end_count(sim); i++) {
        const End *end = sim_end(sim, i);

        check_slots_clear(end);
        if (end->connection->unreliable) {
            oracle_unreliable_finish(end);
        } else if (is_intact(end) && !end->program.closed &&
                   !end->node->model && !end->peer->program.closed &&
                   !end->peer->node->model) {
            g_assert_cmpuint(test_qp_query(end->qp).sq_psn, ==,
                             test_qp_query(end->peer->qp).rq_psn);
        }
        waiting |= waits_for_ever(end);
        restored |= end->connection->restored;
    }
    for (const Node *node = sim->nodes; node < sim->nodes + SIM_NODES; node++) {
        check_events(node, restored);
        /* An idle device has no timer running. */
        g_assert_true(waiting || pvrdma_device_deadline(&node->vm.host->dev) ==
                                 RDMA_NEVER);
    }
}
