# SPDX-License-Identifier: GPL-2.0-or-later
"""What is sampled when.

A machine's speed can drift by half within a minute. So the sides of a ratio
take turns, and only samples that are neighbours in time are divided.
"""

import re
import sys
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from measure import Key, Measure, Rig, Sample
from pvrdma_lab import LabError
from results import Results
from targets import Row


class Step(NamedTuple):
    """Measures that take turns."""

    measures: list[Measure]
    row: Row | None = None


def plan(measures: Iterable[Measure], rows: Iterable[Row],
         pattern: 're.Pattern[str]', only_rows: bool) -> list[Step]:
    """A row that matches brings its peers, if they are among *measures*."""
    def matches(key: Key) -> bool:
        return any(map(pattern.search, (key[1], ', '.join(key))))

    known = {each.key: each for each in measures}
    steps = []
    for row in rows:
        sides = [known[key] for key in row.sides if key in known]
        if row.ours in known and matches(row.ours) and (
                only_rows or len(sides) > 1 or len(row.sides) == 1):
            steps.append(Step(sides, row))
    if only_rows:
        return steps

    in_rows = {each.key for step in steps for each in step.measures}
    rest: dict[Rig, list[Measure]] = {}
    for key, each in known.items():
        if key not in in_rows and matches(key):
            rest.setdefault(each.rig, []).append(each)
    # A rig's other measures follow its last row, so that it can close early.
    for rig, others in rest.items():
        steps.insert(_ends(steps).get(rig, len(steps)), Step(others))
    return steps


def _ends(steps: Sequence[Step]) -> dict[Rig, int]:
    """Return the number of steps after which each rig is done."""
    return {each.rig: number for number, step in enumerate(steps, 1)
            for each in step.measures}


class Run:
    """Each rig opens once. What has failed is reported, and left out after."""

    def __init__(self, results: Results, repeats: int) -> None:
        self._results = results
        self._repeats = repeats
        self._opened: dict[Rig, bool] = {}
        self._warm: dict[Key, bool] = {}
        self._started = time.monotonic()

    def perform(self, steps: Sequence[Step]) -> None:
        ends = _ends(steps)
        try:
            for number, step in enumerate(steps, 1):
                self._perform(step)
                for rig, end in ends.items():
                    if end == number:
                        rig.close()
        finally:
            for rig in self._opened:
                rig.close()

    def _perform(self, step: Step) -> None:
        # Guests that boot would disturb a warm-up, and that a sample.
        for each in step.measures:
            self._open(each.rig)
        for each in step.measures:
            self._warm_up(each)
        order = step.measures
        for _ in range(self._repeats):
            taken = {each.key: sample for each in order
                     if (sample := self._sample(each))}
            if step.row:
                self._results.pair(step.row, taken)
                # A steady drift then favours each side as often.
                order = order[::-1]

    def _open(self, rig: Rig) -> None:
        if rig not in self._opened:
            self._opened[rig] = False
            try:
                rig.open()
                self._opened[rig] = True
            except LabError as error:
                self._fail(rig.name, error)

    def _warm_up(self, measure: Measure) -> None:
        if measure.key not in self._warm:
            self._warm[measure.key] = self._opened[measure.rig]
            try:
                if self._opened[measure.rig]:
                    measure.warm_up()
            except LabError as error:
                self._give_up(measure, error)

    def _sample(self, measure: Measure) -> Sample | None:
        if not self._warm[measure.key]:
            return None
        try:
            sample = measure.sample()
            if not sample.value > 0:
                raise LabError(f'the result is {sample.value}')
        except LabError as error:
            self._give_up(measure, error)
            return None
        self._results.add(measure, sample)
        self._note(f'{", ".join(measure.key)}: {sample.value:.4g} '
                   f'{measure.unit}')
        return sample

    def _give_up(self, measure: Measure, error: LabError) -> None:
        self._warm[measure.key] = False
        self._fail(', '.join(measure.key), error)

    def _fail(self, what: str, error: LabError) -> None:
        self._results.failures.append(f'FAILED {what}: {error}')
        self._note(f'{what}: FAILED')

    def _note(self, text: str) -> None:
        print(f'{time.monotonic() - self._started:4.0f} s  {text}',
              file=sys.stderr)
