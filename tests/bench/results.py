# SPDX-License-Identifier: GPL-2.0-or-later
"""The benchmark's samples, their ratios, and their table, JSON and plot."""

import dataclasses
import json
import re
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pvrdma_lab import LabError
from pvrdma_lab.cli.terminal import table

BIN = Path(__file__).resolve().parents[2] / 'build/bin'

GBPS = 'Gb/s'
MICROSECONDS = 'us'
MEBIBYTES = 'MiB'
RATE = 'k messages/s'


class Measure(NamedTuple):
    subject: str
    name: str
    unit: str
    sample: Callable[[], float]


def extract(pattern: str, text: str) -> str:
    """Return the pattern's group from a program's output."""
    if not (found := re.search(pattern, text, re.MULTILINE)):
        raise LabError(f'found no result in:\n{text}')
    return found[1]


@dataclasses.dataclass
class Series:
    subject: str
    measure: str
    unit: str
    samples: list[float] = dataclasses.field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.samples)


@dataclasses.dataclass(frozen=True)
class Target:
    """A bound on the ratio of two medians, each named by subject, measure."""

    ours: tuple[str, str]
    peer: tuple[str, str]
    bound: float
    at_least: bool = True


HOST_TCP_BW = ('host TCP', 'bandwidth 1 MiB')
HOST_TCP_LAT = ('host TCP', 'latency 64 B')
HOST_UDP_BW = ('host UDP', 'bandwidth 4 KiB')
TARGETS = [
    *(Target(('fabric', f'{verb} 1 MiB'), HOST_TCP_BW, 1)
      for verb in ('write', 'read', 'send')),
    *(Target(('fabric', f'{verb} latency 64 B'), HOST_TCP_LAT, bound, False)
      for verb, bound in (('send', 1), ('write', 3), ('read', 3))),
    *(Target(('fabric', name), ('rxe', name), 100)
      for name in ('writes of 64 B', 'writes of 64 B, lists of 16')),
    Target(('tap', 'write 1 MiB'), HOST_UDP_BW, 0.7),
    Target(('socket', 'write 1 MiB'), HOST_UDP_BW, 0.7),
    Target(('tap', 'send latency 64 B'), ('rxe', 'send latency 64 B'), 0.2,
           False),
    Target(('tap', 'write 1 MiB, 1% loss'), ('tap', 'write 1 MiB'), 0.25),
    Target(('fabric', 'writes of 64 B'),
           ('fabric', 'writes of 64 B, 1,000 QPs'), 1.5, False),
    *(Target(('engine', f'a 64 B write, {qps} QPs'),
             ('engine', 'a 64 B write, one QP'), 1.5, False)
      for qps in ('16,000 idle', '1,000 busy')),
    Target(('engine', 'a single write, 1,000 busy QPs'),
           ('engine', 'a single write, one QP'), 1.5, False),
    *(Target((subject, 'registering 1 GiB'), (subject, 'registering 100 MiB'),
             12, False) for subject in ('fabric', 'engine')),
]


def _short(number: float) -> float:
    return float(f'{number:.3g}')


class Results:
    def __init__(self) -> None:
        self.series: dict[tuple[str, str], Series] = {}
        self.failures: list[str] = []

    def add(self, measure: Measure, sample: float) -> None:
        self.series.setdefault(measure[:2], Series(
            measure.subject, measure.name, measure.unit)).samples += [sample]

    def ratios(self) -> Iterator[dict[str, Any]]:
        for target in TARGETS:
            if target.ours in self.series and target.peer in self.series:
                ratio = (self.series[target.ours].median
                         / self.series[target.peer].median)
                yield {
                    'of': ', '.join(target.ours), 'to': ', '.join(target.peer),
                    'ratio': _short(ratio),
                    'target': f'{">=" if target.at_least else "<="} '
                              f'{target.bound}',
                    'met': (ratio >= target.bound if target.at_least
                            else ratio <= target.bound)}

    def text(self) -> str:
        parts = [table([
            ['subject', 'measure', 'median', 'least', 'most', 'unit'],
            *([each.subject, each.measure, _short(each.median),
               _short(min(each.samples)), _short(max(each.samples)), each.unit]
              for each in self.series.values())])]
        if ratios := list(self.ratios()):
            parts.append(table([
                ['of', 'to', 'ratio', 'target', ''],
                *([row['of'], row['to'], row['ratio'], row['target'],
                   'met' if row['met'] else 'MISSED'] for row in ratios)]))
        return '\n\n'.join(parts + self.failures)

    def write_json(self, file: Path, conditions: dict[str, Any]) -> None:
        file.write_text(json.dumps({
            'conditions': conditions,
            'series': [{**dataclasses.asdict(each), 'median': each.median}
                       for each in self.series.values()],
            'ratios': list(self.ratios()), 'failures': self.failures,
        }, indent=1) + '\n')

    def write_plot(self, file: Path, title: str) -> None:
        """One panel a unit: each median is a dot, and its spread a line."""
        # Imported late, so that --help works before it is installed.
        from matplotlib.figure import Figure  # type: ignore[import]

        panels: dict[str, list[Series]] = {}
        for each in self.series.values():
            panels.setdefault(each.unit, []).append(each)
        subjects = list(dict.fromkeys(subject for subject, _ in self.series))
        figure = Figure((8, 0.22 * len(self.series) + len(panels) + 0.5),
                        layout='constrained')
        figure.suptitle(title, fontsize='medium')
        grid = figure.subplots(len(panels), squeeze=False, gridspec_kw={
            'height_ratios': [len(rows) + 1 for rows in panels.values()]})
        for (axes,), (unit, rows) in zip(grid, panels.items()):
            for y, each in enumerate(rows):
                colour = f'C{subjects.index(each.subject)}'
                axes.hlines(y, min(each.samples), max(each.samples), colour)
                axes.plot(each.median, y, 'o', color=colour)
                axes.annotate(f'{_short(each.median):g}',
                              (max(each.samples), y), (6, 0), va='center',
                              textcoords='offset points', fontsize='small')
            axes.set_yticks(range(len(rows)), [
                f'{each.subject}: {each.measure}' for each in rows])
            better = 'more' if unit in (GBPS, RATE) else 'less'
            axes.set(xscale='log', xlabel=f'{unit} ({better} is better)',
                     ylim=(len(rows) - 0.4, -0.6), xmargin=0.12)
            axes.grid(axis='x', alpha=0.3)
        figure.savefig(file)
