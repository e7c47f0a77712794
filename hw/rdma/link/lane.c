/*
 * Lanes: the queues that a link sends through, and their back-pressure.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "internal.h"

static void set_blocked(RdmaLink *link, uint64_t lanes)
{
    rdma_store_release(&link->blocked, lanes);
}

static void unblock(RdmaLink *link, unsigned lane)
{
    if (lane != LINK_LANE_WAITING) {
        set_blocked(link, link->blocked & ~LINK_BIT(lane));
        link_ring_ask(&link->lanes[lane].header->wake_writer, false);
    }
}

void link_lane_resume(RdmaLink *link, unsigned lane)
{
    unblock(link, lane);
    rdma_store_relaxed(&link->resumed, link->resumed | LINK_BIT(lane));
    /* Pairs with the fence in link_lanes_want_wakeups(). */
    rdma_fence();
    if (rdma_load_relaxed(&link->wants_wakeups)) {
        rdma_poller_kick(&link->poller);
    }
}

static void block(RdmaLink *link, unsigned lane)
{
    if (link->blocked & LINK_BIT(lane)) {
        return;
    }
    link->stall_at[lane] = rdma_poller_now(&link->poller) + LINK_STALL_TIME;
    rdma_timer_advance(&link->poller, &link->stall_timer, link->stall_at[lane]);

    /* Either we see a request for wake-ups, or its maker sees this lane. */
    set_blocked(link, link->blocked | LINK_BIT(lane));
    rdma_fence();
    if (rdma_load_relaxed(&link->wants_wakeups)) {
        link_ring_ask(&link->lanes[lane].header->wake_writer, true);
        rdma_fence();
    }
}

static void check_stalls(void *opaque)
{
    RdmaLink *link = opaque;
    int64_t now = rdma_poller_now(&link->poller);

    for (uint64_t lanes = link->blocked; lanes;) {
        unsigned lane = link_take_bit(&lanes);

        if (now < link->stall_at[lane]) {
            rdma_timer_advance(&link->poller, &link->stall_timer,
                               link->stall_at[lane]);
        } else if (link_ring_has_room(&link->lanes[lane])) {
            link_lane_resume(link, lane);
        } else if (lane >= LINK_LANE_FABRIC) {
            link->expel_peer(link->fabric, lane, "it does not drain its ring");
        } else {
            rdma_trace_link("queue stalled", "dropping what does not fit");
            link->stalled |= LINK_BIT(lane);
            link_lane_resume(link, lane);
        }
    }
}

void link_lanes_init(RdmaLink *link)
{
    rdma_timer_init(&link->poller, &link->stall_timer, check_stalls, link);
}

bool link_queue_map(LinkRing *writer, LinkRing *reader, uint32_t size,
                    GError **error)
{
    if (!link_ring_map(writer, size, -1)) {
        return link_fail(error, "cannot map a queue for frames");
    }
    *reader = *writer;
    return true;
}

uint8_t *link_reserve_drop(RdmaLink *link, RdmaCounter reason)
{
    link->drop_reason = reason;
    return link->scratch;
}

uint8_t *link_lane_reserve(RdmaLink *link, unsigned lane, size_t len)
{
    LinkRing *ring = &link->lanes[lane];
    uint8_t *frame = link_ring_reserve(ring, len);

    if (G_UNLIKELY(link->stalled & LINK_BIT(lane))) {
        if (!frame) {
            return link_reserve_drop(link, RDMA_DROP_QUEUE_FULL);
        }
        if (link_ring_has_room(ring)) {
            link->stalled &= ~LINK_BIT(lane);
        }
    } else if (!frame) {
        block(link, lane);
    }
    return frame;
}

static void publish(RdmaLink *link, unsigned lane)
{
    if (!link_ring_publish(&link->lanes[lane])) {
        return;
    }
    if (lane >= LINK_LANE_FABRIC) {
        link->wake_peer(link->fabric, lane);
    } else {
        rdma_poller_kick(&link->poller);
    }
}

void link_lane_commit(RdmaLink *link, unsigned lane, LinkSlot slot,
                      uint16_t vlan)
{
    LinkRing *ring = &link->lanes[lane];

    if (G_UNLIKELY(vlan)) {
        link_frame_add_tag(link_ring_reserved(ring), vlan);
        slot.len += LINK_TAG_SIZE;
    }
    link_ring_commit(ring, &slot);
    if (link->lending & LINK_BIT(lane)) {
        link_loans_prune(link, lane);
    }
    link->unpublished |= LINK_BIT(lane);
    if (link_ring_is_ahead(ring)) {
        publish(link, lane);
    }
}

bool link_send_control(RdmaLink *link, const void *frame, size_t len,
                       uint16_t vlan)
{
    size_t tag = link_tag_size(vlan);
    uint8_t *room;

    if (link_check_open(link)) {
        return false;
    }
    room = link_ring_reserve(&link->lanes[LINK_LANE_WIRE], len + tag);
    if (room) {
        memcpy(room + tag, frame, len);
        link_lane_commit(link, LINK_LANE_WIRE, (LinkSlot) { .len = len }, vlan);
    }
    return room;
}

bool link_discard_ring(RdmaLink *link, LinkRing *ring, RdmaCounter reason)
{
    LinkSlot slot;

    /* A peer can go on writing, so stop after one ringful. */
    while (ring->index - ring->published < ring->size &&
           link_ring_peek(ring, &slot)) {
        link_drop(link, reason, slot.packets);
        link_ring_consume(ring, &slot);
    }
    return link_ring_release(ring);
}

void link_lanes_publish(RdmaLink *link)
{
    while (link->unpublished) {
        publish(link, link_take_bit(&link->unpublished));
    }
}

uint64_t link_lanes_collect(RdmaLink *link)
{
    uint64_t ready = 0;

    for (uint64_t lanes = link->blocked; lanes;) {
        unsigned lane = link_take_bit(&lanes);

        if (link->lanes[lane].corrupt) {
            link->expel_peer(link->fabric, lane, "its ring index is corrupt");
        } else if (link_ring_has_room(&link->lanes[lane])) {
            unblock(link, lane);
            ready |= LINK_BIT(lane);
        }
    }
    if (link->resumed) {
        ready |= link->resumed;
        rdma_store_relaxed(&link->resumed, 0);
    }
    return ready;
}

bool link_lanes_have_work(RdmaLink *link)
{
    for (uint64_t lanes = rdma_load_acquire(&link->blocked); lanes;) {
        if (link_ring_has_room(&link->lanes[link_take_bit(&lanes)])) {
            return true;
        }
    }
    return rdma_load_relaxed(&link->resumed);
}

void link_lanes_want_wakeups(RdmaLink *link, bool want)
{
    uint64_t lanes;

    if (rdma_load_relaxed(&link->wants_wakeups) != want) {
        rdma_store_relaxed(&link->wants_wakeups, want);
    }
    if (want) {
        rdma_fence();
    }
    lanes = rdma_load_acquire(&link->blocked);
    if (!lanes) {
        return;
    }
    while (lanes) {
        link_ring_ask(&link->lanes[link_take_bit(&lanes)].header->wake_writer,
                      want);
    }
    if (want) {
        rdma_fence();
    }
}
