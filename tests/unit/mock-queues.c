/*
 * The mock adapter's queues.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <unistd.h>

#include "mock-queues.h"

GList *mock_qps;
/* The completion channel: a pipe of pointers to CQs. */
static int events[2];

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    g_assert_no_errno(pipe(events));
    return g_memdup2(&(struct ibv_comp_channel) { context, events[0] },
                     sizeof(struct ibv_comp_channel));
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    close(events[0]);
    close(events[1]);
    g_free(channel);
    return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq,
                     void **context)
{
    if (read(events[0], cq, sizeof(*cq)) < 0) {
        return -1;
    }
    *context = (*cq)->cq_context;
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned nevents)
{
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe,
                             void *cq_context,
                             struct ibv_comp_channel *channel, int vector)
{
    Cq cq = { { .context = context, .cq_context = cq_context, .cqe = cqe } };

    return g_memdup2(&cq, sizeof(cq));
}

int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
    g_assert_cmpuint(((Cq *)cq)->entries.length, <=, cqe);
    cq->cqe = cqe;
    return 0;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    g_queue_clear_full(&((Cq *)cq)->entries, g_free);
    g_free(cq);
    return 0;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited)
{
    ((Cq *)cq)->armed = true;
    return 0;
}

void mock_complete(Qp *qp, const Cqe *cqe)
{
    Cq *cq = (Cq *)qp->ibv.send_cq;

    if (cqe->wc.status != IBV_WC_SUCCESS) {
        qp->ibv.state = IBV_QPS_ERR;
    }
    g_assert_cmpuint(cq->entries.length, <, cq->ibv.cqe);
    g_queue_push_tail(&cq->entries, g_memdup2(cqe, sizeof(*cqe)));
    if (cq->armed) {
        cq->armed = false;
        g_assert_no_errno(write(events[1], &cq, sizeof(cq)));
    }
}

static int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
    g_autofree Cqe *cqe = g_queue_pop_head(&((Cq *)cq)->entries);
    uint32_t done = 0;

    if (!cqe) {
        return 0;
    }
    for (int i = 0; i < MAX_SGE && done < cqe->scatter; i++) {
        const struct ibv_sge *sge = &cqe->request.sges[i];
        uint32_t part = MIN(cqe->scatter - done, sge->length);

        if (part) {
            memcpy((void *)(uintptr_t)sge->addr, cqe->payload + done, part);
        }
        done += part;
    }
    *wc = cqe->wc;
    wc->status = done < cqe->scatter ? IBV_WC_LOC_LEN_ERR : wc->status;
    return 1;
}

static Queue queue_new(unsigned depth, unsigned max_sge)
{
    g_assert_cmpuint(max_sge, <=, MAX_SGE);
    return (Queue) { g_new0(Request, depth), depth, max_sge };
}

static int push(Queue *queue, const struct ibv_send_wr *wr)
{
    Request *slot = &queue->slots[queue->tail % queue->depth];

    g_assert_cmpuint(wr->num_sge, <=, queue->max_sge);
    if (queue->tail - queue->head == queue->depth) {
        return -ENOMEM;
    }
    slot->wr = *wr;
    for (int i = 0; i < wr->num_sge; i++) {
        /* Some adapters would take that for 2 GiB. */
        g_assert_cmpuint(wr->sg_list[i].length, !=, 0);
        slot->sges[i] = wr->sg_list[i];
    }
    slot->sges[wr->num_sge] = (struct ibv_sge) { 0 };
    queue->tail++;
    return 0;
}

static int push_recv(Queue *queue, const struct ibv_recv_wr *wr)
{
    return push(queue, &(struct ibv_send_wr) {
        .wr_id = wr->wr_id, .sg_list = wr->sg_list, .num_sge = wr->num_sge,
    });
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr,
                     struct ibv_send_wr **bad)
{
    g_assert_cmpint(qp->state, >=, IBV_QPS_RTS);
    g_assert_false(wr->send_flags & IBV_SEND_INLINE);
    if (wr->opcode == IBV_WR_BIND_MW) {
        struct ibv_send_wr copy = mock_prepare_bind(wr);

        return mock.refuses_binds ? EINVAL : push(&((Qp *)qp)->sq, &copy);
    }
    return push(&((Qp *)qp)->sq, wr);
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr,
                     struct ibv_recv_wr **bad)
{
    MOCK_LOCK_GUARD();

    g_assert_cmpint(qp->state, !=, IBV_QPS_RESET);
    return push_recv(&((Qp *)qp)->rq, wr);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr,
                         struct ibv_recv_wr **bad)
{
    return push_recv(&((Srq *)srq)->queue, wr);
}

const struct ibv_context_ops mock_ops = {
    .alloc_mw = mock_alloc_mw,
    .dealloc_mw = mock_dealloc_mw,
    .poll_cq = poll_cq,
    .req_notify_cq = req_notify_cq,
    .post_send = post_send,
    .post_recv = post_recv,
    .post_srq_recv = post_srq_recv,
};

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd,
                               struct ibv_srq_init_attr *attr)
{
    Srq srq = {
        .ibv = { .context = pd->context, .pd = pd },
        .queue = queue_new(attr->attr.max_wr, attr->attr.max_sge),
    };

    g_atomic_int_inc(&pd->handle);
    return g_memdup2(&srq, sizeof(srq));
}

int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
    Queue *old = &((Srq *)srq)->queue;
    Queue queue;

    g_assert_cmpint(mask, ==, IBV_SRQ_MAX_WR);
    if (mock.lacks_calls) {
        return mock_refuse(EOPNOTSUPP);
    }
    g_assert_cmpuint(old->tail - old->head, <=, attr->max_wr);
    queue = queue_new(attr->max_wr, old->max_sge);
    while (old->head != old->tail) {
        queue.slots[queue.tail++] = old->slots[old->head++ % old->depth];
    }
    g_free(old->slots);
    *old = queue;
    return 0;
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
    g_assert_cmpuint(srq->handle, ==, 0);
    g_atomic_int_add(&srq->pd->handle, -1);
    g_free(((Srq *)srq)->queue.slots);
    g_free(srq);
    return 0;
}

static void count_user(struct ibv_qp *qp, int step)
{
    g_atomic_int_add(&qp->pd->handle, step);
    if (qp->srq) {
        qp->srq->handle += step;
    }
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
    static uint32_t number = 0x100;
    Qp *qp;

    if (attr->qp_type == IBV_QPT_UC && mock.lacks_calls) {
        errno = EOPNOTSUPP;
        return NULL;
    }
    qp = g_new0(Qp, 1);
    qp->ibv = (struct ibv_qp) {
        .context = pd->context, .pd = pd, .send_cq = attr->send_cq,
        .srq = attr->srq, .qp_num = number++, .qp_type = attr->qp_type,
    };
    qp->sq = queue_new(attr->cap.max_send_wr, attr->cap.max_send_sge);
    qp->rq = queue_new(attr->cap.max_recv_wr, attr->cap.max_recv_sge);
    count_user(&qp->ibv, 1);
    mock_qps = g_list_append(mock_qps, qp);
    return &qp->ibv;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    g_assert_false(((Qp *)qp)->resolving);
    if (mock_is_bound(0, qp)) {
        return mock_refuse(EBUSY);
    }
    count_user(qp, -1);
    mock_qps = g_list_remove(mock_qps, qp);
    g_free(((Qp *)qp)->sq.slots);
    g_free(((Qp *)qp)->rq.slots);
    g_free(qp);
    return 0;
}

static bool may_move(enum ibv_qp_state from, enum ibv_qp_state to)
{
    return to == IBV_QPS_RTR ? from == IBV_QPS_INIT
                             : to <= IBV_QPS_INIT || from != IBV_QPS_RESET;
}

/* As in Linux, the state is checked after the peer has been found. */
int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    MOCK_LOCK_GUARD();
    Qp *own = (Qp *)qp;
    int err = 0;

    g_assert_false(qp->qp_type != IBV_QPT_RC &&
                   (attr_mask & (IBV_QP_TIMEOUT | IBV_QP_MIN_RNR_TIMER)));
    if (attr_mask & IBV_QP_AV) {
        own->resolving = true;
        err = mock_find_peer(&attr->ah_attr);
        own->resolving = false;
        own->peer = attr->dest_qp_num;
    }
    if (err || !may_move(qp->state, attr->qp_state)) {
        return err ?: EINVAL;
    }
    if (attr_mask & IBV_QP_ACCESS_FLAGS) {
        own->access = attr->qp_access_flags;
    }
    if (attr->qp_state == IBV_QPS_RESET) {
        own->sq.head = own->sq.tail;
        own->rq.head = own->rq.tail;
    }
    qp->state = attr->qp_state;
    return 0;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
                 struct ibv_qp_init_attr *init)
{
    MOCK_LOCK_GUARD();

    *attr = (struct ibv_qp_attr) { .qp_state = qp->state };
    return 0;
}
