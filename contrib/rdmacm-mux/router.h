/*
 * Decides where each connection MAD goes.  It does no I/O and reads no clock.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef RDMACM_MUX_ROUTER_H
#define RDMACM_MUX_ROUTER_H

#include "hw/rdma/mux.h"

/* A client is a number below this. */
#define MUX_MAX_CLIENTS 256
/* These two are for each client. */
#define MUX_MAX_CLAIMS 256
#define MUX_MAX_EXCHANGES 4096
/* Longer than the retries of a request last with Linux's timeouts. */
#define MUX_EXCHANGE_SECONDS 300

/* The places of fields in a MAD: IBA volume 1, 13.4.3 and 12.6. */
enum {
    MAD_ATTRIBUTE = 16,
    MAD_SENDER_ID = 24,     /* in SIDR_REP, the id of the request */
    MAD_RECEIVER_ID = 28,
    MAD_REQ_SENDER_GID = 80,
};

typedef struct MuxRouter MuxRouter;

/* These must not call the router. */
typedef struct MuxRouterOps {
    void (*to_client)(void *opaque, unsigned client, const RdmaMuxMessage *msg);
    /* Returns false if the port does not have the source GID. */
    bool (*to_port)(void *opaque, unsigned client, const RdmaMuxMessage *msg);
} MuxRouterOps;

MuxRouter *mux_router_new(const MuxRouterOps *ops, void *opaque);
void mux_router_free(MuxRouter *router);

/* Returns false if the client broke the protocol, and should be dropped. */
bool mux_router_from_client(MuxRouter *router, unsigned client,
                            const RdmaMuxMessage *msg);
void mux_router_from_port(MuxRouter *router, const RdmaMuxMessage *msg);
/* Forgets all about @client, whose number is then free. */
void mux_router_drop_client(MuxRouter *router, unsigned client);
/* Lets time pass, and forgets the exchanges that have gone stale. */
void mux_router_advance(MuxRouter *router, unsigned seconds);

#endif
