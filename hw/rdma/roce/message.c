/*
 * Placing the packets of a SEND or a WRITE, for both connected transports.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "engine.h"

/* Where a payload goes. */
typedef struct Scatter {
    const RdmaPd *pd;
    const RdmaSgl *sgl;
    uint64_t offset;
} Scatter;

typedef struct Write {
    const RdmaMr *mr;
    uint64_t addr;
    uint32_t left;          /* of the message */
} Write;

bool roce_message_in_order(const RoceQp *q, const RocePacket *pkt,
                           uint32_t flags)
{
    uint32_t full = roce_packet_count(pkt) * roce_qp_mtu(q);

    if ((flags & ROCE_IS_FIRST ? q->resp.message
                               : !(q->resp.message & flags)) ||
        (pkt->segment && pkt->segment != roce_qp_mtu(q))) {
        return false;
    }
    if (!(flags & ROCE_IS_LAST)) {
        return pkt->payload_len == full;
    }
    return pkt->payload_len <= full &&
           (pkt->payload_len || (flags & ROCE_IS_FIRST));
}

static uint8_t take_receive(RoceQp *q)
{
    if (rdma_rq_take(q->qp, 0) == RDMA_ACCEPT) {
        return ROCE_DONE;
    }
    return q->qp->attr.state == RDMA_QPS_ERR ? ROCE_NAK_OPERATION
                                             : ROCE_NOT_READY;
}

static void complete_receive(RoceQp *q, const RocePacket *pkt, uint32_t flags)
{
    rdma_rq_complete(q->qp, &(RdmaWc) {
        .opcode = flags & ROCE_IS_SEND ? RDMA_OP_RECV : RDMA_OP_RECV_WRITE_IMM,
        .byte_len = q->resp.received + pkt->payload_len,
        .imm = pkt->imm,
        .src_qpn = q->qp->attr.dest_qpn,
        .flags = (flags & ROCE_HAS_IMM ? RDMA_WC_IMM : 0) |
                 (flags & ROCE_HAS_IETH ? RDMA_WC_INV : 0) |
                 (pkt->solicited ? RDMA_WC_SOLICITED : 0),
        .pkey_index = q->qp->attr.pkey_index,
    });
}

/* A copy within one guest must not overwrite what it has yet to read. */
static void keep_from_overlap(const RocePacket *pkt, const RdmaMr *mr,
                              uint64_t addr)
{
    RDMA_UNINITIALIZED RoceLoan place;

    if (*pkt->loan->state == ROCE_LOAN_OPEN &&
        (!mr || !rdma_mr_spans(mr, addr, pkt->payload_len, &place) ||
         roce_loans_overlap(pkt->loan, &place))) {
        roce_loan_reclaim(pkt->loan, 0);
    }
}

static int scatter_part(void *opaque, uint32_t offset, const uint8_t *data,
                        uint32_t len)
{
    const Scatter *to = opaque;

    return rdma_sgl_write(to->pd, to->sgl, to->offset + offset, data, len);
}

RdmaStatus roce_scatter(const RocePacket *pkt, const RdmaPd *pd,
                        const RdmaSgl *sgl, uint64_t offset)
{
    if (pkt->loan && pkt->loan->own) {
        uint64_t addr = 0;
        const RdmaMr *mr = rdma_sgl_locate(pd, sgl, offset, pkt->payload_len,
                                           &addr);

        keep_from_overlap(pkt, mr, addr);
    }
    return roce_payload_store(pkt, scatter_part,
                              &(Scatter) { pd, sgl, offset });
}

static uint8_t execute_send(RoceQp *q, const RocePacket *pkt, uint32_t flags,
                            RdmaStatus *status)
{
    RdmaQp *qp = q->qp;
    uint8_t result = take_receive(q);

    if (result != ROCE_DONE) {
        return result;
    }
    *status = q->resp.received + pkt->payload_len > RDMA_MAX_MESSAGE ?
              RDMA_WC_LOC_LEN_ERR :
              roce_scatter(pkt, rdma_rq_pd(qp), &qp->recv->sgl,
                           q->resp.received);
    if (*status != RDMA_WC_SUCCESS) {
        return *status == RDMA_WC_LOC_LEN_ERR ? ROCE_NAK_INVALID
                                              : ROCE_NAK_OPERATION;
    }
    if ((flags & ROCE_HAS_IETH) && !rdma_remote_invalidate(qp, pkt->imm)) {
        return ROCE_NAK_ACCESS;
    }
    if (flags & ROCE_IS_LAST) {
        complete_receive(q, pkt, flags);
    }
    return ROCE_DONE;
}

uint8_t roce_check_access(const RoceQp *q, uint32_t access, uint32_t rkey,
                          uint64_t addr, uint32_t len, const RdmaMr **mr)
{
    if (!(q->qp->attr.access & access) || len > RDMA_MAX_MESSAGE) {
        return ROCE_NAK_INVALID;
    }
    *mr = len ? rdma_remote_resolve(q->qp, rkey, addr, len, access) : NULL;
    return len && !*mr ? ROCE_NAK_ACCESS : ROCE_DONE;
}

/*
 * Programs poll the end of a WRITE's buffer.  So its last byte, or its last
 * aligned word in one piece, lands after all the rest.
 */
static bool write_last(const RdmaMr *mr, uint64_t addr, const void *data,
                       size_t len)
{
    size_t tail = sizeof(uint64_t);

    while (tail > len || (addr + len) % tail) {
        tail /= 2;
    }
    len -= tail;
    if (!rdma_mr_write(mr, addr, data, len)) {
        return false;
    }
    rdma_fence_release();
    return rdma_mr_write(mr, addr + len, (const uint8_t *)data + len, tail);
}

static int write_part(void *opaque, uint32_t offset, const uint8_t *data,
                      uint32_t len)
{
    const Write *to = opaque;
    uint64_t addr = to->addr + offset;

    return (offset + len == to->left ? write_last(to->mr, addr, data, len)
                                     : rdma_mr_write(to->mr, addr, data, len))
           ? ROCE_DONE : ROCE_NAK_ACCESS;
}

static uint8_t execute_write(RoceQp *q, const RocePacket *pkt, uint32_t flags)
{
    RoceResponder *r = &q->resp;
    bool last = flags & ROCE_IS_LAST;
    uint32_t left;
    const RdmaMr *mr;
    uint8_t result;

    if (flags & ROCE_IS_FIRST) {
        r->write_addr = pkt->addr;
        r->write_rkey = pkt->rkey;
        r->write_length = pkt->dma_len;
    }
    left = r->write_length - r->received;
    if (last ? pkt->payload_len != left : pkt->payload_len >= left) {
        return ROCE_NAK_INVALID;
    }
    result = roce_check_access(q, RDMA_ACCESS_REMOTE_WRITE, r->write_rkey,
                               r->write_addr, r->write_length, &mr);
    if (result == ROCE_DONE && (flags & ROCE_HAS_IMM)) {
        result = take_receive(q);
    }
    if (result == ROCE_DONE && mr) {
        Write to = { mr, r->write_addr + r->received, left };

        if (pkt->loan && pkt->loan->own) {
            keep_from_overlap(pkt, mr, to.addr);
        }
        result = roce_payload_store(pkt, write_part, &to);
    }
    if (result == ROCE_DONE && (flags & ROCE_HAS_IMM)) {
        complete_receive(q, pkt, flags);
    }
    return result;
}

uint8_t roce_message_place(RoceQp *q, const RocePacket *pkt, uint32_t flags,
                           RdmaStatus *status)
{
    RdmaDevice *dev = q->engine->dev;

    if (flags & ROCE_IS_SEND) {
        return execute_send(q, pkt, flags, status);
    }
    dev->remote_accesses++;
    dev->last_remote_write = dev->now;
    return execute_write(q, pkt, flags);
}

void roce_message_step(RoceResponder *r, const RocePacket *pkt, uint32_t flags)
{
    if (flags & ROCE_IS_LAST) {
        r->msn = roce_psn_add(r->msn, 1);
        r->message = 0;
        r->received = 0;
    } else {
        r->message = flags & (ROCE_IS_SEND | ROCE_IS_WRITE);
        r->received += pkt->payload_len;
    }
}
