/*
 * Turns a guest's address vector into the host's, and caches address handles.
 *
 * The guest's idea of the peer's MAC is not used: the host resolves it again.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

#define MAX_CACHED_PATHS 1024
/* A handle holds the peer's MAC, which may change. */
#define HANDLE_LIFE (30000 * RDMA_MS)
/* Finding that a peer is absent blocks for a second, so that is cached too. */
#define FAILURE_LIFE (5000 * RDMA_MS)
#define SL_MASK 0xf

/* It has no padding, since it is compared as bytes. */
typedef struct PathKey {
    RdmaGid sgid;
    RdmaGid dgid;
    uint32_t flow_label;
    uint16_t sl;
    uint8_t hop_limit;
    uint8_t traffic_class;
} PathKey;

struct IbdevAh {
    PathKey key;
    struct ibv_ah *host;
    int64_t expires;
};

bool ibdev_may_use(const Ibdev *ibdev, const RdmaGid *gid)
{
    RdmaGidText address;

    if (ibdev_subnets_contain(&ibdev->subnets, gid)) {
        return true;
    }
    address = rdma_gid_text(gid);
    rdma_host_warning("the guest may not send from %s; if that address is its "
                      "own, add it to gid-subnet=", address.text);
    return false;
}

static void describe_path(const Ibdev *ibdev, int index, const RdmaAv *av,
                          struct ibv_ah_attr *attr)
{
    *attr = (struct ibv_ah_attr) {
        .grh = {
            .flow_label = av->flow_label & RDMA_FLOW_LABEL_MASK,
            .sgid_index = index,
            .hop_limit = av->hop_limit,
            .traffic_class = av->traffic_class,
        },
        .sl = av->sl & SL_MASK,
        .is_global = 1,
        .port_num = ibdev->port.number,
    };
    memcpy(attr->grh.dgid.raw, av->dgid.raw, sizeof(av->dgid.raw));
}

bool ibdev_path(const Ibdev *ibdev, const RdmaGid *sgid, const RdmaAv *av,
                struct ibv_ah_attr *attr)
{
    int index;

    if (!ibdev_may_use(ibdev, sgid)) {
        return false;
    }
    index = rdma_host_port_find_gid(&ibdev->port, sgid);
    if (index < 0) {
        ibdev_warn_missing_gid(ibdev, sgid);
        return false;
    }
    describe_path(ibdev, index, av, attr);
    return true;
}

/* Any GID will do: the request's may be one that the host does not have. */
struct ibv_ah *ibdev_path_to_self(const RdmaPd *pd)
{
    const Ibdev *ibdev = ibdev_of(&pd->obj);
    RdmaAv av = { .hop_limit = 1 };
    struct ibv_ah *ah = NULL;
    struct ibv_ah_attr attr;

    for (uint32_t i = 0; i < ibdev->port.gid_count && !ah; i++) {
        if (rdma_host_port_gid(&ibdev->port, i, &av.dgid)) {
            describe_path(ibdev, i, &av, &attr);
            ah = ibv_create_ah(ibdev_host_pd(pd), &attr);
        }
    }
    return ah;
}

static void clear_ah(void *data)
{
    IbdevAh *ah = data;

    g_clear_pointer(&ah->host, ibv_destroy_ah);
}

void ibdev_ah_put(IbdevAh *ah)
{
    g_rc_box_release_full(ah, clear_ah);
}

static void uncache(void *ah)
{
    ibdev_ah_put(ah);
}

static int compare_keys(const void *a, const void *b, void *unused)
{
    return memcmp(a, b, sizeof(PathKey));
}

GTree *ibdev_path_cache_new(void)
{
    return g_tree_new_full(compare_keys, NULL, NULL, uncache);
}

static IbdevAh *create_ah(const RdmaPd *pd, const PathKey *key,
                          const RdmaAv *av)
{
    Ibdev *ibdev = ibdev_of(&pd->obj);
    struct ibv_ah_attr attr;
    IbdevAh *ah;

    if (!ibdev_path(ibdev, &key->sgid, av, &attr)) {
        return NULL;
    }
    ah = g_rc_box_new0(IbdevAh);
    ah->key = *key;
    ah->host = ibv_create_ah(ibdev_host_pd(pd), &attr);
    ah->expires = pd->obj.dev->now + (ah->host ? HANDLE_LIFE : FAILURE_LIFE);
    if (!ah->host) {
        ibdev_refused(ibdev, "reach the destination of a datagram", errno);
    }
    return ah;
}

IbdevAh *ibdev_ah_find(const RdmaPd *pd, const RdmaAv *av)
{
    const RdmaGid *sgid = rdma_port_source(&pd->obj.dev->port, av);
    GTree *cache = ((IbdevPd *)pd->obj.transport)->paths;
    PathKey key = {
        .dgid = av->dgid,
        .flow_label = av->flow_label,
        .sl = av->sl,
        .hop_limit = av->hop_limit,
        .traffic_class = av->traffic_class,
    };
    IbdevAh *ah;

    if (!sgid) {
        return NULL;
    }
    key.sgid = *sgid;
    ah = g_tree_lookup(cache, &key);
    if (!ah || ah->expires <= pd->obj.dev->now) {
        ah = create_ah(pd, &key, av);
        if (!ah) {
            return NULL;
        }
        if (g_tree_nnodes(cache) >= MAX_CACHED_PATHS) {
            g_tree_remove_all(cache);
        }
        g_tree_replace(cache, &ah->key, ah);
    }
    return ah;
}

struct ibv_ah *ibdev_ah_host(const IbdevAh *ah)
{
    return ah->host;
}
