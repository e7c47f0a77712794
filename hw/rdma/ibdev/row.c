/*
 * The host wants one range of our address space for a region, but the guest's
 * pages are scattered.  So they are mapped again, side by side, in a row.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE     /* for mremap() */
#endif
#include <sys/mman.h>

#include "internal.h"

/* Mappings that the process's other threads may need in the meantime. */
#define SPARE_MAPPINGS 1024

/* Pages that are adjacent in our address space. */
typedef struct Run {
    uint8_t *host;
    size_t size;
    const RdmaRam *ram;
} Run;

/* The core has checked that each page is RAM. */
static GArray *find_runs(const RdmaMr *mr)
{
    GArray *runs = g_array_new(FALSE, FALSE, sizeof(Run));
    Run *last = NULL;

    for (uint32_t i = 0; i < mr->pages.count; i++) {
        uint64_t addr = mr->pages.addr[i];
        const RdmaRam *ram = rdma_memory_find(&mr->obj.dev->memory, addr);
        Run run = { ram->host + (addr - ram->addr), RDMA_PAGE_SIZE, ram };

        if (last && ram == last->ram && last->host + last->size == run.host) {
            last->size += run.size;
        } else {
            g_array_append_val(runs, run);
            last = &g_array_index(runs, Run, runs->len - 1);
        }
    }
    return runs;
}

/* Counting is slow, so it waits until half of the spare ones may be gone. */
static bool mappings_fit(Ibdev *ibdev, unsigned count)
{
    g_autofree char *limit = NULL;
    g_autofree char *maps = NULL;
    uint64_t needed = count + SPARE_MAPPINGS;

    ibdev->uncounted_mappings += count;
    if (ibdev->uncounted_mappings < SPARE_MAPPINGS / 2 ||
        !g_file_get_contents("/proc/sys/vm/max_map_count", &limit, NULL,
                             NULL) ||
        !g_file_get_contents("/proc/self/maps", &maps, NULL, NULL)) {
        return true;
    }
    for (const char *c = maps; *c; c++) {
        needed += *c == '\n';
    }
    if (needed > g_ascii_strtoull(limit, NULL, 10)) {
        rdma_host_warning("a memory region of the guest lies in %u pieces; "
                          "use huge pages in the guest, or run: sysctl "
                          "vm.max_map_count=%" PRIu64, count, needed);
        return false;
    }
    ibdev->uncounted_mappings = 0;
    return true;
}

/*
 * An old size of 0 asks for a second mapping of shared pages.  That is tried
 * first at a free address: a failure at a fixed one would leave a hole there,
 * which another thread could take before we unmap the whole row.
 */
static bool can_map_again(const GArray *runs)
{
    const RdmaRam *tried = NULL;

    for (unsigned i = 0; i < runs->len; i++) {
        const Run *run = &g_array_index(runs, Run, i);
        void *page;

        if (run->ram == tried) {
            continue;
        }
        tried = run->ram;
        page = mremap(run->host, 0, RDMA_PAGE_SIZE, MREMAP_MAYMOVE);
        if (page == MAP_FAILED) {
            rdma_host_warning("cannot map a memory region of the guest: %s; "
                              "every memory backend needs share=on and small "
                              "pages", g_strerror(errno));
            return false;
        }
        munmap(page, RDMA_PAGE_SIZE);
    }
    return true;
}

uint8_t *ibdev_row_map(const RdmaMr *mr, size_t size)
{
    g_autoptr(GArray) runs = find_runs(mr);
    uint8_t *row;
    size_t offset = 0;

    if (!mappings_fit(ibdev_of(&mr->obj), runs->len) ||
        !can_map_again(runs)) {
        return NULL;
    }
    row = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (row == MAP_FAILED) {
        rdma_host_warning("cannot reserve address space for a memory region: "
                          "%s", g_strerror(errno));
        return NULL;
    }
    for (unsigned i = 0; i < runs->len; i++) {
        const Run *run = &g_array_index(runs, Run, i);

        if (mremap(run->host, 0, run->size, MREMAP_MAYMOVE | MREMAP_FIXED,
                   row + offset) == MAP_FAILED) {
            rdma_host_warning("cannot map a memory region of the guest: %s; "
                              "raise vm.max_map_count", g_strerror(errno));
            munmap(row, size);
            return NULL;
        }
        offset += run->size;
    }
    return row;
}

void ibdev_row_cover(uint8_t *row, size_t size, int protection)
{
    /* In two steps, so that a want of memory leaves no hole in the row. */
    void *cover = mmap(NULL, size, protection,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (cover != MAP_FAILED &&
        mremap(cover, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, row) != row) {
        munmap(cover, size);
    }
}
