/*
 * Multicast on a host device: attaching twins to groups, and answering the
 * attach messages of guest programs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/socket.h>
#include <unistd.h>

#include "hw/rdma/multicast.h"
#include "internal.h"

/* Each takes a descriptor, and QEMU may have only 1024. */
#define MAX_HOST_GROUPS 256

/* The host's IP stack is in the group, and so speaks IGMP or MLD for it. */
struct VerbsGroup {
    RdmaGid mgid;
    int socket;
    unsigned qps;
};

/* The host has the QP's receives, so the twin sends answers to itself. */
struct VerbsAnswer {
    struct ibv_mr *mr;
    struct ibv_ah *ah;
    uint8_t message[RDMA_MAD_SIZE];
};

/* Returns a socket that holds the membership, or a negative errno. */
static int join_ip_group(unsigned ifindex, const RdmaGid *mgid)
{
    bool ipv4 = rdma_gid_is_ipv4(mgid);
    int fd = socket(ipv4 ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ip_mreqn v4 = { .imr_ifindex = ifindex };
    struct ipv6_mreq v6 = { .ipv6mr_interface = ifindex };
    int ret;

    if (fd < 0) {
        return -errno;
    }
    memcpy(&v4.imr_multiaddr, mgid->raw + RDMA_GID_IPV4_OFFSET, 4);
    memcpy(&v6.ipv6mr_multiaddr, mgid->raw, sizeof(mgid->raw));
    ret = ipv4 ? setsockopt(fd, IPPROTO_IP, IP_ADD_MEMBERSHIP, &v4, sizeof(v4))
               : setsockopt(fd, IPPROTO_IPV6, IPV6_JOIN_GROUP, &v6, sizeof(v6));
    if (ret) {
        ret = -errno;
        close(fd);
    }
    return ret ?: fd;
}

static VerbsGroup *find_group(const Verbs *verbs, const RdmaGid *mgid)
{
    for (GList *link = verbs->groups.head; link; link = link->next) {
        if (rdma_gid_equal(&((VerbsGroup *)link->data)->mgid, mgid)) {
            return link->data;
        }
    }
    return NULL;
}

static int hold_group(Verbs *verbs, const RdmaGid *mgid)
{
    VerbsGroup *group = find_group(verbs, mgid);

    if (!group) {
        int fd = verbs->groups.length < MAX_HOST_GROUPS ?
                 join_ip_group(verbs->port.ifindex, mgid) : -ENOBUFS;

        if (fd < 0) {
            return verbs_refused(verbs, "join a multicast group", -fd);
        }
        group = g_new(VerbsGroup, 1);
        *group = (VerbsGroup) { .mgid = *mgid, .socket = fd };
        g_queue_push_tail(&verbs->groups, group);
    }
    group->qps++;
    return 0;
}

static void release_group(Verbs *verbs, const RdmaGid *mgid)
{
    VerbsGroup *group = find_group(verbs, mgid);

    if (group && !--group->qps) {
        g_queue_remove(&verbs->groups, group);
        close(group->socket);
        g_free(group);
    }
}

int verbs_qp_attach(RdmaQp *qp, const RdmaGid *mgid, bool attached)
{
    Verbs *verbs = verbs_of(&qp->obj);
    VerbsQp *vqp = qp->obj.transport;
    union ibv_gid gid;
    int ret;

    if (!vqp->host) {
        return -EINVAL;
    }
    memcpy(gid.raw, mgid->raw, sizeof(gid.raw));
    if (!attached) {
        ibv_detach_mcast(vqp->host, &gid, 0);
        release_group(verbs, mgid);
        return 0;
    }
    ret = hold_group(verbs, mgid);
    if (ret) {
        return ret;
    }
    ret = ibv_attach_mcast(vqp->host, &gid, 0);
    if (ret) {
        release_group(verbs, mgid);
        return verbs_refused(verbs, "attach a QP to a group", ret);
    }
    return 0;
}

void verbs_answer_free(VerbsAnswer *answer)
{
    g_clear_pointer(&answer->ah, ibv_destroy_ah);
    g_clear_pointer(&answer->mr, ibv_dereg_mr);
    g_free(answer);
}

static VerbsAnswer *answer_new(const RdmaPd *pd)
{
    VerbsAnswer *answer = g_new0(VerbsAnswer, 1);

    answer->mr = ibv_reg_mr(verbs_host_pd(pd), answer->message,
                            sizeof(answer->message), 0);
    answer->ah = answer->mr ? verbs_path_to_self(pd) : NULL;
    if (!answer->ah) {
        verbs_refused(verbs_of(&pd->obj), "answer a multicast request", errno);
        g_clear_pointer(&answer, verbs_answer_free);
    }
    return answer;
}

bool verbs_answer(VerbsQp *vqp, const RdmaSendWr *wr, struct ibv_send_wr *host,
                  VerbsSgl *sgl)
{
    RdmaQp *qp = vqp->guest;
    VerbsAnswer *answer = vqp->answer ?: answer_new(qp->init.pd);

    vqp->answer = answer;
    if (!answer ||
        rdma_payload_read(qp->init.pd, wr, 0, answer->message,
                          wr->sgl.length) != RDMA_WC_SUCCESS ||
        !rdma_membership_answer(qp, answer->message, wr->sgl.length)) {
        return false;
    }
    host->opcode = IBV_WR_SEND;
    sgl->count = 1;
    sgl->sge[0] = (struct ibv_sge) {
        .addr = (uintptr_t)answer->message,
        .length = wr->sgl.length,
        .lkey = answer->mr->lkey,
    };
    host->wr.ud.ah = answer->ah;
    host->wr.ud.remote_qpn = qp->qpn;
    host->wr.ud.remote_qkey = qp->attr.qkey;
    return true;
}
