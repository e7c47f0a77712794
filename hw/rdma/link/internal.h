/*
 * What the parts of a link share.  Calls go one way: from link.c and send.c
 * to the wire and the fabric, from those to receive.c, and on to lane.c.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_LINK_INTERNAL_H
#define HW_RDMA_LINK_INTERNAL_H

#include "hw/rdma/link.h"
#include "hw/rdma/poller.h"
#include "hw/rdma/trace.h"
#include "ethernet.h"
#include "ram-file.h"
#include "ring.h"

/* A lane that stays full for this long no longer holds up its senders. */
#define LINK_STALL_TIME (500 * RDMA_MS)

enum {
    LINK_LANE_LOOPBACK,
    LINK_LANE_WIRE,
    LINK_LANE_FAULTS,
    LINK_LANE_WAITING,      /* no queue: the VLAN is not known yet */
    LINK_LANE_FABRIC,       /* the first of them */
};

/* RoceRoute.flags */
enum {
    LINK_ROUTE_LOCAL = 1 << 0,
    LINK_ROUTE_MULTICAST = 1 << 1,
    /* The lane counts as full until the fabric resumes it. */
    LINK_ROUTE_HELD = 1 << 2,
    /* It is refused because the source address has been removed. */
    LINK_ROUTE_NO_SGID = 1 << 3,
    LINK_ROUTE_VLAN_SHIFT = 16,
};

/* LinkSlot.segment on the wire, which has no runs: see RocePacket.bundles. */
#define LINK_SLOT_BUNDLES 2

#define LINK_BIT(n) (UINT64_C(1) << (n))

typedef struct Fabric Fabric;
typedef struct LinkCapture LinkCapture;
typedef struct LinkDiscovery LinkDiscovery;
typedef struct LinkFaults LinkFaults;
typedef struct LinkLoans LinkLoans;
typedef struct LinkSnooping LinkSnooping;
typedef struct LinkSocket LinkSocket;

/* The wire: the NIC's netdev, or a raw socket. */
typedef struct LinkWireOps {
    RdmaCounter tx_packets;
    /* Sends from link->wire_queue, unless the netdev takes its own frames. */
    void (*transmit)(RdmaLink *link);
    void (*receive)(RdmaLink *link, int *budget);
    void (*addresses_changed)(RdmaLink *link);
    void (*close)(RdmaLink *link);
    /* These take no lock.  Whether frames wait for receive(); or the netdev. */
    bool (*has_data)(const RdmaLink *link);
    bool (*netdev_pending)(const RdmaLink *link);
} LinkWireOps;

struct RdmaLink {
    RoceLink roce;
    RdmaBackend backend;
    RoceLinkClient client;
    RdmaPoller poller;
    const LinkWireOps *wire;
    LinkSnooping *snooping;
    LinkDiscovery *discovery;
    RdmaTimer announce_timer;
    unsigned announcements;

    /* Each is NULL unless it is in use. */
    Fabric *fabric;
    LinkSocket *socket;
    LinkFaults *faults;
    LinkCapture *capture;
    bool faulty;
    bool bundles;           /* the wire can send them */

    /* These are also read without the lock. */
    bool running;
    bool wants_wakeups;
    uint64_t blocked;       /* full lanes that a sender waits for */
    uint64_t resumed;       /* lanes that the next flush reports */

    uint64_t unpublished;
    uint64_t stalled;       /* lanes that drop what does not fit */
    int64_t stall_at[ROCE_MAX_LANES];
    RdmaTimer stall_timer;
    LinkRing lanes[ROCE_MAX_LANES];     /* their writing ends */
    /* For the lanes whose reader is a fabric peer. */
    void (*wake_peer)(Fabric *fabric, unsigned lane);
    void (*expel_peer)(Fabric *fabric, unsigned lane, const char *why);

    uint64_t lending;       /* lanes that have loans */
    LinkLoans *loans[ROCE_MAX_LANES];
    bool share_ram;
    unsigned ram_count;     /* 0 unless it is shared */
    int ram_fds[RDMA_LINK_MAX_RAM_FILES];

    /* Reading ends. */
    LinkRing loopback;
    LinkRing wire_queue;
    LinkRing nic_queue;
    unsigned first_input;

    /* Unless it is RDMA_ACCEPT, why the reserved frame will be dropped. */
    RdmaCounter drop_reason;
    uint8_t scratch[LINK_SLOT_MAX_LEN];     /* where such a frame is built */
};

/* Removes the lowest bit from a mask that has one, and returns its number. */
static inline unsigned link_take_bit(uint64_t *mask)
{
    unsigned bit = __builtin_ctzll(*mask);

    *mask &= *mask - 1;
    return bit;
}

/* RDMA_ACCEPT, or why no frame may come or go by the wire or the fabric. */
static inline RdmaCounter link_check_open(const RdmaLink *link)
{
    if (!link->running) {
        return RDMA_DROP_STOPPED;
    }
    return rdma_port_is_active(link->client.port) ? RDMA_ACCEPT
                                                  : RDMA_DROP_LINK_DOWN;
}

/* Each counter of packets is followed by its counter of bytes. */
static inline void link_count(RdmaLink *link, RdmaCounter packets,
                              const LinkSlot *slot)
{
    link->client.counters[packets] += slot->packets;
    link->client.counters[packets + 1] += slot->len;
}

static inline RoceFrame link_slot_frame(const LinkSlot *slot,
                                        const uint8_t *data,
                                        const RdmaMac *sender, uint16_t vlan)
{
    return (RoceFrame) {
        data, slot->len, slot->segment, slot->has_icrc, sender, vlan
    };
}

/* Allows a second's worth at once, and then @per_second evenly spaced. */
static inline bool link_rate_allows(const RdmaLink *link, RdmaRate *rate,
                                    int per_second)
{
    return rdma_rate_allows(rate, rdma_poller_now(&link->poller), per_second,
                            RDMA_SECOND / per_second);
}

/* errors.c */

void link_drop(RdmaLink *link, RdmaCounter reason, uint32_t packets);
/* Sets @error from errno, as "message: cause".  Returns false. */
bool link_fail(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* announce.c */

void link_announce_init(RdmaLink *link);
void link_announce(RdmaLink *link);

/* bundle.c */

/* Whether the oldest frames of the wire's @queue make a bundle. */
bool link_bundle_gather(const LinkRing *queue, RdmaBundle *bundle);

/* lane.c */

void link_lanes_init(RdmaLink *link);
/* Maps a ring with both ends in this process. */
bool link_queue_map(LinkRing *writer, LinkRing *reader, uint32_t size,
                    GError **error);
/* NULL if the lane is full.  A stalled lane drops the frame instead. */
uint8_t *link_lane_reserve(RdmaLink *link, unsigned lane, size_t len);
/* Room for a frame that is counted as a drop once it is committed. */
uint8_t *link_reserve_drop(RdmaLink *link, RdmaCounter reason);
/* The reserved room holds a frame, behind the space for the tag of @vlan. */
void link_lane_commit(RdmaLink *link, unsigned lane, LinkSlot slot,
                      uint16_t vlan);
/* Sends a frame of the link's own on the wire, if that can take it. */
bool link_send_control(RdmaLink *link, const void *frame, size_t len,
                       uint16_t vlan);
/* Counts what a ring holds as dropped.  Returns whether to wake the writer. */
bool link_discard_ring(RdmaLink *link, LinkRing *ring, RdmaCounter reason);
/* Tells the transport to try the lane again. */
void link_lane_resume(RdmaLink *link, unsigned lane);
void link_lanes_publish(RdmaLink *link);
/* The full lanes that have room again. */
uint64_t link_lanes_collect(RdmaLink *link);
/* These two take no lock. */
bool link_lanes_have_work(RdmaLink *link);
void link_lanes_want_wakeups(RdmaLink *link, bool want);

/* lending.c */

/* Puts @loan behind the @len bytes that are reserved, if the reader can. */
bool link_lend(RdmaLink *link, unsigned lane, size_t len, const RoceLoan *loan,
               const RoceLender *lender);
/* Forgets the loans whose slots are free. */
void link_loans_prune(RdmaLink *link, unsigned lane);
void link_reclaim(RoceLink *roce, const void *owner, uint32_t psn);
/* Reclaims all loans on @lanes. */
void link_loans_end(RdmaLink *link, uint64_t lanes);
/* Reads a loan of a peer's @ram, or NULL for our own.  False if it is bad. */
bool link_borrow(const LinkPeerRam *ram, LinkSlotLoan *shared, RoceLoan *loan);

/* send.c */

void link_route(RoceLink *roce, const RocePacket *pkt, RoceRoute *route);
uint8_t *link_reserve(RoceLink *roce, const RoceRoute *route, size_t len);
void link_commit(RoceLink *roce, const RoceRoute *route, const RocePacket *pkt,
                 size_t len);
bool link_commit_loan(RoceLink *roce, const RoceRoute *route,
                      const RocePacket *pkt, size_t len, const RoceLoan *loan,
                      const RoceLender *lender);
uint64_t link_flush(RoceLink *roce);
/* Sends what is committed, as far as the lanes allow. */
void link_transmit(RdmaLink *link);

/* receive.c */

/*
 * Delivers frames from the loopback ring, or from the ring of the fabric peer
 * @sender on @vlan with its @ram, until *@budget is spent.  Returns whether to
 * wake the writer.
 */
bool link_receive_ring(RdmaLink *link, LinkRing *ring, const RdmaMac *sender,
                       uint16_t vlan, const LinkPeerRam *ram, int *budget);
/* Gives the transport an untagged frame. */
void link_deliver(RdmaLink *link, const RoceFrame *frame);

/* wire.c */

/* Takes a frame from the raw socket, less the tag of @vlan. */
void link_socket_input(RdmaLink *link, const uint8_t *data, size_t len,
                       uint16_t vlan);

/* netdev.c */

extern const LinkWireOps link_netdev_ops;

/* socket.c */

/* Makes a raw socket the wire. */
bool link_socket_open(RdmaLink *link, const RdmaLinkConfig *config,
                      GError **error);

/* snooping.c */

LinkSnooping *link_snooping_new(RdmaLink *link);
void link_snooping_free(LinkSnooping *snooping);
void link_snooping_port_changed(LinkSnooping *snooping);
/* A switch has yet to hear of our groups. */
void link_snooping_report_all(LinkSnooping *snooping);
void link_listen(RoceLink *roce, const RdmaGid *mgid, bool listening);

/* faults.c */

void link_faults_free(LinkFaults *faults);
uint8_t *link_faults_reserve(LinkFaults *faults, size_t len);
void link_faults_commit(LinkFaults *faults, uint32_t route_flags, size_t len);
/* Sends a frame that went through fault injection; false if it must wait. */
typedef bool LinkForward(RdmaLink *link, uint32_t route_flags,
                         const uint8_t *frame, const LinkSlot *slot);
/* Forwards the frames whose time has come. */
void link_faults_transmit(LinkFaults *faults, LinkForward *forward);
void link_faults_discard(LinkFaults *faults, RdmaCounter reason);

/* capture.c: these need link->capture. */

void link_capture_frame(RdmaLink *link, const RoceFrame *frame);
void link_capture_flush(RdmaLink *link);

#endif
