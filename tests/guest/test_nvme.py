# SPDX-License-Identifier: GPL-2.0-or-later
"""The kernel's NVMe over Fabrics, as host and as target."""

import contextlib

import pytest

from helpers import KIB, MIB, full, paths
from nvme import NQN, Disk, Target, nvme_command, open_disk
from pvrdma_lab import GuestSpec, host

each_peer = paths('fabric', 'to-rxe', 'from-rxe')
SOON_NOTICED = ('--keep-alive-tmo', 3)


def digest(guest, file, size):
    return guest.run(f'head -c {size} {file} | md5sum').stdout


@paths('fabric', full('loopback'), full('to-rxe'), full('from-rxe'))
def test_written_data_reaches_the_target(path):
    """Small writes travel in the command; the target READs larger ones."""
    size = 4 * MIB
    with Target(path.server.guest) as target, \
            Disk(path.client.guest, target) as disk, path.carries(2 * size):
        empty = digest(target.guest, target.device, size)
        disk.verify('4k-1m', 32, size, '--bssplit=4k/40:64k/40:1m/20')
        assert (digest(disk.guest, disk.device, size)
                == digest(target.guest, target.device, size) != empty)


@pytest.mark.full
@each_peer
def test_depths_and_block_sizes(path):
    path.set_mtu(9000)
    with open_disk(path) as disk:
        for block_size, least in (4 * KIB, 512), (MIB, 4):
            for depth in 1, 32, 128:
                size = block_size * max(depth, least)
                with path.carries(2 * size):
                    disk.verify(block_size, depth, size)
        assert disk.attribute('state') == 'live'


@pytest.mark.full
@paths('wire')
def test_discovery_and_io_over_ipv6(path):
    with Target(path.server.guest, path.server.ip6) as target:
        path.client.guest.run(['modprobe', 'nvme_rdma'])
        log = path.client.guest.run(nvme_command('discover', target)).stdout
        assert f'subnqn:  {NQN}' in log
        with Disk(path.client.guest, target) as disk, path.carries(2 * MIB):
            disk.verify(64 * KIB, 8, MIB)


@pytest.mark.full
def test_a_queue_for_each_cpu(boot):
    cpus, size = 4, 2 * MIB
    client, server = boot(GuestSpec(cpus=cpus), GuestSpec())
    with Target(server) as target, Disk(client, target) as disk:
        assert int(disk.attribute('queue_count')) == 1 + cpus
        jobs = disk.verify(16 * KIB, 32, size, f'--numjobs={cpus}',
                           f'--offset_increment={size}',
                           f'--cpus_allowed=0-{cpus - 1}',
                           '--cpus_allowed_policy=split')
        assert len(jobs) == cpus
        assert sum(qp['type'] == 'RC' for qp in client.get('qps')) == 1 + cpus


@pytest.mark.full
@each_peer
def test_write_read_and_polled_queues(path):
    with open_disk(path, '--nr-write-queues=1', '--nr-poll-queues=1') as disk:
        assert int(disk.attribute('queue_count')) == 4
        disk.verify(16 * KIB, 32, 2 * MIB)
        disk.verify(16 * KIB, 32, 2 * MIB, '--ioengine=io_uring', '--hipri')


@pytest.mark.full
@each_peer
def test_50_connects_with_no_pause(path):
    client = path.client.guest
    with Target(path.server.guest) as target:
        connect = host.to_text(nvme_command('connect', target, '-n', NQN))
        out = client.run(f'''set -e
            modprobe nvme_rdma
            for round in $(seq 50); do
                {connect}
                nvme disconnect -n {NQN}
            done''', timeout=240).stdout
        assert out.count('disconnected 1 controller') == 50
        with Disk(client, target) as disk:
            disk.verify(64 * KIB, 8, MIB)


@contextlib.contextmanager
def outage(disk):
    """I/O runs into the block's fault, and passes on a new connection."""
    before = disk.reconnects()
    with disk.verified_load():
        yield
        disk.wait_for_state('live')
    assert disk.reconnects() > before


@pytest.mark.full
@each_peer
def test_target_hangs_up_and_returns(path):
    with Target(path.server.guest) as target, \
            Disk(path.client.guest, target) as disk, outage(disk):
        target.hang_up()
        disk.wait_for_state('connecting')
        target.listen()


@pytest.mark.full
def test_target_tells_two_hosts_apart(guests):
    server, *clients = guests.get('wire0', 'wire1', 'rxe')
    with Target(server) as target, Disk(clients[0], target) as first, \
            Disk(clients[1], target) as second:
        for name in 'hostnqn', 'hostid':
            assert first.attribute(name) != second.attribute(name)
        log = server.kernel_log()
        for disk in first, second:
            assert f"for NQN {disk.attribute('hostnqn')}" in log


@pytest.mark.full
def test_target_loses_power_and_boots_again(boot):
    client, server = boot(GuestSpec(fabric=True),
                          GuestSpec(fabric=True, disk=16))
    with Target(server, device='/dev/vda') as target, \
            Disk(client, target, *SOON_NOTICED) as disk, outage(disk):
        server.restart()
        disk.wait_for_state('connecting')
        target.start()


@pytest.mark.full
@each_peer
def test_link_flap(path):
    guest = (path.server if path.name == 'from-rxe' else path.client).guest
    with open_disk(path, *SOON_NOTICED) as disk, outage(disk):
        guest.qmp('set_link', name='net0', up=False)
        try:
            disk.wait_for_state('connecting')
        finally:
            guest.qmp('set_link', name='net0', up=True)
            guest.devices[0].wait_for_port()
