/*
 * The encoding of saved state.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <stdarg.h>
#include "hw/rdma/stream.h"

void rdma_stream_fail(RdmaStream *s, const char *format, ...)
{
    va_list args;

    if (!s->error) {
        va_start(args, format);
        s->error = g_error_new_valist(RDMA_ERROR, EINVAL, format, args);
        va_end(args);
    }
}

bool rdma_stream_check(RdmaStream *s, bool valid, const char *what)
{
    if (!valid) {
        rdma_stream_fail(s, "the saved state has a bad %s", what);
    }
    return !s->error;
}

void rdma_stream_bytes(RdmaStream *s, void *data, size_t len)
{
    if (!len) {
        return;
    }
    if (!s->loading) {
        g_string_append_len(s->out, data, (gssize)len);
        return;
    }
    if (len > s->left) {
        rdma_stream_fail(s, "the saved state is cut short");
    }
    if (s->error) {
        memset(data, 0, len);
        return;
    }
    memcpy(data, s->in, len);
    s->in += len;
    s->left -= len;
}

/* Between the host's byte order and little-endian. */
static void convert(uint8_t *bytes, size_t size)
{
    for (size_t i = 0; G_BYTE_ORDER == G_BIG_ENDIAN && i < size / 2; i++) {
        uint8_t first = bytes[i];

        bytes[i] = bytes[size - 1 - i];
        bytes[size - 1 - i] = first;
    }
}

void rdma_stream_uint(RdmaStream *s, void *value, size_t size)
{
    uint8_t bytes[sizeof(uint64_t)];

    if (s->loading) {
        rdma_stream_bytes(s, value, size);
        convert(value, size);
    } else {
        memcpy(bytes, value, size);
        convert(bytes, size);
        rdma_stream_bytes(s, bytes, size);
    }
}

void rdma_stream_uint64s(RdmaStream *s, uint64_t *values, size_t count)
{
    if (G_BYTE_ORDER == G_LITTLE_ENDIAN) {
        rdma_stream_bytes(s, values, count * sizeof(*values));
        return;
    }
    for (size_t i = 0; i < count; i++) {
        RDMA_STREAM(s, values[i]);
    }
}

void rdma_stream_bool(RdmaStream *s, bool *value)
{
    uint8_t byte = !s->loading && *value;

    RDMA_STREAM(s, byte);
    if (s->loading) {
        *value = rdma_stream_check(s, byte <= 1, "flag") && byte;
    }
}

uint32_t rdma_stream_count(RdmaStream *s, uint32_t count, uint32_t max,
                           const char *what)
{
    RDMA_STREAM(s, count);
    /* Every item takes at least a byte. */
    if (s->loading &&
        !rdma_stream_check(s, count <= max && count <= s->left, what)) {
        return 0;
    }
    return count;
}
