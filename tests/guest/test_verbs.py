# SPDX-License-Identifier: GPL-2.0-or-later
"""Verbs and events that stock programs leave out; see programs/."""

import contextlib

import pytest

from checking import check, ip_changes, roce_rules, run_cases
from helpers import TOOL_PORT, paths
from pvrdma_lab import GuestSpec


@pytest.mark.both_ways
@pytest.mark.parametrize('group', [
    'transfer', 'datagram', 'error', 'event', 'query',
    pytest.param('stock', marks=pytest.mark.stock)])
def test_verbs_cases(guests, group):
    run_cases(*guests.get('wire0'), f'/{group}')


@pytest.mark.stock
def test_send_inv_as_send(boot):
    guest, = boot(GuestSpec(properties={'send-inv-as-send': True}))
    run_cases(guest, '/send-inv-as-send')


@pytest.mark.full
def test_largest_message(boot):
    guest, = boot(GuestSpec(memory=2560, mtu=9000))
    run_cases(guest, '/largest-message', timeout=300)


@pytest.mark.both_ways
def test_two_srq_pingpongs_at_once(path):
    with contextlib.ExitStack() as stack:
        def start(guest, command, **options):
            begin = guest.serve if options else guest.spawn
            return stack.enter_context(begin(command, **options))

        pairs = {port: path.tool_commands(['ibv_srq_pingpong', '-c', '-e',
                                           '-q', 8, '-n', 64, '-p', port])
                 for port in (TOOL_PORT, TOOL_PORT + 1)}
        processes = [start(path.server.guest, listen, port=port)
                     for port, (listen, _) in pairs.items()]
        processes += [start(path.client.guest, connect)
                      for _, connect in pairs.values()]
        for process in processes:
            output = process.wait().output
            assert '64 iters in' in output and 'invalid data' not in output


@contextlib.contextmanager
def watching_events(guest):
    with guest.serve(['ibv_asyncwatch'], output='async event FD') as watcher:
        yield watcher


def test_port_follows_the_interface(guests):
    guest, = guests.get('wire1')
    with watching_events(guest) as watcher:
        guest.run(['ip', 'link', 'set', guest.nic, 'down'])
        try:
            watcher.wait_for('IBV_EVENT_PORT_ERR')
        finally:
            guest.run(['ip', 'link', 'set', guest.nic, 'up'])
        watcher.wait_for(r'IBV_EVENT_PORT_ERR[\s\S]*IBV_EVENT_PORT_ACTIVE')
    guest.devices[0].wait_for_port()


@paths('wire')
def test_port_follows_the_carrier(path):
    guest = path.server.guest
    with watching_events(guest) as watcher:
        guest.qmp('set_link', name='net0', up=False)
        try:
            watcher.wait_for('IBV_EVENT_PORT_ERR', 20)
            assert not guest.devices[0].port_active()
        finally:
            guest.qmp('set_link', name='net0', up=True)
        watcher.wait_for(r'IBV_EVENT_PORT_ERR[\s\S]*IBV_EVENT_PORT_ACTIVE')
    guest.devices[0].wait_for_port()
    check(path, '-n', 20)


def test_new_address_raises_a_gid_event(guests):
    guest, = guests.get('wire1')
    with watching_events(guest) as watcher, ip_changes(
            guest, f'address {{}} 10.77.9.1/24 dev {guest.nic}'):
        watcher.wait_for('IBV_EVENT_GID_CHANGE')


@paths('wire')
@pytest.mark.parametrize('family', ['ip', 'ip6'])
def test_dscp_and_ecn_reach_the_wire(path, bridge, family):
    dscp, ect0 = 26, 2
    rules = [f'{family} dscp {dscp} {family} ecn {ect0} counter', 'counter']
    with roce_rules(bridge, *rules) as counts:
        check(path, '-n', 20, both=['--tcp', '--tos', dscp << 2 | ect0],
              address=path.server.ip if family == 'ip' else path.server.ip6)
        marked, total = counts()
    assert marked == total > 20


@paths('wire')
def test_congestion_marks_do_no_harm(path, bridge):
    with roce_rules(bridge, 'ip ecn ect0 ip ecn set ce counter') as counts:
        check(path, '-n', 20, both=['--tcp', '--tos', 2])
        assert counts()[0] > 20
