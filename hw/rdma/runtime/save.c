/*
 * The device's part of a migration stream or a snapshot: a length, the state
 * and its CRC.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <isa-l/crc.h>

#include "internal.h"

bool pvrdma_runtime_save(PvrdmaRuntime *rt, PvrdmaWrite *put, void *file,
                         GError **error)
{
    g_autoptr(GBytes) state = NULL;
    uint8_t length[8], crc[4];
    const uint8_t *data;
    gsize size;

    runtime_lock(rt);
    state = pvrdma_state_save(&rt->dev, error);
    runtime_unlock(rt);
    if (!state) {
        return false;
    }
    data = g_bytes_get_data(state, &size);
    rdma_put_be64(length, size);
    rdma_put_be32(crc, crc32_gzip_refl(0, data, size));
    put(file, length, sizeof(length));
    put(file, data, size);
    put(file, crc, sizeof(crc));
    return true;
}

/* Returns why it could not, or NULL. */
static const char *read_state(PvrdmaRuntime *rt, PvrdmaRead *get, void *file,
                              GString *state)
{
    static const char cut_short[] = "the saved state is cut short";
    uint8_t length[8], crc[4];

    if (rt->ibdev) {
        return "a host device carries its traffic; leave out ibdev=";
    }
    if (!get(file, length, sizeof(length))) {
        return cut_short;
    }
    if (rdma_get_be64(length) > pvrdma_state_max_size(&rt->dev)) {
        return "the saved state is larger than its limits allow";
    }
    /* Memory grows with what really arrives, not with what is claimed. */
    while (state->len < rdma_get_be64(length)) {
        size_t have = state->len;

        g_string_set_size(state, MIN(rdma_get_be64(length), have + RDMA_MIB));
        if (!get(file, state->str + have, state->len - have)) {
            return cut_short;
        }
    }
    if (!get(file, crc, sizeof(crc))) {
        return cut_short;
    }
    return rdma_get_be32(crc) ==
           crc32_gzip_refl(0, (uint8_t *)state->str, state->len) ?
           NULL : "the saved state is corrupt";
}

bool pvrdma_runtime_load(PvrdmaRuntime *rt, PvrdmaRead *get, void *file,
                         RdmaMac *mac, GError **error)
{
    g_autoptr(GString) state = g_string_new(NULL);
    const char *fault = read_state(rt, get, file, state);
    RdmaPort *port = &rt->dev.rdma.port;
    bool loaded;

    if (fault) {
        g_set_error_literal(error, RDMA_ERROR, EINVAL, fault);
        return false;
    }
    runtime_lock_all(rt);
    port->mac = (RdmaMac) { };
    loaded = pvrdma_state_load(&rt->dev, state->str, state->len, error);
    *mac = port->mac;
    runtime_unlock_all(rt);
    return loaded;
}
