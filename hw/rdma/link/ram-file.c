/*
 * The files that hold a guest's RAM.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "hw/rdma/trace.h"
#include "ram-file.h"
#include "ring.h"

bool rdma_link_can_share(int fd)
{
    return link_file_safe_size(fd) > 0;
}

int link_ram_export(int fd)
{
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);

    /* A memory file starts with mode 0777: any user could reopen it so. */
    return fchmod(fd, 0600) ? -1 : open(path, O_RDONLY | O_CLOEXEC);
}

static const uint8_t *map_file(int fd, size_t size)
{
    /* In two steps, or mlockall() would fault in all of the peer's RAM. */
    void *data = mmap(NULL, size, PROT_NONE, MAP_SHARED, fd, 0);

    if (data == MAP_FAILED) {
        return NULL;
    }
    if (munlock(data, size) || madvise(data, size, MADV_DONTDUMP) ||
        madvise(data, size, MADV_DONTFORK) || mprotect(data, size, PROT_READ)) {
        munmap(data, size);
        return NULL;
    }
    return data;
}

bool link_ram_add(LinkPeerRam *ram, int fd)
{
    uint64_t size = link_file_safe_size(fd);
    uint64_t room = MIN(LINK_MAX_PEER_RAM, SIZE_MAX);
    const uint8_t *data;

    if (!size || ram->count == RDMA_LINK_MAX_RAM_FILES) {
        return false;
    }
    for (unsigned i = 0; i < ram->count; i++) {
        room -= ram->files[i].size;
    }
    errno = EFBIG;
    data = size <= room ? map_file(fd, size) : NULL;
    if (!data) {
        rdma_host_warning("cannot map a fabric peer's RAM, so its data is "
                          "copied twice: %s", g_strerror(errno));
    }
    ram->files[ram->count++] = (LinkRamFile) { data, data ? size : 0 };
    return true;
}

static void *unmap_files(void *opaque)
{
    g_autofree LinkPeerRam *ram = opaque;

    for (unsigned i = 0; i < ram->count; i++) {
        if (ram->files[i].size) {
            munmap((void *)ram->files[i].data, ram->files[i].size);
        }
    }
    return NULL;
}

/* If the peer has died, this frees all of its RAM, which can take seconds. */
void link_ram_clear(LinkPeerRam *ram)
{
    LinkPeerRam *copy;
    sigset_t all, old;
    pthread_t thread;

    if (!ram->count) {
        return;
    }
    copy = g_memdup2(ram, sizeof(*ram));
    *ram = (LinkPeerRam) { };
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    if (pthread_create(&thread, NULL, unmap_files, copy)) {
        unmap_files(copy);
    } else {
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &old, NULL);
}
