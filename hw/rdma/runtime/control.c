/*
 * What the host's operator can change in a running device.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <arpa/inet.h>

#include "hw/rdma/multicast.h"
#include "internal.h"

/* Takes both locks, unless there is no link. */
static bool lock_link(PvrdmaRuntime *rt, GError **error)
{
    if (!rt->link) {
        g_set_error(error, RDMA_ERROR, ENOTSUP,
                    "a host device carries this device's traffic");
        return false;
    }
    runtime_lock_all(rt);
    return true;
}

bool pvrdma_runtime_set_faults(PvrdmaRuntime *rt, const RdmaFaults *faults,
                               GError **error)
{
    bool ok = lock_link(rt, error);

    if (ok) {
        ok = rdma_link_set_faults(rt->link, faults, error);
        rt->kicked = true;
        runtime_unlock_all(rt);
    }
    return ok;
}

bool pvrdma_runtime_set_capture(PvrdmaRuntime *rt, const char *path,
                                GError **error)
{
    bool ok = lock_link(rt, error);

    if (ok) {
        ok = rdma_link_set_capture(rt->link, path, error);
        runtime_unlock_all(rt);
    }
    return ok;
}

bool pvrdma_runtime_set_link_down(PvrdmaRuntime *rt, bool down, GError **error)
{
    if (!lock_link(rt, error)) {
        return false;
    }
    rt->forced_down = down;
    runtime_follow_and_unlock(rt);
    return true;
}

static bool parse_attachment(const char *text, uint32_t *qpn, RdmaGid *mgid)
{
    uint8_t ipv4[4];
    char *rest;
    uint64_t number = g_ascii_strtoull(text, &rest, 0);

    if (rest == text || *rest != '@' || number > UINT32_MAX) {
        return false;
    }
    *qpn = number;
    if (inet_pton(AF_INET, rest + 1, ipv4) == 1) {
        rdma_gid_from_ipv4(mgid, ipv4);
        return true;
    }
    return inet_pton(AF_INET6, rest + 1, mgid) == 1;
}

bool pvrdma_runtime_set_attached(PvrdmaRuntime *rt, const char *text,
                                 bool attached, GError **error)
{
    RdmaGid mgid;
    uint32_t qpn;
    bool ok;

    if (!parse_attachment(text, &qpn, &mgid)) {
        g_set_error(error, RDMA_ERROR, EINVAL, "name a QP of a running guest "
                    "and a group, as in 18@239.1.2.3");
        return false;
    }
    runtime_lock(rt);
    ok = rdma_group_set_attached(&rt->dev.rdma, qpn, &mgid, attached, error);
    rt->kicked = true;
    runtime_unlock(rt);
    return ok;
}
