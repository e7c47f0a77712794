/*
 * Opens a RoCE port of the host, and searches its GID table.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <net/if.h>

#include "hw/rdma/host-port.h"

/* An address handle names its source by an 8-bit index. */
#define MAX_USABLE_GIDS 256

static struct ibv_context *open_device(const char *name, GError **error)
{
    g_autoptr(GString) others = g_string_new(NULL);
    struct ibv_device **list = ibv_get_device_list(NULL);
    struct ibv_device *found = NULL;
    struct ibv_context *context = NULL;

    for (int i = 0; list && list[i]; i++) {
        if (g_str_equal(ibv_get_device_name(list[i]), name)) {
            found = list[i];
        }
        g_string_append_printf(others, "%s%s", i ? ", " : "",
                               ibv_get_device_name(list[i]));
    }
    if (found) {
        context = ibv_open_device(found);
        if (!context) {
            g_set_error(error, RDMA_ERROR, errno,
                        "cannot open RDMA device '%s': %s; this user needs to "
                        "read and write /dev/infiniband/%s",
                        name, g_strerror(errno), found->dev_name);
        }
    } else if (others->len) {
        g_set_error(error, RDMA_ERROR, ENODEV,
                    "the host has no RDMA device '%s'; it has %s",
                    name, others->str);
    } else {
        g_set_error(error, RDMA_ERROR, ENODEV,
                    "the host has no RDMA device '%s', nor any other that this "
                    "user can see; load ib_uverbs and the adapter's driver, or "
                    "run: rdma link add %s type rxe netdev INTERFACE",
                    name, name);
    }
    if (list) {
        ibv_free_device_list(list);
    }
    return context;
}

static bool query_gid(const RdmaHostPort *port, uint32_t index,
                      struct ibv_gid_entry *entry)
{
    return !ibv_query_gid_ex(port->context, port->number, index, entry, 0) &&
           entry->gid_type == IBV_GID_TYPE_ROCE_V2;
}

static bool inspect_port(RdmaHostPort *port, unsigned number, GError **error)
{
    struct ibv_port_attr attr;

    if (number > UINT8_MAX || ibv_query_port(port->context, number, &attr)) {
        g_set_error(error, RDMA_ERROR, ENODEV,
                    "RDMA device '%s' has no port %u; ibv_devinfo lists its "
                    "ports, which count from 1", port->device, number);
        return false;
    }
    if (attr.link_layer != IBV_LINK_LAYER_ETHERNET ||
        port->context->device->transport_type != IBV_TRANSPORT_IB) {
        g_set_error(error, RDMA_ERROR, EPROTONOSUPPORT,
                    "port %u of '%s' is not a RoCE port; InfiniBand and iWARP "
                    "cannot carry a guest's traffic", number, port->device);
        return false;
    }
    port->number = number;
    port->gid_count = MIN(attr.gid_tbl_len, MAX_USABLE_GIDS);
    return true;
}

static bool find_interface(RdmaHostPort *port, const char *name, GError **error)
{
    struct ibv_gid_entry entry;

    if (name) {
        port->ifindex = if_nametoindex(name);
        if (!port->ifindex) {
            g_set_error(error, RDMA_ERROR, ENODEV,
                        "the host has no interface '%s'; `rdma link` shows "
                        "the one of '%s'", name, port->device);
        }
        return port->ifindex;
    }
    for (uint32_t i = 0; i < port->gid_count && !port->ifindex; i++) {
        if (query_gid(port, i, &entry)) {
            port->ifindex = entry.ndev_ifindex;
        }
    }
    return true;
}

bool rdma_host_port_open(RdmaHostPort *port, const char *device,
                         unsigned number, const char *interface,
                         GError **error)
{
    *port = (RdmaHostPort) {
        .context = open_device(device, error),
        .device = g_strdup(device),
        .interface_named = interface,
    };
    if (!port->context || !inspect_port(port, number, error) ||
        !find_interface(port, interface, error)) {
        rdma_host_port_close(port);
        return false;
    }
    return true;
}

void rdma_host_port_close(RdmaHostPort *port)
{
    g_clear_pointer(&port->context, ibv_close_device);
    g_clear_pointer(&port->device, g_free);
}

bool rdma_host_port_gid(const RdmaHostPort *port, uint32_t index, RdmaGid *gid)
{
    struct ibv_gid_entry entry;

    if (!query_gid(port, index, &entry)) {
        return false;
    }
    memcpy(gid->raw, entry.gid.raw, sizeof(gid->raw));
    return true;
}

int rdma_host_port_find_gid(const RdmaHostPort *port, const RdmaGid *gid)
{
    struct ibv_gid_entry entry;
    int elsewhere = -1;

    /* The port has the GIDs of its VLANs too, and the entry decides the tag. */
    for (uint32_t i = 0; i < port->gid_count; i++) {
        if (!query_gid(port, i, &entry) ||
            memcmp(entry.gid.raw, gid->raw, sizeof(gid->raw))) {
            continue;
        }
        if (entry.ndev_ifindex == port->ifindex) {
            return i;
        }
        if (elsewhere < 0 && !port->interface_named) {
            elsewhere = i;
        }
    }
    return elsewhere;
}

char *rdma_host_port_explain_missing(const RdmaHostPort *port,
                                     const RdmaGid *gid)
{
    char interface[IF_NAMESIZE] = "INTERFACE";
    RdmaGidText address = rdma_gid_text(gid);

    if_indextoname(port->ifindex, interface);
    return g_strdup_printf("port %u of %s has no RoCE v2 GID for the guest's "
                           "address %s; run: ip address add %s/%d dev %s",
                           port->number, port->device, address.text,
                           address.text, rdma_gid_is_ipv4(gid) ? 32 : 128,
                           interface);
}

RdmaGidText rdma_gid_text(const RdmaGid *gid)
{
    RdmaGidText result;

    if (rdma_gid_is_ipv4(gid)) {
        inet_ntop(AF_INET, gid->raw + RDMA_GID_IPV4_OFFSET, result.text,
                  sizeof(result.text));
    } else {
        inet_ntop(AF_INET6, gid->raw, result.text, sizeof(result.text));
    }
    return result;
}
