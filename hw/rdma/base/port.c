/*
 * Look-ups in the port's GID and P_Key tables.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/port.h"

/* What Linux leaves for headers when it derives a path MTU from a NIC's. */
#define HEADER_ALLOWANCE 96

RdmaMtu rdma_port_active_mtu(const RdmaPort *port)
{
    RdmaMtu mtu = RDMA_MTU_4096;

    while (mtu > RDMA_MTU_256 &&
           rdma_mtu_bytes(mtu) + HEADER_ALLOWANCE > port->ethernet_mtu) {
        mtu--;
    }
    return mtu;
}

const RdmaGid *rdma_port_gid(const RdmaPort *port, uint32_t index)
{
    if (index >= port->gid_end || rdma_gid_is_zero(&port->gids[index])) {
        return NULL;
    }
    return &port->gids[index];
}

bool rdma_port_has_gid(const RdmaPort *port, const RdmaGid *gid)
{
    for (uint32_t i = 0; i < port->gid_end; i++) {
        if (rdma_gid_equal(&port->gids[i], gid)) {
            return !rdma_gid_is_zero(gid);
        }
    }
    return false;
}

const RdmaGid *rdma_port_source(const RdmaPort *port, const RdmaAv *av)
{
    const RdmaGid *sgid = rdma_port_gid(port, av->sgid_index);

    if (!sgid || rdma_gid_is_ipv4(sgid) != rdma_gid_is_ipv4(&av->dgid)) {
        return NULL;
    }
    return sgid;
}

static uint16_t partition_of(uint16_t pkey)
{
    return pkey & ~RDMA_PKEY_FULL_MEMBER;
}

bool rdma_pkey_matches(uint16_t a, uint16_t b)
{
    return partition_of(a) && partition_of(a) == partition_of(b) &&
           ((a | b) & RDMA_PKEY_FULL_MEMBER);
}

int rdma_port_match_pkey(const RdmaPort *port, uint16_t pkey)
{
    int match = -1;

    for (uint32_t i = 0; i < port->pkey_count; i++) {
        if (rdma_pkey_matches(port->pkeys[i], pkey) &&
            (match < 0 || port->pkeys[i] == pkey)) {
            match = (int)i;
        }
    }
    return match;
}

static bool parse_pkey(const char *text, uint16_t *pkey)
{
    bool hex = !g_ascii_strncasecmp(text, "0x", 2);
    guint64 value;

    if (!g_ascii_string_to_unsigned(hex ? text + 2 : text, hex ? 16 : 10,
                                    1, UINT16_MAX, &value, NULL)) {
        return false;
    }
    *pkey = value;
    return partition_of(*pkey);
}

bool rdma_port_parse_pkeys(RdmaPort *port, const char *text, GError **error)
{
    g_auto(GStrv) words = g_strsplit(text, ":", -1);
    uint32_t count = g_strv_length(words);
    uint16_t pkeys[RDMA_MAX_PKEYS];
    bool has_default = false;

    if (count > RDMA_MAX_PKEYS) {
        g_set_error(error, RDMA_ERROR, EINVAL,
                    "pkeys lists %u keys; the table holds %u",
                    count, RDMA_MAX_PKEYS);
        return false;
    }
    for (uint32_t i = 0; i < count; i++) {
        if (!parse_pkey(words[i], &pkeys[i])) {
            g_set_error(error, RDMA_ERROR, EINVAL,
                        "'%s' is not a P_Key; list 16-bit numbers other than "
                        "0 and 0x8000, as in pkeys=0xffff:0x8001", words[i]);
            return false;
        }
        has_default |= pkeys[i] == RDMA_PKEY_DEFAULT;
    }
    if (!has_default) {
        g_set_error(error, RDMA_ERROR, EINVAL,
                    "pkeys must include 0xffff, which the guest's connection "
                    "manager needs");
        return false;
    }
    memcpy(port->pkeys, pkeys, count * sizeof(pkeys[0]));
    port->pkey_count = count;
    return true;
}
