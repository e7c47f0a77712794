/*
 * Two devices, their guests and the network between them, driven by one seed.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_SIMULATION_H
#define TESTS_SIMULATION_H

#include "../harness/driver.h"

static inline uint32_t sim_pick(GRand *rand, uint32_t low, uint32_t high)
{
    return low + g_rand_int(rand) % (high - low + 1);
}

static inline bool sim_chance(GRand *rand, unsigned percent)
{
    return percent && g_rand_int(rand) % 100 < percent;
}

/* flow.c: the messages that one QP sends, and the checks on their arrival. */

typedef struct Flow Flow;

/* The size of the region that each QP of a connection needs. */
uint32_t flow_region_size(uint32_t depth, uint32_t max_length);
Flow *flow_new(GRand *rand, TestQp *qp, uint32_t max_length, uint32_t count);
/* Polls and posts at both ends.  Returns when to call it again, at latest. */
int64_t flow_step(Flow *flow);
bool flow_done(const Flow *flow);
/* Checks that nothing has happened since the last message. */
void flow_finish(Flow *flow);

/* network.c */

/* Rates are in percent of frames. */
typedef struct Weather {
    unsigned loss;
    unsigned duplicate;
    unsigned reorder;
    unsigned delay;
} Weather;

typedef struct Network {
    GRand *rand;
    TestNet *net;
    Weather weather;
    GQueue in_flight;       /* by time of arrival */
    int64_t last_arrival;   /* of the frames that keep their order */
} Network;

/* Takes some frames from the hosts and delivers those that are due. */
void network_step(Network *network);
int64_t network_next_arrival(const Network *network);
/* Loses all that is in flight. */
void network_clear(Network *network);

#endif
