/*
 * One running PVRDMA device, for the program that gives it a bus, a NIC and an
 * event loop: its owner.  docs/devel/architecture.md says who runs what.
 *
 * Any thread may make any call at any time, between _new() and _free().
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_RUNTIME_H
#define HW_RDMA_RUNTIME_H

#include "hw/rdma/link.h"
#include "hw/rdma/pvrdma.h"
#include "hw/rdma/trace.h"

typedef struct PvrdmaRuntime PvrdmaRuntime;

/* What the user chooses.  Errors name the members by their properties. */
typedef struct PvrdmaSettings {
    PvrdmaConfig device;
    char *interface;        /* of the host: the wire, or that of @ibdev */
    bool link_down;
    /* The loop is a thread of its own, with a host core to spare. */
    bool loop_has_core;
    /* Use add_ioeventfd(), and leave such doorbells' work to the loop. */
    bool ioeventfds;
    /* The loop serves the guest's accesses, so polls save it no work. */
    bool remote_guest;

    /* For the RoCE engine. */
    char *fabric;
    bool share_ram;
    int socket_fd;          /* the runtime takes it, even on failure; or -1 */
    bool uso;               /* bundles, where the wire can carry them */
    char *pcap;
    RdmaFaults faults;

    /* For a host device in its place. */
    char *ibdev;
    uint8_t ibport;
    char *gid_subnet;
    char *mux_path;
} PvrdmaSettings;

typedef struct PvrdmaOwnerOps {
    /* These five come from any thread, and must not call the runtime. */

    /* It stands still while the VM does. */
    int64_t (*guest_time)(void *owner);
    /* CLOCK_MONOTONIC, except in a test. */
    int64_t (*host_time)(void *owner);
    /* Asks for PVRDMA_WAKE_TIMER at this guest time, in place of any other. */
    void (*set_timer)(void *owner, int64_t deadline);
    /* Asks for PVRDMA_WAKE_KICK. */
    void (*kick)(void *owner);
    /* Asks for pvrdma_runtime_deliver(). */
    void (*has_output)(void *owner);

    /* Calls @body, with what a new thread needs to write guest memory. */
    void (*run_thread)(void (*body)(void *), void *opaque);

    /* These come from pvrdma_runtime_deliver(), and may call the runtime. */

    void (*interrupt)(void *owner, unsigned vector);
    /* The guest is to receive this by its NIC, if that has room. */
    void (*give_to_nic)(void *owner, const uint8_t *frame, size_t len);
    /*
     * Gives the netdev a frame.  Negative if it is lost; 0 if a copy is queued,
     * and pvrdma_runtime_sent() will follow.
     */
    ssize_t (*send)(void *owner, const uint8_t *frame, size_t len);
    /* Drops that copy.  It comes when the NIC changes or the VM stops. */
    void (*recall)(void *owner);

    /*
     * From now on, a write of @value at @offset of the doorbells only adds one
     * to the eventfd @fd.  The result goes to del_ioeventfd(), which can also
     * come from _halt().  These two must not halt the device.
     */
    void *(*add_ioeventfd)(void *owner, uint64_t offset, uint32_t value,
                           int fd);
    void (*del_ioeventfd)(void *owner, uint64_t offset, uint32_t value,
                          void *added);

    /* These come from pvrdma_runtime_deliver() too, if PvrdmaNic allows. */

    /* As send(). */
    ssize_t (*send_bundle)(void *owner, const RdmaBundle *bundle);
    /* Whether the loop is to read the netdev; see pvrdma_runtime_fetches(). */
    void (*watch_netdev)(void *owner, bool watch);

    /*
     * So does this, if RdmaMemory.needs_rewrite.  It has the emulator write
     * over @ranges what they hold, and pvrdma_runtime_rewritten() will follow.
     * Frames from the netdev should wait for that.
     */
    void (*rewrite)(void *owner, const RdmaRange *ranges, unsigned count);
} PvrdmaOwnerOps;

/* open.c */

void pvrdma_settings_default(PvrdmaSettings *settings);
/* The device starts out stopped.  Limits in @settings may be lowered. */
PvrdmaRuntime *pvrdma_runtime_new(PvrdmaSettings *settings,
                                  const PvrdmaOwnerOps *ops, void *owner,
                                  GError **error);
/*
 * Stops and resets the device for good.  When it returns, guest memory is let
 * go and the owner is asked for nothing more; calls on their way do no harm.
 */
void pvrdma_runtime_halt(PvrdmaRuntime *rt);
void pvrdma_runtime_free(PvrdmaRuntime *rt);
/* Takes back what would outlive the process, which is about to end. */
void pvrdma_runtime_at_exit(PvrdmaRuntime *rt);

/* machine.c */

/* The ranges must stay valid until the next call has returned. */
void pvrdma_runtime_set_memory(PvrdmaRuntime *rt, const RdmaMemory *memory);
/* While the VM is stopped, the device leaves its memory alone. */
void pvrdma_runtime_set_running(PvrdmaRuntime *rt, bool running);
void pvrdma_runtime_reset(PvrdmaRuntime *rt);
/* While @fd is not -1, that eventfd is signalled in place of interrupt(). */
void pvrdma_runtime_set_irqfd(PvrdmaRuntime *rt, unsigned vector, int fd);

/* save.c */

typedef void PvrdmaWrite(void *file, const void *data, size_t size);
/* Returns whether all of it came. */
typedef bool PvrdmaRead(void *file, void *data, size_t size);

bool pvrdma_runtime_save(PvrdmaRuntime *rt, PvrdmaWrite *put, void *file,
                         GError **error);
/* Sets *@mac to what the NIC's was, or to zeros if the state does not tell. */
bool pvrdma_runtime_load(PvrdmaRuntime *rt, PvrdmaRead *get, void *file,
                         RdmaMac *mac, GError **error);

/* What the caller must do next; a set of these is a result. */
enum {
    PVRDMA_DELIVER = 1 << 0,    /* see to pvrdma_runtime_deliver() */
    PVRDMA_YIELD = 1 << 1,      /* let another thread have this host CPU */
};

/* access.c: the guest's accesses to the BARs. */

uint64_t pvrdma_runtime_read_register(PvrdmaRuntime *rt, uint64_t offset,
                                      unsigned size);
unsigned pvrdma_runtime_write_register(PvrdmaRuntime *rt, uint64_t offset,
                                       uint64_t value, unsigned size);
uint64_t pvrdma_runtime_read_doorbell(PvrdmaRuntime *rt, uint64_t offset);
unsigned pvrdma_runtime_write_doorbell(PvrdmaRuntime *rt, uint64_t offset,
                                       uint64_t value, unsigned size);

/* loop.c */

#define PVRDMA_RUNTIME_FDS 2

typedef enum PvrdmaWake {
    PVRDMA_WAKE_FD,         /* one of the descriptors is readable */
    PVRDMA_WAKE_TIMER,
    PVRDMA_WAKE_KICK,
} PvrdmaWake;

int pvrdma_runtime_fd(PvrdmaRuntime *rt, unsigned index);
/* For a loop that spins: whether PVRDMA_WAKE_FD would find something. */
bool pvrdma_runtime_is_ready(PvrdmaRuntime *rt);
unsigned pvrdma_runtime_run(PvrdmaRuntime *rt, PvrdmaWake why);

/* nic.c and output.c */

typedef struct PvrdmaNic {
    RdmaMac mac;
    bool link_up;
    /* Its netdev may have sent a part of the frame that it has queued. */
    bool splits_frames;
    /* What else that netdev allows: send_bundle(), and watch_netdev(). */
    bool takes_bundles;
    bool can_fetch;
    /* The guest's driver has enabled it.  Only then do the rest count. */
    bool enabled;
    uint32_t mtu;
    bool has_rx_mode;
    bool promiscuous;
    uint32_t vlans[RDMA_VLAN_WORDS];
} PvrdmaNic;

/* The NIC may have changed.  NULL if there is none. */
void pvrdma_runtime_set_nic(PvrdmaRuntime *rt, const PvrdmaNic *nic);
/* A frame from the netdev.  Returns whether to pass it on to the NIC. */
bool pvrdma_runtime_from_netdev(PvrdmaRuntime *rt, const uint8_t *frame,
                                size_t len);
/* A bundle from the netdev; see rdma_segments_open(). */
void pvrdma_runtime_open_bundle(PvrdmaRuntime *rt, RdmaSegments *segments,
                                const RdmaVnetHeader *vnet, uint8_t *data,
                                size_t len);
/* Takes in its frames, and returns each one for the NIC; at last, NULL. */
const uint8_t *pvrdma_runtime_from_bundle(PvrdmaRuntime *rt,
                                          RdmaSegments *segments, size_t *len);
/*
 * A copy of up to RDMA_LINK_HEED_BYTES of a frame that the guest sends by its
 * NIC.  Returns whether to pass it on to the netdev.
 */
bool pvrdma_runtime_from_nic(PvrdmaRuntime *rt, const uint8_t *frame,
                             size_t len);
/* Raises interrupts and sends frames, which can re-enter or unplug us. */
void pvrdma_runtime_deliver(PvrdmaRuntime *rt);
/* The netdev has sent the frame that it queued, or dropped it for @reason. */
void pvrdma_runtime_sent(PvrdmaRuntime *rt, RdmaCounter reason);
void pvrdma_runtime_rewritten(PvrdmaRuntime *rt);

/* fetch.c */

/* While this holds, read the netdev after each access to a doorbell. */
bool pvrdma_runtime_fetches(PvrdmaRuntime *rt);
/* Call this if any frame came of that. */
unsigned pvrdma_runtime_fetched(PvrdmaRuntime *rt);

/* control.c */

bool pvrdma_runtime_set_faults(PvrdmaRuntime *rt, const RdmaFaults *faults,
                               GError **error);
/* Starts a new capture, or ends it if @path is NULL. */
bool pvrdma_runtime_set_capture(PvrdmaRuntime *rt, const char *path,
                                GError **error);
bool pvrdma_runtime_set_link_down(PvrdmaRuntime *rt, bool down, GError **error);
/* @text is a QP and a multicast group, as in "18@239.1.2.3". */
bool pvrdma_runtime_set_attached(PvrdmaRuntime *rt, const char *text,
                                 bool attached, GError **error);

/* inspect.c */

typedef enum PvrdmaToken {
    PVRDMA_NUMBER,
    PVRDMA_FLAG,
    PVRDMA_TEXT,
    PVRDMA_BEGIN_LIST,
    PVRDMA_END_LIST,
    PVRDMA_BEGIN_DICT,
    PVRDMA_END_DICT,
    /* A time to read the netdev.  Only then may the writer call the runtime. */
    PVRDMA_PAUSE,
} PvrdmaToken;

/* Takes a tree of values.  Those in a list have no name. */
typedef void PvrdmaWriter(void *out, PvrdmaToken token, const char *name,
                          int64_t number, const char *text);

/* Each of these writes one dictionary or list, which is empty with no @rt. */
typedef void PvrdmaInspector(PvrdmaRuntime *rt, const char *name,
                             PvrdmaWriter *writer, void *out);
PvrdmaInspector pvrdma_runtime_counters;
PvrdmaInspector pvrdma_runtime_qps;
PvrdmaInspector pvrdma_runtime_groups;

#endif
