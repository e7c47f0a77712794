/*
 * A RoCE port of the host and its GID table, for the device and rdmacm-mux.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_HOST_PORT_H
#define HW_RDMA_HOST_PORT_H

#include <netinet/in.h>

#include "hw/rdma/address.h"

typedef struct RdmaHostPort {
    struct ibv_context *context;
    char *device;
    uint8_t number;
    uint32_t gid_count;
    /* The Ethernet interface; 0 if the port has no GID that would tell. */
    unsigned ifindex;
    bool interface_named;
} RdmaHostPort;

/* @interface may be NULL, for the port's own. */
bool rdma_host_port_open(RdmaHostPort *port, const char *device,
                         unsigned number, const char *interface,
                         GError **error);
void rdma_host_port_close(RdmaHostPort *port);

/* These ask the host each time, and see only RoCE v2 entries. */
bool rdma_host_port_gid(const RdmaHostPort *port, uint32_t index, RdmaGid *gid);
/* The index of @gid, or -1.  If an interface was named, it must be on that. */
int rdma_host_port_find_gid(const RdmaHostPort *port, const RdmaGid *gid);

/* Says that the port lacks @gid, and gives the command that adds it. */
char *rdma_host_port_explain_missing(const RdmaHostPort *port,
                                     const RdmaGid *gid);

typedef struct RdmaGidText {
    char text[INET6_ADDRSTRLEN];
} RdmaGidText;

/* As an IPv4 or IPv6 address. */
RdmaGidText rdma_gid_text(const RdmaGid *gid);

#endif
