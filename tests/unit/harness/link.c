/*
 * A RoceLink that keeps its frames for a test to inspect, lose or deliver.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "host.h"

const RoceRoute test_wire = { .lane = 0, .lossy = true };
const RoceRoute test_fabric = { .lane = 1, .max_run = ROCE_MAX_RUN };

static TestHost *host_of(RoceLink *link)
{
    return rdma_container_of(link, TestHost, link);
}

/* No larger than asked for, so that ASan sees an overrun. */
static TestFrame *frame_alloc(size_t len)
{
    TestFrame *frame = g_malloc(offsetof(TestFrame, data) + len);

    frame->link = (GList) { .data = frame };
    frame->len = len;
    return frame;
}

static RdmaCounter frame_seal(TestFrame *frame, uint32_t segment, bool has_icrc)
{
    frame->has_icrc = has_icrc;
    if (has_icrc) {
        roce_icrc_store(frame->data);
    }
    return roce_decode(frame->data, frame->len, segment, &frame->pkt);
}

static void link_route(RoceLink *link, const RocePacket *pkt, RoceRoute *route)
{
    *route = host_of(link)->route;
}

static uint8_t *link_reserve(RoceLink *link, const RoceRoute *route, size_t len)
{
    TestHost *host = host_of(link);

    g_clear_pointer(&host->reserved, g_free);
    if (host->sent.length >= host->capacity) {
        host->full_lanes |= UINT64_C(1) << route->lane;
        return NULL;
    }
    host->reserved = frame_alloc(len);
    return host->reserved->data;
}

static void link_commit(RoceLink *link, const RoceRoute *route,
                        const RocePacket *pkt, size_t len)
{
    TestHost *host = host_of(link);
    TestFrame *frame = g_steal_pointer(&host->reserved);

    g_assert_cmpuint(len, ==, frame->len);
    g_assert_true(!pkt->segment || pkt->payload_len <= route->max_run);
    /* Whatever a guest or a peer does, we send only well-formed frames. */
    g_assert_cmpint(frame_seal(frame, pkt->segment, route->lossy), ==,
                    RDMA_ACCEPT);
    g_queue_push_tail_link(&host->sent, &frame->link);
}

static uint64_t link_flush(RoceLink *link)
{
    TestHost *host = host_of(link);
    uint64_t lanes = host->sent.length < host->capacity ? host->full_lanes : 0;

    host->full_lanes &= ~lanes;
    return lanes;
}

/* Tests call roce_receive() themselves. */
static bool link_receive(RoceLink *link, int budget)
{
    return false;
}

void test_link_init(TestHost *host)
{
    host->link = (RoceLink) {
        .route = link_route,
        .reserve = link_reserve,
        .commit = link_commit,
        .flush = link_flush,
        .receive = link_receive,
    };
    host->route = test_wire;
    host->capacity = TEST_ALL;
}

void test_link_cleanup(TestHost *host)
{
    while (host->sent.length) {
        g_free(test_frame_pop(host));
    }
    g_clear_pointer(&host->reserved, g_free);
    g_clear_pointer(&host->taken, g_free);
}

TestFrame *test_frame_new(const RocePacket *pkt)
{
    TestFrame *frame = frame_alloc(roce_frame_size(pkt));
    uint8_t *payload = roce_encode(pkt, frame->data);

    if (pkt->payload) {
        memcpy(payload, pkt->payload, pkt->payload_len);
    } else {
        memset(payload, 0, pkt->payload_len);
    }
    frame_seal(frame, pkt->segment, !pkt->segment);
    return frame;
}

TestFrame *test_frame_copy(const TestFrame *frame)
{
    TestFrame *copy = frame_alloc(frame->len);

    memcpy(copy->data, frame->data, frame->len);
    copy->has_icrc = frame->has_icrc;
    copy->pkt = frame->pkt;
    copy->pkt.payload = copy->data + (frame->pkt.payload - frame->data);
    return copy;
}

TestFrame *test_frame_pop(TestHost *host)
{
    GList *link = g_queue_pop_head_link(&host->sent);

    return link ? link->data : NULL;
}

RdmaCounter test_frame_receive(TestHost *host, const TestFrame *frame)
{
    return roce_receive(&host->dev.rdma, &(RoceFrame) {
        .data = frame->data,
        .len = frame->len,
        .segment = frame->pkt.segment,
        .has_icrc = frame->has_icrc,
    });
}

void test_frame_deliver(TestNet *net, const TestFrame *frame)
{
    const RocePacket *pkt = &frame->pkt;

    for (unsigned i = 0; i < net->count; i++) {
        TestHost *host = net->hosts[i];

        if (rdma_mac_is_multicast(&pkt->dmac) ?
            !rdma_mac_equal(&pkt->smac, &host->mac) :
            rdma_mac_equal(&pkt->dmac, &host->mac)) {
            test_frame_receive(host, frame);
        }
    }
}

RdmaCounter test_inject(TestHost *host, const RocePacket *pkt)
{
    g_autofree TestFrame *frame = test_frame_new(pkt);

    return test_frame_receive(host, frame);
}

unsigned test_sent(TestHost *host)
{
    test_run(host);
    return host->sent.length;
}

const RocePacket *test_take(TestHost *host)
{
    g_assert_cmpuint(test_sent(host), >, 0);
    g_free(host->taken);
    host->taken = test_frame_pop(host);
    return &host->taken->pkt;
}

static unsigned remove_frames(TestHost *host, unsigned count, bool deliver)
{
    unsigned sent = test_sent(host);

    count = MIN(count, sent);
    for (unsigned i = 0; i < count; i++) {
        g_autofree TestFrame *frame = test_frame_pop(host);

        if (deliver) {
            test_frame_deliver(host->net, frame);
        }
    }
    return count;
}

unsigned test_pass(TestHost *host, unsigned count)
{
    return remove_frames(host, count, true);
}

unsigned test_lose(TestHost *host, unsigned count)
{
    return remove_frames(host, count, false);
}
