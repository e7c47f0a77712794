/*
 * Real links on a simulated wire and clock.  In place of the transport, each
 * node records what arrives.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_UNIT_LINK_FIXTURE_H
#define TESTS_UNIT_LINK_FIXTURE_H

#include "hw/rdma/link/fabric/fabric.h"

typedef struct Net Net;

typedef struct Node {
    RdmaPort port;
    uint64_t counters[RDMA_COUNTER_COUNT];
    Net *net;
    RdmaLink *link;
    RoceLink *roce;
    RdmaBackend *backend;
    RdmaGid gid;

    unsigned network;       /* only nodes on the same one share a wire */
    bool deaf;              /* the switch sends it nothing */
    bool clogged;           /* its netdev takes nothing */
    bool frozen;            /* its process does not run */
    bool hostile_input;     /* what arrives need not be what a test sent */

    uint32_t next_psn;
    GArray *psns;           /* of the frames that arrived intact */
    uint16_t last_vlan;
    uint64_t resumed;       /* all that flush() has reported */
} Node;

struct Net {
    char *dir;
    int64_t now;
    GPtrArray *nodes;
    bool reflects;          /* a sender gets its own frames too */
};

#define assert_counter(node, counter, value) \
    g_assert_cmpuint((node)->counters[counter], ==, value)

Net *net_new(void);
void net_free(Net *net);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Net, net_free)

/* A running node whose MAC and IPv4 address end in @host. */
Node *net_try_add(Net *net, uint8_t host, const RdmaLinkConfig *config,
                  GError **error);
Node *net_add_with(Net *net, uint8_t host, const RdmaLinkConfig *config);
Node *net_add_wire(Net *net, uint8_t host);
Node *net_add_fabric(Net *net, uint8_t host);
void net_remove(Node *node);
/* Runs all nodes until none has anything to do. */
void net_settle(Net *net);
/* Lets time pass, and each timer fire when it is due. */
void net_advance(Net *net, int64_t time);

/*
 * Adds a test that has a net of its own.  @set_up is called for hosts 1 and 2,
 * and the test gets the two nodes.
 */
typedef Node *NetSetUp(Net *net, uint8_t host);
typedef void NetTest(Node *a, Node *b);
void add_net_test(const char *path, NetSetUp *set_up, NetTest *test);
#define add_wire_test(path, test) add_net_test(path, net_add_wire, test)
#define add_fabric_test(path, test) add_net_test(path, net_add_fabric, test)

/* Whether the node's descriptor is readable within @timeout_ms. */
bool node_is_woken(const Node *node, int timeout_ms);
void node_flush(Node *node);
void node_set_running(Node *node, bool running);
void node_set_up(Node *node, bool up);
void node_set_disabled(Node *node, bool disabled);
void node_set_mac(Node *node, const RdmaMac *mac);
void node_set_faults(Node *node, RdmaFaults faults);

/* A SEND from one node to another, with @len bytes of payload. */
RocePacket packet_between(const Node *from, const Node *to, uint32_t len);
RocePacket packet_to_group(const Node *from, uint32_t len);
RoceRoute node_route(Node *node, const RocePacket *pkt);
/* Queues @pkt with the next PSN; false if its lane is full. */
bool node_queue(Node *node, RocePacket pkt);
/* Queues @pkt until the lane is full, flushes, and returns how often. */
unsigned node_fill_lane(Node *node, RocePacket pkt);
/* Queues @pkt and settles the net. */
void node_send(Node *node, RocePacket pkt);

/* Sends one frame, and checks that the next would take the fabric. */
void connect_fabric(Node *from, Node *to);
bool takes_fabric(Node *from, const Node *to);
/* The two ends of the first connection that carries frames to or from it. */
FabricSender *first_sender(const Node *node);
FabricReceiver *first_receiver(const Node *node);
/* Takes the next frame, which must be a probe, out of the netdev's queue. */
FabricProbe node_take_probe(Node *node);
void node_give_probe(Node *node, const FabricProbe *probe);

/* Exactly the PSNs from 0 to @count - 1 have arrived, in order. */
void assert_received(const Node *node, unsigned count);

#endif
