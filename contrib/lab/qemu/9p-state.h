/*
 * What QEMU's 9p server knows of its client, as bytes
 *
 * They hold the host's own structures and inode numbers, so they mean
 * something only on the host that saved them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef LAB_9P_STATE_H
#define LAB_9P_STATE_H

#include "hw/9pfs/9p.h"

/* @server has no request under way. */
GByteArray *lab_9p_save(V9fsState *server);

/* @server is new, or has been reset. */
bool lab_9p_load(V9fsState *server, const uint8_t *bytes, size_t size,
                 Error **errp);

#endif
