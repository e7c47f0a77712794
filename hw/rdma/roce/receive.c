/*
 * The checks that every packet passes before it reaches a QP (9.6), whichever
 * link it came from.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/trace.h"
#include "engine.h"

static RdmaCounter check_transport(const RdmaQp *qp, const RocePacket *pkt)
{
    if (pkt->opcode != ROCE_CNP &&
        (pkt->opcode & ROCE_TRANSPORT_MASK) != rdma_qp_type(qp)->transport) {
        return RDMA_DROP_WRONG_TRANSPORT;
    }
    return RDMA_ACCEPT;
}

static RdmaCounter check_state(const RdmaQp *qp, const RocePacket *pkt)
{
    bool ready = roce_opcode_flags[pkt->opcode] & ROCE_IS_REQUEST ?
                 qp->attr.state >= RDMA_QPS_RTR &&
                 qp->attr.state != RDMA_QPS_ERR :
                 roce_qp_is_sending(roce_qp(qp));

    return ready ? RDMA_ACCEPT : RDMA_DROP_QP_STATE;
}

static RdmaCounter check_addresses(const RdmaQp *qp, const RocePacket *pkt)
{
    uint16_t vlan = qp->obj.dev->port.interfaces[qp->attr.av.sgid_index].vlan;

    if (!rdma_qp_type(qp)->connected) {
        return RDMA_ACCEPT;
    }
    if (!rdma_gid_equal(&pkt->sgid, &qp->attr.av.dgid) ||
        !rdma_gid_equal(&pkt->dgid, &qp->sgid)) {
        return RDMA_DROP_WRONG_ADDRESS;
    }
    if (G_UNLIKELY(pkt->vlan != vlan)) {
        return vlan == RDMA_VLAN_UNKNOWN ? RDMA_DROP_UNKNOWN_VLAN
                                         : RDMA_DROP_WRONG_VLAN;
    }
    return RDMA_ACCEPT;
}

/* The entry of the port's table that admits @pkt to @qp, or -1. */
static int match_pkey(const RdmaQp *qp, const RocePacket *pkt)
{
    const RdmaPort *port = &qp->obj.dev->port;
    int own = qp->attr.pkey_index;

    if (qp->init.type == RDMA_QP_GSI) {
        return rdma_port_match_pkey(port, pkt->pkey);
    }
    return rdma_pkey_matches(port->pkeys[own], pkt->pkey) ? own : -1;
}

static RdmaCounter check_keys(const RdmaQp *qp, const RocePacket *pkt)
{
    uint32_t qkey = qp->init.type == RDMA_QP_GSI ? RDMA_QKEY_GSI
                                                 : qp->attr.qkey;

    if (match_pkey(qp, pkt) < 0) {
        return RDMA_DROP_BAD_PKEY;
    }
    if ((roce_opcode_flags[pkt->opcode] & ROCE_HAS_DETH) && pkt->qkey != qkey) {
        return RDMA_DROP_BAD_QKEY;
    }
    return RDMA_ACCEPT;
}

static RdmaCounter check_qp(const RdmaQp *qp, const RocePacket *pkt)
{
    RdmaCounter why = check_transport(qp, pkt);

    why = why ? why : check_state(qp, pkt);
    why = why ? why : check_addresses(qp, pkt);
    return why ? why : check_keys(qp, pkt);
}

static RdmaCounter check_port(const RdmaDevice *dev, const RoceFrame *frame,
                              const RocePacket *pkt)
{
    bool multicast = rdma_gid_is_multicast(&pkt->dgid);
    RdmaCounter why;

    if (frame->sender && !rdma_mac_equal(frame->sender, &pkt->smac)) {
        return RDMA_DROP_BAD_SOURCE_MAC;
    }
    if (multicast && !rdma_group_find(dev, &pkt->dgid)) {
        return RDMA_DROP_UNKNOWN_GROUP;
    }
    why = rdma_port_check_destination(&dev->port, &pkt->dgid, pkt->vlan);
    if (why) {
        return why;
    }
    if (pkt->version) {
        return RDMA_DROP_BAD_VERSION;
    }
    if (!pkt->dest_qpn) {
        return RDMA_DROP_QP_ZERO;
    }
    if (multicast != (pkt->dest_qpn == RDMA_QPN_MULTICAST)) {
        return RDMA_DROP_BAD_MULTICAST;
    }
    return RDMA_ACCEPT;
}

static RdmaCounter check_icrc(const RoceFrame *frame)
{
    return frame->has_icrc && !roce_icrc_valid(frame->data) ? RDMA_DROP_BAD_ICRC
                                                            : RDMA_ACCEPT;
}

static RdmaCounter deliver(RoceQp *q, RocePacket *pkt)
{
    if (pkt->opcode == ROCE_CNP) {
        roce_count(q, RDMA_CNPS_RECEIVED);
        if (q->peer) {
            roce_peer_congested(q->peer);
        }
        return RDMA_ACCEPT;
    }
    if (!rdma_qp_type(q->qp)->connected) {
        return roce_datagram_receive(q, pkt, match_pkey(q->qp, pkt));
    }
    if (!(roce_opcode_flags[pkt->opcode] & ROCE_IS_REQUEST)) {
        return roce_resume_receive(q, pkt);
    }
    if (!q->resp.established && q->qp->attr.state == RDMA_QPS_RTR) {
        q->resp.established = true;
        rdma_qp_event(q->qp, RDMA_EVENT_COMM_EST);
    }
    return rdma_qp_type(q->qp)->reliable ? roce_responder_receive(q, pkt)
                                         : roce_unreliable_receive(q, pkt);
}

static RdmaCounter receive_unicast(RoceEngine *e, const RoceFrame *frame,
                                   RocePacket *pkt)
{
    RoceQp *q = roce_qp_find(e, pkt->dest_qpn);
    RdmaCounter why = q ? check_qp(q->qp, pkt) : RDMA_DROP_UNKNOWN_QP;

    why = why ? why : check_icrc(frame);
    return why ? why : deliver(q, pkt);
}

static void count_drop(RdmaDevice *dev, const RocePacket *pkt, RdmaCounter why)
{
    RdmaPort *port = &dev->port;

    dev->counters[why]++;
    if (why == RDMA_DROP_BAD_PKEY && port->bad_pkeys < UINT16_MAX) {
        port->bad_pkeys++;
    }
    if (why == RDMA_DROP_BAD_QKEY && port->qkey_violations < UINT16_MAX) {
        port->qkey_violations++;
    }
    rdma_trace_drop(pkt->dest_qpn, pkt->psn, rdma_counter_name(why));
}

/* Each QP's miss is counted by itself, and does not hold the others back. */
static RdmaCounter receive_multicast(RdmaDevice *dev, const RoceFrame *frame,
                                     RocePacket *pkt)
{
    const RdmaGroup *group = rdma_group_find(dev, &pkt->dgid);
    RdmaCounter result = check_icrc(frame);

    if (result) {
        return result;
    }
    result = RDMA_DROP_NO_ATTACHED_QP;
    for (unsigned i = 0; i < group->members->len; i++) {
        RdmaQp *qp = rdma_group_member(group, i)->qp;
        RdmaCounter why;

        if (!qp) {
            continue;
        }
        result = RDMA_ACCEPT;
        why = check_qp(qp, pkt);
        why = why ? why : deliver(roce_qp(qp), pkt);
        if (why) {
            count_drop(dev, pkt, why);
        }
    }
    return result;
}

RdmaCounter roce_receive(RdmaDevice *dev, const RoceFrame *frame)
{
    RocePacket pkt;
    RdmaCounter why = roce_decode(frame->data, frame->len, frame->segment,
                                  &pkt);

    pkt.vlan = frame->vlan;
    if (!why && frame->loan && !roce_loan_attach(frame->loan, &pkt)) {
        why = RDMA_DROP_BAD_LENGTH;
    }
    why = why ? why : check_port(dev, frame, &pkt);
    if (!why) {
        rdma_trace_packet(false, pkt.opcode, pkt.dest_qpn, pkt.psn,
                          pkt.payload_len);
        why = pkt.dest_qpn == RDMA_QPN_MULTICAST ?
              receive_multicast(dev, frame, &pkt) :
              receive_unicast(dev->transport, frame, &pkt);
    }
    if (why) {
        count_drop(dev, &pkt, why);
    }
    return why;
}

static RdmaCounter client_receive(void *dev, const RoceFrame *frame)
{
    return roce_receive(dev, frame);
}

static bool client_has_qp(void *opaque, uint32_t qpn)
{
    const RdmaDevice *dev = opaque;

    return roce_qp_find(dev->transport, qpn);
}

RoceLinkClient roce_link_client(RdmaDevice *dev)
{
    return (RoceLinkClient) {
        &dev->port, dev->counters, &dev->now, client_receive, client_has_qp, dev
    };
}
