/*
 * A stand-in for libibverbs with one RoCE adapter, whose QPs reach only each
 * other.  Linking it into a test replaces the library's functions.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_MOCK_ADAPTER_H
#define TESTS_MOCK_ADAPTER_H

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <sched.h>

#include "hw/rdma/address.h"

#define MOCK_DEVICE "mock0"
#define MOCK_GIDS 8
/* The largest payload that travels in a completion. */
#define MOCK_SCATTER_SIZE 64

typedef struct MockAdapter {
    /* The file that the provider's code seems to come from. */
    const char *library;
    /*
     * As with mlx5, ibv_poll_cq() copies small payloads to the addresses in
     * the request, and nothing checks their keys or lengths.
     */
    bool scatters;
    struct {
        RdmaGid gid;
        unsigned ifindex;
    } gids[MOCK_GIDS];

    /* The source of the latest address handle or connection. */
    int sgid_index;
    /* Of the thread that asked for it. */
    int policy;
    cpu_set_t cpus;
    unsigned regions;
    /* These two are atomic. */
    int open_contexts;
    int blocked_calls;
} MockAdapter;

extern MockAdapter mock;

/* Carries out or flushes what was posted.  Returns the number of requests. */
unsigned mock_run(void);

/*
 * Calls that name @peer block, as the kernel's do while it waits for ARP, until
 * mock_release() lets them go on, or fail with @err.
 */
void mock_block(const RdmaGid *peer);
void mock_release(int err);

/* For the mock's own two files. */

/* For what the device's worker threads reach. */
extern GMutex mock_lock;
#define MOCK_LOCK_GUARD() \
    G_GNUC_UNUSED g_autoptr(GMutexLocker) guard = g_mutex_locker_new(&mock_lock)
/* Under that lock.  Returns 0 or an errno. */
int mock_find_peer(const struct ibv_ah_attr *attr);

/* Where the adapter finds a range, or NULL. */
uint8_t *mock_resolve(const struct ibv_pd *pd, uint32_t key, uint64_t addr,
                      uint32_t length, unsigned access);
extern const struct ibv_context_ops mock_ops;
/* The linker's --wrap puts the second in place of the first. */
int __real_dladdr(const void *address, Dl_info *info);
int __wrap_dladdr(const void *address, Dl_info *info);

#endif
