/*
 * Fitting ourselves to the libibverbs that has loaded us.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <dlfcn.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/vmw_pvrdma-abi.h>
#include <stdio.h>
#include <stdlib.h>

#include "ibverbs.h"

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define QP_IS_EXTENDED 2
/* Room for a library that has more operations than we know. */
#define MAX_OPS 256

typedef struct Form {
    int release;            /* of rdma-core: the first that has it */
    int suffix;             /* of its private symbols, and of our file's name */
    int context_slots;      /* functions in front of those of release 36 */
} Form;

static const Form forms[] = {
    { 36, 34, 0 }, { 57, 57, 0 }, { 59, 59, 3 }, { 62, 59, 4 }, { 64, 64, 6 },
    { 65, 65, 6 },
};

/* The library's table of operations.  We lack those that have a release. */
#define OURS(name) { .offset = offsetof(IbverbsOps, name) }
#define SINCE(first, name) { .release = (first) }
#define OTHER(name) SINCE(1, name)

static const struct {
    uint8_t release;
    uint16_t offset;
} slots[] = {
    OTHER(advise_mr), SINCE(64, alloc_buf), OTHER(alloc_dm),
    SINCE(59, alloc_dmah), OURS(alloc_mw), OTHER(alloc_null_mr),
    OTHER(alloc_parent_domain), OURS(alloc_pd), OTHER(alloc_td),
    OTHER(async_event), OTHER(attach_counters_point_flow), OURS(attach_mcast),
    OURS(bind_mw), OTHER(close_xrcd), OTHER(cq_event), OURS(create_ah),
    SINCE(65, create_comp_cntr), OTHER(create_counters), OURS(create_cq),
    OURS(create_cq_ex), OTHER(create_flow), OTHER(create_flow_action_esp),
    OURS(create_qp), OURS(create_qp_ex), OTHER(create_rwq_ind_table),
    OURS(create_srq), OTHER(create_srq_ex), OTHER(create_wq),
    SINCE(59, dealloc_dmah), OURS(dealloc_mw), OURS(dealloc_pd),
    OTHER(dealloc_td), OURS(dereg_mr), OURS(destroy_ah),
    SINCE(65, destroy_comp_cntr), OTHER(destroy_counters), OURS(destroy_cq),
    OTHER(destroy_flow), OTHER(destroy_flow_action), OURS(destroy_qp),
    OTHER(destroy_rwq_ind_table), OURS(destroy_srq), OTHER(destroy_wq),
    OURS(detach_mcast), SINCE(62, dm_export_dmabuf_fd), SINCE(64, free_buf),
    OURS(free_context), OTHER(free_dm), OTHER(get_srq_num), OTHER(import_dm),
    OTHER(import_mr), OTHER(import_pd), SINCE(65, inc_comp_cntr),
    SINCE(65, inc_err_comp_cntr), OTHER(modify_cq),
    OTHER(modify_flow_action_esp), OURS(modify_qp),
    OTHER(modify_qp_rate_limit), OURS(modify_srq), OTHER(modify_wq),
    OTHER(open_qp), OTHER(open_xrcd), OURS(poll_cq), OURS(post_recv),
    OURS(post_send), OTHER(post_srq_ops), OURS(post_srq_recv),
    SINCE(65, qp_attach_comp_cntr), SINCE(65, query_comp_cntr_caps),
    OURS(query_device_ex), OTHER(query_ece), OURS(query_port),
    SINCE(62, query_port_speed), OURS(query_qp), OTHER(query_qp_data_in_order),
    OURS(query_rt_values), OURS(query_srq), SINCE(65, read_comp_cntr),
    OTHER(read_counters), SINCE(65, read_err_comp_cntr), OTHER(reg_dm_mr),
    OTHER(reg_dmabuf_mr), OURS(reg_mr), SINCE(59, reg_mr_ex),
    OURS(req_notify_cq), OURS(rereg_mr), OURS(resize_cq),
};

IbverbsCommands ibverbs;

static struct {
    const Form *form;
    IbverbsOp *table[MAX_OPS];
    unsigned qp_slots;      /* functions behind wr_abort */

    void (*register_driver)(const IbverbsDriver *);
    void *(*new_context)(struct ibv_device *, int, size_t, void *, uint32_t);
    void (*set_ops)(void *, IbverbsOp *const *);
    void (*end_context)(void *);
    union {
        int (*old)(void *, void *, size_t, void *, size_t);
        int (*since_57)(void *, void *, size_t, void *, void *, size_t);
    } get_context;
} library;

static bool find(void *function, const char *name)
{
    char version[32];
    void *found;

    snprintf(version, sizeof(version), "IBVERBS_PRIVATE_%d",
             library.form->suffix);
    found = dlvsym(RTLD_DEFAULT, name, version);
    memcpy(function, &found, sizeof(found));
    return found;
}

#define FIND(name) find(&ibverbs.name, "ibv_cmd_" #name)

static bool find_functions(void)
{
    char name[32];

    snprintf(name, sizeof(name), "verbs_register_driver_%d",
             library.form->suffix);
    return find(&library.register_driver, name) &&
           find(&library.new_context, "_verbs_init_and_alloc_context") &&
           find(&library.set_ops, "verbs_set_ops") &&
           find(&library.end_context, "verbs_uninit_context") &&
           find(&library.get_context, "ibv_cmd_get_context") &&
           FIND(query_device_any) && FIND(query_port) &&
           FIND(alloc_pd) && FIND(dealloc_pd) &&
           FIND(reg_mr) && FIND(dereg_mr) &&
           FIND(create_cq) && FIND(destroy_cq) &&
           FIND(create_srq) && FIND(modify_srq) && FIND(query_srq) &&
           FIND(destroy_srq) &&
           FIND(create_qp) && FIND(modify_qp) && FIND(query_qp) &&
           FIND(destroy_qp);
}

static void fill_table(const IbverbsOps *ops)
{
    IbverbsOp **slot = library.table;

    memset(library.table, 0, sizeof(library.table));
    for (size_t i = 0; i < COUNT(slots); i++) {
        if (!slots[i].release) {
            memcpy(slot, (const char *)ops + slots[i].offset, sizeof(*slot));
        }
        slot += slots[i].release <= library.form->release;
    }
}

static size_t head_size(void)
{
    return offsetof(struct verbs_context, context) -
           offsetof(struct verbs_context, query_port) +
           library.form->context_slots * sizeof(IbverbsOp *);
}

void *ibverbs_context_head(struct ibv_context *context)
{
    return (char *)context - head_size();
}

struct ibv_context *ibverbs_context_new(struct ibv_device *device, int fd,
                                        size_t size)
{
    char *room = library.new_context(
        device, fd, size, (void *)(IBVERBS_CONTEXT_ROOM - head_size()),
        RDMA_DRIVER_VMW_PVRDMA);

    if (!room) {
        return NULL;
    }
    library.set_ops(room + IBVERBS_CONTEXT_ROOM - head_size(), library.table);
    return (struct ibv_context *)(room + IBVERBS_CONTEXT_ROOM);
}

int ibverbs_context_open(struct ibv_context *context)
{
    void *head = ibverbs_context_head(context);
    struct {
        COMMAND_HEAD(get_context);
    } cmd = { };
    struct {
        RESPONSE_HEAD(get_context);
        struct pvrdma_alloc_ucontext_resp driver;
    } resp = { };

    return library.form->release < 57 ?
           library.get_context.old(head, &cmd, sizeof(cmd), &resp,
                                   sizeof(resp)) :
           library.get_context.since_57(head, &cmd, sizeof(cmd), NULL, &resp,
                                        sizeof(resp));
}

void ibverbs_context_free(struct ibv_context *context)
{
    library.end_context(ibverbs_context_head(context));
    free((char *)context - IBVERBS_CONTEXT_ROOM);
}

/* With no device behind it, a context shows where the library puts things. */
static bool context_fits(const IbverbsOps *ops)
{
    IbverbsDevice device = { .references = 1 };
    struct ibv_context *context = ibverbs_context_new(&device.ibv, -1,
                                                      2 * IBVERBS_CONTEXT_ROOM);
    const struct verbs_context *head;
    bool fits;

    if (!context) {
        return false;
    }
    head = (void *)((char *)context - offsetof(struct verbs_context, context));
    fits = context->device == &device.ibv && device.references == 2 &&
           head->sz == head_size() + sizeof(*context) &&
           context->ops.alloc_mw == ops->alloc_mw &&
           head->create_qp_ex == ops->create_qp_ex &&
           context->ops.dealloc_mw == ops->dealloc_mw &&
           context->ops.post_send == ops->post_send &&
           head->query_rt_values == ops->query_rt_values &&
           context->ops.req_notify_cq == ops->req_notify_cq;
    ibverbs_context_free(context);
    return fits;
}

static bool qp_fits(void)
{
    for (unsigned count = 0; count < IBVERBS_QP_SLOTS / 2; count++) {
        IbverbsQp qp;

        memset(&qp, 0, sizeof(qp));
        qp.later[count].flags = QP_IS_EXTENDED;
        if (ibv_qp_to_qp_ex(&qp.ibv)) {
            library.qp_slots = count;
            return true;
        }
    }
    return false;
}

bool ibverbs_bind(const IbverbsDriver *driver, const IbverbsOps *ops)
{
    for (size_t i = 0; i < COUNT(forms); i++) {
        library.form = &forms[i];
        fill_table(ops);
        if (find_functions() && context_fits(ops) && qp_fits()) {
            library.register_driver(driver);
            return true;
        }
    }
    return false;
}

bool ibverbs_has_atomic_write(void)
{
    return library.qp_slots >= 1;
}

bool ibverbs_has_flush(void)
{
    return library.qp_slots >= 2;
}

void ibverbs_qp_extend(IbverbsQp *qp, IbverbsOp *atomic_write,
                       IbverbsOp *flush)
{
    qp->later[0].op = ibverbs_has_atomic_write() ? atomic_write : NULL;
    qp->later[1].op = ibverbs_has_flush() ? flush : NULL;
    qp->later[library.qp_slots].flags = QP_IS_EXTENDED;
}
