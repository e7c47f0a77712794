/*
 * Two hosts with a connection, and the packets that a peer would send.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "driver.h"

static TestPair connect_contexts(TestContext *a, TestContext *b,
                                 const TestOptions *options)
{
    TestPair pair = { .net = a->host->net };

    pair.a = test_qp_new(a, options);
    pair.b = test_qp_new(b, options);
    test_qp_connect(pair.a, pair.b, options);
    test_qp_connect(pair.b, pair.a, options);
    return pair;
}

TestPair *test_pair_new(const TestOptions *options)
{
    TestNet *net = test_net_new();
    TestPair *pair = g_new(TestPair, 1);
    TestContext *contexts[2];

    for (size_t i = 0; i < G_N_ELEMENTS(contexts); i++) {
        TestHost *host = test_host_new(net, options->config, options->ram_size);

        host->route = options->route ? *options->route : test_wire;
        test_probe(host);
        contexts[i] = options->extended ?
                      test_extended_new(host, TEST_ALL_FEATURES) :
                      test_context_new(host, options->kernel ||
                                             options->type == RDMA_QP_GSI);
    }
    *pair = connect_contexts(contexts[0], contexts[1], options);
    return pair;
}

TestPair test_pair_add(const TestPair *pair, const TestOptions *options)
{
    return connect_contexts(pair->a->context, pair->b->context, options);
}

void test_pair_free(TestPair *pair)
{
    test_net_free(pair->net);
    g_free(pair);
}

void test_pair_migrate(const TestPair *pair)
{
    test_migrate(pair->a->host);
    test_migrate(pair->b->host);
}

RdmaStatus test_outcome(TestQp *qp)
{
    PvrdmaCqe cqe;

    test_settle_for(qp->host->net, 100 * RDMA_MS);
    g_assert_true(test_cq_take(qp->send_cq, &cqe));
    return cqe.status;
}

RocePacket test_packet(const TestQp *qp, uint8_t opcode, uint32_t psn)
{
    return (RocePacket) {
        .dmac = qp->host->mac,
        .smac = qp->peer->host->mac,
        .dgid = test_gid(qp->host, qp->gid_index),
        .sgid = test_gid(qp->peer->host, qp->gid_index),
        .hop_limit = TEST_HOP_LIMIT,
        .src_port = 0xc000,
        .opcode = opcode,
        .ack_request = true,
        .pkey = RDMA_PKEY_DEFAULT,
        .dest_qpn = qp->qpn,
        .psn = psn & RDMA_PSN_MASK,
        .qkey = qp->type == RDMA_QP_GSI ? RDMA_QKEY_GSI : TEST_QKEY,
        .src_qpn = qp->peer->qpn,
        .addr = qp->mr->start,
        .rkey = qp->mr->key,
        .syndrome = ROCE_ACK_NO_CREDITS,
    };
}

const RocePacket *test_expect_packet(TestHost *host, uint8_t opcode,
                                     uint32_t psn)
{
    const RocePacket *pkt = test_take(host);

    g_assert_cmphex(pkt->opcode, ==, opcode);
    g_assert_cmpuint(pkt->psn, ==, psn & RDMA_PSN_MASK);
    return pkt;
}

void test_expect_ack(TestHost *host, uint8_t syndrome, uint32_t psn)
{
    g_assert_cmphex(test_expect_packet(host, ROCE_ACKNOWLEDGE, psn)->syndrome,
                    ==, syndrome);
}

RdmaCounter test_inject_ack(TestQp *qp, uint8_t syndrome, uint32_t psn)
{
    RocePacket pkt = test_packet(qp, ROCE_ACKNOWLEDGE, psn);

    pkt.syndrome = syndrome;
    return test_inject(qp->host, &pkt);
}
