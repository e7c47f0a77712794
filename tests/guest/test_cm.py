# SPDX-License-Identifier: GPL-2.0-or-later
"""The guest's own connection manager, under rdma-core's programs."""

import contextlib
import re

import pytest

from checking import (check, checked_load, ip_changes, roce_rules,
                      start_endless_check)
from helpers import End, Path, full, paths

# The default run has our device at each end once, and rxe opposite.
mostly_with_rxe = paths(full('fabric'), full('wire'), full('loopback'),
                        'to-rxe', 'from-rxe')


def address_of(end, family):
    return {'ipv4': end.ip, 'ipv6': end.ip6,
            'link-local': f'{end.link_local}%{end.guest.nic}'}[family]


def rping(path, address):
    options = ['-a', address, '-C', 5, '-S', 3000, '-V', '-v']
    _, client = path.run(['rping', '-s', *options], ['rping', '-c', *options],
                         port=7174)
    assert client.stdout.count('ping data: rdma-ping-') == 5
    assert 'mismatch' not in client.output


@pytest.mark.parametrize('family', ['ipv4', 'ipv6'])
@pytest.mark.both_ways
def test_rping(path, family):
    rping(path, address_of(path.server, family))


@paths('wire', full('to-rxe'), full('from-rxe'))
def test_link_local_address(path):
    check(path, '-n', 20, address=address_of(path.server, 'link-local'))


def test_own_address(guests):
    guest, = guests.get('wire0')
    path = Path('loopback', End(guest), End(guest))
    with path.carries(100_000):
        check(path, '-n', 50)


@mostly_with_rxe
@pytest.mark.both_ways
def test_ucmatose(path):
    options = ['ucmatose', '-c', 4, '-C', 10, '-S', 1000]
    for result in path.run(options, [*options, '-s', path.server.ip],
                           port=7471):
        assert 'data transfers complete' in result.stdout


@mostly_with_rxe
@pytest.mark.both_ways
def test_udaddy(path):
    for result in path.run(['udaddy'], ['udaddy', '-s', path.server.ip],
                           port=7174):
        assert 'data transfers complete' in result.stdout


@mostly_with_rxe
@pytest.mark.both_ways
def test_rdma_server_and_client(path):
    for result in path.run(['rdma_server'],
                           ['rdma_client', '-s', path.server.ip], port=7471):
        assert ': end 0' in result.stdout


@mostly_with_rxe
@pytest.mark.both_ways
def test_rstream(path):
    options = ['rstream', '-T', 'verify', '-S', 100_000, '-C', 4, '-I', 2]
    for result in path.run(options, [*options, '-s', path.server.ip],
                           port=7471):
        assert re.search(r'^custom\s+97k\s+4\s+2\s', result.stdout,
                         re.MULTILINE)
        assert 'fail' not in result.output


@paths('wire', full('fabric'), full('to-rxe'), full('from-rxe'))
def test_cmtime_with_500_connections(path):
    options = ['cmtime', '-c', 500]
    with path.server.guest.serve(options, port=7471) as server:
        client = path.client.guest.run([*options, '-s', path.server.ip],
                                       timeout=240)
    assert re.search(r'^(cm )?connect\s', client.stdout, re.MULTILINE)
    assert not re.search('error|fail', client.output + server.output)


@contextlib.contextmanager
def routed(path, bridge, family):
    """Put the ends in two subnets, with the bridge's host as their router."""
    prefix, length = {'ipv4': ('10.78.{}.', 24),
                      'ipv6': ('fd78:{}::', 64)}[family]
    flags = 'nodad' if family == 'ipv6' else ''

    def configure(on):
        # The router's MAC must not follow the taps as they come and go.
        bridge.run(f'set -e; ip link set {bridge.name} address 02:0:0:0:0:1\n'
                   'cd /proc/sys/net\n'
                   f'echo {on} >ipv4/ip_forward\n'
                   f'echo {on} >ipv6/conf/all/forwarding\n'
                   f'echo {1 - on} >ipv6/conf/{bridge.name}/disable_ipv6\n'
                   'echo 0 >ipv4/conf/all/send_redirects\n'
                   f'echo 0 >ipv4/conf/{bridge.name}/send_redirects')

    with contextlib.ExitStack() as stack:
        configure(1)
        stack.callback(configure, 0)
        for end, ours, theirs in (path.server, 1, 2), (path.client, 2, 1):
            net, guest = prefix.format(ours), end.guest
            stack.enter_context(ip_changes(
                bridge,
                f'address {{}} {net}1/{length} dev {bridge.name} {flags}'))
            stack.enter_context(ip_changes(
                guest,
                f'address {{}} {net}2/{length} dev {guest.nic} {flags}',
                f'route {{}} {prefix.format(theirs)}0/{length} via {net}1'))
            guest.gid_index(f'{net}2')
        yield prefix.format(1) + '2'


@paths('wire', full('fabric'), full('to-rxe'), full('from-rxe'))
@pytest.mark.parametrize('family', ['ipv4', 'ipv6'])
def test_peer_behind_a_router(path, bridge, family):
    with routed(path, bridge, family) as address, \
            roce_rules(bridge, 'counter', family='inet') as counts:
        totals = check(path, '-n', 50, address=address)
        assert counts()[0] > totals.bytes / 65536


@paths('fabric', full('wire'))
def test_addresses_come_and_go_under_load(path):
    server = path.server.guest
    with checked_load(path):
        for turn in range(3):
            def addresses(end):
                return [f'address {{}} 10.79.{turn * 8 + net}.'
                        f'{end.guest.index + 1}/24 dev {end.guest.nic}'
                        for net in range(8)]

            with ip_changes(server, *addresses(path.server)), \
                    ip_changes(path.client.guest, *addresses(path.client)):
                address = f'10.79.{turn * 8 + 7}.{server.index + 1}'
                server.gid_index(address)
                check(path, '-n', 20, both=['--port', 18600 + turn],
                      address=address)


@paths('fabric', 'wire')
def test_address_goes_while_in_use(path):
    server, client = path.server.guest, path.client.guest
    with contextlib.ExitStack() as stack:
        stack.enter_context(ip_changes(
            client, f'address {{}} 10.79.99.2/24 dev {client.nic}'))
        with ip_changes(server, f'address {{}} 10.79.99.1/24 '
                                f'dev {server.nic}'):
            server.gid_index('10.79.99.1')
            processes = stack.enter_context(start_endless_check(
                path, both=['--ack-timeout', 14, '--timeout', 3],
                address='10.79.99.1'))
        for process in processes:
            assert process.wait(check=False).status == 1
    check(path, '-n', 20)
