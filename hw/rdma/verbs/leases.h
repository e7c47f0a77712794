/*
 * Guest addresses that the device itself puts on a host interface.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_VERBS_LEASES_H
#define HW_RDMA_VERBS_LEASES_H

#include "hw/rdma/address.h"

typedef struct VerbsLeases VerbsLeases;

/* It needs CAP_NET_ADMIN. */
VerbsLeases *verbs_leases_new(const char *subnet, unsigned ifindex,
                              GError **error);
void verbs_leases_free(VerbsLeases *leases);

/* Does nothing if @gid is outside the subnet, or the interface has it. */
void verbs_lease_take(VerbsLeases *leases, const RdmaGid *gid);
/* These remove only what verbs_lease_take() has added. */
void verbs_lease_end(VerbsLeases *leases, const RdmaGid *gid);
void verbs_leases_end_all(VerbsLeases *leases);

#endif
