/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * verbs-cases: regions too large for the driver, which pins them in pieces.
 */

#include "verbs-cases.h"

#include <sys/mman.h>
#include <unistd.h>

#define HUGE_PAGE       ((size_t)2 << 20)
/* The guest must have reserved these.  They do not divide a piece. */
#define REPEATED        (13 * HUGE_PAGE)
#define PIECE           (GIB - PAGE)
#define SPAN            (16 * PAGE)
#define MISALIGNMENT    100
#define READ_WRITE      (PROT_READ | PROT_WRITE)

static uint8_t *map(void *at, size_t size, int flags, int fd)
{
    void *start = mmap(at, size, READ_WRITE, flags | (at ? MAP_FIXED : 0), fd,
                       0);

    g_assert_true(start != MAP_FAILED);
    return start;
}

/* The same few pages over and over, but for those at each seam. */
static void fill_with_repeats(uint8_t *start, size_t gibs)
{
    int fd = memfd_create("repeated", MFD_HUGETLB);

    assert_ok(ftruncate(fd, REPEATED));
    for (size_t at = 0; at < gibs * GIB; at += REPEATED) {
        map(start + at, MIN(REPEATED, gibs * GIB - at), MAP_SHARED, fd);
    }
    close(fd);
    for (size_t n = 1; n <= gibs; n++) {
        map(start + n * GIB - HUGE_PAGE, HUGE_PAGE, MAP_PRIVATE | MAP_ANONYMOUS,
            -1);
    }
}

struct ibv_mr *large_region_new(Pair *p, size_t gibs, bool repeats)
{
    uint8_t *room = map(NULL, gibs * GIB + 2 * HUGE_PAGE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
    uint8_t *start = room + -(uintptr_t)room % HUGE_PAGE;
    struct ibv_mr *mr;

    madvise(start, gibs * GIB, MADV_HUGEPAGE);
    if (repeats) {
        fill_with_repeats(start, gibs);
    }
    mr = ibv_reg_mr(p->pd, start + MISALIGNMENT, gibs * GIB, FULL_ACCESS);
    g_assert_no_errno(mr ? 0 : -1);
    return mr;
}

static void expect_reaches_offset(Pair *p, struct ibv_mr *mr, size_t offset)
{
    uint8_t *bytes = (uint8_t *)mr->addr + offset;

    expect_reaches(p, (uintptr_t)bytes, mr->rkey, bytes, SPAN);
}

void large_region_check(Pair *p, struct ibv_mr *mr)
{
    expect_reaches_offset(p, mr, 0);
    for (size_t seam = PIECE; seam + SPAN < mr->length; seam += PIECE) {
        expect_reaches_offset(p, mr, seam - PIECE / 2);
        expect_reaches_offset(p, mr, seam - SPAN / 2);
    }
    expect_reaches_offset(p, mr, mr->length - SPAN);
}

static void test_large_region(const void *repeats)
{
    const char *gibs = g_getenv("REGION_GIB");
    g_autoptr(Pair) p = pair_new((PairOptions) { 0 });
    struct ibv_mr *mr = large_region_new(
        p, gibs ? g_ascii_strtoull(gibs, NULL, 10) : 3, repeats);
    uint8_t *seam = (uint8_t *)mr->addr + PIECE - SPAN / 2;
    struct ibv_sge sge = { (uintptr_t)seam, SPAN, mr->lkey };
    struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *refused;
    uint32_t rkey = mr->rkey;

    large_region_check(p, mr);
    assert_ok(ibv_post_recv(p->b.qp, &wr, &refused));
    deliver(p, request_new(p, IBV_WR_SEND, SPAN));
    assert_ok(memcmp(seam, p->a.buffer, SPAN));

    expect_no_access(p, (uintptr_t)mr->addr + mr->length - 7, rkey);
    assert_ok(ibv_dereg_mr(mr));
    expect_no_access(p, (uintptr_t)seam, rkey);
}

void add_piece_cases(void)
{
    g_test_add_data_func("/pieces/repeated", GINT_TO_POINTER(true),
                         test_large_region);
    g_test_add_data_func("/pieces/distinct", NULL, test_large_region);
}
