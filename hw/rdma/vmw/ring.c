/*
 * Page directories and rings in guest memory.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "ring.h"

bool pvrdma_directory_read(RdmaDevice *dev, uint64_t directory, uint32_t first,
                           uint32_t count, uint64_t *pages)
{
    if (!rdma_range_within(first, count, 0, PVRDMA_MAX_PAGES)) {
        return false;
    }
    for (uint32_t done = 0, part; done < count; done += part) {
        uint64_t table_index = (first + done) / PVRDMA_TABLE_ENTRIES;
        uint64_t entry = (first + done) % PVRDMA_TABLE_ENTRIES;
        uint64_t table;

        part = MIN(count - done, PVRDMA_TABLE_ENTRIES - entry);
        if (!rdma_memory_read(&dev->memory,
                              directory + table_index * sizeof(table), &table,
                              sizeof(table)) ||
            !rdma_memory_read(&dev->memory,
                              rdma_le64(table) + entry * sizeof(*pages),
                              pages + done, part * sizeof(*pages))) {
            return false;
        }
    }
    for (uint32_t i = 0; i < count; i++) {
        pages[i] = rdma_le64(pages[i]);
    }
    return true;
}

/* Always a power of two within a page, so no slot crosses pages. */
static uint32_t stride_of(PvrdmaRingType type, uint32_t max_sge)
{
    static const uint32_t headers[] = {
        [PVRDMA_RING_SEND] = sizeof(PvrdmaSendWqe),
        [PVRDMA_RING_RECV] = sizeof(PvrdmaRecvWqe),
        [PVRDMA_RING_CQ] = sizeof(PvrdmaCqe),
        [PVRDMA_RING_ASYNC] = sizeof(PvrdmaAsyncEvent),
        [PVRDMA_RING_NOTIFY] = sizeof(uint32_t),
    };

    return 1U << g_bit_storage(headers[type] + max_sge * sizeof(PvrdmaSge) - 1);
}

static uint64_t pages_for(const RdmaQueue *ring)
{
    return ((uint64_t)ring->depth * ring->stride + RDMA_PAGE_MASK) >>
           RDMA_PAGE_SHIFT;
}

int pvrdma_ring_alloc(RdmaDevice *dev, PvrdmaRingType type,
                      const RdmaQueueSize *size, RdmaQueue **result)
{
    g_autofree RdmaQueue *ring = g_new0(RdmaQueue, 1);
    uint64_t pages;
    int ret;

    if (!rdma_is_pow2(size->depth) || size->max_sge > RDMA_MAX_SGE) {
        return -EINVAL;
    }
    ring->depth = size->depth;
    ring->max_sge = size->max_sge;
    ring->stride = stride_of(type, size->max_sge);
    pages = pages_for(ring);
    if (pages >= PVRDMA_MAX_PAGES) {
        return -EINVAL;
    }
    ret = rdma_pages_alloc(dev, &ring->pages, pages);
    if (!ret) {
        *result = g_steal_pointer(&ring);
    }
    return ret;
}

bool pvrdma_ring_is_ram(const RdmaDevice *dev, const RdmaQueue *ring)
{
    uint64_t state_page = ring->state & ~(uint64_t)sizeof(PvrdmaRingState);

    return rdma_pages_are_ram(dev, &state_page, 1) &&
           rdma_pages_are_ram(dev, ring->pages.addr, ring->pages.count);
}

static bool read_place(RdmaDevice *dev, const PvrdmaRingPlace *place,
                       RdmaQueue *ring)
{
    return place->first_page < place->end_page &&
           place->end_page <= PVRDMA_MAX_PAGES &&
           ring->pages.count <= place->end_page - place->first_page &&
           pvrdma_directory_read(dev, place->directory, 0, 1, &ring->state) &&
           !(ring->state & RDMA_PAGE_MASK) &&
           pvrdma_directory_read(dev, place->directory, place->first_page,
                                 ring->pages.count, ring->pages.addr) &&
           pvrdma_ring_is_ram(dev, ring);
}

int pvrdma_ring_new(RdmaDevice *dev, PvrdmaRingType type,
                    const RdmaQueueSize *size, const PvrdmaRingPlace *place,
                    RdmaQueue **result)
{
    RdmaQueue *ring;
    int ret = pvrdma_ring_alloc(dev, type, size, &ring);

    if (ret) {
        return ret;
    }
    if (!read_place(dev, place, ring)) {
        pvrdma_ring_free(dev, ring);
        return -EINVAL;
    }
    if (type != PVRDMA_RING_SEND) {
        ring->state += sizeof(PvrdmaRingState);
    }
    *result = ring;
    return 0;
}

void pvrdma_ring_free(RdmaDevice *dev, RdmaQueue *ring)
{
    if (ring) {
        rdma_pages_free(dev, &ring->pages);
        g_free(ring);
    }
}

static uint32_t wrap(const RdmaQueue *ring, uint32_t index)
{
    return index & (2 * ring->depth - 1);
}

static bool load_index(RdmaDevice *dev, const RdmaQueue *ring, size_t member,
                       uint32_t *index)
{
    return rdma_memory_load32(&dev->memory, ring->state + member, index) &&
           *index == wrap(ring, *index);
}

static bool step_index(RdmaDevice *dev, RdmaQueue *ring, size_t member)
{
    ring->index = wrap(ring, ring->index + 1);
    return rdma_memory_store32(&dev->memory, ring->state + member, ring->index);
}

int pvrdma_ring_pending(RdmaDevice *dev, RdmaQueue *ring)
{
    uint32_t tail;

    if (!load_index(dev, ring, offsetof(PvrdmaRingState, tail), &tail) ||
        wrap(ring, tail - ring->index) > ring->depth) {
        return -1;
    }
    return (int)wrap(ring, tail - ring->index);
}

void pvrdma_ring_retire(RdmaDevice *dev, RdmaQueue *ring)
{
    /* If the page has gone, the next look at the ring reports it. */
    step_index(dev, ring, offsetof(PvrdmaRingState, head));
}

void pvrdma_ring_restart(RdmaQueue *ring)
{
    ring->index = 0;
}

uint64_t pvrdma_ring_slot(const RdmaQueue *ring, uint32_t n)
{
    uint32_t offset = ((ring->index + n) & (ring->depth - 1)) * ring->stride;

    return ring->pages.addr[offset >> RDMA_PAGE_SHIFT] +
           (offset & RDMA_PAGE_MASK);
}

int pvrdma_ring_unread(RdmaDevice *dev, const RdmaQueue *ring)
{
    uint32_t head;

    if (!load_index(dev, ring, offsetof(PvrdmaRingState, head), &head) ||
        wrap(ring, ring->index - head) > ring->depth) {
        return -1;
    }
    return (int)wrap(ring, ring->index - head);
}

bool pvrdma_ring_append(RdmaDevice *dev, RdmaQueue *ring, const void *entry)
{
    int unread = pvrdma_ring_unread(dev, ring);

    return unread >= 0 && (uint32_t)unread < ring->depth &&
           rdma_memory_write(&dev->memory, pvrdma_ring_slot(ring, 0), entry,
                             ring->stride) &&
           step_index(dev, ring, offsetof(PvrdmaRingState, tail));
}

/* How many slots lie side by side, from the one @n places after our index. */
static uint32_t adjacent_slots(const RdmaQueue *ring, uint32_t n)
{
    uint32_t run = MIN(ring->depth, RDMA_PAGE_SIZE / ring->stride);

    return run - (ring->index + n) % run;
}

static bool copy_slots(RdmaDevice *dev, const RdmaQueue *from, uint32_t first,
                       uint32_t count, const RdmaQueue *to)
{
    uint8_t entries[RDMA_PAGE_SIZE];

    for (uint32_t n = 0, part; n < count; n += part) {
        part = MIN(adjacent_slots(from, first + n), adjacent_slots(to, n));
        part = MIN(part, count - n);
        if (!rdma_memory_read(&dev->memory, pvrdma_ring_slot(from, first + n),
                              entries, (size_t)part * from->stride) ||
            !rdma_memory_write(&dev->memory, pvrdma_ring_slot(to, n), entries,
                               (size_t)part * from->stride)) {
            return false;
        }
    }
    return true;
}

int pvrdma_ring_move(RdmaDevice *dev, RdmaQueueKind kind, RdmaQueue *ring,
                     bool has_qps, uint32_t depth, RdmaPages *pages)
{
    bool ours = kind == RDMA_QUEUE_CQ;
    /* Otherwise the driver may have abandoned it, and unpinned its pages. */
    bool used = has_qps || ring->index;
    int count = !used ? 0 : ours ? pvrdma_ring_unread(dev, ring)
                                 : pvrdma_ring_pending(dev, ring);
    PvrdmaRingState state = { .tail = rdma_le32(count) };
    RdmaQueue moved = *ring;

    moved.pages = *pages;
    moved.depth = depth;
    moved.index = 0;
    if (!rdma_is_pow2(depth) || count < 0 || (uint32_t)count > depth ||
        pages->count != pages_for(&moved) || pages->count >= PVRDMA_MAX_PAGES) {
        return -EINVAL;
    }
    if (used && (!copy_slots(dev, ring, ours ? -count : 0, count, &moved) ||
                 !rdma_memory_write(&dev->memory, ring->state, &state,
                                    sizeof(state)))) {
        return -EFAULT;
    }
    moved.index = ours ? count : 0;
    rdma_pages_free(dev, &ring->pages);
    *ring = moved;
    *pages = (RdmaPages) { };
    return 0;
}

void pvrdma_ring_stream(RdmaStream *s, RdmaDevice *dev, PvrdmaRingType type,
                        const RdmaQueueSize *size, RdmaQueue **ring)
{
    if (s->loading &&
        (s->error || pvrdma_ring_alloc(dev, type, size, ring))) {
        rdma_stream_check(s, false, "ring size");
        return;
    }
    RDMA_STREAM(s, (*ring)->state);
    RDMA_STREAM(s, (*ring)->index);
    rdma_stream_uint64s(s, (*ring)->pages.addr, (*ring)->pages.count);
    if (s->loading) {
        rdma_stream_check(s, (*ring)->index < 2 * size->depth &&
                             pvrdma_ring_is_ram(dev, *ring), "ring");
    }
}

void pvrdma_stream_queue(RdmaStream *s, RdmaDevice *dev, RdmaQueueKind kind,
                         const RdmaQueueSize *size, RdmaQueue **queue)
{
    static const PvrdmaRingType types[] = {
        [RDMA_QUEUE_SEND] = PVRDMA_RING_SEND,
        [RDMA_QUEUE_RECV] = PVRDMA_RING_RECV,
        [RDMA_QUEUE_CQ] = PVRDMA_RING_CQ,
    };

    pvrdma_ring_stream(s, dev, types[kind], size, queue);
}
