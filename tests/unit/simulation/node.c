/*
 * A guest's machine: our device on either kind of link, or the model.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "simulation.h"

#define RAM_SIZE (6 * RDMA_MIB)

static void open_link(Simulation *sim, Node *node, TestHost *host)
{
    node->vm = (TestVm) { .host = host };
    if (sim->real_link && !node->model) {
        /* A guest may leave the fabric for the wire, and come back. */
        test_vm_open(&node->vm, host,
                     sim_chance(sim, 95) ? sim->fabric_dir : NULL);
    }
}

static void close_link(Simulation *sim, Node *node)
{
    for (RdmaCounter c = 0; c < RDMA_COUNTER_COUNT; c++) {
        sim->totals->counters[c] += test_counter(node->vm.host, c);
    }
    if (node->vm.link) {
        test_vm_close(&node->vm);
    }
}

static void forget_snapshot(Node *node)
{
    g_clear_pointer(&node->saved_state, g_bytes_unref);
    g_clear_pointer(&node->saved_ram, g_free);
}

void node_open(Simulation *sim, Node *node)
{
    TestHost *host = test_host_new(sim->net, NULL, RAM_SIZE);

    if (sim->real_link && sim->fabric_dir && sim_chance(sim, 75)) {
        test_host_share_ram(host);
    }
    open_link(sim, node, host);
    node->upset_until = RDMA_NEVER;
    node_set_running(node, true);
    test_probe(node->vm.host);
}

void node_close(Simulation *sim, Node *node)
{
    close_link(sim, node);
    forget_snapshot(node);
    g_clear_pointer(&node->model, model_free);
}

static void deliver(Node *node, TestFrame *frame)
{
    if (node->model) {
        model_receive(node->model, &frame->pkt);
    } else if (node->vm.link) {
        test_vm_receive(&node->vm, frame);
    } else if (node->vm.running) {
        test_frame_receive(node->vm.host, frame);
    }
    g_free(frame);
}

void node_receive(Node *node, TestFrame *frame)
{
    if (node->holds_frames) {
        g_queue_push_tail(&node->held, frame);
    } else {
        deliver(node, frame);
    }
}

void node_set_running(Node *node, bool running)
{
    node->vm.running = running;
    if (node->vm.link) {
        test_vm_set_running(&node->vm, running);
    } else if (running) {
        pvrdma_doorbell_rescan(&node->vm.host->dev);
    }
    node->holds_frames = false;
    while (node->held.length) {
        deliver(node, g_queue_pop_head(&node->held));
    }
}

/* What the old device sends as it goes never leaves its process. */
static void drop_frames_after(TestHost *host, unsigned count)
{
    while (host->sent.length > count) {
        g_free(g_queue_pop_tail_link(&host->sent)->data);
    }
}

void node_new_qemu(Simulation *sim, Node *node)
{
    TestHost *host = node->vm.host;
    unsigned sent = host->sent.length;

    close_link(sim, node);
    test_host_replace_device(host);
    drop_frames_after(host, sent);
    open_link(sim, node, host);
}

static void load(Node *node, GBytes *state, int64_t clock)
{
    TestHost *host = node->vm.host;
    uint64_t writes = host->ram_writes;
    GError *error = NULL;

    node->vm.lag = host->net->now - clock;
    test_vm_pass_time(&node->vm, 0);
    pvrdma_state_load(&host->dev, g_bytes_get_data(state, NULL),
                      g_bytes_get_size(state), &error);
    g_assert_no_error(error);
    g_assert_cmpuint(host->ram_writes, ==, writes);
}

void node_migrate(Simulation *sim, Node *node)
{
    TestHost *host = node->vm.host;
    int64_t clock = host->dev.rdma.now;
    g_autoptr(GBytes) state = test_save(host);
    g_autoptr(GBytes) again = NULL;

    node_new_qemu(sim, node);
    load(node, state, clock);
    again = test_save(host);
    g_assert_true(g_bytes_equal(state, again));
}

void node_save(Node *node)
{
    TestHost *host = node->vm.host;

    forget_snapshot(node);
    node->saved_state = test_save(host);
    node->saved_ram = g_memdup2(host->ram.host, host->ram_used);
    node->saved_clock = host->dev.rdma.now;
}

/* By loadvm, or by a new QEMU that reads a file. */
void node_restore(Simulation *sim, Node *node)
{
    TestHost *host = node->vm.host;

    if (sim_chance(sim, 30)) {
        node_new_qemu(sim, node);
    }
    memcpy(host->ram.host, node->saved_ram, host->ram_used);
    load(node, node->saved_state, node->saved_clock);
}

void node_step(Simulation *sim, Node *node)
{
    int budget = (int)sim_pick(sim, 1, 64);

    /* The host has given its CPU to something else. */
    node->busy = sim_chance(sim, 10);
    if (node->busy) {
        return;
    }
    if (node->model) {
        model_run(node->model);
    } else if (node->vm.link) {
        node->busy = test_vm_step(&node->vm, budget);
    } else if (node->vm.running) {
        node->busy = pvrdma_device_run(&node->vm.host->dev, budget);
    }
}

int64_t node_deadline(Node *node)
{
    TestVm *vm = &node->vm;
    int64_t deadline;

    if (node->busy || vm->host->sent.length ||
        (vm->link && test_vm_has_work(vm))) {
        return vm->host->net->now;
    }
    if (node->model) {
        return model_deadline(node->model);
    }
    if (vm->link) {
        return test_vm_deadline(vm);
    }
    deadline = pvrdma_device_deadline(&vm->host->dev);
    return vm->running && deadline != RDMA_NEVER ? deadline + vm->lag
                                                 : RDMA_NEVER;
}

TestFrame *node_take(Node *node)
{
    return node->vm.link ? test_vm_take(&node->vm)
                         : test_frame_pop(node->vm.host);
}
