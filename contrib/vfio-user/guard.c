/*
 * A process that hangs up for a server that is killed.
 *
 * A socket that is closed with bytes unread resets its peer, and QEMU 11.1
 * aborts on that: vfio_user_recv_hdr() sets its error twice.  The guest would
 * lose far more than the device.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "server.h"

enum {
    GUARDED_FD,
    LIFE_FD,
};

/* It ends with the connection, or with the server. */
static G_GNUC_NORETURN void guard(int fd, int life)
{
    struct pollfd fds[] = { { GUARDED_FD, POLLRDHUP }, { LIFE_FD, POLLIN } };

    dup2(fd, GUARDED_FD);
    dup2(life, LIFE_FD);
    closefrom(LIFE_FD + 1);
    poll(fds, G_N_ELEMENTS(fds), -1);
    stream_hang_up(GUARDED_FD);
    _exit(EXIT_SUCCESS);
}

void guard_connection(int fd)
{
    /* Nothing is written, so it is readable only once we have ended. */
    static int life[2];

    signal(SIGCHLD, SIG_IGN);
    if ((life[0] || !pipe2(life, O_CLOEXEC)) && !fork()) {
        guard(fd, life[0]);
    }
}
