/*
 * The QPs' timers, in one binary heap.
 *
 * Nearly every packet moves a deadline further away.  That leaves the heap
 * alone: the timer fires early, and the requester sets it again.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "engine.h"

/* A timer that is later than this shows that the host has stalled us. */
#define MAX_LATENESS (2 * RDMA_MS)

static RoceQp *heap_at(const GPtrArray *heap, uint32_t index)
{
    return g_ptr_array_index(heap, index);
}

static void heap_place(GPtrArray *heap, uint32_t index, RoceQp *q)
{
    g_ptr_array_index(heap, index) = q;
    q->timer_index = index;
}

/* Fills the hole at @index with @q, and restores the heap's order. */
static void heap_settle(GPtrArray *heap, uint32_t index, RoceQp *q)
{
    while (index && heap_at(heap, (index - 1) / 2)->timer_at > q->timer_at) {
        heap_place(heap, index, heap_at(heap, (index - 1) / 2));
        index = (index - 1) / 2;
    }
    for (uint32_t child; (child = 2 * index + 1) < heap->len; index = child) {
        if (child + 1 < heap->len && heap_at(heap, child + 1)->timer_at <
                                     heap_at(heap, child)->timer_at) {
            child++;
        }
        if (heap_at(heap, child)->timer_at >= q->timer_at) {
            break;
        }
        heap_place(heap, index, heap_at(heap, child));
    }
    heap_place(heap, index, q);
}

void roce_timer_set(RoceQp *q, int64_t when)
{
    GPtrArray *heap = q->engine->timers;

    if (when >= q->timer_at) {
        return;
    }
    if (q->timer_at == RDMA_NEVER) {
        q->timer_index = heap->len;
        g_ptr_array_add(heap, q);
    }
    q->timer_at = when;
    heap_settle(heap, q->timer_index, q);
}

void roce_timer_cancel(RoceQp *q)
{
    GPtrArray *heap = q->engine->timers;
    RoceQp *last;

    if (q->timer_at == RDMA_NEVER) {
        return;
    }
    q->timer_at = RDMA_NEVER;
    last = g_ptr_array_steal_index_fast(heap, heap->len - 1);
    if (last != q) {
        heap_settle(heap, q->timer_index, last);
    }
}

int64_t roce_timers_deadline(const RoceEngine *e)
{
    return e->timers->len ? heap_at(e->timers, 0)->timer_at + e->time_lost
                          : RDMA_NEVER;
}

int64_t roce_now(RoceEngine *e)
{
    int64_t earliest = e->dev->now +
                       (e->dev->input_stalled ? MAX_LATENESS : -MAX_LATENESS);
    int64_t deadline = roce_timers_deadline(e);

    if (deadline < earliest) {
        e->time_lost += earliest - deadline;
    }
    return e->dev->now - e->time_lost;
}

RoceQp *roce_timer_take(RoceEngine *e, int64_t now)
{
    RoceQp *q = e->timers->len ? heap_at(e->timers, 0) : NULL;

    if (!q || q->timer_at > now) {
        return NULL;
    }
    roce_timer_cancel(q);
    return q;
}
