/*
 * The limits that users choose, and the range of each that suits a guest.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "frontend.h"

/* The guest library keeps the number of QPs in 16 bits. */
#define MAX_QPS 65535
#define MAX_HANDLES (1U << 20)
#define DIRECTORY_BYTES ((uint64_t)PVRDMA_MAX_PAGES * RDMA_PAGE_SIZE)
/* The guest kernel's own QP 1 needs this much. */
#define GSI_WR 512
#define GSI_SGE 2
#define GSI_CQE 1024

typedef struct Range {
    const char *property;
    size_t offset;
    uint32_t min;
    uint32_t max;
    bool power_of_two;
} Range;

#define LIMIT(member) offsetof(PvrdmaConfig, limits.member)
#define HANDLES(kind) LIMIT(handles[RDMA_KIND_##kind])

/* The saved state holds these values in this order. */
static const Range ranges[] = {
    { "dev-caps-max-qp", HANDLES(QP), 2, MAX_QPS },
    { "dev-caps-max-cq", HANDLES(CQ), 2, MAX_HANDLES },
    { "dev-caps-max-mr", HANDLES(MR), 2, MAX_HANDLES },
    { "dev-caps-max-pd", HANDLES(PD), 2, MAX_HANDLES },
    { "dev-caps-max-srq", HANDLES(SRQ), 0, MAX_HANDLES },
    { "dev-caps-max-uar", HANDLES(CONTEXT), 2, 16384, true },
    { "dev-caps-max-ah", offsetof(PvrdmaConfig, max_ah), 1, INT32_MAX },
    { "dev-caps-max-qp-wr", LIMIT(max_wr), GSI_WR, 65536, true },
    { "dev-caps-max-sge", LIMIT(max_sge), GSI_SGE, RDMA_MAX_SGE, true },
    { "dev-caps-max-cqe", LIMIT(max_cqe), GSI_CQE, 1 << 23, true },
    { "dev-caps-qp-rd-atom", LIMIT(max_dest_rd_atomic), 1, RDMA_MAX_RD_ATOMIC },
    { "dev-caps-max-qp-init-rd-atom", LIMIT(max_rd_atomic), 1,
      RDMA_MAX_RD_ATOMIC },
    { "dev-caps-max-gid", LIMIT(gids), 1, RDMA_MAX_GIDS },
    { "max-pages", LIMIT(max_pages), 1024, 1 << 30 },
};

static uint32_t *value_of(PvrdmaConfig *config, const Range *range)
{
    return G_STRUCT_MEMBER_P(config, range->offset);
}

void pvrdma_config_default(PvrdmaConfig *config)
{
    *config = (PvrdmaConfig) { .max_ah = MAX_HANDLES };
    rdma_limits_default(&config->limits);
}

static bool check_range(const Range *range, uint32_t *value, GError **error)
{
    if (*value < range->min || *value > range->max) {
        g_set_error(error, RDMA_ERROR, ERANGE,
                    "%s is %u; it must be from %u to %u", range->property,
                    *value, range->min, range->max);
        return false;
    }
    if (range->power_of_two) {
        *value = 1U << (g_bit_storage(*value) - 1);
    }
    return true;
}

bool pvrdma_config_check(PvrdmaConfig *config, GError **error)
{
    RdmaLimits *l = &config->limits;

    for (size_t i = 0; i < G_N_ELEMENTS(ranges); i++) {
        if (!check_range(&ranges[i], value_of(config, &ranges[i]), error)) {
            return false;
        }
    }
    if (l->max_mr_size < RDMA_PAGE_SIZE) {
        g_set_error(error, RDMA_ERROR, ERANGE,
                    "dev-caps-max-mr-size must be at least %u", RDMA_PAGE_SIZE);
        return false;
    }
    l->max_mr_size = MIN(l->max_mr_size, PVRDMA_MAX_PIECES * DIRECTORY_BYTES);
    return true;
}

void pvrdma_setting_stream(RdmaStream *s, const char *property, uint64_t ours)
{
    uint64_t saved = ours;

    RDMA_STREAM(s, saved);
    if (saved != ours) {
        rdma_stream_fail(s, "%s is %" PRIu64 " here and %" PRIu64 " in the "
                         "saved state; give both the same value", property,
                         ours, saved);
    }
}

static void stream_pkeys(RdmaStream *s, const RdmaPort *port)
{
    uint32_t count = rdma_stream_count(s, port->pkey_count, RDMA_MAX_PKEYS,
                                       "number of P_Keys");
    g_autoptr(GString) saved = g_string_new(NULL);
    bool same = count == port->pkey_count;

    for (uint32_t i = 0; i < count; i++) {
        uint16_t pkey = port->pkeys[i];

        RDMA_STREAM(s, pkey);
        same &= pkey == port->pkeys[i];
        g_string_append_printf(saved, "%s0x%04x", i ? ":" : "", pkey);
    }
    if (!same) {
        rdma_stream_fail(s, "the saved state has another P_Key table; set "
                         "pkeys=%s", saved->str);
    }
}

void pvrdma_config_stream(RdmaStream *s, const PvrdmaDevice *dev)
{
    PvrdmaConfig config = { .limits = dev->rdma.limits, .max_ah = dev->max_ah };

    for (size_t i = 0; i < G_N_ELEMENTS(ranges); i++) {
        pvrdma_setting_stream(s, ranges[i].property,
                              *value_of(&config, &ranges[i]));
    }
    /* Only an extended context sees any more than this. */
    pvrdma_setting_stream(s, "dev-caps-max-mr-size",
                          MIN(config.limits.max_mr_size, DIRECTORY_BYTES));
    pvrdma_setting_stream(s, "send-inv-as-send", dev->send_inv_as_send);
    stream_pkeys(s, &dev->rdma.port);
}
