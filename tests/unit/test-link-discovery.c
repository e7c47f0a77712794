/*
 * How the link finds the VLAN and the MAC of an address.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "vlan-fixture.h"

static uint16_t vlan_at(const TestVm *vm, uint32_t index)
{
    return port_of(vm)->interfaces[index].vlan;
}

static void rebind(TestVm *vm)
{
    guest_bind(vm, TEST_GID_IPV4, test_gid(vm->host, TEST_GID_IPV4));
}

/* The first guest has VLANs 7 and 8, and an address that it has not shown. */
static TestRealPair *unknown_pair(RdmaQpType type)
{
    TestRealPair *p = TEST_REAL_PAIR(TEST_PATH_WIRE, .type = type);

    nic_list_vlans(&p->vms[0], 7, 8);
    rebind(&p->vms[0]);
    return p;
}

static void assert_sends_on(TestVm *vm, uint16_t vlan)
{
    g_autoptr(GByteArray) frame = take_frame(vm);

    g_assert_cmpuint(frame_vlan(frame), ==, vlan);
}

static void test_plain_guest_is_not_asked(void)
{
    g_autoptr(TestRealPair) p = TEST_REAL_PAIR(TEST_PATH_WIRE);
    TestVm *vm = &p->vms[0];

    nic_list_vlans(vm, 0, 0);
    rebind(vm);
    /* An address that came before the first VLAN is not on it. */
    nic_list_vlans(vm, 7, 0);
    guest_arp(vm, ARP_REQUEST, 7, NULL);
    TEST_POST(p->a, RDMA_OP_WRITE);
    assert_sends_on(vm, 0);
    g_assert_false(rdma_link_nic_pending(vm->link));
}

static void test_address_waits_for_its_tag(void)
{
    g_autoptr(TestRealPair) p = unknown_pair(RDMA_QP_RC);
    TestVm *vm = &p->vms[0];

    g_assert_cmpuint(take_questions(vm, 8), >, 0);
    TEST_POST(p->a, RDMA_OP_WRITE);
    wait_unheard(p, SEARCH_TIME / 2);
    g_assert_null(take_frame(vm));
    guest_arp(vm, ARP_REQUEST, 8, NULL);
    assert_sends_on(vm, 8);
}

static void test_silent_address_fails(const void *type)
{
    g_autoptr(TestRealPair) p = unknown_pair(GPOINTER_TO_INT(type));
    bool rc = p->a->type == RDMA_QP_RC;

    TEST_POST(p->a, RDMA_OP_SEND);
    wait_unheard(p, SEARCH_TIME + RDMA_SECOND);
    g_assert_null(take_frame(&p->vms[0]));
    test_expect(p->a->send_cq, 0, rc ? RDMA_WC_RETRY_EXC_ERR
                                     : RDMA_WC_LOC_QP_OP_ERR);
    assert_count(&p->vms[0], RDMA_DROP_UNKNOWN_VLAN, >=, rc);
}

static void test_waiting_address_holds_up_no_other(void)
{
    g_autoptr(TestRealPair) p = unknown_pair(RDMA_QP_RC);
    const TestOptions *ipv6 = TEST_OPTIONS(.gid_index = TEST_GID_IPV6);
    TestQp *a = test_qp_new(p->a->context, ipv6);
    TestQp *b = test_qp_new(p->b->context, ipv6);

    test_qp_connect(a, b, ipv6);
    test_qp_connect(b, a, ipv6);
    TEST_POST(p->a, RDMA_OP_WRITE);
    TEST_POST(a, RDMA_OP_WRITE);
    test_real_settle(p);
    test_expect(a->send_cq, 0, RDMA_WC_SUCCESS);
}

static void test_foreign_arp_proves_nothing(void)
{
    g_autoptr(TestRealPair) p = unknown_pair(RDMA_QP_RC);
    RdmaGid address = test_gid(p->a->host, TEST_GID_IPV4);
    TestVm *vm = &p->vms[0];
    GByteArray *stacked;

    guest_arp(vm, ARP_REPLY, 0, NULL);
    guest_bind(vm, 2, ipv4_gid(8, 1));
    guest_send(vm, arp_new(vm, ARP_REQUEST, 8, NULL, address, ipv4_gid(8, 2)));
    stacked = arp_new(vm, ARP_REQUEST, 8, NULL, address, ipv4_gid(2, 99));
    frame_add_tag(stacked, LINK_TYPE_TAG, 7);
    guest_send(vm, stacked);
    g_assert_cmpuint(vlan_at(vm, TEST_GID_IPV4), ==, RDMA_VLAN_UNKNOWN);

    guest_arp(vm, ARP_REQUEST, 7, NULL);
    g_assert_cmpuint(vlan_at(vm, TEST_GID_IPV4), ==, 7);
}

static void test_replies_serve_if_they_agree(const void *second_vlan)
{
    g_autoptr(TestRealPair) p = unknown_pair(RDMA_QP_RC);
    uint16_t second = GPOINTER_TO_INT(second_vlan);
    TestVm *vm = &p->vms[0];

    guest_arp(vm, ARP_REPLY, 7, NULL);
    guest_arp(vm, ARP_REPLY, second, NULL);
    wait_unheard(p, SEARCH_TIME);
    g_assert_cmpuint(vlan_at(vm, TEST_GID_IPV4), ==,
                     second == 7 ? 7 : RDMA_VLAN_UNKNOWN);
}

static void test_promiscuous_guest_without_vlans(void)
{
    g_autoptr(TestRealPair) p = TEST_REAL_PAIR(TEST_PATH_WIRE);
    TestVm *vm = &p->vms[0];

    /* Its interface may be a VLAN that is still down. */
    nic_set_promiscuous(vm);
    rebind(vm);
    wait_unheard(p, SEARCH_TIME);
    g_assert_cmpuint(vlan_at(vm, TEST_GID_IPV4), ==, RDMA_VLAN_UNKNOWN);

    TEST_POST(p->a, RDMA_OP_WRITE);
    wait_unheard(p, 81 * RDMA_MS);
    assert_sends_on(vm, 0);

    /* Any tagged frame puts that guess in doubt. */
    guest_send(vm, arp_new(vm, ARP_REPLY, 7, NULL, ipv4_gid(7, 1),
                           ipv4_gid(7, 2)));
    g_assert_cmpuint(vlan_at(vm, TEST_GID_IPV4), ==, RDMA_VLAN_UNKNOWN);
    g_assert_cmpuint(take_questions(vm, 7), >, 0);
}

/* Linux sets the mode first, and then fills the list again. */
static void test_empty_list_is_not_believed(void)
{
    g_autoptr(TestRealPair) p = TEST_REAL_PAIR(TEST_PATH_WIRE);
    const uint32_t empty[RDMA_VLAN_WORDS] = { };
    TestVm *vm = &p->vms[0];

    nic_set_promiscuous(vm);
    rdma_port_set_filter(port_of(vm), true, false, empty);
    rebind(vm);
    g_assert_cmpuint(vlan_at(vm, TEST_GID_IPV4), ==, RDMA_VLAN_UNKNOWN);
}

static void test_address_added_while_down(const void *vlan)
{
    g_autoptr(TestRealPair) p = TEST_REAL_PAIR(TEST_PATH_WIRE);
    TestVm *vm = &p->vms[0];

    test_vm_set_nic(vm, false);
    rebind(vm);
    nic_list_vlans(vm, GPOINTER_TO_INT(vlan), 0);
    test_vm_set_nic(vm, true);
    g_assert_cmpuint(vlan_at(vm, TEST_GID_IPV4), ==,
                     vlan ? RDMA_VLAN_UNKNOWN : 0);
    g_assert_cmpint(rdma_link_nic_pending(vm->link), ==, !!vlan);
}

static void test_shared_link_local_address(void)
{
    g_autoptr(TestRealPair) p = TEST_REAL_PAIR(TEST_PATH_WIRE);
    RdmaGid address = test_gid(p->a->host, TEST_GID_IPV6);
    TestVm *vm = &p->vms[0];

    nic_list_vlans(vm, 7, 0);
    guest_bind(vm, 2, address);
    guest_send(vm, advertisement_new(vm, 0, address));
    guest_send(vm, advertisement_new(vm, 7, address));
    g_assert_cmpuint(vlan_at(vm, 0), ==, 0);
    g_assert_cmpuint(vlan_at(vm, 2), ==, 7);

    /* With two VLANs to choose from, the entry may be of either. */
    nic_list_vlans(vm, 7, 8);
    guest_bind(vm, 2, address);
    guest_send(vm, advertisement_new(vm, 8, address));
    g_assert_cmpuint(vlan_at(vm, 2), ==, RDMA_VLAN_UNKNOWN);
}

static void test_two_replies_prompt_a_request(void)
{
    g_autoptr(TestRealPair) p = TEST_REAL_PAIR(TEST_PATH_WIRE);
    const RdmaInterface *interface;
    TestVm *vm = &p->vms[0];

    interface = &port_of(vm)->interfaces[TEST_GID_IPV4];
    nic_set_promiscuous(vm);
    guest_arp(vm, ARP_REPLY, 0, NULL);
    guest_arp(vm, ARP_REPLY, 0, &macvlan_mac);
    g_assert_true(rdma_mac_is_zero(&interface->mac));
    g_assert_true(rdma_port_has_mac(port_of(vm), &macvlan_mac));
    g_assert_cmpuint(take_questions(vm, 0), >, 0);
    guest_arp(vm, ARP_REQUEST, 0, &macvlan_mac);
    g_assert_true(rdma_mac_equal(&interface->mac, &macvlan_mac));
}

static void test_answers_stay_off_the_wire(void)
{
    g_autoptr(TestRealPair) p = unknown_pair(RDMA_QP_RC);
    TestVm *vm = &p->vms[0];
    size_t len;
    const uint8_t *ping = rdma_link_nic_peek(vm->link, &len);
    GByteArray *answer = g_byte_array_append(g_byte_array_new(), ping, len);

    g_assert_false(guest_send(vm, g_byte_array_ref(answer)));
    answer->data[ROCE_ETH_SIZE + ROCE_IPV4_SIZE] = 0;
    g_assert_true(guest_send(vm, answer));
}

static void test_spoilt_frames_do_no_harm(void)
{
    g_autoptr(TestRealPair) p = unknown_pair(RDMA_QP_RC);
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    TestVm *vm = &p->vms[0];

    nic_set_promiscuous(vm);
    for (int i = 0; i < 20000; i++) {
        RdmaGid gid = test_gid(vm->host, i % 2);
        GByteArray *frame = i % 2 ? arp_new(vm, i % 3, i % 5, NULL, gid, gid)
                                  : advertisement_new(vm, i % 5, gid);
        int len = (int)frame->len;

        frame->data[g_rand_int_range(random, 0, len)] = g_rand_int(random);
        if (g_rand_boolean(random)) {
            g_byte_array_set_size(frame, g_rand_int_range(random, 1, len));
        }
        guest_send(vm, frame);
        if (i % 100 == 0) {
            rebind(vm);
            wait_unheard(p, RDMA_MS);
        }
    }
    g_assert_cmpuint(vlan_at(vm, 0), ==, 0);
    /* Whatever was learnt can be saved and loaded. */
    guest_reload(vm);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/discovery/plain", test_plain_guest_is_not_asked);
    g_test_add_func("/discovery/waits", test_address_waits_for_its_tag);
    g_test_add_data_func("/discovery/fails/rc", GINT_TO_POINTER(RDMA_QP_RC),
                         test_silent_address_fails);
    g_test_add_data_func("/discovery/fails/ud", GINT_TO_POINTER(RDMA_QP_UD),
                         test_silent_address_fails);
    g_test_add_func("/discovery/others",
                    test_waiting_address_holds_up_no_other);
    g_test_add_func("/discovery/foreign-arp", test_foreign_arp_proves_nothing);
    g_test_add_data_func("/discovery/replies/agree", GINT_TO_POINTER(7),
                         test_replies_serve_if_they_agree);
    g_test_add_data_func("/discovery/replies/differ", GINT_TO_POINTER(8),
                         test_replies_serve_if_they_agree);
    g_test_add_func("/discovery/promiscuous",
                    test_promiscuous_guest_without_vlans);
    g_test_add_func("/discovery/empty-list", test_empty_list_is_not_believed);
    g_test_add_data_func("/discovery/down/plain", NULL,
                         test_address_added_while_down);
    g_test_add_data_func("/discovery/down/vlan", GINT_TO_POINTER(7),
                         test_address_added_while_down);
    g_test_add_func("/discovery/link-local", test_shared_link_local_address);
    g_test_add_func("/discovery/two-macs", test_two_replies_prompt_a_request);
    g_test_add_func("/discovery/answers", test_answers_stay_off_the_wire);
    g_test_add_func("/discovery/spoilt", test_spoilt_frames_do_no_harm);
    return g_test_run();
}
