/*
 * The qtests' driver: rings, objects and work requests.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "pvrdma-driver.h"

/* For QUEUE_SGES; each queue then takes one page. */
#define SEND_STRIDE 128
#define RECV_STRIDE 64
#define RD_ATOMIC 4
#define RETRIES 7

#define TAIL offsetof(PvrdmaRingState, tail)
#define HEAD offsetof(PvrdmaRingState, head)

PvrdmaRingPages ring_init(Driver *d, Ring *ring, uint32_t depth,
                          uint32_t stride)
{
    uint32_t pages = 1 + DIV_ROUND_UP(depth * stride, RDMA_PAGE_SIZE);
    uint64_t first = driver_alloc(d, pages);

    *ring = (Ring) { first + sizeof(PvrdmaRingState), first + RDMA_PAGE_SIZE,
                     depth, stride };
    return (PvrdmaRingPages) {
        .count = cpu_to_le32(pages),
        .directory = cpu_to_le64(driver_directory(d, first, pages)),
    };
}

static uint64_t next_slot(Ring *ring)
{
    uint32_t slot = ring->index % ring->depth;

    ring->index = (ring->index + 1) % (2 * ring->depth);
    return ring->slots + (uint64_t)slot * ring->stride;
}

bool ring_take(Driver *d, Ring *ring, void *entry)
{
    if (qtest_readl(d->qts, ring->state + TAIL) == ring->index) {
        return false;
    }
    qtest_bufread(d->qts, next_slot(ring), entry, ring->stride);
    qtest_writel(d->qts, ring->state + HEAD, ring->index);
    return true;
}

void ring_put(Driver *d, Ring *ring, const void *entry, size_t size)
{
    qtest_bufwrite(d->qts, next_slot(ring), entry, size);
    qtest_writel(d->qts, ring->state + TAIL, ring->index);
}

PvrdmaCommand cq_command(Endpoint *e)
{
    PvrdmaRingPages pages = ring_init(e->d, &e->completions, 2 * QUEUE_DEPTH,
                                      sizeof(PvrdmaCqe));

    return (PvrdmaCommand) {
        .code = cpu_to_le32(PVRDMA_CMD_CREATE_CQ),
        .create_cq = {
            .directory = pages.directory,
            .pages = pages.count,
            .context = cpu_to_le32(e->context),
            .depth = cpu_to_le32(e->completions.depth),
        },
    };
}

PvrdmaCommand mr_command(Endpoint *e)
{
    uint32_t pages = BUFFER_SIZE / RDMA_PAGE_SIZE;

    e->buffer = driver_alloc(e->d, pages);
    return (PvrdmaCommand) {
        .code = cpu_to_le32(PVRDMA_CMD_CREATE_MR),
        .create_mr = {
            .start = cpu_to_le64(BUFFER_IOVA),
            .length = cpu_to_le64(BUFFER_SIZE),
            .directory = cpu_to_le64(driver_directory(e->d, e->buffer, pages)),
            .pages = cpu_to_le32(pages),
            .pd = cpu_to_le32(e->pd),
            .access = cpu_to_le32(RDMA_ACCESS_ALL),
        },
    };
}

PvrdmaCommand qp_command(Endpoint *e)
{
    uint64_t first = driver_alloc(e->d, 3);

    e->sends = (Ring) { first, first + RDMA_PAGE_SIZE, QUEUE_DEPTH,
                        SEND_STRIDE };
    e->receives = (Ring) { first + sizeof(PvrdmaRingState),
                           e->sends.slots + RDMA_PAGE_SIZE, QUEUE_DEPTH,
                           RECV_STRIDE };
    return (PvrdmaCommand) {
        .code = cpu_to_le32(PVRDMA_CMD_CREATE_QP),
        .create_qp = {
            .directory = cpu_to_le64(driver_directory(e->d, first, 3)),
            .pages = cpu_to_le16(3),
            .send_pages = cpu_to_le16(1),
            .pd = cpu_to_le32(e->pd),
            .send_cq = cpu_to_le32(e->cq),
            .recv_cq = cpu_to_le32(e->cq),
            .sizes = { cpu_to_le32(QUEUE_DEPTH), cpu_to_le32(QUEUE_DEPTH),
                       cpu_to_le32(QUEUE_SGES), cpu_to_le32(QUEUE_SGES) },
            .signal_all = true,
            .type = RDMA_QP_RC,
        },
    };
}

PvrdmaCommand srq_command(Endpoint *e)
{
    PvrdmaRingPages pages = ring_init(e->d, &e->receives, QUEUE_DEPTH,
                                      RECV_STRIDE);

    return (PvrdmaCommand) {
        .code = cpu_to_le32(PVRDMA_CMD_CREATE_SRQ),
        .create_srq = {
            .directory = pages.directory,
            .pages = pages.count,
            .pd = cpu_to_le32(e->pd),
            .attr = { cpu_to_le32(QUEUE_DEPTH), cpu_to_le32(QUEUE_SGES) },
        },
    };
}

void endpoint_create_qp(Endpoint *e)
{
    PvrdmaCommand cmd = qp_command(e);
    PvrdmaResponse resp = driver_run(e->d, &cmd);

    e->qp = le32_to_cpu(resp.create_qp.handle);
    e->qpn = le32_to_cpu(resp.create_qp.qpn);
}

Endpoint endpoint_new(Driver *d, uint32_t context)
{
    uint64_t doorbell_pfn = (d->doorbells.addr >> RDMA_PAGE_SHIFT) + context;
    Endpoint e = { .d = d, .context = context };
    PvrdmaResponse resp;
    PvrdmaCommand cmd;

    if (context != RDMA_KERNEL_CONTEXT) {
        driver_run(d, &(PvrdmaCommand) {
            .code = cpu_to_le32(PVRDMA_CMD_CREATE_UC),
            .doorbell_pfn = cpu_to_le64(doorbell_pfn),
        });
    }
    cmd = handle_command(PVRDMA_CMD_CREATE_PD, context);
    e.pd = le32_to_cpu(driver_run(d, &cmd).handle);
    cmd = cq_command(&e);
    e.cq = le32_to_cpu(driver_run(d, &cmd).create_cq.handle);
    cmd = mr_command(&e);
    resp = driver_run(d, &cmd);
    e.mr = le32_to_cpu(resp.create_mr.handle);
    e.key = le32_to_cpu(resp.create_mr.lkey);
    endpoint_create_qp(&e);
    return e;
}

void endpoint_connect(Endpoint *e, uint8_t host, uint32_t qpn)
{
    static const uint32_t masks[] = {
        [RDMA_QPS_INIT] = RDMA_ATTR_PKEY_INDEX | RDMA_ATTR_PORT |
                          RDMA_ATTR_ACCESS,
        [RDMA_QPS_RTR] = RDMA_ATTR_AV | RDMA_ATTR_PATH_MTU |
                         RDMA_ATTR_DEST_QPN | RDMA_ATTR_RQ_PSN |
                         RDMA_ATTR_MAX_DEST_RD_ATOMIC | RDMA_ATTR_MIN_RNR_TIMER,
        [RDMA_QPS_RTS] = RDMA_ATTR_TIMEOUT | RDMA_ATTR_RETRY_CNT |
                         RDMA_ATTR_RNR_RETRY | RDMA_ATTR_SQ_PSN |
                         RDMA_ATTR_MAX_RD_ATOMIC,
    };
    PvrdmaCommand cmd = handle_command(PVRDMA_CMD_MODIFY_QP, e->qp);

    cmd.modify_qp.attr = (PvrdmaQpAttr) {
        .port = RDMA_PORT_NUMBER,
        .access = cpu_to_le32(RDMA_ACCESS_ALL),
        .path = { .dgid = host_gid(host), .dmac = host_mac(host),
                  .hop_limit = 64, .port = RDMA_PORT_NUMBER },
        .path_mtu = cpu_to_le32(RDMA_MTU_1024),
        .dest_qpn = cpu_to_le32(qpn),
        .rq_psn = cpu_to_le32(FIRST_PSN),
        .sq_psn = cpu_to_le32(FIRST_PSN),
        .max_rd_atomic = RD_ATOMIC,
        .max_dest_rd_atomic = RD_ATOMIC,
        .min_rnr_timer = 1,
        .timeout = ACK_TIMEOUT_CODE,
        .retry_cnt = RETRIES,
        .rnr_retry = RETRIES,
    };
    for (int state = RDMA_QPS_INIT; state <= RDMA_QPS_RTS; state++) {
        cmd.modify_qp.mask = cpu_to_le32(RDMA_ATTR_STATE | masks[state]);
        cmd.modify_qp.attr.state = cpu_to_le32(state);
        driver_run(e->d, &cmd);
    }
}

void endpoint_pair(Driver *da, Endpoint *a, Driver *db, Endpoint *b)
{
    *a = endpoint_new(da, 1);
    *b = endpoint_new(db, 2);
    endpoint_connect(a, db->host, b->qpn);
    endpoint_connect(b, da->host, a->qpn);
}

RdmaQpState endpoint_state(Endpoint *e)
{
    PvrdmaCommand cmd = handle_command(PVRDMA_CMD_QUERY_QP, e->qp);

    return le32_to_cpu(driver_run(e->d, &cmd).qp.state);
}

void endpoint_arm(Endpoint *e)
{
    driver_ring(e->d, e->context, PVRDMA_DOORBELL_CQ, PVRDMA_CQ_ARM | e->cq);
}

static PvrdmaSge buffer_sge(const Endpoint *e, uint32_t length)
{
    return (PvrdmaSge) { cpu_to_le64(BUFFER_IOVA), cpu_to_le32(length),
                         cpu_to_le32(e->key) };
}

SendRequest send_request(const Endpoint *e, RdmaOpcode opcode, uint32_t length,
                         uint32_t rkey)
{
    return (SendRequest) {
        .wqe = {
            .wr_id = cpu_to_le64(length),
            .num_sge = cpu_to_le32(1),
            .opcode = cpu_to_le32(opcode),
            .rdma = { cpu_to_le64(BUFFER_IOVA), cpu_to_le32(rkey) },
        },
        .sge = buffer_sge(e, length),
    };
}

void endpoint_post(Endpoint *e, const SendRequest *request)
{
    ring_put(e->d, &e->sends, request, sizeof(*request));
    driver_ring(e->d, e->context, PVRDMA_DOORBELL_QP, PVRDMA_QP_SEND | e->qp);
}

void endpoint_send(Endpoint *e, RdmaOpcode opcode, uint32_t length,
                   uint32_t rkey)
{
    SendRequest request = send_request(e, opcode, length, rkey);

    endpoint_post(e, &request);
}

void endpoint_receive(Endpoint *e, uint32_t length)
{
    const struct {
        PvrdmaRecvWqe wqe;
        PvrdmaSge sge;
    } request = { { cpu_to_le64(length), cpu_to_le32(1) },
                  buffer_sge(e, length) };

    ring_put(e->d, &e->receives, &request, sizeof(request));
    driver_ring(e->d, e->context, PVRDMA_DOORBELL_QP, PVRDMA_QP_RECV | e->qp);
}

PvrdmaCqe endpoint_expect(Endpoint *e, RdmaStatus status)
{
    PvrdmaCqe cqe;

    WAIT_UNTIL(e->d, ring_take(e->d, &e->completions, &cqe));
    g_assert_cmpuint(le32_to_cpu(cqe.status), ==, status);
    g_assert_cmpuint(le64_to_cpu(cqe.qp), ==, e->qp);
    return cqe;
}

GBytes *pattern_new(uint32_t seed, size_t length)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(seed);
    uint8_t *bytes = g_malloc(length);

    for (size_t i = 0; i < length; i++) {
        bytes[i] = g_rand_int(rand);
    }
    return g_bytes_new_take(bytes, length);
}

void endpoint_fill(Endpoint *e, uint32_t seed, size_t length)
{
    g_autoptr(GBytes) pattern = pattern_new(seed, length);

    qtest_bufwrite(e->d->qts, e->buffer, g_bytes_get_data(pattern, NULL),
                   length);
}

void endpoint_check(Endpoint *e, uint32_t seed, size_t length)
{
    g_autoptr(GBytes) pattern = pattern_new(seed, length);
    g_autofree uint8_t *bytes = g_malloc(length);

    qtest_bufread(e->d->qts, e->buffer, bytes, length);
    g_assert_cmpmem(bytes, length, g_bytes_get_data(pattern, NULL), length);
}

void transfer(Endpoint *requester, Endpoint *responder, RdmaOpcode opcode,
              uint32_t length)
{
    static uint32_t seed = 1000;
    bool is_read = opcode == RDMA_OP_READ;
    PvrdmaCqe cqe;

    endpoint_fill(is_read ? responder : requester, ++seed, length);
    if (opcode == RDMA_OP_SEND) {
        endpoint_receive(responder, BUFFER_SIZE);
    }
    endpoint_send(requester, opcode, length, responder->key);
    cqe = endpoint_expect(requester, RDMA_WC_SUCCESS);
    g_assert_cmpuint(le64_to_cpu(cqe.wr_id), ==, length);
    if (opcode == RDMA_OP_SEND) {
        cqe = endpoint_expect(responder, RDMA_WC_SUCCESS);
        g_assert_cmpuint(le32_to_cpu(cqe.opcode), ==, PVRDMA_WC_RECV);
        g_assert_cmpuint(le32_to_cpu(cqe.byte_len), ==, length);
    }
    endpoint_check(is_read ? requester : responder, seed, length);
}

void driver_expect_working(Driver *d)
{
    Endpoint a, b;

    endpoint_pair(d, &a, d, &b);
    transfer(&a, &b, RDMA_OP_SEND, 3000);
}
