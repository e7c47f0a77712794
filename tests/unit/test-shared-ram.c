/*
 * The RAM that fabric peers share: its files, bad loans, and debugging aids.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lending-fixture.h"

static LinkPeerRam *mapped(const Transfer *t)
{
    return &t->receiver->link->fabric->senders[0].ram;
}

static uint64_t peer_errors(const Transfer *t)
{
    return test_counter(t->to->host, RDMA_FABRIC_PEER_ERRORS);
}

/* The transfer recovers from a loan that is spoiled, and counted as that. */
static void check_bad_loan(Transfer *t, RdmaCounter counter)
{
    test_run(t->to->host);
    g_assert_cmpuint(test_counter(t->to->host, counter), ==, 1);
    g_assert_true(test_mr_holds(t->to->mr, 0, RUN - 1, 0));
    test_real_settle_for(t->pair, 100 * RDMA_MS);
    test_expect(t->from->send_cq, 1, RDMA_WC_SUCCESS);
    g_assert_true(test_mr_holds(t->to->mr, 0, RUN, OLD_SEED));
}

static void test_bad_spans(void)
{
    const uint64_t size = TEST_OPTIONS()->ram_size;
    const LinkSlotSpan spans[] = {
        { size - 4095, 4096 }, { UINT64_MAX, 4096 }, { 0, RUN + 1 }, { 0, 0 },
        { 0, 4096, 1 }, { 0, 4096, UINT32_MAX },
    };

    for (unsigned i = 0; i < G_N_ELEMENTS(spans); i++) {
        g_auto(Transfer) t = FABRIC_TRANSFER(RDMA_OP_WRITE);

        transfer_post(&t);
        transfer_lend(&t)->spans[1] = spans[i];
        check_bad_loan(&t, RDMA_FABRIC_PEER_ERRORS);
    }
}

static void test_too_many_spans(void)
{
    g_auto(Transfer) t = FABRIC_TRANSFER(RDMA_OP_WRITE);

    transfer_post(&t);
    transfer_lend(&t)->count = ROCE_MAX_SPANS + 1;
    check_bad_loan(&t, RDMA_FABRIC_PEER_ERRORS);
}

static void test_short_loan(void)
{
    g_auto(Transfer) t = FABRIC_TRANSFER(RDMA_OP_WRITE);

    transfer_post(&t);
    transfer_lend(&t)->spans[0].len--;
    check_bad_loan(&t, RDMA_DROP_BAD_LENGTH);
}

static void offer(Transfer *t, uint64_t size, int seals)
{
    int fd = memfd_create("ram", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    g_assert_no_errno(ftruncate(fd, size));
    g_assert_no_errno(fcntl(fd, F_ADD_SEALS, seals));
    g_assert_true(fabric_channel_send(
        &t->sender->link->fabric->receivers[0].channel,
        &(FabricMessage) { .type = FABRIC_RAM }, fd));
    close(fd);
    test_real_settle(t->pair);
}

static void test_file_that_can_shrink(void)
{
    g_auto(Transfer) t = FABRIC_TRANSFER(RDMA_OP_WRITE);

    offer(&t, RDMA_MIB, F_SEAL_GROW);
    g_assert_cmpuint(peer_errors(&t), ==, 1);
    g_assert_cmpuint(mapped(&t)->count, ==, 0);
}

static void test_file_not_asked_for(void)
{
    g_auto(Transfer) t = FABRIC_TRANSFER(RDMA_OP_WRITE, .sharing = 1);

    g_assert_cmpuint(peer_errors(&t), ==, 0);
    offer(&t, RDMA_MIB, F_SEAL_SHRINK);
    g_assert_cmpuint(peer_errors(&t), ==, 1);
}

static void test_limits(void)
{
    g_auto(Transfer) t = FABRIC_TRANSFER(RDMA_OP_WRITE);
    uint64_t room = LINK_MAX_PEER_RAM - t.from->host->ram.size;

    offer(&t, room + 1, F_SEAL_SHRINK);
    offer(&t, room, F_SEAL_SHRINK);
    while (mapped(&t)->count < RDMA_LINK_MAX_RAM_FILES) {
        offer(&t, 1, F_SEAL_SHRINK);
        g_assert_cmpuint(peer_errors(&t), ==, 0);
    }
    g_assert_cmphex(transfer_ring(&t)->header->ram_mapped, ==, 1 | 4);
    offer(&t, 1, F_SEAL_SHRINK);
    g_assert_cmpuint(peer_errors(&t), ==, 1);
}

static void test_read_only(void)
{
    g_auto(Transfer) t = FABRIC_TRANSFER(RDMA_OP_WRITE);
    const LinkRamFile *file = &mapped(&t)->files[0];
    struct stat st;

    g_assert_cmpuint(file->size, ==, t.from->host->ram.size);
    g_assert_cmpint(mprotect((void *)file->data, file->size, PROT_WRITE), ==,
                    -1);
    g_assert_no_errno(fstat(t.from->host->ram.fd, &st));
    g_assert_cmphex(st.st_mode & 0777, ==, 0600);
}

static void test_unplugged_file(void)
{
    g_auto(Transfer) t = FABRIC_TRANSFER(RDMA_OP_WRITE);

    rdma_link_set_ram(t.sender->link, (int[]) { -1 }, 0);
    test_real_settle_for(t.pair, 20 * RDMA_MS);
    g_assert_cmpuint(mapped(&t)->count, ==, 0);
    transfer_post(&t);
    transfer_finish(&t);
    g_assert_cmpuint(copied_once(&t), ==, 0);
}

static void test_unshared_range(void)
{
    g_auto(Transfer) t = FABRIC_TRANSFER(RDMA_OP_WRITE);

    t.from->host->ram.shared = false;
    transfer_post(&t);
    transfer_finish(&t);
    t.from->host->ram.shared = true;
    g_assert_cmpuint(copied_once(&t), ==, 0);
}

static void test_capture(const void *at_sender)
{
    g_auto(Transfer) t = FABRIC_TRANSFER(RDMA_OP_WRITE);
    RdmaLink *link = (at_sender ? t.sender : t.receiver)->link;
    g_autofree char *path = g_build_filename(t.pair->fabric_dir, "pcap", NULL);
    g_autofree char *file = NULL;
    uint8_t payload[1024];
    size_t size;

    g_assert_true(rdma_link_set_capture(link, path, NULL));
    transfer_post(&t);
    transfer_finish(&t);
    g_assert_true(g_file_get_contents(path, &file, &size, NULL));
    for (uint32_t at = 0; at < RUN; at += sizeof(payload)) {
        test_mr_get(t.from->mr, at, payload, sizeof(payload));
        g_assert_nonnull(memmem(file, size, payload, sizeof(payload)));
    }
    g_assert_cmpuint(copied_once(&t), ==, 0);
    g_assert_no_errno(unlink(path));
}

static void test_faults(void)
{
    g_auto(Transfer) t = FABRIC_TRANSFER(RDMA_OP_WRITE);
    RdmaFaults faults = { .corrupt = 100000, .seed = 1 };

    g_assert_true(rdma_link_set_faults(t.sender->link, &faults, NULL));
    transfer_post(&t);
    test_real_settle_for(t.pair, RDMA_SECOND);
    transfer_finish(&t);
    g_assert_cmpuint(test_counter(t.to->host, RDMA_DROP_BAD_ICRC), >, 0);
    g_assert_cmpuint(copied_once(&t), ==, 0);
}

static void test_overlap_on_loopback(void)
{
    static const RdmaOpcode opcodes[] = { RDMA_OP_WRITE, RDMA_OP_SEND };

    for (int i = 0; i < G_N_ELEMENTS(opcodes); i++) {
        g_auto(Transfer) t = transfer_new(TEST_PATH_LOOPBACK, opcodes[i], RUN,
                                          TEST_OPTIONS(.mr_size = 2 * RUN));
        TestQp *to = test_qp_new(t.from->context,
                                 TEST_OPTIONS(.mr = t.from->mr));
        TestQp *from = test_qp_new(t.from->context,
                                   TEST_OPTIONS(.mr = t.from->mr));
        uint8_t sent[RUN], landed[RUN];

        test_qp_connect(from, to, TEST_OPTIONS());
        test_qp_connect(to, from, TEST_OPTIONS());
        test_mr_get(from->mr, 0, sent, RUN);
        test_post_recv(to, 1, 67, RUN);
        TEST_POST(from, opcodes[i], .id = 1, .length = RUN,
                  .remote_offset = 67);
        test_real_settle(t.pair);
        test_expect(from->send_cq, 1, RDMA_WC_SUCCESS);
        test_mr_get(to->mr, 67, landed, RUN);
        g_assert_cmpmem(landed, RUN, sent, RUN);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/shared-ram/bad-spans", test_bad_spans);
    g_test_add_func("/shared-ram/too-many-spans", test_too_many_spans);
    g_test_add_func("/shared-ram/short-loan", test_short_loan);
    g_test_add_func("/shared-ram/can-shrink", test_file_that_can_shrink);
    g_test_add_func("/shared-ram/not-asked-for", test_file_not_asked_for);
    g_test_add_func("/shared-ram/limits", test_limits);
    g_test_add_func("/shared-ram/read-only", test_read_only);
    g_test_add_func("/shared-ram/unplugged-file", test_unplugged_file);
    g_test_add_func("/shared-ram/unshared-range", test_unshared_range);
    g_test_add_data_func("/shared-ram/capture/sender", "", test_capture);
    g_test_add_data_func("/shared-ram/capture/receiver", NULL, test_capture);
    g_test_add_func("/shared-ram/faults", test_faults);
    g_test_add_func("/shared-ram/overlap", test_overlap_on_loopback);
    return g_test_run();
}
