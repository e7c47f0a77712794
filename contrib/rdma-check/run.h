/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * rdma-check: a run of rounds, and the steps that a round is made of.
 */

#ifndef RDMA_CHECK_RUN_H
#define RDMA_CHECK_RUN_H

#include "rdma-check.h"

typedef struct Run {
    Endpoint *ep;
    Transfer *transfers;        /* the current round, or the last with any */
    uint32_t keys[MAX_DEPTH];   /* of their windows */
    uint32_t count;
    uint64_t *scratch;
    uint64_t mark;              /* the number of the client's last turn */
    bool turn_unacked;
    bool failed;
    bool peer_failed;
    uint32_t lost;              /* since the server's last turn */
    /* Of the rounds that this end has checked. */
    uint64_t total_transfers;
    uint64_t total_bytes;
    uint64_t total_lost;
    /* In microseconds. */
    int64_t started;
    int64_t last_progress;
    int64_t longest_wait;
} Run;

/* run.c: turns, and the checks of one transfer */

/* Fails if @wc has an error. */
void require_success(const Run *run, const struct ibv_wc *wc);
/* Fails unless the next completion is a success of request @id. */
struct ibv_wc expect_completion(Run *run, uint64_t id);
void finish_own_turn(Run *run);
void send_turn(Run *run, uint32_t count);
/* Returns the size of the next round. */
uint32_t receive_turn(Run *run);
bool has_completion(const Run *run, const Transfer *t);
/* Waits for a request that belongs to @t. */
void check_request(Run *run, const Transfer *t, enum ibv_wc_opcode opcode);
void check_receive(Run *run, const Transfer *t, const struct ibv_wc *wc);
void check_memory(Run *run, const Transfer *t);

/* unreliable.c: UC */

/* After the client's turn, at each end: wait until its round is over. */
void unreliable_send_mark(Run *run);
void unreliable_await_mark(Run *run);
void unreliable_check_round(Run *run);

/* windows.c */

/* On the server, after a round and before the next. */
void windows_invalidate(Run *run);
void windows_bind(Run *run);
void windows_learn_keys(Run *run);
/* The two halves of a run's last check. The server's sends its last turn. */
void windows_use_old_key(Run *run);
void windows_await_old_key(Run *run);

#endif
