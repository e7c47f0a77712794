# SPDX-License-Identifier: GPL-2.0-or-later
"""What can be measured, and the rigs that it is measured on."""

import abc
import contextlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from pvrdma_lab import LabError

ROOT = Path(__file__).resolve().parents[2]
BIN = ROOT / 'build/bin'
RELEASE = 'c7b99df'
MIB = 1 << 20

GBPS = 'Gb/s'
RATE = 'thousand/s'
MICROSECONDS = 'us'
MEBIBYTES = 'MiB'
CPU = 'ms/s'
MORE_IS_BETTER = (GBPS, RATE)

Key = tuple[str, str]
"""A measure's subject and name."""


class Sample(NamedTuple):
    value: float
    traps: float | None = None
    """Doorbell traps for each message, where messages are small."""


class Measure(NamedTuple):
    rig: 'Rig'
    subject: str
    name: str
    unit: str
    sample: Callable[[], Sample]
    warm_up: Callable[[], object] = lambda: None

    @property
    def key(self) -> Key:
        return self.subject, self.name


class Rig(contextlib.ExitStack):
    """What some measures share, such as two guests. Only open() costs time."""

    name: str
    """Its word for --only."""
    table: str
    """The heading of its figures."""

    def open(self) -> None:
        """Set up, and leave what undoes that on this stack."""

    @abc.abstractmethod
    def measures(self, seconds: float) -> list[Measure]:
        """Each sample is to take about that long."""


def extract(pattern: str, text: str) -> str:
    """Return the pattern's group from a program's output."""
    if not (found := re.search(pattern, text, re.MULTILINE)):
        raise LabError(f'found no result in:\n{text}')
    return found[1]
