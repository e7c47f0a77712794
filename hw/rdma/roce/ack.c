/*
 * When the responder's ACK leaves.
 *
 * Most leave in the responder's next turn.  Two kinds wait, for a short time at
 * most: those that nobody asked for, and those that the guest is about to send
 * an answer with.  The peer then gets both at once, and is woken only once.
 *
 * Either way the ACK goes first: programs count on seeing their request
 * complete before the answer to it arrives.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "engine.h"

/* A wrong guess costs ROCE_ACK_DELAY, so wait for this many exchanges. */
#define DIALOGUE_LENGTH 32

void roce_ack_now(RoceQp *q)
{
    q->resp.ack_due = true;
    roce_reply_wake(q);
}

void roce_ack_duplicate(RoceQp *q, const RocePacket *pkt)
{
    RoceResponder *r = &q->resp;
    uint32_t psn = roce_psn_add(pkt->psn, roce_packet_count(pkt) - 1);

    if (r->ack_psn_lost &&
        (!r->ack_due || roce_psn_diff(psn, r->ack_psn) > 0)) {
        r->ack_psn = psn;
    }
    roce_ack_now(q);
}

static void ack_later(RoceQp *q, RoceGate *gate)
{
    RoceEngine *e = q->engine;

    q->resp.ack_due = true;
    if (q->reply_task.queue && q->reply_task.queue != &e->late_acks.waiters) {
        return;
    }
    if (roce_acks_deadline(e) == RDMA_NEVER) {
        e->late_acks_at = e->dev->now + ROCE_ACK_DELAY;
    }
    roce_gate_wait(gate, &q->reply_task);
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
        ack_later(q, requested ? &q->engine->held_acks : &q->engine->late_acks);
    }
}

static void note_answer(RoceQp *q, unsigned lane)
{
    RoceResponder *r = &q->resp;

    if (q->engine->dev->now - r->message_at < ROCE_ACK_DELAY) {
        r->exchanges = MIN(r->exchanges + 1, DIALOGUE_LENGTH);
    } else {
        r->exchanges = 0;
    }
    r->unanswered = false;
    r->answer_waits = true;
    r->answered_psn = r->ack_psn;
    /* The answer could overtake an ACK that took another route. */
    if (!roce_reply_due(q) && r->ack_lane != lane && !r->ack_psn_lost) {
        r->ack_due = true;
    }
}

/* Whether the responder's next frame acknowledges the answered message. */
static bool next_frame_tells(const RoceResponder *r)
{
    const RoceReply *reply = r->replies.count ? roce_fifo_at(&r->replies, 0)
                                              : NULL;

    return !reply || r->ack_psn_lost ||
           roce_psn_diff(reply->psn, r->answered_psn) > 0;
}

bool roce_ack_before_answer(RoceQp *q, unsigned lane, int *budget)
{
    RoceResponder *r = &q->resp;

    while (r->unanswered || r->answer_waits) {
        bool tells;
        int cost;

        if (*budget <= 0) {
            roce_task_wake(&q->send_task);
            return false;
        }
        if (!r->answer_waits) {
            note_answer(q, lane);
        }
        tells = next_frame_tells(r);
        cost = roce_reply_due(q) ? roce_reply_run(q, 1) : 0;
        if (!cost && roce_reply_due(q)) {
            roce_gate_wait(&q->engine->lanes[lane], &q->send_task);
            return false;
        }
        *budget -= cost;
        r->answer_waits = !tells;
        if (tells) {
            break;
        }
    }
    roce_acks_release(q->engine);
    return roce_qp_is_sending(q);
}

void roce_acks_release(RoceEngine *e)
{
    for (RoceTask *task; (task = roce_gate_first(&e->held_acks));) {
        roce_reply_run(task->owner, 1);
    }
}

int64_t roce_acks_deadline(const RoceEngine *e)
{
    return e->late_acks.waiters.head || e->held_acks.waiters.head ?
           e->late_acks_at : RDMA_NEVER;
}

void roce_acks_run(RoceEngine *e)
{
    while (roce_acks_deadline(e) <= e->dev->now) {
        roce_task_force(roce_gate_first(e->held_acks.waiters.head ?
                                        &e->held_acks : &e->late_acks));
    }
}
