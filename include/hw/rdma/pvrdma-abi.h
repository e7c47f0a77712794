/*
 * What the PVRDMA device and its guest share, at device version 20.  Fields
 * are little-endian unless a comment says otherwise.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_PVRDMA_ABI_H
#define HW_RDMA_PVRDMA_ABI_H

#include "hw/rdma/address.h"
#include "hw/rdma/pvrdma-user.h"

#define PVRDMA_VENDOR_ID 0x15ad
#define PVRDMA_DEVICE_ID 0x0820
#define PVRDMA_VERSION_QP_HANDLES 20

enum {
    PVRDMA_BAR_MSIX,
    PVRDMA_BAR_REGISTERS,
    PVRDMA_BAR_DOORBELLS,
};

enum {
    PVRDMA_VECTOR_RESPONSE,
    PVRDMA_VECTOR_ASYNC,
    PVRDMA_VECTOR_CQ,
    PVRDMA_VECTOR_COUNT
};

enum {
    PVRDMA_REG_VERSION = 0x00,
    PVRDMA_REG_DSR_LOW = 0x04,
    PVRDMA_REG_DSR_HIGH = 0x08,
    PVRDMA_REG_CTL = 0x0c,
    PVRDMA_REG_REQUEST = 0x10,
    PVRDMA_REG_ERR = 0x14,
    PVRDMA_REG_ICR = 0x18,
    PVRDMA_REG_IMR = 0x1c,
    PVRDMA_REG_MAC_LOW = 0x20,
    PVRDMA_REG_MAC_HIGH = 0x24,
};

enum {
    PVRDMA_CTL_ACTIVATE,
    PVRDMA_CTL_UNQUIESCE,
    PVRDMA_CTL_RESET,
};

/* A directory is a page of table addresses; a table, of page addresses. */
#define PVRDMA_TABLE_ENTRIES 512
#define PVRDMA_MAX_PAGES (PVRDMA_TABLE_ENTRIES * PVRDMA_TABLE_ENTRIES)

/* The guest computes larger sizes, but masks its indices to these. */
#define PVRDMA_ASYNC_RING_DEPTH 512
#define PVRDMA_NOTIFY_RING_DEPTH 1024

typedef struct PvrdmaAsyncEvent {
    uint32_t type;
    uint32_t handle;
} PvrdmaAsyncEvent;

#define PVRDMA_GID_TYPE_ROCE_V2 2
#define PVRDMA_ATOMIC_OPS 3         /* compare-and-swap, fetch-and-add */
#define PVRDMA_MEMORY_EXTENSIONS 7  /* both invalidations, fast registration */

enum {
    PVRDMA_CAP_BAD_PKEY_COUNTER = 1 << 1,
    PVRDMA_CAP_BAD_QKEY_COUNTER = 1 << 2,
    PVRDMA_CAP_CUR_STATE = 1 << 7,
    PVRDMA_CAP_PORT_ACTIVE_EVENT = 1 << 10,
    PVRDMA_CAP_SYS_IMAGE_GUID = 1 << 11,
    PVRDMA_CAP_RNR_NAK = 1 << 12,
};

typedef struct PvrdmaCaps {
    uint64_t fw_ver;
    uint8_t node_guid[8];
    uint8_t sys_image_guid[8];
    uint64_t max_mr_size;
    uint64_t page_size_cap;
    uint8_t extended_atomics[24];
    uint32_t vendor_id;
    uint32_t vendor_part_id;
    uint32_t hw_ver;
    uint32_t max_qp;
    uint32_t max_qp_wr;
    uint32_t flags;
    uint32_t max_sge;
    uint32_t max_sge_rd;
    uint32_t max_cq;
    uint32_t max_cqe;
    uint32_t max_mr;
    uint32_t max_pd;
    uint32_t max_qp_rd_atom;
    uint32_t max_ee_rd_atom;
    uint32_t max_res_rd_atom;
    uint32_t max_qp_init_rd_atom;
    uint8_t other_transports[24];
    uint32_t max_mcast_grp;
    uint32_t max_mcast_qp_attach;
    uint32_t max_total_mcast_qp_attach;
    uint32_t max_ah;
    uint8_t fast_memory_regions[8];
    uint32_t max_srq;
    uint32_t max_srq_wr;
    uint32_t max_srq_sge;
    uint32_t max_uar;
    uint32_t gid_tbl_len;
    uint16_t max_pkeys;
    uint8_t local_ca_ack_delay;
    uint8_t phys_port_cnt;
    uint8_t mode;               /* 0 is RoCE */
    uint8_t atomic_ops;
    uint8_t bmme_flags;
    uint8_t gid_types;
    uint32_t max_fast_reg_pages;
} PvrdmaCaps;

typedef struct PvrdmaRingPages {
    uint32_t count;
    uint32_t reserved;
    uint64_t directory;
} PvrdmaRingPages;

typedef struct PvrdmaSharedRegion {
    uint32_t driver_version;
    uint8_t guest_os[12];
    uint64_t command_slot;
    uint64_t response_slot;
    PvrdmaRingPages async_ring;
    PvrdmaRingPages notify_ring;
    uint64_t doorbell_pfn;
    PvrdmaCaps caps;
} PvrdmaSharedRegion;

/* Commands */

enum {
    PVRDMA_CMD_QUERY_PORT,
    PVRDMA_CMD_QUERY_PKEY,
    PVRDMA_CMD_CREATE_PD,
    PVRDMA_CMD_DESTROY_PD,
    PVRDMA_CMD_CREATE_MR,
    PVRDMA_CMD_DESTROY_MR,
    PVRDMA_CMD_CREATE_CQ,
    PVRDMA_CMD_RESIZE_CQ,
    PVRDMA_CMD_DESTROY_CQ,
    PVRDMA_CMD_CREATE_QP,
    PVRDMA_CMD_MODIFY_QP,
    PVRDMA_CMD_QUERY_QP,
    PVRDMA_CMD_DESTROY_QP,
    PVRDMA_CMD_CREATE_UC,
    PVRDMA_CMD_DESTROY_UC,
    PVRDMA_CMD_CREATE_BIND,
    PVRDMA_CMD_DESTROY_BIND,
    PVRDMA_CMD_CREATE_SRQ,
    PVRDMA_CMD_MODIFY_SRQ,
    PVRDMA_CMD_QUERY_SRQ,
    PVRDMA_CMD_DESTROY_SRQ,
};

#define PVRDMA_RESPONSE_BIT (1U << 31)

#define PVRDMA_PORT_DOWN 1
#define PVRDMA_PORT_ACTIVE 4
#define PVRDMA_PHYS_DISABLED 3
#define PVRDMA_PHYS_LINK_UP 5
#define PVRDMA_WIDTH_4X 2
#define PVRDMA_SPEED_EDR 32

typedef struct PvrdmaPortAttr {
    uint32_t state;
    uint32_t max_mtu;
    uint32_t active_mtu;
    uint32_t gid_tbl_len;
    uint32_t flags;
    uint32_t max_msg_sz;
    uint32_t bad_pkeys;
    uint32_t qkey_violations;
    uint16_t pkey_tbl_len;
    uint8_t lids[5];
    uint8_t max_vl_num;
    uint8_t subnet[3];
    uint8_t active_width;
    uint8_t active_speed;
    uint8_t phys_state;
    uint8_t reserved[2];
} PvrdmaPortAttr;

#define PVRDMA_PATH_HAS_GRH 1

typedef struct PvrdmaPath {
    RdmaGid dgid;
    uint32_t flow_label;
    uint8_t sgid_index;
    uint8_t hop_limit;
    uint8_t traffic_class;
    uint8_t reserved0;
    uint16_t dlid;
    uint16_t vlan_id;
    uint8_t sl;
    uint8_t src_path_bits;
    uint8_t static_rate;
    uint8_t flags;
    uint8_t port;
    RdmaMac dmac;
    uint8_t reserved1;
} PvrdmaPath;

typedef struct PvrdmaQpSizes {
    uint32_t max_send_wr;
    uint32_t max_recv_wr;
    uint32_t max_send_sge;
    uint32_t max_recv_sge;
    uint32_t max_inline_data;
} PvrdmaQpSizes;

/* The other bits of a mask are the RDMA_ATTR_* bits. */
#define PVRDMA_ATTR_MIG_STATE (1U << 18)
#define PVRDMA_MIGRATED 0

typedef struct PvrdmaQpAttr {
    uint32_t state;
    uint32_t cur_state;
    uint32_t path_mtu;
    uint32_t mig_state;
    uint32_t qkey;
    uint32_t rq_psn;
    uint32_t sq_psn;
    uint32_t dest_qpn;
    uint32_t access;
    uint16_t pkey_index;
    uint16_t alt_pkey_index;
    uint8_t sqd_notify;
    uint8_t draining;
    uint8_t max_rd_atomic;
    uint8_t max_dest_rd_atomic;
    uint8_t min_rnr_timer;
    uint8_t port;
    uint8_t timeout;
    uint8_t retry_cnt;
    uint8_t rnr_retry;
    uint8_t alt_port;
    uint8_t alt_timeout;
    uint8_t reserved0[5];
    PvrdmaQpSizes sizes;
    uint32_t reserved1;
    PvrdmaPath path;
    PvrdmaPath alt_path;
} PvrdmaQpAttr;

#define PVRDMA_SRQ_ATTR_LIMIT 2

typedef struct PvrdmaSrqAttr {
    uint32_t max_wr;
    uint32_t max_sge;
    uint32_t limit;
    uint32_t reserved;
} PvrdmaSrqAttr;

enum {
    PVRDMA_MR_USER,
    PVRDMA_MR_DMA,
    PVRDMA_MR_FAST,
};

typedef struct PvrdmaCreateMr {
    uint64_t start;
    uint64_t length;
    uint64_t directory;
    uint32_t pd;
    uint32_t access;
    uint32_t type;
    uint32_t pages;
} PvrdmaCreateMr;

typedef struct PvrdmaCreateCq {
    uint64_t directory;
    uint32_t context;
    uint32_t depth;
    uint32_t pages;
} PvrdmaCreateCq;

typedef struct PvrdmaCreateSrq {
    uint64_t directory;
    uint32_t pd;
    uint32_t pages;
    PvrdmaSrqAttr attr;
    uint8_t type;               /* 0 is a plain SRQ */
} PvrdmaCreateSrq;

typedef struct PvrdmaCreateQp {
    uint64_t directory;
    uint32_t pd;
    uint32_t send_cq;
    uint32_t recv_cq;
    uint32_t srq;
    PvrdmaQpSizes sizes;
    uint32_t lkey;
    uint32_t access;
    uint16_t pages;             /* with the page of ring states */
    uint16_t send_pages;
    uint16_t max_atomic_arg;
    uint8_t signal_all;
    uint8_t type;
    uint8_t has_srq;
} PvrdmaCreateQp;

typedef struct PvrdmaCommand {
    uint64_t key;
    uint32_t code;
    uint32_t reserved;
    union {
        /* Of the object to query or destroy, or of a new PD's context. */
        uint32_t handle;
        uint64_t doorbell_pfn;
        struct {
            uint8_t port;
            uint8_t pkey_index;
        } query;
        PvrdmaCreateMr create_mr;
        PvrdmaCreateCq create_cq;
        PvrdmaCreateSrq create_srq;
        PvrdmaCreateQp create_qp;
        struct {
            uint32_t handle;
            uint32_t mask;
            PvrdmaQpAttr attr;
        } modify_qp;
        struct {
            uint32_t handle;
            uint32_t mask;
            PvrdmaSrqAttr attr;
        } modify_srq;
        struct {
            uint32_t mtu;
            uint32_t vlan;
            uint32_t index;
            RdmaGid gid;
            uint8_t type;
        } create_bind;
        struct {
            uint32_t index;
            RdmaGid gid;
        } destroy_bind;
    };
} PvrdmaCommand;

typedef struct PvrdmaResponse {
    uint64_t key;
    uint32_t code;
    uint8_t err;
    uint8_t reserved[3];
    union {
        PvrdmaQpAttr qp;
        PvrdmaPortAttr port;
        PvrdmaSrqAttr srq;
        uint32_t handle;
        uint16_t pkey;
        struct {
            uint32_t handle;
            uint32_t lkey;
            uint32_t rkey;
        } create_mr;
        struct {
            uint32_t handle;
            uint32_t depth;
        } create_cq;
        struct {
            uint32_t qpn;
            uint32_t handle;
            PvrdmaQpSizes sizes;
        } create_qp;
    };
} PvrdmaResponse;

/* The work requests and completions of the kernel and of the stock library */

/* Opcodes 0 to 6 are RdmaOpcode's.  The kernel's others: */
enum {
    PVRDMA_WR_SEND_INV = 8,
    PVRDMA_WR_LOCAL_INV = 10,
    PVRDMA_WR_FAST_REG = 11,
};

enum {
    PVRDMA_WC_SEND = 0,
    PVRDMA_WC_WRITE = 1,
    PVRDMA_WC_READ = 2,
    PVRDMA_WC_COMPARE_SWAP = 3,
    PVRDMA_WC_FETCH_ADD = 4,
    PVRDMA_WC_LOCAL_INV = 7,
    PVRDMA_WC_FAST_REG = 8,
    PVRDMA_WC_RECV = 128,
    PVRDMA_WC_RECV_WRITE_IMM = 129,
};

enum {
    PVRDMA_WC_GRH = 1 << 0,
    PVRDMA_WC_IMM = 1 << 1,
    /* User space reads these two as other flags. */
    PVRDMA_WC_INV = 1 << 2,
    PVRDMA_WC_NETWORK_TYPE = 1 << 6,
};

#define PVRDMA_NETWORK_IPV4 1
#define PVRDMA_NETWORK_IPV6 2

typedef struct PvrdmaCqe {
    uint64_t wr_id;
    uint64_t qp;                /* a handle */
    uint32_t opcode;
    uint32_t status;
    uint32_t byte_len;
    uint32_t imm;               /* as in PvrdmaSendWqe */
    uint32_t src_qpn;
    uint32_t flags;
    uint32_t vendor_err;
    uint16_t pkey_index;
    uint16_t slid;
    uint8_t sl;
    uint8_t dlid_path_bits;
    uint8_t port;
    RdmaMac smac;
    uint8_t network_type;
    uint8_t reserved[6];
} PvrdmaCqe;

G_STATIC_ASSERT(sizeof(PvrdmaCaps) == 208);
G_STATIC_ASSERT(sizeof(PvrdmaSharedRegion) == 280);
G_STATIC_ASSERT(sizeof(PvrdmaPortAttr) == 48);
G_STATIC_ASSERT(sizeof(PvrdmaCommand) == 184);
G_STATIC_ASSERT(sizeof(PvrdmaResponse) == 176);
G_STATIC_ASSERT(sizeof(PvrdmaCqe) == 64);

#endif
