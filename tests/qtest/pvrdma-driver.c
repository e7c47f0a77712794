/*
 * The qtests' driver: the machine, the PCI functions and the commands.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "libqos/pci-pc.h"
#include "standard-headers/linux/pci_regs.h"
#include "pvrdma-driver.h"

#define PATIENCE_US (60 * G_USEC_PER_SEC)
#define PAUSE_US 500
#define TICK_NS (100 * RDMA_US)

#define Q35_PCIEXBAR 0x60

#define VMXNET3_BAR_REGISTERS 1
#define VMXNET3_REG_DSAL 0x10
#define VMXNET3_REG_DSAH 0x18
#define VMXNET3_REG_CMD 0x20
#define VMXNET3_REG_MACL 0x28
#define VMXNET3_REG_MACH 0x30
#define VMXNET3_CMD_ACTIVATE 0xcafe0000
#define VMXNET3_CMD_QUIESCE 0xcafe0001
/* Below the pages of driver_alloc(), which stored states refer to. */
#define VMXNET3_SHARED_PAGE (64 * KiB)
#define VMXNET3_SHARED_MAGIC 0xbabefee1
#define VMXNET3_SHARED_MTU_OFFSET 56

RdmaMac host_mac(uint8_t host)
{
    return (RdmaMac) { { 0x52, 0x54, 0, 0, 0, host } };
}

RdmaGid host_gid(uint8_t host)
{
    RdmaGid gid;

    rdma_gid_from_ipv4(&gid, (uint8_t[]) { 192, 0, 2, host });
    return gid;
}

void assert_contains(const char *text, const char *part)
{
    if (!strstr(text, part)) {
        g_error("'%s' is not in '%s'", part, text);
    }
}

void add_for_both_loops(const char *name, void (*test)(const void *))
{
    g_autofree char *plain = g_strdup_printf("pvrdma/main-loop/%s", name);
    g_autofree char *threaded = g_strdup_printf("pvrdma/iothread/%s", name);

    qtest_add_data_func(plain, "", test);
    qtest_add_data_func(threaded, ",iothread=io0", test);
}

static void open_root_port(Driver *d)
{
    g_autofree QPCIDevice *host = qpci_device_find(d->bus, 0);
    g_autofree QPCIDevice *port = qpci_device_find(d->bus, d->devfn);

    qpci_config_writel(host, Q35_PCIEXBAR, MMCONFIG | 1);
    qpci_config_writeb(port, PCI_SECONDARY_BUS, 1);
    qpci_config_writeb(port, PCI_SUBORDINATE_BUS, 1);
    qpci_config_writew(port, PCI_MEMORY_BASE, d->bus->mmio_alloc_ptr >> 16);
    qpci_config_writew(port, PCI_MEMORY_LIMIT, UINT16_MAX);
    qpci_device_enable(port);
    d->devfn = 1 << 8;
}

Driver *driver_launch(const Options *options)
{
    g_autoptr(GString) args = g_string_new(NULL);
    const char *slot = options->root_port ? "bus=root0,addr=0" : "addr=10";
    Driver *d = g_new0(Driver, 1);

    g_string_printf(args, "-machine %s -nodefaults -m %" PRId64 "M "
                    "-object iothread,id=io0 ",
                    options->root_port ? "q35" : "pc", RAM_SIZE / MiB);
    if (options->root_port) {
        g_string_append(args, "-device pcie-root-port,id=root0,addr=10 -global "
                        "ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off ");
    }
    if (options->wire) {
        g_string_append_printf(args, "-netdev dgram,id=net0,local.type=fd,"
                               "local.str=%d ", options->wire);
    } else {
        g_string_append(args, "-netdev hubport,id=net0,hubid=0 ");
    }
    if (!options->unplugged) {
        g_string_append_printf(args, "-device vmxnet3,id=nic0,netdev=net0,"
                               "%s.0,multifunction=on,romfile=,"
                               "mac=52:54:00:00:00:%02x "
                               "-device pvrdma,id=rdma0,%s.1%s ", slot,
                               options->host, slot, options->properties ?: "");
    }
    g_string_append(args, options->args ?: "");
    if (options->logged) {
        close(g_file_open_tmp("pvrdma-log-XXXXXX", &d->log, NULL));
        g_string_append_printf(args, " 2>'%s'", d->log);
    }

    d->qts = qtest_init(args->str);
    d->bus = qpci_new_pc(d->qts, NULL);
    d->host = options->host;
    d->next_page = MiB;
    d->devfn = QPCI_DEVFN(SLOT, 0);
    if (options->root_port) {
        open_root_port(d);
    }
    return d;
}

char *driver_try_add_rdma(Driver *d, const char *properties)
{
    return qtest_hmp(d->qts, "device_add pvrdma,id=rdma0,addr=%x.1%s", SLOT,
                     properties);
}

void driver_add_rdma(Driver *d, const char *properties)
{
    g_autofree char *answer = driver_try_add_rdma(d, properties);

    g_assert_cmpstr(answer, ==, "");
}

void driver_add_nic(Driver *d, const char *model)
{
    qtest_qmp_device_add(d->qts, model, "nic0", "{'addr': '10.0', "
                         "'multifunction': true, 'netdev': 'net0', "
                         "'romfile': '', 'mac': '52:54:00:00:00:00'}");
}

static QPCIDevice *enable_function(Driver *d, int function)
{
    QPCIDevice *pci = qpci_device_find(d->bus, d->devfn + function);

    g_assert_nonnull(pci);
    qpci_device_enable(pci);
    return pci;
}

void driver_map(Driver *d)
{
    g_free(d->nic);
    g_free(d->pci);
    d->nic = enable_function(d, 0);
    d->pci = enable_function(d, 1);
    d->nic_registers = qpci_iomap(d->nic, VMXNET3_BAR_REGISTERS, NULL);
    d->registers = qpci_iomap(d->pci, PVRDMA_BAR_REGISTERS, NULL);
    d->doorbells = qpci_iomap(d->pci, PVRDMA_BAR_DOORBELLS, NULL);
    driver_enable_nic(d, 1500);

    qpci_msix_enable(d->pci);
    d->messages = driver_alloc(d, 1);
    for (int vector = 0; vector < PVRDMA_VECTOR_COUNT; vector++) {
        uint64_t entry = d->pci->msix_table_off + vector * PCI_MSIX_ENTRY_SIZE;
        QPCIBar table = d->pci->msix_table_bar;

        qpci_io_writeq(d->pci, table, entry + PCI_MSIX_ENTRY_LOWER_ADDR,
                       d->messages + vector * sizeof(uint32_t));
        qpci_io_writel(d->pci, table, entry + PCI_MSIX_ENTRY_DATA, 1);
        qpci_io_writel(d->pci, table, entry + PCI_MSIX_ENTRY_VECTOR_CTRL, 0);
    }
}

PvrdmaSharedRegion driver_shared_region(Driver *d)
{
    d->shared = driver_alloc(d, 1);
    d->command_slot = driver_alloc(d, 1);
    d->response_slot = driver_alloc(d, 1);
    return (PvrdmaSharedRegion) {
        .driver_version = cpu_to_le32(PVRDMA_VERSION_QP_HANDLES),
        .command_slot = cpu_to_le64(d->command_slot),
        .response_slot = cpu_to_le64(d->response_slot),
        .async_ring = ring_init(d, &d->async, PVRDMA_ASYNC_RING_DEPTH,
                                sizeof(PvrdmaAsyncEvent)),
        .notify_ring = ring_init(d, &d->notify, PVRDMA_NOTIFY_RING_DEPTH,
                                 sizeof(uint32_t)),
        .doorbell_pfn = cpu_to_le64(d->doorbells.addr >> RDMA_PAGE_SHIFT),
    };
}

uint32_t driver_share(Driver *d, const PvrdmaSharedRegion *dsr)
{
    uint32_t err;

    qtest_bufwrite(d->qts, d->shared, dsr, sizeof(*dsr));
    driver_write(d, PVRDMA_REG_DSR_LOW, d->shared);
    err = driver_write(d, PVRDMA_REG_DSR_HIGH, d->shared >> 32);
    qtest_bufread(d->qts, d->shared + offsetof(PvrdmaSharedRegion, caps),
                  &d->caps, sizeof(d->caps));
    return err;
}

void driver_activate(Driver *d)
{
    PvrdmaSharedRegion dsr = driver_shared_region(d);

    g_assert_cmpuint(driver_share(d, &dsr), ==, 0);
    driver_write(d, PVRDMA_REG_IMR, 0);
    g_assert_cmpuint(driver_write(d, PVRDMA_REG_CTL, PVRDMA_CTL_ACTIVATE), ==,
                     0);
    driver_run(d, &(PvrdmaCommand) {
        .code = cpu_to_le32(PVRDMA_CMD_CREATE_BIND),
        .create_bind = { .gid = host_gid(d->host),
                         .type = PVRDMA_GID_TYPE_ROCE_V2 },
    });
}

Driver *driver_start(const Options *options)
{
    Driver *d = driver_launch(options ?: &(Options) { });

    driver_map(d);
    driver_activate(d);
    return d;
}

void driver_swap(Driver *d, Driver *other)
{
    QTestState *qts = d->qts;
    char *log = d->log;

    d->qts = d->bus->qts = other->qts;
    d->log = other->log;
    other->qts = other->bus->qts = qts;
    other->log = log;
}

void driver_free(Driver *d)
{
    g_free(d->nic);
    g_free(d->pci);
    qpci_free_pc(d->bus);
    qtest_quit(d->qts);
    if (d->log) {
        unlink(d->log);
        g_free(d->log);
    }
    g_free(d);
}

uint64_t driver_alloc(Driver *d, uint32_t pages)
{
    uint64_t first = d->next_page;

    d->next_page += (uint64_t)pages * RDMA_PAGE_SIZE;
    return first;
}

uint64_t driver_directory(Driver *d, uint64_t first, uint32_t count)
{
    uint32_t tables = DIV_ROUND_UP(count, PVRDMA_TABLE_ENTRIES);
    uint64_t directory = driver_alloc(d, 1 + tables);
    g_autofree uint64_t *entries = g_new(uint64_t, count);

    for (uint64_t i = 0; i < tables; i++) {
        qtest_writeq(d->qts, directory + i * sizeof(*entries),
                     directory + (1 + i) * RDMA_PAGE_SIZE);
    }
    for (uint64_t i = 0; i < count; i++) {
        entries[i] = cpu_to_le64(first + i * RDMA_PAGE_SIZE);
    }
    qtest_bufwrite(d->qts, driver_entry(d, directory, 0), entries,
                   count * sizeof(*entries));
    return directory;
}

uint64_t driver_entry(Driver *d, uint64_t directory, uint32_t index)
{
    return qtest_readq(d->qts, directory) + index * sizeof(uint64_t);
}

uint32_t driver_read(Driver *d, uint32_t reg)
{
    return qpci_io_readl(d->pci, d->registers, reg);
}

uint32_t driver_write(Driver *d, uint32_t reg, uint32_t value)
{
    qpci_io_writel(d->pci, d->registers, reg, value);
    return driver_read(d, PVRDMA_REG_ERR);
}

void driver_ring(Driver *d, uint32_t context, uint32_t offset, uint32_t value)
{
    qpci_io_writel(d->pci, d->doorbells, context * RDMA_PAGE_SIZE + offset,
                   value);
}

uint32_t driver_try(Driver *d, const PvrdmaCommand *cmd, PvrdmaResponse *resp)
{
    uint32_t err;

    qtest_bufwrite(d->qts, d->command_slot, cmd, sizeof(*cmd));
    err = driver_write(d, PVRDMA_REG_REQUEST, 0);
    if (resp) {
        qtest_bufread(d->qts, d->response_slot, resp, sizeof(*resp));
    }
    return err;
}

PvrdmaResponse driver_run(Driver *d, const PvrdmaCommand *cmd)
{
    PvrdmaResponse resp;
    uint32_t err = driver_try(d, cmd, &resp);

    if (err) {
        g_error("command %u failed with %u", le32_to_cpu(cmd->code), err);
    }
    return resp;
}

PvrdmaCommand handle_command(uint32_t code, uint32_t handle)
{
    return (PvrdmaCommand) { .code = cpu_to_le32(code),
                             .handle = cpu_to_le32(handle) };
}

PvrdmaPortAttr driver_query_port(Driver *d)
{
    return driver_run(d, &(PvrdmaCommand) {
        .code = cpu_to_le32(PVRDMA_CMD_QUERY_PORT),
        .query.port = RDMA_PORT_NUMBER,
    }).port;
}

static void write_nic(Driver *d, uint32_t reg, uint32_t value)
{
    qpci_io_writel(d->nic, d->nic_registers, reg, value);
}

void driver_disable_nic(Driver *d)
{
    write_nic(d, VMXNET3_REG_CMD, VMXNET3_CMD_QUIESCE);
}

/* With no queues, which is enough for the NIC to count as up. */
void driver_enable_nic(Driver *d, uint32_t mtu)
{
    const uint64_t shared = VMXNET3_SHARED_PAGE;

    qtest_writel(d->qts, shared, VMXNET3_SHARED_MAGIC);
    qtest_writel(d->qts, shared + VMXNET3_SHARED_MTU_OFFSET, mtu);
    driver_disable_nic(d);
    write_nic(d, VMXNET3_REG_DSAL, shared);
    write_nic(d, VMXNET3_REG_DSAH, shared >> 32);
    write_nic(d, VMXNET3_REG_CMD, VMXNET3_CMD_ACTIVATE);
}

void driver_set_mac(Driver *d, const RdmaMac *mac)
{
    write_nic(d, VMXNET3_REG_MACL, ldl_le_p(mac->raw));
    write_nic(d, VMXNET3_REG_MACH, lduw_le_p(mac->raw + 4));
}

bool driver_take_interrupt(Driver *d, int vector)
{
    uint64_t word = d->messages + vector * sizeof(uint32_t);

    if (!qtest_readl(d->qts, word)) {
        return false;
    }
    qtest_writel(d->qts, word, 0);
    return true;
}

void driver_expect_event(Driver *d, RdmaEvent type, uint32_t handle)
{
    PvrdmaAsyncEvent event;

    WAIT_UNTIL(d, ring_take(d, &d->async, &event));
    g_assert_cmpuint(le32_to_cpu(event.type), ==, type);
    g_assert_cmpuint(le32_to_cpu(event.handle), ==, handle);
}

static QDict *get_property(Driver *d, const char *name)
{
    return qtest_qmp(d->qts, "{'execute': 'qom-get', 'arguments': "
                     "{'path': %s, 'property': %s}}", DEVICE_PATH, name);
}

int64_t driver_counter(Driver *d, const char *name)
{
    g_autoptr(QDict) reply = get_property(d, "counters");

    return qdict_get_int(qdict_get_qdict(reply, "return"), name);
}

size_t driver_qp_count(Driver *d)
{
    g_autoptr(QDict) reply = get_property(d, "qps");

    return qlist_size(qdict_get_qlist(reply, "return"));
}

void driver_set_link(Driver *d, bool up)
{
    qtest_qmp_assert_success(d->qts, "{'execute': 'set_link', 'arguments': "
                             "{'name': 'nic0', 'up': %i}}", up);
}

void driver_stop(Driver *d)
{
    qtest_qmp_assert_success(d->qts, "{'execute': 'stop'}");
}

void driver_cont(Driver *d)
{
    qtest_qmp_assert_success(d->qts, "{'execute': 'cont'}");
}

char *driver_messages(Driver *d)
{
    char *text;

    g_assert_true(g_file_get_contents(d->log, &text, NULL, NULL));
    return text;
}

static bool is_asleep(Driver *d)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/status",
                                            qtest_pid(d->qts));
    g_autofree char *status = NULL;

    g_assert_true(g_file_get_contents(path, &status, NULL, NULL));
    return strstr(status, "State:\tS");
}

void driver_expect_idle(Driver *d)
{
    int64_t since = g_get_monotonic_time();

    /* A thread that spins can sleep on a lock, but not each time we look. */
    for (int in_a_row = 0; in_a_row < 20;) {
        in_a_row = is_asleep(d) ? in_a_row + 1 : 0;
        driver_pause(NULL, since, "QEMU is idle");
    }
}

void driver_pause(Driver *d, int64_t since, const char *condition)
{
    if (g_get_monotonic_time() - since > PATIENCE_US) {
        g_error("gave up waiting until %s", condition);
    }
    g_usleep(PAUSE_US);
    if (d) {
        qtest_clock_step(d->qts, TICK_NS);
    }
}
