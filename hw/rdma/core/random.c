/*
 * QP numbers and keys that nobody can foretell.
 *
 * A peer may still hold those of an earlier run, or of the time after a
 * snapshot, and must not hit a new object with them.  So the secret and the
 * counts belong to the process, and are never saved.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/core.h"

#define HALF_BITS 12
#define HALF_MASK ((1U << HALF_BITS) - 1)
#define ROUNDS 4

static uint32_t hash(const RdmaDevice *dev, uint64_t purpose, uint64_t value)
{
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA256);
    const uint64_t input[] = { dev->secret[0], dev->secret[1], purpose, value };
    uint8_t digest[32];
    gsize len = sizeof(digest);

    g_checksum_update(sum, (const guchar *)input, sizeof(input));
    g_checksum_get_digest(sum, digest, &len);
    return rdma_get_be32(digest);
}

uint32_t rdma_random_key(RdmaDevice *dev)
{
    return hash(dev, ROUNDS, dev->keys_drawn++);
}

/* A Feistel network, so that no number comes twice before all have come. */
uint32_t rdma_random_qpn(RdmaDevice *dev)
{
    uint32_t qpn = dev->qpns_drawn++ & RDMA_QPN_MASK;

    for (unsigned round = 0; round < ROUNDS; round++) {
        uint32_t low = qpn & HALF_MASK;

        qpn = low << HALF_BITS |
              ((qpn >> HALF_BITS ^ hash(dev, round, low)) & HALF_MASK);
    }
    return qpn;
}
