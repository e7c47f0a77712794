/*
 * Turns a guest's scatter list into one that is safe to give to a provider.
 *
 * A provider that copies a payload checks no key and no bound, and may do so
 * after the region has gone.  So every entry is checked here, and its mapping
 * stays ours until the request has completed.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

static void hold(GSList **regions, IbdevRegion *region)
{
    if (!*regions || (*regions)->data != region) {
        *regions = g_slist_prepend(*regions, g_rc_box_acquire(region));
    }
}

bool ibdev_sgl_translate(const RdmaPd *pd, const RdmaSgl *sgl, uint32_t access,
                         IbdevSgl *host)
{
    host->count = 0;
    host->length = 0;
    host->regions = NULL;
    for (const RdmaSge *sge = sgl->sge; sge < sgl->sge + sgl->count; sge++) {
        const RdmaMr *mr;
        IbdevRegion *region;

        /* Some adapters take length 0 for 2 GiB. */
        if (!sge->length) {
            continue;
        }
        mr = rdma_mr_resolve(pd, sge->lkey, sge->addr, sge->length, access);
        region = mr ? mr->obj.transport : NULL;
        if (!region) {
            return false;
        }
        host->sge[host->count++] = (struct ibv_sge) {
            .addr = (uintptr_t)region->local->addr + (sge->addr - mr->start),
            .length = sge->length,
            .lkey = region->local->lkey,
        };
        host->length += sge->length;
        if (access & RDMA_ACCESS_LOCAL_WRITE) {
            hold(&host->regions, region);
        }
    }
    return true;
}

bool ibdev_regions_lost(const GSList *regions)
{
    for (const GSList *link = regions; link; link = link->next) {
        const IbdevRegion *region = link->data;

        if (region->scattered_to && !region->local) {
            return true;
        }
    }
    return false;
}

void ibdev_regions_release(GSList *regions)
{
    g_slist_free_full(regions, ibdev_region_put);
}
