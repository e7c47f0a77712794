# SPDX-License-Identifier: GPL-2.0-or-later
"""What the host does by itself: TCP, UDP, UCX's shared memory and memcpy."""

import contextlib
import ctypes
import re
import subprocess
import time

from pvrdma_lab import wait_until
from results import GBPS, MICROSECONDS

MIB = 1 << 20
_PORT = 19765


@contextlib.contextmanager
def _server(bridge, command):
    """The bridge's namespace gives the run a loopback of its own."""
    with bridge.popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: bridge.run(['ss', '-Hltn', f'sport = {_PORT}']),
                       'a server on the host')
            yield
        finally:
            server.kill()


def _qperf(bridge, seconds, test, size, field):
    """Return the field in bytes a second, or in nanoseconds."""
    with _server(bridge, ['qperf', '-lp', _PORT]):
        text = bridge.run(['qperf', '-lp', _PORT, '-uu', '-m', size,
                           '-t', max(round(seconds), 1), '127.0.0.1', test])
    return float(re.search(rf'\b{field}\s+=\s+([\d.]+)', text)[1])


def _ucx(bridge, test, size, count):
    """Return the overall latency in us, and the bandwidth in MiB/s."""
    perftest = ['env', 'UCX_TLS=sm,self', 'ucx_perftest', '-p', _PORT]
    with _server(bridge, perftest):
        text = bridge.run([*perftest, '127.0.0.1', '-f', '-t', test,
                           '-s', size, '-n', count, '-w', count // 10])
    fields = text.splitlines()[-1].split()
    return float(fields[-5]), float(fields[-3])


def _memcpy(seconds):
    source = ctypes.create_string_buffer(b'x' * MIB, MIB)
    target = ctypes.create_string_buffer(b'y' * MIB, MIB)
    started, copies = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < seconds:
        ctypes.memmove(target, source, MIB)
        copies += 1
    return copies * MIB * 8 / elapsed / 1e9


def measures(bridge, seconds):
    """Yield (subject, measure, unit, a function that takes one sample)."""
    yield 'host TCP', 'bandwidth 1 MiB', GBPS, lambda: _qperf(
        bridge, seconds, 'tcp_bw', MIB, 'bw') * 8 / 1e9
    yield 'host TCP', 'latency 64 B', MICROSECONDS, lambda: _qperf(
        bridge, seconds, 'tcp_lat', 64, 'latency') / 1e3
    yield 'host UDP', 'bandwidth 4 KiB', GBPS, lambda: _qperf(
        bridge, seconds, 'udp_bw', 4096, 'recv_bw') * 8 / 1e9
    yield 'host UDP', 'latency 64 B', MICROSECONDS, lambda: _qperf(
        bridge, seconds, 'udp_lat', 64, 'latency') / 1e3
    yield 'host UCX', 'bandwidth 1 MiB', GBPS, lambda: _ucx(
        bridge, 'tag_bw', MIB, int(5000 * seconds))[1] * MIB * 8 / 1e9
    yield 'host UCX', 'latency 64 B', MICROSECONDS, lambda: _ucx(
        bridge, 'tag_lat', 64, int(500_000 * seconds))[0]
    yield 'host memcpy', 'bandwidth 1 MiB', GBPS, lambda: _memcpy(seconds / 4)
