/*
 * The checks that a packet passes before it reaches a QP, partitions, and what
 * other vendors' adapters send.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "harness/driver.h"

#define UD_SEND (ROCE_UD | ROCE_SEND_ONLY)
#define MAD_SIZE 256
#define UDP (ROCE_ETH_SIZE + ROCE_IPV4_SIZE)
#define BTH (UDP + ROCE_UDP_SIZE)

/* A SEND that @qp would accept, and has a buffer for. */
static RocePacket good_packet(TestQp *qp)
{
    RocePacket pkt = test_packet(qp, qp->type == RDMA_QP_RC ? ROCE_SEND_ONLY
                                                            : UD_SEND,
                                 test_qp_query(qp).rq_psn);

    pkt.payload_len = MAD_SIZE;
    if (!test_ring_count(&qp->rq)) {
        test_post_recv(qp, 1, 0, 1024);
    }
    return pkt;
}

/* The frame is counted under @reason alone, and has no effect on any QP. */
static void expect_frame_dropped(TestHost *host, const TestFrame *frame,
                                 RdmaCounter reason)
{
    RdmaDevice *dev = &host->dev.rdma;
    uint64_t counters[RDMA_COUNTER_COUNT];
    g_autoptr(GBytes) before = NULL;
    g_autoptr(GBytes) after = NULL;
    RdmaPort port = dev->port, changed;
    uint64_t writes;

    test_lose(host, TEST_ALL);
    before = test_save(host);
    writes = host->ram_writes;
    memcpy(counters, dev->counters, sizeof(counters));
    counters[reason]++;

    g_assert_cmpstr(rdma_counter_name(test_frame_receive(host, frame)), ==,
                    rdma_counter_name(reason));
    g_assert_cmpuint(test_sent(host), ==, 0);
    g_assert_cmpuint(host->ram_writes, ==, writes);
    g_assert_cmpmem(dev->counters, sizeof(counters), counters,
                    sizeof(counters));
    /* The port's two counters have tests of their own. */
    changed = dev->port;
    dev->port = port;
    after = test_save(host);
    dev->port = changed;
    g_assert_true(g_bytes_equal(before, after));
}

static void expect_dropped(TestQp *qp, const RocePacket *pkt,
                           RdmaCounter reason)
{
    g_autofree TestFrame *frame = test_frame_new(pkt);

    expect_frame_dropped(qp->host, frame, reason);
}

static PvrdmaCqe expect_received(TestQp *qp, const RocePacket *pkt)
{
    g_assert_cmpint(test_inject(qp->host, pkt), ==, RDMA_ACCEPT);
    return test_expect(qp->recv_cq, 1, RDMA_WC_SUCCESS);
}

static void test_cut_short(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    RocePacket pkt = good_packet(p->b);
    g_autofree TestFrame *frame = test_frame_new(&pkt);

    frame->len--;
    expect_frame_dropped(p->b->host, frame, RDMA_DROP_TRUNCATED);
}

static void test_header_missing(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    RocePacket pkt = test_packet(p->b, ROCE_SEND_ONLY, TEST_PSN);
    g_autofree TestFrame *frame = test_frame_new(&pkt);

    frame->data[BTH] = ROCE_WRITE_ONLY;
    roce_icrc_store(frame->data);
    expect_frame_dropped(p->b->host, frame, RDMA_DROP_TRUNCATED);
}

static void test_pad_missing(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    RocePacket pkt = test_packet(p->b, ROCE_SEND_ONLY, TEST_PSN);
    g_autofree TestFrame *frame = test_frame_new(&pkt);

    frame->data[BTH + 1] |= 0x30;
    roce_icrc_store(frame->data);
    expect_frame_dropped(p->b->host, frame, RDMA_DROP_TRUNCATED);
}

static void test_unknown_opcode(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    RocePacket pkt = test_packet(p->b, 0x1f, TEST_PSN);

    expect_dropped(p->b, &pkt, RDMA_DROP_BAD_OPCODE);
}

static void test_gid_comes_and_goes(void)
{
    for (unsigned index = TEST_GID_IPV6; index <= TEST_GID_IPV4; index++) {
        g_autoptr(TestPair) p = TEST_PAIR(.gid_index = index);
        RocePacket pkt = good_packet(p->b);

        test_bind(p->b->host, index, NULL);
        expect_dropped(p->b, &pkt, RDMA_DROP_UNKNOWN_GID);
        test_bind(p->b->host, 9, &pkt.dgid);
        expect_received(p->b, &pkt);
    }
}

static void test_unknown_group(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD);
    RocePacket pkt = good_packet(p->b);

    pkt.dgid.raw[RDMA_GID_IPV4_OFFSET] = 239;
    pkt.dest_qpn = RDMA_QPN_MULTICAST;
    expect_dropped(p->b, &pkt, RDMA_DROP_UNKNOWN_GROUP);
}

static void test_header_version(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    RocePacket pkt = good_packet(p->b);

    pkt.version = 1;
    expect_dropped(p->b, &pkt, RDMA_DROP_BAD_VERSION);
}

static void test_destination_qp(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD);
    RocePacket pkt = good_packet(p->b);

    pkt.dest_qpn = 0;
    expect_dropped(p->b, &pkt, RDMA_DROP_QP_ZERO);
    pkt.dest_qpn = RDMA_QPN_GSI;
    expect_dropped(p->b, &pkt, RDMA_DROP_UNKNOWN_QP);
    pkt.dest_qpn = RDMA_QPN_MULTICAST;
    expect_dropped(p->b, &pkt, RDMA_DROP_BAD_MULTICAST);
}

static void test_destroyed_qp(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    RocePacket pkt = good_packet(p->b);

    test_handle_command(p->b->host, PVRDMA_CMD_DESTROY_QP, p->b->handle);
    test_pair_add(p, TEST_OPTIONS());
    expect_dropped(p->b, &pkt, RDMA_DROP_UNKNOWN_QP);
}

static void test_transport_fits_qp(void)
{
    static const RdmaQpType types[] = { RDMA_QP_RC, RDMA_QP_UD, RDMA_QP_GSI };

    for (size_t i = 0; i < G_N_ELEMENTS(types); i++) {
        g_autoptr(TestPair) p = TEST_PAIR(.type = types[i]);
        RocePacket pkt = good_packet(p->b);

        pkt.opcode ^= ROCE_UD;
        expect_dropped(p->b, &pkt, RDMA_DROP_WRONG_TRANSPORT);
        pkt.opcode = ROCE_UC | ROCE_SEND_ONLY;
        expect_dropped(p->b, &pkt, RDMA_DROP_WRONG_TRANSPORT);
    }
}

static void test_request_needs_responder(void)
{
    for (RdmaQpState state = RDMA_QPS_RESET; state <= RDMA_QPS_RTS; state++) {
        g_autoptr(TestPair) p = TEST_PAIR(.state = state);
        RocePacket pkt = good_packet(p->b);

        if (state >= RDMA_QPS_RTR) {
            expect_received(p->b, &pkt);
            test_qp_move(p->b, RDMA_QPS_ERR);
        }
        expect_dropped(p->b, &pkt, RDMA_DROP_QP_STATE);
    }
}

static void test_response_needs_requester(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.state = RDMA_QPS_RTR);
    RocePacket pkt = test_packet(p->b, ROCE_ACKNOWLEDGE, TEST_PSN);

    expect_dropped(p->b, &pkt, RDMA_DROP_QP_STATE);
}

static void test_connection_addresses(void)
{
    for (unsigned index = TEST_GID_IPV6; index <= TEST_GID_IPV4; index++) {
        g_autoptr(TestPair) p = TEST_PAIR(.gid_index = index);
        RocePacket stranger = good_packet(p->b), to_other = stranger;

        stranger.sgid.raw[15] = 99;
        expect_dropped(p->b, &stranger, RDMA_DROP_WRONG_ADDRESS);
        to_other.dgid.raw[15] = 99;
        test_bind(p->b->host, 2, &to_other.dgid);
        expect_dropped(p->b, &to_other, RDMA_DROP_WRONG_ADDRESS);
    }
}

static void test_forged_source_mac(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    RocePacket pkt = good_packet(p->b);
    g_autofree TestFrame *frame = test_frame_new(&pkt);
    RoceFrame forged = { frame->data, frame->len, .sender = &pkt.dmac };

    g_assert_cmpint(roce_receive(&p->b->host->dev.rdma, &forged), ==,
                    RDMA_DROP_BAD_SOURCE_MAC);
    g_assert_cmpuint(test_completions(p->b->recv_cq), ==, 0);
}

static TestPair *partitioned_pair(RdmaQpType type, uint16_t pkey_index)
{
    static char pkeys[] = "0x8001:0x0002:0xffff:0x0003:0x8003";
    PvrdmaConfig config = test_config();

    config.pkeys = pkeys;
    return TEST_PAIR(.config = &config, .type = type, .pkey_index = pkey_index);
}

static void test_pkey_of_qp(void)
{
    static const struct {
        uint16_t index;
        uint16_t pkey;
        bool matches;
    } cases[] = {
        { 0, 0x8001, true }, { 0, 0x0001, true }, { 1, 0x8002, true },
        { 1, 0x0002, false }, { 0, 0xffff, false }, { 0, 0x8000, false },
    };

    for (size_t i = 0; i < 2 * G_N_ELEMENTS(cases); i++) {
        g_autoptr(TestPair) p = partitioned_pair(i % 2 ? RDMA_QP_UD
                                                       : RDMA_QP_RC,
                                                 cases[i / 2].index);
        RocePacket pkt = good_packet(p->b);

        pkt.pkey = cases[i / 2].pkey;
        if (cases[i / 2].matches) {
            expect_received(p->b, &pkt);
        } else {
            expect_dropped(p->b, &pkt, RDMA_DROP_BAD_PKEY);
        }
        g_assert_cmpuint(test_query_port(p->b->host).bad_pkeys, ==,
                         !cases[i / 2].matches);
    }
    g_assert_false(rdma_pkey_matches(0x8000, 0x8000));
}

static void test_gsi_reports_pkey_index(void)
{
    static const uint16_t pkeys[] = { 0x0001, 0x8002, 0xffff, 0, 0x8003 };
    g_autoptr(TestPair) p = partitioned_pair(RDMA_QP_GSI, 0);

    for (size_t i = 0; i < G_N_ELEMENTS(pkeys); i++) {
        RocePacket pkt = good_packet(p->b);
        PvrdmaCommand query = { .code = PVRDMA_CMD_QUERY_PKEY,
                                .query = { RDMA_PORT_NUMBER, i } };

        pkt.pkey = pkeys[i];
        if (!pkt.pkey) {
            expect_dropped(p->b, &pkt, RDMA_DROP_BAD_PKEY);
            continue;
        }
        g_assert_cmpuint(expect_received(p->b, &pkt).pkey_index, ==, i);
        g_assert_cmphex(test_command_ok(p->b->host, &query).pkey & 0x7fff, ==,
                        pkt.pkey & 0x7fff);
    }
}

static void test_sent_pkey(void)
{
    g_autoptr(TestPair) rc = partitioned_pair(RDMA_QP_RC, 4);
    g_autoptr(TestPair) ud = partitioned_pair(RDMA_QP_UD, 1);

    TEST_POST(rc->a, RDMA_OP_WRITE);
    test_pass(rc->a->host, 1);
    g_assert_cmphex(test_take(rc->b->host)->pkey, ==, 0x8003);
    TEST_POST(ud->a, RDMA_OP_SEND);
    g_assert_cmphex(test_take(ud->a->host)->pkey, ==, 0x0002);
}

static void test_qkey(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD);
    RocePacket pkt = good_packet(p->b);

    pkt.qkey++;
    expect_dropped(p->b, &pkt, RDMA_DROP_BAD_QKEY);
    g_assert_cmpuint(test_query_port(p->b->host).qkey_violations, ==, 1);
}

static void test_gsi_qkey_is_fixed(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_GSI);
    RocePacket pkt = good_packet(p->b);

    g_assert_cmpuint(test_qp_modify(p->b, &(PvrdmaQpAttr) { .qkey = TEST_QKEY },
                                    RDMA_ATTR_QKEY), ==, 0);
    expect_received(p->b, &pkt);
    pkt.qkey = TEST_QKEY;
    expect_dropped(p->b, &pkt, RDMA_DROP_BAD_QKEY);
}

static void test_port_counters_stop(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD);
    RocePacket bad_pkey = test_packet(p->b, UD_SEND, 0), bad_qkey = bad_pkey;

    bad_pkey.pkey = 1;
    bad_qkey.qkey = 1;
    for (unsigned i = 0; i < UINT16_MAX + 2; i++) {
        test_inject(p->b->host, &bad_pkey);
        test_inject(p->b->host, &bad_qkey);
    }
    g_assert_cmphex(test_query_port(p->b->host).bad_pkeys, ==, 0xffff);
    g_assert_cmphex(test_query_port(p->b->host).qkey_violations, ==, 0xffff);
}

static void test_icrc_on_wire_only(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    RocePacket pkt = good_packet(p->b);
    g_autofree TestFrame *frame = test_frame_new(&pkt);

    frame->data[frame->len - 10] ^= 1;
    expect_frame_dropped(p->b->host, frame, RDMA_DROP_BAD_ICRC);
    frame->has_icrc = false;
    g_assert_cmpint(test_frame_receive(p->b->host, frame), ==, RDMA_ACCEPT);
}

static void test_requests_and_responses_part(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    RocePacket pkt = good_packet(p->b);

    /* Both directions use the same PSN. */
    TEST_POST(p->b, RDMA_OP_WRITE, .id = 2);
    test_lose(p->b->host, 1);
    expect_received(p->b, &pkt);
    g_assert_cmpuint(test_completions(p->b->send_cq), ==, 0);
    test_inject_ack(p->b, ROCE_ACK_NO_CREDITS, TEST_PSN);
    test_expect(p->b->send_cq, 2, RDMA_WC_SUCCESS);
}

static void test_foreign_header_values(void)
{
    static const struct {
        uint8_t offset;
        uint8_t flip;
    } variants[] = {
        { BTH + 1, 0x40 },      /* MigReq */
        { BTH + 4, 0xc0 },      /* FECN and BECN */
        { UDP, 0xc0 },          /* source port 0 */
        { UDP + 6, 0x5a },      /* a checksum */
    };
    g_autoptr(TestPair) p = TEST_PAIR();

    for (size_t i = 0; i < G_N_ELEMENTS(variants); i++) {
        RocePacket pkt = good_packet(p->b);
        g_autofree TestFrame *frame = test_frame_new(&pkt);

        frame->data[variants[i].offset] ^= variants[i].flip;
        roce_icrc_store(frame->data);
        test_frame_receive(p->b->host, frame);
        test_expect(p->b->recv_cq, 1, RDMA_WC_SUCCESS);
    }
}

static void test_foreign_coalesced_ack_with_credits(void)
{
    for (int credits = 0; credits <= ROCE_ACK_NO_CREDITS; credits++) {
        g_autoptr(TestPair) p = TEST_PAIR(.mr_size = 4096);

        for (int i = 0; i < 3; i++) {
            TEST_POST(p->a, RDMA_OP_SEND, .id = i, .length = 2000);
        }
        g_assert_cmpuint(test_lose(p->a->host, TEST_ALL), ==, 6);
        test_inject_ack(p->a, credits, TEST_PSN + 4);
        test_expect(p->a->send_cq, 0, RDMA_WC_SUCCESS);
        test_expect(p->a->send_cq, 1, RDMA_WC_SUCCESS);
        g_assert_cmpuint(test_completions(p->a->send_cq), ==, 0);
    }
}

static void test_foreign_cnp_slows_sender(void)
{
    g_autoptr(TestPair) free_running = TEST_PAIR(.mtu = RDMA_MTU_256);
    g_autoptr(TestPair) p = TEST_PAIR(.mtu = RDMA_MTU_256);
    RocePacket cnp = test_packet(p->a, ROCE_CNP, 0);

    g_assert_cmpint(test_inject(p->a->host, &cnp), ==, RDMA_ACCEPT);
    g_assert_cmpuint(test_counter(p->a->host, RDMA_CNPS_RECEIVED), ==, 1);
    TEST_POST(free_running->a, RDMA_OP_WRITE, .length = 65536);
    TEST_POST(p->a, RDMA_OP_WRITE, .length = 65536);
    g_assert_cmpuint(test_sent(p->a->host), <,
                     test_sent(free_running->a->host));
    test_settle(p->net);
    test_expect(p->a->send_cq, 0, RDMA_WC_SUCCESS);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/receive/cut-short", test_cut_short);
    g_test_add_func("/receive/header-missing", test_header_missing);
    g_test_add_func("/receive/pad-missing", test_pad_missing);
    g_test_add_func("/receive/unknown-opcode", test_unknown_opcode);
    g_test_add_func("/receive/gid-comes-and-goes", test_gid_comes_and_goes);
    g_test_add_func("/receive/unknown-group", test_unknown_group);
    g_test_add_func("/receive/header-version", test_header_version);
    g_test_add_func("/receive/destination-qp", test_destination_qp);
    g_test_add_func("/receive/destroyed-qp", test_destroyed_qp);
    g_test_add_func("/receive/transport-fits-qp", test_transport_fits_qp);
    g_test_add_func("/receive/request-needs-responder",
                    test_request_needs_responder);
    g_test_add_func("/receive/response-needs-requester",
                    test_response_needs_requester);
    g_test_add_func("/receive/connection-addresses", test_connection_addresses);
    g_test_add_func("/receive/forged-source-mac", test_forged_source_mac);
    g_test_add_func("/receive/pkey-of-qp", test_pkey_of_qp);
    g_test_add_func("/receive/gsi-reports-pkey-index",
                    test_gsi_reports_pkey_index);
    g_test_add_func("/receive/sent-pkey", test_sent_pkey);
    g_test_add_func("/receive/qkey", test_qkey);
    g_test_add_func("/receive/gsi-qkey-is-fixed", test_gsi_qkey_is_fixed);
    g_test_add_func("/receive/port-counters-stop", test_port_counters_stop);
    g_test_add_func("/receive/icrc-on-wire-only", test_icrc_on_wire_only);
    g_test_add_func("/receive/requests-and-responses-part",
                    test_requests_and_responses_part);
    g_test_add_func("/receive/foreign-header-values",
                    test_foreign_header_values);
    g_test_add_func("/receive/foreign-coalesced-ack-with-credits",
                    test_foreign_coalesced_ack_with_credits);
    g_test_add_func("/receive/foreign-cnp-slows-sender",
                    test_foreign_cnp_slows_sender);
    return g_test_run();
}
