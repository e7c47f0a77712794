/*
 * An extended context's regions: I/O addresses, joined pieces, and the keys of
 * a region that is registered again.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "harness/driver.h"

#define PAGE ((uint64_t)RDMA_PAGE_SIZE)
#define START UINT64_C(0x7e0000000000)
#define IOVA UINT64_C(0x100000)

/* A registration with the kernel. */
typedef struct Part {
    uint64_t start;
    uint64_t length;
    uint32_t access;
    TestMr mr;
} Part;

static PvrdmaCommand part_command(TestContext *context, Part *part)
{
    uint64_t offset = part->start & RDMA_PAGE_MASK;
    TestContext plain = *context;
    PvrdmaCommand cmd;

    plain.plain_regions = true;
    cmd = test_mr_command(&plain, &part->mr, offset + part->length,
                          part->access);
    cmd.create_mr.start = part->mr.start = part->start;
    cmd.create_mr.length = part->mr.length = part->length;
    return cmd;
}

static void pin(TestContext *context, Part *parts, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        PvrdmaCommand cmd = part_command(context, &parts[i]);

        g_assert_cmpuint(test_mr_create(context, &parts[i].mr, &cmd,
                                        &(PvrdmaNext) { PVRDMA_NEXT_PIECE }),
                         ==, 0);
        context->mailbox->pieces[i % PVRDMA_MAX_PIECES] = parts[i].mr.key;
    }
}

/* The part after @count pieces becomes the region. */
static uint32_t join(TestContext *context, Part *parts, uint32_t count,
                     uint64_t iova)
{
    PvrdmaCommand cmd = part_command(context, &parts[count]);

    return test_mr_create(context, &parts[count].mr, &cmd, &(PvrdmaNext) {
        .iova = iova, .piece_count = count,
    });
}

static RdmaStatus use(TestQp *qp, uint32_t opcode, uint32_t key, uint64_t addr,
                      uint32_t length)
{
    TEST_POST(qp, opcode, .length = length,
              .remote = &(TestMr) { .key = key, .start = addr });
    return test_outcome(qp);
}

#define HEAD 100
#define THREE_PARTS { \
    { START - HEAD, HEAD, RDMA_ACCESS_ALL }, \
    { START, 2 * PAGE, RDMA_ACCESS_ALL }, \
    { START + 2 * PAGE, 50, RDMA_ACCESS_ALL }, \
}
#define TOTAL (HEAD + 2 * PAGE + 50)

static void test_seams(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.extended = true);
    RdmaDevice *rdma = &p->b->host->dev.rdma;
    uint32_t pages = rdma->pages_in_use, key;
    Part parts[] = THREE_PARTS;
    uint8_t sent[TOTAL], landed[TOTAL], *to = landed;

    pin(p->b->context, parts, 2);
    test_migrate(p->b->host);
    g_assert_cmpuint(join(p->b->context, parts, 2, IOVA - HEAD), ==, 0);
    g_assert_cmpuint(rdma->pages_in_use, ==, pages + 4);
    key = parts[2].mr.key;

    test_pattern(sent, TOTAL, 1);
    test_mr_put(p->a->mr, 0, sent, TOTAL);
    TEST_POST(p->a, RDMA_OP_WRITE, .length = TOTAL,
              .remote = &(TestMr) { .key = key, .start = IOVA - HEAD });
    test_pass(p->a->host, 3);
    test_pair_migrate(p);
    g_assert_cmpuint(test_outcome(p->a), ==, 0);
    for (int i = 0; i < 3; to += parts[i++].length) {
        test_mr_get(&parts[i].mr, 0, to, parts[i].length);
    }
    g_assert_cmpmem(sent, TOTAL, landed, TOTAL);

    /* Its own process uses the I/O address too. */
    TEST_POST(p->b, RDMA_OP_WRITE, .remote_offset = TOTAL, .num_sge = 1,
              .sges = &(PvrdmaSge) { IOVA - HEAD, TOTAL, key });
    g_assert_cmpuint(test_outcome(p->b), ==, 0);
    g_assert_true(test_mr_holds(p->a->mr, TOTAL, TOTAL, 1));
    g_assert_cmpuint(use(p->a, RDMA_OP_READ, key, IOVA - HEAD, TOTAL + 1), ==,
                     RDMA_WC_REM_ACCESS_ERR);
}

static void test_iova(void)
{
    static const struct {
        uint64_t iova;
        uint32_t error;
    } rows[] = {
        { 0 }, { -2 * PAGE }, { -PAGE, EINVAL }, { 1, EINVAL },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        g_autoptr(TestPair) p = TEST_PAIR(.extended = true);
        Part part = { START, 2 * PAGE, RDMA_ACCESS_ALL };

        g_assert_cmpuint(join(p->b->context, &part, 0, rows[i].iova), ==,
                         rows[i].error);
        test_migrate(p->b->host);
        if (!rows[i].error) {
            test_mr_fill(&part.mr, 0, 2 * PAGE, 1);
            g_assert_cmpuint(use(p->a, RDMA_OP_READ, part.mr.key, rows[i].iova,
                                 2 * PAGE), ==, 0);
            g_assert_true(test_mr_holds(p->a->mr, 0, 2 * PAGE, 1));
            g_assert_cmpuint(use(p->a, RDMA_OP_READ, part.mr.key, START, 1), ==,
                             RDMA_WC_REM_ACCESS_ERR);
        }
    }
}

static void test_piece_grants_nothing(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.extended = true);
    TestMr *piece = test_piece_new(p->b->context, 8, RDMA_ACCESS_ALL);
    TestPair other = test_pair_add(p, TEST_OPTIONS());
    PvrdmaSge sge = test_sge(piece, 0, 8);

    g_assert_cmpuint(use(p->a, RDMA_OP_READ, piece->key, piece->start, 8), ==,
                     RDMA_WC_REM_ACCESS_ERR);
    TEST_POST(other.b, RDMA_OP_WRITE, .sges = &sge, .num_sge = 1);
    g_assert_cmpuint(test_outcome(other.b), ==, RDMA_WC_LOC_PROT_ERR);
}

typedef enum Flaw {
    GAP,
    SEAM_IN_PAGE,
    READ_ONLY,
    REPEATED,
    SWAPPED,
    UNKNOWN_KEY,
    FOREIGN,
    A_REGION,
    TAKEN,
    FLAW_COUNT
} Flaw;

static void test_pieces_that_do_not_fit(void)
{
    for (Flaw flaw = 0; flaw < FLAW_COUNT; flaw++) {
        g_autoptr(TestPair) p = TEST_PAIR(.extended = true);
        TestContext *context = p->a->context;
        TestContext *other = test_extended_new(p->a->host, TEST_ALL_FEATURES);
        uint32_t *keys = context->mailbox->pieces, pages;
        Part parts[] = THREE_PARTS, twins[] = THREE_PARTS;

        parts[0].start -= flaw == GAP ? PAGE : 0;
        parts[1].length -= flaw == SEAM_IN_PAGE;
        parts[2].start -= flaw == SEAM_IN_PAGE;
        parts[0].access = flaw == READ_ONLY ? 0 : RDMA_ACCESS_ALL;
        pin(context, parts, 2);
        pin(other, twins, 1);
        g_assert_cmpuint(join(context, &twins[1], 0, START), ==, 0);
        if (flaw == REPEATED || flaw == SWAPPED) {
            keys[0] = keys[1];
        }
        keys[0] = flaw == FOREIGN ? twins[0].mr.key : keys[0];
        keys[1] = flaw == SWAPPED ? parts[0].mr.key :
                  flaw == UNKNOWN_KEY ? keys[1] ^ 1 :
                  flaw == A_REGION ? twins[1].mr.key : keys[1];
        if (flaw == TAKEN) {
            g_assert_cmpuint(join(context, parts, 2, IOVA - HEAD), ==, 0);
        }
        pages = p->a->host->dev.rdma.pages_in_use;
        g_assert_cmpuint(join(context, parts, 2, IOVA - HEAD), ==, EINVAL);
        g_assert_cmpuint(p->a->host->dev.rdma.pages_in_use, ==, pages);
    }
}

static void test_read_only_pieces(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.extended = true);
    Part parts[] = THREE_PARTS;

    parts[0].access = 0;
    pin(p->b->context, parts, 2);
    parts[2].access = RDMA_ACCESS_REMOTE_WRITE;
    g_assert_cmpuint(join(p->b->context, parts, 2, IOVA - HEAD), ==, EINVAL);
    parts[2].access = RDMA_ACCESS_REMOTE_READ;
    g_assert_cmpuint(join(p->b->context, parts, 2, IOVA - HEAD), ==, 0);
    g_assert_cmpuint(use(p->a, RDMA_OP_READ, parts[2].mr.key, IOVA, 8), ==, 0);
}

/* The kernel unpins each part as it destroys it, in whatever order. */
static void test_any_part_goes(void)
{
    for (int order = 0; order < 6; order++) {
        g_autoptr(TestPair) p = TEST_PAIR(.extended = true);
        TestHost *host = p->b->host;
        TestWindow *window = test_window_new(p->b->context, 1);
        const TestPair pairs[] = {
            *p, test_pair_add(p, TEST_OPTIONS()),
            test_pair_add(p, TEST_OPTIONS()),
        };
        uint32_t pages = host->dev.rdma.pages_in_use;
        Part parts[] = THREE_PARTS;

        parts[2].access |= RDMA_ACCESS_BIND;
        pin(p->b->context, parts, 2);
        g_assert_cmpuint(join(p->b->context, parts, 2, START - HEAD), ==, 0);
        test_post_bind(p->b, window, &parts[2].mr, 0, 8, RDMA_ACCESS_REMOTE);
        g_assert_cmpuint(test_outcome(p->b), ==, 0);
        for (int i = 0; i < 3; i++) {
            Part *part = &parts[(order + i * (1 + order / 3)) % 3];

            test_migrate(host);
            g_assert_cmpuint(use(pairs[i].a, RDMA_OP_READ,
                                 i == 1 ? window->rkey : parts[2].mr.key,
                                 parts[2].start, 8), ==,
                             i ? RDMA_WC_REM_ACCESS_ERR : 0);
            g_assert_cmpuint(test_handle_command(host, PVRDMA_CMD_DESTROY_MR,
                                                 part->mr.handle), ==, 0);
            g_assert_cmpuint(host->dev.rdma.pages_in_use, ==, pages);
        }
    }
}

static PvrdmaConfig with_many_keys(void)
{
    PvrdmaConfig config = test_config();

    config.limits.handles[RDMA_KIND_MR] = 1024;
    return config;
}

/* @count pieces and the last part, where max-pages leaves @room for them. */
static uint32_t join_pages(PvrdmaConfig config, uint32_t count, uint32_t room)
{
    g_autoptr(TestNet) net = test_net_new();
    TestHost *host = test_host_new(net, &config, 32 * RDMA_MIB);
    g_autofree Part *parts = g_new(Part, count + 1);
    TestContext *context;

    test_probe(host);
    context = test_extended_new(host, TEST_ALL_FEATURES);
    for (uint32_t i = 0; i <= count; i++) {
        parts[i] = (Part) { START + i * PAGE, PAGE };
    }
    host->dev.rdma.limits.max_pages = host->dev.rdma.pages_in_use + room;
    pin(context, parts, count);
    return join(context, parts, count, 0);
}

static void test_limits(void)
{
    PvrdmaConfig config = with_many_keys();

    g_assert_cmpuint(join_pages(config, PVRDMA_MAX_PIECES, 999), ==, 0);
    g_assert_cmpuint(join_pages(config, PVRDMA_MAX_PIECES + 1, 999), ==,
                     EINVAL);

    config = test_config();
    g_assert_cmpuint(join_pages(config, 30, 999), ==, 0);
    g_assert_cmpuint(join_pages(config, 31, 999), ==, ENOMEM);

    config.limits.max_mr_size = 5 * PAGE;
    g_assert_cmpuint(join_pages(config, 4, 999), ==, 0);
    g_assert_cmpuint(join_pages(config, 5, 999), ==, EINVAL);

    /* Each page counts once. */
    g_assert_cmpuint(join_pages(config, 2, 3), ==, 0);
    g_assert_cmpuint(join_pages(config, 3, 3), ==, ENOMEM);

    config.limits.max_mr_size = UINT64_MAX;
    g_assert_true(pvrdma_config_check(&config, NULL));
    g_assert_cmpuint(config.limits.max_mr_size, ==, UINT64_C(512) * RDMA_GIB);
}

/* Every page of that GiB is the one at @page. */
static uint64_t repeating_directory(TestHost *host, uint64_t page)
{
    uint64_t directory = test_pages(host, 2);
    uint64_t *entries = test_ram(host, directory);

    for (int i = 0; i < PVRDMA_TABLE_ENTRIES; i++) {
        entries[i] = directory + PAGE;
        entries[PVRDMA_TABLE_ENTRIES + i] = page;
    }
    return directory;
}

static void test_64_gib(void)
{
    PvrdmaConfig config = with_many_keys();
    g_autoptr(TestPair) p = TEST_PAIR(.extended = true, .config = &config);
    TestContext *context = p->b->context;
    uint64_t first = test_pages(context->host, 64);
    uint8_t *ram = test_ram(context->host, first);
    TestMr mr;

    for (uint64_t i = 0; i < 64; i++) {
        PvrdmaCommand cmd = {
            .code = PVRDMA_CMD_CREATE_MR,
            .create_mr = {
                .start = START + i * RDMA_GIB, .length = RDMA_GIB,
                .directory = repeating_directory(context->host,
                                                 first + i * PAGE),
                .pd = context->pd, .access = RDMA_ACCESS_ALL,
                .pages = PVRDMA_MAX_PAGES,
            },
        };

        memset(ram + i * PAGE, (int)i, PAGE);
        g_assert_cmpuint(test_mr_create(context, &mr, &cmd, &(PvrdmaNext) {
            .flags = i < 63 ? PVRDMA_NEXT_PIECE : 0, .piece_count = i,
        }), ==, 0);
        context->mailbox->pieces[i] = mr.key;
    }
    test_migrate(context->host);
    for (uint64_t i = 1; i < 64; i++) {
        g_assert_cmpuint(use(p->a, RDMA_OP_READ, mr.key, i * RDMA_GIB - 1, 2),
                         ==, 0);
        g_assert_cmphex(test_mr_word(p->a->mr, 0), ==, i << 8 | (i - 1));
    }
    g_assert_cmpuint(use(p->a, RDMA_OP_WRITE, mr.key,
                         UINT64_C(64) * RDMA_GIB - 1, 1), ==, 0);
    g_assert_cmpuint(ram[64 * PAGE - 1], ==, 62);
    g_assert_cmpuint(use(p->a, RDMA_OP_WRITE, mr.key, UINT64_C(64) * RDMA_GIB,
                         1), ==, RDMA_WC_REM_ACCESS_ERR);
}

static uint32_t inherit(TestContext *context, PvrdmaName heir, PvrdmaName old)
{
    return TEST_CALL(context, INHERIT_KEYS, .inherit = { heir, old });
}

static void test_inherit_keys(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.extended = true);
    TestContext *context = p->b->context;
    TestMr *old = p->b->mr;
    TestMr *heir = test_mr_new(context, 100, RDMA_ACCESS_REMOTE_READ);

    test_mr_fill(heir, 0, 100, 1);
    g_assert_cmpuint(inherit(context, test_name(heir), test_name(old)), ==, 0);
    g_assert_cmphex(context->mailbox->call.inherit.rkey, ==, old->key);
    test_migrate(context->host);
    test_handle_command(context->host, PVRDMA_CMD_DESTROY_MR, old->handle);
    g_assert_cmpuint(TEST_CALL(context, CHECK_UNBOUND, .name = test_name(heir)),
                     ==, EINVAL);
    g_assert_cmpuint(use(p->a, RDMA_OP_READ, old->key, heir->start, 100), ==,
                     0);
    g_assert_true(test_mr_holds(p->a->mr, 0, 100, 1));
    /* The rights do not come with the key. */
    g_assert_cmpuint(use(p->a, RDMA_OP_WRITE, old->key, heir->start, 1), ==,
                     RDMA_WC_REM_ACCESS_ERR);
}

static void test_bad_heirs(void)
{
    g_autoptr(TestPair) p = TEST_PAIR(.extended = true);
    TestContext *context = p->a->context;
    TestWindow *window = test_window_new(context, 1);
    TestMr *busy = test_mr_new(context, 8, RDMA_ACCESS_BIND);
    PvrdmaName good = test_name(p->a->mr);
    const PvrdmaName bad[] = {
        test_name(busy), good, window->name,
        test_name(test_piece_new(context, 8, 0)),
    };

    test_post_bind(p->a, window, busy, 0, 8, 0);
    g_assert_cmpuint(test_outcome(p->a), ==, 0);
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++) {
        g_assert_cmpuint(inherit(context, good, bad[i]), ==,
                         i ? EINVAL : EBUSY);
        g_assert_cmpuint(inherit(context, bad[i], good), ==,
                         i ? EINVAL : EBUSY);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/pieces/seams", test_seams);
    g_test_add_func("/pieces/iova", test_iova);
    g_test_add_func("/pieces/grant-nothing", test_piece_grants_nothing);
    g_test_add_func("/pieces/do-not-fit", test_pieces_that_do_not_fit);
    g_test_add_func("/pieces/read-only", test_read_only_pieces);
    g_test_add_func("/pieces/any-part-goes", test_any_part_goes);
    g_test_add_func("/pieces/limits", test_limits);
    g_test_add_func("/pieces/64-gib", test_64_gib);
    g_test_add_func("/pieces/inherit-keys", test_inherit_keys);
    g_test_add_func("/pieces/bad-heirs", test_bad_heirs);
    return g_test_run();
}
