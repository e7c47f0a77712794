/*
 * What the interface and the kernel's filter pass to a raw socket.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <linux/filter.h>
#include <linux/if_packet.h>
#include <sys/socket.h>

#include "ethernet.h"
#include "fabric/protocol.h"
#include "socket-filter.h"

/* The number of each instruction, in the part that checks the protocol. */
enum {
    ASSUME_NO_TAG, LOAD_TAG, CHECK_TAG, SKIP_TAG,
    LOAD_TYPE, CHECK_PROBE,
    CHECK_IPV4, LOAD_PROTOCOL, CHECK_PROTOCOL, LOAD_PORT4, CHECK_PORT4,
    CHECK_IPV6, LOAD_NEXT, CHECK_NEXT, LOAD_PORT6, CHECK_PORT6,
    ACCEPT, REJECT,
};

#define LOAD(at, size, offset) \
    [at] = BPF_STMT(BPF_LD | BPF_IND | (size), offset)
#define JUMP(at, value, yes, no) \
    [at] = BPF_JUMP(BPF_JMP | BPF_JEQ, value, (yes) - (at) - 1, (no) - (at) - 1)
#define REQUIRE(at, value) JUMP(at, value, (at) + 1, REJECT)

static const struct sock_filter protocol_checks[] = {
    /* The kernel takes a tag out of what arrives, but not of what is sent. */
    [ASSUME_NO_TAG] = BPF_STMT(BPF_LDX | BPF_IMM, 0),
    LOAD(LOAD_TAG, BPF_H, ETH_TYPE),
    JUMP(CHECK_TAG, LINK_TYPE_TAG, SKIP_TAG, LOAD_TYPE),
    [SKIP_TAG] = BPF_STMT(BPF_LDX | BPF_IMM, LINK_TAG_SIZE),

    LOAD(LOAD_TYPE, BPF_H, ETH_TYPE),
    JUMP(CHECK_PROBE, FABRIC_ETHERTYPE, ACCEPT, CHECK_IPV4),

    JUMP(CHECK_IPV4, ROCE_ETHERTYPE_IPV4, LOAD_PROTOCOL, CHECK_IPV6),
    LOAD(LOAD_PROTOCOL, BPF_B, ROCE_ETH_SIZE + IPV4_PROTOCOL),
    REQUIRE(CHECK_PROTOCOL, IPPROTO_UDP),
    LOAD(LOAD_PORT4, BPF_H, ROCE_ETH_SIZE + ROCE_IPV4_SIZE + UDP_DESTINATION),
    JUMP(CHECK_PORT4, ROCE_UDP_PORT, ACCEPT, REJECT),

    REQUIRE(CHECK_IPV6, ROCE_ETHERTYPE_IPV6),
    LOAD(LOAD_NEXT, BPF_B, ROCE_ETH_SIZE + IPV6_NEXT_HEADER),
    REQUIRE(CHECK_NEXT, IPPROTO_UDP),
    LOAD(LOAD_PORT6, BPF_H, ROCE_ETH_SIZE + ROCE_IPV6_SIZE + UDP_DESTINATION),
    REQUIRE(CHECK_PORT6, ROCE_UDP_PORT),

    [ACCEPT] = BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
    [REJECT] = BPF_STMT(BPF_RET | BPF_K, 0),
};

#define STEPS_PER_MAC 5

static bool attach_filter(int fd, const RdmaMac *macs, size_t count)
{
    /* Three steps for groups, those for the MACs, and one to reject. */
    size_t checks_at = 3 + STEPS_PER_MAC * count + 1;
    size_t len = checks_at + G_N_ELEMENTS(protocol_checks);
    g_autofree struct sock_filter *code = g_new(struct sock_filter, len);
    const struct sock_filter group[] = {
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JSET, 1, 0, 1),
        BPF_STMT(BPF_JMP | BPF_JA, checks_at - 3),
    };
    struct sock_fprog program = { .len = len, .filter = code };
    size_t at = G_N_ELEMENTS(group);

    memcpy(code, group, sizeof(group));
    for (size_t i = 0; i < count; i++, at += STEPS_PER_MAC) {
        const struct sock_filter match[STEPS_PER_MAC] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
            BPF_JUMP(BPF_JMP | BPF_JEQ, rdma_get_be32(macs[i].raw), 0, 3),
            BPF_STMT(BPF_LD | BPF_H | BPF_ABS, 4),
            BPF_JUMP(BPF_JMP | BPF_JEQ, rdma_get_be16(macs[i].raw + 4), 0, 1),
            BPF_STMT(BPF_JMP | BPF_JA, checks_at - at - STEPS_PER_MAC),
        };

        memcpy(code + at, match, sizeof(match));
    }
    code[at] = protocol_checks[REJECT];
    memcpy(code + checks_at, protocol_checks, sizeof(protocol_checks));
    return !setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program,
                       sizeof(program));
}

/* A NULL @mac stands for all groups. */
static bool set_membership(int fd, int ifindex, int option, const RdmaMac *mac)
{
    struct packet_mreq request = {
        .mr_ifindex = ifindex,
        .mr_type = mac ? PACKET_MR_UNICAST : PACKET_MR_ALLMULTI,
    };

    if (mac) {
        request.mr_alen = sizeof(*mac);
        memcpy(request.mr_address, mac, sizeof(*mac));
    }
    return !setsockopt(fd, SOL_PACKET, option, &request, sizeof(request));
}

bool link_socket_listen(int fd, int ifindex, const GArray *macs)
{
    bool done = attach_filter(fd, &g_array_index(macs, RdmaMac, 0), macs->len);

    for (unsigned i = 0; i < macs->len; i++) {
        done &= set_membership(fd, ifindex, PACKET_ADD_MEMBERSHIP,
                               &g_array_index(macs, RdmaMac, i));
    }
    return done;
}

bool link_socket_listen_to_groups(int fd, int ifindex)
{
    return set_membership(fd, ifindex, PACKET_ADD_MEMBERSHIP, NULL);
}

void link_socket_forget(int fd, int ifindex, const GArray *macs)
{
    for (unsigned i = 0; i < macs->len; i++) {
        set_membership(fd, ifindex, PACKET_DROP_MEMBERSHIP,
                       &g_array_index(macs, RdmaMac, i));
    }
}

static void add_once(GArray *macs, const RdmaMac *mac)
{
    for (unsigned i = 0; i < macs->len; i++) {
        if (rdma_mac_equal(&g_array_index(macs, RdmaMac, i), mac)) {
            return;
        }
    }
    if (!rdma_mac_is_zero(mac)) {
        g_array_append_vals(macs, mac, 1);
    }
}

GArray *link_socket_list_macs(const RdmaPort *port)
{
    GArray *macs = g_array_new(false, false, sizeof(RdmaMac));

    g_array_append_vals(macs, &port->mac, 1);
    for (uint32_t i = 0; i < port->gid_end; i++) {
        if (rdma_port_gid(port, i)) {
            add_once(macs, &port->interfaces[i].mac);
            add_once(macs, &port->interfaces[i].alias);
        }
    }
    return macs;
}
