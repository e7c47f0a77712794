# SPDX-License-Identifier: GPL-2.0-or-later
"""Measure the device's share of a live migration's downtime.

Run scripts/build first, and put contrib/lab on PYTHONPATH.
"""

import argparse
import re
import statistics
import sys

from measure import BIN
from pvrdma_lab import Cluster, Guest, GuestSpec, LabError

SPEC = GuestSpec(memory=384, programs=[BIN / 'many-qps'], qemu_args=[
    '-global', 'migration.x-downtime-limit=300', '-msg', 'timestamp=on',
    '-trace', 'vmstate_downtime_*'])
COLUMNS = ('save', 'load', 'whole pause')


def last(pattern: str, log: str) -> float:
    return float(re.findall(pattern, log)[-1])


def migrate(guest: Guest) -> list[float]:
    """Return each column in milliseconds, from QEMU's own trace events."""
    source = guest.qemu
    guest.migrate()
    log = source.messages
    save, load = (last(rf'downtime_{step} .*/pvrdma .*downtime=(\d+)', log)
                  for step in ('save', 'load'))
    start, end = (last(rf'@([\d.]+):vmstate_downtime_checkpoint {name}', log)
                  for name in ('src-downtime-start',
                               'dst-precopy-bh-vm-started'))
    return [save / 1000, load / 1000, (end - start) * 1000]


def measure(guest: Guest, qps: int, repeats: int) -> str:
    holder = guest.spawn([BIN / 'many-qps', 'hold', qps])
    holder.wait_for('^holding', 600)
    samples = [migrate(guest) for _ in range(repeats)]
    holder.close_stdin()
    holder.wait(600)
    return f'{qps} QPs: ' + ', '.join(
        f'{name} {statistics.median(values):.2f} ms '
        f'({min(values):.2f} to {max(values):.2f})'
        for name, values in zip(COLUMNS, zip(*samples)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--qps', type=int, nargs='+', default=[0, 1000],
                        metavar='N', help='connected QPs (default 0 and 1000)')
    parser.add_argument('--repeats', type=int, default=5, metavar='N',
                        help='migrations for each (default 5)')
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error('--repeats must be above 0')
    with Cluster() as cluster:
        guest, = cluster.boot(SPEC)
        for qps in args.qps:
            print(measure(guest, qps, args.repeats), flush=True)


if __name__ == '__main__':
    try:
        main()
    except LabError as error:
        sys.exit(f'downtime: {error}')
