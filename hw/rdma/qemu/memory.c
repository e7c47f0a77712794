/*
 * The guest's RAM, as the device's PCI address space shows it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "system/hostmem.h"
#include "state.h"

/* Such a backend maps its file from the start. */
static bool can_share(Object *obj)
{
    HostMemoryBackend *backend =
        (HostMemoryBackend *)object_dynamic_cast(obj, "memory-backend-memfd");

    return backend && backend->share &&
           rdma_link_can_share(memory_region_get_fd(&backend->mr));
}

static int check_backend(Object *obj, void *errp)
{
    if (!object_dynamic_cast(obj, TYPE_MEMORY_BACKEND) ||
        !host_memory_backend_is_mapped(MEMORY_BACKEND(obj)) || can_share(obj)) {
        return 0;
    }
    error_setg(errp, "fabric-share-ram=on needs guest memory in a shared and "
               "sealed memfd without hugetlb, which '%s' is not; use -object "
               "memory-backend-memfd,id=pc.ram,size=SIZE -machine "
               "memory-backend=pc.ram",
               object_get_canonical_path_component(obj));
    return -1;
}

bool pvrdma_memory_check(PvrdmaState *s, Error **errp)
{
    return !s->settings.share_ram ||
           !object_child_foreach(object_get_objects_root(), check_backend,
                                 errp);
}

/* It marks pages dirty for migration, and drops code translated from them. */
static void on_written(const RdmaRam *ram, uint64_t offset, uint64_t len)
{
    address_space_cache_invalidate(ram->opaque, offset, len);
}

static void release_range(void *opaque)
{
    RdmaRam *ram = opaque;

    address_space_cache_destroy(ram->opaque);
    g_free(ram->opaque);
}

static bool add_range(Int128 start, Int128 len, const MemoryRegion *region,
                      hwaddr offset, void *opaque)
{
    MemoryRegion *mr = (MemoryRegion *)region;
    PvrdmaState *s = opaque;
    MemoryRegionCache *cache;
    RdmaRam ram = { };
    uint64_t end;

    if (!memory_region_is_ram(mr) || memory_region_is_ram_device(mr)) {
        return false;
    }
    ram.addr = ROUND_UP(int128_get64(start), (uint64_t)RDMA_PAGE_SIZE);
    end = ROUND_DOWN(int128_get64(start) + int128_get64(len),
                     (uint64_t)RDMA_PAGE_SIZE);
    if (end <= ram.addr) {
        return false;
    }

    cache = g_new0(MemoryRegionCache, 1);
    ram.opaque = cache;
    ram.size = end - ram.addr;
    if (address_space_cache_init(cache, s->memory_listener.address_space,
                                 ram.addr, ram.size, true) == ram.size &&
        cache->ptr && QEMU_PTR_IS_ALIGNED(cache->ptr, RDMA_PAGE_SIZE)) {
        ram.host = cache->ptr;
        if (s->settings.share_ram && can_share(memory_region_owner(mr))) {
            ram.shared = true;
            ram.fd = memory_region_get_fd(mr);
            ram.file_offset = cache->xlat;
        }
        g_array_append_val(s->ram, ram);
    } else {
        release_range(&ram);
    }
    return false;
}

static void on_commit(MemoryListener *listener)
{
    PvrdmaState *s = container_of(listener, PvrdmaState, memory_listener);
    G_GNUC_UNUSED g_autoptr(GArray) old = s->ram;

    s->ram = g_array_sized_new(false, false, sizeof(RdmaRam), 8);
    g_array_set_clear_func(s->ram, release_range);
    RCU_READ_LOCK_GUARD();
    flatview_for_each_range(address_space_to_flatview(listener->address_space),
                            add_range, s);
    pvrdma_runtime_set_memory(s->rt, &(RdmaMemory) {
        &g_array_index(s->ram, RdmaRam, 0), s->ram->len, on_written
    });
}

void pvrdma_memory_start(PvrdmaState *s)
{
    s->memory_listener.name = TYPE_PVRDMA;
    s->memory_listener.commit = on_commit;
    memory_listener_register(&s->memory_listener,
                             pci_get_address_space(PCI_DEVICE(s)));
}

void pvrdma_memory_stop(PvrdmaState *s)
{
    memory_listener_unregister(&s->memory_listener);
    g_clear_pointer(&s->ram, g_array_unref);
}
