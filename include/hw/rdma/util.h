/*
 * Byte order, atomics and other small helpers for code that is built
 * without QEMU's headers.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_UTIL_H
#define HW_RDMA_UTIL_H

#include <errno.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>
#include <glib.h>

#define RDMA_KIB 1024U
#define RDMA_MIB (1024U * RDMA_KIB)
#define RDMA_GIB (1024U * RDMA_MIB)

/* Time is counted in nanoseconds. */
#define RDMA_US INT64_C(1000)
#define RDMA_MS (1000 * RDMA_US)
#define RDMA_SECOND (1000 * RDMA_MS)
#define RDMA_NEVER INT64_MAX

/* The domain of the GErrors that set-up reports.  Their code is an errno. */
#define RDMA_ERROR g_quark_from_static_string("rdma-error")

/* For large locals on the data path, which QEMU's build would clear. */
#if G_GNUC_CHECK_VERSION(12, 0)
#define RDMA_UNINITIALIZED __attribute__((uninitialized))
#else
#define RDMA_UNINITIALIZED
#endif

#define rdma_container_of(ptr, type, member) \
    ((type *)((char *)(ptr) - offsetof(type, member)))

#define rdma_load_relaxed(p) __atomic_load_n(p, __ATOMIC_RELAXED)
#define rdma_load_acquire(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
#define rdma_store_relaxed(p, v) __atomic_store_n(p, v, __ATOMIC_RELAXED)
#define rdma_store_release(p, v) __atomic_store_n(p, v, __ATOMIC_RELEASE)
#define rdma_exchange(p, v) __atomic_exchange_n(p, v, __ATOMIC_SEQ_CST)
#define rdma_add(p, v) __atomic_fetch_add(p, v, __ATOMIC_SEQ_CST)
#define rdma_fence_release() __atomic_thread_fence(__ATOMIC_RELEASE)
#define rdma_fence() __atomic_thread_fence(__ATOMIC_SEQ_CST)

/*
 * Copies from memory that another party can change.  The fence stops the
 * compiler from going back to @src for a value that was checked in @dst.
 */
static inline void rdma_snapshot(void *dst, const void *src, size_t len)
{
    memcpy(dst, src, len);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

typedef struct RdmaRate {
    int64_t paid_until;
} RdmaRate;

/* Lets a @burst of events through, and then one in each @interval. */
static inline bool rdma_rate_allows(RdmaRate *rate, int64_t now, int burst,
                                    int64_t interval)
{
    if (rate->paid_until - now > (burst - 1) * interval) {
        return false;
    }
    rate->paid_until = MAX(rate->paid_until, now) + interval;
    return true;
}

static inline bool rdma_is_pow2(uint64_t n)
{
    return n && !(n & (n - 1));
}

/* Whether @len bytes at @addr lie in the @size bytes at @base; cannot wrap. */
static inline bool rdma_range_within(uint64_t addr, uint64_t len,
                                     uint64_t base, uint64_t size)
{
    return addr >= base && len <= size && addr - base <= size - len;
}

/* Each of these converts in both directions. */
static inline uint16_t rdma_le16(uint16_t v)
{
    return GUINT16_FROM_LE(v);
}

static inline uint32_t rdma_le32(uint32_t v)
{
    return GUINT32_FROM_LE(v);
}

static inline uint64_t rdma_le64(uint64_t v)
{
    return GUINT64_FROM_LE(v);
}

static inline uint16_t rdma_get_be16(const uint8_t *p)
{
    return p[0] << 8 | p[1];
}

static inline uint32_t rdma_get_be32(const uint8_t *p)
{
    return (uint32_t)rdma_get_be16(p) << 16 | rdma_get_be16(p + 2);
}

static inline uint64_t rdma_get_be64(const uint8_t *p)
{
    return (uint64_t)rdma_get_be32(p) << 32 | rdma_get_be32(p + 4);
}

static inline void rdma_put_be16(uint8_t *p, uint16_t v)
{
    v = GUINT16_TO_BE(v);
    memcpy(p, &v, sizeof(v));
}

static inline void rdma_put_be32(uint8_t *p, uint32_t v)
{
    v = GUINT32_TO_BE(v);
    memcpy(p, &v, sizeof(v));
}

static inline void rdma_put_be64(uint8_t *p, uint64_t v)
{
    v = GUINT64_TO_BE(v);
    memcpy(p, &v, sizeof(v));
}

#endif
