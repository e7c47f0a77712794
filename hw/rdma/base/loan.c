/*
 * Both ends of a loan.
 *
 * The receiver trusts what it has read only if it then moves the state from
 * COPYING to RETURNED.  The sender lets its memory change only once the state
 * is RETURNED or RECLAIMED, and fills the frame before it stores the latter.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/loan.h"

#define LINE 64U
#define MIN_TAIL 8U
#define PAUSE_US 10

static bool move(const RoceLoan *loan, uint32_t from, uint32_t to)
{
    return __atomic_compare_exchange_n(loan->state, &from, to, false,
                                       __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

static int to_buffer(void *buffer, uint32_t offset, const uint8_t *data,
                     uint32_t len)
{
    rdma_snapshot((uint8_t *)buffer + offset, data, len);
    return 0;
}

/* Stores @len bytes from @skip on: of the lent memory, or of the frame. */
static int store_spans(const RoceLoan *loan, bool from_frame, uint32_t skip,
                       uint32_t len, RoceStore *store, void *opaque)
{
    const RdmaSpan *span = loan->spans;
    uint32_t at = skip;
    int result = 0;

    for (uint32_t done = 0; done < len && !result; span++) {
        uint32_t part;

        if (at >= span->len) {
            at -= span->len;
            continue;
        }
        part = MIN(len - done, span->len - at);
        result = store(opaque, done, from_frame ? loan->room + skip + done
                                                : span->data + at, part);
        done += part;
        at = 0;
    }
    return result;
}

int roce_loan_store(const RocePacket *pkt, RoceStore *store, void *opaque)
{
    RoceLoan *loan = pkt->loan;
    uint32_t skip = pkt->payload - loan->room;
    uint32_t len = pkt->payload_len;
    uint32_t body = len > MIN_TAIL ? (len - MIN_TAIL) & -LINE : 0;
    RDMA_UNINITIALIZED uint8_t tail[LINE + MIN_TAIL];
    int result;

    if (!move(loan, ROCE_LOAN_OPEN, ROCE_LOAN_COPYING)) {
        return store(opaque, 0, pkt->payload, len);
    }
    result = store_spans(loan, false, skip, body, store, opaque);
    store_spans(loan, false, skip + body, len - body, to_buffer, tail);

    if (move(loan, ROCE_LOAN_COPYING, ROCE_LOAN_RETURNED)) {
        loan->copied = result ? 0 : len;
    } else {
        /* In the same parts, to get as far as before even if one fails. */
        result = store_spans(loan, true, skip, body, store, opaque);
        rdma_snapshot(tail, pkt->payload + body, len - body);
        rdma_fence_release();
    }
    return result ? result : store(opaque, body, tail, len - body);
}

void roce_payload_copy(const RocePacket *pkt, void *buffer)
{
    roce_payload_store(pkt, to_buffer, buffer);
}

bool roce_loans_overlap(const RoceLoan *a, const RoceLoan *b)
{
    for (const RdmaSpan *x = a->spans; x < a->spans + a->count; x++) {
        for (const RdmaSpan *y = b->spans; y < b->spans + b->count; y++) {
            if ((uintptr_t)x->data < (uintptr_t)y->data + y->len &&
                (uintptr_t)y->data < (uintptr_t)x->data + x->len) {
                return true;
            }
        }
    }
    return false;
}

bool roce_loan_attach(RoceLoan *loan, RocePacket *pkt)
{
    loan->room = pkt->payload;
    pkt->loan = loan;
    return loan->length == pkt->payload_len;
}

bool roce_loan_reclaim(const RoceLoan *loan, int64_t deadline)
{
    if (rdma_load_acquire(loan->state) == ROCE_LOAN_RETURNED) {
        return true;
    }
    store_spans(loan, false, 0, loan->length, to_buffer, (void *)loan->room);
    while (!move(loan, ROCE_LOAN_OPEN, ROCE_LOAN_RECLAIMED) &&
           rdma_load_relaxed(loan->state) == ROCE_LOAN_COPYING &&
           g_get_monotonic_time() < deadline) {
        g_usleep(PAUSE_US);
    }
    return rdma_exchange(loan->state, ROCE_LOAN_RECLAIMED) != ROCE_LOAN_COPYING;
}
