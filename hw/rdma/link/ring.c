/*
 * A queue of frames with one writer and one reader.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "ring.h"

/* A roomy ring takes the longest slot, even if that has to wrap. */
G_STATIC_ASSERT(LINK_RING_SIZE / 4 >=
                2 * (LINK_SLOT_MAX_LEN + LINK_LOAN_ROOM + sizeof(LinkSlot) +
                     LINK_SLOT_ALIGN));
G_STATIC_ASSERT(!(LINK_RING_SIZE & (LINK_RING_SIZE - 1)));
G_STATIC_ASSERT(sizeof(LinkRingHeader) <= LINK_RING_HEADER_SIZE);

static size_t mapping_size(uint32_t size)
{
    return (size_t)LINK_RING_HEADER_SIZE + size;
}

bool link_ring_map(LinkRing *ring, uint32_t size, int fd)
{
    size_t len = mapping_size(size);
    void *memory = mmap(NULL, len, PROT_READ | PROT_WRITE,
                        fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED,
                        fd, 0);

    if (memory == MAP_FAILED) {
        return false;
    }
    /*
     * MAP_FIXED can leave a hole if the file refuses to be mapped, so map it
     * elsewhere and move it.  To other threads, the move is a single step.
     */
    if (!ring->header) {
        ring->header = memory;
        ring->size = size;
    } else if (mremap(memory, len, len, MREMAP_MAYMOVE | MREMAP_FIXED,
                      ring->header) == MAP_FAILED) {
        munmap(memory, len);
        return false;
    }
    ring->index = ring->other = ring->gap = ring->frames = 0;
    ring->finished = ring->corrupt = false;
    rdma_store_relaxed(&ring->published, 0);
    return true;
}

void link_ring_detach(LinkRing *ring)
{
    /* If this fails, the old memory stays, unused, until the next mapping. */
    link_ring_map(ring, ring->size, -1);
}

void link_ring_unmap(LinkRing *ring)
{
    if (ring->header) {
        munmap(ring->header, mapping_size(ring->size));
        ring->header = NULL;
    }
}

int link_ring_create_file(uint32_t size)
{
    int fd = memfd_create("pvrdma-fabric", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (fd >= 0 &&
        (ftruncate(fd, (off_t)mapping_size(size)) ||
         fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))) {
        close(fd);
        return -1;
    }
    return fd;
}

uint64_t link_file_safe_size(int fd)
{
    int seals = fcntl(fd, F_GET_SEALS);
    struct statfs fs;
    struct stat st;

    /* Huge pages can be sealed too, but a fault on one can fail. */
    return seals >= 0 && (seals & F_SEAL_SHRINK) &&
           !fstatfs(fd, &fs) && fs.f_type == TMPFS_MAGIC &&
           !fstat(fd, &st) ? st.st_size : 0;
}

bool link_ring_file_is_safe(int fd, uint32_t size)
{
    return link_file_safe_size(fd) == mapping_size(size);
}

static uint32_t slot_size(size_t len)
{
    return (sizeof(LinkSlot) + len + LINK_SLOT_ALIGN - 1) & -LINK_SLOT_ALIGN;
}

static uint32_t size_of(const LinkSlot *slot)
{
    return slot_size(slot->len +
                     (slot->segment & LINK_SLOT_LENT ? LINK_LOAN_ROOM : 0));
}

static uint8_t *slot_at(const LinkRing *ring, uint32_t index)
{
    return (uint8_t *)ring->header + LINK_RING_HEADER_SIZE +
           (index & (ring->size - 1));
}

static uint32_t bytes_to_end(const LinkRing *ring, uint32_t index)
{
    return ring->size - (index & (ring->size - 1));
}

void link_ring_consume(LinkRing *ring, const LinkSlot *slot)
{
    ring->index += ring->gap + size_of(slot);
    ring->frames++;
}

/* Returns whether there was any progress to show. */
static bool show_index(LinkRing *ring, uint32_t *shared)
{
    if (ring->published == ring->index) {
        return false;
    }
    rdma_store_relaxed(&ring->published, ring->index);
    rdma_store_release(shared, ring->index);
    /* Pairs with the fence between asking for a wake-up and a last look. */
    rdma_fence();
    return true;
}

static bool take_request(uint32_t *wake_flag)
{
    return rdma_load_relaxed(wake_flag) && rdma_exchange(wake_flag, 0);
}

bool link_ring_follow_reader(LinkRing *ring)
{
    uint32_t tail = rdma_load_acquire(&ring->header->tail);

    if (tail - ring->other > ring->published - ring->other) {
        return false;
    }
    ring->other = tail;
    return true;
}

uint8_t *link_ring_reserve(LinkRing *ring, size_t len)
{
    uint32_t need = slot_size(len);
    uint32_t to_end = bytes_to_end(ring, ring->index);

    ring->gap = need > to_end ? to_end : 0;
    need += ring->gap;
    if (ring->index - ring->other + need > ring->size) {
        if (!link_ring_follow_reader(ring)) {
            ring->corrupt = true;
            return NULL;
        }
        if (ring->index - ring->other + need > ring->size) {
            return NULL;
        }
    }
    return link_ring_reserved(ring);
}

uint8_t *link_ring_reserved(const LinkRing *ring)
{
    return slot_at(ring, ring->index + ring->gap) + sizeof(LinkSlot);
}

void link_ring_commit(LinkRing *ring, const LinkSlot *slot)
{
    static const LinkSlot wrap = { .len = LINK_SLOT_WRAP };

    if (ring->gap) {
        memcpy(slot_at(ring, ring->index), &wrap, sizeof(wrap));
    }
    memcpy(slot_at(ring, ring->index + ring->gap), slot, sizeof(*slot));
    link_ring_consume(ring, slot);
    /* The reader's CPU has these lines, and publishing would wait for them. */
    for (uint32_t ahead = 0; ahead < LINK_PREFETCHED;
         ahead += LINK_SLOT_ALIGN) {
        __builtin_prefetch(slot_at(ring, ring->index + ahead), 1);
    }
}

bool link_ring_publish(LinkRing *ring)
{
    return show_index(ring, &ring->header->head) &&
           take_request(&ring->header->wake_reader);
}

const uint8_t *link_ring_peek(LinkRing *ring, LinkSlot *slot)
{
    uint32_t start = ring->index;
    uint32_t filled;

    if (ring->other == ring->index && !ring->finished) {
        ring->other = rdma_load_acquire(&ring->header->head);
    }
    filled = ring->other - ring->index;
    if (!filled || ring->corrupt) {
        return NULL;
    }

    rdma_snapshot(slot, slot_at(ring, start), sizeof(*slot));
    ring->gap = 0;
    if (slot->len == LINK_SLOT_WRAP) {
        ring->gap = bytes_to_end(ring, start);
        start += ring->gap;
        rdma_snapshot(slot, slot_at(ring, start), sizeof(*slot));
    }
    if (filled > ring->size || slot->len > LINK_SLOT_MAX_LEN ||
        size_of(slot) > bytes_to_end(ring, start) ||
        ring->gap + size_of(slot) > filled) {
        ring->corrupt = true;
        return NULL;
    }
    return slot_at(ring, start) + sizeof(*slot);
}

void link_ring_prefetch_next(const LinkRing *ring, const LinkSlot *slot)
{
    uint32_t start = ring->index + ring->gap + size_of(slot);
    uint32_t end = start + size_of(slot) - LINK_PREFETCHED;

    for (uint32_t at = 0; at < LINK_PREFETCHED && start != ring->other;
         at += LINK_SLOT_ALIGN) {
        __builtin_prefetch(slot_at(ring, start + at));
        __builtin_prefetch(slot_at(ring, end + at), 1);
    }
}

void link_ring_skip(LinkRing *ring)
{
    LinkSlot slot;

    if (link_ring_peek(ring, &slot)) {
        link_ring_consume(ring, &slot);
    }
}

bool link_ring_release(LinkRing *ring)
{
    /* A stale head can only wake the writer early, and it asks again. */
    return show_index(ring, &ring->header->tail) &&
           link_ring_is_roomy(ring, ring->other - ring->index) &&
           take_request(&ring->header->wake_writer);
}

void link_ring_finish(LinkRing *ring)
{
    ring->other = rdma_load_acquire(&ring->header->head);
    ring->finished = true;
}
