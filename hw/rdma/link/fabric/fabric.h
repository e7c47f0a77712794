/*
 * The fabric: a shared-memory cable between devices on one host.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_LINK_FABRIC_H
#define HW_RDMA_LINK_FABRIC_H

#include "hw/rdma/link/internal.h"
#include "protocol.h"

/* In each direction. */
#define FABRIC_MAX_PEERS 60
/* The paths that we remember, on the fabric or not. */
#define FABRIC_MAX_TARGETS 128

/* While frames flow, their destination is probed this often. */
#define FABRIC_PROBE_INTERVAL RDMA_SECOND
/* A proof is good for this long. */
#define FABRIC_PROOF_LIFE (3 * RDMA_SECOND)
#define FABRIC_HELLO_TIME RDMA_SECOND

/* Limits on what others can make us do, for each second. */
#define FABRIC_CONNECTION_RATE 256
#define FABRIC_PROBE_RATE 1024
#define FABRIC_ANSWER_RATE 64           /* for each peer */
#define FABRIC_IDLE_MESSAGE_RATE 1024   /* for each peer */

G_STATIC_ASSERT(LINK_LANE_FABRIC + FABRIC_MAX_PEERS <= ROCE_MAX_LANES);
G_STATIC_ASSERT(FABRIC_MAX_TARGETS > FABRIC_MAX_PEERS);

/* One end of a connection. */
typedef struct FabricChannel {
    Fabric *fabric;
    RdmaWatch watch;
    LinkRing *ring;
    /* Each frame pays for one message; the rest are limited. */
    uint32_t frames_spent;
    RdmaRate idle_messages;
} FabricChannel;

/* What a probe proves, and so what one connection may carry. */
typedef struct FabricPath {
    RdmaMac receiver;
    RdmaMac sender;
    uint16_t vlan;          /* at our end; a switch may change it */
} FabricPath;

static inline bool fabric_path_equal(const FabricPath *a, const FabricPath *b)
{
    return !memcmp(a, b, sizeof(*a));
}

/* A path that we send on.  Its receivers are masks of lanes. */
typedef struct FabricTarget {
    FabricPath path;
    uint64_t receivers;
    uint64_t proven;        /* those that have answered @nonce */
    FabricNonce nonce;
    unsigned probes_sent;   /* with this nonce */
    unsigned probes_allowed;
    bool holding;           /* a sender waits for a proof */
    bool reply_behind_probe;
    bool draining;          /* this round only waits for that reply */
    /* In the poller's time. */
    int64_t retry_at;       /* RDMA_NEVER between rounds of probes */
    int64_t nonce_expiry;
    /* In the device's time, which costs nothing to read for each frame. */
    int64_t round_start;
    int64_t next_round;
    int64_t trusted_until;
} FabricTarget;

/* A peer that we send to.  It has a lane. */
typedef struct FabricReceiver {
    FabricChannel channel;
    FabricTarget *target;   /* NULL until it has said hello */
    int64_t hello_deadline;
} FabricReceiver;

/* A peer that sends to us. */
typedef struct FabricSender {
    FabricChannel channel;
    LinkRing ring;
    LinkPeerRam ram;
    FabricId id;
    FabricPath path;
    RdmaRate answers;
} FabricSender;

struct Fabric {
    RdmaLink *link;
    FabricId id;
    int dir_fd;
    RdmaMac mac;

    RdmaWatch listener;
    RdmaRate accepts;
    RdmaTimer accept_timer;
    FabricReceiver receivers[FABRIC_MAX_PEERS];

    FabricTarget targets[FABRIC_MAX_TARGETS];
    unsigned target_count;
    unsigned last_target;
    RdmaRate probes;
    RdmaTimer probe_timer;

    FabricSender senders[FABRIC_MAX_PEERS];
    uint64_t live_senders;  /* also read without the lock */
    unsigned next_sender;
    RdmaRate connects;
};

/* fabric.c */

bool fabric_open(RdmaLink *link, const char *dir, GError **error);
void fabric_free(Fabric *fabric);
/* Follows the port's MAC and state, and whether the VM runs. */
void fabric_port_changed(Fabric *fabric);

/* dir.c */

/* Sets dir_fd and opens the listener. */
bool fabric_dir_join(Fabric *fabric, const char *dir, GError **error);
void fabric_dir_leave(Fabric *fabric);
/* A connection to the device @id, or -1. */
int fabric_dir_connect(const Fabric *fabric, const FabricId *id);

/* channel.c */

typedef enum FabricRead {
    FABRIC_READ_MESSAGE,
    FABRIC_READ_NOTHING,
    FABRIC_READ_END,
    FABRIC_READ_GARBAGE,    /* malformed, or one message too many */
} FabricRead;

void fabric_trace(const char *what, const RdmaMac *mac, const char *why);
void fabric_channel_init(FabricChannel *channel, Fabric *fabric, LinkRing *ring,
                         RdmaCallback *ready, void *opaque);
/* Takes @fd, which may be -1. */
bool fabric_channel_open(FabricChannel *channel, int fd);
void fabric_channel_close(FabricChannel *channel);
/* Fills in magic and version, and passes @fd unless it is -1. */
bool fabric_channel_send(FabricChannel *channel, FabricMessage *msg, int fd);
void fabric_channel_wake(FabricChannel *channel);
/* Unless @fd is NULL, it gets a descriptor for the caller to close, or -1. */
FabricRead fabric_channel_read(FabricChannel *channel, FabricMessage *msg,
                               int *fd);

/* trust.c: which lane, if any, has proved that it owns a MAC. */

void fabric_targets_init(Fabric *fabric);
/* Sets the route's lane and returns true, or leaves @path to the wire. */
bool fabric_route(Fabric *fabric, const FabricPath *path, RoceRoute *route);
/* The target whose current probe @proof answers, or NULL. */
FabricTarget *fabric_check_proof(Fabric *fabric, const FabricMessage *proof);
void fabric_target_proven(Fabric *fabric, FabricTarget *target, unsigned lane);
/*
 * An ACK or read data has left by the wire.  The guest's answer to that request
 * must not overtake it on the fabric.
 */
void fabric_keep_behind(Fabric *fabric, const FabricPath *path);
/* Hangs up on the receiver of @lane, if it has one. */
void fabric_disconnect(Fabric *fabric, unsigned lane, const char *why);
/* The way back along @path is on the fabric, so a probe is worth while. */
void fabric_target_seen(Fabric *fabric, const FabricPath *path);

/* receiver.c: the peers that we send to. */

void fabric_receivers_init(Fabric *fabric);
void fabric_receivers_close(Fabric *fabric, const char *why);

/* sender.c: the peers that send to us. */

void fabric_senders_init(Fabric *fabric);
/* Their frames are counted under @reason. */
void fabric_senders_close(Fabric *fabric, RdmaCounter reason, const char *why);
void fabric_answer_probe(Fabric *fabric, const RoceFrame *frame);
void fabric_receive(Fabric *fabric, int *budget);
/* These two take no lock. */
bool fabric_has_data(Fabric *fabric);
void fabric_want_wakeups(Fabric *fabric, bool want);

#endif
