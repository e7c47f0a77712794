/*
 * Saving and restoring the verbs objects and the port.
 *
 * Loading makes each object by the function that a command would call, so the
 * same rules hold.  The order and width of fields are a part of the format.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "group.h"
#include "inline.h"
#include "mr.h"
#include "object.h"

static void *stream_parent(RdmaStream *s, RdmaDevice *dev, RdmaKind kind,
                           const void *parent)
{
    uint32_t handle = parent ? ((const RdmaObject *)parent)->handle : 0;
    void *found;

    RDMA_STREAM(s, handle);
    found = rdma_object_find(dev, kind, handle);
    rdma_stream_check(s, found || !handle, "reference to an object");
    return found;
}

static RdmaPd *stream_pd(RdmaStream *s, RdmaDevice *dev, const RdmaPd *pd)
{
    RdmaPd *found = stream_parent(s, dev, RDMA_KIND_PD, pd);

    rdma_stream_check(s, found, "reference to a PD");
    return found;
}

static void stream_size(RdmaStream *s, RdmaQueueSize *size)
{
    RDMA_STREAM(s, size->depth);
    RDMA_STREAM(s, size->max_sge);
}

/* Whether a loaded object may be made now. */
static bool creating(const RdmaStream *s)
{
    return s->loading && !s->error;
}

/* Each of these saves @obj or, if it is NULL, loads the object @handle. */
static void stream_context(RdmaStream *s, RdmaDevice *dev, uint32_t handle,
                           const RdmaObject *obj)
{
    if (creating(s)) {
        rdma_stream_check(s, !rdma_context_create(dev, handle), "context");
    }
}

static void stream_domain(RdmaStream *s, RdmaDevice *dev, uint32_t handle,
                          const RdmaObject *obj)
{
    uint32_t context = obj ? obj->context : 0;
    RdmaPd *pd;

    RDMA_STREAM(s, context);
    if (creating(s)) {
        rdma_stream_check(s, !rdma_pd_create(dev, handle, context, &pd), "PD");
    }
}

static void stream_cq(RdmaStream *s, RdmaDevice *dev, uint32_t handle,
                      const RdmaObject *obj)
{
    RdmaCq saved = obj ? *(const RdmaCq *)obj : (RdmaCq) { };
    RdmaCq *cq = NULL;

    RDMA_STREAM(s, saved.obj.context);
    RDMA_STREAM(s, saved.depth);
    RDMA_STREAM(s, saved.arm);
    rdma_stream_bool(s, &saved.failed);
    dev->frontend->stream_queue(s, dev, RDMA_QUEUE_CQ,
                                &(RdmaQueueSize) { saved.depth, 0 },
                                &saved.queue);
    if (obj) {
        return;
    }
    if (s->error || saved.arm > RDMA_ARM_ANY ||
        rdma_cq_create(dev, handle, saved.obj.context, saved.depth, saved.queue,
                       &cq)) {
        rdma_stream_check(s, false, "CQ");
        rdma_queue_free(dev, saved.queue);
        return;
    }
    rdma_cq_arm(cq, saved.arm);
    cq->failed = saved.failed;
}

static void stream_mr(RdmaStream *s, RdmaDevice *dev, uint32_t handle,
                      const RdmaObject *obj)
{
    RdmaMr saved = obj ? *(const RdmaMr *)obj : (RdmaMr) { };
    uint32_t pages;

    /* Its binding has a section of its own. */
    if (rdma_mr_is_window(&saved)) {
        saved = (RdmaMr) { .pd = saved.pd, .type = saved.type,
                           .lkey = saved.lkey };
    }
    saved.pd = stream_pd(s, dev, saved.pd);
    RDMA_STREAM(s, saved.type);
    rdma_stream_bool(s, &saved.valid);
    RDMA_STREAM(s, saved.lkey);
    RDMA_STREAM(s, saved.access);
    RDMA_STREAM(s, saved.start);
    RDMA_STREAM(s, saved.length);
    pages = rdma_stream_count(s, saved.pages.count, dev->limits.max_pages,
                              "page count");
    if (creating(s) && pages) {
        rdma_stream_check(s, !rdma_pages_alloc(dev, &saved.pages, pages),
                          "page count");
    }
    rdma_stream_uint64s(s, saved.pages.addr, saved.pages.count);
    if (!obj && (s->error || !rdma_mr_restore(handle, &saved))) {
        rdma_stream_check(s, false, "memory region");
        rdma_pages_free(dev, &saved.pages);
    }
}

static void stream_srq(RdmaStream *s, RdmaDevice *dev, uint32_t handle,
                       const RdmaObject *obj)
{
    RdmaSrq saved = obj ? *(const RdmaSrq *)obj : (RdmaSrq) { };
    RdmaSrq *srq = NULL;

    saved.pd = stream_pd(s, dev, saved.pd);
    stream_size(s, &saved.size);
    RDMA_STREAM(s, saved.limit);
    rdma_stream_bool(s, &saved.failed);
    dev->frontend->stream_queue(s, dev, RDMA_QUEUE_RECV, &saved.size,
                                &saved.queue);
    if (obj) {
        return;
    }
    if (s->error ||
        rdma_srq_create(saved.pd, handle, &saved.size, saved.queue, &srq)) {
        rdma_stream_check(s, false, "SRQ");
        rdma_queue_free(dev, saved.queue);
        return;
    }
    rdma_stream_check(s, !rdma_srq_set_limit(srq, saved.limit), "SRQ limit");
    srq->failed = saved.failed;
}

void rdma_stream_av(RdmaStream *s, RdmaAv *av)
{
    rdma_stream_bytes(s, &av->dgid, sizeof(av->dgid));
    rdma_stream_bytes(s, &av->dmac, sizeof(av->dmac));
    RDMA_STREAM(s, av->sgid_index);
    RDMA_STREAM(s, av->hop_limit);
    RDMA_STREAM(s, av->flow_label);
    RDMA_STREAM(s, av->traffic_class);
    RDMA_STREAM(s, av->sl);
    RDMA_STREAM(s, av->static_rate);
}

static void stream_attr(RdmaStream *s, RdmaQpAttr *attr)
{
    RDMA_STREAM(s, attr->state);
    RDMA_STREAM(s, attr->path_mtu);
    RDMA_STREAM(s, attr->qkey);
    RDMA_STREAM(s, attr->dest_qpn);
    RDMA_STREAM(s, attr->access);
    RDMA_STREAM(s, attr->pkey_index);
    RDMA_STREAM(s, attr->sqd_notify);
    RDMA_STREAM(s, attr->max_rd_atomic);
    RDMA_STREAM(s, attr->max_dest_rd_atomic);
    RDMA_STREAM(s, attr->min_rnr_timer);
    RDMA_STREAM(s, attr->timeout);
    RDMA_STREAM(s, attr->retry_cnt);
    RDMA_STREAM(s, attr->rnr_retry);
    rdma_stream_av(s, &attr->av);
}

/* Whether some series of changes could have led to these attributes. */
static bool attr_reachable(const RdmaQp *qp, const RdmaQpAttr *attr)
{
    const RdmaQpTypeInfo *type = rdma_qp_type(qp);
    bool has_path = attr->path_mtu;
    uint32_t unset = RDMA_ATTR_PORT | (has_path ? 0 : RDMA_ATTR_PATH_MTU);

    if (!rdma_qp_attr_valid(qp->obj.dev, attr, ~unset) ||
        rdma_gid_is_ipv4(&qp->sgid) != rdma_gid_is_ipv4(&attr->av.dgid) ||
        (qp->draining && attr->state != RDMA_QPS_SQD)) {
        return false;
    }
    if (!type->connected) {
        return !has_path;
    }
    return attr->state == RDMA_QPS_ERR ||
           ((attr->state != RDMA_QPS_SQE || !type->reliable) &&
            has_path == (attr->state >= RDMA_QPS_RTR));
}

static void stream_held_receive(RdmaStream *s, RdmaQp *qp)
{
    const RdmaQueueSize *size = qp->init.srq ? &qp->init.srq->size
                                             : &qp->init.recv_size;
    RdmaSgl *sgl;

    rdma_stream_bool(s, &qp->recv_held);
    if (!qp->recv_held) {
        return;
    }
    if (!qp->recv) {
        qp->recv = g_new0(RdmaRecvWr, 1);
    }
    sgl = &qp->recv->sgl;
    RDMA_STREAM(s, qp->recv->wr_id);
    sgl->count = rdma_stream_count(s, sgl->count, size->max_sge, "SGE count");
    sgl->length = 0;
    for (RdmaSge *sge = sgl->sge; sge < sgl->sge + sgl->count; sge++) {
        RDMA_STREAM(s, sge->addr);
        RDMA_STREAM(s, sge->length);
        RDMA_STREAM(s, sge->lkey);
        sgl->length += sge->length;
    }
}

static void stream_qp_state(RdmaStream *s, RdmaQp *qp)
{
    RdmaQpAttr attr = qp->attr;

    stream_attr(s, &attr);
    rdma_stream_bytes(s, &qp->sgid, sizeof(qp->sgid));
    rdma_stream_bool(s, &qp->draining);
    rdma_stream_bool(s, &qp->last_wqe_reported);
    stream_held_receive(s, qp);
    if (rdma_stream_check(s, attr_reachable(qp, &attr), "QP attribute")) {
        qp->attr = attr;
        /* A save must leave guest memory alone: it has been sent already. */
        if (s->loading) {
            rdma_qp_mark(qp);
        }
        qp->obj.dev->transport_ops->stream_qp(s, qp);
    }
}

static void stream_qp(RdmaStream *s, RdmaDevice *dev, uint32_t handle,
                      const RdmaObject *obj)
{
    RdmaQp saved = obj ? *(const RdmaQp *)obj : (RdmaQp) { };
    RdmaQp *qp = rdma_object_find(dev, RDMA_KIND_QP, handle);
    RdmaQpInit *init = &saved.init;

    RDMA_STREAM(s, saved.qpn);
    RDMA_STREAM(s, init->type);
    init->pd = stream_pd(s, dev, init->pd);
    init->send_cq = stream_parent(s, dev, RDMA_KIND_CQ, init->send_cq);
    init->recv_cq = stream_parent(s, dev, RDMA_KIND_CQ, init->recv_cq);
    init->srq = stream_parent(s, dev, RDMA_KIND_SRQ, init->srq);
    rdma_stream_bool(s, &init->signal_all);
    stream_size(s, &init->send_size);
    dev->frontend->stream_queue(s, dev, RDMA_QUEUE_SEND, &init->send_size,
                                &saved.sq);
    if (!init->srq) {
        stream_size(s, &init->recv_size);
        dev->frontend->stream_queue(s, dev, RDMA_QUEUE_RECV, &init->recv_size,
                                    &saved.rq);
    }
    if (!obj && (s->error || !saved.qpn ||
                 rdma_qp_create(init, handle, saved.qpn, saved.sq, saved.rq,
                                &qp))) {
        rdma_stream_check(s, false, "QP");
        rdma_queue_free(dev, saved.sq);
        rdma_queue_free(dev, saved.rq);
        return;
    }
    stream_qp_state(s, qp);
}

static void stream_table(RdmaStream *s, RdmaDevice *dev, RdmaKind kind)
{
    static void (*const streamers[])(RdmaStream *, RdmaDevice *, uint32_t,
                                     const RdmaObject *) = {
        [RDMA_KIND_QP] = stream_qp,
        [RDMA_KIND_SRQ] = stream_srq,
        [RDMA_KIND_MR] = stream_mr,
        [RDMA_KIND_CQ] = stream_cq,
        [RDMA_KIND_PD] = stream_domain,
        [RDMA_KIND_CONTEXT] = stream_context,
    };
    RdmaTable *table = &dev->tables[kind];
    uint32_t count = rdma_stream_count(s, table->count,
                                       dev->limits.handles[kind],
                                       "number of objects");
    uint32_t handle = 0;

    for (uint32_t i = 0; i < count && !s->error; i++) {
        RdmaObject *obj = s->loading ? NULL
                                     : rdma_object_next(dev, kind, &handle);

        RDMA_STREAM(s, handle);
        if (rdma_stream_check(s, handle != RDMA_HANDLE_ANY, "handle")) {
            streamers[kind](s, dev, handle, obj);
        }
    }
    RDMA_STREAM(s, table->next);
}

static void stream_port(RdmaStream *s, RdmaDevice *dev)
{
    RdmaPort *port = &dev->port;
    uint32_t gids = rdma_stream_count(s, port->gid_end, dev->limits.gids,
                                      "number of GIDs");
    bool up = port->up;

    for (uint32_t i = 0; i < gids; i++) {
        RdmaGid gid = port->gids[i];

        rdma_stream_bytes(s, &gid, sizeof(gid));
        if (creating(s) && !rdma_gid_is_zero(&gid)) {
            rdma_stream_check(s, !rdma_device_set_gid(dev, i, &gid), "GID");
        }
    }
    RDMA_STREAM(s, port->bad_pkeys);
    RDMA_STREAM(s, port->qkey_violations);

    /* The link belongs to this host, so the guest may need to be told. */
    rdma_stream_bool(s, &up);
    if (creating(s) && up != port->up) {
        rdma_device_report_port(dev);
    }
}

void rdma_device_stream(RdmaStream *s, RdmaDevice *dev)
{
    uint8_t key_count;

    rdma_stream_require(s, "port");
    stream_port(s, dev);
    rdma_stream_leave(s);

    rdma_stream_require(s, "objects");
    for (int kind = RDMA_KIND_COUNT - 1; kind >= 0; kind--) {
        stream_table(s, dev, kind);
    }
    if (s->version == 1) {
        RDMA_STREAM(s, key_count);
    }
    rdma_stream_leave(s);

    rdma_stream_require(s, "groups");
    rdma_groups_stream(s, dev);
    rdma_stream_leave(s);

    rdma_stream_objects(s, dev, &rdma_piece_section);
    rdma_stream_objects(s, dev, &rdma_window_section);
    rdma_stream_objects(s, dev, &rdma_inline_section);
    dev->transport_ops->stream(s, dev);
}

static void *next_user(RdmaDevice *dev, const RdmaObjectSection *section,
                       uint32_t *handle)
{
    void *object;

    do {
        object = rdma_object_next(dev, section->kind, handle);
    } while (object && !section->in_use(object));
    return object;
}

void rdma_stream_objects(RdmaStream *s, RdmaDevice *dev,
                         const RdmaObjectSection *section)
{
    uint32_t count = 0, handle = 0, last = 0;

    while (!s->loading && next_user(dev, section, &handle)) {
        count++;
    }
    if (!rdma_stream_enter(s, section->name, count)) {
        return;
    }
    count = rdma_stream_count(s, count, dev->tables[section->kind].count,
                              "number of objects");
    for (handle = 0; count--; last = handle) {
        void *object;

        if (!s->loading) {
            next_user(dev, section, &handle);
        }
        RDMA_STREAM(s, handle);
        object = rdma_object_find(dev, section->kind, handle);
        if (!rdma_stream_check(s, object && handle > last,
                               "reference to an object")) {
            break;
        }
        section->stream(s, object);
    }
    rdma_stream_leave(s);
}
