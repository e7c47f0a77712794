/*
 * pvrdma-server: the runtime's owner for a QEMU that lacks the device.
 *
 * It has one thread, and never waits for QEMU: a vCPU holds QEMU's big lock
 * until we answer its access, and QEMU needs that lock to answer us.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef VFIO_USER_SERVER_H
#define VFIO_USER_SERVER_H

#include <json.h>
#include <linux/pci_regs.h>

#include "hw/rdma/runtime.h"
#include "protocol.h"
#include "stream.h"

#define SERVER_MAX_RANGES 1024
#define SERVER_MAX_CONTROLS 16
/* The id of the DMA_WRITE that ends a rewrite. */
#define SERVER_LAST_WRITE 1
/* An image whose format keeps QEMU from migrating, or taking a snapshot. */
#define SERVER_BLOCKER "no-migration.qcow"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_object, json_object_put)

/* The sockets in the server's directory.  The first four carry frames. */
typedef enum Channel {
    CHANNEL_FROM_NIC,
    CHANNEL_TO_WIRE,
    CHANNEL_FROM_WIRE,
    CHANNEL_TO_NIC,
    CHANNEL_DEVICE,
    CHANNEL_CONTROL,
    CHANNEL_COUNT
} Channel;

extern const char *const channel_names[CHANNEL_COUNT];

typedef struct Server Server;

typedef struct Connection {
    Stream stream;
    Server *server;
} Connection;

typedef struct ServerSettings {
    PvrdmaSettings runtime;
    RdmaMac mac;
    uint32_t mtu;
} ServerSettings;

/* What lasts as long as one QEMU is connected. */
typedef struct Session {
    bool greeted;
    /* QEMU's /proc/PID/maps as it connected, or NULL. */
    char *maps;
    bool has_kvm;
    /* Why it cannot have the device, or NULL. */
    const char *objection;
    uint8_t config[PCI_CFG_SPACE_SIZE];
    uint8_t writable[PCI_CFG_SPACE_SIZE];
    int irqfds[PVRDMA_VECTOR_COUNT];
    GArray *ram;
    /* The last DMA_WRITE of a rewrite is on its way. */
    bool rewriting;
    /* Frames tell how long their virtio header is; until then, -1. */
    int vnet_header;
    bool wire_full;
    bool mac_checked;
} Session;

struct Server {
    ServerSettings settings;
    PvrdmaRuntime *rt;
    RdmaPoller poller;
    Connection qemu[CHANNEL_CONTROL];
    Connection controls[SERVER_MAX_CONTROLS];
    unsigned next_control;
    Session session;

    /* What the runtime asks for, from any thread. */
    pthread_t thread;
    bool kicked;
    bool has_output;
    int64_t timer_at;
};

/* loop.c */

/* Before the properties are set. */
void server_init(Server *server);
bool server_start(Server *server, GError **error);
/* One turn of the loop.  If @may_sleep, it waits for something to do. */
void server_step(Server *server, bool may_sleep);
void server_cleanup(Server *server);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Server, server_cleanup)
/* Follows up the result of a call of the runtime. */
void server_finish(Server *server, unsigned next);
void server_report(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* session.c */

/* Takes @fd.  With an @objection, QEMU fails to start. */
void session_begin(Server *server, int fd, const char *objection);
void session_end(Server *server);
RdmaCallback session_ready;

/* guard.c */

void guard_connection(int fd);

/* pci.c; an int is 0 or a negative errno, here and below. */

void pci_reset(Server *server);
int pci_describe_region(Server *server, struct vfio_region_info *info);
int pci_describe_irq(struct vfio_irq_info *info);
int pci_set_irqs(Server *server, const VfioUserSetIrqs *set, StreamFds *fds);
int pci_read(Server *server, VfioUserAccess *access);
int pci_write(Server *server, const VfioUserAccess *access);
void pci_interrupt(void *server, unsigned vector);

/* memory.c */

int memory_map(Server *server, const VfioUserMap *map, StreamFds *fds);
void memory_unmap(Server *server, uint64_t addr, uint64_t size);
void memory_follow_bus_master(Server *server);
void memory_rewrite(void *opaque, const RdmaRange *ranges, unsigned count);
void memory_rewritten(Server *server);

/* frames.c */

/* Tells the runtime what we take the NIC to be. */
void frames_describe_nic(Server *server);
RdmaCallback frames_ready;
/* After the streams have been flushed. */
void frames_sent(Server *server);
ssize_t frames_send(void *opaque, const uint8_t *frame, size_t len);
void frames_recall(void *opaque);
void frames_give_to_nic(void *server, const uint8_t *frame, size_t len);

/* properties.c */

/* @text is NAME=VALUE.  Once the server has started, few can be set. */
bool property_set(Server *server, const char *text, GError **error);
json_object *property_get(Server *server, const char *name, GError **error);

/* control.c */

/* Takes @fd. */
void control_begin(Server *server, int fd);
RdmaCallback control_ready;
/* Asks the server of @dir for NAME, or to set NAME=VALUE. */
bool control_ask(const char *dir, const char *request, json_object **answer,
                 GError **error);

/* directory.c */

typedef struct Directory Directory;

/* Makes the directory if need be, and keeps other servers out. */
Directory *directory_claim(const char *path, GError **error);
bool directory_listen(Directory *directory, Server *server, GError **error);
void directory_close(Directory *directory);
/* Returns a socket, or -1. */
int directory_connect(const char *path, Channel channel, GError **error);

/* words.c */

/* Where the device goes in QEMU. */
typedef struct Placement {
    const char *id;
    const char *netdev;
    const char *bus;        /* or NULL */
    int slot;
} Placement;

/* Each option is followed by its value. */
GPtrArray *words_for_device(const char *dir, const Placement *place);
/* The same, after the guest's memory and its NIC. */
GPtrArray *words_for_machine(const char *dir, const Placement *place,
                             const RdmaMac *mac, const char *memory);

#endif
