/*
 * Adds and removes host addresses through rtnetlink.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <arpa/inet.h>
#include <linux/rtnetlink.h>
#include <sys/socket.h>
#include <unistd.h>

#include "hw/rdma/core.h"
#include "hw/rdma/host-port.h"
#include "hw/rdma/trace.h"
#include "leases.h"

#define GID_BITS 128
#define IPV4_BITS 32

struct VerbsLeases {
    RdmaGid network;
    unsigned prefix;    /* in bits of a GID */
    unsigned ifindex;
    int netlink;
    GArray *added;
};

static bool gid_bit(const RdmaGid *gid, unsigned bit)
{
    return gid->raw[bit / 8] & (0x80 >> bit % 8);
}

static bool parse_subnet(VerbsLeases *leases, const char *text)
{
    g_auto(GStrv) parts = g_strsplit(text, "/", 2);
    unsigned bits = GID_BITS;
    uint8_t ipv4[4];
    guint64 prefix;

    if (g_strv_length(parts) != 2) {
        return false;
    }
    if (inet_pton(AF_INET, parts[0], ipv4) == 1) {
        rdma_gid_from_ipv4(&leases->network, ipv4);
        bits = IPV4_BITS;
    } else if (inet_pton(AF_INET6, parts[0], leases->network.raw) != 1) {
        return false;
    }
    if (!g_ascii_string_to_unsigned(parts[1], 10, 1, bits, &prefix, NULL)) {
        return false;
    }
    leases->prefix = GID_BITS - bits + prefix;

    /* Host bits suggest a slip, which would grant more than was meant. */
    for (unsigned bit = leases->prefix; bit < GID_BITS; bit++) {
        if (gid_bit(&leases->network, bit)) {
            return false;
        }
    }
    return true;
}

static bool in_subnet(const VerbsLeases *leases, const RdmaGid *gid)
{
    for (unsigned bit = 0; bit < leases->prefix; bit++) {
        if (gid_bit(gid, bit) != gid_bit(&leases->network, bit)) {
            return false;
        }
    }
    return rdma_gid_is_ipv4(gid) == rdma_gid_is_ipv4(&leases->network);
}

/* Returns 0 or an errno.  The prefix is a single host, so no route changes. */
static int change_address(int netlink, uint16_t type, unsigned ifindex,
                          const RdmaGid *gid)
{
    bool ipv4 = rdma_gid_is_ipv4(gid);
    size_t skip = ipv4 ? RDMA_GID_IPV4_OFFSET : 0;
    size_t size = sizeof(*gid) - skip;
    struct {
        struct nlmsghdr header;
        struct ifaddrmsg address;
        struct rtattr attribute;
        uint8_t bytes[sizeof(*gid)];
    } request = {
        .header = {
            .nlmsg_len = sizeof(request) - skip,
            .nlmsg_type = type,
            .nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK |
                (type == RTM_NEWADDR ? NLM_F_CREATE | NLM_F_EXCL : 0),
        },
        .address = {
            .ifa_family = ipv4 ? AF_INET : AF_INET6,
            .ifa_prefixlen = size * 8,
            .ifa_flags = ipv4 ? 0 : IFA_F_NODAD,
            .ifa_index = ifindex,
        },
        .attribute = { .rta_len = RTA_LENGTH(size), .rta_type = IFA_LOCAL },
    };
    struct {
        struct nlmsghdr header;
        struct nlmsgerr result;
    } reply;

    memcpy(request.bytes, gid->raw + skip, size);
    /* The kernel has answered by the time that send() returns. */
    if (send(netlink, &request, request.header.nlmsg_len, 0) < 0 ||
        recv(netlink, &reply, sizeof(reply), MSG_DONTWAIT) < 0) {
        return errno;
    }
    return reply.header.nlmsg_type == NLMSG_ERROR ? -reply.result.error : EIO;
}

VerbsLeases *verbs_leases_new(const char *subnet, unsigned ifindex,
                              GError **error)
{
    g_autofree VerbsLeases *leases = g_new0(VerbsLeases, 1);

    if (!parse_subnet(leases, subnet)) {
        g_set_error(error, RDMA_ERROR, EINVAL,
                    "'%s' is not a subnet such as 192.0.2.64/26 or fd00::/64, "
                    "whose address has no bit set beyond the prefix", subnet);
        return NULL;
    }
    if (!ifindex) {
        g_set_error(error, RDMA_ERROR, ENODEV,
                    "the host port has no GID that shows its interface; name "
                    "that with netdev=");
        return NULL;
    }
    leases->netlink = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC,
                             NETLINK_ROUTE);
    if (leases->netlink < 0) {
        g_set_error(error, RDMA_ERROR, errno, "cannot open rtnetlink: %s",
                    g_strerror(errno));
        return NULL;
    }
    /* No interface has index 0, and the right is checked before that. */
    if (change_address(leases->netlink, RTM_DELADDR, 0, &leases->network) ==
        EPERM) {
        g_set_error(error, RDMA_ERROR, EPERM,
                    "adding guest addresses to the host needs CAP_NET_ADMIN; "
                    "grant that, or drop gid-subnet= and add them by hand");
        close(leases->netlink);
        return NULL;
    }
    leases->ifindex = ifindex;
    leases->added = g_array_new(FALSE, FALSE, sizeof(RdmaGid));
    return g_steal_pointer(&leases);
}

void verbs_leases_free(VerbsLeases *leases)
{
    verbs_leases_end_all(leases);
    close(leases->netlink);
    g_array_unref(leases->added);
    g_free(leases);
}

static void report(const char *verb, const RdmaGid *gid, int err)
{
    RdmaGidText address = rdma_gid_text(gid);

    rdma_host_warning("cannot %s the host address %s: %s", verb, address.text,
                      g_strerror(err));
}

void verbs_lease_take(VerbsLeases *leases, const RdmaGid *gid)
{
    int err;

    if (!in_subnet(leases, gid)) {
        return;
    }
    err = change_address(leases->netlink, RTM_NEWADDR, leases->ifindex, gid);
    if (!err) {
        g_array_append_vals(leases->added, gid, 1);
    } else if (err != EEXIST) {
        report("add", gid, err);
    }
}

static void end_lease(VerbsLeases *leases, unsigned index)
{
    const RdmaGid *gid = &g_array_index(leases->added, RdmaGid, index);
    int err = change_address(leases->netlink, RTM_DELADDR, leases->ifindex,
                             gid);

    if (err && err != EADDRNOTAVAIL && err != ENODEV) {
        report("remove", gid, err);
    }
    g_array_remove_index_fast(leases->added, index);
}

void verbs_lease_end(VerbsLeases *leases, const RdmaGid *gid)
{
    for (unsigned i = 0; i < leases->added->len; i++) {
        if (rdma_gid_equal(&g_array_index(leases->added, RdmaGid, i), gid)) {
            end_lease(leases, i);
            return;
        }
    }
}

void verbs_leases_end_all(VerbsLeases *leases)
{
    while (leases->added->len) {
        end_lease(leases, 0);
    }
}
