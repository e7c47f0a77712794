/*
 * Turns a guest's address vector into the host's.  The twin of a PD caches the
 * address handles.
 *
 * The guest's idea of the peer's MAC is not used: the host resolves it again.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

/* For each PD. */
#define MAX_CACHED_PATHS 1024
/* Handles in the making, so that connections find a worker too. */
#define MAX_AH_JOBS (IBDEV_MAX_WORKERS / 2)
/* Renewals do not wait in line, so they have a few more. */
#define MAX_RENEWAL_JOBS (MAX_AH_JOBS + 4)
/* A handle holds the peer's MAC, which may change. */
#define HANDLE_LIFE (30000 * RDMA_MS)
/* Finding that a peer is absent takes a second, so that is cached too. */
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
    IbdevPd *pd;
    GList link;             /* in IbdevPd.paths_by_age */
    int64_t expires;        /* RDMA_NEVER until the job is done */
    IbdevAh *stale;         /* serves until then, if this renews it */
    IbdevJob job;
    struct ibv_ah_attr attr;
    struct ibv_ah *host;
};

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

/*
 * Any GID will do: the request's may be one that the host does not have.  The
 * host needs no ARP to find itself, so this needs no worker.
 */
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

static void clear_pd(void *twin)
{
    ibv_dealloc_pd(((IbdevPd *)twin)->host);
}

void ibdev_pd_put(IbdevPd *twin)
{
    g_rc_box_release_full(twin, clear_pd);
}

static void clear_ah(void *data)
{
    IbdevAh *ah = data;

    g_clear_pointer(&ah->host, ibv_destroy_ah);
    ibdev_pd_put(ah->pd);
}

void ibdev_ah_put(IbdevAh *ah)
{
    g_rc_box_release_full(ah, clear_ah);
}

static void uncache(void *data)
{
    IbdevAh *ah = data;

    g_queue_unlink(&ah->pd->paths_by_age, &ah->link);
    ibdev_ah_put(ah);
}

static int compare_keys(const void *a, const void *b, void *unused)
{
    return memcmp(a, b, sizeof(PathKey));
}

int ibdev_pd_create(RdmaPd *pd)
{
    Ibdev *ibdev = ibdev_of(&pd->obj);
    IbdevPd twin = { ibdev, ibv_alloc_pd(ibdev->port.context) };

    if (!twin.host) {
        return ibdev_refused(ibdev, "make a PD", errno);
    }
    twin.paths = g_tree_new_full(compare_keys, NULL, NULL, uncache);
    pd->obj.transport = g_rc_box_dup(sizeof(twin), &twin);
    return 0;
}

void ibdev_pd_destroy(IbdevPd *twin)
{
    g_clear_pointer(&twin->paths, g_tree_unref);
    ibdev_pd_put(twin);
}

static int resolve(IbdevJob *job)
{
    IbdevAh *ah = rdma_container_of(job, IbdevAh, job);

    ah->host = ibv_create_ah(ah->pd->host, &ah->attr);
    return ah->host ? 0 : errno;
}

static void on_resolved(IbdevJob *job)
{
    IbdevAh *ah = rdma_container_of(job, IbdevAh, job);
    Ibdev *ibdev = ah->pd->ibdev;

    ibdev->ah_jobs--;
    g_clear_pointer(&ah->stale, ibdev_ah_put);
    /* If the guest's PD has gone, so may the whole device. */
    if (ah->pd->paths) {
        ah->expires = ibdev->dev->now + (ah->host ? HANDLE_LIFE : FAILURE_LIFE);
        if (!ah->host) {
            ibdev_refused(ibdev, "reach the destination of a datagram",
                          job->err);
        }
    }
    ibdev_ah_put(ah);
}

/* Returns as ibdev_ah_find() does, but never 0. */
static int start_resolving(IbdevPd *pd, const PathKey *key, const RdmaAv *av,
                           IbdevAh *stale)
{
    Ibdev *ibdev = pd->ibdev;
    struct ibv_ah_attr attr;
    IbdevAh *ah;

    if (ibdev->ah_jobs >= (stale ? MAX_RENEWAL_JOBS : MAX_AH_JOBS)) {
        return -EAGAIN;
    }
    if (!ibdev_path(ibdev, &key->sgid, av, &attr)) {
        return -EINVAL;
    }
    ah = g_rc_box_new(IbdevAh);
    *ah = (IbdevAh) {
        .key = *key,
        .pd = g_rc_box_acquire(pd),
        .link.data = ah,
        .expires = RDMA_NEVER,
        .stale = stale ? g_rc_box_acquire(stale) : NULL,
        .job = { resolve, on_resolved },
        .attr = attr,
    };
    ibdev_job_start(&ibdev->workers, &ah->job);
    ibdev->ah_jobs++;
    g_queue_push_tail_link(&pd->paths_by_age, &ah->link);
    g_tree_replace(pd->paths, &ah->key, g_rc_box_acquire(ah));
    if (pd->paths_by_age.length > MAX_CACHED_PATHS) {
        const IbdevAh *oldest = g_queue_peek_head(&pd->paths_by_age);

        g_tree_remove(pd->paths, &oldest->key);
    }
    return -EINPROGRESS;
}

int ibdev_ah_find(const RdmaPd *pd, const RdmaAv *av, IbdevAh **ah)
{
    const RdmaGid *sgid = rdma_port_source(&pd->obj.dev->port, av);
    IbdevPd *twin = pd->obj.transport;
    PathKey key = {
        .dgid = av->dgid,
        .flow_label = av->flow_label,
        .sl = av->sl,
        .hop_limit = av->hop_limit,
        .traffic_class = av->traffic_class,
    };
    IbdevAh *found;
    int ret;

    if (!sgid) {
        return -EINVAL;
    }
    key.sgid = *sgid;
    found = g_tree_lookup(twin->paths, &key);
    if (found && found->expires == RDMA_NEVER) {
        *ah = found->stale;
        return *ah ? 0 : -EINPROGRESS;
    }
    *ah = found && found->host ? found : NULL;
    if (found && found->expires > pd->obj.dev->now) {
        return *ah ? 0 : -EHOSTUNREACH;
    }
    ret = start_resolving(twin, &key, av, *ah);
    return *ah && ret != -EINVAL ? 0 : ret;
}

struct ibv_ah *ibdev_ah_host(const IbdevAh *ah)
{
    return ah->host;
}
