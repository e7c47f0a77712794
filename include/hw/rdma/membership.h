/*
 * The messages by which a guest joins and leaves multicast groups.  Guest
 * programs include this too.  Fields are big-endian byte strings.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_MEMBERSHIP_H
#define HW_RDMA_MEMBERSHIP_H

#include <stdint.h>

#define RDMA_MAX_GROUPS 8192
/* Each group takes this many attached QPs, and as many other members. */
#define RDMA_MAX_GROUP_QPS 64

enum {
    RDMA_SA_GET = 0x01,
    RDMA_SA_SET = 0x02,
    RDMA_SA_DELETE = 0x15,
    RDMA_SA_RESPONSE = 0x80,    /* a Set is answered as a Get */
};

enum {
    RDMA_SA_OK = 0,
    RDMA_SA_BAD_VERSION = 0x0004,
    RDMA_SA_BAD_METHOD = 0x000c,
    RDMA_SA_NO_RESOURCES = 0x0100,
    RDMA_SA_INVALID = 0x0200,
    RDMA_SA_NO_RECORDS = 0x0300,
    RDMA_SA_INVALID_GID = 0x0500,
    RDMA_SA_INSUFFICIENT = 0x0600,
};

/* The component mask: which fields of the record a request means. */
enum {
    RDMA_MC_MGID = 1 << 0,
    RDMA_MC_PORT_GID = 1 << 1,
    RDMA_MC_QKEY = 1 << 2,
    RDMA_MC_MLID = 1 << 3,
    RDMA_MC_MTU_SELECTOR = 1 << 4,
    RDMA_MC_MTU = 1 << 5,
    RDMA_MC_TRAFFIC_CLASS = 1 << 6,
    RDMA_MC_PKEY = 1 << 7,
    RDMA_MC_RATE_SELECTOR = 1 << 8,
    RDMA_MC_RATE = 1 << 9,
    RDMA_MC_LIFETIME_SELECTOR = 1 << 10,
    RDMA_MC_LIFETIME = 1 << 11,
    RDMA_MC_SL = 1 << 12,
    RDMA_MC_FLOW_LABEL = 1 << 13,
    RDMA_MC_HOP_LIMIT = 1 << 14,
    RDMA_MC_SCOPE = 1 << 15,
    RDMA_MC_JOIN_STATE = 1 << 16,
    RDMA_MC_PROXY = 1 << 17,

    RDMA_MC_BASIC = RDMA_MC_MGID | RDMA_MC_PORT_GID | RDMA_MC_JOIN_STATE,
    RDMA_MC_CREATE = RDMA_MC_QKEY | RDMA_MC_PKEY | RDMA_MC_SL |
                     RDMA_MC_FLOW_LABEL | RDMA_MC_TRAFFIC_CLASS,
};

enum {
    RDMA_JOIN_FULL = 1 << 0,
    RDMA_JOIN_NON_MEMBER = 1 << 1,
    RDMA_JOIN_SEND_ONLY = 1 << 2,
    RDMA_JOIN_SEND_ONLY_FULL = 1 << 3,
};

/* The MTU, rate and lifetime have a selector above these bits. */
#define RDMA_MC_VALUE 0x3f

typedef struct RdmaMcMemberRecord {
    uint8_t mgid[16];
    uint8_t port_gid[16];
    uint8_t qkey[4];
    uint8_t mlid[2];
    uint8_t mtu;
    uint8_t traffic_class;
    uint8_t pkey[2];
    uint8_t rate;
    uint8_t lifetime;
    uint8_t sl_flow_hops[4];    /* 4, 20 and 8 bits */
    uint8_t scope_and_state;    /* 4 bits each */
    uint8_t proxy;              /* the top bit */
    uint8_t reserved[6];
} RdmaMcMemberRecord;

/*
 * The stock driver cannot attach a QP.  So a program sends this from a UD QP
 * to this QP number at one of the port's own GIDs, and gets it back as the
 * answer.  Both QPs must belong to one user context.
 */
#define RDMA_ATTACH_QPN 2
#define RDMA_ATTACH_MAGIC 0x50564d43    /* "PVMC" */
#define RDMA_ATTACH_VERSION 1

typedef struct RdmaAttachMessage {
    uint8_t magic[4];
    uint8_t version;
    uint8_t method;
    uint8_t status[2];
    uint8_t qpn[4];             /* to attach or detach; a Get ignores it */
    uint8_t mask[4];
    RdmaMcMemberRecord record;
} RdmaAttachMessage;

#endif
