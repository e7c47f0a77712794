/*
 * Memory windows (InfiniBand Architecture Specification volume 1, 10.6.7.2).
 *
 * A window is an RdmaMr that borrows the page list of the region to which it
 * is bound.  It serves only peers, so its lkey is no more than its name.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "mr.h"

#define KEY_TAG_MASK ((1U << RDMA_KEY_INDEX_SHIFT) - 1)
#define WINDOW_ACCESS (RDMA_ACCESS_REMOTE | RDMA_ACCESS_FLUSH_GLOBAL | \
                       RDMA_ACCESS_ZERO_BASED)

void rdma_window_unbind(RdmaMr *window)
{
    if (window->region) {
        g_queue_unlink(&window->region->windows, &window->link);
        window->region = NULL;
        window->pages.addr = NULL;
        rdma_mr_revoke(window);
        window->qpn = 0;
    }
}

static bool may_cover(const RdmaMr *window, const RdmaMr *region,
                      const RdmaBind *bind)
{
    return region && region->type == RDMA_MR_USER && bind->length &&
           (region->access & RDMA_ACCESS_BIND) &&
           (!rdma_access_writes(bind->access) ||
            (region->access & RDMA_ACCESS_LOCAL_WRITE)) &&
           (!(bind->access & RDMA_ACCESS_ZERO_BASED) ||
            window->type == RDMA_MR_WINDOW_2) &&
           rdma_range_within(bind->addr, bind->length, region->start,
                             region->length);
}

static bool bind_window(RdmaMr *window, const RdmaBind *bind, uint32_t qpn)
{
    RdmaMr *region = rdma_mr_find(window->pd, bind->lkey);

    if (window->type == RDMA_MR_WINDOW_1 && !bind->length) {
        rdma_window_unbind(window);
        return true;
    }
    if (!may_cover(window, region, bind) ||
        (window->type == RDMA_MR_WINDOW_2 && (window->valid || !qpn))) {
        return false;
    }
    rdma_window_unbind(window);
    g_queue_push_tail_link(&region->windows, &window->link);
    window->region = region;
    window->pages.addr = region->pages.addr;
    window->offset = region->offset + (bind->addr - region->start);
    window->start = bind->access & RDMA_ACCESS_ZERO_BASED ? 0 : bind->addr;
    window->length = bind->length;
    window->access = bind->access & WINDOW_ACCESS;
    window->qpn = window->type == RDMA_MR_WINDOW_2 ? qpn : 0;
    window->valid = true;
    return true;
}

RdmaStatus rdma_window_bind(RdmaQp *qp, const RdmaBind *bind)
{
    RdmaMr *window = rdma_mr_find(qp->init.pd, bind->window);

    if (!window || !rdma_mr_is_window(window) ||
        !bind_window(window, bind, qp->qpn)) {
        return RDMA_WC_MEM_MGMT_ERR;
    }
    window->lkey = (window->lkey & ~KEY_TAG_MASK) | (bind->rkey & KEY_TAG_MASK);
    window->rkey = (window->rkey & ~KEY_TAG_MASK) | (bind->rkey & KEY_TAG_MASK);
    return RDMA_WC_SUCCESS;
}

static bool is_bound(const void *object)
{
    return ((const RdmaMr *)object)->region;
}

static void stream_binding(RdmaStream *s, void *object)
{
    RdmaMr *window = object;
    const RdmaMr *region = window->region;
    RdmaBind bind = { .length = window->length, .access = window->access };
    uint32_t qpn = window->qpn;

    if (region) {
        bind.addr = region->start + (window->offset - region->offset);
        bind.lkey = region->lkey;
    }
    RDMA_STREAM(s, bind.lkey);
    RDMA_STREAM(s, bind.addr);
    RDMA_STREAM(s, bind.length);
    RDMA_STREAM(s, bind.access);
    RDMA_STREAM(s, qpn);
    if (s->loading) {
        rdma_stream_check(s, !s->error && rdma_mr_is_window(window) &&
                             bind_window(window, &bind, qpn), "memory window");
    }
}

const RdmaObjectSection rdma_window_section = {
    "windows", RDMA_KIND_MR, is_bound, stream_binding,
};
