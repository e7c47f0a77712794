/*
 * One direction of a connection.
 *
 * Each message in progress has a slot at either end.  Once both guests have
 * seen it complete, its slots are zeroed; they must still be zero when next
 * used, so a message that is executed again shows.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "simulation.h"

/* A region holds the peer's counter, then local slots, then remote slots. */
#define COUNTER_ROOM 8
#define MAX_SGES 3

typedef struct Message {
    uint32_t opcode;        /* as in a WQE */
    uint32_t length;
    uint32_t seed;
    bool signaled;
    uint64_t original;      /* of the counter */
} Message;

struct Flow {
    GRand *rand;
    TestQp *from;
    TestQp *to;
    TestMr *fast;           /* these two are for kernel QPs only */
    TestMr *peer_fast;
    uint32_t depth;
    uint32_t max_length;
    uint64_t counter;
    int64_t post_at;
    int64_t receive_at;

    /* Each is the number of messages that have come this far. */
    uint32_t posted;
    uint32_t completed;
    uint32_t expected;
    uint32_t received;
    uint32_t retired;
    uint32_t count;
    Message messages[];
};

uint32_t flow_region_size(uint32_t depth, uint32_t max_length)
{
    return COUNTER_ROOM + 2 * depth * max_length;
}

static uint64_t local_slot(const Flow *flow, uint32_t n)
{
    return COUNTER_ROOM + n % flow->depth * flow->max_length;
}

static uint64_t remote_slot(const Flow *flow, uint32_t n)
{
    return local_slot(flow, n) + (uint64_t)flow->depth * flow->max_length;
}

static bool is_send(const Message *m)
{
    return m->opcode == RDMA_OP_SEND || m->opcode == RDMA_OP_SEND_IMM ||
           m->opcode == PVRDMA_WR_SEND_INV;
}

static bool takes_receive(const Message *m)
{
    return is_send(m) || m->opcode == RDMA_OP_WRITE_IMM;
}

static bool pushes_data(const Message *m)
{
    return takes_receive(m) || m->opcode == RDMA_OP_WRITE;
}

static void plan(Flow *flow)
{
    GRand *rand = flow->rand;
    bool registered = false;

    for (uint32_t n = 0; n < flow->count; n++) {
        Message *m = &flow->messages[n];

        m->opcode = sim_pick(rand, 0, flow->fast ? PVRDMA_WR_SEND_INV
                                                 : RDMA_OP_FETCH_ADD);
        m->length = sim_pick(rand, 0, sim_chance(rand, 30) ? 4
                                                           : flow->max_length);
        if (rdma_op_is_atomic(m->opcode)) {
            m->length = RDMA_ATOMIC_SIZE;
        } else if (m->opcode == RDMA_OP_FETCH_ADD + 1) {
            m->opcode = registered ? PVRDMA_WR_LOCAL_INV : PVRDMA_WR_FAST_REG;
            m->length = 0;
            registered = !registered;
        }
        m->seed = g_rand_int(rand) | 1;
        m->signaled = sim_chance(rand, 70) || n + 1 == flow->count ||
                      n % flow->depth == 0;
    }
}

Flow *flow_new(GRand *rand, TestQp *qp, uint32_t max_length, uint32_t count)
{
    Flow *flow = test_host_alloc(qp->host,
                                 sizeof(*flow) + count * sizeof(Message));

    flow->rand = rand;
    flow->from = qp;
    flow->to = qp->peer;
    flow->depth = qp->sq.depth;
    flow->max_length = max_length;
    flow->count = count;
    if (qp->context->handle == RDMA_KERNEL_CONTEXT) {
        flow->fast = test_fast_mr_new(qp->context, 1);
        flow->peer_fast = test_fast_mr_new(qp->peer->context, 1);
    }
    plan(flow);
    return flow;
}

/* Cuts a range into SGEs, of which some may be empty. */
static uint32_t scatter(Flow *flow, const TestMr *mr, uint64_t offset,
                        uint32_t length, PvrdmaSge *sges)
{
    uint32_t count = sim_pick(flow->rand, 1, MAX_SGES);

    for (uint32_t i = 0; i < count; i++) {
        uint32_t part = i + 1 < count ? sim_pick(flow->rand, 0, length)
                                      : length;

        sges[i] = test_sge(mr, offset, part);
        offset += part;
        length -= part;
    }
    return count;
}

static void describe_atomic(Flow *flow, Message *m, TestWr *wr)
{
    m->original = flow->counter;
    wr->remote_offset = 0;
    wr->compare_add = m->seed;
    if (m->opcode == RDMA_OP_FETCH_ADD) {
        flow->counter += m->seed;
    } else if (sim_chance(flow->rand, 70) || flow->counter == m->seed) {
        wr->compare_add = flow->counter;
        wr->swap = g_rand_int(flow->rand);
        flow->counter = wr->swap;
    }
}

static void post_send(Flow *flow, uint32_t n)
{
    Message *m = &flow->messages[n];
    PvrdmaSge sges[MAX_SGES];
    TestWr wr = {
        .id = n,
        .opcode = m->opcode,
        .flags = sim_chance(flow->rand, 10) ? RDMA_SEND_FENCE : 0,
        .unsignaled = !m->signaled,
        .imm = m->seed,
        .sges = sges,
        .remote_offset = remote_slot(flow, n),
    };

    wr.num_sge = scatter(flow, flow->from->mr, local_slot(flow, n), m->length,
                         sges);
    if (pushes_data(m)) {
        test_mr_fill(flow->from->mr, local_slot(flow, n), m->length, m->seed);
    } else if (m->opcode == RDMA_OP_READ) {
        test_mr_fill(flow->to->mr, remote_slot(flow, n), m->length, m->seed);
    } else if (rdma_op_is_atomic(m->opcode)) {
        describe_atomic(flow, m, &wr);
    }

    if (m->opcode == PVRDMA_WR_FAST_REG) {
        PvrdmaSendWqe *wqe = test_post_fast_reg(flow->from, flow->fast, 0);

        wqe->wr_id = n;
        wqe->flags = m->signaled ? RDMA_SEND_SIGNALED : 0;
        return;
    }
    if (m->opcode > RDMA_OP_FETCH_ADD) {
        wr.imm = (is_send(m) ? flow->peer_fast : flow->fast)->key;
    }
    test_post(flow->from, &wr);
}

static void post_receive(Flow *flow, uint32_t n)
{
    const Message *m = &flow->messages[n];
    PvrdmaSge sges[MAX_SGES];
    uint32_t count = scatter(flow, flow->to->mr, remote_slot(flow, n),
                             is_send(m) ? m->length : 0, sges);

    test_post_recv_sges(flow->to, n, sges, count);
}

static void check_data(const Flow *flow, uint32_t n)
{
    const Message *m = &flow->messages[n];

    if (pushes_data(m)) {
        g_assert_true(test_mr_holds(flow->to->mr, remote_slot(flow, n),
                                    m->length, m->seed));
    } else if (m->opcode == RDMA_OP_READ) {
        g_assert_true(test_mr_holds(flow->from->mr, local_slot(flow, n),
                                    m->length, m->seed));
    } else if (rdma_op_is_atomic(m->opcode)) {
        g_assert_cmphex(test_mr_word(flow->from->mr, local_slot(flow, n)), ==,
                        m->original);
    }
}

static void check_send(Flow *flow, const PvrdmaCqe *cqe)
{
    g_assert_cmpuint(cqe->status, ==, RDMA_WC_SUCCESS);
    do {
        g_assert_cmpuint(flow->completed, <, flow->posted);
        check_data(flow, flow->completed);
    } while (!flow->messages[flow->completed++].signaled);
    g_assert_cmpuint(cqe->wr_id, ==, flow->completed - 1);
}

static void check_receive(Flow *flow, const PvrdmaCqe *cqe)
{
    const Message *m;

    g_assert_cmpuint(cqe->status, ==, RDMA_WC_SUCCESS);
    /* The writes before this message must have landed too. */
    do {
        g_assert_cmpuint(flow->received, <, flow->posted);
        m = &flow->messages[flow->received];
        if (pushes_data(m)) {
            check_data(flow, flow->received);
        }
        flow->received++;
    } while (!takes_receive(m));

    g_assert_cmpuint(cqe->wr_id, ==, flow->received - 1);
    g_assert_cmpuint(cqe->byte_len, ==, m->length);
    if (m->opcode == PVRDMA_WR_SEND_INV) {
        g_assert_cmphex(cqe->imm, ==, flow->peer_fast->key);
    } else if (m->opcode != RDMA_OP_SEND) {
        g_assert_cmphex(GUINT32_FROM_BE(cqe->imm), ==, m->seed);
    }
}

static void retire(Flow *flow)
{
    for (; flow->retired < flow->completed; flow->retired++) {
        uint32_t n = flow->retired;
        const Message *m = &flow->messages[n];

        if (flow->received == n && takes_receive(m)) {
            break;
        }
        flow->received = MAX(flow->received, n + 1);
        test_mr_fill(flow->from->mr, local_slot(flow, n), m->length, 0);
        test_mr_fill(flow->to->mr, remote_slot(flow, n), m->length, 0);
    }
}

static void check_slots_clear(const Flow *flow, uint32_t n)
{
    g_assert_true(test_mr_holds(flow->from->mr, local_slot(flow, n),
                                flow->max_length, 0));
    g_assert_true(test_mr_holds(flow->to->mr, remote_slot(flow, n),
                                flow->max_length, 0));
}

/* Now and then a guest pauses; a late receive causes an RNR NAK. */
static int64_t next_turn(const Flow *flow)
{
    return flow->from->host->net->now +
           (sim_chance(flow->rand, 15) ? sim_pick(flow->rand, 1, 300) * RDMA_US
                                       : 0);
}

int64_t flow_step(Flow *flow)
{
    int64_t now = flow->from->host->net->now;
    const PvrdmaCqe *cqe;
    uint32_t end;

    while ((cqe = test_ring_pop(&flow->from->send_cq->ring))) {
        check_send(flow, cqe);
    }
    while ((cqe = test_ring_pop(&flow->to->recv_cq->ring))) {
        check_receive(flow, cqe);
    }
    retire(flow);

    end = MIN(flow->retired + flow->depth, flow->count);
    for (; flow->posted < end && flow->post_at <= now; flow->posted++) {
        check_slots_clear(flow, flow->posted);
        post_send(flow, flow->posted);
        flow->post_at = next_turn(flow);
    }
    for (; flow->expected < end && flow->receive_at <= now; flow->expected++) {
        if (takes_receive(&flow->messages[flow->expected])) {
            post_receive(flow, flow->expected);
            flow->receive_at = next_turn(flow);
        }
    }
    return MIN(flow->posted < end ? flow->post_at : RDMA_NEVER,
               flow->expected < end ? flow->receive_at : RDMA_NEVER);
}

bool flow_done(const Flow *flow)
{
    return flow->retired == flow->count;
}

void flow_finish(Flow *flow)
{
    for (uint32_t n = 0; n < flow->depth; n++) {
        check_slots_clear(flow, n);
    }
    g_assert_cmphex(test_mr_word(flow->to->mr, 0), ==, flow->counter);
    g_assert_cmpuint(test_completions(flow->from->send_cq), ==, 0);
    g_assert_cmpuint(test_completions(flow->to->recv_cq), ==, 0);
    g_assert_cmpuint(test_qp_query(flow->from).sq_psn, ==,
                     test_qp_query(flow->to).rq_psn);
}
