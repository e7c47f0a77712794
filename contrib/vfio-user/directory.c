/*
 * The server's directory: its sockets, and the image that blocks migration.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "server.h"

typedef struct Listener {
    RdmaWatch watch;
    Directory *directory;
} Listener;

struct Directory {
    char *path;
    Server *server;
    int fd;
    int blocker;
    Listener listeners[CHANNEL_COUNT];
};

const char *const channel_names[CHANNEL_COUNT] = {
    [CHANNEL_FROM_NIC] = "from-nic",
    [CHANNEL_TO_WIRE] = "to-wire",
    [CHANNEL_FROM_WIRE] = "from-wire",
    [CHANNEL_TO_NIC] = "to-nic",
    [CHANNEL_DEVICE] = "device",
    [CHANNEL_CONTROL] = "control",
};

/*
 * vfio-user-pci would let a guest migrate, and leave the device behind.  QEMU
 * refuses while it has an image of the first qcow format open, which no guest
 * sees.  This one has a sector, clusters of 512 bytes and an empty L1 table.
 */
static const uint8_t blocker_image[512] = {
    'Q', 'F', 'I', 0xfb, [7] = 1, [30] = 2, [32] = 9, [33] = 6, [47] = 48,
};

static bool fail(GError **error, const char *verb, const char *path)
{
    g_set_error(error, RDMA_ERROR, errno, "cannot %s %s: %s", verb, path,
                g_strerror(errno));
    return false;
}

static bool find_address(const char *path, Channel channel,
                         struct sockaddr_un *address, GError **error)
{
    *address = (struct sockaddr_un) { AF_UNIX };
    if (g_snprintf(address->sun_path, sizeof(address->sun_path), "%s/%s", path,
                   channel_names[channel]) >= sizeof(address->sun_path)) {
        g_set_error(error, RDMA_ERROR, ENAMETOOLONG, "%s is too long for the "
                    "path of a socket; choose a shorter one", path);
        return false;
    }
    return true;
}

/* QEMU locks some bytes of each image that it has open. */
static bool holds_blocker(const Directory *directory)
{
    struct flock lock = { .l_type = F_WRLCK };

    return fcntl(directory->blocker, F_OFD_GETLK, &lock) ||
           lock.l_type != F_UNLCK;
}

/* Ends what a QEMU that has gone left, or the next would be turned away. */
static void reap(Server *server)
{
    if (stream_has_hung_up(&server->qemu[CHANNEL_DEVICE].stream)) {
        server_report("QEMU has gone");
        session_end(server);
    }
    for (Channel c = 0; c < CHANNEL_DEVICE; c++) {
        if (stream_has_hung_up(&server->qemu[c].stream)) {
            stream_close(&server->qemu[c].stream);
        }
    }
}

static int accept_next(const Directory *directory, Channel channel)
{
    return accept4(directory->listeners[channel].watch.fd, NULL, NULL,
                   SOCK_CLOEXEC);
}

static void accept_frames(const Directory *directory, Channel channel)
{
    Server *server = directory->server;
    int fd;

    while ((fd = accept_next(directory, channel)) >= 0) {
        reap(server);
        if (stream_is_open(&server->qemu[channel].stream)) {
            close(fd);
        } else {
            stream_open(&server->qemu[channel].stream, fd);
        }
    }
}

static void accept_device(const Directory *directory, int fd)
{
    Server *server = directory->server;
    const char *objection = NULL;

    reap(server);
    if (stream_is_open(&server->qemu[CHANNEL_DEVICE].stream)) {
        server_report("another QEMU has the device; each needs a server of "
                      "its own");
        stream_hang_up(fd);
        close(fd);
        return;
    }
    if (!holds_blocker(directory)) {
        objection = "QEMU lacks the -blockdev that keeps it from migrating "
                    "without the device; give it all options of --words";
    }
    /* QEMU opens its chardevs before its devices. */
    for (Channel c = 0; c < CHANNEL_DEVICE; c++) {
        accept_frames(directory, c);
        if (!stream_is_open(&server->qemu[c].stream)) {
            objection = "QEMU lacks the chardevs and filters for the NIC's "
                        "frames; give it all options of --words";
        }
    }
    guard_connection(fd);
    session_begin(server, fd, objection);
}

static void on_connection(void *opaque)
{
    Listener *listener = opaque;
    Directory *directory = listener->directory;
    Channel channel = listener - directory->listeners;
    int fd;

    if (channel < CHANNEL_DEVICE) {
        accept_frames(directory, channel);
        return;
    }
    fd = accept_next(directory, channel);
    if (fd >= 0 && channel == CHANNEL_DEVICE) {
        accept_device(directory, fd);
    } else if (fd >= 0) {
        control_begin(directory->server, fd);
    }
}

/* Whoever can replace a socket gets the guest's memory. */
static bool claim(Directory *directory, const char *path, GError **error)
{
    struct stat st;

    if (g_mkdir_with_parents(path, S_IRWXU)) {
        return fail(error, "make", path);
    }
    directory->fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory->fd < 0 || fstat(directory->fd, &st)) {
        return fail(error, "open", path);
    }
    if (st.st_uid != geteuid() || (st.st_mode & (S_IWGRP | S_IWOTH))) {
        g_set_error(error, RDMA_ERROR, EPERM, "others can write to %s; name a "
                    "new directory, or one that is yours alone", path);
        return false;
    }
    if (flock(directory->fd, LOCK_EX | LOCK_NB)) {
        g_set_error(error, RDMA_ERROR, EBUSY, "another server uses %s; each "
                    "needs a directory of its own", path);
        return false;
    }
    return true;
}

/* A new file, since a QEMU that outlived the last server holds the old one. */
static bool make_blocker(Directory *directory, const char *path, GError **error)
{
    unlinkat(directory->fd, SERVER_BLOCKER, 0);
    directory->blocker = openat(directory->fd, SERVER_BLOCKER,
                                O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC,
                                S_IRUSR | S_IWUSR);
    return (directory->blocker >= 0 &&
            write(directory->blocker, blocker_image, sizeof(blocker_image)) ==
            sizeof(blocker_image)) || fail(error, "write in", path);
}

static bool listen_for(Directory *directory, Channel channel, GError **error)
{
    RdmaWatch *watch = &directory->listeners[channel].watch;
    struct sockaddr_un address;
    struct stat st;
    int fd;

    if (!find_address(directory->path, channel, &address, error)) {
        return false;
    }
    if (!lstat(address.sun_path, &st) && S_ISSOCK(st.st_mode)) {
        unlink(address.sun_path);
    }
    fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) ||
        chmod(address.sun_path, S_IRUSR | S_IWUSR) || listen(fd, SOMAXCONN)) {
        fail(error, "listen at", address.sun_path);
        close(fd);
        return false;
    }
    return rdma_watch_open(&directory->server->poller, watch, fd) ||
           fail(error, "listen at", address.sun_path);
}

Directory *directory_claim(const char *path, GError **error)
{
    Directory *directory = g_new(Directory, 1);

    *directory = (Directory) { g_strdup(path), .fd = -1, .blocker = -1 };
    for (Channel c = 0; c < CHANNEL_COUNT; c++) {
        Listener *listener = &directory->listeners[c];

        listener->directory = directory;
        rdma_watch_init(&listener->watch, on_connection, listener);
    }
    if (!claim(directory, path, error) ||
        !make_blocker(directory, path, error)) {
        g_clear_pointer(&directory, directory_close);
    }
    return directory;
}

bool directory_listen(Directory *directory, Server *server, GError **error)
{
    directory->server = server;
    for (Channel c = 0; c < CHANNEL_COUNT; c++) {
        if (!listen_for(directory, c, error)) {
            return false;
        }
    }
    return true;
}

void directory_close(Directory *directory)
{
    for (Channel c = 0; c < CHANNEL_COUNT; c++) {
        if (directory->listeners[c].watch.fd >= 0) {
            rdma_watch_close(&directory->server->poller,
                             &directory->listeners[c].watch);
            unlinkat(directory->fd, channel_names[c], 0);
        }
    }
    if (directory->blocker >= 0) {
        unlinkat(directory->fd, SERVER_BLOCKER, 0);
        close(directory->blocker);
    }
    if (directory->fd >= 0) {
        close(directory->fd);
    }
    g_free(directory->path);
    g_free(directory);
}

int directory_connect(const char *path, Channel channel, GError **error)
{
    struct sockaddr_un address;
    int fd;

    if (!find_address(path, channel, &address, error)) {
        return -1;
    }
    fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address))) {
        fail(error, "reach a server in", path);
        close(fd);
        return -1;
    }
    return fd;
}
