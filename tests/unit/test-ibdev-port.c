/*
 * A host device knows nothing of the guest's NIC, yet nothing may pass while
 * that is down.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <unistd.h>

#include "hw/rdma/mux.h"
#include "ibdev-fixture.h"

/* As the glue does it. */
static void set_nic(Rig *rig, bool link, bool enabled)
{
    RdmaDevice *dev = &rig->host.dev.rdma;
    uint32_t mtu = dev->port.ethernet_mtu;

    ibdev_limit_link(rig->ibdev, &link, &mtu);
    rdma_device_set_ethernet(dev, &rig->host.mac, mtu, link);
    rdma_device_set_disabled(dev, !enabled);
    ibdev_follow_nic(rig->ibdev);
}

static void check_write_does_not_land(bool link, bool enabled)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE);
    TestMr target = rig_remote(rig, rig->b->mr);

    test_mr_fill(rig->a->mr, 0, 100, 7);
    TEST_POST(rig->a, RDMA_OP_WRITE, .id = 1, .length = 100, .remote = &target);
    test_run(&rig->host);
    set_nic(rig, link, enabled);
    mock_run();
    g_assert_true(test_mr_holds(&target, 0, 100, 0));
    rig_settle(rig);
    test_expect(rig->a->send_cq, 1, RDMA_WC_FLUSH_ERR);
    g_assert_cmpuint(test_qp_query(rig->b).state, ==, RDMA_QPS_ERR);
}

static void test_interface_down(void)
{
    check_write_does_not_land(true, false);
}

static void test_link_down(void)
{
    check_write_does_not_land(false, true);
}

static void test_no_connection_while_down(void)
{
    const TestOptions *options = TEST_OPTIONS(.state = RDMA_QPS_INIT);
    g_autoptr(Rig) rig = rig_new(RIG_RXE, options);
    PvrdmaQpAttr attr = test_qp_attr(rig->a, options);
    uint32_t mask = test_qp_mask(rig->a, RDMA_QPS_RTR);

    attr.state = RDMA_QPS_RTR;
    set_nic(rig, true, false);
    g_assert_cmpuint(test_qp_modify(rig->a, &attr, mask), !=, 0);
    set_nic(rig, true, true);
    g_assert_cmpuint(test_qp_modify(rig->a, &attr, mask), ==, 0);
}

static void test_no_mad_while_down(void)
{
    g_autoptr(Rig) rig = RIG(RIG_RXE);
    TestQp *qp = rig_gsi_new(rig);
    RdmaGid gid = test_gid(&rig->host, TEST_GID_IPV4);
    RdmaMuxMessage msg = rdma_mux_message(RDMA_MUX_MAD, &gid);
    int mux = rig_accept(rig, RDMA_SECOND);

    set_nic(rig, true, false);

    msg.remote = gid;
    rdma_put_be32(msg.mad, RDMA_MAD_CM_PREFIX);
    test_post_recv(qp, 1, 1000, RDMA_GRH_SIZE + RDMA_MAD_SIZE);
    g_assert_no_errno(write(mux, &msg, sizeof(msg)));
    TEST_POST(qp, RDMA_OP_SEND,
              .length = RDMA_MAD_SIZE)->ud.av.dgid[15] = 9;
    rig_settle(rig);
    g_assert_cmpuint(test_counter(&rig->host, RDMA_DROP_LINK_DOWN), ==, 2);
    g_assert_cmpuint(test_counter(&rig->host, RDMA_TX_MUX_MADS), ==, 0);
    g_assert_cmpuint(test_completions(qp->recv_cq), ==, 0);
    g_assert_cmpuint(test_qp_query(qp).state, ==, RDMA_QPS_RTS);
    close(mux);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/ibdev/port/interface-down", test_interface_down);
    g_test_add_func("/ibdev/port/link-down", test_link_down);
    g_test_add_func("/ibdev/port/no-connection", test_no_connection_while_down);
    g_test_add_func("/ibdev/port/no-mad", test_no_mad_while_down);
    return g_test_run();
}
