/*
 * The RAM that fabric peers share: one block on the heap, whatever file they
 * name.  The wait for a peer's copy takes no time.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/link/ram-file.h"
#include "hw/rdma/link/ring.h"
#include "fake-rings.h"
#include "fake.h"

FAKE(g_get_monotonic_time);
FAKE(g_usleep);
FAKE(link_ram_add);
FAKE(link_ram_clear);
FAKE(link_ram_export);

static gint64 now_us;

const uint8_t *fake_ram(void)
{
    static const uint8_t *ram;

    if (!ram) {
        ram = g_malloc0(FAKE_RAM_SIZE);
    }
    return ram;
}

int fake_link_ram_export(int fd)
{
    return link_ring_create_file(LINK_RING_SIZE);
}

bool fake_link_ram_add(LinkPeerRam *ram, int fd)
{
    if (fd < 0) {
        return false;
    }
    ram->files[ram->count++] = (LinkRamFile) { fake_ram(), FAKE_RAM_SIZE };
    return true;
}

void fake_link_ram_clear(LinkPeerRam *ram)
{
    *ram = (LinkPeerRam) { };
}

gint64 fake_g_get_monotonic_time(void)
{
    return now_us;
}

void fake_g_usleep(gulong us)
{
    now_us += G_USEC_PER_SEC;
}
