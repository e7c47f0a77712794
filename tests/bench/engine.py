# SPDX-License-Identifier: GPL-2.0-or-later
"""The engine alone, with no guest: its own ceiling, and how it scales."""

import functools

from measure import BIN, GBPS, MEBIBYTES, MICROSECONDS, Measure, Rig, Sample
from pvrdma_lab import host

# Each takes an amount in MiB, or else the seconds of a sample.
_TESTS = (
    ('write 1 MiB', GBPS, 'bandwidth', None),
    ('a 64 B write, one QP', MICROSECONDS, 'one-qp', None),
    ('a 64 B write, 16,000 idle QPs', MICROSECONDS, 'idle-qps', None),
    ('a 64 B write, 1,000 busy QPs', MICROSECONDS, 'busy-qps', None),
    ('a single write, one QP', MICROSECONDS, 'single-one-qp', None),
    ('a single write, 1,000 busy QPs', MICROSECONDS, 'single-busy-qps', None),
    ('registering 100 MiB', MICROSECONDS, 'register', 100),
    ('registering 1 GiB', MICROSECONDS, 'register', 1024),
    ('host memory for 1 GiB', MEBIBYTES, 'register-memory', 1024))


def _sample(what: str, amount: float) -> Sample:
    return Sample(float(host.run([BIN / 'engine-bench', what, str(amount)])))


class Engine(Rig):
    name = 'engine'
    table = 'The engine by itself'

    def measures(self, seconds: float) -> list[Measure]:
        return [Measure(self, self.name, name, unit,
                        functools.partial(_sample, what, amount or seconds))
                for name, unit, what, amount in _TESTS]
