/*
 * QTests of pvrdma in its machine: hot plug, the memory map and IOMMUs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "hw/rdma/packet.h"
#include "standard-headers/linux/pci_regs.h"
#include "pvrdma-vm.h"

#define ACPI_PCI_EJECT 0xae08
#define ACPI_MEMORY_SELECT 0xa00
#define ACPI_MEMORY_FLAGS 0xa14
#define ACPI_MEMORY_EJECT 8

/* The functions go in the reverse of the order in which they came. */
static void eject(Vm *vm, int functions)
{
    qtest_qmp_device_del_send(vm->qts, "rdma0");
    qtest_outl(vm->qts, ACPI_PCI_EJECT, 1U << SLOT);
    for (int i = 0; i < functions; i++) {
        qtest_qmp_eventwait(vm->qts, "DEVICE_DELETED");
    }
    g_assert_null(qpci_device_find(vm->bus, QPCI_DEVFN(SLOT, 1)));
}

/* Leaves work in the engine, and frames waiting for the netdev. */
static void start_load(Vm *vm, const Wire *wire)
{
    TestQp *qp = wire_connect(vm);
    TestPair p = qp_pair(vm, vm);

    wire_narrow(wire);
    wire_drain(wire);
    TEST_POST(qp, RDMA_OP_SEND, .length = BUFFER_SIZE);
    wire_expect(wire, ROCE_SEND_FIRST, FIRST_PSN);

    transfer(p.a, RDMA_OP_SEND, 100);
    test_arm(p.a->send_cq, PVRDMA_CQ_ARM);
    for (int i = 0; i < QUEUE_DEPTH; i++) {
        TEST_POST(p.a, RDMA_OP_WRITE, .length = BUFFER_SIZE);
    }
}

static int count_descriptors(Vm *vm)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/fd", qtest_pid(vm->qts));
    g_autoptr(GDir) dir = g_dir_open(path, 0, NULL);
    int count = 0;

    while (g_dir_read_name(dir)) {
        count++;
    }
    return count;
}

/* First pvrdma goes before its NIC, and then after it. */
static void test_replug(const void *properties)
{
    g_auto(Wire) wire = wire_new();
    g_autoptr(Vm) vm = vm_start(&(Options) {
        .wire = wire.theirs, .properties = properties,
    });
    int descriptors = count_descriptors(vm);

    for (int i = 0; i < 3; i++) {
        start_load(vm, &wire);
        eject(vm, 2);
        qtest_clock_step(vm->qts, ACK_TIMEOUT_NS);
        vm_add_rdma(vm, properties);
        vm_add_nic(vm, "vmxnet3");
        vm_map(vm);
        test_probe(&vm->host);
    }
    vm_expect_working(vm);
    g_assert_cmpint(count_descriptors(vm), ==, descriptors);
}

/* Makes each interrupt a write that turns the slot's power off. */
static void aim_at_power_switch(Vm *vm)
{
    g_autofree QPCIDevice *port = qpci_device_find(vm->bus,
                                                   QPCI_DEVFN(SLOT, 0));
    uint32_t control = qpci_find_capability(port, PCI_CAP_ID_EXP, 0) +
                       PCI_EXP_SLTCTL;

    qpci_config_writew(port, control, PCI_EXP_SLTCTL_PWR_IND_ON);
    for (int vector = 0; vector < PVRDMA_VECTOR_COUNT; vector++) {
        uint64_t entry = vm_msix_entry(vm, vector);

        qtest_writeq(vm->qts, entry + PCI_MSIX_ENTRY_LOWER_ADDR,
                     MMCONFIG + (port->devfn << 12) + control);
        qtest_writel(vm->qts, entry + PCI_MSIX_ENTRY_DATA,
                     PCI_EXP_SLTCTL_PCC | PCI_EXP_SLTCTL_PWR_IND_OFF);
    }
}

/* The device goes in the middle of whatever raised the interrupt. */
static void test_interrupt_unplugs(const void *properties)
{
    enum { COMMAND, DOORBELL, FRAME, LINK, TIMER, CAUSES };

    for (int cause = 0; cause < CAUSES; cause++) {
        g_auto(Wire) wire = wire_new();
        g_autoptr(Vm) vm = vm_start(&(Options) {
            .wire = wire.theirs, .properties = properties, .root_port = true,
        });
        TestQp *qp = wire_connect(vm);
        TestPair p = qp_pair(vm, vm);

        test_post_recv(qp, 0, 0, 8);
        test_arm(qp->send_cq, PVRDMA_CQ_ARM);
        test_arm(p.a->send_cq, PVRDMA_CQ_ARM);
        aim_at_power_switch(vm);

        switch (cause) {
        case COMMAND:
            test_handle_command(&vm->host, PVRDMA_CMD_CREATE_PD, 0);
            break;
        case DOORBELL:
            TEST_POST(p.a, RDMA_OP_WRITE, .length = 8);
            break;
        case FRAME:
            wire_send_data(&wire, qp, ROCE_SEND_ONLY, FIRST_PSN, 8, 1);
            break;
        case LINK:
            vm_set_link(vm, false);
            break;
        default:
            TEST_POST(qp, RDMA_OP_SEND, .length = 8);
            break;
        }
        WAIT_UNTIL(vm, qtest_clock_step(vm->qts, ACK_TIMEOUT_NS) &&
                       qpci_config_readw(vm->pci, PCI_VENDOR_ID) == UINT16_MAX);
        qtest_qmp_eventwait(vm->qts, "DEVICE_DELETED");
        qtest_qmp_eventwait(vm->qts, "DEVICE_DELETED");
    }
}

static void test_remove_before_nic_comes(void)
{
    g_autoptr(Vm) vm = vm_launch(&(Options) { .unplugged = true });

    vm_add_rdma(vm, "");
    qtest_system_reset(vm->qts);
    vm_stop(vm);
    vm_cont(vm);
    g_assert_cmpuint(vm_qp_count(vm), ==, 0);
    eject(vm, 1);
}

static void test_add_after_nic(void)
{
    g_autoptr(Vm) vm = vm_launch(&(Options) { .unplugged = true });
    g_autofree char *answer = NULL;

    vm_add_nic(vm, "vmxnet3");
    answer = vm_try_add_rdma(vm, "");
    assert_contains(answer, "function 0");
}

static void test_wrong_nic_comes(void)
{
    g_autoptr(Vm) vm = vm_launch(&(Options) { .unplugged = true,
                                                     .logged = true });
    g_autofree char *messages = NULL;

    vm_add_rdma(vm, "");
    vm_add_nic(vm, "e1000");
    vm_map(vm);
    g_assert_cmphex(vm_read(vm, PVRDMA_REG_VERSION), ==, UINT32_MAX);
    vm->host.ring(&vm->host, PVRDMA_DOORBELL_QP, PVRDMA_QP_SEND | 1);
    messages = vm_messages(vm);
    assert_contains(messages, "needs a vmxnet3");
    eject(vm, 2);
}

static void test_failed_adds(void)
{
    static const char *const cases[][2] = {
        { ",dev-caps-max-qp=65536", "from 2 to 65535" },
        { ",pkeys=0xffff:junk", "pkeys" },
        { ",netdev=no-such-netdev", "neither the id" },
        { ",socket-fd=unknown", "unknown" },
        { ",fabric=/dev/null/fabric", "/dev/null/fabric" },
        { ",pcap=/dev/null/capture", "/dev/null/capture" },
        { ",fault-loss=1000001", "at most 1000000" },
    };
    g_autoptr(Vm) vm = vm_launch(&(Options) { .unplugged = true });
    int descriptors = count_descriptors(vm);

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        g_autofree char *answer = vm_try_add_rdma(vm, cases[i][0]);

        assert_contains(answer, cases[i][1]);
        g_assert_cmpint(count_descriptors(vm), ==, descriptors);
    }
    vm_add_rdma(vm, "");
    vm_add_nic(vm, "vmxnet3");
    vm_map(vm);
    test_probe(&vm->host);
    vm_expect_working(vm);
}

static void test_netdev_removed(void)
{
    g_auto(Wire) wire = wire_new();
    g_autoptr(Vm) vm = vm_start(&(Options) { .wire = wire.theirs });

    start_load(vm, &wire);
    qtest_qmp_assert_success(vm->qts, "{'execute': 'netdev_del', "
                             "'arguments': {'id': 'net0'}}");
    vm_expect_event(vm, RDMA_EVENT_PORT_ERR, RDMA_PORT_NUMBER);
    qtest_clock_step(vm->qts, ACK_TIMEOUT_NS);
    eject(vm, 2);
}

/* vm_free() checks that QEMU exits cleanly. */
static void test_quit_under_load(const void *properties)
{
    g_auto(Wire) wire = wire_new();
    g_autoptr(Vm) vm = vm_start(&(Options) {
        .wire = wire.theirs, .properties = properties,
    });

    start_load(vm, &wire);
}

static void test_iothread_removed(void)
{
    g_autoptr(Vm) vm = vm_start(&(Options) {
        .properties = ",iothread=io0",
    });

    qtest_qmp_assert_success(vm->qts, "{'execute': 'object-del', "
                             "'arguments': {'id': 'io0'}}");
    transfer(qp_pair(vm, vm).a, RDMA_OP_WRITE, BUFFER_SIZE);
    eject(vm, 2);
}

static void test_iommu_at_start(void)
{
    g_autofree char *errors = NULL;
    g_autofree char *line = g_strdup_printf(
        "echo quit | %s -machine q35 -nodefaults -display none -S "
        "-monitor stdio -device vmxnet3,addr=10.0,multifunction=on,romfile= "
        "-device pvrdma,addr=10.1 -device intel-iommu",
        g_getenv("QTEST_QEMU_BINARY"));
    const char *argv[] = { "/bin/sh", "-c", line, NULL };
    int status;

    g_assert_true(g_spawn_sync(NULL, (char **)argv, NULL,
                               G_SPAWN_STDOUT_TO_DEV_NULL, NULL, NULL, NULL,
                               &errors, &status, NULL));
    g_assert_cmpint(WEXITSTATUS(status), ==, EXIT_FAILURE);
    assert_contains(errors, "behind a virtual IOMMU");
}

static char *add_beside_iommu(const char *machine)
{
    QTestState *qts = qtest_initf("-machine %s -nodefaults -device intel-iommu "
                                  "-device pcie-root-port,id=root0", machine);
    char *answer = qtest_hmp(qts, "device_add pvrdma,bus=root0,addr=0.1");

    qtest_quit(qts);
    return answer;
}

static void test_iommu_on_hot_add(void)
{
    g_autofree char *behind = add_beside_iommu("q35");
    g_autofree char *bypassing =
        add_beside_iommu("q35,default-bus-bypass-iommu=on");

    assert_contains(behind, "behind a virtual IOMMU");
    g_assert_cmpstr(bypassing, ==, "");
}

static void test_high_memory(void)
{
    g_autoptr(Vm) vm = vm_launch(&(Options) { .high_memory = true });

    vm->host.ram_used = HIGH_MEMORY;
    vm_map(vm);
    test_probe(&vm->host);
    vm_expect_working(vm);
}

static Vm *start_with_memory_slot(const char *properties)
{
    return vm_start(&(Options) {
        .properties = properties,
        .args = "-m 32M,slots=1,maxmem=1G",
    });
}

static void add_dimm(Vm *vm)
{
    g_autofree char *path = g_strdup_printf("/dev/fd/%d", vm->ram_fd);

    qtest_qmp_assert_success(vm->qts, "{'execute': 'object-add', 'arguments': "
                             "{'qom-type': 'memory-backend-file', 'id': 'mem', "
                             "'mem-path': %s, 'share': true, 'offset': %d, "
                             "'size': %d}}", path, (int)RAM_SIZE,
                             (int)HIGH_SIZE);
    qtest_qmp_device_add(vm->qts, "pc-dimm", "dimm", "{'memdev': 'mem', "
                         "'addr': %" PRIu64 "}", (uint64_t)HIGH_MEMORY);
}

static void remove_dimm(Vm *vm)
{
    qtest_qmp_device_del_send(vm->qts, "dimm");
    qtest_outl(vm->qts, ACPI_MEMORY_SELECT, 0);
    qtest_outb(vm->qts, ACPI_MEMORY_FLAGS, ACPI_MEMORY_EJECT);
    /* The event comes only when the device has let go of the memory. */
    qtest_qmp_eventwait(vm->qts, "DEVICE_DELETED");
    qtest_qmp_assert_success(vm->qts, "{'execute': 'object-del', "
                             "'arguments': {'id': 'mem'}}");
}

static void test_region_unplugged(const void *properties)
{
    g_autoptr(Vm) vm = start_with_memory_slot(properties);
    TestPair p = qp_pair(vm, vm);
    uint64_t ram_used = vm->host.ram_used;

    add_dimm(vm);
    vm->host.ram_used = HIGH_MEMORY;
    p.b->mr = test_mr_new(p.b->context, BUFFER_SIZE, RDMA_ACCESS_ALL);
    vm->host.ram_used = ram_used;
    transfer(p.a, RDMA_OP_WRITE, BUFFER_SIZE);
    remove_dimm(vm);
    TEST_POST(p.a, RDMA_OP_WRITE, .length = BUFFER_SIZE);
    qp_expect(p.a, 0, RDMA_WC_REM_ACCESS_ERR);
    vm_expect_working(vm);
}

static void test_ring_unplugged(void)
{
    g_autoptr(Vm) vm = start_with_memory_slot("");
    TestQp *qp = qp_new(vm, false);
    uint64_t ram_used = vm->host.ram_used;

    add_dimm(vm);
    vm->host.ram_used = HIGH_MEMORY;
    qp = test_qp_new(qp->context, QP_OPTIONS(.cq = qp->send_cq, .mr = qp->mr));
    vm->host.ram_used = ram_used;
    test_qp_connect(qp, qp, QP_OPTIONS());
    transfer(qp, RDMA_OP_WRITE, 100);
    remove_dimm(vm);
    test_doorbell(qp->context, PVRDMA_DOORBELL_QP, PVRDMA_QP_SEND | qp->handle);
    vm_expect_event(vm, RDMA_EVENT_QP_FATAL, qp->handle);
    vm_expect_working(vm);
}

static void test_bus_master_off(void)
{
    g_auto(Wire) wire = wire_new();
    TestQp *qp;
    g_autoptr(Vm) vm = wire_start(&wire, "", &qp);

    test_post_recv(qp, 0, 0, 8);
    qpci_config_writew(vm->pci, PCI_COMMAND, PCI_COMMAND_MEMORY);
    g_assert_cmpuint(test_handle_command(&vm->host, PVRDMA_CMD_CREATE_PD, 0),
                     ==, EFAULT);
    wire_send_data(&wire, qp, ROCE_SEND_ONLY, FIRST_PSN, 8, 1);
    WAIT_UNTIL(vm, vm_counter(vm, "rx-netdev-packets"));
    g_assert_cmphex(test_mr_word(qp->mr, 0), ==, 0);

    qpci_device_enable(vm->pci);
    vm_expect_working(vm);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add_for_both_loops("replug", test_replug);
    add_for_both_loops("interrupt-unplugs", test_interrupt_unplugs);
    add_for_both_loops("quit-under-load", test_quit_under_load);
    add_for_both_loops("region-unplugged", test_region_unplugged);
    qtest_add_func("pvrdma/plug/no-nic", test_remove_before_nic_comes);
    qtest_add_func("pvrdma/plug/after-nic", test_add_after_nic);
    qtest_add_func("pvrdma/plug/wrong-nic", test_wrong_nic_comes);
    qtest_add_func("pvrdma/plug/failures", test_failed_adds);
    qtest_add_func("pvrdma/plug/netdev-removed", test_netdev_removed);
    qtest_add_func("pvrdma/plug/iothread-removed", test_iothread_removed);
    qtest_add_func("pvrdma/iommu/start", test_iommu_at_start);
    qtest_add_func("pvrdma/iommu/hot-add", test_iommu_on_hot_add);
    qtest_add_func("pvrdma/memory/high", test_high_memory);
    qtest_add_func("pvrdma/memory/ring-unplugged", test_ring_unplugged);
    qtest_add_func("pvrdma/memory/bus-master-off", test_bus_master_off);
    return g_test_run();
}
