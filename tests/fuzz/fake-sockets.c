/*
 * The descriptors that a link uses, without the kernel: the fabric's directory
 * and connections, and the poller.  The link's unit tests use the real ones.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "hw/rdma/link/fabric/fabric.h"
#include "fake-rings.h"
#include "fake.h"

FAKE(accept4);
FAKE(close);
REAL(close);
FAKE(epoll_create1);
FAKE(epoll_ctl);
FAKE(epoll_wait);
FAKE(eventfd);
FAKE(eventfd_read);
FAKE(eventfd_write);
FAKE(fabric_dir_connect);
FAKE(fabric_dir_join);
FAKE(getrandom);
FAKE(poll);
FAKE(recvmsg);
FAKE(sendmsg);
FAKE(timerfd_create);

#define MAX_FILES 256
#define MAX_QUEUED 16

typedef struct Message {
    uint8_t data[2 * sizeof(FabricMessage)];
    size_t len;
    /* What it carries; on a listener, it is a connection. */
    FakeRing *ring;
    int fd;
} Message;

typedef struct File {
    bool open;
    int poller;
    struct epoll_event event;

    bool signalled;             /* an eventfd is written, or a peer has gone */
    const Fabric *listener;
    struct File *peer;
    FakeRing *ring;
    unsigned head, tail;
} File;

static File files[MAX_FILES];
static Message queues[MAX_FILES][MAX_QUEUED];
static File *files_end = files;

static int fail(int cause)
{
    errno = cause;
    return -1;
}

static File *file_of(int fd)
{
    File *file = &files[fd - FIRST_FAKE_FD];

    g_assert(file->open);
    return file;
}

static int open_file(File contents)
{
    File *file = files;

    while (file->open) {
        g_assert(++file < files + MAX_FILES);
    }
    *file = contents;
    file->open = true;
    files_end = MAX(files_end, file + 1);
    return FIRST_FAKE_FD + (int)(file - files);
}

static Message *push(File *file)
{
    return file->tail - file->head == MAX_QUEUED ? NULL :
           &queues[file - files][file->tail++ % MAX_QUEUED];
}

static Message *pop(File *file)
{
    return file->tail == file->head ? NULL :
           &queues[file - files][file->head++ % MAX_QUEUED];
}

int fake_close(int fd)
{
    File *file;

    if (fd < FIRST_FAKE_FD) {
        return real_close(fd);
    }
    file = file_of(fd);
    for (const Message *msg = pop(file); msg; msg = pop(file)) {
        fake_ring_unref(msg->ring);
    }
    if (file->peer) {
        file->peer->peer = NULL;
        file->peer->signalled = true;
    }
    fake_ring_unref(file->ring);
    *file = (File) { 0 };
    while (files_end > files && !files_end[-1].open) {
        files_end--;
    }
    return 0;
}

int fake_ring_open(FakeRing *memory)
{
    return open_file((File) { .ring = memory });
}

FakeRing *fake_ring_of(int fd)
{
    return fd < 0 ? NULL : file_of(fd)->ring;
}

int fake_epoll_create1(int flags)
{
    return open_file((File) { 0 });
}

int fake_epoll_ctl(int poller, int op, int fd, struct epoll_event *event)
{
    File *file = file_of(fd);

    file->poller = op == EPOLL_CTL_DEL ? 0 : poller;
    if (event) {
        file->event = *event;
    }
    return 0;
}

int fake_epoll_wait(int poller, struct epoll_event *events, int max,
                    int timeout)
{
    int count = 0;

    for (const File *file = files; file < files_end && count < max; file++) {
        if (file->poller == poller && file->event.events &&
            (file->signalled || file->head != file->tail)) {
            events[count++] = file->event;
        }
    }
    return count;
}

int fake_poll(struct pollfd *fds, nfds_t count, int timeout)
{
    struct epoll_event event;

    return fake_epoll_wait(fds->fd, &event, 1, 0);
}

/* It never fires, as the fixture has a clock of its own. */
int fake_timerfd_create(clockid_t clock, int flags)
{
    return open_file((File) { 0 });
}

int fake_eventfd(unsigned count, int flags)
{
    return open_file((File) { 0 });
}

int fake_eventfd_read(int fd, eventfd_t *count)
{
    *count = file_of(fd)->signalled;
    file_of(fd)->signalled = false;
    return 0;
}

int fake_eventfd_write(int fd, eventfd_t count)
{
    file_of(fd)->signalled = true;
    return 0;
}

/* Names and nonces need only differ. */
ssize_t fake_getrandom(void *buffer, size_t len, unsigned flags)
{
    static uint64_t serial;

    serial++;
    memset(buffer, 0, len);
    memcpy(buffer, &serial, MIN(len, sizeof(serial)));
    return (ssize_t)len;
}

bool fake_fabric_dir_join(Fabric *fabric, const char *dir, GError **error)
{
    return rdma_watch_open(&fabric->link->poller, &fabric->listener,
                           open_file((File) { .listener = fabric }));
}

int fake_fabric_dir_connect(const Fabric *fabric, const FabricId *id)
{
    for (File *file = files; file < files_end; file++) {
        bool named = file->listener &&
                     !memcmp(&file->listener->id, id, sizeof(*id));
        Message *call = named ? push(file) : NULL;

        if (call) {
            int fd = open_file((File) { 0 });

            *call = (Message) {
                .fd = open_file((File) { .peer = file_of(fd) }),
            };
            file_of(fd)->peer = file_of(call->fd);
            return fd;
        }
    }
    return -1;
}

int fake_accept4(int fd, __SOCKADDR_ARG addr, socklen_t *len, int flags)
{
    const Message *call = pop(file_of(fd));

    return call ? call->fd : fail(EAGAIN);
}

ssize_t fake_sendmsg(int fd, const struct msghdr *header, int flags)
{
    const struct cmsghdr *control = CMSG_FIRSTHDR(header);
    File *peer = fd < 0 ? NULL : file_of(fd)->peer;
    Message *msg = peer ? push(peer) : NULL;
    int passed = -1;

    if (!msg) {
        return fail(peer ? EAGAIN : EPIPE);
    }
    if (control) {
        memcpy(&passed, CMSG_DATA(control), sizeof(passed));
    }
    msg->ring = fake_ring_ref(fake_ring_of(passed));
    msg->len = header->msg_iov->iov_len;
    memcpy(msg->data, header->msg_iov->iov_base, msg->len);
    return (ssize_t)msg->len;
}

ssize_t fake_recvmsg(int fd, struct msghdr *header, int flags)
{
    struct cmsghdr *control = CMSG_FIRSTHDR(header);
    const Message *msg = pop(file_of(fd));
    size_t len;

    if (!msg) {
        return file_of(fd)->peer ? fail(EAGAIN) : 0;
    }
    len = MIN(msg->len, header->msg_iov->iov_len);
    memcpy(header->msg_iov->iov_base, msg->data, len);
    header->msg_flags = len < msg->len ? MSG_TRUNC : 0;
    if (msg->ring && control) {
        int passed = fake_ring_open(msg->ring);

        control->cmsg_type = SCM_RIGHTS;
        control->cmsg_len = CMSG_LEN(sizeof(passed));
        memcpy(CMSG_DATA(control), &passed, sizeof(passed));
    } else if (msg->ring) {
        header->msg_flags |= MSG_CTRUNC;
        fake_ring_unref(msg->ring);
    }
    return (ssize_t)len;
}
