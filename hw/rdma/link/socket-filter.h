/*
 * The kernel's filter for a raw socket.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_LINK_SOCKET_FILTER_H
#define HW_RDMA_LINK_SOCKET_FILTER_H

#include "hw/rdma/address.h"

/*
 * Lets through what rdma_link_claims() may want for the port with @mac, so
 * that other traffic never wakes us.  Sets errno on failure.
 */
bool link_socket_attach_filter(int fd, const RdmaMac *mac);

#endif
