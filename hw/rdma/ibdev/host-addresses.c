/*
 * Adds, renews and removes host addresses through rtnetlink.
 *
 * An address is ours if it looks like ours: a single host, with no more life
 * left than we give.  So a new QEMU takes over from one that was killed.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <linux/rtnetlink.h>
#include <sys/socket.h>
#include <unistd.h>

#include "host-addresses.h"
#include "hw/rdma/host-port.h"
#include "hw/rdma/trace.h"

#define LIFE_SECONDS 20
#define RENEWAL_INTERVAL (4 * RDMA_SECOND)
/* The kernel puts no more than this in one part of a list. */
#define MAX_REPLY 32768

struct IbdevAddresses {
    unsigned ifindex;
    int netlink;
    RdmaPoller *poller;
    RdmaTimer timer;
    GArray *wanted;     /* of RdmaGid */
};

/* Returns 0 or an errno.  The prefix is a single host, so no route changes. */
static int change(int netlink, uint16_t type, unsigned ifindex,
                  const RdmaGid *gid)
{
    bool ipv4 = rdma_gid_is_ipv4(gid);
    size_t skip = ipv4 ? RDMA_GID_IPV4_OFFSET : 0;
    size_t size = sizeof(*gid) - skip;
    struct {
        struct nlmsghdr header;
        struct ifaddrmsg address;
        struct rtattr life_attribute;
        struct ifa_cacheinfo life;
        struct rtattr attribute;
        uint8_t bytes[sizeof(*gid)];
    } request = {
        .header = {
            .nlmsg_len = sizeof(request) - skip,
            .nlmsg_type = type,
            .nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK |
                (type == RTM_NEWADDR ? NLM_F_CREATE | NLM_F_REPLACE : 0),
        },
        .address = {
            .ifa_family = ipv4 ? AF_INET : AF_INET6,
            .ifa_prefixlen = size * 8,
            .ifa_flags = ipv4 ? 0 : IFA_F_NODAD,
            .ifa_index = ifindex,
        },
        .life_attribute = { RTA_LENGTH(sizeof(request.life)), IFA_CACHEINFO },
        .life = { .ifa_prefered = LIFE_SECONDS, .ifa_valid = LIFE_SECONDS },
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

static void note_if_foreign(GArray *foreign, unsigned ifindex,
                            struct nlmsghdr *header)
{
    struct ifaddrmsg *address = NLMSG_DATA(header);
    bool ipv4 = address->ifa_family == AF_INET;
    int left = IFA_PAYLOAD(header);
    const void *bytes = NULL;
    uint32_t life = UINT32_MAX;
    RdmaGid gid;

    for (struct rtattr *item = IFA_RTA(address); RTA_OK(item, left);
         item = RTA_NEXT(item, left)) {
        if (item->rta_type == IFA_LOCAL ||
            (item->rta_type == IFA_ADDRESS && !bytes)) {
            bytes = RTA_DATA(item);
        } else if (item->rta_type == IFA_CACHEINFO) {
            life = ((struct ifa_cacheinfo *)RTA_DATA(item))->ifa_valid;
        }
    }
    if (!bytes || (!ipv4 && address->ifa_family != AF_INET6) ||
        (address->ifa_index == ifindex && life <= LIFE_SECONDS &&
         address->ifa_prefixlen == (ipv4 ? 32 : 128))) {
        return;
    }
    if (ipv4) {
        rdma_gid_from_ipv4(&gid, bytes);
    } else {
        memcpy(gid.raw, bytes, sizeof(gid.raw));
    }
    g_array_append_val(foreign, gid);
}

/* The host's addresses that are not ours, on any interface; or NULL. */
static GArray *list_foreign(const IbdevAddresses *addresses)
{
    g_autoptr(GArray) foreign = g_array_new(FALSE, FALSE, sizeof(RdmaGid));
    g_autofree struct nlmsghdr *reply = g_malloc(MAX_REPLY);
    struct {
        struct nlmsghdr header;
        struct ifaddrmsg address;
    } request = {
        .header = { sizeof(request), RTM_GETADDR, NLM_F_REQUEST | NLM_F_DUMP },
    };
    ssize_t left = send(addresses->netlink, &request, sizeof(request), 0);

    while (left >= 0) {
        left = recv(addresses->netlink, reply, MAX_REPLY, MSG_DONTWAIT);
        for (struct nlmsghdr *header = reply;
             left > 0 && NLMSG_OK(header, left);
             header = NLMSG_NEXT(header, left)) {
            if (header->nlmsg_type == NLMSG_DONE) {
                return g_steal_pointer(&foreign);
            }
            if (header->nlmsg_type == RTM_NEWADDR) {
                note_if_foreign(foreign, addresses->ifindex, header);
            }
        }
    }
    rdma_host_warning("cannot list the host's addresses: %s",
                      g_strerror(errno));
    return NULL;
}

static int find(const GArray *gids, const RdmaGid *gid)
{
    for (unsigned i = 0; i < gids->len; i++) {
        if (rdma_gid_equal(&g_array_index(gids, RdmaGid, i), gid)) {
            return i;
        }
    }
    return -1;
}

/* Adds or removes @count of the wanted addresses, from @first on. */
static void apply(const IbdevAddresses *addresses, uint16_t type,
                  unsigned first, unsigned count)
{
    g_autoptr(GArray) foreign = count ? list_foreign(addresses) : NULL;
    bool adding = type == RTM_NEWADDR;

    for (unsigned i = first; foreign && i < first + count; i++) {
        const RdmaGid *gid = &g_array_index(addresses->wanted, RdmaGid, i);
        int err = find(foreign, gid) >= 0 ? 0 :
                  change(addresses->netlink, type, addresses->ifindex, gid);

        if (err && (adding || (err != EADDRNOTAVAIL && err != ENODEV))) {
            RdmaGidText address = rdma_gid_text(gid);

            rdma_host_warning("cannot %s the host address %s: %s",
                              adding ? "add" : "remove", address.text,
                              g_strerror(err));
        }
    }
}

/* An idle device has no timer running. */
static void renew_later(IbdevAddresses *addresses)
{
    RdmaPoller *poller = addresses->poller;

    if (addresses->wanted->len) {
        rdma_timer_advance(poller, &addresses->timer,
                           rdma_poller_now(poller) + RENEWAL_INTERVAL);
    }
}

static void renew(void *opaque)
{
    IbdevAddresses *addresses = opaque;

    apply(addresses, RTM_NEWADDR, 0, addresses->wanted->len);
    renew_later(addresses);
}

void ibdev_addresses_add(IbdevAddresses *addresses, const RdmaGid *gid)
{
    g_array_append_vals(addresses->wanted, gid, 1);
    apply(addresses, RTM_NEWADDR, addresses->wanted->len - 1, 1);
    renew_later(addresses);
}

void ibdev_addresses_remove(IbdevAddresses *addresses, const RdmaGid *gid)
{
    int index = find(addresses->wanted, gid);

    if (index >= 0) {
        apply(addresses, RTM_DELADDR, index, 1);
        g_array_remove_index_fast(addresses->wanted, index);
    }
}

void ibdev_addresses_remove_all(IbdevAddresses *addresses)
{
    apply(addresses, RTM_DELADDR, 0, addresses->wanted->len);
    g_array_set_size(addresses->wanted, 0);
}

IbdevAddresses *ibdev_addresses_new(RdmaPoller *poller, unsigned ifindex)
{
    IbdevAddresses *addresses = g_new(IbdevAddresses, 1);

    *addresses = (IbdevAddresses) {
        .ifindex = ifindex,
        .netlink = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE),
        .poller = poller,
        .wanted = g_array_new(FALSE, FALSE, sizeof(RdmaGid)),
    };
    /* No interface has index 0, and the right is checked before that. */
    if (addresses->netlink < 0 ||
        change(addresses->netlink, RTM_DELADDR, 0, &(RdmaGid) { }) == EPERM) {
        ibdev_addresses_free(addresses);
        return NULL;
    }
    rdma_timer_init(poller, &addresses->timer, renew, addresses);
    return addresses;
}

void ibdev_addresses_free(IbdevAddresses *addresses)
{
    ibdev_addresses_remove_all(addresses);
    if (addresses->netlink >= 0) {
        close(addresses->netlink);
    }
    g_array_unref(addresses->wanted);
    g_free(addresses);
}
