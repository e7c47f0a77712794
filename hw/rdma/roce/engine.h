/*
 * The state of the RoCE v2 transport; for its own use.
 *
 * Each QP has two tasks, which take turns with all others: the requester sends
 * the guest's requests, and the responder sends ACKs and read data.  Arriving
 * packets change state at once and wake the tasks; they send nothing.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_ROCE_ENGINE_H
#define HW_RDMA_ROCE_ENGINE_H

#include "hw/rdma/multicast.h"
#include "hw/rdma/roce.h"
#include "fifo.h"

/* The most send requests that one QP has in progress. */
#define ROCE_MAX_WORK 256
/* The most packets that one QP has in flight on a lossless route. */
#define ROCE_MAX_IN_FLIGHT 65536
/* How long an ACK may be held back; well below any requester's timeout. */
#define ROCE_ACK_DELAY (500 * RDMA_US)

typedef struct RoceEngine RoceEngine;
typedef struct RoceQp RoceQp;

typedef struct RoceTask {
    GList link;
    GQueue *queue;          /* the ready queue, a gate's waiters, or NULL */
    RoceQp *owner;
    /* Returns how much of @budget it spent. */
    int (*run)(RoceQp *q, int budget);
} RoceTask;

/* Where tasks wait for room.  An open gate lets them go one at a time. */
typedef struct RoceGate {
    GQueue waiters;
    GList link;
    bool open;
} RoceGate;

/* What the QPs that send to one MAC share on a lossy route. */
typedef struct RocePeer {
    uint64_t key;
    uint32_t users;
    uint32_t in_flight;
    uint32_t window;
    uint32_t acked;         /* since the window last grew */
    int64_t round_trip;
    int64_t singles_until;  /* no bundles before this */
    RoceGate gate;
} RocePeer;

/* Whether bundles arrive; see bundling.c. */
typedef struct RoceTrial {
    uint32_t psn;
    uint32_t packets;       /* in a row from @psn on; 0 between trials */
    uint8_t failures;       /* in a row */
} RoceTrial;

/* A send request in progress.  Its scatter list stays in the guest's ring. */
typedef struct RoceWork {
    uint64_t wr_id;
    uint32_t first_psn;
    uint32_t packets;       /* 0 for a local operation */
    uint32_t length;
    /* A READ is asked for in parts of this many packets. */
    uint32_t part;
    uint8_t opcode;         /* RdmaOpcode */
    uint8_t status;         /* an error stalls the queue until it is oldest */
    bool signaled;
    bool lent;              /* some of its data has been on loan */
} RoceWork;

typedef struct RoceRequester {
    RoceFifo work;
    /* In this order: the oldest unacknowledged, next and first unsent PSN. */
    uint32_t unacked_psn;
    uint32_t next_psn;
    uint32_t fresh_psn;
    uint32_t cursor;        /* no work before it holds next_psn */
    uint32_t fetches;       /* requests with replies, before next_psn */
    uint8_t retries_used;
    uint8_t rnr_retries_used;
    uint8_t unasked;        /* packets since one asked for an ACK */
    uint32_t progress;      /* UC: the bytes sent of the oldest request */

    /* For resume.c.  The peer's MSN, once it has all before fresh_psn. */
    uint32_t msn;
    bool msn_known;
    uint32_t last_write_psn;    /* of any request but a READ */
    bool question_due;
    bool asked_ahead;       /* and the question behind has yet to follow */
    uint8_t questions;      /* how often we have asked, up to 2 */

    bool lossy;
    /* The peer has gone quiet, so only the oldest packet may be sent. */
    bool quiet;
    bool probe_due;
    bool probed;
    bool flush_was_lost;
    /* We went back to unacked_psn, and need not do so for the same gap. */
    bool went_back;
    uint32_t charged;       /* our share of the peer's in_flight */
    RoceTrial trial;

    int64_t timeout_at;
    int64_t probe_at;
    int64_t probe_interval;
    int64_t rnr_until;
    int64_t timed_at;       /* when timed_psn was sent, or RDMA_NEVER */
    uint32_t timed_psn;
} RoceRequester;

/* The answer to a READ or an atomic.  An empty READ's confirms the others. */
typedef struct RoceReply {
    uint64_t addr;          /* or the atomic's original value */
    uint32_t rkey;
    uint32_t length;
    uint32_t psn;
    uint32_t sent;          /* packets */
    uint32_t msn;
    bool atomic;
    bool duplicate;         /* or a flush's: it takes no room from a READ */
} RoceReply;

typedef struct RoceResponder {
    uint32_t expected_psn;
    uint32_t msn;
    bool established;

    /* The message in progress: ROCE_IS_SEND, ROCE_IS_WRITE or 0. */
    uint16_t message;
    uint32_t received;
    uint64_t write_addr;
    uint32_t write_rkey;
    uint32_t write_length;

    /* These leave in order: replies, then the NAK or else the ACK. */
    RoceFifo replies;
    uint8_t nak_due;        /* a syndrome, or 0 */
    uint32_t nak_psn;
    bool ack_due;
    bool ack_implied;       /* a reply is to go in its place */
    /*
     * What an ACK names: the last packet of a SEND or WRITE.  Linux rxe would
     * take the PSN of a READ or an atomic for its completion.
     */
    uint32_t ack_psn;
    /* That is unknown or too long ago, so a duplicate gets its own PSN. */
    bool ack_psn_lost;
    RoceTrial trial;
    unsigned ack_lane;      /* by which the last response left */
    /* The requester has been told to send expected_psn again. */
    bool gap_reported;
    /* For resume.c.  No new request has come since the state was loaded. */
    bool restored;
    uint32_t longest_read;  /* in packets */

    /* How many messages in a row the guest has answered, each in good time. */
    uint8_t exchanges;
    bool unanswered;
    int64_t message_at;
    /* The guest's answer waits until the peer is told of answered_psn. */
    bool answer_waits;
    uint32_t answered_psn;

    /* The latest atomic replies, to answer duplicates with. */
    RoceFifo atomics;
} RoceResponder;

struct RoceQp {
    RdmaQp *qp;
    RoceEngine *engine;
    RocePeer *peer;         /* RC only, from RTR on */
    RoceTask send_task;
    RoceTask reply_task;
    /* The heap may hold an earlier time than the QP needs, never a later. */
    int64_t timer_at;
    uint32_t timer_index;
    /* It was saved or loaded, and the peer may be ahead; see resume.c. */
    bool unverified;
    RoceRequester req;
    RoceResponder resp;
};

struct RoceEngine {
    RdmaDevice *dev;
    RoceLink *link;
    GHashTable *qps;        /* by number */
    GHashTable *peers;      /* by RocePeer.key */
    GQueue ready;
    int rebate;             /* on the cost of the current turn */
    GQueue open_gates;
    RoceGate lanes[ROCE_MAX_LANES];
    /* ACKs that nobody asked for, and those that wait for an answer. */
    RoceGate late_acks;
    RoceGate held_acks;
    int64_t late_acks_at;   /* when all of them leave */
    GQueue last_answers;    /* of RoceQp */
    GPtrArray *timers;      /* a binary heap of QPs */
    int64_t time_lost;      /* see roce_now() */
};

static inline RoceQp *roce_qp(const RdmaQp *qp)
{
    return qp->obj.transport;
}

static inline RoceQp *roce_qp_find(RoceEngine *e, uint32_t qpn)
{
    return g_hash_table_lookup(e->qps, GUINT_TO_POINTER(qpn));
}

static inline void roce_count(RoceQp *q, RdmaCounter counter)
{
    q->engine->dev->counters[counter]++;
}

static inline uint32_t roce_qp_mtu(const RoceQp *q)
{
    return rdma_mtu_bytes(q->qp->attr.path_mtu);
}

/* The packets of a message.  An empty one still takes a packet. */
static inline uint32_t roce_qp_packets(const RoceQp *q, uint32_t length)
{
    return length ? (length - 1) / roce_qp_mtu(q) + 1 : 1;
}

static inline bool roce_qp_is_sending(const RoceQp *q)
{
    return q->qp->attr.state == RDMA_QPS_RTS ||
           q->qp->attr.state == RDMA_QPS_SQD;
}

static inline uint32_t roce_psn_add(uint32_t psn, uint32_t n)
{
    return (psn + n) & RDMA_PSN_MASK;
}

/* How far @a is ahead of @b: half of the space is ahead, half behind. */
static inline int32_t roce_psn_diff(uint32_t a, uint32_t b)
{
    return (int32_t)((a - b) << 8) >> 8;
}

/* Cuts off what lies before @psn.  Returns false if that is all of @pkt. */
static inline bool roce_packet_skip_to(RocePacket *pkt, uint32_t psn)
{
    int32_t old = roce_psn_diff(psn, pkt->psn);
    int32_t count = (int32_t)roce_packet_count(pkt);

    if (old > 0 && old < count) {
        roce_packet_slice(pkt, old, count - old);
    }
    return roce_psn_diff(pkt->psn, psn) >= 0;
}

static inline RoceWork *roce_work(const RoceQp *q, uint32_t n)
{
    return roce_fifo_at(&q->req.work, n);
}

static inline uint32_t roce_work_end(const RoceWork *work)
{
    return roce_psn_add(work->first_psn, work->packets);
}

/* schedule.c */
/* Makes a task ready.  One that waits at a gate keeps its place there. */
void roce_task_wake(RoceTask *task);
/* Makes a task ready even if it waits at a gate. */
void roce_task_force(RoceTask *task);
void roce_task_cancel(RoceTask *task);
void roce_gate_wait(RoceGate *gate, RoceTask *task);
RoceTask *roce_gate_first(const RoceGate *gate);
void roce_gate_open(RoceEngine *e, RoceGate *gate);
void roce_gate_close(RoceEngine *e, RoceGate *gate);
/* Returns what is left of @budget. */
int roce_schedule_run(RoceEngine *e, int budget);
bool roce_schedule_busy(const RoceEngine *e);

/* timer.c */
/*
 * The requesters' clock.  It stands still while the host keeps the engine from
 * running, since the answers may well be waiting to be read.
 */
int64_t roce_now(RoceEngine *e);
/* Sees to it that roce_requester_timer() runs at @when or earlier. */
void roce_timer_set(RoceQp *q, int64_t when);
void roce_timer_cancel(RoceQp *q);
int64_t roce_timers_deadline(const RoceEngine *e);
/* Cancels a timer that is due at @now, and returns its QP; or NULL. */
RoceQp *roce_timer_take(RoceEngine *e, int64_t now);

/* peer.c */
/* Follows the QP's path; leaves its peer if it has none. */
void roce_peer_update(RoceQp *q);
void roce_peer_leave(RoceQp *q);
/* Brings the QP's share of the peer's window up to date. */
void roce_peer_charge(RoceQp *q);
void roce_peer_acked(RocePeer *peer, uint32_t packets);
void roce_peer_congested(RocePeer *peer);
void roce_peer_timed(RocePeer *peer, int64_t round_trip);
/* How long a silence lasts before a requester asks again for an ACK. */
int64_t roce_peer_probe_timeout(const RocePeer *peer, bool lossy);

/* transmit.c */
/* A frame on its way to the link. */
typedef struct RoceTx {
    RoceTask *task;
    RoceRoute route;
    RocePacket pkt;
    size_t len;
    size_t bundled_len;     /* of the last frame, if that allowed a bundle */
} RoceTx;

/* By RdmaOpcode: RC's opcode for a request of one packet. */
extern const uint8_t roce_whole_opcodes[];

/* Routes, and fills in the addresses and the P_Key of tx->pkt. */
void roce_tx_begin(RoceTx *tx, RoceTask *task, const RdmaAv *av,
                   const RdmaGid *sgid, uint32_t dest_qpn);
/*
 * Sets the payload's length and segment to the most of @remaining bytes that
 * one frame takes, and returns the number of packets.
 */
uint32_t roce_tx_fit(RoceTx *tx, uint32_t remaining);
/* Fills in the headers of a part of a SEND or a WRITE. */
void roce_tx_describe(RoceTx *tx, const RdmaSendWr *wr, bool first, bool last);
/* Returns where the payload goes, or NULL if the task now waits for room. */
uint8_t *roce_tx_reserve(RoceTx *tx);
/* Returns the frame's cost. */
int roce_tx_commit(RoceTx *tx);
/* After a FLUSH on the wire.  Returns the cost of what it sends. */
int roce_tx_repeat_flush(RoceTx *tx);

static inline bool roce_tx_may_lend(const RoceTx *tx)
{
    return tx->route.lends && tx->pkt.payload_len >= ROCE_MIN_LOAN;
}

/*
 * Sends the reserved frame with its payload on loan, from @addr of @mr.
 * Returns its cost, or 0 if the payload has to be copied.  @psn is for
 * roce_reclaim(), which must come before the guest gets that memory back.
 */
int roce_tx_lend(RoceTx *tx, const RdmaMr *mr, uint64_t addr, uint32_t psn);
/* @owner is a RoceQp or an RdmaMr. */
void roce_reclaim(RoceEngine *e, const void *owner, uint32_t psn);

/* bundling.c */
bool roce_bundling_allows(const RoceTx *tx);
/* The frame of @tx, which allows a bundle, is leaving. */
void roce_bundling_sent(RoceTx *tx);
/* The peer has all that came before @psn, but not that packet. */
void roce_bundling_lost(RoceQp *q, RoceTrial *trial, uint32_t psn);

/* requester.c */
int roce_requester_run(RoceQp *q, int budget);

/* completer.c */
void roce_requester_reset(RoceQp *q, uint32_t psn);
/* Starts the timers, if they are not running, for packets just sent. */
void roce_requester_sent(RoceQp *q);
/* Completes the oldest requests, as far as they are done or have failed. */
void roce_requester_retire(RoceQp *q);
/* Fails the oldest request, and with it the QP. */
void roce_requester_fail(RoceQp *q, RdmaStatus status);
/* The peer has shown that it is there, so the wait for it starts anew. */
void roce_requester_heard(RoceQp *q);
void roce_requester_timer(RoceQp *q);
RdmaCounter roce_requester_receive(RoceQp *q, RocePacket *pkt);
/* Copies request @n from the guest again, and checks it against its record. */
RdmaStatus roce_work_reload(RoceQp *q, uint32_t n, RdmaSendWr *wr);

/* resume.c */
/* Whether @pkt is a peer's question, which gets a NAK each time. */
bool roce_resume_is_question(const RoceQp *q, const RocePacket *pkt);
/* Whether the duplicate @pkt must be a new request, from after the save. */
bool roce_resume_is_wrapped(const RoceQp *q, const RocePacket *pkt);
/* For an unverified QP.  Returns false if the task now waits for room. */
bool roce_resume_ask(RoceQp *q, RoceTx *tx);
/* Sees each response first, and passes on what the completer needs. */
RdmaCounter roce_resume_receive(RoceQp *q, RocePacket *pkt);

/* message.c */
/* What becomes of a request's packet: one of the NAK syndromes, or these. */
enum {
    ROCE_DONE = 0,
    ROCE_NOT_READY = ROCE_AETH_RNR,
};

/* Copies the payload to @offset of a scatter list. */
RdmaStatus roce_scatter(const RocePacket *pkt, const RdmaPd *pd,
                        const RdmaSgl *sgl, uint64_t offset);
/* An empty range needs no key (C9-88), and then *@mr is NULL. */
uint8_t roce_check_access(const RoceQp *q, uint32_t access, uint32_t rkey,
                          uint64_t addr, uint32_t len, const RdmaMr **mr);
/* Whether the packet may follow the last one, and has a length to match. */
bool roce_message_in_order(const RoceQp *q, const RocePacket *pkt,
                           uint32_t flags);
/* Sets *@status only if the fault is the receive request's. */
uint8_t roce_message_place(RoceQp *q, const RocePacket *pkt, uint32_t flags,
                           RdmaStatus *status);
/* The packet has been executed. */
void roce_message_step(RoceResponder *r, const RocePacket *pkt, uint32_t flags);

/* unreliable.c */
/* For UD too: a request that fails stops only the send queue. */
void roce_unreliable_complete(RdmaQp *qp, const RdmaSendWr *wr,
                              RdmaStatus status);
int roce_unreliable_run(RoceQp *q, int budget);
RdmaCounter roce_unreliable_receive(RoceQp *q, const RocePacket *pkt);

/* responder.c */
void roce_responder_reset(RoceQp *q);
RdmaCounter roce_responder_receive(RoceQp *q, RocePacket *pkt);

/* ack.c */
void roce_ack_now(RoceQp *q);
/* A packet of a SEND or WRITE has come again. */
void roce_ack_duplicate(RoceQp *q, const RocePacket *pkt);
/* A SEND or WRITE has arrived whole. */
void roce_ack_message(RoceQp *q, bool requested);
/*
 * The guest has posted a request, which may answer a message.  This sends what
 * completes that message, at the cost of *@budget.  If it returns false, the
 * request must wait for the send task's next turn.
 */
bool roce_ack_before_answer(RoceQp *q, unsigned lane, int *budget);
/* Sends the ACKs of all QPs that wait for an answer. */
void roce_acks_release(RoceEngine *e);
int64_t roce_acks_deadline(const RoceEngine *e);
void roce_acks_run(RoceEngine *e);

/* reply.c */
static inline bool roce_reply_due(const RoceQp *q)
{
    return q->resp.replies.count || q->resp.nak_due || q->resp.ack_due;
}

/* Linux rxe and mlx5 round a requester's depth up to a power of two. */
static inline uint32_t roce_reply_depth(const RoceQp *q)
{
    uint32_t depth = q->qp->attr.max_dest_rd_atomic;

    return depth > 1 ? 1U << g_bit_storage(depth - 1) : depth;
}

/* Makes the responder's task ready, even if it holds an ACK back. */
void roce_reply_wake(RoceQp *q);
void roce_reply_nak(RoceQp *q, uint8_t syndrome, uint32_t psn);
/*
 * Ends the connection with a NAK.  The receive request in use completes with
 * @status; if there is none, the guest gets an event.
 */
void roce_reply_fail(RoceQp *q, uint8_t syndrome, uint32_t psn,
                     RdmaStatus status);
int roce_reply_run(RoceQp *q, int budget);
/* Queues a duplicate's reply, in place of the first.  False if it is full. */
bool roce_reply_repeat(RoceQp *q, const RoceReply *repeat);
/* Forgets the replies that would have to read memory. */
void roce_reply_abandon_reads(RoceQp *q);

/* last-answers.c */
/* A QP of no guest, which sends what its responder is given and then goes. */
RoceQp *roce_last_answers_new(RoceEngine *e);
/* Takes over what the responder owes, as its QP is destroyed or reset. */
void roce_last_answers_keep(RoceQp *q);
void roce_last_answers_forget(RoceEngine *e);

/* state.c: see RdmaTransportOps. */
void roce_stream(RdmaStream *s, RdmaDevice *dev);
void roce_stream_qp(RdmaStream *s, RdmaQp *qp);

/* datagram-send.c and datagram-receive.c */
int roce_datagram_run(RoceQp *q, int budget);
RdmaCounter roce_datagram_receive(RoceQp *q, const RocePacket *pkt,
                                  uint16_t pkey_index);

#endif
