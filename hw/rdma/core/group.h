/*
 * The group table and the MCMemberRecord; for the core's own use.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_CORE_GROUP_H
#define HW_RDMA_CORE_GROUP_H

#include "hw/rdma/multicast.h"

/* mcmember.c */
void rdma_mcmember_decode(const RdmaMcMemberRecord *wire, RdmaMcRecord *record);
void rdma_mcmember_encode(const RdmaMcRecord *record, RdmaMcMemberRecord *wire);
/* Whether a group's values are what the masked fields of @request ask for. */
bool rdma_mcmember_agrees(const RdmaMcRecord *group, uint64_t mask,
                          const RdmaMcRecord *request);
/* Chooses a new group's values; false if the port cannot meet @request. */
bool rdma_mcmember_choose(const RdmaPort *port, uint64_t mask,
                          const RdmaMcRecord *request, RdmaMcRecord *group);
bool rdma_mcmember_valid(const RdmaPort *port, const RdmaMcRecord *group);

/* group.c */
void rdma_groups_init(RdmaDevice *dev);
void rdma_groups_reset(RdmaDevice *dev);
void rdma_groups_forget_qp(RdmaQp *qp);
void rdma_groups_stream(RdmaStream *s, RdmaDevice *dev);

#endif
