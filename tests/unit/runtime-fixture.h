/*
 * An owner for the runtime, with the test driver as its guest.  Its operations
 * only take notes, which any thread may do; test_owner_step() acts on them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_RUNTIME_FIXTURE_H
#define TESTS_RUNTIME_FIXTURE_H

#include "hw/rdma/runtime/internal.h"
#include "harness/driver.h"

typedef struct TestOwner {
    TestHost host;
    PvrdmaRuntime *rt;
    PvrdmaNic nic;
    RdmaMemory memory;

    int64_t now;            /* both clocks; with 0, they are the real one */
    int64_t timer_at;
    bool kicked;
    bool has_output;
    unsigned yields;
    unsigned interrupts[PVRDMA_VECTOR_COUNT];
    unsigned frames;
    bool netdev_full;
    bool netdev_unwatched;
    bool unplug_on_interrupt;
    uint64_t rewritten_bytes;

    /* What a hypervisor would hold: descriptors by offset and value. */
    pthread_rwlock_t lock;
    GHashTable *ioeventfds;
} TestOwner;

/* It runs, and its driver has probed. */
TestOwner *test_owner_new(bool ioeventfds);
void test_owner_free(TestOwner *o);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TestOwner, test_owner_free)

/* One turn of the event loop.  Returns whether it had anything to do. */
bool test_owner_step(TestOwner *o);
bool test_owner_has_ioeventfd(TestOwner *o, const TestContext *context,
                              unsigned offset, uint32_t value);
int64_t test_owner_counter(TestOwner *o, const char *name);
unsigned test_owner_count_qps(TestOwner *o);

/* Two QPs of one context, connected by the loopback.  Returns the first. */
TestQp *test_loopback_new(TestContext *context, const TestOptions *options);
void test_poll(TestCq *cq);

#endif
