/*
 * The messages of vfio-user 0.0 that a PCI device needs; see QEMU's
 * docs/interop/vfio-user.rst.  Numbers are in the host's byte order.  Where a
 * body is that of a VFIO ioctl, linux/vfio.h has it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef VFIO_USER_PROTOCOL_H
#define VFIO_USER_PROTOCOL_H

#include <linux/vfio.h>
#include <stdint.h>

/* The most data in a message, unless the two sides agree on more. */
#define VFIO_USER_MAX_DATA (1U << 20)

typedef enum VfioUserCommand {
    VFIO_USER_VERSION = 1,
    VFIO_USER_DMA_MAP = 2,
    VFIO_USER_DMA_UNMAP = 3,
    VFIO_USER_GET_INFO = 4,
    VFIO_USER_GET_REGION_INFO = 5,
    VFIO_USER_GET_IRQ_INFO = 7,
    VFIO_USER_SET_IRQS = 8,
    VFIO_USER_REGION_READ = 9,
    VFIO_USER_REGION_WRITE = 10,
    VFIO_USER_DMA_WRITE = 12,
    VFIO_USER_RESET = 13,
} VfioUserCommand;

enum {
    VFIO_USER_REPLY = 1 << 0,
    VFIO_USER_NO_REPLY = 1 << 4,
    VFIO_USER_ERROR = 1 << 5,
};

typedef struct VfioUserHeader {
    uint16_t id;
    uint16_t command;
    uint32_t size;          /* with this header */
    uint32_t flags;
    uint32_t error;
} VfioUserHeader;

/* Capabilities follow, as a string of JSON. */
typedef struct VfioUserVersion {
    uint16_t major;
    uint16_t minor;
} VfioUserVersion;

typedef struct VfioUserMap {
    uint32_t argsz;
    uint32_t flags;
    uint64_t offset;        /* in the file that comes with it */
    uint64_t addr;
    uint64_t size;
} VfioUserMap;

typedef struct VfioUserUnmap {
    uint32_t argsz;
    uint32_t flags;
    uint64_t addr;
    uint64_t size;
} VfioUserUnmap;

typedef struct VfioUserInfo {
    uint32_t argsz;
    uint32_t flags;
    uint32_t regions;
    uint32_t irqs;
} VfioUserInfo;

typedef struct VfioUserSetIrqs {
    uint32_t argsz;
    uint32_t flags;
    uint32_t index;
    uint32_t start;
    uint32_t count;
} VfioUserSetIrqs;

/* The widest access is a read of the whole configuration space. */
typedef struct VfioUserAccess {
    uint64_t offset;
    uint32_t region;
    uint32_t count;
    uint8_t data[256];
} VfioUserAccess;

/* The data follows. */
typedef struct VfioUserDma {
    uint64_t addr;
    uint64_t count;
} VfioUserDma;

#endif
