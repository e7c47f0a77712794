/*
 * Receiving unreliable datagrams, for UD QPs and the GSI QP (9.8.3).
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "engine.h"

/* An IPv4 header sits at the end of the GRH's room, behind zeros. */
static RdmaStatus store(RdmaQp *qp, const RocePacket *pkt, bool ipv4)
{
    size_t ip_size = ipv4 ? ROCE_IPV4_SIZE : ROCE_IPV6_SIZE;
    uint8_t grh[RDMA_GRH_SIZE] = { };
    RdmaStatus status;

    memcpy(grh + sizeof(grh) - ip_size, pkt->ip_header, ip_size);
    status = rdma_sgl_write(rdma_rq_pd(qp), &qp->recv->sgl, 0, grh,
                            sizeof(grh));
    if (status != RDMA_WC_SUCCESS) {
        return status;
    }
    return rdma_sgl_write(rdma_rq_pd(qp), &qp->recv->sgl, sizeof(grh),
                          pkt->payload, pkt->payload_len);
}

RdmaCounter roce_datagram_receive(RoceQp *q, const RocePacket *pkt,
                                  uint16_t pkey_index)
{
    RdmaQp *qp = q->qp;
    bool ipv4 = rdma_gid_is_ipv4(&pkt->dgid);
    bool has_imm = roce_opcode_flags[pkt->opcode] & ROCE_HAS_IMM;
    RdmaWc wc = {
        .opcode = RDMA_OP_RECV,
        .byte_len = RDMA_GRH_SIZE + pkt->payload_len,
        .imm = pkt->imm,
        .src_qpn = pkt->src_qpn,
        .flags = RDMA_WC_GRH | (ipv4 ? RDMA_WC_IPV4 : 0) |
                 (has_imm ? RDMA_WC_IMM : 0) |
                 (pkt->solicited ? RDMA_WC_SOLICITED : 0),
        .pkey_index = pkey_index,
    };
    RdmaCounter why;

    if (qp->init.type == RDMA_QP_GSI && pkt->payload_len != RDMA_MAD_SIZE) {
        return RDMA_DROP_BAD_LENGTH;
    }
    /* Anyone can send to this QP, so no packet may put it in error. */
    why = rdma_rq_take(qp, wc.byte_len);
    if (why) {
        return why;
    }
    wc.status = store(qp, pkt, ipv4);
    rdma_rq_complete(qp, &wc);
    if (wc.status != RDMA_WC_SUCCESS && qp->init.type != RDMA_QP_GSI) {
        rdma_qp_enter(qp, RDMA_QPS_ERR);
    }
    return RDMA_ACCEPT;
}
