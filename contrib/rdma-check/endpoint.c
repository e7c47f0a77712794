/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * rdma-check: one end's verbs objects, work requests and completions.
 */

#include "rdma-check.h"

#include <sys/mman.h>

#define HELLO_MAGIC     0x52434b31      /* "RCK1" */
/* Two turns can be under way beside a round's transfers. */
#define QUEUE_SLACK     2
#define SPIN_CHECK_US   (100 * 1000)

static void check_device(Endpoint *ep)
{
    const char *name = ibv_get_device_name(ep->context->device);
    const Plan *plan = &ep->plan;
    struct ibv_device_attr attr;
    uint32_t max_sges;

    check_errno(ibv_query_device(ep->context, &attr), "query the device");
    max_sges = plan->ops & 1u << OP_READ ? MIN(attr.max_sge, attr.max_sge_rd)
                                         : attr.max_sge;
    if (plan->sges > max_sges) {
        fail("%s takes at most %u SGEs; lower --sges", name, max_sges);
    }
    if (plan->depth + QUEUE_SLACK > (uint32_t)attr.max_qp_wr) {
        fail("%s allows a --depth of at most %d", name,
             attr.max_qp_wr - QUEUE_SLACK);
    }
    if (plan->ops & ATOMIC_OPS && attr.atomic_cap == IBV_ATOMIC_NONE) {
        fail("%s has no atomics; choose other operations with --ops", name);
    }
    ep->read_depth = MIN(ep->read_depth, MIN(attr.max_qp_rd_atom,
                                             attr.max_qp_init_rd_atom));
}

static struct ibv_mr *register_memory(Endpoint *ep, void *start, size_t size,
                                      unsigned access)
{
    struct ibv_mr *mr = ibv_reg_mr(ep->pd, start, size,
                                   access | IBV_ACCESS_LOCAL_WRITE);

    check_call(mr, "register memory (is 'ulimit -l' high enough?)");
    return mr;
}

struct ibv_qp_init_attr endpoint_open(Endpoint *ep, struct ibv_context *ctx)
{
    uint32_t queue_depth = ep->plan.depth + QUEUE_SLACK;
    size_t size = plan_memory(&ep->plan);
    unsigned access = 0;

    ep->context = ctx;
    check_device(ep);
    ep->pd = ibv_alloc_pd(ctx);
    check_call(ep->pd, "allocate a protection domain");
    ep->channel = ibv_create_comp_channel(ctx);
    check_call(ep->channel, "create a completion channel");
    ep->cq = ibv_create_cq(ctx, 2 * queue_depth, NULL, ep->channel, 0);
    check_call(ep->cq, "create a completion queue");

    ep->memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check_call(ep->memory != MAP_FAILED, "allocate memory");
    if (ep->side == SERVER) {
        access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                 (ep->plan.ops & ATOMIC_OPS ? IBV_ACCESS_REMOTE_ATOMIC : 0);
    }
    ep->memory_mr = register_memory(ep, ep->memory, size, access);
    ep->turns_mr = register_memory(ep, &ep->turns, sizeof(ep->turns), 0);

    return (struct ibv_qp_init_attr) {
        .qp_type = IBV_QPT_RC,
        .send_cq = ep->cq,
        .recv_cq = ep->cq,
        .sq_sig_all = true,
        .cap = {
            .max_send_wr = queue_depth,
            .max_recv_wr = queue_depth,
            .max_send_sge = ep->plan.sges,
            .max_recv_sge = ep->plan.sges,
        },
    };
}

void endpoint_close(Endpoint *ep)
{
    check_errno(ibv_destroy_qp(ep->qp), "destroy the QP");
    check_errno(ibv_dereg_mr(ep->turns_mr), "deregister memory");
    check_errno(ibv_dereg_mr(ep->memory_mr), "deregister memory");
    munmap(ep->memory, plan_memory(&ep->plan));
    check_errno(ibv_destroy_cq(ep->cq), "destroy the completion queue");
    check_errno(ibv_destroy_comp_channel(ep->channel),
                "destroy the completion channel");
    check_errno(ibv_dealloc_pd(ep->pd), "free the protection domain");
    ep->armed = false;
}

Hello endpoint_hello(const Endpoint *ep)
{
    return (Hello) {
        .magic = htobe32(HELLO_MAGIC),
        .rkey = htobe32(ep->memory_mr->rkey),
        .address = htobe64((uintptr_t)ep->memory),
        .seed = htobe64(ep->plan.seed),
        .ops = htobe32(ep->plan.ops),
        .min_size = htobe32(ep->plan.min_size),
        .max_size = htobe32(ep->plan.max_size),
        .depth = htobe32(ep->plan.depth),
        .sges = htobe32(ep->plan.sges),
        .read_depth = htobe32(ep->read_depth),
    };
}

void endpoint_greet(Endpoint *ep, const Hello *hello)
{
    const char *problem;

    if (be32toh(hello->magic) != HELLO_MAGIC) {
        fail("the peer is not this version of rdma-check");
    }
    ep->peer_rkey = be32toh(hello->rkey);
    ep->peer_address = be64toh(hello->address);
    ep->read_depth = MIN(ep->read_depth, be32toh(hello->read_depth));
    if (ep->side == CLIENT) {
        return;
    }

    ep->plan = (Plan) {
        .seed = be64toh(hello->seed),
        .ops = be32toh(hello->ops),
        .min_size = be32toh(hello->min_size),
        .max_size = be32toh(hello->max_size),
        .depth = be32toh(hello->depth),
        .sges = be32toh(hello->sges),
    };
    problem = plan_problem(&ep->plan);
    if (problem) {
        fail("the client's options are wrong: %s", problem);
    }
}

static void post_send(Endpoint *ep, struct ibv_send_wr *wr)
{
    struct ibv_send_wr *refused;

    check_errno(ibv_post_send(ep->qp, wr, &refused), "post a request");
}

static void post_recv(Endpoint *ep, uint64_t id, struct ibv_sge *sges,
                      int count)
{
    struct ibv_recv_wr wr = { .wr_id = id, .sg_list = sges, .num_sge = count };
    struct ibv_recv_wr *refused;

    check_errno(ibv_post_recv(ep->qp, &wr, &refused), "post a receive");
}

static struct ibv_sge turn_sge(const Endpoint *ep, Turn *turn)
{
    return (struct ibv_sge) {
        (uintptr_t)turn, sizeof(*turn), ep->turns_mr->lkey
    };
}

void endpoint_expect_turn(Endpoint *ep)
{
    struct ibv_sge sge = turn_sge(ep, &ep->turns.in);

    /* If the message does not land, this reads as a failure. */
    memset(&ep->turns.in, 0xff, sizeof(ep->turns.in));
    post_recv(ep, TURN_RECV_ID, &sge, 1);
}

void endpoint_send_turn(Endpoint *ep, bool failed, uint32_t count)
{
    struct ibv_sge sge = turn_sge(ep, &ep->turns.out);
    struct ibv_send_wr wr = {
        .wr_id = TURN_SEND_ID,
        .opcode = IBV_WR_SEND,
        .sg_list = &sge,
        .num_sge = 1,
    };

    ep->turns.out = (Turn) { htobe32(failed), htobe32(count) };
    post_send(ep, &wr);
}

static void post_request(Endpoint *ep, const Transfer *t, struct ibv_sge *sges)
{
    const Layout *remote = &t->layout[SERVER];
    uint64_t address = ep->peer_address +
                       (remote->count ? remote->pieces[0].offset : 0);
    struct ibv_send_wr wr = {
        .wr_id = t->number,
        .opcode = op_info[t->op].request,
        .sg_list = sges,
        .num_sge = t->layout[CLIENT].count,
        .imm_data = htobe32(t->imm),
    };

    if (op_info[t->op].is_atomic) {
        wr.wr.atomic.remote_addr = address;
        wr.wr.atomic.rkey = ep->peer_rkey;
        wr.wr.atomic.compare_add = t->compare_add;
        wr.wr.atomic.swap = t->swap;
    } else {
        wr.wr.rdma.remote_addr = address;
        wr.wr.rdma.rkey = ep->peer_rkey;
    }
    post_send(ep, &wr);
}

void endpoint_post(Endpoint *ep, const Transfer *t)
{
    const Layout *layout = &t->layout[ep->side];
    struct ibv_sge sges[MAX_SGES];

    for (int i = 0; i < layout->count; i++) {
        sges[i] = (struct ibv_sge) {
            .addr = (uintptr_t)ep->memory + layout->pieces[i].offset,
            .length = layout->pieces[i].length,
            .lkey = ep->memory_mr->lkey,
        };
    }
    if (ep->side == CLIENT) {
        post_request(ep, t, sges);
    } else if (op_info[t->op].is_send && layout->count > 0) {
        /* Offer more room than the message needs; it must stay untouched. */
        sges[layout->count - 1].length += GUARD_SIZE;
        post_recv(ep, t->number, sges, layout->count);
    } else {
        post_recv(ep, t->number, NULL, 0);
    }
}

static bool poll_one(Endpoint *ep, struct ibv_wc *wc)
{
    int count = ibv_poll_cq(ep->cq, 1, wc);

    if (count < 0) {
        fail("cannot poll the completion queue");
    }
    return count;
}

/* Returns once the CQ is worth another look; false if the peer has left. */
static bool sleep_on_cq(Endpoint *ep, int64_t deadline)
{
    const int fds[] = { ep->channel->fd, ep->link.fd };
    struct ibv_cq *cq;
    void *unused;

    if (!ep->armed) {
        check_errno(ibv_req_notify_cq(ep->cq, 0), "arm the completion queue");
        ep->armed = true;
        return true;
    }
    switch (wait_readable(fds, G_N_ELEMENTS(fds), deadline)) {
    case 0:
        check_call(!ibv_get_cq_event(ep->channel, &cq, &unused),
                   "read a completion event");
        ibv_ack_cq_events(cq, 1);
        ep->armed = false;
        return true;
    case 1:
        return !ep->link.peer_left(ep);
    default:
        /* No further look: it would hide a lost interrupt. */
        fail("no completion event for %d s", ep->opts->timeout);
    }
}

/* The same for --poll, which makes a system call only now and then. */
static bool spin_on_cq(Endpoint *ep, int64_t deadline, int64_t *next_check)
{
    int64_t now = g_get_monotonic_time();

    if (now >= deadline) {
        fail("no completion for %d s", ep->opts->timeout);
    }
    if (now < *next_check) {
        return true;
    }
    *next_check = now + SPIN_CHECK_US;
    return wait_readable(&ep->link.fd, 1, now) < 0 || !ep->link.peer_left(ep);
}

struct ibv_wc endpoint_next_completion(Endpoint *ep)
{
    int64_t deadline = deadline_after(ep->opts->timeout);
    int64_t next_check = g_get_monotonic_time() + SPIN_CHECK_US;
    struct ibv_wc wc;

    while (!poll_one(ep, &wc)) {
        if (ep->link.fd < 0) {
            fail("the peer left before the end; see its output");
        }
        if (!(ep->opts->poll ? spin_on_cq(ep, deadline, &next_check)
                             : sleep_on_cq(ep, deadline))) {
            ep->link.fd = -1;
        }
    }
    return wc;
}
