/*
 * A guest's NIC as the link sees it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "vlan-fixture.h"

const RdmaMac macvlan_mac = { { 2, 0, 0, 0, 1, 1 } };

RdmaPort *port_of(const TestVm *vm)
{
    return &vm->host->dev.rdma.port;
}

RdmaGid ipv4_gid(uint8_t subnet, uint8_t host)
{
    RdmaGid gid;

    rdma_gid_from_ipv4(&gid, (uint8_t[]) { 192, 0, subnet, host });
    return gid;
}

void nic_list_vlans(TestVm *vm, uint16_t first, uint16_t second)
{
    uint32_t vlans[RDMA_VLAN_WORDS] = { 1 };

    vlans[first / 32] |= 1U << first % 32;
    vlans[second / 32] |= 1U << second % 32;
    rdma_port_set_filter(port_of(vm), true, false, vlans);
    rdma_link_port_changed(vm->link);
}

void nic_set_promiscuous(TestVm *vm)
{
    const uint32_t empty[RDMA_VLAN_WORDS] = { };

    rdma_port_set_filter(port_of(vm), true, true, empty);
    rdma_link_port_changed(vm->link);
}

void guest_bind(TestVm *vm, uint32_t index, RdmaGid gid)
{
    g_assert_cmpuint(test_bind(vm->host, index, NULL), ==, 0);
    test_vm_step(vm, 1);
    g_assert_cmpuint(test_bind(vm->host, index, &gid), ==, 0);
    test_vm_step(vm, 1);
}

void guest_move_to_vlan(TestVm *vm, uint16_t vlan)
{
    nic_list_vlans(vm, 7, 8);
    guest_bind(vm, TEST_GID_IPV4, test_gid(vm->host, TEST_GID_IPV4));
    guest_arp(vm, ARP_REQUEST, vlan, NULL);
}

void guest_reload(TestVm *vm)
{
    g_autoptr(GBytes) state = NULL;
    GError *error = NULL;

    test_vm_set_running(vm, false);
    state = test_save(vm->host);
    port_of(vm)->mac = (RdmaMac) { };
    memset(port_of(vm)->vlans, 0, sizeof(port_of(vm)->vlans));
    pvrdma_state_load(&vm->host->dev, g_bytes_get_data(state, NULL),
                      g_bytes_get_size(state), &error);
    g_assert_no_error(error);
    g_assert_true(rdma_mac_equal(&port_of(vm)->mac, &vm->host->mac));
    test_vm_set_running(vm, true);
}

void frame_add_tag(GByteArray *frame, uint16_t type, uint16_t tci)
{
    const uint8_t tag[] = { type >> 8, type, tci >> 8, tci };

    g_array_insert_vals((GArray *)frame, 12, tag, sizeof(tag));
}

static GByteArray *frame_new(const uint8_t *data, size_t len, uint16_t vlan,
                             const RdmaMac *mac)
{
    GByteArray *frame = g_byte_array_append(g_byte_array_new(), data, len);

    memset(frame->data, 0xff, sizeof(*mac));
    memcpy(frame->data + sizeof(*mac), mac, sizeof(*mac));
    if (vlan) {
        frame_add_tag(frame, LINK_TYPE_TAG, vlan);
    }
    return frame;
}

GByteArray *arp_new(const TestVm *vm, uint8_t operation, uint16_t vlan,
                    const RdmaMac *mac, RdmaGid sender, RdmaGid target)
{
    uint8_t data[42] = { [12] = 8, 6, 0, 1, 8, 0, 6, 4, 0, operation };

    mac = mac ? mac : &vm->host->mac;
    memcpy(data + 22, mac, sizeof(*mac));
    memcpy(data + 28, sender.raw + RDMA_GID_IPV4_OFFSET, 4);
    memcpy(data + 38, target.raw + RDMA_GID_IPV4_OFFSET, 4);
    return frame_new(data, sizeof(data), vlan, mac);
}

GByteArray *advertisement_new(const TestVm *vm, uint16_t vlan, RdmaGid target)
{
    uint8_t data[78] = {
        [12] = 0x86, 0xdd, 0x60, [19] = 24, 58, 255, [54] = 136,
    };

    memcpy(data + 62, &target, sizeof(target));
    return frame_new(data, sizeof(data), vlan, &vm->host->mac);
}

bool guest_send(TestVm *vm, GByteArray *frame)
{
    /* With no room to spare, so that ASan sees a read past the end. */
    size_t len = MIN(frame->len, RDMA_LINK_HEED_BYTES);
    g_autofree uint8_t *head = g_memdup2(frame->data, len);

    g_byte_array_unref(frame);
    return rdma_link_heeds(vm->link, head, len) &&
           rdma_link_nic_output(vm->link, head, len);
}

void guest_arp(TestVm *vm, uint8_t operation, uint16_t vlan, const RdmaMac *mac)
{
    g_assert_false(guest_send(vm, arp_new(vm, operation, vlan, mac,
                                          test_gid(vm->host, TEST_GID_IPV4),
                                          ipv4_gid(2, 99))));
}

unsigned take_questions(TestVm *vm, uint16_t vlan)
{
    const uint8_t *frame;
    unsigned count = 0;
    size_t len;

    while ((frame = rdma_link_nic_peek(vm->link, &len))) {
        count += link_frame_payload(frame, len).vlan == vlan;
        rdma_link_nic_pop(vm->link);
    }
    return count;
}

GByteArray *take_frame(TestVm *vm)
{
    g_autofree TestFrame *frame = NULL;

    for (int round = 0; test_vm_step(vm, 64); round++) {
        g_assert_cmpint(round, <, 1000);
    }
    frame = test_vm_take(vm);
    return frame ? g_byte_array_append(g_byte_array_new(), frame->data,
                                       frame->len) : NULL;
}

uint16_t frame_vlan(const GByteArray *frame)
{
    g_assert_nonnull(frame);
    return link_frame_payload(frame->data, frame->len).vlan;
}

void wait_unheard(TestRealPair *pair, int64_t duration)
{
    for (int64_t left = duration; left > 0; left -= RDMA_MS) {
        pair->net->now += RDMA_MS;
        for (unsigned i = 0; i < G_N_ELEMENTS(pair->vms); i++) {
            test_vm_pass_time(&pair->vms[i], RDMA_MS);
            test_vm_step(&pair->vms[i], 64);
            take_questions(&pair->vms[i], 0);
        }
    }
}
