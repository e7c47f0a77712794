/*
 * The twins of memory windows.
 *
 * The core checks each bind and invalidation, and applies it as it is passed to
 * the host.  That waits until the QP is idle, so that no earlier request can
 * fail and flush it.  If the host fails it even so, nobody knows what the twin
 * grants.  It is closed then, and the window can only be destroyed.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

struct IbdevWindow {
    RdmaMr *guest;
    struct ibv_mw *host;    /* NULL once it is closed */
    IbdevQp *changer;       /* whose twin has a request for it */
};

/* A bind changes the low byte of a key. */
static void *index_of(uint32_t rkey)
{
    return GUINT_TO_POINTER(rkey >> 8);
}

int ibdev_window_create(RdmaMr *mr)
{
    Ibdev *ibdev = ibdev_of(&mr->obj);
    IbdevWindow window = {
        mr, ibv_alloc_mw(ibdev_host_pd(mr->pd), mr->type == RDMA_MR_WINDOW_1 ?
                         IBV_MW_TYPE_1 : IBV_MW_TYPE_2),
    };

    if (!window.host) {
        return ibdev_refused(ibdev, "make a memory window", errno);
    }
    mr->rkey = window.host->rkey;
    mr->obj.transport = g_memdup2(&window, sizeof(window));
    g_hash_table_insert(ibdev->windows, index_of(mr->rkey), mr->obj.transport);
    return 0;
}

void ibdev_window_close(IbdevWindow *window)
{
    RdmaMr *mr = window->guest;

    if (window->changer) {
        window->changer->window = NULL;
        window->changer = NULL;
    }
    if (window->host) {
        g_hash_table_remove(ibdev_of(&mr->obj)->windows, index_of(mr->rkey));
        g_clear_pointer(&window->host, ibv_dealloc_mw);
    }
    rdma_window_unbind(mr);
}

void ibdev_windows_close(const IbdevPd *pd, uint32_t qpn)
{
    g_autoptr(GList) all = g_hash_table_get_values(pd->ibdev->windows);

    for (GList *link = all; link; link = link->next) {
        IbdevWindow *window = link->data;

        if (window->guest->pd->obj.transport == pd &&
            (!qpn || window->guest->qpn == qpn)) {
            ibdev_window_close(window);
        }
    }
}

static bool may_change(const IbdevWindow *window, const RdmaQp *qp)
{
    return window && window->host && !window->changer &&
           window->guest->pd == qp->init.pd;
}

static RdmaStatus begin_bind(IbdevQp *twin, const RdmaBind *bind,
                             struct ibv_send_wr *host)
{
    RdmaQp *qp = twin->guest;
    const RdmaMr *mr = rdma_mr_lookup(qp->init.pd, bind->window);
    IbdevWindow *window = mr && rdma_mr_is_window(mr) ? mr->obj.transport
                                                      : NULL;
    struct ibv_mw_bind_info *info = &host->bind_mw.bind_info;

    if (!may_change(window, qp) ||
        rdma_window_bind(qp, bind) != RDMA_WC_SUCCESS) {
        return RDMA_WC_MEM_MGMT_ERR;
    }
    host->opcode = IBV_WR_BIND_MW;
    host->bind_mw.mw = window->host;
    host->bind_mw.rkey = mr->rkey;
    if (mr->region) {
        *info = (struct ibv_mw_bind_info) {
            .mr = ((IbdevRegion *)mr->region->obj.transport)->remote,
            .addr = bind->addr,
            .length = bind->length,
            .mw_access_flags = ibdev_host_access(twin->ibdev, mr->access),
        };
    } else {
        /* Most providers read a region's key even to unbind. */
        info->mr = twin->ibdev->sink;
    }
    twin->window = window;
    return RDMA_WC_SUCCESS;
}

static RdmaStatus begin_invalidation(IbdevQp *twin, uint32_t rkey,
                                     struct ibv_send_wr *host)
{
    IbdevWindow *window = g_hash_table_lookup(twin->ibdev->windows,
                                              index_of(rkey));

    if (!may_change(window, twin->guest) ||
        window->guest->type != RDMA_MR_WINDOW_2) {
        return RDMA_WC_MEM_MGMT_ERR;
    }
    if (!window->guest->valid) {
        return RDMA_WC_SUCCESS;
    }
    if (window->guest->rkey != rkey) {
        return RDMA_WC_MEM_MGMT_ERR;
    }
    rdma_window_unbind(window->guest);
    host->opcode = IBV_WR_LOCAL_INV;
    host->invalidate_rkey = rkey;
    twin->window = window;
    return RDMA_WC_SUCCESS;
}

RdmaStatus ibdev_window_begin(IbdevQp *twin, const RdmaSendWr *wr,
                              struct ibv_send_wr *host)
{
    RdmaStatus status = wr->opcode == RDMA_OP_BIND ?
                        begin_bind(twin, &wr->bind, host) :
                        begin_invalidation(twin, wr->imm, host);

    if (twin->window) {
        twin->window->changer = twin;
    }
    return status;
}

void ibdev_window_end(IbdevQp *twin, bool done)
{
    IbdevWindow *window = g_steal_pointer(&twin->window);

    if (window && done) {
        window->changer = NULL;
        /* The provider takes the present key from here. */
        window->host->rkey = window->guest->rkey;
    } else if (window) {
        ibdev_window_close(window);
    }
}

void ibdev_window_invalidated(Ibdev *ibdev, uint32_t rkey)
{
    IbdevWindow *window = g_hash_table_lookup(ibdev->windows, index_of(rkey));

    if (window && window->guest->rkey == rkey) {
        rdma_window_unbind(window->guest);
    }
}
