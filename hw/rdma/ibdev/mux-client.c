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

void ibdev_mux_watch(Ibdev *ibdev)
{
    uint32_t events = EPOLLIN | (ibdev->mux_blocked ? EPOLLOUT : 0);

    if (ibdev->mux) {
        ibdev_watch(ibdev, ibdev->mux_fd, ibdev->running ? events : 0);
    }
}

static void disconnect(Ibdev *ibdev)
{
    if (ibdev->mux) {
        ibdev_watch(ibdev, ibdev->mux_fd, 0);
        g_clear_pointer(&ibdev->mux, rdma_mux_stream_free);
    }
}

/* Whoever made the connection sees it end, and makes a new one. */
static void hang_up(Ibdev *ibdev)
{
    shutdown(ibdev->mux_fd, SHUT_RDWR);
    disconnect(ibdev);
}

static void flush(Ibdev *ibdev)
{
    bool blocked = rdma_mux_stream_flush(ibdev->mux);

    if (blocked != ibdev->mux_blocked) {
        ibdev->mux_blocked = blocked;
        ibdev_mux_watch(ibdev);
    }
}

bool ibdev_mux_send(Ibdev *ibdev, const RdmaMuxMessage *msg)
{
    if (!ibdev->mux || !rdma_mux_stream_write(ibdev->mux, msg)) {
        return false;
    }
    flush(ibdev);
    return true;
}

void ibdev_mux_announce(Ibdev *ibdev, RdmaMuxType type, const RdmaGid *gid)
{
    RdmaMuxMessage msg = rdma_mux_message(type, gid);

    /* This must not be lost, and a new connection starts from a clean slate. */
    if (ibdev->mux && !ibdev_mux_send(ibdev, &msg)) {
        hang_up(ibdev);
    }
}

void ibdev_set_mux(Ibdev *ibdev, int fd)
{
    const RdmaPort *port = &ibdev->dev->port;

    disconnect(ibdev);
    if (fd < 0) {
        return;
    }
    ibdev->mux = rdma_mux_stream_new(fd);
    ibdev->mux_fd = fd;
    ibdev->mux_blocked = false;
    ibdev_mux_watch(ibdev);
    for (uint32_t i = 0; i < port->gid_end; i++) {
        if (rdma_port_gid(port, i) &&
            ibdev_subnets_contain(&ibdev->subnets, &port->gids[i])) {
            ibdev_mux_announce(ibdev, RDMA_MUX_CLAIM, &port->gids[i]);
        }
    }
}

static int on_message(Ibdev *ibdev, const RdmaMuxMessage *msg)
{
    RdmaGidText address;

    switch (msg->type) {
    case RDMA_MUX_MAD:
        ibdev->dev->counters[RDMA_RX_MUX_MADS]++;
        ibdev_gsi_receive(ibdev, msg);
        return 0;
    case RDMA_MUX_NOT_OWNER:
        address = rdma_gid_text(&msg->local);
        rdma_host_warning("another guest of rdmacm-mux has the address %s; "
                          "give this one its own", address.text);
        return 0;
    case RDMA_MUX_NOT_ON_PORT:
        ibdev_warn_missing_gid(ibdev, &msg->local);
        return 0;
    default:
        return -EPROTO;
    }
}

void ibdev_mux_dispatch(Ibdev *ibdev)
{
    RdmaMuxMessage msg;
    int ret = 0;

    flush(ibdev);
    for (int i = 0; i < MAX_MESSAGES && !ret; i++) {
        ret = rdma_mux_stream_read(ibdev->mux, &msg) ?: on_message(ibdev, &msg);
    }
    if (ret == -EPROTO) {
        rdma_host_warning("mad-chardev= does not lead to this version of "
                          "rdmacm-mux");
    }
    if (ret && ret != -EAGAIN) {
        hang_up(ibdev);
    }
}
