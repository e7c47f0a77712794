/*
 * The transport in which a host RXE or HCA carries the traffic.  Each PD,
 * region, window, SRQ and QP has a twin on the host, whose remote keys and
 * numbers the guest sees, so the adapter reaches guest memory directly.
 *
 * Guest RAM must be a shared mapping of small pages, and must not be discarded.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_IBDEV_H
#define HW_RDMA_IBDEV_H

#include "hw/rdma/core.h"
#include "hw/rdma/backend.h"

typedef struct Ibdev Ibdev;

typedef struct IbdevConfig {
    const char *device;
    unsigned port;
    /* Optional: the port's Ethernet interface. */
    const char *interface;
    /*
     * The addresses that the guest may use, as in "192.0.2.65+fd00::/64".  With
     * CAP_NET_ADMIN, each is on the interface for as long as the guest has it.
     */
    const char *subnets;
    /*
     * Optional: the Unix socket of rdmacm-mux.  The transport connects when it
     * is attached, and tries again each second while it has no connection.
     */
    const char *mux_path;
    /* Called under the device's lock when ibdev_limit_link() has news. */
    void (*port_changed)(void *opaque);
    void *opaque;
} IbdevConfig;

Ibdev *ibdev_open(const IbdevConfig *config, GError **error);
/* If it was attached, call this after rdma_device_cleanup(). */
void ibdev_close(Ibdev *ibdev);

/* Lowers @limits to what the host can do. */
void ibdev_restrict(const Ibdev *ibdev, RdmaLimits *limits);
/* Makes @ibdev the transport of @dev, which has the restricted limits. */
void ibdev_attach(Ibdev *ibdev, RdmaDevice *dev);
RdmaBackend *ibdev_backend(Ibdev *ibdev);

/* Lowers the NIC's state and Ethernet MTU to the host port's.  No lock. */
void ibdev_limit_link(Ibdev *ibdev, bool *up, uint32_t *mtu);
/* Call it under the lock, when the device's port has changed. */
void ibdev_follow_nic(Ibdev *ibdev);

/* Takes back the host addresses, as the process ends.  It needs the lock. */
void ibdev_withdraw_addresses(Ibdev *ibdev);

#endif
