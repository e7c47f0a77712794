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
/* Not every libibverbs has a name for these. */
#define MOCK_WR_FLUSH 14
#define MOCK_DEVICE_FLUSH_GLOBAL (UINT64_C(1) << 38)
#define MOCK_DEVICE_ATOMIC_WRITE (UINT64_C(1) << 40)
#define MOCK_ALL_FLAGS (IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_SRQ_RESIZE | \
                        IBV_DEVICE_MEM_WINDOW_TYPE_2B | \
                        MOCK_DEVICE_FLUSH_GLOBAL | MOCK_DEVICE_ATOMIC_WRITE)

typedef struct MockAdapter {
    /* The file that the provider's code seems to come from. */
    const char *library;
    /*
     * As with mlx5, ibv_poll_cq() copies small payloads to the addresses in
     * the request, and nothing checks their keys or lengths.
     */
    bool scatters;
    /* The capability flags. */
    uint64_t flags;
    /* Whatever they say: no UC, window, resizing, ibv_rereg_mr() or ibv_wr. */
    bool lacks_calls;
    bool refuses_binds;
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
    unsigned windows;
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

/* For the mock's own files. */

/* For what the device's worker threads reach. */
extern GMutex mock_lock;
#define MOCK_LOCK_GUARD() \
    G_GNUC_UNUSED g_autoptr(GMutexLocker) guard = g_mutex_locker_new(&mock_lock)
/* Under that lock.  Returns 0 or an errno. */
int mock_find_peer(const struct ibv_ah_attr *attr);

static inline int mock_refuse(int err)
{
    errno = err;
    return err;
}

/* Where the adapter finds a range, or NULL. */
uint8_t *mock_resolve(const struct ibv_pd *pd, uint32_t key, uint64_t addr,
                      uint32_t length, unsigned access);

/* mock-windows.c */

struct ibv_mw *mock_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type);
int mock_dealloc_mw(struct ibv_mw *mw);
/* What the adapter gets of a bind: keys, and no pointers. */
struct ibv_send_wr mock_prepare_bind(const struct ibv_send_wr *wr);
bool mock_bind(const struct ibv_qp *qp, const struct ibv_send_wr *prepared);
bool mock_invalidate(uint32_t rkey);
/* Whether a window is bound to that region, or to that QP. */
bool mock_is_bound(uint32_t lkey, const struct ibv_qp *qp);
/* Where @qp finds the range of a READ or a WRITE, or NULL. */
uint8_t *mock_resolve_remote(const struct ibv_qp *qp,
                             const struct ibv_send_wr *wr, uint32_t length,
                             unsigned access);

/* mock-send-ex.c */

struct ibv_qp *mock_create_qp_ex(struct ibv_context *context,
                                 struct ibv_qp_init_attr_ex *attr);

extern const struct ibv_context_ops mock_ops;
/* The linker's --wrap puts the second in place of the first. */
int __real_dladdr(const void *address, Dl_info *info);
int __wrap_dladdr(const void *address, Dl_info *info);

#endif
