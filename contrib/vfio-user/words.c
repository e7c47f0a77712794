/*
 * The options that connect a QEMU to the server.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "server.h"

static char *double_commas(const char *text)
{
    GString *string = g_string_new(text);

    g_string_replace(string, ",", ",,", 0);
    return g_string_free(string, false);
}

static G_GNUC_PRINTF(3, 4) void add(GPtrArray *words, const char *option,
                                    const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_ptr_array_add(words, g_strdup(option));
    g_ptr_array_add(words, g_strdup_vprintf(format, args));
    va_end(args);
}

/* @queue is as the netdev sees it. */
static void add_filter(GPtrArray *words, const char *dir,
                       const Placement *place, const char *queue, Channel out,
                       Channel in)
{
    const char *names[] = { channel_names[out], channel_names[in] };
    const char *id = place->id;

    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        add(words, "-chardev", "socket,id=%s-%s,path=%s/%s", id, names[i], dir,
            names[i]);
    }
    add(words, "-object", "filter-redirector,id=%s-%s,netdev=%s,queue=%s,"
        "outdev=%s-%s,indev=%s-%s,vnet_hdr_support=on", id, queue,
        place->netdev, queue, id, names[0], id, names[1]);
}

static void set_text(json_object *object, const char *name, const char *text)
{
    if (text) {
        json_object_object_add(object, name, json_object_new_string(text));
    }
}

/* Its socket has no other syntax. */
static void add_function(GPtrArray *words, const char *dir,
                         const Placement *place)
{
    g_autoptr(json_object) device = json_object_new_object();
    json_object *socket = json_object_new_object();
    g_autofree char *addr = g_strdup_printf("%x.1", place->slot);
    g_autofree char *path = g_build_filename(dir, channel_names[CHANNEL_DEVICE],
                                             NULL);

    set_text(device, "driver", "vfio-user-pci");
    set_text(device, "id", place->id);
    set_text(device, "bus", place->bus);
    set_text(device, "addr", addr);
    set_text(socket, "type", "unix");
    set_text(socket, "path", path);
    json_object_object_add(device, "socket", socket);
    add(words, "-device", "%s",
        json_object_to_json_string_ext(device, JSON_C_TO_STRING_NOSLASHESCAPE));
}

GPtrArray *words_for_device(const char *dir, const Placement *place)
{
    GPtrArray *words = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *escaped = double_commas(dir);

    add_filter(words, escaped, place, "rx", CHANNEL_FROM_NIC, CHANNEL_TO_WIRE);
    add_filter(words, escaped, place, "tx", CHANNEL_FROM_WIRE, CHANNEL_TO_NIC);
    /* QEMU names the node when it refuses to migrate. */
    add(words, "-blockdev", "qcow,node-name=pvrdma-server-%s,read-only=on,"
        "file.driver=file,file.filename=%s/" SERVER_BLOCKER, place->id,
        escaped);
    add_function(words, dir, place);
    return words;
}

GPtrArray *words_for_machine(const char *dir, const Placement *place,
                             const RdmaMac *mac, const char *memory)
{
    GPtrArray *words = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *address = rdma_mac_text(mac);

    add(words, "-object", "memory-backend-memfd,id=ram,size=%s", memory);
    add(words, "-machine", "memory-backend=ram");
    add(words, "-device", "vmxnet3,netdev=%s,mac=%s,%s%s%saddr=%x.0,"
        "multifunction=on", place->netdev, address, place->bus ? "bus=" : "",
        place->bus ?: "", place->bus ? "," : "", place->slot);
    g_ptr_array_extend_and_steal(words, words_for_device(dir, place));
    return words;
}
