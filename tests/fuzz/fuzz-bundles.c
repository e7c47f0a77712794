/*
 * Fuzzes a bundle from a tap, and its virtio-net header: a real one, spoilt.
 * Its frames must hold its payload, once and in order.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "../unit/bundles.h"
#include "../unit/link-fixture.h"
#include "fuzz.h"

typedef struct Choice {
    uint8_t form;
    uint8_t frames;
    uint8_t words;
    uint8_t cut;
    /* Pairs of a place and a mask follow. */
} Choice;

static Net *net;
static Node *sender, *victim;

static void tear_down(void)
{
    net_free(net);
}

static void set_up(void)
{
    net = net_new();
    sender = net_add_wire(net, 1);
    victim = net_add_wire(net, 2);
    victim->hostile_input = true;
    net_settle(net);
    g_assert_cmpint(atexit(tear_down), ==, 0);
}

static uint8_t *make_bundle(const Choice *choice, RdmaVnetHeader *vnet,
                            size_t *len)
{
    RocePacket pkt = packet_between(sender, victim, 4 + 4 * choice->words);
    RdmaBundle bundle;
    uint8_t *data;

    pkt.bundles = true;
    pkt.vlan = choice->form & 1;
    if (choice->form & 2) {
        pkt.dgid.raw[0] = pkt.sgid.raw[0] = 0xfd;
    }
    sender->next_psn = 0;
    for (int i = 0; i < 2 + choice->frames % 8; i++) {
        g_assert_true(node_queue(sender, pkt));
    }
    node_flush(sender);
    g_assert_true(rdma_link_netdev_peek_bundle(sender->link, &bundle));
    data = bundle_flatten(&bundle, len);
    *vnet = bundle.vnet;
    rdma_link_netdev_pop(sender->link, bundle.frames);
    return data;
}

static void receive(const RdmaVnetHeader *vnet, const uint8_t *whole,
                    size_t size)
{
    /* A copy of the exact size, so that ASan sees an access past the end. */
    g_autofree uint8_t *data = g_memdup2(whole, size);
    size_t head = vnet->csum_start + ROCE_UDP_SIZE, at = head, len;
    RdmaSegments segments;
    bool valid = rdma_segments_open(&segments, vnet, data, size);
    uint8_t *frame;

    while ((frame = rdma_segments_next(&segments, &len))) {
        g_assert_cmpuint(len - head, ==, MIN(vnet->gso_size, size - at));
        g_assert_true(!memcmp(frame + head, whole + at, len - head));
        at += len - head;
        if (!rdma_link_claims(frame, len) ||
            rdma_link_netdev_input(victim->link, frame, len)) {
            rdma_segments_put_checksum(&segments, frame, len);
        }
    }
    g_assert_cmpuint(at, ==, valid ? size : head);
    g_array_set_size(victim->psns, 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree uint8_t *whole = NULL;
    RdmaVnetHeader vnet;
    Choice choice = { };
    size_t len;

    if (!net) {
        set_up();
    }
    memcpy(&choice, data, MIN(size, sizeof(choice)));
    whole = make_bundle(&choice, &vnet, &len);
    g_assert(len);
    for (size_t i = sizeof(choice); i + 1 < size; i += 2) {
        if (data[i] & 0x80) {
            ((uint8_t *)&vnet)[data[i] % sizeof(vnet)] ^= data[i + 1];
        } else {
            whole[data[i] % len] ^= data[i + 1];
        }
    }
    receive(&vnet, whole, choice.form & 4 ? 1 + choice.cut % len : len);
    return 0;
}
