/*
 * The engine alone: one thread is the driver and both ends of each connection,
 * with the real loopback link between them.  It prints one sample:
 *
 *   engine-bench bandwidth|one-qp|idle-qps|busy-qps SECONDS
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
/* Requests are posted this many at a time, to one QP or across many. */
#define BATCH 8
#define BUDGET 64

typedef struct Bench {
    TestHost *host;
    TestContext *context;
    RdmaSource *source;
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
    link = rdma_link_new(rdma, &link_config, NULL);
    g_assert_nonnull(link);
    roce_detach(rdma);
    roce_attach(rdma, rdma_link_roce(link));
    b->source = rdma_link_source(link);
    b->source->set_running(b->source, true);

    test_probe(b->host);
    b->context = test_context_new(b->host, false);
    b->options = *TEST_OPTIONS(.mtu = RDMA_MTU_4096, .max_sge = 1);
    b->options.cq = test_cq_new(b->context, BATCH);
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

static void finish_batch(Bench *b)
{
    while (pvrdma_device_run(&b->host->dev, BUDGET) ||
           b->source->has_work(b->source)) {
        /* Poll again. */
    }
    for (int i = 0; i < BATCH; i++) {
        const PvrdmaCqe *cqe = test_ring_pop(&b->options.cq->ring);

        g_assert_true(cqe && cqe->status == RDMA_WC_SUCCESS);
    }
}

/* Writes on @busy connections in turn.  Returns the seconds for each. */
static double time_writes(Bench *b, unsigned busy, uint32_t length,
                          double seconds)
{
    g_autofree TestQp **qps = g_new(TestQp *, busy);
    uint64_t count = 0;
    double start;

    for (unsigned i = 0; i < busy; i++) {
        qps[i] = connect_pair(b);
    }
    start = seconds_now();
    do {
        for (int i = 0; i < BATCH; i++, count++) {
            TEST_POST(qps[count % busy], RDMA_OP_WRITE, .length = length,
                      .remote_offset = RDMA_MIB);
        }
        finish_batch(b);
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
    double start = seconds_now();

    test_command_ok(b->host, &cmd);
    return memory ? (double)(heap_in_use() - heap) / RDMA_MIB
                  : (seconds_now() - start) * 1e6;
}

static double sample(Bench *b, const char *what, double amount)
{
    if (g_str_has_prefix(what, "register")) {
        return registration(b, (uint64_t)amount * RDMA_MIB,
                            g_str_has_suffix(what, "memory"));
    }
    if (g_str_equal(what, "bandwidth")) {
        return 8 * RDMA_MIB / 1e9 / time_writes(b, 1, RDMA_MIB, amount);
    }
    for (int i = 0; g_str_equal(what, "idle-qps") && i < IDLE_QPS / 2; i++) {
        connect_pair(b);
    }
    return 1e6 * time_writes(b, g_str_equal(what, "busy-qps") ? BUSY_QPS : 1,
                             64, amount);
}

int main(int argc, char **argv)
{
    Bench b;

    g_assert_cmpint(argc, ==, 3);
    bench_open(&b);
    printf("%g\n", sample(&b, argv[1], strtod(argv[2], NULL)));
    return 0;
}
