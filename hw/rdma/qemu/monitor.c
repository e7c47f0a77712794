/*
 * The properties that show, or change, a running device.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include <arpa/inet.h>
#include "hw/rdma/multicast.h"
#include "qapi/error.h"
#include "qapi/visitor.h"
#include "qemu/cutils.h"
#include "qobject/qdict.h"
#include "qobject/qlist.h"
#include "state.h"

/* Takes the reference to @value. */
static void visit_value(Visitor *v, const char *name, QObject *value,
                        Error **errp)
{
    visit_type_any(v, name, &value, errp);
    qobject_unref(value);
}

static void get_counters(Object *obj, Visitor *v, const char *name,
                         void *opaque, Error **errp)
{
    PvrdmaState *s = PVRDMA(obj);
    QDict *counters = qdict_new();

    if (DEVICE(s)->realized) {
        pvrdma_lock(s);
        for (RdmaCounter c = RDMA_ACCEPT + 1; c < RDMA_COUNTER_COUNT; c++) {
            qdict_put_int(counters, rdma_counter_name(c),
                          s->dev.rdma.counters[c]);
        }
        pvrdma_unlock(s);
    }
    visit_value(v, name, QOBJECT(counters), errp);
}

static void put_gid(QDict *dict, const char *key, const RdmaGid *gid)
{
    char text[INET6_ADDRSTRLEN];
    bool ipv4 = rdma_gid_is_ipv4(gid);

    inet_ntop(ipv4 ? AF_INET : AF_INET6,
              gid->raw + (ipv4 ? RDMA_GID_IPV4_OFFSET : 0), text, sizeof(text));
    qdict_put_str(dict, key, text);
}

#define QP_BATCH 128

typedef struct QpSummary {
    uint32_t qpn;
    RdmaQpType type;
    bool kernel;
    RdmaQpAttr attr;
} QpSummary;

/* Copies the QPs that follow *@handle, and returns how many. */
static unsigned next_qps(PvrdmaState *s, uint32_t *handle, QpSummary *batch)
{
    unsigned count = 0;
    RdmaQp *qp;

    pvrdma_lock(s);
    while (count < QP_BATCH &&
           (qp = rdma_object_next(&s->dev.rdma, RDMA_KIND_QP, handle))) {
        batch[count].qpn = qp->qpn;
        batch[count].type = qp->init.type;
        batch[count].kernel = qp->obj.context == RDMA_KERNEL_CONTEXT;
        rdma_qp_query(qp, &batch[count++].attr);
    }
    pvrdma_unlock(s);
    return count;
}

static QDict *describe_qp(const QpSummary *qp)
{
    const RdmaQpAttr *attr = &qp->attr;
    QDict *dict = qdict_new();

    qdict_put_int(dict, "qpn", qp->qpn);
    qdict_put_str(dict, "type", qp->type == RDMA_QP_RC ? "RC" :
                                qp->type == RDMA_QP_UD ? "UD" : "GSI");
    qdict_put_str(dict, "state", rdma_qp_state_name(attr->state));
    qdict_put_bool(dict, "kernel", qp->kernel);
    qdict_put_int(dict, "sq-psn", attr->sq_psn);
    if (attr->path_mtu) {
        qdict_put_int(dict, "rq-psn", attr->rq_psn);
        qdict_put_int(dict, "mtu", rdma_mtu_bytes(attr->path_mtu));
        qdict_put_int(dict, "dest-qpn", attr->dest_qpn);
        put_gid(dict, "dest-gid", &attr->av.dgid);
    }
    return dict;
}

static void get_qps(Object *obj, Visitor *v, const char *name, void *opaque,
                    Error **errp)
{
    PvrdmaState *s = PVRDMA(object_ref(obj));
    QList *qps = qlist_new();
    unsigned entries = 0, count = QP_BATCH;
    QpSummary batch[QP_BATCH];
    uint32_t handle = 0;

    while (count == QP_BATCH && pvrdma_listing_step(s, &entries)) {
        count = next_qps(s, &handle, batch);
        for (unsigned i = 0; i < count; i++) {
            qlist_append(qps, describe_qp(&batch[i]));
        }
        entries += count;
    }
    visit_value(v, name, QOBJECT(qps), errp);
    object_unref(obj);
}

static QDict *describe_group(const RdmaGroup *group)
{
    const RdmaMcRecord *record = &group->record;
    QList *members = qlist_new();
    QDict *dict = qdict_new();

    put_gid(dict, "mgid", &record->mgid);
    qdict_put_int(dict, "qkey", record->qkey);
    qdict_put_int(dict, "pkey", record->pkey);
    qdict_put_int(dict, "mtu", rdma_mtu_bytes(record->mtu & RDMA_MC_VALUE));
    qdict_put_int(dict, "rate", record->rate & RDMA_MC_VALUE);
    qdict_put_int(dict, "sl", record->sl);
    for (unsigned i = 0; i < group->members->len; i++) {
        const RdmaMember *member = rdma_group_member(group, i);
        QDict *entry = qdict_new();

        put_gid(entry, "port-gid", &member->port_gid);
        qdict_put_int(entry, "join-state", member->join_state);
        if (member->qp) {
            qdict_put_int(entry, "qpn", member->qp->qpn);
        }
        qlist_append(members, entry);
    }
    qdict_put(dict, "members", members);
    return dict;
}

static void get_groups(Object *obj, Visitor *v, const char *name, void *opaque,
                       Error **errp)
{
    PvrdmaState *s = PVRDMA(object_ref(obj));
    QList *groups = qlist_new();
    unsigned entries = 0;
    /* A copy, since the group may go while the lock is not held. */
    RdmaGroup last = { };
    bool more = true;

    while (more && pvrdma_listing_step(s, &entries)) {
        const RdmaGroup *group;

        pvrdma_lock(s);
        group = rdma_group_next(&s->dev.rdma, &last);
        more = group;
        if (more) {
            qlist_append(groups, describe_group(group));
            entries += 1 + group->members->len;
            last.record = group->record;
        }
        pvrdma_unlock(s);
    }
    visit_value(v, name, QOBJECT(groups), errp);
    object_unref(obj);
}

static bool parse_attachment(const char *text, unsigned *qpn, RdmaGid *mgid)
{
    uint8_t ipv4[4];
    const char *rest;

    if (qemu_strtoui(text, &rest, 0, qpn) || *rest != '@') {
        return false;
    }
    if (inet_pton(AF_INET, rest + 1, ipv4) == 1) {
        rdma_gid_from_ipv4(mgid, ipv4);
        return true;
    }
    return inet_pton(AF_INET6, rest + 1, mgid) == 1;
}

static void set_attached(PvrdmaState *s, const char *text, bool attached,
                         Error **errp)
{
    GError *error = NULL;
    RdmaGid mgid;
    unsigned qpn;

    if (!DEVICE(s)->realized || !parse_attachment(text, &qpn, &mgid)) {
        error_setg(errp, "name a QP of a running guest and a group, as in "
                   "18@239.1.2.3");
        return;
    }
    pvrdma_lock(s);
    if (!rdma_group_set_attached(&s->dev.rdma, qpn, &mgid, attached, &error)) {
        pvrdma_fail(errp, error);
    }
    pvrdma_unlock(s);
    pvrdma_kick(s);
}

static void set_attach(Object *obj, const char *value, Error **errp)
{
    set_attached(PVRDMA(obj), value, true, errp);
}

static void set_detach(Object *obj, const char *value, Error **errp)
{
    set_attached(PVRDMA(obj), value, false, errp);
}

/* Before realize, a value is only stored: realize checks it. */
static bool has_link(PvrdmaState *s, Error **errp)
{
    if (!s->link) {
        error_setg(errp, "a host device carries this device's traffic");
    }
    return s->link;
}

static uint32_t *fault_member(RdmaFaults *faults, void *offset)
{
    return G_STRUCT_MEMBER_P(faults, GPOINTER_TO_SIZE(offset));
}

static void get_fault(Object *obj, Visitor *v, const char *name, void *opaque,
                      Error **errp)
{
    visit_type_uint32(v, name, fault_member(&PVRDMA(obj)->faults, opaque),
                      errp);
}

static bool apply_faults(PvrdmaState *s, const RdmaFaults *faults, Error **errp)
{
    GError *error = NULL;
    bool ok;

    if (!has_link(s, errp)) {
        return false;
    }
    pvrdma_lock(s);
    ok = rdma_link_set_faults(s->link, faults, &error);
    pvrdma_unlock(s);
    pvrdma_kick(s);
    return ok || pvrdma_fail(errp, error);
}

static void set_fault(Object *obj, Visitor *v, const char *name, void *opaque,
                      Error **errp)
{
    PvrdmaState *s = PVRDMA(obj);
    RdmaFaults faults = s->faults;

    if (visit_type_uint32(v, name, fault_member(&faults, opaque), errp) &&
        (!DEVICE(s)->realized || apply_faults(s, &faults, errp))) {
        s->faults = faults;
    }
}

static bool get_link_down(Object *obj, Error **errp)
{
    return PVRDMA(obj)->forced_down;
}

static void set_link_down(Object *obj, bool down, Error **errp)
{
    PvrdmaState *s = PVRDMA(obj);

    if (!DEVICE(s)->realized) {
        s->forced_down = down;
    } else if (has_link(s, errp)) {
        s->forced_down = down;
        pvrdma_nic_follow(s);
    }
}

static char *get_pcap(Object *obj, Error **errp)
{
    return g_strdup(PVRDMA(obj)->pcap ?: "");
}

static bool apply_pcap(PvrdmaState *s, const char *path, Error **errp)
{
    GError *error = NULL;
    bool ok;

    if (!has_link(s, errp)) {
        return false;
    }
    pvrdma_lock(s);
    ok = rdma_link_set_capture(s->link, path, &error);
    pvrdma_unlock(s);
    return ok || pvrdma_fail(errp, error);
}

static void set_pcap(Object *obj, const char *value, Error **errp)
{
    PvrdmaState *s = PVRDMA(obj);
    const char *path = *value ? value : NULL;

    if (!DEVICE(s)->realized || apply_pcap(s, path, errp)) {
        g_free(s->pcap);
        s->pcap = g_strdup(path);
    }
}

void pvrdma_monitor_class_init(ObjectClass *klass)
{
    static const struct {
        const char *name;
        size_t offset;
        const char *description;
    } faults[] = {
        { "fault-loss", offsetof(RdmaFaults, loss),
          "Packets to lose, in parts per million" },
        { "fault-corrupt", offsetof(RdmaFaults, corrupt),
          "Packets to corrupt, in parts per million" },
        { "fault-reorder", offsetof(RdmaFaults, reorder),
          "Packets to reorder, in parts per million" },
        { "fault-delay-us", offsetof(RdmaFaults, delay_us),
          "Delay of each packet, in microseconds" },
        { "fault-seed", offsetof(RdmaFaults, seed),
          "Seed of the choice of packets" },
    };

    for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
        object_class_property_add(klass, faults[i].name, "uint32", get_fault,
                                  set_fault, NULL,
                                  GSIZE_TO_POINTER(faults[i].offset));
        object_class_property_set_description(klass, faults[i].name,
                                              faults[i].description);
    }
    object_class_property_add_bool(klass, "fault-link-down", get_link_down,
                                   set_link_down);
    object_class_property_set_description(klass, "fault-link-down",
        "Take the RDMA port down, and leave the NIC's link alone");
    object_class_property_add_str(klass, "pcap", get_pcap, set_pcap);
    object_class_property_set_description(klass, "pcap",
        "File that captures the packets of all links");
    object_class_property_add(klass, "counters", "any", get_counters, NULL,
                              NULL, NULL);
    object_class_property_add(klass, "qps", "any", get_qps, NULL, NULL, NULL);
    object_class_property_add(klass, "groups", "any", get_groups, NULL, NULL,
                              NULL);
    object_class_property_add_str(klass, "group-attach", NULL, set_attach);
    object_class_property_set_description(klass, "group-attach",
        "Attach a QP to a multicast group: QPN@ADDRESS");
    object_class_property_add_str(klass, "group-detach", NULL, set_detach);
    object_class_property_set_description(klass, "group-detach",
        "Detach a QP from a multicast group: QPN@ADDRESS");
}
