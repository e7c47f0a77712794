/*
 * Guest memory.  The device reaches RAM only: any other address fails, so an
 * access never re-enters a device model.
 *
 * Objects keep guest addresses, never host pointers.  A new memory map, or a
 * new host, thus needs only a new table of ranges.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_MEMORY_H
#define HW_RDMA_MEMORY_H

#include "hw/rdma/loan.h"

#define RDMA_PAGE_SHIFT 12
#define RDMA_PAGE_SIZE (1U << RDMA_PAGE_SHIFT)
#define RDMA_PAGE_MASK (RDMA_PAGE_SIZE - 1)

/* A range of writable guest RAM.  All three values are page aligned. */
typedef struct RdmaRam {
    uint64_t addr;
    uint64_t size;
    uint8_t *host;
    void *opaque;
    /* Whether it lies in a file that rdma_link_can_share(), and where. */
    bool shared;
    int fd;
    uint64_t file_offset;
} RdmaRam;

typedef struct RdmaMemory {
    /* Sorted by address.  The owner replaces them under the device's lock. */
    const RdmaRam *ranges;
    unsigned count;
    /* Optional.  Called after each write, to mark pages dirty. */
    void (*written)(const RdmaRam *ram, uint64_t offset, uint64_t len);
    /* An emulator runs code from it, and hears of no write; see rewrite.c. */
    bool needs_rewrite;
} RdmaMemory;

typedef struct RdmaRange {
    uint64_t addr;
    uint64_t len;
} RdmaRange;

/* The range that holds @addr, or NULL. */
const RdmaRam *rdma_memory_find(const RdmaMemory *mem, uint64_t addr);

/* These return false on reaching an address that is not RAM. */
bool rdma_memory_read(const RdmaMemory *mem, uint64_t addr, void *buf,
                      size_t len);
bool rdma_memory_write(const RdmaMemory *mem, uint64_t addr, const void *buf,
                       size_t len);

/* Finds the first of @len bytes at @addr, as many as are adjacent. */
bool rdma_memory_span(const RdmaMemory *mem, uint64_t addr, uint32_t len,
                      RdmaSpan *span);

/* Aligned little-endian words, with acquire and release ordering. */
bool rdma_memory_load32(const RdmaMemory *mem, uint64_t addr, uint32_t *value);
bool rdma_memory_store32(const RdmaMemory *mem, uint64_t addr, uint32_t value);
bool rdma_memory_store64(const RdmaMemory *mem, uint64_t addr, uint64_t value);

/*
 * Atomically replaces the aligned little-endian word at @addr with @operand
 * if it equals *@compare; or adds @operand to it if @compare is NULL.
 */
bool rdma_memory_atomic64(const RdmaMemory *mem, uint64_t addr,
                          const uint64_t *compare, uint64_t operand,
                          uint64_t *original);

#endif
