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

static void release(IbdevRegion *region)
{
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

static void drop_remote_twin(RdmaMr *mr)
{
    IbdevRegion *region = mr->obj.transport;
    struct ibv_mr *remote = g_steal_pointer(&region->remote);

    while (mr->windows.head) {
        ibdev_window_close(((RdmaMr *)mr->windows.head->data)->obj.transport);
    }
    /* The host may not have unbound a window yet, and the pages must go. */
    if (remote && ibv_dereg_mr(remote)) {
        ibdev_windows_close(mr->pd->obj.transport, 0);
        ibv_dereg_mr(remote);
    }
}

void ibdev_mr_destroy(RdmaMr *mr)
{
    drop_remote_twin(mr);
    release(mr->obj.transport);
}

static int register_twins(RdmaMr *mr, IbdevRegion *region)
{
    uint8_t *start = region->mapping + mr->offset;
    unsigned access = ibdev_host_access(region->ibdev, mr->access);
    struct ibv_pd *pd = ibdev_host_pd(mr->pd);
    struct ibv_mr *named;   /* by peers */

    region->local = ibv_reg_mr_iova2(pd, start, mr->length, (uintptr_t)start,
                                     access & RDMA_ACCESS_LOCAL_WRITE);
    named = region->local;
    if (named && (access & ~RDMA_ACCESS_LOCAL_WRITE)) {
        region->remote = ibv_reg_mr_iova2(pd, start, mr->length, mr->start,
                                          access);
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

    /* A piece grants nothing.  Only QP 1 uses a DMA region, and it copies. */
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
        release(region);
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

static bool is_same_memory(const RdmaMr *a, const RdmaMr *b)
{
    return a->start == b->start && a->length == b->length &&
           !memcmp(a->pages.addr, b->pages.addr,
                   a->pages.count * sizeof(*a->pages.addr));
}

/* Gives @heir the remote twin of @old, if the host can change that to fit. */
static void pass_remote_twin(RdmaMr *heir, RdmaMr *old)
{
    IbdevRegion *from = old->obj.transport, *to = heir->obj.transport;
    bool moves = heir->pd != old->pd;

    /* To let it write, the host would pin again, through a blank mapping. */
    if (!from->remote ||
        (heir->access & ~old->access & RDMA_ACCESS_LOCAL_WRITE) ||
        ibv_rereg_mr(from->remote, IBV_REREG_MR_CHANGE_ACCESS |
                     (moves ? IBV_REREG_MR_CHANGE_PD : 0),
                     moves ? ibdev_host_pd(heir->pd) : NULL, NULL, 0,
                     ibdev_host_access(from->ibdev, heir->access))) {
        return;
    }
    drop_remote_twin(heir);
    to->remote = g_steal_pointer(&from->remote);
    old->access &= RDMA_ACCESS_LOCAL_WRITE;
}

static void set_rkey(RdmaMr *mr)
{
    const IbdevRegion *region = mr->obj.transport;

    mr->rkey = (region->remote ?: region->local)->rkey;
}

/*
 * The heir has twins of its own already.  It keeps them if it is other memory,
 * since ibv_rereg_mr() takes no I/O address.
 */
void ibdev_mr_inherit(RdmaMr *heir, RdmaMr *old)
{
    IbdevRegion *from = old->obj.transport, *to = heir->obj.transport;

    if (!is_same_memory(heir, old)) {
        return;
    }
    pass_remote_twin(heir, old);
    /* Requests that the host has already name the old local twin. */
    if (heir->pd == old->pd &&
        !((heir->access ^ old->access) & RDMA_ACCESS_LOCAL_WRITE)) {
        struct ibv_mr *remote = to->remote;

        to->remote = from->remote;
        from->remote = remote;
        heir->obj.transport = from;
        old->obj.transport = to;
    }
    set_rkey(heir);
    set_rkey(old);
}
