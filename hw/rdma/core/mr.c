/*
 * Memory regions: creation, fast registration and invalidation.
 *
 * A key is random.  Its upper 24 bits name the region, and are never 0; the
 * guest rewrites the low byte for fast registration, and to bind a window.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "mr.h"
#include "object.h"

#define USER_ACCESS (RDMA_ACCESS_ALL | RDMA_ACCESS_BIND | \
                     RDMA_ACCESS_FLUSH_GLOBAL)

static uint64_t pages_spanned(uint64_t start, uint64_t length)
{
    return ((start & RDMA_PAGE_MASK) + length + RDMA_PAGE_MASK) >>
           RDMA_PAGE_SHIFT;
}

static bool access_valid(uint32_t access)
{
    return !rdma_access_writes(access) || (access & RDMA_ACCESS_LOCAL_WRITE);
}

bool rdma_mr_shape_valid(const RdmaMrInit *init)
{
    return init->length && init->start <= UINT64_MAX - (init->length - 1) &&
           init->length <= (uint64_t)init->pages.count * RDMA_PAGE_SIZE &&
           init->pages.count == pages_spanned(init->start, init->length) &&
           access_valid(init->access);
}

static bool has_its_pages(const RdmaDevice *dev, const RdmaMrInit *init)
{
    return rdma_mr_shape_valid(init) &&
           rdma_pages_are_ram(dev, init->pages.addr, init->pages.count);
}

static bool init_valid(const RdmaPd *pd, const RdmaMrInit *init)
{
    const RdmaDevice *dev = pd->obj.dev;
    bool kernel = pd->obj.context == RDMA_KERNEL_CONTEXT;

    switch (init->type) {
    case RDMA_MR_USER:
        return init->length <= dev->limits.max_mr_size &&
               has_its_pages(dev, init);
    case RDMA_MR_PIECE:
        return !kernel && (has_its_pages(dev, init) ||
                           (dev->restoring && !init->pages.count));
    case RDMA_MR_WINDOW_1:
        return !kernel && dev->limits.windows_1 && !init->pages.count;
    case RDMA_MR_WINDOW_2:
        return !kernel && dev->limits.windows_2 && !init->pages.count;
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

static bool key_is_free(const RdmaDevice *dev, uint32_t key)
{
    const RdmaMr *mr = *rdma_key_bucket(dev, key);

    while (mr && (mr->lkey ^ key) >> RDMA_KEY_INDEX_SHIFT) {
        mr = mr->next_in_bucket;
    }
    return !mr && key >> RDMA_KEY_INDEX_SHIFT;
}

static void add_key(RdmaMr *mr)
{
    mr->next_in_bucket = *rdma_key_bucket(mr->obj.dev, mr->lkey);
    *rdma_key_bucket(mr->obj.dev, mr->lkey) = mr;
}

static void remove_key(RdmaMr *mr)
{
    RdmaMr **place = rdma_key_bucket(mr->obj.dev, mr->lkey);

    while (*place != mr) {
        place = &(*place)->next_in_bucket;
    }
    *place = mr->next_in_bucket;
}

static int create(RdmaPd *pd, uint32_t handle, uint32_t key,
                  const RdmaMrInit *init, RdmaMr **result)
{
    RdmaDevice *dev = pd->obj.dev;
    g_autofree RdmaMr *mr = g_new0(RdmaMr, 1);
    int ret;

    if (!init_valid(pd, init)) {
        return -EINVAL;
    }
    mr->type = init->type;
    /* The guest's kernel cannot ration windows, and needs regions itself. */
    if (rdma_mr_is_window(mr) &&
        dev->windows == dev->limits.handles[RDMA_KIND_MR] / 2) {
        return -ENOMEM;
    }
    ret = rdma_object_init(&mr->obj, dev, RDMA_KIND_MR, handle,
                           pd->obj.context);
    if (ret) {
        return ret;
    }
    mr->obj.parents[0] = &pd->obj;
    mr->pd = pd;
    mr->valid = init->type == RDMA_MR_USER || init->type == RDMA_MR_DMA;
    mr->pages = init->pages;
    mr->link.data = mr;
    if (init->type == RDMA_MR_DMA) {
        mr->access = init->access & RDMA_ACCESS_ALL;
        mr->length = UINT64_MAX;
    } else if (!rdma_mr_is_rekeyed(mr)) {
        mr->access = init->access & USER_ACCESS;
        mr->start = init->start;
        mr->offset = init->start & RDMA_PAGE_MASK;
        mr->length = init->length;
    }
    mr->lkey = key;
    mr->rkey = key;

    ret = rdma_object_publish(&mr->obj);
    if (ret) {
        return ret;
    }
    /* Only now, since the transport may have replaced the key. */
    add_key(mr);
    dev->windows += rdma_mr_is_window(mr);
    *result = g_steal_pointer(&mr);
    return 0;
}

int rdma_mr_create(RdmaPd *pd, uint32_t handle, const RdmaMrInit *init,
                   RdmaMr **result)
{
    uint32_t key;

    do {
        key = rdma_random_key(pd->obj.dev);
    } while (!key_is_free(pd->obj.dev, key));
    return create(pd, handle, key, init, result);
}

RdmaMr *rdma_mr_lookup(const RdmaPd *pd, uint32_t lkey)
{
    return rdma_mr_find(pd, lkey);
}

void rdma_mr_empty(RdmaMr *mr)
{
    while (mr->windows.head) {
        rdma_window_unbind(mr->windows.head->data);
    }
    rdma_pages_free(mr->obj.dev, &mr->pages);
    mr->type = RDMA_MR_PIECE;
    rdma_mr_revoke(mr);
}

void rdma_mr_release(RdmaMr *mr)
{
    mr->obj.dev->windows -= rdma_mr_is_window(mr);
    rdma_window_unbind(mr);
    rdma_mr_empty(mr);
    remove_key(mr);
}

int rdma_mr_inherit_keys(RdmaMr *heir, RdmaMr *old)
{
    const RdmaTransportOps *ops = heir->obj.dev->transport_ops;
    uint32_t key = old->lkey;

    if (heir == old || heir->type != RDMA_MR_USER ||
        old->type != RDMA_MR_USER) {
        return -EINVAL;
    }
    if (heir->windows.length || old->windows.length) {
        return -EBUSY;
    }
    remove_key(heir);
    remove_key(old);
    old->lkey = heir->lkey;
    heir->lkey = key;
    add_key(heir);
    add_key(old);
    if (ops->inherit) {
        ops->inherit(heir, old);
    } else {
        heir->rkey = heir->lkey;
        old->rkey = old->lkey;
    }
    return 0;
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

    if (!key_is_free(saved->pd->obj.dev, saved->lkey) ||
        (saved->type < RDMA_MR_FAST && !saved->valid)) {
        return false;
    }
    if (fast && saved->valid &&
        !(range_valid(saved->start, saved->length, saved->access,
                      saved->pages.count) &&
          rdma_pages_are_ram(saved->pd->obj.dev, saved->pages.addr,
                             pages_spanned(saved->start, saved->length)))) {
        return false;
    }
    if (create(saved->pd, handle, saved->lkey, &init, &mr)) {
        return false;
    }
    if (fast) {
        mr->valid = saved->valid;
        mr->access = saved->access;
        mr->start = saved->start;
        mr->offset = saved->start & RDMA_PAGE_MASK;
        mr->length = saved->length;
    }
    return true;
}

RdmaStatus rdma_mr_fast_register(RdmaPd *pd, const RdmaFastReg *reg)
{
    RdmaDevice *dev = pd->obj.dev;
    RdmaMr *mr = rdma_mr_find(pd, reg->key);

    /* The pages of an invalid region mean nothing, so we may spoil them. */
    if (!mr || mr->type != RDMA_MR_FAST || mr->valid ||
        reg->page_count > mr->pages.count ||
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
    mr->offset = reg->iova & RDMA_PAGE_MASK;
    mr->length = reg->length;
    mr->valid = true;
    return RDMA_WC_SUCCESS;
}

bool rdma_mr_invalidate(RdmaPd *pd, uint32_t key)
{
    RdmaMr *mr = rdma_mr_find(pd, key);

    if (!mr || (mr->type != RDMA_MR_FAST && mr->type != RDMA_MR_WINDOW_2) ||
        (mr->valid && mr->rkey != key)) {
        return false;
    }
    rdma_window_unbind(mr);
    rdma_mr_revoke(mr);
    return true;
}

bool rdma_remote_invalidate(RdmaQp *qp, uint32_t key)
{
    const RdmaMr *mr = rdma_mr_find(qp->init.pd, key);

    return mr && rdma_mr_serves(mr, qp) && rdma_mr_invalidate(qp->init.pd, key);
}
