/*
 * Registered memory of our own, which no key of the guest's can name.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/mman.h>

#include "internal.h"

struct ibv_mr *ibdev_buffer_new(struct ibv_pd *pd, size_t size)
{
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct ibv_mr *buffer;
    int err;

    if (bytes == MAP_FAILED) {
        return NULL;
    }
    buffer = ibv_reg_mr_iova2(pd, bytes, size, (uintptr_t)bytes,
                              IBV_ACCESS_LOCAL_WRITE);
    if (!buffer) {
        err = errno;
        munmap(bytes, size);
        errno = err;
    }
    return buffer;
}

void ibdev_buffer_free(struct ibv_mr *buffer)
{
    void *bytes = buffer->addr;
    size_t size = buffer->length;

    ibv_dereg_mr(buffer);
    munmap(bytes, size);
}
