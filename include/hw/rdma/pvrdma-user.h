/*
 * What the PVRDMA device shares with a guest's programs: the stock layouts,
 * and our extensions to them.  The provider includes this too, and
 * docs/devel/extensions.md has the rules.  Fields are little-endian unless a
 * comment says otherwise.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_PVRDMA_USER_H
#define HW_RDMA_PVRDMA_USER_H

#include <stdint.h>

/* Offsets in a context's doorbell page, and the bits above the handle. */
enum {
    PVRDMA_DOORBELL_QP = 0,
    PVRDMA_DOORBELL_CQ = 4,
    PVRDMA_DOORBELL_SRQ = 8,
    PVRDMA_DOORBELL_CALL = 12,
};

#define PVRDMA_DOORBELL_HANDLE 0xffffffU
#define PVRDMA_QP_SEND (1U << 30)
#define PVRDMA_QP_RECV (1U << 31)
/* These two are extensions, and each comes alone. */
#define PVRDMA_CQ_REMIND (1U << 27)
#define PVRDMA_CQ_COLLECT (1U << 28)
#define PVRDMA_CQ_ARM_SOLICITED (1U << 29)
#define PVRDMA_CQ_ARM (1U << 30)
#define PVRDMA_CQ_POLL (1U << 31)
#define PVRDMA_SRQ_RECV (1U << 30)
#define PVRDMA_CALL (1U << 30)

/* A ring's first page holds two of these: for sends, and for all else. */
typedef struct PvrdmaRingState {
    uint32_t tail;
    uint32_t head;
} PvrdmaRingState;

/* Opcodes above 6, which a program gives by the verbs API's numbers. */
enum {
    PVRDMA_WR_USER_LOCAL_INV = 7,
    PVRDMA_WR_USER_BIND = 8,
    PVRDMA_WR_USER_SEND_INV = 9,
    PVRDMA_WR_USER_FLUSH = 14,
    PVRDMA_WR_USER_ATOMIC_WRITE = 15,
};

typedef struct PvrdmaSge {
    uint64_t addr;
    uint32_t length;
    uint32_t lkey;
} PvrdmaSge;

typedef struct PvrdmaAv {
    uint32_t port_and_pd;       /* the port is the top byte */
    uint32_t class_and_flow;    /* the flow label is the low 20 bits */
    uint8_t dgid[16];
    uint8_t src_path_bits;
    uint8_t sgid_index;
    uint8_t static_rate;
    uint8_t hop_limit;
    uint8_t dmac[6];
    uint8_t reserved[6];
} PvrdmaAv;

/* The SGEs follow each of these two. */
typedef struct PvrdmaRecvWqe {
    uint64_t wr_id;
    uint32_t num_sge;
    uint32_t unused;
} PvrdmaRecvWqe;

typedef struct PvrdmaSendWqe {
    uint64_t wr_id;
    uint32_t num_sge;
    /* With the inline flag, an extended context's data replaces the SGEs. */
    uint32_t inline_length;
    uint32_t opcode;
    uint32_t flags;
    uint32_t imm;               /* big-endian; or a key, little-endian */
    uint32_t reserved;
    union {
        struct {
            uint64_t addr;
            uint32_t rkey;
        } rdma;
        struct {
            uint64_t addr;
            uint64_t compare_add;
            uint64_t swap;
            uint32_t rkey;
        } atomic;
        struct {
            uint64_t iova;
            uint64_t directory;
            uint32_t page_shift;
            uint32_t pages;
            uint32_t length;
            uint32_t access;
            uint32_t key;
        } reg;
        struct {
            uint32_t qpn;
            uint32_t qkey;
            PvrdmaAv av;
        } ud;
        struct {
            uint64_t addr;
            uint64_t length;
            uint32_t window;    /* its name */
            uint32_t rkey;      /* the low byte counts */
            uint32_t lkey;
            uint32_t access;
        } bind;
        struct {
            uint64_t addr;
            uint32_t rkey;
            uint32_t length;
            uint8_t placement;
            uint8_t selectivity;
        } flush;
        struct {
            uint64_t addr;
            uint32_t rkey;
            uint8_t data[8];
        } atomic_write;
    };
} PvrdmaSendWqe;

/* The extensions */

/* The firmware's version is 1, this mark, and that of the extensions. */
#define PVRDMA_EXTENSION_MARK 0x5145
#define PVRDMA_EXTENSION_VERSION 1

enum {
    /* The layouts below, inline data, and the calls that have no bit. */
    PVRDMA_FEATURE_BASE = 1 << 0,
    PVRDMA_FEATURE_UC = 1 << 1,
    PVRDMA_FEATURE_WINDOWS_1 = 1 << 2,
    PVRDMA_FEATURE_WINDOWS_2 = 1 << 3,
    PVRDMA_FEATURE_ATOMIC_WRITE = 1 << 4,
    PVRDMA_FEATURE_FLUSH = 1 << 5,
    PVRDMA_FEATURE_SRQ_RESIZE = 1 << 6,
    /* A receive needs a doorbell only if its queue's header says so. */
    PVRDMA_FEATURE_QUIET_RECEIVES = 1 << 7,
};

/* A send queue may have room for this many SGEs, whatever a request takes. */
#define PVRDMA_INLINE_SGES 59
/* A region is its own pages, and those of at most this many pieces. */
#define PVRDMA_MAX_PIECES 512

/* The start of a queue's first page. */
typedef struct PvrdmaQueueHeader {
    PvrdmaRingState send;
    PvrdmaRingState other;
    /* The errno of a refused command, which the driver reports as EFAULT. */
    uint32_t refusal;
    /* The QP is in error, and flushes a receive at its doorbell. */
    uint32_t flushing;
    uint32_t reserved[26];
} PvrdmaQueueHeader;

/* Opcodes, flags and the status have the verbs API's numbers. */
typedef struct PvrdmaExtendedCqe {
    uint64_t wr_id;
    uint64_t time;              /* in nanoseconds of the device's clock */
    uint32_t status;
    uint32_t opcode;
    uint32_t byte_len;
    uint32_t imm;               /* as in PvrdmaSendWqe */
    uint32_t qpn;
    uint32_t src_qpn;
    uint32_t flags;
    uint16_t pkey_index;
    uint8_t sl;
    uint8_t reserved[17];
} PvrdmaExtendedCqe;

enum {
    PVRDMA_CALL_OPEN = 1,
    PVRDMA_CALL_READ_CLOCK,
    PVRDMA_CALL_CREATE_WINDOW,
    PVRDMA_CALL_DESTROY_WINDOW,
    PVRDMA_CALL_CHECK_UNBOUND,
    PVRDMA_CALL_INHERIT_KEYS,
    PVRDMA_CALL_RESIZE_CQ,
    PVRDMA_CALL_RESIZE_SRQ,
};

/* A region, a piece or a window. */
typedef struct PvrdmaName {
    uint32_t pd;
    uint32_t lkey;
} PvrdmaName;

/* The device writes it back, with its results and with code 0. */
typedef struct PvrdmaCall {
    uint32_t code;
    union {
        uint32_t ticket;        /* the depth that the driver gave the mailbox */
        uint32_t error;         /* an errno of Linux on x86 */
    };
    union {
        struct {
            uint32_t version;
            uint32_t features;  /* those wanted; then those granted */
            uint64_t max_mr_size;
        } open;
        uint64_t time;
        PvrdmaName name;
        struct {
            PvrdmaName name;    /* the device chooses the lkey */
            uint32_t type;
            uint32_t rkey;
        } window;
        struct {
            PvrdmaName heir;
            PvrdmaName old;
            uint32_t rkey;      /* the heir's, afterwards */
        } inherit;
        struct {
            PvrdmaName piece;
            uint32_t handle;
            uint32_t depth;
        } resize;
        uint8_t room[56];
    };
} PvrdmaCall;

enum {
    PVRDMA_NEXT_UC = 1 << 0,        /* the RC QP is to be a UC QP */
    PVRDMA_NEXT_PIECE = 1 << 1,     /* the region is only to pin its pages */
};

/* What the driver cannot pass on about the context's next QP or region. */
typedef struct PvrdmaNext {
    uint32_t flags;
    uint32_t access;            /* only the flush bits count */
    uint64_t iova;
    /* Of the pieces that come before the region's own pages. */
    uint32_t piece_count;
    uint32_t reserved;
} PvrdmaNext;

typedef enum PvrdmaWatchMode {
    PVRDMA_WATCH_NONE,
    /* A note will do, if the context collects it before it polls. */
    PVRDMA_WATCH_BURSTS,
    PVRDMA_WATCH_ALL,
} PvrdmaWatchMode;

/* Which doorbells the context may leave out.  Only the device writes it. */
typedef struct PvrdmaWatchWords {
    uint32_t polls;
    uint32_t posts;             /* a PvrdmaWatchMode */
    uint32_t reserved[14];
} PvrdmaWatchWords;

#define PVRDMA_NOTES 16

/* The first page of a CQ that was created with an opening call in it. */
typedef struct PvrdmaMailbox {
    PvrdmaQueueHeader header;
    PvrdmaCall call;
    PvrdmaNext next;
    uint32_t pieces[PVRDMA_MAX_PIECES];     /* their lkeys */
    /* Each of the last two has a cache line to itself. */
    uint32_t reserved[10];
    PvrdmaWatchWords watch;
    uint32_t notes[PVRDMA_NOTES];           /* 0, or a send's doorbell */
} PvrdmaMailbox;

_Static_assert(sizeof(PvrdmaSendWqe) == 80, "layout");
_Static_assert(sizeof(PvrdmaQueueHeader) == 128, "layout");
_Static_assert(sizeof(PvrdmaExtendedCqe) == 64, "layout");
_Static_assert(sizeof(PvrdmaCall) == 64, "layout");
_Static_assert(sizeof(PvrdmaMailbox) == 2432, "layout");

#endif
