/*
 * The properties that show, or change, a running device.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "qapi/visitor.h"
#include "qemu/main-loop.h"
#include "state.h"

static void write_token(void *v, PvrdmaToken token, const char *name,
                        int64_t number, const char *text)
{
    switch (token) {
    case PVRDMA_NUMBER:
        visit_type_int(v, name, &number, &error_abort);
        break;
    case PVRDMA_FLAG:
        visit_type_bool(v, name, &(bool) { number }, &error_abort);
        break;
    case PVRDMA_TEXT:
        visit_type_str(v, name, (char **)&text, &error_abort);
        break;
    case PVRDMA_BEGIN_LIST:
        visit_start_list(v, name, NULL, 0, &error_abort);
        break;
    case PVRDMA_END_LIST:
        visit_end_list(v, NULL);
        break;
    case PVRDMA_BEGIN_DICT:
        visit_start_struct(v, name, NULL, 0, &error_abort);
        break;
    case PVRDMA_END_DICT:
        visit_end_struct(v, NULL);
        break;
    case PVRDMA_PAUSE:
        aio_poll(iohandler_get_aio_context(), false);
        break;
    }
}

static void get_inspection(Object *obj, Visitor *v, const char *name,
                           void *inspect, Error **errp)
{
    /* It can be unplugged in a pause. */
    object_ref(obj);
    ((PvrdmaInspector *)inspect)(PVRDMA(obj)->rt, name, write_token, v);
    object_unref(obj);
}

static void set_attached(Object *obj, Visitor *v, const char *name,
                         void *attached, Error **errp)
{
    g_autofree char *text = NULL;
    GError *error = NULL;

    if (!DEVICE(obj)->realized) {
        error_setg(errp, "%s is for a running guest", name);
    } else if (visit_type_str(v, name, &text, errp)) {
        pvrdma_runtime_set_attached(PVRDMA(obj)->rt, text, attached, &error);
        pvrdma_check(error, errp);
    }
}

static void get_fault(Object *obj, Visitor *v, const char *name, void *offset,
                      Error **errp)
{
    void *faults = &PVRDMA(obj)->settings.faults;

    visit_type_uint32(v, name, faults + (uintptr_t)offset, errp);
}

/* Before realize, these only store a value: realize checks it. */
static void set_fault(Object *obj, Visitor *v, const char *name, void *offset,
                      Error **errp)
{
    PvrdmaState *s = PVRDMA(obj);
    RdmaFaults faults = s->settings.faults;
    GError *error = NULL;

    if (visit_type_uint32(v, name, (void *)&faults + (uintptr_t)offset, errp) &&
        (!s->rt || pvrdma_runtime_set_faults(s->rt, &faults, &error))) {
        s->settings.faults = faults;
    }
    pvrdma_check(error, errp);
}

static bool get_link_down(Object *obj, Error **errp)
{
    return PVRDMA(obj)->settings.link_down;
}

static void set_link_down(Object *obj, bool down, Error **errp)
{
    PvrdmaState *s = PVRDMA(obj);
    GError *error = NULL;

    if (!s->rt || pvrdma_runtime_set_link_down(s->rt, down, &error)) {
        s->settings.link_down = down;
    }
    pvrdma_check(error, errp);
}

static char *get_pcap(Object *obj, Error **errp)
{
    return g_strdup(PVRDMA(obj)->settings.pcap ?: "");
}

static void set_pcap(Object *obj, const char *value, Error **errp)
{
    PvrdmaState *s = PVRDMA(obj);
    const char *path = *value ? value : NULL;
    GError *error = NULL;

    if (!s->rt || pvrdma_runtime_set_capture(s->rt, path, &error)) {
        g_free(s->settings.pcap);
        s->settings.pcap = g_strdup(path);
    }
    pvrdma_check(error, errp);
}

#define FAULT(member) \
    "uint32", get_fault, set_fault, (void *)offsetof(RdmaFaults, member)

void pvrdma_monitor_class_init(ObjectClass *klass)
{
    static const struct {
        const char *name;
        const char *type;
        ObjectPropertyAccessor *get, *set;
        void *opaque;
        const char *description;
    } rows[] = {
        { "fault-loss", FAULT(loss), "Packets to lose, in parts per million" },
        { "fault-corrupt", FAULT(corrupt),
          "Packets to corrupt, in parts per million" },
        { "fault-reorder", FAULT(reorder),
          "Packets to reorder, in parts per million" },
        { "fault-delay-us", FAULT(delay_us),
          "Delay of each packet, in microseconds" },
        { "fault-seed", FAULT(seed), "Seed of the choice of packets" },
        { "counters", "any", get_inspection, NULL, pvrdma_runtime_counters },
        { "qps", "any", get_inspection, NULL, pvrdma_runtime_qps },
        { "groups", "any", get_inspection, NULL, pvrdma_runtime_groups },
        { "group-attach", "string", NULL, set_attached, GINT_TO_POINTER(true),
          "Attach a QP to a multicast group: QPN@ADDRESS" },
        { "group-detach", "string", NULL, set_attached, GINT_TO_POINTER(false),
          "Detach a QP from a multicast group: QPN@ADDRESS" },
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        object_class_property_add(klass, rows[i].name, rows[i].type,
                                  rows[i].get, rows[i].set, NULL,
                                  rows[i].opaque);
        object_class_property_set_description(klass, rows[i].name,
                                              rows[i].description);
    }
    object_class_property_add_bool(klass, "fault-link-down", get_link_down,
                                   set_link_down);
    object_class_property_set_description(klass, "fault-link-down",
        "Take the RDMA port down, and leave the NIC's link alone");
    object_class_property_add_str(klass, "pcap", get_pcap, set_pcap);
    object_class_property_set_description(klass, "pcap",
        "File that captures the packets of all links");
}
