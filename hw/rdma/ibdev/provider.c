/*
 * The providers of libibverbs that may carry a guest's traffic.
 *
 * A provider runs in our process.  It never sees a guest's local address, but
 * it does see the remote ones.  Each of these was read, in rdma-core 44 and 65:
 * it follows no remote address and none of a window, reads a payload only if
 * asked to send it inline, and registers memory at the I/O address that it is
 * given.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE     /* for dladdr() */
#endif
#include <dlfcn.h>

#include "internal.h"

static const IbdevProvider providers[] = {
    { "bnxt_re" },
    { "erdma" },
    { "hns", .scatters = true, .windows_1 = true, .windows_2 = true },
    /* For type 1 it insists on choosing the key. */
    { "ionic", .windows_2 = true },
    { "irdma", .windows_1 = true, .windows_2 = true },
    { "mana" },
    { "mlx4", .windows_1 = true, .windows_2 = true },
    { "mlx5", .scatters = true, .windows_1 = true, .windows_2 = true },
    { "ocrdma" },
    { "qedr" },
    /*
     * In Linux 6.12, rxe_do_invalidate_mw() follows null pointers for a window
     * of type 2 that is not bound, and any peer can ask for that.
     */
    { "rxe", .windows_1 = true },
};

/* Its file is libNAME-rdmavN.so, or libNAME.so.N. */
static bool is_in_file(const IbdevProvider *provider, const char *path)
{
    g_autofree char *file = g_path_get_basename(path);

    file[strcspn(file, "-.")] = '\0';
    return g_str_has_prefix(file, "lib") &&
           g_str_equal(file + strlen("lib"), provider->name);
}

/* A device can have any name, so this asks where the code comes from. */
const IbdevProvider *ibdev_provider_find(const RdmaHostPort *port,
                                         GError **error)
{
    g_autoptr(GString) known = g_string_new(NULL);
    const char *path = "unknown";
    Dl_info info;

    if (dladdr(port->context->ops.poll_cq, &info) && info.dli_fname) {
        path = info.dli_fname;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(providers); i++) {
        if (is_in_file(&providers[i], path)) {
            return &providers[i];
        }
        g_string_append_printf(known, "%s%s", i ? ", " : "", providers[i].name);
    }
    g_set_error(error, RDMA_ERROR, ENOTSUP,
                "the provider of RDMA device '%s' (%s) is not known to be safe "
                "with a guest's requests; these are: %s.  Drop ibdev= to use "
                "the built-in RoCE engine", port->device, path, known->str);
    return NULL;
}
