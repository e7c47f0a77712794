/*
 * A queue of fixed-size items that grows on demand and never shrinks, so that
 * an idle QP costs little and a busy one allocates nothing.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_ROCE_FIFO_H
#define HW_RDMA_ROCE_FIFO_H

#include "hw/rdma/util.h"

typedef struct RoceFifo {
    char *items;
    uint32_t item_size;
    uint32_t capacity;      /* 0 or a power of two */
    uint32_t head;
    uint32_t count;
} RoceFifo;

static inline void *roce_fifo_at(const RoceFifo *fifo, uint32_t n)
{
    size_t slot = (fifo->head + n) & (fifo->capacity - 1);

    return fifo->items + slot * fifo->item_size;
}

/* Appends an uninitialised item.  Earlier items may move. */
static inline void *roce_fifo_push(RoceFifo *fifo)
{
    if (fifo->count == fifo->capacity) {
        size_t size = (size_t)fifo->capacity * fifo->item_size;
        size_t wrapped = fifo->item_size * (size_t)fifo->head;

        fifo->capacity = MAX(fifo->capacity * 2, 4);
        fifo->items = g_realloc_n(fifo->items, fifo->capacity, fifo->item_size);
        /* Move the items that had wrapped round to behind the others. */
        memcpy(fifo->items + size, fifo->items, wrapped);
    }
    return roce_fifo_at(fifo, fifo->count++);
}

static inline void roce_fifo_pop(RoceFifo *fifo)
{
    fifo->head = (fifo->head + 1) & (fifo->capacity - 1);
    fifo->count--;
}

#endif
