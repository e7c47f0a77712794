/*
 * The fabric's shared memory, on the heap.  That needs no page faults, and lets
 * ASan see an access past the end of a ring.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <stdlib.h>

#include "hw/rdma/link/ring.h"
#include "fake-rings.h"
#include "fake.h"

FAKE(link_ring_create_file);
FAKE(link_ring_file_is_safe);
FAKE(link_ring_map);
REAL(link_ring_map);
FAKE(link_ring_detach);
FAKE(link_ring_unmap);
REAL(link_ring_unmap);

#define MAX_RINGS 64

struct FakeRing {
    unsigned users;
    /* No end has got further than this. */
    uint32_t dirty;
    LinkRingHeader *header;
};

static FakeRing rings[MAX_RINGS];
static LinkRingHeader detached;

FakeRing *fake_ring_ref(FakeRing *memory)
{
    if (memory) {
        memory->users++;
    }
    return memory;
}

void fake_ring_unref(FakeRing *memory)
{
    if (!memory || --memory->users) {
        return;
    }
    *memory->header = (LinkRingHeader) { 0 };
    memset((uint8_t *)memory->header + LINK_RING_HEADER_SIZE, 0,
           MIN((uint64_t)memory->dirty + LINK_SLOT_ALIGN, LINK_RING_SIZE));
    memory->dirty = 0;
}

int fake_link_ring_create_file(uint32_t size)
{
    FakeRing *memory = rings;

    while (memory->users) {
        g_assert(++memory < rings + MAX_RINGS);
    }
    if (!memory->header) {
        memory->header = g_aligned_alloc0(1, LINK_RING_HEADER_SIZE + size,
                                          RDMA_KIB);
    }
    return fake_ring_open(fake_ring_ref(memory));
}

bool fake_link_ring_file_is_safe(int fd, uint32_t size)
{
    return fake_ring_of(fd);
}

void fake_link_ring_detach(LinkRing *ring)
{
    for (FakeRing *memory = rings; memory < rings + MAX_RINGS && memory->header;
         memory++) {
        if (memory->header == ring->header) {
            memory->dirty = MAX(memory->dirty, ring->index);
            fake_ring_unref(memory);
        }
    }
    *ring = (LinkRing) { .header = &detached, .size = ring->size };
}

bool fake_link_ring_map(LinkRing *ring, uint32_t size, int fd)
{
    if (fd < 0) {
        return real_link_ring_map(ring, size, fd);
    }
    fake_link_ring_detach(ring);
    ring->header = fake_ring_ref(fake_ring_of(fd))->header;
    ring->size = size;
    return true;
}

void fake_link_ring_unmap(LinkRing *ring)
{
    if (ring->header != &detached) {
        real_link_ring_unmap(ring);
    }
}
