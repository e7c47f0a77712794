# SPDX-License-Identifier: GPL-2.0-or-later
"""Guests that share their RAM, so that a payload is copied once."""

import signal

from helpers import MIB, End, Path, wait_for_traffic
from migrating import load_both_ways, migratable
from pvrdma_lab import wait_until

LARGE = ('--size', '1:1M')
RETRIES_EXCEEDED = 'Failed status 12'


def copied_once(guest):
    return guest.counters()['rx-one-copy-bytes']


def mapped_ram(guest, mode='r--s'):
    """Return the inodes of the RAM that its QEMU has mapped in that way."""
    with open(f'/proc/{guest.qemu.process.pid}/maps') as maps:
        return {line.split()[4] for line in maps
                if mode in line and 'memory-backend-memfd' in line}


def wait_for_one_copy(*guests):
    for guest in guests:
        goal = copied_once(guest) + 4 * MIB
        wait_until(lambda: copied_once(guest) > goal,
                   f'payloads copied once in {guest.name}')


def test_migration_freeze_and_death(guests):
    peer, = guests.get('fabric0')
    guest, = guests.boot(migratable('ib_write_bw', fabric=True))
    with load_both_ways(guest, peer, *LARGE):
        wait_for_one_copy(guest, peer)
        guest.migrate()
        wait_for_one_copy(guest, peer)
        guest.qemu.process.send_signal(signal.SIGSTOP)
        peer.qmp('stop')
        peer.qmp('cont')
        guest.qemu.process.send_signal(signal.SIGCONT)
        wait_for_one_copy(guest, peer)

    path = Path('fabric', End(guest), End(peer))
    # Between its rounds, rdma-check has no request that could fail.
    with path.start_tool(['ib_write_bw', '-F', '-b', '-s', MIB, '-D', 600],
                         gid_option='-x') as (_, client):
        wait_for_one_copy(guest, peer)
        ram = mapped_ram(guest, 'rw-s')
        assert ram and ram <= mapped_ram(peer)
        guests.expect_death(guest)
        guest.qemu.process.kill()
        assert RETRIES_EXCEEDED in client.wait(check=False).output
    wait_until(lambda: not ram & mapped_ram(peer), 'its RAM to be unmapped')


def test_peer_that_does_not_share(guests):
    peer, = guests.get('fabric0')
    guest, = guests.boot(migratable(fabric=True,
                                    properties={'fabric-share-ram': False}))
    before = copied_once(peer)
    with load_both_ways(guest, peer, *LARGE):
        wait_for_traffic(guest, 'fabric', 64 * MIB)
    assert copied_once(peer) == before and not copied_once(guest)
    assert not guest.counters()['fabric-peer-errors']
