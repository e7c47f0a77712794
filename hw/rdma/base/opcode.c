/*
 * Opcodes, and the cutting of runs into packets.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/packet.h"

#define ONLY (ROCE_IS_FIRST | ROCE_IS_LAST)

/* Each operation that both connected transports have. */
#define CONNECTED(op, flags) \
    [ROCE_RC | (op)] = (flags), [ROCE_UC | (op)] = (flags)

const uint32_t roce_opcode_flags[256] = {
    CONNECTED(ROCE_SEND_FIRST, ROCE_IS_SEND | ROCE_IS_FIRST),
    CONNECTED(ROCE_SEND_MIDDLE, ROCE_IS_SEND),
    CONNECTED(ROCE_SEND_LAST, ROCE_IS_SEND | ROCE_IS_LAST),
    CONNECTED(ROCE_SEND_LAST_IMM, ROCE_IS_SEND | ROCE_IS_LAST | ROCE_HAS_IMM),
    CONNECTED(ROCE_SEND_ONLY, ROCE_IS_SEND | ONLY),
    CONNECTED(ROCE_SEND_ONLY_IMM, ROCE_IS_SEND | ONLY | ROCE_HAS_IMM),
    CONNECTED(ROCE_WRITE_FIRST, ROCE_IS_WRITE | ROCE_IS_FIRST | ROCE_HAS_RETH),
    CONNECTED(ROCE_WRITE_MIDDLE, ROCE_IS_WRITE),
    CONNECTED(ROCE_WRITE_LAST, ROCE_IS_WRITE | ROCE_IS_LAST),
    CONNECTED(ROCE_WRITE_LAST_IMM, ROCE_IS_WRITE | ROCE_IS_LAST | ROCE_HAS_IMM),
    CONNECTED(ROCE_WRITE_ONLY, ROCE_IS_WRITE | ONLY | ROCE_HAS_RETH),
    CONNECTED(ROCE_WRITE_ONLY_IMM,
              ROCE_IS_WRITE | ONLY | ROCE_HAS_RETH | ROCE_HAS_IMM),

    [ROCE_READ_REQUEST] = ROCE_IS_READ | ONLY | ROCE_HAS_RETH,
    [ROCE_READ_RESPONSE_FIRST] =
        ROCE_IS_READ_RESPONSE | ROCE_IS_FIRST | ROCE_HAS_AETH,
    [ROCE_READ_RESPONSE_MIDDLE] = ROCE_IS_READ_RESPONSE,
    [ROCE_READ_RESPONSE_LAST] =
        ROCE_IS_READ_RESPONSE | ROCE_IS_LAST | ROCE_HAS_AETH,
    [ROCE_READ_RESPONSE_ONLY] = ROCE_IS_READ_RESPONSE | ONLY | ROCE_HAS_AETH,
    [ROCE_ACKNOWLEDGE] = ROCE_IS_ACK | ONLY | ROCE_HAS_AETH,
    [ROCE_ATOMIC_ACKNOWLEDGE] =
        ROCE_IS_ACK | ONLY | ROCE_HAS_AETH | ROCE_HAS_ATOMIC_ACK,
    [ROCE_COMPARE_SWAP] = ROCE_IS_ATOMIC | ONLY | ROCE_HAS_ATOMIC_ETH,
    [ROCE_FETCH_ADD] = ROCE_IS_ATOMIC | ONLY | ROCE_HAS_ATOMIC_ETH,
    [ROCE_SEND_LAST_INV] = ROCE_IS_SEND | ROCE_IS_LAST | ROCE_HAS_IETH,
    [ROCE_SEND_ONLY_INV] = ROCE_IS_SEND | ONLY | ROCE_HAS_IETH,
    [ROCE_FLUSH] = ROCE_IS_FLUSH | ONLY | ROCE_HAS_RETH,
    [ROCE_ATOMIC_WRITE] = ROCE_IS_ATOMIC_WRITE | ONLY | ROCE_HAS_RETH,

    [ROCE_UD | ROCE_SEND_ONLY] = ROCE_IS_SEND | ONLY | ROCE_HAS_DETH,
    [ROCE_UD | ROCE_SEND_ONLY_IMM] =
        ROCE_IS_SEND | ONLY | ROCE_HAS_DETH | ROCE_HAS_IMM,

    [ROCE_CNP] = ROCE_IS_CNP,
};

static uint8_t operation_part(uint32_t flags, bool first, bool last)
{
    uint8_t imm = flags & ROCE_HAS_IMM ? 1 : 0;

    if (flags & ROCE_IS_READ_RESPONSE) {
        if (last) {
            return first ? ROCE_READ_RESPONSE_ONLY : ROCE_READ_RESPONSE_LAST;
        }
        return first ? ROCE_READ_RESPONSE_FIRST : ROCE_READ_RESPONSE_MIDDLE;
    }
    if (flags & ROCE_IS_WRITE) {
        if (last) {
            return (first ? ROCE_WRITE_ONLY : ROCE_WRITE_LAST) + imm;
        }
        return first ? ROCE_WRITE_FIRST : ROCE_WRITE_MIDDLE;
    }
    if (!last) {
        return first ? ROCE_SEND_FIRST : ROCE_SEND_MIDDLE;
    }
    if (flags & ROCE_HAS_IETH) {
        return first ? ROCE_SEND_ONLY_INV : ROCE_SEND_LAST_INV;
    }
    return (first ? ROCE_SEND_ONLY : ROCE_SEND_LAST) + imm;
}

uint8_t roce_opcode_part(uint8_t whole, bool first, bool last)
{
    return (whole & ROCE_TRANSPORT_MASK) |
           operation_part(roce_opcode_flags[whole], first, last);
}

uint32_t roce_packet_count(const RocePacket *pkt)
{
    return pkt->segment ? (pkt->payload_len + pkt->segment - 1) / pkt->segment
                        : 1;
}

void roce_packet_slice(RocePacket *pkt, uint32_t first, uint32_t count)
{
    uint32_t flags = roce_opcode_flags[pkt->opcode];
    bool to_end = first + count == roce_packet_count(pkt);
    uint32_t skipped = first * pkt->segment;

    if (!pkt->segment) {
        return;
    }
    pkt->opcode = roce_opcode_part(pkt->opcode,
                                   !first && (flags & ROCE_IS_FIRST),
                                   to_end && (flags & ROCE_IS_LAST));
    pkt->psn = (pkt->psn + first) & RDMA_PSN_MASK;
    pkt->solicited &= to_end;
    pkt->ack_request &= to_end;
    pkt->payload += skipped;
    pkt->payload_len = MIN(pkt->payload_len - skipped, count * pkt->segment);
    if (count == 1) {
        pkt->segment = 0;
    }
}
