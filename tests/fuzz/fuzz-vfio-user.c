/*
 * Fuzzes pvrdma-server's sockets: requests, frames and control.  Whatever came
 * before, the server must then greet the next QEMU, and have leaked no file.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fuzz.h"
#include "server.h"

#define RAM_PAGES 16
#define WORDS 8

typedef enum Action {
    REQUEST,
    FRAME,
    BYTES,
    CONTROL,
    ACTION_COUNT
} Action;

typedef struct Step {
    uint8_t action;
    uint8_t which;          /* a command or a channel */
    uint8_t flags;
    uint8_t size;
    uint8_t fds;
    /* Each stands for a word of a request; see word_of(). */
    uint8_t words[WORDS];
} Step;

static Server server;
static int peers[CHANNEL_CONTROL];
static int files[2];

static void send_with(int fd, const void *data, size_t len, unsigned fds)
{
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(3 * sizeof(int))];
    } control = {
        .header = { CMSG_LEN(fds % 4 * sizeof(int)), SOL_SOCKET, SCM_RIGHTS }
    };
    int passed[3] = { files[fds / 4 % 2], files[1], files[1] };
    struct msghdr msg = {
        .msg_iov = &(struct iovec) { (void *)data, len },
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = fds % 4 ? control.header.cmsg_len : 0,
    };

    memcpy(CMSG_DATA(&control.header), passed, sizeof(passed));
    sendmsg(fd, &msg, MSG_NOSIGNAL | MSG_DONTWAIT);
    server_step(&server, false);
}

static int connect_pair(int *peer)
{
    int pair[2];

    g_assert(!socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    *peer = pair[0];
    return pair[1];
}

static void connect_qemu(void)
{
    struct {
        VfioUserHeader header;
        VfioUserVersion version;
    } hello = { { .command = VFIO_USER_VERSION, .size = sizeof(hello) } };

    for (Channel c = 0; c < CHANNEL_DEVICE; c++) {
        stream_open(&server.qemu[c].stream, connect_pair(&peers[c]));
    }
    session_begin(&server, connect_pair(&peers[CHANNEL_DEVICE]), NULL);
    send_with(peers[CHANNEL_DEVICE], &hello, sizeof(hello), 0);
    g_assert(recv(peers[CHANNEL_DEVICE], &hello, sizeof(hello), MSG_DONTWAIT) ==
             sizeof(hello));
    g_assert(hello.header.flags == VFIO_USER_REPLY);
}

/* Mostly small numbers and pages, so that checks are passed too. */
static uint32_t word_of(uint8_t byte)
{
    return byte < 128 ? byte : byte < 224 ? (byte - 128) * RDMA_PAGE_SIZE :
           byte < 240 ? (224 - byte) * RDMA_PAGE_SIZE : byte - 256;
}

static void request(const Step *step)
{
    struct {
        VfioUserHeader header;
        uint32_t words[WORDS];
    } message = { {
        .command = step->which % 16,
        .size = sizeof(message) - step->size % (WORDS + 1) * sizeof(uint32_t),
        .flags = step->flags,
    } };

    for (int i = 0; i < WORDS; i++) {
        message.words[i] = word_of(step->words[i]);
    }
    send_with(peers[CHANNEL_DEVICE], &message, message.header.size, step->fds);
}

static void control(const Step *step, const uint8_t *data, size_t len)
{
    static const char *const starts[] = {
        "", "counters", "groups", "mac=", "mtu=", "fault-loss=",
        "fault-link-down=", "group-attach=", "dev-caps-max-qp",
    };
    g_autofree char *rest = g_strndup((const char *)data, len);
    g_autofree char *text = g_strconcat(
        starts[step->which % G_N_ELEMENTS(starts)], rest, NULL);
    int peer;

    /* It would write a file. */
    if (!g_str_has_prefix(text, "pcap=")) {
        control_begin(&server, connect_pair(&peer));
        send_with(peer, text, strlen(text) + step->flags % 2, step->fds);
        close(peer);
        server_step(&server, false);
    }
}

/* Returns how many bytes of @rest it has used. */
static size_t take_step(const Step *step, const uint8_t *rest, size_t size)
{
    int peer = peers[step->which % CHANNEL_CONTROL];
    uint8_t prefix[2 * sizeof(uint32_t)];

    size = MIN(size, step->size);
    switch (step->action % ACTION_COUNT) {
    case REQUEST:
        request(step);
        return 0;
    case FRAME:
        rdma_put_be32(prefix, size);
        rdma_put_be32(prefix + sizeof(uint32_t), step->flags);
        send_with(peer, prefix, sizeof(prefix), 0);
        /* fall through */
    case BYTES:
        send_with(peer, rest, size, step->fds);
        return size;
    default:
        control(step, rest, size);
        return size;
    }
}

/* A leak takes one of the lowest numbers that were free. */
static int free_descriptors(void)
{
    int fds[16], sum = 0;

    for (size_t i = 0; i < G_N_ELEMENTS(fds); i++) {
        fds[i] = dup(files[1]);
        sum += fds[i];
    }
    for (size_t i = 0; i < G_N_ELEMENTS(fds); i++) {
        close(fds[i]);
    }
    return sum;
}

static void say_nothing(const char *text)
{
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int descriptors;
    size_t used = 0;

    if (!server.rt) {
        g_set_printerr_handler(say_nothing);
        files[0] = memfd_create("ram", 0);
        files[1] = eventfd(0, 0);
        g_assert(!ftruncate(files[0], (off_t)RAM_PAGES * RDMA_PAGE_SIZE));
        server_init(&server);
        g_assert(property_set(&server, "mac=52:54:00:00:00:01", NULL));
        g_assert(server_start(&server, NULL));
    }
    descriptors = free_descriptors();
    connect_qemu();
    while (size - used >= sizeof(Step)) {
        const Step *step = (const Step *)(data + used);

        used += sizeof(Step);
        used += take_step(step, data + used, size - used);
    }
    session_end(&server);
    for (Channel c = 0; c < CHANNEL_CONTROL; c++) {
        close(peers[c]);
    }
    g_assert(free_descriptors() == descriptors);
    return 0;
}
