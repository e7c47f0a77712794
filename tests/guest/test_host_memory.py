# SPDX-License-Identifier: GPL-2.0-or-later
"""What QEMU holds on the host stays flat, however long a guest works."""

import dataclasses
import os
import pathlib
import re
import time

import pytest

from checking import checked_load, start_endless_check
from helpers import KIB, MIB, End, Path, wait_for_traffic
from migrating import PATIENT
from pvrdma_lab import GuestSpec

_MAPPING = re.compile(r'^[0-9a-f]+-[0-9a-f]+ (\S+) (.*)\n(?:.*\n)*?'
                      r'Rss: +(\d+)', re.MULTILINE)
_SPEC = GuestSpec(fabric=True, qemu_args=[
    '-object', 'memory-backend-memfd,id=ram,size=1G',
    '-machine', 'memory-backend=ram'])
# Handles go round and touch all of their tables, and TCG meets new code.
TOLERANCE = 2 * MIB


@dataclasses.dataclass(frozen=True)
class Holdings:
    bytes: int
    descriptors: int


def is_channel(descriptor):
    """Plain files do not count: 9p opens and closes them for the guest."""
    try:
        return os.readlink(descriptor).startswith(('socket:', 'anon_inode:',
                                                   '/memfd:'))
    except FileNotFoundError:
        return False


def holdings(guest):
    """Count resident data, but neither guest RAM nor translated code."""
    folder = pathlib.Path(f'/proc/{guest.pid}')
    smaps = (folder / 'smaps').read_text()
    mappings = _MAPPING.findall(smaps)
    assert len(mappings) == smaps.count('\nRss:')
    resident = sum(int(size) for mode, name, size in mappings
                   if mode[:3] == 'rw-' and 'memory-backend-memfd' not in name)
    return Holdings(resident * KIB, sum(map(is_channel,
                                            (folder / 'fd').iterdir())))


def assert_flat(first, last):
    print(f'from {first} to {last}')
    assert last.bytes - first.bytes < TOLERANCE
    assert last.descriptors <= first.descriptors


def churn(guest, cycles):
    guest.run(['many-qps', 'churn', cycles], timeout=120 + cycles / 10)


def test_churn_leaves_nothing(guests):
    guest, = guests.get('wire0')
    before = guest.get('qps')
    churn(guest, 200)
    assert len(guest.get('qps')) == len(before)


@pytest.mark.soak
def test_100000_cycles(boot):
    guest, = boot(_SPEC)
    churn(guest, 2000)
    first = holdings(guest)
    churn(guest, 100_000)
    assert_flat(first, holdings(guest))


@pytest.mark.soak
def test_ten_minutes_with_a_peer_that_dies(boot):
    guest, peer, rxe = boot(_SPEC, GuestSpec(fabric=True), GuestSpec('rxe'))

    def live_and_die():
        with start_endless_check(Path('fabric', End(peer), End(guest))
                                 ) as (_, client):
            wait_for_traffic(guest, 'fabric', 16 * MIB)
            churn(guest, 100)
            held = holdings(guest)
            peer.kill()
            assert client.wait(120, check=False).status == 1
        peer.restart()
        return held

    with checked_load(Path('from-rxe', End(guest), End(rxe)),
                      '--ops', 'send,write', both=PATIENT):
        live_and_die()
        first = last = live_and_die()
        end = time.monotonic() + 600
        while time.monotonic() < end:
            last = live_and_die()
            print(last)
    assert_flat(first, last)
