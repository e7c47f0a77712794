/*
 * The MCMemberRecord: its encoding, and the matching of its fields.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "group.h"

#define SELECTOR_SHIFT 6

enum {
    SELECT_GREATER,
    SELECT_LESS,
    SELECT_EXACTLY,
    SELECT_BEST,
};

/* Rate codes from the port's own, 100 Gb/s, down to 2.5 Gb/s. */
static const uint8_t rates[] = {
    16, 9, 8, 12, 20, 7, 4, 19, 15, 6, 11, 3, 5, 2,
};
/* 268 ms, as Linux takes it for RoCE. */
#define DEFAULT_LIFETIME 16
#define SCOPE_GLOBAL 0xe

void rdma_mcmember_decode(const RdmaMcMemberRecord *wire, RdmaMcRecord *record)
{
    uint32_t word = rdma_get_be32(wire->sl_flow_hops);

    *record = (RdmaMcRecord) {
        .qkey = rdma_get_be32(wire->qkey),
        .mlid = rdma_get_be16(wire->mlid),
        .mtu = wire->mtu,
        .traffic_class = wire->traffic_class,
        .pkey = rdma_get_be16(wire->pkey),
        .rate = wire->rate,
        .lifetime = wire->lifetime,
        .sl = word >> 28,
        .flow_label = word >> 8 & 0xfffff,
        .hop_limit = word & 0xff,
        .scope = wire->scope_and_state >> 4,
        .join_state = wire->scope_and_state & 0xf,
        .proxy = wire->proxy >> 7,
    };
    memcpy(&record->mgid, wire->mgid, sizeof(wire->mgid));
    memcpy(&record->port_gid, wire->port_gid, sizeof(wire->port_gid));
}

void rdma_mcmember_encode(const RdmaMcRecord *record, RdmaMcMemberRecord *wire)
{
    *wire = (RdmaMcMemberRecord) {
        .mtu = record->mtu,
        .traffic_class = record->traffic_class,
        .rate = record->rate,
        .lifetime = record->lifetime,
        .scope_and_state = record->scope << 4 | record->join_state,
        .proxy = record->proxy << 7,
    };
    memcpy(wire->mgid, &record->mgid, sizeof(wire->mgid));
    memcpy(wire->port_gid, &record->port_gid, sizeof(wire->port_gid));
    rdma_put_be32(wire->qkey, record->qkey);
    rdma_put_be16(wire->mlid, record->mlid);
    rdma_put_be16(wire->pkey, record->pkey);
    rdma_put_be32(wire->sl_flow_hops, (uint32_t)record->sl << 28 |
                                      record->flow_label << 8 |
                                      record->hop_limit);
}

/* Codes are not in the order of their speed.  0 is no rate. */
static unsigned rate_rank(unsigned code)
{
    static const uint16_t tenths_of_gbps[] = {
        [2] = 25, 100, 300, 50, 200, 400, 600, 800, 1200, 140, 560, 1120, 1680,
        250, 1000, 2000, 3000, 280, 500, 4000, 6000,
    };

    return code < G_N_ELEMENTS(tenths_of_gbps) ? tenths_of_gbps[code] : 0;
}

/* @bit is the value's bit in @mask; its selector has the bit below. */
static bool selects(uint64_t mask, uint64_t bit, uint8_t request, uint8_t group)
{
    unsigned want = request & RDMA_MC_VALUE, have = group & RDMA_MC_VALUE;

    if (!(mask & bit)) {
        return true;
    }
    if (bit == RDMA_MC_RATE) {
        want = rate_rank(want);
        have = rate_rank(have);
    }
    switch (mask & bit >> 1 ? request >> SELECTOR_SHIFT : SELECT_EXACTLY) {
    case SELECT_GREATER:
        return have > want;
    case SELECT_LESS:
        return have < want;
    case SELECT_EXACTLY:
        return have == want;
    default:
        return true;
    }
}

bool rdma_mcmember_agrees(const RdmaMcRecord *group, uint64_t mask,
                          const RdmaMcRecord *request)
{
    uint64_t differing =
        (group->qkey != request->qkey ? RDMA_MC_QKEY : 0) |
        (group->mlid != request->mlid ? RDMA_MC_MLID : 0) |
        (group->traffic_class != request->traffic_class ?
         RDMA_MC_TRAFFIC_CLASS : 0) |
        (!rdma_pkey_matches(group->pkey, request->pkey) ? RDMA_MC_PKEY : 0) |
        (group->sl != request->sl ? RDMA_MC_SL : 0) |
        (group->flow_label != request->flow_label ? RDMA_MC_FLOW_LABEL : 0) |
        (group->hop_limit != request->hop_limit ? RDMA_MC_HOP_LIMIT : 0) |
        (group->scope != request->scope ? RDMA_MC_SCOPE : 0) |
        (request->proxy ? RDMA_MC_PROXY : 0);

    return !(mask & differing) &&
           selects(mask, RDMA_MC_MTU, request->mtu, group->mtu) &&
           selects(mask, RDMA_MC_RATE, request->rate, group->rate) &&
           selects(mask, RDMA_MC_LIFETIME, request->lifetime, group->lifetime);
}

static uint8_t exactly(unsigned value)
{
    return SELECT_EXACTLY << SELECTOR_SHIFT | value;
}

static uint8_t scope_of(const RdmaGid *mgid)
{
    return rdma_gid_is_ipv4(mgid) ? SCOPE_GLOBAL : mgid->raw[1] & 0xf;
}

bool rdma_mcmember_valid(const RdmaPort *port, const RdmaMcRecord *group)
{
    return rdma_gid_is_multicast(&group->mgid) &&
           (group->pkey & RDMA_PKEY_FULL_MEMBER) &&
           rdma_port_match_pkey(port, group->pkey) >= 0 &&
           group->mtu >= exactly(RDMA_MTU_256) &&
           group->mtu <= exactly(RDMA_MTU_4096) &&
           rate_rank(group->rate & RDMA_MC_VALUE) &&
           group->scope == scope_of(&group->mgid) && !group->proxy;
}

bool rdma_mcmember_choose(const RdmaPort *port, uint64_t mask,
                          const RdmaMcRecord *request, RdmaMcRecord *group)
{
    unsigned mtu = rdma_port_active_mtu(port);
    unsigned rate = 0;
    unsigned lifetime = DEFAULT_LIFETIME;

    /* Each search ends on a value that the final check refuses, if need be. */
    while (mtu && !selects(mask, RDMA_MC_MTU, request->mtu, mtu)) {
        mtu--;
    }
    while (rate < G_N_ELEMENTS(rates) - 1 &&
           !selects(mask, RDMA_MC_RATE, request->rate, rates[rate])) {
        rate++;
    }
    for (unsigned next = 0; next <= RDMA_MC_VALUE &&
         !selects(mask, RDMA_MC_LIFETIME, request->lifetime, lifetime);) {
        lifetime = next++;
    }

    *group = (RdmaMcRecord) {
        .mgid = request->mgid,
        .qkey = request->qkey,
        .flow_label = request->flow_label,
        .mlid = mask & RDMA_MC_MLID ? request->mlid : 0,
        .pkey = request->pkey | RDMA_PKEY_FULL_MEMBER,
        .mtu = exactly(mtu),
        .rate = exactly(rates[rate]),
        .lifetime = exactly(lifetime),
        .traffic_class = request->traffic_class,
        .sl = request->sl,
        .hop_limit = mask & RDMA_MC_HOP_LIMIT ? request->hop_limit : 1,
        .scope = scope_of(&request->mgid),
    };
    return rdma_mcmember_valid(port, group) &&
           rdma_mcmember_agrees(group, mask, request);
}
