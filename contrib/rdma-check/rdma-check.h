/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * rdma-check: the interfaces between its parts.
 *
 * The client sends the server a Plan. Both derive the same transfers from its
 * seed, so each knows what every byte of its own memory must hold.
 */

#ifndef RDMA_CHECK_H
#define RDMA_CHECK_H

#include <glib.h>
#include <infiniband/verbs.h>
#include <netdb.h>
#include <stdbool.h>
#include <stdint.h>

#define MAX_SGES        32
#define MAX_DEPTH       1024
#define MAX_MEMORY      (1u << 30)
#define EXIT_USAGE      2

typedef enum Side {
    CLIENT,
    SERVER,
} Side;

typedef enum Op {
    OP_SEND,
    OP_SEND_IMM,
    OP_WRITE,
    OP_WRITE_IMM,
    OP_READ,
    OP_CMP_SWAP,
    OP_FETCH_ADD,
    OP_COUNT,
} Op;

#define ALL_OPS     ((1u << OP_COUNT) - 1)
#define ATOMIC_OPS  (1u << OP_CMP_SWAP | 1u << OP_FETCH_ADD)

typedef struct Plan {
    uint64_t seed;
    uint32_t ops;               /* a bit for each Op */
    uint32_t min_size;
    uint32_t max_size;
    uint32_t depth;
    uint32_t sges;
} Plan;

/* options.c */

typedef struct Options {
    Plan plan;
    const char *server;         /* NULL on the server itself */
    const char *bind;
    const char *device;
    uint64_t iterations;        /* 0: no limit */
    int duration;               /* 0: no limit */
    int port;
    int timeout;
    int ack_timeout;
    int tos;
    int gid_index;              /* -1: match the TCP address */
    int mtu;                    /* 0: the smaller of the two ports' */
    gboolean tcp;
    gboolean poll;
    gboolean progress;
} Options;

void options_parse(Options *opts, int argc, char **argv);

/* util.c */

G_GNUC_NORETURN G_GNUC_PRINTF(1, 2) void fail(const char *format, ...);
/* Fails with the text of @error, an errno value, unless it is 0. */
void check_errno(int error, const char *action);
/* For calls that leave their error in errno. */
void check_call(bool succeeded, const char *action);
int64_t deadline_after(int seconds);
/* Returns the index of the first readable descriptor, or -1 at @deadline. */
int wait_readable(const int *fds, int count, int64_t deadline);
/* A NULL @host gives the wildcard address, of both families if possible. */
struct sockaddr_storage resolve(const char *host, int port, int family);
/* Calls @attempt until it finds a server, so that either end may start. */
void retry_until_served(bool (*attempt)(void *), void *arg,
                        const Options *opts);

/* transfer.c: what each transfer is, and what it must do to memory */

typedef struct OpInfo {
    const char *name;
    enum ibv_wr_opcode request;
    enum ibv_wc_opcode completion;
    bool is_send;
    bool has_imm;
    bool is_atomic;
} OpInfo;

extern const OpInfo op_info[OP_COUNT];

typedef struct Piece {
    uint32_t offset;            /* from the start of the registered memory */
    uint32_t length;
} Piece;

/* Where one side keeps a payload. The rest of [start, end) is guard bytes. */
typedef struct Layout {
    uint32_t start;
    uint32_t end;
    int count;
    Piece pieces[MAX_SGES];
} Layout;

typedef struct Transfer {
    uint64_t number;
    Op op;
    uint32_t length;
    uint32_t imm;
    uint64_t pattern;           /* seeds the payload; an atomic's old value */
    uint64_t compare_add;
    uint64_t swap;
    Layout layout[2];           /* by Side */
} Transfer;

/* Guard bytes that follow every piece, at least. */
#define GUARD_SIZE 16

/* Returns what is wrong with @plan, or NULL. */
const char *plan_problem(const Plan *plan);
uint64_t plan_memory(const Plan *plan);
void transfer_derive(Transfer *t, const Plan *plan, uint64_t number);
/* @scratch holds the plan's largest payload, rounded up to whole words. */
void transfer_prepare(const Transfer *t, Side side, uint8_t *memory,
                      uint64_t *scratch);
/* Reports the wrong bytes, if there are any, and then returns false. */
bool transfer_verify(const Transfer *t, Side side, const uint8_t *memory,
                     uint64_t *scratch);
G_GNUC_PRINTF(2, 3)
void transfer_report(const Transfer *t, const char *format, ...);

/* endpoint.c: one end's verbs objects */

/* Opens a connection. Big-endian; it fits the CM's 56 private bytes. */
typedef struct Hello {
    uint32_t magic;
    uint32_t rkey;
    uint64_t address;
    uint64_t seed;
    uint32_t ops;
    uint32_t min_size;
    uint32_t max_size;
    uint32_t depth;
    uint32_t sges;
    uint32_t read_depth;
} Hello;

/* Passes the turn to the other end, between rounds. Big-endian. */
typedef struct Turn {
    uint32_t failed;            /* the sender has found a fault */
    uint32_t count;             /* transfers in the next round; 0 ends */
} Turn;

typedef struct Endpoint Endpoint;

/* The channel that made the connection. It also tells when the peer left. */
typedef struct Link {
    int fd;                     /* -1 once the peer has left */
    void *state;
    /* Call when @fd is readable. */
    bool (*peer_left)(Endpoint *ep);
    void (*close)(Endpoint *ep);
} Link;

struct Endpoint {
    const Options *opts;
    Side side;
    Plan plan;
    Link link;
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    uint8_t *memory;
    struct ibv_mr *memory_mr;
    struct {
        Turn in;
        Turn out;
    } turns;
    struct ibv_mr *turns_mr;
    bool armed;
    uint8_t read_depth;
    uint64_t peer_address;
    uint32_t peer_rkey;
};

#define TURN_SEND_ID    UINT64_MAX
#define TURN_RECV_ID    (UINT64_MAX - 1)

/* Makes all but the QP, and returns the attributes to make that with. */
struct ibv_qp_init_attr endpoint_open(Endpoint *ep, struct ibv_context *ctx);
void endpoint_close(Endpoint *ep);
Hello endpoint_hello(const Endpoint *ep);
/* On the server, this adopts the client's plan. */
void endpoint_greet(Endpoint *ep, const Hello *hello);
void endpoint_expect_turn(Endpoint *ep);
void endpoint_send_turn(Endpoint *ep, bool failed, uint32_t count);
/* Posts this side's work request for @t. */
void endpoint_post(Endpoint *ep, const Transfer *t);
/* Fails on a timeout, and when the peer has left. */
struct ibv_wc endpoint_next_completion(Endpoint *ep);

/* connect-cm.c, connect-tcp.c: each leaves @ep ready to send */

void connect_with_cm(Endpoint *ep);
void connect_with_tcp(Endpoint *ep);

/* rounds.c */

/* Returns true if both ends found every transfer right. */
bool run_rounds(Endpoint *ep);

#endif
