/*
 * The device's section of a migration stream or a snapshot.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include <isa-l/crc.h>
#include "hw/pci/msix.h"
#include "migration/qemu-file-types.h"
#include "migration/vmstate.h"
#include "qemu/error-report.h"
#include "qemu/units.h"
#include "state.h"

static int report(const char *action, const char *why)
{
    error_report("pvrdma: cannot %s the device: %s", action, why);
    return -EINVAL;
}

static int put_state(QEMUFile *f, void *opaque, size_t size,
                     const VMStateField *field, JSONWriter *vmdesc)
{
    PvrdmaState *s = opaque;
    g_autoptr(GError) error = NULL;
    g_autoptr(GBytes) state = NULL;
    const uint8_t *data;
    gsize len;

    pvrdma_lock(s);
    state = pvrdma_state_save(&s->dev, &error);
    pvrdma_unlock(s);
    if (!state) {
        return report("save", error->message);
    }
    data = g_bytes_get_data(state, &len);
    qemu_put_be64(f, len);
    qemu_put_buffer(f, data, len);
    qemu_put_be32(f, crc32_gzip_refl(0, data, len));
    return 0;
}

/* Memory grows with what really arrives, not with what @len claims. */
static bool read_all(QEMUFile *f, GString *data, uint64_t len)
{
    while (data->len < len) {
        size_t have = data->len;
        size_t part = MIN(len - have, MiB);

        g_string_set_size(data, have + part);
        if (qemu_get_buffer(f, (uint8_t *)data->str + have, part) != part) {
            return false;
        }
    }
    return true;
}

static int get_state(QEMUFile *f, void *opaque, size_t size,
                     const VMStateField *field)
{
    PvrdmaState *s = opaque;
    g_autoptr(GString) data = g_string_new(NULL);
    g_autoptr(GError) error = NULL;
    uint64_t len = qemu_get_be64(f);
    uint32_t crc;
    bool whole;

    if (!s->link) {
        return report("load", "a host device carries its traffic; leave out "
                      "ibdev=");
    }
    if (len > pvrdma_state_max_size(&s->dev)) {
        return report("load", "the saved state is larger than its limits "
                      "allow");
    }
    whole = read_all(f, data, len);
    crc = qemu_get_be32(f);
    if (!whole || qemu_file_get_error(f)) {
        return report("load", "the saved state is cut short");
    }
    if (crc != crc32_gzip_refl(0, (uint8_t *)data->str, len)) {
        return report("load", "the saved state is corrupt");
    }
    /* After a hot add here, no probe by the guest has made us look for it. */
    pvrdma_nic_attach(s, NULL);
    pvrdma_lock(s);
    /* It stays so if the state does not tell. */
    s->dev.rdma.port.mac = (RdmaMac) { };
    pvrdma_state_load(&s->dev, data->str, len, &error);
    pvrdma_unlock(s);
    if (error) {
        return report("load", error->message);
    }
    pvrdma_nic_restore_mac(s);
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
