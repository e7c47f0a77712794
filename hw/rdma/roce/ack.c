/*
 * When the responder's ACK leaves.
 *
 * Most leave in the responder's next turn.  Two kinds wait, for a short time at
 * most: those that nobody asked for, and those that the guest is about to send
 * an answer with.  The peer then gets both at once, and is woken only once.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "engine.h"

/* A wrong guess costs ROCE_ACK_DELAY, so wait for this many exchanges. */
#define DIALOGUE_LENGTH 32

void roce_reply_wake(RoceQp *q)
{
    if (q->reply_task.queue == &q->engine->late_acks.waiters) {
        roce_task_force(&q->reply_task);
    } else {
        roce_task_wake(&q->reply_task);
    }
}

void roce_ack_now(RoceQp *q)
{
    q->resp.ack_due = true;
    roce_reply_wake(q);
}

static void ack_later(RoceQp *q)
{
    RoceEngine *e = q->engine;

    q->resp.ack_due = true;
    if (q->reply_task.queue) {
        return;
    }
    if (!e->late_acks.waiters.head) {
        e->late_acks_at = e->dev->now + ROCE_ACK_DELAY;
    }
    roce_gate_wait(&e->late_acks, &q->reply_task);
}

void roce_ack_message(RoceQp *q, bool requested)
{
    RoceResponder *r = &q->resp;

    if (r->unanswered) {
        r->exchanges = 0;
    }
    r->unanswered = true;
    r->message_at = q->engine->dev->now;
    if (requested && r->exchanges < DIALOGUE_LENGTH) {
        roce_ack_now(q);
    } else {
        ack_later(q);
    }
}

void roce_ack_answered(RoceQp *q)
{
    RoceResponder *r = &q->resp;

    if (!r->unanswered) {
        return;
    }
    r->unanswered = false;
    if (q->engine->dev->now - r->message_at < ROCE_ACK_DELAY) {
        r->exchanges = MIN(r->exchanges + 1, DIALOGUE_LENGTH);
    } else {
        r->exchanges = 0;
    }
    if (r->ack_due) {
        roce_reply_wake(q);
    }
}

int64_t roce_acks_deadline(const RoceEngine *e)
{
    return e->late_acks.waiters.head ? e->late_acks_at : RDMA_NEVER;
}

void roce_acks_run(RoceEngine *e)
{
    while (roce_acks_deadline(e) <= e->dev->now) {
        roce_task_force(roce_gate_first(&e->late_acks));
    }
}
