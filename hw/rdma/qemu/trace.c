/*
 * The device's reports, as QEMU's trace events, logs and errors.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "hw/rdma/trace.h"
#include "qapi/error.h"
#include "qemu/error-report.h"
#include "qemu/log.h"
#include "trace/trace-hw_rdma.h"
#include "state.h"

/* After a burst of messages, one more is let through in each interval. */
typedef struct LogLimit {
    int burst;
    int64_t interval_us;
    int64_t paid_until_us;
} LogLimit;

static bool within_rate(LogLimit *limit)
{
    static GMutex lock;
    int64_t now = g_get_monotonic_time();
    bool allowed;

    g_mutex_lock(&lock);
    allowed = limit->paid_until_us - now < limit->burst * limit->interval_us;
    if (allowed) {
        limit->paid_until_us = MAX(limit->paid_until_us, now) +
                               limit->interval_us;
    }
    g_mutex_unlock(&lock);
    return allowed;
}

void rdma_guest_error(const char *format, ...)
{
    static LogLimit limit = { 100, G_USEC_PER_SEC };
    g_autofree char *text = NULL;
    va_list args;

    if (!qemu_loglevel_mask(LOG_GUEST_ERROR) || !within_rate(&limit)) {
        return;
    }
    va_start(args, format);
    text = g_strdup_vprintf(format, args);
    va_end(args);
    qemu_log("pvrdma: %s\n", text);
}

void rdma_host_warning(const char *format, ...)
{
    static LogLimit limit = { 10, INT64_C(60) * G_USEC_PER_SEC };
    g_autofree char *text = NULL;
    va_list args;

    if (!within_rate(&limit)) {
        return;
    }
    va_start(args, format);
    text = g_strdup_vprintf(format, args);
    va_end(args);
    warn_report("pvrdma: %s", text);
}

bool pvrdma_fail(Error **errp, GError *error)
{
    error_setg(errp, "%s", error->message);
    g_error_free(error);
    return false;
}

void rdma_trace_command(const char *name, int result)
{
    trace_pvrdma_command(name, result);
}

void rdma_trace_qp_state(uint32_t qpn, const char *from, const char *to)
{
    trace_pvrdma_qp_state(qpn, from, to);
}

void rdma_trace_completion(uint32_t qpn, uint64_t wr_id, unsigned opcode,
                           unsigned status)
{
    trace_pvrdma_completion(qpn, wr_id, opcode, status);
}

void rdma_trace_event(unsigned type, uint32_t handle)
{
    trace_pvrdma_event(type, handle);
}

void rdma_trace_packet(bool sent, unsigned opcode, uint32_t dest_qpn,
                       uint32_t psn, uint32_t len)
{
    if (sent) {
        trace_roce_tx(opcode, dest_qpn, psn, len);
    } else {
        trace_roce_rx(opcode, dest_qpn, psn, len);
    }
}

void rdma_trace_drop(uint32_t qpn, uint32_t psn, const char *reason)
{
    trace_roce_drop(qpn, psn, reason);
}

void rdma_trace_retransmit(uint32_t qpn, uint32_t psn, const char *reason)
{
    trace_roce_retransmit(qpn, psn, reason);
}

bool rdma_trace_link_enabled(void)
{
    return trace_event_get_state_backends(TRACE_ROCE_LINK);
}

void rdma_trace_link(const char *what, const char *detail)
{
    trace_roce_link(what, detail);
}
