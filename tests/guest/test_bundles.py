# SPDX-License-Identifier: GPL-2.0-or-later
"""UDP segmentation offload on the tap, for RoCE and for other people's UDP."""

import contextlib
import sys

import pytest

from checking import check, ip_changes
from helpers import MIB, counter_changes, paths

DATAGRAMS = [1001] * 9 + [3]
SENDER = f'''
import socket, sys
UDP_SEGMENT = 103
udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
udp.setsockopt(socket.SOL_UDP, UDP_SEGMENT, {DATAGRAMS[0]})
udp.sendto(b''.join(bytes([65 + n]) * size for n, size
                    in enumerate({DATAGRAMS})), (sys.argv[1], 4000))
'''


def transfer(path, address=None):
    """Return the changes of the counters of each end that has our device."""
    ours = [end.guest for end in (path.client, path.server)
            if end.guest.spec.kind == 'pvrdma']
    before = [guest.counters() for guest in ours]
    check(path, '-o', 'send,write,read', '-s', MIB // 8, '-n', 24,
          address=address)
    changes = list(map(counter_changes, ours, before))
    for change in changes:
        assert change['bundle-fallbacks'] == change['drop-bad-icrc'] == 0
    return changes


@paths('wire')
@pytest.mark.parametrize('mtu', [1500, 9000])
def test_bundles_stay_whole_between_devices(path, mtu):
    path.set_mtu(mtu)
    for change in transfer(path):
        assert change['tx-bundles'] and change['rx-bundles']


# rxe would drop all but the first frame of each, and the device fall back.
@paths('to-rxe', 'from-rxe')
@pytest.mark.parametrize('family', ['ip', 'ip6'])
def test_rxe_takes_bundles(path, family):
    change, = transfer(path, getattr(path.server, family))
    assert change['tx-bundles'] > 3


@contextlib.contextmanager
def without_offload(guest, feature):
    guest.run(['ethtool', '-K', guest.nic, feature, 'off'])
    try:
        yield
    finally:
        guest.run(['ethtool', '-K', guest.nic, feature, 'on'])


@paths('wire')
def test_the_nics_own_offloads(path):
    with without_offload(path.server.guest, 'rx'):
        assert not transfer(path)[1]['rx-bundles']
    assert transfer(path)[1]['rx-bundles']


@paths('wire')
def test_a_filter_sees_single_frames(path):
    guest = path.server.guest
    guest.qmp('object-add', **{'qom-type': 'filter-dump', 'id': 'dump',
                               'netdev': 'net0',
                               'file': str(guest.folder / 'dump.pcap')})
    try:
        change = transfer(path)[1]
    finally:
        guest.qmp('object-del', id='dump')
    assert change['tx-bundles'] == change['rx-bundles'] == 0
    assert transfer(path)[1]['rx-bundles']


def test_other_udp_reaches_the_nic_in_datagrams(guests, bridge):
    guest, = guests.get('wire0')
    address = f'address {{}} 10.77.0.253/24 dev {bridge.name}'
    with ip_changes(bridge, address), \
            guest.serve(['socat', '-d', '-d', '-u', 'UDP-RECV:4000', '-'],
                        output='starting data transfer') as receiver:
        bridge.run([sys.executable, '-c', SENDER, guest.ip])
        receiver.wait_for('JJJ')
        assert receiver.stdout == ''.join(chr(65 + n) * size for n, size
                                          in enumerate(DATAGRAMS))
