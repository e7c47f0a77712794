/*
 * The guest agent: runs commands for the host, many at once
 *
 * Both directions carry messages of a Header and its payload.  The host
 * chooses each request's id, and every answer repeats it.  agent.py is the
 * other end.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "init.h"

#define MAX_JOBS 1024
#define CHUNK_SIZE 32000
#define RECONNECT_POLL_US 10000

typedef enum MessageType {
    /* From the host.  Strings end with a NUL. */
    MSG_SPAWN = 1,  /* arg: use a terminal; directory, variables, "", argv */
    MSG_STDIN,      /* bytes; none closes the input */
    MSG_SIGNAL,     /* arg: the signal, for the job's keeper to pass on */
    MSG_READ,       /* path; answered like a job that prints the file */
    MSG_SWEEP,      /* arg: a job; answered once all its processes are dead */
    MSG_HOLD,       /* answered; nothing follows until the next request */
    /* To the host */
    MSG_READY,
    MSG_STDOUT,
    MSG_STDERR,
    MSG_EXIT,       /* arg: a shell's exit status, or errno for MSG_READ */
    MSG_TAKEN,      /* arg: bytes of input that have left the queue */
} MessageType;

typedef struct Header {
    uint32_t type;
    uint32_t id;
    uint32_t arg;
    uint32_t len;
} Header;

/* A job lasts until its keeper has ended and its output is closed. */
typedef struct Job {
    uint32_t id;
    uint32_t sweep_id;
    pid_t keeper;
    bool exited;
    int fd[STREAM_COUNT];
    char *input;
    size_t input_len;
    bool input_ends;
} Job;

static int host;
static Job jobs[MAX_JOBS];
static size_t job_count;

static struct {
    Header header;
    char payload[CHUNK_SIZE];
} outgoing;

static void *resize(void *old, size_t size)
{
    void *memory = realloc(old, size);

    if (!memory) {
        die("realloc");
    }
    return memory;
}

/* Send the first @len bytes of outgoing.payload. */
static void host_send(MessageType type, uint32_t id, uint32_t arg, size_t len)
{
    const char *next = (const char *)&outgoing;
    size_t left = sizeof(Header) + len;

    outgoing.header = (Header) { type, id, arg, len };
    while (left) {
        ssize_t done = write(host, next, left);

        if (done < 0) {
            die("writing to the host");
        }
        next += done;
        left -= done;
    }
}

static void host_receive(void *buffer, size_t left)
{
    char *next = buffer;

    while (left) {
        ssize_t done = read(host, next, left);

        if (done < 0) {
            die("reading from the host");
        }
        if (!done) {
            usleep(RECONNECT_POLL_US);
        }
        next += done;
        left -= done;
    }
}

static void close_stream(Job *job, int stream)
{
    if (job->fd[stream] >= 0) {
        close(job->fd[stream]);
        job->fd[stream] = -1;
    }
}

static Job *find_job(uint32_t id)
{
    for (size_t i = 0; i < job_count; i++) {
        if (jobs[i].id == id) {
            return &jobs[i];
        }
    }
    return NULL;
}

static bool open_pipes(int ours[STREAM_COUNT], int theirs[STREAM_COUNT])
{
    for (int i = 0; i < STREAM_COUNT; i++) {
        int ends[2];

        if (pipe2(ends, O_CLOEXEC)) {
            return false;
        }
        ours[i] = ends[i == STREAM_IN];
        theirs[i] = ends[i != STREAM_IN];
    }
    return true;
}

static bool open_terminal(int ours[STREAM_COUNT], int theirs[STREAM_COUNT])
{
    int master, slave;

    if (openpty(&master, &slave, NULL, NULL, NULL)) {
        return false;
    }
    ours[STREAM_IN] = fcntl(master, F_DUPFD_CLOEXEC, 0);
    ours[STREAM_OUT] = fcntl(master, F_DUPFD_CLOEXEC, 0);
    for (int i = 0; i < STREAM_COUNT; i++) {
        theirs[i] = fcntl(slave, F_DUPFD_CLOEXEC, 0);
    }
    close(master);
    close(slave);
    return true;
}

static void spawn_job(const Header *request, char *strings)
{
    Job job = { .id = request->id, .keeper = -1, .fd = { -1, -1, -1 } };
    int theirs[STREAM_COUNT] = { -1, -1, -1 };
    bool terminal = request->arg;
    int error;

    errno = EAGAIN;
    if (job_count < MAX_JOBS &&
        (terminal ? open_terminal : open_pipes)(job.fd, theirs)) {
        job.keeper = fork();
    }
    if (!job.keeper) {
        keeper_run(theirs, terminal, strings, request->len);
    }
    error = errno;

    for (int i = 0; i < STREAM_COUNT; i++) {
        if (theirs[i] >= 0) {
            close(theirs[i]);
        }
        if (job.keeper < 0) {
            close_stream(&job, i);
        } else if (job.fd[i] >= 0) {
            fcntl(job.fd[i], F_SETFL, O_NONBLOCK);
        }
    }
    if (job.keeper < 0) {
        host_send(MSG_STDERR, job.id, 0,
                  snprintf(outgoing.payload, CHUNK_SIZE,
                           "cannot start a process: %s\n", strerror(error)));
        host_send(MSG_EXIT, job.id, STATUS_CANNOT_RUN, 0);
        return;
    }
    jobs[job_count++] = job;
}

static void feed_input(Job *job)
{
    if (job->input_len) {
        ssize_t done = write(job->fd[STREAM_IN], job->input, job->input_len);

        if (done > 0) {
            job->input_len -= done;
            memmove(job->input, job->input + done, job->input_len);
            host_send(MSG_TAKEN, job->id, done, 0);
        } else if (errno != EAGAIN) {
            job->input_len = 0;
        }
    }
    if (!job->input_len && job->input_ends) {
        close_stream(job, STREAM_IN);
    }
}

static void queue_input(Job *job, const char *bytes, size_t len)
{
    if (len) {
        job->input = resize(job->input, job->input_len + len);
        memcpy(job->input + job->input_len, bytes, len);
        job->input_len += len;
    } else {
        job->input_ends = true;
    }
    feed_input(job);
}

/* Returns the number of bytes that were passed on. */
static size_t forward_output(Job *job, int stream)
{
    ssize_t len;

    if (job->fd[stream] < 0) {
        return 0;
    }
    len = read(job->fd[stream], outgoing.payload, CHUNK_SIZE);
    if (len > 0) {
        host_send(stream == STREAM_OUT ? MSG_STDOUT : MSG_STDERR, job->id, 0,
                  len);
        return len;
    }
    if (!len || errno != EAGAIN) {
        close_stream(job, stream);
    }
    return 0;
}

static void send_file(uint32_t id, const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    ssize_t len = -1;

    if (fd >= 0) {
        while ((len = read(fd, outgoing.payload, CHUNK_SIZE)) > 0) {
            host_send(MSG_STDOUT, id, 0, len);
        }
    }
    host_send(MSG_EXIT, id, len ? errno : 0, 0);
    if (fd >= 0) {
        close(fd);
    }
}

static void signal_job(const Job *job, int number)
{
    if (job->keeper) {
        sigqueue(job->keeper, SIG_KEEPER,
                 (union sigval) { .sival_int = number });
    }
}

static void sweep_job(uint32_t id, Job *job)
{
    if (job && job->keeper) {
        job->sweep_id = id;
        signal_job(job, SIGKILL);
    } else {
        host_send(MSG_EXIT, id, 0, 0);
    }
}

/* Returns whether the host wants silence until its next request. */
static bool serve_request(void)
{
    Header request;
    char *payload;
    Job *job;

    host_receive(&request, sizeof(request));
    payload = resize(NULL, (size_t)request.len + 1);
    host_receive(payload, request.len);
    payload[request.len] = '\0';
    job = find_job(request.id);

    if (request.type == MSG_SPAWN) {
        spawn_job(&request, payload);
    } else if (request.type == MSG_READ) {
        send_file(request.id, payload);
    } else if (request.type == MSG_STDIN && job) {
        queue_input(job, payload, request.len);
    } else if (request.type == MSG_SIGNAL && job) {
        signal_job(job, (int)request.arg);
    } else if (request.type == MSG_SWEEP) {
        sweep_job(request.id, find_job(request.arg));
    } else if (request.type == MSG_HOLD) {
        host_send(MSG_EXIT, request.id, 0, 0);
    }
    free(payload);
    return request.type == MSG_HOLD;
}

static void finish_job(Job *job, int status)
{
    /* Bounded, because a child that lives on may never stop writing. */
    const size_t most_buffered = (size_t)1 << 20;

    for (int stream = STREAM_OUT; stream <= STREAM_ERR; stream++) {
        size_t total = 0, len;

        do {
            len = forward_output(job, stream);
            total += len;
        } while (len && total < most_buffered);
    }
    close_stream(job, STREAM_IN);
    job->input_len = 0;
    job->exited = true;
    host_send(MSG_EXIT, job->id, status, 0);
}

static void hear_keeper(pid_t keeper, int status, bool ended)
{
    for (Job *job = jobs; job < jobs + job_count; job++) {
        if (job->keeper != keeper) {
            continue;
        }
        if (!job->exited) {
            finish_job(job, status);
        }
        if (ended) {
            job->keeper = 0;
            if (job->sweep_id) {
                host_send(MSG_EXIT, job->sweep_id, 0, 0);
            }
        }
    }
}

static void take_signal(int signals)
{
    struct signalfd_siginfo info;
    int status;
    pid_t pid;

    if (read(signals, &info, sizeof(info)) < 0) {
        die("signalfd");
    }
    if ((int)info.ssi_signo == SIG_KEEPER) {
        hear_keeper((pid_t)info.ssi_pid, info.ssi_int, false);
    }
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
        hear_keeper(pid, shell_status(status), true);
    }
}

static void forget_finished_jobs(void)
{
    for (size_t i = job_count; i--;) {
        Job *job = &jobs[i];

        if (!job->keeper && job->fd[STREAM_OUT] < 0 &&
            job->fd[STREAM_ERR] < 0) {
            free(job->input);
            *job = jobs[--job_count];
        }
    }
}

static void serve_once(int signals)
{
    enum { POLL_HOST, POLL_SIGNALS, POLL_JOBS };
    static struct pollfd fds[POLL_JOBS + MAX_JOBS * STREAM_COUNT];
    struct pollfd *next = fds;

    *next++ = (struct pollfd) { .fd = host, .events = POLLIN };
    *next++ = (struct pollfd) { .fd = signals, .events = POLLIN };
    for (size_t i = 0; i < job_count; i++) {
        const int *fd = jobs[i].fd;

        *next++ = (struct pollfd) {
            .fd = jobs[i].input_len ? fd[STREAM_IN] : -1, .events = POLLOUT
        };
        *next++ = (struct pollfd) { .fd = fd[STREAM_OUT], .events = POLLIN };
        *next++ = (struct pollfd) { .fd = fd[STREAM_ERR], .events = POLLIN };
    }
    if (poll(fds, next - fds, -1) < 0) {
        return;
    }

    next = fds + POLL_JOBS;
    for (size_t i = 0; i < job_count; i++, next += STREAM_COUNT) {
        if (next[STREAM_IN].revents) {
            feed_input(&jobs[i]);
        }
        for (int stream = STREAM_OUT; stream <= STREAM_ERR; stream++) {
            if (next[stream].revents) {
                forward_output(&jobs[i], stream);
            }
        }
    }
    if (fds[POLL_SIGNALS].revents) {
        take_signal(signals);
    }
    if (fds[POLL_HOST].revents & POLLIN) {
        while (serve_request()) {
            /* held */
        }
    } else if (fds[POLL_HOST].revents) {
        usleep(RECONNECT_POLL_US); /* the host's end is not connected */
    }
    forget_finished_jobs();
}

_Noreturn void agent_serve(int port)
{
    sigset_t blocked;
    int signals;

    sigemptyset(&blocked);
    sigaddset(&blocked, SIGCHLD);
    sigaddset(&blocked, SIG_KEEPER);
    signals = signalfd(-1, &blocked, SFD_CLOEXEC);
    sigaddset(&blocked, SIGPIPE);
    if (signals < 0 || sigprocmask(SIG_BLOCK, &blocked, NULL)) {
        die("signalfd");
    }

    host = port;
    host_send(MSG_READY, 0, 0, 0);
    for (;;) {
        serve_once(signals);
    }
}
