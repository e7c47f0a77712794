# SPDX-License-Identifier: GPL-2.0-or-later
"""Guests that the first release's own QEMU ran, and saved."""

from pathlib import Path

import pytest

from helpers import ROOT, wait_for_traffic
from migrating import load_both_ways, migratable, wait_for_progress
from pvrdma_lab import host

FORMAT_1 = 'c7b99df'

pytestmark = pytest.mark.full


@pytest.fixture(scope='module')
def released_qemu():
    script = ROOT / 'scripts/lib/released-qemu'
    return Path(host.run([script, FORMAT_1]).strip())


@pytest.mark.parametrize('peer, link', [('rxe', 'netdev'),
                                        ('fabric0', 'fabric')])
def test_migrates_here_in_mid_transfer(guests, released_qemu, peer, link):
    peer, = guests.get(peer)
    guest, = guests.boot(migratable(qemu=released_qemu, fabric=True))
    assert guest.provider_in_use() == 'stock'
    # That release can have rxe complete a READ whose data was lost.
    with load_both_ways(guest, peer, '--ops', 'send,send-imm,write,write-imm'):
        wait_for_traffic(guest, link)
        guest.migrate(qemu=None)
        assert guest.qemu.argv[0] != str(released_qemu)
        wait_for_traffic(guest, link)
        wait_for_progress(guest, 2)
    # No capability appears under a running guest.
    assert guest.provider_in_use() == 'stock'


def test_every_operation_goes_on(guests, released_qemu):
    peer, guest = guests.boot(*[migratable(qemu=released_qemu)] * 2)
    with load_both_ways(guest, peer):
        for moving in guest, peer:
            wait_for_progress(guest, 2)
            moving.migrate(qemu=None)
        wait_for_progress(guest, 2)
