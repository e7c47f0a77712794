/*
 * The RoCE v2 codec and the ICRC.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "harness/host.h"

#define IP ROCE_ETH_SIZE
#define UDP4 (IP + ROCE_IPV4_SIZE)
#define BTH4 (UDP4 + ROCE_UDP_SIZE)
#define UDP6 (IP + ROCE_IPV6_SIZE)
#define BTH6 (UDP6 + ROCE_UDP_SIZE)

/*
 * A congestion notification captured on a ConnectX-4 Lx.  From Scapy
 * (github.com/secdev/scapy, GPL-2.0), test/contrib/roce.uts at commit
 * d20e6677e9a03406e44b709e7aa6808cd2e8afbe.
 */
static const char connectx_cnp[] =
    "e41d2dab2bc27cfe90643b32080045c2003c718c4000401191610a0011010a001201"
    "000012b7002800008100ffff4000011800000000000000000000000000000000000000"
    "0082fd002a";

static GByteArray *from_hex(const char *hex)
{
    GByteArray *bytes = g_byte_array_new();

    for (; *hex; hex += 2) {
        uint8_t byte = g_ascii_xdigit_value(hex[0]) << 4 |
                       g_ascii_xdigit_value(hex[1]);

        g_byte_array_append(bytes, &byte, 1);
    }
    return bytes;
}

static RocePacket sample(uint8_t opcode, bool ipv4)
{
    RocePacket pkt = {
        .dmac = { { 2, 0, 0, 0, 0, 1 } }, .smac = { { 2, 0, 0, 0, 0, 2 } },
        .dgid = { { 0xfd, [15] = 1 } }, .sgid = { { 0xfd, [15] = 2 } },
        .traffic_class = 0x6a, .hop_limit = 9, .src_port = 0xc123,
        .opcode = opcode, .solicited = true, .ack_request = true,
        .pkey = 0x8001, .dest_qpn = 0x0a0b0c, .psn = 0x0d0e0f,
        .qkey = 0x10111213, .src_qpn = 0x141516,
        .addr = 0x2021222324252627, .rkey = 0x28292a2b, .dma_len = 0x2c2d2e2f,
        .swap_add = 0x3031323334353637, .compare = 0x38393a3b3c3d3e3f,
        .syndrome = 0x40, .msn = 0x414243, .original = 0x5051525354555657,
        .imm = 0x60616263,
    };

    if (ipv4) {
        rdma_gid_from_ipv4(&pkt.dgid, (uint8_t[]) { 192, 0, 2, 1 });
        rdma_gid_from_ipv4(&pkt.sgid, (uint8_t[]) { 192, 0, 2, 2 });
    }
    if (roce_opcode_flags[opcode] & ROCE_HAS_PAYLOAD) {
        pkt.payload = (const uint8_t *)"hello";
        pkt.payload_len = 5;
    }
    return pkt;
}

static TestFrame *sample_frame(uint8_t opcode, bool ipv4)
{
    RocePacket pkt = sample(opcode, ipv4);

    return test_frame_new(&pkt);
}

static RdmaCounter decode(const TestFrame *frame, size_t len)
{
    g_autofree uint8_t *exact = g_memdup2(frame->data, len);
    RocePacket pkt;

    return roce_decode(exact, len, 0, &pkt);
}

static void test_hardware_frame(void)
{
    g_autoptr(GByteArray) frame = from_hex(connectx_cnp);
    RocePacket pkt;

    g_assert_cmpint(roce_decode(frame->data, frame->len, 0, &pkt), ==,
                    RDMA_ACCEPT);
    g_assert_cmphex(pkt.opcode, ==, ROCE_CNP);
    g_assert_cmphex(pkt.dest_qpn, ==, 0x118);
    g_assert_cmphex(pkt.traffic_class, ==, 0xc2);
    g_assert_true(roce_icrc_valid(frame->data));

    rdma_put_be32(frame->data + frame->len - ROCE_ICRC_SIZE, 0);
    roce_icrc_store(frame->data);
    g_assert_cmphex(rdma_get_be32(frame->data + frame->len - ROCE_ICRC_SIZE),
                    ==, 0x82fd002a);
}

/* @variant has the bits that the ICRC must ignore; it must cover all others. */
static void check_icrc_coverage(bool ipv4, const uint8_t *variant, size_t size)
{
    g_autofree TestFrame *frame = sample_frame(ROCE_WRITE_ONLY, ipv4);
    size_t udp_length = (ipv4 ? UDP4 : UDP6) + 4;

    for (size_t i = IP; i < frame->len; i++) {
        /* With a wrong length, the frame does not get as far as the ICRC. */
        for (int bit = 0; bit < 8 && i / 2 != udp_length / 2; bit++) {
            frame->data[i] ^= 1 << bit;
            g_assert_cmpint(roce_icrc_valid(frame->data), ==,
                            i < size && (variant[i] >> bit & 1));
            frame->data[i] ^= 1 << bit;
        }
    }
}

static void test_icrc_ipv4(void)
{
    static const uint8_t variant[] = {
        [IP + 1] = 0xff, [IP + 8] = 0xff, [IP + 10] = 0xff, 0xff,
        [UDP4 + 6] = 0xff, 0xff, [BTH4 + 4] = 0xff,
    };

    check_icrc_coverage(true, variant, sizeof(variant));
}

static void test_icrc_ipv6(void)
{
    static const uint8_t variant[] = {
        [IP] = 0x0f, 0xff, 0xff, 0xff, [IP + 7] = 0xff,
        [UDP6 + 6] = 0xff, 0xff, [BTH6 + 4] = 0xff,
    };

    check_icrc_coverage(false, variant, sizeof(variant));
}

static void test_header_layouts(void)
{
    /* From the BTH to the pad. */
    static const char *const layouts[] = {
        "04f08001000a0b0c800d0e0f" "68656c6c6f000000",
        "0bf08001000a0b0c800d0e0f" "2021222324252627" "28292a2b" "2c2d2e2f"
        "60616263" "68656c6c6f000000",
        "0df08001000a0b0c800d0e0f" "40414243" "68656c6c6f000000",
        "12c08001000a0b0c800d0e0f" "40414243" "5051525354555657",
        "13c08001000a0b0c800d0e0f" "2021222324252627" "28292a2b"
        "3031323334353637" "38393a3b3c3d3e3f",
        "17f08001000a0b0c800d0e0f" "60616263" "68656c6c6f000000",
        "65f08001000a0b0c800d0e0f" "10111213" "00141516" "60616263"
        "68656c6c6f000000",
    };

    for (size_t i = 0; i < G_N_ELEMENTS(layouts); i++) {
        g_autoptr(GByteArray) want = from_hex(layouts[i]);
        g_autofree TestFrame *frame = sample_frame(want->data[0], true);

        g_assert_cmpmem(frame->data + BTH4, frame->len - BTH4 - ROCE_ICRC_SIZE,
                        want->data, want->len);
    }
}

static void test_every_opcode_round_trips(void)
{
    for (unsigned i = 0; i < 2 * G_N_ELEMENTS(roce_opcode_flags); i++) {
        g_autofree TestFrame *frame = sample_frame(i / 2, i % 2);
        g_autofree TestFrame *again = NULL;

        if (!roce_opcode_flags[i / 2]) {
            g_assert_cmpint(decode(frame, frame->len), ==,
                            RDMA_DROP_BAD_OPCODE);
            continue;
        }
        again = test_frame_new(&frame->pkt);
        g_assert_cmpmem(frame->data, frame->len, again->data, again->len);
        g_assert_cmpint(decode(frame, frame->len), ==, RDMA_ACCEPT);
        for (size_t len = 1; len < frame->len; len++) {
            g_assert_cmpint(decode(frame, len), !=, RDMA_ACCEPT);
        }
    }
}

static void test_ethernet_padding(void)
{
    g_autofree TestFrame *frame = sample_frame(ROCE_SEND_ONLY, true);
    uint8_t padded[128] = { };
    RocePacket pkt;

    memcpy(padded, frame->data, frame->len);
    g_assert_cmpint(roce_decode(padded, sizeof(padded), 0, &pkt), ==,
                    RDMA_ACCEPT);
    g_assert_cmpuint(pkt.payload_len, ==, 5);
    g_assert_true(roce_icrc_valid(padded));
}

static void test_bad_ip(void)
{
    static const struct {
        bool ipv4;
        uint8_t offset;
        uint8_t flip;
    } faults[] = {
        { true, 12, 0x89 },         /* a VLAN tag */
        { true, IP, 0x03 },         /* options */
        { true, IP + 6, 0x20 },     /* a fragment */
        { true, IP + 9, 0x17 },     /* TCP */
        { true, IP + 10, 0x01 },    /* checksum */
        { true, UDP4 + 3, 0x01 },   /* port */
        { false, IP, 0x20 },        /* version */
        { false, IP + 5, 0x04 },    /* length */
        { false, IP + 6, 0x11 },    /* an extension header */
    };

    for (size_t i = 0; i < G_N_ELEMENTS(faults); i++) {
        g_autofree TestFrame *frame = sample_frame(ROCE_SEND_ONLY,
                                                   faults[i].ipv4);

        frame->data[faults[i].offset] ^= faults[i].flip;
        g_assert_cmpint(decode(frame, frame->len), ==, RDMA_DROP_BAD_IP);
    }
}

static void test_mapped_address_in_ipv6(void)
{
    g_autofree TestFrame *frame = sample_frame(ROCE_SEND_ONLY, false);
    RocePacket ipv4 = sample(ROCE_SEND_ONLY, true);

    memcpy(frame->data + IP + 8, &ipv4.sgid, sizeof(ipv4.sgid));
    g_assert_cmpint(decode(frame, frame->len), ==, RDMA_DROP_BAD_IP);
}

static void test_payload_limits(void)
{
    static const struct {
        uint8_t opcode;
        uint32_t len;
        uint32_t segment;
        RdmaCounter result;
    } cases[] = {
        { ROCE_SEND_ONLY, ROCE_MAX_PAYLOAD, 0, RDMA_ACCEPT },
        { ROCE_SEND_ONLY, ROCE_MAX_PAYLOAD + 1, 0, RDMA_DROP_BAD_LENGTH },
        { ROCE_SEND_ONLY, ROCE_MAX_RUN, 256, RDMA_ACCEPT },
        { ROCE_SEND_ONLY, ROCE_MAX_RUN + 1, 256, RDMA_DROP_BAD_LENGTH },
        { ROCE_SEND_ONLY, 9000, 128, RDMA_DROP_BAD_LENGTH },
        { ROCE_SEND_ONLY, 9000, 1000, RDMA_DROP_BAD_LENGTH },
        { ROCE_SEND_ONLY, 9000, 8192, RDMA_DROP_BAD_LENGTH },
        { ROCE_UD | ROCE_SEND_ONLY, 2000, 1024, RDMA_DROP_BAD_LENGTH },
        { ROCE_ACKNOWLEDGE, 4, 0, RDMA_DROP_BAD_LENGTH },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        RocePacket pkt = sample(cases[i].opcode, true);
        g_autofree TestFrame *frame = NULL;

        pkt.payload = NULL;
        pkt.payload_len = cases[i].len;
        frame = test_frame_new(&pkt);
        g_assert_cmpint(roce_decode(frame->data, frame->len, cases[i].segment,
                                    &pkt), ==, cases[i].result);
    }
}

static void test_run_slices(void)
{
    static const uint8_t opcodes[] = {
        ROCE_WRITE_FIRST, ROCE_WRITE_MIDDLE, ROCE_WRITE_LAST_IMM,
    };
    static const uint8_t payload[513];
    RocePacket run = sample(ROCE_WRITE_ONLY_IMM, true);

    run.psn = RDMA_PSN_MASK;
    run.payload = payload;
    run.payload_len = sizeof(payload);
    run.segment = 256;
    g_assert_cmpuint(roce_packet_count(&run), ==, 3);
    for (size_t i = 0; i < 3; i++) {
        RocePacket pkt = run;

        roce_packet_slice(&pkt, i, 1);
        g_assert_cmphex(pkt.opcode, ==, opcodes[i]);
        g_assert_cmpuint(pkt.psn, ==, (i - 1) & RDMA_PSN_MASK);
        g_assert_true(pkt.payload == payload + 256 * i);
        g_assert_cmpuint(pkt.payload_len, ==, i < 2 ? 256 : 1);
        g_assert_cmpint(pkt.solicited, ==, i == 2);
        g_assert_cmpuint(pkt.segment, ==, 0);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/codec/hardware-frame", test_hardware_frame);
    g_test_add_func("/codec/icrc-ipv4", test_icrc_ipv4);
    g_test_add_func("/codec/icrc-ipv6", test_icrc_ipv6);
    g_test_add_func("/codec/header-layouts", test_header_layouts);
    g_test_add_func("/codec/every-opcode-round-trips",
                    test_every_opcode_round_trips);
    g_test_add_func("/codec/ethernet-padding", test_ethernet_padding);
    g_test_add_func("/codec/bad-ip", test_bad_ip);
    g_test_add_func("/codec/mapped-address-in-ipv6",
                    test_mapped_address_in_ipv6);
    g_test_add_func("/codec/payload-limits", test_payload_limits);
    g_test_add_func("/codec/run-slices", test_run_slices);
    return g_test_run();
}
