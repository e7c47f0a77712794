# SPDX-License-Identifier: GPL-2.0-or-later
"""Gloo, PyTorch's library of collectives, on its ibverbs transport."""

import re

import pytest

from helpers import MIB, ROOT, counter_changes
from pvrdma_lab import GuestSpec, Share, host

pytestmark = pytest.mark.full

# Three rounds of three collectives, of which each brings a rank the array.
RECEIVED = 3 * 3 * MIB


def test_collectives(boot, tmp_path):
    """One rank has each provider, and the broadcast's root is on rxe."""
    program = tmp_path / 'gloo-check'
    host.run(['g++', '-O1', '-o', program, '-pthread',
              ROOT / 'tests/guest/programs/gloo-check.cc', '-lgloo'])
    (store := tmp_path / 'store').mkdir()
    shares = [Share(tmp_path, writable=True)]
    guests = boot(GuestSpec('rxe', shares=shares),
                  GuestSpec(fabric=True, shares=shares),
                  GuestSpec(fabric=True, shares=shares, stock=True))
    before = {guest: guest.counters() for guest in guests[1:]}

    ranks = [guest.spawn([program, rank, 3, guest.gid_index(), store])
             for rank, guest in enumerate(guests)]
    for rank in ranks:
        assert re.findall(r'(\w+): 0 wrong', rank.wait().stdout) \
            == ['ring', 'halving', 'broadcast']
    for guest, counters in before.items():
        changes = counter_changes(guest, counters)
        assert changes['rx-fabric-bytes'] + changes['rx-netdev-bytes'] \
            >= RECEIVED, changes
