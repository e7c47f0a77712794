/*
 * The device's connection to rdmacm-mux.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/socket.h>

#include "internal.h"

/* For each dispatch.  What is left keeps the descriptor readable. */
#define MAX_MESSAGES 64
#define RECONNECT_INTERVAL RDMA_SECOND

void ibdev_mux_watch(Ibdev *ibdev)
{
    ibdev_watch_while_running(ibdev, &ibdev->mux.watch,
                              EPOLLIN | (ibdev->mux.blocked ? EPOLLOUT : 0));
}

void ibdev_mux_close(Ibdev *ibdev)
{
    g_clear_pointer(&ibdev->mux.stream, rdma_mux_stream_free);
    rdma_watch_close(&ibdev->poller, &ibdev->mux.watch);
}

static void reconnect_later(Ibdev *ibdev)
{
    ibdev_mux_close(ibdev);
    rdma_timer_advance(&ibdev->poller, &ibdev->mux.timer,
                       rdma_poller_now(&ibdev->poller) + RECONNECT_INTERVAL);
}

static void flush(Ibdev *ibdev)
{
    bool blocked = rdma_mux_stream_flush(ibdev->mux.stream);

    if (blocked != ibdev->mux.blocked) {
        ibdev->mux.blocked = blocked;
        ibdev_mux_watch(ibdev);
    }
}

bool ibdev_mux_send(Ibdev *ibdev, const RdmaMuxMessage *msg)
{
    if (!ibdev->mux.stream || !rdma_mux_stream_write(ibdev->mux.stream, msg)) {
        return false;
    }
    flush(ibdev);
    return true;
}

void ibdev_mux_announce(Ibdev *ibdev, RdmaMuxType type, const RdmaGid *gid)
{
    RdmaMuxMessage msg = rdma_mux_message(type, gid);

    /* This must not be lost, and a new connection starts from a clean slate. */
    if (ibdev->mux.stream && !ibdev_mux_send(ibdev, &msg)) {
        reconnect_later(ibdev);
    }
}

/* A Unix socket connects at once, or fails: EAGAIN if the backlog is full. */
static void try_connect(void *opaque)
{
    Ibdev *ibdev = opaque;
    IbdevMux *mux = &ibdev->mux;
    const RdmaPort *port = &ibdev->dev->port;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (!rdma_watch_open(&ibdev->poller, &mux->watch, fd) ||
        connect(fd, (struct sockaddr *)&mux->address, sizeof(mux->address))) {
        if (errno != mux->connect_errno) {
            mux->connect_errno = errno;
            rdma_host_warning("cannot connect to rdmacm-mux at %s: %s; trying "
                              "again each second", mux->address.sun_path,
                              g_strerror(errno));
        }
        reconnect_later(ibdev);
        return;
    }
    mux->stream = rdma_mux_stream_new(fd);
    mux->blocked = false;
    mux->connect_errno = 0;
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
        ibdev->mux.receive(ibdev, msg);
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

static void on_ready(void *opaque)
{
    Ibdev *ibdev = opaque;
    RdmaMuxMessage msg;
    int ret = 0;

    if (!ibdev->running) {
        /* Only a hang-up is reported then. */
        reconnect_later(ibdev);
        return;
    }
    flush(ibdev);
    for (int i = 0; i < MAX_MESSAGES && !ret; i++) {
        ret = rdma_mux_stream_read(ibdev->mux.stream, &msg) ?:
              on_message(ibdev, &msg);
    }
    if (ret == -EPROTO) {
        rdma_host_warning("mad-chardev= does not lead to this version of "
                          "rdmacm-mux");
    }
    if (ret && ret != -EAGAIN) {
        reconnect_later(ibdev);
    }
}

bool ibdev_mux_init(Ibdev *ibdev, const char *path, GError **error)
{
    IbdevMux *mux = &ibdev->mux;
    size_t room = sizeof(mux->address.sun_path);

    rdma_watch_init(&mux->watch, on_ready, ibdev);
    rdma_timer_init(&ibdev->poller, &mux->timer, try_connect, ibdev);
    mux->address.sun_family = AF_UNIX;
    if (path && g_strlcpy(mux->address.sun_path, path, room) >= room) {
        g_set_error(error, RDMA_ERROR, ENAMETOOLONG, "the path of rdmacm-mux's "
                    "socket has more than %zu bytes", room - 1);
        return false;
    }
    return true;
}

void ibdev_mux_start(Ibdev *ibdev, IbdevMadHandler *receive)
{
    ibdev->mux.receive = receive;
    if (ibdev->mux.address.sun_path[0]) {
        try_connect(ibdev);
    }
}
