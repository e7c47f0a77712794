/*
 * The frames by which a guest shows where its addresses are, and those that
 * prompt it to.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_LINK_NEIGHBOUR_H
#define HW_RDMA_LINK_NEIGHBOUR_H

#include "ethernet.h"

#define NEIGHBOUR_MAX_FRAME 86

typedef enum NeighbourKind {
    NEIGHBOUR_OTHER,
    /* Linux sends these for any of its addresses, on any interface. */
    NEIGHBOUR_ARP_REPLY,
    /* These go out where the route to the neighbour is. */
    NEIGHBOUR_ARP_REQUEST,
    /* IPv6 speaks of an address only on the interface that has it. */
    NEIGHBOUR_NDP,
} NeighbourKind;

/* What a frame of the guest says. */
typedef struct NeighbourMessage {
    NeighbourKind kind;
    uint16_t vlan;
    RdmaMac mac;
    RdmaGid address;
    RdmaGid neighbour;      /* the other party of ARP */
    /* It answers a question of ours, and so is not for the wire. */
    bool for_us;
} NeighbourMessage;

NeighbourMessage neighbour_parse(const uint8_t *frame, size_t len);

/* Each of these writes an untagged frame, and returns its length. */

/* The guest needs ARP to answer this ping, unless it knows @neighbour. */
size_t neighbour_write_ping(uint8_t *frame, const RdmaGid *address,
                            const RdmaGid *neighbour);
size_t neighbour_write_solicitation(uint8_t *frame, const RdmaGid *address);
/* Tells switches where @mac is, as QEMU does for the NIC's. */
size_t neighbour_write_announcement(uint8_t *frame, const RdmaMac *mac);

#endif
