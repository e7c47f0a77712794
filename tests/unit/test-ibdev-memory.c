/*
 * A host's provider runs in our process, and some copy payloads to the
 * addresses in a request.  None of that may reach beyond the guest's regions.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "ibdev-fixture.h"

#define SMALL 32
#define LARGE 10000

/* Memory of our own, whose address the guest has guessed. */
static uint8_t ours[2 * RDMA_PAGE_SIZE]
    __attribute__((aligned(RDMA_PAGE_SIZE)));

static void assert_ours_untouched(void)
{
    static const uint8_t zeros[sizeof(ours)];

    g_assert_cmpmem(ours, sizeof(ours), zeros, sizeof(zeros));
}

/* A sound region, to which the guest gives the address of our memory. */
static TestMr *region_over_ours(Rig *rig)
{
    TestMr *mr = test_host_alloc(&rig->host, sizeof(*mr));
    PvrdmaCommand cmd = test_mr_command(rig->context, mr, RDMA_PAGE_SIZE,
                                        RDMA_ACCESS_ALL);
    PvrdmaResponse resp;

    mr->start = (uintptr_t)ours + (mr->start & RDMA_PAGE_MASK);
    cmd.create_mr.start = mr->start;
    resp = test_command_ok(&rig->host, &cmd);
    mr->handle = resp.create_mr.handle;
    mr->key = resp.create_mr.lkey;
    return mr;
}

static void destroy_region(Rig *rig, const TestMr *mr)
{
    g_assert_cmpuint(test_handle_command(&rig->host, PVRDMA_CMD_DESTROY_MR,
                                         mr->handle), ==, 0);
}

static void send_pattern(Rig *rig, uint32_t length)
{
    test_mr_fill(rig->a->mr, 0, length, 7);
    TEST_POST(rig->a, RDMA_OP_SEND, .length = length);
    rig_settle(rig);
}

static void check_small_receive(Rig *rig, uint32_t header)
{
    rig->b->mr = region_over_ours(rig);
    test_post_recv(rig->b, 1, 0, header + 8);
    send_pattern(rig, 8);
    assert_ours_untouched();
    test_expect(rig->b->recv_cq, 1, RDMA_WC_SUCCESS);
    g_assert_true(test_mr_holds(rig->b->mr, header, 8, 7));
}

static void test_small_receive(const void *library)
{
    g_autoptr(Rig) rig = RIG(library);

    check_small_receive(rig, 0);
}

static void test_small_shared_receive(const void *library)
{
    g_autoptr(Rig) rig = RIG(library, .with_srq = true);

    check_small_receive(rig, 0);
}

static void test_small_datagram(const void *library)
{
    g_autoptr(Rig) rig = RIG(library, .type = RDMA_QP_UD);

    check_small_receive(rig, RDMA_GRH_SIZE);
}

static void test_small_read_and_atomic(const void *library)
{
    g_autoptr(Rig) rig = RIG(library);
    TestMr source = rig_remote(rig, rig->b->mr);

    rig->a->mr = region_over_ours(rig);
    test_mr_fill(&source, 0, SMALL, 7);
    TEST_POST(rig->a, RDMA_OP_READ, .id = 1, .length = SMALL,
              .remote = &source);
    TEST_POST(rig->a, RDMA_OP_FETCH_ADD, .id = 2, .offset = SMALL, .length = 8,
              .remote = &source, .compare_add = 1);
    rig_settle(rig);
    assert_ours_untouched();
    test_expect(rig->a->send_cq, 1, RDMA_WC_SUCCESS);
    test_expect(rig->a->send_cq, 2, RDMA_WC_SUCCESS);
    g_assert_true(test_mr_holds(rig->a->mr, 0, SMALL, 7));
    g_assert_true(test_mr_holds(rig->a->mr, SMALL, 8, 7));
}

static void test_peers_use_guest_addresses(const void *library)
{
    g_autoptr(Rig) rig = RIG(library);
    TestMr target = rig_remote(rig, rig->b->mr);

    test_mr_fill(rig->a->mr, 5, LARGE, 7);
    TEST_POST(rig->a, RDMA_OP_WRITE, .id = 1, .offset = 5, .length = LARGE,
              .remote = &target, .remote_offset = 3000);
    rig_settle(rig);
    test_expect(rig->a->send_cq, 1, RDMA_WC_SUCCESS);
    g_assert_true(test_mr_holds(&target, 3000, LARGE, 7));
}

static void test_receive_outside_its_region(const void *library)
{
    g_autoptr(Rig) rig = RIG(library);
    const PvrdmaSge sges[] = {
        test_sge(rig->b->mr, 0, 8),
        { (uintptr_t)ours, SMALL, rig->b->mr->key },
    };

    /* A message that ends before the bad entry does not mind it. */
    test_post_recv_sges(rig->b, 1, sges, 2);
    test_post_recv_sges(rig->b, 2, sges, 2);
    send_pattern(rig, 8);
    send_pattern(rig, 9);
    assert_ours_untouched();
    test_expect(rig->b->recv_cq, 1, RDMA_WC_SUCCESS);
    test_expect(rig->b->recv_cq, 2, RDMA_WC_LOC_PROT_ERR);
    g_assert_cmpuint(test_qp_query(rig->b).state, ==, RDMA_QPS_ERR);
}

static void test_receive_into_read_only_region(const void *library)
{
    g_autoptr(Rig) rig = RIG(library);

    rig->b->mr = test_mr_new(rig->context, RDMA_PAGE_SIZE, 0);
    test_post_recv(rig->b, 1, 0, SMALL);
    send_pattern(rig, SMALL);
    test_expect(rig->b->recv_cq, 1, RDMA_WC_LOC_PROT_ERR);
    g_assert_true(test_mr_holds(rig->b->mr, 0, SMALL, 0));
}

static void test_read_outside_its_region(const void *library)
{
    g_autoptr(Rig) rig = RIG(library);
    const PvrdmaSge sge = { (uintptr_t)ours, SMALL, rig->a->mr->key };
    TestMr source = rig_remote(rig, rig->b->mr);

    test_mr_fill(&source, 0, SMALL, 7);
    TEST_POST(rig->a, RDMA_OP_READ, .id = 1, .sges = &sge, .num_sge = 1,
              .remote = &source);
    rig_settle(rig);
    assert_ours_untouched();
    test_expect(rig->a->send_cq, 1, RDMA_WC_LOC_PROT_ERR);
}

static void test_split_atomic(const void *library)
{
    g_autoptr(Rig) rig = RIG(library);
    TestMr *mr = rig->a->mr;
    const PvrdmaSge sges[] = {
        test_sge(mr, mr->length - 1, 1), test_sge(mr, 0, 7),
    };
    TestMr target = rig_remote(rig, rig->b->mr);

    TEST_POST(rig->a, RDMA_OP_FETCH_ADD, .id = 1, .sges = sges, .num_sge = 2,
              .remote = &target, .compare_add = 1);
    rig_settle(rig);
    test_expect(rig->a->send_cq, 1, RDMA_WC_LOC_LEN_ERR);
    g_assert_cmpuint(test_mr_word(&target, 0), ==, 0);
}

static void test_overflow_spares_earlier_buffers(const void *library)
{
    g_autoptr(Rig) rig = RIG(library, .depth = 1);
    TestMr *mr = rig->b->mr;
    const PvrdmaSge sges[] = {
        test_sge(mr, 0, 8), test_sge(mr, 100, 8), test_sge(mr, 200, SMALL),
    };

    test_post_recv_sges(rig->b, 1, sges, 3);
    send_pattern(rig, 8);
    test_expect(rig->b->recv_cq, 1, RDMA_WC_SUCCESS);
    test_post_recv(rig->b, 2, 300, 8);
    send_pattern(rig, SMALL);
    test_expect(rig->b->recv_cq, 2, RDMA_WC_LOC_LEN_ERR);
    g_assert_true(test_mr_holds(mr, 200, SMALL, 0));
}

static void test_receive_outlives_its_region(const void *library)
{
    g_autoptr(Rig) rig = RIG(library, .with_srq = true);
    TestMr *next;

    test_post_recv(rig->b, 1, 0, SMALL);
    destroy_region(rig, rig->b->mr);
    next = test_mr_new(rig->context, rig->b->mr->length, RDMA_ACCESS_ALL);
    send_pattern(rig, SMALL);
    test_expect(rig->b->recv_cq, 1, RDMA_WC_LOC_PROT_ERR);
    g_assert_true(test_mr_holds(rig->b->mr, 0, SMALL, 0));
    g_assert_true(test_mr_holds(next, 0, SMALL, 0));
}

static void test_read_outlives_its_region(const void *library)
{
    g_autoptr(Rig) rig = RIG(library);
    TestMr source = rig_remote(rig, rig->b->mr);

    test_mr_fill(&source, 0, SMALL, 7);
    TEST_POST(rig->a, RDMA_OP_READ, .id = 1, .length = SMALL,
              .remote = &source);
    test_run(&rig->host);
    destroy_region(rig, rig->a->mr);
    rig_settle(rig);
    test_expect(rig->a->send_cq, 1, RDMA_WC_LOC_PROT_ERR);
    g_assert_true(test_mr_holds(rig->a->mr, 0, SMALL, 0));
}

static void test_outlived_regions_are_limited(const void *library)
{
    g_autoptr(Rig) rig = RIG(library, .depth = 64);
    uint32_t limit = rig->host.config.limits.handles[RDMA_KIND_MR];
    PvrdmaCommand cmd;
    TestMr last;

    for (uint32_t i = 0; i < limit; i++) {
        rig->b->mr = test_mr_new(rig->context, SMALL, RDMA_ACCESS_ALL);
        test_post_recv(rig->b, i, 0, SMALL);
        destroy_region(rig, rig->b->mr);
    }
    cmd = test_mr_command(rig->context, &last, SMALL, RDMA_ACCESS_ALL);
    g_assert_cmpuint(test_command(&rig->host, &cmd, NULL), !=, 0);
    g_assert_cmpuint(test_qp_move(rig->b, RDMA_QPS_ERR), ==, 0);
    rig_settle(rig);
    test_command_ok(&rig->host, &cmd);
}

static void test_other_providers_are_refused(void)
{
    static const char *const libraries[] = {
        "libvmw_pvrdma-rdmav34.so", "/lib/libnew.so.1", "librxe2-rdmav34.so",
        "/opt/librxe-1/qemu",
    };
    IbdevConfig config = rig_config();

    for (size_t i = 0; i < G_N_ELEMENTS(libraries); i++) {
        g_autoptr(GError) error = NULL;

        rig_reset_adapter(libraries[i]);
        g_assert_null(ibdev_open(&config, &error));
        g_assert_error(error, RDMA_ERROR, ENOTSUP);
        g_assert_nonnull(strstr(error->message, libraries[i]));
    }
}

static void add(const char *name, GTestDataFunc test)
{
    static const char *const providers[][2] = {
        { "mlx5", RIG_MLX5 }, { "hns", RIG_HNS }, { "rxe", RIG_RXE },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(providers); i++) {
        g_autofree char *path = g_strdup_printf("/ibdev/memory/%s/%s", name,
                                                providers[i][0]);

        g_test_add_data_func(path, providers[i][1], test);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add("small-receive", test_small_receive);
    add("small-shared-receive", test_small_shared_receive);
    add("small-datagram", test_small_datagram);
    add("small-read-and-atomic", test_small_read_and_atomic);
    add("peers-use-guest-addresses", test_peers_use_guest_addresses);
    add("receive-outside-region", test_receive_outside_its_region);
    add("read-only-region", test_receive_into_read_only_region);
    add("read-outside-region", test_read_outside_its_region);
    add("split-atomic", test_split_atomic);
    add("overflow", test_overflow_spares_earlier_buffers);
    add("receive-outlives-region", test_receive_outlives_its_region);
    add("read-outlives-region", test_read_outlives_its_region);
    add("outlived-regions-limit", test_outlived_regions_are_limited);
    g_test_add_func("/ibdev/memory/other-providers",
                    test_other_providers_are_refused);
    return g_test_run();
}
