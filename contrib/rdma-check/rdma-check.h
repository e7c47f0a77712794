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
#define MAX_INLINE      4096
#define MAX_MEMORY      (1u << 30)
#define EXIT_USAGE      2

/* rdma-core 44 has no names for these, but can serve a flush all the same. */
#define ACCESS_FLUSH    (1u << 8)
#define WITH_FLUSH      (1u << 11)
#define WR_FLUSH        14
#define WC_FLUSH        8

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
    OP_SEND_INV,
    OP_ATOMIC_WRITE,
    OP_FLUSH,
    OP_COUNT,
} Op;

#define ALL_OPS     ((1u << OP_COUNT) - 1)
#define DEFAULT_OPS ((1u << OP_SEND_INV) - 1)
#define UC_OPS      ((1u << OP_READ) - 1)
#define ATOMIC_OPS  (1u << OP_CMP_SWAP | 1u << OP_FETCH_ADD)
/* ibv_post_send() has no room for their operands. */
#define EXTENDED_OPS (1u << OP_ATOMIC_WRITE | 1u << OP_FLUSH)

enum {
    MODE_UC = 1 << 0,
    MODE_LOSSY = 1 << 1,
    MODE_WINDOWS_1 = 1 << 2,
    MODE_WINDOWS_2 = 1 << 3,
    MODE_ZERO_BASED = 1 << 4,
    MODE_WINDOWS = MODE_WINDOWS_1 | MODE_WINDOWS_2,
    ALL_MODES = (1 << 5) - 1,
};

typedef struct Plan {
    uint64_t seed;
    uint32_t ops;               /* a bit for each Op */
    uint32_t modes;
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
    int max_inline;             /* 0: no inline data */
    uint64_t iova;
    gboolean has_iova;
    gboolean extended;
    gboolean resize_cq;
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
    bool is_word;               /* it moves eight aligned bytes */
    bool is_atomic;             /* and fetches the old ones */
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
    uint32_t target;            /* the offset of the server's first byte */
    Piece window;               /* what a window lays open for it */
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
/* Returns how many bytes at the start of the server's payload are right. */
uint32_t transfer_arrived(const Transfer *t, const uint8_t *memory,
                          uint64_t *scratch);
/* Checks what a lost message, or an unused receive, left on the server. */
bool transfer_verify_lost(const Transfer *t, const uint8_t *memory,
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
    uint16_t modes;
    uint16_t ops;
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
    /* Only with a mode does more follow. Only the server fills it in. */
    uint32_t lost;              /* transfers of the last round */
    uint32_t keys[MAX_DEPTH];   /* of the windows, one for each transfer */
} Turn;

typedef struct Endpoint Endpoint;

/* The channel that made the connection. It also tells when the peer left. */
typedef struct Link {
    int fd;                     /* -1 once the peer has left */
    void *state;
    /* Call when @fd is readable. */
    bool (*peer_left)(Endpoint *ep);
    void (*close)(Endpoint *ep);
    /* These serve UC, so only TCP has them. */
    void (*send)(Endpoint *ep, const void *data, size_t size);
    void (*receive)(Endpoint *ep, void *data, size_t size);
    /* Resets the QP, which discards its receives, and connects it again. */
    void (*restart)(Endpoint *ep);
} Link;

/* Completions that one look at the CQ has found. */
typedef struct Batch {
    struct ibv_wc wc[4];
    int count;
    int taken;
} Batch;

struct Endpoint {
    const Options *opts;
    Side side;
    Plan plan;
    Link link;
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_cq_ex *cq_ex;    /* the same, with --extended */
    struct ibv_qp *qp;
    struct ibv_mw **windows;    /* one for each transfer in flight, or NULL */
    uint8_t *memory;
    uint64_t address;           /* by which the device knows @memory */
    struct ibv_mr *memory_mr;
    struct {
        Turn in;
        Turn out;
    } turns;
    struct ibv_mr *turns_mr;
    Batch batch;
    uint64_t completions;
    bool is_rxe;                /* its completions need allowances */
    bool has_timestamps;
    uint64_t last_timestamp[2]; /* of a request, and of a receive */
    bool armed;
    uint8_t read_depth;
    uint64_t peer_address;
    uint32_t peer_rkey;
};

#define TURN_SEND_ID    UINT64_MAX
#define TURN_RECV_ID    (UINT64_MAX - 1)
#define MARK_ID         (UINT64_MAX - 2)
#define OLD_KEY_ID      (UINT64_MAX - 3)

static inline bool has_mode(const Endpoint *ep, uint32_t modes)
{
    return ep->plan.modes & modes;
}

static inline bool has_op(const Endpoint *ep, Op op)
{
    return ep->plan.ops & 1u << op;
}

/* Makes all but the QP, and returns the attributes to make that with. */
struct ibv_qp_init_attr_ex endpoint_open(Endpoint *ep, struct ibv_context *ctx);
/* Takes the result of creating the QP: @qp is NULL if errno has an error. */
void endpoint_adopt_qp(Endpoint *ep, struct ibv_qp *qp,
                       const struct ibv_qp_init_attr_ex *attr);
void endpoint_close(Endpoint *ep);
/* What the plan's operations need of a QP, a region or a window. */
unsigned endpoint_remote_access(const Endpoint *ep);
Hello endpoint_hello(const Endpoint *ep);
/* On the server, this adopts the client's plan. */
void endpoint_greet(Endpoint *ep, const Hello *hello);

/* post.c: work requests */

/* The ibv_wr_*() operations that this end will use. */
uint64_t post_extended_ops(const Endpoint *ep);
void post_request(Endpoint *ep, struct ibv_send_wr *wr);
/* @key is the server's, for the memory that @t names. */
void post_transfer(Endpoint *ep, const Transfer *t, uint32_t key);
void post_receive(Endpoint *ep, const Transfer *t);
/* Writes the client's bytes at @from, outside any transfer. */
void post_write(Endpoint *ep, uint64_t id, Piece from, uint64_t to,
                uint32_t key);
/* The address by which the client reaches the server's @offset during @t. */
uint64_t remote_address(const Endpoint *ep, const Transfer *t, uint32_t offset);
uint32_t turn_size(const Endpoint *ep);
void post_turn(Endpoint *ep);
void post_turn_receive(Endpoint *ep);

/* cq.c: the completion queue */

void cq_open(Endpoint *ep, const struct ibv_device_attr_ex *device);
/* Returns false if there is no completion now. */
bool cq_poll(Endpoint *ep, struct ibv_wc *wc);
/* Fails on a timeout, and when the peer has left. */
struct ibv_wc cq_wait(Endpoint *ep);

/* connect-cm.c, connect-tcp.c: each leaves @ep ready to send */

void connect_with_cm(Endpoint *ep);
void connect_with_tcp(Endpoint *ep);

/* rounds.c */

/* Returns true if both ends found every transfer right. */
bool run_rounds(Endpoint *ep);

#endif
