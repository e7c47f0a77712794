/*
 * The doorbells of posts and polls, and when they can be left out.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef PROVIDER_DOORBELL_H
#define PROVIDER_DOORBELL_H

#include "provider.h"

#define POSTS_PER_DOORBELL 16
/* The device's thread may have lost its CPU; a doorbell lends it ours. */
#define POLLS_PER_DOORBELL 4096
/* A read of the page shows whether the device is still there. */
#define POLLS_PER_READ 1024
#define WATCHED_POLLS_PER_READ (16 * POLLS_PER_DOORBELL)

/* Threads may lose each other's counts, which does no harm. */
static inline bool every(uint32_t *count, uint32_t period)
{
    uint32_t next = peek(count) + 1;

    poke(count, next);
    return !(next % period);
}

/* Returns whether the device is sure to find the note. */
static inline bool leave_note(PvrdmaMailbox *mailbox, uint32_t bell)
{
    uint32_t *note = &mailbox->notes[bell % PVRDMA_NOTES], seen;

    /* An earlier note will do, if the post was visible before it is taken. */
    full_barrier();
    seen = peek(note);
    if (!seen && __sync_bool_compare_and_swap(note, 0, bell)) {
        seen = bell;
        full_barrier();
    }
    return seen == bell && peek(&mailbox->watch.posts);
}

static inline void announce_post(Qp *qp)
{
    Context *context = context_of(qp->verbs.ibv.context);
    uint32_t mode = peek(&context->mailbox->watch.posts);
    uint32_t bell = PVRDMA_QP_SEND | qp->handle;
    bool burst = mode == PVRDMA_WATCH_BURSTS;

    if (!mode || (burst && every(&context->posts, POSTS_PER_DOORBELL)) ||
        !leave_note(context->mailbox, bell)) {
        poke(&context->owes_doorbell, false);
        ring_doorbell(&context->ibv, PVRDMA_DOORBELL_QP, bell);
    } else if (burst) {
        poke(&context->owes_doorbell, true);
    }
}

/* For the start of every poll. */
static inline void end_burst(Cq *cq)
{
    Context *context = context_of(cq->ibv.context);

    if (peek(&context->owes_doorbell)) {
        poke(&context->owes_doorbell, false);
        poke(&context->posts, 0);
        ring_doorbell(&context->ibv, PVRDMA_DOORBELL_CQ,
                      PVRDMA_CQ_COLLECT | cq->handle);
    }
}

/* The caller holds the lock of @cq, which is empty. */
static inline void announce_poll(Cq *cq)
{
    Context *context = context_of(cq->ibv.context);
    bool watched = peek(&context->mailbox->watch.polls);
    uint32_t polls = ++cq->empty_polls;

    if (cq->orphaned) {
        return;
    }
    if (!watched || !(polls % POLLS_PER_DOORBELL)) {
        ring_doorbell(&context->ibv, PVRDMA_DOORBELL_CQ,
                      PVRDMA_CQ_POLL | cq->handle);
    }
    if (!(watched ? polls % WATCHED_POLLS_PER_READ : polls % POLLS_PER_READ)) {
        cq->orphaned = peek(context->doorbells) == UINT32_MAX;
    }
}

#endif
