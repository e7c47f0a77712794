/*
 * Multicast groups, and the requests that join and leave them.
 *
 * RoCE has no subnet administrator, so each device keeps its own groups and
 * answers its own guest (InfiniBand Architecture Specification volume 1,
 * 15.2.5.17).
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_MULTICAST_H
#define HW_RDMA_MULTICAST_H

#include "hw/rdma/core.h"
#include "hw/rdma/membership.h"

/* An MCMemberRecord, in host byte order. */
typedef struct RdmaMcRecord {
    RdmaGid mgid;
    RdmaGid port_gid;
    uint32_t qkey;
    uint32_t flow_label;
    uint16_t mlid;
    uint16_t pkey;
    /* These three have a selector in their top two bits. */
    uint8_t mtu;
    uint8_t rate;
    uint8_t lifetime;
    uint8_t traffic_class;
    uint8_t sl;
    uint8_t hop_limit;
    uint8_t scope;
    uint8_t join_state;
    bool proxy;
} RdmaMcRecord;

/* An attached QP is a member in its own right, so it holds the group. */
typedef struct RdmaMember {
    RdmaGid port_gid;
    uint8_t join_state;
    RdmaQp *qp;             /* or NULL */
} RdmaMember;

typedef struct RdmaGroup {
    RdmaMcRecord record;    /* without a port GID and a join state */
    GArray *members;        /* of RdmaMember; one at least is a full member */
} RdmaGroup;

/* group.c */

RdmaGroup *rdma_group_find(const RdmaDevice *dev, const RdmaGid *mgid);
/* In the order of their MGIDs; NULL gives the first. */
RdmaGroup *rdma_group_next(const RdmaDevice *dev, const RdmaGroup *group);
/* Whether any member wants the group's packets. */
bool rdma_group_is_listening(const RdmaGroup *group);

static inline RdmaMember *rdma_group_member(const RdmaGroup *group, unsigned n)
{
    return &g_array_index(group->members, RdmaMember, n);
}

/*
 * Set, Delete and Get.  They return an RDMA_SA_* status; on success @record
 * becomes the answer, and else nothing has changed.  With a @qp, the member
 * is that QP, and it is attached or detached.
 */
uint16_t rdma_group_join(RdmaDevice *dev, uint64_t mask, RdmaMcRecord *record,
                         RdmaQp *qp);
uint16_t rdma_group_leave(RdmaDevice *dev, uint64_t mask, RdmaMcRecord *record,
                          RdmaQp *qp);
uint16_t rdma_group_get(const RdmaDevice *dev, uint64_t mask,
                        RdmaMcRecord *record);

/* For the host: joins, making a missing group from the QP's keys; or leaves. */
bool rdma_group_set_attached(RdmaDevice *dev, uint32_t qpn, const RdmaGid *mgid,
                             bool attached, GError **error);

/* membership.c */

/*
 * Whether the device itself answers this datagram from a send queue.  It can
 * tell only with the payload, which it never needs if this is false.
 */
bool rdma_membership_may_answer(const RdmaQp *qp, const RdmaSendWr *wr);
/*
 * Takes a private copy of such a datagram, of at most RDMA_MAD_SIZE bytes.
 * If it is a request, acts on it, turns it into the answer, and returns true.
 */
bool rdma_membership_answer(RdmaQp *qp, uint8_t *message, size_t len);

#endif
