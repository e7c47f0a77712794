/*
 * The device's life cycle: configuration, probe, reset, destruction and saved
 * state.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <dlfcn.h>
#include <malloc.h>

#include "harness/driver.h"

#define RESPONSE_VECTOR (1U << PVRDMA_VECTOR_RESPONSE)

static uint32_t control(TestHost *host, uint32_t value)
{
    return test_write(host, PVRDMA_REG_CTL, value);
}

static uint32_t query_port(TestHost *host)
{
    return test_handle_command(host, PVRDMA_CMD_QUERY_PORT, RDMA_PORT_NUMBER);
}

static void test_default_capabilities(void)
{
    static const uint8_t guid[] = { 0x50, 0x54, 0, 0xff, 0xfe, 0, 0, 1 };
    g_autoptr(TestNet) net = test_net_new();
    const PvrdmaCaps *caps;
    PvrdmaConfig config;
    TestHost *host;

    pvrdma_config_default(&config);
    host = test_host_new(net, &config, RDMA_MIB);
    test_probe(host);
    caps = &host->dsr->caps;
    g_assert_cmpuint(pvrdma_register_read(&host->dev, PVRDMA_REG_VERSION), ==,
                     20);
    g_assert_cmpmem(caps->node_guid, sizeof(guid), guid, sizeof(guid));
    g_assert_cmpuint(caps->max_qp, ==, 16384);
    g_assert_cmpuint(caps->max_cq, ==, 16384);
    g_assert_cmpuint(caps->max_mr, ==, 65536);
    g_assert_cmpuint(caps->max_qp_wr, ==, 16384);
    g_assert_cmpuint(caps->max_sge, ==, 32);
    g_assert_cmpuint(caps->max_mr_size, ==, RDMA_GIB - RDMA_PAGE_SIZE);
    g_assert_cmpuint(caps->gid_tbl_len, ==, 64);
    g_assert_cmpuint(caps->gid_types, ==, 2);
    g_assert_true(rdma_is_pow2(caps->max_uar));
    g_assert_cmpuint(test_query_port(host).gid_tbl_len, ==, caps->gid_tbl_len);
}

static void test_limits_are_rounded_down(void)
{
    PvrdmaConfig config = test_config();

    config.limits.max_wr = 1023;
    config.limits.max_sge = 7;
    config.limits.max_mr_size = UINT64_MAX;
    g_assert_true(pvrdma_config_check(&config, NULL));
    g_assert_cmpuint(config.limits.max_wr, ==, 512);
    g_assert_cmpuint(config.limits.max_sge, ==, 4);
    g_assert_cmpuint(config.limits.max_mr_size, ==, UINT64_C(512) * RDMA_GIB);
}

static void test_bad_limit_is_named(void)
{
    PvrdmaConfig config = test_config();
    g_autoptr(GError) error = NULL;

    config.limits.handles[RDMA_KIND_QP] = 65535;
    g_assert_true(pvrdma_config_check(&config, NULL));
    config.limits.handles[RDMA_KIND_QP]++;
    g_assert_false(pvrdma_config_check(&config, &error));
    g_assert_nonnull(strstr(error->message, "dev-caps-max-qp"));
}

static void test_bad_pkey_tables(void)
{
    static const char *const tables[] = {
        "", "0x8001", "0xffff:", "0xffff:0", "0xffff:0x8000", "0xffff:0x10000",
        "0xffff,1",
    };
    g_autoptr(GString) longest = g_string_new("65535");
    RdmaPort port = { };

    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++) {
        g_assert_false(rdma_port_parse_pkeys(&port, tables[i], NULL));
    }
    for (int i = 1; i <= RDMA_MAX_PKEYS; i++) {
        g_assert_true(rdma_port_parse_pkeys(&port, longest->str, NULL));
        g_string_append_printf(longest, ":%d", i);
    }
    g_assert_false(rdma_port_parse_pkeys(&port, longest->str, NULL));
    g_assert_cmpuint(port.pkey_count, ==, RDMA_MAX_PKEYS);
}

static void test_probe_order(void)
{
    g_autoptr(TestNet) net = test_net_new();
    TestHost *host = test_host_new(net, NULL, RDMA_MIB);

    g_assert_cmpuint(control(host, PVRDMA_CTL_ACTIVATE), ==, EINVAL);
    test_share(host);
    g_assert_cmpuint(query_port(host), ==, ENODEV);
    g_assert_cmpuint(control(host, PVRDMA_CTL_ACTIVATE), ==, 0);
    g_assert_cmpuint(query_port(host), ==, 0);
    g_assert_cmpuint(control(host, PVRDMA_CTL_RESET), ==, 0);
    g_assert_cmpuint(query_port(host), ==, ENODEV);
}

static void test_old_driver_is_refused(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();

    p->a->host->dsr->driver_version = 19;
    test_share_again(p->a->host);
    g_assert_cmpuint(control(p->a->host, PVRDMA_CTL_ACTIVATE), ==, EPROTO);
}

static void expect_share_refused(TestHost *host)
{
    g_assert_cmpuint(test_share_again(host), ==, EINVAL);
    g_assert_cmpuint(control(host, PVRDMA_CTL_ACTIVATE), ==, EINVAL);
    g_assert_cmpuint(host->dev.rdma.pages_in_use, ==, 0);
}

static void test_bad_shared_region(void)
{
    static const uint32_t counts[] = { 0, 1, PVRDMA_MAX_PAGES + 1, UINT32_MAX };
    g_autoptr(TestPair) p = TEST_PAIR();
    TestHost *host = p->a->host;
    uint64_t *table;

    for (size_t i = 0; i < 2 * G_N_ELEMENTS(counts); i++) {
        test_share(host);
        (i % 2 ? &host->dsr->async_ring : &host->dsr->notify_ring)->count =
            counts[i / 2];
        expect_share_refused(host);
    }
    test_share(host);
    table = test_ram(host, host->dsr->notify_ring.directory + RDMA_PAGE_SIZE);
    table[1] = TEST_NOT_RAM;
    expect_share_refused(host);

    test_share(host);
    host->dsr->response_slot = TEST_NOT_RAM;
    g_assert_cmpuint(test_share_again(host), ==, 0);
    control(host, PVRDMA_CTL_ACTIVATE);
    g_assert_cmpuint(query_port(host), ==, EFAULT);
    host->shared_region = TEST_NOT_RAM;
    g_assert_cmpuint(test_share_again(host), ==, EINVAL);
}

static void test_masked_interrupt_waits(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    PvrdmaDevice *dev = &p->a->host->dev;

    pvrdma_take_interrupts(dev);
    pvrdma_register_write(dev, PVRDMA_REG_IMR, UINT32_MAX);
    query_port(p->a->host);
    g_assert_cmphex(pvrdma_take_interrupts(dev), ==, 0);
    pvrdma_register_write(dev, PVRDMA_REG_IMR, 0);
    g_assert_cmphex(pvrdma_take_interrupts(dev), ==, RESPONSE_VECTOR);
    g_assert_cmphex(pvrdma_take_interrupts(dev), ==, 0);
}

static void test_port_follows_nic(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    TestHost *host = p->a->host;

    for (int up = 0; up < 2; up++) {
        rdma_device_set_ethernet(&host->dev.rdma, &host->mac, 1500, up);
        test_expect_event(host, up ? RDMA_EVENT_PORT_ACTIVE
                                   : RDMA_EVENT_PORT_ERR, RDMA_PORT_NUMBER);
        g_assert_cmpuint(test_query_port(host).state, ==,
                         up ? PVRDMA_PORT_ACTIVE : PVRDMA_PORT_DOWN);
    }
}

/* Host b has a timer, a held receive, replies, and tasks that wait for room. */
static TestPair *busy_pair(void)
{
    TestPair *p = TEST_PAIR(.with_srq = true);

    p->b->host->capacity = 1;
    test_mr_fill(p->a->mr, 10000, 5000, 1);
    test_mr_fill(p->b->mr, 0, 5000, 2);
    test_post_recv(p->b, 1, 10000, 5000);
    TEST_POST(p->a, RDMA_OP_READ, .length = 5000);
    TEST_POST(p->a, RDMA_OP_SEND, .offset = 10000, .length = 5000);
    TEST_POST(p->b, RDMA_OP_WRITE, .length = 5000, .remote_offset = 20000);
    test_run(p->b->host);
    test_pass(p->a->host, 3);
    test_run(p->b->host);
    return p;
}

static void expect_finished(TestPair *p)
{
    test_settle_for(p->net, 100 * RDMA_MS);
    test_expect(p->b->send_cq, 0, RDMA_WC_SUCCESS);
    test_expect(p->b->recv_cq, 1, RDMA_WC_SUCCESS);
    g_assert_true(test_mr_holds(p->a->mr, 0, 5000, 2));
    g_assert_true(test_mr_holds(p->b->mr, 10000, 5000, 1));
    g_assert_true(test_mr_holds(p->a->mr, 20000, 5000, 2));
}

/* Host b sends nothing more, and leaves its guest's memory alone. */
static void expect_inert(TestPair *p)
{
    TestHost *host = p->b->host;
    uint64_t writes = host->ram_writes;

    test_link_cleanup(host);
    g_assert_cmpint(pvrdma_device_deadline(&host->dev), ==, RDMA_NEVER);
    g_assert_cmpuint(test_pass(p->a->host, TEST_ALL), >, 0);
    g_assert_cmpuint(test_sent(host), ==, 0);
    g_assert_cmpuint(host->ram_writes, ==, writes);
}

static void test_unquiesce_disturbs_nothing(void)
{
    g_autoptr(TestPair) p = busy_pair();

    g_assert_cmpuint(control(p->b->host, PVRDMA_CTL_UNQUIESCE), ==, 0);
    expect_finished(p);
}

static void test_reset_leaves_nothing(void)
{
    for (int by_new_driver = 0; by_new_driver < 2; by_new_driver++) {
        g_autoptr(TestPair) p = busy_pair();
        RdmaDevice *rdma = &p->b->host->dev.rdma;

        if (by_new_driver) {
            test_share(p->b->host);
        } else {
            control(p->b->host, PVRDMA_CTL_RESET);
            g_assert_cmpuint(rdma->pages_in_use, ==, 0);
        }
        expect_inert(p);
        for (RdmaKind kind = 0; kind < RDMA_KIND_COUNT; kind++) {
            g_assert_cmpuint(rdma->tables[kind].count, ==, 0);
        }
        g_assert_cmpuint(rdma->port.gid_end, ==, 0);
        g_assert_cmphex(p->b->host->dev.interrupts, ==, 0);

        test_probe(p->b->host);
        g_assert_cmpuint(test_qp_new(test_context_new(p->b->host, false),
                                     TEST_OPTIONS())->qpn, !=, p->b->qpn);
    }
}

static void test_destroying_objects_in_use(void)
{
    static const uint32_t codes[] = {
        PVRDMA_CMD_DESTROY_QP, PVRDMA_CMD_DESTROY_SRQ, PVRDMA_CMD_DESTROY_CQ,
        PVRDMA_CMD_DESTROY_PD, PVRDMA_CMD_DESTROY_UC,
    };

    for (size_t i = 0; i < G_N_ELEMENTS(codes); i++) {
        g_autoptr(TestPair) p = busy_pair();

        g_assert_cmpuint(test_handle_command(p->b->host, codes[i], 1), ==, 0);
        expect_inert(p);
        g_assert_cmpuint(test_qp_move(p->b, RDMA_QPS_ERR), ==, EINVAL);
    }
}

static void test_destroying_spares_other_contexts(void)
{
    g_autoptr(TestPair) p = busy_pair();
    TestContext *other = test_context_new(p->b->host, false);

    test_qp_new(other, TEST_OPTIONS(.with_srq = true));
    test_handle_command(p->b->host, PVRDMA_CMD_DESTROY_UC, other->handle);
    g_assert_cmpuint(p->b->host->dev.rdma.tables[RDMA_KIND_CQ].count, ==, 2);
    expect_finished(p);
}

/* A context with one of everything, connected and with a request in flight. */
static void create_and_destroy(TestPair *p, uint32_t cycle)
{
    const TestOptions *options = TEST_OPTIONS(.depth = 1, .cq_depth = 1,
                                              .mr_size = 1, .with_srq = true);
    TestHost *host = p->a->host;
    uint64_t ram_used = host->ram_used;
    unsigned owned = host->owned->len;
    TestQp *qp = test_qp_new(test_context_new(host, false), options);

    /* Each destination has some state of its own. */
    rdma_put_be32(p->b->host->mac.raw + 1, cycle);
    test_qp_connect(qp, p->b, options);
    TEST_POST(qp, RDMA_OP_READ, .length = 1);
    g_assert_cmpuint(test_lose(host, TEST_ALL), ==, 1);
    test_handle_command(host, PVRDMA_CMD_DESTROY_UC, qp->context->handle);

    host->contexts--;
    host->ram_used = ram_used;
    g_ptr_array_set_size(host->owned, (int)owned);
}

static size_t heap_in_use(void)
{
    size_t (*under_asan)(void) =
        dlsym(RTLD_DEFAULT, "__sanitizer_get_current_allocated_bytes");

    return under_asan ? under_asan() : mallinfo2().uordblks;
}

static void test_host_memory_is_flat(void)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    size_t warm = 0;

    for (uint32_t cycle = 0; cycle < 101000; cycle++) {
        warm = cycle == 1000 ? heap_in_use() : warm;
        create_and_destroy(p, cycle);
    }
    g_assert_cmpuint(warm, >, 0);
    g_assert_cmpuint(heap_in_use(), <=, warm + 4096);
}

static void test_migration_in_mid_transfer(void)
{
    g_autoptr(TestPair) p = busy_pair();

    test_migrate(p->a->host);
    test_migrate(p->b->host);
    test_link_cleanup(p->a->host);
    test_link_cleanup(p->b->host);
    expect_finished(p);
}

static void test_state_of_wrong_length(void)
{
    g_autoptr(TestPair) p = busy_pair();
    g_autoptr(GByteArray) state = g_bytes_unref_to_array(test_save(p->b->host));
    PvrdmaDevice *dev = &p->b->host->dev;
    size_t right = state->len;

    g_byte_array_append(state, (const uint8_t *)"", 1);
    for (size_t size = 0; size <= state->len; size++) {
        g_autoptr(GError) error = NULL;

        g_assert_cmpint(pvrdma_state_load(dev, state->data, size, &error), ==,
                        size == right);
        g_assert_true(size == right || (error && !dev->rdma.pages_in_use));
    }
}

static void test_state_of_other_configuration(void)
{
    g_autoptr(TestPair) p = busy_pair();
    g_autoptr(GBytes) state = test_save(p->b->host);
    g_autoptr(GError) error = NULL;

    p->b->host->config.limits.max_sge /= 2;
    test_host_replace_device(p->b->host);
    g_assert_false(pvrdma_state_load(&p->b->host->dev,
                                     g_bytes_get_data(state, NULL),
                                     g_bytes_get_size(state), &error));
    g_assert_nonnull(strstr(error->message, "dev-caps-max-sge"));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/device/default-capabilities", test_default_capabilities);
    g_test_add_func("/device/limits-are-rounded-down",
                    test_limits_are_rounded_down);
    g_test_add_func("/device/bad-limit-is-named", test_bad_limit_is_named);
    g_test_add_func("/device/bad-pkey-tables", test_bad_pkey_tables);
    g_test_add_func("/device/probe-order", test_probe_order);
    g_test_add_func("/device/old-driver-is-refused",
                    test_old_driver_is_refused);
    g_test_add_func("/device/bad-shared-region", test_bad_shared_region);
    g_test_add_func("/device/masked-interrupt-waits",
                    test_masked_interrupt_waits);
    g_test_add_func("/device/port-follows-nic", test_port_follows_nic);
    g_test_add_func("/device/unquiesce-disturbs-nothing",
                    test_unquiesce_disturbs_nothing);
    g_test_add_func("/device/reset-leaves-nothing", test_reset_leaves_nothing);
    g_test_add_func("/device/destroying-objects-in-use",
                    test_destroying_objects_in_use);
    g_test_add_func("/device/destroying-spares-other-contexts",
                    test_destroying_spares_other_contexts);
    g_test_add_func("/device/host-memory-is-flat", test_host_memory_is_flat);
    g_test_add_func("/device/migration-in-mid-transfer",
                    test_migration_in_mid_transfer);
    g_test_add_func("/device/state-of-wrong-length",
                    test_state_of_wrong_length);
    g_test_add_func("/device/state-of-other-configuration",
                    test_state_of_other_configuration);
    return g_test_run();
}
