/*
 * The process of the fuzzer of calls, and the watch over its pages.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sanitizer/asan_interface.h>

#include "process.h"

#define RAM_PAGES 128
#define ALL_RIGHTS (RDMA_ACCESS_ALL | RDMA_ACCESS_BIND | \
                    RDMA_ACCESS_FLUSH_GLOBAL)

static Process first, process;
static GBytes *first_state;
static uint8_t *first_ram;
static RdmaDevice first_device;
/* ASan watches the reads, and check_write() the writes. */
static uint8_t pinnings[RAM_PAGES];
static bool dirty[RAM_PAGES];
static Pinned victims_pages;
static uint32_t victim, pages_without_process;
static RdmaMr victims[KEY_COUNT - KEY_VICTIMS];

static void check_write(const RdmaRam *ram, uint64_t offset, uint64_t len)
{
    for (uint64_t page = offset / RDMA_PAGE_SIZE;
         page * RDMA_PAGE_SIZE < offset + len; page++) {
        g_assert_cmpint(pinnings[page], ==, PINNED_TO_WRITE);
        dirty[page] = true;
    }
}

void *process_touch(void *data)
{
    dirty[((uint8_t *)data - first.host->ram.host) / RDMA_PAGE_SIZE] = true;
    return data;
}

void process_pin(Pinned *object, Pinning pinning)
{
    void *pages = test_ram(first.host, object->first_page);
    size_t size = (size_t)object->pages * RDMA_PAGE_SIZE;

    object->pinning = pinning;
    memset(&pinnings[(object->first_page - TEST_RAM_BASE) / RDMA_PAGE_SIZE],
           pinning, object->pages);
    ASAN_UNPOISON_MEMORY_REGION(pages, size);
    if (pinning == UNPINNED) {
        ASAN_POISON_MEMORY_REGION(pages, size);
    }
}

static Pinned pinned_queue(uint32_t destroy, uint32_t handle,
                           const PvrdmaRingState *state, uint32_t pages)
{
    uint64_t offset = (const uint8_t *)state - first.host->ram.host;

    return (Pinned) {
        destroy, handle, TEST_RAM_BASE + (offset & ~(uint64_t)RDMA_PAGE_MASK),
        pages, .pinning = PINNED_TO_WRITE,
    };
}

static Pinned pinned_cq(const TestCq *cq)
{
    return pinned_queue(PVRDMA_CMD_DESTROY_CQ, cq->handle, cq->ring.state, 2);
}

static void add_victim(Process *p)
{
    uint64_t start = p->host->ram_used;
    TestContext *context = test_extended_new(p->host, TEST_ALL_FEATURES);

    context->plain_regions = true;
    p->keys[KEY_VICTIMS] = test_mr_new(context, 4096, ALL_RIGHTS)->key;
    p->keys[KEY_VICTIMS + 1] = test_piece_new(context, 4096, ALL_RIGHTS)->key;
    p->keys[KEY_VICTIMS + 2] = test_window_new(context, 1)->rkey;
    p->pds[2] = context->pd;
    p->cqs[2] = context->mailbox_cq->handle;
    p->srqs[1] = test_srq_new(context, 1, 1)->handle;
    victim = context->handle;
    for (size_t i = 0; i < G_N_ELEMENTS(victims); i++) {
        victims[i] = *rdma_mr_lookup(rdma_object_find(&p->host->dev.rdma,
                                                      RDMA_KIND_PD, p->pds[2]),
                                     p->keys[KEY_VICTIMS + i]);
    }
    victims_pages.first_page = TEST_RAM_BASE + start;
    victims_pages.pages = (p->host->ram_used - start) / RDMA_PAGE_SIZE;
}

/* A region, one that is only to be read, and a piece; the rest are free. */
static void add_regions(Process *p, TestContext *context)
{
    static const uint32_t rights[] = {
        ALL_RIGHTS, RDMA_ACCESS_REMOTE_READ | RDMA_ACCESS_BIND, ALL_RIGHTS,
    };

    for (uint32_t i = 0; i < PROCESS_REGIONS; i++) {
        Pinned *region = &p->objects[i];
        TestMr mr;

        *region = (Pinned) {
            PVRDMA_CMD_DESTROY_MR, .pages = PROCESS_REGION_PAGES,
            .first_page = test_pages(p->host, PROCESS_REGION_PAGES),
        };
        region->directory = test_directory(p->host, region->first_page,
                                           region->pages, 0);
        if (i >= G_N_ELEMENTS(rights)) {
            continue;
        }
        g_assert_false(test_mr_create(context, &mr, &(PvrdmaCommand) {
            .code = PVRDMA_CMD_CREATE_MR,
            .create_mr = { .start = PROCESS_START, .length = RDMA_PAGE_SIZE,
                           .directory = region->directory, .pd = context->pd,
                           .access = rights[i], .pages = 1 },
        }, &(PvrdmaNext) { i == 2 ? PVRDMA_NEXT_PIECE : 0, rights[i],
                           PROCESS_START }));
        region->handle = mr.handle;
        region->pinning = i == 1 ? PINNED_TO_READ : PINNED_TO_WRITE;
        p->keys[i] = mr.key;
    }
    p->keys[KEY_WINDOWS] = test_window_new(context, 1)->rkey;
    p->keys[KEY_WINDOWS + 1] = test_window_new(context, 2)->rkey;
}

static void add_queues(Process *p, TestContext *context)
{
    static TestMr no_region;
    TestOptions options = *TEST_OPTIONS(
        .depth = 4, .max_sge = 1, .send_sge = 24, .mtu = RDMA_MTU_256,
        .access = ALL_RIGHTS, .max_rd_atomic = 2, .mr = &no_region,
        .cq = test_cq_new(context, 8), .srq = test_srq_new(context, 2, 1));
    TestQp spare;

    p->cqs[0] = options.cq->handle;
    p->cqs[1] = context->mailbox_cq->handle;
    p->srqs[0] = options.srq->handle;
    p->srq = options.srq->ring;
    p->objects[OBJECT_CQ] = pinned_cq(options.cq);
    p->objects[OBJECT_SRQ] = pinned_queue(PVRDMA_CMD_DESTROY_SRQ, p->srqs[0],
                                          p->srq.state, 2);
    p->srq_slots = &process.objects[OBJECT_SRQ];
    for (int i = 0; i < 2; i++) {
        TestQp *qp = test_qp_new(context, &options);

        test_qp_connect(qp, qp, &options);
        p->qps[i] = qp;
        p->objects[OBJECT_RC + i] = pinned_queue(PVRDMA_CMD_DESTROY_QP,
                                                 qp->handle, qp->sq.state,
                                                 2 + i);
        options.type = RDMA_QP_UC;
        options.srq = NULL;
    }
    p->create_qp = test_qp_command(context, &spare, &options);
    p->objects[OBJECT_SPARE_QP] = pinned_queue(PVRDMA_CMD_DESTROY_QP, 0,
                                               spare.sq.state, 3);
    p->objects[OBJECT_SPARE_QP].pinning = UNPINNED;
}

static void build(Process *p)
{
    PvrdmaConfig config = test_config();

    for (RdmaKind kind = 0; kind < RDMA_KIND_COUNT; kind++) {
        config.limits.handles[kind] = kind == RDMA_KIND_MR ? 12 : 5;
    }
    config.limits.max_mr_size = UINT64_C(5) * RDMA_PAGE_SIZE;
    p->host = test_host_new(test_net_new(), &config,
                            (size_t)RAM_PAGES * RDMA_PAGE_SIZE);
    p->host->route = test_fabric;
    p->host->capacity = 8;
    test_probe(p->host);
    memset(pinnings, PINNED_TO_WRITE, p->host->ram_used / RDMA_PAGE_SIZE);
    add_victim(p);
    pages_without_process = p->host->dev.rdma.pages_in_use;

    p->contexts[0] = test_extended_new(p->host, TEST_ALL_FEATURES);
    p->contexts[1] = test_mailbox_new(p->host);
    p->objects[OBJECT_MAILBOX] = pinned_cq(p->contexts[0]->mailbox_cq);
    p->objects[OBJECT_FRESH_MAILBOX] = pinned_cq(p->contexts[1]->mailbox_cq);
    p->pds[0] = p->contexts[0]->pd;
    p->pds[1] = test_command_ok(p->host, &(PvrdmaCommand) {
        .code = PVRDMA_CMD_CREATE_PD, .handle = p->contexts[0]->handle,
    }).handle;
    add_regions(p, p->contexts[0]);
    add_queues(p, p->contexts[0]);
}

static void take_picture(void)
{
    TestHost *host = first.host;

    first_ram = g_memdup2(host->ram.host, host->ram_used);
    process_pin(&victims_pages, UNPINNED);
    first_state = test_save(host);
    first_device = host->dev.rdma;
    host->dev.rdma.memory.written = check_write;
    process = first;
    for (int i = 0; i < OBJECT_COUNT; i++) {
        process_pin(&process.objects[i], first.objects[i].pinning);
    }
}

/* Rewinding is most of an input's cost, so it copies only what has changed. */
static void rewind_pages(void)
{
    for (size_t page = 0; page < RAM_PAGES; page++) {
        uint8_t *data = first.host->ram.host + page * RDMA_PAGE_SIZE;
        bool poisoned = dirty[page] && pinnings[page] == UNPINNED;

        if (poisoned) {
            ASAN_UNPOISON_MEMORY_REGION(data, RDMA_PAGE_SIZE);
        }
        if (dirty[page]) {
            memcpy(data, first_ram + page * RDMA_PAGE_SIZE, RDMA_PAGE_SIZE);
            dirty[page] = false;
        }
        if (poisoned) {
            ASAN_POISON_MEMORY_REGION(data, RDMA_PAGE_SIZE);
        }
    }
    for (int i = 0; i < OBJECT_COUNT; i++) {
        if (process.objects[i].pinning != first.objects[i].pinning) {
            process_pin(&process.objects[i], first.objects[i].pinning);
        }
    }
}

Process *process_begin(void)
{
    TestHost *host;

    if (!first.host) {
        build(&first);
        take_picture();
    }
    host = first.host;
    rewind_pages();
    process = first;
    test_link_cleanup(host);
    g_assert_true(pvrdma_state_load(&host->dev,
                                    g_bytes_get_data(first_state, NULL),
                                    g_bytes_get_size(first_state), NULL));
    host->dev.rdma.keys_drawn = first_device.keys_drawn;
    host->dev.rdma.qpns_drawn = first_device.qpns_drawn;
    return &process;
}

static void check_victim(const Process *p)
{
    const RdmaDevice *dev = &p->host->dev.rdma;
    const RdmaCq *cq = rdma_object_find(dev, RDMA_KIND_CQ, p->cqs[2]);
    const RdmaSrq *srq = rdma_object_find(dev, RDMA_KIND_SRQ, p->srqs[1]);

    g_assert_true(cq->obj.context == victim && !cq->obj.pieces && !cq->failed);
    g_assert_true(!srq->obj.pieces && !srq->failed);
    for (const RdmaMr *was = victims; was < victims + G_N_ELEMENTS(victims);
         was++) {
        const RdmaMr *mr = rdma_object_find(dev, RDMA_KIND_MR, was->obj.handle);

        g_assert_true(mr->lkey == was->lkey && mr->rkey == was->rkey &&
                      mr->type == was->type && mr->valid == was->valid &&
                      mr->pages.count == was->pages.count && !mr->taker &&
                      !mr->windows.length);
    }
}

/* A key that grants too much is a fault, even if no request has used it. */
static void check_key(const RdmaMr *mr)
{
    const RdmaPages *pages = mr->region ? &mr->region->pages : &mr->pages;
    bool writes = mr->access & RDMA_ACCESS_ALL & ~RDMA_ACCESS_REMOTE_READ;

    for (uint32_t i = 0; i < pages->count; i++) {
        uint64_t page = (pages->addr[i] - TEST_RAM_BASE) / RDMA_PAGE_SIZE;

        g_assert_cmpint(pinnings[page], >=,
                        writes ? PINNED_TO_WRITE : PINNED_TO_READ);
    }
}

void process_end(Process *p)
{
    const RdmaDevice *dev = &p->host->dev.rdma;
    uint32_t handle = 0;
    const RdmaMr *mr;

    while ((mr = rdma_object_next(dev, RDMA_KIND_MR, &handle))) {
        if (mr->valid && mr->obj.context != victim) {
            check_key(mr);
        }
    }
    check_victim(p);
    for (size_t i = 0; i < G_N_ELEMENTS(p->contexts); i++) {
        g_assert_false(test_handle_command(p->host, PVRDMA_CMD_DESTROY_UC,
                                           p->contexts[i]->handle));
    }
    g_assert_cmpuint(dev->pages_in_use, ==, pages_without_process);
    g_assert_cmpuint(dev->tables[RDMA_KIND_MR].count, ==,
                     G_N_ELEMENTS(victims));
    g_assert_cmpuint(dev->windows, ==, 1);
}
