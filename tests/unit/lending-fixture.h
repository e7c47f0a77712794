/*
 * One transfer between whole devices, with a watch on where it lands.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_UNIT_LENDING_FIXTURE_H
#define TESTS_UNIT_LENDING_FIXTURE_H

#include "harness/real-link.h"
#include "hw/rdma/link/fabric/fabric.h"

#define RUN ROCE_MAX_RUN
#define BOTH_SHARE 3
/* What the source holds, and what its guest then reuses it for. */
#define OLD_SEED 1
#define NEW_SEED 2

typedef struct Transfer {
    TestRealPair *pair;
    RdmaOpcode opcode;
    uint32_t length;
    /* The way of the data. */
    TestQp *from;
    TestQp *to;
    TestVm *sender;
    TestVm *receiver;
    /* The receiver stands still for this, after its first part of the copy. */
    void (*in_mid_copy)(struct Transfer *t);
    const void *opaque;
} Transfer;

Transfer transfer_new(TestPath path, RdmaOpcode opcode, uint32_t length,
                      const TestOptions *options);
#define FABRIC_TRANSFER(opcode, ...) \
    transfer_new(TEST_PATH_FABRIC, opcode, RUN, \
                 TEST_OPTIONS(.sharing = BOTH_SHARE, __VA_ARGS__))
void transfer_clear(Transfer *t);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Transfer, transfer_clear)

/* With id 1. */
void transfer_post(Transfer *t);
/* The ring that the receiver reads. */
LinkRing *transfer_ring(const Transfer *t);
/* Runs until a loan is next in that ring. */
LinkSlotLoan *transfer_lend(Transfer *t);
void transfer_reuse(Transfer *t);
/* The old data must arrive, and be whole when its last byte lands. */
void transfer_finish(Transfer *t);

static inline uint64_t copied_once(const Transfer *t)
{
    return test_counter(t->to->host, RDMA_RX_ONE_COPY_BYTES);
}

#endif
