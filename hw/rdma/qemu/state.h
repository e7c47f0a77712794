/*
 * The PVRDMA device as QEMU sees it.  Only the qemu-*.c files include this, and
 * with it QEMU's headers.
 *
 * Locks are taken in this order: the BQL, then the device's lock.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_QEMU_PVRDMA_H
#define HW_RDMA_QEMU_PVRDMA_H

#include "hw/pci/pci_device.h"
#include "hw/rdma/link.h"
#include "hw/rdma/pvrdma.h"
#include "hw/rdma/ibdev.h"
#include "net/net.h"
#include "qemu/lockable.h"
#include "qemu/timer.h"
#include "system/iothread.h"
#include "compat.h"

#define TYPE_PVRDMA "pvrdma"
OBJECT_DECLARE_SIMPLE_TYPE(PvrdmaState, PVRDMA)

#define PVRDMA_MAILBOX_SIZE 256
#define PVRDMA_MAX_VNET_HEADER 32

/* Doorbells that found the device's lock taken; its holder rings them. */
typedef struct PvrdmaMailbox {
    struct {
        uint32_t offset;
        uint32_t value;
    } doorbells[PVRDMA_MAILBOX_SIZE];
    uint32_t head;
    uint32_t tail;
} PvrdmaMailbox;

typedef struct PvrdmaEngine {
    /* It guards PvrdmaState.dev, the link, and the members up to the gap. */
    QemuMutex lock;
    bool running;
    int64_t timer_at;
    int64_t linger_until;
    /* As of the loop's last pass. */
    bool rung;
    uint32_t seen_completions;
    uint64_t seen_accesses;

    AioContext *context;
    QEMUBH *run_bh;
    QEMUTimer *timer;
    /* For what needs the BQL, when the engine ran without it. */
    QEMUBH *bql_bh;
    VMChangeStateEntry *vm_state;

    /* Atomic. */
    bool unfinished;        /* the last pass left work */
    int64_t deadline;
    uint32_t waiters;
    uint32_t interrupts;
    PvrdmaMailbox mailbox;
} PvrdmaEngine;

/* Under the BQL; an iothread reads the first two without it. */
typedef struct PvrdmaLease {
    bool held;
    /* The watchdog will run the engine, which so needs no timer of its own. */
    bool watched;
    int watchdog;
    int64_t expires_at;

    uint32_t poller;        /* a context */
    uint32_t polls;         /* its own, since a CQ was armed */
    uint32_t vain_polls;
    uint32_t posts_to_resume;
    uint32_t spinner;       /* a context */
    int64_t spins_until;
    /* The main loop's latest pass, and the first of that series. */
    int64_t pass_at;
    int64_t stint_from;
} PvrdmaLease;

/* Under the BQL; the thread reads the last two without it. */
typedef struct PvrdmaListing {
    QEMUTimer *tick;        /* NULL unless the thread runs */
    QemuThread thread;
    unsigned ticks_left;
    int64_t ticked_at;
} PvrdmaListing;

/* The vmxnet3 at function 0.  Under the BQL. */
typedef struct PvrdmaNic {
    NetClientState *client;
    NetClientInfo *own_info;
    NetClientInfo info;
    const MemoryRegionOps *own_ops;     /* of its control registers */
    MemoryRegionOps ops;
    Object *watcher;        /* sees what it sends */
    bool asking;
    bool sending;
    bool blocked;           /* the netdev has queued a frame of ours */
} PvrdmaNic;

/* ibdev= and what goes with it. */
typedef struct PvrdmaHost {
    char *ibdev;
    uint8_t ibport;
    char *gid_subnet;
    PvrdmaCharFrontend mux;

    Ibdev *opened;          /* NULL if RoCE is the transport */
    QEMUBH *port_bh;
    Error *migration_blocker;
    Notifier exit;
} PvrdmaHost;

struct PvrdmaState {
    PCIDevice parent_obj;

    MemoryRegion registers;
    MemoryRegion doorbells;
    Notifier machine_done;

    PvrdmaConfig config;
    char *netdev;
    char *fabric;
    char *socket_fd;
    IOThread *iothread;
    /* These three can change at run time. */
    char *pcap;
    RdmaFaults faults;
    bool forced_down;

    PvrdmaDevice dev;
    RdmaLink *link;         /* NULL if RoCE is not the transport */
    PvrdmaHost host;
    RdmaBackend *backend;
    PvrdmaEngine engine;
    PvrdmaLease lease;
    PvrdmaListing listing;
    PvrdmaNic nic;
    MemoryListener memory_listener;
    GArray *ram;
};

/* qemu-engine.c */
void pvrdma_engine_start(PvrdmaState *s);
/* After this, the engine touches no guest memory; then stop it. */
void pvrdma_engine_halt(PvrdmaState *s);
void pvrdma_engine_stop(PvrdmaState *s);
void pvrdma_lock(PvrdmaState *s);
/* The main loop then delivers the interrupts and frames that are due. */
void pvrdma_unlock(PvrdmaState *s);
/*
 * Ends a write to a BAR: runs a short pass, unlocks and delivers.  The device
 * may have been unplugged when it returns.
 */
void pvrdma_finish_access(PvrdmaState *s);
/* Has the event loop run the engine soon. */
void pvrdma_kick(PvrdmaState *s);
void pvrdma_engine_doorbell(PvrdmaState *s, uint32_t offset, uint32_t value);
/* A pass from any other thread.  Returns whether there is more to do. */
bool pvrdma_engine_stand_in(PvrdmaState *s, bool loop_stalled);

/* qemu-lease.c: these need the BQL. */
bool pvrdma_lease_init(PvrdmaState *s, Error **errp);
void pvrdma_lease_cleanup(PvrdmaState *s);
/* A poll takes the lease.  A post renews it, and a burst takes it back. */
void pvrdma_lease_poll(PvrdmaState *s, uint32_t context);
void pvrdma_lease_post(PvrdmaState *s, uint32_t context);
/* The outcome of a poll.  A vCPU that keeps finding none yields its CPU. */
void pvrdma_lease_found(PvrdmaState *s, bool work);
void pvrdma_lease_end(PvrdmaState *s);
/* @context waits for an interrupt.  The lease ends, unless another spins. */
void pvrdma_lease_sleep(PvrdmaState *s, uint32_t context);
/*
 * The main loop has run a pass, perhaps on the CPU of a guest that would poll.
 * So it rests now and then, and lets that guest take the lease back.
 */
void pvrdma_lease_offer(PvrdmaState *s, int64_t now);

/* qemu-listing.c: these need the BQL, and must not have the device's lock. */
/*
 * Call it between the items of a list, and count its dictionaries in *@entries.
 * Returns whether the device is realized: it may be unplugged meanwhile.
 */
bool pvrdma_listing_step(PvrdmaState *s, unsigned *entries);
void pvrdma_listing_stop(PvrdmaState *s);

/* qemu-memory.c */
void pvrdma_memory_start(PvrdmaState *s);
void pvrdma_memory_stop(PvrdmaState *s);

/* qemu-nic.c: these need the BQL, and must not have the device's lock. */
bool pvrdma_nic_present(PvrdmaState *s);
bool pvrdma_nic_attach(PvrdmaState *s, Error **errp);
void pvrdma_nic_detach(PvrdmaState *s);
/* Brings the port up to date with the NIC's MAC, MTU and link. */
void pvrdma_nic_follow(PvrdmaState *s);
/* The same, and with its receive filter, which costs more. */
void pvrdma_nic_follow_driver(PvrdmaState *s);
/* Gives the NIC the MAC of a state that has been loaded. */
void pvrdma_nic_restore_mac(PvrdmaState *s);
void pvrdma_nic_send(PvrdmaState *s);
/* Drops the frame that the netdev has queued, if there is one. */
void pvrdma_nic_recall(PvrdmaState *s);

/* qemu-discovery.c: as for qemu-nic.c. */
void pvrdma_discovery_attach(PvrdmaState *s);
void pvrdma_discovery_detach(PvrdmaState *s);
/* Gives the NIC the link's questions.  That can unplug the device. */
void pvrdma_discovery_ask(PvrdmaState *s);

/* qemu-verbs.c: the two checks are for a device without ibdev= too. */
bool pvrdma_host_check_properties(PvrdmaState *s, Error **errp);
bool pvrdma_host_check_memory(PvrdmaState *s, Error **errp);
bool pvrdma_host_open(PvrdmaState *s, Error **errp);
void pvrdma_host_close(PvrdmaState *s);
/* These two need the engine to exist. */
void pvrdma_host_start(PvrdmaState *s);
void pvrdma_host_stop(PvrdmaState *s);

/* qemu-migration.c */
extern const VMStateDescription pvrdma_vmstate;

/* qemu-monitor.c */
void pvrdma_monitor_class_init(ObjectClass *klass);

/* qemu-trace.c */
/* Moves @error into @errp.  Always returns false. */
bool pvrdma_fail(Error **errp, GError *error);

#endif
