/*
 * What the RoCE transport and a link know of each other.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_ROCE_LINK_H
#define HW_RDMA_ROCE_LINK_H

#include "hw/rdma/loan.h"
#include "hw/rdma/port.h"

/* A lane is a queue of a link that can fill up without blocking the others. */
#define ROCE_MAX_LANES 64

/* The link's choice for one destination. */
typedef struct RoceRoute {
    unsigned lane;
    /* The longest run that it carries, up to ROCE_MAX_RUN; or 0 for none. */
    uint32_t max_run;
    /* Frames can vanish, so the sender must bound what is in flight. */
    bool lossy;
    /* It makes bundles of the packets that allow it. */
    bool bundles;
    /* It may take a payload on loan. */
    bool lends;
    /* The source address cannot send, so every frame is a counted drop. */
    bool refused;
    /* For the link's own use. */
    uint32_t flags;
} RoceRoute;

typedef struct RoceFrame {
    /* Memory that a peer can still change, unless @has_icrc is set. */
    const uint8_t *data;
    size_t len;
    uint32_t segment;       /* see RocePacket; it is checked on receipt */
    bool has_icrc;
    /* If set, the only source address that the frame may have. */
    const RdmaMac *sender;
    uint16_t vlan;          /* the link has taken the tag out */
    RoceLoan *loan;         /* if set, where the payload is */
} RoceFrame;

#define ROCE_ANY_PSN UINT32_MAX

/* The names under which a loan can be reclaimed. */
typedef struct RoceLender {
    const void *region;
    const void *qp;
    uint32_t psn;           /* a request's first; ROCE_ANY_PSN for read data */
} RoceLender;

typedef struct RoceLink RoceLink;

/* All of these run under the device's lock, inside the transport's run(). */
struct RoceLink {
    /*
     * The route for packets with the addresses of @pkt.  It holds until
     * receive() or flush() is next called.
     */
    void (*route)(RoceLink *link, const RocePacket *pkt, RoceRoute *route);
    /*
     * Room for a frame of @len bytes, which the next call gives up unless it
     * is commit().  NULL means that the lane is full; flush() must report it
     * within a bounded time, if need be by dropping frames from then on.
     */
    uint8_t *(*reserve)(RoceLink *link, const RoceRoute *route, size_t len);
    /* Sends the reserved frame: @pkt, @len bytes long, without its ICRC. */
    void (*commit)(RoceLink *link, const RoceRoute *route,
                   const RocePacket *pkt, size_t len);
    /*
     * The same for a route that lends, with a payload of ROCE_MIN_LOAN or more
     * left out.  If it returns false, the frame is still reserved.
     */
    bool (*lend)(RoceLink *link, const RoceRoute *route, const RocePacket *pkt,
                 size_t len, const RoceLoan *loan, const RoceLender *lender);
    /*
     * Optional, and it may come at any time.  Ends the loans of a region, or
     * those of a QP with @psn, within a bounded wait.  No frame is lost.
     */
    void (*reclaim)(RoceLink *link, const void *owner, uint32_t psn);
    /* Ends a batch.  Returns a mask of the full lanes that have room again. */
    uint64_t (*flush)(RoceLink *link);
    /*
     * Passes waiting frames to the client, until their roce_frame_cost()
     * reaches @budget.  Returns whether it stopped for that reason.
     */
    bool (*receive)(RoceLink *link, int budget);
    /* Optional; see RdmaTransportOps.listen.  It may come at any time. */
    void (*listen)(RoceLink *link, const RdmaGid *mgid, bool listening);
};

/* The device as its link sees it.  All of it needs the device's lock. */
typedef struct RoceLinkClient {
    RdmaPort *port;
    uint64_t *counters;     /* indexed by RdmaCounter */
    const int64_t *now;     /* the device's time */
    /* Returns RDMA_ACCEPT, or the drop that it has counted. */
    RdmaCounter (*receive)(void *opaque, const RoceFrame *frame);
    bool (*has_qp)(void *opaque, uint32_t qpn);
    void *opaque;
} RoceLinkClient;

/*
 * A lent frame's share of a budget, at either end.  With less for a pass, the
 * event loop would take as long as the copies.
 */
#define ROCE_LOAN_COST 2

/* Any other frame's. */
static inline int roce_frame_cost(size_t len)
{
    return 1 + (int)(len / (4 * RDMA_KIB + ROCE_MAX_OVERHEAD));
}

#endif
