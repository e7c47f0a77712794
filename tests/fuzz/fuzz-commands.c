/*
 * Fuzzes the registers, the shared region, commands and page directories.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "scene.h"

/* With one that the device does not know. */
#define COMMAND_COUNT (PVRDMA_CMD_DESTROY_SRQ + 2)

/* Makes a good command of each kind, as the start for a bad one. */
static void prepare(Scene *scene)
{
    PvrdmaCommand *templates =
        test_host_alloc(scene->host, COMMAND_COUNT * sizeof(*templates));
    TestQp *qp = scene->qps[0];
    TestOptions options = scene->options;
    TestQp new_qp;
    TestSrq srq;
    TestCq cq;
    TestMr mr;

    scene->prepared = templates;
    for (uint32_t code = 0; code < COMMAND_COUNT; code++) {
        templates[code] = (PvrdmaCommand) { .code = code, .handle = 1 };
    }
    options.cq = qp->send_cq;
    options.mr = qp->mr;
    templates[PVRDMA_CMD_CREATE_QP] = test_qp_command(qp->context, &new_qp,
                                                      &options);
    templates[PVRDMA_CMD_CREATE_CQ] = test_cq_command(qp->context, &cq, 4);
    templates[PVRDMA_CMD_CREATE_SRQ] = test_srq_command(qp->context, &srq, 4,
                                                        1);
    templates[PVRDMA_CMD_CREATE_MR] = test_mr_command(qp->context, &mr, 5000,
                                                      RDMA_ACCESS_ALL);
    templates[PVRDMA_CMD_CREATE_UC].doorbell_pfn = TEST_DOORBELL_PFN + 2;
    templates[PVRDMA_CMD_MODIFY_SRQ].modify_srq.mask = PVRDMA_SRQ_ATTR_LIMIT;
    templates[PVRDMA_CMD_MODIFY_QP].modify_qp.attr = test_qp_attr(qp, &options);
    templates[PVRDMA_CMD_CREATE_BIND].create_bind.gid.raw[0] = 0xfd;
    templates[PVRDMA_CMD_CREATE_BIND].create_bind.type =
        PVRDMA_GID_TYPE_ROCE_V2;
}

static void submit(Scene *scene, Input *in, PvrdmaCommand *cmd, size_t size)
{
    const RdmaDevice *rdma = &scene->host->dev.rdma;
    uint32_t pages = rdma->pages_in_use;

    for (uint32_t n = input_below(in, 4); n; n--) {
        input_spoil(in, cmd, size);
    }
    if (test_command(scene->host, cmd, NULL)) {
        g_assert_cmpuint(rdma->pages_in_use, ==, pages);
    }
}

static void any_command(Scene *scene, Input *in)
{
    const PvrdmaCommand *templates = scene->prepared;
    PvrdmaCommand cmd = templates[input_below(in, COMMAND_COUNT)];

    submit(scene, in, &cmd,
           offsetof(PvrdmaCommand, create_qp) + sizeof(cmd.create_qp));
}

static void command_for_handle(Scene *scene, Input *in)
{
    uint32_t code = input_below(in, COMMAND_COUNT);

    test_handle_command(scene->host, code, input_below(in, 9));
}

static void modify_qp(Scene *scene, Input *in)
{
    const PvrdmaCommand *templates = scene->prepared;
    PvrdmaCommand cmd = templates[PVRDMA_CMD_MODIFY_QP];
    TestQp *qp = scene->qps[0];
    uint32_t state = input_below(in, RDMA_QPS_ERR + 1);

    cmd.modify_qp.handle = input_below(in, 4);
    cmd.modify_qp.attr.state = state;
    cmd.modify_qp.mask = test_qp_mask(qp, state);
    cmd.modify_qp.mask ^= (1U << input_below(in, 32)) & ~RDMA_ATTR_STATE;
    submit(scene, in, &cmd, sizeof(cmd));
}

static void spoil_directory(Scene *scene, Input *in)
{
    const PvrdmaCommand *templates = scene->prepared;
    const uint64_t directories[] = {
        templates[PVRDMA_CMD_CREATE_QP].create_qp.directory,
        templates[PVRDMA_CMD_CREATE_CQ].create_cq.directory,
        templates[PVRDMA_CMD_CREATE_SRQ].create_srq.directory,
        templates[PVRDMA_CMD_CREATE_MR].create_mr.directory,
    };
    uint64_t page = directories[input_below(in, G_N_ELEMENTS(directories))];

    /* Its one table is the next page. */
    page += input_below(in, 2) ? RDMA_PAGE_SIZE : 0;
    input_spoil(in, test_ram(scene->host, page), 4 * sizeof(uint64_t));
}

static void access_register(Scene *scene, Input *in)
{
    PvrdmaDevice *dev = &scene->host->dev;
    uint32_t offset = input_below(in, 12) * sizeof(uint32_t);

    pvrdma_register_write(dev, offset, input_take(in, sizeof(uint32_t)));
    pvrdma_register_read(dev, offset);
}

static void probe_again(Scene *scene, Input *in)
{
    TestHost *host = scene->host;

    input_spoil(in, host->dsr, offsetof(PvrdmaSharedRegion, caps));
    test_share_again(host);
    pvrdma_register_write(&host->dev, PVRDMA_REG_CTL, input_below(in, 4));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static Step *const steps[] = {
        any_command, command_for_handle, modify_qp, spoil_directory,
        access_register, probe_again,
    };
    Input in = { data, size };
    Scene *scene = scene_pick(&in, prepare);

    scene_rewind(scene);
    scene_play(scene, &in, steps, G_N_ELEMENTS(steps));
    pvrdma_device_reset(&scene->host->dev);
    g_assert_cmpuint(scene->host->dev.rdma.pages_in_use, ==, 0);
    return 0;
}
