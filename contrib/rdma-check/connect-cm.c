/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * rdma-check: connect through the RDMA connection manager.
 */

#include "rdma-check.h"

#include <rdma/rdma_cma.h>
#include <stdio.h>

#define MAX_RETRIES             7
#define MAX_RESOLVE_SECONDS     10
#define REJECT_NO_LISTENER      8       /* the CM's "invalid service ID" */

typedef struct CmEvent {
    enum rdma_cm_event_type type;
    int status;
    struct rdma_cm_id *id;
    Hello hello;
} CmEvent;

static CmEvent read_event(struct rdma_event_channel *channel)
{
    struct rdma_cm_event *event;
    CmEvent copy;

    check_call(!rdma_get_cm_event(channel, &event), "read a CM event");
    copy = (CmEvent) {
        .type = event->event, .status = event->status, .id = event->id
    };
    if (event->param.conn.private_data_len >= sizeof(copy.hello)) {
        memcpy(&copy.hello, event->param.conn.private_data, sizeof(copy.hello));
    }
    rdma_ack_cm_event(event);
    return copy;
}

static CmEvent await_event(Endpoint *ep, struct rdma_cm_id *id,
                           const char *action)
{
    if (wait_readable(&id->channel->fd, 1,
                      deadline_after(ep->opts->timeout)) < 0) {
        fail("cannot %s: no answer for %d s", action, ep->opts->timeout);
    }
    return read_event(id->channel);
}

static void require_event(CmEvent event, enum rdma_cm_event_type type,
                          const char *action)
{
    if (event.type == type) {
        return;
    }
    if (event.type == RDMA_CM_EVENT_REJECTED) {
        fail("cannot %s: the peer refused (reason %d); see its output", action,
             event.status);
    }
    fail("cannot %s: %s (%s)", action, g_strerror(abs(event.status)),
         rdma_event_str(event.type));
}

static void complete_step(Endpoint *ep, struct rdma_cm_id *id, int result,
                          enum rdma_cm_event_type type, const char *action)
{
    check_call(!result, action);
    require_event(await_event(ep, id, action), type, action);
}

static void set_byte_option(struct rdma_cm_id *id, int name, uint8_t value)
{
    check_call(!rdma_set_option(id, RDMA_OPTION_ID, name, &value, 1),
               "set a CM option");
}

static struct rdma_cm_id *create_id(const Endpoint *ep)
{
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_cm_id *id;

    check_call(channel, "open the RDMA connection manager (it needs an RDMA "
               "device and the rdma_ucm module; --tcp does without)");
    check_call(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP),
               "create a CM identifier");
    if (ep->opts->tos) {
        set_byte_option(id, RDMA_OPTION_ID_TOS, ep->opts->tos);
    }
    return id;
}

static bool cm_peer_left(Endpoint *ep)
{
    struct rdma_cm_id *id = ep->link.state;
    CmEvent event = read_event(id->channel);

    if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
        fail("the RDMA device was removed");
    }
    return event.type == RDMA_CM_EVENT_DISCONNECTED;
}

static void cm_close(Endpoint *ep)
{
    struct rdma_cm_id *id = ep->link.state;
    struct rdma_event_channel *channel = id->channel;

    /* This fails, harmlessly, if the connection was never made. */
    rdma_disconnect(id);
    endpoint_close(ep);
    id->qp = NULL;
    rdma_destroy_id(id);
    rdma_destroy_event_channel(channel);
}

/* @hello must live as long as the returned parameters. */
static struct rdma_conn_param open_qp(Endpoint *ep, struct rdma_cm_id *id,
                                      Hello *hello)
{
    struct ibv_qp_init_attr_ex attr = endpoint_open(ep, id->verbs);

    set_byte_option(id, RDMA_OPTION_ID_ACK_TIMEOUT, ep->opts->ack_timeout);
    endpoint_adopt_qp(ep, rdma_create_qp_ex(id, &attr) ? NULL : id->qp, &attr);
    ep->link = (Link) { id->channel->fd, id, cm_peer_left, cm_close };
    post_turn_receive(ep);

    *hello = endpoint_hello(ep);
    return (struct rdma_conn_param) {
        .private_data = hello,
        .private_data_len = sizeof(*hello),
        .responder_resources = ep->read_depth,
        .initiator_depth = ep->read_depth,
        .retry_count = MAX_RETRIES,
        .rnr_retry_count = MAX_RETRIES,
    };
}

static bool try_server(void *opaque)
{
    Endpoint *ep = opaque;
    const Options *opts = ep->opts;
    struct sockaddr_storage to = resolve(opts->server, opts->port, AF_UNSPEC);
    struct sockaddr_storage from;
    struct rdma_cm_id *id = create_id(ep);
    /*
     * Linux can miss a quick ARP reply, and then looks again only when this
     * time is up.  So it must end well before our own wait does.
     */
    int timeout_ms = MIN(opts->timeout, MAX_RESOLVE_SECONDS) * 1000 / 2;
    struct rdma_conn_param param;
    CmEvent event;
    Hello hello;

    if (opts->bind) {
        from = resolve(opts->bind, 0, to.ss_family);
    }
    complete_step(ep, id,
                  rdma_resolve_addr(id, opts->bind ? (void *)&from : NULL,
                                    (void *)&to, timeout_ms),
                  RDMA_CM_EVENT_ADDR_RESOLVED,
                  "reach the server's address through an RDMA device");
    complete_step(ep, id, rdma_resolve_route(id, timeout_ms),
                  RDMA_CM_EVENT_ROUTE_RESOLVED, "find a route to the server");

    param = open_qp(ep, id, &hello);
    check_call(!rdma_connect(id, &param), "connect");
    event = await_event(ep, id, "connect");
    if (event.type == RDMA_CM_EVENT_REJECTED &&
        event.status == REJECT_NO_LISTENER) {
        cm_close(ep);
        return false;
    }
    require_event(event, RDMA_CM_EVENT_ESTABLISHED, "connect");
    endpoint_greet(ep, &event.hello);
    return true;
}

static void accept_client(Endpoint *ep)
{
    const Options *opts = ep->opts;
    struct sockaddr_storage at = resolve(opts->bind, opts->port, AF_UNSPEC);
    struct rdma_cm_id *listener = create_id(ep);
    struct rdma_conn_param param;
    int one_family = false;
    CmEvent event;
    Hello hello;

    check_call(!rdma_set_option(listener, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY,
                                &one_family, sizeof(one_family)),
               "set a CM option");
    check_call(!rdma_bind_addr(listener, (void *)&at) &&
               !rdma_listen(listener, 1), "listen");
    printf("listening on port %d\n", opts->port);

    event = read_event(listener->channel);
    require_event(event, RDMA_CM_EVENT_CONNECT_REQUEST, "listen");
    rdma_destroy_id(listener);
    endpoint_greet(ep, &event.hello);
    param = open_qp(ep, event.id, &hello);
    complete_step(ep, event.id, rdma_accept(event.id, &param),
                  RDMA_CM_EVENT_ESTABLISHED, "accept the client");
}

void connect_with_cm(Endpoint *ep)
{
    if (ep->side == CLIENT) {
        retry_until_served(try_server, ep, ep->opts);
    } else {
        accept_client(ep);
    }
}
