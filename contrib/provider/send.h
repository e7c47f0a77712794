/*
 * Filling in send requests, for both posting interfaces.  The caller holds the
 * send queue's lock.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef PROVIDER_SEND_H
#define PROVIDER_SEND_H

#include "doorbell.h"

#define SEND_FLAGS (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED)

/* Claims a slot, with no data yet.  If it fails, it has claimed none. */
static inline int send_begin(Qp *qp, uint32_t opcode, uint64_t wr_id,
                             uint32_t flags, PvrdmaSendWqe **result)
{
    PvrdmaSendWqe *wqe;

    if (opcode >= 32 || !(qp->opcodes & 1U << opcode) ||
        qp->verbs.ibv.state < IBV_QPS_RTS) {
        return EINVAL;
    }
    wqe = ring_claim(&qp->sq);
    if (!wqe) {
        return ENOMEM;
    }
    wqe->wr_id = wr_id;
    wqe->num_sge = 0;
    wqe->opcode = opcode;
    wqe->flags = flags & SEND_FLAGS;
    *result = wqe;
    return 0;
}

static inline void copy_sges(void *behind_header, const struct ibv_sge *sges,
                             size_t count)
{
    PvrdmaSge *to = behind_header;

    for (size_t i = 0; i < count; i++) {
        to[i] = (PvrdmaSge) { sges[i].addr, sges[i].length, sges[i].lkey };
    }
}

static inline int send_set_sges(const Qp *qp, PvrdmaSendWqe *wqe,
                                const struct ibv_sge *sges, size_t count)
{
    if (count > qp->cap.max_send_sge) {
        return EINVAL;
    }
    wqe->flags &= ~IBV_SEND_INLINE;
    wqe->num_sge = count;
    copy_sges(wqe + 1, sges, count);
    return 0;
}

static inline bool send_has_payload(const PvrdmaSendWqe *wqe)
{
    return wqe->opcode <= IBV_WR_SEND_WITH_IMM ||
           wqe->opcode == IBV_WR_SEND_WITH_INV;
}

static inline void send_begin_inline(PvrdmaSendWqe *wqe)
{
    wqe->flags |= IBV_SEND_INLINE;
    wqe->inline_length = 0;
}

static inline int send_add_inline(const Qp *qp, PvrdmaSendWqe *wqe,
                                  const void *data, size_t length)
{
    if (length > qp->cap.max_inline_data - wqe->inline_length) {
        return EINVAL;
    }
    if (length) {
        memcpy((uint8_t *)(wqe + 1) + wqe->inline_length, data, length);
        wqe->inline_length += length;
    }
    return 0;
}

static inline void send_set_remote(PvrdmaSendWqe *wqe, uint32_t rkey,
                                   uint64_t addr)
{
    wqe->rdma.addr = addr;
    wqe->rdma.rkey = rkey;
}

static inline void send_set_atomic(PvrdmaSendWqe *wqe, uint32_t rkey,
                                   uint64_t addr, uint64_t compare_add,
                                   uint64_t swap)
{
    wqe->atomic.addr = addr;
    wqe->atomic.compare_add = compare_add;
    wqe->atomic.swap = swap;
    wqe->atomic.rkey = rkey;
}

static inline int send_set_destination(PvrdmaSendWqe *wqe, struct ibv_ah *ah,
                                       uint32_t qpn, uint32_t qkey)
{
    if (!ah) {
        return EINVAL;
    }
    wqe->ud.qpn = qpn;
    wqe->ud.qkey = qkey;
    wqe->ud.av = ((Ah *)ah)->av;
    return 0;
}

static inline int send_set_bind(const Qp *qp, PvrdmaSendWqe *wqe,
                                struct ibv_mw *mw, uint32_t rkey,
                                const struct ibv_mw_bind_info *info)
{
    if (!mw || mw->context != qp->verbs.ibv.context ||
        (!info->mr && info->length)) {
        return EINVAL;
    }
    wqe->bind.addr = info->addr;
    wqe->bind.length = info->length;
    wqe->bind.window = ((Window *)mw)->name;
    wqe->bind.rkey = rkey;
    wqe->bind.lkey = info->mr ? info->mr->lkey : 0;
    wqe->bind.access = info->mw_access_flags;
    return 0;
}

/* Gives the device what has been claimed, and lets go of the lock. */
static inline void send_finish(Qp *qp)
{
    bool fresh = ring_publish(&qp->sq);

    ring_unlock(&qp->sq);
    if (fresh) {
        announce_post(qp);
    }
}

#endif
