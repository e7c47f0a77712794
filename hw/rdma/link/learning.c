/*
 * What the guest's own frames tell of the VLAN and the MAC of its GIDs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "discovery.h"

/* The number of entries that have @gid, on @vlan or with -1 on any. */
static unsigned count_entries(const RdmaPort *port, const RdmaGid *gid,
                              int vlan)
{
    unsigned count = 0;

    for (uint32_t i = 0; i < port->gid_end; i++) {
        count += rdma_gid_equal(&port->gids[i], gid) &&
                 (vlan < 0 || port->interfaces[i].vlan == vlan);
    }
    return count;
}

/* Nothing tells entries with one address apart, but for what is left over. */
static bool is_last_choice(const RdmaPort *port, const NeighbourMessage *msg)
{
    if (count_entries(port, &msg->address, RDMA_VLAN_UNKNOWN) != 1) {
        return false;
    }
    for (uint16_t vlan = 0; vlan < RDMA_VLAN_UNKNOWN; vlan++) {
        if (rdma_port_has_vlan(port, vlan) &&
            !count_entries(port, &msg->address, vlan) != (vlan == msg->vlan)) {
            return false;
        }
    }
    return true;
}

/*
 * Linux may use an IPv4 address on an interface that does not have it.  But
 * then that interface has one that is nearer to the neighbour.
 */
static bool is_on_link(const RdmaPort *port, const NeighbourMessage *msg)
{
    return msg->kind == NEIGHBOUR_NDP ||
           link_gid_is_nearest(port, &msg->address, &msg->neighbour);
}

static bool proves_vlan(const RdmaPort *port, const NeighbourMessage *msg)
{
    if (msg->vlan == RDMA_VLAN_UNKNOWN ||
        !rdma_port_has_vlan(port, msg->vlan)) {
        return false;
    }
    if (count_entries(port, &msg->address, -1) > 1) {
        return is_last_choice(port, msg);
    }
    return msg->kind != NEIGHBOUR_ARP_REPLY && is_on_link(port, msg);
}

static void note_reply(const RdmaPort *port, LinkSearch *search,
                       const NeighbourMessage *msg)
{
    if (msg->kind == NEIGHBOUR_ARP_REPLY && is_on_link(port, msg) &&
        count_entries(port, &msg->address, -1) == 1) {
        search->reply_vlan = search->replied && search->reply_vlan != msg->vlan
                             ? RDMA_VLAN_UNKNOWN : msg->vlan;
        search->replied = true;
    }
}

/* Whether the message's MAC should replace the one that @interface has. */
static bool is_better_mac(const RdmaPort *port, const RdmaInterface *interface,
                          const LinkSearch *search, const NeighbourMessage *msg)
{
    switch (msg->kind) {
    case NEIGHBOUR_ARP_REPLY:
        return !search->mac_heard && rdma_mac_is_zero(&interface->mac);
    case NEIGHBOUR_ARP_REQUEST:
        /* A macvlan on the NIC's subnet has its IP traffic routed past it. */
        return !port->promiscuous || !rdma_mac_equal(&msg->mac, &port->mac);
    default:
        return true;
    }
}

/*
 * The NIC and each macvlan may all reply for one address, and a neighbour may
 * keep any of their MACs.  Returns whether the interface has changed.
 */
static bool note_mac(const RdmaPort *port, RdmaInterface *interface,
                     LinkSearch *search, const NeighbourMessage *msg)
{
    const RdmaInterface old = *interface;
    RdmaMac mac = msg->mac;

    if (rdma_mac_equal(&mac, &port->mac)) {
        mac = (RdmaMac) { };
    }
    if (is_better_mac(port, interface, search, msg)) {
        interface->mac = mac;
        mac = old.mac;
    }
    if (!rdma_mac_is_zero(&mac) && !rdma_mac_equal(&mac, &interface->mac)) {
        interface->alias = mac;
    }
    search->mac_heard = true;
    return !rdma_mac_equal(&old.mac, &interface->mac) ||
           !rdma_mac_equal(&old.alias, &interface->alias);
}

static void learn(RdmaLink *link, uint32_t index, const NeighbourMessage *msg)
{
    RdmaPort *port = link->client.port;
    RdmaInterface *interface = &port->interfaces[index];
    LinkSearch *search = &link->discovery->searches[index];
    bool open = interface->vlan == RDMA_VLAN_UNKNOWN ||
                interface->certainty == RDMA_GUESSED;

    if (open && proves_vlan(port, msg)) {
        link_discovery_place(link->discovery, index, msg->vlan, RDMA_CERTAIN);
    }
    if (interface->vlan == RDMA_VLAN_UNKNOWN) {
        note_reply(port, search, msg);
        /* A neighbour that asks for the address is about to use it. */
        if (msg->kind == NEIGHBOUR_ARP_REPLY) {
            link_discovery_need(link->discovery, &msg->address);
        }
    } else if (interface->vlan == msg->vlan &&
               note_mac(port, interface, search, msg)) {
        port->gids_changed = true;
        if (rdma_mac_is_zero(&interface->mac)) {
            link_discovery_ask_mac(link->discovery, index);
        }
    }
}

bool rdma_link_heeds(const RdmaLink *link, const uint8_t *frame, size_t len)
{
    NeighbourMessage msg = neighbour_parse(frame, len);

    return msg.kind != NEIGHBOUR_OTHER || msg.for_us ||
           !rdma_port_has_vlan(link->client.port, msg.vlan);
}

bool rdma_link_nic_output(RdmaLink *link, const uint8_t *frame, size_t len)
{
    RdmaPort *port = link->client.port;
    NeighbourMessage msg = neighbour_parse(frame, len);

    rdma_port_saw_vlan(port, msg.vlan);
    link_follow_addresses(link);
    for (uint32_t i = 0; msg.kind && i < port->gid_end; i++) {
        if (rdma_gid_equal(&port->gids[i], &msg.address)) {
            learn(link, i, &msg);
        }
    }
    link_follow_addresses(link);
    return msg.for_us;
}
