/*
 * Creating and destroying QPs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "provider.h"

/* The driver counts a QP's pages in 16 bits. */
#define MAX_QP_PAGES 65535
#define INIT_MASK (IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | \
                   IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)

/* Up to here, the bit that asks for an operation is that of its opcode. */
_Static_assert(IBV_QP_EX_WITH_SEND_WITH_INV == 1 << IBV_WR_SEND_WITH_INV, "");

static uint32_t opcodes_of(const Context *context, enum ibv_qp_type type)
{
    uint32_t features = context->features;
    uint32_t opcodes = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;

    if (type == IBV_QPT_UD) {
        return opcodes;
    }
    opcodes |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
    if (features & (PVRDMA_FEATURE_WINDOWS_1 | PVRDMA_FEATURE_WINDOWS_2)) {
        opcodes |= IBV_QP_EX_WITH_BIND_MW;
    }
    if (features & PVRDMA_FEATURE_WINDOWS_2) {
        opcodes |= IBV_QP_EX_WITH_LOCAL_INV;
    }
    if (type == IBV_QPT_UC) {
        return opcodes;
    }
    if (context->kernel.atomic_cap != IBV_ATOMIC_NONE) {
        opcodes |= IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                   IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    }
    if ((features & PVRDMA_FEATURE_FLUSH) && ibverbs_has_flush()) {
        opcodes |= 1 << PVRDMA_WR_USER_FLUSH;
    }
    if ((features & PVRDMA_FEATURE_ATOMIC_WRITE) &&
        ibverbs_has_atomic_write()) {
        opcodes |= 1 << PVRDMA_WR_USER_ATOMIC_WRITE;
    }
    return opcodes | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_SEND_WITH_INV;
}

static uint64_t send_ops_of(uint32_t opcodes)
{
    return (opcodes & (2 * IBV_QP_EX_WITH_SEND_WITH_INV - 1)) |
           (opcodes & 1 << PVRDMA_WR_USER_FLUSH ? WITH_FLUSH : 0) |
           (opcodes & 1 << PVRDMA_WR_USER_ATOMIC_WRITE ? WITH_ATOMIC_WRITE : 0);
}

static int check_init(const Context *context,
                      const struct ibv_qp_init_attr *init)
{
    const struct ibv_device_attr *limits = &context->kernel;
    const struct ibv_qp_cap *cap = &init->cap;

    if (init->qp_type != IBV_QPT_RC && init->qp_type != IBV_QPT_UD &&
        (init->qp_type != IBV_QPT_UC ||
         !(context->features & PVRDMA_FEATURE_UC))) {
        return EOPNOTSUPP;
    }
    if (!init->send_cq || !init->recv_cq ||
        cap->max_send_wr > limits->max_qp_wr ||
        cap->max_send_sge > limits->max_sge ||
        cap->max_inline_data > MAX_INLINE ||
        (!init->srq && (cap->max_recv_wr > limits->max_qp_wr ||
                        cap->max_recv_sge > limits->max_sge))) {
        return EINVAL;
    }
    return 0;
}

/* The device sizes a send queue's entries by their SGEs alone. */
static uint32_t send_room(const struct ibv_qp_cap *cap)
{
    return MAX(MAX(cap->max_send_sge, 1),
               howmany(cap->max_inline_data, sizeof(PvrdmaSge)));
}

/* The buffer is the header's page, the send queue and the receive queue. */
static int lay_out(Qp *qp, const struct ibv_qp_init_attr *init)
{
    const struct ibv_qp_cap *cap = &init->cap;
    size_t send_size = ring_init(&qp->sq, cap->max_send_wr,
                                 sizeof(PvrdmaSendWqe), send_room(cap));
    size_t size = PAGE + send_size;
    int error;

    qp->cap = (struct ibv_qp_cap) {
        .max_send_wr = qp->sq.depth,
        .max_send_sge = MAX(cap->max_send_sge, 1),
        .max_inline_data = MIN(qp->sq.stride - sizeof(PvrdmaSendWqe),
                               MAX_INLINE),
    };
    if (!init->srq) {
        qp->cap.max_recv_sge = MAX(cap->max_recv_sge, 1);
        size += ring_init(&qp->rq, cap->max_recv_wr, sizeof(PvrdmaRecvWqe),
                          qp->cap.max_recv_sge);
        qp->cap.max_recv_wr = qp->rq.depth;
    }
    error = size / PAGE > MAX_QP_PAGES ? EINVAL
                                       : buffer_alloc(&qp->buffer, size);
    if (!error) {
        qp->sq.state = &buffer_header(&qp->buffer)->send;
        qp->sq.slots = qp->buffer.start + PAGE;
        qp->rq.state = &buffer_header(&qp->buffer)->other;
        qp->rq.slots = qp->sq.slots + send_size;
    }
    return error;
}

static int create(Qp *qp, struct ibv_pd *pd,
                  const struct ibv_qp_init_attr *init)
{
    Context *context = context_of(pd->context);
    size_t send_size = qp->rq.slots - qp->buffer.start;
    bool uc = init->qp_type == IBV_QPT_UC;
    struct ibv_qp_init_attr told = *init;
    struct {
        COMMAND_HEAD(create_qp);
        struct pvrdma_create_qp driver;
    } cmd = { .driver = {
        .sbuf_addr = (uintptr_t)qp->buffer.start,
        .sbuf_size = send_size,
        .rbuf_addr = (uintptr_t)qp->rq.slots,
        .rbuf_size = qp->buffer.size - send_size,
    } };
    struct {
        RESPONSE_HEAD(create_qp);
        struct pvrdma_create_qp_resp driver;
    } resp = { };
    sigset_t old;
    int error;

    told.qp_type = uc ? IBV_QPT_RC : init->qp_type;
    told.cap = qp->cap;
    told.cap.max_send_sge = send_room(&init->cap);
    mailbox_begin(context, &(PvrdmaNext) { uc ? PVRDMA_NEXT_UC : 0 }, &old);
    error = mailbox_end(context, ibverbs.create_qp(pd, &qp->verbs.ibv, &told,
                                                   &cmd, sizeof(cmd), &resp,
                                                   sizeof(resp)), &old);
    qp->verbs.ibv.qp_type = init->qp_type;
    qp->handle = resp.driver.qp_handle;
    return error;
}

static void qp_free(Qp *qp)
{
    buffer_free(&qp->buffer);
    free(qp);
}

struct ibv_qp *provider_create_qp(struct ibv_pd *pd,
                                  struct ibv_qp_init_attr *init)
{
    Context *context = context_of(pd->context);
    int error = check_init(context, init);
    Qp *qp = error ? NULL : calloc(1, sizeof(*qp));

    if (!qp) {
        return fail_with(error ? error : ENOMEM);
    }
    error = lay_out(qp, init);
    error = error ? error : create(qp, pd, init);
    if (error) {
        qp_free(qp);
        return fail_with(error);
    }
    pthread_mutex_init(&qp->lock, NULL);
    qp->opcodes = opcodes_of(context, init->qp_type);
    qp->signal_all = init->sq_sig_all;
    init->cap = qp->cap;
    return &qp->verbs.ibv;
}

struct ibv_qp *provider_create_qp_ex(struct ibv_context *context,
                                     struct ibv_qp_init_attr_ex *ex)
{
    bool has_ops = ex->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    struct ibv_qp_init_attr init = {
        ex->qp_context, ex->send_cq, ex->recv_cq, ex->srq, ex->cap, ex->qp_type,
        ex->sq_sig_all,
    };
    struct ibv_qp *qp;

    if ((ex->comp_mask & ~INIT_MASK) ||
        ((ex->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) && ex->create_flags)) {
        return fail_with(EOPNOTSUPP);
    }
    if (!(ex->comp_mask & IBV_QP_INIT_ATTR_PD) || ex->pd->context != context) {
        return fail_with(EINVAL);
    }
    if (has_ops && (ex->send_ops_flags &
                    ~send_ops_of(opcodes_of(context_of(context),
                                            ex->qp_type)))) {
        return fail_with(EOPNOTSUPP);
    }
    qp = provider_create_qp(ex->pd, &init);
    if (qp && has_ops) {
        wr_install((Qp *)qp);
    }
    ex->cap = init.cap;
    return qp;
}

int provider_destroy_qp(struct ibv_qp *ibv)
{
    int error = ibverbs.destroy_qp(ibv);

    if (!error) {
        cq_purge(ibv->send_cq, ibv->qp_num);
        cq_purge(ibv->recv_cq, ibv->qp_num);
        qp_free((Qp *)ibv);
    }
    return set_errno(error);
}
