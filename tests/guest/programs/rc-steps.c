/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * rc-steps [COUNT]: one end of RC connections. It takes each step on a line of
 * its input and answers with a line, so a test can act between two requests.
 */

#include "verbs-cases.h"

#include <arpa/inet.h>
#include <stdio.h>

#define WORD    sizeof(uint64_t)
/* Peers write the first word of the buffer, and we send the second. */
#define SOURCE  WORD

static uint64_t remote_address;
static uint32_t remote_key;
/* All share one buffer and one CQ. Most steps use only the first. */
static End *ends;
static size_t end_count;

static uint64_t number(const char *text)
{
    return g_ascii_strtoull(text, NULL, 0);
}

static void open_ends(size_t count)
{
    Pair *p = pair_new((PairOptions) { .unconnected = true,
                                       .b_cq_size = 2 * (int)count });
    struct ibv_qp_init_attr init = {
        .send_cq = p->b.cq, .recv_cq = p->b.cq, .qp_type = IBV_QPT_RC,
        .cap = { 1, 1, 1, 1 },
    };
    char gid[INET6_ADDRSTRLEN];

    inet_ntop(AF_INET6, &p->b.attr.ah_attr.grh.dgid, gid, sizeof(gid));
    printf("%s %p %u", gid, p->b.buffer, p->b.mr->rkey);
    ends = g_new(End, count);
    for (; end_count < count; end_count++) {
        ends[end_count] = p->b;
        ends[end_count].qp = ibv_create_qp(p->pd, &init);
        g_assert_nonnull(ends[end_count].qp);
        printf(" %u", ends[end_count].qp->qp_num);
    }
    g_print("\n");
}

/* @address is the peer's first line. The timeout is perftest's. */
static void connect_to(char **address)
{
    remote_address = number(address[1]);
    remote_key = number(address[2]);
    for (size_t i = 0; i < end_count; i++) {
        struct ibv_qp_attr *attr = &ends[i].attr;

        g_assert_true(inet_pton(AF_INET6, address[0], &attr->ah_attr.grh.dgid));
        attr->dest_qp_num = number(address[3 + i]);
        attr->sq_psn = 0;
        attr->rq_psn = 0;
        attr->timeout = 14;
        attr->retry_cnt = 7;
        end_start(&ends[i], IBV_QPS_RTS);
    }
}

static const char *next_status(End *end)
{
    struct ibv_wc wc;
    int found;

    do {
        found = ibv_poll_cq(end->cq, 1, &wc);
    } while (!found);
    return ibv_wc_status_str(wc.status);
}

static void post_word(size_t n, enum ibv_wr_opcode opcode)
{
    Request r = {
        .wr = { .wr_id = n, .opcode = opcode, .num_sge = 1,
                .send_flags = IBV_SEND_SIGNALED },
        .sge = end_sge(&ends[n], SOURCE, WORD),
    };

    request_aim(&r, remote_address, remote_key);
    post(&ends[n], r);
}

static const char *request(End *end, enum ibv_wr_opcode opcode, uint64_t value)
{
    memcpy(end->buffer + SOURCE, &value, WORD);
    post_word(0, opcode);
    return next_status(end);
}

/* Keeps a WRITE in flight on every QP, until one fails. */
static const char *keep_busy(void)
{
    struct ibv_wc wc = { };

    for (size_t i = 0; i < end_count; i++) {
        post_word(i, IBV_WR_RDMA_WRITE);
    }
    g_print("busy\n");
    while (wc.status == IBV_WC_SUCCESS) {
        if (ibv_poll_cq(ends->cq, 1, &wc) && wc.status == IBV_WC_SUCCESS) {
            post_word(wc.wr_id, IBV_WR_RDMA_WRITE);
        }
    }
    return ibv_wc_status_str(wc.status);
}

static void take_step(End *end, char **words)
{
    guint count = g_strv_length(words);
    const char *answer = "ok";

    if (count == 4 + end_count && g_str_equal(words[0], "connect")) {
        connect_to(words + 1);
    } else if (count == 1 && g_str_equal(words[0], "keep-busy")) {
        answer = keep_busy();
    } else if (count == 2 && g_str_equal(words[0], "write")) {
        answer = request(end, IBV_WR_RDMA_WRITE, number(words[1]));
    } else if (count == 2 && g_str_equal(words[0], "send")) {
        answer = request(end, IBV_WR_SEND, number(words[1]));
    } else if (count == 1 && g_str_equal(words[0], "receive-and-destroy")) {
        post_receive(end, 0, WORD);
        g_print("posted\n");
        answer = next_status(end);
        assert_ok(ibv_destroy_qp(end->qp));
    } else if (count == 1 && g_str_equal(words[0], "peek")) {
        g_print("%" G_GUINT64_FORMAT "\n", *(uint64_t *)end->buffer);
        return;
    } else {
        g_error("no such step");
    }
    g_print("%s\n", answer);
}

int main(int argc, char **argv)
{
    g_autofree char *line = NULL;
    size_t size = 0;

    open_ends(argc > 1 ? number(argv[1]) : 1);
    while (getline(&line, &size, stdin) > 0) {
        g_auto(GStrv) words = g_strsplit(g_strchomp(line), " ", -1);

        take_step(ends, words);
    }
    return 0;
}
