/*
 * Building frames in the link's own memory.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/trace.h"
#include "engine.h"

#define DYNAMIC_PORTS 0xc000

const uint8_t roce_whole_opcodes[] = {
    [RDMA_OP_WRITE] = ROCE_WRITE_ONLY,
    [RDMA_OP_WRITE_IMM] = ROCE_WRITE_ONLY_IMM,
    [RDMA_OP_SEND] = ROCE_SEND_ONLY,
    [RDMA_OP_SEND_IMM] = ROCE_SEND_ONLY_IMM,
    [RDMA_OP_SEND_INV] = ROCE_SEND_ONLY_INV,
    [RDMA_OP_READ] = ROCE_READ_REQUEST,
    [RDMA_OP_COMPARE_SWAP] = ROCE_COMPARE_SWAP,
    [RDMA_OP_FETCH_ADD] = ROCE_FETCH_ADD,
    [RDMA_OP_ATOMIC_WRITE] = ROCE_ATOMIC_WRITE,
    [RDMA_OP_FLUSH] = ROCE_FLUSH,
};

/* The same for all packets of a flow, so that switches keep their order. */
static uint16_t source_port(const RdmaQp *qp, const RdmaAv *av)
{
    uint32_t flow = av->flow_label ? av->flow_label : qp->qpn;

    return DYNAMIC_PORTS | (flow ^ flow >> 14);
}

void roce_tx_begin(RoceTx *tx, RoceTask *task, const RdmaAv *av,
                   const RdmaGid *sgid, uint32_t dest_qpn)
{
    const RdmaQp *qp = task->owner->qp;
    const RdmaPort *port = &qp->obj.dev->port;
    const RdmaInterface *from = rdma_port_interface(port, av->sgid_index, sgid);
    RoceLink *link = task->owner->engine->link;

    tx->task = task;
    tx->bundled_len = 0;
    tx->pkt = (RocePacket) {
        .dmac = rdma_gid_is_multicast(&av->dgid) ? rdma_multicast_mac(&av->dgid)
                                                 : av->dmac,
        .smac = *rdma_interface_mac(port, from),
        .vlan = from->vlan,
        .dgid = av->dgid,
        .sgid = *sgid,
        .flow_label = av->flow_label,
        .traffic_class = av->traffic_class,
        .hop_limit = av->hop_limit,
        .src_port = source_port(qp, av),
        .pkey = port->pkeys[qp->attr.pkey_index],
        .dest_qpn = dest_qpn,
        .src_qpn = qp->qpn,
    };
    link->route(link, &tx->pkt, &tx->route);
}

uint32_t roce_tx_fit(RoceTx *tx, uint32_t remaining)
{
    uint32_t mtu = roce_qp_mtu(tx->task->owner);
    uint32_t room = MAX(tx->route.max_run & ~(mtu - 1), mtu);

    tx->pkt.payload_len = MIN(remaining, room);
    tx->pkt.segment = tx->pkt.payload_len > mtu ? mtu : 0;
    return roce_packet_count(&tx->pkt);
}

void roce_tx_describe(RoceTx *tx, const RdmaSendWr *wr, bool first, bool last)
{
    RocePacket *pkt = &tx->pkt;

    pkt->opcode = roce_opcode_part(rdma_qp_type(tx->task->owner->qp)->transport
                                   | roce_whole_opcodes[wr->opcode], first,
                                   last);
    pkt->addr = wr->remote.addr;
    /* An empty request needs no key. */
    pkt->rkey = wr->sgl.length ? wr->remote.rkey : 0;
    pkt->dma_len = wr->sgl.length;
    pkt->imm = wr->imm;
    pkt->solicited = last && (wr->flags & RDMA_SEND_SOLICITED) &&
                     wr->opcode != RDMA_OP_WRITE;
}

uint8_t *roce_tx_reserve(RoceTx *tx)
{
    RoceEngine *e = tx->task->owner->engine;
    uint8_t *frame, *payload;

    tx->len = roce_frame_size(&tx->pkt);
    frame = e->link->reserve(e->link, &tx->route, tx->len);
    if (!frame) {
        roce_gate_wait(&e->lanes[tx->route.lane], tx->task);
        return NULL;
    }
    tx->pkt.bundles = tx->route.bundles && roce_bundling_allows(tx);
    payload = roce_encode(&tx->pkt, frame);
    tx->pkt.payload = payload;
    return payload;
}

int roce_tx_commit(RoceTx *tx)
{
    RoceLink *link = tx->task->owner->engine->link;
    const RocePacket *pkt = &tx->pkt;

    rdma_trace_packet(true, pkt->opcode, pkt->dest_qpn, pkt->psn,
                      pkt->payload_len);
    if (pkt->bundles) {
        roce_bundling_sent(tx);
    }
    tx->bundled_len = pkt->bundles ? tx->len : 0;
    link->commit(link, &tx->route, pkt, tx->len);
    return roce_frame_cost(tx->len);
}

int roce_tx_lend(RoceTx *tx, const RdmaMr *mr, uint64_t addr, uint32_t psn)
{
    const RoceQp *q = tx->task->owner;
    RoceLink *link = q->engine->link;
    const RocePacket *pkt = &tx->pkt;
    RoceLoan loan = { .room = pkt->payload };

    if (!rdma_mr_spans(mr, addr, pkt->payload_len, &loan) ||
        !link->lend(link, &tx->route, pkt, tx->len, &loan,
                    &(RoceLender) { mr, q, psn })) {
        return 0;
    }
    rdma_trace_packet(true, pkt->opcode, pkt->dest_qpn, pkt->psn,
                      pkt->payload_len);
    return ROCE_LOAN_COST;
}

void roce_reclaim(RoceEngine *e, const void *owner, uint32_t psn)
{
    if (e->link->reclaim) {
        e->link->reclaim(e->link, owner, psn);
    }
}

/*
 * Linux rxe drops a FLUSH whose ICRC is right.  So once one has had to be sent
 * again, each is followed by a copy for rxe, which other peers drop in turn.
 */
int roce_tx_repeat_flush(RoceTx *tx)
{
    RoceRequester *r = &tx->task->owner->req;
    uint8_t *payload;

    r->flush_was_lost |= roce_psn_diff(tx->pkt.psn, r->fresh_psn) < 0;
    payload = r->flush_was_lost ? roce_tx_reserve(tx) : NULL;
    if (!payload) {
        return 0;
    }
    roce_flush_mark_for_rxe(payload);
    return roce_tx_commit(tx);
}
