/*
 * Registers a guest's memory region with the host, twice.
 *
 * Peers name it by the guest's address, and so does its remote twin.  Requests
 * cannot: a provider takes their addresses for our own, and may copy to them.
 * They name the local twin, whose addresses are those of the region's mapping.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/mman.h>

#include "internal.h"

static void clear_region(void *data)
{
    IbdevRegion *region = data;

    munmap(region->mapping, region->size);
    region->ibdev->lingering_regions--;
    region->ibdev->lingering_bytes -= region->size;
}

void ibdev_region_put(void *region)
{
    g_rc_box_release_full(region, clear_region);
}

void ibdev_mr_destroy(IbdevRegion *region)
{
    g_clear_pointer(&region->remote, ibv_dereg_mr);
    g_clear_pointer(&region->local, ibv_dereg_mr);
    /* The guest reuses the pages, but a request may still name the mapping. */
    if (region->scattered_to) {
        ibdev_mapping_blank(region->mapping, region->size,
                            PROT_READ | PROT_WRITE);
    }
    region->ibdev->lingering_regions++;
    region->ibdev->lingering_bytes += region->size;
    ibdev_region_put(region);
}

static int register_twins(RdmaMr *mr, IbdevRegion *region)
{
    uint8_t *start = region->mapping + (mr->start & RDMA_PAGE_MASK);
    struct ibv_pd *pd = ibdev_host_pd(mr->pd);
    struct ibv_mr *named;   /* by peers */

    region->local = ibv_reg_mr_iova2(pd, start, mr->length, (uintptr_t)start,
                                     mr->access & RDMA_ACCESS_LOCAL_WRITE);
    named = region->local;
    if (named && (mr->access & RDMA_ACCESS_REMOTE)) {
        region->remote = ibv_reg_mr_iova2(pd, start, mr->length, mr->start,
                                          mr->access);
        named = region->remote;
    }
    if (named) {
        mr->rkey = named->rkey;
        return 0;
    }
    return ibdev_refused(region->ibdev, errno == EFAULT ?
                         "pin guest memory that a disk file backs" :
                         "register guest memory", errno);
}

int ibdev_mr_create(RdmaMr *mr)
{
    size_t size = (size_t)mr->pages.count * RDMA_PAGE_SIZE;
    const RdmaLimits *limits = &mr->obj.dev->limits;
    Ibdev *ibdev = ibdev_of(&mr->obj);
    IbdevRegion *region;
    uint8_t *mapping;
    int ret;

    /* Only QP 1 uses a DMA region, and that copies. */
    if (mr->type != RDMA_MR_USER) {
        return 0;
    }
    if (ibdev->lingering_regions >= limits->handles[RDMA_KIND_MR] ||
        ibdev->lingering_bytes / RDMA_PAGE_SIZE >= limits->max_pages) {
        rdma_guest_error("too many requests name regions that are gone");
        return -ENOMEM;
    }
    mapping = ibdev_mapping_new(mr, size);
    if (!mapping) {
        return -ENOMEM;
    }
    region = g_rc_box_new0(IbdevRegion);
    *region = (IbdevRegion) {
        .ibdev = ibdev, .mapping = mapping, .size = size,
    };
    ret = register_twins(mr, region);
    if (ret) {
        ibdev_mr_destroy(region);
        return ret;
    }
    /* The pages are pinned.  Only a provider that copies needs them mapped. */
    region->scattered_to = ibdev->provider->scatters &&
                           (mr->access & RDMA_ACCESS_LOCAL_WRITE);
    if (!region->scattered_to) {
        ibdev_mapping_blank(mapping, size, PROT_NONE);
    }
    mr->obj.transport = region;
    return 0;
}
