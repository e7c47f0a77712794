/*
 * Fuzzes what a guest process controls: WQEs, before and after the device has
 * read them, ring indices, doorbells and multicast membership requests.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/membership.h"
#include "scene.h"

#define SA_MAD_HEADER 56

static void post_spoiled(Scene *scene, Input *in)
{
    TestQp *qp = scene_pick_qp(scene, in);
    PvrdmaSendWqe *wqe = scene_post(scene, in, qp);

    if (wqe) {
        input_spoil(in, wqe, qp->sq.stride);
    }
}

static void post_with_keys(Scene *scene, Input *in)
{
    TestQp *qp = scene_pick_qp(scene, in);
    PvrdmaSendWqe *wqe = scene_post(scene, in, qp);

    if (!wqe) {
        return;
    }
    wqe->num_sge = input_below(in, scene->options.max_sge + 1);
    for (uint32_t i = 0; i < wqe->num_sge; i++) {
        PvrdmaSge *sge = (PvrdmaSge *)(wqe + 1) + i;

        sge->lkey = scene_pick_key(scene, in, qp->mr);
        sge->length = scene_pick_length(in);
        /* Through the DMA region, a request can overwrite any ring. */
        sge->addr = sge->lkey == scene->dma_key ?
                    TEST_RAM_BASE + input_below(in, scene->host->ram.size) :
                    qp->mr->start + input_take(in, 2);
    }
}

static void spoil_slot(Scene *scene, Input *in)
{
    TestQp *qp = scene_pick_qp(scene, in);
    TestRing *ring = input_below(in, 2) ? &qp->sq :
                     qp->srq ? &qp->srq->ring : &qp->rq;
    size_t slot = input_below(in, ring->depth);

    input_spoil(in, ring->slots + slot * ring->stride, ring->stride);
}

static void spoil_index(Scene *scene, Input *in)
{
    TestQp *qp = scene_pick_qp(scene, in);
    TestRing *const rings[] = {
        &qp->sq, &qp->rq, &qp->send_cq->ring, &scene->host->async,
        &scene->host->notify, &scene->srq->ring,
    };
    TestRing *ring = rings[input_below(in, G_N_ELEMENTS(rings))];

    input_spoil(in, ring->state, sizeof(*ring->state));
}

static void spoil_page_list(Scene *scene, Input *in)
{
    input_spoil(in, test_ram(scene->host,
                             scene->spare->directory + RDMA_PAGE_SIZE), 16);
}

static void ring_doorbell(Scene *scene, Input *in)
{
    uint64_t offset = (uint64_t)input_below(in, 3) * RDMA_PAGE_SIZE;
    uint32_t value = input_below(in, 16) << 28;

    offset += input_below(in, 4) * sizeof(value);
    value |= input_below(in, 9);
    scene->host->ring(scene->host, offset, value);
}

/* As a MAD on QP 1, or else as a user program's attach message. */
static void request_membership(Scene *scene, Input *in)
{
    static const uint8_t methods[] = {
        RDMA_SA_SET, RDMA_SA_DELETE, RDMA_SA_GET,
    };
    TestQp *qp = scene_pick_qp(scene, in);
    RdmaGid port_gid = test_gid(scene->host, TEST_GID_IPV4);
    RdmaAttachMessage message = {
        .version = RDMA_ATTACH_VERSION,
        .method = methods[input_below(in, G_N_ELEMENTS(methods))],
        .record = { .pkey = { 0xff, 0xff }, .scope_and_state = RDMA_JOIN_FULL },
    };
    uint8_t mad[SA_MAD_HEADER] = { 1, 3, 2, message.method, [17] = 0x38 };

    rdma_put_be32(message.magic, RDMA_ATTACH_MAGIC);
    rdma_put_be32(message.qpn, qp->qpn);
    rdma_put_be32(message.mask, RDMA_MC_BASIC | input_take(in, 2));
    memcpy(message.record.mgid, &scene->group, sizeof(scene->group));
    memcpy(message.record.port_gid, &port_gid, sizeof(port_gid));
    message.record.mgid[15] += input_below(in, 2);
    for (uint32_t n = input_below(in, 4); n; n--) {
        input_spoil(in, &message, sizeof(message));
    }
    if (test_is_connected(qp) || test_ring_count(&qp->sq) == qp->sq.depth) {
        return;
    }
    if (qp->type == RDMA_QP_GSI) {
        memcpy(mad + sizeof(mad) - 4, message.mask, 4);
        test_mr_put(qp->mr, 0, mad, sizeof(mad));
        test_mr_put(qp->mr, sizeof(mad), &message.record,
                    sizeof(message.record));
        TEST_POST(qp, RDMA_OP_SEND, .length = RDMA_MAD_SIZE);
    } else {
        test_mr_put(qp->mr, 0, &message, sizeof(message));
        TEST_POST(qp, RDMA_OP_SEND, .length = sizeof(message))->ud.qpn =
            RDMA_ATTACH_QPN;
    }
    test_run(scene->host);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static Step *const steps[] = {
        post_spoiled, post_with_keys, spoil_slot, spoil_index, spoil_page_list,
        ring_doorbell, request_membership,
    };
    Input in = { data, size };
    Scene *scene = scene_pick(&in, NULL);

    scene_rewind(scene);
    scene_play(scene, &in, steps, G_N_ELEMENTS(steps));
    return 0;
}
