/*
 * Errors and warnings, at rates that no guest or peer can flood a log with.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <pthread.h>
#include <stdarg.h>

#include "hw/rdma/trace.h"

static G_GNUC_PRINTF(4, 0)
void report(RdmaReport kind, int burst, int64_t interval, const char *format,
            va_list args)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static RdmaRate rates[RDMA_REPORT_HOST_WARNING + 1];
    g_autofree char *text = NULL;
    bool allowed;

    pthread_mutex_lock(&lock);
    allowed = rdma_rate_allows(&rates[kind], g_get_monotonic_time() * RDMA_US,
                               burst, interval);
    pthread_mutex_unlock(&lock);
    if (allowed) {
        text = g_strdup_vprintf(format, args);
        rdma_report(kind, text);
    }
}

void rdma_guest_error(const char *format, ...)
{
    va_list args;

    if (rdma_guest_errors_enabled()) {
        va_start(args, format);
        report(RDMA_REPORT_GUEST_ERROR, 100, RDMA_SECOND, format, args);
        va_end(args);
    }
}

void rdma_host_warning(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    report(RDMA_REPORT_HOST_WARNING, 10, 60 * RDMA_SECOND, format, args);
    va_end(args);
}
