/*
 * A member of one multicast group, with a UD QP for each Q_Key:
 *
 *   mcast-member GID_INDEX GROUP QKEY...
 *
 * Each line of input is a command, and is answered by a line:
 *   attach N, detach N   the errno of that call for QP N
 *   send NUMBER          sends that number, with the first Q_Key
 *   report 0             the numbers that each QP has received, as JSON
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <glib.h>
#include <infiniband/verbs.h>

#define MAX_QPS 4
#define DEPTH 64
#define MULTICAST_QPN 0xffffff

typedef struct Datagram {
    struct ibv_grh grh;
    uint32_t number;
} Datagram;

typedef struct Member {
    struct ibv_qp *qp;
    struct ibv_cq *cq;
    uint32_t qkey;
    GString *received;
} Member;

static struct {
    uint32_t out;
    Datagram in[MAX_QPS * DEPTH];
} buffers;
static Member members[MAX_QPS];
static int member_count;
static struct ibv_mr *mr;
static struct ibv_cq *send_cq;
static struct ibv_ah_attr path = {
    .grh.hop_limit = 1, .is_global = 1, .port_num = 1,
};

static void open_member(Member *m, struct ibv_pd *pd)
{
    struct ibv_qp_init_attr init = {
        .send_cq = send_cq,
        .recv_cq = ibv_create_cq(pd->context, DEPTH, NULL, NULL, 0),
        .cap = { 1, DEPTH, 1, 1 },
        .qp_type = IBV_QPT_UD,
        .sq_sig_all = 1,
    };
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = m->qkey,
    };

    m->cq = init.recv_cq;
    m->qp = ibv_create_qp(pd, &init);
    m->received = g_string_new(NULL);
    g_assert_nonnull(m->qp);
    g_assert_false(ibv_modify_qp(m->qp, &attr, IBV_QP_STATE | IBV_QP_PORT |
                                 IBV_QP_PKEY_INDEX | IBV_QP_QKEY));
    attr.qp_state = IBV_QPS_RTR;
    g_assert_false(ibv_modify_qp(m->qp, &attr, IBV_QP_STATE));
    attr.qp_state = IBV_QPS_RTS;
    g_assert_false(ibv_modify_qp(m->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));

    for (int i = 0; i < DEPTH; i++) {
        uint64_t slot = (m - members) * DEPTH + i;
        struct ibv_sge sge = { (uintptr_t)&buffers.in[slot], sizeof(Datagram),
                               mr->lkey };
        struct ibv_recv_wr *bad, wr = { slot, NULL, &sge, 1 };

        g_assert_false(ibv_post_recv(m->qp, &wr, &bad));
    }
}

static void send_number(uint32_t number)
{
    struct ibv_ah *ah = ibv_create_ah(mr->pd, &path);
    struct ibv_sge sge = { (uintptr_t)&buffers.out, sizeof(number), mr->lkey };
    struct ibv_send_wr *bad, wr = {
        .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND,
        .wr.ud = { ah, MULTICAST_QPN, members[0].qkey },
    };
    struct ibv_wc wc;

    g_assert_nonnull(ah);
    buffers.out = number;
    g_assert_false(ibv_post_send(members[0].qp, &wr, &bad));
    while (!ibv_poll_cq(send_cq, 1, &wc)) {
        /* Poll again. */
    }
    g_assert_cmpint(wc.status, ==, IBV_WC_SUCCESS);
    ibv_destroy_ah(ah);
}

static void report(void)
{
    struct ibv_wc wc;

    for (Member *m = members; m < members + member_count; m++) {
        while (ibv_poll_cq(m->cq, 1, &wc) > 0) {
            g_assert_cmpint(wc.status, ==, IBV_WC_SUCCESS);
            g_assert_cmpuint(wc.byte_len, ==, sizeof(wc.imm_data) +
                                              sizeof(struct ibv_grh));
            g_string_append_printf(m->received, "%s%u",
                                   m->received->len ? "," : "",
                                   buffers.in[wc.wr_id].number);
        }
        printf("%c[%s]", m == members ? '[' : ',', m->received->str);
    }
    printf("]");
}

static void obey(const char *line)
{
    unsigned long n = g_ascii_strtoull(strchrnul(line, ' '), NULL, 0);
    const union ibv_gid *group = &path.grh.dgid;

    if (g_str_has_prefix(line, "attach")) {
        printf("%d", ibv_attach_mcast(members[n].qp, group, 0));
    } else if (g_str_has_prefix(line, "detach")) {
        printf("%d", ibv_detach_mcast(members[n].qp, group, 0));
    } else if (g_str_has_prefix(line, "send")) {
        send_number(n);
        printf("0");
    } else {
        report();
    }
}

int main(int argc, char **argv)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context;
    struct ibv_pd *pd;
    char line[64];

    g_assert_true(argc > 3 && argc <= 3 + MAX_QPS && devices && devices[0]);
    path.grh.sgid_index = g_ascii_strtoull(argv[1], NULL, 0);
    g_assert_cmpint(inet_pton(AF_INET6, argv[2], &path.grh.dgid), ==, 1);
    context = ibv_open_device(devices[0]);
    pd = ibv_alloc_pd(context);
    mr = ibv_reg_mr(pd, &buffers, sizeof(buffers), IBV_ACCESS_LOCAL_WRITE);
    send_cq = ibv_create_cq(context, 1, NULL, NULL, 0);
    g_assert_true(mr && send_cq);

    setlinebuf(stdout);
    for (member_count = 0; member_count < argc - 3; member_count++) {
        Member *m = &members[member_count];

        m->qkey = g_ascii_strtoull(argv[3 + member_count], NULL, 0);
        open_member(m, pd);
        printf("qpn %u\n", m->qp->qp_num);
    }
    for (int answers = 0; fgets(line, sizeof(line), stdin); answers++) {
        printf("answer %d: ", answers);
        obey(line);
        printf(".\n");
    }
    return 0;
}
