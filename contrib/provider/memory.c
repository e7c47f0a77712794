/*
 * Protection domains, regions and windows.
 *
 * The driver registers at most 1 GiB, and drops a region's I/O address.  So the
 * mailbox tells the device the address, and which pieces come first.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "provider.h"

typedef struct Mr {
    IbverbsMr verbs;
    uint64_t iova;
    IbverbsMr *pieces;
    uint32_t piece_count;
} Mr;

struct ibv_pd *provider_alloc_pd(struct ibv_context *ibv)
{
    Context *context = context_of(ibv);
    struct {
        COMMAND_HEAD(alloc_pd);
    } cmd = { };
    struct {
        RESPONSE_HEAD(alloc_pd);
        struct pvrdma_alloc_pd_resp driver;
    } resp = { };
    int error = mailbox_open(context);
    Pd *pd = error ? NULL : calloc(1, sizeof(*pd));
    sigset_t old;

    if (!pd) {
        return fail_with(error ? error : ENOMEM);
    }
    mailbox_begin(context, NULL, &old);
    error = mailbox_end(context, ibverbs.alloc_pd(ibv, &pd->ibv, &cmd,
                                                  sizeof(cmd), &resp,
                                                  sizeof(resp)), &old);
    if (error) {
        free(pd);
        return fail_with(error);
    }
    pd->handle = resp.driver.pdn;
    return &pd->ibv;
}

static bool has_windows(struct ibv_pd *pd)
{
    return __atomic_load_n(&((Pd *)pd)->windows, __ATOMIC_RELAXED);
}

int provider_dealloc_pd(struct ibv_pd *pd)
{
    int error = has_windows(pd) ? EBUSY : ibverbs.dealloc_pd(pd);

    if (!error) {
        free(pd);
    }
    return set_errno(error);
}

static int pin(struct ibv_pd *pd, void *addr, size_t length, int access,
               const PvrdmaNext *next, const IbverbsMr *pieces, IbverbsMr *mr)
{
    Context *context = context_of(pd->context);
    struct {
        COMMAND_HEAD(reg_mr);
    } cmd = { };
    struct ib_uverbs_reg_mr_resp resp = { };
    sigset_t old;

    mailbox_begin(context, next, &old);
    for (uint32_t i = 0; i < next->piece_count; i++) {
        context->mailbox->pieces[i] = pieces[i].ibv.lkey;
    }
    return mailbox_end(context,
                       ibverbs.reg_mr(pd, addr, length, (uintptr_t)addr,
                                      access & ~ACCESS_FLUSH, mr, &cmd,
                                      sizeof(cmd), &resp, sizeof(resp)), &old);
}

int pin_piece(struct ibv_pd *pd, void *addr, size_t length, int access,
              IbverbsMr *piece)
{
    return pin(pd, addr, length, access,
               &(PvrdmaNext) { .flags = PVRDMA_NEXT_PIECE }, NULL, piece);
}

static void release_pieces(Mr *mr)
{
    while (mr->piece_count) {
        ibverbs.dereg_mr(&mr->pieces[--mr->piece_count]);
    }
    free(mr->pieces);
}

/* Fills in @mr, which starts out as zeros. */
static int register_region(struct ibv_pd *pd, uint8_t *addr, size_t length,
                           uint64_t iova, int access, Mr *mr)
{
    Context *context = context_of(pd->context);
    uint64_t most = context->kernel.max_mr_size;
    int error = 0;

    if (access & IBV_ACCESS_ON_DEMAND) {
        return EOPNOTSUPP;
    }
    if (length > context->max_mr_size) {
        return EINVAL;
    }
    if (length > most) {
        mr->pieces = calloc(PVRDMA_MAX_PIECES, sizeof(*mr->pieces));
        error = mr->pieces ? 0 : ENOMEM;
    }
    while (!error && length > most) {
        size_t part = most - ((uintptr_t)addr + most) % PAGE;

        error = mr->piece_count == PVRDMA_MAX_PIECES ? EINVAL :
                pin_piece(pd, addr, part, access, &mr->pieces[mr->piece_count]);
        mr->piece_count += !error;
        addr += part;
        length -= part;
    }
    if (!error) {
        PvrdmaNext next = {
            .access = access, .iova = iova, .piece_count = mr->piece_count,
        };

        error = pin(pd, addr, length, access, &next, mr->pieces, &mr->verbs);
    }
    if (error) {
        release_pieces(mr);
        return error;
    }
    mr->iova = iova;
    mr->verbs.access = access;
    return 0;
}

static int release_region(Mr *mr)
{
    int error = ibverbs.dereg_mr(&mr->verbs);

    if (!error) {
        release_pieces(mr);
    }
    return error;
}

struct ibv_mr *provider_reg_mr(struct ibv_pd *pd, void *addr, size_t length,
                               uint64_t iova, int access)
{
    Mr *mr = calloc(1, sizeof(*mr));
    int error = mr ? register_region(pd, addr, length, iova, access, mr)
                   : ENOMEM;

    if (error) {
        free(mr);
        return fail_with(error);
    }
    return &mr->verbs.ibv;
}

/* A new region takes over the keys, which peers may still hold. */
int provider_rereg_mr(IbverbsMr *verbs, int flags, struct ibv_pd *pd,
                      void *addr, size_t length, int access)
{
    PvrdmaCall call = { .code = PVRDMA_CALL_INHERIT_KEYS };
    struct ibv_mr *ibv = &verbs->ibv;
    Mr *mr = (Mr *)verbs, heir = { };
    uint64_t iova = (uintptr_t)addr;
    int error;

    if (!(flags & IBV_REREG_MR_CHANGE_TRANSLATION)) {
        addr = ibv->addr;
        length = ibv->length;
        iova = mr->iova;
    }
    pd = flags & IBV_REREG_MR_CHANGE_PD ? pd : ibv->pd;
    access = flags & IBV_REREG_MR_CHANGE_ACCESS ? access : verbs->access;
    error = pd->context == ibv->context ?
            register_region(pd, addr, length, iova, access, &heir) : EINVAL;
    if (error) {
        return set_errno(error);
    }
    call.inherit.heir = name_of(pd, heir.verbs.ibv.lkey);
    call.inherit.old = name_of(ibv->pd, ibv->lkey);
    error = mailbox_call(context_of(pd->context), &call);
    release_region(error ? &heir : mr);
    if (!error) {
        /* The library sets these four, and needs the old ones first. */
        heir.verbs.ibv = (struct ibv_mr) {
            ibv->context, ibv->pd, ibv->addr, ibv->length,
            heir.verbs.ibv.handle, ibv->lkey, call.inherit.rkey,
        };
        *mr = heir;
    }
    return set_errno(error);
}

int provider_dereg_mr(IbverbsMr *verbs)
{
    struct ibv_pd *pd = verbs->ibv.pd;
    PvrdmaCall call = {
        .code = PVRDMA_CALL_CHECK_UNBOUND, .name = name_of(pd, verbs->ibv.lkey),
    };
    int error = has_windows(pd) &&
                mailbox_call(context_of(pd->context), &call) == EBUSY ?
                EBUSY : release_region((Mr *)verbs);

    if (!error) {
        free(verbs);
    }
    return set_errno(error);
}

struct ibv_mw *provider_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
    PvrdmaCall call = {
        .code = PVRDMA_CALL_CREATE_WINDOW,
        .window = { name_of(pd, 0), type },
    };
    Window *window = calloc(1, sizeof(*window));
    int error = window ? mailbox_call(context_of(pd->context), &call) : ENOMEM;

    if (error) {
        free(window);
        return fail_with(error);
    }
    window->ibv = (struct ibv_mw) {
        .context = pd->context, .pd = pd, .rkey = call.window.rkey,
        .type = type,
    };
    window->name = call.window.name.lkey;
    __atomic_fetch_add(&((Pd *)pd)->windows, 1, __ATOMIC_RELAXED);
    return &window->ibv;
}

int provider_dealloc_mw(struct ibv_mw *mw)
{
    PvrdmaCall call = {
        .code = PVRDMA_CALL_DESTROY_WINDOW,
        .name = name_of(mw->pd, ((Window *)mw)->name),
    };
    int error = mailbox_call(context_of(mw->context), &call);

    /* A device that has gone took its windows with it. */
    if (error && error != EIO) {
        return set_errno(error);
    }
    __atomic_fetch_sub(&((Pd *)mw->pd)->windows, 1, __ATOMIC_RELAXED);
    free(mw);
    return 0;
}
