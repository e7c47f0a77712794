/*
 * The properties, under the names that they have in QEMU.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <net/if.h>
#include <netinet/ether.h>

#include "server.h"

/* The NIC's own limits. */
#define MIN_MTU 60
#define MAX_MTU 9000

typedef struct Type {
    bool (*parse)(const char *text, void *value);
    json_object *(*show)(const void *value);
    const char *expected;
} Type;

typedef struct Property {
    const char *name;
    const Type *type;
    size_t offset;          /* in ServerSettings */
    /* Passes on a change, before it is kept; NULL if there can be none. */
    bool (*apply)(Server *server, GError **error);
} Property;

static bool parse_u32(const char *text, void *value)
{
    bool hex = g_str_has_prefix(text, "0x");
    guint64 number;

    if (!g_ascii_string_to_unsigned(hex ? text + 2 : text, hex ? 16 : 10, 0,
                                    UINT32_MAX, &number, NULL)) {
        return false;
    }
    *(uint32_t *)value = number;
    return true;
}

static bool parse_mtu(const char *text, void *value)
{
    const uint32_t *mtu = value;

    return parse_u32(text, value) && *mtu >= MIN_MTU && *mtu <= MAX_MTU;
}

static bool parse_size(const char *text, void *value)
{
    static const char units[] = "BKMGT";
    char *end;
    uint64_t number = g_ascii_strtoull(text, &end, 10);
    const char *unit = *end ? strchr(units, g_ascii_toupper(*end++)) : units;

    return g_ascii_isdigit(*text) && unit && !*end &&
           !__builtin_mul_overflow(number, UINT64_C(1) << 10 * (unit - units),
                                   (uint64_t *)value);
}

static bool parse_flag(const char *text, void *value)
{
    static const char *const on[] = { "on", "yes", "true", NULL };
    static const char *const off[] = { "off", "no", "false", NULL };

    *(bool *)value = g_strv_contains(on, text);
    return *(bool *)value || g_strv_contains(off, text);
}

static bool parse_text(const char *text, void *value)
{
    *(char **)value = *text ? g_strdup(text) : NULL;
    return true;
}

static bool parse_interface(const char *text, void *value)
{
    return parse_text(text, value) && if_nametoindex(text);
}

static bool parse_mac(const char *text, void *value)
{
    return g_regex_match_simple("^([0-9a-f]{2}:){5}[0-9a-f]{2}\\z", text,
                                G_REGEX_CASELESS | G_REGEX_RAW, 0) &&
           ether_aton_r(text, value) && !rdma_mac_is_zero(value) &&
           !rdma_mac_is_multicast(value);
}

static json_object *show_u32(const void *value)
{
    return json_object_new_int64(*(const uint32_t *)value);
}

static json_object *show_size(const void *value)
{
    return json_object_new_uint64(*(const uint64_t *)value);
}

static json_object *show_flag(const void *value)
{
    return json_object_new_boolean(*(const bool *)value);
}

static json_object *show_text(const void *value)
{
    return json_object_new_string(*(char *const *)value ?: "");
}

static json_object *show_mac(const void *value)
{
    g_autofree char *text = rdma_mac_text(value);

    return json_object_new_string(text);
}

static const Type number = { parse_u32, show_u32, "a number" };
static const Type mtu = { parse_mtu, show_u32, "from 60 to 9000" };
static const Type size = { parse_size, show_size, "a size, such as 4G" };
static const Type flag = { parse_flag, show_flag, "on or off" };
static const Type string = { parse_text, show_text };
static const Type interface = { parse_interface, show_text,
                                "a host interface (QEMU's goes in --netdev)" };
static const Type mac = { parse_mac, show_mac,
                          "the NIC's address, such as 52:54:00:00:00:01" };

static bool apply_nic(Server *server, GError **error)
{
    frames_describe_nic(server);
    return true;
}

static bool apply_faults(Server *server, GError **error)
{
    return pvrdma_runtime_set_faults(server->rt,
                                     &server->settings.runtime.faults, error);
}

static bool apply_link_down(Server *server, GError **error)
{
    return pvrdma_runtime_set_link_down(
        server->rt, server->settings.runtime.link_down, error);
}

static bool apply_capture(Server *server, GError **error)
{
    return pvrdma_runtime_set_capture(server->rt, server->settings.runtime.pcap,
                                      error);
}

#define AT(member) offsetof(ServerSettings, member)
#define DEFINE_LIMIT(name, member) { name, &number, AT(runtime.device.member) }
#define FAULT(name, member) \
    { name, &number, AT(runtime.faults.member), apply_faults }

static const Property properties[] = {
    { "mac", &mac, AT(mac), apply_nic },
    { "mtu", &mtu, AT(mtu), apply_nic },
    { "spin", &flag, AT(runtime.loop_has_core) },
    { "netdev", &interface, AT(runtime.interface) },
    { "uso", &flag, AT(runtime.uso) },
    { "fabric", &string, AT(runtime.fabric) },
    { "fabric-share-ram", &flag, AT(runtime.share_ram) },
    { "pkeys", &string, AT(runtime.device.pkeys) },
    { "send-inv-as-send", &flag, AT(runtime.device.send_inv_as_send) },
    { "dev-caps-max-mr-size", &size, AT(runtime.device.limits.max_mr_size) },
#include "hw/rdma/limit-properties.h"
    { "pcap", &string, AT(runtime.pcap), apply_capture },
    { "fault-link-down", &flag, AT(runtime.link_down), apply_link_down },
    FAULT("fault-loss", loss),
    FAULT("fault-corrupt", corrupt),
    FAULT("fault-reorder", reorder),
    FAULT("fault-delay-us", delay_us),
    FAULT("fault-seed", seed),
};

static const Property *find(const char *name, GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(properties); i++) {
        if (g_str_equal(name, properties[i].name)) {
            return &properties[i];
        }
    }
    g_set_error(error, RDMA_ERROR, ENOENT, "the server has no property '%s'; "
                "see man pvrdma-server", name);
    return NULL;
}

static bool change(Server *server, const Property *property, const char *text,
                   GError **error)
{
    ServerSettings before = server->settings;
    char **now = (void *)&server->settings + property->offset;
    char **old = (void *)&before + property->offset;
    bool ok = property->type->parse(text, now);

    if (!ok) {
        g_set_error(error, RDMA_ERROR, EINVAL, "%s must be %s, and not '%s'",
                    property->name, property->type->expected, text);
    } else if (server->rt) {
        ok = property->apply(server, error);
    }
    if (property->type->show == show_text) {
        g_free(ok ? *old : *now);
    }
    if (!ok) {
        server->settings = before;
    }
    return ok;
}

bool property_set(Server *server, const char *text, GError **error)
{
    g_auto(GStrv) words = g_strsplit(text, "=", 2);
    const Property *property;
    bool attach;

    if (g_strv_length(words) != 2) {
        g_set_error(error, RDMA_ERROR, EINVAL, "'%s' is not NAME=VALUE", text);
        return false;
    }
    attach = g_str_equal(words[0], "group-attach");
    if (server->rt && (attach || g_str_equal(words[0], "group-detach"))) {
        return pvrdma_runtime_set_attached(server->rt, words[1], attach, error);
    }
    property = find(words[0], error);
    if (property && server->rt && !property->apply) {
        g_set_error(error, RDMA_ERROR, EBUSY, "%s can be set only as the "
                    "server starts", words[0]);
        return false;
    }
    return property && change(server, property, words[1], error);
}

/* @out is a stack of the lists and dictionaries that are open. */
static void write_token(void *out, PvrdmaToken token, const char *name,
                        int64_t value, const char *text)
{
    json_object *parent = g_queue_peek_head(out), *child;

    switch (token) {
    case PVRDMA_NUMBER:
        child = json_object_new_int64(value);
        break;
    case PVRDMA_FLAG:
        child = json_object_new_boolean(value != 0);
        break;
    case PVRDMA_TEXT:
        child = json_object_new_string(text);
        break;
    case PVRDMA_BEGIN_LIST:
    case PVRDMA_BEGIN_DICT:
        child = token == PVRDMA_BEGIN_LIST ? json_object_new_array()
                                           : json_object_new_object();
        g_queue_push_head(out, child);
        break;
    case PVRDMA_PAUSE:
        return;
    default:
        g_queue_pop_head(out);
        return;
    }
    if (name) {
        json_object_object_add(parent, name, child);
    } else {
        json_object_array_add(parent, child);
    }
}

static json_object *inspect(Server *server, PvrdmaInspector *inspector)
{
    g_autoptr(json_object) top = json_object_new_array();
    g_autoptr(GQueue) stack = g_queue_new();

    g_queue_push_head(stack, top);
    inspector(server->rt, NULL, write_token, stack);
    return json_object_get(json_object_array_get_idx(top, 0));
}

json_object *property_get(Server *server, const char *name, GError **error)
{
    const Property *property;

    if (g_str_equal(name, "counters")) {
        return inspect(server, pvrdma_runtime_counters);
    }
    if (g_str_equal(name, "qps")) {
        return inspect(server, pvrdma_runtime_qps);
    }
    if (g_str_equal(name, "groups")) {
        return inspect(server, pvrdma_runtime_groups);
    }
    property = find(name, error);
    return property ? property->type->show((void *)&server->settings +
                                           property->offset) : NULL;
}
