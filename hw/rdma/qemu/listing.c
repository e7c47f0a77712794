/*
 * Keeping traffic going while the monitor lists thousands of objects.
 *
 * QEMU builds, formats and frees the answer in its main loop, which takes 0.3 s
 * for 16,000 QPs: longer than peers wait for an ACK.  So a thread stands in for
 * the main loop until that is back.  Only the netdev is beyond its reach; that
 * gets its turns while the list is built, and our own timers wait for it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "qemu/main-loop.h"
#include "qemu/rcu.h"
#include "state.h"

/* About a millisecond of the main loop's time. */
#define ENTRIES_PER_TURN 128
#define IDLE_US 50
#define TICK_MS 1
/* The main loop is back once it has ticked this often after the list. */
#define TICKS_TO_END 20
#define MAX_SILENT_MS 3

static int64_t host_ms(void)
{
    return qemu_clock_get_ms(QEMU_CLOCK_REALTIME);
}

static void *stand_in(void *opaque)
{
    PvrdmaState *s = opaque;
    PvrdmaListing *listing = &s->listing;

    rcu_register_thread();
    while (qatomic_read(&listing->ticks_left)) {
        bool stalled = host_ms() - qatomic_read(&listing->ticked_at) >
                       MAX_SILENT_MS;

        if (!pvrdma_engine_stand_in(s, stalled)) {
            g_usleep(IDLE_US);
        }
    }
    pvrdma_engine_stand_in(s, false);
    rcu_unregister_thread();
    return NULL;
}

void pvrdma_listing_stop(PvrdmaState *s)
{
    PvrdmaListing *listing = &s->listing;

    if (listing->tick) {
        qatomic_set(&listing->ticks_left, 0);
        qemu_thread_join(&listing->thread);
        g_clear_pointer(&listing->tick, timer_free);
        pvrdma_kick(s);
    }
}

static void tick(PvrdmaListing *listing)
{
    qatomic_set(&listing->ticked_at, host_ms());
    timer_mod(listing->tick, listing->ticked_at + TICK_MS);
}

static void on_tick(void *opaque)
{
    PvrdmaState *s = opaque;

    if (qatomic_dec_fetch(&s->listing.ticks_left)) {
        tick(&s->listing);
    } else {
        pvrdma_listing_stop(s);
    }
}

bool pvrdma_listing_step(PvrdmaState *s, unsigned *entries)
{
    PvrdmaListing *listing = &s->listing;

    if (*entries < ENTRIES_PER_TURN) {
        return DEVICE(s)->realized;
    }
    *entries = 0;
    qatomic_set(&listing->ticks_left, TICKS_TO_END);
    if (!listing->tick) {
        listing->tick = timer_new_ms(QEMU_CLOCK_REALTIME, on_tick, s);
        tick(listing);
        qemu_thread_create(&listing->thread, "pvrdma-listing", stand_in, s,
                           QEMU_THREAD_JOINABLE);
    }
    /* Either of these can unplug the device. */
    pvrdma_nic_send(s);
    aio_poll(iohandler_get_aio_context(), false);
    return DEVICE(s)->realized;
}
