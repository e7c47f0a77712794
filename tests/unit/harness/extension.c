/*
 * The test driver's extended contexts, with their calls, pieces and windows.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "driver.h"

TestContext *test_mailbox_new(TestHost *host)
{
    TestContext *context = test_host_alloc(host, sizeof(*context));
    TestCq *cq = test_host_alloc(host, sizeof(*cq));
    PvrdmaResponse resp;
    PvrdmaCommand cmd;

    context->host = host;
    context->handle = test_command_ok(host, &(PvrdmaCommand) {
        .code = PVRDMA_CMD_CREATE_UC,
        .doorbell_pfn = host->doorbell_pfn + ++host->contexts,
    }).handle;
    cmd = test_cq_command(context, cq, 1);
    context->mailbox_cq = cq;
    context->mailbox = (PvrdmaMailbox *)(cq->ring.state - 1);
    context->mailbox->call.code = PVRDMA_CALL_OPEN;
    resp = test_command_ok(host, &cmd);
    cq->handle = resp.create_cq.handle;
    context->ticket = resp.create_cq.depth;
    return context;
}

TestContext *test_extended_new(TestHost *host, uint32_t features)
{
    TestContext *context = test_mailbox_new(host);
    PvrdmaCall call = { .code = PVRDMA_CALL_OPEN,
                        .open = { PVRDMA_EXTENSION_VERSION, features } };

    g_assert_cmpuint(test_call(context, &call), ==, 0);
    context->features = call.open.features;
    context->pd = test_command_ok(host, &(PvrdmaCommand) {
        .code = PVRDMA_CMD_CREATE_PD, .handle = context->handle,
    }).handle;
    return context;
}

uint32_t test_call(TestContext *context, PvrdmaCall *call)
{
    call->ticket = context->ticket;
    context->mailbox->call = *call;
    test_doorbell(context, PVRDMA_DOORBELL_CALL,
                  PVRDMA_CALL | context->mailbox_cq->handle);
    *call = context->mailbox->call;
    g_assert_cmpuint(call->code, ==, 0);
    return call->error;
}

PvrdmaName test_name(const TestMr *mr)
{
    return (PvrdmaName) { mr->pd, mr->key };
}

uint32_t test_mr_create(TestContext *context, TestMr *mr,
                        const PvrdmaCommand *cmd, const PvrdmaNext *next)
{
    PvrdmaResponse resp;

    context->mailbox->header.refusal = 0;
    context->mailbox->next = *next;
    if (test_command(context->host, cmd, &resp)) {
        g_assert_cmpuint(context->mailbox->header.refusal, !=, 0);
        return context->mailbox->header.refusal;
    }
    mr->handle = resp.create_mr.handle;
    mr->key = resp.create_mr.lkey;
    return 0;
}

TestMr *test_piece_new(TestContext *context, uint64_t length, uint32_t access)
{
    TestMr *piece = test_host_alloc(context->host, sizeof(*piece));
    TestContext plain = *context;
    PvrdmaNext next = { .flags = PVRDMA_NEXT_PIECE };
    PvrdmaCommand cmd;

    plain.plain_regions = true;
    cmd = test_mr_command(&plain, piece, length, access);
    g_assert_cmpuint(test_mr_create(context, piece, &cmd, &next), ==, 0);
    return piece;
}

TestWindow *test_window_new(TestContext *context, uint32_t type)
{
    TestWindow *window = test_host_alloc(context->host, sizeof(*window));
    PvrdmaCall call = { .code = PVRDMA_CALL_CREATE_WINDOW,
                        .window = { .name.pd = context->pd, .type = type } };

    g_assert_cmpuint(test_call(context, &call), ==, 0);
    *window = (TestWindow) { call.window.name, call.window.rkey };
    return window;
}

static uint32_t resize(TestContext *context, PvrdmaCall *call, TestRing *ring,
                       TestMr **result)
{
    uint32_t depth = call->resize.depth;
    TestMr *piece = test_piece_new(context, (uint64_t)depth * ring->stride,
                                   RDMA_ACCESS_LOCAL_WRITE);

    if (result) {
        *result = piece;
    }
    call->resize.piece = test_name(piece);
    if (!test_call(context, call)) {
        ring->depth = depth;
        ring->slots = test_ram(context->host, piece->first_page);
    }
    return call->error;
}

uint32_t test_cq_resize(TestCq *cq, uint32_t depth, TestMr **piece)
{
    PvrdmaCall call = { .code = PVRDMA_CALL_RESIZE_CQ,
                        .resize = { .handle = cq->handle, .depth = depth } };

    return resize(cq->context, &call, &cq->ring, piece);
}

uint32_t test_srq_resize(TestSrq *srq, uint32_t depth, TestMr **piece)
{
    PvrdmaCall call = { .code = PVRDMA_CALL_RESIZE_SRQ,
                        .resize = { .handle = srq->handle, .depth = depth } };

    return resize(srq->context, &call, &srq->ring, piece);
}
