/*
 * rdmacm-mux's socket, and clients that misbehave on it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "mux-messages.h"
#include "server.h"

enum { A = 1, B, PEER };

static struct sockaddr_un address = { .sun_family = AF_UNIX };
static MuxServer *server;
static GArray *sockets;
static unsigned sent_to_port;

static bool uplink_send(MuxUplink *uplink, unsigned client,
                        const RdmaMuxMessage *msg)
{
    sent_to_port++;
    return true;
}

static void uplink_cancel(MuxUplink *uplink, unsigned client)
{
}

static MuxUplink uplink = { uplink_send, uplink_cancel };

static void settle(void)
{
    while (g_main_context_iteration(NULL, FALSE)) {
        /* Until the server has nothing left to do. */
    }
}

static void put(int fd, const void *data, size_t len)
{
    g_assert_cmpint(send(fd, data, len, MSG_NOSIGNAL), ==, len);
    settle();
}

static void say(int fd, RdmaMuxMessage msg)
{
    put(fd, &msg, sizeof(msg));
}

static int new_socket(void)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);

    g_array_append_val(sockets, fd);
    return fd;
}

static int join(void)
{
    int fd = new_socket();

    g_assert_no_errno(connect(fd, (struct sockaddr *)&address,
                              sizeof(address)));
    settle();
    return fd;
}

static int join_as(uint16_t gid)
{
    int fd = join();

    say(fd, test_control(RDMA_MUX_CLAIM, gid));
    return fd;
}

static void request_arrives(uint16_t gid, uint32_t id)
{
    RdmaMuxMessage sent = test_mad(UMAD_CM_ATTR_REQ, PEER, id, gid, 0);
    RdmaMuxMessage msg = rdma_mux_reverse(&sent);

    mux_server_receive(server, &msg);
}

/* The id in the next message, or -1 if there is none. */
static int64_t next_id(int fd)
{
    RdmaMuxMessage msg;

    settle();
    if (recv(fd, &msg, sizeof(msg), MSG_PEEK) != sizeof(msg)) {
        return -1;
    }
    recv(fd, &msg, sizeof(msg), 0);
    g_assert_cmphex(rdma_get_be32(msg.magic), ==, RDMA_MUX_MAGIC);
    return rdma_get_be32(msg.mad + MAD_SENDER_ID);
}

static bool was_dropped(int fd)
{
    char byte;
    ssize_t got = recv(fd, &byte, 1, MSG_PEEK);

    return !got || (got < 0 && errno == ECONNRESET);
}

static mode_t socket_mode(void)
{
    struct stat st;

    g_assert_no_errno(stat(address.sun_path, &st));
    return st.st_mode & 0777;
}

static bool start(gid_t group)
{
    server = mux_server_new(address.sun_path, group, &uplink, NULL);
    return server;
}

static void stop(void)
{
    g_clear_pointer(&server, mux_server_free);
}

static void test_socket_is_private(void)
{
    g_assert_cmpint(socket_mode(), ==, 0600);
    stop();
    g_assert_true(start(getgid()));
    g_assert_cmpint(socket_mode(), ==, 0660);
}

static void test_stale_socket_is_replaced(void)
{
    stop();
    g_assert_no_errno(bind(new_socket(), (struct sockaddr *)&address,
                           sizeof(address)));
    g_assert_true(start(MUX_NO_GROUP));
    g_assert_false(was_dropped(join()));
}

static void test_live_socket_is_kept(void)
{
    g_autoptr(GError) error = NULL;

    g_assert_null(mux_server_new(address.sun_path, MUX_NO_GROUP, &uplink,
                                 &error));
    g_assert_nonnull(strstr(error->message, address.sun_path));
    g_assert_false(was_dropped(join()));
}

static void test_other_file_is_kept(void)
{
    stop();
    g_assert_true(g_file_set_contents(address.sun_path, "", 0, NULL));
    g_assert_false(start(MUX_NO_GROUP));
    g_assert_no_errno(unlink(address.sun_path));
}

static void test_message_in_pieces(void)
{
    RdmaMuxMessage msg = test_mad(UMAD_CM_ATTR_REQ, A, 7, B, 0);
    int slow = join_as(A);
    int other = join_as(B);

    for (size_t i = 0; i < sizeof(msg); i++) {
        request_arrives(B, 1000 + i);
        g_assert_cmpint(next_id(other), ==, 1000 + i);
        put(slow, (uint8_t *)&msg + i, 1);
    }
    g_assert_cmpint(next_id(other), ==, 7);
}

static void test_foreign_protocol(void)
{
    int stranger = join_as(A);
    int heir = join_as(A);

    put(stranger, "\0\0\0\0", 4);
    g_assert_true(was_dropped(stranger));
    request_arrives(A, 7);
    g_assert_cmpint(next_id(heir), ==, 7);
}

static void test_client_that_does_not_read(void)
{
    const int64_t flood = 20 * RDMA_MUX_BACKLOG;
    int deaf = join_as(A);
    int other = join_as(B);
    int64_t kept = 0;

    for (int64_t id = 0; id < flood; id++) {
        request_arrives(A, id);
    }
    request_arrives(B, 7);
    g_assert_cmpint(next_id(other), ==, 7);

    /* It gets whole messages in order, up to a limit, and then works again. */
    while (next_id(deaf) == kept) {
        kept++;
    }
    g_assert_cmpint(kept, >=, RDMA_MUX_BACKLOG);
    g_assert_cmpint(kept, <, flood);
    request_arrives(A, 7);
    g_assert_cmpint(next_id(deaf), ==, 7);
}

static void test_flood_takes_turns(void)
{
    RdmaMuxMessage burst[200];
    RdmaMuxMessage own = test_mad(UMAD_CM_ATTR_REQ, B, 7, B, 0);
    int flooder = join_as(A);
    int other = join_as(B);

    for (size_t i = 0; i < G_N_ELEMENTS(burst); i++) {
        burst[i] = test_mad(UMAD_CM_ATTR_REQ, A, i, PEER, 0);
    }
    g_assert_cmpint(send(flooder, burst, sizeof(burst), 0), ==, sizeof(burst));
    g_assert_cmpint(send(other, &own, sizeof(own), 0), ==, sizeof(own));
    g_main_context_iteration(NULL, FALSE);
    g_assert_cmpint(recv(other, &own, sizeof(own), 0), ==, sizeof(own));
    g_assert_cmpuint(sent_to_port, <, G_N_ELEMENTS(burst));
    settle();
    g_assert_cmpuint(sent_to_port, ==, G_N_ELEMENTS(burst));
}

static void test_client_dies_with_mail_waiting(void)
{
    int dying = join_as(A);
    int heir = join_as(A);

    for (int id = 0; id < 2 * RDMA_MUX_BACKLOG; id++) {
        request_arrives(A, id);
    }
    shutdown(dying, SHUT_RDWR);
    request_arrives(A, 0);
    settle();
    request_arrives(A, 7);
    g_assert_cmpint(next_id(heir), ==, 7);
}

static void test_client_limit(void)
{
    int fd = -1;

    for (int i = 0; i < MUX_MAX_CLIENTS; i++) {
        fd = join();
        g_assert_false(was_dropped(fd));
    }
    g_assert_true(was_dropped(join()));
    shutdown(fd, SHUT_RDWR);
    settle();
    g_assert_false(was_dropped(join()));
}

static void run(const void *test)
{
    g_autofree char *folder = g_dir_make_tmp("mux-XXXXXX", NULL);

    g_snprintf(address.sun_path, sizeof(address.sun_path), "%s/s", folder);
    sockets = g_array_new(FALSE, FALSE, sizeof(int));
    sent_to_port = 0;
    g_assert_true(start(MUX_NO_GROUP));
    ((GTestFunc)test)();
    stop();
    for (unsigned i = 0; i < sockets->len; i++) {
        close(g_array_index(sockets, int, i));
    }
    g_array_unref(sockets);
    /* This fails unless the server has removed its socket. */
    g_assert_no_errno(rmdir(folder));
}

#define ADD(name) g_test_add_data_func("/mux/server/" #name, test_##name, run)

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    umask(0);
    ADD(socket_is_private);
    ADD(stale_socket_is_replaced);
    ADD(live_socket_is_kept);
    ADD(other_file_is_kept);
    ADD(message_in_pieces);
    ADD(foreign_protocol);
    ADD(client_that_does_not_read);
    ADD(flood_takes_turns);
    ADD(client_dies_with_mail_waiting);
    ADD(client_limit);
    return g_test_run();
}
