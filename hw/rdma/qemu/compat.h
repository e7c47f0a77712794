/*
 * What differs among the QEMU releases that the device builds with.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_QEMU_COMPAT_H
#define HW_RDMA_QEMU_COMPAT_H

#define PVRDMA_QEMU_AT_LEAST(major, minor) \
    (QEMU_VERSION_MAJOR * 100 + QEMU_VERSION_MINOR >= (major) * 100 + (minor))

#if PVRDMA_QEMU_AT_LEAST(10, 1)
#include "system/address-spaces.h"
#include "system/memory.h"
typedef const void *PvrdmaClassData;
#else
#include "exec/address-spaces.h"
#include "exec/memory.h"
typedef void *PvrdmaClassData;
#endif

#if PVRDMA_QEMU_AT_LEAST(11, 0)
#include "hw/core/qdev-properties.h"
#include "hw/core/qdev-properties-system.h"
#include "system/memory_cached.h"
#else
#include "hw/qdev-properties.h"
#include "hw/qdev-properties-system.h"
#endif

#include "chardev/char-fe.h"
#if PVRDMA_QEMU_AT_LEAST(10, 2)
typedef CharFrontend PvrdmaCharFrontend;
#else
typedef CharBackend PvrdmaCharFrontend;
#define memory_region_enable_lockless_io(region)
#endif

#if PVRDMA_QEMU_AT_LEAST(10, 2)
#define pvrdma_set_offload(nc, sum, tso, uso) \
    qemu_set_offload(nc, &(NetOffloads) { .csum = sum, .tso4 = tso, \
                                          .tso6 = tso, .uso4 = uso, \
                                          .uso6 = uso })
#else
#define pvrdma_set_offload(nc, sum, tso, uso) \
    qemu_set_offload(nc, sum, tso, tso, 0, 0, uso, uso)
#endif

#include "system/kvm.h"
#if PVRDMA_QEMU_AT_LEAST(11, 1)
#include "system/accel-irq.h"
#else
typedef KVMRouteChange AccelRouteChange;
#define accel_irqchip_begin_route_changes() \
    kvm_irqchip_begin_route_changes(kvm_state)
#endif

#endif
