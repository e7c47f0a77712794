/*
 * Extended contexts: opening one, whom calls may name, the errno of a refused
 * command, and saved states from before the extensions.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "harness/driver.h"

#define EVERY_FEATURE (2 * PVRDMA_FEATURE_QUIET_RECEIVES - 1)

static TestHost *start(TestNet *net, const PvrdmaConfig *config)
{
    TestHost *host = test_host_new(net, config, 8 * RDMA_MIB);

    test_probe(host);
    return host;
}

static uint32_t try_open(TestContext *context)
{
    return TEST_CALL(context, OPEN, .open = { PVRDMA_EXTENSION_VERSION,
                                              TEST_ALL_FEATURES });
}

static void test_open(void)
{
    g_autoptr(TestNet) net = test_net_new();
    TestHost *host = start(net, NULL);
    TestContext *context = test_mailbox_new(host);

    g_assert_cmphex(host->dsr->caps.fw_ver, ==, UINT64_C(0x151450001));
    g_assert_cmpuint(TEST_CALL(context, READ_CLOCK), ==, EOPNOTSUPP);
    g_assert_cmpuint(TEST_CALL(context, OPEN, .open = { 2, UINT32_MAX }), ==,
                     EOPNOTSUPP);
    g_assert_cmpuint(TEST_CALL(context, OPEN, .open = { 1, PVRDMA_FEATURE_UC }),
                     ==, EOPNOTSUPP);
    test_migrate(host);
    g_assert_cmpuint(try_open(context), ==, 0);
    g_assert_cmphex(context->mailbox->call.open.features & EVERY_FEATURE, ==,
                    EVERY_FEATURE);
    /* That is what max-pages allows. */
    g_assert_cmpuint(context->mailbox->call.open.max_mr_size, ==,
                     UINT64_C(128) * RDMA_GIB);
    g_assert_cmpuint(host->dsr->caps.max_mr_size, ==,
                     RDMA_GIB - RDMA_PAGE_SIZE);
    test_migrate(host);
    g_assert_cmpuint(try_open(context), ==, EBUSY);
}

static void test_open_too_late(void)
{
    g_autoptr(TestNet) net = test_net_new();
    TestContext *context = test_mailbox_new(start(net, NULL));
    TestCq *cq = test_cq_new(context, 4);

    g_assert_cmpuint(try_open(context), ==, EBUSY);
    test_handle_command(context->host, PVRDMA_CMD_DESTROY_CQ, cq->handle);
    g_assert_cmpuint(try_open(context), ==, 0);
}

static uint32_t refusal_of(TestContext *context, const PvrdmaCommand *cmd)
{
    context->mailbox->header.refusal = 0;
    g_assert_cmpuint(test_command(context->host, cmd, NULL), !=, 0);
    return context->mailbox->header.refusal;
}

static void check_only_base(TestContext *context)
{
    TestSrq *srq = test_srq_new(context, 4, 1);
    PvrdmaCommand cmd;
    TestQp qp;
    TestMr mr;

    g_assert_cmphex(context->features & EVERY_FEATURE &
                    ~PVRDMA_FEATURE_QUIET_RECEIVES, ==, PVRDMA_FEATURE_BASE);
    for (uint32_t type = 1; type <= 2; type++) {
        g_assert_cmpuint(TEST_CALL(context, CREATE_WINDOW,
                                   .window = { { context->pd }, type }), ==,
                         EOPNOTSUPP);
    }
    g_assert_cmpuint(test_srq_resize(srq, 8, NULL), ==, EOPNOTSUPP);
    cmd = test_qp_command(context, &qp, TEST_OPTIONS(.type = RDMA_QP_UC));
    g_assert_cmpuint(refusal_of(context, &cmd), ==, EOPNOTSUPP);
    cmd = test_mr_command(context, &mr, 8, 0);
    g_assert_cmpuint(test_mr_create(context, &mr, &cmd, &(PvrdmaNext) {
        .access = RDMA_ACCESS_FLUSH_GLOBAL, .iova = mr.start,
    }), ==, EOPNOTSUPP);

    for (uint32_t opcode = PVRDMA_WR_USER_LOCAL_INV; opcode <= 16; opcode++) {
        TestQp *own = test_qp_new(context, TEST_OPTIONS(.mr_size = 8));

        test_qp_connect(own, own, TEST_OPTIONS());
        TEST_POST(own, opcode);
        g_assert_cmpuint(test_completions(own->send_cq), ==,
                         opcode != PVRDMA_WR_USER_SEND_INV);
        if (opcode != PVRDMA_WR_USER_SEND_INV) {
            test_expect(own->send_cq, 0, RDMA_WC_LOC_QP_OP_ERR);
        }
    }
}

static void test_features_not_asked_for(void)
{
    g_autoptr(TestNet) net = test_net_new();
    TestHost *host = start(net, NULL);
    TestContext *context = test_extended_new(host, PVRDMA_FEATURE_BASE);

    test_migrate(host);
    check_only_base(context);
}

static PvrdmaConfig lesser_config(void)
{
    PvrdmaConfig config = test_config();
    RdmaLimits *l = &config.limits;

    l->uc = l->windows_1 = l->windows_2 = false;
    l->atomic_write = l->flush = l->srq_resize = false;
    return config;
}

static void test_features_not_offered(void)
{
    g_autoptr(TestNet) net = test_net_new();
    PvrdmaConfig config = lesser_config();

    check_only_base(test_extended_new(start(net, &config), TEST_ALL_FEATURES));
}

static void test_unknown_call(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.extended = true);
    static const uint32_t codes[] = { 0, 64, UINT32_MAX };

    for (size_t i = 0; i < G_N_ELEMENTS(codes); i++) {
        g_assert_cmpuint(test_call(p->a->context, &(PvrdmaCall) { codes[i] }),
                         ==, EOPNOTSUPP);
    }
    g_assert_cmpuint(test_counter(p->a->host, RDMA_BAD_COMMANDS), ==, 3);
}

static void test_clock(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.extended = true);

    test_set_time(p->net, INT64_C(1) << 40);
    g_assert_cmpuint(TEST_CALL(p->a->context, READ_CLOCK), ==, 0);
    g_assert_cmpuint(p->a->context->mailbox->call.time, ==, INT64_C(1) << 40);
}

static void test_foreign_mailbox(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.extended = true);
    TestHost *host = p->a->host;
    TestContext *owner = p->a->context;
    TestContext *kernel = test_context_new(host, true);
    TestCq *kernel_cq = test_cq_new(kernel, 1);
    TestContext *other = test_extended_new(host, TEST_ALL_FEATURES);
    uint64_t writes = host->ram_writes;

    owner->mailbox->call.code = PVRDMA_CALL_READ_CLOCK;
    test_doorbell(other, PVRDMA_DOORBELL_CALL,
                  PVRDMA_CALL | owner->mailbox_cq->handle);
    test_doorbell(other, PVRDMA_DOORBELL_CALL, PVRDMA_CALL | kernel_cq->handle);
    test_doorbell(kernel, PVRDMA_DOORBELL_CALL,
                  PVRDMA_CALL | kernel_cq->handle);
    test_doorbell(owner, PVRDMA_DOORBELL_CALL, owner->mailbox_cq->handle);
    g_assert_cmpuint(test_counter(host, RDMA_BAD_DOORBELLS), ==, 4);
    g_assert_cmpuint(host->ram_writes, ==, writes);
}

static void test_foreign_objects(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.extended = true, .with_srq = true);
    TestContext *owner = p->a->context;
    TestContext *thief = test_extended_new(owner->host, TEST_ALL_FEATURES);
    PvrdmaName mr = test_name(p->a->mr);
    PvrdmaName window = test_window_new(owner, 1)->name;
    PvrdmaName piece = test_name(test_piece_new(owner, 1, RDMA_ACCESS_ALL));
    PvrdmaName own_piece = test_name(test_piece_new(thief, 1, RDMA_ACCESS_ALL));
    PvrdmaName own_mr = test_name(test_mr_new(thief, 8, 0));
    PvrdmaCall calls[] = {
        { PVRDMA_CALL_CREATE_WINDOW, .window = { { owner->pd }, 1 } },
        { PVRDMA_CALL_DESTROY_WINDOW, .name = window },
        { PVRDMA_CALL_DESTROY_WINDOW, .name = { thief->pd, window.lkey } },
        { PVRDMA_CALL_CHECK_UNBOUND, .name = mr },
        { PVRDMA_CALL_INHERIT_KEYS, .inherit = { own_mr, mr } },
        { PVRDMA_CALL_INHERIT_KEYS, .inherit = { mr, own_mr } },
        { PVRDMA_CALL_RESIZE_CQ,
          .resize = { own_piece, p->a->send_cq->handle, 4 } },
        { PVRDMA_CALL_RESIZE_CQ,
          .resize = { piece, thief->mailbox_cq->handle, 4 } },
        { PVRDMA_CALL_RESIZE_SRQ,
          .resize = { own_piece, p->a->srq->handle, 4 } },
    };
    g_autoptr(GBytes) before = test_save(owner->host);
    g_autoptr(GBytes) after = NULL;

    for (size_t i = 0; i < G_N_ELEMENTS(calls); i++) {
        g_assert_cmpuint(test_call(thief, &calls[i]), ==, EINVAL);
    }
    after = test_save(owner->host);
    g_assert_true(g_bytes_equal(before, after));
}

/* The kernel has unpinned its page, and another context has its handle. */
static void test_mailbox_destroyed(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.extended = true);
    TestContext *context = p->a->context;
    TestHost *host = context->host;
    TestContext *other = test_context_new(host, false);
    uint32_t handle = context->mailbox_cq->handle;
    TestMr mr;
    PvrdmaCommand cmd = test_mr_command(context, &mr, 8, 0);
    uint64_t writes;

    for (uint32_t last = handle;;) {
        test_handle_command(host, PVRDMA_CMD_DESTROY_CQ, last);
        last = test_cq_new(other, 1)->handle;
        writes = host->ram_writes;
        g_assert_cmpuint(test_command(host, &cmd, NULL), ==, EINVAL);
        g_assert_cmpuint(host->ram_writes, ==, writes);
        if (last == handle) {
            break;
        }
    }
    test_migrate(host);
}

static void test_refusals(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.extended = true);
    TestContext *context = p->a->context;
    PvrdmaCommand cmd = { .code = PVRDMA_CMD_CREATE_PD,
                          .handle = context->handle };
    TestSrq srq;
    TestQp qp;
    TestCq cq;
    TestMr mr;

    test_migrate(context->host);
    for (int i = 2; i < 32; i++) {
        test_command_ok(context->host, &cmd);
    }
    g_assert_cmpuint(context->mailbox->header.refusal, ==, 0);
    g_assert_cmpuint(refusal_of(context, &cmd), ==, ENOMEM);
    cmd = test_cq_command(context, &cq, 3);
    g_assert_cmpuint(refusal_of(context, &cmd), ==, EINVAL);
    cmd = test_srq_command(context, &srq, 4, 33);
    g_assert_cmpuint(refusal_of(context, &cmd), ==, EINVAL);
    cmd = test_qp_command(context, &qp, TEST_OPTIONS(.max_sge = 33));
    g_assert_cmpuint(refusal_of(context, &cmd), ==, EINVAL);
    cmd = test_mr_command(context, &mr, 8, 0);
    cmd.create_mr.directory = TEST_NOT_RAM;
    g_assert_cmpuint(refusal_of(context, &cmd), ==, EFAULT);
}

static void test_refused_change_of_qp(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.extended = true);
    g_autoptr(TestPair) stock = TEST_PAIR();

    g_assert_cmpuint(test_qp_move(p->a, RDMA_QPS_INIT), ==, EINVAL);
    g_assert_cmpuint(test_qp_header(p->a)->refusal, ==, EINVAL);
    g_assert_cmpuint(p->a->context->mailbox->header.refusal, ==, 0);

    g_assert_cmpuint(test_qp_move(stock->a, RDMA_QPS_INIT), ==, EINVAL);
    g_assert_cmpuint(test_qp_header(stock->a)->refusal, ==, 0);
}

static bool load(TestHost *host, const void *data, size_t size)
{
    test_host_replace_device(host);
    return pvrdma_state_load(&host->dev, data, size, NULL);
}

/* What a device without the extensions would have saved, in @version. */
static GString *older_state(TestHost *host, uint32_t version)
{
    g_autoptr(GBytes) state = test_save(host);
    RdmaStream in = { .loading = true, .in = g_bytes_get_data(state, NULL),
                      .left = g_bytes_get_size(state) };
    RdmaStream out = { .out = g_string_new(NULL) };

    rdma_stream_begin(&in);
    if (version == 1) {
        RDMA_STREAM(&out, version);
    } else {
        rdma_stream_begin(&out);
    }
    for (RdmaSection *s = in.sections; s < in.sections + in.section_count;
         s++) {
        if (version == 1) {
            g_string_append_len(out.out, (const char *)s->data, s->size);
            if (g_str_equal(s->name, "objects")) {
                g_string_append_c(out.out, 0);
            } else if (g_str_equal(s->name, "groups")) {
                return g_string_append_len(out.out, "\0\0\0\0", 4);
            }
        } else if (!g_str_equal(s->name, "extensions")) {
            rdma_stream_enter(&out, s->name, true);
            rdma_stream_bytes(&out, (void *)s->data, s->size);
            rdma_stream_leave(&out);
        }
    }
    rdma_stream_end(&out);
    return out.out;
}

/* Its driver has read the old version, and its limits are the old ones. */
static void test_older_state(const void *version)
{
    g_autoptr(TestPair) p = TEST_PAIR();
    TestHost *host = p->a->host;
    g_autoptr(GString) state = older_state(host, GPOINTER_TO_UINT(version));
    TestContext *context;

    g_assert_true(load(host, state->str, state->len));
    context = test_mailbox_new(host);
    for (int i = 0; i < 2; i++) {
        g_assert_cmpuint(try_open(context), ==, EOPNOTSUPP);
        TEST_POST(p->a, RDMA_OP_WRITE, .length = 8);
        g_assert_cmpuint(test_outcome(p->a), ==, RDMA_WC_SUCCESS);
        test_migrate(host);
    }
    test_probe(host);
    g_assert_cmpuint(try_open(test_mailbox_new(host)), ==, 0);
}

static void test_state_that_does_not_fit(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.extended = true);
    TestHost *host = p->a->host;
    g_autoptr(GString) stripped = older_state(host, 2);
    g_autoptr(GBytes) state = test_save(host);
    size_t size;
    const void *data = g_bytes_get_data(state, &size);

    g_assert_false(load(host, stripped->str, stripped->len));
    host->config = lesser_config();
    g_assert_false(load(host, data, size));
    host->config = test_config();
    host->config.limits.max_mr_size = 2 * (uint64_t)RDMA_GIB;
    g_assert_false(load(host, data, size));
    host->config = test_config();
    g_assert_true(load(host, data, size));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/calls/open", test_open);
    g_test_add_func("/calls/open-too-late", test_open_too_late);
    g_test_add_func("/calls/features/not-asked-for",
                    test_features_not_asked_for);
    g_test_add_func("/calls/features/not-offered", test_features_not_offered);
    g_test_add_func("/calls/unknown", test_unknown_call);
    g_test_add_func("/calls/clock", test_clock);
    g_test_add_func("/calls/foreign-mailbox", test_foreign_mailbox);
    g_test_add_func("/calls/foreign-objects", test_foreign_objects);
    g_test_add_func("/calls/mailbox-destroyed", test_mailbox_destroyed);
    g_test_add_func("/calls/refusals", test_refusals);
    g_test_add_func("/calls/refused-change-of-qp", test_refused_change_of_qp);
    g_test_add_data_func("/calls/state/version-1", GUINT_TO_POINTER(1),
                         test_older_state);
    g_test_add_data_func("/calls/state/without-section", GUINT_TO_POINTER(2),
                         test_older_state);
    g_test_add_func("/calls/state/does-not-fit", test_state_that_does_not_fit);
    return g_test_run();
}
