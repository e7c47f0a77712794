/*
 * What the device and its port can do, and the device's clock.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <stdio.h>

#include "hw/rdma/membership.h"
#include "provider.h"

#define NS_PER_SECOND 1000000000
#define CLOCK_KHZ (NS_PER_SECOND / 1000)
/* As Linux reports them. */
#define DEVICE_FLUSH_GLOBAL (UINT64_C(1) << 38)
#define DEVICE_ATOMIC_WRITE (UINT64_C(1) << 40)

static void correct(const Context *context, struct ibv_device_attr *attr)
{
    uint32_t features = context->features;

    /* The driver counts handle 0, which no object has. */
    attr->max_qp--;
    attr->max_cq -= 2;      /* and the mailbox is one */
    attr->max_mr--;
    attr->max_pd--;
    attr->max_srq -= attr->max_srq > 0;

    attr->max_mr_size = context->max_mr_size;
    attr->max_res_rd_atom = attr->max_qp_rd_atom * attr->max_qp;
    attr->max_mcast_grp = RDMA_MAX_GROUPS;
    attr->max_mcast_qp_attach = RDMA_MAX_GROUP_QPS;
    attr->max_total_mcast_qp_attach = RDMA_MAX_GROUPS * RDMA_MAX_GROUP_QPS;
    if (features & (PVRDMA_FEATURE_WINDOWS_1 | PVRDMA_FEATURE_WINDOWS_2)) {
        attr->max_mw = attr->max_mr / 2;
    }
    attr->device_cap_flags |=
        (features & PVRDMA_FEATURE_WINDOWS_1 ? IBV_DEVICE_MEM_WINDOW : 0) |
        (features & PVRDMA_FEATURE_WINDOWS_2 ? IBV_DEVICE_MEM_WINDOW_TYPE_2B
                                             : 0) |
        (features & PVRDMA_FEATURE_SRQ_RESIZE ? IBV_DEVICE_SRQ_RESIZE : 0);
}

int provider_query_device_ex(struct ibv_context *ibv,
                             const struct ibv_query_device_ex_input *input,
                             struct ibv_device_attr_ex *attr, size_t size)
{
    Context *context = context_of(ibv);
    int error = mailbox_open(context);

    error = error ? error
                  : ibverbs.query_device_any(ibv, input, attr, size, NULL,
                                             NULL);
    if (error) {
        return set_errno(error);
    }
    snprintf(attr->orig_attr.fw_ver, sizeof(attr->orig_attr.fw_ver), "1.%d.%d",
             PVRDMA_EXTENSION_MARK, PVRDMA_EXTENSION_VERSION);
    correct(context, &attr->orig_attr);
    if (size >= offsetof(struct ibv_device_attr_ex, tso_caps)) {
        attr->completion_timestamp_mask = UINT64_MAX;
        attr->hca_core_clock = CLOCK_KHZ;
        attr->device_cap_flags_ex =
            attr->orig_attr.device_cap_flags |
            (context->features & PVRDMA_FEATURE_FLUSH ? DEVICE_FLUSH_GLOBAL
                                                      : 0) |
            (context->features & PVRDMA_FEATURE_ATOMIC_WRITE ?
             DEVICE_ATOMIC_WRITE : 0);
    }
    return 0;
}

int provider_query_port(struct ibv_context *ibv, uint8_t port,
                        struct ibv_port_attr *attr)
{
    struct {
        COMMAND_HEAD(query_port);
    } cmd = { };
    sigset_t old;
    int error;

    signals_block(&old);
    error = ibverbs.query_port(ibv, port, attr, &cmd, sizeof(cmd));
    signals_restore(&old);
    return set_errno(error);
}

int provider_query_rt_values(struct ibv_context *ibv,
                             struct ibv_values_ex *values)
{
    PvrdmaCall call = { .code = PVRDMA_CALL_READ_CLOCK };
    int error;

    if (values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK) {
        return set_errno(EINVAL);
    }
    error = mailbox_open(context_of(ibv));
    error = error ? error : mailbox_call(context_of(ibv), &call);
    if (!error) {
        /* Adapters give their raw count there, as it is in completions. */
        values->raw_clock = (struct timespec) { .tv_nsec = call.time };
    }
    return set_errno(error);
}
