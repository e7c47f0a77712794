/*
 * What fabric peers say to each other.  See docs/devel/formats.md.
 *
 * A sender puts a probe on the wire.  Whoever receives it connects to the
 * sender's socket, and hands over a ring along with the probe's nonce.  So a
 * connection carries frames one way, from the listener to the caller.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_LINK_FABRIC_PROTOCOL_H
#define HW_RDMA_LINK_FABRIC_PROTOCOL_H

#include "hw/rdma/packet.h"

/* IEEE 802's first local experimental EtherType. */
#define FABRIC_ETHERTYPE 0x88b5
#define FABRIC_MAGIC 0x50565246U    /* "PVRF" */
/* It covers the layouts in this file and in ring.h. */
#define FABRIC_VERSION 1

/* A random number that names a device's socket in the directory. */
typedef struct FabricId {
    uint8_t raw[8];
} FabricId;

typedef struct FabricNonce {
    uint8_t raw[16];
} FabricNonce;

/* A whole Ethernet frame.  Numbers are big-endian. */
typedef struct FabricProbe {
    RdmaMac receiver;
    RdmaMac sender;
    uint8_t ethertype[2];
    uint8_t magic[4];
    uint8_t version[2];
    FabricId id;
    FabricNonce nonce;
    uint8_t padding[16];
} FabricProbe;

typedef enum FabricMessageType {
    FABRIC_HELLO = 1,       /* a first proof, with the ring's descriptor */
    FABRIC_PROOF,           /* the answer to a later probe */
    FABRIC_WAKE,            /* there are frames, or there is room */
    FABRIC_RAM,             /* the next file of RAM, if the ring asks for it */
} FabricMessageType;

/* One datagram on a SOCK_SEQPACKET socket, in the host's byte order. */
typedef struct FabricMessage {
    uint32_t magic;
    uint16_t version;
    uint16_t type;
    /* A proof repeats these from the probe. */
    RdmaMac receiver;
    RdmaMac sender;
    FabricNonce nonce;
} FabricMessage;

#endif
