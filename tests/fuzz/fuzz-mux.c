/*
 * Fuzzes rdmacm-mux's framing and routing with several clients at once, and
 * checks that none speaks or listens for an address that it has never owned.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/socket.h>
#include <unistd.h>

#include "../unit/mux-messages.h"
#include "fake.h"
#include "fuzz.h"

FAKE(recv);

#define CLIENTS 3
#define ADDRESSES 4

typedef struct Client {
    RdmaMuxStream *stream;
    /* When it claimed each address; 0 if it has no claim. */
    unsigned claimed[ADDRESSES];
    bool has_owned[ADDRESSES];
} Client;

typedef struct World {
    MuxRouter *router;
    Client clients[CLIENTS];
    unsigned claims;
} World;

typedef enum Action {
    SEND_MESSAGE,
    SEND_BYTES,
    ARRIVE,
    RECONNECT,
    WAIT,
    ACTION_COUNT
} Action;

typedef struct Step {
    uint8_t action;
    uint8_t client;
    uint8_t type;
    uint8_t attribute;
    uint8_t from;
    uint8_t to;
    uint8_t sender_id;
    uint8_t receiver_id;
} Step;

/* -1 for one of the others that raw bytes can name. */
static int address_of(const RdmaGid *gid)
{
    for (int address = 0; address < ADDRESSES; address++) {
        RdmaGid known = test_gid(address);

        if (rdma_gid_equal(gid, &known)) {
            return address;
        }
    }
    return -1;
}

static void note_owners(World *world)
{
    for (int address = 0; address < ADDRESSES; address++) {
        Client *first = NULL;

        for (Client *c = world->clients; c < world->clients + CLIENTS; c++) {
            if (c->claimed[address] &&
                (!first || c->claimed[address] < first->claimed[address])) {
                first = c;
            }
        }
        if (first) {
            first->has_owned[address] = true;
        }
    }
}

static void check_right(void *opaque, unsigned client,
                        const RdmaMuxMessage *msg)
{
    World *world = opaque;
    int address = address_of(&msg->local);

    g_assert(client < CLIENTS);
    g_assert(msg->type != RDMA_MUX_MAD || address < 0 ||
             world->clients[client].has_owned[address]);
}

static bool to_port(void *opaque, unsigned client, const RdmaMuxMessage *msg)
{
    check_right(opaque, client, msg);
    return address_of(&msg->local) != 0;
}

/* What a client has just sent.  It is read at once, so one place serves all. */
static const uint8_t *unread;
static size_t unread_size;

ssize_t fake_recv(int fd, void *buffer, size_t size, int flags)
{
    if (!unread_size) {
        errno = EAGAIN;
        return -1;
    }
    size = MIN(size, unread_size);
    memcpy(buffer, unread, size);
    unread += size;
    unread_size -= size;
    return (ssize_t)size;
}

static void client_open(Client *client)
{
    *client = (Client) { .stream = rdma_mux_stream_new(FIRST_FAKE_FD) };
}

static void reconnect(World *world, unsigned number)
{
    mux_router_drop_client(world->router, number);
    rdma_mux_stream_free(world->clients[number].stream);
    client_open(&world->clients[number]);
    note_owners(world);
}

static void note_claim(World *world, Client *client, const RdmaMuxMessage *msg)
{
    int address = address_of(&msg->local);

    if (address < 0) {
        return;
    }
    if (msg->type == RDMA_MUX_RELEASE) {
        client->claimed[address] = 0;
    } else if (msg->type == RDMA_MUX_CLAIM && !client->claimed[address]) {
        client->claimed[address] = ++world->claims;
    }
    note_owners(world);
}

static void client_sends(World *world, unsigned number, const void *data,
                         size_t size)
{
    Client *client = &world->clients[number];
    RdmaMuxMessage msg;
    int ret;

    unread = data;
    unread_size = size;
    while (!(ret = rdma_mux_stream_read(client->stream, &msg)) &&
           mux_router_from_client(world->router, number, &msg)) {
        note_claim(world, client, &msg);
    }
    if (ret != -EAGAIN) {
        reconnect(world, number);
    }
}

/* Returns how many bytes of @rest it has used. */
static size_t take_step(World *world, const Step *step, const uint8_t *rest,
                        size_t size)
{
    unsigned client = step->client % CLIENTS;
    RdmaMuxMessage msg = test_mad(UMAD_CM_ATTR_REQ + step->attribute % 16,
                                  step->from % ADDRESSES, step->sender_id,
                                  step->to % ADDRESSES, step->receiver_id);

    switch (step->action % ACTION_COUNT) {
    case SEND_MESSAGE:
        msg.type = step->type % 4;
        client_sends(world, client, &msg, sizeof(msg));
        return 0;
    case SEND_BYTES:
        size = MIN(size, 2U * step->type + 1);
        client_sends(world, client, rest, size);
        return size;
    case ARRIVE:
        mux_router_from_port(world->router, &msg);
        return 0;
    case RECONNECT:
        reconnect(world, client);
        return 0;
    default:
        mux_router_advance(world->router, step->type);
        return 0;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const MuxRouterOps ops = { check_right, to_port };
    World world = { .router = mux_router_new(&ops, &world) };
    size_t used = 0;

    for (int i = 0; i < CLIENTS; i++) {
        client_open(&world.clients[i]);
    }
    while (size - used >= sizeof(Step)) {
        const Step *step = (const Step *)(data + used);

        used += sizeof(Step);
        used += take_step(&world, step, data + used, size - used);
    }
    for (int i = 0; i < CLIENTS; i++) {
        rdma_mux_stream_free(world.clients[i].stream);
    }
    mux_router_free(world.router);
    return 0;
}
