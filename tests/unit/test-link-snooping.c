/*
 * When the link reports its groups by IGMP and MLD.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "link-fixture.h"

/* A version 3 query for all groups, and a version 2 query for 239.1.2.3. */
static const uint8_t igmp_general[] = {
    1, 0, 0x5e, 0, 0, 1, 2, 0, 0, 0, 0, 9, 0x08, 0,
    0x46, 0xc0, 0, 36, 0, 0, 0x40, 0, 1, 2, 0x04, 0x13, 0, 0, 0, 0,
    224, 0, 0, 1, 0x94, 4, 0, 0,
    0x11, 100, 0xec, 0x1e, 0, 0, 0, 0, 2, 125, 0, 0,
};
static const uint8_t igmp_specific[] = {
    1, 0, 0x5e, 1, 2, 3, 2, 0, 0, 0, 0, 9, 0x08, 0,
    0x45, 0, 0, 28, 0, 0, 0, 0, 1, 2, 0xc8, 0xdc, 0, 0, 0, 0, 239, 1, 2, 3,
    0x11, 10, 0xfd, 0xf0, 239, 1, 2, 3,
};
/* For ff0e::7; the link reads neither its addresses nor its checksum. */
static const uint8_t mld_specific[] = {
    0x33, 0x33, 0, 0, 0, 7, 2, 0, 0, 0, 0, 9, 0x86, 0xdd,
    0x60, 0, 0, 0, 0, 32, 0, 1,
    [54] = 58, 0, 5, 2, 0, 0, 1, 0,
    130, [70] = 0xff, 0x0e, [85] = 7,
};

static const RdmaGid group4 = { { [10] = 0xff, 0xff, 239, 1, 2, 3 } };
static const RdmaGid group6 = { { 0xff, 0x0e, [15] = 7 } };

/* The number of reports in the next @time. */
static uint64_t reports_within(Node *node, int64_t time)
{
    node->counters[RDMA_GROUP_REPORTS] = 0;
    net_advance(node->net, time);
    return node->counters[RDMA_GROUP_REPORTS];
}

static void join_quietly(Node *node)
{
    node->roce->listen(node->roce, &group4, true);
    node->roce->listen(node->roce, &group6, true);
    net_advance(node->net, 10 * RDMA_SECOND);
}

static void test_join_is_reported_twice(Node *a, Node *b)
{
    a->roce->listen(a->roce, &group4, true);
    g_assert_cmpuint(reports_within(a, 0), ==, 1);
    g_assert_cmpuint(reports_within(a, 1000 * RDMA_SECOND), ==, 1);
    g_assert_cmpint(a->link->poller.armed, ==, RDMA_NEVER);
}

static void test_query_is_answered_until_the_leave(Node *a, Node *b)
{
    join_quietly(a);
    for (unsigned left = 0; left < 2; left++) {
        rdma_link_group_query(a->link, igmp_general, sizeof(igmp_general));
        g_assert_cmpuint(reports_within(a, RDMA_SECOND), ==, 2 - left);
        rdma_link_group_query(a->link, igmp_specific, sizeof(igmp_specific));
        g_assert_cmpuint(reports_within(a, 0), ==, 1 - left);
        rdma_link_group_query(a->link, mld_specific, sizeof(mld_specific));
        g_assert_cmpuint(reports_within(a, 0), ==, 1);
        a->roce->listen(a->roce, &group4, false);
        g_assert_cmpuint(reports_within(a, RDMA_SECOND), ==, 0);
    }
}

static void test_return_is_reported(Node *a, Node *b)
{
    void (*const setters[])(Node *, bool) = { node_set_running, node_set_up };

    join_quietly(a);
    for (size_t i = 0; i < G_N_ELEMENTS(setters); i++) {
        setters[i](a, false);
        a->roce->listen(a->roce, &group4, true);
        rdma_link_group_query(a->link, igmp_general, sizeof(igmp_general));
        g_assert_cmpuint(reports_within(a, 10 * RDMA_SECOND), ==, 0);
        setters[i](a, true);
        g_assert_cmpuint(reports_within(a, 0), ==, 2);
        g_assert_cmpuint(reports_within(a, 10 * RDMA_SECOND), ==, 2);
    }
}

static void test_all_nodes_are_not_reported(Node *a, Node *b)
{
    const RdmaGid groups[] = {
        { { [10] = 0xff, 0xff, 224, 0, 0, 1 } },
        { { 0xff, 2, [15] = 1 } },
        { { 0xff, 1, [15] = 7 } },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(groups); i++) {
        a->roce->listen(a->roce, &groups[i], true);
    }
    g_assert_cmpuint(reports_within(a, 10 * RDMA_SECOND), ==, 0);
}

static void test_query_flood_is_not_amplified(Node *a, Node *b)
{
    RdmaGid mgid = group6;
    uint64_t reports = 0;

    for (int i = 0; i < 8192; i++) {
        rdma_put_be16(mgid.raw + 8, i);
        a->roce->listen(a->roce, &mgid, true);
    }
    g_assert_cmpuint(reports_within(a, 0), ==, 64);
    net_advance(a->net, 10 * RDMA_SECOND);
    for (int i = 0; i < 90; i++) {
        rdma_link_group_query(a->link, igmp_general, sizeof(igmp_general));
        reports += reports_within(a, 10 * RDMA_MS);
    }
    g_assert_cmpuint(reports, ==, 8192);
}

static void assert_needs_whole(const uint8_t *query, size_t whole)
{
    for (size_t len = 1; len <= whole; len++) {
        g_autofree uint8_t *copy = g_memdup2(query, len);

        g_assert_cmpint(rdma_link_is_group_query(copy, len), ==, len == whole);
    }
}

static void test_cut_query_is_ignored(void)
{
    assert_needs_whole(igmp_specific, sizeof(igmp_specific));
    assert_needs_whole(mld_specific, sizeof(mld_specific));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add_wire_test("/link/snooping/join", test_join_is_reported_twice);
    add_wire_test("/link/snooping/query",
                  test_query_is_answered_until_the_leave);
    add_wire_test("/link/snooping/return", test_return_is_reported);
    add_wire_test("/link/snooping/all-nodes", test_all_nodes_are_not_reported);
    add_wire_test("/link/snooping/flood", test_query_flood_is_not_amplified);
    g_test_add_func("/link/snooping/cut", test_cut_query_is_ignored);
    return g_test_run();
}
