/*
 * Taking completions, by ibv_poll_cq() and by the extended interface.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "doorbell.h"

/* The doorbell lends the device this CPU, so it may bring a completion. */
static inline uint32_t wait_briefly(Cq *cq)
{
    uint32_t unread;

    end_burst(cq);
    unread = ring_unread(&cq->ring);
    if (unread) {
        return unread;
    }
    announce_poll(cq);
    return ring_unread(&cq->ring);
}

/*
 * Some programs arm, poll one batch and sleep.  The device completes in bursts,
 * so no later completion may come to wake them for the rest.
 */
static inline void finish_polling(Cq *cq)
{
    if (peek(&cq->just_armed)) {
        poke(&cq->just_armed, false);
        if (ring_unread(&cq->ring)) {
            ring_doorbell(cq->ibv.context, PVRDMA_DOORBELL_CQ,
                          PVRDMA_CQ_REMIND | cq->handle);
        }
    }
    ring_unlock(&cq->ring);
}

int provider_poll_cq(struct ibv_cq *ibv, int most, struct ibv_wc *wc)
{
    Cq *cq = (Cq *)ibv;
    Ring *ring = &cq->ring;
    int count;

    if (most < 1) {
        return 0;
    }
    ring_lock(ring);
    count = wait_briefly(cq);
    count = MIN(count, most);
    for (int n = 0; n < count; n++) {
        const PvrdmaExtendedCqe *cqe = ring_slot(ring, ring->index + n);

        wc[n] = (struct ibv_wc) {
            .wr_id = cqe->wr_id,
            .status = cqe->status,
            .opcode = cqe->opcode,
            .byte_len = cqe->byte_len,
            .imm_data = cqe->imm,
            .qp_num = cqe->qpn,
            .src_qp = cqe->src_qpn,
            .wc_flags = cqe->flags,
            .pkey_index = cqe->pkey_index,
            .sl = cqe->sl,
        };
    }
    if (count) {
        ring_consume(ring, count);
    }
    count = count ?: cq->orphaned ? -ENODEV : 0;
    finish_polling(cq);
    return count;
}

int provider_req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
    ring_doorbell(ibv->context, PVRDMA_DOORBELL_CQ, ((Cq *)ibv)->handle |
                  (solicited_only ? PVRDMA_CQ_ARM_SOLICITED : PVRDMA_CQ_ARM));
    poke(&((Cq *)ibv)->just_armed, !solicited_only);
    return 0;
}

static void take(Cq *cq)
{
    memcpy(&cq->current, ring_slot(&cq->ring, cq->ring.index),
           sizeof(cq->current));
    ring_consume(&cq->ring, 1);
    cq->ex.wr_id = cq->current.wr_id;
    cq->ex.status = cq->current.status;
}

static int why_empty(const Cq *cq)
{
    return cq->orphaned ? ENODEV : ENOENT;
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
    Cq *cq = (Cq *)ex;

    if (attr && attr->comp_mask) {
        return EINVAL;
    }
    ring_lock(&cq->ring);
    if (!wait_briefly(cq)) {
        int error = why_empty(cq);

        ring_unlock(&cq->ring);
        return error;
    }
    poke(&cq->poller, pthread_self());
    take(cq);
    return 0;
}

/* Some programs wait here, without ending the batch. */
static int next_poll(struct ibv_cq_ex *ex)
{
    if (!wait_briefly((Cq *)ex)) {
        return why_empty((Cq *)ex);
    }
    take((Cq *)ex);
    return 0;
}

static void end_poll(struct ibv_cq_ex *ex)
{
    poke(&((Cq *)ex)->poller, 0);
    finish_polling((Cq *)ex);
}

#define READER(type, name, value) \
    static type read_##name(struct ibv_cq_ex *ex) \
    { \
        return value; \
    }
#define CURRENT(member) (((Cq *)ex)->current.member)

READER(enum ibv_wc_opcode, opcode, CURRENT(opcode))
READER(uint32_t, byte_len, CURRENT(byte_len))
READER(__be32, imm_data, CURRENT(imm))
READER(uint32_t, qp_num, CURRENT(qpn))
READER(uint32_t, src_qp, CURRENT(src_qpn))
READER(unsigned, wc_flags, CURRENT(flags))
READER(uint8_t, sl, CURRENT(sl))
READER(uint64_t, completion_ts, CURRENT(time))
/* RoCE has no LIDs, and the device no errors of its own. */
READER(uint32_t, zero, 0)
READER(uint8_t, dlid_path_bits, 0)

void poll_install(Cq *cq)
{
    struct ibv_cq_ex *ex = &cq->ex;

    ex->start_poll = start_poll;
    ex->next_poll = next_poll;
    ex->end_poll = end_poll;
    ex->read_opcode = read_opcode;
    ex->read_vendor_err = read_zero;
    ex->read_byte_len = read_byte_len;
    ex->read_imm_data = read_imm_data;
    ex->read_qp_num = read_qp_num;
    ex->read_src_qp = read_src_qp;
    ex->read_wc_flags = read_wc_flags;
    ex->read_slid = read_zero;
    ex->read_sl = read_sl;
    ex->read_dlid_path_bits = read_dlid_path_bits;
    ex->read_completion_ts = read_completion_ts;
}
