/*
 * The transport in which a host RXE or HCA carries the traffic.  Each PD,
 * region, SRQ and QP has a twin on the host, whose remote keys and numbers the
 * guest sees, so the adapter reads and writes guest memory directly.
 *
 * Guest RAM must be a shared mapping of small pages, and must not be discarded.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_VERBS_H
#define HW_RDMA_VERBS_H

#include "hw/rdma/core.h"
#include "hw/rdma/source.h"

typedef struct Verbs Verbs;

typedef struct VerbsConfig {
    const char *device;
    unsigned port;
    /* Optional: the port's Ethernet interface. */
    const char *interface;
    /*
     * The addresses that the guest may use, as in "192.0.2.65+fd00::/64".  With
     * CAP_NET_ADMIN, each is on the interface for as long as the guest has it.
     */
    const char *subnets;
    /* Called under the engine's lock when verbs_limit_link() has news. */
    void (*port_changed)(void *opaque);
    void *opaque;
} VerbsConfig;

Verbs *verbs_open(const VerbsConfig *config, GError **error);
/* If it was attached, call this after rdma_device_cleanup(). */
void verbs_close(Verbs *verbs);

/* Lowers @limits to what the host can do. */
void verbs_restrict(const Verbs *verbs, RdmaLimits *limits);
/* Makes @verbs the transport of @dev, which has the restricted limits. */
void verbs_attach(Verbs *verbs, RdmaDevice *dev);
RdmaSource *verbs_source(Verbs *verbs);

/* Lowers the NIC's state and Ethernet MTU to the host port's.  No lock. */
void verbs_limit_link(Verbs *verbs, bool *up, uint32_t *mtu);
/* Call it under the lock, when the device's port has changed. */
void verbs_follow_nic(Verbs *verbs);

/*
 * Hands over a socket that is connected to rdmacm-mux; -1 for none.  If the
 * daemon breaks the protocol, the socket is shut down.  It needs the engine's
 * lock.
 */
void verbs_set_mux(Verbs *verbs, int fd);
/* Takes back the host addresses, as the process ends.  It needs the lock. */
void verbs_withdraw_addresses(Verbs *verbs);

#endif
