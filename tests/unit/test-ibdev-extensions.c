/*
 * What a host device offers to an extended context, and what it does not.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "ibdev-fixture.h"

#ifdef HAVE_IBV_WR_FLUSH
#define FLUSH PVRDMA_FEATURE_FLUSH
#else
#define FLUSH 0
#endif
#define UNFLAGGED (PVRDMA_FEATURE_BASE | PVRDMA_FEATURE_UC)
#define ALL (UNFLAGGED | PVRDMA_FEATURE_WINDOWS_1 | PVRDMA_FEATURE_WINDOWS_2 | \
             PVRDMA_FEATURE_ATOMIC_WRITE | PVRDMA_FEATURE_SRQ_RESIZE | FLUSH)

static Rig *rig_with(const char *library, uint64_t flags, bool lacks_calls)
{
    IbdevConfig config = rig_config();
    Rig *rig;

    rig_reset_adapter(library);
    mock.flags = flags;
    mock.lacks_calls = lacks_calls;
    rig = rig_open(&config);
    rig_connect(rig, TEST_OPTIONS(.extended = true, .with_srq = true));
    return rig;
}

static uint32_t offered(const char *library, uint64_t flags, bool lacks_calls)
{
    g_autoptr(Rig) rig = rig_with(library, flags, lacks_calls);

    return rig->context->features;
}

static void test_each_needs_its_flag(void)
{
    static const uint64_t pairs[][2] = {
        { 0, 0 },
        { IBV_DEVICE_MEM_WINDOW, PVRDMA_FEATURE_WINDOWS_1 },
        { IBV_DEVICE_MEM_WINDOW_TYPE_2A, 0 },
        { IBV_DEVICE_MEM_WINDOW_TYPE_2B, PVRDMA_FEATURE_WINDOWS_2 },
        { IBV_DEVICE_SRQ_RESIZE, PVRDMA_FEATURE_SRQ_RESIZE },
        { MOCK_DEVICE_ATOMIC_WRITE, PVRDMA_FEATURE_ATOMIC_WRITE },
        { MOCK_DEVICE_FLUSH_GLOBAL, FLUSH },
        { MOCK_ALL_FLAGS, ALL },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(pairs); i++) {
        g_assert_cmphex(offered(RIG_MLX5, pairs[i][0], false), ==,
                        UNFLAGGED | pairs[i][1]);
    }
}

static void test_flags_are_not_enough(void)
{
    g_assert_cmphex(offered(RIG_MLX5, MOCK_ALL_FLAGS, true), ==,
                    PVRDMA_FEATURE_BASE);
}

static void test_unfit_windows_are_withheld(void)
{
    g_assert_cmphex(offered(RIG_RXE, MOCK_ALL_FLAGS, false), ==,
                    ALL & ~PVRDMA_FEATURE_WINDOWS_2);
    g_assert_cmphex(offered("libionic-rdmav59.so", MOCK_ALL_FLAGS, false), ==,
                    ALL & ~PVRDMA_FEATURE_WINDOWS_1);
}

static void test_calls_not_offered(void)
{
    g_autoptr(Rig) rig = rig_with(RIG_MLX5, MOCK_ALL_FLAGS, true);
    TestContext *context = rig->context;
    TestMr *mr = test_mr_new(context, 1000, RDMA_ACCESS_ALL | RDMA_ACCESS_BIND);
    TestQp qp;
    PvrdmaCommand cmd = test_qp_command(context, &qp,
                                        TEST_OPTIONS(.type = RDMA_QP_UC));

    g_assert_cmpuint(test_command(&rig->host, &cmd, NULL), !=, 0);
    g_assert_cmpuint(context->mailbox->header.refusal, ==, EOPNOTSUPP);
    for (uint32_t type = 1; type <= 2; type++) {
        g_assert_cmpuint(TEST_CALL(context, CREATE_WINDOW,
                                   .window = { { context->pd }, type }), ==,
                         EOPNOTSUPP);
    }
    g_assert_cmpuint(test_srq_resize(rig->b->srq, 64, NULL), ==, EOPNOTSUPP);
    /* Programs ask for the right to bind whether they use it or not. */
    g_assert_cmpint(rig_write(rig, mr, 0, rig_remote(rig, mr).key), ==,
                    RDMA_WC_SUCCESS);
}

static void test_requests_not_offered(void)
{
    static const uint32_t opcodes[] = {
        PVRDMA_WR_USER_BIND, PVRDMA_WR_USER_LOCAL_INV, PVRDMA_WR_USER_FLUSH,
        PVRDMA_WR_USER_ATOMIC_WRITE,
    };

    for (size_t i = 0; i < G_N_ELEMENTS(opcodes); i++) {
        g_autoptr(Rig) rig = rig_with(RIG_MLX5, 0, false);

        TEST_POST(rig->a, opcodes[i], .id = 1);
        rig_settle(rig);
        test_expect(rig->a->send_cq, 1, RDMA_WC_LOC_QP_OP_ERR);
    }
}

static void test_unreliable_connection(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE, .extended = true, .type = RDMA_QP_UC);
    TestMr target = rig_remote(rig, rig->b->mr);

    g_assert_cmpint(rig_write(rig, &target, 5, 0), ==, RDMA_WC_SUCCESS);
    TEST_POST(rig->a, RDMA_OP_READ, .id = 1, .length = 8, .remote = &target);
    rig_settle(rig);
    test_expect(rig->a->send_cq, 1, RDMA_WC_LOC_QP_OP_ERR);
    g_assert_cmpuint(test_qp_query(rig->a).state, ==, RDMA_QPS_SQE);
    g_assert_cmpuint(test_qp_move(rig->a, RDMA_QPS_RTS), ==, 0);
    g_assert_cmpint(rig_write(rig, &target, 5, 0), ==, RDMA_WC_SUCCESS);
}

static void test_atomic_write(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE, .extended = true);
    TestMr target = rig_remote(rig, rig->b->mr);
    const uint64_t value = 0x0102030405060708;

    TEST_POST(rig->a, PVRDMA_WR_USER_ATOMIC_WRITE, .id = 1, .remote = &target,
              .remote_offset = 16, .swap = value);
    TEST_POST(rig->a, PVRDMA_WR_USER_ATOMIC_WRITE, .id = 2, .remote = &target,
              .remote_offset = target.length);
    rig_settle(rig);
    g_assert_cmpuint(test_expect(rig->a->send_cq, 1, RDMA_WC_SUCCESS).opcode,
                     ==, IBV_WC_ATOMIC_WRITE);
    g_assert_cmphex(test_mr_word(&target, 16), ==, value);
    test_expect(rig->a->send_cq, 2, RDMA_WC_REM_ACCESS_ERR);
}

/* The libibverbs of the build decides. */
static void test_flush(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE, .extended = true,
                             .access = RDMA_ACCESS_FLUSH_GLOBAL);
    TestMr mr;
    PvrdmaCommand cmd = test_mr_command(rig->context, &mr, 1000, 0);
    PvrdmaNext next = { .access = RDMA_ACCESS_FLUSH_GLOBAL, .iova = mr.start };

    g_assert_cmpuint(test_mr_create(rig->context, &mr, &cmd, &next), ==,
                     FLUSH ? 0 : EOPNOTSUPP);
    if (FLUSH) {
        mr = rig_remote(rig, &mr);
        TEST_POST(rig->a, PVRDMA_WR_USER_FLUSH, .id = 1, .remote = &mr,
                  .length = 1000);
        TEST_POST(rig->a, PVRDMA_WR_USER_FLUSH, .id = 2, .remote = &mr,
                  .length = 1001);
        rig_settle(rig);
        test_expect(rig->a->send_cq, 1, RDMA_WC_SUCCESS);
        test_expect(rig->a->send_cq, 2, RDMA_WC_REM_ACCESS_ERR);

        /* The QP must allow it too. */
        rig_connect(rig, TEST_OPTIONS());
        TEST_POST(rig->a, PVRDMA_WR_USER_FLUSH, .id = 3, .remote = &mr,
                  .length = 1000);
        rig_settle(rig);
        test_expect(rig->a->send_cq, 3, RDMA_WC_REM_ACCESS_ERR);
    }
}

static void post_receives(Rig *rig, uint32_t from, uint32_t to)
{
    for (uint32_t id = from; id < to; id++) {
        test_post_recv(rig->b, id, 0, 100);
    }
}

/* The host completes them all before the device looks. */
static void fill_receives(Rig *rig, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        TEST_POST(rig->a, RDMA_OP_SEND, .length = 8, .unsignaled = true);
    }
    rig_settle(rig);
    for (uint32_t id = 0; id < count; id++) {
        test_expect(rig->b->recv_cq, id, RDMA_WC_SUCCESS);
    }
}

static void test_queues_grow(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE, .extended = true, .depth = 64);
    TestSrq *srq = test_srq_new(rig->context, 4, 1);
    const TestOptions *small = TEST_OPTIONS(.depth = 1, .cq_depth = 4,
                                            .srq = srq);

    rig->b = test_qp_new(rig->context, small);
    g_assert_cmpuint(test_qp_move(rig->a, RDMA_QPS_RESET), ==, 0);
    test_qp_connect(rig->a, rig->b, small);
    test_qp_connect(rig->b, rig->a, small);
    rig_settle(rig);
    post_receives(rig, 0, 3);
    g_assert_cmpuint(test_srq_resize(srq, 32, NULL), ==, 0);
    g_assert_cmpuint(test_cq_resize(rig->b->recv_cq, 32, NULL), ==, 0);
    post_receives(rig, 3, 32);
    fill_receives(rig, 32);
}

static void test_srq_shrinks_if_it_fits(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE, .extended = true, .with_srq = true);

    post_receives(rig, 0, 4);
    g_assert_cmpuint(test_srq_resize(rig->b->srq, 2, NULL), ==, EINVAL);
    g_assert_cmpuint(test_srq_resize(rig->b->srq, 4, NULL), ==, 0);
    fill_receives(rig, 4);
}

static void test_host_errno_is_passed_on(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE, .extended = true, .type = RDMA_QP_UC);
    TestQp qp;
    PvrdmaCommand cmd = test_qp_command(rig->context, &qp,
                                        TEST_OPTIONS(.type = RDMA_QP_UC));

    mock.lacks_calls = true;
    g_assert_cmpuint(test_command(&rig->host, &cmd, NULL), !=, 0);
    g_assert_cmpuint(rig->context->mailbox->header.refusal, ==, EOPNOTSUPP);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/ibdev/extensions/each-needs-its-flag",
                    test_each_needs_its_flag);
    g_test_add_func("/ibdev/extensions/flags-are-not-enough",
                    test_flags_are_not_enough);
    g_test_add_func("/ibdev/extensions/unfit-windows-are-withheld",
                    test_unfit_windows_are_withheld);
    g_test_add_func("/ibdev/extensions/calls-not-offered",
                    test_calls_not_offered);
    g_test_add_func("/ibdev/extensions/requests-not-offered",
                    test_requests_not_offered);
    g_test_add_func("/ibdev/extensions/unreliable-connection",
                    test_unreliable_connection);
    g_test_add_func("/ibdev/extensions/atomic-write", test_atomic_write);
    g_test_add_func("/ibdev/extensions/flush", test_flush);
    g_test_add_func("/ibdev/extensions/queues-grow", test_queues_grow);
    g_test_add_func("/ibdev/extensions/srq-shrinks-if-it-fits",
                    test_srq_shrinks_if_it_fits);
    g_test_add_func("/ibdev/extensions/host-errno-is-passed-on",
                    test_host_errno_is_passed_on);
    return g_test_run();
}
