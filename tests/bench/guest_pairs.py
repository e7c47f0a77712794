# SPDX-License-Identifier: GPL-2.0-or-later
"""Unmodified perftest between two guests, on each kind of link."""

import contextlib
import dataclasses
import re

from pvrdma_lab import GuestSpec, LabError
from pvrdma_lab.rdma import join_fabric
from results import GBPS, MICROSECONDS, RATE

MIB = 1 << 20
LINK_COUNTERS = {'fabric': 'fabric', 'tap': 'netdev', 'socket': 'socket'}
SUBJECTS = (*LINK_COUNTERS, 'rxe')

_PORT = 18515
_MTU = 9000
_MOST_ITERATIONS = 5_000_000
# The column of each average in perftest's result row, and its scale.
_COLUMN = {GBPS: (3, MIB * 8 / 1e9), RATE: (4, 1000), MICROSECONDS: (5, 1)}
_LOSS_RULES = '''table bridge bench {
    chain forward {
        type filter hook forward priority 0;
        udp dport 4791 numgen random mod 100 == 0 drop
    }
}'''


@dataclasses.dataclass(frozen=True)
class Test:
    measure: str
    unit: str
    program: str
    size: int
    options: tuple = ()
    lossy: bool = False

    def seconds_each(self, sample):
        """How long one iteration took."""
        if self.unit == GBPS:
            return self.size * 8 / (sample * 1e9)
        return 1 / (sample * 1e3) if self.unit == RATE else 2 * sample / 1e6


_BULK = ('--noPeak',)
TESTS = [
    *(Test(f'{verb} 1 MiB', GBPS, f'ib_{verb}_bw', MIB, _BULK)
      for verb in ('write', 'read', 'send')),
    *(Test(f'{verb} latency 64 B', MICROSECONDS, f'ib_{verb}_lat', 64)
      for verb in ('send', 'write', 'read')),
    Test('writes of 64 B', RATE, 'ib_write_bw', 64, _BULK),
    Test('write 1 MiB, 1% loss', GBPS, 'ib_write_bw', MIB, _BULK, lossy=True),
]


@contextlib.contextmanager
def boot_pair(cluster, subject, properties):
    bridge = cluster.network
    spec = GuestSpec('rxe' if subject == 'rxe' else 'pvrdma', mtu=_MTU,
                     fabric=subject == 'fabric', properties=properties,
                     qemu_args=['-object', 'iothread,id=io0'] * (
                         'iothread' in properties))
    specs = [spec, spec]
    if subject == 'socket':
        # As on two hosts: a bridge for each, and a cable between the uplinks.
        bridge.run(['ip', '-batch', '-'], stdin=(
            'link add br1 up type bridge mcast_snooping 0\n'
            'link add up0 type veth peer up1\n'
            f'link set up0 mtu {_MTU} master {bridge.name} up\n'
            f'link set up1 mtu {_MTU} master br1 up\n'))
        specs = [dataclasses.replace(
            spec, properties={**properties, 'netdev': uplink})
            for uplink in ('up0', 'up1')]
    pair = cluster.boot(*specs)
    try:
        if subject == 'socket':
            bridge.run(['ip', 'link', 'set', pair[1].tap, 'master', 'br1'])
        if subject == 'fabric':
            join_fabric(*pair)
        yield pair
    finally:
        for guest in pair:
            cluster.remove(guest)


@contextlib.contextmanager
def _losing_packets(bridge):
    bridge.run(['nft', '-f', '-'], stdin=_LOSS_RULES)
    try:
        yield
    finally:
        bridge.run(['nft', 'delete', 'table', 'bridge', 'bench'])


def _link_bytes(guest, subject):
    counters = guest.counters()
    return sum(counters[f'{way}-{LINK_COUNTERS[subject]}-bytes']
               for way in ('tx', 'rx'))


def _perftest(pair, subject, test, iterations):
    server, client = pair
    before = subject in LINK_COUNTERS and _link_bytes(client, subject)

    def command(guest):
        return [test.program, '-F', '-x', guest.gid_index(), '-s', test.size,
                '-n', iterations, *test.options]

    with server.serve(command(server), port=_PORT) as listener:
        text = client.run([*command(client), server.ip], timeout=120).stdout
        listener.wait()
    if subject in LINK_COUNTERS and (_link_bytes(client, subject) - before
                                     < test.size * iterations):
        raise LabError(f'the data did not go by {subject}')
    row = re.search(rf'^ *{test.size} +{iterations} .*', text, re.MULTILINE)
    column, scale = _COLUMN[test.unit]
    if not row or not float(row[0].split()[column]):
        raise LabError(f'{test.program} printed no result:\n{text}')
    return float(row[0].split()[column]) * scale


class _Sampler:
    """Unrecorded runs first warm up, and find a count that fills the time."""

    def __init__(self, bridge, pair, subject, test, seconds):
        self._setting = (pair, subject, test)
        self._bridge = bridge
        self._test = test
        self._seconds = seconds
        self._iterations = None

    def __call__(self):
        if not self._iterations:
            self._iterations = self._calibrate()
        return self._run(self._iterations)

    def _calibrate(self):
        count = 5 if self._test.size == MIB else 300
        while True:
            each = self._test.seconds_each(self._run(count))
            wanted = min(max(int(self._seconds / each), 5), _MOST_ITERATIONS)
            if wanted <= 20 * count:
                return wanted
            count = wanted // 4

    def _run(self, iterations):
        with (_losing_packets(self._bridge) if self._test.lossy
              else contextlib.nullcontext()):
            return _perftest(*self._setting, iterations)


def measures(bridge, pair, subject, seconds):
    """Yield (subject, measure, unit, a function that takes one sample)."""
    for test in TESTS:
        if subject == 'tap' or not test.lossy:
            yield subject, test.measure, test.unit, _Sampler(
                bridge, pair, subject, test, seconds)
