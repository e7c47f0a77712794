/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * rdma-check: connect with plain verbs, swapping addresses over TCP.
 */

#include "rdma-check.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <unistd.h>

#define MAX_RETRIES     7
#define RNR_TIMER_1MS   13
#define HOP_LIMIT       64
#define PSN_MASK        0xffffff
#define RC_RECEIVER     (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define RC_SENDER       (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | \
                         IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)

/* Big-endian. */
typedef struct QpAddress {
    union ibv_gid gid;
    uint32_t qpn;
    uint32_t psn;
    uint32_t lid;
    uint32_t mtu;               /* an enum ibv_mtu */
} QpAddress;

typedef struct TcpLink {
    const Options *opts;
    int fd;
    struct ibv_gid_entry source;
    QpAddress own;
    QpAddress peer;
} TcpLink;

static void send_bytes(const TcpLink *link, const void *data, size_t size)
{
    check_call(send(link->fd, data, size, MSG_NOSIGNAL) == (ssize_t)size,
               "write to the peer");
}

static void receive_bytes(const TcpLink *link, void *data, size_t size)
{
    int64_t deadline = deadline_after(link->opts->timeout);

    for (size_t done = 0; done < size;) {
        ssize_t count;

        if (wait_readable(&link->fd, 1, deadline) < 0) {
            fail("the peer said nothing for %d s", link->opts->timeout);
        }
        count = read(link->fd, (char *)data + done, size - done);
        if (count <= 0) {
            fail("the peer left before the end; see its output");
        }
        done += count;
    }
}

static int open_socket(int family)
{
    int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    check_call(fd >= 0, "create a socket");
    return fd;
}

static bool try_server(void *opaque)
{
    TcpLink *link = opaque;
    const Options *opts = link->opts;
    struct sockaddr_storage to = resolve(opts->server, opts->port, AF_UNSPEC);
    struct timeval timeout = { .tv_sec = opts->timeout };

    link->fd = open_socket(to.ss_family);
    setsockopt(link->fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
    if (opts->bind) {
        struct sockaddr_storage from = resolve(opts->bind, 0, to.ss_family);

        check_call(!bind(link->fd, (void *)&from, sizeof(from)), "bind");
    }
    if (!connect(link->fd, (void *)&to, sizeof(to))) {
        return true;
    }
    if (errno != ECONNREFUSED) {
        check_errno(errno == EINPROGRESS ? ETIMEDOUT : errno, "connect");
    }
    close(link->fd);
    return false;
}

static void accept_client(TcpLink *link)
{
    const Options *opts = link->opts;
    struct sockaddr_storage at = resolve(opts->bind, opts->port, AF_UNSPEC);
    int listener = open_socket(at.ss_family);
    int on = 1, off = 0;

    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    if (at.ss_family == AF_INET6) {
        setsockopt(listener, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
    }
    check_call(!bind(listener, (void *)&at, sizeof(at)) && !listen(listener, 1),
               "listen");
    printf("listening on port %d\n", opts->port);
    link->fd = accept(listener, NULL, NULL);
    check_call(link->fd >= 0, "accept the client");
    close(listener);
}

static union ibv_gid socket_gid(int fd)
{
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } address = { .v6 = { 0 } };
    socklen_t size = sizeof(address);
    union ibv_gid gid = { .raw = { [10] = 0xff, [11] = 0xff } };

    check_call(!getsockname(fd, &address.any, &size), "read our address");
    if (address.any.sa_family == AF_INET6) {
        memcpy(gid.raw, &address.v6.sin6_addr, sizeof(gid.raw));
    } else {
        memcpy(&gid.raw[12], &address.v4.sin_addr, sizeof(struct in_addr));
    }
    return gid;
}

static bool find_source(TcpLink *link, struct ibv_context *context)
{
    union ibv_gid wanted = socket_gid(link->fd);
    struct ibv_gid_entry *entry = &link->source;
    struct ibv_device_attr device;
    struct ibv_port_attr port;

    check_errno(ibv_query_device(context, &device), "query the device");
    for (int number = 1; number <= device.phys_port_cnt; number++) {
        check_errno(ibv_query_port(context, number, &port), "query a port");
        for (int index = 0; index < port.gid_tbl_len; index++) {
            if (ibv_query_gid_ex(context, number, index, entry, 0)) {
                continue;
            }
            if (link->opts->gid_index >= 0 ? index == link->opts->gid_index :
                entry->gid_type == IBV_GID_TYPE_ROCE_V2 &&
                !memcmp(&entry->gid, &wanted, sizeof(wanted))) {
                link->own.gid = entry->gid;
                link->own.lid = htobe32(port.lid);
                link->own.mtu = htobe32(port.active_mtu);
                return true;
            }
        }
    }
    return false;
}

static struct ibv_context *open_device(TcpLink *link)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    const char *name = link->opts->device;
    bool any = false;

    for (int i = 0; devices && devices[i]; i++) {
        struct ibv_context *context;

        if (name && !g_str_equal(name, ibv_get_device_name(devices[i]))) {
            continue;
        }
        any = true;
        context = ibv_open_device(devices[i]);
        check_call(context, "open the RDMA device");
        if (find_source(link, context)) {
            ibv_free_device_list(devices);
            return context;
        }
        ibv_close_device(context);
    }
    if (!any) {
        fail("no RDMA device%s%s; 'ibv_devices' lists them",
             name ? " is named " : "", name ? name : "");
    }
    if (link->opts->gid_index >= 0) {
        fail("no GID has index %d; 'ibv_devinfo -v' lists them",
             link->opts->gid_index);
    }
    fail("no GID matches the address of the TCP connection; choose one with "
         "--gid-index");
}

static void init_qp(Endpoint *ep, const TcpLink *link)
{
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .port_num = link->source.port_num,
        .qp_access_flags = endpoint_remote_access(ep),
    };

    check_errno(ibv_modify_qp(ep->qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX |
                              IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
                "move the QP to INIT");
}

static void open_qp(Endpoint *ep, TcpLink *link)
{
    struct ibv_qp_init_attr_ex init = endpoint_open(ep, open_device(link));

    endpoint_adopt_qp(ep, ibv_create_qp_ex(ep->context, &init), &init);
    init_qp(ep, link);
    post_turn_receive(ep);

    link->own.qpn = htobe32(ep->qp->qp_num);
    /* Start just short of the wrap, so that most runs cross it. */
    link->own.psn = htobe32(PSN_MASK - ep->plan.seed % 256);
    if (ep->opts->mtu) {
        uint32_t limit = IBV_MTU_256 + g_bit_nth_msf(ep->opts->mtu / 256, -1);

        link->own.mtu = htobe32(MIN(limit, be32toh(link->own.mtu)));
    }
}

static void start_qp(Endpoint *ep, const TcpLink *link)
{
    const QpAddress *peer = &link->peer;
    bool reliable = !has_mode(ep, MODE_UC);
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = MIN(be32toh(link->own.mtu), be32toh(peer->mtu)),
        .dest_qp_num = be32toh(peer->qpn),
        .rq_psn = be32toh(peer->psn),
        .sq_psn = be32toh(link->own.psn),
        .max_dest_rd_atomic = ep->read_depth,
        .max_rd_atomic = ep->read_depth,
        .min_rnr_timer = RNR_TIMER_1MS,
        .timeout = ep->opts->ack_timeout,
        .retry_cnt = MAX_RETRIES,
        .rnr_retry = MAX_RETRIES,
        .ah_attr = {
            .is_global = true,
            .dlid = be32toh(peer->lid),
            .port_num = link->source.port_num,
            .grh = {
                .dgid = peer->gid,
                .sgid_index = link->source.gid_index,
                .hop_limit = HOP_LIMIT,
                .traffic_class = ep->opts->tos,
            },
        },
    };

    check_errno(ibv_modify_qp(ep->qp, &attr, IBV_QP_STATE | IBV_QP_AV |
                              IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                              IBV_QP_RQ_PSN | (reliable ? RC_RECEIVER : 0)),
                "point the QP at the peer's GID");
    attr.qp_state = IBV_QPS_RTS;
    check_errno(ibv_modify_qp(ep->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN |
                              (reliable ? RC_SENDER : 0)),
                "move the QP to RTS");
}

static void introduce(const Endpoint *ep, const TcpLink *link)
{
    Hello hello = endpoint_hello(ep);

    send_bytes(link, &hello, sizeof(hello));
    send_bytes(link, &link->own, sizeof(link->own));
}

static void meet(Endpoint *ep, TcpLink *link)
{
    Hello hello;

    receive_bytes(link, &hello, sizeof(hello));
    endpoint_greet(ep, &hello);
    receive_bytes(link, &link->peer, sizeof(link->peer));
}

/* This is asked only when no turn is due, so the socket has been closed. */
static bool tcp_peer_left(G_GNUC_UNUSED Endpoint *ep)
{
    return true;
}

static void tcp_close(Endpoint *ep)
{
    TcpLink *link = ep->link.state;

    endpoint_close(ep);
    ibv_close_device(ep->context);
    close(link->fd);
    g_free(link);
}

static void tcp_send(Endpoint *ep, const void *data, size_t size)
{
    send_bytes(ep->link.state, data, size);
}

static void tcp_receive(Endpoint *ep, void *data, size_t size)
{
    receive_bytes(ep->link.state, data, size);
}

static void tcp_restart(Endpoint *ep)
{
    struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RESET };

    check_errno(ibv_modify_qp(ep->qp, &attr, IBV_QP_STATE), "reset the QP");
    init_qp(ep, ep->link.state);
    start_qp(ep, ep->link.state);
}

void connect_with_tcp(Endpoint *ep)
{
    TcpLink *link = g_new0(TcpLink, 1);
    int on = 1;

    link->opts = ep->opts;
    if (ep->side == CLIENT) {
        retry_until_served(try_server, link, ep->opts);
        open_qp(ep, link);
        introduce(ep, link);
        meet(ep, link);
        start_qp(ep, link);
    } else {
        accept_client(link);
        meet(ep, link);
        open_qp(ep, link);
        /* The client speaks first, as soon as it has our address. */
        start_qp(ep, link);
        introduce(ep, link);
    }
    setsockopt(link->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    ep->link = (Link) {
        link->fd, link, tcp_peer_left, tcp_close, tcp_send, tcp_receive,
        tcp_restart,
    };
}
