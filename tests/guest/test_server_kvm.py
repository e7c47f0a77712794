# SPDX-License-Identifier: GPL-2.0-or-later
"""pvrdma-server under KVM, which runs inside an emulated guest."""

import json

import pytest

import nvme
from checking import check
from helpers import BIN, KIB, MIB, ROOT, End, Path
from nesting import BOOT_TIMEOUT, launch_inside
from pvrdma_lab import Cluster, GuestSpec, Share
from pvrdma_lab.host import SYSTEM_PATH
from pvrdma_lab.spec import Addresses
from serving import distribution_qemu

INDEX = 100
SERVER = [BIN / 'pvrdma-server', '/tmp/server']


@pytest.mark.full
def test_two_cpus_with_irqfds():
    mac = Addresses.of(INDEX).mac
    qemu = distribution_qemu()
    with Cluster() as cluster:
        host, = cluster.boot(GuestSpec(
            'rxe', name='host', memory=3072, cpus=3,
            shares=[Share(ROOT), Share(cluster.folder, True)]))
        server = host.serve([*SERVER, f'mac={mac}'], output='ready')
        guest = launch_inside(cluster, host, GuestSpec(
            name='inner', cpus=2, qemu=qemu, modules=nvme.MODULES,
            programs=['rdma-check', *nvme.PROGRAMS],
            search_path=f'{BIN}:{SYSTEM_PATH}', wiring=[
                '-object', 'memory-backend-memfd,id=ram,size=1024M',
                '-machine', 'memory-backend=ram',
                '-netdev', 'hubport,id=net0,hubid=0',
                '-device', f'vmxnet3,netdev=net0,mac={mac},romfile=,'
                           'addr=10.0,multifunction=on',
                *host.run([*SERVER, '--words']).stdout.splitlines()]), INDEX)
        try:
            guest.wait_ready(BOOT_TIMEOUT)
            assert 'with KVM' in server.output
            path = Path('loopback', End(guest), End(guest))
            check(path, '-n', 20)
            with nvme.open_disk(path) as disk:
                disk.verify(64 * KIB, 8, MIB)
        finally:
            guest.kill()
        counters = json.loads(host.run([*SERVER, '--get', 'counters']).stdout)
    assert counters['tx-loopback-bytes'] > 2 * MIB
