/*
 * A keeper: the parent of one command, and of all that the command orphans
 *
 * So a process that leaves its group or session can still be found, with no
 * need for cgroups in the kernel.  The keeper ends with the last of them, and
 * with the command's status.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "init.h"

#define STATUS_NOT_FOUND 127
#define STATUS_SIGNALLED 128

int shell_status(int wait_status)
{
    return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status)
                                  : STATUS_SIGNALLED + WTERMSIG(wait_status);
}

static _Noreturn void exec_command(bool terminal, char *strings, size_t len)
{
    const char *end = strings + len;
    char *next = strings + strlen(strings) + 1;
    char **argv = calloc(len + 1, sizeof(*argv));
    size_t argc = 0;
    sigset_t none;
    int error;

    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setsid();
    if (terminal) {
        ioctl(STDIN_FILENO, TIOCSCTTY, 0);
    }

    clearenv();
    for (; next < end && *next; next += strlen(next) + 1) {
        putenv(next);
    }
    for (next++; argv && next < end; next += strlen(next) + 1) {
        argv[argc++] = next;
    }

    if (!argc || chdir(strings)) {
        perror(strings);
        _exit(STATUS_CANNOT_RUN);
    }
    execvp(argv[0], argv);
    error = errno;
    perror(argv[0]);
    _exit(error == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN);
}

/* Their children then become ours. */
static void kill_children(void)
{
    DIR *processes = opendir("/proc");
    const struct dirent *entry;

    while (processes && (entry = readdir(processes))) {
        pid_t pid = atoi(entry->d_name);
        siginfo_t info;

        /* It is possible to wait only for a child. */
        if (pid > 0 && !waitid(P_PID, pid, &info,
                               WEXITED | WNOHANG | WNOWAIT | __WALL)) {
            kill(pid, SIGKILL);
        }
    }
    if (processes) {
        closedir(processes);
    }
}

static _Noreturn void keep(pid_t command)
{
    bool killing = false, told = false;
    int status = -1;
    sigset_t awaited;

    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    sigaddset(&awaited, SIG_KEEPER);
    for (;;) {
        siginfo_t info;
        int wait_status;
        pid_t pid;

        if (sigwaitinfo(&awaited, &info) == SIG_KEEPER) {
            killing |= info.si_int == SIGKILL;
            /* A child that has not run yet has no group of its own. */
            if (kill(-command, info.si_int) && status < 0) {
                kill(command, info.si_int);
            }
        }
        while ((pid = waitpid(-1, &wait_status, WNOHANG | __WALL)) > 0) {
            if (pid == command && status < 0) {
                status = shell_status(wait_status);
            }
        }
        if (pid < 0) {
            _exit(status);
        }
        if (killing) {
            kill_children();
        } else if (status >= 0 && !told) {
            told = !sigqueue(getppid(), SIG_KEEPER,
                             (union sigval) { .sival_int = status });
        }
    }
}

_Noreturn void keeper_run(const int fd[STREAM_COUNT], bool terminal,
                          char *strings, size_t len)
{
    pid_t command;

    for (int i = 0; i < STREAM_COUNT; i++) {
        dup2(fd[i], i);
    }
    closefrom(STREAM_COUNT);
    prctl(PR_SET_NAME, "lab-keeper");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    command = fork();
    if (command < 0) {
        perror("cannot start a process");
        _exit(STATUS_CANNOT_RUN);
    }
    if (!command) {
        exec_command(terminal, strings, len);
    }
    closefrom(0);
    keep(command);
}
