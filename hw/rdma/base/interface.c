/*
 * The VLAN and the MAC of each GID.
 *
 * Linux gives the port the addresses of every interface on top of the NIC, but
 * does not say whose they are.  If the NIC has no VLANs and is not promiscuous,
 * as a macvlan would make it, they are its own.  Otherwise the link finds out.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/port.h"

static bool may_have_vlans(const RdmaPort *port)
{
    return port->has_vlans || port->promiscuous;
}

static void revise(RdmaPort *port, RdmaCertainty which, bool forget)
{
    for (uint32_t i = 0; i < port->gid_end; i++) {
        RdmaInterface *interface = &port->interfaces[i];

        if (interface->certainty == which) {
            interface->certainty = RDMA_CERTAIN;
            interface->vlan = forget ? RDMA_VLAN_UNKNOWN : interface->vlan;
            port->gids_changed = true;
        }
    }
}

static void update_has_vlans(RdmaPort *port)
{
    port->has_vlans = false;
    for (unsigned i = 0; i < RDMA_VLAN_WORDS; i++) {
        port->has_vlans |= port->vlans[i] != 0;
    }
}

static void set_vlans(RdmaPort *port, const uint32_t *listed)
{
    uint32_t vlans[RDMA_VLAN_WORDS];

    memcpy(vlans, listed, sizeof(vlans));
    vlans[0] &= ~1U;
    if (memcmp(port->vlans, vlans, sizeof(vlans))) {
        memcpy(port->vlans, vlans, sizeof(vlans));
        update_has_vlans(port);
        revise(port, RDMA_GUESSED, true);
    }
}

void rdma_port_set_filter(RdmaPort *port, bool mode_set, bool promiscuous,
                          const uint32_t vlans[RDMA_VLAN_WORDS])
{
    /*
     * Linux empties the list while the NIC is promiscuous, and fills it again
     * only after the mode has changed back.  A real list has VLAN 0.
     */
    bool listed = !promiscuous && (vlans[0] & 1);

    if (listed) {
        set_vlans(port, vlans);
    }
    if (promiscuous || (listed && mode_set)) {
        port->promiscuous = promiscuous;
    }
    revise(port, RDMA_UNCHECKED, may_have_vlans(port));
}

void rdma_port_saw_vlan(RdmaPort *port, uint16_t vlan)
{
    if (port->promiscuous && !rdma_port_has_vlan(port, vlan)) {
        port->vlans[vlan / 32] |= 1U << vlan % 32;
        port->has_vlans = true;
        revise(port, RDMA_GUESSED, true);
    }
}

/* Linux keeps the first entry for the address that it derives from the MAC. */
static bool is_default_gid(const RdmaPort *port, uint32_t index)
{
    return !index && rdma_gid_is_link_local(&port->gids[0]);
}

void rdma_port_init_interface(RdmaPort *port, uint32_t index)
{
    RdmaInterface *interface = &port->interfaces[index];

    *interface = (RdmaInterface) { };
    if (is_default_gid(port, index)) {
        return;
    }
    if (may_have_vlans(port)) {
        interface->vlan = RDMA_VLAN_UNKNOWN;
    } else if (port->disabled) {
        interface->certainty = RDMA_UNCHECKED;
    }
}

const RdmaInterface *rdma_port_interface(const RdmaPort *port, uint32_t index,
                                         const RdmaGid *gid)
{
    static const RdmaInterface gone = { .vlan = RDMA_VLAN_UNKNOWN };

    if (G_LIKELY(rdma_gid_equal(&port->gids[index], gid))) {
        return &port->interfaces[index];
    }
    /* An address that was removed and added again gets another entry. */
    for (uint32_t i = 0; i < port->gid_end; i++) {
        if (rdma_gid_equal(&port->gids[i], gid) &&
            port->interfaces[i].vlan == port->interfaces[index].vlan) {
            return &port->interfaces[i];
        }
    }
    return &gone;
}

bool rdma_port_has_mac(const RdmaPort *port, const RdmaMac *mac)
{
    if (G_LIKELY(rdma_mac_equal(mac, &port->mac))) {
        return true;
    }
    for (uint32_t i = 0; i < port->gid_end; i++) {
        if ((rdma_mac_equal(mac, &port->interfaces[i].mac) ||
             rdma_mac_equal(mac, &port->interfaces[i].alias)) &&
            rdma_port_gid(port, i)) {
            return !rdma_mac_is_zero(mac);
        }
    }
    return false;
}

/* A QP attaches to a group of the port, and names no interface. */
static RdmaCounter check_group(const RdmaPort *port, uint16_t vlan)
{
    for (uint32_t i = 0; vlan && i < port->gid_end; i++) {
        if (port->interfaces[i].vlan == vlan && vlan != RDMA_VLAN_UNKNOWN &&
            rdma_port_gid(port, i)) {
            return RDMA_ACCEPT;
        }
    }
    return vlan ? RDMA_DROP_WRONG_VLAN : RDMA_ACCEPT;
}

RdmaCounter rdma_port_check_destination(const RdmaPort *port,
                                        const RdmaGid *dgid, uint16_t vlan)
{
    RdmaCounter why = RDMA_DROP_UNKNOWN_GID;

    if (rdma_gid_is_multicast(dgid)) {
        return check_group(port, vlan);
    }
    if (rdma_gid_is_zero(dgid)) {
        return why;
    }
    /* Interfaces that share a MAC have the same link-local address. */
    for (uint32_t i = 0; i < port->gid_end; i++) {
        if (!rdma_gid_equal(&port->gids[i], dgid)) {
            continue;
        }
        if (G_LIKELY(port->interfaces[i].vlan == vlan)) {
            return RDMA_ACCEPT;
        }
        if (port->interfaces[i].vlan == RDMA_VLAN_UNKNOWN) {
            why = RDMA_DROP_UNKNOWN_VLAN;
        } else if (why == RDMA_DROP_UNKNOWN_GID) {
            why = RDMA_DROP_WRONG_VLAN;
        }
    }
    return why;
}

/* Version 1 has no MAC, but the default GID is its EUI-64 (RFC 4291). */
static void recover_mac(RdmaPort *port)
{
    const uint8_t *id = port->gids[0].raw + 8;
    RdmaMac mac = { { id[0] ^ 2, id[1], id[2], id[5], id[6], id[7] } };

    if (is_default_gid(port, 0) && rdma_get_be16(id + 3) == 0xfffe) {
        port->mac = mac;
    }
}

static bool has_interfaces(const RdmaPort *port)
{
    for (uint32_t i = 0; i < RDMA_MAX_GIDS; i++) {
        const RdmaInterface *interface = &port->interfaces[i];

        if (interface->vlan || !rdma_mac_is_zero(&interface->mac) ||
            !rdma_mac_is_zero(&interface->alias)) {
            return true;
        }
    }
    return may_have_vlans(port);
}

static void stream_interface(RdmaStream *s, RdmaInterface *interface)
{
    RdmaInterface saved = *interface;

    RDMA_STREAM(s, saved.vlan);
    RDMA_STREAM(s, saved.certainty);
    rdma_stream_bytes(s, &saved.mac, sizeof(saved.mac));
    rdma_stream_bytes(s, &saved.alias, sizeof(saved.alias));
    if (rdma_stream_check(s, saved.vlan < RDMA_VLAN_COUNT &&
                             saved.certainty <= RDMA_GUESSED &&
                             !rdma_mac_is_multicast(&saved.mac) &&
                             !rdma_mac_is_multicast(&saved.alias),
                          "interface")) {
        *interface = saved;
    }
}

static void stream_interfaces(RdmaStream *s, RdmaPort *port)
{
    rdma_stream_bool(s, &port->promiscuous);
    for (unsigned i = 0; i < RDMA_VLAN_WORDS; i++) {
        RDMA_STREAM(s, port->vlans[i]);
    }
    update_has_vlans(port);
    for (uint32_t i = 0; i < RDMA_MAX_GIDS; i++) {
        stream_interface(s, &port->interfaces[i]);
    }
}

/* With no saved interfaces, the NIC's filter decides once the VM runs. */
static void assume_nic(RdmaPort *port)
{
    port->promiscuous = port->has_vlans = false;
    memset(port->vlans, 0, sizeof(port->vlans));
    for (uint32_t i = 0; i < port->gid_end; i++) {
        port->interfaces[i] = (RdmaInterface) {
            .certainty = is_default_gid(port, i) ? RDMA_CERTAIN
                                                 : RDMA_UNCHECKED,
        };
    }
}

void rdma_port_stream_ethernet(RdmaStream *s, RdmaPort *port)
{
    if (s->loading) {
        recover_mac(port);
        assume_nic(port);
    }
    /* The vmxnet3's own state lacks it. */
    if (rdma_stream_enter(s, "mac", true)) {
        rdma_stream_bytes(s, &port->mac, sizeof(port->mac));
        rdma_stream_leave(s);
    }
    if (rdma_stream_enter(s, "interfaces", has_interfaces(port))) {
        stream_interfaces(s, port);
        rdma_stream_leave(s);
    }
}
