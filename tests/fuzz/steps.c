/*
 * The steps of an honest guest and network, which give the hostile steps
 * deeper states to work on.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "scene.h"

#define MAX_STEPS 24

TestQp *scene_pick_qp(Scene *scene, Input *in)
{
    return scene->qps[input_below(in, G_N_ELEMENTS(scene->qps))];
}

uint32_t scene_pick_key(Scene *scene, Input *in, const TestMr *usual)
{
    const uint32_t keys[] = {
        usual->key, usual->key, usual->key + 1, scene->spare->key,
        scene->dma_key, scene->window.rkey,
    };

    return keys[input_below(in, G_N_ELEMENTS(keys))];
}

uint32_t scene_pick_length(Input *in)
{
    static const uint32_t lengths[] = {
        8, 0, 1, SCENE_MTU, SCENE_MTU + 1, 2 * SCENE_MTU, 700, 5000,
    };

    return lengths[input_below(in, G_N_ELEMENTS(lengths))];
}

static bool is_full(const TestRing *ring)
{
    return test_ring_count(ring) == ring->depth;
}

PvrdmaSendWqe *scene_post(Scene *scene, Input *in, TestQp *qp)
{
    bool extended = qp->context->features;
    TestWr wr = { .imm = extended ? scene->window.rkey : scene->spare->key };

    wr.opcode = input_below(in, PVRDMA_WR_USER_ATOMIC_WRITE + 1);
    wr.flags = input_below(in, 2 * RDMA_SEND_INLINE);
    wr.unsignaled = !(wr.flags & RDMA_SEND_SIGNALED);
    wr.length = scene_pick_length(in);
    if (is_full(&qp->sq)) {
        return NULL;
    }
    if (extended && wr.opcode == PVRDMA_WR_USER_BIND) {
        TestWindow copy = scene->window;

        return test_post_bind(qp, &copy, qp->mr, 0, wr.length, RDMA_ACCESS_ALL);
    }
    if (extended && (wr.flags & RDMA_SEND_INLINE)) {
        wr.length = MIN(wr.length, qp->sq.stride - sizeof(PvrdmaSendWqe));
    }
    if (wr.opcode == PVRDMA_WR_FAST_REG) {
        TestMr copy = *scene->spare;

        return test_post_fast_reg(qp, &copy, RDMA_ACCESS_ALL);
    }
    return test_post(qp, &wr);
}

static void post_send(Scene *scene, Input *in)
{
    scene_post(scene, in, scene_pick_qp(scene, in));
}

static void post_receive(Scene *scene, Input *in)
{
    TestQp *qp = scene_pick_qp(scene, in);

    if (!is_full(qp->srq ? &qp->srq->ring : &qp->rq)) {
        test_post_recv(qp, 1, 0, scene_pick_length(in));
    }
}

static void pass_frames(Scene *scene, Input *in)
{
    test_pass(scene->host, 1 + input_below(in, 12));
}

static void lose_frames(Scene *scene, Input *in)
{
    test_lose(scene->host, input_below(in, 4));
}

static void reach_deadline(Scene *scene, Input *in)
{
    int64_t deadline = test_deadline(scene->host->net);

    if (deadline != RDMA_NEVER) {
        test_set_time(scene->host->net, deadline);
    }
    test_run(scene->host);
}

static void poll_and_arm(Scene *scene, Input *in)
{
    TestCq *cq = scene->qps[0]->send_cq;

    cq->ring.state->head = cq->ring.state->tail;
    test_arm(cq, PVRDMA_CQ_ARM_SOLICITED << input_below(in, 3));
    pvrdma_take_interrupts(&scene->host->dev);
}

static void change_state(Scene *scene, Input *in)
{
    TestQp *qp = scene_pick_qp(scene, in);
    PvrdmaQpAttr attr = test_qp_attr(qp, &scene->options);
    uint32_t mask = RDMA_ATTR_STATE;

    attr.state = input_below(in, RDMA_QPS_ERR + 1);
    attr.sqd_notify = true;
    if (attr.state == RDMA_QPS_SQD) {
        mask |= RDMA_ATTR_SQD_NOTIFY;
    } else if (input_below(in, 2)) {
        mask = test_qp_mask(qp, attr.state);
    }
    test_qp_modify(qp, &attr, mask);
}

static void change_surroundings(Scene *scene, Input *in)
{
    TestHost *host = scene->host;
    uint32_t choice = input_below(in, 32);

    if (choice == 31 && !scene->migrated) {
        /* Every state that the steps can reach must survive this. */
        test_migrate(host);
        scene->migrated = true;
    } else if (choice % 3 == 0) {
        host->route = host->route.lossy ? test_fabric : test_wire;
    } else if (choice % 3 == 1) {
        host->capacity = choice % 4;
    } else {
        test_srq_limit(scene->srq, choice % 4);
    }
}

void scene_play(Scene *scene, Input *in, Step *const *hostile, size_t count)
{
    static Step *const honest[] = {
        post_send, post_receive, pass_frames, lose_frames, reach_deadline,
        poll_and_arm, change_state, change_surroundings,
    };

    scene->migrated = false;
    for (int i = 0; i < MAX_STEPS && in->left; i++) {
        uint32_t code = input_below(in, 256);

        if (count && code % 2) {
            hostile[code / 2 % count](scene, in);
        } else {
            honest[code / 2 % G_N_ELEMENTS(honest)](scene, in);
        }
    }
    /* This asserts that the device comes to rest. */
    test_run(scene->host);
}
