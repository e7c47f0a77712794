/*
 * The addresses that the operator has given to a guest.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_IBDEV_SUBNETS_H
#define HW_RDMA_IBDEV_SUBNETS_H

#include "hw/rdma/address.h"

#define IBDEV_MAX_SUBNETS 16

typedef struct IbdevSubnet {
    RdmaGid network;
    unsigned prefix;    /* in bits of a GID */
} IbdevSubnet;

typedef struct IbdevSubnets {
    unsigned count;
    IbdevSubnet list[IBDEV_MAX_SUBNETS];
} IbdevSubnets;

/* @text is as IbdevConfig.subnets. */
bool ibdev_subnets_parse(IbdevSubnets *subnets, const char *text,
                         GError **error);
bool ibdev_subnets_contain(const IbdevSubnets *subnets, const RdmaGid *gid);

#endif
