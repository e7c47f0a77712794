/*
 * A guest's NIC as the link sees it: its filter, and the frames that it sends.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_UNIT_VLAN_FIXTURE_H
#define TESTS_UNIT_VLAN_FIXTURE_H

#include "hw/rdma/link/discovery.h"
#include "harness/real-link.h"

#define ARP_REQUEST 1
#define ARP_REPLY 2
/* No search takes longer. */
#define SEARCH_TIME (500 * RDMA_MS)

#define assert_count(vm, counter, op, value) \
    g_assert_cmpuint(test_counter((vm)->host, counter), op, value)

extern const RdmaMac macvlan_mac;

RdmaPort *port_of(const TestVm *vm);
RdmaGid ipv4_gid(uint8_t subnet, uint8_t host);

/* The NIC lists these VLANs; 0 stands for none. */
void nic_list_vlans(TestVm *vm, uint16_t first, uint16_t second);
void nic_set_promiscuous(TestVm *vm);
/* Removes the GID at @index, if there is one, and adds @gid. */
void guest_bind(TestVm *vm, uint32_t index, RdmaGid gid);
/* Adds the host's IPv4 address anew, on @vlan, and shows where it is. */
void guest_move_to_vlan(TestVm *vm, uint16_t vlan);
/* Saves the device, and loads it with nothing known of the NIC. */
void guest_reload(TestVm *vm);

/* A NULL @mac is the NIC's.  Free the result with g_byte_array_unref(). */
GByteArray *arp_new(const TestVm *vm, uint8_t operation, uint16_t vlan,
                    const RdmaMac *mac, RdmaGid sender, RdmaGid target);
GByteArray *advertisement_new(const TestVm *vm, uint16_t vlan, RdmaGid target);
void frame_add_tag(GByteArray *frame, uint16_t type, uint16_t tci);
/* Frees @frame.  Returns whether the link kept it from the wire. */
bool guest_send(TestVm *vm, GByteArray *frame);
/* From the host's IPv4 address, about a neighbour on its subnet. */
void guest_arp(TestVm *vm, uint8_t operation, uint16_t vlan,
               const RdmaMac *mac);

/* Takes the link's questions, and returns how many were for @vlan. */
unsigned take_questions(TestVm *vm, uint16_t vlan);
/* Runs the device, and takes its next frame for the netdev, or NULL. */
GByteArray *take_frame(TestVm *vm);
uint16_t frame_vlan(const GByteArray *frame);
/* Lets time pass, with no frame delivered and no question answered. */
void wait_unheard(TestRealPair *pair, int64_t duration);

#endif
