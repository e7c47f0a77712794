/*
 * The device's section of a migration stream or a snapshot.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "hw/pci/msix.h"
#include "migration/qemu-file-types.h"
#include "migration/vmstate.h"
#include "qemu/error-report.h"
#include "state.h"

static void put_bytes(void *f, const void *data, size_t size)
{
    qemu_put_buffer(f, data, size);
}

static bool get_bytes(void *f, void *data, size_t size)
{
    return qemu_get_buffer(f, data, size) == size;
}

static int put_state(QEMUFile *f, void *opaque, size_t size,
                     const VMStateField *field, JSONWriter *vmdesc)
{
    g_autoptr(GError) error = NULL;

    if (!pvrdma_runtime_save(PVRDMA(opaque)->rt, put_bytes, f, &error)) {
        error_report("pvrdma: cannot save the device: %s", error->message);
        return -EINVAL;
    }
    return 0;
}

static int get_state(QEMUFile *f, void *opaque, size_t size,
                     const VMStateField *field)
{
    g_autoptr(GError) error = NULL;
    /* After a hot add here, no probe by the guest has made us look for it. */
    bool has_nic = pvrdma_nic_attach(opaque, NULL);
    RdmaMac mac;

    if (!pvrdma_runtime_load(PVRDMA(opaque)->rt, get_bytes, f, &mac, &error)) {
        error_report("pvrdma: cannot load the device: %s", error->message);
        return -EINVAL;
    }
    if (has_nic) {
        pvrdma_nic_restore_mac(opaque, &mac);
    }
    return 0;
}

static const VMStateInfo state_info = {
    .name = "pvrdma state",
    .get = get_state,
    .put = put_state,
};

const VMStateDescription pvrdma_vmstate = {
    .name = TYPE_PVRDMA,
    .version_id = 1,
    .minimum_version_id = 1,
    .fields = (const VMStateField[]) {
        VMSTATE_PCI_DEVICE(parent_obj, PvrdmaState),
        VMSTATE_MSIX(parent_obj, PvrdmaState),
        { .name = "state", .info = &state_info, .flags = VMS_SINGLE },
        VMSTATE_END_OF_LIST()
    },
};
