/*
 * After a migration, QEMU tells switches where the NIC's MAC is now.  It knows
 * nothing of VLANs and macvlans, and a passive target sends nothing by itself.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"
#include "neighbour.h"

#define ROUNDS 3
#define GAP (100 * RDMA_MS)

static void announce(RdmaLink *link, const RdmaMac *mac, uint16_t vlan)
{
    uint8_t frame[NEIGHBOUR_MAX_FRAME];

    link_send_control(link, frame, neighbour_write_announcement(frame, mac),
                      vlan);
}

static void send_round(void *opaque)
{
    RdmaLink *link = opaque;
    const RdmaPort *port = link->client.port;
    bool any = false;

    for (uint32_t i = 0; i < port->gid_end; i++) {
        const RdmaInterface *interface = &port->interfaces[i];

        if (!rdma_port_gid(port, i) || interface->vlan == RDMA_VLAN_UNKNOWN) {
            continue;
        }
        if (interface->vlan || !rdma_mac_is_zero(&interface->mac)) {
            announce(link, rdma_interface_mac(port, interface),
                     interface->vlan);
            any = true;
        }
        if (!rdma_mac_is_zero(&interface->alias)) {
            announce(link, &interface->alias, interface->vlan);
            any = true;
        }
    }
    if (any && ++link->announcements < ROUNDS) {
        rdma_timer_advance(&link->poller, &link->announce_timer,
                           rdma_poller_now(&link->poller) + GAP);
    }
}

void link_announce_init(RdmaLink *link)
{
    rdma_timer_init(&link->poller, &link->announce_timer, send_round, link);
}

void link_announce(RdmaLink *link)
{
    link->announcements = 0;
    send_round(link);
    link_lanes_publish(link);
}
