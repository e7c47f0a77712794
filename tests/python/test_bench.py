# SPDX-License-Identifier: GPL-2.0-or-later
"""The benchmark's order of samples, its ratios, and its proof of the link."""

import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from pvrdma_lab import GuestSpec, LabError

sys.path.append(str(Path(__file__).resolve().parents[1] / 'bench'))

import bench  # noqa: E402
import report  # noqa: E402
import schedule  # noqa: E402
from measure import GBPS, MICROSECONDS, Measure, Rig, Sample  # noqa: E402
from results import Results  # noqa: E402
from targets import FLOORS, TARGETS, Goal, Row  # noqa: E402
from traffic import Traffic  # noqa: E402

ROW = Row(('ours', 'speed'), Goal(2, ('peer', 'speed')))


class Scripted(Rig):
    table = 'Scripted'

    def __init__(self, name, values, log, unit):
        super().__init__()
        self.name, self.values, self.log, self.unit = name, values, log, unit

    def open(self):
        self.log.append(f'open {self.name}')
        self.callback(self.log.append, f'close {self.name}')

    def measures(self, seconds):
        return [Measure(self, self.name, 'speed', self.unit, self.sample)]

    def sample(self):
        self.log.append(self.name)
        if (value := self.values.pop(0)) is None:
            raise LabError('it broke')
        return Sample(value)


def run(ours, peer, unit=GBPS):
    log, results, repeats = [], Results(), len(ours)
    measures = [*Scripted('ours', ours, log, unit).measures(1),
                *Scripted('peer', peer, log, unit).measures(1)]
    schedule.Run(results, repeats).perform(
        schedule.plan(measures, [ROW], re.compile(''), False))
    return results, log


def test_sides_take_turns_in_rigs_that_open_once():
    _, log = run([1, 1, 1], [1, 1, 1])
    assert log == ['open peer', 'open ours', 'peer', 'ours', 'ours', 'peer',
                   'peer', 'ours', 'close peer', 'close ours']


@pytest.mark.parametrize('unit, cells', [
    (GBPS, '>= 2 x peer | 3 (1-4) | met, not always'),
    (MICROSECONDS, '<= 2 x peer | 3 (1-4) | MISSED, not always')])
def test_ratio_is_the_median_of_pairs(unit, cells):
    """The ratio of the medians would be 1."""
    results, _ = run([3, 10, 12000], [1, 10, 3000], unit)
    assert f'| ours, speed | {cells} |' in report.markdown(results, 'Title')


@pytest.mark.parametrize('bad', [None, 0])
def test_failed_sample_is_reported_and_makes_no_pair(bad):
    results, log = run([4, 4, 4], [1, bad, 1])
    assert results.ratios[ROW][ROW.target].samples == [4]
    assert log.count('peer') == 2
    failure, = results.failures
    assert failure.startswith('FAILED peer, speed')


@pytest.mark.parametrize('row', TARGETS + FLOORS, ids=lambda row: row.title)
def test_each_row_can_be_picked_alone(row):
    measures = [each for rig in bench.all_rigs(bench.Bed())
                for each in rig.measures(1)]
    steps = schedule.plan(measures, TARGETS if row in TARGETS else FLOORS,
                          re.compile(f'^{row.title}$'), True)
    step, = steps
    assert [each.key for each in step.measures] == row.sides
    assert len({each.unit for each in step.measures}) == 1


def traffic_after(**sent):
    counters = {'doorbell-traps': 50, 'tx-fabric-bytes': 5000}
    traffic = Traffic([SimpleNamespace(spec=GuestSpec(),
                                       counters=lambda: counters)], 'fabric')
    counters['doorbell-traps'] += 30
    for link, count in sent.items():
        name = f'tx-{link}-bytes'
        counters[name] = counters.get(name, 0) + count
    return traffic


def test_traps_are_those_of_the_sample():
    assert traffic_after(fabric=1000, netdev=5).check(1000, 10) == 3


@pytest.mark.parametrize('sent', [{'fabric': 900}, {'netdev': 2000},
                                  {'fabric': 2000, 'netdev': 500}])
def test_sample_on_another_link_does_not_count(sent):
    with pytest.raises(LabError, match='were to go by fabric'):
        traffic_after(**sent).check(1000)
