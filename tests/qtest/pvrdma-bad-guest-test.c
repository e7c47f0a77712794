/*
 * QTests of pvrdma with a driver that breaks the rules.  Each fault gets an
 * error, and the device works afterwards.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "standard-headers/linux/pci_regs.h"
#include "pvrdma-driver.h"

#define NOT_RAM UINT64_C(0x80000000)
#define BIOS_ROM UINT64_C(0xffff0000)

/* Runs a valid command, but with another value in one member. */
#define assert_refused(e, make_command, member, value) do { \
    PvrdmaCommand cmd_ = make_command(e); \
    stn_le_p(&cmd_.member, sizeof(cmd_.member), value); \
    g_assert_cmpuint(driver_try((e)->d, &cmd_, NULL), !=, 0); \
} while (0)

static void test_sge_limits(void)
{
    static const uint32_t counts[] = { 3, 129, 1 << 28, UINT32_MAX };
    g_autoptr(Driver) d = driver_start(&(Options) {
        .properties = ",dev-caps-max-sge=2",
    });
    Endpoint e = endpoint_new(d, 3);

    for (const uint32_t *n = counts; n < counts + ARRAY_SIZE(counts); n++) {
        assert_refused(&e, qp_command, create_qp.sizes.max_send_sge, *n);
        assert_refused(&e, qp_command, create_qp.sizes.max_recv_sge, *n);
        assert_refused(&e, srq_command, create_srq.attr.max_sge, *n);
    }
    driver_expect_working(d);
}

static void test_request_sge_counts(void)
{
    static const uint32_t counts[] = { QUEUE_SGES + 1, 129, UINT32_MAX };
    g_autoptr(Driver) d = driver_start(NULL);
    Endpoint a, b;

    for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
        PvrdmaRecvWqe receive = { .num_sge = cpu_to_le32(counts[i]) };
        SendRequest send;

        endpoint_pair(d, &a, d, &b);
        send = send_request(&a, RDMA_OP_SEND, 1, 0);
        send.wqe.num_sge = cpu_to_le32(counts[i]);
        endpoint_post(&a, &send);
        endpoint_expect(&a, RDMA_WC_LOC_QP_OP_ERR);

        endpoint_pair(d, &a, d, &b);
        ring_put(d, &b.receives, &receive, sizeof(receive));
        endpoint_send(&a, RDMA_OP_SEND, 1, 0);
        endpoint_expect(&b, RDMA_WC_LOC_QP_OP_ERR);
    }
    driver_expect_working(d);
}

static void test_page_counts(void)
{
    static const uint32_t counts[] = {
        0, 1, PVRDMA_MAX_PAGES + 1, 1U << 29, UINT32_MAX,
    };
    g_autoptr(Driver) d = driver_start(NULL);
    Endpoint e = endpoint_new(d, RDMA_KERNEL_CONTEXT);

    for (const uint32_t *n = counts; n < counts + ARRAY_SIZE(counts); n++) {
        assert_refused(&e, cq_command, create_cq.pages, *n);
        assert_refused(&e, srq_command, create_srq.pages, *n);
        assert_refused(&e, mr_command, create_mr.pages, *n);
    }
    for (uint32_t pages = 0; pages < 3; pages++) {
        assert_refused(&e, qp_command, create_qp.pages, pages);
    }
    assert_refused(&e, qp_command, create_qp.send_pages, 0);
    assert_refused(&e, qp_command, create_qp.send_pages, 2);
    assert_refused(&e, qp_command, create_qp.send_pages, UINT16_MAX);
    driver_expect_working(d);
}

static PvrdmaCommand fast_mr_command(Endpoint *e)
{
    return (PvrdmaCommand) {
        .code = cpu_to_le32(PVRDMA_CMD_CREATE_MR),
        .create_mr = { .pd = cpu_to_le32(e->pd),
                       .type = cpu_to_le32(PVRDMA_MR_FAST),
                       .pages = cpu_to_le32(RDMA_MAX_FAST_REG_PAGES) },
    };
}

static void test_fast_mr_page_counts(void)
{
    g_autoptr(Driver) d = driver_start(NULL);
    Endpoint e = endpoint_new(d, RDMA_KERNEL_CONTEXT);
    PvrdmaCommand cmd = fast_mr_command(&e);

    assert_refused(&e, fast_mr_command, create_mr.pages, 0);
    assert_refused(&e, fast_mr_command, create_mr.pages,
                   RDMA_MAX_FAST_REG_PAGES + 1);
    assert_refused(&e, fast_mr_command, create_mr.pages, UINT32_MAX);
    driver_run(d, &cmd);
}

static void test_event_ring_page_counts(void)
{
    static const uint32_t counts[] = { 0, 1, PVRDMA_MAX_PAGES + 1, UINT32_MAX };
    g_autoptr(Driver) d = driver_start(NULL);

    for (size_t i = 0; i < 2 * ARRAY_SIZE(counts); i++) {
        PvrdmaSharedRegion dsr = driver_shared_region(d);
        PvrdmaRingPages *ring = i % 2 ? &dsr.async_ring : &dsr.notify_ring;

        ring->count = cpu_to_le32(counts[i / 2]);
        g_assert_cmpuint(driver_share(d, &dsr), ==, EINVAL);
        g_assert_cmpuint(driver_write(d, PVRDMA_REG_CTL, PVRDMA_CTL_ACTIVATE),
                         ==, EINVAL);
    }
    driver_activate(d);
    driver_expect_working(d);
}

static void test_depths(void)
{
    /* The third needs more pages than the command offers. */
    static const uint32_t depths[] = { 0, 3, 128, 1U << 26, 1U << 31,
                                       UINT32_MAX };
    g_autoptr(Driver) d = driver_start(NULL);
    Endpoint e = endpoint_new(d, 3);

    for (const uint32_t *n = depths; n < depths + ARRAY_SIZE(depths); n++) {
        assert_refused(&e, cq_command, create_cq.depth, *n);
        assert_refused(&e, srq_command, create_srq.attr.max_wr, *n);
        assert_refused(&e, qp_command, create_qp.sizes.max_send_wr, *n);
        assert_refused(&e, qp_command, create_qp.sizes.max_recv_wr, *n);
    }
    driver_expect_working(d);
}

static void test_mr_lengths(void)
{
    static const uint64_t lengths[] = {
        0, BUFFER_SIZE - RDMA_PAGE_SIZE, BUFFER_SIZE + 1, 4 * GiB + BUFFER_SIZE,
        UINT64_MAX,
    };
    g_autoptr(Driver) d = driver_start(NULL);
    Endpoint e = endpoint_new(d, 3);

    for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
        assert_refused(&e, mr_command, create_mr.length, lengths[i]);
    }
    assert_refused(&e, mr_command, create_mr.start, BUFFER_IOVA + 1);
    assert_refused(&e, mr_command, create_mr.start, ~(uint64_t)RDMA_PAGE_MASK);
    driver_expect_working(d);
}

static void test_work_ring_indices(void)
{
    static const uint32_t tails[] = { QUEUE_DEPTH + 1, 2 * QUEUE_DEPTH,
                                      UINT32_MAX };
    g_autoptr(Driver) d = driver_start(NULL);
    Endpoint a, b;

    for (size_t i = 0; i < ARRAY_SIZE(tails); i++) {
        endpoint_pair(d, &a, d, &b);
        qtest_writel(d->qts, a.sends.state, tails[i]);
        driver_ring(d, a.context, PVRDMA_DOORBELL_QP, PVRDMA_QP_SEND | a.qp);
        driver_expect_event(d, RDMA_EVENT_QP_FATAL, a.qp);

        endpoint_pair(d, &a, d, &b);
        qtest_writel(d->qts, b.receives.state, tails[i]);
        endpoint_send(&a, RDMA_OP_SEND, 1, 0);
        driver_expect_event(d, RDMA_EVENT_QP_FATAL, b.qp);
        g_assert_cmpuint(endpoint_state(&b), ==, RDMA_QPS_ERR);
    }
    g_assert_cmpint(driver_counter(d, "bad-rings"), ==, 2 * ARRAY_SIZE(tails));
    driver_expect_working(d);
}

static void test_srq_index(void)
{
    g_autoptr(Driver) d = driver_start(NULL);
    Endpoint e = endpoint_new(d, 3);
    PvrdmaCommand cmd = srq_command(&e);
    uint32_t srq = le32_to_cpu(driver_run(d, &cmd).handle);
    PvrdmaResponse resp;

    qtest_writel(d->qts, e.receives.state, UINT32_MAX);
    cmd = qp_command(&e);
    cmd.create_qp.has_srq = true;
    cmd.create_qp.srq = cpu_to_le32(srq);
    resp = driver_run(d, &cmd);
    e.qp = le32_to_cpu(resp.create_qp.handle);
    endpoint_connect(&e, d->host, le32_to_cpu(resp.create_qp.qpn));
    endpoint_send(&e, RDMA_OP_SEND, 1, 0);
    driver_expect_event(d, RDMA_EVENT_SRQ_ERR, srq);
    driver_expect_working(d);
}

static void set_head(Driver *d, const Ring *ring, uint32_t head)
{
    qtest_writel(d->qts, ring->state + offsetof(PvrdmaRingState, head), head);
}

static void test_cq_index(void)
{
    g_autoptr(Driver) d = driver_start(NULL);
    Endpoint a, b;

    endpoint_pair(d, &a, d, &b);
    set_head(d, &a.completions, UINT32_MAX);
    endpoint_send(&a, RDMA_OP_WRITE, 1, b.key);
    driver_expect_event(d, RDMA_EVENT_CQ_ERR, a.cq);
    driver_expect_event(d, RDMA_EVENT_QP_FATAL, a.qp);
    driver_expect_working(d);
}

static void test_event_ring_indices(void)
{
    g_autoptr(Driver) d = driver_start(NULL);
    Endpoint a, b;
    uint64_t entry;

    endpoint_pair(d, &a, d, &b);
    set_head(d, &d->async, UINT32_MAX);
    set_head(d, &d->notify, UINT32_MAX);
    endpoint_arm(&a);
    transfer(&a, &b, RDMA_OP_WRITE, 1);
    driver_set_link(d, false);
    g_assert_false(ring_take(d, &d->async, &entry));
    g_assert_false(ring_take(d, &d->notify, &entry));

    /* Nothing is lost. */
    set_head(d, &d->async, 0);
    set_head(d, &d->notify, 0);
    driver_expect_event(d, RDMA_EVENT_PORT_ERR, RDMA_PORT_NUMBER);
    WAIT_UNTIL(d, ring_take(d, &d->notify, &entry));
}

static void expect_no_service(Driver *d)
{
    int64_t bad_doorbells = driver_counter(d, "bad-doorbells");

    for (uint32_t code = 0; code <= PVRDMA_CMD_DESTROY_SRQ; code++) {
        PvrdmaCommand cmd = handle_command(code, 1);

        g_assert_cmpuint(driver_try(d, &cmd, NULL), ==, ENODEV);
    }
    driver_ring(d, 1, PVRDMA_DOORBELL_QP, PVRDMA_QP_SEND | 1);
    driver_ring(d, 1, PVRDMA_DOORBELL_CQ, PVRDMA_CQ_POLL | 1);
    driver_ring(d, 1, PVRDMA_DOORBELL_SRQ, PVRDMA_SRQ_RECV | 1);
    g_assert_cmpint(driver_counter(d, "bad-doorbells"), ==, bad_doorbells + 3);
    driver_set_link(d, false);
    driver_set_link(d, true);
}

static void test_commands_out_of_turn(void)
{
    g_autoptr(Driver) d = driver_launch(&(Options) { });
    PvrdmaSharedRegion dsr;

    driver_map(d);
    dsr = driver_shared_region(d);
    expect_no_service(d);
    g_assert_cmpuint(driver_write(d, PVRDMA_REG_CTL, PVRDMA_CTL_ACTIVATE), ==,
                     EINVAL);
    driver_share(d, &dsr);
    expect_no_service(d);

    driver_activate(d);
    driver_expect_working(d);
    driver_write(d, PVRDMA_REG_CTL, PVRDMA_CTL_RESET);
    expect_no_service(d);
}

static void test_unknown_commands_and_handles(void)
{
    static const uint32_t unknown[] = { PVRDMA_CMD_RESIZE_CQ, 1 << 16,
                                        1U << 31, UINT32_MAX };
    static const uint32_t codes[] = {
        PVRDMA_CMD_CREATE_PD, PVRDMA_CMD_DESTROY_PD, PVRDMA_CMD_DESTROY_MR,
        PVRDMA_CMD_DESTROY_CQ, PVRDMA_CMD_MODIFY_QP, PVRDMA_CMD_QUERY_QP,
        PVRDMA_CMD_DESTROY_QP, PVRDMA_CMD_CREATE_UC, PVRDMA_CMD_DESTROY_UC,
        PVRDMA_CMD_MODIFY_SRQ, PVRDMA_CMD_QUERY_SRQ, PVRDMA_CMD_DESTROY_SRQ,
    };
    g_autoptr(Driver) d = driver_start(NULL);

    for (size_t i = 0; i < ARRAY_SIZE(unknown); i++) {
        PvrdmaCommand cmd = handle_command(unknown[i], 0);

        g_assert_cmpuint(driver_try(d, &cmd, NULL), ==, EOPNOTSUPP);
        for (size_t j = 0; j < ARRAY_SIZE(codes); j++) {
            cmd = handle_command(codes[j], unknown[i]);
            g_assert_cmpuint(driver_try(d, &cmd, NULL), ==, EINVAL);
        }
    }
    driver_expect_working(d);
}

static void test_foreign_doorbell(void)
{
    g_autoptr(Driver) d = driver_start(NULL);
    SendRequest request;
    Endpoint a, b;

    endpoint_pair(d, &a, d, &b);
    request = send_request(&a, RDMA_OP_WRITE, 1, b.key);
    ring_put(d, &a.sends, &request, sizeof(request));
    driver_ring(d, b.context, PVRDMA_DOORBELL_QP, PVRDMA_QP_SEND | a.qp);
    g_assert_cmpint(driver_counter(d, "bad-doorbells"), ==, 1);
    g_assert_cmpint(driver_counter(d, "tx-loopback-packets"), ==, 0);
}

static void access_at_all_widths(Driver *d, uint64_t addr, bool write)
{
    qtest_readb(d->qts, addr);
    qtest_readw(d->qts, addr);
    qtest_readl(d->qts, addr);
    qtest_readq(d->qts, addr);
    if (write) {
        qtest_writeb(d->qts, addr, UINT8_MAX);
        qtest_writew(d->qts, addr, UINT16_MAX);
        qtest_writel(d->qts, addr, UINT32_MAX);
        qtest_writeq(d->qts, addr, UINT64_MAX);
    }
}

static void access_bars(Driver *d, bool write)
{
    const uint64_t doorbell_bytes = le32_to_cpu(d->caps.max_uar) * 4 * KiB;
    const uint64_t places[] = {
        d->pci->msix_table_bar.addr,
        d->pci->msix_pba_bar.addr + d->pci->msix_pba_off,
        d->registers.addr,
        d->registers.addr + RDMA_PAGE_SIZE - 8,
        d->doorbells.addr,
        d->doorbells.addr + doorbell_bytes - 8,
    };

    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        for (int offset = 0; offset < (i % 2 ? 8 : 48); offset++) {
            access_at_all_widths(d, places[i] + offset, write);
        }
    }
}

static void test_bar_reads(void)
{
    g_autoptr(Driver) d = driver_start(NULL);

    access_bars(d, false);
    g_assert_cmphex(qtest_readb(d->qts, d->registers.addr), ==, UINT8_MAX);
    g_assert_cmphex(qtest_readl(d->qts, d->doorbells.addr), ==, 0);
    driver_expect_working(d);
}

static void test_bar_writes(void)
{
    g_autoptr(Driver) d = driver_start(NULL);

    access_bars(d, true);
    driver_activate(d);
    driver_expect_working(d);
}

static void repeat_failure(Driver *d, const PvrdmaCommand *cmd)
{
    uint32_t err = driver_try(d, cmd, NULL);

    g_assert_cmpuint(err, !=, 0);
    for (int i = 0; i < 8; i++) {
        g_assert_cmpuint(driver_write(d, PVRDMA_REG_REQUEST, 0), ==, err);
    }
}

static void spoil_page(Driver *d, uint64_t le_directory, uint32_t index,
                       uint64_t addr)
{
    qtest_writeq(d->qts, driver_entry(d, le64_to_cpu(le_directory), index),
                 addr);
}

/* Makes each kind of object fail on its last page. */
static void fail_late(Endpoint *e, uint64_t addr)
{
    PvrdmaCommand cq = cq_command(e), srq = srq_command(e);
    PvrdmaCommand qp = qp_command(e), mr = mr_command(e);

    spoil_page(e->d, cq.create_cq.directory, 1, addr);
    spoil_page(e->d, srq.create_srq.directory, 1, addr);
    spoil_page(e->d, qp.create_qp.directory, 2, addr);
    spoil_page(e->d, mr.create_mr.directory, BUFFER_SIZE / RDMA_PAGE_SIZE - 1,
               addr);
    repeat_failure(e->d, &cq);
    repeat_failure(e->d, &srq);
    repeat_failure(e->d, &qp);
    repeat_failure(e->d, &mr);
}

static void test_failures_leak_nothing(void)
{
    g_autoptr(Driver) d = driver_start(&(Options) {
        .properties = ",max-pages=1024,dev-caps-max-qp=2,dev-caps-max-mr=3",
    });
    /* The event rings have two pages, and an endpoint three and a buffer. */
    const uint32_t rest = 1024 - 2 - 3 - BUFFER_SIZE / RDMA_PAGE_SIZE;
    PvrdmaSharedRegion dsr = driver_shared_region(d);
    PvrdmaCommand cmd;
    Endpoint e;

    spoil_page(d, dsr.notify_ring.directory, 1, NOT_RAM);
    for (int i = 0; i < 8; i++) {
        g_assert_cmpuint(driver_share(d, &dsr), ==, EINVAL);
    }
    driver_activate(d);
    e = endpoint_new(d, 1);
    fail_late(&e, NOT_RAM);
    /* This fails after both rings are made, for want of a handle. */
    cmd = qp_command(&e);
    repeat_failure(d, &cmd);

    cmd = mr_command(&e);
    cmd.create_mr.directory = cpu_to_le64(driver_directory(d, MiB, rest + 1));
    cmd.create_mr.pages = cpu_to_le32(rest + 1);
    cmd.create_mr.length = cpu_to_le64((rest + 1) * 4 * KiB);
    g_assert_cmpuint(driver_try(d, &cmd, NULL), ==, ENOMEM);
    cmd.create_mr.pages = cpu_to_le32(rest);
    cmd.create_mr.length = cpu_to_le64(rest * 4 * KiB);
    driver_run(d, &cmd);
}

static void test_pages_outside_ram(void)
{
    g_autoptr(Driver) d = driver_start(NULL);
    const uint64_t places[] = {
        d->registers.addr, d->doorbells.addr, d->pci->msix_table_bar.addr,
        d->nic_registers.addr, BIOS_ROM, RAM_SIZE, ~(uint64_t)RDMA_PAGE_MASK,
    };
    Endpoint e = endpoint_new(d, 3);

    for (const uint64_t *p = places; p < places + ARRAY_SIZE(places); p++) {
        fail_late(&e, *p);
        assert_refused(&e, cq_command, create_cq.directory, *p);
        assert_refused(&e, qp_command, create_qp.directory, *p);
    }
    driver_expect_working(d);
}

static void test_slots_at_own_bar(void)
{
    g_autoptr(Driver) d = driver_start(NULL);
    PvrdmaCommand cmd = handle_command(PVRDMA_CMD_CREATE_PD, 0);

    for (int i = 0; i < 2; i++) {
        PvrdmaSharedRegion dsr = driver_shared_region(d);

        stq_le_p(i ? &dsr.command_slot : &dsr.response_slot, d->registers.addr);
        driver_share(d, &dsr);
        driver_write(d, PVRDMA_REG_CTL, PVRDMA_CTL_ACTIVATE);
        g_assert_cmpuint(driver_try(d, &cmd, NULL), ==, EFAULT);
    }
    driver_write(d, PVRDMA_REG_DSR_LOW, d->registers.addr);
    g_assert_cmpuint(driver_write(d, PVRDMA_REG_DSR_HIGH, 0), ==, EINVAL);
}

static void test_dma_to_own_bar(void)
{
    g_autoptr(Driver) d = driver_start(NULL);
    Endpoint e = endpoint_new(d, RDMA_KERNEL_CONTEXT);
    PvrdmaResponse dma = driver_run(d, &(PvrdmaCommand) {
        .code = cpu_to_le32(PVRDMA_CMD_CREATE_MR),
        .create_mr = { .pd = cpu_to_le32(e.pd),
                       .type = cpu_to_le32(PVRDMA_MR_DMA),
                       .access = cpu_to_le32(RDMA_ACCESS_LOCAL_WRITE) },
    });
    SendRequest request = send_request(&e, RDMA_OP_READ, 4, e.key);

    endpoint_connect(&e, d->host, e.qpn);
    qtest_writel(d->qts, e.buffer, PVRDMA_CTL_RESET);
    request.sge.addr = cpu_to_le64(d->registers.addr + PVRDMA_REG_CTL);
    request.sge.lkey = dma.create_mr.lkey;
    endpoint_post(&e, &request);
    endpoint_expect(&e, RDMA_WC_LOC_PROT_ERR);
    g_assert_cmpuint(driver_qp_count(d), ==, 1);
}

/* The engine's own interrupt resets the device. */
static void test_interrupt_to_own_bar(void)
{
    g_autoptr(Driver) d = driver_start(NULL);
    uint64_t entry = d->pci->msix_table_bar.addr + d->pci->msix_table_off +
                     PVRDMA_VECTOR_ASYNC * PCI_MSIX_ENTRY_SIZE;
    Endpoint a, b;

    endpoint_pair(d, &a, d, &b);
    qtest_writeq(d->qts, entry + PCI_MSIX_ENTRY_LOWER_ADDR,
                 d->registers.addr + PVRDMA_REG_CTL);
    qtest_writel(d->qts, entry + PCI_MSIX_ENTRY_DATA, PVRDMA_CTL_RESET);
    endpoint_send(&a, RDMA_OP_SEND, 1, 0);
    driver_set_link(d, false);
    driver_expect_event(d, RDMA_EVENT_PORT_ERR, RDMA_PORT_NUMBER);

    qtest_writeq(d->qts, entry + PCI_MSIX_ENTRY_LOWER_ADDR, d->messages);
    driver_set_link(d, true);
    driver_activate(d);
    driver_expect_working(d);
}

static void test_destroy_in_use(void)
{
    static const struct {
        uint32_t code;
        size_t handle;
    } victims[] = {
        { PVRDMA_CMD_DESTROY_QP, offsetof(Endpoint, qp) },
        { PVRDMA_CMD_DESTROY_CQ, offsetof(Endpoint, cq) },
        { PVRDMA_CMD_DESTROY_PD, offsetof(Endpoint, pd) },
        { PVRDMA_CMD_DESTROY_UC, offsetof(Endpoint, context) },
    };
    g_autoptr(Driver) d = driver_start(NULL);

    for (size_t i = 0; i < ARRAY_SIZE(victims); i++) {
        PvrdmaCommand cmd;
        Endpoint a, b;
        PvrdmaCqe cqe;

        endpoint_pair(d, &a, d, &b);
        endpoint_send(&a, RDMA_OP_SEND, BUFFER_SIZE, 0);
        cmd = handle_command(victims[i].code,
                             G_STRUCT_MEMBER(uint32_t, &a, victims[i].handle));
        driver_run(d, &cmd);
        g_assert_cmpuint(driver_try(d, &cmd, NULL), ==, EINVAL);
        g_assert_cmpuint(driver_qp_count(d), ==, 1);

        endpoint_receive(&b, BUFFER_SIZE);
        qtest_clock_step(d->qts, ACK_TIMEOUT_NS);
        g_assert_false(ring_take(d, &a.completions, &cqe));
    }
    driver_expect_working(d);
}

static void test_destroy_mr_in_use(void)
{
    g_autoptr(Driver) d = driver_start(NULL);
    PvrdmaCommand cmd;
    Endpoint a, b;

    endpoint_pair(d, &a, d, &b);
    endpoint_fill(&a, 1, 8);
    endpoint_receive(&b, 8);
    cmd = handle_command(PVRDMA_CMD_DESTROY_MR, b.mr);
    driver_run(d, &cmd);
    endpoint_send(&a, RDMA_OP_SEND, 8, 0);
    endpoint_expect(&b, RDMA_WC_LOC_PROT_ERR);
    g_assert_cmphex(qtest_readq(d->qts, b.buffer), ==, 0);
}

/* The largest region there is, made of one page. */
static uint32_t create_huge_mr(Endpoint *e)
{
    PvrdmaCommand cmd = mr_command(e);
    uint64_t directory = le64_to_cpu(cmd.create_mr.directory);
    uint64_t table = driver_entry(e->d, directory, 0);

    for (uint64_t i = 0; i < PVRDMA_TABLE_ENTRIES; i++) {
        qtest_writeq(e->d->qts, directory + i * sizeof(uint64_t), table);
        qtest_writeq(e->d->qts, table + i * sizeof(uint64_t), e->buffer);
    }
    cmd.create_mr.pages = cpu_to_le32(PVRDMA_MAX_PAGES);
    cmd.create_mr.length = cpu_to_le64(GiB);
    return le32_to_cpu(driver_run(e->d, &cmd).create_mr.lkey);
}

/* Whoever needs the device's lock holds the BQL, and must not be starved. */
static void test_busy_engine_yields(const void *properties)
{
    g_autoptr(Driver) d = driver_start(&(Options) { .properties = properties });
    Endpoint e = endpoint_new(d, 3);

    e.key = create_huge_mr(&e);
    endpoint_connect(&e, d->host, e.qpn);
    for (int i = 0; i < QUEUE_DEPTH; i++) {
        endpoint_send(&e, RDMA_OP_WRITE, GiB, e.key);
    }
    for (int i = 0; i < 10; i++) {
        g_assert_cmpint(driver_counter(d, "error-completions"), ==, 0);
        g_assert_cmpuint(driver_qp_count(d), ==, 1);
        g_assert_cmpuint(endpoint_state(&e), ==, RDMA_QPS_RTS);
        /* This changes the memory map. */
        qpci_config_writew(d->nic, PCI_COMMAND, i % 2 ? PCI_COMMAND_MEMORY : 0);
    }
    g_assert_cmpuint(qtest_readl(d->qts, e.completions.state), <, QUEUE_DEPTH);
}

static void test_log_is_limited(void)
{
    g_autoptr(Driver) d = driver_start(&(Options) {
        .args = "-d guest_errors", .logged = true,
    });
    g_autofree char *messages = NULL;
    g_auto(GStrv) lines = NULL;

    for (int i = 0; i < 1000; i++) {
        driver_ring(d, 0, PVRDMA_DOORBELL_QP, 0);
    }
    messages = driver_messages(d);
    lines = g_strsplit(messages, "pvrdma: bad doorbell", 0);
    g_assert_cmpuint(g_strv_length(lines), >, 100);
    g_assert_cmpuint(g_strv_length(lines), <, 200);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    qtest_add_func("pvrdma/sges/limits", test_sge_limits);
    qtest_add_func("pvrdma/sges/requests", test_request_sge_counts);
    qtest_add_func("pvrdma/pages/counts", test_page_counts);
    qtest_add_func("pvrdma/pages/fast-mr", test_fast_mr_page_counts);
    qtest_add_func("pvrdma/pages/event-rings", test_event_ring_page_counts);
    qtest_add_func("pvrdma/pages/depths", test_depths);
    qtest_add_func("pvrdma/pages/mr-lengths", test_mr_lengths);
    qtest_add_func("pvrdma/pages/outside-ram", test_pages_outside_ram);
    qtest_add_func("pvrdma/pages/no-leak", test_failures_leak_nothing);
    qtest_add_func("pvrdma/indices/work", test_work_ring_indices);
    qtest_add_func("pvrdma/indices/srq", test_srq_index);
    qtest_add_func("pvrdma/indices/cq", test_cq_index);
    qtest_add_func("pvrdma/indices/events", test_event_ring_indices);
    qtest_add_func("pvrdma/commands/out-of-turn", test_commands_out_of_turn);
    qtest_add_func("pvrdma/commands/unknown",
                   test_unknown_commands_and_handles);
    qtest_add_func("pvrdma/foreign-doorbell", test_foreign_doorbell);
    qtest_add_func("pvrdma/bars/reads", test_bar_reads);
    qtest_add_func("pvrdma/bars/writes", test_bar_writes);
    qtest_add_func("pvrdma/own-bar/slots", test_slots_at_own_bar);
    qtest_add_func("pvrdma/own-bar/dma", test_dma_to_own_bar);
    qtest_add_func("pvrdma/own-bar/interrupt", test_interrupt_to_own_bar);
    qtest_add_func("pvrdma/in-use/queues", test_destroy_in_use);
    qtest_add_func("pvrdma/in-use/mr", test_destroy_mr_in_use);
    add_for_both_loops("busy-engine-yields", test_busy_engine_yields);
    qtest_add_func("pvrdma/log-is-limited", test_log_is_limited);
    return g_test_run();
}
