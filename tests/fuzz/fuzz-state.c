/*
 * Fuzzes the migration stream: edits the saved state of a busy device, loads
 * it, and goes on using whatever the device accepted.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "scene.h"

#define MAX_EDITS 6
#define MAX_SPLICE 64

/* Leaves something in each part of the state. */
static void prepare(Scene *scene)
{
    TestHost *host = scene->host;
    TestQp *qp = scene->qps[0];

    host->notify.state->head = host->notify.depth;
    test_arm(qp->send_cq, PVRDMA_CQ_ARM);
    if (qp->type == RDMA_QP_UC) {
        host->capacity = 1;
        TEST_POST(qp, RDMA_OP_SEND, .length = 700);
        test_pass(host, 1);
        return;
    }
    if (qp->type != RDMA_QP_RC) {
        /* It is too long for the receive request, which stays held. */
        TEST_POST(qp, RDMA_OP_SEND, .length = 1000);
        test_settle(host->net);
        return;
    }
    TEST_POST(qp, RDMA_OP_FETCH_ADD, .length = 8);
    test_settle(host->net);
    TEST_POST(qp, qp->context->features ? PVRDMA_WR_USER_FLUSH : RDMA_OP_READ,
              .length = 700);
    TEST_POST(qp, scene->dma_key ? RDMA_OP_WRITE : RDMA_OP_SEND, .length = 700);
    test_pass(host, 2);
}

static void edit(GByteArray *state, Input *in)
{
    uint8_t copy[MAX_SPLICE];
    uint32_t kind = input_below(in, 16);
    uint32_t at, len;

    if (kind > 2) {
        input_spoil(in, state->data, state->len);
        return;
    }
    at = input_below(in, state->len);
    len = input_below(in, MAX_SPLICE);
    len = MIN(len, state->len - at);
    if (kind == 0) {
        g_byte_array_set_size(state, at);
    } else if (kind == 1) {
        g_byte_array_remove_range(state, at, len);
    } else {
        memcpy(copy, state->data + at, len);
        g_array_insert_vals((GArray *)state, at, copy, len);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Input in = { data, size };
    Scene *scene = scene_pick(&in, prepare);
    const PvrdmaDevice *dev = &scene->host->dev;
    g_autoptr(GByteArray) state =
        g_bytes_unref_to_array(g_bytes_ref(scene->state));

    for (uint32_t n = input_below(&in, MAX_EDITS + 1); n && state->len; n--) {
        edit(state, &in);
    }
    if (scene_restore(scene, state->data, state->len)) {
        pvrdma_doorbell_rescan(&scene->host->dev);
        scene_play(scene, &in, NULL, 0);
        return 0;
    }
    g_assert_cmpint(dev->phase, ==, PVRDMA_PHASE_RESET);
    g_assert_cmpuint(dev->rdma.pages_in_use, ==, 0);
    for (RdmaKind kind = 0; kind < RDMA_KIND_COUNT; kind++) {
        g_assert_cmpuint(dev->rdma.tables[kind].count, ==, 0);
    }
    return 0;
}
