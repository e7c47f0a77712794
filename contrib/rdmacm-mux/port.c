/*
 * Sends and receives connection MADs on a host port.
 *
 * The kernel resolves the destination's MAC inside the write of a MAD.  That
 * takes a second if nobody answers, and blocks all other use of the descriptor.
 * So each client has a sender: a descriptor and a thread of its own.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <infiniband/umad.h>
#include <infiniband/umad_types.h>

#include "hw/rdma/host-port.h"
#include "port.h"

#define CM_QPN 1
#define CM_CLASS_VERSION 2
#define SENDER_BACKLOG 1024
#define SEND_TRIES 8
#define FIRST_RETRY_US 250

typedef struct Agent {
    int fd;
    uint32_t id;
} Agent;

typedef struct Sender {
    Agent agent;
    GThreadPool *thread;    /* NULL until the sender is first used */
    int epoch;              /* MADs of an earlier one are cancelled */
} Sender;

typedef struct QueuedMad {
    RdmaMuxMessage msg;
    uint8_t gid_index;
    int epoch;
} QueuedMad;

struct MuxPort {
    MuxUplink uplink;
    RdmaHostPort host;
    Agent receiver;
    Sender senders[MUX_MAX_CLIENTS];
};

static bool agent_open(Agent *agent, const RdmaHostPort *host, bool receives,
                       GError **error)
{
    struct umad_reg_attr attr = {
        .mgmt_class = UMAD_CLASS_CM,
        .mgmt_class_version = CM_CLASS_VERSION,
        .method_mask = { receives ? 1 << UMAD_METHOD_SEND : 0 },
    };
    int err;

    agent->fd = umad_open_port(host->device, host->number);
    if (agent->fd < 0) {
        g_set_error(error, RDMA_ERROR, -agent->fd,
                    "cannot open the MAD device of %s port %u: %s; it needs "
                    "`modprobe ib_umad`, and access to /dev/infiniband/umad*",
                    host->device, host->number, g_strerror(-agent->fd));
        return false;
    }
    err = umad_register2(agent->fd, &attr, &agent->id);
    if (err) {
        g_set_error(error, RDMA_ERROR, err,
                    "cannot take the CM class of %s port %u: %s; stop any "
                    "other rdmacm-mux on it, and unload the host's connection "
                    "manager: modprobe -r rdma_ucm rdma_cm ib_cm",
                    host->device, host->number, g_strerror(err));
        umad_close_port(agent->fd);
    }
    return !err;
}

static void send_mad(void *data, void *opaque)
{
    g_autofree QueuedMad *queued = data;
    g_autofree void *umad = g_malloc0(umad_size() + RDMA_MAD_SIZE);
    const RdmaMuxMessage *msg = &queued->msg;
    ib_mad_addr_t *addr = umad_get_mad_addr(umad);
    Sender *sender = opaque;

    if (queued->epoch != g_atomic_int_get(&sender->epoch)) {
        return;
    }
    umad_set_addr(umad, 0, CM_QPN, 0, UMAD_QKEY);
    addr->grh_present = 1;
    addr->gid_index = queued->gid_index;
    addr->hop_limit = msg->hop_limit;
    addr->traffic_class = msg->traffic_class;
    addr->flow_label = GUINT32_TO_BE(rdma_get_be32(msg->flow_label) &
                                     RDMA_FLOW_LABEL_MASK);
    memcpy(addr->gid, msg->remote.raw, sizeof(addr->gid));
    memcpy(umad_get_mad(umad), msg->mad, RDMA_MAD_SIZE);

    for (int try = 0; umad_send(sender->agent.fd, sender->agent.id, umad,
                                RDMA_MAD_SIZE, 0, 0); try++) {
        /* EINVAL: the last MAD of the same transaction has not yet left. */
        if (errno != EINVAL || try == SEND_TRIES) {
            const char *why = g_strerror(errno);
            RdmaGidText remote = rdma_gid_text(&msg->remote);

            mux_complain("cannot send to %s: %s", remote.text, why);
            return;
        }
        g_usleep(FIRST_RETRY_US << try);
    }
}

static bool sender_start(Sender *sender, const RdmaHostPort *host)
{
    g_autoptr(GError) error = NULL;

    if (!agent_open(&sender->agent, host, false, &error)) {
        mux_complain("%s", error->message);
        return false;
    }
    sender->thread = g_thread_pool_new(send_mad, sender, 1, FALSE, NULL);
    return true;
}

static bool uplink_send(MuxUplink *uplink, unsigned client,
                        const RdmaMuxMessage *msg)
{
    MuxPort *port = rdma_container_of(uplink, MuxPort, uplink);
    int gid_index = rdma_host_port_find_gid(&port->host, &msg->local);
    Sender *sender = &port->senders[client];
    QueuedMad queued = {
        .msg = *msg,
        .gid_index = gid_index,
        .epoch = sender->epoch,
    };

    if (gid_index < 0) {
        return false;
    }
    if (!sender->thread && !sender_start(sender, &port->host)) {
        return true;
    }
    if (g_thread_pool_unprocessed(sender->thread) < SENDER_BACKLOG) {
        g_thread_pool_push(sender->thread, g_memdup2(&queued, sizeof(queued)),
                           NULL);
    } else {
        mux_complain("client %u sends too fast; dropped a MAD", client);
    }
    return true;
}

static void uplink_cancel(MuxUplink *uplink, unsigned client)
{
    MuxPort *port = rdma_container_of(uplink, MuxPort, uplink);

    g_atomic_int_inc(&port->senders[client].epoch);
}

MuxPort *mux_port_open(const char *device, unsigned number, GError **error)
{
    g_autofree MuxPort *port = g_new0(MuxPort, 1);

    if (!rdma_host_port_open(&port->host, device, number, NULL, error)) {
        return NULL;
    }
    umad_init();
    if (!agent_open(&port->receiver, &port->host, true, error)) {
        rdma_host_port_close(&port->host);
        return NULL;
    }
    port->uplink = (MuxUplink) { .send = uplink_send, .cancel = uplink_cancel };
    return g_steal_pointer(&port);
}

void mux_port_close(MuxPort *port)
{
    for (unsigned client = 0; client < MUX_MAX_CLIENTS; client++) {
        Sender *sender = &port->senders[client];

        if (sender->thread) {
            uplink_cancel(&port->uplink, client);
            g_thread_pool_free(sender->thread, FALSE, TRUE);
            umad_close_port(sender->agent.fd);
        }
    }
    umad_close_port(port->receiver.fd);
    rdma_host_port_close(&port->host);
    g_free(port);
}

MuxUplink *mux_port_uplink(MuxPort *port)
{
    return &port->uplink;
}

int mux_port_fd(const MuxPort *port)
{
    return umad_get_fd(port->receiver.fd);
}

bool mux_port_dispatch(MuxPort *port, MuxServer *server, GError **error)
{
    g_autofree void *umad = g_malloc0(umad_size() + RDMA_MAD_SIZE);
    const ib_mad_addr_t *addr = umad_get_mad_addr(umad);
    int length = RDMA_MAD_SIZE;
    int ret = umad_recv(port->receiver.fd, umad, &length, 0);
    RdmaMuxMessage msg;
    RdmaGid local;

    if (ret == -EAGAIN || ret == -EINTR) {
        return true;
    }
    if (ret < 0) {
        g_set_error(error, RDMA_ERROR, -ret, "lost port %u of %s: %s",
                    port->host.number, port->host.device, g_strerror(-ret));
        return false;
    }
    if (length != RDMA_MAD_SIZE || !addr->grh_present ||
        !rdma_host_port_gid(&port->host, addr->gid_index, &local)) {
        return true;
    }
    msg = rdma_mux_message(RDMA_MUX_MAD, &local);
    msg.hop_limit = addr->hop_limit;
    msg.traffic_class = addr->traffic_class;
    memcpy(msg.flow_label, &addr->flow_label, sizeof(msg.flow_label));
    memcpy(msg.remote.raw, addr->gid, sizeof(msg.remote.raw));
    memcpy(msg.mad, umad_get_mad(umad), RDMA_MAD_SIZE);
    mux_server_receive(server, &msg);
    return true;
}
