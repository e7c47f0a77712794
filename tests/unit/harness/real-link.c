/*
 * Whole devices on the real link layer, with a virtual clock.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <poll.h>
#include <unistd.h>

#include "hw/rdma/link/internal.h"
#include "real-link.h"

#define RUN_BUDGET 64
/* No test has this much to do at one instant, so a device is spinning. */
#define MAX_ROUNDS 1000000

void test_vm_open(TestVm *vm, TestHost *host, const char *fabric_dir)
{
    RdmaLinkConfig config = { .fabric_dir = fabric_dir, .socket_fd = -1,
                              .share_ram = host->ram.shared };
    RdmaDevice *rdma = &host->dev.rdma;
    GError *error = NULL;

    *vm = (TestVm) { .host = host };
    vm->link = rdma_link_new(roce_link_client(rdma), &config, &error);
    g_assert_no_error(error);
    vm->link->poller.clock = &host->net->now;
    rdma_link_set_ram(vm->link, &host->ram.fd, host->ram.shared);
    roce_detach(rdma);
    roce_attach(rdma, rdma_link_roce(vm->link));
}

void test_vm_close(TestVm *vm)
{
    TestHost *host = vm->host;

    test_vm_set_running(vm, false);
    pvrdma_device_reset(&host->dev);
    roce_detach(&host->dev.rdma);
    g_clear_pointer(&vm->link, rdma_link_free);
    roce_attach(&host->dev.rdma, &host->link);
}

void test_vm_set_running(TestVm *vm, bool running)
{
    RdmaBackend *backend = rdma_link_backend(vm->link);

    vm->running = running;
    backend->set_running(backend, running);
    if (running) {
        pvrdma_doorbell_rescan(&vm->host->dev);
    }
}

void test_vm_set_nic(TestVm *vm, bool up)
{
    rdma_device_set_disabled(&vm->host->dev.rdma, !up);
    rdma_link_port_changed(vm->link);
}

void test_vm_pass_time(TestVm *vm, int64_t elapsed)
{
    vm->lag += vm->running ? 0 : elapsed;
    vm->host->dev.rdma.now = vm->host->net->now - vm->lag;
}

static bool is_signalled(const TestVm *vm)
{
    struct pollfd fd = { .fd = vm->link->backend.fd, .events = POLLIN };

    return vm->link->poller.armed <= vm->host->net->now || poll(&fd, 1, 0) == 1;
}

bool test_vm_step(TestVm *vm, int budget)
{
    RdmaBackend *backend = rdma_link_backend(vm->link);
    bool busy = is_signalled(vm);

    if (busy) {
        backend->dispatch(backend);
    }
    if (vm->running) {
        busy |= backend->has_work(backend);
        busy |= pvrdma_device_run(&vm->host->dev, budget);
        busy |= backend->has_work(backend);
    }
    return busy;
}

bool test_vm_has_work(TestVm *vm)
{
    RdmaBackend *backend = rdma_link_backend(vm->link);

    return backend->has_work(backend) || rdma_link_netdev_pending(vm->link) ||
           is_signalled(vm);
}

int64_t test_vm_deadline(TestVm *vm)
{
    int64_t device = vm->running ? pvrdma_device_deadline(&vm->host->dev)
                                 : RDMA_NEVER;

    return MIN(vm->link->poller.armed,
               device == RDMA_NEVER ? RDMA_NEVER : device + vm->lag);
}

TestFrame *test_vm_take(TestVm *vm)
{
    size_t len;
    const uint8_t *data = rdma_link_netdev_peek(vm->link, &len);
    TestFrame *frame;

    if (!data) {
        return NULL;
    }
    frame = g_malloc(offsetof(TestFrame, data) + len);
    frame->link = (GList) { .data = frame };
    frame->has_icrc = true;
    frame->len = len;
    memcpy(frame->data, data, len);
    rdma_link_netdev_pop(vm->link, 1);

    if (roce_decode(frame->data, len, 0, &frame->pkt) != RDMA_ACCEPT) {
        frame->pkt = (RocePacket) {
            .dmac = link_frame_destination(frame->data),
            .smac = link_frame_source(frame->data),
            .payload = frame->data,
        };
    }
    return frame;
}

void test_vm_receive(TestVm *vm, const TestFrame *frame)
{
    if (rdma_link_claims(frame->data, frame->len)) {
        rdma_link_netdev_input(vm->link, frame->data, frame->len);
    }
}

unsigned test_real_pass(TestRealPair *pair, unsigned from)
{
    unsigned count = 0;

    for (TestFrame *frame; (frame = test_vm_take(&pair->vms[from])); count++) {
        test_vm_receive(&pair->vms[!from], frame);
        g_free(frame);
    }
    return count;
}

void test_real_settle(TestRealPair *pair)
{
    /* The last pass of one guest may have left something for the other. */
    for (unsigned round = 0, quiet = 0; quiet < 2; round++) {
        bool busy = false;

        g_assert_cmpuint(round, <, MAX_ROUNDS);
        for (unsigned i = 0; i < G_N_ELEMENTS(pair->vms); i++) {
            busy |= test_vm_step(&pair->vms[i], RUN_BUDGET);
            busy |= test_real_pass(pair, i) > 0;
        }
        quiet = busy ? 0 : quiet + 1;
    }
}

void test_real_settle_for(TestRealPair *pair, int64_t duration)
{
    TestNet *net = pair->net;
    int64_t end = net->now + duration;

    test_real_settle(pair);
    while (net->now < end) {
        int64_t next = MIN(test_vm_deadline(&pair->vms[0]),
                           test_vm_deadline(&pair->vms[1]));
        int64_t elapsed = MIN(next, end) - net->now;

        g_assert_cmpint(elapsed, >, 0);
        net->now += elapsed;
        test_vm_pass_time(&pair->vms[0], elapsed);
        test_vm_pass_time(&pair->vms[1], elapsed);
        test_real_settle(pair);
    }
}

static void warm_up(TestRealPair *pair, TestQp *qp)
{
    TEST_POST(qp, RDMA_OP_WRITE);
    test_real_settle_for(pair, 20 * RDMA_MS);
    test_expect(qp->send_cq, 0, RDMA_WC_SUCCESS);
    g_assert_cmpuint(test_counter(qp->host, RDMA_FABRIC_PEERS), ==, 1);
}

static TestQp *qp_new(TestHost *host, const TestOptions *options)
{
    return test_qp_new(options->extended ?
                       test_extended_new(host, TEST_ALL_FEATURES) :
                       test_context_new(host, options->kernel), options);
}

TestRealPair *test_real_pair_new(TestPath path, const TestOptions *options)
{
    TestRealPair *pair = g_new0(TestRealPair, 1);

    pair->net = test_net_new();
    if (path == TEST_PATH_FABRIC) {
        pair->fabric_dir = g_dir_make_tmp("pvrdma-fabric-XXXXXX", NULL);
        g_assert_nonnull(pair->fabric_dir);
    }
    for (unsigned i = 0; i < G_N_ELEMENTS(pair->vms); i++) {
        TestHost *host = test_host_new(pair->net, options->config,
                                       options->ram_size);

        if (options->sharing >> i & 1) {
            test_host_share_ram(host);
        }
        test_vm_open(&pair->vms[i], host, pair->fabric_dir);
        test_vm_set_running(&pair->vms[i], true);
        test_probe(host);
    }
    pair->a = qp_new(pair->vms[0].host, options);
    pair->b = qp_new(pair->vms[path != TEST_PATH_LOOPBACK].host, options);
    test_qp_connect(pair->a, pair->b, options);
    test_qp_connect(pair->b, pair->a, options);
    if (path == TEST_PATH_FABRIC) {
        warm_up(pair, pair->a);
        warm_up(pair, pair->b);
    }
    return pair;
}

void test_real_pair_free(TestRealPair *pair)
{
    for (unsigned i = 0; i < G_N_ELEMENTS(pair->vms); i++) {
        test_vm_close(&pair->vms[i]);
    }
    test_net_free(pair->net);
    if (pair->fabric_dir) {
        g_assert_no_errno(rmdir(pair->fabric_dir));
    }
    g_free(pair->fabric_dir);
    g_free(pair);
}
