/*
 * Completions, from the core's format to the guest's.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "frontend.h"

/* UCX tells an IPv4 header from a GRH by this, as on Mellanox adapters. */
#define USER_SL_IPV4 2

static const uint8_t opcodes[] = {
    [RDMA_OP_WRITE] = PVRDMA_WC_WRITE,
    [RDMA_OP_WRITE_IMM] = PVRDMA_WC_WRITE,
    [RDMA_OP_SEND] = PVRDMA_WC_SEND,
    [RDMA_OP_SEND_IMM] = PVRDMA_WC_SEND,
    [RDMA_OP_READ] = PVRDMA_WC_READ,
    [RDMA_OP_COMPARE_SWAP] = PVRDMA_WC_COMPARE_SWAP,
    [RDMA_OP_FETCH_ADD] = PVRDMA_WC_FETCH_ADD,
    [RDMA_OP_SEND_INV] = PVRDMA_WC_SEND,
    [RDMA_OP_LOCAL_INV] = PVRDMA_WC_LOCAL_INV,
    [RDMA_OP_FAST_REG] = PVRDMA_WC_FAST_REG,
    [RDMA_OP_RECV] = PVRDMA_WC_RECV,
    [RDMA_OP_RECV_WRITE_IMM] = PVRDMA_WC_RECV_WRITE_IMM,
};

/* The verbs API's numbers, where they are not the driver's. */
enum {
    USER_WC_BIND = 5,
    USER_WC_LOCAL_INV = 6,
    USER_WC_FLUSH = 8,
    USER_WC_ATOMIC_WRITE = 9,

    USER_WC_WITH_INV = 1 << 3,
};

static uint32_t user_opcode(RdmaOpcode opcode)
{
    switch (opcode) {
    case RDMA_OP_BIND:
        return USER_WC_BIND;
    case RDMA_OP_LOCAL_INV:
        return USER_WC_LOCAL_INV;
    case RDMA_OP_FLUSH:
        return USER_WC_FLUSH;
    case RDMA_OP_ATOMIC_WRITE:
        return USER_WC_ATOMIC_WRITE;
    default:
        return opcodes[opcode];
    }
}

static bool append_extended(RdmaCq *cq, const RdmaQp *qp, const RdmaWc *wc)
{
    RdmaDevice *dev = cq->obj.dev;
    PvrdmaExtendedCqe cqe = {
        .wr_id = rdma_le64(wc->wr_id),
        .time = rdma_le64(dev->now),
        .status = rdma_le32(wc->status),
        .opcode = rdma_le32(user_opcode(wc->opcode)),
        .byte_len = rdma_le32(wc->byte_len),
        .imm = wc->flags & RDMA_WC_IMM ? GUINT32_TO_BE(wc->imm) :
               wc->flags & RDMA_WC_INV ? rdma_le32(wc->imm) : 0,
        .qpn = rdma_le32(qp->qpn),
        .src_qpn = rdma_le32(wc->src_qpn),
        .flags = rdma_le32((wc->flags & RDMA_WC_GRH ? PVRDMA_WC_GRH : 0) |
                           (wc->flags & RDMA_WC_IMM ? PVRDMA_WC_IMM : 0) |
                           (wc->flags & RDMA_WC_INV ? USER_WC_WITH_INV : 0)),
        .pkey_index = rdma_le16(wc->pkey_index),
        .sl = wc->flags & RDMA_WC_IPV4 ? USER_SL_IPV4 : 0,
    };

    return pvrdma_ring_append(dev, cq->queue, &cqe);
}

static bool append_stock(RdmaCq *cq, const RdmaQp *qp, const RdmaWc *wc)
{
    bool kernel = cq->obj.context == RDMA_KERNEL_CONTEXT;
    bool ipv4 = wc->flags & RDMA_WC_IPV4;
    uint32_t flags = 0;
    PvrdmaCqe cqe = {
        .wr_id = rdma_le64(wc->wr_id),
        .qp = rdma_le64(qp->obj.handle),
        .opcode = rdma_le32(opcodes[wc->opcode]),
        .status = rdma_le32(wc->status),
        .byte_len = rdma_le32(wc->byte_len),
        .src_qpn = rdma_le32(wc->src_qpn),
        .pkey_index = rdma_le16(wc->pkey_index),
        .sl = ipv4 && !kernel ? USER_SL_IPV4 : 0,
        .port = RDMA_PORT_NUMBER,
    };

    if (wc->flags & RDMA_WC_GRH) {
        flags |= PVRDMA_WC_GRH | (kernel ? PVRDMA_WC_NETWORK_TYPE : 0);
        cqe.network_type = ipv4 ? PVRDMA_NETWORK_IPV4 : PVRDMA_NETWORK_IPV6;
    }
    if (wc->flags & RDMA_WC_IMM) {
        flags |= PVRDMA_WC_IMM;
        cqe.imm = GUINT32_TO_BE(wc->imm);
    } else if ((wc->flags & RDMA_WC_INV) && kernel) {
        flags |= PVRDMA_WC_INV;
        cqe.imm = rdma_le32(wc->imm);
    }
    cqe.flags = rdma_le32(flags);
    return pvrdma_ring_append(cq->obj.dev, cq->queue, &cqe);
}

bool pvrdma_complete(RdmaCq *cq, const RdmaQp *qp, const RdmaWc *wc)
{
    pvrdma_of(cq->obj.dev)->completions++;
    return pvrdma_features(&cq->obj) ? append_extended(cq, qp, wc)
                                     : append_stock(cq, qp, wc);
}
