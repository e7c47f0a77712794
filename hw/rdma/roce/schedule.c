/*
 * Turn-taking among tasks.  Idle and blocked tasks cost nothing.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "engine.h"

/* The longest turn: 16 packets, or 64 KiB in runs. */
#define TURN_BUDGET 16

void roce_task_cancel(RoceTask *task)
{
    if (task->queue) {
        g_queue_unlink(task->queue, &task->link);
        task->queue = NULL;
    }
}

static void task_move(RoceTask *task, GQueue *queue)
{
    if (task->queue != queue) {
        roce_task_cancel(task);
        g_queue_push_tail_link(queue, &task->link);
        task->queue = queue;
    }
}

void roce_task_force(RoceTask *task)
{
    task_move(task, &task->owner->engine->ready);
}

void roce_task_wake(RoceTask *task)
{
    if (!task->queue) {
        roce_task_force(task);
    }
}

void roce_gate_wait(RoceGate *gate, RoceTask *task)
{
    roce_gate_close(task->owner->engine, gate);
    task_move(task, &gate->waiters);
}

void roce_gate_open(RoceEngine *e, RoceGate *gate)
{
    if (!gate->open && gate->waiters.head) {
        gate->open = true;
        g_queue_push_tail_link(&e->open_gates, &gate->link);
    }
}

void roce_gate_close(RoceEngine *e, RoceGate *gate)
{
    if (gate->open) {
        gate->open = false;
        g_queue_unlink(&e->open_gates, &gate->link);
    }
}

static RoceTask *first_task(const GQueue *queue)
{
    return queue->head ? rdma_container_of(queue->head, RoceTask, link) : NULL;
}

RoceTask *roce_gate_first(const RoceGate *gate)
{
    return first_task(&gate->waiters);
}

/*
 * One waiter for each turn: if the room is gone again, the gate closes before
 * the others have woken for nothing.
 */
static void release_waiter(RoceEngine *e)
{
    RoceGate *gate = rdma_container_of(e->open_gates.head, RoceGate, link);
    RoceTask *task = roce_gate_first(gate);

    roce_gate_close(e, gate);
    if (task) {
        roce_task_force(task);
        roce_gate_open(e, gate);
    }
}

bool roce_schedule_busy(const RoceEngine *e)
{
    return e->ready.head || e->open_gates.head;
}

int roce_schedule_run(RoceEngine *e, int budget)
{
    while (budget > 0 && roce_schedule_busy(e)) {
        RoceTask *task;
        int spent = 0;

        if (e->open_gates.head) {
            release_waiter(e);
        }
        task = first_task(&e->ready);
        if (task) {
            roce_task_cancel(task);
            e->rebate = 0;
            spent = task->run(task->owner, TURN_BUDGET);
            spent -= e->rebate;
        }
        budget -= MAX(spent, 1);
    }
    return budget;
}
