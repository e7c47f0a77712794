# SPDX-License-Identifier: GPL-2.0-or-later
"""fio on the kernel's NVMe over RDMA and over TCP, with RAM disks behind."""

import functools
import json

from applications import RDMA, TCP, ApplicationRig, Way
from measure import GBPS, MIB, RATE, Measure, Sample, extract
from pvrdma_lab import wait_until

_DISK_MIB = 64
_CONFIG = '/sys/kernel/config/nvmet'
_WAYS = (RDMA, TCP)
_TESTS = (('4 KiB', 4096, 32, RATE), ('1 MiB', MIB, 4, GBPS))


class Nvme(ApplicationRig):
    name = 'nvme'

    def open(self) -> None:
        super().open()
        loading = self.client.spawn('modprobe --all nvme_rdma nvme_tcp')
        self.server.run(f'''set -e
            modprobe brd rd_nr={len(_WAYS)} rd_size={_DISK_MIB << 10}
            modprobe --all nvmet_rdma nvmet_tcp
            [ -d {_CONFIG} ] || mount -t configfs none /sys/kernel/config''')
        loading.wait()
        self._disks = {way: self._connect(way, number)
                       for number, way in enumerate(_WAYS)}

    def measures(self, seconds: float) -> list[Measure]:
        return [Measure(self, way.subject, f'NVMe {name}, depth {depth}', unit,
                        functools.partial(self._fio, way, size, depth, unit,
                                          seconds),
                        functools.partial(self._fio, way, size, depth, unit,
                                          seconds / 4))
                for way in _WAYS for name, size, depth, unit in _TESTS]

    def _connect(self, way: Way, number: int) -> str:
        """Each way has a disk of its own, or the two would become paths."""
        nqn = f'nqn.2025-01.org.example:{way.transport}'
        subsystem = f'{_CONFIG}/subsystems/{nqn}'
        address = way.address(self.server)
        # A RAM disk gets its pages when they are first written.
        self.server.run(f'''set -e
            dd if=/dev/zero of=/dev/ram{number} bs=1M count={_DISK_MIB} \\
                oflag=direct
            mkdir {subsystem} {subsystem}/namespaces/1 {_CONFIG}/ports/{number}
            cd {subsystem}
            echo 1 >attr_allow_any_host
            echo /dev/ram{number} >namespaces/1/device_path
            echo 1 >namespaces/1/enable
            cd {_CONFIG}/ports/{number}
            echo {way.transport} >addr_trtype
            echo ipv4 >addr_adrfam
            echo {address} >addr_traddr
            echo 4420 >addr_trsvcid
            ln -s {subsystem} subsystems/''')
        self.client.write('/dev/nvme-fabrics', (
            f'nqn={nqn},transport={way.transport},traddr={address},'
            'trsvcid=4420'))
        disk = f'nvme{number}n1'
        wait_until(lambda: self.client.try_read(f'/sys/block/{disk}/size'),
                   f'the disk over {way.transport}')
        return f'/dev/{disk}'

    def _fio(self, way: Way, size: int, depth: int, unit: str,
             seconds: float) -> Sample:
        """Random reads and writes, half of each."""
        traffic = self.traffic(way)
        text = self.client.run([
            'fio', '--name=bench', f'--filename={self._disks[way]}',
            '--thread', '--direct=1', '--ioengine=libaio', '--rw=randrw',
            f'--bs={size}', f'--iodepth={depth}', '--norandommap',
            '--gtod_reduce=1', '--disk_util=0', '--time_based',
            f'--runtime={round(seconds * 1000)}ms',
            '--output-format=json']).stdout
        job, = json.loads(extract(r'(?s)^(\{.*^\})', text))['jobs']
        both = job['read'], job['write']
        moved = sum(each['io_bytes'] for each in both)
        traps = traffic.check(moved, moved // size)
        if unit == RATE:
            return Sample(sum(each['iops'] for each in both) / 1e3, traps)
        return Sample(sum(each['bw_bytes'] for each in both) * 8 / 1e9)
