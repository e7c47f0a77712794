/*
 * A bundle as a tap hands it over.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_UNIT_BUNDLES_H
#define TESTS_UNIT_BUNDLES_H

#include "hw/rdma/bundle.h"

/* All that follows the virtio-net header, in memory of just that size. */
static inline uint8_t *bundle_flatten(const RdmaBundle *bundle, size_t *len)
{
    unsigned count = RDMA_BUNDLE_FIRST_PAYLOAD + bundle->frames;
    uint8_t *data, *end;

    *len = 0;
    for (unsigned i = 1; i < count; i++) {
        *len += bundle->iov[i].iov_len;
    }
    data = end = g_malloc(*len);
    for (unsigned i = 1; i < count; i++) {
        end = mempcpy(end, bundle->iov[i].iov_base, bundle->iov[i].iov_len);
    }
    return data;
}

#endif
