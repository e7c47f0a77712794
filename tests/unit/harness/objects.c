/*
 * The test driver's contexts, regions, CQs and SRQs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "driver.h"

#define MR_START UINT64_C(0x7f0000000000)
#define MR_OFFSET 0x238
/* A region's pages lie in the order 2, 3, 0, 1, 6, 7, 4, 5 and so on. */
#define MR_FLIP 2

TestContext *test_context_new(TestHost *host, bool kernel)
{
    TestContext *context = test_host_alloc(host, sizeof(*context));

    context->host = host;
    if (!kernel) {
        context->handle = test_command_ok(host, &(PvrdmaCommand) {
            .code = PVRDMA_CMD_CREATE_UC,
            .doorbell_pfn = host->doorbell_pfn + ++host->contexts,
        }).handle;
    }
    context->pd = test_command_ok(host, &(PvrdmaCommand) {
        .code = PVRDMA_CMD_CREATE_PD, .handle = context->handle,
    }).handle;
    return context;
}

PvrdmaCommand test_mr_command(TestContext *context, TestMr *mr, uint64_t length,
                              uint32_t access)
{
    TestHost *host = context->host;

    *mr = (TestMr) { .host = host, .pd = context->pd, .start = MR_START,
                     .length = length };
    if (!context->plain_regions) {
        mr->start += MR_OFFSET;
        mr->flip = MR_FLIP;
    }
    mr->pages = ((mr->start & RDMA_PAGE_MASK) + length + RDMA_PAGE_MASK) /
                RDMA_PAGE_SIZE;
    mr->first_page = test_pages(host, (mr->pages + 3) & ~3U);
    mr->directory = test_directory(host, mr->first_page, mr->pages, mr->flip);
    return (PvrdmaCommand) {
        .code = PVRDMA_CMD_CREATE_MR,
        .create_mr = { .start = mr->start, .length = length,
                       .directory = mr->directory, .pd = context->pd,
                       .access = access, .pages = mr->pages },
    };
}

static TestMr *mr_new(TestContext *context, uint32_t type, uint64_t length,
                      uint32_t access)
{
    TestMr *mr = test_host_alloc(context->host, sizeof(*mr));
    PvrdmaCommand cmd = test_mr_command(context, mr, length, access);
    PvrdmaResponse resp;

    cmd.create_mr.type = type;
    if (context->features) {
        context->mailbox->next = (PvrdmaNext) { .access = access,
                                                .iova = mr->start };
    }
    resp = test_command_ok(context->host, &cmd);
    mr->handle = resp.create_mr.handle;
    mr->key = resp.create_mr.lkey;
    return mr;
}

TestMr *test_mr_new(TestContext *context, uint64_t length, uint32_t access)
{
    return mr_new(context, PVRDMA_MR_USER, length, access);
}

TestMr *test_fast_mr_new(TestContext *context, uint64_t length)
{
    return mr_new(context, PVRDMA_MR_FAST, length, 0);
}

uint32_t test_dma_mr_new(TestContext *context)
{
    return test_command_ok(context->host, &(PvrdmaCommand) {
        .code = PVRDMA_CMD_CREATE_MR,
        .create_mr = { .pd = context->pd, .type = PVRDMA_MR_DMA,
                       .access = RDMA_ACCESS_LOCAL_WRITE },
    }).create_mr.lkey;
}

PvrdmaSge test_sge(const TestMr *mr, uint64_t offset, uint32_t length)
{
    return (PvrdmaSge) { mr->start + offset, length, mr->key };
}

/* Where @offset is, and in *@part how many of @len bytes share its page. */
static uint8_t *locate(const TestMr *mr, uint64_t offset, size_t len,
                       size_t *part)
{
    uint64_t place = (mr->start & RDMA_PAGE_MASK) + offset;

    g_assert_true(rdma_range_within(offset, len, 0, mr->length));
    *part = MIN(len, RDMA_PAGE_SIZE - (place & RDMA_PAGE_MASK));
    return test_ram(mr->host,
                    mr->first_page + (place ^ (mr->flip << RDMA_PAGE_SHIFT)));
}

void test_mr_put(TestMr *mr, uint64_t offset, const void *data, size_t len)
{
    for (size_t done = 0, part; done < len; done += part) {
        uint8_t *to = locate(mr, offset + done, len - done, &part);

        memcpy(to, (const uint8_t *)data + done, part);
    }
}

void test_mr_get(const TestMr *mr, uint64_t offset, void *data, size_t len)
{
    for (size_t done = 0, part; done < len; done += part) {
        const uint8_t *from = locate(mr, offset + done, len - done, &part);

        memcpy((uint8_t *)data + done, from, part);
    }
}

uint64_t test_mr_word(const TestMr *mr, uint64_t offset)
{
    uint64_t word;

    test_mr_get(mr, offset, &word, sizeof(word));
    return word;
}

void test_pattern(void *data, size_t len, uint32_t seed)
{
    uint64_t step = seed * UINT64_C(0x9e3779b97f4a7c15), word = step;
    size_t done;

    for (done = 0; len - done >= sizeof(word); done += sizeof(word)) {
        memcpy((uint8_t *)data + done, &word, sizeof(word));
        word += step;
    }
    memcpy((uint8_t *)data + done, &word, len - done);
}

void test_mr_fill(TestMr *mr, uint64_t offset, size_t len, uint32_t seed)
{
    g_autofree uint8_t *data = g_malloc(len + 1);

    test_pattern(data, len, seed);
    test_mr_put(mr, offset, data, len);
}

bool test_mr_holds(const TestMr *mr, uint64_t offset, size_t len, uint32_t seed)
{
    g_autofree uint8_t *data = g_malloc(2 * len + 1);

    test_pattern(data, len, seed);
    test_mr_get(mr, offset, data + len, len);
    return !memcmp(data, data + len, len);
}

PvrdmaCommand test_cq_command(TestContext *context, TestCq *cq, uint32_t depth)
{
    *cq = (TestCq) {
        .context = context,
        .ring = { .depth = depth, .stride = sizeof(PvrdmaCqe) },
    };
    return (PvrdmaCommand) {
        .code = PVRDMA_CMD_CREATE_CQ,
        .create_cq = { .directory = test_ring_place(context->host, &cq->ring),
                       .context = context->handle, .depth = depth,
                       .pages = 1 + test_ring_pages(&cq->ring) },
    };
}

TestCq *test_cq_new(TestContext *context, uint32_t depth)
{
    TestCq *cq = test_host_alloc(context->host, sizeof(*cq));
    PvrdmaCommand cmd = test_cq_command(context, cq, depth);

    cq->handle = test_command_ok(context->host, &cmd).create_cq.handle;
    return cq;
}

TestRing test_work_ring(uint32_t depth, size_t header, uint32_t max_sge)
{
    TestRing ring = { .depth = depth, .stride = 1 };

    while (ring.stride < header + max_sge * sizeof(PvrdmaSge)) {
        ring.stride *= 2;
    }
    return ring;
}

PvrdmaCommand test_srq_command(TestContext *context, TestSrq *srq,
                               uint32_t depth, uint32_t max_sge)
{
    *srq = (TestSrq) {
        .context = context,
        .ring = test_work_ring(depth, sizeof(PvrdmaRecvWqe), max_sge),
    };
    return (PvrdmaCommand) {
        .code = PVRDMA_CMD_CREATE_SRQ,
        .create_srq = { .directory = test_ring_place(context->host, &srq->ring),
                        .pd = context->pd,
                        .pages = 1 + test_ring_pages(&srq->ring),
                        .attr = { .max_wr = depth, .max_sge = max_sge } },
    };
}

TestSrq *test_srq_new(TestContext *context, uint32_t depth, uint32_t max_sge)
{
    TestSrq *srq = test_host_alloc(context->host, sizeof(*srq));
    PvrdmaCommand cmd = test_srq_command(context, srq, depth, max_sge);

    srq->handle = test_command_ok(context->host, &cmd).handle;
    return srq;
}

uint32_t test_srq_limit(TestSrq *srq, uint32_t limit)
{
    return test_command(srq->context->host, &(PvrdmaCommand) {
        .code = PVRDMA_CMD_MODIFY_SRQ,
        .modify_srq = { .handle = srq->handle, .mask = PVRDMA_SRQ_ATTR_LIMIT,
                        .attr.limit = limit },
    }, NULL);
}
