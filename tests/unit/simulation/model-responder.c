/*
 * The model's responder.  Unlike ours it acknowledges only what asks for it,
 * and repeats only the READs that it remembers.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "model-qp.h"

/* An adapter tells how many receives it has; any code but 31 will do. */
#define SOME_CREDITS 4

static RocePacket response(ModelQp *q, uint8_t opcode, uint32_t psn)
{
    RocePacket pkt = model_packet(q, opcode, psn);

    pkt.syndrome = q->kind == MODEL_RXE ? ROCE_ACK_NO_CREDITS : SOME_CREDITS;
    pkt.msn = model_psn(q->resp.msn);
    return pkt;
}

static void send_ack(ModelQp *q, uint32_t psn)
{
    RocePacket pkt = response(q, ROCE_ACKNOWLEDGE, psn);

    q->resp.ack_owed = false;
    model_send(q, &pkt, 0);
}

/* An adapter lets one ACK answer a batch. */
void model_responder_run(ModelQp *q)
{
    if (q->resp.ack_owed) {
        send_ack(q, q->resp.ack_psn - 1);
    }
}

static void send_nak(ModelQp *q, uint8_t syndrome)
{
    RocePacket pkt = response(q, ROCE_ACKNOWLEDGE, q->resp.expected_psn);

    model_responder_run(q);
    pkt.syndrome = syndrome;
    model_send(q, &pkt, 0);
    q->failed = syndrome > ROCE_NAK_SEQUENCE;
}

static bool may_access(ModelQp *q, const RocePacket *pkt, uint32_t length)
{
    const TestMr *mr = q->qp->mr;

    return !length ||
           ((pkt->rkey == mr->key ||
             (pkt->rkey && model_find_window(q, pkt->rkey))) &&
            rdma_range_within(pkt->addr, length, mr->start, mr->length));
}

/* @anew is whether the first packet says that it is the first. */
static void send_read_data(ModelQp *q, const RocePacket *request, bool anew)
{
    uint32_t packets = model_packets(q, request->dma_len);

    for (uint32_t i = 0; i < packets; i++) {
        RocePacket pkt = response(q, roce_opcode_part(ROCE_READ_RESPONSE_ONLY,
                                                      anew && !i,
                                                      i + 1 == packets),
                                  request->psn + i);
        uint32_t done = i * q->mtu;

        pkt.payload_len = MIN(request->dma_len - done, q->mtu);
        model_send(q, &pkt, request->addr - q->qp->mr->start + done);
    }
}

/* For all but a READ. */
static void send_result(ModelQp *q, const ModelResource *resource)
{
    bool atomic = roce_opcode_flags[resource->opcode] & ROCE_IS_ATOMIC;
    RocePacket pkt = response(q, atomic ? ROCE_ATOMIC_ACKNOWLEDGE
                                        : ROCE_READ_RESPONSE_ONLY,
                              resource->psn);

    pkt.original = resource->original;
    model_send(q, &pkt, 0);
}

static void execute_atomic(ModelQp *q, const RocePacket *pkt,
                           ModelResource *resource)
{
    uint64_t offset = pkt->addr - q->qp->mr->start;
    uint64_t word = test_mr_word(q->qp->mr, offset);

    resource->original = word;
    if (pkt->opcode == ROCE_FETCH_ADD) {
        word += pkt->swap_add;
    } else if (pkt->opcode == ROCE_ATOMIC_WRITE) {
        rdma_put_be64((uint8_t *)&word, pkt->swap_add);
    } else if (word == pkt->compare) {
        word = pkt->swap_add;
    }
    test_mr_put(q->qp->mr, offset, &word, sizeof(word));
}

/* The oldest resource is reused, whether or not the requester is done. */
static void execute_fetch(ModelQp *q, const RocePacket *pkt)
{
    ModelResponder *r = &q->resp;
    bool read = pkt->opcode == ROCE_READ_REQUEST;
    uint32_t length = roce_opcode_flags[pkt->opcode] & ROCE_HAS_RETH ?
                      pkt->dma_len : RDMA_ATOMIC_SIZE;
    ModelResource *resource = &r->resources[r->next_resource++ % q->depth];

    if (!may_access(q, pkt, length)) {
        send_nak(q, ROCE_NAK_ACCESS);
        return;
    }
    *resource = (ModelResource) {
        .opcode = pkt->opcode,
        .psn = pkt->psn,
        .packets = read ? model_packets(q, length) : 1,
        .addr = pkt->addr,
        .length = length,
        .rkey = length ? pkt->rkey : 0,
    };
    r->msn++;
    r->ack_owed = false;
    r->expected_psn = model_psn(pkt->psn + resource->packets);
    if (read) {
        send_read_data(q, pkt, true);
    } else {
        r->ack_psn = r->expected_psn;
        if (pkt->opcode != ROCE_FLUSH) {
            execute_atomic(q, pkt, resource);
        }
        send_result(q, resource);
    }
}

/* Returns a NAK's syndrome, or 0. */
static uint8_t store(ModelQp *q, const RocePacket *pkt, uint32_t flags)
{
    ModelResponder *r = &q->resp;
    const PvrdmaRecvWqe *wqe = model_ring_peek(&q->qp->rq, 0);
    bool is_send = flags & ROCE_IS_SEND;
    uint64_t offset;

    if (!wqe && (is_send || (flags & ROCE_HAS_IMM))) {
        return ROCE_AETH_RNR | q->options.min_rnr_timer;
    }
    if (flags & ROCE_HAS_RETH) {
        if (!may_access(q, pkt, pkt->dma_len)) {
            return ROCE_NAK_ACCESS;
        }
        r->write_addr = pkt->addr;
        r->room = pkt->dma_len;
    } else if (is_send) {
        r->room = model_sges_length(wqe + 1, wqe->num_sge);
    }
    if (r->received + pkt->payload_len > r->room || pkt->payload_len > q->mtu ||
        (!(flags & ROCE_IS_LAST) && pkt->payload_len != q->mtu)) {
        return ROCE_NAK_INVALID;
    }
    if (flags & ROCE_HAS_IETH) {
        uint32_t *window = model_find_window(q, pkt->imm);

        if (!window) {
            return ROCE_NAK_ACCESS;
        }
        *window = 0;
    }
    offset = is_send ? model_sges_offset(q, wqe + 1)
                     : r->write_addr - q->qp->mr->start;
    test_mr_put(q->qp->mr, offset + r->received, pkt->payload,
                pkt->payload_len);
    r->received += pkt->payload_len;
    return 0;
}

static void step_past(ModelQp *q, const RocePacket *pkt, uint32_t flags)
{
    ModelResponder *r = &q->resp;

    r->expected_psn = model_psn(pkt->psn + 1);
    r->ack_psn = r->expected_psn;
    r->message = flags & (ROCE_IS_SEND | ROCE_IS_WRITE);
    if (flags & ROCE_IS_LAST) {
        if (flags & (ROCE_IS_SEND | ROCE_HAS_IMM)) {
            model_complete_receive(q, RDMA_WC_SUCCESS, r->received,
                                   flags & ROCE_HAS_IETH ?
                                   pkt->imm : GUINT32_TO_BE(pkt->imm));
        }
        r->msn++;
        r->message = 0;
        r->received = 0;
    }
}

static void receive_unreliable(ModelQp *q, const RocePacket *pkt,
                               uint32_t flags)
{
    ModelResponder *r = &q->resp;
    bool first = flags & ROCE_IS_FIRST;

    r->received = first ? 0 : r->received;
    if ((first || (pkt->psn == r->expected_psn && (r->message & flags))) &&
        !store(q, pkt, flags)) {
        step_past(q, pkt, flags);
    } else {
        r->message = 0;
    }
}

static void execute_data(ModelQp *q, const RocePacket *pkt, uint32_t flags)
{
    ModelResponder *r = &q->resp;
    uint8_t syndrome = store(q, pkt, flags);

    if (syndrome) {
        send_nak(q, syndrome);
        /* rxe follows an RNR NAK with one for the gap; an adapter is silent. */
        r->nak_sent = q->kind != MODEL_RXE;
        return;
    }
    step_past(q, pkt, flags);
    r->ack_owed |= pkt->ack_request;
    if (q->kind == MODEL_RXE) {
        model_responder_run(q);
    }
}

static void repeat_read(ModelQp *q, const RocePacket *pkt,
                        ModelResource *resource)
{
    q->resp.refused_read |= pkt->addr < resource->addr;
    if (pkt->addr < resource->addr || pkt->dma_len > resource->length ||
        pkt->addr + pkt->dma_len > resource->addr + resource->length ||
        !may_access(q, pkt, pkt->dma_len)) {
        return;
    }
    if (q->kind != MODEL_RXE) {
        send_read_data(q, pkt, true);
    } else if (pkt->rkey == resource->rkey) {
        /* rxe goes on in mid-message, and forgets what came before. */
        resource->addr = pkt->addr;
        send_read_data(q, pkt, pkt->psn == resource->psn);
    }
}

static void take_duplicate(ModelQp *q, const RocePacket *pkt, uint32_t flags)
{
    ModelResponder *r = &q->resp;

    if (flags & (ROCE_IS_SEND | ROCE_IS_WRITE)) {
        send_ack(q, (q->kind == MODEL_RXE ? r->ack_psn : r->expected_psn) - 1);
        return;
    }
    for (uint32_t i = 0; i < q->depth; i++) {
        ModelResource *resource = &r->resources[i];

        if (model_psn(pkt->psn - resource->psn) >= resource->packets ||
            (resource->opcode == ROCE_READ_REQUEST) !=
            (pkt->opcode == ROCE_READ_REQUEST)) {
            continue;
        }
        if (flags & ROCE_IS_READ) {
            repeat_read(q, pkt, resource);
        } else {
            send_result(q, resource);
        }
    }
}

void model_responder_receive(ModelQp *q, const RocePacket *pkt)
{
    ModelResponder *r = &q->resp;
    uint32_t flags = roce_opcode_flags[pkt->opcode];
    int32_t order = model_psn_order(pkt->psn, r->expected_psn);

    if (!model_is_reliable(q)) {
        receive_unreliable(q, pkt, flags);
        return;
    }
    if (order < 0) {
        take_duplicate(q, pkt, flags);
        return;
    }
    if (order > 0) {
        /* One NAK for each gap, even if that one is lost. */
        if (!r->nak_sent) {
            r->nak_sent = true;
            send_nak(q, ROCE_NAK_SEQUENCE);
        }
        return;
    }

    r->nak_sent = false;
    if (flags & ROCE_IS_FIRST ? r->message : !(r->message & flags)) {
        send_nak(q, ROCE_NAK_INVALID);
    } else if (flags & ROCE_HAS_REPLY) {
        execute_fetch(q, pkt);
    } else {
        execute_data(q, pkt, flags);
    }
}
