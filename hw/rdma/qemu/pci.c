/*
 * The PCI function: its properties, BARs and life cycle.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "hw/pci/msix.h"
#include "monitor/monitor.h"
#include "system/system.h"
#include "state.h"

/* On hot add, function 0 arrives after us, but before the guest looks. */
static bool has_nic(PvrdmaState *s)
{
    Error *err = NULL;

    /* We may have been unplugged while this vCPU waited for the BQL. */
    if (DEVICE(s)->realized && !pvrdma_nic_attach(s, &err)) {
        rdma_host_warning("%s", error_get_pretty(err));
        error_free(err);
    }
    return s->nic.client;
}

static uint64_t registers_read(void *opaque, hwaddr addr, unsigned size)
{
    PvrdmaState *s = opaque;

    return has_nic(s) ? pvrdma_runtime_read_register(s->rt, addr, size)
                      : UINT64_MAX;
}

static void registers_write(void *opaque, hwaddr addr, uint64_t value,
                            unsigned size)
{
    PvrdmaState *s = opaque;

    if (has_nic(s)) {
        pvrdma_finish_access(s, pvrdma_runtime_write_register(s->rt, addr,
                                                              value, size));
    }
}

static uint64_t doorbells_read(void *opaque, hwaddr addr, unsigned size)
{
    return pvrdma_runtime_read_doorbell(((PvrdmaState *)opaque)->rt, addr);
}

static void doorbells_write(void *opaque, hwaddr addr, uint64_t value,
                            unsigned size)
{
    PvrdmaState *s = opaque;

    pvrdma_finish_access(s, pvrdma_runtime_write_doorbell(s->rt, addr, value,
                                                          size));
}

/* We see accesses at their own width, so that none is split or widened. */
#define WHOLE_ACCESSES \
    .endianness = DEVICE_LITTLE_ENDIAN, \
    .valid = { .min_access_size = 1, .max_access_size = 8 }, \
    .impl = { .min_access_size = 1, .max_access_size = 8 }

static const MemoryRegionOps registers_ops = {
    .read = registers_read,
    .write = registers_write,
    WHOLE_ACCESSES,
};

static const MemoryRegionOps doorbells_ops = {
    .read = doorbells_read,
    .write = doorbells_write,
    WHOLE_ACCESSES,
};

static bool init_bars(PvrdmaState *s, Error **errp)
{
    PCIDevice *pci = PCI_DEVICE(s);
    uint64_t contexts = s->settings.device.limits.handles[RDMA_KIND_CONTEXT];

    if (msix_init_exclusive_bar(pci, PVRDMA_VECTOR_COUNT, PVRDMA_BAR_MSIX,
                                errp)) {
        return false;
    }
    for (int vector = 0; vector < PVRDMA_VECTOR_COUNT; vector++) {
        msix_vector_use(pci, vector);
    }
    memory_region_init_io(&s->registers, OBJECT(s), &registers_ops, s,
                          "pvrdma-registers", RDMA_PAGE_SIZE);
    pci_register_bar(pci, PVRDMA_BAR_REGISTERS, PCI_BASE_ADDRESS_SPACE_MEMORY,
                     &s->registers);
    memory_region_init_io(&s->doorbells, OBJECT(s), &doorbells_ops, s,
                          "pvrdma-doorbells", contexts * RDMA_PAGE_SIZE);
    memory_region_enable_lockless_io(&s->doorbells);
    pci_register_bar(pci, PVRDMA_BAR_DOORBELLS, PCI_BASE_ADDRESS_SPACE_MEMORY,
                     &s->doorbells);
    return true;
}

static bool open_runtime(PvrdmaState *s, Error **errp)
{
    PvrdmaSettings *settings = &s->settings;
    GError *error = NULL;

    if (s->netdev && !qemu_find_netdev(s->netdev)) {
        settings->interface = s->netdev;
    }
    if (s->socket_fd) {
        settings->socket_fd = monitor_fd_param(monitor_cur(), s->socket_fd,
                                               errp);
        if (settings->socket_fd < 0) {
            return false;
        }
    }
    settings->loop_has_core = s->iothread;
    settings->ioeventfds = s->iothread && kvm_enabled();
    s->rt = pvrdma_runtime_new(settings, &pvrdma_owner_ops, s, &error);
    return pvrdma_check(error, errp);
}

static bool check_machine(PvrdmaState *s, Error **errp)
{
    /* Page lists hold addresses for good, and an IOMMU could move them. */
    if (pci_device_iommu_address_space(PCI_DEVICE(s)) !=
        &address_space_memory) {
        error_setg(errp, "pvrdma does not work behind a virtual IOMMU; remove "
                   "the IOMMU, or use a bus that has bypass_iommu=on");
        return false;
    }
    return pvrdma_ibdev_check_memory(s, errp) && pvrdma_memory_check(s, errp) &&
           ((DEVICE(s)->hotplugged && !pci_get_function_0(PCI_DEVICE(s))) ||
            pvrdma_nic_attach(s, errp));
}

/* The NIC and the IOMMU may follow us on the command line. */
static void on_machine_done(Notifier *notifier, void *data)
{
    check_machine(container_of(notifier, PvrdmaState, machine_done),
                  &error_fatal);
}

static void pvrdma_exit(PCIDevice *pci)
{
    PvrdmaState *s = PVRDMA(pci);

    if (s->machine_done.notify) {
        qemu_remove_machine_init_done_notifier(&s->machine_done);
    }
    pvrdma_nic_detach(s);
    pvrdma_irqfd_stop(s);
    pvrdma_runtime_halt(s->rt);
    pvrdma_loop_stop(s);
    pvrdma_memory_stop(s);
    pvrdma_ibdev_stop(s);
    msix_unuse_all_vectors(pci);
    msix_uninit_exclusive_bar(pci);
}

static void pvrdma_realize(PCIDevice *pci, Error **errp)
{
    PvrdmaState *s = PVRDMA(pci);

    if (!PCI_FUNC(pci->devfn)) {
        error_setg(errp, "pvrdma must share a slot with a vmxnet3 at function "
                   "0; use -device vmxnet3,netdev=ID,addr=10.0,"
                   "multifunction=on -device pvrdma,addr=10.1");
        return;
    }
    if (!pvrdma_ibdev_start(s, errp)) {
        return;
    }
    if (!open_runtime(s, errp) || !init_bars(s, errp)) {
        g_clear_pointer(&s->rt, pvrdma_runtime_free);
        pvrdma_ibdev_stop(s);
        return;
    }
    pvrdma_loop_start(s);
    pvrdma_irqfd_start(s);
    pvrdma_memory_start(s);

    if (!DEVICE(s)->hotplugged) {
        s->machine_done.notify = on_machine_done;
        qemu_add_machine_init_done_notifier(&s->machine_done);
    } else if (!check_machine(s, errp)) {
        pvrdma_exit(pci);
    }
}

/* No notifier tells that MSI-X is turned off. */
static void pvrdma_config_write(PCIDevice *pci, uint32_t addr, uint32_t value,
                                int len)
{
    pci_default_write_config(pci, addr, value, len);
    if (ROUND_DOWN(addr, 4) == pci->msix_cap) {
        pvrdma_irqfd_update(PVRDMA(pci));
    }
}

static void pvrdma_reset_hold(Object *obj, ResetType type)
{
    pvrdma_runtime_reset(PVRDMA(obj)->rt);
}

/* By now the NIC and MSI-X have been reset too. */
static void pvrdma_reset_exit(Object *obj, ResetType type)
{
    pvrdma_nic_follow(PVRDMA(obj));
    pvrdma_irqfd_update(PVRDMA(obj));
}

static void pvrdma_instance_init(Object *obj)
{
    pvrdma_settings_default(&PVRDMA(obj)->settings);
}

/* A vCPU without the BQL can be in a doorbell until the last reference goes. */
static void pvrdma_instance_finalize(Object *obj)
{
    PvrdmaState *s = PVRDMA(obj);

    g_clear_pointer(&s->rt, pvrdma_runtime_free);
    g_free(s->settings.pcap);
    g_free(s->settings.mux_path);
}

/* The defaults come from pvrdma_settings_default(). */
#define DEFINE_LIMIT(name, member) \
    DEFINE_PROP_UNSIGNED_NODEFAULT(name, PvrdmaState, settings.device.member, \
                                   qdev_prop_uint32, uint32_t)

static const Property pvrdma_properties[] = {
    DEFINE_PROP_STRING("netdev", PvrdmaState, netdev),
    DEFINE_PROP_STRING("fabric", PvrdmaState, settings.fabric),
    DEFINE_PROP_BOOL("fabric-share-ram", PvrdmaState, settings.share_ram,
                     false),
    DEFINE_PROP_STRING("socket-fd", PvrdmaState, socket_fd),
    DEFINE_PROP_BOOL("uso", PvrdmaState, settings.uso, true),
    DEFINE_PROP_STRING("ibdev", PvrdmaState, settings.ibdev),
    DEFINE_PROP_UINT8("ibport", PvrdmaState, settings.ibport, 1),
    DEFINE_PROP_CHR("mad-chardev", PvrdmaState, mux),
    DEFINE_PROP_STRING("gid-subnet", PvrdmaState, settings.gid_subnet),
    DEFINE_PROP_LINK("iothread", PvrdmaState, iothread, TYPE_IOTHREAD,
                     IOThread *),
    DEFINE_PROP_STRING("pkeys", PvrdmaState, settings.device.pkeys),
    DEFINE_PROP_BOOL("send-inv-as-send", PvrdmaState,
                     settings.device.send_inv_as_send, false),
    DEFINE_PROP_UNSIGNED_NODEFAULT("dev-caps-max-mr-size", PvrdmaState,
                                   settings.device.limits.max_mr_size,
                                   qdev_prop_size, uint64_t),
#include "hw/rdma/limit-properties.h"
};

static void pvrdma_class_init(ObjectClass *klass, PvrdmaClassData data)
{
    DeviceClass *dc = DEVICE_CLASS(klass);
    PCIDeviceClass *pc = PCI_DEVICE_CLASS(klass);

    pc->realize = pvrdma_realize;
    pc->exit = pvrdma_exit;
    pc->config_write = pvrdma_config_write;
    pc->vendor_id = PVRDMA_VENDOR_ID;
    pc->device_id = PVRDMA_DEVICE_ID;
    pc->revision = 1;
    pc->class_id = PCI_CLASS_NETWORK_OTHER;
    dc->desc = "VMware paravirtual RDMA adapter (RoCE v2)";
    dc->vmsd = &pvrdma_vmstate;
    RESETTABLE_CLASS(klass)->phases.hold = pvrdma_reset_hold;
    RESETTABLE_CLASS(klass)->phases.exit = pvrdma_reset_exit;
    set_bit(DEVICE_CATEGORY_NETWORK, dc->categories);
    device_class_set_props(dc, pvrdma_properties);
    pvrdma_monitor_class_init(klass);
}

static const TypeInfo pvrdma_types[] = {
    {
        .name = TYPE_PVRDMA,
        .parent = TYPE_PCI_DEVICE,
        .instance_size = sizeof(PvrdmaState),
        .instance_init = pvrdma_instance_init,
        .instance_finalize = pvrdma_instance_finalize,
        .class_init = pvrdma_class_init,
        .interfaces = (InterfaceInfo[]) {
            { INTERFACE_CONVENTIONAL_PCI_DEVICE },
            { }
        },
    },
};

DEFINE_TYPES(pvrdma_types)
