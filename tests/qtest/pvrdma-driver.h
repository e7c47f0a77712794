/*
 * A small PVRDMA driver, for qtests.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_QTEST_PVRDMA_DRIVER_H
#define TESTS_QTEST_PVRDMA_DRIVER_H

#include "hw/rdma/core.h"
#include "hw/rdma/pvrdma-abi.h"
#include "libqos/pci.h"
#include "libqtest.h"
#include "qemu/bswap.h"
#include "qemu/units.h"

#define SLOT 0x10
/* Where a q35 with Options.root_port shows its configuration space. */
#define MMCONFIG 0xb0000000
#define DEVICE_PATH "/machine/peripheral/rdma0"
#define RAM_SIZE (32 * MiB)

/* pvrdma-driver.c: the machine, the PCI functions and the commands. */

typedef struct Options {
    /* Chooses the MAC and the IP address. */
    uint8_t host;
    /* A datagram socket to be the netdev; with 0, it is an empty hub. */
    int wire;
    /* Each starts with a comma.  The machine has an iothread "io0". */
    const char *properties;
    const char *args;
    /* The slot holds a PCI Express root port, and the functions are behind. */
    bool root_port;
    /* Leaves the slot empty. */
    bool unplugged;
    /* Keeps QEMU's messages for driver_messages(). */
    bool logged;
} Options;

typedef struct Ring {
    uint64_t state;
    uint64_t slots;
    uint32_t depth;
    uint32_t stride;
    /* The tail of a ring that we fill, or the head of one that we read. */
    uint32_t index;
} Ring;

typedef struct Driver {
    QTestState *qts;
    char *log;
    uint8_t host;
    QPCIBus *bus;
    int devfn;              /* of function 0, with the bus above it */
    QPCIDevice *nic;
    QPCIDevice *pci;
    QPCIBar nic_registers;
    QPCIBar registers;
    QPCIBar doorbells;

    /* Guest memory from here on is unused, and so zero. */
    uint64_t next_page;
    uint64_t messages;      /* a word for each MSI-X vector */
    uint64_t shared;
    uint64_t command_slot;
    uint64_t response_slot;
    Ring async;
    Ring notify;
    PvrdmaCaps caps;
} Driver;

/* Only starts QEMU. */
Driver *driver_launch(const Options *options);
/* Hot add.  The first returns the monitor's answer, empty on success. */
char *driver_try_add_rdma(Driver *d, const char *properties);
void driver_add_rdma(Driver *d, const char *properties);
void driver_add_nic(Driver *d, const char *model);
/* Maps the BARs, enables the NIC and turns MSI-X on. */
void driver_map(Driver *d);
/* Makes new slots and rings, without telling the device. */
PvrdmaSharedRegion driver_shared_region(Driver *d);
/* Returns the error register. */
uint32_t driver_share(Driver *d, const PvrdmaSharedRegion *dsr);
/* Shares a region, activates the device and binds GID 0. */
void driver_activate(Driver *d);
/* driver_launch(), driver_map() and driver_activate().  Accepts NULL. */
Driver *driver_start(const Options *options);
/* Drives @other's QEMU from now on, and leaves ours to @other. */
void driver_swap(Driver *d, Driver *other);
void driver_free(Driver *d);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Driver, driver_free)

uint64_t driver_alloc(Driver *d, uint32_t pages);
/* A directory of @count consecutive pages. */
uint64_t driver_directory(Driver *d, uint64_t first, uint32_t count);
/* The guest address of entry @index of a directory. */
uint64_t driver_entry(Driver *d, uint64_t directory, uint32_t index);

uint32_t driver_read(Driver *d, uint32_t reg);
/* Returns the error register. */
uint32_t driver_write(Driver *d, uint32_t reg, uint32_t value);
void driver_ring(Driver *d, uint32_t context, uint32_t offset, uint32_t value);
/* Returns the error register.  @resp may be NULL. */
uint32_t driver_try(Driver *d, const PvrdmaCommand *cmd, PvrdmaResponse *resp);
PvrdmaResponse driver_run(Driver *d, const PvrdmaCommand *cmd);
/* A command that has nothing but a handle. */
PvrdmaCommand handle_command(uint32_t code, uint32_t handle);
PvrdmaPortAttr driver_query_port(Driver *d);
void driver_disable_nic(Driver *d);
void driver_enable_nic(Driver *d, uint32_t mtu);
void driver_set_mac(Driver *d, const RdmaMac *mac);

/* Whether @vector has fired since the last call. */
bool driver_take_interrupt(Driver *d, int vector);
void driver_expect_event(Driver *d, RdmaEvent type, uint32_t handle);

int64_t driver_counter(Driver *d, const char *name);
size_t driver_qp_count(Driver *d);
void driver_set_link(Driver *d, bool up);
void driver_stop(Driver *d);
void driver_cont(Driver *d);
char *driver_messages(Driver *d);
/* Waits until QEMU's main thread is seen asleep. */
void driver_expect_idle(Driver *d);

RdmaMac host_mac(uint8_t host);
RdmaGid host_gid(uint8_t host);
void assert_contains(const char *text, const char *part);
/* @test gets the properties that choose the main loop, or the iothread. */
void add_for_both_loops(const char *name, void (*test)(const void *));

/* Fails the test if @condition stays false.  Virtual time creeps on. */
#define WAIT_UNTIL(d, condition) do { \
    int64_t since_ = g_get_monotonic_time(); \
    while (!(condition)) { \
        driver_pause(d, since_, #condition); \
    } \
} while (0)
void driver_pause(Driver *d, int64_t since, const char *condition);

/* pvrdma-verbs.c: rings, objects and work requests. */

#define QUEUE_DEPTH 16
#define QUEUE_SGES 2
#define BUFFER_SIZE (512 * KiB)
/* Where an endpoint's region claims to be. */
#define BUFFER_IOVA UINT64_C(0x7f0000000000)
#define PATH_MTU_BYTES 1024
#define FIRST_PSN 0xfffffe
#define ACK_TIMEOUT_CODE 20
#define ACK_TIMEOUT_NS (INT64_C(4096) << ACK_TIMEOUT_CODE)

/* An RC QP with a context, a PD, a CQ and a region of its own. */
typedef struct Endpoint {
    Driver *d;
    uint32_t context;
    uint32_t pd;
    uint32_t cq;
    uint32_t mr;
    uint32_t key;
    uint32_t qp;
    uint32_t qpn;
    uint64_t buffer;
    Ring completions;
    Ring sends;
    Ring receives;
} Endpoint;

typedef struct SendRequest {
    PvrdmaSendWqe wqe;
    PvrdmaSge sge;
} SendRequest;

/* Lays out a ring that the device fills.  Returns its pages. */
PvrdmaRingPages ring_init(Driver *d, Ring *ring, uint32_t depth,
                          uint32_t stride);
bool ring_take(Driver *d, Ring *ring, void *entry);
void ring_put(Driver *d, Ring *ring, const void *entry, size_t size);

/* These give @e new memory, and return the valid command for it. */
PvrdmaCommand cq_command(Endpoint *e);
PvrdmaCommand mr_command(Endpoint *e);
PvrdmaCommand qp_command(Endpoint *e);
PvrdmaCommand srq_command(Endpoint *e);

Endpoint endpoint_new(Driver *d, uint32_t context);
void endpoint_create_qp(Endpoint *e);
void endpoint_connect(Endpoint *e, uint8_t host, uint32_t qpn);
/* Makes two endpoints, in contexts 1 and 2, and connects them. */
void endpoint_pair(Driver *da, Endpoint *a, Driver *db, Endpoint *b);
RdmaQpState endpoint_state(Endpoint *e);
void endpoint_arm(Endpoint *e);

/* Between the starts of both buffers.  The length is also the wr_id. */
SendRequest send_request(const Endpoint *e, RdmaOpcode opcode, uint32_t length,
                         uint32_t rkey);
void endpoint_post(Endpoint *e, const SendRequest *request);
void endpoint_send(Endpoint *e, RdmaOpcode opcode, uint32_t length,
                   uint32_t rkey);
void endpoint_receive(Endpoint *e, uint32_t length);
/* Waits for the next completion, without ringing any doorbell. */
PvrdmaCqe endpoint_expect(Endpoint *e, RdmaStatus status);

GBytes *pattern_new(uint32_t seed, size_t length);
void endpoint_fill(Endpoint *e, uint32_t seed, size_t length);
void endpoint_check(Endpoint *e, uint32_t seed, size_t length);
/* Moves new bytes by SEND, WRITE or READ, and compares them. */
void transfer(Endpoint *requester, Endpoint *responder, RdmaOpcode opcode,
              uint32_t length);
/* Checks that the device can still connect two new QPs and use them. */
void driver_expect_working(Driver *d);

/* pvrdma-wire.c: the test as an RC peer, with a codec of its own. */

#define PEER_HOST 200
#define PEER_QPN 0x123456
#define PEER_RKEY 0xabcd

typedef struct Wire {
    int ours;
    int theirs;
} Wire;

typedef struct Packet {
    uint8_t opcode;
    uint32_t qpn;
    uint32_t psn;
    /* What lies between the BTH and the ICRC. */
    uint8_t body[PATH_MTU_BYTES + 32];
    size_t length;
} Packet;

Wire wire_new(void);
void wire_close(Wire *wire);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Wire, wire_close)

/* Starts QEMU on @wire, and connects @e to the peer that the test plays. */
Driver *wire_start(const Wire *wire, const char *properties, Endpoint *e);
GByteArray *frame_new(const Packet *packet, uint8_t to_host);
void wire_send_frame(const Wire *wire, const GByteArray *frame);
/* Sends @e a packet with a part of a pattern. */
void wire_send_data(const Wire *wire, const Endpoint *e, uint8_t opcode,
                    uint32_t psn, GBytes *data, size_t offset, size_t length);
void wire_acknowledge(const Wire *wire, const Endpoint *e, uint32_t psn);
/* Reads frames, and checks their ICRCs, until one has @opcode and @psn. */
Packet wire_expect(const Wire *wire, uint8_t opcode, uint32_t psn);
/* Throws away the frames that have arrived, and returns their number. */
int wire_drain(const Wire *wire);

#endif
