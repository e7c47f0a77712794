/*
 * The device's reports, as QEMU's trace events and logs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "hw/rdma/runtime.h"
#include "qemu/error-report.h"
#include "qemu/log.h"
#include "trace/trace-hw_rdma.h"

bool rdma_guest_errors_enabled(void)
{
    return qemu_loglevel_mask(LOG_GUEST_ERROR);
}

void rdma_report(RdmaReport kind, const char *text)
{
    if (kind == RDMA_REPORT_GUEST_ERROR) {
        qemu_log("pvrdma: %s\n", text);
    } else {
        warn_report("pvrdma: %s", text);
    }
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
    (sent ? trace_roce_tx : trace_roce_rx)(opcode, dest_qpn, psn, len);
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
