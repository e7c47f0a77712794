/*
 * The shared region: where the guest's slots and rings are, and what the device
 * can do.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "frontend.h"

/* 134 ms.  Peers add it to their timeouts, and a VM can pause that long. */
#define ACK_DELAY_CODE 15
#define FIRMWARE_VERSION (UINT64_C(1) << 32 | PVRDMA_EXTENSION_MARK << 16 | \
                          PVRDMA_EXTENSION_VERSION)
/* The driver's page directory holds this much, wherever in a page it starts. */
#define MAX_UNALIGNED_MR ((uint64_t)(PVRDMA_MAX_PAGES - 1) * RDMA_PAGE_SIZE)

/* The MAC's modified EUI-64, as RoCE adapters have it. */
static void make_guid(const RdmaMac *mac, uint8_t *guid)
{
    memcpy(guid, mac->raw, 3);
    guid[0] ^= 2;
    guid[3] = 0xff;
    guid[4] = 0xfe;
    memcpy(guid + 5, mac->raw + 3, 3);
}

static void describe(const PvrdmaDevice *dev, PvrdmaCaps *caps)
{
    const RdmaLimits *limits = &dev->rdma.limits;
    const uint32_t *handles = limits->handles;

    *caps = (PvrdmaCaps) {
        .fw_ver = rdma_le64(FIRMWARE_VERSION),
        .max_mr_size = rdma_le64(MIN(limits->max_mr_size, MAX_UNALIGNED_MR)),
        .page_size_cap = rdma_le64(RDMA_PAGE_SIZE),
        .vendor_id = rdma_le32(PVRDMA_VENDOR_ID),
        .vendor_part_id = rdma_le32(PVRDMA_DEVICE_ID),
        .hw_ver = rdma_le32(1),
        .flags = rdma_le32(PVRDMA_CAP_BAD_PKEY_COUNTER |
                           PVRDMA_CAP_BAD_QKEY_COUNTER | PVRDMA_CAP_CUR_STATE |
                           PVRDMA_CAP_PORT_ACTIVE_EVENT |
                           PVRDMA_CAP_SYS_IMAGE_GUID | PVRDMA_CAP_RNR_NAK),
        .max_qp = rdma_le32(handles[RDMA_KIND_QP]),
        .max_cq = rdma_le32(handles[RDMA_KIND_CQ]),
        .max_mr = rdma_le32(handles[RDMA_KIND_MR]),
        .max_pd = rdma_le32(handles[RDMA_KIND_PD]),
        .max_srq = rdma_le32(handles[RDMA_KIND_SRQ]),
        .max_uar = rdma_le32(handles[RDMA_KIND_CONTEXT]),
        .max_ah = rdma_le32(dev->max_ah),
        .max_qp_wr = rdma_le32(limits->max_wr),
        .max_srq_wr = rdma_le32(limits->max_wr),
        .max_sge = rdma_le32(limits->max_sge),
        .max_sge_rd = rdma_le32(limits->max_sge),
        .max_srq_sge = rdma_le32(limits->max_sge),
        .max_cqe = rdma_le32(limits->max_cqe),
        .max_qp_rd_atom = rdma_le32(limits->max_dest_rd_atomic),
        .max_qp_init_rd_atom = rdma_le32(limits->max_rd_atomic),
        .max_res_rd_atom = rdma_le32(limits->max_dest_rd_atomic *
                                     handles[RDMA_KIND_QP]),
        .gid_tbl_len = rdma_le32(limits->gids),
        .max_pkeys = rdma_le16(dev->rdma.port.pkey_count),
        .local_ca_ack_delay = ACK_DELAY_CODE,
        .phys_port_cnt = 1,
        .atomic_ops = limits->atomics ? PVRDMA_ATOMIC_OPS : 0,
        .bmme_flags = limits->fast_reg ? PVRDMA_MEMORY_EXTENSIONS : 0,
        .gid_types = PVRDMA_GID_TYPE_ROCE_V2,
        .max_fast_reg_pages =
            rdma_le32(limits->fast_reg ? RDMA_MAX_FAST_REG_PAGES : 0),
    };
    make_guid(&dev->rdma.port.mac, caps->node_guid);
    make_guid(&dev->rdma.port.mac, caps->sys_image_guid);
}

static int open_ring(PvrdmaDevice *dev, PvrdmaRingType type, uint32_t depth,
                     const PvrdmaRingPages *pages, PvrdmaEventRing *events)
{
    PvrdmaRingPlace place = {
        .directory = rdma_le64(pages->directory),
        .first_page = 1,
        .end_page = rdma_le32(pages->count),
    };

    return pvrdma_ring_new(&dev->rdma, type, &(RdmaQueueSize) { depth, 0 },
                           &place, &events->ring);
}

int pvrdma_share(PvrdmaDevice *dev, uint64_t addr)
{
    const RdmaMemory *mem = &dev->rdma.memory;
    PvrdmaSharedRegion dsr;

    if (!rdma_memory_read(mem, addr, &dsr, sizeof(dsr)) ||
        open_ring(dev, PVRDMA_RING_ASYNC, PVRDMA_ASYNC_RING_DEPTH,
                  &dsr.async_ring, &dev->async) ||
        open_ring(dev, PVRDMA_RING_NOTIFY, PVRDMA_NOTIFY_RING_DEPTH,
                  &dsr.notify_ring, &dev->notify)) {
        rdma_guest_error("the shared region at 0x%" PRIx64 ", or one of its "
                         "event rings, is too small or not in RAM", addr);
        pvrdma_events_reset(dev);
        return -EINVAL;
    }
    dev->driver_version = rdma_le32(dsr.driver_version);
    dev->command_slot = rdma_le64(dsr.command_slot);
    dev->response_slot = rdma_le64(dsr.response_slot);
    dev->doorbell_pfn = rdma_le64(dsr.doorbell_pfn);
    dev->features = pvrdma_features_offered(dev);
    dev->phase = PVRDMA_PHASE_SHARED;

    describe(dev, &dsr.caps);
    rdma_memory_write(mem, addr + offsetof(PvrdmaSharedRegion, caps), &dsr.caps,
                      sizeof(dsr.caps));
    return 0;
}
