/*
 * The wire as a raw socket; for its own use.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_LINK_SOCKET_H
#define HW_RDMA_LINK_SOCKET_H

#include "internal.h"

struct LinkSocket {
    RdmaLink *link;
    char *interface;        /* NULL if only a bound descriptor was given */
    int ifindex;
    GArray *macs;           /* of RdmaMac: all that the guest goes by */
    RdmaWatch watch;
    RdmaWatch interfaces;   /* tells when one is made anew */
    bool congested;
    uint8_t *rx_ring;
    uint32_t next_slot;     /* also read without the lock */
    uint8_t bundle[68 * RDMA_KIB];      /* one that is too long for a slot */
};

/* socket-io.c */

/* Sets errno on failure. */
bool link_socket_map(LinkSocket *sock);
void link_socket_unmap(LinkSocket *sock);
void link_socket_set_congested(LinkSocket *sock, bool congested);
/* See LinkWireOps. */
bool link_socket_has_data(const RdmaLink *link);
void link_socket_receive(RdmaLink *link, int *budget);
void link_socket_transmit(RdmaLink *link);

#endif
