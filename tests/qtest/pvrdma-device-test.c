/*
 * QTests of pvrdma's probe, properties, interrupts, port and reset.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "standard-headers/linux/pci_regs.h"
#include "pvrdma-driver.h"

#define assert_le32(field, value) \
    g_assert_cmpuint(le32_to_cpu(field), ==, value)

static void test_probe(void)
{
    g_autoptr(Driver) d = driver_start(&(Options) { .host = 7 });
    const uint8_t guid[] = { 0x50, 0x54, 0, 0xff, 0xfe, 0, 0, 7 };

    g_assert_cmphex(qpci_config_readw(d->pci, PCI_VENDOR_ID), ==, 0x15ad);
    g_assert_cmphex(qpci_config_readw(d->pci, PCI_DEVICE_ID), ==, 0x0820);
    g_assert_cmpuint(qpci_msix_table_size(d->pci), ==, 3);
    g_assert_cmpuint(driver_read(d, PVRDMA_REG_VERSION), ==, 20);
    g_assert_cmphex(driver_read(d, PVRDMA_REG_MAC_LOW), ==, 0x5452);
    g_assert_cmphex(driver_read(d, PVRDMA_REG_MAC_HIGH), ==, 0x0700);
    g_assert_cmpmem(d->caps.node_guid, sizeof(guid), guid, sizeof(guid));
}

static void test_default_caps(void)
{
    g_autoptr(Driver) d = driver_start(NULL);

    assert_le32(d->caps.max_qp, 16384);
    assert_le32(d->caps.max_cq, 16384);
    assert_le32(d->caps.max_mr, 65536);
    assert_le32(d->caps.max_qp_wr, 16384);
    assert_le32(d->caps.max_sge, 32);
    assert_le32(d->caps.gid_tbl_len, 64);
    g_assert_cmpuint(le64_to_cpu(d->caps.max_mr_size), ==, GiB - 4 * KiB);
    g_assert_cmpuint(le16_to_cpu(d->caps.max_pkeys), ==, 1);
    g_assert_cmpuint(d->caps.gid_types, ==, PVRDMA_GID_TYPE_ROCE_V2);
    g_assert_cmpuint(d->caps.phys_port_cnt, ==, 1);
}

static void test_properties(void)
{
    g_autoptr(Driver) d = driver_start(&(Options) {
        .properties = ",dev-caps-max-qp=100,dev-caps-max-cq=101,"
                      "dev-caps-max-mr=102,dev-caps-max-pd=103,"
                      "dev-caps-max-ah=104,dev-caps-max-srq=0,"
                      "dev-caps-max-gid=5,dev-caps-max-mr-size=2M,"
                      "dev-caps-qp-rd-atom=6,dev-caps-max-qp-init-rd-atom=7,"
                      "dev-caps-max-qp-wr=1000,dev-caps-max-sge=5,"
                      "dev-caps-max-cqe=3000,dev-caps-max-uar=9,"
                      "pkeys=0xffff:0x8001",
    });
    PvrdmaCommand query = {
        .code = cpu_to_le32(PVRDMA_CMD_QUERY_PKEY),
        .query = { RDMA_PORT_NUMBER, 1 },
    };
    uint64_t doorbell_bytes;

    assert_le32(d->caps.max_qp, 100);
    assert_le32(d->caps.max_cq, 101);
    assert_le32(d->caps.max_mr, 102);
    assert_le32(d->caps.max_pd, 103);
    assert_le32(d->caps.max_ah, 104);
    assert_le32(d->caps.max_srq, 0);
    assert_le32(d->caps.gid_tbl_len, 5);
    assert_le32(driver_query_port(d).gid_tbl_len, 5);
    assert_le32(d->caps.max_qp_rd_atom, 6);
    assert_le32(d->caps.max_qp_init_rd_atom, 7);
    g_assert_cmpuint(le64_to_cpu(d->caps.max_mr_size), ==, 2 * MiB);
    g_assert_cmphex(le16_to_cpu(driver_run(d, &query).pkey), ==, 0x8001);

    /* The guest needs powers of two for these. */
    assert_le32(d->caps.max_qp_wr, 512);
    assert_le32(d->caps.max_sge, 4);
    assert_le32(d->caps.max_cqe, 2048);
    assert_le32(d->caps.max_uar, 8);
    qpci_iomap(d->pci, PVRDMA_BAR_DOORBELLS, &doorbell_bytes);
    g_assert_cmpuint(doorbell_bytes / RDMA_PAGE_SIZE, ==, 8);
}

static void activate_old_driver(void)
{
    g_autoptr(Driver) d = driver_start(NULL);
    PvrdmaSharedRegion dsr = driver_shared_region(d);

    dsr.driver_version = cpu_to_le32(19);
    g_assert_cmpuint(driver_share(d, &dsr), ==, 0);
    g_assert_cmpuint(driver_write(d, PVRDMA_REG_CTL, PVRDMA_CTL_ACTIVATE), ==,
                     EPROTO);
}

static void test_old_driver(void)
{
    if (g_test_subprocess()) {
        activate_old_driver();
        return;
    }
    g_test_trap_subprocess(NULL, 0, 0);
    g_test_trap_assert_passed();
    g_test_trap_assert_stderr("*warning: pvrdma: *version 19*Linux 5.5*");
}

static void test_response_interrupt(void)
{
    g_autoptr(Driver) d = driver_start(NULL);
    PvrdmaCommand cmd = handle_command(PVRDMA_CMD_CREATE_PD, 0);
    PvrdmaResponse resp = driver_run(d, &cmd);

    assert_le32(resp.code, PVRDMA_RESPONSE_BIT | PVRDMA_CMD_CREATE_PD);
    g_assert_true(driver_take_interrupt(d, PVRDMA_VECTOR_RESPONSE));

    /* The guest waits for neither a destruction nor a failure. */
    cmd = handle_command(PVRDMA_CMD_DESTROY_PD, le32_to_cpu(resp.handle));
    driver_run(d, &cmd);
    cmd = handle_command(PVRDMA_CMD_QUERY_QP, 1);
    g_assert_cmpuint(driver_try(d, &cmd, NULL), ==, EINVAL);
    g_assert_false(driver_take_interrupt(d, PVRDMA_VECTOR_RESPONSE));
}

static void test_interrupt_mask(void)
{
    g_autoptr(Driver) d = driver_start(NULL);

    driver_write(d, PVRDMA_REG_IMR, UINT32_MAX);
    driver_query_port(d);
    g_assert_false(driver_take_interrupt(d, PVRDMA_VECTOR_RESPONSE));
    driver_write(d, PVRDMA_REG_IMR, 0);
    g_assert_true(driver_take_interrupt(d, PVRDMA_VECTOR_RESPONSE));
}

static void test_msix_mask(void)
{
    g_autoptr(Driver) d = driver_start(NULL);
    uint64_t control = d->pci->msix_table_off + PCI_MSIX_ENTRY_VECTOR_CTRL;

    qpci_io_writel(d->pci, d->pci->msix_table_bar, control,
                   PCI_MSIX_ENTRY_CTRL_MASKBIT);
    driver_query_port(d);
    g_assert_true(qpci_msix_pending(d->pci, PVRDMA_VECTOR_RESPONSE));
    g_assert_false(driver_take_interrupt(d, PVRDMA_VECTOR_RESPONSE));
    qpci_io_writel(d->pci, d->pci->msix_table_bar, control, 0);
    g_assert_true(driver_take_interrupt(d, PVRDMA_VECTOR_RESPONSE));
}

static void test_port_follows_nic(void)
{
    g_autoptr(Driver) d = driver_start(NULL);
    PvrdmaAsyncEvent event;

    driver_disable_nic(d);
    assert_le32(driver_query_port(d).state, PVRDMA_PORT_DOWN);
    driver_enable_nic(d, 1500);
    assert_le32(driver_query_port(d).state, PVRDMA_PORT_ACTIVE);
    assert_le32(driver_query_port(d).active_mtu, RDMA_MTU_1024);
    driver_enable_nic(d, 9000);
    assert_le32(driver_query_port(d).active_mtu, RDMA_MTU_4096);
    /* Linux raises the events for what it does to the NIC. */
    g_assert_false(ring_take(d, &d->async, &event));
}

static void test_link_returns_while_disabled(void)
{
    g_autoptr(Driver) d = driver_start(NULL);
    PvrdmaAsyncEvent event;

    driver_set_link(d, false);
    driver_expect_event(d, RDMA_EVENT_PORT_ERR, RDMA_PORT_NUMBER);
    driver_disable_nic(d);
    driver_set_link(d, true);
    g_assert_false(ring_take(d, &d->async, &event));
    driver_enable_nic(d, 1500);
    driver_expect_event(d, RDMA_EVENT_PORT_ACTIVE, RDMA_PORT_NUMBER);
}

static void set_forced_link(Driver *d, bool up)
{
    qtest_qom_set_bool(d->qts, DEVICE_PATH, "fault-link-down", !up);
}

static void check_link_events(void (*set_link)(Driver *d, bool up))
{
    g_autoptr(Driver) d = driver_start(NULL);

    driver_enable_nic(d, 1500);
    set_link(d, false);
    g_assert_true(driver_take_interrupt(d, PVRDMA_VECTOR_ASYNC));
    driver_expect_event(d, RDMA_EVENT_PORT_ERR, RDMA_PORT_NUMBER);
    assert_le32(driver_query_port(d).state, PVRDMA_PORT_DOWN);

    set_link(d, true);
    g_assert_true(driver_take_interrupt(d, PVRDMA_VECTOR_ASYNC));
    driver_expect_event(d, RDMA_EVENT_PORT_ACTIVE, RDMA_PORT_NUMBER);
    assert_le32(driver_query_port(d).state, PVRDMA_PORT_ACTIVE);
}

static void test_link_events(void)
{
    check_link_events(driver_set_link);
}

static void test_forced_link_events(void)
{
    check_link_events(set_forced_link);
}

/* Migration has copied a stopped guest's memory for the last time. */
static void test_link_event_while_stopped(void)
{
    g_autoptr(Driver) d = driver_start(NULL);
    PvrdmaAsyncEvent event;

    driver_stop(d);
    driver_set_link(d, false);
    g_assert_false(ring_take(d, &d->async, &event));
    driver_cont(d);
    driver_expect_event(d, RDMA_EVENT_PORT_ERR, RDMA_PORT_NUMBER);
    g_assert_true(driver_take_interrupt(d, PVRDMA_VECTOR_ASYNC));
}

static void reset_by_register(Driver *d)
{
    driver_write(d, PVRDMA_REG_CTL, PVRDMA_CTL_RESET);
}

static void reset_by_sharing(Driver *d)
{
    PvrdmaSharedRegion dsr = driver_shared_region(d);

    driver_share(d, &dsr);
}

static void reset_machine(Driver *d)
{
    qtest_system_reset(d->qts);
    driver_map(d);
}

static void check_reset(void (*reset)(Driver *d))
{
    g_autoptr(Driver) d = driver_start(NULL);
    PvrdmaCommand create_pd = handle_command(PVRDMA_CMD_CREATE_PD, 0);
    Endpoint a, b;
    PvrdmaCqe cqe;

    /* With no receive posted, the request is retried for ever. */
    endpoint_pair(d, &a, d, &b);
    endpoint_send(&a, RDMA_OP_SEND, 100, 0);
    WAIT_UNTIL(d, driver_counter(d, "rnr-naks-received"));

    reset(d);
    g_assert_cmpuint(driver_qp_count(d), ==, 0);
    g_assert_cmphex(driver_read(d, PVRDMA_REG_IMR), ==, UINT32_MAX);
    g_assert_cmpuint(driver_try(d, &create_pd, NULL), ==, ENODEV);
    endpoint_receive(&b, 100);
    qtest_clock_step(d->qts, ACK_TIMEOUT_NS);
    g_assert_false(ring_take(d, &a.completions, &cqe));
    g_assert_false(ring_take(d, &b.completions, &cqe));

    driver_activate(d);
    driver_expect_working(d);
}

static void test_reset_by_register(void)
{
    check_reset(reset_by_register);
}

static void test_reset_by_sharing(void)
{
    check_reset(reset_by_sharing);
}

static void test_reset_machine(void)
{
    check_reset(reset_machine);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    qtest_add_func("pvrdma/probe", test_probe);
    qtest_add_func("pvrdma/caps/default", test_default_caps);
    qtest_add_func("pvrdma/caps/properties", test_properties);
    qtest_add_func("pvrdma/old-driver", test_old_driver);
    qtest_add_func("pvrdma/interrupt/response", test_response_interrupt);
    qtest_add_func("pvrdma/interrupt/mask", test_interrupt_mask);
    qtest_add_func("pvrdma/interrupt/msix-mask", test_msix_mask);
    qtest_add_func("pvrdma/port/follows-nic", test_port_follows_nic);
    qtest_add_func("pvrdma/port/disabled", test_link_returns_while_disabled);
    qtest_add_func("pvrdma/port/events", test_link_events);
    qtest_add_func("pvrdma/port/forced-events", test_forced_link_events);
    qtest_add_func("pvrdma/port/stopped", test_link_event_while_stopped);
    qtest_add_func("pvrdma/reset/register", test_reset_by_register);
    qtest_add_func("pvrdma/reset/sharing", test_reset_by_sharing);
    qtest_add_func("pvrdma/reset/machine", test_reset_machine);
    return g_test_run();
}
