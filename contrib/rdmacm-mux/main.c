/*
 * rdmacm-mux lets the connection managers of several guests share a host port.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <glib-unix.h>
#include <grp.h>
#include <locale.h>
#include <stdlib.h>

#include "port.h"

#define DEFAULT_PREFIX "/var/run/rdmacm-mux"
#define EXIT_USAGE 2

typedef struct Options {
    char *device;
    int port;
    char *prefix;
    char *group_name;
    gid_t group;
    gboolean version;
} Options;

typedef struct Daemon {
    GMainLoop *loop;
    MuxPort *port;
    MuxServer *server;
    GError **error;
} Daemon;

static void options_clear(Options *options)
{
    g_free(options->device);
    g_free(options->prefix);
    g_free(options->group_name);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Options, options_clear)

static bool check_options(Options *options, const char *extra, GError **error)
{
    const struct group *group =
        options->group_name ? getgrnam(options->group_name) : NULL;

    if (extra) {
        g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_FAILED,
                    "unexpected argument '%s'", extra);
    } else if (!options->device) {
        g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_FAILED,
                    "name the host's RDMA device with -d");
    } else if (options->port < 1 || options->port > UINT8_MAX) {
        g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_BAD_VALUE,
                    "the port must be from 1 to %d", UINT8_MAX);
    } else if (options->group_name && !group) {
        g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_BAD_VALUE,
                    "there is no group '%s'", options->group_name);
    } else {
        options->group = group ? group->gr_gid : MUX_NO_GROUP;
        return true;
    }
    return false;
}

static bool parse_options(Options *options, int argc, char **argv,
                          GError **error)
{
    const GOptionEntry entries[] = {
        { "device", 'd', 0, G_OPTION_ARG_FILENAME, &options->device,
          "The host's RDMA device", "NAME" },
        { "port", 'p', 0, G_OPTION_ARG_INT, &options->port,
          "Its port (default: 1)", "N" },
        { "socket", 's', 0, G_OPTION_ARG_FILENAME, &options->prefix,
          "Listen at PREFIX-NAME-N (default: " DEFAULT_PREFIX ")", "PREFIX" },
        { "group", 'g', 0, G_OPTION_ARG_FILENAME, &options->group_name,
          "Let this group connect too", "GROUP" },
        { "version", 0, 0, G_OPTION_ARG_NONE, &options->version,
          "Show the version", NULL },
        { 0 }
    };
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);

    g_option_context_set_summary(context, "Share the connection management "
                                 "of a host RDMA port among pvrdma guests.");
    g_option_context_add_main_entries(context, entries, NULL);
    return g_option_context_parse(context, &argc, &argv, error) &&
           (options->version || check_options(options, argv[1], error));
}

static gboolean on_port(int fd, GIOCondition condition, void *opaque)
{
    Daemon *daemon = opaque;

    if (mux_port_dispatch(daemon->port, daemon->server, daemon->error)) {
        return G_SOURCE_CONTINUE;
    }
    g_main_loop_quit(daemon->loop);
    return G_SOURCE_REMOVE;
}

static gboolean on_signal(void *loop)
{
    g_main_loop_quit(loop);
    return G_SOURCE_CONTINUE;
}

static void serve(const Options *options, GError **error)
{
    g_autofree char *path = g_strdup_printf("%s-%s-%d",
                                            options->prefix ?: DEFAULT_PREFIX,
                                            options->device, options->port);
    g_autoptr(GMainLoop) loop = g_main_loop_new(NULL, FALSE);
    Daemon daemon = {
        .loop = loop,
        .port = mux_port_open(options->device, options->port, error),
        .error = error,
    };

    if (!daemon.port) {
        return;
    }
    g_unix_signal_add(SIGINT, on_signal, loop);
    g_unix_signal_add(SIGTERM, on_signal, loop);
    daemon.server = mux_server_new(path, options->group,
                                   mux_port_uplink(daemon.port), error);
    if (daemon.server) {
        g_unix_fd_add(mux_port_fd(daemon.port), G_IO_IN, on_port, &daemon);
        g_message("listening at %s", path);
        g_main_loop_run(loop);
        mux_server_free(daemon.server);
    }
    mux_port_close(daemon.port);
}

int main(int argc, char **argv)
{
    g_auto(Options) options = { .port = 1 };
    g_autoptr(GError) error = NULL;

    setlocale(LC_CTYPE, "");
    signal(SIGPIPE, SIG_IGN);
    if (!parse_options(&options, argc, argv, &error)) {
        g_printerr("rdmacm-mux: %s; see --help\n", error->message);
        return EXIT_USAGE;
    }
    if (options.version) {
        g_print("rdmacm-mux " PVRDMA_VERSION "\n");
        return EXIT_SUCCESS;
    }
    serve(&options, &error);
    if (error) {
        g_printerr("rdmacm-mux: %s\n", error->message);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
