/*
 * Messages between fabric peers.
 *
 * Wake-ups use the socket too.  An eventfd would be a little faster, but a peer
 * that shares one can make our writes to it block.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/socket.h>

#include "fabric.h"

/* More wake-ups than this are never in flight. */
#define MAX_CREDIT 1024

typedef union FdControl {
    struct cmsghdr header;
    uint8_t space[CMSG_SPACE(sizeof(int))];
} FdControl;

void fabric_trace(const char *what, const RdmaMac *mac, const char *why)
{
    if (rdma_trace_link_enabled()) {
        g_autofree char *peer = rdma_mac_text(mac);
        g_autofree char *detail = g_strconcat(peer, ": ", why, NULL);

        rdma_trace_link(what, detail);
    }
}

static RdmaPoller *poller_of(const FabricChannel *channel)
{
    return &channel->fabric->link->poller;
}

void fabric_channel_init(FabricChannel *channel, Fabric *fabric, LinkRing *ring,
                         RdmaCallback *ready, void *opaque)
{
    channel->fabric = fabric;
    channel->ring = ring;
    rdma_watch_init(&channel->watch, ready, opaque);
}

bool fabric_channel_open(FabricChannel *channel, int fd)
{
    channel->frames_spent = 0;
    channel->idle_messages = (RdmaRate) { 0 };
    return rdma_watch_open(poller_of(channel), &channel->watch, fd);
}

void fabric_channel_close(FabricChannel *channel)
{
    rdma_watch_close(poller_of(channel), &channel->watch);
}

bool fabric_channel_send(FabricChannel *channel, FabricMessage *msg, int fd)
{
    struct iovec iov = { .iov_base = msg, .iov_len = sizeof(*msg) };
    struct msghdr header = { .msg_iov = &iov, .msg_iovlen = 1 };
    FdControl control = { .space = { 0 } };

    msg->magic = FABRIC_MAGIC;
    msg->version = FABRIC_VERSION;
    if (fd >= 0) {
        control.header.cmsg_len = CMSG_LEN(sizeof(fd));
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
        header.msg_control = &control;
        header.msg_controllen = sizeof(control);
    }
    return sendmsg(channel->watch.fd, &header, MSG_DONTWAIT | MSG_NOSIGNAL) ==
           sizeof(*msg);
}

void fabric_channel_wake(FabricChannel *channel)
{
    /* If this fails, the peer has gone, or has messages to wake it already. */
    if (channel->watch.fd >= 0) {
        fabric_channel_send(channel, &(FabricMessage) { .type = FABRIC_WAKE },
                            -1);
    }
}

static bool message_is_allowed(FabricChannel *channel)
{
    uint32_t credit = channel->ring->frames - channel->frames_spent;

    if (credit) {
        channel->frames_spent += credit - MIN(credit, MAX_CREDIT) + 1;
        return true;
    }
    return link_rate_allows(channel->fabric->link, &channel->idle_messages,
                            FABRIC_IDLE_MESSAGE_RATE);
}

FabricRead fabric_channel_read(FabricChannel *channel, FabricMessage *msg,
                               int *fd)
{
    struct iovec iov = { .iov_base = msg, .iov_len = sizeof(*msg) };
    struct msghdr header = { .msg_iov = &iov, .msg_iovlen = 1 };
    FdControl control = { .space = { 0 } };
    ssize_t len;

    /* The kernel closes the descriptors that we leave no room for. */
    if (fd) {
        *fd = -1;
        header.msg_control = &control;
        header.msg_controllen = CMSG_LEN(sizeof(*fd));
    }
    len = recvmsg(channel->watch.fd, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (len < 0) {
        return errno == EAGAIN ? FABRIC_READ_NOTHING : FABRIC_READ_END;
    }
    if (fd && control.header.cmsg_type == SCM_RIGHTS &&
        control.header.cmsg_len == CMSG_LEN(sizeof(*fd))) {
        memcpy(fd, CMSG_DATA(&control.header), sizeof(*fd));
    }
    if (!len) {
        return FABRIC_READ_END;
    }
    if (len != sizeof(*msg) || header.msg_flags & (MSG_TRUNC | MSG_CTRUNC) ||
        msg->magic != FABRIC_MAGIC || msg->version != FABRIC_VERSION ||
        !message_is_allowed(channel)) {
        return FABRIC_READ_GARBAGE;
    }
    return FABRIC_READ_MESSAGE;
}
