/*
 * The protocol between a device and rdmacm-mux: messages of one size, in both
 * directions, on a Unix stream socket.  No message is acknowledged.  A MAD is
 * a datagram and may be dropped; connection managers send it again.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_MUX_H
#define HW_RDMA_MUX_H

#include "hw/rdma/address.h"

/* "MUX" and the protocol's version. */
#define RDMA_MUX_MAGIC 0x4d555801U

typedef enum RdmaMuxType {
    /*
     * From a client: it wants the MADs for @local, or no longer does.  A claim
     * to a GID that another client has waits until that one gives it up.
     */
    RDMA_MUX_CLAIM = 1,
    RDMA_MUX_RELEASE,
    /* In both directions: a MAD between the client's @local and @remote. */
    RDMA_MUX_MAD,
    /* From the daemon: it did not send a MAD, since @local is ... */
    RDMA_MUX_NOT_OWNER,     /* ... not this client's */
    RDMA_MUX_NOT_ON_PORT,   /* ... not in the host port's GID table */
} RdmaMuxType;

/* It holds only bytes, so it has no padding.  Words are big-endian. */
typedef struct RdmaMuxMessage {
    uint8_t magic[4];
    uint8_t type;
    uint8_t hop_limit;
    uint8_t traffic_class;
    uint8_t reserved;
    uint8_t flow_label[4];
    RdmaGid local;
    RdmaGid remote;
    uint8_t mad[RDMA_MAD_SIZE];
} RdmaMuxMessage;

static inline RdmaMuxMessage rdma_mux_message(RdmaMuxType type,
                                              const RdmaGid *local)
{
    RdmaMuxMessage msg = { .type = type, .local = *local };

    rdma_put_be32(msg.magic, RDMA_MUX_MAGIC);
    return msg;
}

/* The same MAD as its receiver sees it. */
static inline RdmaMuxMessage rdma_mux_reverse(const RdmaMuxMessage *msg)
{
    RdmaMuxMessage reversed = *msg;

    reversed.local = msg->remote;
    reversed.remote = msg->local;
    return reversed;
}

/* Base version 1, the CM's class, class version 2, and the method Send. */
#define RDMA_MAD_CM_PREFIX 0x01070203U

static inline bool rdma_mad_is_cm(const uint8_t *mad)
{
    return rdma_get_be32(mad) == RDMA_MAD_CM_PREFIX;
}

/* One end of a connection.  No call on it blocks. */
typedef struct RdmaMuxStream RdmaMuxStream;

/* How many messages wait, beside those that the socket holds. */
#define RDMA_MUX_BACKLOG 1024

/* @fd stays the caller's. */
RdmaMuxStream *rdma_mux_stream_new(int fd);
void rdma_mux_stream_free(RdmaMuxStream *stream);
/*
 * Returns 0, -EAGAIN while no whole message has come, -EPROTO for a foreign
 * protocol, or another negative errno once the connection has ended.
 */
int rdma_mux_stream_read(RdmaMuxStream *stream, RdmaMuxMessage *msg);
/* Queues a message; false if the backlog is full. */
bool rdma_mux_stream_write(RdmaMuxStream *stream, const RdmaMuxMessage *msg);
/* Returns whether to call it again when the socket is writable. */
bool rdma_mux_stream_flush(RdmaMuxStream *stream);

#endif
