# SPDX-License-Identifier: GPL-2.0-or-later
"""The device's own capture, and its injected faults."""

import contextlib

import pytest

from checking import check
from helpers import counter_changes, full, paths
from pvrdma_lab import LabError, host, wait_until

SEND_FIRST, SEND_MIDDLE, SEND_LAST, ACKNOWLEDGE = 0, 1, 2, 17


@contextlib.contextmanager
def setting(guest, **values):
    """Change properties of the device for the length of the block."""
    values = {name.replace('_', '-'): value for name, value in values.items()}
    old = {name: guest.get(name) for name in values}
    try:
        for name, value in values.items():
            guest.set(name, value)
        yield
    finally:
        for name, value in old.items():
            guest.set(name, value)


@paths('fabric', 'loopback', full('wire'))
def test_tshark_decodes_the_capture(path, tmp_path):
    file = tmp_path / 'roce.pcap'
    with setting(path.client.guest, pcap=str(file)), path.carries(2 * 9001):
        path.run_tool(['ibv_rc_pingpong', '-m', 1024, '-s', 9001, '-n', 1])

    table = host.run([
        'tshark', '-r', file, '-o', 'ip.check_checksum:TRUE', '-T', 'fields',
        '-e', 'ip.src', '-e', 'infiniband.bth.opcode', '-e',
        'infiniband.bth.psn', '-e', '_ws.expert.message', '-e',
        '_ws.malformed'])
    rows = [row.split('\t') for row in table.splitlines()]
    assert {cell for row in rows for cell in row[3:]} == {''}
    for end in path.client, path.server:
        # A dictionary, since a slow host can cause a retransmission.
        sent = {int(psn): int(opcode) for source, opcode, psn, *_ in rows
                if source == end.ip and int(opcode) != ACKNOWLEDGE}
        first = next(iter(sent))
        assert [sent.pop((first + n) % (1 << 24)) for n in range(9)] == [
            SEND_FIRST, *[SEND_MIDDLE] * 7, SEND_LAST]
        assert not sent


@paths('fabric', full('loopback'), full('wire'))
@pytest.mark.parametrize('fault, struck, noticed', [
    ('fault-loss', 'fault-lost', 'sequence-naks-sent'),
    ('fault-corrupt', 'fault-corrupted', 'drop-bad-icrc'),
    ('fault-reorder', 'fault-reordered', 'drop-out-of-sequence'),
], ids=['loss', 'corrupt', 'reorder'])
def test_transfers_survive_a_fault(path, fault, struck, noticed):
    client, server = path.client.guest, path.server.guest
    client_before, server_before = client.counters(), server.counters()
    with setting(client, fault_seed=7, **{fault: 20_000}), \
            path.carries(20 * 32768):
        check(path, '-s', '32768:65536', '-n', 40, both=['--tcp'])
    changes = counter_changes(client, client_before)
    assert changes[struck] and changes['retransmits']
    assert counter_changes(server, server_before)[noticed]


@paths('fabric', full('wire'))
def test_delay_is_a_lower_bound(path):
    delay_us = 20_000
    with setting(path.client.guest, fault_delay_us=delay_us):
        _, client = path.run_tool(['ibv_rc_pingpong', '-s', 1, '-n', 5])
    assert float(client.stdout.split()[-2]) >= delay_us


@paths('fabric')
def test_link_down_takes_only_the_rdma_port(path):
    guest = path.client.guest
    with setting(guest, fault_link_down=True):
        wait_until(lambda: not guest.devices[0].port_active(),
                   'the port to go down')
        guest.run(['ping', '-c', 1, '-w', 20, path.server.ip])
        wait_until(lambda: not path.server.guest.counters()['fabric-peers'],
                   'the peer to let go')
    guest.devices[0].wait_for_port()
    with path.carries(20 * 32768):
        check(path, '-s', '32768:65536', '-n', 40)


@pytest.mark.parametrize('name, value, advice', [
    ('fault-loss', 1_000_001, 'at most 1000000'),
    ('fault-delay-us', 1_000_001, 'at most 1000000'),
    ('pcap', '/', 'regular file'),
])
def test_bad_value_changes_nothing(guests, name, value, advice):
    guest, = guests.get('fabric0')
    old = guest.get(name)
    with pytest.raises(LabError, match=advice):
        guest.set(name, value)
    assert guest.get(name) == old
