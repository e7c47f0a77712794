/*
 * QTests of pvrdma in its machine: hot plug, the memory map and IOMMUs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "hw/rdma/packet.h"
#include "standard-headers/linux/pci_regs.h"
#include "pvrdma-driver.h"

#define ACPI_PCI_EJECT 0xae08
#define ACPI_MEMORY_SELECT 0xa00
#define ACPI_MEMORY_FLAGS 0xa14
#define ACPI_MEMORY_EJECT 8
#define HIGH_MEMORY (4 * GiB)

/* The functions go in the reverse of the order in which they came. */
static void eject(Driver *d, int functions)
{
    qtest_qmp_device_del_send(d->qts, "rdma0");
    qtest_outl(d->qts, ACPI_PCI_EJECT, 1U << SLOT);
    for (int i = 0; i < functions; i++) {
        qtest_qmp_eventwait(d->qts, "DEVICE_DELETED");
    }
    g_assert_null(qpci_device_find(d->bus, QPCI_DEVFN(SLOT, 1)));
}

/* Leaves work in the engine, and frames waiting for the netdev. */
static void start_load(Driver *d, const Wire *wire)
{
    Endpoint e = endpoint_new(d, 3), a, b;
    const int smallest = 1;

    g_assert_no_errno(setsockopt(wire->theirs, SOL_SOCKET, SO_SNDBUF, &smallest,
                                 sizeof(smallest)));
    wire_drain(wire);
    endpoint_connect(&e, PEER_HOST, PEER_QPN);
    endpoint_send(&e, RDMA_OP_SEND, BUFFER_SIZE, 0);
    wire_expect(wire, ROCE_SEND_FIRST, FIRST_PSN);

    endpoint_pair(d, &a, d, &b);
    transfer(&a, &b, RDMA_OP_SEND, 100);
    endpoint_arm(&a);
    for (int i = 0; i < QUEUE_DEPTH; i++) {
        endpoint_send(&a, RDMA_OP_WRITE, BUFFER_SIZE, b.key);
    }
}

static int count_descriptors(Driver *d)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/fd", qtest_pid(d->qts));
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
    g_autoptr(Driver) d = driver_start(&(Options) {
        .wire = wire.theirs, .properties = properties,
    });
    int descriptors = count_descriptors(d);

    for (int i = 0; i < 3; i++) {
        start_load(d, &wire);
        eject(d, 2);
        qtest_clock_step(d->qts, ACK_TIMEOUT_NS);
        driver_add_rdma(d, properties);
        driver_add_nic(d, "vmxnet3");
        driver_map(d);
        driver_activate(d);
    }
    driver_expect_working(d);
    g_assert_cmpint(count_descriptors(d), ==, descriptors);
}

/* Makes each interrupt a write that turns the slot's power off. */
static void aim_at_power_switch(Driver *d)
{
    g_autofree QPCIDevice *port = qpci_device_find(d->bus, QPCI_DEVFN(SLOT, 0));
    uint32_t control = qpci_find_capability(port, PCI_CAP_ID_EXP, 0) +
                       PCI_EXP_SLTCTL;

    qpci_config_writew(port, control, PCI_EXP_SLTCTL_PWR_IND_ON);
    for (int vector = 0; vector < PVRDMA_VECTOR_COUNT; vector++) {
        uint64_t entry = d->pci->msix_table_bar.addr + d->pci->msix_table_off +
                         vector * PCI_MSIX_ENTRY_SIZE;

        qtest_writeq(d->qts, entry + PCI_MSIX_ENTRY_LOWER_ADDR,
                     MMCONFIG + (port->devfn << 12) + control);
        qtest_writel(d->qts, entry + PCI_MSIX_ENTRY_DATA,
                     PCI_EXP_SLTCTL_PCC | PCI_EXP_SLTCTL_PWR_IND_OFF);
    }
}

/* The device goes in the middle of whatever raised the interrupt. */
static void test_interrupt_unplugs(const void *properties)
{
    enum { COMMAND, DOORBELL, FRAME, LINK, TIMER, CAUSES };
    const PvrdmaCommand create_pd = handle_command(PVRDMA_CMD_CREATE_PD, 0);
    g_autoptr(GBytes) data = pattern_new(1, 8);

    for (int cause = 0; cause < CAUSES; cause++) {
        g_auto(Wire) wire = wire_new();
        g_autoptr(Driver) d = driver_start(&(Options) {
            .wire = wire.theirs, .properties = properties, .root_port = true,
        });
        Endpoint e = endpoint_new(d, 3), a, b;

        endpoint_pair(d, &a, d, &b);
        endpoint_connect(&e, PEER_HOST, PEER_QPN);
        endpoint_receive(&e, 8);
        endpoint_arm(&e);
        endpoint_arm(&a);
        aim_at_power_switch(d);

        switch (cause) {
        case COMMAND:
            driver_try(d, &create_pd, NULL);
            break;
        case DOORBELL:
            endpoint_send(&a, RDMA_OP_WRITE, 8, b.key);
            break;
        case FRAME:
            wire_send_data(&wire, &e, ROCE_SEND_ONLY, FIRST_PSN, data, 0, 8);
            break;
        case LINK:
            driver_set_link(d, false);
            break;
        default:
            endpoint_send(&e, RDMA_OP_SEND, 8, 0);
            break;
        }
        WAIT_UNTIL(d, qtest_clock_step(d->qts, ACK_TIMEOUT_NS) &&
                      qpci_config_readw(d->pci, PCI_VENDOR_ID) == UINT16_MAX);
        qtest_qmp_eventwait(d->qts, "DEVICE_DELETED");
        qtest_qmp_eventwait(d->qts, "DEVICE_DELETED");
    }
}

static void test_remove_before_nic_comes(void)
{
    g_autoptr(Driver) d = driver_launch(&(Options) { .unplugged = true });

    driver_add_rdma(d, "");
    qtest_system_reset(d->qts);
    driver_stop(d);
    driver_cont(d);
    g_assert_cmpuint(driver_qp_count(d), ==, 0);
    eject(d, 1);
}

static void test_add_after_nic(void)
{
    g_autoptr(Driver) d = driver_launch(&(Options) { .unplugged = true });
    g_autofree char *answer = NULL;

    driver_add_nic(d, "vmxnet3");
    answer = driver_try_add_rdma(d, "");
    assert_contains(answer, "function 0");
}

static void test_wrong_nic_comes(void)
{
    g_autoptr(Driver) d = driver_launch(&(Options) { .unplugged = true,
                                                     .logged = true });
    g_autofree char *messages = NULL;

    driver_add_rdma(d, "");
    driver_add_nic(d, "e1000");
    driver_map(d);
    g_assert_cmphex(driver_read(d, PVRDMA_REG_VERSION), ==, UINT32_MAX);
    driver_ring(d, 0, PVRDMA_DOORBELL_QP, PVRDMA_QP_SEND | 1);
    messages = driver_messages(d);
    assert_contains(messages, "needs a vmxnet3");
    eject(d, 2);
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
    g_autoptr(Driver) d = driver_launch(&(Options) { .unplugged = true });
    int descriptors = count_descriptors(d);

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        g_autofree char *answer = driver_try_add_rdma(d, cases[i][0]);

        assert_contains(answer, cases[i][1]);
        g_assert_cmpint(count_descriptors(d), ==, descriptors);
    }
    driver_add_rdma(d, "");
    driver_add_nic(d, "vmxnet3");
    driver_map(d);
    driver_activate(d);
    driver_expect_working(d);
}

static void test_netdev_removed(void)
{
    g_auto(Wire) wire = wire_new();
    g_autoptr(Driver) d = driver_start(&(Options) { .wire = wire.theirs });

    start_load(d, &wire);
    qtest_qmp_assert_success(d->qts, "{'execute': 'netdev_del', "
                             "'arguments': {'id': 'net0'}}");
    driver_expect_event(d, RDMA_EVENT_PORT_ERR, RDMA_PORT_NUMBER);
    qtest_clock_step(d->qts, ACK_TIMEOUT_NS);
    eject(d, 2);
}

/* driver_free() checks that QEMU exits cleanly. */
static void test_quit_under_load(const void *properties)
{
    g_auto(Wire) wire = wire_new();
    g_autoptr(Driver) d = driver_start(&(Options) {
        .wire = wire.theirs, .properties = properties,
    });

    start_load(d, &wire);
}

static void test_iothread_removed(void)
{
    g_autoptr(Driver) d = driver_start(&(Options) {
        .properties = ",iothread=io0",
    });
    Endpoint a, b;

    qtest_qmp_assert_success(d->qts, "{'execute': 'object-del', "
                             "'arguments': {'id': 'io0'}}");
    endpoint_pair(d, &a, d, &b);
    transfer(&a, &b, RDMA_OP_WRITE, BUFFER_SIZE);
    eject(d, 2);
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
    g_autoptr(Driver) d = driver_launch(&(Options) {
        .args = "-m 4G -machine memory-backend=ram "
                "-object memory-backend-memfd,id=ram,size=4G",
    });

    d->next_page = HIGH_MEMORY;
    driver_map(d);
    driver_activate(d);
    driver_expect_working(d);
}

static Driver *start_with_memory_slot(const char *properties)
{
    return driver_start(&(Options) {
        .properties = properties,
        .args = "-m 32M,slots=1,maxmem=1G",
    });
}

static void add_dimm(Driver *d)
{
    qtest_qmp_assert_success(d->qts, "{'execute': 'object-add', 'arguments': "
                             "{'qom-type': 'memory-backend-ram', 'id': 'mem', "
                             "'size': 8388608}}");
    qtest_qmp_device_add(d->qts, "pc-dimm", "dimm", "{'memdev': 'mem', "
                         "'addr': %" PRIu64 "}", (uint64_t)HIGH_MEMORY);
}

static void remove_dimm(Driver *d)
{
    qtest_qmp_device_del_send(d->qts, "dimm");
    qtest_outl(d->qts, ACPI_MEMORY_SELECT, 0);
    qtest_outb(d->qts, ACPI_MEMORY_FLAGS, ACPI_MEMORY_EJECT);
    /* The event comes only when the device has let go of the memory. */
    qtest_qmp_eventwait(d->qts, "DEVICE_DELETED");
    qtest_qmp_assert_success(d->qts, "{'execute': 'object-del', "
                             "'arguments': {'id': 'mem'}}");
}

/* Runs @make with the allocator in the DIMM. */
static void in_dimm(Endpoint *e, void (*make)(Endpoint *e))
{
    uint64_t next_page = e->d->next_page;

    e->d->next_page = HIGH_MEMORY;
    make(e);
    e->d->next_page = next_page;
}

static void create_mr(Endpoint *e)
{
    PvrdmaCommand cmd = mr_command(e);

    e->key = le32_to_cpu(driver_run(e->d, &cmd).create_mr.lkey);
}

static void test_region_unplugged(const void *properties)
{
    g_autoptr(Driver) d = start_with_memory_slot(properties);
    Endpoint a, b;

    endpoint_pair(d, &a, d, &b);
    add_dimm(d);
    in_dimm(&b, create_mr);
    transfer(&a, &b, RDMA_OP_WRITE, BUFFER_SIZE);
    remove_dimm(d);
    endpoint_send(&a, RDMA_OP_WRITE, BUFFER_SIZE, b.key);
    endpoint_expect(&a, RDMA_WC_REM_ACCESS_ERR);
    driver_expect_working(d);
}

static void test_ring_unplugged(void)
{
    g_autoptr(Driver) d = start_with_memory_slot("");
    Endpoint e = endpoint_new(d, 3);

    add_dimm(d);
    in_dimm(&e, endpoint_create_qp);
    endpoint_connect(&e, d->host, e.qpn);
    transfer(&e, &e, RDMA_OP_WRITE, 100);
    remove_dimm(d);
    driver_ring(d, e.context, PVRDMA_DOORBELL_QP, PVRDMA_QP_SEND | e.qp);
    driver_expect_event(d, RDMA_EVENT_QP_FATAL, e.qp);
    driver_expect_working(d);
}

static void test_bus_master_off(void)
{
    g_auto(Wire) wire = wire_new();
    g_autoptr(GBytes) data = pattern_new(1, 8);
    Endpoint e;
    g_autoptr(Driver) d = wire_start(&wire, "", &e);
    PvrdmaCommand cmd = handle_command(PVRDMA_CMD_CREATE_PD, 0);

    endpoint_receive(&e, 8);
    qpci_config_writew(d->pci, PCI_COMMAND, PCI_COMMAND_MEMORY);
    g_assert_cmpuint(driver_try(d, &cmd, NULL), ==, EFAULT);
    wire_send_data(&wire, &e, ROCE_SEND_ONLY, FIRST_PSN, data, 0, 8);
    WAIT_UNTIL(d, driver_counter(d, "rx-netdev-packets"));
    g_assert_cmphex(qtest_readq(d->qts, e.buffer), ==, 0);

    qpci_device_enable(d->pci);
    driver_expect_working(d);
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
