/*
 * Watching extended contexts, so that they can leave out doorbells.
 *
 * A watched context notes the doorbell of a post in its mailbox.  Each side
 * stores, has a full barrier, and loads: either we find the note, or the
 * context finds that it is no longer watched, and rings.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "frontend.h"

#define MEMBER(name) offsetof(PvrdmaMailbox, name)

static bool set_word(PvrdmaDevice *dev, uint32_t context, size_t member,
                     uint32_t value)
{
    uint64_t mailbox;

    return pvrdma_mailbox_find(&dev->rdma, context, &mailbox) &&
           rdma_memory_store32(&dev->rdma.memory, mailbox + member, value);
}

bool pvrdma_watch_is_possible(PvrdmaDevice *dev, uint32_t context)
{
    uint64_t mailbox;

    return pvrdma_mailbox_find(&dev->rdma, context, &mailbox);
}

void pvrdma_watch_posts(PvrdmaDevice *dev, uint32_t context,
                        PvrdmaWatchMode mode)
{
    PvrdmaWatch *watch = &dev->watch;
    unsigned i = 0;

    while (i < watch->count && watch->contexts[i] != context) {
        i++;
    }
    if (i < PVRDMA_MAX_WATCHED &&
        set_word(dev, context, MEMBER(watch.posts), mode)) {
        watch->contexts[i] = context;
        watch->count += i == watch->count;
    }
}

static void set_polls(PvrdmaDevice *dev, bool watched)
{
    uint32_t handle = 0;

    while (rdma_object_next(&dev->rdma, RDMA_KIND_CONTEXT, &handle)) {
        set_word(dev, handle, MEMBER(watch.polls), watched);
    }
    dev->watch.polls = watched;
    dev->watch.generation = dev->rdma.generation;
}

void pvrdma_watch_polls(PvrdmaDevice *dev)
{
    if (!dev->watch.polls || dev->watch.generation != dev->rdma.generation) {
        set_polls(dev, true);
    }
}

/* A note can outlive its QP, so a wrong one is not a bad doorbell. */
static void ring_note(PvrdmaDevice *dev, uint32_t context, uint32_t note)
{
    pvrdma_doorbell_ring(dev, &(PvrdmaDoorbell) {
        .value = PVRDMA_QP_SEND | (note & PVRDMA_DOORBELL_HANDLE),
        .type = PVRDMA_DOORBELL_POST,
        .context = context,
        .kind = RDMA_KIND_QP,
    });
}

static bool collect_from(PvrdmaDevice *dev, uint32_t context)
{
    const RdmaMemory *mem = &dev->rdma.memory;
    uint64_t mailbox;
    bool found = false;

    if (!pvrdma_mailbox_find(&dev->rdma, context, &mailbox)) {
        return false;
    }
    for (unsigned i = 0; i < PVRDMA_NOTES; i++) {
        uint64_t addr = mailbox + MEMBER(notes) + i * sizeof(uint32_t);
        uint32_t note;

        if (rdma_memory_load32(mem, addr, &note) && note) {
            rdma_memory_store32(mem, addr, 0);
            rdma_fence();
            ring_note(dev, context, note);
            found = true;
        }
    }
    return found;
}

bool pvrdma_watch_collect(PvrdmaDevice *dev)
{
    bool found = false;

    for (unsigned i = 0; i < dev->watch.count; i++) {
        found |= collect_from(dev, dev->watch.contexts[i]);
    }
    return found;
}

bool pvrdma_watch_end(PvrdmaDevice *dev)
{
    bool found;

    if (dev->watch.polls) {
        set_polls(dev, false);
    }
    for (unsigned i = 0; i < dev->watch.count; i++) {
        set_word(dev, dev->watch.contexts[i], MEMBER(watch.posts),
                 PVRDMA_WATCH_NONE);
    }
    rdma_fence();
    found = pvrdma_watch_collect(dev);
    dev->watch.count = 0;
    return found;
}
