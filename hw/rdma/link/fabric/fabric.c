/*
 * Joining and leaving the fabric.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/random.h>

#include "fabric.h"

bool fabric_open(RdmaLink *link, const char *dir, GError **error)
{
    Fabric *fabric = g_new0(Fabric, 1);

    link->fabric = fabric;
    fabric->link = link;
    fabric->dir_fd = -1;
    fabric_targets_init(fabric);
    fabric_receivers_init(fabric);
    fabric_senders_init(fabric);

    if (getrandom(&fabric->id, sizeof(fabric->id), 0) != sizeof(fabric->id)) {
        return link_fail(error, "cannot choose a name on the fabric");
    }
    return fabric_dir_join(fabric, dir, error);
}

static void drop_peers(Fabric *fabric, RdmaCounter reason, const char *why)
{
    fabric_receivers_close(fabric, why);
    fabric_senders_close(fabric, reason, why);
    fabric->target_count = 0;
}

void fabric_free(Fabric *fabric)
{
    drop_peers(fabric, RDMA_DROP_STOPPED, "our device is going");
    fabric_dir_leave(fabric);
    for (unsigned i = 0; i < FABRIC_MAX_PEERS; i++) {
        link_ring_unmap(&fabric->senders[i].ring);
    }
    g_free(fabric);
}

void fabric_port_changed(Fabric *fabric)
{
    const RdmaLink *link = fabric->link;
    const RdmaPort *port = link->client.port;

    /*
     * Peers go back to the wire, which knows where the MAC is now.  They stay
     * while the NIC is disabled, as it is for a moment when its MTU changes.
     */
    if (!link->running) {
        drop_peers(fabric, RDMA_DROP_STOPPED, "our VM has stopped");
    } else if (!port->up) {
        drop_peers(fabric, RDMA_DROP_LINK_DOWN, "our port is down");
    } else if (!rdma_mac_equal(&fabric->mac, &port->mac)) {
        drop_peers(fabric, RDMA_DROP_LINK_DOWN, "our MAC has changed");
    }
    fabric->mac = port->mac;
}
