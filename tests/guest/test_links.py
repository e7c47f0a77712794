# SPDX-License-Identifier: GPL-2.0-or-later
"""The fabric and the netdev as links, and the NIC's own traffic beside."""

import contextlib
import hashlib
import json
import random

import pytest

from checking import checked_load
from helpers import (MIB, End, Path, counter_changes, full, paths,
                     wait_for_traffic)
from pvrdma_lab import GuestSpec

RETRY_EXCEEDED = 'Failed status 12:'


def tap_bytes(bridge, guest):
    link, = json.loads(bridge.run(['ip', '-json', '-statistics', 'link',
                                   'show', guest.tap]))
    return link['stats64']['rx']['bytes'] + link['stats64']['tx']['bytes']


def tap_share(path, bridge):
    """Return the bytes on the client's tap for each byte of a ping-pong."""
    rounds = 8
    before = tap_bytes(bridge, path.client.guest)
    path.run_tool(['ibv_rc_pingpong', '-s', MIB, '-n', rounds])
    return (tap_bytes(bridge, path.client.guest) - before) / (2 * rounds * MIB)


@contextlib.contextmanager
def endless_writes(path):
    with path.start_tool(['ib_write_bw', '-F', '-t', 8, '--run_infinitely'],
                         gid_option='-x') as (_, client):
        wait_for_traffic(path.client.guest, path.link)
        yield client


@paths('fabric', 'loopback')
def test_payload_stays_off_the_tap(path, bridge):
    assert tap_share(path, bridge) < 0.01


@paths('wire')
def test_payload_crosses_the_tap_without_a_fabric(path, bridge):
    assert tap_share(path, bridge) > 1


@paths('fabric', full('wire'))
@pytest.mark.both_ways
def test_killed_peer_gives_an_error_completion(path):
    with endless_writes(path) as client:
        path.server.guest.kill()
        result = client.wait(check=False)
    assert RETRY_EXCEEDED in result.output


@paths('fabric', 'wire')
def test_nic_that_is_down_takes_and_sends_nothing(path):
    target = path.server.guest
    with endless_writes(path) as client:
        target.run(['ip', 'link', 'set', target.nic, 'down'])
        try:
            before = target.counters()
            result = client.wait(20, check=False)
            changes = counter_changes(target, before)
        finally:
            target.run(['ip', 'link', 'set', target.nic, 'up'])
            target.devices[0].wait_for_port()
    assert RETRY_EXCEEDED in result.output
    assert changes['drop-link-down']
    assert not any(change for name, change in changes.items()
                   if name.startswith(('rx-', 'tx-')))


@paths('fabric', full('wire'))
def test_connection_outlasts_a_change_of_mtu(path):
    with checked_load(path, both=('--ack-timeout', 18)):
        for mtu in 9000, 1500:
            path.set_mtu(mtu)
            wait_for_traffic(path.client.guest, path.link, MIB // 4)


def check_ip_traffic(path):
    server, client = path.server.guest, path.client.guest
    for address in server.ip, server.ip6:
        client.run(['ping', '-c', 2, '-i', 0.05, '-w', 20, '-s', 3000,
                    address])

    data = random.Random(1).randbytes(2 * MIB)
    # TCP on RoCE's port number belongs to the NIC too.
    with server.serve('socat -u TCP-LISTEN:4791,reuseaddr - | sha256sum',
                      port=4791) as receiver:
        client.run(['socat', '-u', '-', f'TCP:{server.ip}:4791'], stdin=data)
        assert hashlib.sha256(data).hexdigest() in receiver.wait().stdout


@paths('fabric', 'wire', 'to-rxe')
def test_ip_traffic(path):
    check_ip_traffic(path)


@paths('fabric', 'wire')
def test_ip_traffic_during_rdma_load(path):
    with endless_writes(path) as client:
        check_ip_traffic(path)
        wait_for_traffic(path.client.guest, path.link)
        assert client.running


def stream_and_hub(folder):
    address = f'addr.type=unix,addr.path={folder}/stream'
    return (GuestSpec(netdev=f'stream,server=on,{address}'),
            GuestSpec(netdev='hubport,hubid=0', qemu_args=[
                '-netdev', f'stream,id=out,reconnect-ms=50,{address}',
                '-netdev', 'hubport,id=uplink,hubid=0,netdev=out']))


def dgram(folder):
    return [GuestSpec(netdev=f'dgram,local.type=unix,local.path={folder}/{us},'
                             f'remote.type=unix,remote.path={folder}/{them}')
            for us, them in ('ab', 'ba')]


@pytest.mark.parametrize('specs', [stream_and_hub, dgram])
def test_netdev_kind(guests, specs):
    path = Path('wire', *map(End, guests.boot(*specs(guests.cluster.folder))))
    for size in 1, MIB:
        with path.carries(2 * 4 * size):
            path.run_tool(['ibv_rc_pingpong', '-s', size, '-n', 4])
    check_ip_traffic(path)
