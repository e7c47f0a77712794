/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * An LD_PRELOAD library that makes a sound device look faulty, to show that
 * rdma-check notices. It spoils one request, in the way that $FAULT names.
 */

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>

/* rdma-check numbers its requests. */
#define SPOILED_REQUEST 5
#define OLD_KEY_REQUEST (UINT64_MAX - 3)

static typeof(ibv_post_send) *real_post_send;

static void spoil(struct ibv_send_wr *wr, const char *fault)
{
    struct ibv_sge *last = &wr->sg_list[wr->num_sge - 1];

    if (!strcmp(fault, "flip-bit")) {
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): SGEs hold addresses */
        ((uint8_t *)(uintptr_t)last->addr)[last->length - 1] ^= 1;
    } else if (!strcmp(fault, "short")) {
        last->length--;
    } else if (!strcmp(fault, "long")) {
        last->length++;
    } else if (!strcmp(fault, "early")) {
        wr->wr.rdma.remote_addr--;
    } else if (!strcmp(fault, "immediate")) {
        wr->imm_data ^= 1;
    } else if (!strcmp(fault, "operand")) {
        wr->wr.atomic.compare_add *= 2;
    } else if (!strcmp(fault, "key")) {
        wr->wr.rdma.rkey ^= 0x40000000;
    } else if (!strcmp(fault, "no-invalidate")) {
        wr->opcode = IBV_WR_SEND;
    } else {
        abort();
    }
}

static int faulty_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr,
                            struct ibv_send_wr **refused)
{
    const char *fault = getenv("FAULT");

    if (fault && !strcmp(fault, "next-key")) {
        /* This is the window's present key, so the old one seems to work. */
        if (wr->wr_id == OLD_KEY_REQUEST) {
            wr->wr.rdma.rkey = ibv_inc_rkey(wr->wr.rdma.rkey);
        }
    } else if (fault && wr->wr_id == SPOILED_REQUEST) {
        spoil(wr, fault);
    }
    return real_post_send(qp, wr, refused);
}

/* ibv_post_send() is inline, so take over the context's operation. */
struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    typeof(ibv_alloc_pd) *real_alloc_pd = dlsym(RTLD_NEXT, "ibv_alloc_pd");

    if (context->ops.post_send != faulty_post_send) {
        real_post_send = context->ops.post_send;
        context->ops.post_send = faulty_post_send;
    }
    return real_alloc_pd(context);
}
