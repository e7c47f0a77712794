/*
 * The connection management class of a host port, through libibumad.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef RDMACM_MUX_PORT_H
#define RDMACM_MUX_PORT_H

#include "server.h"

typedef struct MuxPort MuxPort;

MuxPort *mux_port_open(const char *device, unsigned number, GError **error);
void mux_port_close(MuxPort *port);
MuxUplink *mux_port_uplink(MuxPort *port);
/* When it is readable, call mux_port_dispatch(). */
int mux_port_fd(const MuxPort *port);
/* Hands a MAD to @server.  Returns false if the port has gone. */
bool mux_port_dispatch(MuxPort *port, MuxServer *server, GError **error);

#endif
