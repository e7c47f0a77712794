/*
 * Seeded faults.  While any is on, every frame that we send passes through one
 * more lane, where it can be lost, corrupted, overtaken or delayed.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

#define MILLION 1000000
#define MAX_DELAY_US MILLION
#define QUEUE_SIZE (4 * RDMA_MIB)
/* How long a frame waits to be overtaken, or between tries at a full lane. */
#define RETRY_DELAY RDMA_MS
/* From here on, the ICRC covers every bit; earlier fields may change. */
#define BTH_COVERED_FROM (BTH_QPN + 1)

/* What the lane holds. */
typedef struct Entry {
    int64_t due;
    uint32_t route_flags;
    uint32_t len;
    bool has_icrc;
    uint8_t frame[ROCE_MAX_FRAME];
} Entry;

struct LinkFaults {
    RdmaLink *link;
    RdmaFaults config;
    GRand *random;
    LinkRing queue;
    RdmaTimer timer;
    /* The frame that waits to be overtaken; its length is 0 if none does. */
    Entry held;
};

static size_t entry_size(size_t len)
{
    return offsetof(Entry, frame) + len;
}

static LinkRing *lane_of(const LinkFaults *faults)
{
    return &faults->link->lanes[LINK_LANE_FAULTS];
}

static void wake_at(LinkFaults *faults, int64_t when)
{
    rdma_timer_advance(&faults->link->poller, &faults->timer, when);
}

static bool inject(LinkFaults *faults, uint32_t rate, RdmaCounter counter)
{
    if (!rate || (uint32_t)g_rand_int_range(faults->random, 0, MILLION) >=
                 rate) {
        return false;
    }
    faults->link->client.counters[counter]++;
    return true;
}

/* The ICRC goes along on every path, so that the receiver can tell. */
static void corrupt(LinkFaults *faults, Entry *entry)
{
    int start = ROCE_ETH_SIZE + ROCE_UDP_SIZE + BTH_COVERED_FROM +
                (int)roce_ip_size(roce_frame_is_ipv4(entry->frame));
    int bit = g_rand_int_range(faults->random, 8 * start, 8 * (int)entry->len);

    roce_icrc_store(entry->frame);
    entry->has_icrc = true;
    entry->frame[bit / 8] ^= 1 << bit % 8;
}

static void enqueue(LinkFaults *faults, const Entry *entry)
{
    link_lane_commit(faults->link, LINK_LANE_FAULTS,
                     (LinkSlot) { entry_size(entry->len), .packets = 1 }, 0);
}

static void release_held(LinkFaults *faults)
{
    Entry *held = &faults->held;
    uint8_t *room = link_ring_reserve(lane_of(faults), entry_size(held->len));

    if (room) {
        memcpy(room, held, entry_size(held->len));
        enqueue(faults, held);
        held->len = 0;
    }
}

uint8_t *link_faults_reserve(LinkFaults *faults, size_t len)
{
    uint8_t *room = link_lane_reserve(faults->link, LINK_LANE_FAULTS,
                                      entry_size(len));

    return room ? room + offsetof(Entry, frame) : NULL;
}

void link_faults_commit(LinkFaults *faults, uint32_t route_flags, size_t len)
{
    RdmaLink *link = faults->link;
    const RdmaFaults *config = &faults->config;
    Entry *entry = (void *)link_ring_reserved(lane_of(faults));

    if (link->drop_reason) {
        link_drop(link, link->drop_reason, 1);
        return;
    }
    if (inject(faults, config->loss, RDMA_FAULT_LOST)) {
        return;
    }
    entry->due = rdma_poller_now(&link->poller) + config->delay_us * RDMA_US;
    entry->route_flags = route_flags;
    entry->len = len;
    entry->has_icrc = false;
    if (inject(faults, config->corrupt, RDMA_FAULT_CORRUPTED)) {
        corrupt(faults, entry);
    }

    if (faults->held.len) {
        enqueue(faults, entry);
        release_held(faults);
    } else if (inject(faults, config->reorder, RDMA_FAULT_REORDERED)) {
        memcpy(&faults->held, entry, entry_size(len));
    } else {
        enqueue(faults, entry);
    }
}

/* Returns when to try again. */
static int64_t forward_due(LinkFaults *faults, LinkForward *forward,
                           int64_t now)
{
    for (;;) {
        LinkSlot slot;
        const Entry *entry = (const void *)link_ring_peek(&faults->queue,
                                                          &slot);
        LinkSlot frame = { .packets = 1 };

        if (!entry || now < entry->due) {
            return entry ? entry->due : RDMA_NEVER;
        }
        frame.len = entry->len;
        frame.has_icrc = entry->has_icrc;
        if (!forward(faults->link, entry->route_flags, entry->frame, &frame)) {
            return now + RETRY_DELAY;
        }
        link_ring_consume(&faults->queue, &slot);
    }
}

void link_faults_transmit(LinkFaults *faults, LinkForward *forward)
{
    int64_t now;

    if (!faults->held.len && !link_ring_has_data(&faults->queue)) {
        return;
    }
    now = rdma_poller_now(&faults->link->poller);
    if (faults->held.len && now >= faults->held.due + RETRY_DELAY) {
        release_held(faults);
        link_ring_publish(lane_of(faults));
    }
    if (faults->held.len) {
        wake_at(faults, MAX(now, faults->held.due) + RETRY_DELAY);
    }
    wake_at(faults, forward_due(faults, forward, now));
    link_ring_release(&faults->queue);
}

void link_faults_discard(LinkFaults *faults, RdmaCounter reason)
{
    link_discard_ring(faults->link, &faults->queue, reason);
    if (faults->held.len) {
        link_drop(faults->link, reason, 1);
        faults->held.len = 0;
    }
}

static LinkFaults *faults_new(RdmaLink *link, GError **error)
{
    LinkFaults *faults = g_new0(LinkFaults, 1);

    if (!link_queue_map(&link->lanes[LINK_LANE_FAULTS], &faults->queue,
                        QUEUE_SIZE, error)) {
        g_free(faults);
        return NULL;
    }
    faults->link = link;
    faults->random = g_rand_new_with_seed(0);
    /* Each dispatch ends in link_transmit(), so waking the link is enough. */
    rdma_timer_init(&link->poller, &faults->timer, NULL, NULL);
    return faults;
}

void link_faults_free(LinkFaults *faults)
{
    g_rand_free(faults->random);
    g_free(faults);
}

bool rdma_link_set_faults(RdmaLink *link, const RdmaFaults *faults,
                          GError **error)
{
    bool faulty = faults->loss || faults->corrupt || faults->reorder ||
                  faults->delay_us;

    if (faults->loss > MILLION || faults->corrupt > MILLION ||
        faults->reorder > MILLION) {
        g_set_error(error, RDMA_ERROR, EINVAL,
                    "a fault's rate is in parts per million, so it must be "
                    "at most %d", MILLION);
        return false;
    }
    if (faults->delay_us > MAX_DELAY_US) {
        g_set_error(error, RDMA_ERROR, EINVAL,
                    "fault-delay-us must be at most %d", MAX_DELAY_US);
        return false;
    }
    if (faulty && !link->faults) {
        link->faults = faults_new(link, error);
        if (!link->faults) {
            return false;
        }
    }
    if (link->faults) {
        link->faults->config = *faults;
        g_rand_set_seed(link->faults->random, faults->seed);
    }
    link->faulty = faulty;
    return true;
}
