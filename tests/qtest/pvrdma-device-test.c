/*
 * QTests of pvrdma's probe, properties, interrupts, port and reset.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "standard-headers/linux/pci_regs.h"
#include "pvrdma-vm.h"

static void test_identity(void)
{
    g_autoptr(Vm) vm = vm_start(&(Options) { .host = 7 });
    const uint8_t guid[] = { 0x50, 0x54, 0, 0xff, 0xfe, 0, 0, 7 };
    const PvrdmaCaps *caps = &vm->host.dsr->caps;

    g_assert_cmphex(qpci_config_readw(vm->pci, PCI_VENDOR_ID), ==, 0x15ad);
    g_assert_cmphex(qpci_config_readw(vm->pci, PCI_DEVICE_ID), ==, 0x0820);
    g_assert_cmpuint(qpci_msix_table_size(vm->pci), ==, 3);
    g_assert_cmpuint(vm_read(vm, PVRDMA_REG_VERSION), ==, 20);
    g_assert_cmphex(vm_read(vm, PVRDMA_REG_MAC_LOW), ==, 0x5452);
    g_assert_cmphex(vm_read(vm, PVRDMA_REG_MAC_HIGH), ==, 0x0700);
    g_assert_cmpmem(caps->node_guid, sizeof(guid), guid, sizeof(guid));
}

static void test_default_caps(void)
{
    g_autoptr(Vm) vm = vm_start(NULL);
    const PvrdmaCaps *caps = &vm->host.dsr->caps;

    g_assert_cmpuint(caps->max_qp, ==, 16384);
    g_assert_cmpuint(caps->max_cq, ==, 16384);
    g_assert_cmpuint(caps->max_mr, ==, 65536);
    g_assert_cmpuint(caps->max_qp_wr, ==, 16384);
    g_assert_cmpuint(caps->max_sge, ==, 32);
    g_assert_cmpuint(caps->gid_tbl_len, ==, 64);
    g_assert_cmpuint(caps->max_mr_size, ==, GiB - 4 * KiB);
    g_assert_cmpuint(caps->max_pkeys, ==, 1);
    g_assert_cmpuint(caps->gid_types, ==, PVRDMA_GID_TYPE_ROCE_V2);
    g_assert_cmpuint(caps->phys_port_cnt, ==, 1);
}

static void test_properties(void)
{
    g_autoptr(Vm) vm = vm_start(&(Options) {
        .properties = ",dev-caps-max-qp=100,dev-caps-max-cq=101,"
                      "dev-caps-max-mr=102,dev-caps-max-pd=103,"
                      "dev-caps-max-ah=104,dev-caps-max-srq=0,"
                      "dev-caps-max-gid=5,dev-caps-max-mr-size=8M,"
                      "dev-caps-qp-rd-atom=6,dev-caps-max-qp-init-rd-atom=7,"
                      "dev-caps-max-qp-wr=1000,dev-caps-max-sge=5,"
                      "dev-caps-max-cqe=3000,dev-caps-max-uar=9,"
                      "pkeys=0xffff:0x8001,max-pages=1024",
    });
    const PvrdmaCaps *caps = &vm->host.dsr->caps;
    PvrdmaCommand query = { .code = PVRDMA_CMD_QUERY_PKEY,
                            .query = { RDMA_PORT_NUMBER, 1 } };
    TestContext *context = test_context_new(&vm->host, false);
    PvrdmaCommand large = test_mr_command(context, &(TestMr) { },
                                          1024 * RDMA_PAGE_SIZE, 0);
    uint64_t doorbell_bytes;

    g_assert_cmpuint(caps->max_qp, ==, 100);
    g_assert_cmpuint(caps->max_cq, ==, 101);
    g_assert_cmpuint(caps->max_mr, ==, 102);
    g_assert_cmpuint(caps->max_pd, ==, 103);
    g_assert_cmpuint(caps->max_ah, ==, 104);
    g_assert_cmpuint(caps->max_srq, ==, 0);
    g_assert_cmpuint(caps->gid_tbl_len, ==, 5);
    g_assert_cmpuint(test_query_port(&vm->host).gid_tbl_len, ==, 5);
    g_assert_cmpuint(caps->max_qp_rd_atom, ==, 6);
    g_assert_cmpuint(caps->max_qp_init_rd_atom, ==, 7);
    g_assert_cmpuint(caps->max_mr_size, ==, 8 * MiB);
    g_assert_cmphex(test_command_ok(&vm->host, &query).pkey, ==, 0x8001);
    g_assert_cmpuint(test_command(&vm->host, &large, NULL), ==, ENOMEM);

    /* The guest needs powers of two for these. */
    g_assert_cmpuint(caps->max_qp_wr, ==, 512);
    g_assert_cmpuint(caps->max_sge, ==, 4);
    g_assert_cmpuint(caps->max_cqe, ==, 2048);
    g_assert_cmpuint(caps->max_uar, ==, 8);
    qpci_iomap(vm->pci, PVRDMA_BAR_DOORBELLS, &doorbell_bytes);
    g_assert_cmpuint(doorbell_bytes / RDMA_PAGE_SIZE, ==, 8);
}

static void activate_old_driver(void)
{
    g_autoptr(Vm) vm = vm_start(NULL);

    vm->host.dsr->driver_version = 19;
    g_assert_cmpuint(test_share_again(&vm->host), ==, 0);
    g_assert_cmpuint(test_write(&vm->host, PVRDMA_REG_CTL, PVRDMA_CTL_ACTIVATE),
                     ==, EPROTO);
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
    g_autoptr(Vm) vm = vm_start(NULL);
    TestContext *context = test_context_new(&vm->host, true);

    g_assert_true(vm_take_interrupt(vm, PVRDMA_VECTOR_RESPONSE));

    /* The guest waits for neither a destruction nor a failure. */
    g_assert_cmpuint(test_handle_command(&vm->host, PVRDMA_CMD_DESTROY_PD,
                                         context->pd), ==, 0);
    g_assert_cmpuint(test_handle_command(&vm->host, PVRDMA_CMD_QUERY_QP, 1), ==,
                     EINVAL);
    g_assert_false(vm_take_interrupt(vm, PVRDMA_VECTOR_RESPONSE));
}

static void test_interrupt_mask(void)
{
    g_autoptr(Vm) vm = vm_start(NULL);

    test_write(&vm->host, PVRDMA_REG_IMR, UINT32_MAX);
    test_query_port(&vm->host);
    g_assert_false(vm_take_interrupt(vm, PVRDMA_VECTOR_RESPONSE));
    test_write(&vm->host, PVRDMA_REG_IMR, 0);
    g_assert_true(vm_take_interrupt(vm, PVRDMA_VECTOR_RESPONSE));
}

static void test_msix_mask(void)
{
    g_autoptr(Vm) vm = vm_start(NULL);
    uint64_t control = vm_msix_entry(vm, PVRDMA_VECTOR_RESPONSE) +
                       PCI_MSIX_ENTRY_VECTOR_CTRL;

    qtest_writel(vm->qts, control, PCI_MSIX_ENTRY_CTRL_MASKBIT);
    test_query_port(&vm->host);
    g_assert_true(qpci_msix_pending(vm->pci, PVRDMA_VECTOR_RESPONSE));
    g_assert_false(vm_take_interrupt(vm, PVRDMA_VECTOR_RESPONSE));
    qtest_writel(vm->qts, control, 0);
    g_assert_true(vm_take_interrupt(vm, PVRDMA_VECTOR_RESPONSE));
}

static void test_port_follows_nic(void)
{
    g_autoptr(Vm) vm = vm_start(NULL);

    vm_disable_nic(vm);
    g_assert_cmpuint(test_query_port(&vm->host).state, ==, PVRDMA_PORT_DOWN);
    vm_enable_nic(vm, 1500);
    g_assert_cmpuint(test_query_port(&vm->host).state, ==, PVRDMA_PORT_ACTIVE);
    g_assert_cmpuint(test_query_port(&vm->host).active_mtu, ==, RDMA_MTU_1024);
    vm_enable_nic(vm, 9000);
    g_assert_cmpuint(test_query_port(&vm->host).active_mtu, ==, RDMA_MTU_4096);
    /* Linux raises the events for what it does to the NIC. */
    g_assert_cmpuint(test_events(&vm->host), ==, 0);
}

static void test_link_returns_while_disabled(void)
{
    g_autoptr(Vm) vm = vm_start(NULL);

    vm_set_link(vm, false);
    vm_expect_event(vm, RDMA_EVENT_PORT_ERR, RDMA_PORT_NUMBER);
    vm_disable_nic(vm);
    vm_set_link(vm, true);
    g_assert_cmpuint(test_events(&vm->host), ==, 0);
    vm_enable_nic(vm, 1500);
    vm_expect_event(vm, RDMA_EVENT_PORT_ACTIVE, RDMA_PORT_NUMBER);
}

static void set_forced_link(Vm *vm, bool up)
{
    qtest_qom_set_bool(vm->qts, DEVICE_PATH, "fault-link-down", !up);
}

static void test_link_events(const void *data)
{
    void (*set_link)(Vm *vm, bool up) = data;
    g_autoptr(Vm) vm = vm_start(NULL);

    vm_enable_nic(vm, 1500);
    set_link(vm, false);
    g_assert_true(vm_take_interrupt(vm, PVRDMA_VECTOR_ASYNC));
    vm_expect_event(vm, RDMA_EVENT_PORT_ERR, RDMA_PORT_NUMBER);
    g_assert_cmpuint(test_query_port(&vm->host).state, ==, PVRDMA_PORT_DOWN);

    set_link(vm, true);
    g_assert_true(vm_take_interrupt(vm, PVRDMA_VECTOR_ASYNC));
    vm_expect_event(vm, RDMA_EVENT_PORT_ACTIVE, RDMA_PORT_NUMBER);
    g_assert_cmpuint(test_query_port(&vm->host).state, ==, PVRDMA_PORT_ACTIVE);
}

/* Migration has copied a stopped guest's memory for the last time. */
static void test_link_event_while_stopped(void)
{
    g_autoptr(Vm) vm = vm_start(NULL);

    vm_stop(vm);
    vm_set_link(vm, false);
    g_assert_cmpuint(test_events(&vm->host), ==, 0);
    vm_cont(vm);
    vm_expect_event(vm, RDMA_EVENT_PORT_ERR, RDMA_PORT_NUMBER);
    g_assert_true(vm_take_interrupt(vm, PVRDMA_VECTOR_ASYNC));
}

static void reset_by_register(Vm *vm)
{
    test_write(&vm->host, PVRDMA_REG_CTL, PVRDMA_CTL_RESET);
}

static void reset_by_sharing(Vm *vm)
{
    test_share(&vm->host);
}

static void reset_machine(Vm *vm)
{
    qtest_system_reset(vm->qts);
    vm_map(vm);
}

static void test_reset(const void *data)
{
    void (*reset)(Vm *vm) = data;
    g_autoptr(Vm) vm = vm_start(NULL);
    TestPair p = qp_pair(vm, vm);

    /* With no receive posted, the request is retried for ever. */
    TEST_POST(p.a, RDMA_OP_SEND, .length = 100);
    WAIT_UNTIL(vm, vm_counter(vm, "rnr-naks-received"));

    reset(vm);
    g_assert_cmpuint(vm_qp_count(vm), ==, 0);
    g_assert_cmphex(vm_read(vm, PVRDMA_REG_IMR), ==, UINT32_MAX);
    g_assert_cmpuint(test_handle_command(&vm->host, PVRDMA_CMD_CREATE_PD, 0),
                     ==, ENODEV);
    test_post_recv(p.b, 0, 0, 100);
    qtest_clock_step(vm->qts, ACK_TIMEOUT_NS);
    g_assert_cmpuint(test_completions(p.a->send_cq), ==, 0);
    g_assert_cmpuint(test_completions(p.b->send_cq), ==, 0);

    test_probe(&vm->host);
    vm_expect_working(vm);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    qtest_add_func("pvrdma/probe", test_identity);
    qtest_add_func("pvrdma/caps/default", test_default_caps);
    qtest_add_func("pvrdma/caps/properties", test_properties);
    qtest_add_func("pvrdma/old-driver", test_old_driver);
    qtest_add_func("pvrdma/interrupt/response", test_response_interrupt);
    qtest_add_func("pvrdma/interrupt/mask", test_interrupt_mask);
    qtest_add_func("pvrdma/interrupt/msix-mask", test_msix_mask);
    qtest_add_func("pvrdma/port/follows-nic", test_port_follows_nic);
    qtest_add_func("pvrdma/port/disabled", test_link_returns_while_disabled);
    qtest_add_data_func("pvrdma/port/events", vm_set_link, test_link_events);
    qtest_add_data_func("pvrdma/port/forced-events", set_forced_link,
                        test_link_events);
    qtest_add_func("pvrdma/port/stopped", test_link_event_while_stopped);
    qtest_add_data_func("pvrdma/reset/register", reset_by_register, test_reset);
    qtest_add_data_func("pvrdma/reset/sharing", reset_by_sharing, test_reset);
    qtest_add_data_func("pvrdma/reset/machine", reset_machine, test_reset);
    return g_test_run();
}
