/*
 * The wire as a raw socket on a host interface.
 *
 * Frames arrive in a ring that is shared with the kernel, so a polling guest
 * finds them with no system call.  They leave in batches.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/rtnetlink.h>
#include <linux/virtio_net.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "internal.h"
#include "socket-filter.h"

/* A slot holds the kernel's header and one frame.  Blocks hold slots. */
#define SLOT_SIZE (4 * RDMA_KIB + 256)
#define BLOCK_SIZE (64 * RDMA_KIB)
#define BLOCK_COUNT 64U
#define SLOTS_PER_BLOCK (BLOCK_SIZE / SLOT_SIZE)
#define SLOT_COUNT (SLOTS_PER_BLOCK * BLOCK_COUNT)
#define RX_RING_SIZE ((size_t)BLOCK_SIZE * BLOCK_COUNT)

#define SEND_BATCH 64
/*
 * Unless a virtio-net header tells it where to split a frame, the kernel takes
 * 8 KiB for a full one.  Split here, the rest fits one page.
 */
#define LINEAR_BYTES 128

G_STATIC_ASSERT(SLOT_SIZE >= TPACKET_ALIGN(TPACKET2_HDRLEN + 16) +
                             sizeof(struct virtio_net_hdr) + LINK_TAG_SIZE +
                             ROCE_MAX_FRAME);

struct LinkSocket {
    RdmaLink *link;
    char *interface;        /* NULL if only a bound descriptor was given */
    int ifindex;
    GArray *macs;           /* of RdmaMac: all that the guest goes by */
    RdmaWatch watch;
    RdmaWatch interfaces;   /* tells when one is made anew */
    bool congested;
    uint8_t *rx_ring;
    uint32_t next_slot;     /* also read without the lock */
};

static struct tpacket2_hdr *current_slot(const LinkSocket *sock)
{
    size_t index = rdma_load_relaxed(&sock->next_slot);

    return (void *)(sock->rx_ring + index / SLOTS_PER_BLOCK * BLOCK_SIZE +
                    index % SLOTS_PER_BLOCK * SLOT_SIZE);
}

static bool socket_has_data(const RdmaLink *link)
{
    return rdma_load_acquire(&current_slot(link->socket)->tp_status) &
           TP_STATUS_USER;
}

static void count_overruns(LinkSocket *sock)
{
    struct tpacket_stats stats;
    socklen_t len = sizeof(stats);

    if (!getsockopt(sock->watch.fd, SOL_PACKET, PACKET_STATISTICS, &stats,
                    &len) && stats.tp_drops) {
        link_drop(sock->link, RDMA_DROP_QUEUE_FULL, stats.tp_drops);
    }
}

static uint16_t vlan_of(const struct tpacket2_hdr *slot)
{
    return slot->tp_status & TP_STATUS_VLAN_VALID ?
           link_tag_vlan(0, slot->tp_vlan_tpid, slot->tp_vlan_tci) : 0;
}

static void socket_receive(RdmaLink *link, int *budget)
{
    LinkSocket *sock = link->socket;
    bool overrun = false;

    while (*budget > 0 && socket_has_data(link)) {
        struct tpacket2_hdr *slot = current_slot(sock);
        const uint8_t *frame = (uint8_t *)slot + slot->tp_mac;

        link_socket_input(link, frame, slot->tp_snaplen, vlan_of(slot));
        *budget -= roce_frame_cost(slot->tp_snaplen);
        overrun |= slot->tp_status & TP_STATUS_LOSING;
        rdma_store_release(&slot->tp_status, TP_STATUS_KERNEL);
        rdma_store_relaxed(&sock->next_slot,
                           (sock->next_slot + 1) % SLOT_COUNT);
    }
    if (overrun) {
        count_overruns(sock);
    }
}

static void set_congested(LinkSocket *sock, bool congested)
{
    sock->congested = congested;
    rdma_watch_set_events(&sock->link->poller, &sock->watch,
                          congested ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

static RdmaCounter send_failure(int cause)
{
    switch (cause) {
    case ENETDOWN:
    case ENXIO:
    case ENODEV:
        return RDMA_DROP_LINK_DOWN;
    case EMSGSIZE:
        rdma_host_warning("RoCE frames are too long for the host interface; "
                          "raise its MTU to the guest's");
        return RDMA_DROP_OVER_MTU;
    default:
        return RDMA_DROP_QUEUE_FULL;
    }
}

/* Returns how many frames have left the queue. */
static int send_batch(LinkSocket *sock)
{
    static const struct virtio_net_hdr whole;
    static const struct virtio_net_hdr split = { .hdr_len = LINEAR_BYTES };
    RDMA_UNINITIALIZED struct mmsghdr messages[SEND_BATCH];
    RDMA_UNINITIALIZED struct iovec iov[SEND_BATCH][2];
    LinkRing ahead = sock->link->wire_queue;
    int count, sent;
    LinkSlot slot;

    for (count = 0; count < SEND_BATCH; count++) {
        const uint8_t *frame = link_ring_peek(&ahead, &slot);

        if (!frame) {
            break;
        }
        iov[count][0] = (struct iovec) {
            (void *)(slot.len > LINEAR_BYTES ? &split : &whole), sizeof(whole)
        };
        iov[count][1] = (struct iovec) { (void *)frame, slot.len };
        messages[count] = (struct mmsghdr) {
            .msg_hdr = { .msg_iov = iov[count], .msg_iovlen = 2 },
        };
        link_ring_consume(&ahead, &slot);
    }
    sent = sendmmsg(sock->watch.fd, messages, count, MSG_DONTWAIT);
    if (sent >= 0) {
        return sent;
    }
    if (errno == EAGAIN) {
        set_congested(sock, true);
        return 0;
    }
    link_drop(sock->link, send_failure(errno), 1);
    return 1;
}

static void socket_transmit(RdmaLink *link)
{
    while (!link->socket->congested && link_ring_has_data(&link->wire_queue)) {
        for (int gone = send_batch(link->socket); gone; gone--) {
            link_ring_skip(&link->wire_queue);
        }
        link_ring_release(&link->wire_queue);
    }
}

static int get_option(int fd, int option)
{
    int value;
    socklen_t len = sizeof(value);

    return getsockopt(fd, SOL_SOCKET, option, &value, &len) ? -1 : value;
}

static void socket_ready(void *opaque)
{
    LinkSocket *sock = opaque;
    int budget = SLOT_COUNT;

    if (sock->congested) {
        set_congested(sock, false);
    }
    if (!socket_has_data(sock->link)) {
        /* Reading the error clears it.  The kernel resumes by itself. */
        if (get_option(sock->watch.fd, SO_ERROR) == ENETDOWN) {
            rdma_trace_link("raw socket", "its interface went down");
        }
    } else if (!sock->link->running) {
        socket_receive(sock->link, &budget);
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

static bool map_rx_ring(LinkSocket *sock)
{
    const int version = TPACKET_V2, on = 1;
    const struct tpacket_req layout = {
        .tp_block_size = BLOCK_SIZE,
        .tp_block_nr = BLOCK_COUNT,
        .tp_frame_size = SLOT_SIZE,
        .tp_frame_nr = SLOT_COUNT,
    };
    int fd = sock->watch.fd;
    void *ring;

    if (setsockopt(fd, SOL_PACKET, PACKET_VERSION, &version, sizeof(version)) ||
        setsockopt(fd, SOL_PACKET, PACKET_VNET_HDR, &on, sizeof(on)) ||
        setsockopt(fd, SOL_PACKET, PACKET_RX_RING, &layout, sizeof(layout))) {
        return false;
    }
    ring = mmap(NULL, RX_RING_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    sock->rx_ring = ring == MAP_FAILED ? NULL : ring;
    return sock->rx_ring;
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
            return link_fail(error, "netdev=%s needs a raw socket; give QEMU "
                             "CAP_NET_RAW, or pass one with socket-fd=",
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

    if (sock->rx_ring) {
        munmap(sock->rx_ring, RX_RING_SIZE);
    }
    rdma_watch_close(&link->poller, &sock->watch);
    rdma_watch_close(&link->poller, &sock->interfaces);
    g_array_unref(sock->macs);
    g_free(sock->interface);
    g_free(sock);
}

/* The bridge hands the tap a copy of each frame that the socket gets. */
static void socket_netdev_input(RdmaLink *link, const RoceFrame *frame)
{
    link->client.counters[RDMA_NETDEV_COPIES]++;
}

static bool socket_netdev_pending(const RdmaLink *link)
{
    return false;
}

static const LinkWireOps socket_ops = {
    .tx_packets = RDMA_TX_SOCKET_PACKETS,
    .transmit = socket_transmit,
    .receive = socket_receive,
    .netdev_input = socket_netdev_input,
    .addresses_changed = socket_addresses_changed,
    .close = socket_close,
    .has_data = socket_has_data,
    .netdev_pending = socket_netdev_pending,
};

bool link_socket_open(RdmaLink *link, const char *interface, int fd,
                      GError **error)
{
    LinkSocket *sock = g_new0(LinkSocket, 1);
    int ifindex = interface ? (int)if_nametoindex(interface) : 0;

    link->wire = &socket_ops;
    link->socket = sock;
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
    if (!map_rx_ring(sock)) {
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
