/*
 * The PVRDMA device as QEMU sees it.  Only the qemu-*.c files include this, and
 * with it QEMU's headers.
 *
 * Locks are taken in this order: the BQL, then the engine's lock.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_VMW_QEMU_PVRDMA_H
#define HW_RDMA_VMW_QEMU_PVRDMA_H

#include "hw/pci/pci_device.h"
#include "hw/rdma/link.h"
#include "hw/rdma/pvrdma.h"
#include "hw/rdma/verbs.h"
#include "net/net.h"
#include "qemu/lockable.h"
#include "qemu/timer.h"
#include "system/iothread.h"
#include "qemu-compat.h"

#define TYPE_PVRDMA "pvrdma"
OBJECT_DECLARE_SIMPLE_TYPE(PvrdmaState, PVRDMA)

#define PVRDMA_MAILBOX_SIZE 256

/* Doorbells that found the engine's lock taken; its holder rings them. */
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
    bool leased;            /* a polling guest has the engine's work */
    uint32_t waiters;
    uint32_t interrupts;
    PvrdmaMailbox mailbox;

    /* Under the BQL. */
    QEMUTimer *lease_timer;
    bool polled;            /* since the lease timer was set */
} PvrdmaEngine;

/* The vmxnet3 at function 0.  Under the BQL. */
typedef struct PvrdmaNic {
    NetClientState *client;
    NetClientInfo *own_info;
    NetClientInfo info;
    bool sending;
    bool blocked;           /* the netdev has queued a frame of ours */
} PvrdmaNic;

/* ibdev= and what goes with it. */
typedef struct PvrdmaHost {
    char *ibdev;
    uint8_t ibport;
    char *gid_subnet;
    PvrdmaCharFrontend mux;

    Verbs *verbs;           /* NULL if RoCE is the transport */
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
    RdmaSource *source;
    PvrdmaEngine engine;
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
/* Also raises the interrupts, and sends the frames, that have become due. */
void pvrdma_unlock(PvrdmaState *s);
/* The same, after a short pass of the engine.  It needs the BQL. */
void pvrdma_run_and_unlock(PvrdmaState *s);
/* Has the event loop run the engine soon. */
void pvrdma_kick(PvrdmaState *s);
void pvrdma_engine_doorbell(PvrdmaState *s, uint32_t offset, uint32_t value);

/* qemu-memory.c */
void pvrdma_memory_start(PvrdmaState *s);
void pvrdma_memory_stop(PvrdmaState *s);

/* qemu-nic.c: these need the BQL, and must not have the engine's lock. */
bool pvrdma_nic_present(PvrdmaState *s);
bool pvrdma_nic_attach(PvrdmaState *s, Error **errp);
void pvrdma_nic_detach(PvrdmaState *s);
/* Brings the port up to date with the NIC's MAC, MTU and link. */
void pvrdma_nic_follow(PvrdmaState *s);
void pvrdma_nic_send(PvrdmaState *s);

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
