/*
 * Guest addresses that the device itself puts on a host interface.  They expire
 * unless they are renewed, so none outlives a killed QEMU for long.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_IBDEV_HOST_ADDRESSES_H
#define HW_RDMA_IBDEV_HOST_ADDRESSES_H

#include "hw/rdma/address.h"
#include "hw/rdma/poller.h"

typedef struct IbdevAddresses IbdevAddresses;

/* @poller renews them.  NULL if this process may not add addresses. */
IbdevAddresses *ibdev_addresses_new(RdmaPoller *poller, unsigned ifindex);
void ibdev_addresses_free(IbdevAddresses *addresses);

/* These never change an address that is the host's own. */
void ibdev_addresses_add(IbdevAddresses *addresses, const RdmaGid *gid);
void ibdev_addresses_remove(IbdevAddresses *addresses, const RdmaGid *gid);
void ibdev_addresses_remove_all(IbdevAddresses *addresses);

#endif
