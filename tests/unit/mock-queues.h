/*
 * The mock adapter's queues, for its own files.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_MOCK_QUEUES_H
#define TESTS_MOCK_QUEUES_H

#include "mock-adapter.h"

#define MAX_SGE 8

/* A slot keeps the entries of earlier requests behind its own, as in mlx5. */
typedef struct Request {
    struct ibv_send_wr wr;
    struct ibv_sge sges[MAX_SGE + 1];
} Request;

typedef struct Queue {
    Request *slots;
    unsigned depth, max_sge, head, tail;
} Queue;

typedef struct Cqe {
    struct ibv_wc wc;
    Request request;
    uint32_t scatter;
    uint8_t payload[MOCK_SCATTER_SIZE];
} Cqe;

typedef struct Cq {
    struct ibv_cq ibv;
    GQueue entries;
    bool armed;
} Cq;

typedef struct Srq {
    struct ibv_srq ibv;
    Queue queue;
} Srq;

typedef struct Qp {
    union {
        struct ibv_qp ibv;
        struct ibv_qp_ex extended;
    };
    Queue sq, rq;
    uint32_t peer;
    unsigned access;
    bool resolving;
} Qp;

extern GList *mock_qps;

void mock_complete(Qp *qp, const Cqe *cqe);

#endif
