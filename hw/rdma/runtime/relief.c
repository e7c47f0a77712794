/*
 * Keeping traffic going while the owner lists thousands of objects.
 *
 * QEMU builds, formats and frees such an answer in its main loop, which takes
 * 0.3 s for 16,000 QPs: longer than peers wait for an ACK.  So a thread
 * relieves the loop until that is back, which it tells by asking for
 * deliveries.  Only the netdev is beyond its reach; our timers wait for that.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

#define IDLE_US 50
/* The loop is back once it has delivered in so many beats after the list. */
#define BEAT_NS RDMA_MS
#define BEATS_TO_END 20
#define MAX_SILENCE_NS (3 * RDMA_MS)

/* Returns whether there is more to do. */
static bool relieve_once(PvrdmaRuntime *rt, bool stalled)
{
    bool busy;

    runtime_lock(rt);
    rt->dev.rdma.input_stalled = stalled;
    runtime_dispatch(rt);
    runtime_pass(rt, RUNTIME_LOOP_BUDGET);
    busy = runtime_has_work(rt);
    runtime_hand_over(rt);
    runtime_unlock(rt);
    return busy && !rdma_load_relaxed(&rt->waiters);
}

static void relieve(void *opaque)
{
    PvrdmaRuntime *rt = opaque;
    RuntimeRelief *relief = &rt->relief;
    int64_t beat_at = runtime_host_time(rt);

    while (rdma_load_relaxed(&relief->beats_left) > 0) {
        int64_t now = runtime_host_time(rt);

        if (now - beat_at >= BEAT_NS &&
            rdma_exchange(&relief->delivered, false)) {
            beat_at = now;
            rdma_add(&relief->beats_left, -1);
            rt->ops->has_output(rt->owner);
        }
        if (!relieve_once(rt, now - beat_at > MAX_SILENCE_NS)) {
            g_usleep(IDLE_US);
        }
    }
    relieve_once(rt, false);
    rdma_store_release(&relief->ended, true);
}

static void *relief_thread(void *opaque)
{
    PvrdmaRuntime *rt = opaque;

    rt->ops->run_thread(relieve, rt);
    return NULL;
}

void runtime_relief_stop(PvrdmaRuntime *rt)
{
    RuntimeRelief *relief = &rt->relief;

    if (relief->started) {
        rdma_store_relaxed(&relief->beats_left, 0);
        pthread_join(relief->thread, NULL);
        *relief = (RuntimeRelief) { };
    }
}

void runtime_relief_start(PvrdmaRuntime *rt)
{
    RuntimeRelief *relief = &rt->relief;

    pthread_mutex_lock(&rt->output_lock);
    if (rdma_load_acquire(&relief->ended)) {
        runtime_relief_stop(rt);
    }
    rdma_store_relaxed(&relief->beats_left, BEATS_TO_END);
    if (!relief->started && !rt->halted) {
        relief->started = !pthread_create(&relief->thread, NULL, relief_thread,
                                          rt);
    }
    pvrdma_runtime_deliver(rt);
    pthread_mutex_unlock(&rt->output_lock);
}
