/*
 * Finding the VLAN and the MAC of each GID; docs/links.md has the rules.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_LINK_DISCOVERY_H
#define HW_RDMA_LINK_DISCOVERY_H

#include "internal.h"
#include "neighbour.h"

/* An address that was not found is refused for this long. */
#define DISCOVERY_HOLD_DOWN RDMA_SECOND
/* On the others, the guest is heard but not asked. */
#define DISCOVERY_MAX_VLANS 64

/* What we know of one GID, beyond its RdmaInterface. */
typedef struct LinkSearch {
    RdmaGid gid;
    bool begun;             /* it has had a round of questions */
    bool needed;            /* traffic waits for the outcome of this one */
    unsigned tries;
    int64_t next_try;       /* RDMA_NEVER between rounds */
    int64_t refused_until;

    bool mac_heard;
    bool mac_asked;
    /* Where it has replied to ARP: RDMA_VLAN_UNKNOWN if on several. */
    bool replied;
    uint16_t reply_vlan;
} LinkSearch;

struct LinkDiscovery {
    RdmaLink *link;
    LinkSearch searches[RDMA_MAX_GIDS];
    RdmaTimer timer;
    LinkRing questions;     /* the writing end of link->nic_queue */
};

bool link_discovery_open(RdmaLink *link, GError **error);
void link_discovery_free(LinkDiscovery *discovery);
/* Follows the GIDs, their interfaces, and whether the link is open. */
void link_addresses_changed(RdmaLink *link);
/*
 * Traffic needs the VLAN of @gid, or with NULL of any GID.  Returns whether a
 * search goes on; its end resumes LINK_LANE_WAITING.
 */
bool link_discovery_need(LinkDiscovery *discovery, const RdmaGid *gid);
/* Several MACs reply for the entry @index: asks once which is its own. */
void link_discovery_ask_mac(LinkDiscovery *discovery, uint32_t index);
/* Ends the search for the entry @index, which is on @vlan. */
void link_discovery_place(LinkDiscovery *discovery, uint32_t index,
                          uint16_t vlan, RdmaCertainty certainty);
/* Whether no other GID shares more leading bits with @neighbour. */
bool link_gid_is_nearest(const RdmaPort *port, const RdmaGid *gid,
                         const RdmaGid *neighbour);

static inline void link_follow_addresses(RdmaLink *link)
{
    if (G_UNLIKELY(link->client.port->gids_changed)) {
        link_addresses_changed(link);
    }
}

#endif
