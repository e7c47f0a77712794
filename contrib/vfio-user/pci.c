/*
 * The PCI function: configuration space, BARs and interrupts.  QEMU emulates
 * the BARs' addresses and the MSI-X table, and masks the vectors.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "server.h"

#define CLASS_NETWORK_OTHER 0x0280
#define REVISION 1
#define MSIX_CAP PCI_STD_HEADER_SIZEOF
#define MSIX_PBA_OFFSET (RDMA_PAGE_SIZE / 2)

/* A word of the configuration space, and which bits the guest can change. */
static const struct {
    uint8_t at;
    uint16_t at_reset;
    uint16_t writable;
} config_words[] = {
    { PCI_VENDOR_ID, PVRDMA_VENDOR_ID },
    { PCI_DEVICE_ID, PVRDMA_DEVICE_ID },
    { PCI_COMMAND, 0,
      PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER | PCI_COMMAND_INTX_DISABLE },
    { PCI_STATUS, PCI_STATUS_CAP_LIST },
    { PCI_REVISION_ID, REVISION },
    { PCI_CLASS_DEVICE, CLASS_NETWORK_OTHER },
    { PCI_CACHE_LINE_SIZE, 0, UINT8_MAX },
    { PCI_CAPABILITY_LIST, MSIX_CAP },
    { PCI_INTERRUPT_LINE, 0, UINT8_MAX },
    { MSIX_CAP, PCI_CAP_ID_MSIX },
    { MSIX_CAP + PCI_MSIX_FLAGS, PVRDMA_VECTOR_COUNT - 1,
      PCI_MSIX_FLAGS_ENABLE | PCI_MSIX_FLAGS_MASKALL },
    { MSIX_CAP + PCI_MSIX_TABLE, PVRDMA_BAR_MSIX },
    { MSIX_CAP + PCI_MSIX_PBA, MSIX_PBA_OFFSET | PVRDMA_BAR_MSIX },
};

static uint64_t region_size(const Server *server, uint32_t index)
{
    const RdmaLimits *limits = &server->settings.runtime.device.limits;

    switch (index) {
    case PVRDMA_BAR_MSIX:
    case PVRDMA_BAR_REGISTERS:
        return RDMA_PAGE_SIZE;
    case PVRDMA_BAR_DOORBELLS:
        return (uint64_t)limits->handles[RDMA_KIND_CONTEXT] * RDMA_PAGE_SIZE;
    case VFIO_PCI_CONFIG_REGION_INDEX:
        return PCI_CFG_SPACE_SIZE;
    default:
        return 0;
    }
}

int pci_describe_region(Server *server, struct vfio_region_info *info)
{
    uint64_t size = region_size(server, info->index);

    *info = (struct vfio_region_info) {
        .argsz = sizeof(*info),
        .index = info->index,
        .size = size,
        .flags = size ? VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE
                      : 0,
    };
    /* QEMU waits for each write only if some region can be mapped. */
    if (info->index == VFIO_PCI_BAR5_REGION_INDEX) {
        info->flags = VFIO_REGION_INFO_FLAG_MMAP;
    }
    return info->index > VFIO_PCI_CONFIG_REGION_INDEX ? -EINVAL : 0;
}

static bool is_valid(const Server *server, const VfioUserAccess *access)
{
    return rdma_range_within(access->offset, access->count, 0,
                             region_size(server, access->region)) &&
           (access->region == VFIO_PCI_CONFIG_REGION_INDEX ||
            access->count <= sizeof(uint64_t));
}

int pci_read(Server *server, VfioUserAccess *access)
{
    uint64_t value = 0;

    if (!is_valid(server, access)) {
        return -EINVAL;
    }
    switch (access->region) {
    case VFIO_PCI_CONFIG_REGION_INDEX:
        memcpy(access->data, server->session.config + access->offset,
               access->count);
        return 0;
    case PVRDMA_BAR_REGISTERS:
        value = pvrdma_runtime_read_register(server->rt, access->offset,
                                             access->count);
        break;
    case PVRDMA_BAR_DOORBELLS:
        value = pvrdma_runtime_read_doorbell(server->rt, access->offset);
        break;
    default:
        break;
    }
    value = rdma_le64(value);
    memcpy(access->data, &value, sizeof(value));
    return 0;
}

static void write_config(Server *server, const VfioUserAccess *access)
{
    Session *session = &server->session;
    uint8_t *config = session->config + access->offset;
    const uint8_t *writable = session->writable + access->offset;
    uint8_t command = session->config[PCI_COMMAND];

    for (uint32_t i = 0; i < access->count; i++) {
        config[i] ^= (config[i] ^ access->data[i]) & writable[i];
    }
    if ((command ^ session->config[PCI_COMMAND]) & PCI_COMMAND_MASTER) {
        memory_follow_bus_master(server);
    }
}

int pci_write(Server *server, const VfioUserAccess *access)
{
    uint64_t value = 0;

    if (!is_valid(server, access)) {
        return -EINVAL;
    }
    memcpy(&value, access->data, MIN(access->count, sizeof(value)));
    switch (access->region) {
    case VFIO_PCI_CONFIG_REGION_INDEX:
        write_config(server, access);
        break;
    case PVRDMA_BAR_REGISTERS:
        server_finish(server, pvrdma_runtime_write_register(
            server->rt, access->offset, rdma_le64(value), access->count));
        break;
    case PVRDMA_BAR_DOORBELLS:
        server_finish(server, pvrdma_runtime_write_doorbell(
            server->rt, access->offset, rdma_le64(value), access->count));
        break;
    default:
        break;
    }
    return 0;
}

int pci_describe_irq(struct vfio_irq_info *info)
{
    info->argsz = sizeof(*info);
    info->flags = VFIO_IRQ_INFO_EVENTFD;
    info->count = info->index == VFIO_PCI_MSIX_IRQ_INDEX ? PVRDMA_VECTOR_COUNT
                                                         : 0;
    return info->index > VFIO_PCI_MSIX_IRQ_INDEX ? -EINVAL : 0;
}

/* With no @fds, those vectors are cut off. */
static void set_irqfds(Session *session, uint32_t start, uint32_t count,
                       const int *fds)
{
    for (uint32_t i = 0; i < count; i++) {
        int *irqfd = &session->irqfds[start + i];

        if (*irqfd >= 0) {
            close(*irqfd);
        }
        *irqfd = fds ? fds[i] : -1;
        if (fds) {
            fcntl(*irqfd, F_SETFL, O_NONBLOCK);
        }
    }
}

int pci_set_irqs(Server *server, const VfioUserSetIrqs *set, StreamFds *fds)
{
    if (set->index != VFIO_PCI_MSIX_IRQ_INDEX) {
        return set->count ? -EINVAL : 0;
    }
    if (set->flags == (VFIO_IRQ_SET_ACTION_TRIGGER | VFIO_IRQ_SET_DATA_NONE) &&
        !set->count) {
        set_irqfds(&server->session, 0, PVRDMA_VECTOR_COUNT, NULL);
        return 0;
    }
    if (set->flags != (VFIO_IRQ_SET_ACTION_TRIGGER |
                       VFIO_IRQ_SET_DATA_EVENTFD) ||
        !rdma_range_within(set->start, set->count, 0, PVRDMA_VECTOR_COUNT) ||
        (fds->count && fds->count != set->count)) {
        return -EINVAL;
    }
    set_irqfds(&server->session, set->start, set->count,
               fds->count ? fds->fds : NULL);
    fds->count = 0;
    return 0;
}

void pci_interrupt(void *server, unsigned vector)
{
    Session *session = &((Server *)server)->session;

    if (session->greeted && session->irqfds[vector] >= 0) {
        eventfd_write(session->irqfds[vector], 1);
    }
}

static void put_le16(uint8_t *to, uint16_t value)
{
    value = rdma_le16(value);
    memcpy(to, &value, sizeof(value));
}

void pci_reset(Server *server)
{
    Session *session = &server->session;

    pvrdma_runtime_reset(server->rt);
    set_irqfds(session, 0, PVRDMA_VECTOR_COUNT, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(config_words); i++) {
        uint8_t at = config_words[i].at;

        put_le16(session->config + at, config_words[i].at_reset);
        put_le16(session->writable + at, config_words[i].writable);
    }
    memory_follow_bus_master(server);
}
