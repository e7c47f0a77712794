/*
 * The device's one port: its Ethernet side, GID table and P_Key table.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_PORT_H
#define HW_RDMA_PORT_H

#include "hw/rdma/address.h"
#include "hw/rdma/counters.h"
#include "hw/rdma/stream.h"

#define RDMA_PORT_NUMBER 1
#define RDMA_MAX_GIDS 256
#define RDMA_MAX_PKEYS 128

#define RDMA_PKEY_DEFAULT 0xffff
#define RDMA_PKEY_FULL_MEMBER 0x8000

/* VLAN 0 stands for no tag, and so for a priority tag too. */
#define RDMA_VLAN_COUNT 4096
#define RDMA_VLAN_WORDS (RDMA_VLAN_COUNT / 32)
/* The id that 802.1Q reserves: not known yet, or tags of another kind. */
#define RDMA_VLAN_UNKNOWN 0xfff

typedef enum RdmaMtu {
    RDMA_MTU_256 = 1,
    RDMA_MTU_512,
    RDMA_MTU_1024,
    RDMA_MTU_2048,
    RDMA_MTU_4096,
} RdmaMtu;

/* How sure we are of an interface's VLAN. */
typedef enum RdmaCertainty {
    RDMA_CERTAIN,
    /* Untagged, unless the NIC turns out to have VLANs when it is enabled. */
    RDMA_UNCHECKED,
    /* For want of better, until the guest's VLANs change. */
    RDMA_GUESSED,
} RdmaCertainty;

/*
 * The guest's interface that has a GID: the NIC, or a VLAN or macvlan on it.
 * The driver does not say which, so the link finds out.  Zeros mean the NIC.
 */
typedef struct RdmaInterface {
    uint16_t vlan;
    uint8_t certainty;      /* RdmaCertainty */
    RdmaMac mac;
    /* Another MAC that the guest has given its neighbours for this GID. */
    RdmaMac alias;
} RdmaInterface;

typedef struct RdmaPort {
    /* These follow the paired NIC. */
    RdmaMac mac;
    uint32_t ethernet_mtu;
    bool up;                /* its link */
    bool disabled;          /* the guest has set it down */
    /* The link came up meanwhile, and the guest is yet to be told. */
    bool owes_event;
    /* A promiscuous NIC lists no VLANs, so @vlans may then lack some. */
    bool promiscuous;
    bool has_vlans;
    uint32_t vlans[RDMA_VLAN_WORDS];

    RdmaGid gids[RDMA_MAX_GIDS];    /* a free entry is zero */
    uint32_t gid_end;               /* one past the last entry in use */
    bool gids_changed;              /* the link clears it */
    /* A freed entry keeps its interface, for the QPs that still name it. */
    RdmaInterface interfaces[RDMA_MAX_GIDS];
    uint16_t pkeys[RDMA_MAX_PKEYS];
    uint32_t pkey_count;

    /* They stop at 0xffff. */
    uint16_t bad_pkeys;
    uint16_t qkey_violations;
} RdmaPort;

static inline uint32_t rdma_mtu_bytes(RdmaMtu mtu)
{
    return 128U << mtu;
}

/* Whether frames may come and go, other than by the loopback. */
static inline bool rdma_port_is_active(const RdmaPort *port)
{
    return port->up && !port->disabled;
}

/* The largest path MTU whose packets fit the Ethernet MTU. */
RdmaMtu rdma_port_active_mtu(const RdmaPort *port);

/* NULL if the entry is free, or past the table's end. */
const RdmaGid *rdma_port_gid(const RdmaPort *port, uint32_t index);
bool rdma_port_has_gid(const RdmaPort *port, const RdmaGid *gid);

/* The address that @av sends from; NULL if it cannot reach the destination. */
const RdmaGid *rdma_port_source(const RdmaPort *port, const RdmaAv *av);

bool rdma_pkey_matches(uint16_t a, uint16_t b);
/* The entry that matches @pkey, an identical one for choice; or -1. */
int rdma_port_match_pkey(const RdmaPort *port, uint16_t pkey);

/* Fills the P_Key table from text such as "0xffff:0x8001". */
bool rdma_port_parse_pkeys(RdmaPort *port, const char *text, GError **error);

/* interface.c */

static inline bool rdma_port_has_vlan(const RdmaPort *port, uint16_t vlan)
{
    return !vlan || port->vlans[vlan / 32] >> vlan % 32 & 1;
}

static inline const RdmaMac *rdma_interface_mac(const RdmaPort *port,
                                                const RdmaInterface *interface)
{
    return rdma_mac_is_zero(&interface->mac) ? &port->mac : &interface->mac;
}

/*
 * Follows the receive filter of an enabled NIC; call it before the port hears
 * that it is enabled.  @mode_set is false until the driver has chosen a mode.
 */
void rdma_port_set_filter(RdmaPort *port, bool mode_set, bool promiscuous,
                          const uint32_t vlans[RDMA_VLAN_WORDS]);
/* The guest has sent a frame on @vlan. */
void rdma_port_saw_vlan(RdmaPort *port, uint16_t vlan);
/* Gives the new GID at @index what is known of its interface. */
void rdma_port_init_interface(RdmaPort *port, uint32_t index);

/* That of a source address that was at @index; its VLAN may be unknown. */
const RdmaInterface *rdma_port_interface(const RdmaPort *port, uint32_t index,
                                         const RdmaGid *gid);
/* Whether @mac is the NIC's, or one that a GID goes by. */
bool rdma_port_has_mac(const RdmaPort *port, const RdmaMac *mac);
/* RDMA_ACCEPT, or why a frame on @vlan cannot be for @dgid on this port. */
RdmaCounter rdma_port_check_destination(const RdmaPort *port,
                                        const RdmaGid *dgid, uint16_t vlan);

/* Saves or loads the MAC and the interfaces, after the GIDs. */
void rdma_port_stream_ethernet(RdmaStream *s, RdmaPort *port);

#endif
