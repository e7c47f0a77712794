/*
 * The program at one end of a connection: what it posts, and when.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "simulation.h"

#define MAX_SGES 3
#define MAX_INLINE 4096

void program_plan(End *end, uint32_t count, uint32_t depth, uint32_t max_length)
{
    Simulation *sim = end->connection->sim;
    bool dialogue = end->connection->dialogue;
    bool unreliable = end->connection->unreliable;

    end->count = count;
    for (uint32_t n = 0; n < count; n++) {
        Message *m = &end->program.messages[n];
        bool last = n + 1 == count;

        m->offset = end->own_size;
        m->room = unreliable ? max_length :
                  sim_chance(sim, 30) ? RDMA_ATOMIC_SIZE :
                  sim_pick(sim, 1, max_length / RDMA_ATOMIC_SIZE) *
                  RDMA_ATOMIC_SIZE;
        /* A peer that closes needs a completion to tell it when. */
        m->takes_receive = dialogue || (last && end->peer->closes) ||
                           sim_chance(sim, unreliable ? 65 : 35);
        m->signaled = dialogue || last || n % depth == 0 || sim_chance(sim, 70);
        end->own_size += unreliable ? 2 * m->room : m->room;
    }
}

/* Cuts a range into SGEs, of which some may be empty. */
static uint32_t scatter(const End *end, uint64_t offset, uint32_t length,
                        PvrdmaSge *sges)
{
    Simulation *sim = end->connection->sim;
    uint32_t count = sim_pick(sim, 1, MAX_SGES);

    for (uint32_t i = 0; i < count; i++) {
        uint32_t part = i + 1 < count ? sim_pick(sim, 0, length) : length;

        sges[i] = test_sge(end->qp->mr, offset, part);
        offset += part;
        length -= part;
    }
    return count;
}

static bool has_annex_19(const End *end)
{
    return model_has_annex_19(end->node->model) &&
           model_has_annex_19(end->peer->node->model) &&
           end->qp->context->features;
}

static RdmaOpcode choose_opcode(End *end, const Message *m)
{
    static const RdmaOpcode two_sided[] = {
        RDMA_OP_SEND, RDMA_OP_SEND_IMM, RDMA_OP_WRITE_IMM,
    };
    static const RdmaOpcode one_sided[] = {
        RDMA_OP_WRITE, RDMA_OP_WRITE, RDMA_OP_READ, RDMA_OP_READ,
        RDMA_OP_COMPARE_SWAP, RDMA_OP_FETCH_ADD,
    };
    Simulation *sim = end->connection->sim;

    if (m->takes_receive) {
        return two_sided[sim_pick(sim, 0, G_N_ELEMENTS(two_sided) - 1)];
    }
    if (end->connection->unreliable) {
        return RDMA_OP_WRITE;
    }
    if (has_annex_19(end) && sim_chance(sim, 30)) {
        /* A stock context cannot allow a flush. */
        return end->peer->qp->context->features && sim_chance(sim, 60) ?
               RDMA_OP_FLUSH : RDMA_OP_ATOMIC_WRITE;
    }
    return one_sided[sim_pick(sim, 0, G_N_ELEMENTS(one_sided) - 1)];
}

static void choose_message(End *end, Message *m)
{
    Simulation *sim = end->connection->sim;

    if (!keys_choose(end, m)) {
        m->opcode = choose_opcode(end, m);
    }
    m->seed = g_rand_int(sim->rand) | 1;
    m->answers = end->program.received;
    if (rdma_op_is_atomic(m->opcode) || m->opcode == RDMA_OP_ATOMIC_WRITE) {
        m->length = RDMA_ATOMIC_SIZE;
    } else if (message_pushes_data(m) || m->opcode == RDMA_OP_READ) {
        m->length = sim_pick(sim, sim_chance(sim, 40) ? 0 : m->room - 7,
                             m->room);
    } else {
        m->length = 0;
    }
}

static void describe_atomic(const End *end, Message *m, TestWr *wr)
{
    m->word_before = test_mr_word(end->peer->qp->mr, wr->remote_offset);
    if (m->opcode == RDMA_OP_FETCH_ADD) {
        wr->compare_add = m->seed;
        m->word_after = m->word_before + m->seed;
    } else {
        bool wins = sim_chance(end->connection->sim, 70);

        wr->compare_add = m->word_before + !wins;
        wr->swap = m->seed;
        m->word_after = wins ? m->seed : m->word_before;
    }
}

static bool may_be_inline(const End *end, const Message *m)
{
    const TestQp *qp = end->qp;

    if (!message_pushes_data(m) || m->opcode == RDMA_OP_ATOMIC_WRITE) {
        return false;
    }
    if (qp->context->features) {
        return sizeof(PvrdmaSendWqe) + m->length <= qp->sq.stride;
    }
    return m->length <= MAX_INLINE && !end->node->model &&
           qp->context->handle != RDMA_KERNEL_CONTEXT;
}

static uint32_t choose_flags(const End *end, uint32_t n)
{
    Simulation *sim = end->connection->sim;
    const Message *m = &end->program.messages[n];
    uint32_t flags = 0;

    /* A peer that closes on the last message must owe no data by then. */
    if ((n + 1 == end->count && end->peer->closes) || sim_chance(sim, 10)) {
        flags |= RDMA_SEND_FENCE;
    }
    /* Nor may a READ be left without its window. */
    if (m->opcode == RDMA_OP_SEND_INV && end->peer->lent_window) {
        flags |= RDMA_SEND_FENCE;
    }
    if (may_be_inline(end, m) && sim_chance(sim, 30)) {
        flags |= RDMA_SEND_INLINE;
    }
    return flags;
}

static uint32_t wqe_opcode(const End *end, RdmaOpcode opcode)
{
    bool user = end->qp->context->features;

    switch (opcode) {
    case RDMA_OP_SEND_INV:
        return user ? PVRDMA_WR_USER_SEND_INV : PVRDMA_WR_SEND_INV;
    case RDMA_OP_LOCAL_INV:
        return user ? PVRDMA_WR_USER_LOCAL_INV : PVRDMA_WR_LOCAL_INV;
    case RDMA_OP_ATOMIC_WRITE:
        return PVRDMA_WR_USER_ATOMIC_WRITE;
    case RDMA_OP_FLUSH:
        return PVRDMA_WR_USER_FLUSH;
    default:
        return opcode;
    }
}

static void describe_operands(End *end, Message *m, TestWr *wr)
{
    uint64_t *tallies = end->connection->sim->totals->tallies;

    if (m->opcode == RDMA_OP_LOCAL_INV || m->opcode == RDMA_OP_SEND_INV) {
        wr->imm = m->key;
    } else if (!message_is_send(m)) {
        wr->rkey = keys_choose_rkey(end);
    }
    if (rdma_op_is_atomic(m->opcode)) {
        describe_atomic(end, m, wr);
    } else if (m->opcode == RDMA_OP_ATOMIC_WRITE) {
        test_pattern(&wr->swap, sizeof(wr->swap), m->seed);
        tallies[TALLY_ATOMIC_WRITES]++;
    } else if (m->opcode == RDMA_OP_FLUSH) {
        wr->length = m->room;
        tallies[TALLY_FLUSHES]++;
    }
}

static void post_send(End *end, uint32_t n)
{
    Simulation *sim = end->connection->sim;
    Message *m = &end->program.messages[n];
    PvrdmaSge sges[MAX_SGES];
    TestWr wr = {
        .id = n,
        .unsignaled = !m->signaled,
        .offset = m->offset,
        .sges = sges,
        .remote_offset = end_remote_slot(end, m),
    };

    choose_message(end, m);
    wr.opcode = wqe_opcode(end, m->opcode);
    wr.length = m->length;
    wr.flags = choose_flags(end, n);
    wr.imm = m->seed;
    wr.num_sge = scatter(end, m->offset, m->length, sges);
    sim_trace(sim, "qpn %u posts %u: opcode %u length %u flags 0x%x%s",
              end->qp->qpn, n, m->opcode, m->length, wr.flags,
              m->signaled ? "" : " unsignalled");

    if (m->opcode == RDMA_OP_FAST_REG || m->opcode == RDMA_OP_BIND) {
        keys_post_registration(end, n);
        return;
    }
    describe_operands(end, m, &wr);
    if (message_pushes_data(m)) {
        test_mr_fill(end->qp->mr, m->offset, m->length, m->seed);
    }
    test_post(end->qp, &wr);
    if (wr.flags & RDMA_SEND_INLINE) {
        test_mr_fill(end->qp->mr, m->offset, m->length, m->seed + 1);
        sim->totals->tallies[TALLY_INLINE]++;
        sim->totals->tallies[TALLY_INLINE_IN_REQUEST] +=
            end->qp->context->features != 0;
    }
}

/* Now and then a guest pauses; a late receive causes an RNR NAK. */
static int64_t short_pause(Simulation *sim)
{
    return sim_chance(sim, 15) ? sim_pick(sim, 1, 300) * RDMA_US : 0;
}

/* The long one outlasts the fabric's proof of who its peer is. */
static int64_t pause_before(const End *end, uint32_t n)
{
    Simulation *sim = end->connection->sim;

    if (sim->sleepy && n < end->count &&
        sim_chance(sim, n + 1 == end->count ? 50 : 2)) {
        sim->totals->tallies[TALLY_IDLE_GAPS]++;
        return sim_pick(sim, 2900, 5000) * RDMA_MS;
    }
    return short_pause(sim);
}

/* Until frames go astray, a program on UC can keep count of the receives. */
static bool has_credit(const End *end)
{
    return !end->connection->unreliable ||
           !sim_is_flawless(end->connection->sim) ||
           end->peer->program.expected > end->program.posted;
}

static bool may_send(const End *end)
{
    const Program *p = &end->program;
    bool speaks_second = end != end->connection->ends;

    return p->posted < MIN(end->count, p->completed + end->qp->sq.depth) &&
           has_credit(end) &&
           (!end->connection->dialogue ||
            p->posted + speaks_second <= p->received);
}

static int64_t post_sends(End *end)
{
    Simulation *sim = end->connection->sim;
    Program *p = &end->program;
    int64_t now = sim->net->now;

    while (may_send(end)) {
        if (p->post_at > now) {
            return p->post_at;
        }
        if (p->posted == p->completed) {
            p->progress_at = now;
        }
        post_send(end, p->posted++);
        p->post_at = now + pause_before(end, p->posted);
        sim_note_activity(sim, p->post_at);
    }
    return RDMA_NEVER;
}

static int64_t post_receives(End *end)
{
    Simulation *sim = end->connection->sim;
    Program *p = &end->program;

    for (; p->expected < end->peer->count; p->expected++) {
        const Message *m = &end->peer->program.messages[p->expected];
        PvrdmaSge sges[MAX_SGES];
        uint32_t count;

        if (!m->takes_receive) {
            continue;
        }
        if (p->receives == end->qp->sq.depth) {
            break;
        }
        if (p->receive_at > sim->net->now) {
            return p->receive_at;
        }
        count = scatter(end, end_receive_slot(end->peer, m), m->room, sges);
        test_post_recv_sges(end->qp, SIM_RECEIVE_ID + p->expected, sges, count);
        p->receives++;
        p->receive_at = sim->net->now + short_pause(sim);
    }
    return RDMA_NEVER;
}

/* Programs destroy a QP outright, or disconnect or reset it first. */
static void close_qp(End *end)
{
    Simulation *sim = end->connection->sim;
    uint32_t how = sim_pick(sim, 0, 3);

    sim_trace(sim, "qpn %u closes", end->qp->qpn);
    if (how & 1) {
        g_assert_cmpuint(test_qp_move(end->qp, RDMA_QPS_ERR), ==, 0);
    }
    if (how == 2) {
        g_assert_cmpuint(test_qp_move(end->qp, RDMA_QPS_RESET), ==, 0);
    }
    if (how < 2 || sim_chance(sim, 50)) {
        g_assert_cmpuint(test_handle_command(end->qp->host,
                                             PVRDMA_CMD_DESTROY_QP,
                                             end->qp->handle), ==, 0);
    }
    end->program.closed = true;
    sim->totals->tallies[TALLY_CLOSES]++;
}

int64_t program_step(End *end)
{
    const Program *p = &end->program;
    uint32_t expected = p->expected;
    int64_t receive_at, send_at;

    if (end->killed || p->failed || p->closed || !end->node->vm.running) {
        return RDMA_NEVER;
    }
    if (end->closes && p->completed == end->count &&
        p->received == end->peer->count) {
        close_qp(end);
        return RDMA_NEVER;
    }
    receive_at = post_receives(end);
    send_at = post_sends(end);
    if (end->connection->unreliable && p->expected != expected) {
        return end->connection->sim->net->now;      /* the peer has credit */
    }
    return MIN(receive_at, send_at);
}
