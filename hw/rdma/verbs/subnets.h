/*
 * The addresses that the operator has given to a guest.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_VERBS_SUBNETS_H
#define HW_RDMA_VERBS_SUBNETS_H

#include "hw/rdma/address.h"

#define VERBS_MAX_SUBNETS 16

typedef struct VerbsSubnet {
    RdmaGid network;
    unsigned prefix;    /* in bits of a GID */
} VerbsSubnet;

typedef struct VerbsSubnets {
    unsigned count;
    VerbsSubnet list[VERBS_MAX_SUBNETS];
} VerbsSubnets;

/* @text is as VerbsConfig.subnets. */
bool verbs_subnets_parse(VerbsSubnets *subnets, const char *text,
                         GError **error);
bool verbs_subnets_contain(const VerbsSubnets *subnets, const RdmaGid *gid);

#endif
