/*
 * The fabric's directory, which holds a listening socket for each device.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "fabric.h"

#define SOCKET_SUFFIX ".sock"
#define ID_DIGITS (2 * sizeof(FabricId))

/* Going through the descriptor makes a path of any length fit. */
static struct sockaddr_un address_of(const Fabric *fabric, const char *name)
{
    struct sockaddr_un addr = { .sun_family = AF_UNIX };

    g_snprintf(addr.sun_path, sizeof(addr.sun_path), "/proc/self/fd/%d/%s",
               fabric->dir_fd, name);
    return addr;
}

static char *name_of(const FabricId *id, const char *suffix)
{
    return g_strdup_printf("%016" PRIx64 "%s", rdma_get_be64(id->raw), suffix);
}

static int new_socket(int type)
{
    return socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

/* A descriptor, or a negative errno. */
static int connect_to(const Fabric *fabric, const char *name, int type)
{
    struct sockaddr_un addr = address_of(fabric, name);
    int fd = new_socket(type);

    if (fd < 0) {
        return -errno;
    }
    if (connect(fd, (struct sockaddr *)&addr, sizeof(addr))) {
        int cause = errno;

        close(fd);
        return -cause;
    }
    return fd;
}

int fabric_dir_connect(const Fabric *fabric, const FabricId *id)
{
    g_autofree char *name = name_of(id, SOCKET_SUFFIX);
    int fd = connect_to(fabric, name, SOCK_SEQPACKET);

    return MAX(fd, -1);
}

static bool is_stale_socket(const Fabric *fabric, const char *name)
{
    struct stat st;
    int fd;

    if (strspn(name, "0123456789abcdef") != ID_DIGITS ||
        !g_str_equal(name + ID_DIGITS, SOCKET_SUFFIX) ||
        fstatat(fabric->dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) ||
        !S_ISSOCK(st.st_mode)) {
        return false;
    }
    /* A live socket objects to the type, and its owner notices nothing. */
    fd = connect_to(fabric, name, SOCK_DGRAM);
    if (fd >= 0) {
        close(fd);
    }
    return fd == -ECONNREFUSED;
}

static void remove_stale_sockets(const Fabric *fabric)
{
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fabric->dir_fd);
    g_autoptr(GDir) dir = g_dir_open(path, 0, NULL);

    for (const char *name = dir ? g_dir_read_name(dir) : NULL; name;
         name = g_dir_read_name(dir)) {
        if (is_stale_socket(fabric, name)) {
            unlinkat(fabric->dir_fd, name, 0);
        }
    }
}

static bool start_listening(Fabric *fabric, const char *dir, mode_t mode,
                            GError **error)
{
    g_autofree char *draft = name_of(&fabric->id, ".new");
    g_autofree char *name = name_of(&fabric->id, SOCKET_SUFFIX);
    struct sockaddr_un addr = address_of(fabric, draft);
    RdmaWatch *listener = &fabric->listener;

    /* It gets its name last, or another device might take it for stale. */
    if (!rdma_watch_open(&fabric->link->poller, listener,
                         new_socket(SOCK_SEQPACKET)) ||
        bind(listener->fd, (struct sockaddr *)&addr, sizeof(addr)) ||
        listen(listener->fd, FABRIC_MAX_PEERS) ||
        fchmodat(fabric->dir_fd, draft, mode, 0) ||
        renameat(fabric->dir_fd, draft, fabric->dir_fd, name)) {
        link_fail(error, "fabric=%s must be a directory in which this user "
                  "can make a socket", dir);
        unlinkat(fabric->dir_fd, draft, 0);
        return false;
    }
    return true;
}

/*
 * Whoever can make a socket in the directory can take part, and whoever can
 * replace one can pose as its device.  The owner can do both, sticky or not.
 */
static bool check_control(const char *dir, const struct stat *st,
                          GError **error)
{
    g_autofree char *cause = NULL;

    if (st->st_uid != geteuid() && st->st_uid != 0) {
        cause = g_strdup_printf("it belongs to user %u", st->st_uid);
    } else if (st->st_mode & S_IWOTH) {
        cause = g_strdup("every user can write to it");
    } else if ((st->st_mode & S_IWGRP) && !(st->st_mode & S_ISVTX)) {
        cause = g_strdup("its group can write to it, and it is not sticky");
    } else {
        return true;
    }
    g_set_error(error, RDMA_ERROR, EPERM, "fabric=%s is under the control of "
                "others: %s; use a directory of your own with mode 0700, or "
                "one of root's with a common group and mode 1770", dir, cause);
    return false;
}

bool fabric_dir_join(Fabric *fabric, const char *dir, GError **error)
{
    struct stat st;

    if (!g_mkdir_with_parents(dir, 0700)) {
        fabric->dir_fd = open(dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    }
    /* The path may lead elsewhere by now, so only the descriptor is used. */
    if (fabric->dir_fd < 0 || fstat(fabric->dir_fd, &st)) {
        return link_fail(error, "fabric=%s must be a directory, or a place "
                         "where this user can make one", dir);
    }
    if (!check_control(dir, &st, error)) {
        return false;
    }
    remove_stale_sockets(fabric);
    /* In a group's directory, its permissions decide who may connect. */
    return start_listening(fabric, dir, st.st_mode & S_IWGRP ? 0666 : 0600,
                           error);
}

void fabric_dir_leave(Fabric *fabric)
{
    g_autofree char *name = name_of(&fabric->id, SOCKET_SUFFIX);

    rdma_watch_close(&fabric->link->poller, &fabric->listener);
    if (fabric->dir_fd >= 0) {
        unlinkat(fabric->dir_fd, name, 0);
        close(fabric->dir_fd);
    }
}
