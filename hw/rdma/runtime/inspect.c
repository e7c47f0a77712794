/*
 * A running device's counters, QPs and groups.  Lists are copied a part at a
 * time, so that traffic goes on while they are written out.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/host-port.h"
#include "hw/rdma/multicast.h"
#include "internal.h"

/* Dictionaries between pauses: about a millisecond of the writer's time. */
#define PART 128

typedef struct Output {
    PvrdmaWriter *write;
    void *opaque;
} Output;

static void put(const Output *out, PvrdmaToken token, const char *name)
{
    out->write(out->opaque, token, name, 0, NULL);
}

static void put_number(const Output *out, const char *name, int64_t value)
{
    out->write(out->opaque, PVRDMA_NUMBER, name, value, NULL);
}

static void put_text(const Output *out, const char *name, const char *value)
{
    out->write(out->opaque, PVRDMA_TEXT, name, 0, value);
}

static void put_pause(PvrdmaRuntime *rt, const Output *out)
{
    runtime_relief_start(rt);
    put(out, PVRDMA_PAUSE, NULL);
}

static void put_counters(PvrdmaRuntime *rt, const Output *out)
{
    const RdmaDevice *rdma = &rt->dev.rdma;
    uint64_t values[RDMA_COUNTER_COUNT];

    runtime_lock(rt);
    runtime_ioeventfds_drain(rt);
    memcpy(values, rdma->counters, sizeof(values));
    values[RDMA_DOORBELL_TRAPS] = rt->ioeventfd_traps;
    runtime_unlock(rt);

    for (uint32_t i = 0; i < rdma->limits.handles[RDMA_KIND_CONTEXT]; i++) {
        values[RDMA_DOORBELL_TRAPS] +=
            rdma_load_relaxed(&rt->contexts[i].traps);
    }
    for (RdmaCounter c = RDMA_ACCEPT + 1; c < RDMA_COUNTER_COUNT; c++) {
        put_number(out, rdma_counter_name(c), (int64_t)values[c]);
    }
}

static void put_gid(const Output *out, const char *name, const RdmaGid *gid)
{
    put_text(out, name, rdma_gid_text(gid).text);
}

typedef struct QpSummary {
    uint32_t qpn;
    const char *type;
    bool kernel;
    RdmaQpAttr attr;
} QpSummary;

/* Copies the QPs that follow *@handle, and returns how many. */
static unsigned next_qps(PvrdmaRuntime *rt, uint32_t *handle, QpSummary *part)
{
    unsigned count = 0;
    RdmaQp *qp;

    runtime_lock(rt);
    while (count < PART &&
           (qp = rdma_object_next(&rt->dev.rdma, RDMA_KIND_QP, handle))) {
        part[count].qpn = qp->qpn;
        part[count].type = rdma_qp_type(qp)->name;
        part[count].kernel = qp->obj.context == RDMA_KERNEL_CONTEXT;
        rdma_qp_query(qp, &part[count++].attr);
    }
    runtime_unlock(rt);
    return count;
}

static void put_qp(const Output *out, const QpSummary *qp)
{
    const RdmaQpAttr *attr = &qp->attr;

    put(out, PVRDMA_BEGIN_DICT, NULL);
    put_number(out, "qpn", qp->qpn);
    put_text(out, "type", qp->type);
    put_text(out, "state", rdma_qp_state_name(attr->state));
    out->write(out->opaque, PVRDMA_FLAG, "kernel", qp->kernel, NULL);
    put_number(out, "sq-psn", attr->sq_psn);
    if (attr->path_mtu) {
        put_number(out, "rq-psn", attr->rq_psn);
        put_number(out, "mtu", rdma_mtu_bytes(attr->path_mtu));
        put_number(out, "dest-qpn", attr->dest_qpn);
        put_gid(out, "dest-gid", &attr->av.dgid);
    }
    put(out, PVRDMA_END_DICT, NULL);
}

static void put_qps(PvrdmaRuntime *rt, const Output *out)
{
    QpSummary part[PART];
    uint32_t handle = 0;

    for (;;) {
        unsigned count = next_qps(rt, &handle, part);

        for (unsigned i = 0; i < count; i++) {
            put_qp(out, &part[i]);
        }
        if (count < PART) {
            return;
        }
        put_pause(rt, out);
    }
}

static void put_group(const Output *out, const RdmaGroup *group)
{
    const RdmaMcRecord *record = &group->record;

    put(out, PVRDMA_BEGIN_DICT, NULL);
    put_gid(out, "mgid", &record->mgid);
    put_number(out, "qkey", record->qkey);
    put_number(out, "pkey", record->pkey);
    put_number(out, "mtu", rdma_mtu_bytes(record->mtu & RDMA_MC_VALUE));
    put_number(out, "rate", record->rate & RDMA_MC_VALUE);
    put_number(out, "sl", record->sl);
    put(out, PVRDMA_BEGIN_LIST, "members");
    for (unsigned i = 0; i < group->members->len; i++) {
        const RdmaMember *member = rdma_group_member(group, i);

        put(out, PVRDMA_BEGIN_DICT, NULL);
        put_gid(out, "port-gid", &member->port_gid);
        put_number(out, "join-state", member->join_state);
        if (member->qp) {
            put_number(out, "qpn", member->qp->qpn);
        }
        put(out, PVRDMA_END_DICT, NULL);
    }
    put(out, PVRDMA_END_LIST, NULL);
    put(out, PVRDMA_END_DICT, NULL);
}

static void put_groups(PvrdmaRuntime *rt, const Output *out)
{
    /* A copy, since the group may go while the lock is not held. */
    RdmaGroup last = { };
    const RdmaGroup *group;
    unsigned written = 0;

    do {
        if (written >= PART) {
            written = 0;
            put_pause(rt, out);
        }
        runtime_lock(rt);
        group = rdma_group_next(&rt->dev.rdma, &last);
        if (group) {
            put_group(out, group);
            written += 1 + group->members->len;
            last.record = group->record;
        }
        runtime_unlock(rt);
    } while (group);
}

static void put_all(PvrdmaRuntime *rt, const Output *out, const char *name,
                    bool list, void (*fill)(PvrdmaRuntime *, const Output *))
{
    put(out, list ? PVRDMA_BEGIN_LIST : PVRDMA_BEGIN_DICT, name);
    if (rt) {
        fill(rt, out);
    }
    put(out, list ? PVRDMA_END_LIST : PVRDMA_END_DICT, NULL);
}

void pvrdma_runtime_counters(PvrdmaRuntime *rt, const char *name,
                             PvrdmaWriter *writer, void *out)
{
    put_all(rt, &(Output) { writer, out }, name, false, put_counters);
}

void pvrdma_runtime_qps(PvrdmaRuntime *rt, const char *name,
                        PvrdmaWriter *writer, void *out)
{
    put_all(rt, &(Output) { writer, out }, name, true, put_qps);
}

void pvrdma_runtime_groups(PvrdmaRuntime *rt, const char *name,
                           PvrdmaWriter *writer, void *out)
{
    put_all(rt, &(Output) { writer, out }, name, true, put_groups);
}
