# SPDX-License-Identifier: GPL-2.0-or-later
"""A run's results as a picture: a dot for each median, a line for a spread."""

import statistics
from pathlib import Path
from typing import NamedTuple

from measure import MORE_IS_BETTER
from report import short
from results import Results

_RATIOS = 'ratio over its target (right of the line is met)'
# A logarithmic axis has no room for "no traps at all".
_WIDEST_MARGIN = 100


class Line(NamedTuple):
    label: str
    samples: list[float]
    colour: str


def _margins(results: Results) -> list[Line]:
    lines = []
    for row, ratios in results.ratios.items():
        if ratio := ratios.get(row.target):
            bound = row.target.bound
            lines.append(Line(row.title, [
                each / bound if ratio.at_least
                else bound / max(each, bound / _WIDEST_MARGIN)
                for each in ratio.samples], 'C2' if ratio.met else 'C3'))
    return lines


def _panels(results: Results) -> dict[str, list[Line]]:
    panels = {_RATIOS: margins} if (margins := _margins(results)) else {}
    subjects = list(dict.fromkeys(subject for subject, _ in results.series))
    for each in results.series.values():
        better = 'more' if each.unit in MORE_IS_BETTER else 'less'
        panels.setdefault(f'{each.unit} ({better} is better)', []).append(Line(
            f'{each.subject}, {each.measure}', each.samples,
            f'C{subjects.index(each.subject)}'))
    return panels


def write(results: Results, file: Path, title: str) -> None:
    # Imported late, so that --help works before it is installed.
    import matplotlib  # type: ignore[import]
    from matplotlib.figure import Figure  # type: ignore[import]

    panels = _panels(results)
    heights = [len(lines) + 1 for lines in panels.values()]
    figure = Figure((8, 0.2 * sum(heights) + 0.6 * len(panels) + 0.5),
                    layout='constrained')
    figure.suptitle(title, fontsize='medium')
    grid = figure.subplots(len(panels), squeeze=False,
                           gridspec_kw={'height_ratios': heights})
    for (axes,), (label, lines) in zip(grid, panels.items()):
        for y, (_, samples, colour) in enumerate(lines):
            median = statistics.median(samples)
            axes.hlines(y, min(samples), max(samples), colour)
            axes.plot(median, y, 'o', color=colour)
            axes.annotate(short(median), (max(samples), y), (6, 0),
                          va='center', textcoords='offset points',
                          fontsize='small')
        if label == _RATIOS:
            axes.axvline(1, color='black', linewidth=0.8)
        axes.set_yticks(range(len(lines)), [line.label for line in lines],
                        fontsize='small')
        axes.set(xscale='log', xlabel=label, ylim=(len(lines) - 0.4, -0.6),
                 xmargin=0.12)
        axes.grid(axis='x', alpha=0.3)
    with matplotlib.rc_context({'svg.fonttype': 'none'}):
        figure.savefig(file, metadata={'Date': None})
