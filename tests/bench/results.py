# SPDX-License-Identifier: GPL-2.0-or-later
"""The samples of a run, and the ratios of those that were taken together."""

import dataclasses
import statistics
from collections.abc import Mapping
from typing import Any

from measure import MORE_IS_BETTER, Key, Measure, Sample
from targets import Goal, Row


@dataclasses.dataclass
class Series:
    table: str
    subject: str
    measure: str
    unit: str
    samples: list[float] = dataclasses.field(default_factory=list)
    traps: list[float] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Ratio:
    goal: Goal
    at_least: bool
    samples: list[float] = dataclasses.field(default_factory=list)

    def _meets(self, ratio: float) -> bool:
        bound = self.goal.bound
        return ratio >= bound if self.at_least else ratio <= bound

    @property
    def met(self) -> bool:
        return self._meets(statistics.median(self.samples))

    @property
    def unanimous(self) -> bool:
        return len(set(map(self._meets, self.samples))) == 1


class Results:
    def __init__(self) -> None:
        self.series: dict[Key, Series] = {}
        self.ratios: dict[Row, dict[Goal, Ratio]] = {}
        self.failures: list[str] = []

    def add(self, measure: Measure, sample: Sample) -> None:
        series = self.series.setdefault(measure.key, Series(
            measure.rig.table, measure.subject, measure.name, measure.unit))
        series.samples.append(sample.value)
        if sample.traps is not None:
            series.traps.append(sample.traps)

    def pair(self, row: Row, taken: Mapping[Key, Sample]) -> None:
        """Add the ratios of one round, as far as it has both sides."""
        if not (ours := taken.get(row.ours)):
            return
        for goal in row.goals:
            if goal.peer in taken and goal.peer:
                value = ours.value / taken[goal.peer].value
                at_least = self.series[row.ours].unit in MORE_IS_BETTER
            elif not goal.peer and ours.traps is not None:
                value, at_least = ours.traps, False
            else:
                continue
            self.ratios.setdefault(row, {}).setdefault(
                goal, Ratio(goal, at_least)).samples.append(value)

    def as_json(self) -> dict[str, Any]:
        return {
            'series': [{**dataclasses.asdict(each),
                        'median': statistics.median(each.samples)}
                       for each in self.series.values()],
            'ratios': [{
                'of': row.title, 'to': goal.peer and ', '.join(goal.peer),
                'ratio': statistics.median(ratio.samples),
                'samples': ratio.samples, 'beyond': goal == row.beyond,
                'target': f'{">=" if ratio.at_least else "<="} {goal.bound}',
                'met': ratio.met}
                for row, ratios in self.ratios.items()
                for goal, ratio in ratios.items()],
            'failures': self.failures}
