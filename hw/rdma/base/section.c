/*
 * The framing of saved state: its version, and its named sections.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/stream.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"

static RdmaSection *find_section(RdmaStream *s, const char *name)
{
    for (unsigned i = 0; i < s->section_count; i++) {
        if (g_str_equal(s->sections[i].name, name)) {
            return &s->sections[i];
        }
    }
    return NULL;
}

static void read_section(RdmaStream *s)
{
    RdmaSection section = { };
    uint8_t name_len = 0;
    uint64_t size = 0;

    RDMA_STREAM(s, name_len);
    if (!rdma_stream_check(s, name_len && name_len < sizeof(section.name),
                           "section name")) {
        return;
    }
    rdma_stream_bytes(s, section.name, name_len);
    RDMA_STREAM(s, size);
    if (size > s->left) {
        rdma_stream_fail(s, "the saved state is cut short");
    }
    if (rdma_stream_check(s, strspn(section.name, NAME_CHARACTERS) ==
                             name_len && !find_section(s, section.name),
                          "section name")) {
        section.data = s->in;
        section.size = size;
        s->sections[s->section_count++] = section;
        s->in += size;
        s->left -= size;
    }
}

void rdma_stream_begin(RdmaStream *s)
{
    uint32_t count;

    s->version = RDMA_STREAM_VERSION;
    RDMA_STREAM(s, s->version);
    if (!s->version || s->version > RDMA_STREAM_VERSION) {
        rdma_stream_fail(s, "the saved state has format %u, and this release "
                         "reads formats 1 to %u", s->version,
                         RDMA_STREAM_VERSION);
    }
    if (s->version > 1) {
        count = rdma_stream_count(s, 0, RDMA_MAX_SECTIONS,
                                  "number of sections");
        while (count-- && !s->error) {
            read_section(s);
        }
        rdma_stream_check(s, !s->left, "length");
    }
}

bool rdma_stream_end(RdmaStream *s)
{
    uint32_t count = rdma_le32(s->section_count);

    if (!s->loading) {
        memcpy(s->out->str + sizeof(s->version), &count, sizeof(count));
        return !s->error;
    }
    for (unsigned i = 0; i < s->section_count; i++) {
        if (!s->sections[i].taken) {
            rdma_stream_fail(s, "the saved state has a section '%s', which "
                             "this release does not know; load it with the "
                             "release that saved it", s->sections[i].name);
        }
    }
    return rdma_stream_check(s, !s->left, "length");
}

static void write_heading(RdmaStream *s, const char *name)
{
    uint64_t size = 0;

    g_string_append_c(s->out, strlen(name));
    g_string_append(s->out, name);
    RDMA_STREAM(s, size);
    s->section_start = s->out->len;
    s->section_count++;
}

bool rdma_stream_enter(RdmaStream *s, const char *name, bool in_use)
{
    RdmaSection *section;

    if (!s->loading) {
        if (in_use) {
            write_heading(s, name);
        }
        return in_use;
    }
    section = find_section(s, name);
    if (!section || s->error) {
        return false;
    }
    section->taken = true;
    s->in = section->data;
    s->left = section->size;
    return true;
}

void rdma_stream_require(RdmaStream *s, const char *name)
{
    if (s->version > 1 && !rdma_stream_enter(s, name, true)) {
        rdma_stream_fail(s, "the saved state lacks the section '%s'", name);
    }
}

void rdma_stream_leave(RdmaStream *s)
{
    if (!s->loading) {
        uint64_t size = rdma_le64(s->out->len - s->section_start);

        memcpy(s->out->str + s->section_start - sizeof(size), &size,
               sizeof(size));
    } else if (s->version > 1) {
        rdma_stream_check(s, !s->left, "section length");
    }
}
