/*
 * The guest's RAM, which QEMU passes as files.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "server.h"

#define NOT_SHARED "the guest's memory is not shared; give QEMU -object " \
    "memory-backend-memfd,id=ram,size=SIZE -machine memory-backend=ram"

/* Mapped whole, and once, however many ranges lie in it. */
typedef struct RamFile {
    int fd;
    struct stat stat;
    uint8_t *host;
    bool can_share;
} RamFile;

static void close_file(void *opaque)
{
    RamFile *file = opaque;

    munmap(file->host, file->stat.st_size);
    close(file->fd);
}

static void release(RamFile *file)
{
    g_rc_box_release_full(file, close_file);
}

/* QEMU passes the file of a backend with share=off too. */
static bool is_private(const Session *session, const struct stat *stat)
{
    g_autofree char *pattern = g_strdup_printf(
        " rw-p \\w+ %02x:%02x %ju ", major(stat->st_dev), minor(stat->st_dev),
        (uintmax_t)stat->st_ino);

    return session->maps && g_regex_match_simple(pattern, session->maps, 0, 0);
}

/* Returns NULL if that is no file that we can share with QEMU. */
static RamFile *open_file(const Session *session, StreamFds *fds)
{
    RamFile file = { .fd = fds->fds[0] };

    if (fds->count != 1 || fstat(file.fd, &file.stat) ||
        is_private(session, &file.stat)) {
        return NULL;
    }
    for (guint i = 0; i < session->ram->len; i++) {
        RamFile *known = g_array_index(session->ram, RdmaRam, i).opaque;

        if (known->stat.st_dev == file.stat.st_dev &&
            known->stat.st_ino == file.stat.st_ino) {
            return g_rc_box_acquire(known);
        }
    }
    file.host = mmap(NULL, file.stat.st_size, PROT_READ | PROT_WRITE,
                     MAP_SHARED, file.fd, 0);
    if (file.host == MAP_FAILED) {
        return NULL;
    }
    madvise(file.host, file.stat.st_size, MADV_DONTDUMP);
    file.can_share = rdma_link_can_share(file.fd);
    fds->count = 0;
    return g_rc_box_dup(sizeof(file), &file);
}

static RdmaMemory describe(const Session *session, const GArray *ram)
{
    return (RdmaMemory) {
        .ranges = (RdmaRam *)ram->data,
        .count = session->config[PCI_COMMAND] & PCI_COMMAND_MASTER ? ram->len
                                                                   : 0,
        .needs_rewrite = !session->has_kvm,
    };
}

static void replace(Server *server, GArray *ram)
{
    RdmaMemory memory = describe(&server->session, ram);

    pvrdma_runtime_set_memory(server->rt, &memory);
    g_array_unref(server->session.ram);
    server->session.ram = ram;
}

void memory_follow_bus_master(Server *server)
{
    replace(server, g_array_ref(server->session.ram));
}

static int add_range(Server *server, const VfioUserMap *map, RamFile *file)
{
    GArray *ram = server->session.ram;
    const RdmaRam *ranges = (RdmaRam *)ram->data;
    RdmaRam range = {
        .addr = map->addr,
        .size = map->size,
        .opaque = file,
        .shared = server->settings.runtime.share_ram && file->can_share,
        .fd = file->fd,
        .file_offset = map->offset,
    };
    guint at = 0;

    if (!map->size || (map->addr | map->size | map->offset) & RDMA_PAGE_MASK ||
        map->addr + map->size < map->addr ||
        !rdma_range_within(map->offset, map->size, 0, file->stat.st_size)) {
        return -EINVAL;
    }
    while (at < ram->len && ranges[at].addr + ranges[at].size <= map->addr) {
        at++;
    }
    if (at < ram->len && ranges[at].addr < map->addr + map->size) {
        return -EEXIST;
    }
    range.host = file->host + map->offset;
    g_rc_box_acquire(file);
    replace(server, g_array_insert_val(g_array_copy(ram), at, range));
    return 0;
}

/* A failure aborts a QEMU that runs, so what we cannot use is not RAM to us. */
int memory_map(Server *server, const VfioUserMap *map, StreamFds *fds)
{
    Session *session = &server->session;
    RamFile *file;
    int error;

    if (!(map->flags & VFIO_DMA_MAP_FLAG_WRITE)) {
        return 0;
    }
    if (session->ram->len == SERVER_MAX_RANGES) {
        rdma_host_warning("the guest's memory has over %d ranges; a virtual "
                          "IOMMU is not supported", SERVER_MAX_RANGES);
        return 0;
    }
    file = open_file(session, fds);
    if (!file) {
        /* Elsewhere it may be a frame buffer. */
        if (!map->addr) {
            session->objection = NOT_SHARED;
        }
        return 0;
    }
    if (!map->addr && server->settings.runtime.share_ram && !file->can_share) {
        session->objection = "fabric-share-ram=on needs guest memory in a "
                             "sealed memfd without hugetlb";
    }
    error = add_range(server, map, file);
    release(file);
    return error;
}

void memory_unmap(Server *server, uint64_t addr, uint64_t size)
{
    g_autoptr(GPtrArray) files =
        g_ptr_array_new_with_free_func((GDestroyNotify)release);
    GArray *ram = g_array_copy(server->session.ram);

    for (guint i = ram->len; i--;) {
        const RdmaRam *range = &g_array_index(ram, RdmaRam, i);

        if (rdma_range_within(range->addr, range->size, addr, size)) {
            g_ptr_array_add(files, range->opaque);
            g_array_remove_index(ram, i);
        }
    }
    replace(server, ram);
}

static void put_dma_write(Stream *stream, const VfioUserDma *dma,
                          const void *data, bool last)
{
    VfioUserHeader header = {
        .id = last ? SERVER_LAST_WRITE : 0,
        .command = VFIO_USER_DMA_WRITE,
        .size = sizeof(header) + sizeof(*dma) + dma->count,
        .flags = last ? 0 : VFIO_USER_NO_REPLY,
    };

    stream_put(stream, &header, sizeof(header));
    stream_put(stream, dma, sizeof(*dma));
    stream_put(stream, data, dma->count);
}

/* QEMU takes them in order, so only an empty last one asks for a reply. */
void memory_rewrite(void *opaque, const RdmaRange *ranges, unsigned count)
{
    Server *server = opaque;
    Stream *stream = &server->qemu[CHANNEL_DEVICE].stream;
    RdmaMemory memory;

    if (!stream_is_open(stream)) {
        pvrdma_runtime_rewritten(server->rt);
        return;
    }
    memory = describe(&server->session, server->session.ram);
    for (unsigned i = 0; i < count; i++) {
        RdmaRange left = ranges[i];
        RdmaSpan span;

        while (left.len &&
               rdma_memory_span(&memory, left.addr,
                                MIN(left.len, VFIO_USER_MAX_DATA), &span)) {
            put_dma_write(stream, &(VfioUserDma) { left.addr, span.len },
                          span.data, false);
            left.addr += span.len;
            left.len -= span.len;
        }
    }
    put_dma_write(stream, &(VfioUserDma) { }, "", true);
    server->session.rewriting = true;
    stream_pause(&server->qemu[CHANNEL_FROM_WIRE].stream, true);
}

void memory_rewritten(Server *server)
{
    if (server->session.rewriting) {
        server->session.rewriting = false;
        stream_pause(&server->qemu[CHANNEL_FROM_WIRE].stream, false);
        pvrdma_runtime_rewritten(server->rt);
    }
}
