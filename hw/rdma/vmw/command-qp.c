/*
 * The commands for QPs and SRQs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "frontend.h"

static PvrdmaQpSizes encode_sizes(const RdmaQp *qp)
{
    return (PvrdmaQpSizes) {
        .max_send_wr = rdma_le32(qp->init.send_size.depth),
        .max_recv_wr = rdma_le32(qp->init.recv_size.depth),
        .max_send_sge = rdma_le32(qp->init.send_size.max_sge),
        .max_recv_sge = rdma_le32(qp->init.recv_size.max_sge),
    };
}

static bool decode_init(PvrdmaDevice *dev, const PvrdmaCreateQp *req,
                        RdmaQpInit *init)
{
    *init = (RdmaQpInit) {
        .type = req->type,
        .pd = pvrdma_find(dev, RDMA_KIND_PD, req->pd),
        .send_cq = pvrdma_find(dev, RDMA_KIND_CQ, req->send_cq),
        .recv_cq = pvrdma_find(dev, RDMA_KIND_CQ, req->recv_cq),
        .send_size = { rdma_le32(req->sizes.max_send_wr),
                       rdma_le32(req->sizes.max_send_sge) },
        .signal_all = req->signal_all,
    };
    if (req->has_srq) {
        init->srq = pvrdma_find(dev, RDMA_KIND_SRQ, req->srq);
        return init->pd && init->srq;
    }
    init->recv_size = (RdmaQueueSize) { rdma_le32(req->sizes.max_recv_wr),
                                        rdma_le32(req->sizes.max_recv_sge) };
    return init->pd;
}

/* The driver makes only RC and UD QPs, and knows of no inline data. */
static int extend_init(RdmaQpInit *init)
{
    const RdmaObject *pd = &init->pd->obj;
    uint32_t features = pvrdma_features(pd);
    PvrdmaNext next = { };

    if (init->type == RDMA_QP_UC ||
        init->send_size.max_sge > MAX(pd->dev->limits.max_sge,
                                      features ? PVRDMA_INLINE_SGES : 0) ||
        (features && !pvrdma_mailbox_read(pd, offsetof(PvrdmaMailbox, next),
                                          &next, sizeof(next)))) {
        return -EINVAL;
    }
    if (init->type == RDMA_QP_RC && (rdma_le32(next.flags) & PVRDMA_NEXT_UC)) {
        init->type = RDMA_QP_UC;
        return features & PVRDMA_FEATURE_UC ? 0 : -EOPNOTSUPP;
    }
    return 0;
}

int pvrdma_create_qp(PvrdmaDevice *dev, const PvrdmaCommand *cmd,
                     PvrdmaResponse *resp)
{
    const PvrdmaCreateQp *req = &cmd->create_qp;
    RdmaDevice *rdma = &dev->rdma;
    PvrdmaRingPlace send = { rdma_le64(req->directory), 1,
                             1 + rdma_le16(req->send_pages) };
    PvrdmaRingPlace recv = { send.directory, send.end_page,
                             rdma_le16(req->pages) };
    RdmaQueue *sq = NULL, *rq = NULL;
    RdmaQpInit init;
    RdmaQp *qp;
    int ret;

    if (!decode_init(dev, req, &init) || send.end_page > recv.end_page) {
        return -EINVAL;
    }
    ret = extend_init(&init);
    if (!ret) {
        ret = pvrdma_ring_new(rdma, PVRDMA_RING_SEND, &init.send_size, &send,
                              &sq);
    }
    if (!ret && !init.srq) {
        ret = pvrdma_ring_new(rdma, PVRDMA_RING_RECV, &init.recv_size, &recv,
                              &rq);
    }
    if (!ret) {
        ret = rdma_qp_create(&init, RDMA_HANDLE_ANY, 0, sq, rq, &qp);
    }
    if (ret) {
        pvrdma_ring_free(rdma, sq);
        pvrdma_ring_free(rdma, rq);
        return ret;
    }
    resp->create_qp.qpn = rdma_le32(qp->qpn);
    resp->create_qp.handle = rdma_le32(qp->obj.handle);
    resp->create_qp.sizes = encode_sizes(qp);
    return 0;
}

/* Both structures give these members the same names. */
#define CONVERT_ATTR(from) \
    .state = rdma_le32((from)->state), \
    .cur_state = rdma_le32((from)->cur_state), \
    .path_mtu = rdma_le32((from)->path_mtu), \
    .qkey = rdma_le32((from)->qkey), \
    .rq_psn = rdma_le32((from)->rq_psn), \
    .sq_psn = rdma_le32((from)->sq_psn), \
    .dest_qpn = rdma_le32((from)->dest_qpn), \
    .access = rdma_le32((from)->access), \
    .pkey_index = rdma_le16((from)->pkey_index), \
    .sqd_notify = (from)->sqd_notify, \
    .max_rd_atomic = (from)->max_rd_atomic, \
    .max_dest_rd_atomic = (from)->max_dest_rd_atomic, \
    .min_rnr_timer = (from)->min_rnr_timer, \
    .port = (from)->port, \
    .timeout = (from)->timeout, \
    .retry_cnt = (from)->retry_cnt, \
    .rnr_retry = (from)->rnr_retry

#define CONVERT_PATH(from) \
    .dgid = (from)->dgid, \
    .dmac = (from)->dmac, \
    .sgid_index = (from)->sgid_index, \
    .hop_limit = (from)->hop_limit, \
    .flow_label = rdma_le32((from)->flow_label), \
    .traffic_class = (from)->traffic_class, \
    .sl = (from)->sl, \
    .static_rate = (from)->static_rate

int pvrdma_modify_qp(PvrdmaDevice *dev, const PvrdmaCommand *cmd,
                     PvrdmaResponse *resp)
{
    const PvrdmaQpAttr *req = &cmd->modify_qp.attr;
    RdmaQp *qp = pvrdma_find(dev, RDMA_KIND_QP, cmd->modify_qp.handle);
    uint32_t mask = rdma_le32(cmd->modify_qp.mask);
    RdmaQpAttr attr = { CONVERT_ATTR(req), .av = { CONVERT_PATH(&req->path) } };

    /* UCX sets all 32 bits, and adapters take the low ones. */
    attr.av.flow_label &= RDMA_FLOW_LABEL_MASK;
    /* With no alternate path, that is the only state there is. */
    if (rdma_le32(req->mig_state) == PVRDMA_MIGRATED) {
        mask &= ~PVRDMA_ATTR_MIG_STATE;
    }
    /* The driver takes it for an RC QP, and insists on these. */
    if (qp && qp->init.type == RDMA_QP_UC) {
        mask &= ~RDMA_ATTR_RELIABLE_ONLY;
    }
    return qp ? rdma_qp_modify(qp, &attr, mask) : -EINVAL;
}

int pvrdma_query_qp(PvrdmaDevice *dev, const PvrdmaCommand *cmd,
                    PvrdmaResponse *resp)
{
    RdmaQp *qp = pvrdma_find(dev, RDMA_KIND_QP, cmd->handle);
    RdmaQpAttr attr;

    if (!qp) {
        return -EINVAL;
    }
    rdma_qp_query(qp, &attr);
    resp->qp = (PvrdmaQpAttr) {
        CONVERT_ATTR(&attr),
        .draining = qp->draining,
        .sizes = encode_sizes(qp),
        .path = { CONVERT_PATH(&attr.av), .flags = PVRDMA_PATH_HAS_GRH,
                  .port = RDMA_PORT_NUMBER },
        /* The guest looks up this port's type, though the path is unused. */
        .alt_path.port = RDMA_PORT_NUMBER,
    };
    return 0;
}

int pvrdma_create_srq(PvrdmaDevice *dev, const PvrdmaCommand *cmd,
                      PvrdmaResponse *resp)
{
    const PvrdmaCreateSrq *req = &cmd->create_srq;
    RdmaPd *pd = pvrdma_find(dev, RDMA_KIND_PD, req->pd);
    RdmaQueueSize size = { rdma_le32(req->attr.max_wr),
                           rdma_le32(req->attr.max_sge) };
    PvrdmaRingPlace place = { rdma_le64(req->directory), 1,
                              rdma_le32(req->pages) };
    RdmaQueue *ring = NULL;
    RdmaSrq *srq;
    int ret;

    if (!pd || req->type) {
        return -EINVAL;
    }
    /* As the verbs API has it, only a later change arms the limit. */
    ret = pvrdma_ring_new(&dev->rdma, PVRDMA_RING_RECV, &size, &place, &ring);
    if (!ret) {
        ret = rdma_srq_create(pd, RDMA_HANDLE_ANY, &size, ring, &srq);
    }
    if (ret) {
        pvrdma_ring_free(&dev->rdma, ring);
        return ret;
    }
    resp->handle = rdma_le32(srq->obj.handle);
    return 0;
}

int pvrdma_modify_srq(PvrdmaDevice *dev, const PvrdmaCommand *cmd,
                      PvrdmaResponse *resp)
{
    RdmaSrq *srq = pvrdma_find(dev, RDMA_KIND_SRQ, cmd->modify_srq.handle);

    if (!srq || rdma_le32(cmd->modify_srq.mask) != PVRDMA_SRQ_ATTR_LIMIT) {
        return -EINVAL;
    }
    return rdma_srq_set_limit(srq, rdma_le32(cmd->modify_srq.attr.limit));
}

int pvrdma_query_srq(PvrdmaDevice *dev, const PvrdmaCommand *cmd,
                     PvrdmaResponse *resp)
{
    RdmaSrq *srq = pvrdma_find(dev, RDMA_KIND_SRQ, cmd->handle);

    if (!srq) {
        return -EINVAL;
    }
    resp->srq = (PvrdmaSrqAttr) {
        .max_wr = rdma_le32(srq->size.depth),
        .max_sge = rdma_le32(srq->size.max_sge),
        .limit = rdma_le32(srq->limit),
    };
    return 0;
}
