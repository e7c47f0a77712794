/*
 * A link's life, and its face towards the event loop and the transport.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "discovery.h"
#include "fabric/fabric.h"

enum { INPUT_FABRIC, INPUT_LOOPBACK, INPUT_WIRE, INPUT_COUNT };

static RdmaLink *link_of(RdmaBackend *backend)
{
    return rdma_container_of(backend, RdmaLink, backend);
}

static bool link_receive(RoceLink *roce, int budget)
{
    RdmaLink *link = rdma_container_of(roce, RdmaLink, roce);

    /* The input that spends the budget comes last the next time. */
    for (int i = 0; i < INPUT_COUNT && budget > 0; i++) {
        if (link->first_input == INPUT_WIRE) {
            link->wire->receive(link, &budget);
        } else if (link->first_input == INPUT_LOOPBACK) {
            /* We are the writer too, and the next flush sees the room. */
            while (budget > 0 && link_ring_has_data(&link->loopback)) {
                link_receive_ring(link, &link->loopback, NULL, 0, NULL,
                                  &budget);
            }
        } else if (link->fabric) {
            fabric_receive(link->fabric, &budget);
        }
        link->first_input = (link->first_input + 1) % INPUT_COUNT;
    }
    return budget <= 0;
}

static void link_dispatch(RdmaBackend *backend)
{
    RdmaLink *link = link_of(backend);

    rdma_poller_dispatch(&link->poller);
    link_transmit(link);
}

static void link_set_running(RdmaBackend *backend, bool running)
{
    RdmaLink *link = link_of(backend);

    rdma_store_relaxed(&link->running, running);
    if (!running) {
        link_loans_end(link, UINT64_MAX);
        /* The VM may resume from a snapshot that these frames postdate. */
        link_lanes_publish(link);
        link_discard_ring(link, &link->loopback, RDMA_DROP_STOPPED);
        if (link->faults) {
            link_faults_discard(link->faults, RDMA_DROP_STOPPED);
        }
    }
    rdma_link_port_changed(link);
    if (running) {
        link_announce(link);
    }
}

static bool link_has_work(RdmaBackend *backend)
{
    RdmaLink *link = link_of(backend);

    return rdma_load_relaxed(&link->running) &&
           ((link->fabric && fabric_has_data(link->fabric)) ||
            link_ring_has_data(&link->loopback) ||
            link->wire->has_data(link) || link_lanes_have_work(link));
}

static void link_want_wakeups(RdmaBackend *backend, bool want)
{
    RdmaLink *link = link_of(backend);

    link_ring_ask(&link->loopback.header->wake_reader, want);
    if (link->fabric) {
        fabric_want_wakeups(link->fabric, want);
    }
    link_lanes_want_wakeups(link, want);
}

static bool link_open(RdmaLink *link, const RdmaLinkConfig *config,
                      GError **error)
{
    if (!rdma_poller_init(&link->poller)) {
        return link_fail(error, "cannot make the link's descriptors");
    }
    link->backend.fd = link->poller.fd;
    link_lanes_init(link);
    link_announce_init(link);
    link->snooping = link_snooping_new(link);

    if ((config->interface || config->socket_fd >= 0) &&
        !link_socket_open(link, config, error)) {
        return false;
    }
    return link_discovery_open(link, error) &&
           link_queue_map(&link->lanes[LINK_LANE_LOOPBACK], &link->loopback,
                          LINK_RING_SIZE, error) &&
           link_queue_map(&link->lanes[LINK_LANE_WIRE], &link->wire_queue,
                          LINK_RING_SIZE, error) &&
           (!config->fabric_dir ||
            fabric_open(link, config->fabric_dir, error)) &&
           rdma_link_set_capture(link, config->pcap_path, error);
}

RdmaLink *rdma_link_new(RoceLinkClient client, const RdmaLinkConfig *config,
                        GError **error)
{
    RdmaLink *link = g_new0(RdmaLink, 1);

    link->client = client;
    link->share_ram = config->share_ram;
    link->wire = &link_netdev_ops;
    link->roce = (RoceLink) {
        .route = link_route,
        .reserve = link_reserve,
        .commit = link_commit,
        .lend = link_commit_loan,
        .reclaim = link_reclaim,
        .flush = link_flush,
        .receive = link_receive,
        .listen = link_listen,
    };
    link->backend = (RdmaBackend) {
        .dispatch = link_dispatch,
        .set_running = link_set_running,
        .has_work = link_has_work,
        .want_wakeups = link_want_wakeups,
    };
    if (!link_open(link, config, error)) {
        rdma_link_free(link);
        return NULL;
    }
    rdma_link_port_changed(link);
    return link;
}

void rdma_link_free(RdmaLink *link)
{
    if (!link) {
        return;
    }
    link_loans_end(link, UINT64_MAX);
    g_clear_pointer(&link->fabric, fabric_free);
    link->wire->close(link);
    g_clear_pointer(&link->faults, link_faults_free);
    g_clear_pointer(&link->snooping, link_snooping_free);
    g_clear_pointer(&link->discovery, link_discovery_free);
    rdma_link_set_capture(link, NULL, NULL);
    for (unsigned lane = 0; lane < ROCE_MAX_LANES; lane++) {
        link_ring_unmap(&link->lanes[lane]);
    }
    rdma_poller_cleanup(&link->poller);
    g_free(link);
}

RoceLink *rdma_link_roce(RdmaLink *link)
{
    return &link->roce;
}

RdmaBackend *rdma_link_backend(RdmaLink *link)
{
    return &link->backend;
}

void rdma_link_set_ram(RdmaLink *link, const int *fds, unsigned count)
{
    link_loans_end(link, UINT64_MAX);
    if (!link->share_ram || !link->fabric ||
        (count == link->ram_count &&
         !memcmp(link->ram_fds, fds, count * sizeof(*fds)))) {
        return;
    }
    /* A connection's files never change, and peers must let go of ours. */
    fabric_receivers_close(link->fabric, "our RAM has changed");
    g_assert(count <= RDMA_LINK_MAX_RAM_FILES);
    memcpy(link->ram_fds, fds, count * sizeof(*fds));
    link->ram_count = count;
}

void rdma_link_port_changed(RdmaLink *link)
{
    RdmaCounter closed = link_check_open(link);

    if (closed) {
        link_lanes_publish(link);
        link_discard_ring(link, &link->wire_queue, closed);
    }
    link_snooping_port_changed(link->snooping);
    if (link->fabric) {
        fabric_port_changed(link->fabric);
    }
    link_addresses_changed(link);
}
