/*
 * One QEMU's connection, and its requests.
 *
 * libvfio-user would not serve: its DMA_WRITE waits for the reply, and so for
 * a vCPU that may be waiting for us.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/socket.h>

#include "server.h"

#define MAX_MESSAGE (16 * RDMA_KIB)
/* Far above a rewrite.  A client with more to read has stopped reading. */
#define MAX_UNSENT (256 * RDMA_MIB)
/* The defaults suit us, but QEMU 10.1 needs some text here. */
#define CAPABILITIES "{\"capabilities\": {}}"
#define ACCESS_HEADER offsetof(VfioUserAccess, data)

/* The reply is made in place. */
typedef struct Request {
    union {
        struct {
            VfioUserVersion version;
            char capabilities[sizeof(CAPABILITIES)];
        };
        VfioUserMap map;
        VfioUserUnmap unmap;
        VfioUserInfo info;
        struct vfio_region_info region;
        struct vfio_irq_info irq;
        VfioUserSetIrqs set_irqs;
        VfioUserAccess access;
    };
    size_t size;
    StreamFds *fds;
} Request;

static int version(Server *server, Request *req)
{
    server->session.greeted = !req->version.major;
    req->version.minor = 0;
    memcpy(req->capabilities, CAPABILITIES, sizeof(CAPABILITIES));
    req->size = sizeof(req->version) + sizeof(CAPABILITIES);
    return server->session.greeted ? 0 : -EPROTONOSUPPORT;
}

static int dma_map(Server *server, Request *req)
{
    req->size = 0;
    return memory_map(server, &req->map, req->fds);
}

static int dma_unmap(Server *server, Request *req)
{
    if (req->unmap.flags & ~VFIO_DMA_UNMAP_FLAG_ALL) {
        return -ENOTSUP;
    }
    memory_unmap(server, req->unmap.addr,
                 req->unmap.flags ? UINT64_MAX : req->unmap.size);
    req->size = sizeof(req->unmap);
    return 0;
}

/* QEMU has shown its memory by now, and a failure here stops its start. */
static int get_info(Server *server, Request *req)
{
    if (server->session.objection) {
        server_report("%s", server->session.objection);
        return -EPERM;
    }
    server_report("QEMU has the device, %s KVM",
                  server->session.has_kvm ? "with" : "without");
    req->info = (VfioUserInfo) {
        .argsz = sizeof(req->info),
        .flags = VFIO_DEVICE_FLAGS_PCI | VFIO_DEVICE_FLAGS_RESET,
        .regions = VFIO_PCI_CONFIG_REGION_INDEX + 1,
        .irqs = VFIO_PCI_MSIX_IRQ_INDEX + 1,
    };
    req->size = sizeof(req->info);
    return 0;
}

static int get_region_info(Server *server, Request *req)
{
    req->size = sizeof(req->region);
    return pci_describe_region(server, &req->region);
}

static int get_irq_info(Server *server, Request *req)
{
    req->size = sizeof(req->irq);
    return pci_describe_irq(&req->irq);
}

static int set_irqs(Server *server, Request *req)
{
    req->size = 0;
    return pci_set_irqs(server, &req->set_irqs, req->fds);
}

static int region_read(Server *server, Request *req)
{
    if (req->access.count > sizeof(req->access.data)) {
        return -EINVAL;
    }
    req->size = ACCESS_HEADER + req->access.count;
    return pci_read(server, &req->access);
}

static int region_write(Server *server, Request *req)
{
    if (req->size != ACCESS_HEADER + req->access.count) {
        return -EINVAL;
    }
    req->size = ACCESS_HEADER;
    return pci_write(server, &req->access);
}

static int reset(Server *server, Request *req)
{
    req->size = 0;
    pci_reset(server);
    return 0;
}

static const struct {
    int (*run)(Server *server, Request *req);
    size_t least_size;
} commands[] = {
    [VFIO_USER_VERSION] = { version, sizeof(VfioUserVersion) },
    [VFIO_USER_DMA_MAP] = { dma_map, sizeof(VfioUserMap) },
    [VFIO_USER_DMA_UNMAP] = { dma_unmap, sizeof(VfioUserUnmap) },
    [VFIO_USER_GET_INFO] = { get_info, sizeof(VfioUserInfo) },
    [VFIO_USER_GET_REGION_INFO] = { get_region_info,
                                    sizeof(struct vfio_region_info) },
    [VFIO_USER_GET_IRQ_INFO] = { get_irq_info, sizeof(struct vfio_irq_info) },
    [VFIO_USER_SET_IRQS] = { set_irqs, sizeof(VfioUserSetIrqs) },
    [VFIO_USER_REGION_READ] = { region_read, ACCESS_HEADER },
    [VFIO_USER_REGION_WRITE] = { region_write, ACCESS_HEADER },
    [VFIO_USER_RESET] = { reset },
};

static int run(Server *server, unsigned command, Request *req)
{
    if (command >= G_N_ELEMENTS(commands) || !commands[command].run) {
        return -EINVAL;
    }
    if (req->size < commands[command].least_size ||
        server->session.greeted == (command == VFIO_USER_VERSION)) {
        return -EPROTO;
    }
    return commands[command].run(server, req);
}

static void serve(Server *server, Stream *stream, VfioUserHeader header)
{
    g_auto(StreamFds) fds = { };
    Request req = {
        .size = MIN(header.size - sizeof(header), sizeof(req.access)),
        .fds = &fds,
    };

    memcpy(&req.access, stream_peek(stream, header.size) + sizeof(header),
           req.size);
    stream_consume(stream, header.size, &fds);
    if (header.flags & VFIO_USER_REPLY) {
        /* A write that fails is answered too, unasked. */
        if (header.id == SERVER_LAST_WRITE) {
            memory_rewritten(server);
        }
        return;
    }
    header.error = -run(server, header.command, &req);
    if (!(header.flags & VFIO_USER_NO_REPLY)) {
        req.size = header.error ? 0 : req.size;
        header.size = sizeof(header) + req.size;
        header.flags = VFIO_USER_REPLY | (header.error ? VFIO_USER_ERROR : 0);
        stream_put(stream, &header, sizeof(header));
        stream_put(stream, &req.access, req.size);
    }
}

/* Returns what is wrong with the client, or NULL. */
static const char *serve_all(Server *server, Stream *stream)
{
    VfioUserHeader header;

    while (stream_peek(stream, sizeof(header))) {
        memcpy(&header, stream_peek(stream, sizeof(header)), sizeof(header));
        if (header.size < sizeof(header) || header.size > MAX_MESSAGE) {
            return "the client does not speak vfio-user";
        }
        if (!stream_peek(stream, header.size)) {
            break;
        }
        /* The driver looks in memory for a result, right after its write. */
        if (header.command == VFIO_USER_REGION_WRITE &&
            (header.flags & VFIO_USER_NO_REPLY)) {
            return "the client does not wait for its writes; give "
                   "vfio-user-pci x-no-posted-writes=on";
        }
        serve(server, stream, header);
    }
    stream_flush(stream);
    return stream_unsent(stream) > MAX_UNSENT ? "the client does not read"
                                              : NULL;
}

void session_ready(void *opaque)
{
    Connection *connection = opaque;
    const char *end = stream_receive(&connection->stream) ?
                      serve_all(connection->server, &connection->stream) :
                      "QEMU has gone";

    if (end) {
        server_report("%s", end);
        session_end(connection->server);
    }
}

static char *read_maps(int fd)
{
    struct ucred peer = { };
    g_autofree char *path = NULL;
    char *maps = NULL;

    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer,
               &(socklen_t) { sizeof(peer) });
    path = g_strdup_printf("/proc/%d/maps", peer.pid);
    if (!g_file_get_contents(path, &maps, NULL, NULL)) {
        server_report("cannot read QEMU's %s, to check that its memory is "
                      "shared; run as its user", path);
    }
    return maps;
}

/* QEMU gives up on a header that comes in two parts. */
static size_t message_size(const uint8_t *message)
{
    VfioUserHeader header;

    memcpy(&header, message, sizeof(header));
    return header.size;
}

void session_begin(Server *server, int fd, const char *objection)
{
    if (!stream_open(&server->qemu[CHANNEL_DEVICE].stream, fd)) {
        return;
    }
    server->qemu[CHANNEL_DEVICE].stream.message_size = message_size;
    server->session = (Session) {
        .maps = read_maps(fd),
        .objection = objection,
        .irqfds = { [0 ... PVRDMA_VECTOR_COUNT - 1] = -1 },
        .ram = g_array_new(false, false, sizeof(RdmaRam)),
        .vnet_header = -1,
    };
    server->session.has_kvm = strstr(server->session.maps ?: "",
                                     " anon_inode:kvm-vcpu");
    pci_reset(server);
    frames_describe_nic(server);
    pvrdma_runtime_set_running(server->rt, true);
}

void session_end(Server *server)
{
    bool begun = stream_is_open(&server->qemu[CHANNEL_DEVICE].stream);

    for (Channel c = 0; c < CHANNEL_CONTROL; c++) {
        stream_close(&server->qemu[c].stream);
    }
    if (begun) {
        pvrdma_runtime_set_running(server->rt, false);
        pci_reset(server);
        memory_rewritten(server);
        memory_unmap(server, 0, UINT64_MAX);
        frames_describe_nic(server);
        g_array_unref(server->session.ram);
        g_free(server->session.maps);
        server->session = (Session) { };
    }
}
