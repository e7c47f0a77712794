/*
 * When and where the engine runs.
 *
 * Doorbells run a short pass on the vCPU; all else runs in the event loop,
 * unless a polling guest has the lease.  For a guest that takes no part, such
 * as the target of RDMA, the loop lingers a little before it sleeps.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "hw/pci/msix.h"
#include "qemu/main-loop.h"
#include "system/runstate.h"
#include "state.h"

/* Budgets of one pass; see RdmaTransportOps.run. */
#define DOORBELL_BUDGET 32
#define LOOP_BUDGET 64
/* Enough for a request and its ACK to cross the loopback. */
#define ROUNDS 3
/* About the cost of sleeping and being woken. */
#define LINGER_NS (30 * RDMA_US)
/* For this long after a peer wrote its memory, a guest may be watching it. */
#define WATCH_NS (100 * RDMA_MS)

static void raise_interrupts(PvrdmaState *s)
{
    PCIDevice *pci = PCI_DEVICE(s);
    uint32_t due = qatomic_xchg(&s->engine.interrupts, 0);

    for (; due && msix_enabled(pci); due &= due - 1) {
        msix_notify(pci, ctz32(due));
    }
}

static bool has_output(PvrdmaState *s)
{
    return qatomic_read(&s->engine.interrupts) ||
           (s->link && (rdma_link_netdev_pending(s->link) ||
                        rdma_link_nic_pending(s->link)));
}

/*
 * The guest chooses where an interrupt is written.  That can re-enter the
 * device, or even unplug it, so a callback does this last of all.
 */
static void deliver_output(void *opaque)
{
    raise_interrupts(opaque);
    pvrdma_discovery_ask(opaque);
    pvrdma_nic_send(opaque);
}

static void finish_callback(PvrdmaState *s)
{
    if (!has_output(s)) {
        return;
    }
    if (bql_locked()) {
        deliver_output(s);
    } else {
        qemu_bh_schedule(s->engine.bql_bh);
    }
}

static void read_clock(PvrdmaState *s)
{
    s->dev.rdma.now = qemu_clock_get_ns(QEMU_CLOCK_VIRTUAL);
}

static bool try_lock(PvrdmaState *s)
{
    if (qemu_mutex_trylock(&s->engine.lock)) {
        return false;
    }
    read_clock(s);
    return true;
}

void pvrdma_lock(PvrdmaState *s)
{
    if (!try_lock(s)) {
        qatomic_inc(&s->engine.waiters);
        qemu_mutex_lock(&s->engine.lock);
        qatomic_dec(&s->engine.waiters);
        read_clock(s);
    }
}

/* The caller sees to the output. */
static void unlock(PvrdmaState *s)
{
    PvrdmaEngine *e = &s->engine;
    int64_t deadline = pvrdma_device_deadline(&s->dev);
    uint32_t interrupts = e->running ? pvrdma_take_interrupts(&s->dev) : 0;

    qatomic_set(&e->deadline, deadline);
    /* A timer that is too early costs less than moving it for each packet. */
    if (e->running && deadline < e->timer_at &&
        !qatomic_read(&s->lease.watched)) {
        e->timer_at = deadline;
        timer_mod(e->timer, deadline);
    }
    if (interrupts) {
        qatomic_or(&e->interrupts, interrupts);
    }
    qemu_mutex_unlock(&e->lock);
}

void pvrdma_unlock(PvrdmaState *s)
{
    unlock(s);
    if (has_output(s)) {
        qemu_bh_schedule(s->engine.bql_bh);
    }
}

void pvrdma_kick(PvrdmaState *s)
{
    qemu_bh_schedule(s->engine.run_bh);
}

static bool mailbox_push(PvrdmaMailbox *box, uint32_t offset, uint32_t value)
{
    if (box->tail - qatomic_load_acquire(&box->head) == PVRDMA_MAILBOX_SIZE) {
        return false;
    }
    box->doorbells[box->tail % PVRDMA_MAILBOX_SIZE].offset = offset;
    box->doorbells[box->tail % PVRDMA_MAILBOX_SIZE].value = value;
    qatomic_store_release(&box->tail, box->tail + 1);
    return true;
}

static void mailbox_drain(PvrdmaState *s)
{
    PvrdmaMailbox *box = &s->engine.mailbox;
    uint32_t tail = qatomic_load_acquire(&box->tail);

    while (box->head != tail) {
        uint32_t slot = box->head % PVRDMA_MAILBOX_SIZE;

        pvrdma_doorbell_write(&s->dev, box->doorbells[slot].offset,
                              box->doorbells[slot].value);
        qatomic_store_release(&box->head, box->head + 1);
    }
}

static bool has_work(PvrdmaState *s)
{
    return qatomic_read(&s->engine.unfinished) ||
           s->backend->has_work(s->backend);
}

/* Under the device's lock. */
static void run_pass(PvrdmaState *s, int budget)
{
    bool more = false;

    mailbox_drain(s);
    for (int round = 0; s->engine.running && round < ROUNDS; round++) {
        more = pvrdma_device_run(&s->dev, budget);
        if (more || !s->backend->has_work(s->backend)) {
            break;
        }
    }
    qatomic_set(&s->engine.unfinished, more);
}

/* Leaves what remains, and what comes next, to the poller or to the loop. */
static void hand_over(PvrdmaState *s)
{
    /* Pairs with the barrier of want_wakeups() when the lease ends. */
    smp_mb();
    if (qatomic_read(&s->lease.held) || !qatomic_read(&s->engine.running)) {
        return;
    }
    if (!has_work(s)) {
        s->backend->want_wakeups(s->backend, true);
    }
    if (has_work(s)) {
        pvrdma_kick(s);
    }
}

static void loop_pass(PvrdmaState *s)
{
    PvrdmaEngine *e = &s->engine;
    const RdmaDevice *rdma = &s->dev.rdma;
    int64_t now;
    bool linger;

    run_pass(s, LOOP_BUDGET);
    /* A guest that has something to do may need this very CPU for it. */
    now = qemu_clock_get_ns(QEMU_CLOCK_REALTIME);
    if (e->rung || s->dev.completions != e->seen_completions) {
        e->linger_until = 0;
    } else if (rdma->remote_accesses != e->seen_accesses) {
        e->linger_until = now + LINGER_NS;
    }
    e->rung = false;
    e->seen_completions = s->dev.completions;
    e->seen_accesses = rdma->remote_accesses;
    linger = e->running && now < e->linger_until;
    unlock(s);

    if (!s->iothread) {
        pvrdma_lease_offer(s, now);
    }
    if (linger && !qatomic_read(&s->lease.held)) {
        pvrdma_kick(s);
    } else {
        hand_over(s);
    }
    finish_callback(s);
}

static void on_kick(void *opaque)
{
    PvrdmaState *s = opaque;

    /* A mutex is not fair, and a waiter holds the BQL. */
    if (qatomic_read(&s->engine.waiters)) {
        pvrdma_kick(s);
        return;
    }
    pvrdma_lock(s);
    loop_pass(s);
}

static void on_source(void *opaque)
{
    PvrdmaState *s = opaque;

    pvrdma_lock(s);
    s->backend->dispatch(s->backend);
    loop_pass(s);
}

static void on_timer(void *opaque)
{
    PvrdmaState *s = opaque;

    pvrdma_lock(s);
    s->engine.timer_at = RDMA_NEVER;
    loop_pass(s);
}

bool pvrdma_engine_stand_in(PvrdmaState *s, bool loop_stalled)
{
    bool busy;

    pvrdma_lock(s);
    s->dev.rdma.input_stalled = loop_stalled;
    s->backend->dispatch(s->backend);
    run_pass(s, LOOP_BUDGET);
    busy = s->engine.running && has_work(s);
    pvrdma_unlock(s);
    return busy && !qatomic_read(&s->engine.waiters);
}

static bool is_due(PvrdmaState *s)
{
    int64_t deadline = qatomic_read(&s->engine.deadline);

    return deadline != RDMA_NEVER &&
           deadline <= qemu_clock_get_ns(QEMU_CLOCK_VIRTUAL);
}

static bool may_watch_memory(PvrdmaState *s)
{
    const RdmaDevice *rdma = &s->dev.rdma;

    return rdma->last_remote_write &&
           rdma->now - rdma->last_remote_write < WATCH_NS;
}

void pvrdma_finish_access(PvrdmaState *s)
{
    uint32_t completions = s->dev.completions;

    run_pass(s, DOORBELL_BUDGET);
    s->engine.rung = true;
    /* The guest has what it polled for, and may now spin on memory. */
    if (s->dev.completions != completions && may_watch_memory(s)) {
        pvrdma_lease_end(s);
    }
    unlock(s);
    hand_over(s);
    finish_callback(s);
}

static void poll_for_work(PvrdmaState *s)
{
    bool work = (has_work(s) || is_due(s)) && try_lock(s);

    pvrdma_lease_found(s, work);
    if (work) {
        pvrdma_finish_access(s);
    }
}

static void guest_may_sleep(PvrdmaState *s, uint32_t context)
{
    bool held = s->lease.held;

    pvrdma_lease_sleep(s, context);
    if (held) {
        hand_over(s);
    }
}

/* Takes the lock, unless the doorbell could be left for its holder. */
static bool lock_or_leave(PvrdmaState *s, PvrdmaDoorbell kind, uint32_t offset,
                          uint32_t value)
{
    if (try_lock(s)) {
        return true;
    }
    /* A host adapter must have a receive before the guest tells its peer. */
    if (kind == PVRDMA_DOORBELL_POST_RECV && !s->host.opened &&
        mailbox_push(&s->engine.mailbox, offset, value)) {
        pvrdma_kick(s);
        return false;
    }
    pvrdma_lock(s);
    return true;
}

void pvrdma_engine_doorbell(PvrdmaState *s, uint32_t offset, uint32_t value)
{
    uint32_t context = offset >> RDMA_PAGE_SHIFT;
    PvrdmaDoorbell kind = pvrdma_doorbell_classify(&s->dev, offset, value);

    switch (kind) {
    case PVRDMA_DOORBELL_POLL:
        pvrdma_lease_poll(s, context);
        poll_for_work(s);
        break;
    case PVRDMA_DOORBELL_POLL_ARMED:
        guest_may_sleep(s, context);
        break;
    case PVRDMA_DOORBELL_POST_SEND:
    case PVRDMA_DOORBELL_POST_RECV:
        pvrdma_nic_follow(s);
        pvrdma_lease_post(s, context);
        if (lock_or_leave(s, kind, offset, value)) {
            pvrdma_doorbell_write(&s->dev, offset, value);
            pvrdma_finish_access(s);
        }
        break;
    case PVRDMA_DOORBELL_ARM:
        pvrdma_lock(s);
        pvrdma_doorbell_write(&s->dev, offset, value);
        pvrdma_unlock(s);
        guest_may_sleep(s, context);
        break;
    }
}

static void on_vm_state(void *opaque, bool running, RunState state)
{
    PvrdmaState *s = opaque;
    PvrdmaEngine *e = &s->engine;

    if (running) {
        pvrdma_nic_follow_driver(s);
    }
    pvrdma_lock(s);
    qatomic_set(&e->running, running);
    s->backend->set_running(s->backend, running);
    if (running) {
        pvrdma_doorbell_rescan(&s->dev);
        pvrdma_kick(s);
    } else {
        e->timer_at = RDMA_NEVER;
        timer_del(e->timer);
        /* They are saved with the rest, and raised when the VM runs again. */
        s->dev.interrupts |= qatomic_xchg(&e->interrupts, 0);
    }
    pvrdma_unlock(s);
    /* The guest may go on elsewhere, or from a snapshot. */
    if (!running) {
        pvrdma_nic_recall(s);
    }
}

void pvrdma_engine_start(PvrdmaState *s)
{
    PvrdmaEngine *e = &s->engine;

    qemu_mutex_init(&e->lock);
    e->context = s->iothread ? iothread_get_aio_context(s->iothread)
                             : qemu_get_aio_context();
    /* The engine reaches RAM only, so it needs no re-entrancy guard. */
    e->run_bh = aio_bh_new_guarded(e->context, on_kick, s, NULL);
    e->bql_bh = qemu_bh_new_guarded(deliver_output, s,
                                    &DEVICE(s)->mem_reentrancy_guard);
    e->timer = aio_timer_new(e->context, QEMU_CLOCK_VIRTUAL, SCALE_NS, on_timer,
                             s);
    e->timer_at = RDMA_NEVER;
    e->deadline = RDMA_NEVER;
    /* We must be running when the netdev hands over the frames it held back. */
    e->vm_state = qemu_add_vm_change_state_handler_prio(on_vm_state, s, -1);
    aio_set_fd_handler(e->context, s->backend->fd, on_source, NULL, NULL, NULL,
                       s);
    if (runstate_is_running()) {
        on_vm_state(s, true, RUN_STATE_RUNNING);
    }
}

void pvrdma_engine_halt(PvrdmaState *s)
{
    pvrdma_listing_stop(s);
    qemu_del_vm_change_state_handler(s->engine.vm_state);
    on_vm_state(s, false, RUN_STATE_PAUSED);
}

/* In the engine's own context, so that no callback is in progress. */
static void leave_context(void *opaque)
{
    PvrdmaState *s = opaque;
    PvrdmaEngine *e = &s->engine;

    aio_set_fd_handler(e->context, s->backend->fd, NULL, NULL, NULL, NULL, NULL);
    qemu_bh_delete(e->run_bh);
    timer_free(e->timer);
}

void pvrdma_engine_stop(PvrdmaState *s)
{
    PvrdmaEngine *e = &s->engine;

    if (s->iothread) {
        aio_wait_bh_oneshot(e->context, leave_context, s);
    } else {
        leave_context(s);
    }
    qemu_bh_delete(e->bql_bh);
    qemu_mutex_destroy(&e->lock);
}
