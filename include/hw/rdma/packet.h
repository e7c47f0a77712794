/*
 * RoCE v2 packets: InfiniBand Architecture Specification volume 1, chapter 9
 * and annexes A17 and A19.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_PACKET_H
#define HW_RDMA_PACKET_H

#include "hw/rdma/address.h"
#include "hw/rdma/counters.h"

#define ROCE_UDP_PORT 4791
#define ROCE_ETHERTYPE_IPV4 0x0800
#define ROCE_ETHERTYPE_IPV6 0x86dd

#define ROCE_ETH_SIZE 14
#define ROCE_IPV4_SIZE 20
#define ROCE_IPV6_SIZE 40
#define ROCE_UDP_SIZE 8
#define ROCE_BTH_SIZE 12
#define ROCE_ICRC_SIZE 4
/* Ethernet, IPv6, UDP, BTH and the longest extension, the AtomicETH. */
#define ROCE_MAX_HEADERS 102
/* The most that a frame holds beside its payload. */
#define ROCE_MAX_OVERHEAD (ROCE_MAX_HEADERS + 3 + ROCE_ICRC_SIZE)
#define ROCE_MAX_PAYLOAD 4096
#define ROCE_MAX_FRAME (ROCE_MAX_PAYLOAD + ROCE_MAX_OVERHEAD)
/* The payload of the longest run; see RocePacket.segment. */
#define ROCE_MAX_RUN (32 * RDMA_KIB)

/* An opcode is a transport plus an operation. */
enum {
    ROCE_RC = 0x00,
    ROCE_UC = 0x20,
    ROCE_UD = 0x60,
    ROCE_TRANSPORT_MASK = 0xe0,

    ROCE_SEND_FIRST = 0x00,
    ROCE_SEND_MIDDLE,
    ROCE_SEND_LAST,
    ROCE_SEND_LAST_IMM,
    ROCE_SEND_ONLY,
    ROCE_SEND_ONLY_IMM,
    ROCE_WRITE_FIRST,
    ROCE_WRITE_MIDDLE,
    ROCE_WRITE_LAST,
    ROCE_WRITE_LAST_IMM,
    ROCE_WRITE_ONLY,
    ROCE_WRITE_ONLY_IMM,
    ROCE_READ_REQUEST,
    ROCE_READ_RESPONSE_FIRST,
    ROCE_READ_RESPONSE_MIDDLE,
    ROCE_READ_RESPONSE_LAST,
    ROCE_READ_RESPONSE_ONLY,
    ROCE_ACKNOWLEDGE,
    ROCE_ATOMIC_ACKNOWLEDGE,
    ROCE_COMPARE_SWAP,
    ROCE_FETCH_ADD,
    ROCE_SEND_LAST_INV = 0x16,
    ROCE_SEND_ONLY_INV,
    ROCE_FLUSH = 0x1c,
    ROCE_ATOMIC_WRITE,

    ROCE_CNP = 0x81,
};

/* What an opcode means, and which headers follow its BTH. */
enum {
    ROCE_IS_SEND = 1 << 0,
    ROCE_IS_WRITE = 1 << 1,
    ROCE_IS_READ = 1 << 2,
    ROCE_IS_ATOMIC = 1 << 3,
    ROCE_IS_READ_RESPONSE = 1 << 4,
    ROCE_IS_ACK = 1 << 5,
    ROCE_IS_CNP = 1 << 6,
    ROCE_IS_FIRST = 1 << 7,
    ROCE_IS_LAST = 1 << 8,

    ROCE_HAS_DETH = 1 << 9,
    ROCE_HAS_RETH = 1 << 10,
    ROCE_HAS_ATOMIC_ETH = 1 << 11,
    ROCE_HAS_AETH = 1 << 12,
    ROCE_HAS_ATOMIC_ACK = 1 << 13,
    ROCE_HAS_IMM = 1 << 14,
    ROCE_HAS_IETH = 1 << 15,

    ROCE_IS_FLUSH = 1 << 16,            /* an FETH comes before its RETH */
    ROCE_IS_ATOMIC_WRITE = 1 << 17,     /* its data follows its RETH */

    ROCE_HAS_REPLY = ROCE_IS_READ | ROCE_IS_ATOMIC | ROCE_IS_FLUSH |
                     ROCE_IS_ATOMIC_WRITE,
    ROCE_IS_REQUEST = ROCE_IS_SEND | ROCE_IS_WRITE | ROCE_HAS_REPLY,
    ROCE_HAS_PAYLOAD = ROCE_IS_SEND | ROCE_IS_WRITE | ROCE_IS_READ_RESPONSE,
};

/* AETH syndromes: a kind in the top bits, then credits, a timer or a code. */
enum {
    ROCE_AETH_KIND_MASK = 0x60,
    ROCE_AETH_VALUE_MASK = 0x1f,
    ROCE_AETH_ACK = 0x00,
    ROCE_AETH_RNR = 0x20,
    ROCE_AETH_NAK = 0x60,

    ROCE_ACK_NO_CREDITS = 0x1f,     /* "this responder gives no credits" */
    ROCE_NAK_SEQUENCE = 0x60,
    ROCE_NAK_INVALID = 0x61,
    ROCE_NAK_ACCESS = 0x62,
    ROCE_NAK_OPERATION = 0x63,
};

/* An FETH's placement types, which may be combined, and its selectivity. */
enum {
    ROCE_FLUSH_GLOBAL = 1 << 0,
    ROCE_FLUSH_PERSISTENT = 1 << 1,

    ROCE_FLUSH_RANGE = 0,
    ROCE_FLUSH_REGION = 1,
};

static inline bool roce_flush_valid(unsigned placement, unsigned selectivity)
{
    return placement &&
           placement <= (ROCE_FLUSH_GLOBAL | ROCE_FLUSH_PERSISTENT) &&
           selectivity <= ROCE_FLUSH_REGION;
}

typedef struct RoceLoan RoceLoan;

typedef struct RocePacket {
    /* Ethernet, IP and UDP.  The GIDs' form decides the IP version. */
    RdmaMac dmac;
    RdmaMac smac;
    uint16_t vlan;          /* not in the frame: the link handles tags */
    RdmaGid dgid;
    RdmaGid sgid;
    uint32_t flow_label;
    uint8_t traffic_class;
    uint8_t hop_limit;
    uint16_t src_port;
    /* Sending only: it may go in a bundle, so its IPv4 id follows its PSN. */
    bool bundles;

    /* BTH */
    uint8_t opcode;
    uint8_t version;
    bool solicited;
    bool ack_request;
    uint16_t pkey;
    uint32_t dest_qpn;
    uint32_t psn;

    /* Extension headers.  Only those of the opcode are used. */
    uint32_t qkey;
    uint32_t src_qpn;
    uint64_t addr;
    uint32_t rkey;
    uint32_t dma_len;
    uint64_t swap_add;      /* or an atomic write's data, read big-endian */
    uint64_t compare;
    uint8_t placement;
    uint8_t selectivity;
    uint8_t syndrome;
    uint32_t msn;
    uint64_t original;
    uint32_t imm;           /* or the IETH's key */

    const uint8_t *payload;
    uint32_t payload_len;
    /*
     * 0 for a real packet.  Otherwise this is a run, which exists only in
     * memory: consecutive packets of one message, each but the last with
     * this much payload, under the opcode that one huge packet would have.
     */
    uint32_t segment;
    /* If set, only roce_payload_store() can read the payload. */
    RoceLoan *loan;

    /* Decoding only: the IP header as it arrived. */
    uint8_t ip_header[ROCE_IPV6_SIZE];
} RocePacket;

/* The flags of each opcode; 0 for one that is not known. */
extern const uint32_t roce_opcode_flags[256];

/*
 * The opcode for a part of a message.  @whole is the opcode that the message
 * would have as a single packet.
 */
uint8_t roce_opcode_part(uint8_t whole, bool first, bool last);

/* The size of the frame for @pkt, with pad and ICRC. */
size_t roce_frame_size(const RocePacket *pkt);
/*
 * Writes all of the frame but the payload, with a zero ICRC.  Returns where
 * the payload belongs.  It never reads @frame, which may be shared.
 */
uint8_t *roce_encode(const RocePacket *pkt, uint8_t *frame);
/*
 * Parses a private copy of the headers; pkt->payload points into @frame.
 * @len may include Ethernet padding.  @segment is 0 unless it is a run.
 * Returns RDMA_ACCEPT or the reason to drop the frame.
 */
RdmaCounter roce_decode(const uint8_t *frame, size_t len, uint32_t segment,
                        RocePacket *pkt);
/* Whether a frame is untagged, unfragmented UDP to the RoCE v2 port. */
bool roce_frame_is_roce(const uint8_t *frame, size_t len);

/* The number of packets, and so of PSNs, that @pkt stands for. */
uint32_t roce_packet_count(const RocePacket *pkt);
/* Cuts a run down to @count packets, starting with its packet @first. */
void roce_packet_slice(RocePacket *pkt, uint32_t first, uint32_t count);

/*
 * These take a frame in private memory that roce_encode() made or that
 * roce_decode() accepted.
 */
void roce_icrc_store(uint8_t *frame);
/* Has that give an encoded FLUSH the wrong ICRC that Linux rxe insists on. */
void roce_flush_mark_for_rxe(uint8_t *payload);
bool roce_icrc_valid(const uint8_t *frame);

#endif
