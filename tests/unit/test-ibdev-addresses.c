/*
 * The addresses that a guest may use on a host device, and those that the
 * device adds to the host.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/socket.h>
#include <unistd.h>

#include "hw/rdma/mux.h"
#include "ibdev-fixture.h"

/* The guest's IPv4 address is 192.0.2.1, and its IPv6 one fe80::1. */
#define ONLY_IPV6 "fe80::1"
#define VLAN_IFINDEX 7

static Rig *open_with(const char *subnets)
{
    IbdevConfig config = rig_config();

    config.subnets = subnets;
    return rig_open(&config);
}

/* Returns the ERR register. */
static uint32_t connect_from(Rig *rig, uint8_t gid_index)
{
    const TestOptions *options = TEST_OPTIONS(.gid_index = gid_index,
                                              .state = RDMA_QPS_INIT);
    PvrdmaQpAttr attr;

    rig_connect(rig, options);
    attr = test_qp_attr(rig->a, options);
    attr.state = RDMA_QPS_RTR;
    return test_qp_modify(rig->a, &attr, test_qp_mask(rig->a, attr.state));
}

static void test_connection_needs_a_given_address(void)
{
    g_autoptr(Rig) rig = NULL;

    rig_reset_adapter(RIG_RXE);
    rig = open_with(ONLY_IPV6 "+192.0.2.2/31");
    g_assert_cmpuint(connect_from(rig, TEST_GID_IPV4), !=, 0);
    g_assert_cmpuint(connect_from(rig, TEST_GID_IPV6), ==, 0);
}

static void test_datagram_needs_a_given_address(void)
{
    g_autoptr(Rig) rig = NULL;

    rig_reset_adapter(RIG_RXE);
    rig = open_with(ONLY_IPV6);
    rig_connect(rig, TEST_OPTIONS(.type = RDMA_QP_UD));
    test_post_recv(rig->b, 1, 0, 100);
    TEST_POST(rig->a, RDMA_OP_SEND, .id = 2, .length = 8);
    rig_settle(rig);
    test_expect(rig->a->send_cq, 2, RDMA_WC_LOC_QP_OP_ERR);
    g_assert_cmpuint(test_completions(rig->b->recv_cq), ==, 0);
}

static void expect_from_device(int mux, RdmaMuxType type, RdmaGid gid)
{
    RdmaMuxMessage msg;

    g_assert_cmpint(recv(mux, &msg, sizeof(msg), MSG_DONTWAIT), ==,
                    sizeof(msg));
    g_assert_cmpuint(msg.type, ==, type);
    g_assert_true(rdma_gid_equal(&msg.local, &gid));
    g_assert_cmpint(recv(mux, &msg, sizeof(msg), MSG_DONTWAIT), <, 0);
}

static void test_mux_hears_only_of_given_addresses(void)
{
    g_autoptr(Rig) rig = NULL;
    RdmaGid gids[2];
    TestQp *qp;
    int mux;

    rig_reset_adapter(RIG_RXE);
    rig = open_with(ONLY_IPV6);
    mux = rig_accept(rig, RDMA_SECOND);
    for (unsigned i = TEST_GID_IPV6; i <= TEST_GID_IPV4; i++) {
        gids[i] = test_gid(&rig->host, i);
    }
    expect_from_device(mux, RDMA_MUX_CLAIM, gids[TEST_GID_IPV6]);
    test_bind(&rig->host, TEST_GID_IPV4, NULL);
    test_bind(&rig->host, TEST_GID_IPV4, &gids[TEST_GID_IPV4]);

    qp = rig_gsi_new(rig);
    for (unsigned i = TEST_GID_IPV6; i <= TEST_GID_IPV4; i++) {
        qp->gid_index = i;
        TEST_POST(qp, RDMA_OP_SEND,
                  .length = RDMA_MAD_SIZE)->ud.av.dgid[15] = 9;
        rig_settle(rig);
    }
    expect_from_device(mux, RDMA_MUX_MAD, gids[TEST_GID_IPV6]);
    g_assert_cmpuint(test_counter(&rig->host, RDMA_DROP_UNKNOWN_GID), ==, 1);
    close(mux);
}

static void test_mux_is_tried_each_second(void)
{
    g_autoptr(Rig) rig = NULL;

    rig_reset_adapter(RIG_RXE);
    rig = open_with(ONLY_IPV6);
    rig_advance(rig, RDMA_SECOND);
    for (int i = 0; i < 2; i++) {
        int mux;

        g_assert_cmpint(rig_accept(rig, RDMA_SECOND - 1), <, 0);
        mux = rig_accept(rig, 1);
        expect_from_device(mux, RDMA_MUX_CLAIM,
                           test_gid(&rig->host, TEST_GID_IPV6));
        g_assert_cmpint(rig_accept(rig, 2 * RDMA_SECOND), <, 0);
        close(mux);
        rig_settle(rig);
    }
}

static void test_stopped_vm_finds_mux_again(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE);
    RdmaMuxMessage msg = { 0 };
    int mux = rig_accept(rig, RDMA_SECOND);

    rig_set_running(rig, false);
    for (int i = 0; i < 2; i++) {
        /* A message is no hang-up. */
        g_assert_no_errno(write(mux, &msg, sizeof(msg)));
        rig_advance(rig, 0);
        g_assert_cmpint(rig_accept(rig, RDMA_SECOND), <, 0);
        close(mux);
        rig_advance(rig, 0);
        mux = rig_accept(rig, RDMA_SECOND);
        g_assert_cmpint(recv(mux, &msg, sizeof(msg), MSG_DONTWAIT), >, 0);
        g_assert_cmpuint(msg.type, ==, RDMA_MUX_CLAIM);
    }
    close(mux);
}

#define ABSENT_MUX "*rdmacm-mux at *mux: No such file"

/* In a process of its own, since warnings have a limited rate. */
static void test_mux_failure_is_told_once(void)
{
    if (g_test_subprocess()) {
        g_autoptr(Rig) rig = RIG(RIG_RXE);

        rig_advance(rig, RDMA_SECOND);
        g_assert_true(g_file_set_contents(rig->mux_path, "", 0, NULL));
        rig_advance(rig, RDMA_SECOND);
        g_assert_no_errno(unlink(rig->mux_path));
        return;
    }
    g_test_trap_subprocess(NULL, 0, 0);
    g_test_trap_assert_passed();
    g_test_trap_assert_stderr(ABSENT_MUX "*mux: Connection refused*");
    g_test_trap_assert_stderr_unmatched(ABSENT_MUX ABSENT_MUX "*");
}

static void test_long_mux_path_is_refused(void)
{
    g_autofree char *path = g_strnfill(108, 'x');
    g_autoptr(GError) error = NULL;
    IbdevConfig config = rig_config();

    config.mux_path = path;
    g_assert_null(ibdev_open(&config, &error));
    g_assert_error(error, RDMA_ERROR, ENAMETOOLONG);
}

static void test_bad_subnets_are_refused(void)
{
    static const char *const texts[] = {
        NULL, "", "+", "192.0.2.1+", "192.0.2.1/24", "192.0.2.0/33",
        "0.0.0.0/0", "fd00::1/64", "192.0.2.1/", "eth0",
        "::1+::2+::3+::4+::5+::6+::7+::8+::9+::a+::b+::c+::d+::e+::f+::10+::11",
    };
    IbdevConfig config = rig_config();

    rig_reset_adapter(RIG_RXE);
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        g_autoptr(GError) error = NULL;

        config.subnets = texts[i];
        g_assert_null(ibdev_open(&config, &error));
        g_assert_error(error, RDMA_ERROR, EINVAL);
    }
}

static void test_source_is_on_the_named_interface(void)
{
    IbdevConfig config = rig_config();
    g_autoptr(Rig) rig = NULL;

    rig_reset_adapter(RIG_RXE);
    mock.gids[2] = mock.gids[TEST_GID_IPV4];
    mock.gids[TEST_GID_IPV4].ifindex = VLAN_IFINDEX;
    mock.gids[TEST_GID_IPV6].ifindex = VLAN_IFINDEX;
    config.interface = "lo";
    rig = rig_open(&config);
    g_assert_cmpuint(connect_from(rig, TEST_GID_IPV4), ==, 0);
    rig_settle(rig);
    g_assert_cmpint(mock.sgid_index, ==, 2);
    g_assert_cmpuint(connect_from(rig, TEST_GID_IPV6), !=, 0);
}

static char *ip(const char *arguments)
{
    g_autofree char *command = g_strconcat("ip -oneline ", arguments, NULL);
    char *output;
    int status;

    g_assert_true(g_spawn_command_line_sync(command, &output, NULL, &status,
                                            NULL));
    g_assert_cmpint(status, ==, 0);
    return output;
}

#define ABSENT 0
#define FOREVER G_MAXUINT

/* The seconds that the host's one entry for @address has left. */
static unsigned life_of(const char *address)
{
    g_autofree char *arguments = g_strconcat("address show to ", address, NULL);
    g_autofree char *output = ip(arguments);
    const char *life = strstr(output, "valid_lft ");

    if (!life) {
        return ABSENT;
    }
    g_assert_null(strstr(life + 1, "valid_lft "));
    return g_ascii_strtoull(life + strlen("valid_lft "), NULL, 10) ?: FOREVER;
}

static void assert_expires(const char *address)
{
    g_assert_cmpuint(life_of(address), !=, ABSENT);
    g_assert_cmpuint(life_of(address), <=, 20);
}

static void test_added_addresses_expire(void)
{
    Rig *rig;

    rig_reset_adapter(RIG_RXE);
    rig = open_with("192.0.2.0/24+fe80::/64");
    assert_expires("192.0.2.1");
    assert_expires("fe80::1");

    rig_set_running(rig, false);
    for (int i = 0; i < 2; i++) {
        g_free(ip("address flush dev lo"));
        rig_advance(rig, 4 * RDMA_SECOND);
        assert_expires("192.0.2.1");
        assert_expires("fe80::1");
    }

    rig_free(rig);
    g_assert_cmpuint(life_of("192.0.2.1"), ==, ABSENT);
    g_assert_cmpuint(life_of("fe80::1"), ==, ABSENT);
}

static void test_leftover_address_is_taken_over(void)
{
    Rig *rig;

    rig_reset_adapter(RIG_RXE);
    g_free(ip("address add 192.0.2.1/32 dev lo valid_lft 9 preferred_lft 9"));
    rig = open_with("192.0.2.1");
    g_assert_cmpuint(life_of("192.0.2.1"), >, 9);
    g_assert_cmpuint(life_of("fe80::1"), ==, ABSENT);
    rig_free(rig);
    g_assert_cmpuint(life_of("192.0.2.1"), ==, ABSENT);
}

static void test_hosts_own_addresses_stay(void)
{
    g_autofree char *left = NULL;
    Rig *rig;

    rig_reset_adapter(RIG_RXE);
    g_free(ip("address add 192.0.2.1/24 dev lo"));
    g_free(ip("address add fe80::1/128 dev lo"));
    rig = open_with("192.0.2.0/24+fe80::/64");
    rig_advance(rig, 4 * RDMA_SECOND);
    rig_free(rig);
    left = ip("address");
    g_assert_nonnull(strstr(left, "192.0.2.1/24"));
    g_assert_cmpuint(life_of("192.0.2.1"), ==, FOREVER);
    g_assert_cmpuint(life_of("fe80::1"), ==, FOREVER);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/ibdev/addresses/connection",
                    test_connection_needs_a_given_address);
    g_test_add_func("/ibdev/addresses/datagram",
                    test_datagram_needs_a_given_address);
    g_test_add_func("/ibdev/addresses/mux",
                    test_mux_hears_only_of_given_addresses);
    g_test_add_func("/ibdev/addresses/mux-again",
                    test_mux_is_tried_each_second);
    g_test_add_func("/ibdev/addresses/mux-stopped",
                    test_stopped_vm_finds_mux_again);
    g_test_add_func("/ibdev/addresses/mux-warning",
                    test_mux_failure_is_told_once);
    g_test_add_func("/ibdev/addresses/mux-path", test_long_mux_path_is_refused);
    g_test_add_func("/ibdev/addresses/bad-subnets",
                    test_bad_subnets_are_refused);
    g_test_add_func("/ibdev/addresses/named-interface",
                    test_source_is_on_the_named_interface);
    g_test_add_func("/ibdev/addresses/expire", test_added_addresses_expire);
    g_test_add_func("/ibdev/addresses/leftover",
                    test_leftover_address_is_taken_over);
    g_test_add_func("/ibdev/addresses/hosts-own",
                    test_hosts_own_addresses_stay);
    return g_test_run();
}
