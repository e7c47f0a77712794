# SPDX-License-Identifier: GPL-2.0-or-later
"""QEMU's options, and their place in <qemu:commandline>."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from lxml import etree

from . import document
from .document import Element
from .system import Failure

_NAMESPACE = 'http://libvirt.org/schemas/domain/qemu/1.0'
_QEMU = f'{{{_NAMESPACE}}}'
# The key that an option's first, bare value stands for.
TYPE_KEYS = {'-device': 'driver', '-object': 'qom-type', '-machine': 'type',
             '-chardev': 'backend', '-audiodev': 'driver', '-display': 'type',
             '-blockdev': 'driver'}


@dataclass(frozen=True)
class Option:
    flag: str
    type: str
    values: dict[str, str]
    position: int
    """That of its flag among the words."""

    @property
    def id(self) -> str:
        return self.values.get('id', self.values.get('node-name', ''))


def _split(text: str, type_key: str) -> dict[str, str]:
    if text.lstrip().startswith('{'):
        try:
            return {name: value if isinstance(value, str) else
                    {'true': 'on', 'false': 'off'}.get(json.dumps(value),
                                                       json.dumps(value))
                    for name, value in json.loads(text).items()}
        except ValueError:
            raise Failure(f'the option {text} is not JSON') from None
    values = {}
    for place, part in enumerate(re.findall(r'(?:[^,]|,,)+', text)):
        name, equals, value = part.replace(',,', ',').partition('=')
        if not equals:
            name, value = (name, 'on') if place else (type_key, name)
        values[name] = value
    return values


def parse(words: Sequence[str]) -> Iterator[Option]:
    """Read the options that make something, in either of QEMU's forms."""
    for position, (word, text) in enumerate(zip(words, words[1:])):
        flag = word.replace('--', '-', 1)
        if flag in TYPE_KEYS:
            values = _split(text, TYPE_KEYS[flag])
            yield Option(flag, values.pop(TYPE_KEYS[flag], ''), values,
                         position)


def join(first: str, values: Mapping[str, str]) -> str:
    return ','.join([first, *(f'{name}={value.replace(",", ",,")}'
                              for name, value in values.items())])


def _elements(domain: Element) -> list[Element]:
    return list(domain.iterfind(f'{_QEMU}commandline/{_QEMU}arg'))


def read(domain: Element) -> list[str]:
    return [arg.get('value', '') for arg in _elements(domain)]


def options(domain: Element) -> list[Option]:
    return list(parse(read(domain)))


def replace(domain: Element, old: Sequence[Option],
            words: Sequence[str]) -> None:
    """Put *words* where the last of *old* is, or else at the end."""
    elements = _elements(domain)
    going = [elements[position] for option in old
             for position in (option.position, option.position + 1)]
    block = domain.find(f'{_QEMU}commandline')
    if block is None:
        block = document.insert(domain, etree.Element(
            f'{_QEMU}commandline', nsmap={'qemu': _NAMESPACE}))
    before = going[-2] if going else block.find(f'{_QEMU}env')
    for word in words:
        document.insert(block if before is None else before.getparent(),
                        document.make(f'{_QEMU}arg', value=word), before)
    for element in going:
        document.remove(element)
