/*
 * The qtests' machine in mid-transfer, and moving it to another QEMU.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "hw/rdma/packet.h"
#include "pvrdma-vm.h"

#define MTU PATH_MTU_BYTES

Scene *scene_new(const char *properties)
{
    Scene *s = g_new0(Scene, 1);

    close(g_file_open_tmp("pvrdma-stream-XXXXXX", &s->path, NULL));
    s->uri = g_strconcat("file:", s->path, NULL);
    s->wire = wire_new();
    s->vm = wire_start(&s->wire, properties, &s->qp);
    s->vm->host.contexts = 0;
    s->a = qp_pair(s->vm, s->vm).a;
    s->b = s->a->peer;
    s->vm->host.contexts = 3;
    test_mr_fill(s->a->mr, 0, 100, 1);
    TEST_POST(s->a, RDMA_OP_SEND, .id = 100, .length = 100);
    WAIT_UNTIL(s->vm, vm_counter(s->vm, "rnr-naks-received"));

    test_arm(s->qp->send_cq, PVRDMA_CQ_ARM);
    TEST_POST(s->qp, RDMA_OP_SEND, .id = 3 * MTU, .length = 3 * MTU);
    wire_expect(&s->wire, ROCE_SEND_LAST, FIRST_PSN + 2);
    wire_acknowledge(&s->wire, s->qp, FIRST_PSN);
    test_post_recv(s->qp, 2 * MTU, 0, 2 * MTU);
    wire_send_data(&s->wire, s->qp, ROCE_SEND_FIRST, FIRST_PSN, MTU, 2);
    wire_expect(&s->wire, ROCE_ACKNOWLEDGE, FIRST_PSN);
    return s;
}

void scene_finish_transfers(Scene *s)
{
    uint32_t handle;

    qtest_clock_step(s->vm->qts, ACK_TIMEOUT_NS);
    wire_expect(&s->wire, ROCE_SEND_MIDDLE, FIRST_PSN + 1);
    wire_acknowledge(&s->wire, s->qp, FIRST_PSN + 2);
    qp_expect(s->qp, 3 * MTU, RDMA_WC_SUCCESS);
    WAIT_UNTIL(s->vm, vm_take_interrupt(s->vm, PVRDMA_VECTOR_CQ));
    g_assert_true(test_ring_take(&s->vm->host.notify, &handle));
    g_assert_cmpuint(handle, ==, s->qp->send_cq->handle);

    wire_send_data(&s->wire, s->qp, ROCE_SEND_LAST, FIRST_PSN + 1, MTU, 3);
    qp_expect(s->qp, 2 * MTU, RDMA_WC_SUCCESS);
    g_assert_true(test_mr_holds(s->qp->mr, 0, MTU, 2));
    g_assert_true(test_mr_holds(s->qp->mr, MTU, MTU, 3));

    test_post_recv(s->b, 1, 0, 100);
    qp_expect(s->a, 100, RDMA_WC_SUCCESS);
    qp_expect(s->b, 1, RDMA_WC_SUCCESS);
    g_assert_true(test_mr_holds(s->b->mr, 0, 100, 1));
    transfer(s->a, RDMA_OP_READ, 3000);
    g_assert_cmpuint(test_events(&s->vm->host), ==, 0);
}

void scene_finish(Scene *s)
{
    scene_finish_transfers(s);
    vm_expect_working(s->vm);
    g_assert_cmpuint(test_events(&s->vm->host), ==, 0);
}

void scene_free(Scene *s)
{
    vm_free(s->vm);
    wire_close(&s->wire);
    unlink(s->path);
    g_free(s->path);
    g_free(s->uri);
    g_free(s);
}

QDict *vm_query_migration(Vm *vm)
{
    return qtest_qmp_assert_success_ref(vm->qts,
                                        "{'execute': 'query-migrate'}");
}

bool vm_migration_is(Vm *vm, const char *status)
{
    g_autoptr(QDict) info = vm_query_migration(vm);

    return !g_strcmp0(qdict_get_try_str(info, "status"), status);
}

bool vm_is_running(Vm *vm)
{
    g_autoptr(QDict) info =
        qtest_qmp_assert_success_ref(vm->qts, "{'execute': 'query-status'}");

    return qdict_get_bool(info, "running");
}

void vm_migrate(Vm *vm, const char *uri)
{
    qtest_qmp_assert_success(vm->qts, "{'execute': 'migrate', "
                             "'arguments': {'uri': %s}}", uri);
}

void scene_save(Scene *s)
{
    vm_migrate(s->vm, s->uri);
    WAIT_UNTIL(NULL, vm_migration_is(s->vm, "completed"));
}

bool scene_load(Scene *s, Vm *target)
{
    qtest_qmp_assert_success(target->qts, "{'execute': 'migrate-incoming', "
                             "'arguments': {'uri': %s, "
                             "'exit-on-error': false}}", s->uri);
    WAIT_UNTIL(NULL, vm_migration_is(target, "completed") ||
                     vm_migration_is(target, "failed"));
    return vm_migration_is(target, "completed");
}

Vm *scene_launch_target(Scene *s, Options options)
{
    options.wire = s->wire.theirs;
    options.args = "-incoming defer";
    return vm_launch(&options);
}

void scene_move_to(Scene *s, Vm *target)
{
    vm_swap(s->vm, target);
    vm_free(target);
    wire_drain(&s->wire);
    g_assert_true(scene_load(s, s->vm));
    WAIT_UNTIL(NULL, vm_is_running(s->vm));
}
