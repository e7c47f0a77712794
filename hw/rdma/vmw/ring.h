/*
 * Page directories and rings in guest memory.
 *
 * A ring of N slots counts its indices modulo 2N.  We keep our own index, and
 * only publish it; the guest's index is checked each time it is read.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_VMW_RING_H
#define HW_RDMA_VMW_RING_H

#include "hw/rdma/pvrdma.h"

struct RdmaQueue {
    uint64_t state;         /* the guest address of its PvrdmaRingState */
    RdmaPages pages;        /* the slots */
    uint32_t depth;
    uint32_t stride;
    uint32_t max_sge;
    /* The head of a ring that we consume, or the tail of one that we fill. */
    uint32_t index;
};

typedef enum PvrdmaRingType {
    PVRDMA_RING_SEND,
    PVRDMA_RING_RECV,
    PVRDMA_RING_CQ,
    PVRDMA_RING_ASYNC,
    PVRDMA_RING_NOTIFY,
} PvrdmaRingType;

/* The pages of a directory that the guest offers for a ring's slots. */
typedef struct PvrdmaRingPlace {
    uint64_t directory;
    uint32_t first_page;
    uint32_t end_page;
} PvrdmaRingPlace;

/* Copies @count page addresses from entry @first on, without checking them. */
bool pvrdma_directory_read(RdmaDevice *dev, uint64_t directory, uint32_t first,
                           uint32_t count, uint64_t *pages);

/* Makes a ring whose state and page addresses are still zero. */
int pvrdma_ring_alloc(RdmaDevice *dev, PvrdmaRingType type,
                      const RdmaQueueSize *size, RdmaQueue **result);
/* Whether the state and all slots are in guest RAM. */
bool pvrdma_ring_is_ram(const RdmaDevice *dev, const RdmaQueue *ring);
int pvrdma_ring_new(RdmaDevice *dev, PvrdmaRingType type,
                    const RdmaQueueSize *size, const PvrdmaRingPlace *place,
                    RdmaQueue **result);
/* Accepts NULL. */
void pvrdma_ring_free(RdmaDevice *dev, RdmaQueue *ring);

/* The guest address of the page that holds its state. */
static inline uint64_t pvrdma_ring_header(const RdmaQueue *ring)
{
    return ring->state & ~(uint64_t)RDMA_PAGE_MASK;
}

/* See RdmaFrontendOps.move_queue.  The guest must leave the ring alone. */
int pvrdma_ring_move(RdmaDevice *dev, RdmaQueueKind kind, RdmaQueue *ring,
                     bool has_qps, uint32_t depth, RdmaPages *pages);

/* For rings that we consume; see RdmaFrontendOps. */
int pvrdma_ring_pending(RdmaDevice *dev, RdmaQueue *ring);
void pvrdma_ring_retire(RdmaDevice *dev, RdmaQueue *ring);
void pvrdma_ring_restart(RdmaQueue *ring);
/* The guest address of the slot @n places after our index. */
uint64_t pvrdma_ring_slot(const RdmaQueue *ring, uint32_t n);

/* For rings that we fill: what the guest has not taken, or -1 if corrupt. */
int pvrdma_ring_unread(RdmaDevice *dev, const RdmaQueue *ring);
/* Appends one stride of bytes; false if the ring is full or corrupt. */
bool pvrdma_ring_append(RdmaDevice *dev, RdmaQueue *ring, const void *entry);

/* These save a ring, or make it; see RdmaFrontendOps. */
void pvrdma_ring_stream(RdmaStream *s, RdmaDevice *dev, PvrdmaRingType type,
                        const RdmaQueueSize *size, RdmaQueue **ring);
void pvrdma_stream_queue(RdmaStream *s, RdmaDevice *dev, RdmaQueueKind kind,
                         const RdmaQueueSize *size, RdmaQueue **queue);

#endif
