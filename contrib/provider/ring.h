/*
 * Rings, and the pages that the driver pins for them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef PROVIDER_RING_H
#define PROVIDER_RING_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/mman.h>

#include "hw/rdma/pvrdma-user.h"

#define PAGE 4096U

typedef struct Buffer {
    uint8_t *start;
    size_t size;
} Buffer;

/* Indices count modulo twice the depth. */
typedef struct Ring {
    bool locked;
    PvrdmaRingState *state;
    uint8_t *slots;
    uint32_t depth;
    uint32_t stride;
    /* The tail of a ring that we fill, or the head of one that we consume. */
    uint32_t index;
} Ring;

#define peek(p) __atomic_load_n(p, __ATOMIC_RELAXED)
#define poke(p, value) __atomic_store_n(p, value, __ATOMIC_RELAXED)

/*
 * Compilers use a locked instruction for this.  With one emulated vCPU, that
 * orders nothing against the device's threads.
 */
static inline void full_barrier(void)
{
#ifdef __x86_64__
    __asm__ volatile("mfence" : : : "memory");
#else
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
}

/* Not libc's: under emulation, the calls cost more than all the rest. */
static inline void ring_lock(Ring *ring)
{
    while (__atomic_exchange_n(&ring->locked, true, __ATOMIC_ACQUIRE)) {
        while (peek(&ring->locked)) {
#ifdef __x86_64__
            __builtin_ia32_pause();
#endif
        }
    }
}

static inline void ring_unlock(Ring *ring)
{
    __atomic_store_n(&ring->locked, false, __ATOMIC_RELEASE);
}

static inline size_t whole_pages(size_t size)
{
    return (size + PAGE - 1) & ~(size_t)(PAGE - 1);
}

static inline uint32_t power_of_two(uint32_t least)
{
    return least > 1 ? 2U << (31 - __builtin_clz(least - 1)) : 1;
}

/* A child must not get the pages, or a write of ours would leave them to it. */
static inline int buffer_alloc(Buffer *buffer, size_t size)
{
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (start == MAP_FAILED) {
        return ENOMEM;
    }
    if (madvise(start, size, MADV_DONTFORK)) {
        munmap(start, size);
        return ENOMEM;
    }
    *buffer = (Buffer) { start, size };
    return 0;
}

static inline void buffer_free(Buffer *buffer)
{
    if (buffer->start) {
        munmap(buffer->start, buffer->size);
    }
}

static inline PvrdmaQueueHeader *buffer_header(const Buffer *buffer)
{
    return (PvrdmaQueueHeader *)buffer->start;
}

/* Each entry has @header bytes and room for @sges.  Returns the slots' size. */
static inline size_t ring_init(Ring *ring, uint32_t depth, size_t header,
                               uint32_t sges)
{
    ring->depth = power_of_two(depth);
    ring->stride = power_of_two(header + sges * sizeof(PvrdmaSge));
    return whole_pages((size_t)ring->depth * ring->stride);
}

static inline uint32_t ring_wrap(const Ring *ring, uint32_t index)
{
    return index & (2 * ring->depth - 1);
}

static inline void *ring_slot(const Ring *ring, uint32_t index)
{
    return ring->slots + (size_t)(index & (ring->depth - 1)) * ring->stride;
}

/* The next free slot, or NULL.  The device sees it after ring_publish(). */
static inline void *ring_claim(Ring *ring)
{
    uint32_t head = __atomic_load_n(&ring->state->head, __ATOMIC_ACQUIRE);
    uint32_t index = ring->index;

    if (index == (head ^ ring->depth)) {
        return NULL;
    }
    ring->index = ring_wrap(ring, index + 1);
    return ring_slot(ring, index);
}

static inline void ring_unclaim(Ring *ring)
{
    ring->index = ring_wrap(ring, ring->index - 1);
}

/* Returns whether there was anything new. */
static inline bool ring_publish(Ring *ring)
{
    bool fresh = ring->state->tail != ring->index;

    __atomic_store_n(&ring->state->tail, ring->index, __ATOMIC_RELEASE);
    return fresh;
}

static inline uint32_t ring_unread(const Ring *ring)
{
    return ring_wrap(ring, __atomic_load_n(&ring->state->tail,
                                           __ATOMIC_ACQUIRE) - ring->index);
}

static inline void ring_consume(Ring *ring, uint32_t count)
{
    ring->index = ring_wrap(ring, ring->index + count);
    __atomic_store_n(&ring->state->head, ring->index, __ATOMIC_RELEASE);
}

#endif
