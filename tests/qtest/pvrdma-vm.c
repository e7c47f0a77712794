/*
 * QEMU as the test driver's host: its RAM, its PCI functions and its monitor.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "libqos/pci-pc.h"
#include "standard-headers/linux/pci_regs.h"
#include "pvrdma-vm.h"

#define TIMEOUT_US (60 * G_USEC_PER_SEC)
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
/* Below the pages of test_pages(), which stored states refer to. */
#define VMXNET3_SHARED_PAGE (64 * KiB)
#define VMXNET3_SHARED_MAGIC 0xbabefee1
#define VMXNET3_SHARED_MTU_OFFSET 56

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

static void open_root_port(Vm *vm)
{
    g_autofree QPCIDevice *host = qpci_device_find(vm->bus, 0);
    g_autofree QPCIDevice *port = qpci_device_find(vm->bus, vm->devfn);

    qpci_config_writel(host, Q35_PCIEXBAR, MMCONFIG | 1);
    qpci_config_writeb(port, PCI_SECONDARY_BUS, 1);
    qpci_config_writeb(port, PCI_SUBORDINATE_BUS, 1);
    qpci_config_writew(port, PCI_MEMORY_BASE, vm->bus->mmio_alloc_ptr >> 16);
    qpci_config_writew(port, PCI_MEMORY_LIMIT, UINT16_MAX);
    qpci_device_enable(port);
    vm->devfn = 1 << 8;
}

uint32_t vm_read(Vm *vm, uint32_t reg)
{
    return qpci_io_readl(vm->pci, vm->registers, reg);
}

static uint32_t read_register(TestHost *host, uint64_t offset)
{
    return vm_read(vm_of(host), offset);
}

static void write_register(TestHost *host, uint64_t offset, uint32_t value)
{
    Vm *vm = vm_of(host);

    qpci_io_writel(vm->pci, vm->registers, offset, value);
}

static void ring(TestHost *host, uint64_t offset, uint32_t value)
{
    Vm *vm = vm_of(host);

    qpci_io_writel(vm->pci, vm->doorbells, offset, value);
}

/* QEMU runs by itself.  Any request gives its main loop a turn. */
static void run(TestHost *host)
{
    qtest_readb(vm_of(host)->qts, 0);
}

/* Puts both parts of the file where host.ram expects their guest addresses. */
static void map_ram(Vm *vm)
{
    const int rw = PROT_READ | PROT_WRITE, flags = MAP_SHARED | MAP_FIXED;
    uint8_t *low = vm->host.ram.host, *high = low + HIGH_MEMORY;

    g_assert_true(mmap(low, RAM_SIZE, rw, flags, vm->ram_fd, 0) == low);
    g_assert_true(mmap(high, HIGH_SIZE, rw, flags, vm->ram_fd,
                       RAM_SIZE) == high);
}

static Vm *vm_new(uint8_t number)
{
    const uint64_t span = HIGH_MEMORY + HIGH_SIZE;
    void *ram = mmap(NULL, span, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    Vm *vm = g_new0(Vm, 1);

    g_assert_true(ram != MAP_FAILED);
    vm->host = (TestHost) {
        read_register, write_register, ring, run,
        .mac = HOST_MAC(number),
        .ram = { 0, span, ram },
        .ram_used = MiB,
        .owned = g_ptr_array_new_with_free_func(g_free),
    };
    /* Not close-on-exec: QEMU inherits it. */
    vm->ram_fd = memfd_create("pvrdma-ram", 0);
    g_assert_no_errno(ftruncate(vm->ram_fd, RAM_SIZE + HIGH_SIZE));
    map_ram(vm);
    return vm;
}

Vm *vm_launch(const Options *options)
{
    g_autoptr(GString) args = g_string_new(NULL);
    const char *slot = options->root_port ? "bus=root0,addr=0" : "addr=10";
    int megabytes = (RAM_SIZE + (options->high_memory ? HIGH_SIZE : 0)) / MiB;
    Vm *vm = vm_new(options->host);

    g_string_printf(args, "-machine %s,memory-backend=ram -nodefaults -m %dM "
                    "-object memory-backend-file,id=ram,size=%dM,share=on,"
                    "mem-path=/dev/fd/%d -object iothread,id=io0 ",
                    options->root_port ? "q35" : "pc", megabytes, megabytes,
                    vm->ram_fd);
    if (options->high_memory) {
        g_string_append_printf(args, "-machine max-ram-below-4g=%" PRId64 " ",
                               RAM_SIZE);
    }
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
        close(g_file_open_tmp("pvrdma-log-XXXXXX", &vm->log, NULL));
        g_string_append_printf(args, " 2>'%s'", vm->log);
    }

    vm->qts = qtest_init(args->str);
    vm->bus = qpci_new_pc(vm->qts, NULL);
    vm->devfn = QPCI_DEVFN(SLOT, 0);
    if (options->root_port) {
        open_root_port(vm);
    }
    return vm;
}

char *vm_try_add_rdma(Vm *vm, const char *properties)
{
    return qtest_hmp(vm->qts, "device_add pvrdma,id=rdma0,addr=%x.1%s", SLOT,
                     properties);
}

void vm_add_rdma(Vm *vm, const char *properties)
{
    g_autofree char *answer = vm_try_add_rdma(vm, properties);

    g_assert_cmpstr(answer, ==, "");
}

void vm_add_nic(Vm *vm, const char *model)
{
    qtest_qmp_device_add(vm->qts, model, "nic0", "{'addr': '10.0', "
                         "'multifunction': true, 'netdev': 'net0', "
                         "'romfile': '', 'mac': '52:54:00:00:00:00'}");
}

static QPCIDevice *enable_function(Vm *vm, int function)
{
    QPCIDevice *pci = qpci_device_find(vm->bus, vm->devfn + function);

    g_assert_nonnull(pci);
    qpci_device_enable(pci);
    return pci;
}

uint64_t vm_msix_entry(Vm *vm, int vector)
{
    return vm->pci->msix_table_bar.addr + vm->pci->msix_table_off +
           vector * PCI_MSIX_ENTRY_SIZE;
}

void vm_map(Vm *vm)
{
    g_free(vm->nic);
    g_free(vm->pci);
    vm->nic = enable_function(vm, 0);
    vm->pci = enable_function(vm, 1);
    vm->nic_registers = qpci_iomap(vm->nic, VMXNET3_BAR_REGISTERS, NULL);
    vm->registers = qpci_iomap(vm->pci, PVRDMA_BAR_REGISTERS, NULL);
    vm->doorbells = qpci_iomap(vm->pci, PVRDMA_BAR_DOORBELLS, NULL);
    vm->host.doorbell_pfn = vm->doorbells.addr >> RDMA_PAGE_SHIFT;
    vm_enable_nic(vm, 1500);

    qpci_msix_enable(vm->pci);
    vm->messages = test_pages(&vm->host, 1);
    for (int vector = 0; vector < PVRDMA_VECTOR_COUNT; vector++) {
        uint64_t entry = vm_msix_entry(vm, vector);

        qtest_writeq(vm->qts, entry + PCI_MSIX_ENTRY_LOWER_ADDR,
                     vm->messages + vector * sizeof(uint32_t));
        qtest_writel(vm->qts, entry + PCI_MSIX_ENTRY_DATA, 1);
        qtest_writel(vm->qts, entry + PCI_MSIX_ENTRY_VECTOR_CTRL, 0);
    }
}

Vm *vm_start(const Options *options)
{
    Vm *vm = vm_launch(options ?: &(Options) { });

    vm_map(vm);
    test_probe(&vm->host);
    return vm;
}

void vm_swap(Vm *vm, Vm *other)
{
    QTestState *qts = vm->qts;
    char *log = vm->log;
    int ram_fd = vm->ram_fd;

    vm->qts = vm->bus->qts = other->qts;
    vm->log = other->log;
    vm->ram_fd = other->ram_fd;
    other->qts = other->bus->qts = qts;
    other->log = log;
    other->ram_fd = ram_fd;
    map_ram(vm);
    map_ram(other);
}

void vm_free(Vm *vm)
{
    g_free(vm->nic);
    g_free(vm->pci);
    qpci_free_pc(vm->bus);
    qtest_quit(vm->qts);
    if (vm->log) {
        unlink(vm->log);
        g_free(vm->log);
    }
    munmap(vm->host.ram.host, vm->host.ram.size);
    close(vm->ram_fd);
    g_ptr_array_free(vm->host.owned, true);
    g_free(vm);
}

static void write_nic(Vm *vm, uint32_t reg, uint32_t value)
{
    qpci_io_writel(vm->nic, vm->nic_registers, reg, value);
}

void vm_disable_nic(Vm *vm)
{
    write_nic(vm, VMXNET3_REG_CMD, VMXNET3_CMD_QUIESCE);
}

/* With no queues, which is enough for the NIC to count as up. */
void vm_enable_nic(Vm *vm, uint32_t mtu)
{
    const uint64_t shared = VMXNET3_SHARED_PAGE;

    qtest_writel(vm->qts, shared, VMXNET3_SHARED_MAGIC);
    qtest_writel(vm->qts, shared + VMXNET3_SHARED_MTU_OFFSET, mtu);
    vm_disable_nic(vm);
    write_nic(vm, VMXNET3_REG_DSAL, shared);
    write_nic(vm, VMXNET3_REG_DSAH, shared >> 32);
    write_nic(vm, VMXNET3_REG_CMD, VMXNET3_CMD_ACTIVATE);
}

void vm_set_mac(Vm *vm, const RdmaMac *mac)
{
    write_nic(vm, VMXNET3_REG_MACL, ldl_le_p(mac->raw));
    write_nic(vm, VMXNET3_REG_MACH, lduw_le_p(mac->raw + 4));
}

bool vm_take_interrupt(Vm *vm, int vector)
{
    uint64_t word = vm->messages + vector * sizeof(uint32_t);

    if (!qtest_readl(vm->qts, word)) {
        return false;
    }
    qtest_writel(vm->qts, word, 0);
    return true;
}

void vm_expect_event(Vm *vm, RdmaEvent type, uint32_t handle)
{
    WAIT_UNTIL(vm, test_events(&vm->host));
    test_expect_event(&vm->host, type, handle);
}

static QDict *get_property(Vm *vm, const char *name)
{
    return qtest_qmp(vm->qts, "{'execute': 'qom-get', 'arguments': "
                     "{'path': %s, 'property': %s}}", DEVICE_PATH, name);
}

int64_t vm_counter(Vm *vm, const char *name)
{
    g_autoptr(QDict) reply = get_property(vm, "counters");

    return qdict_get_int(qdict_get_qdict(reply, "return"), name);
}

size_t vm_qp_count(Vm *vm)
{
    g_autoptr(QDict) reply = get_property(vm, "qps");

    return qlist_size(qdict_get_qlist(reply, "return"));
}

void vm_set_link(Vm *vm, bool up)
{
    qtest_qmp_assert_success(vm->qts, "{'execute': 'set_link', 'arguments': "
                             "{'name': 'nic0', 'up': %i}}", up);
}

void vm_stop(Vm *vm)
{
    qtest_qmp_assert_success(vm->qts, "{'execute': 'stop'}");
}

void vm_cont(Vm *vm)
{
    qtest_qmp_assert_success(vm->qts, "{'execute': 'cont'}");
}

char *vm_messages(Vm *vm)
{
    char *text;

    g_assert_true(g_file_get_contents(vm->log, &text, NULL, NULL));
    return text;
}

static bool is_asleep(Vm *vm)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/status",
                                            qtest_pid(vm->qts));
    g_autofree char *status = NULL;

    g_assert_true(g_file_get_contents(path, &status, NULL, NULL));
    return strstr(status, "State:\tS");
}

void vm_expect_idle(Vm *vm)
{
    int64_t since = g_get_monotonic_time();

    /* A thread that spins can sleep on a lock, but not each time we look. */
    for (int in_a_row = 0; in_a_row < 20;) {
        in_a_row = is_asleep(vm) ? in_a_row + 1 : 0;
        vm_pause(NULL, since, "QEMU is idle");
    }
}

void vm_pause(Vm *vm, int64_t since, const char *condition)
{
    if (g_get_monotonic_time() - since > TIMEOUT_US) {
        g_error("gave up waiting until %s", condition);
    }
    g_usleep(PAUSE_US);
    if (vm) {
        qtest_clock_step(vm->qts, TICK_NS);
    }
}
