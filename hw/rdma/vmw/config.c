/*
 * The limits that users choose, and the range of each that a guest can work with.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/pvrdma.h"

/* The guest library keeps the number of QPs in 16 bits. */
#define MAX_QPS 65535
#define MAX_HANDLES (1U << 20)
/* The guest kernel's own QP 1 needs this much. */
#define GSI_WR 512
#define GSI_SGE 2
#define GSI_CQE 1024

typedef struct Range {
    const char *property;
    uint32_t *value;
    uint32_t min;
    uint32_t max;
    bool power_of_two;
} Range;

void pvrdma_config_default(PvrdmaConfig *config)
{
    *config = (PvrdmaConfig) { .max_ah = MAX_HANDLES };
    rdma_limits_default(&config->limits);
}

static bool check_range(const Range *range, GError **error)
{
    if (*range->value < range->min || *range->value > range->max) {
        g_set_error(error, RDMA_ERROR, ERANGE,
                    "%s is %u; it must be from %u to %u", range->property,
                    *range->value, range->min, range->max);
        return false;
    }
    if (range->power_of_two) {
        *range->value = 1U << (g_bit_storage(*range->value) - 1);
    }
    return true;
}

bool pvrdma_config_check(PvrdmaConfig *config, GError **error)
{
    RdmaLimits *l = &config->limits;
    uint32_t *handles = l->handles;
    const Range ranges[] = {
        { "dev-caps-max-qp", &handles[RDMA_KIND_QP], 2, MAX_QPS },
        { "dev-caps-max-cq", &handles[RDMA_KIND_CQ], 2, MAX_HANDLES },
        { "dev-caps-max-mr", &handles[RDMA_KIND_MR], 2, MAX_HANDLES },
        { "dev-caps-max-pd", &handles[RDMA_KIND_PD], 2, MAX_HANDLES },
        { "dev-caps-max-srq", &handles[RDMA_KIND_SRQ], 0, MAX_HANDLES },
        { "dev-caps-max-uar", &handles[RDMA_KIND_CONTEXT], 2, 16384, true },
        { "dev-caps-max-ah", &config->max_ah, 1, INT32_MAX },
        { "dev-caps-max-qp-wr", &l->max_wr, GSI_WR, 65536, true },
        { "dev-caps-max-sge", &l->max_sge, GSI_SGE, RDMA_MAX_SGE, true },
        { "dev-caps-max-cqe", &l->max_cqe, GSI_CQE, 1 << 23, true },
        { "dev-caps-qp-rd-atom", &l->max_dest_rd_atomic, 1,
          RDMA_MAX_RD_ATOMIC },
        { "dev-caps-max-qp-init-rd-atom", &l->max_rd_atomic, 1,
          RDMA_MAX_RD_ATOMIC },
        { "dev-caps-max-gid", &l->gids, 1, RDMA_MAX_GIDS },
        { "max-pages", &l->max_pages, 1024, 1 << 30 },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(ranges); i++) {
        if (!check_range(&ranges[i], error)) {
            return false;
        }
    }
    if (l->max_mr_size < RDMA_PAGE_SIZE) {
        g_set_error(error, RDMA_ERROR, ERANGE,
                    "dev-caps-max-mr-size must be at least %u", RDMA_PAGE_SIZE);
        return false;
    }
    /* A page directory holds no more. */
    l->max_mr_size = MIN(l->max_mr_size,
                         (uint64_t)PVRDMA_MAX_PAGES * RDMA_PAGE_SIZE);
    return true;
}
