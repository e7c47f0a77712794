/*
 * The life of a shared receive queue.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "provider.h"

static void srq_free(Srq *srq)
{
    extent_free(srq->extent);
    buffer_free(&srq->buffer);
    free(srq);
}

static int create(struct ibv_pd *pd, struct ibv_srq_init_attr *init, Srq *srq)
{
    Context *context = context_of(pd->context);
    struct {
        COMMAND_HEAD(create_srq);
        struct pvrdma_create_srq driver;
    } cmd = { .driver = { (uintptr_t)srq->buffer.start, srq->buffer.size } };
    struct {
        RESPONSE_HEAD(create_srq);
        struct pvrdma_create_srq_resp driver;
    } resp = { };
    struct ibv_srq_init_attr sizes = {
        init->srq_context, { srq->ring.depth, srq->max_sge },
    };
    sigset_t old;
    int error;

    mailbox_begin(context, NULL, &old);
    error = mailbox_end(context, ibverbs.create_srq(pd, &srq->ibv, &sizes, &cmd,
                                                    sizeof(cmd), &resp,
                                                    sizeof(resp)), &old);
    srq->handle = resp.driver.srqn;
    return error;
}

struct ibv_srq *provider_create_srq(struct ibv_pd *pd,
                                    struct ibv_srq_init_attr *init)
{
    const struct ibv_device_attr *limits = &context_of(pd->context)->kernel;
    struct ibv_srq_attr *attr = &init->attr;
    Srq *srq;
    int error;

    if (!limits->max_srq) {
        return fail_with(EOPNOTSUPP);
    }
    if (!attr->max_wr || attr->max_wr > limits->max_srq_wr ||
        attr->max_sge > limits->max_srq_sge) {
        return fail_with(EINVAL);
    }
    srq = calloc(1, sizeof(*srq));
    if (!srq) {
        return fail_with(ENOMEM);
    }
    srq->max_sge = MAX(attr->max_sge, 1);
    error = buffer_alloc(&srq->buffer,
                         PAGE + ring_init(&srq->ring, attr->max_wr,
                                          sizeof(PvrdmaRecvWqe), srq->max_sge));
    error = error ? error : create(pd, init, srq);
    if (error) {
        srq_free(srq);
        return fail_with(error);
    }
    srq->ring.state = &buffer_header(&srq->buffer)->other;
    srq->ring.slots = srq->buffer.start + PAGE;
    attr->max_wr = srq->ring.depth;
    attr->max_sge = srq->max_sge;
    return &srq->ibv;
}

static int resize(Srq *srq, struct ibv_srq_attr *attr, int mask)
{
    Context *context = context_of(srq->ibv.context);
    uint32_t depth;
    int error;

    if (!(context->features & PVRDMA_FEATURE_SRQ_RESIZE)) {
        return EOPNOTSUPP;
    }
    if (!attr->max_wr || attr->max_wr > context->kernel.max_srq_wr) {
        return EINVAL;
    }
    depth = power_of_two(attr->max_wr);
    if ((mask & IBV_SRQ_LIMIT) && attr->srq_limit > depth) {
        return EINVAL;
    }
    error = resize_ring(&context->ibv, PVRDMA_CALL_RESIZE_SRQ, srq->handle,
                        depth, &srq->ring, &srq->extent);
    if (!error) {
        attr->max_wr = depth;
    }
    return error;
}

int provider_modify_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attr,
                        int mask)
{
    struct {
        COMMAND_HEAD(modify_srq);
    } cmd = { };
    int error = mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT) ? EINVAL : 0;

    if (!error && (mask & IBV_SRQ_MAX_WR)) {
        error = resize((Srq *)ibv, attr, mask);
    }
    if (!error && (mask & IBV_SRQ_LIMIT)) {
        error = ibverbs.modify_srq(ibv, attr, IBV_SRQ_LIMIT, &cmd, sizeof(cmd));
    }
    return set_errno(error);
}

int provider_query_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attr)
{
    struct {
        COMMAND_HEAD(query_srq);
    } cmd = { };
    sigset_t old;
    int error;

    signals_block(&old);
    error = ibverbs.query_srq(ibv, attr, &cmd, sizeof(cmd));
    signals_restore(&old);
    return set_errno(error);
}

int provider_destroy_srq(struct ibv_srq *ibv)
{
    int error = ibverbs.destroy_srq(ibv);

    if (!error) {
        srq_free((Srq *)ibv);
    }
    return set_errno(error);
}
