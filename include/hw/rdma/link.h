/*
 * The links of a RoCE device, and the choice among them: loopback, the
 * shared-memory fabric, and a wire, which is the NIC's netdev or a raw socket.
 *
 * Calls need the device's lock unless their comment says otherwise.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_LINK_H
#define HW_RDMA_LINK_H

#include "hw/rdma/backend.h"
#include "hw/rdma/bundle.h"
#include "hw/rdma/roce-link.h"

/* How much of a frame from the NIC the link needs to see. */
#define RDMA_LINK_HEED_BYTES 96
/* The longest frame for the NIC. */
#define RDMA_LINK_MAX_QUESTION 96
/* How many files of RAM a device shares. */
#define RDMA_LINK_MAX_RAM_FILES 32

typedef struct RdmaLink RdmaLink;

typedef struct RdmaLinkConfig {
    const char *fabric_dir;     /* or NULL */
    bool share_ram;             /* with peers there that share theirs */
    /* With neither of these two, the wire is the netdev. */
    const char *interface;      /* a host interface, or NULL */
    int socket_fd;              /* an AF_PACKET socket to take over, or -1 */
    bool socket_bundles;        /* send them, if the kernel can */
    const char *pcap_path;      /* or NULL */
} RdmaLinkConfig;

/* Faults to inject.  Rates are in parts per million. */
typedef struct RdmaFaults {
    uint32_t loss;
    uint32_t corrupt;
    uint32_t reorder;
    uint32_t delay_us;
    uint32_t seed;
} RdmaFaults;

/* An error's message says how to mend the fault. */
RdmaLink *rdma_link_new(RoceLinkClient client, const RdmaLinkConfig *config,
                        GError **error);
void rdma_link_free(RdmaLink *link);

RoceLink *rdma_link_roce(RdmaLink *link);
RdmaBackend *rdma_link_backend(RdmaLink *link);

/*
 * The MAC, MTU or state of the port has changed.  This, and stopping the
 * backend, can empty the netdev's queue: they count as calls of its one reader.
 */
void rdma_link_port_changed(RdmaLink *link);

/* Whether peers can map a file of RAM safely.  Needs no lock. */
bool rdma_link_can_share(int fd);
/*
 * The memory map is about to change, so this ends all loans.  The RAM that can
 * be shared is then in these files, which stay open until the next call.
 */
void rdma_link_set_ram(RdmaLink *link, const int *fds, unsigned count);

bool rdma_link_set_faults(RdmaLink *link, const RdmaFaults *faults,
                          GError **error);
/* Starts a new capture, or ends it if @path is NULL. */
bool rdma_link_set_capture(RdmaLink *link, const char *path, GError **error);

/* Whether a frame from the netdev goes to the link first.  Needs no lock. */
bool rdma_link_claims(const uint8_t *frame, size_t len);
/*
 * Takes a claimed frame, in private memory, and returns whether to pass it on
 * to the NIC.  Run the transport afterwards.
 */
bool rdma_link_netdev_input(RdmaLink *link, const uint8_t *frame, size_t len);
/* Counts a bundle from the netdev, whose frames come by themselves. */
void rdma_link_netdev_bundle_input(RdmaLink *link, bool valid);
/* Whether the netdev can send bundles.  At first it cannot. */
void rdma_link_netdev_set_bundles(RdmaLink *link, bool bundles);

/*
 * Whether a frame is an IGMP or MLD query, which is for the link and the NIC
 * alike.  It needs the whole frame, but no lock.
 */
bool rdma_link_is_group_query(const uint8_t *frame, size_t len);
void rdma_link_group_query(RdmaLink *link, const uint8_t *frame, size_t len);

/*
 * The oldest frame that waits for the netdev, or NULL; and its removal.
 * Sending can re-enter the device, so these need no lock, only one caller at
 * a time.  Once frames are removed, the backend's has_work() tells whether a
 * sender was waiting for the room.
 */
const uint8_t *rdma_link_netdev_peek(RdmaLink *link, size_t *len);
void rdma_link_netdev_pop(RdmaLink *link, unsigned frames);
/* Whether the oldest frames make a bundle.  They are still to be removed. */
bool rdma_link_netdev_peek_bundle(RdmaLink *link, RdmaBundle *bundle);
/* The netdev refused frames that it was given, or threw them away. */
void rdma_link_netdev_lost(RdmaLink *link, RdmaCounter reason, unsigned frames);
/* Whether a frame waits.  Any thread may ask, without the lock. */
bool rdma_link_netdev_pending(RdmaLink *link);

/*
 * Whether the link wants to see a frame that the guest sends by its NIC.  It
 * needs no lock, in the thread that follows the NIC.
 */
bool rdma_link_heeds(const RdmaLink *link, const uint8_t *frame, size_t len);
/*
 * Learns from such a frame, in private memory.  Returns whether it was for the
 * link alone.  Run the transport afterwards.
 */
bool rdma_link_nic_output(RdmaLink *link, const uint8_t *frame, size_t len);

/* The link's questions for the NIC to receive; as for the netdev's queue. */
const uint8_t *rdma_link_nic_peek(RdmaLink *link, size_t *len);
void rdma_link_nic_pop(RdmaLink *link);
bool rdma_link_nic_pending(RdmaLink *link);

#endif
