# SPDX-License-Identifier: GPL-2.0-or-later
"""What the host does by itself: TCP, UDP, UCX's shared memory and memcpy."""

import contextlib
import ctypes
import subprocess
import time
from collections.abc import Iterator

from pvrdma_lab import Bridge, Command, wait_until
from pvrdma_lab.host import Word
from results import GBPS, MICROSECONDS, Measure, extract

MIB = 1 << 20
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


def measures(bridge: Bridge, seconds: float) -> list[Measure]:
    bulk, latency = 'bandwidth 1 MiB', 'latency 64 B'
    return [
        Measure('host TCP', bulk, GBPS, lambda: _qperf(
            bridge, seconds, 'tcp_bw', MIB, 'bw') * 8 / 1e9),
        Measure('host TCP', latency, MICROSECONDS, lambda: _qperf(
            bridge, seconds, 'tcp_lat', 64, 'latency') / 1e3),
        Measure('host UDP', 'bandwidth 4 KiB', GBPS, lambda: _qperf(
            bridge, seconds, 'udp_bw', 4096, 'recv_bw') * 8 / 1e9),
        Measure('host UDP', latency, MICROSECONDS, lambda: _qperf(
            bridge, seconds, 'udp_lat', 64, 'latency') / 1e3),
        Measure('host UCX', bulk, GBPS, lambda: _ucx(
            bridge, 'tag_bw', MIB, int(5000 * seconds))[1] * MIB * 8 / 1e9),
        Measure('host UCX', latency, MICROSECONDS, lambda: _ucx(
            bridge, 'tag_lat', 64, int(500_000 * seconds))[0]),
        Measure('host memcpy', bulk, GBPS, lambda: _memcpy(seconds / 4)),
    ]
