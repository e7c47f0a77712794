# SPDX-License-Identifier: GPL-2.0-or-later
"""The ratios that the device is held to."""

from typing import NamedTuple

from measure import RELEASE, Key


class Goal(NamedTuple):
    """Ours divided by the peer's is to reach a bound, on the better side."""

    bound: float
    peer: Key | None
    """Without one, the bound is on our doorbell traps for each message."""


class Row(NamedTuple):
    ours: Key
    target: Goal
    beyond: Goal | None = None

    @property
    def title(self) -> str:
        return ', '.join(self.ours)

    @property
    def goals(self) -> list[Goal]:
        return [self.target, *([self.beyond] if self.beyond else [])]

    @property
    def sides(self) -> list[Key]:
        """In an order that puts ours next to each of its peers."""
        peers = list(dict.fromkeys(goal.peer for goal in self.goals
                                   if goal.peer))
        return [*peers[:1], self.ours, *peers[1:]]


def _released(subject: str, name: str, bound: float) -> Goal:
    return Goal(bound, (f'{subject.removesuffix("-stock")}-{RELEASE}', name))


def _against_release(subject: str, name: str, bound: float = 1,
                     beyond: Goal | None = None) -> Row:
    return Row((subject, name), _released(subject, name, bound), beyond)


_BULK = 'bandwidth 1 MiB'
_LATENCY = 'latency 64 B'
_SEND_LATENCY = 'send latency 64 B'
_SMALL_WRITES = 'writes of 64 B'

# Rows that share guests are neighbours, so that few guests are up at once.
TARGETS = [
    *(Row(('fabric', f'{verb} 1 MiB'), Goal(1.25, ('host UCX', _BULK)),
          Goal(0.5, ('host memcpy', _BULK)))
      for verb in ('write', 'read', 'send')),
    _against_release('fabric', _SEND_LATENCY, 0.6,
                     Goal(3, ('host UCX', _LATENCY))),
    _against_release('fabric', _SMALL_WRITES, 2,
                     _released('fabric', _SMALL_WRITES, 4)),
    Row(('server-fabric', 'write 1 MiB'),
        Goal(0.5, ('fabric', 'write 1 MiB'))),
    *(_against_release('fabric-stock', name)
      for name in ('write 1 MiB', _SEND_LATENCY, _SMALL_WRITES)),
    Row(('tap-stock', 'write 1 MiB'),
        Goal(2.5, ('host UDP', 'bandwidth 4 KiB')),
        Goal(1, ('host TCP', _BULK))),
    _against_release('tap-stock', 'write 1 MiB, MTU 1500', 2.5),
    _against_release('tap', _SEND_LATENCY, 0.5,
                     Goal(1, ('host TCP', _LATENCY))),
    _against_release('tap', 'write 1 MiB, 1% loss'),
    _against_release('socket-stock', 'write 1 MiB', 2.5),
    *(Row(('iothread', name), Goal(0.01, None))
      for name in (_SMALL_WRITES, 'read latency 64 B')),
    *(Row(('RDMA', name), Goal(3, ('virtio-net', name)))
      for name in ('NVMe 4 KiB, depth 32', 'NVMe 1 MiB, depth 4')),
    *(Row(('RDMA', name), Goal(0.2, ('virtio-net', name)))
      for name in (f'MPI {operation} {size}' for size in ('64 B', '1 MiB')
                   for operation in ('ping-pong', 'allreduce'))),
    _against_release('idle', 'writes of 64 B, 16,000 idle QPs'),
    _against_release('idle', 'CPU at rest, 16,000 idle QPs'),
]

# Floors, which show that a cost does not grow faster than the work.
FLOORS = [
    *(Row(('fabric', name), Goal(100, ('rxe', name)))
      for name in (_SMALL_WRITES, 'writes of 64 B, lists of 16')),
    Row(('fabric', 'writes of 64 B, 1,000 QPs'),
        Goal(0.67, ('fabric', _SMALL_WRITES))),
    Row(('tap', _SEND_LATENCY), Goal(0.2, ('rxe', _SEND_LATENCY))),
    Row(('tap', 'write 1 MiB, 1% loss'), Goal(0.25, ('tap', 'write 1 MiB'))),
    *(Row((subject, 'registering 1 GiB'),
          Goal(12, (subject, 'registering 100 MiB')))
      for subject in ('fabric', 'engine')),
    *(Row(('engine', f'a 64 B write, {qps} QPs'),
          Goal(1.5, ('engine', 'a 64 B write, one QP')))
      for qps in ('16,000 idle', '1,000 busy')),
    Row(('engine', 'a single write, 1,000 busy QPs'),
        Goal(1.5, ('engine', 'a single write, one QP'))),
]
