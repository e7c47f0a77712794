/*
 * Registers a guest's memory region with the host, at the guest's address.
 *
 * The host wants one range of our address space, but the guest's pages are
 * scattered.  So they are mapped again, side by side.  Registration pins the
 * pages themselves, and that second mapping then goes at once.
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

static bool mappings_fit(unsigned count)
{
    g_autofree char *limit = NULL;
    g_autofree char *maps = NULL;
    uint64_t needed = count + SPARE_MAPPINGS;

    if (count < SPARE_MAPPINGS / 2 ||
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

static uint8_t *map_in_a_row(const GArray *runs, size_t size)
{
    uint8_t *row;
    size_t offset = 0;

    if (!mappings_fit(runs->len) || !can_map_again(runs)) {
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

static int register_at(RdmaMr *mr, uint8_t *first_page)
{
    struct ibv_mr *twin = ibv_reg_mr_iova2(
        verbs_host_pd(mr->pd), first_page + (mr->start & RDMA_PAGE_MASK),
        mr->length, mr->start, mr->access);

    if (!twin) {
        return verbs_refused(verbs_of(&mr->obj), errno == EFAULT ?
                             "pin guest memory that a disk file backs" :
                             "register guest memory", errno);
    }
    mr->obj.transport = twin;
    mr->lkey = twin->lkey;
    mr->rkey = twin->rkey;
    return 0;
}

int verbs_mr_create(RdmaMr *mr)
{
    size_t size = (size_t)mr->pages.count * RDMA_PAGE_SIZE;
    g_autoptr(GArray) runs = NULL;
    uint8_t *row;
    int ret;

    /* Only QP 1 uses a DMA region, and that copies. */
    if (mr->type != RDMA_MR_USER) {
        return 0;
    }
    runs = find_runs(mr);
    if (runs->len == 1) {
        return register_at(mr, g_array_index(runs, Run, 0).host);
    }
    row = map_in_a_row(runs, size);
    if (!row) {
        return -ENOMEM;
    }
    ret = register_at(mr, row);
    munmap(row, size);
    return ret;
}
