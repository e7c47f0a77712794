/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * rdma-check: the command line.
 */

#include "rdma-check.h"

#include <stdio.h>

#define DEFAULT_ITERATIONS  1000
#define IOVA_ALIGNMENT      4096
#define MAX_SECONDS         (365 * 24 * 3600)

/* Options that GLib cannot store in an Options field as they are. */
typedef struct RawOptions {
    char *ops;
    char *size;
    char *seed;
    char *iterations;
    char *iova;
    int windows;
    gboolean zero_based;
    gboolean uc;
    gboolean lossy;
    gboolean version;
} RawOptions;

G_GNUC_NORETURN G_GNUC_PRINTF(1, 2)
static void usage_error(const char *format, ...)
{
    g_autofree char *message = NULL;
    va_list args;

    va_start(args, format);
    message = g_strdup_vprintf(format, args);
    va_end(args);
    fprintf(stderr, "rdma-check: %s\nTry 'rdma-check --help'.\n", message);
    exit(EXIT_USAGE);
}

static void check_range(const char *option, int value, int min, int max)
{
    if (value < min || value > max) {
        usage_error("%s must be from %d to %d", option, min, max);
    }
}

static uint64_t parse_number(const char *option, const char *text)
{
    guint64 value;

    if (!g_ascii_string_to_unsigned(text, 10, 0, G_MAXUINT64, &value, NULL)) {
        usage_error("%s: '%s' is not a whole number", option, text);
    }
    return value;
}

static uint64_t parse_iova(const char *text)
{
    bool hex = g_str_has_prefix(text, "0x");
    guint64 value;

    /* The memory begins a page, and the region must not wrap. */
    if (!g_ascii_string_to_unsigned(hex ? text + 2 : text, hex ? 16 : 10, 0,
                                    G_MAXUINT64 - 2 * (guint64)MAX_MEMORY,
                                    &value, NULL) ||
        value % IOVA_ALIGNMENT) {
        usage_error("--iova: '%s' is not a multiple of %d that is 2 GiB or "
                    "more below 2^64", text, IOVA_ALIGNMENT);
    }
    return value;
}

static uint32_t parse_size(const char *text)
{
    char *unit;
    uint64_t value = g_ascii_strtoull(text, &unit, 10);
    int shift = !g_ascii_strcasecmp(unit, "K") ? 10 :
                !g_ascii_strcasecmp(unit, "M") ? 20 : 0;

    if (!g_ascii_isdigit(*text) || (*unit && !shift)) {
        usage_error("--size: '%s' is not a size such as 100, 4K or 1M", text);
    }
    /* plan_problem() refuses MAX_MEMORY, and says what the limit is. */
    return MIN(value, MAX_MEMORY >> shift) << shift;
}

static void parse_sizes(Plan *plan, const char *text)
{
    const char *colon = strchr(text, ':');
    g_autofree char *min = colon ? g_strndup(text, colon - text)
                                 : g_strdup(text);

    plan->min_size = parse_size(min);
    plan->max_size = colon ? parse_size(colon + 1) : plan->min_size;
}

static uint32_t parse_op(const char *name)
{
    for (int op = 0; op < OP_COUNT; op++) {
        if (g_str_equal(name, op_info[op].name)) {
            return 1u << op;
        }
    }
    usage_error("--ops: unknown operation '%s'", name);
}

static uint32_t parse_ops(const char *text)
{
    g_auto(GStrv) names = g_strsplit(text, ",", 0);
    uint32_t ops = 0;

    for (char **name = names; *name; name++) {
        ops |= parse_op(*name);
    }
    return ops;
}

static uint32_t parse_modes(const RawOptions *raw)
{
    if (raw->windows) {
        check_range("--windows", raw->windows, 1, 2);
    }
    return (raw->uc ? MODE_UC : 0) | (raw->lossy ? MODE_LOSSY : 0) |
           (raw->windows == 1 ? MODE_WINDOWS_1 : 0) |
           (raw->windows == 2 ? MODE_WINDOWS_2 : 0) |
           (raw->zero_based ? MODE_ZERO_BASED : 0);
}

static uint32_t default_ops(uint32_t modes)
{
    if (modes & MODE_UC) {
        return UC_OPS;
    }
    return DEFAULT_OPS | (modes & MODE_WINDOWS_2 ? 1u << OP_SEND_INV : 0);
}

static void read_arguments(Options *o, RawOptions *raw, int argc, char **argv)
{
    const GOptionEntry entries[] = {
        { "ops", 'o', 0, G_OPTION_ARG_STRING, &raw->ops,
          "Operations to mix (default: see below)", "OP,..." },
        { "size", 's', 0, G_OPTION_ARG_STRING, &raw->size,
          "Payload bytes, with K or M (default: 0:64K)", "MIN[:MAX]" },
        { "sges", 'e', 0, G_OPTION_ARG_INT, &o->plan.sges,
          "Most SGEs in a request (default: 4)", "N" },
        { "depth", 'q', 0, G_OPTION_ARG_INT, &o->plan.depth,
          "Transfers in flight (default: 16)", "N" },
        { "iterations", 'n', 0, G_OPTION_ARG_STRING, &raw->iterations,
          "Transfers; 0 runs until a signal (default: 1000)", "N" },
        { "duration", 'D', 0, G_OPTION_ARG_INT, &o->duration,
          "Run for this long instead", "SECONDS" },
        { "inline", 'I', 0, G_OPTION_ARG_INT, &o->max_inline,
          "Send payloads up to this size inline", "BYTES" },
        { "windows", 'w', 0, G_OPTION_ARG_INT, &raw->windows,
          "Reach the server through memory windows", "1|2" },
        { "zero-based", 0, 0, G_OPTION_ARG_NONE, &raw->zero_based,
          "Address each window from 0", NULL },
        { "uc", 0, 0, G_OPTION_ARG_NONE, &raw->uc,
          "Use an unreliable connection; implies --tcp", NULL },
        { "lossy", 0, 0, G_OPTION_ARG_NONE, &raw->lossy,
          "With --uc, allow messages to be lost", NULL },
        { "seed", 'S', 0, G_OPTION_ARG_STRING, &raw->seed,
          "Repeat a run (default: random)", "N" },
        { "port", 'p', 0, G_OPTION_ARG_INT, &o->port,
          "The server's port (default: 18520)", "PORT" },
        { "bind", 'b', 0, G_OPTION_ARG_STRING, &o->bind,
          "The local address", "ADDRESS" },
        { "timeout", 't', 0, G_OPTION_ARG_INT, &o->timeout,
          "Fail after this much silence (default: 60)", "SECONDS" },
        { "ack-timeout", 'a', 0, G_OPTION_ARG_INT, &o->ack_timeout,
          "Resend after 4.096 us * 2^N (default: 17; 0: never)", "N" },
        { "tos", 0, 0, G_OPTION_ARG_INT, &o->tos,
          "The IP traffic class: DSCP * 4 + ECN", "N" },
        { "poll", 0, 0, G_OPTION_ARG_NONE, &o->poll,
          "Spin instead of waiting for interrupts", NULL },
        { "extended", 'x', 0, G_OPTION_ARG_NONE, &o->extended,
          "Post by ibv_wr_*(), and poll an ibv_cq_ex", NULL },
        { "resize-cq", 0, 0, G_OPTION_ARG_NONE, &o->resize_cq,
          "Keep resizing the completion queue", NULL },
        { "iova", 0, 0, G_OPTION_ARG_STRING, &raw->iova,
          "Register the memory at this I/O address", "ADDRESS" },
        { "progress", 'P', 0, G_OPTION_ARG_NONE, &o->progress,
          "Print the totals every second", NULL },
        { "tcp", 'T', 0, G_OPTION_ARG_NONE, &o->tcp,
          "Connect over TCP, not the RDMA CM", NULL },
        { "device", 'd', 0, G_OPTION_ARG_STRING, &o->device,
          "The RDMA device; implies --tcp", "NAME" },
        { "gid-index", 'g', 0, G_OPTION_ARG_INT, &o->gid_index,
          "The source GID; implies --tcp", "N" },
        { "mtu", 'm', 0, G_OPTION_ARG_INT, &o->mtu,
          "The largest path MTU; implies --tcp", "BYTES" },
        { "version", 'V', 0, G_OPTION_ARG_NONE, &raw->version,
          "Print the version", NULL },
        { NULL }
    };
    g_autoptr(GOptionContext) context = g_option_context_new("[SERVER]");
    g_autoptr(GError) error = NULL;

    g_option_context_set_summary(context,
        "Check that an RDMA path delivers every byte. Run it with no address\n"
        "on one host, and with that host's address on another.");
    g_option_context_set_description(context,
        "Operations: send, send-imm, write, write-imm, read, cmp-swap, "
        "fetch-add;\n"
        "send-inv with --windows 2; atomic-write and flush only if named.\n"
        "The client chooses the transfers: the server ignores --ops to "
        "--seed.\n"
        "Exit status: 0 all correct, 1 a fault, 2 a wrong command line.");
    g_option_context_add_main_entries(context, entries, NULL);
    if (!g_option_context_parse(context, &argc, &argv, &error)) {
        usage_error("%s", error->message);
    }
    if (argc > 2) {
        usage_error("unexpected argument '%s'", argv[2]);
    }
    o->server = argc == 2 ? argv[1] : NULL;
}

static void check_options(const Options *o)
{
    const char *problem = plan_problem(&o->plan);

    if (problem) {
        usage_error("%s", problem);
    }
#ifndef HAVE_IBV_WR_FLUSH
    if (o->server && o->plan.ops & 1u << OP_FLUSH) {
        usage_error("flush needs a build with rdma-core 45 or later");
    }
#endif
    check_range("--duration", o->duration, 0, MAX_SECONDS);
    check_range("--port", o->port, 1, UINT16_MAX);
    check_range("--timeout", o->timeout, 1, 24 * 3600);
    check_range("--ack-timeout", o->ack_timeout, 0, 31);
    check_range("--tos", o->tos, 0, UINT8_MAX);
    check_range("--inline", o->max_inline, 0, MAX_INLINE);
    if (o->gid_index != -1) {
        check_range("--gid-index", o->gid_index, 0, UINT8_MAX);
    }
    if (o->mtu && (o->mtu < 256 || o->mtu > 4096 || (o->mtu & (o->mtu - 1)))) {
        usage_error("--mtu must be 256, 512, 1024, 2048 or 4096");
    }
}

void options_parse(Options *o, int argc, char **argv)
{
    RawOptions raw = { 0 };

    *o = (Options) {
        .plan = { .max_size = 64 * 1024, .depth = 16, .sges = 4 },
        .port = 18520,
        .timeout = 60,
        .ack_timeout = 17,
        .gid_index = -1,
    };
    read_arguments(o, &raw, argc, argv);
    if (raw.version) {
        printf("rdma-check %s\n", PVRDMA_VERSION);
        exit(EXIT_SUCCESS);
    }

    o->plan.modes = parse_modes(&raw);
    o->plan.ops = raw.ops ? parse_ops(raw.ops) : default_ops(o->plan.modes);
    o->plan.seed = raw.seed ? parse_number("--seed", raw.seed) : g_random_int();
    if (raw.size) {
        parse_sizes(&o->plan, raw.size);
    }
    if (raw.iterations) {
        o->iterations = parse_number("--iterations", raw.iterations);
    } else if (!o->duration) {
        o->iterations = DEFAULT_ITERATIONS;
    }
    if (raw.iova) {
        o->iova = parse_iova(raw.iova);
        o->has_iova = true;
    }
    o->tcp = o->tcp || o->device || o->gid_index >= 0 || o->mtu || raw.uc;
    check_options(o);

    g_free(raw.ops);
    g_free(raw.size);
    g_free(raw.seed);
    g_free(raw.iterations);
    g_free(raw.iova);
}
