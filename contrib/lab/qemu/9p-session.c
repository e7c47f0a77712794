/*
 * pvrdma-lab-9p-session: lets a guest that has 9p mounted migrate on one host
 *
 * QEMU refuses such a migration, as it does not save its 9p server's state.
 * This device stands beside a virtio-9p one, and saves that state for it.  It
 * is for the lab's guests, and trusts what it loads as it trusts its command
 * line.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */

#include "qemu/osdep.h"
#include "fsdev/qemu-fsdev.h"
#include "hw/9pfs/virtio-9p.h"
#include "hw/rdma/qemu/compat.h"
#include "migration/vmstate.h"
#include "qapi/error.h"
#include "qapi/qapi-builtin-visit.h"
#include "qemu/error-report.h"
#include "qemu/main-loop.h"
#include "system/runstate.h"
#include "9p-state.h"

#define TYPE_LAB_9P_SESSION "pvrdma-lab-9p-session"
OBJECT_DECLARE_SIMPLE_TYPE(Lab9pSession, LAB_9P_SESSION)

struct Lab9pSession {
    DeviceState parent_obj;

    V9fsVirtioState *device;
    uint32_t size;
    uint8_t *bytes;
};

/* An unplugged device has no server any more. */
static V9fsState *server_of(Lab9pSession *session)
{
    V9fsVirtioState *device = session->device;

    return device && DEVICE(device)->realized ? &device->state : NULL;
}

/*
 * Replies change the guest's RAM, so they must precede its last pass.  virtio
 * stops before this handler runs, so no request follows them.
 */
static void finish_requests(void *opaque, bool running, RunState state)
{
    V9fsState *server = server_of(opaque);

    while (!running && server && !QLIST_EMPTY(&server->active_list)) {
        aio_poll(qemu_get_aio_context(), true);
    }
}

static int forget_bytes(void *opaque)
{
    Lab9pSession *session = opaque;

    g_clear_pointer(&session->bytes, g_free);
    session->size = 0;
    return 0;
}

static int session_pre_save(void *opaque)
{
    Lab9pSession *session = opaque;
    V9fsState *server = server_of(session);

    forget_bytes(session);
    if (server) {
        GByteArray *saved = lab_9p_save(server);

        session->size = saved->len;
        session->bytes = g_byte_array_free(saved, false);
    }
    return 0;
}

static int session_post_load(void *opaque, int version_id)
{
    Lab9pSession *session = opaque;
    V9fsState *server = server_of(session);
    Error *error = NULL;

    if (server && !lab_9p_load(server, session->bytes, session->size, &error)) {
        error_reportf_err(error, "9p export %s: ", server->tag);
        return -EINVAL;
    }
    return forget_bytes(session);
}

static const VMStateDescription vmstate_session = {
    .name = TYPE_LAB_9P_SESSION,
    .version_id = 1,
    .minimum_version_id = 1,
    .pre_save = session_pre_save,
    .pre_load = forget_bytes,
    .post_load = session_post_load,
    .fields = (const VMStateField[]) {
        VMSTATE_UINT32(size, Lab9pSession),
        VMSTATE_VBUFFER_ALLOC_UINT32(bytes, Lab9pSession, 0, NULL, size),
        VMSTATE_END_OF_LIST()
    },
};

static void add_path(void *key, void *value, void *opaque)
{
    const V9fsFidState *fid = value;
    strList **paths = opaque;

    QAPI_LIST_PREPEND(*paths, g_strdup(fid->path.data));
}

static void get_paths(Object *object, Visitor *visitor, const char *name,
                      void *opaque, Error **errp)
{
    V9fsState *server = server_of(LAB_9P_SESSION(object));
    g_autoptr(strList) paths = NULL;

    if (server) {
        g_hash_table_foreach(server->fids, add_path, &paths);
    }
    visit_type_strList(visitor, name, &paths, errp);
}

static void session_realize(DeviceState *dev, Error **errp)
{
    Lab9pSession *session = LAB_9P_SESSION(dev);
    V9fsState *server = server_of(session);

    if (!server || server->ops != &local_ops) {
        error_setg(errp, "device= must be ID/virtio-backend, where ID is a "
                   "virtio-9p-pci device with a local fsdev");
        return;
    }
    if (server->migration_blocker) {
        error_setg(errp, "that device has a session already");
        return;
    }
    /*
     * The server registers its blocker only if it has none, and drops it when
     * the client gives up root_fid.
     */
    error_setg(&server->migration_blocker, "never registered");
    server->root_fid = (int32_t)P9_NOFID;
    qemu_add_vm_change_state_handler(finish_requests, session);
}

static const Property session_properties[] = {
    DEFINE_PROP_LINK("device", Lab9pSession, device, TYPE_VIRTIO_9P,
                     V9fsVirtioState *),
};

static void session_class_init(ObjectClass *klass, PvrdmaClassData data)
{
    DeviceClass *dc = DEVICE_CLASS(klass);

    dc->desc = "Lets pvrdma-lab's guests migrate with 9p mounted";
    dc->realize = session_realize;
    dc->vmsd = &vmstate_session;
    dc->hotpluggable = false;
    device_class_set_props(dc, session_properties);
    object_class_property_add(klass, "paths", "strList", get_paths, NULL, NULL,
                              NULL);
    object_class_property_set_description(klass, "paths",
                                          "Files that the guest has looked up "
                                          "and still remembers");
    set_bit(DEVICE_CATEGORY_MISC, dc->categories);
}

static const TypeInfo session_types[] = {
    {
        .name = TYPE_LAB_9P_SESSION,
        .parent = TYPE_DEVICE,
        .instance_size = sizeof(Lab9pSession),
        .class_init = session_class_init,
    },
};

DEFINE_TYPES(session_types)
