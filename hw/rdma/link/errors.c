/*
 * Frames that are dropped, and set-up that fails.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

void link_drop(RdmaLink *link, RdmaCounter reason, uint32_t packets)
{
    link->client.counters[reason] += packets;
    rdma_trace_drop(0, 0, rdma_counter_name(reason));
}

bool link_fail(GError **error, const char *format, ...)
{
    int cause = errno;
    g_autofree char *message = NULL;
    va_list args;

    va_start(args, format);
    message = g_strdup_vprintf(format, args);
    va_end(args);
    g_set_error(error, RDMA_ERROR, cause, "%s: %s", message, g_strerror(cause));
    return false;
}
