/*
 * Whole devices on the real link layer: its loopback, its fabric in a private
 * folder, and its netdev, whose frames go nowhere until a test moves them.
 * Time is still virtual.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_HARNESS_REAL_LINK_H
#define TESTS_HARNESS_REAL_LINK_H

#include "hw/rdma/link.h"
#include "driver.h"

/* What QEMU is to a device: it owns the link, and stops and runs the guest. */
typedef struct TestVm {
    TestHost *host;
    RdmaLink *link;
    bool running;
    int64_t lag;            /* the guest's clock stands still while stopped */
} TestVm;

/* Puts a device with no objects on a new link, stopped.  NULL: no fabric. */
void test_vm_open(TestVm *vm, TestHost *host, const char *fabric_dir);
/* Ends it as a kill does: the device is reset, and nothing more is sent. */
void test_vm_close(TestVm *vm);
void test_vm_set_running(TestVm *vm, bool running);
/* The guest takes its NIC up or down. */
void test_vm_set_nic(TestVm *vm, bool up);
/* Sets the guest's clock to net->now, less the time that it was stopped. */
void test_vm_pass_time(TestVm *vm, int64_t elapsed);
/* One pass of the event loop.  Returns whether another is due at once. */
bool test_vm_step(TestVm *vm, int budget);
/* Whether the link has something for the next step or for the netdev. */
bool test_vm_has_work(TestVm *vm);
/* When a timer of the link or of a running device is due, in net->now. */
int64_t test_vm_deadline(TestVm *vm);
/*
 * Removes the oldest frame that waits for the netdev, if any, and gives it to
 * the caller.  Of a frame that is not RoCE, pkt has only the MACs.
 */
TestFrame *test_vm_take(TestVm *vm);
/* A frame arrives from the netdev. */
void test_vm_receive(TestVm *vm, const TestFrame *frame);

typedef enum TestPath {
    TEST_PATH_WIRE,
    TEST_PATH_FABRIC,
    TEST_PATH_LOOPBACK,     /* both QPs are in vms[0] */
} TestPath;

/* Two running guests and a connection. */
typedef struct TestRealPair {
    TestNet *net;
    TestVm vms[2];
    TestQp *a;
    TestQp *b;
    char *fabric_dir;
} TestRealPair;

/*
 * On the fabric, each QP has already sent an empty WRITE, so that both
 * directions are proven.
 */
TestRealPair *test_real_pair_new(TestPath path, const TestOptions *options);
void test_real_pair_free(TestRealPair *pair);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TestRealPair, test_real_pair_free)
#define TEST_REAL_PAIR(path, ...) \
    test_real_pair_new(path, TEST_OPTIONS(__VA_ARGS__))

/* Delivers what waits for the netdev of vms[@from].  Returns how many. */
unsigned test_real_pass(TestRealPair *pair, unsigned from);
/* Runs both and delivers their frames, until all is quiet. */
void test_real_settle(TestRealPair *pair);
/* Lets time pass with every frame delivered. */
void test_real_settle_for(TestRealPair *pair, int64_t duration);

#endif
