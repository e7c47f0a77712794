/*
 * Guest start-up: make the host's root the guest's, then run the agent
 *
 * The root is the host's, read-only over 9p, under an overlay in memory.  An
 * initramfs that brings its own shell stays the root instead.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "init.h"

#define NINEP_OPTIONS "trans=virtio,version=9p2000.L,msize=512000," \
                      "cache=loose,noxattr,access=any"
#define AGENT_PORT_GLOB "/dev/vport*p1"
#define AGENT_PORT_TRIES 30000
#define MAX_OPEN_FILES 65536

_Noreturn void die(const char *what)
{
    /* The kernel panics when process 1 exits, and QEMU ends with it. */
    dprintf(STDERR_FILENO, "lab init: %s: %s\n", what, strerror(errno));
    exit(EXIT_FAILURE);
}

static void make_dir(const char *path)
{
    if (mkdir(path, 0755) && errno != EEXIST) {
        die(path);
    }
}

static void mount_at(const char *target, const char *type, const char *source,
                     unsigned long flags, const char *options)
{
    make_dir(target);
    if (mount(source, target, type, flags, options)) {
        die(target);
    }
}

/* The names sort in the order in which the modules depend on each other. */
static void load_boot_modules(void)
{
    glob_t found;

    if (glob("/modules/[0-9]*.ko", 0, NULL, &found)) {
        return; /* a kernel with 9p and overlayfs built in */
    }
    for (size_t i = 0; i < found.gl_pathc; i++) {
        int fd = open(found.gl_pathv[i], O_RDONLY | O_CLOEXEC);

        if (fd < 0 || syscall(SYS_finit_module, fd, "", 0)) {
            die(found.gl_pathv[i]);
        }
        close(fd);
    }
    globfree(&found);
}

/* Returns the folder of the guest's changes, which is then out of reach. */
static int enter_host_root(void)
{
    int changes;

    mount_at("/host", "9p", "root", MS_RDONLY, NINEP_OPTIONS);
    mount_at("/changes", "tmpfs", "tmpfs", 0, "mode=755");
    make_dir("/changes/upper");
    make_dir("/changes/work");
    mount_at("/merged", "overlay", "overlay", 0,
             "lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work");
    changes = open("/changes/upper", O_PATH | O_CLOEXEC);
    if (changes < 0 || chdir("/merged") ||
        mount(".", "/", NULL, MS_MOVE, NULL) || chroot(".") || chdir("/")) {
        die("entering the root");
    }
    mount_at("/tmp", "tmpfs", "tmpfs", 0, NULL);
    mount_at("/lib/modules", "9p", "modules", MS_RDONLY, NINEP_OPTIONS);

    /* The host's module options and blacklists are not meant for us. */
    mount_at("/etc/modprobe.d", "tmpfs", "tmpfs", 0, "mode=755");
    return changes;
}

/* The lab looks there for files that will end with the guest. */
static void show_changes(int changes)
{
    if (fchdir(changes)) {
        die("fchdir");
    }
    mount_at("/run/changes", NULL, ".", MS_BIND, NULL);
    if (chdir("/") || close(changes)) {
        die("/run/changes");
    }
}

static void mount_guest_filesystems(void)
{
    static const char *const links[][2] = {
        { "/proc/self/fd", "/dev/fd" },
        { "/proc/self/fd/0", "/dev/stdin" },
        { "/proc/self/fd/1", "/dev/stdout" },
        { "/proc/self/fd/2", "/dev/stderr" },
    };

    mount_at("/proc", "proc", "proc", 0, NULL);
    mount_at("/sys", "sysfs", "sysfs", 0, NULL);
    mount_at("/dev", "devtmpfs", "devtmpfs", 0, NULL);
    mount_at("/dev/pts", "devpts", "devpts", 0, NULL);
    mount_at("/dev/shm", "tmpfs", "tmpfs", 0, NULL);
    mount_at("/run", "tmpfs", "tmpfs", 0, "mode=755");

    /* A kernel has these folders only if it has the file systems. */
    if (!access("/sys/kernel/debug", F_OK)) {
        mount_at("/sys/kernel/debug", "debugfs", "debugfs", 0, NULL);
    }
    if (!access("/sys/kernel/tracing", F_OK)) {
        mount_at("/sys/kernel/tracing", "tracefs", "tracefs", 0, NULL);
    }

    for (size_t i = 0; i < sizeof(links) / sizeof(links[0]); i++) {
        if (symlink(links[i][0], links[i][1])) {
            die(links[i][1]);
        }
    }
}

static void raise_limits(void)
{
    const struct rlimit locked = { RLIM_INFINITY, RLIM_INFINITY };
    const struct rlimit files = { MAX_OPEN_FILES, MAX_OPEN_FILES };

    if (setrlimit(RLIMIT_MEMLOCK, &locked) ||
        setrlimit(RLIMIT_NOFILE, &files)) {
        die("setrlimit");
    }
}

/* The port appears some time after its controller was probed. */
static int open_agent_port(void)
{
    for (int i = 0; i < AGENT_PORT_TRIES; i++) {
        glob_t found;

        if (!glob(AGENT_PORT_GLOB, 0, NULL, &found)) {
            int port = open(found.gl_pathv[0], O_RDWR | O_CLOEXEC);

            globfree(&found);
            if (port >= 0) {
                return port;
            }
        }
        usleep(1000);
    }
    die(AGENT_PORT_GLOB);
}

int main(void)
{
    int changes;

    load_boot_modules();
    changes = access("/bin/sh", F_OK) ? enter_host_root() : -1;
    mount_guest_filesystems();
    if (changes >= 0) {
        show_changes(changes);
    }
    raise_limits();
    agent_serve(open_agent_port());
}
