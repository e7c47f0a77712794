/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * rdma-check: fatal errors, waiting and addresses.
 */

#include "rdma-check.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#define RETRY_PAUSE_US (200 * 1000)

void fail(const char *format, ...)
{
    g_autofree char *message = NULL;
    va_list args;

    va_start(args, format);
    message = g_strdup_vprintf(format, args);
    va_end(args);
    fprintf(stderr, "rdma-check: %s\n", message);
    exit(EXIT_FAILURE);
}

void check_errno(int error, const char *action)
{
    if (error) {
        fail("cannot %s: %s", action, g_strerror(abs(error)));
    }
}

void check_call(bool succeeded, const char *action)
{
    if (!succeeded) {
        fail("cannot %s: %s", action, g_strerror(errno));
    }
}

int64_t deadline_after(int seconds)
{
    return g_get_monotonic_time() + (int64_t)seconds * G_USEC_PER_SEC;
}

int wait_readable(const int *fds, int count, int64_t deadline)
{
    struct pollfd *polls = g_newa(struct pollfd, count);
    int ready;

    for (int i = 0; i < count; i++) {
        polls[i] = (struct pollfd) { .fd = fds[i], .events = POLLIN };
    }
    do {
        int64_t left_ms = (deadline - g_get_monotonic_time()) / 1000;

        ready = poll(polls, count, CLAMP(left_ms, 0, INT_MAX));
    } while (ready < 0 && errno == EINTR);
    check_call(ready >= 0, "poll");

    for (int i = 0; i < count; i++) {
        if (polls[i].revents) {
            return i;
        }
    }
    return -1;
}

static bool have_ipv6(void)
{
    int fd = socket(AF_INET6, SOCK_DGRAM, 0);

    if (fd < 0) {
        return false;
    }
    close(fd);
    return true;
}

struct sockaddr_storage resolve(const char *host, int port, int family)
{
    struct addrinfo hints = { .ai_family = family, .ai_socktype = SOCK_STREAM };
    g_autofree char *service = g_strdup_printf("%d", port);
    struct sockaddr_storage address = { 0 };
    struct addrinfo *found;
    int error;

    if (!host) {
        host = have_ipv6() ? "::" : "0.0.0.0";
    }
    error = getaddrinfo(host, service, &hints, &found);
    if (error) {
        fail("cannot resolve %s: %s", host, gai_strerror(error));
    }
    memcpy(&address, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return address;
}

void retry_until_served(bool (*attempt)(void *), void *arg,
                        const Options *opts)
{
    int64_t deadline = deadline_after(opts->timeout);

    for (bool first = true; !attempt(arg); first = false) {
        if (g_get_monotonic_time() >= deadline) {
            fail("no server listens on %s port %d; start 'rdma-check%s' there",
                 opts->server, opts->port, opts->tcp ? " --tcp" : "");
        }
        if (first) {
            printf("waiting for a server on %s port %d\n", opts->server,
                   opts->port);
        }
        g_usleep(RETRY_PAUSE_US);
    }
}
