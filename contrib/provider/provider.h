/*
 * A libibverbs provider for QEMU's pvrdma device, on the stock kernel driver.
 *
 * Functions that return int give 0 or a positive errno, as verbs do.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef PROVIDER_PROVIDER_H
#define PROVIDER_PROVIDER_H

#include <pthread.h>
#include <rdma/vmw_pvrdma-abi.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>

#include "hw/rdma/pvrdma-user.h"
#include "ibverbs.h"
#include "ring.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "the driver and the device share little-endian layouts");

#define PORT 1
#define MAX_INLINE (PVRDMA_INLINE_SGES * sizeof(PvrdmaSge))

/* The verbs API's numbers, which the headers of older releases lack. */
enum {
    ACCESS_FLUSH_GLOBAL = 1 << 8,
    ACCESS_FLUSH = 3 << 8,
    WITH_FLUSH = 1 << 11,
    WITH_ATOMIC_WRITE = 1 << 12,
};

/* Pages that a resized queue has in place of its first slots. */
typedef struct Extent Extent;

typedef struct Cq {
    union {
        struct ibv_cq ibv;
        struct ibv_cq_ex ex;
    };
    /* A later release's ibv_cq_ex may have more functions. */
    void *later[8];
    Ring ring;
    uint32_t handle;
    Buffer buffer;
    Extent *extent;
    uint32_t empty_polls;
    /* The device reads as all ones, as when its server was killed. */
    bool orphaned;
    bool just_armed;
    /* From ibv_start_poll() on, which keeps the ring's lock; or 0. */
    pthread_t poller;
    PvrdmaExtendedCqe current;
} Cq;

typedef struct Context {
    uint8_t head[IBVERBS_CONTEXT_ROOM];
    struct ibv_context ibv;
    uint32_t *doorbells;
    /* Of a burst: its posts, and whether the last one left only a note. */
    uint32_t posts;
    bool owes_doorbell;

    /* It guards the mailbox, from a command's start until its result. */
    pthread_mutex_t lock;
    /* These are set once, by mailbox_open(). */
    Cq *mailbox_cq;
    PvrdmaMailbox *mailbox;
    uint32_t features;
    uint64_t max_mr_size;
    struct ibv_device_attr kernel;  /* the limits, as the driver has them */
} Context;

typedef struct Pd {
    struct ibv_pd ibv;
    uint32_t handle;
    uint32_t windows;       /* atomic */
} Pd;

typedef struct Window {
    struct ibv_mw ibv;
    uint32_t name;
} Window;

typedef struct Ah {
    struct ibv_ah ibv;
    PvrdmaAv av;
} Ah;

typedef struct Srq {
    struct ibv_srq ibv;
    /* The library's own SRQ has more members. */
    void *later[8];
    Ring ring;
    uint32_t handle;
    uint32_t max_sge;
    Buffer buffer;
    Extent *extent;
} Srq;

typedef struct Qp {
    IbverbsQp verbs;
    Ring sq;
    Ring rq;                /* unused with an SRQ */
    uint32_t handle;
    uint32_t opcodes;       /* a bit for each that it may post */
    struct ibv_qp_cap cap;
    bool signal_all;
    Buffer buffer;
    /* It guards the header's refusal, and the state that the driver assumes. */
    pthread_mutex_t lock;
    enum ibv_qp_state kernel_state;
    uint32_t flush_access;  /* which its answer to a query lacks */
    /* From ibv_wr_start() on: the last request, and the first error. */
    PvrdmaSendWqe *wqe;
    int error;
} Qp;

static inline Context *context_of(struct ibv_context *ibv)
{
    return (Context *)((char *)ibv - offsetof(Context, ibv));
}

/* doorbell.c: it comes after all earlier stores. */
void doorbell_store(uint32_t *doorbell, uint32_t value);

static inline void ring_doorbell(struct ibv_context *context, unsigned offset,
                                 uint32_t value)
{
    doorbell_store(&context_of(context)->doorbells[offset / sizeof(value)],
                   value);
}

static inline PvrdmaName name_of(struct ibv_pd *pd, uint32_t lkey)
{
    return (PvrdmaName) { ((Pd *)pd)->handle, lkey };
}

static inline void *fail_with(int error)
{
    errno = error;
    return NULL;
}

/* For the verbs whose callers look at either. */
static inline int set_errno(int error)
{
    if (error) {
        errno = error;
    }
    return error;
}

/* mailbox.c */

/* The driver gives up on a command when a signal comes, and loses its work. */
void signals_block(sigset_t *old);
void signals_restore(const sigset_t *old);
/* The device's reason for what the driver reported as @error. */
int explain(int error, PvrdmaQueueHeader *header);

/* The first use of a context opens its extensions. */
int mailbox_open(Context *context);
/* These enclose a command of the driver that creates something. */
void mailbox_begin(Context *context, const PvrdmaNext *next, sigset_t *old);
int mailbox_end(Context *context, int error, const sigset_t *old);
int mailbox_call(Context *context, PvrdmaCall *call);
int mailbox_call_locked(Context *context, PvrdmaCall *call);

/* memory.c */

/* Pins pages for another object to take. */
int pin_piece(struct ibv_pd *pd, void *addr, size_t length, int access,
              IbverbsMr *piece);

/* resize.c */

/* Has the device move @ring to a new *@extent, by the call @code. */
int resize_ring(struct ibv_context *context, uint32_t code, uint32_t handle,
                uint32_t depth, Ring *ring, Extent **extent);
/* Accepts NULL. */
void extent_free(Extent *extent);

/* cq.c */

/* With depth 0, it makes a mailbox.  The driver's errors stay as they are. */
int cq_new(struct ibv_context *context, uint32_t depth,
           struct ibv_comp_channel *channel, int vector, Cq **result);
void cq_free(Cq *cq);
/* Removes a QP's completions. */
void cq_purge(struct ibv_cq *ibv, uint32_t qpn);

/* poll.c and wr.c: they set the functions of the extended interfaces. */
void poll_install(Cq *cq);
void wr_install(Qp *qp);

/* The operations; each has the type of its member of IbverbsOps. */
#define OPERATION(name) typeof(*((IbverbsOps *)NULL)->name) provider_##name

OPERATION(query_device_ex);
OPERATION(query_port);
OPERATION(query_rt_values);
OPERATION(alloc_pd);
OPERATION(dealloc_pd);
OPERATION(reg_mr);
OPERATION(rereg_mr);
OPERATION(dereg_mr);
OPERATION(alloc_mw);
OPERATION(dealloc_mw);
OPERATION(create_ah);
OPERATION(destroy_ah);
OPERATION(attach_mcast);
OPERATION(detach_mcast);
OPERATION(create_cq);
OPERATION(create_cq_ex);
OPERATION(resize_cq);
OPERATION(destroy_cq);
OPERATION(poll_cq);
OPERATION(req_notify_cq);
OPERATION(create_srq);
OPERATION(modify_srq);
OPERATION(query_srq);
OPERATION(destroy_srq);
OPERATION(create_qp);
OPERATION(create_qp_ex);
OPERATION(modify_qp);
OPERATION(query_qp);
OPERATION(destroy_qp);
OPERATION(post_send);
OPERATION(bind_mw);
OPERATION(post_recv);
OPERATION(post_srq_recv);

#endif
