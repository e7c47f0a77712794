/*
 * QEMU as a host for the driver of the unit tests.  The test maps the guest's
 * RAM, so migration does not see what it writes there.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_QTEST_PVRDMA_VM_H
#define TESTS_QTEST_PVRDMA_VM_H

#include "harness/driver.h"
#include "libqos/pci.h"
#include "libqtest.h"
#include "qemu/bswap.h"
#include "qemu/units.h"

#define SLOT 0x10
/* Where a q35 with Options.root_port shows its configuration space. */
#define MMCONFIG 0xb0000000
#define DEVICE_PATH "/machine/peripheral/rdma0"
#define RAM_SIZE (32 * MiB)
/* For Options.high_memory or a DIMM.  In the file it follows the rest. */
#define HIGH_MEMORY (4 * GiB)
#define HIGH_SIZE (8 * MiB)
#define HOST_MAC(number) { { 0x52, 0x54, 0, 0, 0, number } }

/* pvrdma-vm.c */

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
    bool high_memory;
    /* Leaves the slot empty. */
    bool unplugged;
    /* Keeps QEMU's messages for vm_messages(). */
    bool logged;
} Options;

typedef struct Vm {
    TestHost host;
    QTestState *qts;
    char *log;
    int ram_fd;
    QPCIBus *bus;
    int devfn;              /* of function 0, with the bus above it */
    QPCIDevice *nic;
    QPCIDevice *pci;
    QPCIBar nic_registers;
    QPCIBar registers;
    QPCIBar doorbells;
    uint64_t messages;      /* a word for each MSI-X vector */
} Vm;

static inline Vm *vm_of(TestHost *host)
{
    return container_of(host, Vm, host);
}

/* Only starts QEMU. */
Vm *vm_launch(const Options *options);
/* Hot add.  The first returns the monitor's answer, empty on success. */
char *vm_try_add_rdma(Vm *vm, const char *properties);
void vm_add_rdma(Vm *vm, const char *properties);
void vm_add_nic(Vm *vm, const char *model);
/* Maps the BARs, enables the NIC and turns MSI-X on. */
void vm_map(Vm *vm);
/* vm_launch(), vm_map() and test_probe().  Accepts NULL. */
Vm *vm_start(const Options *options);
/* Drives @other's QEMU from now on, and leaves ours to @other. */
void vm_swap(Vm *vm, Vm *other);
void vm_free(Vm *vm);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Vm, vm_free)

uint32_t vm_read(Vm *vm, uint32_t reg);
void vm_disable_nic(Vm *vm);
void vm_enable_nic(Vm *vm, uint32_t mtu);
void vm_set_mac(Vm *vm, const RdmaMac *mac);

/* The guest address of an entry of the MSI-X table. */
uint64_t vm_msix_entry(Vm *vm, int vector);
/* Whether @vector has fired since the last call. */
bool vm_take_interrupt(Vm *vm, int vector);
void vm_expect_event(Vm *vm, RdmaEvent type, uint32_t handle);

int64_t vm_counter(Vm *vm, const char *name);
size_t vm_qp_count(Vm *vm);
void vm_set_link(Vm *vm, bool up);
void vm_stop(Vm *vm);
void vm_cont(Vm *vm);
char *vm_messages(Vm *vm);
/* Waits until QEMU's main thread is seen asleep. */
void vm_expect_idle(Vm *vm);

void assert_contains(const char *text, const char *part);
/* @test gets the properties that choose the main loop, or the iothread. */
void add_for_both_loops(const char *name, void (*test)(const void *));

/* Fails the test if @condition stays false.  Virtual time creeps on. */
#define WAIT_UNTIL(vm, condition) do { \
    int64_t since_ = g_get_monotonic_time(); \
    while (!(condition)) { \
        vm_pause(vm, since_, #condition); \
    } \
} while (0)
void vm_pause(Vm *vm, int64_t since, const char *condition);

/* pvrdma-transfer.c: RC QPs, and waiting for their work. */

#define QUEUE_DEPTH 16
#define BUFFER_SIZE (512 * KiB)
#define PATH_MTU_BYTES 1024
#define FIRST_PSN 0xfffffe
#define ACK_TIMEOUT_CODE 20
#define ACK_TIMEOUT_NS (INT64_C(4096) << ACK_TIMEOUT_CODE)
#define QP_OPTIONS(...) TEST_OPTIONS( \
    .depth = QUEUE_DEPTH, .max_sge = 2, .mr_size = BUFFER_SIZE, \
    .psn = FIRST_PSN, .timeout = ACK_TIMEOUT_CODE, __VA_ARGS__)

/* With a PD, a region and a single CQ of its own. */
TestQp *qp_new(Vm *vm, bool kernel);
/* Two such QPs in new contexts, connected to each other. */
TestPair qp_pair(Vm *a, Vm *b);
/* Waits for the next completion, without ringing any doorbell. */
PvrdmaCqe qp_expect(TestQp *qp, uint64_t id, RdmaStatus status);
/* Moves new bytes to or from the peer, and compares them. */
void transfer(TestQp *qp, RdmaOpcode opcode, uint32_t length);
/* Checks that the device can still connect two new QPs and use them. */
void vm_expect_working(Vm *vm);

/* pvrdma-wire.c: the test as an RC peer, with a codec of its own. */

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

/* A new QP, connected to the peer that the test plays. */
TestQp *wire_connect(Vm *vm);
/* Starts QEMU on @wire, and sets *@qp to such a QP. */
Vm *wire_start(const Wire *wire, const char *properties, TestQp **qp);
/* Lets the socket take only a few of the device's frames at a time. */
void wire_narrow(const Wire *wire);
GByteArray *frame_new(const Packet *packet, const TestHost *to);
void wire_send_frame(const Wire *wire, const GByteArray *frame);
/* Sends @qp a packet with the bytes of test_pattern(). */
void wire_send_data(const Wire *wire, const TestQp *qp, uint8_t opcode,
                    uint32_t psn, size_t length, uint32_t seed);
void wire_acknowledge(const Wire *wire, const TestQp *qp, uint32_t psn);
/* Reads frames, and checks their ICRCs, until one has @opcode and @psn. */
Packet wire_expect(const Wire *wire, uint8_t opcode, uint32_t psn);
/* Throws away the frames that have arrived, and returns their number. */
int wire_drain(const Wire *wire);

/* pvrdma-scene.c */

/* A device in mid-transfer with the test, and two QPs that talk locally. */
typedef struct Scene {
    Wire wire;
    Vm *vm;
    TestQp *qp;
    TestQp *a;
    TestQp *b;
    char *path;
    char *uri;
} Scene;

Scene *scene_new(const char *properties);
void scene_finish_transfers(Scene *s);
/* That, and vm_expect_working(). */
void scene_finish(Scene *s);
void scene_free(Scene *s);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Scene, scene_free)

void vm_migrate(Vm *vm, const char *uri);
QDict *vm_query_migration(Vm *vm);
bool vm_migration_is(Vm *vm, const char *status);
bool vm_is_running(Vm *vm);

void scene_save(Scene *s);
Vm *scene_launch_target(Scene *s, Options options);
/* Returns whether the saved stream loaded. */
bool scene_load(Scene *s, Vm *target);
/* Loads it, and ends the source. */
void scene_move_to(Scene *s, Vm *target);

#endif
