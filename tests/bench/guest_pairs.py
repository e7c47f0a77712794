# SPDX-License-Identifier: GPL-2.0-or-later
"""Perftest's guests: on each link, with each provider, and on the release."""

import contextlib
import dataclasses
import functools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import perftest
from guests import Bed, GuestRig
from measure import (BIN, CPU, MIB, MICROSECONDS, RELEASE, Measure, Rig,
                     Sample, extract)
from perftest import Perftest, Test
from pvrdma_lab import Guest, GuestSpec, LabError, wait_until
from pvrdma_lab.host import Word
from pvrdma_lab.rdma import join_fabric
from traffic import Traffic

IDLE_QPS = 16000

# Each link's table, and its name in the counters.
_LINKS = {'fabric': ('Fabric', 'fabric'), 'tap': ('Tap', 'netdev'),
          'socket': ('Raw socket', 'socket'), 'rxe': ('Linux rxe', 'eth0')}
_MAIN_TESTS = (perftest.WRITE, perftest.SEND_LATENCY, perftest.SMALL_WRITES)
_ALL_TESTS = (perftest.WRITE, perftest.READ, perftest.SEND,
              perftest.SEND_LATENCY, perftest.WRITE_LATENCY,
              perftest.READ_LATENCY, perftest.SMALL_WRITES, perftest.LISTS)
_LOSS_RULES = '''table bridge bench {
    chain forward {
        type filter hook forward priority 0;
        udp dport 4791 numgen random mod 100 == 0 counter drop
    }
}'''


class Pair(GuestRig):
    """Two guests on one link. *variant* is 'stock', the release, or none."""

    def __init__(self, bed: Bed, link: str, tests: Sequence[Test],
                 variant: str = '', name: str = '') -> None:
        super().__init__(bed)
        self.name = '-'.join(filter(None, (name or link, variant)))
        self.table, self._counter = _LINKS[link]
        self._link = link
        self._tests = tests
        self._variant = variant

    def open(self) -> None:
        spec = dataclasses.replace(
            self._spec(), kind='rxe' if self._link == 'rxe' else 'pvrdma',
            fabric=self._link == 'fabric')
        self._server, self._client = self._boot_ends(spec)
        if spec.fabric:
            join_fabric(self._server, self._client)
        self._perftest = Perftest(self._server, self._client, self._counter)

    def measures(self, seconds: float) -> list[Measure]:
        return [Measure(self, self.name, test.name, test.unit,
                        functools.partial(self._sample, test, seconds),
                        functools.partial(self._warm_up, test, seconds))
                for test in self._tests]

    def _spec(self) -> GuestSpec:
        if self._variant == RELEASE:
            return self.bed.released_spec()
        return self.bed.spec(stock=self._variant == 'stock')

    def _boot_ends(self, spec: GuestSpec) -> list[Guest]:
        if self._link != 'socket':
            return self.boot(spec, spec)
        # As on two hosts, with a cable between the bridges' uplinks.
        bridges = self.bed.new_bridge(), self.bed.new_bridge()
        uplinks = [f'{bridge}-up' for bridge in bridges]
        self.bed.bridge.run(['ip', 'link', 'add', uplinks[0], 'type', 'veth',
                             'peer', uplinks[1]])
        for uplink, bridge in zip(uplinks, bridges):
            self.bed.attach(uplink, bridge)
        guests = self.boot(*(
            dataclasses.replace(spec, properties={**spec.properties,
                                                  'netdev': uplink})
            for uplink in uplinks))
        for guest, bridge in zip(guests, bridges):
            self.bed.attach(str(guest.tap), bridge)
        return guests

    def _warm_up(self, test: Test, seconds: float) -> None:
        with self._losses(test):
            self._perftest.warm_up(test, seconds)

    def _sample(self, test: Test, seconds: float) -> Sample:
        with self._losses(test):
            sample = self._perftest.sample(test, seconds)
            if test.lossy and not int(extract(
                    r'counter packets (\d+)',
                    self.bed.bridge.run('nft list table bridge bench'))):
                raise LabError('the bridge lost nothing')
        return sample

    @contextlib.contextmanager
    def _losses(self, test: Test) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if test.lossy:
                self.bed.bridge.run(['nft', '-f', '-'], stdin=_LOSS_RULES)
                stack.callback(self.bed.bridge.run,
                               'nft delete table bridge bench')
            yield


class FabricPair(Pair):
    """It also has the measures that no other link would change."""

    def __init__(self, bed: Bed) -> None:
        super().__init__(bed, 'fabric', (*_ALL_TESTS, perftest.MANY_QPS))

    def measures(self, seconds: float) -> list[Measure]:
        samplers: dict[str, Callable[[], Sample]] = {
            'beside bulk: send latency, p99':
                lambda: self._beside_bulk(self._perftest.latency_p99),
            'beside bulk: slowest QMP answer':
                lambda: self._beside_bulk(self._slowest_qmp),
            'registering 100 MiB': lambda: self._registration(100),
            'registering 1 GiB': lambda: self._registration(1024)}
        return [*super().measures(seconds),
                *(Measure(self, self.name, name, MICROSECONDS, sample)
                  for name, sample in samplers.items())]

    def _registration(self, mebibytes: int) -> Sample:
        return Sample(float(self._client.run(
            [BIN / 'register-bench', mebibytes], timeout=120).stdout))

    def _beside_bulk(self, sample: Callable[[], float]) -> Sample:
        """The bulk waits for events, to leave each vCPU to the sample."""
        port = perftest.PORT + 1

        def command(guest: Guest) -> list[Word]:
            return ['ib_read_bw', '-F', '-e', '--noPeak', '-p', port,
                    '-x', guest.gid_index(), '-s', 8 * MIB, '-t', 4,
                    '-n', 100_000]

        traffic = Traffic([self._server], self._counter)
        with self._server.serve(command(self._server), port=port), \
                self._client.spawn([*command(self._client),
                                    self._server.ip]) as bulk:
            wait_until(lambda: traffic.sent > 64 * MIB, 'the bulk transfer')
            value = sample()
            if not bulk.running:
                raise LabError(f'the bulk transfer ended:\n{bulk.output}')
        return Sample(value)

    def _slowest_qmp(self) -> float:
        def answer_time() -> float:
            started = time.perf_counter()
            self._client.qmp('query-status')
            return (time.perf_counter() - started) * 1e6

        return max(answer_time() for _ in range(200))


class IdlePair(Pair):
    """On the fabric, with many connected QPs in the client that do nothing."""

    def __init__(self, bed: Bed, variant: str = '') -> None:
        super().__init__(bed, 'fabric', [dataclasses.replace(
            perftest.SMALL_WRITES,
            name=f'writes of 64 B, {IDLE_QPS:,} idle QPs')], variant, 'idle')
        self.table = 'Idle QPs'

    def open(self) -> None:
        super().open()
        self._holder = self._client.spawn([BIN / 'rc-steps', IDLE_QPS])
        own_address = self._holder.wait_for(r'\A(.*)\n', 120)[1]
        self._holder.write(f'connect {own_address}\n')
        self._holder.wait_for('^ok$', 120)

    def measures(self, seconds: float) -> list[Measure]:
        return [*super().measures(seconds), Measure(
            self, self.name, f'CPU at rest, {IDLE_QPS:,} idle QPs', CPU,
            lambda: self._cpu_at_rest(2 * seconds))]

    def _sample(self, test: Test, seconds: float) -> Sample:
        return self._while_held(super()._sample(test, seconds))

    def _while_held(self, sample: Sample) -> Sample:
        if not self._holder.running:
            raise LabError(f'the idle QPs are gone:\n{self._holder.stderr}')
        return sample

    def _cpu_at_rest(self, seconds: float) -> Sample:
        """Of the whole QEMU. Its clock ticks would be too coarse."""
        def nanoseconds() -> dict[Path, int]:
            return {file: int(file.read_text().split()[0]) for file in Path(
                f'/proc/{self._client.pid}/task').glob('*/schedstat')}

        started, before = time.monotonic(), nanoseconds()
        time.sleep(seconds)
        used = sum(total - before.get(thread, 0)
                   for thread, total in nanoseconds().items())
        return self._while_held(
            Sample(used / 1e6 / (time.monotonic() - started)))


class Iothread(Pair):
    """One guest is both ends, so that two cores leave its iothread one.

    The servers of these tests sleep, and leave the one vCPU to the client.
    """

    def __init__(self, bed: Bed) -> None:
        super().__init__(bed, 'tap',
                         (perftest.SMALL_WRITES, perftest.READ_LATENCY),
                         name='iothread')
        self.table, self._counter = 'One guest with an iothread', 'loopback'

    def _spec(self) -> GuestSpec:
        return self.bed.spec(iothread=True)

    def _boot_ends(self, spec: GuestSpec) -> list[Guest]:
        *others, own = sorted(os.sched_getaffinity(0))
        if not others:
            raise LabError('there is no core for the iothread')
        guest, = self.boot(spec)
        for cpu in guest.qmp('query-cpus-fast'):
            os.sched_setaffinity(cpu['thread-id'], others)
        for worker in self._workers(guest):
            os.sched_setaffinity(worker, [own])
        return [guest, guest]

    def _workers(self, guest: Guest) -> list[int]:
        return [each['thread-id'] for each in guest.qmp('query-iothreads')]


class ServedPair(Pair):
    """Under Debian's own QEMU, with a pvrdma-server for each device."""

    def __init__(self, bed: Bed, link: str, variant: str = '') -> None:
        super().__init__(bed, link, _MAIN_TESTS, variant, f'server-{link}')
        self.table = 'pvrdma-server'

    def _spec(self) -> GuestSpec:
        return self.bed.served_spec(stock=self._variant == 'stock')


class SpinningServer(Iothread):
    def __init__(self, bed: Bed) -> None:
        super().__init__(bed)
        self.name, self.table = 'server-spin', 'pvrdma-server'

    def _spec(self) -> GuestSpec:
        return dataclasses.replace(self.bed.served_spec(stock=False),
                                   properties={'spin': True})

    def _workers(self, guest: Guest) -> list[int]:
        return [server.process.pid for server in guest.qemu.servers]


def rigs(bed: Bed) -> list[Rig]:
    wire = {'tap': (perftest.SMALL_MTU, perftest.LOSSY)}
    return [FabricPair(bed),
            *(Pair(bed, link, (*_ALL_TESTS, *wire.get(link, ())))
              for link in ('tap', 'socket', 'rxe')),
            *(Pair(bed, link, (*_MAIN_TESTS, *wire.get(link, ())), variant)
              for link in ('fabric', 'tap', 'socket')
              for variant in ('stock', RELEASE)),
            ServedPair(bed, 'fabric'), ServedPair(bed, 'fabric', 'stock'),
            ServedPair(bed, 'tap'), ServedPair(bed, 'tap', 'stock'),
            ServedPair(bed, 'socket', 'stock'), SpinningServer(bed),
            Iothread(bed), IdlePair(bed), IdlePair(bed, RELEASE)]
