/*
 * Guest addresses that the device itself puts on a host interface.  They expire
 * unless they are renewed, so none outlives a killed QEMU for long.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_VERBS_HOST_ADDRESSES_H
#define HW_RDMA_VERBS_HOST_ADDRESSES_H

#include "hw/rdma/address.h"

typedef struct VerbsAddresses VerbsAddresses;

/* NULL if this process may not add addresses. */
VerbsAddresses *verbs_addresses_new(unsigned ifindex);
void verbs_addresses_free(VerbsAddresses *addresses);

/* These never change an address that is the host's own. */
void verbs_addresses_add(VerbsAddresses *addresses, const RdmaGid *gid);
void verbs_addresses_remove(VerbsAddresses *addresses, const RdmaGid *gid);
void verbs_addresses_remove_all(VerbsAddresses *addresses);

/* Renew them whenever this descriptor is readable, even in a stopped VM. */
int verbs_addresses_fd(const VerbsAddresses *addresses);
void verbs_addresses_renew(VerbsAddresses *addresses);

#endif
