/*
 * The device's life cycle and its registers.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "frontend.h"

static bool read_page_list(RdmaDevice *rdma, uint64_t directory,
                           uint64_t *pages, uint32_t count)
{
    return pvrdma_directory_read(rdma, directory, 0, count, pages);
}

static const RdmaFrontendOps frontend_ops = {
    .pending = pvrdma_ring_pending,
    .read_send = pvrdma_read_send,
    .read_recv = pvrdma_read_recv,
    .is_inline = pvrdma_is_inline,
    .retire = pvrdma_ring_retire,
    .restart = pvrdma_ring_restart,
    .free_queue = pvrdma_ring_free,
    .move_queue = pvrdma_ring_move,
    .set_flushing = pvrdma_set_flushing,
    .read_page_list = read_page_list,
    .complete = pvrdma_complete,
    .notify = pvrdma_notify,
    .event = pvrdma_event,
    .stream_queue = pvrdma_stream_queue,
};

bool pvrdma_device_init(PvrdmaDevice *dev, const PvrdmaConfig *config,
                        GError **error)
{
    *dev = (PvrdmaDevice) {
        .max_ah = config->max_ah,
        .send_inv_as_send = config->send_inv_as_send,
        .interrupt_mask = UINT32_MAX,
        .backlog_retry_at = RDMA_NEVER,
    };
    rdma_device_init(&dev->rdma, &config->limits, &frontend_ops);
    if (config->pkeys &&
        !rdma_port_parse_pkeys(&dev->rdma.port, config->pkeys, error)) {
        rdma_device_cleanup(&dev->rdma);
        return false;
    }
    dev->async.waiting = g_hash_table_new(NULL, NULL);
    dev->notify.waiting = g_hash_table_new(NULL, NULL);
    return true;
}

void pvrdma_device_reset(PvrdmaDevice *dev)
{
    dev->phase = PVRDMA_PHASE_RESET;
    rdma_device_reset(&dev->rdma);
    pvrdma_events_reset(dev);
    dev->dsr_low = 0;
    dev->err = 0;
    dev->interrupt_mask = UINT32_MAX;
    dev->interrupts = 0;
    dev->driver_version = 0;
    dev->command_slot = 0;
    dev->response_slot = 0;
    dev->doorbell_pfn = 0;
    dev->features = 0;
}

void pvrdma_device_cleanup(PvrdmaDevice *dev)
{
    pvrdma_device_reset(dev);
    rdma_device_cleanup(&dev->rdma);
    g_hash_table_destroy(dev->async.waiting);
    g_hash_table_destroy(dev->notify.waiting);
}

uint32_t pvrdma_register_read(PvrdmaDevice *dev, uint64_t offset)
{
    const uint8_t *mac = dev->rdma.port.mac.raw;

    switch (offset) {
    case PVRDMA_REG_VERSION:
        return PVRDMA_VERSION_QP_HANDLES;
    case PVRDMA_REG_ERR:
        return dev->err;
    case PVRDMA_REG_IMR:
        return dev->interrupt_mask;
    case PVRDMA_REG_MAC_LOW:
        return GUINT32_SWAP_LE_BE(rdma_get_be32(mac));
    case PVRDMA_REG_MAC_HIGH:
        return mac[4] | mac[5] << 8;
    default:
        return 0;
    }
}

static int activate(PvrdmaDevice *dev)
{
    if (dev->phase == PVRDMA_PHASE_RESET) {
        rdma_guest_error("activation without a shared region");
        return -EINVAL;
    }
    /* An older driver would take a QP's number for its handle. */
    if (dev->driver_version < PVRDMA_VERSION_QP_HANDLES) {
        rdma_host_warning("the guest's driver has version %u, and the device "
                          "needs %u: use Linux 5.5 or later in the guest",
                          dev->driver_version, PVRDMA_VERSION_QP_HANDLES);
        return -EPROTO;
    }
    dev->phase = PVRDMA_PHASE_ACTIVE;
    return 0;
}

static int control(PvrdmaDevice *dev, uint32_t value)
{
    switch (value) {
    case PVRDMA_CTL_ACTIVATE:
        return activate(dev);
    case PVRDMA_CTL_UNQUIESCE:
        return 0;
    case PVRDMA_CTL_RESET:
        pvrdma_device_reset(dev);
        return 0;
    default:
        rdma_guest_error("unknown control value %u", value);
        return -EINVAL;
    }
}

void pvrdma_register_write(PvrdmaDevice *dev, uint64_t offset, uint32_t value)
{
    uint64_t dsr = (uint64_t)value << 32 | dev->dsr_low;

    switch (offset) {
    case PVRDMA_REG_DSR_LOW:
        dev->dsr_low = value;
        break;
    case PVRDMA_REG_DSR_HIGH:
        /* A driver that failed, or a kernel that was replaced, never reset. */
        pvrdma_device_reset(dev);
        dev->err = -pvrdma_share(dev, dsr);
        break;
    case PVRDMA_REG_CTL:
        dev->err = -control(dev, value);
        break;
    case PVRDMA_REG_REQUEST:
        dev->err = -pvrdma_command_run(dev);
        break;
    case PVRDMA_REG_IMR:
        dev->interrupt_mask = value;
        break;
    default:
        rdma_guest_error("write to register 0x%" PRIx64, offset);
        break;
    }
}

bool pvrdma_device_run(PvrdmaDevice *dev, int budget)
{
    if (dev->backlog_retry_at <= dev->rdma.now) {
        pvrdma_events_retry(dev);
    }
    return dev->rdma.transport_ops->run(&dev->rdma, budget);
}

int64_t pvrdma_device_deadline(PvrdmaDevice *dev)
{
    int64_t transport = dev->rdma.transport_ops->deadline(&dev->rdma);

    return MIN(transport, dev->backlog_retry_at);
}

uint32_t pvrdma_take_interrupts(PvrdmaDevice *dev)
{
    uint32_t due = dev->interrupts & ~dev->interrupt_mask;

    dev->interrupts &= ~due;
    return due;
}
