/*
 * Work requests, completions and events, in host byte order.  The numbers
 * are those of the verbs API, except where a comment says otherwise.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_WORK_H
#define HW_RDMA_WORK_H

#include "hw/rdma/address.h"

#define RDMA_MAX_SGE 128
#define RDMA_MAX_MESSAGE RDMA_GIB
/* The inline data of one request, and of all that a device holds. */
#define RDMA_MAX_INLINE (4 * RDMA_KIB)
#define RDMA_MAX_INLINE_TOTAL ((uint64_t)256 * RDMA_MIB)
#define RDMA_ATOMIC_SIZE 8
/* Every datagram is received behind this many bytes of network header. */
#define RDMA_GRH_SIZE 40

enum {
    RDMA_ACCESS_LOCAL_WRITE = 1 << 0,
    RDMA_ACCESS_REMOTE_WRITE = 1 << 1,
    RDMA_ACCESS_REMOTE_READ = 1 << 2,
    RDMA_ACCESS_REMOTE_ATOMIC = 1 << 3,
    RDMA_ACCESS_BIND = 1 << 4,
    RDMA_ACCESS_ZERO_BASED = 1 << 5,    /* of a window */
    RDMA_ACCESS_FLUSH_GLOBAL = 1 << 8,
    /* Guest RAM is not persistent, so only a QP can have this. */
    RDMA_ACCESS_FLUSH_PERSISTENT = 1 << 9,
    RDMA_ACCESS_FLUSH = RDMA_ACCESS_FLUSH_GLOBAL | RDMA_ACCESS_FLUSH_PERSISTENT,
    RDMA_ACCESS_REMOTE = RDMA_ACCESS_REMOTE_WRITE | RDMA_ACCESS_REMOTE_READ |
                         RDMA_ACCESS_REMOTE_ATOMIC,
    RDMA_ACCESS_ALL = RDMA_ACCESS_LOCAL_WRITE | RDMA_ACCESS_REMOTE,
};

typedef enum RdmaOpcode {
    RDMA_OP_WRITE,
    RDMA_OP_WRITE_IMM,
    RDMA_OP_SEND,
    RDMA_OP_SEND_IMM,
    RDMA_OP_READ,
    RDMA_OP_COMPARE_SWAP,
    RDMA_OP_FETCH_ADD,
    /* From here on the numbers are our own. */
    RDMA_OP_SEND_INV,
    RDMA_OP_LOCAL_INV,
    RDMA_OP_FAST_REG,
    RDMA_OP_BIND,
    RDMA_OP_ATOMIC_WRITE,
    RDMA_OP_FLUSH,
    /* In completions only. */
    RDMA_OP_RECV,
    RDMA_OP_RECV_WRITE_IMM,
} RdmaOpcode;

enum {
    RDMA_SEND_FENCE = 1 << 0,
    RDMA_SEND_SIGNALED = 1 << 1,
    RDMA_SEND_SOLICITED = 1 << 2,
    RDMA_SEND_INLINE = 1 << 3,
};

typedef enum RdmaStatus {
    RDMA_WC_SUCCESS = 0,
    RDMA_WC_LOC_LEN_ERR = 1,
    RDMA_WC_LOC_QP_OP_ERR = 2,
    RDMA_WC_LOC_PROT_ERR = 4,
    RDMA_WC_FLUSH_ERR = 5,
    RDMA_WC_MEM_MGMT_ERR = 6,
    RDMA_WC_BAD_RESP_ERR = 7,
    RDMA_WC_LOC_ACCESS_ERR = 8,
    RDMA_WC_REM_INV_REQ_ERR = 9,
    RDMA_WC_REM_ACCESS_ERR = 10,
    RDMA_WC_REM_OP_ERR = 11,
    RDMA_WC_RETRY_EXC_ERR = 12,
    RDMA_WC_RNR_RETRY_EXC_ERR = 13,
    RDMA_WC_GENERAL_ERR = 21,
} RdmaStatus;

typedef enum RdmaEvent {
    RDMA_EVENT_CQ_ERR = 0,
    RDMA_EVENT_QP_FATAL = 1,
    RDMA_EVENT_QP_REQ_ERR = 2,
    RDMA_EVENT_QP_ACCESS_ERR = 3,
    RDMA_EVENT_COMM_EST = 4,
    RDMA_EVENT_SQ_DRAINED = 5,
    RDMA_EVENT_DEVICE_FATAL = 8,
    RDMA_EVENT_PORT_ACTIVE = 9,
    RDMA_EVENT_PORT_ERR = 10,
    RDMA_EVENT_SRQ_ERR = 14,
    RDMA_EVENT_SRQ_LIMIT = 15,
    RDMA_EVENT_LAST_WQE = 16,
} RdmaEvent;

typedef struct RdmaSge {
    uint64_t addr;
    uint32_t length;
    uint32_t lkey;
} RdmaSge;

/* A scatter list.  Only the first @count entries are initialised. */
typedef struct RdmaSgl {
    uint32_t count;
    uint64_t length;
    union {
        RdmaSge sge[RDMA_MAX_SGE];
        /* With no entries: the data that the request itself held. */
        uint8_t bytes[RDMA_MAX_SGE * sizeof(RdmaSge)];
    };
} RdmaSgl;

typedef struct RdmaFastReg {
    uint64_t iova;
    uint64_t page_list;     /* for RdmaFrontendOps.read_page_list */
    uint32_t page_count;
    uint32_t length;
    uint32_t access;
    uint32_t key;
} RdmaFastReg;

typedef struct RdmaBind {
    uint64_t addr;
    uint64_t length;
    uint32_t window;        /* its lkey */
    uint32_t rkey;          /* the window takes its low byte */
    uint32_t lkey;
    uint32_t access;
} RdmaBind;

typedef struct RdmaSendWr {
    uint64_t wr_id;
    RdmaOpcode opcode;
    uint32_t flags;
    uint32_t imm;           /* or the key to invalidate */
    union {
        struct {
            uint64_t addr;
            uint64_t compare_add;
            uint64_t swap;
            uint32_t rkey;
            /* An atomic write's data. */
            uint8_t data[RDMA_ATOMIC_SIZE];
            /* A flush's. */
            uint32_t length;
            uint8_t placement;
            uint8_t selectivity;
        } remote;
        struct {
            uint32_t qpn;
            uint32_t qkey;
            RdmaAv av;
        } ud;
        RdmaFastReg reg;
        RdmaBind bind;
    };
    /* If set, the sgl.length bytes to send.  They may lie in @sgl itself. */
    const uint8_t *inline_data;
    RdmaSgl sgl;
} RdmaSendWr;

typedef struct RdmaRecvWr {
    uint64_t wr_id;
    RdmaSgl sgl;
} RdmaRecvWr;

/* These numbers are our own. */
enum {
    RDMA_WC_GRH = 1 << 0,
    RDMA_WC_IMM = 1 << 1,
    RDMA_WC_INV = 1 << 2,
    RDMA_WC_IPV4 = 1 << 3,      /* what the GRH holds */
    RDMA_WC_SOLICITED = 1 << 4,
};

typedef struct RdmaWc {
    uint64_t wr_id;
    RdmaOpcode opcode;
    RdmaStatus status;
    uint32_t byte_len;
    uint32_t imm;           /* or the invalidated key */
    uint32_t src_qpn;
    uint32_t flags;
    uint16_t pkey_index;
} RdmaWc;

static inline bool rdma_op_is_atomic(RdmaOpcode op)
{
    return op == RDMA_OP_COMPARE_SWAP || op == RDMA_OP_FETCH_ADD;
}

/* Whether the peer answers with data, which lands in the scatter list. */
static inline bool rdma_op_fetches(RdmaOpcode op)
{
    return op == RDMA_OP_READ || rdma_op_is_atomic(op);
}

/* These have no scatter list, and the peer answers as to an empty READ. */
static inline bool rdma_op_is_confirmed(RdmaOpcode op)
{
    return op == RDMA_OP_ATOMIC_WRITE || op == RDMA_OP_FLUSH;
}

/* Whether the peer answers it with a reply of its own, and not an ACK. */
static inline bool rdma_op_has_reply(RdmaOpcode op)
{
    return rdma_op_fetches(op) || rdma_op_is_confirmed(op);
}

static inline bool rdma_op_is_local(RdmaOpcode op)
{
    return op == RDMA_OP_LOCAL_INV || op == RDMA_OP_FAST_REG ||
           op == RDMA_OP_BIND;
}

#endif
