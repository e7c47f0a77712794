/*
 * Memory regions: creation, fast registration and invalidation.
 *
 * A key is the region's handle above a low byte, which the guest rewrites for
 * fast registration.  No handle is 0, so no key is.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "mr.h"
#include "object.h"

static uint64_t pages_spanned(uint64_t start, uint64_t length)
{
    return ((start & RDMA_PAGE_MASK) + length + RDMA_PAGE_MASK) >>
           RDMA_PAGE_SHIFT;
}

static bool access_valid(uint32_t access)
{
    return !(access & (RDMA_ACCESS_REMOTE_WRITE | RDMA_ACCESS_REMOTE_ATOMIC)) ||
           (access & RDMA_ACCESS_LOCAL_WRITE);
}

static bool init_valid(const RdmaPd *pd, const RdmaMrInit *init)
{
    const RdmaDevice *dev = pd->obj.dev;
    bool kernel = pd->obj.context == RDMA_KERNEL_CONTEXT;

    switch (init->type) {
    case RDMA_MR_USER:
        return init->length && init->length <= dev->limits.max_mr_size &&
               init->start <= UINT64_MAX - (init->length - 1) &&
               init->pages.count == pages_spanned(init->start, init->length) &&
               access_valid(init->access) &&
               rdma_pages_are_ram(dev, init->pages.addr, init->pages.count);
    case RDMA_MR_DMA:
        return kernel && !init->pages.count &&
               !(init->access & RDMA_ACCESS_REMOTE);
    case RDMA_MR_FAST:
        return kernel && dev->limits.fast_reg && init->pages.count &&
               init->pages.count <= RDMA_MAX_FAST_REG_PAGES;
    default:
        return false;
    }
}

int rdma_mr_create(RdmaPd *pd, uint32_t handle, const RdmaMrInit *init,
                   RdmaMr **result)
{
    RdmaDevice *dev = pd->obj.dev;
    g_autofree RdmaMr *mr = g_new0(RdmaMr, 1);
    int ret;

    if (!init_valid(pd, init)) {
        return -EINVAL;
    }
    ret = rdma_object_init(&mr->obj, dev, RDMA_KIND_MR, handle,
                           pd->obj.context);
    if (ret) {
        return ret;
    }
    mr->obj.parents[0] = &pd->obj;
    mr->pd = pd;
    mr->type = init->type;
    mr->valid = init->type != RDMA_MR_FAST;
    mr->pages = init->pages;
    mr->access = mr->valid ? init->access & RDMA_ACCESS_ALL : 0;
    if (init->type == RDMA_MR_USER) {
        mr->start = init->start;
        mr->length = init->length;
    } else if (init->type == RDMA_MR_DMA) {
        mr->length = UINT64_MAX;
    }
    /*
     * The low byte makes a stale key miss the handle's next owner.  Handles
     * go round in steps of one, so it must change with each round too.
     */
    if (mr->obj.handle < dev->tables[RDMA_KIND_MR].next) {
        dev->next_key++;
    }
    mr->lkey = mr->obj.handle << RDMA_KEY_HANDLE_SHIFT | dev->next_key;
    mr->rkey = mr->lkey;

    ret = rdma_object_publish(&mr->obj);
    if (!ret) {
        *result = g_steal_pointer(&mr);
    }
    return ret;
}

static RdmaMr *find_fast(const RdmaPd *pd, uint32_t key)
{
    RdmaMr *mr = rdma_mr_find(pd, key);

    return mr && mr->type == RDMA_MR_FAST ? mr : NULL;
}

static bool range_valid(uint64_t iova, uint64_t length, uint32_t access,
                        uint32_t page_count)
{
    return access_valid(access) && length <= UINT32_MAX &&
           iova <= UINT64_MAX - length &&
           pages_spanned(iova, length) <= page_count;
}

bool rdma_mr_restore(uint32_t handle, const RdmaMr *saved)
{
    RdmaMrInit init = {
        saved->type, saved->access, saved->start, saved->length, saved->pages,
    };
    bool fast = saved->type == RDMA_MR_FAST;
    RdmaMr *mr;

    if (saved->lkey >> RDMA_KEY_HANDLE_SHIFT != handle ||
        (!fast && !saved->valid)) {
        return false;
    }
    if (fast && saved->valid &&
        !(range_valid(saved->start, saved->length, saved->access,
                      saved->pages.count) &&
          rdma_pages_are_ram(saved->pd->obj.dev, saved->pages.addr,
                             pages_spanned(saved->start, saved->length)))) {
        return false;
    }
    if (rdma_mr_create(saved->pd, handle, &init, &mr)) {
        return false;
    }
    mr->lkey = saved->lkey;
    mr->rkey = saved->lkey;
    if (fast) {
        mr->valid = saved->valid;
        mr->access = saved->access;
        mr->start = saved->start;
        mr->length = saved->length;
    }
    return true;
}

RdmaStatus rdma_mr_fast_register(RdmaPd *pd, const RdmaFastReg *reg)
{
    RdmaDevice *dev = pd->obj.dev;
    RdmaMr *mr = find_fast(pd, reg->key);

    /* The pages of an invalid region mean nothing, so we may spoil them. */
    if (!mr || mr->valid || reg->page_count > mr->pages.count ||
        !range_valid(reg->iova, reg->length, reg->access, reg->page_count) ||
        !dev->frontend->read_page_list(dev, reg->page_list, mr->pages.addr,
                                       reg->page_count) ||
        !rdma_pages_are_ram(dev, mr->pages.addr, reg->page_count)) {
        return RDMA_WC_MEM_MGMT_ERR;
    }
    mr->lkey = reg->key;
    mr->rkey = reg->key;
    mr->access = reg->access & RDMA_ACCESS_ALL;
    mr->start = reg->iova;
    mr->length = reg->length;
    mr->valid = true;
    return RDMA_WC_SUCCESS;
}

bool rdma_mr_invalidate(RdmaPd *pd, uint32_t key)
{
    RdmaMr *mr = find_fast(pd, key);

    if (!mr || (mr->valid && mr->rkey != key)) {
        return false;
    }
    mr->valid = false;
    return true;
}
