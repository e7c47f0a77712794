/*
 * Routing by GID and communication id.
 *
 * A GID belongs to the client that claimed it first.  Only that client starts
 * an exchange from it, or gets the requests for it.  An exchange stays with
 * its client even if the GID changes hands, so that it can be finished.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <infiniband/umad_cm.h>

#include "router.h"

#define NO_CLIENT (-1)

typedef struct ExchangeKey {
    RdmaGid local;
    RdmaGid remote;
    uint8_t id[4];
} ExchangeKey;

typedef struct Exchange {
    ExchangeKey key;
    unsigned client;
    uint64_t expires;
    GList link;
} Exchange;

typedef struct Claims {
    RdmaGid gid;
    GQueue clients;     /* the owner, then those that wait */
} Claims;

typedef struct Client {
    unsigned claims;
    GQueue exchanges;   /* the stalest first */
} Client;

/* Clients choose the keys, so these are trees: no input makes them slow. */
struct MuxRouter {
    const MuxRouterOps *ops;
    void *opaque;
    uint64_t now;
    GTree *claims;
    GTree *exchanges;
    Client clients[MUX_MAX_CLIENTS];
};

static int compare_bytes(const void *a, const void *b, void *size)
{
    return memcmp(a, b, GPOINTER_TO_SIZE(size));
}

/* Each value begins with its key. */
static GTree *tree_new(size_t key_size)
{
    return g_tree_new_full(compare_bytes, GSIZE_TO_POINTER(key_size), NULL,
                           g_free);
}

MuxRouter *mux_router_new(const MuxRouterOps *ops, void *opaque)
{
    MuxRouter *router = g_new0(MuxRouter, 1);

    router->ops = ops;
    router->opaque = opaque;
    router->claims = tree_new(sizeof(RdmaGid));
    router->exchanges = tree_new(sizeof(ExchangeKey));
    return router;
}

void mux_router_free(MuxRouter *router)
{
    for (unsigned client = 0; client < MUX_MAX_CLIENTS; client++) {
        mux_router_drop_client(router, client);
    }
    g_tree_unref(router->claims);
    g_tree_unref(router->exchanges);
    g_free(router);
}

static int owner_of(const MuxRouter *router, const RdmaGid *gid)
{
    Claims *claims = g_tree_lookup(router->claims, gid);

    return claims ? GPOINTER_TO_INT(g_queue_peek_head(&claims->clients))
                  : NO_CLIENT;
}

static bool claim(MuxRouter *router, unsigned client, const RdmaGid *gid)
{
    Claims *claims = g_tree_lookup(router->claims, gid);

    if (claims && g_queue_find(&claims->clients, GINT_TO_POINTER(client))) {
        return true;
    }
    if (router->clients[client].claims == MUX_MAX_CLAIMS) {
        return false;
    }
    if (!claims) {
        claims = g_new0(Claims, 1);
        claims->gid = *gid;
        g_tree_insert(router->claims, &claims->gid, claims);
    }
    g_queue_push_tail(&claims->clients, GINT_TO_POINTER(client));
    router->clients[client].claims++;
    return true;
}

static void release(MuxRouter *router, unsigned client, RdmaGid gid)
{
    Claims *claims = g_tree_lookup(router->claims, &gid);

    if (claims && g_queue_remove(&claims->clients, GINT_TO_POINTER(client))) {
        router->clients[client].claims--;
        if (g_queue_is_empty(&claims->clients)) {
            g_tree_remove(router->claims, &gid);
        }
    }
}

static ExchangeKey exchange_key(const RdmaMuxMessage *msg, size_t id_offset)
{
    ExchangeKey key = { .local = msg->local, .remote = msg->remote };

    memcpy(key.id, msg->mad + id_offset, sizeof(key.id));
    return key;
}

static Exchange *find_exchange(const MuxRouter *router,
                               const RdmaMuxMessage *msg, size_t id_offset)
{
    ExchangeKey key = exchange_key(msg, id_offset);

    return g_tree_lookup(router->exchanges, &key);
}

static void forget_exchange(MuxRouter *router, Exchange *exchange)
{
    ExchangeKey key = exchange->key;

    g_queue_unlink(&router->clients[exchange->client].exchanges,
                   &exchange->link);
    g_tree_remove(router->exchanges, &key);
}

static void note_exchange(MuxRouter *router, unsigned client,
                          const RdmaMuxMessage *msg)
{
    GQueue *queue = &router->clients[client].exchanges;
    Exchange *exchange = find_exchange(router, msg, MAD_SENDER_ID);

    if (exchange) {
        forget_exchange(router, exchange);
    }
    if (queue->length == MUX_MAX_EXCHANGES) {
        forget_exchange(router, g_queue_peek_head(queue));
    }
    exchange = g_new(Exchange, 1);
    *exchange = (Exchange) {
        .key = exchange_key(msg, MAD_SENDER_ID),
        .client = client,
        .expires = router->now + MUX_EXCHANGE_SECONDS,
        .link.data = exchange,
    };
    g_queue_push_tail_link(queue, &exchange->link);
    g_tree_insert(router->exchanges, &exchange->key, exchange);
}

static uint16_t attribute_of(const RdmaMuxMessage *msg)
{
    return rdma_get_be16(msg->mad + MAD_ATTRIBUTE);
}

static bool starts_exchange(const RdmaMuxMessage *msg)
{
    return attribute_of(msg) == UMAD_CM_ATTR_REQ ||
           attribute_of(msg) == UMAD_CM_ATTR_SIDR_REQ;
}

/* It carries no id of its sender's, only that of the request. */
static bool is_sidr_reply(const RdmaMuxMessage *msg)
{
    return attribute_of(msg) == UMAD_CM_ATTR_SIDR_REP;
}

/* Returns whether any client takes @msg. */
static bool deliver(MuxRouter *router, const RdmaMuxMessage *msg)
{
    size_t id_offset = is_sidr_reply(msg) ? MAD_SENDER_ID : MAD_RECEIVER_ID;
    const Exchange *exchange =
        starts_exchange(msg) ? NULL : find_exchange(router, msg, id_offset);
    int client = exchange ? (int)exchange->client
                          : owner_of(router, &msg->local);

    if (client != NO_CLIENT) {
        router->ops->to_client(router->opaque, client, msg);
    }
    return client != NO_CLIENT;
}

/* Whether @client may send @msg.  If so, the answer will find it. */
static bool admit(MuxRouter *router, unsigned client, const RdmaMuxMessage *msg)
{
    const Exchange *exchange;

    /* The peer connects to the GID in the request, not to its source. */
    if (attribute_of(msg) == UMAD_CM_ATTR_REQ &&
        memcmp(msg->mad + MAD_REQ_SENDER_GID, &msg->local, sizeof(RdmaGid))) {
        return false;
    }
    if (owner_of(router, &msg->local) == (int)client) {
        if (!is_sidr_reply(msg)) {
            note_exchange(router, client, msg);
        }
        return true;
    }
    exchange = find_exchange(router, msg, MAD_SENDER_ID);
    return exchange && exchange->client == client && !starts_exchange(msg) &&
           !is_sidr_reply(msg);
}

static void refuse(MuxRouter *router, unsigned client, RdmaMuxType why,
                   const RdmaGid *gid)
{
    RdmaMuxMessage notice = rdma_mux_message(why, gid);

    router->ops->to_client(router->opaque, client, &notice);
}

static void forward(MuxRouter *router, unsigned client,
                    const RdmaMuxMessage *msg)
{
    RdmaMuxMessage reversed = rdma_mux_reverse(msg);

    if (!admit(router, client, msg)) {
        refuse(router, client, RDMA_MUX_NOT_OWNER, &msg->local);
    } else if (!deliver(router, &reversed) &&
               !router->ops->to_port(router->opaque, client, msg)) {
        refuse(router, client, RDMA_MUX_NOT_ON_PORT, &msg->local);
    }
}

bool mux_router_from_client(MuxRouter *router, unsigned client,
                            const RdmaMuxMessage *msg)
{
    switch (msg->type) {
    case RDMA_MUX_CLAIM:
        return claim(router, client, &msg->local);
    case RDMA_MUX_RELEASE:
        release(router, client, msg->local);
        return true;
    case RDMA_MUX_MAD:
        if (!rdma_mad_is_cm(msg->mad)) {
            return false;
        }
        forward(router, client, msg);
        return true;
    default:
        return false;
    }
}

void mux_router_from_port(MuxRouter *router, const RdmaMuxMessage *msg)
{
    if (rdma_mad_is_cm(msg->mad)) {
        deliver(router, msg);
    }
}

static void expire(MuxRouter *router, unsigned client, uint64_t now)
{
    GQueue *queue = &router->clients[client].exchanges;
    Exchange *stalest;

    while ((stalest = g_queue_peek_head(queue)) && stalest->expires <= now) {
        forget_exchange(router, stalest);
    }
}

void mux_router_drop_client(MuxRouter *router, unsigned client)
{
    GTreeNode *node = g_tree_node_first(router->claims);

    while (node && router->clients[client].claims) {
        RdmaGid gid = *(RdmaGid *)g_tree_node_key(node);

        release(router, client, gid);
        node = g_tree_upper_bound(router->claims, &gid);
    }
    expire(router, client, UINT64_MAX);
}

void mux_router_advance(MuxRouter *router, unsigned seconds)
{
    router->now += seconds;
    for (unsigned client = 0; client < MUX_MAX_CLIENTS; client++) {
        expire(router, client, router->now);
    }
}
