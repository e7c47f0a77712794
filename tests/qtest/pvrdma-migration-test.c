/*
 * QTests of pvrdma's migration.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include <zlib.h>
#include "standard-headers/linux/pci_regs.h"
#include "pvrdma-vm.h"

#define SECTION_NAME "0000:00:10.1/pvrdma"
/* The instance and version, PCI's version, config and pins, and MSI-X. */
#define STATE_OFFSET (8 + 4 + 256 + 16 + 3 * PCI_MSIX_ENTRY_SIZE + 1)

/* The first release saved it from scene_new(), whose layout must thus stay. */
static const char stored_section[] =
#include "pvrdma-stored-v1.inc"
;

static void restore(Scene *s, const char *properties)
{
    scene_move_to(s, scene_launch_target(s, (Options) {
        .properties = properties,
    }));
}

static void expect_refusal(Scene *s, const char *properties, const char *why)
{
    g_autoptr(Vm) target = scene_launch_target(s, (Options) {
        .properties = properties, .logged = true,
    });
    g_autofree char *messages = NULL;

    g_assert_false(scene_load(s, target));
    messages = vm_messages(target);
    assert_contains(messages, why);
    g_assert_cmpuint(vm_qp_count(target), ==, 0);
}

static void test_in_transfer(const void *properties)
{
    g_autoptr(Scene) s = scene_new(properties);

    for (int i = 0; i < 2; i++) {
        scene_save(s);
        restore(s, properties);
    }
    scene_finish(s);
}

static void test_extensions(const void *properties)
{
    const TestOptions *options = QP_OPTIONS(.type = RDMA_QP_UC);
    g_autoptr(Scene) s = scene_new(properties);
    TestContext *context = test_extended_new(&s->vm->host, TEST_ALL_FEATURES);
    TestQp *a = test_qp_new(context, options);
    TestQp *b = test_qp_new(context, options);
    TestMr *mr = test_mr_new(context, 64, RDMA_ACCESS_LOCAL_WRITE |
                                          RDMA_ACCESS_BIND);
    TestWindow *window = test_window_new(context, 2);
    uint64_t time;

    g_assert_cmpuint(TEST_CALL(context, READ_CLOCK), ==, 0);
    time = context->mailbox->call.time;
    qtest_clock_step(s->vm->qts, 1000);
    g_assert_cmpuint(TEST_CALL(context, READ_CLOCK), ==, 0);
    g_assert_cmpuint(context->mailbox->call.time, ==, time + 1000);

    test_qp_connect(a, b, options);
    test_qp_connect(b, a, options);
    test_post_bind(b, window, mr, 8, 40, RDMA_ACCESS_REMOTE_WRITE);
    WAIT_UNTIL(s->vm, test_ring_count(&b->send_cq->ring));
    g_assert_cmpuint(test_cq_resize(b->send_cq, 256, NULL), ==, 0);
    g_assert_cmpuint(test_cq_resize(b->recv_cq, 2, NULL), ==, 0);
    test_post_recv(b, 1, 0, 0);

    scene_save(s);
    restore(s, properties);
    test_mr_fill(a->mr, 0, 40, 1);
    TEST_POST(a, RDMA_OP_WRITE_IMM, .length = 40, .flags = RDMA_SEND_INLINE,
              .remote = mr, .remote_offset = 8, .rkey = window->rkey);
    WAIT_UNTIL(s->vm, test_ring_count(&b->recv_cq->ring));
    test_expect(b->send_cq, 0, RDMA_WC_SUCCESS);
    g_assert_cmpuint(test_expect(b->recv_cq, 1, RDMA_WC_SUCCESS).qp, ==,
                     b->qpn);
    g_assert_true(test_mr_holds(mr, 8, 40, 1));
    g_assert_cmpuint(TEST_CALL(context, CHECK_UNBOUND, .name = test_name(mr)),
                     ==, EBUSY);
    scene_finish(s);
}

static void test_before_set_up(void)
{
    g_autoptr(Scene) s = scene_new("");

    test_write(&s->vm->host, PVRDMA_REG_CTL, PVRDMA_CTL_RESET);
    scene_save(s);
    restore(s, "");
    test_probe(&s->vm->host);
    vm_expect_working(s->vm);
}

/* The guest has probed already, and so prompts no search for the NIC. */
static void test_hot_added_target(void)
{
    g_autoptr(Scene) s = scene_new("");
    Vm *target = scene_launch_target(s, (Options) { .unplugged = true });

    vm_add_rdma(target, "");
    vm_add_nic(target, "vmxnet3");
    scene_save(s);
    scene_move_to(s, target);
    scene_finish(s);
}

/* As after kexec: the objects remain, and none of their pages is in reach. */
static void test_bus_master_off(void)
{
    g_autoptr(Scene) s = scene_new("");

    vm_stop(s->vm);
    qpci_config_writew(s->vm->pci, PCI_COMMAND, PCI_COMMAND_MEMORY);
    vm_cont(s->vm);
    scene_save(s);
    restore(s, "");
    g_assert_cmpuint(vm_qp_count(s->vm), ==, 3);
}

static void test_link_differs(void)
{
    g_autoptr(Scene) s = scene_new("");

    scene_save(s);
    restore(s, ",fault-link-down=on");
    vm_expect_event(s->vm, RDMA_EVENT_PORT_ERR, RDMA_PORT_NUMBER);
}

/* The vmxnet3 saves no MAC, and goes back to mac= when it is activated. */
static void test_other_mac(void)
{
    g_autoptr(Scene) s = scene_new("");

    scene_save(s);
    scene_move_to(s, scene_launch_target(s, (Options) { .host = 9 }));
    vm_enable_nic(s->vm, 9000);
    g_assert_cmpuint(vm_read(s->vm, PVRDMA_REG_MAC_HIGH), ==, 0);
    scene_finish(s);
}

static void set_bandwidth(Vm *vm, int64_t bytes_per_second)
{
    qtest_qmp_assert_success(vm->qts, "{'execute': 'migrate-set-parameters', "
                             "'arguments': {'max-bandwidth': %" PRId64 "}}",
                             bytes_per_second);
}

static int64_t pages_sent(Vm *vm)
{
    g_autoptr(QDict) info = vm_query_migration(vm);
    QDict *ram = qdict_get_qdict(info, "ram");

    return ram ? qdict_get_int(ram, "normal") : 0;
}

/* Returns when the driver's memory has been sent, and much else has not. */
static void start_slow_migration(Scene *s)
{
    qtest_memset(s->vm->qts, RAM_SIZE / 4, 1, RAM_SIZE - RAM_SIZE / 4);
    set_bandwidth(s->vm, 2 * MiB);
    vm_migrate(s->vm, s->uri);
    WAIT_UNTIL(NULL, pages_sent(s->vm) > 100);
}

/* Writes the ring's tail once more, in a way that migration sees. */
static void mark_tail_dirty(Vm *vm, const TestRing *ring)
{
    qtest_writel(vm->qts, (uint8_t *)&ring->state->tail - vm->host.ram.host,
                 ring->state->tail);
}

static void test_writes_are_dirty(const void *properties)
{
    g_autoptr(Scene) s = scene_new(properties);

    start_slow_migration(s);
    test_mr_fill(s->a->mr, 0, BUFFER_SIZE, 3);
    TEST_POST(s->a, RDMA_OP_WRITE, .id = 2, .length = BUFFER_SIZE);
    test_post_recv(s->b, 1, 0, 100);
    mark_tail_dirty(s->vm, &s->a->sq);
    mark_tail_dirty(s->vm, &s->b->rq);
    WAIT_UNTIL(s->vm, test_completions(s->a->send_cq) == 2);
    g_assert_true(vm_migration_is(s->vm, "active"));
    set_bandwidth(s->vm, 4 * GiB);
    WAIT_UNTIL(NULL, vm_migration_is(s->vm, "completed"));

    restore(s, properties);
    g_assert_true(test_mr_holds(s->b->mr, 0, BUFFER_SIZE, 3));
    qp_expect(s->b, 1, RDMA_WC_SUCCESS);
    qp_expect(s->a, 100, RDMA_WC_SUCCESS);
    qp_expect(s->a, 2, RDMA_WC_SUCCESS);
}

static void test_cancelled(void)
{
    g_autoptr(Scene) s = scene_new("");

    start_slow_migration(s);
    qtest_qmp_assert_success(s->vm->qts, "{'execute': 'migrate_cancel'}");
    WAIT_UNTIL(NULL, vm_migration_is(s->vm, "cancelled"));
    scene_finish(s);
}

static void test_failed(void)
{
    g_autoptr(Scene) s = scene_new("");

    vm_migrate(s->vm, "exec:head -c 1000 >/dev/null");
    WAIT_UNTIL(NULL, vm_migration_is(s->vm, "failed") && vm_is_running(s->vm));
    scene_finish(s);
}

/* The source carries on after the target has refused its state. */
static void test_other_properties(void)
{
    g_autoptr(Scene) s = scene_new("");

    scene_save(s);
    expect_refusal(s, ",dev-caps-max-qp=100", "dev-caps-max-qp");
    expect_refusal(s, ",dev-caps-max-sge=64", "dev-caps-max-sge");
    expect_refusal(s, ",dev-caps-max-mr-size=1M", "dev-caps-max-mr-size");
    expect_refusal(s, ",pkeys=0xffff:0x8001", "pkeys");
    vm_cont(s->vm);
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
    g_auto(Stream) stream = (scene_save(s), read_stream(s));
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
    g_auto(Stream) stream = (scene_save(s), read_stream(s));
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
    g_auto(Stream) stream = (scene_save(s), read_stream(s));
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
static void renumber(TestQp *qp, uint32_t order)
{
    PvrdmaSge *sge = (PvrdmaSge *)(qp->sq.slots + sizeof(PvrdmaSendWqe));

    qp->qpn = 0x11 + order;
    sge->lkey = qp->mr->key = (order + 1) << 8;
}

static void test_stored(void)
{
    g_autoptr(Scene) s = scene_new("");
    g_auto(Stream) stream = { };
    RdmaGid gid = test_gid(&s->vm->host, TEST_GID_IPV4);
    g_autofree uint8_t *stored = NULL;
    size_t length;

    /* Time stands still, so the device reads no request again meanwhile. */
    renumber(s->qp, 0);
    renumber(s->a, 1);
    renumber(s->b, 2);
    scene_save(s);
    stream = read_stream(s);

    g_string_erase(stream.bytes, stream.section, stream.end - stream.section);
    stored = g_base64_decode(stored_section, &length);
    g_string_insert_len(stream.bytes, stream.section, (char *)stored, length);
    write_stream(s, &stream, stream.bytes->len);
    /* That format has no MAC, and yet the guest keeps its own. */
    scene_move_to(s, scene_launch_target(s, (Options) { .host = 9 }));
    scene_finish_transfers(s);
    /* Its driver had this address in another entry. */
    g_assert_cmpuint(test_bind(&s->vm->host, TEST_GID_IPV4, &gid), ==, 0);
    vm_expect_working(s->vm);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add_for_both_loops("in-transfer", test_in_transfer);
    add_for_both_loops("writes-are-dirty", test_writes_are_dirty);
    add_for_both_loops("extensions", test_extensions);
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
