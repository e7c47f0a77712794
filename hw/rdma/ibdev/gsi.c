/*
 * The guest's QP 1.  The host has only one of its own, so this one is served by
 * copying, and its MADs travel through rdmacm-mux.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/multicast.h"
#include "hw/rdma/packet.h"
#include "internal.h"

#define DATAGRAM_SIZE (RDMA_GRH_SIZE + RDMA_MAD_SIZE)

/* The guest finds the way back in the IP header that the MAD came with. */
static void make_grh(const RdmaMuxMessage *msg, uint8_t *grh)
{
    size_t size = rdma_gid_is_ipv4(&msg->local) ? ROCE_IPV4_SIZE
                                                : ROCE_IPV6_SIZE;
    uint8_t frame[ROCE_MAX_OVERHEAD + RDMA_MAD_SIZE];
    RocePacket pkt = {
        .dgid = msg->local,
        .sgid = msg->remote,
        .flow_label = rdma_get_be32(msg->flow_label),
        .traffic_class = msg->traffic_class,
        .hop_limit = msg->hop_limit,
        .opcode = ROCE_UD | ROCE_SEND_ONLY,
        .payload_len = RDMA_MAD_SIZE,
    };

    roce_encode(&pkt, frame);
    memset(grh, 0, RDMA_GRH_SIZE - size);
    memcpy(grh + RDMA_GRH_SIZE - size, frame + ROCE_ETH_SIZE, size);
}

static RdmaCounter receive(Ibdev *ibdev, const RdmaMuxMessage *msg)
{
    bool ipv4 = rdma_gid_is_ipv4(&msg->local);
    uint8_t datagram[DATAGRAM_SIZE];
    RdmaQp *qp = ibdev->gsi;
    RdmaWc wc = {
        .opcode = RDMA_OP_RECV,
        .byte_len = DATAGRAM_SIZE,
        .src_qpn = RDMA_QPN_GSI,
        .flags = RDMA_WC_GRH | (ipv4 ? RDMA_WC_IPV4 : 0),
    };
    RdmaCounter why;

    if (ipv4 != rdma_gid_is_ipv4(&msg->remote)) {
        return RDMA_DROP_BAD_IP;
    }
    if (!rdma_port_has_gid(&ibdev->dev->port, &msg->local)) {
        return RDMA_DROP_UNKNOWN_GID;
    }
    if (!qp || qp->attr.state < RDMA_QPS_RTR ||
        qp->attr.state == RDMA_QPS_ERR) {
        return RDMA_DROP_QP_STATE;
    }
    why = rdma_rq_take(qp, DATAGRAM_SIZE);
    if (why != RDMA_ACCEPT) {
        return why;
    }
    make_grh(msg, datagram);
    memcpy(datagram + RDMA_GRH_SIZE, msg->mad, RDMA_MAD_SIZE);
    wc.status = rdma_sgl_write(rdma_rq_pd(qp), &qp->recv->sgl, 0, datagram,
                               DATAGRAM_SIZE);
    rdma_rq_complete(qp, &wc);
    return RDMA_ACCEPT;
}

static void count_drop(RdmaDevice *dev, RdmaCounter why)
{
    if (why != RDMA_ACCEPT) {
        dev->counters[why]++;
        rdma_trace_drop(RDMA_QPN_GSI, 0, rdma_counter_name(why));
    }
}

void ibdev_gsi_receive(Ibdev *ibdev, const RdmaMuxMessage *msg)
{
    ibdev->dev->counters[RDMA_RX_MUX_MADS]++;
    count_drop(ibdev->dev, ibdev_nic_is_down(ibdev) ? RDMA_DROP_LINK_DOWN
                                                    : receive(ibdev, msg));
}

static RdmaCounter route(Ibdev *ibdev, const RdmaMuxMessage *msg)
{
    if (rdma_port_has_gid(&ibdev->dev->port, &msg->remote)) {
        RdmaMuxMessage reversed = rdma_mux_reverse(msg);

        return receive(ibdev, &reversed);
    }
    if (!rdma_mad_is_cm(msg->mad)) {
        return RDMA_DROP_BAD_OPCODE;
    }
    if (ibdev_nic_is_down(ibdev)) {
        return RDMA_DROP_LINK_DOWN;
    }
    if (!ibdev_may_use(ibdev, &msg->local)) {
        return RDMA_DROP_UNKNOWN_GID;
    }
    if (!ibdev->mux.stream) {
        rdma_host_warning("the guest's connection manager needs rdmacm-mux: "
                          "start that, and name its socket in mad-chardev=");
    }
    if (!ibdev_mux_send(ibdev, msg)) {
        return RDMA_DROP_LINK_DOWN;
    }
    ibdev->dev->counters[RDMA_TX_MUX_MADS]++;
    return RDMA_ACCEPT;
}

/* A MAD may tell the peer to send, to a twin that is not yet ready. */
static RdmaCounter route_or_hold(Ibdev *ibdev, const RdmaMuxMessage *msg)
{
    if (!ibdev_is_connecting(ibdev, &msg->remote)) {
        return route(ibdev, msg);
    }
    if (ibdev->held_mads.length == IBDEV_MAX_HELD_MADS) {
        return RDMA_DROP_QUEUE_FULL;
    }
    g_queue_push_tail(&ibdev->held_mads, g_memdup2(msg, sizeof(*msg)));
    return RDMA_ACCEPT;
}

static void retry_held(Ibdev *ibdev)
{
    for (unsigned left = ibdev->held_mads.length; left; left--) {
        g_autofree RdmaMuxMessage *msg = g_queue_pop_head(&ibdev->held_mads);

        count_drop(ibdev->dev, route_or_hold(ibdev, msg));
    }
}

static RdmaStatus send_mad(RdmaQp *qp, const RdmaSendWr *wr)
{
    RdmaDevice *dev = qp->obj.dev;
    const RdmaAv *av = &wr->ud.av;
    const RdmaGid *sgid = rdma_port_source(&dev->port, av);
    RdmaMuxMessage msg;
    RdmaStatus status;

    if (!sgid) {
        return RDMA_WC_LOC_QP_OP_ERR;
    }
    if (wr->sgl.length != RDMA_MAD_SIZE) {
        return RDMA_WC_LOC_LEN_ERR;
    }
    msg = rdma_mux_message(RDMA_MUX_MAD, sgid);
    msg.remote = av->dgid;
    msg.hop_limit = av->hop_limit;
    msg.traffic_class = av->traffic_class;
    rdma_put_be32(msg.flow_label, av->flow_label);
    status = rdma_payload_read(qp->init.pd, wr, 0, msg.mad, RDMA_MAD_SIZE);
    if (status != RDMA_WC_SUCCESS) {
        return status;
    }
    if (wr->ud.qpn != RDMA_QPN_GSI) {
        count_drop(dev, RDMA_DROP_UNKNOWN_QP);
    } else if (rdma_membership_answer(qp, msg.mad, RDMA_MAD_SIZE)) {
        count_drop(dev, receive(dev->transport, &msg));
    } else {
        count_drop(dev, route_or_hold(dev->transport, &msg));
    }
    return RDMA_WC_SUCCESS;
}

int ibdev_gsi_run(RdmaQp *qp, int budget)
{
    Ibdev *ibdev = ibdev_of(&qp->obj);
    RdmaSendWr wr;
    int done;

    retry_held(ibdev);
    for (done = 0; done < budget && qp->attr.state == RDMA_QPS_RTS &&
                   rdma_sq_pending(qp); done++) {
        RdmaStatus status = rdma_sq_read(qp, 0, &wr);

        ibdev_finish_send(qp, &wr, status ?: send_mad(qp, &wr));
    }
    if (ibdev->held_mads.length) {
        ibdev_suspend(qp->obj.transport);
    }
    rdma_qp_sq_idle(qp);
    if (qp->attr.state == RDMA_QPS_SQE || qp->attr.state == RDMA_QPS_ERR) {
        done += rdma_qp_flush(qp, budget - done);
    }
    return done;
}
