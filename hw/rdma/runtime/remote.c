/*
 * A guest whose accesses the loop serves, for a QEMU in another process.
 *
 * All that its polls can do is to give the loop a CPU.  But each holds QEMU's
 * big lock until we answer, and takes it again before QEMU's main loop has
 * woken up.  That starves the netdev, whose frames need the lock.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

/* Well above the wait for a starved main loop. */
#define QUIET_NS (20 * RDMA_MS)

static bool uses_netdev(PvrdmaRuntime *rt)
{
    const RdmaDevice *rdma = &rt->dev.rdma;
    uint64_t packets = rdma->counters[RDMA_TX_NETDEV_PACKETS] +
                       rdma->counters[RDMA_RX_NETDEV_PACKETS];

    if (packets != rt->remote.netdev_packets) {
        rt->remote.netdev_packets = packets;
        rt->remote.busy_until = rdma->now + QUIET_NS;
    }
    return rdma->now < rt->remote.busy_until;
}

void runtime_remote_judge_polls(PvrdmaRuntime *rt)
{
    if (rt->loop_has_core || uses_netdev(rt)) {
        pvrdma_watch_polls(&rt->dev);
    } else if (rt->dev.watch.polls && !rt->burst.on) {
        runtime_note_work(rt, pvrdma_watch_end(&rt->dev));
    }
}
