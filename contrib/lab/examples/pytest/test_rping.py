# SPDX-License-Identifier: GPL-2.0-or-later
"""Tests of an RDMA program, to copy. rping -V checks its data."""

import pytest

from pvrdma_lab import Cluster, Faults, GuestSpec, Meter, wait_until


def test_survives_loss(pvrdma: Cluster) -> None:
    a, b = pvrdma.guests
    meter = Meter(b.devices[0])
    with b.devices[0].faulty(Faults(loss=5)), a.serve('rping -s -P'):
        b.run(['rping', '-c', '-V', '-C', 100, '-a', a.ip])
    assert meter['retransmits'] > 0


def test_survives_migration(pvrdma: Cluster) -> None:
    a, b = pvrdma.guests
    meter = Meter(a.devices[0])
    with a.serve('rping -s'), b.spawn(f'rping -c -V -a {a.ip}') as client:
        wait_until(lambda: meter.received > 50_000, 'pings')
        a.migrate()
        so_far = meter.received
        assert so_far > 50_000
        wait_until(lambda: meter.received > so_far + 50_000, 'more pings')
        assert client.running, client.output


@pytest.mark.pvrdma(GuestSpec(devices=2), GuestSpec(devices=2))
def test_second_link_is_enough(pvrdma: Cluster) -> None:
    a, b = pvrdma.guests
    meter = Meter(b.devices[1])
    with a.devices[0].faulty(Faults(link_down=True)), a.serve('rping -s -P'):
        b.run(['rping', '-c', '-V', '-C', 10, '-a', a.devices[1].ip])
    assert meter.sent > 0
