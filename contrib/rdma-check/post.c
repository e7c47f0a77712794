/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * rdma-check: work requests, by either interface.
 */

#include "rdma-check.h"

static const uint64_t needed_ops[OP_COUNT] = {
    [OP_SEND] = IBV_QP_EX_WITH_SEND,
    [OP_SEND_IMM] = IBV_QP_EX_WITH_SEND_WITH_IMM,
    [OP_WRITE] = IBV_QP_EX_WITH_RDMA_WRITE,
    [OP_WRITE_IMM] = IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
    [OP_READ] = IBV_QP_EX_WITH_RDMA_READ,
    [OP_CMP_SWAP] = IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP,
    [OP_FETCH_ADD] = IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
    [OP_SEND_INV] = IBV_QP_EX_WITH_SEND_WITH_INV,
    [OP_ATOMIC_WRITE] = IBV_QP_EX_WITH_ATOMIC_WRITE,
    [OP_FLUSH] = WITH_FLUSH,
};

uint64_t post_extended_ops(const Endpoint *ep)
{
    uint64_t ops = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE;

    if (ep->side == SERVER) {
        if (has_mode(ep, MODE_WINDOWS_2)) {
            ops |= IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV;
        }
        return ep->opts->extended ? ops : 0;
    }
    for (int op = 0; op < OP_COUNT; op++) {
        ops |= has_op(ep, op) ? needed_ops[op] : 0;
    }
    return ep->opts->extended || ep->plan.ops & EXTENDED_OPS ? ops : 0;
}

static struct ibv_qp_ex *start_request(Endpoint *ep, uint64_t id)
{
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(ep->qp);

    ibv_wr_start(qp);
    qp->wr_id = id;
    qp->wr_flags = 0;
    return qp;
}

static void finish_request(struct ibv_qp_ex *qp)
{
    check_errno(ibv_wr_complete(qp), "post a request");
}

static void set_data(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
    const struct ibv_sge *sges = wr->sg_list;
    struct ibv_data_buf buffers[MAX_SGES];

    if (!(wr->send_flags & IBV_SEND_INLINE)) {
        if (wr->num_sge == 1) {
            ibv_wr_set_sge(qp, sges->lkey, sges->addr, sges->length);
        } else {
            ibv_wr_set_sge_list(qp, wr->num_sge, sges);
        }
        return;
    }
    for (int i = 0; i < wr->num_sge; i++) {
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): SGEs hold addresses */
        buffers[i].addr = (void *)(uintptr_t)sges[i].addr;
        buffers[i].length = sges[i].length;
    }
    if (wr->num_sge == 1) {
        ibv_wr_set_inline_data(qp, buffers->addr, buffers->length);
    } else {
        ibv_wr_set_inline_data_list(qp, wr->num_sge, buffers);
    }
}

static void build_request(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
    uint64_t address = wr->wr.rdma.remote_addr;
    uint32_t key = wr->wr.rdma.rkey;

    switch (wr->opcode) {
    case IBV_WR_SEND:
        ibv_wr_send(qp);
        break;
    case IBV_WR_SEND_WITH_IMM:
        ibv_wr_send_imm(qp, wr->imm_data);
        break;
    case IBV_WR_SEND_WITH_INV:
        ibv_wr_send_inv(qp, wr->invalidate_rkey);
        break;
    case IBV_WR_RDMA_WRITE:
        ibv_wr_rdma_write(qp, key, address);
        break;
    case IBV_WR_RDMA_WRITE_WITH_IMM:
        ibv_wr_rdma_write_imm(qp, key, address, wr->imm_data);
        break;
    case IBV_WR_RDMA_READ:
        ibv_wr_rdma_read(qp, key, address);
        break;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
        ibv_wr_atomic_cmp_swp(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
                              wr->wr.atomic.compare_add, wr->wr.atomic.swap);
        break;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        ibv_wr_atomic_fetch_add(qp, wr->wr.atomic.rkey,
                                wr->wr.atomic.remote_addr,
                                wr->wr.atomic.compare_add);
        break;
    case IBV_WR_LOCAL_INV:
        ibv_wr_local_inv(qp, wr->invalidate_rkey);
        return;
    case IBV_WR_BIND_MW:
        ibv_wr_bind_mw(qp, wr->bind_mw.mw, wr->bind_mw.rkey,
                       &wr->bind_mw.bind_info);
        return;
    default:
        g_assert_not_reached();
    }
    set_data(qp, wr);
}

void post_request(Endpoint *ep, struct ibv_send_wr *wr)
{
    struct ibv_send_wr *refused;

    if (ep->opts->extended) {
        struct ibv_qp_ex *qp = start_request(ep, wr->wr_id);

        /* rxe's ibv_wr_set_inline_data() needs IBV_SEND_INLINE too. */
        qp->wr_flags = wr->send_flags;
        build_request(qp, wr);
        finish_request(qp);
    } else {
        check_errno(ibv_post_send(ep->qp, wr, &refused), "post a request");
    }
}

static void post_recv(Endpoint *ep, uint64_t id, struct ibv_sge *sges,
                      int count)
{
    struct ibv_recv_wr wr = { .wr_id = id, .sg_list = sges, .num_sge = count };
    struct ibv_recv_wr *refused;

    check_errno(ibv_post_recv(ep->qp, &wr, &refused), "post a receive");
}

uint32_t turn_size(const Endpoint *ep)
{
    if (!ep->plan.modes) {
        return offsetof(Turn, lost);
    }
    return offsetof(Turn, keys) +
           (has_mode(ep, MODE_WINDOWS) ? ep->plan.depth * sizeof(uint32_t) : 0);
}

static struct ibv_sge turn_sge(const Endpoint *ep, Turn *turn)
{
    return (struct ibv_sge) {
        (uintptr_t)turn, turn_size(ep), ep->turns_mr->lkey
    };
}

void post_turn_receive(Endpoint *ep)
{
    struct ibv_sge sge = turn_sge(ep, &ep->turns.in);

    /* If the message does not land, this reads as a failure. */
    memset(&ep->turns.in, 0xff, sge.length);
    if (!has_mode(ep, MODE_UC)) {
        post_recv(ep, TURN_RECV_ID, &sge, 1);
    }
}

void post_turn(Endpoint *ep)
{
    struct ibv_sge sge = turn_sge(ep, &ep->turns.out);

    post_request(ep, &(struct ibv_send_wr) {
        .wr_id = TURN_SEND_ID,
        .opcode = IBV_WR_SEND,
        .sg_list = &sge,
        .num_sge = 1,
    });
}

static struct ibv_sge piece_sge(const Endpoint *ep, Piece piece)
{
    return (struct ibv_sge) {
        ep->address + piece.offset, piece.length, ep->memory_mr->lkey
    };
}

static int list_pieces(const Endpoint *ep, const Transfer *t,
                       struct ibv_sge *sges)
{
    const Layout *layout = &t->layout[ep->side];

    for (int i = 0; i < layout->count; i++) {
        sges[i] = piece_sge(ep, layout->pieces[i]);
    }
    return layout->count;
}

void post_receive(Endpoint *ep, const Transfer *t)
{
    struct ibv_sge sges[MAX_SGES];
    int count = op_info[t->op].is_send ? list_pieces(ep, t, sges) : 0;

    if (count > 0) {
        /* Offer more room than the message needs; it must stay untouched. */
        sges[count - 1].length += GUARD_SIZE;
    }
    post_recv(ep, t->number, sges, count);
}

void post_write(Endpoint *ep, uint64_t id, Piece from, uint64_t to,
                uint32_t key)
{
    struct ibv_sge sge = piece_sge(ep, from);

    post_request(ep, &(struct ibv_send_wr) {
        .wr_id = id,
        .opcode = IBV_WR_RDMA_WRITE,
        .sg_list = &sge,
        .num_sge = 1,
        .wr.rdma = { to, key },
    });
}

uint64_t remote_address(const Endpoint *ep, const Transfer *t, uint32_t offset)
{
    return has_mode(ep, MODE_ZERO_BASED) ? offset - t->window.offset
                                         : ep->peer_address + offset;
}

/* The data is in no region, and is spoiled as soon as the post returns. */
static void post_inline(Endpoint *ep, const Transfer *t, struct ibv_send_wr *wr)
{
    const Layout *layout = &t->layout[CLIENT];
    uint32_t size = layout->end - layout->start;
    g_autofree uint8_t *copy = g_memdup2(ep->memory + layout->start, size);

    for (int i = 0; i < layout->count; i++) {
        wr->sg_list[i].addr = (uintptr_t)copy + layout->pieces[i].offset -
                              layout->start;
        wr->sg_list[i].lkey = 0;
    }
    wr->send_flags = IBV_SEND_INLINE;
    post_request(ep, wr);
    explicit_bzero(copy, size);
}

static void post_atomic_write(Endpoint *ep, const Transfer *t, uint64_t address,
                              uint32_t key)
{
    struct ibv_qp_ex *qp = start_request(ep, t->number);

    ibv_wr_atomic_write(qp, key, address,
                        ep->memory + t->layout[CLIENT].pieces[0].offset);
    finish_request(qp);
}

static void post_flush(Endpoint *ep, const Transfer *t, uint64_t address,
                       uint32_t key)
{
#ifdef HAVE_IBV_WR_FLUSH
    struct ibv_qp_ex *qp = start_request(ep, t->number);

    ibv_wr_flush(qp, key, address, t->length, IBV_FLUSH_GLOBAL,
                 t->length && t->imm % 2 ? IBV_FLUSH_RANGE : IBV_FLUSH_MR);
    finish_request(qp);
#else
    /* The command line has been refused. */
    g_assert_not_reached();
#endif
}

void post_transfer(Endpoint *ep, const Transfer *t, uint32_t key)
{
    uint64_t address = remote_address(ep, t, t->target);
    uint32_t max_inline = ep->opts->max_inline;
    struct ibv_sge sges[MAX_SGES];
    struct ibv_send_wr wr = {
        .wr_id = t->number,
        .opcode = op_info[t->op].request,
        .sg_list = sges,
        .num_sge = list_pieces(ep, t, sges),
        .imm_data = htobe32(t->imm),
        .wr.rdma = { address, key },
    };

    if (t->op == OP_SEND_INV) {
        wr.invalidate_rkey = key;
    }
    if (t->op == OP_ATOMIC_WRITE) {
        post_atomic_write(ep, t, address, key);
    } else if (op_info[t->op].is_atomic) {
        wr.wr.atomic.remote_addr = address;
        wr.wr.atomic.rkey = key;
        wr.wr.atomic.compare_add = t->compare_add;
        wr.wr.atomic.swap = t->swap;
        post_request(ep, &wr);
    } else if (t->op != OP_READ && max_inline && t->length <= max_inline) {
        post_inline(ep, t, &wr);
    } else {
        post_request(ep, &wr);
    }
    if (t->op == OP_FLUSH) {
        post_flush(ep, t, address, key);
    }
}
