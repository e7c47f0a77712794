/*
 * Fuzzes what an extended context controls: calls, the hints in its mailbox,
 * its requests, and when its kernel pins and unpins each object.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "process.h"

#define MAX_STEPS 12

#define PICK(in, array) ((array)[input_below(in, G_N_ELEMENTS(array))])

/* Choices share a byte where they can, since short inputs run faster. */
static uint32_t take_bits(uint32_t *bits, unsigned count)
{
    uint32_t value = *bits & ((1U << count) - 1);

    *bits >>= count;
    return value;
}

static void maybe_spoil(Input *in, void *data, size_t size)
{
    if (input_below(in, 8) == 7) {
        input_spoil(in, data, size);
    }
}

static PvrdmaName pick_name(Process *p, Input *in)
{
    uint32_t n = input_below(in, 256);

    return (PvrdmaName) { p->pds[MAX(n >> 6, 1U) - 1],
                          p->keys[(n & 63) % KEY_COUNT] };
}

static PvrdmaSge pick_range(Process *p, Input *in)
{
    static const uint64_t addresses[] = {
        PROCESS_START, PROCESS_START + 8, PROCESS_START + 4092,
        PROCESS_START + 4096, PROCESS_START + 8188, PROCESS_START - 4, 0, 4092,
    };
    static const uint32_t lengths[] = { 8, 0, 1, 257, 432, 433, 4096, 4097 };
    uint32_t bits = input_below(in, 64);
    uint64_t addr = addresses[take_bits(&bits, 3)];

    return (PvrdmaSge) { addr, lengths[bits], PICK(in, p->keys) };
}

/* NULL once the kernel has unpinned it. */
static PvrdmaMailbox *mailbox_of(Process *p, unsigned context)
{
    return p->objects[OBJECT_MAILBOX + context].pinning ?
           process_touch(p->contexts[context]->mailbox) : NULL;
}

/* The kernel pins first, and unpins if the device refuses. */
static bool create(Process *p, Pinned *object, Pinning pinning,
                   const PvrdmaCommand *cmd, PvrdmaResponse *resp)
{
    uint32_t pages = p->host->dev.rdma.pages_in_use;

    process_pin(object, pinning);
    if (!test_command(p->host, cmd, resp)) {
        return true;
    }
    process_pin(object, UNPINNED);
    g_assert_cmpuint(p->host->dev.rdma.pages_in_use, ==, pages);
    return false;
}

static void give_hints(Process *p, Input *in, uint64_t start)
{
    PvrdmaMailbox *mailbox = mailbox_of(p, 0);
    uint32_t bits = input_below(in, 256);
    PvrdmaNext *next;

    if (!mailbox) {
        return;
    }
    next = &mailbox->next;
    next->flags = take_bits(&bits, 2);
    next->piece_count = take_bits(&bits, 2);
    next->access = take_bits(&bits, 2) * RDMA_ACCESS_FLUSH_GLOBAL;
    next->iova = bits & 1 ? 0 : bits ? start : PROCESS_START;
    for (uint32_t i = 0; i < next->piece_count; i++) {
        mailbox->pieces[i] = PICK(in, p->keys);
    }
    maybe_spoil(in, next, sizeof(*next) + 2 * sizeof(*mailbox->pieces));
}

static void register_memory(Process *p, Input *in)
{
    uint32_t bits = input_take(in, 2);
    uint32_t n = PROCESS_REGIONS - 1 - take_bits(&bits, 3) % PROCESS_REGIONS;
    Pinned *region = &p->objects[n];
    PvrdmaCommand cmd = { .code = PVRDMA_CMD_CREATE_MR };
    PvrdmaCreateMr *req = &cmd.create_mr;
    PvrdmaResponse resp;
    uint64_t head;

    req->directory = region->directory;
    req->access = take_bits(&bits, 5);
    req->pages = 1 + take_bits(&bits, 1);
    req->pd = p->pds[take_bits(&bits, 1)];
    head = take_bits(&bits, 1) * UINT64_C(8);
    req->length = req->pages * RDMA_PAGE_SIZE - take_bits(&bits, 1) * 8 - head;
    req->start = PROCESS_START + head +
                 (uint64_t)take_bits(&bits, 3) * RDMA_PAGE_SIZE;
    give_hints(p, in, req->start);
    if (!region->pinning &&
        create(p, region, req->access & RDMA_ACCESS_LOCAL_WRITE ?
                          PINNED_TO_WRITE : PINNED_TO_READ, &cmd, &resp)) {
        region->handle = resp.create_mr.handle;
        p->keys[n] = resp.create_mr.lkey;
    }
}

static void create_qp(Process *p, Input *in)
{
    Pinned *qp = &p->objects[OBJECT_SPARE_QP];
    PvrdmaCommand cmd = p->create_qp;
    uint32_t bits = input_below(in, 256);
    PvrdmaResponse resp;

    cmd.create_qp.type = RDMA_QP_RC + take_bits(&bits, 2);
    cmd.create_qp.sizes.max_send_sge = bits;
    give_hints(p, in, 0);
    if (!qp->pinning && create(p, qp, PINNED_TO_WRITE, &cmd, &resp)) {
        qp->handle = resp.create_qp.handle;
    }
}

static void destroy(Process *p, Input *in)
{
    uint32_t n = input_below(in, OBJECT_COUNT + 2);
    Pinned *object = &p->objects[MIN(n, OBJECT_COUNT - 1)];

    if (n >= OBJECT_COUNT) {
        test_handle_command(p->host, PVRDMA_CMD_DESTROY_PD,
                            p->pds[n - OBJECT_COUNT]);
    } else if (object->pinning) {
        test_handle_command(p->host, object->destroy, object->handle);
        process_pin(object, UNPINNED);
    }
}

static void describe_call(Process *p, Input *in, PvrdmaCall *call)
{
    if (call->code == PVRDMA_CALL_OPEN) {
        call->open.version = PVRDMA_EXTENSION_VERSION;
        call->open.features = input_take(in, 1);
        return;
    }
    call->name = pick_name(p, in);
    switch (call->code) {
    case PVRDMA_CALL_CREATE_WINDOW:
        call->window.type = 1 + input_below(in, 3);
        break;
    case PVRDMA_CALL_INHERIT_KEYS:
        call->inherit.old = pick_name(p, in);
        break;
    case PVRDMA_CALL_RESIZE_CQ:
    case PVRDMA_CALL_RESIZE_SRQ:
        call->resize.handle = call->code == PVRDMA_CALL_RESIZE_CQ ?
                              PICK(in, p->cqs) : PICK(in, p->srqs);
        call->resize.depth = 1U << input_below(in, 10);
        break;
    default:
        break;
    }
}

static void follow_srq(Process *p, const PvrdmaCall *call)
{
    for (int i = 0; i < PROCESS_REGIONS; i++) {
        if (p->keys[i] == call->resize.piece.lkey) {
            p->srq_slots = &p->objects[i];
            p->srq.slots = test_ram(p->host, p->objects[i].first_page);
            p->srq.depth = call->resize.depth;
        }
    }
}

static void make_call(Process *p, Input *in)
{
    uint32_t bits = input_below(in, 256);
    unsigned context = take_bits(&bits, 3) == 7;
    PvrdmaCall call = { .code = bits % (PVRDMA_CALL_RESIZE_SRQ + 2) };
    uint32_t code;

    describe_call(p, in, &call);
    maybe_spoil(in, &call, offsetof(PvrdmaCall, room) + 24);
    code = call.code;
    if (!mailbox_of(p, context) || test_call(p->contexts[context], &call)) {
        return;
    }
    if (code == PVRDMA_CALL_CREATE_WINDOW) {
        p->keys[KEY_WINDOWS + PROCESS_WINDOWS - 1] = call.window.rkey;
    } else if (code == PVRDMA_CALL_RESIZE_SRQ) {
        follow_srq(p, &call);
    }
}

static void describe_bind(Process *p, Input *in, PvrdmaSendWqe *wqe)
{
    const PvrdmaSge *range = (PvrdmaSge *)(wqe + 1);
    uint32_t *key = &p->keys[(KEY_WINDOWS + input_below(in, 256)) % KEY_COUNT];

    wqe->bind.addr = range->addr;
    wqe->bind.length = range->length;
    wqe->bind.lkey = range->lkey;
    wqe->bind.window = *key;
    wqe->bind.rkey = *key;
    wqe->bind.access = input_below(in, 64) | RDMA_ACCESS_FLUSH_GLOBAL;
}

static void describe_remote(Process *p, Input *in, PvrdmaSendWqe *wqe)
{
    PvrdmaSge remote = pick_range(p, in);

    wqe->imm = remote.lkey;
    wqe->atomic.addr = remote.addr;
    wqe->atomic.rkey = remote.lkey;
    wqe->rdma.rkey = remote.lkey;
    wqe->flush.length = remote.length;
    if (wqe->opcode == PVRDMA_WR_USER_FLUSH) {
        uint32_t bits = input_below(in, 16);

        wqe->flush.placement = take_bits(&bits, 2);
        wqe->flush.selectivity = bits;
    }
}

static bool has_room(const TestRing *ring)
{
    process_touch(ring->state);
    return test_ring_count(ring) < ring->depth;
}

static void post_send(Process *p, Input *in)
{
    uint32_t bits = input_below(in, 256);
    unsigned n = take_bits(&bits, 1);
    TestQp *qp = p->qps[n];
    PvrdmaSendWqe *wqe;
    PvrdmaSge *sge;

    if (!p->objects[OBJECT_RC + n].pinning || !has_room(&qp->sq)) {
        return;
    }
    process_touch(qp->sq.slots);
    wqe = test_ring_next(&qp->sq);
    sge = (PvrdmaSge *)(wqe + 1);
    wqe->opcode = take_bits(&bits, 4);
    wqe->flags = (bits & 3) | (bits & 4 ? RDMA_SEND_INLINE : 0);
    wqe->num_sge = 1;
    *sge = pick_range(p, in);
    wqe->inline_length = sge->length;
    if (wqe->opcode == PVRDMA_WR_USER_BIND) {
        describe_bind(p, in, wqe);
    } else {
        describe_remote(p, in, wqe);
    }
    maybe_spoil(in, wqe, sizeof(*wqe) + sizeof(*sge));
    test_submit(qp);
}

static void post_receive(Process *p, Input *in)
{
    bool shared = input_below(in, 2);
    TestRing *ring = shared ? &p->srq : &p->qps[1]->rq;
    PvrdmaRecvWqe *wqe;

    if (!p->objects[shared ? OBJECT_SRQ : OBJECT_UC].pinning ||
        (shared && !p->srq_slots->pinning) || !has_room(ring)) {
        return;
    }
    wqe = process_touch(test_ring_push(ring));
    wqe->num_sge = 1;
    *(PvrdmaSge *)(wqe + 1) = pick_range(p, in);
}

static void pass_frames(Process *p, Input *in)
{
    for (uint32_t n = 1 + input_below(in, 3); n; n--) {
        test_pass(p->host, TEST_ALL);
    }
}

static void spoil_header(Process *p, Input *in)
{
    const Pinned *queue = &p->objects[OBJECT_CQ + input_below(in, 4)];
    uint32_t bits = input_below(in, 256);

    if (queue->pinning) {
        uint32_t *words = process_touch(test_ram(p->host, queue->first_page));

        words[bits & 3] = bits >> 2;
    }
}

static void change_state(Process *p, Input *in)
{
    uint32_t bits = input_below(in, 16);
    const Pinned *qp = &p->objects[OBJECT_RC + take_bits(&bits, 1)];

    if (qp->pinning) {
        test_command(p->host, &(PvrdmaCommand) {
            .code = PVRDMA_CMD_MODIFY_QP,
            .modify_qp = { qp->handle, RDMA_ATTR_STATE, { .state = bits } },
        }, NULL);
    }
}

/* What has been saved must load, and reach no more pages than before. */
static void reload(Process *p)
{
    g_autoptr(GBytes) state = test_save(p->host);

    g_assert_true(pvrdma_state_load(&p->host->dev,
                                    g_bytes_get_data(state, NULL),
                                    g_bytes_get_size(state), NULL));
    pvrdma_doorbell_rescan(&p->host->dev);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const steps[])(Process *, Input *) = {
        post_send, post_send, post_send, post_send, pass_frames, pass_frames,
        make_call, make_call, make_call, register_memory, register_memory,
        destroy, post_receive, create_qp, spoil_header, change_state,
    };
    Process *p = process_begin();
    Input in = { data, size };
    bool reloaded = false;

    for (int i = 0; i < MAX_STEPS && in.left; i++) {
        uint32_t code = input_below(&in, 256);

        if (code == 0x7b && !reloaded) {
            reload(p);
            reloaded = true;
        } else {
            steps[code % G_N_ELEMENTS(steps)](p, &in);
        }
    }
    test_pass(p->host, TEST_ALL);
    process_end(p);
    return 0;
}
