/*
 * Process 1 of a lab guest
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */

#ifndef LAB_INIT_H
#define LAB_INIT_H

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>

#define STATUS_CANNOT_RUN 126

/*
 * Queued with a value.  To a keeper, that is a signal for the command's group;
 * SIGKILL is for all that the command has started.  From a keeper, it is the
 * status of a command that has left processes behind.
 */
#define SIG_KEEPER SIGRTMIN

enum { STREAM_IN, STREAM_OUT, STREAM_ERR, STREAM_COUNT };

/* Print @what and errno on the console, and end the guest. */
_Noreturn void die(const char *what);

/* Serve the host's requests on the virtio-serial port @port, for ever. */
_Noreturn void agent_serve(int port);

/*
 * Become the keeper of the command that @strings describes, as in MSG_SPAWN.
 * SIGCHLD and SIG_KEEPER are blocked.
 */
_Noreturn void keeper_run(const int fd[STREAM_COUNT], bool terminal,
                          char *strings, size_t len);

/* What a shell would put in $?. */
int shell_status(int wait_status);

#endif
