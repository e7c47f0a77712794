/*
 * Frames through a raw socket.
 *
 * They arrive in a ring that is shared with the kernel, so a polling guest
 * finds them with no system call.  They leave in batches or bundles.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <linux/if_packet.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "socket.h"

/* A slot holds the kernel's header and one frame.  Blocks hold slots. */
#define SLOT_SIZE (4 * RDMA_KIB + 256)
#define BLOCK_SIZE (64 * RDMA_KIB)
#define BLOCK_COUNT 64U
#define SLOTS_PER_BLOCK (BLOCK_SIZE / SLOT_SIZE)
#define SLOT_COUNT (SLOTS_PER_BLOCK * BLOCK_COUNT)
#define RX_RING_SIZE ((size_t)BLOCK_SIZE * BLOCK_COUNT)

/* For bundles, which wait beside the ring.  The kernel doubles it. */
#define RX_QUEUE_SIZE (2 * RDMA_MIB)

#define SEND_BATCH 64
/*
 * Unless a virtio-net header tells it where to split a frame, the kernel takes
 * 8 KiB for a full one.  Split here, the rest fits one page.
 */
#define LINEAR_BYTES 128

G_STATIC_ASSERT(SLOT_SIZE >= TPACKET_ALIGN(TPACKET2_HDRLEN + 16) +
                             sizeof(RdmaVnetHeader) + LINK_TAG_SIZE +
                             ROCE_MAX_FRAME);

static struct tpacket2_hdr *current_slot(const LinkSocket *sock)
{
    size_t index = rdma_load_relaxed(&sock->next_slot);

    return (void *)(sock->rx_ring + index / SLOTS_PER_BLOCK * BLOCK_SIZE +
                    index % SLOTS_PER_BLOCK * SLOT_SIZE);
}

bool link_socket_has_data(const RdmaLink *link)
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

/* Returns the cost.  A frame that is too long for its slot is queued whole. */
static int receive_slot(LinkSocket *sock, struct tpacket2_hdr *slot)
{
    RdmaLink *link = sock->link;
    uint8_t *frame = (uint8_t *)slot + slot->tp_mac;
    size_t len = slot->tp_snaplen;
    RDMA_UNINITIALIZED RdmaSegments segments;
    RdmaVnetHeader vnet;
    int cost = 0;

    memcpy(&vnet, frame - sizeof(vnet), sizeof(vnet));
    if (slot->tp_status & TP_STATUS_COPY) {
        ssize_t got;

        /* News that the interface went down comes ahead of the queue. */
        do {
            got = recv(sock->watch.fd, sock->bundle, sizeof(sock->bundle),
                       MSG_DONTWAIT);
        } while (got < 0 && errno == ENETDOWN);
        if (got == (ssize_t)(sizeof(vnet) + slot->tp_len)) {
            frame = sock->bundle + sizeof(vnet);
            len = slot->tp_len;
        }
    }
    if (!rdma_vnet_is_bundle(&vnet)) {
        link_socket_input(link, frame, len, vlan_of(slot));
    } else if (len < slot->tp_len) {
        link_drop(link, RDMA_DROP_QUEUE_FULL,
                  MAX(slot->tp_len / MAX(vnet.gso_size, 1U), 1U));
    } else if (!rdma_segments_open(&segments, &vnet, frame, len)) {
        link_drop(link, RDMA_DROP_BAD_LENGTH, 1);
    } else {
        link->client.counters[RDMA_RX_BUNDLES]++;
        while ((frame = rdma_segments_next(&segments, &len))) {
            link_socket_input(link, frame, len, vlan_of(slot));
            cost++;
        }
    }
    return MAX(cost, 1);
}

void link_socket_receive(RdmaLink *link, int *budget)
{
    LinkSocket *sock = link->socket;
    bool overrun = false;

    while (*budget > 0 && link_socket_has_data(link)) {
        struct tpacket2_hdr *slot = current_slot(sock);

        *budget -= receive_slot(sock, slot);
        overrun |= slot->tp_status & TP_STATUS_LOSING;
        rdma_store_release(&slot->tp_status, TP_STATUS_KERNEL);
        rdma_store_relaxed(&sock->next_slot,
                           (sock->next_slot + 1) % SLOT_COUNT);
    }
    if (overrun) {
        count_overruns(sock);
    }
}

void link_socket_set_congested(LinkSocket *sock, bool congested)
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

/* These three return how many frames have left the queue. */
static int send_failed(LinkSocket *sock, int frames)
{
    if (errno == EAGAIN) {
        link_socket_set_congested(sock, true);
        return 0;
    }
    link_drop(sock->link, send_failure(errno), frames);
    return frames;
}

static int send_bundle(LinkSocket *sock, RdmaBundle *bundle)
{
    const struct msghdr message = {
        .msg_iov = bundle->iov,
        .msg_iovlen = RDMA_BUNDLE_FIRST_PAYLOAD + bundle->frames,
    };

    if (sendmsg(sock->watch.fd, &message, MSG_DONTWAIT) >= 0) {
        sock->link->client.counters[RDMA_TX_BUNDLES]++;
        return (int)bundle->frames;
    }
    if (errno == EINVAL) {
        rdma_trace_link("raw socket", "the kernel takes no bundles");
        sock->link->bundles = false;
        return 0;
    }
    return send_failed(sock, (int)bundle->frames);
}

static int send_batch(LinkSocket *sock)
{
    static const RdmaVnetHeader whole;
    static const RdmaVnetHeader split = { .hdr_len = LINEAR_BYTES };
    RDMA_UNINITIALIZED struct mmsghdr messages[SEND_BATCH];
    RDMA_UNINITIALIZED struct iovec iov[SEND_BATCH][2];
    LinkRing ahead = sock->link->wire_queue;
    int count, sent;
    LinkSlot slot;

    for (count = 0; count < SEND_BATCH; count++) {
        const uint8_t *frame = link_ring_peek(&ahead, &slot);

        /* That one may start a bundle. */
        if (!frame || (count && slot.segment && sock->link->bundles)) {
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
    return sent >= 0 ? sent : send_failed(sock, 1);
}

void link_socket_transmit(RdmaLink *link)
{
    LinkSocket *sock = link->socket;
    RDMA_UNINITIALIZED RdmaBundle bundle;

    while (!sock->congested && link_ring_has_data(&link->wire_queue)) {
        int gone = link->bundles &&
                   link_bundle_gather(&link->wire_queue, &bundle) ?
                   send_bundle(sock, &bundle) : send_batch(sock);

        for (; gone; gone--) {
            link_ring_skip(&link->wire_queue);
        }
        link_ring_release(&link->wire_queue);
    }
}

bool link_socket_map(LinkSocket *sock)
{
    const int version = TPACKET_V2, on = 1, queue = RX_QUEUE_SIZE;
    const struct tpacket_req layout = {
        .tp_block_size = BLOCK_SIZE,
        .tp_block_nr = BLOCK_COUNT,
        .tp_frame_size = SLOT_SIZE,
        .tp_frame_nr = SLOT_COUNT,
    };
    int fd = sock->watch.fd;
    void *ring;

    /* Without CAP_NET_ADMIN, net.core.rmem_max is the limit. */
    if (setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &queue, sizeof(queue))) {
        setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &queue, sizeof(queue));
    }
    if (setsockopt(fd, SOL_PACKET, PACKET_VERSION, &version, sizeof(version)) ||
        setsockopt(fd, SOL_PACKET, PACKET_VNET_HDR, &on, sizeof(on)) ||
        setsockopt(fd, SOL_PACKET, PACKET_COPY_THRESH, &on, sizeof(on)) ||
        setsockopt(fd, SOL_PACKET, PACKET_RX_RING, &layout, sizeof(layout))) {
        return false;
    }
    ring = mmap(NULL, RX_RING_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    sock->rx_ring = ring == MAP_FAILED ? NULL : ring;
    return sock->rx_ring;
}

void link_socket_unmap(LinkSocket *sock)
{
    if (sock->rx_ring) {
        munmap(sock->rx_ring, RX_RING_SIZE);
    }
}
