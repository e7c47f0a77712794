/*
 * QTests of pvrdma with a driver that breaks the rules, where QEMU has a part
 * in the answer.  Each fault gets an error, and the device works afterwards.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "standard-headers/linux/pci_regs.h"
#include "pvrdma-vm.h"

#define BIOS_ROM UINT64_C(0xffff0000)

static void expect_no_service(Vm *vm)
{
    const TestContext context = { &vm->host, 1 };
    int64_t bad_doorbells = vm_counter(vm, "bad-doorbells");

    for (uint32_t code = 0; code <= PVRDMA_CMD_DESTROY_SRQ; code++) {
        g_assert_cmpuint(test_handle_command(&vm->host, code, 1), ==, ENODEV);
    }
    test_doorbell(&context, PVRDMA_DOORBELL_QP, PVRDMA_QP_SEND | 1);
    test_doorbell(&context, PVRDMA_DOORBELL_CQ, PVRDMA_CQ_POLL | 1);
    test_doorbell(&context, PVRDMA_DOORBELL_SRQ, PVRDMA_SRQ_RECV | 1);
    g_assert_cmpint(vm_counter(vm, "bad-doorbells"), ==, bad_doorbells + 3);
    vm_set_link(vm, false);
    vm_set_link(vm, true);
}

static void test_commands_out_of_turn(void)
{
    g_autoptr(Vm) vm = vm_launch(&(Options) { });

    vm_map(vm);
    /* The driver needs a place for its commands, which the device never had. */
    vm->host.shared_region = test_pages(&vm->host, 3);
    expect_no_service(vm);
    g_assert_cmpuint(test_write(&vm->host, PVRDMA_REG_CTL, PVRDMA_CTL_ACTIVATE),
                     ==, EINVAL);
    test_share(&vm->host);
    expect_no_service(vm);

    test_probe(&vm->host);
    vm_expect_working(vm);
    test_write(&vm->host, PVRDMA_REG_CTL, PVRDMA_CTL_RESET);
    expect_no_service(vm);
}

static void test_foreign_doorbell(void)
{
    g_autoptr(Vm) vm = vm_start(NULL);
    TestPair p = qp_pair(vm, vm);

    p.a->context = p.b->context;
    TEST_POST(p.a, RDMA_OP_WRITE, .length = 1);
    g_assert_cmpint(vm_counter(vm, "bad-doorbells"), ==, 1);
    g_assert_cmpint(vm_counter(vm, "tx-loopback-packets"), ==, 0);
}

static void access_at_all_widths(Vm *vm, uint64_t addr, bool write)
{
    qtest_readb(vm->qts, addr);
    qtest_readw(vm->qts, addr);
    qtest_readl(vm->qts, addr);
    qtest_readq(vm->qts, addr);
    if (write) {
        qtest_writeb(vm->qts, addr, UINT8_MAX);
        qtest_writew(vm->qts, addr, UINT16_MAX);
        qtest_writel(vm->qts, addr, UINT32_MAX);
        qtest_writeq(vm->qts, addr, UINT64_MAX);
    }
}

static void access_bars(Vm *vm, bool write)
{
    const uint64_t doorbell_bytes = vm->host.dsr->caps.max_uar * 4 * KiB;
    const uint64_t places[] = {
        vm->pci->msix_table_bar.addr,
        vm->pci->msix_pba_bar.addr + vm->pci->msix_pba_off,
        vm->registers.addr,
        vm->registers.addr + RDMA_PAGE_SIZE - 8,
        vm->doorbells.addr,
        vm->doorbells.addr + doorbell_bytes - 8,
    };

    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        for (int offset = 0; offset < (i % 2 ? 8 : 48); offset++) {
            access_at_all_widths(vm, places[i] + offset, write);
        }
    }
}

static void test_bar_reads(void)
{
    g_autoptr(Vm) vm = vm_start(NULL);

    access_bars(vm, false);
    g_assert_cmphex(qtest_readb(vm->qts, vm->registers.addr), ==, UINT8_MAX);
    g_assert_cmphex(qtest_readl(vm->qts, vm->doorbells.addr), ==, 0);
    vm_expect_working(vm);
}

static void test_bar_writes(void)
{
    g_autoptr(Vm) vm = vm_start(NULL);

    access_bars(vm, true);
    test_probe(&vm->host);
    vm_expect_working(vm);
}

/* Tries @cmd with @addr as the last of its @pages, and as its directory. */
static void expect_outside_ram(TestHost *host, PvrdmaCommand cmd,
                               uint32_t pages, uint64_t addr)
{
    uint64_t *directory = cmd.code == PVRDMA_CMD_CREATE_MR ?
                          &cmd.create_mr.directory : &cmd.create_cq.directory;
    uint64_t *table = test_ram(host, *directory + RDMA_PAGE_SIZE);

    table[pages - 1] = addr;
    g_assert_cmpuint(test_command(host, &cmd, NULL), ==, EINVAL);
    *directory = addr;
    g_assert_cmpuint(test_command(host, &cmd, NULL), !=, 0);
}

static void test_pages_outside_ram(void)
{
    g_autoptr(Vm) vm = vm_start(NULL);
    const uint64_t places[] = {
        vm->registers.addr, vm->doorbells.addr, vm->pci->msix_table_bar.addr,
        vm->nic_registers.addr, BIOS_ROM, RAM_SIZE, ~(uint64_t)RDMA_PAGE_MASK,
    };
    TestQp *qp = qp_new(vm, false);
    TestContext *c = qp->context;
    const TestOptions *options = QP_OPTIONS(.cq = qp->send_cq, .mr = qp->mr);

    for (const uint64_t *p = places; p < places + ARRAY_SIZE(places); p++) {
        expect_outside_ram(c->host, test_cq_command(c, &(TestCq) { }, 1), 2,
                           *p);
        expect_outside_ram(c->host, test_srq_command(c, &(TestSrq) { }, 1, 1),
                           2, *p);
        expect_outside_ram(c->host, test_qp_command(c, &(TestQp) { }, options),
                           3, *p);
        expect_outside_ram(c->host, test_mr_command(c, &(TestMr) { }, 8 * KiB,
                                                    0), 2, *p);
    }
    vm_expect_working(vm);
}

static void test_slots_at_own_bar(void)
{
    g_autoptr(Vm) vm = vm_start(NULL);
    TestHost *host = &vm->host;

    for (int i = 0; i < 2; i++) {
        test_share(host);
        *(i ? &host->dsr->command_slot : &host->dsr->response_slot) =
            vm->registers.addr;
        test_share_again(host);
        test_write(host, PVRDMA_REG_CTL, PVRDMA_CTL_ACTIVATE);
        g_assert_cmpuint(test_handle_command(host, PVRDMA_CMD_CREATE_PD, 0), ==,
                         EFAULT);
    }
    host->shared_region = vm->registers.addr;
    g_assert_cmpuint(test_share_again(host), ==, EINVAL);
}

static void test_dma_to_own_bar(void)
{
    g_autoptr(Vm) vm = vm_start(NULL);
    TestQp *qp = qp_new(vm, true);
    const uint32_t reset = PVRDMA_CTL_RESET;
    PvrdmaSge sge = { vm->registers.addr + PVRDMA_REG_CTL, sizeof(reset),
                      test_dma_mr_new(qp->context) };

    test_qp_connect(qp, qp, QP_OPTIONS());
    test_mr_put(qp->mr, 0, &reset, sizeof(reset));
    TEST_POST(qp, RDMA_OP_READ, .sges = &sge, .num_sge = 1);
    qp_expect(qp, 0, RDMA_WC_LOC_PROT_ERR);
    g_assert_cmpuint(vm_qp_count(vm), ==, 1);
}

/* The device's own interrupt resets it. */
static void test_interrupt_to_own_bar(void)
{
    g_autoptr(Vm) vm = vm_start(NULL);
    uint64_t entry = vm_msix_entry(vm, PVRDMA_VECTOR_ASYNC);
    TestPair p = qp_pair(vm, vm);

    qtest_writeq(vm->qts, entry + PCI_MSIX_ENTRY_LOWER_ADDR,
                 vm->registers.addr + PVRDMA_REG_CTL);
    qtest_writel(vm->qts, entry + PCI_MSIX_ENTRY_DATA, PVRDMA_CTL_RESET);
    TEST_POST(p.a, RDMA_OP_SEND, .length = 1);
    vm_set_link(vm, false);
    vm_expect_event(vm, RDMA_EVENT_PORT_ERR, RDMA_PORT_NUMBER);

    qtest_writeq(vm->qts, entry + PCI_MSIX_ENTRY_LOWER_ADDR, vm->messages);
    vm_set_link(vm, true);
    test_probe(&vm->host);
    vm_expect_working(vm);
}

/* The largest region there is, made of one page. */
static void use_huge_mr(TestQp *qp)
{
    PvrdmaCommand cmd = test_mr_command(qp->context, qp->mr, RDMA_PAGE_SIZE,
                                        RDMA_ACCESS_ALL);
    uint64_t *entries = test_ram(qp->host, qp->mr->directory);

    for (int i = 0; i < PVRDMA_TABLE_ENTRIES; i++) {
        entries[i] = entries[0];
        entries[PVRDMA_TABLE_ENTRIES + i] = qp->mr->first_page;
    }
    cmd.create_mr.pages = PVRDMA_MAX_PAGES;
    cmd.create_mr.length = GiB;
    qp->mr->key = test_command_ok(qp->host, &cmd).create_mr.lkey;
}

/* Whoever needs the device's lock holds the BQL, and must not be starved. */
static void test_busy_engine_yields(const void *properties)
{
    g_autoptr(Vm) vm = vm_start(&(Options) { .properties = properties });
    TestQp *qp = qp_new(vm, false);

    use_huge_mr(qp);
    test_qp_connect(qp, qp, QP_OPTIONS());
    for (int i = 0; i < QUEUE_DEPTH; i++) {
        TEST_POST(qp, RDMA_OP_WRITE, .length = GiB);
    }
    for (int i = 0; i < 10; i++) {
        g_assert_cmpint(vm_counter(vm, "error-completions"), ==, 0);
        g_assert_cmpuint(vm_qp_count(vm), ==, 1);
        g_assert_cmpuint(test_qp_query(qp).state, ==, RDMA_QPS_RTS);
        /* This changes the memory map. */
        qpci_config_writew(vm->nic, PCI_COMMAND,
                           i % 2 ? PCI_COMMAND_MEMORY : 0);
    }
    g_assert_cmpuint(test_completions(qp->send_cq), <, QUEUE_DEPTH);
}

static void test_log_is_limited(void)
{
    g_autoptr(Vm) vm = vm_start(&(Options) {
        .args = "-d guest_errors", .logged = true,
    });
    g_autofree char *messages = NULL;
    g_auto(GStrv) lines = NULL;

    for (int i = 0; i < 1000; i++) {
        vm->host.ring(&vm->host, PVRDMA_DOORBELL_QP, 0);
    }
    messages = vm_messages(vm);
    lines = g_strsplit(messages, "pvrdma: bad doorbell", 0);
    g_assert_cmpuint(g_strv_length(lines), >, 100);
    g_assert_cmpuint(g_strv_length(lines), <, 200);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    qtest_add_func("pvrdma/pages/outside-ram", test_pages_outside_ram);
    qtest_add_func("pvrdma/commands/out-of-turn", test_commands_out_of_turn);
    qtest_add_func("pvrdma/foreign-doorbell", test_foreign_doorbell);
    qtest_add_func("pvrdma/bars/reads", test_bar_reads);
    qtest_add_func("pvrdma/bars/writes", test_bar_writes);
    qtest_add_func("pvrdma/own-bar/slots", test_slots_at_own_bar);
    qtest_add_func("pvrdma/own-bar/dma", test_dma_to_own_bar);
    qtest_add_func("pvrdma/own-bar/interrupt", test_interrupt_to_own_bar);
    add_for_both_loops("busy-engine-yields", test_busy_engine_yields);
    qtest_add_func("pvrdma/log-is-limited", test_log_is_limited);
    return g_test_run();
}
