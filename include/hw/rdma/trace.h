/*
 * What the device reports about itself.  The program that embeds it defines
 * all but the last two: QEMU has its trace events and logs, others have stderr.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_TRACE_API_H
#define HW_RDMA_TRACE_API_H

#include "hw/rdma/util.h"

void rdma_trace_command(const char *name, int result);
void rdma_trace_qp_state(uint32_t qpn, const char *from, const char *to);
void rdma_trace_completion(uint32_t qpn, uint64_t wr_id, unsigned opcode,
                           unsigned status);
void rdma_trace_event(unsigned type, uint32_t handle);
void rdma_trace_packet(bool sent, unsigned opcode, uint32_t dest_qpn,
                       uint32_t psn, uint32_t len);
void rdma_trace_drop(uint32_t qpn, uint32_t psn, const char *reason);
void rdma_trace_retransmit(uint32_t qpn, uint32_t psn, const char *reason);
/* A change on a link, such as a fabric peer that came or went. */
void rdma_trace_link(const char *what, const char *detail);
bool rdma_trace_link_enabled(void);

typedef enum RdmaReport {
    RDMA_REPORT_GUEST_ERROR,
    RDMA_REPORT_HOST_WARNING,
} RdmaReport;

void rdma_report(RdmaReport kind, const char *text);
bool rdma_guest_errors_enabled(void);

/* The guest broke a rule.  Logged on request only, and at a limited rate. */
void rdma_guest_error(const char *format, ...) G_GNUC_PRINTF(1, 2);
/* Something that the host's operator should mend.  Its rate is limited. */
void rdma_host_warning(const char *format, ...) G_GNUC_PRINTF(1, 2);

#endif
