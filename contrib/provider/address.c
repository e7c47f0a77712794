/*
 * Address handles, which are ours alone, and multicast groups.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "provider.h"

#include "../guest/attach.c.inc"

#define AV_PORT_SHIFT 24
#define AV_CLASS_SHIFT 20
#define FLOW_LABEL_MASK 0xfffff
#define MULTICAST_PREFIX 0xff
#define IPV4_MULTICAST_MASK 0xf0
#define IPV4_MULTICAST_PREFIX 0xe0

static bool is_multicast(const union ibv_gid *gid)
{
    static const uint8_t ipv4[12] = { [10] = 0xff, 0xff };

    return gid->raw[0] == MULTICAST_PREFIX ||
           (!memcmp(gid->raw, ipv4, sizeof(ipv4)) &&
            (gid->raw[12] & IPV4_MULTICAST_MASK) == IPV4_MULTICAST_PREFIX);
}

/* The device needs no MAC for a group, nor for its own address. */
static int resolve(struct ibv_context *context, struct ibv_ah_attr *attr,
                   uint8_t *mac)
{
    static const union ibv_gid unused;
    union ibv_gid sgid;
    sigset_t old;
    int error;

    if (!attr->is_global || attr->port_num != PORT ||
        ibv_query_gid(context, PORT, attr->grh.sgid_index, &sgid) ||
        !memcmp(sgid.raw, unused.raw, sizeof(sgid))) {
        return EINVAL;
    }
    if (is_multicast(&attr->grh.dgid) ||
        !memcmp(sgid.raw, attr->grh.dgid.raw, sizeof(sgid))) {
        return 0;
    }
    signals_block(&old);
    error = ibv_resolve_eth_l2_from_gid(context, attr, mac, NULL);
    signals_restore(&old);
    return error ? EHOSTUNREACH : 0;
}

struct ibv_ah *provider_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    PvrdmaAv av = {
        .port_and_pd = PORT << AV_PORT_SHIFT | ((Pd *)pd)->handle,
        .class_and_flow = attr->grh.traffic_class << AV_CLASS_SHIFT |
                          (attr->grh.flow_label & FLOW_LABEL_MASK),
        .sgid_index = attr->grh.sgid_index,
        .hop_limit = attr->grh.hop_limit,
    };
    int error = resolve(pd->context, attr, av.dmac);
    Ah *ah = error ? NULL : calloc(1, sizeof(*ah));

    if (!ah) {
        return fail_with(error ? error : ENOMEM);
    }
    memcpy(av.dgid, attr->grh.dgid.raw, sizeof(av.dgid));
    ah->av = av;
    return &ah->ibv;
}

int provider_destroy_ah(struct ibv_ah *ah)
{
    free(ah);
    return 0;
}

/* It reads the P_Key from sysfs, for which the driver gives a command. */
static int change_group(struct ibv_qp *qp, const union ibv_gid *mgid,
                        bool attach)
{
    sigset_t old;
    int error;

    signals_block(&old);
    error = set_attached(qp, mgid, attach);
    signals_restore(&old);
    return error;
}

int provider_attach_mcast(struct ibv_qp *qp, const union ibv_gid *mgid,
                          uint16_t lid)
{
    return change_group(qp, mgid, true);
}

int provider_detach_mcast(struct ibv_qp *qp, const union ibv_gid *mgid,
                          uint16_t lid)
{
    return change_group(qp, mgid, false);
}
