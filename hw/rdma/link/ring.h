/*
 * A queue of frames with one writer and one reader, who need not trust each
 * other: each keeps its own index, and checks the other's before use.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_LINK_RING_H
#define HW_RDMA_LINK_RING_H

#include "hw/rdma/loan.h"

/* Small enough to stay in cache, large enough to keep both ends busy. */
#ifndef LINK_RING_SIZE
#define LINK_RING_SIZE (512 * RDMA_KIB)
#endif

#define LINK_RING_HEADER_SIZE (4 * RDMA_KIB)
#define LINK_SLOT_ALIGN 64U
#define LINK_SLOT_MAX_LEN (ROCE_MAX_RUN + ROCE_MAX_OVERHEAD)
/* A slot with this length says that the next one is at the ring's start. */
#define LINK_SLOT_WRAP UINT32_MAX

/* Processors fetch cache lines in pairs. */
#define LINK_OWN_LINE __attribute__((aligned(128)))

/* The indices count bytes, and wrap at 2^32. */
typedef struct LinkRingHeader {
    uint32_t head LINK_OWN_LINE;
    uint32_t tail LINK_OWN_LINE;
    uint32_t wake_reader LINK_OWN_LINE;
    uint32_t wake_writer LINK_OWN_LINE;
    /* The reader asks for the writer's RAM, and sets a bit for each file. */
    uint32_t ram_wanted LINK_OWN_LINE;
    uint32_t ram_mapped;
} LinkRingHeader;

/* What precedes each frame. */
typedef struct LinkSlot {
    uint32_t len;
    uint16_t segment;       /* see RocePacket; and LINK_SLOT_LENT */
    uint8_t packets;        /* only for the counters */
    uint8_t has_icrc;
} LinkSlot;

/* The payload is lent, and a LinkSlotLoan follows the frame. */
#define LINK_SLOT_LENT 1

typedef struct LinkSlotSpan {
    uint64_t offset;        /* on the loopback, a pointer */
    uint32_t len;
    uint32_t file;
} LinkSlotSpan;

typedef struct LinkSlotLoan {
    uint32_t state;         /* RoceLoanState */
    uint32_t count;
    LinkSlotSpan spans[ROCE_MAX_SPANS];
} LinkSlotLoan;

/* What a loan adds to a frame, with its alignment. */
#define LINK_LOAN_ROOM (sizeof(LinkSlotLoan) + 8)

static inline LinkSlotLoan *link_slot_loan(const uint8_t *frame, size_t len)
{
    return (LinkSlotLoan *)(frame + (len + 7) / 8 * 8);
}

/* One end of a ring, in private memory. */
typedef struct LinkRing {
    LinkRingHeader *header;
    uint32_t size;
    uint32_t index;
    uint32_t published;     /* @index, as the other end knows it */
    uint32_t other;         /* the other end's index, when last read */
    uint32_t gap;           /* what the current slot skips in order to wrap */
    uint32_t frames;        /* how many have passed */
    bool finished;          /* the writer has gone, and @other is final */
    bool corrupt;
} LinkRing;

/*
 * Maps an empty ring from @fd, or from private memory if that is -1.  A ring
 * keeps its first address until link_ring_unmap(), so that the functions
 * below that take no lock are safe while it changes hands.
 */
bool link_ring_map(LinkRing *ring, uint32_t size, int fd);
/* Lets go of the shared memory. */
void link_ring_detach(LinkRing *ring);
void link_ring_unmap(LinkRing *ring);

/* A sealed memory file for a ring; or -1, with errno set. */
int link_ring_create_file(uint32_t size);
/* The size of a peer's file if no access to a mapping can fault; else 0. */
uint64_t link_file_safe_size(int fd);
bool link_ring_file_is_safe(int fd, uint32_t size);

/* The writer.  NULL means that the ring is full or corrupt. */
uint8_t *link_ring_reserve(LinkRing *ring, size_t len);
/* Reads the reader's index.  False if that is corrupt. */
bool link_ring_follow_reader(LinkRing *ring);
/* The frame that was last reserved. */
uint8_t *link_ring_reserved(const LinkRing *ring);
void link_ring_commit(LinkRing *ring, const LinkSlot *slot);
/* Shows the reader what was committed.  Returns whether to wake it. */
bool link_ring_publish(LinkRing *ring);

/* The reader.  NULL means that the ring is empty or corrupt. */
const uint8_t *link_ring_peek(LinkRing *ring, LinkSlot *slot);
/* Fetches both ends of the next slot, if that is as long as this one. */
void link_ring_prefetch_next(const LinkRing *ring, const LinkSlot *slot);
void link_ring_consume(LinkRing *ring, const LinkSlot *slot);
/* Consumes the next frame, if there is one. */
void link_ring_skip(LinkRing *ring);
/* Gives the writer what was consumed.  Returns whether to wake it. */
bool link_ring_release(LinkRing *ring);
/* Ignores whatever is published from now on. */
void link_ring_finish(LinkRing *ring);

/* Whether the other end should hear of our progress before a batch ends. */
static inline bool link_ring_is_ahead(const LinkRing *ring)
{
    return ring->index - ring->published >= ring->size / 8;
}

/* Enough for a small message and an ACK. */
#define LINK_PREFETCHED (5U * LINK_SLOT_ALIGN)

/* Any thread may call the rest. */

static inline bool link_ring_has_data(const LinkRing *reader)
{
    const uint8_t *slots = (uint8_t *)reader->header + LINK_RING_HEADER_SIZE;
    uint32_t index = rdma_load_relaxed(&reader->published);
    uint32_t filled = rdma_load_relaxed(&reader->header->head) - index;

    /* The lines come from the writer's CPU together, and while we lock. */
    for (uint32_t ahead = 0; ahead < MIN(filled, LINK_PREFETCHED);
         ahead += LINK_SLOT_ALIGN) {
        __builtin_prefetch(slots + ((index + ahead) & (reader->size - 1)));
    }
    return filled;
}

/* A blocked writer waits for a quarter of the ring, to resume in bulk. */
static inline bool link_ring_is_roomy(const LinkRing *ring, uint32_t used)
{
    return used <= ring->size - ring->size / 4;
}

static inline bool link_ring_has_room(const LinkRing *writer)
{
    return link_ring_is_roomy(writer, rdma_load_relaxed(&writer->published) -
                              rdma_load_relaxed(&writer->header->tail));
}

/* Leaves the cache line shared if the flag has that value already. */
static inline void link_ring_ask(uint32_t *wake_flag, bool want)
{
    if (rdma_load_relaxed(wake_flag) != want) {
        rdma_store_relaxed(wake_flag, want);
    }
}

#endif
