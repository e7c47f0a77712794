# SPDX-License-Identifier: GPL-2.0-or-later
"""Multicast: mckey, fan-out, the monitor, and membership MADs on QP 1."""

import contextlib
import errno
import ipaddress
import itertools
import json
import re
import struct

import pytest

from helpers import BIN, counter_changes, full, paths
from pvrdma_lab import LabError, wait_until
from pvrdma_lab.rdma import join_fabric

pytestmark = pytest.mark.both_ways

ADD_ON = {'LD_PRELOAD': str(BIN / 'libpvrdma-mcast.so')}
GROUP = '239.77.0.1'
GROUP6 = 'ff0e::77:1'
QKEY = 0x1234


class Member:
    """A running mcast-member."""

    def __init__(self, process):
        self._process = process
        self._answers = itertools.count()

    def ask(self, command):
        self._process.write(f'{command}\n')
        return json.loads(self._process.wait_for(
            rf'answer {next(self._answers)}: (.*)\.$')[1])

    def received(self):
        return self.ask('report')

    def expect(self, *lists):
        """Wait until each QP has as many numbers; then they must be these."""
        wait_until(lambda: all(len(got) >= len(wanted) for got, wanted
                               in zip(self.received(), lists)), 'datagrams')
        assert self.received() == list(lists)

    @property
    def qpns(self):
        self.received()
        return [int(number) for number
                in re.findall(r'qpn (\d+)', self._process.output)]


def add_on(guest):
    """Only the stock provider needs it."""
    return ADD_ON if guest.spec.stock and guest.spec.kind == 'pvrdma' else {}


@contextlib.contextmanager
def member(guest, group, *qkeys, env=None):
    ipv4 = ':' not in group
    index = guest.gid_index(guest.ip if ipv4 else guest.link_local)
    with guest.spawn(['mcast-member', index,
                      f'::ffff:{group}' if ipv4 else group, *qkeys],
                     env=add_on(guest) if env is None else env) as process:
        yield Member(process)


def mckey(end, *options):
    return ['stdbuf', '-oL', 'mckey', '-m', GROUP, '-b', end.ip, '-C', 8,
            '-S', 200, *options]


@paths('from-rxe', 'to-rxe', full('wire'), full('fabric'))
def test_mckey(path):
    """The sender makes a send-only join, which needs no add-on."""
    with path.server.guest.serve(mckey(path.server),
                                 env=add_on(path.server.guest),
                                 output='receiving data') as receiver:
        # mckey exits at once, and rxe loses the sends that are still queued.
        spare = ['-C', 2000] * (path.name == 'from-rxe')
        path.client.guest.run(mckey(path.client, '-s', '-o', *spare))
        assert 'return status 0' in receiver.wait(30).output


@paths('from-rxe', full('to-rxe'), full('fabric'))
def test_ipv6_group(path):
    if path.name == 'to-rxe':
        # Attaching does not make rxe's own IP stack accept the group.
        path.server.guest.run(f'ip address replace {GROUP6}/128 autojoin '
                              f'dev {path.server.guest.nic}')
    with member(path.server.guest, GROUP6, QKEY) as receiver, \
            member(path.client.guest, GROUP6, QKEY, env={}) as sender:
        assert receiver.ask('attach 0') == 0
        sender.ask('send 6')
        receiver.expect([6])
    if path.name == 'to-rxe':
        path.server.guest.run(f'ip address delete {GROUP6}/128 '
                              f'dev {path.server.guest.nic}')


@pytest.mark.stock
def test_stock_guest_cannot_attach(guests):
    guest, = guests.get('wire0')
    with member(guest, GROUP, QKEY, env={}) as stock:
        assert stock.ask('attach 0') != 0
    assert guest.get('groups') == []


@pytest.mark.ours
def test_add_on_does_no_harm_to_our_provider(guests):
    with member(*guests.get('wire0'), GROUP, QKEY, env=ADD_ON) as both:
        assert both.ask('attach 0') == 0
        both.ask('send 1')
        both.expect([1])


def test_each_attached_qp_gets_one_copy(guests):
    """The members are on the sender's device, its fabric and its wire."""
    home, neighbour, far = guests.get('fabric0', 'fabric1', 'wire0')
    join_fabric(home, neighbour)
    before = far.counters()
    with member(home, GROUP, QKEY) as sender, \
            member(neighbour, GROUP, QKEY, QKEY) as pair, \
            member(far, GROUP, QKEY + 1, QKEY) as mixed:
        for who, qp in ((sender, 0), (pair, 0), (pair, 1), (pair, 1),
                        (mixed, 0), (mixed, 1)):
            assert who.ask(f'attach {qp}') == 0
        for number in 1, 2, 3:
            sender.ask(f'send {number}')
        pair.expect([1, 2, 3], [1, 2, 3])

        assert pair.ask('detach 1') == 0
        assert pair.ask('detach 1') == errno.EINVAL
        sender.ask('send 4')
        sender.expect([1, 2, 3, 4])
        pair.expect([1, 2, 3, 4], [1, 2, 3])
        mixed.expect([], [1, 2, 3, 4])
    assert counter_changes(far, before)['drop-bad-qkey'] == 4
    wait_until(lambda: not far.get('groups'), 'the group to go with its QPs')


@pytest.mark.stock
def test_monitor_attaches_a_stock_guest(guests):
    guest, peer = guests.get('wire0', 'rxe')
    with member(guest, GROUP, QKEY, env={}) as stock, \
            member(peer, GROUP, QKEY, env={}) as sender:
        qpn, = stock.qpns
        with pytest.raises(LabError, match='not a multicast address'):
            guest.set('group-attach', f'{qpn}@10.0.0.1')
        with pytest.raises(LabError, match='not a UD QP'):
            guest.set('group-attach', f'1@{GROUP}')

        guest.set('group-attach', f'{qpn}@{GROUP}')
        group, = guest.get('groups')
        assert (group['mgid'], group['qkey']) == (GROUP, QKEY)
        assert [each['qpn'] for each in group['members']] == [qpn]
        sender.ask('send 1')
        stock.expect([1])

        guest.set('group-detach', f'{qpn}@{GROUP}')
        assert guest.get('groups') == []


GET, SET, DELETE = 0x01, 0x02, 0x15
BASIC = 0x10003         # MGID, port GID, join state
CREATE = 0x030c4        # Q_Key, traffic class, P_Key, SL, flow label
MAD = struct.Struct('>4BH2xQH6x12s12xQ16s16sI2xBBHBxIB151x')
# Version 1, data; active, first and last; segment 1, with one record.
ONE_SEGMENT = struct.pack('>4BII', 1, 1, 7, 0, 1, 20 + 56)


def ask_sa(guest, method, mask, qkey=0, pkey=0, sl=0):
    """Return the status, and the answer's Q_Key, P_Key and service level."""
    request = MAD.pack(1, 3, 2, method, 0, 7, 0x38, ONE_SEGMENT, mask,
                       ipaddress.ip_address(GROUP6).packed,
                       ipaddress.ip_address(guest.link_local).packed,
                       qkey, 0, 0, pkey, 0, sl << 28, 1)
    answer = MAD.unpack(bytes.fromhex(guest.run([
        'sa-request', guest.gid_index(guest.link_local), guest.link_local,
        request.hex()]).stdout))
    assert answer[3] == 0x80 | (GET if method == SET else method)
    return answer[4], answer[11], answer[14], answer[16] >> 28


@pytest.mark.ours
def test_membership_mads(guests):
    guest, = guests.get('wire0')
    guest.run('modprobe ib_umad')
    created = (0, QKEY, 0x8000 | 0x7fff, 5)

    assert ask_sa(guest, SET, BASIC)[0] == 0x0600
    assert guest.get('groups') == []
    assert ask_sa(guest, SET, BASIC | CREATE, QKEY, 0x7fff, 5) == created
    assert ask_sa(guest, SET, BASIC) == created
    assert ask_sa(guest, SET, BASIC | CREATE, QKEY + 1, 0x7fff, 5)[0] == 0x0200
    assert ask_sa(guest, DELETE, BASIC) == created
    assert ask_sa(guest, GET, BASIC)[0] == 0x0300
    assert guest.get('groups') == []
