/*
 * The host wants one range of our address space for a region, but the guest's
 * pages are scattered.  So they are mapped again, side by side.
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
typedef struct Piece {
    uint8_t *host;
    size_t size;
    const RdmaRam *ram;
} Piece;

/* The core has checked that each page is RAM. */
static GArray *find_pieces(const RdmaMr *mr)
{
    GArray *pieces = g_array_new(FALSE, FALSE, sizeof(Piece));
    Piece *last = NULL;

    for (uint32_t i = 0; i < mr->pages.count; i++) {
        uint64_t addr = mr->pages.addr[i];
        const RdmaRam *ram = rdma_memory_find(&mr->obj.dev->memory, addr);
        Piece piece = { ram->host + (addr - ram->addr), RDMA_PAGE_SIZE, ram };

        if (last && ram == last->ram && last->host + last->size == piece.host) {
            last->size += piece.size;
        } else {
            g_array_append_val(pieces, piece);
            last = &g_array_index(pieces, Piece, pieces->len - 1);
        }
    }
    return pieces;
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
 * which another thread could take before we unmap the whole range.
 */
static bool can_map_again(const GArray *pieces)
{
    const RdmaRam *tried = NULL;

    for (unsigned i = 0; i < pieces->len; i++) {
        const Piece *piece = &g_array_index(pieces, Piece, i);
        void *page;

        if (piece->ram == tried) {
            continue;
        }
        tried = piece->ram;
        page = mremap(piece->host, 0, RDMA_PAGE_SIZE, MREMAP_MAYMOVE);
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

uint8_t *ibdev_mapping_new(const RdmaMr *mr, size_t size)
{
    g_autoptr(GArray) pieces = find_pieces(mr);
    uint8_t *base;
    size_t offset = 0;

    if (!mappings_fit(ibdev_of(&mr->obj), pieces->len) ||
        !can_map_again(pieces)) {
        return NULL;
    }
    base = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED) {
        rdma_host_warning("cannot reserve address space for a memory region: "
                          "%s", g_strerror(errno));
        return NULL;
    }
    for (unsigned i = 0; i < pieces->len; i++) {
        const Piece *piece = &g_array_index(pieces, Piece, i);

        if (mremap(piece->host, 0, piece->size, MREMAP_MAYMOVE | MREMAP_FIXED,
                   base + offset) == MAP_FAILED) {
            rdma_host_warning("cannot map a memory region of the guest: %s; "
                              "raise vm.max_map_count", g_strerror(errno));
            munmap(base, size);
            return NULL;
        }
        offset += piece->size;
    }
    return base;
}

void ibdev_mapping_blank(uint8_t *base, size_t size, int protection)
{
    /* In two steps, so that a want of memory leaves no hole. */
    void *blank = mmap(NULL, size, protection,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (blank != MAP_FAILED &&
        mremap(blank, size, size, MREMAP_MAYMOVE | MREMAP_FIXED,
               base) == MAP_FAILED) {
        munmap(blank, size);
    }
}
