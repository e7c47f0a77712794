# SPDX-License-Identifier: GPL-2.0-or-later
"""The engine alone, with no guest: its own ceiling, and how it scales."""

import functools

from pvrdma_lab import host
from results import BIN, GBPS, MEBIBYTES, MICROSECONDS, Measure


def _sample(what: str, amount: float) -> float:
    return float(host.run([BIN / 'engine-bench', what, str(amount)]))


def measures(seconds: float) -> list[Measure]:
    return [Measure('engine', name, unit,
                    functools.partial(_sample, what, amount))
            for name, unit, what, amount in (
        ('write 1 MiB', GBPS, 'bandwidth', seconds),
        ('a 64 B write, one QP', MICROSECONDS, 'one-qp', seconds),
        ('a 64 B write, 16,000 idle QPs', MICROSECONDS, 'idle-qps', seconds),
        ('a 64 B write, 1,000 busy QPs', MICROSECONDS, 'busy-qps', seconds),
        ('a single write, one QP', MICROSECONDS, 'single-one-qp', seconds),
        ('a single write, 1,000 busy QPs', MICROSECONDS, 'single-busy-qps',
         seconds),
        ('registering 100 MiB', MICROSECONDS, 'register', 100),
        ('registering 1 GiB', MICROSECONDS, 'register', 1024),
        ('host memory for 1 GiB', MEBIBYTES, 'register-memory', 1024))]
