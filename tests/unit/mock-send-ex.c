/*
 * The mock adapter's ibv_wr_*() calls, for one request at a time.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "mock-adapter.h"

static struct ibv_send_wr request;

static void start(struct ibv_qp_ex *qp)
{
    request = (struct ibv_send_wr) { };
}

static void add(struct ibv_qp_ex *qp, int opcode, uint32_t rkey, uint64_t addr,
                size_t length)
{
    request.wr_id = qp->wr_id;
    request.opcode = opcode;
    request.wr.atomic.rkey = rkey;
    request.wr.atomic.remote_addr = addr;
    request.wr.atomic.compare_add = length;
}

static void atomic_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr,
                         const void *data)
{
    add(qp, IBV_WR_ATOMIC_WRITE, rkey, addr, sizeof(uint64_t));
    memcpy(&request.wr.atomic.swap, data, sizeof(uint64_t));
}

#ifdef HAVE_IBV_WR_FLUSH
static void flush(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr,
                  size_t length, uint8_t type, uint8_t level)
{
    g_assert_cmpuint(type, ==, IBV_FLUSH_GLOBAL);
    g_assert_cmpuint(level, ==, IBV_FLUSH_RANGE);
    add(qp, IBV_WR_FLUSH, rkey, addr, length);
}
#endif

static int complete(struct ibv_qp_ex *qp)
{
    return ibv_post_send(&qp->qp_base, &request, NULL);
}

/* A provider that lacks the calls need not mind being asked for them. */
struct ibv_qp *mock_create_qp_ex(struct ibv_context *context,
                                 struct ibv_qp_init_attr_ex *attr)
{
    struct ibv_qp *qp = ibv_create_qp(attr->pd,
                                      (struct ibv_qp_init_attr *)attr);
    struct ibv_qp_ex *extended = (struct ibv_qp_ex *)qp;

    g_assert_cmpint(attr->qp_type, ==, IBV_QPT_RC);
    extended->wr_start = start;
    extended->wr_complete = complete;
    extended->wr_atomic_write = mock.lacks_calls ? NULL : atomic_write;
#ifdef HAVE_IBV_WR_FLUSH
    extended->wr_flush = mock.lacks_calls ? NULL : flush;
#endif
    return qp;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
    struct ibv_qp_ex *extended = (struct ibv_qp_ex *)qp;

    return extended->wr_start ? extended : NULL;
}
