/*
 * The qtests' peer: RoCE v2 over IPv4 on a socket pair.  It shares no code with
 * the device's codec.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include <zlib.h>
#include "hw/rdma/packet.h"
#include "pvrdma-vm.h"

#define IP ROCE_ETH_SIZE
#define UDP (IP + ROCE_IPV4_SIZE)
#define BTH (UDP + ROCE_UDP_SIZE)
#define BODY (BTH + ROCE_BTH_SIZE)
#define ACK_REQUEST (1U << 31)

static TestHost peer_host = { .mac = HOST_MAC(200) };
static TestMr peer_mr;
static TestQp peer = { .host = &peer_host, .qpn = 0x123456, .mr = &peer_mr };

Wire wire_new(void)
{
    struct timeval timeout = { .tv_sec = 60 };
    int fds[2];

    /* Not close-on-exec: QEMU inherits its end. */
    g_assert_no_errno(socketpair(AF_UNIX, SOCK_DGRAM, 0, fds));
    g_assert_no_errno(setsockopt(fds[0], SOL_SOCKET, SO_RCVTIMEO, &timeout,
                                 sizeof(timeout)));
    return (Wire) { fds[0], fds[1] };
}

void wire_close(Wire *wire)
{
    close(wire->ours);
    close(wire->theirs);
}

void wire_narrow(const Wire *wire)
{
    const int smallest = 1;

    g_assert_no_errno(setsockopt(wire->theirs, SOL_SOCKET, SO_SNDBUF, &smallest,
                                 sizeof(smallest)));
}

TestQp *wire_connect(Vm *vm)
{
    TestQp *qp = qp_new(vm, false);

    test_qp_connect(qp, &peer, QP_OPTIONS());
    return qp;
}

Vm *wire_start(const Wire *wire, const char *properties, TestQp **qp)
{
    Vm *vm = vm_start(&(Options) { .wire = wire->theirs,
                                          .properties = properties });

    /* The stored state has it in context 3. */
    vm->host.contexts = 2;
    *qp = wire_connect(vm);
    return vm;
}

/* Of a frame that ends before its ICRC. */
static uint32_t icrc(const uint8_t *frame, size_t length)
{
    static const size_t variant[] = {
        IP + 1, IP + 8, IP + 10, IP + 11, UDP + 6, UDP + 7, BTH + 4,
    };
    g_autofree uint8_t *masked = g_memdup2(frame, length);
    size_t start = IP - 8;

    /* Eight bytes of ones stand for InfiniBand's local route header. */
    memset(masked + start, 0xff, 8);
    for (size_t i = 0; i < ARRAY_SIZE(variant); i++) {
        masked[variant[i]] = 0xff;
    }
    return crc32(0, masked + start, length - start);
}

static void encode_ip(uint8_t *ip, size_t length, const TestHost *to_host)
{
    RdmaGid from = test_gid(&peer_host, TEST_GID_IPV4);
    RdmaGid to = test_gid(to_host, TEST_GID_IPV4);
    uint32_t sum = 0;

    ip[0] = 0x45;
    stw_be_p(ip + 2, length);
    ip[6] = 0x40;           /* don't fragment */
    ip[8] = 64;
    ip[9] = IPPROTO_UDP;
    memcpy(ip + 12, from.raw + RDMA_GID_IPV4_OFFSET, 4);
    memcpy(ip + 16, to.raw + RDMA_GID_IPV4_OFFSET, 4);
    for (int i = 0; i < ROCE_IPV4_SIZE; i += 2) {
        sum += lduw_be_p(ip + i);
    }
    stw_be_p(ip + 10, ~(sum + (sum >> 16)));
}

GByteArray *frame_new(const Packet *packet, const TestHost *to_host)
{
    RdmaMac from = peer_host.mac, to = to_host->mac;
    size_t end = BODY + packet->length, length = end + ROCE_ICRC_SIZE;
    uint8_t *frame = g_malloc0(length);

    g_assert_cmpuint(packet->length % 4, ==, 0);
    memcpy(frame, &to, sizeof(to));
    memcpy(frame + sizeof(to), &from, sizeof(from));
    stw_be_p(frame + IP - 2, ROCE_ETHERTYPE_IPV4);
    encode_ip(frame + IP, length - IP, to_host);
    stw_be_p(frame + UDP, 0xc000);
    stw_be_p(frame + UDP + 2, ROCE_UDP_PORT);
    stw_be_p(frame + UDP + 4, length - UDP);
    frame[BTH] = packet->opcode;
    stw_be_p(frame + BTH + 2, RDMA_PKEY_DEFAULT);
    stl_be_p(frame + BTH + 4, packet->qpn);
    stl_be_p(frame + BTH + 8, ACK_REQUEST | (packet->psn & RDMA_PSN_MASK));
    memcpy(frame + BODY, packet->body, packet->length);
    stl_le_p(frame + end, icrc(frame, end));
    return g_byte_array_new_take(frame, length);
}

void wire_send_frame(const Wire *wire, const GByteArray *frame)
{
    g_assert_cmpint(send(wire->ours, frame->data, frame->len, 0), ==,
                    frame->len);
}

static void send_packet(const Wire *wire, const TestQp *qp,
                        const Packet *packet)
{
    g_autoptr(GByteArray) frame = frame_new(packet, qp->host);

    wire_send_frame(wire, frame);
}

void wire_send_data(const Wire *wire, const TestQp *qp, uint8_t opcode,
                    uint32_t psn, size_t length, uint32_t seed)
{
    Packet packet = { opcode, qp->qpn, psn, .length = length };

    test_pattern(packet.body, length, seed);
    send_packet(wire, qp, &packet);
}

void wire_acknowledge(const Wire *wire, const TestQp *qp, uint32_t psn)
{
    send_packet(wire, qp, &(Packet) { ROCE_ACKNOWLEDGE, qp->qpn, psn,
                                      { ROCE_ACK_NO_CREDITS }, 4 });
}

static Packet receive(const Wire *wire)
{
    RdmaMac mac = peer_host.mac;
    Packet packet;
    uint8_t frame[BODY + sizeof(packet.body)];
    ssize_t length;
    size_t end;

    /* A migrated guest announces itself with frames of other kinds. */
    do {
        length = RETRY_ON_EINTR(recv(wire->ours, frame, sizeof(frame), 0));
        g_assert_cmpint(length, >=, BODY + ROCE_ICRC_SIZE);
    } while (lduw_be_p(frame + IP - 2) != ROCE_ETHERTYPE_IPV4);

    end = IP + lduw_be_p(frame + IP + 2) - ROCE_ICRC_SIZE;
    g_assert_cmpuint(end + ROCE_ICRC_SIZE, <=, length);
    g_assert_cmpmem(frame, sizeof(mac), &mac, sizeof(mac));
    g_assert_cmpuint(lduw_be_p(frame + UDP + 2), ==, ROCE_UDP_PORT);
    g_assert_cmphex((uint32_t)ldl_le_p(frame + end), ==, icrc(frame, end));

    packet.opcode = frame[BTH];
    packet.qpn = ldl_be_p(frame + BTH + 4) & RDMA_QPN_MASK;
    packet.psn = ldl_be_p(frame + BTH + 8) & RDMA_PSN_MASK;
    packet.length = end - BODY;
    memcpy(packet.body, frame + BODY, packet.length);
    return packet;
}

Packet wire_expect(const Wire *wire, uint8_t opcode, uint32_t psn)
{
    Packet packet;

    do {
        packet = receive(wire);
        g_assert_cmphex(packet.qpn, ==, peer.qpn);
    } while (packet.opcode != opcode || packet.psn != (psn & RDMA_PSN_MASK));
    return packet;
}

int wire_drain(const Wire *wire)
{
    int count = 0;
    char byte;

    while (recv(wire->ours, &byte, sizeof(byte), MSG_DONTWAIT) >= 0) {
        count++;
    }
    return count;
}
