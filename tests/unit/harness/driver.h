/*
 * A small guest driver, for the unit tests and the qtests.  It reaches the
 * device only as a guest can: through registers, commands, rings and doorbells.
 * A function that returns no error asserts success.  The host owns the objects
 * that these return.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_HARNESS_DRIVER_H
#define TESTS_HARNESS_DRIVER_H

#include "host.h"

#define TEST_QKEY 0x11223344U

/* The GIDs that each host starts with. */
enum {
    TEST_GID_IPV6,
    TEST_GID_IPV4,
};

/* A context with one PD. */
typedef struct TestContext {
    TestHost *host;
    uint32_t handle;
    uint32_t pd;
    /* Its regions start on a page, and their pages lie in order. */
    bool plain_regions;
    /* Of an extended context. */
    uint32_t features;
    struct TestCq *mailbox_cq;
    PvrdmaMailbox *mailbox;
    uint32_t ticket;
} TestContext;

typedef struct TestMr {
    TestHost *host;
    uint32_t pd;
    uint32_t handle;
    uint32_t key;
    uint64_t start;
    uint64_t length;
    uint64_t first_page;
    uint64_t directory;
    uint32_t pages;
    uint32_t flip;          /* see test_directory() */
} TestMr;

typedef struct TestWindow {
    PvrdmaName name;
    uint32_t rkey;
} TestWindow;

typedef struct TestCq {
    TestContext *context;
    uint32_t handle;
    TestRing ring;
} TestCq;

typedef struct TestSrq {
    TestContext *context;
    uint32_t handle;
    TestRing ring;
} TestSrq;

typedef struct TestQp {
    TestHost *host;
    TestContext *context;
    RdmaQpType type;
    uint32_t handle;
    uint32_t qpn;
    uint8_t gid_index;
    TestRing sq;
    TestRing rq;
    TestCq *send_cq;
    TestCq *recv_cq;
    TestSrq *srq;
    /* What requests and test_packet() refer to, unless they say otherwise. */
    TestMr *mr;
    struct TestQp *peer;
} TestQp;

static inline bool test_is_connected(const TestQp *qp)
{
    return qp->type == RDMA_QP_RC || qp->type == RDMA_QP_UC;
}

typedef struct TestOptions {
    /* For test_pair_new(). */
    const PvrdmaConfig *config;
    size_t ram_size;
    const RoceRoute *route; /* NULL for test_wire */
    bool kernel;
    bool extended;
    bool with_srq;
    unsigned sharing;       /* a bit for each real link that shares its RAM */

    /* For test_qp_new(), which makes the objects that are NULL here. */
    RdmaQpType type;
    uint32_t depth;
    uint32_t max_sge;
    uint32_t send_sge;      /* if it differs, to make room for inline data */
    uint32_t cq_depth;
    uint32_t mr_size;
    bool signal_all;
    uint8_t gid_index;
    TestCq *cq;
    TestMr *mr;
    TestSrq *srq;

    /* For test_qp_connect(). */
    RdmaQpState state;
    RdmaMtu mtu;
    uint32_t psn;
    uint32_t access;
    uint16_t pkey_index;
    uint8_t timeout;
    uint8_t retry_cnt;
    uint8_t rnr_retry;
    uint8_t min_rnr_timer;
    uint8_t max_rd_atomic;
    uint8_t max_dest_rd_atomic;
    uint8_t traffic_class;
    uint32_t flow_label;
} TestOptions;

#define TEST_PSN 1000
#define TEST_HOP_LIMIT 64

/* The defaults, with those members changed that the arguments name. */
#pragma GCC diagnostic ignored "-Woverride-init"
#define TEST_OPTIONS(...) (&(TestOptions) { \
    .ram_size = 4 * RDMA_MIB, .type = RDMA_QP_RC, \
    .depth = 16, .max_sge = 3, .cq_depth = 64, .mr_size = 64 * RDMA_KIB, \
    .gid_index = TEST_GID_IPV4, .state = RDMA_QPS_RTS, .mtu = RDMA_MTU_1024, \
    .psn = TEST_PSN, .access = RDMA_ACCESS_ALL, .timeout = 14, \
    .retry_cnt = 7, .rnr_retry = 7, .min_rnr_timer = 1, .max_rd_atomic = 4, \
    .max_dest_rd_atomic = 4, __VA_ARGS__ })

/* driver.c: the device as a whole */

/* Zeroed memory that lasts as long as @host. */
void *test_host_alloc(TestHost *host, size_t size);

/* The guest address of @count adjacent zeroed pages. */
uint64_t test_pages(TestHost *host, size_t count);
void *test_ram(TestHost *host, uint64_t addr);

/* Writes a register.  Returns the ERR register. */
uint32_t test_write(TestHost *host, uint64_t reg, uint32_t value);
/* Builds the shared region and the event rings, and tells the device. */
void test_share(TestHost *host);
/* Tells the device of the same region anew.  Returns the ERR register. */
uint32_t test_share_again(TestHost *host);
/* test_share(), activation, and the two GIDs. */
void test_probe(TestHost *host);
/* Returns the ERR register.  @resp may be NULL. */
uint32_t test_command(TestHost *host, const PvrdmaCommand *cmd,
                      PvrdmaResponse *resp);
PvrdmaResponse test_command_ok(TestHost *host, const PvrdmaCommand *cmd);
/* A command that takes only a handle. */
uint32_t test_handle_command(TestHost *host, uint32_t code, uint32_t handle);
PvrdmaPortAttr test_query_port(TestHost *host);
RdmaGid test_gid(const TestHost *host, unsigned index);
/* A NULL @gid frees the entry.  Returns the ERR register. */
uint32_t test_bind(TestHost *host, uint32_t index, const RdmaGid *gid);
void test_doorbell(const TestContext *context, unsigned offset, uint32_t value);

/* A directory of @count pages from @first on, in an order that @flip mixes. */
uint64_t test_directory(TestHost *host, uint64_t first, uint32_t count,
                        uint32_t flip);
uint32_t test_ring_pages(const TestRing *ring);
/* Allocates a ring whose depth and stride are set.  Returns its directory. */
uint64_t test_ring_place(TestHost *host, TestRing *ring);
uint32_t test_ring_count(const TestRing *ring);
/* The next slot, zeroed.  The device sees it once it is published. */
void *test_ring_next(TestRing *ring);
void test_ring_publish(TestRing *ring);
/* Copies the oldest entry, and removes it.  False if there is none. */
bool test_ring_take(TestRing *ring, void *entry);
/* The same in place, which is safe only while the device does not run. */
void *test_ring_push(TestRing *ring);
const void *test_ring_pop(TestRing *ring);

/* objects.c; a *_command() lays out the memory and leaves the rest to do. */

TestContext *test_context_new(TestHost *host, bool kernel);

PvrdmaCommand test_mr_command(TestContext *context, TestMr *mr, uint64_t length,
                              uint32_t access);
/* Unless plain, it starts inside a page, and few of its pages are adjacent. */
TestMr *test_mr_new(TestContext *context, uint64_t length, uint32_t access);
/* The same memory, for the request that test_post_fast_reg() posts. */
TestMr *test_fast_mr_new(TestContext *context, uint64_t length);
/* Returns the key. */
uint32_t test_dma_mr_new(TestContext *context);
PvrdmaSge test_sge(const TestMr *mr, uint64_t offset, uint32_t length);
void test_mr_put(TestMr *mr, uint64_t offset, const void *data, size_t len);
void test_mr_get(const TestMr *mr, uint64_t offset, void *data, size_t len);
uint64_t test_mr_word(const TestMr *mr, uint64_t offset);
/* Bytes that depend on @seed and on their place.  Seed 0 gives zeros. */
void test_pattern(void *data, size_t len, uint32_t seed);
void test_mr_fill(TestMr *mr, uint64_t offset, size_t len, uint32_t seed);
bool test_mr_holds(const TestMr *mr, uint64_t offset, size_t len,
                   uint32_t seed);

PvrdmaCommand test_cq_command(TestContext *context, TestCq *cq, uint32_t depth);
TestCq *test_cq_new(TestContext *context, uint32_t depth);
/* The depth and stride of a ring of WQEs. */
TestRing test_work_ring(uint32_t depth, size_t header, uint32_t max_sge);
PvrdmaCommand test_srq_command(TestContext *context, TestSrq *srq,
                               uint32_t depth, uint32_t max_sge);
TestSrq *test_srq_new(TestContext *context, uint32_t depth, uint32_t max_sge);
uint32_t test_srq_limit(TestSrq *srq, uint32_t limit);

/* extension.c */

#define TEST_ALL_FEATURES UINT32_MAX

/* A context that is not extended yet, with the CQ for its mailbox and no PD. */
TestContext *test_mailbox_new(TestHost *host);
/* An extended context, with those of @features that the device offers. */
TestContext *test_extended_new(TestHost *host, uint32_t features);
/* Returns the errno, and leaves the results in @call. */
uint32_t test_call(TestContext *context, PvrdmaCall *call);
#define TEST_CALL(context, what, ...) \
    test_call(context, &(PvrdmaCall) { .code = PVRDMA_CALL_##what, \
                                       __VA_ARGS__ })
PvrdmaName test_name(const TestMr *mr);
/* Runs a command that makes @mr, with these hints.  Returns the errno. */
uint32_t test_mr_create(TestContext *context, TestMr *mr,
                        const PvrdmaCommand *cmd, const PvrdmaNext *next);
/* Its pages lie in order, from the start of the first. */
TestMr *test_piece_new(TestContext *context, uint64_t length, uint32_t access);
TestWindow *test_window_new(TestContext *context, uint32_t type);
/* These return the errno.  *@piece, if given, is set to the new piece. */
uint32_t test_cq_resize(TestCq *cq, uint32_t depth, TestMr **piece);
uint32_t test_srq_resize(TestSrq *srq, uint32_t depth, TestMr **piece);

static inline PvrdmaQueueHeader *test_qp_header(const TestQp *qp)
{
    return (PvrdmaQueueHeader *)qp->sq.state;
}

/* qp.c */

PvrdmaCommand test_qp_command(TestContext *context, TestQp *qp,
                              const TestOptions *options);
TestQp *test_qp_new(TestContext *context, const TestOptions *options);
/* Values for every attribute, for a connection to qp->peer. */
PvrdmaQpAttr test_qp_attr(const TestQp *qp, const TestOptions *options);
/* The attributes that the usual move to @state needs. */
uint32_t test_qp_mask(const TestQp *qp, RdmaQpState state);
/* These two return the ERR register. */
uint32_t test_qp_modify(TestQp *qp, const PvrdmaQpAttr *attr, uint32_t mask);
uint32_t test_qp_move(TestQp *qp, RdmaQpState state);
PvrdmaQpAttr test_qp_query(TestQp *qp);
/* Takes @qp from RESET to options->state, which is RTS at most. */
void test_qp_connect(TestQp *qp, TestQp *peer, const TestOptions *options);

/* work.c */

typedef struct TestWr {
    uint64_t id;
    uint32_t opcode;        /* as in a WQE */
    uint32_t flags;         /* signaled is implied */
    bool unsignaled;
    uint32_t imm;           /* or the key to invalidate */
    /*
     * A range of the QP's region, unless there are @sges.  An extended context
     * copies it into an inline request.  A flush has only the length.
     */
    uint64_t offset;
    uint32_t length;
    const PvrdmaSge *sges;
    uint32_t num_sge;
    /* A place in @remote, or in the peer's region. */
    const TestMr *remote;
    uint64_t remote_offset;
    uint32_t rkey;          /* if it is not that region's own */
    uint64_t compare_add;
    uint64_t swap;          /* or an atomic write's data */
} TestWr;

/* Fills the next slot, which a test may change before it submits it. */
PvrdmaSendWqe *test_prepare(TestQp *qp, const TestWr *wr);
void test_submit(TestQp *qp);
/* Leaves a note if the device watches, or else rings.  Returns which. */
bool test_submit_watched(TestQp *qp);
/* These return the slot, which a test may spoil before the device runs. */
PvrdmaSendWqe *test_post(TestQp *qp, const TestWr *wr);
#define TEST_POST(qp, op, ...) \
    test_post(qp, &(TestWr) { .opcode = (op), __VA_ARGS__ })
/* Registers @mr under a new key. */
PvrdmaSendWqe *test_post_fast_reg(TestQp *qp, TestMr *mr, uint32_t access);
/* Binds @window under a new key. */
PvrdmaSendWqe *test_post_bind(TestQp *qp, TestWindow *window, const TestMr *mr,
                              uint64_t offset, uint64_t length,
                              uint32_t access);
/* To the QP's SRQ, if it has one. */
PvrdmaRecvWqe *test_post_recv_sges(TestQp *qp, uint64_t id,
                                   const PvrdmaSge *sges, uint32_t num_sge);
PvrdmaRecvWqe *test_post_recv(TestQp *qp, uint64_t id, uint64_t offset,
                              uint32_t length);
void test_arm(TestCq *cq, uint32_t action);

/*
 * Takes the next completion, if there is one.  An extended one is put in the
 * stock layout, with its numbers as they are and the QP's number in @cqe->qp.
 */
bool test_cq_take(TestCq *cq, PvrdmaCqe *cqe);

/* These run the host first, but deliver no frame. */
unsigned test_completions(TestCq *cq);
/* Takes the next completion, which must have this id and status. */
PvrdmaCqe test_expect(TestCq *cq, uint64_t id, RdmaStatus status);
unsigned test_events(TestHost *host);
void test_expect_event(TestHost *host, RdmaEvent type, uint32_t handle);

/* pair.c, which needs the hosts of host.c */

/* Two hosts with a QP each, connected to each other. */
typedef struct TestPair {
    TestNet *net;
    TestQp *a;
    TestQp *b;
} TestPair;

TestPair *test_pair_new(const TestOptions *options);
/* One more connection, in the same two contexts. */
TestPair test_pair_add(const TestPair *pair, const TestOptions *options);
void test_pair_free(TestPair *pair);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TestPair, test_pair_free)
#define TEST_PAIR(...) test_pair_new(TEST_OPTIONS(__VA_ARGS__))

/* Migrates both hosts. */
void test_pair_migrate(const TestPair *pair);
/* Lets the oldest signalled request run to its end.  Returns its status. */
RdmaStatus test_outcome(TestQp *qp);

/* A packet as qp->peer would send it, with no payload, into qp->mr. */
RocePacket test_packet(const TestQp *qp, uint8_t opcode, uint32_t psn);
/* Takes the next frame, which must have this opcode and PSN. */
const RocePacket *test_expect_packet(TestHost *host, uint8_t opcode,
                                     uint32_t psn);
void test_expect_ack(TestHost *host, uint8_t syndrome, uint32_t psn);
RdmaCounter test_inject_ack(TestQp *qp, uint8_t syndrome, uint32_t psn);

#endif
