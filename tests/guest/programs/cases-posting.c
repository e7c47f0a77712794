/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * verbs-cases: inline data, ibv_wr_*(), and the extended CQ.
 */

#include "verbs-cases.h"

#define OUR_INLINE 944
#define BURST 16

/* No receive is posted yet, so each is sent long after its post. */
static void send_inline_burst(Pair *p, uint32_t size)
{
    g_autofree uint8_t *unregistered = g_malloc(size);
    struct ibv_sge parts[] = { { (uintptr_t)unregistered, 3 },
                               { (uintptr_t)unregistered + 3, size - 3 } };
    Request r = request_new(p, IBV_WR_SEND, 0);

    r.wr.send_flags |= IBV_SEND_INLINE;
    r.wr.sg_list = parts;
    r.wr.num_sge = G_N_ELEMENTS(parts);
    for (int i = 0; i < BURST; i++) {
        memcpy(unregistered, p->a.buffer + i, size);
        post(&p->a, r);
        memset(unregistered, 0, size);
    }
    for (int i = 0; i < BURST; i++) {
        struct ibv_wc wc;

        post_receive(&p->b, i, PAGE);
        wc = expect_completion(&p->b, IBV_WC_SUCCESS);
        g_assert_cmpmem(p->b.buffer, wc.byte_len, p->a.buffer + i, size);
        expect_completion(&p->a, IBV_WC_SUCCESS);
    }
}

static void test_inline_from_any_memory(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .max_inline = 512 });

    g_assert_cmpuint(p->a.cap.max_inline_data, >=, 512);
    send_inline_burst(p, 4);
    send_inline_burst(p, p->a.cap.max_inline_data);
}

static void test_inline_limit(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .max_inline = OUR_INLINE });
    Request r = request_new(p, IBV_WR_RDMA_WRITE, OUR_INLINE + 1);
    struct ibv_qp_init_attr init = {
        .qp_type = IBV_QPT_RC, .send_cq = p->a.cq, .recv_cq = p->a.cq,
        .cap = { 1, 1, 1, 1, OUR_INLINE + 1 },
    };
    struct ibv_send_wr *refused;

    assert_refused(ibv_create_qp(p->pd, &init), EINVAL);
    r.wr.send_flags |= IBV_SEND_INLINE;
    r.wr.sg_list = &r.sge;
    g_assert_cmpint(ibv_post_send(p->a.qp, &r.wr, &refused), ==, EINVAL);
    g_assert_true(refused == &r.wr);
    send_inline_burst(p, OUR_INLINE);
}

static struct ibv_qp_ex *start_batch(End *end)
{
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(end->qp);

    g_assert_nonnull(qp);
    ibv_wr_start(qp);
    qp->wr_flags = IBV_SEND_SIGNALED;
    return qp;
}

/* It copies byte @n of a's buffer to that of b's. */
static void add_write(Pair *p, struct ibv_qp_ex *qp, uint64_t n)
{
    qp->wr_id = n;
    ibv_wr_rdma_write(qp, p->b.mr->rkey, (uintptr_t)p->b.buffer + n);
    ibv_wr_set_sge(qp, p->a.mr->lkey, (uintptr_t)p->a.buffer + n, 1);
}

/* Nothing of earlier batches has gone out, and the QP still works. */
static void expect_only_next_batch(Pair *p)
{
    struct ibv_qp_ex *qp = start_batch(&p->a);

    add_write(p, qp, PAGE);
    assert_ok(ibv_wr_complete(qp));
    g_assert_cmpuint(expect_completion(&p->a, IBV_WC_SUCCESS).wr_id, ==, PAGE);
    expect_no_completion(&p->a);
    assert_zero(p->b.buffer, PAGE);
    g_assert_cmpuint(p->b.buffer[PAGE], ==, p->a.buffer[PAGE]);
}

static void test_abort(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .extended = true });

    for (int i = 0; i < QUEUE_DEPTH; i++) {
        struct ibv_qp_ex *qp = start_batch(&p->a);

        add_write(p, qp, 1);
        add_write(p, qp, 2);
        ibv_wr_abort(qp);
    }
    expect_only_next_batch(p);
}

static void test_batch_with_too_much_inline(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .extended = true });
    struct ibv_qp_ex *qp = start_batch(&p->a);

    add_write(p, qp, 1);
    ibv_wr_rdma_write(qp, p->b.mr->rkey, (uintptr_t)p->b.buffer);
    ibv_wr_set_inline_data(qp, p->a.buffer, p->a.cap.max_inline_data + 1);
    add_write(p, qp, 2);
    g_assert_cmpint(ibv_wr_complete(qp), !=, 0);
    expect_only_next_batch(p);
}

static void test_batch_fills_the_queue(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .extended = true });
    uint32_t depth = p->a.cap.max_send_wr;
    struct ibv_qp_ex *qp = start_batch(&p->a);

    for (uint32_t n = 0; n <= depth; n++) {
        add_write(p, qp, n);
    }
    g_assert_cmpint(ibv_wr_complete(qp), ==, ENOMEM);
    expect_only_next_batch(p);

    start_batch(&p->a);
    for (uint32_t n = 0; n < depth; n++) {
        add_write(p, qp, n);
    }
    assert_ok(ibv_wr_complete(qp));
    for (uint32_t n = 0; n < depth; n++) {
        g_assert_cmpuint(expect_completion(&p->a, IBV_WC_SUCCESS).wr_id, ==, n);
    }
    g_assert_cmpmem(p->b.buffer, depth, p->a.buffer, depth);
}

static void test_batch_with_a_read_on_uc(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .extended = true,
                                                 .uc = true });
    struct ibv_qp_ex *qp = start_batch(&p->a);

    add_write(p, qp, 1);
    ibv_wr_rdma_read(qp, p->b.mr->rkey, (uintptr_t)p->b.buffer);
    ibv_wr_set_sge(qp, p->a.mr->lkey, (uintptr_t)p->a.buffer, 8);
    g_assert_cmpint(ibv_wr_complete(qp), ==, EINVAL);
    expect_only_next_batch(p);
}

static void test_inline_list(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .extended = true,
                                                 .max_inline = 16 });
    char first[] = "in", second[] = "line";
    const struct ibv_data_buf list[] = { { first, 2 }, { second, 4 } };
    struct ibv_qp_ex *qp = start_batch(&p->a);
    struct ibv_wc wc;

    ibv_wr_send_imm(qp, htobe32(77));
    ibv_wr_set_inline_data_list(qp, G_N_ELEMENTS(list), list);
    assert_ok(ibv_wr_complete(qp));
    memset(second, 0, sizeof(second));
    post_receive(&p->b, 1, PAGE);
    wc = expect_completion(&p->b, IBV_WC_SUCCESS);
    g_assert_cmpuint(be32toh(wc.imm_data), ==, 77);
    g_assert_cmpmem(p->b.buffer, wc.byte_len, "inline", 6);
}

static uint64_t device_clock(Pair *p)
{
    struct ibv_values_ex values = { IBV_VALUES_MASK_RAW_CLOCK };

    assert_ok(ibv_query_rt_values_ex(p->context, &values));
    return values.raw_clock.tv_sec * UINT64_C(1000000000) +
           values.raw_clock.tv_nsec;
}

static void test_timestamps(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .timestamps = true });
    struct ibv_cq_ex *cq = (struct ibv_cq_ex *)p->b.cq;
    const uint64_t pause_ms = 20;
    struct ibv_device_attr_ex device;
    uint64_t clock[3], pause;

    assert_ok(ibv_query_device_ex(p->context, NULL, &device));
    g_assert_cmphex(device.completion_timestamp_mask, ==, UINT64_MAX);
    pause = pause_ms * device.hca_core_clock;
    g_assert_cmpuint(pause, >, 0);
    for (int i = 0; i < 2; i++) {
        g_usleep(pause_ms * 1000);
        clock[i] = device_clock(p);
        post_receive(&p->b, i, 8);
        post(&p->a, request_new(p, IBV_WR_SEND, 8));
        expect_completion(&p->a, IBV_WC_SUCCESS);
    }
    clock[2] = device_clock(p);
    g_assert_cmpuint(clock[1] - clock[0], >=, pause * 9 / 10);

    assert_ok(ibv_start_poll(cq, &(struct ibv_poll_cq_attr) { }));
    for (int i = 0; i < 2; i++) {
        g_assert_cmpuint(cq->wr_id, ==, i);
        g_assert_cmpuint(ibv_wc_read_byte_len(cq), ==, 8);
        g_assert_cmpuint(ibv_wc_read_completion_ts(cq), >=, clock[i]);
        g_assert_cmpuint(ibv_wc_read_completion_ts(cq), <=, clock[i + 1]);
        g_assert_cmpint(ibv_next_poll(cq), ==, i ? ENOENT : 0);
    }
    ibv_end_poll(cq);
}

void add_posting_cases(void)
{
    g_test_add_func("/like-rxe/posting/inline", test_inline_from_any_memory);
    g_test_add_func("/like-rxe/posting/abort", test_abort);
    g_test_add_func("/like-rxe/posting/too-much-inline",
                    test_batch_with_too_much_inline);
    /* rxe sends none of the list. */
    g_test_add_func("/ours/posting/inline-list", test_inline_list);
    g_test_add_func("/ours/posting/inline-limit", test_inline_limit);
    g_test_add_func("/ours/posting/full-queue", test_batch_fills_the_queue);
    g_test_add_func("/ours/posting/read-on-uc", test_batch_with_a_read_on_uc);
    g_test_add_func("/ours/posting/timestamps", test_timestamps);
}
