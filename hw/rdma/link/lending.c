/*
 * Loans in a ring: the writer's record of them, and the reader's checks.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

/*
 * For each peer, in a second.  A host's scheduler can keep an honest one in
 * mid-copy for nearly as long.
 */
#define RECLAIM_WAIT_US (10 * RDMA_MS / RDMA_US)
#define MAX_LOANS (LINK_RING_SIZE / ROCE_MIN_LOAN)
#define SMALLEST_PAGE (4 * RDMA_KIB)

typedef struct LinkLoan {
    RoceLoan loan;
    RoceLender lender;
    uint32_t index;         /* of its slot */
    bool reclaimed;
} LinkLoan;

/* A lane's loans, oldest first, until the reader has passed their slots. */
struct LinkLoans {
    uint32_t first;
    uint32_t count;
    int64_t waited_us;
    int64_t second;         /* that this counts for */
    LinkLoan items[MAX_LOANS];
};

static LinkLoan *loan_at(LinkLoans *loans, uint32_t n)
{
    return &loans->items[(loans->first + n) % MAX_LOANS];
}

void link_loans_prune(RdmaLink *link, unsigned lane)
{
    const LinkRing *ring = &link->lanes[lane];
    LinkLoans *loans = link->loans[lane];

    while (loans->count && loan_at(loans, 0)->index - ring->other >=
                           ring->index - ring->other) {
        loans->first++;
        loans->count--;
    }
    if (!loans->count) {
        link->lending &= ~LINK_BIT(lane);
    }
}

/* Fails unless the reader has mapped that memory. */
static bool describe(const RdmaLink *link, unsigned lane, const RdmaSpan *span,
                     LinkSlotSpan *out)
{
    uint32_t mapped = rdma_load_acquire(&link->lanes[lane].header->ram_mapped);

    if (lane == LINK_LANE_LOOPBACK) {
        *out = (LinkSlotSpan) { (uintptr_t)span->data, span->len };
        return true;
    }
    for (unsigned i = 0; i < link->ram_count; i++) {
        if (link->ram_fds[i] == span->fd) {
            *out = (LinkSlotSpan) { span->file_offset, span->len, i };
            return mapped >> i & 1;
        }
    }
    return false;
}

/*
 * In post-copy migration, a page comes when this process first reads it.  If a
 * peer were first, the kernel would make it a page of zeros.
 */
static void touch(const RdmaSpan *span)
{
    for (uint32_t at = 0; at < span->len;
         at += SMALLEST_PAGE - (uintptr_t)(span->data + at) % SMALLEST_PAGE) {
        (void)rdma_load_relaxed(span->data + at);
    }
}

bool link_lend(RdmaLink *link, unsigned lane, size_t len, const RoceLoan *loan,
               const RoceLender *lender)
{
    LinkRing *ring = &link->lanes[lane];
    LinkSlotLoan *shared = link_slot_loan(link_ring_reserved(ring), len);
    LinkLoan *item;

    for (unsigned i = 0; i < loan->count; i++) {
        if (!describe(link, lane, &loan->spans[i], &shared->spans[i])) {
            return false;
        }
        if (lane != LINK_LANE_LOOPBACK) {
            touch(&loan->spans[i]);
        }
    }
    shared->state = ROCE_LOAN_OPEN;
    shared->count = loan->count;

    if (!link->loans[lane]) {
        link->loans[lane] = g_new0(LinkLoans, 1);
    }
    /* What is left is still in the ring, which has room for one more. */
    link_loans_prune(link, lane);
    g_assert(link->loans[lane]->count < MAX_LOANS);
    item = loan_at(link->loans[lane], link->loans[lane]->count++);
    *item = (LinkLoan) { *loan, *lender, ring->index };
    item->loan.state = &shared->state;
    link->lending |= LINK_BIT(lane);
    return true;
}

static bool matches(const RoceLender *lender, const void *owner, uint32_t psn)
{
    return !owner || lender->region == owner ||
           (lender->qp == owner &&
            (psn == ROCE_ANY_PSN || lender->psn == psn));
}

static bool reclaim_one(LinkLoans *loans, const RoceLoan *loan)
{
    int64_t now = g_get_monotonic_time();
    bool in_time;

    if (loans->second != now / G_USEC_PER_SEC) {
        loans->second = now / G_USEC_PER_SEC;
        loans->waited_us = 0;
    }
    in_time = roce_loan_reclaim(loan, now + RECLAIM_WAIT_US - loans->waited_us);
    loans->waited_us += g_get_monotonic_time() - now;
    return in_time;
}

static void reclaim(RdmaLink *link, uint64_t lanes, const void *owner,
                    uint32_t psn)
{
    for (lanes &= link->lending; lanes;) {
        unsigned lane = link_take_bit(&lanes);
        LinkLoans *loans = link->loans[lane];

        link_ring_follow_reader(&link->lanes[lane]);
        link_loans_prune(link, lane);
        for (uint32_t n = 0; n < loans->count; n++) {
            LinkLoan *item = loan_at(loans, n);

            if (item->reclaimed || !matches(&item->lender, owner, psn)) {
                continue;
            }
            if (rdma_load_acquire(item->loan.state) != ROCE_LOAN_RETURNED &&
                !reclaim_one(loans, &item->loan)) {
                link->client.counters[RDMA_RECLAIM_TIMEOUTS]++;
            }
            item->reclaimed = true;
        }
    }
}

void link_reclaim(RoceLink *roce, const void *owner, uint32_t psn)
{
    reclaim(rdma_container_of(roce, RdmaLink, roce), UINT64_MAX, owner, psn);
}

void link_loans_end(RdmaLink *link, uint64_t lanes)
{
    reclaim(link, lanes, NULL, ROCE_ANY_PSN);
    link->lending &= ~lanes;
    while (lanes) {
        unsigned lane = link_take_bit(&lanes);

        g_clear_pointer(&link->loans[lane], g_free);
    }
}

static const uint8_t *locate(const LinkPeerRam *ram, const LinkSlotSpan *span)
{
    /* The loopback's ring is our own. */
    if (!ram) {
        return (const uint8_t *)(uintptr_t)span->offset;
    }
    return span->file < ram->count && span->len &&
           rdma_range_within(span->offset, span->len, 0,
                             ram->files[span->file].size) ?
           ram->files[span->file].data + span->offset : NULL;
}

bool link_borrow(const LinkPeerRam *ram, LinkSlotLoan *shared, RoceLoan *loan)
{
    RDMA_UNINITIALIZED LinkSlotLoan copy;

    rdma_snapshot(&copy, shared, sizeof(copy));
    if (copy.count > ROCE_MAX_SPANS) {
        return false;
    }
    loan->state = &shared->state;
    loan->count = copy.count;
    loan->length = 0;
    loan->copied = 0;
    loan->own = !ram;
    for (unsigned i = 0; i < copy.count; i++) {
        RdmaSpan *span = &loan->spans[i];

        span->data = locate(ram, &copy.spans[i]);
        span->len = copy.spans[i].len;
        if (!span->data || span->len > ROCE_MAX_RUN) {
            return false;
        }
        loan->length += span->len;
    }
    return true;
}
