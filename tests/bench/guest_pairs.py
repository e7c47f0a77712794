# SPDX-License-Identifier: GPL-2.0-or-later
"""Unmodified perftest between two guests, on each kind of link."""

import dataclasses
import functools
import time
from collections.abc import Callable

from pvrdma_lab import Bridge, Cluster, Guest, GuestSpec, LabError, wait_until
from pvrdma_lab.host import Word
from pvrdma_lab.rdma import join_fabric
from results import BIN, GBPS, MICROSECONDS, RATE, Measure, extract

MIB = 1 << 20
LINK_COUNTERS = {'fabric': 'fabric', 'tap': 'netdev', 'socket': 'socket'}
SUBJECTS = (*LINK_COUNTERS, 'rxe')

_PORT = 18515
_MTU = 9000
_MOST_ITERATIONS = 5_000_000
# The column of each average in perftest's result row, and its scale.
_COLUMN = {GBPS: (3, MIB * 8 / 1e9), RATE: (4, 1000), MICROSECONDS: (5, 1)}
_P99_COLUMN = 7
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
    options: tuple[str, ...] = ()
    lossy: bool = False
    qps: int = 1
    batch: int = 1
    only: str | None = None

    def seconds_each(self, sample: float) -> float:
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
    Test('writes of 64 B, lists of 16', RATE, 'ib_write_bw', 64,
         (*_BULK, '-l', '16'), batch=16),
    Test('write 1 MiB, 1% loss', GBPS, 'ib_write_bw', MIB, _BULK, lossy=True,
         only='tap'),
    Test('writes of 64 B, 1,000 QPs', RATE, 'ib_write_bw', 64,
         (*_BULK, '-q', '1000', '-t', '8'), qps=1000, only='fabric'),
]


class Pair:
    """Two guests on one kind of link."""

    def __init__(self, cluster: Cluster, bridge: Bridge, subject: str,
                 properties: dict[str, str]) -> None:
        self._cluster = cluster
        self._bridge = bridge
        self._subject = subject
        self._iterations: dict[Test, int] = {}
        spec = GuestSpec('rxe' if subject == 'rxe' else 'pvrdma', mtu=_MTU,
                         memory=1536, fabric=subject == 'fabric',
                         properties=properties,
                         qemu_args=['-object', 'iothread,id=io0'] * (
                             'iothread' in properties))
        if subject == 'socket':
            self._server, self._client = self._boot_on_two_bridges(spec)
        else:
            self._server, self._client = cluster.boot(spec, spec)
        if subject == 'fabric':
            join_fabric(self._server, self._client)

    def close(self) -> None:
        self._cluster.remove(self._server)
        self._cluster.remove(self._client)

    def measures(self, seconds: float) -> list[Measure]:
        measures = [
            Measure(self._subject, test.measure, test.unit,
                    functools.partial(self._sample, test, seconds))
            for test in TESTS if test.only in (None, self._subject)]
        if self._subject == 'fabric':
            measures += [
                Measure('fabric', f'beside bulk: {name}', MICROSECONDS,
                        functools.partial(self._beside_bulk, sample))
                for name, sample in (
                    ('send latency, p99', self._latency_p99),
                    ('slowest QMP answer', self._slowest_qmp))]
            measures += [
                Measure('fabric', f'registering {name}', MICROSECONDS,
                        functools.partial(self._registration, mebibytes))
                for name, mebibytes in (('100 MiB', 100), ('1 GiB', 1024))]
        return measures

    def _registration(self, mebibytes: int) -> float:
        return float(self._client.run([BIN / 'register-bench', mebibytes],
                                      timeout=120).stdout)

    def _beside_bulk(self, sample: Callable[[], float]) -> float:
        """The bulk waits for events, to leave each vCPU to the sample."""
        def command(guest: Guest) -> list[Word]:
            return ['ib_read_bw', '-F', '-e', '--noPeak', '-p', _PORT + 1,
                    '-x', guest.gid_index(), '-s', 8 * MIB, '-t', 4,
                    '-n', 100_000]

        goal = self._link_bytes() + 64 * MIB
        with self._server.serve(command(self._server), port=_PORT + 1), \
                self._client.spawn([*command(self._client),
                                    self._server.ip]) as bulk:
            wait_until(lambda: self._link_bytes() > goal, 'the bulk transfer')
            value = sample()
            if not bulk.running:
                raise LabError(f'the bulk transfer ended:\n{bulk.output}')
        return value

    def _latency_p99(self) -> float:
        test = Test('', MICROSECONDS, 'ib_send_lat', 64)
        return float(self._perftest(test, 3000)[_P99_COLUMN])

    def _slowest_qmp(self) -> float:
        def answer_time() -> float:
            started = time.perf_counter()
            self._client.qmp('query-status')
            return (time.perf_counter() - started) * 1e6

        return max(answer_time() for _ in range(200))

    def _boot_on_two_bridges(self, spec: GuestSpec) -> list[Guest]:
        """As on two hosts, with a cable between the bridges' uplinks."""
        self._bridge.run(['ip', '-batch', '-'], stdin=(
            'link add br1 up type bridge mcast_snooping 0\n'
            'link add up0 type veth peer up1\n'
            f'link set up0 mtu {_MTU} master {self._bridge.name} up\n'
            f'link set up1 mtu {_MTU} master br1 up\n'))
        guests = self._cluster.boot(*(
            dataclasses.replace(spec, properties={**spec.properties,
                                                  'netdev': uplink})
            for uplink in ('up0', 'up1')))
        self._bridge.run(f'ip link set {guests[1].tap} master br1')
        return guests

    def _sample(self, test: Test, seconds: float) -> float:
        if test.lossy:
            self._bridge.run(['nft', '-f', '-'], stdin=_LOSS_RULES)
        try:
            if test not in self._iterations:
                self._iterations[test] = self._calibrate(test, seconds)
            return self._run(test, self._iterations[test])
        finally:
            if test.lossy:
                self._bridge.run('nft delete table bridge bench')

    def _calibrate(self, test: Test, seconds: float) -> int:
        """Warm up, and find the number of iterations that fills the time."""
        if test.qps > 1:
            # Connecting takes far longer than the transfers.
            return max(int(200_000 * seconds / test.qps), 8)
        count = 5 if test.size == MIB else 300
        while True:
            each = test.seconds_each(self._run(test, count))
            wanted = min(max(int(seconds / each), 5), _MOST_ITERATIONS)
            if wanted <= 8 * count:
                return wanted
            count = wanted // 4

    def _link_bytes(self) -> int:
        counters = self._client.counters()
        return sum(counters[f'{way}-{LINK_COUNTERS[self._subject]}-bytes']
                   for way in ('tx', 'rx'))

    def _perftest(self, test: Test, iterations: int) -> list[str]:
        """Return the fields of the result's row."""
        iterations += -iterations % test.batch

        def command(guest: Guest) -> list[Word]:
            return [test.program, '-F', '-x', guest.gid_index(),
                    '-s', test.size, '-n', iterations, *test.options]

        counted = self._subject in LINK_COUNTERS
        before = self._link_bytes() if counted else 0
        with self._server.serve(command(self._server), port=_PORT) as server:
            text = self._client.run([*command(self._client), self._server.ip],
                                    timeout=120).stdout
            server.wait()
        if counted and self._link_bytes() - before < test.size * iterations:
            raise LabError(f'the data did not go by {self._subject}')
        return extract(rf'^ *({test.size} +\d+ .*)', text).split()

    def _run(self, test: Test, iterations: int) -> float:
        row = self._perftest(test, iterations)
        column, scale = _COLUMN[test.unit]
        if not float(row[column]):
            raise LabError(f'{test.program} measured zero: {row}')
        return float(row[column]) * scale
