/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * verbs-cases: make a pair of QPs, post to them and wait for results.
 */

#include "verbs-cases.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/mman.h>

#define PATIENCE_MS     60000
/* How long an interrupt that must not come is given to arrive. */
#define GRACE_MS        50

static struct ibv_ah_attr own_ipv4_address(struct ibv_context *context)
{
    struct ibv_ah_attr address = {
        .is_global = true, .port_num = PORT, .grh.hop_limit = 64
    };
    struct ibv_port_attr port;

    assert_ok(ibv_query_port(context, PORT, &port));
    for (int i = 0; i < port.gid_tbl_len; i++) {
        struct in6_addr ip;

        assert_ok(ibv_query_gid(context, PORT, i, &address.grh.dgid));
        memcpy(&ip, &address.grh.dgid, sizeof(ip));
        if (IN6_IS_ADDR_V4MAPPED(&ip)) {
            address.grh.sgid_index = i;
            return address;
        }
    }
    g_error("the port has no IPv4 GID");
}

static struct ibv_cq *cq_new(Pair *p, End *end, int size, bool timestamps)
{
    struct ibv_cq_init_attr_ex init = {
        .cqe = size, .channel = end->channel,
        .wc_flags = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
    };

    return timestamps ? ibv_cq_ex_to_cq(ibv_create_cq_ex(p->context, &init))
                      : ibv_create_cq(p->context, size, NULL, end->channel, 0);
}

static void end_open(End *end, Pair *p, const PairOptions *options)
{
    size_t size = options->buffer_size ? options->buffer_size : BUFFER_SIZE;
    bool is_b = end == &p->b;
    struct ibv_qp_init_attr_ex init = {
        .qp_type = options->datagram ? IBV_QPT_UD :
                   options->uc ? IBV_QPT_UC : IBV_QPT_RC,
        .srq = is_b ? p->srq : NULL,
        .sq_sig_all = options->signal_all,
        .cap = { QUEUE_DEPTH, QUEUE_DEPTH, p->max_sges, p->max_sges,
                 options->max_inline },
        .comp_mask = IBV_QP_INIT_ATTR_PD |
                     (options->extended ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
        .pd = p->pd,
        .send_ops_flags = IBV_QP_EX_WITH_SEND_WITH_IMM |
                          IBV_QP_EX_WITH_RDMA_WRITE,
    };

    end->buffer = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    g_assert_true(end->buffer != MAP_FAILED);
    for (size_t i = 0; !is_b && i < size / sizeof(uint64_t); i++) {
        /* No byte is zero, and no word repeats soon. */
        ((uint64_t *)end->buffer)[i] = i * UINT64_C(0x9e3779b97f4a7c15) |
                                       UINT64_C(0x0101010101010101);
    }
    end->mr = ibv_reg_mr(p->pd, end->buffer, size, FULL_ACCESS);
    g_assert_nonnull(end->mr);
    end->channel = ibv_create_comp_channel(p->context);
    g_assert_nonnull(end->channel);
    end->cq = cq_new(p, end, is_b && options->b_cq_size ?
                     options->b_cq_size : 4 * QUEUE_DEPTH, options->timestamps);
    g_assert_nonnull(end->cq);
    init.send_cq = end->cq;
    init.recv_cq = end->cq;
    end->qp = ibv_create_qp_ex(p->context, &init);
    g_assert_nonnull(end->qp);
    end->cap = init.cap;

    end->attr = (struct ibv_qp_attr) {
        .port_num = PORT,
        .qkey = QKEY,
        .qp_access_flags = FULL_ACCESS & ~IBV_ACCESS_LOCAL_WRITE,
        .ah_attr = own_ipv4_address(p->context),
        .path_mtu = IBV_MTU_1024,
        .sq_psn = is_b ? 0x123456 : 0xfffff0,
        .rq_psn = is_b ? 0xfffff0 : 0x123456,
        .max_rd_atomic = 4,
        .max_dest_rd_atomic = 4,
        .min_rnr_timer = 14,
        .timeout = 18,
        .retry_cnt = 6,
        .rnr_retry = 7,
    };
}

static void end_close(End *end)
{
    size_t size = end->mr->length;

    assert_ok(ibv_destroy_qp(end->qp));
    assert_ok(ibv_destroy_cq(end->cq));
    assert_ok(ibv_destroy_comp_channel(end->channel));
    assert_ok(ibv_dereg_mr(end->mr));
    munmap(end->buffer, size);
}

Pair *pair_new(PairOptions options)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    Pair *p = g_new0(Pair, 1);
    struct ibv_device_attr device;

    g_assert_true(devices && devices[0]);
    p->context = ibv_open_device(devices[0]);
    g_assert_nonnull(p->context);
    ibv_free_device_list(devices);
    assert_ok(ibv_query_device(p->context, &device));
    p->max_sges = MIN(device.max_sge, MAX_SGES);
    p->pd = ibv_alloc_pd(p->context);
    g_assert_nonnull(p->pd);
    if (options.srq) {
        struct ibv_srq_init_attr init = { .attr = { QUEUE_DEPTH, 2 } };

        p->srq = ibv_create_srq(p->pd, &init);
        g_assert_nonnull(p->srq);
    }
    end_open(&p->a, p, &options);
    end_open(&p->b, p, &options);
    p->a.attr.dest_qp_num = p->b.qp->qp_num;
    p->b.attr.dest_qp_num = p->a.qp->qp_num;
    if (!options.unconnected) {
        pair_connect(p);
    }
    return p;
}

void pair_free(Pair *p)
{
    end_close(&p->a);
    end_close(&p->b);
    if (p->srq) {
        assert_ok(ibv_destroy_srq(p->srq));
    }
    assert_ok(ibv_dealloc_pd(p->pd));
    assert_ok(ibv_close_device(p->context));
    g_free(p);
}

static int attributes_needed(const End *end, enum ibv_qp_state state)
{
    bool rc = end->qp->qp_type == IBV_QPT_RC;
    bool connected = end->qp->qp_type != IBV_QPT_UD;

    if (state == IBV_QPS_INIT) {
        return IBV_QP_PKEY_INDEX | IBV_QP_PORT |
               (connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
    }
    if (state == IBV_QPS_RTR && connected) {
        return IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
               (rc ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
    }
    if (state == IBV_QPS_RTS && end->qp->state == IBV_QPS_RTR) {
        return IBV_QP_SQ_PSN | (rc ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0);
    }
    return state == IBV_QPS_SQD ? IBV_QP_EN_SQD_ASYNC_NOTIFY : 0;
}

void end_move(End *end, enum ibv_qp_state state)
{
    end->attr.qp_state = state;
    assert_ok(ibv_modify_qp(end->qp, &end->attr,
                            IBV_QP_STATE | attributes_needed(end, state)));
}

void end_start(End *end, enum ibv_qp_state state)
{
    for (enum ibv_qp_state step = IBV_QPS_INIT; step <= state; step++) {
        end_move(end, step);
    }
}

void pair_connect(Pair *p)
{
    end_start(&p->a, IBV_QPS_RTS);
    end_start(&p->b, IBV_QPS_RTS);
}

enum ibv_qp_state end_state(End *end)
{
    struct ibv_qp_init_attr init;
    struct ibv_qp_attr attr;

    assert_ok(ibv_query_qp(end->qp, &attr, IBV_QP_STATE, &init));
    return attr.qp_state;
}

struct ibv_sge end_sge(const End *end, size_t offset, uint32_t length)
{
    return (struct ibv_sge) {
        (uintptr_t)end->buffer + offset, length, end->mr->lkey
    };
}

void request_aim(Request *r, uint64_t address, uint32_t rkey)
{
    if (r->wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
        r->wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        r->wr.wr.atomic.remote_addr = address;
        r->wr.wr.atomic.rkey = rkey;
        r->wr.wr.atomic.compare_add = 1;
    } else {
        r->wr.wr.rdma.remote_addr = address;
        r->wr.wr.rdma.rkey = rkey;
    }
}

Request request_new(const Pair *p, enum ibv_wr_opcode opcode, uint32_t length)
{
    Request r = {
        .wr = { .opcode = opcode, .num_sge = 1,
                .send_flags = IBV_SEND_SIGNALED },
        .sge = end_sge(&p->a, 0, length),
    };

    request_aim(&r, (uintptr_t)p->b.buffer, p->b.mr->rkey);
    return r;
}

void post(End *end, Request r)
{
    struct ibv_send_wr *refused;

    if (!r.wr.sg_list) {
        r.wr.sg_list = &r.sge;
    }
    assert_ok(ibv_post_send(end->qp, &r.wr, &refused));
}

void post_receive(End *end, uint64_t id, uint32_t length)
{
    struct ibv_sge sge = end_sge(end, 0, length);
    struct ibv_recv_wr wr = { .wr_id = id, .sg_list = &sge, .num_sge = 1 };
    struct ibv_recv_wr *refused;

    assert_ok(end->qp->srq ? ibv_post_srq_recv(end->qp->srq, &wr, &refused)
                           : ibv_post_recv(end->qp, &wr, &refused));
}

struct ibv_wc expect_completion(End *end, enum ibv_wc_status status)
{
    int64_t deadline = g_get_monotonic_time() + PATIENCE_MS * INT64_C(1000);
    struct ibv_wc wc;
    int count;

    do {
        count = ibv_poll_cq(end->cq, 1, &wc);
    } while (!count && g_get_monotonic_time() < deadline);
    g_assert_cmpint(count, ==, 1);
    g_assert_cmpstr(ibv_wc_status_str(wc.status), ==,
                    ibv_wc_status_str(status));
    g_assert_cmpuint(wc.qp_num, ==, end->qp->qp_num);
    return wc;
}

void expect_no_completion(End *end)
{
    struct ibv_wc wc;

    g_usleep(GRACE_MS * 1000UL);
    g_assert_cmpint(ibv_poll_cq(end->cq, 1, &wc), ==, 0);
}

static bool becomes_readable(int fd, int timeout_ms)
{
    return poll(&(struct pollfd) { fd, POLLIN, 0 }, 1, timeout_ms) == 1;
}

void expect_cq_event(End *end)
{
    struct ibv_cq *cq;
    void *unused;

    g_assert_true(becomes_readable(end->channel->fd, PATIENCE_MS));
    assert_ok(ibv_get_cq_event(end->channel, &cq, &unused));
    ibv_ack_cq_events(cq, 1);
}

void expect_no_cq_event(End *end)
{
    g_assert_false(becomes_readable(end->channel->fd, GRACE_MS));
}

void expect_event(Pair *p, enum ibv_event_type type, const void *object)
{
    struct ibv_async_event event;

    g_assert_true(becomes_readable(p->context->async_fd, PATIENCE_MS));
    assert_ok(ibv_get_async_event(p->context, &event));
    g_assert_cmpstr(ibv_event_type_str(event.event_type), ==,
                    ibv_event_type_str(type));
    g_assert_true(event.element.qp == object);
    ibv_ack_async_event(&event);
}

void expect_no_event(Pair *p)
{
    g_assert_false(becomes_readable(p->context->async_fd, GRACE_MS));
}

struct ibv_wc deliver(Pair *p, Request r)
{
    post(&p->a, r);
    expect_completion(&p->a, IBV_WC_SUCCESS);
    return expect_completion(&p->b, IBV_WC_SUCCESS);
}

void assert_zero(const uint8_t *bytes, size_t length)
{
    g_assert_cmpuint(bytes[0], ==, 0);
    assert_ok(memcmp(bytes, bytes + 1, length - 1));
}
