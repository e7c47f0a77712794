/*
 * The host-device transport as a whole: set-up, limits and its operations.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/auxv.h>

#include "internal.h"

/* The most work that one QP does before the next has its turn. */
#define TURN 64

static int create(RdmaObject *obj)
{
    switch (obj->kind) {
    case RDMA_KIND_PD:
        return ibdev_pd_create((RdmaPd *)obj);
    case RDMA_KIND_MR:
        return rdma_mr_is_window((RdmaMr *)obj) ?
               ibdev_window_create((RdmaMr *)obj) :
               ibdev_mr_create((RdmaMr *)obj);
    case RDMA_KIND_SRQ:
        return ibdev_srq_create((RdmaSrq *)obj);
    case RDMA_KIND_QP:
        return ibdev_qp_create((RdmaQp *)obj);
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
        ibdev_pd_destroy(obj->transport);
        break;
    case RDMA_KIND_MR:
        if (rdma_mr_is_window((RdmaMr *)obj)) {
            ibdev_window_close(obj->transport);
            g_free(obj->transport);
        } else {
            ibdev_mr_destroy((RdmaMr *)obj);
        }
        break;
    case RDMA_KIND_SRQ:
        ibdev_srq_destroy(obj->transport);
        break;
    case RDMA_KIND_QP:
        ibdev_qp_destroy(obj->transport);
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
    Ibdev *ibdev = dev->transport;
    const RdmaGid *old = rdma_port_gid(&dev->port, index);

    if (old && gid && rdma_gid_equal(old, gid)) {
        return 0;
    }
    if (old && ibdev_subnets_contain(&ibdev->subnets, old) &&
        !gid_is_elsewhere(&dev->port, index)) {
        ibdev_mux_announce(ibdev, RDMA_MUX_RELEASE, old);
        if (ibdev->addresses) {
            ibdev_addresses_remove(ibdev->addresses, old);
        }
    }
    if (gid && ibdev_subnets_contain(&ibdev->subnets, gid) &&
        !rdma_port_has_gid(&dev->port, gid)) {
        ibdev_mux_announce(ibdev, RDMA_MUX_CLAIM, gid);
        if (ibdev->addresses) {
            ibdev_addresses_add(ibdev->addresses, gid);
        }
    }
    return 0;
}

static bool run(RdmaDevice *dev, int budget)
{
    Ibdev *ibdev = dev->transport;

    while (budget > 0 && ibdev->runnable.length) {
        IbdevQp *twin = g_queue_peek_head(&ibdev->runnable);
        int share = MIN(budget, TURN);
        int done;

        ibdev_unschedule(twin);
        done = twin->host ? ibdev_qp_run(twin, share)
                          : ibdev_gsi_run(twin->guest, share);
        if (done >= share) {
            ibdev_schedule(twin->guest);
        }
        budget -= MAX(done, 1);
    }
    return ibdev->runnable.length;
}

static int64_t deadline(RdmaDevice *dev)
{
    return RDMA_NEVER;
}

static const RdmaTransportOps ibdev_ops = {
    .create = create,
    .destroy = destroy,
    .modify_qp = ibdev_qp_modify,
    .qp_changed = ibdev_qp_changed,
    .query_qp = ibdev_qp_query,
    .modify_srq = ibdev_srq_modify,
    .resize_srq = ibdev_srq_resize,
    .inherit = ibdev_mr_inherit,
    .set_gid = set_gid,
    .attach = ibdev_qp_attach,
    .post_send = ibdev_schedule,
    .post_recv = ibdev_post_recv,
    .post_srq = ibdev_post_srq,
    .run = run,
    .deadline = deadline,
};

static bool make_sink(Ibdev *ibdev)
{
    ibdev->sink_pd = ibv_alloc_pd(ibdev->port.context);
    if (ibdev->sink_pd) {
        ibdev->sink = ibdev_buffer_new(ibdev->sink_pd, RDMA_PAGE_SIZE);
    }
    return ibdev->sink;
}

static bool open_host(Ibdev *ibdev, const IbdevConfig *config, GError **error)
{
    if (getauxval(AT_PAGESZ) != RDMA_PAGE_SIZE) {
        g_set_error(error, RDMA_ERROR, ENOTSUP,
                    "a host device needs a host with 4 KiB pages");
        return false;
    }
    if (!rdma_host_port_open(&ibdev->port, config->device, config->port,
                             config->interface, error)) {
        return false;
    }
    ibdev->provider = ibdev_provider_find(&ibdev->port, error);
    if (!ibdev->provider) {
        return false;
    }
    ibdev->channel = ibv_create_comp_channel(ibdev->port.context);
    if (!ibdev->channel || !make_sink(ibdev) || !ibdev_backend_init(ibdev) ||
        !ibdev_probe(ibdev)) {
        g_set_error(error, RDMA_ERROR, errno, "cannot use RDMA device '%s': %s",
                    config->device, g_strerror(errno));
        return false;
    }
    ibdev_refresh_port(ibdev);
    if (!ibdev_subnets_parse(&ibdev->subnets, config->subnets, error)) {
        return false;
    }
    ibdev->addresses = ibdev_addresses_new(&ibdev->poller, ibdev->port.ifindex);
    if (ibdev->addresses && !ibdev->port.ifindex) {
        g_set_error(error, RDMA_ERROR, ENODEV,
                    "the host port has no GID that shows its interface; name "
                    "that with netdev=");
        return false;
    }
    return true;
}

Ibdev *ibdev_open(const IbdevConfig *config, GError **error)
{
    Ibdev *ibdev = g_new(Ibdev, 1);
    bool has_worker;

    *ibdev = (Ibdev) {
        .cq_watch.fd = -1,
        .async_watch.fd = -1,
        .mux.watch.fd = -1,
        .port_changed = config->port_changed,
        .opaque = config->opaque,
        .connecting = ibdev_connecting_new(),
        .windows = g_hash_table_new(NULL, NULL),
    };
    has_worker = ibdev_workers_init(&ibdev->workers, &ibdev->poller);
    if (!rdma_poller_init(&ibdev->poller)) {
        g_set_error(error, RDMA_ERROR, errno, "cannot wait for events: %s",
                    g_strerror(errno));
    } else if (!has_worker) {
        g_set_error(error, RDMA_ERROR, EAGAIN, "cannot start a thread");
    } else if (ibdev_mux_init(ibdev, config->mux_path, error) &&
               open_host(ibdev, config, error)) {
        return ibdev;
    }
    ibdev_close(ibdev);
    return NULL;
}

static void *close_host(void *opaque)
{
    Ibdev *ibdev = opaque;

    ibdev_workers_cleanup(&ibdev->workers);
    rdma_watch_close(&ibdev->poller, &ibdev->cq_watch);
    rdma_watch_close(&ibdev->poller, &ibdev->async_watch);
    rdma_poller_cleanup(&ibdev->poller);
    g_clear_pointer(&ibdev->channel, ibv_destroy_comp_channel);
    g_clear_pointer(&ibdev->sink, ibdev_buffer_free);
    g_clear_pointer(&ibdev->sink_pd, ibv_dealloc_pd);
    rdma_host_port_close(&ibdev->port);
    g_tree_unref(ibdev->connecting);
    g_hash_table_unref(ibdev->windows);
    g_free(ibdev);
    return NULL;
}

void ibdev_close(Ibdev *ibdev)
{
    GThread *closer = NULL;

    ibdev_mux_close(ibdev);
    g_clear_pointer(&ibdev->addresses, ibdev_addresses_free);
    /* A worker may wait for an absent peer.  It has nothing of the guest's. */
    if (ibdev->workers.jobs) {
        closer = ibdev_thread_new("ibdev-close", close_host, ibdev);
    }
    if (closer) {
        g_thread_unref(closer);
    } else {
        close_host(ibdev);
    }
}

void ibdev_attach(Ibdev *ibdev, RdmaDevice *dev)
{
    ibdev->dev = dev;
    dev->transport = ibdev;
    dev->transport_ops = &ibdev_ops;
    ibdev_mux_start(ibdev, ibdev_gsi_receive);
}

RdmaBackend *ibdev_backend(Ibdev *ibdev)
{
    return &ibdev->backend;
}

void ibdev_withdraw_addresses(Ibdev *ibdev)
{
    if (ibdev->addresses) {
        ibdev_addresses_remove_all(ibdev->addresses);
    }
}
