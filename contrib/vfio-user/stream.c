/*
 * A connected UNIX socket that never blocks.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "stream.h"

#define READ_SIZE (128 * RDMA_KIB)

static size_t length(const StreamBuffer *buffer)
{
    return buffer->bytes ? buffer->bytes->len - buffer->used : 0;
}

static uint8_t *front(const StreamBuffer *buffer)
{
    return buffer->bytes->data + buffer->used;
}

static uint8_t *grow(StreamBuffer *buffer, size_t len)
{
    if (buffer->used && buffer->used >= length(buffer)) {
        g_byte_array_remove_range(buffer->bytes, 0, buffer->used);
        buffer->used = 0;
    }
    g_byte_array_set_size(buffer->bytes, buffer->bytes->len + len);
    return buffer->bytes->data + buffer->bytes->len - len;
}

static void update_events(Stream *stream)
{
    uint32_t events = (stream->paused ? 0 : EPOLLIN) |
                      (stream_unsent(stream) ? EPOLLOUT : 0);

    if (stream_is_open(stream) && events != stream->events) {
        stream->events = events;
        rdma_watch_set_events(stream->poller, &stream->watch, events);
    }
}

void stream_init(Stream *stream, RdmaPoller *poller, RdmaCallback *ready,
                 void *opaque)
{
    *stream = (Stream) { .poller = poller };
    rdma_watch_init(&stream->watch, ready, opaque);
}

bool stream_open(Stream *stream, int fd)
{
    if (!rdma_watch_open(stream->poller, &stream->watch, fd)) {
        return false;
    }
    stream->events = EPOLLIN;
    stream->input.bytes = g_byte_array_sized_new(RDMA_KIB);
    stream->output.bytes = g_byte_array_sized_new(RDMA_KIB);
    return true;
}

void stream_hang_up(int fd)
{
    char unread[RDMA_KIB];
    ssize_t len;

    shutdown(fd, SHUT_RDWR);
    do {
        len = recv(fd, unread, sizeof(unread), MSG_DONTWAIT);
    } while (len > 0);
}

void stream_close(Stream *stream)
{
    if (stream_is_open(stream)) {
        stream_hang_up(stream->watch.fd);
        rdma_watch_close(stream->poller, &stream->watch);
        stream_fds_close(&stream->fds);
        g_byte_array_unref(stream->input.bytes);
        g_byte_array_unref(stream->output.bytes);
        *stream = (Stream) { stream->watch, stream->poller };
    }
}

bool stream_has_hung_up(const Stream *stream)
{
    return poll(&(struct pollfd) { stream->watch.fd, POLLRDHUP }, 1, 0) > 0;
}

/* Linux ends a read with the bytes that carry descriptors. */
static bool keep_fds(Stream *stream, const struct cmsghdr *cmsg)
{
    g_auto(StreamFds) earlier = stream->fds;

    stream->fds.count = (cmsg->cmsg_len - CMSG_LEN(0)) / sizeof(int);
    memcpy(stream->fds.fds, CMSG_DATA(cmsg), stream->fds.count * sizeof(int));
    stream->fds_after = stream_unread(stream);
    return !earlier.count;
}

bool stream_receive(Stream *stream)
{
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(stream->fds.fds))];
    } control;
    GByteArray *bytes = stream->input.bytes;
    struct iovec iov = { grow(&stream->input, READ_SIZE), READ_SIZE };
    struct msghdr msg = {
        .msg_iov = &iov,
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = sizeof(control),
    };
    ssize_t len = recvmsg(stream->watch.fd, &msg,
                          MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    bool waits = len < 0 && errno == EAGAIN;

    g_byte_array_set_size(bytes, bytes->len - READ_SIZE + MAX(len, 0));
    if (len <= 0) {
        return waits;
    }
    return (!CMSG_FIRSTHDR(&msg) || keep_fds(stream, &control.header)) &&
           !(msg.msg_flags & MSG_CTRUNC);
}

void stream_pause(Stream *stream, bool paused)
{
    stream->paused = paused && stream_is_open(stream);
    update_events(stream);
}

size_t stream_unread(const Stream *stream)
{
    return length(&stream->input);
}

const uint8_t *stream_peek(const Stream *stream, size_t len)
{
    return len && stream_unread(stream) >= len ? front(&stream->input) : NULL;
}

void stream_consume(Stream *stream, size_t len, StreamFds *fds)
{
    stream->input.used += len;
    if (stream->fds_after > len) {
        stream->fds_after -= len;
        return;
    }
    if (fds) {
        *fds = stream->fds;
        stream->fds.count = 0;
    }
    stream_fds_close(&stream->fds);
    stream->fds_after = 0;
}

void stream_fds_close(StreamFds *fds)
{
    while (fds->count) {
        close(fds->fds[--fds->count]);
    }
}

uint8_t *stream_reserve(Stream *stream, size_t len)
{
    return grow(&stream->output, len);
}

void stream_put(Stream *stream, const void *data, size_t len)
{
    g_byte_array_append(stream->output.bytes, data, len);
}

size_t stream_unsent(const Stream *stream)
{
    return length(&stream->output);
}

/* Returns whether there may be room for more. */
static bool send_some(Stream *stream)
{
    const uint8_t *data = front(&stream->output);
    ssize_t sent;

    if (!stream->left_of_message) {
        stream->left_of_message = stream->message_size ?
                                  stream->message_size(data) :
                                  stream_unsent(stream);
    }
    sent = send(stream->watch.fd, data, stream->left_of_message,
                MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent >= 0) {
        stream->output.used += sent;
        stream->left_of_message -= sent;
    } else if (errno != EAGAIN) {
        stream->output.used = stream->output.bytes->len;
        stream->left_of_message = 0;
        shutdown(stream->watch.fd, SHUT_RDWR);
    }
    return !stream->left_of_message;
}

void stream_flush(Stream *stream)
{
    bool room = true;

    while (room && stream_unsent(stream)) {
        room = send_some(stream);
    }
    if (stream_is_open(stream)) {
        grow(&stream->output, 0);
        update_events(stream);
    }
}
