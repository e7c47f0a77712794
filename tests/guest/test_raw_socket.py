# SPDX-License-Identifier: GPL-2.0-or-later
"""RoCE through a raw socket on the uplink of the bridge that has the NIC."""

import dataclasses
import re
import sys

import pytest

from checking import check, checked_load
from helpers import MIB, End, Path, counter_changes, full, wait_for_traffic
from migrating import load_both_ways, migratable
from pvrdma_lab import GuestSpec, wait_until
from test_cm import rping
from test_links import check_ip_traffic
from test_vlans import Interfaces, ipv4, of_kind, on_vlan, pingpong, sent_by

UPLINK = 'uplink'
PASSED_FD = 99
CAP_NET_RAW = 13

# The privileged parent that docs/links.md shows.
PARENT = f'''
import os, socket, sys
raw = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
raw.bind(("{UPLINK}", 0))
os.dup2(raw.fileno(), {PASSED_FD})
os.execvp(sys.argv[1], sys.argv[1:])
'''


@dataclasses.dataclass
class SocketPath(Path):
    link = 'socket'


@pytest.fixture
def boot_behind_uplink(guests, bridge):
    """Boot a guest on a second bridge; return its path to an rxe guest."""
    def boot(spec=GuestSpec(), **properties):
        rxe, = guests.get('rxe')
        guest, = guests.boot(dataclasses.replace(spec, properties=properties))
        bridge.run(['ip', 'link', 'set', guest.tap, 'master', 'local'])
        return SocketPath('to-rxe', End(rxe), End(guest))

    bridge.run(['ip', '-batch', '-'], stdin=f'''
        link add local up type bridge mcast_snooping 0
        link add {UPLINK} mtu 9000 type veth peer name far mtu 9000
        link set {UPLINK} master local up
        link set far master {bridge.name} up
    ''')
    yield boot
    bridge.run(f'ip link delete {UPLINK} && ip link delete local')


@pytest.mark.parametrize('mtu', [1500, full(9000)])
def test_payload_takes_the_socket_once(boot_behind_uplink, mtu):
    path = boot_behind_uplink(netdev=UPLINK)
    guest = path.client.guest
    path.set_mtu(mtu)

    size, rounds = 64 << 10, 8
    path.run_tool(['ibv_rc_pingpong', '-s', size, '-n', rounds])
    counters = guest.counters()
    assert counters['tx-socket-bytes'] > size * rounds
    assert counters['rx-socket-bytes'] > size * rounds

    with path.carries(5 * 2 * 3000):
        rping(path, path.server.ip)
    for program in 'ib_write_bw', 'ib_read_bw':
        with path.carries(16 * size):
            path.run_tool([program, '-F', '-s', size, '-n', 16],
                          gid_option='-x')
    with checked_load(path, address=path.server.ip6):
        check_ip_traffic(path)

    counters = guest.counters()
    assert counters['tx-netdev-packets'] == counters['rx-netdev-packets'] == 0
    # The bridge hands the tap each frame too, and none of those was used.
    wait_until(lambda: 0 < (now := guest.counters())['rx-socket-packets']
               == now['netdev-copies'], 'one ignored copy of each frame')


@pytest.mark.full
def test_vlan_and_macvlan(boot_behind_uplink, bridge):
    path = boot_behind_uplink(netdev=UPLINK)
    guest, interfaces = path.client.guest, Interfaces()
    try:
        with sent_by(guest, bridge, 'far') as frames:
            tagged = on_vlan(path, interfaces, 7)
            pingpong(tagged, ipv4)
            peer = interfaces.vlan(path.server.guest, 8)
            interfaces.add(guest, 'vlan8', 'type vlan id 8')
            second = End(guest, '10.8.0.200')
            mac = interfaces.macvlan(guest, second.ip, parent='vlan8')
            pingpong(SocketPath('to-rxe', peer, second), ipv4)
    finally:
        interfaces.delete()
    assert of_kind(frames, 'roce') == {(7, guest.mac, tagged.client.ip),
                                       (8, mac, second.ip)}
    assert guest.counters()['tx-netdev-packets'] == 0


def test_passed_descriptor_and_flapping_interface(boot_behind_uplink, bridge,
                                                  monkeypatch):
    def wrap(command, plain=bridge.wrap):
        if f'socket-fd={PASSED_FD}' in str(command):
            command = [sys.executable, '-c', PARENT, 'setpriv',
                       '--bounding-set=-net_raw', '--inh-caps=-net_raw',
                       *command]
        return plain(command)

    monkeypatch.setattr(bridge, 'wrap', wrap)
    path = boot_behind_uplink(**{'socket-fd': PASSED_FD})
    guest = path.client.guest
    with open(f'/proc/{guest.pid}/status') as status:
        rights = re.search(r'CapPrm:\t(\w+)', status.read())[1]
    assert not int(rights, 16) >> CAP_NET_RAW & 1

    with checked_load(path, '-o', 'write', '-a', 18):
        wait_for_traffic(guest, 'socket', MIB // 4)
        before = guest.counters()
        bridge.run(['ip', 'link', 'set', UPLINK, 'down'])
        try:
            # Between its rounds, the load has nothing to send.
            with guest.spawn(['rping', '-c', '-a', path.server.ip]):
                wait_until(lambda: counter_changes(guest, before)[
                    'drop-link-down'], 'a frame to meet the dead interface')
        finally:
            bridge.run(['ip', 'link', 'set', UPLINK, 'up'])
        wait_for_traffic(guest, 'socket', MIB // 4)


@pytest.mark.full
def test_fabric_peers_meet_through_one_interface(guests, boot_behind_uplink):
    first, second = (
        boot_behind_uplink(netdev=UPLINK,
                           fabric=guests.cluster.folder / 'fabric').client
        for _ in range(2))
    totals = check(Path('fabric', first, second), '-o', 'write', '-n', 200)
    counters = second.guest.counters()
    assert counters['tx-socket-packets']
    assert counters['tx-fabric-bytes'] > totals.bytes / 2


@pytest.mark.full
def test_migration(boot_behind_uplink, bridge, monkeypatch):
    def plug(segment, plain=bridge.plug):
        port = plain(segment)
        bridge.run(['ip', 'link', 'set', port.tap, 'master', 'local'])
        return port

    path = boot_behind_uplink(migratable(), netdev=UPLINK)
    guest = path.client.guest
    monkeypatch.setattr(bridge, 'plug', plug)
    with load_both_ways(guest, path.server.guest, '-o', 'send,write'):
        for _ in range(2):
            guest.migrate()
            wait_for_traffic(guest, 'socket')
    assert guest.counters()['tx-netdev-packets'] == 0
