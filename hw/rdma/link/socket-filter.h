/*
 * What the interface and the kernel's filter pass to a raw socket.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_LINK_SOCKET_FILTER_H
#define HW_RDMA_LINK_SOCKET_FILTER_H

#include "hw/rdma/port.h"

/* A new array of the RdmaMacs that the guest goes by. */
GArray *link_socket_list_macs(const RdmaPort *port);

/*
 * Lets through what the link may want for a port with @macs, so that other
 * traffic never wakes us.  These two set errno on failure.
 */
bool link_socket_listen(int fd, int ifindex, const GArray *macs);
bool link_socket_listen_to_groups(int fd, int ifindex);
/* Undoes an earlier link_socket_listen(), but for the filter. */
void link_socket_forget(int fd, int ifindex, const GArray *macs);

#endif
