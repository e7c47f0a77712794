/*
 * The mock adapter's queues, and the work that passes through them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <unistd.h>

#include "hw/rdma/work.h"
#include "mock-adapter.h"

#define MAX_SGE 8
#define MAX_PAYLOAD 65536

/* A slot keeps the entries of earlier requests behind its own, as in mlx5. */
typedef struct Request {
    struct ibv_send_wr wr;
    struct ibv_sge sges[MAX_SGE + 1];
} Request;

typedef struct Queue {
    Request *slots;
    unsigned depth, max_sge, head, tail;
} Queue;

typedef struct Cqe {
    struct ibv_wc wc;
    Request request;
    uint32_t scatter;
    uint8_t payload[MOCK_SCATTER_SIZE];
} Cqe;

typedef struct Cq {
    struct ibv_cq ibv;
    GQueue entries;
    bool armed;
} Cq;

typedef struct Srq {
    struct ibv_srq ibv;
    Queue queue;
} Srq;

typedef struct Qp {
    struct ibv_qp ibv;
    Queue sq, rq;
    uint32_t peer;
    bool resolving;
} Qp;

static GList *qps;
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
    Cq cq = { .ibv = { .context = context, .cq_context = cq_context } };

    return g_memdup2(&cq, sizeof(cq));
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

static void complete(Qp *qp, const Cqe *cqe)
{
    Cq *cq = (Cq *)qp->ibv.send_cq;

    if (cqe->wc.status != IBV_WC_SUCCESS) {
        qp->ibv.state = IBV_QPS_ERR;
    }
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
    memcpy(slot->sges, wr->sg_list, wr->num_sge * sizeof(*wr->sg_list));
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

static Cqe pop(Queue *queue)
{
    const Request *slot = &queue->slots[queue->head++ % queue->depth];

    return (Cqe) { .wc.wr_id = slot->wr.wr_id, .request = *slot };
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr,
                     struct ibv_send_wr **bad)
{
    g_assert_cmpint(qp->state, >=, IBV_QPS_RTS);
    g_assert_false(wr->send_flags & IBV_SEND_INLINE);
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
    Qp qp = {
        .ibv = { .context = pd->context, .pd = pd, .send_cq = attr->send_cq,
                 .srq = attr->srq, .qp_num = number++,
                 .qp_type = attr->qp_type },
        .sq = queue_new(attr->cap.max_send_wr, attr->cap.max_send_sge),
        .rq = queue_new(attr->cap.max_recv_wr, attr->cap.max_recv_sge),
    };

    count_user(&qp.ibv, 1);
    qps = g_list_append(qps, g_memdup2(&qp, sizeof(qp)));
    return g_list_last(qps)->data;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    g_assert_false(((Qp *)qp)->resolving);
    count_user(qp, -1);
    qps = g_list_remove(qps, qp);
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

    if (attr_mask & IBV_QP_AV) {
        own->resolving = true;
        err = mock_find_peer(&attr->ah_attr);
        own->resolving = false;
        own->peer = attr->dest_qp_num;
    }
    if (err || !may_move(qp->state, attr->qp_state)) {
        return err ?: EINVAL;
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

/* Moves wc.byte_len bytes between @data and the request's list, with checks. */
static enum ibv_wc_status dma(const struct ibv_pd *pd, const Cqe *cqe,
                              uint8_t *data, bool write)
{
    uint32_t left = cqe->wc.byte_len;

    for (int i = 0; i < cqe->request.wr.num_sge && left; i++) {
        const struct ibv_sge *sge = &cqe->request.sges[i];
        uint32_t part = MIN(left, sge->length);
        uint8_t *memory = mock_resolve(pd, sge->lkey, sge->addr, part,
                                       write ? IBV_ACCESS_LOCAL_WRITE : 0);

        if (!memory) {
            return IBV_WC_LOC_PROT_ERR;
        }
        memcpy(write ? memory : data, write ? data : memory, part);
        data += part;
        left -= part;
    }
    return left ? IBV_WC_LOC_LEN_ERR : IBV_WC_SUCCESS;
}

static enum ibv_wc_status place(const struct ibv_pd *pd, Cqe *cqe,
                                uint8_t *data)
{
    if (!mock.scatters || cqe->wc.byte_len > MOCK_SCATTER_SIZE) {
        return dma(pd, cqe, data, true);
    }
    cqe->scatter = cqe->wc.byte_len;
    memcpy(cqe->payload, data, cqe->scatter);
    return IBV_WC_SUCCESS;
}

static enum ibv_wc_status receive(Qp *qp, const Qp *from, uint8_t *data,
                                  uint32_t length)
{
    struct ibv_srq *srq = qp->ibv.srq;
    Queue *queue = srq ? &((Srq *)srq)->queue : &qp->rq;
    Cqe cqe;

    if (queue->head == queue->tail) {
        return IBV_WC_RNR_RETRY_EXC_ERR;
    }
    cqe = pop(queue);
    cqe.wc.opcode = IBV_WC_RECV;
    cqe.wc.src_qp = from->ibv.qp_num;
    cqe.wc.byte_len = length;
    cqe.wc.status = place(srq ? srq->pd : qp->ibv.pd, &cqe, data);
    complete(qp, &cqe);
    return cqe.wc.status ? IBV_WC_REM_OP_ERR : IBV_WC_SUCCESS;
}

static Qp *find_receiver(uint32_t number)
{
    for (GList *link = qps; link; link = link->next) {
        struct ibv_qp *qp = link->data;

        if (qp->qp_num == number && qp->state >= IBV_QPS_RTR &&
            qp->state != IBV_QPS_ERR) {
            return link->data;
        }
    }
    return NULL;
}

static enum ibv_wc_status execute(Qp *qp, Cqe *cqe)
{
    static uint8_t buffer[RDMA_GRH_SIZE + MAX_PAYLOAD];
    const struct ibv_send_wr *wr = &cqe->request.wr;
    uint32_t header = qp->ibv.qp_type == IBV_QPT_UD ? RDMA_GRH_SIZE : 0;
    Qp *peer = find_receiver(header ? wr->wr.ud.remote_qpn : qp->peer);
    uint8_t *data = buffer + header;
    uint32_t length = 0;
    uint8_t *remote;

    for (int i = 0; i < wr->num_sge; i++) {
        length += cqe->request.sges[i].length;
    }
    g_assert_cmpuint(length, <=, MAX_PAYLOAD);
    cqe->wc.byte_len = length;
    if (!peer) {
        return header ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR;
    }
    switch (wr->opcode) {
    case IBV_WR_SEND:
        return dma(qp->ibv.pd, cqe, data, false) ?:
               receive(peer, qp, buffer, header + length);
    case IBV_WR_RDMA_WRITE:
        remote = mock_resolve(peer->ibv.pd, wr->wr.rdma.rkey,
                              wr->wr.rdma.remote_addr, length,
                              IBV_ACCESS_REMOTE_WRITE);
        return remote ? dma(qp->ibv.pd, cqe, remote, false)
                      : IBV_WC_REM_ACCESS_ERR;
    case IBV_WR_RDMA_READ:
        remote = mock_resolve(peer->ibv.pd, wr->wr.rdma.rkey,
                              wr->wr.rdma.remote_addr, length,
                              IBV_ACCESS_REMOTE_READ);
        return remote ? place(qp->ibv.pd, cqe, remote) : IBV_WC_REM_ACCESS_ERR;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        remote = mock_resolve(peer->ibv.pd, wr->wr.atomic.rkey,
                              wr->wr.atomic.remote_addr, RDMA_ATOMIC_SIZE,
                              IBV_ACCESS_REMOTE_ATOMIC);
        g_assert_nonnull(remote);
        memcpy(data, remote, RDMA_ATOMIC_SIZE);
        *(uint64_t *)remote += wr->wr.atomic.compare_add;
        /* mlx5 takes the first entry for the whole, whatever its length. */
        cqe->request.sges[0].length = RDMA_ATOMIC_SIZE;
        return place(qp->ibv.pd, cqe, data);
    default:
        g_assert_not_reached();
    }
}

unsigned mock_run(void)
{
    MOCK_LOCK_GUARD();
    unsigned count = 0;

    for (GList *link = qps; link; link = link->next) {
        Qp *qp = link->data;

        for (; qp->sq.head != qp->sq.tail; count++) {
            Cqe cqe = pop(&qp->sq);

            cqe.wc.status = qp->ibv.state == IBV_QPS_ERR ? IBV_WC_WR_FLUSH_ERR
                                                         : execute(qp, &cqe);
            complete(qp, &cqe);
        }
        while (qp->ibv.state == IBV_QPS_ERR && qp->rq.head != qp->rq.tail) {
            Cqe cqe = pop(&qp->rq);

            cqe.wc.status = IBV_WC_WR_FLUSH_ERR;
            complete(qp, &cqe);
            count++;
        }
    }
    return count;
}
