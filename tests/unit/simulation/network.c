/*
 * A network that delays, loses, duplicates and reorders frames.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "simulation.h"

#define LATENCY (20 * RDMA_US)
/* Long enough for a requester to probe, and far below its timeout. */
#define LONG_DELAY (12 * RDMA_MS)

typedef struct Transit {
    TestFrame *frame;
    int64_t arrival;
} Transit;

static void launch(Network *network, TestFrame *frame, bool in_order)
{
    GRand *rand = network->rand;
    bool slow = sim_chance(rand, in_order ? network->weather.delay : 10);
    Transit *transit = g_new(Transit, 1);
    GList *before = network->in_flight.tail;

    transit->frame = frame;
    transit->arrival = network->net->now + LATENCY +
                       (slow ? sim_pick(rand, 0, LONG_DELAY) : 0);
    if (in_order) {
        transit->arrival = MAX(transit->arrival, network->last_arrival);
        network->last_arrival = transit->arrival;
    } else {
        transit->arrival += sim_pick(rand, 0, 4 * LATENCY);
    }
    while (before && ((Transit *)before->data)->arrival > transit->arrival) {
        before = before->prev;
    }
    g_queue_insert_after(&network->in_flight, before, transit);
}

static void take_frames(Network *network, TestHost *host)
{
    const Weather *weather = &network->weather;
    GRand *rand = network->rand;

    for (uint32_t n = sim_pick(rand, 0, 24); n && host->sent.length; n--) {
        TestFrame *frame = test_frame_pop(host);

        if (sim_chance(rand, weather->duplicate)) {
            launch(network, test_frame_copy(frame), false);
        }
        if (sim_chance(rand, weather->loss)) {
            g_free(frame);
        } else {
            launch(network, frame, !sim_chance(rand, weather->reorder));
        }
    }
}

int64_t network_next_arrival(const Network *network)
{
    const GList *head = network->in_flight.head;

    return head ? ((Transit *)head->data)->arrival : RDMA_NEVER;
}

static void transit_free(void *data)
{
    Transit *transit = data;

    g_free(transit->frame);
    g_free(transit);
}

void network_step(Network *network)
{
    TestNet *net = network->net;

    for (unsigned i = 0; i < net->count; i++) {
        take_frames(network, net->hosts[i]);
    }
    while (network_next_arrival(network) <= net->now) {
        Transit *transit = g_queue_pop_head(&network->in_flight);

        test_frame_deliver(net, transit->frame);
        transit_free(transit);
    }
}

void network_clear(Network *network)
{
    g_queue_clear_full(&network->in_flight, transit_free);
}
