/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * verbs-cases: wrong requests get the right error, and change no memory.
 */

#include "verbs-cases.h"

typedef enum Flaw {
    FLAW_UNKNOWN_KEY,
    FLAW_DEREGISTERED,
    FLAW_OTHER_PD,
    FLAW_BEFORE_START,
    FLAW_PAST_END,
    FLAW_NO_PERMISSION,
    FLAW_COUNT,
} Flaw;

static const char *const flaw_names[FLAW_COUNT] = {
    "unknown-key", "deregistered", "other-pd", "before-start", "past-end",
    "no-permission",
};

typedef struct Access {
    const char *name;
    enum ibv_wr_opcode opcode;
    unsigned remote_permission;
} Access;

static const Access accesses[] = {
    { "write", IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE },
    { "read", IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ },
    { "atomic", IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC },
};

typedef struct FlawCase {
    const Access *access;
    Flaw flaw;
} FlawCase;

/* Eight bytes of an end's buffer, behind a key that does not allow them. */
typedef struct Region {
    struct ibv_pd *other_pd;
    struct ibv_mr *mr;
    uint64_t address;
    uint32_t key;
} Region;

static Region region_new(Pair *p, End *end, Flaw flaw, unsigned permissions)
{
    uint8_t *start = end->buffer + 64;
    const size_t length = 63;
    Region r = { ibv_alloc_pd(p->context), .address = (uintptr_t)start };

    g_assert_nonnull(r.other_pd);
    r.mr = ibv_reg_mr(flaw == FLAW_OTHER_PD ? r.other_pd : p->pd,
                      start + (flaw == FLAW_BEFORE_START), length,
                      flaw == FLAW_NO_PERMISSION ? permissions : FULL_ACCESS);
    g_assert_nonnull(r.mr);
    r.key = end == &p->a ? r.mr->lkey : r.mr->rkey;
    if (flaw == FLAW_UNKNOWN_KEY) {
        r.key = UNUSED_KEY;
    } else if (flaw == FLAW_PAST_END) {
        r.address += length - 7;
    } else if (flaw == FLAW_DEREGISTERED) {
        assert_ok(ibv_dereg_mr(g_steal_pointer(&r.mr)));
    }
    return r;
}

static void region_free(Region r)
{
    if (r.mr) {
        assert_ok(ibv_dereg_mr(r.mr));
    }
    assert_ok(ibv_dealloc_pd(r.other_pd));
}

/* @r fails with @status and moves no data, and what follows it is flushed. */
static void expect_failure(Pair *p, Request r, enum ibv_wc_status status)
{
    g_autofree uint8_t *before = g_memdup2(p->a.buffer, 4096);
    Request next = request_new(p, IBV_WR_RDMA_WRITE, 8);

    next.wr.wr_id = 2;
    next.wr.send_flags = 0;
    r.wr.wr_id = 1;
    r.wr.send_flags &= ~IBV_SEND_SIGNALED;
    post(&p->a, r);
    g_assert_cmpuint(expect_completion(&p->a, status).wr_id, ==, 1);
    post(&p->a, next);
    g_assert_cmpuint(expect_completion(&p->a, IBV_WC_WR_FLUSH_ERR).wr_id, ==,
                     2);
    g_assert_cmpint(end_state(&p->a), ==, IBV_QPS_ERR);
    g_assert_cmpmem(p->a.buffer, 4096, before, 4096);
}

static void test_remote_flaw(const void *data)
{
    const FlawCase *c = data;
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });
    Region region = region_new(p, &p->b, c->flaw,
                               FULL_ACCESS & ~c->access->remote_permission);
    Request r = request_new(p, c->access->opcode, 8);

    request_aim(&r, region.address, region.key);
    expect_failure(p, r, IBV_WC_REM_ACCESS_ERR);
    expect_event(p, IBV_EVENT_QP_ACCESS_ERR, p->b.qp);
    g_assert_cmpint(end_state(&p->b), ==, IBV_QPS_ERR);
    assert_zero(p->b.buffer, BUFFER_SIZE);
    region_free(region);
}

static void test_local_flaw(const void *data)
{
    const FlawCase *c = data;
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });
    Region region = region_new(p, &p->a, c->flaw, 0);
    Request r = request_new(p, c->access->opcode, 8);

    r.sge.addr = region.address;
    r.sge.lkey = region.key;
    expect_failure(p, r, IBV_WC_LOC_PROT_ERR);
    region_free(region);
}

static void test_qp_forbids_access(const void *data)
{
    const Access *access = data;
    g_autoptr(Pair) p = pair_new((PairOptions) { .unconnected = true });

    p->b.attr.qp_access_flags &= ~access->remote_permission;
    pair_connect(p);
    expect_failure(p, request_new(p, access->opcode, 8),
                   IBV_WC_REM_INV_REQ_ERR);
    expect_event(p, IBV_EVENT_QP_REQ_ERR, p->b.qp);
    assert_zero(p->b.buffer, BUFFER_SIZE);
}

static void test_misaligned_atomic(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });
    Request r = request_new(p, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);

    r.wr.wr.atomic.remote_addr += 4;
    expect_failure(p, r, IBV_WC_REM_INV_REQ_ERR);
    assert_zero(p->b.buffer, BUFFER_SIZE);
}

static void test_receive_too_short(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });

    post_receive(&p->b, 1, 2999);
    expect_failure(p, request_new(p, IBV_WR_SEND, 3000),
                   IBV_WC_REM_INV_REQ_ERR);
    expect_completion(&p->b, IBV_WC_LOC_LEN_ERR);
    assert_zero(p->b.buffer + 2999, 4096);
}

static void test_receive_outside_region(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });
    struct ibv_sge sge = end_sge(&p->b, BUFFER_SIZE - 7, 8);
    struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *refused;

    assert_ok(ibv_post_recv(p->b.qp, &wr, &refused));
    expect_failure(p, request_new(p, IBV_WR_SEND, 8), IBV_WC_REM_OP_ERR);
    expect_completion(&p->b, IBV_WC_LOC_PROT_ERR);
}

static void test_rnr_retries_run_out(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .unconnected = true });

    p->a.attr.rnr_retry = 2;
    pair_connect(p);
    expect_failure(p, request_new(p, IBV_WR_SEND, 8),
                   IBV_WC_RNR_RETRY_EXC_ERR);
    g_assert_cmpint(end_state(&p->b), ==, IBV_QPS_RTS);
}

static void test_retries_run_out(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { .unconnected = true });

    p->a.attr.timeout = 10;
    end_start(&p->a, IBV_QPS_RTS);
    expect_failure(p, request_new(p, IBV_WR_RDMA_WRITE, 8),
                   IBV_WC_RETRY_EXC_ERR);
}

static void test_receives_are_flushed(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });

    post_receive(&p->b, 1, 8);
    post_receive(&p->b, 2, 8);
    end_move(&p->b, IBV_QPS_ERR);
    for (uint64_t id = 1; id <= 3; id++) {
        if (id == 3) {
            post_receive(&p->b, id, 8);
        }
        g_assert_cmpuint(expect_completion(&p->b, IBV_WC_WR_FLUSH_ERR).wr_id,
                         ==, id);
    }
}

/* The library passes these on without their operands, as other opcodes. */
static void test_garbled_opcode(const void *data)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });

    post_receive(&p->b, 1, 8);
    expect_failure(p, request_new(p, GPOINTER_TO_INT(data), 8),
                   IBV_WC_LOC_QP_OP_ERR);
    expect_no_completion(&p->b);
}

static void test_inline_without_key(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });
    Request r = request_new(p, IBV_WR_RDMA_WRITE, 8);

    r.wr.send_flags |= IBV_SEND_INLINE;
    r.sge.lkey = 0;
    expect_failure(p, r, IBV_WC_LOC_PROT_ERR);
    assert_zero(p->b.buffer, BUFFER_SIZE);
}

/* The driver does not pass on the I/O address that a region was given. */
static void test_lost_io_address(void)
{
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });
    const uint64_t iova = 0x10000;
    struct ibv_mr *mr = ibv_reg_mr_iova2(p->pd, p->b.buffer, 4096, iova,
                                         FULL_ACCESS);
    Request r = request_new(p, IBV_WR_RDMA_WRITE, 8);

    g_assert_nonnull(mr);
    request_aim(&r, iova, mr->rkey);
    expect_failure(p, r, IBV_WC_REM_ACCESS_ERR);
    assert_zero(p->b.buffer, BUFFER_SIZE);
    assert_ok(ibv_dereg_mr(mr));
}

static void add_flaw_case(const char *side, FlawCase c, GTestDataFunc test)
{
    g_autofree char *path = g_strdup_printf("/error/%s/%s/%s", side,
                                            c.access->name, flaw_names[c.flaw]);

    g_test_add_data_func_full(path, g_memdup2(&c, sizeof(c)), test, g_free);
}

static void add_access_cases(const Access *access)
{
    g_autofree char *path = g_strconcat("/error/qp-forbids/", access->name,
                                        NULL);

    g_test_add_data_func(path, access, test_qp_forbids_access);
    for (Flaw flaw = 0; flaw < FLAW_COUNT; flaw++) {
        add_flaw_case("remote", (FlawCase) { access, flaw }, test_remote_flaw);
        /* Any region may be read locally. */
        if (flaw != FLAW_NO_PERMISSION || access->opcode != IBV_WR_RDMA_WRITE) {
            add_flaw_case("local", (FlawCase) { access, flaw },
                          test_local_flaw);
        }
    }
}

void add_error_cases(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(accesses); i++) {
        add_access_cases(&accesses[i]);
    }
    g_test_add_func("/error/misaligned-atomic", test_misaligned_atomic);
    g_test_add_func("/error/receive-too-short", test_receive_too_short);
    g_test_add_func("/error/receive-outside", test_receive_outside_region);
    g_test_add_func("/error/rnr-retries", test_rnr_retries_run_out);
    g_test_add_func("/error/retries", test_retries_run_out);
    g_test_add_func("/error/flush", test_receives_are_flushed);

    g_test_add_func("/stock/inline-without-key", test_inline_without_key);
    g_test_add_func("/stock/io-address", test_lost_io_address);
    for (int opcode = IBV_WR_LOCAL_INV; opcode <= IBV_WR_DRIVER1; opcode++) {
        g_autofree char *path = g_strdup_printf("/stock/opcode-%d", opcode);

        g_test_add_data_func(path, GINT_TO_POINTER(opcode),
                             test_garbled_opcode);
    }
}
