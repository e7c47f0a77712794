/*
 * Inline data on a host device, which reads a payload long after the post.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/membership.h"
#include "ibdev-fixture.h"

#define BURST 32

/* Then the program reuses its buffer. */
static void post_inline(TestQp *qp, uint32_t seed, uint32_t length)
{
    test_mr_fill(qp->mr, 0, length, seed);
    TEST_POST(qp, RDMA_OP_SEND, .id = seed, .length = length,
              .flags = RDMA_SEND_INLINE);
    test_mr_fill(qp->mr, 0, length, 0);
}

static uint32_t length_of(uint32_t seed)
{
    return seed % 3 ? RDMA_MAX_INLINE - 97 * (seed - 1) : seed;
}

/* It is more than the twin can hold at once. */
static void test_burst(const void *type)
{
    const size_t room = 2 * RDMA_MAX_INLINE;
    g_autoptr(Rig) rig = RIG(RIG_MLX5, .type = GPOINTER_TO_INT(type),
                             .depth = BURST, .mr_size = (BURST + 1) * room);
    uint32_t header = rig->a->type == RDMA_QP_UD ? RDMA_GRH_SIZE : 0;

    for (uint32_t seed = 1; seed <= BURST; seed++) {
        test_post_recv(rig->b, seed, seed * room, room);
        post_inline(rig->a, seed, length_of(seed));
        test_run(&rig->host);
    }
    rig_settle(rig);
    for (uint32_t seed = 1; seed <= BURST; seed++) {
        test_expect(rig->a->send_cq, seed, RDMA_WC_SUCCESS);
        test_expect(rig->b->recv_cq, seed, RDMA_WC_SUCCESS);
        g_assert_true(test_mr_holds(rig->b->mr, seed * room + header,
                                    length_of(seed), seed));
    }
}

/* The send queue has room for more entries than the host would take. */
static void test_in_the_request(const void *type)
{
    const size_t room = 1024;
    g_autoptr(Rig) rig = RIG(RIG_MLX5, .extended = true, .depth = BURST,
                             .type = GPOINTER_TO_INT(type),
                             .send_sge = PVRDMA_INLINE_SGES);
    uint32_t header = rig->a->type == RDMA_QP_UD ? RDMA_GRH_SIZE : 0;
    uint32_t step = PVRDMA_INLINE_SGES * sizeof(PvrdmaSge) / (BURST - 1);

    for (uint32_t i = 0; i < BURST; i++) {
        test_post_recv(rig->b, i, i * room, room);
        post_inline(rig->a, i + 1, i * step);
    }
    rig_settle(rig);
    for (uint32_t i = 0; i < BURST; i++) {
        PvrdmaCqe cqe = test_expect(rig->b->recv_cq, i, RDMA_WC_SUCCESS);

        test_expect(rig->a->send_cq, i + 1, RDMA_WC_SUCCESS);
        g_assert_cmpuint(cqe.byte_len, ==, header + i * step);
        g_assert_true(test_mr_holds(rig->b->mr, i * room + header, i * step,
                                    i + 1));
    }
}

static void test_room_is_not_for_more_entries(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE, .extended = true,
                             .send_sge = PVRDMA_INLINE_SGES);
    uint32_t most = rig->host.config.limits.max_sge;
    PvrdmaSge sges[PVRDMA_INLINE_SGES];

    for (uint32_t i = 0; i <= most; i++) {
        sges[i] = test_sge(rig->a->mr, i, 1);
    }
    test_post_recv(rig->b, 1, 0, 100);
    TEST_POST(rig->a, RDMA_OP_SEND, .id = 1, .sges = sges, .num_sge = most);
    TEST_POST(rig->a, RDMA_OP_SEND, .id = 2, .sges = sges, .num_sge = most + 1);
    rig_settle(rig);
    test_expect(rig->a->send_cq, 1, RDMA_WC_SUCCESS);
    test_expect(rig->a->send_cq, 2, RDMA_WC_LOC_QP_OP_ERR);
}

static void test_region_may_go_after_the_post(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE);

    test_post_recv(rig->b, 1, 0, 100);
    post_inline(rig->a, 7, 100);
    test_handle_command(&rig->host, PVRDMA_CMD_DESTROY_MR, rig->a->mr->handle);
    rig_settle(rig);
    test_expect(rig->a->send_cq, 7, RDMA_WC_SUCCESS);
    g_assert_true(test_mr_holds(rig->b->mr, 0, 100, 7));
}

static void test_mad(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE);
    TestQp *qp = rig_gsi_new(rig);

    test_post_recv(qp, 1, 1000, RDMA_GRH_SIZE + RDMA_MAD_SIZE);
    post_inline(qp, 7, RDMA_MAD_SIZE);
    rig_settle(rig);
    test_expect(qp->recv_cq, 1, RDMA_WC_SUCCESS);
    g_assert_true(test_mr_holds(qp->mr, 1000 + RDMA_GRH_SIZE, RDMA_MAD_SIZE,
                                7));
}

static void test_mad_for_a_short_buffer(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE);
    TestQp *qp = rig_gsi_new(rig);

    test_post_recv(qp, 1, 1000, RDMA_GRH_SIZE - 1);
    test_post_recv(qp, 2, 1000, RDMA_GRH_SIZE + RDMA_MAD_SIZE - 1);
    post_inline(qp, 7, RDMA_MAD_SIZE);
    rig_settle(rig);
    test_expect(qp->recv_cq, 1, RDMA_WC_LOC_LEN_ERR);
    g_assert_cmpuint(test_ring_count(&qp->rq), ==, 1);
    g_assert_cmpuint(test_counter(&rig->host, RDMA_DROP_BUFFER_TOO_SMALL), ==,
                     1);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_data_func("/ibdev/inline/burst", GINT_TO_POINTER(RDMA_QP_RC),
                         test_burst);
    g_test_add_data_func("/ibdev/inline/datagrams",
                         GINT_TO_POINTER(RDMA_QP_UD), test_burst);
    g_test_add_data_func("/ibdev/inline/in-request/rc",
                         GINT_TO_POINTER(RDMA_QP_RC), test_in_the_request);
    g_test_add_data_func("/ibdev/inline/in-request/uc",
                         GINT_TO_POINTER(RDMA_QP_UC), test_in_the_request);
    g_test_add_data_func("/ibdev/inline/in-request/ud",
                         GINT_TO_POINTER(RDMA_QP_UD), test_in_the_request);
    g_test_add_func("/ibdev/inline/room", test_room_is_not_for_more_entries);
    g_test_add_func("/ibdev/inline/region-goes",
                    test_region_may_go_after_the_post);
    g_test_add_func("/ibdev/inline/mad", test_mad);
    g_test_add_func("/ibdev/inline/short-buffer", test_mad_for_a_short_buffer);
    return g_test_run();
}
