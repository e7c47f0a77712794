# SPDX-License-Identifier: GPL-2.0-or-later
"""What the host does by itself: TCP, UDP, UCX's shared memory and memcpy."""

import contextlib
import ctypes
import subprocess
import time
from collections.abc import Callable, Iterator

from guests import Bed
from measure import GBPS, MIB, MICROSECONDS, Measure, Rig, Sample, extract
from pvrdma_lab import Bridge, Command, wait_until
from pvrdma_lab.host import Word

_PORT = 19765


@contextlib.contextmanager
def _server(bridge: Bridge, command: Command) -> Iterator[None]:
    """The bridge's namespace gives the run a loopback of its own."""
    with bridge.popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: bridge.run(['ss', '-Hltn', f'sport = {_PORT}']),
                       'a server on the host')
            yield
        finally:
            server.kill()


def _qperf(bridge: Bridge, seconds: float, test: str, size: int,
           field: str) -> float:
    """Return the field in bytes a second, or in nanoseconds."""
    with _server(bridge, ['qperf', '-lp', _PORT]):
        text = bridge.run(['qperf', '-lp', _PORT, '-uu', '-m', size,
                           '-t', max(round(seconds), 1), '127.0.0.1', test])
    return float(extract(rf'\b{field}\s+=\s+([\d.]+)', text))


def _ucx(bridge: Bridge, test: str, size: int,
         count: int) -> tuple[float, float]:
    """Return the overall latency in us, and the bandwidth in MiB/s."""
    perftest: list[Word] = ['env', 'UCX_TLS=sm,self', 'ucx_perftest',
                            '-p', _PORT]
    with _server(bridge, perftest):
        text = bridge.run([*perftest, '127.0.0.1', '-f', '-t', test,
                           '-s', size, '-n', count, '-w', count // 10])
    fields = text.splitlines()[-1].split()
    return float(fields[-5]), float(fields[-3])


def _memcpy(seconds: float) -> float:
    source = ctypes.create_string_buffer(b'x' * MIB, MIB)
    target = ctypes.create_string_buffer(b'y' * MIB, MIB)
    started, copies = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < seconds:
        ctypes.memmove(target, source, MIB)
        copies += 1
    return copies * MIB * 8 / elapsed / 1e9


class Host(Rig):
    name = 'host'
    table = 'The host by itself'

    def __init__(self, bed: Bed) -> None:
        super().__init__()
        self._bed = bed

    def measures(self, seconds: float) -> list[Measure]:
        def measure(peer: str, name: str, unit: str,
                    value: Callable[[Bridge], float]) -> Measure:
            return Measure(self, f'host {peer}', name, unit,
                           lambda: Sample(value(self._bed.bridge)))

        bulk, latency = 'bandwidth 1 MiB', 'latency 64 B'
        return [
            measure('TCP', bulk, GBPS, lambda bridge: _qperf(
                bridge, seconds, 'tcp_bw', MIB, 'bw') * 8 / 1e9),
            measure('TCP', latency, MICROSECONDS, lambda bridge: _qperf(
                bridge, seconds, 'tcp_lat', 64, 'latency') / 1e3),
            measure('UDP', 'bandwidth 4 KiB', GBPS, lambda bridge: _qperf(
                bridge, seconds, 'udp_bw', 4096, 'recv_bw') * 8 / 1e9),
            measure('UDP', latency, MICROSECONDS, lambda bridge: _qperf(
                bridge, seconds, 'udp_lat', 64, 'latency') / 1e3),
            measure('UCX', bulk, GBPS, lambda bridge: MIB * 8 / 1e9 * _ucx(
                bridge, 'tag_bw', MIB, int(10_000 * seconds))[1]),
            measure('UCX', latency, MICROSECONDS, lambda bridge: _ucx(
                bridge, 'tag_lat', 64, int(500_000 * seconds))[0]),
            measure('memcpy', bulk, GBPS, lambda _: _memcpy(seconds / 4)),
        ]
