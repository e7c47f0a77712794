/*
 * A device whose transport is the mock adapter.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "hw/rdma/ibdev/internal.h"
#include "ibdev-fixture.h"
#include "mock-queues.h"
#include "own-network.h"

#define RAM_SIZE (8 * RDMA_MIB)
#define ETHERNET_MTU 9000
#define LOOPBACK_IFINDEX 1

static const RdmaMac guest_mac = { { 0x52, 0x54, 0, 0, 0, 1 } };

void rig_reset_adapter(const char *library)
{
    enter_new_network();
    mock = (MockAdapter) {
        .library = library,
        .scatters = !g_str_equal(library, RIG_RXE),
        .flags = MOCK_ALL_FLAGS,
    };
    for (unsigned i = TEST_GID_IPV6; i <= TEST_GID_IPV4; i++) {
        mock.gids[i].gid = test_gid(&(TestHost) { .mac = guest_mac }, i);
        mock.gids[i].ifindex = LOOPBACK_IFINDEX;
    }
}

IbdevConfig rig_config(void)
{
    return (IbdevConfig) {
        .device = MOCK_DEVICE, .port = 1, .subnets = "192.0.2.1+fe80::1",
    };
}

Rig *rig_open(const IbdevConfig *config)
{
    Rig *rig = g_new0(Rig, 1);
    TestHost *host = &rig->host;
    GError *error = NULL;
    IbdevConfig with_mux = *config;

    rig->folder = g_dir_make_tmp("ibdev-XXXXXX", NULL);
    rig->mux_path = g_build_filename(rig->folder, "mux", NULL);
    with_mux.mux_path = rig->mux_path;
    rig->ibdev = ibdev_open(&with_mux, &error);
    g_assert_no_error(error);
    rig->ibdev->poller.clock = &rig->now;
    host->config = test_config();
    host->config.limits.handles[RDMA_KIND_QP] = 2 * IBDEV_MAX_WORKERS;
    host->mac = guest_mac;
    host->owned = g_ptr_array_new_with_free_func(g_free);
    host->ram = (RdmaRam) {
        TEST_RAM_BASE, RAM_SIZE,
        mmap(NULL, RAM_SIZE, PROT_READ | PROT_WRITE,
             MAP_SHARED | MAP_ANONYMOUS, -1, 0),
    };
    ibdev_restrict(rig->ibdev, &host->config.limits);
    pvrdma_device_init(&host->dev, &host->config, &error);
    g_assert_no_error(error);
    host->dev.rdma.memory = (RdmaMemory) { &host->ram, 1 };
    ibdev_attach(rig->ibdev, &host->dev.rdma);
    rdma_device_set_ethernet(&host->dev.rdma, &host->mac, ETHERNET_MTU, true);
    test_host_use_device(host);
    rig_set_running(rig, true);
    test_probe(host);
    rig->context = test_context_new(host, false);
    return rig;
}

void rig_connect(Rig *rig, const TestOptions *options)
{
    if (options->extended && !rig->context->features) {
        rig->context = test_extended_new(&rig->host, TEST_ALL_FEATURES);
    }
    rig->a = test_qp_new(rig->context, options);
    rig->b = test_qp_new(rig->context, options);
    test_qp_connect(rig->a, rig->b, options);
    test_qp_connect(rig->b, rig->a, options);
    rig_settle(rig);
}

Rig *rig_new(const char *library, const TestOptions *options)
{
    IbdevConfig config = rig_config();
    Rig *rig;

    rig_reset_adapter(library);
    rig = rig_open(&config);
    rig_connect(rig, options);
    return rig;
}

void rig_free(Rig *rig)
{
    pvrdma_device_cleanup(&rig->host.dev);
    ibdev_close(rig->ibdev);
    mock_release(0);
    while (g_atomic_int_get(&mock.open_contexts)) {
        g_thread_yield();
    }
    g_assert_cmpuint(mock.regions, ==, 0);
    g_assert_cmpuint(mock.windows, ==, 0);
    g_assert_null(mock_qps);
    g_assert_no_errno(rmdir(rig->folder));
    g_free(rig->folder);
    g_free(rig->mux_path);
    munmap(rig->host.ram.host, RAM_SIZE);
    g_ptr_array_free(rig->host.owned, true);
    g_free(rig);
}

void rig_set_running(Rig *rig, bool running)
{
    rig->ibdev->backend.set_running(&rig->ibdev->backend, running);
}

static bool workers_are_busy(const Rig *rig)
{
    return MIN(rig->ibdev->workers.jobs, IBDEV_MAX_WORKERS) >
           g_atomic_int_get(&mock.blocked_calls);
}

void rig_settle(Rig *rig)
{
    RdmaBackend *backend = ibdev_backend(rig->ibdev);

    test_run(&rig->host);
    mock_run();
    do {
        backend->dispatch(backend);
        test_run(&rig->host);
        g_thread_yield();
    } while (mock_run() || workers_are_busy(rig));
}

void rig_advance(Rig *rig, int64_t time)
{
    rig->now += time;
    rig->host.dev.rdma.now += time;
    rig->ibdev->backend.dispatch(&rig->ibdev->backend);
}

int rig_accept(Rig *rig, int64_t time)
{
    const struct sockaddr_un *address = &rig->ibdev->mux.address;
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    int fd;

    g_assert_no_errno(bind(listener, (const struct sockaddr *)address,
                           sizeof(*address)));
    g_assert_no_errno(listen(listener, 1));
    rig_advance(rig, time);
    fd = accept(listener, NULL, NULL);
    close(listener);
    g_assert_no_errno(unlink(rig->mux_path));
    return fd;
}

TestQp *rig_gsi_new(Rig *rig)
{
    TestQp *qp = test_qp_new(test_context_new(&rig->host, true),
                             TEST_OPTIONS(.type = RDMA_QP_GSI));
    uint8_t prefix[4];

    test_qp_connect(qp, qp, TEST_OPTIONS());
    rdma_put_be32(prefix, RDMA_MAD_CM_PREFIX);
    test_mr_put(qp->mr, 0, prefix, sizeof(prefix));
    return qp;
}

TestMr rig_remote(Rig *rig, const TestMr *mr)
{
    const RdmaMr *region = rdma_object_find(&rig->host.dev.rdma, RDMA_KIND_MR,
                                            mr->handle);
    TestMr named = *mr;

    named.key = region->rkey;
    return named;
}

RdmaStatus rig_write(Rig *rig, const TestMr *mr, uint64_t offset, uint32_t rkey)
{
    static uint32_t seed;
    PvrdmaCqe cqe;

    test_mr_fill(rig->a->mr, 0, RIG_WRITE_SIZE, ++seed);
    TEST_POST(rig->a, RDMA_OP_WRITE, .length = RIG_WRITE_SIZE, .remote = mr,
              .remote_offset = offset, .rkey = rkey);
    rig_settle(rig);
    g_assert_true(test_cq_take(rig->a->send_cq, &cqe));
    g_assert_cmpint(test_mr_holds(mr, offset, RIG_WRITE_SIZE, seed), ==,
                    cqe.status == RDMA_WC_SUCCESS);
    return cqe.status;
}
