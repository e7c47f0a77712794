/*
 * The server's life, and its event loop.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <poll.h>
#include <sched.h>

#include "server.h"

#define DEFAULT_MTU 1500
/* Two guests and their servers can use so many without any spinning. */
#define BUSY_CPUS 4

/* QEMU does not tell when the VM stops, so the guest's time is the host's. */
static int64_t now(void *owner)
{
    return rdma_poller_now(&((Server *)owner)->poller);
}

static void wake(Server *server)
{
    if (!pthread_equal(server->thread, pthread_self())) {
        rdma_poller_kick(&server->poller);
    }
}

static void set_timer(void *owner, int64_t deadline)
{
    rdma_store_release(&((Server *)owner)->timer_at, deadline);
    wake(owner);
}

static void kick(void *owner)
{
    rdma_store_release(&((Server *)owner)->kicked, true);
    wake(owner);
}

static void has_output(void *owner)
{
    rdma_store_release(&((Server *)owner)->has_output, true);
    wake(owner);
}

static void run_thread(void (*body)(void *), void *opaque)
{
    body(opaque);
}

static const PvrdmaOwnerOps owner_ops = {
    .guest_time = now,
    .host_time = now,
    .set_timer = set_timer,
    .kick = kick,
    .has_output = has_output,
    .run_thread = run_thread,
    .interrupt = pci_interrupt,
    .give_to_nic = frames_give_to_nic,
    .send = frames_send,
    .recall = frames_recall,
    .rewrite = memory_rewrite,
};

void server_report(const char *format, ...)
{
    g_autofree char *text = NULL;
    va_list args;

    va_start(args, format);
    text = g_strdup_vprintf(format, args);
    va_end(args);
    g_printerr("pvrdma-server: %s\n", text);
}

static void connection_init(Connection *connection, Server *server,
                            RdmaCallback *ready)
{
    connection->server = server;
    stream_init(&connection->stream, &server->poller, ready, connection);
}

static int count_cpus(void)
{
    cpu_set_t cpus;

    /* It fails if there are more than the set can hold. */
    return sched_getaffinity(0, sizeof(cpus), &cpus) ? CPU_SETSIZE
                                                     : CPU_COUNT(&cpus);
}

void server_init(Server *server)
{
    *server = (Server) {
        .settings.mtu = DEFAULT_MTU,
        .thread = pthread_self(),
        .timer_at = RDMA_NEVER,
    };
    pvrdma_settings_default(&server->settings.runtime);
    server->settings.runtime.loop_has_core = count_cpus() > BUSY_CPUS;
    server->settings.runtime.remote_guest = true;
    for (Channel c = 0; c < CHANNEL_CONTROL; c++) {
        connection_init(&server->qemu[c], server,
                        c == CHANNEL_DEVICE ? session_ready : frames_ready);
    }
    for (int i = 0; i < SERVER_MAX_CONTROLS; i++) {
        connection_init(&server->controls[i], server, control_ready);
    }
}

bool server_start(Server *server, GError **error)
{
    if (!rdma_poller_init(&server->poller)) {
        g_set_error(error, RDMA_ERROR, errno, "cannot make the server's "
                    "descriptors: %s", g_strerror(errno));
    } else {
        server->rt = pvrdma_runtime_new(&server->settings.runtime, &owner_ops,
                                        server, error);
    }
    if (!server->rt) {
        rdma_poller_cleanup(&server->poller);
    }
    return server->rt;
}

void server_cleanup(Server *server)
{
    if (server->rt) {
        session_end(server);
        for (int i = 0; i < SERVER_MAX_CONTROLS; i++) {
            stream_close(&server->controls[i].stream);
        }
        g_clear_pointer(&server->rt, pvrdma_runtime_free);
        rdma_poller_cleanup(&server->poller);
    }
    g_free(server->settings.runtime.interface);
    g_free(server->settings.runtime.fabric);
    g_free(server->settings.runtime.pcap);
    g_free(server->settings.runtime.device.pkeys);
}

void server_finish(Server *server, unsigned next)
{
    if (next & PVRDMA_DELIVER) {
        pvrdma_runtime_deliver(server->rt);
    }
}

static void run(Server *server, PvrdmaWake why)
{
    server_finish(server, pvrdma_runtime_run(server->rt, why));
}

static bool timer_expires(Server *server)
{
    int64_t deadline = rdma_load_acquire(&server->timer_at);

    return deadline <= now(server) &&
           __sync_bool_compare_and_swap(&server->timer_at, deadline,
                                        RDMA_NEVER);
}

static struct timespec time_to_sleep(Server *server)
{
    int64_t left = rdma_load_acquire(&server->timer_at) - now(server);

    if (left < 0 || rdma_load_acquire(&server->kicked) ||
        rdma_load_acquire(&server->has_output)) {
        left = 0;
    }
    return (struct timespec) { left / RDMA_SECOND, left % RDMA_SECOND };
}

void server_step(Server *server, bool may_sleep)
{
    struct timespec timeout = may_sleep ? time_to_sleep(server)
                                        : (struct timespec) { };
    struct pollfd fds[] = {
        { server->poller.fd, POLLIN },
        /* The link's frames wait for a rewrite, and would keep us awake. */
        { server->session.rewriting ? -1 : pvrdma_runtime_fd(server->rt, 0),
          POLLIN },
        { pvrdma_runtime_fd(server->rt, 1), POLLIN },
    };

    G_STATIC_ASSERT(G_N_ELEMENTS(fds) == 1 + PVRDMA_RUNTIME_FDS);
    ppoll(fds, G_N_ELEMENTS(fds), &timeout, NULL);
    if (fds[0].revents) {
        rdma_poller_dispatch(&server->poller);
    }
    if (fds[1].revents || fds[2].revents) {
        run(server, PVRDMA_WAKE_FD);
    }
    if (timer_expires(server)) {
        run(server, PVRDMA_WAKE_TIMER);
    }
    if (rdma_exchange(&server->kicked, false)) {
        run(server, PVRDMA_WAKE_KICK);
    }
    if (rdma_exchange(&server->has_output, false)) {
        pvrdma_runtime_deliver(server->rt);
    }
    for (Channel c = 0; c < CHANNEL_CONTROL; c++) {
        stream_flush(&server->qemu[c].stream);
    }
    frames_sent(server);
}
