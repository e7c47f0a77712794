# SPDX-License-Identifier: GPL-2.0-or-later
"""Open MPI with a rank in each guest: over UCX's verbs, and over its own TCP.

A job takes far longer to start than a sample, so one of each stays up.
"""

import functools
import itertools

from applications import RDMA, TCP, VIRTIO_NIC, ApplicationRig, Way
from measure import MIB, MICROSECONDS, ROOT, Measure, Sample
from pvrdma_lab import Process, host

_PROGRAM = '/tmp/mpi-bench'
_LAUNCHER = '/tmp/mpi-launcher'
# In place of ssh, it leaves the far guest's command for us to start.
_LAUNCHER_TEXT = b'''#!/bin/sh
shift
echo "launch $*" >&2
exec sleep infinity
'''
_SETTINGS = {'plm_rsh_agent': _LAUNCHER, 'plm_rsh_no_tree_spawn': '1',
             'orte_leave_session_attached': '1',
             'oob_tcp_if_include': 'eth0',
             'hwloc_base_binding_policy': 'none'}
_WAY_SETTINGS = {
    RDMA: {'pml': 'ucx', 'btl': 'self', 'pml_ucx_devices': 'any',
           'pml_ucx_tls': 'any'},
    TCP: {'pml': 'ob1', 'btl': 'tcp,self', 'btl_tcp_if_include': VIRTIO_NIC}}
_OPERATIONS = ('ping-pong', 'allreduce')
_SIZES = {'64 B': 64, '1 MiB': MIB}


class Mpi(ApplicationRig):
    name = 'mpi'

    def open(self) -> None:
        built = self.bed.cluster.folder / 'mpi-bench'
        host.run(['mpicc.openmpi', '-O2', '-Wall', '-Werror', '-o', built,
                  ROOT / 'tests/bench/mpi-bench.c'])
        super().open()
        for guest in self.server, self.client:
            guest.write(_PROGRAM, built.read_bytes())
            guest.write(_LAUNCHER, _LAUNCHER_TEXT)
            guest.run(['chmod', '+x', _PROGRAM, _LAUNCHER])
        self._requests = itertools.count()
        self._jobs = {way: self._start(way) for way in _WAY_SETTINGS}

    def measures(self, seconds: float) -> list[Measure]:
        return [Measure(self, way.subject, f'MPI {operation} {name}',
                        MICROSECONDS, functools.partial(
                            self._sample, way, operation, size, seconds),
                        functools.partial(
                            self._sample, way, operation, size, seconds / 4))
                for way in _WAY_SETTINGS for name, size in _SIZES.items()
                for operation in _OPERATIONS]

    def _start(self, way: Way) -> Process:
        env = {'UCX_TLS': 'rc_v,self', **{
            f'OMPI_MCA_{name}': value
            for name, value in {**_SETTINGS, **_WAY_SETTINGS[way]}.items()}}
        job = self.client.spawn([
            'mpirun.openmpi', '--allow-run-as-root', '--host',
            f'{self.client.name},{self.server.name}', _PROGRAM], env=env)
        self.server.spawn(job.wait_for(r'^launch (.*)\n')[1], env=env)
        job.wait_for('^ready')
        return job

    def _sample(self, way: Way, operation: str, size: int,
                seconds: float) -> Sample:
        job, request = self._jobs[way], next(self._requests)
        traffic = self.traffic(way)
        job.write(f'{request} {operation} {size} {seconds}\n')
        answer = job.wait_for(rf'^answer {request} (\S+) (\d+)\n')
        # Each rank sends the whole size in a round of either operation.
        messages = 2 * int(answer[2])
        traps = traffic.check(size * messages, messages)
        return Sample(float(answer[1]), traps if size < MIB else None)
