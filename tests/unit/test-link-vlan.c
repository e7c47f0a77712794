/*
 * Traffic of addresses on VLANs and macvlans, on every route.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/multicast.h"
#include "vlan-fixture.h"

#define LENGTH 40000

static TestRealPair *pair_on_vlans(TestPath path, uint16_t a, uint16_t b)
{
    TestRealPair *p = TEST_REAL_PAIR(path);

    guest_move_to_vlan(&p->vms[0], a);
    guest_move_to_vlan(&p->vms[1], b);
    return p;
}

static void write_and_expect(TestRealPair *p, RdmaStatus status)
{
    test_mr_fill(p->a->mr, 0, LENGTH, 1);
    test_mr_fill(p->b->mr, 0, LENGTH, 0);
    TEST_POST(p->a, RDMA_OP_WRITE, .length = LENGTH);
    test_real_settle_for(p, RDMA_SECOND);
    test_expect(p->a->send_cq, 0, status);
    g_assert_true(test_mr_holds(p->b->mr, 0, LENGTH, !status));
}

static void test_same_vlan(const void *path)
{
    g_autoptr(TestRealPair) p = pair_on_vlans(GPOINTER_TO_INT(path), 7, 7);

    write_and_expect(p, RDMA_WC_SUCCESS);
    write_and_expect(p, RDMA_WC_SUCCESS);
    if (GPOINTER_TO_INT(path) == TEST_PATH_FABRIC) {
        assert_count(&p->vms[0], RDMA_TX_FABRIC_BYTES, >, LENGTH);
    }
    g_assert_true(rdma_link_set_faults(p->vms[0].link, &(RdmaFaults) {
        .corrupt = 50000, .reorder = 100000,
    }, NULL));
    write_and_expect(p, RDMA_WC_SUCCESS);
    assert_count(&p->vms[0], RDMA_DROP_WRONG_VLAN, ==, 0);
    assert_count(&p->vms[1], RDMA_DROP_WRONG_VLAN, ==, 0);
}

static void test_other_vlan(const void *path)
{
    static const uint16_t vlans[][2] = { { 7, 8 }, { 7, 0 }, { 0, 7 } };

    for (size_t i = 0; i < G_N_ELEMENTS(vlans); i++) {
        g_autoptr(TestRealPair) p = pair_on_vlans(GPOINTER_TO_INT(path),
                                                  vlans[i][0], vlans[i][1]);

        write_and_expect(p, RDMA_WC_RETRY_EXC_ERR);
        assert_count(&p->vms[1], RDMA_DROP_WRONG_VLAN, >, 0);
    }
}

static void connect_to(TestQp *qp, uint8_t sgid_index, RdmaGid dgid,
                       const RdmaMac *dmac)
{
    PvrdmaQpAttr attr = test_qp_attr(qp, TEST_OPTIONS());

    attr.path.sgid_index = sgid_index;
    attr.path.dgid = dgid;
    attr.path.dmac = *dmac;
    test_qp_move(qp, RDMA_QPS_RESET);
    for (attr.state = RDMA_QPS_INIT; attr.state <= RDMA_QPS_RTS; attr.state++) {
        g_assert_cmpuint(test_qp_modify(qp, &attr,
                                        test_qp_mask(qp, attr.state)), ==, 0);
    }
}

static void test_loopback_between_addresses(const void *second_vlan)
{
    g_autoptr(TestRealPair) p = pair_on_vlans(TEST_PATH_LOOPBACK, 7, 7);
    uint16_t vlan = GPOINTER_TO_INT(second_vlan);
    RdmaGid second = ipv4_gid(9, 1);
    TestVm *vm = &p->vms[0];

    guest_bind(vm, 2, second);
    guest_send(vm, arp_new(vm, ARP_REQUEST, vlan, NULL, second, second));
    connect_to(p->a, TEST_GID_IPV4, second, &vm->host->mac);
    connect_to(p->b, 2, test_gid(vm->host, TEST_GID_IPV4), &vm->host->mac);
    write_and_expect(p, vlan == 7 ? RDMA_WC_SUCCESS : RDMA_WC_RETRY_EXC_ERR);
    assert_count(vm, RDMA_TX_NETDEV_PACKETS, ==, 0);
}

/* The address is on both, but the connection on only one. */
static void test_connection_keeps_to_its_vlan(void)
{
    g_autoptr(TestRealPair) p = TEST_REAL_PAIR(TEST_PATH_WIRE,
                                               .gid_index = TEST_GID_IPV6);
    RdmaGid address = test_gid(p->b->host, TEST_GID_IPV6);
    TestVm *vm = &p->vms[1];

    nic_list_vlans(vm, 7, 0);
    guest_bind(vm, 2, address);
    guest_send(vm, advertisement_new(vm, 7, address));
    connect_to(p->b, 2, test_gid(p->a->host, TEST_GID_IPV6), &p->a->host->mac);
    write_and_expect(p, RDMA_WC_RETRY_EXC_ERR);
    assert_count(vm, RDMA_DROP_WRONG_VLAN, >, 0);

    /* Nor does it move to the other when its VLAN goes. */
    test_bind(vm->host, 2, NULL);
    nic_list_vlans(vm, 0, 0);
    TEST_POST(p->b, RDMA_OP_WRITE);
    g_assert_null(take_frame(vm));
    assert_count(vm, RDMA_DROP_UNKNOWN_VLAN, ==, 1);
}

static void test_connection_follows_its_address(void)
{
    g_autoptr(TestRealPair) p = pair_on_vlans(TEST_PATH_WIRE, 7, 7);
    TestVm *vm = &p->vms[0];

    test_bind(vm->host, TEST_GID_IPV4, NULL);
    TEST_POST(p->a, RDMA_OP_WRITE);
    g_assert_null(take_frame(vm));
    assert_count(vm, RDMA_DROP_UNKNOWN_GID, ==, 1);

    guest_bind(vm, 2, test_gid(vm->host, TEST_GID_IPV4));
    guest_arp(vm, ARP_REQUEST, 7, NULL);
    test_real_settle_for(p, RDMA_SECOND);
    test_expect(p->a->send_cq, 0, RDMA_WC_SUCCESS);
}

static void test_probe_has_the_tag(void)
{
    g_autoptr(TestRealPair) p = pair_on_vlans(TEST_PATH_FABRIC, 7, 7);
    g_autoptr(GByteArray) probe = NULL;

    TEST_POST(p->a, RDMA_OP_WRITE);
    probe = take_frame(&p->vms[0]);
    g_assert_cmpuint(frame_vlan(probe), ==, 7);
    g_assert_cmphex(rdma_get_be16(probe->data + 16), ==, 0x88b5);
}

/* Returns whether the NIC gets it too. */
static bool write_with_tag(TestRealPair *p, uint16_t type, uint16_t tci)
{
    g_autoptr(GByteArray) frame = NULL;

    TEST_POST(p->a, RDMA_OP_WRITE);
    frame = take_frame(&p->vms[0]);
    frame_add_tag(frame, type, tci);
    g_assert_true(rdma_link_claims(frame->data, frame->len));
    return rdma_link_netdev_input(p->vms[1].link, frame->data, frame->len);
}

static void test_priority_tag_is_no_tag(void)
{
    g_autoptr(TestRealPair) p = TEST_REAL_PAIR(TEST_PATH_WIRE);

    g_assert_false(write_with_tag(p, LINK_TYPE_TAG, 3 << 13));
    test_real_settle(p);
    test_expect(p->a->send_cq, 0, RDMA_WC_SUCCESS);
}

static void test_other_tags_are_counted(void)
{
    g_autoptr(TestRealPair) p = TEST_REAL_PAIR(TEST_PATH_WIRE);

    g_assert_true(write_with_tag(p, LINK_TYPE_TAG, 7));
    g_assert_true(write_with_tag(p, LINK_TYPE_TAG, RDMA_VLAN_UNKNOWN));
    g_assert_true(write_with_tag(p, LINK_TYPE_SERVICE_TAG, 0));
    assert_count(&p->vms[1], RDMA_DROP_WRONG_VLAN, ==, 3);
}

static void test_macvlan(const void *path)
{
    g_autoptr(TestRealPair) p = TEST_REAL_PAIR(GPOINTER_TO_INT(path));
    g_autoptr(GByteArray) frame = NULL;
    TestVm *vm = &p->vms[1];

    nic_set_promiscuous(vm);
    guest_arp(vm, ARP_REQUEST, 0, &macvlan_mac);
    guest_arp(vm, ARP_REPLY, 0, NULL);
    connect_to(p->a, TEST_GID_IPV4, test_gid(vm->host, TEST_GID_IPV4),
               &macvlan_mac);
    connect_to(p->b, TEST_GID_IPV4, test_gid(p->a->host, TEST_GID_IPV4),
               &p->a->host->mac);
    TEST_POST(p->b, RDMA_OP_WRITE);
    frame = take_frame(vm);
    g_assert_cmpmem(frame->data + 6, 6, &macvlan_mac, 6);
    write_and_expect(p, RDMA_WC_SUCCESS);
}

static void test_rxe_gets_what_is_not_for_our_qps(void)
{
    g_autoptr(TestRealPair) p = pair_on_vlans(TEST_PATH_WIRE, 0, 7);

    g_assert_false(write_with_tag(p, LINK_TYPE_TAG, 7));
    test_handle_command(p->b->host, PVRDMA_CMD_DESTROY_QP, p->b->handle);
    g_assert_true(write_with_tag(p, LINK_TYPE_TAG, 7));
    assert_count(&p->vms[1], RDMA_DROP_UNKNOWN_QP, ==, 1);
}

static void test_groups_follow_the_vlans(void)
{
    g_autoptr(TestRealPair) p = TEST_REAL_PAIR(TEST_PATH_WIRE,
                                               .type = RDMA_QP_UD);
    const RdmaGid group = { { [10] = 0xff, 0xff, 239, 1, 2, 3 } };
    TestVm *vm = &p->vms[0];
    unsigned vlans = 0;

    guest_move_to_vlan(vm, 7);
    g_assert_true(rdma_group_set_attached(&vm->host->dev.rdma, p->a->qpn,
                                          &group, true, NULL));
    for (GByteArray *frame; (frame = take_frame(vm));) {
        vlans |= 1U << frame_vlan(frame);
        g_byte_array_unref(frame);
    }
    g_assert_cmphex(vlans, ==, 1U << 0 | 1U << 7);
    g_assert_cmpint(rdma_port_check_destination(port_of(vm), &group, 7), ==,
                    RDMA_ACCEPT);
    g_assert_cmpint(rdma_port_check_destination(port_of(vm), &group, 8), ==,
                    RDMA_DROP_WRONG_VLAN);
}

static void test_saved_and_announced(void)
{
    g_autoptr(TestRealPair) p = pair_on_vlans(TEST_PATH_WIRE, 7, 7);
    g_autoptr(GByteArray) announcement = NULL;
    TestVm *vm = &p->vms[0];

    nic_set_promiscuous(vm);
    guest_arp(vm, ARP_REQUEST, 7, &macvlan_mac);
    guest_reload(vm);
    announcement = take_frame(vm);
    g_assert_cmpuint(frame_vlan(announcement), ==, 7);
    g_assert_cmpmem(announcement->data + 6, 6, &macvlan_mac, 6);
    g_assert_true(rdma_port_has_vlan(port_of(vm), 8));
}

static void test_version_1_gives_the_mac(void)
{
    const RdmaMac mac = { { 0x52, 0x54, 0, 0x12, 0x34, 0x56 } };
    const uint32_t vlan_7[RDMA_VLAN_WORDS] = { 1U << 7 | 1 };
    RdmaStream s = { .loading = true, .version = 1 };
    RdmaPort port = {
        .gids = {
            { { 0xfe, 0x80, [8] = 0x50, 0x54, 0, 0xff, 0xfe, 0x12, 0x34,
                0x56 } },
            ipv4_gid(2, 1),
        },
        .gid_end = 2,
    };

    rdma_port_stream_ethernet(&s, &port);
    g_assert_true(rdma_mac_equal(&port.mac, &mac));
    /* The vmxnet3 has saved its VLANs, and the addresses may be on them. */
    rdma_port_set_filter(&port, true, false, vlan_7);
    g_assert_cmpuint(port.interfaces[0].vlan, ==, 0);
    g_assert_cmpuint(port.interfaces[1].vlan, ==, RDMA_VLAN_UNKNOWN);
}

static void add(const char *name, int value, GTestDataFunc test)
{
    g_test_add_data_func(name, GINT_TO_POINTER(value), test);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add("/vlan/same/wire", TEST_PATH_WIRE, test_same_vlan);
    add("/vlan/same/fabric", TEST_PATH_FABRIC, test_same_vlan);
    add("/vlan/same/loopback", TEST_PATH_LOOPBACK, test_same_vlan);
    add("/vlan/other/wire", TEST_PATH_WIRE, test_other_vlan);
    add("/vlan/other/fabric", TEST_PATH_FABRIC, test_other_vlan);
    add("/vlan/loopback/same", 7, test_loopback_between_addresses);
    add("/vlan/loopback/other", 8, test_loopback_between_addresses);
    add("/vlan/macvlan/wire", TEST_PATH_WIRE, test_macvlan);
    add("/vlan/macvlan/fabric", TEST_PATH_FABRIC, test_macvlan);
    g_test_add_func("/vlan/connection", test_connection_keeps_to_its_vlan);
    g_test_add_func("/vlan/added-again", test_connection_follows_its_address);
    g_test_add_func("/vlan/probe", test_probe_has_the_tag);
    g_test_add_func("/vlan/priority", test_priority_tag_is_no_tag);
    g_test_add_func("/vlan/other-tags", test_other_tags_are_counted);
    g_test_add_func("/vlan/rxe", test_rxe_gets_what_is_not_for_our_qps);
    g_test_add_func("/vlan/groups", test_groups_follow_the_vlans);
    g_test_add_func("/vlan/saved", test_saved_and_announced);
    g_test_add_func("/vlan/version-1", test_version_1_gives_the_mac);
    return g_test_run();
}
