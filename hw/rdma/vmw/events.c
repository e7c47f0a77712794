/*
 * The async event ring and the CQ notification ring.
 *
 * The guest rings no doorbell when it makes room, and a lost entry can stall it
 * for good.  So what does not fit waits in a backlog, which a timer retries.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "frontend.h"

#define FIRST_RETRY (RDMA_MS / 4)
#define LAST_RETRY (128 * RDMA_MS)

/* An entry is a handle, with an async event's type above it. */
#define TYPE_SHIFT 24

static bool append(PvrdmaDevice *dev, PvrdmaEventRing *events, uint32_t entry)
{
    bool async = events == &dev->async;
    PvrdmaAsyncEvent event = {
        .type = rdma_le32(entry >> TYPE_SHIFT),
        .handle = rdma_le32(entry & PVRDMA_DOORBELL_HANDLE),
    };

    if (!pvrdma_ring_append(&dev->rdma, events->ring,
                            async ? (void *)&event : &event.handle)) {
        return false;
    }
    dev->interrupts |= 1U << (async ? PVRDMA_VECTOR_ASYNC : PVRDMA_VECTOR_CQ);
    return true;
}

static void post(PvrdmaDevice *dev, PvrdmaEventRing *events, uint32_t entry)
{
    /* Guest memory may not be loaded yet. */
    if (dev->phase != PVRDMA_PHASE_ACTIVE ||
        (!events->backlog.length && !dev->rdma.restoring &&
         append(dev, events, entry))) {
        return;
    }
    if (g_hash_table_add(events->waiting, GUINT_TO_POINTER(entry))) {
        g_queue_push_tail(&events->backlog, GUINT_TO_POINTER(entry));
    } else if (entry >> TYPE_SHIFT == RDMA_EVENT_PORT_ACTIVE ||
               entry >> TYPE_SHIFT == RDMA_EVENT_PORT_ERR) {
        /* The guest takes the last of these for the port's state. */
        g_queue_remove(&events->backlog, GUINT_TO_POINTER(entry));
        g_queue_push_tail(&events->backlog, GUINT_TO_POINTER(entry));
    }
    if (dev->backlog_retry_at == RDMA_NEVER) {
        dev->backlog_interval = FIRST_RETRY;
        dev->backlog_retry_at = dev->rdma.now + FIRST_RETRY;
    }
}

void pvrdma_notify(RdmaCq *cq)
{
    PvrdmaDevice *dev = pvrdma_of(cq->obj.dev);

    post(dev, &dev->notify, cq->obj.handle);
}

void pvrdma_event(RdmaDevice *rdma, RdmaEvent event, uint32_t handle)
{
    PvrdmaDevice *dev = pvrdma_of(rdma);

    rdma_trace_event(event, handle);
    post(dev, &dev->async, (uint32_t)event << TYPE_SHIFT | handle);
}

/* Returns whether any entry went. */
static bool drain(PvrdmaDevice *dev, PvrdmaEventRing *events)
{
    GQueue *backlog = &events->backlog;
    guint before = backlog->length;

    while (backlog->length &&
           append(dev, events, GPOINTER_TO_UINT(g_queue_peek_head(backlog)))) {
        g_hash_table_remove(events->waiting, g_queue_pop_head(backlog));
    }
    return backlog->length != before;
}

void pvrdma_events_retry(PvrdmaDevice *dev)
{
    bool progress = drain(dev, &dev->async);

    progress |= drain(dev, &dev->notify);
    dev->backlog_interval = progress ? FIRST_RETRY :
                            CLAMP(2 * dev->backlog_interval, FIRST_RETRY,
                                  LAST_RETRY);
    dev->backlog_retry_at =
        dev->async.backlog.length || dev->notify.backlog.length ?
        dev->rdma.now + dev->backlog_interval : RDMA_NEVER;
}

static void reset_ring(PvrdmaDevice *dev, PvrdmaEventRing *events)
{
    pvrdma_ring_free(&dev->rdma, g_steal_pointer(&events->ring));
    g_queue_clear(&events->backlog);
    g_hash_table_remove_all(events->waiting);
}

void pvrdma_events_reset(PvrdmaDevice *dev)
{
    reset_ring(dev, &dev->async);
    reset_ring(dev, &dev->notify);
    dev->backlog_retry_at = RDMA_NEVER;
}

static void stream_backlog(RdmaStream *s, PvrdmaDevice *dev,
                           PvrdmaEventRing *events, RdmaEvent last_type)
{
    uint32_t count = rdma_stream_count(s, events->backlog.length, UINT32_MAX,
                                       "number of events");
    const uint32_t *handles = dev->rdma.limits.handles;
    uint32_t end = MAX(MAX(handles[RDMA_KIND_QP], handles[RDMA_KIND_CQ]),
                       handles[RDMA_KIND_SRQ]);
    GList *item = events->backlog.head;

    for (uint32_t i = 0; i < count && !s->error; i++) {
        uint32_t entry = item ? GPOINTER_TO_UINT(item->data) : 0;

        RDMA_STREAM(s, entry);
        if (item) {
            item = item->next;
        } else if (rdma_stream_check(s, entry >> TYPE_SHIFT <= last_type &&
                                        (entry & PVRDMA_DOORBELL_HANDLE) < end,
                                     "event")) {
            post(dev, events, entry);
        }
    }
}

void pvrdma_events_stream(RdmaStream *s, PvrdmaDevice *dev)
{
    stream_backlog(s, dev, &dev->async, RDMA_EVENT_LAST_WQE);
    stream_backlog(s, dev, &dev->notify, 0);
}
