/*
 * Registering with libibverbs, choosing devices, and opening them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <rdma/ib_user_ioctl_verbs.h>
#include <stdio.h>

#include "provider.h"

#define VENDOR_ID 0x15ad
#define DEVICE_ID 0x0820

/* Any other device, such as VMware's own, is left to the stock provider. */
static bool accepts(IbverbsCandidate *candidate)
{
    char path[sizeof(candidate->path) + sizeof("/fw_ver")];
    char ours[32], found[32] = "";
    FILE *file;

    if (!candidate->match) {
        return false;
    }
    snprintf(path, sizeof(path), "%s/fw_ver", candidate->path);
    snprintf(ours, sizeof(ours), "1.%d.%d\n", PVRDMA_EXTENSION_MARK,
             PVRDMA_EXTENSION_VERSION);
    file = fopen(path, "re");
    if (file) {
        if (!fgets(found, sizeof(found), file)) {
            found[0] = '\0';
        }
        fclose(file);
    }
    return !strcmp(found, ours);
}

static IbverbsDevice *new_device(IbverbsCandidate *candidate)
{
    return calloc(1, sizeof(IbverbsDevice));
}

static void free_device(IbverbsDevice *device)
{
    free(device);
}

static void *open_context(struct ibv_device *device, int fd, void *data)
{
    struct ibv_context *ibv = ibverbs_context_new(device, fd, sizeof(Context));
    Context *context;
    sigset_t old;
    int error;

    if (!ibv) {
        return NULL;
    }
    context = context_of(ibv);
    signals_block(&old);
    error = ibverbs_context_open(ibv);
    signals_restore(&old);
    if (!error) {
        context->doorbells = mmap(NULL, PAGE, PROT_READ | PROT_WRITE,
                                  MAP_SHARED, fd, 0);
        error = context->doorbells == MAP_FAILED ? errno : 0;
    }
    if (error) {
        ibverbs_context_free(ibv);
        return fail_with(error);
    }
    pthread_mutex_init(&context->lock, NULL);
    return ibverbs_context_head(ibv);
}

/* Closing the descriptor destroys whatever the kernel still has. */
static void free_context(struct ibv_context *ibv)
{
    Context *context = context_of(ibv);
    Cq *mailbox = context->mailbox_cq;

    munmap(context->doorbells, PAGE);
    ibverbs_context_free(ibv);
    if (mailbox) {
        cq_free(mailbox);
    }
}

#define OP(name) .name = provider_##name

static const IbverbsOps ops = {
    .free_context = free_context,
    OP(query_device_ex), OP(query_port), OP(query_rt_values),
    OP(alloc_pd), OP(dealloc_pd),
    OP(reg_mr), OP(rereg_mr), OP(dereg_mr),
    OP(alloc_mw), OP(bind_mw), OP(dealloc_mw),
    OP(create_ah), OP(destroy_ah), OP(attach_mcast), OP(detach_mcast),
    OP(create_cq), OP(create_cq_ex), OP(resize_cq), OP(destroy_cq),
    OP(poll_cq), OP(req_notify_cq),
    OP(create_srq), OP(modify_srq), OP(query_srq), OP(destroy_srq),
    OP(create_qp), OP(create_qp_ex), OP(modify_qp), OP(query_qp),
    OP(destroy_qp),
    OP(post_send), OP(post_recv), OP(post_srq_recv),
};

/* A match by driver comes first; one by PCI ids serves without netlink. */
static const IbverbsMatch matches[] = {
    { .kind = IBVERBS_MATCH_DRIVER, .driver = RDMA_DRIVER_VMW_PVRDMA },
    { .kind = IBVERBS_MATCH_PCI, .vendor = VENDOR_ID, .device = DEVICE_ID },
    { },
};

static const IbverbsDriver driver = {
    .name = "pvrdma",
    .oldest_abi = PVRDMA_UVERBS_ABI_VERSION,
    .newest_abi = PVRDMA_UVERBS_ABI_VERSION,
    .matches = matches,
    .accepts = accepts,
    .open = open_context,
    .new_device = new_device,
    .free_device = free_device,
};

static __attribute__((constructor)) void load(void)
{
    if (!ibverbs_bind(&driver, &ops)) {
        fprintf(stderr, "pvrdma: our provider does not fit this libibverbs, so "
                "this program gets the stock one\n");
    }
}
