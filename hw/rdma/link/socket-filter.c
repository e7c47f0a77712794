/*
 * The kernel's filter for a raw socket.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <linux/filter.h>
#include <netinet/in.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <sys/socket.h>

#include "fabric-protocol.h"
#include "socket-filter.h"

#define ETHERTYPE_AT 12
#define UDP_DESTINATION_AT 2

/* The number of each instruction. */
enum {
    LOAD_TAG, CHECK_TAG,
    LOAD_GROUP, CHECK_GROUP,
    LOAD_MAC_HIGH, CHECK_MAC_HIGH, LOAD_MAC_LOW, CHECK_MAC_LOW,
    LOAD_TYPE, CHECK_PROBE,
    CHECK_IPV4, LOAD_PROTOCOL, CHECK_PROTOCOL, LOAD_IHL, LOAD_PORT4,
    CHECK_PORT4,
    CHECK_IPV6, LOAD_NEXT, CHECK_NEXT, LOAD_PORT6, CHECK_PORT6,
    ACCEPT, REJECT,
};

#define LOAD(at, how, offset) [at] = BPF_STMT(BPF_LD | (how), offset)
#define JUMP(at, test, value, yes, no) \
    [at] = BPF_JUMP(BPF_JMP | (test), value, (yes) - (at) - 1, (no) - (at) - 1)
#define REQUIRE(at, value) JUMP(at, BPF_JEQ, value, (at) + 1, REJECT)

bool link_socket_attach_filter(int fd, const RdmaMac *mac)
{
    struct sock_filter code[] = {
        /* The kernel has taken any VLAN tag out of the frame by now. */
        LOAD(LOAD_TAG, BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_VLAN_TAG_PRESENT),
        REQUIRE(CHECK_TAG, 0),

        LOAD(LOAD_GROUP, BPF_B | BPF_ABS, 0),
        JUMP(CHECK_GROUP, BPF_JSET, 1, LOAD_TYPE, LOAD_MAC_HIGH),
        LOAD(LOAD_MAC_HIGH, BPF_W | BPF_ABS, 0),
        REQUIRE(CHECK_MAC_HIGH, rdma_get_be32(mac->raw)),
        LOAD(LOAD_MAC_LOW, BPF_H | BPF_ABS, 4),
        REQUIRE(CHECK_MAC_LOW, rdma_get_be16(mac->raw + 4)),

        LOAD(LOAD_TYPE, BPF_H | BPF_ABS, ETHERTYPE_AT),
        JUMP(CHECK_PROBE, BPF_JEQ, FABRIC_ETHERTYPE, ACCEPT, CHECK_IPV4),

        JUMP(CHECK_IPV4, BPF_JEQ, ROCE_ETHERTYPE_IPV4, LOAD_PROTOCOL,
             CHECK_IPV6),
        LOAD(LOAD_PROTOCOL, BPF_B | BPF_ABS,
             ROCE_ETH_SIZE + offsetof(struct ip, ip_p)),
        REQUIRE(CHECK_PROTOCOL, IPPROTO_UDP),
        [LOAD_IHL] = BPF_STMT(BPF_LDX | BPF_B | BPF_MSH, ROCE_ETH_SIZE),
        LOAD(LOAD_PORT4, BPF_H | BPF_IND, ROCE_ETH_SIZE + UDP_DESTINATION_AT),
        JUMP(CHECK_PORT4, BPF_JEQ, ROCE_UDP_PORT, ACCEPT, REJECT),

        REQUIRE(CHECK_IPV6, ROCE_ETHERTYPE_IPV6),
        LOAD(LOAD_NEXT, BPF_B | BPF_ABS,
             ROCE_ETH_SIZE + offsetof(struct ip6_hdr, ip6_nxt)),
        REQUIRE(CHECK_NEXT, IPPROTO_UDP),
        LOAD(LOAD_PORT6, BPF_H | BPF_ABS,
             ROCE_ETH_SIZE + ROCE_IPV6_SIZE + UDP_DESTINATION_AT),
        REQUIRE(CHECK_PORT6, ROCE_UDP_PORT),

        [ACCEPT] = BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
        [REJECT] = BPF_STMT(BPF_RET | BPF_K, 0),
    };
    struct sock_fprog program = { .len = G_N_ELEMENTS(code), .filter = code };

    return !setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program,
                       sizeof(program));
}
