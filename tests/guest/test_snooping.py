# SPDX-License-Identifier: GPL-2.0-or-later
"""Groups across a bridge that snoops IGMP and MLD, and floods nothing."""

import pytest

from helpers import full
from pvrdma_lab import GuestSpec, wait_until
from test_multicast import GROUP, GROUP6, QKEY, member

SWITCH = 'snooper'


@pytest.fixture
def plug(bridge):
    """Make the switch; return a function that moves an interface to it."""
    ports = []

    def move(port):
        ports.append(port)
        bridge.run(f'ip link set {port} master {SWITCH} && '
                   f'bridge link set dev {port} mcast_flood off')

    # Times are in hundredths of a second. An MLD querier needs an address.
    # A new querier forwards nothing for one response interval, so that is
    # shortened first.
    bridge.run(f'''set -e
        ip link add {SWITCH} type bridge mcast_snooping 1 \
            mcast_query_interval 100 mcast_startup_query_interval 100 \
            mcast_query_response_interval 10 mcast_membership_interval 300
        echo 0 >/proc/sys/net/ipv6/conf/{SWITCH}/accept_dad
        echo 0 >/proc/sys/net/ipv6/conf/{SWITCH}/disable_ipv6
        ip link set {SWITCH} up type bridge mcast_querier 1''')
    yield move
    for port in ports:
        bridge.run(['ip', 'link', 'set', port, 'master', bridge.name])
    bridge.run(['ip', 'link', 'delete', SWITCH])


@pytest.fixture
def veth(bridge):
    bridge.run('ip link add near up type veth peer name far && '
               'ip link set far up')
    yield
    bridge.run(['ip', 'link', 'delete', 'near'])


@pytest.mark.parametrize('link, group', [
    ('netdev', GROUP), ('netdev', GROUP6), full('socket', GROUP)])
def test_switch_learns_keeps_and_forgets(guests, bridge, veth, plug, link,
                                         group):
    peer, = guests.get('rxe')
    if link == 'socket':
        guest, = guests.boot(GuestSpec(properties={'netdev': 'near'}))
        port = 'far'
        plug(port)
    else:
        guest, = guests.get('wire0')
        port = guest.tap
    plug(guest.tap)
    plug(peer.tap)

    def is_known():
        return f'port {port} grp {group} ' in bridge.run('bridge mdb show')

    with member(guest, group, QKEY, env={}) as receiver, \
            member(peer, group, QKEY, env={}) as sender:
        qpn, = receiver.qpns
        guest.set('group-attach', f'{qpn}@{group}')
        # A join makes two reports. Any more are answers to queries.
        for _ in range(3):
            wait_until(is_known, 'a report')
            bridge.run(f'bridge mdb del dev {SWITCH} port {port} grp {group}')
        wait_until(is_known, 'a report')
        sender.ask('send 1')
        receiver.expect([1])
    wait_until(lambda: not is_known(), 'the switch to forget the group')
