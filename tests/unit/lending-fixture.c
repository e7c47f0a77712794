/*
 * One transfer between whole devices, with a watch on where it lands.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "lending-fixture.h"

static Transfer *watched;
/* No pattern ends with this. */
static const uint8_t blank = 0x5a;

Transfer transfer_new(TestPath path, RdmaOpcode opcode, uint32_t length,
                      const TestOptions *options)
{
    TestRealPair *pair = test_real_pair_new(path, options);
    bool reads = opcode == RDMA_OP_READ, apart = path != TEST_PATH_LOOPBACK;
    Transfer t = {
        .pair = pair,
        .opcode = opcode,
        .length = length,
        .from = reads ? pair->b : pair->a,
        .to = reads ? pair->a : pair->b,
        .sender = &pair->vms[apart && reads],
        .receiver = &pair->vms[apart && !reads],
    };

    test_mr_fill(t.from->mr, 0, length, OLD_SEED);
    test_mr_put(t.to->mr, length - 1, &blank, 1);
    return t;
}

void transfer_clear(Transfer *t)
{
    test_real_pair_free(t->pair);
}

void transfer_post(Transfer *t)
{
    if (t->opcode == RDMA_OP_SEND) {
        test_post_recv(t->to, 1, 0, t->length);
    }
    TEST_POST(t->pair->a, t->opcode, .id = 1, .length = t->length);
}

LinkRing *transfer_ring(const Transfer *t)
{
    RdmaLink *link = t->receiver->link;

    return link->fabric ? &link->fabric->senders[0].ring : &link->loopback;
}

LinkSlotLoan *transfer_lend(Transfer *t)
{
    const uint8_t *frame;
    LinkSlot slot;

    if (t->opcode == RDMA_OP_READ) {
        pvrdma_device_run(&t->to->host->dev, 16);
    }
    pvrdma_device_run(&t->from->host->dev, 16);
    frame = link_ring_peek(transfer_ring(t), &slot);
    g_assert_nonnull(frame);
    g_assert_true(slot.segment & LINK_SLOT_LENT);
    return link_slot_loan(frame, slot.len);
}

void transfer_reuse(Transfer *t)
{
    test_mr_fill(t->from->mr, 0, t->length, NEW_SEED);
}

static void on_written(const RdmaRam *ram, uint64_t offset, uint64_t len)
{
    Transfer *t = watched;
    const TestMr *mr = t->to->mr;
    void (*in_mid_copy)(Transfer *) = t->in_mid_copy;
    uint8_t last;

    test_mr_get(mr, t->length - 1, &last, 1);
    if (last != blank || test_ring_count(&t->to->recv_cq->ring)) {
        g_assert_true(test_mr_holds(mr, 0, t->length, OLD_SEED));
    }
    if (in_mid_copy && rdma_range_within(ram->addr + offset, len,
                                         mr->first_page,
                                         mr->pages * RDMA_PAGE_SIZE)) {
        t->in_mid_copy = NULL;
        in_mid_copy(t);
    }
}

void transfer_finish(Transfer *t)
{
    RdmaMemory *memory = &t->to->host->dev.rdma.memory;
    RdmaMemory unwatched = *memory;

    watched = t;
    memory->written = on_written;
    test_real_settle(t->pair);
    *memory = unwatched;
    g_assert_null(t->in_mid_copy);
    g_assert_true(test_mr_holds(t->to->mr, 0, t->length, OLD_SEED));
}
