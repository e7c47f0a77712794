/*
 * What the host device can do, and so what the guest is offered.
 *
 * A capability flag speaks for the kernel, and the provider may lack the call.
 * So each extension needs its flag, if there is one, and a trial that works.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

/* Linux's bits in device_cap_flags_ex, which libibverbs does not name. */
#define DEVICE_FLUSH_GLOBAL (UINT64_C(1) << 38)
#define DEVICE_ATOMIC_WRITE (UINT64_C(1) << 40)

static bool has_flag(const Ibdev *ibdev, uint64_t flag)
{
    return (ibdev->caps.orig_attr.device_cap_flags |
            ibdev->caps.device_cap_flags_ex) & flag;
}

static bool try_qp(Ibdev *ibdev, struct ibv_cq *cq, enum ibv_qp_type type,
                   uint64_t send_ops)
{
    struct ibv_qp_init_attr attr = {
        .send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1 }, .qp_type = type,
    };
    struct ibv_qp *qp = ibdev_host_qp_new(ibdev->sink_pd, &attr, send_ops);
    bool works = qp && (!send_ops || ibdev_host_qp_has(qp, send_ops));

    g_clear_pointer(&qp, ibv_destroy_qp);
    return works;
}

static bool try_window(Ibdev *ibdev, enum ibv_mw_type type)
{
    struct ibv_mw *window = ibv_alloc_mw(ibdev->sink_pd, type);

    return window && !ibv_dealloc_mw(window);
}

/* The CQs of an SRQ's QPs must grow with it. */
static bool try_resizing(Ibdev *ibdev, struct ibv_cq *cq)
{
    struct ibv_srq_init_attr init = { .attr = { .max_wr = 1, .max_sge = 1 } };
    struct ibv_srq *srq = ibv_create_srq(ibdev->sink_pd, &init);
    struct ibv_srq_attr attr = { .max_wr = init.attr.max_wr + 1 };
    bool works = srq && !ibv_modify_srq(srq, &attr, IBV_SRQ_MAX_WR) &&
                 !ibv_resize_cq(cq, cq->cqe + 1);

    g_clear_pointer(&srq, ibv_destroy_srq);
    return works;
}

bool ibdev_probe(Ibdev *ibdev)
{
    struct ibv_context *context = ibdev->port.context;
    int err = ibv_query_device_ex(context, NULL, &ibdev->caps);
    struct ibv_cq *cq = err ? NULL : ibv_create_cq(context, 2, NULL, NULL, 0);

    if (!cq) {
        errno = err ?: errno;
        return false;
    }
    ibdev->can = (IbdevAbilities) {
        .uc = try_qp(ibdev, cq, IBV_QPT_UC, 0),
        .windows_1 = ibdev->provider->windows_1 &&
                     has_flag(ibdev, IBV_DEVICE_MEM_WINDOW) &&
                     try_window(ibdev, IBV_MW_TYPE_1),
        .windows_2 = ibdev->provider->windows_2 &&
                     has_flag(ibdev, IBV_DEVICE_MEM_WINDOW_TYPE_2B) &&
                     try_window(ibdev, IBV_MW_TYPE_2),
        .atomic_write = has_flag(ibdev, DEVICE_ATOMIC_WRITE) &&
                        try_qp(ibdev, cq, IBV_QPT_RC, IBDEV_OP_ATOMIC_WRITE),
        .flush = has_flag(ibdev, DEVICE_FLUSH_GLOBAL) &&
                 try_qp(ibdev, cq, IBV_QPT_RC, IBDEV_OP_FLUSH),
    };
    ibdev->can.srq_resize = has_flag(ibdev, IBV_DEVICE_SRQ_RESIZE) &&
                            try_resizing(ibdev, cq);
    ibv_destroy_cq(cq);
    return true;
}

unsigned ibdev_host_access(const Ibdev *ibdev, uint32_t access)
{
    const IbdevAbilities *can = &ibdev->can;

    return access & (RDMA_ACCESS_ALL | RDMA_ACCESS_ZERO_BASED |
                     (can->windows_1 || can->windows_2 ? RDMA_ACCESS_BIND : 0) |
                     (can->flush ? RDMA_ACCESS_FLUSH_GLOBAL : 0));
}

static void lower(uint32_t *limit, int64_t host)
{
    *limit = MIN(*limit, MAX(host, 0));
}

/* Guests round sizes up to a power of two after they have checked them. */
static void lower_pow2(uint32_t *limit, int host)
{
    lower(limit, 1U << (g_bit_storage(MAX(host, 1)) - 1));
}

void ibdev_restrict(const Ibdev *ibdev, RdmaLimits *limits)
{
    const struct ibv_device_attr *caps = &ibdev->caps.orig_attr;
    int sink = ibdev->provider->scatters;

    /* Handle 0 is not used. */
    lower(&limits->handles[RDMA_KIND_QP], MIN(caps->max_qp, caps->max_cq) + 1L);
    lower(&limits->handles[RDMA_KIND_SRQ], caps->max_srq + 1L);
    /* A region has two twins, and the sink takes a region and a PD. */
    lower(&limits->handles[RDMA_KIND_MR], (caps->max_mr + 1L) / 2);
    lower(&limits->handles[RDMA_KIND_PD], caps->max_pd);

    /* One host CQ serves both queues of a QP. */
    lower_pow2(&limits->max_wr, MIN(caps->max_qp_wr, caps->max_cqe / 2));
    lower_pow2(&limits->max_sge, caps->max_sge - sink);
    if (caps->max_srq) {
        lower_pow2(&limits->max_wr, caps->max_srq_wr);
        lower_pow2(&limits->max_sge, caps->max_srq_sge - sink);
    }
    lower(&limits->max_rd_atomic, caps->max_qp_init_rd_atom);
    lower(&limits->max_dest_rd_atomic, caps->max_qp_rd_atom);
    limits->max_mr_size = MIN(limits->max_mr_size, caps->max_mr_size);
    limits->atomics = limits->atomics && caps->atomic_cap != IBV_ATOMIC_NONE;
    limits->fast_reg = false;
    limits->uc &= ibdev->can.uc;
    limits->windows_1 &= ibdev->can.windows_1;
    limits->windows_2 &= ibdev->can.windows_2;
    limits->atomic_write &= ibdev->can.atomic_write;
    limits->flush &= ibdev->can.flush;
    limits->srq_resize &= ibdev->can.srq_resize;
}
