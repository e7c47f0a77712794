/*
 * The PCI function: its properties, BARs and life cycle.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include <net/if.h>
#include "hw/pci/msix.h"
#include "hw/rdma/trace.h"
#include "monitor/monitor.h"
#include "qapi/error.h"
#include "qemu/error-report.h"
#include "qemu/module.h"
#include "system/system.h"
#include "state.h"

static bool access_valid(PvrdmaState *s, hwaddr addr, unsigned size)
{
    /* We may have been unplugged while this vCPU waited for the BQL. */
    if (!DEVICE(s)->realized) {
        return false;
    }
    if (size != sizeof(uint32_t)) {
        rdma_guest_error("access of %u bytes at offset 0x%" HWADDR_PRIx, size,
                         addr);
    }
    return size == sizeof(uint32_t);
}

/* On hot add, function 0 arrives after us, but before the guest looks. */
static bool find_nic_late(PvrdmaState *s)
{
    Error *err = NULL;

    if (!pvrdma_nic_attach(s, &err)) {
        rdma_host_warning("%s", error_get_pretty(err));
        error_free(err);
        return false;
    }
    pvrdma_nic_follow(s);
    return true;
}

static uint64_t registers_read(void *opaque, hwaddr addr, unsigned size)
{
    PvrdmaState *s = opaque;

    /* What registers show changes only under the BQL. */
    return access_valid(s, addr, size) && find_nic_late(s) ?
           pvrdma_register_read(&s->dev, addr) : UINT64_MAX;
}

static void registers_write(void *opaque, hwaddr addr, uint64_t value,
                            unsigned size)
{
    PvrdmaState *s = opaque;

    if (access_valid(s, addr, size) && find_nic_late(s)) {
        pvrdma_lock(s);
        pvrdma_register_write(&s->dev, addr, value);
        pvrdma_finish_access(s);
    }
}

static uint64_t doorbells_read(void *opaque, hwaddr addr, unsigned size)
{
    return 0;
}

static void doorbells_write(void *opaque, hwaddr addr, uint64_t value,
                            unsigned size)
{
    if (access_valid(opaque, addr, size)) {
        pvrdma_engine_doorbell(opaque, addr, value);
    }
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
    uint64_t contexts = s->config.limits.handles[RDMA_KIND_CONTEXT];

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
    pci_register_bar(pci, PVRDMA_BAR_DOORBELLS, PCI_BASE_ADDRESS_SPACE_MEMORY,
                     &s->doorbells);
    return true;
}

static bool choose_wire(PvrdmaState *s, RdmaLinkConfig *config, Error **errp)
{
    if (s->netdev && !qemu_find_netdev(s->netdev)) {
        if (!if_nametoindex(s->netdev)) {
            error_setg(errp, "netdev '%s' is neither the id of a -netdev nor "
                       "a host interface; name the vmxnet3's netdev, or leave "
                       "netdev= out", s->netdev);
            return false;
        }
        config->interface = s->netdev;
    }
    if (s->socket_fd) {
        config->socket_fd = monitor_fd_param(monitor_cur(), s->socket_fd, errp);
        return config->socket_fd >= 0;
    }
    return true;
}

static void close_roce(PvrdmaState *s)
{
    pvrdma_device_cleanup(&s->dev);
    roce_detach(&s->dev.rdma);
    g_clear_pointer(&s->link, rdma_link_free);
}

static bool open_roce(PvrdmaState *s, Error **errp)
{
    RdmaLinkConfig config = {
        .fabric_dir = s->fabric, .socket_fd = -1, .pcap_path = s->pcap,
    };
    GError *error = NULL;

    if (!pvrdma_device_init(&s->dev, &s->config, &error)) {
        return pvrdma_fail(errp, error);
    }
    if (choose_wire(s, &config, errp)) {
        s->link = rdma_link_new(&s->dev.rdma, &config, &error);
    }
    if (!s->link) {
        pvrdma_device_cleanup(&s->dev);
        return error && pvrdma_fail(errp, error);
    }
    roce_attach(&s->dev.rdma, rdma_link_roce(s->link));
    s->backend = rdma_link_backend(s->link);
    if (!rdma_link_set_faults(s->link, &s->faults, &error)) {
        close_roce(s);
        return pvrdma_fail(errp, error);
    }
    return true;
}

static bool open_transport(PvrdmaState *s, Error **errp)
{
    return pvrdma_host_check_properties(s, errp) &&
           (s->host.ibdev ? pvrdma_host_open(s, errp) : open_roce(s, errp));
}

static void close_transport(PvrdmaState *s)
{
    if (s->host.opened) {
        pvrdma_host_close(s);
    } else {
        close_roce(s);
    }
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
    if (!pvrdma_host_check_memory(s, errp)) {
        return false;
    }
    return (DEVICE(s)->hotplugged && !pvrdma_nic_present(s)) ||
           pvrdma_nic_attach(s, errp);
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
    if (s->host.opened) {
        pvrdma_host_stop(s);
    }
    pvrdma_nic_detach(s);
    pvrdma_engine_halt(s);
    pvrdma_memory_stop(s);
    pvrdma_lease_cleanup(s);
    pvrdma_engine_stop(s);
    close_transport(s);
    msix_unuse_all_vectors(pci);
    msix_uninit_exclusive_bar(pci);
}

static void pvrdma_realize(PCIDevice *pci, Error **errp)
{
    PvrdmaState *s = PVRDMA(pci);
    GError *error = NULL;

    if (!PCI_FUNC(pci->devfn)) {
        error_setg(errp, "pvrdma must share a slot with a vmxnet3 at function "
                   "0; use -device vmxnet3,netdev=ID,addr=10.0,"
                   "multifunction=on -device pvrdma,addr=10.1");
        return;
    }
    if (!pvrdma_config_check(&s->config, &error)) {
        pvrdma_fail(errp, error);
        return;
    }
    if (!pvrdma_lease_init(s, errp)) {
        return;
    }
    if (!open_transport(s, errp)) {
        pvrdma_lease_cleanup(s);
        return;
    }
    if (!init_bars(s, errp)) {
        close_transport(s);
        pvrdma_lease_cleanup(s);
        return;
    }
    pvrdma_engine_start(s);
    pvrdma_memory_start(s);
    if (s->host.opened) {
        pvrdma_host_start(s);
    }

    if (!DEVICE(s)->hotplugged) {
        s->machine_done.notify = on_machine_done;
        qemu_add_machine_init_done_notifier(&s->machine_done);
    } else if (!check_machine(s, errp)) {
        pvrdma_exit(pci);
    }
}

static void pvrdma_reset_hold(Object *obj, ResetType type)
{
    PvrdmaState *s = PVRDMA(obj);

    pvrdma_lock(s);
    pvrdma_device_reset(&s->dev);
    qatomic_set(&s->engine.interrupts, 0);
    pvrdma_unlock(s);
}

static void pvrdma_instance_init(Object *obj)
{
    pvrdma_config_default(&PVRDMA(obj)->config);
}

static void pvrdma_instance_finalize(Object *obj)
{
    g_free(PVRDMA(obj)->pcap);
}

/* The defaults come from pvrdma_config_default(). */
#define DEFINE_LIMIT(name, member) \
    DEFINE_PROP_UNSIGNED_NODEFAULT(name, PvrdmaState, config.member, \
                                   qdev_prop_uint32, uint32_t)

static const Property pvrdma_properties[] = {
    DEFINE_PROP_STRING("netdev", PvrdmaState, netdev),
    DEFINE_PROP_STRING("fabric", PvrdmaState, fabric),
    DEFINE_PROP_STRING("socket-fd", PvrdmaState, socket_fd),
    DEFINE_PROP_STRING("ibdev", PvrdmaState, host.ibdev),
    DEFINE_PROP_UINT8("ibport", PvrdmaState, host.ibport, 1),
    DEFINE_PROP_CHR("mad-chardev", PvrdmaState, host.mux),
    DEFINE_PROP_STRING("gid-subnet", PvrdmaState, host.gid_subnet),
    DEFINE_PROP_LINK("iothread", PvrdmaState, iothread, TYPE_IOTHREAD,
                     IOThread *),
    DEFINE_PROP_STRING("pkeys", PvrdmaState, config.pkeys),
    DEFINE_PROP_BOOL("send-inv-as-send", PvrdmaState, config.send_inv_as_send,
                     false),
    DEFINE_PROP_UNSIGNED_NODEFAULT("dev-caps-max-mr-size", PvrdmaState,
                                   config.limits.max_mr_size, qdev_prop_size,
                                   uint64_t),
    DEFINE_LIMIT("dev-caps-max-qp", limits.handles[RDMA_KIND_QP]),
    DEFINE_LIMIT("dev-caps-max-cq", limits.handles[RDMA_KIND_CQ]),
    DEFINE_LIMIT("dev-caps-max-mr", limits.handles[RDMA_KIND_MR]),
    DEFINE_LIMIT("dev-caps-max-pd", limits.handles[RDMA_KIND_PD]),
    DEFINE_LIMIT("dev-caps-max-srq", limits.handles[RDMA_KIND_SRQ]),
    DEFINE_LIMIT("dev-caps-max-uar", limits.handles[RDMA_KIND_CONTEXT]),
    DEFINE_LIMIT("dev-caps-max-ah", max_ah),
    DEFINE_LIMIT("dev-caps-max-qp-wr", limits.max_wr),
    DEFINE_LIMIT("dev-caps-max-sge", limits.max_sge),
    DEFINE_LIMIT("dev-caps-max-cqe", limits.max_cqe),
    DEFINE_LIMIT("dev-caps-qp-rd-atom", limits.max_dest_rd_atomic),
    DEFINE_LIMIT("dev-caps-max-qp-init-rd-atom", limits.max_rd_atomic),
    DEFINE_LIMIT("dev-caps-max-gid", limits.gids),
    DEFINE_LIMIT("max-pages", limits.max_pages),
};

static void pvrdma_class_init(ObjectClass *klass, PvrdmaClassData data)
{
    DeviceClass *dc = DEVICE_CLASS(klass);
    PCIDeviceClass *pc = PCI_DEVICE_CLASS(klass);

    pc->realize = pvrdma_realize;
    pc->exit = pvrdma_exit;
    pc->vendor_id = PVRDMA_VENDOR_ID;
    pc->device_id = PVRDMA_DEVICE_ID;
    pc->revision = 1;
    pc->class_id = PCI_CLASS_NETWORK_OTHER;
    dc->desc = "VMware paravirtual RDMA adapter (RoCE v2)";
    dc->vmsd = &pvrdma_vmstate;
    RESETTABLE_CLASS(klass)->phases.hold = pvrdma_reset_hold;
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
