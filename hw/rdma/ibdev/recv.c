/*
 * Passes receive requests to the twins of QPs and SRQs, and their results back.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <stdlib.h>

#include "hw/rdma/multicast.h"
#include "internal.h"

/* What adapters put in the service level of a datagram that came by IPv4. */
#define SL_NETWORK_MASK 7
#define SL_NETWORK_IPV4 2
/* The most that mlx5 copies.  It runs past the end of a shorter list. */
#define MAX_SCATTER 64
/* A QP that dies can take a receive of its SRQ with it, unseen. */
#define MAX_LOST_RECVS 65536

/* What is kept of a receive request while the host has it. */
typedef struct Recv {
    uint64_t host_id;
    uint64_t wr_id;
    GSList *regions;
    /* The length of the guest's entries, and the result of a longer message. */
    uint64_t room;
    RdmaStatus overflow;
    bool has_sink;
} Recv;

static void recv_free(void *data)
{
    Recv *recv = data;

    ibdev_regions_release(recv->regions);
    g_free(recv);
}

GHashTable *ibdev_recvs_new(void)
{
    return g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, recv_free);
}

/*
 * A bad entry is an error only once a message reaches it, so the sink takes its
 * place.  An adapter fails at the sink's key, and a provider's copy ends in it.
 */
static Recv *prepare(Ibdev *ibdev, const RdmaPd *pd, const RdmaRecvWr *wr,
                     IbdevSgl *sgl)
{
    bool sound = ibdev_sgl_translate(pd, &wr->sgl, RDMA_ACCESS_LOCAL_WRITE,
                                     sgl);
    Recv recv = {
        .host_id = ++ibdev->last_recv_id,
        .wr_id = wr->wr_id,
        .regions = sgl->regions,
        .room = sgl->length,
        .overflow = sound ? RDMA_WC_LOC_LEN_ERR : RDMA_WC_LOC_PROT_ERR,
        .has_sink = !sound ||
                    (ibdev->provider->scatters && sgl->length < MAX_SCATTER),
    };

    if (recv.has_sink) {
        sgl->sge[sgl->count++] = (struct ibv_sge) {
            .addr = (uintptr_t)ibdev->sink->addr,
            .length = ibdev->sink->length,
            .lkey = ibdev->sink->lkey,
        };
    }
    return g_memdup2(&recv, sizeof(recv));
}

/*
 * Moves the oldest request of @qp, or else of @srq, to its twin.  Returns 0,
 * -ENOMEM if the host's queue is full, or another error for a bad request.
 */
static int move_recv(RdmaDevice *dev, RdmaQp *qp, RdmaSrq *srq)
{
    IbdevQp *twin = qp ? qp->obj.transport : NULL;
    IbdevSrq *shared = qp ? NULL : srq->obj.transport;
    RdmaQueue *queue = qp ? qp->rq : srq->queue;
    struct ibv_recv_wr host, *bad;
    RdmaRecvWr wr;
    IbdevSgl sgl;
    Recv *recv;
    int err;

    if (dev->frontend->read_recv(dev, queue, &wr) != RDMA_WC_SUCCESS) {
        return -EINVAL;
    }
    recv = prepare(dev->transport, qp ? qp->init.pd : srq->pd, &wr, &sgl);
    host = (struct ibv_recv_wr) {
        .wr_id = recv->host_id, .sg_list = sgl.sge, .num_sge = sgl.count,
    };
    /* Providers differ on the sign. */
    err = -abs(qp ? ibv_post_recv(twin->host, &host, &bad)
                  : ibv_post_srq_recv(shared->host, &host, &bad));
    if (err) {
        recv_free(recv);
        return err;
    }
    g_hash_table_insert(qp ? twin->recvs : shared->recvs, &recv->host_id, recv);
    dev->frontend->retire(dev, queue);
    return 0;
}

static void report_bad_recv(RdmaDevice *dev)
{
    dev->counters[RDMA_BAD_RINGS]++;
    rdma_guest_error("a receive queue or one of its requests is malformed");
}

/* The guest may tell its peer at once, so this cannot wait for a turn. */
void ibdev_post_recv(RdmaQp *qp)
{
    RdmaDevice *dev = qp->obj.dev;
    IbdevQp *twin = qp->obj.transport;
    int pending;
    int err = 0;

    if (qp->attr.state == RDMA_QPS_ERR) {
        ibdev_schedule(qp);
        return;
    }
    if (!twin->host || twin->srq || twin->host_state == RDMA_QPS_RESET) {
        return;
    }
    pending = dev->frontend->pending(dev, qp->rq);
    for (int i = 0;
         i < pending && !err &&
         g_hash_table_size(twin->recvs) < qp->init.recv_size.depth; i++) {
        err = move_recv(dev, qp, NULL);
    }
    if (pending < 0 || err) {
        report_bad_recv(dev);
        rdma_qp_fail(qp, RDMA_EVENT_QP_FATAL);
    }
}

void ibdev_post_srq(RdmaSrq *srq)
{
    RdmaDevice *dev = srq->obj.dev;
    IbdevSrq *twin = srq->obj.transport;
    int pending = srq->failed ? 0 : dev->frontend->pending(dev, srq->queue);
    int err = 0;

    for (int i = 0; i < pending && !err; i++) {
        err = g_hash_table_size(twin->recvs) < srq->size.depth + MAX_LOST_RECVS
              ? move_recv(dev, NULL, srq) : -ENOBUFS;
    }
    if (pending < 0 || (err && err != -ENOMEM)) {
        report_bad_recv(dev);
        srq->failed = true;
        dev->frontend->event(dev, RDMA_EVENT_SRQ_ERR, srq->obj.handle);
    }
}

static void translate_recv(const struct ibv_wc *host, RdmaWc *wc)
{
    if (host->opcode == IBV_WC_RECV_RDMA_WITH_IMM) {
        wc->opcode = RDMA_OP_RECV_WRITE_IMM;
    }
    wc->byte_len = host->byte_len;
    wc->src_qpn = host->src_qp;
    if (host->wc_flags & IBV_WC_WITH_IMM) {
        wc->flags |= RDMA_WC_IMM;
        wc->imm = GUINT32_FROM_BE(host->imm_data);
    }
    if (host->wc_flags & IBV_WC_WITH_INV) {
        wc->flags |= RDMA_WC_INV;
        wc->imm = host->invalidated_rkey;
    }
    if (host->wc_flags & IBV_WC_GRH) {
        wc->flags |= RDMA_WC_GRH;
        if ((host->sl & SL_NETWORK_MASK) == SL_NETWORK_IPV4) {
            wc->flags |= RDMA_WC_IPV4;
        }
    }
}

static RdmaStatus result(const Recv *recv, const struct ibv_wc *host)
{
    if (recv->has_sink && (host->status == IBV_WC_LOC_PROT_ERR ||
                           host->status == IBV_WC_LOC_LEN_ERR)) {
        return recv->overflow;
    }
    if (host->status != IBV_WC_SUCCESS || host->opcode != IBV_WC_RECV) {
        return (RdmaStatus)host->status;
    }
    if (host->byte_len > recv->room) {
        return recv->overflow;
    }
    return host->byte_len && ibdev_regions_lost(recv->regions) ?
           RDMA_WC_LOC_PROT_ERR : RDMA_WC_SUCCESS;
}

static GHashTable *recvs_of(const IbdevQp *twin)
{
    return twin->srq ? twin->srq->recvs : twin->recvs;
}

void ibdev_forget_recv(IbdevQp *twin, uint64_t host_id)
{
    g_hash_table_remove(recvs_of(twin), &host_id);
}

void ibdev_complete_recv(IbdevQp *twin, const struct ibv_wc *host)
{
    const Recv *recv = g_hash_table_lookup(recvs_of(twin), &host->wr_id);
    RdmaQp *qp = twin->guest;
    /* Verbs hide the solicited bit.  A needless wake-up beats a lost one. */
    RdmaWc wc = { .opcode = RDMA_OP_RECV, .flags = RDMA_WC_SOLICITED };

    if (!recv) {
        return;
    }
    wc.wr_id = recv->wr_id;
    wc.status = result(recv, host);
    ibdev_forget_recv(twin, host->wr_id);
    if (wc.status == RDMA_WC_SUCCESS) {
        translate_recv(host, &wc);
        if (wc.flags & RDMA_WC_INV) {
            ibdev_window_invalidated(twin->ibdev, wc.imm);
        }
        if (twin->answers_due && host->src_qp == qp->qpn) {
            twin->answers_due--;
            wc.src_qpn = RDMA_ATTACH_QPN;
        }
        qp->obj.dev->counters[RDMA_RX_HOST_MESSAGES]++;
        qp->obj.dev->counters[RDMA_RX_HOST_BYTES] += host->byte_len;
    } else {
        rdma_qp_enter(qp, RDMA_QPS_ERR);
    }
    rdma_cq_complete(qp->init.recv_cq, qp, &wc);
}
