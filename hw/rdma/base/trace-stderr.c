/*
 * The reports of trace.h, for programs other than QEMU.  RDMA_TRACE=1 in the
 * environment prints more than the warnings.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/trace.h"

static bool is_enabled(void)
{
    static int enabled = -1;

    if (rdma_load_relaxed(&enabled) < 0) {
        rdma_store_relaxed(&enabled, g_getenv("RDMA_TRACE") != NULL);
    }
    return rdma_load_relaxed(&enabled);
}

#define report(format, ...) do { \
    if (is_enabled()) { \
        g_printerr(format "\n", __VA_ARGS__); \
    } \
} while (0)

void rdma_report(RdmaReport kind, const char *text)
{
    g_printerr("pvrdma: %s\n", text);
}

bool rdma_guest_errors_enabled(void)
{
    return is_enabled();
}

void rdma_trace_command(const char *name, int result)
{
    report("command %s: %d", name, result);
}

void rdma_trace_qp_state(uint32_t qpn, const char *from, const char *to)
{
    report("qpn %u: %s to %s", qpn, from, to);
}

void rdma_trace_completion(uint32_t qpn, uint64_t wr_id, unsigned opcode,
                           unsigned status)
{
    report("qpn %u: wr_id %" PRIu64 " opcode %u completes with status %u",
           qpn, wr_id, opcode, status);
}

void rdma_trace_event(unsigned type, uint32_t handle)
{
    report("event %u for handle %u", type, handle);
}

void rdma_trace_packet(bool sent, unsigned opcode, uint32_t dest_qpn,
                       uint32_t psn, uint32_t len)
{
    report("%s opcode 0x%02x qpn %u psn %u length %u", sent ? "tx" : "rx",
           opcode, dest_qpn, psn, len);
}

void rdma_trace_drop(uint32_t qpn, uint32_t psn, const char *reason)
{
    report("qpn %u psn %u: %s", qpn, psn, reason);
}

void rdma_trace_retransmit(uint32_t qpn, uint32_t psn, const char *reason)
{
    report("qpn %u goes back to psn %u: %s", qpn, psn, reason);
}

bool rdma_trace_link_enabled(void)
{
    return is_enabled();
}

void rdma_trace_link(const char *what, const char *detail)
{
    report("link %s: %s", what, detail);
}
