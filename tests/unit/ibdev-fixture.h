/*
 * A device whose transport is the mock adapter, with two QPs that are connected
 * to each other.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_IBDEV_FIXTURE_H
#define TESTS_IBDEV_FIXTURE_H

#include "harness/driver.h"
#include "hw/rdma/ibdev.h"
#include "mock-adapter.h"

#define RIG_RXE "/usr/lib/libibverbs/librxe-rdmav34.so"
#define RIG_MLX5 "/usr/lib/libmlx5.so.1"
#define RIG_HNS "libhns-rdmav34.so"

typedef struct Rig {
    TestHost host;
    Ibdev *ibdev;
    TestContext *context;
    TestQp *a;
    TestQp *b;
    int64_t now;
    char *folder;
    char *mux_path;
} Rig;

/*
 * Gives the adapter this provider, and the guest's two addresses.  Its
 * interface is "lo" in a new network namespace.
 */
void rig_reset_adapter(const char *library);
/* It lets the guest use those two. */
IbdevConfig rig_config(void);
/* A device whose driver has started, with no QP yet. */
Rig *rig_open(const IbdevConfig *config);
/* With options->extended, rig->context becomes an extended one first. */
void rig_connect(Rig *rig, const TestOptions *options);
/* All of the above. */
Rig *rig_new(const char *library, const TestOptions *options);
#define RIG(library, ...) rig_new(library, TEST_OPTIONS(__VA_ARGS__))
/* Once the device is closed, it releases the calls that the mock blocks. */
void rig_free(Rig *rig);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Rig, rig_free)

void rig_set_running(Rig *rig, bool running);
/* Runs the device and the adapter until both are idle, or blocked. */
void rig_settle(Rig *rig);
void rig_advance(Rig *rig, int64_t time);
/* Listens as rdmacm-mux for @time.  Returns the device's connection, or -1. */
int rig_accept(Rig *rig, int64_t time);
/* QP 1, whose region begins with a MAD of the connection manager. */
TestQp *rig_gsi_new(Rig *rig);
/* @mr as a peer names it. */
TestMr rig_remote(Rig *rig, const TestMr *mr);
#define RIG_WRITE_SIZE 100
/* From rig->a.  It checks that @mr changes if, and only if, that succeeds. */
RdmaStatus rig_write(Rig *rig, const TestMr *mr, uint64_t offset,
                     uint32_t rkey);

#endif
