/*
 * The port's state: that of the host's port, and of the guest's NIC.
 *
 * The adapter would go on serving peers while that NIC is down, and verbs have
 * no way to make a QP deaf for a while.  So the QPs fail, as those of rxe do.
 * A host port that loses its carrier is silent by itself, and they outlive it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/packet.h"
#include "internal.h"

void ibdev_refresh_port(Ibdev *ibdev)
{
    struct ibv_port_attr attr;
    bool known = !ibv_query_port(ibdev->port.context, ibdev->port.number,
                                 &attr);

    rdma_store_relaxed(&ibdev->port_up, known && attr.state == IBV_PORT_ACTIVE);
    if (known) {
        rdma_store_relaxed(&ibdev->port_mtu, attr.active_mtu);
    }
}

void ibdev_limit_link(Ibdev *ibdev, bool *up, uint32_t *mtu)
{
    rdma_store_relaxed(&ibdev->nic_unplugged, !*up);
    *up = *up && rdma_load_relaxed(&ibdev->port_up);
    *mtu = MIN(*mtu, rdma_mtu_bytes(rdma_load_relaxed(&ibdev->port_mtu)) +
                     ROCE_MAX_OVERHEAD);
}

bool ibdev_nic_is_down(const Ibdev *ibdev)
{
    return ibdev->dev->port.disabled ||
           rdma_load_relaxed(&ibdev->nic_unplugged);
}

void ibdev_follow_nic(Ibdev *ibdev)
{
    uint32_t handle = 0;
    RdmaQp *qp;

    if (!ibdev_nic_is_down(ibdev)) {
        return;
    }
    while ((qp = rdma_object_next(ibdev->dev, RDMA_KIND_QP, &handle))) {
        if (qp != ibdev->gsi && qp->attr.state >= RDMA_QPS_RTR) {
            rdma_qp_fail(qp, RDMA_EVENT_QP_FATAL);
        }
    }
}
