/*
 * The files that hold a guest's RAM, as fabric peers pass and map them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_LINK_RAM_FILE_H
#define HW_RDMA_LINK_RAM_FILE_H

#include "hw/rdma/link.h"

/* What we map of one peer, in RDMA_LINK_MAX_RAM_FILES at most. */
#define LINK_MAX_PEER_RAM (UINT64_C(1024) * RDMA_GIB)

typedef struct LinkRamFile {
    const uint8_t *data;
    size_t size;            /* 0 if it is not mapped */
} LinkRamFile;

typedef struct LinkPeerRam {
    unsigned count;
    LinkRamFile files[RDMA_LINK_MAX_RAM_FILES];
} LinkPeerRam;

/* A read-only descriptor for the file @fd; or -1, with errno set. */
int link_ram_export(int fd);
/*
 * Adds a peer's file, or returns false if it is unsafe or one too many.  A file
 * that is beyond our means is added, but not mapped.
 */
bool link_ram_add(LinkPeerRam *ram, int fd);
/* Lets go of all files. */
void link_ram_clear(LinkPeerRam *ram);

#endif
