/*
 * The command that makes a region.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "frontend.h"

static int read_mr(RdmaDevice *rdma, const PvrdmaCreateMr *req,
                   RdmaMrInit *init)
{
    uint32_t count = rdma_le32(req->pages);
    int ret;

    init->access = rdma_le32(req->access) &
                   (RDMA_ACCESS_ALL | RDMA_ACCESS_BIND);
    init->start = rdma_le64(req->start);
    init->length = rdma_le64(req->length);
    switch (rdma_le32(req->type)) {
    case PVRDMA_MR_DMA:
        init->type = RDMA_MR_DMA;
        return 0;
    case PVRDMA_MR_FAST:
        init->type = RDMA_MR_FAST;
        break;
    case PVRDMA_MR_USER:
        init->type = RDMA_MR_USER;
        break;
    default:
        return -EINVAL;
    }

    ret = count > PVRDMA_MAX_PAGES ? -EINVAL
                                   : rdma_pages_alloc(rdma, &init->pages,
                                                      count);
    if (!ret && init->type == RDMA_MR_USER &&
        !pvrdma_directory_read(rdma, rdma_le64(req->directory), 0, count,
                               init->pages.addr)) {
        return -EFAULT;
    }
    return ret;
}

static bool find_pieces(const RdmaPd *pd, uint32_t count, RdmaMr **pieces)
{
    uint32_t keys[PVRDMA_MAX_PIECES];

    if (count > PVRDMA_MAX_PIECES ||
        !pvrdma_mailbox_read(&pd->obj, offsetof(PvrdmaMailbox, pieces), keys,
                             count * sizeof(*keys))) {
        return false;
    }
    for (uint32_t i = 0; i < count; i++) {
        pieces[i] = pvrdma_mr_named(pd, keys[i]);
    }
    return true;
}

/* The kernel vouches for the pages, and for the right to write them. */
static int create_extended(RdmaPd *pd, RdmaMrInit *init, RdmaMr **mr)
{
    RdmaMr *pieces[PVRDMA_MAX_PIECES];
    uint32_t access, count;
    PvrdmaNext next;

    if (!pvrdma_mailbox_read(&pd->obj, offsetof(PvrdmaMailbox, next), &next,
                             sizeof(next))) {
        return -EINVAL;
    }
    if (rdma_le32(next.flags) & PVRDMA_NEXT_PIECE) {
        init->type = RDMA_MR_PIECE;
        return rdma_mr_create(pd, RDMA_HANDLE_ANY, init, mr);
    }
    access = rdma_le32(next.access) & RDMA_ACCESS_FLUSH;
    if (access && !(pvrdma_features(&pd->obj) & PVRDMA_FEATURE_FLUSH)) {
        return -EOPNOTSUPP;
    }
    count = rdma_le32(next.piece_count);
    if ((access & RDMA_ACCESS_FLUSH_PERSISTENT) ||
        !find_pieces(pd, count, pieces)) {
        return -EINVAL;
    }
    init->access |= access;
    return rdma_mr_join(pd, pieces, count, init, rdma_le64(next.iova), mr);
}

static int create(RdmaPd *pd, RdmaMrInit *init, RdmaMr **mr)
{
    if (init->type == RDMA_MR_USER && pvrdma_features(&pd->obj)) {
        return create_extended(pd, init, mr);
    }
    init->access &= RDMA_ACCESS_ALL;
    return rdma_mr_create(pd, RDMA_HANDLE_ANY, init, mr);
}

int pvrdma_create_mr(PvrdmaDevice *dev, const PvrdmaCommand *cmd,
                     PvrdmaResponse *resp)
{
    RdmaPd *pd = pvrdma_find(dev, RDMA_KIND_PD, cmd->create_mr.pd);
    RdmaMrInit init = { };
    RdmaMr *mr;
    int ret = pd ? read_mr(&dev->rdma, &cmd->create_mr, &init) : -EINVAL;

    if (!ret) {
        ret = create(pd, &init, &mr);
    }
    if (ret) {
        rdma_pages_free(&dev->rdma, &init.pages);
        return ret;
    }
    resp->create_mr.handle = rdma_le32(mr->obj.handle);
    resp->create_mr.lkey = rdma_le32(mr->lkey);
    resp->create_mr.rkey = rdma_le32(mr->rkey);
    return 0;
}
