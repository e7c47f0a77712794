/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * An LD_PRELOAD library for perftest, which uses ibv_wr_*() only on adapters
 * whose part numbers it lists. This shows it one, and takes ibv_post_send()
 * away from the QPs that it then makes.
 */

#include <dlfcn.h>
#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>
#include <stdlib.h>

#define CONNECTX_4 4115

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
    typeof(ibv_query_device) *real = dlsym(RTLD_NEXT, "ibv_query_device");
    int error = real(context, attr);

    attr->vendor_part_id = CONNECTX_4;
    return error;
}

/* Debian 13's perftest then asks for that adapter's own features. */
int mlx5dv_query_device(struct ibv_context *ctx_in,
                        struct mlx5dv_context *attrs_out)
{
    attrs_out->comp_mask = 0;
    return 0;
}

static int no_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr,
                        struct ibv_send_wr **refused)
{
    abort();
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    typeof(ibv_alloc_pd) *real = dlsym(RTLD_NEXT, "ibv_alloc_pd");

    context->ops.post_send = no_post_send;
    return real(context);
}
