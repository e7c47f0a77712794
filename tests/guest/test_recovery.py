# SPDX-License-Identifier: GPL-2.0-or-later
"""Healthy connections outlast pauses, their peer's end and the monitor."""

import time

import pytest

from checking import checked_load
from helpers import counter_changes, paths, wait_for_traffic
from migrating import migratable
from stepping import SUCCESS, Stepper, connect

PAUSE = 0.05
FABRIC_PROOF_LIFE = 3


@paths('fabric', 'loopback', 'wire')
@pytest.mark.both_ways
def test_stop_and_cont_with_no_ack_timeout(path):
    with checked_load(path, both=['--tcp', '--ack-timeout', 0]):
        for end in [path.client, path.server] * 3:
            wait_for_traffic(path.client.guest, path.link)
            end.guest.qmp('stop')
            time.sleep(PAUSE)
            end.guest.qmp('cont')


@pytest.mark.full
@paths('fabric')
def test_receiver_destroys_its_qp_after_an_idle_gap(path):
    pairs = [connect(path.client.guest, path.server.guest) for _ in range(6)]
    for sender, receiver in pairs:
        time.sleep(FABRIC_PROOF_LIFE + 0.2)
        assert receiver('receive-and-destroy') == 'posted'
        assert (sender('send', 1), receiver.answer()) == (SUCCESS, SUCCESS)


@pytest.mark.full
def test_guests_do_not_share_numbers(boot):
    first, second = (Stepper(guest, 1).answer().split() for guest
                     in boot(*[migratable('rc-steps')] * 2))
    key, qpn = 2, 3
    assert first[key] != second[key] and first[qpn] != second[qpn]


@pytest.mark.full
@paths('fabric', 'wire')
def test_listing_16000_busy_qps(path):
    ends = path.client.guest, path.server.guest
    writer, _ = connect(*ends, qps=16000)
    assert writer('keep-busy') == 'busy'
    wait_for_traffic(ends[0], path.link)
    before = ends[0].counters()
    for guest in ends * 3:
        assert len(guest.get('qps')) > 16000
        wait_for_traffic(ends[0], path.link)
    changes = counter_changes(ends[0], before)
    assert not changes['error-completions']
    # A netdev stands still while QEMU formats the answer.
    assert not changes['ack-timeouts'] or path.link == 'netdev'
