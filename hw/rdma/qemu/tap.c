/*
 * What a tap can do beyond other netdevs: UDP segmentation offload, and being
 * read by a vCPU.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include <poll.h>
#include "net/eth.h"
#include "hw/net/vmxnet3_defs.h"
#include "net/tap.h"
#include "qemu/main-loop.h"
#include "state.h"

/* One doorbell reads no more than this. */
#define FETCH_FRAMES 16
#define FETCH_BYTES (128 * RDMA_KIB)

NetClientState *pvrdma_tap(PvrdmaState *s)
{
    NetClientState *tap = s->nic.client ? s->nic.client->peer : NULL;

    /* It can outlive its descriptor. */
    return tap && tap->info->type == NET_CLIENT_DRIVER_TAP &&
           tap_get_fd(tap) >= 0 ? tap : NULL;
}

/* The user's filters are to see the frames that a wire would carry. */
bool pvrdma_tap_takes_bundles(PvrdmaState *s)
{
    NetClientState *tap = pvrdma_tap(s);

    return tap && s->settings.uso && !s->settings.ibdev &&
           qemu_get_vnet_hdr_len(tap) == sizeof(RdmaVnetHeader) &&
           qemu_has_uso(tap) && QTAILQ_EMPTY(&tap->filters);
}

/* The NIC keeps no record of it. */
static bool guest_takes_checksums(VMXNET3State *nic)
{
    uint32_t features = 0;

    pci_dma_rw(PCI_DEVICE(nic), nic->drv_shmem +
               offsetof(struct Vmxnet3_DriverShared, devRead.misc.uptFeatures),
               &features, sizeof(features), DMA_DIRECTION_TO_DEVICE,
               (MemTxAttrs) { .memory = true });
    return le32_to_cpu(features) & UPT1_F_RXCSUM;
}

void pvrdma_tap_offer(PvrdmaState *s, bool bundles)
{
    NetClientState *tap = pvrdma_tap(s);
    VMXNET3State *nic = tap ? qemu_get_nic_opaque(s->nic.client) : NULL;

    if (nic && nic->device_active && (bundles || s->nic.offered)) {
        pvrdma_set_offload(tap, guest_takes_checksums(nic), nic->lro_supported,
                           bundles);
        s->nic.offered = bundles;
    }
}

void pvrdma_tap_watch(void *owner, bool watch)
{
    PvrdmaState *s = owner;
    NetClientState *tap = pvrdma_tap(s);

    /* A tap that is full has to hear when it has room. */
    if (tap && (watch || !tap->receive_disabled)) {
        tap->info->poll(tap, watch);
    }
    qatomic_set(&s->nic.fetch_fd, tap && !watch ? tap_get_fd(tap) : -1);
}

/* As the main loop would, so filters and the NIC get their frames too. */
static size_t fetch_frame(PvrdmaState *s)
{
    NetClientState *tap = pvrdma_tap(s);
    uint8_t *buf = s->nic.fetched;
    ssize_t len, least;

    /* The NIC's own DMA may be what has rung the doorbell. */
    if (!tap || !qemu_can_send_packet(tap) ||
        qemu_get_nic(tap->peer)->reentrancy_guard->engaged_in_io) {
        return 0;
    }
    len = read(tap_get_fd(tap), buf, sizeof(s->nic.fetched));
    if (len <= 0) {
        return 0;
    }
    least = qemu_get_vnet_hdr_len(tap) + ETH_ZLEN;
    if (len < least) {
        memset(buf + len, 0, least - len);
    }
    qemu_send_packet(tap, buf, MAX(len, least));
    return len;
}

bool pvrdma_tap_fetch(PvrdmaState *s)
{
    struct pollfd fd = { qatomic_read(&s->nic.fetch_fd), POLLIN };
    size_t total = 0, len = 1;

    if (!bql_locked() && poll(&fd, 1, 0) <= 0) {
        return false;
    }
    BQL_LOCK_GUARD();
    for (int i = 0; len && i < FETCH_FRAMES && total < FETCH_BYTES; i++) {
        len = fetch_frame(s);
        total += len;
    }
    return total;
}
