/*
 * The PVRDMA device as QEMU sees it.  All here needs the BQL, unless
 * PvrdmaOwnerOps says otherwise.  It is taken before the runtime's locks.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_QEMU_STATE_H
#define HW_RDMA_QEMU_STATE_H

#include "hw/pci/pci_device.h"
#include "hw/rdma/runtime.h"
#include "net/net.h"
#include "qapi/error.h"
#include "system/iothread.h"
#include "system/runstate.h"
#include "compat.h"

#define TYPE_PVRDMA "pvrdma"
OBJECT_DECLARE_SIMPLE_TYPE(PvrdmaState, PVRDMA)

struct PvrdmaState {
    PCIDevice parent_obj;

    PvrdmaSettings settings;
    char *netdev;
    char *socket_fd;
    IOThread *iothread;
    PvrdmaCharFrontend mux;

    PvrdmaRuntime *rt;
    MemoryRegion registers;
    MemoryRegion doorbells;
    MemoryListener memory_listener;
    GArray *ram;
    Notifier machine_done;
    Notifier exit;
    Error *migration_blocker;
    VMChangeStateEntry *vm_state;

    AioContext *context;
    QEMUBH *run_bh;
    QEMUBH *deliver_bh;
    QEMUTimer *timer;

    EventNotifier irqfd;
    int virq;               /* negative unless the irqfd is in use */

    /* The vmxnet3 at function 0. */
    struct {
        NetClientState *client;
        NetClientInfo *own_info;
        NetClientInfo info;
        const MemoryRegionOps *own_ops;     /* of its control registers */
        MemoryRegionOps ops;
        Object *watcher;
        bool sending;
        bool takes_bundles;     /* as the runtime knows it */
        bool offered;           /* the tap was told to hand them over */
        int fetch_fd;           /* atomic: the tap's, while vCPUs read it */
        uint8_t fetched[NET_BUFSIZE];
    } nic;
};

/* Moves @error, if it is set, into @errp.  Returns whether all was well. */
static inline bool pvrdma_check(GError *error, Error **errp)
{
    g_autoptr(GError) owned = error;

    if (owned) {
        error_setg(errp, "%s", owned->message);
    }
    return !owned;
}

/* ibdev.c: these are for a device without ibdev= too. */
bool pvrdma_ibdev_start(PvrdmaState *s, Error **errp);
void pvrdma_ibdev_stop(PvrdmaState *s);
bool pvrdma_ibdev_check_memory(PvrdmaState *s, Error **errp);

/* kvm.c */
void pvrdma_irqfd_start(PvrdmaState *s);
void pvrdma_irqfd_update(PvrdmaState *s);
void pvrdma_irqfd_stop(PvrdmaState *s);
void *pvrdma_add_ioeventfd(void *owner, uint64_t offset, uint32_t value,
                           int fd);
void pvrdma_del_ioeventfd(void *owner, uint64_t offset, uint32_t value,
                          void *added);

/* loop.c */
extern const PvrdmaOwnerOps pvrdma_owner_ops;
void pvrdma_loop_start(PvrdmaState *s);
void pvrdma_loop_stop(PvrdmaState *s);
/* Does what the runtime asks of a vCPU, with the BQL or without. */
void pvrdma_finish_access(PvrdmaState *s, unsigned next);

/* memory.c */
bool pvrdma_memory_check(PvrdmaState *s, Error **errp);
void pvrdma_memory_start(PvrdmaState *s);
void pvrdma_memory_stop(PvrdmaState *s);

/* migration.c and monitor.c */
extern const VMStateDescription pvrdma_vmstate;
void pvrdma_monitor_class_init(ObjectClass *klass);

/* nic.c */
bool pvrdma_nic_attach(PvrdmaState *s, Error **errp);
void pvrdma_nic_detach(PvrdmaState *s);
void pvrdma_nic_follow(PvrdmaState *s);
void pvrdma_nic_restore_mac(PvrdmaState *s, const RdmaMac *saved);
void pvrdma_nic_give(void *owner, const uint8_t *frame, size_t len);
ssize_t pvrdma_nic_send(void *owner, const uint8_t *frame, size_t len);
ssize_t pvrdma_nic_send_bundle(void *owner, const RdmaBundle *bundle);
void pvrdma_nic_recall(void *owner);
/* Nothing tells when the netdev gets or loses a filter. */
void pvrdma_nic_check_filters(PvrdmaState *s);

/* tap.c */
/* The NIC's netdev, if that is a tap. */
NetClientState *pvrdma_tap(PvrdmaState *s);
bool pvrdma_tap_takes_bundles(PvrdmaState *s);
/* Sets the NIC's offloads on the tap again, with bundles or without. */
void pvrdma_tap_offer(PvrdmaState *s, bool bundles);
void pvrdma_tap_watch(void *owner, bool watch);
/* Reads some frames, with the BQL or without.  Returns whether any came. */
bool pvrdma_tap_fetch(PvrdmaState *s);

#endif
