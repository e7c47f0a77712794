/*
 * The model's QPs, and their way to the guest's rings and to the wire.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "model-qp.h"

struct Model {
    ModelKind kind;
    GPtrArray *qps;
};

Model *model_new(ModelKind kind)
{
    Model *model = g_new(Model, 1);

    *model = (Model) { kind, g_ptr_array_new_with_free_func(g_free) };
    return model;
}

void model_free(Model *model)
{
    g_ptr_array_free(model->qps, true);
    g_free(model);
}

const char *model_name(const Model *model)
{
    if (!model) {
        return "pvrdma";
    }
    return model->kind == MODEL_RXE ? "rxe" : "mlx5";
}

bool model_has_annex_19(const Model *model)
{
    return !model || model->kind == MODEL_RXE;
}

void model_connect(Model *model, TestQp *qp, TestQp *peer,
                   const TestOptions *options)
{
    ModelQp *q = g_new(ModelQp, 1);

    qp->peer = peer;
    *q = (ModelQp) {
        .kind = model->kind,
        .qp = qp,
        .options = *options,
        .mtu = rdma_mtu_bytes(options->mtu),
        .depth = 1,
        .req = { .first_psn = options->psn, .acked_psn = options->psn,
                 .next_psn = options->psn, .timeout_at = RDMA_NEVER,
                 .rnr_until = RDMA_NEVER },
        .resp.expected_psn = options->psn,
    };
    /* Both makers round the depth up to a power of two. */
    while (q->depth < options->max_rd_atomic) {
        q->depth *= 2;
    }
    g_assert_cmpuint(q->depth, <=, MODEL_MAX_DEPTH);
    g_ptr_array_add(model->qps, q);
}

const void *model_ring_peek(const TestRing *ring, uint32_t n)
{
    size_t slot = (ring->state->head + n) & (ring->depth - 1);

    return n < test_ring_count(ring) ? ring->slots + slot * ring->stride : NULL;
}

static void complete(TestCq *cq, uint64_t id, RdmaStatus status,
                     uint32_t length, uint32_t imm)
{
    void *slot = test_ring_push(&cq->ring);

    if (cq->context->features) {
        *(PvrdmaExtendedCqe *)slot = (PvrdmaExtendedCqe) {
            .wr_id = id, .status = status, .byte_len = length, .imm = imm,
        };
    } else {
        *(PvrdmaCqe *)slot = (PvrdmaCqe) {
            .wr_id = id, .status = status, .byte_len = length, .imm = imm,
        };
    }
}

void model_complete_send(ModelQp *q, RdmaStatus status)
{
    const PvrdmaSendWqe *wqe = test_ring_pop(&q->qp->sq);

    q->req.started -= q->req.started > 0;
    q->failed |= status != RDMA_WC_SUCCESS;
    if (q->failed || (wqe->flags & RDMA_SEND_SIGNALED)) {
        complete(q->qp->send_cq, wqe->wr_id, status, 0, 0);
    }
}

void model_complete_receive(ModelQp *q, RdmaStatus status, uint32_t length,
                            uint32_t imm)
{
    const PvrdmaRecvWqe *wqe = test_ring_pop(&q->qp->rq);

    complete(q->qp->recv_cq, wqe->wr_id, status, length, imm);
}

uint64_t model_sges_offset(const ModelQp *q, const void *sges)
{
    return ((const PvrdmaSge *)sges)->addr - q->qp->mr->start;
}

uint32_t model_sges_length(const void *sges, uint32_t count)
{
    const PvrdmaSge *sge = sges;
    uint32_t length = 0;

    while (count--) {
        length += sge[count].length;
    }
    return length;
}

RocePacket model_packet(const ModelQp *q, uint8_t opcode, uint32_t psn)
{
    RocePacket pkt = test_packet(q->qp->peer, opcode, psn);

    pkt.ack_request = false;
    return pkt;
}

void model_send(ModelQp *q, RocePacket *pkt, uint64_t offset)
{
    uint8_t payload[ROCE_MAX_PAYLOAD];

    if (pkt->payload_len && !pkt->payload) {
        test_mr_get(q->qp->mr, offset, payload, pkt->payload_len);
        pkt->payload = payload;
    }
    g_queue_push_tail_link(&q->qp->host->sent, &test_frame_new(pkt)->link);
    pkt->payload = NULL;
}

uint32_t *model_find_window(ModelQp *q, uint32_t key)
{
    for (int i = 0; i < MODEL_WINDOWS; i++) {
        if (q->windows[i] == key) {
            return &q->windows[i];
        }
    }
    return NULL;
}

void model_receive(Model *model, const RocePacket *pkt)
{
    for (unsigned i = 0; i < model->qps->len; i++) {
        ModelQp *q = g_ptr_array_index(model->qps, i);

        if (q->qp->qpn != pkt->dest_qpn || q->failed) {
            continue;
        }
        g_assert_cmpuint(pkt->segment, ==, 0);
        if (roce_opcode_flags[pkt->opcode] & ROCE_IS_REQUEST) {
            model_responder_receive(q, pkt);
        } else {
            model_requester_receive(q, pkt);
        }
    }
}

static void flush(ModelQp *q)
{
    while (test_ring_count(&q->qp->sq)) {
        model_complete_send(q, RDMA_WC_FLUSH_ERR);
    }
    while (test_ring_count(&q->qp->rq)) {
        model_complete_receive(q, RDMA_WC_FLUSH_ERR, 0, 0);
    }
}

void model_run(Model *model)
{
    for (unsigned i = 0; i < model->qps->len; i++) {
        ModelQp *q = g_ptr_array_index(model->qps, i);

        if (!q->failed) {
            model_responder_run(q);
            model_requester_run(q);
        }
        if (q->failed) {
            flush(q);
        }
    }
}

int64_t model_deadline(const Model *model)
{
    int64_t deadline = RDMA_NEVER;

    for (unsigned i = 0; i < model->qps->len; i++) {
        const ModelQp *q = g_ptr_array_index(model->qps, i);

        if (!q->failed) {
            deadline = MIN(deadline, MIN(q->req.timeout_at, q->req.rnr_until));
        }
    }
    return deadline;
}

bool model_has_refused_read(const Model *model, const TestQp *qp)
{
    for (unsigned i = 0; i < model->qps->len; i++) {
        const ModelQp *q = g_ptr_array_index(model->qps, i);

        if (q->qp == qp) {
            return q->resp.refused_read;
        }
    }
    return false;
}
