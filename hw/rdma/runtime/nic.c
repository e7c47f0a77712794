/*
 * The port follows the NIC that it shares a wire with, and sees its frames.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

/* Of bundles.  A part of a window, so that the sender need not run dry. */
#define FRAMES_PER_ANSWER 48

void runtime_follow_port(PvrdmaRuntime *rt)
{
    RdmaDevice *rdma = &rt->dev.rdma;
    const PvrdmaNic *nic = &rt->nic;
    RdmaMac mac = rt->has_nic ? nic->mac : rdma->port.mac;
    uint32_t mtu = nic->enabled ? nic->mtu : rdma->port.ethernet_mtu;
    bool up = nic->link_up && !rt->forced_down;
    bool disabled = !nic->enabled;

    if (rt->ibdev) {
        ibdev_limit_link(rt->ibdev, &up, &mtu);
    } else if (nic->enabled) {
        rdma_port_set_filter(&rdma->port, nic->has_rx_mode, nic->promiscuous,
                             nic->vlans);
    }
    /* An event would touch a stopped guest's memory, so it waits for cont. */
    if (!rt->running && rt->dev.phase == PVRDMA_PHASE_ACTIVE) {
        up = rdma->port.up;
        disabled = rdma->port.disabled;
    }
    rdma_device_set_ethernet(rdma, &mac, mtu, up);
    rdma_device_set_disabled(rdma, disabled);
    if (rt->link) {
        rdma_link_netdev_set_bundles(rt->link, nic->takes_bundles);
        rdma_link_port_changed(rt->link);
    } else if (rt->running) {
        ibdev_follow_nic(rt->ibdev);
    }
    rt->kicked = true;
}

void runtime_recall(PvrdmaRuntime *rt)
{
    if (rt->netdev_full) {
        rt->ops->recall(rt->owner);
        rdma_store_release(&rt->netdev_full, false);
    }
}

void runtime_follow_and_unlock(PvrdmaRuntime *rt)
{
    bool recall;

    runtime_follow_port(rt);
    recall = !rdma_port_is_active(&rt->dev.rdma.port) && !rt->nic.splits_frames;
    runtime_unlock(rt);
    if (recall) {
        runtime_recall(rt);
    }
    pthread_mutex_unlock(&rt->output_lock);
}

void pvrdma_runtime_set_nic(PvrdmaRuntime *rt, const PvrdmaNic *nic)
{
    runtime_lock_all(rt);
    rt->has_nic = nic;
    rt->nic = nic ? *nic : (PvrdmaNic) { };
    runtime_follow_and_unlock(rt);
}

/* One pass answers the whole batch that the netdev is reading. */
static void end_input(PvrdmaRuntime *rt)
{
    rt->fetch.frame_at = rt->dev.rdma.now;
    if (rt->fetch.on) {
        /* The vCPU that fetches runs it, or else whoever ends the lease. */
        rdma_store_relaxed(&rt->unfinished, true);
        runtime_hand_over(rt);
    } else {
        rt->kicked = true;
    }
    runtime_unlock(rt);
}

bool pvrdma_runtime_from_netdev(PvrdmaRuntime *rt, const uint8_t *frame,
                                size_t len)
{
    bool for_nic = true;

    if (rt->link && rdma_link_is_group_query(frame, len)) {
        runtime_lock(rt);
        rdma_link_group_query(rt->link, frame, len);
        runtime_unlock(rt);
    }
    if (rt->link && rdma_link_claims(frame, len)) {
        runtime_lock(rt);
        for_nic = rdma_link_netdev_input(rt->link, frame, len);
        end_input(rt);
    }
    return for_nic;
}

void pvrdma_runtime_open_bundle(PvrdmaRuntime *rt, RdmaSegments *segments,
                                const RdmaVnetHeader *vnet, uint8_t *data,
                                size_t len)
{
    if (!rdma_segments_open(segments, vnet, data, len) && rt->link) {
        runtime_lock(rt);
        rdma_link_netdev_bundle_input(rt->link, false);
        runtime_unlock(rt);
    }
}

const uint8_t *pvrdma_runtime_from_bundle(PvrdmaRuntime *rt,
                                          RdmaSegments *segments, size_t *len)
{
    uint8_t *frame;
    bool claimed = false, answer;

    while ((frame = rdma_segments_next(segments, len)) &&
           rt->link && rdma_link_claims(frame, *len)) {
        if (!claimed) {
            runtime_lock(rt);
            claimed = true;
        }
        rt->unanswered_frames++;
        if (!segments->left) {
            rdma_link_netdev_bundle_input(rt->link, true);
        }
        if (rdma_link_netdev_input(rt->link, frame, *len)) {
            break;
        }
    }
    answer = claimed && rt->unanswered_frames >= FRAMES_PER_ANSWER &&
             !rt->fetch.on;
    if (answer) {
        runtime_pass(rt, RUNTIME_LOOP_BUDGET);
    }
    if (claimed) {
        end_input(rt);
    }
    if (answer) {
        runtime_deliver_frames(rt);
    }
    if (frame) {
        rdma_segments_put_checksum(segments, frame, *len);
    }
    return frame;
}

bool pvrdma_runtime_from_nic(PvrdmaRuntime *rt, const uint8_t *frame,
                             size_t len)
{
    bool taken = false;

    pthread_mutex_lock(&rt->output_lock);
    if (rt->link && rdma_link_heeds(rt->link, frame, len)) {
        runtime_lock(rt);
        taken = rdma_link_nic_output(rt->link, frame, len);
        rt->kicked = true;
        runtime_unlock(rt);
    }
    pthread_mutex_unlock(&rt->output_lock);
    return !taken;
}
