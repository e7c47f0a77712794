/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * rdma-check: one end's verbs objects, and the greeting.
 */

#include "rdma-check.h"

#include <errno.h>
#include <sys/mman.h>

/* The first release knows only the first, and refuses the second. */
#define HELLO_PLAIN     0x52434b31      /* "RCK1" */
#define HELLO_EXTENDED  0x52434b32
/* Two turns can be under way beside a round's transfers. */
#define QUEUE_SLACK     2

static const char *device_name(const Endpoint *ep)
{
    return ibv_get_device_name(ep->context->device);
}

static uint32_t requests_per_transfer(const Endpoint *ep)
{
    return ep->side == CLIENT && has_op(ep, OP_FLUSH) ? 2 : 1;
}

/* UC's end-of-round mark is the word behind the transfers. */
static size_t memory_size(const Endpoint *ep)
{
    return plan_memory(&ep->plan) +
           (has_mode(ep, MODE_UC) ? sizeof(uint64_t) : 0);
}

static void check_device(Endpoint *ep, const struct ibv_device_attr *attr)
{
    const char *name = device_name(ep);
    const Plan *plan = &ep->plan;
    uint32_t max_sges = has_op(ep, OP_READ) ?
                        MIN(attr->max_sge, attr->max_sge_rd) : attr->max_sge;
    uint32_t max_depth = (attr->max_qp_wr - QUEUE_SLACK) /
                         requests_per_transfer(ep);

    if (plan->sges > max_sges) {
        fail("%s takes at most %u SGEs; lower --sges", name, max_sges);
    }
    if (plan->depth > max_depth) {
        fail("%s allows a --depth of at most %u", name, max_depth);
    }
    if (plan->ops & ATOMIC_OPS && attr->atomic_cap == IBV_ATOMIC_NONE) {
        fail("%s has no atomics; choose other operations with --ops", name);
    }
    ep->read_depth = MIN(ep->read_depth, MIN(attr->max_qp_rd_atom,
                                             attr->max_qp_init_rd_atom));
}

unsigned endpoint_remote_access(const Endpoint *ep)
{
    if (has_mode(ep, MODE_UC)) {
        return IBV_ACCESS_REMOTE_WRITE;
    }
    return IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
           (ep->plan.ops & ATOMIC_OPS ? IBV_ACCESS_REMOTE_ATOMIC : 0) |
           (has_op(ep, OP_FLUSH) ? ACCESS_FLUSH : 0);
}

static unsigned region_access(const Endpoint *ep)
{
    if (ep->side == CLIENT) {
        return 0;
    }
    if (!has_mode(ep, MODE_WINDOWS)) {
        return endpoint_remote_access(ep);
    }
    /* Only the windows give access, but for UC's mark. */
    return IBV_ACCESS_MW_BIND |
           (has_mode(ep, MODE_UC) ? IBV_ACCESS_REMOTE_WRITE : 0);
}

static struct ibv_mr *register_memory(Endpoint *ep, void *start, size_t size,
                                      uint64_t address, unsigned access)
{
    struct ibv_mr *mr = ibv_reg_mr_iova2(ep->pd, start, size, address,
                                         access | IBV_ACCESS_LOCAL_WRITE);

    if (!mr && errno != ENOMEM) {
        check_call(!(access & ACCESS_FLUSH), "register memory for flush");
        check_call(address == (uintptr_t)start, "register memory at --iova");
    }
    check_call(mr, "register memory (is 'ulimit -l' high enough?)");
    return mr;
}

static void open_memory(Endpoint *ep)
{
    ep->memory = mmap(NULL, memory_size(ep), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check_call(ep->memory != MAP_FAILED, "allocate memory");
    ep->address = ep->opts->has_iova ? ep->opts->iova : (uintptr_t)ep->memory;
    ep->memory_mr = register_memory(ep, ep->memory, memory_size(ep),
                                    ep->address, region_access(ep));
    ep->turns_mr = register_memory(ep, &ep->turns, sizeof(ep->turns),
                                   (uintptr_t)&ep->turns, 0);
}

static void open_windows(Endpoint *ep)
{
    enum ibv_mw_type type = has_mode(ep, MODE_WINDOWS_1) ? IBV_MW_TYPE_1
                                                         : IBV_MW_TYPE_2;

    ep->windows = g_new(struct ibv_mw *, ep->plan.depth);
    for (uint32_t i = 0; i < ep->plan.depth; i++) {
        ep->windows[i] = ibv_alloc_mw(ep->pd, type);
        if (!ep->windows[i]) {
            fail("%s gives no memory window of type %d: %s", device_name(ep),
                 type, g_strerror(errno));
        }
    }
}

struct ibv_qp_init_attr_ex endpoint_open(Endpoint *ep, struct ibv_context *ctx)
{
    uint64_t send_ops = post_extended_ops(ep);
    struct ibv_device_attr_ex device = { 0 };

    ep->context = ctx;
    check_errno(ibv_query_device_ex(ctx, NULL, &device), "query the device");
    check_device(ep, &device.orig_attr);
    ep->pd = ibv_alloc_pd(ctx);
    check_call(ep->pd, "allocate a protection domain");
    cq_open(ep, &device);
    if (ep->side == SERVER && has_mode(ep, MODE_WINDOWS)) {
        open_windows(ep);
    }
    open_memory(ep);

    return (struct ibv_qp_init_attr_ex) {
        .qp_type = has_mode(ep, MODE_UC) ? IBV_QPT_UC : IBV_QPT_RC,
        .send_cq = ep->cq,
        .recv_cq = ep->cq,
        .sq_sig_all = true,
        .cap = {
            .max_send_wr = ep->plan.depth * requests_per_transfer(ep) +
                           QUEUE_SLACK,
            .max_recv_wr = ep->plan.depth + QUEUE_SLACK,
            .max_send_sge = ep->plan.sges,
            .max_recv_sge = ep->plan.sges,
            .max_inline_data = ep->side == CLIENT ? ep->opts->max_inline : 0,
        },
        .comp_mask = IBV_QP_INIT_ATTR_PD |
                     (send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
        .pd = ep->pd,
        .send_ops_flags = send_ops,
    };
}

void endpoint_adopt_qp(Endpoint *ep, struct ibv_qp *qp,
                       const struct ibv_qp_init_attr_ex *attr)
{
    uint32_t max_inline = ep->side == CLIENT ? ep->opts->max_inline : 0;
    uint64_t ops = attr->send_ops_flags;

    if (!qp) {
        /* No device says which of these it lacks. */
        fail("%s cannot create %s QP%s%s%s%s: %s", device_name(ep),
             has_mode(ep, MODE_UC) ? "a UC" : "an RC",
             ops ? " for ibv_wr_*()" : "",
             ops & IBV_QP_EX_WITH_ATOMIC_WRITE ? ", with atomic-write" : "",
             ops & WITH_FLUSH ? ", with flush" : "",
             max_inline ? ", with that much inline data" : "",
             g_strerror(errno));
    }
    if (attr->cap.max_inline_data < max_inline) {
        fail("%s takes at most %u bytes inline; lower --inline",
             device_name(ep), attr->cap.max_inline_data);
    }
    ep->qp = qp;
}

void endpoint_close(Endpoint *ep)
{
    for (uint32_t i = 0; ep->windows && i < ep->plan.depth; i++) {
        check_errno(ibv_dealloc_mw(ep->windows[i]), "free a memory window");
    }
    g_clear_pointer(&ep->windows, g_free);
    check_errno(ibv_destroy_qp(ep->qp), "destroy the QP");
    check_errno(ibv_dereg_mr(ep->turns_mr), "deregister memory");
    check_errno(ibv_dereg_mr(ep->memory_mr), "deregister memory");
    munmap(ep->memory, memory_size(ep));
    check_errno(ibv_destroy_cq(ep->cq), "destroy the completion queue");
    check_errno(ibv_destroy_comp_channel(ep->channel),
                "destroy the completion channel");
    check_errno(ibv_dealloc_pd(ep->pd), "free the protection domain");
    ep->armed = false;
}

Hello endpoint_hello(const Endpoint *ep)
{
    bool plain = !ep->plan.modes && ep->plan.ops <= DEFAULT_OPS;

    return (Hello) {
        .magic = htobe32(plain ? HELLO_PLAIN : HELLO_EXTENDED),
        .rkey = htobe32(ep->memory_mr->rkey),
        .address = htobe64(ep->address),
        .seed = htobe64(ep->plan.seed),
        .modes = htobe16(ep->plan.modes),
        .ops = htobe16(ep->plan.ops),
        .min_size = htobe32(ep->plan.min_size),
        .max_size = htobe32(ep->plan.max_size),
        .depth = htobe32(ep->plan.depth),
        .sges = htobe32(ep->plan.sges),
        .read_depth = htobe32(ep->read_depth),
    };
}

void endpoint_greet(Endpoint *ep, const Hello *hello)
{
    uint32_t magic = be32toh(hello->magic);
    const char *problem;

    if (magic != HELLO_PLAIN && magic != HELLO_EXTENDED) {
        fail("the peer is not this version of rdma-check");
    }
    ep->peer_rkey = be32toh(hello->rkey);
    ep->peer_address = be64toh(hello->address);
    ep->read_depth = MIN(ep->read_depth, be32toh(hello->read_depth));
    if (ep->side == CLIENT) {
        return;
    }

    ep->plan = (Plan) {
        .seed = be64toh(hello->seed),
        .ops = be16toh(hello->ops),
        .modes = be16toh(hello->modes),
        .min_size = be32toh(hello->min_size),
        .max_size = be32toh(hello->max_size),
        .depth = be32toh(hello->depth),
        .sges = be32toh(hello->sges),
    };
    problem = has_mode(ep, MODE_UC) && !ep->opts->tcp ? "--uc needs --tcp" :
              plan_problem(&ep->plan);
    if (problem) {
        fail("the client's options are wrong: %s", problem);
    }
}
