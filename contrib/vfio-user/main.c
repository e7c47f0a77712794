/*
 * pvrdma-server gives the device to an unpatched QEMU, over vfio-user.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "server.h"

#define EXIT_USAGE 2
#define DEFAULT_SLOT 0x10
#define MAX_SLOT 0x1f
#define QEMU_NAME "^[A-Za-z][\\w.-]*\\z"
/* With its prefix, it names a block node, which has at most 31 letters. */
#define DEVICE_ID "^[A-Za-z][\\w.-]{0,16}\\z"

typedef struct Options {
    char *id;
    char *netdev;
    char *bus;
    int slot;
    char *memory;
    char *get;
    char *set;
    gboolean words;
    gboolean version;
    /* The directory, and then the properties. */
    char **arguments;
    char *dir;
} Options;

static void options_clear(Options *options)
{
    g_free(options->id);
    g_free(options->netdev);
    g_free(options->bus);
    g_free(options->memory);
    g_free(options->get);
    g_free(options->set);
    g_strfreev(options->arguments);
    g_free(options->dir);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Options, options_clear)

static bool fits(const char *text, const char *pattern)
{
    return !text || g_regex_match_simple(pattern, text, G_REGEX_RAW, 0);
}

/* Returns what is wrong, or NULL. */
static const char *check_options(const Options *o)
{
    int actions = !!o->get + !!o->set + o->words;

    if (!o->arguments || !*o->arguments[0] ||
        fits(o->arguments[0], "^[a-z-]+=")) {
        return "name the server's directory first";
    }
    if (actions > 1 || (actions && o->arguments[1])) {
        return "--get, --set and --words each take only the directory";
    }
    if (!fits(o->get, "^[^=]*\\z") || !fits(o->set, "=")) {
        return "--get takes NAME, and --set takes NAME=VALUE";
    }
    if (!fits(o->id, DEVICE_ID) || !fits(o->netdev, QEMU_NAME) ||
        !fits(o->bus, QEMU_NAME)) {
        return "an id is a letter, and then letters, digits, '-', '.' or '_'; "
               "that of --id has at most 17";
    }
    if (!fits(o->memory, "^[0-9.]+[MGTmgt]\\z")) {
        return "--memory takes a size with its unit, such as 4G";
    }
    if (o->slot < 0 || o->slot > MAX_SLOT) {
        return "--slot must be from 0 to 0x1f";
    }
    if (!g_utf8_validate(o->dir, -1, NULL) || strchr(o->dir, '\n')) {
        return "the directory's path must be one line of UTF-8";
    }
    return NULL;
}

static bool parse_options(Options *o, int argc, char **argv, GError **error)
{
    const GOptionEntry entries[] = {
        { "get", 0, 0, G_OPTION_ARG_FILENAME, &o->get,
          "Show a property of a running server, such as counters", "NAME" },
        { "set", 0, 0, G_OPTION_ARG_FILENAME, &o->set,
          "Change one, such as pcap", "NAME=VALUE" },
        { "words", 0, 0, G_OPTION_ARG_NONE, &o->words,
          "Only print the device's QEMU options, a word on each line", NULL },
        { "id", 0, 0, G_OPTION_ARG_FILENAME, &o->id,
          "The device's id in those options (default: rdma0)", "ID" },
        { "netdev", 0, 0, G_OPTION_ARG_FILENAME, &o->netdev,
          "The id of the NIC's netdev (default: net0)", "ID" },
        { "bus", 0, 0, G_OPTION_ARG_FILENAME, &o->bus,
          "The NIC's PCI bus", "ID" },
        { "slot", 0, 0, G_OPTION_ARG_INT, &o->slot,
          "Its slot (default: 0x10)", "N" },
        { "memory", 0, 0, G_OPTION_ARG_FILENAME, &o->memory,
          "The guest's memory (default: 2G)", "SIZE" },
        { "version", 0, 0, G_OPTION_ARG_NONE, &o->version,
          "Show the version", NULL },
        { G_OPTION_REMAINING, 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &o->arguments,
          NULL, "DIR [mac=ADDRESS [NAME=VALUE...]]" },
        { 0 }
    };
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    const char *fault;

    g_option_context_set_summary(context, "Give a PVRDMA device to an "
                                 "unpatched QEMU, 10.1 or later.");
    g_option_context_add_main_entries(context, entries, NULL);
    if (!g_option_context_parse(context, &argc, &argv, error)) {
        return false;
    }
    if (o->arguments) {
        o->dir = g_canonicalize_filename(o->arguments[0], NULL);
    }
    fault = o->version ? NULL : check_options(o);
    if (fault) {
        g_set_error_literal(error, RDMA_ERROR, EINVAL, fault);
    }
    return !fault;
}

static Placement placement(const Options *o)
{
    return (Placement) {
        o->id ?: "rdma0", o->netdev ?: "net0", o->bus, o->slot
    };
}

static void print_words(const Options *o)
{
    Placement place = placement(o);
    g_autoptr(GPtrArray) words = words_for_device(o->dir, &place);

    for (guint i = 0; i < words->len; i++) {
        puts(words->pdata[i]);
    }
}

static void print_for_shell(const Options *o, const RdmaMac *mac)
{
    Placement place = placement(o);
    g_autoptr(GPtrArray) words = words_for_machine(o->dir, &place, mac,
                                                   o->memory ?: "2G");

    for (guint i = 0; i < words->len; i += 2) {
        g_autofree char *value = g_shell_quote(words->pdata[i + 1]);

        printf("%s %s%s\n", (char *)words->pdata[i], value,
               i + 2 < words->len ? " \\" : "");
    }
    fflush(stdout);
}

static void ask(const Options *o, GError **error)
{
    static const char pcap[] = "pcap=";
    g_autoptr(json_object) answer = NULL;
    g_autofree char *request = g_strdup(o->get ?: o->set);

    /* The server has another working directory. */
    if (g_str_has_prefix(request, pcap) && request[strlen(pcap)]) {
        g_autofree char *path = g_canonicalize_filename(request + strlen(pcap),
                                                        NULL);

        g_free(request);
        request = g_strconcat(pcap, path, NULL);
    }
    if (control_ask(o->dir, request, &answer, error) && o->get) {
        puts(json_object_to_json_string_ext(
            answer, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
                    JSON_C_TO_STRING_NOSLASHESCAPE));
    }
}

/* See sd_notify(3). */
static void tell_systemd(void)
{
    static const char ready[] = "READY=1";
    struct sockaddr_un address = { AF_UNIX };
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (g_strlcpy(address.sun_path, g_getenv("NOTIFY_SOCKET") ?: "",
                  sizeof(address.sun_path))) {
        sendto(fd, ready, strlen(ready), 0, (struct sockaddr *)&address,
               sizeof(address));
    }
    close(fd);
}

static void on_signal(void *ended)
{
    *(bool *)ended = true;
}

static void run_until_signal(Server *server, const sigset_t *signals)
{
    RdmaWatch watch;
    bool ended = false;

    rdma_watch_init(&watch, on_signal, &ended);
    rdma_watch_open(&server->poller, &watch,
                    signalfd(-1, signals, SFD_CLOEXEC));
    while (!ended) {
        server_step(server, true);
    }
    rdma_watch_close(&server->poller, &watch);
}

static bool configure(Server *server, char **properties, GError **error)
{
    for (; *properties; properties++) {
        if (!property_set(server, *properties, error)) {
            return false;
        }
    }
    if (rdma_mac_is_zero(&server->settings.mac)) {
        g_set_error(error, RDMA_ERROR, EINVAL, "give the address of the "
                    "guest's vmxnet3, as in mac=52:54:00:00:00:01");
        return false;
    }
    return true;
}

static int serve(const Options *o, GError **error)
{
    g_auto(Server) server;
    Directory *directory;
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);

    server_init(&server);
    if (!configure(&server, o->arguments + 1, error)) {
        return EXIT_USAGE;
    }
    /* Before the device opens, which empties a capture file. */
    directory = directory_claim(o->dir, error);
    if (!directory) {
        return EXIT_FAILURE;
    }
    if (server_start(&server, error) &&
        directory_listen(directory, &server, error)) {
        print_for_shell(o, &server.settings.mac);
        server_report("ready for a QEMU with those options, and a -netdev "
                      "with id=%s", placement(o).netdev);
        tell_systemd();
        run_until_signal(&server, &signals);
    }
    directory_close(directory);
    return *error ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    g_auto(Options) options = { .slot = DEFAULT_SLOT };
    g_autoptr(GError) error = NULL;
    int status = EXIT_SUCCESS;

    setlocale(LC_CTYPE, "");
    if (!parse_options(&options, argc, argv, &error)) {
        server_report("%s; see --help", error->message);
        return EXIT_USAGE;
    }
    if (options.version) {
        puts("pvrdma-server " PVRDMA_VERSION);
    } else if (options.words) {
        print_words(&options);
    } else if (options.get || options.set) {
        ask(&options, &error);
        status = error ? EXIT_FAILURE : EXIT_SUCCESS;
    } else {
        status = serve(&options, &error);
    }
    if (error) {
        server_report("%s", error->message);
    }
    return status;
}
