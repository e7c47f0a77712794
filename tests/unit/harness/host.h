/*
 * Real devices without QEMU: each host has guest RAM, a PvrdmaDevice with the
 * RoCE transport, and a link whose frames go nowhere until a test moves them.
 * Time passes only when a test says so.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_HARNESS_HOST_H
#define TESTS_HARNESS_HOST_H

#include "hw/rdma/pvrdma.h"
#include "hw/rdma/roce.h"

/* Tests fill in the guest's structures without converting. */
G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN);

#define TEST_MAX_HOSTS 4
#define TEST_RAM_BASE (UINT64_C(4) * RDMA_GIB)
#define TEST_NOT_RAM UINT64_C(0xfe000000)
#define TEST_DOORBELL_PFN UINT64_C(0x380000000)

typedef struct TestNet TestNet;

typedef struct TestFrame {
    GList link;
    RocePacket pkt;         /* decoded from @data */
    bool has_icrc;
    size_t len;
    uint8_t data[];
} TestFrame;

/* The guest's view of a ring. */
typedef struct TestRing {
    PvrdmaRingState *state;
    uint8_t *slots;
    uint32_t depth;
    uint32_t stride;
} TestRing;

typedef struct TestHost TestHost;

struct TestHost {
    /*
     * The driver reaches a device only by these and by @ram.  A test that has
     * a device of its own sets them, @mac and @owned, and no more.
     */
    uint32_t (*read_register)(TestHost *host, uint64_t offset);
    void (*write_register)(TestHost *host, uint64_t offset, uint32_t value);
    void (*ring)(TestHost *host, uint64_t offset, uint32_t value);
    void (*run)(TestHost *host);

    PvrdmaDevice dev;
    PvrdmaConfig config;
    TestNet *net;
    RdmaMac mac;

    RdmaRam ram;
    uint64_t ram_used;
    uint64_t ram_writes;    /* by the device */

    RoceLink link;
    RoceRoute route;        /* for every destination */
    GQueue sent;            /* of TestFrame, oldest first */
    unsigned capacity;      /* the link is full while it holds this many */
    uint64_t full_lanes;
    TestFrame *reserved;
    TestFrame *taken;

    /* The driver's state. */
    uint64_t doorbell_pfn;
    uint64_t shared_region;
    PvrdmaSharedRegion *dsr;
    TestRing async;
    TestRing notify;
    uint32_t contexts;
    GPtrArray *owned;
};

struct TestNet {
    int64_t now;
    /* These two decide each device's QP numbers and keys. */
    uint64_t seed;
    uint64_t devices_made;
    unsigned count;
    TestHost *hosts[TEST_MAX_HOSTS];
};

/* Like a tap: single packets with an ICRC.  A new host has this route. */
extern const RoceRoute test_wire;
/* Like the fabric: runs, and no loss expected. */
extern const RoceRoute test_fabric;

/* host.c */

/* The defaults, but with small tables, which are quick to make. */
PvrdmaConfig test_config(void);
TestNet *test_net_new(void);
void test_net_free(TestNet *net);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TestNet, test_net_free)
/* A host whose driver has not started.  @config may be NULL. */
TestHost *test_host_new(TestNet *net, const PvrdmaConfig *config,
                        size_t ram_size);
/* Moves its unused RAM to a file, which a real link will share. */
void test_host_share_ram(TestHost *host);
/* Points the driver at host->dev, as test_host_new() does. */
void test_host_use_device(TestHost *host);
/* Replaces the device with a new one.  RAM and the driver's state stay. */
void test_host_replace_device(TestHost *host);
GBytes *test_save(TestHost *host);
/* Moves the state to a new device, and checks that it saves the same. */
void test_migrate(TestHost *host);

/* Runs the device until it is idle.  Its frames gather in host->sent. */
static inline void test_run(TestHost *host)
{
    host->run(host);
}

/* Runs all hosts and delivers their frames, until all is quiet. */
void test_settle(TestNet *net);
int64_t test_deadline(TestNet *net);
/* Sets the clock, and runs nothing. */
void test_set_time(TestNet *net, int64_t now);
/* Lets time pass with timers running, and no frame delivered. */
void test_wait(TestNet *net, int64_t duration);
/* Lets time pass with every frame delivered. */
void test_settle_for(TestNet *net, int64_t duration);

static inline uint64_t test_counter(const TestHost *host, RdmaCounter counter)
{
    return host->dev.rdma.counters[counter];
}

/* link.c */

void test_link_init(TestHost *host);
void test_link_cleanup(TestHost *host);
/* Encodes @pkt and its payload; zeros if that is NULL.  Free with g_free(). */
TestFrame *test_frame_new(const RocePacket *pkt);
TestFrame *test_frame_copy(const TestFrame *frame);
/* Removes the oldest sent frame, if any, and gives it to the caller. */
TestFrame *test_frame_pop(TestHost *host);
RdmaCounter test_frame_receive(TestHost *host, const TestFrame *frame);
/* Gives @frame to the host with its MAC, or to all others if multicast. */
void test_frame_deliver(TestNet *net, const TestFrame *frame);
/* Has @host receive @pkt, as if from a wire or, for a run, from a fabric. */
RdmaCounter test_inject(TestHost *host, const RocePacket *pkt);

/* These first run @host, and then work on the frames that it has sent. */
unsigned test_sent(TestHost *host);
/* Removes the oldest, which must exist.  Valid until the next call. */
const RocePacket *test_take(TestHost *host);
/* Delivers, or loses, up to @count of the oldest.  Returns how many. */
#define TEST_ALL G_MAXUINT
unsigned test_pass(TestHost *host, unsigned count);
unsigned test_lose(TestHost *host, unsigned count);

#endif
