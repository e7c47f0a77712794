/*
 * A connected UNIX socket that never blocks.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef VFIO_USER_STREAM_H
#define VFIO_USER_STREAM_H

#include "hw/rdma/poller.h"

#define STREAM_MAX_FDS 8

typedef struct StreamBuffer {
    GByteArray *bytes;
    size_t used;            /* so many at the front are done with */
} StreamBuffer;

typedef struct StreamFds {
    int fds[STREAM_MAX_FDS];
    unsigned count;
} StreamFds;

typedef struct Stream {
    RdmaWatch watch;
    RdmaPoller *poller;
    uint32_t events;
    bool paused;
    StreamBuffer input;
    StreamBuffer output;
    /* If set, each message is sent by itself.  It gets a message's start. */
    size_t (*message_size)(const uint8_t *message);
    size_t left_of_message;
    StreamFds fds;
    /* They came with the last of so many bytes of input. */
    size_t fds_after;
} Stream;

/* @ready is to call stream_receive().  The loop calls stream_flush(). */
void stream_init(Stream *stream, RdmaPoller *poller, RdmaCallback *ready,
                 void *opaque);
/* Takes @fd, even on failure. */
bool stream_open(Stream *stream, int fd);
/* Once @fd is closed after this, its peer sees an end, and not a reset. */
void stream_hang_up(int fd);
void stream_close(Stream *stream);
bool stream_has_hung_up(const Stream *stream);

static inline bool stream_is_open(const Stream *stream)
{
    return stream->watch.fd >= 0;
}

/* Reads once.  False if the stream has ended, or is broken. */
bool stream_receive(Stream *stream);
void stream_pause(Stream *stream, bool paused);
/* The first @len bytes of input, or NULL if they have not all come. */
const uint8_t *stream_peek(const Stream *stream, size_t len);
size_t stream_unread(const Stream *stream);
/* Moves the descriptors of those bytes to @fds; with none, closes them. */
void stream_consume(Stream *stream, size_t len, StreamFds *fds);
void stream_fds_close(StreamFds *fds);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(StreamFds, stream_fds_close)

/* Room for @len more bytes of output, in a stream that is open. */
uint8_t *stream_reserve(Stream *stream, size_t len);
void stream_put(Stream *stream, const void *data, size_t len);
size_t stream_unsent(const Stream *stream);
/* If the peer reads no more, the stream ends; stream_receive() tells. */
void stream_flush(Stream *stream);

#endif
