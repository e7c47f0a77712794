/*
 * What the parts of the runtime share.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_RUNTIME_INTERNAL_H
#define HW_RDMA_RUNTIME_INTERNAL_H

#include <pthread.h>

#include "hw/rdma/ibdev.h"
#include "hw/rdma/poller.h"
#include "hw/rdma/runtime.h"

/* Budgets of one pass; see RdmaTransportOps.run. */
#define RUNTIME_VCPU_BUDGET 32
#define RUNTIME_LOOP_BUDGET 64
/* For this long after a peer wrote its memory, a guest may be watching it. */
#define RUNTIME_WATCH_NS (100 * RDMA_MS)

/* A doorbell page's counts.  They are atomic. */
typedef struct RuntimeContext {
    uint64_t traps;
    /* Since it last armed a CQ or rested; and since it last found work. */
    uint32_t polls;
    uint32_t empty_polls;
    uint32_t posts;         /* since it last polled */
    uint32_t vain_yields;   /* in a row */
    int64_t yielded_at;     /* or 0, once it has polled again */
    int64_t polled_at;
    uint8_t apart[88];      /* so that no two share a cache line */
} RuntimeContext;

typedef struct RuntimeLease {
    bool held;              /* atomic */
    int64_t expires_at;     /* atomic */
    /* The watchdog will run the device, which so needs no timer. */
    bool watched;
    RdmaWatch watchdog;

    uint32_t poller;        /* a context */
    uint32_t posts_to_resume;
    uint32_t spinner;       /* a context */
    int64_t spins_until;
    /* The loop's latest pass, and the first of that series. */
    int64_t pass_at;
    int64_t busy_since;
} RuntimeLease;

typedef struct RuntimeBurst {
    bool on;
    uint32_t posts;
    int64_t posted_at;
    int64_t looked_at;
    int credit;
    int64_t paused_until;
} RuntimeBurst;

typedef struct RuntimeSpin {
    bool wanted;
    bool on;                /* atomic */
    uint32_t posts;
    int64_t counting_since;
    /* The latest turn, and the latest that had work. */
    int64_t turn_at;
    int64_t busy_at;
    int64_t credit;
    int64_t pause;
    int64_t paused_until;
} RuntimeSpin;

typedef struct RuntimeRelief {
    bool started;
    pthread_t thread;
    /* These are atomic. */
    bool ended;
    bool delivered;
    int beats_left;
} RuntimeRelief;

/* The flags are also read without the lock. */
typedef struct RuntimeFetch {
    bool wanted;
    bool on;                /* the owner knows; the output lock too */
    int64_t frame_at;       /* when the netdev last had one for us */
} RuntimeFetch;

typedef struct RuntimeRemote {
    uint64_t netdev_packets;    /* as of the last hand-over */
    int64_t busy_until;
} RuntimeRemote;

struct PvrdmaRuntime {
    const PvrdmaOwnerOps *ops;
    void *owner;
    /* One of these two is the transport's, and @backend is its part. */
    RdmaLink *link;
    Ibdev *ibdev;
    RdmaBackend *backend;
    RuntimeContext *contexts;
    bool loop_has_core;
    bool remote_guest;
    /* For the lease's watchdog and the ioeventfds. */
    RdmaPoller poller;

    /*
     * For what goes to the owner's bus and NIC, which can call back; so it is
     * recursive.  It is taken before the device's lock.
     */
    pthread_mutex_t output_lock;
    bool delivering;
    RuntimeRelief relief;
    bool netdev_full;       /* atomic: it has queued frames of ours */
    unsigned netdev_frames; /* how many */

    /* The device's lock, for all that follows. */
    pthread_mutex_t lock;
    PvrdmaDevice dev;
    bool halted;            /* the output lock too */
    bool kicked;            /* the loop is to be kicked on unlocking */
    int64_t timer_at;
    int irqfds[PVRDMA_VECTOR_COUNT];
    RuntimeLease lease;
    RuntimeBurst burst;
    RuntimeSpin spin;

    bool has_nic;
    PvrdmaNic nic;
    RuntimeFetch fetch;
    RuntimeRemote remote;
    unsigned unanswered_frames;     /* of bundles, since the last pass */
    bool forced_down;
    bool host_port_changed;

    int64_t linger_until;
    /* As of the loop's last pass. */
    bool rung;
    uint32_t seen_completions;
    uint64_t seen_accesses;

    GHashTable *ioeventfds; /* NULL if the owner offers none */
    uint32_t ioeventfd_generation;
    uint64_t ioeventfd_traps;
    int ignored_fd;
    int64_t dispatched_at;
    bool kicked_by_fd;

    /* These are atomic, so that they can be read without it. */
    bool running;
    bool unfinished;        /* the last pass left work */
    bool ioeventfds_stale;
    int64_t deadline;
    uint32_t interrupts;    /* for pvrdma_runtime_deliver() */
    uint32_t waiters;       /* for the lock */
    uint32_t callers;       /* of the owner, just after unlocking */
};

static inline int64_t runtime_host_time(PvrdmaRuntime *rt)
{
    return rt->ops->host_time(rt->owner);
}

static inline bool runtime_may_watch_memory(const RdmaDevice *rdma)
{
    return rdma->last_remote_write &&
           rdma->now - rdma->last_remote_write < RUNTIME_WATCH_NS;
}

/* lock.c */

void runtime_lock(PvrdmaRuntime *rt);
/* It also fails if another thread is waiting. */
bool runtime_try_lock(PvrdmaRuntime *rt);
/* Sets the timer and raises interrupts.  Returns whether there is output. */
bool runtime_publish(PvrdmaRuntime *rt);
/* That, and then it unlocks and kicks the loop.  May return PVRDMA_DELIVER. */
unsigned runtime_leave(PvrdmaRuntime *rt);
/* The same, but it asks the owner to deliver. */
void runtime_unlock(PvrdmaRuntime *rt);
/* Both locks. */
void runtime_lock_all(PvrdmaRuntime *rt);
void runtime_unlock_all(PvrdmaRuntime *rt);

/* pass.c */

/* These two need no lock. */
bool runtime_has_work(PvrdmaRuntime *rt);
bool runtime_is_due(PvrdmaRuntime *rt);
/* Reads the descriptors. */
void runtime_dispatch(PvrdmaRuntime *rt);
void runtime_pass(PvrdmaRuntime *rt, int budget);
/* If @found, the transport has work that no pass has seen. */
void runtime_note_work(PvrdmaRuntime *rt, bool found);
/* Leaves what remains, and what comes next, to the lease or to the loop. */
void runtime_hand_over(PvrdmaRuntime *rt);

/* lease.c */

bool runtime_lease_init(PvrdmaRuntime *rt);
/* Whether a poll should take or renew the lease.  Needs no lock. */
bool runtime_lease_is_stale(const PvrdmaRuntime *rt, int64_t now);
void runtime_lease_poll(PvrdmaRuntime *rt, uint32_t context, bool spins,
                        int64_t now);
/* A post renews the lease, and a burst of them takes it back. */
void runtime_lease_post(PvrdmaRuntime *rt, uint32_t context);
/* Whether @context has the lease, which a remote one is given here. */
bool runtime_lease_for_burst(PvrdmaRuntime *rt, uint32_t context);
void runtime_lease_end(PvrdmaRuntime *rt);
/* @context waits for an interrupt.  The lease ends, unless another spins. */
void runtime_lease_sleep(PvrdmaRuntime *rt, uint32_t context);
/* Ends a lease whose time is up. */
void runtime_lease_expire(PvrdmaRuntime *rt);
/* The loop has run a pass, perhaps on the CPU of a guest that would poll. */
void runtime_lease_offer(PvrdmaRuntime *rt, int64_t now);

/* burst.c */

/* @posts is how many @context has made since it polled. */
void runtime_burst_post(PvrdmaRuntime *rt, uint32_t context, uint32_t posts);
void runtime_burst_end(PvrdmaRuntime *rt);
/* Rings for the posts that had no doorbell.  Returns whether there were any. */
bool runtime_collect(PvrdmaRuntime *rt);

/* spin.c */

void runtime_spin_post(PvrdmaRuntime *rt, uint32_t context);
/* Spins for a slice of time, if wanted.  Returns whether it is to go on. */
bool runtime_spin(PvrdmaRuntime *rt);
void runtime_spin_end(PvrdmaRuntime *rt);

/* ioeventfd.c: without the first, the others do nothing. */

bool runtime_ioeventfds_init(PvrdmaRuntime *rt);
void runtime_ioeventfds_cleanup(PvrdmaRuntime *rt);
/* Rings what waits, and counts those traps.  Returns whether there was any. */
bool runtime_ioeventfds_drain(PvrdmaRuntime *rt);
/* Follows the guest's objects.  It needs the output lock, and only that. */
void runtime_ioeventfds_update(PvrdmaRuntime *rt);

/* remote.c */

/* Lets its polls leave out their doorbells, or ends that. */
void runtime_remote_judge_polls(PvrdmaRuntime *rt);

/* fetch.c */

void runtime_fetch_decide(PvrdmaRuntime *rt);
/* Tells the owner.  It needs the output lock, and only that. */
void runtime_fetch_update(PvrdmaRuntime *rt);

static inline bool runtime_fetch_is_stale(const PvrdmaRuntime *rt)
{
    return rdma_load_relaxed(&rt->fetch.wanted) != rt->fetch.on;
}

/* relief.c */

/* The loop is busy with a list.  It delivers, so it must have no lock. */
void runtime_relief_start(PvrdmaRuntime *rt);
/* The output lock only. */
void runtime_relief_stop(PvrdmaRuntime *rt);

/* output.c */

/* Only the netdev's, since the NIC may be busy receiving.  It needs no lock. */
void runtime_deliver_frames(PvrdmaRuntime *rt);

/* nic.c */

/* Brings the port up to date.  With a link, it needs both locks. */
void runtime_follow_port(PvrdmaRuntime *rt);
/* The same, and then it lets both go. */
void runtime_follow_and_unlock(PvrdmaRuntime *rt);
/* Takes back the frame that the netdev has queued.  The output lock only. */
void runtime_recall(PvrdmaRuntime *rt);

#endif
