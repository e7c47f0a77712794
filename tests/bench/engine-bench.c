/*
 * The engine alone: one thread is the driver and both ends of each connection,
 * with the real loopback link between them.  It prints one sample:
 *
 *   engine-bench bandwidth|one-qp|idle-qps|busy-qps SECONDS
 *   engine-bench single-one-qp|single-busy-qps SECONDS
 *   engine-bench register|register-memory MIB
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include "hw/rdma/link.h"
#include "../unit/harness/driver.h"

#define IDLE_QPS 16000
#define BUSY_QPS 1000
/* The requests that a busy QP gets at once, unless they come singly. */
#define BURST 8
#define REGISTRATIONS 20
#define BUDGET 64

typedef struct Bench {
    TestHost *host;
    TestContext *context;
    RdmaBackend *backend;
    TestOptions options;
} Bench;

static double seconds_now(void)
{
    return (double)g_get_monotonic_time() / G_USEC_PER_SEC;
}

static void bench_open(Bench *b)
{
    RdmaLinkConfig link_config = { .socket_fd = -1 };
    PvrdmaConfig config;
    RdmaDevice *rdma;
    RdmaLink *link;

    pvrdma_config_default(&config);
    b->host = test_host_new(test_net_new(), &config, (size_t)2 * RDMA_GIB);
    rdma = &b->host->dev.rdma;
    link = rdma_link_new(roce_link_client(rdma), &link_config, NULL);
    g_assert_nonnull(link);
    roce_detach(rdma);
    roce_attach(rdma, rdma_link_roce(link));
    b->backend = rdma_link_backend(link);
    b->backend->set_running(b->backend, true);

    test_probe(b->host);
    b->context = test_context_new(b->host, false);
    b->options = *TEST_OPTIONS(.mtu = RDMA_MTU_4096, .max_sge = 1);
    b->options.cq = test_cq_new(b->context, 8192);
    b->options.mr = test_mr_new(b->context, (size_t)2 * RDMA_MIB,
                                RDMA_ACCESS_ALL);
}

/* Returns the requester of a new connection. */
static TestQp *connect_pair(Bench *b)
{
    TestQp *requester = test_qp_new(b->context, &b->options);
    TestQp *responder = test_qp_new(b->context, &b->options);

    test_qp_connect(requester, responder, &b->options);
    test_qp_connect(responder, requester, &b->options);
    return requester;
}

static void finish(Bench *b, unsigned requests)
{
    while (pvrdma_device_run(&b->host->dev, BUDGET) ||
           b->backend->has_work(b->backend)) {
        /* Poll again. */
    }
    for (unsigned i = 0; i < requests; i++) {
        const PvrdmaCqe *cqe = test_ring_pop(&b->options.cq->ring);

        g_assert_true(cqe && cqe->status == RDMA_WC_SUCCESS);
    }
}

/*
 * Keeps posting @burst writes on each of @busy connections, and waiting for
 * them all.  Returns the seconds for each write.
 */
static double time_writes(Bench *b, unsigned busy, unsigned burst,
                          uint32_t length, double seconds)
{
    g_autofree TestQp **qps = g_new(TestQp *, busy);
    uint64_t count = 0;
    double start;

    for (unsigned i = 0; i < busy; i++) {
        qps[i] = connect_pair(b);
    }
    start = seconds_now();
    do {
        for (unsigned i = 0; i < busy * burst; i++, count++) {
            TEST_POST(qps[i / burst], RDMA_OP_WRITE, .length = length,
                      .remote_offset = RDMA_MIB);
        }
        finish(b, busy * burst);
    } while (seconds_now() - start < seconds);
    return (seconds_now() - start) / (double)count;
}

static size_t heap_in_use(void)
{
    struct mallinfo2 info = mallinfo2();

    return info.uordblks + info.hblkhd;
}

/* The region starts inside a page, and may take no more pages than 1 GiB. */
static double registration(Bench *b, uint64_t size, bool memory)
{
    TestMr mr;
    PvrdmaCommand cmd = test_mr_command(b->context, &mr, size - RDMA_PAGE_SIZE,
                                        RDMA_ACCESS_ALL);
    size_t heap = heap_in_use();
    double spent = 0;

    for (int i = 0; i < REGISTRATIONS; i++) {
        double start = seconds_now();
        PvrdmaResponse resp = test_command_ok(b->host, &cmd);

        spent += seconds_now() - start;
        if (memory) {
            return (double)(heap_in_use() - heap) / RDMA_MIB;
        }
        g_assert_false(test_handle_command(b->host, PVRDMA_CMD_DESTROY_MR,
                                           resp.create_mr.handle));
    }
    return spent / REGISTRATIONS * 1e6;
}

static double sample(Bench *b, const char *what, double amount)
{
    if (g_str_has_prefix(what, "register")) {
        return registration(b, (uint64_t)amount * RDMA_MIB,
                            g_str_has_suffix(what, "memory"));
    }
    if (g_str_equal(what, "bandwidth")) {
        return 8 * RDMA_MIB / 1e9 / time_writes(b, 1, BURST, RDMA_MIB, amount);
    }
    for (int i = 0; g_str_equal(what, "idle-qps") && i < IDLE_QPS / 2; i++) {
        connect_pair(b);
    }
    return 1e6 * time_writes(b,
                             g_str_has_suffix(what, "busy-qps") ? BUSY_QPS : 1,
                             g_str_has_prefix(what, "single") ? 1 : BURST, 64,
                             amount);
}

int main(int argc, char **argv)
{
    Bench b;

    g_assert_cmpint(argc, ==, 3);
    bench_open(&b);
    printf("%g\n", sample(&b, argv[1], strtod(argv[2], NULL)));
    return 0;
}
