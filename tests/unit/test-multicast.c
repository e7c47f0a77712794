/*
 * Multicast: membership requests in both forms, and delivery to a group.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/multicast.h"
#include "harness/driver.h"

#define FULL_MASK (RDMA_MC_BASIC | RDMA_MC_CREATE)
#define ANSWER_OFFSET 1024
#define MAD_MASK_OFFSET 48
#define MAD_RECORD_OFFSET 56

static const RdmaGid group_gid = { { [10] = 0xff, 0xff, 239, 129, 2, 3 } };

static RdmaDevice *device_of(const TestQp *qp)
{
    return &qp->host->dev.rdma;
}

static RdmaMcRecord record_for(const TestQp *qp)
{
    return (RdmaMcRecord) {
        .mgid = group_gid, .port_gid = test_gid(qp->host, TEST_GID_IPV4),
        .qkey = TEST_QKEY, .pkey = 0x7fff, .sl = 3,
        .join_state = RDMA_JOIN_FULL,
    };
}

static uint16_t join(const TestQp *qp, uint64_t mask, RdmaMcRecord record)
{
    return rdma_group_join(device_of(qp), mask, &record, NULL);
}

static uint16_t leave(const TestQp *qp, RdmaMcRecord record)
{
    return rdma_group_leave(device_of(qp), RDMA_MC_BASIC, &record, NULL);
}

static RdmaGroup *group_of(const TestQp *qp)
{
    return rdma_group_find(device_of(qp), &group_gid);
}

static bool set_attached(const TestQp *qp, bool attached)
{
    return rdma_group_set_attached(device_of(qp), qp->qpn, &group_gid, attached,
                                   NULL);
}

static RocePacket group_packet(const TestQp *qp)
{
    RocePacket pkt = test_packet(qp, ROCE_UD | ROCE_SEND_ONLY, 0);

    pkt.dgid = group_gid;
    pkt.dest_qpn = RDMA_QPN_MULTICAST;
    return pkt;
}

/* Sends @message to @qpn at our own address; the answer replaces it. */
static void ask(TestQp *qp, uint32_t qpn, void *message, uint32_t len)
{
    PvrdmaSendWqe *wqe;

    test_mr_put(qp->mr, 0, message, len);
    test_post_recv(qp, 1, ANSWER_OFFSET, RDMA_GRH_SIZE + len);
    wqe = TEST_POST(qp, RDMA_OP_SEND, .length = len);
    wqe->ud.qpn = qpn;
    memcpy(wqe->ud.av.dgid, test_gid(qp->host, qp->gid_index).raw,
           sizeof(RdmaGid));
    test_expect(qp->send_cq, 0, RDMA_WC_SUCCESS);
    test_expect(qp->recv_cq, 1, RDMA_WC_SUCCESS);
    g_assert_cmpuint(test_sent(qp->host), ==, 0);
    test_mr_get(qp->mr, ANSWER_OFFSET + RDMA_GRH_SIZE, message, len);
}

static RdmaAttachMessage attach_message(const TestQp *qp, uint8_t method)
{
    RdmaGid port_gid = test_gid(qp->host, TEST_GID_IPV4);
    RdmaAttachMessage m = {
        .magic = "PVMC", .version = 1, .method = method,
        .record = { .pkey = { 0xff, 0xff }, .scope_and_state = RDMA_JOIN_FULL },
    };

    rdma_put_be32(m.qpn, qp->qpn);
    rdma_put_be32(m.mask, method == RDMA_SA_SET ? FULL_MASK : RDMA_MC_BASIC);
    memcpy(m.record.mgid, &group_gid, sizeof(group_gid));
    memcpy(m.record.port_gid, &port_gid, sizeof(port_gid));
    return m;
}

static uint16_t ask_attach(TestQp *sender, RdmaAttachMessage m)
{
    ask(sender, RDMA_ATTACH_QPN, &m, sizeof(m));
    return rdma_get_be16(m.status);
}

static void test_unknown_group_is_dropped(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD);
    RocePacket pkt = group_packet(p->b);

    test_post_recv(p->b, 1, 0, RDMA_GRH_SIZE);
    g_assert_true(set_attached(p->b, true));
    pkt.dgid.raw[15]++;
    g_assert_cmpint(test_inject(p->b->host, &pkt), ==, RDMA_DROP_UNKNOWN_GROUP);
    pkt.dgid = group_gid;
    pkt.dest_qpn = p->b->qpn;
    g_assert_cmpint(test_inject(p->b->host, &pkt), ==, RDMA_DROP_BAD_MULTICAST);
    g_assert_cmpuint(test_completions(p->b->recv_cq), ==, 0);
}

static void test_sends_to_the_group_mac(void)
{
    static const RdmaMac want = { { 0x01, 0x00, 0x5e, 0x01, 2, 3 } };
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD);

    memcpy(TEST_POST(p->a, RDMA_OP_SEND, .length = 1)->ud.av.dgid, &group_gid,
           sizeof(group_gid));
    g_assert_true(rdma_mac_equal(&test_take(p->a->host)->dmac, &want));
}

static void test_each_qp_has_its_own_checks(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD);
    const TestOptions *ud = TEST_OPTIONS(.type = RDMA_QP_UD);
    TestQp *empty = test_pair_add(p, ud).b, *failed = test_pair_add(p, ud).b;
    TestQp *other_key = test_pair_add(p, ud).b, *good = test_pair_add(p, ud).b;
    TestQp *qps[] = { empty, failed, p->b, other_key, good, good };
    RocePacket pkt = group_packet(p->b);
    TestHost *host = p->b->host;

    g_assert_cmpuint(test_qp_move(failed, RDMA_QPS_ERR), ==, 0);
    g_assert_cmpuint(test_qp_modify(other_key, &(PvrdmaQpAttr) { .qkey = 1 },
                                    RDMA_ATTR_QKEY), ==, 0);
    for (size_t i = 0; i < G_N_ELEMENTS(qps); i++) {
        g_assert_true(set_attached(qps[i], true));
        if (i >= 2) {
            test_post_recv(qps[i], 1, 0, RDMA_GRH_SIZE);
        }
    }
    test_inject(host, &pkt);
    g_assert_cmpuint(test_completions(p->b->recv_cq), ==, 1);
    g_assert_cmpuint(test_completions(good->recv_cq), ==, 1);
    g_assert_cmpuint(test_completions(other_key->recv_cq), ==, 0);
    g_assert_cmpuint(test_counter(host, RDMA_DROP_NO_BUFFER), ==, 1);
    g_assert_cmpuint(test_counter(host, RDMA_DROP_QP_STATE), ==, 1);
    g_assert_cmpuint(test_query_port(host).qkey_violations, ==, 1);

    pkt.pkey = 0x8001;
    test_inject(host, &pkt);
    g_assert_cmpuint(test_query_port(host).bad_pkeys, ==, 4);
}

static void test_each_mask_bit_is_needed(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD);
    RdmaMcRecord record = record_for(p->a);

    for (uint64_t bits = FULL_MASK; bits; bits &= bits - 1) {
        g_assert_cmphex(join(p->a, FULL_MASK & ~(bits & -bits), record), ==,
                        RDMA_SA_INSUFFICIENT);
        g_assert_null(group_of(p->a));
    }
    g_assert_cmphex(join(p->a, FULL_MASK, record), ==, RDMA_SA_OK);
    for (uint64_t bits = RDMA_MC_BASIC; bits; bits &= bits - 1) {
        uint64_t mask = RDMA_MC_BASIC & ~(bits & -bits);

        g_assert_cmphex(join(p->a, mask, record), ==, RDMA_SA_INSUFFICIENT);
        g_assert_cmphex(rdma_group_leave(device_of(p->a), mask, &record, NULL),
                        ==, RDMA_SA_INSUFFICIENT);
    }
}

static void test_basic_join_returns_the_values(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD);
    RdmaMcRecord record = record_for(p->a);
    RdmaMcRecord basic = { group_gid, test_gid(p->a->host, TEST_GID_IPV6),
                           .join_state = RDMA_JOIN_NON_MEMBER };

    /* The fastest rate below 40 Gb/s, and an MTU of exactly 512. */
    record.rate = 1 << 6 | 7;
    record.mtu = RDMA_MTU_512;
    g_assert_cmphex(join(p->a, FULL_MASK | RDMA_MC_RATE | RDMA_MC_MTU |
                               RDMA_MC_RATE_SELECTOR, record), ==, RDMA_SA_OK);
    g_assert_cmphex(rdma_group_join(device_of(p->a), RDMA_MC_BASIC, &basic,
                                    NULL), ==, RDMA_SA_OK);
    g_assert_cmphex(basic.qkey, ==, TEST_QKEY);
    g_assert_cmphex(basic.pkey, ==, 0xffff);
    g_assert_cmpuint(basic.sl, ==, 3);
    g_assert_cmphex(basic.rate, ==, 2 << 6 | 4);
    g_assert_cmphex(basic.mtu, ==, 2 << 6 | RDMA_MTU_512);
}

static void test_disagreeing_fields_fail(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD);
    RdmaMcRecord other = {
        group_gid, test_gid(p->a->host, TEST_GID_IPV6), .qkey = 1,
        .flow_label = 1, .mlid = 1, .pkey = 1, .mtu = 1, .rate = 2,
        .lifetime = 1, .traffic_class = 1, .sl = 1, .hop_limit = 9, .scope = 1,
        .join_state = RDMA_JOIN_FULL, .proxy = true,
    };
    uint64_t selectors = RDMA_MC_MTU_SELECTOR | RDMA_MC_RATE_SELECTOR |
                         RDMA_MC_LIFETIME_SELECTOR;

    g_assert_cmphex(join(p->a, FULL_MASK, record_for(p->a)), ==, RDMA_SA_OK);
    for (uint64_t bit = 1; bit <= RDMA_MC_PROXY; bit <<= 1) {
        if (!(bit & (RDMA_MC_BASIC | selectors))) {
            g_assert_cmphex(join(p->a, RDMA_MC_BASIC | bit, other), ==,
                            RDMA_SA_INVALID);
        }
    }
    g_assert_cmpuint(group_of(p->a)->members->len, ==, 1);
}

static void test_bad_records_make_no_group(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD);
    RdmaMcRecord good = record_for(p->a), bad = good;

    bad.mgid = good.port_gid;
    g_assert_cmphex(join(p->a, FULL_MASK, bad), ==, RDMA_SA_INVALID_GID);
    bad = good;
    bad.port_gid = test_gid(p->b->host, TEST_GID_IPV4);
    g_assert_cmphex(join(p->a, FULL_MASK, bad), ==, RDMA_SA_INVALID_GID);
    bad = good;
    bad.pkey = 0x8001;
    g_assert_cmphex(join(p->a, FULL_MASK, bad), ==, RDMA_SA_INVALID);
    bad = good;
    bad.join_state = RDMA_JOIN_SEND_ONLY;
    g_assert_cmphex(join(p->a, FULL_MASK, bad), ==, RDMA_SA_INVALID);
    bad = good;
    bad.mtu = RDMA_MTU_4096 + 1;
    g_assert_cmphex(join(p->a, FULL_MASK | RDMA_MC_MTU, bad), ==,
                    RDMA_SA_INVALID);
    g_assert_null(rdma_group_next(device_of(p->a), NULL));
}

static void test_group_goes_with_last_full_member(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD);
    RdmaMcRecord first = record_for(p->a), second = first, listener = first;

    second.port_gid = test_gid(p->a->host, TEST_GID_IPV6);
    listener.join_state = RDMA_JOIN_NON_MEMBER;
    g_assert_cmphex(join(p->a, FULL_MASK, first), ==, RDMA_SA_OK);
    g_assert_cmphex(join(p->a, RDMA_MC_BASIC, second), ==, RDMA_SA_OK);
    g_assert_cmphex(join(p->a, RDMA_MC_BASIC, listener), ==, RDMA_SA_OK);

    g_assert_cmphex(leave(p->a, first), ==, RDMA_SA_OK);
    g_assert_cmphex(leave(p->a, first), ==, RDMA_SA_INVALID);
    g_assert_nonnull(group_of(p->a));
    g_assert_cmphex(leave(p->a, second), ==, RDMA_SA_OK);
    g_assert_null(group_of(p->a));
}

static void test_limits(void)
{
    PvrdmaConfig config = test_config();
    const TestOptions *ud = TEST_OPTIONS(.type = RDMA_QP_UD, .config = &config);
    g_autoptr(TestPair) p = NULL;
    RdmaMcRecord record;

    config.limits.handles[RDMA_KIND_QP] = 128;
    p = test_pair_new(ud);
    for (int i = 0; i <= 64; i++) {
        TestQp *qp = test_qp_new(p->a->context,
                                 TEST_OPTIONS(.type = RDMA_QP_UD,
                                              .cq = p->a->recv_cq,
                                              .mr = p->a->mr));

        g_assert_cmpint(set_attached(qp, true), ==, i < 64);
    }
    record = record_for(p->b);
    for (int i = 0; i <= 8192; i++) {
        rdma_put_be16(record.mgid.raw + 14, i);
        g_assert_cmphex(join(p->b, FULL_MASK, record), ==,
                        i < 8192 ? RDMA_SA_OK : RDMA_SA_NO_RESOURCES);
    }
}

static void test_destroy_and_reset_clean_up(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD);

    g_assert_true(set_attached(p->a, true));
    g_assert_cmpuint(test_handle_command(p->a->host, PVRDMA_CMD_DESTROY_QP,
                                         p->a->handle), ==, 0);
    g_assert_null(group_of(p->a));

    g_assert_cmphex(join(p->b, FULL_MASK, record_for(p->b)), ==, RDMA_SA_OK);
    pvrdma_register_write(&p->b->host->dev, PVRDMA_REG_CTL, PVRDMA_CTL_RESET);
    g_assert_null(group_of(p->b));
}

static void test_groups_migrate(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD);
    RocePacket pkt = group_packet(p->b);

    g_assert_cmphex(join(p->b, FULL_MASK, record_for(p->b)), ==, RDMA_SA_OK);
    g_assert_true(set_attached(p->b, true));
    test_migrate(p->b->host);
    g_assert_cmpuint(group_of(p->b)->members->len, ==, 2);
    test_post_recv(p->b, 1, 0, RDMA_GRH_SIZE);
    test_inject(p->b->host, &pkt);
    test_expect(p->b->recv_cq, 1, RDMA_WC_SUCCESS);
}

static void test_attach_message(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD);
    RdmaAttachMessage newer = attach_message(p->a, RDMA_SA_SET);

    newer.version++;
    g_assert_cmphex(ask_attach(p->a, newer), ==, RDMA_SA_BAD_VERSION);
    g_assert_cmphex(ask_attach(p->a, attach_message(p->a, 0x12)), ==,
                    RDMA_SA_BAD_METHOD);
    g_assert_null(group_of(p->a));
    g_assert_cmphex(ask_attach(p->a, attach_message(p->a, RDMA_SA_SET)), ==, 0);
    g_assert_cmpuint(rdma_group_member(group_of(p->a), 0)->qp->qpn, ==,
                     p->a->qpn);
    g_assert_cmphex(ask_attach(p->a, attach_message(p->a, RDMA_SA_DELETE)), ==,
                    0);
    g_assert_null(group_of(p->a));
}

static void test_attach_needs_own_context(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD);
    TestQp *theirs = test_qp_new(test_context_new(p->a->host, false),
                                 TEST_OPTIONS(.type = RDMA_QP_UD));

    g_assert_cmphex(ask_attach(p->a, attach_message(theirs, RDMA_SA_SET)), ==,
                    RDMA_SA_INVALID);
    g_assert_null(group_of(p->a));
}

static void test_attach_never_from_a_link(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_UD);
    RdmaAttachMessage m = attach_message(p->b, RDMA_SA_SET);

    test_mr_put(p->a->mr, 0, &m, sizeof(m));
    TEST_POST(p->a, RDMA_OP_SEND, .length = sizeof(m))->ud.qpn =
        RDMA_ATTACH_QPN;
    test_settle(p->net);
    g_assert_cmpuint(test_counter(p->b->host, RDMA_DROP_UNKNOWN_QP), ==, 1);
    g_assert_null(group_of(p->a));
    g_assert_null(group_of(p->b));
}

static void test_mads(void)
{
    static const struct {
        uint8_t class_version, method, answer;
        uint16_t status;
    } steps[] = {
        { 1, RDMA_SA_SET, 0x81, RDMA_SA_BAD_VERSION },
        { 2, RDMA_SA_GET, 0x81, RDMA_SA_NO_RECORDS },
        { 2, RDMA_SA_SET, 0x81, RDMA_SA_OK },
        { 2, RDMA_SA_GET, 0x81, RDMA_SA_OK },
        { 2, RDMA_SA_DELETE, 0x95, RDMA_SA_OK },
        { 2, RDMA_SA_DELETE, 0x95, RDMA_SA_INVALID },
    };
    g_autoptr(TestPair) p = TEST_PAIR(.type = RDMA_QP_GSI);

    for (size_t i = 0; i < G_N_ELEMENTS(steps); i++) {
        RdmaAttachMessage m = attach_message(p->a, steps[i].method);
        uint8_t mad[RDMA_MAD_SIZE] = {
            1, 0x03, steps[i].class_version, steps[i].method, [15] = 0x77,
            [17] = 0x38,
        };

        rdma_put_be64(mad + MAD_MASK_OFFSET, rdma_get_be32(m.mask));
        memcpy(mad + MAD_RECORD_OFFSET, &m.record, sizeof(m.record));
        ask(p->a, RDMA_QPN_GSI, mad, sizeof(mad));
        g_assert_cmphex(mad[3], ==, steps[i].answer);
        g_assert_cmphex(rdma_get_be16(mad + 4), ==, steps[i].status);
        g_assert_cmphex(mad[15], ==, 0x77);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/multicast/unknown-group-is-dropped",
                    test_unknown_group_is_dropped);
    g_test_add_func("/multicast/sends-to-the-group-mac",
                    test_sends_to_the_group_mac);
    g_test_add_func("/multicast/each-qp-has-its-own-checks",
                    test_each_qp_has_its_own_checks);
    g_test_add_func("/multicast/each-mask-bit-is-needed",
                    test_each_mask_bit_is_needed);
    g_test_add_func("/multicast/basic-join-returns-the-values",
                    test_basic_join_returns_the_values);
    g_test_add_func("/multicast/disagreeing-fields-fail",
                    test_disagreeing_fields_fail);
    g_test_add_func("/multicast/bad-records-make-no-group",
                    test_bad_records_make_no_group);
    g_test_add_func("/multicast/group-goes-with-last-full-member",
                    test_group_goes_with_last_full_member);
    g_test_add_func("/multicast/limits", test_limits);
    g_test_add_func("/multicast/destroy-and-reset-clean-up",
                    test_destroy_and_reset_clean_up);
    g_test_add_func("/multicast/groups-migrate", test_groups_migrate);
    g_test_add_func("/multicast/attach-message", test_attach_message);
    g_test_add_func("/multicast/attach-needs-own-context",
                    test_attach_needs_own_context);
    g_test_add_func("/multicast/attach-never-from-a-link",
                    test_attach_never_from_a_link);
    g_test_add_func("/multicast/mads", test_mads);
    return g_test_run();
}
