# SPDX-License-Identifier: GPL-2.0-or-later
"""Measure the device beside its first release, the host, TCP and Linux rxe.

Machines differ and are noisy: only ratios within one run count.
"""

import argparse
import json
import os
import pathlib
import re
import sys
from collections.abc import Sequence
from typing import Any

import guest_pairs
import plot
import report
import schedule
from all_to_all import AllToAll
from applications import VHOST
from engine import Engine
from guests import Bed
from host_peers import Host
from measure import ROOT, Rig, extract
from mpi import Mpi
from pvrdma_lab import LabError, host
from results import Results
from storage import Nvme
from targets import FLOORS, TARGETS

QUICK_SUBJECTS = ('host', 'engine', 'fabric', 'tap', 'socket', 'rxe')
QUICK_MEASURES = '^write 1 MiB$|^send latency|^bandwidth|^latency'
MACHINE = '{cores} cores of {cpu}, guests on {accelerator}'
CONDITIONS = (MACHINE + ' with Linux {guest_kernel}, {qemu}, vhost-net '
              '{vhost}. Repeats: {repeats}, of {seconds:g} s.')


def parse(subjects: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog='scripts/bench', description=__doc__)
    add = parser.add_argument
    extent = parser.add_mutually_exclusive_group()
    extent.add_argument(
        '--quick', action='store_true',
        help='one short sample of one bandwidth and one latency')
    extent.add_argument(
        '--targets', action='store_true',
        help='only the ratios that have a target: 3 repeats of 0.5 s')
    add('--only', action='append', choices=subjects, metavar='SUBJECT',
        help=f'measure only this subject; may repeat: {", ".join(subjects)}')
    add('-k', metavar='REGEX', type=lambda text: re.compile(text),
        help='only the measures whose NAME or "SUBJECT, NAME" matches, and '
        'the other sides of their ratios')
    add('--list', action='store_true',
        help='print what would take turns, and measure nothing')
    add('--repeats', type=int, metavar='N', help='samples of each (default 5)')
    add('--seconds', type=float, metavar='S',
        help='the length of a sample (default 1)')
    add('--property', action='append', default=[], metavar='NAME=VALUE',
        help="for -device pvrdma, but not the release's; iothread=io0 makes "
        'that thread too')
    add('--output', type=pathlib.Path, default=ROOT / 'build/bench',
        metavar='DIR', help='for bench.json, .md and .svg (build/bench)')
    args = parser.parse_args()
    if args.repeats is None:
        args.repeats = 1 if args.quick else 3 if args.targets else 5
    if args.seconds is None:
        args.seconds = 0.5 if args.targets else 1
    if args.repeats < 1 or args.seconds <= 0:
        parser.error('--repeats and --seconds must be above 0')
    args.only = args.only or (QUICK_SUBJECTS if args.quick else subjects)
    args.k = args.k or re.compile(QUICK_MEASURES if args.quick else '')
    args.property = dict(text.partition('=')[::2] for text in args.property)
    return args


def all_rigs(bed: Bed) -> list[Rig]:
    return [Host(bed), Engine(), *guest_pairs.rigs(bed), Nvme(bed), Mpi(bed),
            AllToAll(bed)]


def conditions(bed: Bed, args: argparse.Namespace) -> dict[str, Any]:
    cpuinfo = pathlib.Path('/proc/cpuinfo').read_text()
    site = bed.cluster.site
    return {'cpu': extract(r'model name\s*: (.*)', cpuinfo),
            'cores': len(os.sched_getaffinity(0)),
            'load_at_start': os.getloadavg()[0],
            'accelerator': site.accelerator,
            'qemu': host.run([site.qemu, '--version']).splitlines()[0],
            'guest_kernel': site.image.modules.name,
            'vhost': 'on' if VHOST else 'off',
            'properties': args.property, 'repeats': args.repeats,
            'seconds': args.seconds}


def publish(results: Results, noted: dict[str, Any],
            folder: pathlib.Path) -> None:
    title = CONDITIONS.format(**noted)
    print(f'\n{report.text(results, title)}')
    (folder / 'bench.json').write_text(json.dumps(
        {'conditions': noted, **results.as_json()}, indent=1) + '\n')
    if results.series:
        (folder / 'bench.md').write_text(report.markdown(results, title))
        plot.write(results, folder / 'bench.svg', MACHINE.format(**noted))
        print(f'\nWrote bench.json, bench.md and bench.svg in {folder}')


def main() -> int:
    bed = Bed()
    rigs = all_rigs(bed)
    args = parse([rig.name for rig in rigs])
    bed.properties = args.property
    steps = schedule.plan(
        [each for rig in rigs if rig.name in args.only
         for each in rig.measures(args.seconds)],
        TARGETS if args.targets else TARGETS + FLOORS, args.k, args.targets)
    if not steps:
        raise LabError('no measure matches; see --list')
    if args.list:
        for step in steps:
            print(' | '.join(', '.join(each.key) for each in step.measures))
        return 0

    results = Results()
    args.output.mkdir(parents=True, exist_ok=True)
    with bed:
        bed.start()
        noted = conditions(bed, args)
        try:
            schedule.Run(results, args.repeats).perform(steps)
        finally:
            publish(results, noted, args.output)
    return 1 if results.failures else 0


if __name__ == '__main__':
    try:
        sys.exit(main())
    except (LabError, OSError) as error:
        sys.exit(f'bench: {error}')
    except KeyboardInterrupt:
        sys.exit(130)
