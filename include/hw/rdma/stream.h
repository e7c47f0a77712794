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

#define RDMA_STREAM_VERSION 2
#define RDMA_MAX_SECTIONS 64

typedef struct RdmaSection {
    char name[32];
    const uint8_t *data;
    size_t size;
    bool taken;
} RdmaSection;

typedef struct RdmaStream {
    bool loading;
    uint32_t version;
    GString *out;
    size_t section_start;
    /* What remains of the current section. */
    const uint8_t *in;
    size_t left;
    RdmaSection sections[RDMA_MAX_SECTIONS];
    unsigned section_count;
    GError *error;          /* the first one */
} RdmaStream;

/* These two frame the whole state.  The end returns whether all was well. */
void rdma_stream_begin(RdmaStream *s);
bool rdma_stream_end(RdmaStream *s);

/*
 * Starts a section, and returns true, if it is @in_use when saving, or present
 * when loading.  Sections do not nest, and a released one never changes: new
 * fields get a new section.
 */
bool rdma_stream_enter(RdmaStream *s, const char *name, bool in_use);
/* Starts one of the parts that version 1 had, in its order and with no name. */
void rdma_stream_require(RdmaStream *s, const char *name);
void rdma_stream_leave(RdmaStream *s);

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
