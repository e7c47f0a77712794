/*
 * Reports the port's groups to switches that snoop, by IGMPv2 (RFC 2236) and
 * MLDv1 (RFC 2710), which all later versions understand.
 *
 * We never send a leave.  The guest's own IP stack shares our MAC and may be in
 * the same group, so the switch is left to age the group out.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

#define IGMP_QUERY 0x11
#define IGMP_REPORT 0x16
#define MLD_QUERY 130
#define MLD_REPORT 131
#define SCOPE_MASK 0x0f
#define SCOPE_LINK 2

/* Thousands of groups must not crowd out the traffic. */
#define REPORTS_PER_TICK 64
#define TICK RDMA_MS
/* A report of all groups follows the last one no sooner than this. */
#define SWEEP_GAP RDMA_SECOND
#define GROUP_QUERY_RATE 1024

typedef struct IgmpMessage {
    uint8_t type;
    uint8_t max_delay;
    uint8_t checksum[2];
    uint8_t group[IPV4_ADDRESS_SIZE];
} IgmpMessage;

typedef struct IgmpPacket {
    struct {
        uint8_t fixed[10];
        uint8_t checksum[2];
        uint8_t source[IPV4_ADDRESS_SIZE];
        uint8_t destination[IPV4_ADDRESS_SIZE];
        uint8_t router_alert[4];
    } ip;
    IgmpMessage igmp;
} IgmpPacket;

typedef struct MldMessage {
    uint8_t type;
    uint8_t code;
    uint8_t checksum[2];
    uint8_t max_delay[2];
    uint8_t reserved[2];
    RdmaGid group;
} MldMessage;

typedef struct MldPacket {
    uint8_t fixed[8];
    RdmaGid source;
    RdmaGid destination;
    uint8_t hop_by_hop[8];
    MldMessage mld;
} MldPacket;

struct LinkSnooping {
    RdmaLink *link;
    GHashTable *groups;     /* a set of RdmaGid */
    GHashTable *due;        /* those of them that wait to be reported */
    bool active;
    RdmaMac mac;
    unsigned sweeps_owed;
    int64_t next_sweep;
    RdmaRate group_queries;
    RdmaTimer timer;
};

static size_t write_igmp(uint8_t *frame, const RdmaGid *mgid, RdmaMac mac,
                         const RdmaGid *source)
{
    IgmpPacket pkt = {
        /* One option, network control, 32 bytes, don't fragment, one hop. */
        .ip.fixed = { 0x46, 0xc0, 0, 32, 0, 0, 0x40, 0, 1, IPPROTO_IGMP },
        .ip.router_alert = { 0x94, 4 },
        .igmp.type = IGMP_REPORT,
    };

    link_put_ipv4(pkt.ip.source, source);
    link_put_ipv4(pkt.ip.destination, mgid);
    link_put_ipv4(pkt.igmp.group, mgid);
    link_put_checksum(pkt.ip.checksum, &pkt.ip, sizeof(pkt.ip));
    link_put_checksum(pkt.igmp.checksum, &pkt.igmp, sizeof(pkt.igmp));
    return link_frame_write(frame, rdma_multicast_mac(mgid), mac,
                            ROCE_ETHERTYPE_IPV4, &pkt, sizeof(pkt));
}

static size_t write_mld(uint8_t *frame, const RdmaGid *mgid, RdmaMac mac,
                        const RdmaGid *source)
{
    MldPacket pkt = {
        /* 32 bytes of payload, one hop. */
        .fixed = { 0x60, 0, 0, 0, 0, 32, IPPROTO_HOPOPTS, 1 },
        .source = *source,
        .destination = *mgid,
        /* A router alert, and padding. */
        .hop_by_hop = { IPPROTO_ICMPV6, 0, 5, 2, 0, 0, 1, 0 },
        .mld = { .type = MLD_REPORT, .group = *mgid },
    };

    link_put_icmpv6_checksum(pkt.mld.checksum, &pkt, &pkt.mld, sizeof(pkt.mld));
    return link_frame_write(frame, rdma_multicast_mac(mgid), mac,
                            ROCE_ETHERTYPE_IPV6, &pkt, sizeof(pkt));
}

static void report_on(RdmaLink *link, const RdmaGid *mgid, uint16_t vlan)
{
    const RdmaPort *port = link->client.port;
    bool ipv4 = rdma_gid_is_ipv4(mgid);
    uint8_t frame[ROCE_ETH_SIZE + sizeof(MldPacket)];
    /* Switches take a report from the zero address too (RFC 4541, RFC 3590). */
    RdmaGid source = { };
    RdmaMac mac = port->mac;
    size_t len;

    for (uint32_t i = 0; i < port->gid_end; i++) {
        if (port->interfaces[i].vlan == vlan &&
            (ipv4 ? rdma_gid_is_ipv4(&port->gids[i])
                  : rdma_gid_is_link_local(&port->gids[i]))) {
            source = port->gids[i];
            mac = *rdma_interface_mac(port, &port->interfaces[i]);
            break;
        }
    }
    len = (ipv4 ? write_igmp : write_mld)(frame, mgid, mac, &source);
    if (link_send_control(link, frame, len, vlan)) {
        link->client.counters[RDMA_GROUP_REPORTS]++;
    }
}

static bool is_first_on_its_vlan(const RdmaPort *port, uint32_t index)
{
    for (uint32_t i = 0; i < index; i++) {
        if (port->interfaces[i].vlan == port->interfaces[index].vlan &&
            rdma_port_gid(port, i)) {
            return false;
        }
    }
    return rdma_port_gid(port, index);
}

/* Reports untagged, and on each VLAN that has a GID.  Returns on how many. */
static int report(RdmaLink *link, const RdmaGid *mgid)
{
    const RdmaPort *port = link->client.port;
    int count = 1;

    report_on(link, mgid, 0);
    for (uint32_t i = 0; i < port->gid_end; i++) {
        uint16_t vlan = port->interfaces[i].vlan;

        if (vlan && vlan != RDMA_VLAN_UNKNOWN &&
            is_first_on_its_vlan(port, i)) {
            report_on(link, mgid, vlan);
            count++;
        }
    }
    return count;
}

static void schedule(LinkSnooping *snooping, int64_t wait)
{
    RdmaPoller *poller = &snooping->link->poller;

    if (!snooping->active || !g_hash_table_size(snooping->groups)) {
        g_hash_table_remove_all(snooping->due);
        snooping->sweeps_owed = 0;
    } else if (g_hash_table_size(snooping->due)) {
        rdma_timer_advance(poller, &snooping->timer,
                           rdma_poller_now(poller) + wait);
    } else if (snooping->sweeps_owed) {
        rdma_timer_advance(poller, &snooping->timer,
                           MAX(snooping->next_sweep, rdma_poller_now(poller)));
    }
}

static void make_due(void *mgid, void *value, void *due)
{
    g_hash_table_add(due, mgid);
}

static void send_reports(void *opaque)
{
    LinkSnooping *snooping = opaque;
    RdmaLink *link = snooping->link;
    int64_t now = rdma_poller_now(&link->poller);
    GHashTableIter iter;
    void *mgid;

    if (snooping->sweeps_owed && now >= snooping->next_sweep) {
        snooping->sweeps_owed--;
        snooping->next_sweep = now + SWEEP_GAP;
        g_hash_table_foreach(snooping->groups, make_due, snooping->due);
    }
    g_hash_table_iter_init(&iter, snooping->due);
    for (int sent = 0; sent < REPORTS_PER_TICK &&
                       g_hash_table_iter_next(&iter, &mgid, NULL);) {
        sent += report(link, mgid);
        g_hash_table_iter_remove(&iter);
    }
    schedule(snooping, TICK);
}

/* Every node is in 224.0.0.1 and ff02::1; a smaller scope has no switch. */
static bool needs_reports(const RdmaGid *mgid)
{
    static const RdmaGid all_nodes = { { 0xff, 2, [15] = 1 } };

    if (rdma_gid_is_ipv4(mgid)) {
        return rdma_get_be32(mgid->raw + RDMA_GID_IPV4_OFFSET) !=
               INADDR_ALLHOSTS_GROUP;
    }
    return (mgid->raw[1] & SCOPE_MASK) >= SCOPE_LINK &&
           !rdma_gid_equal(mgid, &all_nodes);
}

void link_listen(RoceLink *roce, const RdmaGid *mgid, bool listening)
{
    RdmaLink *link = rdma_container_of(roce, RdmaLink, roce);
    LinkSnooping *snooping = link->snooping;

    g_hash_table_remove(snooping->due,
                        g_hash_table_lookup(snooping->groups, mgid));
    g_hash_table_remove(snooping->groups, mgid);
    if (listening && needs_reports(mgid)) {
        RdmaGid *copy = g_memdup2(mgid, sizeof(*mgid));

        g_hash_table_add(snooping->groups, copy);
        g_hash_table_add(snooping->due, copy);
        /* A sweep repeats the report, in case it is lost. */
        if (!snooping->sweeps_owed) {
            snooping->sweeps_owed = 1;
            snooping->next_sweep = rdma_poller_now(&link->poller) + SWEEP_GAP;
        }
    }
    schedule(snooping, 0);
}

/* Sets @mgid to the group that is asked about; zero stands for all. */
static bool parse_query(const uint8_t *frame, size_t len, RdmaGid *mgid)
{
    LinkPayload payload = link_frame_payload(frame, len);
    const uint8_t *ip = payload.data, *message;
    uint16_t type = payload.type;

    len = payload.len;
    if (len < ROCE_IPV4_SIZE || !(frame[0] & 1)) {
        return false;
    }
    *mgid = (RdmaGid) { 0 };

    if (type == ROCE_ETHERTYPE_IPV4 && ip[IPV4_PROTOCOL] == IPPROTO_IGMP) {
        size_t header = (size_t)(ip[0] & 0x0f) * 4;

        if (len < header + sizeof(IgmpMessage) || ip[header] != IGMP_QUERY) {
            return false;
        }
        message = ip + header + offsetof(IgmpMessage, group);
        if (rdma_get_be32(message)) {
            rdma_gid_from_ipv4(mgid, message);
        }
        return true;
    }
    if (type == ROCE_ETHERTYPE_IPV6 && len >= ROCE_IPV6_SIZE + 2 &&
        ip[IPV6_NEXT_HEADER] == IPPROTO_HOPOPTS &&
        ip[ROCE_IPV6_SIZE] == IPPROTO_ICMPV6) {
        size_t header = ROCE_IPV6_SIZE + (ip[ROCE_IPV6_SIZE + 1] + 1U) * 8;

        if (len < header + sizeof(MldMessage) || ip[header] != MLD_QUERY) {
            return false;
        }
        memcpy(mgid, ip + header + offsetof(MldMessage, group), sizeof(*mgid));
        return true;
    }
    return false;
}

bool rdma_link_is_group_query(const uint8_t *frame, size_t len)
{
    RdmaGid mgid;

    return parse_query(frame, len, &mgid);
}

void rdma_link_group_query(RdmaLink *link, const uint8_t *frame, size_t len)
{
    LinkSnooping *snooping = link->snooping;
    RdmaGid mgid, *group;

    if (!parse_query(frame, len, &mgid)) {
        return;
    }
    group = g_hash_table_lookup(snooping->groups, &mgid);
    if (group && link_rate_allows(link, &snooping->group_queries,
                                  GROUP_QUERY_RATE)) {
        g_hash_table_add(snooping->due, group);
    } else if (group || rdma_gid_is_zero(&mgid)) {
        snooping->sweeps_owed = MAX(snooping->sweeps_owed, 1);
    }
    schedule(snooping, 0);
}

void link_snooping_report_all(LinkSnooping *snooping)
{
    snooping->sweeps_owed = 2;
    schedule(snooping, 0);
}

void link_snooping_port_changed(LinkSnooping *snooping)
{
    const RdmaLink *link = snooping->link;
    const RdmaPort *port = link->client.port;

    /* After a migration, this is a new port of the switch. */
    if (!snooping->active || !rdma_mac_equal(&snooping->mac, &port->mac)) {
        snooping->sweeps_owed = 2;
    }
    snooping->active = !link_check_open(link);
    snooping->mac = port->mac;
    schedule(snooping, 0);
}

static guint hash_gid(gconstpointer gid)
{
    const uint8_t *raw = gid;
    guint hash = 0;

    for (size_t i = 0; i < sizeof(RdmaGid); i++) {
        hash = hash * 257 + raw[i];
    }
    return hash;
}

static gboolean gids_equal(gconstpointer a, gconstpointer b)
{
    return rdma_gid_equal(a, b);
}

LinkSnooping *link_snooping_new(RdmaLink *link)
{
    LinkSnooping *snooping = g_new0(LinkSnooping, 1);

    snooping->link = link;
    snooping->groups = g_hash_table_new_full(hash_gid, gids_equal, g_free,
                                             NULL);
    snooping->due = g_hash_table_new(NULL, NULL);
    rdma_timer_init(&link->poller, &snooping->timer, send_reports, snooping);
    return snooping;
}

void link_snooping_free(LinkSnooping *snooping)
{
    g_hash_table_unref(snooping->due);
    g_hash_table_unref(snooping->groups);
    g_free(snooping);
}
