/*
 * The test driver's memory, probe, command channel and rings.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "driver.h"

/* The pages behind the shared region. */
#define COMMAND_OFFSET RDMA_PAGE_SIZE
#define RESPONSE_OFFSET (2 * RDMA_PAGE_SIZE)

void *test_host_alloc(TestHost *host, size_t size)
{
    void *memory = g_malloc0(size);

    g_ptr_array_add(host->owned, memory);
    return memory;
}

uint64_t test_pages(TestHost *host, size_t count)
{
    uint64_t offset = host->ram_used;

    host->ram_used += count * RDMA_PAGE_SIZE;
    g_assert_cmpuint(host->ram_used, <=, host->ram.size);
    memset(host->ram.host + offset, 0, count * RDMA_PAGE_SIZE);
    return host->ram.addr + offset;
}

void *test_ram(TestHost *host, uint64_t addr)
{
    g_assert_cmphex(addr - host->ram.addr, <, host->ram.size);
    return host->ram.host + (addr - host->ram.addr);
}

uint64_t test_directory(TestHost *host, uint64_t first, uint32_t count,
                        uint32_t flip)
{
    uint32_t tables = count / PVRDMA_TABLE_ENTRIES + 1;
    uint64_t directory = test_pages(host, 1 + tables);
    uint64_t *entries = test_ram(host, directory);

    for (uint64_t i = 0; i < tables; i++) {
        entries[i] = directory + (1 + i) * RDMA_PAGE_SIZE;
    }
    for (uint64_t i = 0; i < count; i++) {
        entries[PVRDMA_TABLE_ENTRIES + i] = first + (i ^ flip) * RDMA_PAGE_SIZE;
    }
    return directory;
}

uint32_t test_ring_pages(const TestRing *ring)
{
    return (ring->depth * ring->stride + RDMA_PAGE_MASK) / RDMA_PAGE_SIZE;
}

uint64_t test_ring_place(TestHost *host, TestRing *ring)
{
    uint32_t pages = 1 + test_ring_pages(ring);
    uint64_t first = test_pages(host, pages);

    ring->state = test_ram(host, first + sizeof(PvrdmaRingState));
    ring->slots = test_ram(host, first + RDMA_PAGE_SIZE);
    return test_directory(host, first, pages, 0);
}

uint32_t test_ring_count(const TestRing *ring)
{
    return (rdma_load_acquire(&ring->state->tail) -
            rdma_load_acquire(&ring->state->head)) & (2 * ring->depth - 1);
}

static void *slot_at(const TestRing *ring, uint32_t index)
{
    return ring->slots + (size_t)(index & (ring->depth - 1)) * ring->stride;
}

static void advance(const TestRing *ring, uint32_t *index)
{
    rdma_store_release(index, (*index + 1) & (2 * ring->depth - 1));
}

void *test_ring_next(TestRing *ring)
{
    g_assert_cmpuint(test_ring_count(ring), !=, ring->depth);
    return memset(slot_at(ring, ring->state->tail), 0, ring->stride);
}

void test_ring_publish(TestRing *ring)
{
    advance(ring, &ring->state->tail);
}

void *test_ring_push(TestRing *ring)
{
    void *slot = test_ring_next(ring);

    test_ring_publish(ring);
    return slot;
}

bool test_ring_take(TestRing *ring, void *entry)
{
    if (!test_ring_count(ring)) {
        return false;
    }
    memcpy(entry, slot_at(ring, ring->state->head), ring->stride);
    advance(ring, &ring->state->head);
    return true;
}

const void *test_ring_pop(TestRing *ring)
{
    const void *slot = slot_at(ring, ring->state->head);

    if (!test_ring_count(ring)) {
        return NULL;
    }
    advance(ring, &ring->state->head);
    return slot;
}

static PvrdmaRingPages place_event_ring(TestHost *host, TestRing *ring,
                                        uint32_t depth, uint32_t stride)
{
    *ring = (TestRing) { .depth = depth, .stride = stride };
    return (PvrdmaRingPages) { .count = 1 + test_ring_pages(ring),
                               .directory = test_ring_place(host, ring) };
}

uint32_t test_write(TestHost *host, uint64_t reg, uint32_t value)
{
    host->write_register(host, reg, value);
    return host->read_register(host, PVRDMA_REG_ERR);
}

uint32_t test_share_again(TestHost *host)
{
    test_write(host, PVRDMA_REG_DSR_LOW, host->shared_region);
    return test_write(host, PVRDMA_REG_DSR_HIGH, host->shared_region >> 32);
}

void test_share(TestHost *host)
{
    uint64_t page = test_pages(host, 3);

    host->shared_region = page;
    host->contexts = 0;
    host->dsr = test_ram(host, page);
    *host->dsr = (PvrdmaSharedRegion) {
        .driver_version = PVRDMA_VERSION_QP_HANDLES,
        .command_slot = page + COMMAND_OFFSET,
        .response_slot = page + RESPONSE_OFFSET,
        .doorbell_pfn = host->doorbell_pfn,
    };
    host->dsr->async_ring = place_event_ring(host, &host->async,
                                             PVRDMA_ASYNC_RING_DEPTH,
                                             sizeof(PvrdmaAsyncEvent));
    host->dsr->notify_ring = place_event_ring(host, &host->notify,
                                              PVRDMA_NOTIFY_RING_DEPTH,
                                              sizeof(uint32_t));
    g_assert_cmpuint(test_share_again(host), ==, 0);
}

void test_probe(TestHost *host)
{
    test_share(host);
    test_write(host, PVRDMA_REG_IMR, 0);
    g_assert_cmpuint(test_write(host, PVRDMA_REG_CTL, PVRDMA_CTL_ACTIVATE), ==,
                     0);
    for (unsigned i = TEST_GID_IPV6; i <= TEST_GID_IPV4; i++) {
        RdmaGid gid = test_gid(host, i);

        g_assert_cmpuint(test_bind(host, i, &gid), ==, 0);
    }
}

uint32_t test_command(TestHost *host, const PvrdmaCommand *cmd,
                      PvrdmaResponse *resp)
{
    uint8_t *page = test_ram(host, host->shared_region);

    memcpy(page + COMMAND_OFFSET, cmd, sizeof(*cmd));
    host->write_register(host, PVRDMA_REG_REQUEST, 0);
    if (resp) {
        memcpy(resp, page + RESPONSE_OFFSET, sizeof(*resp));
    }
    return host->read_register(host, PVRDMA_REG_ERR);
}

PvrdmaResponse test_command_ok(TestHost *host, const PvrdmaCommand *cmd)
{
    PvrdmaResponse resp;

    g_assert_cmpuint(test_command(host, cmd, &resp), ==, 0);
    g_assert_cmphex(resp.code, ==, PVRDMA_RESPONSE_BIT | cmd->code);
    return resp;
}

uint32_t test_handle_command(TestHost *host, uint32_t code, uint32_t handle)
{
    return test_command(host, &(PvrdmaCommand) { .code = code,
                                                 .handle = handle }, NULL);
}

PvrdmaPortAttr test_query_port(TestHost *host)
{
    return test_command_ok(host, &(PvrdmaCommand) {
        .code = PVRDMA_CMD_QUERY_PORT, .query.port = RDMA_PORT_NUMBER,
    }).port;
}

RdmaGid test_gid(const TestHost *host, unsigned index)
{
    uint8_t number = host->mac.raw[5];
    RdmaGid gid = { { 0xfe, 0x80, [15] = number } };

    if (index == TEST_GID_IPV4) {
        rdma_gid_from_ipv4(&gid, (uint8_t[]) { 192, 0, 2, number });
    }
    return gid;
}

uint32_t test_bind(TestHost *host, uint32_t index, const RdmaGid *gid)
{
    PvrdmaCommand cmd = { .code = gid ? PVRDMA_CMD_CREATE_BIND
                                      : PVRDMA_CMD_DESTROY_BIND };

    if (gid) {
        cmd.create_bind.index = index;
        cmd.create_bind.gid = *gid;
        cmd.create_bind.type = PVRDMA_GID_TYPE_ROCE_V2;
    } else {
        cmd.destroy_bind.index = index;
    }
    return test_command(host, &cmd, NULL);
}

void test_doorbell(const TestContext *context, unsigned offset, uint32_t value)
{
    context->host->ring(context->host,
                        context->handle * RDMA_PAGE_SIZE + offset, value);
}
