# SPDX-License-Identifier: GPL-2.0-or-later
"""Addresses on VLANs and macvlans, whose driver names no tag and no MAC."""

import collections
import contextlib
import dataclasses
import ipaddress
import struct
import subprocess

import pytest

from checking import ip_changes
from helpers import End, Path, counter_changes, full, paths, wait_for_traffic
from migrating import migratable
from pvrdma_lab import GuestSpec, wait_until
from test_multicast import ADD_ON, GROUP, QKEY, Member

MODULES = ['8021q', 'macvlan']
PINGPONG = ['ibv_rc_pingpong', '-s', 4096, '-n', 20]
PINGPONG_BYTES = 2 * 4096 * 20

Frame = collections.namedtuple('Frame', 'kind vlan mac source')


def parse(data):
    mac, vlan, source = data[6:12].hex(':'), None, None
    if data[12:14] == b'\x81\0':
        vlan, data = int.from_bytes(data[14:16], 'big'), data[4:]
    kind = {b'\x88\xb5': 'probe', b'\x80\x35': 'rarp'}.get(data[12:14])
    if data[12:14] == b'\x08\0':
        source, protocol, rest = data[26:30], data[23], data[34:]
    elif data[12:14] == b'\x86\xdd':
        source, protocol, rest = data[22:38], data[20], data[54:]
    if source:
        source = str(ipaddress.ip_address(source))
        if protocol == 17 and rest[2:4] == (4791).to_bytes(2, 'big'):
            kind = 'roce'
        elif protocol == 2 and rest[4] == 0x16:
            kind = 'igmp'
    # The device's own questions to its guest have this mark.
    return Frame('question' if b'\2vrdma' in data else kind, vlan, mac, source)


def read_capture(file):
    data, at = file.read_bytes(), 24
    while at + 16 <= len(data):
        length, = struct.unpack_from('=I', data, at + 8)
        yield parse(data[at + 16:at + 16 + length])
        at += 16 + length


@contextlib.contextmanager
def sent_by(guest, bridge, port=None):
    """Yield a set that afterwards holds each Frame that came in by *port*."""
    file, marker = guest.folder / 'sent.pcap', b'end of capture'
    command = ['tcpdump', '-Z', 'root', '-U', '--immediate-mode', '-s', 128,
               '-Q', 'in', '-w', file, '-i', port or guest.tap]
    frames = set()
    with bridge.popen(command, stderr=subprocess.PIPE) as tcpdump:
        try:
            assert b'listening on' in tcpdump.stderr.readline()
            yield frames
            guest.run(['ping', '-b', '-c', 1, '-W', 0.01, '-p', marker.hex(),
                       '-I', guest.nic, '255.255.255.255'], check=False)
            wait_until(lambda: marker in file.read_bytes(), 'the capture')
        finally:
            tcpdump.terminate()
    frames.update(read_capture(file))
    assert not of_kind(frames, 'question')


def of_kind(frames, kind):
    return {frame[1:] for frame in frames if frame.kind == kind}


def ip(guest, *lines):
    guest.run(['ip', '-batch', '-'], stdin='\n'.join(lines) + '\n')


class Interfaces:
    """Makes interfaces on the NICs, and deletes them after the test."""

    def __init__(self):
        self._made = {}

    def add(self, guest, name, kind, *addresses, parent='eth0'):
        if guest not in self._made:
            guest.run(['modprobe', '--all', *MODULES])
        self._made.setdefault(guest, []).insert(0, name)
        ip(guest, f'link add link {parent} name {name} {kind}',
           *(f'address add {address} dev {name}' for address in addresses),
           f'link set {name} up')

    def vlan(self, guest, vlan):
        host = guest.index + 1
        end = End(guest, f'10.{vlan}.0.{host}')
        end.ip6 = f'fd{vlan:02}::{host}'
        self.add(guest, f'vlan{vlan}', f'type vlan id {vlan}', f'{end.ip}/24',
                 f'{end.ip6}/64')
        return end

    def macvlan(self, guest, address, parent='eth0'):
        """Return its MAC."""
        mac = f'02:00:00:00:01:{guest.index + 1:02x}'
        self.add(guest, 'macvlan', f'address {mac} type macvlan',
                 f'{address}/24', parent=parent)
        return mac

    def delete(self):
        for guest, names in self._made.items():
            if guest.alive:
                ip(guest, *(f'link delete {name}' for name in names))


@pytest.fixture
def interfaces(guests):
    made = Interfaces()
    yield made
    made.delete()


def on_vlan(path, interfaces, vlan):
    return dataclasses.replace(path,
                               server=interfaces.vlan(path.server.guest, vlan),
                               client=interfaces.vlan(path.client.guest, vlan))


def our_end(path):
    return path.server if path.name == 'from-rxe' else path.client


def pingpong(path, addresses, min_bytes=PINGPONG_BYTES // 2):
    """Run it between the GIDs that *addresses* picks at each end."""
    def at(end):
        return [*PINGPONG, '-d', end.device, '-g', addresses(end)]

    # The first packets take the wire, until the fabric's probe is answered.
    with path.carries(min_bytes):
        path.run(at(path.server), [*at(path.client), path.server.ip])


def ipv4(end):
    return end.gid_index


def ipv6(end):
    return end.guest.gid_index(end.ip6)


def second_link_local(end):
    """A VLAN has the NIC's MAC, and so the NIC's link-local address."""
    def gid(index):
        return end.guest.try_read(
            f'{end.guest.devices[0].port_path}/gids/{index}')

    return wait_until(lambda: [index for index in range(1, 16)
                               if gid(index) == gid(0)], 'the GID')[0]


@paths('to-rxe', 'from-rxe', 'fabric', full('wire'))
def test_frames_carry_their_tag(path, interfaces, bridge):
    guest = our_end(path).guest
    with sent_by(guest, bridge) as frames:
        tagged = on_vlan(path, interfaces, 7)
        for addresses in ipv4, ipv6, second_link_local:
            pingpong(tagged, addresses)
    end = our_end(tagged)
    if path.name == 'fabric':
        assert of_kind(frames, 'probe') == {(7, guest.mac, None)}
        assert {vlan for vlan, _, _ in of_kind(frames, 'roce')} <= {7}
    else:
        assert of_kind(frames, 'roce') == {
            (7, guest.mac, source)
            for source in (end.ip, end.ip6, guest.link_local)}

    with sent_by(guest, bridge) as frames:
        pingpong(path, ipv4)
    assert of_kind(frames, 'roce') <= {(None, guest.mac, guest.ip)}


@paths('to-rxe')
def test_promiscuous_nic_hides_its_vlans(path, interfaces, bridge):
    guest = path.client.guest
    ip(guest, f'link set {guest.nic} promisc on')
    try:
        with sent_by(guest, bridge) as frames:
            tagged = [on_vlan(path, interfaces, vlan) for vlan in (7, 8)]
            for each in tagged:
                pingpong(each, ipv4)
    finally:
        ip(guest, f'link set {guest.nic} promisc off')
    assert of_kind(frames, 'roce') == {(7, guest.mac, tagged[0].client.ip),
                                       (8, guest.mac, tagged[1].client.ip)}


@paths('from-rxe')
def test_untagged_frame_misses_a_vlan_address(path, interfaces):
    """Linux answers ARP for the address on the wrong interface too."""
    rxe, guest = path.client.guest, path.server.guest
    target = interfaces.vlan(guest, 7)
    guest.gid_index(target.ip)
    before = guest.counters()
    with ip_changes(rxe, 'address {} 10.7.0.250/24 dev eth0'):
        rxe.gid_index('10.7.0.250')
        with rxe.spawn(['rping', '-c', '-a', target.ip]):
            wait_until(lambda: counter_changes(guest, before)[
                'drop-wrong-vlan'], 'a request to be dropped')
    assert not counter_changes(guest, before)['tx-netdev-packets']


@paths('to-rxe', 'fabric', full('from-rxe'))
def test_macvlan(path, interfaces, bridge):
    ours = our_end(path)
    theirs = path.client if ours is path.server else path.server
    guest, ours.ip, theirs.ip = ours.guest, '10.9.0.1', '10.9.0.9'
    with sent_by(guest, bridge) as frames, ip_changes(
            theirs.guest, f'address {{}} {theirs.ip}/24 dev eth0'):
        mac = interfaces.macvlan(guest, ours.ip)
        pingpong(path, ipv4)
    if path.name == 'fabric':
        assert of_kind(frames, 'probe') == {(None, mac, None)}
    else:
        assert of_kind(frames, 'roce') == {(None, mac, ours.ip)}


@paths('to-rxe')
def test_both_macs_that_answer_arp_are_taken(path, interfaces):
    """On one subnet, the NIC and a macvlan answer for each other."""
    rxe, guest = path.server.guest, path.client.guest
    path.client.ip = f'10.77.0.{254 - guest.index}'
    for mac in interfaces.macvlan(guest, path.client.ip), guest.mac:
        rxe.run(['ping', '-c', 1, path.client.ip])
        ip(rxe, f'neighbour replace {path.client.ip} lladdr {mac} dev eth0 '
           'nud reachable')
        pingpong(path, ipv4)


@paths('to-rxe')
def test_macvlan_of_a_container_on_a_vlan(path, interfaces, bridge):
    guest, mac = path.client.guest, '02:00:00:00:02:01'
    with sent_by(guest, bridge) as frames:
        tagged = on_vlan(path, interfaces, 7)
        guest.run(f'''set -e
            ip netns add box
            ip link add link vlan7 name inner netns box address {mac} \
                type macvlan
            ip -n box address add 10.7.0.200/24 dev inner
            ip -n box link set inner up''')
        try:
            pingpong(dataclasses.replace(
                tagged, client=End(guest, '10.7.0.200')), ipv4)
        finally:
            guest.run('ip -n box link delete inner && ip netns delete box')
    assert of_kind(frames, 'roce') == {(7, mac, '10.7.0.200')}


@paths('to-rxe')
def test_multicast_with_no_neighbour(path, interfaces, bridge):
    """Nothing makes the guest show this tag, unless the device asks."""
    def member(end, **options):
        return end.guest.spawn(['mcast-member', end.gid_index,
                                f'::ffff:{GROUP}', QKEY], **options)

    guest = path.client.guest
    with sent_by(guest, bridge) as frames:
        tagged = on_vlan(path, interfaces, 7)
        with member(tagged.client, env=ADD_ON) as process:
            ours = Member(process)
            assert ours.ask('attach 0') == 0
            ours.ask('send 1')
            ours.expect([1])
            with member(tagged.server) as peer:
                Member(peer).ask('send 2')
                ours.expect([1, 2])
    assert of_kind(frames, 'roce') == {(7, guest.mac, tagged.client.ip)}
    assert (7, guest.mac, tagged.client.ip) in of_kind(frames, 'igmp')


@pytest.mark.full
def test_rxe_on_a_macvlan_keeps_its_frames(guests, interfaces):
    peer, = guests.get('rxe')
    guest, = guests.boot(GuestSpec(modules=['crc32_generic', 'rdma_rxe']))
    address = f'10.77.0.{254 - guest.index}'
    interfaces.macvlan(guest, address)
    # rxe takes only what arrives on its own interface.
    guest.run('echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore && '
              'rdma link add rxe0 type rxe netdev macvlan')
    pingpong(Path('to-rxe', End(peer), End(guest, address)), ipv4)
    guest.device = guest.devices[0].name = 'rxe0'
    pingpong(Path('to-rxe', End(peer), End(guest, address)), ipv4,
             min_bytes=0)
    assert guest.counters()['drop-unknown-qp']


@pytest.mark.full
def test_migration_keeps_macs_and_tags(guests, interfaces, bridge):
    peer, = guests.get('rxe')
    guest, = guests.boot(migratable('ib_write_bw', modules=MODULES))
    new_mac = '02:00:00:00:03:01'
    ip(guest, f'link set {guest.nic} address {new_mac}')
    path = on_vlan(Path('from-rxe', End(guest), End(peer)), interfaces, 7)
    mac = interfaces.macvlan(guest, '10.7.0.200', parent='vlan7')
    guest.run(['ping', '-c', 1, '-I', 'macvlan', path.client.ip])

    # From now on, the guest will not tell again.
    guest.run('echo 1 >/proc/sys/net/ipv4/icmp_echo_ignore_all')
    with path.start_tool(['ib_write_bw', '-F', '-t', 8, '-u', 20,
                          '--run_infinitely'], gid_option='-x'):
        wait_for_traffic(guest, 'netdev')
        with sent_by(guest, bridge, bridge.name) as frames:
            guest.migrate()
            wait_for_traffic(guest, 'netdev')
    assert {frame for frame in of_kind(frames, 'roce')
            if frame[2] == path.server.ip} == {(7, new_mac, path.server.ip)}
    assert {(7, new_mac, None), (7, mac, None)} <= of_kind(frames, 'rarp')
    assert not guest.counters()['drop-unknown-vlan']
