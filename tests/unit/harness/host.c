/*
 * Hosts, their RAM and the virtual clock.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "host.h"

#define RUN_BUDGET 64
#define ETHERNET_MTU 9000
/* No test has this much to do at one instant, so the device is spinning. */
#define MAX_ROUNDS 1000000

PvrdmaConfig test_config(void)
{
    PvrdmaConfig config;

    pvrdma_config_default(&config);
    for (RdmaKind kind = 0; kind < RDMA_KIND_COUNT; kind++) {
        config.limits.handles[kind] = 32;
    }
    return config;
}

static void count_write(const RdmaRam *ram, uint64_t offset, uint64_t len)
{
    TestHost *host = ram->opaque;

    host->ram_writes++;
}

static void open_device(TestHost *host)
{
    RdmaDevice *rdma = &host->dev.rdma;
    GError *error = NULL;

    pvrdma_device_init(&host->dev, &host->config, &error);
    g_assert_no_error(error);
    rdma->memory = (RdmaMemory) { &host->ram, 1, count_write };
    rdma->now = host->net->now;
    rdma->secret[0] = host->net->seed;
    rdma->secret[1] = host->net->devices_made++;
    roce_attach(rdma, &host->link);
    rdma_device_set_ethernet(rdma, &host->mac, ETHERNET_MTU, true);
}

static void close_device(TestHost *host)
{
    pvrdma_device_cleanup(&host->dev);
    g_assert_cmpuint(host->dev.rdma.pages_in_use, ==, 0);
    g_assert_cmpuint(host->dev.rdma.inline_bytes, ==, 0);
    roce_detach(&host->dev.rdma);
}

static uint32_t read_register(TestHost *host, uint64_t offset)
{
    return pvrdma_register_read(&host->dev, offset);
}

static void write_register(TestHost *host, uint64_t offset, uint32_t value)
{
    pvrdma_register_write(&host->dev, offset, value);
}

static void ring(TestHost *host, uint64_t offset, uint32_t value)
{
    PvrdmaDoorbell bell = pvrdma_doorbell_decode(&host->dev, offset, value);

    pvrdma_doorbell_ring(&host->dev, &bell);
}

static void run(TestHost *host)
{
    for (int round = 0; pvrdma_device_run(&host->dev, RUN_BUDGET); round++) {
        g_assert_cmpint(round, <, MAX_ROUNDS);
    }
}

void test_host_use_device(TestHost *host)
{
    host->read_register = read_register;
    host->write_register = write_register;
    host->ring = ring;
    host->run = run;
}

TestHost *test_host_new(TestNet *net, const PvrdmaConfig *config,
                        size_t ram_size)
{
    TestHost *host = g_new0(TestHost, 1);

    g_assert_cmpuint(net->count, <, TEST_MAX_HOSTS);
    net->hosts[net->count++] = host;
    host->net = net;
    host->doorbell_pfn = TEST_DOORBELL_PFN;
    host->config = config ? *config : test_config();
    g_assert_true(pvrdma_config_check(&host->config, NULL));
    host->mac = (RdmaMac) { { 0x52, 0x54, 0, 0, 0, net->count } };
    host->ram = (RdmaRam) { TEST_RAM_BASE, ram_size, g_malloc(ram_size), host };
    host->owned = g_ptr_array_new_full(16, g_free);
    test_host_use_device(host);
    test_link_init(host);
    open_device(host);
    return host;
}

void test_host_share_ram(TestHost *host)
{
    RdmaRam *ram = &host->ram;

    g_free(ram->host);
    ram->shared = true;
    ram->fd = memfd_create("ram", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    g_assert_no_errno(ftruncate(ram->fd, ram->size));
    g_assert_no_errno(fcntl(ram->fd, F_ADD_SEALS, F_SEAL_SHRINK));
    ram->host = mmap(NULL, ram->size, PROT_READ | PROT_WRITE, MAP_SHARED,
                     ram->fd, 0);
    g_assert_true(ram->host != MAP_FAILED);
}

static void free_ram(RdmaRam *ram)
{
    if (ram->shared) {
        munmap(ram->host, ram->size);
        close(ram->fd);
    } else {
        g_free(ram->host);
    }
}

void test_host_replace_device(TestHost *host)
{
    close_device(host);
    host->full_lanes = 0;
    open_device(host);
}

GBytes *test_save(TestHost *host)
{
    GError *error = NULL;
    GBytes *state = pvrdma_state_save(&host->dev, &error);

    g_assert_no_error(error);
    return state;
}

void test_migrate(TestHost *host)
{
    uint64_t writes = host->ram_writes;
    g_autoptr(GBytes) state = test_save(host);
    g_autoptr(GBytes) again = NULL;
    GError *error = NULL;

    test_host_replace_device(host);
    pvrdma_state_load(&host->dev, g_bytes_get_data(state, NULL),
                      g_bytes_get_size(state), &error);
    g_assert_no_error(error);
    again = test_save(host);
    g_assert_true(g_bytes_equal(state, again));
    g_assert_cmpuint(host->ram_writes, ==, writes);
    pvrdma_doorbell_rescan(&host->dev);
}

TestNet *test_net_new(void)
{
    return g_new0(TestNet, 1);
}

void test_net_free(TestNet *net)
{
    for (unsigned i = 0; i < net->count; i++) {
        TestHost *host = net->hosts[i];

        close_device(host);
        test_link_cleanup(host);
        g_ptr_array_free(host->owned, true);
        free_ram(&host->ram);
        g_free(host);
    }
    g_free(net);
}

void test_settle(TestNet *net)
{
    for (unsigned round = 0, moved = 1; moved; round++) {
        g_assert_cmpuint(round, <, MAX_ROUNDS);
        moved = 0;
        for (unsigned i = 0; i < net->count; i++) {
            moved += test_pass(net->hosts[i], TEST_ALL);
        }
    }
}

int64_t test_deadline(TestNet *net)
{
    int64_t earliest = RDMA_NEVER;

    for (unsigned i = 0; i < net->count; i++) {
        int64_t deadline = pvrdma_device_deadline(&net->hosts[i]->dev);

        earliest = MIN(earliest, deadline);
    }
    return earliest;
}

void test_set_time(TestNet *net, int64_t now)
{
    net->now = now;
    for (unsigned i = 0; i < net->count; i++) {
        net->hosts[i]->dev.rdma.now = now;
    }
}

static void run_all(TestNet *net)
{
    for (unsigned i = 0; i < net->count; i++) {
        test_run(net->hosts[i]);
    }
}

/* Stops only where the devices ask to, so a forgotten timer shows. */
static void pass_time(TestNet *net, int64_t duration, void (*step)(TestNet *))
{
    int64_t end = net->now + duration;

    step(net);
    for (int64_t next; (next = test_deadline(net)) <= end;) {
        g_assert_cmpint(next, >, net->now);
        test_set_time(net, next);
        step(net);
    }
    test_set_time(net, end);
}

void test_wait(TestNet *net, int64_t duration)
{
    pass_time(net, duration, run_all);
}

void test_settle_for(TestNet *net, int64_t duration)
{
    pass_time(net, duration, test_settle);
}
