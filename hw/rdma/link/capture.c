/*
 * A pcap file of every path, with the packets that a wire would have carried.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "internal.h"

#define PCAP_MAGIC_NANOSECONDS 0xa1b23c4d
#define PCAP_LINKTYPE_ETHERNET 1
#define PCAP_SNAP_LEN 65535U
#define MAX_OLD_FILES 9999

typedef struct PcapHeader {
    uint32_t magic;
    uint16_t version_major;
    uint16_t version_minor;
    uint32_t reserved[2];
    uint32_t snap_len;
    uint32_t link_type;
} PcapHeader;

typedef struct PcapRecord {
    uint32_t seconds;
    uint32_t nanoseconds;
    uint32_t captured_len;
    uint32_t len;
} PcapRecord;

struct LinkCapture {
    FILE *file;
    char *path;
    int error;      /* the errno of a failed write */
};

static void append(LinkCapture *capture, const void *data, size_t len)
{
    if (!capture->error && fwrite(data, 1, len, capture->file) != len) {
        capture->error = errno;
    }
}

static void append_frame(LinkCapture *capture, const uint8_t *frame, size_t len,
                         uint16_t vlan)
{
    size_t head = MIN(len, ETH_TYPE), tag = link_tag_size(vlan);
    const uint8_t tag_bytes[] = { LINK_TYPE_TAG >> 8, 0, vlan >> 8, vlan };
    PcapRecord record = {
        .captured_len = MIN(len + tag, PCAP_SNAP_LEN), .len = len + tag
    };
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    record.seconds = now.tv_sec;
    record.nanoseconds = now.tv_nsec;
    append(capture, &record, sizeof(record));
    append(capture, frame, head);
    append(capture, tag_bytes, tag);
    append(capture, frame + head, record.captured_len - head - tag);
}

static void append_packet(LinkCapture *capture, const RocePacket *pkt,
                          uint16_t vlan)
{
    uint8_t frame[ROCE_MAX_FRAME];
    size_t len = roce_frame_size(pkt);

    if (len <= sizeof(frame)) {
        memcpy(roce_encode(pkt, frame), pkt->payload, pkt->payload_len);
        roce_icrc_store(frame);
        append_frame(capture, frame, len, vlan);
    }
}

void link_capture_frame(RdmaLink *link, const RoceFrame *frame)
{
    RocePacket run;

    if (frame->has_icrc ||
        roce_decode(frame->data, frame->len, frame->segment, &run)) {
        append_frame(link->capture, frame->data, frame->len, frame->vlan);
    } else if (!run.segment) {
        append_packet(link->capture, &run, frame->vlan);
    } else {
        for (uint32_t i = 0; i < roce_packet_count(&run); i++) {
            RocePacket pkt = run;

            roce_packet_slice(&pkt, i, 1);
            append_packet(link->capture, &pkt, frame->vlan);
        }
    }
}

static void capture_close(LinkCapture *capture)
{
    if (fclose(capture->file) && !capture->error) {
        capture->error = errno;
    }
    if (capture->error) {
        rdma_host_warning("the capture in %s is incomplete and has ended: %s",
                          capture->path, g_strerror(capture->error));
    }
    g_free(capture->path);
    g_free(capture);
}

void link_capture_flush(RdmaLink *link)
{
    LinkCapture *capture = link->capture;

    if (fflush(capture->file)) {
        capture->error = errno;
    }
    if (capture->error) {
        g_clear_pointer(&link->capture, capture_close);
    }
}

static int create_private(const char *path)
{
    return open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

/* Renames it to the first free PATH.N.  Whoever writes to it can go on. */
static bool set_aside(const char *path)
{
    for (unsigned n = 1; n <= MAX_OLD_FILES; n++) {
        g_autofree char *name = g_strdup_printf("%s.%u", path, n);
        /* rename() would replace a file, so claim the name first. */
        int fd = create_private(name);

        if (fd >= 0) {
            int cause = rename(path, name) ? errno : 0;

            close(fd);
            if (cause) {
                unlink(name);
            }
            errno = cause;
            return !cause;
        }
        if (errno != EEXIST) {
            break;
        }
    }
    return false;
}

/* An empty file that only we can read, as mktemp makes, needs no new name. */
static int open_blank(const char *path)
{
    /* It may have become a pipe with no reader, which would hang the device. */
    int fd = open(path, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat st;

    if (fd >= 0 && (fstat(fd, &st) || !S_ISREG(st.st_mode) || st.st_size ||
                    st.st_uid != geteuid() ||
                    (st.st_mode & (S_IRWXG | S_IRWXO)))) {
        close(fd);
        return -1;
    }
    return fd;
}

static FILE *create_file(const char *path, GError **error)
{
    struct stat st;
    FILE *file;
    int fd = -1;

    if (!lstat(path, &st)) {
        if (!S_ISREG(st.st_mode)) {
            g_set_error(error, RDMA_ERROR, EINVAL, "pcap=%s must be a regular "
                        "file%s", path,
                        S_ISLNK(st.st_mode) ? ", not a symbolic link" : "");
            return NULL;
        }
        fd = open_blank(path);
        if (fd < 0 && !set_aside(path)) {
            link_fail(error, "pcap=%s exists, and cannot be renamed with a "
                      "suffix from .1 to .%u", path, MAX_OLD_FILES);
            return NULL;
        }
    }
    if (fd < 0) {
        fd = create_private(path);
    }
    file = fd < 0 ? NULL : fdopen(fd, "w");
    if (!file) {
        link_fail(error, "pcap=%s must be a regular file that this user can "
                  "make", path);
        if (fd >= 0) {
            close(fd);
        }
    }
    return file;
}

bool rdma_link_set_capture(RdmaLink *link, const char *path, GError **error)
{
    static const PcapHeader header = {
        .magic = PCAP_MAGIC_NANOSECONDS,
        .version_major = 2,
        .version_minor = 4,
        .snap_len = PCAP_SNAP_LEN,
        .link_type = PCAP_LINKTYPE_ETHERNET,
    };
    FILE *file = NULL;

    if (path) {
        file = create_file(path, error);
        if (!file) {
            return false;
        }
    }
    g_clear_pointer(&link->capture, capture_close);
    if (file) {
        link->capture = g_new0(LinkCapture, 1);
        link->capture->file = file;
        link->capture->path = g_strdup(path);
        append(link->capture, &header, sizeof(header));
        link_capture_flush(link);
    }
    return true;
}
