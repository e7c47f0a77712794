/*
 * QTests of pvrdma's migration.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include <zlib.h>
#include "hw/rdma/packet.h"
#include "standard-headers/linux/pci_regs.h"
#include "pvrdma-driver.h"

#define SECTION_NAME "0000:00:10.1/pvrdma"
/* The instance and version, PCI's version, config and pins, and MSI-X. */
#define STATE_OFFSET (8 + 4 + 256 + 16 + 3 * PCI_MSIX_ENTRY_SIZE + 1)
#define MTU PATH_MTU_BYTES

/* The first release saved it from scene_new(), whose layout must thus stay. */
static const char stored_section[] =
#include "pvrdma-stored-v1.inc"
;

/* A device in mid-transfer with the test, and two QPs that talk locally. */
typedef struct Scene {
    Wire wire;
    Driver *d;
    Endpoint e;
    Endpoint a;
    Endpoint b;
    GBytes *inbound;
    char *path;
    char *uri;
} Scene;

static Scene *scene_new(const char *properties)
{
    Scene *s = g_new0(Scene, 1);

    close(g_file_open_tmp("pvrdma-stream-XXXXXX", &s->path, NULL));
    s->uri = g_strconcat("file:", s->path, NULL);
    s->wire = wire_new();
    s->inbound = pattern_new(2, 2 * MTU);
    s->d = wire_start(&s->wire, properties, &s->e);
    endpoint_pair(s->d, &s->a, s->d, &s->b);
    endpoint_fill(&s->a, 1, 100);
    endpoint_send(&s->a, RDMA_OP_SEND, 100, 0);
    WAIT_UNTIL(s->d, driver_counter(s->d, "rnr-naks-received"));

    endpoint_arm(&s->e);
    endpoint_send(&s->e, RDMA_OP_SEND, 3 * MTU, 0);
    wire_expect(&s->wire, ROCE_SEND_LAST, FIRST_PSN + 2);
    wire_acknowledge(&s->wire, &s->e, FIRST_PSN);
    endpoint_receive(&s->e, 2 * MTU);
    wire_send_data(&s->wire, &s->e, ROCE_SEND_FIRST, FIRST_PSN, s->inbound, 0,
                   MTU);
    wire_expect(&s->wire, ROCE_ACKNOWLEDGE, FIRST_PSN);
    return s;
}

static void scene_finish(Scene *s)
{
    PvrdmaAsyncEvent event;
    uint32_t handle;

    qtest_clock_step(s->d->qts, ACK_TIMEOUT_NS);
    wire_expect(&s->wire, ROCE_SEND_MIDDLE, FIRST_PSN + 1);
    wire_acknowledge(&s->wire, &s->e, FIRST_PSN + 2);
    g_assert_cmpuint(le64_to_cpu(endpoint_expect(&s->e, RDMA_WC_SUCCESS).wr_id),
                     ==, 3 * MTU);
    WAIT_UNTIL(s->d, driver_take_interrupt(s->d, PVRDMA_VECTOR_CQ));
    g_assert_true(ring_take(s->d, &s->d->notify, &handle));
    g_assert_cmpuint(le32_to_cpu(handle), ==, s->e.cq);

    wire_send_data(&s->wire, &s->e, ROCE_SEND_LAST, FIRST_PSN + 1, s->inbound,
                   MTU, MTU);
    endpoint_expect(&s->e, RDMA_WC_SUCCESS);
    endpoint_check(&s->e, 2, 2 * MTU);

    endpoint_receive(&s->b, 100);
    endpoint_expect(&s->a, RDMA_WC_SUCCESS);
    endpoint_expect(&s->b, RDMA_WC_SUCCESS);
    endpoint_check(&s->b, 1, 100);
    transfer(&s->a, &s->b, RDMA_OP_READ, 3000);
    driver_expect_working(s->d);
    g_assert_false(ring_take(s->d, &s->d->async, &event));
}

static void scene_free(Scene *s)
{
    driver_free(s->d);
    wire_close(&s->wire);
    g_bytes_unref(s->inbound);
    unlink(s->path);
    g_free(s->path);
    g_free(s->uri);
    g_free(s);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Scene, scene_free)

static QDict *query_migration(Driver *d)
{
    return qtest_qmp_assert_success_ref(d->qts, "{'execute': 'query-migrate'}");
}

static bool has_status(Driver *d, const char *status)
{
    g_autoptr(QDict) info = query_migration(d);

    return !g_strcmp0(qdict_get_try_str(info, "status"), status);
}

static bool is_running(Driver *d)
{
    g_autoptr(QDict) info =
        qtest_qmp_assert_success_ref(d->qts, "{'execute': 'query-status'}");

    return qdict_get_bool(info, "running");
}

static void start_migration(Driver *d, const char *uri)
{
    qtest_qmp_assert_success(d->qts, "{'execute': 'migrate', "
                             "'arguments': {'uri': %s}}", uri);
}

static void save(Scene *s)
{
    start_migration(s->d, s->uri);
    WAIT_UNTIL(NULL, has_status(s->d, "completed"));
}

/* Returns whether the stream loaded. */
static bool load(Scene *s, Driver *target)
{
    qtest_qmp_assert_success(target->qts, "{'execute': 'migrate-incoming', "
                             "'arguments': {'uri': %s, "
                             "'exit-on-error': false}}", s->uri);
    WAIT_UNTIL(NULL, has_status(target, "completed") ||
                     has_status(target, "failed"));
    return has_status(target, "completed");
}

static Driver *launch_target(Scene *s, Options options)
{
    options.wire = s->wire.theirs;
    options.args = "-incoming defer";
    return driver_launch(&options);
}

/* Loads the saved stream, and ends the source. */
static void move_to(Scene *s, Driver *target)
{
    driver_swap(s->d, target);
    driver_free(target);
    wire_drain(&s->wire);
    g_assert_true(load(s, s->d));
    WAIT_UNTIL(NULL, is_running(s->d));
}

static void restore(Scene *s, const char *properties)
{
    move_to(s, launch_target(s, (Options) { .properties = properties }));
}

static void expect_refusal(Scene *s, const char *properties, const char *why)
{
    g_autoptr(Driver) target = launch_target(s, (Options) {
        .properties = properties, .logged = true,
    });
    g_autofree char *messages = NULL;

    g_assert_false(load(s, target));
    messages = driver_messages(target);
    assert_contains(messages, why);
    g_assert_cmpuint(driver_qp_count(target), ==, 0);
}

static void test_in_transfer(const void *properties)
{
    g_autoptr(Scene) s = scene_new(properties);

    for (int i = 0; i < 2; i++) {
        save(s);
        restore(s, properties);
    }
    scene_finish(s);
}

static void test_before_set_up(void)
{
    g_autoptr(Scene) s = scene_new("");

    driver_write(s->d, PVRDMA_REG_CTL, PVRDMA_CTL_RESET);
    save(s);
    restore(s, "");
    driver_activate(s->d);
    driver_expect_working(s->d);
}

/* The guest has probed already, and so prompts no search for the NIC. */
static void test_hot_added_target(void)
{
    g_autoptr(Scene) s = scene_new("");
    Driver *target = launch_target(s, (Options) { .unplugged = true });

    driver_add_rdma(target, "");
    driver_add_nic(target, "vmxnet3");
    save(s);
    move_to(s, target);
    scene_finish(s);
}

/* As after kexec: the objects remain, and none of their pages is in reach. */
static void test_bus_master_off(void)
{
    g_autoptr(Scene) s = scene_new("");

    driver_stop(s->d);
    qpci_config_writew(s->d->pci, PCI_COMMAND, PCI_COMMAND_MEMORY);
    driver_cont(s->d);
    save(s);
    restore(s, "");
    g_assert_cmpuint(driver_qp_count(s->d), ==, 3);
}

static void test_link_differs(void)
{
    g_autoptr(Scene) s = scene_new("");

    save(s);
    restore(s, ",fault-link-down=on");
    driver_expect_event(s->d, RDMA_EVENT_PORT_ERR, RDMA_PORT_NUMBER);
}

/* The vmxnet3 saves no MAC, and goes back to mac= when it is activated. */
static void test_other_mac(void)
{
    g_autoptr(Scene) s = scene_new("");

    save(s);
    move_to(s, launch_target(s, (Options) { .host = 9 }));
    driver_enable_nic(s->d, 9000);
    g_assert_cmpuint(driver_read(s->d, PVRDMA_REG_MAC_HIGH), ==, 0);
    scene_finish(s);
}

static void set_bandwidth(Driver *d, int64_t bytes_per_second)
{
    qtest_qmp_assert_success(d->qts, "{'execute': 'migrate-set-parameters', "
                             "'arguments': {'max-bandwidth': %" PRId64 "}}",
                             bytes_per_second);
}

static int64_t pages_sent(Driver *d)
{
    g_autoptr(QDict) info = query_migration(d);
    QDict *ram = qdict_get_qdict(info, "ram");

    return ram ? qdict_get_int(ram, "normal") : 0;
}

/* Returns when the driver's memory has been sent, and much else has not. */
static void start_slow_migration(Scene *s)
{
    qtest_memset(s->d->qts, RAM_SIZE / 4, 1, RAM_SIZE - RAM_SIZE / 4);
    set_bandwidth(s->d, 2 * MiB);
    start_migration(s->d, s->uri);
    WAIT_UNTIL(NULL, pages_sent(s->d) > 100);
}

static void test_writes_are_dirty(const void *properties)
{
    g_autoptr(Scene) s = scene_new(properties);

    start_slow_migration(s);
    endpoint_fill(&s->a, 3, BUFFER_SIZE);
    endpoint_send(&s->a, RDMA_OP_WRITE, BUFFER_SIZE, s->b.key);
    endpoint_receive(&s->b, 100);
    WAIT_UNTIL(s->d, qtest_readl(s->d->qts, s->a.completions.state) == 2);
    g_assert_true(has_status(s->d, "active"));
    set_bandwidth(s->d, 4 * GiB);
    WAIT_UNTIL(NULL, has_status(s->d, "completed"));

    restore(s, properties);
    endpoint_check(&s->b, 3, BUFFER_SIZE);
    endpoint_expect(&s->b, RDMA_WC_SUCCESS);
    endpoint_expect(&s->a, RDMA_WC_SUCCESS);
    endpoint_expect(&s->a, RDMA_WC_SUCCESS);
}

static void test_cancelled(void)
{
    g_autoptr(Scene) s = scene_new("");

    start_slow_migration(s);
    qtest_qmp_assert_success(s->d->qts, "{'execute': 'migrate_cancel'}");
    WAIT_UNTIL(NULL, has_status(s->d, "cancelled"));
    scene_finish(s);
}

static void test_failed(void)
{
    g_autoptr(Scene) s = scene_new("");

    start_migration(s->d, "exec:head -c 1000 >/dev/null");
    WAIT_UNTIL(NULL, has_status(s->d, "failed") && is_running(s->d));
    scene_finish(s);
}

/* The source carries on after the target has refused its state. */
static void test_other_properties(void)
{
    g_autoptr(Scene) s = scene_new("");

    save(s);
    expect_refusal(s, ",dev-caps-max-qp=100", "dev-caps-max-qp");
    expect_refusal(s, ",dev-caps-max-sge=64", "dev-caps-max-sge");
    expect_refusal(s, ",dev-caps-max-mr-size=1M", "dev-caps-max-mr-size");
    expect_refusal(s, ",pkeys=0xffff:0x8001", "pkeys");
    driver_cont(s->d);
    scene_finish(s);
}

/* A saved stream, and where the device's part of it is. */
typedef struct Stream {
    GString *bytes;
    size_t section;         /* what follows its name */
    size_t state;
    size_t state_length;
    size_t end;
} Stream;

static Stream read_stream(Scene *s)
{
    g_autofree char *data = NULL;
    const char *name;
    Stream stream;
    size_t length;

    g_assert_true(g_file_get_contents(s->path, &data, &length, NULL));
    name = memmem(data, length, SECTION_NAME, strlen(SECTION_NAME));
    g_assert_nonnull(name);
    stream.bytes = g_string_new_len(data, length);
    stream.section = name - data + strlen(SECTION_NAME);
    stream.state = stream.section + STATE_OFFSET + sizeof(uint64_t);
    stream.state_length = ldq_be_p(data + stream.state - sizeof(uint64_t));
    stream.end = stream.state + stream.state_length + sizeof(uint32_t);
    g_assert_cmpuint(stream.end, <, length);
    return stream;
}

static void stream_clear(Stream *stream)
{
    g_string_free(stream->bytes, true);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Stream, stream_clear)

static void write_stream(Scene *s, const Stream *stream, size_t length)
{
    g_assert_true(g_file_set_contents_full(s->path, stream->bytes->str, length,
                                           G_FILE_SET_CONTENTS_CONSISTENT,
                                           0600, NULL));
}

static void test_cut(void)
{
    g_autoptr(Scene) s = scene_new("");
    g_auto(Stream) stream = (save(s), read_stream(s));
    const size_t cuts[] = { stream.state - 1, stream.state + 100,
                            stream.end - 1 };

    for (size_t i = 0; i < ARRAY_SIZE(cuts); i++) {
        write_stream(s, &stream, cuts[i]);
        expect_refusal(s, "", "cut short");
    }
}

static void expect_flip_refused(Scene *s, Stream *stream, size_t offset,
                                bool mend_crc, const char *why)
{
    uint8_t *bytes = (uint8_t *)stream->bytes->str;
    uint8_t *crc = bytes + stream->state + stream->state_length;
    uint32_t original = ldl_be_p(crc);

    bytes[offset] ^= 0x40;
    if (mend_crc) {
        stl_be_p(crc, crc32(0, bytes + stream->state, stream->state_length));
    }
    write_stream(s, stream, stream->bytes->len);
    expect_refusal(s, "", why);
    bytes[offset] ^= 0x40;
    stl_be_p(crc, original);
}

static size_t section_body(const Stream *stream, const char *name)
{
    const char *found = memmem(stream->bytes->str + stream->state,
                               stream->state_length, name, strlen(name));

    g_assert_nonnull(found);
    return found - stream->bytes->str + strlen(name) + sizeof(uint64_t);
}

static void test_corrupt(void)
{
    g_autoptr(Scene) s = scene_new("");
    g_auto(Stream) stream = (save(s), read_stream(s));
    size_t last = stream.state + stream.state_length - 1;

    expect_flip_refused(s, &stream, last, false, "corrupt");
    expect_flip_refused(s, &stream, stream.state - 8, false, "larger than");
    expect_flip_refused(s, &stream, stream.state, true, "format");
    /* The number of multicast groups, when all objects have been loaded. */
    expect_flip_refused(s, &stream, section_body(&stream, "groups"), true,
                        "number of groups");
}

static void test_unknown_section(void)
{
    static const char section[] = "\6future\1\0\0\0\0\0\0\0x";
    g_autoptr(Scene) s = scene_new("");
    g_auto(Stream) stream = (save(s), read_stream(s));
    size_t length = stream.state_length + sizeof(section) - 1;
    uint8_t *state;

    g_string_insert_len(stream.bytes, stream.state + stream.state_length,
                        section, sizeof(section) - 1);
    state = (uint8_t *)stream.bytes->str + stream.state;
    stl_le_p(state + 4, ldl_le_p(state + 4) + 1);
    stq_be_p(state - sizeof(uint64_t), length);
    stl_be_p(state + length, crc32(0, state, length));
    write_stream(s, &stream, stream.bytes->len);
    expect_refusal(s, "", "section 'future'");
}

/* Version 1 counted its QP numbers and keys; RAM holds a key in each SGE. */
static void renumber(Endpoint *e, uint32_t order)
{
    e->qpn = 0x11 + order;
    e->key = (order + 1) << 8;
    qtest_writel(e->d->qts, e->sends.slots + offsetof(SendRequest, sge.lkey),
                 e->key);
}

static void test_stored(void)
{
    g_autoptr(Scene) s = scene_new("");
    g_auto(Stream) stream = { };
    g_autofree uint8_t *stored = NULL;
    size_t length;

    /* Time stands still, so the device reads no request again meanwhile. */
    renumber(&s->e, 0);
    renumber(&s->a, 1);
    renumber(&s->b, 2);
    save(s);
    stream = read_stream(s);

    g_string_erase(stream.bytes, stream.section, stream.end - stream.section);
    stored = g_base64_decode(stored_section, &length);
    g_string_insert_len(stream.bytes, stream.section, (char *)stored, length);
    write_stream(s, &stream, stream.bytes->len);
    /* That format has no MAC, and yet the guest keeps its own. */
    move_to(s, launch_target(s, (Options) { .host = 9 }));
    scene_finish(s);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add_for_both_loops("in-transfer", test_in_transfer);
    add_for_both_loops("writes-are-dirty", test_writes_are_dirty);
    qtest_add_func("pvrdma/before-set-up", test_before_set_up);
    qtest_add_func("pvrdma/link-differs", test_link_differs);
    qtest_add_func("pvrdma/other-mac", test_other_mac);
    qtest_add_func("pvrdma/cancelled", test_cancelled);
    qtest_add_func("pvrdma/failed", test_failed);
    qtest_add_func("pvrdma/other-properties", test_other_properties);
    qtest_add_func("pvrdma/cut", test_cut);
    qtest_add_func("pvrdma/corrupt", test_corrupt);
    qtest_add_func("pvrdma/hot-added-target", test_hot_added_target);
    qtest_add_func("pvrdma/bus-master-off", test_bus_master_off);
    qtest_add_func("pvrdma/unknown-section", test_unknown_section);
    qtest_add_func("pvrdma/stored", test_stored);
    return g_test_run();
}
