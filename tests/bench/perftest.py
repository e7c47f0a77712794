# SPDX-License-Identifier: GPL-2.0-or-later
"""Unmodified perftest, from a client to a server."""

import dataclasses

from measure import GBPS, MIB, MICROSECONDS, RATE, Sample, extract
from pvrdma_lab import Guest, LabError
from pvrdma_lab.host import Word
from traffic import Traffic

MTU = 9000
PORT = 18515

_MOST_ITERATIONS = 5_000_000
# The column of each average in perftest's result row, and its scale.
_COLUMN = {GBPS: (3, MIB * 8 / 1e9), RATE: (4, 1000), MICROSECONDS: (5, 1)}
_P99_COLUMN = 7


@dataclasses.dataclass(frozen=True)
class Test:
    name: str
    unit: str
    verb: str
    options: tuple[str, ...] = ()
    mtu: int = MTU
    lossy: bool = False
    qps: int = 1
    batch: int = 1

    @property
    def size(self) -> int:
        return MIB if self.unit == GBPS else 64

    @property
    def messages(self) -> int:
        """In one iteration. Most latencies are half of a round trip."""
        if self.unit == MICROSECONDS and self.verb != 'read':
            return 2
        return self.qps

    def command(self, guest: Guest, iterations: int) -> list[Word]:
        program = ([f'ib_{self.verb}_lat'] if self.unit == MICROSECONDS
                   else [f'ib_{self.verb}_bw', '--noPeak'])
        return [*program, '-F', '-x', guest.gid_index(), '-s', self.size,
                '-n', iterations, *self.options]

    def seconds_each(self, value: float) -> float:
        """How long one iteration took."""
        if self.unit == GBPS:
            return self.size * 8 / (value * 1e9)
        each = 1 / (value * 1e3) if self.unit == RATE else value / 1e6
        return each * self.messages


WRITE, READ, SEND = (Test(f'{verb} 1 MiB', GBPS, verb)
                     for verb in ('write', 'read', 'send'))
SEND_LATENCY, WRITE_LATENCY, READ_LATENCY = (
    Test(f'{verb} latency 64 B', MICROSECONDS, verb)
    for verb in ('send', 'write', 'read'))
SMALL_WRITES = Test('writes of 64 B', RATE, 'write')
LISTS = Test('writes of 64 B, lists of 16', RATE, 'write', ('-l', '16'),
             batch=16)
MANY_QPS = Test('writes of 64 B, 1,000 QPs', RATE, 'write',
                ('-q', '1000', '-t', '8'), qps=1000)
SMALL_MTU = Test('write 1 MiB, MTU 1500', GBPS, 'write', mtu=1500)
LOSSY = Test('write 1 MiB, 1% loss', GBPS, 'write', lossy=True)


class Perftest:
    """The two ends may be one guest. *link* is a name for Traffic."""

    def __init__(self, server: Guest, client: Guest, link: str) -> None:
        self._server = server
        self._client = client
        self._guests = list(dict.fromkeys((server, client)))
        self._link = link
        self._seconds_each: dict[Test, float] = {}

    def warm_up(self, test: Test, seconds: float) -> None:
        """Also learn how many iterations fill the time."""
        if test.qps > 1:
            # Connecting takes far longer than the transfers.
            self._seconds_each[test] = test.qps / 200_000
            return
        iterations = 32 if test.unit == GBPS else 1000
        while True:
            self._run(test, iterations)
            wanted = self._iterations(test, seconds)
            if wanted <= 64 * iterations:
                return
            iterations = wanted // 4

    def sample(self, test: Test, seconds: float) -> Sample:
        return self._run(test, self._iterations(test, seconds))

    def latency_p99(self) -> float:
        row, _ = self._result(SEND_LATENCY, 3000)
        return float(row[_P99_COLUMN])

    def _iterations(self, test: Test, seconds: float) -> int:
        return min(max(int(seconds / self._seconds_each[test]), 8),
                   _MOST_ITERATIONS)

    def _run(self, test: Test, iterations: int) -> Sample:
        row, traps = self._result(test, iterations)
        column, scale = _COLUMN[test.unit]
        if not (value := float(row[column]) * scale):
            raise LabError(f'perftest measured zero: {row}')
        if test.qps == 1:
            self._seconds_each[test] = test.seconds_each(value)
        return Sample(value, None if test.unit == GBPS else traps)

    def _result(self, test: Test,
                iterations: int) -> tuple[list[str], float | None]:
        """Return the fields of the result's row, and the traps a message."""
        iterations += -iterations % test.batch
        messages = iterations * test.messages
        for guest in self._guests:
            guest.devices[0].set_mtu(test.mtu)
        traffic = Traffic(self._guests, self._link)
        with self._server.serve(test.command(self._server, iterations),
                                port=PORT) as server:
            text = self._client.run([*test.command(self._client, iterations),
                                     self._server.ip], timeout=120).stdout
            server.wait()
        path_mtu = int(extract(r'Mtu\s*: (\d+)', text))
        if not test.mtu / 4 < path_mtu < test.mtu:
            raise LabError(f'the path MTU is {path_mtu} at MTU {test.mtu}')
        return (extract(rf'^ *({test.size} +\d+ .*)', text).split(),
                traffic.check(test.size * messages, messages))
