/*
 * Calls: the commands that a process gives without its kernel.
 *
 * A call lies in the first page of one of the process's CQs, and is done by
 * the time that its doorbell returns.  It names only that context's objects.
 *
 * A signal can make the driver abandon an object that we have created, and
 * unpin its pages.  No call may reach those.  The process never learns such an
 * object's key, or a mailbox's ticket.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "frontend.h"

/* A sound process names none. */
#define MAX_WRONG_KEYS 1024

typedef struct Caller {
    PvrdmaDevice *dev;
    RdmaContext *context;
} Caller;

static uint64_t call_address(const RdmaCq *mailbox)
{
    return pvrdma_ring_header(mailbox->queue) + offsetof(PvrdmaMailbox, call);
}

uint32_t pvrdma_mailbox_offer(const RdmaCq *cq)
{
    RdmaContext *context = pvrdma_context_of(&cq->obj);
    uint32_t code;

    if (!context) {
        return 0;
    }
    if (context->mailbox == cq->obj.handle) {
        context->mailbox = 0;
    }
    if (context->features ||
        !rdma_memory_load32(&cq->obj.dev->memory, call_address(cq), &code) ||
        code != PVRDMA_CALL_OPEN) {
        return 0;
    }
    context->mailbox = cq->obj.handle;
    /* The driver keeps it in an int. */
    context->ticket = rdma_random_key(cq->obj.dev) >> 1 | 1;
    return context->ticket;
}

RdmaMr *pvrdma_mr_named(const RdmaPd *pd, uint32_t le_key)
{
    RdmaContext *context = pvrdma_context_of(&pd->obj);
    RdmaMr *mr;

    if (context->wrong_keys == MAX_WRONG_KEYS) {
        return NULL;
    }
    mr = rdma_mr_lookup(pd, rdma_le32(le_key));
    context->wrong_keys += !mr;
    return mr;
}

static void *find_own(const Caller *c, RdmaKind kind, uint32_t le_handle)
{
    RdmaObject *obj = pvrdma_find(c->dev, kind, le_handle);

    return obj && obj->context == c->context->obj.handle ? obj : NULL;
}

static RdmaMr *find_named(const Caller *c, const PvrdmaName *name)
{
    const RdmaPd *pd = find_own(c, RDMA_KIND_PD, name->pd);

    return pd ? pvrdma_mr_named(pd, name->lkey) : NULL;
}

static int open_context(const Caller *c, PvrdmaCall *call)
{
    const RdmaLimits *limits = &c->dev->rdma.limits;
    uint32_t features = rdma_le32(call->open.features) & c->dev->features;

    if (rdma_le32(call->open.version) != PVRDMA_EXTENSION_VERSION ||
        !(features & PVRDMA_FEATURE_BASE)) {
        return -EOPNOTSUPP;
    }
    /* Other queues would hold entries of the stock layouts. */
    if (c->context->features || c->context->obj.users > 1) {
        return -EBUSY;
    }
    c->context->features = features;
    call->open.features = rdma_le32(features);
    call->open.max_mr_size =
        rdma_le64(MIN(limits->max_mr_size,
                      (uint64_t)limits->max_pages * RDMA_PAGE_SIZE));
    return 0;
}

static int read_clock(const Caller *c, PvrdmaCall *call)
{
    call->time = rdma_le64(c->dev->rdma.now);
    return 0;
}

static int create_window(const Caller *c, PvrdmaCall *call)
{
    RdmaPd *pd = find_own(c, RDMA_KIND_PD, call->window.name.pd);
    uint32_t type = rdma_le32(call->window.type);
    RdmaMrInit init = { type == 1 ? RDMA_MR_WINDOW_1 : RDMA_MR_WINDOW_2 };
    RdmaMr *window;
    int ret;

    if (!pd || (type != 1 && type != 2)) {
        return -EINVAL;
    }
    if (!(c->context->features & (type == 1 ? PVRDMA_FEATURE_WINDOWS_1
                                            : PVRDMA_FEATURE_WINDOWS_2))) {
        return -EOPNOTSUPP;
    }
    ret = rdma_mr_create(pd, RDMA_HANDLE_ANY, &init, &window);
    if (!ret) {
        call->window.name.lkey = rdma_le32(window->lkey);
        call->window.rkey = rdma_le32(window->rkey);
    }
    return ret;
}

/* Only a window: the kernel believes in all else until it destroys it. */
static int destroy_window(const Caller *c, PvrdmaCall *call)
{
    RdmaMr *window = find_named(c, &call->name);

    if (!window || !rdma_mr_is_window(window)) {
        return -EINVAL;
    }
    rdma_object_destroy(&window->obj);
    return 0;
}

static int check_unbound(const Caller *c, PvrdmaCall *call)
{
    const RdmaMr *mr = find_named(c, &call->name);

    return !mr ? -EINVAL : mr->windows.length ? -EBUSY : 0;
}

static int inherit_keys(const Caller *c, PvrdmaCall *call)
{
    RdmaMr *heir = find_named(c, &call->inherit.heir);
    RdmaMr *old = find_named(c, &call->inherit.old);
    int ret = heir && old ? rdma_mr_inherit_keys(heir, old) : -EINVAL;

    if (!ret) {
        call->inherit.rkey = rdma_le32(heir->rkey);
    }
    return ret;
}

static int resize_cq(const Caller *c, PvrdmaCall *call)
{
    RdmaCq *cq = find_own(c, RDMA_KIND_CQ, call->resize.handle);

    return cq ? rdma_cq_resize(cq, rdma_le32(call->resize.depth),
                               find_named(c, &call->resize.piece)) : -EINVAL;
}

static int resize_srq(const Caller *c, PvrdmaCall *call)
{
    RdmaSrq *srq = find_own(c, RDMA_KIND_SRQ, call->resize.handle);

    return srq ? rdma_srq_resize(srq, rdma_le32(call->resize.depth),
                                 find_named(c, &call->resize.piece)) : -EINVAL;
}

typedef struct CallInfo {
    const char *name;
    int (*run)(const Caller *c, PvrdmaCall *call);
    uint32_t needs;
} CallInfo;

#define CALL(code, run, needs) [PVRDMA_CALL_##code] = { #code, run, needs }

static const CallInfo calls[] = {
    CALL(OPEN, open_context, 0),
    CALL(READ_CLOCK, read_clock, PVRDMA_FEATURE_BASE),
    CALL(CREATE_WINDOW, create_window, PVRDMA_FEATURE_BASE),
    CALL(DESTROY_WINDOW, destroy_window, PVRDMA_FEATURE_BASE),
    CALL(CHECK_UNBOUND, check_unbound, PVRDMA_FEATURE_BASE),
    CALL(INHERIT_KEYS, inherit_keys, PVRDMA_FEATURE_BASE),
    CALL(RESIZE_CQ, resize_cq, PVRDMA_FEATURE_BASE),
    CALL(RESIZE_SRQ, resize_srq, PVRDMA_FEATURE_SRQ_RESIZE),
};

static bool read_call(RdmaContext *context, const RdmaCq *cq, PvrdmaCall *call)
{
    if (!context || context->mailbox != cq->obj.handle ||
        !rdma_memory_read(&cq->obj.dev->memory, call_address(cq), call,
                          sizeof(*call))) {
        return false;
    }
    /* There is no second guess. */
    if (rdma_le32(call->ticket) != context->ticket) {
        context->mailbox = 0;
    }
    return context->mailbox;
}

void pvrdma_call(PvrdmaDevice *dev, RdmaCq *mailbox)
{
    Caller c = { dev, pvrdma_context_of(&mailbox->obj) };
    const char *name = "(unknown)";
    int ret = -EOPNOTSUPP;
    PvrdmaCall call;
    uint32_t code;

    if (!read_call(c.context, mailbox, &call)) {
        dev->rdma.counters[RDMA_BAD_DOORBELLS]++;
        return;
    }
    code = rdma_le32(call.code);
    if (code < G_N_ELEMENTS(calls) && calls[code].name) {
        name = calls[code].name;
        if (!(calls[code].needs & ~c.context->features)) {
            ret = calls[code].run(&c, &call);
        }
    }
    rdma_trace_command(name, ret);
    if (ret) {
        dev->rdma.counters[RDMA_BAD_COMMANDS]++;
        rdma_guest_error("call %s failed: %s", name, g_strerror(-ret));
    }
    call.code = 0;
    call.error = rdma_le32(-ret);
    rdma_memory_write(&dev->rdma.memory, call_address(mailbox), &call,
                      sizeof(call));
}
