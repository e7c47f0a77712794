/*
 * UD and GSI QPs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "harness/driver.h"

#define MAD_SIZE 256

/* Sends 100 bytes, and returns the receive's completion and GRH. */
static PvrdmaCqe exchange(TestPair *p, RdmaOpcode opcode, uint8_t *grh)
{
    PvrdmaCqe cqe;

    test_mr_fill(p->a->mr, 0, 100, 1);
    test_mr_fill(p->b->mr, 0, RDMA_GRH_SIZE, 2);
    test_post_recv(p->b, 1, 0, RDMA_GRH_SIZE + 100);
    TEST_POST(p->a, opcode, .length = 100, .imm = 7)->ud.av.class_and_flow =
        0x6a << 20 | 0x12345;
    test_expect(p->a->send_cq, 0, RDMA_WC_SUCCESS);
    test_settle(p->net);
    cqe = test_expect(p->b->recv_cq, 1, RDMA_WC_SUCCESS);
    g_assert_cmpuint(cqe.byte_len, ==, RDMA_GRH_SIZE + 100);
    g_assert_cmpuint(cqe.src_qpn, ==, p->a->qpn);
    g_assert_true(test_mr_holds(p->b->mr, RDMA_GRH_SIZE, 100, 1));
    test_mr_get(p->b->mr, 0, grh, RDMA_GRH_SIZE);
    return cqe;
}

static void test_ipv4_header(void)
{
    static const uint8_t want[RDMA_GRH_SIZE] = {
        [20] = 0x45, 0x6a, 0, 152, 0, 0, 0x40, 0, TEST_HOP_LIMIT, 17, 0xb5,
        0xe7, 192, 0, 2, 1, 192, 0, 2, 2,
    };
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD);
    uint8_t grh[RDMA_GRH_SIZE];
    PvrdmaCqe cqe = exchange(p, RDMA_OP_SEND, grh);

    g_assert_cmpmem(grh, sizeof(grh), want, sizeof(want));
    g_assert_cmphex(cqe.flags, ==, PVRDMA_WC_GRH);
    g_assert_cmpuint(cqe.sl, ==, 2);
}

static void test_ipv6_header(void)
{
    static const uint8_t want[RDMA_GRH_SIZE] = {
        0x66, 0xa1, 0x23, 0x45, 0, 136, 17, TEST_HOP_LIMIT,
        0xfe, 0x80, [23] = 1, 0xfe, 0x80, [39] = 2,
    };
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD,
                                      .gid_index = TEST_GID_IPV6);
    uint8_t grh[RDMA_GRH_SIZE];
    PvrdmaCqe cqe = exchange(p, RDMA_OP_SEND_IMM, grh);

    g_assert_cmpmem(grh, sizeof(grh), want, sizeof(want));
    g_assert_cmphex(cqe.flags, ==, PVRDMA_WC_GRH | PVRDMA_WC_IMM);
    g_assert_cmpuint(GUINT32_FROM_BE(cqe.imm), ==, 7);
    g_assert_cmpuint(cqe.sl, ==, 0);
}

static void test_kernel_learns_ip_version(void)
{
    for (unsigned index = TEST_GID_IPV6; index <= TEST_GID_IPV4; index++) {
        g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD, .kernel = true,
                                          .gid_index = index);
        uint8_t grh[RDMA_GRH_SIZE];
        PvrdmaCqe cqe = exchange(p, RDMA_OP_SEND, grh);

        g_assert_cmphex(cqe.flags, ==, PVRDMA_WC_GRH | PVRDMA_WC_NETWORK_TYPE);
        g_assert_cmpuint(cqe.network_type, ==, index == TEST_GID_IPV4 ?
                         PVRDMA_NETWORK_IPV4 : PVRDMA_NETWORK_IPV6);
        g_assert_cmpuint(cqe.sl, ==, 0);
    }
}

static void test_controlled_qkey(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD);

    TEST_POST(p->a, RDMA_OP_SEND)->ud.qkey = 5;
    TEST_POST(p->a, RDMA_OP_SEND)->ud.qkey = 0x80000005;
    g_assert_cmphex(test_take(p->a->host)->qkey, ==, 5);
    g_assert_cmphex(test_take(p->a->host)->qkey, ==, TEST_QKEY);
}

static void test_length_follows_ethernet_mtu(void)
{
    static const uint32_t limits[][2] = {
        { 1500, 1024 }, { 4191, 2048 }, { 4192, 4096 }, { 9000, 4096 },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(limits); i++) {
        g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD);
        TestHost *host = p->a->host;

        rdma_device_set_ethernet(&host->dev.rdma, &host->mac, limits[i][0],
                                 true);
        g_assert_cmpuint(rdma_mtu_bytes(test_query_port(host).active_mtu), ==,
                         limits[i][1]);
        TEST_POST(p->a, RDMA_OP_SEND, .length = limits[i][1]);
        TEST_POST(p->a, RDMA_OP_SEND, .length = limits[i][1] + 1);
        test_expect(p->a->send_cq, 0, RDMA_WC_SUCCESS);
        test_expect(p->a->send_cq, 0, RDMA_WC_LOC_LEN_ERR);
    }
}

static void test_bad_requests(void)
{
    enum { OPCODE, PORT, FREE_GID, GID_FAMILY, CASES };

    for (int fault = 0; fault < CASES; fault++) {
        g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD);
        PvrdmaSendWqe *wqe = TEST_POST(p->a, fault == OPCODE ? RDMA_OP_WRITE
                                                             : RDMA_OP_SEND);

        wqe->ud.av.port_and_pd += fault == PORT ? 1 << 24 : 0;
        wqe->ud.av.sgid_index += (fault == FREE_GID) - (fault == GID_FAMILY);
        test_expect(p->a->send_cq, 0, RDMA_WC_LOC_QP_OP_ERR);
        g_assert_cmpuint(test_sent(p->a->host), ==, 0);
    }
}

static void test_send_error_spares_receives(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD);
    uint8_t grh[RDMA_GRH_SIZE];

    TEST_POST(p->b, RDMA_OP_SEND, .id = 1, .offset = 65536, .length = 1);
    TEST_POST(p->b, RDMA_OP_SEND, .id = 2);
    test_expect(p->b->send_cq, 1, RDMA_WC_LOC_PROT_ERR);
    test_expect(p->b->send_cq, 2, RDMA_WC_FLUSH_ERR);
    g_assert_cmpuint(test_qp_query(p->b).state, ==, RDMA_QPS_SQE);
    exchange(p, RDMA_OP_SEND, grh);

    test_qp_move(p->b, RDMA_QPS_RTS);
    TEST_POST(p->b, RDMA_OP_SEND, .id = 3);
    test_expect(p->b->send_cq, 3, RDMA_WC_SUCCESS);
}

static void test_no_buffer(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD);

    TEST_POST(p->a, RDMA_OP_SEND);
    test_pass(p->a->host, 1);
    g_assert_cmpuint(test_counter(p->b->host, RDMA_DROP_NO_BUFFER), ==, 1);
    g_assert_cmpuint(test_sent(p->b->host), ==, 0);
}

static void test_long_packet_keeps_buffer(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD);

    test_post_recv(p->b, 1, 0, RDMA_GRH_SIZE + 8);
    TEST_POST(p->a, RDMA_OP_SEND, .length = 9);
    TEST_POST(p->a, RDMA_OP_SEND, .length = 8);
    test_settle(p->net);
    g_assert_cmpuint(test_counter(p->b->host, RDMA_DROP_BUFFER_TOO_SMALL), ==,
                     1);
    g_assert_cmpuint(test_expect(p->b->recv_cq, 1, 0).byte_len, ==,
                     RDMA_GRH_SIZE + 8);
}

static void test_buffer_without_room_for_the_grh(void)
{
    for (int with_srq = 0; with_srq < 2; with_srq++) {
        g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD,
                                          .with_srq = with_srq);

        test_post_recv(p->b, 1, 0, RDMA_GRH_SIZE - 1);
        test_post_recv(p->b, 2, 0, 0);
        test_post_recv(p->b, 3, 0, RDMA_GRH_SIZE + 8);
        TEST_POST(p->a, RDMA_OP_SEND, .length = 8);
        test_settle(p->net);
        test_expect(p->b->recv_cq, 1, RDMA_WC_LOC_LEN_ERR);
        test_expect(p->b->recv_cq, 2, RDMA_WC_LOC_LEN_ERR);
        test_expect(p->b->recv_cq, 3, RDMA_WC_SUCCESS);
        g_assert_cmpuint(test_qp_query(p->b).state, ==, RDMA_QPS_RTS);
    }
}

static void test_long_packet_leaves_buffer_in_srq(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD, .with_srq = true);

    test_post_recv(p->b, 1, 0, RDMA_GRH_SIZE + 8);
    TEST_POST(p->a, RDMA_OP_SEND, .length = 9);
    test_settle(p->net);
    g_assert_cmpuint(test_ring_count(&p->b->srq->ring), ==, 1);
}

static void test_full_link_loses_nothing(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD, .depth = 64);

    p->a->host->capacity = 20;
    for (int i = 0; i < 64; i++) {
        test_post_recv(p->b, i, 0, RDMA_GRH_SIZE);
        TEST_POST(p->a, RDMA_OP_SEND, .id = i);
    }
    g_assert_cmpuint(test_completions(p->a->send_cq), ==, 20);
    test_settle(p->net);
    g_assert_cmpuint(test_completions(p->b->recv_cq), ==, 64);
}

static void test_gsi_takes_only_mads(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_GSI);

    g_assert_cmpuint(p->b->qpn, ==, RDMA_QPN_GSI);
    test_post_recv(p->b, 1, 0, 1000);
    TEST_POST(p->a, RDMA_OP_SEND, .length = MAD_SIZE - 1);
    TEST_POST(p->a, RDMA_OP_SEND, .length = MAD_SIZE + 1);
    TEST_POST(p->a, RDMA_OP_SEND, .length = MAD_SIZE);
    test_settle(p->net);
    g_assert_cmpuint(test_counter(p->b->host, RDMA_DROP_BAD_LENGTH), ==, 2);
    g_assert_cmpuint(test_expect(p->b->recv_cq, 1, 0).byte_len, ==,
                     RDMA_GRH_SIZE + MAD_SIZE);
}

static void test_bad_receive_key(void)
{
    for (int gsi = 0; gsi < 2; gsi++) {
        g_autoptr(TestPair) p = TEST_PAIR(.type = gsi ? RDMA_QP_GSI
                                                      : RDMA_QP_UD);

        p->b->mr->key++;
        test_post_recv(p->b, 1, 0, 1000);
        TEST_POST(p->a, RDMA_OP_SEND, .length = MAD_SIZE);
        test_settle(p->net);
        test_expect(p->b->recv_cq, 1, RDMA_WC_LOC_PROT_ERR);
        g_assert_cmpuint(test_qp_query(p->b).state, ==,
                         gsi ? RDMA_QPS_RTS : RDMA_QPS_ERR);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/datagram/ipv4-header", test_ipv4_header);
    g_test_add_func("/datagram/ipv6-header", test_ipv6_header);
    g_test_add_func("/datagram/kernel-learns-ip-version",
                    test_kernel_learns_ip_version);
    g_test_add_func("/datagram/controlled-qkey", test_controlled_qkey);
    g_test_add_func("/datagram/length-follows-ethernet-mtu",
                    test_length_follows_ethernet_mtu);
    g_test_add_func("/datagram/bad-requests", test_bad_requests);
    g_test_add_func("/datagram/send-error-spares-receives",
                    test_send_error_spares_receives);
    g_test_add_func("/datagram/no-buffer", test_no_buffer);
    g_test_add_func("/datagram/long-packet-keeps-buffer",
                    test_long_packet_keeps_buffer);
    g_test_add_func("/datagram/long-packet-leaves-buffer-in-srq",
                    test_long_packet_leaves_buffer_in_srq);
    g_test_add_func("/datagram/full-link-loses-nothing",
                    test_full_link_loses_nothing);
    g_test_add_func("/datagram/gsi-takes-only-mads", test_gsi_takes_only_mads);
    g_test_add_func("/datagram/bad-receive-key", test_bad_receive_key);
    g_test_add_func("/datagram/buffer-without-room-for-the-grh",
                    test_buffer_without_room_for_the_grh);
    return g_test_run();
}
