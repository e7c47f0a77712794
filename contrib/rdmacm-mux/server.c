/*
 * Accepts clients, and moves their messages to and from the router.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <glib-unix.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "server.h"

/* How many messages of one client are handled before the next has its turn. */
#define TURN 32
#define TICK_SECONDS 5
#define COMPLAINT_BURST 10
#define COMPLAINT_INTERVAL (6 * RDMA_SECOND)

typedef struct Client {
    MuxServer *server;
    RdmaMuxStream *stream;  /* NULL while the slot is free */
    int fd;
    guint reader;
    guint writer;
} Client;

struct MuxServer {
    char *path;
    int fd;
    guint acceptor;
    guint ticker;
    MuxUplink *uplink;
    MuxRouter *router;
    Client clients[MUX_MAX_CLIENTS];
};

void mux_complain(const char *format, ...)
{
    static GMutex lock;
    static RdmaRate rate;
    int64_t now = g_get_monotonic_time() * RDMA_US;
    va_list args;

    g_mutex_lock(&lock);
    if (rdma_rate_allows(&rate, now, COMPLAINT_BURST, COMPLAINT_INTERVAL)) {
        va_start(args, format);
        g_logv(G_LOG_DOMAIN, G_LOG_LEVEL_MESSAGE, format, args);
        va_end(args);
    }
    g_mutex_unlock(&lock);
}

static unsigned number_of(const Client *client)
{
    return client - client->server->clients;
}

static void drop_client(Client *client)
{
    MuxServer *server = client->server;

    g_debug("client %u left", number_of(client));
    g_clear_handle_id(&client->reader, g_source_remove);
    g_clear_handle_id(&client->writer, g_source_remove);
    g_clear_pointer(&client->stream, rdma_mux_stream_free);
    close(client->fd);
    mux_router_drop_client(server->router, number_of(client));
    server->uplink->cancel(server->uplink, number_of(client));
}

static gboolean on_readable(int fd, GIOCondition condition, void *opaque)
{
    Client *client = opaque;
    RdmaMuxMessage msg;
    int ret = 0;

    for (int i = 0; i < TURN && !ret; i++) {
        ret = rdma_mux_stream_read(client->stream, &msg);
        if (!ret && !mux_router_from_client(client->server->router,
                                            number_of(client), &msg)) {
            ret = -EPROTO;
        }
    }
    if (ret == -EPROTO) {
        mux_complain("dropped a client that broke the protocol");
    }
    if (ret && ret != -EAGAIN) {
        drop_client(client);
        return G_SOURCE_REMOVE;
    }
    return G_SOURCE_CONTINUE;
}

static gboolean on_writable(int fd, GIOCondition condition, void *opaque)
{
    Client *client = opaque;

    if (rdma_mux_stream_flush(client->stream)) {
        return G_SOURCE_CONTINUE;
    }
    client->writer = 0;
    return G_SOURCE_REMOVE;
}

static void to_client(void *opaque, unsigned number, const RdmaMuxMessage *msg)
{
    MuxServer *server = opaque;
    Client *client = &server->clients[number];

    if (!rdma_mux_stream_write(client->stream, msg)) {
        mux_complain("client %u does not read; dropped a message", number);
    } else if (!client->writer && rdma_mux_stream_flush(client->stream)) {
        client->writer = g_unix_fd_add(client->fd, G_IO_OUT, on_writable,
                                       client);
    }
}

static bool to_port(void *opaque, unsigned number, const RdmaMuxMessage *msg)
{
    MuxServer *server = opaque;

    return server->uplink->send(server->uplink, number, msg);
}

static const MuxRouterOps router_ops = {
    .to_client = to_client,
    .to_port = to_port,
};

static void add_client(MuxServer *server, int fd)
{
    for (unsigned i = 0; i < MUX_MAX_CLIENTS; i++) {
        Client *client = &server->clients[i];

        if (!client->stream) {
            g_debug("client %u came", i);
            *client = (Client) {
                .server = server,
                .stream = rdma_mux_stream_new(fd),
                .fd = fd,
                .reader = g_unix_fd_add(fd, G_IO_IN, on_readable, client),
            };
            return;
        }
    }
    mux_complain("turned a client away: the limit is %d", MUX_MAX_CLIENTS);
    close(fd);
}

static gboolean on_connection(int listener, GIOCondition condition,
                              void *opaque)
{
    MuxServer *server = opaque;
    int fd = accept(listener, NULL, NULL);

    if (fd >= 0) {
        add_client(server, fd);
    } else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
        /* The socket stays readable, so rest until the next tick. */
        mux_complain("cannot accept a client: %s", g_strerror(errno));
        server->acceptor = 0;
        return G_SOURCE_REMOVE;
    }
    return G_SOURCE_CONTINUE;
}

static void accept_clients(MuxServer *server)
{
    if (!server->acceptor) {
        server->acceptor = g_unix_fd_add(server->fd, G_IO_IN, on_connection,
                                         server);
    }
}

static gboolean on_tick(void *opaque)
{
    MuxServer *server = opaque;

    mux_router_advance(server->router, TICK_SECONDS);
    accept_clients(server);
    return G_SOURCE_CONTINUE;
}

/* Removes a socket that a dead daemon left, and nothing else. */
static void remove_if_stale(const struct sockaddr_un *addr)
{
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    struct stat st;

    if (probe < 0) {
        return;
    }
    if (!lstat(addr->sun_path, &st) && S_ISSOCK(st.st_mode) &&
        connect(probe, (const struct sockaddr *)addr, sizeof(*addr)) &&
        errno == ECONNREFUSED) {
        unlink(addr->sun_path);
    }
    close(probe);
}

/* Returns 0 or a negative errno. */
static int listen_at(int fd, const char *path, gid_t group)
{
    struct sockaddr_un addr = { .sun_family = AF_UNIX };
    mode_t old_mask;
    int err;

    if (g_strlcpy(addr.sun_path, path, sizeof(addr.sun_path)) >=
        sizeof(addr.sun_path)) {
        return -ENAMETOOLONG;
    }
    remove_if_stale(&addr);
    old_mask = umask(group == MUX_NO_GROUP ? 0177 : 0117);
    err = bind(fd, (struct sockaddr *)&addr, sizeof(addr)) ? -errno : 0;
    umask(old_mask);

    /* Nobody can connect before listen(), whatever the group is until then. */
    if (!err && (lchown(path, -1, group) || listen(fd, SOMAXCONN))) {
        err = -errno;
        unlink(path);
    }
    return err;
}

MuxServer *mux_server_new(const char *path, gid_t group, MuxUplink *uplink,
                          GError **error)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    int err = fd < 0 ? errno : -listen_at(fd, path, group);
    MuxServer *server;

    if (err) {
        g_set_error(error, G_FILE_ERROR, g_file_error_from_errno(err),
                    "cannot listen at %s: %s", path, g_strerror(err));
        if (fd >= 0) {
            close(fd);
        }
        return NULL;
    }
    server = g_new0(MuxServer, 1);
    server->path = g_strdup(path);
    server->fd = fd;
    server->uplink = uplink;
    server->router = mux_router_new(&router_ops, server);
    server->ticker = g_timeout_add_seconds(TICK_SECONDS, on_tick, server);
    accept_clients(server);
    return server;
}

void mux_server_free(MuxServer *server)
{
    unlink(server->path);
    for (unsigned i = 0; i < MUX_MAX_CLIENTS; i++) {
        if (server->clients[i].stream) {
            drop_client(&server->clients[i]);
        }
    }
    g_clear_handle_id(&server->acceptor, g_source_remove);
    g_source_remove(server->ticker);
    close(server->fd);
    mux_router_free(server->router);
    g_free(server->path);
    g_free(server);
}

void mux_server_receive(MuxServer *server, const RdmaMuxMessage *msg)
{
    mux_router_from_port(server->router, msg);
}
