/*
 * The mock adapter's memory windows.  As on rxe, one that is bound keeps its
 * region, and its QP, from being destroyed.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "mock-adapter.h"

#define FIRST_KEY 0x900000
#define TAG_MASK 0xffU

typedef struct Window {
    struct ibv_mw ibv;
    uint32_t rkey;          /* the adapter's; ibv.rkey is its user's to keep */
    uint32_t lkey;          /* 0 while it is not bound */
    const struct ibv_qp *qp;
    struct ibv_mw_bind_info info;
} Window;

static GList *windows;

struct ibv_mw *mock_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
    static uint32_t key = FIRST_KEY;
    Window window = { { pd->context, pd, key, .type = type }, key };

    if (mock.lacks_calls) {
        errno = EOPNOTSUPP;
        return NULL;
    }
    key += TAG_MASK + 1;
    mock.windows++;
    g_atomic_int_inc(&pd->handle);
    windows = g_list_prepend(windows, g_memdup2(&window, sizeof(window)));
    return windows->data;
}

int mock_dealloc_mw(struct ibv_mw *mw)
{
    mock.windows--;
    g_atomic_int_add(&mw->pd->handle, -1);
    windows = g_list_remove(windows, mw);
    g_free(mw);
    return 0;
}

static Window *find(uint32_t rkey)
{
    for (GList *link = windows; link; link = link->next) {
        if (((Window *)link->data)->rkey == rkey) {
            return link->data;
        }
    }
    return NULL;
}

struct ibv_send_wr mock_prepare_bind(const struct ibv_send_wr *wr)
{
    struct ibv_send_wr prepared = *wr;

    prepared.wr.atomic.rkey = wr->bind_mw.mw->rkey;
    prepared.wr.atomic.swap = wr->bind_mw.bind_info.mr->lkey;
    prepared.bind_mw.mw = NULL;
    prepared.bind_mw.bind_info.mr = NULL;
    return prepared;
}

bool mock_bind(const struct ibv_qp *qp, const struct ibv_send_wr *prepared)
{
    const struct ibv_mw_bind_info *info = &prepared->bind_mw.bind_info;
    Window *window = find(prepared->wr.atomic.rkey);
    uint32_t lkey = info->length ? prepared->wr.atomic.swap : 0;

    if (!window || window->ibv.pd != qp->pd || window->qp ||
        (lkey && !mock_resolve(qp->pd, lkey, info->addr, info->length,
                               IBV_ACCESS_MW_BIND))) {
        return false;
    }
    window->rkey &= ~TAG_MASK;
    window->rkey |= prepared->bind_mw.rkey & TAG_MASK;
    window->lkey = lkey;
    window->qp = window->ibv.type == IBV_MW_TYPE_2 ? qp : NULL;
    window->info = *info;
    return true;
}

bool mock_invalidate(uint32_t rkey)
{
    Window *window = find(rkey);

    if (!window || !window->qp) {
        return false;
    }
    window->lkey = 0;
    window->qp = NULL;
    return true;
}

bool mock_is_bound(uint32_t lkey, const struct ibv_qp *qp)
{
    for (GList *link = windows; link; link = link->next) {
        const Window *window = link->data;

        if (qp ? window->qp == qp : window->lkey == lkey) {
            return true;
        }
    }
    return false;
}

uint8_t *mock_resolve_remote(const struct ibv_qp *qp,
                             const struct ibv_send_wr *wr, uint32_t length,
                             unsigned access)
{
    const Window *window = find(wr->wr.rdma.rkey);
    uint64_t addr = wr->wr.rdma.remote_addr;

    if (!window) {
        return mock_resolve(qp->pd, wr->wr.rdma.rkey, addr, length, access);
    }
    if (window->info.mw_access_flags & IBV_ACCESS_ZERO_BASED) {
        addr += window->info.addr;
    }
    return (window->info.mw_access_flags & access) &&
           (!window->qp || window->qp == qp) &&
           rdma_range_within(addr, length, window->info.addr,
                             window->info.length) ?
           mock_resolve(qp->pd, window->lkey, addr, length, 0) : NULL;
}
