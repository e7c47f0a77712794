/*
 * What befalls the guests: they stop, migrate, go back and are killed.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "simulation.h"

/* A frame from before a restore, and the answer to it, are gone by its end. */
#define RESTORE_TIME (3 * SIM_FRAME_LIFE)

static int64_t short_time(Simulation *sim)
{
    static const uint32_t limits[] = {
        100 * RDMA_US, 10 * RDMA_MS, 2 * SIM_TIMEOUT_TIME(SIM_TIMEOUT),
    };

    return sim_pick(sim, 1, limits[sim_pick(sim, 0, G_N_ELEMENTS(limits) - 1)]);
}

/* Mostly well within the usual timeout's retries, and else well past them. */
static int64_t outage_time(Simulation *sim, const Node *node)
{
    if (sim_chance(sim, 92)) {
        return short_time(sim);
    }
    for (unsigned i = 0; i < sim_end_count(sim); i++) {
        End *end = sim_end(sim, i);

        /* A stopped guest's own timers stand still. */
        if (end->timeout == SIM_TIMEOUT && !end_is_loopback(end) &&
            (end->node != node || node->nic_down)) {
            end->connection->outlasted = true;
        }
    }
    return sim_pick(sim, 600, 1500) * RDMA_MS;
}

static bool is_upset(const Node *node)
{
    return node->upset_until != RDMA_NEVER;
}

static void begin(Simulation *sim, Node *node, const char *what,
                  int64_t duration)
{
    sim_trace(sim, "guest %td: %s, for %" PRId64 " us", node - sim->nodes, what,
              duration / RDMA_US);
    node->upset_until = sim->net->now + duration;
    sim->last_loss = MAX(sim->last_loss, node->upset_until);
    sim_note_activity(sim, node->upset_until);
}

static void stop(Simulation *sim, Node *node, const char *why, int64_t duration)
{
    begin(sim, node, why, duration);
    node_set_running(node, false);
}

static void finish(Simulation *sim, Node *node)
{
    sim_trace(sim, "guest %td goes on", node - sim->nodes);
    node->upset_until = RDMA_NEVER;
    if (node->nic_down) {
        node->nic_down = false;
        test_vm_set_nic(&node->vm, true);
    } else {
        node_set_running(node, true);
    }
    if (node->boots) {
        node->boots = false;
        test_probe(node->vm.host);
        scenario_connect(sim);
    }
}

/* The snapshot holds the first guest, or both. */
static unsigned saved_nodes(const Simulation *sim)
{
    return sim_has(sim, UPSET_RESTORE_CLUSTER) ? SIM_NODES : 1;
}

static void save(Simulation *sim)
{
    for (unsigned i = 0; i < saved_nodes(sim); i++) {
        stop(sim, &sim->nodes[i], "savevm", short_time(sim));
        node_save(&sim->nodes[i]);
    }
    for (unsigned i = 0; i < sim_end_count(sim); i++) {
        sim_end(sim, i)->saved = sim_end(sim, i)->program;
    }
    sim->has_snapshot = true;
}

static void begin_restore(Simulation *sim)
{
    sim->load_at = sim->net->now + RESTORE_TIME;
    for (unsigned i = 0; i < saved_nodes(sim); i++) {
        stop(sim, &sim->nodes[i], "loadvm", RESTORE_TIME + short_time(sim) / 2);
    }
}

static bool has_moved(const End *end)
{
    return end->saved.completed != end->program.posted ||
           end->saved.closed != end->program.closed;
}

static void load(Simulation *sim)
{
    bool alone = saved_nodes(sim) == 1;

    sim_trace(sim, "the snapshot is loaded");
    sim->load_at = RDMA_NEVER;
    for (unsigned i = 0; i < sim_end_count(sim); i++) {
        End *end = sim_end(sim, i);

        /* Where nothing has happened since, going back is safe. */
        if (alone && end->node == sim->nodes && !end_is_loopback(end) &&
            (has_moved(end) || has_moved(end->peer))) {
            end->connection->restored = true;
            end->went_back = true;
        }
        if (!alone || end->node == sim->nodes) {
            end->program = end->saved;
        }
    }
    for (unsigned i = 0; i < saved_nodes(sim); i++) {
        node_restore(sim, &sim->nodes[i]);
    }
}

/* The old memory stays, for checking what was still under way. */
static void restart(Simulation *sim, Node *node)
{
    stop(sim, node, "restart", short_time(sim));
    node_new_qemu(sim, node);
    node->boots = true;
    for (unsigned i = 0; i < sim_end_count(sim); i++) {
        sim_end(sim, i)->killed = sim_end(sim, i)->node == node;
    }
    sim->upset_kinds &= ~(1U << UPSET_RESTART);
}

/* Returns false if it cannot happen now. */
static bool try_upset(Simulation *sim, Upset kind, Node *node)
{
    bool all_well = !is_upset(&sim->nodes[0]) && !is_upset(&sim->nodes[1]);

    if (is_upset(node) || (kind >= UPSET_RESTORE_ALONE && !all_well)) {
        return false;
    }
    switch (kind) {
    case UPSET_ROUTE:
        scenario_choose_route(sim, node);
        break;
    case UPSET_STOP:
        stop(sim, node, "stop", outage_time(sim, node));
        node->holds_frames = sim_chance(sim, 50);
        break;
    case UPSET_MIGRATE:
        stop(sim, node, "migration", outage_time(sim, node));
        node_migrate(sim, node);
        break;
    case UPSET_NIC_DOWN:
        node->nic_down = true;
        begin(sim, node, "NIC down", outage_time(sim, node));
        test_vm_set_nic(&node->vm, false);
        break;
    case UPSET_RESTART:
        restart(sim, sim->nodes);
        break;
    default:
        if (!sim->has_snapshot || sim_chance(sim, 15)) {
            save(sim);
            return false;
        }
        begin_restore(sim);
        break;
    }
    return true;
}

static void choose_upset(Simulation *sim)
{
    Node *node = &sim->nodes[!sim->nodes[1].model && sim_chance(sim, 50)];
    Upset kind;

    do {
        kind = sim_pick(sim, 0, UPSET_COUNT - 1);
    } while (!sim_has(sim, kind));

    if (try_upset(sim, kind, node)) {
        sim->totals->tallies[kind]++;
        sim->upsets_left--;
    }
}

void upsets_step(Simulation *sim)
{
    if (sim->load_at <= sim->net->now) {
        load(sim);
    }
    for (Node *node = sim->nodes; node < sim->nodes + SIM_NODES; node++) {
        if (node->upset_until <= sim->net->now) {
            finish(sim, node);
            /* The guest must first poll for the frames that were held. */
            return;
        }
    }
    if (sim->upset_kinds && sim->upsets_left && !sim->calm &&
        sim->load_at == RDMA_NEVER && !sim->nodes[0].boots &&
        sim_chance(sim, sim->upset_rate)) {
        choose_upset(sim);
    }
}

int64_t upsets_deadline(const Simulation *sim)
{
    return MIN(sim->load_at,
               MIN(sim->nodes[0].upset_until, sim->nodes[1].upset_until));
}
