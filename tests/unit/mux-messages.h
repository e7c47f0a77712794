/*
 * Messages for the tests of rdmacm-mux.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_MUX_MESSAGES_H
#define TESTS_MUX_MESSAGES_H

#include <infiniband/umad_cm.h>

#include "router.h"

/* The addresses that the tests use are numbers. */
static inline RdmaGid test_gid(uint16_t address)
{
    RdmaGid gid;

    rdma_gid_from_ipv4(&gid, (uint8_t[]) { 10, 0, address >> 8, address });
    return gid;
}

static inline RdmaMuxMessage test_control(RdmaMuxType type, uint16_t address)
{
    RdmaGid gid = test_gid(address);

    return rdma_mux_message(type, &gid);
}

/* As its sender sees it. */
static inline RdmaMuxMessage test_mad(uint16_t attribute, uint16_t from,
                                      uint32_t sender_id, uint16_t to,
                                      uint32_t receiver_id)
{
    RdmaMuxMessage msg = test_control(RDMA_MUX_MAD, from);

    msg.remote = test_gid(to);
    rdma_put_be32(msg.mad, RDMA_MAD_CM_PREFIX);
    rdma_put_be16(msg.mad + MAD_ATTRIBUTE, attribute);
    rdma_put_be32(msg.mad + MAD_SENDER_ID, sender_id);
    rdma_put_be32(msg.mad + MAD_RECEIVER_ID, receiver_id);
    memcpy(msg.mad + MAD_REQ_SENDER_GID, &msg.local, sizeof(msg.local));
    return msg;
}

#endif
