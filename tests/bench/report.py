# SPDX-License-Identifier: GPL-2.0-or-later
"""A run's results as text for a terminal, and as docs/performance.md's."""

import statistics
from collections.abc import Iterator, Sequence

from pvrdma_lab.cli.terminal import table
from results import Ratio, Results, Series

Table = list[list[str]]


def short(number: float) -> str:
    """Three digits, and no exponent."""
    rounded = float(f'{number:.3g}')
    return f'{rounded:,.6f}'.rstrip('0').rstrip('.')


def _spread(samples: Sequence[float]) -> str:
    median = short(statistics.median(samples))
    if len(samples) == 1:
        return median
    return f'{median} ({short(min(samples))}-{short(max(samples))})'


def _ratio_cells(ratio: Ratio | None, name: str) -> list[str]:
    if not ratio:
        return ['', '', '']
    what = 'traps a message'
    if peer := ratio.goal.peer:
        same_measure = peer[1] == name or peer[0].startswith('host')
        what = f'x {peer[0] if same_measure else peer[1]}'
    return [f'{">=" if ratio.at_least else "<="} {ratio.goal.bound:g} {what}',
            _spread(ratio.samples),
            ('met' if ratio.met else 'MISSED')
            + ('' if ratio.unanimous else ', not always')]


def _ratios(results: Results) -> Table:
    return [['Measure', 'Target', 'Measured', '', 'Beyond', 'Measured', ''],
            *([row.title, *_ratio_cells(ratios.get(row.target), row.ours[1]),
               *_ratio_cells(ratios.get(row.beyond) if row.beyond else None,
                             row.ours[1])]
              for row, ratios in results.ratios.items())]


def _figure(series: Series | None) -> str:
    if not series:
        return ''
    if not series.traps:
        return _spread(series.samples)
    return (f'{_spread(series.samples)}; '
            f'traps {short(statistics.median(series.traps))}')


def _figures(members: Sequence[Series]) -> Table:
    """A row for each measure, and a column for each subject."""
    cells = {(each.subject, each.measure): each for each in members}
    subjects = sorted({each.subject for each in members})
    units = {each.measure: each.unit for each in members}
    return [['Measure', 'Unit', *subjects],
            *([measure, unit, *(_figure(cells.get((subject, measure)))
                                for subject in subjects)]
              for measure, unit in units.items())]


def _tables(results: Results) -> Iterator[tuple[str, Table]]:
    if results.ratios:
        yield 'Ratios', _ratios(results)
    groups: dict[str, list[Series]] = {}
    for each in results.series.values():
        groups.setdefault(each.table, []).append(each)
    for heading, members in groups.items():
        yield heading, _figures(members)


def text(results: Results, title: str) -> str:
    return '\n\n'.join([title, *(f'{heading}\n{table(rows)}' for heading, rows
                                 in _tables(results)), *results.failures])


def markdown(results: Results, title: str) -> str:
    def line(cells: Sequence[str]) -> str:
        return f'| {" | ".join(cells)} |\n'

    return '\n'.join([f'{title}\n', *(
        f'### {heading}\n\n{line(head)}{"|---" * len(head)}|\n'
        + ''.join(map(line, rows))
        for heading, (head, *rows) in _tables(results)),
        *(f'{failure.splitlines()[0]}\n' for failure in results.failures)])
