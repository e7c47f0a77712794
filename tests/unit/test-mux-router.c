/*
 * Where rdmacm-mux sends each MAD.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "mux-messages.h"

/* Clients, and the other things that can become of a message. */
enum { ALICE, BOB, CAROL, NOWHERE = -1, PORT = -2, REFUSED = -3, NO_GID = -4 };
/* Addresses. */
enum { A = 1, B, PEER, OTHER_PEER, NOT_ON_HOST };

static MuxRouter *router;
static int outcome;
static RdmaMuxMessage last;

static void record(int where, const RdmaMuxMessage *msg)
{
    g_assert_cmpint(outcome, ==, NOWHERE);
    outcome = where;
    last = *msg;
}

static void to_client(void *opaque, unsigned client, const RdmaMuxMessage *msg)
{
    record(msg->type == RDMA_MUX_NOT_OWNER ? REFUSED :
           msg->type == RDMA_MUX_NOT_ON_PORT ? NO_GID : (int)client, msg);
}

static bool to_port(void *opaque, unsigned client, const RdmaMuxMessage *msg)
{
    RdmaGid missing = test_gid(NOT_ON_HOST);

    if (rdma_gid_equal(&msg->local, &missing)) {
        return false;
    }
    record(PORT, msg);
    return true;
}

static bool accepts(unsigned client, RdmaMuxMessage msg)
{
    outcome = NOWHERE;
    return mux_router_from_client(router, client, &msg);
}

static int sends(unsigned client, RdmaMuxMessage msg)
{
    g_assert_true(accepts(client, msg));
    return outcome;
}

static int arrives(RdmaMuxMessage sent)
{
    RdmaMuxMessage msg = rdma_mux_reverse(&sent);

    outcome = NOWHERE;
    mux_router_from_port(router, &msg);
    return outcome;
}

static void claim(unsigned client, uint16_t address)
{
    g_assert_true(accepts(client, test_control(RDMA_MUX_CLAIM, address)));
}

static void release(unsigned client, uint16_t address)
{
    g_assert_true(accepts(client, test_control(RDMA_MUX_RELEASE, address)));
}

static RdmaMuxMessage request(uint16_t from, uint32_t id, uint16_t to)
{
    return test_mad(UMAD_CM_ATTR_REQ, from, id, to, 0);
}

static RdmaMuxMessage reply(uint16_t from, uint16_t to, uint32_t id)
{
    return test_mad(UMAD_CM_ATTR_REP, from, 0xbeef, to, id);
}

/* Alice connects to the peer with id 7, and then loses address A to Bob. */
static void hand_over(void)
{
    g_assert_cmpint(sends(ALICE, request(A, 7, PEER)), ==, PORT);
    claim(BOB, A);
    release(ALICE, A);
}

static void test_requests_go_by_gid(void)
{
    g_assert_cmpint(arrives(request(PEER, 1, A)), ==, ALICE);
    g_assert_cmpint(arrives(request(PEER, 1, B)), ==, BOB);
    g_assert_cmpint(arrives(request(PEER, 1, OTHER_PEER)), ==, NOWHERE);
}

static void test_same_id_in_two_guests(void)
{
    sends(ALICE, request(A, 7, PEER));
    sends(BOB, request(B, 7, PEER));
    g_assert_cmpint(arrives(reply(PEER, A, 7)), ==, ALICE);
    g_assert_cmpint(arrives(reply(PEER, B, 7)), ==, BOB);
}

static void test_guest_to_guest(void)
{
    RdmaMuxMessage sent = request(A, 7, B);

    g_assert_cmpint(sends(ALICE, sent), ==, BOB);
    g_assert_true(rdma_gid_equal(&last.local, &sent.remote));
    g_assert_true(rdma_gid_equal(&last.remote, &sent.local));
    g_assert_cmpmem(last.mad, RDMA_MAD_SIZE, sent.mad, RDMA_MAD_SIZE);
    g_assert_cmpint(sends(BOB, reply(B, A, 7)), ==, ALICE);
}

static void test_gid_cannot_be_taken(void)
{
    claim(BOB, A);
    g_assert_cmpint(arrives(request(PEER, 1, A)), ==, ALICE);
    g_assert_cmpint(sends(BOB, request(A, 7, PEER)), ==, REFUSED);
    release(CAROL, A);
    release(BOB, A);
    g_assert_cmpint(arrives(request(PEER, 1, A)), ==, ALICE);
}

static void test_exchange_cannot_be_taken(void)
{
    sends(ALICE, request(A, 7, PEER));
    g_assert_cmpint(sends(BOB, test_mad(UMAD_CM_ATTR_DREQ, A, 7, PEER, 1)), ==,
                    REFUSED);
    g_assert_cmpint(arrives(reply(PEER, A, 7)), ==, ALICE);
}

static void test_request_names_its_own_gid(void)
{
    RdmaMuxMessage forged = request(A, 7, PEER);

    forged.local = test_gid(B);
    g_assert_cmpint(sends(BOB, forged), ==, REFUSED);
}

static void test_claims_wait_in_order(void)
{
    claim(CAROL, A);
    claim(BOB, A);
    mux_router_drop_client(router, ALICE);
    g_assert_cmpint(arrives(request(PEER, 1, A)), ==, CAROL);
    release(CAROL, A);
    g_assert_cmpint(arrives(request(PEER, 1, A)), ==, BOB);
}

static void test_exchange_outlives_claim(void)
{
    hand_over();
    g_assert_cmpint(arrives(reply(PEER, A, 7)), ==, ALICE);
    g_assert_cmpint(sends(ALICE, test_mad(UMAD_CM_ATTR_RTU, A, 7, PEER, 1)), ==,
                    PORT);

    g_assert_cmpint(sends(ALICE, request(A, 7, PEER)), ==, REFUSED);
    g_assert_cmpint(arrives(reply(PEER, A, 8)), ==, BOB);
    g_assert_cmpint(arrives(reply(OTHER_PEER, A, 7)), ==, BOB);
    g_assert_cmpint(arrives(test_mad(UMAD_CM_ATTR_REQ, PEER, 7, A, 7)), ==,
                    BOB);
}

static void test_sidr_reply_goes_by_request_id(void)
{
    sends(ALICE, test_mad(UMAD_CM_ATTR_SIDR_REQ, A, 7, PEER, 0));
    release(ALICE, A);
    g_assert_cmpint(arrives(test_mad(UMAD_CM_ATTR_SIDR_REP, PEER, 7, A, 0)), ==,
                    ALICE);
}

static void test_exchange_expires(void)
{
    hand_over();
    mux_router_advance(router, MUX_EXCHANGE_SECONDS - 1);
    /* One who no longer has the address cannot prolong it. */
    sends(ALICE, test_mad(UMAD_CM_ATTR_RTU, A, 7, PEER, 1));
    g_assert_cmpint(arrives(reply(PEER, A, 7)), ==, ALICE);
    mux_router_advance(router, 1);
    g_assert_cmpint(arrives(reply(PEER, A, 7)), ==, BOB);
}

static void test_exchange_ends_with_client(void)
{
    hand_over();
    mux_router_drop_client(router, ALICE);
    g_assert_cmpint(arrives(reply(PEER, A, 7)), ==, BOB);
}

static void test_exchange_limit(void)
{
    sends(BOB, request(B, 0, PEER));
    for (uint32_t id = 0; id <= MUX_MAX_EXCHANGES; id++) {
        sends(ALICE, request(A, id, PEER));
    }
    release(ALICE, A);
    release(BOB, B);
    g_assert_cmpint(arrives(reply(PEER, A, 0)), ==, NOWHERE);
    g_assert_cmpint(arrives(reply(PEER, A, 1)), ==, ALICE);
    g_assert_cmpint(arrives(reply(PEER, B, 0)), ==, BOB);
}

static void test_claim_limit(void)
{
    for (int i = 0; i < MUX_MAX_CLAIMS; i++) {
        claim(CAROL, 1000 + i);
    }
    claim(CAROL, 1000);
    g_assert_false(accepts(CAROL, test_control(RDMA_MUX_CLAIM, 999)));
    mux_router_drop_client(router, CAROL);
    for (int i = 0; i < MUX_MAX_CLAIMS; i++) {
        g_assert_cmpint(arrives(request(PEER, 1, 1000 + i)), ==, NOWHERE);
    }
}

static void test_missing_host_gid_is_reported(void)
{
    claim(ALICE, NOT_ON_HOST);
    g_assert_cmpint(sends(ALICE, request(NOT_ON_HOST, 7, PEER)), ==, NO_GID);
}

static void test_only_cm_passes(void)
{
    RdmaMuxMessage other_class = request(A, 7, B);

    other_class.mad[1] = 4;
    g_assert_false(accepts(ALICE, other_class));
    g_assert_cmpint(arrives(other_class), ==, NOWHERE);
    g_assert_false(accepts(ALICE, test_control(RDMA_MUX_NOT_OWNER, A)));
}

static void run(const void *test)
{
    static const MuxRouterOps ops = { to_client, to_port };

    router = mux_router_new(&ops, NULL);
    claim(ALICE, A);
    claim(BOB, B);
    ((GTestFunc)test)();
    mux_router_free(router);
}

#define ADD(name) g_test_add_data_func("/mux/router/" #name, test_##name, run)

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD(requests_go_by_gid);
    ADD(same_id_in_two_guests);
    ADD(guest_to_guest);
    ADD(gid_cannot_be_taken);
    ADD(exchange_cannot_be_taken);
    ADD(request_names_its_own_gid);
    ADD(claims_wait_in_order);
    ADD(exchange_outlives_claim);
    ADD(sidr_reply_goes_by_request_id);
    ADD(exchange_expires);
    ADD(exchange_ends_with_client);
    ADD(exchange_limit);
    ADD(claim_limit);
    ADD(missing_host_gid_is_reported);
    ADD(only_cm_passes);
    return g_test_run();
}
