/*
 * Fuzzes what a network or fabric peer controls: frames, from nearly right to
 * arbitrary.  None may change memory that the guest has not offered.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "scene.h"

/* These PSNs lie round the ones that the scene's QPs start with. */
static RocePacket choose_packet(Scene *scene, Input *in)
{
    TestQp *qp = scene_pick_qp(scene, in);
    RocePacket pkt = test_packet(qp, input_below(in, 256), 0);
    uint32_t flags = roce_opcode_flags[pkt.opcode];
    uint32_t bits = input_below(in, 256);

    pkt.psn = (SCENE_PSN - 2 + input_below(in, 32)) & RDMA_PSN_MASK;
    pkt.ack_request = bits & 1;
    pkt.solicited = bits & 2;
    pkt.segment = bits & 4 ? SCENE_MTU << (bits >> 7) : 0;
    if (bits & 8 && qp->type != RDMA_QP_RC) {
        pkt.dgid = scene->group;
        pkt.dest_qpn = RDMA_QPN_MULTICAST;
    }
    if (flags & ROCE_HAS_PAYLOAD) {
        pkt.payload_len = scene_pick_length(in);
    }
    if (flags & (ROCE_HAS_RETH | ROCE_HAS_ATOMIC_ETH)) {
        pkt.rkey = scene_pick_key(scene, in, qp->mr);
        pkt.addr += (int16_t)input_take(in, 2);
        pkt.dma_len = bits & 16 ? input_take(in, 4) : scene_pick_length(in);
        pkt.swap_add = UINT64_MAX;
        pkt.placement = bits >> 5 & 3;
        pkt.selectivity = bits >> 7;
    }
    if (flags & ROCE_HAS_AETH) {
        pkt.syndrome = input_below(in, 256);
    }
    if (flags & ROCE_HAS_IETH) {
        pkt.imm = scene_pick_key(scene, in, scene->spare);
    }
    return pkt;
}

static TestFrame *choose_frame(Scene *scene, Input *in)
{
    RocePacket pkt = choose_packet(scene, in);
    TestFrame *frame;

    pkt.payload = scene->ram;
    frame = test_frame_new(&pkt);
    frame->pkt.segment = pkt.segment;
    return frame;
}

static void inject(Scene *scene, Input *in)
{
    g_autofree TestFrame *frame = choose_frame(scene, in);

    test_frame_receive(scene->host, frame);
}

static void spoil_and_receive(Scene *scene, Input *in, TestFrame *frame)
{
    size_t len = frame->len;
    g_autofree uint8_t *data = NULL;
    uint32_t bits = input_below(in, 256);

    for (uint32_t n = bits & 3; n; n--) {
        input_spoil(in, frame->data, MIN(len, ROCE_MAX_HEADERS));
    }
    if (bits & 4) {
        len = input_below(in, len);
    }
    /* A copy of the exact size, so that ASan sees a read past the end. */
    data = g_memdup2(frame->data, len);
    roce_receive(&scene->host->dev.rdma, &(RoceFrame) {
        .data = len ? data : frame->data,
        .len = len,
        .segment = bits & 8 ? input_take(in, 4) : frame->pkt.segment,
        .has_icrc = bits & 16,
        .sender = bits & 32 ? &scene->host->mac : NULL,
    });
}

static void inject_spoiled(Scene *scene, Input *in)
{
    g_autofree TestFrame *frame = choose_frame(scene, in);

    spoil_and_receive(scene, in, frame);
}

static void spoil_in_flight(Scene *scene, Input *in)
{
    if (test_sent(scene->host)) {
        g_autofree TestFrame *frame = test_frame_pop(scene->host);

        spoil_and_receive(scene, in, frame);
    }
}

static void duplicate_in_flight(Scene *scene, Input *in)
{
    GQueue *sent = &scene->host->sent;

    if (test_sent(scene->host)) {
        test_frame_receive(scene->host,
                           g_queue_peek_nth(sent,
                                            input_below(in, sent->length)));
    }
}

/* Only the first @length bytes of @mr may have changed. */
static void check_pages(const Scene *scene, const TestMr *mr, size_t length)
{
    static const uint8_t zeros[RDMA_PAGE_SIZE];
    uint64_t *table = test_ram(scene->host, mr->directory + RDMA_PAGE_SIZE);
    const uint8_t *head = test_ram(scene->host, table[0]);
    const uint8_t *tail = test_ram(scene->host, table[mr->pages - 1]);
    size_t end = (mr->start + length) & RDMA_PAGE_MASK;

    g_assert_true(!memcmp(head, zeros, mr->start & RDMA_PAGE_MASK));
    g_assert_true(!memcmp(tail + end, zeros, RDMA_PAGE_SIZE - end));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static Step *const steps[] = {
        inject, inject_spoiled, spoil_in_flight, duplicate_in_flight,
    };
    Input in = { data, size };
    Scene *scene = scene_pick(&in, NULL);
    const TestMr *writable = scene->qps[0]->mr;

    scene_rewind(scene);
    scene_play(scene, &in, steps, G_N_ELEMENTS(steps));
    check_pages(scene, writable, writable->length);
    check_pages(scene, scene->spare, scene->dma_key ? scene->spare->length : 0);
    return 0;
}
