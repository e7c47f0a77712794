/*
 * The wire as a raw socket: opening it, and keeping it on its host interface.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "socket.h"
#include "socket-filter.h"

/* How much a stopped device throws away at a time. */
#define STOPPED_BUDGET 1024

static int get_option(int fd, int option)
{
    int value;
    socklen_t len = sizeof(value);

    return getsockopt(fd, SOL_SOCKET, option, &value, &len) ? -1 : value;
}

static void socket_ready(void *opaque)
{
    LinkSocket *sock = opaque;
    int budget = STOPPED_BUDGET;

    if (sock->congested) {
        link_socket_set_congested(sock, false);
    }
    if (!link_socket_has_data(sock->link)) {
        /* Reading the error clears it.  The kernel resumes by itself. */
        if (get_option(sock->watch.fd, SO_ERROR) == ENETDOWN) {
            rdma_trace_link("raw socket", "its interface went down");
        }
    } else if (!sock->link->running) {
        link_socket_receive(sock->link, &budget);
    }
}

static void socket_addresses_changed(RdmaLink *link)
{
    LinkSocket *sock = link->socket;
    g_autoptr(GArray) old = sock->macs;

    sock->macs = link_socket_list_macs(link->client.port);
    if (old->len == sock->macs->len &&
        !memcmp(old->data, sock->macs->data, old->len * sizeof(RdmaMac))) {
        return;
    }
    /* The kernel counts, so a MAC on both lists is never without a listener. */
    if (!link_socket_listen(sock->watch.fd, sock->ifindex, sock->macs)) {
        rdma_host_warning("the raw socket cannot follow the guest's new MAC: "
                          "%s", g_strerror(errno));
    }
    link_socket_forget(sock->watch.fd, sock->ifindex, old);
}

static bool bind_interface(LinkSocket *sock, int ifindex)
{
    /* Only a socket for all protocols sees the frames of a bridge's port. */
    struct sockaddr_ll addr = {
        .sll_family = AF_PACKET,
        .sll_protocol = g_htons(ETH_P_ALL),
        .sll_ifindex = ifindex,
    };

    sock->ifindex = ifindex;
    return link_socket_listen(sock->watch.fd, ifindex, sock->macs) &&
           link_socket_listen_to_groups(sock->watch.fd, ifindex) &&
           !bind(sock->watch.fd, (struct sockaddr *)&addr, sizeof(addr));
}

static void interfaces_changed(void *opaque)
{
    LinkSocket *sock = opaque;
    int ifindex;

    recv(sock->interfaces.fd, NULL, 0, MSG_DONTWAIT);
    ifindex = (int)if_nametoindex(sock->interface);
    if (ifindex && ifindex != sock->ifindex && bind_interface(sock, ifindex)) {
        rdma_trace_link("raw socket", "its interface is back");
    }
}

static bool watch_interfaces(LinkSocket *sock)
{
    struct sockaddr_nl addr = {
        .nl_family = AF_NETLINK,
        .nl_groups = RTMGRP_LINK,
    };

    return rdma_watch_open(&sock->link->poller, &sock->interfaces,
                           socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC,
                                  NETLINK_ROUTE)) &&
           !bind(sock->interfaces.fd, (struct sockaddr *)&addr, sizeof(addr));
}

static struct sockaddr_ll bound_address(const LinkSocket *sock)
{
    struct sockaddr_ll addr = { 0 };
    socklen_t len = sizeof(addr);

    getsockname(sock->watch.fd, (struct sockaddr *)&addr, &len);
    return addr;
}

/* Takes over @fd, or makes a socket if that is -1. */
static bool take_socket(LinkSocket *sock, int fd, GError **error)
{
    if (fd < 0) {
        fd = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
        if (fd < 0) {
            return link_fail(error, "netdev=%s needs a raw socket; grant "
                             "CAP_NET_RAW, or pass QEMU one with socket-fd=",
                             sock->interface);
        }
    } else if (get_option(fd, SO_DOMAIN) != AF_PACKET ||
               get_option(fd, SO_TYPE) != SOCK_RAW) {
        /* A mistyped number may be one of QEMU's own, so leave it open. */
        g_set_error(error, RDMA_ERROR, EINVAL, "socket-fd must be an open "
                    "socket of family AF_PACKET and type SOCK_RAW");
        return false;
    }
    return rdma_watch_open(&sock->link->poller, &sock->watch, fd) ||
           link_fail(error, "cannot watch the raw socket");
}

static void socket_close(RdmaLink *link)
{
    LinkSocket *sock = link->socket;

    link_socket_unmap(sock);
    rdma_watch_close(&link->poller, &sock->watch);
    rdma_watch_close(&link->poller, &sock->interfaces);
    g_array_unref(sock->macs);
    g_free(sock->interface);
    g_free(sock);
}

static bool socket_netdev_pending(const RdmaLink *link)
{
    return false;
}

static const LinkWireOps socket_ops = {
    .tx_packets = RDMA_TX_SOCKET_PACKETS,
    .transmit = link_socket_transmit,
    .receive = link_socket_receive,
    .addresses_changed = socket_addresses_changed,
    .close = socket_close,
    .has_data = link_socket_has_data,
    .netdev_pending = socket_netdev_pending,
};

bool link_socket_open(RdmaLink *link, const RdmaLinkConfig *config,
                      GError **error)
{
    const char *interface = config->interface;
    int fd = config->socket_fd;
    LinkSocket *sock = g_new0(LinkSocket, 1);
    int ifindex = interface ? (int)if_nametoindex(interface) : 0;

    link->wire = &socket_ops;
    link->socket = sock;
    link->bundles = config->socket_bundles;
    sock->link = link;
    sock->interface = g_strdup(interface);
    sock->macs = link_socket_list_macs(link->client.port);
    rdma_watch_init(&sock->watch, socket_ready, sock);
    rdma_watch_init(&sock->interfaces, interfaces_changed, sock);

    if ((ifindex || fd >= 0) && !take_socket(sock, fd, error)) {
        return false;
    }
    if (interface && !ifindex) {
        g_set_error(error, RDMA_ERROR, ENODEV, "the host has no interface "
                    "'%s'; 'ip link' lists those that it has", interface);
        return false;
    }
    ifindex = interface ? ifindex : bound_address(sock).sll_ifindex;
    if (ifindex <= 0) {
        g_set_error(error, RDMA_ERROR, EINVAL, "socket-fd is not bound to an "
                    "interface; bind it, or name one with netdev=");
        return false;
    }
    if (!link_socket_map(sock)) {
        return link_fail(error, "cannot give the raw socket a receive ring; "
                         "each device needs a new socket of its own");
    }
    if (!bind_interface(sock, ifindex) ||
        bound_address(sock).sll_hatype != ARPHRD_ETHER) {
        g_set_error(error, RDMA_ERROR, EINVAL, "cannot receive Ethernet frames "
                    "on %s; choose an Ethernet interface",
                    interface ? interface : "the interface of socket-fd");
        return false;
    }
    return !interface || watch_interfaces(sock) ||
           link_fail(error, "cannot watch the host's interfaces");
}
