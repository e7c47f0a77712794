/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * verbs-cases: unreliable datagrams and their headers.
 */

#include "verbs-cases.h"

#include <netinet/ip.h>
#include <netinet/ip6.h>

#define GRH_SIZE        40
#define USE_OWN_QKEY    0x80000000

static void send_datagram(Pair *p, uint32_t length, uint32_t qkey)
{
    Request r = request_new(p, IBV_WR_SEND_WITH_IMM, length);
    struct ibv_ah *ah = ibv_create_ah(p->pd, &p->a.attr.ah_attr);

    g_assert_nonnull(ah);
    r.wr.imm_data = htobe32(length);
    r.wr.wr.ud.ah = ah;
    r.wr.wr.ud.remote_qpn = p->b.qp->qp_num;
    r.wr.wr.ud.remote_qkey = qkey;
    post(&p->a, r);
    expect_completion(&p->a, IBV_WC_SUCCESS);
    assert_ok(ibv_destroy_ah(ah));
}

static struct ibv_wc expect_datagram(Pair *p, uint32_t length)
{
    struct ibv_wc wc = expect_completion(&p->b, IBV_WC_SUCCESS);

    g_assert_cmphex(wc.wc_flags, ==, IBV_WC_GRH | IBV_WC_WITH_IMM);
    g_assert_cmpuint(be32toh(wc.imm_data), ==, length);
    g_assert_cmpuint(wc.src_qp, ==, p->a.qp->qp_num);
    g_assert_cmpmem(p->b.buffer + GRH_SIZE, wc.byte_len - GRH_SIZE,
                    p->a.buffer, length);
    return wc;
}

static void test_header_names_the_sender(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .datagram = true });
    struct ibv_global_route *sent = &p->a.attr.ah_attr.grh;
    struct ibv_ah_attr reply;
    struct ibv_wc wc;
    struct iphdr ip;

    sent->traffic_class = 0x6a;
    sent->hop_limit = 33;
    post_receive(&p->b, 1, 4096);
    send_datagram(p, 101, QKEY);
    wc = expect_datagram(p, 101);

    memcpy(&ip, p->b.buffer + GRH_SIZE - sizeof(ip), sizeof(ip));
    g_assert_cmphex(ip.tos, ==, sent->traffic_class);
    g_assert_cmpuint(ip.ttl, ==, sent->hop_limit);
    assert_ok(ibv_init_ah_from_wc(p->context, PORT, &wc, (void *)p->b.buffer,
                                  &reply));
    g_assert_cmpmem(&reply.grh.dgid, 16, &sent->dgid, 16);
}

static uint32_t qkey_violations(Pair *p)
{
    struct ibv_port_attr port;

    assert_ok(ibv_query_port(p->context, PORT, &port));
    return port.qkey_viol_cntr;
}

static void test_wrong_qkey_is_counted(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .datagram = true });
    uint32_t before = qkey_violations(p);

    post_receive(&p->b, 1, 4096);
    send_datagram(p, 10, QKEY + 1);
    send_datagram(p, 20, QKEY);
    expect_datagram(p, 20);
    g_assert_cmpuint(qkey_violations(p), ==, before + 1);
}

static void test_high_bit_selects_own_qkey(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .datagram = true });

    post_receive(&p->b, 1, 4096);
    send_datagram(p, 10, USE_OWN_QKEY);
    expect_datagram(p, 10);
}

static void test_receive_without_room_for_the_grh(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .datagram = true });

    post_receive(&p->b, 1, GRH_SIZE - 1);
    post_receive(&p->b, 2, GRH_SIZE + 8);
    send_datagram(p, 8, QKEY);
    g_assert_cmpuint(expect_completion(&p->b, IBV_WC_LOC_LEN_ERR).wr_id, ==, 1);
    g_assert_cmpuint(expect_datagram(p, 8).wr_id, ==, 2);
}

/* UCX sets all of the label's bits, and looks for the IP version in sl. */
static void test_flow_label_spares_the_class(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .datagram = true });
    struct iphdr ip;

    p->a.attr.ah_attr.grh.traffic_class = 0x6a;
    p->a.attr.ah_attr.grh.flow_label = UINT32_MAX;
    post_receive(&p->b, 1, PAGE);
    send_datagram(p, 8, QKEY);
    g_assert_cmpuint(expect_datagram(p, 8).sl, ==, 2);
    memcpy(&ip, p->b.buffer + GRH_SIZE - sizeof(ip), sizeof(ip));
    g_assert_cmphex(ip.tos, ==, 0x6a);
}

static void test_between_global_addresses(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .datagram = true });
    struct ibv_global_route *route = &p->a.attr.ah_attr.grh;
    struct ibv_gid_entry table[64], global[G_N_ELEMENTS(table)];
    ssize_t size = ibv_query_gid_table(p->context, table, G_N_ELEMENTS(table),
                                       0);
    int count = 0;

    for (ssize_t i = 0; i < size; i++) {
        if (table[i].gid.raw[0] == 0xfd) {
            global[count++] = table[i];
        }
    }
    g_assert_cmpint(count, >=, 2);
    for (int i = 0; i < count * count; i++) {
        const struct ibv_gid_entry *from = &global[i / count];
        struct ip6_hdr ip;

        route->sgid_index = from->gid_index;
        route->dgid = global[i % count].gid;
        post_receive(&p->b, i, PAGE);
        send_datagram(p, 100 + i, QKEY);
        expect_datagram(p, 100 + i);
        memcpy(&ip, p->b.buffer, sizeof(ip));
        g_assert_cmpmem(&ip.ip6_src, 16, &from->gid, 16);
        g_assert_cmpmem(&ip.ip6_dst, 16, &route->dgid, 16);
    }
}

void add_datagram_cases(void)
{
    g_test_add_func("/two-ipv6-addresses", test_between_global_addresses);
    g_test_add_func("/ours/flow-label", test_flow_label_spares_the_class);
    g_test_add_func("/datagram/no-room-for-the-grh",
                    test_receive_without_room_for_the_grh);
    g_test_add_func("/datagram/header", test_header_names_the_sender);
    g_test_add_func("/datagram/wrong-qkey", test_wrong_qkey_is_counted);
    g_test_add_func("/datagram/own-qkey", test_high_bit_selects_own_qkey);
}
