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
struct IbdevGroup {
    RdmaGid mgid;
    int socket;
    unsigned qps;
};

/* The host has the QP's receives, so the twin sends answers to itself. */
struct IbdevAnswer {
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

static IbdevGroup *find_group(const Ibdev *ibdev, const RdmaGid *mgid)
{
    for (GList *link = ibdev->groups.head; link; link = link->next) {
        if (rdma_gid_equal(&((IbdevGroup *)link->data)->mgid, mgid)) {
            return link->data;
        }
    }
    return NULL;
}

static int hold_group(Ibdev *ibdev, const RdmaGid *mgid)
{
    IbdevGroup *group = find_group(ibdev, mgid);

    if (!group) {
        int fd = ibdev->groups.length < MAX_HOST_GROUPS ?
                 join_ip_group(ibdev->port.ifindex, mgid) : -ENOBUFS;

        if (fd < 0) {
            return ibdev_refused(ibdev, "join a multicast group", -fd);
        }
        group = g_new(IbdevGroup, 1);
        *group = (IbdevGroup) { .mgid = *mgid, .socket = fd };
        g_queue_push_tail(&ibdev->groups, group);
    }
    group->qps++;
    return 0;
}

static void release_group(Ibdev *ibdev, const RdmaGid *mgid)
{
    IbdevGroup *group = find_group(ibdev, mgid);

    if (group && !--group->qps) {
        g_queue_remove(&ibdev->groups, group);
        close(group->socket);
        g_free(group);
    }
}

int ibdev_qp_attach(RdmaQp *qp, const RdmaGid *mgid, bool attached)
{
    Ibdev *ibdev = ibdev_of(&qp->obj);
    IbdevQp *twin = qp->obj.transport;
    union ibv_gid gid;
    int ret;

    if (!twin->host) {
        return -EINVAL;
    }
    memcpy(gid.raw, mgid->raw, sizeof(gid.raw));
    if (!attached) {
        ibv_detach_mcast(twin->host, &gid, 0);
        release_group(ibdev, mgid);
        return 0;
    }
    ret = hold_group(ibdev, mgid);
    if (ret) {
        return ret;
    }
    ret = ibv_attach_mcast(twin->host, &gid, 0);
    if (ret) {
        release_group(ibdev, mgid);
        return ibdev_refused(ibdev, "attach a QP to a group", ret);
    }
    return 0;
}

void ibdev_answer_free(IbdevAnswer *answer)
{
    g_clear_pointer(&answer->ah, ibv_destroy_ah);
    g_clear_pointer(&answer->mr, ibv_dereg_mr);
    g_free(answer);
}

static IbdevAnswer *answer_new(const RdmaPd *pd)
{
    IbdevAnswer *answer = g_new0(IbdevAnswer, 1);

    answer->mr = ibv_reg_mr(ibdev_host_pd(pd), answer->message,
                            sizeof(answer->message), 0);
    answer->ah = answer->mr ? ibdev_path_to_self(pd) : NULL;
    if (!answer->ah) {
        ibdev_refused(ibdev_of(&pd->obj), "answer a multicast request", errno);
        g_clear_pointer(&answer, ibdev_answer_free);
    }
    return answer;
}

bool ibdev_answer(IbdevQp *twin, const RdmaSendWr *wr,
                  struct ibv_send_wr *host, IbdevSgl *sgl)
{
    RdmaQp *qp = twin->guest;
    IbdevAnswer *answer = twin->answer ?: answer_new(qp->init.pd);

    twin->answer = answer;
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
