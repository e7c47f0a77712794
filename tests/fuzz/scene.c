/*
 * The fuzzers' input, and the live device that each input starts from.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/multicast.h"
#include "scene.h"

#define RAM_SIZE (640 * RDMA_KIB)
#define REGION_SIZE 6000
#define HANDLES 5
#define KEYS 8
/* It bounds the work that one step can cause. */
#define LINK_CAPACITY 12

uint64_t input_take(Input *in, size_t size)
{
    uint64_t value = 0;

    size = MIN(size, in->left);
    memcpy(&value, in->data, size);
    in->data += size;
    in->left -= size;
    return value;
}

uint32_t input_below(Input *in, uint32_t end)
{
    return input_take(in, end <= 256 ? 1 : end <= 65536 ? 2 : 4) % end;
}

void input_spoil(Input *in, void *data, size_t size)
{
    size_t width = 1U << input_below(in, 4);
    size_t offset = input_below(in, size);
    uint64_t value = input_take(in, width);

    memcpy((uint8_t *)data + offset, &value, MIN(width, size - offset));
}

typedef struct Cast {
    bool kernel;
    RdmaQpType types[2];
    bool extended;
} Cast;

static const Cast casts[] = {
    { false, { RDMA_QP_RC, RDMA_QP_RC } },
    { true, { RDMA_QP_RC, RDMA_QP_RC } },
    { false, { RDMA_QP_UD, RDMA_QP_UD } },
    { true, { RDMA_QP_GSI, RDMA_QP_UD } },
    { false, { RDMA_QP_RC, RDMA_QP_RC }, true },
    { false, { RDMA_QP_UC, RDMA_QP_UC }, true },
};

static void add_qps(Scene *scene, TestContext *context, const Cast *cast)
{
    TestOptions options = scene->options;

    options.cq = test_cq_new(context, 8);
    options.mr = test_mr_new(context, REGION_SIZE,
                             options.access | RDMA_ACCESS_BIND);
    scene->srq = test_srq_new(context, options.depth, options.max_sge);
    for (int i = 0; i < 2; i++) {
        options.type = cast->types[i];
        options.srq = i ? scene->srq : NULL;
        scene->qps[i] = test_qp_new(context, &options);
    }
    rdma_gid_from_ipv4(&scene->group, (uint8_t[]) { 239, 1, 1, 1 });
    for (int i = 0; i < 2; i++) {
        TestQp *qp = scene->qps[i];

        test_qp_connect(qp, qp->type == RDMA_QP_GSI ? qp : scene->qps[!i],
                        &options);
        test_post_recv(qp, 0, 0, 1000);
        if (qp->type == RDMA_QP_UD) {
            g_assert_true(rdma_group_set_attached(&scene->host->dev.rdma,
                                                  qp->qpn, &scene->group, true,
                                                  NULL));
        }
    }
}

static void add_extensions(Scene *scene, TestContext *context)
{
    TestQp *qp = scene->qps[0];

    g_assert_false(test_cq_resize(qp->send_cq, 8, NULL));
    g_assert_false(test_srq_resize(scene->srq, scene->options.depth, NULL));
    test_window_new(context, 1);
    scene->window = *test_window_new(context, 2);
    test_post_bind(qp, &scene->window, qp->mr, 0, REGION_SIZE,
                   scene->options.access);
    test_expect(qp->send_cq, 0, RDMA_WC_SUCCESS);
}

static void build(Scene *scene, const Cast *cast)
{
    PvrdmaConfig config = test_config();
    TestContext *context;

    for (RdmaKind kind = 0; kind < RDMA_KIND_COUNT; kind++) {
        config.limits.handles[kind] = kind == RDMA_KIND_MR ? KEYS : HANDLES;
    }
    config.limits.max_pages = 1024;
    config.send_inv_as_send = true;
    scene->options = *TEST_OPTIONS(.depth = 4, .mtu = RDMA_MTU_256,
                                   .psn = SCENE_PSN, .retry_cnt = 1,
                                   .rnr_retry = 1, .max_rd_atomic = 2,
                                   .max_dest_rd_atomic = 2);
    scene->options.gid_index = cast->kernel ? TEST_GID_IPV6 : TEST_GID_IPV4;
    if (cast->extended) {
        scene->options.access |= RDMA_ACCESS_FLUSH_GLOBAL;
        scene->options.send_sge = PVRDMA_INLINE_SGES;
    }
    scene->host = test_host_new(test_net_new(), &config, RAM_SIZE);
    scene->host->capacity = LINK_CAPACITY;
    test_probe(scene->host);
    context = cast->extended ? test_extended_new(scene->host, TEST_ALL_FEATURES)
                             : test_context_new(scene->host, cast->kernel);
    add_qps(scene, context, cast);
    if (cast->extended) {
        add_extensions(scene, context);
    }

    if (!cast->kernel) {
        scene->spare = test_mr_new(context, SCENE_MTU, RDMA_ACCESS_REMOTE_READ);
        return;
    }
    scene->dma_key = test_dma_mr_new(context);
    scene->spare = test_fast_mr_new(context, REGION_SIZE);
    if (cast->types[0] == RDMA_QP_RC) {
        test_post_fast_reg(scene->qps[0], scene->spare, RDMA_ACCESS_ALL);
        test_expect(scene->qps[0]->send_cq, 0, RDMA_WC_SUCCESS);
    }
}

Scene *scene_pick(Input *in, void (*prepare)(Scene *scene))
{
    static Scene scenes[G_N_ELEMENTS(casts)];
    uint32_t n = input_below(in, G_N_ELEMENTS(casts));
    Scene *scene = &scenes[n];

    if (!scene->host) {
        build(scene, &casts[n]);
        if (prepare) {
            prepare(scene);
        }
        scene->host->ram.size = scene->host->ram_used;
        scene->ram = g_memdup2(scene->host->ram.host, scene->host->ram.size);
        scene->state = test_save(scene->host);
    }
    return scene;
}

bool scene_restore(Scene *scene, const void *state, size_t size)
{
    TestHost *host = scene->host;

    memcpy(host->ram.host, scene->ram, host->ram.size);
    test_link_cleanup(host);
    host->route = test_wire;
    host->capacity = LINK_CAPACITY;
    test_set_time(host->net, 0);
    return pvrdma_state_load(&host->dev, state, size, NULL);
}

void scene_rewind(Scene *scene)
{
    g_assert_true(scene_restore(scene, g_bytes_get_data(scene->state, NULL),
                                g_bytes_get_size(scene->state)));
}
