/*
 * Tells the operator what went wrong on the host, and how to mend it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/resource.h>

#include "internal.h"

int ibdev_refused(const Ibdev *ibdev, const char *action, int err)
{
    g_autofree char *hint = NULL;
    struct rlimit limit;

    if (err == ENOMEM && !getrlimit(RLIMIT_MEMLOCK, &limit) &&
        limit.rlim_cur != RLIM_INFINITY) {
        hint = g_strdup_printf("; this process may lock only %" PRIu64 " KiB: "
                               "raise that with `ulimit -l`, LimitMEMLOCK= or "
                               "libvirt's <hard_limit>",
                               (uint64_t)limit.rlim_cur / RDMA_KIB);
    }
    rdma_host_warning("%s cannot %s: %s%s", ibdev->port.device, action,
                      g_strerror(err), hint ?: "");
    return err ? -err : -EIO;
}

void ibdev_warn_missing_gid(const Ibdev *ibdev, const RdmaGid *gid)
{
    g_autofree char *text = rdma_host_port_explain_missing(&ibdev->port, gid);

    rdma_host_warning("%s", text);
}

bool ibdev_may_use(const Ibdev *ibdev, const RdmaGid *gid)
{
    RdmaGidText address;

    if (ibdev_subnets_contain(&ibdev->subnets, gid)) {
        return true;
    }
    address = rdma_gid_text(gid);
    rdma_host_warning("the guest may not send from %s; if that address is its "
                      "own, add it to gid-subnet=", address.text);
    return false;
}
