/*
 * Whole messages on a stream socket, for both the device and rdmacm-mux.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/socket.h>

#include "hw/rdma/mux.h"

struct RdmaMuxStream {
    int fd;
    RdmaMuxMessage input;
    size_t received;
    GByteArray *output;
};

RdmaMuxStream *rdma_mux_stream_new(int fd)
{
    RdmaMuxStream *stream = g_new0(RdmaMuxStream, 1);

    stream->fd = fd;
    stream->output = g_byte_array_new();
    return stream;
}

void rdma_mux_stream_free(RdmaMuxStream *stream)
{
    g_byte_array_unref(stream->output);
    g_free(stream);
}

int rdma_mux_stream_read(RdmaMuxStream *stream, RdmaMuxMessage *msg)
{
    ssize_t got = recv(stream->fd, (uint8_t *)&stream->input + stream->received,
                       sizeof(*msg) - stream->received, MSG_DONTWAIT);

    if (got < 0) {
        return errno == EINTR ? -EAGAIN : -errno;
    }
    if (!got) {
        return -ECONNRESET;
    }
    stream->received += got;
    if (stream->received >= sizeof(msg->magic) &&
        rdma_get_be32(stream->input.magic) != RDMA_MUX_MAGIC) {
        return -EPROTO;
    }
    if (stream->received < sizeof(*msg)) {
        return -EAGAIN;
    }
    stream->received = 0;
    *msg = stream->input;
    return 0;
}

bool rdma_mux_stream_write(RdmaMuxStream *stream, const RdmaMuxMessage *msg)
{
    if (stream->output->len >= RDMA_MUX_BACKLOG * sizeof(*msg)) {
        return false;
    }
    g_byte_array_append(stream->output, (const uint8_t *)msg, sizeof(*msg));
    return true;
}

bool rdma_mux_stream_flush(RdmaMuxStream *stream)
{
    GByteArray *output = stream->output;
    ssize_t sent;

    if (!output->len) {
        return false;
    }
    sent = send(stream->fd, output->data, output->len,
                MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent >= 0) {
        g_byte_array_remove_range(output, 0, sent);
    } else if (errno != EAGAIN && errno != EINTR) {
        /* The reader reports the end, after what the peer has sent. */
        g_byte_array_set_size(output, 0);
    }
    return output->len;
}
