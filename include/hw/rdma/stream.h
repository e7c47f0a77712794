/*
 * The encoding of saved state: little-endian integers with no padding.
 *
 * One function describes a structure for both directions.  After an error every
 * read gives zeros, so callers need to test only before they act on a value.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_STREAM_H
#define HW_RDMA_STREAM_H

#include "hw/rdma/util.h"

typedef struct RdmaStream {
    bool loading;
    GString *out;
    const uint8_t *in;
    size_t left;
    GError *error;          /* the first one */
} RdmaStream;

void rdma_stream_bytes(RdmaStream *s, void *data, size_t len);
/* An unsigned integer or an enumeration, @size bytes wide. */
void rdma_stream_uint(RdmaStream *s, void *value, size_t size);
void rdma_stream_bool(RdmaStream *s, bool *value);
void rdma_stream_uint64s(RdmaStream *s, uint64_t *values, size_t count);
/* Returns @count when saving, or the stored one, up to @max, when loading. */
uint32_t rdma_stream_count(RdmaStream *s, uint32_t count, uint32_t max,
                           const char *what);

/* A member's width is a part of the format. */
#define RDMA_STREAM(s, member) rdma_stream_uint(s, &(member), sizeof(member))

/* Fails the stream unless @valid.  Returns whether it is still good. */
bool rdma_stream_check(RdmaStream *s, bool valid, const char *what);
void rdma_stream_fail(RdmaStream *s, const char *format, ...)
    G_GNUC_PRINTF(2, 3);

#endif
