/*
 * The command channel, and the commands that have no file of their own.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "frontend.h"

static int query_port(PvrdmaDevice *dev, const PvrdmaCommand *cmd,
                      PvrdmaResponse *resp)
{
    const RdmaPort *port = &dev->rdma.port;
    bool up = rdma_port_is_active(port);

    if (cmd->query.port != RDMA_PORT_NUMBER) {
        return -EINVAL;
    }
    resp->port = (PvrdmaPortAttr) {
        .state = rdma_le32(up ? PVRDMA_PORT_ACTIVE : PVRDMA_PORT_DOWN),
        .phys_state = up ? PVRDMA_PHYS_LINK_UP : PVRDMA_PHYS_DISABLED,
        .max_mtu = rdma_le32(RDMA_MTU_4096),
        .active_mtu = rdma_le32(rdma_port_active_mtu(port)),
        .gid_tbl_len = rdma_le32(dev->rdma.limits.gids),
        .pkey_tbl_len = rdma_le16(port->pkey_count),
        .max_msg_sz = rdma_le32(RDMA_MAX_MESSAGE),
        .bad_pkeys = rdma_le32(port->bad_pkeys),
        .qkey_violations = rdma_le32(port->qkey_violations),
        .max_vl_num = 1,
        .active_width = PVRDMA_WIDTH_4X,
        .active_speed = PVRDMA_SPEED_EDR,
    };
    return 0;
}

static int query_pkey(PvrdmaDevice *dev, const PvrdmaCommand *cmd,
                      PvrdmaResponse *resp)
{
    const RdmaPort *port = &dev->rdma.port;

    if (cmd->query.port != RDMA_PORT_NUMBER ||
        cmd->query.pkey_index >= port->pkey_count) {
        return -EINVAL;
    }
    resp->pkey = rdma_le16(port->pkeys[cmd->query.pkey_index]);
    return 0;
}

static int create_bind(PvrdmaDevice *dev, const PvrdmaCommand *cmd,
                       PvrdmaResponse *resp)
{
    if (cmd->create_bind.type != PVRDMA_GID_TYPE_ROCE_V2) {
        return -EINVAL;
    }
    return rdma_device_set_gid(&dev->rdma, rdma_le32(cmd->create_bind.index),
                               &cmd->create_bind.gid);
}

static int destroy_bind(PvrdmaDevice *dev, const PvrdmaCommand *cmd,
                        PvrdmaResponse *resp)
{
    return rdma_device_set_gid(&dev->rdma, rdma_le32(cmd->destroy_bind.index),
                               NULL);
}

/* A context's handle is the number of its doorbell page. */
static int create_context(PvrdmaDevice *dev, const PvrdmaCommand *cmd,
                          PvrdmaResponse *resp)
{
    uint64_t page = rdma_le64(cmd->doorbell_pfn) - dev->doorbell_pfn;
    RdmaObject *forgotten;

    if (page >= dev->rdma.limits.handles[RDMA_KIND_CONTEXT]) {
        return -EINVAL;
    }
    /* A guest whose wait was cut short reuses the page without telling us. */
    forgotten = rdma_object_find(&dev->rdma, RDMA_KIND_CONTEXT, page);
    if (forgotten) {
        rdma_object_destroy(forgotten);
    }
    resp->handle = rdma_le32(page);
    return rdma_context_create(&dev->rdma, page);
}

static int create_pd(PvrdmaDevice *dev, const PvrdmaCommand *cmd,
                     PvrdmaResponse *resp)
{
    RdmaPd *pd;
    int ret = rdma_pd_create(&dev->rdma, RDMA_HANDLE_ANY,
                             rdma_le32(cmd->handle), &pd);

    if (!ret) {
        resp->handle = rdma_le32(pd->obj.handle);
    }
    return ret;
}

static int create_cq(PvrdmaDevice *dev, const PvrdmaCommand *cmd,
                     PvrdmaResponse *resp)
{
    const PvrdmaCreateCq *req = &cmd->create_cq;
    RdmaQueueSize size = { .depth = rdma_le32(req->depth) };
    PvrdmaRingPlace place = { rdma_le64(req->directory), 1,
                              rdma_le32(req->pages) };
    RdmaQueue *ring = NULL;
    RdmaCq *cq;
    int ret = pvrdma_ring_new(&dev->rdma, PVRDMA_RING_CQ, &size, &place, &ring);

    if (!ret) {
        ret = rdma_cq_create(&dev->rdma, RDMA_HANDLE_ANY,
                             rdma_le32(req->context), size.depth, ring, &cq);
    }
    if (ret) {
        pvrdma_ring_free(&dev->rdma, ring);
        return ret;
    }
    resp->create_cq.handle = rdma_le32(cq->obj.handle);
    resp->create_cq.depth = rdma_le32(pvrdma_mailbox_offer(cq) ?: size.depth);
    return 0;
}

static int destroy(PvrdmaDevice *dev, RdmaKind kind, const PvrdmaCommand *cmd)
{
    RdmaObject *obj = pvrdma_find(dev, kind, cmd->handle);

    if (!obj) {
        return -EINVAL;
    }
    rdma_object_destroy(obj);
    return 0;
}

typedef struct CommandInfo {
    const char *name;
    /* Without it, the command destroys an object of @kind. */
    PvrdmaHandler *run;
    /* The guest waits for a response.  A stray one would end a later wait. */
    bool replies;
    RdmaKind kind;
} CommandInfo;

#define REPLIES(code, handler) [PVRDMA_CMD_##code] = { #code, handler, true }
#define SILENT(code, handler) [PVRDMA_CMD_##code] = { #code, handler }
#define DESTROYS(code, what) [PVRDMA_CMD_##code] = { #code, .kind = (what) }

static const CommandInfo commands[] = {
    REPLIES(QUERY_PORT, query_port),
    REPLIES(QUERY_PKEY, query_pkey),
    SILENT(CREATE_BIND, create_bind),
    SILENT(DESTROY_BIND, destroy_bind),
    REPLIES(CREATE_UC, create_context),
    REPLIES(CREATE_PD, create_pd),
    REPLIES(CREATE_MR, pvrdma_create_mr),
    REPLIES(CREATE_CQ, create_cq),
    REPLIES(CREATE_QP, pvrdma_create_qp),
    REPLIES(MODIFY_QP, pvrdma_modify_qp),
    REPLIES(QUERY_QP, pvrdma_query_qp),
    REPLIES(CREATE_SRQ, pvrdma_create_srq),
    SILENT(MODIFY_SRQ, pvrdma_modify_srq),
    REPLIES(QUERY_SRQ, pvrdma_query_srq),
    DESTROYS(DESTROY_UC, RDMA_KIND_CONTEXT),
    DESTROYS(DESTROY_PD, RDMA_KIND_PD),
    DESTROYS(DESTROY_MR, RDMA_KIND_MR),
    DESTROYS(DESTROY_CQ, RDMA_KIND_CQ),
    DESTROYS(DESTROY_QP, RDMA_KIND_QP),
    DESTROYS(DESTROY_SRQ, RDMA_KIND_SRQ),
};

/* What a process's refused command was about, or NULL. */
static const RdmaObject *subject_of(PvrdmaDevice *dev, const PvrdmaCommand *cmd)
{
    switch (rdma_le32(cmd->code)) {
    case PVRDMA_CMD_CREATE_PD:
        return pvrdma_find(dev, RDMA_KIND_CONTEXT, cmd->handle);
    case PVRDMA_CMD_CREATE_CQ:
        return pvrdma_find(dev, RDMA_KIND_CONTEXT, cmd->create_cq.context);
    case PVRDMA_CMD_CREATE_MR:
        return pvrdma_find(dev, RDMA_KIND_PD, cmd->create_mr.pd);
    case PVRDMA_CMD_CREATE_SRQ:
        return pvrdma_find(dev, RDMA_KIND_PD, cmd->create_srq.pd);
    case PVRDMA_CMD_CREATE_QP:
        return pvrdma_find(dev, RDMA_KIND_PD, cmd->create_qp.pd);
    case PVRDMA_CMD_MODIFY_QP:
        return pvrdma_find(dev, RDMA_KIND_QP, cmd->modify_qp.handle);
    default:
        return NULL;
    }
}

static int dispatch(PvrdmaDevice *dev, const char **name)
{
    const RdmaMemory *mem = &dev->rdma.memory;
    const RdmaObject *subject;
    const CommandInfo *info;
    PvrdmaResponse resp;
    PvrdmaCommand cmd;
    uint32_t code;
    int ret;

    if (dev->phase != PVRDMA_PHASE_ACTIVE) {
        return -ENODEV;
    }
    /* Try the response slot first, so that no object is made and lost. */
    if (!rdma_memory_read(mem, dev->command_slot, &cmd, sizeof(cmd)) ||
        !rdma_memory_read(mem, dev->response_slot, &resp, sizeof(resp))) {
        return -EFAULT;
    }
    code = rdma_le32(cmd.code);
    if (code >= G_N_ELEMENTS(commands) || !commands[code].name) {
        return -EOPNOTSUPP;
    }

    info = &commands[code];
    *name = info->name;
    memset(&resp, 0, sizeof(resp));
    ret = info->run ? info->run(dev, &cmd, &resp)
                    : destroy(dev, info->kind, &cmd);
    subject = ret ? subject_of(dev, &cmd) : NULL;
    if (subject) {
        pvrdma_explain_refusal(subject, -ret);
    }
    if (!ret && info->replies) {
        resp.key = cmd.key;
        resp.code = rdma_le32(PVRDMA_RESPONSE_BIT | code);
        rdma_memory_write(mem, dev->response_slot, &resp, sizeof(resp));
        dev->interrupts |= 1U << PVRDMA_VECTOR_RESPONSE;
    }
    return ret;
}

int pvrdma_command_run(PvrdmaDevice *dev)
{
    const char *name = "(unknown)";
    int ret = dispatch(dev, &name);

    rdma_trace_command(name, ret);
    if (ret) {
        dev->rdma.counters[RDMA_BAD_COMMANDS]++;
        rdma_guest_error("command %s failed: %s", name, g_strerror(-ret));
    }
    return ret;
}
