/*
 * The fabric's shared memory, on the heap.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_FUZZ_FAKE_RINGS_H
#define TESTS_FUZZ_FAKE_RINGS_H

#include "hw/rdma/packet.h"

typedef struct FakeRing FakeRing;

/* fake-rings.c: both accept NULL. */
FakeRing *fake_ring_ref(FakeRing *memory);
void fake_ring_unref(FakeRing *memory);

/* fake-ram.c */
#define FAKE_RAM_SIZE (2 * ROCE_MAX_RUN)
const uint8_t *fake_ram(void);

/* fake-sockets.c */
/* A new descriptor, which takes over a reference. */
int fake_ring_open(FakeRing *memory);
/* NULL unless @fd came from fake_ring_open(). */
FakeRing *fake_ring_of(int fd);

#endif
