# SPDX-License-Identifier: GPL-2.0-or-later
"""Guests with several devices, and software that uses them side by side."""

import re

import pytest

from helpers import MIB
from nvme import Disk, Target
from pvrdma_lab import Faults, GuestSpec, Meter, wait_until

pytestmark = pytest.mark.full

UCX_PORT = 13337


def meters(guest):
    return [Meter(device) for device in guest.devices]


@pytest.fixture
def pair(boot):
    return boot(*[GuestSpec(fabric=True, devices=2)] * 2)


def test_each_device_reaches_only_its_own_segment(boot):
    ours, rxe = boot(GuestSpec(devices=3), GuestSpec('rxe', devices=3))
    for far in rxe.devices:
        counted = meters(ours)
        address = far.ip6 if far.number == 1 else far.ip
        with rxe.serve(['rping', '-s', '-C', 3, '-a', address]) as server:
            ours.run(['rping', '-c', '-V', '-C', 3, '-a', address])
            server.wait()
        assert [meter.received > 0 for meter in counted] == [
            device.number == far.number for device in ours.devices]
    replies = ours.run(['ping', '-n', '-c', 2, 'ff02::1%eth1']).stdout
    assert set(re.findall(r'from (\S+)%', replies)) == {
        guest.devices[1].link_local for guest in (ours, rxe)}


def test_ucx_uses_two_rails(pair):
    server, client = pair
    rounds, counted = 32, meters(client)
    env = {'UCX_TLS': 'rc_v'}
    with server.serve(['ucx_perftest'], port=UCX_PORT, env=env) as listener:
        out = client.run(['ucx_perftest', '-t', 'tag_bw', '-s', MIB, '-w', 1,
                          '-n', rounds, server.ip], env=env).stdout
        listener.wait()
    assert re.search(rf'(?m)^Final: +{rounds} ', out)
    sent = [meter.sent for meter in counted]
    assert sum(sent) > rounds * MIB and min(sent) > rounds * MIB / 3, sent


def test_nvme_multipath_fails_over_and_back(pair):
    server, client = pair

    def state_of(device):
        address = server.devices[device.number].ip
        return client.run(
            f'cd $(dirname $(grep -l ^traddr={address}, '
            '/sys/class/nvme/*/address)) && cat state').stdout.strip()

    def await_io_on(device):
        meter = Meter(device)
        wait_until(lambda: min(meter.sent, meter.received) > 2 * MIB,
                   f'reads and writes on {device}')

    with Target(server, also_at=server.devices[1].ip) as target, \
            Disk(client, target, '--keep-alive-tmo', 3) as disk:
        disk.add_path(target.also_at)
        client.run('cd /sys/class/nvme-subsystem/* && '
                   'echo round-robin >iopolicy')
        with disk.verified_load():
            for lost, other in client.devices, client.devices[::-1]:
                await_io_on(other)
                await_io_on(lost)
                with lost.faulty(Faults(link_down=True)):
                    # fio stalls until what it had sent there has moved over.
                    await_io_on(other)
                    assert state_of(lost) != 'live'
                wait_until(lambda: state_of(lost) == 'live', 'the path')
