/*
 * The PVRDMA device, as a front end of the core: registers, doorbells and
 * interrupts, with no bus behind them.
 *
 * Its owner serialises all calls, except where a comment says otherwise.  It
 * sets up rdma.memory and a transport, and keeps rdma.now current.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_PVRDMA_H
#define HW_RDMA_PVRDMA_H

#include "hw/rdma/core.h"
#include "hw/rdma/pvrdma-abi.h"

/* What the user chooses.  Errors name the members by their properties. */
typedef struct PvrdmaConfig {
    RdmaLimits limits;
    uint32_t max_ah;
    char *pkeys;            /* or NULL */
    bool send_inv_as_send;
} PvrdmaConfig;

/* The async event ring, or the CQ notification ring. */
typedef struct PvrdmaEventRing {
    RdmaQueue *ring;
    /* What did not fit, in order, and as a set: each entry waits only once. */
    GQueue backlog;
    GHashTable *waiting;
} PvrdmaEventRing;

typedef enum PvrdmaPhase {
    PVRDMA_PHASE_RESET,
    PVRDMA_PHASE_SHARED,    /* the shared region is known */
    PVRDMA_PHASE_ACTIVE,
} PvrdmaPhase;

/* The posts of any more contexts than this need their doorbells. */
#define PVRDMA_MAX_WATCHED 16

typedef struct PvrdmaWatch {
    uint32_t contexts[PVRDMA_MAX_WATCHED];
    unsigned count;
    /* Of all contexts, as of that rdma.generation. */
    bool polls;
    uint32_t generation;
} PvrdmaWatch;

typedef struct PvrdmaDevice {
    RdmaDevice rdma;
    uint32_t max_ah;
    bool send_inv_as_send;

    PvrdmaPhase phase;
    uint32_t dsr_low;
    uint32_t err;
    uint32_t interrupt_mask;
    uint32_t interrupts;    /* a bit for each vector that is due */

    /* From the shared region. */
    uint32_t driver_version;
    uint64_t command_slot;
    uint64_t response_slot;
    uint64_t doorbell_pfn;
    /* The PVRDMA_FEATURE_* bits that the driver found when it started. */
    uint32_t features;

    PvrdmaEventRing async;
    PvrdmaEventRing notify;
    int64_t backlog_retry_at;
    int64_t backlog_interval;
    PvrdmaWatch watch;

    /* It wraps; a change tells the owner that a poll will find something. */
    uint32_t completions;
} PvrdmaDevice;

void pvrdma_config_default(PvrdmaConfig *config);
/*
 * Checks the limits, and rounds them down where the guest needs a power of
 * two.  Call it again after lowering any.
 */
bool pvrdma_config_check(PvrdmaConfig *config, GError **error);

/* Takes a checked @config.  Attach a transport next. */
bool pvrdma_device_init(PvrdmaDevice *dev, const PvrdmaConfig *config,
                        GError **error);
void pvrdma_device_reset(PvrdmaDevice *dev);
/* Detach the transport afterwards. */
void pvrdma_device_cleanup(PvrdmaDevice *dev);

/* Any access may leave work for pvrdma_device_run(). */
uint32_t pvrdma_register_read(PvrdmaDevice *dev, uint64_t offset);
void pvrdma_register_write(PvrdmaDevice *dev, uint64_t offset, uint32_t value);

typedef enum PvrdmaDoorbellType {
    /* Nothing but a sign that the guest is polling, or is about to sleep. */
    PVRDMA_DOORBELL_POLL,
    PVRDMA_DOORBELL_POLL_ARMED,
    /* The device would do the same without it. */
    PVRDMA_DOORBELL_NEEDLESS,
    /* These must be rung. */
    PVRDMA_DOORBELL_POST,
    PVRDMA_DOORBELL_ARM,
    PVRDMA_DOORBELL_BAD,
} PvrdmaDoorbellType;

typedef struct PvrdmaDoorbell {
    uint32_t offset;
    uint32_t value;
    PvrdmaDoorbellType type;
    uint32_t context;
    RdmaKind kind;
    /* The guest has gone on without waiting for it. */
    bool late;
} PvrdmaDoorbell;

/* Any thread may call this at any time. */
PvrdmaDoorbell pvrdma_doorbell_decode(const PvrdmaDevice *dev, uint32_t offset,
                                      uint32_t value);
void pvrdma_doorbell_ring(PvrdmaDevice *dev, const PvrdmaDoorbell *bell);
/*
 * Up to @max doorbells that may be rung late, or never if they are needless.
 * The list holds until rdma.generation changes.  Returns their number.
 */
unsigned pvrdma_doorbell_list_late(const PvrdmaDevice *dev,
                                   PvrdmaDoorbell *bells, unsigned max);
/* Acts as if the guest had rung for every queue. */
void pvrdma_doorbell_rescan(PvrdmaDevice *dev);

/*
 * These tell extended contexts to leave out doorbells, until the watch ends.
 * The owner must then run the device without them, and end the watch before it
 * saves the state.
 */
bool pvrdma_watch_is_possible(PvrdmaDevice *dev, uint32_t context);
void pvrdma_watch_posts(PvrdmaDevice *dev, uint32_t context,
                        PvrdmaWatchMode mode);
void pvrdma_watch_polls(PvrdmaDevice *dev);
/* Both ring for the posts that had no doorbell, and say if there were any. */
bool pvrdma_watch_collect(PvrdmaDevice *dev);
bool pvrdma_watch_end(PvrdmaDevice *dev);

/* As RdmaTransportOps.run and .deadline, for the whole device. */
bool pvrdma_device_run(PvrdmaDevice *dev, int budget);
int64_t pvrdma_device_deadline(PvrdmaDevice *dev);
/* Returns, and forgets, the unmasked vectors that are due. */
uint32_t pvrdma_take_interrupts(PvrdmaDevice *dev);

/*
 * The device's state, in a versioned format; neither call touches guest
 * memory.  A failed load leaves the device reset.  After a load, call
 * pvrdma_doorbell_rescan() and run the device.
 */
GBytes *pvrdma_state_save(PvrdmaDevice *dev, GError **error);
bool pvrdma_state_load(PvrdmaDevice *dev, const void *data, size_t size,
                       GError **error);
/* No state that @dev can load is larger. */
uint64_t pvrdma_state_max_size(const PvrdmaDevice *dev);

#endif
