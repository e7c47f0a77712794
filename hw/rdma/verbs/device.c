/*
 * The host-device transport as a whole: set-up, limits and its operations.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/auxv.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

#include "internal.h"

/* The most work that one QP does before the next has its turn. */
#define TURN 64

int verbs_refused(const Verbs *verbs, const char *action, int err)
{
    g_autofree char *hint = NULL;
    struct rlimit limit;

    if (err == ENOMEM && !getrlimit(RLIMIT_MEMLOCK, &limit) &&
        limit.rlim_cur != RLIM_INFINITY) {
        hint = g_strdup_printf("; this process may lock only %" PRIu64 " KiB: "
                               "raise that with `ulimit -l`, LimitMEMLOCK= or "
                               "libvirt's <hard_limit>",
                               (uint64_t)limit.rlim_cur / RDMA_KIB);
    }
    rdma_host_warning("%s cannot %s: %s%s", verbs->port.device, action,
                      g_strerror(err), hint ?: "");
    return err ? -err : -EIO;
}

void verbs_warn_missing_gid(const Verbs *verbs, const RdmaGid *gid)
{
    g_autofree char *text = rdma_host_port_explain_missing(&verbs->port, gid);

    rdma_host_warning("%s", text);
}

static int pd_create(RdmaPd *pd)
{
    Verbs *verbs = verbs_of(&pd->obj);
    VerbsPd twin = { .host = ibv_alloc_pd(verbs->port.context) };

    if (!twin.host) {
        return verbs_refused(verbs, "make a PD", errno);
    }
    twin.paths = verbs_path_cache_new();
    pd->obj.transport = g_memdup2(&twin, sizeof(twin));
    return 0;
}

static void pd_destroy(VerbsPd *twin)
{
    g_tree_unref(twin->paths);
    ibv_dealloc_pd(twin->host);
    g_free(twin);
}

static int create(RdmaObject *obj)
{
    switch (obj->kind) {
    case RDMA_KIND_PD:
        return pd_create((RdmaPd *)obj);
    case RDMA_KIND_MR:
        return verbs_mr_create((RdmaMr *)obj);
    case RDMA_KIND_SRQ:
        return verbs_srq_create((RdmaSrq *)obj);
    case RDMA_KIND_QP:
        return verbs_qp_create((RdmaQp *)obj);
    default:
        return 0;
    }
}

static void destroy(RdmaObject *obj)
{
    if (!obj->transport) {
        return;
    }
    switch (obj->kind) {
    case RDMA_KIND_PD:
        pd_destroy(obj->transport);
        break;
    case RDMA_KIND_MR:
        verbs_mr_destroy(obj->transport);
        break;
    case RDMA_KIND_SRQ:
        verbs_srq_destroy(obj->transport);
        break;
    case RDMA_KIND_QP:
        verbs_qp_destroy((RdmaQp *)obj);
        break;
    default:
        break;
    }
}

static bool gid_is_elsewhere(const RdmaPort *port, uint32_t index)
{
    for (uint32_t i = 0; i < port->gid_end; i++) {
        if (i != index && rdma_gid_equal(&port->gids[i], &port->gids[index])) {
            return true;
        }
    }
    return false;
}

/*
 * A guest has addresses that it never uses for RDMA, and the host's may come
 * later.  So every GID is accepted, and is checked when it is used.
 */
static int set_gid(RdmaDevice *dev, uint32_t index, const RdmaGid *gid)
{
    Verbs *verbs = dev->transport;
    const RdmaGid *old = rdma_port_gid(&dev->port, index);

    if (old && gid && rdma_gid_equal(old, gid)) {
        return 0;
    }
    if (old && verbs_subnets_contain(&verbs->subnets, old) &&
        !gid_is_elsewhere(&dev->port, index)) {
        verbs_mux_announce(verbs, RDMA_MUX_RELEASE, old);
        if (verbs->addresses) {
            verbs_addresses_remove(verbs->addresses, old);
        }
    }
    if (gid && verbs_subnets_contain(&verbs->subnets, gid) &&
        !rdma_port_has_gid(&dev->port, gid)) {
        verbs_mux_announce(verbs, RDMA_MUX_CLAIM, gid);
        if (verbs->addresses) {
            verbs_addresses_add(verbs->addresses, gid);
        }
    }
    return 0;
}

void verbs_schedule(RdmaQp *qp)
{
    VerbsQp *vqp = qp->obj.transport;

    if (!vqp->link.data) {
        vqp->link.data = vqp;
        g_queue_push_tail_link(&verbs_of(&qp->obj)->turns, &vqp->link);
    }
}

static bool run(RdmaDevice *dev, int budget)
{
    Verbs *verbs = dev->transport;

    while (budget > 0 && verbs->turns.length) {
        GList *link = g_queue_pop_head_link(&verbs->turns);
        VerbsQp *vqp = g_steal_pointer(&link->data);
        int share = MIN(budget, TURN);
        int done = vqp->host ? verbs_qp_run(vqp, share)
                             : verbs_gsi_run(vqp->guest, share);

        if (done >= share) {
            verbs_schedule(vqp->guest);
        }
        budget -= MAX(done, 1);
    }
    return verbs->turns.length;
}

static int64_t deadline(RdmaDevice *dev)
{
    return RDMA_NEVER;
}

static const RdmaTransportOps verbs_ops = {
    .create = create,
    .destroy = destroy,
    .modify_qp = verbs_qp_modify,
    .qp_changed = verbs_qp_changed,
    .query_qp = verbs_qp_query,
    .modify_srq = verbs_srq_modify,
    .set_gid = set_gid,
    .attach = verbs_qp_attach,
    .post_send = verbs_schedule,
    .post_recv = verbs_post_recv,
    .post_srq = verbs_post_srq,
    .run = run,
    .deadline = deadline,
};

static bool make_sink(Verbs *verbs)
{
    verbs->sink_pd = ibv_alloc_pd(verbs->port.context);
    if (verbs->sink_pd) {
        verbs->sink = verbs_buffer_new(verbs->sink_pd, RDMA_PAGE_SIZE);
    }
    return verbs->sink;
}

static bool open_host(Verbs *verbs, const VerbsConfig *config, GError **error)
{
    if (getauxval(AT_PAGESZ) != RDMA_PAGE_SIZE) {
        g_set_error(error, RDMA_ERROR, ENOTSUP,
                    "a host device needs a host with 4 KiB pages");
        return false;
    }
    if (!rdma_host_port_open(&verbs->port, config->device, config->port,
                             config->interface, error)) {
        return false;
    }
    verbs->provider = verbs_provider_find(&verbs->port, error);
    if (!verbs->provider) {
        return false;
    }
    verbs->channel = ibv_create_comp_channel(verbs->port.context);
    if (!verbs->channel || !make_sink(verbs) ||
        ibv_query_device(verbs->port.context, &verbs->caps)) {
        g_set_error(error, RDMA_ERROR, errno, "cannot use RDMA device '%s': %s",
                    config->device, g_strerror(errno));
        return false;
    }
    verbs_refresh_port(verbs);
    if (!verbs_subnets_parse(&verbs->subnets, config->subnets, error)) {
        return false;
    }
    verbs->addresses = verbs_addresses_new(verbs->port.ifindex);
    if (verbs->addresses && !verbs->port.ifindex) {
        g_set_error(error, RDMA_ERROR, ENODEV,
                    "the host port has no GID that shows its interface; name "
                    "that with netdev=");
        return false;
    }
    return true;
}

Verbs *verbs_open(const VerbsConfig *config, GError **error)
{
    Verbs *verbs = g_new0(Verbs, 1);

    verbs->source.fd = -1;
    verbs->port_changed = config->port_changed;
    verbs->opaque = config->opaque;
    if (!open_host(verbs, config, error) || !verbs_source_init(verbs, error)) {
        verbs_close(verbs);
        return NULL;
    }
    if (verbs->addresses) {
        verbs_watch(verbs, verbs_addresses_fd(verbs->addresses), EPOLLIN);
    }
    return verbs;
}

void verbs_close(Verbs *verbs)
{
    g_clear_pointer(&verbs->mux, rdma_mux_stream_free);
    g_clear_pointer(&verbs->addresses, verbs_addresses_free);
    g_clear_pointer(&verbs->channel, ibv_destroy_comp_channel);
    g_clear_pointer(&verbs->sink, verbs_buffer_free);
    g_clear_pointer(&verbs->sink_pd, ibv_dealloc_pd);
    rdma_host_port_close(&verbs->port);
    if (verbs->source.fd >= 0) {
        close(verbs->source.fd);
    }
    g_free(verbs);
}

static void lower(uint32_t *limit, int64_t host)
{
    *limit = MIN(*limit, MAX(host, 0));
}

/* Guests round sizes up to a power of two after they have checked them. */
static void lower_pow2(uint32_t *limit, int host)
{
    lower(limit, 1U << (g_bit_storage(MAX(host, 1)) - 1));
}

void verbs_restrict(const Verbs *verbs, RdmaLimits *limits)
{
    const struct ibv_device_attr *caps = &verbs->caps;
    int sink = verbs->provider->scatters;

    /* Handle 0 is not used. */
    lower(&limits->handles[RDMA_KIND_QP], MIN(caps->max_qp, caps->max_cq) + 1L);
    lower(&limits->handles[RDMA_KIND_SRQ], caps->max_srq + 1L);
    /* A region has two twins, and the sink takes a region and a PD. */
    lower(&limits->handles[RDMA_KIND_MR], (caps->max_mr + 1L) / 2);
    lower(&limits->handles[RDMA_KIND_PD], caps->max_pd);

    /* One host CQ serves both queues of a QP. */
    lower_pow2(&limits->max_wr, MIN(caps->max_qp_wr, caps->max_cqe / 2));
    lower_pow2(&limits->max_sge, caps->max_sge - sink);
    if (caps->max_srq) {
        lower_pow2(&limits->max_wr, caps->max_srq_wr);
        lower_pow2(&limits->max_sge, caps->max_srq_sge - sink);
    }
    lower(&limits->max_rd_atomic, caps->max_qp_init_rd_atom);
    lower(&limits->max_dest_rd_atomic, caps->max_qp_rd_atom);
    limits->max_mr_size = MIN(limits->max_mr_size, caps->max_mr_size);
    limits->atomics = limits->atomics && caps->atomic_cap != IBV_ATOMIC_NONE;
    limits->fast_reg = false;
}

void verbs_attach(Verbs *verbs, RdmaDevice *dev)
{
    verbs->dev = dev;
    dev->transport = verbs;
    dev->transport_ops = &verbs_ops;
}

RdmaSource *verbs_source(Verbs *verbs)
{
    return &verbs->source;
}

void verbs_withdraw_addresses(Verbs *verbs)
{
    if (verbs->addresses) {
        verbs_addresses_remove_all(verbs->addresses);
    }
}
