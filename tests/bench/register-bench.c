/*
 * register-bench MIB: print the microseconds that ibv_reg_mr() takes for that
 * much memory, in small pages that are already present.  The provider's limit
 * caps the size.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <glib.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <sys/mman.h>

#define REGISTRATIONS 10

static gint64 time_registration(struct ibv_pd *pd, void *buffer, size_t size)
{
    gint64 start = g_get_monotonic_time();
    struct ibv_mr *mr = ibv_reg_mr(pd, buffer, size, IBV_ACCESS_LOCAL_WRITE);
    gint64 spent = g_get_monotonic_time() - start;

    g_assert_nonnull(mr);
    g_assert_cmpint(ibv_dereg_mr(mr), ==, 0);
    return spent;
}

static struct ibv_pd *open_pd(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context;
    struct ibv_pd *pd;

    g_assert_true(devices && devices[0]);
    context = ibv_open_device(devices[0]);
    g_assert_nonnull(context);
    ibv_free_device_list(devices);
    pd = ibv_alloc_pd(context);
    g_assert_nonnull(pd);
    return pd;
}

int main(int argc, char **argv)
{
    struct ibv_pd *pd = open_pd();
    struct ibv_device_attr device;
    gint64 spent = 0;
    void *buffer;
    size_t size;

    g_assert_cmpint(argc, ==, 2);
    g_assert_cmpint(ibv_query_device(pd->context, &device), ==, 0);
    size = MIN(g_ascii_strtoull(argv[1], NULL, 10) << 20, device.max_mr_size);
    buffer = mmap(NULL, size, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    g_assert_true(buffer != MAP_FAILED);
    madvise(buffer, size, MADV_NOHUGEPAGE);

    /* The first faults the pages in. */
    time_registration(pd, buffer, size);
    for (int i = 0; i < REGISTRATIONS; i++) {
        spent += time_registration(pd, buffer, size);
    }
    printf("%g\n", (double)spent / REGISTRATIONS);
    return 0;
}
