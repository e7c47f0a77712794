/*
 * The qtests' RC QPs, and waiting for their work.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "pvrdma-vm.h"

TestQp *qp_new(Vm *vm, bool kernel)
{
    TestContext *context = test_context_new(&vm->host, kernel);

    context->plain_regions = true;
    return test_qp_new(context,
                       QP_OPTIONS(.cq = test_cq_new(context, 2 * QUEUE_DEPTH)));
}

TestPair qp_pair(Vm *a, Vm *b)
{
    TestPair pair = { .a = qp_new(a, false) };

    pair.b = qp_new(b, false);
    test_qp_connect(pair.a, pair.b, QP_OPTIONS());
    test_qp_connect(pair.b, pair.a, QP_OPTIONS());
    return pair;
}

PvrdmaCqe qp_expect(TestQp *qp, uint64_t id, RdmaStatus status)
{
    PvrdmaCqe cqe;

    WAIT_UNTIL(vm_of(qp->host), test_completions(qp->send_cq));
    cqe = test_expect(qp->send_cq, id, status);
    g_assert_cmpuint(cqe.qp, ==, qp->handle);
    return cqe;
}

void transfer(TestQp *qp, RdmaOpcode opcode, uint32_t length)
{
    static uint32_t seed = 1000;
    TestQp *from = opcode == RDMA_OP_READ ? qp->peer : qp;

    test_mr_fill(from->mr, 0, length, ++seed);
    if (opcode == RDMA_OP_SEND) {
        test_post_recv(qp->peer, seed, 0, BUFFER_SIZE);
    }
    TEST_POST(qp, opcode, .id = seed, .length = length);
    qp_expect(qp, seed, RDMA_WC_SUCCESS);
    if (opcode == RDMA_OP_SEND) {
        PvrdmaCqe cqe = qp_expect(qp->peer, seed, RDMA_WC_SUCCESS);

        g_assert_cmpuint(cqe.opcode, ==, PVRDMA_WC_RECV);
        g_assert_cmpuint(cqe.byte_len, ==, length);
    }
    g_assert_true(test_mr_holds(from->peer->mr, 0, length, seed));
}

void vm_expect_working(Vm *vm)
{
    transfer(qp_pair(vm, vm).a, RDMA_OP_SEND, 3000);
}
