/*
 * How the mock adapter carries out requests.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/work.h"
#include "mock-queues.h"

#define MAX_PAYLOAD 65536

static Cqe pop(Queue *queue)
{
    const Request *slot = &queue->slots[queue->head++ % queue->depth];

    return (Cqe) { .wc.wr_id = slot->wr.wr_id, .request = *slot };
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
                                  uint32_t length, const struct ibv_send_wr *wr)
{
    struct ibv_srq *srq = qp->ibv.srq;
    Queue *queue = srq ? &((Srq *)srq)->queue : &qp->rq;
    Cqe cqe;

    if (queue->head == queue->tail) {
        return IBV_WC_RNR_RETRY_EXC_ERR;
    }
    if (wr->opcode == IBV_WR_SEND_WITH_INV &&
        !mock_invalidate(wr->invalidate_rkey)) {
        return IBV_WC_REM_INV_REQ_ERR;
    }
    cqe = pop(queue);
    if (wr->opcode == IBV_WR_SEND_WITH_INV) {
        cqe.wc.wc_flags = IBV_WC_WITH_INV;
        cqe.wc.invalidated_rkey = wr->invalidate_rkey;
    }
    cqe.wc.opcode = IBV_WC_RECV;
    cqe.wc.src_qp = from->ibv.qp_num;
    cqe.wc.byte_len = length;
    cqe.wc.status = place(srq ? srq->pd : qp->ibv.pd, &cqe, data);
    mock_complete(qp, &cqe);
    return cqe.wc.status ? IBV_WC_REM_OP_ERR : IBV_WC_SUCCESS;
}

static Qp *find_receiver(uint32_t number)
{
    for (GList *link = mock_qps; link; link = link->next) {
        struct ibv_qp *qp = link->data;

        if (qp->qp_num == number && qp->state >= IBV_QPS_RTR &&
            qp->state != IBV_QPS_ERR) {
            return link->data;
        }
    }
    return NULL;
}

/* mock-send-ex.c has put the operands in those of an atomic. */
static enum ibv_wc_status execute_extended(const Qp *peer,
                                           const struct ibv_send_wr *wr)
{
    bool flush = wr->opcode == MOCK_WR_FLUSH;
    unsigned access = flush ? RDMA_ACCESS_FLUSH_GLOBAL
                            : IBV_ACCESS_REMOTE_WRITE;
    uint8_t *remote = mock_resolve(peer->ibv.pd, wr->wr.atomic.rkey,
                                   wr->wr.atomic.remote_addr,
                                   wr->wr.atomic.compare_add, access);

    if (!remote || !(peer->access & access)) {
        return IBV_WC_REM_ACCESS_ERR;
    }
    if (!flush) {
        g_assert_cmpint(wr->opcode, ==, IBV_WR_ATOMIC_WRITE);
        memcpy(remote, &wr->wr.atomic.swap, RDMA_ATOMIC_SIZE);
    }
    return IBV_WC_SUCCESS;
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
    if (wr->opcode == IBV_WR_BIND_MW) {
        return mock_bind(&qp->ibv, wr) ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR;
    }
    if (wr->opcode == IBV_WR_LOCAL_INV) {
        return mock_invalidate(wr->invalidate_rkey) ? IBV_WC_SUCCESS
                                                    : IBV_WC_MW_BIND_ERR;
    }
    if (!peer) {
        return qp->ibv.qp_type == IBV_QPT_RC ? IBV_WC_RETRY_EXC_ERR
                                             : IBV_WC_SUCCESS;
    }
    switch (wr->opcode) {
    case IBV_WR_SEND:
    case IBV_WR_SEND_WITH_INV:
        return dma(qp->ibv.pd, cqe, data, false) ?:
               receive(peer, qp, buffer, header + length, wr);
    case IBV_WR_RDMA_WRITE:
        remote = mock_resolve_remote(&peer->ibv, wr, length,
                                     IBV_ACCESS_REMOTE_WRITE);
        return remote ? dma(qp->ibv.pd, cqe, remote, false)
                      : IBV_WC_REM_ACCESS_ERR;
    case IBV_WR_RDMA_READ:
        remote = mock_resolve_remote(&peer->ibv, wr, length,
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
        return execute_extended(peer, wr);
    }
}

unsigned mock_run(void)
{
    MOCK_LOCK_GUARD();
    unsigned count = 0;

    for (GList *link = mock_qps; link; link = link->next) {
        Qp *qp = link->data;

        for (; qp->sq.head != qp->sq.tail; count++) {
            Cqe cqe = pop(&qp->sq);

            cqe.wc.status = qp->ibv.state == IBV_QPS_ERR ? IBV_WC_WR_FLUSH_ERR
                                                         : execute(qp, &cqe);
            mock_complete(qp, &cqe);
        }
        while (qp->ibv.state == IBV_QPS_ERR && qp->rq.head != qp->rq.tail) {
            Cqe cqe = pop(&qp->rq);

            cqe.wc.status = IBV_WC_WR_FLUSH_ERR;
            mock_complete(qp, &cqe);
            count++;
        }
    }
    return count;
}
