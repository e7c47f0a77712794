/*
 * Destroying a verbs object, and all that refers to it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "group.h"
#include "inline.h"
#include "mr.h"
#include "object.h"

static void free_members(RdmaObject *obj)
{
    RdmaDevice *dev = obj->dev;

    switch (obj->kind) {
    case RDMA_KIND_QP:
        rdma_queue_free(dev, ((RdmaQp *)obj)->sq);
        rdma_queue_free(dev, ((RdmaQp *)obj)->rq);
        g_free(((RdmaQp *)obj)->recv);
        rdma_inline_reset((RdmaQp *)obj);
        rdma_rewrite_forget_qp((RdmaQp *)obj);
        break;
    case RDMA_KIND_SRQ:
        rdma_queue_free(dev, ((RdmaSrq *)obj)->queue);
        break;
    case RDMA_KIND_MR:
        rdma_mr_release((RdmaMr *)obj);
        break;
    case RDMA_KIND_CQ:
        rdma_queue_free(dev, ((RdmaCq *)obj)->queue);
        break;
    default:
        break;
    }
}

static bool refers_to(const RdmaObject *obj, const RdmaObject *parent)
{
    /* In one sweep: one for each PD would let a command run for seconds. */
    if (parent->kind == RDMA_KIND_CONTEXT) {
        return obj->context == parent->handle;
    }
    for (int i = 0; i < RDMA_MAX_PARENTS; i++) {
        if (obj->parents[i] == parent) {
            return true;
        }
    }
    return false;
}

void rdma_object_destroy(RdmaObject *obj)
{
    RdmaDevice *dev = obj->dev;
    RdmaTable *table = &dev->tables[obj->kind];

    for (RdmaKind kind = 0; obj->users && kind < obj->kind; kind++) {
        uint32_t handle = 0;
        RdmaObject *user;

        while (obj->users && (user = rdma_object_next(dev, kind, &handle))) {
            if (refers_to(user, obj)) {
                rdma_object_destroy(user);
            }
        }
    }

    if (obj->kind == RDMA_KIND_QP) {
        rdma_groups_forget_qp((RdmaQp *)obj);
    }
    rdma_pieces_forget(obj);
    dev->transport_ops->destroy(obj);
    for (int i = 0; i < RDMA_MAX_PARENTS; i++) {
        if (obj->parents[i]) {
            obj->parents[i]->users--;
        }
    }
    table->slots[obj->handle] = NULL;
    rdma_object_mark(obj, RDMA_MARK_FOREIGN);
    table->count--;
    free_members(obj);
    g_free(obj);
}
