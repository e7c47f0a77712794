/*
 * The QP state machine, and the attributes that each move takes
 * (InfiniBand Architecture Specification volume 1, 10.3.1 and 11.2.5.2).
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/trace.h"
#include "inline.h"
#include "object.h"

#define MAX_TIMER_CODE 31
#define MAX_RETRY_COUNT 7

typedef struct AttrRule {
    uint32_t required;
    uint32_t optional;
} AttrRule;

typedef struct Move {
    RdmaQpState from;
    RdmaQpState to;
    AttrRule connected;
    AttrRule datagram;
} Move;

#define RC_INIT (RDMA_ATTR_PKEY_INDEX | RDMA_ATTR_PORT | RDMA_ATTR_ACCESS)
#define RC_RTR (RDMA_ATTR_AV | RDMA_ATTR_PATH_MTU | RDMA_ATTR_DEST_QPN | \
                RDMA_ATTR_RQ_PSN | RDMA_ATTR_MAX_DEST_RD_ATOMIC | \
                RDMA_ATTR_MIN_RNR_TIMER)
#define RC_SENDER (RDMA_ATTR_TIMEOUT | RDMA_ATTR_RETRY_CNT | \
                   RDMA_ATTR_RNR_RETRY | RDMA_ATTR_MAX_RD_ATOMIC)
#define RC_LIVE (RDMA_ATTR_ACCESS | RDMA_ATTR_MIN_RNR_TIMER)
#define RC_DRAINED (RC_INIT | RC_SENDER | RC_LIVE | RDMA_ATTR_AV | \
                    RDMA_ATTR_MAX_DEST_RD_ATOMIC)
#define UD_KEYS (RDMA_ATTR_PKEY_INDEX | RDMA_ATTR_QKEY)

static const Move moves[] = {
    { RDMA_QPS_RESET, RDMA_QPS_INIT,
      { RC_INIT, 0 }, { UD_KEYS, RDMA_ATTR_PORT } },
    { RDMA_QPS_INIT, RDMA_QPS_INIT,
      { 0, RC_INIT }, { 0, UD_KEYS | RDMA_ATTR_PORT } },
    { RDMA_QPS_INIT, RDMA_QPS_RTR,
      { RC_RTR, RDMA_ATTR_ACCESS | RDMA_ATTR_PKEY_INDEX }, { 0, UD_KEYS } },
    { RDMA_QPS_RTR, RDMA_QPS_RTS,
      { RC_SENDER | RDMA_ATTR_SQ_PSN, RC_LIVE },
      { RDMA_ATTR_SQ_PSN, RDMA_ATTR_QKEY } },
    { RDMA_QPS_RTS, RDMA_QPS_RTS, { 0, RC_LIVE }, { 0, RDMA_ATTR_QKEY } },
    { RDMA_QPS_RTS, RDMA_QPS_SQD,
      { 0, RDMA_ATTR_SQD_NOTIFY }, { 0, RDMA_ATTR_SQD_NOTIFY } },
    { RDMA_QPS_SQD, RDMA_QPS_SQD, { 0, RC_DRAINED }, { 0, UD_KEYS } },
    { RDMA_QPS_SQD, RDMA_QPS_RTS, { 0, RC_LIVE }, { 0, RDMA_ATTR_QKEY } },
    { RDMA_QPS_SQE, RDMA_QPS_RTS, { 0, RC_LIVE }, { 0, RDMA_ATTR_QKEY } },
};

static bool move_allowed(const RdmaQp *qp, uint32_t to, uint32_t mask)
{
    uint32_t known = rdma_qp_type(qp)->reliable ? ~0 : ~RDMA_ATTR_RELIABLE_ONLY;

    mask &= ~(RDMA_ATTR_STATE | RDMA_ATTR_CUR_STATE);
    if (to == RDMA_QPS_RESET || to == RDMA_QPS_ERR) {
        return !mask;
    }
    for (const Move *m = moves; m < moves + G_N_ELEMENTS(moves); m++) {
        const AttrRule *rule = rdma_qp_type(qp)->connected ? &m->connected
                                                           : &m->datagram;

        if (m->from == qp->attr.state && m->to == to) {
            return (mask & ~(rule->optional & known)) ==
                   (rule->required & known);
        }
    }
    return false;
}

bool rdma_qp_attr_valid(const RdmaDevice *dev, const RdmaQpAttr *attr,
                        uint32_t mask)
{
    const struct {
        uint32_t bit;
        bool valid;
    } checks[] = {
        { RDMA_ATTR_STATE, attr->state <= RDMA_QPS_ERR },
        { RDMA_ATTR_PKEY_INDEX, attr->pkey_index < dev->port.pkey_count },
        { RDMA_ATTR_PORT, attr->port == RDMA_PORT_NUMBER },
        { RDMA_ATTR_AV, attr->av.flow_label <= RDMA_FLOW_LABEL_MASK &&
                        !rdma_gid_is_multicast(&attr->av.dgid) &&
                        !rdma_mac_is_multicast(&attr->av.dmac) },
        { RDMA_ATTR_PATH_MTU, attr->path_mtu >= RDMA_MTU_256 &&
                              attr->path_mtu <= RDMA_MTU_4096 },
        { RDMA_ATTR_TIMEOUT, attr->timeout <= MAX_TIMER_CODE },
        { RDMA_ATTR_RETRY_CNT, attr->retry_cnt <= MAX_RETRY_COUNT },
        { RDMA_ATTR_RNR_RETRY, attr->rnr_retry <= MAX_RETRY_COUNT },
        { RDMA_ATTR_MIN_RNR_TIMER, attr->min_rnr_timer <= MAX_TIMER_CODE },
        { RDMA_ATTR_MAX_RD_ATOMIC,
          attr->max_rd_atomic <= dev->limits.max_rd_atomic },
        { RDMA_ATTR_MAX_DEST_RD_ATOMIC,
          attr->max_dest_rd_atomic <= dev->limits.max_dest_rd_atomic },
        { RDMA_ATTR_DEST_QPN, attr->dest_qpn <= RDMA_QPN_MASK },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(checks); i++) {
        if ((mask & checks[i].bit) && !checks[i].valid) {
            return false;
        }
    }
    return true;
}

#define ATTR_FIELD(bit, name) \
    { bit, offsetof(RdmaQpAttr, name), sizeof(((RdmaQpAttr *)NULL)->name) }

static void copy_attrs(RdmaQpAttr *to, const RdmaQpAttr *from, uint32_t mask)
{
    static const struct {
        uint32_t bit;
        size_t offset;
        size_t size;
    } fields[] = {
        ATTR_FIELD(RDMA_ATTR_STATE, state),
        ATTR_FIELD(RDMA_ATTR_SQD_NOTIFY, sqd_notify),
        ATTR_FIELD(RDMA_ATTR_ACCESS, access),
        ATTR_FIELD(RDMA_ATTR_PKEY_INDEX, pkey_index),
        ATTR_FIELD(RDMA_ATTR_PORT, port),
        ATTR_FIELD(RDMA_ATTR_QKEY, qkey),
        ATTR_FIELD(RDMA_ATTR_AV, av),
        ATTR_FIELD(RDMA_ATTR_PATH_MTU, path_mtu),
        ATTR_FIELD(RDMA_ATTR_TIMEOUT, timeout),
        ATTR_FIELD(RDMA_ATTR_RETRY_CNT, retry_cnt),
        ATTR_FIELD(RDMA_ATTR_RNR_RETRY, rnr_retry),
        ATTR_FIELD(RDMA_ATTR_RQ_PSN, rq_psn),
        ATTR_FIELD(RDMA_ATTR_MAX_RD_ATOMIC, max_rd_atomic),
        ATTR_FIELD(RDMA_ATTR_MIN_RNR_TIMER, min_rnr_timer),
        ATTR_FIELD(RDMA_ATTR_SQ_PSN, sq_psn),
        ATTR_FIELD(RDMA_ATTR_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic),
        ATTR_FIELD(RDMA_ATTR_DEST_QPN, dest_qpn),
    };

    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++) {
        if (mask & fields[i].bit) {
            memcpy((char *)to + fields[i].offset,
                   (const char *)from + fields[i].offset, fields[i].size);
        }
    }
    /* Programs pass random 32-bit PSNs, and adapters take the low bits. */
    to->rq_psn &= RDMA_PSN_MASK;
    to->sq_psn &= RDMA_PSN_MASK;
    to->access &= RDMA_ACCESS_ALL | RDMA_ACCESS_FLUSH;
}

/* The guest zeroes its ring indices itself, once the command is done. */
static void reset(RdmaQp *qp)
{
    const RdmaFrontendOps *frontend = qp->obj.dev->frontend;

    qp->attr = (RdmaQpAttr) { };
    qp->sgid = (RdmaGid) { };
    qp->recv_held = false;
    qp->last_wqe_reported = false;
    rdma_inline_reset(qp);
    rdma_rewrite_forget_qp(qp);
    frontend->restart(qp->sq);
    if (qp->rq) {
        frontend->restart(qp->rq);
    }
}

int rdma_qp_modify(RdmaQp *qp, const RdmaQpAttr *attr, uint32_t mask)
{
    RdmaDevice *dev = qp->obj.dev;
    const RdmaTransportOps *ops = dev->transport_ops;
    uint32_t from = qp->attr.state;
    uint32_t to = mask & RDMA_ATTR_STATE ? attr->state : from;
    const RdmaGid *sgid = mask & RDMA_ATTR_AV ?
                          rdma_port_source(&dev->port, &attr->av) : &qp->sgid;
    int ret;

    if (!sgid || !rdma_qp_attr_valid(dev, attr, mask) ||
        !move_allowed(qp, to, mask) ||
        ((mask & RDMA_ATTR_CUR_STATE) && attr->cur_state != from)) {
        return -EINVAL;
    }
    /* The requests in progress depend on the attributes as they are. */
    if (qp->draining && to == RDMA_QPS_SQD) {
        return -EBUSY;
    }
    ret = ops->modify_qp ? ops->modify_qp(qp, attr, mask) : 0;
    if (ret) {
        return ret;
    }

    rdma_trace_qp_state(qp->qpn, rdma_qp_state_name(from),
                        rdma_qp_state_name(to));
    qp->draining = from == RDMA_QPS_RTS && to == RDMA_QPS_SQD;
    if (qp->draining) {
        qp->attr.sqd_notify = false;
    }
    copy_attrs(&qp->attr, attr, mask);
    qp->sgid = *sgid;
    if (to == RDMA_QPS_RESET) {
        reset(qp);
    }
    rdma_qp_mark(qp);
    ops->qp_changed(qp, mask | RDMA_ATTR_STATE);
    return 0;
}

void rdma_qp_query(RdmaQp *qp, RdmaQpAttr *attr)
{
    *attr = qp->attr;
    attr->port = RDMA_PORT_NUMBER;
    qp->obj.dev->transport_ops->query_qp(qp, attr);
    attr->cur_state = attr->state;
}
