/*
 * The Unix socket and its clients, on GLib's default main context.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef RDMACM_MUX_SERVER_H
#define RDMACM_MUX_SERVER_H

#include <sys/types.h>

#include "router.h"

#define MUX_NO_GROUP ((gid_t)-1)

typedef struct MuxServer MuxServer;

/* The way to the network. */
typedef struct MuxUplink MuxUplink;

struct MuxUplink {
    /* Never blocks.  Returns false if the port does not have the source. */
    bool (*send)(MuxUplink *uplink, unsigned client, const RdmaMuxMessage *msg);
    /* Drops what still waits to be sent for @client. */
    void (*cancel)(MuxUplink *uplink, unsigned client);
};

/* Only our own user, and @group, may connect. */
MuxServer *mux_server_new(const char *path, gid_t group, MuxUplink *uplink,
                          GError **error);
void mux_server_free(MuxServer *server);
/* A MAD has come from the network. */
void mux_server_receive(MuxServer *server, const RdmaMuxMessage *msg);

/* Logs a fault that others can cause at will, at a limited rate. */
void mux_complain(const char *format, ...) G_GNUC_PRINTF(1, 2);

#endif
