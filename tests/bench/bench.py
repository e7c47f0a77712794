# SPDX-License-Identifier: GPL-2.0-or-later
"""Measure perftest in guests on each link, beside Linux rxe and the host.

Machines differ and are noisy: only ratios within one run count.
"""

import argparse
import contextlib
import os
import pathlib
import re
import sys
from typing import Any

import all_to_all
import engine
import guest_pairs
import host_peers
from pvrdma_lab import Bridge, Cluster, LabError, host
from results import Measure, Results, extract

ROOT = pathlib.Path(__file__).resolve().parents[2]
SUBJECTS = ('host', 'engine', *guest_pairs.SUBJECTS, 'eight')
QUICK_MEASURES = '^write 1 MiB$|^send latency|^bandwidth|^latency'


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog='scripts/bench', description=__doc__)
    add = parser.add_argument
    add('--quick', action='store_true',
        help='one short sample of one bandwidth and one latency')
    add('--only', action='append', choices=SUBJECTS,
        help='measure only this subject; may repeat')
    add('-k', metavar='REGEX', type=lambda text: re.compile(text),
        help='only the measures whose name matches')
    add('--repeats', type=int, metavar='N', help='samples of each (default 5)')
    add('--seconds', type=float, default=1, metavar='S',
        help='the length of a sample (default 1)')
    add('--property', action='append', default=[], metavar='NAME=VALUE',
        help='for -device pvrdma; iothread=io0 makes that thread too')
    add('--output', type=pathlib.Path, default=ROOT / 'build/bench',
        metavar='DIR', help='for bench.json and bench.svg (build/bench)')
    args = parser.parse_args()
    if args.repeats is None:
        args.repeats = 1 if args.quick else 5
    if args.repeats < 1 or args.seconds <= 0:
        parser.error('--repeats and --seconds must be above 0')
    args.only = args.only or [subject for subject in SUBJECTS
                              if not (args.quick and subject == 'eight')]
    args.k = args.k or re.compile(QUICK_MEASURES if args.quick else '')
    args.property = dict(text.partition('=')[::2] for text in args.property)
    return args


def take_samples(results: Results, measures: list[Measure],
                 args: argparse.Namespace) -> None:
    """Go round the measures, so that a noisy moment hits each only once."""
    chosen = [each for each in measures if args.k.search(each.name)]
    for _ in range(args.repeats):
        for each in list(chosen):
            title = f'{each.subject}, {each.name}'
            try:
                value = each.sample()
            except LabError as error:
                results.failures.append(f'FAILED {title}: {error}')
                chosen.remove(each)
                continue
            results.add(each, value)
            print(f'{title}: {value:.4g} {each.unit}', file=sys.stderr)


def measure(cluster: Cluster, bridge: Bridge, subject: str, results: Results,
            args: argparse.Namespace) -> None:
    try:
        with contextlib.ExitStack() as stack:
            if subject == 'host':
                measures = host_peers.measures(bridge, args.seconds)
            elif subject == 'engine':
                measures = engine.measures(args.seconds)
            elif subject == 'eight':
                measures = stack.enter_context(
                    all_to_all.AllToAll(cluster)).measures(args.seconds)
            else:
                measures = stack.enter_context(contextlib.closing(
                    guest_pairs.Pair(cluster, bridge, subject, args.property)
                )).measures(args.seconds)
            take_samples(results, measures, args)
    except LabError as error:
        results.failures.append(f'FAILED {subject}: {error}')


def conditions(cluster: Cluster, args: argparse.Namespace) -> dict[str, Any]:
    cpuinfo = pathlib.Path('/proc/cpuinfo').read_text()
    return {'cpu': extract(r'model name\s*: (.*)', cpuinfo),
            'cores': len(os.sched_getaffinity(0)),
            'load_at_start': os.getloadavg()[0],
            'accelerator': cluster.site.accelerator,
            'qemu': host.run([cluster.site.qemu, '--version']).splitlines()[0],
            'guest_kernel': cluster.site.image.modules.name,
            'properties': args.property, 'repeats': args.repeats,
            'seconds': args.seconds}


def main() -> int:
    args = parse()
    results = Results()
    args.output.mkdir(parents=True, exist_ok=True)
    bridge = Bridge()
    with Cluster(bridge) as cluster:
        noted = conditions(cluster, args)
        for subject in dict.fromkeys(args.only):
            measure(cluster, bridge, subject, results, args)
    title = '{cores} cores of {cpu}, guests on {accelerator}'.format(**noted)
    print(f'\n{title}\n\n{results.text()}')
    results.write_json(args.output / 'bench.json', noted)
    if results.series:
        results.write_plot(args.output / 'bench.svg', title)
        print(f'\nWrote bench.json and bench.svg in {args.output}')
    return 1 if results.failures or not results.series else 0


if __name__ == '__main__':
    try:
        sys.exit(main())
    except (LabError, OSError) as error:
        sys.exit(f'bench: {error}')
    except KeyboardInterrupt:
        sys.exit(130)
