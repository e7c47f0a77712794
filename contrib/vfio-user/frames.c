/*
 * The NIC's frames, which two filter-redirectors lead through us.  That works
 * with any netdev, also with one that libvirt made.
 *
 * Each frame follows its length and that of its virtio header, which is a part
 * of it.  Both are big-endian words.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <net/ethernet.h>

#include "server.h"

#define PREFIX (2 * sizeof(uint32_t))
/* QEMU's own limit. */
#define MAX_FRAME (68 * RDMA_KIB)
#define MAX_VNET_HEADER 32
/* Our frames wait above the first of these, and others' are lost above both. */
#define WIRE_FULL (256 * RDMA_KIB)
#define MAX_UNSENT (4 * RDMA_MIB)

void frames_describe_nic(Server *server)
{
    PvrdmaNic nic = {
        .mac = server->settings.mac,
        .mtu = server->settings.mtu,
        .link_up = true,
        .enabled = true,
        .splits_frames = true,
        /* We cannot see its VLANs, so the device must ask the guest. */
        .has_rx_mode = true,
        .promiscuous = true,
    };
    bool present = stream_is_open(&server->qemu[CHANNEL_DEVICE].stream);

    pvrdma_runtime_set_nic(server->rt, present ? &nic : NULL);
}

static bool has_room(const Stream *stream)
{
    return stream_is_open(stream) && stream_unsent(stream) < MAX_UNSENT;
}

static bool put_own(Server *server, Channel to, const uint8_t *frame,
                    size_t len)
{
    Stream *stream = &server->qemu[to].stream;
    int header = server->session.vnet_header;
    uint8_t *out;

    if (header < 0 || !has_room(stream)) {
        return false;
    }
    out = stream_reserve(stream, PREFIX + header);
    memset(out, 0, PREFIX + header);
    rdma_put_be32(out, header + len);
    rdma_put_be32(out + sizeof(uint32_t), header);
    stream_put(stream, frame, len);
    return true;
}

ssize_t frames_send(void *opaque, const uint8_t *frame, size_t len)
{
    Server *server = opaque;

    if (!put_own(server, CHANNEL_TO_WIRE, frame, len)) {
        return -1;
    }
    server->session.wire_full =
        stream_unsent(&server->qemu[CHANNEL_TO_WIRE].stream) > WIRE_FULL;
    return server->session.wire_full ? 0 : (ssize_t)len;
}

void frames_sent(Server *server)
{
    if (stream_unsent(&server->qemu[CHANNEL_TO_WIRE].stream) <= WIRE_FULL) {
        frames_recall(server);
    }
}

/* What is in the stream is as good as sent. */
void frames_recall(void *opaque)
{
    Server *server = opaque;

    if (server->session.wire_full) {
        server->session.wire_full = false;
        pvrdma_runtime_sent(server->rt, RDMA_ACCEPT);
    }
}

void frames_give_to_nic(void *server, const uint8_t *frame, size_t len)
{
    put_own(server, CHANNEL_TO_NIC, frame, len);
}

/* The first frame is the NIC's own, and not a macvlan's or a bridged one. */
static void check_mac(Server *server, const uint8_t *frame, size_t len)
{
    const RdmaMac *mac = (const RdmaMac *)(frame + ETH_ALEN);

    if (server->session.mac_checked || len < ETH_HLEN) {
        return;
    }
    server->session.mac_checked = true;
    if (!rdma_mac_equal(mac, &server->settings.mac)) {
        g_autofree char *text = rdma_mac_text(mac);

        server_report("the NIC sends as %s; RDMA fails unless mac= is the "
                      "NIC's address", text);
    }
}

/* Returns where it goes on to, or NULL. */
static Connection *route(Connection *from, const uint8_t *frame, size_t len)
{
    Server *server = from->server;

    if (from == &server->qemu[CHANNEL_FROM_WIRE]) {
        return pvrdma_runtime_from_netdev(server->rt, frame, len) ?
               &server->qemu[CHANNEL_TO_NIC] : NULL;
    }
    if (from == &server->qemu[CHANNEL_FROM_NIC]) {
        check_mac(server, frame, len);
        return pvrdma_runtime_from_nic(server->rt, frame,
                                       MIN(len, RDMA_LINK_HEED_BYTES)) ?
               &server->qemu[CHANNEL_TO_WIRE] : NULL;
    }
    return NULL;
}

static bool pass_on(Connection *from)
{
    Session *session = &from->server->session;
    const uint8_t *data;

    while ((data = stream_peek(&from->stream, PREFIX))) {
        uint32_t len = rdma_get_be32(data);
        uint32_t header = rdma_get_be32(data + sizeof(len));
        Connection *to;

        if (len > MAX_FRAME || header > MIN(len, MAX_VNET_HEADER)) {
            return false;
        }
        if (!stream_peek(&from->stream, PREFIX + len)) {
            break;
        }
        if (session->greeted) {
            session->vnet_header = (int)header;
            to = route(from, data + PREFIX + header, len - header);
            if (to && has_room(&to->stream)) {
                stream_put(&to->stream, data, PREFIX + len);
            }
        }
        stream_consume(&from->stream, PREFIX + len, NULL);
    }
    return true;
}

void frames_ready(void *opaque)
{
    Connection *connection = opaque;

    /* The event can be older than the pause. */
    if (connection->stream.paused && !stream_has_hung_up(&connection->stream)) {
        return;
    }
    if (!stream_receive(&connection->stream)) {
        stream_close(&connection->stream);
    } else if (!pass_on(connection)) {
        server_report("a frame from QEMU is malformed; its filter-redirectors "
                      "need vnet_hdr_support=on");
        stream_close(&connection->stream);
    }
}
