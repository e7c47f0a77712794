/*
 * The device's one port: its Ethernet side, GID table and P_Key table.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_PORT_H
#define HW_RDMA_PORT_H

#include "hw/rdma/address.h"

#define RDMA_PORT_NUMBER 1
#define RDMA_MAX_GIDS 256
#define RDMA_MAX_PKEYS 128

#define RDMA_PKEY_DEFAULT 0xffff
#define RDMA_PKEY_FULL_MEMBER 0x8000

typedef enum RdmaMtu {
    RDMA_MTU_256 = 1,
    RDMA_MTU_512,
    RDMA_MTU_1024,
    RDMA_MTU_2048,
    RDMA_MTU_4096,
} RdmaMtu;

typedef struct RdmaPort {
    /* These follow the paired NIC. */
    RdmaMac mac;
    uint32_t ethernet_mtu;
    bool up;                /* its link */
    bool disabled;          /* the guest has set it down */
    /* The link came up meanwhile, and the guest is yet to be told. */
    bool owes_event;

    RdmaGid gids[RDMA_MAX_GIDS];    /* a free entry is zero */
    uint32_t gid_end;               /* one past the last entry in use */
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

#endif
