/*
 * Which frames make a bundle, and cutting anybody's bundle into frames.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "bundles.h"
#include "link-fixture.h"

static RocePacket bundled(Node *a, Node *b, uint32_t len)
{
    RocePacket pkt = packet_between(a, b, len);

    pkt.bundles = true;
    return pkt;
}

static void queue_times(Node *node, RocePacket pkt, unsigned count)
{
    while (count--) {
        g_assert_true(node_queue(node, pkt));
    }
    node_flush(node);
}

/* The sum that a receiver makes, which has nothing of the link's. */
static void assert_udp_checksum(const uint8_t *frame, size_t len, size_t udp)
{
    LinkPayload ip = link_frame_payload(frame, len);
    bool ipv4 = ip.type == ROCE_ETHERTYPE_IPV4;
    const uint8_t *addresses = ip.data + (ipv4 ? 12 : 8);
    uint32_t sum = IPPROTO_UDP + len - udp;

    for (int i = 0; i < (ipv4 ? 8 : 32); i++) {
        sum += addresses[i] << (i % 2 ? 0 : 8);
    }
    for (size_t i = udp; i < len; i++) {
        sum += frame[i] << (i % 2 ? 0 : 8);
    }
    g_assert_cmpuint(sum % 0xffff, ==, 0);
    g_assert_cmpuint(rdma_get_be16(frame + udp + UDP_LENGTH), ==, len - udp);
}

/* Takes the next bundle or frame.  Cut up, it must be what was queued. */
static unsigned take(Node *node)
{
    g_autofree uint8_t *data = NULL;
    RdmaSegments segments;
    RdmaBundle bundle;
    size_t len;

    if (!rdma_link_netdev_peek_bundle(node->link, &bundle)) {
        g_assert_true(rdma_link_netdev_pending(node->link));
        rdma_link_netdev_pop(node->link, 1);
        return 1;
    }
    data = bundle_flatten(&bundle, &len);
    g_assert_cmpuint(len, <=, UINT16_MAX);
    g_assert_true(rdma_vnet_is_bundle(&bundle.vnet));
    g_assert_true(rdma_segments_open(&segments, &bundle.vnet, data, len));
    for (unsigned i = 0; i < bundle.frames; i++) {
        size_t queued_len;
        const uint8_t *queued = rdma_link_netdev_peek(node->link, &queued_len);
        uint8_t *frame = rdma_segments_next(&segments, &len);

        g_assert_cmpmem(frame, len, queued, queued_len);
        rdma_segments_put_checksum(&segments, frame, len);
        assert_udp_checksum(frame, len, bundle.vnet.csum_start);
        rdma_link_netdev_pop(node->link, 1);
    }
    g_assert_null(rdma_segments_next(&segments, &len));
    return bundle.frames;
}

#define assert_takes(node, ...) do { \
    const unsigned sizes[] = { __VA_ARGS__ }; \
    for (size_t at = 0; at < G_N_ELEMENTS(sizes); at++) { \
        g_assert_cmpuint(take(node), ==, sizes[at]); \
    } \
    g_assert_false(rdma_link_netdev_pending((node)->link)); \
} while (0)

static void use_ipv6(RocePacket *pkt)
{
    rdma_put_be16(pkt->dgid.raw, 0xfe80);
    rdma_put_be16(pkt->sgid.raw, 0xfe80);
}

static void test_limits(Node *a, Node *b)
{
    for (unsigned form = 0; form < 4; form++) {
        RocePacket pkt = bundled(a, b, 4096);

        if (form & 1) {
            use_ipv6(&pkt);
        }
        pkt.vlan = form & 2 ? 7 : 0;
        queue_times(a, pkt, 31);
        assert_takes(a, 15, 15, 1);
        pkt.payload_len = 4;
        queue_times(a, pkt, 66);
        assert_takes(a, 64, 2);
    }
}

static void test_sizes(Node *a, Node *b)
{
    const uint32_t lens[] = { 1040, 1024, 1024, 8, 8, 1024, 1024, 1028 };

    for (size_t i = 0; i < G_N_ELEMENTS(lens); i++) {
        queue_times(a, bundled(a, b, lens[i]), 1);
    }
    assert_takes(a, 1, 3, 1, 2, 1);
}

static void test_other_headers_end_it(Node *a, Node *b)
{
    for (int ipv6 = 0; ipv6 < 2; ipv6++) {
        RocePacket pkt = bundled(a, b, 256), others[7];

        if (ipv6) {
            use_ipv6(&pkt);
        }
        for (size_t i = 0; i < G_N_ELEMENTS(others); i++) {
            others[i] = pkt;
        }
        others[0].dmac.raw[5]++;
        others[1].vlan++;
        others[2].traffic_class++;
        others[3].hop_limit++;
        others[4].dgid.raw[15]++;
        others[5].src_port++;
        others[6].bundles = false;
        for (size_t i = 0; i < G_N_ELEMENTS(others); i++) {
            queue_times(a, pkt, 2);
            queue_times(a, others[i], 1);
            queue_times(a, pkt, 2);
            assert_takes(a, 2, 1, 2);
        }
    }
}

static void test_ids_must_rise(Node *a, Node *b)
{
    a->next_psn = 0x7ffd;
    queue_times(a, bundled(a, b, 256), 5);
    a->next_psn++;
    queue_times(a, bundled(a, b, 256), 4);
    assert_takes(a, 3, 2, 4);
}

static void test_route_tells(Node *a, Node *b)
{
    RocePacket pkt = bundled(a, b, 8), own = bundled(a, a, 8);

    g_assert_false(node_route(a, &pkt).bundles);
    rdma_link_netdev_set_bundles(a->link, true);
    g_assert_true(node_route(a, &pkt).bundles);
    g_assert_false(node_route(a, &own).bundles);
    node_set_faults(a, (RdmaFaults) { .loss = 1 });
    g_assert_false(node_route(a, &pkt).bundles);
}

/* Not RoCE, and with IP options or an extension header. */
typedef struct Foreign {
    RdmaVnetHeader vnet;
    size_t len;
    uint8_t data[1024];
} Foreign;

static Foreign foreign(bool ipv4)
{
    uint16_t udp = ROCE_ETH_SIZE + roce_ip_size(ipv4) + 8;
    Foreign f = {
        { 1, RDMA_VNET_GSO_UDP, 0, 7, udp, UDP_CHECKSUM }, udp + 8 + 100,
    };
    uint8_t *ip = f.data + ROCE_ETH_SIZE;

    rdma_put_be16(f.data + ETH_TYPE,
                  ipv4 ? ROCE_ETHERTYPE_IPV4 : ROCE_ETHERTYPE_IPV6);
    ip[0] = ipv4 ? 0x47 : 0x60;
    if (ipv4) {
        ip[IPV4_PROTOCOL] = IPPROTO_UDP;
    }
    rdma_put_be16(f.data + udp + UDP_LENGTH, 108);
    rdma_put_be16(f.data + udp + UDP_CHECKSUM, IPPROTO_UDP + 108);
    for (int i = 0; i < 100; i++) {
        f.data[udp + 8 + i] = i;
    }
    return f;
}

static void test_foreign(void)
{
    for (int ipv4 = 0; ipv4 < 2; ipv4++) {
        Foreign f = foreign(ipv4);
        size_t udp = f.vnet.csum_start, len, count = 0;
        RdmaSegments segments;
        uint8_t *frame;

        g_assert_true(rdma_segments_open(&segments, &f.vnet, f.data, f.len));
        while ((frame = rdma_segments_next(&segments, &len))) {
            const uint8_t *ip = frame + ROCE_ETH_SIZE;

            rdma_segments_put_checksum(&segments, frame, len);
            assert_udp_checksum(frame, len, udp);
            g_assert_cmpuint(len - udp - 8, ==, MIN(7, 100 - count));
            g_assert_cmpuint(rdma_get_be16(ip + (ipv4 ? 2 : 4)), ==,
                             len - ROCE_ETH_SIZE - (ipv4 ? 0 : 40));
            g_assert_true(!ipv4 || !rdma_ip_checksum(rdma_ip_sum(ip, 28)));
            for (size_t i = udp + 8; i < len; i++) {
                g_assert_cmpuint(frame[i], ==, count++);
            }
        }
        g_assert_cmpuint(count, ==, 100);
    }
}

static bool opens(Foreign *f)
{
    g_autofree uint8_t *data = g_memdup2(f->data, f->len);
    RdmaSegments segments;
    bool valid = rdma_segments_open(&segments, &f->vnet, data, f->len);
    size_t len;

    g_assert_cmpint(!!rdma_segments_next(&segments, &len), ==, valid);
    return valid;
}

#define assert_opens(ipv4, change, valid) do { \
    Foreign f = foreign(ipv4); \
    change; \
    g_assert_cmpint(opens(&f), ==, valid); \
} while (0)

static void test_malformed(void)
{
    for (int ipv4 = 0; ipv4 < 2; ipv4++) {
        assert_opens(ipv4, f.vnet.flags = 0, false);
        assert_opens(ipv4, f.vnet.gso_size = 0, false);
        assert_opens(ipv4, f.vnet.csum_offset = 16, false);
        assert_opens(ipv4, f.vnet.csum_start = 0, false);
        assert_opens(ipv4, f.vnet.csum_start -= 8, false);
        assert_opens(ipv4, f.vnet.csum_start = UINT16_MAX, false);
        assert_opens(ipv4, f.data[ETH_TYPE]++, false);
        assert_opens(ipv4, f.len = 1, false);
        assert_opens(ipv4, f.len -= 100, false);
        assert_opens(ipv4, f.len -= 99, true);
        assert_opens(ipv4, f.len += 7 * 128 - 100, true);
        assert_opens(ipv4, f.len += 7 * 128 - 99, false);
    }
    assert_opens(true, f.data[ROCE_ETH_SIZE + IPV4_PROTOCOL]++, false);
    assert_opens(false, (f.len = 300, f.vnet.csum_start = 248), true);
    assert_opens(false, (f.len = 300, f.vnet.csum_start = 249), false);
}

static Node *add_quiet(Net *net, uint8_t host)
{
    Node *node = net_add_wire(net, host);

    net_settle(net);
    return node;
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add_net_test("/link/bundle/limits", add_quiet, test_limits);
    add_net_test("/link/bundle/sizes", add_quiet, test_sizes);
    add_net_test("/link/bundle/headers", add_quiet, test_other_headers_end_it);
    add_net_test("/link/bundle/ids", add_quiet, test_ids_must_rise);
    add_net_test("/link/bundle/route", add_quiet, test_route_tells);
    g_test_add_func("/link/bundle/foreign", test_foreign);
    g_test_add_func("/link/bundle/malformed", test_malformed);
    return g_test_run();
}
