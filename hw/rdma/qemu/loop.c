/*
 * The runtime's clocks and event loop: the main loop, or an iothread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "hw/core/cpu.h"
#include "hw/pci/msix.h"
#include "qemu/main-loop.h"
#include "system/cpus.h"
#include "state.h"

static int64_t guest_time(void *owner)
{
    return qemu_clock_get_ns(QEMU_CLOCK_VIRTUAL);
}

static int64_t host_time(void *owner)
{
    return qemu_clock_get_ns(QEMU_CLOCK_REALTIME);
}

static void set_timer(void *owner, int64_t deadline)
{
    timer_mod(((PvrdmaState *)owner)->timer, deadline);
}

static void kick(void *owner)
{
    qemu_bh_schedule(((PvrdmaState *)owner)->run_bh);
}

static void has_output(void *owner)
{
    qemu_bh_schedule(((PvrdmaState *)owner)->deliver_bh);
}

static void run_thread(void (*body)(void *), void *opaque)
{
    rcu_register_thread();
    body(opaque);
    rcu_unregister_thread();
}

static void interrupt(void *owner, unsigned vector)
{
    if (msix_enabled(owner)) {
        msix_notify(owner, vector);
    }
}

const PvrdmaOwnerOps pvrdma_owner_ops = {
    .guest_time = guest_time,
    .host_time = host_time,
    .set_timer = set_timer,
    .kick = kick,
    .has_output = has_output,
    .run_thread = run_thread,
    .interrupt = interrupt,
    .give_to_nic = pvrdma_nic_give,
    .send = pvrdma_nic_send,
    .recall = pvrdma_nic_recall,
    .add_ioeventfd = pvrdma_add_ioeventfd,
    .del_ioeventfd = pvrdma_del_ioeventfd,
    .send_bundle = pvrdma_nic_send_bundle,
    .watch_netdev = pvrdma_tap_watch,
};

static void deliver(void *opaque)
{
    BQL_LOCK_GUARD();
    pvrdma_nic_check_filters(opaque);
    pvrdma_runtime_deliver(((PvrdmaState *)opaque)->rt);
}

/* A doorbell's handler must not drop the BQL, but a vCPU's work item may. */
static void yield_cpu(CPUState *cpu, run_on_cpu_data unused)
{
    bql_unlock();
    g_thread_yield();
    bql_lock();
}

void pvrdma_finish_access(PvrdmaState *s, unsigned next)
{
    if (next & PVRDMA_DELIVER) {
        deliver(s);
    }
    if (pvrdma_runtime_fetches(s->rt) && pvrdma_tap_fetch(s)) {
        if (pvrdma_runtime_fetched(s->rt) & PVRDMA_DELIVER) {
            deliver(s);
        }
        return;
    }
    if ((next & PVRDMA_YIELD) && !bql_locked()) {
        g_thread_yield();
    } else if ((next & PVRDMA_YIELD) && qemu_in_vcpu_thread()) {
        async_run_on_cpu(current_cpu, yield_cpu, RUN_ON_CPU_NULL);
    }
}

static void run(PvrdmaState *s, PvrdmaWake why)
{
    if (pvrdma_runtime_run(s->rt, why) & PVRDMA_DELIVER) {
        (bql_locked() ? deliver : has_output)(s);
    }
}

static void on_fd(void *opaque)
{
    run(opaque, PVRDMA_WAKE_FD);
}

static void on_timer(void *opaque)
{
    run(opaque, PVRDMA_WAKE_TIMER);
}

static void on_kick(void *opaque)
{
    run(opaque, PVRDMA_WAKE_KICK);
}

static bool on_poll(void *opaque)
{
    return pvrdma_runtime_is_ready(((PvrdmaState *)opaque)->rt);
}

static void on_vm_state(void *opaque, bool running, RunState state)
{
    PvrdmaState *s = opaque;

    /* A state may have been loaded into the NIC and MSI-X. */
    if (running) {
        pvrdma_nic_follow(s);
        pvrdma_irqfd_update(s);
    }
    pvrdma_runtime_set_running(s->rt, running);
}

void pvrdma_loop_start(PvrdmaState *s)
{
    s->context = s->iothread ? iothread_get_aio_context(s->iothread)
                             : qemu_get_aio_context();
    /* The runtime reaches RAM only, so it needs no re-entrancy guard. */
    s->run_bh = aio_bh_new_guarded(s->context, on_kick, s, NULL);
    s->deliver_bh = qemu_bh_new_guarded(deliver, s,
                                        &DEVICE(s)->mem_reentrancy_guard);
    s->timer = aio_timer_new(s->context, QEMU_CLOCK_VIRTUAL, SCALE_NS, on_timer,
                             s);
    /* We must be running when the netdev hands over the frames it held back. */
    s->vm_state = qemu_add_vm_change_state_handler_prio(on_vm_state, s, -1);
    for (unsigned i = 0; i < PVRDMA_RUNTIME_FDS; i++) {
        aio_set_fd_handler(s->context, pvrdma_runtime_fd(s->rt, i), on_fd, NULL,
                           s->settings.ioeventfds ? on_poll : NULL, on_fd, s);
    }
    pvrdma_runtime_set_running(s->rt, runstate_is_running());
}

/* In the loop's own context, so that no callback is in progress. */
static void leave_context(void *opaque)
{
    PvrdmaState *s = opaque;

    for (unsigned i = 0; i < PVRDMA_RUNTIME_FDS; i++) {
        aio_set_fd_handler(s->context, pvrdma_runtime_fd(s->rt, i), NULL, NULL,
                           NULL, NULL, NULL);
    }
    qemu_bh_delete(s->run_bh);
    timer_free(s->timer);
}

void pvrdma_loop_stop(PvrdmaState *s)
{
    qemu_del_vm_change_state_handler(s->vm_state);
    if (s->iothread) {
        aio_wait_bh_oneshot(s->context, leave_context, s);
    } else {
        leave_context(s);
    }
    qemu_bh_delete(s->deliver_bh);
}
