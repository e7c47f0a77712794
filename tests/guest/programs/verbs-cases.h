/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * verbs-cases: two QPs on the first RDMA device, connected to each other.
 */

#ifndef VERBS_CASES_H
#define VERBS_CASES_H

#include <errno.h>
#include <glib.h>
#include <infiniband/verbs.h>
#include <stdbool.h>

#define PORT            1
#define PAGE            4096
#define GIB             ((size_t)1 << 30)
#define BUFFER_SIZE     (256 * 1024)
#define QUEUE_DEPTH     64
#define MAX_SGES        32
#define QKEY            0x11223344
#define UNUSED_KEY      0x7fffff42
#define FULL_ACCESS     (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | \
                         IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

#define assert_ok(call) g_assert_cmpint(call, ==, 0)
#define assert_refused(create, error) do { \
        errno = 0; \
        g_assert_null(create); \
        g_assert_cmpint(errno, ==, error); \
    } while (0)

typedef struct End {
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    uint8_t *buffer;
    struct ibv_qp_cap cap;      /* as granted */
    /* What end_move() sets; a case may change it first. */
    struct ibv_qp_attr attr;
} End;

typedef struct PairOptions {
    bool datagram;
    bool uc;
    bool extended;              /* for ibv_wr_*() */
    bool timestamps;            /* each CQ is an ibv_cq_ex */
    uint32_t max_inline;
    bool srq;                   /* for b */
    bool unconnected;           /* leave both in RESET */
    bool signal_all;
    int b_cq_size;
    size_t buffer_size;
} PairOptions;

/* a's buffer starts as a pattern and b's as zeros. */
typedef struct Pair {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_srq *srq;
    int max_sges;               /* MAX_SGES, unless a host device has fewer */
    End a;
    End b;
} Pair;

typedef struct Request {
    struct ibv_send_wr wr;
    struct ibv_sge sge;
} Request;

Pair *pair_new(PairOptions options);
void pair_free(Pair *p);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pair, pair_free)
void pair_connect(Pair *p);
/* Takes one step; end_start() takes all of them, from RESET to @state. */
void end_move(End *end, enum ibv_qp_state state);
void end_start(End *end, enum ibv_qp_state state);
enum ibv_qp_state end_state(End *end);

struct ibv_sge end_sge(const End *end, size_t offset, uint32_t length);
/* A signalled request from the start of a's buffer to the start of b's. */
Request request_new(const Pair *p, enum ibv_wr_opcode opcode, uint32_t length);
void request_aim(Request *r, uint64_t address, uint32_t rkey);
void post(End *end, Request r);
void post_receive(End *end, uint64_t id, uint32_t length);

struct ibv_wc expect_completion(End *end, enum ibv_wc_status status);
void expect_no_completion(End *end);
void expect_cq_event(End *end);
void expect_no_cq_event(End *end);
/* @object is the QP, CQ or SRQ that the event must name. */
void expect_event(Pair *p, enum ibv_event_type type, const void *object);
void expect_no_event(Pair *p);
/* Sends from a to b, and waits for both completions. */
struct ibv_wc deliver(Pair *p, Request r);
void assert_zero(const uint8_t *bytes, size_t length);

/* cases-region.c */

typedef struct Window {
    struct ibv_mr *mr;
    struct ibv_mw *mw;
    uint8_t *start;
    uint32_t rkey;
} Window;

/* a writes and reads @address, which must be @bytes.  They are zeros. */
void expect_reaches(Pair *p, uint64_t address, uint32_t rkey, uint8_t *bytes,
                    uint32_t length);
/* a's write fails, and the pair then connects again. */
void expect_no_access(Pair *p, uint64_t address, uint32_t rkey);
/* It is bound to a part of b's buffer. */
Window window_new(Pair *p, enum ibv_mw_type type);
void window_check(Pair *p, Window w);
void window_free(Window w);

/* cases-pieces.c */

/* With @repeats, it takes little memory. */
struct ibv_mr *large_region_new(Pair *p, size_t gibs, bool repeats);
void large_region_check(Pair *p, struct ibv_mr *mr);

/* cases-resize.c: for b's CQ and SRQ, with messages of 8 bytes. */

void resize_queues(Pair *p, uint32_t depth);
void post_receives(Pair *p, uint64_t first, uint64_t count);
void send_messages(Pair *p, unsigned count);
void expect_receives(Pair *p, uint64_t first, uint64_t count);

void add_datagram_cases(void);
void add_error_cases(void);
void add_event_cases(void);
void add_piece_cases(void);
void add_posting_cases(void);
void add_process_cases(void);
void add_query_cases(void);
void add_refusal_cases(void);
void add_region_cases(void);
void add_resize_cases(void);
void add_transfer_cases(void);

#endif
