# SPDX-License-Identifier: GPL-2.0-or-later
"""A request as a line of JSON, which its class's annotations check.

A field is a bool, int, float, str or Path, a dataclass, a list, a dict with
str keys, or one of those or None.
"""

import dataclasses
import json
import os
import types
import typing
from pathlib import Path
from typing import Any

from ..errors import LabError
from .requests import ACTIONS, Request


def encode(request: Request) -> bytes:
    action = {kind: name for name, kind in ACTIONS.items()}[type(request)]
    return json.dumps({'action': action, **dataclasses.asdict(request)},
                      default=os.fspath).encode() + b'\n'


def _typed(kind: Any, value: Any) -> Any:
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if isinstance(kind, types.UnionType):
        return None if value is None else _typed(inner[0], value)
    if origin is list and isinstance(value, list):
        return [_typed(inner[0], item) for item in value]
    if origin is dict and isinstance(value, dict):
        return {key: _typed(inner[1], item) for key, item in value.items()}
    if kind is Path:
        return Path(value)
    if isinstance(value, (int, float) if kind is float else kind):
        return value
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        fields = typing.get_type_hints(kind)
        return kind(**{name: _typed(fields[name], item)
                       for name, item in value.items()})
    raise TypeError(f'{value!r} is no {kind}')


def decode(line: bytes) -> Request:
    try:
        fields = dict(json.loads(line))
        request: Request = _typed(ACTIONS[fields.pop('action')], fields)
    except (KeyError, TypeError, ValueError) as error:
        raise LabError(f'the lab does not understand this request ({error}); '
                       'was it started by another version?') from None
    return request
