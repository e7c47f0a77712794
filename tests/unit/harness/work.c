/*
 * The test driver's requests and completions.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "driver.h"

static void set_destination(const TestQp *qp, PvrdmaSendWqe *wqe)
{
    const TestQp *peer = qp->peer;
    RdmaGid dgid = test_gid(peer->host, qp->gid_index);

    wqe->ud.qpn = peer->qpn;
    wqe->ud.qkey = peer->type == RDMA_QP_GSI ? RDMA_QKEY_GSI : TEST_QKEY;
    wqe->ud.av = (PvrdmaAv) {
        .port_and_pd = RDMA_PORT_NUMBER << 24 | qp->context->pd,
        .sgid_index = qp->gid_index,
        .hop_limit = TEST_HOP_LIMIT,
    };
    memcpy(wqe->ud.av.dgid, &dgid, sizeof(dgid));
    memcpy(wqe->ud.av.dmac, &peer->host->mac, sizeof(RdmaMac));
}

static void set_remote(const TestQp *qp, const TestWr *wr, PvrdmaSendWqe *wqe)
{
    const TestMr *mr = wr->remote ? wr->remote : qp->peer->mr;
    uint32_t rkey = wr->rkey ? wr->rkey : mr->key;

    wqe->rdma.addr = mr->start + wr->remote_offset;
    if (rdma_op_is_atomic(wr->opcode)) {
        wqe->atomic.compare_add = wr->compare_add;
        wqe->atomic.swap = wr->swap;
        wqe->atomic.rkey = rkey;
    } else {
        wqe->rdma.rkey = rkey;
    }
}

static void set_extended(const TestQp *qp, const TestWr *wr, PvrdmaSendWqe *wqe)
{
    if (wr->opcode == PVRDMA_WR_USER_ATOMIC_WRITE) {
        memcpy(wqe->atomic_write.data, &wr->swap, sizeof(wr->swap));
    } else if (wr->opcode == PVRDMA_WR_USER_FLUSH) {
        wqe->flush.length = wr->length;
        wqe->flush.placement = ROCE_FLUSH_GLOBAL;
    } else if (wr->flags & RDMA_SEND_INLINE) {
        g_assert_cmpuint(sizeof(*wqe) + wr->length, <=, qp->sq.stride);
        wqe->inline_length = wr->length;
        test_mr_get(qp->mr, wr->offset, wqe + 1, wr->length);
    }
}

PvrdmaSendWqe *test_prepare(TestQp *qp, const TestWr *wr)
{
    PvrdmaSendWqe *wqe = test_ring_next(&qp->sq);
    PvrdmaSge sge = test_sge(qp->mr, wr->offset, wr->length);

    wqe->wr_id = wr->id;
    wqe->opcode = wr->opcode;
    wqe->flags = wr->flags | (wr->unsignaled ? 0 : RDMA_SEND_SIGNALED);
    wqe->imm = wr->opcode <= RDMA_OP_FETCH_ADD ? GUINT32_TO_BE(wr->imm)
                                               : wr->imm;
    wqe->num_sge = wr->sges ? wr->num_sge : wr->length != 0;
    memcpy(wqe + 1, wr->sges ? wr->sges : &sge, wqe->num_sge * sizeof(sge));
    if (test_is_connected(qp)) {
        set_remote(qp, wr, wqe);
    } else {
        set_destination(qp, wqe);
    }
    if (qp->context->features) {
        set_extended(qp, wr, wqe);
    }
    return wqe;
}

void test_submit(TestQp *qp)
{
    test_ring_publish(&qp->sq);
    test_doorbell(qp->context, PVRDMA_DOORBELL_QP, PVRDMA_QP_SEND | qp->handle);
}

bool test_submit_watched(TestQp *qp)
{
    PvrdmaMailbox *mailbox = qp->context->mailbox;
    uint32_t bell = PVRDMA_QP_SEND | qp->handle, seen;

    test_ring_publish(&qp->sq);
    rdma_fence();
    seen = __sync_val_compare_and_swap(&mailbox->notes[bell % PVRDMA_NOTES], 0,
                                       bell);
    rdma_fence();
    if ((!seen || seen == bell) && rdma_load_relaxed(&mailbox->watch.posts)) {
        return true;
    }
    test_doorbell(qp->context, PVRDMA_DOORBELL_QP, bell);
    return false;
}

PvrdmaSendWqe *test_post(TestQp *qp, const TestWr *wr)
{
    PvrdmaSendWqe *wqe = test_prepare(qp, wr);

    test_submit(qp);
    return wqe;
}

static uint32_t next_key(uint32_t key)
{
    return (key & ~0xffU) | ((key + 1) & 0xff);
}

PvrdmaSendWqe *test_post_fast_reg(TestQp *qp, TestMr *mr, uint32_t access)
{
    PvrdmaSendWqe *wqe = test_prepare(qp, &(TestWr) {
        .opcode = PVRDMA_WR_FAST_REG,
    });

    mr->key = next_key(mr->key);
    wqe->reg.iova = mr->start;
    wqe->reg.directory = mr->directory;
    wqe->reg.page_shift = RDMA_PAGE_SHIFT;
    wqe->reg.pages = mr->pages;
    wqe->reg.length = mr->length;
    wqe->reg.access = access;
    wqe->reg.key = mr->key;
    test_submit(qp);
    return wqe;
}

PvrdmaSendWqe *test_post_bind(TestQp *qp, TestWindow *window, const TestMr *mr,
                              uint64_t offset, uint64_t length,
                              uint32_t access)
{
    PvrdmaSendWqe *wqe = test_prepare(qp, &(TestWr) {
        .opcode = PVRDMA_WR_USER_BIND,
    });

    window->rkey = next_key(window->rkey);
    wqe->bind.addr = mr->start + offset;
    wqe->bind.length = length;
    wqe->bind.window = window->name.lkey;
    wqe->bind.rkey = window->rkey;
    wqe->bind.lkey = mr->key;
    wqe->bind.access = access;
    test_submit(qp);
    return wqe;
}

PvrdmaRecvWqe *test_post_recv_sges(TestQp *qp, uint64_t id,
                                   const PvrdmaSge *sges, uint32_t num_sge)
{
    TestRing *ring = qp->srq ? &qp->srq->ring : &qp->rq;
    PvrdmaRecvWqe *wqe = test_ring_next(ring);

    wqe->wr_id = id;
    wqe->num_sge = num_sge;
    memcpy(wqe + 1, sges, num_sge * sizeof(*sges));
    test_ring_publish(ring);
    if (qp->srq) {
        test_doorbell(qp->context, PVRDMA_DOORBELL_SRQ,
                      PVRDMA_SRQ_RECV | qp->srq->handle);
    } else {
        test_doorbell(qp->context, PVRDMA_DOORBELL_QP,
                      PVRDMA_QP_RECV | qp->handle);
    }
    return wqe;
}

PvrdmaRecvWqe *test_post_recv(TestQp *qp, uint64_t id, uint64_t offset,
                              uint32_t length)
{
    PvrdmaSge sge = test_sge(qp->mr, offset, length);

    return test_post_recv_sges(qp, id, &sge, length != 0);
}

void test_arm(TestCq *cq, uint32_t action)
{
    test_doorbell(cq->context, PVRDMA_DOORBELL_CQ, action | cq->handle);
}

bool test_cq_take(TestCq *cq, PvrdmaCqe *cqe)
{
    PvrdmaExtendedCqe own;

    if (!cq->context->features) {
        return test_ring_take(&cq->ring, cqe);
    }
    if (!test_ring_take(&cq->ring, &own)) {
        return false;
    }
    *cqe = (PvrdmaCqe) {
        .wr_id = own.wr_id, .qp = own.qpn, .opcode = own.opcode,
        .status = own.status, .byte_len = own.byte_len, .imm = own.imm,
        .src_qpn = own.src_qpn, .flags = own.flags,
        .pkey_index = own.pkey_index, .sl = own.sl,
    };
    return true;
}

unsigned test_completions(TestCq *cq)
{
    test_run(cq->context->host);
    return test_ring_count(&cq->ring);
}

PvrdmaCqe test_expect(TestCq *cq, uint64_t id, RdmaStatus status)
{
    PvrdmaCqe cqe = { };

    g_assert_cmpuint(test_completions(cq), >, 0);
    test_cq_take(cq, &cqe);
    g_assert_cmpuint(cqe.wr_id, ==, id);
    g_assert_cmpuint(cqe.status, ==, status);
    return cqe;
}

unsigned test_events(TestHost *host)
{
    test_run(host);
    return test_ring_count(&host->async);
}

void test_expect_event(TestHost *host, RdmaEvent type, uint32_t handle)
{
    PvrdmaAsyncEvent event;

    g_assert_cmpuint(test_events(host), >, 0);
    test_ring_take(&host->async, &event);
    g_assert_cmpuint(event.type, ==, type);
    g_assert_cmpuint(event.handle, ==, handle);
}
