/*
 * A library to preload in a guest, which gives the stock provider multicast.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <dlfcn.h>

#include "attach.c.inc"

#define VENDOR_ID 0x15ad
#define DEVICE_ID 0x0820

typedef int AttachFunction(struct ibv_qp *, const union ibv_gid *, uint16_t);
typedef int QueryFunction(struct ibv_context *, struct ibv_device_attr *);

static void *next_symbol(const char *name)
{
    return dlvsym(RTLD_NEXT, name, "IBVERBS_1.1");
}

static bool is_pvrdma(const struct ibv_device_attr *attr)
{
    return attr->vendor_id == VENDOR_ID && attr->vendor_part_id == DEVICE_ID;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
    int ret = ((QueryFunction *)next_symbol(__func__))(context, attr);

    if (!ret && is_pvrdma(attr)) {
        attr->max_mcast_grp = RDMA_MAX_GROUPS;
        attr->max_mcast_qp_attach = RDMA_MAX_GROUP_QPS;
        attr->max_total_mcast_qp_attach = RDMA_MAX_GROUPS * RDMA_MAX_GROUP_QPS;
    }
    return ret;
}

static int change(const char *function, bool attach, struct ibv_qp *qp,
                  const union ibv_gid *mgid, uint16_t lid)
{
    struct ibv_device_attr attr;

    if (ibv_query_device(qp->context, &attr) || !is_pvrdma(&attr)) {
        return ((AttachFunction *)next_symbol(function))(qp, mgid, lid);
    }
    return set_attached(qp, mgid, attach);
}

int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
    return change(__func__, true, qp, gid, lid);
}

int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
    return change(__func__, false, qp, gid, lid);
}
