/*
 * Work requests, from the guest's format to the core's.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/packet.h"
#include "frontend.h"

#define SEND_FLAGS (RDMA_SEND_FENCE | RDMA_SEND_SIGNALED | \
                    RDMA_SEND_SOLICITED | RDMA_SEND_INLINE)
#define AV_PORT_SHIFT 24
#define AV_CLASS_SHIFT 20
#define AV_UNUSED_SHIFT 28

static RdmaStatus read_sgl(RdmaDevice *rdma, const RdmaQueue *ring,
                           uint64_t addr, uint32_t count, RdmaSgl *sgl)
{
    G_STATIC_ASSERT(sizeof(RdmaSge) == sizeof(PvrdmaSge));
    G_STATIC_ASSERT(offsetof(RdmaSge, lkey) == offsetof(PvrdmaSge, lkey));

    sgl->count = 0;
    sgl->length = 0;
    if (count > ring->max_sge ||
        !rdma_memory_read(&rdma->memory, addr, sgl->sge,
                          count * sizeof(PvrdmaSge))) {
        return RDMA_WC_LOC_QP_OP_ERR;
    }
    sgl->count = count;
    for (RdmaSge *sge = sgl->sge; sge < sgl->sge + count; sge++) {
        sge->addr = rdma_le64(sge->addr);
        sge->length = rdma_le32(sge->length);
        sge->lkey = rdma_le32(sge->lkey);
        sgl->length += sge->length;
    }
    return RDMA_WC_SUCCESS;
}

RdmaStatus pvrdma_read_recv(RdmaDevice *rdma, RdmaQueue *ring, RdmaRecvWr *wr)
{
    uint64_t slot = pvrdma_ring_slot(ring, 0);
    PvrdmaRecvWqe wqe = { .num_sge = UINT32_MAX };

    rdma_memory_read(&rdma->memory, slot, &wqe, sizeof(wqe));
    wr->wr_id = rdma_le64(wqe.wr_id);
    return read_sgl(rdma, ring, slot + sizeof(wqe), rdma_le32(wqe.num_sge),
                    &wr->sgl);
}

static bool decode_extended(uint32_t features, uint32_t code,
                            RdmaOpcode *opcode)
{
    switch (code) {
    case PVRDMA_WR_USER_SEND_INV:
        *opcode = RDMA_OP_SEND_INV;
        return true;
    case PVRDMA_WR_USER_LOCAL_INV:
        *opcode = RDMA_OP_LOCAL_INV;
        return features & PVRDMA_FEATURE_WINDOWS_2;
    case PVRDMA_WR_USER_BIND:
        *opcode = RDMA_OP_BIND;
        return features & (PVRDMA_FEATURE_WINDOWS_1 | PVRDMA_FEATURE_WINDOWS_2);
    case PVRDMA_WR_USER_FLUSH:
        *opcode = RDMA_OP_FLUSH;
        return features & PVRDMA_FEATURE_FLUSH;
    case PVRDMA_WR_USER_ATOMIC_WRITE:
        *opcode = RDMA_OP_ATOMIC_WRITE;
        return features & PVRDMA_FEATURE_ATOMIC_WRITE;
    default:
        return false;
    }
}

/* Above 6, a number means one thing from the kernel and another from users. */
static bool decode_opcode(const RdmaQp *qp, uint32_t features, uint32_t code,
                          RdmaOpcode *opcode)
{
    *opcode = RDMA_OP_SEND;
    if (code <= RDMA_OP_FETCH_ADD) {
        *opcode = code;
        return true;
    }
    if (features) {
        return decode_extended(features, code, opcode);
    }
    /* The stock library leaves out the operands of these. */
    if (qp->obj.context != RDMA_KERNEL_CONTEXT) {
        return code == PVRDMA_WR_USER_SEND_INV &&
               (rdma_qp_type(qp)->opcodes & 1 << RDMA_OP_SEND_INV) &&
               pvrdma_of(qp->obj.dev)->send_inv_as_send;
    }
    switch (code) {
    case PVRDMA_WR_SEND_INV:
        *opcode = RDMA_OP_SEND_INV;
        return true;
    case PVRDMA_WR_LOCAL_INV:
        *opcode = RDMA_OP_LOCAL_INV;
        return true;
    case PVRDMA_WR_FAST_REG:
        *opcode = RDMA_OP_FAST_REG;
        return true;
    default:
        return false;
    }
}

static bool decode_datagram(const PvrdmaSendWqe *wqe, RdmaSendWr *wr)
{
    const PvrdmaAv *av = &wqe->ud.av;
    uint32_t class_and_flow = rdma_le32(av->class_and_flow);

    /*
     * The guest does not cut a flow label to 20 bits.  UCX's has 32, which bury
     * the traffic class; all ones there would also signal congestion.
     */
    if (class_and_flow >> AV_UNUSED_SHIFT) {
        class_and_flow &= RDMA_FLOW_LABEL_MASK;
    }
    wr->ud.qpn = rdma_le32(wqe->ud.qpn) & RDMA_QPN_MASK;
    wr->ud.qkey = rdma_le32(wqe->ud.qkey);
    wr->ud.av = (RdmaAv) {
        .sgid_index = av->sgid_index,
        .hop_limit = av->hop_limit,
        .flow_label = class_and_flow & RDMA_FLOW_LABEL_MASK,
        .traffic_class = class_and_flow >> AV_CLASS_SHIFT,
    };
    memcpy(&wr->ud.av.dgid, av->dgid, sizeof(av->dgid));
    memcpy(&wr->ud.av.dmac, av->dmac, sizeof(av->dmac));
    return rdma_le32(av->port_and_pd) >> AV_PORT_SHIFT == RDMA_PORT_NUMBER;
}

static bool decode_connected(const PvrdmaSendWqe *wqe, RdmaSendWr *wr)
{
    if (wr->opcode == RDMA_OP_FAST_REG) {
        wr->reg = (RdmaFastReg) {
            .iova = rdma_le64(wqe->reg.iova),
            .page_list = rdma_le64(wqe->reg.directory),
            .page_count = rdma_le32(wqe->reg.pages),
            .length = rdma_le32(wqe->reg.length),
            .access = rdma_le32(wqe->reg.access),
            .key = rdma_le32(wqe->reg.key),
        };
        return rdma_le32(wqe->reg.page_shift) == RDMA_PAGE_SHIFT;
    }
    if (wr->opcode == RDMA_OP_BIND) {
        wr->bind = (RdmaBind) {
            .addr = rdma_le64(wqe->bind.addr),
            .length = rdma_le64(wqe->bind.length),
            .window = rdma_le32(wqe->bind.window),
            .rkey = rdma_le32(wqe->bind.rkey),
            .lkey = rdma_le32(wqe->bind.lkey),
            .access = rdma_le32(wqe->bind.access),
        };
        return true;
    }
    if (rdma_op_is_confirmed(wr->opcode)) {
        memcpy(wr->remote.data, wqe->atomic_write.data, RDMA_ATOMIC_SIZE);
        wr->remote.length = rdma_le32(wqe->flush.length);
        wr->remote.placement = wqe->flush.placement;
        wr->remote.selectivity = wqe->flush.selectivity;
    }
    wr->remote.addr = rdma_le64(wqe->rdma.addr);
    wr->remote.compare_add = rdma_le64(wqe->atomic.compare_add);
    wr->remote.swap = rdma_le64(wqe->atomic.swap);
    wr->remote.rkey = rdma_le32(rdma_op_is_atomic(wr->opcode) ?
                                wqe->atomic.rkey : wqe->rdma.rkey);
    return wr->opcode != RDMA_OP_FLUSH ||
           roce_flush_valid(wr->remote.placement, wr->remote.selectivity);
}

static RdmaStatus read_inline(RdmaQp *qp, uint64_t addr, uint32_t length,
                              RdmaSendWr *wr)
{
    wr->sgl.count = 0;
    wr->sgl.length = 0;
    if (length > MIN(qp->sq->stride - sizeof(PvrdmaSendWqe),
                     sizeof(wr->sgl.bytes))) {
        return RDMA_WC_LOC_LEN_ERR;
    }
    if (rdma_op_fetches(wr->opcode) ||
        !rdma_memory_read(&qp->obj.dev->memory, addr, wr->sgl.bytes, length)) {
        return RDMA_WC_LOC_QP_OP_ERR;
    }
    wr->sgl.length = length;
    wr->inline_data = wr->sgl.bytes;
    return RDMA_WC_SUCCESS;
}

RdmaStatus pvrdma_read_send(RdmaQp *qp, uint32_t n, RdmaSendWr *wr)
{
    RdmaDevice *rdma = qp->obj.dev;
    uint64_t slot = pvrdma_ring_slot(qp->sq, n);
    uint32_t features = pvrdma_features(&qp->obj);
    PvrdmaSendWqe wqe;
    RdmaStatus status;
    bool valid;

    if (!rdma_memory_read(&rdma->memory, slot, &wqe, sizeof(wqe))) {
        wqe = (PvrdmaSendWqe) { .opcode = UINT32_MAX };
    }
    valid = decode_opcode(qp, features, rdma_le32(wqe.opcode), &wr->opcode);
    wr->wr_id = rdma_le64(wqe.wr_id);
    wr->flags = rdma_le32(wqe.flags) & SEND_FLAGS;
    wr->imm = wr->opcode == RDMA_OP_SEND_INV ||
              wr->opcode == RDMA_OP_LOCAL_INV ? rdma_le32(wqe.imm)
                                              : GUINT32_FROM_BE(wqe.imm);
    valid &= rdma_qp_type(qp)->connected ? decode_connected(&wqe, wr)
                                         : decode_datagram(&wqe, wr);
    wr->inline_data = NULL;
    slot += sizeof(wqe);
    if (rdma_op_is_local(wr->opcode) || rdma_op_is_confirmed(wr->opcode)) {
        status = read_sgl(rdma, qp->sq, slot, 0, &wr->sgl);
    } else if (features && (wr->flags & RDMA_SEND_INLINE)) {
        status = read_inline(qp, slot, rdma_le32(wqe.inline_length), wr);
    } else {
        status = read_sgl(rdma, qp->sq, slot, rdma_le32(wqe.num_sge), &wr->sgl);
    }
    return valid ? status : RDMA_WC_LOC_QP_OP_ERR;
}

bool pvrdma_is_inline(RdmaQp *qp, uint32_t n)
{
    uint64_t addr = pvrdma_ring_slot(qp->sq, n) +
                    offsetof(PvrdmaSendWqe, flags);
    uint32_t flags;

    return rdma_memory_load32(&qp->obj.dev->memory, addr, &flags) &&
           (flags & RDMA_SEND_INLINE);
}
