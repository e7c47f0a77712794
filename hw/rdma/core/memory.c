/*
 * Access to guest RAM.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/memory.h"

const RdmaRam *rdma_memory_find(const RdmaMemory *mem, uint64_t addr)
{
    unsigned low = 0, high = mem->count;

    while (low < high) {
        unsigned middle = low + (high - low) / 2;
        const RdmaRam *ram = &mem->ranges[middle];

        if (addr < ram->addr) {
            high = middle;
        } else if (addr - ram->addr >= ram->size) {
            low = middle + 1;
        } else {
            return ram;
        }
    }
    return NULL;
}

static void mark_written(const RdmaMemory *mem, const RdmaRam *ram,
                         uint64_t addr, size_t len)
{
    if (mem->written) {
        mem->written(ram, addr - ram->addr, len);
    }
}

/* Copies to @to_host or, if that is NULL, from @from_host. */
static bool copy(const RdmaMemory *mem, uint64_t addr, uint8_t *to_host,
                 const uint8_t *from_host, size_t len)
{
    for (size_t done = 0, part; done < len; done += part, addr += part) {
        const RdmaRam *ram = rdma_memory_find(mem, addr);
        uint64_t offset;

        if (!ram) {
            return false;
        }
        offset = addr - ram->addr;
        part = MIN(len - done, ram->size - offset);
        if (to_host) {
            rdma_snapshot(to_host + done, ram->host + offset, part);
        } else {
            memcpy(ram->host + offset, from_host + done, part);
            mark_written(mem, ram, addr, part);
        }
    }
    return true;
}

bool rdma_memory_read(const RdmaMemory *mem, uint64_t addr, void *buf,
                      size_t len)
{
    return copy(mem, addr, buf, NULL, len);
}

bool rdma_memory_write(const RdmaMemory *mem, uint64_t addr, const void *buf,
                       size_t len)
{
    return copy(mem, addr, NULL, buf, len);
}

bool rdma_memory_span(const RdmaMemory *mem, uint64_t addr, uint32_t len,
                      RdmaSpan *span)
{
    const RdmaRam *ram = rdma_memory_find(mem, addr);

    if (ram) {
        uint64_t offset = addr - ram->addr;

        *span = (RdmaSpan) {
            .data = ram->host + offset,
            .len = MIN(len, ram->size - offset),
            .fd = ram->shared ? ram->fd : -1,
            .file_offset = ram->file_offset + offset,
        };
    }
    return ram;
}

/* An aligned word cannot cross the end of a range. */
static void *find_word(const RdmaMemory *mem, uint64_t addr, size_t size,
                       const RdmaRam **ram)
{
    *ram = addr & (size - 1) ? NULL : rdma_memory_find(mem, addr);
    return *ram ? (*ram)->host + (addr - (*ram)->addr) : NULL;
}

bool rdma_memory_load32(const RdmaMemory *mem, uint64_t addr, uint32_t *value)
{
    const RdmaRam *ram;
    uint32_t *word = find_word(mem, addr, sizeof(*word), &ram);

    if (!word) {
        return false;
    }
    *value = rdma_le32(rdma_load_acquire(word));
    return true;
}

bool rdma_memory_store32(const RdmaMemory *mem, uint64_t addr, uint32_t value)
{
    const RdmaRam *ram;
    uint32_t *word = find_word(mem, addr, sizeof(*word), &ram);

    if (!word) {
        return false;
    }
    rdma_store_release(word, rdma_le32(value));
    mark_written(mem, ram, addr, sizeof(*word));
    return true;
}

bool rdma_memory_store64(const RdmaMemory *mem, uint64_t addr, uint64_t value)
{
    const RdmaRam *ram;
    uint64_t *word = find_word(mem, addr, sizeof(*word), &ram);

    if (!word) {
        return false;
    }
    rdma_store_release(word, rdma_le64(value));
    mark_written(mem, ram, addr, sizeof(*word));
    return true;
}

static uint64_t fetch_add_le(uint64_t *word, uint64_t operand)
{
#if G_BYTE_ORDER == G_LITTLE_ENDIAN
    return __atomic_fetch_add(word, operand, __ATOMIC_SEQ_CST);
#else
    uint64_t old = rdma_load_relaxed(word);

    while (!__atomic_compare_exchange_n(word, &old,
                                        rdma_le64(rdma_le64(old) + operand),
                                        true, __ATOMIC_SEQ_CST,
                                        __ATOMIC_RELAXED)) {
        continue;
    }
    return old;
#endif
}

bool rdma_memory_atomic64(const RdmaMemory *mem, uint64_t addr,
                          const uint64_t *compare, uint64_t operand,
                          uint64_t *original)
{
    const RdmaRam *ram;
    uint64_t *word = find_word(mem, addr, sizeof(*word), &ram);
    uint64_t old;

    if (!word) {
        return false;
    }
    if (compare) {
        old = rdma_le64(*compare);
        __atomic_compare_exchange_n(word, &old, rdma_le64(operand), false,
                                    __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    } else {
        old = fetch_add_le(word, operand);
    }
    *original = rdma_le64(old);
    mark_written(mem, ram, addr, sizeof(*word));
    return true;
}
