/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * rdma-check: the completion queue, by either interface.
 */

#include "rdma-check.h"

#include <errno.h>
#include <inttypes.h>

#define SPIN_CHECK_US   (100 * 1000)
/* A prime, so that a resize comes at every point of a round. */
#define RESIZE_PERIOD   23
#define RXE_VENDOR      0xffffff
#define RXE_WITH_INV    (1 << 2)

/* A round's completions, of which a transfer has two at most, and the turns. */
static int cq_depth(const Endpoint *ep)
{
    return 2 * (ep->plan.depth + 2);
}

static void open_extended(Endpoint *ep, const struct ibv_device_attr_ex *device)
{
    struct ibv_cq_init_attr_ex attr = {
        .cqe = cq_depth(ep),
        .channel = ep->channel,
        .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_IMM |
                    IBV_WC_EX_WITH_QP_NUM,
    };

    /* A narrower clock could wrap. */
    ep->has_timestamps = device->completion_timestamp_mask == UINT64_MAX;
    if (ep->has_timestamps) {
        attr.wc_flags |= IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
    }
    ep->cq_ex = ibv_create_cq_ex(ep->context, &attr);
    check_call(ep->cq_ex, "create an extended completion queue");
    ep->cq = ibv_cq_ex_to_cq(ep->cq_ex);
}

void cq_open(Endpoint *ep, const struct ibv_device_attr_ex *device)
{
    ep->is_rxe = device->orig_attr.vendor_id == RXE_VENDOR;
    ep->channel = ibv_create_comp_channel(ep->context);
    check_call(ep->channel, "create a completion channel");
    if (ep->opts->extended) {
        open_extended(ep, device);
        return;
    }
    ep->cq = ibv_create_cq(ep->context, cq_depth(ep), NULL, ep->channel, 0);
    check_call(ep->cq, "create a completion queue");
}

static void check_timestamp(Endpoint *ep, const struct ibv_wc *wc)
{
    uint64_t *last = &ep->last_timestamp[!!(wc->opcode & IBV_WC_RECV)];
    uint64_t now = ibv_wc_read_completion_ts(ep->cq_ex);

    if (now < *last) {
        fail("a completion's timestamp went back from %" PRIu64 " to %" PRIu64,
             *last, now);
    }
    *last = now;
}

/* rxe gives programs the kernel's number for IBV_WC_WITH_INV. */
static unsigned true_flags(const Endpoint *ep, unsigned flags)
{
    return ep->is_rxe && (flags & RXE_WITH_INV) ? flags | IBV_WC_WITH_INV
                                                : flags;
}

static struct ibv_wc read_extended(Endpoint *ep)
{
    struct ibv_cq_ex *cq = ep->cq_ex;
    struct ibv_wc wc = { .wr_id = cq->wr_id, .status = cq->status };

    if (wc.status != IBV_WC_SUCCESS) {
        return wc;
    }
    wc.opcode = ibv_wc_read_opcode(cq);
    wc.byte_len = ibv_wc_read_byte_len(cq);
    wc.qp_num = ibv_wc_read_qp_num(cq);
    wc.wc_flags = true_flags(ep, ibv_wc_read_wc_flags(cq));
    if (wc.wc_flags & IBV_WC_WITH_IMM) {
        wc.imm_data = ibv_wc_read_imm_data(cq);
    } else if (wc.wc_flags & IBV_WC_WITH_INV) {
        wc.invalidated_rkey = ibv_wc_read_invalidated_rkey(cq);
    }
    if (ep->has_timestamps) {
        check_timestamp(ep, &wc);
    }
    return wc;
}

/* Like ibv_poll_cq(), it returns a count, or less than 0. */
static int poll_extended(Endpoint *ep)
{
    /* rxe's ibv_end_poll() skips an entry once ibv_next_poll() has failed. */
    int limit = ep->is_rxe ? 1 : G_N_ELEMENTS(ep->batch.wc);
    int error = ibv_start_poll(ep->cq_ex, &(struct ibv_poll_cq_attr) { 0 });
    int count = 0;

    if (!error) {
        do {
            ep->batch.wc[count++] = read_extended(ep);
        } while (count < limit && !(error = ibv_next_poll(ep->cq_ex)));
        ibv_end_poll(ep->cq_ex);
    }
    return error && error != ENOENT ? -1 : count;
}

/* It grows twice, then shrinks, while completions wait and more arrive. */
static void resize(Endpoint *ep)
{
    int depth = cq_depth(ep) << (ep->completions / RESIZE_PERIOD + 1) % 3;

    check_errno(ibv_resize_cq(ep->cq, depth), "resize the completion queue");
    if (ep->cq->cqe < depth) {
        fail("the resized completion queue has %d entries, not %d",
             ep->cq->cqe, depth);
    }
}

bool cq_poll(Endpoint *ep, struct ibv_wc *wc)
{
    Batch *batch = &ep->batch;

    if (batch->taken == batch->count) {
        batch->taken = 0;
        batch->count = ep->cq_ex ? poll_extended(ep)
                                 : ibv_poll_cq(ep->cq, 1, batch->wc);
    }
    if (batch->count < 0) {
        fail("cannot poll the completion queue");
    }
    if (!batch->count) {
        return false;
    }
    *wc = batch->wc[batch->taken++];
    wc->wc_flags = true_flags(ep, wc->wc_flags);
    if (ep->opts->resize_cq && ep->completions % RESIZE_PERIOD == 0) {
        resize(ep);
    }
    ep->completions++;
    return true;
}

/* With UC, the link carries the turns, and we wait only for our own device. */
static int watched_link(const Endpoint *ep)
{
    return has_mode(ep, MODE_UC) ? -1 : ep->link.fd;
}

/* Returns once the CQ is worth another look; false if the peer has left. */
static bool sleep_on_cq(Endpoint *ep, int64_t deadline)
{
    const int fds[] = { ep->channel->fd, watched_link(ep) };
    struct ibv_cq *cq;
    void *unused;

    if (!ep->armed) {
        check_errno(ibv_req_notify_cq(ep->cq, 0), "arm the completion queue");
        ep->armed = true;
        return true;
    }
    switch (wait_readable(fds, G_N_ELEMENTS(fds), deadline)) {
    case 0:
        check_call(!ibv_get_cq_event(ep->channel, &cq, &unused),
                   "read a completion event");
        ibv_ack_cq_events(cq, 1);
        ep->armed = false;
        return true;
    case 1:
        return !ep->link.peer_left(ep);
    default:
        /* No further look: it would hide a lost interrupt. */
        fail("no completion event for %d s", ep->opts->timeout);
    }
}

/* The same for --poll, which makes a system call only now and then. */
static bool spin_on_cq(Endpoint *ep, int64_t deadline, int64_t *next_check)
{
    int64_t now = g_get_monotonic_time();
    int fd = watched_link(ep);

    if (now >= deadline) {
        fail("no completion for %d s", ep->opts->timeout);
    }
    if (now < *next_check) {
        return true;
    }
    *next_check = now + SPIN_CHECK_US;
    return wait_readable(&fd, 1, now) < 0 || !ep->link.peer_left(ep);
}

struct ibv_wc cq_wait(Endpoint *ep)
{
    int64_t deadline = deadline_after(ep->opts->timeout);
    int64_t next_check = g_get_monotonic_time() + SPIN_CHECK_US;
    struct ibv_wc wc;

    while (!cq_poll(ep, &wc)) {
        if (ep->link.fd < 0) {
            fail("the peer left before the end; see its output");
        }
        if (!(ep->opts->poll ? spin_on_cq(ep, deadline, &next_check)
                             : sleep_on_cq(ep, deadline))) {
            ep->link.fd = -1;
        }
    }
    return wc;
}
