/*
 * The device's connection to rdmacm-mux.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/epoll.h>
#include <sys/socket.h>

#include "internal.h"

/* For each dispatch.  What is left keeps the descriptor readable. */
#define MAX_MESSAGES 64

void verbs_mux_watch(Verbs *verbs)
{
    uint32_t events = EPOLLIN | (verbs->mux_blocked ? EPOLLOUT : 0);

    if (verbs->mux) {
        verbs_watch(verbs, verbs->mux_fd, verbs->running ? events : 0);
    }
}

static void disconnect(Verbs *verbs)
{
    if (verbs->mux) {
        verbs_watch(verbs, verbs->mux_fd, 0);
        g_clear_pointer(&verbs->mux, rdma_mux_stream_free);
    }
}

/* Whoever made the connection sees it end, and makes a new one. */
static void hang_up(Verbs *verbs)
{
    shutdown(verbs->mux_fd, SHUT_RDWR);
    disconnect(verbs);
}

static void flush(Verbs *verbs)
{
    bool blocked = rdma_mux_stream_flush(verbs->mux);

    if (blocked != verbs->mux_blocked) {
        verbs->mux_blocked = blocked;
        verbs_mux_watch(verbs);
    }
}

bool verbs_mux_send(Verbs *verbs, const RdmaMuxMessage *msg)
{
    if (!verbs->mux || !rdma_mux_stream_write(verbs->mux, msg)) {
        return false;
    }
    flush(verbs);
    return true;
}

void verbs_mux_announce(Verbs *verbs, RdmaMuxType type, const RdmaGid *gid)
{
    RdmaMuxMessage msg = rdma_mux_message(type, gid);

    /* This must not be lost, and a new connection starts from a clean slate. */
    if (verbs->mux && !verbs_mux_send(verbs, &msg)) {
        hang_up(verbs);
    }
}

void verbs_set_mux(Verbs *verbs, int fd)
{
    const RdmaPort *port = &verbs->dev->port;

    disconnect(verbs);
    if (fd < 0) {
        return;
    }
    verbs->mux = rdma_mux_stream_new(fd);
    verbs->mux_fd = fd;
    verbs->mux_blocked = false;
    verbs_mux_watch(verbs);
    for (uint32_t i = 0; i < port->gid_end; i++) {
        if (rdma_port_gid(port, i) &&
            verbs_subnets_contain(&verbs->subnets, &port->gids[i])) {
            verbs_mux_announce(verbs, RDMA_MUX_CLAIM, &port->gids[i]);
        }
    }
}

static int on_message(Verbs *verbs, const RdmaMuxMessage *msg)
{
    RdmaGidText address;

    switch (msg->type) {
    case RDMA_MUX_MAD:
        verbs->dev->counters[RDMA_RX_MUX_MADS]++;
        verbs_gsi_receive(verbs, msg);
        return 0;
    case RDMA_MUX_NOT_OWNER:
        address = rdma_gid_text(&msg->local);
        rdma_host_warning("another guest of rdmacm-mux has the address %s; "
                          "give this one its own", address.text);
        return 0;
    case RDMA_MUX_NOT_ON_PORT:
        verbs_warn_missing_gid(verbs, &msg->local);
        return 0;
    default:
        return -EPROTO;
    }
}

void verbs_mux_dispatch(Verbs *verbs)
{
    RdmaMuxMessage msg;
    int ret = 0;

    flush(verbs);
    for (int i = 0; i < MAX_MESSAGES && !ret; i++) {
        ret = rdma_mux_stream_read(verbs->mux, &msg) ?: on_message(verbs, &msg);
    }
    if (ret == -EPROTO) {
        rdma_host_warning("mad-chardev= does not lead to this version of "
                          "rdmacm-mux");
    }
    if (ret && ret != -EAGAIN) {
        hang_up(verbs);
    }
}
