/*
 * Saving and restoring the whole device.  See docs/devel/formats.md.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "frontend.h"

/* More than any one object takes in the stream, its lists apart. */
#define MAX_QP_STATE (32 * RDMA_KIB)
#define MAX_OBJECT_STATE 256
#define MAX_OTHER_STATE (64 * RDMA_MIB)

static void stream_registers(RdmaStream *s, PvrdmaDevice *dev)
{
    PvrdmaPhase phase = dev->phase;

    RDMA_STREAM(s, phase);
    RDMA_STREAM(s, dev->dsr_low);
    RDMA_STREAM(s, dev->err);
    RDMA_STREAM(s, dev->interrupt_mask);
    RDMA_STREAM(s, dev->interrupts);
    RDMA_STREAM(s, dev->driver_version);
    RDMA_STREAM(s, dev->command_slot);
    RDMA_STREAM(s, dev->response_slot);
    RDMA_STREAM(s, dev->doorbell_pfn);
    rdma_stream_check(s, phase <= PVRDMA_PHASE_ACTIVE &&
                         dev->interrupts < 1U << PVRDMA_VECTOR_COUNT,
                      "register");
    if (phase != PVRDMA_PHASE_RESET) {
        pvrdma_ring_stream(s, &dev->rdma, PVRDMA_RING_ASYNC,
                           &(RdmaQueueSize) { PVRDMA_ASYNC_RING_DEPTH, 0 },
                           &dev->async.ring);
        pvrdma_ring_stream(s, &dev->rdma, PVRDMA_RING_NOTIFY,
                           &(RdmaQueueSize) { PVRDMA_NOTIFY_RING_DEPTH, 0 },
                           &dev->notify.ring);
    }
    if (!s->error) {
        dev->phase = phase;
    }
}

static bool stream_device(RdmaStream *s, PvrdmaDevice *dev)
{
    rdma_stream_begin(s);
    rdma_stream_require(s, "settings");
    pvrdma_config_stream(s, dev);
    rdma_stream_leave(s);

    rdma_stream_require(s, "registers");
    stream_registers(s, dev);
    rdma_stream_leave(s);

    if (dev->phase == PVRDMA_PHASE_ACTIVE) {
        rdma_stream_require(s, "backlogs");
        pvrdma_events_stream(s, dev);
        rdma_stream_leave(s);
        rdma_device_stream(s, &dev->rdma);
    }
    pvrdma_extensions_stream(s, dev);
    rdma_port_stream_ethernet(s, &dev->rdma.port);
    return rdma_stream_end(s);
}

GBytes *pvrdma_state_save(PvrdmaDevice *dev, GError **error)
{
    RdmaStream s = { .out = g_string_new(NULL) };

    if (!stream_device(&s, dev)) {
        g_propagate_error(error, s.error);
        g_string_free(s.out, true);
        return NULL;
    }
    return g_string_free_to_bytes(s.out);
}

uint64_t pvrdma_state_max_size(const PvrdmaDevice *dev)
{
    const RdmaLimits *limits = &dev->rdma.limits;
    uint64_t size = MAX_OTHER_STATE + RDMA_MAX_INLINE_TOTAL +
                    limits->max_pages * sizeof(uint64_t);

    /* Each pending request may have a length of inline data. */
    size += sizeof(uint16_t) * limits->max_wr * limits->handles[RDMA_KIND_QP];
    for (RdmaKind kind = 0; kind < RDMA_KIND_COUNT; kind++) {
        size += (uint64_t)limits->handles[kind] *
                (kind == RDMA_KIND_QP ? MAX_QP_STATE : MAX_OBJECT_STATE);
    }
    return size;
}

bool pvrdma_state_load(PvrdmaDevice *dev, const void *data, size_t size,
                       GError **error)
{
    RdmaStream s = { .loading = true, .in = data, .left = size };

    dev->rdma.restoring = true;
    pvrdma_device_reset(dev);
    if (!stream_device(&s, dev)) {
        g_propagate_error(error, s.error);
        pvrdma_device_reset(dev);
    }
    dev->rdma.restoring = false;
    return !s.error;
}
