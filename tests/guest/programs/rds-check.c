/*
 * Check the data of RDS's datagrams, and of its RDMA reads and writes:
 *
 *   rds-check LOCAL          the server, which prints "listening"
 *   rds-check LOCAL SERVER   the client
 *
 * Each prints how many bytes it has received and found right.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <arpa/inet.h>
#include <err.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <glib.h>
#include <linux/rds.h>

#define PORT 4000
#define LARGEST 1000003
/* RDS registers whole pages, and puts the offset into its cookie. */
#define OFFSET 13
#define PAGE 4096
/* For more than two pages RDS asks for 257, and vmw_pvrdma allows 128. */
#define LARGEST_LENT (2 * PAGE - OFFSET)

typedef union Control {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(struct rds_rdma_args))];
} Control;

/* A datagram goes in fragments of 4 KiB. */
static const size_t sizes[] = { 1, 4095, 4096, 4097, 100003, LARGEST };
static uint8_t storage[OFFSET + LARGEST] __attribute__((aligned(PAGE)));
static uint8_t *const buffer = storage + OFFSET;
static struct sockaddr_in peer;
static int sock;
static unsigned step;
static size_t checked;

static uint8_t pattern(size_t index)
{
    return (uint32_t)((index + step) * 0x9e3779b1u) >> 24;
}

/* One side's fill() pairs with the other's expect(). */
static void fill(size_t size)
{
    step++;
    for (size_t i = 0; i < size; i++) {
        buffer[i] = pattern(i);
    }
}

static void expect(size_t size)
{
    step++;
    for (size_t i = 0; i < size; i++) {
        if (buffer[i] != pattern(i)) {
            errx(EXIT_FAILURE, "step %u: byte %zu of %zu is wrong",
                 step, i, size);
        }
    }
    checked += size;
}

/* Send the start of the buffer, with a control message if there is one. */
static void transmit(size_t size, int type, const void *args, size_t length)
{
    Control control = { .header = {
        .cmsg_len = CMSG_LEN(length), .cmsg_level = SOL_RDS, .cmsg_type = type,
    } };
    struct iovec data = { buffer, size };
    struct msghdr message = {
        .msg_name = &peer, .msg_namelen = sizeof(peer),
        .msg_iov = &data, .msg_iovlen = 1,
    };

    if (args) {
        memcpy(CMSG_DATA(&control.header), args, length);
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(length);
    }
    if (sendmsg(sock, &message, 0) != (ssize_t)size) {
        err(EXIT_FAILURE, "step %u: sendmsg", step);
    }
}

static void receive(size_t size, int type, void *args, size_t length)
{
    Control control = { 0 };
    struct sockaddr_in sender = { 0 };
    struct iovec data = { buffer, LARGEST };
    struct msghdr message = {
        .msg_name = &sender, .msg_namelen = sizeof(sender),
        .msg_iov = &data, .msg_iovlen = 1,
        .msg_control = &control, .msg_controllen = sizeof(control),
    };
    ssize_t received = recvmsg(sock, &message, 0);

    if (received < 0) {
        err(EXIT_FAILURE, "step %u: recvmsg", step);
    }
    if (received != (ssize_t)size || control.header.cmsg_type != type) {
        errx(EXIT_FAILURE, "step %u: got %zd bytes and control message %d",
             step, received, control.header.cmsg_type);
    }
    if (args) {
        memcpy(args, CMSG_DATA(&control.header), length);
    }
    if (!peer.sin_family) {
        peer = sender;
    }
}

static void send_datagram(size_t size)
{
    fill(size);
    transmit(size, 0, NULL, 0);
}

static void expect_datagram(size_t size)
{
    receive(size, 0, NULL, 0);
    expect(size);
}

/* The peer gets an empty datagram after it. */
static void rdma(rds_rdma_cookie_t cookie, size_t size, uint64_t flags)
{
    struct rds_iovec local = { (uintptr_t)buffer, size };
    struct rds_rdma_args args = {
        .cookie = cookie, .remote_vec.bytes = size,
        .local_vec_addr = (uintptr_t)&local, .nr_local = 1,
        .flags = flags | RDS_RDMA_NOTIFY_ME,
    };
    struct rds_rdma_notify done;

    transmit(0, RDS_CMSG_RDMA_ARGS, &args, sizeof(args));
    receive(0, RDS_CMSG_RDMA_STATUS, &done, sizeof(done));
    if (done.status != RDS_RDMA_SUCCESS) {
        errx(EXIT_FAILURE, "step %u: RDMA status %d", step, done.status);
    }
}

/* Let the server do one RDMA operation on the buffer, and wait for it. */
static void lend_buffer(size_t size)
{
    struct rds_get_mr_args args = {
        .vec = { (uintptr_t)buffer, size },
        .flags = RDS_RDMA_READWRITE | RDS_RDMA_USE_ONCE,
    };

    transmit(0, RDS_CMSG_RDMA_MAP, &args, sizeof(args));
    receive(0, 0, NULL, 0);
    /* A second datagram says that the server has taken its status. */
    receive(0, 0, NULL, 0);
}

static void use_lent_buffer(size_t size, uint64_t flags)
{
    rds_rdma_cookie_t cookie;

    receive(0, RDS_CMSG_RDMA_DEST, &cookie, sizeof(cookie));
    rdma(cookie, size, flags);
    transmit(0, 0, NULL, 0);
}

static void client_round(size_t size)
{
    send_datagram(size);
    expect_datagram(size);
    size = MIN(size, LARGEST_LENT);
    fill(size);
    lend_buffer(size);
    lend_buffer(size);
    expect(size);
}

static void server_round(size_t size)
{
    expect_datagram(size);
    send_datagram(size);
    size = MIN(size, LARGEST_LENT);
    use_lent_buffer(size, RDS_RDMA_FENCE);
    expect(size);
    fill(size);
    use_lent_buffer(size, RDS_RDMA_READWRITE);
}

static struct sockaddr_in address(const char *text)
{
    struct sockaddr_in parsed = {
        .sin_family = AF_INET, .sin_port = htons(PORT),
    };

    if (inet_pton(AF_INET, text, &parsed.sin_addr) != 1) {
        errx(EXIT_FAILURE, "%s is no IPv4 address", text);
    }
    return parsed;
}

static void open_socket(struct sockaddr_in local)
{
    const int transport = RDS_TRANS_IB, room = 2 * LARGEST;

    sock = socket(AF_RDS, SOCK_SEQPACKET, 0);
    if (sock < 0 ||
        setsockopt(sock, SOL_RDS, SO_RDS_TRANSPORT, &transport, sizeof(int)) ||
        setsockopt(sock, SOL_SOCKET, SO_SNDBUFFORCE, &room, sizeof(int)) ||
        setsockopt(sock, SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof(int)) ||
        bind(sock, (struct sockaddr *)&local, sizeof(local))) {
        err(EXIT_FAILURE, "opening an RDS socket");
    }
}

int main(int argc, char **argv)
{
    bool client = argc == 3;

    if (argc != 2 && !client) {
        errx(EXIT_FAILURE, "usage: rds-check LOCAL [SERVER]");
    }
    open_socket(address(argv[1]));
    if (client) {
        peer = address(argv[2]);
    } else {
        puts("listening");
        fflush(stdout);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++) {
        (client ? client_round : server_round)(sizes[i]);
    }
    printf("%zu bytes were right\n", checked);
    return EXIT_SUCCESS;
}
