/*
 * Attaching a QP to a multicast group.  The stock driver cannot, so this asks
 * the device itself, in a datagram.  It is all public verbs, so our provider
 * and the preload library for the stock one both include it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <endian.h>
#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <time.h>
#include <infiniband/verbs.h>
#include "hw/rdma/membership.h"

#define OWN_PORT 1
#define OWN_QKEY 1
#define ANSWER_SECONDS 10
/* Another process can make or remove the group between two of our joins. */
#define JOIN_ATTEMPTS 4

/* What one call needs to reach the device.  Nothing outlives the call. */
typedef struct Channel {
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    struct ibv_ah *ah;
    union ibv_gid gid;
    struct {
        RdmaAttachMessage request;
        uint8_t grh[sizeof(struct ibv_grh)];
        RdmaAttachMessage answer;
    } buffers;
} Channel;

static bool make_ready(struct ibv_qp *qp)
{
    static const int masks[] = {
        [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
        [IBV_QPS_RTS] = IBV_QP_SQ_PSN,
    };
    struct ibv_qp_attr attr = { .port_num = OWN_PORT, .qkey = OWN_QKEY };

    for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
        attr.qp_state = state;
        if (ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[state])) {
            return false;
        }
    }
    return true;
}

/* The stock provider makes handles for only some kinds of address. */
static bool address_ourselves(Channel *c, struct ibv_pd *pd)
{
    static const union ibv_gid unused;

    for (int i = 0;
         !c->ah && !ibv_query_gid(pd->context, OWN_PORT, i, &c->gid); i++) {
        struct ibv_ah_attr path = {
            .grh = { .dgid = c->gid, .sgid_index = i, .hop_limit = 1 },
            .is_global = 1,
            .port_num = OWN_PORT,
        };

        if (memcmp(c->gid.raw, unused.raw, sizeof(unused.raw)) != 0) {
            c->ah = ibv_create_ah(pd, &path);
        }
    }
    return c->ah;
}

static int channel_open(Channel *c, struct ibv_pd *pd)
{
    struct ibv_qp_init_attr init = {
        .cap = { 1, 1, 1, 1 },
        .qp_type = IBV_QPT_UD,
    };

    c->cq = ibv_create_cq(pd->context, 2, NULL, NULL, 0);
    init.send_cq = c->cq;
    init.recv_cq = c->cq;
    c->qp = c->cq ? ibv_create_qp(pd, &init) : NULL;
    c->mr = ibv_reg_mr(pd, &c->buffers, sizeof(c->buffers),
                       IBV_ACCESS_LOCAL_WRITE);
    if (!c->qp || !c->mr || !make_ready(c->qp)) {
        return -ENOMEM;
    }
    return address_ourselves(c, pd) ? 0 : -EADDRNOTAVAIL;
}

static void channel_close(Channel *c)
{
    if (c->qp) {
        ibv_destroy_qp(c->qp);
    }
    if (c->cq) {
        ibv_destroy_cq(c->cq);
    }
    if (c->mr) {
        ibv_dereg_mr(c->mr);
    }
    if (c->ah) {
        ibv_destroy_ah(c->ah);
    }
}

static time_t seconds_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec;
}

/* Returns the device's status, or -1 if it does not answer. */
static int channel_ask(Channel *c, uint8_t method, uint32_t mask)
{
    RdmaAttachMessage *request = &c->buffers.request;
    const uint8_t *status = c->buffers.answer.status;
    struct ibv_sge out = { (uintptr_t)request, sizeof(*request), c->mr->lkey };
    struct ibv_sge in = { (uintptr_t)c->buffers.grh,
                          sizeof(c->buffers) - sizeof(*request), c->mr->lkey };
    struct ibv_recv_wr recv = { .sg_list = &in, .num_sge = 1 }, *bad_recv;
    struct ibv_send_wr *bad_send, send = {
        .sg_list = &out, .num_sge = 1, .opcode = IBV_WR_SEND,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.ud = { c->ah, RDMA_ATTACH_QPN, OWN_QKEY },
    };
    time_t deadline = seconds_now() + ANSWER_SECONDS;
    struct ibv_wc wc;

    request->method = method;
    memcpy(request->mask, &(uint32_t) { htobe32(mask) }, sizeof(request->mask));
    if (ibv_post_recv(c->qp, &recv, &bad_recv) ||
        ibv_post_send(c->qp, &send, &bad_send)) {
        return -1;
    }
    for (int completions = 0, n; completions < 2; completions += n) {
        n = ibv_poll_cq(c->cq, 1, &wc);
        if (n < 0 || (n ? wc.status : seconds_now() > deadline)) {
            return -1;
        }
    }
    return status[0] << 8 | status[1];
}

/* A group that is missing is made with the QP's own keys. */
static bool describe(Channel *c, struct ibv_qp *qp, const union ibv_gid *mgid)
{
    RdmaAttachMessage *m = &c->buffers.request;
    struct ibv_qp_init_attr init;
    struct ibv_qp_attr attr;
    __be16 pkey;

    if (ibv_query_qp(qp, &attr, IBV_QP_QKEY | IBV_QP_PKEY_INDEX, &init) ||
        ibv_query_pkey(qp->context, OWN_PORT, attr.pkey_index, &pkey)) {
        return false;
    }
    memcpy(m->magic, &(uint32_t) { htobe32(RDMA_ATTACH_MAGIC) }, 4);
    m->version = RDMA_ATTACH_VERSION;
    memcpy(m->qpn, &(uint32_t) { htobe32(qp->qp_num) }, 4);
    memcpy(m->record.mgid, mgid, sizeof(*mgid));
    memcpy(m->record.port_gid, &c->gid, sizeof(c->gid));
    memcpy(m->record.qkey, &(uint32_t) { htobe32(attr.qkey) }, 4);
    memcpy(m->record.pkey, &pkey, sizeof(pkey));
    m->record.scope_and_state = RDMA_JOIN_FULL;
    return true;
}

/* A QP may join a group that has other keys, so try a basic join first. */
static int join(Channel *c)
{
    int status = RDMA_SA_INVALID;

    for (int i = 0; i < JOIN_ATTEMPTS && status == RDMA_SA_INVALID; i++) {
        status = channel_ask(c, RDMA_SA_SET, RDMA_MC_BASIC);
        if (status == RDMA_SA_INSUFFICIENT) {
            status = channel_ask(c, RDMA_SA_SET,
                                 RDMA_MC_BASIC | RDMA_MC_CREATE);
        }
    }
    return status;
}

static int errno_of(int status)
{
    switch (status) {
    case RDMA_SA_OK:
        return 0;
    case RDMA_SA_NO_RESOURCES:
        return -ENOMEM;
    case RDMA_SA_BAD_VERSION:
    case -1:
        return -EOPNOTSUPP;
    default:
        return -EINVAL;
    }
}

/* Returns 0, or else sets errno and returns that. */
static int set_attached(struct ibv_qp *qp, const union ibv_gid *mgid,
                        bool attach)
{
    Channel c = { };
    int ret = channel_open(&c, qp->pd);

    if (!ret && !describe(&c, qp, mgid)) {
        ret = -EINVAL;
    }
    if (!ret) {
        ret = errno_of(attach ? join(&c)
                              : channel_ask(&c, RDMA_SA_DELETE, RDMA_MC_BASIC));
    }
    channel_close(&c);
    if (ret) {
        errno = -ret;
    }
    return -ret;
}
