/*
 * Save and load the fids of QEMU's 9p server, and its map of inode numbers
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */

#include "qemu/osdep.h"
#include "qapi/error.h"
#include "qemu/bswap.h"
#include "9p-state.h"

#define DAMAGED "the saved state is damaged"

typedef struct SavedServer {
    pid_t pid;
    P9ProtoVersion proto_version;
    int32_t msize;
    dev_t root_dev;
    ino_t root_ino;
    uint64_t qp_ndevices;
    uint64_t qp_fullpath_next;
    uint16_t qp_affix_next;
} SavedServer;

/* Its path follows, and then an extended attribute's name and value. */
typedef struct SavedFid {
    int32_t fid;
    int type;
    int flags;
    int open_flags;
    uid_t uid;
    struct {
        int fd;         /* in the saving process; -1 if it is not open */
        int flags;
        dev_t dev;
        ino_t ino;
    } file;
    struct {
        uint64_t copied_len;
        int flags;
        bool walked;
    } xattr;
} SavedFid;

typedef struct Writer {
    GByteArray *bytes;
    size_t entry_size;
} Writer;

typedef struct Reader {
    const uint8_t *next;
    size_t left;
    bool failed;
} Reader;

/* The state is a row of records, each after its size.  None ends a list. */
static void put(GByteArray *bytes, const void *record, uint32_t size)
{
    g_byte_array_append(bytes, (const uint8_t *)&size, sizeof(size));
    g_byte_array_append(bytes, record, size);
}

static void put_string(GByteArray *bytes, const char *string)
{
    put(bytes, string, string ? strlen(string) : 0);
}

/* Returns a copy, with a NUL after it. */
static void *take(Reader *reader, uint32_t *size)
{
    char *record;

    *size = 0;
    if (reader->left < sizeof(*size) ||
        reader->left - sizeof(*size) < (uint32_t)ldl_he_p(reader->next)) {
        reader->failed = true;
        return g_strdup("");
    }
    *size = ldl_he_p(reader->next);
    record = g_malloc0((size_t)*size + 1);
    memcpy(record, reader->next + sizeof(*size), *size);
    reader->next += sizeof(*size) + *size;
    reader->left -= sizeof(*size) + *size;
    return record;
}

/* Returns false at the end of a list, or if the reader has failed. */
static bool take_exactly(Reader *reader, void *record, size_t size)
{
    uint32_t found;
    g_autofree void *copy = take(reader, &found);

    reader->failed |= found && found != size;
    if (!found || reader->failed) {
        return false;
    }
    memcpy(record, copy, size);
    return true;
}

static void save_entry(void *entry, uint32_t hash, void *opaque)
{
    const Writer *writer = opaque;

    put(writer->bytes, &hash, sizeof(hash));
    put(writer->bytes, entry, writer->entry_size);
}

static void save_table(GByteArray *bytes, struct qht *table, size_t entry_size)
{
    qht_iter(table, save_entry, &(Writer) { bytes, entry_size });
    put(bytes, NULL, 0);
}

static bool free_entry(void *entry, uint32_t hash, void *opaque)
{
    g_free(entry);
    return true;
}

static void load_table(Reader *reader, struct qht *table, size_t entry_size)
{
    uint32_t hash;

    qht_iter_remove(table, free_entry, NULL);
    while (take_exactly(reader, &hash, sizeof(hash))) {
        void *entry = g_malloc(entry_size);

        if (!take_exactly(reader, entry, entry_size) ||
            !qht_insert(table, entry, hash, NULL)) {
            g_free(entry);
            reader->failed = true;
        }
    }
}

static int descriptor_of(const V9fsFidState *fid)
{
    if (fid->fid_type == P9_FID_DIR && fid->fs.dir.stream) {
        return dirfd(fid->fs.dir.stream);
    }
    return fid->fid_type == P9_FID_FILE ? fid->fs.fd : -1;
}

static void save_fid(void *key, void *value, void *bytes)
{
    const V9fsFidState *fid = value;
    const V9fsXattr *xattr = &fid->fs.xattr;
    SavedFid saved;
    struct stat st;

    memset(&saved, 0, sizeof(saved));
    saved.fid = fid->fid;
    saved.type = fid->fid_type;
    saved.flags = fid->flags;
    saved.open_flags = fid->open_flags;
    saved.uid = fid->uid;
    saved.file.fd = descriptor_of(fid);
    if (saved.file.fd >= 0 && !fstat(saved.file.fd, &st)) {
        saved.file.flags = fcntl(saved.file.fd, F_GETFL);
        saved.file.dev = st.st_dev;
        saved.file.ino = st.st_ino;
    }
    if (fid->fid_type == P9_FID_XATTR) {
        saved.xattr.copied_len = xattr->copied_len;
        saved.xattr.flags = xattr->flags;
        saved.xattr.walked = xattr->xattrwalk_fid;
    }
    put(bytes, &saved, sizeof(saved));
    put_string(bytes, fid->path.data);
    if (fid->fid_type == P9_FID_XATTR) {
        put_string(bytes, xattr->xattrwalk_fid ? NULL : xattr->name.data);
        put(bytes, xattr->value, xattr->len);
    }
}

/* Open @name if it is the saved file, and not one that has taken its place. */
static int open_again(const char *name, const SavedFid *saved)
{
    int flags = (saved->file.flags & ~O_NOFOLLOW) | O_CLOEXEC;
    int handle = open(name, O_PATH | O_CLOEXEC);
    g_autofree char *pinned = g_strdup_printf("/proc/self/fd/%d", handle);
    struct stat st;
    int fd = -ESTALE;

    if (handle < 0) {
        return -errno;
    }
    if (!fstat(handle, &st) && st.st_dev == saved->file.dev &&
        st.st_ino == saved->file.ino) {
        fd = open(pinned, flags);
        /* Whoever creates a read-only file may still write to it. */
        if (fd < 0 && errno == EACCES &&
            !chmod(pinned, st.st_mode | S_IRUSR | S_IWUSR)) {
            fd = open(pinned, flags);
            chmod(pinned, st.st_mode);
        }
        fd = fd < 0 ? -errno : fd;
    }
    close(handle);
    return fd;
}

/*
 * The source of a live migration still has the file open, which reaches one
 * that has been deleted or renamed too.  A snapshot has only the name.
 */
static bool load_open_file(V9fsState *server, V9fsFidState *fid, pid_t source,
                           const SavedFid *saved, Error **errp)
{
    g_autofree char *held = g_strdup_printf("/proc/%d/fd/%d", source,
                                            saved->file.fd);
    g_autofree char *name = rpath(&server->ctx, fid->path.data);
    int fd = open_again(held, saved);

    if (fd < 0) {
        fd = open_again(name, saved);
    }
    if (fd < 0) {
        error_setg_errno(errp, -fd, "cannot open %s again", name);
        return false;
    }
    if (saved->type == P9_FID_FILE) {
        fid->fs.fd = fd;
    } else {
        fid->fs.dir.stream = fdopendir(fd);
        if (!fid->fs.dir.stream) {
            error_setg_errno(errp, errno, "cannot list %s again", name);
            close(fd);
            return false;
        }
    }
    total_open_fd++;
    return true;
}

static void load_xattr(Reader *reader, V9fsXattr *xattr, const SavedFid *saved)
{
    uint32_t size;
    g_autofree char *name = take(reader, &size);

    *xattr = (V9fsXattr) {
        .copied_len = saved->xattr.copied_len,
        .flags = saved->xattr.flags,
        .xattrwalk_fid = saved->xattr.walked,
        .value = take(reader, &size),
    };
    xattr->len = size;
    if (!xattr->xattrwalk_fid) {
        v9fs_string_sprintf(&xattr->name, "%s", name);
    }
}

static bool load_fid(V9fsState *server, Reader *reader, pid_t source,
                     const SavedFid *saved, Error **errp)
{
    uint32_t size;
    g_autofree char *path = take(reader, &size);
    V9fsFidState *fid;

    if (g_hash_table_contains(server->fids, GINT_TO_POINTER(saved->fid))) {
        error_setg(errp, DAMAGED);
        return false;
    }
    fid = g_new0(V9fsFidState, 1);
    fid->fid = saved->fid;
    fid->fid_type = saved->type;
    fid->flags = saved->flags;
    fid->open_flags = saved->open_flags;
    fid->uid = saved->uid;
    v9fs_path_sprintf(&fid->path, "%s", path);
    v9fs_readdir_init(server->proto_version, &fid->fs.dir);
    v9fs_readdir_init(server->proto_version, &fid->fs_reclaim.dir);
    g_hash_table_insert(server->fids, GINT_TO_POINTER(fid->fid), fid);

    if (saved->type == P9_FID_XATTR) {
        load_xattr(reader, &fid->fs.xattr, saved);
    } else if (saved->type == P9_FID_FILE || saved->type == P9_FID_DIR) {
        if (saved->type == P9_FID_FILE) {
            fid->fs.fd = -1;
        }
        /* The server itself opens again what it closed to save descriptors. */
        return saved->file.fd < 0 ||
               load_open_file(server, fid, source, saved, errp);
    }
    return true;
}

GByteArray *lab_9p_save(V9fsState *server)
{
    GByteArray *bytes = g_byte_array_new();
    SavedServer saved;

    memset(&saved, 0, sizeof(saved));
    saved.pid = getpid();
    saved.proto_version = server->proto_version;
    saved.msize = server->msize;
    saved.root_dev = server->root_st.st_dev;
    saved.root_ino = server->root_st.st_ino;
    saved.qp_ndevices = server->qp_ndevices;
    saved.qp_fullpath_next = server->qp_fullpath_next;
    saved.qp_affix_next = server->qp_affix_next;
    put(bytes, &saved, sizeof(saved));
    save_table(bytes, &server->qpd_table, sizeof(QpdEntry));
    save_table(bytes, &server->qpp_table, sizeof(QppEntry));
    save_table(bytes, &server->qpf_table, sizeof(QpfEntry));
    g_hash_table_foreach(server->fids, save_fid, bytes);
    put(bytes, NULL, 0);
    return bytes;
}

bool lab_9p_load(V9fsState *server, const uint8_t *bytes, size_t size,
                 Error **errp)
{
    Reader reader = { .next = bytes, .left = size };
    SavedServer saved;
    SavedFid fid;

    if (!take_exactly(&reader, &saved, sizeof(saved))) {
        error_setg(errp, DAMAGED);
        return false;
    }
    server->proto_version = saved.proto_version;
    server->msize = saved.msize;
    server->root_st.st_dev = saved.root_dev;
    server->root_st.st_ino = saved.root_ino;
    server->qp_ndevices = saved.qp_ndevices;
    server->qp_fullpath_next = saved.qp_fullpath_next;
    server->qp_affix_next = saved.qp_affix_next;
    load_table(&reader, &server->qpd_table, sizeof(QpdEntry));
    load_table(&reader, &server->qpp_table, sizeof(QppEntry));
    load_table(&reader, &server->qpf_table, sizeof(QpfEntry));
    while (take_exactly(&reader, &fid, sizeof(fid))) {
        if (!load_fid(server, &reader, saved.pid, &fid, errp)) {
            return false;
        }
    }
    if (reader.failed) {
        error_setg(errp, DAMAGED);
    }
    return !reader.failed;
}
