/*
 * A network that delays, loses, duplicates and reorders frames.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "simulation.h"

#define LATENCY (20 * RDMA_US)
/* Long enough for a requester to probe, and far below its timeout. */
#define LONG_DELAY (SIM_FRAME_LIFE - RDMA_MS)

typedef struct Transit {
    TestFrame *frame;
    int64_t arrival;
} Transit;

static void launch(Simulation *sim, TestFrame *frame, bool in_order)
{
    Network *network = &sim->network;
    bool slow = !sim->calm &&
                sim_chance(sim, in_order ? network->weather.delay : 10);
    Transit *transit = g_new(Transit, 1);
    GList *before = network->in_flight.tail;

    transit->frame = frame;
    transit->arrival = sim->net->now + LATENCY +
                       (slow ? sim_pick(sim, 0, LONG_DELAY) : 0);
    if (in_order) {
        transit->arrival = MAX(transit->arrival, network->last_arrival);
        network->last_arrival = transit->arrival;
    } else {
        transit->arrival += sim_pick(sim, 0, 4 * LATENCY);
        sim->reordered = true;
    }
    while (before && ((Transit *)before->data)->arrival > transit->arrival) {
        before = before->prev;
    }
    g_queue_insert_after(&network->in_flight, before, transit);
}

static void trace_frame(const Simulation *sim, const char *fate,
                        const TestFrame *frame)
{
    const RocePacket *pkt = &frame->pkt;

    sim_trace(sim, "%s: opcode 0x%02x qpn %u psn %u syndrome 0x%02x msn %u",
              fate, pkt->opcode, pkt->dest_qpn, pkt->psn, pkt->syndrome,
              pkt->msn);
}

static void take_frames(Simulation *sim, Node *node)
{
    Weather weather = sim->calm ? (Weather) { } : sim->network.weather;

    for (uint32_t n = sim_pick(sim, 0, 24); n; n--) {
        TestFrame *frame = node_take(node);

        if (!frame) {
            break;
        }
        if (sim_chance(sim, weather.duplicate)) {
            launch(sim, test_frame_copy(frame), false);
        }
        if (sim_chance(sim, weather.loss)) {
            trace_frame(sim, "lost", frame);
            sim->last_loss = MAX(sim->last_loss, sim->net->now);
            g_free(frame);
        } else {
            launch(sim, frame, !sim_chance(sim, weather.reorder));
        }
    }
}

int64_t network_next_arrival(const Network *network)
{
    const GList *head = network->in_flight.head;

    return head ? ((Transit *)head->data)->arrival : RDMA_NEVER;
}

void network_step(Simulation *sim)
{
    Network *network = &sim->network;

    for (unsigned i = 0; i < SIM_NODES; i++) {
        take_frames(sim, &sim->nodes[i]);
    }
    while (network_next_arrival(network) <= sim->net->now) {
        g_autofree Transit *transit = g_queue_pop_head(&network->in_flight);
        bool first = rdma_mac_equal(&transit->frame->pkt.dmac,
                                    &sim->nodes[0].vm.host->mac);

        trace_frame(sim, "arrives", transit->frame);
        node_receive(&sim->nodes[!first], transit->frame);
    }
}

static void transit_free(void *data)
{
    Transit *transit = data;

    g_free(transit->frame);
    g_free(transit);
}

void network_clear(Network *network)
{
    g_queue_clear_full(&network->in_flight, transit_free);
}
