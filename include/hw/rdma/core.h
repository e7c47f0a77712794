/*
 * Verbs objects and their rules.
 *
 * The core sits between a front end, which knows the guest's queue formats,
 * and a transport, which moves the data.  It takes no lock and reads no clock:
 * its owner serialises all calls and keeps RdmaDevice.now current.
 *
 * Functions that return int give 0 or a negative errno, and change nothing
 * when they fail.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_CORE_H
#define HW_RDMA_CORE_H

#include "hw/rdma/counters.h"
#include "hw/rdma/memory.h"
#include "hw/rdma/port.h"
#include "hw/rdma/stream.h"
#include "hw/rdma/work.h"

#define RDMA_QKEY_GSI 0x80010000U

#define RDMA_MAX_RD_ATOMIC 128
#define RDMA_MAX_FAST_REG_PAGES 128
/* The context of the guest kernel's own objects.  It always exists. */
#define RDMA_KERNEL_CONTEXT 0
/* Asks for any free handle.  No object has it. */
#define RDMA_HANDLE_ANY 0

typedef struct RdmaDevice RdmaDevice;
/* A work queue or a completion queue, as the front end defines it. */
typedef struct RdmaQueue RdmaQueue;

/* In the order of destruction: an object refers only to later kinds. */
typedef enum RdmaKind {
    RDMA_KIND_QP,
    RDMA_KIND_SRQ,
    RDMA_KIND_MR,
    RDMA_KIND_CQ,
    RDMA_KIND_PD,
    RDMA_KIND_CONTEXT,
    RDMA_KIND_COUNT
} RdmaKind;

#define RDMA_MAX_PARENTS 4

/* The first member of every object. */
typedef struct RdmaObject {
    RdmaDevice *dev;
    RdmaKind kind;
    uint32_t handle;
    uint32_t context;
    /* What this object refers to, and how many references it has itself. */
    struct RdmaObject *parents[RDMA_MAX_PARENTS];
    uint32_t users;
    void *transport;
    /* The pieces whose pages it has taken; see piece.c. */
    GSList *pieces;
} RdmaObject;

typedef struct RdmaContext {
    RdmaObject obj;
    /* The front end's own; all are 0 for a stock guest. */
    uint32_t features;
    uint32_t mailbox;
    uint32_t ticket;
    uint32_t wrong_keys;
} RdmaContext;

typedef struct RdmaPd {
    RdmaObject obj;
} RdmaPd;

/* The guest addresses of whole pages of RAM. */
typedef struct RdmaPages {
    uint64_t *addr;
    uint32_t count;
} RdmaPages;

typedef enum RdmaMrType {
    RDMA_MR_USER,
    RDMA_MR_DMA,        /* addresses are guest addresses; local use only */
    RDMA_MR_FAST,       /* filled and emptied by work requests */
    RDMA_MR_PIECE,      /* pages that the guest has pinned; it grants nothing */
    RDMA_MR_WINDOW_1,
    RDMA_MR_WINDOW_2,   /* type 2B: tied to its PD and, while bound, to a QP */
} RdmaMrType;

typedef struct RdmaMr {
    RdmaObject obj;
    RdmaPd *pd;
    RdmaMrType type;
    bool valid;
    uint32_t lkey;
    uint32_t rkey;
    uint32_t access;
    uint64_t start;
    uint64_t length;
    /* A window borrows its region's list, and counts no page. */
    RdmaPages pages;
    uint64_t offset;        /* of @start, from the first page */
    struct RdmaMr *next_in_bucket;

    GQueue windows;         /* those that are bound to it */
    /* Of a bound window.  @qpn is 0 for type 1. */
    struct RdmaMr *region;
    GList link;
    uint32_t qpn;
    /* Of a piece: what has taken its pages. */
    RdmaObject *taker;
} RdmaMr;

static inline bool rdma_mr_is_window(const RdmaMr *mr)
{
    return mr->type == RDMA_MR_WINDOW_1 || mr->type == RDMA_MR_WINDOW_2;
}

typedef enum RdmaArm {
    RDMA_ARM_NONE,
    RDMA_ARM_SOLICITED,
    RDMA_ARM_ANY,
} RdmaArm;

typedef struct RdmaCq {
    RdmaObject obj;
    RdmaQueue *queue;
    uint32_t depth;
    RdmaArm arm;
    bool failed;
    uint32_t delayed;       /* completions that wait for a rewrite */
} RdmaCq;

typedef struct RdmaQueueSize {
    uint32_t depth;
    uint32_t max_sge;
} RdmaQueueSize;

typedef struct RdmaSrq {
    RdmaObject obj;
    RdmaPd *pd;
    RdmaQueue *queue;
    RdmaQueueSize size;
    uint32_t limit;     /* 0 while not armed */
    bool failed;
} RdmaSrq;

typedef enum RdmaQpType {
    RDMA_QP_GSI = 1,
    RDMA_QP_RC = 2,
    RDMA_QP_UC = 3,
    RDMA_QP_UD = 4,
} RdmaQpType;

/* What follows from a QP's type. */
typedef struct RdmaQpTypeInfo {
    const char *name;
    /* It has one path, where a datagram QP takes one with each request. */
    bool connected;
    /* Requests are acknowledged, and one that fails leads to ERR, not SQE. */
    bool reliable;
    uint8_t transport;      /* the top bits of its packets' opcodes */
    uint32_t opcodes;       /* a bit for each RdmaOpcode that it may post */
} RdmaQpTypeInfo;

/* By RdmaQpType. */
extern const RdmaQpTypeInfo rdma_qp_types[];

typedef enum RdmaQpState {
    RDMA_QPS_RESET,
    RDMA_QPS_INIT,
    RDMA_QPS_RTR,
    RDMA_QPS_RTS,
    RDMA_QPS_SQD,
    RDMA_QPS_SQE,
    RDMA_QPS_ERR,
} RdmaQpState;

/* The members of RdmaQpAttr that a change names; the verbs API's bits. */
enum {
    RDMA_ATTR_STATE = 1 << 0,
    RDMA_ATTR_CUR_STATE = 1 << 1,
    RDMA_ATTR_SQD_NOTIFY = 1 << 2,
    RDMA_ATTR_ACCESS = 1 << 3,
    RDMA_ATTR_PKEY_INDEX = 1 << 4,
    RDMA_ATTR_PORT = 1 << 5,
    RDMA_ATTR_QKEY = 1 << 6,
    RDMA_ATTR_AV = 1 << 7,
    RDMA_ATTR_PATH_MTU = 1 << 8,
    RDMA_ATTR_TIMEOUT = 1 << 9,
    RDMA_ATTR_RETRY_CNT = 1 << 10,
    RDMA_ATTR_RNR_RETRY = 1 << 11,
    RDMA_ATTR_RQ_PSN = 1 << 12,
    RDMA_ATTR_MAX_RD_ATOMIC = 1 << 13,
    RDMA_ATTR_MIN_RNR_TIMER = 1 << 15,
    RDMA_ATTR_SQ_PSN = 1 << 16,
    RDMA_ATTR_MAX_DEST_RD_ATOMIC = 1 << 17,
    RDMA_ATTR_DEST_QPN = 1 << 20,

    RDMA_ATTR_RELIABLE_ONLY = RDMA_ATTR_TIMEOUT | RDMA_ATTR_RETRY_CNT |
                              RDMA_ATTR_RNR_RETRY | RDMA_ATTR_MIN_RNR_TIMER |
                              RDMA_ATTR_MAX_RD_ATOMIC |
                              RDMA_ATTR_MAX_DEST_RD_ATOMIC,
};

typedef struct RdmaQpAttr {
    uint32_t state;         /* RdmaQpState */
    uint32_t cur_state;
    uint32_t path_mtu;      /* RdmaMtu */
    uint32_t qkey;
    uint32_t rq_psn;
    uint32_t sq_psn;
    uint32_t dest_qpn;
    uint32_t access;
    uint16_t pkey_index;
    uint8_t sqd_notify;
    uint8_t max_rd_atomic;
    uint8_t max_dest_rd_atomic;
    uint8_t min_rnr_timer;
    uint8_t port;
    uint8_t timeout;
    uint8_t retry_cnt;
    uint8_t rnr_retry;
    RdmaAv av;
} RdmaQpAttr;

typedef struct RdmaQpInit {
    RdmaQpType type;
    RdmaPd *pd;
    RdmaCq *send_cq;
    RdmaCq *recv_cq;
    RdmaSrq *srq;           /* if set, there is no receive queue */
    /* Its entries may have more room than RdmaLimits.max_sge, for data. */
    RdmaQueueSize send_size;
    RdmaQueueSize recv_size;
    bool signal_all;
} RdmaQpInit;

typedef struct RdmaInlines {
    GHashTable *copies;     /* by the request's number; NULL if never used */
    uint32_t retired;       /* the number of the oldest request */
    uint32_t scanned;       /* how many pending requests have been looked at */
} RdmaInlines;

typedef struct RdmaQp {
    RdmaObject obj;
    RdmaQpInit init;
    RdmaQueue *sq;
    RdmaQueue *rq;
    uint32_t qpn;
    RdmaQpAttr attr;
    /* Kept from when the path was set, since the table entry may go. */
    RdmaGid sgid;
    bool draining;
    bool last_wqe_reported;
    /* The receive request that the current message has taken, if any. */
    bool recv_held;
    RdmaRecvWr *recv;
    RdmaInlines inlines;
    GSList *groups;         /* the RdmaGroups that it is attached to */
} RdmaQp;

static inline const RdmaQpTypeInfo *rdma_qp_type(const RdmaQp *qp)
{
    return &rdma_qp_types[qp->init.type];
}

typedef struct RdmaLimits {
    /* Handles of each kind run from 1 to this number, exclusive. */
    uint32_t handles[RDMA_KIND_COUNT];
    uint32_t max_wr;
    uint32_t max_sge;
    uint32_t max_cqe;
    uint32_t max_rd_atomic;
    uint32_t max_dest_rd_atomic;
    uint32_t gids;
    uint64_t max_mr_size;
    /* For all regions and queues together; each costs the host 8 bytes. */
    uint32_t max_pages;
    /* What the transport can do. */
    bool atomics;
    bool fast_reg;
    bool uc;
    bool windows_1;
    bool windows_2;
    bool atomic_write;
    bool flush;
    bool srq_resize;
} RdmaLimits;

typedef enum RdmaQueueKind {
    RDMA_QUEUE_SEND,
    RDMA_QUEUE_RECV,
    RDMA_QUEUE_CQ,
} RdmaQueueKind;

typedef struct RdmaFrontendOps {
    /* Requests posted and not yet retired; -1 if the queue is corrupt. */
    int (*pending)(RdmaDevice *dev, RdmaQueue *queue);
    /*
     * Copy the pending request @n places after the oldest, or the oldest.
     * Even for a malformed request they set wr_id, opcode, flags and
     * inline_data.
     */
    RdmaStatus (*read_send)(RdmaQp *qp, uint32_t n, RdmaSendWr *wr);
    RdmaStatus (*read_recv)(RdmaDevice *dev, RdmaQueue *queue, RdmaRecvWr *wr);
    /* A quick look: whether it is inline, and yet names its data by keys. */
    bool (*is_inline)(RdmaQp *qp, uint32_t n);
    /* Gives the oldest request's slot back to the guest. */
    void (*retire)(RdmaDevice *dev, RdmaQueue *queue);
    /* Starts again at the first slot, without touching guest memory. */
    void (*restart)(RdmaQueue *queue);
    void (*free_queue)(RdmaDevice *dev, RdmaQueue *queue);
    /* Moves a CQ's or an SRQ's entries to @pages, which it takes. */
    int (*move_queue)(RdmaDevice *dev, RdmaQueueKind kind, RdmaQueue *queue,
                      bool has_qps, uint32_t depth, RdmaPages *pages);
    /* The QP has entered or left the error state. */
    void (*set_flushing)(RdmaQp *qp, bool flushing);
    bool (*read_page_list)(RdmaDevice *dev, uint64_t list, uint64_t *pages,
                           uint32_t count);
    /* Appends a completion; false if the queue is full or corrupt. */
    bool (*complete)(RdmaCq *cq, const RdmaQp *qp, const RdmaWc *wc);
    void (*notify)(RdmaCq *cq);
    void (*event)(RdmaDevice *dev, RdmaEvent event, uint32_t handle);
    /* Saves *@queue, or makes it; even a failed load may leave it set. */
    void (*stream_queue)(RdmaStream *s, RdmaDevice *dev, RdmaQueueKind kind,
                         const RdmaQueueSize *size, RdmaQueue **queue);
} RdmaFrontendOps;

/* Members marked optional may be NULL. */
typedef struct RdmaTransportOps {
    /*
     * Called for each new object, once it is filled in.  It must set a QP's
     * number, unless that is set already, and may replace a region's keys.
     */
    int (*create)(RdmaObject *obj);
    void (*destroy)(RdmaObject *obj);
    /* Optional.  All objects have gone, and a saved state takes their place. */
    void (*forget)(RdmaDevice *dev);
    /* Optional.  May refuse a change that the core found valid. */
    int (*modify_qp)(RdmaQp *qp, const RdmaQpAttr *attr, uint32_t mask);
    /* The state or the attributes in @mask changed, by request or by error. */
    void (*qp_changed)(RdmaQp *qp, uint32_t mask);
    /* Brings the live values in @attr up to date. */
    void (*query_qp)(RdmaQp *qp, RdmaQpAttr *attr);
    /* Optional. */
    int (*modify_srq)(RdmaSrq *srq, uint32_t limit);
    /* Optional.  Called first; the SRQ may yet keep its old depth. */
    int (*resize_srq)(RdmaSrq *srq, uint32_t depth);
    /* Optional.  Sets the rkeys of two regions that exchange their lkeys. */
    void (*inherit)(RdmaMr *heir, RdmaMr *old);
    /* Optional.  The guest may soon reuse what a region or window covers. */
    void (*revoke)(RdmaMr *mr);
    /* Optional.  Called before an entry changes; @gid is NULL on removal. */
    int (*set_gid)(RdmaDevice *dev, uint32_t index, const RdmaGid *gid);
    /* Optional.  Called before a QP joins or leaves a multicast group. */
    int (*attach)(RdmaQp *qp, const RdmaGid *mgid, bool attached);
    /* Optional.  The port began or ceased to want a group's packets. */
    void (*listen)(RdmaDevice *dev, const RdmaGid *mgid, bool listening);

    /*
     * The guest has posted requests.  A transport without post_srq reads each
     * receive when it needs one, so post_recv may come only for a QP in error.
     */
    void (*post_send)(RdmaQp *qp);
    void (*post_recv)(RdmaQp *qp);
    void (*post_srq)(RdmaSrq *srq);

    /*
     * Does about @budget units of work, a unit being a small packet or 4 KiB
     * of data.  Returns whether there is more to do at once.
     */
    bool (*run)(RdmaDevice *dev, int budget);
    /* When run() is due even if nothing else happens, or RDMA_NEVER. */
    int64_t (*deadline)(RdmaDevice *dev);

    /* Save or load the transport's state.  NULL if it cannot migrate. */
    void (*stream)(RdmaStream *s, RdmaDevice *dev);
    void (*stream_qp)(RdmaStream *s, RdmaQp *qp);
} RdmaTransportOps;

typedef struct RdmaTable {
    RdmaObject **slots;
    uint32_t *marks;        /* see rdma_object_peek() */
    uint32_t count;
    uint32_t next;
} RdmaTable;

typedef struct RdmaRewrite {
    /* Atomic.  While it holds, the transport should not run. */
    bool pending;
    bool begun;
    GArray *ranges;         /* those that the owner has yet to hear of */
    GQueue completions;
} RdmaRewrite;

struct RdmaDevice {
    RdmaLimits limits;
    RdmaMemory memory;
    RdmaRewrite rewrite;
    RdmaPort port;
    int64_t now;
    /* Frames may wait where the owner cannot read them just now. */
    bool input_stalled;

    const RdmaFrontendOps *frontend;
    const RdmaTransportOps *transport_ops;
    void *transport;

    RdmaTable tables[RDMA_KIND_COUNT];
    /* It changes when a queue comes or goes, or a QP's mark changes. */
    uint32_t generation;
    GTree *groups;          /* see multicast.h */
    uint32_t pages_in_use;
    uint32_t windows;
    uint64_t inline_bytes;
    /* Regions by their local keys; the number of buckets is a power of two. */
    RdmaMr **key_buckets;
    uint32_t key_bucket_mask;
    /* See random.c.  A test may choose the secret, to repeat a run. */
    uint64_t secret[2];
    uint64_t keys_drawn;
    uint32_t qpns_drawn;
    /* A saved page may have stopped being RAM since the guest named it. */
    bool restoring;
    uint64_t counters[RDMA_COUNTER_COUNT];
    /* Peers' uses of guest memory that the guest takes no part in. */
    uint64_t remote_accesses;
    int64_t last_remote_write;  /* or atomic; 0 if there has been none */
};

/* device.c */

void rdma_limits_default(RdmaLimits *limits);
/* A transport attaches itself next, before any other call. */
void rdma_device_init(RdmaDevice *dev, const RdmaLimits *limits,
                      const RdmaFrontendOps *frontend);
/* Destroys every object and GID.  Guest memory is not touched. */
void rdma_device_reset(RdmaDevice *dev);
/* Call it while the transport is still attached. */
void rdma_device_cleanup(RdmaDevice *dev);
/* Follows the NIC, and tells the guest if the port went up or down. */
void rdma_device_set_ethernet(RdmaDevice *dev, const RdmaMac *mac,
                              uint32_t mtu, bool up);
/*
 * The guest has set the NIC down or up.  Its driver raises the events for that,
 * and none for the moment that a change of MTU takes.
 */
void rdma_device_set_disabled(RdmaDevice *dev, bool disabled);
/* Tells the guest whether the port is up. */
void rdma_device_report_port(RdmaDevice *dev);
/* A NULL @gid frees the entry. */
int rdma_device_set_gid(RdmaDevice *dev, uint32_t index, const RdmaGid *gid);

/* state.c */

/* Saves @dev, or loads into it after a reset; reset it if that fails. */
void rdma_device_stream(RdmaStream *s, RdmaDevice *dev);
void rdma_stream_av(RdmaStream *s, RdmaAv *av);

/* A section with a record for each object of a kind that uses a feature. */
typedef struct RdmaObjectSection {
    const char *name;
    RdmaKind kind;
    bool (*in_use)(const void *object);
    void (*stream)(RdmaStream *s, void *object);
} RdmaObjectSection;

void rdma_stream_objects(RdmaStream *s, RdmaDevice *dev,
                         const RdmaObjectSection *section);

/* random.c: the caller checks that the value is free, and may be used. */

uint32_t rdma_random_key(RdmaDevice *dev);
uint32_t rdma_random_qpn(RdmaDevice *dev);

/* object.c and destroy.c */

static inline void *rdma_object_find(const RdmaDevice *dev, RdmaKind kind,
                                     uint32_t handle)
{
    return handle < dev->limits.handles[kind] ? dev->tables[kind].slots[handle]
                                              : NULL;
}

typedef enum RdmaMark {
    RDMA_MARK_FOREIGN,      /* no object, or another context's */
    RDMA_MARK_QUIET,
    RDMA_MARK_ALERT,        /* an armed CQ, or a QP in error */
} RdmaMark;

/* Any thread may ask this at any time, without the device's lock. */
static inline RdmaMark rdma_object_peek(const RdmaDevice *dev, RdmaKind kind,
                                        uint32_t handle, uint32_t context)
{
    uint32_t word = handle < dev->limits.handles[kind] ?
                    rdma_load_relaxed(&dev->tables[kind].marks[handle]) : 0;

    return word >> 2 == context ? word & 3 : RDMA_MARK_FOREIGN;
}

/* The object with the lowest handle above *@handle, which it updates. */
void *rdma_object_next(const RdmaDevice *dev, RdmaKind kind, uint32_t *handle);
/*
 * Also destroys whatever refers to @obj.  A guest frees an object's pages
 * even if destruction fails, so it must not.
 */
void rdma_object_destroy(RdmaObject *obj);

/*
 * Each rdma_*_create() takes RDMA_HANDLE_ANY, or the handle that a restored
 * object had.  On success the object owns the pages and queues given to it.
 */
int rdma_context_create(RdmaDevice *dev, uint32_t handle);
int rdma_pd_create(RdmaDevice *dev, uint32_t handle, uint32_t context,
                   RdmaPd **pd);

/* pages.c */

/* Makes a list of @count zeros, within the device's limit. */
int rdma_pages_alloc(RdmaDevice *dev, RdmaPages *pages, uint32_t count);
void rdma_pages_free(RdmaDevice *dev, RdmaPages *pages);
bool rdma_pages_are_ram(const RdmaDevice *dev, const uint64_t *addr,
                        uint32_t count);

/* mr.c */

typedef struct RdmaMrInit {
    RdmaMrType type;
    uint32_t access;
    uint64_t start;
    uint64_t length;
    RdmaPages pages;        /* for RDMA_MR_FAST, the room to fill later */
} RdmaMrInit;

int rdma_mr_create(RdmaPd *pd, uint32_t handle, const RdmaMrInit *init,
                   RdmaMr **result);
/* What has this local key in @pd, or NULL. */
RdmaMr *rdma_mr_lookup(const RdmaPd *pd, uint32_t lkey);
/* Two regions of one context exchange their keys. */
int rdma_mr_inherit_keys(RdmaMr *heir, RdmaMr *old);
RdmaStatus rdma_mr_fast_register(RdmaPd *pd, const RdmaFastReg *reg);
/* For a fast region, or a window of type 2. */
bool rdma_mr_invalidate(RdmaPd *pd, uint32_t key);
/* The same for the peer of @qp. */
bool rdma_remote_invalidate(RdmaQp *qp, uint32_t key);

/* window.c */

RdmaStatus rdma_window_bind(RdmaQp *qp, const RdmaBind *bind);
void rdma_window_unbind(RdmaMr *window);

/* piece.c */

/*
 * Makes a region at @iova from @count pieces and then @last, which all lie side
 * by side.  It frees the pages of @last if it succeeds.
 */
int rdma_mr_join(RdmaPd *pd, RdmaMr *const *pieces, uint32_t count,
                 RdmaMrInit *last, uint64_t iova, RdmaMr **result);
/* These move the queue's entries to the pages of @piece. */
int rdma_cq_resize(RdmaCq *cq, uint32_t depth, RdmaMr *piece);
int rdma_srq_resize(RdmaSrq *srq, uint32_t depth, RdmaMr *piece);

/* access.c */

/* The region that grants @access to the range under a local key, or NULL. */
const RdmaMr *rdma_mr_resolve(const RdmaPd *pd, uint32_t key, uint64_t addr,
                              uint64_t len, uint32_t access);
/* The same for the peer of @qp, whose key may be a window's. */
const RdmaMr *rdma_remote_find(const RdmaQp *qp, uint32_t key, uint32_t access);
const RdmaMr *rdma_remote_resolve(const RdmaQp *qp, uint32_t key, uint64_t addr,
                                  uint64_t len, uint32_t access);
/* These take a range that has just been resolved. */
uint64_t rdma_mr_guest_addr(const RdmaMr *mr, uint64_t addr);
bool rdma_mr_read(const RdmaMr *mr, uint64_t addr, void *buf, size_t len);
bool rdma_mr_write(const RdmaMr *mr, uint64_t addr, const void *buf,
                   size_t len);
/* Sets the length and the spans of @loan.  False if they do not fit. */
bool rdma_mr_spans(const RdmaMr *mr, uint64_t addr, uint32_t len,
                   RoceLoan *loan);

/* These check keys and bounds on each call: a region can go at any time. */
RdmaStatus rdma_sgl_check(const RdmaPd *pd, const RdmaSgl *sgl,
                          uint32_t access);
/* The region and the address of a range that is within one entry; or NULL. */
const RdmaMr *rdma_sgl_locate(const RdmaPd *pd, const RdmaSgl *sgl,
                              uint64_t offset, uint32_t len, uint64_t *addr);
RdmaStatus rdma_sgl_read(const RdmaPd *pd, const RdmaSgl *sgl, uint64_t offset,
                         void *buf, size_t len);
RdmaStatus rdma_sgl_write(const RdmaPd *pd, const RdmaSgl *sgl,
                          uint64_t offset, const void *buf, size_t len);
/* Reads what @wr sends: its inline data, or else its scatter list. */
RdmaStatus rdma_payload_read(const RdmaPd *pd, const RdmaSendWr *wr,
                             uint64_t offset, void *buf, size_t len);

/* cq.c */

int rdma_cq_create(RdmaDevice *dev, uint32_t handle, uint32_t context,
                   uint32_t depth, RdmaQueue *queue, RdmaCq **result);
void rdma_cq_arm(RdmaCq *cq, RdmaArm arm);
/* Raises the completion event, which disarms the CQ. */
void rdma_cq_notify(RdmaCq *cq);
/* If the CQ overflows, it fails, and so does @qp. */
void rdma_cq_complete(RdmaCq *cq, RdmaQp *qp, const RdmaWc *wc);

/* rewrite.c */

static inline bool rdma_rewrite_is_due(const RdmaDevice *dev)
{
    return dev->rewrite.ranges && !dev->rewrite.begun;
}

/* If one is due, returns its RdmaRanges, for the caller to free; or NULL. */
GArray *rdma_rewrite_begin(RdmaDevice *dev);
void rdma_rewrite_end(RdmaDevice *dev);

/* srq.c */

int rdma_srq_create(RdmaPd *pd, uint32_t handle, const RdmaQueueSize *size,
                    RdmaQueue *queue, RdmaSrq **result);
int rdma_srq_set_limit(RdmaSrq *srq, uint32_t limit);

/* qp.c */

/* @qpn is 0, or the number that a restored QP had. */
int rdma_qp_create(const RdmaQpInit *init, uint32_t handle, uint32_t qpn,
                   RdmaQueue *sq, RdmaQueue *rq, RdmaQp **result);
/* It searches all QPs; a transport has a quicker way. */
RdmaQp *rdma_qp_find(const RdmaDevice *dev, uint32_t qpn);
const char *rdma_qp_state_name(RdmaQpState state);
/* A change of state that the guest did not ask for: to SQE or to ERR. */
void rdma_qp_enter(RdmaQp *qp, RdmaQpState state);
/* Enters ERR with an event, for a fault that no completion can report. */
void rdma_qp_fail(RdmaQp *qp, RdmaEvent event);
void rdma_qp_event(RdmaQp *qp, RdmaEvent event);
/* The transport has no send request in progress. */
void rdma_qp_sq_idle(RdmaQp *qp);

/* qp-attr.c */

/* Whether the values that @mask names are in range.  Checks no GID. */
bool rdma_qp_attr_valid(const RdmaDevice *dev, const RdmaQpAttr *attr,
                        uint32_t mask);
int rdma_qp_modify(RdmaQp *qp, const RdmaQpAttr *attr, uint32_t mask);
void rdma_qp_query(RdmaQp *qp, RdmaQpAttr *attr);

/* inline.c */

/* The guest has posted send requests.  Call it before the guest goes on. */
void rdma_sq_posted(RdmaQp *qp);

/* work.c: a corrupt queue looks empty to these, and fails its QP. */

uint32_t rdma_sq_pending(RdmaQp *qp);
/* Copies request @n and checks its form, but not its keys. */
RdmaStatus rdma_sq_read(RdmaQp *qp, uint32_t n, RdmaSendWr *wr);
/* Runs a local operation, or checks the keys of any other. */
RdmaStatus rdma_sq_start(RdmaQp *qp, const RdmaSendWr *wr);
/* Retires the oldest request; @wc is posted if @signaled or an error. */
void rdma_sq_complete(RdmaQp *qp, const RdmaWc *wc, bool signaled);

/*
 * Takes the next receive request into qp->recv, unless one is held already.
 * Returns RDMA_ACCEPT, or why it could not.  A malformed one completes with an
 * error and fails the QP.  For a datagram, give its length with the GRH: a
 * shorter request stays in its queue, unless it could not even hold the GRH.
 */
RdmaCounter rdma_rq_take(RdmaQp *qp, uint32_t min_length);
/* The PD that the keys of qp->recv belong to. */
const RdmaPd *rdma_rq_pd(const RdmaQp *qp);
/* Completes the held request; fills in the wr_id of @wc. */
void rdma_rq_complete(RdmaQp *qp, RdmaWc *wc);

/*
 * Completes up to @budget requests of a QP in ERR or SQE with a flush error,
 * and returns their number.
 */
int rdma_qp_flush(RdmaQp *qp, int budget);

#endif
