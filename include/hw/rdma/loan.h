/*
 * A payload that is copied once.
 *
 * The frame has room for its payload as ever, but the sender leaves that empty
 * and lends the memory that holds it.  The receiver copies from there.  If the
 * sender needs the memory back first, it reclaims it: it fills the room after
 * all.  Either way the frame arrives, with bytes from the time of the loan.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_LOAN_H
#define HW_RDMA_LOAN_H

#include "hw/rdma/packet.h"

/* A shorter payload is copied sooner than it is lent. */
#define ROCE_MIN_LOAN (8 * RDMA_KIB)
/* A span for each page that a run can touch. */
#define ROCE_MAX_SPANS (ROCE_MAX_RUN / (4 * RDMA_KIB) + 1)

/* Both ends change a loan's state, and only to a later one of these. */
typedef enum RoceLoanState {
    ROCE_LOAN_OPEN,
    ROCE_LOAN_COPYING,
    ROCE_LOAN_RETURNED,
    ROCE_LOAN_RECLAIMED,
} RoceLoanState;

/* Adjacent bytes of guest RAM. */
typedef struct RdmaSpan {
    const uint8_t *data;
    uint32_t len;
    /* For the sender: where it lies in a file that can be shared; or -1. */
    int fd;
    uint64_t file_offset;
} RdmaSpan;

/* One end's private record. */
struct RoceLoan {
    uint32_t *state;        /* shared */
    const uint8_t *room;    /* in the frame */
    uint32_t length;
    unsigned count;
    RdmaSpan spans[ROCE_MAX_SPANS];
    bool own;               /* it has come by the loopback */
    /* For the receiver: how many bytes it has copied only once. */
    uint32_t copied;
};

/* Writes a part of a payload to its place.  Returns 0, or why it cannot. */
typedef int RoceStore(void *opaque, uint32_t offset, const uint8_t *data,
                      uint32_t len);

int roce_loan_store(const RocePacket *pkt, RoceStore *store, void *opaque);

/*
 * Stores the payload of @pkt, lent or not.  Early parts can be stored twice,
 * and then the first attempt may be wrong.  The last call comes when all else
 * is right, and has at least the last 8 bytes.
 */
static inline int roce_payload_store(const RocePacket *pkt, RoceStore *store,
                                     void *opaque)
{
    return pkt->loan ? roce_loan_store(pkt, store, opaque)
                     : store(opaque, 0, pkt->payload, pkt->payload_len);
}

/* The same, into a buffer. */
void roce_payload_copy(const RocePacket *pkt, void *buffer);

bool roce_loans_overlap(const RoceLoan *a, const RoceLoan *b);

/* Ties @loan to a packet just decoded.  False if their lengths differ. */
bool roce_loan_attach(RoceLoan *loan, RocePacket *pkt);

/*
 * For the sender, whose memory may change once this returns.  A copy that is
 * under way gets until @deadline, in g_get_monotonic_time().  If it takes
 * longer, the result is false, and the receiver will copy again from the frame.
 */
bool roce_loan_reclaim(const RoceLoan *loan, int64_t deadline);

#endif
