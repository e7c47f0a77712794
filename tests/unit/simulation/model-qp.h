/*
 * The state of one of the model's QPs; for its own use.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_SIMULATION_MODEL_QP_H
#define TESTS_SIMULATION_MODEL_QP_H

#include "model.h"

#define MODEL_MAX_DEPTH 8
#define MODEL_WINDOWS 2

typedef struct ModelRequester {
    /* Where the oldest request starts, and how far it is acknowledged. */
    uint32_t first_psn;
    uint32_t acked_psn;
    uint32_t next_psn;
    uint32_t started;       /* requests in the ring that it has come to */
    unsigned unasked;       /* packets since one asked for an ACK */
    unsigned timeouts;
    /* It has gone back, and until it moves on only a timeout does so again. */
    bool retrying;
    int64_t timeout_at;
    int64_t rnr_until;
} ModelRequester;

/* What is kept of a request that has a reply, to answer a duplicate with. */
typedef struct ModelResource {
    uint8_t opcode;
    uint32_t psn;
    uint32_t packets;       /* 0 while it is unused */
    uint64_t addr;
    uint32_t length;
    uint32_t rkey;
    uint64_t original;
} ModelResource;

typedef struct ModelResponder {
    uint32_t expected_psn;
    /* Past the last packet that was no READ; 0 until there is one. */
    uint32_t ack_psn;
    uint32_t msn;
    bool nak_sent;
    bool ack_owed;

    /* The message in progress: ROCE_IS_SEND, ROCE_IS_WRITE or 0. */
    uint16_t message;
    uint32_t received;
    uint32_t room;
    uint64_t write_addr;

    ModelResource resources[MODEL_MAX_DEPTH];
    unsigned next_resource;
    bool refused_read;
} ModelResponder;

typedef struct ModelQp {
    ModelKind kind;
    TestQp *qp;
    TestOptions options;
    uint32_t mtu;
    uint32_t depth;         /* of READs and atomics, in either direction */
    bool failed;
    /* The keys of its bound windows, which all cover the peer's slots; or 0. */
    uint32_t windows[MODEL_WINDOWS];
    ModelRequester req;
    ModelResponder resp;
} ModelQp;

static inline bool model_is_reliable(const ModelQp *q)
{
    return q->qp->type == RDMA_QP_RC;
}

static inline uint32_t model_psn(uint32_t psn)
{
    return psn & RDMA_PSN_MASK;
}

/* Positive if @a comes after @b. */
static inline int32_t model_psn_order(uint32_t a, uint32_t b)
{
    int32_t ahead = (int32_t)model_psn(a - b);

    return ahead <= RDMA_PSN_MASK / 2 ? ahead : ahead - (RDMA_PSN_MASK + 1);
}

static inline uint32_t model_packets(const ModelQp *q, uint32_t length)
{
    return MAX((length + q->mtu - 1) / q->mtu, 1);
}

/* model.c */
/* Entry @n of those that the guest has posted, or NULL. */
const void *model_ring_peek(const TestRing *ring, uint32_t n);
/* Completes, and removes, the oldest request of a queue. */
void model_complete_send(ModelQp *q, RdmaStatus status);
void model_complete_receive(ModelQp *q, RdmaStatus status, uint32_t length,
                            uint32_t imm);
/* The simulation's SGEs are adjacent, so a request is a range of the region. */
uint64_t model_sges_offset(const ModelQp *q, const void *sges);
uint32_t model_sges_length(const void *sges, uint32_t count);
RocePacket model_packet(const ModelQp *q, uint8_t opcode, uint32_t psn);
/* Unless @pkt has its payload, that is at @offset in the region. */
void model_send(ModelQp *q, RocePacket *pkt, uint64_t offset);
/* The place of that key in q->windows, or NULL. */
uint32_t *model_find_window(ModelQp *q, uint32_t key);

/* model-requester.c */
void model_requester_run(ModelQp *q);
void model_requester_receive(ModelQp *q, const RocePacket *pkt);

/* model-responder.c */
void model_responder_run(ModelQp *q);
void model_responder_receive(ModelQp *q, const RocePacket *pkt);

#endif
