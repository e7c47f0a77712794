# SPDX-License-Identifier: GPL-2.0-or-later
"""What a pvrdma device does to the packets that it sends."""

import dataclasses
from collections.abc import Callable
from typing import Any

from .errors import LabError
from .spec import Value

_PPM_PER_PERCENT = 10_000
_SHARES = ('loss', 'corrupt', 'reorder')


def _property(field: str) -> str:
    return f'fault-{field.replace("_", "-")}'


@dataclasses.dataclass(frozen=True, kw_only=True)
class Faults:
    """The first three are percentages. None leaves a fault as it is."""

    loss: float | None = None
    corrupt: float | None = None
    reorder: float | None = None
    delay_us: int | None = None
    seed: int | None = None
    link_down: bool | None = None

    def __post_init__(self) -> None:
        for name in _SHARES:
            if not 0 <= (share := getattr(self, name) or 0) <= 100:
                raise LabError(f'{name}={share} is not from 0 to 100 percent')

    @classmethod
    def read(cls, get: Callable[[str], Any]) -> 'Faults':
        values = {field.name: get(_property(field.name))
                  for field in dataclasses.fields(cls)}
        for name in _SHARES:
            values[name] /= _PPM_PER_PERCENT
        return cls(**values)

    @property
    def properties(self) -> dict[str, Value]:
        """As the device takes them."""
        return {_property(name): round(value * _PPM_PER_PERCENT)
                if name in _SHARES else value
                for name, value in vars(self).items() if value is not None}
