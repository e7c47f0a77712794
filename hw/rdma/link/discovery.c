/*
 * Asking the guest where its addresses are, by frames that only its NIC gets.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "discovery.h"

/* It takes fewer questions than the NIC's receive ring does. */
#define QUEUE_SIZE (64 * RDMA_KIB)
#define PINGS_PER_TRY 2
#define QUEUE_FULL_WAIT RDMA_MS
/* With no sign of any VLAN, an address is soon taken to be untagged. */
#define TRIES_WITHOUT_VLANS 2

G_STATIC_ASSERT(NEIGHBOUR_MAX_FRAME + LINK_TAG_SIZE <= RDMA_LINK_MAX_QUESTION);

/*
 * The pings come from ever more distant neighbours, in case the guest knows
 * the near ones.  These are the bits in which they differ from the address.
 */
static const struct {
    int64_t wait;
    uint8_t flips[PINGS_PER_TRY];
} tries[] = {
    { 16 * RDMA_MS, { 1, 3 } },
    { 64 * RDMA_MS, { 2, 7 } },
    { 128 * RDMA_MS, { 15, 31 } },
    { 256 * RDMA_MS, { 63, 127 } },
};

static RdmaPort *port_of(const LinkDiscovery *discovery)
{
    return discovery->link->client.port;
}

static bool is_unknown(const RdmaPort *port, uint32_t index)
{
    return rdma_port_gid(port, index) &&
           port->interfaces[index].vlan == RDMA_VLAN_UNKNOWN;
}

/* The smaller it is, the more leading bits two IPv4 addresses share. */
static int distance(const RdmaGid *a, const RdmaGid *b)
{
    uint32_t bits = rdma_get_be32(a->raw + RDMA_GID_IPV4_OFFSET) ^
                    rdma_get_be32(b->raw + RDMA_GID_IPV4_OFFSET);

    return bits ? 32 - __builtin_clz(bits) : 0;
}

bool link_gid_is_nearest(const RdmaPort *port, const RdmaGid *gid,
                         const RdmaGid *neighbour)
{
    for (uint32_t i = 0; i < port->gid_end; i++) {
        if (rdma_gid_is_ipv4(&port->gids[i]) &&
            distance(&port->gids[i], neighbour) < distance(gid, neighbour)) {
            return false;
        }
    }
    return true;
}

static void ask_on_each_vlan(LinkDiscovery *discovery, const uint8_t *frame,
                             size_t len)
{
    unsigned asked = 0;

    for (uint16_t vlan = 0;
         vlan < RDMA_VLAN_UNKNOWN && asked <= DISCOVERY_MAX_VLANS; vlan++) {
        LinkSlot slot = { .len = len + link_tag_size(vlan) };
        uint8_t *room;

        if (!rdma_port_has_vlan(port_of(discovery), vlan)) {
            continue;
        }
        room = link_ring_reserve(&discovery->questions, slot.len);
        if (room) {
            memcpy(room + link_tag_size(vlan), frame, len);
            link_frame_add_tag(room, vlan);
            link_ring_commit(&discovery->questions, &slot);
        }
        asked++;
    }
    link_ring_publish(&discovery->questions);
}

static void send_questions(LinkDiscovery *discovery, const RdmaGid *gid,
                           unsigned attempt)
{
    const RdmaPort *port = port_of(discovery);
    uint8_t frame[NEIGHBOUR_MAX_FRAME];

    if (!rdma_gid_is_ipv4(gid)) {
        ask_on_each_vlan(discovery, frame,
                         neighbour_write_solicitation(frame, gid));
        return;
    }
    /* Every interface would reply to ARP, so have the guest send a request. */
    for (unsigned i = 0; i < PINGS_PER_TRY; i++) {
        RdmaGid neighbour = *gid;

        neighbour.raw[sizeof(neighbour) - 1] ^= tries[attempt].flips[i];
        if (link_gid_is_nearest(port, gid, &neighbour)) {
            ask_on_each_vlan(discovery, frame,
                             neighbour_write_ping(frame, gid, &neighbour));
        }
    }
}

static void try_next(LinkDiscovery *discovery, LinkSearch *search)
{
    RdmaPoller *poller = &discovery->link->poller;
    int64_t wait = QUEUE_FULL_WAIT;

    if (link_ring_has_room(&discovery->questions)) {
        send_questions(discovery, &search->gid, search->tries);
        wait = tries[search->tries++].wait;
    }
    search->next_try = rdma_poller_now(poller) + wait;
    rdma_timer_advance(poller, &discovery->timer, search->next_try);
}

static void start_round(LinkDiscovery *discovery, LinkSearch *search)
{
    search->begun = true;
    search->tries = 0;
    try_next(discovery, search);
}

static void end_round(LinkDiscovery *discovery, LinkSearch *search)
{
    if (search->needed) {
        link_lane_resume(discovery->link, LINK_LANE_WAITING);
    }
    search->needed = false;
    search->next_try = RDMA_NEVER;
}

void link_discovery_ask_mac(LinkDiscovery *discovery, uint32_t index)
{
    LinkSearch *search = &discovery->searches[index];

    if (!search->mac_asked) {
        search->mac_asked = true;
        send_questions(discovery, &search->gid, 0);
    }
}

void link_discovery_place(LinkDiscovery *discovery, uint32_t index,
                          uint16_t vlan, RdmaCertainty certainty)
{
    RdmaPort *port = port_of(discovery);
    LinkSearch *search = &discovery->searches[index];

    port->interfaces[index] = (RdmaInterface) { vlan, certainty };
    end_round(discovery, search);
    *search = (LinkSearch) { search->gid, .next_try = RDMA_NEVER };
    link_snooping_report_all(discovery->link->snooping);
}

/*
 * An address that is not needed may be on an interface that is still down, so
 * its silence means nothing.
 */
static void give_up(LinkDiscovery *discovery, uint32_t index, int64_t now)
{
    LinkSearch *search = &discovery->searches[index];

    if (!search->needed) {
        end_round(discovery, search);
    } else if (!port_of(discovery)->has_vlans) {
        link_discovery_place(discovery, index, 0, RDMA_GUESSED);
    } else if (search->replied && search->reply_vlan != RDMA_VLAN_UNKNOWN) {
        link_discovery_place(discovery, index, search->reply_vlan,
                             RDMA_GUESSED);
    } else {
        rdma_trace_link("address not found", "its VLAN stays unknown");
        search->refused_until = now + DISCOVERY_HOLD_DOWN;
        end_round(discovery, search);
    }
}

static void continue_rounds(void *opaque)
{
    LinkDiscovery *discovery = opaque;
    RdmaPoller *poller = &discovery->link->poller;
    int64_t now = rdma_poller_now(poller);
    unsigned limit = port_of(discovery)->has_vlans ? G_N_ELEMENTS(tries)
                                                   : TRIES_WITHOUT_VLANS;

    for (uint32_t i = 0; i < RDMA_MAX_GIDS; i++) {
        LinkSearch *search = &discovery->searches[i];

        if (now < search->next_try) {
            rdma_timer_advance(poller, &discovery->timer, search->next_try);
        } else if (search->tries < limit) {
            try_next(discovery, search);
        } else {
            give_up(discovery, i, now);
        }
    }
}

bool link_discovery_need(LinkDiscovery *discovery, const RdmaGid *gid)
{
    const RdmaPort *port = port_of(discovery);
    bool asking = false;

    if (link_check_open(discovery->link)) {
        return false;
    }
    link_follow_addresses(discovery->link);
    for (uint32_t i = 0; i < port->gid_end; i++) {
        LinkSearch *search = &discovery->searches[i];

        if (!is_unknown(port, i) ||
            (gid && !rdma_gid_equal(gid, &search->gid)) ||
            rdma_poller_now(&discovery->link->poller) < search->refused_until) {
            continue;
        }
        /* An earlier round may have come before the interface was up. */
        if (!search->needed) {
            search->needed = true;
            start_round(discovery, search);
        }
        asking = true;
    }
    return asking;
}

void link_addresses_changed(RdmaLink *link)
{
    LinkDiscovery *discovery = link->discovery;
    RdmaPort *port = link->client.port;
    bool closed = link_check_open(link);

    port->gids_changed = false;
    for (uint32_t i = 0; i < RDMA_MAX_GIDS; i++) {
        LinkSearch *search = &discovery->searches[i];

        if (closed || !rdma_gid_equal(&search->gid, &port->gids[i])) {
            end_round(discovery, search);
            *search = (LinkSearch) { port->gids[i], .next_try = RDMA_NEVER };
        }
        if (!is_unknown(port, i)) {
            end_round(discovery, search);
            search->begun = false;
        } else if (!closed && !search->begun) {
            start_round(discovery, search);
        }
    }
    link->wire->addresses_changed(link);
}

bool link_discovery_open(RdmaLink *link, GError **error)
{
    LinkDiscovery *discovery = g_new0(LinkDiscovery, 1);

    link->discovery = discovery;
    discovery->link = link;
    rdma_timer_init(&link->poller, &discovery->timer, continue_rounds,
                    discovery);
    return link_queue_map(&discovery->questions, &link->nic_queue, QUEUE_SIZE,
                          error);
}

void link_discovery_free(LinkDiscovery *discovery)
{
    link_ring_unmap(&discovery->questions);
    g_free(discovery);
}
