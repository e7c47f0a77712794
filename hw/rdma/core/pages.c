/*
 * Page lists, and the limit on the host memory that they take.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/core.h"

int rdma_pages_alloc(RdmaDevice *dev, RdmaPages *pages, uint32_t count)
{
    *pages = (RdmaPages) { };
    if (!count) {
        return -EINVAL;
    }
    if (count > dev->limits.max_pages - dev->pages_in_use) {
        return -ENOMEM;
    }
    pages->addr = g_try_new0(uint64_t, count);
    if (!pages->addr) {
        return -ENOMEM;
    }
    pages->count = count;
    dev->pages_in_use += count;
    return 0;
}

void rdma_pages_free(RdmaDevice *dev, RdmaPages *pages)
{
    dev->pages_in_use -= pages->count;
    g_free(pages->addr);
    *pages = (RdmaPages) { };
}

bool rdma_pages_are_ram(const RdmaDevice *dev, const uint64_t *addr,
                        uint32_t count)
{
    const RdmaRam *ram = NULL;

    for (uint32_t i = 0; i < count; i++) {
        /* Most pages are in the same range as the one before. */
        if (!ram || addr[i] - ram->addr >= ram->size) {
            ram = rdma_memory_find(&dev->memory, addr[i]);
        }
        if ((addr[i] & RDMA_PAGE_MASK) || !(ram || dev->restoring)) {
            return false;
        }
    }
    return true;
}
