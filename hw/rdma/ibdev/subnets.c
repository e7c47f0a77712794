/*
 * Parses and searches the subnets of gid-subnet=.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <arpa/inet.h>

#include "subnets.h"

#define GID_BITS 128
#define IPV4_BITS 32

static bool gid_bit(const RdmaGid *gid, unsigned bit)
{
    return gid->raw[bit / 8] & (0x80 >> bit % 8);
}

static bool parse_subnet(IbdevSubnet *subnet, const char *text)
{
    g_auto(GStrv) parts = g_strsplit(text, "/", 2);
    unsigned bits = GID_BITS;
    uint8_t ipv4[4];
    guint64 prefix;

    if (!parts[0]) {
        return false;
    }
    if (inet_pton(AF_INET, parts[0], ipv4) == 1) {
        rdma_gid_from_ipv4(&subnet->network, ipv4);
        bits = IPV4_BITS;
    } else if (inet_pton(AF_INET6, parts[0], subnet->network.raw) != 1) {
        return false;
    }
    prefix = bits;
    if (parts[1] &&
        !g_ascii_string_to_unsigned(parts[1], 10, 1, bits, &prefix, NULL)) {
        return false;
    }
    subnet->prefix = GID_BITS - bits + prefix;

    /* Host bits suggest a slip, which would grant more than was meant. */
    for (unsigned bit = subnet->prefix; bit < GID_BITS; bit++) {
        if (gid_bit(&subnet->network, bit)) {
            return false;
        }
    }
    return true;
}

bool ibdev_subnets_parse(IbdevSubnets *subnets, const char *text,
                         GError **error)
{
    g_auto(GStrv) words = g_strsplit(text ?: "", "+", -1);

    subnets->count = g_strv_length(words);
    if (!subnets->count) {
        g_set_error(error, RDMA_ERROR, EINVAL,
                    "ibdev= needs the addresses that the guest may use; add "
                    "them as in gid-subnet=192.0.2.65 or "
                    "gid-subnet=192.0.2.64/26+fd00::/64");
        return false;
    }
    if (subnets->count > IBDEV_MAX_SUBNETS) {
        g_set_error(error, RDMA_ERROR, EINVAL,
                    "gid-subnet= lists %u subnets; the most is %u",
                    subnets->count, IBDEV_MAX_SUBNETS);
        return false;
    }
    for (unsigned i = 0; i < subnets->count; i++) {
        if (!parse_subnet(&subnets->list[i], words[i])) {
            g_set_error(error, RDMA_ERROR, EINVAL,
                        "'%s' is not a subnet such as 192.0.2.64/26 or "
                        "fd00::/64, whose address has no bit set beyond the "
                        "prefix, nor a single address", words[i]);
            return false;
        }
    }
    return true;
}

static bool contains(const IbdevSubnet *subnet, const RdmaGid *gid)
{
    for (unsigned bit = 0; bit < subnet->prefix; bit++) {
        if (gid_bit(gid, bit) != gid_bit(&subnet->network, bit)) {
            return false;
        }
    }
    return rdma_gid_is_ipv4(gid) == rdma_gid_is_ipv4(&subnet->network);
}

bool ibdev_subnets_contain(const IbdevSubnets *subnets, const RdmaGid *gid)
{
    for (unsigned i = 0; i < subnets->count; i++) {
        if (contains(&subnets->list[i], gid)) {
            return true;
        }
    }
    return false;
}
