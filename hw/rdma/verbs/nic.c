/*
 * Keeps the twins in step with the guest's NIC.
 *
 * The adapter would go on serving peers while that NIC is down, and verbs have
 * no way to make a QP deaf for a while.  So the QPs fail, as those of rxe do.
 * A host port that loses its carrier is silent by itself, and they outlive it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/packet.h"
#include "internal.h"

void verbs_limit_link(Verbs *verbs, bool *up, uint32_t *mtu)
{
    rdma_store_relaxed(&verbs->nic_unplugged, !*up);
    *up = *up && rdma_load_relaxed(&verbs->port_up);
    *mtu = MIN(*mtu, rdma_mtu_bytes(rdma_load_relaxed(&verbs->port_mtu)) +
                     ROCE_MAX_OVERHEAD);
}

bool verbs_nic_is_down(const Verbs *verbs)
{
    return verbs->dev->port.disabled ||
           rdma_load_relaxed(&verbs->nic_unplugged);
}

void verbs_follow_nic(Verbs *verbs)
{
    uint32_t handle = 0;
    RdmaQp *qp;

    if (!verbs_nic_is_down(verbs)) {
        return;
    }
    while ((qp = rdma_object_next(verbs->dev, RDMA_KIND_QP, &handle))) {
        if (qp != verbs->gsi && qp->attr.state >= RDMA_QPS_RTR) {
            rdma_qp_fail(qp, RDMA_EVENT_QP_FATAL);
        }
    }
}
