/*
 * What programs do with keys.  A kernel registers and invalidates a fast
 * region, and an extended context a window.  It lends a second window to its
 * peer, which gives it back by a SEND with invalidate.
 *
 * Each of these fails if the one before it did not take effect just once.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "simulation.h"

void keys_create(End *end)
{
    Simulation *sim = end->connection->sim;
    TestContext *context = end->qp->context;

    if (context->features) {
        end->lends_for_good = sim_chance(sim, 25);
        end->own_window = test_window_new(context, 2);
        end->lent_window = test_window_new(context,
                                           end->lends_for_good ? 1 : 2);
        end->program.own_key = end->own_window->rkey;
        end->program.lent_key = end->lent_window->rkey;
    } else if (context->handle == RDMA_KERNEL_CONTEXT && !sim->nodes[1].model) {
        end->fast = test_fast_mr_new(context, 1);
        end->program.own_key = end->fast->key;
        end->spare_key = test_fast_mr_new(context, 1)->key;
    }
}

static bool has_borrowed(const End *end)
{
    const Program *owner = &end->peer->program;

    return owner->lent_after && owner->succeeded >= owner->lent_after &&
           owner->lent_key != end->program.returned_key;
}

static bool choose_send_inv(End *end, Message *m)
{
    Simulation *sim = end->connection->sim;

    if (end->fast && sim_chance(sim, 20)) {
        m->key = end->peer->spare_key;
    } else if (end->own_window && has_borrowed(end) &&
               !end->peer->lends_for_good && !end->connection->unreliable &&
               sim_chance(sim, 40)) {
        m->key = end->peer->program.lent_key;
        end->program.returned_key = m->key;
        sim->totals->tallies[TALLY_WINDOWS_RETURNED]++;
    } else {
        return false;
    }
    m->opcode = RDMA_OP_SEND_INV;
    return true;
}

bool keys_choose(End *end, Message *m)
{
    Simulation *sim = end->connection->sim;
    Program *p = &end->program;

    if (m->takes_receive) {
        return choose_send_inv(end, m);
    }
    if (end->lent_window && !p->lent_after && sim_chance(sim, 50)) {
        m->opcode = RDMA_OP_BIND;
        m->key = p->lent_key;
        p->lent_after = m - p->messages + 1;
        return true;
    }
    if ((end->fast || end->own_window) &&
        sim_chance(sim, end->fast ? 20 : 10)) {
        p->registered = !p->registered;
        m->opcode = !p->registered ? RDMA_OP_LOCAL_INV :
                    end->fast ? RDMA_OP_FAST_REG : RDMA_OP_BIND;
        m->key = p->own_key;
        return true;
    }
    return false;
}

static PvrdmaSendWqe *post_bind(End *end, TestWindow *window, uint32_t *key)
{
    PvrdmaSendWqe *wqe;

    window->rkey = *key;
    wqe = test_post_bind(end->qp, window, end->qp->mr, end->own_size,
                         end->peer->own_size + 1,
                         RDMA_ACCESS_REMOTE | RDMA_ACCESS_FLUSH_GLOBAL);
    *key = window->rkey;
    end->connection->sim->totals->tallies[TALLY_BINDS]++;
    return wqe;
}

/* The keys are the program's, since a snapshot holds only that. */
void keys_post_registration(End *end, uint32_t n)
{
    Program *p = &end->program;
    PvrdmaSendWqe *wqe;

    if (end->fast) {
        end->fast->key = p->own_key;
        wqe = test_post_fast_reg(end->qp, end->fast, 0);
        p->own_key = end->fast->key;
    } else if (p->messages[n].key == p->own_key) {
        wqe = post_bind(end, end->own_window, &p->own_key);
    } else {
        wqe = post_bind(end, end->lent_window, &p->lent_key);
    }
    wqe->wr_id = n;
    wqe->flags = p->messages[n].signaled ? RDMA_SEND_SIGNALED : 0;
}

uint32_t keys_choose_rkey(const End *end)
{
    Simulation *sim = end->connection->sim;

    if (!has_borrowed(end) || sim_chance(sim, 30)) {
        return 0;
    }
    sim->totals->tallies[TALLY_THROUGH_WINDOW]++;
    return end->peer->program.lent_key;
}
